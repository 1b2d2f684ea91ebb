/* Compiling CUDA source with NVRTC, which is loaded at run time and needs no GPU; and the cache on
 * disk that keeps what was compiled or tuned. Any thread may call these. */
#pragma once

#include "base/base.h"
#include <tsr_code.h>

struct blob {
    void *data; /* given back with free */
    size_t size;
};

/* ---- nvrtc.c ---- */

struct jit_source {
    const char *name; /* of the file, in the log */
    const char *text;
    const tsr_include *includes; /* beside the device headers */
    size_t include_count;
    const char *options;   /* with spaces between, or NULL */
    int arch;              /* 90 for compute capability 9.0, with all that only it has */
    const char *directory; /* from which a relative -I starts; NULL for the current one */
};

/* The headers that every source may include. The list ends with a NULL name. */
extern const tsr_include device_headers[];

/* Skips the byte order mark with which some editors start a file. The compilers refuse it. */
const char *jit_unmarked(const char *text);

/* Loads a release whose code a driver of this version runs; with 0, any. The first call decides. */
tsr_status jit_load(int driver_version, struct error *error);

/* Makes a cubin. A mistake in the source is TSR_ERROR_ARGUMENT, with as much of the log as fits.
 * Unless `log` is NULL it gets all of it, which the caller frees. */
tsr_status jit_compile(const struct jit_source *source, struct blob *cubin, char **log,
                       struct error *error);

/* The same through the cache. Of those who want one cubin at once, one compiles it. */
tsr_status jit_build(const struct jit_source *source, struct blob *cubin, bool *compiled,
                     struct error *error);

/* ---- disk.c ---- */

/* An entry that is damaged, or in another format, counts as missing. A cache that cannot be written
 * is reported once, and then done without. One that a write takes past TSR_CACHE_SIZE loses what
 * was used least lately. */
bool disk_read(struct digest key, struct blob *blob);
void disk_write(struct digest key, const void *data, size_t size);

/* Reads an entry, or waits while another is making it. If it returns false, the caller is to make
 * it, and then to give the claim up. */
struct disk_claim {
    struct digest key;
    int lock;
};

bool disk_read_or_claim(struct digest key, struct blob *blob, struct disk_claim *claim);
void disk_unclaim(const struct disk_claim *claim);
