/* examples/circuit as its users run it. Usage: test-circuit CIRCUIT cpu|gpu */
#include "tests/sparse/jobs.h"

#include <stdlib.h>
#include <string.h>

static const char *circuit;

struct summary {
    double private, shared, ghosts;
    uint64_t checksum;
};

static struct summary simulate(int ranks, const char *const *argv) {
    struct job_result result = run_example(ranks, argv);
    const char *out = result.run.out;
    assert_status(&result.run, 0);
    assert_string_equal(result.run.err, "");
    assert_contains(out, "the result is right: 0 nodes differ");
    struct summary summary = {number_after(out, ""), number_after(out, "private, "),
                              number_after(out, "shared and "),
                              strtoull(strrchr(out, ' '), NULL, 16)};
    job_result_free(&result);
    return summary;
}

static void is_the_same_on_any_ranks_and_pieces(void **state) {
    struct summary whole = simulate(0, ARGS(circuit, "--nodes", "6000", "--pieces", "1"));
    assert_true(whole.private == 6000 && whole.shared == 0 && whole.ghosts == 0);
    for (const int *ranks = rank_counts(2); *ranks; ranks++) {
        struct summary cut = simulate(*ranks, ARGS(circuit, "--nodes", "6000"));
        assert_int_equal(cut.checksum, whole.checksum);
        assert_true(cut.private + cut.shared == 6000);
        assert_true(cut.private > cut.shared && cut.shared > 0 && cut.ghosts >= cut.shared);
    }
}

static void depends_on_the_seed_and_the_steps(void **state) {
    uint64_t first = simulate(2, ARGS(circuit, "--nodes=2000", "--steps=2")).checksum;
    assert_int_not_equal(simulate(2, ARGS(circuit, "--nodes=2000", "--steps=3")).checksum, first);
    assert_int_not_equal(
        simulate(2, ARGS(circuit, "--nodes=2000", "--steps=2", "--seed=2")).checksum, first);
}

static void runs_with_empty_pieces(void **state) {
    assert_true(simulate(2, ARGS(circuit, "--nodes", "1")).private == 1);
    assert_true(simulate(2, ARGS(circuit, "--nodes", "1600", "--pieces", "40")).shared > 0);
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    circuit = argv[1];
    if (!strcmp(argv[2], "gpu")) use_gpu(argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(is_the_same_on_any_ranks_and_pieces),
        cmocka_unit_test(depends_on_the_seed_and_the_steps),
        cmocka_unit_test(runs_with_empty_pieces),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
