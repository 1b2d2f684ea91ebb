/* bench/bandwidth by hand in MPI: a ping-pong, in memory that asks for huge pages. */
#include "bandwidth.h"

#include <mpi.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { HUGE_PAGE = 2 << 20 };

static void require(bool holds, const char *otherwise) {
    if (holds) return;
    fprintf(stderr, "bandwidth_mpi: %s\n", otherwise);
    MPI_Abort(MPI_COMM_WORLD, 1);
    exit(1);
}

static double run(int rank, int64_t *piece, int words, int64_t first, int64_t count) {
    double start = seconds_now();
    for (int64_t transfer = first; transfer < first + count; transfer++) {
        if (transfer % 2 != rank) {
            MPI_Send(piece, words, MPI_INT64_T, !rank, 0, MPI_COMM_WORLD);
            continue;
        }
        MPI_Recv(piece, words, MPI_INT64_T, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        require(ping_pong_stamp(piece, words, transfer), "the piece is stale");
    }
    MPI_Barrier(MPI_COMM_WORLD);
    return seconds_now() - start;
}

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    struct ping_pong ping_pong;
    int status = ping_pong_parse(&ping_pong, argc, argv, rank, ranks);
    if (status >= 0) return MPI_Finalize() ? 1 : status;

    size_t size =
        ((size_t)ping_pong.words * sizeof(int64_t) + HUGE_PAGE - 1) / HUGE_PAGE * HUGE_PAGE;
    int64_t *piece = aligned_alloc(HUGE_PAGE, size);
    require(piece, "there is not enough memory");
    madvise(piece, size, MADV_HUGEPAGE);
    memset(piece, 0, size);

    run(rank, piece, (int)ping_pong.words, 0, WARM_UP_TRANSFERS);
    double seconds = run(rank, piece, (int)ping_pong.words, WARM_UP_TRANSFERS, ping_pong.transfers);
    if (rank == 0) ping_pong_print(&ping_pong, seconds);
    free(piece);
    return MPI_Finalize();
}
