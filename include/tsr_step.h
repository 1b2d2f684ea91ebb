/* Steps: launches and fills that are recorded once, and then run by one call, with other regions
 * and scalars each time. Include tsr_runtime.h, whose rules apply, rather than this file.
 *
 * A loop over the same regions needs none of this, since the runtime finds its step by itself.
 * These calls are for a function that is called on many regions, and for a language in which each
 * call of the runtime is costly. See docs/steps.md. */
#ifndef TSR_STEP_H
#define TSR_STEP_H

#include "tsr_host.h"

typedef struct tsr_step tsr_step;
struct tsr_launch_desc;

typedef tsr_region *tsr_region_handle_;
#define TSR_REGIONS(...) TSR_LIST_(tsr_region_handle_, __VA_ARGS__)

typedef struct tsr_step_desc {
    tsr_header header;
    const char *name TSR_ZERO_; /* for messages */
    /* TSR_REGIONS(x, y): different whole regions, for which each run gives others. Only their
     * shapes and fields matter, so they may be made for the purpose, and then take no memory. */
    tsr_list parameters TSR_ZERO_;
    size_t args_size TSR_ZERO_; /* of the scalars that each run is given; at most 1 MiB */
} tsr_step_desc;

/* An empty step. */
TSR_API_ tsr_step *tsr_step_create(tsr_runtime *rt, const tsr_step_desc *desc);
#define tsr_step_create(rt, ...) tsr_step_create(rt, TSR_DESC_(tsr_step_desc, __VA_ARGS__))

/* Each records a call at the end of the step, with the keywords and checks of the call of that
 * name, and runs nothing. The call may use any region, and any partition, subregion, dense piece or
 * choice of fields of a parameter. Its task and handles must exist whenever the step runs. A fill
 * takes no `.ranks`. */
TSR_API_ tsr_status tsr_step_add_launch(tsr_step *step, const struct tsr_launch_desc *desc);
#define tsr_step_add_launch(step, ...)                                                             \
    tsr_step_add_launch(step, TSR_DESC_(tsr_launch_desc, __VA_ARGS__))
TSR_API_ tsr_status tsr_step_add_index_launch(tsr_step *step, const struct tsr_launch_desc *desc);
#define tsr_step_add_index_launch(step, ...)                                                       \
    tsr_step_add_index_launch(step, TSR_DESC_(tsr_launch_desc, __VA_ARGS__))
TSR_API_ tsr_status tsr_step_add_fill(tsr_step *step, tsr_region *region,
                                      const tsr_write_desc *desc);
#define tsr_step_add_fill(step, region, ...)                                                       \
    tsr_step_add_fill(step, region, TSR_DESC_(tsr_write_desc, .value = __VA_ARGS__))

/* Stands for some bytes of each run's `.args`, as the `.args` of a launch that is added to this
 * step. Any other `.args` are constants. It is local. If the bytes are out of range, the launch is
 * refused. The value has no data, so every other call refuses it. */
#if defined(__clang__) && defined(__cplusplus)
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wreturn-type-c-linkage"
#endif
TSR_API_ tsr_value tsr_step_args(const tsr_step *step, size_t offset, size_t size);
#if defined(__clang__) && defined(__cplusplus)
#pragma clang diagnostic pop
#endif

typedef struct tsr_step_run_desc {
    tsr_header header;
    /* For each parameter, a whole region of the same shape and fields. One may come twice, or be
     * the parameter itself. */
    tsr_list regions TSR_ZERO_;
    tsr_value args TSR_ZERO_; /* of `args_size` bytes, and the same on every rank */
} tsr_step_run_desc;

/* Has the effect of the step's calls, with these regions in place of the parameters. If one of the
 * calls is refused, as when two points conflict because a region came twice, those before it stand.
 * Messages about a call name the line that added it. */
TSR_API_ tsr_status tsr_step_run(tsr_step *step, const tsr_step_run_desc *desc);
#define tsr_step_run(...) TSR_STEP_RUN_(__VA_ARGS__, )
#define TSR_STEP_RUN_(step, ...) (tsr_step_run)(step, TSR_DESC_(tsr_step_run_desc, __VA_ARGS__))

/* Frees the handle. Launched work still runs. Ranks need not make this call at the same point, or
 * at all: tsr_finalize frees the steps that are left. */
TSR_API_ tsr_status tsr_step_destroy(tsr_step *step, tsr_site site);
#define tsr_step_destroy(step) tsr_step_destroy(step, TSR_SITE)

#endif
