/* A rank's time and memory must follow its own pieces and their neighbours. Each loop here has
 * hundreds or thousands of pieces, is checked against a serial model, and has a budget for each
 * piece that a cost in the square of their number would exceed. The costs are counts, and never
 * times, so these tests link the library's internals. */
#include "runtime/launch/launch.h"
#include "tests/programs/job.h"
#include "tests/unit/draw.h"

#include <stdio.h>

/* A region, and what it should hold. */
struct array {
    tsr_region *region;
    uint32_t *model;
};

struct world {
    tsr_runtime *rt;
    tsr_task *task;
    struct frame frame;
    struct array arrays[2];
    int64_t points, launches;
    node_id first_node;
    int64_t most_records; /* boxes that were in indexes or in lists of conflicts at once */
};

/* Pieces of one array. */
struct pieces {
    struct array *array;
    box_list boxes;
    tsr_partition *partition;
};

/* ---- The task and its model ---- */

struct elements {
    uint32_t *data; /* at the box's first element */
    const int64_t *stride;
    struct box box;
};

static uint32_t *element_at(const struct elements *elements, const struct box *element) {
    int64_t offset = 0;
    EACH_DIM(d)
        offset += (element->lo[d] - elements->box.lo[d]) * elements->stride[d];
    return elements->data + offset;
}

/* Mixes a sample of what is read into all that is written. */
static void mix(const struct elements *to, const struct elements *from) {
    uint32_t sum = 1;
    int64_t count = box_volume(&from->box);
    for (int64_t e = 0; e < 16; e++) {
        struct box element = element_of(&from->box, (count - 1) * e / 15);
        sum = sum * 31 + *element_at(from, &element);
    }
    for (int64_t e = box_volume(&to->box); e-- > 0;) {
        struct box element = element_of(&to->box, e);
        *element_at(to, &element) = *element_at(to, &element) * 3 + sum + (uint32_t)e;
    }
}

static struct elements elements_of_view(const tsr_view *view) {
    struct elements elements = {view->data, view->stride, {.hi = {1, 1, 1, 1}}};
    memcpy(elements.box.lo, view->lo, (size_t)view->dims * sizeof *view->lo);
    memcpy(elements.box.hi, view->hi, (size_t)view->dims * sizeof *view->hi);
    return elements;
}

static tsr_status mix_task(tsr_call *call) {
    tsr_view views[] = {tsr_call_view(call, 0), tsr_call_view(call, 1)};
    struct elements to = elements_of_view(&views[0]), from = elements_of_view(&views[1]);
    mix(&to, &from);
    return TSR_OK;
}

static void mix_model(const struct world *world, const struct pieces *to, const struct pieces *from,
                      size_t piece) {
    int64_t stride[TSR_MAX_DIMS] = {0, 0, 0, 1};
    for (int d = TSR_MAX_DIMS - 1; d > 0; d--)
        stride[d - 1] = stride[d] * world->frame.box.hi[d];
    struct elements both[2];
    for (int side = 0; side < 2; side++) {
        const struct pieces *pieces = side ? from : to;
        const struct box *box = &pieces->boxes.at[piece];
        both[side] = (struct elements){pieces->array->model + frame_index(&world->frame, box->lo),
                                       stride, *box};
    }
    mix(&both[0], &both[1]);
}

/* ---- Running and counting ---- */

static tsr_coords coords_of(const struct world *world, const int64_t at[TSR_MAX_DIMS]) {
    tsr_coords coords = {.count = world->frame.dims};
    memcpy(coords.at, at, (size_t)coords.count * sizeof *at);
    return coords;
}

static void world_open(struct world *world, int dims, int64_t side) {
    *world = (struct world){tsr_init(), .frame = {dims, {.hi = {1, 1, 1, 1}}}};
    /* Such a task is never batched, so each point has a node, whatever the timings. */
    world->task = tsr_task_create(world->rt, .name = "mix", .cpu = mix_task, .never_inline = true);
    for (int d = 0; d < dims; d++)
        world->frame.box.hi[d] = side;
    for (struct array *array = world->arrays; array < world->arrays + 2; array++) {
        array->region = tsr_region_create(world->rt, .dtype = TSR_U32,
                                          .shape = coords_of(world, world->frame.box.hi));
        array->model = NEW_ARRAY(uint32_t, (size_t)box_volume(&world->frame.box));
    }
}

/* It takes over the list. */
static struct pieces pieces_new(struct world *world, int array, box_list boxes) {
    tsr_box *listed = NEW_ARRAY(tsr_box, boxes.count);
    for (size_t b = 0; b < boxes.count; b++)
        listed[b] = (tsr_box){coords_of(world, boxes.at[b].lo), coords_of(world, boxes.at[b].hi)};
    tsr_partition *partition =
        tsr_partition_create(world->arrays[array].region, .boxes = TSR_ARRAY(listed, boxes.count));
    free(listed);
    return (struct pieces){&world->arrays[array], boxes, partition};
}

static void pieces_free(struct pieces *pieces) {
    tsr_partition_destroy(pieces->partition);
    VEC_FREE(&pieces->boxes);
}

static void count_launch(struct world *world, size_t points) {
    const struct memory *memory = &world->rt->data->memory;
    int64_t records = memory->index_counts.entries;
    VEC_EACH(use, &memory->uses.uses)
        records += 1 + (int64_t)(*use)->conflicts.count / 8;
    world->most_records = max64(world->most_records, records);
    world->points += (int64_t)points;
    world->launches++;
    REQUIRE(tsr_error(world->rt) == TSR_OK);
}

static void launch(struct world *world, const struct pieces *to, const struct pieces *from) {
    tsr_index_launch(world->rt, .task = world->task,
                     .access =
                         TSR_ACCESS(TSR_READ_WRITE(to->partition), TSR_READ(from->partition)));
    for (size_t piece = 0; piece < to->boxes.count; piece++)
        mix_model(world, to, from, piece);
    count_launch(world, to->boxes.count);
}

/* For each of this rank's points: the boxes that were examined, the nodes that were made, and, for
 * each point of one launch, the records that were kept. Also the share of launches replayed. */
struct expense {
    double visits, nodes, records, replays;
};

/* Since the last call. */
static struct expense take_expense(struct world *world) {
    tsr_runtime *rt = world->rt;
    struct index_counts *counts = &rt->data->memory.index_counts;
    double points = (double)world->points / rt->rank_count;
    struct expense spent = {(double)counts->visits / points,
                            (double)(node_current(rt->graph) - world->first_node) / points,
                            (double)world->most_records * (double)world->launches / points,
                            (double)rt->counters.replays / (double)world->launches};
    fprintf(stderr, "%d-D, for each point: %.0f visits, %.1f nodes, %.1f records; %.2f replayed\n",
            world->frame.dims, spent.visits, spent.nodes, spent.records, spent.replays);
    counts->visits = rt->counters.replays = 0;
    world->points = world->launches = world->most_records = 0;
    world->first_node = node_current(rt->graph);
    return spent;
}

static int world_close(struct world *world, struct expense budget) {
    struct expense spent = take_expense(world);
    size_t count = (size_t)box_volume(&world->frame.box);
    uint32_t *values = NEW_ARRAY(uint32_t, count);
    for (struct array *array = world->arrays; array < world->arrays + 2; array++) {
        REQUIRE(tsr_region_read(array->region, values, count * sizeof *values) == TSR_OK);
        REQUIRE(!memcmp(values, array->model, count * sizeof *values));
        free(array->model);
    }
    free(values);
    REQUIRE(spent.visits <= budget.visits && spent.nodes <= budget.nodes);
    REQUIRE(spent.records <= budget.records && spent.replays >= budget.replays);
    return tsr_finalize(world->rt) != TSR_OK;
}

/* ---- Boxes ---- */

static box_list slices(const struct world *world, int dim, int64_t count) {
    box_list boxes = {0};
    for (int64_t s = 0; s < count; s++) {
        struct box box = world->frame.box;
        box.lo[dim] = block_start(world->frame.box.hi[dim], count, s);
        box.hi[dim] = block_start(world->frame.box.hi[dim], count, s + 1);
        VEC_PUSH(&boxes, box);
    }
    return boxes;
}

static void bisect_into(box_list *boxes, struct box box, int depth) {
    if (!depth) {
        VEC_PUSH(boxes, box);
        return;
    }
    int dim = 0;
    EACH_DIM(d)
        if (box.hi[d] - box.lo[d] > box.hi[dim] - box.lo[dim]) dim = d;
    int64_t length = box.hi[dim] - box.lo[dim];
    struct box upper = box;
    box.hi[dim] = upper.lo[dim] = box.lo[dim] + max64(length * draw(38, 62) / 100, 1);
    bisect_into(boxes, box, depth - 1);
    bisect_into(boxes, upper, depth - 1);
}

/* 2^depth uneven boxes that fill the array. */
static box_list bisect(const struct world *world, int depth) {
    box_list boxes = {0};
    bisect_into(&boxes, world->frame.box, depth);
    return boxes;
}

static box_list widened(const struct world *world, const box_list *boxes, int64_t halo) {
    box_list wide = {0};
    VEC_EACH(each, boxes) {
        struct box box = *each;
        EACH_DIM(d) {
            box.lo[d] -= halo;
            box.hi[d] += halo;
        }
        VEC_PUSH(&wide, box_intersection(&box, &world->frame.box));
    }
    return wide;
}

static void shuffle(box_list *boxes) {
    for (size_t b = 1; b < boxes->count; b++) {
        struct box *other = &boxes->at[draw(0, (int64_t)b)];
        struct box box = boxes->at[b];
        boxes->at[b] = *other;
        *other = box;
    }
}

/* ---- The loops ---- */

static int dims_setting(void) {
    const char *dims = getenv("DIMS");
    REQUIRE(dims);
    return *dims - '0';
}

static void world_open_in_any_dims(struct world *world) {
    world_open(world, dims_setting(), (int64_t[]){1 << 16, 384, 56, 22}[dims_setting() - 1]);
}

/* Each launch writes one array by rows or columns, and reads the other the other way. */
static int rows_and_columns(void) {
    struct world world;
    world_open(&world, 2, 512);
    struct pieces cuts[2][2];
    for (int c = 0; c < 4; c++)
        cuts[c / 2][c % 2] = pieces_new(&world, c / 2, slices(&world, c % 2, 512));
    for (int step = 0; step < 24; step++)
        launch(&world, &cuts[step % 2][step / 2 % 2], &cuts[!(step % 2)][!(step / 2 % 2)]);
    for (int c = 0; c < 4; c++)
        pieces_free(&cuts[c / 2][c % 2]);
    return world_close(&world, (struct expense){500, 4, 80, 0.3});
}

/* The rows or the columns of the lower triangle. */
static box_list triangle(const struct world *world, int dim) {
    box_list boxes = slices(world, dim, world->frame.box.hi[dim]);
    VEC_EACH(box, &boxes) {
        if (dim)
            box->lo[0] = box->lo[1];
        else
            box->hi[1] = box->hi[0];
    }
    return boxes;
}

/* Rows or columns that each lack a few elements at either end. */
static box_list jagged(const struct world *world, int dim) {
    box_list boxes = slices(world, dim, world->frame.box.hi[dim]);
    VEC_EACH(box, &boxes) {
        box->lo[!dim] += draw(0, 3);
        box->hi[!dim] -= draw(0, 3);
    }
    return boxes;
}

/* Rows of any length, and whole columns. */
static box_list comb(const struct world *world, int dim) {
    box_list boxes = slices(world, dim, world->frame.box.hi[dim]);
    VEC_EACH(box, &boxes)
        if (!dim) box->hi[1] = draw(1, box->hi[1]);
    return boxes;
}

static int uneven_rows_and_columns(box_list (*make)(const struct world *world, int dim),
                                   struct expense budget) {
    struct world world;
    world_open(&world, 2, 512);
    struct pieces cuts[2][2];
    for (int c = 0; c < 4; c++)
        cuts[c / 2][c % 2] = pieces_new(&world, c / 2, make(&world, c % 2));
    for (int step = 0; step < 24; step++)
        launch(&world, &cuts[step % 2][step / 2 % 2], &cuts[!(step % 2)][!(step / 2 % 2)]);
    for (int c = 0; c < 4; c++)
        pieces_free(&cuts[c / 2][c % 2]);
    return world_close(&world, budget);
}

static int triangle_by_rows_and_columns(void) {
    return uneven_rows_and_columns(triangle, (struct expense){7000, 14, 320, 0.1});
}

/* On several ranks its instances may not settle within so few launches, so none need be replayed.
 */
static int random_rows_and_columns(void) {
    return uneven_rows_and_columns(comb, (struct expense){3000, 10, 200, 0});
}

static int jagged_rows_and_columns(void) {
    return uneven_rows_and_columns(jagged, (struct expense){7000, 14, 320, 0.1});
}

/* Single tasks come one at a time, so nothing says that the other columns will follow. */
static int columns_one_by_one(void) {
    enum { SIDE = 512 };
    struct world world;
    world_open(&world, 2, SIDE);
    for (int pass = 0; pass < 4; pass++) {
        struct pieces cut = pieces_new(&world, 0, slices(&world, pass % 2, SIDE));
        for (int64_t p = 0; p < SIDE; p++) {
            tsr_region *piece = tsr_piece(cut.partition, TSR_POINT(p));
            tsr_launch(world.rt, .task = world.task,
                       .access = TSR_ACCESS(TSR_READ_WRITE(piece), TSR_READ(piece)));
            mix_model(&world, &cut, &cut, (size_t)p);
            count_launch(&world, 1);
        }
        pieces_free(&cut);
    }
    return world_close(&world, (struct expense){3000, 30, 80000, 0});
}

/* Each launch is on new scattered rows, which its ranks mostly take from each other. */
static int scattered_rows(void) {
    enum { ROWS = 64, SPACING = 1024, LENGTH = 4 };
    struct world world;
    world_open(&world, 1, ROWS * SPACING * LENGTH);
    for (int step = 0; step < 100; step++) {
        box_list boxes = {0};
        for (int64_t r = 0; r < ROWS; r++) {
            int64_t first = (r * SPACING + draw(0, SPACING - 1)) * LENGTH;
            VEC_PUSH(&boxes, (struct box){{first}, {first + LENGTH, 1, 1, 1}});
        }
        shuffle(&boxes);
        struct pieces rows = pieces_new(&world, 0, boxes);
        launch(&world, &rows, &rows);
        pieces_free(&rows);
    }
    return world_close(&world, (struct expense){1300, 7, 1200, 0});
}

/* Every point reads all that the last launch wrote. */
static int all_read_all(void) {
    enum { PIECES = 1024 };
    struct world world;
    world_open(&world, 1, 4 * PIECES);
    struct pieces own[2], all[2];
    for (int a = 0; a < 2; a++) {
        own[a] = pieces_new(&world, a, slices(&world, 0, PIECES));
        all[a] = pieces_new(&world, a, widened(&world, &own[a].boxes, 4 * PIECES));
    }
    for (int step = 0; step < 24; step++)
        launch(&world, &own[step % 2], &all[!(step % 2)]);
    for (int a = 0; a < 2; a++) {
        pieces_free(&own[a]);
        pieces_free(&all[a]);
    }
    return world_close(&world, (struct expense){250, 2, 40, 0.4});
}

/* It takes over the list. */
static void run_stencil(struct world *world, box_list boxes, int steps) {
    struct pieces own[2], near[2];
    for (int a = 0; a < 2; a++) {
        own[a] = pieces_new(world, a, widened(world, &boxes, 0));
        near[a] = pieces_new(world, a, widened(world, &boxes, 1));
    }
    for (int step = 0; step < steps; step++)
        launch(world, &own[step % 2], &near[!(step % 2)]);
    for (int a = 0; a < 2; a++) {
        pieces_free(&own[a]);
        pieces_free(&near[a]);
    }
    VEC_FREE(&boxes);
}

static int uneven_stencil(void) {
    struct world world;
    world_open_in_any_dims(&world);
    run_stencil(&world, bisect(&world, 11), 24);
    return world_close(&world, (struct expense){500, 3, 70, 0.4});
}

/* A loop of many launches, each on its own stretch of the arrays. */
static int many_stretches(void) {
    enum { STRETCHES = 40, PIECES = 6, LENGTH = 8 };
    struct world world;
    world_open(&world, 1, STRETCHES * PIECES * LENGTH);
    box_list all = slices(&world, 0, STRETCHES * PIECES);
    struct pieces own[2][STRETCHES], near[2][STRETCHES];
    for (int i = 0; i < 2 * STRETCHES; i++) {
        box_list boxes = {all.at + i / 2 * PIECES, PIECES, PIECES};
        own[i % 2][i / 2] = pieces_new(&world, i % 2, widened(&world, &boxes, 0));
        near[i % 2][i / 2] = pieces_new(&world, i % 2, widened(&world, &boxes, 1));
    }
    for (int step = 0; step < 60; step++)
        for (int s = 0; s < STRETCHES; s++)
            launch(&world, &own[step % 2][s], &near[!(step % 2)][s]);
    for (int i = 0; i < 2 * STRETCHES; i++) {
        pieces_free(&own[i % 2][i / 2]);
        pieces_free(&near[i % 2][i / 2]);
    }
    VEC_FREE(&all);
    return world_close(&world, (struct expense){200, 8, 50 * STRETCHES, 0.5});
}

/* More such launches than a directory keeps layers for. Each rank keeps to its own pieces. */
static int very_many_stretches(void) {
    enum { STRETCHES = 400, PIECES = 3 };
    struct world world;
    world_open(&world, 1, STRETCHES * PIECES * 4);
    box_list all = slices(&world, 0, STRETCHES * PIECES);
    struct pieces own[STRETCHES];
    for (int s = 0; s < STRETCHES; s++)
        own[s] = pieces_new(&world, 0,
                            widened(&world, &(box_list){all.at + s * PIECES, PIECES, PIECES}, 0));
    for (int step = 0; step < 20; step++)
        for (int s = 0; s < STRETCHES; s++)
            launch(&world, &own[s], &own[s]);
    for (int s = 0; s < STRETCHES; s++)
        pieces_free(&own[s]);
    VEC_FREE(&all);
    return world_close(&world, (struct expense){200, 8, 50 * STRETCHES, 0.5});
}

/* Each partition is new, with about 2^depth uneven boxes, in order or not, and with gaps or not. */
static void change_partitions(struct world *world, int depth) {
    for (int round = 0; round < 6; round++) {
        box_list boxes = bisect(world, depth - (int)draw(0, 1));
        if (round % 4 == 1) shuffle(&boxes);
        if (round % 4 == 2) boxes.count = boxes.count * 3 / 4;
        run_stencil(world, boxes, (int)draw(1, 3));
    }
}

/* Eight times as many pieces must not cost much more each. */
static int changing_partitions(void) {
    struct world world;
    world_open_in_any_dims(&world);
    change_partitions(&world, 8);
    struct expense few = take_expense(&world);
    change_partitions(&world, 11);
    return world_close(&world, (struct expense){4 * few.visits, 2 * few.nodes, 3 * few.records, 0});
}

/* Each fill has a new value, and replaces one of a few slots. */
static void test_old_fill_values_are_freed(void **state) {
    (void)state;
    enum { SLOTS = 8, FILLS = 2000 };
    struct record_of_step {
        int64_t step, more[3];
    } value = {.more = {1}}, found[SLOTS];
    settings_reset();
    tsr_runtime *rt = tsr_init();
    tsr_region *ring =
        tsr_region_create(rt, .shape = TSR_SHAPE(SLOTS),
                          .fields = TSR_FIELDS(TSR_STRUCT("s", struct record_of_step)));
    tsr_partition *slots = tsr_partition_create(ring, .blocks = TSR_SHAPE(SLOTS));
    const struct field *field = ((tsr_region *)handle_if_live(ring))->fields->at[0];
    for (; value.step < FILLS; value.step++) {
        tsr_region_fill(tsr_piece(slots, TSR_POINT(value.step % SLOTS)), TSR_VALUE(value));
        assert_true(field->values->count < 8 * SLOTS);
        if (value.step % 37 || value.step < SLOTS) continue;
        assert_int_equal(tsr_region_read(ring, found, sizeof found), TSR_OK);
        for (int64_t step = value.step - SLOTS + 1; step <= value.step; step++)
            assert_int_equal(found[step % SLOTS].step, step);
    }
    assert_int_equal(tsr_finalize(rt), TSR_OK);
}

static tsr_status do_nothing(tsr_call *call) {
    (void)call;
    return TSR_OK;
}

/* Each launch has one point fewer than the last, as in a factorisation. Then they all come again.
 */
static void test_large_plans_are_kept_only_for_a_loop(void **state) {
    (void)state;
    enum { POINTS = 20000, LAUNCHES = 16, ROUNDS = 4 };
    settings_reset();
    tsr_runtime *rt = tsr_init();
    tsr_region *x = tsr_region_create(rt, .dtype = TSR_U8, .shape = TSR_SHAPE(POINTS));
    tsr_task *task = tsr_task_create(rt, .cpu = do_nothing);
    tsr_partition *cuts[LAUNCHES];
    for (int l = 0; l < LAUNCHES; l++)
        cuts[l] = tsr_partition_create(x, .blocks = TSR_SHAPE(POINTS - l));
    for (int round = 0; round < ROUNDS; round++) {
        for (int l = 0; l < LAUNCHES; l++)
            tsr_index_launch(rt, .task = task, .access = TSR_ACCESS(TSR_READ(cuts[l])));
        const struct cache *plans = &rt->launches->plans;
        if (!round) assert_in_range(plans->young.count + plans->old.count, 1, LAUNCHES / 2);
    }
    assert_in_range(rt->counters.plan_misses, LAUNCHES, 2 * LAUNCHES);
    assert_int_equal(tsr_finalize(rt), TSR_OK);
}

static const struct scenario scenarios[] = {
    SCENARIO(rows_and_columns),        SCENARIO(all_read_all),
    SCENARIO(uneven_stencil),          SCENARIO(many_stretches),
    SCENARIO(changing_partitions),     SCENARIO(triangle_by_rows_and_columns),
    SCENARIO(jagged_rows_and_columns), SCENARIO(random_rows_and_columns),
    SCENARIO(columns_one_by_one),      SCENARIO(scattered_rows),
    SCENARIO(very_many_stretches),     {0}};

static void run_on_one_rank_and_three(const char *scenario, const char *dims) {
    for (int ranks = 1; ranks <= 3; ranks += 2) {
        struct job_result job =
            JOB(ranks, .scenario = scenario, .env = ARGS(dims, "TSR_WORKERS=2"), .deadline_s = 120);
        assert_status(&job.run, 0);
        job_result_free(&job);
    }
}

static void test_columns_after_rows(void **state) {
    (void)state;
    run_on_one_rank_and_three("rows_and_columns", "DIMS=2");
    run_on_one_rank_and_three("triangle_by_rows_and_columns", "DIMS=2");
    run_on_one_rank_and_three("jagged_rows_and_columns", "DIMS=2");
    run_on_one_rank_and_three("random_rows_and_columns", "DIMS=2");
    run_on_one_rank_and_three("columns_one_by_one", "DIMS=2");
}

static void test_scattered_rows_cost_no_more_as_they_add_up(void **state) {
    (void)state;
    run_on_one_rank_and_three("scattered_rows", "DIMS=1");
}

static void test_points_that_all_read_everything(void **state) {
    (void)state;
    run_on_one_rank_and_three("all_read_all", "DIMS=1");
}

static void test_thousands_of_uneven_boxes_are_replayed(void **state) {
    (void)state;
    run_on_one_rank_and_three("uneven_stencil", "DIMS=3");
}

static void test_a_loop_over_many_parts_of_a_region_is_replayed(void **state) {
    (void)state;
    run_on_one_rank_and_three("many_stretches", "DIMS=1");
    run_on_one_rank_and_three("very_many_stretches", "DIMS=1");
}

static void test_partitions_that_change_at_random(void **state) {
    (void)state;
    for (const char *const *dims = ARGS("DIMS=1", "DIMS=2", "DIMS=3", "DIMS=4"); *dims; dims++)
        run_on_one_rank_and_three("changing_partitions", *dims);
}

int main(int argc, char **argv) {
    if (argc > 1) return scenario_run(scenarios, argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_columns_after_rows),
        cmocka_unit_test(test_large_plans_are_kept_only_for_a_loop),
        cmocka_unit_test(test_scattered_rows_cost_no_more_as_they_add_up),
        cmocka_unit_test(test_points_that_all_read_everything),
        cmocka_unit_test(test_thousands_of_uneven_boxes_are_replayed),
        cmocka_unit_test(test_a_loop_over_many_parts_of_a_region_is_replayed),
        cmocka_unit_test(test_partitions_that_change_at_random),
        cmocka_unit_test(test_old_fill_values_are_freed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
