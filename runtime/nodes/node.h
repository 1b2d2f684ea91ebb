/* The graph's nodes that run tasks. A node runs some points of one launch; call/call.h has its
 * struct.
 *
 * A launch first fills in a draft on its stack. If the work is very short and has nothing to wait
 * for, the launching thread runs the draft at once. Otherwise the draft is copied into a node of
 * the graph. The times of past runs decide which, and how many points share a node. */
#pragma once

#include "runtime/call/call.h"

/* ---- cost.c ---- */

/* A tiny node ends sooner than it could be handed to another core. If it has nothing to wait
 * for, the launching thread runs it at once, and it never enters the graph. */
enum length { LENGTH_LONG /* or not known */, LENGTH_BRIEF, LENGTH_TINY };

struct pacing {
    int batch; /* the points that should share a node */
    enum length length;
};

static inline struct cost *cost_of(struct variant *variant, int64_t point_bytes) {
    return &variant->costs[63 - __builtin_clzll((uint64_t)point_bytes | 1)];
}

struct pacing cost_pace(struct variant *variant, int64_t point_bytes, int points);
void cost_note(struct variant *variant, int64_t point_bytes, int points, int64_t elapsed_ns);

/* From this many points on, a launch's analysis is costly enough to be worth saving. */
enum { MANY_PIECES = 128 };

/* Whether nodes that were made with one pacing will do where another is wanted. Other batches would
 * need a new analysis, which for many points a factor of two does not repay. */
static inline bool pacing_serves(struct pacing made, struct pacing wanted, int points) {
    if (made.length != wanted.length) return false;
    return made.batch == wanted.batch ||
           (made.length == LENGTH_BRIEF && points >= MANY_PIECES && made.batch > 2 &&
            (wanted.batch == made.batch / 2 || wanted.batch / 2 == made.batch));
}

/* Whether to time this node. Reading the clock can cost as much as a brief node, so only one in
 * 16 of those is timed. They are picked by a sequence with no short period, so that every launch
 * of a loop is timed eventually. */
static inline bool cost_is_due(tsr_task *task, bool brief) {
    return !brief || ++task->brief_nodes * 0x9e3779b9U < UINT32_MAX / 16;
}

/* ---- node.c ---- */

enum { ARGS_IN_NODE = 256 };

/* A node that is in no graph, with room for so many operands. */
#define TASK_DRAFT(most)                                                                           \
    union {                                                                                        \
        struct task_node node;                                                                     \
        char room[sizeof(struct task_node) + (most) * sizeof(struct operand) + ARGS_IN_NODE];      \
    }

/* Fills in a draft as a single task, except for its header and operands. */
static inline void task_node_describe(struct task_node *draft, struct variant *variant,
                                      int operand_count, const tsr_launch_desc *desc,
                                      int64_t point_bytes, const struct box *boxes) {
    draft->variant = variant;
    draft->label = variant->task->label;
    draft->count = 1;
    draft->operand_count = (uint16_t)operand_count;
    draft->access_count = (uint16_t)desc->access.count;
    draft->timed = draft->untuned = draft->divisible = false;
    atomic_init(&draft->next_point, 0);
    atomic_init(&draft->sharers, 0);
    draft->ragged = NULL;
    draft->domain = NULL;
    draft->points = NULL;
    draft->boxes = boxes;
    draft->views = NULL;
    draft->args = NULL;
    draft->args_size = (uint32_t)desc->args.size;
    draft->args_at = (uint32_t)(sizeof *draft + (size_t)operand_count * sizeof(struct operand));
    draft->point_bytes = point_bytes;
}

/* Points a node at its own copy of small arguments, and returns that; or NULL if it has none. */
static inline void *task_node_find_args(struct task_node *node) {
    if (!node->args_size || node->args_size > ARGS_IN_NODE) return NULL;
    void *args = (char *)node + node->args_at;
    node->args = args;
    return args;
}

/* Points a copy of a node of the graph at its own arguments, and a single task at its own boxes. */
static inline void task_node_relocate(struct task_node *node) {
    task_node_find_args(node);
    if (!node->domain) node->boxes = (const struct box *)(node->operands + node->operand_count);
}

/* Decides whether to sample the node's read-only data. It is called until the variant's
 * `sampled_keys` has the key. */
bool task_node_plan_sample(const struct task_node *node, uint64_t reads, uint64_t key);

static inline uint64_t *sampled_key_slot(struct variant *variant, uint64_t key) {
    return &variant->sampled_keys[(key >> 32) % COUNT_OF(variant->sampled_keys)];
}

/* A task may be launched with the right privileges in one place and the wrong ones in another. So
 * it is sampled for each source line and each set of operands that it only reads. */
static inline bool task_node_needs_sample(const struct task_node *node) {
    uint64_t reads = 0;
    for (int o = 0; o < node->operand_count; o++)
        reads = 2 * reads + (node->operands[o].privilege == TSR_PRIVILEGE_READ);
    if (!reads) return false;
    uint64_t key =
        (reads * 0x9e3779b97f4a7c15U + (uintptr_t)node->site.file) * 0x2545f4914f6cdd1dU +
        (uint64_t)node->site.line * 0x100000001U;
    return *sampled_key_slot(node->variant, key) != key && task_node_plan_sample(node, reads, key);
}

/* Gives a node what differs from one iteration of a loop to the next. */
static inline void task_node_renew(struct task_node *node, const tsr_launch_desc *desc) {
    void *args = task_node_find_args(node);
    if (args) memcpy(args, desc->args.data, desc->args.size);
    node->site = desc->header.site;
    node->timed = cost_is_due((tsr_task *)node->variant->task, node->node.brief);
    node->sampled = task_node_needs_sample(node);
}

/* Begins a node of the graph, as a copy of the draft. */
struct task_node *task_node_create(const struct task_node *draft, const tsr_launch_desc *desc,
                                   enum length length, int worker);

/* Removes the first points from the node that is being built. They have already run, and took
 * longer than expected. */
void task_node_skip(struct task_node *node, int points);

/* Counts points that this rank has been given, however they were launched. */
static inline void count_points(tsr_runtime *rt, tsr_task *task, enum place place, int count) {
    task->points += count;
    rt->counters.tasks += count;
    rt->counters.gpu_tasks += place == PLACE_GPU ? count : 0;
}

/* ---- run.c ---- */

bool task_node_run(struct node *header, struct queue *queue);

struct record task_node_record(const struct task_node *node, int first, int end); /* of points */

/* Runs the node's points on this thread, and returns how many ran. It stops early if they prove
 * long while workers are idle. After a failure it skips them all. */
int task_node_run_here(const struct task_node *node, const struct graph *graph);

/* ---- fault.c ---- */

/* As graph_setup's `describe_fault`. */
void describe_kernel_fault(void *runtime, const struct node *const *suspects, size_t count,
                           struct error *error);
