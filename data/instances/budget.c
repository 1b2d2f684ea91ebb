/* Keeps the GPU's instances within a budget, by evicting the least recently used.
 *
 * Memory is accounted for in program order, and nothing here blocks: the node that allocates is
 * made to follow the nodes that free room for it. Allocations that are protected for the current
 * node are never evicted, even if the budget is then exceeded. Whether a task fits at all is
 * checked before its pieces are bound. */
#include "data/instances/private.h"

static void unlist(struct memory *memory, struct allocation *allocation) {
    *(allocation->older ? &allocation->older->newer : &memory->oldest) = allocation->newer;
    *(allocation->newer ? &allocation->newer->older : &memory->newest) = allocation->older;
}

static void list_as_newest(struct memory *memory, struct allocation *allocation) {
    allocation->older = memory->newest;
    allocation->newer = NULL;
    allocation->used_at = memory->epoch;
    *(memory->newest ? &memory->newest->newer : &memory->oldest) = allocation;
    memory->newest = allocation;
}

void budget_protect(struct memory *memory, struct allocation *allocation) {
    if (allocation->attached) return;
    unlist(memory, allocation);
    list_as_newest(memory, allocation);
}

void budget_evict_first(struct memory *memory, struct allocation *allocation) {
    unlist(memory, allocation);
    allocation->older = NULL;
    allocation->newer = memory->oldest;
    allocation->used_at = memory->epoch - 1;
    *(memory->oldest ? &memory->oldest->older : &memory->newest) = allocation;
    memory->oldest = allocation;
}

void instance_evict(struct instance *instance) {
    struct allocation *allocation = instance->allocation;
    instance->store->memory->counters->evictions++;
    /* Saving may convert on the GPU, which may evict in turn. It must not evict this allocation. */
    budget_protect(instance->store->memory, allocation);
    for (struct instance *member = allocation->members, *next; member; member = next) {
        next = member->next_member;
        instance_save(member, PLACE_HOST);
        instance_retire(member);
    }
}

void budget_make_room(struct memory *memory, const struct allocation *allocation) {
    while (memory->gpu_in_use + (int64_t)allocation->size > memory->gpu_budget && memory->oldest &&
           memory->oldest->used_at != memory->epoch) {
        if (memory->oldest->leased)
            budget_protect(memory, memory->oldest);
        else
            instance_evict(memory->oldest->members);
    }
}

void budget_enter(struct memory *memory, struct allocation *allocation) {
    struct graph *graph = memory->graph;
    list_as_newest(memory, allocation);
    memory->gpu_in_use += (int64_t)allocation->size;
    memory_record(memory, PLACE_GPU, memory->gpu_in_use);
    memory->counters->peak_gpu_memory =
        max64(memory->counters->peak_gpu_memory, memory->gpu_in_use);

    node_depend(graph, memory->last_to_wait);
    size_t kept = 0;
    VEC_EACH(freeing, &memory->freeings) {
        bool needed = memory->gpu_in_use + memory->gpu_being_freed > memory->gpu_budget;
        if (!needed && freeing->node >= graph_oldest(graph)) {
            memory->freeings.at[kept++] = *freeing;
            continue;
        }
        node_await(graph, freeing->node);
        if (needed) memory->last_to_wait = node_current(graph);
        memory->gpu_being_freed -= freeing->size;
    }
    memory->freeings.count = kept;
}

void budget_leave(struct memory *memory, struct allocation *allocation) {
    unlist(memory, allocation);
    memory->gpu_in_use -= (int64_t)allocation->size;
    memory_record(memory, PLACE_GPU, memory->gpu_in_use);
    memory->gpu_being_freed += (int64_t)allocation->size;
    VEC_PUSH(&memory->freeings,
             (struct freeing){node_current(memory->graph), (int64_t)allocation->size});
}
