/* Ragged partitions in checkpoints. One named "a" is saved as a region "a" of its elements, and a
 * region "a:lengths". */
#pragma once

#include "base/base.h"
#include "runtime/partitions/ragged.h"

/* All zeros is an empty one. */
struct ragged_items {
    VEC(struct ragged_item {
        struct ragged_image image;
        size_t index; /* in `tensors` */
        char *lengths_name;
    }) items;
    VEC(tsr_tensor) tensors;
};

/* If `tensors` has ragged partitions, these replace the list by one that has their images, and
 * block. The first fills the images. The second sizes them for the checkpoint, and sets `missing`
 * if the restore has `.found` and there is no file. Any error has been reported. */
tsr_status ragged_items_for_save(struct ragged_items *items, tsr_checkpoint_desc *desc);
tsr_status ragged_items_for_restore(struct ragged_items *items, tsr_runtime *rt,
                                    tsr_restore_desc *desc, bool *missing);

tsr_status ragged_items_put_back(const struct ragged_items *items); /* once they are loaded */
void ragged_items_free(struct ragged_items *items);
