/* Sorts a part's records, and puts their times on the trace's clock. */
#include "runtime/profile/trace.h"

#include <string.h>

enum { MOST_RANKS = 1 << 20, MOST_WORKERS = 4096, LONGEST_LABEL = 4096, DEEPEST = 4 };

/* Clamps a time far enough from overflow that a few such times can be added. */
static int64_t clamp_time(int64_t time) {
    return min64(max64(time, -(INT64_C(1) << 59)), INT64_C(1) << 59);
}

bool part_is_sound(const void *data, size_t size) {
    const struct part_head *head = data;
    return size >= PART_HEAD_SIZE && !memcmp(head->magic, PART_MAGIC, sizeof head->magic) &&
           head->rank >= 0 && head->rank < head->rank_count && head->rank_count <= MOST_RANKS &&
           head->workers > 0 && head->workers <= MOST_WORKERS && head->end >= PART_CUT &&
           head->end <= PART_WHOLE && memchr(head->host, 0, sizeof head->host) &&
           memchr(head->gpu, 0, sizeof head->gpu) && memchr(head->program, 0, sizeof head->program);
}

/* Converts a rank's time to the trace's clock. Clocks drift, so the offset is interpolated
 * between the first and the last measurement. Over a short job, their difference may be all
 * measurement error, so an implausibly large drift is ignored. */
int64_t part_time(const struct part *part, int64_t own) {
    const struct clock_offset *first = &part->head->first, *last = &part->head->last;
    int64_t span = clamp_time(last->at) - clamp_time(first->at),
            drift = clamp_time(last->lead) - clamp_time(first->lead);
    int64_t time = clamp_time(own) + clamp_time(first->lead) - clamp_time(part->head->origin);
    if (last->at && span > 0 && llabs(drift) < span / 2)
        time += (int64_t)((double)drift * (double)(clamp_time(own) - clamp_time(first->at)) /
                          (double)span);
    return max64(time, 0);
}

const char *part_label(const struct part *part, uint32_t id) {
    return id && id <= part->labels.count ? part->labels.at[id - 1] : "";
}

static void add_text(struct part *part, const struct record *record) {
    if (record->label == part->labels.count + 1) VEC_PUSH(&part->labels, memory_string(""));
    if (!record->label || record->label != part->labels.count) return;
    char **text = &part->labels.at[record->label - 1];
    if (strlen(*text) > LONGEST_LABEL) return;
    char *longer = memory_format("%s%.*s", *text, TEXT_A_RECORD, record->text);
    free(*text);
    *text = longer;
}

static void add_slice(struct part *part, const struct record *record) {
    struct slice slice = {record, part_time(part, record->start), INT64_MAX, record->track, 0,
                          false};
    if (record->end) slice.end = max64(part_time(part, record->end), slice.start);
    if (record->kind == RECORD_SEND || record->kind == RECORD_RECEIVE) {
        if (record->peer >= (uint32_t)part->head->rank_count) return;
        slice.track = link_track(record->peer, record->kind == RECORD_SEND);
    }
    if (slice.track >= TRACK_WORKERS + part->head->workers) return;
    part->until = max64(part->until, record->end ? slice.end : slice.start);

    /* A task that ran at once is within the launch before it, on the same thread. */
    if (!record->node && record->kind == RECORD_TASK) slice.launch = (int)part->launches.count;
    if (record->kind == RECORD_LAUNCH) {
        slice.launch = (int)part->launches.count + 1;
        VEC_PUSH(&part->launches, slice);
    } else {
        VEC_PUSH(&part->slices, slice);
    }
}

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

static int by_track_and_end(const void *first, const void *second) {
    const struct slice *a = first, *b = second;
    return COMPARE(a->track, b->track) ?: COMPARE(a->end, b->end) ?: COMPARE(a->start, b->start);
}

static int slice_by_node(const void *first, const void *second) {
    const struct slice *a = first, *b = second;
    return COMPARE(a->record->node, b->record->node) ?: COMPARE(a->start, b->start);
}

static int record_by_node(const void *first, const void *second) {
    const struct record *const *a = first, *const *b = second;
    return COMPARE((*a)->node, (*b)->node) ?: COMPARE(*a, *b);
}

#define SORT(vec, order)                                                                           \
    ((vec)->count ? qsort((void *)(vec)->at, (vec)->count, sizeof *(vec)->at, order) : (void)0)

/* Starts each slice of a link or stream no earlier than the end of the one before. Messages are
 * posted long before their turn, and so is a stream's work that never ended. */
static void take_turns(struct part *part) {
    SORT(&part->slices, by_track_and_end);
    VEC_EACH(slice, &part->slices) {
        bool queues =
            slice->track < 0 || (slice->track >= TRACK_KERNELS && slice->track < TRACK_WORKERS);
        if (queues && slice > part->slices.at && slice[-1].track == slice->track)
            slice->start = max64(slice->start, slice[-1].end);
    }
}

static void end_by(struct slice *slices, size_t count, int64_t until) {
    for (struct slice *slice = slices; count--; slice++)
        if (slice->end == INT64_MAX) slice->end = max64(until, slice->start);
}

/* Finds each slice's launch. A launch may make another launch first, and the inner one then owns
 * the nodes that it made. */
static void find_launches(struct part *part) {
    size_t next = 0;
    VEC_EACH(slice, &part->slices) {
        uint32_t node = slice->record->node;
        while (next < part->launches.count && part->launches.at[next].record->node <= node)
            next++;
        for (size_t l = next; node && l && l + 2 > next && !slice->launch; l--)
            if (node < part->launches.at[l - 1].record->end_node) slice->launch = (int)l;
    }
}

void part_sort(struct part *part, const void *data, size_t size) {
    *part = (struct part){.head = data};
    const struct record *record = (const void *)((const char *)data + PART_HEAD_SIZE);
    for (size_t left = (size - PART_HEAD_SIZE) / sizeof *record; left--; record++) {
        if (record->kind == RECORD_TEXT) add_text(part, record);
        if (record->kind == RECORD_EDGES) VEC_PUSH(&part->edges, record);
        if (record->kind == RECORD_SHARE) VEC_PUSH(&part->shares, record);
        if (record->kind == RECORD_MEMORY) VEC_PUSH(&part->amounts, record);
        if (record->kind && record->kind <= RECORD_CCL && record->start) add_slice(part, record);
    }
    if (part->head->until) part->until = max64(part->until, part_time(part, part->head->until));
    end_by(part->slices.at, part->slices.count, part->until);
    end_by(part->launches.at, part->launches.count, part->until);
    take_turns(part);
    SORT(&part->slices, slice_by_node);
    SORT(&part->edges, record_by_node);
    SORT(&part->shares, record_by_node);
    find_launches(part);
}

void part_free(struct part *part) {
    VEC_EACH(label, &part->labels)
        free(*label);
    VEC_FREE(&part->labels);
    VEC_FREE(&part->slices);
    VEC_FREE(&part->launches);
    VEC_FREE(&part->edges);
    VEC_FREE(&part->shares);
    VEC_FREE(&part->amounts);
}

/* Both slices and the other lists' items start with a pointer to a record. */
static size_t find(const void *items, size_t count, size_t size, uint32_t node) {
    size_t low = 0;
    while (low < count) {
        size_t middle = low + (count - low) / 2;
        const struct record *const *item = (const void *)((const char *)items + middle * size);
        if ((*item)->node < node)
            low = middle + 1;
        else
            count = middle;
    }
    return low;
}

#define FIND(vec, node) find((const void *)(vec)->at, (vec)->count, sizeof *(vec)->at, node)

size_t part_find_slice(const struct part *part, uint32_t node) {
    return FIND(&part->slices, node);
}

size_t part_find_share(const struct part *part, uint32_t node) {
    return FIND(&part->shares, node);
}

struct search {
    const struct part *part;
    bool past_copies;
    uint32_t *found;
    size_t count;
    int steps_left;
};

static void visit(struct search *search, uint32_t node, int depth);

static void visit_earlier(struct search *search, uint32_t node, int depth) {
    const struct part *part = search->part;
    for (size_t e = FIND(&part->edges, node);
         search->steps_left && e < part->edges.count && part->edges.at[e]->node == node; e++)
        for (int at = 0; at < EDGES_A_RECORD && part->edges.at[e]->earlier[at]; at++)
            visit(search, part->edges.at[e]->earlier[at], depth);
}

static void visit(struct search *search, uint32_t node, int depth) {
    if (!search->steps_left) return;
    search->steps_left--;
    const struct part *part = search->part;
    size_t s = part_find_slice(part, node);
    const struct record *record = s < part->slices.count ? part->slices.at[s].record : NULL;
    if (!record || record->node != node || (search->past_copies && record->kind == RECORD_COPY)) {
        if (depth < DEEPEST) visit_earlier(search, node, depth + 1);
        return;
    }
    for (size_t f = 0; depth && f < search->count; f++)
        if (search->found[f] == node) return;
    search->found[search->count++] = node;
}

size_t part_earlier(const struct part *part, uint32_t node, bool past_copies,
                    uint32_t earlier[MOST_EARLIER]) {
    struct search search = {part, past_copies, NULL, 0, MOST_EARLIER};
    search.found = earlier;
    if (node) visit_earlier(&search, node, 0);
    return search.count;
}
