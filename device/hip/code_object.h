/* Reads the code objects that hiprtc makes. One is an ELF file, with a note in MessagePack that
 * describes each kernel. The image must be whole, as it is from the compiler or the cache. */
#pragma once

#include <tsr_code.h>

struct code_object_kernel {
    int vgprs, agprs, sgprs; /* vector, accumulator and scalar registers */
    int vgpr_spills, sgpr_spills;
    int shared;  /* bytes of LDS for a block, without the dynamic part */
    int scratch; /* bytes for a thread */
    int most_threads, warp;
    size_t arg_count; /* without the hidden ones; only the first TSR_MAX_KERNEL_ARGS have sizes */
    size_t arg_sizes[TSR_MAX_KERNEL_ARGS];
};

size_t code_object_size(const void *image); /* 0 if it is no code object */

/* Returns false if it has no kernel of this name. */
bool code_object_find(const void *image, const char *name, struct code_object_kernel *kernel);
