/* Regions of every type and number of dimensions, whose bytes follow from a seed. */
#pragma once

#include <tsr_runtime.h>

enum { SAMPLE_REGIONS = 7 };

/* How a sample's regions are given to a call. */
enum cut {
    CUT_NONE,
    CUT_ROWS,
    CUT_GRID, /* along every dimension, with some empty pieces */
    CUT_HALOS,
    CUT_PERIODIC,
    CUT_CYCLIC,
    CUT_SHARDS, /* whose pieces repeat */
    CUT_BOXES,  /* which overlap, and leave gaps */
    CUT_COUNT
};

struct sample {
    tsr_runtime *rt;
    tsr_region *regions[SAMPLE_REGIONS];
    tsr_tensor tensors[SAMPLE_REGIONS];
};

struct sample sample_create(tsr_runtime *rt); /* of zeros */
void sample_destroy(const struct sample *sample);

/* By tasks, so that each rank has only a part. With the seed 0 all bytes are 0. */
void sample_fill(const struct sample *sample, int seed);
bool sample_holds(const struct sample *sample, int seed);

/* The list lasts until the next call. */
tsr_list sample_cut(struct sample *sample, enum cut cut);
