/* See ragged_items.h. */
#include "io/checkpoints/ragged_items.h"

#include "io/checkpoints/manifest.h"

static tsr_tensor item_at(tsr_list tensors, size_t index) {
    return *(const tsr_tensor *)((const char *)tensors.items + index * tensors.item_size);
}

/* A list that cannot be read has none, and is refused later. */
static bool has_ragged(tsr_list tensors) {
    if (!tensors.items || tensors.item_size < sizeof(tsr_tensor) ||
        tensors.count > MANIFEST_MAX_TENSORS)
        return false;
    for (size_t i = 0; i < tensors.count; i++)
        if (ragged_name_of(item_at(tensors, i).target)) return true;
    return false;
}

/* Copies the list, and adds the lengths at its end. */
static tsr_status begin(struct ragged_items *items, tsr_list tensors, tsr_site site) {
    for (size_t i = 0; i < tensors.count; i++)
        VEC_PUSH(&items->tensors, item_at(tensors, i));
    for (size_t i = 0; i < tensors.count; i++) {
        tsr_tensor given = items->tensors.at[i];
        const char *name = ragged_name_of(given.target);
        if (!name) continue;
        struct ragged_item item = {.index = i,
                                   .lengths_name =
                                       memory_format("%s:lengths", given.name ? given.name : name)};
        tsr_status status = ragged_image_begin(&item.image, given.target.partition, true, site);
        VEC_PUSH(&items->items, item);
        if (status != TSR_OK) return status;
        VEC_PUSH(&items->tensors, TSR_TENSOR(item.lengths_name, item.image.lengths));
    }
    return TSR_OK;
}

static tsr_status end(struct ragged_items *items, tsr_status (*make)(struct ragged_image *image),
                      tsr_list *tensors) {
    VEC_EACH(item, &items->items) {
        tsr_status status = make(&item->image);
        if (status != TSR_OK) return status;
        items->tensors.at[item->index].target = TSR_TARGET(item->image.pieces);
    }
    *tensors = TSR_ARRAY(items->tensors.at, items->tensors.count);
    return TSR_OK;
}

tsr_status ragged_items_for_save(struct ragged_items *items, tsr_checkpoint_desc *desc) {
    if (!has_ragged(desc->tensors)) return TSR_OK;
    return begin(items, desc->tensors, desc->header.site)
               ?: end(items, ragged_image_take, &desc->tensors);
}

tsr_status ragged_items_for_restore(struct ragged_items *items, tsr_runtime *rt,
                                    tsr_restore_desc *desc, bool *missing) {
    if (!has_ragged(desc->tensors)) return TSR_OK;
    tsr_status status = begin(items, desc->tensors, desc->header.site);
    if (status != TSR_OK) return status;
    bool found = true;
    tsr_restore_desc lengths = {
        .header = {sizeof lengths, desc->header.site},
        .path = desc->path,
        .tensors = TSR_ARRAY(items->tensors.at + desc->tensors.count, items->items.count),
        .found = desc->found ? &found : NULL};
    status = (tsr_restore)(rt, &lengths);
    *missing = !found;
    return status != TSR_OK || !found ? status : end(items, ragged_image_lay_out, &desc->tensors);
}

tsr_status ragged_items_put_back(const struct ragged_items *items) {
    tsr_status status = TSR_OK;
    VEC_EACH(item, &items->items)
        if (status == TSR_OK) status = ragged_image_put_back(&item->image);
    return status;
}

void ragged_items_free(struct ragged_items *items) {
    VEC_EACH(item, &items->items) {
        ragged_image_free(&item->image);
        free(item->lengths_name);
    }
    VEC_FREE(&items->items);
    VEC_FREE(&items->tensors);
}
