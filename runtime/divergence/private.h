/* What the files of divergence/ share. */
#pragma once

#include "runtime/context/context.h"
#include "runtime/divergence/call_log.h"

/* Ranks start a comparison at the end of each epoch, and wait there for the previous one. So a
 * rank is at most two epochs past a call on which all ranks agree. */
enum { EPOCH = 1024, ENTRIES = 2 * EPOCH };

/* A repeated call shares the earlier call's details, unless EPOCH details have been made since. */
enum { DETAILS = 4 * EPOCH, MOST_SHOWN = 6 };

/* Ranks form a tree, so that each has few neighbours however large the job is. */
enum { CHILDREN = 4, NEIGHBOURS = CHILDREN + 1 };

enum { ROUNDS = 64 /* in flight */ };

/* A name that outlives the object that it names, for as long as a log entry may refer to it. */
struct logged_name {
    struct logged_name *next;
    uint64_t last_call;
    int dims; /* of a region */
    char text[];
};

/* A subregion or a piece, which outlives its handle for as long as any details may refer to it. A
 * single task's details then take two cache lines. */
struct logged_part {
    const struct logged_name *region;
    struct box box;
};

struct shown_target {
    union {
        const struct logged_name *region;
        const struct logged_part *part; /* for SHOWN_PART */
    };
    enum shown_form { SHOWN_WHOLE, SHOWN_PART, SHOWN_SHAPE, SHOWN_PIECES, SHOWN_HALOS } form : 8;
    uint8_t privilege; /* or 0 */
    uint8_t op;        /* of a reduction */
};

/* A region's shape or a partition's grid. */
union shown_extents {
    int64_t shape[TSR_MAX_DIMS];
    struct {
        int count, at[TSR_MAX_AXES];
    } grid;
};

/* The parts of a call that an error message may show. */
struct details {
    _Alignas(CACHE_LINE) const char *call; /* NULL for a refusal */
    const char *task;
    const char *name; /* a logged_name's text */
    enum { VALUE_NONE, VALUE_INTEGER, VALUE_REAL, VALUE_DIGEST } value_kind;
    union {
        int64_t integer;
        double real;
        uint64_t digest;
    } value;
    int64_t points; /* of a launch's .grid, if it has one */
    uint64_t tag;
    int rank; /* that it names, if one; or else -1 */
    int target_count;
    struct shown_target targets[MOST_SHOWN];
    union shown_extents extents[MOST_SHOWN]; /* for the last three forms */
};

struct entry {
    uint64_t digest; /* of all calls up to this one */
    const char *file;
    int line;
    uint32_t details;
    uint64_t args; /* the hash of a launch's .args, or 0 */
};

struct round {
    struct graph *graph;
    int neighbour_count;
    atomic_uint heard; /* a mask of neighbours */
    atomic_int unfinished;
    _Atomic(struct node *) waiter;
    struct round_message {
        struct message message;
        struct round *round;
    } in[NEIGHBOURS], out[NEIGHBOURS];
};

struct call_log {
    tsr_runtime *rt;
    uint64_t digest;
    /* Calls count from 1. Storing it (release) publishes the entry and its details. */
    _Atomic uint64_t count;
    bool has_changes; /* since the last round, some call has not been a repetition */
    bool is_in_step;
    const char *alias; /* or NULL; see call_log_alias */
    uint32_t details_made;
    uint32_t new_singles; /* single tasks since one was found to be a repetition */
    uint64_t rounds_started, rounds_ended, epoch_round;
    const char *last_use; /* a call's name, which a loop is likely to use again */
    struct digest last_use_key;
    struct logged_name *oldest_name, *newest_name; /* retired, and not yet freed */
    VEC(struct logged_part *) old_parts; /* dropped before this lap of the details began */

    int neighbours[NEIGHBOURS]; /* the children, and then any parent */
    int child_count, neighbour_count;
    struct watchdog *watchdog;
    bool has_stopped;

    /* Another thread reads under this lock, and only the calls after `agreed`. */
    pthread_mutex_t lock;
    uint64_t agreed;

    struct entry entries[ENTRIES];
    struct seen {
        uint32_t key, details;
    } seen[DETAILS];
    struct round rounds[ROUNDS];
    struct details details[DETAILS];
};

/* ---- call_log.c ---- */

struct logged_name *logged_name_new(const char *text, int dims);
void logged_name_retire(struct call_log *call_log,
                        struct logged_name *logged_name); /* after the next call */

void call_log_begin_lap(struct call_log *call_log); /* of the details */

/* A call is logged in two steps. details_for returns blank details to fill in, or NULL if a
 * recent identical call has left some. Either way it sets `index`, which call_log_append then
 * takes. */
static inline struct details *details_take(struct call_log *call_log, uint32_t *index) {
    *index = call_log->details_made++;
    if (*index % DETAILS == 0) call_log_begin_lap(call_log);
    struct details *details = &call_log->details[*index % DETAILS];
    /* Prefetches the next entry. The ring is too large to stay in the cache, and a program whose
     * calls all differ cycles through it. */
    const struct details *next = &call_log->details[(*index + 1) % DETAILS];
    __builtin_prefetch(next, 1);
    __builtin_prefetch(next->targets, 1);
    memset(details, 0, offsetof(struct details, targets));
    details->rank = -1;
    call_log->has_changes = true;
    return details;
}

static inline uint32_t details_mark(uint64_t key) {
    return (uint32_t)(key >> 32) | 1;
}

static inline bool details_find(const struct call_log *call_log, uint64_t key, uint32_t *index) {
    const struct seen *seen = &call_log->seen[key % DETAILS];
    *index = seen->details;
    return seen->key == details_mark(key) && call_log->details_made - seen->details < EPOCH;
}

static inline struct details *details_for(struct call_log *call_log, uint64_t key,
                                          uint32_t *index) {
    if (call_log->alias) return details_take(call_log, index); /* the key is that of another call */
    if (details_find(call_log, key, index)) return NULL;
    call_log->seen[key % DETAILS] = (struct seen){details_mark(key), call_log->details_made};
    return details_take(call_log, index);
}

void call_log_end_epoch(struct call_log *call_log);

/* Launches that differ only in their .args share their details, and count as repetitions. */
static inline void call_log_append_with(struct call_log *call_log, uint64_t key, uint32_t details,
                                        uint64_t args) {
    uint64_t count = atomic_load_explicit(&call_log->count, memory_order_relaxed) + 1;
    tsr_site site = call_log->rt->site;
    /* Each step is one-to-one, so digests that once differ keep differing over the same calls. */
    uint64_t mixed = (call_log->digest ^ (key + args)) * 0x9e3779b97f4a7c15U;
    call_log->digest = mixed << 32 | mixed >> 32;
    call_log->entries[count % ENTRIES] =
        (struct entry){call_log->digest, site.file, site.line, details, args};
    atomic_store_explicit(&call_log->count, count, memory_order_release);
    if (count % EPOCH == 0) call_log_end_epoch(call_log);
}

static inline void call_log_append(struct call_log *call_log, uint64_t key, uint32_t details) {
    call_log_append_with(call_log, key, details, 0);
}

/* ---- call_text.c ---- */

/* A call as text. Ranks send this struct to each other as plain bytes. */
struct call_text {
    char call[TSR_MAX_NAME + 64], details[640];
    struct short_text site;
    uint64_t args;
};

struct joined_call_text {
    char text[sizeof(struct call_text) + 16];
};

/* For any thread. It returns false unless the call is in the ring. */
bool call_log_describe(struct call_log *call_log, uint64_t call, struct call_text *call_text);
struct joined_call_text call_text_join(const struct call_text *call_text);

/* ---- rounds.c ---- */

uint64_t round_start(struct call_log *call_log); /* returns its ticket */
void round_await(struct call_log *call_log, uint64_t ticket);

/* ---- watchdog.c ---- */

enum notice_kind {
    NOTICE_REPORT,     /* to a parent: the progress of the sender's subtree */
    NOTICE_CHECK,      /* to a rank that is further on: compare this digest with yours */
    NOTICE_HISTORY,    /* the reply to a mismatch: the sender's digests */
    NOTICE_DIFFERENCE, /* the reply to those: the sender's first call that differs */
    NOTICE_DIAGNOSIS   /* to rank 0: the error message about the two ranks */
};

struct notice {
    enum notice_kind kind;
    int from;
    _Alignas(8) char body[];
};

struct watchdog *watchdog_create(struct call_log *call_log, struct network_listener *listener);
tsr_status watchdog_start(struct watchdog *watchdog, struct error *error);
void watchdog_stop(struct watchdog *watchdog);
void watchdog_free(struct watchdog *watchdog);

/* On the watchdog's thread. The body is copied, and the peer may be this rank. */
void watchdog_send(struct watchdog *watchdog, int peer, enum notice_kind kind, const void *body,
                   size_t size);

/* ---- detector.c ---- */

struct detector *detector_create(struct call_log *call_log); /* the caller frees it */
void detector_tick(struct detector *detector);
void detector_handle(struct detector *detector, const struct notice *notice);
