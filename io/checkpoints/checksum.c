/* Partial checksums of a piece in memory, and of a byte range of a file. */
#include "io/checkpoints/checksum.h"

#include <zlib.h>

uint32_t checksum_bytes(const void *data, size_t size) {
    return (uint32_t)crc32_z(0, data, size);
}

/* The partial checksum of the bytes added so far, as if the tensor ended after them. */
struct partial_crc {
    uLong sum;
    int64_t end;  /* of those bytes, in the file */
    int64_t gap;  /* the size of the last gap, which usually repeats */
    uLong across; /* zlib's operator that skips a gap of that size */
};

static void partial_skip_to(struct partial_crc *partial, int64_t offset) {
    int64_t gap = offset - partial->end;
    if (!gap) return;
    if (gap != partial->gap) partial->across = crc32_combine_gen(gap);
    partial->sum = crc32_combine_op(partial->sum, 0, partial->across);
    partial->gap = gap;
    partial->end = offset;
}

static void partial_add(struct partial_crc *partial, int64_t offset, const void *data,
                        int64_t size) {
    partial_skip_to(partial, offset);
    partial->sum = crc32_z(partial->sum, data, (size_t)size);
    partial->end += size;
}

uint32_t checksum_piece(const struct piece_io *piece) {
    const struct file_layout *layout = piece->layout;
    const tsr_view *view = &piece->view;
    int64_t size = file_layout_element_size(layout);
    int last = view->dims - 1;
    int64_t at[TSR_MAX_DIMS];
    memcpy(at, view->lo, sizeof at);

    struct partial_crc partial = {.end = layout->offset};
    for (int carry = 0; carry >= 0;) {
        int64_t index = 0, place = 0;
        for (int d = 0; d <= last; d++) {
            index = index * layout->shape.at[d] + at[d] - piece->origin[d];
            place += (at[d] - view->lo[d]) * view->stride[d];
        }
        partial_add(&partial, layout->offset + index * size, (char *)view->data + place * size,
                    (view->hi[last] - view->lo[last]) * size);
        for (carry = last - 1; carry >= 0 && ++at[carry] == view->hi[carry]; carry--)
            at[carry] = view->lo[carry];
    }
    partial_skip_to(&partial, layout->end);
    return (uint32_t)partial.sum;
}

static tsr_status add_range(int fd, tsr_range range, int64_t tensor_end, char *buffer,
                            uint32_t *sum, struct error *error) {
    struct partial_crc partial = {.end = range.lo};
    while (partial.end < range.hi) {
        int64_t size = min64(range.hi - partial.end, PIECE_BUFFER);
        if (bytes_read(fd, buffer, (size_t)size, partial.end, error) != TSR_OK)
            return error->status;
        partial_add(&partial, partial.end, buffer, size);
    }
    partial_skip_to(&partial, tensor_end);
    *sum ^= (uint32_t)partial.sum;
    return TSR_OK;
}

tsr_status checksum_share(int fd, const tsr_range *extents, size_t count, int share, int shares,
                          uint32_t *sums, struct error *error) {
    int64_t total = 0;
    for (size_t t = 0; t < count; t++)
        total += extents[t].hi - extents[t].lo;
    /* The share's bounds, counted from the start of the current tensor. */
    int64_t lo = (int64_t)((__int128)total * share / shares);
    int64_t hi = (int64_t)((__int128)total * (share + 1) / shares);

    char *buffer = memory_resize(NULL, PIECE_BUFFER, 1);
    tsr_status status = TSR_OK;
    for (size_t t = 0; t < count && status == TSR_OK; t++) {
        int64_t size = extents[t].hi - extents[t].lo;
        tsr_range range = {extents[t].lo + max64(lo, 0), extents[t].lo + min64(hi, size)};
        lo -= size;
        hi -= size;
        if (range.lo < range.hi)
            status = add_range(fd, range, extents[t].hi, buffer, &sums[t], error);
    }
    free(buffer);
    return status;
}
