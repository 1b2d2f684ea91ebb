/* What a task sees of ragged partitions, and how it changes them. */
#include "runtime/call/call.h"

#include <inttypes.h>

/* Far above any memory, and far enough below 2^63 that no size overflows. */
static const int64_t MOST_ELEMENTS = INT64_C(1) << 42;

tsr_view call_ragged_view(const tsr_call *call, const struct operand *operand) {
    const struct ragged_use *use = &call->node->ragged[operand->access];
    const struct rows *rows = use->outbox ? use->outbox->last : use->rows;
    int64_t count = !rows ? 0 : use->outbox ? use->outbox->last_count : rows->length;
    return (tsr_view){.data = count ? rows_at(rows, &use->ragged->format, operand->column - 1,
                                              rows->length - count)
                                    : NULL,
                      .hi = {count, 1, 1, 1},
                      .stride = {1, 1, 1, 1},
                      .tile = {1, 1, 1, 1},
                      .element_size = operand->info->size,
                      .dims = 1,
                      .dtype = operand->info->dtype,
                      .order = TSR_ROW_MAJOR};
}

/* Returns NULL after failing the task. */
static inline struct ragged_use *use_of(tsr_call *call, int access, int64_t count,
                                        const char *function) {
    const struct task_node *node = call->node;
    if (!node->ragged || (unsigned)access >= node->access_count || !node->ragged[access].ragged)
        tsr_call_fail(call, "it calls %s, but its access %d is not to a ragged partition", function,
                      access);
    else if (count < 0 || count > MOST_ELEMENTS)
        tsr_call_fail(call, "it calls %s with %" PRId64 " elements", function, count);
    else
        return &node->ragged[access];
    return NULL;
}

tsr_status tsr_call_resize(tsr_call *call, int access, int64_t length) {
    struct ragged_use *use = use_of(call, access, length, "tsr_call_resize");
    if (!use) return TSR_ERROR_TASK;
    int fields = 0;
    for (int o = 0; o < call->node->operand_count; o++)
        fields += call->node->operands[o].access == access;
    const char *problem = NULL;
    if (use->outbox || use->privilege == TSR_PRIVILEGE_READ)
        problem = "is neither a WRITE nor a READ_WRITE";
    else if (fields < use->ragged->format.field_count)
        problem = "lacks some of the fields";
    else if (!use->piece && length)
        problem = "has no piece at this point";
    if (problem)
        return tsr_call_fail(call, "it resizes a piece of \"%s\", but access %d %s",
                             use->ragged->name, access, problem);
    if (!rows_reserve(&call->mover, &use->ragged->format, use->rows, length))
        return TSR_ERROR_MEMORY;
    use->rows->length = length;
    return TSR_OK;
}

static inline struct outbox *outbox_of(tsr_call *call, int access, int64_t count,
                                       const char *function) {
    const struct ragged_use *use = use_of(call, access, count, function);
    if (use && !use->outbox)
        tsr_call_fail(call, "it calls %s, but its access %d, to \"%s\", is not a TSR_APPEND",
                      function, access, use->ragged->name);
    return use ? use->outbox : NULL;
}

static inline void *last_appended(const struct ragged_use *use, int64_t count) {
    const struct rows *rows = use->outbox->last;
    return rows_at(rows, &use->ragged->format, use->first_field, rows->length - count);
}

__attribute__((noinline)) static void *append(tsr_call *call, int access, int64_t piece,
                                              int64_t count) {
    struct outbox *outbox = outbox_of(call, access, count, "tsr_call_append");
    if (!outbox || !outbox_append(outbox, &call->mover, piece, count) || !count) return NULL;
    return last_appended(&call->node->ragged[access], count);
}

void *tsr_call_append(tsr_call *call, int access, int64_t piece, int64_t count) {
    const struct task_node *node = call->node;
    if (node->ragged && (unsigned)access < node->access_count) {
        const struct ragged_use *use = &node->ragged[access];
        if (use->outbox && outbox_append_quickly(use->outbox, piece, count))
            return last_appended(use, count);
    }
    return append(call, access, piece, count);
}

int32_t *tsr_call_scatter(tsr_call *call, int access, int64_t count) {
    struct outbox *outbox = outbox_of(call, access, count, "tsr_call_scatter");
    return outbox ? outbox_scatter(outbox, &call->mover, -1, count) : NULL;
}
