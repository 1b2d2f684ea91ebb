/* Large tensors that a loop uses a few elements at a time.
 *
 * Reading or assigning one element of a buffer takes a round trip through the runtime. So on one
 * rank, a tensor that has had many small uses in a row moves to host memory, where those are as
 * cheap as for a small tensor. Its next other use moves it back to a buffer. The number of uses
 * grows with its size, so that the two copies cost no more than those uses did.
 *
 * The large value on the host never becomes part of an expression: a small view of it is copied. */
#include "compiler/tensor/array.h"

enum { LEAST_SMALL_USES = 16, BYTES_PER_USE = 16 << 10, MOST_BYTES = 256 << 20 };

static void replace_value(struct expr_builder *b, tsr_array *root, expr x) {
    expr_release(expr_keep(b, root->value));
    root->value = x;
    root->is_exclusive = false;
}

static void move_to_host(struct expr_builder *b, tsr_array *root) {
    expr x = root->value;
    pending_compute(b, &x, 1);
    if (!x->buffer || x->buffer->sharding.mesh || x->buffer->sharding.order > TSR_ROW_MAJOR) return;
    expr copy = expr_keep(b, expr_allocate(x->dtype, &x->shape, x->size));
    expr_release(copy);
    array_read_dense(b, x, (void *)copy->data);
    replace_value(b, root, expr_retain(copy));
}

static bool is_large_on_host(const tsr_array *root) {
    return root->info.size > EXPR_FOLDED_SIZE && root->value->data;
}

expr residence_leave_host(struct expr_builder *b, tsr_array *root) {
    root->small_uses = 0;
    if (is_large_on_host(root)) replace_value(b, root, expr_retain(leaf_upload(b, root->value)));
    return root->value;
}

bool residence_note_use(struct expr_builder *b, const tsr_array *array, tsr_array *root) {
    if (root->info.size <= EXPR_FOLDED_SIZE) return false;
    const struct array_call *call = CALL;
    int64_t bytes = root->info.size * (int64_t)dtype_table[root->info.dtype].size;
    if (array->info.size > EXPR_FOLDED_SIZE || !view_place(array, &(struct place){0}) ||
        call->context->delivers || call->trace || root->stated || is_tracked(root->value) ||
        bytes > MOST_BYTES || tsr_is_dry_run(call->context->rt)) {
        residence_leave_host(b, root);
    } else if (!is_large_on_host(root) && !call->tape &&
               ++root->small_uses > LEAST_SMALL_USES + bytes / BYTES_PER_USE) {
        root->small_uses = 0;
        move_to_host(b, root);
    }
    return is_large_on_host(root);
}
