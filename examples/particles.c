/* Particles fly through a box of slabs, and 1% of them change slab in each step.
 *
 *     tsr-launch -n 4 particles --count 4000000 --steps 500
 *
 * Each slab is a piece of a ragged partition, which has the length that tasks give it. A step
 * appends the particles that leave to the neighbouring slabs, and only those travel. */
#include "particles.h"
#include "options.h"

#include <inttypes.h>

static const char usage[] = "Usage: particles [--count N] [--steps N] [--slabs N]\n"
                            "  --count  particles; 1000000 by default\n"
                            "  --steps  100 by default\n"
                            "  --slabs  by default 8 for each rank\n";

static tsr_status start(tsr_call *call) {
    const struct cloud *cloud = tsr_call_args(call);
    int64_t slab = tsr_call_point_index(call);
    int64_t count = slab_start_count(*cloud, slab);
    tsr_status status = tsr_call_resize(call, 0, count);
    struct particle *p = tsr_call_view(call, 0).data;
    for (int64_t i = 0; status == TSR_OK && i < count; i++)
        p[i] = particle_at(*cloud, slab + i * cloud->slabs);
    return status;
}

/* The slab's last particle takes the place of one that leaves. */
static tsr_status move(tsr_call *call) {
    int64_t slabs = *(const int64_t *)tsr_call_args(call);
    int64_t slab = tsr_call_point_index(call);
    tsr_view own = tsr_call_view(call, 0);
    struct particle *p = own.data;
    int64_t count = own.hi[0];
    for (int64_t i = 0, to = 0;
         (i = advance_until_one_leaves(p, i, count, slab, slabs, &to)) < count;) {
        *(struct particle *)tsr_call_append(call, 1, to, 1) = p[i];
        p[i] = p[--count];
    }
    return tsr_call_resize(call, 0, count);
}

static tsr_status check(tsr_call *call) {
    const struct cloud *cloud = tsr_call_args(call);
    tsr_view own = tsr_call_view(call, 0);
    uint64_t *sum = tsr_call_view(call, 1).data;
    *sum += slab_checksum(*cloud, tsr_call_point_index(call), own.data, own.hi[0]);
    return TSR_OK;
}

static bool simulate(tsr_runtime *rt, struct cloud cloud, int64_t steps) {
    tsr_partition *slabs =
        tsr_ragged_create(rt, .name = "slabs", .grid = TSR_SHAPE(cloud.slabs),
                          .fields = TSR_FIELDS(TSR_STRUCT("particle", struct particle)));
    tsr_task *mover = tsr_task_create(rt, .name = "move", .cpu = move, .cuda = IF_CUDA(move_cuda));
    tsr_index_launch(rt, .task = tsr_task_create(rt, .name = "start", .cpu = start),
                     .args = TSR_VALUE(cloud), .access = TSR_ACCESS(TSR_WRITE(slabs)));

    tsr_wait(rt); /* this wait and the next are only for timing */
    double begun = seconds_now();
    for (; cloud.steps < steps; cloud.steps++)
        tsr_index_launch(rt, .task = mover, .args = TSR_VALUE(cloud.slabs),
                         .access = TSR_ACCESS(TSR_READ_WRITE(slabs), TSR_APPEND_NEAR(slabs, 1)));
    tsr_wait(rt);
    double seconds = seconds_now() - begun;

    tsr_region *sum = tsr_region_create(rt, .name = "sum", .dtype = TSR_U64, .shape = TSR_SHAPE(1));
    tsr_index_launch(rt, .task = tsr_task_create(rt, .name = "check", .cpu = check),
                     .args = TSR_VALUE(cloud),
                     .access = TSR_ACCESS(TSR_READ(slabs), TSR_REDUCE(sum, TSR_SUM)));
    uint64_t checksum = 0;
    if (tsr_region_read(sum, &checksum, sizeof checksum) || tsr_is_dry_run(rt)) return true;
    bool right = checksum == exact_checksum(cloud);
    if (tsr_rank(rt) == 0) {
        printf("%" PRId64 " steps in %.6f seconds\n", steps, seconds);
        printf("the result is %s: checksum %016" PRIx64 "\n", right ? "right" : "WRONG", checksum);
    }
    return right;
}

int main(int argc, char **argv) {
    tsr_runtime *rt = tsr_init();
    if (!rt) return 1;

    struct cloud cloud = {.slabs = 8 * (int64_t)tsr_rank_count(rt), .count = 1000000};
    int64_t steps = 100;
    const struct number_option options[] = {{"--count", &cloud.count, 0, INT64_C(1) << 40},
                                            {"--steps", &steps, 0, INT32_MAX},
                                            {"--slabs", &cloud.slabs, 1, 1 << 16},
                                            {0}};
    int status = options_parse(argc, argv, options, usage, tsr_rank(rt) == 0);
    if (status < 0) status = !simulate(rt, cloud, steps);
    return tsr_finalize(rt) == TSR_OK ? status : 1;
}
