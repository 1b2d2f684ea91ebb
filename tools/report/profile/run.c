/* A run's labels, and lists of spans. */
#include "tools/report/profile/run.h"

const char *const category_names[CATEGORIES] = {"launch", "wait",    "task", "copy",
                                                "send",   "receive", "nccl"};
const char *const track_kind_names[TRACK_KINDS] = {"program", "worker", "effects", "helper",
                                                   "stream",  "to",     "from"};

static uint32_t add_label(struct run *run, struct digest key, struct label label) {
    label.index = (uint32_t)run->labels.count;
    if (label.origin == NONE) label.origin = label.index;
    VEC_PUSH(&run->labels, memory_clone(&label, sizeof label));
    table_insert(&run->label_table, key, run->labels.at[label.index]);
    return label.index;
}

uint32_t run_label(struct run *run, enum category category, const char *name, const char *site,
                   const char *detail, uint32_t origin) {
    static const char others[] = "(others)";
    struct digest key = digest_add(DIGEST_EMPTY, (uint64_t)origin << 8 | category);
    key = digest_string(digest_string(digest_string(key, name), site), detail);
    const struct label *known = table_find(&run->label_table, key);
    if (known) return known->index;
    if (run->labels.count >= MOST_LABELS && name != others)
        return run_label(run, category, others, "", "", NONE);
    return add_label(run, key,
                     (struct label){category, memory_string(name), memory_string(site),
                                    memory_string(detail), .origin = origin});
}

void run_free(struct run *run) {
    for (int r = 0; r < run->rank_count; r++) {
        struct rank *rank = &run->ranks[r];
        free(rank->host);
        free(rank->gpu);
        VEC_FREE(&rank->tracks);
        for (int m = 0; m < MEMORIES; m++)
            VEC_FREE(&rank->samples[m]);
    }
    VEC_EACH(track, &run->tracks) {
        free((*track)->name);
        VEC_FREE(&(*track)->spans);
        free(*track);
    }
    VEC_EACH(label, &run->labels) {
        free((*label)->name);
        free((*label)->site);
        free((*label)->detail);
    }
    table_clear(&run->label_table, table_free_value, NULL);
    VEC_FREE(&run->tracks);
    VEC_FREE(&run->labels);
    VEC_FREE(&run->slices);
    VEC_FREE(&run->after);
    VEC_FREE(&run->deliveries);
    free(run->ranks);
    free(run->predecessors);
    free(run->program);
    free(run->failure);
}

size_t spans_before(const span_list *spans, int64_t time) {
    size_t low = 0;
    for (size_t high = spans->count; low < high;) {
        size_t middle = (low + high) / 2;
        if (spans->at[middle].start < time)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Of two that start together, the outer one is first. */
static int by_start(const void *first, const void *second) {
    const struct span *x = first;
    const struct span *y = second;
    if (x->start != y->start) return x->start < y->start ? -1 : 1;
    if (x->end != y->end) return x->end > y->end ? -1 : 1;
    return (x->slice > y->slice) - (x->slice < y->slice);
}

void spans_sort(span_list *spans) {
    size_t sorted = 1;
    while (sorted < spans->count && by_start(&spans->at[sorted - 1], &spans->at[sorted]) <= 0)
        sorted++;
    if (sorted < spans->count) qsort(spans->at, spans->count, sizeof *spans->at, by_start);
}

void spans_gather(span_list *spans, const struct run *run, const struct track *track,
                  unsigned mask) {
    if (!track) return;
    VEC_EACH(span, &track->spans)
        if (mask >> run->slices.at[span->slice].category & 1) VEC_PUSH(spans, *span);
}

void spans_unite(span_list *spans) {
    spans_sort(spans);
    size_t kept = 0;
    int64_t reached = INT64_MIN;
    VEC_EACH(span, spans) {
        if (span->end <= reached) continue;
        spans->at[kept++] = (struct span){max64(span->start, reached), span->end, span->slice};
        reached = span->end;
    }
    spans->count = kept;
}

bool is_control(const struct run *run, const struct slice *slice) {
    return is_transfer(slice->category) &&
           !strcmp(run->labels.at[slice->label]->name, CONTROL_NAME);
}

int64_t transfer_start(const struct run *run, uint32_t slice, uint32_t *last) {
    const struct slice *own = &run->slices.at[slice];
    uint32_t partner = run->predecessors[slice].partner;
    int64_t other = partner == NONE ? own->posted : run->slices.at[partner].posted;
    /* A small send may end before its receive is posted. A receive can seem to end before its send
     * is posted only if the clocks disagree. */
    bool waited = other > own->posted && (other < own->end || own->category == RECEIVE);
    *last = waited ? partner : slice;
    return waited ? min64(other, own->end - 1) : own->posted;
}
