/* Only what is needed moves: named fields, changed data, and a sparse piece's own elements. Each
 * scenario runs ROUNDS times, so that the difference between two jobs leaves out the set-up. */
#include "tests/programs/job.h"

#include <stdlib.h>
#include <tsr_runtime.h>

enum { RANKS = 3, SIDE = 30, LENGTH = RANKS * 100 };

static tsr_runtime *rt;

static tsr_status nothing(tsr_call *call) {
    (void)call;
    return TSR_OK;
}

static void launch(tsr_access access) {
    tsr_index_launch(rt, .task = tsr_task_create(rt, .cpu = nothing), .access = TSR_ACCESS(access));
}

static int rounds(void) {
    const char *text = getenv("ROUNDS");
    return text ? (int)strtol(text, NULL, 10) : 1;
}

struct cell {
    char bytes[13];
};

static int transpose_two_fields_of_four(void) {
    rt = tsr_init();
    tsr_region *x = tsr_region_create(
        rt, .shape = TSR_SHAPE(SIDE, SIDE),
        .fields = TSR_FIELDS(TSR_FIELD("a", TSR_F64), TSR_FIELD("b", TSR_F16),
                             TSR_FIELD("c", TSR_I32), TSR_STRUCT("cell", struct cell)));
    tsr_partition *rows = tsr_partition_create(x, .blocks = TSR_SHAPE(RANKS, 1));
    tsr_partition *columns = tsr_partition_create(x, .blocks = TSR_SHAPE(1, RANKS));
    for (int round = 0; round < rounds(); round++) {
        launch(TSR_READ_WRITE(rows));
        launch(TSR_READ(tsr_fields(columns, "b")));
        launch(TSR_READ_WRITE(tsr_fields(rows, "a,c")));
        launch(TSR_READ(tsr_fields(columns, "cell,b")));
    }
    return tsr_finalize(rt) != TSR_OK;
}

/* Piece p has two elements of its own block, and three of the next; one of those is named twice. */
static tsr_partition *make_ghosts(tsr_region *x) {
    int32_t indices[RANKS][6];
    for (int p = 0; p < RANKS; p++)
        for (int k = 0; k < 6; k++)
            indices[p][k] = (100 * p + (int[]){3, 50, 100, 107, 107, 199}[k]) % LENGTH;
    tsr_region *links = tsr_region_create(rt, .dtype = TSR_I32, .shape = TSR_SHAPE(RANKS, 6));
    tsr_region_write(links, indices, sizeof indices);
    return tsr_partition_image(x, tsr_partition_create(links, .blocks = TSR_SHAPE(RANKS, 1)));
}

struct line {
    tsr_region *x;
    tsr_partition *own, *near, *ghosts;
};

static struct line start_with_a_line(void) {
    rt = tsr_init();
    tsr_region *x = tsr_region_create(rt, .dtype = TSR_F64, .shape = TSR_SHAPE(LENGTH));
    struct line line = {x, tsr_partition_create(x, .blocks = TSR_SHAPE(RANKS)),
                        tsr_partition_create(x, .blocks = TSR_SHAPE(RANKS), .halo = TSR_SHAPE(2)),
                        make_ghosts(x)};
    launch(TSR_READ_WRITE(line.own));
    return line;
}

static int read_unchanged_data(void) {
    struct line line = start_with_a_line();
    tsr_partition *ring = tsr_partition_create(line.x, .blocks = TSR_SHAPE(RANKS),
                                               .halo = TSR_SHAPE(1), .periodic = true);
    for (int round = 0; round < rounds(); round++) {
        launch(TSR_READ(line.near));
        launch(TSR_READ(line.ghosts));
        launch(TSR_READ(line.ghosts, .packed = true));
        launch(TSR_READ(ring));
        launch(TSR_READ(line.own, TSR_PROJECT(.shift = TSR_POINT(1), .wrap = true)));
        tsr_launch(rt, .task = tsr_task_create(rt, .cpu = nothing), .ranks = TSR_RANKS(1),
                   .access = TSR_ACCESS(TSR_READ(line.x)));
    }
    return tsr_finalize(rt) != TSR_OK;
}

static int read_ghosts(void) {
    struct line line = start_with_a_line();
    for (int round = 0; round < rounds(); round++) {
        launch(TSR_READ(line.ghosts, .packed = round % 2));
        launch(TSR_READ_WRITE(line.own));
    }
    return tsr_finalize(rt) != TSR_OK;
}

/* Block p is written on rank p + 1, so no rank owns any of its five ghosts. */
static int read_ghosts_of_single_tasks(void) {
    struct line line = start_with_a_line();
    for (int round = 0; round < rounds(); round++) {
        for (int p = 0; p < RANKS; p++)
            tsr_launch(rt, .task = tsr_task_create(rt, .cpu = nothing),
                       .ranks = TSR_RANKS((p + 1) % RANKS),
                       .access = TSR_ACCESS(TSR_WRITE(tsr_piece(line.own, TSR_POINT(p)))));
        launch(TSR_READ(line.ghosts, .packed = true));
    }
    return tsr_finalize(rt) != TSR_OK;
}

static int reduce_to_ghosts(void) {
    struct line line = start_with_a_line();
    for (int round = 0; round < rounds(); round++) {
        launch(TSR_REDUCE(line.ghosts, TSR_SUM));
        launch(TSR_READ_WRITE(line.own));
    }
    return tsr_finalize(rt) != TSR_OK;
}

static int read_round_a_ring(void) {
    struct line line = start_with_a_line();
    tsr_partition *ring = tsr_partition_create(line.x, .blocks = TSR_SHAPE(RANKS),
                                               .halo = TSR_SHAPE(2), .periodic = true);
    for (int round = 0; round < rounds(); round++) {
        launch(TSR_READ(ring));
        launch(TSR_READ_WRITE(line.own));
    }
    return tsr_finalize(rt) != TSR_OK;
}

static int write_sparse_pieces_again(void) {
    struct line line = start_with_a_line();
    tsr_partition *cyclic_pieces =
        tsr_partition_create(line.x, .tile = TSR_SHAPE(7), .cyclic = TSR_SHAPE(RANKS));
    for (int round = 0; round < rounds(); round++)
        launch(TSR_READ_WRITE(cyclic_pieces, .packed = true));
    return tsr_finalize(rt) != TSR_OK;
}

static int work_on_attached_buffers(void) {
    static double mine[LENGTH / RANKS];
    struct line line = start_with_a_line();
    tsr_partition *values = tsr_fields(line.own, "value");
    tsr_region *first = tsr_piece(line.own, TSR_POINT(0));
    tsr_attachment *held =
        tsr_attach(line.own, .ranks = TSR_RANKS(2, 0, 1),
                   .buffers = TSR_BUFFERS({.piece = (tsr_rank(rt) + 1) % RANKS, .data = mine}));
    launch(TSR_READ_WRITE(line.own));
    launch(TSR_READ_WRITE(values));
    tsr_launch(rt, .task = tsr_task_create(rt, .cpu = nothing),
               .access = TSR_ACCESS(TSR_READ_WRITE(first)));
    tsr_detach(held);
    return tsr_finalize(rt) != TSR_OK;
}

static int read_to_one_rank(void) {
    static double values[LENGTH];
    struct line line = start_with_a_line();
    for (int round = 0; round < rounds(); round++) {
        tsr_region_read(line.x, values, sizeof values, .ranks = TSR_RANKS(2));
        launch(TSR_READ_WRITE(line.own));
    }
    return tsr_finalize(rt) != TSR_OK;
}

static const struct scenario scenarios[] = {{"fields", transpose_two_fields_of_four},
                                            {"unchanged", read_unchanged_data},
                                            {"ghosts", read_ghosts},
                                            {"singles", read_ghosts_of_single_tasks},
                                            {"reduce", reduce_to_ghosts},
                                            {"ring", read_round_a_ring},
                                            {"sparse-writes", write_sparse_pieces_again},
                                            {"attached", work_on_attached_buffers},
                                            {"to-one", read_to_one_rank},
                                            {0}};

static int64_t bytes_sent(const char *scenario, const char *setting) {
    struct job_result job = JOB(.ranks = RANKS, .scenario = scenario, .env = ARGS(setting));
    assert_status(&job.run, 0);
    int64_t bytes = stats_count(job.stats, "bytes_sent");
    job_result_free(&job);
    return bytes;
}

static int64_t bytes_in_ten_rounds(const char *scenario) {
    return bytes_sent(scenario, "ROUNDS=12") - bytes_sent(scenario, "ROUNDS=2");
}

static void test_only_named_fields_move(void **state) {
    (void)state;
    int64_t elements = SIDE * SIDE * (RANKS - 1) / RANKS;
    assert_int_equal(bytes_sent("fields", "ROUNDS=2"), 2 * elements * (2 + sizeof(struct cell)));
}

static void test_unchanged_data_moves_once(void **state) {
    (void)state;
    assert_int_equal(bytes_in_ten_rounds("unchanged"), 0);
    assert_int_equal(bytes_in_ten_rounds("sparse-writes"), 0);
}

static void test_only_a_sparse_pieces_elements_move(void **state) {
    (void)state;
    assert_int_equal(bytes_in_ten_rounds("ghosts"), 10 * sizeof(double) * RANKS * 3);
    assert_int_equal(bytes_in_ten_rounds("singles"), 10 * sizeof(double) * RANKS * 5);
    assert_int_equal(bytes_in_ten_rounds("reduce"), 10 * sizeof(double) * RANKS * 3);
    assert_int_equal(bytes_in_ten_rounds("ring"), 10 * sizeof(double) * RANKS * 4);
}

static void test_a_read_to_one_rank_goes_to_no_other(void **state) {
    (void)state;
    assert_int_equal(bytes_in_ten_rounds("to-one"), 10 * sizeof(double) * (LENGTH - 100));
}

static void test_tasks_go_to_attached_buffers(void **state) {
    (void)state;
    assert_int_equal(bytes_sent("attached", "ROUNDS=1"), 0);
}

int main(int argc, char **argv) {
    if (argc > 1) return scenario_run(scenarios, argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_only_named_fields_move),
        cmocka_unit_test(test_unchanged_data_moves_once),
        cmocka_unit_test(test_only_a_sparse_pieces_elements_move),
        cmocka_unit_test(test_tasks_go_to_attached_buffers),
        cmocka_unit_test(test_a_read_to_one_rank_goes_to_no_other),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
