/* examples/cg by hand in MPI, with the same kernels on the same blocks. The exchange of ghosts is
 * persistent, and hidden behind the inner entries. Only the loop is timed, so the set-up is the
 * simplest: every rank parses the whole file. */
#include "cg_kernels.h"
#include "cg_mtx.h"

#include <inttypes.h>
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

enum { HUGE_PAGE = 2 << 20, MOST_RANKS = 64 };

#define TOLERANCE 1e-8

struct matrix {
    int64_t rows, count;
    struct mtx_entries entries;
};

struct block {
    int64_t lo, rows;
    double *x, *r, *p, *q, *b, *ghosts;
    struct inner inner;
    struct outer outer;

    int send_count, request_count;
    int *sent; /* the elements of p that other ranks need */
    double *outbox;
    MPI_Request requests[2 * MOST_RANKS];
};

static int rank, ranks;

static _Noreturn void give_up(const char *why) {
    fprintf(stderr, "cg_mpi: %s\n", why);
    exit(1);
}

/* Zeros on huge pages, which last as long as the process. Arrays start at different offsets, so
 * that they do not compete for the same sets of the cache. */
static void *allocate(int64_t count, size_t size) {
    static size_t offset;
    offset += 4096 + 320;
    size_t bytes = (size_t)count * size + offset + 2 * HUGE_PAGE;
    char *data = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED) give_up("out of memory");
    madvise(data, bytes, MADV_HUGEPAGE);
    return data + -(uintptr_t)data % HUGE_PAGE + offset;
}

#define NEW(type, count) ((type *)allocate(count, sizeof(type)))

/* ---- Set-up ---- */

static struct matrix read_matrix(const char *path) {
    struct stat status;
    FILE *file = fopen(path, "rb");
    if (!file || fstat(fileno(file), &status)) give_up("cannot open the file");
    char *text = NEW(char, status.st_size);
    size_t size = fread(text, 1, (size_t)status.st_size, file);
    fclose(file);

    struct mtx_header header;
    mtx_parse_header(text, size, true, &header);
    if (*header.scan.error) give_up(header.scan.error);
    int64_t most = (int64_t)size + 2; /* a line has 2 bytes or more, and gives 2 entries or 1 */
    struct mtx_entries entries = {NEW(int32_t, most), NEW(int32_t, most), NEW(double, most)};
    struct mtx_scan scan =
        mtx_parse_range(&header, text, size, (size_t)header.size, size, 0, &entries);
    if (*scan.error) give_up(scan.error);
    return (struct matrix){header.rows, scan.entries, entries};
}

static int64_t first_row(const struct matrix *matrix, int of_rank) {
    int64_t longer = matrix->rows % ranks;
    return matrix->rows / ranks * of_rank + (of_rank < longer ? of_rank : longer);
}

static bool has(const struct block *block, int64_t index) {
    return index >= block->lo && index < block->lo + block->rows;
}

/* Finds the ghosts, and which rank sends each. Returns the ghosts' positions, indexed by column. */
static int32_t *plan_exchange(struct block *block, const struct matrix *matrix) {
    const struct mtx_entries *all = &matrix->entries;
    int32_t *position = NEW(int32_t, matrix->rows);
    for (int64_t e = 0; e < matrix->count; e++)
        if (has(block, all->row[e]) && !has(block, all->column[e])) position[all->column[e]] = 1;

    int *wanted = NEW(int, matrix->rows);
    int in[MOST_RANKS], in_at[MOST_RANKS], out[MOST_RANKS], out_at[MOST_RANKS], count = 0;
    for (int r = 0; r < ranks; r++) {
        in_at[r] = count;
        for (int64_t j = first_row(matrix, r); j < first_row(matrix, r + 1); j++)
            if (position[j]) wanted[position[j] = count++] = (int)(j - first_row(matrix, r));
        in[r] = count - in_at[r];
    }
    MPI_Alltoall(in, 1, MPI_INT, out, 1, MPI_INT, MPI_COMM_WORLD);
    for (int r = 0; r < ranks; block->send_count += out[r++])
        out_at[r] = block->send_count;
    block->sent = NEW(int, block->send_count);
    MPI_Alltoallv(wanted, in, in_at, MPI_INT, block->sent, out, out_at, MPI_INT, MPI_COMM_WORLD);

    block->ghosts = NEW(double, count);
    block->outbox = NEW(double, block->send_count);
    for (int r = 0; r < ranks; r++) {
        if (in[r])
            MPI_Recv_init(block->ghosts + in_at[r], in[r], MPI_DOUBLE, r, 0, MPI_COMM_WORLD,
                          &block->requests[block->request_count++]);
        if (out[r])
            MPI_Send_init(block->outbox + out_at[r], out[r], MPI_DOUBLE, r, 0, MPI_COMM_WORLD,
                          &block->requests[block->request_count++]);
    }
    return position;
}

/* Sorts the block's inner entries by row. Given the ghosts' positions, it sorts the outer
 * entries instead. */
static struct mtx_entries sort_by_row(const struct block *block, const struct matrix *matrix,
                                      const int32_t *position, int64_t *end) {
    const struct mtx_entries *all = &matrix->entries;
    for (int64_t e = 0; e < matrix->count; e++)
        if (has(block, all->row[e]) && has(block, all->column[e]) == !position)
            end[all->row[e] - block->lo + 1]++;
    for (int64_t i = 0; i < block->rows; i++)
        end[i + 1] += end[i];

    int64_t count = end[block->rows];
    struct mtx_entries own = {NEW(int32_t, count), NEW(int32_t, count), NEW(double, count)};
    for (int64_t e = 0; e < matrix->count; e++) {
        if (!has(block, all->row[e]) || has(block, all->column[e]) != !position) continue;
        int64_t i = all->row[e] - block->lo, to = end[i]++;
        own.row[to] = (int32_t)i;
        own.column[to] =
            position ? position[all->column[e]] : (int32_t)(all->column[e] - block->lo);
        own.value[to] = all->value[e];
        block->b[i] += all->value[e];
    }
    return own;
}

static void set_up(struct block *block, const struct matrix *matrix) {
    block->lo = first_row(matrix, rank);
    int64_t rows = block->rows = first_row(matrix, rank + 1) - block->lo;
    double **vectors[] = {&block->x, &block->r, &block->p, &block->q, &block->b};
    for (size_t v = 0; v < sizeof vectors / sizeof *vectors; v++)
        *vectors[v] = NEW(double, rows);

    int64_t *inner_end = NEW(int64_t, rows + 1), *outer_end = NEW(int64_t, rows + 1);
    struct mtx_entries inner = sort_by_row(block, matrix, NULL, inner_end);
    struct mtx_entries outer = sort_by_row(block, matrix, plan_exchange(block, matrix), outer_end);
    block->inner =
        (struct inner){rows, inner_end, inner.column, inner.value, block->p, block->q, NULL};
    block->outer = (struct outer){outer_end[rows], outer.row, outer.column, outer.value,
                                  block->ghosts,   block->p,  block->q,     NULL};
}

/* ---- The iteration ---- */

static double sum(double share) {
    MPI_Allreduce(MPI_IN_PLACE, &share, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    return share;
}

static double multiply(struct block *block) {
    for (int i = 0; i < block->send_count; i++)
        block->outbox[i] = block->p[block->sent[i]];
    MPI_Startall(block->request_count, block->requests);
    double dot = inner_loop(block->inner, 0, 1);
    MPI_Waitall(block->request_count, block->requests, MPI_STATUSES_IGNORE);
    return sum(dot + outer_loop(block->outer, 0, 1));
}

static double find_residual(struct block *b) {
    memcpy(b->p, b->x, (size_t)b->rows * sizeof *b->p);
    multiply(b);
    return sum(subtract_loop((struct subtract){b->rows, b->b, b->q, b->r, NULL}, 0, 1));
}

static bool solve(struct block *b) {
    double first = find_residual(b), rr = first;
    double enough = first * (TOLERANCE / 10) * (TOLERANCE / 10);
    memcpy(b->p, b->r, (size_t)b->rows * sizeof *b->p);

    int64_t iterations = 0;
    double begun = seconds_now();
    for (; rr > enough && iterations < 100000; iterations++) {
        double pq = multiply(b);
        double new_rr = sum(advance_loop(
            (struct advance){b->rows, enough, b->p, b->q, &rr, &pq, b->x, b->r, NULL}, 0, 1));
        turn_loop((struct turn){b->rows, b->r, &rr, &new_rr, b->p}, 0, 1);
        rr = new_rr;
    }
    double seconds = seconds_now() - begun;

    double residual = sqrt(find_residual(b) / first);
    if (rank == 0)
        printf("the loop ran in %.6f seconds\niterations %" PRId64 " residual %.3e\n", seconds,
               iterations, residual);
    return residual <= TOLERANCE;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (argc != 2 || ranks > MOST_RANKS) give_up("give one .mtx file, and at most 64 ranks");

    struct matrix matrix = read_matrix(argv[1]);
    struct block block = {0};
    set_up(&block, &matrix);
    bool converged = solve(&block);
    for (int r = 0; r < block.request_count; r++)
        MPI_Request_free(&block.requests[r]);
    MPI_Finalize();
    return !converged;
}
