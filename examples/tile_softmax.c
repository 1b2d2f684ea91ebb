/* A softmax over rows, written once in Tile IR. Each rank runs it on its own rows, and the
 * runtime's tuner picks how many rows a block takes. */
#include <math.h>
#include <stdio.h>
#include <tsr_tile.h>

enum { ROWS = 300, COLUMNS = 1000, WIDTH = 1024 };

static tsr_tile_kernel *softmax(int rows) {
    tsr_tile_kernel *k = tsr_tile_create("softmax");
    tsr_tile_value x = tsr_tile_tensor(k, "x", TSR_F32, "M, 1000", TSR_PRIVILEGE_READ);
    tsr_tile_value y = tsr_tile_tensor(k, "y", TSR_F32, "M, 1000", TSR_PRIVILEGE_WRITE);
    tsr_tile_parameter(k, "ROWS", rows);

    tsr_tile_value m = tsr_tile_op(k, "extent", TSR_OPERANDS(x), .axes = TSR_POINT(0));
    tsr_tile_value grid = tsr_tile_op(k, "grid", TSR_OPERANDS(m), .steps = TSR_SHAPE(rows));
    tsr_tile_value i = tsr_tile_argument(k, grid, 0), j = tsr_tile_integer(k, 0);
    tsr_tile_value tile =
        tsr_tile_op(k, "load", TSR_OPERANDS(x, i, j), .shape = TSR_SHAPE(rows, WIDTH),
                    .outside = tsr_tile_real(k, -INFINITY));
    tsr_tile_value top =
        tsr_tile_op(k, "max", TSR_OPERANDS(tile), .axes = TSR_POINT(1), .keepdims = true);
    tile = tsr_tile_apply(k, "exp", tsr_tile_apply(k, "subtract", tile, top));
    tsr_tile_value sum =
        tsr_tile_op(k, "sum", TSR_OPERANDS(tile), .axes = TSR_POINT(1), .keepdims = true);
    tsr_tile_apply(k, "store", y, i, j, tsr_tile_apply(k, "divide", tile, sum));
    tsr_tile_op(k, "yield");
    return k;
}

int main(void) {
    static float values[ROWS][COLUMNS];
    for (int i = 0; i < ROWS; i++)
        values[i][i] = logf(COLUMNS - 1); /* which then weighs as much as the rest of its row */

    tsr_runtime *rt = tsr_init();
    tsr_tile_kernel *narrow = softmax(1), *wide = softmax(4);
    tsr_task *task = tsr_tile_task(rt, .kernels = TSR_KERNELS(narrow, wide));
    tsr_tile_destroy(narrow);
    tsr_tile_destroy(wide);

    tsr_region *x = tsr_region_create(rt, .dtype = TSR_F32, .shape = TSR_SHAPE(ROWS, COLUMNS));
    tsr_region *y = tsr_region_create(rt, .dtype = TSR_F32, .shape = TSR_SHAPE(ROWS, COLUMNS));
    tsr_mesh *mesh = tsr_mesh_create(rt, .axes = TSR_AXES({"dp", tsr_rank_count(rt)}));
    tsr_region_write(x, values, sizeof values);
    tsr_index_launch(rt, .task = task,
                     .access = TSR_ACCESS(TSR_READ(tsr_shard(x, mesh, "dp,*")),
                                          TSR_WRITE(tsr_shard(y, mesh, "dp,*"))));
    if (!tsr_region_read(y, values, sizeof values) && tsr_rank(rt) == 0)
        printf("The last row's largest weight is %.4f.\n", values[ROWS - 1][ROWS - 1]);
    return tsr_finalize(rt) != TSR_OK;
}
