/* Buffers with any strides, read-only buffers, and shared leases. */
#include "tests/programs/api/refusals.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { POOL = 4096, MIDDLE = POOL / 2, LAYOUTS = 400 };

static int32_t pool[POOL];

/* Keywords of tsr_attach, by which rank 0 has the only buffer. */
#define ON_RANK_0(first, ...)                                                                      \
    .ranks = TSR_RANKS(0), .buffers = TSR_ARRAY(&(tsr_buffer){.data = (first)}, !tsr_rank(rt)),    \
    .strides = TSR_ARRAY((tsr_coords[]){__VA_ARGS__}, !tsr_rank(rt))

/* ---- Strides ---- */

struct strided {
    tsr_coords shape, strides;
    int64_t first, count;
};

static int64_t draw(int64_t least, int64_t most) {
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return least + (int64_t)(state >> 33) % (most - least + 1);
}

static struct strided draw_strided(void) {
    int dims = (int)draw(1, TSR_MAX_DIMS);
    struct strided array = {{.count = dims}, {.count = dims}, MIDDLE + draw(-40, 40), 1};
    for (int d = 0; d < dims; d++) {
        array.count *= array.shape.at[d] = draw(1, 4);
        array.strides.at[d] = draw(0, 2) ? draw(-12 * dims, 12 * dims) : 1;
    }
    return array;
}

/* Where the element with this row-major number is in the pool. */
static int64_t place_of(const struct strided *array, int64_t index) {
    int64_t place = array->first;
    for (int d = array->shape.count - 1; d >= 0; index /= array->shape.at[d--])
        place += index % array->shape.at[d] * array->strides.at[d];
    return place;
}

/* Returns false if one of the elements was taken already. */
static bool take_places(const struct strided *array, bool taken[POOL]) {
    bool were_free = true;
    for (int64_t i = 0; i < array->count; i++) {
        were_free &= !taken[place_of(array, i)];
        taken[place_of(array, i)] = true;
    }
    return were_free;
}

static tsr_attachment *attach(tsr_region *region, const struct strided *array) {
    return tsr_attach(region, ON_RANK_0(pool + array->first, array->strides));
}

static tsr_status add_index(tsr_call *call) {
    tsr_view x = tsr_call_view(call, 0);
    bool must_be_in_place = *(const bool *)tsr_call_args(call) && !getenv("TSR_CHECK");
    if (must_be_in_place) REQUIRE((int32_t *)x.data >= pool && (int32_t *)x.data < pool + POOL);
    if (!tsr_call_user(call)) REQUIRE(x.order == TSR_ROW_MAJOR && x.stride[x.dims - 1] == 1);
    int32_t index = 0;
    for (int64_t i = 0; i < x.hi[0]; i++)
        for (int64_t j = 0; j < x.hi[1]; j++)
            for (int64_t k = 0; k < x.hi[2]; k++)
                for (int64_t l = 0; l < x.hi[3]; l++)
                    TSR_ELEMENT(int32_t, x, i, j, k, l) += index++;
    return TSR_OK;
}

static void launch_on(tsr_region *region, bool any_strides, int rank) {
    tsr_variant strided = {
        .cpu = add_index, .user = pool, .layouts = TSR_LAYOUTS({.orders = TSR_STRIDED})};
    tsr_task *task = any_strides ? tsr_task_create(rt, .variants = TSR_ARRAY(&strided, 1))
                                 : tsr_task_create(rt, .cpu = add_index);
    bool in_place = any_strides && rank == 0;
    tsr_launch(rt, .task = task, .args = TSR_VALUE(in_place), .ranks = TSR_RANKS(rank),
               .access = TSR_ACCESS(TSR_READ_WRITE(region)));
}

static void check_pool(const struct strided *array, int launches) {
    static int32_t want[POOL];
    for (int p = 0; p < POOL; p++)
        want[p] = p;
    for (int64_t i = 0; i < array->count; i++)
        want[place_of(array, i)] += launches * (int32_t)i;
    REQUIRE(tsr_rank(rt) || !memcmp(pool, want, sizeof pool));
}

static void say_nothing(void *user, tsr_status status, const char *message) {
    (void)user, (void)status, (void)message;
}

/* A buffer is refused exactly if two elements, of its own or of an earlier one, share their bytes.
 */
static int draw_strides(void) {
    rt = tsr_init(.on_error = say_nothing);
    int used = 0, refused[2] = {0, 0};
    for (int round = 0; round < LAYOUTS / tsr_rank_count(rt); round++) {
        bool taken[POOL] = {false};
        struct strided arrays[2] = {draw_strided(), draw_strided()};
        tsr_region *regions[2];
        int attached = 0;
        for (int p = 0; p < POOL; p++)
            pool[p] = p;
        for (int a = 0; a < 2; a++) {
            regions[a] = tsr_region_create(rt, .dtype = TSR_I32, .shape = arrays[a].shape);
            if (attached < a) continue;
            bool is_valid = take_places(&arrays[a], taken);
            REQUIRE((attach(regions[a], &arrays[a]) != NULL) == is_valid);
            attached += is_valid;
            refused[a] += !is_valid;
            tsr_error_clear(rt);
        }
        for (int launch = 0; attached && launch < 4; launch++)
            launch_on(regions[0], launch != 1, launch == 2 ? tsr_rank_count(rt) - 1 : 0);
        REQUIRE(!tsr_region_destroy(regions[0]) && !tsr_region_destroy(regions[1]));
        check_pool(arrays, attached ? 4 : 0);
        used += attached > 0;
    }
    REQUIRE(used > 40 && refused[0] > 10 && refused[1] > 5);
    return tsr_finalize(rt);
}

/* ---- Read-only buffers and shared leases ---- */

static tsr_status add_up(tsr_call *call) {
    tsr_view x = tsr_call_view(call, 0), sum = tsr_call_view(call, 1);
    for (int64_t i = x.lo[0]; i < x.hi[0]; i++)
        for (int64_t j = x.lo[1]; j < x.hi[1]; j++)
            TSR_AT(int64_t, sum, 0) += TSR_AT(int32_t, x, i, j);
    return TSR_OK;
}

/* Each rank adds up all of the region. */
static int64_t sum_of(tsr_region *region) {
    tsr_region *sum = tsr_region_create(rt, .dtype = TSR_I64, .shape = TSR_SHAPE(1));
    tsr_index_launch(rt, .task = tsr_task_create(rt, .cpu = add_up),
                     .grid = TSR_SHAPE(tsr_rank_count(rt)),
                     .access = TSR_ACCESS(TSR_READ(region), TSR_REDUCE(sum, TSR_SUM)));
    int64_t value = -1;
    tsr_region_read(sum, &value, sizeof value);
    return value / tsr_rank_count(rt);
}

static tsr_region *new_matrix(const char *name) {
    return tsr_region_create(rt, .name = name, .dtype = TSR_I32, .shape = TSR_SHAPE(ROWS, COLS));
}

/* Any write to the buffers would crash. */
static int share_read_only_buffers(void) {
    refusals_begin();
    int32_t *page = mmap(NULL, POOL, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int32_t i = 0; i < ROWS * COLS; i++)
        page[i] = i;
    REQUIRE(!mprotect(page, POOL, PROT_READ));
    tsr_region *dense = new_matrix("dense"), *rows = new_matrix("rows");
    tsr_coords repeated = TSR_SHAPE(0, 1), too_few = TSR_SHAPE(1), vast = TSR_SHAPE(INT64_MIN, 1);
    tsr_attach(rows, ON_RANK_0(page, repeated));
    REFUSED("rows", "(0, 1)", ".read_only");
    tsr_attach(rows, ON_RANK_0(page, repeated), .order = TSR_ROW_MAJOR);
    REFUSED("rows", ".strides", ".order");
    tsr_attach(rows, ON_RANK_0(page, too_few));
    REFUSED("rows", "2 items");
    tsr_attach(rows, ON_RANK_0(page, vast));
    REFUSED("rows", "address space");
    tsr_attach(near, .read_only = true);
    REFUSED("heat", "overlap or repeat");

    tsr_attachment *attachment =
        tsr_attach(dense, ON_RANK_0(page, TSR_SHAPE(COLS, 1)), .read_only = true);
    tsr_attach(rows, ON_RANK_0(page, repeated), .read_only = true);
    int64_t total = ROWS * COLS * (ROWS * COLS - 1) / 2;
    REQUIRE(sum_of(dense) == total && sum_of(rows) == ROWS * COLS * (COLS - 1) / 2);
    tsr_copy(dense, rows);
    REFUSED("dense", "read-only", "tsr_detach");
    tsr_region_fill(dense, TSR_VALUE(page[1]));
    REFUSED("dense", "read-only");
    REQUIRE(tsr_detach(attachment) == TSR_OK && sum_of(dense) == total);
    REQUIRE(tsr_copy(dense, rows) == TSR_OK && tsr_region_destroy(rows) == TSR_OK);
    return refusals_end();
}

static int share_leases(void) {
    refusals_begin();
    tsr_region *x = new_matrix("shared"), *y = new_matrix("other");
    tsr_partition *blocks = tsr_partition_create(x, .blocks = TSR_SHAPE(2, 2));
    int32_t three = 3, values[ROWS * COLS];
    tsr_region_fill(y, TSR_VALUE(three));
    tsr_partition *others = tsr_partition_create(y, .like = blocks);
    for (int step = 0; step < 8; step++) /* so that the copy has been recorded */
        tsr_copy(blocks, others);
    tsr_lease *leases[] = {tsr_acquire(rt, TSR_READ(blocks)), tsr_acquire(rt, TSR_READ(x))};
    REQUIRE(sum_of(x) == 3 * ROWS * COLS && !tsr_region_read(x, values, sizeof values));
    REQUIRE(!tsr_partition_destroy(tsr_partition_create(x, .blocks = TSR_SHAPE(2, 1))));
    REQUIRE(tsr_release(leases[1]) == TSR_OK);
    REQUIRE(tsr_region_is_acquired(x) && !tsr_region_is_acquired(y));
    tsr_copy(blocks, others);
    REFUSED("shared", "tsr_release");
    tsr_acquire(rt, TSR_READ_WRITE(x));
    REFUSED("shared", "tsr_release");
    tsr_load(x, .path = "none.npy");
    REFUSED("shared", "tsr_release");
    tsr_region_destroy(x);
    REFUSED("shared", "tsr_release");
    for (int64_t p = 0; p < tsr_lease_count(leases[0]); p++)
        REQUIRE(*(const int32_t *)tsr_lease_view(leases[0], p).data == 3);
    tsr_release(leases[0]);
    REQUIRE(!tsr_region_is_acquired(x) && tsr_copy(x, y) == TSR_OK);
    tsr_acquire(rt, TSR_READ(x), .on_gpu = true);
    REFUSED("shared", "a GPU on every rank");
    return refusals_end();
}

static const struct scenario scenarios[] = {SCENARIO(draw_strides),
                                            SCENARIO(share_read_only_buffers),
                                            SCENARIO(share_leases),
                                            {NULL, NULL}};

static void test_any_strides_are_used_in_place(void **state) {
    (void)state;
    for (int run = 0; run < 3; run++) {
        struct job_result job = JOB(.ranks = run == 1 ? 2 : 0, .scenario = "draw_strides",
                                    .env = ARGS(run == 2 ? "TSR_CHECK=1" : NULL));
        assert_status(&job.run, 0);
        job_result_free(&job);
    }
}

static void test_read_only_buffers_are_never_written(void **state) {
    (void)state;
    assert_each_is_reported_once("share_read_only_buffers", 6);
}

static void test_read_leases_are_shared(void **state) {
    (void)state;
    assert_each_is_reported_once("share_leases", 4);
}

int main(int argc, char **argv) {
    if (argc > 1) return scenario_run(scenarios, argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_any_strides_are_used_in_place),
        cmocka_unit_test(test_read_only_buffers_are_never_written),
        cmocka_unit_test(test_read_leases_are_shared),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
