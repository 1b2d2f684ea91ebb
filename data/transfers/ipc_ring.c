/* Moves device memory between ranks that share a GPU, which NCCL refuses to do.
 *
 * Each has a few slots that the others map by CUDA IPC. The sender packs a slot and names it in a
 * message; the receiver unpacks it and replies. Slots are used in turn, so a sender only ever waits
 * for the reply to something older. */
#include "data/transfers/private.h"

enum { SLOTS = 8, SLOT_BYTES = 4 << 20 };

struct ipc_ring {
    struct device *gpu;
    char *slots;
    int numbers[SLOTS]; /* for messages to point at */
    node_id replies[SLOTS];
    int turn;
    int_list ranks; /* that share this GPU */
    VEC(struct sharer {
        struct ipc_handle handle;
        void *slots; /* the GPU's thread maps them at their first use */
    }) sharers;
};

struct address {
    unsigned char uuid[16];
    struct ipc_handle handle;
    bool has_slots;
};

tsr_status ipc_ring_open(struct exchange *exchange, struct job *job, struct device *gpu,
                         struct error *error) {
    struct ipc_ring *ipc_ring = NEW(struct ipc_ring);
    struct address mine = {.has_slots = false};
    memcpy(mine.uuid, gpu->info.uuid, sizeof mine.uuid);
    ipc_ring->gpu = gpu;
    ipc_ring->slots = device_ipc_allocate(gpu, (size_t)SLOTS * SLOT_BYTES, &mine.handle);
    mine.has_slots = ipc_ring->slots != NULL;
    for (int slot = 0; slot < SLOTS; slot++)
        ipc_ring->numbers[slot] = slot;

    struct job_part *parts = job_all_gather(job, &mine, sizeof mine, error);
    bool all_have_slots = parts != NULL;
    for (int rank = 0; parts && rank < job_describe(job)->rank_count; rank++) {
        const struct address *theirs = parts[rank].data;
        all_have_slots &= theirs->has_slots;
        if (memcmp(theirs->uuid, mine.uuid, sizeof mine.uuid) != 0) continue;
        VEC_PUSH(&ipc_ring->ranks, rank);
        VEC_PUSH(&ipc_ring->sharers, (struct sharer){theirs->handle, NULL});
    }
    if (all_have_slots)
        exchange->ipc_ring = ipc_ring;
    else
        ipc_ring_close(ipc_ring);
    tsr_status status = parts ? TSR_OK : error->status;
    free(parts);
    return status;
}

void ipc_ring_let_go(struct ipc_ring *ipc_ring) {
    if (!ipc_ring) return;
    VEC_EACH(sharer, &ipc_ring->sharers)
        device_ipc_unmap(ipc_ring->gpu, sharer->slots);
}

void ipc_ring_close(struct ipc_ring *ipc_ring) {
    if (!ipc_ring) return;
    device_ipc_release(ipc_ring->gpu, ipc_ring->slots);
    VEC_FREE(&ipc_ring->ranks);
    VEC_FREE(&ipc_ring->sharers);
    free(ipc_ring);
}

bool ipc_ring_reaches(const struct ipc_ring *ipc_ring, int peer) {
    return index_list_find(&ipc_ring->ranks, peer) >= 0;
}

struct slot_node {
    struct node node;
    struct memory *memory;
    char *slot;            /* to pack */
    struct sharer *sender; /* or else whose slot to unpack */
    int *number;           /* of that slot; the node frees it */
    tsr_op op;
    size_t count;
    struct span spans[];
};

static bool run_pack(struct node *node, struct queue *queue) {
    struct slot_node *self = (struct slot_node *)node;
    if (!graph_failed(node->graph))
        spans_pack(&(struct mover){self->memory, queue}, self->spans, self->count, self->slot);
    return true;
}

static bool run_unpack(struct node *node, struct queue *queue) {
    struct slot_node *self = (struct slot_node *)node;
    struct sharer *sender = self->sender;
    struct error error;
    if (!graph_failed(node->graph) && !sender->slots &&
        device_ipc_map(self->memory->gpu, &sender->handle, &sender->slots, &error)) {
        error_prefix(&error,
                     "ranks that share a GPU cannot use CUDA IPC here, so set TSR_NCCL=off: ");
        graph_fail(node->graph, &error);
    }
    if (!graph_failed(node->graph))
        spans_unpack(&(struct mover){self->memory, queue}, self->spans, self->count,
                     (char *)sender->slots + (size_t)*self->number * SLOT_BYTES, self->op);
    free(self->number);
    return true;
}

/* Takes over the exchange's scratch spans. */
static struct slot_node *slot_node_new(struct exchange *exchange, node_fn *run, bool writes) {
    size_t count = exchange->spans.count;
    struct slot_node *node = node_create(exchange->memory->graph, NODE_KERNEL, run,
                                         sizeof *node + count * sizeof(struct span));
    node->memory = exchange->memory;
    node->count = count;
    memcpy(node->spans, exchange->spans.at, count * sizeof(struct span));
    spans_use(node->spans, count, writes);
    exchange->counters->gpu_copies += (int64_t)count;
    exchange->spans.count = 0;
    return node;
}

static void send_slot(struct exchange *exchange, int peer) {
    struct graph *graph = exchange->memory->graph;
    struct ipc_ring *ipc_ring = exchange->ipc_ring;
    int slot = ipc_ring->turn;
    ipc_ring->turn = (slot + 1) % SLOTS;
    slot_node_new(exchange, run_pack, false)->slot = ipc_ring->slots + (size_t)slot * SLOT_BYTES;
    node_depend(graph, ipc_ring->replies[slot]);
    host_emit_signal(exchange, &(struct signal){STEP_SEND, peer, &ipc_ring->numbers[slot],
                                                sizeof(int), .after = node_submit(graph)});
    ipc_ring->replies[slot] =
        host_emit_signal(exchange, &(struct signal){STEP_RECEIVE, peer, .is_reply = true});
}

static void receive_slot(struct exchange *exchange, int peer, tsr_op op) {
    struct graph *graph = exchange->memory->graph;
    struct ipc_ring *ipc_ring = exchange->ipc_ring;
    int *number = NEW(int);
    node_id told = host_emit_bytes(exchange, STEP_RECEIVE, peer, number, sizeof *number);
    struct slot_node *node = slot_node_new(exchange, run_unpack, true);
    node->sender = &ipc_ring->sharers.at[index_list_find(&ipc_ring->ranks, peer)];
    node->number = number;
    node->op = op;
    node_depend(graph, told);
    host_emit_signal(
        exchange, &(struct signal){STEP_SEND, peer, .is_reply = true, .after = node_submit(graph)});
}

struct delivery {
    struct exchange *exchange;
    const struct peer_message *peer_message;
    tsr_op op;
    size_t filled; /* of the slot in hand */
};

static void deliver(struct delivery *delivery) {
    const struct peer_message *peer_message = delivery->peer_message;
    if (peer_message->action == STEP_SEND)
        send_slot(delivery->exchange, peer_message->peer);
    else
        receive_slot(delivery->exchange, peer_message->peer,
                     peer_message->action == STEP_FOLD ? delivery->op : 0);
    delivery->filled = 0;
}

/* What is too large for a slot is halved, across its outermost dimension that can be. */
static void add_span(struct delivery *delivery, struct span span) {
    size_t size = span_size(&span);
    if (size > SLOT_BYTES) {
        int d = 0;
        while (span.box.hi[d] - span.box.lo[d] == 1)
            d++;
        struct span rest = span;
        rest.box.lo[d] = span.box.hi[d] = span.box.lo[d] + (span.box.hi[d] - span.box.lo[d]) / 2;
        add_span(delivery, span);
        add_span(delivery, rest);
        return;
    }
    if (delivery->filled + size > SLOT_BYTES) deliver(delivery);
    VEC_PUSH(&delivery->exchange->spans, span);
    delivery->filled += size;
}

void ipc_ring_emit_peer_message(struct exchange *exchange, const struct peer_message *peer_message,
                                const struct span *spans, tsr_op op) {
    struct delivery delivery = {exchange, peer_message, op, 0};
    count_peer_message(exchange, peer_message);
    exchange->counters->ipc_messages += peer_message->action == STEP_SEND;
    for (size_t s = 0; s < peer_message->count; s++)
        add_span(&delivery, spans[s]);
    deliver(&delivery);
}
