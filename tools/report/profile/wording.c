/* The sentences at the top of the page: what was seen, what it cost, and what to try. */
#include <math.h>

#include "tools/report/profile/findings.h"

/* The facts that most of the sentences use. */
struct facts {
    const struct analysis *analysis;
    const struct limit_cost *cost;
    const struct account *account;
    const struct site *site;
    const struct label *label; /* NULL only for the program's code or a wait */
    struct phrase task;        /* or whatever else was launched */
    struct phrase rank;
    struct phrase where;  /* as in "mostly on rank 2" or "on 8 ranks" */
    struct phrase of_run; /* the part of the run for which this site is on the critical path */
    const char *processor;
};

static const char *processor_name(const struct analysis *analysis) {
    return analysis->on_gpu ? "GPU" : "worker";
}

static double run_length(const struct analysis *analysis) {
    return (double)(analysis->run->end - analysis->run->start);
}

static struct finding finding(const char *title, char *text, const char *advice) {
    return (struct finding){title, text, memory_string(advice), .share = 0};
}

static struct finding slow_rank(const struct facts *f) {
    double own = point_time(f->analysis->run, f->account);
    double usual = f->cost->example.usual_time;
    int more = -1;
    VEC_EACH(other, &f->site->tasks)
        more += point_time(f->analysis->run, *other) >= (own + usual) / 2;
    return finding(
        "A slow rank",
        sentence(
            "%s takes %s for a point of task %s, %.1f times the %s that is usual on the others.%s",
            f->rank.text, in_time(own).text, f->task.text, own / usual, in_time(usual).text,
            more ? phrase(" It is slow on %s too.", counted(more, "other rank").text).text : ""),
        "See whether it shares its cores or GPU, is throttled, or has the costly part of the data. "
        "If it must stay slow, give it fewer points.");
}

static struct finding uneven_pieces(const struct facts *f) {
    const struct contribution *example = &f->cost->example;
    return finding("Uneven pieces",
                   sentence("The pieces of task %s have %s on %s and %s on the other ranks, so a "
                            "point takes %.1f times as long there.",
                            f->task.text, in_bytes(f->account->bytes / f->account->points).text,
                            f->rank.text, in_bytes(example->usual_bytes).text,
                            point_time(f->analysis->run, f->account) / example->usual_time),
                   "Cut the data more evenly, or into more pieces.");
}

static struct finding overloaded_rank(const struct facts *f) {
    double fair = (double)f->analysis->loads[f->account->rank].processors / f->analysis->processors;
    return finding("A bad placement",
                   sentence("%s runs %s of the points of task %s, where its fair share is %s. They "
                            "queue there while other ranks are idle.",
                            f->rank.text, in_percent(f->account->points / f->site->points).text,
                            f->task.text, in_percent(fair).text),
                   "Spread the points: look at .ranks, the pieces' homes and the mapper, and make "
                   "the number of pieces a multiple of the number of ranks.");
}

static struct finding uneven_tasks(const struct facts *f) {
    const struct label_total *total = &f->analysis->totals[f->account->label];
    return finding("Uneven work",
                   sentence("%ss run out of work and wait for the last points of task %s, %s. Its "
                            "median time is %s, and its longest %s.",
                            f->processor, f->task.text, f->where.text, in_time(total->median).text,
                            in_time(total->longest).text),
                   "Use more and smaller pieces, and launch other work before waiting for this.");
}

static struct finding serial_chain(const struct facts *f) {
    return finding(
        "A serial chain",
        sentence("Task %s runs one call at a time, %s: %s on the critical path, for %s of the run.",
                 f->task.text, f->where.text, counted(f->cost->steps, "call").text, f->of_run.text),
        "Launch it over several pieces at once, or drop a dependence: TSR_REDUCE in place of "
        "TSR_READ_WRITE lets calls run together. TSR_GRAPH shows each edge.");
}

static struct finding few_points(const struct facts *f) {
    return finding("Too few points",
                   sentence("A launch of task %s has about %s for %s, and is on the critical path "
                            "for %s of the run.",
                            f->task.text,
                            counted(f->site->points / fmax(f->site->launches, 1), "point").text,
                            counted(f->analysis->processors, f->processor).text, f->of_run.text),
                   "Cut the data into more pieces, or use fewer ranks.");
}

static struct finding small_tasks(const struct facts *f) {
    double batch = f->site->points / f->site->commonest;
    return finding("Tasks that are too small",
                   sentence("A point of task %s takes only %s, too little to pay for launching it "
                            "and getting it started. There are %s, in %s.",
                            f->task.text, in_time(f->site->median / fmax(batch, 1)).text,
                            counted(f->site->points, "point").text,
                            counted(f->site->launches, "launch").text),
                   f->site->points < 1.5 * f->site->launches
                       ? "Give each call more work, or make the loop of launches one index launch."
                       : "Give each point more work: use fewer and larger pieces, or join tasks.");
}

static struct finding far_data(const struct facts *f) {
    return finding(
        "A bad placement",
        sentence("Task %s runs far from its data: %s of its pieces' bytes come from other ranks, "
                 "%s in all. Region \"%s\" costs most, on %s.",
                 f->task.text, in_percent(f->site->received / f->site->bytes).text,
                 in_bytes(f->site->received).text, f->label->name, f->rank.text),
        "Run each point on the rank that last wrote its pieces: look at .ranks, the pieces' homes "
        "and the mapper. If the algorithm must move it, do more with each piece that comes.");
}

/* As in: for task "step" (heat.c:21). */
static struct phrase purpose(const struct facts *f) {
    if (!f->label || f->label->origin == f->label->index) return phrase("%s", "");
    return phrase(" for %s", f->task.text);
}

static const char NOT_HIDDEN[] = "Transfers that are not hidden";

static struct finding control_messages(const struct facts *f) {
    return finding(
        NOT_HIDDEN,
        sentence("The runtime's own messages, by which ranks wait for each other, are on "
                 "the critical path for %s of the run, %s.",
                 f->of_run.text, f->where.text),
        "Wait less often, as in tsr_wait. If the program seldom does, see whether a rank "
        "had no core.");
}

/* Transfers that no launch made are each judged alone, so the share is then of this one only. */
static struct finding transfers(const struct facts *f) {
    if (!strcmp(f->label->name, CONTROL_NAME)) return control_messages(f);
    const struct label_total *total = &f->analysis->totals[f->account->label];
    double size = total->bytes / fmax(total->slices, 1);
    struct phrase what = phrase("the %s of \"%s\"",
                                *f->label->detail ? f->label->detail : "transfer", f->label->name);
    char *seen =
        *purpose(f).text
            ? sentence("Transfers%s are on the critical path for %s of the run. The costliest "
                       "is %s on %s, in messages of %s.",
                       purpose(f).text, f->of_run.text, what.text, f->rank.text,
                       in_bytes(size).text)
            : sentence("%s, for a call such as tsr_region_read, is on the critical path for %s of "
                       "the run, %s, in messages of %s.",
                       what.text, f->of_run.text, f->where.text, in_bytes(size).text);
    return finding(NOT_HIDDEN, seen,
                   size < LARGE_MESSAGE
                       ? "Such messages cost latency, not bandwidth: do more work between "
                         "exchanges, or give each rank several pieces so that some run meanwhile."
                       : "Move less, or cut the work into pieces so that some run while others "
                         "travel. A collective called by name starts early.");
}

static struct finding copies(const struct facts *f) {
    const struct label_total *total = &f->analysis->totals[f->account->label];
    const char *what = *f->label->detail ? f->label->detail : "copy";
    return finding(
        "Copies",
        sentence("%sing %s of region \"%s\"%s takes %s, %s.", what, in_bytes(total->bytes).text,
                 f->label->name, purpose(f).text, in_time(total->time).text, f->where.text),
        strstr(what, "load") ? "Keep the data on the GPU: give every task that uses it a CUDA "
                               "variant, and see TSR_STATS for evictions."
        : !strcmp(what, "copy")
            ? "Let the tasks that use it agree on one layout, so that it need not be converted."
            : "Use TSR_WRITE where a task sets all of its piece, and reduce into smaller pieces.");
}

static struct finding effects_task(const struct facts *f) {
    return finding(
        "A task with effects",
        sentence(
            "Task %s runs alone and in order %s, and is on the critical path for %s of the run.",
            f->task.text, f->where.text, f->of_run.text),
        "Launch it a step ahead, into a second region, and move what has no effects to an ordinary "
        "task.");
}

static struct finding cpu_task(const struct facts *f) {
    return finding("A task on the CPU",
                   sentence("The GPUs wait for task %s, which ran on a CPU. It is on the critical "
                            "path for %s of the run, %s.",
                            f->task.text, f->of_run.text, f->where.text),
                   "Give it a CUDA variant.");
}

static struct finding launches(const struct facts *f) {
    return finding(
        "Slow launches",
        sentence("The call that launches %s is on the critical path for %s of the run, %s.",
                 f->task.text, f->of_run.text, f->where.text),
        "A first launch plans, allocates and may compile, so profile more steps. In a loop, keep "
        "regions and partitions; TSR_STATS counts plan_misses and replays.");
}

static struct finding late_starts(const struct facts *f) {
    return finding("Late starts",
                   sentence("Work for %s is ready but is not started at once, %s.", f->task.text,
                            f->where.text),
                   "Threads may be waiting for a core: see whether the host has more ranks than "
                   "cores, or other work.");
}

static struct finding long_delay(const struct facts *f) {
    const struct account *account = f->account;
    return finding(
        "One long delay",
        sentence("Work for %s was ready on %s, %s into the run, and did not start for %s.",
                 f->task.text, f->rank.text,
                 in_time((double)(account->longest_start - f->analysis->run->start)).text,
                 in_time((double)(account->longest_end - account->longest_start)).text),
        f->analysis->on_gpu ? "A first use compiles, loads or tunes a kernel, or connects NCCL. If "
                              "this is one, profile more steps."
                            : "See whether the process was stopped, was paging, or had no core.");
}

static struct finding own_code(const struct facts *f) {
    struct phrase where = phrase("at its end");
    if (f->label) where = phrase("before %s", *f->label->site ? f->label->site : "a call");
    return finding("The program's own code",
                   sentence("The program of %s spends %s outside launches and waits, %s, while %ss "
                            "have nothing to do.",
                            f->rank.text, in_time(f->cost->on_path).text, where.text, f->processor),
                   "Move that code into tasks, or launch work before it. If it is only the set-up, "
                   "profile more steps.");
}

static struct finding unseen_wait(const struct facts *f) {
    struct phrase where = phrase("%s", "");
    if (f->label && *f->label->site) where = phrase(" at %s", f->label->site);
    return finding(
        "A wait for something else",
        sentence("%s waits%s for %s, and not for a task or a transfer that the profile has.",
                 f->rank.text, where.text, in_time(f->cost->on_path).text),
        "That may be a file, a checkpoint, or a rank that has no core.");
}

static struct phrase where_of(const struct run *run, const struct limit_cost *cost) {
    struct phrase rank = rank_name(run, cost->example.account->rank);
    if (cost->ranks == 1) return phrase("on %s", rank.text);
    if (cost->rank_lost > 0.6 * cost->site_lost) return phrase("mostly on %s", rank.text);
    return phrase("on %d ranks", cost->ranks);
}

struct finding describe_finding(const struct analysis *analysis, enum limit limit,
                                const struct limit_cost *cost) {
    static struct finding (*const words[LIMITS])(const struct facts *) = {
        [SLOW_RANK] = slow_rank,
        [UNEVEN_PIECES] = uneven_pieces,
        [OVERLOADED_RANK] = overloaded_rank,
        [UNEVEN_TASKS] = uneven_tasks,
        [SERIAL_CHAIN] = serial_chain,
        [FEW_POINTS] = few_points,
        [SMALL_TASKS] = small_tasks,
        [FAR_DATA] = far_data,
        [TRANSFERS] = transfers,
        [COPIES] = copies,
        [EFFECTS_TASK] = effects_task,
        [CPU_TASK] = cpu_task,
        [LAUNCHES] = launches,
        [LATE_STARTS] = late_starts,
        [LONG_DELAY] = long_delay,
        [OWN_CODE] = own_code,
        [UNSEEN_WAIT] = unseen_wait};
    const struct run *run = analysis->run;
    const struct account *account = cost->example.account;
    const struct label *label = account->label == NONE ? NULL : run->labels.at[account->label];
    struct facts facts = {analysis,
                          cost,
                          account,
                          cost->example.site,
                          label,
                          label ? label_name(run, label->origin) : phrase("a task"),
                          rank_name(run, account->rank),
                          where_of(run, cost),
                          in_percent(cost->on_path / run_length(analysis)),
                          processor_name(analysis)};
    struct finding out = words[limit](&facts);
    char *seen = out.text;
    out.share = cost->lost / analysis->capacity;
    /* The sentence describes the worst case, but the share covers all cases of its kind. */
    out.text = sentence("%s %s %s of the %ss' time.", seen,
                        cost->site_lost > 0.9 * cost->lost ? "That costs"
                                                           : "With others like it, that costs",
                        in_percent(out.share).text, facts.processor);
    free(seen);
    out.start = account->longest_start;
    out.end = account->longest_end;
    return out;
}

struct finding describe_healthy_run(const struct analysis *analysis) {
    const struct run *run = analysis->run;
    uint32_t most = NONE;
    double all = 0;
    VEC_EACH(label, &run->labels) {
        if ((*label)->category != TASK) continue;
        double time = analysis->totals[(*label)->index].time;
        all += time;
        if (most == NONE || time > analysis->totals[most].time) most = (*label)->index;
    }
    return finding("No bottleneck",
                   sentence("The tasks' own work sets the pace, and no one cause of idleness "
                            "stands out. Task %s has %s of the tasks' time.",
                            label_name(run, most).text,
                            in_percent(analysis->totals[most].time / all).text),
                   "Make that task faster. More ranks will help if there are points for them all.");
}

char *describe_run(const struct analysis *analysis) {
    const struct run *run = analysis->run;
    if (!run->slices.count) return sentence("Nothing was launched.");
    struct phrase processors = counted(analysis->processors, processor_name(analysis));
    if (analysis->processors == 1) processors = phrase("%s", processor_name(analysis));
    return sentence("The run took %s on %s. Its %s ran tasks for %s of that time.",
                    in_time(run_length(analysis)).text, counted(run->rank_count, "rank").text,
                    processors.text, in_percent(analysis->busy / analysis->capacity).text);
}
