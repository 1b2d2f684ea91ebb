/* Products of f32 or f64 by OpenBLAS, which is loaded at first use and limited to one thread for
 * each call. They are computed a tile at a time, which keeps sizes within BLAS's ints. */
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>

#include "base/library.h"
#include "kernels/blas_abi.h"
#include "kernels/product.h"

enum { LONGEST_SIDE = 1 << 30 };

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

/* If a matrix's pitch does not fit in an int, its tiles have one row. */
static struct tile tile_of(const struct product *p) {
    struct tile most = {LONGEST_SIDE, LONGEST_SIDE, LONGEST_SIDE};
    if (p->c.pitch > LONGEST_SIDE) most.m = 1;
    if (p->a.pitch > LONGEST_SIDE) *(p->a.transposed ? &most.k : &most.m) = 1;
    if (p->b.pitch > LONGEST_SIDE) *(p->b.transposed ? &most.n : &most.k) = 1;
    return most;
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
static void multiply_strip(const struct product *p, struct tile tile, int64_t l, int64_t j) {
    struct product t = *p;
    t.k = min64(tile.k, p->k - l);
    t.n = min64(tile.n, p->n - j);
    t.beta = l ? 1 : p->beta;
    t.b = matrix_at(p->b, p->input, l, j);
    for (int64_t i = 0; i < p->m; i += tile.m) {
        t.m = min64(tile.m, p->m - i);
        t.a = matrix_at(p->a, p->input, i, l);
        t.c = matrix_at(p->c, p->output, i, j);
        multiply_tile(&t);
    }
}

tsr_status blas_load(struct error *error) {
    pthread_once(&blas.once, load);
    return blas.failure.status ? error_set(error, blas.failure.status, "%s", blas.failure.text)
                               : TSR_OK;
}

const char *blas_file(void) {
    Dl_info info = {0};
    dladdr((void *)blas.calls.openblas_get_config, &info);
    return info.dli_fname;
}

void blas_enter(void) {
    take_slot();
    /* A build on OpenMP keeps a count of threads for each caller. */
    if (blas.calls.openblas_get_parallel() == BLAS_ON_OPENMP)
        blas.calls.openblas_set_num_threads(1);
}

void blas_leave(void) {
    sem_post(&blas.slots);
}

void blas_multiply(const struct product *product) {
    struct tile tile = tile_of(product);
    blas_enter();
    for (int64_t j = 0; j < product->n; j += tile.n)
        for (int64_t l = 0; l < product->k; l += tile.k)
            multiply_strip(product, tile, l, j);
    blas_leave();
}
