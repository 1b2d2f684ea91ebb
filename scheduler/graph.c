/* Building the graph, in program order, on the program's thread.
 *
 * Only this thread frees nodes, so an id needs no reference count. A node below `oldest` has ended,
 * and any other is still in memory. Nodes and their edges come from one arena. */
#include "scheduler/private.h"

enum {
    FIRST_RING = 256,
    NODE_BYTES_A_WEIGHT = 8 << 10, /* of a node itself, as of a task with very many operands */
    RETIRE_EVERY = 32              /* nodes; soon enough that their memory is still in the cache */
};

/* Memory that nodes hold counts against the window, at one node for so many bytes. The default
 * window then holds 16 MiB for each worker, and at most 256 MiB. */
enum { BYTES_A_WEIGHT_A_WORKER = 4 << 10, MOST_BYTES_A_WEIGHT = 64 << 10 };

struct graph *graph_open(const struct graph_setup *setup, struct error *error) {
    struct graph *graph = memory_lines(sizeof *graph);
    graph->setup = *setup;
    fp_env_get(&graph->fp_env);
    fp_env_freshen(&graph->fp_env);
    graph->failed = setup->dry;
    graph->troubles = setup->dry;
    graph->ids.oldest = graph->ids.next = 1;
    graph->ring = NEW_ARRAY(struct slot, FIRST_RING);
    graph->ring_mask = FIRST_RING - 1;
    deques_create(graph);
    graph->workers = workers_create(setup);
    tsr_status status = workers_start(graph->workers, error);
    if (!status && setup->gpu) graph->gpu_thread = gpu_thread_start(graph, error);
    if (!status && (graph->gpu_thread || !setup->gpu)) return graph;
    graph_stop(graph);
    graph_free(graph);
    return NULL;
}

void graph_stop(struct graph *graph) {
    graph_wait_all(graph);
    if (graph->effects) effects_stop(graph->effects);
    if (graph->gpu_thread) gpu_thread_stop(graph->gpu_thread);
    workers_stop(graph->workers);
}

void graph_free(struct graph *graph) {
    user_code_free_stack();
    workers_free(graph->workers);
    free(graph->deques);
    gpu_thread_free(graph->gpu_thread);
    arena_destroy(&graph->arena);
    VEC_FREE(&graph->awaited_by_host);
    VEC_FREE(&graph->deferred);
    free(graph->ring);
    free(graph);
}

const struct fp_env *graph_fp_env(const struct graph *graph) {
    return &graph->fp_env;
}

static void grow_ring(struct graph *graph) {
    size_t mask = 2 * graph->ring_mask + 1;
    struct slot *ring = NEW_ARRAY(struct slot, mask + 1);
    for (node_id id = graph->ids.oldest; id < graph->ids.next; id++)
        ring[id & mask] = *slot_of(graph, id);
    free(graph->ring);
    graph->ring = ring;
    graph->ring_mask = mask;
}

static bool is_staging(int kind) {
    return kind == NODE_UPLOAD || kind == NODE_DOWNLOAD;
}

/* While such a node waits for its peers, the GPU's thread cannot issue or end other nodes. Even
 * once a collective's kernel is on its queue, any call of the driver may block behind it. But the
 * peers may need an earlier message of this rank before they arrive. Only host nodes send those
 * messages, so this node first waits for the end of every GPU node that a host node is waiting
 * for. */
void node_may_await_peers(struct graph *graph) {
    if (graph->setup.dry) return;
    node_depend(graph, graph->last_to_await_peers);
    graph->last_to_await_peers = graph->ids.next;
    VEC_EACH(id, &graph->awaited_by_host)
        node_await(graph, *id);
    graph->awaited_by_host.count = 0;
}

static void note_awaited_by_host(struct graph *graph, node_id id) {
    node_list *list = &graph->awaited_by_host;
    slot_of(graph, id)->is_awaited_by_host = true;
    if (list->count == list->capacity) {
        size_t kept = 0;
        VEC_EACH(each, list)
            if (*each >= graph->ids.oldest) list->at[kept++] = *each;
        list->count = kept;
    }
    VEC_PUSH(list, id);
}

static bool has_effects_thread(struct graph *graph) {
    if (!atomic_load(&graph->effects)) atomic_store(&graph->effects, effects_start());
    return atomic_load(&graph->effects) != NULL;
}

void *node_create(struct graph *graph, enum node_kind kind, node_fn *run, size_t size) {
    if (graph->setup.dry) kind = NODE_INLINE;
    if (kind == NODE_EFFECT && !has_effects_thread(graph)) kind = NODE_TASK;
    if (graph->ids.next - graph->ids.oldest > graph->ring_mask) grow_ring(graph);
    struct node *node = arena_take(&graph->arena, size, CACHE_LINE, graph->ids.next);
    *node = (struct node){.blockers = BUILDING,
                          .kind = (uint8_t)kind,
                          .age = (uint32_t)graph->ids.next,
                          .run = run,
                          .graph = graph};
    *slot_of(graph, graph->ids.next) = (struct slot){
        .node = node, .weight = 1 + (int)(size / NODE_BYTES_A_WEIGHT), .kind = (uint8_t)kind};
    graph->building = node;
    graph->building_size = size;
    graph->ids.last_followed = 0;
    graph->edge_count = 0;
    if (kind >= NODE_KERNEL) {
        node->on_gpu =
            arena_take(&graph->arena, sizeof *node->on_gpu, sizeof(void *), graph->ids.next);
        *node->on_gpu = (struct gpu_node){.id = graph->ids.next};
        if (kind == NODE_CCL) node_may_await_peers(graph);
    }
    if (graph_is_fenced(graph)) {
        if (graph->open_run) step_run_close(graph);
        node_depend(graph, graph->ids.fence);
    }
    return node;
}

size_t node_model_size(const struct graph *graph) {
    return sizeof(struct node_model) + graph->building_size;
}

void node_model(const struct graph *graph, struct node_model *model) {
    model->size = graph->building_size;
    model->tiny = slot_of(graph, graph->ids.next)->tiny;
    /* The header is not copied whole, because predecessors may be counting down its blockers. */
    const struct node *node = graph->building;
    *model->node = (struct node){.kind = node->kind,
                                 .brief = node->brief,
                                 .worker = node->worker,
                                 .priority = node->priority,
                                 .run = node->run};
    model->sign = node->on_gpu ? node->on_gpu->sign : NULL;
    model->is_small = node->on_gpu && node->on_gpu->is_small;
    memcpy(model->node + 1, node + 1, model->size - sizeof *node);
}

struct node *node_copy(struct graph *graph, const struct node_model *model) {
    const struct node *like = model->node;
    struct node *node = node_create(graph, like->kind, like->run, model->size);
    node->brief = like->brief;
    node->worker = like->worker;
    node->priority = like->priority;
    slot_of(graph, graph->ids.next)->tiny = model->tiny;
    if (node->on_gpu) {
        node->on_gpu->sign = model->sign;
        node->on_gpu->is_small = model->is_small;
    }
    memcpy(node + 1, like + 1, model->size - sizeof *node);
    return node;
}

/* Returns false if the list is closed. Only the thread that closes it races with this one. */
static bool add_edge(struct graph *graph, _Atomic(struct edge *) *list) {
    struct edge *head = atomic_load_explicit(list, memory_order_acquire);
    if (head == &closed_list) return false;
    struct edge *edge = arena_take(&graph->arena, sizeof *edge, sizeof(void *), graph->ids.next);
    struct node *node = graph->building;
    *edge = (struct edge){node, head,
                          node->kind == NODE_TASK && node->brief ? node->worker : NO_WORKER};
    if (!atomic_compare_exchange_strong(list, &head, edge)) return false;
    graph->edge_count++;
    return true;
}

static void await_end(struct graph *graph, node_id id, const struct slot *slot) {
    if (add_edge(graph, &slot->node->successors) && slot->kind >= NODE_KERNEL &&
        !slot->is_awaited_by_host && !graph->building->on_gpu)
        note_awaited_by_host(graph, id);
}

/* Whether the later node need only wait until an earlier GPU node is issued, and can leave the rest
 * to the queues. A copy with pageable memory blocks the GPU's thread, so it is never issued behind
 * unfinished work. */
static bool follows_on_device(int earlier, int later) {
    if (later < NODE_KERNEL || is_staging(later)) return false;
    return !(later == NODE_CCL && is_staging(earlier));
}

static void add_predecessor(struct graph *graph, node_id id, struct node *earlier) {
    struct gpu_node *later = graph->building->on_gpu;
    struct predecessor *link =
        arena_take(&graph->arena, sizeof *link, sizeof(void *), graph->ids.next);
    *link = (struct predecessor){id, later->predecessors};
    later->predecessors = link;
    add_edge(graph, &earlier->on_gpu->followers);
}

void node_depend_on_live(struct graph *graph, node_id earlier) {
    graph->ids.last_followed = earlier;
    if (earlier == graph->ids.next) return;
    struct slot *slot = slot_of(graph, earlier);
    if (slot->last_successor == graph->ids.next) return;
    slot->last_successor = graph->ids.next;
    if (graph->setup.recorder)
        recorder_edge(graph->setup.recorder, (uint32_t)graph->ids.next, (uint32_t)earlier);

    if (slot->kind < NODE_KERNEL)
        add_edge(graph, &slot->node->successors);
    else if (follows_on_device(slot->kind, slot_of(graph, graph->ids.next)->kind))
        add_predecessor(graph, earlier, slot->node);
    else
        await_end(graph, earlier, slot);
}

/* A kernel on more bytes takes longer than its launch. Outside a sequence it does better by itself,
 * where it can overlap freely with other work. */
void node_allow_capture(struct graph *graph, sign_fn *sign, size_t bytes) {
    enum { MOST_BATCHED_BYTES = 48 << 20 };
    if (graph->setup.dry) return;
    graph->building->on_gpu->sign = sign;
    graph->building->on_gpu->is_small = bytes <= MOST_BATCHED_BYTES;
}

void node_trace(struct graph *graph, bool isolated) {
    if (graph->setup.dry) return;
    graph->building->on_gpu->is_traced = true;
    graph->building->on_gpu->is_isolated = isolated;
}

void node_await(struct graph *graph, node_id earlier) {
    if (earlier >= graph->ids.oldest) await_end(graph, earlier, slot_of(graph, earlier));
}

bool node_blocked(const struct graph *graph) {
    return graph->edge_count > 0;
}

void node_weigh(struct graph *graph, size_t bytes) {
    /* A GPU reuses memory in the order of its queues, with no wait for the node's end. */
    int64_t unit =
        graph->building->kind == NODE_KERNEL
            ? MOST_BYTES_A_WEIGHT
            : min64((int64_t)graph->setup.workers * BYTES_A_WEIGHT_A_WORKER, MOST_BYTES_A_WEIGHT);
    /* However heavy nodes are, a few may be in flight. */
    int64_t weight = min64((int64_t)(bytes / (size_t)unit), graph->setup.window / 4);
    slot_of(graph, graph->ids.next)->weight += (int)weight;
}

void node_set_tiny(struct graph *graph, bool tiny) {
    slot_of(graph, graph->ids.next)->tiny = tiny;
}

node_id node_submit(struct graph *graph) {
    struct node *node = graph->building;
    node_id id = graph->ids.next++;
    graph->weight += slot_of(graph, id)->weight;
    if (!slot_of(graph, id)->tiny) graph->last_not_tiny = id;
    if (node->brief)
        graph->last_brief = id;
    else if (node->kind <= NODE_EFFECT)
        graph->last_long_task = id;
    if (node->priority) workers_enable_priorities(graph->workers);
    if (!graph->edge_count || node_unblock(node, BUILDING - graph->edge_count)) node_start(node);
    if (id % RETIRE_EVERY == 0) {
        workers_note_program_active(graph->workers);
        graph_retire(graph);
    }
    return id;
}
