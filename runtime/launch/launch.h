/* A launch's way through, in the order of this file:
 *   request.c    checks the call                                   the same on every rank
 *   shape.c      finds the grid
 *   placing.c    asks the mapper for ranks and variants
 *   conflicts.c  refuses points that would race
 *   plan.c       does those three once for each distinct index launch, and lists this rank's points
 *   launch.c     brings the data, through the fields
 *   emit.c       binds instances and makes the task nodes          private to the rank
 *   call.c       runs one                                          on a worker */
#pragma once

#include "runtime/runtime.h"

/* One access, with its handle looked into. */
struct use {
    struct field *field;
    const tsr_region *region;
    const tsr_partition *partition; /* or NULL */
    tsr_privilege privilege;
    tsr_op op;
};

struct request {
    tsr_runtime *rt;
    tsr_launch_desc desc;
    tsr_site site;
    tsr_task *task;
    int use_count;
    bool shares_fields; /* two of its uses are of one field */
    struct use uses[TSR_MAX_ACCESSES];
};

tsr_status request_read(struct request *request, tsr_runtime *rt, const tsr_launch_desc *given,
                        bool is_index);

/* Refuses the launch: the message goes after the task's name. */
tsr_status request_refuse(const struct request *request, tsr_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

static inline bool use_writes(const struct use *use) {
    return use->privilege != TSR_PRIVILEGE_READ;
}

/* The grid of a launch, and how its points relate to the mesh and to each use's tiles. */
struct shape {
    tsr_coords grid; /* no axes for a single task */
    const char *names[TSR_MAX_AXES];
    const tsr_mesh *mesh; /* or NULL */
    struct embedding embedding;
    int64_t stride[TSR_MAX_ACCESSES][TSR_MAX_AXES];
    unsigned split_axes[TSR_MAX_ACCESSES];
};

tsr_status shape_find(const struct request *request, struct shape *shape);

/* These return NULL or -1 after refusing the launch. */
struct placement *place_points(const struct request *request, const struct shape *shape);
int place_single(const struct request *request);

/* For points on this rank; `shape` is NULL for a single task. An error is a failure, since other
 * ranks do not see it, and then they return false. */
bool choose_variants(const struct request *request, const struct shape *shape, const int *points,
                     int count, uint8_t *variants);

tsr_status conflicts_check(const struct request *request, const struct spread *spreads);

/* Consecutive points of this rank that run as one node. */
struct batch {
    int first, count;
};

/* What a rank needs to repeat an index launch. It holds no handle, and nodes point into it. */
struct launch_plan {
    tsr_coords grid;
    int use_count, point_count; /* the points of this rank */
    struct spread *spreads;     /* for each use */
    int *points;
    uint8_t *variants;
    struct box *boxes;   /* for each point, for each use; likewise the next */
    int *turns;          /* how many earlier points may fold into the same elements */
    int *lanes;          /* for each use: how many of those could usefully run at once */
    int64_t point_bytes; /* of the largest point */
    bool any_on_gpu;
    VEC(struct cluster {
        int use;
        enum place place;
        struct box box; /* overlapping pieces, which are to share an instance */
    }) clusters;

    int batch_limit; /* for which these were made: */
    VEC(struct batch) batches;
    box_list batch_boxes; /* for each batch, for each use */
};

struct launch_plan *launch_plan_get(const struct request *request); /* NULL if refused or failed */
void launch_plan_batch(struct launch_plan *plan, int limit);
void launch_plan_drop(void *graph, void *plan);

/* What one task node is to do. */
struct work {
    const struct launch_plan *plan; /* NULL for a single task */
    struct batch batch;
    struct variant *variant;
    const struct box *boxes; /* for each use: the hull of the batch's pieces */
    struct store *const *stores;
    const void *shared_args; /* if they are too large to copy into each node */
    int64_t point_bytes;
};

enum { ARGS_IN_NODE = 256 };

/* What a point is expected to take; 0 if that is not known. */
int64_t expected_cost(struct variant *variant, int64_t point_bytes);
void emit_work(const struct request *request, const struct work *work);

struct task_node {
    struct node node;
    struct variant *variant;
    int count; /* of points */
    uint8_t access_count;
    bool timed;
    const struct launch_plan *plan;
    const int *points;       /* NULL for a single task */
    const struct box *boxes; /* for each point, for each access */
    const void *args;
    size_t args_size;
    int64_t point_bytes;
    tsr_site site;
    struct operand {
        struct instance *instance; /* NULL if all its pieces are empty */
        uint8_t privilege, op, dtype, dims;
        bool overwrites;
    } operands[];
};

bool task_node_run(struct node *node, gpu_stream stream);
