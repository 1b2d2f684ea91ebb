/* Lists of runs, against a flag for each element. */
#include "tests/unit/draw.h"

enum { ROUNDS = 1000 };

struct set {
    run_list runs;
    bool has[MOST_ELEMENTS];
};

static int64_t row_of(const struct frame *frame) {
    return frame->box.hi[frame->dims - 1] - frame->box.lo[frame->dims - 1];
}

/* A set has just one normal list. */
static void assert_normal(const struct set *set, const struct frame *frame) {
    size_t count = 0;
    int64_t elements = 0;
    struct box bounds = {0};
    for (int64_t e = 0; e < box_volume(&frame->box); e++) {
        if (!set->has[e]) continue;
        struct box element = element_of(&frame->box, e);
        bounds = elements++ ? box_hull(&bounds, &element) : element;
        if (e % row_of(frame) == 0 || !set->has[e - 1])
            assert_true(count < set->runs.count && set->runs.at[count++].lo == e);
        if ((e + 1) % row_of(frame) == 0 || !set->has[e + 1])
            assert_true(count && set->runs.at[count - 1].hi == e + 1);
    }
    assert_int_equal(set->runs.count, count);
    assert_int_equal(runs_count(&set->runs), elements);
    if (!count) return;
    struct box found = runs_bounds(&set->runs, frame);
    assert_memory_equal(&found, &bounds, sizeof bounds);
}

static struct set draw_set(const struct frame *frame) {
    struct set set = {.runs = {0}};
    int64_t volume = box_volume(&frame->box);
    for (int64_t parts = draw(0, 4); parts > 0; parts--) {
        struct box box = draw_within(&frame->box);
        tsr_range range = {draw(0, volume), 0};
        range.hi = min64(range.lo + draw(0, 30), volume);
        runs_add_box(&set.runs, frame, &box);
        runs_add(&set.runs, frame, range);
        for (int64_t e = 0; e < volume; e++)
            set.has[e] |= has_element(&box, &frame->box, e) || (range.lo <= e && e < range.hi);
    }
    runs_normalise(&set.runs, frame);
    assert_normal(&set, frame);
    return set;
}

static void test_sets_combine_and_clip(void **state) {
    for (int round = 0; round < ROUNDS; round++) {
        struct frame frame = draw_frame();
        struct set a = draw_set(&frame), b = draw_set(&frame);
        tsr_set_op op = (tsr_set_op)draw(TSR_UNION, TSR_DIFFERENCE);
        runs_combine(&a.runs, &b.runs, &frame, op);
        for (int e = 0; e < MOST_ELEMENTS; e++) {
            if (op == TSR_UNION) a.has[e] |= b.has[e];
            if (op == TSR_INTERSECTION) a.has[e] &= b.has[e];
            if (op == TSR_DIFFERENCE) a.has[e] &= !b.has[e];
        }
        assert_normal(&a, &frame);

        struct box box = draw_within(&frame.box);
        runs_clip(&b.runs, &frame, &box);
        for (int64_t e = 0; e < box_volume(&frame.box); e++)
            b.has[e] &= has_element(&box, &frame.box, e);
        assert_normal(&b, &frame);
        VEC_FREE(&a.runs);
        VEC_FREE(&b.runs);
    }
}

static void test_a_wrapped_box_lists_its_elements_in_order(void **state) {
    for (int round = 0; round < ROUNDS; round++) {
        struct frame frame = draw_frame();
        struct box torus = draw_within(&frame.box), reach = torus;
        for (int d = 0; d < frame.dims; d++) {
            reach.lo[d] -= torus.hi[d] - torus.lo[d];
            reach.hi[d] += torus.hi[d] - torus.lo[d];
        }
        struct box box = draw_within(&reach);
        run_list runs = {0};
        runs_add_wrapped(&runs, &frame, &box, &torus);
        assert_int_equal(runs_count(&runs), box_volume(&box));

        int64_t position = 0;
        VEC_EACH(run, &runs) {
            for (int64_t index = run->lo; index < run->hi; index++) {
                struct box wanted = element_of(&box, position++);
                struct box found = element_of(&frame.box, index);
                assert_true(box_contains(&torus, &found));
                EACH_DIM(d)
                    assert_int_equal((wanted.lo[d] - found.lo[d]) % (torus.hi[d] - torus.lo[d]), 0);
            }
        }
        VEC_FREE(&runs);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_sets_combine_and_clip),
        cmocka_unit_test(test_a_wrapped_box_lists_its_elements_in_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
