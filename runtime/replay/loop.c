/* Finds the period of the replayed calls, and follows the loops. See loop.h. */
#include "runtime/replay/gpu_step.h"

#include <assert.h>

/* The fewest launches and the most calls in a stretch of the history that is searched. */
enum { LEAST_STRETCH = 32, LONGEST_STRETCH = 1 << 16 };

/* A loop that has lasted this many calls would gain little from being part of a longer one. */
enum { LONG_ENOUGH = 256 };

/* A run of fewer launches than this does not repay its opening. One that stalls, as when a worker
 * has lost its core and no other can take its part, must have lasted much longer. */
enum { LEAST_RUN = 4, LEAST_STALLED_RUN = 1024, LONGEST_BACKOFF = 1 << 14 };

/* A loop that was not worth compiling is considered again after about this many laps. */
enum { LAPS_A_RETRY = 32 };

void loops_forget_history(struct loops *loops) {
    loops->history.count = 0;
    loops->matches = 0;
}

static void loop_free(struct loop *loop) {
    if (!loop) return;
    if (loop->schedule) step_schedule_destroy(loop->schedule);
    gpu_loop_free(loop->on_gpu);
    for (int c = 0; c < loop->period; c++)
        VEC_FREE(&loop->calls[c].transcript);
    free(loop);
}

void loops_close(struct loops *loops) {
    for (int l = 0; l < LOOPS_KEPT; l++)
        loop_free(loops->kept[l]);
    VEC_FREE(&loops->history);
}

/* ---- Finding ---- */

static inline bool is_call(const struct loop_call *call, uint64_t serial, tsr_site site) {
    return call->serial == serial && loop_call_is_at(call, site);
}

/* A sum over neighbouring pairs, which does not depend on where the period is taken to start. Loops
 * with one key have the same recordings. */
static uint64_t key_of(const struct loop_call *calls, size_t period) {
    uint64_t key = 0;
    for (size_t c = 0; c < period; c++) {
        struct digest pair = digest_add(DIGEST_EMPTY, calls[c].serial);
        pair = digest_add(pair, (uint64_t)calls[c].site.line);
        key += digest_add(digest_add(pair, calls[(c + 1) % period].serial), 0).a;
    }
    return key;
}

/* What becomes of received copies, or of a directory that drifts, depends on more than one period.
 */
static bool may_be_steady(const struct recording *recording) {
    for (size_t f = 0; f < recording->repeated->fields.count; f++)
        if (recording->fields[f].after.is_partial && recording->fields[f].after.layers.count)
            return false;
    return !recording->copy_events.count;
}

/* Other nodes close a run. A run may pass the period's end. */
static bool has_long_run(const struct loop *loop) {
    int launches = 0;
    for (int c = 0; c < LEAST_RUN + loop->period && launches < LEAST_RUN; c++) {
        const struct loop_call *call = &loop->calls[c % loop->period];
        if (call->follows_other_nodes) launches = 0;
        launches += call->launches;
    }
    return launches >= LEAST_RUN;
}

static void compile(tsr_runtime *rt, struct loop *loop) {
    if (has_long_run(loop)) loop->schedule = loop_compile(rt, loop->calls, loop->period);
}

static struct loop *loop_new(tsr_runtime *rt, const struct loop_call *calls, size_t period) {
    struct loops *loops = &rt->replay->loops;
    struct loop *loop = memory_zeroed(1, sizeof *loop + period * sizeof *calls);
    memcpy(loop->calls, calls, period * sizeof *calls);
    loop->period = (int)period;
    loop->may_be_steady = true;
    int slots = 0;
    for (struct loop_call *call = loop->calls; call < loop->calls + period; call++) {
        call->slot = call->recording->stores.nodes.count ? slots++ : NO_NODES;
        loop->may_be_steady &= may_be_steady(call->recording);
    }
    compile(rt, loop);
    if (!loop->schedule) loop->on_gpu = gpu_loop_compile(rt, loop->calls, loop->period);
    loop->serial = ++loops->made;
    loop_free(loops->kept[loop->serial % LOOPS_KEPT]);
    return loops->kept[loop->serial % LOOPS_KEPT] = loop;
}

static struct loop *loop_of(const struct loops *loops, const struct recording *recording) {
    struct loop *loop = loops->kept[recording->in_loop.loop % LOOPS_KEPT];
    return loop && loop->serial == recording->in_loop.loop ? loop : NULL;
}

/* The history ends with these calls. Their recordings lead to their loop from now on, unless they
 * are part of a longer one, which the stretch is too short to rule out. */
static void found_period(tsr_runtime *rt, const struct loop_call *calls, size_t period,
                         size_t stretch) {
    struct loops *loops = &rt->replay->loops;
    uint64_t key = key_of(calls, period);
    const struct loop *known = loop_of(loops, calls->recording);
    if (known && (known->key == key || 2 * (size_t)known->period > stretch)) return;
    struct loop *loop = NULL;
    for (int l = 0; l < LOOPS_KEPT; l++)
        if (loops->kept[l] && loops->kept[l]->key == key) loop = loops->kept[l];
    loops->present = NULL;
    if (!loop) (loop = loop_new(rt, calls, period))->key = key;
    for (int c = loop->period; c-- > 0;)
        loop->calls[c].recording->in_loop = (struct loop_place){loop->serial, c};
}

/* It is their length less their longest border, as in Knuth, Morris and Pratt's search. */
static size_t least_period(const struct loop_call *calls, size_t length) {
    uint32_t *borders = memory_resize(NULL, length, sizeof *borders);
    uint32_t border = borders[0] = 0;
    for (size_t c = 1; c < length; borders[c++] = border) {
        bool extends;
        while (!(extends = is_call(&calls[border], calls[c].serial, calls[c].site)) && border)
            border = borders[border - 1];
        border += extends;
    }
    free(borders);
    return length - border;
}

/* A history may start with any calls, so only its last stretch is searched: the greatest power of
 * two that divides its length. Short periods are thus looked for often, and long ones seldom. */
__attribute__((noinline)) static void search_history(tsr_runtime *rt) {
    struct loops *loops = &rt->replay->loops;
    size_t length = loops->history.count, stretch = length & -length;
    const struct loop_call *end = loops->history.at + length;
    size_t period = least_period(end - stretch, stretch);
    if (2 * period <= stretch) found_period(rt, end - period, period, stretch);
    if (length == LONGEST_STRETCH) loops->history.count = 0;
}

/* A recording may have several places in its loop, so the one after the last call is tried first.
 */
static struct loop *find_place(const struct loops *loops, const struct recording *recording,
                               tsr_site site) {
    struct loop *loop = loop_of(loops, recording);
    if (!loop || is_call(&loop->calls[loop->next], recording->serial, site)) return loop;
    if (!is_call(&loop->calls[recording->in_loop.call], recording->serial, site)) return NULL;
    loop->next = recording->in_loop.call;
    return loop;
}

/* ---- Making a call's nodes ---- */

static inline bool release(struct loop *loop, const struct loop_call *call,
                           const tsr_launch_desc *descs) {
    char *args = step_run_begin_call(loop->schedule, call->slot);
    if (!args) return false;
    loop_call_copy_args(call, descs, args);
    step_run_end_call(loop->schedule);
    loop->run_length += call->launches;
    return true;
}

__attribute__((noinline)) static bool
release_in_new_run(struct loop *loop, const struct loop_call *call, const tsr_launch_desc *descs) {
    if (loop->run_length) {
        bool stalled = step_run_stalled(loop->schedule);
        int64_t longer = stalled ? 4 * loop->backoff + 16 : 2 * loop->backoff + 1;
        loop->backoff = loop->run_length < (stalled ? LEAST_STALLED_RUN : LEAST_RUN)
                            ? (int)min64(longer, LONGEST_BACKOFF)
                            : 0;
        loop->skips_left = loop->backoff / 2;
        loop->run_length = 0;
    }
    return !(loop->skips_left && loop->skips_left--) && step_run_open(loop->schedule, call->slot) &&
           release(loop, call, descs);
}

/* Whether a schedule pays depends on the tasks' times, which may have changed. All of the loop's
 * recordings exist if a whole period has been replayed since any was dropped. */
__attribute__((noinline)) static void reconsider(tsr_runtime *rt, struct loop *loop) {
    const struct loops *loops = &rt->replay->loops;
    loop->graph_calls = 0;
    if (!loop->on_gpu && (loops->is_steady || loops->matches >= loop->period)) compile(rt, loop);
}

void loop_make_nodes(tsr_runtime *rt, struct loop *loop, const struct loop_call *call,
                     const tsr_launch_desc *descs) {
    if (!loop->schedule && ++loop->graph_calls > LONG_ENOUGH + LAPS_A_RETRY * loop->period)
        reconsider(rt, loop);
    if (loop->schedule ? release(loop, call, descs) || release_in_new_run(loop, call, descs)
                       : loop->on_gpu && gpu_loop_release(rt, loop->on_gpu, call, descs))
        rt->counters.compiled_calls++;
    else
        recording_submit_nodes(rt, call->recording, descs);
}

/* The first call of an unbroken series may still have ended with some tidying up, so the
 * periods are counted from the second. */
transcript *loops_take_call(tsr_runtime *rt, struct digest key, struct recording *recording,
                            const tsr_launch_desc *descs) {
    struct loops *loops = &rt->replay->loops;
    tsr_site site = rt->site;
    bool follows_other_nodes = !loops->unbroken && loops->next_node != node_current(rt->graph);
    size_t known = loops->history.count, launches = recording->parts.count;
    if (known && known % 2 == 0 && (known & -known) * launches >= LEAST_STRETCH) search_history(rt);
    if (loops->matches < LONG_ENOUGH)
        VEC_PUSH(&loops->history,
                 (struct loop_call){site, .key = key, follows_other_nodes, .slot = NO_NODES,
                                    (int)launches, .recording = recording, recording->serial,
                                    recording->repeated->serial});
    else
        loops->history.count = 0;
    struct loop *loop = loops->present;
    if (!loop || !is_call(&loop->calls[loop->next], recording->serial, site)) {
        loops->matches = loops->unbroken = 0;
        if (!(loop = loops->present = find_place(loops, recording, site))) {
            recording_submit_nodes(rt, recording, descs);
            loops->next_node = node_current(rt->graph);
            return NULL;
        }
    }
    struct loop_call *call = &loop->calls[loop->next];
    call->logged = recording->logged;
    call->follows_other_nodes = follows_other_nodes;
    loops_take_next_call(rt, loops, descs);
    loops->next_node = node_current(rt->graph);
    loops->matches++;
    int64_t calls_left = (loop->was_steady ? 1 : 2) * (int64_t)loop->period + 1 - loops->unbroken++;
    loops->is_steady = calls_left <= 0 && loop->may_be_steady;
    loop->was_steady |= loops->is_steady;
    loops->updated_to = loop->next;
    loops->laps = 0;
    call->transcript.count = 0;
    return calls_left < loop->period && loop->may_be_steady ? &call->transcript : NULL;
}

/* ---- Steady loops ---- */

bool loop_has_right_pacing(const struct loop *loop) {
    return recording_has_right_pacing(loop->calls[loop->next].recording, loop->schedule != NULL);
}

void loops_end_steady(struct loops *loops, struct counters *counters) {
    const struct loop *loop = loops->present;
    loops->is_steady = false;
    for (int c = 0; (loops->laps || loop->next != loops->updated_to) && c < loop->period; c++) {
        int64_t times = (int64_t)loops->laps + (c < loop->next) - (c < loops->updated_to);
        recording_count(loop->calls[c].recording, times, counters);
    }
    for (int c = loops->updated_to; c != loop->next; c = (c + 1) % loop->period) {
        __attribute__((unused)) bool fits =
            store_recording_apply(&loop->calls[c].recording->stores);
        assert(fits);
        recording_put_back(loop->calls[c].recording);
    }
}
