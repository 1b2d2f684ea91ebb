/* Tilings, box trees, subtraction and cell maps, compared with a search of every tile or element.
 */
#include "tests/unit/draw.h"

enum { ROUNDS = 300, MOST_TILES = 625, RANKS = 3 };

static struct tiling draw_cuts(const struct frame *frame) {
    struct cut cuts[TSR_MAX_AXES];
    int64_t halo[TSR_MAX_DIMS] = {0};
    int count = 0;
    for (int d = 0; d < frame->dims; d++) {
        int64_t length = frame->box.hi[d] - frame->box.lo[d];
        int64_t size = draw(0, 2) ? 0 : draw(1, length);
        int64_t granule = size || draw(0, 1) ? 0 : draw(1, 4);
        cuts[count++] =
            (struct cut){d, (int)(size ? (length + size - 1) / size : draw(1, 5)), size, granule};
        if (!size && frame->dims <= 2 && draw(0, 1))
            cuts[count++] = (struct cut){d, (int)draw(1, 4), 0, granule};
        halo[d] = draw(0, 3);
    }
    return tiling_make(&frame->box, cuts, count, draw(0, 1) ? halo : NULL);
}

static struct tiling draw_tiling(const struct frame *frame) {
    if (draw(0, 1)) return draw_cuts(frame);
    int count = (int)draw(1, draw(0, 1) ? 3 : 60);
    struct box *boxes = NEW_ARRAY(struct box, (size_t)count);
    for (int b = 0; b < count; b++) {
        struct box outer = draw_within(&frame->box);
        boxes[b] = draw(0, 9) ? draw_within(&outer) : box_emptied(&outer);
    }
    struct tiling blocks = tiling_of_boxes(boxes, count);
    int64_t halo[TSR_MAX_DIMS] = {0};
    for (int d = 0; d < frame->dims; d++)
        halo[d] = draw(0, 2) ? 0 : draw(1, 3);
    return tiling_with_halo(&blocks, &frame->box, halo, draw(0, 3) ? WRAP_NONE : WRAP_HULLS);
}

static void assert_walk_finds_overlaps(const struct tiling *tiling, const struct box *query) {
    int visits[MOST_TILES] = {0};
    assert_in_range(tiling->tile_count, 1, MOST_TILES);
    for (struct tile_walk walk = tiling_walk(tiling, query); tile_walk_next(&walk);) {
        struct box tile = tiling_tile(tiling, walk.tile), part = box_intersection(&tile, query);
        assert_memory_equal(&walk.box, &tile, sizeof tile);
        assert_memory_equal(&walk.part, &part, sizeof part);
        visits[walk.tile]++;
    }
    for (int t = 0; t < tiling->tile_count; t++) {
        struct box tile = tiling_tile(tiling, t);
        assert_int_equal(visits[t], box_overlaps(&tile, query));
    }
}

static void test_a_walk_visits_each_overlapping_tile_once(void **state) {
    for (int round = 0; round < ROUNDS; round++) {
        struct frame frame = draw_frame();
        struct tiling tiling = draw_tiling(&frame);
        struct box beyond = frame.box;
        for (int d = 0; d < frame.dims; d++)
            beyond.lo[d]--, beyond.hi[d]++;
        for (int q = 0; q < 10; q++) {
            struct box query = draw_within(&beyond);
            assert_walk_finds_overlaps(&tiling, &query);
        }
        tiling_release(&tiling);
    }
}

/* A block's parts hold each element of its halo, wrapped round, and its hull holds them all.
 */
static void assert_parts_wrap(const struct tiling *hulls, const struct tiling *parts, int block) {
    const struct box *torus = &hulls->bounds;
    struct box wide = tiling_wide_block(hulls, block), hull = tiling_tile(hulls, block);
    int count = tiling_part_count(parts);
    int64_t volume = 0;
    for (int tile = block * count; tile < (block + 1) * count; tile++) {
        struct box part = tiling_tile(parts, tile);
        volume += box_volume(&part);
        assert_true(box_empty(&part) || (box_contains(&hull, &part) && box_contains(torus, &hull)));
    }
    assert_in_range(volume, !box_empty(&wide), box_volume(&wide));
    if (!volume) return;

    struct box element = element_of(&wide, draw(0, volume - 1));
    EACH_DIM(d) {
        int64_t length = torus->hi[d] - torus->lo[d];
        element.lo[d] = torus->lo[d] + ((element.lo[d] - torus->lo[d]) % length + length) % length;
        element.hi[d] = element.lo[d] + 1;
    }
    bool found = false;
    for (struct tile_walk walk = tiling_walk(parts, &element); tile_walk_next(&walk);)
        found |= walk.tile / count == block;
    assert_true(found);
}

static void test_periodic_halos(void **state) {
    for (int round = 0; round < ROUNDS; round++) {
        struct frame frame = draw_frame();
        struct tiling blocks = draw_cuts(&frame);
        int64_t halo[TSR_MAX_DIMS] = {0};
        for (int d = 0; d < frame.dims; d++)
            halo[d] = draw(0, 2) ? draw(0, 2 * (frame.box.hi[d] - frame.box.lo[d])) : 0;
        halo[0] += !halo[0];
        struct tiling hulls = tiling_with_halo(&blocks, &frame.box, halo, WRAP_HULLS);
        struct tiling parts = tiling_with_halo(&blocks, &frame.box, halo, WRAP_PARTS);
        assert_parts_wrap(&hulls, &parts, (int)draw(0, blocks.tile_count - 1));
        struct box query = draw_within(&frame.box);
        assert_walk_finds_overlaps(&hulls, &query);
        if (parts.tile_count <= MOST_TILES) assert_walk_finds_overlaps(&parts, &query);
    }
}

static void test_tilings_are_as_disjoint_and_complete_as_they_say(void **state) {
    for (int round = 0; round < ROUNDS; round++) {
        struct frame frame = draw_frame();
        struct tiling tiling = draw_tiling(&frame);
        for (int64_t e = 0; e < box_volume(&tiling.bounds); e++) {
            struct box element = element_of(&tiling.bounds, e);
            int count = 0;
            for (int t = 0; t < tiling.tile_count; t++) {
                struct box tile = tiling_tile(&tiling, t);
                count += box_contains(&tile, &element);
            }
            assert_in_range(count, tiling.complete, tiling.disjoint ? 1 : MOST_TILES);
        }
        tiling_release(&tiling);
    }
}

static void assert_rest_is_uncovered(const struct distribution *distribution, const int *rank_of,
                                     const struct box *box, int rank, int end) {
    box_list rest = {0};
    distribution_subtract(distribution, box, rank, end, &rest);
    VEC_EACH(part, &rest)
        assert_true(!box_empty(part) && box_contains(box, part));
    for (int64_t e = 0; e < box_volume(box); e++) {
        bool covered = false;
        for (int t = 0; t < end && !covered; t++) {
            struct box tile = distribution_tile(distribution, t);
            covered = (rank == EVERY_RANK || rank_of[t] == rank) && has_element(&tile, box, e);
        }
        int count = 0;
        VEC_EACH(part, &rest)
            count += has_element(part, box, e);
        assert_int_equal(count, !covered);
    }
    VEC_FREE(&rest);
}

static void test_subtraction_leaves_what_no_tile_covers(void **state) {
    for (int round = 0; round < ROUNDS; round++) {
        struct frame frame = draw_frame();
        struct tiling tiling = draw_tiling(&frame);
        int *rank_of = NEW_ARRAY(int, (size_t)tiling.tile_count);
        for (int t = 0; t < tiling.tile_count; t++)
            rank_of[t] = (int)draw(0, RANKS - 1);
        struct placement *placement =
            placement_table(&TSR_SHAPE(tiling.tile_count), rank_of, RANKS);
        struct distribution distribution =
            distribution_of_point_map(&tiling, placement, (int64_t[TSR_MAX_AXES]){1}, "");

        struct box part = draw_within(&frame.box);
        int rank = (int)draw(EVERY_RANK, RANKS - 1);
        assert_rest_is_uncovered(&distribution, rank_of, &frame.box, rank, tiling.tile_count);
        assert_rest_is_uncovered(&distribution, rank_of, &part, rank,
                                 (int)draw(0, tiling.tile_count));
        distribution_release(&distribution);
        placement_release(placement);
        tiling_release(&tiling);
    }
}

/* ---- Cell maps. A colour is on the heap, so that sanitizers see any mistake in owning it. ---- */

struct painted {
    struct box_entry entry;
    int *colour;
};

#define COLOUR(cell) (((struct painted *)(cell))->colour)

static void unshare_colour(void *clone) {
    COLOUR(clone) = memory_clone(COLOUR(clone), sizeof(int));
}

static void free_painted(void *cell) {
    free(COLOUR(cell));
    free(cell);
}

static bool same_colour(const void *a, const void *b) {
    return *COLOUR(a) == *COLOUR(b);
}

static const struct cell_type painted = {sizeof(struct painted), same_colour, unshare_colour,
                                         free_painted};

/* Colour 0 is a gap. */
static void paint(struct cellmap *map, const struct box *box, int colour) {
    entry_list cells = {0};
    box_index_find(&map->index, box, &cells);
    VEC_EACH(cell, &cells)
        cellmap_cut(map, *cell, box);
    if (colour) cellmap_add(map, &(struct painted){{.box = *box}, &colour}, &cells);
    VEC_FREE(&cells);
}

static void assert_colours(const struct cellmap *map, const struct frame *frame,
                           const int *colours) {
    entry_list cells = {0};
    for (int64_t e = 0; e < box_volume(&frame->box); e++) {
        struct box element = element_of(&frame->box, e);
        cells.count = 0;
        box_index_find(&map->index, &element, &cells);
        assert_int_equal(cells.count, colours[e] != 0);
        VEC_EACH(cell, &cells)
            assert_int_equal(*COLOUR(*cell), colours[e]);
    }
    VEC_FREE(&cells);
}

static void test_a_cell_map_is_an_array(void **state) {
    for (int round = 0; round < ROUNDS; round++) {
        struct frame frame = draw_frame();
        struct index_counts counts = {0};
        struct cellmap map = {&painted, box_index_empty(frame.dims, &counts)};
        int colours[MOST_ELEMENTS] = {0};
        for (int step = 0; step < 20; step++) {
            struct box box = draw_within(&frame.box);
            int colour = (int)draw(0, 3);
            paint(&map, &box, colour);
            for (int64_t e = 0; e < box_volume(&box); e++)
                colours[frame_index(&frame, element_of(&box, e).lo)] = colour;
            assert_colours(&map, &frame, colours);
        }
        paint(&map, &frame.box, 1);
        assert_int_equal(counts.entries, 1);
        cellmap_clear(&map);
        assert_int_equal(counts.entries, 0);
    }
}

static void test_rows_and_columns_of_one_colour_merge(void **state) {
    enum { SIDE = 1000 };
    struct index_counts counts = {0};
    struct cellmap map = {&painted, box_index_empty(2, &counts)};
    for (int pass = 0; pass < 4; pass++) {
        for (int i = 0; i < SIDE; i++) {
            struct box line = {.hi = {SIDE, SIDE, 1, 1}};
            line.lo[pass % 2] = i * 7 % SIDE;
            line.hi[pass % 2] = line.lo[pass % 2] + 1;
            paint(&map, &line, 1 + pass);
        }
        assert_int_equal(counts.entries, 1);
    }
    assert_true(counts.visits < 4 * SIDE * 300);
    cellmap_clear(&map);
}

static struct box draw_small_within(const struct frame *frame) {
    struct box box = draw_within(&frame->box);
    EACH_DIM(d)
        box.hi[d] = min64(box.hi[d], box.lo[d] + 3);
    return box;
}

static void test_an_index_finds_what_overlaps(void **state) {
    enum { ENTRIES = 600 };
    static struct box_entry entries[ENTRIES];
    entry_list found = {0};
    for (int round = 0; round < 20; round++) {
        struct frame frame = draw_frame();
        struct index_counts counts = {0};
        struct box_index index = box_index_empty(frame.dims, &counts);
        bool is_in[ENTRIES] = {false};
        for (int step = 0; step < 3 * ENTRIES; step++) {
            int64_t e = step < 2 * ENTRIES ? draw(0, ENTRIES - 1) : step % ENTRIES;
            if (is_in[e]) box_index_remove(&index, &entries[e]);
            if ((is_in[e] = step < 2 * ENTRIES)) {
                entries[e].box = draw_small_within(&frame);
                box_index_insert(&index, &entries[e]);
            }
            struct box query = draw_small_within(&frame);
            bool is_found[ENTRIES] = {false};
            found.count = 0;
            box_index_find(&index, &query, &found);
            VEC_EACH(entry, &found) {
                assert_false(is_found[(struct box_entry *)*entry - entries]);
                is_found[(struct box_entry *)*entry - entries] = true;
            }
            for (e = 0; e < ENTRIES; e++)
                assert_true(is_found[e] == (is_in[e] && box_overlaps(&entries[e].box, &query)));
        }
        assert_null(index.root);
    }
    VEC_FREE(&found);
}

static void test_a_cover_takes_the_preferred_entry_everywhere(void **state) {
    enum { MOST_ENTRIES = 60 };
    struct cover cover = {0};
    for (int round = 0; round < ROUNDS; round++) {
        struct frame frame = draw_frame();
        struct box_entry entries[MOST_ENTRIES];
        int count = (int)draw(0, MOST_ENTRIES);
        for (int e = 0; e < count; e++) {
            entries[e].box = draw_small_within(&frame);
            cover_offer(&cover, &entries[e], e % 3);
        }
        cover_divide(&cover, &frame.box);
        for (int64_t at = 0; at < box_volume(&frame.box); at++) {
            int best = -1, parts = 0;
            struct box element = element_of(&frame.box, at);
            for (int e = 0; e < count; e++)
                if (box_contains(&entries[e].box, &element)) best = (int)max64(best, e % 3);
            VEC_EACH(part, &cover.parts) {
                if (!box_contains(&part->box, &element)) continue;
                const struct box_entry *entry = part->entry;
                assert_int_equal(entry ? (entry - entries) % 3 : -1, best);
                assert_true(!entry || box_contains(&entry->box, &element));
                parts++;
            }
            assert_int_equal(parts, 1);
        }
    }
    cover_free(&cover);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_walk_visits_each_overlapping_tile_once),
        cmocka_unit_test(test_periodic_halos),
        cmocka_unit_test(test_tilings_are_as_disjoint_and_complete_as_they_say),
        cmocka_unit_test(test_subtraction_leaves_what_no_tile_covers),
        cmocka_unit_test(test_a_cell_map_is_an_array),
        cmocka_unit_test(test_rows_and_columns_of_one_colour_merge),
        cmocka_unit_test(test_an_index_finds_what_overlaps),
        cmocka_unit_test(test_a_cover_takes_the_preferred_entry_everywhere),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
