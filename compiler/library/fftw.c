/* Transforms by FFTW, which is loaded at first use. Plans are estimated, and never timed, so they
 * are the same in every run. */
#include <pthread.h>

#include "base/base.h"
#include "base/library.h"
#include "compiler/library/fft.h"

struct extent {
    size_t count, from_stride, to_stride; /* FFTW has them signed */
};

enum { FFTW_PRESERVE_INPUT = 1 << 4, FFTW_ESTIMATE = 1 << 6, PLANS_KEPT = 256 };

// clang-format off
#define PROBLEM int, const struct extent *, int, const struct extent *, const void *, void *
#define FFTW_CALLS(X) \
    X(void, make_planner_thread_safe, (void)) \
    X(void *, plan_guru64_dft, (PROBLEM, int, unsigned)) \
    X(void *, plan_guru64_dft_r2c, (PROBLEM, unsigned)) \
    X(void *, plan_guru64_dft_c2r, (PROBLEM, unsigned)) \
    X(void, execute_dft, (void *, const void *, void *)) \
    X(void, execute_dft_r2c, (void *, const void *, void *)) \
    X(void, execute_dft_c2r, (void *, const void *, void *)) \
    X(void, destroy_plan, (void *))
#define FLOAT_NAME(result, name, parameters) "fftwf_" #name,
#define DOUBLE_NAME(result, name, parameters) "fftw_" #name,

/* There is one for each precision. Whoever runs a plan holds the lock for reading. */
static struct fftw {
    struct { FFTW_CALLS(LIBRARY_FIELD) } calls;
    bool is_loaded;
    pthread_rwlock_t lock;
    struct table plans;
} libraries[2] = {{.lock = PTHREAD_RWLOCK_INITIALIZER}, {.lock = PTHREAD_RWLOCK_INITIALIZER}};
// clang-format on

/* The program may be making plans of its own, on any thread. */
static void load(void) {
    static const char *const files[] = {"libfftw3f_threads.so.3", "libfftw3_threads.so.3"};
    const char *const *names[] = {(const char *const[]){FFTW_CALLS(FLOAT_NAME) NULL},
                                  (const char *const[]){FFTW_CALLS(DOUBLE_NAME) NULL}};
    for (int l = 0; l < 2; l++) {
        struct fftw *fftw = &libraries[l];
        fftw->is_loaded = !library_load(files[l], names[l], &fftw->calls, &(struct error){0});
        if (fftw->is_loaded) fftw->calls.make_planner_thread_safe();
    }
}

static void *make_plan(const struct fftw *fftw, const struct fft_batch *batch) {
    struct extent along = {batch->length, batch->from.along, batch->to.along};
    struct extent across = {batch->count, batch->from.across, batch->to.across};
    unsigned flags = FFTW_ESTIMATE | FFTW_PRESERVE_INPUT;
    if (!batch->is_real)
        return fftw->calls.plan_guru64_dft(1, &along, 1, &across, batch->from.data, batch->to.data,
                                           batch->is_inverse ? 1 : -1, flags);
    return (batch->is_inverse ? fftw->calls.plan_guru64_dft_c2r : fftw->calls.plan_guru64_dft_r2c)(
        1, &along, 1, &across, batch->from.data, batch->to.data, flags);
}

static void destroy_plan(void *fftw, void *plan) {
    ((struct fftw *)fftw)->calls.destroy_plan(plan);
}

/* Returns false if there is no plan for this problem, and none can be made. */
static bool add_plan(struct fftw *fftw, struct digest key, const struct fft_batch *batch) {
    pthread_rwlock_wrlock(&fftw->lock);
    if (fftw->plans.count >= PLANS_KEPT) table_clear(&fftw->plans, destroy_plan, fftw);
    void *plan = table_find(&fftw->plans, key);
    if (!plan && (plan = make_plan(fftw, batch))) table_insert(&fftw->plans, key, plan);
    pthread_rwlock_unlock(&fftw->lock);
    return plan;
}

bool fft_by_fftw(const struct fft_batch *batch) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    struct fftw *fftw = &libraries[batch->is_double];
    /* A plan serves only arrays that are aligned as those that it was made for. */
    size_t problem[] = {batch->is_real,
                        batch->is_inverse,
                        batch->count,
                        batch->length,
                        batch->from.along,
                        batch->from.across,
                        batch->to.along,
                        batch->to.across,
                        (uintptr_t)batch->from.data % 16,
                        (uintptr_t)batch->to.data % 16};
    struct digest key = digest_bytes(DIGEST_EMPTY, problem, sizeof problem);
    if (!fftw->is_loaded) return false;
    do {
        pthread_rwlock_rdlock(&fftw->lock);
        void *plan = table_find(&fftw->plans, key);
        if (plan)
            (!batch->is_real ? fftw->calls.execute_dft
             : batch->is_inverse
                 ? fftw->calls.execute_dft_c2r
                 : fftw->calls.execute_dft_r2c)(plan, batch->from.data, batch->to.data);
        pthread_rwlock_unlock(&fftw->lock);
        if (plan) return true;
    } while (add_plan(fftw, key, batch));
    return false;
}
