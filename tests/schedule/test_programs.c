/* What particular programs compile to: their kernels, their buffers and their traffic. */
#include "tests/schedule/trial.h"
#include "tests/support/setup.h"

#include <math.h>
#include <stdio.h>

#define ADD(x, y) EXPR2(ADD, x, y)
#define SUB(x, y) EXPR2(SUBTRACT, x, y)
#define MUL(x, y) EXPR2(MULTIPLY, x, y)
#define REAL(x) expr_real(b, x)
#define BUILDER(name) static void name(struct trial *t, struct expr_builder *b)

#define REQUIRE_TEXT(t, part)                                                                      \
    (strstr((t)->explanation, part) ? (void)0 : scenario_fail((t)->explanation, __FILE__, __LINE__))

static const char *gpu_setting = "TSR_GPU=off";

static tsr_mesh *mesh_of(struct trial *t, int64_t dp, int64_t tp) {
    return tsr_mesh_create(t->rt, .axes = TSR_AXES({"dp", dp}, {"tp", tp}));
}

static expr overwritable(struct trial *t, expr x) {
    t->parameters[x->number].may_overwrite = true;
    return x;
}

static expr on_host(struct trial *t, expr x) {
    t->parameters[x->number].is_on_host = true;
    return x;
}

/* ---- Layers ---- */

static expr along_rows(struct expr_builder *b, expr x, enum tile_function function) {
    unsigned last = 1U << (x->shape.count - 1);
    return expr_expand(b, expr_reduce(b, x, function, last), last);
}

static expr softmax(struct expr_builder *b, expr x) {
    expr most = along_rows(b, expr_mark(b, x, MARK_STOP_GRADIENT), FN_MAXIMUM);
    expr powers = EXPR1(EXP, SUB(x, most));
    return EXPR2(DIVIDE, powers, along_rows(b, powers, FN_ADD));
}

static expr norm(struct expr_builder *b, expr x) {
    expr share = REAL(1 / (double)x->shape.at[x->shape.count - 1]);
    x = SUB(x, MUL(along_rows(b, x, FN_ADD), share));
    return MUL(x, EXPR1(RSQRT, ADD(MUL(along_rows(b, MUL(x, x), FN_ADD), share), REAL(1e-3))));
}

static expr linear(struct expr_builder *b, expr x, expr w) {
    return MUL(expr_contract(b, x, "blk", w, "kn", "bln"), REAL(0.05));
}

enum { BATCH = 8, LENGTH = 72, SHORT_LENGTH = 12, WIDTH = 144, HEAD = 8, WEIGHTS = 6 };

/* The weights are those of q, k, v, the attention's output, and the two of the perceptron. */
static expr layer(struct expr_builder *b, expr h, const expr *w) {
    expr heads[3], normed = norm(b, h);
    for (int i = 0; i < 3; i++)
        heads[i] = expr_reshape(b, linear(b, normed, w[i]),
                                TSR_SHAPE(h->shape.at[0], h->shape.at[1], -1, HEAD));
    expr scores = softmax(b, expr_contract(b, heads[0], "bqhd", heads[1], "bkhd", "bhqk"));
    expr mixed = expr_contract(b, scores, "bhqk", heads[2], "bkhd", "bqhd");
    h = ADD(h, linear(b, expr_reshape(b, mixed, h->shape), w[3]));
    return ADD(h, linear(b, EXPR1(TANH, linear(b, norm(b, h), w[4])), w[5]));
}

/* How a training step is parallel. */
static const struct plan {
    const char *name;
    int64_t dp, tp;
    const char *activations, *columns, *rows;
    bool is_short; /* the activations are smaller than the weights */
} plans[] = {{"data", 4, 1, "dp", "", "", false},
             {"tensor", 1, 3, "", "*,tp", "tp", false},
             {"sharded", 4, 1, "dp", "dp", "dp", false},
             {"both", 2, 3, "dp", "*,tp", "tp", false},
             {"sequence", 1, 3, "*,tp", "*,tp", "tp", false},
             {"short", 1, 3, "*,tp", "*,tp", "tp", true},
             {"rack", 8, 9, "dp", "*,tp", "tp", false}};

static const struct plan *plan;

/* A step of gradient descent, and the gradient of the layer's input. */
BUILDER(build_training) {
    tsr_mesh *mesh = mesh_of(t, plan->dp, plan->tp);
    struct expr_tape tape = {0};
    expr given[1 + WEIGHTS], variables[1 + WEIGHTS], gradients[1 + WEIGHTS];
    given[0] = trial_input(t, TSR_F32,
                           plan->is_short ? TSR_SHAPE(1, SHORT_LENGTH, WIDTH)
                                          : TSR_SHAPE(BATCH, LENGTH, WIDTH),
                           mesh, plan->activations);
    for (int w = 0; w < WEIGHTS; w++)
        given[1 + w] = overwritable(t, trial_input(t, TSR_F32, TSR_SHAPE(WIDTH, WIDTH), mesh,
                                                   w == 3 || w == 5 ? plan->rows : plan->columns));
    for (int v = 0; v <= WEIGHTS; v++)
        variables[v] = expr_variable(b, given[v], &tape);
    b->site.line = 20;
    expr h = layer(b, variables[0], variables + 1);
    expr_gradients(b, &h, (expr[]){EXPR1(TANH, h)}, 1, variables, 1 + WEIGHTS, gradients);
    expr_tape_close(&tape);
    trial_result(t, expr_shard(b, gradients[0], given[0]->sharding));
    for (int v = 1; v <= WEIGHTS; v++)
        trial_result(
            t, expr_shard(b, SUB(given[v], MUL(gradients[v], REAL(0.01))), given[v]->sharding));
}

static int train(void) {
    struct trial t = trial_start();
    for (plan = plans; strcmp(plan->name, getenv("PLAN") ?: "data") != 0;)
        plan++;
    t.tolerance = 1e-3;
    trial_run(&t, build_training);
    REQUIRE(t.reused_count == WEIGHTS);
    if (!tsr_rank(t.rt)) printf("%sbits %016llx\n", t.explanation, (unsigned long long)t.bits.a);
    return trial_finish(&t);
}

/* ---- Traffic ---- */

enum { ACTIVATION_BYTES = BATCH * LENGTH * WIDTH * 4, WEIGHT_BYTES = WIDTH * WIDTH * 4 };

static struct job_result dry_run(int ranks, const char *scenario, const char *setting) {
    struct job_result job = JOB(ranks, ARGS("--dry-run"), scenario, .env = ARGS(setting));
    assert_status(&job.run, 0);
    return job;
}

static void check_training(const char *setting, int ranks, int64_t bytes, int all_reduces) {
    struct job_result job = dry_run(ranks, "train", setting);
    if (stats_count(job.stats, "bytes_sent") != bytes ||
        count_occurrences(job.run.out, "all_reduce: ") != all_reduces)
        fail_msg("%s sends %lld bytes, and not %lld:\n%s", setting,
                 (long long)stats_count(job.stats, "bytes_sent"), (long long)bytes, job.run.out);
    assert_int_equal(stats_named(job.stats, "collectives", "all_reduce"), all_reduces * ranks);
    job_result_free(&job);
}

/* An all_reduce among n ranks sends its tensor 2 (n - 1) times, and an all_gather half of that. */
static void training_sends_the_least(void **state) {
    (void)state;
    check_training("PLAN=data", 4, WEIGHTS * 6 * WEIGHT_BYTES, WEIGHTS);
    check_training("PLAN=tensor", 3, 4 * 4 * ACTIVATION_BYTES, 4);
    check_training("PLAN=sharded", 4, WEIGHTS * (3 + 3) * WEIGHT_BYTES, 0);
    /* Keys, values and weights are gathered, and their gradients are scattered. */
    check_training("PLAN=sequence", 3, 2 * 4 * ACTIVATION_BYTES + WEIGHTS * 4 * WEIGHT_BYTES, 0);
    /* Each of the four all_reduces of "tensor" is a reduce_scatter and an all_gather. */
    check_training("PLAN=short", 3, 4 * 4 * SHORT_LENGTH * WIDTH * 4, 0);
}

static void a_rack_is_explained_in_a_dry_run(void **state) {
    (void)state;
    struct job_result job = JOB(72, ARGS("--dry-run", "--machine", "nvl72"), "train",
                                .env = ARGS("PLAN=rack", "TSR_GPU"));
    assert_status(&job.run, 0);
    assert_contains(job.run.out,
                    "all_reduce: 5.1 MiB of f32[8, 72, 144] \"dp,*,*\" at trial.py:20");
    assert_int_equal(count_occurrences(job.run.out, "all_reduce: "), 4 + WEIGHTS);
    assert_contains(job.run.out, "peak memory of a point: ");
    job_result_free(&job);
}

static void gpus_fuse_a_large_epilogue(void **state) {
    (void)state;
    struct job_result job =
        JOB(1, ARGS("--dry-run", "--machine", "nvl72"), "epilogue", .env = ARGS("TSR_GPU"));
    assert_status(&job.run, 0);
    job_result_free(&job);
}

static void a_mesh_gives_the_same_bits_on_any_ranks(void **state) {
    (void)state;
    const char *const *env = ARGS("PLAN=both", "TSR_REPRODUCIBLE=1", gpu_setting);
    struct job_result one = JOB(0, .scenario = "train", .env = env, .deadline_s = 200);
    struct job_result four = JOB(4, .scenario = "train", .env = env, .deadline_s = 200);
    assert_status(&one.run, 0);
    assert_status(&four.run, 0);
    assert_string_equal(strstr(one.run.out, "bits "), strstr(four.run.out, "bits "));
    job_result_free(&one);
    job_result_free(&four);
}

enum { SIDE = 120, STEPS = 3 };

static expr roll(struct expr_builder *b, expr x, int64_t shift) {
    struct index_map map = index_map_identity(2);
    expr rolled = expr_update(b, expr_full(b, 0, x->dtype, x->shape),
                              expr_slice(b, x, 0, SIDE - shift, shift, 1), &map);
    map.at[0].offset = shift;
    return expr_update(b, rolled, expr_slice(b, x, 0, 0, SIDE - shift, 1), &map);
}

/* Steps of a stencil with fixed edges, and then one that wraps round. */
BUILDER(build_stencils) {
    expr u = trial_input(t, TSR_F64, TSR_SHAPE(SIDE, SIDE), mesh_of(t, 4, 1), "dp");
    for (int step = 0; step < STEPS; step++) {
        expr sum = REAL(0);
        for (int n = 1; n < 9; n += 2)
            sum = ADD(
                sum, expr_slice(b, expr_slice(b, u, 0, n / 3, SIDE - 2, 1), 1, n % 3, SIDE - 2, 1));
        u = expr_update(b, u, MUL(sum, REAL(0.25)), &(struct index_map){2, {{0, 1, 1}, {1, 1, 1}}});
    }
    trial_result(t, SUB(roll(b, u, 1), roll(b, u, SIDE - 1)));
}

static int stencils(void) {
    struct trial t = trial_start();
    bool is_on_cpus = !tsr_gpu(t.rt); /* where the steps share a kernel, and a wide halo */
    trial_run(&t, build_stencils);
    REQUIRE_TEXT(&t, is_on_cpus ? "halo: 16.9 KiB of f64[120, 120] \"dp,*\" at trial.py:1"
                                : "halo: 5760 bytes of f64[120, 120] \"dp,*\" at trial.py:1");
    REQUIRE_TEXT(&t, is_on_cpus ? "trial: 2 kernels" : "trial: 4 kernels");
    return trial_finish(&t);
}

static void a_stencil_sends_only_halos(void **state) {
    (void)state;
    struct job_result job = dry_run(4, "stencils", NULL);
    assert_int_equal(stats_count(job.stats, "bytes_sent"), (STEPS * 6 + 8) * SIDE * 8);
    job_result_free(&job);
}

/* The activations are larger than the weights, and still it is they that move. */
BUILDER(build_pipeline) {
    expr h = NULL;
    for (int stage = 0; stage < 3; stage++) {
        tsr_mesh *mesh = tsr_mesh_slice(mesh_of(t, 3, 1), "dp", stage);
        h = h ?: trial_input(t, TSR_F32, TSR_SHAPE(BATCH, LENGTH, WIDTH), mesh, "");
        h = EXPR1(TANH, linear(b, h, trial_input(t, TSR_F32, TSR_SHAPE(WIDTH, WIDTH), mesh, "")));
    }
    trial_result(t, h);
}

BUILDER(build_chunks) {
    tsr_mesh *mesh = mesh_of(t, 2, 2);
    b->chunks = 4;
    expr y = expr_contract(b, trial_input(t, TSR_F32, TSR_SHAPE(600, 50), mesh, "dp,tp"), "mk",
                           trial_input(t, TSR_F32, TSR_SHAPE(50, 300), mesh, "tp"), "kn", "mn");
    trial_result(t, trial_shard(t, y, mesh, "dp,tp"));
}

BUILDER(build_small_sums) {
    for (int n = 0; n < 5; n++) {
        expr x = trial_input(t, TSR_F32, TSR_SHAPE(30, 4 + n), mesh_of(t, 3, 1), "dp");
        trial_result(t, EXPR1(ABS, expr_reduce(b, x, FN_ADD, 1)));
    }
}

BUILDER(build_without_layouts) {
    expr x = EXPR1(SIN, expr_convert(b, expr_iota(b, 300000), TSR_F64));
    trial_result(t, x);
    trial_result(t, expr_reduce(b, MUL(x, x), FN_MAXIMUM, 1));
}

/* A table whose rows are split stays where it is. */
BUILDER(build_table) {
    static const struct index_map rows = {2, {{LOOP_DATA, 0, 0}, {1, 0, 1}}};
    expr table =
        overwritable(t, trial_input(t, TSR_F32, TSR_SHAPE(1000, 16), mesh_of(t, 1, 3), "tp"));
    expr indices = trial_numbers(t, TSR_I32, TSR_SHAPE(10, 1), NULL, -1000, 999);
    expr found = expr_gather(b, table, TSR_SHAPE(10, 16), &rows, &indices, 1);
    trial_result(t, expr_scatter(b, table, MUL(found, found), &rows, &indices, 1, FN_NONE));
}

/* Three partial products meet a residual, each after it has been rounded. */
BUILDER(build_residual) {
    tsr_mesh *mesh = mesh_of(t, 1, 3);
    expr sum = trial_input(t, TSR_BF16, TSR_SHAPE(20, 30), mesh, "");
    for (int n = 0; n < 3; n++)
        sum = ADD(sum, expr_contract(b, trial_input(t, TSR_BF16, TSR_SHAPE(20, 7), mesh, "*,tp"),
                                     "mk", trial_input(t, TSR_BF16, TSR_SHAPE(7, 30), mesh, "tp"),
                                     "kn", "mn"));
    trial_result(t, sum);
}

static void (*const movers[])(struct trial *, struct expr_builder *) = {
    build_pipeline,        build_chunks, build_small_sums,
    build_without_layouts, build_table,  build_residual};

static int move(void) {
    struct trial t = trial_start();
    const char *only = getenv("ONLY");
    t.tolerance = 1e-4;
    for (size_t m = 0; m < COUNT_OF(movers); m++)
        if (!only || *only - '0' == (int)m) trial_run(&t, movers[m]);
    if (!tsr_rank(t.rt)) fputs(t.explanation, stdout);
    return trial_finish(&t);
}

static void other_transfers_are_as_explained(void **state) {
    (void)state;
    struct job_result job = dry_run(3, "move", "ONLY=0");
    assert_int_equal(stats_count(job.stats, "bytes_sent"), 2 * ACTIVATION_BYTES);
    assert_int_equal(count_occurrences(job.run.out, "send: 324.0 KiB"), 2);
    job_result_free(&job);

    job = dry_run(4, "move", "ONLY=1");
    assert_int_equal(stats_count(job.stats, "bytes_sent"), 600 * 300 * 4);
    assert_int_equal(stats_named(job.stats, "collectives", "reduce_scatter"), 4 * 4);
    assert_contains(job.run.out, "gemm, chunk 4 of 4");
    job_result_free(&job);

    job = dry_run(3, "move", "ONLY=2");
    assert_int_equal(stats_named(job.stats, "collectives", "all_reduce"), 5 * 3);
    assert_in_range(stats_count(job.stats, "messages"), 4, 6);
    job_result_free(&job);

    job = dry_run(3, "move", "ONLY=3");
    assert_contains(job.run.out, "f64[300000] \"all_ranks\"");
    assert_in_range(stats_count(job.stats, "bytes_sent"), 1, 1000);
    job_result_free(&job);

    job = dry_run(3, "move", "ONLY=4");
    assert_in_range(stats_count(job.stats, "bytes_sent"), 1, 5 * 10 * 16 * 4);
    assert_contains(job.run.out, "f32[1000, 16] \"tp,*\" in place");
    job_result_free(&job);

    job = dry_run(3, "move", "ONLY=5");
    assert_int_equal(stats_named(job.stats, "collectives", "all_reduce"), 3);
    job_result_free(&job);
}

/* ---- Kernels ---- */

static tsr_coords shape;

BUILDER(build_rows) {
    expr x = trial_input(t, TSR_F32, shape, NULL, NULL);
    trial_result(
        t, t->number ? ADD(norm(b, x), trial_input(t, TSR_F32, TSR_SHAPE(shape.at[1]), NULL, NULL))
                     : softmax(b, x));
}

BUILDER(build_optimizer) {
    expr state[3], gradient = trial_input(t, TSR_F32, shape, NULL, NULL);
    expr rate = on_host(t, trial_input(t, TSR_F32, (tsr_coords){0}, NULL, NULL));
    for (int s = 0; s < 3; s++)
        state[s] = overwritable(t, trial_input(t, TSR_F32, shape, NULL, NULL));
    expr mean = ADD(MUL(state[0], REAL(0.9)), gradient),
         square = ADD(EXPR1(ABS, state[1]), MUL(gradient, gradient));
    trial_result(t, mean);
    trial_result(t, square);
    trial_result(t,
                 SUB(state[2], MUL(rate, EXPR2(DIVIDE, mean, ADD(EXPR1(SQRT, square), REAL(1))))));
}

/* Its batch is not first, so the GEMM does not serve. */
BUILDER(build_product) {
    expr x = trial_input(t, TSR_BF16, TSR_SHAPE(70, 3, 150), NULL, NULL);
    expr y = trial_input(t, TSR_BF16, TSR_SHAPE(150, 3, 130), NULL, NULL);
    expr product = expr_contract(b, ADD(x, REAL(1)), "mbk", y, "kbn", "mbn");
    trial_result(t,
                 EXPR2(MAXIMUM, ADD(product, trial_input(t, TSR_BF16, TSR_SHAPE(130), NULL, NULL)),
                       REAL(0)));
}

/* 1 + 2^-12 is 1 in TF32. */
BUILDER(build_precise_product) {
    expr x = ADD(trial_input(t, TSR_F32, TSR_SHAPE(64, 2, 64), NULL, NULL), REAL(0x1p-12));
    expr y = trial_input(t, TSR_F32, TSR_SHAPE(64, 2, 64), NULL, NULL);
    trial_result(t, expr_contract(b, x, "mbk", y, "kbn", "mbn"));
    trial_result(t, expr_contract(b, x, "mbk", expr_squeeze(b, y, 2), "kn", "mbn"));
}

/* The gradients of weights. Only the first one's matrices follow one another in memory. */
BUILDER(build_batch_sums) {
    expr x = trial_input(t, TSR_BF16, TSR_SHAPE(2, 3, 16, 24), NULL, NULL);
    expr y = trial_input(t, TSR_BF16, TSR_SHAPE(2, 3, 16, 40), NULL, NULL);
    trial_result(t, expr_contract(b, x, "abkm", y, "abkn", "mn"));
    trial_result(t, expr_contract(b, expr_slice(b, x, 2, 1, 8, 1), "abkm",
                                  expr_slice(b, y, 2, 3, 8, 1), "abkn", "nm"));
}

BUILDER(build_cache) {
    expr cache = overwritable(t, trial_input(t, TSR_F32, TSR_SHAPE(4, 600, 8), NULL, NULL));
    expr key = trial_input(t, TSR_F32, TSR_SHAPE(4, 1, 8), NULL, NULL);
    struct index_map map = index_map_identity(3);
    map.at[1].offset = t->number - 1;
    cache = expr_update(b, cache, key, &map);
    expr keys = expr_slice(b, cache, 1, 0, t->number, 1);
    trial_result(t, cache);
    trial_result(t,
                 softmax(b, MUL(expr_reduce(b, MUL(keys, key), FN_ADD, 4), REAL(1.0 / t->number))));
}

/* The maximum of shards of which one has a NaN. */
BUILDER(build_maximum) {
    expr x = trial_input(t, TSR_F32, TSR_SHAPE(50, 3), mesh_of(t, 2, 3), "dp+tp");
    ((float *)t->data[0])[100] = NAN;
    trial_result(t, expr_reduce(b, x, FN_MAXIMUM, 1));
    trial_result(t, expr_reduce(b, x, FN_MINIMUM, 1));
}

/* Scans that are divided into parts, along columns and rows, and along a dimension that is cut. */
BUILDER(build_scans) {
    trial_result(t, expr_scan(b, trial_input(t, TSR_F32, TSR_SHAPE(200001), mesh_of(t, 2, 1), "dp"),
                              FN_ADD, 0));
    trial_result(t,
                 expr_scan(b, trial_input(t, TSR_I32, TSR_SHAPE(3001, 40), NULL, NULL), FN_ADD, 0));
}

/* Many updates of few elements, of which the last must win. */
BUILDER(build_repeated_indices) {
    expr base = trial_input(t, TSR_F32, TSR_SHAPE(3, 900), NULL, NULL);
    expr x = trial_input(t, TSR_F32, TSR_SHAPE(30, 3, 40), NULL, NULL);
    expr indices = trial_numbers(t, TSR_I64, TSR_SHAPE(30, 1, 40), NULL, -900, 899);
    trial_result(t, expr_scatter(b, base, x, &(struct index_map){2, {{1, 0, 1}, {LOOP_DATA, 0, 0}}},
                                 &indices, 1, FN_NONE));
}

static int kernels(void) {
    struct trial t = trial_start();
    t.tolerance = 1e-5, t.runs = 2;
    const tsr_coords shapes[] = {TSR_SHAPE(37, 100), TSR_SHAPE(3, 17000)};
    for (size_t s = 0; s < COUNT_OF(shapes); s++)
        for (shape = shapes[s], t.number = 0; t.number < 2; t.number++) {
            trial_run(&t, build_rows);
            REQUIRE_TEXT(&t, "trial: 1 kernel,");
        }
    trial_run(&t, build_optimizer);
    REQUIRE_TEXT(&t, "trial: 1 kernel,");
    REQUIRE(t.reused_count == 3);
    t.tolerance = 0;
    trial_run(&t, build_product);
    REQUIRE_TEXT(&t, "trial: 1 kernel,");
    trial_run(&t, build_precise_product);
    trial_run(&t, build_batch_sums);
    REQUIRE(count_occurrences(t.explanation, "gemm -> f32") == 2);
    trial_run(&t, build_maximum);
    REQUIRE(count_occurrences(t.explanation, "all_reduce") == 2);
    trial_run(&t, build_scans);
    REQUIRE_TEXT(&t, "trial: 6 kernels, and 1 transfer of 48 bytes");
    trial_run(&t, build_repeated_indices);
    return trial_finish(&t);
}

/* Each step adds to the middle of one field, from its neighbours in the other. */
BUILDER(build_waves) {
    expr fields[2];
    for (int n = 0; n < 2; n++)
        fields[n] = trial_input(t, TSR_F32, TSR_SHAPE(301, 333), NULL, NULL);
    for (int step = 0; step < 6; step++) {
        int axis = step / 2 % 2;
        expr u = fields[step % 2], v = fields[!(step % 2)];
        int64_t inner = u->shape.at[axis] - 2;
        struct index_map map = index_map_identity(2);
        map.at[axis].offset = 1;
        expr change = SUB(expr_slice(b, v, axis, 2, inner, 1), expr_slice(b, v, axis, 0, inner, 1));
        fields[step % 2] =
            expr_update(b, u, ADD(expr_slice(b, u, axis, 1, inner, 1), change), &map);
    }
    trial_result(t, fields[0]);
    trial_result(t, fields[1]);
}

/* The loss comes first, and its weight needs a kernel before the gradient's. */
BUILDER(build_cross_entropy) {
    struct expr_tape tape = {0};
    expr x = trial_input(t, TSR_F32, TSR_SHAPE(70, 16), NULL, NULL), gradient;
    expr w = expr_variable(b, trial_input(t, TSR_F32, TSR_SHAPE(16, 5001), NULL, NULL), &tape);
    expr targets = trial_numbers(t, TSR_I64, TSR_SHAPE(70, 1), NULL, 0, 5000);
    expr logits = expr_contract(b, x, "mk", w, "kn", "mn");
    logits = SUB(logits, along_rows(b, expr_mark(b, logits, MARK_STOP_GRADIENT), FN_MAXIMUM));
    expr picked = EXPR_WHERE(EXPR2(EQUAL, targets, expr_iota(b, 5001)), logits, REAL(0));
    expr losses =
        SUB(EXPR1(LOG, along_rows(b, EXPR1(EXP, logits), FN_ADD)), along_rows(b, picked, FN_ADD));
    expr count = expr_reduce(
        b, expr_convert(b, EXPR2(LESS, targets, expr_integer(b, 4000)), TSR_F32), FN_ADD, 3);
    expr loss = EXPR2(DIVIDE, expr_reduce(b, losses, FN_ADD, 3), count);
    expr_gradients(b, &loss, (expr[]){expr_full(b, 1, TSR_F32, loss->shape)}, 1, &w, 1, &gradient);
    expr_tape_close(&tape);
    trial_result(t, loss);
    trial_result(t, gradient);
}

/* A norm, two products of one row with their activation, and a third with a residual. */
BUILDER(build_decoding) {
    expr h = trial_input(t, TSR_F32, TSR_SHAPE(1, 1, 200), NULL, NULL), y[2];
    for (int n = 0; n < 2; n++)
        y[n] = linear(b, norm(b, h), trial_input(t, TSR_F32, TSR_SHAPE(200, 300), NULL, NULL));
    trial_result(t, ADD(h, linear(b, MUL(EXPR1(TANH, y[0]), y[1]),
                                  trial_input(t, TSR_F32, TSR_SHAPE(300, 200), NULL, NULL))));
}

/* Rows of one tile or of several are scanned, and then reduced twice in turn. */
BUILDER(build_scanned_rows) {
    expr sums = expr_scan(b, trial_input(t, TSR_F32, shape, NULL, NULL), FN_ADD, 1);
    trial_result(t, along_rows(b, SUB(sums, along_rows(b, sums, FN_MAXIMUM)), FN_ADD));
}

BUILDER(build_deep_products) {
    for (int64_t side = 9; side < 100; side *= 8) {
        expr z = trial_input(t, TSR_F32, TSR_SHAPE(9001, side), NULL, NULL);
        trial_result(t, expr_contract(b, z, "km", z, "kn", "mn"));
    }
}

BUILDER(build_distances) {
    expr apart = SUB(trial_input(t, TSR_F32, TSR_SHAPE(500, 1, 11), NULL, NULL),
                     trial_input(t, TSR_F32, TSR_SHAPE(20, 11), NULL, NULL));
    trial_result(t, along_rows(b, expr_reduce(b, MUL(apart, apart), FN_ADD, 4), FN_MINIMUM));
}

/* Each plane is used at both ends, so one kernel stores the planes, and another stacks them. */
BUILDER(build_lattice) {
    expr x = EXPR1(ABS, trial_input(t, TSR_F32, TSR_SHAPE(SIDE, SIDE), NULL, NULL));
    expr stack = expr_full(b, 0, TSR_F32, TSR_SHAPE(5, SIDE, SIDE));
    struct index_map map = index_map_identity(3);
    for (int n = 0; n < 5; map.at[0].offset = ++n)
        stack =
            expr_update(b, stack, expr_expand(b, roll(b, ADD(x, REAL(n)), 1 + 20 * n), 1), &map);
    trial_result(t, stack);
}

static int cpu_kernels(void) {
    struct trial t = trial_start();
    trial_run(&t, build_waves);
    REQUIRE_TEXT(&t, "trial: 1 kernel,");
    trial_run(&t, build_distances);
    REQUIRE_TEXT(&t, "trial: 1 kernel,");
    for (shape = TSR_SHAPE(37, 100); shape.at[1] < 10000; shape.at[1] *= 45) {
        trial_run(&t, build_scanned_rows);
        REQUIRE_TEXT(&t, "trial: 1 kernel,");
    }
    trial_run(&t, build_lattice);
    REQUIRE_TEXT(&t, "trial: 2 kernels,");
    trial_run(&t, build_deep_products);
    REQUIRE_TEXT(&t, "contract -> f32[4, 72, 72]");
    t.tolerance = 1e-4;
    trial_run(&t, build_decoding);
    REQUIRE_TEXT(&t, "trial: 2 kernels,");
    trial_run(&t, build_cross_entropy);
    REQUIRE_TEXT(&t, "f32[70, 5001] in place");
    REQUIRE_TEXT(&t, "trial: 5 kernels,");
    return trial_finish(&t);
}

/* On GPUs it is one generated kernel. Its size keeps it from the tests on CPUs. */
BUILDER(build_epilogue) {
    expr x = trial_input(t, TSR_BF16, TSR_SHAPE(2, 1000, 264), NULL, NULL);
    expr product = expr_contract(
        b, x, "blk", trial_input(t, TSR_BF16, TSR_SHAPE(264, 2104), NULL, NULL), "kn", "bln");
    trial_result(t,
                 EXPR1(ABS, ADD(product, trial_input(t, TSR_BF16, TSR_SHAPE(2104), NULL, NULL))));
}

static int epilogue(void) {
    struct trial t = trial_start();
    trial_run(&t, build_epilogue);
    REQUIRE_TEXT(&t, "trial: 1 kernel,");
    return trial_finish(&t);
}

static int lengths(void) {
    static const int numbers[] = {20, 21, 22, 32, 7, 64, 130, 599};
    struct trial t = trial_start();
    t.tolerance = 1e-5;
    for (size_t n = 0; n < COUNT_OF(numbers); n++) {
        t.number = numbers[n];
        fprintf(stderr, "length %d\n", t.number);
        trial_run(&t, build_cache);
        REQUIRE_TEXT(&t, "in place");
    }
    return trial_finish(&t);
}

static void check_scenario(int ranks, const char *scenario) {
    struct job_result job =
        JOB(ranks, .scenario = scenario, .env = ARGS(gpu_setting), .deadline_s = 200);
    assert_status(&job.run, 0);
    job_result_free(&job);
}

static void programs_are_fused_and_right(void **state) {
    (void)state;
    check_scenario(0, "kernels");
    check_scenario(2, "stencils");
    check_scenario(3, "move");
    check_scenario(0, strcmp(gpu_setting, "TSR_GPU=on") ? "cpu_kernels" : "epilogue");
}

/* TSR_DUMP prints each kernel of Tile IR when it is first seen. */
static void a_third_length_compiles_nothing(void **state) {
    (void)state;
    struct job_result job =
        JOB(0, .scenario = "lengths", .env = ARGS("TSR_DUMP=tile", gpu_setting));
    assert_status(&job.run, 0);
    assert_contains(job.run.err, "tessera.tile.kernel");
    assert_string_equal(strstr(job.run.err, "length 22"),
                        "length 22\nlength 32\nlength 7\nlength 64\nlength 130\nlength 599\n");
    job_result_free(&job);
}

/* ---- Calls, errors and text ---- */

static tsr_status sum_rows(tsr_call *call) {
    tsr_view x = tsr_call_view(call, 0), sums = tsr_call_view(call, 1);
    for (int64_t i = x.lo[0]; i < x.hi[0]; i++)
        for (int64_t j = x.lo[1]; j < x.hi[1]; j++)
            TSR_AT(double, sums, j) += TSR_AT(double, x, i, j);
    return TSR_OK;
}

static tsr_task *task_of_sum(tsr_runtime *rt, const struct expr *call, tsr_value *args) {
    (void)call, (void)args;
    return tsr_task_create(rt, .name = "sum_rows", .cpu = sum_rows);
}

static tsr_status run_identity(tsr_runtime *rt, const struct expr *call,
                               struct buffer *const *inputs, struct buffer **results) {
    (void)rt, (void)call;
    *results = buffer_retain(*inputs);
    return TSR_OK;
}

/* It sums the rows by a task, passes that through a call that returns its own input, and compares
 * the result with a generated sum. */
static void build_calls(struct expr_builder *b, void *context) {
    static const struct call_kind by_task = {"sum_rows", .task = task_of_sum},
                                  by_run = {"identity", .run = run_identity};
    struct trial *t = context;
    struct call_result result = {TSR_F64, TSR_SHAPE(7)};
    t->b = b;
    expr x = trial_shard(
        t, expr_convert(b, expr_reshape(b, expr_iota(b, 7 * 999), TSR_SHAPE(999, 7)), TSR_F64),
        mesh_of(t, 2, 3), "dp,tp");
    expr sums, same;
    expr_call(b, &(struct call){&by_task, {2, 1, .extents = {999, 7}}, 1, .results = &result}, &x,
              1, (struct index_map[]){index_map_identity(2), {1, {{1, 0, 1}}}}, &sums);
    expr_call(b, &(struct call){&by_run, .result_count = 1, .results = &result},
              (expr[]){ADD(sums, sums)}, 1, NULL, &same);
    expr roots[] = {same, SUB(same, expr_reduce(b, x, FN_ADD, 1))};
    struct program *program =
        program_compile(t->compiler, &(struct function){NULL, roots, 0, 2}, NULL, NULL, b->error);
    struct buffer *results[2][2];
    REQUIRE(program && !program_run(program, NULL, results[0], TSR_SITE) &&
            !program_run(program, NULL, results[1], TSR_SITE));
    REQUIRE(results[0][0] != results[1][0]);
    for (int n = 0; n < 4; n++) {
        double found[7];
        REQUIRE(!buffer_read(results[n / 2][n % 2], found, TSR_SITE));
        for (int j = 0; j < 7; j++)
            REQUIRE(found[j] == (2 - n % 2) * (999.0 * j + 7 * 999 * 998 / 2.0));
        buffer_release(results[n / 2][n % 2]);
    }
    program_free(program);
}

static int calls(void) {
    struct trial t = trial_start();
    struct error error;
    REQUIRE(expr_build(&(struct expr_builder){.error = &error}, build_calls, &t));
    return trial_finish(&t);
}

BUILDER(build_bad_index) {
    expr x = trial_input(t, TSR_F32, TSR_SHAPE(5, 40), NULL, NULL),
         i = trial_input(t, TSR_I64, TSR_SHAPE(9, 1), NULL, NULL);
    ((int64_t *)t->data[1])[7] = t->number;
    b->site.line = 31;
    x = expr_gather(b, x, TSR_SHAPE(9, 40), &(struct index_map){2, {{LOOP_DATA, 0, 0}, {1, 0, 1}}},
                    &i, 1);
    b->site.line = 32;
    trial_result(t, EXPR1(EXP, x));
}

static int bad_index(void) {
    struct trial t = trial_start();
    t.is_unchecked = true, t.number = (int)strtol(getenv("INDEX") ?: "0", NULL, 10);
    trial_run(&t, build_bad_index);
    return trial_finish(&t);
}

static void calls_run_and_indices_are_checked(void **state) {
    (void)state;
    check_scenario(2, "calls");
    static const char *const settings[] = {"INDEX=5", "INDEX=-6", "INDEX=-5"};
    for (int n = 0; n < 3; n++) {
        struct job_result job =
            JOB(0, .scenario = "bad_index", .env = ARGS(settings[n], gpu_setting));
        assert_int_equal(job.run.status != 0, n < 2);
        if (n < 2) assert_contains(job.run.err, "trial.py:31");
        if (n < 2) assert_contains(job.run.err, "an index is out of range");
        job_result_free(&job);
    }
}

static void dumps_verify(void **state) {
    (void)state;
    static const char *const scenarios[] = {"train", "kernels", "stencils", "move", "bad_index"};
    for (size_t s = 0; s < COUNT_OF(scenarios); s++) {
        struct job_result job = JOB(1, ARGS("--dry-run"), scenarios[s],
                                    .env = ARGS("PLAN=both", "INDEX=0", "TSR_DUMP=schedule,tile"));
        assert_contains(job.run.err, "tessera.schedule.kernel");
        struct outcome run = RUN(ARGS("mlir-opt-19", "--irdl-file=" IRDL), .input = job.run.err);
        assert_status(&run, 0);
        outcome_free(&run);
        job_result_free(&job);
    }
}

int main(int argc, char **argv) {
    static const struct scenario scenarios[] = {
        SCENARIO(train),       SCENARIO(stencils), SCENARIO(move),  SCENARIO(kernels),
        SCENARIO(lengths),     SCENARIO(epilogue), SCENARIO(calls), SCENARIO(bad_index),
        SCENARIO(cpu_kernels), {NULL, NULL}};
    const struct CMUnitTest running[] = {cmocka_unit_test(programs_are_fused_and_right),
                                         cmocka_unit_test(a_third_length_compiles_nothing),
                                         cmocka_unit_test(calls_run_and_indices_are_checked),
                                         cmocka_unit_test(a_mesh_gives_the_same_bits_on_any_ranks)};
    const struct CMUnitTest dry[] = {cmocka_unit_test(training_sends_the_least),
                                     cmocka_unit_test(a_stencil_sends_only_halos),
                                     cmocka_unit_test(other_transfers_are_as_explained),
                                     cmocka_unit_test(a_rack_is_explained_in_a_dry_run),
                                     cmocka_unit_test(gpus_fuse_a_large_epilogue),
                                     cmocka_unit_test(dumps_verify)};
    if (argc == 1)
        return cmocka_run_group_tests(dry, NULL, NULL) |
               cmocka_run_group_tests(running, NULL, NULL);
    if (strcmp(argv[1], "gpu") != 0) return scenario_run(scenarios, argv[1]);
    gpu_setting = "TSR_GPU=on";
    return probe_gpu() ?: cmocka_run_group_tests(running, NULL, NULL);
}
