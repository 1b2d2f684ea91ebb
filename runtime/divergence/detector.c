/* Finds the first call at which ranks diverge, without requiring any rank to reach a given call.
 *
 * At each tick, a rank reports the furthest call in its subtree to its parent, if that has
 * changed. Each report but the furthest is checked against a rank that has got at least as far.
 * This shows that all ranks' calls are prefixes of one sequence, so a rank that is only slow is
 * never suspected. After a mismatch, the two ranks find their first difference, and rank 0
 * reports the earliest such difference. */
#include "runtime/divergence/private.h"

#include <stdio.h>

/* How far a rank has got. */
struct progress {
    int rank;
    uint64_t count, digest;
};

/* A rank that has stayed at one call for a long time. */
struct stall {
    bool exists;
    int rank;
    uint64_t count;
    struct call_text call;
};

struct report {
    struct progress leader;
    struct stall waiter;   /* the furthest rank that waits inside Tessera */
    struct stall absentee; /* the least advanced rank that is outside Tessera */
};

struct history {
    uint64_t first, end;
    uint64_t digests[ENTRIES];
};

struct difference {
    uint64_t call;
    struct call_text call_text;
};

struct diagnosis {
    uint64_t call;
    int ranks[2];
    struct error error;
};

struct detector {
    struct call_log *call_log;
    struct report children[CHILDREN], last;
    bool has_heard; /* from a child, since the last tick */
    uint64_t count;
    int64_t moved_at, inside_at;

    /* Rank 0's. */
    bool has_warned;
    struct diagnosis diagnosis;
    int ticks_since_diagnosis;
};

struct detector *detector_create(struct call_log *call_log) {
    struct detector *detector = NEW(struct detector);
    detector->call_log = call_log;
    detector->moved_at = detector->inside_at = clock_ns();
    return detector;
}

/* ---- The first difference ---- */

static uint64_t digest_at(const struct call_log *call_log, uint64_t call) {
    return call_log->entries[call % ENTRIES].digest;
}

/* Compares another rank's digest with this rank's at the same call, which this rank must have
 * reached. If they differ, sends this rank's digests to the other. */
static void check(struct call_log *call_log, const struct progress *progress) {
    struct history history;
    pthread_mutex_lock(&call_log->lock);
    bool differs = progress->count > call_log->agreed &&
                   digest_at(call_log, progress->count) != progress->digest;
    history.first = history.end = call_log->agreed + 1;
    for (; differs && history.end <= progress->count; history.end++)
        history.digests[history.end - history.first] = digest_at(call_log, history.end);
    pthread_mutex_unlock(&call_log->lock);
    if (differs)
        watchdog_send(call_log->watchdog, progress->rank, NOTICE_HISTORY, &history,
                      offsetof(struct history, digests) +
                          (history.end - history.first) * sizeof *history.digests);
}

static void find_difference(struct call_log *call_log, int peer, const struct history *theirs) {
    pthread_mutex_lock(&call_log->lock);
    uint64_t call = theirs->first > call_log->agreed ? theirs->first : call_log->agreed + 1;
    while (call < theirs->end && digest_at(call_log, call) == theirs->digests[call - theirs->first])
        call++;
    pthread_mutex_unlock(&call_log->lock);

    struct difference difference = {.call = call};
    if (call < theirs->end && call_log_describe(call_log, call, &difference.call_text))
        watchdog_send(call_log->watchdog, peer, NOTICE_DIFFERENCE, &difference, sizeof difference);
}

static const char *verb_for(const struct call_text *call_text) {
    return strncmp(call_text->call, "a ", 2) ? "calls" : "makes";
}

/* What to add if only one of two calls is a read, or if two calls that differ read the same. */
static const char *advice_for(const struct call_text *a, const struct call_text *b) {
    if (!strcmp(a->call, "tsr_region_read") != !strcmp(b->call, "tsr_region_read"))
        return "; to read on some ranks only, call tsr_region_replicate on every rank, and then "
               "tsr_region_read_local on those";
    if (strcmp(a->call, b->call) != 0 || strcmp(a->details, b->details) != 0) return "";
    if (strstr(a->call, "tsr_task_create") == a->call)
        return "; the tasks differ in their code or variants. A kernel's constants, and the "
               "globals that it reads, must be the same on every rank";
    if (a->args != b->args)
        return "; their .args differ. Give a pointer as the task's .user, clear a struct with "
               "memset "
               "if it has a union, a string or a member that is not set, and pass what is meant to "
               "differ through tsr_per_rank";
    return "; they differ in what is not shown, such as a handle of the same name, its pieces or "
           "fields, a projection or a keyword";
}

static void give_diagnosis(struct call_log *call_log, int peer, const struct difference *theirs) {
    struct call_text ours;
    if (!call_log_describe(call_log, theirs->call, &ours)) return;
    int rank = call_log->rt->rank;
    const struct call_text *lower = rank < peer ? &ours : &theirs->call_text;
    const struct call_text *upper = rank < peer ? &theirs->call_text : &ours;

    struct diagnosis diagnosis = {theirs->call,
                                  {rank < peer ? rank : peer, rank < peer ? peer : rank},
                                  .error.status = TSR_OK};
    error_format(&diagnosis.error, TSR_ERROR_DIVERGENCE,
                 "the ranks diverge: rank %d %s %.900s, but rank %d %s %.900s%s",
                 diagnosis.ranks[0], verb_for(lower), call_text_join(lower).text,
                 diagnosis.ranks[1], verb_for(upper), call_text_join(upper).text,
                 advice_for(lower, upper));
    watchdog_send(call_log->watchdog, 0, NOTICE_DIAGNOSIS, &diagnosis, sizeof diagnosis);
}

static bool goes_before(const struct diagnosis *a, const struct diagnosis *b) {
    if (a->call != b->call) return a->call < b->call;
    return a->ranks[0] != b->ranks[0] ? a->ranks[0] < b->ranks[0] : a->ranks[1] < b->ranks[1];
}

void detector_handle(struct detector *detector, const struct notice *notice) {
    struct call_log *call_log = detector->call_log;
    const void *body = notice->body;
    if (notice->kind == NOTICE_REPORT) {
        struct report *known = &detector->children[(notice->from - 1) % CHILDREN];
        /* Notices may overtake each other. */
        if (((const struct report *)body)->leader.count >= known->leader.count)
            memcpy(known, body, sizeof *known);
        detector->has_heard = true;
    } else if (notice->kind == NOTICE_CHECK) {
        check(call_log, body);
    } else if (notice->kind == NOTICE_HISTORY) {
        find_difference(call_log, notice->from, body);
    } else if (notice->kind == NOTICE_DIFFERENCE) {
        give_diagnosis(call_log, notice->from, body);
    } else if (!detector->diagnosis.error.status || goes_before(body, &detector->diagnosis)) {
        memcpy(&detector->diagnosis, body, sizeof detector->diagnosis);
    }
}

/* ---- Ticks ---- */

static struct progress own_progress(struct call_log *call_log) {
    pthread_mutex_lock(&call_log->lock);
    uint64_t count = atomic_load(&call_log->count);
    struct progress progress = {call_log->rt->rank, count, digest_at(call_log, count)};
    pthread_mutex_unlock(&call_log->lock);
    return progress;
}

static void note_own_stall(struct detector *detector, struct report *report) {
    tsr_runtime *rt = detector->call_log->rt;
    int64_t now = clock_ns();
    int64_t patience = (int64_t)rt->settings.wait_warning * 1000000000;
    bool is_inside = program_is_inside_call(rt);
    if (detector->count != report->leader.count) detector->moved_at = detector->inside_at = now;
    if (is_inside) detector->inside_at = now;
    detector->count = report->leader.count;
    if (!patience || now - (is_inside ? detector->moved_at : detector->inside_at) < patience)
        return;

    struct stall *stall = is_inside ? &report->waiter : &report->absentee;
    stall->exists = true;
    stall->rank = rt->rank;
    stall->count = detector->count;
    call_log_describe(detector->call_log, detector->count, &stall->call);
}

static void merge(struct report *all, const struct report *part) {
    if (part->leader.count > all->leader.count) all->leader = part->leader;
    if (part->waiter.exists && (!all->waiter.exists || part->waiter.count > all->waiter.count))
        all->waiter = part->waiter;
    if (part->absentee.exists &&
        (!all->absentee.exists || part->absentee.count < all->absentee.count))
        all->absentee = part->absentee;
}

static bool is_same_stall(const struct stall *a, const struct stall *b) {
    return a->exists == b->exists && a->rank == b->rank && a->count == b->count;
}

static bool is_same_report(const struct report *a, const struct report *b) {
    return a->leader.count == b->leader.count && is_same_stall(&a->waiter, &b->waiter) &&
           is_same_stall(&a->absentee, &b->absentee);
}

static void have_checked(struct call_log *call_log, const struct progress *progress,
                         const struct progress *own, const struct progress *leader) {
    if (progress != own && progress->count <= own->count)
        check(call_log, progress);
    else if (progress->rank != leader->rank)
        watchdog_send(call_log->watchdog, leader->rank, NOTICE_CHECK, progress, sizeof *progress);
}

static void warn_of_absence(struct detector *detector, const struct report *all) {
    const struct stall *waiter = &all->waiter;
    const struct stall *absentee = &all->absentee;
    if (detector->has_warned || !waiter->exists || !absentee->exists ||
        absentee->count >= waiter->count)
        return;
    detector->has_warned = true;
    fprintf(stderr,
            "tessera: warning: rank %d has waited %d s in %s, while rank %d has been outside "
            "Tessera since %s\n",
            waiter->rank, detector->call_log->rt->settings.wait_warning,
            call_text_join(&waiter->call).text, absentee->rank,
            call_text_join(&absentee->call).text);
}

void detector_tick(struct detector *detector) {
    struct call_log *call_log = detector->call_log;
    /* Failing one tick late leaves time for news of an earlier difference, or of a failure that
     * caused this one. */
    if (detector->diagnosis.error.status && detector->ticks_since_diagnosis++)
        runtime_fail(call_log->rt, &detector->diagnosis.error);

    struct progress own = own_progress(call_log);
    bool has_changes = detector->has_heard || own.count != detector->count;
    detector->has_heard = false;
    struct report all = {.leader = own};
    note_own_stall(detector, &all);
    for (int c = 0; c < call_log->child_count; c++)
        merge(&all, &detector->children[c]);
    for (int c = 0; has_changes && c <= call_log->child_count; c++)
        have_checked(call_log, c < call_log->child_count ? &detector->children[c].leader : &own,
                     &own, &all.leader);

    if (call_log->rt->rank == 0)
        warn_of_absence(detector, &all);
    else if (!is_same_report(&all, &detector->last))
        watchdog_send(call_log->watchdog, call_log->neighbours[call_log->child_count],
                      NOTICE_REPORT, &all, sizeof all);
    detector->last = all;
}
