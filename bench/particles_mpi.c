/* examples/particles by hand in MPI, with the same inner loop. Each rank has one slab. A step sends
 * one message to each neighbour, and no counts. The receives are posted before the loop, into
 * buffers that are assumed to be large enough, so the program ends if a slab gets too full. */
#include "options.h"
#include "particles.h"

#include <inttypes.h>
#include <mpi.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { HUGE_PAGE = 2 << 20 };

struct slab {
    struct cloud cloud;
    int rank, neighbour_count;
    int neighbours[2]; /* the same rank is listed once */
    int64_t count, capacity, message_capacity;
    struct particle *own, *out[2], *in[2];
    MPI_Request receives[2];
    int64_t bytes_sent;
};

static _Noreturn void give_up(const char *why) {
    fprintf(stderr, "particles_mpi: %s\n", why);
    MPI_Abort(MPI_COMM_WORLD, 1);
    exit(1);
}

static struct particle *allocate(int64_t count) {
    size_t size = ((size_t)count * sizeof(struct particle) / HUGE_PAGE + 1) * HUGE_PAGE;
    struct particle *particles = aligned_alloc(HUGE_PAGE, size);
    if (!particles) give_up("out of memory");
    madvise(particles, size, MADV_HUGEPAGE);
    return memset(particles, 0, size);
}

static void start(struct slab *slab) {
    int slabs = (int)slab->cloud.slabs;
    slab->neighbour_count = slabs > 2 ? 2 : slabs - 1;
    slab->neighbours[0] = (slab->rank + 1) % slabs;
    slab->neighbours[1] = (slab->rank + slabs - 1) % slabs;
    slab->count = slab_start_count(slab->cloud, slab->rank);
    slab->capacity = slab->count + slab->count / 4 + 1000;
    slab->message_capacity = slab->count / 20 + 1000;
    if (slab->message_capacity > INT32_MAX / (int64_t)sizeof(struct particle))
        give_up("there are too many particles");
    slab->own = allocate(slab->capacity);
    for (int64_t i = 0; i < slab->count; i++)
        slab->own[i] = particle_at(slab->cloud, slab->rank + i * slabs);
    for (int n = 0; n < slab->neighbour_count; n++) {
        slab->out[n] = allocate(slab->message_capacity);
        slab->in[n] = allocate(slab->message_capacity);
        MPI_Recv_init(slab->in[n], (int)(slab->message_capacity * (int64_t)sizeof(struct particle)),
                      MPI_BYTE, slab->neighbours[n], 0, MPI_COMM_WORLD, &slab->receives[n]);
    }
}

static void move(struct slab *slab, int64_t leaving[2]) {
    struct particle *p = slab->own;
    int64_t count = slab->count;
    int64_t rank = slab->rank;
    int64_t slabs = slab->cloud.slabs;
    for (int64_t i = 0, to = 0;
         (i = advance_until_one_leaves(p, i, count, rank, slabs, &to)) < count;) {
        int n = to != slab->neighbours[0];
        if (leaving[n] == slab->message_capacity) give_up("a message is too large");
        slab->out[n][leaving[n]++] = p[i];
        p[i] = p[--count];
    }
    slab->count = count;
}

static void step(struct slab *slab) {
    int64_t leaving[2] = {0, 0};
    MPI_Request sends[2];
    MPI_Status received[2];
    MPI_Startall(slab->neighbour_count, slab->receives);
    move(slab, leaving);
    for (int n = 0; n < slab->neighbour_count; n++) {
        // NOLINTNEXTLINE(*UndefinedBinaryOperatorResult): a slab has at most two neighbours
        int size = (int)(leaving[n] * (int64_t)sizeof(struct particle));
        MPI_Isend(slab->out[n], size, MPI_BYTE, slab->neighbours[n], 0, MPI_COMM_WORLD, &sends[n]);
        slab->bytes_sent += size;
    }
    MPI_Waitall(slab->neighbour_count, slab->receives, received);
    for (int n = 0; n < slab->neighbour_count; n++) {
        int size;
        MPI_Get_count(&received[n], MPI_BYTE, &size);
        int64_t arrived = size / (int64_t)sizeof(struct particle);
        if (slab->count + arrived > slab->capacity) give_up("a slab is too full");
        memcpy(slab->own + slab->count, slab->in[n], (size_t)size);
        slab->count += arrived;
    }
    MPI_Waitall(slab->neighbour_count, sends, MPI_STATUSES_IGNORE);
}

static bool simulate(struct slab *slab, int64_t steps) {
    start(slab);
    MPI_Barrier(MPI_COMM_WORLD);
    double begun = seconds_now();
    for (; slab->cloud.steps < steps; slab->cloud.steps++)
        step(slab);
    MPI_Barrier(MPI_COMM_WORLD);
    double seconds = seconds_now() - begun;

    uint64_t sums[2] = {slab_checksum(slab->cloud, slab->rank, slab->own, slab->count),
                        (uint64_t)slab->bytes_sent};
    MPI_Allreduce(MPI_IN_PLACE, sums, 2, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
    bool right = sums[0] == exact_checksum(slab->cloud);
    if (slab->rank == 0) {
        printf("%" PRId64 " steps in %.6f seconds\n", steps, seconds);
        printf("the result is %s: checksum %016" PRIx64 "\n", right ? "right" : "WRONG", sums[0]);
        printf("%" PRIu64 " bytes sent\n", sums[1]);
    }
    for (int n = 0; n < slab->neighbour_count; n++) {
        MPI_Request_free(&slab->receives[n]);
        free(slab->in[n]);
        free(slab->out[n]);
    }
    free(slab->own);
    return right;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    struct slab slab = {.cloud.count = 1000000};
    int ranks;
    MPI_Comm_rank(MPI_COMM_WORLD, &slab.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    slab.cloud.slabs = ranks;
    int64_t steps = 100;
    const struct number_option options[] = {{"--count", &slab.cloud.count, 0, INT64_C(1) << 40},
                                            {"--steps", &steps, 0, INT32_MAX},
                                            {0}};
    int status = options_parse(argc, argv, options,
                               "Usage: particles_mpi [--count N] [--steps N]\n", slab.rank == 0);
    if (status < 0) status = !simulate(&slab, steps);
    MPI_Finalize();
    return status;
}
