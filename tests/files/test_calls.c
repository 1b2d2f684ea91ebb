/* tsr_file_describe, tsr_load and tsr_save, as a program uses them. Every rank runs these tests, in
 * an empty directory that test_jobs gives them. Rank 0 makes the files. */
#include "tests/files/calls.h"

#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

enum { ROWS = 37, COLUMNS = 23, COUNT = ROWS * COLUMNS };

#define GRID(descr, order) "{'descr': '" descr "', 'fortran_order': " order ", 'shape': (37, 23), }"

static tsr_runtime *rt;
static tsr_mesh *mesh;

static void put_npy(const char *path, const char *dictionary, const void *data, size_t size) {
    struct bytes file = npy_bytes(1, 64, dictionary, data, size);
    ONCE(write_file(path, file.at, file.size));
    free(file.at);
}

static void assert_npy(const char *path, const char *dictionary, const void *data, size_t size) {
    struct bytes want = npy_bytes(1, 64, dictionary, data, size), got = read_file(path);
    assert_int_equal(got.size, want.size);
    assert_memory_equal(got.at, want.at, want.size);
    free(want.at);
    free(got.at);
}

static tsr_region *grid(tsr_dtype dtype) {
    return tsr_region_create(rt, .name = "grid", .dtype = dtype, .shape = TSR_SHAPE(ROWS, COLUMNS));
}

static const int32_t *counting(void) {
    static int32_t values[COUNT];
    for (int i = 0; i < COUNT; i++)
        values[i] = i - 100;
    return values;
}

static void test_every_type_round_trips(void **state) {
    (void)state;
    static const char *const dictionaries[] = {
        [TSR_F16] = GRID("<f2", "False"), [TSR_F32] = GRID("<f4", "False"),
        [TSR_F64] = GRID("<f8", "False"), [TSR_I8] = GRID("|i1", "False"),
        [TSR_U8] = GRID("|u1", "False"),  [TSR_I32] = GRID("<i4", "False"),
        [TSR_I64] = GRID("<i8", "False")};
    static const char *const specs[] = {"dp,tp", "*,dp+tp", "tp,*", "*,*"};
    char noise[8 * COUNT], got[8 * COUNT];
    uint64_t seed = 3;
    for (tsr_dtype dtype = TSR_F16; dtype <= TSR_I64; dtype++) {
        if (dtype == TSR_BF16) continue;
        size_t size = COUNT * tsr_dtype_size(dtype);
        for (size_t i = 0; i < size; i++)
            noise[i] = (char)draw(&seed, 256);
        put_npy("in.npy", dictionaries[dtype], noise, size);

        tsr_dtype described;
        tsr_coords shape;
        assert_int_equal(tsr_file_describe(rt, &described, &shape, .path = "in.npy"), TSR_OK);
        assert_int_equal(described, dtype);
        tsr_region *x = tsr_region_create(rt, .dtype = dtype, .shape = shape);
        tsr_load(tsr_shard(x, mesh, specs[dtype % 4]), .path = "in.npy");
        assert_int_equal(tsr_save(tsr_shard(x, mesh, specs[(dtype + 1) % 4]), .path = "out.npy"),
                         TSR_OK);
        assert_npy("out.npy", dictionaries[dtype], noise, size);
        assert_int_equal(tsr_region_read(x, got, size), TSR_OK);
        assert_memory_equal(got, noise, size);
    }
}

static void test_subregion_from_foreign_file(void **state) {
    (void)state;
    static const uint8_t columns[] = {0, 1, 0, 4, 0, 2, 0, 5, 0, 3, 0xff, 0xfa};
    put_npy("in.npy", "{'descr': '>i2', 'fortran_order': True, 'shape': (2L, 3L), }", columns, 12);
    tsr_region *x = tsr_region_create(rt, .dtype = TSR_F32, .shape = TSR_SHAPE(3, 5));
    tsr_region *inner = tsr_subregion(x, TSR_POINT(1, 1), TSR_POINT(3, 4));
    tsr_load(tsr_partition_create(inner, .blocks = TSR_SHAPE(3, 2)), .path = "in.npy");

    float got[3][5], want[3][5] = {{0}, {0, 1, 2, 3, 0}, {0, 4, 5, -6, 0}};
    assert_int_equal(tsr_region_read(x, got, sizeof got), TSR_OK);
    assert_memory_equal(got, want, sizeof want);
    assert_int_equal(tsr_save(inner, .path = "out.npy"), TSR_OK);
    assert_npy("out.npy", "{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }",
               (float[]){1, 2, 3, 4, 5, -6}, 24);
}

static void test_scalar_and_empty(void **state) {
    (void)state;
    double value = 2.5, got = 0;
    put_npy("in.npy", "{'descr': '<f8', 'fortran_order': False, 'shape': (), }", &value, 8);
    tsr_region *one = tsr_region_create(rt, .dtype = TSR_F64, .shape = TSR_SHAPE(1));
    tsr_load(one, .path = "in.npy");
    assert_int_equal(tsr_region_read(one, &got, sizeof got), TSR_OK);
    assert_true(got == value);

    tsr_region *none = tsr_region_create(rt, .dtype = TSR_U8, .shape = TSR_SHAPE(4, 0, 2, 3));
    tsr_save(tsr_shard(none, mesh, "dp,tp,*,*"), .path = "out.npy");
    assert_int_equal(tsr_load(none, .path = "out.npy"), TSR_OK);
    assert_npy("out.npy", "{'descr': '|u1', 'fortran_order': False, 'shape': (4, 0, 2, 3), }", NULL,
               0);
}

static tsr_status dawdle(tsr_call *call) {
    (void)call;
    usleep(50000);
    return TSR_OK;
}

static void test_save_over_a_pending_load(void **state) {
    (void)state;
    static const int32_t zeros[COUNT];
    int32_t got[COUNT];
    put_npy("in.npy", GRID("<i4", "False"), counting(), sizeof got);
    tsr_region *x = grid(TSR_I32);
    tsr_launch(rt, .task = tsr_task_create(rt, .name = "dawdle", .cpu = dawdle),
               .access = TSR_ACCESS(TSR_READ_WRITE(x)));
    tsr_load(x, .path = "in.npy");
    tsr_save(
        tsr_partition_create(grid(TSR_I32), .blocks = TSR_SHAPE(3, 2), .halo = TSR_SHAPE(1, 1)),
        .path = "in.npy");
    assert_int_equal(tsr_region_read(x, got, sizeof got), TSR_OK);
    assert_memory_equal(got, counting(), sizeof got);

    tsr_load(tsr_shard(x, mesh, "dp,tp"), .path = "in.npy");
    assert_int_equal(tsr_region_read(x, got, sizeof got), TSR_OK);
    assert_memory_equal(got, zeros, sizeof got);
}

static void test_refused_loads_change_nothing(void **state) {
    (void)state;
    int32_t got[COUNT];
    tsr_region *x = grid(TSR_I32);
    tsr_region_write(x, counting(), sizeof got);
    put_npy("short.npy", GRID("<i4", "False"), counting(), sizeof got - 1);
    put_npy("real.npy", GRID("<f4", "False"), counting(), sizeof got);
    put_npy("flat.npy", "{'descr': '<i4', 'fortran_order': False, 'shape': (37,), }", counting(),
            sizeof got);
    ONCE(assert_int_equal(mkfifo("pipe", 0600), 0));
    tsr_partition *halos =
        tsr_partition_create(x, .blocks = TSR_SHAPE(2, 2), .halo = TSR_SHAPE(1, 1));

    assert_refused(tsr_load(x, .path = "short.npy"), TSR_ERROR_FILE, "short.npy: it is truncated");
    assert_refused(tsr_load(x, .path = "real.npy"), TSR_ERROR_FILE, "cannot hold every f32");
    assert_refused(tsr_load(x, .path = "flat.npy"), TSR_ERROR_FILE, "\"grid\" is (37, 23)");
    assert_refused(tsr_load(x, .path = "no%s.npy"), TSR_ERROR_FILE, "no%s.npy: No such file");
    assert_refused(tsr_load(x, .path = "."), TSR_ERROR_FILE, "directory");
    assert_refused(tsr_load(x, .path = "pipe"), TSR_ERROR_FILE, "not a regular file");
    assert_refused(tsr_load(x, .path = NULL), TSR_ERROR_ARGUMENT, ".path is missing");
    assert_refused(tsr_load(halos, .path = "real.npy"), TSR_ERROR_ARGUMENT, "overlap");
    assert_refused(tsr_file_describe(rt, NULL, NULL, .path = "short.npy"), TSR_ERROR_FILE, "short");
    assert_int_equal(tsr_region_read(x, got, sizeof got), TSR_OK);
    assert_memory_equal(got, counting(), sizeof got);
}

static void test_refused_saves_keep_the_old_file(void **state) {
    (void)state;
    tsr_region *x = grid(TSR_F32);
    tsr_region *vast = tsr_region_create(rt, .dtype = TSR_U8, .shape = TSR_SHAPE(1L << 55));
    ONCE(write_file("old", "old", 3); assert_int_equal(mkfifo("sink", 0600), 0);
         assert_int_equal(symlink("loop", "loop"), 0));

    assert_refused(tsr_save(grid(TSR_F8_E5M2), .path = "old"), TSR_ERROR_ARGUMENT, "f8_e5m2");
    assert_refused(tsr_save(vast, .path = "old"), TSR_ERROR_FILE, "No space left");
    assert_refused(tsr_save(x, .path = "absent/x.npy"), TSR_ERROR_FILE, "directory absent");
    assert_refused(tsr_save(x, .path = "old/x.npy"), TSR_ERROR_FILE, "Not a directory");
    assert_refused(tsr_save(x, .path = "."), TSR_ERROR_FILE, "it is a directory");
    assert_refused(tsr_save(x, .path = "absent/"), TSR_ERROR_FILE, "it is a directory");
    assert_refused(tsr_save(x, .path = "sink"), TSR_ERROR_FILE, "not a regular file");
    assert_refused(tsr_save(x, .path = "loop"), TSR_ERROR_FILE, "symbolic links");
    assert_refused(tsr_save(x, .path = ""), TSR_ERROR_ARGUMENT, ".path is empty");

    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    tsr_region *large = tsr_region_create(rt, .dtype = TSR_U8, .shape = TSR_SHAPE(1 << 26));
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){1 << 25, usual.rlim_max});
    tsr_status status = tsr_save(large, .path = "old");
    setrlimit(RLIMIT_FSIZE, &usual);
    assert_refused(status, TSR_ERROR_FILE, "ulimit");

    struct bytes kept = read_file("old");
    assert_string_equal(kept.at, "old");
    free(kept.at);
}

static struct stat look_at(const char *path) {
    struct stat file;
    assert_int_equal(lstat(path, &file), 0);
    return file;
}

/* As Linux stores it: the owner may read and write, and user 12345 alone may also read. */
static const struct acl {
    uint32_t version;
    struct {
        uint16_t tag, permissions;
        uint32_t id;
    } entries[5];
} one_reader = {2, {{1, 6, ~0U}, {2, 4, 12345}, {4, 0, ~0U}, {0x10, 4, ~0U}, {0x20, 0, ~0U}}};

static void test_nobody_gains_access_through_an_acl(void **state) {
    (void)state;
    static const char key[] = "system.posix_acl_access";
    tsr_partition *pieces = tsr_shard(grid(TSR_F32), mesh, "dp,tp");
    struct acl got;
    ONCE(mkdir("acl", 0700); write_file("acl/listed", "", 0); write_file("acl/plain", "", 0);
         chmod("acl/plain", 0640); setxattr("acl/listed", key, &one_reader, sizeof got, 0));
    if (getxattr("acl/listed", key, &got, sizeof got) < 0) skip();

    assert_int_equal(tsr_save(pieces, .path = "acl/listed"), TSR_OK);
    assert_int_equal(getxattr("acl/listed", key, &got, sizeof got), sizeof got);
    assert_memory_equal(&got, &one_reader, sizeof got);

    ONCE(assert_false(setxattr("acl", "system.posix_acl_default", &one_reader, sizeof got, 0)));
    assert_int_equal(tsr_save(pieces, .path = "acl/plain"), TSR_OK);
    assert_int_equal(getxattr("acl/plain", key, &got, sizeof got), -1);
    assert_int_equal(look_at("acl/plain").st_mode & 0777, 0640);
}

static void test_links_and_permissions(void **state) {
    (void)state;
    static const float zeros[COUNT];
    tsr_partition *pieces = tsr_shard(grid(TSR_F32), mesh, "dp,tp");
    umask(022);
    ONCE(assert_int_equal(mkdir("sub", 0700) | symlink("sub/hop", "link"), 0);
         assert_int_equal(symlink("real é.npy", "sub/hop"), 0));

    assert_int_equal(tsr_save(pieces, .path = "link"), TSR_OK);
    assert_int_equal(look_at("sub/real é.npy").st_mode, S_IFREG | 0644);
    ONCE(write_file("link", "old", 3); assert_int_equal(chmod("link", 0640), 0));
    assert_int_equal(tsr_save(pieces, .path = "link"), TSR_OK);
    assert_int_equal(look_at("sub/real é.npy").st_mode, S_IFREG | 0640);
    assert_true(S_ISLNK(look_at("link").st_mode) && S_ISLNK(look_at("sub/hop").st_mode));
    assert_npy("sub/real é.npy", GRID("<f4", "False"), zeros, sizeof zeros);
}

static void test_ranks_touch_only_their_parts(void **state) {
    (void)state;
    enum { SIDE = 1024, PART = SIDE * SIDE * 4, SLACK = PART / 20 };
    int ranks = tsr_rank_count(rt);
    tsr_region *x = tsr_region_create(rt, .dtype = TSR_F32, .shape = TSR_SHAPE(SIDE, SIDE * ranks));
    tsr_partition *columns = tsr_partition_create(x, .blocks = TSR_SHAPE(1, ranks));
    int64_t read = io_count("rchar"), written = io_count("wchar");
    tsr_save(columns, .path = "wide.npy");
    tsr_load(columns, .path = "wide.npy");
    assert_int_equal(tsr_wait(rt), TSR_OK);
    assert_in_range(io_count("rchar") - read, PART, PART + SLACK);
    assert_in_range(io_count("wchar") - written, PART, PART + SLACK);
}

static void test_ranks_that_see_different_files(void **state) {
    (void)state;
    put_npy("0.npy", GRID("<i4", "False"), counting(), 4 * COUNT);
    put_npy("1.npy", GRID("<i4", "True"), counting(), 4 * COUNT);
    bool odd = tsr_rank(rt) == 1;
    tsr_region *x = grid(TSR_I32);
    assert_refused(tsr_load(x, .path = odd ? "1.npy" : "0.npy"), TSR_ERROR_FILE, "the same file");
    assert_refused(tsr_load(x, .path = odd ? "2.npy" : "0.npy"), TSR_ERROR_FILE, "2.npy: No such");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_type_round_trips),
        cmocka_unit_test(test_subregion_from_foreign_file),
        cmocka_unit_test(test_scalar_and_empty),
        cmocka_unit_test(test_save_over_a_pending_load),
        cmocka_unit_test(test_refused_loads_change_nothing),
        cmocka_unit_test(test_refused_saves_keep_the_old_file),
        cmocka_unit_test(test_links_and_permissions),
        cmocka_unit_test(test_nobody_gains_access_through_an_acl),
        cmocka_unit_test(test_ranks_touch_only_their_parts),
    };
    const struct CMUnitTest of_several[] = {cmocka_unit_test(test_ranks_that_see_different_files)};
    rt = tsr_init(.on_error = ignore_error);
    mesh = tsr_mesh_create(rt, .axes = TSR_AXES({"dp", 2}, {"tp", 3}));
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    if (tsr_rank_count(rt) > 1) failed += cmocka_run_group_tests(of_several, NULL, NULL);
    return tsr_finalize(rt) != TSR_OK || failed;
}
