/* Timing a call's candidates. They take turns, so that a drifting clock rate treats all alike, and
 * those that are clearly slower drop out. */
#include "runtime/call/copies.h"
#include "runtime/tuning/tuning.h"

#include <inttypes.h>
#include <stdio.h>

enum { MOST_ROUNDS = 9, ENOUGH_NS = 2000000000, REPORT_EVERY_NS = 1000000000 };

/* A sample on the GPU times several short runs. The stream is first delayed for as long as the
 * host may take to enqueue them. Otherwise the sample would time the enqueueing. */
enum { SAMPLE_NS = 200000, MOST_RUNS = 8, ENQUEUE_NS = 40000 };

struct candidate {
    struct choice choice;
    bool is_out;
    int count;
    int64_t samples[MOST_ROUNDS]; /* ascending */
};

/* Copies of what the call writes. What it only reads needs none, unless that shares their memory.
 */
struct copies {
    tsr_view *views;
    int_list are_read; /* the operands whose copies must be restored before each run */
    VEC(struct copy_buffer) buffers;
};

static void copies_free(struct copies *copies, const tsr_call *call) {
    VEC_EACH(buffer, &copies->buffers)
        copy_buffer_free(buffer, call);
    VEC_FREE(&copies->buffers);
    VEC_FREE(&copies->are_read);
    free(copies->views);
}

/* These return false if there is no memory. */
static bool copies_add(struct copies *copies, const tsr_call *call, struct copy_group group) {
    size_t *offsets = NEW_ARRAY(size_t, group.members.count);
    struct copy_buffer buffer;
    bool is_made =
        copy_buffer_allocate(&buffer, call, copy_group_lay_out(group, copies->views, 0, offsets));
    if (is_made) VEC_PUSH(&copies->buffers, buffer);
    for (size_t m = 0; is_made && m < group.members.count; m++) {
        int o = group.members.at[m];
        copies->views[o].data = buffer.data + offsets[m];
        if (!call_node(call)->operands[o].overwrites) VEC_PUSH(&copies->are_read, o);
    }
    free(offsets);
    return is_made;
}

static bool copies_make(struct copies *copies, const tsr_call *call) {
    int count = call_operand_count(call);
    copies->views = NEW_ARRAY(tsr_view, (size_t)count);
    for (int o = 0; o < count; o++)
        copies->views[o] = call_operand_view(call, o);
    bool is_made = true;
    for (int first = 0; is_made && first < count; first++) {
        const void *own = call_operand_view(call, first).data;
        if (!own || copies->views[first].data != own) continue;
        struct copy_group group = copy_group_of(call, first);
        if (group.is_written) is_made = copies_add(copies, call, group);
        VEC_FREE(&group.members);
    }
    if (!is_made) copies_free(copies, call);
    return is_made;
}

struct autotuner {
    tsr_call *call;
    struct device *gpu; /* NULL on the CPU */
    struct timer timer;
    struct copies copies;
    struct trial trial;
    struct candidate *timed;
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

static struct line subject(const struct autotuner *autotuner) {
    struct line line = {.length = 0};
    say(&line, "\"%s\"", call_node(autotuner->call)->variant->task->name);
    for (int o = 0; o < call_operand_count(autotuner->call); o++) {
        tsr_view view = call_operand_view(autotuner->call, o);
        say(&line, "%s %s", o ? "," : " on", tsr_dtype_name(view.dtype));
        for (int d = 0; d < view.dims; d++)
            say(&line, "%c%" PRId64, d ? 'x' : ' ', view.hi[d] - view.lo[d]);
    }
    return line;
}

static void report_progress(struct autotuner *autotuner, int round, size_t at) {
    if (clock_ns() - autotuner->reported < REPORT_EVERY_NS) return;
    autotuner->reported = clock_ns();
    fprintf(stderr, "tessera: tuning %s: round %d, candidate %zu of %zu\n", subject(autotuner).text,
            round + 1, at + 1, autotuner->count);
}

static int64_t median(const struct candidate *candidate) {
    return candidate->samples[(candidate->count - 1) / 2];
}

static struct line candidate_text(const struct autotuner *autotuner, const struct choice *choice) {
    const struct variant *variant = choice->variant;
    struct line line = subject(autotuner);
    say(&line, ": \"%s\"", variant->info.name);
    for (int p = 0; p < variant->parameter_count; p++)
        say(&line, " %s=%d", variant->parameters[p].name, choice_value(choice, p));
    return line;
}

static void report_winner(const struct autotuner *autotuner, const struct candidate *winner) {
    fprintf(stderr, "tessera: tuned %s is the fastest of %zu, at %.1f us\n",
            candidate_text(autotuner, &winner->choice).text, autotuner->count,
            (double)median(winner) / 1000);
}

static tsr_status run_once(struct autotuner *autotuner, struct candidate *candidate) {
    struct choice choice = candidate->choice;
    choice.trial = &autotuner->trial;
    autotuner->trial.does_not_fit = false;
    current_choice = &choice;
    tsr_status status =
        call_on_copies(autotuner->call, choice.variant->body, autotuner->copies.views);
    current_choice = NULL;
    if (status)
        fprintf(stderr, "tessera: tuning %s fails\n", candidate_text(autotuner, &choice).text);
    candidate->is_out |= autotuner->trial.does_not_fit;
    return status;
}

/* Fails the task if a call of the runtime's own has failed. */
static tsr_status check(struct autotuner *autotuner, tsr_status status) {
    return status ? tsr_call_fail(autotuner->call, "%s", autotuner->error.text) : TSR_OK;
}

static tsr_status restore(struct autotuner *autotuner) {
    tsr_status status = TSR_OK;
    for (size_t r = 0; r < autotuner->copies.are_read.count && !status; r++) {
        int o = autotuner->copies.are_read.at[r];
        tsr_view real = call_operand_view(autotuner->call, o);
        status = copy_elements(autotuner->call, &autotuner->copies.views[o], &real);
    }
    return status;
}

static tsr_status time_on_cpu(struct autotuner *autotuner, struct candidate *candidate,
                              int64_t *ns) {
    tsr_status status = restore(autotuner);
    int64_t start = clock_ns();
    if (!status) status = run_once(autotuner, candidate);
    *ns = clock_ns() - start;
    return status;
}

static tsr_status time_on_gpu(struct autotuner *autotuner, struct candidate *candidate,
                              int64_t *ns) {

    struct error *error = &autotuner->error;
    int64_t runs = 1;
    if (candidate->count && !autotuner->copies.are_read.count)
        runs = min64(SAMPLE_NS / (candidate->samples[0] + 1) + 1, MOST_RUNS);

    tsr_status status = restore(autotuner);
    if (!status)
        status = check(autotuner, timer_start(&autotuner->timer, runs * ENQUEUE_NS, error));
    for (int64_t run = 0; !status && run < runs; run++)
        status = run_once(autotuner, candidate);
    if (!status) status = check(autotuner, timer_stop(&autotuner->timer, ns, error));
    *ns /= runs;
    return status;
}

static tsr_status sample(struct autotuner *autotuner, struct candidate *candidate) {
    int64_t ns = 0;
    tsr_status status = (autotuner->gpu ? time_on_gpu : time_on_cpu)(autotuner, candidate, &ns);
    int at = candidate->count++;
    for (; at && candidate->samples[at - 1] > ns; at--)
        candidate->samples[at] = candidate->samples[at - 1];
    candidate->samples[at] = ns;
    return status;
}

/* The fastest candidate. Of two that are within 1% of each other, the earlier wins. */
static struct candidate *leader_of(const struct autotuner *autotuner) {
    struct candidate *leader = NULL;
    for (struct candidate *e = autotuner->timed; e < autotuner->timed + autotuner->count; e++)
        if (!e->is_out && (!leader || median(e) < median(leader) - median(leader) / 100))
            leader = e;
    return leader;
}

/* Drops the candidates whose best sample is well behind the leader. Returns how many are left. */
static int drop_the_slow(struct autotuner *autotuner, int round) {
    const struct candidate *leader = leader_of(autotuner);
    if (!leader) return 0;
    int64_t limit = median(leader) + (round < 3 ? median(leader) : median(leader) / 8);
    int left = 0;
    for (struct candidate *e = autotuner->timed; e < autotuner->timed + autotuner->count; e++) {
        e->is_out |= e->samples[0] > limit;
        left += !e->is_out;
    }
    return left;
}

/* The first round also loads code and warms caches, so nobody drops out on its samples alone. */
static tsr_status run_rounds(struct autotuner *autotuner) {
    int64_t started = 0;
    for (int round = 0; round < MOST_ROUNDS; round++) {
        for (size_t at = 0; at < autotuner->count; at++) {
            if (autotuner->timed[at].is_out) continue;
            report_progress(autotuner, round, at);
            tsr_status status = sample(autotuner, &autotuner->timed[at]);
            if (status) return status;
        }
        if (!round)
            started = clock_ns();
        else if (drop_the_slow(autotuner, round) < 2 || clock_ns() - started > ENOUGH_NS)
            break;
    }
    return TSR_OK;
}

static tsr_status compile_ahead(struct autotuner *autotuner) {
    tsr_status status = TSR_OK;
    autotuner->trial.only_listing = true;
    for (struct candidate *e = autotuner->timed; !status && e < autotuner->timed + autotuner->count;
         e++)
        if (e->choice.variant->code && e->choice.variant->code->source)
            status = run_once(autotuner, e);
    autotuner->trial.only_listing = false;
    size_t missing = autotuner->trial.missing.count;
    if (missing > 1)
        fprintf(stderr, "tessera: tuning %s: building %zu kernels\n", subject(autotuner).text,
                missing);
    VEC_EACH(module, &autotuner->trial.missing)
        module_await(runtime_of_call(autotuner->call), *module);
    VEC_FREE(&autotuner->trial.missing);
    return status;
}

tsr_status autotuner_run(tsr_call *call, const choice_list *candidates, struct choice *winner) {
    tsr_runtime *rt = runtime_of_call(call);
    struct autotuner autotuner = {.call = call,
                                  .timer.queue = call_mover(call)->queue,
                                  .count = candidates->count,
                                  .reported = clock_ns()};
    if (!copies_make(&autotuner.copies, call)) return TSR_OK;
    autotuner.gpu = queue_is_host(autotuner.timer.queue) ? NULL : rt->gpu;
    autotuner.timed = NEW_ARRAY(struct candidate, autotuner.count);
    for (size_t at = 0; at < autotuner.count; at++)
        autotuner.timed[at].choice = candidates->at[at];

    tsr_status status = TSR_OK;
    if (autotuner.gpu) status = compile_ahead(&autotuner);
    if (!status) status = run_rounds(&autotuner);
    const struct candidate *leader = status ? NULL : leader_of(&autotuner);
    if (leader) {
        *winner = leader->choice;
        report_winner(&autotuner, leader);
        counter_add(&rt->counters.tunings, 1);
    }
    timer_destroy(&autotuner.timer);
    copies_free(&autotuner.copies, call);
    free(autotuner.timed);
    return status;
}
