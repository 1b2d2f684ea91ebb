/* Usage: test_gpu PATH
 * A checkpoint of data that lies on the GPU, with a reduction pending there, while later kernels
 * overwrite it. Every rank runs this. */
#include "tests/support/command.h"

#include <stdio.h>
#include <stdlib.h>
#include <tsr_runtime.h>
#include <unistd.h>

enum { COUNT = 1 << 20, SKIPPED = 77 };

static const char source[] = "#include <tsr_view.h>\n"
                             "extern \"C\" __global__ void grow(tsr_view x, tsr_view total) {\n"
                             "    long i = x.lo[0] + blockIdx.x * (long)blockDim.x + threadIdx.x;\n"
                             "    if (i >= x.hi[0]) return;\n"
                             "    TSR_AT(int, x, i) += i % 7;\n"
                             "    if (i % 1024 == 0) atomicAdd((int *)total.data, 1);\n"
                             "}\n";

static tsr_runtime *rt;
static const char *path;

static void grow(tsr_partition *pieces, tsr_region *total, int steps) {
    tsr_task *task = tsr_task_create(
        rt, .name = "grow", .variants = TSR_VARIANTS({.code = TSR_CODE(.source = source)}));
    for (int t = 0; t < steps; t++)
        tsr_index_launch(rt, .task = task,
                         .access = TSR_ACCESS(TSR_READ_WRITE(pieces), TSR_REDUCE(total, TSR_SUM)));
}

static void assert_steps(tsr_region *x, tsr_region *total, int steps) {
    static int values[COUNT];
    int sum = 0;
    tsr_region_read(x, values, sizeof values);
    assert_int_equal(tsr_region_read(total, &sum, sizeof sum), TSR_OK);
    assert_int_equal(sum, steps * (COUNT / 1024));
    for (int i = 0; i < COUNT; i++)
        assert_int_equal(values[i], steps * (i % 7));
}

static void test_data_on_the_gpu(void **state) {
    (void)state;
    tsr_region *x = tsr_region_create(rt, .name = "x", .dtype = TSR_I32, .shape = TSR_SHAPE(COUNT));
    tsr_region *total =
        tsr_region_create(rt, .name = "total", .dtype = TSR_I32, .shape = TSR_SHAPE(1));
    tsr_partition *pieces = tsr_partition_create(x, .blocks = TSR_SHAPE(4));
    for (int round = 0; round < 3; round++) { /* long enough to become CUDA graphs */
        grow(pieces, total, 100);
        tsr_checkpoint(rt, .path = path,
                       .tensors = TSR_TENSORS(TSR_TENSOR(NULL, pieces), TSR_TENSOR(NULL, total)));
    }
    grow(pieces, total, 50);
    assert_steps(x, total, 350);

    grow(pieces, total, 3);
    tsr_restore(rt, .path = path,
                .tensors = TSR_TENSORS(TSR_TENSOR(NULL, x), TSR_TENSOR(NULL, total)));
    grow(tsr_partition_create(x, .blocks = TSR_SHAPE(3)), total, 1);
    assert_steps(x, total, 301);
}

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    path = argv[1];
    rt = tsr_init();
    if (!rt) return 1;
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_data_on_the_gpu)};
    int status = tsr_has_gpu(rt) ? cmocka_run_group_tests(tests, NULL, NULL) : SKIPPED;
    if (status == SKIPPED) puts("skipped: there is no GPU");
    if (tsr_rank(rt) == 0) unlink(path);
    return tsr_finalize(rt) == TSR_OK ? status : 1;
}
