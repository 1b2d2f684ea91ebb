/* The terms of a tensor's checksum: of a piece in memory, and of a share of a file. */
#include "io/checkpoints/checksum.h"

#include <zlib.h>

uint32_t checksum_bytes(const void *data, size_t size) {
    return (uint32_t)crc32_z(0, data, size);
}

/* The term of the bytes that have been added, as if the tensor ended with the last of them. */
struct term {
    uLong sum;
    int64_t end;  /* of those bytes, in the file */
    int64_t gap;  /* the last that was skipped, since most are alike */
    uLong across; /* what multiplies the sum to skip it */
};

static void term_skip_to(struct term *term, int64_t offset) {
    int64_t gap = offset - term->end;
    if (!gap) return;
    if (gap != term->gap) term->across = crc32_combine_gen(gap);
    term->sum = crc32_combine_op(term->sum, 0, term->across);
    term->gap = gap;
    term->end = offset;
}

static void term_add(struct term *term, int64_t offset, const void *data, int64_t size) {
    term_skip_to(term, offset);
    term->sum = crc32_z(term->sum, data, (size_t)size);
    term->end += size;
}

uint32_t checksum_piece(const struct piece *piece) {
    const struct file_layout *layout = piece->layout;
    const tsr_view *view = &piece->view;
    int64_t size = file_layout_element_size(layout);
    int last = view->dims - 1;
    int64_t at[TSR_MAX_DIMS];
    memcpy(at, view->lo, sizeof at);

    struct term term = {.end = layout->offset};
    for (int carry = 0; carry >= 0;) {
        int64_t index = 0, place = 0;
        for (int d = 0; d <= last; d++) {
            index = index * layout->shape.at[d] + at[d] - piece->origin[d];
            place += (at[d] - view->lo[d]) * view->stride[d];
        }
        term_add(&term, layout->offset + index * size, (char *)view->data + place * size,
                 (view->hi[last] - view->lo[last]) * size);
        for (carry = last - 1; carry >= 0 && ++at[carry] == view->hi[carry]; carry--)
            at[carry] = view->lo[carry];
    }
    term_skip_to(&term, layout->end);
    return (uint32_t)term.sum;
}

static tsr_status add_stretch(int fd, tsr_range stretch, int64_t tensor_end, char *buffer,
                              uint32_t *sum, struct error *error) {
    struct term term = {.end = stretch.lo};
    while (term.end < stretch.hi) {
        int64_t size = min64(stretch.hi - term.end, PIECE_BUFFER);
        if (bytes_read(fd, buffer, (size_t)size, term.end, error) != TSR_OK) return error->status;
        term_add(&term, term.end, buffer, size);
    }
    term_skip_to(&term, tensor_end);
    *sum ^= (uint32_t)term.sum;
    return TSR_OK;
}

tsr_status checksum_share(int fd, const tsr_range *extents, size_t count, int share, int shares,
                          uint32_t *sums, struct error *error) {
    int64_t first = INT64_MAX, total = 0;
    for (size_t t = 0; t < count; t++) {
        first = min64(first, extents[t].lo);
        total += extents[t].hi - extents[t].lo;
    }
    int64_t lo = first + (int64_t)((__int128)total * share / shares);
    int64_t hi = first + (int64_t)((__int128)total * (share + 1) / shares);

    char *buffer = memory_resize(NULL, PIECE_BUFFER, 1);
    tsr_status status = TSR_OK;
    for (size_t t = 0; t < count && status == TSR_OK; t++) {
        tsr_range stretch = {max64(lo, extents[t].lo), min64(hi, extents[t].hi)};
        if (stretch.lo < stretch.hi)
            status = add_stretch(fd, stretch, extents[t].hi, buffer, &sums[t], error);
    }
    free(buffer);
    return status;
}
