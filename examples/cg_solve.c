/* The iteration. Dot products are reductions into regions of one element, which later tasks read,
 * so the program need not wait for them. The program launches a burst of iterations, and then
 * checks each for convergence. */
#include "cg.h"
#include "cg_kernels.h"

#include <math.h>

enum { LONGEST_BURST = 16 };

static const double zero = 0;

struct solver {
    tsr_runtime *rt;
    const struct system *system;
    tsr_task *inner, *outer, *advance, *turn, *subtract;
    tsr_partition *x, *r, *p, *q, *b, *end;
    tsr_region *pq, *rr[2];
    double threshold;
};

/* The dot products of one iteration, and the futures of their asynchronous reads. */
struct dot_products {
    double pq, rr;
    tsr_future *pq_read, *rr_read;
};

/* ---- Tasks ---- */

static tsr_status inner_cpu(tsr_call *call) {
    struct inner k = inner_of(call);
    *k.dot += inner_loop(k, 0, 1);
    return TSR_OK;
}

static tsr_status outer_cpu(tsr_call *call) {
    struct outer k = outer_of(call);
    *k.dot += outer_loop(k, 0, 1);
    return TSR_OK;
}

static tsr_status advance_cpu(tsr_call *call) {
    struct advance k = advance_of(call);
    *k.dot += advance_loop(k, 0, 1);
    return TSR_OK;
}

static tsr_status turn_cpu(tsr_call *call) {
    turn_loop(turn_of(call), 0, 1);
    return TSR_OK;
}

static tsr_status subtract_cpu(tsr_call *call) {
    struct subtract k = subtract_of(call);
    *k.dot += subtract_loop(k, 0, 1);
    return TSR_OK;
}

#define TASK(rt, kernel)                                                                           \
    tsr_task_create(rt, .name = #kernel, .cpu = kernel##_cpu, .cuda = IF_CUDA(kernel##_cuda))

/* ---- Launches ---- */

/* q = A p, and p . q. The ghosts travel while the inner entries are multiplied. */
static void multiply(const struct solver *s) {
    tsr_region_fill(s->pq, TSR_VALUE(zero));
    tsr_index_launch(s->rt, .task = s->inner,
                     .access =
                         TSR_ACCESS(TSR_READ(s->end), TSR_READ(s->system->inner), TSR_READ(s->p),
                                    TSR_WRITE(s->q), TSR_REDUCE(s->pq, TSR_SUM)));
    tsr_index_launch(s->rt, .task = s->outer,
                     .access = TSR_ACCESS(
                         TSR_READ(s->system->outer), TSR_READ(s->system->ghosts, .packed = true),
                         TSR_READ(s->p), TSR_READ_WRITE(s->q), TSR_REDUCE(s->pq, TSR_SUM)));
}

/* r = b - A x. Waits for r . r, which is also left in rr[0]. */
static double find_residual(const struct solver *s) {
    double rr = NAN;
    tsr_copy(s->p, s->x);
    multiply(s);
    tsr_region_fill(s->rr[0], TSR_VALUE(zero));
    tsr_index_launch(s->rt, .task = s->subtract,
                     .access = TSR_ACCESS(TSR_READ(s->b), TSR_READ(s->q), TSR_WRITE(s->r),
                                          TSR_REDUCE(s->rr[0], TSR_SUM)));
    tsr_region_read(s->rr[0], &rr, sizeof rr);
    return rr;
}

static void launch_iteration(const struct solver *s, int64_t number,
                             struct dot_products *dot_products) {
    tsr_region *rr = s->rr[number % 2], *new_rr = s->rr[(number + 1) % 2];
    multiply(s);
    tsr_region_fill(new_rr, TSR_VALUE(zero));
    tsr_index_launch(s->rt, .task = s->advance, .args = TSR_VALUE(s->threshold),
                     .access = TSR_ACCESS(TSR_READ(s->p), TSR_READ(s->q), TSR_READ(rr),
                                          TSR_READ(s->pq), TSR_READ_WRITE(s->x),
                                          TSR_READ_WRITE(s->r), TSR_REDUCE(new_rr, TSR_SUM)));
    tsr_index_launch(
        s->rt, .task = s->turn,
        .access = TSR_ACCESS(TSR_READ(s->r), TSR_READ(rr), TSR_READ(new_rr), TSR_READ_WRITE(s->p)));
    dot_products->pq_read =
        tsr_region_read_async(s->pq, &dot_products->pq, sizeof dot_products->pq);
    dot_products->rr_read =
        tsr_region_read_async(new_rr, &dot_products->rr, sizeof dot_products->rr);
}

/* ---- The loop ---- */

/* Every rank reads the same bits, so all ranks reach the same state. */
static enum solver_state check_convergence(const struct solver *s,
                                           const struct dot_products *dot_products) {
    if (tsr_error(s->rt) != TSR_OK) return FAILED;
    if (dot_products->pq <= 0) return INDEFINITE;
    if (!isfinite(dot_products->pq) || !isfinite(dot_products->rr)) return OVERFLOWED;
    return dot_products->rr <= s->threshold ? CONVERGED : RUNNING;
}

/* Bursts shorten as the end nears, to one iteration for each halving that r . r still needs. */
static void iterate(const struct solver *s, double rr, int64_t most, struct solution *solution) {
    struct dot_products burst[LONGEST_BURST];
    while (solution->state == RUNNING && solution->iterations < most) {
        double halvings = fmax(1, fmin(logb(rr / s->threshold), LONGEST_BURST));
        int count = (int)fmin(halvings, (double)(most - solution->iterations));
        for (int i = 0; i < count; i++)
            launch_iteration(s, solution->iterations + i, &burst[i]);
        /* Waiting for the last iteration first makes the program sleep only once. */
        for (int i = count; i-- > 0;) {
            tsr_future_wait(burst[i].rr_read);
            tsr_future_wait(burst[i].pq_read);
        }
        for (int i = 0; i < count && solution->state == RUNNING; i++, solution->iterations++) {
            solution->state = check_convergence(s, &burst[i]);
            rr = burst[i].rr;
        }
    }
}

static tsr_region *scalar(tsr_runtime *rt, const char *name) {
    return tsr_region_create(rt, .name = name, .dtype = TSR_F64, .shape = TSR_SHAPE(1));
}

struct solution cg_solve(tsr_runtime *rt, const struct system *system, double aim, int64_t most) {
    struct solver s = {
        .rt = rt,
        .system = system,
        .inner = TASK(rt, inner),
        .outer = TASK(rt, outer),
        .advance = TASK(rt, advance),
        .turn = TASK(rt, turn),
        .subtract = TASK(rt, subtract),
        .x = tsr_fields(system->vectors, "x"),
        .r = tsr_fields(system->vectors, "r"),
        .p = tsr_fields(system->vectors, "p"),
        .q = tsr_fields(system->vectors, "q"),
        .b = tsr_fields(system->vectors, "b"),
        .end = tsr_fields(system->vectors, "end"),
        .pq = scalar(rt, "pq"),
        .rr = {scalar(rt, "even rr"), scalar(rt, "odd rr")},
    };
    double first = find_residual(&s);
    s.threshold = aim * aim * first;
    tsr_copy(s.p, s.r);

    struct solution solution = {.norm = sqrt(first)};
    if (first == 0) solution.state = SINGULAR;
    double begun = seconds_now();
    iterate(&s, first, most, &solution);
    solution.seconds = seconds_now() - begun;
    solution.residual = sqrt(find_residual(&s) / first);

    tsr_region_destroy(s.pq);
    tsr_region_destroy(s.rr[0]);
    if (tsr_region_destroy(s.rr[1]) != TSR_OK) solution.state = FAILED;
    return solution;
}
