#include "tests/tile/gpu_samples.h"

#include <math.h>

#define BY_ROWS(name, x) OP(name, OF(x), .axes = TSR_POINT(1), .keepdims = true)
#define AS(type, x) OP("convert", OF(x), .dtype = type)

static val stage(tsr_tile_kernel *k, tsr_dtype dtype, val tensor, bool is_transposed, val top,
                 val left, int rows, int columns) {
    val buffer = OP("shared", .dtype = dtype, .layout = TSR_TILE_SWIZZLED,
                    .shape = is_transposed ? TSR_SHAPE(columns, rows) : TSR_SHAPE(rows, columns));
    DO("copy", buffer, tensor, is_transposed ? left : top, is_transposed ? top : left);
    return buffer;
}

tsr_tile_kernel *sample_product(struct product_options o) {
    tsr_tile_kernel *k = tsr_tile_create("product");
    val a = INPUT("A", o.in, o.transposes_a ? "K, M" : "M, K");
    val b = INPUT("B", o.in, o.transposes_b ? "N, K" : "K, N"), c = OUTPUT("C", o.out, "M, N");
    tsr_tile_parameter(k, "BM", o.rows);
    tsr_tile_parameter(k, "BN", o.columns);
    val grid = OP("grid", OF(EXTENT(c, 0), EXTENT(c, 1)), .steps = TSR_SHAPE(o.rows, o.columns));
    val i = ARGUMENT(grid, 0), j = ARGUMENT(grid, 1), zeros = FULL(0, TSR_F32, o.rows, o.columns);
    val loop =
        OP("for", OF(INT(0), EXTENT(a, !o.transposes_a), INT(o.depth), zeros), .stages = o.stages);
    val left = stage(k, o.in, a, o.transposes_a, i, ARGUMENT(loop, 0), o.rows, o.depth);
    val right = stage(k, o.in, b, o.transposes_b, ARGUMENT(loop, 0), j, o.depth, o.columns);
    OP("barrier");
    DO("yield", DO("mma", o.transposes_a ? DO("transpose", left) : left,
                   o.transposes_b ? DO("transpose", right) : right, ARGUMENT(loop, 1)));
    OP("store", OF(c, i, j, RESULT(loop, 0)), .combine = o.out == TSR_F32 ? TSR_SUM : 0);
    OP("yield");
    return k;
}

static val fast_exp2(tsr_tile_kernel *k, val x) {
    return OP("inline_ptx", OF(x), .dtype = TSR_F32, .text = "ex2.approx.ftz.f32 %0, %1;",
              .fallback = DO("exp2", x));
}

tsr_tile_kernel *sample_row_softmax(tsr_dtype dtype, int columns) {
    tsr_tile_kernel *k = tsr_tile_create("row_softmax");
    val x = INPUT("X", dtype, "M, N"), y = OUTPUT("Y", dtype, "M, N");
    val i = ARGUMENT(DO("grid", EXTENT(x, 0)), 0);
    val row = AS(TSR_F32, OP("load", OF(x, i, INT(0)), .shape = TSR_SHAPE(1, columns),
                             .outside = REAL(-INFINITY)));
    val weights =
        fast_exp2(k, DO("multiply", DO("subtract", row, BY_ROWS("max", row)), REAL(1 / log(2))));
    DO("store", y, i, INT(0), DO("multiply", weights, DO("reciprocal", BY_ROWS("sum", weights))));
    OP("yield");
    return k;
}

/* Only the tiles that cross the diagonal or the window's edge are masked. */
static val masked(tsr_tile_kernel *k, struct attention_options o, val scores, val distance) {
    val is_cut = DO("less", distance, INT(o.keys - 1));
    if (o.window)
        is_cut = DO("logical_or", is_cut, DO("greater", distance, INT(o.window - o.rows)));
    val branch = DO("if", is_cut);
    val rows = OP("arange", .shape = TSR_SHAPE(o.rows), .dtype = TSR_I32);
    rows = DO("add", OP("reshape", OF(rows), .shape = TSR_SHAPE(-1, 1)), AS(TSR_I32, distance));
    val age = DO("subtract", rows, OP("arange", .shape = TSR_SHAPE(o.keys), .dtype = TSR_I32));
    val is_seen = DO("greater_equal", age, INT(0));
    if (o.window) is_seen = DO("logical_and", is_seen, DO("less", age, INT(o.window)));
    DO("yield", DO("where", is_seen, scores, REAL(-INFINITY)));
    DO("yield", scores);
    return RESULT(branch, 0);
}

tsr_tile_kernel *sample_fast_attention(struct attention_options o) {
    tsr_tile_kernel *k = tsr_tile_create("fast_attention");
    val q = INPUT("Q", o.dtype, "H, S, D"), keys = INPUT("K", o.dtype, "H, S, D");
    val v = INPUT("V", o.dtype, "H, S, D"), out = OUTPUT("O", o.dtype, "H, S, D");
    val length = EXTENT(q, 1), zero = INT(0), rows = INT(o.rows);
    val grid =
        OP("grid", OF(EXTENT(q, 0), length), .steps = TSR_SHAPE(1, o.rows), .warps = o.warps);

    /* The last rows have the most work, so they go first. */
    val last = DO("multiply", DO("floor_divide", DO("subtract", length, INT(1)), rows), rows);
    val h = ARGUMENT(grid, 0), i = DO("subtract", last, ARGUMENT(grid, 1));
    val queries = OP("load", OF(q, h, i, zero), .shape = TSR_SHAPE(o.rows, o.head));
    val start = o.window ? DO("maximum", zero, DO("subtract", i, INT(o.window))) : zero;
    val loop = DO("for", start, DO("add", i, rows), INT(o.keys), FULL(-1e30, TSR_F32, o.rows, 1),
                  FULL(0, TSR_F32, o.rows, 1), FULL(0, TSR_F32, o.rows, o.head));
    val j = ARGUMENT(loop, 0), top = ARGUMENT(loop, 1);
    tsr_coords shape = TSR_SHAPE(o.keys, o.head);
    val scores =
        DO("mma", queries, DO("transpose", OP("load", OF(keys, h, j, zero), .shape = shape)));
    if (o.cap) {
        scores = DO("multiply", scores, REAL(1 / sqrt(o.head) / o.cap));
        scores = OP("inline_ptx", OF(scores), .dtype = TSR_F32, .text = "tanh.approx.f32 %0, %1;",
                    .fallback = DO("tanh", scores));
    }
    scores = masked(k, o, scores, DO("subtract", i, j));
    val scale = REAL((o.cap ? o.cap : 1 / sqrt(o.head)) / log(2));
    val higher = DO("maximum", top, DO("multiply", BY_ROWS("max", scores), scale));
    val weights = fast_exp2(k, DO("subtract", DO("multiply", scores, scale), higher));
    val decay = fast_exp2(k, DO("subtract", top, higher));
    val total = DO("add", DO("multiply", ARGUMENT(loop, 2), decay), BY_ROWS("sum", weights));
    val values = OP("load", OF(v, h, j, zero), .shape = shape);
    DO("yield", higher, total,
       DO("mma", AS(o.dtype, weights), values, DO("multiply", ARGUMENT(loop, 3), decay)));
    DO("store", out, h, i, zero,
       DO("multiply", RESULT(loop, 2), DO("reciprocal", RESULT(loop, 1))));
    OP("yield");
    return k;
}
