/* One point's part of a convolution.
 *
 * A convolution and its two gradients are one sum of products of an image, weights and a result.
 * Each computes one of the three from the other two. */
#pragma once

#include "compiler/library/invocation.h"

enum role { IMAGE, WEIGHTS, RESULT, ROLE_COUNT };

/* Output o of a dimension reads the image from o * stride - padding. In a piece of space, that
 * padding may be any number, and the padding at the other end may differ. */
struct convolution {
    enum role computed;
    int space_dims;
    int64_t batch, groups, channels, filters; /* the last two are of one group */
    struct window window;
    tsr_strided tensors[ROLE_COUNT];
};

/* cudnn.c */
bool cudnn_available(void);
tsr_status cudnn_convolve(struct invocation *v, const struct convolution *c);
