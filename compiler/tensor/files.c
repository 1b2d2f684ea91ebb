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
    for (size_t t = 0; t < count; t++) {
        tsr_array *array = items[t].array;
        struct storage *storage = array_open(array, call == RESTORE, site);
        if (!storage) break;
        tensors[t] = (tsr_tensor){items[t].name, TSR_TARGET(storage->region),
                                  form_shape(&array->info.form), !array->info.form.dims};
        if (array->layout.axes)
            tensors[t].target = TSR_TARGET(layout_distinct(array, storage->region, site));
    }
    status = tsr_error(rt) ?: call_runtime(rt, call, &desc, TSR_ARRAY(tensors, count));
    free(tensors);
    for (size_t t = 0; t < count; t++) {
        if (!status && call == RESTORE) status = array_deliver(items[t].array, site);
        tsr_status closed = array_close(items[t].array, site);
        status = status ?: closed;
    }
    return status;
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
