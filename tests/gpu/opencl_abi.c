/* Our own declarations of OpenCL, against Khronos's headers. It needs no device. */
#include <stdio.h>

#include "device/opencl/abi.h"
#include "tests/gpu/abi.h"

#if __has_include(<CL/cl_ext.h>)
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl_ext.h>

#define SAME_CONSTANT(name, value) same(OPENCL_##name, CL_##name);

static void opencl_matches(void **state) {
    OPENCL_CALLS(SAME_SIGNATURE)
    OPENCL_CONSTANTS(SAME_CONSTANT)
    same(OPENCL_DEVICE_TYPE_ALL, CL_DEVICE_TYPE_ALL);
    same(sizeof((struct device_info *)0)->uuid, CL_UUID_SIZE_KHR);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(opencl_matches)};
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
#else
int main(void) {
    puts("skipped: there are no OpenCL headers");
    return EXIT_SKIP;
}
#endif
