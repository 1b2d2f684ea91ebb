/* Runs of nodes as CUDA graphs. A graph is known by the digest of its nodes' signatures and of the
 * dependences among them, so it is used only for the very same work on the very same memory. One
 * whose instances have moved is never found again, and ages out of the cache. */
#include "scheduler/streams.h"

/* A run is captured once it has come this many times, and with this many nodes in all. */
enum { LEAST_SIGHTINGS = 3, LEAST_NODES_SEEN = 64 };

/* Capturing a node costs as much as two or three launches. So that work which only seems to repeat
 * loses little, captures are paid for with credit, which launches earn slowly and
 * replays faster. */
enum { CAPTURE_COST = 64, LAUNCH_EARNS = 1, REPLAY_EARNS = 16, MOST_CREDIT = 8192 * CAPTURE_COST };

enum { NODES_KEPT = 16384, LEAST_PART = 4 };

struct recorded {
    struct command_graph *graph;
    struct digest arguments[]; /* that each step has now; zeros if that is not known */
};

/* Part of what is held. */
struct run {
    const struct held *held;
    int first, count;
};

_Thread_local bool *rehearsal_failed;

struct note *memo_find(struct memo *memo, struct digest key, uint32_t now) {
    if (!memo->sets) memo->sets = memory_zeroed(MEMO_SETS, sizeof *memo->sets);
    struct note *set = memo->sets[key.a % MEMO_SETS];
    uint32_t tag = (uint32_t)(key.b >> 32) | 1;
    struct note *oldest = set;
    for (struct note *note = set; note < set + MEMO_WAYS; note++) {
        if (note->tag == tag) return note;
        if (!note->tag || (oldest->tag && now - note->seen_at > now - oldest->seen_at))
            oldest = note;
    }
    *oldest = (struct note){.tag = tag};
    return oldest;
}

static void drop_recorded(void *context, void *recorded) {
    const struct replay *replay = context;
    replay->ops->destroy(replay->lanes->gpu, ((struct recorded *)recorded)->graph);
    free(recorded);
}

void replay_open(struct replay *replay, struct lanes *lanes) {
    replay->lanes = lanes;
    replay->ops = lanes->gpu->backend->command_graphs;
    replay->graphs = (struct cache){.limit = NODES_KEPT, .drop = drop_recorded, .context = replay};
    replay->credit = MOST_CREDIT;
}

void replay_close(struct replay *replay) {
    cache_clear(&replay->graphs);
    free(replay->runs.sets);
}

static struct digest run_key(const struct run *run) {
    struct digest key = DIGEST_EMPTY;
    for (int n = run->first; n < run->first + run->count; n++) {
        step_set after = run->held->after[n] >> run->first;
        key = digest_add(digest_join(key, run->held->signatures[n].work), (uint64_t)after);
        if (n - run->first >= 64) key = digest_add(key, (uint64_t)(after >> 64));
    }
    return key;
}

/* A failure is not reported here. If it is real, it comes again when the node is issued alone. */
static bool rehearse(void *context, int step, struct queue *queue) {
    const struct run *run = context;
    struct node *node = run->held->nodes[run->first + step];
    bool failed = false;
    rehearsal_failed = &failed;
    node->run(node, queue);
    rehearsal_failed = NULL;
    return !failed;
}

static bool is_due(struct replay *replay, struct digest key, int count) {
    struct note *note = memo_find(&replay->runs, key, ++replay->clock);
    note->seen_at = replay->clock;
    if (note->count < UINT8_MAX) note->count++;
    if (note->count < LEAST_SIGHTINGS || note->count * count < LEAST_NODES_SEEN ||
        replay->credit < count * CAPTURE_COST)
        return false;
    note->count = 0;
    replay->credit -= count * CAPTURE_COST;
    return true;
}

static struct recorded *capture(struct replay *replay, struct run *run, struct digest key,
                                step_set *unfit) {
    step_set after[MOST_STEPS];
    for (int n = 0; n < run->count; n++)
        after[n] = run->held->after[run->first + n] >> run->first;
    int culprit;
    struct command_graph *graph =
        replay->ops->capture(replay->lanes->gpu, after, run->count, rehearse, run, &culprit);
    if (culprit >= 0) *unfit |= (step_set)1 << (run->first + culprit);
    if (!graph) return NULL;

    struct recorded *recorded =
        memory_zeroed(1, sizeof *recorded + (size_t)run->count * sizeof *recorded->arguments);
    recorded->graph = graph;
    for (int n = 0; n < run->count; n++)
        recorded->arguments[n] = run->held->signatures[run->first + n].arguments;
    cache_insert(&replay->graphs, key, recorded, (size_t)run->count);
    counter_add(&replay->lanes->graph->setup.counters->graphs, 1);
    return recorded;
}

static bool bring_up_to_date(struct replay *replay, struct run *run, struct recorded *recorded) {
    for (int n = 0; n < run->count; n++) {
        struct digest arguments = run->held->signatures[run->first + n].arguments;
        if (digest_equal(recorded->arguments[n], arguments)) continue;
        recorded->arguments[n] = DIGEST_EMPTY;
        if (!replay->ops->update(replay->lanes->gpu, recorded->graph, n, rehearse, run))
            return false;
        recorded->arguments[n] = arguments;
    }
    return true;
}

static void earn(struct replay *replay, int amount) {
    replay->credit = min64(replay->credit + amount, MOST_CREDIT);
}

static bool issue_as_graph(struct replay *replay, struct run run, step_set *unfit) {
    if (run.count < 2 || *unfit) return false;
    struct digest key = run_key(&run);
    struct recorded *recorded = cache_find(&replay->graphs, key);
    if (!recorded && is_due(replay, key, run.count)) recorded = capture(replay, &run, key, unfit);
    /* After a failure nodes do nothing, so what has just been recorded may be wrong. */
    if (!recorded || !bring_up_to_date(replay, &run, recorded) ||
        graph_failed(replay->lanes->graph))
        return false;
    lanes_issue_graph(replay->lanes, recorded->graph, run.held->nodes + run.first, run.count);
    earn(replay, run.count * REPLAY_EARNS);
    replay->since_graph = 0;
    return true;
}

/* A loop may be broken off anywhere, and what is left of it then has any length. Its parts, if
 * their lengths are powers of two, come again far sooner than it does. */
step_set replay_issue(struct replay *replay, const struct held *held) {
    step_set unfit = 0;
    for (int first = 0, part; first < held->count; first += part) {
        int left = held->count - first;
        if (issue_as_graph(replay, (struct run){held, first, left}, &unfit)) break;
        part = left < LEAST_PART ? left : 1 << (31 - __builtin_clz((unsigned)left));
        if (part < left && issue_as_graph(replay, (struct run){held, first, part}, &unfit))
            continue;
        for (int n = first; n < first + part; n++)
            lanes_issue(replay->lanes, held->nodes[n], NULL);
        earn(replay, part * LAUNCH_EARNS);
    }
    return unfit;
}
