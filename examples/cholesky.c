/* A = L L' in tiles, on LAPACKE and BLAS.
 *
 *     tsr-launch -n 4 cholesky --size 8192 --tile 512
 *
 * A step is four launches, whose projections give each point its tiles. Nothing waits between the
 * steps: a task starts once its own tiles are ready, so the next step overlaps this one. */
#include "cholesky.h"
#include "options.h"

#include <cblas.h>
#include <inttypes.h>
#include <lapacke.h>
#include <stdio.h>

enum { MAX_TILES = 1024 /* along a side */ };

static const char usage[] =
    "Usage: cholesky [--size N] [--tile N] [--diagonal N] [--repeat N]\n"
    "  --size      rows of the matrix; 2048 by default\n"
    "  --tile      rows of a tile; by default about a sixteenth of that\n"
    "  --diagonal  its value; by default the size, which makes the matrix positive definite\n"
    "  --repeat    factorises this many times, since the first includes loading the libraries\n";

/* A = L, where A = L L'. The second access gets LAPACK's `info`. */
static tsr_status potrf(tsr_call *call) {
    struct tile a = tile_of(call, 0);
    int32_t *info = tsr_call_view(call, 1).data;
    *info = LAPACKE_dpotrf_work(LAPACK_COL_MAJOR, 'L', a.rows, a.data, a.pitch);
    return TSR_OK;
}

/* B = B / L' */
static tsr_status trsm(tsr_call *call) {
    struct tile b = tile_of(call, 0), l = tile_of(call, 1);
    cblas_dtrsm(CblasColMajor, CblasRight, CblasLower, CblasTrans, CblasNonUnit, b.rows, b.columns,
                1, l.data, l.pitch, b.data, b.pitch);
    return TSR_OK;
}

/* C -= A A' */
static tsr_status syrk(tsr_call *call) {
    struct tile c = tile_of(call, 0), a = tile_of(call, 1);
    cblas_dsyrk(CblasColMajor, CblasLower, CblasNoTrans, c.rows, a.columns, -1, a.data, a.pitch, 1,
                c.data, c.pitch);
    return TSR_OK;
}

/* C -= A B' */
static tsr_status gemm(tsr_call *call) {
    struct tile c = tile_of(call, 0), a = tile_of(call, 1), b = tile_of(call, 2);
    cblas_dgemm(CblasColMajor, CblasNoTrans, CblasTrans, c.rows, c.columns, a.columns, -1, a.data,
                a.pitch, b.data, b.pitch, 1, c.data, c.pitch);
    return TSR_OK;
}

/* Point p gets tile (i + p, j + p), (i + p, j) or (i, j). */
#define SHIFT(i, j, ...) TSR_PROJECT(.shift = TSR_POINT(i, j), .axes = TSR_POINT(__VA_ARGS__))
#define DIAGONAL(i, j) SHIFT(i, j, 0, 0)
#define COLUMN(i, j) SHIFT(i, j, 0, TSR_FIXED)
#define TILE(i, j) SHIFT(i, j, TSR_FIXED, TSR_FIXED)

static void factorise(const struct matrix *matrix, tsr_partition *infos) {
    tsr_runtime *rt = matrix->rt;
    tsr_partition *a = matrix->tiles;
    tsr_task *potrf_task = tile_task(rt, "potrf", 1, potrf, IF_CUDA(potrf_cuda));
    tsr_task *trsm_task = tile_task(rt, "trsm", 2, trsm, IF_CUDA(trsm_cuda));
    tsr_task *syrk_task = tile_task(rt, "syrk", 2, syrk, IF_CUDA(syrk_cuda));
    tsr_task *gemm_task = tile_task(rt, "gemm", 3, gemm, IF_CUDA(gemm_cuda));
    /* For a profile's roofline. The last row of tiles may be shorter, and is counted as whole. */
    double cube = (double)matrix->tile * (double)matrix->tile * (double)matrix->tile;

    for (int64_t k = 0; k < matrix->side; k++) {
        int64_t left = matrix->side - k - 1;
        struct triangle rest = {.row = k + 2, .column = k + 1, .side = left - 1, .k = k};

        tsr_launch(rt, .task = potrf_task,
                   .access = TSR_ACCESS(TSR_READ_WRITE(tsr_piece(a, TSR_POINT(k, k))),
                                        TSR_WRITE(tsr_piece(infos, TSR_POINT(k)))),
                   .flops = cube / 3);
        tsr_index_launch(
            rt, .task = trsm_task, .grid = TSR_SHAPE(left),
            .access = TSR_ACCESS(TSR_READ_WRITE(a, COLUMN(k + 1, k)), TSR_READ(a, TILE(k, k))),
            .flops = cube);
        tsr_index_launch(rt, .task = syrk_task, .grid = TSR_SHAPE(left),
                         .access = TSR_ACCESS(TSR_READ_WRITE(a, DIAGONAL(k + 1, k + 1)),
                                              TSR_READ(a, COLUMN(k + 1, k))),
                         .flops = cube);
        tsr_index_launch(rt, .task = gemm_task, .grid = triangle_grid(rest),
                         .access = TSR_ACCESS(TSR_READ_WRITE(a, PICK(tile_ij, rest)),
                                              TSR_READ(a, PICK(tile_ik, rest)),
                                              TSR_READ(a, PICK(tile_jk, rest))),
                         .flops = 2 * cube);
    }
}

/* A GPU task cannot wait for its `info`, so the program checks all of them after the
 * factorisation. */
static bool was_definite(const struct matrix *a, tsr_region *info) {
    int32_t infos[MAX_TILES];
    if (tsr_region_read(info, infos, (size_t)a->side * sizeof *infos) != TSR_OK) return false;
    for (int64_t k = 0; k < a->side; k++) {
        if (infos[k] == 0) continue;
        if (tsr_rank(a->rt) == 0)
            fprintf(stderr, "cholesky: the leading minor of order %" PRId64 " is not positive\n",
                    k * a->tile + infos[k]);
        return false;
    }
    return true;
}

/* Returns whether the result is right. */
static bool run(tsr_runtime *rt, int64_t n, int64_t tile, double diagonal, int64_t repeats) {
    struct matrix a = matrix_create(rt, n, tile);
    tsr_region *info =
        tsr_region_create(rt, .name = "info", .dtype = TSR_I32, .shape = TSR_SHAPE(a.side));
    tsr_partition *infos = tsr_partition_create(info, .tile = TSR_SHAPE(1));
    tsr_region *before = NULL;

    for (int64_t r = 0; r < repeats; r++) {
        matrix_fill(&a, diagonal);
        if (r == 0) before = probe_matrix(&a);
        tsr_wait(rt); /* this wait and the next are only for timing */
        double begun = seconds_now();
        factorise(&a, infos);
        tsr_wait(rt);
        double seconds = seconds_now() - begun;
        if (!was_definite(&a, info)) return false;
        if (tsr_rank(rt) == 0 && !tsr_is_dry_run(rt))
            printf("factorised in %.6f seconds, %.1f GFLOP/s\n", seconds,
                   (double)n * (double)n * (double)n / 3e9 / seconds);
    }

    double residual = probes_differ(&a, before, probe_factor(&a));
    bool right = residual <= probe_tolerance(n);
    if (tsr_rank(rt) == 0 && tsr_error(rt) == TSR_OK && !tsr_is_dry_run(rt))
        printf("the result is %s: residual %.1e\n", right ? "right" : "WRONG", residual);
    return right;
}

int main(int argc, char **argv) {
    openblas_set_num_threads(1); /* the tasks are the parallelism */
    tsr_runtime *rt = tsr_init();
    if (!rt) return 1;

    int64_t size = 2048, tile = 0, diagonal = -1, repeats = 1;
    const struct number_option options[] = {{"--size", &size, 1, 1 << 24},
                                            {"--tile", &tile, 1, 1 << 24},
                                            {"--diagonal", &diagonal, 0, INT32_MAX},
                                            {"--repeat", &repeats, 1, INT32_MAX},
                                            {0}};
    int status = options_parse(argc, argv, options, usage, tsr_rank(rt) == 0);
    if (status < 0 && tile == 0) tile = (size + 2047) / 2048 * 128;
    if (status < 0 && size > tile * MAX_TILES) {
        if (tsr_rank(rt) == 0)
            fprintf(stderr, "cholesky: --size may be at most %d times --tile\n", MAX_TILES);
        status = 2;
    }
    if (status < 0)
        status = !run(rt, size, tile, (double)(diagonal < 0 ? size : diagonal), repeats);
    return tsr_finalize(rt) == TSR_OK ? status : 1;
}
