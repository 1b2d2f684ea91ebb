/* Tensors as buffers that the runtime's own calls can read, and write in place. */
#include "compiler/tensor/array.h"

static void move_to(tsr_array *root, expr leaf) {
    expr old = root->value;
    root->value = expr_retain(leaf);
    root->is_exclusive = true;
    expr_release(old);
}

static const struct storage *find_earlier(const struct storage *items, const struct storage *item) {
    while (items->array != item->array)
        items++;
    return items;
}

/* Gives each base a buffer. The builder is one of its own, so that it keeps no references. */
static void compute(struct expr_builder *b, void *argument) {
    tsr_array **roots = argument;
    int count = 0;
    while (roots[count])
        count++;
    expr *values = ALLOCATE(expr, count);
    for (int r = 0; r < count; r++)
        values[r] = roots[r]->value;
    pending_compute(b, values, count);
    for (int r = 0; r < count; r++)
        if (!roots[r]->value->buffer) move_to(roots[r], leaf_upload(b, values[r]));
}

/* A tracked tensor that is only read goes through a copy too, as it must keep its expression. */
static void find_holder(struct expr_builder *b, void *argument) {
    struct storage *item = argument;
    tsr_array *root = array_root(b, item->array);
    bool is_copied = item->array->base || (!item->writes && is_tracked(root->value));
    item->holder = is_copied ? array_new(b, array_value(b, item->array)) : root;
}

static void open_shared(struct expr_builder *b, struct storage *items, int count) {
    for (struct storage *item = items; item < items + count; item++) {
        if (item->holder) continue;
        bool writes = false;
        for (int i = 0; i < count; i++)
            writes |= items[i].array == item->array && items[i].writes;
        item->buffer = find_earlier(items, item)->buffer ?: share_open(b, item->array, writes);
    }
}

void storage_open(struct expr_builder *b, struct storage *items, int count) {
    if (CALL->trace) array_fail_traced(b, "tensors cannot be saved or restored");
    CALL->is_local = false;
    tsr_array **lacking = ALLOCATE(tsr_array *, count + 1),
              **written = ALLOCATE(tsr_array *, count);
    int lacking_count = 0, written_count = 0;
    for (struct storage *item = items; item < items + count; item++) {
        array_check(b, item->array);
        if (item->writes) array_check_writable(b, item->array);
        item->buffer = NULL;
        item->holder = array_root(b, item->array);
        if (array_is_shared(b, item->holder)) {
            item->holder = NULL;
            continue;
        }
        if (item->array->base || is_tracked(item->holder->value))
            array_build_apart(b, find_holder, item);
        if (!item->holder->value->buffer) lacking[lacking_count++] = item->holder;
        if (item->writes) written[written_count++] = item->holder;
    }
    lacking[lacking_count] = NULL;
    if (lacking_count) array_build_apart(b, compute, lacking);
    pending_find_exclusive(b, written, written_count);
    for (int w = 0; w < written_count; w++) {
        expr x = written[w]->value;
        written[w]->info.was_assigned = true;
        if (written[w]->is_exclusive) continue;
        expr copy = leaf_create(b, x->dtype, &x->shape, &x->buffer->sharding, NULL);
        leaf_write(b, copy, x);
        move_to(written[w], copy);
    }
    for (struct storage *item = items; item < items + count; item++) {
        if (item->holder) leaf_check(b, item->holder->value);
        if (item->holder) item->buffer = item->holder->value->buffer;
    }
    open_shared(b, items, count);
}

void storage_close(struct expr_builder *b, const struct storage *items, int count) {
    array_check_runtime(b);
    uint64_t origin = ++CALL->context->serial;
    for (const struct storage *item = items; item < items + count; item++) {
        if (!item->writes) continue;
        item->buffer->origin = origin;
        if (!item->holder)
            share_check_work(b, item->array, item->buffer);
        else
            buffer_deliver(item->buffer, b->site);
        array_check_runtime(b);
        if (item->holder && item->array->base) array_assign(b, item->array, item->holder->value);
    }
}
