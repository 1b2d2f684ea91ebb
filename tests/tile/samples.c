#include "tests/tile/samples.h"

#include <math.h>

tsr_tile_kernel *sample_gemm(tsr_dtype dtype, int rows, int columns, int depth) {
    tsr_tile_kernel *k = tsr_tile_create("tile_gemm");
    val a = INPUT("A", dtype, "M, K/tp"), b = INPUT("B", dtype, "K/tp, N");
    val c = tsr_tile_tensor(k, "C", TSR_F32, "M, N", TSR_PRIVILEGE_REDUCE, .op = TSR_SUM);
    tsr_tile_parameter(k, "BM", rows);
    tsr_tile_parameter(k, "BN", columns);
    val step = tsr_tile_parameter(k, "BK", depth);
    val sa =
        OP("shared", .dtype = dtype, .shape = TSR_SHAPE(rows, depth), .layout = TSR_TILE_SWIZZLED);
    val sb = OP("shared", .dtype = dtype, .shape = TSR_SHAPE(depth, columns), .padding = 8);
    val m = EXTENT(c, 0), n = EXTENT(c, 1);
    val grid = OP("grid", OF(m, n), .steps = TSR_SHAPE(rows, columns));
    val i = ARGUMENT(grid, 0), j = ARGUMENT(grid, 1), zeros = FULL(0, TSR_F32, rows, columns);
    val loop = OP("for", OF(INT(0), EXTENT(a, 1), step, zeros), .stages = 3);
    DO("copy", sa, a, i, ARGUMENT(loop, 0));
    DO("copy", sb, b, ARGUMENT(loop, 0), j);
    OP("barrier");
    DO("yield", DO("add", ARGUMENT(loop, 1), DO("mma", sa, sb)));
    OP("store", OF(c, i, j, RESULT(loop, 0)), .combine = TSR_SUM);
    OP("yield");
    return k;
}

#define BY_ROWS(name, x) OP(name, OF(x), .axes = TSR_POINT(1), .keepdims = true)

tsr_tile_kernel *sample_softmax(int rows, int columns) {
    tsr_tile_kernel *k = tsr_tile_create("softmax");
    val x = INPUT("X", TSR_F32, "M, N");
    val y = tsr_tile_tensor(k, "Y", TSR_F32, "M, N", TSR_PRIVILEGE_WRITE);
    val scale = tsr_tile_scalar(k, "scale", TSR_F64, .weak = true);
    val grid = OP("grid", OF(EXTENT(x, 0)), .steps = TSR_SHAPE(rows), .cluster = 2, .warps = 8);
    val i = ARGUMENT(grid, 0), n = EXTENT(x, 1);
    tsr_coords shape = TSR_SHAPE(rows, columns);

    val first = DO("for", INT(0), n, INT(columns), FULL(-INFINITY, TSR_F32, rows, 1),
                   FULL(0, TSR_F32, rows, 1));
    val top = ARGUMENT(first, 1);
    val part =
        DO("multiply", scale,
           OP("load", OF(x, i, ARGUMENT(first, 0)), .shape = shape, .outside = REAL(-INFINITY)));
    val higher = DO("maximum", top, BY_ROWS("max", part));
    val kept = DO("multiply", ARGUMENT(first, 2), DO("exp", DO("subtract", top, higher)));
    DO("yield", higher, DO("add", kept, BY_ROWS("sum", DO("exp", DO("subtract", part, higher)))));

    val j = ARGUMENT(DO("for", INT(0), n, INT(columns)), 0);
    part =
        DO("multiply", scale, OP("load", OF(x, i, j), .shape = shape, .prefetch = 2, .vector = 4));
    DO("store", y, i, j,
       DO("divide", DO("exp", DO("subtract", part, RESULT(first, 0))), RESULT(first, 1)));
    OP("yield");
    OP("yield");
    return k;
}

tsr_tile_kernel *sample_attention(tsr_dtype dtype, int head) {
    enum { ROWS = 32, KEYS = 64 };
    tsr_tile_kernel *k = tsr_tile_create("attention");
    val q = INPUT("Q", dtype, "H, S, D"), keys = INPUT("K", dtype, "H, S, D");
    val v = INPUT("V", dtype, "H, S, D"), o = OUTPUT("O", dtype, "H, S, D");
    val window = tsr_tile_scalar(k, "window", TSR_I64), cap = tsr_tile_scalar(k, "cap", TSR_F32);
    val heads = EXTENT(q, 0), length = EXTENT(q, 1), zero = INT(0);
    val grid = OP("grid", OF(heads, length), .steps = TSR_SHAPE(1, ROWS));
    val h = ARGUMENT(grid, 0), i = ARGUMENT(grid, 1);
    val queries = OP("load", OF(q, h, i, zero), .shape = TSR_SHAPE(ROWS, head));
    val rows = OP("reshape", OF(OP("arange", .shape = TSR_SHAPE(ROWS))), .shape = TSR_SHAPE(-1, 1));
    val start = DO("maximum", zero, DO("subtract", i, window));
    val loop = OP("for",
                  OF(start, DO("add", i, INT(ROWS)), INT(KEYS), FULL(-1e30, TSR_F32, ROWS, 1),
                     FULL(0, TSR_F32, ROWS, 1), FULL(0, TSR_F32, ROWS, head)),
                  .stages = 2);
    val j = ARGUMENT(loop, 0), top = ARGUMENT(loop, 1);
    val scores =
        DO("mma", queries,
           DO("transpose", OP("load", OF(keys, h, j, zero), .shape = TSR_SHAPE(KEYS, head))));
    scores = DO("multiply", cap,
                DO("tanh", DO("multiply", scores, DO("divide", REAL(1 / sqrt(head)), cap))));
    val age = DO("subtract", DO("add", rows, DO("subtract", i, j)),
                 OP("arange", .shape = TSR_SHAPE(KEYS)));
    val is_seen = DO("logical_and", DO("greater_equal", age, zero), DO("less", age, window));
    scores = DO("where", is_seen, scores, REAL(-INFINITY));
    val higher = DO("maximum", top, BY_ROWS("max", scores));
    val weights = DO("exp", DO("subtract", scores, higher)),
        decay = DO("exp", DO("subtract", top, higher));
    val total = DO("add", DO("multiply", ARGUMENT(loop, 2), decay), BY_ROWS("sum", weights));
    val values = OP("load", OF(v, h, j, zero), .shape = TSR_SHAPE(KEYS, head));
    DO("yield", higher, total,
       DO("mma", OP("convert", OF(weights), .dtype = dtype), values,
          DO("multiply", ARGUMENT(loop, 3), decay)));
    DO("store", o, h, i, zero, DO("divide", RESULT(loop, 2), RESULT(loop, 1)));
    OP("yield");
    return k;
}

tsr_tile_kernel *sample_of_everything(void) {
    tsr_tile_kernel *k =
        (tsr_tile_create)("a \"name\" */\n\xff\\ é", (tsr_site){"a\nfile */.py", 7});
    val x =
        tsr_tile_tensor(k, "x\"", TSR_U8, "?, 3, n, 2, ?", TSR_PRIVILEGE_READ, .folded = 1 << 2);
    val y = OUTPUT("y", TSR_F64, "n"), z = OUTPUT("z", TSR_F8_E4M3, "");
    val n = tsr_tile_scalar(k, "n", TSR_I32);
    val places =
        DO("add", OP("arange", .shape = TSR_SHAPE(8)), OP("origin", OF(x), .axes = TSR_POINT(0)));
    val bytes = OP("gather", OF(x, places, n, n, n, n), .outside = INT(255));
    val reversed = OP("slice", OF(bytes), .shape = TSR_SHAPE(8), .offsets = TSR_POINT(7),
                      .steps = TSR_POINT(-1));
    val bits = OP("bitcast", OF(DO("cumulative_sum", reversed)), .dtype = TSR_F64);
    val branch = DO("if", DO("less", n, INT(INT64_MIN)));
    DO("yield", REAL(-0.0), REAL(NAN));
    DO("yield", bits, REAL(0.1));
    val fast = OP("inline_ptx", OF(RESULT(branch, 0)), .dtype = TSR_F64,
                  .text = "abs.f64 %0, %1; // \"*/", .fallback = RESULT(branch, 1));
    OP("assert", OF(DO("isfinite", fast)), .text = "100% \"finite\" */");
    OP("scatter", OF(y, places, fast), .mask = bytes, .combine = TSR_MAX);
    DO("store", z, REAL(1e-40));
    return k;
}
