/* Where a checked call's stand-ins lie. Each has the layout and the alignment of its piece, so that
 * whatever variant suits the piece suits it too. */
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

/* They are interleaved, or one may see what the other writes. */
static bool must_share(const struct stage *stage, int a, int b) {
    const struct stand_in *x = &stage->uses[a];
    const struct stand_in *y = &stage->uses[b];
    if (!x->real.data || !y->real.data ||
        x->operand->instance->allocation != y->operand->instance->allocation)
        return false;
    return box_overlaps(call_box(stage->call, a), call_box(stage->call, b)) &&
           (x->operand->instance != y->operand->instance || stand_in_is_written(x) ||
            stand_in_is_written(y));
}

static uint64_t find_sharers(const struct stage *stage, int leader) {
    uint64_t members = UINT64_C(1) << leader;
    for (uint64_t known = 0; known != members;) {
        int next = __builtin_ctzll(members & ~known);
        known |= UINT64_C(1) << next;
        for (int u = leader; u < stage->count; u++)
            if (must_share(stage, next, u)) members |= UINT64_C(1) << u;
    }
    return members;
}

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

/* The bytes from a view's first element to the end of its last record or tile. */
static size_t reach_of(const tsr_view *view) {
    bool strided = view_is_strided(view);
    int64_t last = 0;
    int64_t unit = strided ? view->stride[view->order == TSR_ROW_MAJOR ? view->dims - 1 : 0] : 1;
    for (int d = 0; d < view->dims; d++) {
        last += (view->hi[d] - 1 - view->lo[d]) / (strided ? 1 : view->tile[d]) * view->stride[d];
        if (!strided) unit *= view->tile[d];
    }
    return (size_t)((last + unit) * view->element_size);
}

/* Enough for a step or two past any edge. */
static size_t gpu_margin(const tsr_view *view) {
    int64_t widest = 0;
    for (int d = 0; d < view->dims; d++)
        widest = max64(widest, view->stride[d] * view->element_size);
    return (size_t)min64(LEAST_GUARD + SPARE_ROWS * widest, MOST_GPU_MARGIN);
}

static void add_plot(struct stage *stage, int leader) {
    uint64_t members = find_sharers(stage, leader);
    tsr_view *first = &stage->views[leader];
    if (members == UINT64_C(1) << leader && !call_node(stage->call)->variant->task->has_layouts)
        close_gaps(first);

    uintptr_t start = UINTPTR_MAX;
    uintptr_t end = 0;
    for (int u = leader; u < stage->count; u++) {
        if (!(members >> u & 1)) continue;
        uintptr_t data = (uintptr_t)stage->views[u].data;
        if (data < start) start = data;
        if (data + reach_of(&stage->views[u]) > end) end = data + reach_of(&stage->views[u]);
    }
    size_t margin = stage->gpu ? gpu_margin(first) : HOST_MARGIN;
    size_t lead = margin + (start - margin) % LAYOUT_MOST_ALIGNMENT;

    /* A global index that is taken for a local one lands within the region's size of the piece. */
    const struct field_info *info = stage->uses[leader].operand->info;
    int64_t whole = min64(box_volume(&info->frame.box), MOST_GUARD) * info->size;
    size_t page = (size_t)getpagesize();
    struct plot *plot = &stage->plots[stage->plot_count++];
    *plot = (struct plot){.leader = leader, .size = round_up(lead + (end - start) + margin, page)};
    if (!stage->gpu) plot->guard = round_up((size_t)min64(whole, MOST_GUARD) + LEAST_GUARD, page);
    for (int u = leader; u < stage->count; u++) {
        if (!(members >> u & 1)) continue;
        stage->uses[u].plot = plot;
        stage->uses[u].offset = lead + ((uintptr_t)stage->views[u].data - start);
        plot->is_written |= stand_in_is_written(&stage->uses[u]);
    }
}

void plots_lay_out(struct stage *stage) {
    for (int u = 0; u < stage->count; u++) {
        struct stand_in *use = &stage->uses[u];
        use->operand = &call_node(stage->call)->operands[u];
        use->real = stage->views[u] = call_use_view(stage->call, u);
        use->view = &stage->views[u];
        use->runs = operand_sparse_runs(use->operand);
    }
    for (int u = 0; u < stage->count; u++)
        if (stage->uses[u].real.data && !stage->uses[u].plot) add_plot(stage, u);
}

static bool next_part(struct walk *walk) {
    const struct stand_in *use = walk->use;
    size_t parts = !use->plot ? 0 : use->runs ? use->runs->count : 1;
    if (walk->next_part == parts) return false;
    walk->part = use->runs
                     ? frame_run_box(&use->operand->info->frame, use->runs->at[walk->next_part])
                     : box_of_view(use->view);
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
    const tsr_view *view = walk->use->view;
    int last = view->dims - 1;
    bool by_rows = view_is_strided(view) && view->stride[last] == 1;
    if (!step_within_part(walk, by_rows ? last - 1 : last) && !next_part(walk)) return false;

    const int64_t *at = walk->at;
    int64_t count = by_rows ? walk->part.hi[last] - at[last] : 1;
    walk->offset = walk->use->offset +
                   (size_t)(tsr_view_offset(view, at[0], at[1], at[2], at[3]) * view->element_size);
    walk->size = (size_t)(count * view->element_size);
    return true;
}
