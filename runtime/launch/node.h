/* The node that runs some points of a launch, and how long it is expected to take. */
#pragma once

#include "runtime/runtime.h"

struct launch_plan;

/* ---- cost.c ---- */

/* A tiny node is over sooner than another core could have it. If it has nothing to wait for, the
 * thread that launches runs it at once, and it never enters the graph. */
enum length { LENGTH_LONG /* or not known */, LENGTH_BRIEF, LENGTH_TINY };

struct pacing {
    int batch; /* the points that should share a node */
    enum length length;
};

struct pacing cost_pace(struct variant *variant, int64_t point_bytes, int points);
void cost_note(struct variant *variant, int64_t point_bytes, int points, int64_t elapsed_ns);

/* The clock costs as much as a brief node may, so few are timed: by a sequence with no period, so
 * that each launch of a loop has its turn. */
static inline bool cost_is_due(const tsr_task *task, bool brief) {
    return !brief || ++task->handle.rt->brief_nodes * 0x9e3779b9U < UINT32_MAX / 16;
}

/* ---- node.c ---- */

/* What a task sees of one use. */
struct operand {
    struct instance *instance; /* NULL if all its pieces are empty */
    const struct field_info *info;
    const run_list *runs;
    uint8_t access, privilege, op;
    bool overwrites, packed;
    bool is_periodic;
};

struct task_node {
    struct node node;
    struct variant *variant;
    struct label *label; /* its task's */
    int count;           /* of points */
    uint8_t use_count, access_count;
    bool timed;
    bool sampled;                   /* see check/sample.h */
    bool divisible;                 /* its points may run side by side */
    atomic_int next_point, sharers; /* 0 until it is shared among workers */
    const struct launch_plan *plan;
    const int *points;       /* NULL for a single task */
    const struct box *boxes; /* for each point, for each use */
    const void *args;
    uint32_t args_size;
    uint16_t args_at; /* within the node, if they are small */
    int64_t point_bytes;
    tsr_site site;
    _Alignas(max_align_t) struct operand operands[];
};

enum { ARGS_IN_NODE = 256 };

/* A node that is in no graph. */
union task_draft {
    struct task_node node;
    char room[sizeof(struct task_node) + TSR_MAX_ACCESSES * sizeof(struct operand) + ARGS_IN_NODE];
};

/* Fills in a draft as a single task, but for its header and operands. */
static inline void task_node_describe(struct task_node *draft, struct variant *variant,
                                      int use_count, const tsr_launch_desc *desc,
                                      int64_t point_bytes, const struct box *boxes) {
    draft->variant = variant;
    draft->label = desc->task->label;
    draft->count = 1;
    draft->use_count = (uint8_t)use_count;
    draft->access_count = (uint8_t)desc->access.count;
    draft->timed = draft->divisible = false;
    atomic_init(&draft->next_point, 0);
    atomic_init(&draft->sharers, 0);
    draft->plan = NULL;
    draft->points = NULL;
    draft->boxes = boxes;
    draft->args = NULL;
    draft->args_size = (uint32_t)desc->args.size;
    draft->args_at = (uint16_t)(sizeof *draft + (size_t)use_count * sizeof(struct operand));
    draft->point_bytes = point_bytes;
}

/* Points a node at its own copy of small arguments, and returns that; or NULL if it has none. */
static inline void *task_node_find_args(struct task_node *node) {
    if (!node->args_size || node->args_size > ARGS_IN_NODE) return NULL;
    void *args = (char *)node + node->args_at;
    node->args = args;
    return args;
}

/* Decides whether the node's read-only data is sampled, until its launch has its bit. */
bool task_node_plan_sample(const struct task_node *node, uint64_t line_bit);

/* Gives a node what differs from one trip of a loop to the next. */
static inline void task_node_renew(struct task_node *node, const tsr_launch_desc *desc) {
    void *args = task_node_find_args(node);
    if (args) memcpy(args, desc->args.data, desc->args.size);
    node->site = desc->header.site;
    node->timed = cost_is_due(desc->task, node->node.brief);
    uint64_t line_bit = UINT64_C(1) << (node->site.line & 63);
    node->sampled =
        !(node->variant->sampled_lines & line_bit) && task_node_plan_sample(node, line_bit);
}

/* Begins a node of the graph, like a draft. */
struct task_node *task_node_create(const struct task_node *draft, const tsr_launch_desc *desc,
                                   enum length length, int home);

/* For the node that is being built: its first points have been run, and were not short. */
void task_node_skip(struct task_node *node, int points);

/* ---- run.c ---- */

bool task_node_run(struct node *header, struct queue *queue);
bool task_node_sign(const struct node *header, struct signature *signature); /* in tuning/ */

struct record task_node_record(const struct task_node *node, int first, int end); /* of points */

/* Runs its points on this thread, and returns how many: fewer than all if they prove long while
 * workers are idle. After a failure it skips them all. */
int task_node_run_here(const struct task_node *node, const struct graph *graph);

/* ---- fault.c ---- */

/* As graph_setup's `describe_fault`. */
void word_kernel_fault(void *runtime, const struct node *const *suspects, size_t count,
                       struct error *error);

/* ---- call.c ---- */

struct tsr_call {
    const struct task_node *node;
    int at; /* among the node's points */
    struct mover mover;
    VEC(struct scratch {
        void *data;
        bool on_host;
    }) scratch;
    const tsr_view *copies; /* see call_on_copies */
    struct error *failure;  /* made when the point fails */
    struct user_code code;
    int end; /* of the points that call_points was given */
};

/* Runs the points from `first` up to `end`: `walk` does, by calling call_until, and may stop early.
 * Returns the first point that has not been run, or -1 if one has failed. */
int call_points(const struct task_node *node, struct queue *queue, int first, int end,
                void (*walk)(void *call));
bool call_until(tsr_call *call, int end); /* false if a point fails */
void call_until_end(void *call);          /* the plain `walk` */

/* Fails the job with the call's failure, which it frees. */
void call_report_failure(tsr_call *call);

/* Asks a function of the program's about the call. If it throws, that fails the call. */
bool call_ask(tsr_call *call, bool (*question)(tsr_call *call));

/* Lets a function look at the node's first point. A failure there only makes the answer false. */
bool call_consult(const struct task_node *node, bool (*ask)(tsr_call *call, void *context),
                  void *context);

/* Runs a function within the call, with another view for each use. */
tsr_status call_on_copies(tsr_call *call, tsr_task_fn function, const tsr_view *copies);

/* For the runtime's own tasks. */
int call_use_count(const tsr_call *call);
tsr_view call_use_view(const tsr_call *call, int use);
int call_tile(const tsr_call *call, int use);
const struct mover *call_mover(const tsr_call *call);
const struct task_node *call_node(const tsr_call *call);
const struct box *call_box(const tsr_call *call, int use);
