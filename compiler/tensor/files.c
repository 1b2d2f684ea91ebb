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

/* A checkpoint records a region's shape, which must not depend on the layout. So a tensor that is
 * not folded as one with no layout would be goes through a copy that is. */
static tsr_array *with_usual_folds(tsr_array *array, tsr_site site) {
    if (!(array->info.form.folded & ((1U << TSR_MAX_DIMS) - 1))) return tsr_array_retain(array);
    tsr_array_desc copy = {HEADER(copy, site), .source = array};
    return (tsr_array_create)(array->rt, &copy);
}

static tsr_tensor open_entry(enum file_call call, const char *name, tsr_array *array,
                             tsr_site site) {
    struct buffer *storage = array_open(array, call == RESTORE, site);
    tsr_tensor entry = {.name = name};
    if (storage) entry.target = buffer_distinct(storage, site);
    if (call == SAVE) {
        entry.shape = form_shape(&array->info.form);
        entry.scalar = !entry.shape.count;
    }
    return entry;
}

static tsr_status move_arrays(tsr_runtime *rt, enum file_call call,
                              const tsr_array_file_desc *given) {
    tsr_array_file_desc desc;
    tsr_status status = array_read_desc(rt, &desc, sizeof desc, given);
    tsr_site site = desc.header.site;
    if (!status) status = array_check_list(rt, &desc.arrays, sizeof(tsr_named_array), site);
    const tsr_named_array *items = desc.arrays.items;
    size_t count = desc.arrays.count;
    for (size_t t = 0; !status && t < count; t++)
        status = array_check(rt, items[t].array, site);
    if (status) return status;

    tsr_tensor *tensors = NEW_ARRAY(tsr_tensor, count + 1);
    tsr_array **moved = NEW_ARRAY(tsr_array *, count + 1);
    for (size_t t = 0; t < count && !tsr_error(rt); t++) {
        moved[t] = call == SAVE ? tsr_array_retain(items[t].array)
                                : with_usual_folds(items[t].array, site);
        if (moved[t]) tensors[t] = open_entry(call, items[t].name, moved[t], site);
    }
    if (!tsr_error(rt)) call_runtime(rt, call, &desc, TSR_ARRAY(tensors, count));
    for (size_t t = 0; t < count && moved[t]; t++) {
        array_close(moved[t], site);
        if (call == RESTORE && moved[t] != items[t].array && !tsr_error(rt))
            array_copy(items[t].array, moved[t], site);
        if (call == RESTORE) array_deliver(items[t].array, site);
        tsr_array_release(moved[t]);
    }
    free(moved);
    free(tensors);
    return tsr_error(rt);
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
