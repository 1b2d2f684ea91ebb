/* Tensor files: loading regions from them, and saving regions to them.
 *
 * Every rank makes a file call, and each rank moves only its own pieces. A call has three steps.
 *   1. The call's arguments become a struct file_call. It has a file_target for each region
 *      or partition, and each target has a file_tensor for each field.
 *   2. The file's header is parsed into a tensor_table, or made from one. That gives each
 *      file_tensor a file_layout, which says where its elements are in the file. The ranks
 *      agree on the header, so that all of them refuse the call or none does.
 *   3. An index launch runs one task for each piece (piece_task.h), which reads or writes
 *      that piece's bytes (piece_io.h).
 *
 * For example, to load a 4 x 6 matrix of f32 into two blocks of columns, the task of the second
 * block reads 12 bytes at each of the offsets 12, 36, 60 and 84 from the start of the tensor.
 *
 * A load finds its files through reader.h.
 * A save writes a temporary file and renames it (temp_file.h). This header has the steps that all
 * of the calls share: checking arguments, reporting errors and launching the tasks. */
#pragma once

#include "io/tensors/piece_task.h"
#include "io/tensors/temp_file.h"
#include "io/tensors/tensor_table.h"
#include "runtime/api/client.h"

/* One field of a target, and its tensor. */
struct file_tensor {
    char *name;
    bool anonymous; /* the program named neither the tensor nor the field */
    const char *field;
    tsr_dtype dtype;
    struct file_layout layout;            /* set by the call, once it has the header */
    struct tensor_entry *entry;           /* what a load found in the header */
    const struct file_identity *identity; /* the file that a load or a restore reads */
};

struct file_target {
    tsr_target target;
    const char *region_name;
    tsr_coords origin, shape; /* of its tensors */
    tsr_coords saved_shape;   /* that a save gives them in the file */
    bool packed, by_runs;     /* see struct piece_args */
    bool disjoint, complete;
    bool named; /* the program gave it a tensor name */
    VEC(struct file_tensor) tensors;
};

struct file_call {
    const char *verb; /* "load", as in "cannot load x.npy" */
    tsr_runtime *rt;
    tsr_file_desc desc;
    VEC(struct file_target) targets;
};

/* These start a call that has no target, one target, or the targets in `.tensors`. They have
 * already reported any error, and the call only returns it. file_call_end must follow, even after
 * an error. */
tsr_status file_call_begin(struct file_call *request, const char *verb, tsr_runtime *rt,
                           const tsr_file_desc *desc);
tsr_status file_call_begin_target(struct file_call *request, const char *verb, tsr_target target,
                                  const tsr_file_desc *desc);
tsr_status file_call_begin_list(struct file_call *request, const char *verb, tsr_runtime *rt,
                                const tsr_file_desc *desc);
void file_call_end(struct file_call *request);

/* The two steps of file_call_begin_list, for a caller that builds its own targets from the
 * items. */
tsr_status file_call_begin_empty(struct file_call *request, const char *verb, tsr_runtime *rt,
                                 const tsr_file_desc *desc);
tsr_status file_call_describe_item(const struct file_call *request, size_t index,
                                   struct target_info *info);

tsr_status file_call_list_metadata(const struct file_call *request, struct tensor_table *table,
                                   struct error *error);

/* Sets the origin, the shape and the packing, once `.target` is set. The tensor of a sparse region
 * has one dimension, and holds the packed elements. */
void file_target_measure(struct file_target *target, const struct target_info *info);

/* Item number `index` of `.tensors`. */
tsr_tensor file_call_item(const struct file_call *request, size_t index);

/* These are refuse_with and client_agree, but they put the verb and the path before the error. */
tsr_status file_call_refuse(const struct file_call *request, struct error *error);
tsr_status file_call_agree(const struct file_call *request, struct error *error,
                           struct digest digest);

/* Broadcasts the address from rank 0. */
tsr_status file_call_share(const struct file_call *request, struct temp_file_address *address);

/* Launches a task on each piece of each target, attributed to the user's line. The task's arguments
 * are `file`, whose size must be a multiple of 8, followed by a struct piece_args. The arguments
 * may differ between ranks, because a point gets those of the rank that runs it. */
tsr_status file_call_launch(const struct file_call *request, tsr_task_desc task,
                            tsr_privilege privilege, tsr_value file);
