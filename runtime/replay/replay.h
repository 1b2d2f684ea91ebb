/* The fast paths, which make a call with no analysis. They come before the checks and refuse
 * nothing: whatever is unusual or wrong goes on to launch/.
 *
 * An index launch, a fill or a tsr_step (step.h) that repeats on the same regions, or on new
 * regions that have taken over their roots, is recorded as it is analysed. A later call that finds
 * the fields and their stores as the recording found them is replayed. See recording.h.
 *
 * Replayed calls that come round in the same order are a loop. Its nodes are compiled into one
 * schedule, and a call is then only compared with the one that is expected; see loop.h. Any other
 * replay copies its recorded nodes into the graph.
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
    uint64_t last_serial;        /* of a recording */
    struct loops loops;
    uint64_t *calls_seen; /* a Bloom filter of the keys of recent calls */
    int seen_count;
    struct prefetch_list { /* see prefetch.c */
        VEC(const void *) lines;
        uint64_t dropped;      /* lines that came before those */
        uintptr_t recent[256]; /* lines by their numbers */
    } prefetch_list;
};

/* These come after launches_open, and before launches_close. */
void fast_paths_open(tsr_runtime *rt);
void fast_paths_close(tsr_runtime *rt);

/* Each makes a launch, by its fast path or else by analysis. The public call has begun, and the
 * descriptor is of this version. */
tsr_status launch_index(tsr_runtime *rt, const tsr_launch_desc *desc);
tsr_status launch_single(tsr_runtime *rt, const tsr_launch_desc *desc);
