/* Every layout gives each element a place of its own, within its size, and as it was asked to. */
#include "tests/unit/draw.h"

enum { STRIDED = TSR_ROW_MAJOR | TSR_COLUMN_MAJOR };

static tsr_view view_of(const struct frame *frame, int element_size) {
    tsr_view view = {.dims = frame->dims, .element_size = element_size};
    memcpy(view.lo, frame->box.lo, sizeof view.lo);
    memcpy(view.hi, frame->box.hi, sizeof view.hi);
    return view;
}

static struct layout draw_layout(int dims, int element_size) {
    struct layout layout = {.orders = 1U << draw(0, 4)};
    if (draw(0, 1)) layout.alignment = 1 << draw(0, 9);
    if (layout.orders & STRIDED) {
        layout.padding = (int)draw(0, 3);
        layout.record = draw(0, 2) ? 0 : element_size * (int)draw(2, 3);
        return layout;
    }
    if (layout.orders == TSR_SWIZZLED) layout.swizzle = 32 << draw(0, 2);
    if (draw(0, 1)) return layout;
    int32_t side = 1 << draw(0, 3);
    for (int d = 0; d < dims; d++)
        layout.tile[d] = layout.orders == TSR_MORTON ? side : (int32_t)draw(1, 9);
    if (layout.swizzle) layout.tile[dims - 1] = (int32_t)max64(layout.swizzle / element_size, 1);
    return layout;
}

static void assert_injective(const tsr_view *view, const struct box *box, size_t size) {
    int64_t room = (int64_t)size / view->element_size;
    bool *taken = NEW_ARRAY(bool, (size_t)room);
    assert_int_equal(tsr_view_offset(view, box->lo[0], box->lo[1], box->lo[2], box->lo[3]), 0);
    for (int64_t e = 0; e < box_volume(box); e++) {
        struct box at = element_of(box, e);
        int64_t offset = tsr_view_offset(view, at.lo[0], at.lo[1], at.lo[2], at.lo[3]);
        assert_in_range(offset, 0, room - 1);
        assert_false(taken[offset]);
        taken[offset] = true;
    }
    free(taken);
}

static void assert_pitch(const tsr_view *view, const struct layout *layout) {
    int fastest = view->order == TSR_ROW_MAJOR ? view->dims - 1 : 0;
    int64_t step = view->stride[fastest];
    assert_int_equal(step, layout->record ? layout->record / view->element_size : 1);
    if (view->dims == 1) return;
    int64_t pitch = view->stride[fastest ? fastest - 1 : 1];
    assert_true(pitch >= (view->hi[fastest] - view->lo[fastest] + layout->padding) * step);
    assert_int_equal(pitch * view->element_size % max64(layout->alignment, 1), 0);
}

static void test_elements_have_places_of_their_own(void **state) {
    static const int sizes[] = {1, 2, 4, 8, 16, 3, 24};
    unsigned orders_seen = 0;
    for (int round = 0; round < 5000; round++) {
        struct frame frame = draw_frame();
        tsr_view view = view_of(&frame, sizes[draw(0, COUNT_OF(sizes) - 1)]);
        struct layout layout = draw_layout(frame.dims, view.element_size);
        if (layout_mismatch(&layout, frame.dims, view.element_size)) continue;
        size_t size = layout_arrange(&layout, &view);
        assert_int_equal(view.order, layout.orders);
        assert_injective(&view, &frame.box, size);
        if (view.order & STRIDED) assert_pitch(&view, &layout);
        assert_true(layout_accepts(&layout, &view, &frame.box, 4096, 0));
        orders_seen |= view.order;
    }
    assert_int_equal(orders_seen, 2 * TSR_SWIZZLED - 1);
}

/* The example is an 8 by 64 tile of 2-byte elements, as CUDA's 128-byte swizzle lays it out. */
static void test_orders_are_the_usual_ones(void **state) {
    tsr_view view = view_of(&(struct frame){2, {.hi = {8, 64, 1, 1}}}, 2);
    layout_arrange(&(struct layout){.orders = TSR_SWIZZLED}, &view);
    for (int i = 0; i < 8; i++)
        for (int j = 0; j < 64; j++)
            assert_int_equal(tsr_view_offset(&view, i, j, 0, 0), i * 64 + (j / 8 ^ i) * 8 + j % 8);

    layout_arrange(&(struct layout){.orders = TSR_MORTON}, &view);
    assert_int_equal(tsr_view_offset(&view, 5, 3, 0, 0), 39);
    assert_int_equal(tsr_view_offset(&view, 0, 9, 0, 0), 65);
}

static void test_sizes_that_overflow_are_noticed(void **state) {
    tsr_view view = view_of(&(struct frame){2, {.hi = {INT64_C(1) << 59, 1, 1, 1}}}, 2);
    assert_int_equal(layout_arrange(&PLAIN_LAYOUT, &view), UINT64_C(1) << 60);
    const struct layout wasteful[] = {{.orders = TSR_ROW_MAJOR, .alignment = 4096},
                                      {.orders = TSR_ROW_MAJOR, .padding = INT32_MAX},
                                      {.orders = TSR_BLOCKED},
                                      {.orders = TSR_SWIZZLED}};
    for (size_t l = 0; l < COUNT_OF(wasteful); l++)
        assert_int_equal(layout_arrange(&wasteful[l], &view), SIZE_MAX);
}

static void test_interleaved_fields_lie_as_in_a_struct(void **state) {
    struct record {
        char flag;
        double x;
        int16_t y;
        int32_t z;
    };
    int offsets[4];
    assert_int_equal(layout_interleave((int[]){1, 8, 2, 4}, 4, offsets), sizeof(struct record));
    assert_true(offsets[0] == 0 && offsets[1] == offsetof(struct record, x));
    assert_true(offsets[2] == offsetof(struct record, y) &&
                offsets[3] == offsetof(struct record, z));
    assert_int_equal(layout_interleave((int[]){3, 4}, 2, offsets), 12);
    assert_int_equal(layout_interleave((int[]){4093, 4091}, 2, offsets), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_elements_have_places_of_their_own),
        cmocka_unit_test(test_orders_are_the_usual_ones),
        cmocka_unit_test(test_sizes_that_overflow_are_noticed),
        cmocka_unit_test(test_interleaved_fields_lie_as_in_a_struct),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
