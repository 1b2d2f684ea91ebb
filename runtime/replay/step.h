/* A step that the program has recorded with tsr_step_add_*: copies of its calls' descriptors, and
 * the means to make those calls on other regions. api/steps.c has the public calls.
 *
 * A call's handle is either fixed, or was made from a parameter. In a run, a handle of the second
 * kind is replaced by one with the same geometry, whose root is that of the run's region. Such
 * handles are made only when a run has to be analysed. They belong to the run's region, and the
 * program never sees them. */
#pragma once

#include "runtime/context/values.h"
#include "runtime/handles/handles.h"

enum { FIXED_HANDLE = -1 };

enum step_handle_kind { HANDLE_TASK, HANDLE_REGION, HANDLE_PARTITION };

struct step_call {
    enum step_call_kind { STEP_LAUNCH, STEP_INDEX_LAUNCH, STEP_FILL } kind;
    int64_t args_at; /* within a run's arguments; or CONSTANT_ARGS */
    bool is_recordable;
    int *parameters; /* for each access: the one that its target was made from, or FIXED_HANDLE */
};

struct tsr_step {
    struct handle handle;
    struct digest entry; /* in the runtime's table; the same on every rank */
    char *name;
    size_t args_size;
    VEC(struct step_parameter {
        struct digest root_key;
        bool has_new_storage; /* in the present run, if that is not replayed */
        bool is_cut;
        struct tiling cut; /* of the first dense partition that a call uses */
    }) parameters;
    struct table parameters_by_region;
    VEC(struct step_call) calls;
    size_t recordable_count; /* of those */
    /* For each call. They own what they point to, except for the arguments of a run. A fill has its
     * region as one access, and its value as `args`. */
    VEC(tsr_launch_desc) descs;
    VEC(struct step_handle {
        const void *handle; /* as the program knows it */
        enum step_handle_kind kind;
        bool is_fixed;      /* it is a region or a partition, and was not made from a parameter */
    }) handles;             /* that the calls name, each once */
    struct table is_listed; /* among those */

    /* Of the present run. */
    tsr_region **regions;
    struct digest key; /* of all but those */
    VEC(tsr_access) accesses;
};

/* The caller adds that many parameters, and sets the `entry`. Adding one twice returns false. */
tsr_step *step_new(tsr_runtime *rt, const char *name, size_t parameter_count, size_t args_size);
bool step_add_parameter(tsr_step *step, const tsr_region *model);
void step_drop(void *site, void *object); /* suits table_clear */

/* Which parameter a usable target was made from, or FIXED_HANDLE. */
int step_parameter_of(const tsr_step *step, tsr_target target);

/* Appends a copy of a call that has been checked. Its handles are as the program gave them. */
void step_append(tsr_step *step, enum step_call_kind kind, const tsr_launch_desc *desc,
                 bool is_recordable);

static inline const tsr_region *step_handle_region(const struct step_handle *used) {
    const void *object = handle_address(used->handle);
    return used->kind == HANDLE_REGION ? object : ((const tsr_partition *)object)->region;
}

/* Begins a run whose `regions` have been set. Returns NULL, or else a handle of the step's that has
 * been destroyed. */
const struct step_handle *step_bind(tsr_step *step);
void step_set_args(tsr_step *step, const void *args);

/* A call as the present run makes it. The result is valid until this is next called. */
tsr_launch_desc step_bound_call(tsr_step *step, size_t index);
const struct root *step_bound_root(const tsr_step *step, size_t call, size_t access);

/* Consecutive calls of a run, which are recorded and replayed as one. Usually they are all. */
struct step_calls {
    size_t first, end;
};

struct digest step_key(const tsr_step *step, struct step_calls calls); /* empty if they cannot be */

/* The calls from `first` up to one that cannot be recorded, or that uses new storage. */
struct step_calls step_calls_from(const tsr_step *step, size_t first);
