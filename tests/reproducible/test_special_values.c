/* Reductions of zeros, NaNs, infinities and subnormals give the serial result by every route.
 *
 * Usage: test-special-values [--gpu]
 * Each column of a region gets another combination of three contributions. Each row starts as
 * another value, unless the region is filled. */
#include "data/instances/private.h"
#include "runtime/call/call.h"
#include "tests/programs/job.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { POINTS = 5, GIVERS = 3, VALUES = 7, ROWS = VALUES, COMBINATIONS = VALUES * VALUES * VALUES };
enum { UNPADDED = 384 /* columns, which a GPU stores with no gap between rows */, SKIPPED = 77 };

/* How a task folds. Only a CPU variant has the last two. */
enum style { EXACTLY, OVERWRITING, BY_COMPARING, BY_FMIN, STYLES };

/* How a region gets its values. A filled region holds one of the first VALUES of these. */
enum { WRITTEN = VALUES, NEVER_WRITTEN, ZEROED_IN_PARTS, STARTS };

struct trial {
    tsr_dtype dtype;
    tsr_op op;
    enum style style;
    int start;
    int64_t columns;
};

static tsr_runtime *rt;
static bool on_gpu;

/* ---- Elements ---- */

static double load(tsr_dtype dtype, const void *element) {
    if (dtype == TSR_F64) return *(const double *)element;
    if (dtype == TSR_F32) return *(const float *)element;
    return (dtype == TSR_F16 ? tsr_f16_to_float : tsr_bf16_to_float)(*(const uint16_t *)element);
}

static void store(tsr_dtype dtype, void *element, double value) {
    if (dtype == TSR_F64)
        *(double *)element = value;
    else if (dtype == TSR_F32)
        *(float *)element = (float)value;
    else
        *(uint16_t *)element =
            (dtype == TSR_F16 ? tsr_f16_from_float : tsr_bf16_from_float)((float)value);
}

static bool is_same(double a, double b) {
    return isnan(a) ? isnan(b) : a == b && !signbit(a) == !signbit(b);
}

static double special(int which, double unit) {
    return (double[VALUES]){0, -0.0, NAN, INFINITY, -INFINITY, unit, -unit}[which];
}

static double smallest(tsr_dtype dtype) {
    return load(dtype, &(union {
                    uint64_t bits;
                    double f64;
                    float f32;
                    uint16_t half;
                }){1});
}

static double identity(tsr_op op) {
    return op == TSR_SUM ? -0.0 : op == TSR_PROD ? 1 : op == TSR_MIN ? INFINITY : -INFINITY;
}

static double contribution(const struct trial *trial, int64_t point, int64_t row, int64_t column) {
    int64_t giver = (point + row) % POINTS;
    if (giver >= GIVERS) return identity(trial->op);
    while (giver--)
        column /= VALUES;
    return special((int)(column % VALUES), trial->op == TSR_PROD ? 1 : smallest(trial->dtype));
}

/* A NaN is a signalling one with a payload, which any arithmetic would change. */
static void store_start(const struct trial *trial, int64_t row, void *element) {
    int which = trial->start == WRITTEN ? (int)row : trial->start < VALUES ? trial->start : 0;
    double value = special(
        which, trial->op == TSR_PROD && trial->start != WRITTEN ? 1 : smallest(trial->dtype));
    store(trial->dtype, element, isnan(value) ? INFINITY : value);
    if (isnan(value)) *(unsigned char *)element |= 5;
}

/* The operators as docs/collectives.md defines them. */
static double fold(tsr_op op, double old, double given) {
    if (op == TSR_SUM) return old + given;
    if (op == TSR_PROD) return old * given;
    if (op == TSR_MAX) return -fold(TSR_MIN, -old, -given);
    if (isnan(given) || given == INFINITY) return old;
    return isnan(old) || given < old || (given == old && signbit(given)) ? given : old;
}

/* ---- The task ---- */

static double fold_in_style(enum style style, tsr_op op, double old, double given) {
    if (style == BY_COMPARING && op == TSR_MIN) return given < old ? given : old;
    if (style == BY_COMPARING && op == TSR_MAX) return given > old ? given : old;
    if (style == BY_FMIN && op == TSR_MIN) return fmin(old, given);
    if (style == BY_FMIN && op == TSR_MAX) return fmax(old, given);
    return fold(op, old, given);
}

static char *element_at(const tsr_view *view, int64_t row, int64_t column) {
    return (char *)view->data + (row * view->stride[0] + column) * view->element_size;
}

static tsr_status give_on_cpu(tsr_call *call) {
    enum style style = *(const enum style *)tsr_call_args(call);
    tsr_view to = tsr_call_view(call, 0), from = tsr_call_view(call, 1);
    tsr_op op = tsr_call_op(call, 0);
    bool overwrites = tsr_call_overwrites(call, 0);
    for (int64_t row = 0; row < ROWS; row++)
        for (int64_t column = 0; column < to.hi[1]; column++) {
            char *element = element_at(&to, row, column);
            double given = load(from.dtype, element_at(&from, row, column));
            if (overwrites)
                store(to.dtype, element, given);
            else if (!is_same(given, identity(op)))
                store(to.dtype, element, fold_in_style(style, op, load(to.dtype, element), given));
        }
    return TSR_OK;
}

/* The runtime's own kernels serve, since the stand-in for the driver can run those too. */
static tsr_status give_on_gpu(tsr_call *call) {
    tsr_view to = tsr_call_view(call, 0), from = tsr_call_view(call, 1);
    struct move move = move_between(&to, &from);
    const struct mover *mover = call_mover(call);
    struct error error;
    tsr_status status = tsr_call_overwrites(call, 0)
                            ? queue_copy(mover->queue, &move, &error)
                            : queue_fold(mover->queue, &move, tsr_call_op(call, 0), &error);
    return status ? tsr_call_fail(call, "%s", error.text) : TSR_OK;
}

static tsr_task *giver(bool overwrites) {
    tsr_variant variant = {.cpu = on_gpu ? NULL : give_on_cpu,
                           .cuda = on_gpu ? give_on_gpu : NULL,
                           .overwrites = overwrites};
    return tsr_task_create(rt, .name = overwrites ? "overwrite" : "fold",
                           .variants = TSR_ARRAY(&variant, 1));
}

/* ---- Trials ---- */

static tsr_mesh *mesh(void) {
    return tsr_mesh_create(rt, .axes = TSR_AXES({"p", POINTS}));
}

static size_t offset_of(const struct trial *trial, int64_t row, int64_t column) {
    return (size_t)(row * trial->columns + column) * tsr_dtype_size(trial->dtype);
}

static void set_start(const struct trial *trial, tsr_region *region) {
    char *values = malloc(offset_of(trial, ROWS, 0));
    for (int64_t row = 0; row < ROWS; row++)
        for (int64_t column = 0; column < trial->columns; column++)
            store_start(trial, row, values + offset_of(trial, row, column));
    tsr_value first = TSR_BYTES(values, tsr_dtype_size(trial->dtype));
    if (trial->start < VALUES) tsr_region_fill(region, first);
    if (trial->start == WRITTEN) tsr_region_write(region, values, offset_of(trial, ROWS, 0));
    if (trial->start == ZEROED_IN_PARTS) {
        /* Only rank 0 then knows the lower rows to be zeros. */
        tsr_partition *halves = tsr_partition_create(region, .blocks = TSR_SHAPE(2, 1));
        tsr_region_fill(tsr_piece(halves, TSR_POINT(1, 0)), first, .ranks = TSR_RANKS(0));
    }
    free(values);
}

static tsr_region *reduce(const struct trial *trial, tsr_algorithm algorithm) {
    char name[] = {(char)('0' + algorithm), '\0'};
    tsr_region *region = tsr_region_create(rt, .name = name, .dtype = trial->dtype,
                                           .shape = TSR_SHAPE(ROWS, trial->columns));
    set_start(trial, region);

    size_t size = offset_of(trial, (int64_t)POINTS * ROWS, 0);
    char *values = malloc(size);
    for (int64_t row = 0; row < (int64_t)POINTS * ROWS; row++)
        for (int64_t column = 0; column < trial->columns; column++)
            store(trial->dtype, values + offset_of(trial, row, column),
                  contribution(trial, row / ROWS, row % ROWS, column));
    tsr_region *given = tsr_region_create(rt, .name = "given", .dtype = trial->dtype,
                                          .shape = TSR_SHAPE(POINTS * ROWS, trial->columns));
    tsr_region_write(given, values, size);
    free(values);

    tsr_index_launch(rt, .task = giver(trial->style == OVERWRITING),
                     .args = TSR_VALUE(trial->style),
                     .access = TSR_ACCESS(TSR_REDUCE(tsr_shard(region, mesh(), "*,*"), trial->op),
                                          TSR_READ(tsr_shard(given, mesh(), "p,*"))));
    tsr_region_destroy(given);
    return region;
}

static bool is_right(const struct trial *trial, int64_t row, int64_t column, const void *element) {
    _Alignas(8) char start[8];
    store_start(trial, row, start);
    double expected = load(trial->dtype, start);
    bool touched = false;
    unsigned zeros = 0;
    for (int point = 0; point < POINTS; point++) {
        double given = contribution(trial, point, row, column);
        expected = fold(trial->op, expected, given);
        touched |= !is_same(given, identity(trial->op));
        if (given == 0) zeros |= signbit(given) ? 2 : 1;
    }
    if (!touched) return !memcmp(element, start, tsr_dtype_size(trial->dtype));
    /* These tasks do not tell the zeros apart themselves. */
    bool either_zero = trial->op >= TSR_MIN && trial->style >= BY_COMPARING && zeros == 3;
    double got = load(trial->dtype, element);
    return is_same(got, expected) || (either_zero && got == expected);
}

static void check(const struct trial *trial, tsr_region *region, const char *route) {
    size_t size = offset_of(trial, ROWS, 0);
    char *values = malloc(size);
    REQUIRE(tsr_region_read(region, values, size) == TSR_OK);
    for (int64_t row = 0; row < ROWS; row++)
        for (int64_t column = 0; column < trial->columns; column++) {
            const char *element = values + offset_of(trial, row, column);
            if (is_right(trial, row, column, element)) continue;
            fprintf(stderr,
                    "%s of %s by %s, style %d, start %d: (%" PRId64 ", %" PRId64 ") is %g\n",
                    op_name(trial->op), tsr_dtype_name(trial->dtype), route, trial->style,
                    trial->start, row, column, load(trial->dtype, element));
            _Exit(1);
        }
    free(values);
    tsr_region_destroy(region);
}

enum route { ALL_REDUCE, SCATTER_ROWS, SCATTER_COLUMNS, TO_ONE, ROUTES };

static void collect(tsr_region *region, enum route route) {
    if (route == ALL_REDUCE) tsr_all_reduce(tsr_shard(region, mesh(), "*,*"), "p");
    if (route == SCATTER_ROWS) tsr_reduce_scatter(tsr_shard(region, mesh(), "p,*"));
    if (route == SCATTER_COLUMNS) tsr_reduce_scatter(tsr_shard(region, mesh(), "*,p"));
    if (route == TO_ONE) tsr_reduce(tsr_shard(region, mesh(), "*,*"));
}

/* The choices are the same on every rank. A second region shares the first one's messages. */
static void run_trial(tsr_op op, int start, enum route route, tsr_algorithm algorithm) {
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    uint64_t choices = state >> 32;
    bool is_large = choices / 16 % 16 == 0;
    struct trial trials[2] = {{.dtype = is_large ? TSR_F64 : TSR_F16 + choices % 4,
                               .op = op,
                               .style = choices / 4 % (on_gpu || op <= TSR_PROD ? 2 : STYLES),
                               .start = start,
                               .columns = is_large ? 4 * COMBINATIONS : COMBINATIONS}};
    trials[1] = trials[0];
    trials[1].start = (int)(choices / 1024 % STARTS);
    int count = choices / 256 % 4 ? 1 : 2;

    tsr_region *regions[2];
    for (int r = 0; r < count; r++)
        regions[r] = reduce(&trials[r], algorithm);
    for (int r = 0; r < count; r++)
        collect(regions[r], route);
    char how[64];
    snprintf(how, sizeof how, "route %d and %s", route, algorithm_name(algorithm));
    for (int r = 0; r < count; r++)
        check(&trials[r], regions[r], how);
}

/* A region's name is the number of the algorithm for its reductions. */
static void choose_by_name(void *state, const tsr_collective_query *query,
                           tsr_collective_choice *choice) {
    (void)state;
    tsr_algorithm named = (tsr_algorithm)(query->region_name[0] - '0');
    if (named <= (query->on_gpu ? TSR_ALGORITHM_NVLS : TSR_ALGORITHM_TWO_LEVEL))
        choice->algorithm = named;
}

static void start_runtime(void) {
    static const tsr_mapper mapper =
        TSR_MAPPER_INIT(.name = "by name", .choose_collective = choose_by_name);
    REQUIRE((rt = tsr_init(.mapper = &mapper)));
    on_gpu = tsr_has_gpu(rt);
}

static bool starts_as_zeros(int start) {
    return start == 0 || start == NEVER_WRITTEN || start == ZEROED_IN_PARTS;
}

/* Sums into zeros have the most shortcuts, so they take every algorithm. The others take turns. */
static int every_route(void) {
    start_runtime();
    int algorithms = on_gpu ? TSR_ALGORITHM_NVLS : TSR_ALGORITHM_TWO_LEVEL;
    int turn = 0;
    for (tsr_op op = TSR_SUM; op <= TSR_MAX; op++)
        for (int start = 0; start < STARTS; start++)
            for (enum route route = 0; route < ROUTES; route++)
                for (int n = op == TSR_SUM && starts_as_zeros(start) ? algorithms : 1; n; n--)
                    run_trial(op, start, route, 1 + turn++ % algorithms);
    return tsr_finalize(rt) != TSR_OK;
}

static int sums_into_zeros(void) {
    start_runtime();
    for (enum style style = EXACTLY; style <= OVERWRITING; style++) {
        struct trial trial = {TSR_F32, TSR_SUM, style, 0, UNPADDED};
        tsr_region *region = reduce(&trial, TSR_ALGORITHM_NCCL);
        collect(region, ALL_REDUCE);
        check(&trial, region, "all_reduce");
    }
    return tsr_finalize(rt) != TSR_OK;
}

static int look_for_a_gpu(void) {
    start_runtime();
    return tsr_finalize(rt) ? 1 : on_gpu ? 0 : SKIPPED;
}

/* ---- The tests ---- */

static void assert_passes(int ranks, const char *const *env) {
    struct job_result job = JOB(ranks, .scenario = "routes", .env = env, .deadline_s = 200);
    assert_status(&job.run, 0);
    job_result_free(&job);
}

static void on_one_rank(void **state) {
    (void)state;
    assert_passes(1, ARGS("TSR_WORKERS=1"));
    assert_passes(1, ARGS("TSR_WORKERS=3"));
}

static void on_several_ranks(void **state) {
    (void)state;
    for (int ranks = 2; ranks <= POINTS; ranks++)
        assert_passes(ranks, ARGS("TSR_WORKERS=1"));
}

static void when_reproducible(void **state) {
    (void)state;
    assert_passes(1, ARGS("TSR_REPRODUCIBLE=1"));
    assert_passes(3, ARGS("TSR_REPRODUCIBLE=1"));
}

static void when_checked(void **state) {
    (void)state;
    assert_passes(1, ARGS("TSR_CHECK=1", "TSR_WORKERS=1"));
    assert_passes(2, ARGS("TSR_CHECK=1"));
}

static void on_one_gpu(void **state) {
    (void)state;
    assert_passes(1, ARGS("TSR_GPU=on"));
}

static void between_gpus(void **state) {
    (void)state;
    assert_passes(2, ARGS("TSR_GPU=on", "TSR_NCCL=shared"));
    assert_passes(3, ARGS("TSR_GPU=on", "TSR_NCCL=shared"));
    assert_passes(2, ARGS("TSR_GPU=on", "TSR_NCCL=shared", "TSR_REPRODUCIBLE=1"));
    assert_passes(2, ARGS("TSR_GPU=on", "TSR_NCCL=auto"));
    assert_passes(2, ARGS("TSR_GPU=on", "TSR_NCCL=off"));
}

static void an_all_reduce_into_zeros_copies_nothing(void **state) {
    (void)state;
    struct job_result job =
        JOB(POINTS, .scenario = "zeros", .env = ARGS("TSR_GPU=on", "TSR_NCCL=shared"));
    assert_status(&job.run, 0);
    assert_int_equal(stats_count(job.stats, "nccl_calls"), 2 * POINTS);
    assert_int_equal(stats_count(job.stats, "gpu_copies"), 0);
    job_result_free(&job);
}

static int main_for_gpus(void) {
    const char *gpu = getenv("TSR_GPU") ? "TSR_GPU=on" : "TSR_GPU=auto";
    struct job_result look = JOB(.scenario = "look", .env = ARGS(gpu));
    int status = look.run.status;
    fputs(status == SKIPPED ? "skipped: there is no GPU\n" : look.run.err, stderr);
    job_result_free(&look);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(on_one_gpu),
        cmocka_unit_test(between_gpus),
        cmocka_unit_test(an_all_reduce_into_zeros_copies_nothing),
    };
    return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}

int main(int argc, char **argv) {
    static const struct scenario scenarios[] = {{"routes", every_route},
                                                {"zeros", sums_into_zeros},
                                                {"look", look_for_a_gpu},
                                                {NULL, NULL}};
    if (argc > 1 && !strcmp(argv[1], "--gpu")) return main_for_gpus();
    if (argc > 1) return scenario_run(scenarios, argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(on_one_rank),
        cmocka_unit_test(on_several_ranks),
        cmocka_unit_test(when_reproducible),
        cmocka_unit_test(when_checked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
