/* A launch's way through, in the order of this file:
 *   request.c    checks the call                                   the same on every rank
 *   shape.c      finds the grid, and each point's pieces
 *   placing.c    asks the mapper for ranks and variants
 *   conflicts.c  refuses points that would race
 *   plan.c       does those three once for each distinct index launch, and lists this rank's points
 *   index.c      tsr_index_launch; single.c is tsr_launch
 *   launch.c     claims the data, from coherence/
 *   layouts.c    finds how the variant wants it laid out           private to the rank
 *   cost.c       decides from past runs how many points share a node
 *   batches.c    makes those batches, and keeps their patches
 *   operands.c   binds their pieces to instances
 *   emit.c       makes the node, or runs tiny work at once
 *   run.c        runs a node's points                              on a worker
 *   call.c       calls the task's function */
#pragma once

#include "runtime/memory/patch.h"
#include "runtime/runtime.h"

/* For the runtime's own tasks: an access that gives a piece's elements, but none of its data. */
#define PRIVILEGE_OUTLINE ((tsr_privilege)7)

/* One field of one access, with its handle looked into. */
struct use {
    struct field *field;
    const tsr_region *region;
    const tsr_partition *partition; /* or NULL */
    const tsr_projection *projection;
    struct sets *sets; /* if it is sparse, or is to be packed as if it were */
    int piece;         /* of those, if it is a region; else -1 */
    int access;
    int first; /* the first use of its access */
    tsr_privilege privilege;
    tsr_op op;
    bool packed;
};

struct request {
    tsr_runtime *rt;
    tsr_launch_desc desc;
    tsr_site site;
    tsr_task *task;
    int use_count;
    bool shares_fields; /* two of its uses are of one field */
    bool is_sparse;     /* some use has sets */
    bool is_attached;   /* some field has attachments */
    bool reduces;       /* some use has an operator */
    bool is_plain; /* it reads and writes dense pieces, with no reduction or shadow in the way */
    struct use uses[TSR_MAX_ACCESSES];
};

tsr_status request_read(struct request *request, tsr_runtime *rt, const tsr_launch_desc *given,
                        bool is_index);

/* Refuses the launch: the message goes after the task's name. */
tsr_status request_refuse(const struct request *request, tsr_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

static inline bool use_writes(const struct use *use) {
    return use->privilege != TSR_PRIVILEGE_READ && use->privilege != PRIVILEGE_OUTLINE;
}

/* Launches a task of the runtime's own, from the program's line: over a grid if any target has one.
 */
tsr_status launch_own(tsr_runtime *rt, tsr_site site, tsr_task_desc task, tsr_value args,
                      const tsr_access *accesses, size_t count);

/* The grid of a launch, and how its points relate to the mesh and to each use's tiles. */
struct shape {
    tsr_coords grid; /* no axes for a single task */
    const char *names[TSR_MAX_AXES];
    const tsr_mesh *mesh; /* or NULL */
    struct embedding embedding;
    int64_t stride[TSR_MAX_ACCESSES][TSR_MAX_AXES];
    unsigned split_axes[TSR_MAX_ACCESSES];
    /* For the first use of a projected access: each point's place in the partition's grid, or -1.
     */
    int *picks[TSR_MAX_ACCESSES];
};

tsr_status shape_find(const struct request *request, struct shape *shape);
void shape_free(struct shape *shape); /* even after a refusal */

/* A tsr_launch_info, and what it points to. `shape` is NULL for a single task, here and below. */
struct description {
    tsr_launch_info launch;
    tsr_access_info accesses[TSR_MAX_ACCESSES];
    const tsr_access_info *pointers[TSR_MAX_ACCESSES];
};

void launch_describe(const struct request *request, const struct shape *shape,
                     struct description *out);

/* These return NULL or -1 after refusing the launch. */
struct placement *place_points(const struct request *request, const struct shape *shape);
int place_single(const struct request *request);

/* For points on this rank. An error is a failure, since other ranks do not see it, and then they
 * return false. The second gives the orders that each use may have under a variant with layouts. */
bool choose_variants(const struct request *request, const struct shape *shape, const int *points,
                     int count, uint8_t *variants);
bool choose_orders(const struct request *request, const struct shape *shape,
                   const struct variant *variant, uint8_t *orders);

tsr_status layouts_check(const struct request *request);
const struct access_layout *layout_of(const struct variant *variant,
                                      const struct use *use); /* or NULL */

/* The first is for pairs of dense uses, and needs no exchange; the second is for the others. */
tsr_status conflicts_check(const struct request *request, const struct spread *spreads);
tsr_status conflicts_check_sparse(const struct request *request, const struct claim *claims);

/* Consecutive points of this rank that run as one node. */
struct batch {
    int first, count;
};

/* What a rank needs to repeat an index launch. It holds no handle, and nodes point into it. */
struct launch_plan {
    tsr_coords grid;
    int use_count, point_count; /* the points of this rank */
    struct spread *spreads;     /* for each use */
    struct spread *sources;     /* for each use with margins: all the boxes that it reads */
    int *points;
    uint8_t *variants;
    uint8_t *orders;     /* for each variant, for each use */
    struct box *boxes;   /* of the views: for each point, for each use; likewise the next */
    int *turns;          /* how many earlier points may fold into the same elements */
    int *lanes;          /* for each use: how many of those could usefully run at once */
    int64_t point_bytes; /* of the largest point */
    bool any_on_gpu;
    VEC(struct cluster {
        int use;
        enum place place;
        struct box box; /* overlapping pieces, which are to share an instance */
    }) clusters;

    bool repeats;    /* it has been used before */
    int batch_limit; /* for which these were made: */
    VEC(struct batch) batches;
    box_list batch_boxes; /* for each batch, for each use */
    struct table bindings;
};

static inline size_t plan_at(const struct launch_plan *plan, int point, int use) {
    return (size_t)point * (size_t)plan->use_count + (size_t)use;
}

struct launch_plan *launch_plan_get(const struct request *request); /* NULL if refused or failed */
struct digest launch_key(const struct request *request);
void launch_plan_drop(void *graph, void *plan);

/* Where a plan's batches found their data, in some fields. Those of two buffers have one each. */
struct binding {
    uint64_t clustered;      /* the sum of the stores' versions when the clusters were last bound */
    struct patch *patches[]; /* for each batch, for each use */
};

void batches_make(struct launch_plan *plan, int limit);
struct binding *binding_get(const struct request *request, struct launch_plan *plan); /* or NULL */
void bindings_drop(struct launch_plan *plan);

/* The box of a use's view of a tile of its spread. */
struct box use_box(const struct use *use, const struct spread *spread, int tile);

/* See explaining.c. They are called only if there is an explainer, before the data is claimed. */
void explain_index_launch(const struct request *request, const struct launch_plan *plan);
void explain_single(const struct request *request, int rank, const struct variant *variant);

/* See margins.c. */
bool use_has_margins(const struct use *use);
struct spread margins_sources(const struct use *use, const struct spread *spread);
void margins_fill(const struct use *use, const struct box *piece, enum place place);

/* See common.c. */
struct common_reads {
    uint64_t uses; /* a mask */
    size_t count;
    struct span spans[TSR_MAX_ACCESSES];
    node_id gate;
    node_list *readers; /* the runtime's, for reuse */
};

void common_reads_open(struct common_reads *common, const struct request *request,
                       const struct launch_plan *plan);
struct instance *common_read_instance(const struct common_reads *common, int use);
void common_reads_close(struct common_reads *common, struct graph *graph);

/* How long a node is expected to take. A tiny one is over sooner than another core could have it.
 */
enum length { LENGTH_LONG /* or not known */, LENGTH_BRIEF, LENGTH_TINY };

/* See cost.c. */
enum length cost_length(const tsr_runtime *rt, struct variant *variant, int64_t point_bytes,
                        int points, int launch_points);
int cost_batch_limit(const tsr_runtime *rt, struct variant *variant, int64_t point_bytes,
                     int points);
bool cost_is_due(tsr_task *task, enum length length); /* to be measured, with this node */
void cost_note(struct variant *variant, int64_t point_bytes, int points, int64_t elapsed_ns);

/* What one task node is to do. */
struct work {
    const struct launch_plan *plan; /* NULL for a single task */
    struct batch batch;
    int home; /* a worker */
    enum length length;
    struct variant *variant;
    struct common_reads *common; /* or NULL */
    const uint8_t *orders;
    const struct box *boxes; /* for each use: the hull of the batch's pieces */
    const void *shared_args; /* if they are too large to copy into each node */
    int64_t point_bytes;
    bool keeps; /* its patches, in the slots */
    struct patch **slots[TSR_MAX_ACCESSES];
    struct store *stores[TSR_MAX_ACCESSES]; /* NULL where there is no data */
    const run_list *runs[TSR_MAX_ACCESSES]; /* of sparse pieces that are not empty */
};

enum { ARGS_IN_NODE = 256 };

struct launch {
    struct request request;
    int claim_count; /* an outline, which only the runtime asks for, comes last and claims nothing
                      */
    struct claim claims[TSR_MAX_ACCESSES];
    const struct footprint *footprints[TSR_MAX_ACCESSES]; /* even of claims that became dense */
    struct work work;
    struct common_reads common;
};

static inline bool launch_needs_claims(const struct request *request) {
    return !request->is_plain || request->rt->rank_count > 1;
}

/* In this order. Only the first can refuse, and it is left out if there is no need of claims. */
tsr_status launch_stake(struct launch *launch, const struct spread *spreads, const int *lanes);
void launch_grant(struct launch *launch);
tsr_status launch_finish(struct launch *launch);

/* Finds where a use's data is for the point in hand: in the field, a reduction's lane or a shadow.
 */
void launch_find_other_store(struct launch *launch, int u, int point, size_t lane);
static inline void launch_find_store(struct launch *launch, int u, int point, size_t lane) {
    launch->work.runs[u] = NULL;
    launch->work.stores[u] = launch->request.uses[u].field->store;
    if (!launch->request.is_plain) launch_find_other_store(launch, u, point, lane);
}

static inline void work_begin(struct launch *launch, const struct launch_plan *plan,
                              int64_t point_bytes) {
    const tsr_value *args = &launch->request.desc.args;
    launch->work.plan = plan;
    launch->work.point_bytes = point_bytes;
    launch->work.common = NULL;
    launch->work.shared_args =
        args->size > ARGS_IN_NODE ? memory_clone(args->data, args->size) : NULL;
}

static inline void work_end(const struct launch *launch) {
    if (launch->work.shared_args)
        graph_defer(launch->request.rt->graph, free, (void *)launch->work.shared_args);
}

void emit_work(const struct request *request, const struct work *work);

/* What a task sees of one use. */
struct operand {
    struct instance *instance; /* NULL if all its pieces are empty */
    const struct field_info *info;
    const run_list *runs;
    uint8_t access, privilege, op;
    bool overwrites, packed;
};

/* Each fills in an item for each use. The first is quick, makes no node, and returns false unless
 * all is as an earlier launch left it. The second returns false after a failure. */
bool operands_recall(const struct request *request, const struct work *work, enum place place,
                     const struct patch **patches, struct operand *operands);
bool operands_bind(const struct request *request, const struct work *work, enum place place,
                   struct span *spans, struct operand *operands);

struct task_node {
    struct node node;
    struct variant *variant;
    int count; /* of points */
    uint8_t use_count, access_count;
    bool timed;
    bool divisible;                 /* its points may run side by side */
    atomic_int next_point, sharers; /* 0 until it is shared among workers */
    const struct launch_plan *plan;
    const int *points;       /* NULL for a single task */
    const struct box *boxes; /* for each point, for each use */
    const void *args;
    size_t args_size;
    int64_t point_bytes;
    tsr_site site;
    struct operand operands[];
};

bool task_node_run(struct node *header, gpu_stream stream);
bool task_node_sign(const struct node *header, struct signature *signature); /* in tuning/ */

/* Runs its points on the CPU, and returns how many: fewer than all if they prove long while workers
 * are idle. */
int task_node_run_while_short(const struct task_node *node, const struct graph *graph);

/* Returns false if one of the points fails. */
bool call_points(const struct task_node *node, gpu_stream stream, int first, int end);

/* Lets a function look at the node's first point. A failure there only makes the answer false. */
bool call_consult(const struct task_node *node, bool (*ask)(tsr_call *call, void *context),
                  void *context);

/* Runs a function within the call, with other `data` in the views of the uses that have a copy. */
tsr_status call_on_copies(tsr_call *call, tsr_task_fn function, void *const *copies);

/* For the runtime's own tasks. */
int call_use_count(const tsr_call *call);
tsr_view call_use_view(const tsr_call *call, int use);
int call_tile(const tsr_call *call, int use);
const struct mover *call_mover(const tsr_call *call);
const struct task_node *call_node(const tsr_call *call);
const struct box *call_box(const tsr_call *call, int use);
