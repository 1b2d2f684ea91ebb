/* Charges each moment in which a processor ran no task to the first of these that holds:
 *  - it was copying, or its core was making a launch;
 *  - its next task was ready, or waited only for data that was on its way;
 *  - whatever the critical path was doing, since nothing else would have brought it work sooner. */
#include "tools/report/profile/analysis.h"

struct sweep {
    struct analysis *analysis;
    const struct run *run;
    int rank;
    struct load *load;
    /* These are indexed by step of the critical path. `partly` is the time for which this rank's
     * processors waited during only part of the step. `wholly` is the change, from the step before,
     * in the number of processors that waited for the whole step. */
    double *partly;
    int *wholly;
    double *lost; /* by step, of all ranks */
    span_list stalls;
};

static void charge(struct sweep *sweep, int64_t start, int64_t end, enum cause cause,
                   uint32_t slice) {
    if (start >= end) return;
    sweep->load->lost[cause] += (double)(end - start);
    struct step step = {.slice = slice, .rank = (uint16_t)sweep->rank, .cause = (uint8_t)cause};
    account_for(sweep->analysis, step)->lost += (double)(end - start);
}

static size_t step_at(const struct analysis *analysis, int64_t time) {
    size_t low = 0;
    for (size_t high = analysis->path.count - 1; low < high;) {
        size_t middle = (low + high) / 2;
        if (analysis->path.at[middle].end <= time)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void charge_to_path(struct sweep *sweep, int64_t start, int64_t end) {
    if (start >= end) return;
    const struct step *steps = sweep->analysis->path.at;
    size_t first = step_at(sweep->analysis, start);
    if (end <= steps[first].end) {
        sweep->partly[first] += (double)(end - start);
        return;
    }
    size_t last = step_at(sweep->analysis, end - 1);
    sweep->partly[first] += (double)(steps[first].end - start);
    sweep->partly[last] += (double)(end - steps[last].start);
    sweep->wholly[first + 1]++;
    sweep->wholly[last]--;
}

static int64_t clamp(int64_t time, int64_t start, int64_t end) {
    return max64(start, min64(time, end));
}

/* As step_over_delay in path.c does. */
static void charge_delay(struct sweep *sweep, int64_t start, int64_t end, uint32_t slice) {
    const span_list *arrivals = &sweep->load->arrivals;
    for (size_t i = sweep->load->on_gpu ? 0 : spans_before(arrivals, end);
         i && arrivals->at[i - 1].end > start; i--) {
        const struct span *arrival = &arrivals->at[i - 1];
        charge(sweep, arrival->end, end, BY_DELAY, slice);
        charge(sweep, max64(arrival->start, start), min64(arrival->end, end), BY_TRANSFER,
               arrival->slice);
        end = arrival->start;
    }
    charge(sweep, start, end, BY_DELAY, slice);
}

/* `next` is the task that the processor ran next, or NONE. */
static void charge_waiting(struct sweep *sweep, int64_t start, int64_t end, uint32_t next) {
    const struct run *run = sweep->run;
    if (next == NONE || run->predecessors[next].launch == NONE) {
        charge_to_path(sweep, start, end);
        return;
    }
    uint32_t dependence = run->predecessors[next].dependence;
    int64_t launched = clamp(run->slices.at[run->predecessors[next].launch].end, start, end);
    int64_t ready = launched;
    if (dependence != NONE) ready = clamp(run->slices.at[dependence].end, launched, end);
    int64_t sent = ready;
    uint32_t last;
    bool came_last =
        dependence != NONE && is_transfer(run->slices.at[dependence].category) &&
        run->slices.at[dependence].end >= run->slices.at[run->predecessors[next].launch].end;
    if (came_last && run->predecessors[dependence].partner != NONE)
        sent = clamp(transfer_start(run, dependence, &last), launched, ready);
    charge_to_path(sweep, start, sent);
    charge(sweep, sent, ready, BY_TRANSFER, dependence);
    charge_delay(sweep, ready, end, came_last ? dependence : next);
}

/* A stall holds up everything, whatever else a processor seems to wait for. */
static void charge_idle(struct sweep *sweep, int64_t start, int64_t end, uint32_t next) {
    VEC_EACH(stall, &sweep->stalls) {
        int64_t from = clamp(stall->start, start, end);
        int64_t to = clamp(stall->end, start, end);
        charge_waiting(sweep, start, from, next);
        charge_to_path(sweep, from, to);
        start = to;
    }
    charge_waiting(sweep, start, end, next);
}

/* `*overhead` is the index of the first overhead that may overlap this gap or a later one. */
static void charge_gap(struct sweep *sweep, struct span gap, const span_list *overheads,
                       size_t *overhead) {
    int64_t now = gap.start;
    for (; *overhead < overheads->count && overheads->at[*overhead].start < gap.end; ++*overhead) {
        struct span span = overheads->at[*overhead];
        if (span.end <= now) continue;
        bool launches = sweep->run->slices.at[span.slice].category == LAUNCH;
        if (span.start <= now || (launches && span.start - now < CALL_NS))
            span.start = now;
        else
            charge_idle(sweep, now, span.start, gap.slice);
        now = min64(span.end, gap.end);
        if (launches && is_stall(sweep->run, span.end - span.start))
            charge_to_path(sweep, span.start, now);
        else
            charge(sweep, span.start, now, launches ? BY_LAUNCH : BY_COPY, span.slice);
        if (span.end > gap.end) break;
    }
    charge_idle(sweep, now, gap.end, gap.slice);
}

/* The processor does the work of all these tracks, any of which may be NULL. */
static void sweep_processor(struct sweep *sweep, struct track *const *tracks, size_t count) {
    const struct run *run = sweep->run;
    span_list tasks = {0};
    span_list overheads = {0};
    for (size_t t = 0; t < count; t++) {
        spans_gather(&tasks, run, tracks[t], 1 << TASK);
        spans_gather(&overheads, run, tracks[t], 1 << COPY | 1 << LAUNCH);
    }
    spans_unite(&tasks);
    spans_unite(&overheads);
    int64_t now = run->start;
    size_t overhead = 0;
    VEC_EACH(task, &tasks) {
        charge_gap(sweep, (struct span){now, task->start, task->slice}, &overheads, &overhead);
        sweep->load->busy += (double)(task->end - task->start);
        now = task->end;
    }
    charge_gap(sweep, (struct span){now, run->end, NONE}, &overheads, &overhead);
    VEC_FREE(&tasks);
    VEC_FREE(&overheads);
}

static void sweep_rank(struct sweep *sweep) {
    const struct rank *rank = &sweep->run->ranks[sweep->rank];
    VEC(struct track *) own = {0};
    VEC_EACH(track, &rank->tracks)
        if ((*track)->kind == (sweep->load->on_gpu ? STREAM : WORKER)) VEC_PUSH(&own, *track);
    if (sweep->load->on_gpu) {
        sweep_processor(sweep, own.at, own.count);
    } else {
        sweep_processor(sweep, (struct track *[]){rank->program, rank->first_worker}, 2);
        for (size_t w = 1; w < (size_t)rank->workers; w++)
            sweep_processor(sweep, w < own.count ? &own.at[w] : NULL, w < own.count);
    }
    VEC_FREE(&own);
}

/* Leaves `partly` and `wholly` clear for the next rank. */
static void add_path_losses(struct sweep *sweep) {
    int waiting = 0;
    for (size_t s = 0; s < sweep->analysis->path.count; s++) {
        const struct step *step = &sweep->analysis->path.at[s];
        waiting += sweep->wholly[s];
        double lost = sweep->partly[s] + waiting * (double)(step->end - step->start);
        sweep->partly[s] = sweep->wholly[s] = 0;
        sweep->lost[s] += lost;
        if (step->cause == BY_TASK && step->rank != sweep->rank)
            sweep->load->lost_to_others += lost;
        else
            sweep->load->lost[step->cause] += lost;
    }
}

void idle_charge(struct analysis *analysis) {
    size_t steps = analysis->path.count;
    struct sweep sweep = {analysis, analysis->run, .partly = NEW_ARRAY(double, steps),
                          .wholly = NEW_ARRAY(int, steps), .lost = NEW_ARRAY(double, steps)};
    VEC_EACH(step, &analysis->path)
        if (step->is_stall)
            VEC_PUSH(&sweep.stalls, (struct span){step->start, step->end, step->slice});
    for (; sweep.rank < analysis->run->rank_count; sweep.rank++) {
        sweep.load = &analysis->loads[sweep.rank];
        if (!sweep.load->processors) continue;
        sweep_rank(&sweep);
        add_path_losses(&sweep);
        analysis->busy += sweep.load->busy;
    }
    for (size_t s = 0; s < steps; s++) {
        const struct step *step = &analysis->path.at[s];
        account_for(analysis, *step)->lost += sweep.lost[s];
    }
    VEC_FREE(&sweep.stalls);
    free(sweep.partly);
    free(sweep.wholly);
    free(sweep.lost);
}
