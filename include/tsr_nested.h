/* Nested launches: a task launches children on parts of its own pieces. Include tsr_runtime.h
 * rather than this file.
 *
 * Children run on the task's rank, and give the result of running one after another, in the order
 * of their launches. The task ends when they have. Until it calls tsr_call_wait, it must not read
 * what they may change, nor change what they may read or change. */
#ifndef TSR_NESTED_H
#define TSR_NESTED_H

#include "tsr_access.h"
#include "tsr_call.h"

typedef struct tsr_task tsr_task;

enum { TSR_MAX_DEPTH = 256 }; /* generations of children, which may all be on one thread's stack */

/* A child's access: a box of one of its parent's accesses, with all of that access's fields.
 *  - A READ access allows only READ, and a REDUCE access only REDUCE with its own operator.
 *  - An access that the parent may write, or for which tsr_call_overwrites, allows everything.
 * A sparse piece that is not packed, or a piece in a tiled order, can only be passed on whole.
 * Only the parent can resize a ragged piece or append to it, and only while no child uses it. */
typedef struct tsr_part {
    int access; /* of the parent */
    tsr_privilege privilege;
    tsr_op op TSR_ZERO_;
    /* In the coordinates of the parent's view, whose bounds are the defaults. */
    tsr_coords lo TSR_ZERO_;
    tsr_coords hi TSR_ZERO_;
    /* For each dimension, the axis of the launch's grid along which the box is cut into equal
     * blocks, or TSR_FIXED. By default every point gets the whole box. */
    tsr_coords split TSR_ZERO_;
    tsr_coords tile TSR_ZERO_; /* or into blocks of these extents, of which the last may be short */
    tsr_coords halo TSR_ZERO_; /* widens each block, as far as the parent's view reaches */
} tsr_part;

#define TSR_PART_(how, number, fold, ...)                                                          \
    TSR_MAKE_(tsr_part, .access = (number), .privilege = (how), .op = (tsr_op)(fold), __VA_ARGS__)
#define TSR_PLAIN_PART_(how, number, ...) TSR_PART_(how, number, 0, __VA_ARGS__)

/* Each takes the number of the parent's access; REDUCE then takes an operator; and keywords may
 * follow: TSR_WRITE_PART(1, .split = TSR_POINT(0)). */
#define TSR_READ_PART(...) TSR_PLAIN_PART_(TSR_PRIVILEGE_READ, __VA_ARGS__, )
#define TSR_WRITE_PART(...) TSR_PLAIN_PART_(TSR_PRIVILEGE_WRITE, __VA_ARGS__, )
#define TSR_READ_WRITE_PART(...) TSR_PLAIN_PART_(TSR_PRIVILEGE_READ_WRITE, __VA_ARGS__, )
#define TSR_REDUCE_PART(...) TSR_PART_(TSR_PRIVILEGE_REDUCE, __VA_ARGS__, )
#define TSR_PARTS(...) TSR_LIST_(tsr_part, __VA_ARGS__)

typedef struct tsr_child_desc {
    tsr_header header;
    /* A task with no `.effects`. Its first variant runs that has the parent's processor and accepts
     * the views' layouts, but see `.launches_on_gpu`. By default it is the parent's own task,
     * variant and parameters. */
    tsr_task *task TSR_ZERO_;
    tsr_task_fn function TSR_ZERO_; /* instead of a task: it stands in for the parent's function */
    tsr_value args TSR_ZERO_;       /* they may point to whatever outlasts the child */
    tsr_list access TSR_ZERO_;      /* TSR_PARTS(TSR_READ_PART(0), ...) */
    tsr_coords grid TSR_ZERO_;      /* by default one point; two points must not conflict */
    /* Instead of `.access`: every point gets all of the parent's accesses as they are. No point may
     * then write an element that another point uses. That is not checked. */
    bool inherit TSR_ZERO_;
} tsr_child_desc;

/* Launches a child, or a grid of them. Like the other tsr_call_* functions, it is called on the
 * task's own thread, and a mistake fails the task. It may run children before it returns, and it
 * waits if many are unfinished. In a CUDA variant, the children enqueue their work on the task's
 * stream before this returns. After the task or a child has failed, it launches nothing and returns
 * TSR_ERROR_TASK. */
TSR_API_ tsr_status tsr_call_launch(tsr_call *call, const tsr_child_desc *desc);
#define tsr_call_launch(call, ...) tsr_call_launch(call, TSR_DESC_(tsr_child_desc, __VA_ARGS__))

/* Blocks until the task's children have ended, and runs them meanwhile. If one has failed, so has
 * the task, and this returns TSR_ERROR_TASK. A task must call it before it returns only if children
 * point to its local variables. In a CUDA variant it does not block, since the stream puts the
 * task's later work after theirs. */
TSR_API_ tsr_status tsr_call_wait(tsr_call *call);

#endif
