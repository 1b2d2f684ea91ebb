/* Small functions of two tensors, which together use every primitive of Graph IR. */
#pragma once

#include "compiler/graph/graph.h"

#define SAMPLE_SHAPE TSR_SHAPE(2, 3, 2)
enum { SAMPLE_SIZE = 12 };

/* With no `build`, it is the elementwise function of its name, followed by any in `then`. */
struct sample {
    const char *name;
    expr (*build)(struct expr_builder *b, expr x, expr y);
    const char *then;
    bool is_complex; /* the elementwise function gets x + i y, and y + i x */
    double offset;   /* of the inputs, which are otherwise between -1 and 1 */
    bool has_zeros;  /* some elements of x are 0 */
};

extern const struct sample samples[]; /* the last has no name */

expr sample_build(struct expr_builder *b, const struct sample *sample, expr x, expr y);
void sample_inputs(const struct sample *sample, double *x, double *y);

/* The sample on two parameters. The caller frees it. */
struct function sample_function(struct expr_builder *b, const struct sample *sample,
                                tsr_dtype dtype);
