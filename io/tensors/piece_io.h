/* Moving one piece of an array between a file and memory. */
#pragma once

#include "io/tensors/layout.h"

enum {
    PIECE_BUFFER = 512 * 1024,
    /* A read runs on through a gap of up to this many bytes, which costs less than another call. */
    PIECE_GAP = 512
};

struct piece_io {
    int fd;
    const struct file_layout *layout;
    const int64_t *origin; /* the coordinates that the view gives the file's first element */
    tsr_view view;         /* not empty */
    char *buffer;          /* of PIECE_BUFFER bytes */
};

/* Converts as it reads; dtype_converts must allow it. */
tsr_status piece_read(const struct piece_io *piece, struct error *error);

/* Writes no byte of any other piece. The file must have the view's type and its full size.
 * `may_map` says that its space is reserved and that all its writers share one page cache, so that
 * narrow columns can be stored through a mapping rather than with a call for each row. */
tsr_status piece_write(const struct piece_io *piece, bool may_map, struct error *error);

/* pread and pwrite of exactly `size` bytes. */
tsr_status bytes_read(int fd, void *to, size_t size, int64_t offset, struct error *error);
tsr_status bytes_write(int fd, const void *from, size_t size, int64_t offset, struct error *error);
