/* Task Bench by hand in MPI. Each rank has a block of points. In a step it posts its receives, runs
 * the points that others need, sends each peer one message, and runs the rest while those travel.
 */
#include "taskbench.h"

#include <mpi.h>
#include <stdlib.h>

struct span {
    int lo, hi;
};

/* What one step sends and receives for the next, for each peer. */
struct exchange {
    struct span *sent, *received;
    bool *exported; /* for each point */
};

static int rank, ranks;
static struct output *rows;
static struct exchange *exchanges; /* by the phase of the step that reads */
static MPI_Request *requests;

static struct span block_of(const struct graph *graph, int owner) {
    return (struct span){graph->width * owner / ranks, graph->width * (owner + 1) / ranks};
}

/* The bounds of the points of `owner` that `reader` needs. */
static struct span needed(const struct graph *graph, int phase, int reader, int owner) {
    struct span readers = block_of(graph, reader), owned = block_of(graph, owner);
    struct span span = {owned.hi, owned.lo};
    for (int p = readers.lo; p < readers.hi && reader != owner && !graph->drop; p++) {
        const struct inputs *inputs = graph_inputs(graph, phase, p);
        for (const int *q = inputs->points; q < inputs->points + inputs->count; q++) {
            if (*q < owned.lo || *q >= owned.hi) continue;
            if (*q < span.lo) span.lo = *q;
            if (*q >= span.hi) span.hi = *q + 1;
        }
    }
    return span;
}

struct job system_start(void) {
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    return (struct job){rank, ranks};
}

void system_prepare(const struct graph *graph) {
    rows = allocate(ROWS * graph->width, sizeof *rows);
    requests = allocate(2 * ranks, sizeof(MPI_Request));
    exchanges = allocate(graph->period, sizeof *exchanges);
    for (int phase = 0; phase < graph->period; phase++) {
        struct exchange *exchange = &exchanges[phase];
        exchange->sent = allocate(ranks, sizeof(struct span));
        exchange->received = allocate(ranks, sizeof(struct span));
        exchange->exported = allocate(graph->width, sizeof(bool));
        for (int peer = 0; peer < ranks; peer++) {
            exchange->received[peer] = needed(graph, phase, rank, peer);
            exchange->sent[peer] = needed(graph, phase, peer, rank);
            for (int p = exchange->sent[peer].lo; p < exchange->sent[peer].hi; p++)
                exchange->exported[p] = true;
        }
    }
}

static int bytes_of(struct span span) {
    return (span.hi - span.lo) * (int)sizeof *rows;
}

static void run_step(const struct graph *graph, int64_t step, struct span own) {
    const struct exchange *exchange = &exchanges[(step + 1) % graph->period];
    struct output *row = rows + step % ROWS * graph->width;
    int count = 0;
    for (int peer = 0; peer < ranks; peer++) {
        struct span span = exchange->received[peer];
        if (span.lo >= span.hi) continue;
        MPI_Irecv(row + span.lo, bytes_of(span), MPI_BYTE, peer, 0, MPI_COMM_WORLD,
                  &requests[count++]);
    }
    for (int p = own.lo; p < own.hi; p++)
        if (exchange->exported[p]) task_run_in_rows(graph, step, p, rows);
    for (int peer = 0; peer < ranks; peer++) {
        struct span span = exchange->sent[peer];
        if (span.lo >= span.hi) continue;
        MPI_Isend(row + span.lo, bytes_of(span), MPI_BYTE, peer, 0, MPI_COMM_WORLD,
                  &requests[count++]);
    }
    for (int p = own.lo; p < own.hi; p++)
        if (!exchange->exported[p]) task_run_in_rows(graph, step, p, rows);
    MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
}

double system_run(const struct graph *graph, int64_t first, int64_t end) {
    struct span own = block_of(graph, rank);
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    for (int64_t step = first; step < end; step++)
        run_step(graph, step, own);
    double seconds = MPI_Wtime() - start;
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return seconds;
}

void system_finish(const struct graph *graph, int64_t last) {
    struct span own = block_of(graph, rank);
    for (int p = own.lo; p < own.hi; p++)
        output_check(&rows[last % ROWS * graph->width + p], last, p);
    MPI_Finalize();
    for (int phase = 0; phase < graph->period; phase++) {
        free(exchanges[phase].sent);
        free(exchanges[phase].received);
        free(exchanges[phase].exported);
    }
    free(exchanges);
    free((void *)requests);
    free(rows);
}
