/* Making and freeing instances. */
#include "data/instances/mapped.h"
#include "data/instances/poison.h"
#include "data/instances/private.h"

#include <inttypes.h>
#include <stdio.h>

enum { GPU_ALIGNMENT = 256 };

/* No machine has this many bytes, and sums of sizes up to it do not overflow. */
#define MOST_COUNTED (INT64_C(1) << 48)

struct instance_node {
    struct node node;
    struct memory *memory;
    struct instance *instance;     /* to free */
    struct allocation *allocation; /* to allocate or free */
    const struct field_info *info;
    tsr_site site; /* of the call that needs it */
};

void memory_record(const struct memory *memory, enum place place, int64_t bytes) {
    if (!memory->recorder) return;
    struct record record = {.kind = RECORD_MEMORY, .detail = place == PLACE_GPU};
    record.start = clock_ns();
    record.bytes = bytes;
    recorder_add(memory->recorder, &record);
}

void memory_account(struct memory *memory, int64_t bytes) {
    int64_t now =
        atomic_fetch_add_explicit(&memory->host_in_use, bytes, memory_order_relaxed) + bytes;
    memory_record(memory, PLACE_HOST, now);
    int64_t peak = atomic_load_explicit(&memory->host_peak, memory_order_relaxed);
    while (now > peak && !atomic_compare_exchange_weak(&memory->host_peak, &peak, now)) {
    }
}

struct digest instance_sign(struct digest key, const struct instance *instance,
                            const struct box *box) {
    key = digest_add(key, instance ? instance->serial : 0);
    for (int d = 0; d < (instance ? instance->shape.dims : TSR_MAX_DIMS); d++)
        key = digest_add(digest_add(key, (uint64_t)box->lo[d]), (uint64_t)box->hi[d]);
    return key;
}

/* Also sets the allocation's size. */
static struct instance *add_member(struct allocation *allocation, struct store *store,
                                   const struct box *box, const struct layout *layout) {
    struct instance *instance = NEW(struct instance);
    instance->box = *box;
    instance->allocation = allocation;
    instance->serial = memory_new_serial(store->memory);
    instance->place = allocation->place;
    instance->store = store;
    instance->next_member = allocation->members;
    allocation->members = instance;

    tsr_view *shape = &instance->shape;
    memcpy(shape->lo, box->lo, sizeof shape->lo);
    memcpy(shape->hi, box->hi, sizeof shape->hi);
    shape->dims = store->frame.dims;
    shape->dtype = store->info->dtype;
    shape->element_size = store->info->size;
    allocation->size = layout_arrange(layout, shape);
    instance->plain = shape->order == TSR_ROW_MAJOR && !layout->record;
    return instance;
}

static void add_to_store(struct instance *instance, node_id allocator, const struct box *asked,
                         int64_t bytes) {
    struct store *store = instance->store;
    store_add_instance(instance, allocator);
    reclaim_enter(instance, asked, bytes);
    VEC_PUSH(&store->fresh, instance);
    instance->fresh_at = store->fresh.count;
    store_consolidate_later(store);
}

static void fail_to_allocate(const struct memory *memory, const struct allocation *allocation,
                             const struct field_info *info, tsr_site site, struct error *cause) {
    error_prefix(
        cause, "rank %d cannot allocate %zu bytes of %s memory for region \"%s\": ", memory->rank,
        allocation->size, allocation->place == PLACE_GPU ? "GPU" : "host", info->region_name);
    error_locate(cause, site);
    graph_fail(memory->graph, cause);
}

/* Tells the launcher how much memory this rank has asked for. Linux overcommits memory, and may
 * later kill the process that uses it. */
static void note_demand(struct memory *memory, size_t size, const struct field_info *info) {
    enum { WORTH_NOTING = 16 << 20 };
    int64_t demand = atomic_load_explicit(&memory->host_in_use, memory_order_relaxed);
    if (demand < memory->host_noted + WORTH_NOTING) return;
    memory->host_noted = demand;
    char text[ERROR_TEXT];
    snprintf(text, sizeof text,
             "%" PRId64 " bytes of host memory, the last %zu for region \"%s\"%s", demand, size,
             info->region_name, site_text(*memory->site).text);
    job_note_memory_request(memory->job, text);
}

/* Small arrays are aligned by hand. glibc's aligned_alloc frees a scrap on each side of an array,
 * and those scraps then keep freed arrays from merging, so arrays that keep growing never fit. */
static void host_allocate(struct memory *memory, struct allocation *allocation) {
    size_t size = allocation->size, alignment = allocation->alignment;
    allocation->raw = size < MAPPED_FROM ? malloc(round_up(size, alignment) + alignment - 1)
                                         : pages_take(&memory->pages, size, alignment);
    allocation->data = (char *)round_up((uintptr_t)allocation->raw, alignment);
}

static bool run_gpu_allocate(struct node *node, struct queue *queue) {
    struct instance_node *self = (struct instance_node *)node;
    struct allocation *allocation = self->allocation;
    size_t slack = allocation->alignment - GPU_ALIGNMENT;
    struct error error;
    if (graph_failed(node->graph)) return true;
    if (queue_allocate(queue, allocation->size + slack, &allocation->raw, &error))
        fail_to_allocate(self->memory, allocation, self->info, self->site, &error);
    else
        allocation->data =
            (char *)allocation->raw + (-(uintptr_t)allocation->raw & (allocation->alignment - 1));
    return true;
}

/* Returns the node that the allocation's users must follow. If allocating fails, later nodes
 * skip their work, so nothing touches the missing memory. */
static node_id allocate(struct memory *memory, struct allocation *allocation,
                        const struct field_info *info) {
    bool is_too_large = allocation->size == SIZE_MAX;
    if (!is_too_large && allocation->place == PLACE_GPU) {
        budget_make_room(memory, allocation);
        struct instance_node *node =
            NODE_NEW(memory->graph, struct instance_node, NODE_KERNEL, run_gpu_allocate);
        node->memory = memory;
        node->allocation = allocation;
        node->info = info;
        node->site = *memory->site;
        budget_enter(memory, allocation);
        return node_submit(memory->graph);
    }
    if (!is_too_large && !memory->dry && !allocation->is_mapped) host_allocate(memory, allocation);
    if (allocation->raw || (memory->dry && !is_too_large)) {
        memory_account(memory, (int64_t)allocation->size);
        note_demand(memory, allocation->size, info);
    } else {
        fail_to_allocate(memory, allocation, info, *memory->site,
                         &(struct error){TSR_ERROR_MEMORY, "out of memory"});
        allocation->attached = true; /* there is nothing to free, or to count */
    }
    return 0;
}

/* Shifts an instance whose rows are whole cache lines, if it was made for a box with a narrow halo
 * round an aligned one. Tasks' rows then start on a cache line, which makes a stencil over small
 * patches a tenth faster. */
static void align_within_halo(struct instance *instance, const struct box *asked) {
    enum { WIDEST_HALO = 2 };
    const tsr_view *shape = &instance->shape;
    int last = shape->dims - 1;
    if (!last || !instance->plain || instance->allocation->size > MOST_COUNTED ||
        CACHE_LINE % shape->element_size ||
        shape->stride[last - 1] * shape->element_size % CACHE_LINE)
        return;
    int64_t mask = CACHE_LINE / shape->element_size - 1;
    int64_t halo = -asked->lo[last] & mask;
    if (!halo || halo > WIDEST_HALO || (asked->hi[last] & mask) > halo) return;
    instance->offset = (size_t)((shape->lo[last] & mask) * shape->element_size);
    instance->allocation->size += instance->offset;
}

void instances_create(struct span *spans, int count, enum place place, const struct layout *layout,
                      const struct box *asked) {
    struct memory *memory = spans->store->memory;
    struct allocation *allocation = NEW(struct allocation);
    allocation->place = place;
    allocation->alignment =
        (size_t)max64(layout->alignment, place == PLACE_GPU ? GPU_ALIGNMENT : CACHE_LINE);

    int sizes[TSR_MAX_FIELDS];
    int offsets[TSR_MAX_FIELDS] = {0};
    struct layout chosen = *layout;
    for (int f = 0; f < count; f++)
        sizes[f] = spans[f].store->info->size;
    if (count > 1) chosen.record = layout_interleave(sizes, count, offsets);
    if (spans->store->frame.dims == 1 && chosen.orders & TSR_COLUMN_MAJOR)
        chosen.orders = TSR_ROW_MAJOR;
    for (int f = 0; f < count; f++) {
        spans[f].instance = add_member(allocation, spans[f].store, &spans->box, &chosen);
        spans[f].instance->offset = (size_t)offsets[f];
        spans[f].instance->siblings = siblings_key(spans, count);
    }

    if (place == PLACE_HOST && !layout->alignment) align_within_halo(spans->instance, asked);

    int64_t bytes = allocation->size > MOST_COUNTED ? MOST_COUNTED : (int64_t)allocation->size;
    reclaim_make_room(spans->store, place, bytes);
    if (place == PLACE_HOST && spans->store->reclaim.was_last_on_gpu)
        mapped_take(memory, allocation);
    node_id allocator = allocate(memory, allocation, spans->store->info);
    for (int f = 0; f < count; f++)
        add_to_store(spans[f].instance, allocator, asked, bytes / count);
}

static bool run_free(struct node *node, struct queue *queue) {
    struct instance_node *self = (struct instance_node *)node;
    struct allocation *allocation = self->allocation;
    poison_set(self->memory, self->instance, &self->instance->box, NULL);
    free(self->instance);
    if (!allocation) return true;

    if (allocation->raw && allocation->place == PLACE_GPU) {
        mover_release(&(struct mover){self->memory, queue}, allocation->raw, 0);
    } else if (allocation->raw) {
        memory_account(self->memory, -(int64_t)allocation->size);
        if (allocation->is_pinned) {
            graph_drain_gpu(node->graph);
            device_unpin(self->memory->gpu, allocation->raw, allocation->size);
        }
        if (allocation->is_mapped)
            mapped_give_back(self->memory, allocation);
        else if (allocation->size >= MAPPED_FROM)
            pages_set_aside(&self->memory->pages, allocation->raw, allocation->size);
        else
            free(allocation->raw);
    } else if (self->memory->dry && allocation->place == PLACE_HOST && !allocation->attached) {
        memory_account(self->memory, -(int64_t)allocation->size);
    }
    free(allocation);
    return true;
}

node_id instance_retire(struct instance *instance) {
    struct store *store = instance->store;
    struct memory *memory = store->memory;
    struct allocation *allocation = instance->allocation;
    struct instance **link = &allocation->members;
    while (*link != instance)
        link = &(*link)->next_member;
    *link = instance->next_member;
    if (instance->fresh_at) store->fresh.at[instance->fresh_at - 1] = NULL;
    reclaim_leave(instance);
    memory->gpu_retirements += instance->place == PLACE_GPU || allocation->is_mapped;

    enum node_kind kind = instance->place == PLACE_GPU ? NODE_KERNEL : NODE_INLINE;
    if (allocation->may_pin)
        kind = NODE_DOWNLOAD; /* on the GPU's thread, once its users have ended */
    struct instance_node *node = NODE_NEW(memory->graph, struct instance_node, kind, run_free);
    node->memory = memory;
    node->instance = instance;
    node->allocation = allocation->members ? NULL : allocation;
    store_remove_instance(instance);
    node_depend(memory->graph, allocation->last_leaver);
    allocation->last_leaver = node_current(memory->graph);

    if (node->allocation && !allocation->attached) {
        node_weigh(memory->graph, allocation->size);
        if (allocation->place == PLACE_GPU) budget_leave(memory, allocation);
    }
    return node_submit(memory->graph);
}

struct instance *store_attach(struct store *store, const struct box *box,
                              const struct buffer *buffer) {
    struct allocation *allocation = NEW(struct allocation);
    uintptr_t address = (uintptr_t)buffer->data;
    *allocation = (struct allocation){.data = buffer->data,
                                      .alignment = address & -address,
                                      .place = buffer->place,
                                      .attached = true,
                                      .read_only = buffer->read_only};
    struct instance *instance = add_member(allocation, store, box, &PLAIN_LAYOUT);
    layout_adopt(&instance->shape, buffer->strides);
    instance->plain = instance->shape.order == TSR_ROW_MAJOR;
    add_to_store(instance, 0, box, 0);
    return instance;
}

node_id store_detach(struct store *store, struct instance *instance, bool keep) {
    if (store->read_target == instance) store->read_target = NULL;
    if (keep) instance_save(instance, PLACE_HOST);
    return instance_retire(instance);
}
