/* The arguments of a checkpoint or a restore, as a file call in which every element of each region
 * lies in exactly one piece. */
#pragma once

#include "io/tensors/file_call.h"

struct checkpoint_call {
    struct file_call call;
    VEC(tsr_partition *) made; /* partitions that are destroyed when the call ends */
    size_t tensor_count;
};

/* `desc` has the site, the path, the tensors and any metadata. Each tensor's layout gets its type
 * and shape. Any error has already been reported. checkpoint_call_end must follow, even after an
 * error. */
tsr_status checkpoint_call_begin(struct checkpoint_call *checkpoint, const char *verb,
                                 tsr_runtime *rt, tsr_file_desc desc);
void checkpoint_call_end(struct checkpoint_call *checkpoint);

/* Returns the layout that the header lists. Safetensors has no ranges, structs or complex128, so
 * those have one more dimension. */
struct file_layout layout_in_header(const struct file_layout *layout);
