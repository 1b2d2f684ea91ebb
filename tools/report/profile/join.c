/* Links up a trace that has been read: finds the slice that each launch, node and message number
 * refers to, and the innermost slice of each track at each time. */
#include "base/sort.h"
#include "tools/report/profile/run.h"

/* Slices by a key, sorted once all are in. */
struct entry {
    int64_t key, slice;
};

typedef VEC(struct entry) int_list;

static int64_t key_of(int rank, int other, uint32_t number) {
    return ((int64_t)rank * MOST_RANKS + other) << 32 | number;
}

static void index_sort(int_list *index) {
    sort_by_first_word(index->at, index->count, sizeof *index->at);
}

static uint32_t index_find(const int_list *index, int64_t key) {
    size_t low = 0;
    for (size_t high = index->count; low < high;) {
        size_t middle = (low + high) / 2;
        if (index->at[middle].key < key)
            low = middle + 1;
        else
            high = middle;
    }
    return low < index->count && index->at[low].key == key ? (uint32_t)index->at[low].slice : NONE;
}

static size_t equals_end(const int_list *index, size_t first) {
    size_t end = first;
    while (end < index->count && index->at[end].key == index->at[first].key)
        end++;
    return end;
}

static uint32_t ends_later(const struct run *run, uint32_t x, uint32_t y) {
    if (x == NONE || y == NONE) return x == NONE ? y : x;
    return run->slices.at[y].end > run->slices.at[x].end ? y : x;
}

/* A slice takes its source line from its launch, and a task says where it ran. */
static void join_launches(struct run *run) {
    int_list launches = {0};
    VEC_EACH(slice, &run->slices)
        if (slice->category == LAUNCH && slice->launch != NONE)
            VEC_PUSH(&launches, (struct entry){key_of(slice_rank(run, slice), 0, slice->launch),
                                               slice - run->slices.at});
    index_sort(&launches);

    VEC_EACH(slice, &run->slices) {
        if (is_call(slice->category)) continue;
        uint32_t launch = index_find(&launches, key_of(slice_rank(run, slice), 0, slice->launch));
        run->predecessors[slice - run->slices.at].launch = launch;
        uint32_t origin = launch == NONE ? NONE : run->slices.at[launch].label;
        const struct label *label = run->labels.at[slice->label];
        const char *detail = label->detail;
        enum track_kind kind = run->tracks.at[slice->track]->kind;
        if (slice->category == TASK)
            detail = kind == STREAM ? "GPU" : kind == EFFECTS ? "effects" : "";
        slice->label =
            run_label(run, label->category, label->name,
                      origin == NONE ? "" : run->labels.at[origin]->site, detail, origin);
    }
    VEC_FREE(&launches);
}

/* A wait at a launch's source line means that the launch was blocked, by its own rank or by
 * others. */
static void join_waits(struct run *run) {
    struct table launches = {0};
    VEC_EACH(label, &run->labels) {
        struct digest site = digest_string(DIGEST_EMPTY, (*label)->site);
        if ((*label)->category == LAUNCH && *(*label)->site && !table_find(&launches, site))
            table_insert(&launches, site, *label);
    }
    VEC_EACH(label, &run->labels) {
        const struct label *launch =
            table_find(&launches, digest_string(DIGEST_EMPTY, (*label)->site));
        if ((*label)->category == WAIT && launch) (*label)->origin = launch->index;
    }
    table_clear(&launches, NULL, NULL);
}

/* A node ends with its last slice, and each of its slices has the dependences of them all. */
static void join_nodes(struct run *run) {
    int_list nodes = {0};
    VEC_EACH(slice, &run->slices)
        if (slice->node != NONE)
            VEC_PUSH(&nodes, (struct entry){key_of(slice_rank(run, slice), 0, slice->node),
                                            slice - run->slices.at});
    index_sort(&nodes);
    for (size_t first = 0, i = 0; i < nodes.count; i++) {
        struct entry entry = nodes.at[i];
        if (entry.key != nodes.at[first].key) first = i;
        if (run->slices.at[entry.slice].end <= run->slices.at[nodes.at[first].slice].end) continue;
        nodes.at[i] = nodes.at[first];
        nodes.at[first] = entry;
    }

    uint32_t edge = 0;
    VEC_EACH(slice, &run->slices) {
        uint32_t *last = &run->predecessors[slice - run->slices.at].dependence;
        for (int rank = slice_rank(run, slice); edge < slice->after; edge++)
            if (run->after.at[edge] != slice->node)
                *last = ends_later(run, *last,
                                   index_find(&nodes, key_of(rank, 0, run->after.at[edge])));
    }
    for (size_t first = 0, end; first < nodes.count; first = end) {
        end = equals_end(&nodes, first);
        uint32_t last = NONE;
        for (size_t i = first; i < end; i++)
            last = ends_later(run, last, run->predecessors[nodes.at[i].slice].dependence);
        for (size_t i = first; i < end; i++)
            run->predecessors[nodes.at[i].slice].dependence = last;
    }
    VEC_FREE(&nodes);
    VEC_FREE(&run->after);
}

static void join_messages(struct run *run) {
    int_list sends = {0};
    VEC_EACH(slice, &run->slices)
        if (slice->category == SEND && slice->number != NONE)
            VEC_PUSH(&sends,
                     (struct entry){key_of(slice_rank(run, slice), slice->peer, slice->number),
                                    slice - run->slices.at});
    index_sort(&sends);
    VEC_EACH(slice, &run->slices) {
        if (slice->category != RECEIVE) continue;
        uint32_t receive = (uint32_t)(slice - run->slices.at);
        uint32_t send =
            index_find(&sends, key_of(slice->peer, slice_rank(run, slice), slice->number));
        run->predecessors[receive].partner = send;
        if (send != NONE) run->predecessors[send].partner = receive;
    }
    VEC_FREE(&sends);
}

/* NCCL calls have no message numbers. Each is assumed to wait for the last call, of the same launch
 * and region, that starts on another rank before it ends. */
static void join_nccl(struct run *run) {
    int_list calls = {0};
    VEC_EACH(slice, &run->slices)
        if (slice->category == NCCL)
            VEC_PUSH(&calls, (struct entry){(int64_t)slice->label << 32 | slice->launch,
                                            slice - run->slices.at});
    index_sort(&calls);
    span_list group = {0};
    for (size_t first = 0, end; first < calls.count; first = end) {
        end = equals_end(&calls, first);
        group.count = 0;
        for (size_t i = first; i < end; i++) {
            const struct slice *call = &run->slices.at[calls.at[i].slice];
            VEC_PUSH(&group, (struct span){call->start, call->end, (uint32_t)calls.at[i].slice});
        }
        spans_sort(&group);
        VEC_EACH(call, &group) {
            uint32_t last = group.at[spans_before(&group, call->end) - 1].slice;
            if (slice_rank(run, &run->slices.at[last]) !=
                slice_rank(run, &run->slices.at[call->slice]))
                run->predecessors[call->slice].partner = last;
        }
    }
    VEC_FREE(&group);
    VEC_FREE(&calls);
}

/* Turns slices that may nest into disjoint spans. */
static void flatten(span_list *spans) {
    spans_sort(spans);
    span_list flat = {0};
    span_list open = {0};
    int64_t reached = INT64_MIN;
    for (size_t i = 0; i <= spans->count; i++) {
        int64_t next = i < spans->count ? spans->at[i].start : INT64_MAX;
        while (open.count && reached < next) {
            const struct span *inner = &open.at[open.count - 1];
            int64_t end = min64(inner->end, next);
            if (end > reached) VEC_PUSH(&flat, (struct span){reached, end, inner->slice});
            reached = max64(reached, end);
            open.count -= inner->end <= next;
        }
        reached = next;
        if (i < spans->count) VEC_PUSH(&open, spans->at[i]);
    }
    VEC_FREE(&open);
    VEC_FREE(spans);
    *spans = flat;
}

static int by_kind(const void *first, const void *second) {
    const struct track *x = *(struct track *const *)first;
    const struct track *y = *(struct track *const *)second;
    return x->kind != y->kind ? (int)x->kind - (int)y->kind : (x->tid > y->tid) - (x->tid < y->tid);
}

static void arrange_rank(struct rank *rank) {
    if (rank->tracks.count)
        qsort(rank->tracks.at, rank->tracks.count, sizeof *rank->tracks.at, by_kind);
    int workers = 0;
    VEC_EACH(track, &rank->tracks) {
        flatten(&(*track)->spans);
        if ((*track)->kind == PROGRAM && !rank->program) rank->program = *track;
        if ((*track)->kind == WORKER && !workers++) rank->first_worker = *track;
    }
    rank->workers = (int)max64(max64(rank->workers, workers), 1);
}

/* After a rank's records stop it would look idle, so the run is taken to end there. */
static void find_bounds(struct run *run) {
    run->end = 1;
    VEC_EACH(slice, &run->slices) {
        if (slice->category != WAIT) run->start = min64(run->start, slice->start);
        run->end = max64(run->end, slice->end);
    }
    for (int r = 0; r < run->rank_count; r++)
        if (run->ranks[r].ending == FULL && run->ranks[r].until > run->start)
            run->end = min64(run->end, run->ranks[r].until);
}

void run_join(struct run *run) {
    run->predecessors = memory_resize(NULL, run->slices.count, sizeof *run->predecessors);
    memset(run->predecessors, 0xff, run->slices.count * sizeof *run->predecessors);
    join_launches(run);
    join_waits(run);
    join_nodes(run);
    join_messages(run);
    join_nccl(run);

    find_bounds(run);
    VEC_EACH(slice, &run->slices) {
        struct span span = {max64(slice->start, run->start), min64(slice->end, run->end),
                            (uint32_t)(slice - run->slices.at)};
        if (span.start < span.end) VEC_PUSH(&run->tracks.at[slice->track]->spans, span);
    }
    VEC_EACH(track, &run->tracks)
        VEC_PUSH(&run->ranks[(*track)->rank].tracks, *track);
    for (int r = 0; r < run->rank_count; r++)
        arrange_rank(&run->ranks[r]);
}
