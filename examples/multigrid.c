/* Poisson's equation on a periodic cube, by V-cycles of multigrid.
 *
 *     tsr-launch -n 4 multigrid --size 256 --cycles 10
 *
 * Each level is cut into slabs. Its neighbour below is seen through the same slabs, coarsened. So
 * the levels need not be cut alike, and the small ones are not cut at all. The program names no
 * message, for halos or for gathering a level on one rank. */
#include "multigrid.h"
#include "options.h"

static const char usage[] = "Usage: multigrid [--size N] [--cycles N] [--blocks N] [--whole N]\n"
                            "  --size    cells along a side, a power of two; 64 by default\n"
                            "  --cycles  10 by default\n"
                            "  --blocks  slabs of a level; by default 4 for each rank\n"
                            "  --whole   levels up to this size are one block; 16 by default\n";

struct run {
    int64_t size, cycles, blocks, whole;
};

/* Each kernel has a thread for each cell of its first view. */
static const char kernels[] =
    "#include \"cells.h\"\n"
    "#define AT(view, i, j, k) TSR_AT(double, view, i, j, k)\n"
    "#define STRIDES(view) view.stride[0], view.stride[1]\n"
    "#define FIND_CELL(v) \\\n"
    "    int64_t t = (int64_t)blockIdx.x * blockDim.x + threadIdx.x, n = v.hi[2]; \\\n"
    "    int64_t i = v.lo[0] + t / n / n, j = t / n % n, k = t % n; \\\n"
    "    if (i >= v.hi[0]) return\n"
    "extern \"C\" __global__ void relax(tsr_view out, tsr_view u, tsr_view f) {\n"
    "    FIND_CELL(out);\n"
    "    AT(out, i, j, k) = relaxed(&AT(u, i, j, k), STRIDES(u), AT(f, i, j, k));\n"
    "}\n"
    "extern \"C\" __global__ void descend(tsr_view to_f, tsr_view to_u, tsr_view u, tsr_view f) {\n"
    "    FIND_CELL(to_f);\n"
    "    AT(to_f, i, j, k) = restricted(&AT(u, 2 * i, 2 * j, 2 * k), STRIDES(u),\n"
    "                                   &AT(f, 2 * i, 2 * j, 2 * k), STRIDES(f));\n"
    "    AT(to_u, i, j, k) = AT(to_f, i, j, k) * (1.0 / 7);\n"
    "}\n"
    "extern \"C\" __global__ void correct(tsr_view u, tsr_view c) {\n"
    "    FIND_CELL(u);\n"
    "    AT(u, i, j, k) += trilinear(&AT(c, i / 2, j / 2, k / 2), (i % 2 * 2 - 1) * c.stride[0],\n"
    "                                (j % 2 * 2 - 1) * c.stride[1], k % 2 * 2 - 1);\n"
    "}\n";

static tsr_status relax(tsr_call *call) {
    relax_block(tsr_call_view(call, 0), tsr_call_view(call, 1), tsr_call_view(call, 2));
    return TSR_OK;
}

static tsr_status descend(tsr_call *call) {
    restrict_block(tsr_call_view(call, 0), tsr_call_view(call, 1), tsr_call_view(call, 2),
                   tsr_call_view(call, 3));
    return TSR_OK;
}

static tsr_status correct(tsr_call *call) {
    correct_block(tsr_call_view(call, 0), tsr_call_view(call, 1));
    return TSR_OK;
}

static tsr_status pose(tsr_call *call) {
    pose_block(tsr_call_view(call, 0));
    return TSR_OK;
}

static tsr_status check(tsr_call *call) {
    double *worst = tsr_call_view(call, 1).data;
    *worst = fmax(*worst, error_in_block(tsr_call_view(call, 0)));
    return TSR_OK;
}

/* A level has two arrays for u, which take turns. */
struct level {
    int now;
    tsr_partition *f, *own[2], *near[2];
    tsr_partition *under_f, *under_own,
        *under_near[2]; /* this level, under the finer one's slabs */
};

struct solver {
    tsr_runtime *rt;
    tsr_task *relax, *descend, *correct;
    struct level levels[MOST_LEVELS], *coarsest;
};

static void make_level(tsr_runtime *rt, struct level *level, tsr_partition *finer, int64_t n,
                       int64_t blocks) {
    tsr_coords shape = TSR_SHAPE(n, n, n), one = TSR_SHAPE(1, 1, 1), two = TSR_SHAPE(2, 2, 2);
    tsr_region *f = tsr_region_create(rt, .name = "f", .dtype = TSR_F64, .shape = shape);
    /* Cuts at even cells keep the coarsened slabs from overlapping. */
    level->f = tsr_partition_create(f, .blocks = TSR_SHAPE(blocks, 1, 1), .granule = two);
    if (finer) level->under_f = tsr_partition_create(f, .like = finer, .coarsen = two);
    for (int k = 0; k < 2; k++) {
        tsr_region *u = tsr_region_create(rt, .name = "u", .dtype = TSR_F64, .shape = shape);
        level->own[k] = tsr_partition_create(u, .like = level->f);
        level->near[k] = tsr_partition_create(u, .like = level->f, .halo = one, .periodic = true);
        if (!finer) continue;
        if (!k) level->under_own = tsr_partition_create(u, .like = level->under_f);
        level->under_near[k] =
            tsr_partition_create(u, .like = level->under_f, .halo = one, .periodic = true);
    }
}

static void smooth(const struct solver *solver, struct level *level, int steps) {
    for (int s = 0; s < steps; s++, level->now = !level->now)
        tsr_index_launch(solver->rt, .task = solver->relax,
                         .access =
                             TSR_ACCESS(TSR_WRITE(level->own[!level->now]),
                                        TSR_READ(level->near[level->now]), TSR_READ(level->f)));
}

/* Two steps before the coarser level's correction, and two after it. A coarse level has made its
 * first already. */
static void cycle(const struct solver *solver, struct level *level) {
    smooth(solver, level, level == solver->levels ? 2 : 1);
    if (level != solver->coarsest) {
        struct level *coarse = level + 1;
        tsr_index_launch(solver->rt, .task = solver->descend,
                         .access =
                             TSR_ACCESS(TSR_WRITE(coarse->under_f), TSR_WRITE(coarse->under_own),
                                        TSR_READ(level->near[level->now]), TSR_READ(level->f)));
        coarse->now = 0;
        cycle(solver, coarse);
        tsr_index_launch(solver->rt, .task = solver->correct,
                         .access = TSR_ACCESS(TSR_READ_WRITE(level->own[level->now]),
                                              TSR_READ(coarse->under_near[coarse->now])));
    }
    smooth(solver, level, 2);
}

static tsr_task *make_task(tsr_runtime *rt, const char *name, tsr_task_fn cpu) {
    return tsr_task_create(
        rt, .name = name, .cpu = cpu,
        .variants = TSR_VARIANTS(
            {.code = TSR_CODE(.source = kernels, .hip = kernels,
                              .includes = TSR_INCLUDES({"cells.h", MULTIGRID_CELLS}))}));
}

static bool solve(tsr_runtime *rt, struct run run) {
    struct solver solver = {rt, make_task(rt, "relax", relax), make_task(rt, "descend", descend),
                            .correct = make_task(rt, "correct", correct)};
    struct level *finest = solver.levels;
    for (int64_t n = run.size, l = 0; n >= COARSEST; n /= 2, l++)
        make_level(rt, solver.coarsest = &finest[l], l ? finest[l - 1].f : NULL, n,
                   n <= run.whole ? 1 : run.blocks);
    tsr_index_launch(rt, .task = tsr_task_create(rt, .name = "pose", .cpu = pose),
                     .access = TSR_ACCESS(TSR_WRITE(finest->f)));

    if (run.cycles) cycle(&solver, finest);
    tsr_wait(rt); /* this wait and the next are only for timing */
    double begun = seconds_now();
    for (int64_t c = 1; c < run.cycles; c++)
        cycle(&solver, finest);
    tsr_wait(rt);
    double seconds = seconds_now() - begun;

    tsr_region *worst =
        tsr_region_create(rt, .name = "worst", .dtype = TSR_F64, .shape = TSR_SHAPE(1));
    tsr_index_launch(
        rt, .task = tsr_task_create(rt, .name = "check", .cpu = check),
        .access = TSR_ACCESS(TSR_READ(finest->own[finest->now]), TSR_REDUCE(worst, TSR_MAX)));
    double error = INFINITY;
    tsr_region_read(worst, &error, sizeof error);
    return multigrid_report(run.size, run.cycles, seconds, error,
                            tsr_rank(rt) == 0 && tsr_error(rt) == TSR_OK && !tsr_is_dry_run(rt));
}

int main(int argc, char **argv) {
    tsr_runtime *rt = tsr_init();
    if (!rt) return 1;

    struct run run = {
        .size = 64, .cycles = 10, .blocks = 4 * (int64_t)tsr_rank_count(rt), .whole = 16};
    const struct number_option options[] = {{"--size", &run.size, 8, 1 << MOST_LEVELS},
                                            {"--cycles", &run.cycles, 0, INT32_MAX},
                                            {"--blocks", &run.blocks, 1, 1 << 15},
                                            {"--whole", &run.whole, 0, 1 << MOST_LEVELS},
                                            {0}};
    int status = options_parse(argc, argv, options, usage, tsr_rank(rt) == 0);
    if (status < 0 && run.size & (run.size - 1)) {
        complain(rt, "--size must be a power of two");
        status = 2;
    }
    if (status < 0) status = !solve(rt, run);
    return tsr_finalize(rt) == TSR_OK ? status : 1;
}
