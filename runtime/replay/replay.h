/* The two fast paths, which make a launch with no analysis. They come before the checks and refuse
 * nothing: whatever is unusual or wrong goes on to launch/.
 *
 * An index launch that repeats on the same regions, or on new regions that have taken over their
 * roots, is recorded as it is analysed. A later iteration that finds the fields and their stores as
 * the recording found them copies the recorded nodes, and adds only their edges. See recording.h.
 *
 * A single task in a job of one rank takes the shortcut in shortcut.c. There each region's handle
 * remembers the instance that the last task found for it. */
#pragma once

#include "runtime/context/context.h"

struct replay_state {
    bool is_enabled;
    bool has_shortcut;
    struct cache repeated_launches; /* by the key of their recordings */
    uint64_t *launches_seen;        /* a Bloom filter of the keys of recent launches */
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
