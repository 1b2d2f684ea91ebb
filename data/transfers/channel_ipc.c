/* The channel between ranks that share a GPU, which NCCL refuses to connect.
 *
 * Each rank has a ring of slots in device memory, which the others map by CUDA IPC. The sender
 * packs a slot and sends its number over UCX. The receiver unpacks the slot and replies. Slots are
 * used in next_slot, so a sender only ever waits for the reply to an older message. */
#include "data/transfers/private.h"

enum { SLOTS = 8, SLOT_BYTES = 4 << 20 };

struct ipc_ring {
    struct device *gpu;
    char *slots;
    int numbers[SLOTS]; /* each slot's number, as the data of a message */
    node_id replies[SLOTS];
    int next_slot;
    int_list ranks; /* that share this GPU */
    VEC(struct ipc_peer {
        struct ipc_handle handle;
        void *slots; /* the GPU's thread maps them at their first use */
    }) peers;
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
        VEC_PUSH(&ipc_ring->peers, (struct ipc_peer){theirs->handle, NULL});
    }
    if (all_have_slots)
        exchange->ipc_ring = ipc_ring;
    else
        ipc_ring_close(ipc_ring);
    tsr_status status = parts ? TSR_OK : error->status;
    free(parts);
    return status;
}

void ipc_ring_unmap_peers(struct ipc_ring *ipc_ring) {
    if (!ipc_ring) return;
    VEC_EACH(ipc_peer, &ipc_ring->peers)
        device_ipc_unmap(ipc_ring->gpu, ipc_peer->slots);
}

void ipc_ring_close(struct ipc_ring *ipc_ring) {
    if (!ipc_ring) return;
    device_ipc_release(ipc_ring->gpu, ipc_ring->slots);
    VEC_FREE(&ipc_ring->ranks);
    VEC_FREE(&ipc_ring->peers);
    free(ipc_ring);
}

static bool reaches(const struct exchange *exchange, int peer) {
    return index_list_find(&exchange->ipc_ring->ranks, peer) >= 0;
}

/* Packs one of this rank's slots, or unpacks one of a peer's. */
struct slot_node {
    struct node node;
    struct memory *memory;
    char *slot;              /* the slot to pack */
    struct ipc_peer *sender; /* the owner of the slot to unpack */
    int *number;             /* the number of that slot; the node frees it */
    struct payload payload;  /* must be last */
};

static bool run_pack(struct node *node, struct queue *queue) {
    struct slot_node *self = (struct slot_node *)node;
    if (!graph_failed(node->graph))
        payload_pack(&(struct mover){self->memory, queue}, &self->payload, self->slot);
    return true;
}

static bool run_unpack(struct node *node, struct queue *queue) {
    struct slot_node *self = (struct slot_node *)node;
    struct ipc_peer *sender = self->sender;
    struct error error;
    if (!graph_failed(node->graph) && !sender->slots &&
        device_ipc_map(self->memory->gpu, &sender->handle, &sender->slots, &error)) {
        error_prefix(&error,
                     "ranks that share a GPU cannot use CUDA IPC here, so set TSR_NCCL=off: ");
        graph_fail(node->graph, &error);
    }
    if (!graph_failed(node->graph))
        payload_unpack(&(struct mover){self->memory, queue}, &self->payload,
                       (char *)sender->slots + (size_t)*self->number * SLOT_BYTES);
    free(self->number);
    return true;
}

static struct slot_node *slot_node_create(struct exchange *exchange, node_fn *run,
                                          const struct bound_message *part) {
    struct payload payload = payload_describe(part, PLACE_GPU, false);
    struct slot_node *node = node_create(exchange->memory->graph, NODE_KERNEL, run,
                                         sizeof *node + payload_tail_size(&payload));
    node->memory = exchange->memory;
    node->payload = payload;
    payload_attach(exchange, &node->payload, part);
    return node;
}

static void send_slot(struct exchange *exchange, const struct bound_message *part) {
    struct graph *graph = exchange->memory->graph;
    struct ipc_ring *ring = exchange->ipc_ring;
    int slot = ring->next_slot;
    ring->next_slot = (slot + 1) % SLOTS;
    slot_node_create(exchange, run_pack, part)->slot = ring->slots + (size_t)slot * SLOT_BYTES;
    node_depend(graph, ring->replies[slot]);
    node_id packed = node_submit(graph);
    control_post(exchange, &(struct control_message){STEP_SEND, part->peer, &ring->numbers[slot],
                                                     sizeof(int), .after = packed});
    ring->replies[slot] = control_post(
        exchange, &(struct control_message){STEP_RECEIVE, part->peer, .is_reply = true});
}

static void receive_slot(struct exchange *exchange, const struct bound_message *part) {
    struct graph *graph = exchange->memory->graph;
    struct ipc_ring *ring = exchange->ipc_ring;
    int *number = NEW(int);
    node_id number_received =
        control_post_bytes(exchange, STEP_RECEIVE, part->peer, number, sizeof *number);
    struct slot_node *node = slot_node_create(exchange, run_unpack, part);
    node->sender = &ring->peers.at[index_list_find(&ring->ranks, part->peer)];
    node->number = number;
    node_depend(graph, number_received);
    node_id unpacked = node_submit(graph);
    control_post(exchange, &(struct control_message){STEP_SEND, part->peer, .is_reply = true,
                                                     .after = unpacked});
}

/* Moves the spans that have been collected for one slot, and empties `part` for the next slot. */
static void flush_slot(struct exchange *exchange, struct bound_message *part) {
    part->spans = exchange->slot_spans.at;
    part->span_count = exchange->slot_spans.count;
    if (part->action == STEP_SEND)
        send_slot(exchange, part);
    else
        receive_slot(exchange, part);
    part->size = exchange->slot_spans.count = 0;
}

/* A span that is too large for a slot is halved in its outermost dimension that is longer than 1.
 */
static void add_span(struct exchange *exchange, struct bound_message *part, struct span span) {
    size_t size = span_size(&span);
    if (size > SLOT_BYTES) {
        int d = 0;
        while (span.box.hi[d] - span.box.lo[d] == 1)
            d++;
        struct span rest = span;
        rest.box.lo[d] = span.box.hi[d] = span.box.lo[d] + (span.box.hi[d] - span.box.lo[d]) / 2;
        add_span(exchange, part, span);
        add_span(exchange, part, rest);
        return;
    }
    if (part->size + size > SLOT_BYTES) flush_slot(exchange, part);
    VEC_PUSH(&exchange->slot_spans, span);
    part->size += size;
}

static void post(struct exchange *exchange, const struct bound_message *message) {
    struct bound_message part = {
        .action = message->action, .peer = message->peer, .op = message->op};
    exchange->memory->counters->ipc_messages += message->action == STEP_SEND;
    for (size_t s = 0; s < message->span_count; s++)
        add_span(exchange, &part, message->spans[s]);
    flush_slot(exchange, &part);
}

const struct channel ipc_channel = {
    .place = PLACE_GPU, .splits_messages = true, .post = post, .reaches = reaches};
