/* Checks tables, caches, arenas and the sort against plain arrays, and checks digests. */
#include "tests/unit/draw.h"

enum { KEYS = 200 };

/* The keys hash to few slots, some at a table's end, so that probes are long and wrap round. */
static struct digest key_of(int64_t k) {
    return (struct digest){(uint64_t)(k % 7 - 3), (uint64_t)k};
}

static void note_drop(void *drops, void *value) {
    assert_true(*(bool *)value);
    *(bool *)value = false;
    ++*(size_t *)drops;
}

static void test_a_table_holds_what_was_put_in(void **state) {
    bool present[KEYS] = {0};
    struct table table = {0};
    size_t count = 0;
    for (int step = 0; step < 20000; step++) {
        int64_t k = draw(0, step / 100 % KEYS);
        void *expected = present[k] ? &present[k] : NULL;
        assert_ptr_equal(table_find(&table, key_of(k)), expected);
        bool removes = present[k] || !draw(0, 3);
        if (removes)
            assert_ptr_equal(table_remove(&table, key_of(k)), expected);
        else
            table_insert(&table, key_of(k), &present[k]);
        count = count + !removes - present[k];
        present[k] = !removes;
        assert_int_equal(table.count, count);
    }
    size_t drops = 0;
    table_clear(&table, note_drop, &drops);
    assert_true(drops == count && count > 0 && !table.count);
}

static void test_a_cache_is_bounded_and_keeps_what_was_just_used(void **state) {
    enum { LIMIT = 20 };
    bool present[KEYS] = {0};
    size_t drops = 0, insertions = 0;
    struct cache cache = {.limit = LIMIT, .drop = note_drop, .context = &drops};
    for (int64_t step = 0, last = -1; step < 20000; step++) {
        int64_t k = draw(0, KEYS - 1);
        assert_ptr_equal(cache_find(&cache, key_of(k)), present[k] ? &present[k] : NULL);
        if (!present[k]) {
            present[k] = true;
            cache_insert(&cache, key_of(k), &present[k], (size_t)draw(1, 3));
            insertions++;
        }
        assert_true(present[k] && (last < 0 || present[last]));
        assert_in_range(insertions - drops, 1, 3 * LIMIT * CACHE_MOST_GROWTH);
        last = k;
    }
    cache_clear(&cache);
    assert_int_equal(drops, insertions);
}

static bool cache_hits(struct cache *cache, uint64_t number) {
    struct digest key = digest_bytes(DIGEST_EMPTY, &number, sizeof number);
    if (cache_find(cache, key)) return true;
    cache_insert(cache, key, cache, 4);
    return false;
}

static void test_a_cache_grows_only_for_a_loop(void **state) {
    enum { ENTRIES = 256, LOOP = 30 * ENTRIES };
    struct cache cache = {.limit = 4 * ENTRIES};
    int misses = 0;
    for (int iteration = 0; iteration < 5; iteration++)
        for (uint64_t k = 0; k < LOOP; k++)
            misses += !cache_hits(&cache, k);
    assert_in_range(misses, LOOP, 3 * LOOP);

    for (uint64_t k = LOOP; k < 20 * LOOP; k++)
        assert_false(cache_hits(&cache, k));
    assert_in_range(cache.young.count + cache.old.count, 1, 3 * ENTRIES);
    cache_clear(&cache);
}

static void test_an_arena_keeps_what_is_not_released(void **state) {
    enum { KEPT = 50 };
    struct {
        unsigned char *data;
        size_t size;
    } taken[KEPT];
    struct arena arena = {0};
    for (uint64_t stamp = 0; stamp < 5000; stamp++) {
        __auto_type block = &taken[stamp % KEPT];
        if (stamp >= KEPT) {
            assert_int_equal(block->data[0], (unsigned char)(stamp - KEPT));
            assert_memory_equal(block->data, block->data + 1, block->size - 1);
            arena_release(&arena, stamp - KEPT + 1);
        }
        size_t alignment = (size_t)1 << draw(0, 6);
        block->size = (size_t)draw(1, draw(0, 30) ? 4000 : 70000);
        block->data = arena_take(&arena, block->size, alignment, stamp);
        assert_int_equal((uintptr_t)block->data % alignment, 0);
        memset(block->data, (unsigned char)stamp, block->size);
    }
    arena_destroy(&arena);
}

struct item {
    int64_t key, position;
};

static int compare_items(const void *first, const void *second) {
    const struct item *a = first, *b = second;
    return a->key != b->key ? (a->key > b->key) - (a->key < b->key)
                            : (int)(a->position - b->position);
}

static void test_the_sort_is_stable(void **state) {
    struct item sorted[KEYS], expected[KEYS];
    for (size_t round = 0; round < 1000; round++) {
        size_t count = round % KEYS;
        uint64_t mask = draw_bits() >> 1;
        for (size_t thinning = round % 7; thinning > 0; thinning--)
            mask &= draw_bits();
        for (size_t i = 0; i < count; i++)
            sorted[i] = expected[i] = (struct item){(int64_t)(draw_bits() & mask), (int64_t)i};
        qsort(expected, count, sizeof *expected, compare_items);
        sort_by_first_word(sorted, count, sizeof *sorted);
        assert_memory_equal(sorted, expected, count * sizeof *sorted);
    }
}

/* The values are those of release 0.1.0, whose cached kernels and tunings must still be found. */
static void test_the_disk_digest_never_changes(void **state) {
    static const struct {
        const char *text;
        struct digest digest;
    } known[] = {
        {"", {0xb8379cba7c813239, 0x2a573a2b46174b3a}},
        {"gemm", {0xe6e3caadea45b8f0, 0xce01ad48a54dcb1d}},
        {"12345678", {0xb504fa5dcf84f8b1, 0x25fc44f9b2c14bd5}},
        {"model name\t: é 0123456789", {0xca6b877c6db5855f, 0x36a5ad98f82e1913}},
    };
    for (size_t i = 0; i < COUNT_OF(known); i++)
        assert_true(digest_equal(disk_digest_string(digest_add(DIGEST_EMPTY, 7), known[i].text),
                                 known[i].digest));
}

static void test_a_digest_depends_on_order_and_boundaries(void **state) {
    static const char *const pairs[][2] = {
        {"ab", "c"}, {"a", "bc"}, {"c", "ab"}, {"abc", ""}, {NULL, "abc"}};
    struct digest digests[COUNT_OF(pairs)];
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        digests[i] = digest_string(digest_string(DIGEST_EMPTY, pairs[i][0]), pairs[i][1]);
        for (size_t j = 0; j < i; j++)
            assert_false(digest_equal(digests[i], digests[j]));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_table_holds_what_was_put_in),
        cmocka_unit_test(test_a_cache_is_bounded_and_keeps_what_was_just_used),
        cmocka_unit_test(test_a_cache_grows_only_for_a_loop),
        cmocka_unit_test(test_an_arena_keeps_what_is_not_released),
        cmocka_unit_test(test_the_sort_is_stable),
        cmocka_unit_test(test_the_disk_digest_never_changes),
        cmocka_unit_test(test_a_digest_depends_on_order_and_boundaries),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
