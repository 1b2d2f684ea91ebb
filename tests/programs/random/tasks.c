/* The random programs' tasks. Before it works, each checks its point and views against the model,
 * and on the CPU every element that it may read, so that a fault is named where it first shows. */
#include "body.h"
#include "runner.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <string.h>

static struct {
    const struct program *program;
    const struct history *history;
    int rank_count;
} expected;

static _Atomic int64_t overwrite_count;

void tasks_expect(const struct program *program, const struct history *history, int rank_count) {
    expected.program = program;
    expected.history = history;
    expected.rank_count = rank_count;
}

int64_t tasks_overwrite_count(void) {
    return overwrite_count;
}

bool view_matches(const tsr_view *view, int call, int root, struct text *why) {
    const int64_t *elements = history_before(expected.history, call, root);
    const struct region *region = &expected.program->regions[root];
    EACH_ELEMENT(at, view) {
        int64_t got = element_load(view->dtype, view->data, view_offset(view, at));
        int64_t want = elements[element_index(region, at)];
        if (got == want) continue;
        snprintf(why->chars, sizeof why->chars,
                 "element %.99s of r%d is %" PRId64 "%s, but should be %" PRId64,
                 point_text(at, view->dims).chars, root, got,
                 got == INT64_MIN ? " (or no whole number)" : "", want);
        return false;
    }
    return true;
}

static bool view_has_box(const tsr_view *view, const struct box *want) {
    struct box got;
    memcpy(got.lo, view->lo, sizeof got.lo);
    memcpy(got.hi, view->hi, sizeof got.hi);
    if (!box_volume(want)) return !box_volume(&got) && !view->data;
    return !memcmp(&got, want, sizeof got) && view->data;
}

/* These return what is wrong, or NULL. */

static const char *check_point(tsr_call *call, const struct launch *launch) {
    int64_t index = tsr_call_point_index(call);
    tsr_coords grid = launch_grid(expected.program, launch);
    tsr_coords want = grid_point(&grid, index);
    tsr_coords got = tsr_call_point(call);
    if (index >= grid_volume(&grid) || memcmp(got.at, want.at, sizeof *got.at * (size_t)want.count))
        return "its point does not match its number";
    if (launch->pins_salt && tsr_call_rank(call) != launch_pin(launch, index, expected.rank_count))
        return "it is not on the rank that it was pinned to";
    if (tsr_call_access_count(call) != launch->use_count) return "it has other accesses";

    const int *args = tsr_call_args(call);
    if (tsr_call_args_size(call) != (1 + launch->extra_args) * sizeof *args ||
        args[launch->extra_args] != args[0] + launch->extra_args)
        return "its arguments are damaged";
    return NULL;
}

struct variant {
    bool cuda, overwrites;
};

static const char *check_access(tsr_call *call, int c, int u, const struct work_access *access,
                                struct variant variant, struct text *why) {
    const struct launch *launch = &expected.program->calls[c].launch;
    const struct region *region = &expected.program->regions[launch->uses[u].region];
    tsr_coords point = tsr_call_point(call);
    struct box box = launch_piece(expected.program, launch, u, &point);

    if (!view_has_box(&access->view, &box)) return "a view has the wrong bounds";
    if (access->view.dtype != region->dtype || access->view.dims != region->dims)
        return "a view has the wrong type";
    if (tsr_call_privilege(call, u) != access->privilege) return "a privilege is wrong";
    if (access->op && variant.overwrites) return NULL;
    if (access->overwrites != (access->privilege == TSR_PRIVILEGE_WRITE))
        return "tsr_call_overwrites is wrong";
    if (variant.cuda || access->op || access->overwrites) return NULL;
    return view_matches(&access->view, c, region->root, why) ? NULL : why->chars;
}

static tsr_status run_variant(tsr_call *call, struct variant variant) {
    int c = *(const int *)tsr_call_args(call);
    const struct call *made = &expected.program->calls[c];
    struct work work;
    work.salt = mix(made->salt, (uint64_t)tsr_call_point_index(call));
    work.count = made->launch.use_count;

    struct text why;
    const char *fault = check_point(call, &made->launch);
    for (int u = 0; u < work.count && !fault; u++) {
        const struct use *use = &made->launch.uses[u];
        work.accesses[u] = (struct work_access){tsr_call_view(call, u), use->privilege, use->op,
                                                use->amplitude, tsr_call_overwrites(call, u)};
        if (use->op && work.accesses[u].overwrites)
            atomic_fetch_add_explicit(&overwrite_count, 1, memory_order_relaxed);
        fault = check_access(call, c, u, &work.accesses[u], variant, &why);
    }
    if (fault)
        return tsr_call_fail(call, "%s: %s",
                             call_text(expected.program, c, expected.rank_count).chars, fault);
#ifdef WITH_CUDA
    if (variant.cuda) return work_enqueue(call, &work);
#endif
    work_run(&work);
    return TSR_OK;
}

static tsr_status cpu_folds(tsr_call *call) {
    return run_variant(call, (struct variant){0});
}

static tsr_status cpu_overwrites(tsr_call *call) {
    return run_variant(call, (struct variant){.overwrites = true});
}

static tsr_status cuda_folds(tsr_call *call) {
    return run_variant(call, (struct variant){.cuda = true});
}

static tsr_status cuda_overwrites(tsr_call *call) {
    return run_variant(call, (struct variant){.cuda = true, .overwrites = true});
}

/* The runtime batches the points of a task that it has seen to be short. Launches with little to
 * do have tasks of their own, or that would never happen. */
static bool is_brief(const struct program *program, const struct launch *launch) {
    tsr_coords first = {0};
    int64_t elements = 0;
    for (int u = 0; u < launch->use_count; u++) {
        struct box box = launch_piece(program, launch, u, &first);
        elements += box_volume(&box);
    }
    return elements <= 24;
}

tsr_task *task_for(tsr_runtime *rt, const struct program *program, const struct launch *launch) {
    static const char *const names[TASK_KINDS][2] = {
        {"cpu", "brief_cpu"},     {"overwrites", "brief_overwrites"}, {"cuda", "brief_cuda"},
        {"mixed", "brief_mixed"}, {"effects", "brief_effects"},
    };
    static const tsr_variant variants[] = {
        {.name = "cpu_folds", .cpu = cpu_folds},
        {.name = "cpu_overwrites", .cpu = cpu_overwrites, .overwrites = true},
        {.name = "cuda_overwrites", .cuda = cuda_overwrites, .overwrites = true},
        {.name = "cuda_folds", .cuda = cuda_folds},
    };
    tsr_list chosen = TSR_ARRAY(variants, 1);
    if (launch->task == TASK_OVERWRITES) chosen = TSR_ARRAY(variants + 1, 1);
    if (launch->task == TASK_MIXED) chosen = TSR_ARRAY(variants, 4);
    if (launch->task == TASK_CUDA && tsr_has_gpu(rt)) chosen = TSR_ARRAY(variants + 3, 1);
    return tsr_task_create(rt, .name = names[launch->task][is_brief(program, launch)],
                           .variants = chosen, .effects = launch->task == TASK_EFFECTS);
}
