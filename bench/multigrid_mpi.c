/* examples/multigrid by hand in MPI, with the same loops. Each rank has a slab of each large level,
 * and exchanges whole planes in place, by persistent requests. The first small level is gathered on
 * every rank, which then works through the rest alone, with no more messages. */
#include "multigrid.h"
#include "options.h"

#include <mpi.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { HUGE_PAGE = 2 << 20 };

struct level {
    int64_t n;
    bool is_split;
    int now;
    tsr_view f, u[2]; /* without their halos, for which u has room */
    MPI_Request exchange[2][4];
};

static int rank, ranks;

static tsr_view new_array(int64_t n, int64_t first, int64_t planes, int64_t halo) {
    int64_t row = n + 2 * halo, plane = row * row;
    size_t size = (size_t)((planes + 2 * halo) * plane) * sizeof(double);
    size_t alignment = size < HUGE_PAGE / 2 ? 64 : HUGE_PAGE;
    size = (size + alignment - 1) / alignment * alignment;
    double *data = aligned_alloc(alignment, size);
    if (!data) {
        fputs("multigrid_mpi: out of memory\n", stderr);
        exit(1);
    }
    if (alignment == HUGE_PAGE) madvise(data, size, MADV_HUGEPAGE);
    memset(data, 0, size);
    return (tsr_view){data + halo * (plane + row + 1),
                      {first},
                      {first + planes, n, n, 1},
                      .stride = {plane, row, 1, 1}};
}

/* A plane of u, with its halo. */
static double *plane_of(const tsr_view *u, int64_t i) {
    return row_of(u, i, -1) - 1;
}

static void make_level(struct level *level, int64_t n, bool is_split) {
    int64_t planes = is_split ? n / ranks : n, first = is_split ? rank * planes : 0;
    *level = (struct level){n, is_split, .f = new_array(n, first, planes, 0)};
    int above = (rank + ranks - 1) % ranks, below = (rank + 1) % ranks;
    for (int k = 0; k < 2; k++) {
        const tsr_view *u = &level->u[k];
        level->u[k] = new_array(n, first, planes, 1);
        if (!is_split) continue;
        int count = (int)u->stride[0];
        MPI_Comm all = MPI_COMM_WORLD;
        MPI_Request *next = level->exchange[k];
        MPI_Recv_init(plane_of(u, first - 1), count, MPI_DOUBLE, above, 0, all, next++);
        MPI_Recv_init(plane_of(u, u->hi[0]), count, MPI_DOUBLE, below, 1, all, next++);
        MPI_Send_init(plane_of(u, first), count, MPI_DOUBLE, above, 1, all, next++);
        MPI_Send_init(plane_of(u, u->hi[0] - 1), count, MPI_DOUBLE, below, 0, all, next);
    }
}

static void wrap_plane(const tsr_view *u, int64_t i) {
    int64_t n = u->hi[2];
    for (int64_t j = 0; j < n; j++) {
        double *row = row_of(u, i, j);
        row[-1] = row[n - 1];
        row[n] = row[0];
    }
    size_t bytes = (size_t)(n + 2) * sizeof(double);
    memcpy(row_of(u, i, -1) - 1, row_of(u, i, n - 1) - 1, bytes);
    memcpy(row_of(u, i, n) - 1, row_of(u, i, 0) - 1, bytes);
}

/* Returns the current u with its halo filled. The inner planes wrap while the outer ones travel. */
static tsr_view with_halo(struct level *level) {
    const tsr_view *u = &level->u[level->now];
    int64_t first = u->lo[0], last = u->hi[0] - 1;
    wrap_plane(u, first);
    wrap_plane(u, last);
    if (level->is_split) MPI_Startall(4, level->exchange[level->now]);
    for (int64_t i = first + 1; i < last; i++)
        wrap_plane(u, i);
    if (level->is_split) {
        MPI_Waitall(4, level->exchange[level->now], MPI_STATUSES_IGNORE);
    } else {
        memcpy(plane_of(u, -1), plane_of(u, last), (size_t)u->stride[0] * sizeof(double));
        memcpy(plane_of(u, last + 1), plane_of(u, 0), (size_t)u->stride[0] * sizeof(double));
    }
    return *u;
}

static void smooth(struct level *level, int steps) {
    for (int s = 0; s < steps; s++, level->now = !level->now)
        relax_block(level->u[!level->now], with_halo(level), level->f);
}

static void descend(struct level *level, struct level *coarse) {
    tsr_view under = coarse->f;
    under.lo[0] = level->f.lo[0] / 2;
    under.hi[0] = level->f.hi[0] / 2;
    under.data = row_of(&coarse->f, under.lo[0], 0);
    restrict_block(under, coarse->u[0], with_halo(level), level->f);
    coarse->now = 0;
    if (coarse->is_split == level->is_split) return;

    /* One message is enough, since the first step follows from f. */
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_DOUBLE, coarse->f.data,
                  (int)((under.hi[0] - under.lo[0]) * under.stride[0]), MPI_DOUBLE, MPI_COMM_WORLD);
    EACH_ROW(i, j, coarse->f)
    for (int64_t k = 0; k < coarse->n; k++)
        row_of(&coarse->u[0], i, j)[k] = row_of(&coarse->f, i, j)[k] * (1.0 / 7);
}

static void cycle(struct level *level, bool is_finest) {
    smooth(level, is_finest ? 2 : 1);
    if (level->n > COARSEST) {
        descend(level, level + 1);
        cycle(level + 1, false);
        correct_block(level->u[level->now], with_halo(level + 1));
    }
    smooth(level, 2);
}

static bool solve(int64_t size, int64_t cycles, int64_t whole) {
    static struct level levels[MOST_LEVELS];
    for (int64_t n = size, l = 0; n >= COARSEST; n /= 2, l++)
        make_level(&levels[l], n, n > whole && n >= 2 * (int64_t)ranks);
    pose_block(levels->f);

    if (cycles) cycle(levels, true);
    MPI_Barrier(MPI_COMM_WORLD);
    double begun = seconds_now();
    for (int64_t c = 1; c < cycles; c++)
        cycle(levels, true);
    MPI_Barrier(MPI_COMM_WORLD);
    double seconds = seconds_now() - begun;

    double error = error_in_block(levels->u[levels->now]);
    MPI_Allreduce(MPI_IN_PLACE, &error, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    for (struct level *level = levels; level->is_split; level++)
        for (int r = 0; r < 8; r++)
            MPI_Request_free(&level->exchange[r / 4][r % 4]);
    return multigrid_report(size, cycles, seconds, error, rank == 0);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);

    int64_t size = 64, cycles = 10, whole = 8;
    const struct number_option options[] = {{"--size", &size, 8, 1 << MOST_LEVELS},
                                            {"--cycles", &cycles, 0, INT32_MAX},
                                            {"--whole", &whole, COARSEST, 1 << MOST_LEVELS},
                                            {0}};
    int status =
        options_parse(argc, argv, options,
                      "Usage: multigrid_mpi [--size N] [--cycles N] [--whole N]\n", rank == 0);
    if (status < 0 && (size & (size - 1) || ranks & (ranks - 1))) {
        if (rank == 0) fputs("multigrid_mpi: --size and the ranks must be powers of two\n", stderr);
        status = 2;
    }
    if (status < 0) status = !solve(size, cycles, whole);
    MPI_Finalize();
    return status;
}
