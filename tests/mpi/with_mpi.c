/* A program that uses MPI and Tessera. Its argument is a scenario, or else an order of starts and
 * ends: "MTtm" starts MPI and then Tessera, and ends Tessera and then MPI. */
#include "work.h"

#include <mpi.h>
#include <unistd.h>

static int world_rank = -1, world_size;

static void start_mpi(void) {
    int provided;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &world_rank);
    MPI_Comm_size(MPI_COMM_WORLD, &world_size);
}

static void require_whole_world(void) {
    int count = 1;
    MPI_Allreduce(MPI_IN_PLACE, &count, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    REQUIRE(count == world_size);
}

static void follow_order(const char *order) {
    tsr_runtime *rt = NULL;
    bool has_mpi = false;
    int rank = -1, count = 0;
    for (const char *step = order; *step; step++) {
        if (*step == 'M') start_mpi();
        if (*step == 'm') MPI_Finalize();
        if (*step == 'T') {
            REQUIRE(rt = tsr_init());
            rank = tsr_rank(rt);
            count = tsr_rank_count(rt);
        }
        if (*step == 't') {
            REQUIRE(tsr_finalize(rt) == TSR_OK);
            rt = NULL;
        }
        has_mpi = *step == 'M' || (has_mpi && *step != 'm');
        if (has_mpi) require_whole_world();
        if (rt) require_all_ranks(rt);
    }
    REQUIRE(rank == world_rank && count == world_size);
    printf("rank %d of %d\n", rank, count);
}

static int all_gather(void *communicator, const void *mine, void *all, size_t size) {
    return MPI_Allgather(mine, (int)size, MPI_BYTE, all, (int)size, MPI_BYTE,
                         *(MPI_Comm *)communicator);
}

/* Odd and even ranks make a job each, in reverse order. The communicator is soon gone. */
static tsr_runtime *start_on_half(void) {
    MPI_Comm half;
    int rank, count;
    MPI_Comm_split(MPI_COMM_WORLD, world_rank % 2, -world_rank, &half);
    MPI_Comm_rank(half, &rank);
    MPI_Comm_size(half, &count);
    tsr_runtime *rt = tsr_init(.rank = rank, .rank_count = count, .all_gather = all_gather,
                               .communicator = &half);
    REQUIRE(rt && tsr_rank(rt) == rank && tsr_rank_count(rt) == count);
    MPI_Comm_free(&half);
    return rt;
}

static void halves(void) {
    start_mpi();
    tsr_runtime *rt = start_on_half();
    require_all_ranks(rt);
    MPI_Finalize();
    require_all_ranks(rt);
    printf("world rank %d is rank %d of %d\n", world_rank, tsr_rank(rt), tsr_rank_count(rt));
    REQUIRE(tsr_finalize(rt) == TSR_OK);
}

static tsr_status refuse(tsr_call *call) {
    return tsr_call_fail(call, "as it should");
}

/* The other half is blocked in MPI meanwhile. */
static void half_fails(void) {
    start_mpi();
    tsr_runtime *rt = start_on_half();
    if (world_rank % 2)
        tsr_index_launch(rt, .task = tsr_task_create(rt, .name = "misbehave", .cpu = refuse),
                         .grid = TSR_SHAPE(tsr_rank_count(rt)));
    tsr_wait(rt);
    MPI_Barrier(MPI_COMM_WORLD);
}

static tsr_status count_on(tsr_call *call) {
    usleep(1000);
    ++*(int64_t *)tsr_call_view(call, 0).data;
    return TSR_OK;
}

/* Rank 1 leaves MPI only after rank 0 has the result of a chain that goes back and forth. */
static void blocked(void) {
    enum { LINKS = 40 };
    start_mpi();
    tsr_runtime *rt = tsr_init();
    tsr_region *x = tsr_region_create(rt, .dtype = TSR_I64, .shape = TSR_SHAPE(1));
    for (int link = 0; link < LINKS; link++)
        tsr_launch(rt, .task = tsr_task_create(rt, .cpu = count_on), .ranks = TSR_RANKS(link % 2),
                   .access = TSR_ACCESS(TSR_READ_WRITE(x)));
    int64_t got = 0;
    tsr_future *read = tsr_region_read_async(x, &got, sizeof got, .ranks = TSR_RANKS(0));
    if (world_rank == 0) tsr_future_wait(read);
    int64_t broadcast = world_rank == 0 ? got : 0;
    MPI_Bcast(&broadcast, 1, MPI_INT64_T, 0, MPI_COMM_WORLD);
    if (world_rank != 0) tsr_future_wait(read);
    REQUIRE(broadcast == LINKS && tsr_finalize(rt) == TSR_OK);
    MPI_Finalize();
}

int main(int argc, char **argv) {
    REQUIRE(argc == 2);
    if (!strcmp(argv[1], "halves"))
        halves();
    else if (!strcmp(argv[1], "half-fails"))
        half_fails();
    else if (!strcmp(argv[1], "blocked"))
        blocked();
    else
        follow_order(argv[1]);
    return 0;
}
