/* Adaptive mesh refinement: fine patches move over a coarse grid.
 *
 *     tsr-launch -n 4 amr --size 8192 --steps 1000
 *
 * The fine level is a region as large as the whole square, of which only the patches take memory.
 * Every few steps they are chosen anew, as a list of boxes. All other partitions follow from that
 * list, and the runtime finds which patches are neighbours and what must move between ranks. */
#include "amr.h"

/* Each kernel has a thread for each cell of its first view. */
static const char kernels[] =
    "#include \"cells.h\"\n"
    "#define AT(view, i, j) TSR_AT(double, view, i, j)\n"
    "#define FIND_CELL(v) \\\n"
    "    int64_t t = (int64_t)blockIdx.x * blockDim.x + threadIdx.x, n = v.hi[1] - v.lo[1]; \\\n"
    "    int64_t i = v.lo[0] + t / n, j = v.lo[1] + t % n; \\\n"
    "    if (i >= v.hi[0]) return\n"
    "struct rates { double drift, diffusion; };\n"
    "extern \"C\" __global__ void advance(tsr_view out, tsr_view u, rates r) {\n"
    "    FIND_CELL(out);\n"
    "    AT(out, i, j) = advanced(&AT(u, i, j), u.stride[0], r.drift, r.diffusion);\n"
    "}\n"
    "extern \"C\" __global__ void interpolate(tsr_view fine, tsr_view coarse) {\n"
    "    FIND_CELL(fine);\n"
    "    AT(fine, i, j) = interpolated(&AT(coarse, i / 4, j / 4), coarse.stride[0], i, j);\n"
    "}\n"
    "extern \"C\" __global__ void average(tsr_view coarse, tsr_view fine) {\n"
    "    FIND_CELL(coarse);\n"
    "    AT(coarse, i, j) = averaged(&AT(fine, 4 * i, 4 * j), fine.stride[0]);\n"
    "}\n";

static tsr_status advance(tsr_call *call) {
    advance_box(tsr_call_view(call, 0), tsr_call_view(call, 1),
                *(const struct rates *)tsr_call_args(call));
    return TSR_OK;
}

static tsr_status interpolate(tsr_call *call) {
    interpolate_box(tsr_call_view(call, 0), tsr_call_view(call, 1));
    return TSR_OK;
}

static tsr_status average(tsr_call *call) {
    average_box(tsr_call_view(call, 0), tsr_call_view(call, 1));
    return TSR_OK;
}

static tsr_status start(tsr_call *call) {
    start_box(tsr_call_view(call, 0), *(const struct wave *)tsr_call_args(call));
    return TSR_OK;
}

static tsr_status check(tsr_call *call) {
    double *worst = tsr_call_view(call, 1).data;
    *worst = fmax(*worst,
                  error_in_box(tsr_call_view(call, 0), *(const struct wave *)tsr_call_args(call)));
    return TSR_OK;
}

/* There are two of these, which take turns. */
struct state {
    tsr_region *coarse, *fine;
    tsr_partition *blocks, *near_blocks;
    /* These change with the patches. Those that are "under" are of the coarse level. */
    tsr_partition *patches, *near_patches, *under_patches, *rim, *under_rim;
};

struct solver {
    tsr_runtime *rt;
    tsr_task *advance, *interpolate, *average;
    struct state states[2];
};

#define ONE TSR_SHAPE(1, 1)
#define COARSER TSR_SHAPE(RATIO, RATIO)

static tsr_partition *listed(tsr_region *region, const struct boxes *boxes) {
    return tsr_partition_create(region, .boxes = TSR_ARRAY(boxes->at, boxes->count));
}

/* The coarse cells from which some fine boxes are interpolated. */
static tsr_partition *under_and_near(const struct state *state, tsr_partition *fine) {
    return tsr_partition_create(state->coarse, .like = fine, .coarsen = COARSER, .halo = ONE,
                                .periodic = true);
}

static void fill_from_coarse(const struct solver *solver, tsr_partition *fine,
                             tsr_partition *under) {
    tsr_index_launch(solver->rt, .task = solver->interpolate,
                     .access = TSR_ACCESS(TSR_WRITE(fine), TSR_READ(under)));
}

/* The second state takes the first one's boxes, which is cheaper than listing them again. */
static void partition_states(struct state *a, struct state *b, const struct layout *layout) {
    a->patches = listed(a->fine, &layout->patches);
    a->near_patches =
        tsr_partition_create(a->fine, .like = a->patches, .halo = ONE, .periodic = true);
    a->under_patches = tsr_partition_create(a->coarse, .like = a->patches, .coarsen = COARSER);
    a->rim = listed(a->fine, &layout->rim);
    a->under_rim = under_and_near(a, a->rim);
    b->patches = tsr_partition_create(b->fine, .like = a->patches);
    b->near_patches = tsr_partition_create(b->fine, .like = a->near_patches);
    b->under_patches = tsr_partition_create(b->coarse, .like = a->under_patches);
    b->rim = tsr_partition_create(b->fine, .like = a->rim);
    b->under_rim = tsr_partition_create(b->coarse, .like = a->under_rim);
}

static void destroy_partitions(const struct state *state) {
    if (!state->patches) return;
    tsr_partition_destroy(state->patches);
    tsr_partition_destroy(state->near_patches);
    tsr_partition_destroy(state->under_patches);
    tsr_partition_destroy(state->rim);
    tsr_partition_destroy(state->under_rim);
}

/* Patches that stay keep their values, and new ones start from the coarse level's. */
static void regrid(const struct solver *solver, struct state *now, struct state *next,
                   const struct layout *layout) {
    tsr_region_discard(next->fine); /* the next step overwrites it */
    for (size_t b = 0; b < layout->dropped.count; b++) {
        const tsr_box *box = &layout->dropped.at[b];
        tsr_region *tile = tsr_subregion(now->fine, box->lo, box->hi);
        tsr_region_discard(tile);
        tsr_region_destroy(tile);
    }
    destroy_partitions(now);
    destroy_partitions(next);
    partition_states(now, next, layout);
    tsr_partition *added = listed(now->fine, &layout->added), *under = under_and_near(now, added);
    fill_from_coarse(solver, added, under);
    tsr_partition_destroy(added);
    tsr_partition_destroy(under);
}

static void step(const struct solver *solver, const struct state *now, const struct state *next) {
    fill_from_coarse(solver, now->rim, now->under_rim);
    tsr_index_launch(solver->rt, .task = solver->advance, .args = TSR_VALUE(COARSE_RATES),
                     .access = TSR_ACCESS(TSR_WRITE(next->blocks), TSR_READ(now->near_blocks)));
    tsr_index_launch(solver->rt, .task = solver->advance, .args = TSR_VALUE(FINE_RATES),
                     .access = TSR_ACCESS(TSR_WRITE(next->patches), TSR_READ(now->near_patches)));
    tsr_index_launch(solver->rt, .task = solver->average,
                     .access = TSR_ACCESS(TSR_WRITE(next->under_patches), TSR_READ(next->patches)));
}

static tsr_task *make_task(tsr_runtime *rt, const char *name, tsr_task_fn cpu) {
    return tsr_task_create(
        rt, .name = name, .cpu = cpu,
        .variants =
            TSR_VARIANTS({.code = TSR_CODE(.source = kernels, .hip = kernels,
                                           .includes = TSR_INCLUDES({"cells.h", AMR_CELLS}))}));
}

static void make_state(tsr_runtime *rt, struct state *state, struct run run) {
    int64_t n = run.size / RATIO;
    state->coarse =
        tsr_region_create(rt, .name = "coarse", .dtype = TSR_F64, .shape = TSR_SHAPE(n, n));
    state->fine = tsr_region_create(rt, .name = "fine", .dtype = TSR_F64,
                                    .shape = TSR_SHAPE(run.size, run.size));
    state->blocks = tsr_partition_create(state->coarse, .tile = TSR_SHAPE(run.patch, n));
    state->near_blocks =
        tsr_partition_create(state->coarse, .like = state->blocks, .halo = ONE, .periodic = true);
    struct wave wave = wave_after(run, n, 0);
    tsr_index_launch(rt, .task = tsr_task_create(rt, .name = "start", .cpu = start),
                     .args = TSR_VALUE(wave), .access = TSR_ACCESS(TSR_WRITE(state->blocks)));
}

static double largest_error(tsr_runtime *rt, const struct state *state, struct run run) {
    tsr_region *worst =
        tsr_region_create(rt, .name = "worst", .dtype = TSR_F64, .shape = TSR_SHAPE(1));
    for (int fine = 0; fine < 2; fine++) {
        struct wave wave = wave_after(run, fine ? run.size : run.size / RATIO, run.steps);
        tsr_index_launch(rt, .task = tsr_task_create(rt, .name = "check", .cpu = check),
                         .args = TSR_VALUE(wave),
                         .access = TSR_ACCESS(TSR_READ(fine ? state->patches : state->blocks),
                                              TSR_REDUCE(worst, TSR_MAX)));
    }
    double error = INFINITY;
    tsr_region_read(worst, &error, sizeof error);
    return error;
}

static bool simulate(tsr_runtime *rt, struct run run) {
    struct solver solver = {rt, make_task(rt, "advance", advance),
                            make_task(rt, "interpolate", interpolate),
                            .average = make_task(rt, "average", average)};
    struct state *states = solver.states;
    make_state(rt, &states[0], run);
    make_state(rt, &states[1], run);

    tsr_wait(rt); /* this wait and the next are only for timing */
    double begun = seconds_now();
    struct layout layout = {0};
    size_t most_patches = 0;
    for (int64_t t = 0; t < run.steps; t++) {
        if (t % run.every == 0) {
            lay_out(&layout, run, t);
            regrid(&solver, &states[t % 2], &states[!(t % 2)], &layout);
            if (layout.patches.count > most_patches) most_patches = layout.patches.count;
        }
        step(&solver, &states[t % 2], &states[!(t % 2)]);
    }
    tsr_wait(rt);
    double seconds = seconds_now() - begun;
    layout_free(&layout);

    double error = largest_error(rt, &states[run.steps % 2], run);
    return amr_report(run, seconds, error, (int64_t)most_patches,
                      tsr_rank(rt) == 0 && tsr_error(rt) == TSR_OK && !tsr_is_dry_run(rt));
}

int main(int argc, char **argv) {
    tsr_runtime *rt = tsr_init();
    if (!rt) return 1;
    struct run run;
    int status = amr_options(argc, argv, &run, tsr_rank(rt) == 0);
    if (status < 0) status = !simulate(rt, run);
    return tsr_finalize(rt) == TSR_OK ? status : 1;
}
