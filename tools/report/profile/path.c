/* Finds the critical path by walking from the run's end back to its start. From each slice, the
 * walk goes to the trigger that let the slice begin. The trigger is whichever ended last of the
 * slice's dependences, its launch, and the task before it on its thread.
 *
 * The walk goes only to work that starts before `now`, or to a program at an earlier time. So it
 * terminates on any trace, even one whose clocks or dependences are wrong. */
#include "base/sort.h"
#include "tools/report/profile/analysis.h"

/* A thread that resumes within this time of a slice's end is assumed to have waited for that
 * slice. */
enum { WAKING_NS = 50000 };

/* When work or a launch ended, or a wait began. The trace does not say what ends a wait. */
struct moment {
    int64_t since_start, slice;
};

typedef VEC(struct moment) moment_list;

struct walk {
    struct analysis *analysis;
    const struct run *run;
    int64_t now;
    int rank;
    moment_list moments, *moments_of_rank;
};

/* Takes the walk back to `start`. */
static void step_back(struct walk *walk, int64_t start, enum cause cause, uint32_t slice) {
    start = max64(start, walk->run->start);
    if (start >= walk->now) return;
    VEC_PUSH(&walk->analysis->path,
             (struct step){start, walk->now, slice, (uint16_t)walk->rank, (uint8_t)cause,
                           .is_stall = cause != BY_TASK && is_stall(walk->run, walk->now - start)});
    walk->now = start;
}

/* The part of a delay in which a large message was arriving is attributed to that message. */
static void step_over_delay(struct walk *walk, int64_t start, uint32_t slice) {
    const struct run *run = walk->run;
    const span_list *arrivals = &walk->analysis->loads[walk->rank].arrivals;
    bool on_gpu = run->tracks.at[run->slices.at[slice].track]->kind == STREAM;
    for (size_t i = on_gpu ? 0 : spans_before(arrivals, walk->now);
         i && arrivals->at[i - 1].end > start; i--) {
        const struct span *arrival = &arrivals->at[i - 1];
        step_back(walk, arrival->end, BY_DELAY, slice);
        step_back(walk, max64(arrival->start, start), BY_TRANSFER, arrival->slice);
    }
    step_back(walk, start, BY_DELAY, slice);
}

static void list_moments(struct walk *walk) {
    const struct run *run = walk->run;
    VEC_EACH(slice, &run->slices) {
        int64_t time = slice->category == WAIT ? slice->start : min64(slice->end, run->end);
        if (slice->start < run->end && time > run->start)
            VEC_PUSH(&walk->moments, (struct moment){time - run->start, slice - run->slices.at});
    }
    sort_by_first_word(walk->moments.at, walk->moments.count, sizeof(struct moment));
    walk->moments_of_rank = NEW_ARRAY(moment_list, (size_t)run->rank_count);
    VEC_EACH(moment, &walk->moments) {
        const struct slice *slice = &run->slices.at[moment->slice];
        if (!is_call(slice->category))
            VEC_PUSH(&walk->moments_of_rank[slice_rank(run, slice)], *moment);
    }
}

/* A slice that may have let another begin, and the time at which it did. */
struct trigger {
    int64_t time;
    uint32_t slice;
};

static const struct trigger no_trigger = {INT64_MIN, NONE};

static struct trigger last_moment(const struct walk *walk, const moment_list *moments) {
    const struct run *run = walk->run;
    size_t low = 0;
    for (size_t high = moments->count; low < high;) {
        size_t middle = (low + high) / 2;
        if (moments->at[middle].since_start <= walk->now - run->start)
            low = middle + 1;
        else
            high = middle;
    }
    for (; low; low--) {
        struct moment moment = moments->at[low - 1];
        struct trigger trigger = {moment.since_start + run->start, (uint32_t)moment.slice};
        const struct slice *slice = &run->slices.at[trigger.slice];
        if ((is_call(slice->category) ? trigger.time : slice->start) < walk->now) return trigger;
    }
    return no_trigger;
}

/* Returns this rank's last event, if it is recent. Otherwise the wait was probably for the whole
 * job, so it returns the last event of any rank. */
static struct trigger what_ended_wait(const struct walk *walk) {
    struct trigger near = last_moment(walk, &walk->moments_of_rank[walk->rank]);
    return near.time >= walk->now - WAKING_NS ? near : last_moment(walk, &walk->moments);
}

/* Goes back along the rank's program. Returns the slice to go on with, or NONE at the start. */
static uint32_t follow_program(struct walk *walk) {
    const struct run *run = walk->run;
    const struct track *track = run->ranks[walk->rank].program;
    size_t count = track ? spans_before(&track->spans, walk->now) : 0;
    uint32_t next = track && count < track->spans.count ? track->spans.at[count].slice : NONE;
    for (; count; count--) {
        const struct span *span = &track->spans.at[count - 1];
        const struct slice *slice = &run->slices.at[span->slice];
        step_back(walk, span->end, walk->now - span->end < CALL_NS ? BY_LAUNCH : BY_PROGRAM, next);
        next = span->slice;
        if (!is_call(slice->category)) return span->slice;
        struct trigger trigger = slice->category == WAIT ? what_ended_wait(walk) : no_trigger;
        if (trigger.time > span->start) {
            step_back(walk, trigger.time, BY_WAIT, span->slice);
            return trigger.slice;
        }
        step_back(walk, span->start, slice->category == WAIT ? BY_WAIT : BY_LAUNCH, span->slice);
    }
    step_back(walk, run->start, track ? BY_PROGRAM : BY_WAIT, next);
    return NONE;
}

/* The work that the track did last, or the launch that the thread was in. */
static struct trigger last_on_track(const struct walk *walk, const struct track *track, bool own) {
    size_t count = track ? spans_before(&track->spans, walk->now) : 0;
    for (int tries = 0; count && tries < 3; count--, tries++) {
        const struct span *span = &track->spans.at[count - 1];
        enum category category = walk->run->slices.at[span->slice].category;
        if (span->end <= walk->now && category != WAIT && (own || category != LAUNCH))
            return (struct trigger){span->end, span->slice};
    }
    return no_trigger;
}

static struct trigger later(struct trigger first, struct trigger second) {
    return second.time > first.time ? second : first;
}

static struct trigger thread_trigger(const struct walk *walk, const struct slice *slice) {
    const struct track *track = walk->run->tracks.at[slice->track];
    const struct rank *rank = &walk->run->ranks[walk->rank];
    if (slice->category == SEND || slice->category == RECEIVE) return no_trigger;
    struct trigger trigger = last_on_track(walk, track, true);
    if (track == rank->program)
        return later(trigger, last_on_track(walk, rank->first_worker, false));
    if (track == rank->first_worker)
        return later(trigger, last_on_track(walk, rank->program, false));
    return trigger;
}

static struct trigger readiness(const struct walk *walk, uint32_t index) {
    const struct run *run = walk->run;
    struct predecessors predecessors = run->predecessors[index];
    struct trigger trigger = no_trigger;
    if (predecessors.dependence != NONE &&
        run->slices.at[predecessors.dependence].start < walk->now)
        trigger = (struct trigger){min64(run->slices.at[predecessors.dependence].end, walk->now),
                                   predecessors.dependence};
    if (predecessors.launch == NONE || run->slices.at[predecessors.launch].start >= walk->now)
        return trigger;
    /* If the launch was still running, it created this node at some time since its start. */
    const struct slice *launch = &run->slices.at[predecessors.launch];
    return later(trigger, (struct trigger){launch->end <= walk->now ? launch->end : launch->start,
                                           predecessors.launch});
}

/* Steps back over a transfer. Returns the slice of whichever side was ready last. */
static uint32_t follow_transfer(struct walk *walk, uint32_t index) {
    const struct slice *slice = &walk->run->slices.at[index];
    uint32_t last;
    int64_t start = transfer_start(walk->run, index, &last);
    if (start >= walk->now) {
        start = slice->posted;
        last = index;
    }
    bool sender_unknown =
        slice->category == RECEIVE && walk->run->predecessors[index].partner == NONE;
    step_back(walk, start, sender_unknown ? BY_WAIT : BY_TRANSFER, index);
    walk->rank = slice_rank(walk->run, &walk->run->slices.at[last]);
    return last;
}

/* Goes back over a slice that is not a call, and returns what let it begin, or NONE if it was the
 * program. */
static uint32_t follow_work(struct walk *walk, uint32_t index) {
    const struct run *run = walk->run;
    enum category category = run->slices.at[index].category;
    size_t own_step = walk->analysis->path.count;
    if (is_transfer(category))
        index = follow_transfer(walk, index);
    else
        step_back(walk, run->slices.at[index].start, category == TASK ? BY_TASK : BY_COPY, index);

    struct trigger ready = readiness(walk, index);
    struct trigger trigger = later(ready, thread_trigger(walk, &run->slices.at[index]));
    if (ready.slice == NONE && trigger.time < walk->now - WAKING_NS) return NONE;
    const struct slice *before = &run->slices.at[trigger.slice];
    if (before->category == LAUNCH) {
        step_over_delay(walk, before->end, index);
        return NONE;
    }
    if (trigger.slice != ready.slice && own_step < walk->analysis->path.count)
        walk->analysis->path.at[own_step].queued = category == TASK;
    bool after_transfer = is_transfer(before->category) && !is_stall(run, walk->now - trigger.time);
    step_over_delay(walk, trigger.time, after_transfer ? trigger.slice : index);
    return trigger.slice;
}

/* Returns the slice that ends last, and prefers a task if there is a tie. */
static uint32_t last_slice(const struct run *run) {
    const struct span *last = NULL;
    VEC_EACH(track, &run->tracks) {
        if (!(*track)->spans.count) continue;
        const struct span *span = &(*track)->spans.at[(*track)->spans.count - 1];
        if (!last || span->end > last->end ||
            (span->end == last->end && run->slices.at[span->slice].category == TASK))
            last = span;
    }
    return last ? last->slice : NONE;
}

void path_find(struct analysis *analysis) {
    const struct run *run = analysis->run;
    struct walk walk = {analysis, run, .now = run->end};
    list_moments(&walk);
    uint32_t index = last_slice(run);
    if (index != NONE) {
        walk.rank = slice_rank(run, &run->slices.at[index]);
        step_back(&walk, run->slices.at[index].end, BY_PROGRAM, NONE);
    }
    while (walk.now > run->start) {
        if (index != NONE) walk.rank = slice_rank(run, &run->slices.at[index]);
        bool in_program = index == NONE || is_call(run->slices.at[index].category);
        index = in_program ? follow_program(&walk) : follow_work(&walk, index);
    }

    struct step *steps = analysis->path.at;
    for (size_t i = 0, j = analysis->path.count; i + 1 < j; i++, j--) {
        struct step step = steps[i];
        steps[i] = steps[j - 1];
        steps[j - 1] = step;
    }
    for (int r = 0; r < run->rank_count; r++)
        VEC_FREE(&walk.moments_of_rank[r]);
    free(walk.moments_of_rank);
    VEC_FREE(&walk.moments);
}
