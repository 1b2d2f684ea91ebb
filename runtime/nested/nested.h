/* Nested launches; see tsr_nested.h.
 *
 * A child uses its parent's memory, so it needs no coherence, no instance and no node of the graph.
 * A `child_launch` has a `part` for each field that it uses, which is a box of the parent's view. A
 * point gets a block of each part, and runs as a tsr_call whose views are those blocks.
 *
 * For example, a task holds rows 0:100, and launches a child that writes rows 0:50, another that
 * writes 50:100, and a grid that reads 25:75. The first two are ready at once. The third overlaps
 * both, so it follows both.
 *
 *   parts.c   checks a launch's parts against the parent's accesses, and against each other
 *   launch.c  finds the siblings that a child must follow, and runs it at once or submits it
 *   run.c     runs points, with buffers for their reductions
 *   gpu.c     takes the CUDA child of a CPU task to the GPU
 * scheduler/children.h spreads the submitted children over the workers. */
#pragma once

#include "runtime/call/call.h"

/* Arrays of the greatest size would take too much of the stack in a deep recursion. */
#define STACK_ARRAY(type, count) ((type *)__builtin_alloca(((size_t)(count) + 1) * sizeof(type)))

struct part {
    struct operand operand; /* as the child sees it */
    const void *storage;    /* only parts that have the same one can overlap */
    tsr_view view;          /* the parent's */
    int64_t shift;          /* from that view's first coordinate to the instance's, if packed */
    struct box box;         /* that is cut into blocks, in the view's coordinates */
    struct box hull;        /* of the blocks with their halos, in the instance's coordinates */
    bool is_cut;            /* if not, every point gets `box`, and the arrays below are unset */
    bool is_disjoint;       /* no two points get the same element */
    bool is_buffered;       /* points reduce into a buffer, which is then folded into the view */
    bool has_layout;        /* the code that gets it has stated a layout for it */
    int8_t axis[TSR_MAX_DIMS];
    int64_t tile[TSR_MAX_DIMS], halo[TSR_MAX_DIMS];
};

struct child_launch {
    struct child_entry entry;        /* unset unless it is submitted */
    const struct child_group *outer; /* of the nearest ancestor that has one; or NULL */
    int count;                       /* of points */
    const char *parent_name;
    int depth;
    uint32_t root_node; /* the graph's node that it descends from, for a profile */
    tsr_site site;
    struct choice choice; /* with a `function`, the parent's choice; otherwise only the variant */
    tsr_task_fn function; /* NULL if the child is a task of its own */
    bool inherits;
    bool is_timed;      /* for `are_tiny` and `ns_beyond_buffers` in struct children */
    bool is_replicated; /* other ranks run it too, and must get the same bits */
    bool may_visit_gpu; /* it descends from a task with .launches_on_gpu */
    bool visits_gpu;    /* it runs on the GPU, and its parent does not */
    bool has_cuts;      /* some part is cut */
    bool is_serial;     /* its points must run one after another */
    struct launch_domain domain;
    const void *args;
    uint32_t args_size;
    int access_count, part_count;
    struct part *parts;
};

/* ---- parts.c ---- */

/* Fills in the launch's parts, or fails the call with a message that continues "it launches X". */
bool parts_read(struct child_launch *launch, tsr_call *call, const tsr_child_desc *desc);

static inline struct box part_hull_in_view(const struct part *part) {
    struct box hull = part->hull;
    hull.lo[0] -= part->shift;
    hull.hi[0] -= part->shift;
    return hull;
}

/* A point's block, in the view's coordinates. */
struct box part_block(const struct part *part, const tsr_coords *grid, int point);

/* Whether the view is row-major, with dense rows, as a buffer for it would be. */
bool part_is_plain(const struct part *part);

/* The view of a box within another view. It is all of that view unless the order is strided. */
tsr_view view_within(const tsr_view *view, const struct box *box);

/* ---- launch.c ---- */

/* Fails the parent, with: it launches task "x" at file:line, and then the text. Returns false. */
__attribute__((cold, format(printf, 3, 4))) bool
launch_refuse(const struct child_launch *launch, tsr_call *call, const char *format, ...);

/* ---- run.c ---- */

/* Runs all of a child's points from this thread. `siblings` is NULL if the parent has submitted
 * none. Returns the failure of a point, for the caller to free, or NULL. */
struct error *child_run_all(const struct child_launch *launch, struct mover mover,
                            struct children *siblings);

/* The `run` of a child that is submitted. */
void child_run_shared(struct child *child);

/* ---- gpu.c ---- */

/* As child_run_all, for a launch that `visits_gpu`. It blocks until the results are back. */
struct error *child_run_on_gpu(const struct child_launch *launch);
