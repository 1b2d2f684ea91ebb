/* A recording must notice every change to a field's state: it either restores the change, or is
 * dropped. These tests look at the state itself, so they link the library's internals. */
#include "runtime/replay/recording.h"
#include "tests/programs/job.h"

enum { SIZE = 64, PIECES = 4, REGIONS = 3 };

static struct field *field_of(const tsr_region *region) {
    return ((tsr_region *)handle_if_live(region))->fields->at[0];
}

static int64_t points_of(const tsr_task *task) {
    return ((tsr_task *)handle_if_live(task))->points;
}

static tsr_runtime *start_runtime(void) {
    settings_reset();
    setenv("TSR_WORKERS", "1", 1);
    tsr_runtime *rt = tsr_init();
    assert_non_null(rt);
    return rt;
}

/* ---- One change at a time ---- */

static const struct box WHOLE = {{0, 0, 0, 0}, {SIZE, 1, 1, 1}};

static struct reduction *reduce(struct field *field, tsr_op op) {
    struct distribution whole = distribution_of_box(&WHOLE, 0, 1);
    return field_reduction(field, &whole, op, false);
}

static void fill_whole(struct field *field) {
    store_fill(field->store, &WHOLE, element_from_bytes(&(double){3}, sizeof(double)));
}

static void move_to_gpu(struct field *field) {
    field_note_local_write(field, true);
}

static void resume_reduction(struct field *field) {
    reduce(field, TSR_MAX);
}

static void fill_half(struct field *field) {
    store_fill(field->store, &(struct box){{0, 0, 0, 0}, {SIZE / 2, 1, 1, 1}},
               element_from_bytes(&(double){3}, sizeof(double)));
}

static void make_instance(struct field *field) {
    store_bind(field->store, &WHOLE, PLACE_HOST);
}

static void make_reduction(struct field *field) {
    reduce(field, TSR_MIN);
}

static void add_buffer(struct field *field) {
    reduction_buffer(field, field->spare, field->spare->buffers.count);
}

static void drop_reductions(struct field *field) {
    reductions_destroy(field);
    field->spare = NULL;
}

static void submit_other_node(struct field *field) {
    spans_mark(field->store->memory->graph, NULL, 0, false);
}

/* Records the change as a launch's would be. Returns whether the recording may be replayed. */
static bool can_be_replayed(void (*change)(struct field *field)) {
    tsr_runtime *rt = start_runtime();
    struct field *field =
        field_of(tsr_region_create(rt, .dtype = TSR_F64, .shape = TSR_SHAPE(SIZE)));
    struct reduction *spare = reduce(field, TSR_MAX);
    field->pending.count = 0;
    reduction_recycle(field, spare);

    struct snapshot before = {0}, after = {0};
    struct store_recording stores = {0};
    store_recording_start(&stores, &rt->data->memory);
    snapshot_take(&before, field);
    change(field);
    snapshot_take(&after, field);
    bool is_valid = store_recording_stop(&stores) && snapshot_can_follow(&before, &after);

    /* The change has been noticed, so the recording does not fit the state that it has left. */
    if (is_valid) assert_false(snapshot_fits(&before, field) && store_recording_apply(&stores));
    snapshot_free(&before);
    snapshot_free(&after);
    store_recording_free(&stores);
    assert_int_equal(tsr_finalize(rt), TSR_OK);
    return is_valid;
}

static void test_each_change_is_recorded_or_drops_the_recording(void **state) {
    (void)state;
    assert_true(can_be_replayed(fill_whole));
    assert_true(can_be_replayed(move_to_gpu));
    assert_true(can_be_replayed(resume_reduction));
    assert_true(can_be_replayed(fill_half));
    assert_false(can_be_replayed(make_instance));
    assert_false(can_be_replayed(make_reduction));
    assert_false(can_be_replayed(add_buffer));
    assert_false(can_be_replayed(drop_reductions));
    assert_false(can_be_replayed(submit_other_node));
}

static void flip_each_byte(struct field *field, void *state, size_t size) {
    struct snapshot snapshot = {0};
    snapshot_take(&snapshot, field);
    for (unsigned char *byte = state; byte < (unsigned char *)state + size; byte++) {
        unsigned char was = *byte;
        *byte ^= 1;
        assert_false(snapshot_fits(&snapshot, field));
        snapshot_put_back(&snapshot, field);
        assert_int_equal(*byte, was);
    }
    snapshot_free(&snapshot);
}

static void test_a_snapshot_has_every_byte_of_the_state(void **state) {
    (void)state;
    tsr_runtime *rt = start_runtime();
    struct field *field =
        field_of(tsr_region_create(rt, .dtype = TSR_F64, .shape = TSR_SHAPE(SIZE)));
    struct reduction *reduction = reduce(field, TSR_MAX);
    flip_each_byte(field, &field->state, sizeof field->state);
    flip_each_byte(field, &reduction->state, sizeof reduction->state);
    assert_int_equal(tsr_finalize(rt), TSR_OK);
}

/* ---- The same loop, with the fast paths and without ---- */

struct program {
    tsr_runtime *rt;
    tsr_task *task;
    tsr_region *regions[REGIONS];
    tsr_partition *blocks[REGIONS];
};

static tsr_status set_to_one(tsr_call *call) {
    tsr_view view = tsr_call_view(call, 0);
    for (int64_t i = view.lo[0]; i < view.hi[0]; i++)
        TSR_AT(double, view, i) = 1;
    return TSR_OK;
}

static struct program program_start(void) {
    struct program program = {start_runtime(), .task = NULL};
    program.task = tsr_task_create(program.rt, .name = "set", .cpu = set_to_one);
    for (int r = 0; r < REGIONS; r++) {
        program.regions[r] =
            tsr_region_create(program.rt, .dtype = TSR_F64, .shape = TSR_SHAPE(SIZE));
        program.blocks[r] = tsr_partition_create(program.regions[r], .blocks = TSR_SHAPE(PIECES));
    }
    return program;
}

static void program_step(const struct program *program, unsigned choice) {
    unsigned to = choice % REGIONS, from = (to + 1) % REGIONS, kind = choice / REGIONS % 4;
    tsr_runtime *rt = program->rt;
    tsr_region *const *regions = program->regions;
    tsr_partition *const *blocks = program->blocks;
    if (kind == 0)
        tsr_index_launch(rt, .task = program->task,
                         .access = TSR_ACCESS(TSR_WRITE(blocks[to]), TSR_READ(blocks[from])));
    else if (kind == 1)
        tsr_index_launch(rt, .task = program->task,
                         .access =
                             TSR_ACCESS(TSR_REDUCE(regions[to], TSR_MAX), TSR_READ(blocks[from])));
    else if (kind == 2)
        tsr_launch(rt, .task = program->task,
                   .access = TSR_ACCESS(TSR_READ_WRITE(regions[to]), TSR_READ(regions[from])));
    else
        tsr_region_fill(regions[to], TSR_VALUE((double){0}));
    assert_int_equal(tsr_error(rt), TSR_OK);
}

/* Instances depend on how points were batched, and so on timing. This does not. */
static void assert_same_state(const struct field *a, const struct field *b) {
    assert_memory_equal(&a->state, &b->state, sizeof a->state);
    assert_int_equal(!a->spare, !b->spare);
    assert_int_equal(a->pending.count, b->pending.count);
    for (size_t p = 0; p < a->pending.count; p++)
        assert_memory_equal(&a->pending.at[p]->state, &b->pending.at[p]->state,
                            sizeof a->pending.at[p]->state);
    for (struct box at = {.hi = {1, 1, 1, 1}}; at.lo[0] < SIZE; at.lo[0]++, at.hi[0]++)
        assert_int_equal(store_is_constant(a->store, &at, &(struct element){0}),
                         store_is_constant(b->store, &at, &(struct element){0}));
}

static void test_fast_paths_leave_the_state_that_analysis_does(void **state) {
    (void)state;
    struct program fast = program_start(), slow = program_start();
    slow.rt->replay->is_enabled = slow.rt->replay->has_shortcut = false;
    for (unsigned loop = 0; loop < 50; loop++) {
        for (int iteration = 0; iteration < 40; iteration++) {
            unsigned seed = loop;
            for (int step = 0; step < 5; step++) {
                unsigned choice = (unsigned)rand_r(&seed);
                program_step(&fast, choice);
                program_step(&slow, choice);
                /* Later, a loop has time to become steady. Any call brings its state up to date. */
                if (iteration >= 10 && (5 * iteration + step + loop) % 41) continue;
                tsr_region_is_replicated(fast.regions[0]);
                for (int r = 0; r < REGIONS; r++)
                    assert_same_state(field_of(fast.regions[r]), field_of(slow.regions[r]));
                assert_int_equal(points_of(fast.task), points_of(slow.task));
                assert_int_equal(fast.rt->counters.tasks, slow.rt->counters.tasks);
                assert_int_equal(fast.rt->data->spare_bytes, slow.rt->data->spare_bytes);
            }
        }
    }
    assert_true(fast.rt->counters.replays > 1000);
    assert_int_equal(slow.rt->counters.replays, 0);
    assert_int_equal(tsr_finalize(fast.rt), TSR_OK);
    assert_int_equal(tsr_finalize(slow.rt), TSR_OK);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_change_is_recorded_or_drops_the_recording),
        cmocka_unit_test(test_a_snapshot_has_every_byte_of_the_state),
        cmocka_unit_test(test_fast_paths_leave_the_state_that_analysis_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
