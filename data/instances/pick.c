/* Moves a few runs of elements between a dense buffer and whichever instances hold them. The usual
 * way to reach a sparse piece is through one host instance of its bounds, which for a thousand rows
 * of a large table would be a copy of the table. */
#include "data/instances/poison.h"
#include "data/instances/private.h"

/* What one run costs, as the bytes of a plain copy that would take as long. */
enum { RUN_ON_HOST = 256, RUN_IN_NEW_INSTANCE = 8 << 10, RUN_ON_GPU = 64 << 10 };
enum { SAMPLED_RUNS = 16, LEAST_COST = 4 << 10, INLINE_PARTS = 64 };

struct pick_part {
    struct instance *instance;
    int64_t offset;           /* in that instance's allocation, in bytes */
    int64_t position, length; /* in the buffer, in elements */
};

struct pick_node {
    struct node node;
    struct memory *memory;
    struct instance *buffer;
    bool puts;
    tsr_op op;
    VEC(struct pick_part) parts;
};

static int64_t count_elements(const struct pick *pick) {
    int64_t count = 0;
    for (size_t l = 0; l < pick->count; l++)
        count += pick->lists[l]->count;
    return count;
}

static int64_t count_runs(const struct pick *pick) {
    int64_t count = 0;
    for (size_t l = 0; l < pick->count; l++)
        count += (int64_t)pick->lists[l]->runs.count;
    return count;
}

/* ---- Costs ---- */

double pick_least_cost(const struct pick *pick) {
    return LEAST_COST + 2 * (double)count_elements(pick) * pick->store->info->size +
           (double)count_runs(pick) * RUN_ON_HOST;
}

/* A write leaves only one copy, so it goes to the place where the store was last used. */
double pick_choose_place(struct pick *pick, bool puts, tsr_op op) {
    source_list *parts = &pick->store->memory->spare_sources;
    int64_t runs = count_runs(pick);
    int64_t step = runs / SAMPLED_RUNS + 1;
    int64_t next = 0;
    double in_place[2] = {0};
    double sampled = 0;
    double elsewhere = 0;
    for (size_t l = 0; l < pick->count; l++) {
        const struct index_list *list = pick->lists[l];
        for (; next < (int64_t)list->runs.count; next += step) {
            sampled++;
            struct box box = frame_run_box(&list->frame, list->runs.at[next]);
            store_written_parts(pick->store, &box, puts && pick->store->reclaim.was_last_on_gpu,
                                parts);
            if (parts->count && parts->at->instance->plain)
                in_place[parts->at->instance->place]++;
            else
                elsewhere += parts->count || puts;
        }
        next -= (int64_t)list->runs.count;
    }
    bool on_gpu =
        in_place[PLACE_GPU] > in_place[PLACE_HOST] && op_is_on_gpu(pick->store->memory, op);
    pick->place = on_gpu ? PLACE_GPU : PLACE_HOST;
    double extra = on_gpu ? sampled * RUN_ON_GPU
                          : in_place[PLACE_GPU] * RUN_ON_GPU + elsewhere * RUN_IN_NEW_INSTANCE;
    return pick_least_cost(pick) + (double)runs * extra / sampled;
}

double store_fetch_cost(struct store *store, const struct box *box) {
    struct instance *instance = store_find(store, box, PLACE_HOST);
    if (!instance) return store_bytes(store, box);
    if (instance_is_valid(instance, box)) return 0;
    int64_t invalid = box_volume(&instance->box) - instance_valid_count(instance);
    return (double)min64(invalid, box_volume(box)) * store->info->size;
}

/* ---- The node ---- */

static void move_poison(const struct pick_node *self, const struct pick_part *part) {
    const tsr_view *shape = &part->instance->shape;
    struct span in_buffer = {.instance = self->buffer,
                             .box = {{part->position}, {part->position + part->length, 1, 1, 1}}};
    struct span in_store = {.instance = part->instance, .box = part->instance->box};
    int64_t rest = (part->offset - (int64_t)part->instance->offset) / shape->element_size;
    for (int d = 0; d < shape->dims; rest %= shape->stride[d++]) {
        in_store.box.lo[d] += rest / shape->stride[d];
        in_store.box.hi[d] = in_store.box.lo[d] + (d == shape->dims - 1 ? part->length : 1);
    }
    poison_move_run(self->memory, self->puts ? &in_store : &in_buffer,
                    self->puts ? &in_buffer : &in_store, !self->op);
}

static bool run_pick(struct node *node, struct queue *queue) {
    struct pick_node *self = (struct pick_node *)node;
    const struct mover mover = {self->memory, queue};
    struct side in_buffer = {.view = self->buffer->shape};
    struct side in_store = in_buffer;
    for (size_t p = 0; p < self->parts.count && !graph_failed(node->graph); p++) {
        const struct pick_part *part = &self->parts.at[p];
        in_buffer.view.data =
            self->buffer->allocation->data + part->position * in_buffer.view.element_size;
        in_store.view.data = part->instance->allocation->data + part->offset;
        in_buffer.view.hi[0] = in_store.view.hi[0] = part->length;
        move_sides(&mover, self->puts ? &in_store : &in_buffer, self->puts ? &in_buffer : &in_store,
                   self->op);
        if (self->buffer->poison || part->instance->poison) move_poison(self, part);
    }
    VEC_FREE(&self->parts);
    return true;
}

/* The value of those runs that are constant, which a pick need not visit. */
struct background {
    bool is_known;
    struct element value;
};

static bool is_background(struct store *store, const struct box *run,
                          struct background *background) {
    struct element value;
    if (!background || !store_is_constant(store, run, &value)) return false;
    if (!background->is_known) *background = (struct background){true, value};
    return elements_equal(value, background->value);
}

/* Makes sure that plain instances in the pick's place have all of a run, and that they stay. */
static void prepare_run(const struct pick *pick, const struct box *run,
                        struct background *background) {
    source_list *parts = &pick->store->memory->spare_sources;
    store_written_parts(pick->store, run, pick->place == PLACE_GPU, parts);
    if (!parts->count && is_background(pick->store, run, background)) return;
    bool is_ready = sources_volume(parts) == box_volume(run);
    VEC_EACH(part, parts) {
        is_ready &= part->instance->plain && part->instance->place == pick->place;
        instance_protect(part->instance);
    }
    if (is_ready) return;
    struct span span = store_bind(pick->store, run, pick->place);
    span_fetch(&span);
    instance_note_write(span.instance, run); /* a copy of constants would not be found again */
}

/* Each write is noted at once, so that a later run with the same elements finds the same memory. */
static void add_run(struct pick_node *node, const struct pick *pick, const struct box *run,
                    int64_t position) {
    struct graph *graph = node->memory->graph;
    source_list *parts = &node->memory->spare_sources;
    int last = pick->store->frame.dims - 1;
    node_id mark = 2 * node_current(graph) + node->puts;
    store_written_parts(pick->store, run, pick->place == PLACE_GPU, parts);
    VEC_EACH(part, parts) {
        struct instance *instance = part->instance;
        VEC_PUSH(&node->parts, (struct pick_part){instance, instance_offset(instance, &part->box),
                                                  position + part->box.lo[last] - run->lo[last],
                                                  box_volume(&part->box)});
        if (instance->used_whole_by != mark)
            use_add_node(use_for_box(&instance->dependences, &instance->box, node->puts), graph);
        instance->used_whole_by = mark;
        if (node->puts) instance_note_write(instance, &part->box);
    }
}

static void prepare_runs(const struct pick *pick, struct background *background) {
    for (size_t l = 0; l < pick->count; l++) {
        VEC_EACH(run, &pick->lists[l]->runs) {
            struct box box = frame_run_box(&pick->lists[l]->frame, *run);
            prepare_run(pick, &box, background);
        }
    }
}

static void emit_pick(const struct pick *pick, const struct span *buffer, bool puts, tsr_op op) {
    struct memory *memory = pick->store->memory;
    enum node_kind kind = count_elements(pick) <= INLINE_PARTS ? NODE_INLINE : NODE_TASK;
    if (pick->place == PLACE_GPU) kind = NODE_KERNEL;
    struct pick_node *node = NODE_NEW(memory->graph, struct pick_node, kind, run_pick);
    node->memory = memory;
    node->buffer = buffer->instance;
    node->puts = puts;
    node->op = op;
    memset(&node->parts, 0, sizeof node->parts);
    int64_t position = 0;
    for (size_t l = 0; l < pick->count; l++) {
        VEC_EACH(run, &pick->lists[l]->runs) {
            struct box box = frame_run_box(&pick->lists[l]->frame, *run);
            add_run(node, pick, &box, position);
            position += run->hi - run->lo;
        }
    }
    (puts ? span_read : span_write)(buffer);
    node_submit(memory->graph);
}

struct store *pick_buffer_create(const struct pick *pick) {
    struct frame frame = {1, {.hi = {count_elements(pick), 1, 1, 1}}};
    return store_create(pick->store->memory, pick->store->info, &frame,
                        (struct element){.large = NULL});
}

void pick_into(const struct pick *pick, struct store *buffer) {
    struct background background = {false, {.large = NULL}};
    prepare_runs(pick, &background);
    struct span span = store_bind(buffer, &buffer->frame.box, pick->place);
    if (background.is_known) {
        store_fill(buffer, &span.box, background.value);
        span_fetch(&span);
    }
    emit_pick(pick, &span, false, 0);
}

void pick_put_back(const struct pick *pick, struct store *buffer, tsr_op op) {
    prepare_runs(pick, NULL);
    struct span span = store_bind(buffer, &buffer->frame.box, pick->place);
    span_fetch(&span);
    emit_pick(pick, &span, true, op);
}
