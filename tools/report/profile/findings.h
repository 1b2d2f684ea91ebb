/* What findings.c works out, for wording.c to put into sentences. */
#pragma once

#include "tools/report/profile/analysis.h"

enum limit {
    SLOW_RANK, /* From here to FEW_POINTS are the kinds of wait for tasks. */
    UNEVEN_PIECES,
    OVERLOADED_RANK,
    UNEVEN_TASKS,
    SERIAL_CHAIN,
    FEW_POINTS,
    SMALL_TASKS,
    FAR_DATA,
    TRANSFERS,
    COPIES,
    EFFECTS_TASK,
    CPU_TASK,
    LAUNCHES,
    LATE_STARTS,
    LONG_DELAY,
    OWN_CODE,
    UNSEEN_WAIT,
    LIMITS
};

/* The totals of all launches of one task at one source line. */
struct site {
    double launches;      /* of each rank */
    double points, bytes; /* of its tasks */
    double median;        /* of its commonest kind of slice */
    double commonest;     /* the number of slices of that kind */
    double received;      /* bytes */
    double overhead;      /* lost to launching its tasks and getting them started */
    VEC(const struct account *) tasks;
};

/* One account's part in a limit. */
struct contribution {
    const struct account *account;
    const struct site *site;
    double lost;
    double usual_time, usual_bytes; /* of a point, on the other ranks */
};

/* The total cost of one limit. `example` is the costliest contribution, and the fields after it
 * cover only the accounts of the example's site. */
struct limit_cost {
    double lost;
    struct contribution example;
    double site_lost, rank_lost, on_path, steps;
    int ranks;
};

/* ---- wording.c ---- */

struct finding describe_finding(const struct analysis *analysis, enum limit limit,
                                const struct limit_cost *cost);
/* For a run with no finding. */
struct finding describe_healthy_run(const struct analysis *analysis);
char *describe_run(const struct analysis *analysis);

/* ---- phrases.c: parts of sentences, as in sentence("after %s", in_time(5e6).text) ---- */

struct phrase {
    char text[640];
};

char *sentence(const char *format, ...) __attribute__((format(printf, 1, 2)));
struct phrase phrase(const char *format, ...) __attribute__((format(printf, 1, 2)));
struct phrase in_time(double nanoseconds);
struct phrase in_bytes(double bytes);
struct phrase in_percent(double share);
struct phrase counted(double count, const char *noun);    /* 1,024 points */
struct phrase rank_name(const struct run *run, int rank); /* with its host, if hosts differ */
struct phrase label_name(const struct run *run, uint32_t index); /* "step" (heat.c:21) */
