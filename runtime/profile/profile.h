/* TSR_PROFILE, and NVTX ranges.
 *
 * While the job runs, each rank's recorder (base/recorder.h) appends records of its launches,
 * tasks, copies and messages to a file, which is called the rank's part. At the end, rank 0
 * receives the parts, corrects for the hosts' clocks, and writes one trace. If the job fails, the
 * parts stay on disk, and the tools make the trace from them; trace.h has the code that they share.
 *
 * This header starts and stops the recorder. Its calls do nothing if there is none. */
#pragma once

#include "runtime/context/context.h"
#include "scheduler/scheduler.h"

/* In this order, on every rank: before the graph opens; once messages can travel; when all nodes
 * have ended; and after the graph has stopped. The second and third block. */
void profile_open(tsr_runtime *rt);
tsr_status profile_start(tsr_runtime *rt, struct error *error);
tsr_status profile_finish(tsr_runtime *rt, struct error *error);
void profile_close(tsr_runtime *rt);

/* These go around a launch, and only if there is a recorder. */
struct profiled_launch {
    const struct label *label; /* NULL if the launch names no task, and so is not recorded */
    struct interval interval;
};
struct profiled_launch profile_launch_begin(tsr_runtime *rt, const tsr_launch_desc *desc);
void profile_launch_end(tsr_runtime *rt, struct profiled_launch launch);

/* For graph_setup. */
struct label *profile_describe(const struct node *node, struct record *record);
