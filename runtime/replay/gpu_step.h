/* Steps on the GPU. Their recorded nodes become sequences (scheduler/sequence.h), so that a step is
 * one node of the graph and one command graph, with its calls of NCCL.
 *
 * The node notes the uses of all the sequence's members at once. It is otherwise an ordinary node,
 * so steps follow each other on the device, and overlap with work that they do not depend on.
 *
 * A loop's node is submitted at the first call of a period, and the later calls join it. If the
 * loop breaks off, the node has noted uses for calls that never came. That only adds dependences.
 */
#pragma once

#include "runtime/replay/recording.h"

/* For a loop whose calls have their slots. Returns NULL unless all of their nodes suit a sequence.
 */
struct gpu_loop *gpu_loop_compile(tsr_runtime *rt, struct loop_call *calls, int period);
void gpu_loop_free(struct gpu_loop *loop); /* or NULL */

/* Takes every call of the loop that has nodes. Returns false if the caller must submit those. */
bool gpu_loop_release(tsr_runtime *rt, struct gpu_loop *loop, const struct loop_call *call,
                      const tsr_launch_desc *descs);

/* For a tsr_step's recording, which may also have nodes on the host. Each stretch of nodes on the
 * GPU becomes a sequence. Returns false if the caller must submit all the nodes. */
bool gpu_step_submit(tsr_runtime *rt, struct recording *recording, const tsr_launch_desc *descs);
void gpu_step_free(struct gpu_step *step); /* or NULL */
