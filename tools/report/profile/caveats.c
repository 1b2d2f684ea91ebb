/* Notes that qualify the findings: what the profile lacks, and how the job ended. */
#include "tools/report/profile/findings.h"

enum { MOST_NAMED = 4 }; /* ranks or tasks in a sentence */

/* As in "rank 2", "ranks 2 and 5" or "ranks 2, 5, 6 and 9 others". */
static struct phrase rank_list(const struct run *run, const bool *chosen) {
    int count = 0;
    for (int r = 0; r < run->rank_count; r++)
        count += chosen[r];
    int named = count > MOST_NAMED ? MOST_NAMED - 1 : count;
    struct phrase list = phrase("rank%s", plural(count));
    for (int r = 0, at = 0; r < run->rank_count && at < named; r++) {
        if (!chosen[r]) continue;
        list = phrase("%s%s %d", list.text, !at ? "" : at + 1 == count ? " and" : ",", r);
        at++;
    }
    if (named == count) return list;
    return phrase("%s and %s", list.text, counted(count - named, "other").text);
}

/* Lists in `who` the ranks that ended in this way. Returns the first of them, or -1. */
static int ranks_that_ended(const struct run *run, enum ending ending, struct phrase *who) {
    int first = -1;
    bool *chosen = NEW_ARRAY(bool, (size_t)run->rank_count);
    for (int r = run->rank_count; r--;) {
        chosen[r] = run->ranks[r].ending == ending;
        if (chosen[r]) first = r;
    }
    *who = rank_list(run, chosen);
    free(chosen);
    return first;
}

static bool is_unfinished_task(const struct slice *slice) {
    return slice->unfinished && slice->category == TASK;
}

static struct phrase still_running(const struct run *run, uint32_t label) {
    bool *chosen = NEW_ARRAY(bool, (size_t)run->rank_count);
    VEC_EACH(slice, &run->slices)
        if (is_unfinished_task(slice) && slice->label == label)
            chosen[slice_rank(run, slice)] = true;
    struct phrase who = rank_list(run, chosen);
    free(chosen);
    return phrase("Task %s was still running on %s.", label_name(run, label).text, who.text);
}

/* Any unfinished task may be the one that failed, so none is singled out. */
static char *note_cut(const struct run *run, const char *who) {
    char *note = sentence("The job ended before %s finalized.", who);
    bool *is_named = NEW_ARRAY(bool, run->labels.count + 1);
    int count = 0;
    VEC_EACH(slice, &run->slices) {
        if (!is_unfinished_task(slice) || is_named[slice->label] || count > MOST_NAMED) continue;
        is_named[slice->label] = true;
        char *longer = sentence("%s %s", note,
                                count++ < MOST_NAMED ? still_running(run, slice->label).text
                                                     : "So were other tasks.");
        free(note);
        note = longer;
    }
    free(is_named);
    return note;
}

static void note_endings(struct analysis *analysis) {
    const struct run *run = analysis->run;
    if (run->failure) VEC_PUSH(&analysis->caveats, sentence("The job failed: %s.", run->failure));
    struct phrase who;
    int partial = ranks_that_ended(run, PARTIAL, &who);
    if (partial >= 0)
        VEC_PUSH(
            &analysis->caveats,
            sentence("The file is cut short at line %ld, within the records of %s. %s",
                     run->cut_at_line, who.text,
                     analysis->loads[partial].processors
                         ? "What is missing looks like idle time, so the findings may be wrong."
                         : "That rank is drawn, but its processors are not counted."));
    if (ranks_that_ended(run, MISSING, &who) >= 0)
        VEC_PUSH(&analysis->caveats,
                 sentence("There are no records of %s. The figures are of the rest.", who.text));
    if (ranks_that_ended(run, FULL, &who) >= 0)
        VEC_PUSH(
            &analysis->caveats,
            sentence("%s ran out of room for records, so this report covers only the first %s.",
                     who.text, in_time((double)(run->end - run->start)).text));
    if (ranks_that_ended(run, CUT, &who) >= 0)
        VEC_PUSH(&analysis->caveats, note_cut(run, who.text));
}

void caveats_make(struct analysis *analysis) {
    const struct run *run = analysis->run;
    note_endings(analysis);
    bool crowded = false;
    int64_t clock_error = 0;
    for (int r = 0; r < run->rank_count; r++) {
        crowded |= run->ranks[r].crowded;
        clock_error = max64(clock_error, run->ranks[r].clock_error);
    }
    if (crowded)
        VEC_PUSH(&analysis->caveats,
                 sentence("Ranks shared cores, so every time here includes waiting for a core."));

    double crossings = 0;
    VEC_EACH(step, &analysis->path)
        crossings += step->cause == BY_TRANSFER;
    if (crossings * (double)clock_error > 0.05 * (double)(run->end - run->start))
        VEC_PUSH(&analysis->caveats,
                 sentence("The hosts' clocks agree only to within %s, which blurs the time of "
                          "transfers.",
                          in_time((double)clock_error).text));
    if (run->labels.count > MOST_LABELS)
        VEC_PUSH(
            &analysis->caveats,
            sentence("There are too many names to keep apart. Some are shown as \"(others)\"."));
}
