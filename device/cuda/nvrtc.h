/* The CUDA back end's compiler. tsr-lint uses it with no GPU. */
#pragma once

#include "device/jit/jit.h"

extern const struct compiler_ops nvrtc_compiler;
