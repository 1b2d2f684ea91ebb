/* Divides weighted items into consecutive shares of nearly equal weight.
 *
 * The items lie end to end, each as long as its weight, and the whole length is cut evenly. An item
 * goes to the share in which its middle lies. So no share exceeds the mean by more than the largest
 * weight. Every rank adds the same numbers in the same order and modes, and so finds the same cuts.
 */
#include "base/fp.h"
#include "runtime/partitions/partitions.h"

#include <float.h>

size_t weights_find_bad(const double *weights, size_t count) {
    FP_DEFAULT_SCOPE;
    double sum = 0;
    size_t i = 0;
    /* Half the range leaves room for sums in other orders. */
    while (i < count && weights[i] >= 0 && (sum += weights[i]) <= DBL_MAX / 2)
        i++;
    return i;
}

int *weights_assign(const double *weights, size_t count, int shares) {
    FP_DEFAULT_SCOPE;
    int *share_of = NEW_ARRAY(int, count);
    double total = 0, before = 0;
    for (size_t i = 0; i < count; i++)
        total += weights[i];
    for (size_t i = 0; i < count; i++) {
        double middle =
            total > 0 ? (before + weights[i] / 2) / total : ((double)i + 0.5) / (double)count;
        share_of[i] = (int)min64((int64_t)(middle * shares), shares - 1);
        before += weights[i];
    }
    return share_of;
}

/* The weight of each layer of a part along one dimension. The part is in granules. */
static double *weigh_layers(const struct weighted_box *whole, const struct box *part, int dim) {
    FP_DEFAULT_SCOPE;
    double *layers = NEW_ARRAY(double, (size_t)(part->hi[dim] - part->lo[dim]));
    const int64_t *n = whole->granules;
    int64_t at[TSR_MAX_DIMS];
    for (at[0] = part->lo[0]; at[0] < part->hi[0]; at[0]++)
        for (at[1] = part->lo[1]; at[1] < part->hi[1]; at[1]++)
            for (at[2] = part->lo[2]; at[2] < part->hi[2]; at[2]++)
                for (at[3] = part->lo[3]; at[3] < part->hi[3]; at[3]++)
                    layers[at[dim] - part->lo[dim]] +=
                        whole->weights[((at[0] * n[1] + at[1]) * n[2] + at[2]) * n[3] + at[3]];
    return layers;
}

static struct box in_elements(const struct weighted_box *whole, const struct box *part) {
    struct box box;
    EACH_DIM(d) {
        box.lo[d] = min64(whole->box.lo[d] + part->lo[d] * whole->granule[d], whole->box.hi[d]);
        box.hi[d] = min64(whole->box.lo[d] + part->hi[d] * whole->granule[d], whole->box.hi[d]);
    }
    return box;
}

/* Appends the blocks of a part that has been cut along the dimensions before `dim`. */
static void cut_part(const struct weighted_box *whole, const tsr_coords *grid, struct box part,
                     int dim, box_list *blocks) {
    if (dim >= TSR_MAX_DIMS || dim == grid->count) {
        VEC_PUSH(blocks, in_elements(whole, &part));
        return;
    }
    int64_t count = part.hi[dim]; /* it still spans this dimension */
    double *layers = weigh_layers(whole, &part, dim);
    int *share_of = weights_assign(layers, (size_t)count, (int)grid->at[dim]);
    part.hi[dim] = 0;
    for (int share = 0; share < grid->at[dim]; share++) {
        part.lo[dim] = part.hi[dim];
        while (part.hi[dim] < count && share_of[part.hi[dim]] <= share)
            part.hi[dim]++;
        cut_part(whole, grid, part, dim + 1, blocks);
    }
    free(share_of);
    free(layers);
}

struct tiling weights_cut(const struct weighted_box *whole, const tsr_coords *grid) {
    struct box all = {0};
    memcpy(all.hi, whole->granules, sizeof all.hi);
    box_list blocks = {0};
    cut_part(whole, grid, all, 0, &blocks);
    return tiling_of_boxes(blocks.at, (int)blocks.count);
}
