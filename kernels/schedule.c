/* The built-in schedules, and a model of their time that ranks them. It was fitted on an H100. */
#include "kernels/schedule.h"

const char *const path_names[PATHS] = {"wmma", "mma", "wgmma"};

/* The path, the tile, stages, warps, swizzle, padding, teams and cluster. */
static const struct schedule schedules[PATHS][MOST_SCHEDULES] = {
    {
        {PATH_WMMA, 128, 128, 64, 3, 2, 2, 0, 16, 1, 1},
        {PATH_WMMA, 128, 128, 32, 3, 2, 2, 0, 16, 1, 1},
        {PATH_WMMA, 64, 64, 64, 3, 2, 2, 0, 16, 1, 1},
    },
    {
        {PATH_MMA, 128, 128, 64, 3, 2, 2, 128, 0, 1, 1},
        {PATH_MMA, 64, 64, 64, 6, 2, 2, 128, 0, 1, 1},
        {PATH_MMA, 16, 32, 128, 8, 1, 2, 128, 0, 1, 1},
    },
    {
        {PATH_WGMMA, 128, 256, 64, 4, 8, 1, 128, 0, 1, 2},
        {PATH_WGMMA, 128, 256, 64, 4, 8, 1, 128, 0, 1, 1},
        {PATH_WGMMA, 128, 192, 64, 5, 4, 1, 128, 0, 2, 2},
        {PATH_WGMMA, 128, 128, 64, 6, 4, 1, 128, 0, 2, 2},
        {PATH_WGMMA, 128, 192, 64, 5, 8, 1, 128, 0, 1, 1},
        {PATH_WGMMA, 128, 128, 64, 6, 8, 1, 128, 0, 1, 1},
        {PATH_WGMMA, 64, 128, 64, 8, 4, 1, 128, 0, 1, 1},
        {PATH_WGMMA, 64, 64, 64, 12, 4, 1, 128, 0, 1, 1},
    },
};

/* In each cycle of one multiprocessor, while all are busy. */
static const double products_per_cycle[PATHS] = {1000, 1000, 2048};
static const double loaded_per_cycle = 54;
static const double stored_per_cycle = 12;

/* The model is too rough to rule out a schedule that it finds only this much slower. */
static const double worth_timing = 1.15;

int schedule_count(enum path path) {
    int count = 0;
    while (count < MOST_SCHEDULES && schedules[path][count].stages)
        count++;
    return count;
}

const struct schedule *schedule_at(enum path path, int index) {
    return &schedules[path][index];
}

static double larger(double x, double y) {
    return x > y ? x : y;
}

static double rounds_of(const struct schedule *s, const struct product *p,
                        const tsr_gpu_info *gpu) {
    int64_t rounds = (schedule_blocks(s, p) - 1) / gpu->multiprocessors + 1;
    return (double)rounds;
}

/* Of one tile. Only WGMMA loads while it multiplies at no cost to either. */
static double multiply_cycles(const struct schedule *s, const struct product *p) {
    double multiply = s->tile_m * s->tile_n / products_per_cycle[s->path];
    double load = 2 * (s->tile_m + s->tile_n) / loaded_per_cycle;
    double k = (double)round_up((size_t)p->k, (size_t)s->tile_k);
    return k * (s->path == PATH_WGMMA ? larger(multiply, load) : multiply + load);
}

static double cycles(const struct schedule *s, const struct product *p, const tsr_gpu_info *gpu) {
    double multiply = multiply_cycles(s, p);
    double store = s->tile_m * s->tile_n * (double)tsr_dtype_size(p->output) / stored_per_cycle;

    /* Every store but the last hides behind the next product, less well with one team. */
    double round = larger(multiply, store) + (s->teams == 1) * store / 6;
    /* A cluster takes longer to start, and then loads less. */
    if (s->cluster == 1) round *= 1.005;
    return (rounds_of(s, p, gpu) - 1) * round + multiply + store + (s->cluster > 1) * 100;
}

static bool can_run(const struct schedule *s, const struct product *p, const tsr_gpu_info *gpu) {
    if (schedule_objection(s, p, gpu->arch)) return false;
    /* The kernels count in ints, up to some tiles past the end. */
    if (!p->k || max64(max64(p->m, p->n), p->k) > 1 << 30 || schedule_blocks(s, p) > 1 << 30)
        return false;
    struct demand demand = schedule_demand(s, p);
    return demand.shared <= gpu->shared && target_occupancy(target_near(gpu->arch), demand).blocks;
}

static const struct schedule *fastest(enum path path, const struct product *p,
                                      const tsr_gpu_info *gpu) {
    const struct schedule *best = NULL;
    double least = 0;
    for (int i = 0; i < schedule_count(path); i++) {
        const struct schedule *s = &schedules[path][i];
        double time = cycles(s, p, gpu);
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
    double least = cycles(rival ? rival : best, p, gpu);
    bool promising = s != best && can_run(s, p, gpu) && cycles(s, p, gpu) < worth_timing * least;
    return promising && schedule_worst_conflict(s, p) == 1 ? s : NULL;
}

/* cuBLASLt has many more tiles, and can split K, so it wins where ours leave much of the GPU idle.
 * But it gives up its fast kernels if a row is no multiple of 16 bytes, however the rows are
 * padded. */
bool schedule_beats_library(const struct product *p, const tsr_gpu_info *gpu) {
    const struct schedule *s = fastest(PATH_WGMMA, p, gpu);
    if (!s) return false;
    double products = (double)p->m * (double)p->n * (double)p->k;
    int64_t a_row = p->a.transposed ? p->m : p->k;
    int64_t b_row = p->b.transposed ? p->k : p->n;
    if ((a_row | b_row | p->n) % 8) return products >= 0x1p27;
    double ideal = products / products_per_cycle[PATH_WGMMA] / gpu->multiprocessors;
    return ideal >= 0.85 * rounds_of(s, p, gpu) * multiply_cycles(s, p);
}
