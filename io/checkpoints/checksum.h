/* A tensor's checksum is zlib's CRC-32 of its bytes. That is linear: each part of the tensor has a
 * term, which depends on the part's bytes and on how many follow them, and the terms of any parts
 * that hold each byte once XOR to the checksum. So no partition changes it. */
#pragma once

#include "io/tensors/piece_io.h"

uint32_t checksum_bytes(const void *data, size_t size);

/* The term of a piece in memory, whose rows are dense, in a row-major file. */
uint32_t checksum_piece(const struct piece_io *piece);

/* The file's data is cut into `shares` even stretches. Reads one, and XORs its terms into the sum
 * of each tensor. `extents` are their bytes in the file, which they fill from the first on. */
tsr_status checksum_share(int fd, const tsr_range *extents, size_t count, int share, int shares,
                          uint32_t *sums, struct error *error);
