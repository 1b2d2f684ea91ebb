/* The NCCL_* variables that opening NCCL sets. It needs the library, but no GPU. */
#include "device/cuda/private.h"
#include "tests/gpu/support.h"

static int unset_all(void **state) {
    for (const char *const *name =
             ARGS("NCCL_RAS_ENABLE", "NCCL_SOCKET_IFNAME", "NCCL_HOSTID", "NCCL_IB_DISABLE",
                  "NCCL_GRAPH_REGISTER", "NCCL_GRAPH_MIXING_SUPPORT");
         *name; name++)
        unsetenv(*name);
    return 0;
}

/* Returns whether its calls may be captured. */
static bool open_with(struct ccl_setup setup) {
    struct ccl *nccl = ccl_open(&cuda_backend, &setup, &error);
    assert_ok(!nccl);
    bool may_be_captured = nccl && nccl->may_be_captured;
    ccl_close(nccl);
    return may_be_captured;
}

static void a_job_leaves_the_network_alone(void **state) {
    open_with((struct ccl_setup){0});
    open_with((struct ccl_setup){.one_host = true});
    assert_null(getenv("NCCL_IB_DISABLE"));
    assert_string_equal(getenv("NCCL_RAS_ENABLE"), "0");
    assert_null(getenv("NCCL_SOCKET_IFNAME"));
    assert_null(getenv("NCCL_HOSTID"));
}

static void ranks_on_one_gpu_pose_as_hosts_on_loopback(void **state) {
    open_with((struct ccl_setup){.rank = 7, .one_host = true, .shared_gpu = true});
    assert_string_equal(getenv("NCCL_SOCKET_IFNAME"), "lo");
    assert_string_equal(getenv("NCCL_HOSTID"), "tessera-rank-7");
}

static void the_users_settings_stay(void **state) {
    const char *const *names = ARGS("NCCL_RAS_ENABLE", "NCCL_SOCKET_IFNAME", "NCCL_HOSTID");
    for (int i = 0; names[i]; i++)
        setenv(names[i], "mine", true);
    open_with((struct ccl_setup){.one_host = true, .shared_gpu = true});
    for (int i = 0; names[i]; i++)
        assert_string_equal(getenv(names[i]), "mine");
}

static void calls_are_captured_only_if_each_rank_may_choose_alone(void **state) {
    assert_true(open_with((struct ccl_setup){0}));
    setenv("NCCL_GRAPH_REGISTER", "1", true);
    assert_false(open_with((struct ccl_setup){0}));
    unset_all(state);
    setenv("NCCL_GRAPH_MIXING_SUPPORT", "0", true);
    assert_false(open_with((struct ccl_setup){0}));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(a_job_leaves_the_network_alone, unset_all),
        cmocka_unit_test_setup(ranks_on_one_gpu_pose_as_hosts_on_loopback, unset_all),
        cmocka_unit_test_setup(calls_are_captured_only_if_each_rank_may_choose_alone, unset_all),
        cmocka_unit_test(the_users_settings_stay),
    };
    struct ccl *nccl = ccl_open(&cuda_backend, &(struct ccl_setup){0}, &error);
    if (!nccl) return status_without(error.text);
    ccl_close(nccl);
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
