/* CUDA graphs, made by capturing steps of work. As in gpu.h, one thread at a time calls these, and
 * they need a driver for which gpu_info's `is_recent` is set.
 *
 * Steps that may run side by side are given different streams, which no other work is given. So
 * what a step keeps for each stream is safe, as long as all graphs are launched on one. */
#pragma once

#include "device/cuda/gpu.h"

enum { MOST_STEPS = 128 };

typedef unsigned __int128 step_set;

struct gpu_graph;

/* Enqueues a step's work, and returns whether it could. It gets no memory from gpu_allocate. */
typedef bool step_fn(void *context, int step, gpu_stream stream);

/* Nothing is run. Each step follows the earlier ones in `after`. Returns NULL if a step fails, or
 * does more than run kernels and set or copy device memory; `culprit` is then that step, and -1 if
 * none is to blame. */
struct gpu_graph *gpu_graph_capture(struct gpu *gpu, const step_set *after, int count, step_fn *run,
                                    void *context, int *culprit);

/* For a step whose work all goes through gpu_launch: runs it again, and puts its new arguments and
 * shapes in the graph, for later launches. Returns false if it fails or has other kernels now, and
 * then the graph must not be launched until that step has been revised. */
bool gpu_graph_revise(struct gpu *gpu, struct gpu_graph *graph, int step, step_fn *run,
                      void *context);

tsr_status gpu_graph_launch(struct gpu *gpu, const struct gpu_graph *graph, gpu_stream stream,
                            struct error *error);
void gpu_graph_destroy(struct gpu *gpu, struct gpu_graph *graph); /* even while it runs */

bool gpu_is_recording(const struct gpu *gpu); /* a step is being captured or revised */
