/* cholesky's matrix: where its tiles live, what is in them, and the products that check a factor.
 * The check knows nothing of the entries, so it serves any matrix. */
#include "cholesky.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

tsr_coords tile_ij(tsr_coords point, const void *triangle) {
    const struct triangle *t = triangle;
    /* Counted from the end, the columns have 1, 2, 3, ... tiles. */
    int64_t after = triangle_grid(*t).at[0] - 1 - point.at[0];
    int64_t columns_after = (int64_t)(sqrt((double)(8 * after + 1)) - 1) / 2;
    int64_t rows_after = after - columns_after * (columns_after + 1) / 2;
    return TSR_POINT(t->row + t->side - 1 - rows_after, t->column + t->side - 1 - columns_after);
}

tsr_coords tile_ik(tsr_coords point, const void *triangle) {
    return TSR_POINT(tile_ij(point, triangle).at[0], ((const struct triangle *)triangle)->k);
}

tsr_coords tile_jk(tsr_coords point, const void *triangle) {
    return TSR_POINT(tile_ij(point, triangle).at[1], ((const struct triangle *)triangle)->k);
}

/* Tiles are distributed block-cyclically over a grid of ranks that is as square as possible, as in
 * ScaLAPACK. Every rank then has work until the last steps. */
static int home_of(tsr_runtime *rt, tsr_coords tile) {
    int across = (int)sqrt(tsr_rank_count(rt));
    while (tsr_rank_count(rt) % across)
        across--;
    int down = tsr_rank_count(rt) / across;
    return (int)(tile.at[0] % down * across + tile.at[1] % across);
}

static int *ranks_create(int64_t count) {
    int *ranks = malloc((size_t)count * sizeof *ranks);
    if (ranks) return ranks;
    fputs("cholesky: out of memory\n", stderr);
    exit(1);
}

struct matrix matrix_create(tsr_runtime *rt, int64_t n, int64_t tile) {
    int64_t side = (n + tile - 1) / tile;
    int *homes = ranks_create(side * side);
    for (int64_t t = 0; t < side * side; t++)
        homes[t] = home_of(rt, TSR_POINT(t / side, t % side));

    tsr_region *a = tsr_region_create(rt, .name = "A", .dtype = TSR_F64, .shape = TSR_SHAPE(n, n));
    tsr_partition *tiles = tsr_partition_create(a, .tile = TSR_SHAPE(tile, tile),
                                                .ranks = TSR_ARRAY(homes, side * side));
    free(homes);
    return (struct matrix){rt, n, tile, side, tiles};
}

tsr_task *tile_task(tsr_runtime *rt, const char *name, int tiles, tsr_task_fn cpu,
                    tsr_task_fn cuda) {
    static const tsr_layout layouts[] = {{.access = 0, .orders = TSR_COLUMN_MAJOR},
                                         {.access = 1, .orders = TSR_COLUMN_MAJOR},
                                         {.access = 2, .orders = TSR_COLUMN_MAJOR}};
    tsr_variant variants[] = {{.name = "cpu", .cpu = cpu, .layouts = TSR_ARRAY(layouts, tiles)},
                              {.name = "cuda", .cuda = cuda, .layouts = TSR_ARRAY(layouts, tiles)}};
    return tsr_task_create(rt, .name = name, .variants = TSR_ARRAY(variants, cuda ? 2 : 1));
}

static tsr_status fill(tsr_call *call) {
    const double *diagonal = tsr_call_args(call);
    tsr_view a = tsr_call_view(call, 0);
    for (int64_t j = a.lo[1]; j < a.hi[1]; j++)
        for (int64_t i = a.lo[0]; i < a.hi[0]; i++)
            TSR_AT(double, a, i, j) = matrix_entry(i, j, *diagonal);
    return TSR_OK;
}

void matrix_fill(const struct matrix *a, double diagonal) {
    struct triangle all = {.side = a->side};
    tsr_index_launch(a->rt, .task = tile_task(a->rt, "fill", 1, fill, IF_CUDA(fill_cuda)),
                     .args = TSR_VALUE(diagonal), .grid = triangle_grid(all),
                     .access = TSR_ACCESS(TSR_WRITE(a->tiles, PICK(tile_ij, all))));
}

/* ---- The check ---- */

static tsr_status multiply(tsr_call *call) {
    const enum part *part = tsr_call_args(call);
    tsr_view a = tsr_call_view(call, 0), x = tsr_call_view(call, 1), y = tsr_call_view(call, 2);
    for (int64_t i = y.lo[0]; i < y.hi[0]; i++)
        TSR_AT(double, y, i, 0) += tile_product(a, *part, x, i);
    return TSR_OK;
}

/* y += (a part of A) x. A vector is a matrix of one column, so that the same projections serve. */
static void add_product(const struct matrix *a, enum part part, tsr_region *x, tsr_region *y) {
    tsr_partition *xs = tsr_partition_create(x, .tile = TSR_SHAPE(a->tile, 1));
    tsr_partition *ys = tsr_partition_create(y, .like = xs);
    struct triangle all = {.side = a->side};

    tsr_index_launch(
        a->rt, .task = tile_task(a->rt, "multiply", 1, multiply, IF_CUDA(multiply_cuda)),
        .args = TSR_VALUE(part), .grid = triangle_grid(all),
        .access =
            TSR_ACCESS(TSR_READ(a->tiles, PICK(tile_ij, all)),
                       TSR_READ(xs, PICK(part == LOWER ? tile_jk : tile_ik, all)),
                       TSR_REDUCE(ys, TSR_SUM, PICK(part == LOWER ? tile_ik : tile_jk, all))));
}

static tsr_region *vector_create(const struct matrix *a, const char *name) {
    return tsr_region_create(a->rt, .name = name, .dtype = TSR_F64, .shape = TSR_SHAPE(a->n, 1));
}

static tsr_status fill_probe(tsr_call *call) {
    tsr_view x = tsr_call_view(call, 0);
    for (int64_t i = x.lo[0]; i < x.hi[0]; i++)
        TSR_AT(double, x, i, 0) = probe_entry(i);
    return TSR_OK;
}

static tsr_region *probe_create(const struct matrix *a) {
    tsr_region *x = vector_create(a, "x");
    tsr_launch(a->rt, .task = tsr_task_create(a->rt, .name = "fill_probe", .cpu = fill_probe),
               .access = TSR_ACCESS(TSR_WRITE(x)));
    return x;
}

tsr_region *probe_matrix(const struct matrix *a) {
    tsr_region *x = probe_create(a);
    tsr_region *product = vector_create(a, "Ax");
    add_product(a, LOWER, x, product);
    add_product(a, ABOVE_DIAGONAL, x, product);
    return product;
}

tsr_region *probe_factor(const struct matrix *l) {
    tsr_region *half = vector_create(l, "L'x");
    tsr_region *product = vector_create(l, "LL'x");
    add_product(l, LOWER_TRANSPOSED, probe_create(l), half);
    add_product(l, LOWER, half, product);
    return product;
}

static tsr_status compare(tsr_call *call) {
    tsr_view before = tsr_call_view(call, 0), after = tsr_call_view(call, 1);
    double norm = 0, distance = 0;
    for (int64_t i = before.lo[0]; i < before.hi[0]; i++) {
        norm = hypot(norm, TSR_AT(double, before, i, 0));
        distance = hypot(distance, TSR_AT(double, before, i, 0) - TSR_AT(double, after, i, 0));
    }
    TSR_AT(double, tsr_call_view(call, 2), 0) = distance / norm;
    return TSR_OK;
}

double probes_differ(const struct matrix *a, tsr_region *before, tsr_region *after) {
    tsr_region *result =
        tsr_region_create(a->rt, .name = "residual", .dtype = TSR_F64, .shape = TSR_SHAPE(1));
    tsr_launch(a->rt, .task = tsr_task_create(a->rt, .name = "compare", .cpu = compare),
               .access = TSR_ACCESS(TSR_READ(before), TSR_READ(after), TSR_WRITE(result)));
    double residual = INFINITY;
    tsr_region_read(result, &residual, sizeof residual);
    return residual;
}
