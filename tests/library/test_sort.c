/* Both sorts on the host, against qsort. */
#include "compiler/library/invocation.h"
#include "tests/support/command.h"

enum { LONGEST = 20000, PATTERNS = 7, GUARD = 64 };

static int compare_4(const void *x, const void *y) {
    return (*(const uint32_t *)x > *(const uint32_t *)y) -
           (*(const uint32_t *)x < *(const uint32_t *)y);
}

static int compare_8(const void *x, const void *y) {
    return (*(const uint64_t *)x > *(const uint64_t *)y) -
           (*(const uint64_t *)x < *(const uint64_t *)y);
}

static uint64_t item_of(int pattern, uint64_t i) {
    uint64_t random = digest_bytes(DIGEST_EMPTY, &i, sizeof i).a;
    uint64_t items[PATTERNS] = {
        random, i, ~i, random % 3 - 1, 7, random >> random % 64, random % 50 ? UINT64_MAX : random};
    return items[pattern];
}

/* The items after the last must stay as they are. */
static void check(bool uses_vectors) {
    static uint64_t items[LONGEST + GUARD], expected[LONGEST + GUARD];
    for (size_t length = 0; length <= LONGEST; length += length < 300 ? 1 : length / 2)
        for (int kind = 0; kind < 2 * PATTERNS; kind++) {
            size_t size = kind % 2 ? 8 : 4, bytes = (length + GUARD) * size;
            for (size_t i = 0; i < length + GUARD; i++)
                memcpy((char *)items + i * size, &(uint64_t){item_of(kind / 2, i)}, size);
            qsort(memcpy(expected, items, bytes), length, size, size == 4 ? compare_4 : compare_8);
            if (!uses_vectors)
                assert_int_equal(radix_sort(items, size, length, 1, &(struct error){0}), TSR_OK);
            else if (vector_sort_suits(size))
                vector_sort(items, size, length);
            else
                skip();
            assert_memory_equal(items, expected, bytes);
        }
}

static void test_radix_sort(void **state) {
    check(false);
}

static void test_vector_sort(void **state) {
    check(true);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_radix_sort),
                                       cmocka_unit_test(test_vector_sort)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
