/* Task Bench in Tessera: an index launch a step, with the public API and default settings. */
#include "taskbench.h"

#include "support.h"

#include <stdlib.h>
#include <tsr_runtime.h>

enum { MOST_RUNS = 3 }; /* of any pattern; see run_of */

/* The accesses of a step. The output is the first. */
struct launch {
    int count;
    tsr_access accesses[1 + MOST_RUNS];
};

static const struct graph *the_graph; /* the same on every rank */
static tsr_runtime *rt;
static tsr_task *task;
static tsr_region *rows[ROWS], *stopwatch;
static struct launch *launches; /* for ROWS x period steps */

static tsr_status run_point(tsr_call *call) {
    const struct output *inputs[MAX_WIDTH];
    int count = 0;
    for (int a = 1, accesses = tsr_call_access_count(call); a < accesses; a++) {
        tsr_view view = tsr_call_view(call, a);
        for (int64_t i = view.lo[0]; i < view.hi[0]; i++)
            inputs[count++] = &TSR_AT(const struct output, view, i);
    }
    const int64_t *step = tsr_call_args(call);
    tsr_view own = tsr_call_view(call, 0);
    task_run(the_graph, *step, (int)own.lo[0], inputs, count, own.data);
    return TSR_OK;
}

/* A point's inputs form runs of neighbouring points. Returns one such run, which is empty if the
 * point has fewer runs. */
static tsr_box run_of(const struct inputs *inputs, int run) {
    int start = 0;
    for (int end = 1; end <= inputs->count; end++) {
        if (end < inputs->count && inputs->points[end] == inputs->points[end - 1] + 1) continue;
        if (run-- == 0)
            return (tsr_box){TSR_POINT(inputs->points[start]),
                             TSR_POINT(inputs->points[end - 1] + 1)};
        start = end;
    }
    return (tsr_box){TSR_POINT(0), TSR_POINT(0)};
}

/* Returns the partition that gives each point that run, or NULL if no point has that many runs. */
static tsr_partition *partition_runs(tsr_region *row, int phase, int run) {
    int width = the_graph->width;
    tsr_box *boxes = allocate(width, sizeof *boxes);
    bool any = false;
    for (int p = 0; p < width; p++) {
        boxes[p] = run_of(graph_inputs(the_graph, phase, p), run);
        any |= boxes[p].hi.at[0] > 0;
    }
    tsr_partition *runs = any ? tsr_partition_create(row, .boxes = TSR_ARRAY(boxes, width)) : NULL;
    free(boxes);
    return runs;
}

/* Runs take fewer accesses than a projection for each input would, and unlike a periodic halo they
 * need no copy. */
static void add_reads(struct launch *launch, int phase, tsr_region *row) {
    if (the_graph->pattern == ALL) {
        launch->accesses[launch->count++] = TSR_READ(row);
    } else if (the_graph->pattern == STENCIL) {
        launch->accesses[launch->count++] = TSR_READ(
            tsr_partition_create(row, .blocks = TSR_SHAPE(the_graph->width), .halo = TSR_SHAPE(1)));
    } else {
        for (tsr_partition *runs; (runs = partition_runs(row, phase, launch->count - 1));)
            launch->accesses[launch->count++] = TSR_READ(runs);
    }
}

struct job system_start(void) {
    rt = tsr_init();
    if (!rt) exit(1);
    return (struct job){tsr_rank(rt), tsr_rank_count(rt) * tsr_worker_count(rt)};
}

void system_prepare(const struct graph *graph) {
    the_graph = graph;
    task = tsr_task_create(rt, .name = "point", .cpu = run_point);
    stopwatch = tsr_region_create(rt, .dtype = TSR_F64, .shape = TSR_SHAPE(1));
    tsr_partition *points[ROWS];
    for (int r = 0; r < ROWS; r++) {
        rows[r] = tsr_region_create(rt, .shape = TSR_SHAPE(graph->width),
                                    .fields = TSR_FIELDS(TSR_STRUCT("output", struct output)));
        points[r] = tsr_partition_create(rows[r], .blocks = TSR_SHAPE(graph->width));
    }

    launches = allocate(ROWS * graph->period, sizeof *launches);
    for (int step = 0; step < ROWS * graph->period; step++) {
        int before = (step + ROWS - 1) % ROWS;
        struct launch *launch = &launches[step];
        launch->accesses[launch->count++] = TSR_WRITE(points[step % ROWS]);
        if (!graph->drop) add_reads(launch, step % graph->period, rows[before]);
    }
}

double system_run(const struct graph *graph, int64_t first, int64_t end) {
    tsr_wait(rt);
    double start = seconds_now();
    for (int64_t step = first; step < end; step++) {
        const struct launch *launch = &launches[step % (ROWS * graph->period)];
        tsr_index_launch(rt, .task = task, .args = TSR_VALUE(step),
                         .access = TSR_ARRAY(launch->accesses, launch->count));
    }
    tsr_wait(rt);
    double seconds = seconds_now() - start;

    tsr_region_write(stopwatch, &seconds, sizeof seconds, .ranks = TSR_RANKS(0));
    if (tsr_region_read(stopwatch, &seconds, sizeof seconds)) exit(1);
    return seconds;
}

void system_finish(const struct graph *graph, int64_t last) {
    struct output *row = allocate(graph->width, sizeof *row);
    tsr_region_read(rows[last % ROWS], row, (size_t)graph->width * sizeof *row);
    if (tsr_finalize(rt)) exit(1);
    for (int p = 0; p < graph->width; p++)
        output_check(&row[p], last, p);
    free(row);
    free(launches);
}
