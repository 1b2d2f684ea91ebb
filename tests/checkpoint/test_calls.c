/* Usage: test_calls VERSION_1_FILE
 * Checkpoints, as a program uses them. Every rank runs these tests, in an empty directory that
 * test_jobs gives them. */
#include "tests/checkpoint/dataset.h"
#include "tests/files/calls.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <unistd.h>

#define PATH "saved.safetensors"
#define OTHER "other.safetensors"

static tsr_runtime *rt;
static const char *version_1;

static tsr_region *line(const char *name, tsr_dtype dtype, int64_t count) {
    return tsr_region_create(rt, .name = name, .dtype = dtype, .shape = TSR_SHAPE(count));
}

static int64_t scalar_of(tsr_region *region) {
    int64_t value = -1;
    assert_int_equal(tsr_region_read(region, &value, sizeof value), TSR_OK);
    return value;
}

static void assert_same_files(const char *a, const char *b) {
    assert_int_equal(tsr_wait(rt), TSR_OK);
    struct bytes first = read_file(a), second = read_file(b);
    assert_int_equal(first.size, second.size);
    assert_memory_equal(first.at, second.at, first.size);
    free(first.at);
    free(second.at);
}

static void test_any_partition_gives_the_same_file(void **state) {
    (void)state;
    struct dataset from = dataset_create(rt), to = dataset_create(rt);
    dataset_fill(&from, 7);
    for (enum cut cut = 0; cut < CUT_COUNT; cut++) {
        const char *path = cut ? PATH : OTHER;
        assert_int_equal(tsr_checkpoint(rt, .path = path, .tensors = dataset_cut(&from, cut)), 0);
        dataset_fill(&to, 8);
        tsr_list others = dataset_cut(&to, (cut + 3) % CUT_COUNT);
        assert_int_equal(tsr_restore(rt, .path = path, .tensors = others), TSR_OK);
        assert_true(dataset_holds(&to, 7));
        assert_same_files(path, OTHER);
    }
    dataset_destroy(&from);
    dataset_destroy(&to);
}

static atomic_bool gate_is_open;

static tsr_status wait_at_gate(tsr_call *call) {
    while (!gate_is_open)
        usleep(1000);
    *(int64_t *)tsr_call_view(call, 0).data = 1000;
    return TSR_OK;
}

static tsr_status add_point(tsr_call *call) {
    *(int64_t *)tsr_call_view(call, 0).data += tsr_call_point_index(call);
    return TSR_OK;
}

static void test_it_takes_the_values_at_its_call(void **state) {
    (void)state;
    tsr_region *total = line("total", TSR_I64, 1);
    tsr_launch_desc adding = {{sizeof adding, TSR_SITE},
                              .task = tsr_task_create(rt, .name = "add", .cpu = add_point),
                              .access = TSR_ACCESS(TSR_REDUCE(total, TSR_SUM)),
                              .grid = TSR_SHAPE(10)};
    tsr_launch(rt,
               .task = tsr_task_create(rt, .name = "gate", .cpu = wait_at_gate, .effects = true),
               .access = TSR_ACCESS(TSR_WRITE(total)));
    (tsr_index_launch)(rt, &adding);
    int step = 5;
    tsr_checkpoint(rt, .path = "late", .tensors = TSR_TENSORS(TSR_TENSOR("t", total)),
                   .state = TSR_VALUE(step));
    step = 6;
    (tsr_index_launch)(rt, &adding);
    tsr_region_destroy(total);
    if (tsr_rank(rt) == 0) assert_int_not_equal(access("late", F_OK), 0);
    gate_is_open = true;

    total = line("again", TSR_I64, 1);
    assert_int_equal(tsr_restore(rt, .path = "late", .tensors = TSR_TENSORS(TSR_TENSOR("t", total)),
                                 .state = &step, .state_size = sizeof step),
                     TSR_OK);
    assert_int_equal(scalar_of(total), 1045);
    assert_int_equal(step, 5);
}

static void test_parts_of_regions_and_of_files(void **state) {
    (void)state;
    int32_t values[10] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10}, got[10];
    tsr_field fields[] = {TSR_FIELD("x", TSR_I32), TSR_FIELD("y", TSR_I32)};
    tsr_region *a = tsr_region_create(rt, .shape = TSR_SHAPE(10), .fields = TSR_ARRAY(fields, 2));
    tsr_region *b = tsr_region_create(rt, .shape = TSR_SHAPE(10), .fields = TSR_ARRAY(fields, 2));
    tsr_region_write(tsr_fields(a, "y"), values, sizeof values);
    tsr_partition *cyclic_pieces =
        tsr_partition_create(a, .tile = TSR_SHAPE(1), .cyclic = TSR_SHAPE(3));
    tsr_checkpoint(
        rt, .path = PATH, .metadata = TSR_METADATA({"run", "7"}),
        .tensors = TSR_TENSORS(TSR_TENSOR("sparse", tsr_piece(cyclic_pieces, TSR_POINT(1))),
                               TSR_TENSOR("end", tsr_subregion(a, TSR_POINT(7), TSR_POINT(10)))));

    tsr_file_contents *contents = tsr_file_list(rt, .path = PATH);
    assert_int_equal(contents->tensor_count, 5);
    assert_string_equal(contents->metadata[contents->metadata_count - 1].value, "7");
    free(contents);

    tsr_region *y = tsr_fields(b, "y");
    cyclic_pieces = tsr_partition_create(y, .tile = TSR_SHAPE(1), .cyclic = TSR_SHAPE(4));
    tsr_partition *halves =
        tsr_partition_create(tsr_piece(cyclic_pieces, TSR_POINT(1)), .blocks = TSR_SHAPE(2));
    tsr_restore(rt, .path = PATH,
                .tensors =
                    TSR_TENSORS(TSR_TENSOR("sparse", halves),
                                TSR_TENSOR("end", tsr_subregion(y, TSR_POINT(2), TSR_POINT(5)))));
    assert_int_equal(tsr_region_read(y, got, sizeof got), TSR_OK);
    assert_memory_equal(got, ((int32_t[]){0, 2, 8, 9, 10, 5, 0, 0, 0, 8}), sizeof got);
}

static void test_none_yet_is_not_damage(void **state) {
    (void)state;
    bool found = true;
    int step = 3;
    assert_int_equal(
        tsr_restore(rt, .path = "none", .state = &step, .state_size = sizeof step, .found = &found),
        TSR_OK);
    assert_false(found);
    assert_int_equal(step, 3);
    assert_refused(tsr_restore(rt, .path = "none"), TSR_ERROR_FILE, "none: No such file");

    /* As when a file system is not mounted. */
    ONCE(assert_false(symlink("gone/none", "near") || symlink("/proc/gone/none", "far") ||
                      symlink("none", "dangling")));
    for (const char *const *path = ARGS("gone/none", "gone/", "near", "far"); *path; path++)
        assert_refused(tsr_restore(rt, .path = *path, .found = &found), TSR_ERROR_FILE,
                       "gone: No such file");
    assert_int_equal(tsr_restore(rt, .path = "dangling", .found = &found), TSR_OK);
    assert_false(found);

    ONCE(write_file(PATH, "", 0));
    found = true;
    assert_refused(tsr_restore(rt, .path = PATH, .found = &found), TSR_ERROR_FILE, "empty");
    assert_false(found);
    assert_refused(tsr_restore(rt, .path = ".", .found = &found), TSR_ERROR_FILE, "a directory");
    tsr_checkpoint(rt, .path = PATH);
    assert_int_equal(tsr_restore(rt, .path = PATH, .found = &found), TSR_OK);
    assert_true(found);
}

/* The contents of version_1.safetensors. */
struct golden {
    int32_t grid[6];
    double x[2];
    tsr_range span[2];
    char tag[2][3];
    int64_t step;
};

static const struct golden GOLDEN = {
    {1, 2, 3, 4, 5, -6}, {0.5, -2}, {{0, 4}, {4, 9}}, {"ab", "cd"}, 1234};
static tsr_region *grid, *items;
static tsr_tensor golden_tensors[3];
#define GOLDEN_TENSORS TSR_ARRAY(golden_tensors, 3)

static int make_golden_regions(void **state) {
    (void)state;
    grid = tsr_region_create(rt, .name = "grid", .dtype = TSR_I32, .shape = TSR_SHAPE(2, 3));
    items = tsr_region_create(rt, .name = "items", .shape = TSR_SHAPE(2),
                              .fields =
                                  TSR_FIELDS(TSR_FIELD("x", TSR_F64), TSR_FIELD("span", TSR_RANGE),
                                             TSR_STRUCT("tag", char[3])));
    golden_tensors[0] = TSR_TENSOR(NULL, tsr_partition_create(grid, .blocks = TSR_SHAPE(1, 3)));
    golden_tensors[1] = TSR_TENSOR(NULL, items);
    golden_tensors[2] = TSR_TENSOR("nothing", line("empty", TSR_BF16, 0));
    return 0;
}

static tsr_status restore_golden(const char *path, struct golden *got) {
    return tsr_restore(rt, .path = path, .tensors = GOLDEN_TENSORS, .state = &got->step,
                       .state_size = sizeof got->step);
}

static void read_golden(struct golden *got) {
    tsr_region_read(grid, got->grid, sizeof got->grid);
    tsr_region_read(tsr_fields(items, "x"), got->x, sizeof got->x);
    tsr_region_read(tsr_fields(items, "span"), got->span, sizeof got->span);
    assert_int_equal(tsr_region_read(tsr_fields(items, "tag"), got->tag, sizeof got->tag), TSR_OK);
}

/* Every later release must restore this file unchanged. Only the second check, that a save gives
 * the same bytes, may change with the format. */
static void test_format_version_1(void **state) {
    (void)state;
    static struct golden got;
    assert_int_equal(restore_golden(version_1, &got), TSR_OK);
    read_golden(&got);
    assert_memory_equal(&got, &GOLDEN, sizeof got);

    tsr_checkpoint(rt, .path = PATH, .tensors = GOLDEN_TENSORS, .state = TSR_VALUE(got.step),
                   .metadata = TSR_METADATA({"note", "format 1"}));
    assert_same_files(PATH, version_1);
}

static void test_damage_is_never_loaded(void **state) {
    (void)state;
    static const struct golden zeros;
    static struct golden got;
    struct bytes file = read_file(version_1);
    size_t data = 8 + *(uint64_t *)file.at;
    /* With several ranks each trial costs messages, and only the data is shared out. */
    bool alone = tsr_rank_count(rt) == 1;
    for (size_t at = alone ? 0 : data; at < file.size; at += alone ? 1 : 7) {
        file.at[at] ^= 1 << at % 8;
        ONCE(write_file(PATH, file.at, file.size));
        file.at[at] ^= 1 << at % 8;
        assert_refused(restore_golden(PATH, &got), TSR_ERROR_FILE,
                       at >= data ? "does not match its checksum" : "cannot restore " PATH);
        if (!alone) continue;
        write_file(PATH, file.at, at);
        assert_refused(restore_golden(PATH, &got), TSR_ERROR_FILE, at ? "truncated" : "empty");
    }
    ONCE(write_file(PATH, file.at, file.size + 1));
    assert_refused(restore_golden(PATH, &got), TSR_ERROR_FILE, "too long");
    strstr(file.at + 8, "\"1\"")[1] = '2';
    ONCE(write_file(PATH, file.at, file.size));
    assert_refused(restore_golden(PATH, &got), TSR_ERROR_FILE, "format 2, and this Tessera reads");
    read_golden(&got);
    assert_memory_equal(&got, &zeros, sizeof got);
    free(file.at);
}

static void test_a_load_checks_the_tensors_that_it_reads(void **state) {
    (void)state;
    static struct golden got;
    struct bytes file = read_file(version_1);
    *(char *)memmem(file.at, file.size, GOLDEN.grid, sizeof GOLDEN.grid) = 77;
    ONCE(write_file(PATH, file.at, file.size));
    assert_refused(tsr_load(grid, .path = PATH, .tensor = "grid"), TSR_ERROR_FILE,
                   "tensor \"grid\" does not match its checksum");
    assert_int_equal(tsr_load(tsr_fields(items, "x"), .path = PATH, .tensor = "items.x"), TSR_OK);
    read_golden(&got);
    assert_int_equal(got.grid[0], 0);
    assert_memory_equal(got.x, GOLDEN.x, sizeof got.x);

    /* With another header it is a file that some other program wrote. */
    strstr(file.at + 8, "format 1")[0] = 'F';
    ONCE(write_file(PATH, file.at, file.size));
    assert_int_equal(tsr_load(grid, .path = PATH, .tensor = "grid"), TSR_OK);
    read_golden(&got);
    assert_int_equal(got.grid[0], 77);
    free(file.at);
}

#define RESTORE(...) tsr_restore(rt, .path = version_1, .tensors = TSR_TENSORS(__VA_ARGS__))

static void test_what_does_not_fit_is_refused(void **state) {
    (void)state;
    tsr_region *floats =
        tsr_region_create(rt, .name = "f", .dtype = TSR_F32, .shape = TSR_SHAPE(2, 3));
    assert_refused(RESTORE(TSR_TENSOR(NULL, items), TSR_TENSOR("grid", floats)), TSR_ERROR_FILE,
                   "\"grid\" is (2, 3) of i32, but region \"f\" needs (2, 3) of f32");
    assert_refused(RESTORE(TSR_TENSOR("grid", line("l", TSR_I32, 6))), TSR_ERROR_FILE,
                   "needs (6) of");
    assert_refused(RESTORE(TSR_TENSOR("gird", grid)), TSR_ERROR_FILE, "no tensor \"gird\"");
    int small;
    assert_refused(tsr_restore(rt, .path = version_1, .state = &small, .state_size = sizeof small),
                   TSR_ERROR_FILE, "its state has 8 bytes, but .state_size is 4");
    assert_refused(tsr_restore(rt, .path = version_1, .state_size = 8), TSR_ERROR_ARGUMENT, "NULL");
    tsr_save(grid, .path = PATH);
    assert_refused(tsr_restore(rt, .path = PATH), TSR_ERROR_FILE, "no checkpoint: read it with");

    static const struct golden zeros;
    static struct golden got;
    read_golden(&got);
    assert_memory_equal(&got, &zeros, sizeof got);
}

#define REFUSED(status, reason, ...) assert_refused(tsr_checkpoint(rt, __VA_ARGS__), status, reason)

static void test_refused_checkpoints_make_no_file(void **state) {
    (void)state;
    tsr_region *x = line("x", TSR_I64, 4);
    tsr_partition *ring =
        tsr_partition_create(x, .blocks = TSR_SHAPE(2), .halo = TSR_SHAPE(1), .periodic = true);
    REFUSED(TSR_ERROR_ARGUMENT, ".path is missing", .state = TSR_VALUE(x));
    REFUSED(TSR_ERROR_FILE, "directory gone: No such file", .path = "gone/no");
    REFUSED(TSR_ERROR_ARGUMENT, "name \"x\" is given twice", .path = "no",
            .tensors = TSR_TENSORS(TSR_TENSOR(NULL, x), TSR_TENSOR("x", x)));
    REFUSED(TSR_ERROR_ARGUMENT, "is not UTF-8", .path = "no",
            .tensors = TSR_TENSORS(TSR_TENSOR("\xff", x)));
    REFUSED(TSR_ERROR_ARGUMENT, "item 0 of .tensors has no region", .path = "no",
            .tensors = TSR_TENSORS(TSR_TENSOR("x", (tsr_region *)NULL)));
    REFUSED(TSR_ERROR_ARGUMENT, "a periodic piece", .path = "no",
            .tensors = TSR_TENSORS(TSR_TENSOR("x", tsr_piece(ring, TSR_POINT(0)))));
    REFUSED(TSR_ERROR_ARGUMENT, "the format's own", .path = "no",
            .metadata = TSR_METADATA({"tessera.x", ""}));
    REFUSED(TSR_ERROR_ARGUMENT, "the limit is", .path = "no", .state = TSR_BYTES(x, 1L << 31));
    REFUSED(TSR_ERROR_FILE, "it needs 1125899906842", .path = "no",
            .tensors = TSR_TENSORS(TSR_TENSOR(NULL, line("vast", TSR_U8, 1L << 50))));
    assert_int_not_equal(access("no", F_OK), 0);
}

static void test_states_are_compared(void **state) {
    (void)state;
    struct {
        char small;
        int64_t large;
    } value;
    memset(&value, tsr_rank(rt), sizeof value);
    value.small = 1;
    value.large = 2;
    assert_int_equal(tsr_checkpoint(rt, .path = PATH, .state = TSR_VALUE(value)), TSR_OK);
    value.large = tsr_rank(rt);
    if (tsr_rank_count(rt) > 1)
        REFUSED(TSR_ERROR_FILE, ".state differs", .path = PATH, .state = TSR_VALUE(value));
}

static void test_odd_names_and_a_change_of_directory(void **state) {
    (void)state;
    tsr_region *x = line("x", TSR_I64, 1), *y = line("y", TSR_I64, 1);
    const char *name = "é\":\"00000000\"tessera.header_crc32\":\"";
    tsr_region_fill(x, TSR_VALUE((int64_t){9}));
    ONCE(mkdir("below", 0700));
    tsr_checkpoint(rt, .path = "here", .tensors = TSR_TENSORS(TSR_TENSOR(name, x)),
                   .metadata = TSR_METADATA({"zeros", "00000000"}));
    assert_int_equal(chdir("below"), 0);
    tsr_restore(rt, .path = "../here", .tensors = TSR_TENSORS(TSR_TENSOR(name, y)));
    assert_int_equal(chdir(".."), 0);
    assert_int_equal(scalar_of(y), 9);
}

/* The checkpoint cannot end before the gate opens, so its descriptors are open meanwhile. */
static void test_closed_streams_and_a_chdir_while_it_is_written(void **state) {
    (void)state;
    tsr_region *x = line("x", TSR_I64, 1), *y = line("y", TSR_I64, 1);
    ONCE(mkdir("aside", 0700));
    gate_is_open = false;
    tsr_launch(rt,
               .task = tsr_task_create(rt, .name = "gate", .cpu = wait_at_gate, .effects = true),
               .access = TSR_ACCESS(TSR_WRITE(x)));
    int kept[3], usable = 0;
    for (int fd = 0; fd < 3; fd++) {
        kept[fd] = fcntl(fd, F_DUPFD_CLOEXEC, 3);
        close(fd);
    }
    tsr_checkpoint(rt, .path = "quiet", .tensors = TSR_TENSORS(TSR_TENSOR("x", x)));
    int moved = chdir("aside");
    for (int fd = 0; fd < 3; fd++)
        usable += write(fd, "progress", 8) >= 0 || errno != EBADF;
    gate_is_open = true;
    tsr_wait(rt);
    for (int fd = 0; fd < 3; fd++) {
        dup2(kept[fd], fd);
        close(kept[fd]);
    }

    assert_false(moved || chdir(".."));
    assert_int_equal(usable, 0);
    tsr_restore(rt, .path = "quiet", .tensors = TSR_TENSORS(TSR_TENSOR("x", y)));
    assert_int_equal(scalar_of(y), 1000);
}

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    version_1 = argv[1];
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_any_partition_gives_the_same_file),
        cmocka_unit_test(test_it_takes_the_values_at_its_call),
        cmocka_unit_test(test_parts_of_regions_and_of_files),
        cmocka_unit_test(test_none_yet_is_not_damage),
        cmocka_unit_test_setup(test_format_version_1, make_golden_regions),
        cmocka_unit_test_setup(test_damage_is_never_loaded, make_golden_regions),
        cmocka_unit_test_setup(test_a_load_checks_the_tensors_that_it_reads, make_golden_regions),
        cmocka_unit_test_setup(test_what_does_not_fit_is_refused, make_golden_regions),
        cmocka_unit_test(test_refused_checkpoints_make_no_file),
        cmocka_unit_test(test_states_are_compared),
        cmocka_unit_test(test_odd_names_and_a_change_of_directory),
        cmocka_unit_test(test_closed_streams_and_a_chdir_while_it_is_written),
    };
    rt = tsr_init(.on_error = ignore_error);
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    return tsr_finalize(rt) != TSR_OK || failed;
}
