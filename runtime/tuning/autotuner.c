/* Timing a call's candidates. They take turns, so that a drifting clock rate treats all alike, and
 * those that are clearly slower drop out. */
#include "runtime/tuning/tuning.h"

#include <inttypes.h>
#include <stdio.h>

enum { MOST_ROUNDS = 9, ENOUGH_NS = 2000000000, REPORT_EVERY_NS = 1000000000 };

/* A sample on the GPU has several short runs. The stream is first held up for as long as the host
 * may take to enqueue them, or that would be what is timed. */
enum { SAMPLE_NS = 200000, MOST_RUNS = 8, ENQUEUE_NS = 40000 };

struct entrant {
    struct choice choice;
    bool is_out;
    int count;
    int64_t samples[MOST_ROUNDS]; /* ascending */
};

struct contest {
    tsr_call *call;
    struct gpu *gpu; /* NULL on the CPU */
    gpu_stream stream;
    gpu_event events[2];
    struct copies copies;
    struct trial trial;
    struct entrant *entrants;
    size_t count;
    int64_t reported;
    struct error error;
};

struct line {
    char text[1024];
    size_t length;
};

__attribute__((format(printf, 2, 3))) static void say(struct line *line, const char *format, ...) {
    va_list args;
    va_start(args, format);
    int added =
        vsnprintf(line->text + line->length, sizeof line->text - line->length, format, args);
    va_end(args);
    line->length = (size_t)min64((int64_t)line->length + added, sizeof line->text - 1);
}

static struct line subject(const struct contest *contest) {
    struct line line = {.length = 0};
    say(&line, "\"%s\"", call_node(contest->call)->variant->task->name);
    for (int u = 0; u < call_use_count(contest->call); u++) {
        tsr_view view = call_use_view(contest->call, u);
        say(&line, "%s %s", u ? "," : " on", tsr_dtype_name(view.dtype));
        for (int d = 0; d < view.dims; d++)
            say(&line, "%c%" PRId64, d ? 'x' : ' ', view.hi[d] - view.lo[d]);
    }
    return line;
}

static void report_progress(struct contest *contest, int round, size_t at) {
    if (clock_ns() - contest->reported < REPORT_EVERY_NS) return;
    contest->reported = clock_ns();
    fprintf(stderr, "tessera: tuning %s: round %d, candidate %zu of %zu\n", subject(contest).text,
            round + 1, at + 1, contest->count);
}

static int64_t median(const struct entrant *entrant) {
    return entrant->samples[(entrant->count - 1) / 2];
}

static struct line candidate(const struct contest *contest, const struct choice *choice) {
    const struct variant *variant = choice->variant;
    struct line line = subject(contest);
    say(&line, ": \"%s\"", variant->info.name);
    for (int p = 0; p < variant->parameter_count; p++)
        say(&line, " %s=%d", variant->parameters[p].name, choice_value(choice, p));
    return line;
}

static void report_winner(const struct contest *contest, const struct entrant *winner) {
    fprintf(stderr, "tessera: tuned %s is the fastest of %zu, at %.1f us\n",
            candidate(contest, &winner->choice).text, contest->count,
            (double)median(winner) / 1000);
}

static tsr_status run_once(struct contest *contest, struct entrant *entrant) {
    struct choice choice = entrant->choice;
    choice.trial = &contest->trial;
    contest->trial.does_not_fit = false;
    current_choice = &choice;
    tsr_status status = call_on_copies(contest->call, choice.variant->body, contest->copies.views);
    current_choice = NULL;
    if (status) fprintf(stderr, "tessera: tuning %s fails\n", candidate(contest, &choice).text);
    entrant->is_out |= contest->trial.does_not_fit;
    return status;
}

/* Fails the task if a call of the runtime's own has failed. */
static tsr_status check(struct contest *contest, tsr_status status) {
    return status ? tsr_call_fail(contest->call, "%s", contest->error.text) : TSR_OK;
}

static tsr_status restore(struct contest *contest) {
    return check(contest, copies_restore(&contest->copies, contest->call, &contest->error));
}

static tsr_status time_on_cpu(struct contest *contest, struct entrant *entrant, int64_t *ns) {
    tsr_status status = restore(contest);
    int64_t start = clock_ns();
    if (!status) status = run_once(contest, entrant);
    *ns = clock_ns() - start;
    return status;
}

static tsr_status time_on_gpu(struct contest *contest, struct entrant *entrant, int64_t *ns) {
    struct gpu *gpu = contest->gpu;
    gpu_stream stream = contest->stream;
    struct error *error = &contest->error;
    int64_t runs = 1;
    if (entrant->count && !contest->copies.are_read)
        runs = min64(SAMPLE_NS / (entrant->samples[0] + 1) + 1, MOST_RUNS);

    tsr_status status = restore(contest);
    if (!status)
        status = check(contest, gpu_pause(gpu, stream, runs * ENQUEUE_NS, error)
                                    ?: gpu_event_record(gpu, contest->events[0], stream, error));
    for (int64_t run = 0; !status && run < runs; run++)
        status = run_once(contest, entrant);
    if (!status)
        status = check(contest, gpu_event_record(gpu, contest->events[1], stream, error)
                                    ?: gpu_timer_read(gpu, contest->events, ns, error));
    *ns /= runs;
    return status;
}

static tsr_status sample(struct contest *contest, struct entrant *entrant) {
    int64_t ns = 0;
    tsr_status status = (contest->gpu ? time_on_gpu : time_on_cpu)(contest, entrant, &ns);
    int at = entrant->count++;
    for (; at && entrant->samples[at - 1] > ns; at--)
        entrant->samples[at] = entrant->samples[at - 1];
    entrant->samples[at] = ns;
    return status;
}

/* Of those within a hundredth of each other, the earlier. */
static struct entrant *leader_of(const struct contest *contest) {
    struct entrant *leader = NULL;
    for (struct entrant *e = contest->entrants; e < contest->entrants + contest->count; e++)
        if (!e->is_out && (!leader || median(e) < median(leader) - median(leader) / 100))
            leader = e;
    return leader;
}

/* Only if even its best sample is well behind. Returns how many are left. */
static int drop_the_slow(struct contest *contest, int round) {
    const struct entrant *leader = leader_of(contest);
    if (!leader) return 0;
    int64_t limit = median(leader) + (round < 3 ? median(leader) : median(leader) / 8);
    int left = 0;
    for (struct entrant *e = contest->entrants; e < contest->entrants + contest->count; e++) {
        e->is_out |= e->samples[0] > limit;
        left += !e->is_out;
    }
    return left;
}

/* The first round also loads code and warms caches, so nobody drops out on its samples alone. */
static tsr_status run_rounds(struct contest *contest) {
    int64_t started = 0;
    for (int round = 0; round < MOST_ROUNDS; round++) {
        for (size_t at = 0; at < contest->count; at++) {
            if (contest->entrants[at].is_out) continue;
            report_progress(contest, round, at);
            tsr_status status = sample(contest, &contest->entrants[at]);
            if (status) return status;
        }
        if (!round)
            started = clock_ns();
        else if (drop_the_slow(contest, round) < 2 || clock_ns() - started > ENOUGH_NS)
            break;
    }
    return TSR_OK;
}

static tsr_status compile_ahead(struct contest *contest) {
    tsr_status status = TSR_OK;
    contest->trial.only_listing = true;
    for (struct entrant *e = contest->entrants; !status && e < contest->entrants + contest->count;
         e++)
        if (e->choice.variant->code && e->choice.variant->code->source)
            status = run_once(contest, e);
    contest->trial.only_listing = false;
    size_t missing = contest->trial.missing.count;
    if (missing > 1)
        fprintf(stderr, "tessera: tuning %s: building %zu kernels\n", subject(contest).text,
                missing);
    kernel_build_missing(runtime_of_call(contest->call), &contest->trial);
    return status;
}

tsr_status contest_run(tsr_call *call, const choice_list *candidates, struct choice *winner) {
    tsr_runtime *rt = runtime_of_call(call);
    struct contest contest = {.call = call,
                              .stream = call_mover(call)->stream,
                              .count = candidates->count,
                              .reported = clock_ns()};
    if (!copies_make(&contest.copies, call)) return TSR_OK;
    contest.gpu = contest.stream ? rt->gpu : NULL;
    contest.entrants = NEW_ARRAY(struct entrant, contest.count);
    for (size_t at = 0; at < contest.count; at++)
        contest.entrants[at].choice = candidates->at[at];

    tsr_status status = TSR_OK;
    if (contest.gpu)
        status = check(&contest, gpu_timer_create(rt->gpu, contest.events, &contest.error))
                     ?: compile_ahead(&contest);
    if (!status) status = run_rounds(&contest);
    const struct entrant *leader = status ? NULL : leader_of(&contest);
    if (leader) {
        *winner = leader->choice;
        report_winner(&contest, leader);
        counter_add(&rt->counters.tunings, 1);
    }
    gpu_event_destroy(contest.gpu, contest.events[0]);
    gpu_event_destroy(contest.gpu, contest.events[1]);
    copies_free(&contest.copies, call);
    free(contest.entrants);
    return status;
}
