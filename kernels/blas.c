/* The product on a CPU, by OpenBLAS, which is loaded at first use and limited to one thread for
 * each call.
 *
 * The product is computed a tile at a time. Tiles keep sizes within BLAS's ints, and bound the
 * memory in which 16-bit matrices are widened to f32. A product of few rows goes to rows.c. */
#include <errno.h>
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>

#include "base/library.h"
#include "kernels/blas_abi.h"
#include "kernels/product.h"

/* Each widened element feeds hundreds of multiplications, and the panels of A, B and C take 2, 4
 * and 8 MiB. */
enum { PANEL_M = 1024, PANEL_N = 2048, PANEL_K = 512, LONGEST_SIDE = 1 << 30 };

struct tile {
    int64_t m, n, k;
};

static struct {
    pthread_once_t once;
    struct error failure;
    struct blas_calls calls;
    sem_t slots; /* one for each thread that may be in OpenBLAS at once */
} blas = {.once = PTHREAD_ONCE_INIT};

/* Debian's build for threads has the first name. On Fedora and RHEL that is the serial build, and
 * the others are the builds on pthreads and on OpenMP. */
static const char *const files[] = {"libopenblas.so.0", "libopenblasp.so.0", "libopenblaso.so.0"};

/* Returns the build that the program is linked with, or NULL. A second build cannot be loaded
 * beside it, since the second's internal calls would resolve to the first's functions. */
static const char *linked_build(void) {
    if (!dlsym(RTLD_DEFAULT, "openblas_get_config")) return NULL;
    for (size_t f = 0; f < COUNT_OF(files); f++)
        if (dlopen(files[f], RTLD_LAZY | RTLD_NOLOAD)) return files[f];
    return NULL;
}

/* Takes the first build for threads, or else the serial one. */
static tsr_status load_best_build(struct error *error) {
    static const char *const names[] = {BLAS_CALLS(LIBRARY_NAME) NULL};
    const char *linked = linked_build();
    tsr_status status = library_load(linked ? linked : files[0], names, &blas.calls, error);
    for (size_t f = 1; !linked && f < COUNT_OF(files); f++) {
        if (!status && blas.calls.openblas_get_parallel() != BLAS_SERIAL) break;
        struct blas_calls calls;
        if (library_load(files[f], names, &calls, &(struct error){0})) continue;
        blas.calls = calls;
        status = error->status = TSR_OK;
    }
    return status;
}

/* When OpenBLAS loads, it starts a spinning thread for each further core that the loading thread
 * may use. Its environment variables would also prevent that, but setenv is not safe once threads
 * are running. */
static tsr_status load_on_one_core(struct error *error) {
    cpu_set_t usual;
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET((size_t)sched_getcpu(), &one);
    bool narrowed =
        !sched_getaffinity(0, sizeof usual, &usual) && !sched_setaffinity(0, sizeof one, &one);

    tsr_status status = load_best_build(error);
    if (narrowed) sched_setaffinity(0, sizeof usual, &usual);
    return status;
}

/* OpenBLAS has two buffers for each thread that it was built for, and may end the process if they
 * run out. A serial build is safe for concurrent callers only if it was built with USE_LOCKING,
 * which it does not report. */
static unsigned slot_count(void) {
    static const char key[] = "MAX_THREADS=";
    const char *most = strstr(blas.calls.openblas_get_config(), key);
    if (!most) return 1;
    long buffers = 2 * strtol(most + strlen(key), NULL, 10);
    return (unsigned)max64(buffers - blas.calls.openblas_get_num_threads(), 1);
}

static void load(void) {
    if (load_on_one_core(&blas.failure)) {
        error_prefix(&blas.failure, "OpenBLAS (the package libopenblas0, or openblas-threads on "
                                    "Fedora and RHEL) cannot be loaded: ");
        return;
    }
    sem_init(&blas.slots, 0, slot_count());
    blas.calls.openblas_set_num_threads(1); /* in case the program had loaded it already */
}

static void take_slot(void) {
    static atomic_flag reported = ATOMIC_FLAG_INIT;
    if (!sem_trywait(&blas.slots)) return;
    if (blas.calls.openblas_get_parallel() == BLAS_SERIAL && !atomic_flag_test_and_set(&reported))
        fputs("tessera: matrix products run one at a time, since OpenBLAS is a serial build; "
              "install libopenblas0-pthread or openblas-threads, and link with no other\n",
              stderr);
    while (sem_wait(&blas.slots) && errno == EINTR)
        continue;
}

static bool is_narrow(tsr_dtype dtype) {
    return dtype_table[dtype].size < sizeof(float);
}

/* If a matrix's pitch does not fit in an int, its tiles have one row. */
static struct tile tile_of(const struct product *p) {
    bool widens = is_narrow(p->input);
    struct tile most = {LONGEST_SIDE, LONGEST_SIDE, LONGEST_SIDE};
    if (widens) most = (struct tile){PANEL_M, PANEL_N, PANEL_K};
    if (p->c.pitch > LONGEST_SIDE) most.m = 1;
    if (!widens && p->a.pitch > LONGEST_SIDE) *(p->a.transposed ? &most.k : &most.m) = 1;
    if (!widens && p->b.pitch > LONGEST_SIDE) *(p->b.transposed ? &most.n : &most.k) = 1;
    return (struct tile){min64(p->m, most.m), min64(p->n, most.n), min64(p->k, most.k)};
}

size_t blas_scratch_size(const struct product *p) {
    struct tile tile = tile_of(p);
    int64_t inputs = is_narrow(p->input) ? (tile.m + tile.n) * tile.k : 0;
    return (size_t)(inputs + (is_narrow(p->output) ? tile.m * tile.n : 0)) * sizeof(float);
}

/* corner and widen take rows and columns of the operand, whether or not it is stored transposed. */
static struct matrix corner(struct matrix whole, tsr_dtype dtype, int64_t row, int64_t column) {
    int64_t offset = whole.transposed ? column * whole.pitch + row : row * whole.pitch + column;
    if (offset) whole.data += offset * (int64_t)tsr_dtype_size(dtype);
    return whole;
}

static struct matrix widen(struct matrix from, tsr_dtype dtype, int64_t rows, int64_t columns,
                           float *panel) {
    int64_t width = from.transposed ? rows : columns;
    for (int64_t i = 0; i < (from.transposed ? columns : rows); i++)
        row_widen(panel + i * width, from.data + i * from.pitch * (int64_t)sizeof(uint16_t), dtype,
                  width);
    return (struct matrix){(char *)panel, width, from.transposed};
}

static int form_of(struct matrix x) {
    return x.transposed ? BLAS_TRANSPOSED : BLAS_AS_IS;
}

static int pitch_of(struct matrix x, int rows, int columns) {
    if (x.transposed) return columns > 1 ? (int)x.pitch : rows;
    return rows > 1 ? (int)x.pitch : columns;
}

static void multiply_tile(const struct product *t) {
    int m = (int)t->m;
    int n = (int)t->n;
    int k = (int)t->k;
    int a_pitch = pitch_of(t->a, m, k);
    int b_pitch = pitch_of(t->b, k, n);
    int c_pitch = pitch_of(t->c, m, n);
    if (t->output == TSR_F64)
        blas.calls.cblas_dgemm(BLAS_ROW_MAJOR, form_of(t->a), form_of(t->b), m, n, k, t->alpha,
                               t->a.data, a_pitch, t->b.data, b_pitch, t->beta, t->c.data, c_pitch);
    else
        blas.calls.cblas_sgemm(BLAS_ROW_MAJOR, form_of(t->a), form_of(t->b), m, n, k,
                               (float)t->alpha, t->a.data, a_pitch, t->b.data, b_pitch,
                               (float)t->beta, t->c.data, c_pitch);
}

/* Adds to C every product with the tile of B at (l, j). */
static void multiply_strip(const struct product *p, struct tile tile, int64_t l, int64_t j,
                           float *scratch) {
    struct product t = *p;
    t.k = min64(tile.k, p->k - l);
    t.n = min64(tile.n, p->n - j);
    t.beta = l ? 1 : p->beta;
    t.b = corner(p->b, p->input, l, j);
    if (is_narrow(p->input)) t.b = widen(t.b, p->input, t.k, t.n, scratch + tile.m * tile.k);

    for (int64_t i = 0; i < p->m; i += tile.m) {
        t.m = min64(tile.m, p->m - i);
        t.a = corner(p->a, p->input, i, l);
        t.c = corner(p->c, p->output, i, j);
        if (is_narrow(p->input)) t.a = widen(t.a, p->input, t.m, t.k, scratch);
        multiply_tile(&t);
    }
}

/* Multiplies C by beta. */
static void scale(const struct product *p) {
    for (int64_t i = 0; i < p->m; i++) {
        void *row = corner(p->c, p->output, i, 0).data;
        if (p->beta == 0) memset(row, 0, (size_t)p->n * tsr_dtype_size(p->output));
        for (int64_t j = 0; p->beta != 0 && j < p->n; j++)
            if (p->output == TSR_F64)
                ((double *)row)[j] *= p->beta;
            else
                ((float *)row)[j] *= (float)p->beta;
    }
}

/* Computes alpha AB + beta C, for a C of f32 or f64. */
static void accumulate(const struct product *p, float *scratch) {
    struct tile tile = tile_of(p);
    bool has_few_rows = p->m <= FEW_ROWS && p->output == TSR_F32;
    if (p->k == 0 || has_few_rows) scale(p);
    if (has_few_rows) {
        rows_accumulate(p);
        return;
    }
    for (int64_t j = 0; j < p->n; j += tile.n)
        for (int64_t l = 0; l < p->k; l += tile.k)
            multiply_strip(p, tile, l, j, scratch);
}

static float bias_at(const struct product *p, int64_t column) {
    if (p->output == TSR_F32) return ((const float *)(const void *)p->bias)[column];
    uint16_t bits = ((const uint16_t *)(const void *)p->bias)[column];
    return p->output == TSR_F16 ? tsr_f16_to_float(bits) : tsr_bf16_to_float(bits);
}

/* x (1 + tanh u) / 2 is x / (1 + exp(-2u)), which does not cancel. */
static float activate(tsr_activation activation, float x) {
    if (activation == TSR_GELU) return x / (1 + expf(-1.5957691216f * x * (1 + 0.044715f * x * x)));
    return activation == TSR_RELU && x < 0 ? 0 : x;
}

/* Applies the bias and the activation to f32 sums, and stores them in C. `sums` may be C itself. */
static void finish(const struct product *p, struct matrix sums) {
    for (int64_t i = 0; i < p->m; i++) {
        float *row = (void *)corner(sums, TSR_F32, i, 0).data;
        for (int64_t j = 0; (p->bias || p->activation) && j < p->n; j++)
            row[j] = activate(p->activation, p->bias ? row[j] + bias_at(p, j) : row[j]);
        if (is_narrow(p->output))
            row_narrow(corner(p->c, p->output, i, 0).data, row, p->output, p->n);
    }
}

/* The tile of a 16-bit C at (i, j) is summed in f32, and rounded once. */
static void multiply_narrow(const struct product *p, struct tile tile, int64_t i, int64_t j,
                            float *scratch) {
    struct product t = *p;
    t.m = min64(tile.m, p->m - i);
    t.n = min64(tile.n, p->n - j);
    if (p->k) t.a = corner(p->a, p->input, i, 0);
    if (p->k) t.b = corner(p->b, p->input, 0, j);
    t.c = corner(p->c, p->output, i, j);
    if (p->bias) t.bias += j * (int64_t)sizeof(uint16_t);

    struct product wide = t;
    wide.output = TSR_F32;
    wide.c = p->beta == 0 ? (struct matrix){(char *)scratch, t.n, false}
                          : widen(t.c, p->output, t.m, t.n, scratch);
    accumulate(&wide, scratch + tile.m * tile.n);
    finish(&t, wide.c);
}

static void multiply(const struct product *p, float *scratch) {
    if (!is_narrow(p->output)) {
        accumulate(p, scratch);
        if (p->bias || p->activation) finish(p, p->c);
        return;
    }
    struct tile tile = tile_of(p);
    for (int64_t i = 0; i < p->m; i += tile.m)
        for (int64_t j = 0; j < p->n; j += tile.n)
            multiply_narrow(p, tile, i, j, scratch);
}

tsr_status blas_multiply(const struct product *product, void *scratch, struct error *error) {
    pthread_once(&blas.once, load);
    if (blas.failure.status) return error_set(error, blas.failure.status, "%s", blas.failure.text);

    take_slot();
    /* A build on OpenMP keeps a count of threads for each caller. */
    if (blas.calls.openblas_get_parallel() == BLAS_ON_OPENMP)
        blas.calls.openblas_set_num_threads(1);
    for (int64_t index = 0; index < product_count(product); index++) {
        struct product one = product_at(product, product->batch_dims, index);
        multiply(&one, scratch);
    }
    sem_post(&blas.slots);
    return TSR_OK;
}
