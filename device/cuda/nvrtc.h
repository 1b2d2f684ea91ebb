/* The CUDA back end's compiler. tsr-lint uses it with no GPU. */
#pragma once

#include "device/cuda/nvrtc_abi.h"
#include "device/jit/jit.h"

extern const struct compiler_ops nvrtc_compiler;

/* Compiles a source only for its log and its PTX. The caller frees both, also after a failure. */
tsr_status nvrtc_inspect(const struct jit_source *source, char **log, char **ptx,
                         struct error *error);

/* A compiler with NVRTC's interface, which hiprtc has too. */
struct rtc {
    const char *name, *output; /* for messages */
    tsr_processor processor;
    const tsr_include *standard_headers; /* which stand in for the C library */
    /* Sets `calls`, and `key` for the release. */
    tsr_status (*load_library)(struct rtc *, int driver_version, struct error *);
    void (*add_options)(option_list *, const struct jit_source *); /* before the source's own */

    pthread_mutex_t lock;
    bool tried;
    struct error failure;
    struct nvrtc_calls calls;
    struct digest key; /* of the release and the headers */
};

/* As in struct compiler_ops. `ptx` may be NULL. */
tsr_status rtc_load(struct rtc *rtc, int driver_version, struct error *error);
tsr_status rtc_compile(struct rtc *rtc, const struct jit_source *source, struct blob *cubin,
                       char **log, char **ptx, struct error *error);
