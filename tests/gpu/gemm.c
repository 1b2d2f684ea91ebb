/* The built-in GEMM through the runtime, against a product in long doubles.
 *
 * Usage: test-gemm VARIANT             on any number of ranks
 *        test-gemm VARIANT MISTAKE     launches once, with one of the mistakes below or "none" */
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <sys/stat.h>
#include <tsr_kernels.h>
#include <tsr_mapper.h>
#include <unistd.h>

#include "tests/gpu/support.h"

static tsr_runtime *rt;
static const char *program, *variant;

static int choose_variant(void *state, const tsr_variant_query *query) {
    for (int v = 0; v < query->variant_count; v++)
        if (!strcmp(query->variants[v]->name, variant)) return v;
    return -1;
}

struct shape {
    int64_t m, n, k;
};

/* A region and its copy on the host. */
struct operand {
    tsr_region *region;
    tsr_dtype dtype;
    int64_t rows, columns;
    void *values;
};

static size_t bytes_of(const struct operand *x) {
    return x->rows * x->columns * tsr_dtype_size(x->dtype);
}

static double value_at(const struct operand *x, int64_t i, int64_t j) {
    return element_get(x->values, x->dtype, i * x->columns + j);
}

static struct operand operand_create(tsr_dtype dtype, int64_t rows, int64_t columns, bool nans) {
    struct operand x = {.dtype = dtype, .rows = rows, .columns = columns};
    x.values = memory_zeroed(bytes_of(&x), 1);
    for (int64_t i = 0; i < rows * columns; i++)
        element_set(x.values, dtype, i, nans ? NAN : (double)(int64_t)random_bits() * 0x1p-63);
    x.region = tsr_region_create(rt, .dtype = dtype, .shape = TSR_SHAPE(rows, columns));
    tsr_region_write(x.region, x.values, bytes_of(&x));
    return x;
}

/* A product of the pieces from `lo` to `hi` of larger matrices. */
struct trial {
    struct operand a, b, c;
    struct shape lo, hi;
    tsr_privilege privilege;
};

/* A C that is to be overwritten starts as NaNs, which any use of it would spread. */
static struct trial trial_create(tsr_dtype input, struct shape size, struct shape margin,
                                 tsr_privilege privilege) {
    struct shape hi = {margin.m + size.m, margin.n + size.n, margin.k + size.k};
    struct shape all = {hi.m + margin.m, hi.n + margin.n, hi.k + margin.k};
    struct trial t = {.lo = margin, .hi = hi, .privilege = privilege};
    t.a = operand_create(input, all.m, all.k, false);
    t.b = operand_create(input, all.k, all.n, false);
    t.c = operand_create(input == TSR_F64 ? TSR_F64 : TSR_F32, all.m, all.n,
                         privilege == TSR_PRIVILEGE_WRITE);
    return t;
}

/* The tolerance is relative to the sum of the terms' sizes. TF32 would miss it on short sums by a
 * factor of hundreds. */
static void check_element(const struct trial *t, double got, int64_t i, int64_t j) {
    bool inside = i >= t->lo.m && i < t->hi.m && j >= t->lo.n && j < t->hi.n;
    long double want = inside && t->privilege == TSR_PRIVILEGE_WRITE ? 0 : value_at(&t->c, i, j);
    long double scale = inside ? fabsl(want) : 0;
    for (int64_t l = t->lo.k; inside && l < t->hi.k; l++) {
        long double term = (long double)value_at(&t->a, i, l) * value_at(&t->b, l, j);
        want += term;
        scale += fabsl(term);
    }
    if (isnan(want) && isnan(got)) return;
    if (!(fabsl(got - want) <= scale * (t->c.dtype == TSR_F64 ? 4e-15 : 2e-6)))
        fail_msg("%s, %ld x %ld x %ld, privilege %d: C(%ld, %ld) is %.17g, not %.17Lg",
                 tsr_dtype_name(t->a.dtype), t->hi.m - t->lo.m, t->hi.n - t->lo.n,
                 t->hi.k - t->lo.k, t->privilege, i, j, got, want);
}

static void trial_finish(struct trial *t) {
    struct operand got = t->c;
    got.values = memory_zeroed(bytes_of(&got), 1);
    assert_int_equal(tsr_region_read(got.region, got.values, bytes_of(&got)), TSR_OK);
    for (int64_t i = 0; i < got.rows; i++)
        for (int64_t j = 0; j < got.columns; j++)
            check_element(t, value_at(&got, i, j), i, j);
    free(got.values);

    struct operand *all[] = {&t->a, &t->b, &t->c};
    for (size_t x = 0; x < COUNT_OF(all); x++) {
        tsr_region_destroy(all[x]->region);
        free(all[x]->values);
    }
}

static void launch(tsr_region *a, tsr_region *b, tsr_region *c, tsr_privilege privilege) {
    tsr_access result = {TSR_TARGET(c), privilege, .op = TSR_SUM};
    tsr_launch(rt, .task = tsr_gemm_task(rt),
               .access = TSR_ACCESS(TSR_READ(a), TSR_READ(b), result));
}

static void check_product(tsr_dtype input, struct shape size, struct shape margin,
                          tsr_privilege privilege) {
    struct trial t = trial_create(input, size, margin, privilege);
    /* The whole matrices get instances first, so that the pieces start inside those. */
    if (margin.m) {
        launch(t.a.region, t.b.region, t.c.region, TSR_PRIVILEGE_READ_WRITE);
        tsr_region_write(t.c.region, t.c.values, bytes_of(&t.c));
    }
    launch(tsr_subregion(t.a.region, TSR_POINT(t.lo.m, t.lo.k), TSR_POINT(t.hi.m, t.hi.k)),
           tsr_subregion(t.b.region, TSR_POINT(t.lo.k, t.lo.n), TSR_POINT(t.hi.k, t.hi.n)),
           tsr_subregion(t.c.region, TSR_POINT(t.lo.m, t.lo.n), TSR_POINT(t.hi.m, t.hi.n)),
           privilege);
    trial_finish(&t);
}

static void check_shapes(const struct shape *shapes, size_t count, struct shape margin) {
    for (tsr_dtype input = TSR_F16; input <= TSR_F64; input++)
        for (tsr_privilege how = TSR_PRIVILEGE_WRITE; how <= TSR_PRIVILEGE_REDUCE; how++)
            for (size_t s = 0; s < count; s++)
                check_product(input, shapes[s], margin, how);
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

static void sides_may_be_longer_than_a_panel(void **state) {
    static const struct shape shapes[] = {{1030, 2, 515}, {2, 2050, 515}};
    for (size_t s = 0; s < COUNT_OF(shapes); s++) {
        check_product(TSR_F16, shapes[s], (struct shape){0}, TSR_PRIVILEGE_WRITE);
        check_product(TSR_BF16, shapes[s], (struct shape){0}, TSR_PRIVILEGE_READ_WRITE);
    }
}

/* More than the variant for GPUs keeps plans for. */
static void shapes_may_be_many(void **state) {
    for (int64_t s = 0; s < 600; s++)
        check_product(TSR_BF16, (struct shape){1 + s % 25, 1 + s / 25, 8}, (struct shape){0},
                      TSR_PRIVILEGE_WRITE);
}

static void check_sharded(tsr_dtype input, struct shape size, bool from_zeros) {
    tsr_mesh *mesh = tsr_mesh_create(rt, .axes = TSR_AXES({"dp", 3}, {"tp", 4}));
    struct trial t = trial_create(input, size, (struct shape){0}, TSR_PRIVILEGE_REDUCE);
    if (from_zeros) {
        memset(t.c.values, 0, bytes_of(&t.c));
        tsr_region_fill(t.c.region, TSR_BYTES(t.c.values, tsr_dtype_size(t.c.dtype)));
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

static const struct mistake {
    const char *name, *message;
} mistakes[] = {
    {"count", "it takes 3 accesses, A, B and C, and was given 2"},
    {"args", "it takes no .args"},
    {"privilege", "A and B must be READ"},
    {"operator", "only with TSR_SUM"},
    {"dims", "B must have 2 dimensions, and has 1"},
    {"mixed", "A is f32, B is f16 and C is f32"},
    {"result", "A is f32, B is f32 and C is f64"},
    {"shifted", "A[0:4, 0:4], B[1:5, 0:4] and C[0:4, 0:4] do not fit"},
    {"empty", "do not fit"},
};

static void make_mistake(const char *name) {
#define IS(text) (!strcmp(name, text))
    tsr_region *a = tsr_region_create(rt, .dtype = TSR_F32, .shape = TSR_SHAPE(4, 4));
    tsr_region *b = tsr_region_create(rt, .dtype = IS("mixed") ? TSR_F16 : TSR_F32,
                                      .shape = IS("dims") ? TSR_SHAPE(4) : TSR_SHAPE(5, 4));
    tsr_region *c =
        tsr_region_create(rt, .dtype = IS("result") ? TSR_F64 : TSR_F32, .shape = TSR_SHAPE(4, 4));
    if (!IS("dims"))
        b = tsr_subregion(b, TSR_POINT(IS("shifted"), 0),
                          TSR_POINT(IS("empty") ? 0 : 4 + IS("shifted"), 4));

    tsr_access access[] = {TSR_READ(a), TSR_READ(b), IS("privilege") ? TSR_READ(c) : TSR_WRITE(c)};
    if (IS("operator")) access[2] = TSR_REDUCE(c, TSR_MAX);
    tsr_launch(rt, .task = tsr_gemm_task(rt), .args = TSR_BYTES(name, IS("args")),
               .access = TSR_ARRAY(access, 3 - IS("count")));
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

/* Empty files hide the real libraries. */
static void a_missing_library_is_named(void **state) {
    static const char *const files[] = {"libopenblas.so.0", "libcublasLt.so.12",
                                        "libcublasLt.so.13"};
    char folder[] = "/tmp/tessera-gemm-XXXXXX";
    assert_non_null(mkdtemp(folder));
    int at = open(folder, O_DIRECTORY);
    for (size_t i = 0; i < COUNT_OF(files); i++)
        assert_int_equal(mknodat(at, files[i], S_IFREG | 0600, 0), 0);

    char *setting;
    const char *usual = getenv("LD_LIBRARY_PATH");
    assert_true(asprintf(&setting, "LD_LIBRARY_PATH=%s:%s", folder, usual ? usual : folder) > 0);
    struct outcome run = RUN(ARGS(program, variant, "none"), .env = ARGS(setting));
    free(setting);
    for (size_t i = 0; i < COUNT_OF(files); i++)
        unlinkat(at, files[i], 0);
    close(at);
    rmdir(folder);

    assert_status(&run, 1);
    assert_contains(run.err, strcmp(variant, "cublaslt") ? "libopenblas0" : "set TSR_GPU=off");
    outcome_free(&run);
}

static int run_group(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(edge_shapes),
        cmocka_unit_test(pieces_may_start_at_any_element),
        cmocka_unit_test(sides_may_be_longer_than_a_panel),
        cmocka_unit_test(shapes_may_be_many),
        cmocka_unit_test(shards_sum_over_k_and_may_be_empty),
    };
    const struct CMUnitTest alone[] = {
        cmocka_unit_test(mistakes_are_named),
        cmocka_unit_test(a_missing_library_is_named),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    if (tsr_rank_count(rt) == 1) failed += cmocka_run_group_tests(alone, NULL, NULL);
    return failed != 0;
}

int main(int argc, char **argv) {
    assert_in_range(argc, 2, 3);
    program = argv[0];
    variant = argv[1];
    tsr_mapper mapper = TSR_MAPPER_INIT(.name = "one variant", .choose_variant = choose_variant);
    rt = tsr_init(.mapper = &mapper);

    int status = 0;
    if (!strcmp(variant, "cublaslt") && !tsr_has_gpu(rt))
        status = status_without("there is no GPU");
    else if (argc == 3)
        make_mistake(argv[2]);
    else
        status = run_group();
    return tsr_finalize(rt) ? 1 : status;
}
