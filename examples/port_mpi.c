/* An MPI code that is ported piece by piece: the plate of heat.c, in a slab of rows for each rank.
 *
 *     mpirun -n 4 port_mpi --stage 1
 *
 * Stage 0 is the code as it was. In stage 1 the steps are tasks on the same arrays, which are
 * attached, and MPI still sums the heat. In stage 2 that is a task too. Making the arrays and
 * checking the result stay as they were. */
#include "heat.h"
#include "options.h"

#include <inttypes.h>
#include <mpi.h>
#include <stdlib.h>

static const char usage[] = "Usage: port_mpi [--stage N] [--size N] [--steps N]\n"
                            "  --stage  how much is ported, from 0 to 2; 2 by default\n"
                            "  --size   cells along a side of the plate; 512 by default\n"
                            "  --steps  100 by default\n";

enum { REPORT_EVERY = 50 };

/* ---- The MPI code ---- */

/* Rows from `first` up to `end`, twice over, with a ghost row on each side. */
struct slab {
    int rank, rank_count;
    int64_t n, first, end;
    double *cells[2];
};

static double *row(const struct slab *slab, int64_t t, int64_t i) {
    return slab->cells[t % 2] + (i - slab->first + 1) * slab->n;
}

static void slab_fill(struct slab *slab) {
    int64_t least = slab->n / slab->rank_count;
    int64_t longer = slab->n % slab->rank_count;
    slab->first = slab->rank * least + (slab->rank < longer ? slab->rank : longer);
    slab->end = slab->first + least + (slab->rank < longer);
    struct plate start = plate_after(slab->n, 0);
    for (int t = 0; t < 2; t++) {
        slab->cells[t] = calloc((size_t)((slab->end - slab->first + 2) * slab->n), sizeof(double));
        if (!slab->cells[t]) {
            fprintf(stderr, "port_mpi: rank %d has no memory for its slab\n", slab->rank);
            MPI_Abort(MPI_COMM_WORLD, 1);
            exit(1);
        }
        for (int64_t i = slab->first; i < slab->end; i++)
            for (int64_t j = 0; j < slab->n; j++)
                row(slab, t, i)[j] = plate_at(start, i, j);
    }
}

static void step_by_mpi(const struct slab *slab, int64_t t) {
    int up = slab->rank > 0 ? slab->rank - 1 : MPI_PROC_NULL;
    int down = slab->rank + 1 < slab->rank_count ? slab->rank + 1 : MPI_PROC_NULL;
    int n = (int)slab->n;
    MPI_Sendrecv(row(slab, t, slab->first), n, MPI_DOUBLE, up, 0, row(slab, t, slab->end), n,
                 MPI_DOUBLE, down, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Sendrecv(row(slab, t, slab->end - 1), n, MPI_DOUBLE, down, 0, row(slab, t, slab->first - 1),
                 n, MPI_DOUBLE, up, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (int64_t i = slab->first; i < slab->end; i++)
        if (i > 0 && i < n - 1) diffuse_row(row(slab, t + 1, i) + 1, row(slab, t, i) + 1, n, n - 2);
}

static double heat_by_mpi(const struct slab *slab, int64_t t) {
    double heat = 0;
    for (const double *cell = row(slab, t, slab->first); cell < row(slab, t, slab->end); cell++)
        heat += *cell;
    MPI_Allreduce(MPI_IN_PLACE, &heat, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    return heat;
}

static void report(const struct slab *slab, int64_t t, double heat) {
    if (slab->rank == 0) printf("step %" PRId64 ": heat %.9g\n", t, heat);
}

static void run_as_it_was(const struct slab *slab, int64_t steps) {
    for (int64_t t = 1; t <= steps; t++) {
        step_by_mpi(slab, t - 1);
        if (t % REPORT_EVERY == 0) report(slab, t, heat_by_mpi(slab, t));
    }
}

static bool is_right(const struct slab *slab, int64_t steps) {
    struct plate exact = plate_after(slab->n, steps);
    int wrong = 0;
    for (int64_t i = slab->first; i < slab->end; i++)
        for (int64_t j = 0; j < slab->n; j++)
            wrong |=
                !(fabs(row(slab, steps, i)[j] - plate_at(exact, i, j)) <= plate_tolerance(steps));
    MPI_Allreduce(MPI_IN_PLACE, &wrong, 1, MPI_INT, MPI_LOR, MPI_COMM_WORLD);
    if (slab->rank == 0) printf("the result is %s\n", wrong ? "WRONG" : "right");
    return !wrong;
}

/* ---- Stage 1: the steps. The runtime fills the ghost rows. ---- */

static tsr_status step(tsr_call *call) {
    tsr_view in = tsr_call_view(call, 0);
    tsr_view out = tsr_call_view(call, 1);
    for (int64_t i = in.lo[0] + 1; i < in.hi[0] - 1; i++)
        diffuse_row(&TSR_AT(double, out, i, 1), &TSR_AT(double, in, i, 1), in.stride[0],
                    in.hi[1] - 2);
    return TSR_OK;
}

struct ported {
    tsr_partition *slabs, *with_ghosts;
    tsr_attachment *attachment;
};

/* Piece r is rank r's slab. Halos are clipped, so the first has no ghost row above it. */
static struct ported attach(tsr_runtime *rt, const struct slab *slab, int t) {
    tsr_region *plate = tsr_region_create(rt, .name = t ? "odd" : "even", .dtype = TSR_F64,
                                          .shape = TSR_SHAPE(slab->n, slab->n));
    tsr_coords blocks = TSR_SHAPE(slab->rank_count, 1);
    struct ported ported = {
        .slabs = tsr_partition_create(plate, .blocks = blocks),
        .with_ghosts = tsr_partition_create(plate, .blocks = blocks, .halo = TSR_SHAPE(1, 0))};
    double *top = row(slab, t, slab->rank > 0 ? slab->first - 1 : 0);
    ported.attachment =
        tsr_attach(ported.with_ghosts, .buffers = TSR_BUFFERS({slab->rank, top, 0}));
    return ported;
}

/* While the pieces are acquired, the old code may use its arrays. */
static double heat_by_old_code(tsr_runtime *rt, const struct slab *slab, int64_t t,
                               tsr_partition *slabs) {
    tsr_lease *lease = tsr_acquire(rt, TSR_READ(slabs));
    double heat = lease ? heat_by_mpi(slab, t) : NAN;
    tsr_release(lease);
    return heat;
}

/* ---- Stage 2: the sum ---- */

static tsr_status add_up(tsr_call *call) {
    tsr_view u = tsr_call_view(call, 0);
    double *heat = tsr_call_view(call, 1).data;
    for (int64_t i = u.lo[0]; i < u.hi[0]; i++)
        for (int64_t j = u.lo[1]; j < u.hi[1]; j++)
            *heat += TSR_AT(double, u, i, j);
    return TSR_OK;
}

static double heat_by_task(tsr_runtime *rt, tsr_partition *slabs) {
    tsr_region *sum =
        tsr_region_create(rt, .name = "heat", .dtype = TSR_F64, .shape = TSR_SHAPE(1));
    tsr_index_launch(rt, .task = tsr_task_create(rt, .name = "add_up", .cpu = add_up),
                     .access = TSR_ACCESS(TSR_READ(slabs), TSR_REDUCE(sum, TSR_SUM)));
    double heat = NAN;
    tsr_region_read(sum, &heat, sizeof heat);
    tsr_region_destroy(sum);
    return heat;
}

static int all_gather(void *communicator, const void *mine, void *all, size_t size) {
    return MPI_Allgather(mine, (int)size, MPI_BYTE, all, (int)size, MPI_BYTE,
                         *(MPI_Comm *)communicator);
}

/* Where the launcher offers PMIx, a plain tsr_init() gives the same job. */
static bool run_ported(const struct slab *slab, int64_t steps, int64_t stage) {
    MPI_Comm world = MPI_COMM_WORLD;
    tsr_runtime *rt = tsr_init(.rank = slab->rank, .rank_count = slab->rank_count,
                               .all_gather = all_gather, .communicator = &world);
    tsr_task *stepper = tsr_task_create(rt, .name = "step", .cpu = step);
    struct ported plates[2];
    for (int t = 0; t < 2; t++)
        plates[t] = attach(rt, slab, t);

    for (int64_t t = 1; t <= steps && tsr_error(rt) == TSR_OK; t++) {
        tsr_partition *next = plates[t % 2].slabs;
        tsr_index_launch(
            rt, .task = stepper,
            .access = TSR_ACCESS(TSR_READ(plates[(t - 1) % 2].with_ghosts), TSR_READ_WRITE(next)));
        if (t % REPORT_EVERY == 0)
            report(slab, t,
                   stage == 1 ? heat_by_old_code(rt, slab, t, next) : heat_by_task(rt, next));
    }
    for (int t = 0; t < 2; t++)
        tsr_detach(plates[t].attachment);
    return tsr_finalize(rt) == TSR_OK;
}

static int simulate(struct slab *slab, int64_t steps, int64_t stage) {
    if (slab->n < slab->rank_count) {
        if (slab->rank == 0) fputs("port_mpi: --size is less than the number of ranks\n", stderr);
        return 2;
    }
    slab_fill(slab);
    if (stage == 0) run_as_it_was(slab, steps);
    bool right = (stage == 0 || run_ported(slab, steps, stage)) && is_right(slab, steps);
    free(slab->cells[0]);
    free(slab->cells[1]);
    return !right;
}

/* Tessera has threads, which never call MPI. */
int main(int argc, char **argv) {
    int provided;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    struct slab slab = {.n = 512};
    MPI_Comm_rank(MPI_COMM_WORLD, &slab.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &slab.rank_count);

    int64_t stage = 2, steps = 100;
    const struct number_option options[] = {{"--stage", &stage, 0, 2},
                                            {"--size", &slab.n, 3, 1 << 24},
                                            {"--steps", &steps, 0, INT32_MAX},
                                            {0}};
    int status = options_parse(argc, argv, options, usage, slab.rank == 0);
    if (status < 0) status = simulate(&slab, steps, stage);
    MPI_Finalize();
    return status;
}
