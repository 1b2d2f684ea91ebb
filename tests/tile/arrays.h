/* Running kernels on arrays whose values the tests keep as doubles. */
#pragma once

#include "base/base.h"
#include "tests/programs/job.h"
#include "tests/tile/samples.h"

extern tsr_runtime *rt;

/* A group's set-up and tear-down. They make a cache on disk that is new, and the first two also
 * start and end `rt`. With TILE_TEST_GPU=1, kernels run on the GPU, or the test is skipped. Another
 * value names a back end. With "opencl", any device will do, and the settings are kept.
 * wavefronts.h describes TILE_TEST_HIP. */
int runtime_start(void **state);
int runtime_end(void **state);
int cache_create(void **state);
int cache_remove(void **state);

/* Whether there is hiprtc, or an OpenCL device. If not, it prints why. */
bool can_compile(tsr_processor processor);

struct array {
    tsr_region *region;
    tsr_dtype dtype;
    int64_t count;
    double *at; /* row-major */
    tsr_coords shape;
};

/* Its values are seeded and uniform from `least` to `most`, and are then rounded to the type.
 * Arrays last as long as the process. */
struct array *array_random(tsr_dtype dtype, tsr_coords shape, double least, double most);
#define RANDOM(dtype, least, most, ...) array_random(dtype, TSR_SHAPE(__VA_ARGS__), least, most)
#define ZEROS(dtype, ...) RANDOM(dtype, 0, 0, __VA_ARGS__)

void array_write(struct array *array); /* rounds `at`, and gives it to the region */
void array_read(struct array *array);

/* Makes a task of the kernel, and destroys the kernel. */
tsr_task *task_of(tsr_tile_kernel *kernel);

/* Launches a task with READ_WRITE for every array, and reads them all back. */
void run_task(tsr_task *task, tsr_value args, struct array **arrays);
#define LAUNCH(task, args, ...) run_task(task, args, (struct array *[]){__VA_ARGS__, NULL})
#define NO_ARGS ((tsr_value){0})

/* NaNs match, and so do equal infinities. */
bool is_near(double got, double wanted, double tolerance);
#define NEAR(got, wanted, tolerance)                                                               \
    do {                                                                                           \
        double got_ = (got), wanted_ = (wanted);                                                   \
        if (!is_near(got_, wanted_, tolerance))                                                    \
            fail_msg("%s is %.17g, not %.17g", #got, got_, wanted_);                               \
    } while (0)
#define SAME(got, wanted) NEAR(got, wanted, 0)
