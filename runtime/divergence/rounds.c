/* A round is a barrier that does not block: a rank sends an empty message to each neighbour in the
 * tree, once it has heard from all its others. Messages meet only under the same stamp, so the
 * round ends only if all ranks started it after the same calls. If not, detector.c finds out why.
 *
 * Rounds stay out of the graph, where one that waits for a slow rank would hold up the window. */
#include "runtime/divergence/private.h"

static struct node has_ended; /* stands in `waiter` once a round has ended */

/* The round may be reused as soon as the atomic exchange is done, so it is not touched after
 * that. */
static void count_down(struct round *round) {
    if (atomic_fetch_sub(&round->unfinished, 1) > 1) return;
    struct node *waiter = atomic_exchange(&round->waiter, &has_ended);
    if (waiter) node_finish(waiter);
}

static void post(struct round_message *message) {
    if (network_post(&message->message)) message->message.done(&message->message, NULL);
}

static void on_sent(struct message *message, const struct error *error) {
    struct round *round = ((struct round_message *)message)->round;
    if (error) graph_fail(round->graph, error);
    count_down(round);
}

static void on_heard(struct message *message, const struct error *error) {
    struct round *round = ((struct round_message *)message)->round;
    if (error) graph_fail(round->graph, error);
    unsigned from = 1U << ((struct round_message *)message - round->in);
    unsigned heard = atomic_fetch_or(&round->heard, from) | from;
    for (int n = 0; n < round->neighbour_count; n++)
        if (1U << n != from && (heard | 1U << n) == (1U << round->neighbour_count) - 1)
            post(&round->out[n]);
    count_down(round);
}

uint64_t round_start(struct call_log *call_log) {
    uint64_t ticket = ++call_log->rounds_started;
    if (ticket > ROUNDS) round_await(call_log, ticket - ROUNDS);
    call_log->has_changes = false;

    struct round *round = &call_log->rounds[ticket % ROUNDS];
    int count = round->neighbour_count = call_log->neighbour_count;
    round->graph = call_log->rt->graph;
    atomic_init(&round->heard, 0);
    atomic_init(&round->unfinished, 2 * count);
    atomic_init(&round->waiter, NULL);
    for (int n = 0; n < count; n++) {
        round->in[n] = round->out[n] = (struct round_message){
            {.network = call_log->rt->network, .peer = call_log->neighbours[n], .done = on_heard},
            round};
        round->out[n].message.send = true;
        round->out[n].message.done = on_sent;
        network_number(&round->in[n].message);
        network_number(&round->out[n].message);
    }
    if (count == 1) post(round->out);
    for (int n = 0; n < count; n++)
        post(&round->in[n]);
    return ticket;
}

struct waiting_node {
    struct node node;
    struct round *round;
};

static bool run_waiting(struct node *node, struct queue *queue) {
    (void)queue;
    struct node *none = NULL;
    return !atomic_compare_exchange_strong(&((struct waiting_node *)node)->round->waiter, &none,
                                           node);
}

bool call_log_is_comparing(const struct node *node) {
    return node->run == run_waiting;
}

void round_await(struct call_log *call_log, uint64_t ticket) {
    struct graph *graph = call_log->rt->graph;
    while (call_log->rounds_ended < ticket) {
        struct round *round = &call_log->rounds[++call_log->rounds_ended % ROUNDS];
        if (atomic_load(&round->waiter) == &has_ended) continue;
        NODE_NEW(graph, struct waiting_node, NODE_INLINE, run_waiting)->round = round;
        graph_wait(graph, node_submit(graph));
    }
}
