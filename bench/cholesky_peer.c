/* What cholesky's peers on the CPU share: the command line, the tiles, the kernels and the check.
 */
#include "cholesky_peer.h"
#include "options.h"

#include <cblas.h>
#include <lapacke.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { HUGE_PAGE = 2 << 20, LINE_CELLS = 8, MOST_ROWS = 1 << 16 };

void tile_potrf(const struct tile *a) {
    LAPACKE_dpotrf_work(LAPACK_COL_MAJOR, 'L', a->rows, a->data, a->pitch);
}

void tile_trsm(const struct tile *b, const struct tile *l) {
    cblas_dtrsm(CblasColMajor, CblasRight, CblasLower, CblasTrans, CblasNonUnit, b->rows,
                b->columns, 1, l->data, l->pitch, b->data, b->pitch);
}

void tile_syrk(const struct tile *c, const struct tile *a) {
    cblas_dsyrk(CblasColMajor, CblasLower, CblasNoTrans, c->rows, a->columns, -1, a->data, a->pitch,
                1, c->data, c->pitch);
}

void tile_gemm(const struct tile *c, const struct tile *a, const struct tile *b) {
    cblas_dgemm(CblasColMajor, CblasNoTrans, CblasTrans, c->rows, c->columns, a->columns, -1,
                a->data, a->pitch, b->data, b->pitch, 1, c->data, c->pitch);
}

static void *allocate(size_t size) {
    size = (size + HUGE_PAGE - 1) / HUGE_PAGE * HUGE_PAGE;
    void *data = aligned_alloc(HUGE_PAGE, size);
    if (!data) {
        fputs("cholesky: out of memory\n", stderr);
        exit(1);
    }
    madvise(data, size, MADV_HUGEPAGE);
    return data;
}

static int extent(const struct tiles *a, int i) {
    return (int)(i + 1 < a->side ? a->tile : a->n - i * a->tile);
}

/* Each tile is contiguous. All tiles lie in one allocation, which starts with the first tile. */
static struct tiles tiles_create(int64_t n, int64_t tile) {
    struct tiles a = {n, tile, (int)((n + tile - 1) / tile), NULL};
    int pitch = (int)(tile + LINE_CELLS - 1) / LINE_CELLS * LINE_CELLS;
    size_t side = (size_t)a.side;
    double *next = allocate(side * (side + 1) / 2 * (size_t)(tile * pitch) * sizeof *next);
    a.at = allocate(side * side * sizeof *a.at);
    for (int j = 0; j < a.side; j++)
        for (int i = j; i < a.side; i++, next += tile * pitch)
            *tile_at(&a, i, j) = (struct tile){next, extent(&a, i), extent(&a, j), pitch};
    return a;
}

static double *entry(const struct tiles *a, int i, int j) {
    int size = (int)a->tile;
    const struct tile *tile = tile_at(a, i / size, j / size);
    return &tile->data[(int64_t)(j % size) * tile->pitch + i % size];
}

static void fill(const struct tiles *a) {
    for (int j = 0; j < a->n; j++)
        for (int i = j; i < a->n; i++)
            *entry(a, i, j) = matrix_entry(i, j, (double)a->n);
}

/* Compares A x with L L'x. */
static bool is_right(const struct tiles *l) {
    static double before[MOST_ROWS], after[MOST_ROWS];
    double norm = 0, distance = 0;
    for (int j = 0; j < l->n; j++) {
        double half = 0;
        for (int i = j; i < l->n; i++)
            half += *entry(l, i, j) * probe_entry(i);
        for (int i = j; i < l->n; i++) {
            double a = matrix_entry(i, j, (double)l->n);
            before[i] += a * probe_entry(j);
            if (i > j) before[j] += a * probe_entry(i);
            after[i] += *entry(l, i, j) * half;
        }
        norm = hypot(norm, before[j]);
        distance = hypot(distance, before[j] - after[j]);
    }
    return distance / norm <= probe_tolerance(l->n);
}

int main(int argc, char **argv) {
    int64_t size = 2048, tile = 128, repeats = 1;
    const struct number_option options[] = {{"--size", &size, 1, MOST_ROWS},
                                            {"--tile", &tile, 16, MOST_ROWS},
                                            {"--repeat", &repeats, 1, INT32_MAX},
                                            {0}};
    int status =
        options_parse(argc, argv, options, "Options: [--size N] [--tile N] [--repeat N]\n", true);
    if (status >= 0) return status;

    openblas_set_num_threads(1);
    struct tiles a = tiles_create(size, tile);
    for (int64_t r = 0; r < repeats; r++) {
        fill(&a);
        printf("factorised in %.6f seconds\n", peer_factorise(&a));
    }
    bool right = is_right(&a);
    printf("the result is %s\n", right ? "right" : "WRONG");
    free(a.at->data);
    free(a.at);
    return !right;
}
