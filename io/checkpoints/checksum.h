/* A tensor's checksum is zlib's CRC-32 of its bytes. A CRC is linear, so each part of the tensor
 * has a partial checksum, which depends only on the part's bytes and on how many bytes follow them.
 * If some parts hold each byte exactly once, the XOR of their partial checksums is the tensor's
 * checksum. */
#pragma once

#include "io/tensors/piece_io.h"

uint32_t checksum_bytes(const void *data, size_t size);

/* Returns the partial checksum of a piece in memory. Its rows are dense, and the file is
 * row-major. */
uint32_t checksum_piece(const struct piece_io *piece);

/* `extents` are the byte ranges of some tensors in a file. This divides all of their bytes into
 * `shares` equal parts, reads part number `share`, and XORs its partial checksums into each
 * tensor's sum. */
tsr_status checksum_share(int fd, const tsr_range *extents, size_t count, int share, int shares,
                          uint32_t *sums, struct error *error);
