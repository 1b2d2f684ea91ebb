/* How the TSR_* variables may be spelt, and that any other spelling is named. */
#include "base/base.h"
#include "tests/support/command.h"

static struct settings settings;
static struct error error;

static tsr_status read_with(const char *name, const char *text) {
    for (const struct setting *row = setting_table; row->name; row++)
        unsetenv(row->name);
    setenv(name, text, 1);
    return settings_read(&settings, &error);
}

static void assert_refused(const char *name, const char *const *texts) {
    for (; *texts; texts++) {
        if (!read_with(name, *texts)) fail_msg("%s=%s is taken", name, *texts);
        assert_contains(error.text, name);
        assert_contains(error.text, *texts);
    }
}

static void assert_size(int64_t bytes, const char *const *texts) {
    for (; *texts; texts++) {
        assert_int_equal(read_with("TSR_GPU_MEMORY", *texts), TSR_OK);
        assert_int_equal(settings.gpu_memory, bytes);
    }
}

static void test_sizes(void **state) {
    assert_size(0, ARGS("", "0", "0G"));
    assert_size(1000, ARGS("1000", "1000B", "1000 b"));
    assert_size(512 << 20, ARGS("512M", "512m", "512MB", "512MiB", "512 mib", "524288K", "0.5G"));
    assert_size(INT64_C(3) << 39, ARGS("1.5T", "1536G", "1649267441664"));
    assert_size(INT64_C(3) << 28, ARGS("0.75G"));
    assert_refused("TSR_GPU_MEMORY", ARGS("G", "-1G", "8Q", "8GG", "8iB", "1e9", "0x10", "1,5G",
                                          "50%", "lots", "9999999T", "99999999999999999999999"));
    /* Less than a byte must not come out as 0, which is no cap at all. */
    assert_refused("TSR_GPU_MEMORY", ARGS("0.5", "0.0001K"));
}

static void test_numbers_and_choices(void **state) {
    assert_true(!read_with("TSR_WORKERS", "12") && settings.workers == 12);
    assert_true(settings.window > 0 && settings.gpu == GPU_AUTO && !settings.mapper);
    assert_refused("TSR_WORKERS", ARGS("-1", "4097", "2x", "two", "4294967297"));
    assert_refused("TSR_WINDOW", ARGS("0"));

    assert_true(!read_with("TSR_GPU", "ON") && settings.gpu == GPU_ON);
    assert_true(!read_with("TSR_NCCL", "shared") && settings.nccl == NCCL_SHARED);
    assert_refused("TSR_GPU", ARGS("o", "once", "off|on", "1"));
    assert_contains(error.text, "auto|off|on");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_sizes),
        cmocka_unit_test(test_numbers_and_choices),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
