/* Host buffers, and the pages under large ones. */
#include "base/base.h"
#include "device/host/pool.h"
#include "tests/support/command.h"

#include <sys/mman.h>
#include <unistd.h>

static bool is_mapped(char *at) {
    unsigned char resident;
    return mincore(at - (uintptr_t)at % (size_t)getpagesize(), 1, &resident) == 0;
}

static void test_arrays_are_apart_and_go_one_by_one(void **state) {
    static const size_t sizes[] = {1 << 20, (1 << 20) + 1, 31 << 20, 3 << 20, 31 << 20, 80 << 20};
    struct pages pages = {0};
    char *arrays[COUNT_OF(sizes)];
    for (size_t a = 0; a < COUNT_OF(sizes); a++) {
        arrays[a] = pages_take(&pages, sizes[a], (size_t)128 << a);
        assert_int_equal((uintptr_t)arrays[a] % ((size_t)128 << a), 0);
        arrays[a][0] = arrays[a][sizes[a] - 1] = (char)a;
    }
    for (size_t a = 0; a < COUNT_OF(sizes); a++) {
        assert_true(arrays[a][0] == (char)a && arrays[a][sizes[a] - 1] == (char)a);
        pages_give_back(&pages, arrays[a], sizes[a]);
        pages_destroy(&pages);
        assert_false(is_mapped(arrays[a]) || is_mapped(arrays[a] + sizes[a] - 1));
    }
}

static void test_the_last_few_small_arrays_are_reused(void **state) {
    struct pages pages = {0};
    char *arrays[COUNT_OF(pages.spare) + 1];
    for (size_t a = 0; a < COUNT_OF(arrays); a++)
        arrays[a] = pages_take(&pages, (1 << 20) + a * 65536, 4096);
    for (size_t a = 0; a < COUNT_OF(arrays); a++)
        pages_give_back(&pages, arrays[a], (1 << 20) + a * 65536);
    assert_false(is_mapped(arrays[0]));
    assert_ptr_equal(pages_take(&pages, (1 << 20) + 3 * 65536, 4096), arrays[3]);
    pages_give_back(&pages, arrays[3], (1 << 20) + 3 * 65536);
    pages_destroy(&pages);
    assert_false(is_mapped(arrays[1]) || is_mapped(arrays[3]));
}

static void test_a_loop_keeps_its_last_large_array(void **state) {
    enum { SIZE = 8 << 20 };
    struct pages pages = {0};
    char *first = pages_take(&pages, SIZE, 4096);
    pages_set_aside(&pages, first, SIZE);
    assert_false(is_mapped(first));

    char *second = pages_take(&pages, SIZE, 4096);
    pages_set_aside(&pages, second, SIZE);
    assert_ptr_equal(pages_take(&pages, SIZE / 4 * 3, 4096), second);
    assert_false(is_mapped(second + SIZE - 1));
    pages_set_aside(&pages, second, SIZE / 4 * 3);
    assert_true(is_mapped(second));
    pages_trim(&pages);
    assert_false(is_mapped(second));

    char *third = pages_take(&pages, SIZE / 4 * 3, 4096);
    pages_set_aside(&pages, third, SIZE / 4 * 3);
    char *small = pages_take(&pages, 1 << 20, 4096);
    assert_false(is_mapped(third));
    pages_set_aside(&pages, small, 1 << 20);
    pages_destroy(&pages);
}

static void test_a_pool_reuses_buffers_but_keeps_few(void **state) {
    struct pool pool = {.kept = 0};
    for (size_t size = 1; size < 8 << 20; size = size * 5 + 1) {
        char *first = pool_take(&pool, size);
        first[size - 1] = 1;
        pool_give_back(&pool, first, size);
        assert_ptr_equal(pool_take(&pool, size), first);
        pool_give_back(&pool, first, size);
    }
    pool_clear(&pool);

    pool = (struct pool){.kept = 0};
    char *buffers[8];
    int kept = 0;
    for (size_t b = 0; b < COUNT_OF(buffers); b++)
        buffers[b] = pool_take(&pool, 4 << 20);
    for (size_t b = 0; b < COUNT_OF(buffers); b++) {
        pool_give_back(&pool, buffers[b], 4 << 20);
        kept += is_mapped(buffers[b]);
    }
    assert_int_equal(kept, 4);
    pool_clear(&pool);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_arrays_are_apart_and_go_one_by_one),
        cmocka_unit_test(test_the_last_few_small_arrays_are_reused),
        cmocka_unit_test(test_a_loop_keeps_its_last_large_array),
        cmocka_unit_test(test_a_pool_reuses_buffers_but_keeps_few),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
