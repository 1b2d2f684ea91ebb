/* Choosing the instance for a box, and making it valid. */
#include "data/instances/private.h"

#include <assert.h>

static bool is_better(const struct replica *replica, const struct replica *best) {
    if (!best) return true;
    const struct allocation *ours = replica->instance->allocation;
    const struct allocation *theirs = best->instance->allocation;
    if (ours->attached != theirs->attached) return ours->attached;
    if (replica->valid != best->valid) return replica->valid;
    return ours->size > theirs->size;
}

/* Any instance that covers the box has a replica in the box's first cell, so only that cell is
 * searched. Attached memory is preferred; then an instance that is valid in that cell, which
 * needs the least copying; and then the largest, which is the likeliest to stay. */
struct instance *store_find(struct store *store, const struct box *box, enum place place) {
    struct instance *landing = store->landing;
    if (landing && !store->leaving && place == PLACE_HOST && box_contains(&landing->box, box))
        return landing;

    const struct store_cell *first = (struct store_cell *)cellmap_at(&store->map, box->lo);
    const struct replica *best = NULL;
    VEC_EACH(replica, &first->replicas) {
        const struct instance *instance = replica->instance;
        if (instance->place == place && instance->plain && instance != store->leaving &&
            instance != landing && box_contains(&instance->box, box) && is_better(replica, best))
            best = replica;
    }
    return best ? best->instance : NULL;
}

struct span store_bind(struct store *store, const struct box *box, enum place place) {
    struct span span = {store, store_find(store, box, place), *box, NULL};
    if (!span.instance)
        instances_create(&span, 1, place, &PLAIN_LAYOUT);
    else if (place == PLACE_GPU)
        budget_protect(store->memory, span.instance->allocation);
    return span;
}

struct digest siblings_key(const struct span *spans, int count) {
    struct digest key = DIGEST_EMPTY;
    for (int f = 0; count > 1 && f < count; f++)
        key = digest_add(key, spans[f].store->serial);
    return key;
}

static int member_count(const struct allocation *allocation) {
    int count = 0;
    for (const struct instance *member = allocation->members; member; member = member->next_member)
        count++;
    return count;
}

void spans_bind(struct span *spans, int count, enum place place, const struct layout *layout) {
    struct digest siblings = siblings_key(spans, count);
    const struct store_cell *first =
        (struct store_cell *)cellmap_at(&spans->store->map, spans->box.lo);
    const struct replica *best = NULL;
    VEC_EACH(replica, &first->replicas) {
        const struct instance *instance = replica->instance;
        const struct allocation *allocation = instance->allocation;
        if (instance->place == place && box_contains(&instance->box, &spans->box) &&
            digest_equal(instance->siblings, siblings) && member_count(allocation) == count &&
            layout_accepts(layout, &instance->shape, &spans->box, allocation->alignment, 0) &&
            is_better(replica, best))
            best = replica;
    }
    if (!best) {
        instances_create(spans, count, place, layout);
        return;
    }
    struct allocation *allocation = best->instance->allocation;
    for (struct instance *member = allocation->members; member; member = member->next_member)
        spans[--count].instance = member; /* they are listed last first */
    if (place == PLACE_GPU) budget_protect(spans->store->memory, allocation);
}

void sources_add(struct memory *memory, const struct store_cell *cell, struct instance *instance) {
    VEC_PUSH(&memory->sources, (struct source){cell->cell.box, instance, cell->value});
    /* Cells come in row-major order, so this merges cells into rows, and then rows into larger
     * boxes. */
    for (; memory->sources.count > 1; memory->sources.count--) {
        struct source *last = &memory->sources.at[memory->sources.count - 1];
        struct source *before = last - 1;
        if (before->instance != instance) break;
        if (!instance && !elements_equal(before->value, last->value)) break;
        if (!box_absorb(&before->box, &last->box)) break;
    }
}

/* Takes the scratch list of sources, since the work that is done with them reuses that list.
 * Sources on the GPU are protected from eviction meanwhile. */
static source_list sources_take(struct memory *memory) {
    source_list taken = memory->sources;
    memory->sources = memory->spare_sources;
    memory->spare_sources = (source_list){0};
    VEC_EACH(source, &taken) {
        if (source->instance && source->instance->place == PLACE_GPU)
            budget_protect(memory, source->instance->allocation);
    }
    return taken;
}

static void sources_give_back(struct memory *memory, source_list *taken) {
    VEC_FREE(&memory->spare_sources);
    memory->spare_sources = *taken;
}

/* Copies or fills a span from a source. Only plain instances are copied between host and GPU.
 * The GPU fills only plain instances, and only with numbers or zeros. Any other case is staged
 * through a plain instance. */
static void bring(const struct span *to, const struct source *source) {
    const struct instance *from = source->instance;
    const struct instance *instance = to->instance;
    bool simple_fill =
        instance->plain && (dtype_is_number(instance->shape.dtype) || !source->value.large);
    if (!from && (instance->place == PLACE_HOST || simple_fill)) {
        emit_fill(to, source->value);
    } else if (from && (from->place == instance->place || (from->plain && instance->plain))) {
        emit_refresh(to, source->instance);
    } else {
        enum place place = !instance->plain ? instance->place : from ? from->place : PLACE_HOST;
        struct span way = store_bind(to->store, &to->box, place);
        span_fetch(&way);
        emit_refresh(to, way.instance);
    }
}

void sources_bring_to(struct instance *instance) {
    struct memory *memory = instance->store->memory;
    if (!memory->sources.count) return;
    source_list sources = sources_take(memory);
    VEC_EACH(source, &sources)
        bring(&(struct span){instance->store, instance, source->box, NULL}, source);
    sources_give_back(memory, &sources);
}

/* Returns an instance in which a cell that is not constant is valid. It prefers the given place,
 * and then a plain instance. */
static struct instance *valid_instance(const struct store_cell *cell, enum place place) {
    struct instance *best = NULL;
    int best_score = -1;
    VEC_EACH(replica, &cell->replicas) {
        int score = 2 * (replica->instance->place == place) + replica->instance->plain;
        if (!replica->valid || score <= best_score) continue;
        best = replica->instance;
        best_score = score;
    }
    return best;
}

void span_fetch(const struct span *span) {
    struct memory *memory = span->store->memory;
    const struct cell_lookup *lookup = span_lookup(span);
    memory->sources.count = 0;
    LOOKUP_EACH(part, lookup) {
        const struct store_cell *cell = part->cell;
        if (part->replica->valid) continue;
        sources_add(memory, cell,
                    cell->is_constant ? NULL : valid_instance(cell, span->instance->place));
    }
    sources_bring_to(span->instance);
}

bool valid_only_in(const struct store_cell *cell, const struct instance *instance) {
    if (cell->is_constant) return false;
    VEC_EACH(replica, &cell->replicas) {
        if (replica->instance == instance->store->landing) continue; /* it is about to go */
        if (replica->valid != (replica->instance == instance)) return false;
    }
    return true;
}

void instance_save(struct instance *instance, enum place place) {
    struct store *store = instance->store;
    cell_list *cells = store_carve(store, &instance->box);
    store->memory->sources.count = 0;
    VEC_EACH(found, cells) {
        const struct store_cell *cell = (struct store_cell *)*found;
        if (valid_only_in(cell, instance)) sources_add(store->memory, cell, instance);
    }
    source_list sources = sources_take(store->memory);
    struct instance *outer = store->leaving;
    store->leaving = instance;
    VEC_EACH(source, &sources) {
        struct span kept = store_bind(store, &source->box, place);
        span_fetch(&kept);
    }
    store->leaving = outer;
    sources_give_back(store->memory, &sources);
}

static void fold_part(struct store *to, struct store *from, const struct box *box, enum place place,
                      tsr_op op) {
    struct memory *memory = from->memory;
    if (op >= FIRST_USER_OP || !fits_on_gpu(store_bytes(from, box), 2, memory->gpu_budget))
        place = PLACE_HOST;
    memory_unprotect(memory);
    struct span part = store_bind(from, box, place);
    span_fetch(&part);
    struct span sum = store_bind(to, box, place);
    enum fold_base base = store_fold_base(to, box, op);
    if (base == BASE_DATA) span_fetch(&sum);
    spans_move(&sum, &part, 1, base == BASE_DATA ? op : base == BASE_ZERO ? OP_ADD_TO_ZERO : 0);
}

void store_fold(struct store *to, struct store *from, const struct box *box, tsr_op op) {
    struct memory *memory = from->memory;
    cell_list *cells = store_carve(from, box);
    memory->sources.count = 0;
    VEC_EACH(found, cells) {
        const struct store_cell *cell = (struct store_cell *)*found;
        if (!cell->is_constant) sources_add(memory, cell, valid_instance(cell, PLACE_GPU));
    }
    rank_box_list *parts = &memory->parts; /* `rank` holds a place, as instances may be evicted */
    parts->count = 0;
    VEC_EACH(source, &memory->sources) {
        assert(source->instance); /* a cell that is not constant has a valid replica */
        VEC_PUSH(parts, (struct rank_box){source->box, (int)source->instance->place});
    }
    VEC_EACH(part, parts)
        fold_part(to, from, &part->box, (enum place)part->rank, op);
}
