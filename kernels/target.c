/* The limits are those of CUDA's programming guide. tests/gpu/lint.c checks the occupancy against
 * the toolkit's calculator and the driver. */
#include "kernels/target.h"

#include "base/base.h"

enum { KIB = 1024, PARTITIONS = 4, PARTITION_REGISTERS = 16384, REGISTER_UNIT = 256 };

const struct target targets[] = {
    {75, 32, 16, 64 * KIB, "T4", 40, 65, 0.32, 8.1},
    {80, 64, 32, 164 * KIB, "A100 SXM", 108, 312, 2.04, 19.5},
    {86, 48, 16, 100 * KIB, "A10", 72, 125, 0.6, 31.2},
    {89, 48, 24, 100 * KIB, "L40S", 142, 362, 0.864, 91.6},
    {90, 64, 32, 228 * KIB, "H100 SXM", 132, 989, 3.35, 67},
    {100, 64, 32, 228 * KIB, "B200", 148, 2250, 8, 75},
    {120, 48, 24, 100 * KIB, "RTX 5090", 170, 210, 1.79, 105},
    {0},
};

const struct target *target_near(int arch) {
    const struct target *target = targets;
    while (target[1].arch && target[1].arch <= arch)
        target++;
    return target;
}

/* The shared memory that the driver reserves in each block. */
static int reserved_shared(const struct target *target) {
    return target->arch >= 80 ? KIB : 0;
}

int target_block_shared(const struct target *target) {
    return target->shared - reserved_shared(target);
}

static void limit(struct occupancy *occupancy, int blocks, const char *what) {
    if (blocks < occupancy->blocks) *occupancy = (struct occupancy){blocks, what};
}

struct occupancy target_occupancy(const struct target *target, struct resources resources) {
    struct occupancy occupancy = {target->blocks, "places for blocks"};
    int warps = (resources.threads + 31) / 32;
    limit(&occupancy, resources.threads > MOST_THREADS ? 0 : target->warps / warps, "threads");

    int of_warp = (int)round_up((size_t)max64(resources.registers, 1) * 32, REGISTER_UNIT);
    int with_registers = PARTITION_REGISTERS / of_warp * PARTITIONS / warps;
    limit(&occupancy, resources.registers > MOST_REGISTERS ? 0 : with_registers, "registers");

    size_t unit = target->arch >= 80 ? 128 : 256;
    int shared = (int)round_up((size_t)resources.shared + (size_t)reserved_shared(target), unit);
    if (shared) limit(&occupancy, target->shared / shared, "shared memory");

    int barriers = target->blocks * (target->arch >= 120 ? 1 : 2);
    if (target->arch >= 90 && resources.barriers)
        limit(&occupancy, barriers / resources.barriers, "barriers");
    return occupancy;
}
