/* See poison.h. One lock guards all of the poison, but an instance that has none needs no lock. */
#include "data/instances/poison.h"
#include "data/instances/store.h"

struct poisons {
    pthread_mutex_t lock;
    struct table causes;
    VEC(const char *) unreported; /* oldest first */
    struct index_counts counts;
    entry_list found;
};

/* More than this many failures are not worth telling apart for tsr_wait. */
enum { MOST_UNREPORTED = 64 };

struct poisoned_box {
    struct box_entry entry;
    const char *cause;
};

static bool have_same_cause(const void *a, const void *b) {
    return ((const struct poisoned_box *)a)->cause == ((const struct poisoned_box *)b)->cause;
}

static const struct cell_type poisoned_type = {sizeof(struct poisoned_box), have_same_cause, NULL,
                                               free};

void poison_enable(struct memory *memory) {
    memory->poisons = NEW(struct poisons);
    thread_lock_init(&memory->poisons->lock);
}

void poison_close(struct memory *memory) {
    if (!memory->poisons) return;
    table_clear(&memory->poisons->causes, table_free_value, NULL);
    VEC_FREE(&memory->poisons->unreported);
    VEC_FREE(&memory->poisons->found);
    free(memory->poisons);
}

static void unlock(struct poisons *const *poisons) {
    pthread_mutex_unlock(&(*poisons)->lock);
}

#define LOCK_POISONS(memory)                                                                       \
    __attribute__((cleanup(unlock))) struct poisons *poisons = (memory)->poisons;                  \
    pthread_mutex_lock(&poisons->lock)

const char *poison_intern(struct memory *memory, const char *message) {
    LOCK_POISONS(memory);
    struct digest key = digest_string(DIGEST_EMPTY, message);
    char *cause = table_find(&poisons->causes, key);
    if (!cause) table_insert(&poisons->causes, key, cause = memory_string(message));
    return cause;
}

/* ---- Boxes. These two are called under the lock. ---- */

static void find_boxes(struct poisons *poisons, struct instance *instance, const struct box *box) {
    struct cellmap *map = instance ? instance->poison : NULL;
    poisons->found.count = 0;
    if (map && !box_empty(box)) box_index_find(&map->index, box, &poisons->found);
}

static void set_box(struct memory *memory, struct instance *instance, const struct box *box,
                    const char *cause) {
    struct poisons *poisons = memory->poisons;
    struct cellmap *map = instance->poison;
    if (box_empty(box) || (!map && !cause)) return;
    if (!map) {
        instance->poison = map = NEW(struct cellmap);
        *map = (struct cellmap){&poisoned_type,
                                box_index_empty(instance->shape.dims, &poisons->counts)};
        graph_count_trouble(memory->graph, 1);
    }
    find_boxes(poisons, instance, box);
    VEC_EACH(cell, &poisons->found)
        cellmap_cut(map, *cell, box);
    if (cause) cellmap_add(map, &(struct poisoned_box){{*box, NULL}, cause}, &poisons->found);
    if (map->index.root) return;
    instance->poison = NULL;
    free(map);
    graph_count_trouble(memory->graph, -1);
}

const char *poison_find(struct memory *memory, struct instance *instance, const struct box *box) {
    if (!instance || !instance->poison) return NULL;
    LOCK_POISONS(memory);
    find_boxes(poisons, instance, box);
    return poisons->found.count ? ((struct poisoned_box *)*poisons->found.at)->cause : NULL;
}

void poison_set(struct memory *memory, struct instance *instance, const struct box *box,
                const char *cause) {
    if (!instance || (!cause && !instance->poison)) return;
    LOCK_POISONS(memory);
    set_box(memory, instance, box, cause);
}

/* ---- Moves ---- */

static void move_box(struct memory *memory, const struct span *to, const struct span *from,
                     bool overwrites) {
    LOCK_POISONS(memory);
    VEC(struct poisoned_box) moved = {0};
    find_boxes(poisons, from->instance, &from->box);
    VEC_EACH(cell, &poisons->found) {
        struct poisoned_box part = *(struct poisoned_box *)*cell;
        struct box both = box_intersection(&part.entry.box, &from->box);
        part.entry.box = box_translated(&both, &from->box, &to->box);
        VEC_PUSH(&moved, part);
    }
    if (overwrites) set_box(memory, to->instance, &to->box, NULL);
    VEC_EACH(part, &moved)
        set_box(memory, to->instance, &part->entry.box, part->cause);
    VEC_FREE(&moved);
}

/* A span with no index list is packed, and has the run's elements at the positions `packed`. */
static struct box run_box(const struct span *span, size_t r, tsr_range packed) {
    if (span->index_list)
        return frame_run_box(&span->index_list->frame, span->index_list->runs.at[r]);
    return frame_run_box(&(struct frame){span->instance->shape.dims, span->box}, packed);
}

/* A run is cut in two until each part is either free of poison, or a single element. */
void poison_move_run(struct memory *memory, const struct span *to, const struct span *from,
                     bool overwrites) {
    const char *cause = poison_find(memory, from->instance, &from->box);
    int64_t half = box_volume(&from->box) / 2;
    if (!cause || !half) {
        if (cause || overwrites) poison_set(memory, to->instance, &to->box, cause);
        return;
    }
    int to_last = to->instance->shape.dims - 1, from_last = from->instance->shape.dims - 1;
    struct span tos[2] = {*to, *to}, froms[2] = {*from, *from};
    tos[0].box.hi[to_last] = tos[1].box.lo[to_last] += half;
    froms[0].box.hi[from_last] = froms[1].box.lo[from_last] += half;
    poison_move_run(memory, &tos[0], &froms[0], overwrites);
    poison_move_run(memory, &tos[1], &froms[1], overwrites);
}

void poison_move(struct memory *memory, const struct span *to, const struct span *from, tsr_op op) {
    if (!to->instance->poison && !(from->instance && from->instance->poison)) return;
    bool overwrites = !op || op == OP_ADD_TO_ZERO;
    const struct index_list *list = to->index_list ?: from->index_list;
    if (!list || !from->instance) {
        move_box(memory, to, from, overwrites);
        return;
    }
    tsr_range packed = {0, 0};
    for (size_t r = 0; r < list->runs.count; r++) {
        packed = (tsr_range){packed.hi, packed.hi + list->runs.at[r].hi - list->runs.at[r].lo};
        poison_move_run(memory,
                        &(struct span){.instance = to->instance, .box = run_box(to, r, packed)},
                        &(struct span){.instance = from->instance, .box = run_box(from, r, packed)},
                        overwrites);
    }
}

/* ---- Reports ---- */

void poison_note_unreported(struct memory *memory, const char *cause) {
    LOCK_POISONS(memory);
    VEC_EACH(known, &poisons->unreported)
        if (*known == cause) return;
    if (poisons->unreported.count < MOST_UNREPORTED) VEC_PUSH(&poisons->unreported, cause);
}

/* Whether two causes differ only from the point of the launch on. */
static bool is_same_launch(const char *cause, const char *other) {
    const char *point = strstr(cause, " failed at point ");
    return cause == other || (point && !strncmp(cause, other, (size_t)(point - cause) + 1));
}

void poison_note_reported(struct memory *memory, const char *cause) {
    LOCK_POISONS(memory);
    size_t kept = 0;
    VEC_EACH(known, &poisons->unreported)
        if (!is_same_launch(cause, *known)) poisons->unreported.at[kept++] = *known;
    poisons->unreported.count = kept;
}

const char *poison_take_unreported(struct memory *memory) {
    if (!memory->poisons) return NULL;
    LOCK_POISONS(memory);
    const char *oldest = poisons->unreported.count ? *poisons->unreported.at : NULL;
    poisons->unreported.count = 0;
    return oldest;
}

struct probe_node {
    struct node node;
    struct memory *memory;
    const char **cause;
    size_t count;
    struct span spans[];
};

static bool run_probe(struct node *node, struct queue *queue) {
    (void)queue;
    struct probe_node *self = (struct probe_node *)node;
    const char *cause = NULL;
    for (size_t s = 0; !cause && s < self->count; s++)
        cause = poison_find(self->memory, self->spans[s].instance, &self->spans[s].box);
    *self->cause = cause;
    return true;
}

node_id poison_probe(struct store *store, const struct box *box, const char **cause) {
    struct graph *graph = store->memory->graph;
    source_list parts = {0};
    if (!box_empty(box)) store_written_parts(store, box, false, &parts);
    struct probe_node *node = node_create(graph, NODE_INLINE, run_probe,
                                          sizeof *node + parts.count * sizeof *node->spans);
    node->memory = store->memory;
    node->cause = cause;
    node->count = parts.count;
    for (size_t s = 0; s < parts.count; s++)
        node->spans[s] = (struct span){store, parts.at[s].instance, parts.at[s].box, NULL};
    VEC_FREE(&parts);
    spans_use(node->spans, node->count, false);
    return node_submit(graph);
}
