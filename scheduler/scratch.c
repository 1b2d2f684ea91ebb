/* Scratch memory for nodes on the GPU. A node that is issued by itself allocates it on its queue. A
 * command graph cannot allocate, so its commands get parts of a block that lasts as long as it
 * does. How much a command needs is known from the node's earlier runs.
 *
 * The commands of a branch share one part of the block. Command graphs run one after another, so
 * they all share the block. One that needs more makes a larger block for itself and later ones. */
#include "scheduler/gpu_thread.h"

struct scratch_block {
    char *data;
    size_t size;
    int references;
};

tsr_status graph_take_scratch(struct queue *queue, size_t size, void **data, struct error *error) {
    struct scratch_use *use = &own_dispatcher->scratch;
    if (!graph_is_capturing()) {
        tsr_status status = queue_allocate(queue, size, data, error);
        use->allocations++;
        use->bytes += status ? 0 : round_up(size, GPU_MEMORY_ALIGNMENT);
        return status;
    }
    *data = size <= use->room ? use->next : NULL;
    if (!*data) return error_set(error, TSR_ERROR_MEMORY, "a graph cannot allocate");
    use->next += round_up(size, GPU_MEMORY_ALIGNMENT);
    use->room -= round_up(size, GPU_MEMORY_ALIGNMENT);
    return TSR_OK;
}

uint8_t scratch_class(uint64_t bytes) {
    return bytes ? (uint8_t)(64 - __builtin_clzll(bytes - 1)) : 0;
}

bool graph_scratch_create(struct graph_scratch *scratch, struct dispatcher *dispatcher,
                          struct scratch_block **newest, const size_t sizes[BRANCHES]) {
    *scratch = (struct graph_scratch){0};
    for (int b = 0; b < BRANCHES; b++)
        scratch->starts[b + 1] = scratch->starts[b] + sizes[b];
    size_t size = scratch->starts[BRANCHES];
    if (!size) return true;

    if (!*newest || (*newest)->size < size) {
        void *data;
        size = (size_t)1 << scratch_class(size);
        if (queue_allocate(dispatcher_graph_queue(dispatcher), size, &data, &(struct error){0}))
            return false;
        *newest = memory_clone(&(struct scratch_block){data, size, 0}, sizeof **newest);
    }
    scratch->block = *newest;
    scratch->block->references++;
    return true;
}

void graph_scratch_destroy(struct graph_scratch *scratch, struct dispatcher *dispatcher,
                           struct scratch_block **newest) {
    struct scratch_block *block = scratch->block;
    if (!block || --block->references) return;
    dispatcher_ok(dispatcher, queue_release(dispatcher_graph_queue(dispatcher), block->data,
                                            block->size, &dispatcher->error));
    if (*newest == block) *newest = NULL;
    free(block);
}

void graph_scratch_offer(const struct graph_scratch *scratch, struct dispatcher *dispatcher,
                         int branch) {
    const struct scratch_block *block = scratch->block;
    dispatcher->scratch.next = block ? block->data + scratch->starts[branch] : NULL;
    dispatcher->scratch.room = scratch->starts[branch + 1] - scratch->starts[branch];
}
