/* The fast paths, which make a call with no analysis. They come before the checks and refuse
 * nothing: whatever is unusual or wrong goes on to launch/.
 *
 * An index launch, a fill and a run of a tsr_step (step.h) all take one path, in replay.c. A call
 * that repeats on the same regions, or on new regions that have taken over their roots, is recorded
 * as it is analysed (recording.h). Replaying a recording has two halves, and a loop of such calls
 * (loop.h) can save either:
 *
 *                        by itself                       in a loop
 *   the fields' state    is checked, and then updated    is left alone while the loop is steady
 *   the nodes            are copied into the graph       are released from the loop's schedule
 *
 * A single task that needs no message takes the shortcut in shortcut.c. There each region's handle
 * remembers the instance that the last task found for it. */
#pragma once

#include "runtime/context/context.h"
#include "runtime/replay/loop.h"

struct replay_state {
    bool is_enabled;
    bool has_shortcut;
    void *last_written[4];       /* the shortcut's last few regions, as the program names them */
    struct cache repeated_calls; /* by the key of their recordings */
    uint64_t last_serial;        /* of a recording or a repeated call */
    struct loops loops;
    uint64_t *calls_seen; /* a Bloom filter of the keys of recent calls */
    int seen_count;
};

/* These come after launches_open, and before launches_close. */
void fast_paths_open(tsr_runtime *rt);
void fast_paths_close(tsr_runtime *rt);

/* Each makes a launch, by its fast path or else by analysis. The descriptor is of this version.
 * The public call has begun, though for an index launch it need not have interrupted a loop. */
tsr_status launch_index(tsr_runtime *rt, const tsr_launch_desc *desc);
tsr_status launch_single(tsr_runtime *rt, const tsr_launch_desc *desc);
