/* Reads the file in parallel. Each point reads one range of bytes and parses the lines that begin
 * there. A halo supplies the end of its last line. Parse errors are returned as data, so that the
 * first error in the file is the one reported, on any number of ranks. */
#include "cg.h"
#include "cg_mtx.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

struct file {
    struct mtx_header header;
    int64_t size;
};

/* ---- Tasks ---- */

/* These return NULL, or why they failed. */
static const char *read_bytes(const char *path, char *to, int64_t offset, int64_t size) {
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    const char *why = fd < 0 ? strerror(errno) : NULL;
    for (int64_t done = 0; !why && done < size;) {
        ssize_t got = pread(fd, to + done, (size_t)(size - done), offset + done);
        if (got <= 0) why = got ? strerror(errno) : "the file has become shorter";
        done += got;
    }
    if (fd >= 0) close(fd);
    return why;
}

static const char *find_header(tsr_call *call, const char *path, struct file *file) {
    struct stat status;
    if (stat(path, &status)) return strerror(errno);
    if (!S_ISREG(status.st_mode)) return "it is not a regular file";
    file->size = status.st_size;

    for (int64_t size = 4096;; size *= 4) {
        bool whole = size >= file->size;
        if (whole) size = file->size;
        char *text = tsr_call_scratch(call, (size_t)size);
        const char *why = text ? read_bytes(path, text, 0, size) : "its header is too large";
        if (why || mtx_parse_header(text, (size_t)size, whole, &file->header)) return why;
    }
}

static tsr_status read_header(tsr_call *call) {
    struct file *file = tsr_call_view(call, 0).data;
    *file = (struct file){0};
    const char *why = find_header(call, tsr_call_args(call), file);
    if (why) snprintf(file->header.scan.error, sizeof file->header.scan.error, "%s", why);
    return TSR_OK;
}

static tsr_status read_text(tsr_call *call) {
    const char *path = tsr_call_args(call);
    const struct file *file = tsr_call_view(call, 0).data;
    tsr_view text = tsr_call_view(call, 1);
    const char *why =
        read_bytes(path, text.data, file->header.size + text.lo[0], text.hi[0] - text.lo[0]);
    return why ? tsr_call_fail(call, "%s: %s", path, why) : TSR_OK;
}

static struct mtx_scan parse(tsr_call *call, const struct mtx_entries *out) {
    tsr_view own = tsr_call_view(call, 0), wide = tsr_call_view(call, 1);
    if (!own.data) return (struct mtx_scan){0};
    const int64_t *before = tsr_call_view(call, 3).data;
    return mtx_parse_range(tsr_call_args(call), wide.data, (size_t)(wide.hi[0] - wide.lo[0]),
                           (size_t)(own.lo[0] - wide.lo[0]), (size_t)(own.hi[0] - wide.lo[0]),
                           *before, out);
}

static tsr_status count_entries(tsr_call *call) {
    *(struct mtx_scan *)tsr_call_view(call, 2).data = parse(call, NULL);
    return TSR_OK;
}

static tsr_status store_entries(tsr_call *call) {
    parse(call, &(struct mtx_entries){tsr_call_field(call, 2, "row").data,
                                      tsr_call_field(call, 2, "column").data,
                                      tsr_call_field(call, 2, "value").data});
    return TSR_OK;
}

/* ---- The program ---- */

/* Finds the size of each piece. Fails if the file is malformed. */
static bool add_up(tsr_runtime *rt, const struct mtx_header *header, const struct mtx_scan *scans,
                   int64_t *sizes, struct entries *entries) {
    struct mtx_scan sum = header->scan;
    for (int64_t p = 0; p < entries->piece_count; p++) {
        sum.lines += scans[p].lines;
        sum.listed += scans[p].listed;
        entries->count += sizes[p] = scans[p].entries;
        if (*scans[p].error)
            return REFUSE(rt, "%s:%" PRId64 ": %s", entries->path, sum.lines, scans[p].error);
    }
    if (sum.listed != header->listed)
        return REFUSE(rt,
                      "%s:%" PRId64 ": the entry count is %" PRId64 ", but the file has %" PRId64,
                      entries->path, header->scan.lines, header->listed, sum.listed);
    if (entries->count < entries->rows)
        return REFUSE(rt, "%s: the matrix is not positive definite: it has empty rows",
                      entries->path);
    return true;
}

/* One element for each piece. */
static tsr_partition *per_piece(tsr_runtime *rt, const char *name, tsr_field field, int64_t count,
                                tsr_region **region) {
    *region = tsr_region_create(rt, .name = name, .shape = TSR_SHAPE(count),
                                .fields = TSR_ARRAY(&field, 1));
    return tsr_partition_create(*region, .tile = TSR_SHAPE(1));
}

/* Gives each piece the number of entries that are listed before its own. */
static void write_starts(tsr_region *region, const struct mtx_scan *scans, size_t count) {
    int64_t *starts = cg_allocate(count, sizeof *starts);
    for (size_t p = 0; p < count; p++)
        starts[p] = p ? starts[p - 1] + scans[p - 1].listed : 0;
    tsr_region_write(region, starts, count * sizeof *starts);
    free(starts);
}

/* The first pass checks and counts, and the last stores. A dense file is counted twice, since only
 * the first count tells a piece which of its values are on the diagonal. */
static bool parse_text(tsr_runtime *rt, const struct mtx_header *header, tsr_partition *own,
                       tsr_partition *wide, struct entries *entries) {
    size_t count = (size_t)entries->piece_count;
    tsr_region *region, *starts;
    tsr_partition *each = per_piece(rt, "tallies", TSR_STRUCT("tally", struct mtx_scan),
                                    entries->piece_count, &region);
    tsr_partition *start =
        per_piece(rt, "starts", TSR_FIELD("start", TSR_I64), entries->piece_count, &starts);
    struct mtx_scan *scans = cg_allocate(count, sizeof *scans);
    bool good = true;
    for (int pass = 0; good && pass <= header->dense; pass++) {
        if (pass > 0) write_starts(starts, scans, count);
        tsr_index_launch(
            rt, .task = tsr_task_create(rt, .name = "count_entries", .cpu = count_entries),
            .args = TSR_VALUE(*header),
            .access = TSR_ACCESS(TSR_READ(own), TSR_READ(wide), TSR_WRITE(each), TSR_READ(start)));
        good = tsr_region_read(region, scans, count * sizeof *scans) == TSR_OK;
    }

    int64_t *sizes = cg_allocate(count, sizeof *sizes);
    good = good && add_up(rt, header, scans, sizes, entries);
    if (good) {
        entries->pieces =
            cg_entry_pieces(rt, "entries", sizes, entries->piece_count, &entries->region);
        tsr_index_launch(rt,
                         .task = tsr_task_create(rt, .name = "store_entries", .cpu = store_entries),
                         .args = TSR_VALUE(*header),
                         .access = TSR_ACCESS(TSR_READ(own), TSR_READ(wide),
                                              TSR_WRITE(entries->pieces), TSR_READ(start)));
    }
    free(scans);
    free(sizes);
    tsr_region_destroy(region);
    tsr_region_destroy(starts);
    return good;
}

static bool read_entries(tsr_runtime *rt, tsr_region *file_region, const struct file *file,
                         struct entries *entries) {
    tsr_region *text = tsr_region_create(rt, .name = "text", .dtype = TSR_U8,
                                         .shape = TSR_SHAPE(file->size - file->header.size));
    tsr_coords blocks = TSR_SHAPE(entries->piece_count);
    tsr_partition *own = tsr_partition_create(text, .blocks = blocks);
    tsr_partition *wide =
        tsr_partition_create(text, .blocks = blocks, .halo = TSR_SHAPE(MTX_MAX_LINE));

    tsr_index_launch(
        rt, .task = tsr_task_create(rt, .name = "read_text", .cpu = read_text, .effects = true),
        .args = TSR_BYTES(entries->path, strlen(entries->path) + 1),
        .access = TSR_ACCESS(TSR_READ(file_region), TSR_WRITE(own)));
    bool good = parse_text(rt, &file->header, own, wide, entries);
    tsr_region_destroy(text);
    return good;
}

bool cg_read(tsr_runtime *rt, const char *path, int64_t piece_count, struct entries *entries) {
    struct file file;
    tsr_region *file_region =
        tsr_region_create(rt, .name = "file", .shape = TSR_SHAPE(1),
                          .fields = TSR_FIELDS(TSR_STRUCT("file", struct file)));
    tsr_launch(
        rt, .task = tsr_task_create(rt, .name = "read_header", .cpu = read_header, .effects = true),
        .args = TSR_BYTES(path, strlen(path) + 1), .access = TSR_ACCESS(TSR_WRITE(file_region)));
    if (tsr_region_read(file_region, &file, sizeof file) != TSR_OK) return false;

    const struct mtx_scan *scan = &file.header.scan;
    *entries = (struct entries){.path = path, .rows = file.header.rows, .piece_count = piece_count};
    if (*scan->error && scan->lines == 0) complain(rt, "cannot read %s: %s", path, scan->error);
    if (*scan->error && scan->lines > 0)
        complain(rt, "%s:%" PRId64 ": %s", path, scan->lines, scan->error);
    bool good = !*scan->error && read_entries(rt, file_region, &file, entries);
    tsr_region_destroy(file_region);
    return good;
}
