/* Builds the matrix product's Tile IR, and the built-in GEMM's epilogue. */
#include "kernels/tiled.h"

typedef tsr_tile_value value;

#define APPLY(...) tsr_tile_apply(k, __VA_ARGS__)
#define REAL(x) tsr_tile_real(k, x)

static value extent(tsr_tile_kernel *k, value tensor, int axis) {
    return tsr_tile_op(k, "extent", TSR_OPERANDS(tensor), .axes = TSR_POINT(axis));
}

/* ---- Any product ---- */

void tiled_build(tsr_tile_kernel *k, const struct schedule *s, const struct tiled_product *p) {
    struct tiled_block block = {k, s, .batch_dims = p->batch_dims};
    int dims = p->batch_dims;
    value extents[BATCH_DIMS + 2];
    tsr_coords steps = {dims + 2, {1, 1, 1, 1}};
    memcpy(extents, p->batch, sizeof p->batch);
    extents[dims] = p->m, extents[dims + 1] = p->n;
    steps.at[dims] = s->tile_m, steps.at[dims + 1] = s->tile_n;
    value grid =
        tsr_tile_op(k, "grid", .operands = TSR_ARRAY(extents, (size_t)dims + 2), .steps = steps,
                    .warps = s->warps_m * s->warps_n, .cluster = s->cluster);
    for (int d = 0; d < dims; d++)
        block.batch[d] = tsr_tile_argument(k, grid, d);
    block.row = tsr_tile_argument(k, grid, dims);
    block.column = tsr_tile_argument(k, grid, dims + 1);

    value zeros =
        tsr_tile_op(k, "broadcast", TSR_OPERANDS(REAL(0)), .dtype = p->is_f64 ? TSR_F64 : TSR_F32,
                    .shape = TSR_SHAPE(s->tile_m, s->tile_n));
    value bounds[] = {tsr_tile_integer(k, 0), p->k, tsr_tile_integer(k, s->tile_k), zeros};
    value loop = tsr_tile_op(k, "for", .operands = TSR_ARRAY(bounds, COUNT_OF(bounds)),
                             .stages = s->stages, .cluster = s->split);
    block.depth = tsr_tile_argument(k, loop, 0);
    value a = p->operand(p->context, &block, TILED_A), b = p->operand(p->context, &block, TILED_B);
    APPLY("yield", APPLY("mma", a, b, tsr_tile_argument(k, loop, 1)));

    block.depth = 0;
    p->epilogue(p->context, &block, tsr_tile_result(k, loop, 0));
    tsr_tile_op(k, "yield");
}

/* Writes a tensor and its indices, and returns how many those are. */
static size_t locate(const struct tiled_block *block, int which, value tensor, bool is_transposed,
                     value *operands) {
    tsr_tile_kernel *k = block->kernel;
    int dims = (int)min64(max64(tsr_tile_type_of(k, tensor).shape.count - 2, 0), block->batch_dims);
    operands[0] = tensor;
    for (int d = 0; d < dims; d++) {
        operands[1 + d] = block->batch[block->batch_dims - dims + d];
        if (which == TILED_C) continue;
        value last = APPLY("subtract", extent(k, tensor, d), tsr_tile_integer(k, 1));
        operands[1 + d] = APPLY("minimum", operands[1 + d], last);
    }
    operands[1 + dims + is_transposed] = which == TILED_B ? block->depth : block->row;
    operands[2 + dims - is_transposed] = which == TILED_A ? block->depth : block->column;
    return (size_t)dims + 3;
}

value tiled_load(const struct tiled_block *block, int which, value tensor, bool is_transposed) {
    tsr_tile_kernel *k = block->kernel;
    const struct schedule *s = block->schedule;
    int rows = which == TILED_B ? s->tile_k : s->tile_m;
    int columns = which == TILED_A ? s->tile_k : s->tile_n;
    value operands[BATCH_DIMS + 3];
    size_t count = locate(block, which, tensor, is_transposed, operands);
    value tile =
        tsr_tile_op(k, "load", .operands = TSR_ARRAY(operands, count),
                    .shape = is_transposed ? TSR_SHAPE(columns, rows) : TSR_SHAPE(rows, columns));
    return is_transposed ? APPLY("transpose", tile) : tile;
}

void tiled_store(const struct tiled_block *block, value tensor, value tile, tsr_op combine) {
    value operands[BATCH_DIMS + 4];
    size_t count = locate(block, TILED_C, tensor, false, operands);
    operands[count++] = tile;
    tsr_tile_op(block->kernel, "store", .operands = TSR_ARRAY(operands, count), .combine = combine);
}

/* ---- The built-in GEMM ---- */

struct gemm {
    const struct product *product;
    value tensors[3], bias, alpha, beta;
};

enum tiled_update tiled_update_of(const struct product *p) {
    if (p->beta == 0) return TILED_OVERWRITES;
    return p->beta == 1 && p->output == TSR_F32 && !p->activation ? TILED_ADDS : TILED_SCALES;
}

static value approximate(tsr_tile_kernel *k, const char *text, const char *exact, value x) {
    return tsr_tile_op(k, "inline_ptx", TSR_OPERANDS(x), .dtype = TSR_F32, .text = text,
                       .fallback = APPLY(exact, x));
}

/* Returns GELU(2 * half), in GPT-2's tanh form. The hardware's tanh has 11 bits, which is too few
 * for an f32 result. */
static value gelu(tsr_tile_kernel *k, value half, bool uses_tanh) {
    double linear = 2 * 0.7978845608028654, cubic = 4 * 0.044715 * linear;
    double scale = uses_tanh ? 1 : -2.8853900817779268; /* exp(-2u) is 2 to this times u */
    value factor = APPLY("multiply", APPLY("multiply", half, half), REAL(scale * cubic));
    value u = APPLY("multiply", half, APPLY("add", factor, REAL(scale * linear)));
    if (uses_tanh)
        return APPLY("add",
                     APPLY("multiply", half, approximate(k, "tanh.approx.f32 %0, %1;", "tanh", u)),
                     half);
    value power = approximate(k, "ex2.approx.ftz.f32 %0, %1;", "exp2", u);
    value mean = APPLY("add", APPLY("multiply", power, REAL(0.5)), REAL(0.5));
    return APPLY("multiply", half,
                 approximate(k, "rcp.approx.ftz.f32 %0, %1;", "reciprocal", mean));
}

static value gemm_operand(void *context, const struct tiled_block *block, int which) {
    const struct gemm *gemm = context;
    const struct matrix *matrix = which == TILED_A ? &gemm->product->a : &gemm->product->b;
    return tiled_load(block, which, gemm->tensors[which], matrix->transposed);
}

/* GELU needs half of its input. Halving alpha, beta and the bias is less work than halving that. */
static value scaled(tsr_tile_kernel *k, const struct product *p, value x) {
    x = tsr_tile_op(k, "convert", TSR_OPERANDS(x), .dtype = widened(p->output));
    return p->activation == TSR_GELU ? APPLY("multiply", x, REAL(0.5)) : x;
}

static void gemm_epilogue(void *context, const struct tiled_block *block, value sums) {
    const struct gemm *gemm = context;
    const struct product *p = gemm->product;
    tsr_tile_kernel *k = block->kernel;
    value c = gemm->tensors[TILED_C], x = APPLY("multiply", sums, scaled(k, p, gemm->alpha));
    if (p->bias)
        x = APPLY("add", x,
                  scaled(k, p,
                         tsr_tile_op(k, "load", TSR_OPERANDS(gemm->bias, block->column),
                                     .shape = TSR_SHAPE(block->schedule->tile_n))));
    if (tiled_update_of(p) == TILED_SCALES)
        x = APPLY(
            "add", x,
            APPLY("multiply", tiled_load(block, TILED_C, c, false), scaled(k, p, gemm->beta)));
    if (p->activation == TSR_RELU) x = APPLY("where", APPLY("less", x, REAL(0)), REAL(0), x);
    /* WMMA also serves sm_70, which has no tanh. */
    if (p->activation == TSR_GELU)
        x = gelu(k, x, p->output != TSR_F32 && block->schedule->path != PATH_WMMA);
    tiled_store(block, c, x, tiled_update_of(p) == TILED_ADDS ? TSR_SUM : 0);
}

tsr_tile_kernel *tiled_gemm(const struct schedule *schedule, const struct product *p) {
    tsr_tile_kernel *k = tsr_tile_create("gemm");
    int dims = p->batch_dims ? BATCH_DIMS : 0;
    size_t skipped = dims ? 0 : strlen("?, ?, ");
    const char *extents[] = {p->a.transposed ? "?, ?, K, M" : "?, ?, M, K",
                             p->b.transposed ? "?, ?, N, K" : "?, ?, K, N", "?, ?, M, N"};
    struct gemm gemm = {.product = p};
    for (int t = TILED_A; t <= TILED_C; t++)
        gemm.tensors[t] = tsr_tile_tensor(
            k, ((const char[]){(char)('A' + t), 0}), t == TILED_C ? p->output : p->input,
            extents[t] + skipped, t == TILED_C ? TSR_PRIVILEGE_READ_WRITE : TSR_PRIVILEGE_READ);
    if (p->bias) gemm.bias = tsr_tile_tensor(k, "bias", p->output, "N", TSR_PRIVILEGE_READ);
    tsr_dtype real = widened(p->output), bits = real == TSR_F64 ? TSR_U64 : TSR_U32;
    gemm.alpha =
        tsr_tile_op(k, "bitcast", TSR_OPERANDS(tsr_tile_scalar(k, "alpha", bits)), .dtype = real);
    gemm.beta =
        tsr_tile_op(k, "bitcast", TSR_OPERANDS(tsr_tile_scalar(k, "beta", bits)), .dtype = real);

    value c = gemm.tensors[TILED_C];
    struct tiled_product product = {.batch_dims = dims,
                                    .operand = gemm_operand,
                                    .epilogue = gemm_epilogue,
                                    .context = &gemm,
                                    .is_f64 = real == TSR_F64};
    product.m = extent(k, c, dims);
    product.n = extent(k, c, dims + 1);
    product.k = extent(k, gemm.tensors[TILED_A], dims + !p->a.transposed);
    for (int d = 0; d < dims; d++)
        product.batch[d] = extent(k, c, d);
    tiled_build(k, schedule, &product);
    tsr_tile_finish(k);
    return k;
}
