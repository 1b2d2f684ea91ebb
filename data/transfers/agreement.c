/* Catches a mapper whose answers differ between ranks, before they can hang the job.
 *
 * The first time that a group meets a question, each member sends a digest of its answer to the
 * next round a ring. If any two differ, some neighbours do. Nobody waits for that. The message is
 * numbered before any that follow from the answer, so it arrives even though those may no longer
 * match. Later, each member only checks that its own answer has stayed the same. */
#include "data/transfers/private.h"

/* Members remember the same questions, so they also stop at the same one. */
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
    struct comparison *it = ((struct comparing_node *)node)->comparison;
    if (!graph_failed(node->graph) && it->ours != it->theirs) {
        struct error error;
        error_format(&error, TSR_ERROR_MAPPER,
                     "%s gives ranks %d and %d different answers about %s \"%s\": %s",
                     mapper_title(it->mapper), it->peer, it->rank, it->topic, it->name, RULE);
        fail(node->graph, it->site, &error);
    }
    free(it);
    return true;
}

static void compare_round_ring(struct exchange *exchange, const int_list *group,
                               const struct answer *answer, uint64_t ours) {
    int size = group ? (int)group->count : exchange->rank_count;
    int me = group ? index_list_find(group, exchange->rank) : exchange->rank;
    int next = (me + 1) % size;
    int previous = (me + size - 1) % size;
    size_t name_size = strlen(answer->name) + 1;
    struct comparison *it = memory_zeroed(1, sizeof *it + name_size);
    *it = (struct comparison){.ours = ours,
                              .rank = exchange->rank,
                              .peer = group ? group->at[previous] : previous,
                              .mapper = exchange->mapper,
                              .site = *exchange->site,
                              .topic = answer->topic};
    memcpy(it->name, answer->name, name_size);

    struct graph *graph = exchange->memory->graph;
    node_id sent = host_emit_bytes(exchange, STEP_SEND, group ? group->at[next] : next, &it->ours,
                                   sizeof ours);
    node_id received = host_emit_bytes(exchange, STEP_RECEIVE, it->peer, &it->theirs, sizeof ours);
    NODE_NEW(graph, struct comparing_node, NODE_INLINE, run_comparison)->comparison = it;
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
        compare_round_ring(exchange, group, answer, ours);
    } else if (before && *before != ours) {
        struct error error;
        error_format(&error, TSR_ERROR_MAPPER, "%s has changed its answer about %s \"%s\": %s",
                     mapper_title(exchange->mapper), answer->topic, answer->name, RULE);
        fail(exchange->memory->graph, *exchange->site, &error);
    }
}

void agreement_check_collective(struct exchange *exchange, const int_list *group,
                                const tsr_collective_query *query, struct digest choice) {
    struct digest question = digest_string(DIGEST_EMPTY, query->task_name);
    question = digest_string(digest_string(question, query->region_name), query->axes);
    question = digest_add(digest_add(question, query->tag), (uint64_t)query->bytes);
    question = digest_add(question, (uint64_t)query->kind << 1 | query->on_gpu);
    agreement_check(
        exchange, group,
        &(struct answer){question, choice, "a collective of region", query->region_name});
}

static void forget(void *unused, void *known) {
    table_clear(known, table_free_value, unused);
    free(known);
}

void agreement_close(struct exchange *exchange) {
    table_clear(&exchange->answers, forget, NULL);
}
