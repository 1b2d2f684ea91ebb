/* A ragged partition as ordinary regions, which io/ can save and load. */
#pragma once

#include <tsr_runtime.h>

/* All zeros is an empty one. */
struct ragged_image {
    tsr_partition *ragged; /* the program's handle */
    tsr_site site;
    tsr_region *lengths;   /* of TSR_I64, with the shape of the grid */
    tsr_region *elements;  /* the pieces, one after another */
    tsr_partition *pieces; /* of `elements`, each on the rank of its ragged piece */
};

/* The name of the ragged partition that the program's target is, or else NULL. */
const char *ragged_name_of(tsr_target target);

/* Any error of these has been reported. ragged_image_free must follow the first, even after one. */

/* Makes `lengths`, of zeros. The handle must have all the fields if `is_whole`. */
tsr_status ragged_image_begin(struct ragged_image *image, tsr_partition *ragged, bool is_whole,
                              tsr_site site);
/* Makes `elements` and `pieces`, of zeros, to suit the values of `lengths`. It blocks. */
tsr_status ragged_image_lay_out(struct ragged_image *image);
/* Sets the lengths, lays the image out and sets the elements, from the ragged partition. */
tsr_status ragged_image_take(struct ragged_image *image);
/* Sets the ragged partition from an image that is laid out. */
tsr_status ragged_image_put_back(const struct ragged_image *image);
void ragged_image_free(struct ragged_image *image);
