/* The product on a CPU, by OpenBLAS, which is loaded at first use and kept to one thread a call.
 *
 * It goes a tile at a time. Tiles keep sizes within BLAS's ints, and bound the memory in which
 * 16-bit inputs are widened. */
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>

#include "base/library.h"
#include "kernels/blas_abi.h"
#include "kernels/product.h"

/* Each widened element feeds hundreds of multiplications, and the two panels take 6 MiB. */
enum { PANEL_M = 1024, PANEL_N = 2048, PANEL_K = 512, LONGEST_SIDE = 1 << 30 };

struct tile {
    int64_t m, n, k;
};

static struct {
    pthread_once_t once;
    struct error failure;
    struct blas_calls calls;
    sem_t seats; /* one for each thread that may be inside at once */
} blas = {.once = PTHREAD_ONCE_INIT};

/* As it loads, OpenBLAS starts a spinning thread for each further core that the loading thread may
 * use. Its variables would stop that too, but setting one is not safe once threads run. */
static tsr_status load_on_one_core(struct error *error) {
    static const char *const names[] = {BLAS_CALLS(LIBRARY_NAME) NULL};
    cpu_set_t usual;
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET((size_t)sched_getcpu(), &one);
    bool narrowed =
        !sched_getaffinity(0, sizeof usual, &usual) && !sched_setaffinity(0, sizeof one, &one);

    tsr_status status = library_load("libopenblas.so.0", names, &blas.calls, error);
    if (narrowed) sched_setaffinity(0, sizeof usual, &usual);
    return status;
}

/* OpenBLAS has two buffers for each thread that it was built for, and may end the process if they
 * run out. A build for no threads need not be safe for two callers. */
static unsigned seat_count(void) {
    static const char key[] = "MAX_THREADS=";
    const char *most = strstr(blas.calls.openblas_get_config(), key);
    if (!most) return 1;
    long buffers = 2 * strtol(most + strlen(key), NULL, 10);
    return (unsigned)max64(buffers - blas.calls.openblas_get_num_threads(), 1);
}

static void load(void) {
    if (load_on_one_core(&blas.failure)) {
        error_prefix(&blas.failure, "OpenBLAS (the package libopenblas0) cannot be loaded: ");
        return;
    }
    sem_init(&blas.seats, 0, seat_count());
    blas.calls.openblas_set_num_threads(1); /* in case the program had loaded it already */
}

static bool widens(const struct product *product) {
    return product->input != product->output;
}

/* A pitch that is too long for an int is got round by taking one row at a time. */
static struct tile tile_of(const struct product *p) {
    struct tile most = {LONGEST_SIDE, LONGEST_SIDE, LONGEST_SIDE};
    if (widens(p)) most = (struct tile){PANEL_M, PANEL_N, PANEL_K};
    if (p->c.pitch > LONGEST_SIDE || (!widens(p) && p->a.pitch > LONGEST_SIDE)) most.m = 1;
    if (!widens(p) && p->b.pitch > LONGEST_SIDE) most.k = 1;
    return (struct tile){min64(p->m, most.m), min64(p->n, most.n), min64(p->k, most.k)};
}

size_t blas_scratch_size(const struct product *product) {
    struct tile tile = tile_of(product);
    return widens(product) ? (size_t)((tile.m + tile.n) * tile.k) * sizeof(float) : 0;
}

static struct matrix corner(struct matrix whole, tsr_dtype dtype, int64_t row, int64_t column) {
    whole.data += (row * whole.pitch + column) * (int64_t)tsr_dtype_size(dtype);
    return whole;
}

static struct matrix widen(struct matrix from, tsr_dtype dtype, int64_t rows, int64_t columns,
                           float *panel) {
    float (*convert)(uint16_t) = dtype == TSR_F16 ? tsr_f16_to_float : tsr_bf16_to_float;
    for (int64_t i = 0; i < rows; i++) {
        const uint16_t *row = (const void *)corner(from, dtype, i, 0).data;
        for (int64_t j = 0; j < columns; j++)
            panel[i * columns + j] = convert(row[j]);
    }
    return (struct matrix){(char *)panel, columns};
}

static void multiply_tile(const struct product *t) {
    int m = (int)t->m;
    int n = (int)t->n;
    int k = (int)t->k;
    int a_pitch = m > 1 ? (int)t->a.pitch : k;
    int b_pitch = k > 1 ? (int)t->b.pitch : n;
    int c_pitch = m > 1 ? (int)t->c.pitch : n;
    if (t->output == TSR_F64)
        blas.calls.cblas_dgemm(BLAS_ROW_MAJOR, BLAS_AS_IS, BLAS_AS_IS, m, n, k, 1, t->a.data,
                               a_pitch, t->b.data, b_pitch, !t->overwrite, t->c.data, c_pitch);
    else
        blas.calls.cblas_sgemm(BLAS_ROW_MAJOR, BLAS_AS_IS, BLAS_AS_IS, m, n, k, 1, t->a.data,
                               a_pitch, t->b.data, b_pitch, !t->overwrite, t->c.data, c_pitch);
}

/* All that the tile of B at (l, j) adds to C. */
static void multiply_strip(const struct product *p, struct tile tile, int64_t l, int64_t j,
                           float *scratch) {
    struct product t = *p;
    t.k = min64(tile.k, p->k - l);
    t.n = min64(tile.n, p->n - j);
    t.overwrite = p->overwrite && l == 0;
    t.b = corner(p->b, p->input, l, j);
    if (widens(p)) t.b = widen(t.b, p->input, t.k, t.n, scratch + tile.m * tile.k);

    for (int64_t i = 0; i < p->m; i += tile.m) {
        t.m = min64(tile.m, p->m - i);
        t.a = corner(p->a, p->input, i, l);
        t.c = corner(p->c, p->output, i, j);
        if (widens(p)) t.a = widen(t.a, p->input, t.m, t.k, scratch);
        multiply_tile(&t);
    }
}

static void clear(const struct product *p) {
    for (int64_t i = 0; i < p->m; i++)
        memset(corner(p->c, p->output, i, 0).data, 0, (size_t)p->n * tsr_dtype_size(p->output));
}

tsr_status blas_multiply(const struct product *product, void *scratch, struct error *error) {
    if (product->k == 0) {
        if (product->overwrite) clear(product);
        return TSR_OK;
    }
    pthread_once(&blas.once, load);
    if (blas.failure.status) return error_set(error, blas.failure.status, "%s", blas.failure.text);

    while (sem_wait(&blas.seats) && errno == EINTR)
        continue;
    /* A build on OpenMP keeps a count of threads for each caller. */
    if (blas.calls.openblas_get_parallel() == BLAS_ON_OPENMP)
        blas.calls.openblas_set_num_threads(1);

    struct tile tile = tile_of(product);
    for (int64_t j = 0; j < product->n; j += tile.n)
        for (int64_t l = 0; l < product->k; l += tile.k)
            multiply_strip(product, tile, l, j, scratch);
    sem_post(&blas.seats);
    return TSR_OK;
}
