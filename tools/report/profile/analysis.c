/* Runs the steps of the analysis, keeps its accounts, and computes the totals that do not depend on
 * the critical path. */
#include "tools/report/profile/analysis.h"

#include "base/sort.h"

static const double gpu_share = 0.1; /* of the critical path */

struct account *account_for(struct analysis *analysis, struct step step) {
    uint32_t label = step.slice == NONE ? NONE : analysis->run->slices.at[step.slice].label;
    uint32_t kind = (uint32_t)step.rank << 8 | (uint32_t)step.cause << 1 | step.is_stall;
    struct digest key = digest_add(DIGEST_EMPTY, (uint64_t)label << 32 | kind);
    struct account *account = table_find(&analysis->account_table, key);
    if (account) return account;
    account = NEW(struct account);
    *account = (struct account){label,         step.rank,           step.cause,
                                step.is_stall, .first = step.slice, .longest = step.slice};
    table_insert(&analysis->account_table, key, account);
    VEC_PUSH(&analysis->accounts, account);
    return account;
}

static double length_of(const struct run *run, const struct slice *slice) {
    return (double)(min64(slice->end, run->end) - slice->start);
}

double point_time(const struct run *run, const struct account *account) {
    const struct slice *longest = &run->slices.at[account->longest];
    if (account->slices < 4 || account->points <= longest->points)
        return account->time / account->points;
    return (account->time - length_of(run, longest)) / (account->points - longest->points);
}

/* `sign` is 1, or -1 to take the slice out again. */
static void count_flops(struct label_total *total, const struct slice *slice, int sign) {
    if (slice->flops <= 0 || slice->unfinished) return;
    total->flops += sign * (double)slice->flops;
    total->timed += sign * (double)(slice->end - slice->start);
    total->timed_bytes += sign * slice->bytes;
}

static void add_slice(struct analysis *analysis, const struct slice *slice, int rank) {
    bool is_task = slice->category == TASK;
    struct label_total *total = &analysis->totals[slice->label];
    total->slices++;
    total->bytes += slice->bytes;
    total->estimated |= slice->estimated;
    if (!is_task && slice->category != RECEIVE && slice->category != NCCL) return;

    const struct run *run = analysis->run;
    uint32_t index = (uint32_t)(slice - run->slices.at);
    struct account *account =
        account_for(analysis, (struct step){.slice = index,
                                            .rank = (uint16_t)rank,
                                            .cause = is_task ? BY_TASK : BY_TRANSFER});
    account->slices++;
    account->bytes += slice->bytes;
    if (!is_task) return;
    account->points += slice->points;
    account->time += length_of(run, slice);
    if (slice->start < run->slices.at[account->first].start) account->first = index;
    if (length_of(run, slice) > length_of(run, &run->slices.at[account->longest]))
        account->longest = index;
    total->points += slice->points;
    count_flops(total, slice, 1);
}

/* A task's first call on a GPU includes compiling and loading it. */
static void leave_out_first_calls(struct analysis *analysis) {
    const struct run *run = analysis->run;
    VEC_EACH(account, &analysis->accounts) {
        const struct slice *first = &run->slices.at[(*account)->first];
        if ((*account)->cause == BY_TASK && (*account)->slices > 1 &&
            run->tracks.at[first->track]->kind == STREAM)
            count_flops(&analysis->totals[first->label], first, -1);
    }
}

static void add_up(struct analysis *analysis) {
    const struct run *run = analysis->run;
    enum { LENGTH_BITS = 46 };
    const int64_t longest = (INT64_C(1) << LENGTH_BITS) - 1;
    VEC(int64_t) lengths = {0};
    VEC_EACH(slice, &run->slices) {
        if (slice->start >= run->end) continue;
        add_slice(analysis, slice, slice_rank(run, slice));
        if (slice->category == TASK)
            VEC_PUSH(&lengths, (int64_t)slice->label << LENGTH_BITS |
                                   min64(slice->end - slice->start, longest));
    }
    VEC_EACH(track, &run->tracks)
        VEC_EACH(span, &(*track)->spans)
            analysis->totals[run->slices.at[span->slice].label].time +=
                (double)(span->end - span->start);

    sort_by_first_word(lengths.at, lengths.count, sizeof *lengths.at);
    for (size_t first = 0; first < lengths.count;) {
        struct label_total *total = &analysis->totals[lengths.at[first] >> LENGTH_BITS];
        size_t count = (size_t)total->slices;
        total->median = (double)(lengths.at[first + count / 2] & longest);
        total->longest = (double)(lengths.at[first + count - 1] & longest);
        first += count;
    }
    VEC_FREE(&lengths);
}

/* Whether the GPUs are the processors to keep busy: they ran most points, or much of the critical
 * path. */
static bool depends_on_gpus(const struct analysis *analysis) {
    const struct run *run = analysis->run;
    double on_path = 0;
    double more_points = 0;
    VEC_EACH(each, &analysis->accounts) {
        const struct account *account = *each;
        if (account->cause != BY_TASK) continue;
        bool on_gpu = run->tracks.at[run->slices.at[account->first].track]->kind == STREAM;
        on_path += on_gpu ? account->on_path : 0;
        more_points += on_gpu ? account->points : -account->points;
    }
    return more_points > 0 || on_path >= gpu_share * (double)(run->end - run->start);
}

static void count_processors(struct analysis *analysis) {
    const struct run *run = analysis->run;
    analysis->on_gpu = depends_on_gpus(analysis);
    bool any_whole = false;
    for (int r = 0; r < run->rank_count; r++)
        any_whole |= run->ranks[r].ending != MISSING && run->ranks[r].ending != PARTIAL;
    for (int r = 0; r < run->rank_count; r++) {
        const struct rank *rank = &run->ranks[r];
        struct load *load = &analysis->loads[r];
        if (rank->ending == MISSING || (rank->ending == PARTIAL && any_whole)) continue;
        load->on_gpu = analysis->on_gpu && rank->gpu;
        VEC_EACH(track, &rank->tracks)
            load->on_gpu |= analysis->on_gpu && (*track)->kind == STREAM;
        load->processors = load->on_gpu ? 1 : rank->workers;
        analysis->processors += load->processors;
    }
    analysis->capacity = (double)(run->end - run->start) * analysis->processors;
}

static bool is_host_device_copy(const struct run *run, const struct slice *slice) {
    const char *what = run->labels.at[slice->label]->detail;
    return slice->category == COPY && (!strcmp(what, "upload") || !strcmp(what, "download"));
}

static void gather_moves(span_list *moves, const struct run *run, const struct track *track) {
    VEC_EACH(span, &track->spans) {
        const struct slice *slice = &run->slices.at[span->slice];
        struct span move = *span;
        uint32_t last;
        if (slice->category == RECEIVE || slice->category == NCCL) {
            move.start = max64(move.start, transfer_start(run, span->slice, &last));
            if (move.start < move.end && !is_control(run, slice)) VEC_PUSH(moves, move);
        } else if (is_host_device_copy(run, slice)) {
            VEC_PUSH(moves, move);
        }
    }
}

static void list_arrivals(const struct run *run, const struct rank *rank, span_list *arrivals) {
    VEC_EACH(track, &rank->tracks)
        if ((*track)->kind == FROM) gather_moves(arrivals, run, *track);
    size_t kept = 0;
    VEC_EACH(span, arrivals)
        if (run->slices.at[span->slice].bytes >= LARGE_MESSAGE &&
            run->predecessors[span->slice].partner != NONE)
            arrivals->at[kept++] = *span;
    arrivals->count = kept;
    spans_unite(arrivals);
}

static void measure_overlap(const struct run *run, const struct rank *rank, struct load *load) {
    span_list moves = {0};
    span_list tasks = {0};
    VEC_EACH(track, &rank->tracks) {
        gather_moves(&moves, run, *track);
        if (load->on_gpu ? (*track)->kind == STREAM : (*track)->kind != EFFECTS)
            spans_gather(&tasks, run, *track, 1 << TASK);
    }
    spans_unite(&moves);
    spans_unite(&tasks);
    size_t first = 0;
    VEC_EACH(move, &moves) {
        load->moving += (double)(move->end - move->start);
        while (first < tasks.count && tasks.at[first].end <= move->start)
            first++;
        for (size_t t = first; t < tasks.count && tasks.at[t].start < move->end; t++)
            load->hidden +=
                (double)(min64(move->end, tasks.at[t].end) - max64(move->start, tasks.at[t].start));
    }
    VEC_FREE(&moves);
    VEC_FREE(&tasks);
}

static void charge_path(struct analysis *analysis) {
    VEC_EACH(step, &analysis->path) {
        struct account *account = account_for(analysis, *step);
        int64_t length = step->end - step->start;
        account->steps++;
        account->on_path += (double)length;
        if (step->queued) account->queued += (double)length;
        if (length <= account->longest_end - account->longest_start) continue;
        account->longest_start = step->start;
        account->longest_end = step->end;
    }
}

void analysis_make(struct analysis *analysis, const struct run *run) {
    *analysis = (struct analysis){.run = run,
                                  .loads = NEW_ARRAY(struct load, (size_t)run->rank_count),
                                  .totals = NEW_ARRAY(struct label_total, run->labels.count)};
    add_up(analysis);
    leave_out_first_calls(analysis);
    for (int r = 0; r < run->rank_count; r++)
        list_arrivals(run, &run->ranks[r], &analysis->loads[r].arrivals);
    path_find(analysis);
    charge_path(analysis);
    count_processors(analysis);
    idle_charge(analysis);
    for (int r = 0; r < run->rank_count; r++)
        measure_overlap(run, &run->ranks[r], &analysis->loads[r]);
    findings_make(analysis);
    caveats_make(analysis);
}

void analysis_free(struct analysis *analysis) {
    table_clear(&analysis->account_table, table_free_value, NULL);
    VEC_EACH(finding, &analysis->findings) {
        free(finding->text);
        free(finding->advice);
    }
    VEC_EACH(caveat, &analysis->caveats)
        free(*caveat);
    VEC_FREE(&analysis->findings);
    VEC_FREE(&analysis->caveats);
    VEC_FREE(&analysis->accounts);
    VEC_FREE(&analysis->path);
    for (int r = 0; r < analysis->run->rank_count; r++)
        VEC_FREE(&analysis->loads[r].arrivals);
    free(analysis->summary);
    free(analysis->loads);
    free(analysis->totals);
}
