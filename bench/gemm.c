/* The built-in GEMM, through the runtime, against cuBLASLt called directly on the same random data.
 *
 * Usage: gemm [square|shards|fused|transformers...] > gemm.csv
 *
 * The CSV goes to standard output, and a table of ratios to standard error. A GPU at its power
 * limit changes its clock many times a second, so the contenders take many short turns in random
 * order. Events on the GPU time each turn. Every contender's result is compared with the peer's. */
#include "gemm.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <tsr_mapper.h>

enum { ROUNDS = 45, TRIAL_ROUNDS = 25, TURN_MS = 6, MOST_ITERATIONS = 500, MOST_CHOICES = 8 };

/* The contenders. The peer uses the fastest of its heuristic's choices, and runs in a stream as
 * the runtime's large kernels do. The second contender is the peer as one CUDA graph. The
 * default is what a plain launch gets. The rest are variants, which a mapper chooses by the
 * launch's tag. The last two variants run only on square matrices. */
enum { PEER, PEER_GRAPH, DEFAULT, WGMMA, MMA, WMMA, CONTENDERS };
static const char *const paths[] = {"cublaslt", "cublaslt-graph", "default", "wgmma", "mma",
                                    "wmma"};

static tsr_runtime *rt;
static cudaEvent_t events[2];
static bool usable[CONTENDERS] = {true, true, true};
static unsigned short seed[3] = {1, 2, 3};

static int choose_variant(void *state, const tsr_variant_query *query) {
    (void)state;
    for (int v = 0; query->tag > DEFAULT && v < query->variant_count; v++)
        if (!strcmp(query->variants[v]->name, paths[query->tag])) return v;
    return query->default_variant;
}

static tsr_status record_event(tsr_call *call) {
    int which = *(const int *)tsr_call_args(call);
    if (!cudaEventRecord(events[which], tsr_call_cuda_stream(call))) return TSR_OK;
    return tsr_call_fail(call, "it cannot record an event");
}

struct race {
    const struct gemm_case *what;
    struct direct *direct;
    int choice;
    tsr_region *a, *b, *c, *bias;
};

static void run_ours(const struct race *race, int who, int iterations) {
    const struct gemm_case *what = race->what;
    tsr_task *gemm = tsr_gemm_task(rt);
    tsr_task *record =
        tsr_task_create(rt, .name = "record",
                        .variants = TSR_VARIANTS({.cuda = record_event, .never_replay = true}));
    tsr_access access[] = {TSR_READ(race->a), TSR_READ(race->b), TSR_WRITE(race->c),
                           TSR_READ(race->bias)};
    for (int which = 0; which < 2; which++) {
        for (int iteration = 0; iteration < (which ? iterations : warm_up_count(iterations));
             iteration++)
            tsr_launch(rt, .task = gemm, .access = TSR_ARRAY(access, 3 + what->fused),
                       .args = TSR_GEMM(1, 0, .transpose_b = what->transpose_b,
                                        .activation = what->fused ? TSR_GELU : 0),
                       .tag = (uint64_t)who);
        tsr_launch(rt, .task = record, .args = TSR_VALUE(which),
                   .access = TSR_ACCESS(TSR_READ(race->c)));
    }
    MUST(tsr_wait(rt));
}

/* Returns the milliseconds for each product. */
static double time_turn(const struct race *race, int who, int iterations) {
    if (who < DEFAULT)
        direct_run(race->direct, race->choice, who == PEER_GRAPH, iterations, events);
    else
        run_ours(race, who, iterations);
    float ms;
    MUST(cudaEventElapsedTime(&ms, events[0], events[1]));
    return ms / (float)iterations;
}

static int iterations_for(const struct race *race, int who) {
    return (int)fmin(ceil(TURN_MS / time_turn(race, who, 1)), MOST_ITERATIONS);
}

static int by_value(const void *x, const void *y) {
    return (*(const double *)x > *(const double *)y) - (*(const double *)x < *(const double *)y);
}

static double median(double *values, size_t count) {
    qsort(values, count, sizeof *values, by_value);
    return values[count / 2];
}

/* Finds the peer's fastest algorithm. Each time counts as a share of its round's total, because
 * a round is too short for the GPU's clock to change much. A wrong choice would flatter Tessera. */
static void choose_for_peer(struct race *race) {
    double shares[MOST_CHOICES][TRIAL_ROUNDS];
    int count = direct_choice_count(race->direct);
    time_turn(race, PEER, 1);
    int iterations = (iterations_for(race, PEER) + 5) / 6;
    for (int round = 0; round < TRIAL_ROUNDS; round++) {
        double total = 0;
        for (int turn = 0; turn < count; turn++) {
            race->choice = (round + turn) % count;
            total += shares[race->choice][round] = time_turn(race, PEER, iterations);
        }
        for (int choice = 0; choice < count; choice++)
            shares[choice][round] /= total;
    }
    for (int choice = 0; choice < count; choice++)
        if (median(shares[choice], TRIAL_ROUNDS) < median(shares[race->choice], TRIAL_ROUNDS))
            race->choice = choice;
}

static double element_at(const void *array, tsr_dtype dtype, int64_t i) {
    if (dtype == TSR_F32) return ((const float *)array)[i];
    return tsr_bf16_to_float(((const uint16_t *)array)[i]);
}

/* Checks the last row of the result, which is cleared first. */
static void check_result(const struct race *race, int who) {
    const struct gemm_case *what = race->what;
    size_t size = tsr_dtype_size(what->output);
    size_t bytes = (size_t)what->n * size;
    char *rows = calloc(2, bytes);
    MUST(!rows);
    tsr_region *row =
        tsr_subregion(race->c, TSR_POINT(what->m - 1, 0), TSR_POINT(what->m, what->n));
    tsr_region_fill(race->c, TSR_BYTES(rows, size));
    run_ours(race, who, 0);
    MUST(tsr_region_read(row, rows, bytes));
    direct_read_row(race->direct, what->m - 1, rows + bytes);

    double difference = 0;
    double norm = 0;
    for (int64_t j = 0; j < what->n; j++) {
        double theirs = element_at(rows + bytes, what->output, j);
        difference += pow(element_at(rows, what->output, j) - theirs, 2);
        norm += pow(theirs, 2);
    }
    free(rows);
    if (sqrt(difference / norm) < (size == 2 ? 1e-2 : 1e-4)) return;
    fprintf(stderr, "gemm: %s differs from cuBLASLt by %.1e\n", paths[who],
            sqrt(difference / norm));
    exit(1);
}

static void report(const struct gemm_case *what, const int *entrants, int count,
                   double ms[][ROUNDS]) {
    const char *kernel = what->fused ? "gemm+bias+gelu" : what->transpose_b ? "gemm_nt" : "gemm";
    const char *dtype = what->output == TSR_F32 ? "bf16-f32" : "bf16";
    double work = 2e-9 * (double)what->m * (double)what->n * (double)what->k;
    double peer = median(ms[PEER], ROUNDS);
    fprintf(stderr, "%-14s %-8s %5" PRId64 " %5" PRId64 " %5" PRId64 "  cuBLASLt %5.1f TFLOP/s",
            kernel, dtype, what->m, what->n, what->k, work / peer);
    for (int i = 0; i < count; i++) {
        double time = median(ms[entrants[i]], ROUNDS);
        printf("%s,%s,%s,%" PRId64 ",%" PRId64 ",%" PRId64 ",%.5g,%.4g\n", kernel, dtype,
               paths[entrants[i]], what->m, what->n, what->k, time, work / time);
        if (i) fprintf(stderr, "  %s %.3f", paths[entrants[i]], peer / time);
    }
    fputs("\n", stderr);
    fflush(stdout);
}

static void run_race(struct race *race) {
    int entrants[CONTENDERS];
    int order[CONTENDERS];
    int iterations[CONTENDERS];
    int count = 0;
    choose_for_peer(race);
    for (int who = 0; who < (strcmp(race->what->group, "square") ? MMA : CONTENDERS); who++) {
        if (!usable[who]) continue;
        if (who >= DEFAULT) check_result(race, who);
        iterations[who] = iterations_for(race, who);
        order[count] = entrants[count] = who;
        count++;
    }
    double ms[CONTENDERS][ROUNDS];
    for (int round = 0; round < ROUNDS; round++)
        for (int left = count; left; left--) {
            int pick = (int)(nrand48(seed) % left);
            int who = order[pick];
            order[pick] = order[left - 1];
            order[left - 1] = who;
            ms[who][round] = time_turn(race, who, iterations[who]);
        }
    report(race->what, entrants, count, ms);
}

static tsr_region *filled(tsr_dtype dtype, tsr_coords shape, const void *values) {
    tsr_region *region = tsr_region_create(rt, .dtype = dtype, .shape = shape);
    tsr_region_write(region, values, (size_t)tsr_region_count(region) * tsr_dtype_size(dtype));
    return region;
}

/* Uniform from -1 to 1. Every case takes its operands from the one pool, which grows as needed. */
static const uint16_t *random_values(size_t count) {
    static uint16_t *pool;
    static size_t made;
    static uint64_t state = 1;
    if (count > made) MUST(!(pool = realloc(pool, count * sizeof *pool)));
    for (; made < count; made++) {
        state = state * 6364136223846793005 + 1442695040888963407;
        pool[made] = tsr_bf16_from_float((float)(int32_t)(state >> 32) * 0x1p-31F);
    }
    return pool;
}

static void run_case(const struct gemm_case *what) {
    const uint16_t *a = random_values((size_t)((what->m + what->n) * what->k + 2 * what->n));
    const uint16_t *b = a + what->m * what->k;
    const uint16_t *bias = b + what->k * what->n;
    struct race race = {
        .what = what,
        .direct = direct_create(what, a, b, bias),
        .a = filled(TSR_BF16, TSR_SHAPE(what->m, what->k), a),
        .b = filled(TSR_BF16,
                    what->transpose_b ? TSR_SHAPE(what->n, what->k) : TSR_SHAPE(what->k, what->n),
                    b),
        .c = tsr_region_create(rt, .dtype = what->output, .shape = TSR_SHAPE(what->m, what->n)),
        .bias = filled(what->output, TSR_SHAPE(what->n), bias),
    };
    run_race(&race);
    direct_destroy(race.direct);
    tsr_region *regions[] = {race.a, race.b, race.c, race.bias};
    for (int i = 0; i < 4; i++)
        tsr_region_destroy(regions[i]);
}

static bool is_wanted(const char *group, int argc, char **argv) {
    for (int i = 1; i < argc; i++)
        if (!strcmp(argv[i], group)) return true;
    return argc == 1;
}

static bool are_groups(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        const struct gemm_case *what = gemm_cases;
        while (what->group && strcmp(what->group, argv[i]) != 0)
            what++;
        if (!what->group) return false;
    }
    return true;
}

int main(int argc, char **argv) {
    if (!are_groups(argc, argv)) {
        fputs("usage: gemm [square|shards|fused|transformers...] > gemm.csv\n", stderr);
        return 2;
    }
    tsr_mapper mapper = TSR_MAPPER_INIT(.name = "by tag", .choose_variant = choose_variant);
    rt = tsr_init(.mapper = &mapper);
    int major = 0;
    if (tsr_has_gpu(rt)) MUST(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0));
    if (major < 8 || tsr_rank_count(rt) != 1) {
        fputs("gemm: it runs on one rank, with a GPU from sm_80 on; see tsr-info\n", stderr);
        tsr_finalize(rt);
        return 1;
    }
    usable[WGMMA] = major == 9;
    usable[MMA] = usable[WMMA] = true;
    for (int i = 0; i < 2; i++)
        MUST(cudaEventCreate(&events[i]));

    puts("kernel,dtype,path,M,N,K,ms,tflops");
    for (const struct gemm_case *what = gemm_cases; what->group; what++)
        if (is_wanted(what->group, argc, argv)) run_case(what);
    return tsr_finalize(rt) != TSR_OK;
}
