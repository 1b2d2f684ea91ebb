/* Sorts each row of a table by divide and conquer. Rows are spread over the ranks, and nested
 * launches spread each row over its rank's workers. */
#include "options.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tsr_runtime.h>

enum { LEAF = 1024, CHECKERS = 64 };

static int64_t key_at(int64_t row, int64_t column) {
    uint64_t mixed = ((uint64_t)row << 40 ^ (uint64_t)column) * 0x9e3779b97f4a7c15U;
    return (int64_t)((mixed ^ mixed >> 29) * 0xbf58476d1ce4e5b9U >> 1);
}

static tsr_status make_keys(tsr_call *call) {
    tsr_view keys = tsr_call_view(call, 0);
    for (int64_t j = keys.lo[1]; j < keys.hi[1]; j++)
        TSR_AT(int64_t, keys, keys.lo[0], j) = key_at(keys.lo[0], j);
    return TSR_OK;
}

static int compare(const void *first, const void *second) {
    int64_t a = *(const int64_t *)first, b = *(const int64_t *)second;
    return (a > b) - (a < b);
}

/* Each child is this task again, on half of the piece. */
static tsr_status sort(tsr_call *call) {
    tsr_view view = tsr_call_view(call, 0);
    int64_t *keys = view.data;
    int64_t count = view.hi[1] - view.lo[1], half = count / 2;
    if (count <= LEAF) {
        qsort(keys, (size_t)count, sizeof *keys, compare);
        return TSR_OK;
    }
    int64_t row = view.lo[0], middle = view.lo[1] + half;
    tsr_call_launch(call,
                    .access = TSR_PARTS(TSR_READ_WRITE_PART(0, .hi = TSR_POINT(row + 1, middle))));
    tsr_call_launch(call,
                    .access = TSR_PARTS(TSR_READ_WRITE_PART(0, .lo = TSR_POINT(row, middle))));
    if (tsr_call_wait(call)) return TSR_ERROR_TASK;

    int64_t *left = tsr_call_scratch(call, (size_t)half * sizeof *keys);
    if (!left) return TSR_ERROR_TASK;
    memcpy(left, keys, (size_t)half * sizeof *keys);
    for (int64_t l = 0, r = half, to = 0; l < half; to++)
        keys[to] = r < count && keys[r] < left[l] ? keys[r++] : left[l++];
    return TSR_OK;
}

/* Counts keys that are out of order, and adds up by how much the keys differ from the first ones.
 * Access 0 is a block of a row, and access 1 is all of the row. */
static tsr_status check_block(tsr_call *call) {
    tsr_view block = tsr_call_view(call, 0), row = tsr_call_view(call, 1);
    uint64_t *totals = tsr_call_view(call, 2).data;
    for (int64_t i = row.lo[0], j = block.lo[1]; j < block.hi[1]; j++) {
        int64_t key = TSR_AT(int64_t, block, i, j);
        totals[0] += j > 0 && TSR_AT(int64_t, row, i, j - 1) > key;
        totals[1] += (uint64_t)key - (uint64_t)key_at(i, j);
    }
    return TSR_OK;
}

static tsr_status check(tsr_call *call) {
    return tsr_call_launch(call, .function = check_block, .grid = TSR_SHAPE(CHECKERS),
                           .access = TSR_PARTS(TSR_READ_PART(0, .split = TSR_POINT(TSR_FIXED, 0)),
                                               TSR_READ_PART(0), TSR_REDUCE_PART(1, TSR_SUM)));
}

int main(int argc, char **argv) {
    tsr_runtime *rt = tsr_init();
    int64_t rows = tsr_rank_count(rt), size = 1 << 22;
    const struct number_option options[] = {
        {"--rows", &rows, 1, 1 << 20}, {"--size", &size, 1, INT64_C(1) << 36}, {0}};
    int exit_status =
        options_parse(argc, argv, options, "usage: mergesort [--rows N] [--size KEYS_IN_A_ROW]\n",
                      tsr_rank(rt) == 0);
    if (exit_status >= 0) return tsr_finalize(rt) ? 1 : exit_status;

    tsr_region *keys =
        tsr_region_create(rt, .name = "keys", .dtype = TSR_I64, .shape = TSR_SHAPE(rows, size));
    tsr_region *totals =
        tsr_region_create(rt, .name = "totals", .dtype = TSR_I64, .shape = TSR_SHAPE(2));
    tsr_partition *by_row = tsr_partition_create(keys, .blocks = TSR_SHAPE(rows, 1));
    tsr_index_launch(rt, .task = tsr_task_create(rt, .name = "make_keys", .cpu = make_keys),
                     .access = TSR_ACCESS(TSR_WRITE(by_row)));
    tsr_index_launch(rt, .task = tsr_task_create(rt, .name = "sort", .cpu = sort),
                     .access = TSR_ACCESS(TSR_READ_WRITE(by_row)));
    tsr_index_launch(rt, .task = tsr_task_create(rt, .name = "check", .cpu = check),
                     .access = TSR_ACCESS(TSR_READ(by_row), TSR_REDUCE(totals, TSR_SUM)));

    int64_t found[2] = {0};
    bool is_right = !tsr_region_read(totals, found, sizeof found) && !found[0] && !found[1];
    if (tsr_rank(rt) == 0)
        printf("the result is %s: %lld keys are out of order, and their sum has %s\n",
               is_right ? "right" : "wrong", (long long)found[0],
               found[1] ? "changed" : "not changed");
    return tsr_finalize(rt) || !is_right;
}
