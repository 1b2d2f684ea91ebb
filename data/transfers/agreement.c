/* Asks the mapper about collectives, and catches a mapper whose answers differ between ranks before
 * they can hang the job.
 *
 * The first time that a group meets a question, each member sends a digest of its answer to the
 * next member in a ring. If any two answers differ, then those of some neighbours do. No rank waits
 * for the comparison. The digest is numbered before any message that follows from the answer, so it
 * arrives even if those messages no longer match. When the question comes up again, each member
 * only checks that its own answer has not changed. */
#include "data/transfers/private.h"

#include <stdio.h>

/* A group's members remember the same questions, so they all reach this limit together. */
enum { MOST_QUESTIONS = 1 << 16 };

static const char RULE[] =
    "an answer must depend only on its query and on what `start` made from its own";

struct comparison {
    uint64_t ours, theirs;
    int rank, peer;
    const struct mapper *mapper;
    tsr_site site;
    const char *topic;
    char name[];
};

struct comparing_node {
    struct node node;
    struct comparison *comparison;
};

static void fail(struct graph *graph, tsr_site site, struct error *error) {
    error_locate(error, site);
    graph_fail(graph, error);
}

static bool run_comparison(struct node *node, struct queue *queue) {
    (void)queue;
    struct comparison *comparison = ((struct comparing_node *)node)->comparison;
    if (!graph_failed(node->graph) && comparison->ours != comparison->theirs) {
        struct error error;
        error_format(&error, TSR_ERROR_MAPPER,
                     "%s gives ranks %d and %d different answers about %s \"%s\": %s",
                     mapper_title(comparison->mapper), comparison->peer, comparison->rank,
                     comparison->topic, comparison->name, RULE);
        fail(node->graph, comparison->site, &error);
    }
    free(comparison);
    return true;
}

static void compare_with_neighbour(struct exchange *exchange, const int_list *group,
                                   const struct answer *answer, uint64_t ours) {
    int size = group ? (int)group->count : exchange->rank_count;
    int me = group ? index_list_find(group, exchange->memory->rank) : exchange->memory->rank;
    int next = (me + 1) % size;
    int previous = (me + size - 1) % size;
    size_t name_size = strlen(answer->name) + 1;
    struct comparison *comparison = memory_zeroed(1, sizeof *comparison + name_size);
    *comparison = (struct comparison){.ours = ours,
                                      .rank = exchange->memory->rank,
                                      .peer = group ? group->at[previous] : previous,
                                      .mapper = exchange->mapper,
                                      .site = *exchange->memory->site,
                                      .topic = answer->topic};
    memcpy(comparison->name, answer->name, name_size);

    struct graph *graph = exchange->memory->graph;
    node_id sent = control_post_bytes(exchange, STEP_SEND, group ? group->at[next] : next,
                                      &comparison->ours, sizeof ours);
    node_id received = control_post_bytes(exchange, STEP_RECEIVE, comparison->peer,
                                          &comparison->theirs, sizeof ours);
    NODE_NEW(graph, struct comparing_node, NODE_INLINE, run_comparison)->comparison = comparison;
    node_depend(graph, sent);
    node_depend(graph, received);
    node_depend(graph, exchange->last_comparison); /* so that the first difference is named */
    exchange->last_comparison = node_submit(graph);
}

void agreement_check(struct exchange *exchange, const int_list *group,
                     const struct answer *answer) {
    if (exchange->rank_count == 1) return;
    struct digest members =
        group ? digest_bytes(DIGEST_EMPTY, group->at, group->count * sizeof(int)) : DIGEST_EMPTY;
    struct table *known = table_find(&exchange->answers, members);
    if (!known) table_insert(&exchange->answers, members, known = NEW(struct table));

    uint64_t ours = digest_join(DIGEST_EMPTY, answer->digest).a;
    const uint64_t *before = table_find(known, answer->question);
    if (!before && known->count < MOST_QUESTIONS) {
        table_insert(known, answer->question, memory_clone(&ours, sizeof ours));
        compare_with_neighbour(exchange, group, answer, ours);
    } else if (before && *before != ours) {
        struct error error;
        error_format(&error, TSR_ERROR_MAPPER, "%s has changed its answer about %s \"%s\": %s",
                     mapper_title(exchange->mapper), answer->topic, answer->name, RULE);
        fail(exchange->memory->graph, *exchange->memory->site, &error);
    }
}

static void check_collective(struct exchange *exchange, const int_list *group,
                             const tsr_collective_query *query, struct digest choice) {
    struct digest question = digest_string(DIGEST_EMPTY, query->task_name);
    question = digest_string(digest_string(question, query->region_name), query->axes);
    question = digest_add(digest_add(question, query->tag), (uint64_t)query->bytes);
    question = digest_add(question, (uint64_t)query->kind << 1 | query->on_gpu);
    agreement_check(
        exchange, group,
        &(struct answer){question, choice, "a collective of region", query->region_name});
}

static void print_note(struct exchange *exchange, const tsr_collective_query *query,
                       const char *note) {
    struct digest key = digest_string(DIGEST_EMPTY, note);
    if (table_find(&exchange->notes, key)) return;
    table_insert(&exchange->notes, key, exchange);
    fprintf(stderr, "tessera: %s, on the %s of region \"%s\" among rank %d and %d more: %s\n",
            mapper_title(exchange->mapper), collective_name(query->kind), query->region_name,
            exchange->memory->rank, query->group_size - 1, note);
}

tsr_collective_choice collective_choose(struct exchange *exchange, const struct transfer *transfer,
                                        const struct collective *collective) {
    tsr_collective_query query = {
        .machine = exchange->machine,
        .task_name = transfer->task_name,
        .tag = transfer->tag,
        .region_name = transfer->store->info->region_name,
        .axes = transfer->axes,
        .kind = collective->kind,
        .bytes = collective_bytes(collective, transfer->store),
        .group_size = (int)collective->group.count,
        .group = collective->group.at,
        .on_gpu = transfer->place == PLACE_GPU,
    };
    struct error error;
    tsr_collective_choice choice;
    /* Only the group sees such an error, so it fails the job and not just the call. */
    if (mapper_choose_collective(exchange->mapper, &query, &choice, &error))
        graph_fail(exchange->memory->graph, &error);
    if (mapper_chooses_collectives(exchange->mapper))
        check_collective(
            exchange, &collective->group, &query,
            digest_add(digest_add(DIGEST_EMPTY, choice.algorithm), (uint64_t)choice.chunk_bytes));
    if (choice.algorithm >= TSR_ALGORITHM_NCCL &&
        !ccl_dtype(transfer->store->info->dtype, transfer->op))
        choice.algorithm = TSR_ALGORITHM_RING;
    if (exchange->explainer) explain_collective(exchange->explainer, &query, &choice);
    if (choice.note && collective->me == 0) print_note(exchange, &query, choice.note);
    exchange->memory->counters->collectives[collective->kind]++;
    exchange->memory->counters->algorithms[choice.algorithm]++;
    return choice;
}

static void free_answers(void *unused, void *known) {
    table_clear(known, table_free_value, unused);
    free(known);
}

void agreement_close(struct exchange *exchange) {
    table_clear(&exchange->answers, free_answers, NULL);
}
