/* Where a checked call's copies lie: the margins and guards around them, and a walk over their
 * elements. */
#include "runtime/check/private.h"

#include <unistd.h>

enum {
    PITCH_UNIT = 128, /* in elements: pitches that differ by this are equally aligned */
    SPARE_ROWS = 2,
    HOST_MARGIN = 256, /* libraries read a little past an array's end */
    LEAST_GUARD = 1 << 16,
    MOST_GUARD = 1 << 30,
    MOST_GPU_MARGIN = 1 << 24,
};

/* A small piece of a large instance leaves out most of the gaps between its rows. */
static void close_gaps(tsr_view *view) {
    const tsr_view old = *view;
    for (int d = view->dims - 1; d > 0; d--) {
        int64_t room = old.stride[d - 1] / old.stride[d];
        int64_t gap = room - (view->hi[d] - view->lo[d]);
        if (gap > SPARE_ROWS)
            room -= d == view->dims - 1 ? (gap - SPARE_ROWS) / PITCH_UNIT * PITCH_UNIT
                                        : gap - SPARE_ROWS;
        view->stride[d - 1] = room * view->stride[d];
    }
}

/* Enough for a step or two past any edge. */
static size_t gpu_margin(const tsr_view *view) {
    int64_t widest = 0;
    for (int d = 0; d < view->dims; d++)
        widest = max64(widest, llabs(view->stride[d]) * view->element_size);
    return (size_t)min64(LEAST_GUARD + SPARE_ROWS * widest, MOST_GPU_MARGIN);
}

static void add_buffer(struct sandbox *sandbox, int leader) {
    struct copy_group group = copy_group_of(sandbox->call, leader);
    tsr_view *first = &sandbox->views[leader];
    if (group.members.count == 1 && !call_node(sandbox->call)->variant->task->has_layouts)
        close_gaps(first);

    size_t *offsets = NEW_ARRAY(size_t, group.members.count);
    size_t size = copy_group_lay_out(group, sandbox->views,
                                     sandbox->gpu ? gpu_margin(first) : HOST_MARGIN, offsets);

    /* A global index that is mistaken for a local one lands at most the region's size away from
     * the piece. */
    const struct field_info *info = sandbox->copies[leader].operand->info;
    int64_t whole = min64(box_volume(&info->frame.box), MOST_GUARD) * info->size;
    size_t page = (size_t)getpagesize();
    struct guarded_buffer *buffer = &sandbox->buffers[sandbox->buffer_count++];
    *buffer = (struct guarded_buffer){
        .leader = leader, .is_written = group.is_written, .size = round_up(size, page)};
    if (!sandbox->gpu)
        buffer->guard_size = round_up((size_t)min64(whole, MOST_GUARD) + LEAST_GUARD, page);
    for (size_t m = 0; m < group.members.count; m++) {
        sandbox->copies[group.members.at[m]].buffer = buffer;
        sandbox->copies[group.members.at[m]].offset = offsets[m];
    }
    free(offsets);
    VEC_FREE(&group.members);
}

void buffers_lay_out(struct sandbox *sandbox) {
    for (int o = 0; o < sandbox->count; o++) {
        struct operand_copy *copy = &sandbox->copies[o];
        copy->operand = &call_node(sandbox->call)->operands[o];
        copy->real = sandbox->views[o] = call_operand_view(sandbox->call, o);
        copy->view = &sandbox->views[o];
        copy->runs = operand_sparse_runs(copy->operand);
    }
    for (int o = 0; o < sandbox->count; o++)
        if (sandbox->copies[o].real.data && !sandbox->copies[o].buffer) add_buffer(sandbox, o);
}

static bool next_part(struct walk *walk) {
    const struct operand_copy *copy = walk->copy;
    size_t parts = !copy->buffer ? 0 : copy->runs ? copy->runs->count : 1;
    if (walk->next_part == parts) return false;
    walk->part = copy->runs
                     ? frame_run_box(&copy->operand->info->frame, copy->runs->at[walk->next_part])
                     : box_of_view(copy->view);
    walk->next_part++;
    memcpy(walk->at, walk->part.lo, sizeof walk->at);
    return true;
}

static bool step_within_part(struct walk *walk, int from) {
    for (int d = from; walk->next_part && d >= 0; d--) {
        if (++walk->at[d] < walk->part.hi[d]) return true;
        walk->at[d] = walk->part.lo[d];
    }
    return false;
}

bool walk_next(struct walk *walk) {
    const tsr_view *view = walk->copy->view;
    int last = view->dims - 1;
    bool by_rows = view_is_strided(view) && view->stride[last] == 1;
    if (!step_within_part(walk, by_rows ? last - 1 : last) && !next_part(walk)) return false;

    const int64_t *at = walk->at;
    int64_t count = by_rows ? walk->part.hi[last] - at[last] : 1;
    walk->offset = walk->copy->offset +
                   (size_t)(tsr_view_offset(view, at[0], at[1], at[2], at[3]) * view->element_size);
    walk->size = (size_t)(count * view->element_size);
    return true;
}
