/* Copies of what a call writes, so that it can be run for timing without effect. Views that share
 * memory, as those that overlap or are interleaved do, share it in their copies too. */
#include "runtime/call/copies.h"

/* NULL if the operand has no elements. */
static const struct allocation *allocation_of(const tsr_call *call, int index) {
    const struct instance *instance = call_node(call)->operands[index].instance;
    return instance && !box_empty(call_box(call, index)) ? instance->allocation : NULL;
}

static bool is_written(const struct operand *operand) {
    return operand->privilege != TSR_PRIVILEGE_READ;
}

/* An operand that is only read needs a copy if it may see what another writes. */
static bool needs_copy(const tsr_call *call, int index) {
    const struct task_node *node = call_node(call);
    for (int other = 0; allocation_of(call, index) && other < node->operand_count; other++)
        if (is_written(&node->operands[other]) &&
            node->operands[other].instance == node->operands[index].instance &&
            box_overlaps(call_box(call, other), call_box(call, index)))
            return true;
    return false;
}

static char *end_of(const tsr_view *view, const struct allocation *allocation) {
    if (view->order != TSR_ROW_MAJOR && view->order != TSR_COLUMN_MAJOR)
        return allocation->data + allocation->size;
    const int64_t *hi = view->hi;
    int64_t last = tsr_view_offset(view, hi[0] - 1, hi[1] - 1, hi[2] - 1, hi[3] - 1);
    return (char *)view->data + (last + 1) * view->element_size;
}

/* For the operands from `first` on that lie in its allocation. */
static bool make_block(struct copies *copies, tsr_call *call, int first) {
    const struct allocation *allocation = allocation_of(call, first);
    uint64_t members = 0;
    uintptr_t start = UINTPTR_MAX;
    uintptr_t end = 0;
    for (int o = first; o < call_operand_count(call); o++) {
        if (allocation_of(call, o) != allocation || !needs_copy(call, o)) continue;
        tsr_view view = call_operand_view(call, o);
        members |= UINT64_C(1) << o;
        if ((uintptr_t)view.data < start) start = (uintptr_t)view.data;
        if ((uintptr_t)end_of(&view, allocation) > end) end = (uintptr_t)end_of(&view, allocation);
    }

    const struct mover *mover = call_mover(call);
    void *block = NULL;
    size_t size = end - start + LAYOUT_MOST_ALIGNMENT;
    if (!queue_is_host(mover->queue))
        queue_allocate(mover->queue, size, &block, &(struct error){0});
    else
        block = malloc(size);
    if (!block) return false;
    VEC_PUSH(&copies->blocks, block);
    copies->copied |= members;
    char *base = (char *)block + (start - (uintptr_t)block) % LAYOUT_MOST_ALIGNMENT;
    for (int o = first; o < call_operand_count(call); o++) {
        if (!(members >> o & 1)) continue;
        copies->views[o].data = base + ((uintptr_t)copies->views[o].data - start);
        copies->are_read |= !call_node(call)->operands[o].overwrites;
    }
    return true;
}

bool copies_make(struct copies *copies, tsr_call *call) {
    *copies = (struct copies){.are_read = false};
    for (int o = 0; o < call_operand_count(call); o++)
        copies->views[o] = call_operand_view(call, o);
    for (int o = 0; o < call_operand_count(call); o++) {
        if (copies->copied >> o & 1 || !needs_copy(call, o) || make_block(copies, call, o))
            continue;
        copies_free(copies, call);
        return false;
    }
    return true;
}

tsr_status copies_restore(const struct copies *copies, tsr_call *call, struct error *error) {
    const struct mover *mover = call_mover(call);
    for (int o = 0; o < call_operand_count(call); o++) {
        if (!(copies->copied >> o & 1) || call_node(call)->operands[o].overwrites) continue;
        struct conversion conversion = {.to = copies->views[o], .from = call_operand_view(call, o)};
        memcpy(conversion.lo, conversion.from.lo, sizeof conversion.lo);
        memcpy(conversion.hi, conversion.from.hi, sizeof conversion.hi);
        if (queue_convert(mover->queue, &conversion, error)) return error->status;
    }
    return TSR_OK;
}

void copies_free(struct copies *copies, tsr_call *call) {
    VEC_EACH(block, &copies->blocks)
        mover_release(call_mover(call), *block, 0);
    VEC_FREE(&copies->blocks);
}
