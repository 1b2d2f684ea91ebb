/* What the public file calls have in common: their checks, their errors and their launch. */
#pragma once

#include "runtime/storage/client.h"
#include "runtime/storage/piece.h"

struct file_call {
    const char *verb; /* "load", as in "cannot load x.npy" */
    tsr_file_desc desc;
    tsr_target target;
    struct target_info info; /* only `rt`, for a call that has no target */
    tsr_dtype dtype;         /* of the region, as are these */
    tsr_coords origin, shape;
};

/* These start a call. Anything but TSR_OK is already reported, and is for the call to return. */
tsr_status file_call_begin(struct file_call *request, const char *verb, tsr_runtime *rt,
                           const tsr_file_desc *desc);
tsr_status file_call_begin_target(struct file_call *request, const char *verb, tsr_target target,
                                  const tsr_file_desc *desc);

/* client_refuse and client_agree, which put the verb and the path in front of the error. */
tsr_status file_call_refuse(const struct file_call *request, struct error *error);
tsr_status file_call_agree(const struct file_call *request, struct error *error,
                           struct digest digest);

/* Launches a task on each piece of the target, from the user's line. The arguments may differ from
 * rank to rank, since a point gets those of the rank that runs it. */
tsr_status file_call_launch(const struct file_call *request, tsr_task_desc task,
                            tsr_privilege privilege, tsr_value args);
