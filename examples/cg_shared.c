/* What the steps of cg share. */
#include "cg.h"

#include <stdio.h>
#include <stdlib.h>

void *cg_allocate(size_t count, size_t size) {
    void *data = calloc(count ? count : 1, size);
    if (data) return data;
    fputs("cg: out of memory\n", stderr);
    _Exit(1);
}

tsr_partition *cg_entry_pieces(tsr_runtime *rt, const char *name, const int64_t *sizes,
                               int64_t count, tsr_region **region) {
    tsr_box *boxes = cg_allocate((size_t)count, sizeof *boxes);
    int64_t total = 0;
    for (int64_t p = 0; p < count; total += sizes[p++])
        boxes[p] = (tsr_box){TSR_POINT(total), TSR_POINT(total + sizes[p])};

    /* A field that is never used takes no memory. */
    *region = tsr_region_create(rt, .name = name, .shape = TSR_SHAPE(total),
                                .fields = TSR_FIELDS(TSR_FIELD("row", TSR_I32),
                                                     TSR_FIELD("column", TSR_I32),
                                                     TSR_FIELD("value", TSR_F64)));
    tsr_partition *pieces = tsr_partition_create(*region, .boxes = TSR_ARRAY(boxes, count));
    free(boxes);
    return pieces;
}
