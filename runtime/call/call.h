/* A call is a task's function running at one point. This folder calls that function, and answers
 * the tsr_call_* questions that it asks.
 *
 * A `task_node` is the graph's node for some points of one launch. It has an operand for each field
 * of each access, and a box for each operand at each point. A `tsr_call` lives on the stack of the
 * thread that runs the node, and says which of its points is running. A view is made from the
 * operand's instance and that point's box, only when the task asks for it. */
#pragma once

#include "runtime/context/context.h"
#include "runtime/handles/handles.h"
#include "scheduler/children.h"

/* The points of an index launch that this rank runs. It is part of the launch's plan. */
struct launch_domain {
    tsr_coords grid;
    int *points;                        /* by their numbers in the grid */
    struct distribution *distributions; /* for each operand: the piece of every point of the grid */
};

enum operand_flag {
    OPERAND_PERIODIC = 1,
    OPERAND_HAS_PERIOD = 2, /* it is periodic, and has `period` in place of `runs` */
    OPERAND_LACKS_RUNS = 4  /* it is a child's part of a packed or periodic piece */
};

/* What a task sees of one operand. */
struct operand {
    struct instance *instance; /* NULL if all its pieces are empty */
    const struct field_info *info;
    union {
        const run_list *runs;
        const struct box *period; /* round which its pieces wrap */
    };
    uint16_t access;
    uint8_t privilege, op;
    uint8_t column; /* 1 more than its field's number, if it is ragged; or else 0 */
    bool overwrites, packed;
    uint8_t flags; /* bit fields would make it slower to fill in */
};

/* The piece's elements, if they have been listed; or NULL. */
static inline const run_list *operand_runs(const struct operand *operand) {
    return operand->flags & OPERAND_HAS_PERIOD ? NULL : operand->runs;
}

/* NULL if the piece is all of its view, as a periodic one is, though it reaches past its region. */
static inline const run_list *operand_sparse_runs(const struct operand *operand) {
    return operand->packed || operand->flags & OPERAND_PERIODIC ? NULL : operand->runs;
}

struct task_node {
    struct node node;
    struct variant *variant;
    struct label *label; /* its task's */
    int count;           /* of points */
    uint16_t operand_count, access_count;
    bool timed;
    bool untuned;   /* it takes the first choice that serves it, whatever tuning has found */
    bool sampled;   /* see check/sample.h */
    bool divisible; /* its points may run side by side */
    atomic_int next_point, sharers;     /* 0 until it is shared among workers */
    const struct launch_domain *domain; /* NULL for a single task */
    const int *points;                  /* likewise; or else a part of the domain's */
    const struct box *boxes;            /* for each point, for each operand */
    const tsr_view *views;              /* for each point, for each access; or NULL */
    const void *args;
    uint32_t args_size;
    uint32_t args_at; /* within the node, if they are small */
    int64_t point_bytes;
    tsr_site site;
    struct ragged_use *ragged; /* for each access; NULL unless one of them is ragged */
    _Alignas(max_align_t) struct operand operands[];
};

/* The variant and parameters that run a call, if tuning/ has had to choose them. */
struct choice {
    const struct variant *variant;
    int combination;     /* of its parameters, numbered row-major */
    struct trial *trial; /* NULL unless it is being timed */
};

/* Set while a function of that variant runs. */
extern _Thread_local const struct choice *current_choice __attribute__((tls_model("initial-exec")));

/* ---- call.c ---- */

/* The children that a call has submitted; see nested/. It is part of the call's scratch memory. */
struct children {
    struct child_group group;
    _Atomic(struct error *) failure; /* the first */
    int submitted;
    atomic_bool are_tiny; /* the last to be timed took less than handing it over would */
    /* By how much the timed children that reduce have outlasted the filling and folding of their
     * buffers, in all. While it is negative, such children take turns and get no buffers. */
    _Atomic int64_t ns_beyond_buffers;
    pthread_mutex_t fold_lock; /* held to fold a child's buffer into the call's views */
    struct child_entry {       /* the start of a child's allocation */
        struct child child;
        struct child_entry *older;
    } * newest;
};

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
    int end;                           /* of the points that call_points was given */
    bool has_childs_failure;           /* set along with `failure` */
    struct children *children;         /* or NULL */
    const struct child_launch *launch; /* NULL unless it is a child */
};

/* An initialiser would clear the call with a slow string instruction. */
static inline void call_prepare(tsr_call *call, const struct task_node *node, struct mover mover,
                                int first, int end) {
    call->node = node;
    call->at = first;
    call->end = end;
    call->mover = mover;
    call->scratch = (__typeof__(call->scratch)){0};
    call->copies = NULL;
    call->failure = NULL;
    call->children = NULL;
    call->launch = NULL;
}

/* The call waits for these children when its function returns. */
struct children *call_open_children(tsr_call *call, const struct child_group *outer);
void call_await_children(tsr_call *call);

/* Takes over a child's failure, which may be NULL. */
static inline void call_adopt_failure(tsr_call *call, struct error *failure) {
    if (!failure) return;
    if (call->failure) {
        free(failure);
        return;
    }
    call->failure = failure;
    call->has_childs_failure = true;
}

/* Runs the points from `first` up to `end`: `walk` does, by calling call_until, and may stop early.
 * Returns the first point that has not been run, or its complement if the one before has failed. */
int call_points(const struct task_node *node, struct queue *queue, int first, int end,
                void (*walk)(void *call));
bool call_until(tsr_call *call, int end); /* false if a point fails */
void call_until_end(void *call);          /* the plain `walk` */

/* Fails the job with the call's failure, which it frees. */
void call_report_failure(tsr_call *call);

/* For a point that is about to run in a troubled graph. Returns false if it would read poison, and
 * so must be skipped. Either way, what it writes gets the poison that it should have. */
bool call_passes_poison(const struct task_node *node, int at);

/* Asks a function of the program's about the call. If it throws, that fails the call. */
bool call_ask(tsr_call *call, bool (*question)(tsr_call *call));

/* Lets a function look at the node's first point. A failure there only makes the answer false. */
bool call_consult(const struct task_node *node, bool (*ask)(tsr_call *call, void *context),
                  void *context);

/* Runs a function within the call, with another view for each operand. */
tsr_status call_on_copies(tsr_call *call, tsr_task_fn function, const tsr_view *copies);

/* Makes the `views` of a node on the host, which is to run many times. */
void task_node_list_views(struct task_node *node, tsr_view *views);

/* For the runtime's own tasks. */
int call_operand_count(const tsr_call *call);
tsr_view call_operand_view(const tsr_call *call, int index);
int call_tile(const tsr_call *call, int index);
const struct mover *call_mover(const tsr_call *call);
const struct task_node *call_node(const tsr_call *call);
const struct box *call_box(const tsr_call *call, int index);

static inline tsr_runtime *runtime_of_call(const tsr_call *call) {
    return call->node->variant->task->handle.rt;
}

/* ---- ragged.c ---- */

tsr_view call_ragged_view(const tsr_call *call, const struct operand *operand);
