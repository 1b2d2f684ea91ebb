/* The built-in schedules, what each needs, and a cost model that ranks them. The model was fitted
 * on an H100. */
#include "kernels/schedule.h"

const char *const path_names[PATHS] = {"wmma", "mma", "wgmma"};

/* The path, the tile, stages, warps, swizzle, padding, teams, cluster and split. */
static const struct schedule schedules[PATHS][MOST_SCHEDULES] = {
    {
        {PATH_WMMA, 128, 128, 64, 3, 2, 2, 0, 16, 1, 1, 1},
        {PATH_WMMA, 128, 128, 32, 3, 2, 2, 0, 16, 1, 1, 1},
        {PATH_WMMA, 64, 64, 64, 3, 2, 2, 0, 16, 1, 1, 1},
    },
    {
        {PATH_MMA, 128, 128, 64, 3, 2, 2, 128, 0, 1, 1, 1},
        {PATH_MMA, 64, 64, 64, 6, 2, 2, 128, 0, 1, 1, 1},
        {PATH_MMA, 16, 32, 128, 8, 1, 2, 128, 0, 1, 1, 1},
    },
    {
        {PATH_WGMMA, 128, 256, 64, 4, 8, 1, 128, 0, 1, 2, 1},
        {PATH_WGMMA, 128, 256, 64, 4, 8, 1, 128, 0, 1, 1, 1},
        {PATH_WGMMA, 128, 192, 64, 5, 4, 1, 128, 0, 2, 2, 1},
        {PATH_WGMMA, 128, 192, 64, 5, 8, 1, 128, 0, 1, 1, 1},
        {PATH_WGMMA, 128, 128, 64, 6, 8, 1, 128, 0, 1, 1, 1},
        {PATH_WGMMA, 64, 128, 64, 8, 4, 1, 128, 0, 1, 1, 1},
        {PATH_WGMMA, 64, 64, 64, 12, 4, 1, 128, 0, 1, 1, 1},
        {PATH_WGMMA, 128, 128, 64, 6, 8, 1, 128, 0, 1, 1, 2},
        {PATH_WGMMA, 64, 192, 64, 6, 4, 1, 128, 0, 1, 1, 2},
        {PATH_WGMMA, 64, 128, 64, 8, 4, 1, 128, 0, 1, 1, 2},
        {PATH_WGMMA, 64, 64, 64, 12, 4, 1, 128, 0, 1, 1, 2},
    },
};

/* Rates for one multiprocessor, in each cycle. It loads fewer bytes while all multiprocessors are
 * busy, since they share the L2 cache. */
static const double products_per_cycle[PATHS] = {1000, 1000, 2048};
static const double loaded_by_one = 96;
static const double loaded_by_each = 60;
static const double stored_per_cycle = 16;

/* The cycles to start a block, the extra cycles for a cluster, and those to add a split's
 * halves. */
static const double start_cycles = 3000;
static const double cluster_cycles = 100;
static const double split_cycles = 500;

/* The model is too rough to rule out a schedule that it finds only this much slower. */
static const double worth_timing = 1.15;

/* A strip is one more kernel to compile and launch, so it must save this much of the time. */
static const double worth_a_strip = 0.01;

int schedule_count(enum path path) {
    int count = 0;
    while (count < MOST_SCHEDULES && schedules[path][count].stages)
        count++;
    return count;
}

const struct schedule *schedule_at(enum path path, int index) {
    return &schedules[path][index];
}

/* ---- What a schedule needs ---- */

enum { CHUNK = 16, HOPPER = 90, MOST_WARPS = 16 };

static int stage_bytes(const struct schedule *s, const struct product *p) {
    int rows =
        (p->a.transposed ? s->tile_k : s->tile_m) + (p->b.transposed ? s->tile_n : s->tile_k);
    return 2 * (s->tile_m + s->tile_n) * s->tile_k + rows * s->padding;
}

static int threads_of(const struct schedule *s) {
    return s->path == PATH_WGMMA ? 128 + 32 * s->warps_m * s->teams : 32 * s->warps_m * s->warps_n;
}

static int sums_of_thread(const struct schedule *s) {
    return s->tile_m * s->tile_n / (32 * s->warps_m * s->warps_n);
}

static bool is_power_of_two(int n) {
    return n > 0 && !(n & (n - 1));
}

static const char *wgmma_why_invalid(const struct schedule *s) {
    if (s->tile_k != 64 || s->swizzle != 128)
        return "WGMMA needs a step of 64 along K, and a swizzle of 128";
    if (s->tile_n % 64 || s->tile_n > 256) return "a WGMMA tile has 64, 128, 192 or 256 columns";
    if ((s->warps_m != 4 && s->warps_m != 8) || s->warps_n != 1)
        return "WGMMA's warps are 4x1 or 8x1";
    if (s->tile_m % (16 * s->warps_m)) return "each four warps need a multiple of 64 rows";
    if (s->teams < 1 || s->warps_m * s->teams > 8) return "there is one team, or two of 4x1 warps";
    if (s->cluster != 1 && s->cluster != 2) return "a cluster has 1 or 2 blocks";
    if (s->split == 1) return NULL;
    if (s->split != 2 || s->cluster != 1 || s->teams != 1)
        return "K is split in two at most, and then with one team and a cluster of 1";
    return s->tile_m * s->tile_n > s->stages * s->tile_k * (s->tile_m + s->tile_n)
               ? "a split needs stages with room for half of the tile's sums"
               : NULL;
}

static const char *warps_why_invalid(const struct schedule *s) {
    if (s->teams != 1 || s->cluster != 1 || s->split != 1)
        return "only WGMMA has teams, clusters and splits";
    if (s->path == PATH_WMMA && s->swizzle) return "WMMA cannot read swizzled tiles: pad them";
    if (!is_power_of_two(s->tile_m) || !is_power_of_two(s->tile_n) || !is_power_of_two(s->tile_k))
        return "the tile's sides must be powers of two";
    if (s->warps_m * s->warps_n > MOST_WARPS || !is_power_of_two(s->warps_m * s->warps_n))
        return "a block has 1, 2, 4, 8 or 16 warps";
    if (s->tile_m % (16 * s->warps_m) || s->tile_n % (16 * s->warps_n) || s->tile_k % 16)
        return "each side of a warp's part must be a multiple of 16";
    return NULL;
}

const char *schedule_why_invalid(const struct schedule *s, const struct product *p, int arch) {
    if (p->input != TSR_F16 && p->input != TSR_BF16) return "A and B must be f16 or bf16";
    if (s->path == PATH_WGMMA && arch != HOPPER) return "WGMMA exists only on sm_90";
    if (arch < 70) return "tensor cores came with sm_70";
    if (arch < 80 && s->path == PATH_MMA) return "mma.sync needs sm_80 or later";
    if (arch < 80 && p->input == TSR_BF16) return "bf16 needs sm_80 or later: use f16";
    if (s->stages < 2 || s->stages > 16) return "there must be 2 to 16 stages";
    if (s->swizzle && s->swizzle != 32 && s->swizzle != 64 && s->swizzle != 128)
        return "a swizzle is 0, 32, 64 or 128";
    if (s->padding % CHUNK || (s->padding && s->swizzle))
        return "padding is a multiple of 16, and goes without a swizzle";
    return s->path == PATH_WGMMA ? wgmma_why_invalid(s) : warps_why_invalid(s);
}

/* WGMMA stores through at least 2 KiB for each warp, and has 1 KiB for barriers. WMMA's sums pass
 * through 1.5 KiB for each warp. */
struct resources schedule_resources(const struct schedule *s, const struct product *p) {
    int warps = s->warps_m * s->warps_n * s->teams;
    int extra = s->path == PATH_WGMMA  ? 2048 * warps + 1024
                : s->path == PATH_WMMA ? 1536 * warps
                                       : 0;
    struct resources resources = {threads_of(s), sums_of_thread(s) + 16,
                                  s->stages * stage_bytes(s, p) + extra, 1};
    /* With eight warps, the block starts with the whole register file, and redistributes it. */
    if (s->path == PATH_WGMMA && warps == 8 && resources.registers <= 240)
        resources.registers = 168;
    return resources;
}

int64_t schedule_blocks(const struct schedule *s, const struct product *p) {
    int64_t rows = (p->m - 1) / (s->tile_m * s->cluster) + 1;
    return product_count(p) * rows * s->cluster * s->split * ((p->n - 1) / s->tile_n + 1);
}

/* ---- The cost model ---- */

static double larger(double x, double y) {
    return x > y ? x : y;
}

static double smaller(double x, double y) {
    return x < y ? x : y;
}

static int64_t rounds_of(const struct schedule *s, const struct product *p,
                         const tsr_gpu_info *gpu) {
    return (schedule_blocks(s, p) - 1) / gpu->multiprocessors + 1;
}

/* The cycles to multiply one block's tile. Only WGMMA fully overlaps loading with multiplying. */
static double multiply_cycles(const struct schedule *s, const struct product *p,
                              const tsr_gpu_info *gpu) {
    double busy = smaller((double)schedule_blocks(s, p) / gpu->multiprocessors, 1);
    double bytes = 2 * (double)(min64(s->tile_m, p->m) + min64(s->tile_n, p->n));
    double load = bytes / smaller(loaded_by_each / busy, loaded_by_one);
    double multiply = s->tile_m * s->tile_n / products_per_cycle[s->path];
    double k = (double)round_up((size_t)p->k, (size_t)s->tile_k * (size_t)s->split) / s->split;
    return k * (s->path == PATH_WGMMA ? larger(multiply, load) : multiply + load);
}

static double store_cycles(const struct schedule *s, const struct product *p) {
    int64_t elements = min64(s->tile_m, p->m) * s->tile_n;
    return (double)elements * (double)tsr_dtype_size(p->output) / stored_per_cycle;
}

/* The cycles of a block that has only one tile. */
static double lone_cycles(const struct schedule *s, const struct product *p,
                          const tsr_gpu_info *gpu) {
    return start_cycles + (s->cluster > 1) * cluster_cycles + (s->split > 1) * split_cycles +
           multiply_cycles(s, p, gpu) + store_cycles(s, p);
}

/* The cycles of each further tile of a block. A tile's store overlaps the next tile's product,
 * though less well with one team. Loads also draw power, which makes the GPU lower its clock. */
static double round_cycles(const struct schedule *s, const struct product *p,
                           const tsr_gpu_info *gpu) {
    if (s->split > 1) return lone_cycles(s, p, gpu);
    double store = store_cycles(s, p);
    double power = 1 + 1.0 / s->tile_n + 1.0 / (s->tile_m * s->cluster);
    return power * larger(multiply_cycles(s, p, gpu), store) + (s->teams == 1) * store / 12;
}

static bool can_run(const struct schedule *s, const struct product *p, const tsr_gpu_info *gpu) {
    if (schedule_why_invalid(s, p, gpu->arch)) return false;
    /* The kernels count in ints, up to some tiles past the end. */
    if (!p->k || max64(max64(p->m, p->n), p->k) > 1 << 30 || schedule_blocks(s, p) > 1 << 30)
        return false;
    struct resources resources = schedule_resources(s, p);
    return resources.shared <= gpu->shared &&
           target_occupancy(target_near(gpu->arch), resources).blocks;
}

/* The cycles from the end of the main kernel to the end of its strip. The `idle` multiprocessors
 * start on the strip one round earlier than the others. */
static double strip_cycles(const struct schedule *s, const struct product *p,
                           const tsr_gpu_info *gpu, int64_t idle, double round) {
    int64_t blocks = schedule_blocks(s, p);
    int64_t each_late = (blocks - 1) / gpu->multiprocessors;
    int64_t left = blocks - each_late * (gpu->multiprocessors - idle);
    double tile = lone_cycles(s, p, gpu);
    double by_all = (double)(each_late + 1) * tile;
    if (!idle) return by_all;
    int64_t each_early = (left - 1) / idle + 1;
    return smaller(by_all, larger((double)each_late * tile, (double)each_early * tile - round));
}

/* Estimates the cycles of the whole product, and finds the best strip. With a strip, the widest
 * tiles keep as many columns as fit in one round fewer. */
static double cycles(const struct schedule *s, const struct product *p, const tsr_gpu_info *gpu,
                     struct strip *strip) {
    int64_t rounds = rounds_of(s, p, gpu);
    double round = round_cycles(s, p, gpu);
    double all_but_last = (double)(rounds - 2) * round + lone_cycles(s, p, gpu);
    double last = round;
    *strip = (struct strip){0};
    if (s->path != PATH_WGMMA || s->tile_n < 256 || s->split > 1) return all_but_last + last;

    struct product rest = *p;
    rest.n = 1;
    int64_t of_column = schedule_blocks(s, &rest);
    int64_t room = (rounds - 1) * gpu->multiprocessors;
    rest.n = p->n - room / of_column * s->tile_n;
    for (int i = 0; rest.n < p->n && i < schedule_count(PATH_WGMMA); i++) {
        const struct schedule *narrow = &schedules[PATH_WGMMA][i];
        if (narrow->teams * narrow->cluster * narrow->split > 1) continue;
        double time = strip_cycles(narrow, &rest, gpu, room % of_column, round);
        if (time >= smaller(last, round - worth_a_strip * all_but_last) ||
            !can_run(narrow, &rest, gpu))
            continue;
        last = time;
        *strip = (struct strip){narrow, rest.n};
    }
    return all_but_last + last;
}

struct strip schedule_strip(const struct schedule *s, const struct product *p,
                            const tsr_gpu_info *gpu) {
    struct strip strip;
    cycles(s, p, gpu, &strip);
    return strip;
}

static double cycles_of(const struct schedule *s, const struct product *p,
                        const tsr_gpu_info *gpu) {
    return cycles(s, p, gpu, &(struct strip){0});
}

static const struct schedule *fastest(enum path path, const struct product *p,
                                      const tsr_gpu_info *gpu) {
    const struct schedule *best = NULL;
    double least = 0;
    for (int i = 0; i < schedule_count(path); i++) {
        const struct schedule *s = &schedules[path][i];
        double time = cycles_of(s, p, gpu);
        if ((best && time >= least) || !can_run(s, p, gpu)) continue;
        best = s;
        least = time;
    }
    return best;
}

const struct schedule *schedule_choose(enum path path, int number, const struct product *p,
                                       const tsr_gpu_info *gpu) {
    const struct schedule *best = fastest(path, p, gpu);
    if (!best || !number) return best;

    const struct schedule *s = &schedules[path][number - 1];
    const struct schedule *rival = path == PATH_WGMMA ? NULL : fastest(PATH_WGMMA, p, gpu);
    double least = cycles_of(rival ? rival : best, p, gpu);
    bool promising = s != best && can_run(s, p, gpu) && cycles_of(s, p, gpu) < worth_timing * least;
    return promising ? s : NULL;
}

/* cuBLASLt has many more tile sizes, so it may win where ours leave much of the GPU idle. But it
 * cannot use its fast kernels if a row is not a multiple of 16 bytes, however the rows are
 * padded. */
bool schedule_beats_library(const struct product *p, const tsr_gpu_info *gpu) {
    const struct schedule *s = fastest(PATH_WGMMA, p, gpu);
    if (!s) return false;
    double products = (double)product_count(p) * (double)p->m * (double)p->n * (double)p->k;
    int64_t a_row = p->a.transposed ? p->m : p->k;
    int64_t b_row = p->b.transposed ? p->k : p->n;
    if ((a_row | b_row | p->n) % 8) return products >= 0x1p27;
    double ideal = products / products_per_cycle[PATH_WGMMA] / gpu->multiprocessors;
    return ideal >= 0.85 * (double)rounds_of(s, p, gpu) * multiply_cycles(s, p, gpu);
}
