/* See sequence.h. Once a sequence has been submitted, only the GPU's thread touches its members. A
 * submission carries its own arguments, so any number of submissions may be in flight. */
#include "scheduler/sequence.h"
#include "scheduler/gpu_thread.h"

/* A member is left out of command graphs once it has had this many setbacks. A probe that proves
 * nothing counts as one, and a refusal or a failed capture as more. */
enum { MOST_SETBACKS = 8, SETBACKS_A_FAILURE = 3 };

/* A submission of only some of the members is captured once it has come this often. */
enum { LEAST_OCCURRENCES = 3 };

enum { CLOSED = 1 << 30 };

struct member {
    struct observation seen;
    uint8_t setbacks;
    bool is_foreign;
    bool has_changed; /* its arguments have, at some time since it was first issued */
    uint32_t args_size;
    size_t args_at, args_in_node;
    sign_fn *sign;           /* NULL for a call of the collective library */
    struct digest signature; /* with its present arguments */
    size_t first_distance, distance_count;
};

struct gpu_sequence {
    struct graph *graph;
    uint64_t serial;
    size_t args_size;
    bool has_ccl;
    VEC(struct member) members;
    VEC(struct node *) nodes; /* from the first submission on, twice over */
    VEC(int) distances;
    node_id last_submission;

    /* For the GPU's thread. Each observation makes the earlier command graphs obsolete. */
    _Alignas(CACHE_LINE) uint64_t observations;
};

struct submission {
    struct node node;
    struct gpu_sequence *sequence;
    int first;
    _Alignas(CACHE_LINE) atomic_int count; /* with CLOSED; raising it publishes the arguments */
    _Alignas(CACHE_LINE) char args[];
};

/* ---- On the program's thread ---- */

/* A command graph has no priorities. */
bool gpu_sequence_accepts(const struct graph *graph, const struct node_model *model) {
    const struct graph_setup *setup = &graph->setup;
    if (!setup->gpu || !setup->capture || setup->recorder || !setup->gpu->backend->command_graphs ||
        model->node->priority)
        return false;
    return model->node->kind == NODE_CCL ? setup->capture_ccl : model->sign != NULL;
}

struct gpu_sequence *gpu_sequence_create(struct graph *graph) {
    struct gpu_sequence *sequence = memory_lines(sizeof *sequence);
    sequence->graph = graph;
    sequence->serial = ++graph->sequences_made;
    return sequence;
}

static void sequence_free(void *object) {
    struct gpu_sequence *sequence = object;
    for (size_t m = 0; m < sequence->members.count; m++)
        free(sequence->nodes.at[m]);
    VEC_FREE(&sequence->nodes);
    VEC_FREE(&sequence->members);
    VEC_FREE(&sequence->distances);
    free(sequence);
}

void gpu_sequence_destroy(struct gpu_sequence *sequence) {
    graph_defer(sequence->graph, sequence_free, sequence);
}

struct node *gpu_sequence_add(struct gpu_sequence *sequence, const struct gpu_member *given) {
    VEC_PUSH(&sequence->members, (struct member){.args_size = (uint32_t)given->args_size,
                                                 .args_at = given->args_at,
                                                 .args_in_node = given->args_in_node,
                                                 .sign = given->model->sign,
                                                 .first_distance = sequence->distances.count,
                                                 .distance_count = given->distance_count});
    for (size_t d = 0; d < given->distance_count; d++)
        VEC_PUSH(&sequence->distances, given->distances[d]);
    if (given->args_size && given->args_at + given->args_size > sequence->args_size)
        sequence->args_size = given->args_at + given->args_size;

    struct node *node = memory_clone(given->model->node, given->model->size);
    node->graph = sequence->graph;
    sequence->has_ccl |= node->kind == NODE_CCL;
    VEC_PUSH(&sequence->nodes, node);
    return node;
}

/* It only marks submissions, which the GPU's thread hands to sequence_issue. */
static bool is_submission(struct node *node, struct queue *queue) {
    (void)node, (void)queue;
    abort();
}

node_id gpu_sequence_open(struct gpu_sequence *sequence, int first) {
    struct graph *graph = sequence->graph;
    for (size_t m = 0; sequence->nodes.count < 2 * sequence->members.count; m++)
        VEC_PUSH(&sequence->nodes, sequence->nodes.at[m]);
    struct submission *submission =
        node_create(graph, sequence->has_ccl ? NODE_CCL : NODE_KERNEL, is_submission,
                    sizeof *submission + sequence->args_size);
    submission->sequence = sequence;
    submission->first = first;
    atomic_init(&submission->count, 0);
    node_id last = sequence->last_submission;
    node_depend(graph, last);
    sequence->last_submission = node_current(graph);
    return last;
}

static struct submission *last_submission(const struct gpu_sequence *sequence) {
    return (struct submission *)slot_of(sequence->graph, sequence->last_submission)->node;
}

char *gpu_sequence_arguments(struct gpu_sequence *sequence) {
    const struct graph_ids *ids = &sequence->graph->ids;
    if (sequence->last_submission < ids->oldest || sequence->last_submission + 1 < ids->next)
        return NULL;
    struct submission *last = last_submission(sequence);
    return atomic_load_explicit(&last->count, memory_order_relaxed) & CLOSED ? NULL : last->args;
}

bool gpu_sequence_extend(struct gpu_sequence *sequence, int count, bool closes) {
    atomic_int *word = &last_submission(sequence)->count;
    int before = atomic_load_explicit(word, memory_order_relaxed);
    return !(before & CLOSED) &&
           atomic_compare_exchange_strong(word, &before, before + count + (closes ? CLOSED : 0));
}

void sequence_close(struct node *node) {
    if (node->run == is_submission) atomic_fetch_or(&((struct submission *)node)->count, CLOSED);
}

/* ---- On the GPU's thread ---- */

bool node_is_sequence(const struct node *node) {
    return node->run == is_submission;
}

int sequence_open_length(struct node *node) {
    int count = atomic_load(&((struct submission *)node)->count);
    bool has_successor = atomic_load(&node->successors) || atomic_load(&node->on_gpu->followers);
    return count & CLOSED || has_successor ? -1 : count;
}

struct node *const *sequence_members(const struct node *node, size_t *count) {
    struct submission *submission = (struct submission *)node;
    *count = (size_t)(atomic_load(&submission->count) & ~CLOSED);
    return submission->sequence->nodes.at + submission->first;
}

/* Consecutive members, which are numbered on past the last. */
struct part {
    struct gpu_sequence *sequence;
    int first, end;
};

static struct member *member_at(const struct gpu_sequence *sequence, int m) {
    int count = (int)sequence->members.count;
    return &sequence->members.at[m < count ? m : m - count];
}

/* Has the member observed again, unless it has had too many setbacks. */
static void note_failure(struct member *member) {
    member->setbacks += SETBACKS_A_FAILURE;
    member->seen.state = member->setbacks < MOST_SETBACKS ? UNSEEN : UNCAPTURABLE;
}

/* New arguments may choose another variant, or call for tuning. */
static bool sign_member(struct member *member, const struct node *node,
                        struct signature *signature) {
    *signature = (struct signature){0};
    if (member->sign && !member->sign(node, signature)) {
        note_failure(member);
        return false;
    }
    if (signature->foreign && !member->is_foreign) member->seen.state = UNSEEN;
    member->is_foreign |= signature->foreign != 0;
    member->signature = digest_join(signature->work, signature->arguments);
    return true;
}

/* Gives the members their arguments. Returns whether it is known of each if it can be captured. */
static bool take_arguments(struct part part, const char *args) {
    bool are_known = true;
    for (int m = part.first; m < part.end; m++) {
        struct member *member = member_at(part.sequence, m);
        struct node *node = part.sequence->nodes.at[m];
        char *own = (char *)node + member->args_in_node;
        if (member->args_size && memcmp(own, args + member->args_at, member->args_size) != 0) {
            memcpy(own, args + member->args_at, member->args_size);
            member->has_changed |= member->seen.state != UNSEEN;
            if (member->seen.state == CAPTURABLE) sign_member(member, node, &(struct signature){0});
        }
        are_known &= member->seen.state >= CAPTURABLE;
    }
    return are_known;
}

/* Issues the members one by one, and finds out about those that are not yet known. */
static void observe_members(struct batcher *batcher, struct part part) {
    for (int m = part.first; m < part.end; m++) {
        struct member *member = member_at(part.sequence, m);
        struct node *node = part.sequence->nodes.at[m];
        struct signature signature;
        if (member->seen.state >= CAPTURABLE || !sign_member(member, node, &signature))
            dispatcher_issue(batcher->dispatcher, node, NULL);
        else
            batcher_observe(batcher, node, &signature, &member->seen);
        if (member->seen.state == UNPROVEN && ++member->setbacks >= MOST_SETBACKS)
            member->seen.state = UNCAPTURABLE;
    }
    part.sequence->observations++;
}

static enum command_kind kind_of(const struct member *member) {
    if (!member->sign) return COMMAND_CCL;
    if (!member->is_foreign) return COMMAND_OWN;
    return member->has_changed ? COMMAND_REPLACEABLE : COMMAND_FOREIGN;
}

/* Calls of the collective library keep their order. */
static struct command_list list_commands(struct part part) {
    const struct gpu_sequence *sequence = part.sequence;
    struct command_list list = {0};
    VEC(int) after = {0};
    for (int m = part.first, last_ccl = -1; m < part.end; m++) {
        const struct member *member = member_at(sequence, m);
        after.count = 0;
        for (size_t d = 0; d < member->distance_count; d++)
            VEC_PUSH(&after, m - sequence->distances.at[member->first_distance + d]);
        if (!member->sign) {
            VEC_PUSH(&after, last_ccl);
            last_ccl = m;
        }
        command_list_add(&list, sequence->nodes.at[m], kind_of(member), member->seen.scratch_class,
                         after.at, after.count, part.first);
    }
    VEC_FREE(&after);
    return list;
}

static struct captured *capture_part(struct capturer *capturer, struct part part,
                                     struct digest key) {
    if (!capturer_pay(capturer, part.end - part.first)) return NULL;
    struct command_list list = list_commands(part);
    int failed;
    struct captured *captured = capturer_capture(capturer, key, &list, &failed);
    for (int m = part.first; captured && m < part.end; m++)
        captured->commands[m - part.first].arguments = member_at(part.sequence, m)->signature;
    if (failed >= 0) note_failure(member_at(part.sequence, part.first + failed));
    return captured;
}

static bool update_part(struct capturer *capturer, struct part part, struct captured *captured) {
    for (int c = 0; c < part.end - part.first; c++) {
        struct digest signature = member_at(part.sequence, part.first + c)->signature;
        if (digest_equal(captured->commands[c].arguments, signature)) continue;
        captured->commands[c].arguments = signature;
        if (!capturer_update(capturer, captured, part.sequence->nodes.at + part.first, c))
            return false;
    }
    return true;
}

static struct digest key_of(struct part part) {
    struct digest key = digest_add(DIGEST_EMPTY, (uintptr_t)is_submission);
    return digest_add(digest_add(key, part.sequence->serial),
                      (uint64_t)part.first << 32 | (uint64_t)part.end);
}

/* The command graph of members that can all be captured, ready to be launched; or NULL. One that
 * cannot be updated is captured again. */
static struct captured *graph_for(struct capturer *capturer, struct part part) {
    if (part.end - part.first < 2 || graph_is_troubled(part.sequence->graph)) return NULL;
    struct digest key = digest_add(key_of(part), part.sequence->observations);
    struct captured *captured = cache_find(&capturer->graphs, key);
    if (captured && update_part(capturer, part, captured)) return captured;
    cache_erase(&capturer->graphs, key);
    return capture_part(capturer, part, key);
}

static void issue_parts(struct capturer *capturer, struct part all, bool as_graphs) {
    struct gpu_sequence *sequence = all.sequence;
    for (struct part part = all; part.first < all.end; part.first = part.end) {
        part.end = part.first + 1;
        while (part.end < all.end && member_at(sequence, part.first)->seen.state == CAPTURABLE &&
               member_at(sequence, part.end)->seen.state == CAPTURABLE)
            part.end++;
        capturer_issue(capturer, as_graphs ? graph_for(capturer, part) : NULL,
                       sequence->nodes.at + part.first, part.end - part.first);
    }
}

void sequence_issue(struct batcher *batcher, struct node *node) {
    struct submission *submission = (struct submission *)node;
    int count = atomic_fetch_or(&submission->count, CLOSED) & ~CLOSED;
    struct part all = {submission->sequence, submission->first, submission->first + count};
    bool recurs = (size_t)count == all.sequence->members.count ||
                  batcher_count_occurrence(batcher, key_of(all))->count >= LEAST_OCCURRENCES;
    dispatcher_begin_members(batcher->dispatcher, node);
    if (take_arguments(all, submission->args))
        issue_parts(&batcher->capturer, all, recurs);
    else
        observe_members(batcher, all);
    dispatcher_end_members(batcher->dispatcher);
}
