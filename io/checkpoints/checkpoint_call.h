/* What a checkpoint and a restore both make of `.tensors`: a file call in which every element of
 * each region lies in exactly one piece. */
#pragma once

#include "io/tensors/file_call.h"

struct checkpoint_call {
    struct file_call call;
    VEC(tsr_partition *) made; /* for this call alone */
    size_t tensor_count;
};

/* `desc` has the site, the path, the tensors and any metadata. Each tensor's layout gets its type
 * and shape. Anything but TSR_OK is already reported. Either way checkpoint_call_end must follow.
 */
tsr_status checkpoint_call_begin(struct checkpoint_call *checkpoint, const char *verb,
                                 tsr_runtime *rt, tsr_file_desc desc);
void checkpoint_call_end(struct checkpoint_call *checkpoint);

/* A layout as the header has it, where a range or a struct takes one more dimension. */
struct file_layout layout_in_header(const struct file_layout *layout);
