/* What the targets for tensor files share. */
#pragma once

#include "io/tensors/tensor_table.h"
#include "tests/fuzz/fuzz.h"

/* The error must be a file's, with one line of printable text. */
void check_error(const struct error *error);

/* Checks that the tensor lies within the file, and converts it to each type that it fits. */
void read_tensor(const uint8_t *data, size_t size, const struct file_layout *layout);

/* Adds a seed of this header and then data up to `end`, which must be a file that loads. */
void add_tensor_file(const void *header, size_t size, int64_t end);

/* Reads the bytes as a load would: the header, and then each tensor into each type that it fits. */
tsr_status read_tensor_file(const uint8_t *data, size_t size);

/* Cycles through the types that a safetensors file can hold. */
static inline tsr_dtype seed_dtype(int number) {
    while (!dtype_table[number % DTYPE_COUNT].safetensors_name)
        number++;
    return (tsr_dtype)(number % DTYPE_COUNT);
}
