/* A piece moves in tiles, which are boxes small enough for the buffer.
 *
 * In this file a box always has eight axes, in the file's order with the fastest last. A tile's
 * inner axes are contiguous or nearly so, and are called joined: the buffer holds them exactly as
 * the file does, including gaps, and one system call moves them. The outer axes are packed in the
 * buffer, and need one system call for each of their indices. */
#include "io/tensors/piece_io.h"

#include "regions/row_major.h"

#include <sys/mman.h>
#include <unistd.h>

enum {
    AXES = TSR_MAX_AXES,
    LAST = AXES - 1,
    DIRECT_RUN = 16 << 10, /* bytes from which a read goes straight into the region */
    MAP_WINDOW = 8 << 20,
    MAP_PITCH = 1024, /* mapping is faster if writes are at most this many bytes apart */
    MIN_LINE = 16     /* the fewest elements that are worth one strided copy */
};

/* One number for each axis. Steps are in bytes. */
struct axes {
    int64_t at[AXES];
};

struct file_box {
    struct axes extent;
    int64_t offset; /* of its first element in the file */
    struct axes file_step;
    char *data; /* its first element in memory */
    struct axes data_step;
    int64_t size; /* of an element in the file */
};

struct file_tiling {
    struct axes extent;
    struct axes buffer_step;
    int joined; /* the first joined axis */
};

typedef tsr_status tile_fn(const struct piece_io *piece, const struct file_box *tile,
                           const struct file_tiling *tiling, struct error *error);

static const struct axes ones = {{1, 1, 1, 1, 1, 1, 1, 1}};

tsr_status bytes_read(int fd, void *to, size_t size, int64_t offset, struct error *error) {
    for (size_t done = 0; done < size;) {
        ssize_t got = pread(fd, (char *)to + done, size - done, offset + (int64_t)done);
        if (got == 0) return file_error(error, "it was truncated while being read");
        if (got < 0 && errno != EINTR) return file_errno(error);
        if (got > 0) done += (size_t)got;
    }
    return TSR_OK;
}

tsr_status bytes_write(int fd, const void *from, size_t size, int64_t offset, struct error *error) {
    for (size_t done = 0; done < size;) {
        ssize_t put = pwrite(fd, (const char *)from + done, size - done, offset + (int64_t)done);
        if (put < 0 && errno != EINTR) return file_errno(error);
        if (put > 0) done += (size_t)put;
    }
    return TSR_OK;
}

/* ---- Boxes ---- */

static int64_t dot(struct axes index, struct axes step) {
    int64_t sum = 0;
    for (int a = 0; a < AXES; a++)
        sum += index.at[a] * step.at[a];
    return sum;
}

/* Moves to the next index within `extent`, in steps of `by`. Returns false after the last. */
static bool advance(struct axes *index, struct axes extent, struct axes by) {
    for (int a = LAST; a >= 0; a--) {
        index->at[a] += by.at[a];
        if (index->at[a] < extent.at[a]) return true;
        index->at[a] = 0;
    }
    return false;
}

static struct file_box box_of(const struct piece_io *piece) {
    const struct file_layout *layout = piece->layout;
    const tsr_view *view = &piece->view;
    struct file_box box = {.extent = ones, .offset = layout->offset, .data = view->data};
    box.size = file_layout_element_size(layout);

    int64_t step = box.size;
    for (int n = 0; n < AXES; n++) {
        box.file_step.at[LAST - n] = step;
        if (n >= view->dims) continue;
        int d = layout->column_major ? n : view->dims - 1 - n;
        box.extent.at[LAST - n] = view->hi[d] - view->lo[d];
        box.data_step.at[LAST - n] = view->stride[d] * view->element_size;
        box.offset += (view->lo[d] - piece->origin[d]) * step;
        step *= layout->shape.at[d];
    }
    return box;
}

/* Returns the distance in the file from the start of the first element to the end of the last,
 * counting only the axes from `first` on. */
static int64_t box_span(const struct file_box *box, int first) {
    int64_t span = box->size;
    for (int a = first; a < AXES; a++)
        span += (box->extent.at[a] - 1) * box->file_step.at[a];
    return span;
}

/* The extents of the axes before `first`, and 1 for the rest. */
static struct axes box_outer(const struct file_box *box, int first) {
    struct axes outer = box->extent;
    for (int a = first; a < AXES; a++)
        outer.at[a] = 1;
    return outer;
}

/* Chooses the axis along which to copy. Among the axes of at least MIN_LINE elements it is the one
 * with the smallest step in memory. If no axis is that long, it is the longest. */
static int line_axis(const struct file_box *box) {
    int best = LAST;
    for (int a = 0; a < LAST; a++) {
        int64_t length = min64(box->extent.at[a], MIN_LINE);
        int64_t best_length = min64(box->extent.at[best], MIN_LINE);
        bool denser = box->data_step.at[a] < box->data_step.at[best];
        if (length > best_length || (length == best_length && denser)) best = a;
    }
    return best;
}

/* ---- Tiles ---- */

/* Takes as much of each axis as fits in `room` bytes, from the fastest outwards. */
static struct file_tiling plan_tiles(const struct file_box *box, int64_t room, int64_t gap) {
    struct file_tiling tiling = {.joined = AXES};
    int64_t used = box->size;
    for (int a = LAST; a >= 0; a--) {
        if (tiling.joined == a + 1 && box->file_step.at[a] - used <= gap) tiling.joined = a;
        int64_t step = tiling.joined == a ? box->file_step.at[a] : used;
        /* When transposing, leave room for several rows, so that whole cache lines are used. */
        int64_t limit = a == LAST && line_axis(box) != LAST ? room / MIN_LINE : room;
        tiling.extent.at[a] = min64(box->extent.at[a], (limit - used) / step + 1);
        tiling.buffer_step.at[a] = step;
        used += (tiling.extent.at[a] - 1) * step;
    }
    return tiling;
}

static tsr_status each_tile(const struct piece_io *piece, const struct file_box *box,
                            struct file_tiling tiling, tile_fn *move, struct error *error) {
    struct axes corner = {{0}};
    do {
        struct file_box tile = *box;
        tile.offset += dot(corner, box->file_step);
        tile.data += dot(corner, box->data_step);
        for (int a = 0; a < AXES; a++)
            tile.extent.at[a] = min64(tiling.extent.at[a], box->extent.at[a] - corner.at[a]);
        if (move(piece, &tile, &tiling, error) != TSR_OK) return error->status;
    } while (advance(&corner, box->extent, tiling.extent));
    return TSR_OK;
}

enum direction { FROM_FILE, TO_FILE };

/* Copies a tile between the buffer and the region's memory. */
static void copy_tile(const struct piece_io *piece, const struct file_box *tile, char *buffer,
                      struct axes buffer_step, enum direction direction) {
    int axis = line_axis(tile);
    int64_t count = tile->extent.at[axis];
    struct axes index = {{0}}, lines = tile->extent;
    lines.at[axis] = 1;
    do {
        struct strided data = {tile->data + dot(index, tile->data_step), tile->data_step.at[axis]};
        struct strided stored = {buffer + dot(index, buffer_step), buffer_step.at[axis]};
        if (direction == FROM_FILE)
            strided_convert(data, piece->view.dtype, stored, piece->layout, count);
        else
            strided_copy(stored, data, count, (size_t)tile->size);
    } while (advance(&index, lines, ones));
}

/* Reads a tile into the buffer, or writes it from there. */
static tsr_status transfer_tile(const struct piece_io *piece, const struct file_box *tile,
                                const struct file_tiling *tiling, enum direction direction,
                                struct error *error) {
    size_t span = (size_t)box_span(tile, tiling->joined);
    struct axes index = {{0}}, calls = box_outer(tile, tiling->joined);
    do {
        char *bytes = piece->buffer + dot(index, tiling->buffer_step);
        int64_t offset = tile->offset + dot(index, tile->file_step);
        tsr_status status = direction == FROM_FILE
                                ? bytes_read(piece->fd, bytes, span, offset, error)
                                : bytes_write(piece->fd, bytes, span, offset, error);
        if (status != TSR_OK) return status;
    } while (advance(&index, calls, ones));
    return TSR_OK;
}

static tsr_status read_tile(const struct piece_io *piece, const struct file_box *tile,
                            const struct file_tiling *tiling, struct error *error) {
    if (transfer_tile(piece, tile, tiling, FROM_FILE, error) != TSR_OK) return error->status;
    copy_tile(piece, tile, piece->buffer, tiling->buffer_step, FROM_FILE);
    return TSR_OK;
}

static tsr_status write_tile(const struct piece_io *piece, const struct file_box *tile,
                             const struct file_tiling *tiling, struct error *error) {
    copy_tile(piece, tile, piece->buffer, tiling->buffer_step, TO_FILE);
    return transfer_tile(piece, tile, tiling, TO_FILE, error);
}

/* Every axis must be joined, because a mapping of the file takes the place of the buffer. */
static tsr_status map_tile(const struct piece_io *piece, const struct file_box *tile,
                           const struct file_tiling *tiling, struct error *error) {
    int64_t lead = tile->offset % sysconf(_SC_PAGESIZE);
    size_t size = (size_t)(lead + box_span(tile, 0));
    char *window =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, piece->fd, tile->offset - lead);
    if (window == MAP_FAILED) return file_errno(error);
    copy_tile(piece, tile, window + lead, tiling->buffer_step, TO_FILE);
    munmap(window, size);
    return TSR_OK;
}

/* ---- Reading ---- */

/* Long runs that need no conversion, and are contiguous on both sides, bypass the buffer. */
static tsr_status read_box(const struct piece_io *piece, const struct file_box *box,
                           struct error *error) {
    int first = AXES;
    int64_t run = box->size;
    for (; first > 0; run *= box->extent.at[--first])
        if (box->extent.at[first - 1] > 1 &&
            (box->file_step.at[first - 1] != run || box->data_step.at[first - 1] != run))
            break;
    if ((first > 0 && run < DIRECT_RUN) || !file_layout_is_native(piece->layout, piece->view.dtype))
        return each_tile(piece, box, plan_tiles(box, PIECE_BUFFER, PIECE_GAP), read_tile, error);

    struct axes index = {{0}}, runs = box_outer(box, first);
    do {
        if (bytes_read(piece->fd, box->data + dot(index, box->data_step), (size_t)run,
                       box->offset + dot(index, box->file_step), error) != TSR_OK)
            return error->status;
    } while (advance(&index, runs, ones));
    return TSR_OK;
}

/* A piece of a column-major file that has another shape is not a box of the file, but many. The two
 * shapes' dimensions are first matched in groups with equal products, as (6, 4) and (2, 3, 4) are
 * in 6 = 2 * 3 and 4 = 4. Within a group, the piece is some ranges of row-major indices, and each
 * range is a few boxes. The piece is then every combination of one box from each group. */
struct dim_group {
    int first, end;               /* of the view's dimensions */
    int stored_first, stored_end; /* of the file's */
};

static struct dim_group next_group(const struct file_layout *layout, struct dim_group previous) {
    struct dim_group group = {previous.end, previous.end + 1, previous.stored_end,
                              previous.stored_end};
    for (int64_t ours = layout->shape.at[group.first], stored = 1; ours != stored;)
        if (stored < ours)
            stored *= layout->stored_shape.at[group.stored_end++];
        else
            ours *= layout->shape.at[group.end++];
    return group;
}

static tsr_status read_groups(const struct piece_io *piece, const struct file_box *box,
                              struct dim_group previous, struct error *error);

/* `box->data` has the range's first element, and the others follow at intervals of `step`. */
static tsr_status read_range(const struct piece_io *piece, const struct file_box *box,
                             struct dim_group group, tsr_range range, int64_t step,
                             struct error *error) {
    const int64_t *shape = piece->layout->stored_shape.at + group.stored_first;
    int dims = group.stored_end - group.stored_first;
    for (char *data = box->data; range.lo < range.hi;) {
        int64_t lo[AXES], extent[AXES], data_step = step;
        int64_t count = row_major_box(shape, dims, range, lo, extent);
        struct file_box part = *box;
        part.data = data;
        for (int d = dims - 1; d >= 0; data_step *= shape[d--]) {
            int axis = LAST - group.stored_first - d;
            part.extent.at[axis] = extent[d];
            part.data_step.at[axis] = data_step;
            part.offset += lo[d] * part.file_step.at[axis];
        }
        if (read_groups(piece, &part, group, error) != TSR_OK) return error->status;
        range.lo += count;
        data += count * step;
    }
    return TSR_OK;
}

/* `box` is complete in the groups up to `previous`. This chooses the boxes of the rest. */
static tsr_status read_groups(const struct piece_io *piece, const struct file_box *box,
                              struct dim_group previous, struct error *error) {
    const tsr_view *view = &piece->view;
    const int64_t *shape = piece->layout->shape.at;
    if (previous.end == view->dims) return read_box(piece, box, error);
    struct dim_group group = next_group(piece->layout, previous);

    /* A range spans the dimensions from `inner` on, which are evenly spaced in memory. */
    struct axes index = {{0}}, ranges = ones;
    int inner = group.end - 1;
    int64_t length = view->hi[inner] - view->lo[inner];
    for (; inner > group.first && view->hi[inner] - view->lo[inner] == shape[inner] &&
           view->stride[inner - 1] == view->stride[inner] * shape[inner];
         inner--)
        length *= view->hi[inner - 1] - view->lo[inner - 1];
    for (int d = group.first; d < inner; d++)
        ranges.at[d] = view->hi[d] - view->lo[d];
    do {
        struct file_box part = *box;
        int64_t start = 0;
        for (int d = group.first; d < group.end; d++) {
            start = start * shape[d] + view->lo[d] + index.at[d] - piece->origin[d];
            part.data += index.at[d] * view->stride[d] * view->element_size;
        }
        if (read_range(piece, &part, group, (tsr_range){start, start + length},
                       view->stride[group.end - 1] * view->element_size, error) != TSR_OK)
            return error->status;
    } while (advance(&index, ranges, ones));
    return TSR_OK;
}

tsr_status piece_read(const struct piece_io *piece, struct error *error) {
    const struct file_layout *layout = piece->layout;
    struct file_box box = box_of(piece);
    if (!layout->stored_shape.count) return read_box(piece, &box, error);

    box = (struct file_box){ones, layout->offset, .data = box.data, .size = box.size};
    int64_t step = box.size;
    for (int d = 0; d < AXES; d++) {
        box.file_step.at[LAST - d] = step;
        if (d < layout->stored_shape.count) step *= layout->stored_shape.at[d];
    }
    return read_groups(piece, &box, (struct dim_group){0}, error);
}

/* ---- Writing ---- */

static bool mapping_pays(const struct file_box *box, const struct file_tiling *writes) {
    struct axes outer = box_outer(box, writes->joined);
    int64_t calls = 1;
    for (int a = 0; a < AXES; a++)
        calls *= outer.at[a];
    return calls >= MIN_LINE && box_span(box, 0) / calls <= MAP_PITCH;
}

tsr_status piece_write(const struct piece_io *piece, bool may_map, struct error *error) {
    struct file_box box = box_of(piece);
    struct file_tiling writes = plan_tiles(&box, PIECE_BUFFER, 0);
    /* If the file system does not support mapping, fall back to ordinary writes. */
    if (may_map && mapping_pays(&box, &writes) &&
        each_tile(piece, &box, plan_tiles(&box, MAP_WINDOW, INT64_MAX), map_tile, error) == TSR_OK)
        return TSR_OK;
    return each_tile(piece, &box, writes, write_tile, error);
}
