/* The analysis of a launch: from the program's descriptor to nodes of the graph.
 *
 * A launch is first prepared, which may refuse it and changes no data. It is then emitted, which
 * cannot be refused. index.c and single.c lead through the steps, which this header declares in
 * order:
 *   request.c     checks the call                                   the same on every rank
 *   shape.c       finds the grid, and each point's pieces
 *   queries.c     describes the launch to the mapper
 *   placement.c   asks the mapper for ranks
 *   conflicts.c   refuses points that would race
 *   variants.c    asks the mapper for variants and layouts          private to the rank
 *   replicas.c    finds the points that repeat others, in a launch with .replicated
 *   points.c      lists this rank's points, and batches short ones
 *   plan.c        does all of those once for each distinct index launch
 *   margins.c     fills the halos of periodic pieces, or folds them back
 *   emit.c        acquires the data, and submits a node for each batch
 *   operands.c    binds a node's pieces to instances
 * nodes/ and call/ then run the points. A launch that has come before may skip all of this; see
 * replay/replay.h. */
#pragma once

#include "runtime/launch/logged.h"
#include "runtime/nodes/node.h"
#include "runtime/refusals/handle_checks.h"

/* What this layer keeps from one launch to the next. */
struct launch_state {
    struct cache plans;
    struct launch_workspace *workspace;
    uint64_t requests;           /* that have been read */
    bool asks_priority;          /* of the mapper, for each launch */
    node_id last_effect;         /* the last task with .effects, which the next one follows */
    struct dot_graph *dot_graph; /* NULL except on rank 0, under TSR_GRAPH */
    uint64_t large_plans[64];    /* the keys of the last few that were made */
    size_t large_plan_count;
};

/* These need the graph and the mapper. They leave `dot_graph` alone. */
void launches_open(tsr_runtime *rt);
void launches_close(tsr_runtime *rt);

/* ---- request.c ---- */

/* For the runtime's own tasks: an access that gives a piece's elements, but none of its data. */
#define PRIVILEGE_OUTLINE ((tsr_privilege)7)

/* One field of one access, with its handle resolved. */
struct operand_request {
    struct field *field;
    const tsr_region *region;
    const tsr_partition *partition; /* or NULL */
    const tsr_projection *projection;
    struct sets *sets; /* if it is sparse, or is to be packed as if it were */
    int piece;         /* of those, if it is a region; else -1 */
    int reach;         /* of an APPEND */
    int access;
    int first; /* the first operand of its access */
    tsr_privilege privilege;
    tsr_op op;
    bool packed;
    bool has_margins; /* it uses periodic pieces as dense boxes, and has no sets; see margins.c */
};

struct request {
    tsr_runtime *rt;
    tsr_launch_desc desc;
    tsr_site site;
    tsr_task *task;
    struct logged_launch logged;
    int operand_count;
    bool shares_fields; /* two of its operands are of one field */
    bool is_sparse;     /* some operand has sets */
    bool is_ragged;     /* some operand is of a ragged partition */
    bool is_attached;   /* some field has attachments */
    bool reduces;       /* some operand has an operator */
    struct operand_request *operands;
};

tsr_status request_read(struct request *request, tsr_runtime *rt, const tsr_launch_desc *given,
                        bool is_index);

/* Refuses the launch: the message goes after the task's name. */
tsr_status request_refuse(const struct request *request, tsr_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

static inline bool operand_writes(const struct operand_request *operand) {
    return operand->privilege != TSR_PRIVILEGE_READ && operand->privilege != PRIVILEGE_OUTLINE;
}

/* Whether each point needs stores of its own; see coherence/ordered.c. */
static inline bool request_reduces_in_order(const struct request *request) {
    return request->reduces && request->rt->settings.reproducible;
}

/* Checks that the layouts which the task's variants state can serve the accesses. */
tsr_status layouts_check(const struct request *request);

/* ---- shape.c ---- */

/* The grid of a launch, and how its points relate to the mesh and to each operand's tiles. */
struct shape {
    tsr_coords grid; /* no axes for a single task */
    const char *names[TSR_MAX_AXES];
    const tsr_mesh *mesh; /* or NULL */
    struct embedding embedding;
    int operand_count; /* the length of these: */
    int64_t (*stride)[TSR_MAX_AXES];
    unsigned *split_axes;
    /* For a projected access's first operand: each point's place in the partition's grid, or -1. */
    int **picks;
};

void shape_init(struct shape *shape, int operand_count); /* as zeros */
tsr_status shape_find(const struct request *request, struct shape *shape);
void shape_free(struct shape *shape); /* even after a refusal */

/* ---- queries.c ---- */

int64_t largest_piece(const struct operand_request *operand); /* in elements */
int64_t largest_piece_bytes(tsr_target target);               /* with all its fields */

/* `shape` is NULL for a single task, here and below. The accesses are in the workspace. */
void launch_describe(const struct request *request, const struct shape *shape,
                     tsr_launch_info *launch);

/* A place query, and what its `holder` callback needs. The caller sets each point's default rank.
 */
struct place_context {
    tsr_place_query query;
    const struct request *request;
    const struct shape *shape;
    tsr_launch_info description;
    bool asked_holder;
};

void place_context_init(struct place_context *context, const struct request *request,
                        const struct shape *shape);
void place_context_set_point(struct place_context *context, int64_t point);
struct digest inputs_key(const struct request *request); /* of who holds its fields */

/* A digest of everything that the mapper has seen in its queries. Unlike a plan's key, it is the
 * same on every rank. */
struct digest question_key(const struct place_context *context);

/* ---- placement.c ---- */

/* These return NULL or -1 after refusing the launch. */
struct placement *place_points(const struct request *request, const struct shape *shape);
int place_single(const struct request *request);

/* ---- conflicts.c ---- */

/* The first is for pairs of dense operands, and needs no exchange; the second is for the others. */
tsr_status conflicts_check(const struct request *request, const struct distribution *distributions);
tsr_status conflicts_check_sparse(const struct request *request,
                                  const struct requirement *requirements);

/* ---- variants.c ---- */

/* Sets the request's priority, for a mapper that chooses it. It may refuse the launch. */
tsr_status choose_priority(struct request *request, bool is_index);

/* These choose for points that run here, as if on `rank`. Other ranks would not see an error, so an
 * error is a failure, and these then return false. choose_orders gives the orders that each operand
 * may have, for a variant with layouts. */
bool choose_variants(const struct request *request, const struct shape *shape, const int *points,
                     int count, int rank, uint8_t *variants);
bool choose_orders(const struct request *request, const struct shape *shape,
                   const struct variant *variant, uint8_t *orders);

/* ---- points.c and plan.c ---- */

/* Consecutive points of this rank that run as one node. */
struct batch {
    int first, count;
};
typedef VEC(struct batch) batch_list;

/* What a rank needs to repeat an index launch. It holds no handle, and nodes point into it. */
struct launch_plan {
    int references; /* by the cache, and by repeated launches */
    struct launch_domain domain;
    int operand_count, point_count; /* the points of this rank */
    struct margins *margins;        /* for each operand, if any has margins; else NULL */
    uint8_t *variants;
    uint8_t *orders;     /* for each variant, for each operand */
    struct box *boxes;   /* of the views: for each point, for each operand; likewise the next */
    int *turns;          /* how many earlier points may fold into the same elements */
    int *buffer_counts;  /* for each operand: how many of those could usefully run at once */
    int64_t point_bytes; /* of the largest point */
    bool any_on_gpu;
    VEC(struct cluster {
        int index;
        enum place place;
        struct box box; /* overlapping pieces, which are to share an instance */
    }) clusters;

    int batch_limit; /* for which these were made: */
    batch_list batches;
    box_list batch_boxes; /* for each batch, for each operand */
};

static inline size_t plan_at(const struct launch_plan *plan, int point, int index) {
    return (size_t)point * (size_t)plan->operand_count + (size_t)index;
}

/* Refuses conflicts, and chooses the variants of the plan's points, none of which is a replica. */
bool plan_distinct_points(const struct request *request, const struct shape *shape,
                          struct launch_plan *plan);

/* Fills in the rest of a plan that has its distributions, points and variants. Returns false after
 * a failure. */
bool points_plan(const struct request *request, const struct shape *shape,
                 struct launch_plan *plan);

/* The box of an operand's view of a tile of its distribution. */
struct box operand_box(const struct operand_request *operand,
                       const struct distribution *distribution, int tile);

/* A partition of the region that has the same pieces with halos, or NULL. */
static inline const tsr_partition *operand_with_halo(const struct operand_request *operand) {
    if (!operand->partition || operand->projection) return NULL;
    VEC_EACH(hint, &operand->region->root->with_halos) {
        if (digest_equal(hint->core, operand->partition->tiling.key)) return hint->partition;
    }
    return NULL;
}

struct launch_plan *launch_plan_get(const struct request *request); /* NULL if refused or failed */
struct digest launch_plan_key(const struct request *request);
void launch_plan_drop(void *graph, void *plan);

/* ---- margins.c ---- */

/* Whether its pieces are periodic, and wrap round a region that is not empty. */
bool partition_has_margins(const tsr_partition *partition);

/* Makes a request's uses of periodic pieces dense, where they can be. */
void margins_choose(struct request *request);

/* Whether its points that cross an edge read from field_wrapped_store. */
bool operand_reads_wrapped_store(const struct operand_request *operand);
/* Whether it has margins, but other elements of the field lie past its edges. */
bool operand_wraps_in_subregion(const struct operand_request *operand);

/* The first is for a plan that has its distributions. */
void margins_plan(const struct request *request, struct launch_plan *plan);
void margins_free(struct launch_plan *plan);

/* The box round which an operand with margins wraps. It lasts as long as the plan. */
const struct box *margins_period(const struct launch_plan *plan, int o);

/* These are for a plan with margins. The first makes the launch's requirements ask for the elements
 * that the halos wrap round to. The second comes after they are acquired and the points batched.
 * The third follows work_find_store for each batch, and the last follows all the batches. */
struct launch;
void margins_require(struct launch *launch, const struct launch_plan *plan);
void margins_fill(const struct request *request, struct launch_plan *plan);
void margins_find_stores(struct launch *launch);
void margins_clear(const struct launch *launch); /* before points reduce into them in place */
void margins_fold(const struct launch *launch);

/* ---- emit.c: region requirements ---- */

/* What one task node is to do. */
struct work {
    const struct launch_plan *plan; /* NULL for a single task */
    struct batch batch;
    int worker; /* the preferred one */
    enum length length;
    struct variant *variant;
    const uint8_t *orders;
    const struct box *boxes;      /* for each operand: the hull of the batch's pieces */
    struct ragged_access *ragged; /* for each access, if the request is ragged */
    const void *shared_args;      /* if they are too large to copy into each node */
    int64_t point_bytes;
    struct store *stores[TSR_MAX_LAUNCH_FIELDS]; /* NULL where there is no data */
    const run_list *runs[TSR_MAX_LAUNCH_FIELDS]; /* of sparse pieces that are not empty */
};

/* The state of the launch that is being analysed. */
struct launch {
    struct request request;
    /* An operand with PRIVILEGE_OUTLINE, which only the runtime uses, comes last and has no
     * requirement. */
    int requirement_count;
    struct requirement requirements[TSR_MAX_LAUNCH_FIELDS];
    const struct footprint
        *footprints[TSR_MAX_LAUNCH_FIELDS];          /* even of requirements that became dense */
    const struct distribution *ragged_distributions; /* for each operand */
    struct work work;
};

/* In this order. Only the first can refuse. */
tsr_status launch_prepare(struct launch *launch, const struct distribution *distributions,
                          const int *buffer_counts);
void launch_acquire(struct launch *launch, int64_t points);
void launch_finish(struct launch *launch);

/* ---- ragged.c ---- */

/* For an operand that is ragged or appends: completes it, and returns what is wrong or NULL. */
const char *ragged_read_operand(const struct request *request, struct operand_request *operand,
                                const tsr_access *access, int field_count);

/* The rest are for ragged requests. This one may also give an index launch its grid. */
tsr_status ragged_check(struct request *request, bool is_index);

/* Each is part of the launch_* function of the same name. */
void ragged_launch_prepare(struct launch *launch, const struct distribution *distributions);
void ragged_launch_acquire(struct launch *launch);
void ragged_launch_finish(struct launch *launch);

/* Before a task's node is built, while it is, and after it has been submitted. */
void ragged_node_begin(const struct request *request, const struct work *work,
                       struct task_node *draft);
void ragged_node_depend(const struct task_node *draft);
void ragged_node_end(const struct request *request, const struct work *work,
                     const struct task_node *draft, node_id task);

/* ---- replicas.c ---- */

/* Whether every rank that has a replica computes it. The answer is the same on every rank. */
bool replicas_all_compute(const struct request *request);

/* Like plan_distinct_points, for a launch with .replicated. It may also change the plan's points
 * and distributions. */
bool replicas_plan(const struct request *request, const struct shape *shape,
                   const struct placement *placement, struct launch_plan *plan);

/* Fails the job if the mapper has chosen other variants on another rank. `ranks` is a digest of
 * where the first replicas are. */
void replicas_check_variants(const struct request *request, const struct shape *shape,
                             struct digest ranks, const uint8_t *variants, int count);

/* For TSR_CHECK, after the launch's nodes: fails the job if two ranks wrote different bits. */
void replicas_compare(const struct launch *launch);

/* ---- points.c: batches ---- */

void batches_make(struct launch_plan *plan, int limit, int workers);

/* Joins consecutive points that have one variant, and whose pieces together are a box for each of
 * some operands. It replaces the lists' contents, with a box for each batch and such operand. */
struct batching {
    int first_operand, operand_count;
    int most_points;
    int64_t most_growth; /* in elements, beyond a batch's first piece */
    bool are_shares; /* each `most_points` in turn are one worker's, so no batch spans two lots */
};
void batches_find(const struct launch_plan *plan, struct batching how, batch_list *batches,
                  box_list *boxes);

/* ---- emit.c and operands.c ---- */

/* work_begin and work_end go around the making of a launch's nodes. Between them,
 * work_find_store finds an operand's store for one point: the field's own, a reduction buffer or
 * a ghost copy. */
void work_begin(struct launch *launch, const struct launch_plan *plan, int64_t point_bytes);
void work_find_store(struct launch *launch, int o, int point, size_t buffer);
void work_end(const struct launch *launch);

/* Before an index launch's nodes, and after its data has been acquired. */
void gather_crossing_pieces(const struct request *request, const struct launch_plan *plan);

/* Each fills in a span for each operand. The second returns false after a failure. It sets `zeros`
 * to the sums that the task is to overwrite, and that must then be added to zero. */
void emit_work(const struct request *request, const struct work *work, struct span *spans);
bool operands_bind(const struct request *request, const struct work *work, enum place place,
                   struct span *spans, struct operand *operands, int_list *zeros);

/* ---- explain.c ---- */

/* These are called only if there is an explainer, before the data is acquired. */
void explain_index_launch(const struct request *request, const struct launch_plan *plan);
void explain_single(const struct request *request, int rank, const struct variant *variant);

/* ---- homes.c ---- */

/* For a new region or partition, these ask the mapper where its pieces live, if the mapper places
 * pieces. A wrong answer is a failure. */
void region_ask_home(tsr_region *region);
void partition_ask_homes(tsr_partition *partition);

/* ---- index.c and single.c ---- */

struct index_launch {
    struct launch launch;
    struct launch_plan *plan; /* NULL if the grid is empty, and then there is nothing to emit */
    struct pacing pacing;
};

tsr_status index_launch_prepare(struct index_launch *index, tsr_runtime *rt,
                                const tsr_launch_desc *desc);
void index_launch_emit(struct index_launch *index);

struct single_launch {
    struct launch launch;
    bool is_here; /* this rank runs it */
    struct variant *variant;
    struct distribution distributions[TSR_MAX_LAUNCH_FIELDS];
    struct box boxes[TSR_MAX_LAUNCH_FIELDS];
    int buffer_counts[TSR_MAX_LAUNCH_FIELDS];
    uint8_t orders[TSR_MAX_LAUNCH_FIELDS];
    bool has_stable_spans; /* `spans` were bound here without changing any instance */
    struct span spans[TSR_MAX_LAUNCH_FIELDS];
};

tsr_status single_launch_prepare(struct single_launch *single, tsr_runtime *rt,
                                 const tsr_launch_desc *desc);
void single_launch_emit(struct single_launch *single);

/* The arrays of the launch that is being analysed, which are too large for a stack. One launch is
 * analysed at a time, and it touches only as much of each array as it has operands. */
struct launch_workspace {
    union {
        struct index_launch index;
        struct single_launch single;
    };
    struct operand_request operands[TSR_MAX_LAUNCH_FIELDS];
    tsr_access_info accesses[TSR_MAX_LAUNCH_FIELDS];
    const tsr_access_info *access_pointers[TSR_MAX_LAUNCH_FIELDS];
    /* For one node. */
    struct span spans[TSR_MAX_LAUNCH_FIELDS];
    struct box_use *uses[TSR_MAX_LAUNCH_FIELDS];
    int alias_groups[TSR_MAX_LAUNCH_FIELDS];
    TASK_DRAFT(TSR_MAX_LAUNCH_FIELDS) draft;
};

/* Single tasks that write the same piece keep to one core. */
static inline int worker_for_key(const tsr_runtime *rt, uint64_t key) {
    return (int)((key >> 32) * (uint64_t)rt->workers >> 32);
}
