/* The CUDA back end's compiler. tsr-lint uses it with no GPU. */
#pragma once

#include "device/jit/jit.h"

extern const struct compiler_ops nvrtc_compiler;

/* Compiles a source only for its log and its PTX. The caller frees both, also after a failure. */
tsr_status nvrtc_inspect(const struct jit_source *source, char **log, char **ptx,
                         struct error *error);
