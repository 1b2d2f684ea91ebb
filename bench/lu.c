/* What each rank spends on the single tasks of a tiled LU factorisation with pivoting. The tasks
 * are empty, and the columns of tiles are dealt to the ranks in turn. Times are of the processor,
 * so run it with all ranks on one core, where no rank spins as it waits for another. */
#include "options.h"
#include "support.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static const char usage[] =
    "usage: lu [--side TILES] [--tile ROWS] [--keep 0|1]\n"
    "  --keep  1 to keep the tiles' handles in an array, and 0 to call tsr_piece for each access\n";

struct matrix {
    tsr_runtime *rt;
    tsr_task *task;
    tsr_region *whole;
    tsr_partition *tiles;
    int64_t side, tile;
    tsr_region **kept; /* by columns; or NULL */
};

/* The time of the tasks in which this rank has no part: it neither runs them nor sends them data.
 */
struct tally {
    double seconds;
    int64_t tasks;
};

static tsr_status nothing(tsr_call *call) {
    (void)call;
    return TSR_OK;
}

static double seconds_of(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static int owner_of(const struct matrix *a, int64_t column) {
    return (int)(column % tsr_rank_count(a->rt));
}

static tsr_region *tile_at(const struct matrix *a, int64_t i, int64_t j) {
    return a->kept ? a->kept[j * a->side + i] : tsr_piece(a->tiles, TSR_POINT(i, j));
}

/* Column j of tiles, from row k down. */
static tsr_region *column_at(const struct matrix *a, int64_t k, int64_t j) {
    return tsr_subregion(a->whole, TSR_POINT(k * a->tile, j * a->tile),
                         TSR_POINT(a->side * a->tile, (j + 1) * a->tile));
}

static void update_column(const struct matrix *a, int64_t k, int64_t j) {
    tsr_launch(a->rt, .task = a->task, .ranks = TSR_RANKS(owner_of(a, j)),
               .access =
                   TSR_ACCESS(TSR_READ_WRITE(column_at(a, k, j)), TSR_READ(tile_at(a, k, k))));
    for (int64_t i = k + 1; i < a->side; i++)
        tsr_launch(a->rt, .task = a->task,
                   .access = TSR_ACCESS(TSR_READ_WRITE(tile_at(a, i, j)),
                                        TSR_READ(tile_at(a, i, k)), TSR_READ(tile_at(a, k, j))));
}

/* The panel goes to each other rank with the first column that the rank updates. Returns the number
 * of tasks. */
static int64_t factorise(const struct matrix *a, struct tally *apart) {
    int rank = tsr_rank(a->rt);
    int64_t tasks = 0;
    for (int64_t k = 0; k < a->side; k++, tasks++) {
        tsr_launch(a->rt, .task = a->task, .ranks = TSR_RANKS(owner_of(a, k)),
                   .access = TSR_ACCESS(TSR_READ_WRITE(column_at(a, k, k))));
        double before = seconds_of(CLOCK_THREAD_CPUTIME_ID);
        for (int64_t j = k + 1; j < a->side; j++, tasks += a->side - k) {
            update_column(a, k, j);
            double after = seconds_of(CLOCK_THREAD_CPUTIME_ID);
            bool sends = owner_of(a, k) == rank && j < k + tsr_rank_count(a->rt);
            if (owner_of(a, j) != rank && !sends) {
                apart->seconds += after - before;
                apart->tasks += a->side - k;
            }
            before = after;
        }
    }
    return tasks;
}

static void run(tsr_runtime *rt, int64_t side, int64_t tile, bool keep) {
    struct matrix a = {rt, tsr_task_create(rt, .name = "nothing", .cpu = nothing), .side = side,
                       .tile = tile};
    int *owners = calloc((size_t)(side * side), sizeof *owners);
    for (int64_t t = 0; owners && t < side * side; t++)
        owners[t] = owner_of(&a, t % side);
    a.whole = tsr_region_create(rt, .dtype = TSR_F64, .shape = TSR_SHAPE(side * tile, side * tile));
    a.tiles = tsr_partition_create(a.whole, .tile = TSR_SHAPE(tile, tile),
                                   .ranks = TSR_ARRAY(owners, (size_t)(side * side)));
    free(owners);
    tsr_region **kept = keep ? (tsr_region **)calloc((size_t)(side * side), sizeof *kept) : NULL;
    for (int64_t t = 0; kept && t < side * side; t++)
        kept[t] = tile_at(&a, t % side, t / side);
    a.kept = kept;

    for (int round = 1; round <= 2; round++) {
        tsr_index_launch(rt, .task = a.task, .access = TSR_ACCESS(TSR_WRITE(a.tiles)));
        tsr_wait(rt);
        struct tally apart = {0};
        double start = seconds_of(CLOCK_PROCESS_CPUTIME_ID);
        int64_t tasks = factorise(&a, &apart);
        if (tsr_wait(rt)) break;
        double seconds = seconds_of(CLOCK_PROCESS_CPUTIME_ID) - start;
        printf("round %d, rank %d: %.1f ns a task, and %.1f ns a task in which it has no part\n",
               round, tsr_rank(rt), 1e9 * seconds / (double)tasks,
               apart.tasks ? 1e9 * apart.seconds / (double)apart.tasks : 0);
    }
    free((void *)kept);
}

int main(int argc, char **argv) {
    tsr_runtime *rt = tsr_init();
    if (!rt) return 1;
    int64_t side = 128, tile = 4, keep = 1;
    const struct number_option options[] = {
        {"--side", &side, 1, 1024}, {"--tile", &tile, 1, 4096}, {"--keep", &keep, 0, 1}, {0}};
    int status = options_parse(argc, argv, options, usage, tsr_rank(rt) == 0);
    if (status < 0) run(rt, side, tile, keep);
    return tsr_finalize(rt) ? 1 : status < 0 ? 0 : status;
}
