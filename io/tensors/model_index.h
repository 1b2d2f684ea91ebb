/* The index of a model that is split over several safetensors files, which are called shards:
 *     {"metadata": {...}, "weight_map": {"lm_head.weight": "model-00002-of-00002.safetensors"}}
 * These functions do no I/O. */
#pragma once

#include "io/tensors/tensor_table.h"

enum { MODEL_INDEX_MAX_SIZE = 32 << 20 };

/* Whether the bytes begin as a JSON object does. */
bool model_index_starts(const void *bytes, size_t count);

/* Lists the tensors, each with only its name and its shard. On success, every shard is a relative
 * path with no "..". The caller frees the table, even after an error. */
tsr_status model_index_parse(struct tensor_table *table, const void *bytes, size_t size,
                             struct error *error);
