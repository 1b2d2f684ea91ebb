/* A profile in memory; docs/profiling.md describes the file. A slice is an interval of work or
 * waiting, and lies on a track, which is one thread, stream or peer of a rank. Each slice is linked
 * to the slices that it had to follow.
 *
 * Times are in nanoseconds. Slices, labels and tracks are identified by their indices in the
 * arrays. */
#pragma once

#include <stdio.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/table.h"

enum {
    TRACE_VERSION = 1,
    MOST_RANKS = 4096,
    MOST_TRACKS = 1 << 18,
    MOST_LABELS = 20000,   /* further ones share a label for each category */
    MOST_RECORDS = 1 << 25 /* of slices, and likewise of samples of memory */
};

#define NONE UINT32_MAX

enum category { LAUNCH, WAIT, TASK, COPY, SEND, RECEIVE, NCCL, CATEGORIES };
extern const char *const category_names[CATEGORIES];

/* What the slices of one line of a table have in common. */
struct label {
    enum category category;
    char *name, *site;
    char *detail;    /* the kind of copy or of collective; for a task "GPU", "effects" or "" */
    uint32_t index;  /* its own */
    uint32_t origin; /* the label of the launch that made its slices, or else its own */
};

struct slice {
    int64_t start, end; /* never equal */
    double bytes;
    union {
        int64_t posted; /* of a transfer; never after the start */
        struct {
            float flops;
            uint32_t points;
        };
    };
    uint32_t label, track;
    uint32_t launch, node; /* the low bits of their numbers, or NONE */
    uint32_t number;       /* of a task's first point, or of a message */
    uint32_t after;        /* where its part of `run.after` ends */
    uint16_t peer;
    uint8_t category;
    bool unfinished, estimated;
};

/* The slices that a slice had to follow. Each may be NONE. */
struct predecessors {
    uint32_t dependence; /* the last to end of those that it came after */
    uint32_t launch;
    uint32_t partner; /* a message's other end, or the last rank's part of a NCCL call */
};

/* A time in which a slice is the innermost of its track. */
struct span {
    int64_t start, end;
    uint32_t slice;
};

typedef VEC(struct span) span_list;

enum track_kind { PROGRAM, WORKER, EFFECTS, HELPER, STREAM, TO, FROM, TRACK_KINDS };
extern const char *const track_kind_names[TRACK_KINDS];

struct track {
    char *name;
    enum track_kind kind;
    int rank;
    int64_t tid;
    uint32_t index;
    span_list spans; /* disjoint, in order, and within the run */
};

enum { IN_HOST, IN_GPU, MEMORIES };

struct sample {
    int64_t time;
    double bytes;
};

struct rank {
    char *host, *gpu; /* NULL if not known */
    int workers;
    /* PARTIAL is the rank within which the file stops. */
    enum ending { MISSING, WHOLE, FULL, CUT, PARTIAL } ending;
    bool crowded;
    int64_t until, clock_error;
    VEC(struct track *) tracks; /* by kind */
    struct track *program;      /* NULL if there is none */
    struct track *first_worker; /* shares the program's core; NULL if there is none */
    VEC(struct sample) samples[MEMORIES];
};

/* What NCCL carried from one rank to another. */
struct delivery {
    uint32_t slice;
    int to;
    double bytes;
};

struct run {
    char *program;
    char *failure; /* the launcher's message, or NULL */
    int rank_count;
    struct rank *ranks;
    VEC(struct track *) tracks;
    VEC(struct label *) labels;
    struct table label_table;
    VEC(struct slice) slices;
    VEC(uint32_t) after;
    VEC(struct delivery) deliveries;
    long cut_at_line; /* 0 unless the file stops too soon */

    /* run_join sets these. If a rank ran out of room for records, the run ends at the first time
     * that happened. */
    int64_t start, end;
    struct predecessors *predecessors;
};

/* ---- read.c ---- */

/* `head` is what has already been read from the file. The caller frees the run even after an
 * error. */
tsr_status run_read(struct run *run, FILE *file, const char *head, size_t size,
                    struct error *error);

/* ---- join.c ---- */

void run_join(struct run *run);

/* ---- run.c ---- */

/* Finds the label, or makes it. `origin` may be NONE. */
uint32_t run_label(struct run *run, enum category category, const char *name, const char *site,
                   const char *detail, uint32_t origin);
void run_free(struct run *run);

/* Returns how many of the spans start before `time`. */
size_t spans_before(const span_list *spans, int64_t time);
void spans_sort(span_list *spans);

/* Adds the track's spans of the categories in `mask`. spans_unite then makes the list disjoint. */
void spans_gather(span_list *spans, const struct run *run, const struct track *track,
                  unsigned mask);
void spans_unite(span_list *spans);

static inline int slice_rank(const struct run *run, const struct slice *slice) {
    return run->tracks.at[slice->track]->rank;
}

static inline bool is_transfer(enum category category) {
    return category >= SEND;
}

static inline bool is_call(enum category category) {
    return category <= WAIT;
}

#define CONTROL_NAME "tsr_control" /* of the runtime's own messages */

/* Whether it is a message of the runtime's own, with no region's data. */
bool is_control(const struct run *run, const struct slice *slice);

/* Returns the time at which both sides of a transfer were ready, and sets `*last` to the side that
 * was ready last. */
int64_t transfer_start(const struct run *run, uint32_t slice, uint32_t *last);
