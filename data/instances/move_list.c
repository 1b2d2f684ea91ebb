/* See move_list.h. These nodes carry no poison, so they are not used if failures are isolated. */
#include "data/instances/move_list.h"
#include "data/instances/private.h"

enum { MOST_FOLDED_TOGETHER = 4 << 10 /* bytes in a buffer */ };

/* An address on the GPU is not known until the node runs. */
struct address {
    const struct instance *instance; /* or NULL, for no address */
    int64_t offset;
};

struct list_node {
    struct node node;
    struct label *label;
    int64_t bytes;
    tsr_op op;
    tsr_dtype dtype;
    int size;
    bool in_order;
    size_t count;
    struct list_item {
        struct address to, from, pairs;
        int64_t run_count, run_bytes;
        struct element value;
    } items[];
};

static struct address address_in(const struct span *span) {
    return (struct address){span->instance, instance_offset(span->instance, &span->box)};
}

static void *pointer_to(struct address at) {
    return at.instance ? at.instance->allocation->data + at.offset : NULL;
}

static bool run_move_list(struct node *node, struct queue *queue) {
    const struct list_node *self = (struct list_node *)node;
    struct move_list list = {self->op, self->dtype, self->size, self->in_order, .count = 0};
    struct error error;
    for (size_t i = 0; i < self->count && !graph_failed(node->graph); i++) {
        const struct list_item *item = &self->items[i];
        struct listed_move *move = &list.moves[list.count++];
        *move = (struct listed_move){pointer_to(item->to), pointer_to(item->from),
                                     pointer_to(item->pairs), item->run_count,
                                     .run_bytes = item->run_bytes};
        memcpy(move->value, item->value.bytes, sizeof move->value);
        if (list.count < MOST_LISTED_MOVES && i + 1 < self->count) continue;
        if (queue_move_list(queue, &list, &error)) graph_fail(node->graph, &error);
        list.count = 0;
    }
    return true;
}

static struct digest sign_address(struct digest key, struct address at) {
    return digest_add(digest_add(key, at.instance ? at.instance->serial : 0), (uint64_t)at.offset);
}

static bool sign_list(const struct node *node, struct signature *signature) {
    const struct list_node *self = (const struct list_node *)node;
    struct digest work = digest_add(digest_add(DIGEST_EMPTY, (uintptr_t)run_move_list), self->op);
    for (const struct list_item *item = self->items; item < self->items + self->count; item++) {
        work = sign_address(sign_address(sign_address(work, item->to), item->from), item->pairs);
        work = digest_add(digest_add(work, (uint64_t)item->run_count), (uint64_t)item->run_bytes);
        work = digest_bytes(work, item->value.bytes, sizeof item->value);
    }
    *signature = (struct signature){.work = work};
    return true;
}

struct label *move_list_describe(const struct node *node, struct record *record) {
    const struct list_node *self = (const struct list_node *)node;
    if (node->run != run_move_list) return NULL;
    *record = (struct record){.kind = RECORD_COPY,
                              .detail = self->op ? COPY_FOLD : COPY_PLAIN,
                              .node = node->age,
                              .bytes = self->bytes};
    return self->label;
}

/* Begins a node with room for so many items, which has none yet. */
static struct list_node *list_node_new(const struct store *store, size_t room, tsr_op op) {
    struct list_node *node = node_create(store->memory->graph, NODE_KERNEL, run_move_list,
                                         sizeof *node + room * sizeof *node->items);
    node->label = store->info->label;
    node->bytes = 0;
    node->op = op;
    node->dtype = store->info->dtype;
    node->size = store->info->size;
    node->in_order = false;
    node->count = 0;
    return node;
}

static void add_item(struct list_node *node, struct list_item item) {
    node->items[node->count++] = item;
    if (item.from.instance) node->bytes += item.run_count * item.run_bytes;
}

static void submit(struct memory *memory, const struct list_node *node) {
    memory->counters->gpu_copies++;
    node_allow_capture(memory->graph, sign_list, (size_t)node->bytes);
    memory_submit(memory, NULL);
}

/* ---- Moves by index ---- */

void spans_move_indexed(const struct indexed_move *moves, size_t count, tsr_op op) {
    struct list_node *node = list_node_new(moves->to.store, count, op);
    for (const struct indexed_move *move = moves; move < moves + count; move++) {
        add_item(node, (struct list_item){address_in(&move->to), address_in(&move->from),
                                          address_in(&move->pairs), box_volume(&move->pairs.box),
                                          .run_bytes = move->run_bytes});
        spans_use(&move->from, 1, false);
        spans_use(&move->pairs, 1, false);
    }
    for (const struct indexed_move *move = moves; move < moves + count; move++)
        spans_use(&move->to, 1, true);
    submit(moves->to.store->memory, node);
}

/* Tasks go on to use the new instance, since it is valid and the largest. */
struct span store_bind_across(struct store *store, const struct box *box) {
    if (store_find(store, box, PLACE_GPU)) return store_bind(store, box, PLACE_GPU);
    struct box wide = *box;
    double held = store_bytes(store, box);
    store_instances(store, box, &store->memory->instances);
    VEC_EACH(each, &store->memory->instances) {
        const struct instance *instance = *each;
        if (instance->place != PLACE_GPU || !instance->plain || !instance->had_task ||
            !instance_may_go(instance))
            continue;
        wide = box_hull(&wide, &instance->box);
        held += store_bytes(store, &instance->box);
    }
    double bytes = store_bytes(store, &wide);
    if (bytes <= held && place_has_room(store->memory, PLACE_GPU, bytes)) {
        struct span span = store_bind(store, &wide, PLACE_GPU);
        span_fetch(&span);
    }
    return store_bind(store, box, PLACE_GPU);
}

/* ---- The buffers of a reduction ---- */

bool buffers_fold_together(const struct store *store, const struct box *box, tsr_op op) {
    const struct field_info *info = store->info;
    return store_bytes(store, box) <= MOST_FOLDED_TOGETHER && !store->memory->poisons &&
           op_is_on_gpu(store->memory, op) && (size_t)info->size <= sizeof(struct element) &&
           !dtype_is_complex(info->dtype);
}

static bool bind_in_one_piece(struct store *store, const struct box *box, struct span *span) {
    *span = (struct span){store, store_bind_valid(store, box, PLACE_GPU), *box, NULL};
    return span->instance && spans_are_in_a_row(span, 1);
}

bool stores_fold_together(struct store *to, struct store *const *buffers, size_t count,
                          const struct box *box, tsr_op op) {
    struct memory *memory = to->memory;
    struct span parts[BRANCHES];
    if (count < 2 || count > BRANCHES || !buffers_fold_together(to, box, op)) return false;
    memory_unprotect(memory);
    for (size_t b = 0; b < count; b++)
        if (!bind_in_one_piece(buffers[b], box, &parts[b])) return false;
    struct span sum = store_bind(to, box, PLACE_GPU);
    if (!spans_are_in_a_row(&sum, 1)) return false;

    struct list_item whole = {address_in(&sum), .run_count = 1,
                              .run_bytes = (int64_t)span_size(&sum)};
    bool is_constant = store_is_constant(to, box, &whole.value);
    if (!is_constant) span_fetch(&sum);
    struct list_node *node = list_node_new(to, is_constant + 2 * count, op);
    node->in_order = true;
    if (is_constant) add_item(node, whole);
    struct element identity = operator_identity(memory, op, to->info->dtype);
    for (const struct span *part = parts; part < parts + count; part++) {
        add_item(node, (struct list_item){whole.to, address_in(part), .run_count = 1,
                                          .run_bytes = whole.run_bytes});
        add_item(node, (struct list_item){address_in(part), .run_count = 1,
                                          .run_bytes = whole.run_bytes, .value = identity});
        store_fill(part->store, box, identity);
        span_refresh(part);
    }
    span_write(&sum);
    submit(memory, node);
    return true;
}
