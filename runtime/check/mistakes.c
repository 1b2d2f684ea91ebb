/* Finding a task's mistakes in its copies, and putting them into words. */
#include "runtime/check/private.h"

#include <inttypes.h>

static struct short_text element_in(const struct walk *walk, size_t offset) {
    const tsr_view *view = walk->copy->view;
    int64_t at[TSR_MAX_DIMS];
    memcpy(at, walk->at, sizeof at);
    at[view->dims - 1] += (int64_t)(offset - walk->offset) / view->element_size;
    return element_text(at, view->dims);
}

static int64_t divide_down(int64_t n, int64_t unit) {
    return (n - (n < 0 ? unit - 1 : 0)) / unit;
}

/* The element that would lie at `byte` if the view went on. Half of the gap between two rows
 * goes to each. */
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

static bool fail_for_reader(const struct sandbox *sandbox, const struct operand_copy *copy,
                            size_t offset) {
    struct walk walk = {.copy = copy};
    while (walk_next(&walk)) {
        if (offset - walk.offset >= walk.size) continue;
        tsr_call_fail(sandbox->call, "it writes to element %s of %s, which access %d may only read",
                      element_in(&walk, offset).text, operand_label(copy->operand).text,
                      copy->operand->access);
        return true;
    }
    return false;
}

/* `offset` is within the buffer, or else its guards, where a read is as likely as a write. */
static void fail_for_touching(const struct sandbox *sandbox, const struct guarded_buffer *buffer,
                              int64_t offset) {
    const struct operand_copy *nearest = NULL;
    for (const struct operand_copy *copy = &sandbox->copies[buffer->leader];
         copy < sandbox->copies + sandbox->count; copy++) {
        if (copy->buffer != buffer) continue;
        if (!operand_is_written(copy->operand) && fail_for_reader(sandbox, copy, (size_t)offset))
            return;
        if (!nearest ||
            (operand_is_written(copy->operand) && !operand_is_written(nearest->operand)))
            nearest = copy;
    }
    if (!nearest) return;
    bool is_placed = view_is_strided(nearest->view);
    tsr_call_fail(sandbox->call, "it %s outside its %spiece [%s] of %s, in access %d%s%s",
                  (size_t)offset < buffer->size ? "writes" : "goes", nearest->runs ? "sparse " : "",
                  bounds_text(nearest->view).text, operand_label(nearest->operand).text,
                  nearest->operand->access, is_placed ? ", where it would have element " : "",
                  is_placed ? element_near(nearest->view, offset - (int64_t)nearest->offset).text
                            : "");
}

bool report_noted_mistakes(const struct sandbox *sandbox) {
    for (int o = 0; o < sandbox->count; o++) {
        if (!sandbox->misuses[o].mistake) continue;
        misuse_fail(sandbox->call, sandbox->copies[o].operand, sandbox->copies[o].view,
                    &sandbox->misuses[o]);
        return true;
    }
    const char *violation = sandbox->guard ? guard_violation(sandbox->guard) : NULL;
    if (!violation) return false;
    const struct guarded_buffer *buffer = sandbox->buffers;
    while (violation >= buffer->data + buffer->size + buffer->guard_size)
        buffer++;
    fail_for_touching(sandbox, buffer, violation - buffer->data);
    return true;
}

/* The first of some interleaved fields stands for the whole record, with its padding. */
static size_t record_padding(const struct operand_copy *copy) {
    const tsr_view *view = copy->view;
    if (!view_is_strided(view) || copy->operand->instance->offset) return 0;
    int64_t step = view->stride[view->order == TSR_ROW_MAJOR ? view->dims - 1 : 0];
    return (size_t)((step - 1) * view->element_size);
}

bool report_stray_writes(const struct sandbox *sandbox) {
    for (const struct operand_copy *copy = sandbox->copies; copy < sandbox->copies + sandbox->count;
         copy++) {
        if (!copy->buffer || !operand_is_written(copy->operand)) continue;
        size_t padding = record_padding(copy);
        for (struct walk walk = {.copy = copy}; walk_next(&walk);)
            memcpy(copy->buffer->before + walk.offset, copy->buffer->image + walk.offset,
                   walk.size + padding);
    }
    for (const struct guarded_buffer *buffer = sandbox->buffers;
         buffer < sandbox->buffers + sandbox->buffer_count; buffer++) {
        if (!buffer->before || !memcmp(buffer->before, buffer->image, buffer->size)) continue;
        int64_t first = 0;
        while (buffer->before[first] == buffer->image[first])
            first++;
        fail_for_touching(sandbox, buffer, first);
        return true;
    }
    return false;
}

/* ---- Markers that are in the results ---- */

struct trace {
    enum marker_kind kind; /* 0 if there is none */
    int copy;
};

static bool holds_marker(const char *image, size_t offset, size_t size, uint32_t word) {
    for (size_t at = offset; at < offset + size; at++)
        if (image[at] != marker_byte(word, at)) return false;
    return true;
}

/* Arithmetic on the host hands on a NaN's bits, but for its sign. */
static struct trace trace_in_float(const struct sandbox *sandbox, const char *element,
                                   size_t size) {
    uint32_t words[2];
    memcpy(&words[0], element, sizeof *words);
    memcpy(&words[1], element + size - sizeof *words, sizeof *words);
    uint32_t low = sandbox->round ? ~words[0] : words[0];
    struct trace trace = {(enum marker_kind)(low >> 8 & 0xff), (int)(low & 0x7f)};
    uint32_t word = marker(sandbox->round, trace.kind, trace.copy);
    bool is_marker = !((words[0] ^ word) << 1) && !((words[1] ^ word) << 1) &&
                     (trace.kind == MARKER_OUTSIDE || trace.kind == MARKER_UNWRITTEN) &&
                     trace.copy < sandbox->count;
    return is_marker ? trace : (struct trace){0};
}

static bool is_floating(const tsr_view *view) {
    return dtype_is_c_floating(view->dtype);
}

static struct trace trace_at(const struct sandbox *sandbox, int o, size_t offset) {
    const struct operand_copy *copy = &sandbox->copies[o];
    size_t size = (size_t)copy->view->element_size;
    if (is_floating(copy->view)) return trace_in_float(sandbox, copy->buffer->image + offset, size);
    bool is_left =
        copy->operand->overwrites && holds_marker(copy->buffer->image, offset, size,
                                                  marker(sandbox->round, MARKER_UNWRITTEN, o));
    return (struct trace){is_left ? MARKER_UNWRITTEN : 0, o};
}

/* A short integer may equal a marker by chance. Eight bytes in a row do not. */
static bool is_beyond_chance(const struct sandbox *sandbox, int o, size_t offset) {
    const struct operand_copy *copy = &sandbox->copies[o];
    return is_floating(copy->view) || holds_marker(copy->buffer->image, offset, sizeof(int64_t),
                                                   marker(sandbox->round, MARKER_UNWRITTEN, o));
}

struct finding {
    int64_t count;
    struct trace trace; /* in the first element, which is this: */
    struct short_text element;
};

static struct finding search(const struct sandbox *sandbox, int o, const struct sandbox *second,
                             bool only_certain) {
    struct finding found = {0};
    struct walk walk = {.copy = &sandbox->copies[o]};
    if (!operand_is_written(walk.copy->operand) ||
        (!walk.copy->operand->overwrites && !is_floating(walk.copy->view)))
        return found;
    size_t step = (size_t)walk.copy->view->element_size;
    while (walk_next(&walk))
        for (size_t at = walk.offset; at < walk.offset + walk.size; at += step) {
            struct trace trace = trace_at(sandbox, o, at);
            if (!trace.kind) continue;
            if (only_certain &&
                !(second ? trace_at(second, o, at).kind : is_beyond_chance(sandbox, o, at)))
                continue;
            if (!found.count++) found = (struct finding){1, trace, element_in(&walk, at)};
        }
    return found;
}

bool markers_are_left(const struct sandbox *sandbox) {
    for (int o = 0; o < sandbox->count; o++)
        if (search(sandbox, o, NULL, false).count) return true;
    return false;
}

static void fail_for_marker(const struct sandbox *sandbox, int o, const struct finding *found,
                            bool is_all) {
    const struct operand *result = sandbox->copies[o].operand;
    int from = found->trace.copy;
    bool is_own =
        found->trace.kind == MARKER_UNWRITTEN && from % MARKED_OPERANDS == o % MARKED_OPERANDS;
    const struct operand_copy *source = &sandbox->copies[is_own ? o : from];
    if (!is_own && from + MARKED_OPERANDS < sandbox->count)
        tsr_call_fail(sandbox->call, "it reads %s, to compute element %s of %s",
                      found->trace.kind == MARKER_OUTSIDE ? "outside one of its pieces"
                                                          : "a piece that gets no old values",
                      found->element.text, operand_label(result).text);
    else if (found->trace.kind == MARKER_OUTSIDE)
        tsr_call_fail(sandbox->call,
                      "it reads outside its piece [%s] of %s, in access %d, to compute element %s "
                      "of %s",
                      bounds_text(source->view).text, operand_label(source->operand).text,
                      source->operand->access, found->element.text, operand_label(result).text);
    else if (source->buffer != sandbox->copies[o].buffer)
        tsr_call_fail(sandbox->call,
                      "it reads %s before setting it, but access %d gets no old values",
                      operand_label(source->operand).text, source->operand->access);
    else
        tsr_call_fail(sandbox->call,
                      "it leaves %s%" PRId64
                      " element%s of %s unwritten, from %s on, but access %d "
                      "gets no old values and must set them all%s",
                      is_all ? "" : "at least ", found->count, plural(found->count),
                      operand_label(result).text, found->element.text, result->access,
                      result->op ? "" : "; to keep or use old values, make it TSR_READ_WRITE");
}

bool report_markers(const struct sandbox *sandbox, const struct sandbox *second) {
    for (int o = 0; o < sandbox->count; o++) {
        struct finding found = search(sandbox, o, second, true);
        if (!found.count) continue;
        fail_for_marker(sandbox, o, &found, second != NULL);
        return true;
    }
    return false;
}
