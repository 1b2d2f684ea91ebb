/* The matrix product in Tile IR. The built-in GEMM is one such kernel. Another caller gives its own
 * prologue and epilogue, and gets the same speed for the product:
 *
 *     static tsr_tile_value operand(void *context, const struct tiled_block *block, int which) {
 *         return tiled_load(block, which, tensors[which], false);
 *     }
 *     static void epilogue(void *context, const struct tiled_block *block, tsr_tile_value sums) {
 *         tiled_store(block, c, tsr_tile_apply(block->kernel, "tanh", sums), 0);
 *     }
 *     tiled_build(kernel, schedule, &(struct tiled_product){m, n, k, ..., operand, epilogue});
 *
 * The result is an ordinary kernel, for tsr_tile_task. */
#pragma once

#include <tsr_tile.h>

#include "kernels/schedule.h"

/* The indices at which a block's tiles start. `depth` is along K, and is only for `operand`. */
struct tiled_block {
    tsr_tile_kernel *kernel;
    const struct schedule *schedule;
    int batch_dims;
    tsr_tile_value batch[BATCH_DIMS], row, column, depth;
};

struct tiled_product {
    /* Integer scalars. Tensor cores are fastest if `k` is a tensor's extent or a constant. */
    tsr_tile_value m, n, k;
    int batch_dims;
    tsr_tile_value batch[BATCH_DIMS];

    /* Returns A's tile of tile_m x tile_k if `which` is 0, or else B's of tile_k x tile_n. It must
     * be zero past the end of K. Only the unchanged results of tiled_load reach the full speed. */
    tsr_tile_value (*operand)(void *context, const struct tiled_block *block, int which);

    /* Is given the sums, a tile of tile_m x tile_n. Loads and elementwise operations that lead to
     * one store overlap the next block's product. */
    void (*epilogue)(void *context, const struct tiled_block *block, tsr_tile_value sums);
    void *context;
    bool is_f64; /* the sums are, and not f32 */
};

/* Adds the product's grid to a kernel. */
void tiled_build(tsr_tile_kernel *kernel, const struct schedule *schedule,
                 const struct tiled_product *product);

enum { TILED_A, TILED_B, TILED_C };

/* Loads the block's tile of a tensor that has the shape of A, B or C. The tensor may lack the
 * batch's first dimensions, and an extent of 1 there is broadcast unless it has the shape of C. */
tsr_tile_value tiled_load(const struct tiled_block *block, int which, tsr_tile_value tensor,
                          bool is_transposed);

/* Stores the block's tile of a tensor that has the shape of C, and may `combine` it. */
void tiled_store(const struct tiled_block *block, tsr_tile_value tensor, tsr_tile_value tile,
                 tsr_op combine);

/* ---- The built-in GEMM ---- */

/* How a kernel applies beta. */
enum tiled_update { TILED_OVERWRITES, TILED_ADDS, TILED_SCALES };
enum tiled_update tiled_update_of(const struct product *product);

/* Returns a finished kernel for products of this kind, whatever their sizes, alpha and addresses.
 * It takes A, B, C and any bias, with BATCH_DIMS more dimensions if there is a batch, and then the
 * scalars alpha and beta. Those are the bits of an f32, since a real scalar would be converted from
 * f64 in each epilogue; or of an f64, for a product of that type. */
tsr_tile_kernel *tiled_gemm(const struct schedule *schedule, const struct product *product);
