/* Safetensors files, fields and every kind of partition, as a program uses them. Every rank runs
 * these tests, in an empty directory that test_jobs gives them. */
#include "tests/files/calls.h"

#include <stdio.h>
#include <unistd.h>

enum { ROWS = 19, COLUMNS = 23, COUNT = ROWS * COLUMNS };

#define IN "in.safetensors"
#define OUT "out.safetensors"

static tsr_runtime *rt;
static int32_t counting[COUNT];

static void put_file(const char *path, const char *header, const void *data, size_t size) {
    struct bytes file = safetensors_bytes(header, data, size);
    ONCE(write_file(path, file.at, file.size));
    free(file.at);
}

static void assert_holds(tsr_region *region, const void *want, size_t size) {
    char got[8 * COUNT];
    assert_int_equal(tsr_region_read(region, got, size), TSR_OK);
    assert_memory_equal(got, want, size);
}

static tsr_region *grid(tsr_dtype dtype) {
    return tsr_region_create(rt, .name = "grid", .dtype = dtype, .shape = TSR_SHAPE(ROWS, COLUMNS));
}

static tsr_region *counting_grid(void) {
    tsr_region *region = grid(TSR_I32);
    tsr_region_write(region, counting, sizeof counting);
    return region;
}

static tsr_region *line(tsr_dtype dtype, int64_t count) {
    return tsr_region_create(rt, .name = "line", .dtype = dtype, .shape = TSR_SHAPE(count));
}

static tsr_region *pair(void) {
    return tsr_region_create(rt, .name = "pair", .shape = TSR_SHAPE(3),
                             .fields = TSR_FIELDS(TSR_FIELD("x", TSR_U8), TSR_FIELD("v", TSR_I32)));
}

static void test_every_type_round_trips(void **state) {
    (void)state;
    char noise[8 * COUNT];
    uint64_t seed = 5;
    for (size_t i = 0; i < sizeof noise; i++)
        noise[i] = (char)draw(&seed, 256);
    tsr_tensor saved[TSR_I64], loaded[TSR_I64];
    for (tsr_dtype dtype = TSR_F16; dtype <= TSR_I64; dtype++) {
        tsr_region *region = grid(dtype);
        tsr_region_write(region, noise, COUNT * tsr_dtype_size(dtype));
        saved[dtype - 1] = TSR_TENSOR(tsr_dtype_name(dtype),
                                      tsr_partition_create(region, .blocks = TSR_SHAPE(2, dtype)));
        loaded[TSR_I64 - dtype] = TSR_TENSOR(tsr_dtype_name(dtype), grid(dtype));
    }
    tsr_save_tensors(rt, .path = OUT, .tensors = TSR_ARRAY(saved, TSR_I64));
    assert_int_equal(tsr_load_tensors(rt, .path = OUT, .tensors = TSR_ARRAY(loaded, TSR_I64)),
                     TSR_OK);
    for (int i = 0; i < TSR_I64; i++) {
        tsr_region *region = loaded[i].target.region;
        assert_holds(region, noise, COUNT * tsr_dtype_size(tsr_region_dtype(region)));
    }
}

static void test_the_bytes_of_a_save(void **state) {
    (void)state;
    tsr_region *p = pair();
    tsr_region_write(tsr_fields(p, "x"), "\1\2\3", 3);
    tsr_region_write(tsr_fields(p, "v"), ((int32_t[]){4, 5, 6}), 12);
    tsr_partition *pieces = tsr_partition_create(p, .blocks = TSR_SHAPE(5));
    assert_int_equal(tsr_save_tensors(rt, .path = "out.SafeTensors",
                                      .tensors = TSR_TENSORS(TSR_TENSOR("p", pieces),
                                                             TSR_TENSOR("é\"", line(TSR_BF16, 0))),
                                      .metadata = TSR_METADATA({"step", "7"})),
                     TSR_OK);

    struct bytes got = read_file("out.SafeTensors");
    struct bytes want =
        safetensors_bytes("{'__metadata__':{'step':'7'},"
                          "'p.v':{'dtype':'I32','shape':[3],'data_offsets':[0,12]},"
                          "'é\\'':{'dtype':'BF16','shape':[0],'data_offsets':[12,12]},"
                          "'p.x':{'dtype':'U8','shape':[3],'data_offsets':[12,15]}}",
                          "\4\0\0\0\5\0\0\0\6\0\0\0\1\2\3", 15);
    assert_int_equal(got.size, want.size);
    assert_memory_equal(got.at, want.at, want.size);
    free(got.at);
    free(want.at);

    tsr_file_contents *contents = tsr_file_list(rt, .path = "out.SafeTensors");
    assert_true(contents->tensor_count == 3 && contents->metadata_count == 1);
    assert_string_equal(contents->metadata[0].key, "step");
    assert_string_equal(contents->tensors[1]->name, "p.x");
    assert_true(contents->tensors[1]->dtype == TSR_U8 && contents->tensors[1]->shape.at[0] == 3);
    free(contents);
}

static void test_names_and_conversions(void **state) {
    (void)state;
    put_file("in.bin",
             "{'p.v':{'dtype':'I16','shape':[3],'data_offsets':[3,9]},"
             "'p.x':{'dtype':'BOOL','shape':[3],'data_offsets':[0,3]},"
             "'one':{'dtype':'BF16','shape':[],'data_offsets':[9,11]}}",
             "\1\0\1\xff\xff\2\0\3\0\xc0\x3f", 11);
    tsr_region *p = pair();
    tsr_load(tsr_partition_create(p, .blocks = TSR_SHAPE(2)), .path = "in.bin", .tensor = "p");
    assert_holds(tsr_fields(p, "x"), "\1\0\1", 3);
    assert_holds(tsr_fields(p, "v"), (int32_t[]){-1, 2, 3}, 12);
    tsr_load(tsr_fields(p, "v"), .path = "in.bin", .tensor = "p.x");
    assert_holds(tsr_fields(p, "v"), (int32_t[]){1, 0, 1}, 12);

    tsr_dtype dtype;
    tsr_coords shape;
    tsr_file_describe(rt, &dtype, &shape, .path = "in.bin", .tensor = "one");
    assert_true(dtype == TSR_BF16 && shape.count == 1 && shape.at[0] == 1);
    tsr_region *one = line(TSR_F64, 1);
    tsr_load(one, .path = "in.bin", .tensor = "one");
    assert_holds(one, &(double){1.5}, 8);

    tsr_region *only = line(TSR_I64, 3);
    tsr_save(tsr_fields(p, "v"), .path = OUT);
    assert_int_equal(tsr_file_describe(rt, NULL, NULL, .path = OUT, .tensor = "v"), TSR_OK);
    tsr_load(only, .path = OUT);
    assert_holds(only, (int64_t[]){1, 0, 1}, 24);
    assert_refused(tsr_load(tsr_fields(p, "x"), .path = OUT), TSR_ERROR_FILE,
                   "no tensor \"x\", only \"v\"");
}

static void test_changes_of_shape(void **state) {
    (void)state;
    tsr_region *x = counting_grid(), *one = line(TSR_U16, 1);
    tsr_tensor scalar = {"one", TSR_TARGET(one), .scalar = true};
    tsr_coords deep = TSR_SHAPE(1, COLUMNS, 1, 1, ROWS, 1), shape;
    tsr_save_tensors(rt, .path = OUT,
                     .tensors = TSR_TENSORS(TSR_RESHAPED_TENSOR("x", x, deep), scalar));
    tsr_dtype dtype;
    tsr_file_describe(rt, &dtype, &shape, .path = OUT, .tensor = "one", .as_stored = true);
    assert_true(dtype == TSR_U16 && shape.count == 0);
    tsr_file_describe(rt, &dtype, &shape, .path = OUT, .tensor = "one");
    assert_true(dtype == TSR_I32 && shape.count == 1 && shape.at[0] == 1);
    tsr_file_describe(rt, NULL, &shape, .path = OUT, .tensor = "x");
    assert_true(shape.count == 4 && shape.at[0] == COLUMNS && shape.at[2] == ROWS);

    tsr_region *y = grid(TSR_I32);
    tsr_load(tsr_partition_create(y, .tile = TSR_SHAPE(2, 3), .cyclic = TSR_SHAPE(2, 2)),
             .path = OUT, .tensor = "x");
    assert_holds(y, counting, sizeof counting);

    assert_refused(tsr_save(x, .path = OUT, .scalar = true), TSR_ERROR_ARGUMENT,
                   "number of elements");
    assert_refused(tsr_save(x, .path = OUT, .shape = TSR_SHAPE(-ROWS, -COLUMNS)),
                   TSR_ERROR_ARGUMENT, "sizes");
    assert_refused(tsr_load(x, .path = OUT, .shape = deep), TSR_ERROR_ARGUMENT, "only for a save");
    assert_refused(tsr_checkpoint(rt, .path = OUT, .tensors = TSR_TENSORS(scalar)),
                   TSR_ERROR_ARGUMENT, "keeps the shape");
    assert_refused(tsr_save(line(TSR_COMPLEX128, 1), .path = OUT), TSR_ERROR_ARGUMENT, "as .npy");
}

static void test_fields_in_different_shards(void **state) {
    (void)state;
    static const char index[] =
        "{\"weight_map\": {\"x\": \"x.bin\", \"v\": \"v.bin\", \"w\": \"absent\"}}";
    put_file("x.bin", "{'x':{'dtype':'U8','shape':[3],'data_offsets':[0,3]}}", "abc", 3);
    put_file("v.bin", "{'v':{'dtype':'I8','shape':[3,1],'data_offsets':[0,3]}}", "\1\2\3", 3);
    ONCE(write_file("index", index, strlen(index)));
    tsr_region *p = pair();
    tsr_load(tsr_partition_create(p, .blocks = TSR_SHAPE(2)), .path = "index");
    assert_holds(tsr_fields(p, "x"), "abc", 3);
    assert_holds(tsr_fields(p, "v"), counting, 12);
}

/* Runs of several lengths, some of which go on into the next row. */
static int32_t colour_of(int index) {
    return (index / 5 + index % 7 / 4) % 3;
}

static tsr_partition *by_colour(tsr_region *region, int count) {
    int32_t colours[COUNT];
    for (int i = 0; i < COUNT; i++)
        colours[i] = colour_of(i);
    tsr_region *field = grid(TSR_I32);
    tsr_region_write(field, colours, sizeof colours);
    return tsr_partition_by_colour(region, field, count);
}

static tsr_partition *cyclic(tsr_region *region) {
    return tsr_partition_create(region, .tile = TSR_SHAPE(2, 3), .cyclic = TSR_SHAPE(2, 2));
}

static void assert_file_counts(const char *path) {
    struct bytes file = read_file(path);
    assert_memory_equal(file.at + file.size - sizeof counting, counting, sizeof counting);
    free(file.at);
}

static void test_sparse_pieces(void **state) {
    (void)state;
    tsr_region *x = counting_grid();
    assert_int_equal(tsr_save(by_colour(x, 3), .path = OUT), TSR_OK);
    assert_file_counts(OUT);
    assert_int_equal(tsr_save(cyclic(x), .path = "out.npy"), TSR_OK);
    assert_file_counts("out.npy");

    tsr_region *y = grid(TSR_I32);
    tsr_load(cyclic(y), .path = OUT);
    assert_holds(y, counting, sizeof counting);

    /* Two colours of three, so the rest stays as it is. */
    double want[COUNT];
    for (int i = 0; i < COUNT; i++)
        want[i] = colour_of(i) < 2 ? counting[i] : -1;
    tsr_region *z = grid(TSR_F64);
    tsr_region_fill(z, TSR_VALUE((double){-1}));
    tsr_load(by_colour(z, 2), .path = "out.npy");
    assert_holds(z, want, sizeof want);
    assert_refused(tsr_save(by_colour(z, 2), .path = OUT), TSR_ERROR_ARGUMENT, "do not cover");
    tsr_partition *overlapping = tsr_partition_union(
        by_colour(z, 2),
        tsr_partition_create(z, .boxes = TSR_BOXES({TSR_POINT(0, 0), TSR_POINT(2, 9)},
                                                   {TSR_POINT(0, 0), TSR_POINT(2, 9)})));
    assert_refused(tsr_save(overlapping, .path = OUT), TSR_ERROR_ARGUMENT, "may not cover");
}

static void test_sparse_pieces_of_a_subregion_from_columns(void **state) {
    (void)state;
    struct bytes file = npy_bytes(
        1, 64, "{'descr': '|u1', 'fortran_order': True, 'shape': (2, 5), }", "afbgchdiej", 10);
    ONCE(write_file("in.npy", file.at, file.size));
    free(file.at);
    tsr_region *x = tsr_region_create(rt, .dtype = TSR_U8, .shape = TSR_SHAPE(3, 6));
    tsr_partition *pieces =
        tsr_partition_create(tsr_subregion(x, TSR_POINT(1, 1), TSR_POINT(3, 6)),
                             .tile = TSR_SHAPE(2, 2), .cyclic = TSR_SHAPE(1, 2));
    for (int iteration = 0; iteration < 2; iteration++) {
        tsr_region_fill(x, TSR_BYTES(".", 1));
        tsr_load(pieces, .path = "in.npy");
        assert_holds(x, ".......abcde.fghij", 18);
        tsr_save(pieces, .path = "in.npy"); /* row-major, for the second iteration */
    }
}

static void test_a_sparse_region_is_packed(void **state) {
    (void)state;
    int32_t packed[COUNT], spread[COUNT] = {0};
    int count = 0;
    for (int i = 0; i < COUNT; i++)
        if (colour_of(i) == 1) packed[count++] = spread[i] = counting[i];
    tsr_save(tsr_piece(by_colour(counting_grid(), 3), TSR_POINT(1)), .path = OUT);
    tsr_region *flat = line(TSR_I32, count);
    tsr_load(flat, .path = OUT);
    assert_holds(flat, packed, count * sizeof *packed);

    tsr_region *x = grid(TSR_I32);
    tsr_region *piece = tsr_piece(by_colour(x, 3), TSR_POINT(1));
    tsr_load(piece, .path = OUT);
    assert_holds(x, spread, sizeof spread);
    assert_refused(tsr_save(tsr_partition_create(piece, .blocks = TSR_SHAPE(2, 1)), .path = OUT),
                   TSR_ERROR_ARGUMENT, "is sparse");
}

static void test_halos(void **state) {
    (void)state;
    for (int periodic = 0; periodic < 2; periodic++) {
        tsr_partition *halos = tsr_partition_create(counting_grid(), .blocks = TSR_SHAPE(2, 3),
                                                    .halo = TSR_SHAPE(1, 2), .periodic = periodic);
        assert_int_equal(tsr_save(halos, .path = OUT), TSR_OK);
        assert_file_counts(OUT);
        assert_refused(tsr_load(halos, .path = OUT), TSR_ERROR_ARGUMENT, "no halo");
    }
}

static void test_refused_loads_change_nothing(void **state) {
    (void)state;
    tsr_region *x = counting_grid();
    tsr_save(grid(TSR_I32), .path = "in.npy");
    tsr_save_tensors(rt, .path = IN,
                     .tensors =
                         TSR_TENSORS(TSR_TENSOR("a", grid(TSR_I32)), TSR_TENSOR("b", pair())));
    assert_refused(
        tsr_load_tensors(rt, .path = IN,
                         .tensors = TSR_TENSORS(TSR_TENSOR("a", x), TSR_TENSOR("b.v", x))),
        TSR_ERROR_FILE, "tensor \"b.v\": its shape is (3)");
    assert_refused(tsr_load(x, .path = IN), TSR_ERROR_FILE, "name one with .tensor");
    assert_refused(tsr_load(x, .path = "in.npy", .tensor = "a"), TSR_ERROR_FILE, "with no name");
    assert_refused(tsr_load(pair(), .path = "in.npy"), TSR_ERROR_FILE, "tsr_fields");
    assert_refused(tsr_load(x, .path = IN, .metadata = TSR_METADATA({"k", "v"})),
                   TSR_ERROR_ARGUMENT, "only for a save");
    assert_refused(tsr_load_tensors(rt, .path = IN, .tensor = "a"), TSR_ERROR_ARGUMENT, ".tensor");
    assert_holds(x, counting, sizeof counting);
}

#define assert_not_saved(call, reason) assert_refused(call, TSR_ERROR_ARGUMENT, reason)

static void test_refused_saves_make_no_file(void **state) {
    (void)state;
    const char *path = "no.safetensors";
    tsr_region *x = line(TSR_F32, 2);
    tsr_region *cells = tsr_region_create(rt, .shape = TSR_SHAPE(2),
                                          .fields = TSR_FIELDS(TSR_STRUCT("cell", tsr_coords)));
    tsr_list twice = TSR_TENSORS(TSR_TENSOR("p.x", x), TSR_TENSOR("p", pair()));
    assert_not_saved(tsr_save_tensors(rt, .path = path, .tensors = twice),
                     "\"p.x\" is given twice");
    assert_not_saved(tsr_save_tensors(rt, .path = path, .tensors = TSR_TENSORS({.name = "a"})),
                     "has no region");
    assert_not_saved(tsr_save(x, .path = path, .tensors = twice), "tsr_save_tensors");
    assert_not_saved(tsr_save(x, .path = path, .tensor = "\xff"), "not UTF-8");
    assert_not_saved(tsr_save(x, .path = path, .tensor = "__metadata__"), "__metadata__");
    assert_not_saved(tsr_save(x, .path = path, .metadata = TSR_METADATA({"k", NULL})), "no value");
    assert_not_saved(tsr_save(x, .path = path, .metadata = TSR_METADATA({"k", "\xff"})), "UTF-8");
    assert_not_saved(tsr_save(cells, .path = path), "is a struct");
    assert_not_saved(tsr_save(line(TSR_RANGE, 2), .path = path), "is a range");
    assert_not_saved(tsr_save(pair(), .path = "no.npy"), "several fields");
    assert_not_saved(tsr_save(x, .path = "no.npy", .tensor = "a"), "end the path in .safetensors");
    assert_not_saved(tsr_save(x, .path = "no.npy", .metadata = TSR_METADATA({"k", ""})),
                     "metadata");
    assert_true(access(path, F_OK) != 0 && access("no.npy", F_OK) != 0);
}

static void test_ranks_read_only_their_parts(void **state) {
    (void)state;
    enum { TILE = 1024, TILES = 256, PART = TILE * TILES * 4 };
    int ranks = tsr_rank_count(rt);
    tsr_region *x = line(TSR_F32, (int64_t)TILE * TILES * ranks);
    tsr_partition *cyclic_pieces =
        tsr_partition_create(x, .tile = TSR_SHAPE(TILE), .cyclic = TSR_SHAPE(ranks));
    tsr_save_tensors(
        rt, .path = OUT,
        .tensors = TSR_TENSORS(TSR_TENSOR("a", cyclic_pieces), TSR_TENSOR("b", cyclic_pieces)));
    int64_t before = io_count("rchar");
    tsr_load(cyclic_pieces, .path = OUT, .tensor = "b");
    assert_int_equal(tsr_wait(rt), TSR_OK);
    assert_in_range(io_count("rchar") - before, PART, PART + PART / 20);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_type_round_trips),
        cmocka_unit_test(test_the_bytes_of_a_save),
        cmocka_unit_test(test_names_and_conversions),
        cmocka_unit_test(test_changes_of_shape),
        cmocka_unit_test(test_fields_in_different_shards),
        cmocka_unit_test(test_sparse_pieces),
        cmocka_unit_test(test_sparse_pieces_of_a_subregion_from_columns),
        cmocka_unit_test(test_a_sparse_region_is_packed),
        cmocka_unit_test(test_halos),
        cmocka_unit_test(test_refused_loads_change_nothing),
        cmocka_unit_test(test_refused_saves_make_no_file),
        cmocka_unit_test(test_ranks_read_only_their_parts),
    };
    for (int i = 0; i < COUNT; i++)
        counting[i] = i + 1;
    rt = tsr_init(.on_error = ignore_error);
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    return tsr_finalize(rt) != TSR_OK || failed;
}
