/* See copies.h. */
#include "runtime/call/copies.h"

static bool overlap_in_one_allocation(const tsr_call *call, int a, int b) {
    const struct instance *x = call->node->operands[a].instance;
    const struct instance *y = call->node->operands[b].instance;
    return x && y && x->allocation == y->allocation &&
           box_overlaps(call_box(call, a), call_box(call, b));
}

bool operands_alias(const tsr_call *call, int a, int b) {
    const struct operand *operands = call->node->operands;
    return operands[a].instance == operands[b].instance && overlap_in_one_allocation(call, a, b);
}

/* They are interleaved fields, or one may see what the other writes. */
static bool must_share(const tsr_call *call, int a, int b) {
    const struct operand *x = &call->node->operands[a];
    const struct operand *y = &call->node->operands[b];
    return overlap_in_one_allocation(call, a, b) &&
           (x->instance != y->instance || operand_is_written(x) || operand_is_written(y));
}

struct copy_group copy_group_of(const tsr_call *call, int index) {
    struct copy_group group = {0};
    bool *is_member = NEW_ARRAY(bool, (size_t)call_operand_count(call));
    is_member[index] = true;
    VEC_PUSH(&group.members, index);
    for (size_t m = 0; m < group.members.count; m++) {
        int member = group.members.at[m];
        group.is_written |= operand_is_written(&call->node->operands[member]);
        for (int o = 0; o < call_operand_count(call); o++) {
            if (is_member[o] || !must_share(call, member, o)) continue;
            is_member[o] = true;
            VEC_PUSH(&group.members, o);
        }
    }
    free(is_member);
    return group;
}

/* The addresses from a view's lowest element to the end of its highest record or tile. */
static tsr_range reach_of(const tsr_view *view) {
    bool strided = view_is_strided(view);
    bool tiled = !strided && view->order != TSR_STRIDED;
    tsr_range reach = {0, 0};
    int64_t unit = strided ? view->stride[view->order == TSR_ROW_MAJOR ? view->dims - 1 : 0] : 1;
    for (int d = 0; d < view->dims; d++) {
        int64_t last =
            (view->hi[d] - 1 - view->lo[d]) / (tiled ? view->tile[d] : 1) * view->stride[d];
        *(last < 0 ? &reach.lo : &reach.hi) += last;
        if (tiled) unit *= view->tile[d];
    }
    int64_t data = (int64_t)(uintptr_t)view->data;
    return (tsr_range){data + reach.lo * view->element_size,
                       data + (reach.hi + unit) * view->element_size};
}

size_t copy_group_lay_out(struct copy_group group, const tsr_view *views, size_t margin,
                          size_t *offsets) {
    uintptr_t start = UINTPTR_MAX;
    uintptr_t end = 0;
    VEC_EACH(member, &group.members) {
        tsr_range reach = reach_of(&views[*member]);
        if ((uintptr_t)reach.lo < start) start = (uintptr_t)reach.lo;
        if ((uintptr_t)reach.hi > end) end = (uintptr_t)reach.hi;
    }
    size_t lead = margin + (start - margin) % LAYOUT_MOST_ALIGNMENT;
    for (size_t m = 0; m < group.members.count; m++)
        offsets[m] = lead + ((uintptr_t)views[group.members.at[m]].data - start);
    return lead + (end - start) + margin;
}

bool copy_buffer_allocate(struct copy_buffer *buffer, const tsr_call *call, size_t size) {
    struct error unread;
    void *allocation;
    if (queue_allocate(call->mover.queue, size + LAYOUT_MOST_ALIGNMENT, &allocation, &unread))
        return false;
    char *data = (char *)allocation + -(uintptr_t)allocation % LAYOUT_MOST_ALIGNMENT;
    *buffer = (struct copy_buffer){data, allocation, size + LAYOUT_MOST_ALIGNMENT};
    return true;
}

void copy_buffer_free(struct copy_buffer *buffer, const tsr_call *call) {
    struct error error;
    if (buffer->allocation &&
        queue_release(call->mover.queue, buffer->allocation, buffer->size, &error))
        graph_fail(call->mover.memory->graph, &error);
}

tsr_status copy_elements(tsr_call *call, const tsr_view *to, const tsr_view *from) {
    struct conversion conversion = {.to = *to, .from = *from};
    memcpy(conversion.lo, from->lo, sizeof conversion.lo);
    memcpy(conversion.hi, from->hi, sizeof conversion.hi);
    struct error error;
    if (!queue_convert(call->mover.queue, &conversion, &error)) return TSR_OK;
    return tsr_call_fail(call, "%s", error.text);
}
