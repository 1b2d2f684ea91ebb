/* Makes a captured graph with calls of NCCL cheap to launch.
 *
 * NCCL surrounds each captured call with nodes that wait for its events and record them. Over a
 * network it adds a host node, which posts the call to its proxy thread. The driver spends
 * microseconds of each launch on every such node and on the edges between them, whereas a line of
 * kernels costs it almost nothing. So those nodes are taken out of the graph, and their work is
 * enqueued around each launch, as NCCL itself does around a call that is not captured. Edges that
 * others imply are dropped too.
 *
 * Kernels and records still follow all the work that they followed. But the host's calls no longer
 * wait for the earlier work of the stream into which the graph is launched, so they can be made
 * while that runs. */
#pragma once

#include "base/memory.h"
#include "device/cuda/driver.h"

struct event_lists {
    VEC(struct CUevent_st *) awaited, recorded;
};

/* What a launch must enqueue in place of the nodes that were taken out. */
struct surroundings {
    /* The argument of cuda_make_calls, which the graph owns; or NULL. The calls go into a stream of
     * their own, and the launch follows them. */
    struct driver_host_node *calls;
    struct event_lists of_calls, of_launch; /* awaited before each, and recorded after it */
};

/* Leaves the graph as it is if a host node or a wait follows a kernel. Returns false if the driver
 * refuses a call, and the graph must then be discarded. */
bool cuda_simplify_graph(const struct recent_driver *cu, struct CUgraph_st *graph,
                         struct surroundings *surroundings);
void cuda_make_calls(void *calls);
void surroundings_free(struct surroundings *surroundings);
