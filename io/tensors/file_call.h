/* What the public file calls have in common: their checks, their errors and their launches. */
#pragma once

#include "io/tensors/piece_task.h"
#include "io/tensors/temp_file.h"
#include "io/tensors/tensor_table.h"
#include "runtime/api/client.h"

/* One field of a target, and its tensor. */
struct file_tensor {
    char *name;
    bool anonymous; /* the program gave it no name, nor did it name the field */
    const char *field;
    tsr_dtype dtype;
    struct file_layout layout; /* for the call to set */
};

struct file_target {
    tsr_target target;
    const char *region_name;
    tsr_coords origin, shape; /* of its tensors */
    bool packed, by_runs;     /* see struct piece_args */
    bool disjoint, complete;
    bool named; /* by the program */
    VEC(struct file_tensor) tensors;
};

struct file_call {
    const char *verb; /* "load", as in "cannot load x.npy" */
    tsr_runtime *rt;
    tsr_file_desc desc;
    VEC(struct file_target) targets;
};

/* These start a call: on no target, on one, or on those of `.tensors`. Anything but TSR_OK is
 * already reported, and is for the call to return. Either way file_call_end must follow. */
tsr_status file_call_begin(struct file_call *request, const char *verb, tsr_runtime *rt,
                           const tsr_file_desc *desc);
tsr_status file_call_begin_target(struct file_call *request, const char *verb, tsr_target target,
                                  const tsr_file_desc *desc);
tsr_status file_call_begin_list(struct file_call *request, const char *verb, tsr_runtime *rt,
                                const tsr_file_desc *desc);
void file_call_end(struct file_call *request);

/* file_call_begin_list in parts, for a caller that makes its own targets of the items. */
tsr_status file_call_begin_empty(struct file_call *request, const char *verb, tsr_runtime *rt,
                                 const tsr_file_desc *desc);
tsr_status file_call_describe_item(const struct file_call *request, size_t index,
                                   struct target_info *info);

tsr_status file_call_list_metadata(const struct file_call *request, struct tensor_table *table,
                                   struct error *error);

/* Sets the geometry, given `.target`. A sparse region is a tensor of its packed elements, as it is
 * an array of them on the host. */
void file_target_measure(struct file_target *target, const struct target_info *info);

static inline const void *file_list_item(tsr_list list, size_t index) {
    return (const char *)list.items + index * list.item_size;
}

/* refuse_with and client_agree, which put the verb and the path in front of the error. */
tsr_status file_call_refuse(const struct file_call *request, struct error *error);
tsr_status file_call_agree(const struct file_call *request, struct error *error,
                           struct digest digest);

/* Gives every rank the address that rank 0 has. */
tsr_status file_call_share(const struct file_call *request, struct temp_file_address *address);

/* Launches a task on each piece of each target, from the user's line. Its arguments are `file`,
 * whose size is a multiple of 8, and then a struct piece_args. They may differ from rank to rank,
 * since a point gets those of the rank that runs it. */
tsr_status file_call_launch(const struct file_call *request, tsr_task_desc task,
                            tsr_privilege privilege, tsr_value file);
