/* The built-in GEMM through the runtime, against a product in long doubles.
 *
 * Usage: test-gemm VARIANT             on any number of ranks; "tuned" leaves it to the tuner
 *        test-gemm VARIANT MISTAKE     launches once, with one of the mistakes below or "none"
 *        test-gemm VARIANT bits        prints digests of some products */
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <tsr_mapper.h>
#include <unistd.h>

#include "tests/gpu/trial.h"

static const char *program, *variant;

static int choose_variant(void *state, const tsr_variant_query *query) {
    for (int v = 0; v < query->variant_count; v++)
        if (!strcmp(query->variants[v]->name, variant) && query->variants[v]->usable) return v;
    return query->default_variant;
}

static void check_shapes(const struct shape *shapes, size_t count, struct shape margin) {
    for (tsr_dtype input = TSR_F16; input <= TSR_F64; input++)
        for (tsr_privilege how = TSR_PRIVILEGE_WRITE; how <= TSR_PRIVILEGE_REDUCE; how++)
            for (size_t s = 0; s < count; s++)
                check_product(tsr_gemm_task(rt), plain_kind(input, how), shapes[s], margin);
}

static const struct shape edges[] = {{1, 1, 1}, {1, 40, 9}, {33, 1, 65}, {17, 19, 1}, {32, 32, 32},
                                     {5, 7, 0}, {0, 7, 5},  {5, 0, 7},   {0, 0, 0},   {9, 11, 911}};

static void edge_shapes(void **state) {
    check_shapes(edges, COUNT_OF(edges), (struct shape){0});
}

static void pieces_may_start_at_any_element(void **state) {
    check_shapes(edges, COUNT_OF(edges), (struct shape){1, 3, 1});
    check_shapes(&(struct shape){16, 24, 40}, 1, (struct shape){2, 4, 8});
}

static void transposes_scales_and_epilogues(void **state) {
    static const struct kind wide[] = {
        {TSR_F32,
         TSR_F32,
         TSR_PRIVILEGE_READ_WRITE,
         true,
         {3, 2, true, false, .activation = TSR_GELU}},
        {TSR_F32, TSR_F32, TSR_PRIVILEGE_WRITE, false, {1, 0, false, true, .activation = TSR_RELU}},
        {TSR_F64, TSR_F64, TSR_PRIVILEGE_READ_WRITE, false, {0.1, -0.3, true, true}},
        {TSR_F64, TSR_F64, TSR_PRIVILEGE_REDUCE, false, {-1, 1, false, true}},
    };
    for (size_t i = 0; i < FUSED_KINDS + COUNT_OF(wide); i++) {
        struct kind kind = i < FUSED_KINDS ? fused_kinds[i] : wide[i - FUSED_KINDS];
        for (size_t s = 0; s < COUNT_OF(edges); s++)
            check_product(tsr_gemm_task(rt), kind, edges[s], (struct shape){0});
        check_product(tsr_gemm_task(rt), kind, (struct shape){16, 24, 40}, (struct shape){1, 3, 1});
    }
}

static void sides_may_be_longer_than_a_panel(void **state) {
    static const struct shape shapes[] = {
        {1030, 2, 515}, {2, 2050, 515}, {1030, 9, 260}, {9, 530, 260}};
    for (size_t s = 0; s < COUNT_OF(shapes); s++)
        for (int i = 0; i < 4; i++)
            check_product(tsr_gemm_task(rt), fused_kinds[i], shapes[s], (struct shape){0});
}

static void large_products_are_divided_among_workers(void **state) {
    check_product(tsr_gemm_task(rt), fused_kinds[1], (struct shape){200, 330, 70},
                  (struct shape){0});
    check_product(tsr_gemm_task(rt), plain_kind(TSR_F64, TSR_PRIVILEGE_READ_WRITE),
                  (struct shape){650, 700, 600}, (struct shape){0});
}

/* There are more shapes than the cuBLASLt variant keeps plans for. */
static void shapes_may_be_many(void **state) {
    for (int64_t s = 0; s < 600; s++)
        check_product(tsr_gemm_task(rt), plain_kind(TSR_BF16, TSR_PRIVILEGE_WRITE),
                      (struct shape){1 + s % 25, 1 + s / 25, 8}, (struct shape){0});
}

/* The autotuner runs many candidates before the real call, and none may change C. */
static void tuning_leaves_results_alone(void **state) {
    for (int i = 0; i < 2; i++) {
        check_product(tsr_gemm_task(rt), fused_kinds[i], (struct shape){300, 520, 264},
                      (struct shape){0});
        check_product(tsr_gemm_task(rt), fused_kinds[i], (struct shape){5, 77, 911},
                      (struct shape){1, 3, 1});
    }
}

/* cuBLASLt splits such a long K, which needs a workspace that a CUDA graph may not keep. */
static void a_loop_of_thin_products_adds_up(void **state) {
    enum { TRIPS = 128 };
    struct kind kind = {TSR_F16, TSR_F32, TSR_PRIVILEGE_READ_WRITE, .args = {1, 1}};
    struct trial t = trial_create(kind, (struct shape){8, 16, 8192}, (struct shape){0});
    for (int trip = 0; trip < TRIPS; trip++)
        tsr_launch(rt, .task = tsr_gemm_task(rt), .args = TSR_GEMM(1.0 / TRIPS, 1),
                   .access = TSR_ACCESS(TSR_READ(t.a.region), TSR_READ(t.b.region),
                                        TSR_READ_WRITE(t.c.region)));
    trial_finish(&t);
}

static void check_sharded(tsr_dtype input, struct shape size, bool from_zeros) {
    tsr_mesh *mesh = tsr_mesh_create(rt, .axes = TSR_AXES({"dp", 3}, {"tp", 4}));
    struct trial t = trial_create(plain_kind(input, TSR_PRIVILEGE_REDUCE), size, (struct shape){0});
    if (from_zeros) {
        memset(t.c.values, 0, size.m * size.n * sizeof(double));
        tsr_region_fill(t.c.region, TSR_BYTES(&(double){0}, tsr_dtype_size(t.kind.output)));
    }
    tsr_index_launch(rt, .task = tsr_gemm_task(rt),
                     .access =
                         TSR_ACCESS(TSR_READ(tsr_shard(t.a.region, mesh, "dp,tp")),
                                    TSR_READ(tsr_shard(t.b.region, mesh, "tp,*")),
                                    TSR_REDUCE(tsr_shard(t.c.region, mesh, "dp,*"), TSR_SUM)));
    trial_finish(&t);
}

static void shards_sum_over_k_and_may_be_empty(void **state) {
    for (tsr_dtype input = TSR_F16; input <= TSR_F64; input++)
        for (int from_zeros = 0; from_zeros < 2; from_zeros++) {
            check_sharded(input, (struct shape){50, 41, 103}, from_zeros);
            check_sharded(input, (struct shape){2, 5, 3}, from_zeros);
        }
}

static void pieces_past_a_grid_add_nothing(void **state) {
    struct trial t = trial_create(plain_kind(TSR_F32, TSR_PRIVILEGE_READ_WRITE),
                                  (struct shape){6, 5, 4}, (struct shape){0});
    tsr_region *a = tsr_subregion(t.a.region, TSR_POINT(0, 0), TSR_POINT(0, 4));
    tsr_region *b = tsr_subregion(t.b.region, TSR_POINT(0, 0), TSR_POINT(0, 5));
    tsr_launch(rt, .task = tsr_gemm_task(rt),
               .access = TSR_ACCESS(TSR_READ(a), TSR_READ(b), TSR_READ_WRITE(t.c.region)));
    t.hi.k = 0;
    trial_finish(&t);
}

/* ---- Batches and offsets. Small whole numbers make every sum exact. ---- */

struct array {
    tsr_region *whole, *piece;
    tsr_coords shape;
    int64_t margin, count;
    void *elements;
};

/* The piece has a margin before it along each dimension, and a wider one after it. */
static struct array array_create(tsr_dtype dtype, tsr_coords shape, int64_t margin) {
    struct array x = {.shape = shape, .margin = margin};
    tsr_coords lo = shape, hi = shape;
    for (int d = 0; d < shape.count; d++)
        lo.at[d] = margin, hi.at[d] += margin, shape.at[d] += 3 * margin;
    x.whole = tsr_region_create(rt, .dtype = dtype, .shape = shape);
    x.piece = tsr_subregion(x.whole, lo, hi);
    x.count = tsr_region_count(x.whole);
    x.elements = memory_zeroed(x.count + 1, tsr_dtype_size(dtype));
    for (int64_t e = 0; e < x.count; e++)
        element_set(x.elements, dtype, e, (double)random_below(5) - 2);
    tsr_region_write(x.whole, x.elements, x.count * tsr_dtype_size(dtype));
    return x;
}

/* `at` has four indices, which are broadcast. */
static int64_t array_offset(const struct array *x, const int64_t *at) {
    int64_t offset = 0;
    for (int d = 0; d < x->shape.count; d++)
        offset = offset * (x->shape.at[d] + 3 * x->margin) + x->margin +
                 (x->shape.at[d] > 1 ? at[4 - x->shape.count + d] : 0);
    return offset;
}

static double array_at(const struct array *x, int64_t g, int64_t h, int64_t i, int64_t j) {
    return element_get(x->elements, tsr_region_dtype(x->whole),
                       array_offset(x, (int64_t[]){g, h, i, j}));
}

static tsr_coords with_matrix(tsr_coords batch, int64_t rows, int64_t columns, bool transposed) {
    batch.at[batch.count++] = transposed ? columns : rows;
    batch.at[batch.count++] = transposed ? rows : columns;
    return batch;
}

/* C += AB + bias, where `batches` are those of A, B and C. */
static void check_batch(tsr_dtype input, const tsr_coords *batches, struct shape s, int turned,
                        int64_t margin) {
    tsr_dtype output = input == TSR_F64 ? input : TSR_F32;
    struct array x[] = {
        array_create(input, with_matrix(batches[0], s.m, s.k, turned & 1), margin),
        array_create(input, with_matrix(batches[1], s.k, s.n, turned & 2), 2 * margin),
        array_create(output, with_matrix(batches[2], s.m, s.n, false), 3 * margin),
        array_create(output, TSR_SHAPE(s.n), margin)};
    bool has_bias = output != TSR_F64;
    tsr_access access[] = {TSR_READ(x[0].piece), TSR_READ(x[1].piece), TSR_READ_WRITE(x[2].piece),
                           TSR_READ(x[3].piece)};
    tsr_launch(rt, .task = tsr_gemm_task(rt), .access = TSR_ARRAY(access, 3 + has_bias),
               .args = TSR_GEMM(1, 1, .transpose_a = turned & 1, .transpose_b = turned & 2));

    int64_t inner = batches[2].count ? batches[2].at[batches[2].count - 1] : 1;
    for (int64_t e = 0; e < tsr_region_count(x[2].piece); e++) {
        int64_t j = e % s.n, i = e / s.n % s.m, h = e / s.n / s.m % inner,
                g = e / s.n / s.m / inner;
        double sum = array_at(&x[2], g, h, i, j) + has_bias * array_at(&x[3], 0, 0, 0, j);
        for (int64_t l = 0; l < s.k; l++)
            sum += array_at(&x[0], g, h, turned & 1 ? l : i, turned & 1 ? i : l) *
                   array_at(&x[1], g, h, turned & 2 ? j : l, turned & 2 ? l : j);
        element_set(x[2].elements, output, array_offset(&x[2], (int64_t[]){g, h, i, j}), sum);
    }
    size_t bytes = x[2].count * tsr_dtype_size(output);
    void *got = memory_zeroed(bytes + 1, 1);
    assert_int_equal(tsr_region_read(x[2].whole, got, bytes), TSR_OK);
    for (int64_t e = 0; e < x[2].count; e++)
        assert_true(element_get(got, output, e) == element_get(x[2].elements, output, e));
    free(got);
    for (size_t i = 0; i < COUNT_OF(x); i++) {
        tsr_region_destroy(x[i].whole);
        free(x[i].elements);
    }
}

static void batches_broadcast_and_pieces_have_any_offsets(void **state) {
    static const tsr_coords batches[][3] = {
        {{0}, {0}, {0}},
        {{1, {3}}, {1, {3}}, {1, {3}}},
        {{2, {2, 3}}, {2, {2, 3}}, {2, {2, 3}}},
        {{2, {2, 3}}, {0}, {2, {2, 3}}},
        {{2, {2, 1}}, {1, {3}}, {2, {2, 3}}},
        {{2, {2, 3}}, {2, {2, 1}}, {2, {2, 3}}},
        {{0}, {1, {1}}, {1, {2}}},
        {{1, {0}}, {0}, {1, {0}}},
    };
    static const tsr_dtype inputs[] = {TSR_BF16, TSR_F32, TSR_F16, TSR_F64};
    for (size_t b = 0; b < COUNT_OF(batches); b++)
        for (int i = 0; i < 4; i++) {
            check_batch(inputs[i], batches[b], (struct shape){9, 21, 14}, i, (i + b) % 2);
            check_batch(inputs[i], batches[b], (struct shape){2, 8, i / 2 * 8}, i, 0);
        }
    check_batch(TSR_BF16, batches[4], (struct shape){130, 264, 72}, 0, 0);
    tsr_coords many = {1, {70000}};
    check_batch(TSR_BF16, (tsr_coords[]){many, many, many}, (struct shape){1, 2, 2}, 0, 0);
}

/* Each point multiplies its own matrices of a batch, by a B that lies at another offset. */
static void points_may_have_any_offsets(void **state) {
    tsr_mesh *mesh = tsr_mesh_create(rt, .axes = TSR_AXES({"dp", 4}));
    tsr_region *a = tsr_region_create(rt, .dtype = TSR_F32, .shape = TSR_SHAPE(3, 1, 2));
    tsr_region *b = tsr_region_create(rt, .dtype = TSR_F32, .shape = TSR_SHAPE(3, 1));
    tsr_region *c = tsr_region_create(rt, .dtype = TSR_F32, .shape = TSR_SHAPE(3, 1, 1));
    float got[3];
    tsr_region_write(a, ((float[]){1, 2, 3, 4, 5, 6}), sizeof(float[6]));
    tsr_region_write(b, ((float[]){9, 10, 1}), sizeof got);
    tsr_index_launch(rt, .task = tsr_gemm_task(rt), .args = TSR_GEMM(1, 0, .any_offsets = true),
                     .access =
                         TSR_ACCESS(TSR_READ(tsr_shard(a, mesh, "dp,*,*")),
                                    TSR_READ(tsr_subregion(b, TSR_POINT(1, 0), TSR_POINT(3, 1))),
                                    TSR_WRITE(tsr_shard(c, mesh, "dp,*,*"))));
    assert_int_equal(tsr_region_read(c, got, sizeof got), TSR_OK);
    assert_memory_equal(got, ((float[]){12, 34, 56}), sizeof got);
}

/* ---- Mistakes ---- */

static const struct mistake {
    const char *name, *message;
} mistakes[] = {
    {"count", "it takes 3 accesses, A, B and C, or 4 with a bias, and was given 5"},
    {"few", "it takes at least 3 accesses, and was given 2"},
    {"args", "its .args must come from TSR_GEMM"},
    {"privilege", "A and B must be READ"},
    {"operator", "only with TSR_SUM"},
    {"dims", "B must have at least 2 dimensions, and has 1"},
    {"mixed", "A is f32, B is f16 and C is f32"},
    {"result", "A is f32, B is f32 and C is f64"},
    {"shifted", "A[0:4, 0:4], B[1:5, 0:4] and C[0:4, 0:4] do not fit"},
    {"empty", "do not fit"},
    {"empty across K", "A[0:0, 0:4], B[0:4, 0:0] and C[0:4, 0:4] do not fit"},
    {"empty but short", "A[0:3, 0:0], B[0:0, 0:4] and C[0:4, 0:4] do not fit"},
    {"transposed", "A[0:4, 0:4], B[1:5, 0:4] transposed and C[0:4, 0:4] do not fit"},
    {"batch", "A[0:2, 0:4, 0:4], B[0:4, 0:4] and C[0:4, 0:4] do not fit"},
    {"beta", "beta is 2, but a WRITE cannot read C"},
    {"partial beta", "beta is 2, but a REDUCE can only add to C"},
    {"partial relu", "it takes no bias or activation"},
    {"activation", "neither TSR_RELU nor TSR_GELU"},
    {"bias type", "the bias must be READ, and have 1 dimension and C's type, f32"},
    {"bias length", "the bias[0:5] does not have the columns of C[0:4, 0:4]"},
};

static void make_mistake(const char *name) {
#define IS(text) (!strcmp(name, text))
    tsr_dtype real = IS("none") ? TSR_F64 : TSR_F32; /* only f64 always needs a library */
    tsr_region *a = tsr_region_create(rt, .dtype = real,
                                      .shape = IS("batch") ? TSR_SHAPE(2, 4, 4) : TSR_SHAPE(4, 4));
    tsr_region *b = tsr_region_create(rt, .dtype = IS("mixed") ? TSR_F16 : real,
                                      .shape = IS("dims") ? TSR_SHAPE(4) : TSR_SHAPE(5, 4));
    tsr_region *c =
        tsr_region_create(rt, .dtype = IS("result") ? TSR_F64 : real, .shape = TSR_SHAPE(4, 4));
    tsr_region *bias = tsr_region_create(rt, .dtype = IS("bias type") ? TSR_F16 : real,
                                         .shape = TSR_SHAPE(4 + IS("bias length")));
    int shift = IS("shifted") || IS("transposed");
    if (!IS("dims"))
        b = tsr_subregion(b, TSR_POINT(shift, 0), TSR_POINT(IS("empty") ? 0 : 4 + shift, 4));
    if (IS("empty across K") || IS("empty but short")) {
        int k = IS("empty across K") ? 4 : 0;
        a = tsr_subregion(a, TSR_POINT(0, 0), TSR_POINT(k ? 0 : 3, k));
        b = tsr_subregion(b, TSR_POINT(0, 0), TSR_POINT(k, 4 - k));
    }

    tsr_access access[] = {TSR_READ(a), TSR_READ(b), IS("privilege") ? TSR_READ(c) : TSR_WRITE(c),
                           TSR_READ(bias), TSR_READ(bias)};
    bool partial = IS("partial beta") || IS("partial relu");
    if (IS("operator") || partial) access[2] = TSR_REDUCE(c, partial ? TSR_SUM : TSR_MAX);
    tsr_value args =
        TSR_GEMM(1, strstr(name, "beta") ? 2 : partial, .transpose_b = IS("transposed"),
                 .activation = IS("activation") ? 3 : IS("partial relu"));
    if (shift)
        tsr_index_launch(rt, .task = tsr_gemm_task(rt), .args = args, .grid = TSR_SHAPE(1),
                         .access = TSR_ARRAY(access, 3));
    else
        tsr_launch(rt, .task = tsr_gemm_task(rt), .args = IS("args") ? TSR_BYTES(name, 1) : args,
                   .access = TSR_ARRAY(access, 3 + 2 * IS("count") - IS("few") +
                                                   !strncmp(name, "bias", 4)));
}

static void mistakes_are_named(void **state) {
    for (size_t i = 0; i < COUNT_OF(mistakes); i++) {
        struct outcome run = RUN(ARGS(program, variant, mistakes[i].name));
        assert_status(&run, 1);
        assert_contains(run.err, "gemm");
        assert_contains(run.err, mistakes[i].message);
        outcome_free(&run);
    }
}

/* Prints a digest of products that are large enough to be divided. */
static void print_bits(void) {
    static const struct shape shapes[] = {{203, 333, 300}, {3, 1101, 515}, {1101, 2, 515}};
    for (size_t i = 0; i < 2 * COUNT_OF(shapes); i++) {
        struct kind kind = {i % 2 ? TSR_F32 : TSR_BF16, TSR_F32, TSR_PRIVILEGE_READ_WRITE};
        struct trial t = trial_create(kind, shapes[i / 2], (struct shape){0});
        tsr_launch(rt, .task = tsr_gemm_task(rt),
                   .access = TSR_ACCESS(TSR_READ(t.a.region), TSR_READ(t.b.region),
                                        TSR_READ_WRITE(t.c.region)));
        size_t bytes = t.c.rows * t.c.columns * sizeof(float);
        void *got = memory_zeroed(bytes, 1);
        assert_int_equal(tsr_region_read(t.c.region, got, bytes), TSR_OK);
        printf("%lx\n", (unsigned long)digest_bytes(DIGEST_EMPTY, got, bytes).a);
        free(got);
        trial_finish(&t);
    }
}

static void bits_do_not_depend_on_the_workers(void **state) {
    struct outcome one = RUN(ARGS(program, variant, "bits"), .env = ARGS("TSR_WORKERS=1"));
    struct outcome five = RUN(ARGS(program, variant, "bits"), .env = ARGS("TSR_WORKERS=5"));
    assert_status(&one, 0);
    assert_int_equal(count_occurrences(one.out, "\n"), 6);
    assert_string_equal(one.out, five.out);
    outcome_free(&one);
    outcome_free(&five);
}

/* Empty files hide the real libraries. */
static struct outcome run_without(const char *const *files, const char *const *argv) {
    char folder[] = "/tmp/tessera-gemm-XXXXXX";
    assert_non_null(mkdtemp(folder));
    int at = open(folder, O_DIRECTORY);
    for (size_t i = 0; files[i]; i++)
        assert_int_equal(mknodat(at, files[i], S_IFREG | 0600, 0), 0);

    char *setting;
    const char *usual = getenv("LD_LIBRARY_PATH");
    assert_true(asprintf(&setting, "LD_LIBRARY_PATH=%s:%s", folder, usual ? usual : folder) > 0);
    struct outcome run = RUN(argv, .env = ARGS(setting));
    free(setting);
    for (size_t i = 0; files[i]; i++)
        unlinkat(at, files[i], 0);
    close(at);
    rmdir(folder);
    return run;
}

static void a_missing_library_is_named(void **state) {
    struct outcome run =
        run_without(ARGS("libopenblas.so.0", "libcublasLt.so.12", "libcublasLt.so.13"),
                    ARGS(program, variant, "none"));
    assert_status(&run, 1);
    assert_contains(run.err, strcmp(variant, "openblas") ? "set TSR_GPU=off" : "libopenblas0");
    outcome_free(&run);
}

static void it_does_without_nvrtc(void **state) {
    struct outcome run =
        run_without(ARGS("libnvrtc.so.12", "libnvrtc.so.13"), ARGS(program, "tuned"));
    assert_status(&run, 0);
    assert_int_equal(count_occurrences(run.err, "NVRTC 12 or 13 cannot be loaded"), 1);
    outcome_free(&run);
}

static int run_group(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(edge_shapes),
        cmocka_unit_test(pieces_may_start_at_any_element),
        cmocka_unit_test(transposes_scales_and_epilogues),
        cmocka_unit_test(sides_may_be_longer_than_a_panel),
        cmocka_unit_test(large_products_are_divided_among_workers),
        cmocka_unit_test(shapes_may_be_many),
        cmocka_unit_test(a_loop_of_thin_products_adds_up),
        cmocka_unit_test(shards_sum_over_k_and_may_be_empty),
        cmocka_unit_test(pieces_past_a_grid_add_nothing),
        cmocka_unit_test(batches_broadcast_and_pieces_have_any_offsets),
        cmocka_unit_test(points_may_have_any_offsets),
    };
    const struct CMUnitTest alone[] = {
        cmocka_unit_test(mistakes_are_named),
        cmocka_unit_test(a_missing_library_is_named),
    };
    const struct CMUnitTest tuned[] = {cmocka_unit_test(tuning_leaves_results_alone)};
    const struct CMUnitTest on_cpu[] = {cmocka_unit_test(bits_do_not_depend_on_the_workers)};
    const struct CMUnitTest on_gpu[] = {cmocka_unit_test(it_does_without_nvrtc)};
    if (!strcmp(variant, "tuned")) return cmocka_run_group_tests(tuned, NULL, NULL) != 0;
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    bool is_default = !strcmp(variant, "openblas") || !strcmp(variant, "auto");
    if (tsr_rank_count(rt) == 1 && is_default) failed += cmocka_run_group_tests(alone, NULL, NULL);
    if (tsr_rank_count(rt) == 1 && !strcmp(variant, "auto"))
        failed += cmocka_run_group_tests(on_gpu, NULL, NULL);
    if (tsr_rank_count(rt) == 1 && !strcmp(variant, "openblas"))
        failed += cmocka_run_group_tests(on_cpu, NULL, NULL);
    return failed != 0;
}

int main(int argc, char **argv) {
    assert_in_range(argc, 2, 3);
    program = argv[0];
    variant = argv[1];
    may_round_early = !strstr("openblas wgmma mma wmma hip opencl", variant);
    tsr_mapper mapper = TSR_MAPPER_INIT(.name = "one variant", .choose_variant = choose_variant);
    rt = tsr_init(.mapper = &mapper);

    int status = 0;
    if (strcmp(variant, "openblas") && !tsr_gpu(rt))
        status = status_without("there is no GPU");
    else if (argc == 3 && !strcmp(argv[2], "bits"))
        print_bits();
    else if (argc == 3)
        make_mistake(argv[2]);
    else
        status = run_group();
    return tsr_finalize(rt) ? 1 : status;
}
