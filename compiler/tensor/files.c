/* Saving and checkpointing tensors. */
#include "compiler/tensor/array.h"

enum file_call { SAVE, CHECKPOINT, RESTORE };

static tsr_status call_runtime(tsr_runtime *rt, enum file_call call,
                               const tsr_array_file_desc *desc, tsr_list tensors) {
    tsr_site site = desc->header.site;
    if (call == SAVE) {
        tsr_file_desc file = {HEADER(file, site), .path = desc->path, .tensors = tensors,
                              .metadata = desc->metadata};
        return (tsr_save_tensors)(rt, &file);
    }
    if (call == CHECKPOINT) {
        tsr_checkpoint_desc file = {HEADER(file, site), .path = desc->path, .tensors = tensors,
                                    .metadata = desc->metadata};
        return (tsr_checkpoint)(rt, &file);
    }
    tsr_restore_desc file = {HEADER(file, site), .path = desc->path, .tensors = tensors,
                             .found = desc->found};
    return (tsr_restore)(rt, &file);
}

struct file_request {
    tsr_array_file_desc desc;
    enum file_call call;
};

/* A checkpoint records a region's shape, which must not depend on the layout. So a tensor that is
 * not folded as one with no layout would be goes through a copy that is. */
static struct buffer *with_usual_folds(struct expr_builder *b, struct buffer *buffer) {
    if (!(buffer->form.folded & ((1U << TSR_MAX_DIMS) - 1))) return buffer;
    tsr_coords shape = form_shape(&buffer->form);
    struct buffer *copy =
        leaf_create(b, buffer->dtype, &shape, &(struct sharding){0}, NULL)->buffer;
    buffer_copy(copy, buffer, b->site);
    return copy;
}

static void move_buffers(struct expr_builder *b, void *argument) {
    const tsr_array_file_desc *desc = &((struct file_request *)argument)->desc;
    enum file_call call = ((struct file_request *)argument)->call;
    const tsr_named_array *items = ITEMS(tsr_named_array, desc->arrays);
    int count = (int)desc->arrays.count;
    struct storage *storages = ALLOCATE(struct storage, count);
    for (int t = 0; t < count; t++)
        storages[t] = (struct storage){items[t].array, .writes = call == RESTORE};
    storage_open(b, storages, count);

    tsr_tensor *tensors = ALLOCATE(tsr_tensor, count);
    struct buffer **moved = ALLOCATE(struct buffer *, count);
    for (int t = 0; t < count; t++) {
        moved[t] = call == SAVE ? storages[t].buffer : with_usual_folds(b, storages[t].buffer);
        tensors[t] = (tsr_tensor){items[t].name, .target = buffer_distinct(moved[t], b->site)};
        if (call != SAVE) continue;
        tensors[t].shape = items[t].array->info.shape;
        tensors[t].scalar = !tensors[t].shape.count;
    }
    array_check_runtime(b);
    call_runtime(CALL->context->rt, call, desc, TSR_ARRAY(tensors, count));
    array_check_runtime(b);
    for (int t = 0; call == RESTORE && t < count; t++)
        if (moved[t] != storages[t].buffer) buffer_copy(storages[t].buffer, moved[t], b->site);
    storage_close(b, storages, count);
}

static tsr_status move_arrays(tsr_runtime *rt, enum file_call call,
                              const tsr_array_file_desc *given) {
    struct file_request request = {.call = call};
    return array_read_desc(rt, &request.desc, sizeof request.desc, given)
               ?: array_run(rt, request.desc.header.site, move_buffers, &request);
}

tsr_status(tsr_array_save)(tsr_runtime *rt, const tsr_array_file_desc *desc) {
    return move_arrays(rt, SAVE, desc);
}

tsr_status(tsr_array_checkpoint)(tsr_runtime *rt, const tsr_array_file_desc *desc) {
    return move_arrays(rt, CHECKPOINT, desc);
}

tsr_status(tsr_array_restore)(tsr_runtime *rt, const tsr_array_file_desc *desc) {
    return move_arrays(rt, RESTORE, desc);
}
