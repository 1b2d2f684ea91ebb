/* Scratch memory for nodes on the GPU. A node that is issued by itself allocates it on its queue. A
 * command graph cannot allocate, so its steps get parts of a block that lasts as long as it does.
 * How much a step needs is known from the node's earlier runs.
 *
 * Steps that follow each other share a slot of the block. Command graphs run one after another, so
 * they all share the block. One that needs more makes a larger block for itself and later ones. */
#include "scheduler/gpu_thread.h"

enum { SLOTS = 8 /* steps with scratch memory that may run at once */ };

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

struct slot_use {
    int last; /* step; or -1 */
    size_t size, offset;
};

/* Prefers a slot whose last step has ended by then anyway, and then the one used longest ago. */
static int choose_slot(const struct slot_use *slots, step_set ancestors) {
    int oldest = 0;
    for (int s = 0; s < SLOTS; s++) {
        if (slots[s].last >= 0 && ancestors >> slots[s].last & 1) return s;
        if (slots[s].last < slots[oldest].last) oldest = s;
    }
    return oldest;
}

/* Returns the size of the block. */
static size_t lay_out(struct scratch_range *ranges, const uint8_t *classes, step_set *after,
                      int count) {
    struct slot_use slots[SLOTS];
    for (int s = 0; s < SLOTS; s++)
        slots[s] = (struct slot_use){.last = -1};
    step_set ancestors[MOST_STEPS];
    int slot_of_step[MOST_STEPS] = {0};
    for (int step = 0; step < count; step++) {
        ancestors[step] = after[step];
        for (int earlier = 0; earlier < step; earlier++)
            if (after[step] >> earlier & 1) ancestors[step] |= ancestors[earlier];
        if (!classes[step]) continue;

        struct slot_use *slot = &slots[slot_of_step[step] = choose_slot(slots, ancestors[step])];
        if (slot->last >= 0) {
            after[step] |= (step_set)1 << slot->last;
            ancestors[step] |= after[step] | ancestors[slot->last];
        }
        slot->last = step;
        ranges[step].size = (size_t)1 << classes[step];
        if (ranges[step].size > slot->size) slot->size = ranges[step].size;
    }
    size_t total = 0;
    for (int s = 0; s < SLOTS; total += slots[s++].size)
        slots[s].offset = total;
    for (int step = 0; step < count; step++)
        ranges[step].offset = slots[slot_of_step[step]].offset;
    return total;
}

bool graph_scratch_create(struct graph_scratch *scratch, struct dispatcher *dispatcher,
                          struct scratch_block **newest, const uint8_t *classes, step_set *after,
                          int count) {
    *scratch = (struct graph_scratch){0};
    int first = 0;
    while (first < count && !classes[first])
        first++;
    if (first == count) return true;

    struct scratch_range *ranges = NEW_ARRAY(struct scratch_range, (size_t)count);
    size_t size = lay_out(ranges, classes, after, count);
    if (!*newest || (*newest)->size < size) {
        void *data;
        size = (size_t)1 << scratch_class(size);
        if (queue_allocate(dispatcher_graph_queue(dispatcher), size, &data, &(struct error){0})) {
            free(ranges);
            return false;
        }
        *newest = memory_clone(&(struct scratch_block){data, size, 0}, sizeof **newest);
    }
    (*newest)->references++;
    *scratch = (struct graph_scratch){*newest, ranges};
    return true;
}

void graph_scratch_destroy(struct graph_scratch *scratch, struct dispatcher *dispatcher,
                           struct scratch_block **newest) {
    struct scratch_block *block = scratch->block;
    free(scratch->steps);
    if (!block || --block->references) return;
    dispatcher_ok(dispatcher, queue_release(dispatcher_graph_queue(dispatcher), block->data,
                                            block->size, &dispatcher->error));
    if (*newest == block) *newest = NULL;
    free(block);
}

void graph_scratch_offer(const struct graph_scratch *scratch, struct dispatcher *dispatcher,
                         int step) {
    const struct scratch_block *block = scratch->block;
    dispatcher->scratch.next = block ? block->data + scratch->steps[step].offset : NULL;
    dispatcher->scratch.room = block ? scratch->steps[step].size : 0;
}
