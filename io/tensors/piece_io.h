/* Reads or writes one box of an array in a file. */
#pragma once

#include "io/tensors/layout.h"

enum {
    PIECE_BUFFER = 512 * 1024,
    /* A read continues through a gap of up to this many bytes, which is cheaper than another system
     * call. */
    PIECE_GAP = 512
};

struct piece_io {
    int fd;
    const struct file_layout *layout;
    const int64_t *origin; /* the coordinates that the view gives the file's first element */
    tsr_view view;         /* not empty */
    char *buffer;          /* of PIECE_BUFFER bytes */
};

/* Converts elements as it reads them. dtype_converts must allow the conversion. */
tsr_status piece_read(const struct piece_io *piece, struct error *error);

/* Writes no byte of any other piece. The file must already have its full size, and the view's type.
 * `may_map` says that the file's space is reserved and that all of its writers share one page
 * cache. Narrow columns are then stored through a mapping, instead of with one system call for each
 * row. */
tsr_status piece_write(const struct piece_io *piece, bool may_map, struct error *error);

/* pread and pwrite of exactly `size` bytes. */
tsr_status bytes_read(int fd, void *to, size_t size, int64_t offset, struct error *error);
tsr_status bytes_write(int fd, const void *from, size_t size, int64_t offset, struct error *error);
