/* An all-to-all of the runtime's own records. Ranks first send the lengths of their buffers, and
 * then the buffers that are not empty. These messages do not wait for launched work. */
#include "data/transfers/private.h"

peer_buffer *peer_buffers_new(const struct exchange *exchange) {
    return NEW_ARRAY(peer_buffer, (size_t)exchange->rank_count);
}

void peer_buffers_free(const struct exchange *exchange, peer_buffer *peer_buffers) {
    for (int rank = 0; rank < exchange->rank_count; rank++)
        free(peer_buffers[rank].at);
    free(peer_buffers);
}

void peer_buffer_append(peer_buffer *to, const void *record, size_t size) {
    size_t words = size / sizeof *to->at;
    if (to->count + words > to->capacity) {
        to->capacity = to->count + words + to->count / 2;
        to->at = memory_resize(to->at, to->capacity, sizeof *to->at);
    }
    if (size) memcpy(to->at + to->count, record, size);
    to->count += words;
}

static size_t bytes_of(const peer_buffer *words) {
    return words->count * sizeof *words->at;
}

/* In a job of several ranks, graph_fail does not return. */
static void end_dry_run(const struct exchange *exchange) {
    const tsr_site *site = exchange->memory->site;
    struct error error;
    error_format(&error, TSR_ERROR_ARGUMENT,
                 "%s:%d: a dry run cannot play this call: the ranks would have to tell each other "
                 "the elements of sparse or packed pieces",
                 site->file ? site->file : "?", site->line);
    graph_fail(exchange->memory->graph, &error);
}

/* Sends out[r * step] to each rank r. The caller fills in this rank's entry of the result. */
static peer_buffer *send_and_receive(struct exchange *exchange, const peer_buffer *out,
                                     size_t step) {
    struct graph *graph = exchange->memory->graph;
    int size = exchange->rank_count;
    if (size > 1 && exchange->memory->dry) end_dry_run(exchange);
    peer_buffer *in = peer_buffers_new(exchange);
    int64_t held = 0;
    node_id first = node_current(graph);
    node_id *lengths = NEW_ARRAY(node_id, (size_t)size);

    for (int gap = 1; gap < size; gap++) {
        int to = (exchange->memory->rank + gap) % size;
        int from = (exchange->memory->rank - gap + size) % size;
        const peer_buffer *mine = &out[(size_t)to * step];
        control_post_bytes(exchange, STEP_SEND, to, (void *)&mine->count, sizeof mine->count);
        if (mine->count) control_post_bytes(exchange, STEP_SEND, to, mine->at, bytes_of(mine));
        lengths[from] =
            control_post_bytes(exchange, STEP_RECEIVE, from, &in[from].count, sizeof(size_t));
        held += step ? (int64_t)bytes_of(mine) : 0;
    }
    for (int gap = 1; gap < size; gap++) {
        int from = (exchange->memory->rank - gap + size) % size;
        graph_wait(graph, lengths[from]);
        if (!in[from].count) continue;
        in[from].capacity = in[from].count;
        in[from].at = memory_resize(NULL, in[from].count, sizeof *in[from].at);
        control_post_bytes(exchange, STEP_RECEIVE, from, in[from].at, bytes_of(&in[from]));
        held += (int64_t)bytes_of(&in[from]);
    }
    memory_account(exchange->memory, held);
    for (node_id id = node_current(graph); id > first; id--)
        graph_wait(graph, id - 1);
    memory_account(exchange->memory, -held);
    free(lengths);
    return in;
}

peer_buffer *exchange_all_to_all(struct exchange *exchange, peer_buffer *to_each) {
    peer_buffer *in = send_and_receive(exchange, to_each, 1);
    in[exchange->memory->rank] = to_each[exchange->memory->rank];
    to_each[exchange->memory->rank] = (peer_buffer){0};
    peer_buffers_free(exchange, to_each);
    return in;
}

peer_buffer *exchange_all_gather(struct exchange *exchange, const peer_buffer *to_all) {
    peer_buffer *in = send_and_receive(exchange, to_all, 0);
    peer_buffer_append(&in[exchange->memory->rank], to_all->at, bytes_of(to_all));
    return in;
}
