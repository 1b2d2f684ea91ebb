/* The format of a rank's part of a profile, while the job runs: a header, and then records.
 *
 * Each thread reserves a block of records at a time, so the file has gaps, and records are in order
 * only within one thread. A part is read only by the build that wrote it, and only until the trace
 * has been written. It may be truncated anywhere. */
#pragma once

#include <stdint.h>

#define PART_MAGIC "tessera part 1\n"
enum { PART_HEAD_SIZE = 4096 };

enum part_end { PART_CUT, PART_FULL, PART_WHOLE };

/* At time `at` on this rank's clock, rank 0's clock was ahead by `lead`, plus or minus `error`. */
struct clock_offset {
    int64_t at, lead, error;
};

struct part_head {
    char magic[16];
    int64_t job; /* the time of day at which rank 0 began */
    int32_t rank, rank_count, workers, is_crowded;
    int32_t end;        /* enum part_end */
    int32_t has_failed; /* rank 0 has tried to write the trace, and said why it cannot */
    int64_t origin;     /* on rank 0's clock */
    int64_t until;      /* when recording stopped; 0 if the part was cut short */
    struct clock_offset first, last; /* `last` is zeros until the job ends */
    char host[256], gpu[256], program[256];
};

enum record_kind {
    RECORD_NONE,
    RECORD_LAUNCH,
    RECORD_WAIT,
    RECORD_TASK,
    RECORD_COPY,
    RECORD_SEND,
    RECORD_RECEIVE,
    RECORD_CCL,
    /* The remaining kinds are not intervals of time. */
    RECORD_SHARE,  /* the `bytes` that a NCCL call sends to a `peer` */
    RECORD_MEMORY, /* `bytes` are in use from `start` on; the detail is 1 for the GPU */
    RECORD_EDGES,  /* `node` follows those in `earlier` */
    RECORD_TEXT    /* the next bytes of a `label` */
};

/* The values of `detail`. For a message or a NCCL call, it is the kind of collective, or 0. */
enum copy_detail { COPY_PLAIN, COPY_FOLD, COPY_FILL, COPY_UPLOAD, COPY_DOWNLOAD, COPY_DETAILS };
enum { DETAIL_CHILD = 1 /* of a task */, DETAIL_ESTIMATED = 0x80 };

enum track {
    TRACK_PROGRAM,
    TRACK_EFFECTS,
    TRACK_NETWORK,
    TRACK_GPU_THREAD,
    TRACK_KERNELS, /* the first of four, one for each stream */
    TRACK_GRAPHS = TRACK_KERNELS + 4,
    TRACK_UPLOADS,
    TRACK_DOWNLOADS,
    TRACK_CCL,
    TRACK_WORKERS /* the first of any number, one for each worker */
};

enum { EDGES_A_RECORD = 9, TEXT_A_RECORD = 36 };

struct record {
    union {
        struct __attribute__((packed, aligned(4))) {
            int64_t start, end; /* `end` is 0 until the interval ends */
            union {
                int64_t bytes;
                double flops; /* of each of a launch's points */
            };
            union {
                struct {
                    uint32_t point, points;
                };
                struct {
                    uint32_t peer, message;
                };
                struct {
                    uint32_t file, line; /* the label of a file's name, and a line number */
                    uint32_t end_node;   /* a launch's nodes are from `node` up to this */
                };
            };
        };
        uint32_t earlier[EDGES_A_RECORD];
        char text[TEXT_A_RECORD];
    };
    uint32_t node, label; /* 0 is none */
    uint16_t track;
    uint8_t detail;
    uint8_t kind; /* written last */
};

_Static_assert(sizeof(struct record) == 48, "blocks of records are whole pages");

/* Returns the name in docs/profiling.md, or NULL for an invalid detail. */
static inline const char *copy_name(int detail) {
    static const char *const names[COPY_DETAILS] = {"copy", "fold", "fill", "upload", "download"};
    return detail < COPY_DETAILS ? names[detail] : 0;
}
