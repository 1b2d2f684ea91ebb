/* What a rank spends on a loop of launches, in a job whose points and data grow with its ranks.
 * It is meant for tsr-launch --dry-run, where that is all that a rank does. */
#include "options.h"
#include "support.h"

#include <malloc.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

static const char usage[] =
    "usage: scale KIND [--iterations N]\n"
    "  stencil   2-D, with four blocks for each rank\n"
    "  periodic  the same on a torus\n"
    "  summed    the stencil, and a sum over all ranks that each step reads\n"
    "  gemm      a reduce_scatter and an all_gather along tp=8, while dp grows\n"
    "  square    the same, while both axes grow\n"
    "  none      no launch, to weigh a real job\n";

enum { BLOCK = 256, ROUNDS = 9 };

struct program {
    tsr_runtime *rt;
    tsr_task *task;
    tsr_partition *own[2], *near[2];
    tsr_region *sum[2], *a, *b, *c, *y;
    tsr_mesh *mesh;
};

static tsr_status nothing(tsr_call *call) {
    (void)call;
    return TSR_OK;
}

static tsr_region *matrix(const struct program *p, const char *name, int64_t rows,
                          int64_t columns) {
    return tsr_region_create(p->rt, .name = name, .dtype = TSR_F32,
                             .shape = TSR_SHAPE(rows, columns));
}

/* The greatest divisor of the number of ranks that is no more than `most`. */
static int divisor(const struct program *p, int most) {
    while (tsr_rank_count(p->rt) % most)
        most--;
    return most;
}

static int root(const struct program *p) {
    return divisor(p, (int)sqrt(tsr_rank_count(p->rt)));
}

static void make_blocks(struct program *p, bool periodic) {
    tsr_coords blocks = TSR_SHAPE(root(p), tsr_rank_count(p->rt) / root(p) * INT64_C(4));
    for (int k = 0; k < 2; k++) {
        tsr_region *u = matrix(p, "u", blocks.at[0] * BLOCK, blocks.at[1] * BLOCK);
        p->own[k] = tsr_partition_create(u, .blocks = blocks);
        p->near[k] = tsr_partition_create(u, .blocks = blocks, .halo = TSR_SHAPE(1, 1),
                                          .periodic = periodic);
        p->sum[k] = matrix(p, "sum", 1, 1);
    }
}

static void make_plate(struct program *p) {
    make_blocks(p, false);
}

static void make_torus(struct program *p) {
    make_blocks(p, true);
}

static void make_matrices(struct program *p, int64_t tp) {
    int64_t dp = tsr_rank_count(p->rt) / tp;
    p->mesh = tsr_mesh_create(p->rt, .axes = TSR_AXES({"dp", dp}, {"tp", tp}));
    p->a = matrix(p, "A", dp * BLOCK, tp * BLOCK);
    p->b = matrix(p, "B", tp * BLOCK, tp * BLOCK);
    p->c = matrix(p, "C", dp * BLOCK, tp * BLOCK);
    p->y = matrix(p, "Y", dp * BLOCK, tp * BLOCK);
    tsr_index_launch(p->rt, .task = p->task,
                     .access = TSR_ACCESS(TSR_WRITE(tsr_shard(p->b, p->mesh, "tp,*"))));
}

static void make_tall(struct program *p) {
    make_matrices(p, divisor(p, 8));
}

static void make_square(struct program *p) {
    make_matrices(p, root(p));
}

/* Each of these functions makes one iteration of its loop, and returns the number of launches. */

static int iterate_stencil(const struct program *p) {
    for (int k = 0; k < 2; k++)
        tsr_index_launch(p->rt, .task = p->task,
                         .access = TSR_ACCESS(TSR_READ(p->near[k]), TSR_WRITE(p->own[!k])));
    return 2;
}

static int iterate_summed(const struct program *p) {
    for (int k = 0; k < 2; k++)
        tsr_index_launch(p->rt, .task = p->task,
                         .access =
                             TSR_ACCESS(TSR_READ(p->near[k]), TSR_WRITE(p->own[!k]),
                                        TSR_READ(p->sum[k]), TSR_REDUCE(p->sum[!k], TSR_SUM)));
    return 2;
}

static int iterate_gemm(const struct program *p) {
    tsr_index_launch(p->rt, .task = p->task,
                     .access = TSR_ACCESS(TSR_READ(tsr_shard(p->a, p->mesh, "dp,tp")),
                                          TSR_READ(tsr_shard(p->b, p->mesh, "tp,*")),
                                          TSR_REDUCE(tsr_shard(p->c, p->mesh, "dp,*"), TSR_SUM)));
    tsr_index_launch(p->rt, .task = p->task,
                     .access = TSR_ACCESS(TSR_READ_WRITE(tsr_shard(p->c, p->mesh, "dp,tp"))));
    tsr_index_launch(p->rt, .task = p->task,
                     .access = TSR_ACCESS(TSR_READ(tsr_shard(p->c, p->mesh, "dp,*")),
                                          TSR_WRITE(tsr_shard(p->y, p->mesh, "dp,tp"))));
    return 3;
}

static const struct kind {
    const char *name;
    void (*make)(struct program *program);
    int (*iterate)(const struct program *program);
} kinds[] = {{"stencil", make_plate, iterate_stencil},
             {"periodic", make_torus, iterate_stencil},
             {"summed", make_plate, iterate_summed},
             {"gemm", make_tall, iterate_gemm},
             {"square", make_square, iterate_gemm},
             {"none", NULL, NULL},
             {0}};

/* The first iterations make the plans. The fastest of the later rounds counts, because all
 * rounds do the same work and a shared machine can only slow them down. */
static void run(tsr_runtime *rt, const struct kind *kind, int64_t iterations) {
    struct program program = {rt, .task = tsr_task_create(rt, .name = "nothing", .cpu = nothing)};
    double start = seconds_now();
    if (kind->make) kind->make(&program);
    for (int iteration = 0; kind->iterate && iteration < 3; iteration++)
        kind->iterate(&program);
    double first = seconds_now() - start;

    double repeated = kind->iterate ? INFINITY : 0;
    for (int round = 0; kind->iterate && round < ROUNDS; round++) {
        int64_t launches = 0;
        start = seconds_now();
        for (int64_t iteration = 0; iteration < iterations; iteration++)
            launches += kind->iterate(&program);
        repeated = fmin(repeated, (seconds_now() - start) / (double)launches);
    }

    struct mallinfo2 heap = mallinfo2();
    struct rusage usage_so_far;
    getrusage(RUSAGE_SELF, &usage_so_far);
    if (tsr_error(rt) == TSR_OK)
        printf("rank %d: first %.3f us, repeated %.3f us, heap %zu B, peak %ld B\n", tsr_rank(rt),
               first * 1e6, repeated * 1e6, heap.uordblks + heap.hblkhd,
               usage_so_far.ru_maxrss * 1024);
}

int main(int argc, char **argv) {
    const struct kind *kind = kinds;
    while (kind->name && (argc < 2 || strcmp(argv[1], kind->name) != 0))
        kind++;
    int64_t iterations = 100;
    const struct number_option options[] = {{"--iterations", &iterations, 1, 1 << 30}, {0}};
    if (!kind->name) {
        fputs(usage, stderr);
        return 2;
    }
    argv[1] = argv[0];
    int status = options_parse(argc - 1, argv + 1, options, usage, true);
    if (status >= 0) return status;

    tsr_runtime *rt = tsr_init();
    if (rt) run(rt, kind, iterations);
    return tsr_finalize(rt) != TSR_OK;
}
