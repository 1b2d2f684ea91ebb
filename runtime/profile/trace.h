/* Making the trace, which docs/profiling.md describes, from the ranks' parts. This needs nothing
 * of the runtime, and trusts nothing in a part. */
#pragma once

#include "base/memory.h"
#include "base/records.h"

#include <stdio.h>

/* The folder of parts is named as the trace is, with this suffix. Each part is named by its
 * rank. */
#define PARTS_SUFFIX ".parts"

/* ---- part.c: a part's records, sorted so that they can be looked up ---- */

struct slice {
    const struct record *record;
    int64_t start, end; /* on the trace's clock */
    int track;          /* enum track; or below 0, a link */
    int launch;         /* counted from 1; or 0 */
    bool has_arrow;     /* from this receive to a task */
};

struct part {
    const struct part_head *head;
    int64_t until;
    VEC(char *) labels;                 /* by id, less 1 */
    VEC(struct slice) slices;           /* by node */
    VEC(struct slice) launches;         /* in order */
    VEC(const struct record *) edges;   /* by node */
    VEC(const struct record *) shares;  /* by node */
    VEC(const struct record *) amounts; /* of memory */
};

static inline int link_track(uint32_t peer, bool is_to) {
    return -1 - 2 * (int)peer - is_to;
}

bool part_is_sound(const void *data, size_t size); /* as far as its head goes */
void part_sort(struct part *part, const void *data, size_t size);
void part_free(struct part *part);

int64_t part_time(const struct part *part, int64_t own); /* on the trace's clock */
const char *part_label(const struct part *part, uint32_t id);
size_t part_find_slice(const struct part *part, uint32_t node); /* its first, or what follows */
size_t part_find_share(const struct part *part, uint32_t node); /* likewise */

/* The nodes with slices that a node follows, directly or through nodes that have none. With
 * `past_copies`, copies count as having none. */
enum { MOST_EARLIER = 256 };
size_t part_earlier(const struct part *part, uint32_t node, bool past_copies,
                    uint32_t earlier[MOST_EARLIER]);

/* ---- events.c ---- */

struct trace {
    FILE *out; /* NULL if it could not be opened */
    const char *path;
    int code;
    bool has_events;
    int next_tid;
    uint64_t next_arrow;
    int full_parts;
};

/* Parts are added in the order of their ranks. Closing returns 0, or else an errno, and
 * then removes what there is of the file. `failure` is what ended the job, or "". */
void trace_open(struct trace *trace, const char *path, const struct part_head *any,
                const char *failure);
void trace_add(struct trace *trace, const void *data, size_t size);
int trace_close(struct trace *trace);

/* ---- salvage.c ---- */

/* Makes the trace of a job that did not write its own, if there are parts beside `path`.
 * Problems are printed on stderr. With `is_over`, the parts are then removed if none was
 * missing. */
void trace_salvage(const char *speaker, const char *path, bool is_over);
void parts_remove(const char *folder);

/* The last job to leave parts beside `path`, or 0. A failure noted for it goes into its trace. */
int64_t parts_newest_job(const char *path);
void parts_note_failure(const char *path, int64_t job, const char *message);
