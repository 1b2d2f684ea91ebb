/* One sample for bench/scaling.sh. Each rank prints the seconds that a case took, and by how many
 * kilobytes its peak resident memory grew. What tsr_init costs is left out, as it would flatter the
 * ratios. */
#include "cg.h"
#include "support.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ITERATIONS = 20, LAUNCHES = 10, PIECE = 64 };

static const char usage[] =
    "Usage: scaling cg FILE.mtx\n"
    "       scaling KIND PIECES\n"
    "where KIND is blocks, cyclic, halo, boxes, colour, image, preimage or sets.\n";

/* ---- Ten times the non-zeros ---- */

static bool solve(tsr_runtime *rt, const char *path) {
    struct entries entries;
    struct system system;
    if (!cg_read(rt, path, tsr_rank_count(rt), &entries) || !cg_assemble(rt, &entries, &system))
        return false;
    struct solution solution = cg_solve(rt, &system, 0, ITERATIONS);
    return solution.iterations == ITERATIONS && solution.residual < 1;
}

/* ---- Ten times the pieces, of PIECE elements each ---- */

struct data {
    int64_t pieces;
    tsr_region *region;
    tsr_partition *blocks;
};

/* Each block's indices lead to eight blocks far apart, and together they are a permutation. */
static tsr_status fill(tsr_call *call) {
    int64_t pieces = *(const int64_t *)tsr_call_args(call);
    tsr_view index = tsr_call_field(call, 0, "index"), colour = tsr_call_field(call, 0, "colour");
    tsr_view one = tsr_call_field(call, 0, "one");
    for (int64_t i = index.lo[0]; i < index.hi[0]; i++) {
        int64_t block = (i / PIECE + i % 8 * (pieces / 8)) % pieces;
        TSR_AT(int64_t, index, i) = block * PIECE + i % PIECE;
        TSR_AT(int64_t, colour, i) = block;
        TSR_AT(int64_t, one, i) = 1;
    }
    return TSR_OK;
}

static tsr_status add_up(tsr_call *call) {
    tsr_view one = tsr_call_view(call, 0), total = tsr_call_view(call, 1);
    for (int64_t i = one.lo[0]; i < one.hi[0]; i++)
        TSR_AT(int64_t, total, 0) += TSR_AT(int64_t, one, i);
    return TSR_OK;
}

static tsr_partition *by_boxes(const struct data *data) {
    tsr_box *boxes = cg_allocate((size_t)data->pieces, sizeof *boxes);
    for (int64_t p = 0; p < data->pieces; p++) /* in reverse, so that it is no tiling */
        boxes[data->pieces - 1 - p] = (tsr_box){TSR_POINT(p * PIECE), TSR_POINT((p + 1) * PIECE)};
    tsr_partition *partition =
        tsr_partition_create(data->region, .boxes = TSR_ARRAY(boxes, data->pieces));
    free(boxes);
    return partition;
}

static tsr_partition *cut(const struct data *data, const char *kind) {
    tsr_region *region = data->region;
    tsr_coords count = TSR_SHAPE(data->pieces);
    tsr_partition *indices = tsr_fields(data->blocks, "index");
    if (!strcmp(kind, "blocks")) return tsr_partition_create(region, .blocks = count);
    if (!strcmp(kind, "cyclic"))
        return tsr_partition_create(region, .tile = TSR_SHAPE(8), .cyclic = count);
    if (!strcmp(kind, "halo"))
        return tsr_partition_create(region, .blocks = count, .halo = TSR_SHAPE(1));
    if (!strcmp(kind, "boxes")) return by_boxes(data);
    if (!strcmp(kind, "colour"))
        return tsr_partition_by_colour(region, tsr_fields(data->blocks, "colour"), data->pieces);
    if (!strcmp(kind, "image")) return tsr_partition_image(region, indices);
    if (!strcmp(kind, "preimage")) return tsr_partition_preimage(region, indices, data->blocks);
    if (strcmp(kind, "sets") != 0) return NULL;

    tsr_partition *image = tsr_partition_image(region, indices);
    return tsr_partition_union(tsr_partition_difference(image, data->blocks),
                               tsr_partition_intersection(image, data->blocks));
}

/* Each round writes the blocks and reads the pieces, so that the data has to move. */
static bool cut_and_launch(tsr_runtime *rt, const char *kind, int64_t pieces) {
    struct data data = {.pieces = pieces};
    data.region = tsr_region_create(rt, .name = "data", .shape = TSR_SHAPE(pieces * PIECE),
                                    .fields = TSR_FIELDS(TSR_FIELD("index", TSR_I64),
                                                         TSR_FIELD("colour", TSR_I64),
                                                         TSR_FIELD("one", TSR_I64)));
    data.blocks = tsr_partition_create(data.region, .tile = TSR_SHAPE(PIECE));
    tsr_region *total =
        tsr_region_create(rt, .name = "total", .dtype = TSR_I64, .shape = TSR_SHAPE(1));

    tsr_partition *partition = NULL;
    for (int round = 0; round < LAUNCHES; round++) {
        tsr_index_launch(rt, .task = tsr_task_create(rt, .name = "fill", .cpu = fill),
                         .args = TSR_VALUE(pieces), .access = TSR_ACCESS(TSR_WRITE(data.blocks)));
        if (!partition && !(partition = cut(&data, kind))) return false;
        tsr_index_launch(rt, .task = tsr_task_create(rt, .name = "add_up", .cpu = add_up),
                         .access =
                             TSR_ACCESS(TSR_READ(tsr_fields(partition, "one"), .packed = true),
                                        TSR_REDUCE(total, TSR_SUM)));
    }
    int64_t sum = 0;
    tsr_region_read(total, &sum, sizeof sum);
    return sum == LAUNCHES * (pieces * PIECE + (strcmp(kind, "halo") ? 0 : 2 * (pieces - 1)));
}

/* ---- Measuring ---- */

static long kilobytes(const char *key) {
    char line[256];
    long found = 0;
    FILE *status = fopen("/proc/self/status", "r");
    while (status && fgets(line, sizeof line, status))
        if (!strncmp(line, key, strlen(key))) found = strtol(line + strlen(key), NULL, 10);
    if (status) fclose(status);
    return found;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fputs(usage, stderr);
        return 2;
    }
    tsr_runtime *rt = tsr_init();
    tsr_wait(rt);
    long resident = kilobytes("VmRSS:");
    double begun = seconds_now();
    bool right = strcmp(argv[1], "cg") ? cut_and_launch(rt, argv[1], strtoll(argv[2], NULL, 10))
                                       : solve(rt, argv[2]);
    if (right)
        printf("%.6f %ld\n", seconds_now() - begun, kilobytes("VmHWM:") - resident);
    else
        fprintf(stderr, "scaling: the case \"%s\" is unknown, or its result is wrong\n", argv[1]);
    return tsr_finalize(rt) != TSR_OK || !right;
}
