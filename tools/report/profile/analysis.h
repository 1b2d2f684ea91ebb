/* Works out where a run's time went. tsr-report --help says what each figure means.
 *
 * The critical path is a list of steps that covers the run with no gap. At each moment, each
 * processor either runs a task or is idle. Idle time is "lost", and is charged to one account,
 * which is a combination of a label, a rank and a cause. For example, if rank 1 idles for 2 ms
 * until a message with region "u" arrives, the account ("u", 1, BY_TRANSFER) is charged 2 ms. The
 * findings are derived from the accounts. */
#pragma once

#include "tools/report/profile/run.h"
#include "tools/report/report.h"

enum cause {
    BY_TASK,
    BY_TRANSFER,
    BY_COPY,
    BY_LAUNCH,
    BY_DELAY,   /* something was ready, and had not been started */
    BY_PROGRAM, /* the program's own code, between calls */
    BY_WAIT,    /* for something that the trace does not show */
    CAUSES
};

/* A gap between two public calls that is shorter than this counts as part of making the calls. */
enum { CALL_NS = 2000 };

/* A rank's core may have to copy in a message of at least this size, which delays its other work.
 * Smaller messages cost only latency. */
enum { LARGE_MESSAGE = 64 << 10 };

/* One step of the critical path. For BY_DELAY, `slice` is the transfer just before or after the
 * delay, or else the work that was delayed. For BY_PROGRAM, it is the call that came next. */
struct step {
    int64_t start, end;
    uint32_t slice; /* may be NONE */
    uint16_t rank;
    uint8_t cause;
    bool queued;   /* a task that was ready, but waited for the task before it */
    bool is_stall; /* not a task, and by itself a large part of the run */
};

static inline bool is_stall(const struct run *run, int64_t length) {
    return length > 1000000 && length >= (run->end - run->start) / 5;
}

/* The totals of one label on one rank, for one cause. Times are in nanoseconds. Stalls have
 * separate accounts. */
struct account {
    uint32_t label; /* may be NONE */
    int rank;
    enum cause cause;
    bool is_stall;
    uint32_t first, longest;            /* of its tasks' slices */
    double time, slices, points, bytes; /* of tasks, and of what was received */
    double on_path, queued, steps;
    double lost;                        /* by processors, on any rank */
    int64_t longest_start, longest_end; /* of its steps */
};

/* A rank's processors are its GPU, if the run depends on GPUs, and else its workers. */
struct load {
    int processors; /* 0 if the rank is left out because its records are incomplete */
    bool on_gpu;
    double busy;
    double lost[CAUSES]; /* BY_TASK counts only this rank's tasks */
    double lost_to_others;
    double moving, hidden; /* time with data in transit here; and its part with a task running */
    span_list arrivals;    /* when large messages were on their way here */
};

struct label_total {
    double time, slices, points, bytes, flops;
    double median, longest; /* of tasks' slices */
    double timed;           /* the time of the slices that state FLOPs */
    double timed_bytes;
    bool estimated;
};

struct finding {
    const char *title;
    char *text, *advice;
    double share;       /* of the processors' time that it costs */
    int64_t start, end; /* an example, or both 0 */
};

struct analysis {
    const struct run *run;
    VEC(struct step) path; /* in order of time */
    VEC(struct account *) accounts;
    struct table account_table;
    struct load *loads;         /* by rank */
    struct label_total *totals; /* by label */
    int processors;
    bool on_gpu;
    double capacity, busy; /* processors times the run's length, and the tasks' part of it */

    char *summary;
    VEC(struct finding) findings; /* the costliest first */
    VEC(char *) caveats;
};

/* ---- analysis.c ---- */

void analysis_make(struct analysis *analysis, const struct run *run);
void analysis_free(struct analysis *analysis);

/* Finds or creates the step's account. The step's slice may be NONE. */
struct account *account_for(struct analysis *analysis, struct step step);

/* The mean time of one point of the account's tasks. With enough slices it leaves out the longest,
 * which may be an outlier. */
double point_time(const struct run *run, const struct account *account);

/* ---- path.c, idle.c, findings.c, caveats.c: in the order in which they run ---- */

void path_find(struct analysis *analysis);
void idle_charge(struct analysis *analysis);
void findings_make(struct analysis *analysis);
void caveats_make(struct analysis *analysis);

/* ---- data.c, timeline.c: what the page's script reads, as JSON ---- */

/* `given` is the user's roof, or all zeros. */
void data_write(FILE *page, const struct analysis *analysis, struct roof given);
void data_text(FILE *page, const char *text);
void timeline_write(FILE *page, const struct analysis *analysis);
