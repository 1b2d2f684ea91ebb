/* The default answers, and mappers built against other versions of the header. */
#include "mapper/mapper.h"

#include "tests/support/command.h"

static void test_default_variant_prefers_cuda(void **state) {
    (void)state;
    tsr_variant_info cpu = {"cpu", TSR_PROCESSOR_CPU, 0, true};
    tsr_variant_info cuda = {"cuda", TSR_PROCESSOR_CUDA, 0, true};
    const tsr_variant_info *variants[] = {&cpu, &cpu, &cuda, &cuda};
    assert_int_equal(default_variant(variants, 4), 2);
    cuda.usable = false;
    assert_int_equal(default_variant(variants, 4), 0);
    assert_int_equal(default_variant(variants + 2, 2), -1);
}

static tsr_algorithm algorithm(tsr_collective kind, int64_t bytes, int group_size, int per_host) {
    enum { MOST = 72 };
    tsr_rank_info infos[MOST];
    const tsr_rank_info *ranks[MOST];
    int group[MOST];
    for (int r = 0; r < MOST; r++) {
        infos[r] = (tsr_rank_info){.host = r / per_host};
        ranks[r] = &infos[r];
        group[r] = r;
    }
    tsr_machine machine = {.rank_count = MOST, .ranks = ranks};
    tsr_collective_query query = {.machine = &machine,
                                  .kind = kind,
                                  .bytes = bytes,
                                  .group_size = group_size,
                                  .group = group};
    query.on_gpu = true;
    assert_int_equal(default_collective(&query).algorithm, TSR_ALGORITHM_NCCL);
    query.on_gpu = false;
    return default_collective(&query).algorithm;
}

static void test_default_algorithm_by_size_and_group(void **state) {
    (void)state;
    enum { SMALL = 1024, LARGE = 1 << 26, ONE_HOST = 72 };
    assert_int_equal(algorithm(TSR_ALL_REDUCE, LARGE, 2, ONE_HOST), TSR_ALGORITHM_DIRECT);
    assert_int_equal(algorithm(TSR_ALL_REDUCE, SMALL, 2, ONE_HOST), TSR_ALGORITHM_HALVING);
    assert_int_equal(algorithm(TSR_ALL_REDUCE, SMALL, 72, 4), TSR_ALGORITHM_HALVING);
    assert_int_equal(algorithm(TSR_ALL_REDUCE, LARGE, 9, ONE_HOST), TSR_ALGORITHM_RING);
    assert_int_equal(algorithm(TSR_ALL_REDUCE, LARGE, 9, 1), TSR_ALGORITHM_RING);
    assert_int_equal(algorithm(TSR_ALL_REDUCE, LARGE, 9, 4), TSR_ALGORITHM_TWO_LEVEL);
    assert_int_equal(algorithm(TSR_ALL_GATHER, SMALL, 4, ONE_HOST), TSR_ALGORITHM_DIRECT);
    assert_int_equal(algorithm(TSR_ALL_GATHER, SMALL, 9, ONE_HOST), TSR_ALGORITHM_HALVING);
    assert_int_equal(algorithm(TSR_REDUCE_SCATTER, LARGE, 9, ONE_HOST), TSR_ALGORITHM_RING);
    assert_int_equal(algorithm(TSR_BROADCAST, SMALL, 9, ONE_HOST), TSR_ALGORITHM_TREE);
    assert_int_equal(algorithm(TSR_BROADCAST, SMALL, 9, 4), TSR_ALGORITHM_TWO_LEVEL);
    assert_int_equal(algorithm(TSR_REDUCE_TO_ONE, SMALL, 3, ONE_HOST), TSR_ALGORITHM_DIRECT);
}

static int place_last(void *state, const tsr_place_query *query) {
    (void)state;
    return query->rank_count - 1;
}

static void test_a_shorter_struct_is_extended_with_zeros(void **state) {
    (void)state;
    tsr_mapper older;
    memset(&older, 0xff, sizeof older);
    older.abi = TSR_MAPPER_ABI;
    older.size = offsetof(tsr_mapper, choose_variant);
    older.name = "older";
    older.place = place_last;

    struct error error;
    struct mapper *mapper = mapper_open(NULL, NULL, &older, NULL, &error);
    assert_non_null(mapper);
    assert_true(mapper_places(mapper));
    assert_false(mapper_chooses_variants(mapper));
    int rank = 0;
    assert_int_equal(mapper_place(mapper, &(tsr_place_query){.rank_count = 5}, &rank, &error), 0);
    assert_int_equal(rank, 4);
    mapper_close(mapper);
}

static void test_a_longer_struct_may_not_use_its_new_fields(void **state) {
    (void)state;
    struct {
        tsr_mapper known;
        void *added;
    } newer = {{.abi = TSR_MAPPER_ABI, .size = sizeof newer, .name = "newer"}, NULL};
    struct error error;
    struct mapper *mapper = mapper_open(NULL, NULL, &newer.known, NULL, &error);
    assert_non_null(mapper);
    mapper_close(mapper);

    newer.added = &error;
    assert_null(mapper_open(NULL, NULL, &newer.known, NULL, &error));
    assert_contains(error.text, "mapper \"newer\": it sets fields that are newer");
    newer.known.size = 0;
    assert_null(mapper_open(NULL, NULL, &newer.known, NULL, &error));
    assert_contains(error.text, "its size is 0");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_default_variant_prefers_cuda),
        cmocka_unit_test(test_default_algorithm_by_size_and_group),
        cmocka_unit_test(test_a_shorter_struct_is_extended_with_zeros),
        cmocka_unit_test(test_a_longer_struct_may_not_use_its_new_fields),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
