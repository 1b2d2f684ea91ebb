/* See tally.h. A round advances in the callbacks of its messages, on whichever thread polls. */
#include "runtime/api/tally.h"

#include "scheduler/scheduler.h"

enum { CHILDREN = 4 };

/* A list that goes one way along an edge of the tree: first its length, and then any keys. */
struct list_transfer {
    struct list_message {
        struct message message;
        struct list_transfer *transfer;
    } length, keys;
    struct tally *tally;
    uint64_t count;
    key_list list;
    void (*then)(struct list_transfer *transfer); /* once a list has been received */
};

struct report_counts {
    struct digest key;
    int64_t of[CHILDREN + 1]; /* each child, and then this rank */
};

struct tally {
    tsr_runtime *rt;
    int child_count, first_child, parent; /* the root's parent is -1 */
    struct table incomplete;              /* of report_counts */

    /* The round. */
    key_list own, complete, agreed;
    struct list_transfer from_children[CHILDREN], to_children[CHILDREN], from_parent, to_parent;
    atomic_int unheard;    /* of the children and this rank */
    atomic_int unfinished; /* transfers, and one more for the node that waits */
    struct node *waiter;
};

struct tally *tally_create(tsr_runtime *rt) {
    struct tally *tally = NEW(struct tally);
    int64_t first = (int64_t)rt->rank * CHILDREN + 1;
    tally->rt = rt;
    tally->parent = rt->network && rt->rank ? (rt->rank - 1) / CHILDREN : -1;
    tally->child_count = rt->network ? (int)min64(max64(rt->rank_count - first, 0), CHILDREN) : 0;
    tally->first_child = tally->child_count ? (int)first : 0;
    return tally;
}

void tally_free(struct tally *tally) {
    table_clear(&tally->incomplete, table_free_value, NULL);
    free(tally);
}

/* ---- Transfers ---- */

static void count_down(struct tally *tally) {
    if (atomic_fetch_sub(&tally->unfinished, 1) == 1) node_finish(tally->waiter);
}

static void post(struct list_message *message, void *data, size_t size) {
    message->message.data = data;
    message->message.size = size;
    if (network_post(&message->message)) message->message.done(&message->message, NULL);
}

static void on_message_done(struct message *done, const struct error *error) {
    struct list_message *message = (struct list_message *)done;
    struct list_transfer *transfer = message->transfer;
    struct tally *tally = transfer->tally;
    if (error) graph_fail(tally->rt->graph, error);
    if (!error && message == &transfer->length && transfer->count) {
        size_t count = transfer->count;
        if (!done->send) transfer->list = (key_list){NEW_ARRAY(struct digest, count), count, count};
        post(&transfer->keys, transfer->list.at, count * sizeof(struct digest));
        return;
    }
    if (transfer->then) transfer->then(transfer);
    count_down(tally);
}

/* Messages must be numbered in program order. The number of the keys may be left unused. */
static void transfer_prepare(struct list_transfer *transfer, struct tally *tally, int peer,
                             void (*then)(struct list_transfer *transfer)) {
    struct list_message message = {
        {.network = tally->rt->network, .peer = peer, .send = !then, .done = on_message_done},
        transfer};
    *transfer = (struct list_transfer){message, message, tally, .then = then};
    network_number(&transfer->length.message);
    network_number(&transfer->keys.message);
}

static void transfer_receive(struct list_transfer *transfer) {
    post(&transfer->length, &transfer->count, sizeof transfer->count);
}

/* The list is only borrowed. */
static void transfer_send(struct list_transfer *transfer, const key_list *list) {
    transfer->list = *list;
    transfer->count = list->count;
    post(&transfer->length, &transfer->count, sizeof transfer->count);
}

/* ---- A round ---- */

static void count_report(struct tally *tally, int source, struct digest key) {
    struct report_counts *counts = table_find(&tally->incomplete, key);
    if (!counts) {
        table_insert(&tally->incomplete, key, counts = NEW(struct report_counts));
        counts->key = key;
    }
    counts->of[source]++;
    for (int s = 0; s <= tally->child_count; s++)
        if (!counts->of[s]) return;
    VEC_PUSH(&tally->complete, key);
    int64_t left = 0;
    for (int s = 0; s <= tally->child_count; s++)
        left += --counts->of[s];
    if (!left) free(table_remove(&tally->incomplete, key));
}

static void pass_down(struct tally *tally, key_list *agreed) {
    tally->agreed = *agreed;
    *agreed = (key_list){0};
    for (int c = 0; c < tally->child_count; c++)
        transfer_send(&tally->to_children[c], &tally->agreed);
}

static void note_heard(struct tally *tally) {
    if (atomic_fetch_sub(&tally->unheard, 1) > 1) return;
    for (int s = 0; s <= tally->child_count; s++) {
        key_list *list = s < tally->child_count ? &tally->from_children[s].list : &tally->own;
        VEC_EACH(key, list)
            count_report(tally, s, *key);
        VEC_FREE(list);
    }
    if (tally->parent < 0)
        pass_down(tally, &tally->complete);
    else
        transfer_send(&tally->to_parent, &tally->complete);
}

static void on_child_heard(struct list_transfer *transfer) {
    note_heard(transfer->tally);
}

static void on_parent_heard(struct list_transfer *transfer) {
    pass_down(transfer->tally, &transfer->list);
}

void tally_start(struct tally *tally, key_list *reports) {
    bool has_parent = tally->parent >= 0;
    tally->own = *reports;
    *reports = (key_list){0};
    atomic_store(&tally->unheard, tally->child_count + 1);
    atomic_store(&tally->unfinished, 2 * (tally->child_count + has_parent) + 1);
    for (int c = 0; c < tally->child_count; c++) {
        transfer_prepare(&tally->from_children[c], tally, tally->first_child + c, on_child_heard);
        transfer_prepare(&tally->to_children[c], tally, tally->first_child + c, NULL);
    }
    if (has_parent) {
        transfer_prepare(&tally->from_parent, tally, tally->parent, on_parent_heard);
        transfer_prepare(&tally->to_parent, tally, tally->parent, NULL);
        transfer_receive(&tally->from_parent);
    }
    for (int c = 0; c < tally->child_count; c++)
        transfer_receive(&tally->from_children[c]);
    note_heard(tally);
}

struct waiting_node {
    struct node node;
    struct tally *tally;
};

static bool run_waiting(struct node *node, struct queue *queue) {
    (void)queue;
    struct tally *tally = ((struct waiting_node *)node)->tally;
    tally->waiter = node;
    return atomic_fetch_sub(&tally->unfinished, 1) == 1;
}

key_list tally_finish(struct tally *tally) {
    struct graph *graph = tally->rt->graph;
    if (atomic_load(&tally->unfinished) > 1) {
        struct waiting_node *node = NODE_NEW(graph, struct waiting_node, NODE_INLINE, run_waiting);
        node->tally = tally;
        node_set_peer(&node->node, tally->parent < 0 ? tally->first_child : tally->parent);
        graph_wait(graph, node_submit(graph));
    }
    VEC_FREE(&tally->complete);
    return tally->agreed;
}

size_t tally_size(const struct tally *tally) {
    return tally->incomplete.count;
}

void tally_forget(struct tally *tally, bool (*is_dead)(tsr_runtime *rt, struct digest key)) {
    struct table old = tally->incomplete;
    tally->incomplete = (struct table){0};
    for (size_t i = 0; i < old.capacity; i++) {
        struct report_counts *counts = old.slots[i].value;
        if (counts && !is_dead(tally->rt, counts->key))
            table_insert(&tally->incomplete, counts->key, counts);
        else
            free(counts);
    }
    table_clear(&old, NULL, NULL);
}
