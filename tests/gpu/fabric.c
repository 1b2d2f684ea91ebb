/* Fabric ids, from a stand-in for NVML. It is loaded first, and so is found before a real one. */
#include "device/cuda/private.h"
#include "tests/gpu/support.h"

static void a_gpu_in_a_rack_has_its_cluster_and_clique(void **state) {
    struct device_info info = {0};
    cuda_identify_fabric("rack", &info);
    for (size_t at = 0; at < sizeof info.fabric; at++)
        assert_int_equal(info.fabric[at], at < 16 ? 0xab : 7);
}

static void other_gpus_have_none(void **state) {
    static const struct device_info none;
    for (const char *const *id = ARGS("unknown", "one host", "joining", "faulty"); *id; id++) {
        struct device_info info = {0};
        cuda_identify_fabric(*id, &info);
        assert_memory_equal(info.fabric, none.fabric, sizeof info.fabric);
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_gpu_in_a_rack_has_its_cluster_and_clique),
        cmocka_unit_test(other_gpus_have_none),
    };
    assert_true(argc == 2 && dlopen(argv[1], RTLD_NOW));
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
