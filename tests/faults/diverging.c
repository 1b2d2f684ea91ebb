/* Programs in which the last rank makes different calls from the others, and some in which it only
 * seems to.
 *
 * Each rank prints the line of the call at which it diverges, as "parts at FILE:LINE". */
#include "tests/programs/job.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tsr_mapper.h>
#include <tsr_runtime.h>
#include <unistd.h>

enum { CELLS = 48, MANY = 5000 };

static tsr_runtime *rt;
static bool is_last; /* the last rank is the one that diverges */
static tsr_region *old, *new;
static tsr_partition *olds, *halos, *news;
static tsr_task *step;

#define HERE(...) (printf("parts at %s:%d\n", __FILE__, __LINE__), __VA_ARGS__)

static tsr_status smooth(tsr_call *call) {
    tsr_view from = tsr_call_view(call, 0);
    tsr_view to = tsr_call_view(call, 1);
    for (int64_t i = to.lo[0]; from.hi[0] > from.lo[0] && i < to.hi[0]; i++)
        TSR_AT(double, to, i) = TSR_AT(double, from, from.lo[0]) + 1;
    return TSR_OK;
}

static tsr_status rest(tsr_call *call) {
    if (tsr_call_args(call) && tsr_call_rank(call) > 0) usleep(*(const int *)tsr_call_args(call));
    return TSR_OK;
}

static tsr_region *vector(const char *name) {
    return tsr_region_create(rt, .name = name, .dtype = TSR_F64, .shape = TSR_SHAPE(CELLS));
}

static tsr_partition *blocks_of(tsr_region *region, int halo) {
    return tsr_partition_create(region, .blocks = TSR_SHAPE(6), .halo = TSR_SHAPE(halo));
}

static void begin(void) {
    rt = tsr_init();
    is_last = tsr_rank(rt) == tsr_rank_count(rt) - 1;
    olds = blocks_of(old = vector("old"), 0);
    halos = blocks_of(old, 1);
    news = blocks_of(new = vector("new"), 0);
    step = tsr_task_create(rt, .name = "step", .cpu = smooth);
}

#define STEP(from, to)                                                                             \
    tsr_index_launch(rt, .task = step, .access = TSR_ACCESS(TSR_READ(from), TSR_WRITE(to)))

static void iterate(int iterations) {
    for (int iteration = 0; iteration < iterations; iteration++) {
        STEP(halos, news);
        STEP(news, olds);
    }
}

static int end(void) {
    double values[CELLS];
    if (tsr_region_read(new, values, sizeof values) == TSR_OK) puts("the read succeeded");
    if (tsr_finalize(rt) != TSR_OK) return 1;
    puts("finalize succeeded");
    return 0;
}

/* ---- These diverge ---- */

static int skips(void) {
    begin();
    if (!is_last) HERE(STEP(halos, news));
    HERE(tsr_copy(old, new));
    return end();
}

/* Diverges among replayed launches, long after the call log has wrapped around. */
static int adds_late(void) {
    begin();
    iterate(MANY);
    if (is_last) HERE(STEP(news, olds));
    HERE(STEP(halos, news));
    iterate(MANY);
    return end();
}

/* These ranks exchange no data, so only the comparison of their calls can stop them. */
static int runs_away(void) {
    begin();
    tsr_task *idle = tsr_task_create(rt, .name = "idle", .cpu = rest);
    HERE(tsr_launch(rt, .task = idle, .tag = is_last ? 7 : 8));
    for (int launches = 0; tsr_launch(rt, .task = idle) == TSR_OK; launches++)
        if (launches == MANY) puts("the run succeeded");
    return 2;
}

static int goes_to_sleep(void) {
    begin();
    HERE(tsr_region_fill(old, TSR_VALUE((double){is_last ? 2.5 : 1})));
    pause();
    return 2;
}

/* Only ranks 1 and 2 reach the diverging call. Rank 0, their parent in the tree, sleeps. */
static int diverges_below_a_sleeping_rank(void) {
    begin();
    if (tsr_rank(rt) == 0) pause();
    HERE(STEP(is_last ? olds : halos, news));
    return end();
}

static int uses_another_region(void) {
    begin();
    HERE(STEP(is_last ? news : olds, is_last ? olds : news));
    return end();
}

static int uses_a_region_of_the_same_name(void) {
    begin();
    tsr_partition *other = blocks_of(vector("old"), 0);
    HERE(STEP(is_last ? other : olds, news));
    return end();
}

static int uses_another_piece(void) {
    begin();
    tsr_region *piece = tsr_piece(olds, TSR_POINT(is_last));
    HERE(tsr_launch(rt, .task = step, .access = TSR_ACCESS(TSR_READ(piece), TSR_WRITE(new))));
    return end();
}

static int makes_another_shape(void) {
    begin();
    tsr_coords shape = TSR_SHAPE(4, 5 + is_last);
    HERE(tsr_region_create(rt, .name = "grid", .dtype = TSR_F32, .shape = shape));
    return end();
}

static int cuts_otherwise(void) {
    begin();
    HERE(tsr_partition_create(old, .blocks = TSR_SHAPE(4), .cyclic = TSR_SHAPE(2 + is_last)));
    return end();
}

static int launches_another_task(void) {
    begin();
    tsr_task *idle = tsr_task_create(rt, .name = "idle", .cpu = rest);
    tsr_task *other = tsr_task_create(rt, .name = "other", .cpu = rest);
    HERE(tsr_launch(rt, .task = is_last ? idle : other));
    return end();
}

static tsr_coords shift(tsr_coords point, const void *by) {
    return TSR_POINT((point.at[0] + *(const int *)by) % 6);
}

static int projects_otherwise(void) {
    begin();
    int by = 1 + is_last;
    tsr_access read = TSR_READ(olds, TSR_PROJECT(.function = shift, .args = TSR_VALUE(by)));
    HERE(tsr_index_launch(rt, .task = step, .access = TSR_ACCESS(read, TSR_WRITE(news))));
    return end();
}

/* Each rank could read its own values back with no message. */
static int writes_other_values(void) {
    begin();
    double values[CELLS] = {[CELLS / 2] = is_last};
    HERE(tsr_region_write(new, values, sizeof values));
    return end();
}

static int refused_alone(bool refused) {
    HERE(tsr_region_fill(old, TSR_BYTES(&(double){0}, refused ? 4 : 8)));
    tsr_error_clear(rt);
    return end();
}

static int last_is_refused(void) {
    begin();
    return refused_alone(is_last);
}

static int first_is_refused(void) {
    begin();
    return refused_alone(tsr_rank(rt) == 0);
}

static int finalizes_early(void) {
    begin();
    if (is_last) return HERE(tsr_finalize(rt)) == TSR_OK && puts("finalize succeeded");
    HERE(tsr_wait(rt));
    return end();
}

static int saves_alone(void) {
    begin();
    if (tsr_rank(rt) == 0 && HERE(tsr_save(old, .path = "old.npy")) == TSR_OK)
        puts("save succeeded");
    HERE(tsr_region_destroy(old));
    return end();
}

static int makes_another_mesh(void) {
    begin();
    HERE(tsr_mesh_create(rt, .axes = TSR_AXES({"dp", 2}, {is_last ? "pp" : "tp", 3})));
    return end();
}

static int reduces_otherwise(void) {
    begin();
    tsr_task *idle = tsr_task_create(rt, .name = "idle", .cpu = rest);
    tsr_access total = TSR_REDUCE(new, is_last ? TSR_MAX : TSR_SUM);
    HERE(tsr_launch(rt, .task = idle, .access = TSR_ACCESS(total)));
    return end();
}

struct cell {
    char kind;
    double value;
};

/* The struct's padding differs between ranks. */
static void fill_cells(const char *name, double value) {
    struct cell cell;
    memset(&cell, tsr_rank(rt), sizeof cell);
    cell.kind = 'x';
    cell.value = value;
    tsr_region *cells = tsr_region_create(rt, .name = name, .shape = TSR_SHAPE(2),
                                          .fields = TSR_FIELDS(TSR_STRUCT("cell", struct cell)));
    HERE(tsr_region_fill(cells, TSR_VALUE(cell)));
}

static int fills_another_struct(void) {
    begin();
    fill_cells("alike", 1);
    fill_cells("unlike", is_last);
    return end();
}

/* Diverges once the launch is being replayed. */
static int passes_other_arguments(void) {
    begin();
    for (int iteration = 0; iteration < 100; iteration++) {
        double rate = iteration == 90 && is_last;
        HERE(tsr_index_launch(rt, .task = step, .args = TSR_VALUE(rate),
                              .access = TSR_ACCESS(TSR_READ(halos), TSR_WRITE(news))));
    }
    return end();
}

static int passes_other_bytes(void) {
    begin();
    char name[] = {'a', is_last ? 'b' : 'c'};
    tsr_task *idle = tsr_task_create(rt, .name = "idle", .cpu = smooth);
    HERE(tsr_launch(rt, .task = idle, .args = tsr_unpadded(TSR_BYTES(name, sizeof name)),
                    .access = TSR_ACCESS(TSR_READ(old), TSR_WRITE(new))));
    return end();
}

static bool is_rank_1(void) {
    return !strcmp(getenv("TESSERA_RANK") ?: "", "1");
}

static int place_on_0(void *state, const tsr_place_query *query) {
    (void)state, (void)query;
    return 0;
}

/* As with an old copy of a plugin on one host. */
static int has_a_mapper_of_the_same_name(void) {
    static tsr_mapper mapper = TSR_MAPPER_INIT(.name = "mine");
    if (is_rank_1()) mapper.place = place_on_0;
    HERE(tsr_init(.mapper = &mapper));
    pause();
    return 2;
}

static int has_another_mapper(void) {
    static const tsr_mapper mapper = {TSR_MAPPER_ABI, sizeof mapper, .name = "mine"};
    rt = HERE(tsr_init(.mapper = is_rank_1() ? &mapper : NULL));
    return tsr_finalize(rt);
}

/* ---- These do not ---- */

static int differs_harmlessly(void) {
    struct cell cells[2];
    begin();
    memset(cells, tsr_rank(rt), sizeof cells);
    for (int c = 0; c < 2; c++) {
        cells[c].kind = 'x';
        cells[c].value = 1;
    }
    tsr_region *padded = tsr_region_create(rt, .shape = TSR_SHAPE(2),
                                           .fields = TSR_FIELDS(TSR_STRUCT("cell", struct cell)));
    tsr_region_write(padded, cells, sizeof cells);
    tsr_launch(rt, .task = step, .args = TSR_VALUE(cells[0]), .priority = is_last,
               .access = TSR_ACCESS(TSR_READ(old), TSR_WRITE(new)));
    tsr_launch(rt, .task = step, .args = tsr_per_rank(TSR_VALUE(is_last)),
               .access = TSR_ACCESS(TSR_READ(old), TSR_WRITE(new)));
    tsr_region_fill(old, TSR_VALUE((double){tsr_rank(rt)}), .ranks = TSR_RANKS(0));
    if (is_last)
        tsr_wait(rt);
    else
        tsr_wait(tsr_piece(olds, TSR_POINT(1)) ? rt : NULL);

    tsr_region_fill(NULL, TSR_VALUE(cells));
    REQUIRE(tsr_region_fill(old, TSR_VALUE(cells)) == TSR_ERROR_ARGUMENT);
    tsr_error_clear(rt);
    for (int iteration = 0; iteration < MANY / 2; iteration++)
        tsr_region_destroy(vector("passing"));
    iterate(MANY / 2);
    return end();
}

static int has_a_slow_task(void) {
    begin();
    tsr_index_launch(rt, .task = tsr_task_create(rt, .cpu = rest),
                     .args = TSR_VALUE((int){2500000}), .access = TSR_ACCESS(TSR_READ_WRITE(news)),
                     .ranks = TSR_RANKS(0, 0, 0, 0, 0, 1));
    return end();
}

static int has_a_slow_rank(void) {
    begin();
    for (int iteration = 0; iteration < 2; iteration++) {
        HERE(STEP(halos, news));
        if (is_last) usleep(iteration ? 1700000 : 3000000);
        HERE(tsr_wait(rt));
    }
    return end();
}

int main(int argc, char **argv) {
    static const struct scenario scenarios[] = {SCENARIO(skips),
                                                SCENARIO(adds_late),
                                                SCENARIO(runs_away),
                                                SCENARIO(goes_to_sleep),
                                                SCENARIO(diverges_below_a_sleeping_rank),
                                                SCENARIO(uses_another_region),
                                                SCENARIO(uses_a_region_of_the_same_name),
                                                SCENARIO(uses_another_piece),
                                                SCENARIO(makes_another_shape),
                                                SCENARIO(cuts_otherwise),
                                                SCENARIO(launches_another_task),
                                                SCENARIO(projects_otherwise),
                                                SCENARIO(writes_other_values),
                                                SCENARIO(last_is_refused),
                                                SCENARIO(first_is_refused),
                                                SCENARIO(finalizes_early),
                                                SCENARIO(saves_alone),
                                                SCENARIO(makes_another_mesh),
                                                SCENARIO(reduces_otherwise),
                                                SCENARIO(fills_another_struct),
                                                SCENARIO(passes_other_arguments),
                                                SCENARIO(passes_other_bytes),
                                                SCENARIO(has_a_mapper_of_the_same_name),
                                                SCENARIO(has_another_mapper),
                                                SCENARIO(differs_harmlessly),
                                                SCENARIO(has_a_slow_task),
                                                SCENARIO(has_a_slow_rank),
                                                {0}};
    return argc > 1 ? scenario_run(scenarios, argv[1]) : 2;
}
