/* A sequence is a list of nodes on the GPU, its members, that is made once and submitted many
 * times. A submission is a single node of the graph, which stands for some consecutive members. It
 * may go round from the last member to the first, as a loop does. The GPU's thread issues the
 * members one by one at first, and as one command graph once the same submission keeps coming. A
 * member that cannot be captured is issued by itself, between two command graphs.
 *
 * A submission is *open* while it may still grow, so that a loop's calls can join it as the program
 * makes them. It is closed by the program, by any later node, by a wait for it, or by the GPU's
 * thread if the program pauses. So no work is held back for long, wherever a loop breaks off.
 *
 * Only the program's thread calls these functions. */
#pragma once

#include "scheduler/scheduler.h"

struct gpu_sequence;

struct gpu_member {
    const struct node_model *model;
    const int *distances; /* to the members that it follows: 1 is the one just before it */
    size_t distance_count;
    /* Where its arguments are among those of a submission, and within the node. */
    size_t args_at, args_in_node, args_size;
};

bool gpu_sequence_accepts(const struct graph *graph, const struct node_model *model);
struct gpu_sequence *gpu_sequence_create(struct graph *graph);
void gpu_sequence_destroy(struct gpu_sequence *sequence); /* once its nodes have ended */

/* Returns the member's copy of the model, which may be changed until the first submission. */
struct node *gpu_sequence_add(struct gpu_sequence *sequence, const struct gpu_member *given);

/* Like node_create, for an open submission with no members yet. The node must be made to follow all
 * that any of the members it may get has to follow. It follows the last submission anyway, whose id
 * it returns; or 0. */
node_id gpu_sequence_open(struct gpu_sequence *sequence, int first);

/* Where the arguments of the members that are added next go; or NULL if no submission is open. */
char *gpu_sequence_arguments(struct gpu_sequence *sequence);

/* Adds the next members, once their arguments have been written. Returns false, and adds none, if
 * the submission has been closed meanwhile. */
bool gpu_sequence_extend(struct gpu_sequence *sequence, int count, bool closes);
