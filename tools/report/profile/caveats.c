/* What the reader must know before trusting the rest: what the profile lacks, and how it ended. */
#include "tools/report/profile/findings.h"

/* As in "rank 2" or "rank 2 and 5 others". Returns the first such rank, or -1. */
static int ranks_that_ended(const struct run *run, enum ending ending, struct phrase *who) {
    int first = -1;
    int count = 0;
    for (int r = 0; r < run->rank_count; r++)
        if (run->ranks[r].ending == ending && !count++) first = r;
    *who = count > 1 ? phrase("rank %d and %s", first, counted(count - 1, "other").text)
                     : phrase("rank %d", first);
    return first;
}

static struct phrase unfinished_task(const struct run *run) {
    const struct slice *oldest = NULL;
    VEC_EACH(slice, &run->slices)
        if (slice->unfinished && slice->category == TASK &&
            (!oldest || slice->start < oldest->start))
            oldest = slice;
    if (!oldest) return phrase("%s", "");
    return phrase(" Task %s was still running on rank %d.", label_name(run, oldest->label).text,
                  slice_rank(run, oldest));
}

static void note_endings(struct analysis *analysis) {
    const struct run *run = analysis->run;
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
        VEC_PUSH(&analysis->caveats, sentence("The job ended before %s finalized.%s", who.text,
                                              unfinished_task(run).text));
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
