/* The data that the checkpoint tests save: regions of every type and number of dimensions, whose
 * bytes are derived from a seed. */
#pragma once

#include <tsr_runtime.h>

enum { DATASET_REGIONS = 7 };

/* How a dataset's regions are partitioned for a save or a restore. */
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

struct dataset {
    tsr_runtime *rt;
    tsr_region *regions[DATASET_REGIONS];
    tsr_tensor tensors[DATASET_REGIONS];
};

struct dataset dataset_create(tsr_runtime *rt); /* of zeros */
void dataset_destroy(const struct dataset *dataset);

/* Fills the regions by tasks, so that each rank holds only a part. The seed 0 gives zeros. */
void dataset_fill(const struct dataset *dataset, int seed);
bool dataset_holds(const struct dataset *dataset, int seed);

/* Returns a `.tensors` list, which is valid until the next call. */
tsr_list dataset_cut(struct dataset *dataset, enum cut cut);
