/* The ring of a rank's calls, and the epochs that let it be reused. */
#include "runtime/divergence/private.h"

struct journal *journal_create(tsr_runtime *rt, struct network_listener *listener) {
    struct journal *journal = NEW(struct journal);
    journal->rt = rt;
    pthread_mutex_init(&journal->lock, NULL);
    for (int64_t child = (int64_t)rt->rank * CHILDREN + 1;
         child < rt->rank_count && journal->child_count < CHILDREN; child++)
        journal->neighbours[journal->child_count++] = (int)child;
    journal->neighbour_count = journal->child_count;
    if (rt->rank) journal->neighbours[journal->neighbour_count++] = (rt->rank - 1) / CHILDREN;

    listener->stamp = &journal->digest;
    journal->watch = watch_create(journal, listener);
    return journal;
}

tsr_status journal_start(struct journal *journal, struct error *error) {
    return journal ? watch_start(journal->watch, error) : TSR_OK;
}

void journal_stop(struct journal *journal) {
    if (!journal) return;
    round_await(journal, journal->rounds_started);
    watch_stop(journal->watch);
    journal->has_stopped = true;
}

static void free_captions(struct journal *journal, uint64_t up_to) {
    for (struct caption *caption;
         (caption = journal->oldest_caption) && caption->last_call <= up_to;) {
        journal->oldest_caption = caption->next;
        free(caption);
    }
}

void journal_free(struct journal *journal) {
    if (!journal) return;
    watch_free(journal->watch);
    free_captions(journal, UINT64_MAX);
    pthread_mutex_destroy(&journal->lock);
    free(journal);
}

struct caption *caption_new(const char *text, int dims) {
    size_t length = strlen(text);
    struct caption *caption = memory_zeroed(1, sizeof *caption + length + 1);
    caption->dims = dims;
    memcpy(caption->text, text, length + 1);
    return caption;
}

void caption_retire(struct journal *journal, struct caption *caption) {
    caption->last_call = atomic_load(&journal->count) + 1;
    *(journal->oldest_caption ? &journal->newest_caption->next : &journal->oldest_caption) =
        caption;
    journal->newest_caption = caption;
}

struct details *details_take(struct journal *journal, uint32_t *index) {
    *index = journal->details_made++;
    struct details *details = &journal->details[*index % DETAILS];
    /* The ring is too large to stay in the cache, and calls that are all different go round it. */
    const char *next = (const char *)&journal->details[journal->details_made % DETAILS];
    for (size_t at = 0; at < sizeof *details / 2; at += CACHE_LINE)
        __builtin_prefetch(next + at, 1);
    memset(details, 0, offsetof(struct details, targets));
    details->rank = -1;
    journal->has_news = true;
    return details;
}

void journal_end_epoch(struct journal *journal) {
    uint64_t before = journal->epoch_round;
    journal->epoch_round = round_start(journal);
    round_await(journal, before);

    pthread_mutex_lock(&journal->lock);
    journal->agreed = atomic_load(&journal->count) - EPOCH;
    pthread_mutex_unlock(&journal->lock);
    free_captions(journal, journal->agreed);
}

uint64_t journal_vouch(tsr_runtime *rt) {
    struct journal *journal = rt->journal;
    if (!journal) return 0;
    bool is_unstamped = rt->exchange.world != NULL; /* NCCL's messages carry none */
    return journal->has_news || is_unstamped ? round_start(journal) : journal->rounds_started;
}

void journal_await(tsr_runtime *rt, uint64_t ticket) {
    if (rt->journal) round_await(rt->journal, ticket);
}

void journal_compare(tsr_runtime *rt) {
    if (rt->journal) round_await(rt->journal, round_start(rt->journal));
}
