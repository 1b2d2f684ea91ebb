/* The model's pieces are right on cases worked by hand. No runtime runs here. */
#include "program.h"

#include "tests/support/command.h"
#include <stdlib.h>

/* Region 1 is from 10 to 21 of a root of 30. */
static int make_regions(void **state) {
    struct program *program = *state = calloc(1, sizeof *program);
    assert_non_null(program);
    program->regions[0].dims = program->regions[1].dims = 1;
    program->regions[0].piece.box = (struct box){{0}, {30, 1, 1, 1}};
    program->regions[0].piece = box_piece(program, 0, &program->regions[0].piece.box);
    program->regions[1].piece = box_piece(program, 0, &(struct box){{10}, {21, 1, 1, 1}});
    return 0;
}

static int free_regions(void **state) {
    program_free(*state);
    return 0;
}

#define CUT(program, ...) cut(program, (struct partition){.region = 1, __VA_ARGS__})

static const struct piece *cut(struct program *program, struct partition partition) {
    partition_find_pieces(program, &partition);
    program->partitions[program->partition_count++] = partition;
    return partition.pieces;
}

#define assert_runs(piece, ...) check_runs(&(piece), TSR_LIST_(tsr_range, __VA_ARGS__))

static void check_runs(const struct piece *piece, tsr_list runs) {
    assert_int_equal(piece->run_count, runs.count);
    assert_memory_equal(piece->runs, runs.items, runs.count * runs.item_size);
}

static void test_dense(void **state) {
    tsr_coords three = TSR_SHAPE(3);
    const struct piece *blocks = CUT(*state, .kind = BY_BLOCKS, .grid = three, .cut = three);
    assert_runs(blocks[1], {14, 18});
    assert_runs(blocks[2], {18, 21});

    const struct piece *tiles =
        CUT(*state, .kind = BY_TILE, .grid = three, .cut = TSR_SHAPE(5), .halo = TSR_SHAPE(2));
    assert_runs(tiles[0], {10, 17});
    assert_runs(tiles[2], {18, 21});

    const struct piece *shard =
        CUT(*state, .kind = BY_SHARD, .grid = TSR_SHAPE(2, 3), .splits = {{2, {1, 0}}});
    assert_runs(shard[3], {12, 14});
    assert_runs(shard[5], {20, 21});
}

static void test_sparse(void **state) {
    tsr_coords two = TSR_SHAPE(2);
    const struct piece *cyclic =
        CUT(*state, .kind = BY_TILE, .grid = two, .cut = TSR_SHAPE(3), .cyclic = true);
    assert_runs(cyclic[0], {10, 13}, {16, 19});
    assert_runs(cyclic[1], {13, 16}, {19, 21});

    const struct piece *periodic =
        CUT(*state, .kind = BY_BLOCKS, .grid = two, .cut = two, .halo = two, .periodic = true);
    assert_runs(periodic[0], {19, 21}, {10, 18});
    assert_int_equal(periodic[0].view.lo[0], 8);

    const struct piece *rest =
        CUT(*state, .kind = BY_DIFFERENCE, .grid = two, .base = 1, .other = 0);
    assert_runs(rest[0], {13, 16}, {19, 21});
    assert_runs(rest[1], {10, 12}, {16, 19});
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(test_dense, make_regions, free_regions),
        cmocka_unit_test_setup_teardown(test_sparse, make_regions, free_regions),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
