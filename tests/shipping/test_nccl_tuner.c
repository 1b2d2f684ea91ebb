/* Plays NCCL's part: loads the tuner that NCCL_TUNER_PLUGIN names, and asks it. */
#include "device/cuda/nccl_tuner.h"
#include "tests/support/command.h"

#include <dlfcn.h>

enum { TREE, RING, ALGORITHMS = 7 };

struct tuner {
    const char *name;
    int (*init)(size_t ranks, size_t hosts, void *logger, void **context);
    int (*ask)(void *context, int function, size_t bytes, int operations, float *costs,
               int algorithms, int protocols, int registered, int *channels);
    int (*destroy)(void *context);
};

/* The algorithm that NCCL would take, where the ring is cheapest and there is no NVLS. */
static int choice_under(const char *path, struct steering *steering) {
    assert_non_null(path);
    void *plugin = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    assert_non_null(plugin);
    const struct tuner *tuner = dlsym(plugin, "ncclTunerPlugin_v4");
    assert_non_null(tuner);

    void *context = NULL;
    float costs[ALGORITHMS] = {2, 1, -1, -1, -1, -1, -1};
    tuner_expect(steering);
    assert_int_equal(tuner->init(2, 1, NULL, &context), 0);
    tuner_expect(NULL);
    assert_int_equal(tuner->ask(context, 0, 1024, 1, costs, ALGORITHMS, 1, 0, &(int){0}), 0);
    assert_int_equal(tuner->destroy(context), 0);
    dlclose(plugin);
    return costs[RING] >= 0 ? RING : costs[TREE] >= 0 ? TREE : -1;
}

static void it_steers_only_once_it_is_offered(void **state) {
    struct steering tree = {.wanted = TSR_ALGORITHM_TREE}, nvls = {.wanted = TSR_ALGORITHM_NVLS};
    assert_int_equal(choice_under(PLUGINS "/nccl/tuner.so", &tree), RING);
    assert_int_equal(tree.outcome, STEERING_UNASKED);

    unsetenv("NCCL_TUNER_PLUGIN");
    tuner_offer(PLUGINS);
    assert_int_equal(choice_under(getenv("NCCL_TUNER_PLUGIN"), &tree), TREE);
    assert_int_equal(tree.outcome, STEERING_FOLLOWED);
    assert_int_equal(choice_under(getenv("NCCL_TUNER_PLUGIN"), &nvls), RING);
    assert_int_equal(nvls.outcome, STEERING_FELL_BACK);
    assert_int_equal(choice_under(getenv("NCCL_TUNER_PLUGIN"), NULL), RING);
}

static void the_users_tuner_stays(void **state) {
    setenv("NCCL_TUNER_PLUGIN", "mine", true);
    tuner_offer(PLUGINS);
    assert_string_equal(getenv("NCCL_TUNER_PLUGIN"), "mine");
}

static void a_missing_plugin_is_not_named(void **state) {
    unsetenv("NCCL_TUNER_PLUGIN");
    tuner_offer(PLUGINS "/nccl");
    assert_null(getenv("NCCL_TUNER_PLUGIN"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_steers_only_once_it_is_offered),
        cmocka_unit_test(the_users_tuner_stays),
        cmocka_unit_test(a_missing_plugin_is_not_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
