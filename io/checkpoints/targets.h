/* What a checkpoint and a restore both make of `.tensors`: a file call in which every element of
 * each region lies in exactly one piece. */
#pragma once

#include "io/tensors/file_call.h"

struct targets {
    struct file_call call;
    VEC(tsr_partition *) made; /* for this call alone */
    size_t tensor_count;
};

/* `desc` has the site, the path, the tensors and any metadata. Each tensor's layout gets its type
 * and shape. Anything but TSR_OK is already reported. Either way targets_end must follow. */
tsr_status targets_begin(struct targets *targets, const char *verb, tsr_runtime *rt,
                         tsr_file_desc desc);
void targets_end(struct targets *targets);

/* A layout as the header has it, where a range or a struct takes one more dimension. */
struct file_layout layout_in_header(const struct file_layout *layout);
