/* Invalid calls with fields, layouts, sparse pieces, projections, copies and the program's memory.
 * refusals.h says what is checked for each. */
#include "tests/programs/api/refusals.h"

static const int64_t MOST = INT64_MAX;

static tsr_region *pair;      /* fields "x", of f64, and "link", of i32; in heat's shape */
static tsr_partition *pairs;  /* like `own` */
static tsr_partition *cyclic; /* sparse pieces of heat */
static tsr_partition *ring;   /* periodic ones */

static tsr_list one_field(const char *name, tsr_dtype dtype, size_t size) {
    static tsr_field field;
    field = (tsr_field){name, dtype, size};
    return TSR_ARRAY(&field, 1);
}

static void refuse_fields(void) {
    tsr_coords one = TSR_SHAPE(1);
    tsr_list twins = TSR_FIELDS(TSR_FIELD("twin", TSR_I8), TSR_FIELD("twin", TSR_F32));
    REQUIRE(!tsr_region_create(rt, .name = "r", .shape = one, .fields = twins));
    REFUSED("\"r\"", "two fields", "twin");
    tsr_region_create(rt, .name = "r", .dtype = TSR_I8, .shape = one, .fields = twins);
    REFUSED("\"r\"", ".dtype", ".fields");
    tsr_region_create(rt, .name = "r", .shape = one, .fields = one_field("a,b", TSR_I8, 0));
    REFUSED("\"r\"", "a,b", "letters");
    tsr_region_create(rt, .name = "r", .shape = one, .fields = one_field("odd", 77, 0));
    REFUSED("\"r\"", "\"odd\"", "77");
    tsr_region_create(rt, .name = "r", .shape = one, .fields = one_field("big", TSR_OPAQUE, 4097));
    REFUSED("\"r\"", "big", "4097", "4096");
    tsr_region_create(rt, .name = "r", .shape = one, .fields = TSR_ARRAY((tsr_field *)NULL, 65));
    REFUSED("\"r\"", ".fields", "65", "64");
    tsr_list page = one_field("page", TSR_OPAQUE, 4096);
    tsr_region_create(rt, .name = "r", .shape = TSR_SHAPE(1L << 52), .fields = page);
    REFUSED("\"r\"", "4503599627370496", "too large");
    tsr_region_create(rt, .name = "r", .dtype = TSR_U8, .shape = TSR_SHAPE(0, MOST, MOST));
    REFUSED("\"r\"", "too large");

    REQUIRE(!tsr_fields(pair, "x,lnk"));
    REFUSED("pair", "\"lnk\"", "x, link");
    REQUIRE(!tsr_fields(pairs, "x,x"));
    REFUSED("pair", "\"x\"", "twice");
    tsr_fields(pair, NULL);
    REFUSED("pair", "x, link");
    tsr_region_destroy(tsr_fields(pair, "x"));
    REFUSED("pair", "destroy the region");
    tsr_partition_destroy(tsr_fields(pairs, "x"));
    REFUSED("pair", "destroy the partition");
    tsr_region_fill(pair, TSR_VALUE(MOST));
    REFUSED("pair", "one field", "tsr_fields");
    tsr_region_read_async(tsr_fields(pair, "link"), &one, 1);
    REFUSED("pair", "\"link\"", "96", "not 1");
}

static tsr_variant laid_out(tsr_layout wanted) {
    static tsr_layout layout;
    layout = wanted;
    return (tsr_variant){.name = "strict", .cpu = canary_fn, .layouts = TSR_ARRAY(&layout, 1)};
}

#define TASK_WITH(...)                                                                             \
    tsr_task_create(rt, .name = "canary",                                                          \
                    .variants = TSR_VARIANTS(laid_out((tsr_layout){__VA_ARGS__})))

static void refuse_layouts(void) {
    REQUIRE(!TASK_WITH(.orders = 64));
    REFUSED("canary", "strict", ".orders");
    TASK_WITH(.alignment = 48);
    REFUSED("canary", "strict", ".alignment");
    TASK_WITH(.orders = TSR_SWIZZLED, .swizzle = 16);
    REFUSED("canary", "strict", ".swizzle");
    TASK_WITH(.orders = TSR_BLOCKED, .interleaved = true);
    REFUSED("canary", "strict", "interleaved");
    TASK_WITH(.orders = TSR_BLOCKED, .tile = TSR_SHAPE(4, 0));
    REFUSED("canary", "strict", "tile");

    tsr_list whole = TSR_ACCESS(TSR_WRITE(heat)), blocks = TSR_ACCESS(TSR_WRITE(own));
    tsr_launch(rt, .task = TASK_WITH(.access = 1), .access = whole);
    REFUSED("canary", "strict", "access 1", "at least 2 accesses, and was given 1");
    tsr_task *flat = TASK_WITH(.orders = TSR_BLOCKED, .tile = TSR_SHAPE(4));
    tsr_index_launch(rt, .task = flat, .access = blocks);
    REFUSED("canary", "strict", ".tile", "dimension");
    tsr_task *oblong = TASK_WITH(.orders = TSR_MORTON, .tile = TSR_SHAPE(4, 8));
    tsr_launch(rt, .task = oblong, .access = whole);
    REFUSED("canary", "strict", "cube");
    tsr_task *by_columns = TASK_WITH(.orders = TSR_COLUMN_MAJOR);
    tsr_launch(rt, .task = by_columns, .access = TSR_ACCESS(TSR_WRITE(heat), TSR_READ(heat)));
    CONFLICT("canary", "heat", "layout");
}

static void refuse_cuts(void) {
    tsr_coords two = TSR_SHAPE(2, 2);
    REQUIRE(!tsr_partition_create(heat, .blocks = two, .tile = two));
    REFUSED("heat", "one of");
    tsr_partition_create(heat, .tile = TSR_SHAPE(0, 2));
    REFUSED("heat", ".tile", "(0, 2)");
    tsr_partition_create(heat, .like = own, .cyclic = two);
    REFUSED("heat", ".cyclic");
    tsr_partition_create(heat, .blocks = two, .refine = two);
    REFUSED("heat", ".refine", ".like");
    tsr_partition_create(heat, .like = own, .coarsen = TSR_SHAPE(2, 0));
    REFUSED("heat", ".coarsen", "(2, 0)");
    tsr_partition_create(heat, .like = own, .refine = TSR_SHAPE(MOST, 1));
    REFUSED("heat", ".refine", "2^62");
    tsr_partition_create(heat, .tile = two, .granule = two);
    REFUSED("heat", ".granule", ".blocks");
    tsr_partition_create(heat, .blocks = two, .weights = TSR_WEIGHTS(1, 2));
    REFUSED("heat", ".weights", "2 items", "element");
    tsr_partition_create(heat, .boxes = TSR_BOXES({two, two}), .weights = TSR_WEIGHTS(-1));
    REFUSED("heat", "weight 0 is -1");
    tsr_shard(heat, tsr_mesh_create(rt, .axes = TSR_AXES({"x", 2})), "x:0,*");
    REFUSED("heat", "granule", "0,*");
    tsr_partition_create(heat, .tile = two, .cyclic = TSR_SHAPE(MOST, MOST));
    REFUSED("heat", "too many", "9223372036854775807");
    tsr_partition_create(heat, .tile = two, .cyclic = two, .periodic = true);
    REFUSED("heat", ".periodic", ".cyclic");
    tsr_partition_create(heat, .tile = two, .halo = TSR_SHAPE(MOST, 0), .periodic = true);
    REFUSED("heat", "wider");
    tsr_partition_create(heat, .boxes = TSR_BOXES({two, TSR_POINT(5, 5)}));
    REFUSED("heat", "(5, 5)");
    tsr_partition_create(heat, .boxes = TSR_ARRAY((tsr_box *)NULL, 1));
    REFUSED("heat", ".boxes", "NULL");
    tsr_partition_create(heat, .blocks = two, .ranks = TSR_RANKS(0));
    REFUSED("heat", ".ranks", "(2, 2)");
    tsr_partition_create(heat, .blocks = two, .ranks = TSR_RANKS(0, 0, 0, 55));
    REFUSED("heat", ".ranks", "55");

    tsr_region *line =
        tsr_region_create(rt, .name = "line", .dtype = TSR_U8, .shape = {1, {1L << 40}});
    tsr_partition_create(line, .tile = TSR_SHAPE(1));
    REFUSED("line", "1099511627776", "too many");
    tsr_partition_create(line, .like = own);
    REFUSED("line", "heat", "shape");
    tsr_subregion(tsr_piece(cyclic, TSR_POINT(0, 0)), TSR_POINT(0, 0), TSR_POINT(1, 1));
    REFUSED("heat", "sparse");
    tsr_partition_by_colour(line, heat, 2);
    REFUSED("line", "heat", "shape");
    tsr_partition_preimage(line, own, own);
    REFUSED("line", "heat", "shape");
}

static void refuse_cuts_by_data(void) {
    REQUIRE(!tsr_partition_by_colour(heat, heat, 0));
    REFUSED("heat", "not 0");
    tsr_partition_by_colour(heat, pair, 2);
    REFUSED("pair", "one field");
    tsr_partition_by_colour(heat, tsr_fields(pair, "x"), 2);
    REFUSED("pair", "\"x\"", "f64");
    REQUIRE(!tsr_partition_image(heat, tsr_fields(pairs, "x")));
    REFUSED("pair", "\"x\"", "f64");
    REQUIRE(!tsr_partition_preimage(heat, tsr_fields(pair, "x"), own));
    REFUSED("pair", "\"x\"", "f64");
    REQUIRE(!tsr_partition_union(own, cyclic));
    REFUSED("heat", "(2, 2)", "(1, 2)");
    tsr_partition_combine(own, near, 9, TSR_SITE);
    REFUSED("heat", "9");

    tsr_partition *links = tsr_fields(pairs, "link");
    tsr_pack_indices(tsr_fields(pairs, "x"), links, own);
    REFUSED("pair", "\"x\"", "i32 or i64");
    tsr_pack_indices(near, links, own);
    REFUSED("heat", "pair", "same pieces");
    tsr_pack_indices(own, links, ring);
    REFUSED("heat", "periodic");
    tsr_pack_indices(own, links, cyclic);
    REFUSED("heat", "(2, 2)", "(1, 2)");
}

static tsr_coords one_coordinate(tsr_coords point, const void *args) {
    (void)args;
    return TSR_POINT(point.at[0]);
}

static void fold_nothing(void *to, const void *from, int64_t count) {
    (void)to, (void)from, (void)count;
}

#define LAUNCH(...) tsr_index_launch(rt, .task = canary, .access = TSR_ACCESS(__VA_ARGS__))

static void refuse_accesses(void) {
    LAUNCH(TSR_READ(own), TSR_READ(heat, TSR_PROJECT(.wrap = true)));
    REFUSED("canary", "heat", "access 1", "not a partition");
    LAUNCH(TSR_READ(own, TSR_PROJECT(.shift = TSR_POINT(1))));
    REFUSED("canary", "heat", ".shift");
    LAUNCH(TSR_READ(own, TSR_PROJECT(.axes = TSR_POINT(0, 5))));
    REFUSED("canary", "heat", "axis 5");
    LAUNCH(TSR_READ(own, TSR_PROJECT(.function = one_coordinate)));
    REFUSED("canary", "heat", "1 coordinate,", "(2, 2)");
    LAUNCH(TSR_WRITE(own, TSR_PROJECT(.axes = TSR_POINT(0, TSR_FIXED))));
    CONFLICT("canary", "heat", "(0, 0)", "(0, 1)");
    LAUNCH(TSR_WRITE(ring));
    REFUSED("canary", "heat", "periodic");
    LAUNCH(TSR_WRITE(cyclic), TSR_READ(heat));
    CONFLICT("canary", "heat");
    LAUNCH(TSR_WRITE(cyclic), TSR_READ(cyclic, .packed = true));
    CONFLICT("canary", "heat", "very same piece");
    LAUNCH(TSR_WRITE(tsr_fields(pairs, "link")), TSR_READ(pair));
    CONFLICT("canary", "pair", "\"link\"");

    REQUIRE(!tsr_op_create(rt, .name = "lazy", .identity = TSR_VALUE(MOST)));
    REFUSED("lazy", ".fold");
    tsr_op_create(rt, .name = "anonymous", .fold = fold_nothing);
    REFUSED("anonymous", ".identity");
    tsr_op wide = tsr_op_create(rt, .identity = TSR_VALUE(MOST), .fold = fold_nothing);
    LAUNCH(TSR_REDUCE(own, wide));
    REFUSED("canary", "heat", "operator", "size");
    LAUNCH(TSR_REDUCE(own, wide + 1));
    REFUSED("canary", "heat", "no operator");
}

static void refuse_copies(void) {
    tsr_copy(heat, own);
    REFUSED("heat", "two regions");
    tsr_copy(heat, pair);
    REFUSED("heat", "pair", "2 fields");
    tsr_copy(heat, tsr_fields(pair, "x"));
    REFUSED("heat", "pair", "f64", "i32");
    tsr_copy(heat, tsr_piece(own, TSR_POINT(0, 0)));
    REFUSED("heat", "(2, 3)", "(4, 6)");
    tsr_copy(own, cyclic);
    REFUSED("heat", "(2, 2)", "(1, 2)");
    tsr_copy(near, tsr_partition_create(tsr_fields(pair, "link"), .like = near));
    CONFLICT("tsr_copy", "heat");
}

/* Rank 0 has the whole of `heat`, unless the buffers say otherwise. */
#define ATTACH(...)                                                                                \
    tsr_attach(heat, .buffers = TSR_ARRAY(&((tsr_buffer){__VA_ARGS__}), tsr_rank(rt) == 0))

static void refuse_memory(void) {
    int32_t array[ROWS * COLS + 1] = {0};
    REQUIRE(!tsr_attach(heat, .ranks = TSR_RANKS(tsr_rank_count(rt) - 1)));
    REFUSED("heat", "no buffer for piece 0");
    ATTACH(.piece = 3, .data = array);
    REFUSED("heat", "piece 3", "rank 0");
    ATTACH(.data = (char *)array + 1);
    REFUSED("heat", "aligned", "i32");
    ATTACH(.data = array, .pitch = COLS - 1);
    REFUSED("heat", "pitch is 5");
    ATTACH(.data = array, .pitch = MOST);
    REFUSED("heat", "pitch is 9223372036854775807");
    tsr_attach(heat, .order = TSR_MORTON);
    REFUSED("heat", "row-major");
    tsr_attach(heat, .buffers = TSR_BUFFERS({.data = array}), .on_gpu = true);
    REFUSED("heat", "GPU");
    tsr_attach(cyclic, .order = TSR_ROW_MAJOR);
    REFUSED("heat", "sparse");
    tsr_attach(own, .ranks = TSR_RANKS(0));
    REFUSED("heat", "4 pieces");
    tsr_attach(heat, .ranks = TSR_RANKS(55));
    REFUSED("heat", "55");
    tsr_region_write(heat, array, 96, .ranks = TSR_RANKS(0, 0));
    REFUSED("heat", "one rank");
    tsr_region_read(heat, array, 96, .ranks = TSR_RANKS(-1));
    REFUSED("heat", "-1");
    tsr_region_fill(tsr_piece(ring, TSR_POINT(0, 0)), TSR_VALUE(array[0]));
    REFUSED("heat", "periodic");
}

static void refuse_leases(void) {
    REQUIRE(!tsr_acquire(rt, TSR_REDUCE(own, TSR_SUM)));
    REFUSED("heat", "TSR_READ");
    tsr_acquire(rt, TSR_WRITE(near));
    REFUSED("heat", "overlap");
    tsr_acquire(rt, TSR_READ(own, .packed = true));
    REFUSED("heat", ".packed");

    struct {
        tsr_access access;
        int64_t from_a_later_version;
    } grown = {TSR_READ(own), 0};
    tsr_lease_desc desc = {{sizeof desc, TSR_SITE}, .access = TSR_ARRAY(&grown, 1)};
    REQUIRE(tsr_release((tsr_acquire)(rt, &desc)) == TSR_OK);
    grown.from_a_later_version = 1;
    desc.header.site = TSR_SITE;
    (tsr_acquire)(rt, &desc);
    REFUSED(".access", "lease");
    desc = (tsr_lease_desc){.header = {sizeof desc, TSR_SITE}};
    (tsr_acquire)(rt, &desc);
    REFUSED("NULL");

    tsr_lease *lease = tsr_acquire(rt, TSR_READ_WRITE(tsr_fields(pairs, "x")));
    LAUNCH(TSR_READ(pairs));
    REFUSED("canary", "pair", "\"x\"", "tsr_release");
    tsr_acquire(rt, TSR_READ(tsr_fields(pair, "x")));
    REFUSED("pair", "\"x\"", "tsr_release");
    tsr_region_destroy(pair);
    REFUSED("pair", "\"x\"", "tsr_release");
    REQUIRE(tsr_copy(tsr_fields(pair, "link"), heat) == TSR_OK);
    REQUIRE(tsr_release(lease) == TSR_OK && !tsr_lease_count(lease));
    tsr_release(lease);
    REFUSED("lease", "destroyed at");
}

static void refuse_handles(void) {
    int32_t array[ROWS * COLS];
    tsr_partition *none = NULL, *links = tsr_fields(pairs, "link");
    tsr_copy(own, none);
    REFUSED("source", "NULL");
    tsr_partition_image(heat, none);
    REFUSED("indices", "NULL");
    tsr_partition_difference(none, own);
    REFUSED("first partition", "NULL");
    tsr_acquire(rt, TSR_READ(none));
    REFUSED("NULL");

    tsr_future *future = tsr_region_read_async(heat, array, sizeof array);
    REQUIRE(tsr_future_wait(future) == TSR_OK);
    tsr_future_wait(future);
    REFUSED("future", "destroyed at");
    tsr_attachment *attachment =
        tsr_attach(tsr_fields(pair, "link"),
                   .buffers = TSR_ARRAY(&(tsr_buffer){.data = array}, !tsr_rank(rt)));
    REQUIRE(attachment && tsr_region_destroy(pair) == TSR_OK);
    tsr_detach(attachment);
    REFUSED("attachment", "destroyed at");
    tsr_fields(pairs, "x");
    REFUSED("partition", "destroyed at");
    tsr_partition_create(heat, .like = pairs);
    REFUSED(".like", "destroyed at");
    tsr_pack_indices(own, links, own);
    REFUSED("indices", "destroyed at");
    tsr_partition_by_colour(heat, links, 2);
    REFUSED("colours", "destroyed at");
}

static int make_invalid_calls(void) {
    refusals_begin();
    pair = tsr_region_create(rt, .name = "pair", .shape = TSR_SHAPE(ROWS, COLS),
                             .fields =
                                 TSR_FIELDS(TSR_FIELD("x", TSR_F64), TSR_FIELD("link", TSR_I32)));
    pairs = tsr_partition_create(pair, .like = own);
    cyclic = tsr_partition_create(heat, .tile = TSR_SHAPE(1, 1), .cyclic = TSR_SHAPE(1, 2));
    ring = tsr_partition_create(heat, .blocks = TSR_SHAPE(2, 2), .halo = TSR_SHAPE(1, 1),
                                .periodic = true);
    refuse_fields();
    refuse_layouts();
    refuse_cuts();
    refuse_cuts_by_data();
    refuse_accesses();
    refuse_copies();
    refuse_memory();
    refuse_leases();
    refuse_handles();
    return refusals_end();
}

static const struct scenario scenarios[] = {{"invalid", make_invalid_calls}, {0}};

static void test_each_refusal_is_reported_once(void **state) {
    (void)state;
    assert_each_is_reported_once("invalid", 90);
}

static void test_null_handles_are_safe(void **state) {
    (void)state;
    tsr_region *region = NULL;
    tsr_partition *partition = NULL;
    assert_true(!tsr_fields(region, "x") && !tsr_fields(partition, "x"));
    assert_true(!tsr_partition_by_colour(NULL, region, 1) && !tsr_partition_image(NULL, NULL));
    assert_true(!tsr_partition_preimage(NULL, region, NULL) && !tsr_partition_union(NULL, NULL));
    assert_true(!tsr_op_create(NULL, .name = "op") && !tsr_region_read_async(NULL, NULL, 0));
    assert_true(!tsr_attach(region, .on_gpu = false) && !tsr_acquire(NULL, TSR_READ(region)));
    assert_true(tsr_copy(region, region) && tsr_pack_indices(NULL, NULL, NULL));
    assert_true(tsr_future_wait(NULL) && tsr_detach(NULL) && tsr_release(NULL));
    assert_true(!tsr_lease_count(NULL) && !tsr_lease_view(NULL, 0).data);
    assert_true(!tsr_region_count(NULL) && !tsr_partition_grid(NULL).count);
    assert_int_equal(tsr_lease_piece(NULL, 0), -1);
}

int main(int argc, char **argv) {
    if (argc > 1) return scenario_run(scenarios, argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_refusal_is_reported_once),
        cmocka_unit_test(test_null_handles_are_safe),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
