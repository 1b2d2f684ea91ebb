/* Computes a schedule's resource needs and its bank conflicts in shared memory. This mirrors the
 * kernels in cuda/, whose static assertions check that the sizes agree. */
#include <tsr_device_tile.h>

#include "kernels/schedule.h"

enum { ELEMENT = 2, CHUNK = 16, BANK_BYTES = 128, BOX_BYTES = 16 * 128, HOPPER = 90 };

/* A tsr_tile's parameters. */
struct tile {
    int rows, row_bytes, swizzle, padding;
};

static struct tile operand_tile(const struct schedule *s, const struct product *p, int operand) {
    int side = operand ? s->tile_n : s->tile_m;
    bool rows_are_k = operand ? !p->b.transposed : p->a.transposed;
    int row_bytes = ELEMENT * (rows_are_k ? side : s->tile_k);
    return (struct tile){rows_are_k ? s->tile_k : side, row_bytes,
                         (int)min64(s->swizzle, row_bytes), s->padding};
}

static int stage_bytes(const struct schedule *s, const struct product *p) {
    int bytes = 0;
    for (int operand = 0; operand < 2; operand++) {
        struct tile tile = operand_tile(s, p, operand);
        bytes += tile.rows * (tile.row_bytes + tile.padding);
    }
    return bytes;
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

static const char *warps_why_invalid(const struct schedule *s, const struct product *p) {
    if (s->teams != 1 || s->cluster != 1 || s->split != 1)
        return "only WGMMA has teams, clusters and splits";
    if (s->path == PATH_WMMA && s->swizzle) return "WMMA cannot read swizzled tiles: pad them";
    if (!is_power_of_two(s->tile_m) || !is_power_of_two(s->tile_n) || !is_power_of_two(s->tile_k))
        return "the tile's sides must be powers of two";
    if (threads_of(s) > MOST_THREADS) return "a block has at most 32 warps";
    if (s->tile_m % (16 * s->warps_m) || s->tile_n % (16 * s->warps_n) || s->tile_k % 16)
        return "each side of a warp's part must be a multiple of 16";
    for (int operand = 0; operand < 2; operand++)
        if (operand_tile(s, p, operand).row_bytes > CHUNK * threads_of(s))
            return "there are too few warps to load a whole row at once";
    return NULL;
}

const char *schedule_why_invalid(const struct schedule *s, const struct product *p, int arch) {
    if (p->input != TSR_F16 && p->input != TSR_BF16) return "A and B must be f16 or bf16";
    if (s->path == PATH_WGMMA && arch != HOPPER) return "WGMMA exists only on sm_90";
    if (arch < 70) return "tensor cores came with sm_70";
    if (arch < 80 && s->path == PATH_MMA) return "mma.sync needs sm_80 or later";
    if (arch < 80 && p->input == TSR_BF16) return "bf16 needs sm_80 or later: use f16";
    if (s->stages < 2 || s->stages > 32) return "there must be 2 to 32 stages";
    if (s->swizzle && s->swizzle != 32 && s->swizzle != 64 && s->swizzle != 128)
        return "a swizzle is 0, 32, 64 or 128";
    if (s->padding % CHUNK || (s->padding && s->swizzle))
        return "padding is a multiple of 16, and goes without a swizzle";
    return s->path == PATH_WGMMA ? wgmma_why_invalid(s) : warps_why_invalid(s, p);
}

static int result_boxes(const struct schedule *s, const struct product *p) {
    return s->tile_m * s->tile_n * (int)tsr_dtype_size(p->output) / s->warps_m / BOX_BYTES;
}

/* The size of the barriers, with the padding at the end of their struct. */
enum { PIPELINE_BYTES = 1024 };

bool schedule_reads_c(const struct product *p) {
    return p->beta != 0 && (p->beta != 1 || p->output != TSR_F32 || p->activation);
}

bool schedule_is_ragged(const struct product *p) {
    return p->n * (int64_t)tsr_dtype_size(p->output) % CHUNK != 0;
}

int schedule_store_boxes(const struct schedule *s, const struct product *p) {
    int room =
        target_block_shared(target_near(HOPPER)) - s->stages * stage_bytes(s, p) - PIPELINE_BYTES;
    int boxes = (int)max64(room / (s->warps_m * s->teams * BOX_BYTES), 1);
    while (result_boxes(s, p) % boxes)
        boxes--;
    return boxes;
}

/* No boxes are held with two teams, which already hide each other's stores, or with a split, which
 * has no next tile. */
int schedule_held_boxes(const struct schedule *s, const struct product *p) {
    if (s->teams > 1 || s->split > 1 || sums_of_thread(s) > 128) return 0;
    bool is_wide = p->output == TSR_F32;
    bool is_plain = !schedule_reads_c(p) && !schedule_is_ragged(p) && !(is_wide && p->activation);
    int spare = MULTIPLIER_REGISTERS - sums_of_thread(s) - (is_plain ? 16 : 48);
    int of_box = !is_wide && p->activation == TSR_GELU ? 32 : 16;
    return (int)min64(spare / of_box, result_boxes(s, p));
}

struct resources schedule_resources(const struct schedule *s, const struct product *p) {
    struct resources resources = {threads_of(s), sums_of_thread(s) + 16,
                                  s->stages * stage_bytes(s, p), 1};
    if (s->path == PATH_WMMA)
        resources.shared = (int)max64(resources.shared, 32 * resources.threads);
    if (s->path != PATH_WGMMA) return resources;

    int warps = s->warps_m * s->teams;
    resources.shared += warps * schedule_store_boxes(s, p) * BOX_BYTES + PIPELINE_BYTES;
    /* With eight warps, the block starts with the whole register file, and redistributes it. */
    if (warps == 8 && resources.registers <= MULTIPLIER_REGISTERS) resources.registers = 168;
    return resources;
}

/* Returns how many ways eight accesses of 16 bytes conflict; the hardware serves eight at a time.
 * The accesses start at (top, left), and take `across` chunks from each row. */
static int conflict_ways(const struct tile *tile, int top, int left, int across) {
    int wanted[BANK_BYTES / CHUNK] = {0};
    int most = 0;
    for (int lane = 0; lane < 8; lane++) {
        uint32_t offset = tsr_tile_offset((uint32_t)tile->rows, (uint32_t)tile->row_bytes,
                                          (uint32_t)tile->swizzle, (uint32_t)tile->padding,
                                          (uint32_t)(top + lane / across),
                                          (uint32_t)(left + lane % across * CHUNK));
        most = (int)max64(most, ++wanted[offset % BANK_BYTES / CHUNK]);
    }
    return most;
}

/* Every layout repeats after eight rows. */
static int worst_conflict_ways(const struct tile *tile, int across) {
    int worst = 1;
    for (int top = 0; top < 8; top += 8 / across)
        for (int left = 0; left < tile->row_bytes; left += across * CHUNK)
            worst = (int)max64(worst, conflict_ways(tile, top, left, across));
    return worst;
}

/* When a stage is filled, cp.async's lanes go along rows. When it is read, all three paths take 16
 * bytes from each of eight rows. */
struct conflicts schedule_conflicts(const struct schedule *s, const struct product *p,
                                    int operand) {
    struct tile tile = operand_tile(s, p, operand);
    return (struct conflicts){worst_conflict_ways(&tile, (int)min64(tile.row_bytes / CHUNK, 8)),
                              worst_conflict_ways(&tile, 1)};
}

int schedule_worst_conflict(const struct schedule *s, const struct product *p) {
    struct conflicts a = schedule_conflicts(s, p, 0);
    struct conflicts b = schedule_conflicts(s, p, 1);
    return (int)max64(max64(a.fill, a.read), max64(b.fill, b.read));
}
