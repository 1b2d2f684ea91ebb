/* Makes a captured graph with calls of NCCL cheap to launch.
 *
 * NCCL surrounds each captured call with nodes that record its events, and over a network adds a
 * host node that posts the call to its proxy thread. The driver spends microseconds of each launch
 * on every such node and on every edge between them, whereas a line of kernels costs it almost
 * nothing. So the graph is rewritten in three ways, none of which removes an order between the
 * nodes that remain:
 * - A record of an event is dropped if another follows before anything waits for an event.
 * - A host node that follows only another host node is merged into that one.
 * - An edge is dropped if other edges imply it. */
#pragma once

#include "device/cuda/driver.h"

/* Leaves a graph with no host nodes and no records as it is. Returns false if the driver refuses a
 * call, and the graph must then be discarded. */
bool cuda_simplify_graph(const struct recent_driver *cu, struct CUgraph_st *graph);
