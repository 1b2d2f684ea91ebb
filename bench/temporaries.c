/* y = x + 1 on each step, into a new region as an array library does it, and into one of two
 * regions that are reused. The results are checked. */
#include "options.h"
#include "support.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/resource.h>
#include <tsr_runtime.h>

static const char usage[] = "usage: temporaries [--steps N] [--elements N]\n";

enum { REPEATS = 5 };

struct program {
    tsr_runtime *rt;
    tsr_mesh *mesh;
    tsr_task *add_one;
    int64_t steps, elements;
};

static tsr_status add_one(tsr_call *call) {
    tsr_view x = tsr_call_view(call, 0), y = tsr_call_view(call, 1);
    const int32_t *from = x.data;
    int32_t *to = y.data;
    for (int64_t i = 0, count = y.hi[0] - y.lo[0]; i < count; i++)
        to[i] = from[i] + 1;
    return TSR_OK;
}

/* Each region has a name of its own. */
static tsr_region *make(const struct program *p, int64_t number) {
    char name[16] = "t";
    for (int at = 1; number; number /= 10)
        name[at++] = (char)('0' + number % 10);
    return tsr_region_create(p->rt, .name = name, .dtype = TSR_I32,
                             .shape = TSR_SHAPE(p->elements));
}

/* Returns the microseconds of a step, or -1 if the result is wrong. */
static double time_steps(const struct program *p, bool makes_regions) {
    tsr_region *x = make(p, 0), *y = make(p, 1);
    double start = seconds_now();
    for (int64_t step = 0; step < p->steps; step++) {
        if (makes_regions) {
            tsr_region_destroy(y);
            y = make(p, step + 2);
        }
        tsr_index_launch(p->rt, .task = p->add_one,
                         .access = TSR_ACCESS(TSR_READ(tsr_shard(x, p->mesh, "x")),
                                              TSR_WRITE(tsr_shard(y, p->mesh, "x"))));
        tsr_region *result = y;
        y = x;
        x = result;
    }
    tsr_wait(p->rt);
    double elapsed = seconds_now() - start;
    int32_t last = 0;
    tsr_region_read(tsr_subregion(x, TSR_POINT(p->elements - 1), TSR_POINT(p->elements)), &last,
                    sizeof last);
    tsr_region_destroy(x);
    tsr_region_destroy(y);
    return last == p->steps ? 1e6 * elapsed / (double)p->steps : -1;
}

static bool run(struct program *p) {
    p->mesh = tsr_mesh_create(
        p->rt, .axes = TSR_AXES({"x", (int64_t)tsr_rank_count(p->rt) * tsr_worker_count(p->rt)}));
    p->add_one = tsr_task_create(p->rt, .name = "add_one", .cpu = add_one);
    double best[2];
    for (int turn = 0; turn < 2 * REPEATS; turn++) {
        double time = time_steps(p, turn % 2);
        if (time < 0) {
            fputs("temporaries: the result is wrong\n", stderr);
            return false;
        }
        if (turn < 2 || time < best[turn % 2]) best[turn % 2] = time;
    }
    struct rusage use;
    getrusage(RUSAGE_SELF, &use);
    if (tsr_rank(p->rt) == 0)
        printf("%" PRId64
               " elements: %.2f us a step on reused regions, %.2f on new ones; at most %ld MiB\n",
               p->elements, best[0], best[1], use.ru_maxrss / 1024);
    return true;
}

int main(int argc, char **argv) {
    struct program program = {.steps = 10000, .elements = 65536};
    const struct number_option options[] = {{"--steps", &program.steps, 1, INT32_MAX},
                                            {"--elements", &program.elements, 1, 1LL << 40},
                                            {0}};
    int status = options_parse(argc, argv, options, usage, true);
    if (status >= 0) return status;
    program.rt = tsr_init();
    bool right = program.rt && run(&program);
    return tsr_finalize(program.rt) || !right;
}
