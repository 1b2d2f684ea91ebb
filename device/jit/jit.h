/* The cache on disk that keeps compiled code and tuning results, and compiling through that cache.
 * Any thread may call these functions. */
#pragma once

#include "device/backend.h"

/* ---- build.c ---- */

/* The headers that every source may include. The list ends with a NULL name. */
extern const tsr_include device_headers[];

/* Skips the byte order mark with which some editors start a file. The compilers refuse it. */
const char *jit_unmarked(const char *text);

typedef VEC(tsr_include) include_list;
typedef VEC(char *) option_list;

/* All that a source may include: its own headers, those that stand in for the C library, and the
 * device headers. Of two with the same name, the first is used. The caller frees the list. */
include_list jit_headers(const struct jit_source *source, const tsr_include *standard);

/* Adds the standard headers and the device headers to a key. */
struct digest jit_digest_headers(struct digest key, const tsr_include *standard);

/* Adds a copy of each of the source's options. Paths to search for headers become absolute. */
void jit_add_options(option_list *options, const struct jit_source *source);

/* Cuts the blank lines off a compiler's log, and returns the part that an error should show. */
const char *jit_log_excerpt(char *log);

/* Whether the source may include files from disk. Such a source is never cached, because its key
 * would not change when those files do. */
bool jit_may_read_files(const struct jit_source *source);

/* Returns the cached image, or compiles it. If several processes want the same image at once, only
 * one compiles it. */
tsr_status jit_build(const struct compiler_ops *compiler, const struct jit_source *source,
                     struct blob *image, bool *compiled, struct error *error);

/* ---- disk.c ---- */

/* An entry that is damaged, or in another format, counts as missing. If the cache cannot be
 * written, that is reported once, and the runtime goes on without it. A write that takes the cache
 * past TSR_CACHE_SIZE evicts the least recently used entries. */
bool disk_read(struct digest key, struct blob *blob);
void disk_write(struct digest key, const void *data, size_t size);

struct disk_lock {
    struct digest key;
    int file;
};

/* Reads an entry, and first waits if another process is making it. If this returns false, the
 * caller holds the lock: it must make the entry, and then unlock. */
bool disk_read_or_lock(struct digest key, struct blob *blob, struct disk_lock *lock);
void disk_unlock(const struct disk_lock *lock);
