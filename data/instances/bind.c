/* Choosing the instance for a box, and making it valid. */
#include "data/instances/private.h"

static struct box first_element(const struct box *box) {
    struct box element = *box;
    EACH_DIM(d)
        element.hi[d] = element.lo[d] + 1;
    return element;
}

static bool is_dropped(const struct instance *instance) {
    return instance->reclaim.idle_in && instance->reclaim.loss >= LOSS_EXPIRED;
}

/* A launch makes an instance for a whole cluster of pieces before it binds them. They should all
 * move there, or the instance that they leave could never be freed. */
static bool is_new(const struct instance *instance) {
    return instance->reclaim.made_in == instance->store->memory->reclaim.call;
}

/* Attached memory is preferred; then an instance that is not waiting to be freed; then a new one;
 * then one that is valid at the box's first element, which needs the least copying; and then the
 * largest, which is the likeliest to stay. */
static bool is_better(struct instance *instance, struct instance *best, const struct box *first) {
    if (!best) return true;
    const struct allocation *ours = instance->allocation;
    const struct allocation *theirs = best->allocation;
    if (ours->attached != theirs->attached) return ours->attached;
    if (is_dropped(instance) != is_dropped(best)) return is_dropped(best);
    if (is_new(instance) != is_new(best)) return is_new(instance);
    bool is_valid = instance_is_valid(instance, first);
    if (is_valid != instance_is_valid(best, first)) return is_valid;
    return ours->size != theirs->size ? ours->size > theirs->size : instance->serial < best->serial;
}

/* Whoever binds a box may go on to fetch it, which must never write to read-only memory. */
static bool may_hold(struct instance *instance, const struct box *box) {
    return box_contains(&instance->box, box) &&
           (!instance->allocation->read_only || instance_is_valid(instance, box));
}

struct instance *store_find(struct store *store, const struct box *box, enum place place) {
    struct instance *read_target = store->read_target;
    if (read_target && !store->leaving && place == PLACE_HOST &&
        box_contains(&read_target->box, box))
        return read_target;

    struct box first = first_element(box);
    struct instance *best = NULL;
    store_instances(store, &first, &store->memory->instances);
    VEC_EACH(each, &store->memory->instances) {
        struct instance *instance = *each;
        if (instance->place == place && instance->plain && instance != store->leaving &&
            instance != read_target && may_hold(instance, box) && is_better(instance, best, &first))
            best = instance;
    }
    return best;
}

struct instance *store_bind_valid(struct store *store, const struct box *box, enum place place) {
    instance_list *instances = &store->memory->instances;
    store_instances(store, box, instances);
    VEC_EACH(each, instances)
        if ((*each)->place == place && (*each)->plain && box_contains(&(*each)->box, box) &&
            instance_is_valid(*each, box)) {
            instance_note_binding(*each);
            return *each;
        }
    return NULL;
}

struct span store_bind(struct store *store, const struct box *box, enum place place) {
    struct span span = {store, store_find(store, box, place), *box, NULL};
    if (span.instance)
        instance_note_binding(span.instance);
    else
        span.instance = instance_create_for(store, box, place);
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
    struct box first = first_element(&spans->box);
    struct instance *best = NULL;
    store_instances(spans->store, &first, &spans->store->memory->instances);
    VEC_EACH(each, &spans->store->memory->instances) {
        struct instance *instance = *each;
        const struct allocation *allocation = instance->allocation;
        if (instance->place == place && may_hold(instance, &spans->box) &&
            digest_equal(instance->siblings, siblings) && member_count(allocation) == count &&
            layout_accepts(layout, &instance->shape, &spans->box, allocation->alignment,
                           instance->offset) &&
            is_better(instance, best, &first))
            best = instance;
    }
    if (!best) {
        instances_create(spans, count, place, layout, &spans->box);
        return;
    }
    for (struct instance *member = best->allocation->members; member;
         member = member->next_member) {
        spans[--count].instance = member; /* members are listed in reverse */
        instance_note_binding(member);
    }
}

/* Takes the spare list out of `memory`, because copying from sources may need a second list. */
static source_list sources_take(struct memory *memory) {
    source_list taken = memory->spare_sources;
    memory->spare_sources = (source_list){0};
    return taken;
}

static void sources_give_back(struct memory *memory, source_list *taken) {
    VEC_FREE(&memory->spare_sources);
    memory->spare_sources = *taken;
}

/* Copies or fills a span from a source. Only plain instances are copied between host and GPU.
 * The GPU fills only plain instances. Any other case is staged through a plain instance. */
static void copy_from_source(const struct span *to, const struct source *source) {
    const struct instance *from = source->instance;
    const struct instance *instance = to->instance;
    if (!from && (instance->place == PLACE_HOST || instance->plain)) {
        emit_fill(to, source->value);
    } else if (from && (from->place == instance->place || (from->plain && instance->plain))) {
        emit_refresh(to, source->instance);
    } else {
        enum place place = from && instance->plain ? from->place : instance->place;
        struct span staging = store_bind(to->store, &to->box, place);
        span_fetch(&staging);
        emit_refresh(to, staging.instance);
    }
}

static void sources_protect(const source_list *parts) {
    VEC_EACH(source, parts)
        if (source->instance) instance_protect(source->instance);
}

void sources_bring_to(struct instance *instance, const source_list *parts) {
    sources_protect(parts);
    VEC_EACH(source, parts)
        copy_from_source(&(struct span){instance->store, instance, source->box, NULL}, source);
}

void span_fetch(const struct span *span) {
    if (instance_is_valid(span->instance, &span->box)) return;
    source_list parts = sources_take(span->store->memory);
    instance_missing(span->instance, &span->box, &parts);
    sources_bring_to(span->instance, &parts);
    sources_give_back(span->store->memory, &parts);
}

void instance_save(struct instance *instance, enum place place) {
    struct store *store = instance->store;
    source_list sources = sources_take(store->memory);
    instance_sole_parts(instance, &sources);
    sources_protect(&sources);
    struct instance *outer = store->leaving;
    store->leaving = instance;
    store->memory->reclaim.busy++;
    VEC_EACH(source, &sources) {
        struct span kept = store_bind(store, &source->box, place);
        span_fetch(&kept);
    }
    store->memory->reclaim.busy--;
    store->leaving = outer;
    sources_give_back(store->memory, &sources);
}

static void fold_part(struct store *to, const struct box *target, struct store *from,
                      const struct box *box, enum place place, tsr_op op) {
    struct memory *memory = from->memory;
    if (!op_is_on_gpu(memory, op) || !fits_on_gpu(store_bytes(from, box), 2, memory->gpu_budget))
        place = PLACE_HOST;
    memory_unprotect(memory);
    struct span part = store_bind(from, box, place);
    span_fetch(&part);
    struct span sum = store_bind(to, target, place);
    enum fold_base base = store_fold_base(to, target, op);
    if (base == BASE_DATA) span_fetch(&sum);
    spans_move(&sum, &part, 1, base == BASE_DATA ? op : base == BASE_ZERO ? OP_ADD_TO_ZERO : 0);
}

/* The boxes have one shape. Returns whether there was anything to fold. */
static bool fold_written_parts(struct store *to, const struct box *target, struct store *from,
                               const struct box *box, tsr_op op) {
    struct memory *memory = from->memory;
    source_list sources = sources_take(memory);
    store_written_parts(from, box, true, &sources);
    rank_box_list *parts = &memory->parts; /* `rank` holds a place, as instances may be evicted */
    parts->count = 0;
    VEC_EACH(source, &sources)
        VEC_PUSH(parts, (struct rank_box){source->box, (int)source->instance->place});
    sources_give_back(memory, &sources);
    VEC_EACH(part, parts) {
        struct box moved = part->box;
        EACH_DIM(d) {
            moved.lo[d] += target->lo[d] - box->lo[d];
            moved.hi[d] += target->lo[d] - box->lo[d];
        }
        fold_part(to, &moved, from, &part->box, (enum place)part->rank, op);
    }
    return parts->count > 0;
}

void store_fold(struct store *to, struct store *from, const struct box *box, tsr_op op) {
    fold_written_parts(to, box, from, box, op);
}

void store_fold_away(struct store *store, const struct box *box, const struct box *target,
                     tsr_op op) {
    if (fold_written_parts(store, target, store, box, op))
        store_fill(store, box, operator_identity(store->memory, op, store->info->dtype));
}
