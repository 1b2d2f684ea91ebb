/* Making and freeing instances. */
#include "runtime/memory/private.h"

#include <sys/mman.h>

/* From this size on, memory is mapped, so that freeing it surely gives it back to the system. */
enum { MAPPED_FROM = 1 << 20 };

struct instance_node {
    struct node node;
    struct memory *memory;
    struct instance *instance;
    char name[]; /* of the region, for a node that allocates */
};

/* Rows are aligned for vector loads and TMA, where that wastes under a tenth. */
static size_t padded_row(size_t bytes) {
    if (bytes >= 2048) return round_up(bytes, 128);
    return bytes >= 160 ? round_up(bytes, 16) : bytes;
}

static struct instance *lay_out(const struct store *store, const struct box *box, bool padded) {
    struct instance *instance = NEW(struct instance);
    instance->box = *box;
    instance->dtype = store->dtype;
    instance->size = tsr_dtype_size(store->dtype);
    for (int d = TSR_MAX_DIMS - 1; d >= 0; d--) {
        if (padded && d == store->map.dims - 2) instance->size = padded_row(instance->size);
        instance->block.stride[d] = (int64_t)instance->size;
        instance->size *= (size_t)(box->hi[d] - box->lo[d]);
    }
    return instance;
}

static void enrol(struct store *store, struct instance *instance, node_id allocator) {
    cell_list *cells = store_carve(store, &instance->box);
    VEC_EACH(cell, cells) {
        VEC_PUSH(&((struct store_cell *)*cell)->holdings,
                 (struct holding){.instance = instance, .writer = allocator});
    }
}

static void fail_to_allocate(const struct memory *memory, const struct instance *instance,
                             const char *name, struct error *cause) {
    error_prefix(cause,
                 "rank %d cannot allocate %zu bytes of %s memory for region \"%s\": ", memory->rank,
                 instance->size, instance->place == PLACE_GPU ? "GPU" : "host", name);
    graph_fail(memory->graph, cause);
}

static void *host_allocate(size_t size) {
    if (size < MAPPED_FROM) return aligned_alloc(CACHE_LINE, round_up(size, CACHE_LINE));
    void *data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED) return NULL;
    madvise(data, size, MADV_HUGEPAGE);
    return data;
}

static bool run_gpu_allocate(struct node *node, gpu_stream stream) {
    struct instance_node *self = (struct instance_node *)node;
    struct error error;
    void *data = NULL;
    if (graph_failed(node->graph)) return true;
    if (gpu_allocate(self->memory->gpu, stream, self->instance->size, &data, &error))
        fail_to_allocate(self->memory, self->instance, self->name, &error);
    self->instance->block.data = data;
    return true;
}

struct instance *instance_create(struct store *store, const struct box *box, enum place place) {
    struct memory *memory = store->memory;
    struct instance *instance = lay_out(store, box, true);
    node_id allocator = 0;
    instance->place = place;

    if (place == PLACE_GPU) {
        size_t name_size = strlen(store->name) + 1;
        struct instance_node *node =
            node_create(memory->graph, NODE_KERNEL, run_gpu_allocate, sizeof *node + name_size);
        node->memory = memory;
        node->instance = instance;
        memcpy(node->name, store->name, name_size);
        allocator = node_submit(memory->graph);
    } else if (!(instance->block.data = host_allocate(instance->size))) {
        /* From here on nodes skip their work, so nothing touches the missing memory. */
        struct error error = {TSR_ERROR_MEMORY, "out of memory"};
        fail_to_allocate(memory, instance, store->name, &error);
    }
    enrol(store, instance, allocator);
    VEC_PUSH(&store->fresh, instance);
    store_unsettle(store);
    return instance;
}

static bool run_free(struct node *node, gpu_stream stream) {
    struct instance_node *self = (struct instance_node *)node;
    struct instance *instance = self->instance;
    void *data = instance->attached ? NULL : instance->block.data;
    if (data && instance->place == PLACE_GPU)
        mover_release(&(struct mover){node->graph, self->memory->gpu, stream}, data);
    else if (data && instance->size >= MAPPED_FROM)
        munmap(data, instance->size);
    else
        free(data);
    free(instance);
    return true;
}

node_id instance_retire(struct store *store, struct instance *instance) {
    struct graph *graph = store->memory->graph;
    enum node_kind kind = instance->place == PLACE_GPU ? NODE_KERNEL : NODE_INLINE;
    struct instance_node *node = NODE_NEW(graph, struct instance_node, kind, run_free);
    node->memory = store->memory;
    node->instance = instance;
    span_refresh(&(struct span){store, instance, instance->box}); /* follows all its users */

    cell_list *cells = store_carve(store, &instance->box);
    VEC_EACH(found, cells) {
        __auto_type holdings = &((struct store_cell *)*found)->holdings;
        struct holding *holding = cell_holding(*found, instance);
        free(holding->readers.at);
        holdings->count--;
        memmove(holding, holding + 1,
                (size_t)(holdings->at + holdings->count - holding) * sizeof *holding);
    }
    if (!instance->attached) node_weigh(graph, instance->size);
    return node_submit(graph);
}

struct span store_attach(struct store *store, const struct box *box, void *data) {
    store->attached = lay_out(store, box, false);
    store->attached->attached = true;
    store->attached->block.data = data;
    enrol(store, store->attached, 0);
    return (struct span){store, store->attached, *box};
}

void store_detach(struct store *store) {
    struct box box = store->attached->box;
    node_id last_user = instance_retire(store, store->attached);
    store->attached = NULL;

    /* The rank does not count as holding such cells, so their value is never looked at. */
    cell_list *cells = store_carve(store, &box);
    VEC_EACH(found, cells) {
        struct store_cell *cell = (struct store_cell *)*found;
        bool kept = false;
        VEC_EACH(holding, &cell->holdings)
            kept |= holding->valid;
        cell->blank |= !kept;
    }
    graph_wait(store->memory->graph, last_user);
}
