/* Finding a task's mistakes in its stand-ins, and putting them into words. */
#include "runtime/check/private.h"

#include <inttypes.h>

static struct short_text element_in(const struct walk *walk, size_t offset) {
    const tsr_view *view = walk->use->view;
    int64_t at[TSR_MAX_DIMS];
    memcpy(at, walk->at, sizeof at);
    at[view->dims - 1] += (int64_t)(offset - walk->offset) / view->element_size;
    return element_text(at, view->dims);
}

static int64_t divide_down(int64_t n, int64_t unit) {
    return (n - (n < 0 ? unit - 1 : 0)) / unit;
}

/* The element that would lie there, if the view went on. The gap between two rows is shared. */
static struct short_text element_near(const tsr_view *view, int64_t byte) {
    int64_t rest = divide_down(byte, view->element_size);
    int64_t at[TSR_MAX_DIMS] = {0};
    int inwards = view->order == TSR_ROW_MAJOR ? 1 : -1;
    for (int left = view->dims, d = inwards > 0 ? 0 : left - 1; left; left--, d += inwards) {
        int next = d + inwards;
        int64_t gap =
            left > 1 ? view->stride[d] - (view->hi[next] - view->lo[next]) * view->stride[next] : 0;
        int64_t steps = divide_down(rest + gap / 2, view->stride[d]);
        at[d] = view->lo[d] + steps;
        rest -= steps * view->stride[d];
    }
    return element_text(at, view->dims);
}

static bool fail_for_reader(const struct stage *stage, const struct stand_in *use, size_t offset) {
    struct walk walk = {.use = use};
    while (walk_next(&walk)) {
        if (offset - walk.offset >= walk.size) continue;
        tsr_call_fail(stage->call, "it writes to element %s of %s, which access %d may only read",
                      element_in(&walk, offset).text, operand_label(use->operand).text,
                      use->operand->access);
        return true;
    }
    return false;
}

/* `offset` is within the plot, or else its guards, where a read is as likely as a write. */
static void fail_for_touching(const struct stage *stage, const struct plot *plot, int64_t offset) {
    const struct stand_in *nearest = NULL;
    for (const struct stand_in *use = &stage->uses[plot->leader]; use < stage->uses + stage->count;
         use++) {
        if (use->plot != plot) continue;
        if (!stand_in_is_written(use) && fail_for_reader(stage, use, (size_t)offset)) return;
        if (!nearest || (stand_in_is_written(use) && !stand_in_is_written(nearest))) nearest = use;
    }
    if (!nearest) return;
    bool is_placed = view_is_strided(nearest->view);
    tsr_call_fail(stage->call, "it %s outside its %spiece [%s] of %s, in access %d%s%s",
                  (size_t)offset < plot->size ? "writes" : "goes", nearest->runs ? "sparse " : "",
                  bounds_text(nearest->view).text, operand_label(nearest->operand).text,
                  nearest->operand->access, is_placed ? ", where it would have element " : "",
                  is_placed ? element_near(nearest->view, offset - (int64_t)nearest->offset).text
                            : "");
}

bool verdict_on_reports(const struct stage *stage) {
    for (int u = 0; u < stage->count; u++) {
        if (!stage->misuses[u].mistake) continue;
        misuse_fail(stage->call, stage->uses[u].operand, stage->uses[u].view, &stage->misuses[u]);
        return true;
    }
    const char *breach = stage->fence ? fence_breach(stage->fence) : NULL;
    if (!breach) return false;
    const struct plot *plot = stage->plots;
    while (breach >= plot->data + plot->size + plot->guard)
        plot++;
    fail_for_touching(stage, plot, breach - plot->data);
    return true;
}

/* The first of some interleaved fields stands for the whole record, with its padding. */
static size_t record_padding(const struct stand_in *use) {
    const tsr_view *view = use->view;
    if (!view_is_strided(view) || use->operand->instance->offset) return 0;
    int64_t step = view->stride[view->order == TSR_ROW_MAJOR ? view->dims - 1 : 0];
    return (size_t)((step - 1) * view->element_size);
}

bool verdict_on_changes(const struct stage *stage) {
    for (const struct stand_in *use = stage->uses; use < stage->uses + stage->count; use++) {
        if (!use->plot || !stand_in_is_written(use)) continue;
        size_t padding = record_padding(use);
        for (struct walk walk = {.use = use}; walk_next(&walk);)
            memcpy(use->plot->before + walk.offset, use->plot->image + walk.offset,
                   walk.size + padding);
    }
    for (const struct plot *plot = stage->plots; plot < stage->plots + stage->plot_count; plot++) {
        if (!plot->before || !memcmp(plot->before, plot->image, plot->size)) continue;
        int64_t first = 0;
        while (plot->before[first] == plot->image[first])
            first++;
        fail_for_touching(stage, plot, first);
        return true;
    }
    return false;
}

/* ---- Markers that are in the results ---- */

struct trace {
    enum marker_kind kind; /* 0 if there is none */
    int use;
};

static bool holds_marker(const char *image, size_t offset, size_t size, uint32_t word) {
    for (size_t at = offset; at < offset + size; at++)
        if (image[at] != marker_byte(word, at)) return false;
    return true;
}

/* Arithmetic on the host hands on a NaN's bits, but for its sign. */
static struct trace trace_in_float(const struct stage *stage, const char *element, size_t size) {
    uint32_t words[2];
    memcpy(&words[0], element, sizeof *words);
    memcpy(&words[1], element + size - sizeof *words, sizeof *words);
    uint32_t low = stage->round ? ~words[0] : words[0];
    struct trace trace = {(enum marker_kind)(low >> 8 & 0xff), (int)(low & 0x7f)};
    uint32_t word = marker(stage->round, trace.kind, trace.use);
    bool is_marker = !((words[0] ^ word) << 1) && !((words[1] ^ word) << 1) &&
                     (trace.kind == MARKER_OUTSIDE || trace.kind == MARKER_UNWRITTEN) &&
                     trace.use < stage->count;
    return is_marker ? trace : (struct trace){0};
}

static bool is_floating(const tsr_view *view) {
    return dtype_is_c_floating(view->dtype);
}

static struct trace trace_at(const struct stage *stage, int u, size_t offset) {
    const struct stand_in *use = &stage->uses[u];
    size_t size = (size_t)use->view->element_size;
    if (is_floating(use->view)) return trace_in_float(stage, use->plot->image + offset, size);
    bool is_left =
        use->operand->overwrites &&
        holds_marker(use->plot->image, offset, size, marker(stage->round, MARKER_UNWRITTEN, u));
    return (struct trace){is_left ? MARKER_UNWRITTEN : 0, u};
}

/* A short integer may equal a marker by chance. Eight bytes in a row do not. */
static bool is_beyond_chance(const struct stage *stage, int u, size_t offset) {
    const struct stand_in *use = &stage->uses[u];
    return is_floating(use->view) || holds_marker(use->plot->image, offset, sizeof(int64_t),
                                                  marker(stage->round, MARKER_UNWRITTEN, u));
}

struct finding {
    int64_t count;
    struct trace trace; /* in the first element, which is this: */
    struct short_text element;
};

static struct finding search(const struct stage *stage, int u, const struct stage *second,
                             bool only_certain) {
    struct finding found = {0};
    struct walk walk = {.use = &stage->uses[u]};
    if (!stand_in_is_written(walk.use) ||
        (!walk.use->operand->overwrites && !is_floating(walk.use->view)))
        return found;
    size_t step = (size_t)walk.use->view->element_size;
    while (walk_next(&walk))
        for (size_t at = walk.offset; at < walk.offset + walk.size; at += step) {
            struct trace trace = trace_at(stage, u, at);
            if (!trace.kind) continue;
            if (only_certain &&
                !(second ? trace_at(second, u, at).kind : is_beyond_chance(stage, u, at)))
                continue;
            if (!found.count++) found = (struct finding){1, trace, element_in(&walk, at)};
        }
    return found;
}

bool markers_are_left(const struct stage *stage) {
    for (int u = 0; u < stage->count; u++)
        if (search(stage, u, NULL, false).count) return true;
    return false;
}

static void fail_for_marker(const struct stage *stage, int u, const struct finding *found,
                            bool is_all) {
    const struct operand *result = stage->uses[u].operand;
    const struct stand_in *source = &stage->uses[found->trace.use];
    if (found->trace.kind == MARKER_OUTSIDE)
        tsr_call_fail(stage->call,
                      "it reads outside its piece [%s] of %s, in access %d, to compute element %s "
                      "of %s",
                      bounds_text(source->view).text, operand_label(source->operand).text,
                      source->operand->access, found->element.text, operand_label(result).text);
    else if (source->plot != stage->uses[u].plot)
        tsr_call_fail(stage->call,
                      "it reads %s before setting it, but access %d gets no old values",
                      operand_label(source->operand).text, source->operand->access);
    else
        tsr_call_fail(stage->call,
                      "it leaves %s%" PRId64
                      " element%s of %s unwritten, from %s on, but access %d "
                      "gets no old values and must set them all%s",
                      is_all ? "" : "at least ", found->count, plural(found->count),
                      operand_label(result).text, found->element.text, result->access,
                      result->op ? "" : "; to keep or use old values, make it TSR_READ_WRITE");
}

bool verdict_on_markers(const struct stage *stage, const struct stage *second) {
    for (int u = 0; u < stage->count; u++) {
        struct finding found = search(stage, u, second, true);
        if (!found.count) continue;
        fail_for_marker(stage, u, &found, second != NULL);
        return true;
    }
    return false;
}
