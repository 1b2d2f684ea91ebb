/* Sorts the entries from the file's order into blocks of rows. A preimage finds the entries that
 * belong to each block, and an image finds the elements of p that a block needs from other blocks.
 * The runtime moves only those elements. Duplicate entries are kept, and the product adds them
 * up. */
#include "cg.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A block of rows, and the entries that it got. */
struct block {
    int64_t lo, hi, count;
    const int32_t *row, *column;
    const double *value;
};

struct block_summary {
    int64_t inner, outer;
    double skew;    /* a sum in which each entry cancels its mirror image, if they are equal */
    double squares; /* of the entries */
};

/* ---- Tasks ---- */

static struct block block_of(tsr_call *call) {
    tsr_view rows = tsr_call_view(call, 0), row = tsr_call_field(call, 1, "row");
    return (struct block){rows.lo[0],
                          rows.hi[0],
                          row.hi[0],
                          row.data,
                          tsr_call_field(call, 1, "column").data,
                          tsr_call_field(call, 1, "value").data};
}

static bool is_inner(const struct block *block, int64_t e) {
    return block->column[e] >= block->lo && block->column[e] < block->hi;
}

/* A pseudo-random number in [0, 1). */
static double weight(int32_t i, int32_t j) {
    uint64_t bits = ((uint64_t)i << 32 | (uint64_t)j) * 0x9e3779b97f4a7c15;
    return (double)((bits ^ bits >> 32) * 0x9e3779b97f4a7c15 >> 11) * 0x1p-53;
}

/* Also sets b, since A times ones is the sum of each row. */
static tsr_status survey_block(tsr_call *call) {
    struct block block = block_of(call);
    tsr_view b = tsr_call_view(call, 0);
    for (int64_t i = block.lo; i < block.hi; i++)
        TSR_AT(double, b, i) = 0;

    struct block_summary block_summary = {0};
    for (int64_t e = 0; e < block.count; e++) {
        int32_t i = block.row[e], j = block.column[e];
        TSR_AT(double, b, i) += block.value[e];
        block_summary.inner += is_inner(&block, e);
        block_summary.skew += block.value[e] * (weight(i, j) - weight(j, i));
        block_summary.squares += block.value[e] * block.value[e];
    }
    block_summary.outer = block.count - block_summary.inner;
    *(struct block_summary *)tsr_call_view(call, 2).data = block_summary;
    return TSR_OK;
}

/* A counting sort by row, of the inner entries or the outer ones. It leaves the end of each row.
 * Rows, and inner columns, then count from the start of the block. */
static void sort_by_row(tsr_call *call, bool inner, int64_t *end) {
    struct block block = block_of(call);
    int32_t *row = inner ? NULL : tsr_call_field(call, 3, "row").data;
    int32_t *column = tsr_call_field(call, inner ? 2 : 3, "column").data;
    double *value = tsr_call_field(call, inner ? 2 : 3, "value").data;

    memset(end, 0, (size_t)(block.hi - block.lo) * sizeof *end);
    for (int64_t e = 0; e < block.count; e++)
        if (is_inner(&block, e) == inner && block.row[e] + 1 < block.hi)
            end[block.row[e] + 1 - block.lo]++;
    for (int64_t i = 1; i < block.hi - block.lo; i++)
        end[i] += end[i - 1];

    for (int64_t e = 0; e < block.count; e++) {
        if (is_inner(&block, e) != inner) continue;
        int64_t to = end[block.row[e] - block.lo]++;
        if (row) row[to] = (int32_t)(block.row[e] - block.lo);
        column[to] = (int32_t)(block.column[e] - (inner ? block.lo : 0));
        value[to] = block.value[e];
    }
}

static tsr_status sort_block(tsr_call *call) {
    int64_t *end = tsr_call_view(call, 0).data;
    if (!end) return TSR_OK;
    sort_by_row(call, false, end);
    sort_by_row(call, true, end);
    return TSR_OK;
}

/* ---- Storage for entries, which cg_read uses too ---- */

void *cg_allocate(size_t count, size_t size) {
    void *data = calloc(count ? count : 1, size);
    if (data) return data;
    fputs("cg: out of memory\n", stderr);
    _Exit(1);
}

tsr_partition *cg_entry_pieces(tsr_runtime *rt, const char *name, const int64_t *sizes,
                               int64_t count, tsr_region **region) {
    tsr_box *boxes = cg_allocate((size_t)count, sizeof *boxes);
    int64_t total = 0;
    for (int64_t p = 0; p < count; total += sizes[p++])
        boxes[p] = (tsr_box){TSR_POINT(total), TSR_POINT(total + sizes[p])};

    /* A field that is never used takes no memory. */
    *region = tsr_region_create(rt, .name = name, .shape = TSR_SHAPE(total),
                                .fields = TSR_FIELDS(TSR_FIELD("row", TSR_I32),
                                                     TSR_FIELD("column", TSR_I32),
                                                     TSR_FIELD("value", TSR_F64)));
    tsr_partition *pieces = tsr_partition_create(*region, .boxes = TSR_ARRAY(boxes, count));
    free(boxes);
    return pieces;
}

/* ---- The program ---- */

/* Creates the regions for the inner and outer entries. Fails if the matrix is not symmetric. */
static bool create_entry_regions(tsr_runtime *rt, const struct entries *entries,
                                 tsr_partition *by_row, struct system *system) {
    int64_t count = entries->piece_count;
    tsr_region *region =
        tsr_region_create(rt, .name = "surveys", .shape = TSR_SHAPE(count),
                          .fields = TSR_FIELDS(TSR_STRUCT("survey", struct block_summary)));
    tsr_partition *each = tsr_partition_create(region, .tile = TSR_SHAPE(1));
    tsr_index_launch(rt, .task = tsr_task_create(rt, .name = "survey_block", .cpu = survey_block),
                     .access = TSR_ACCESS(TSR_WRITE(tsr_fields(system->vectors, "b")),
                                          TSR_READ(by_row, .packed = true), TSR_WRITE(each)));
    struct block_summary *summaries = cg_allocate((size_t)count, sizeof *summaries);
    tsr_region_read(region, summaries, (size_t)count * sizeof *summaries);
    tsr_region_destroy(region);

    int64_t *sizes = cg_allocate(2 * (size_t)count, sizeof *sizes);
    double skew = 0, squares = 0;
    for (int64_t p = 0; p < count; p++) {
        sizes[p] = summaries[p].inner;
        sizes[count + p] = summaries[p].outer;
        skew += summaries[p].skew;
        squares += summaries[p].squares;
    }
    system->inner = tsr_fields(cg_entry_pieces(rt, "inner", sizes, count, &region), "column,value");
    system->outer = cg_entry_pieces(rt, "outer", sizes + count, count, &region);
    free(summaries);
    free(sizes);

    /* A general file's two halves may have been rounded differently. */
    if (fabs(skew) > 1e-6 * sqrt(squares))
        return REFUSE(rt, "%s: the matrix is not symmetric, as conjugate gradients needs",
                      entries->path);
    return true;
}

bool cg_assemble(tsr_runtime *rt, const struct entries *entries, struct system *system) {
    tsr_region *vectors =
        tsr_region_create(rt, .name = "vectors", .shape = TSR_SHAPE(entries->rows),
                          .fields = TSR_FIELDS(TSR_FIELD("x", TSR_F64), TSR_FIELD("r", TSR_F64),
                                               TSR_FIELD("p", TSR_F64), TSR_FIELD("q", TSR_F64),
                                               TSR_FIELD("b", TSR_F64), TSR_FIELD("end", TSR_I64)));
    system->vectors = tsr_partition_create(vectors, .blocks = TSR_SHAPE(entries->piece_count));
    tsr_partition *by_row = tsr_partition_preimage(
        entries->region, tsr_fields(entries->pieces, "row"), system->vectors);
    if (!create_entry_regions(rt, entries, by_row, system)) return false;

    tsr_index_launch(rt, .task = tsr_task_create(rt, .name = "sort_block", .cpu = sort_block),
                     .access = TSR_ACCESS(TSR_WRITE(tsr_fields(system->vectors, "end")),
                                          TSR_READ(by_row, .packed = true),
                                          TSR_WRITE(system->inner), TSR_WRITE(system->outer)));
    tsr_region_destroy(entries->region);

    tsr_partition *columns = tsr_fields(system->outer, "column");
    system->ghosts = tsr_partition_image(tsr_fields(vectors, "p"), columns);
    return tsr_pack_indices(columns, columns, system->ghosts) == TSR_OK;
}
