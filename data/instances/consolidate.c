/* Keeps a store's instances few. A new instance replaces the instances that it covers. Where
 * instances still pile up, as under a sliding window, those with no unique data are freed, and
 * the rest are merged. This runs only after a public call has ended, so that no span that the
 * call has bound becomes stale. */
#include "data/instances/private.h"

/* This many instances over one element, in one place, are thinned out. Halos alone can make four.
 */
enum { CROWD = 6 };

static bool may_go(const struct instance *instance) {
    return !instance->allocation->attached && !instance->allocation->leased;
}

static void take_over(struct instance *successor, struct instance *old) {
    source_list parts = {0};
    instance_written_parts(old, &parts);
    VEC_EACH(part, &parts)
        span_fetch(&(struct span){old->store, successor, part->box, NULL});
    VEC_FREE(&parts);
    instance_retire(old);
}

/* Lists the instances that `fresh` covers, and some others that all share an element with it. */
static void survey(struct store *store, const struct instance *fresh, instance_list *covered,
                   instance_list *crowd) {
    struct box shared = fresh->box;
    store_instances(store, &fresh->box, &store->memory->instances);
    VEC_EACH(each, &store->memory->instances) {
        struct instance *other = *each;
        if (other == fresh || other->place != fresh->place || !may_go(other)) continue;
        if (fresh->plain && other->plain && box_contains(&fresh->box, &other->box)) {
            VEC_PUSH(covered, other);
        } else if (box_overlaps(&shared, &other->box)) {
            shared = box_intersection(&shared, &other->box);
            VEC_PUSH(crowd, other);
        }
    }
}

static bool is_needed(struct instance *instance) {
    source_list *parts = &instance->store->memory->spare_sources;
    instance_sole_parts(instance, parts);
    return parts->count;
}

static void thin_out(struct store *store, const struct instance *fresh, instance_list *crowd) {
    struct box hull = fresh->box;
    size_t needed = 0;
    VEC_EACH(other, crowd) {
        if (is_needed(*other)) {
            hull = box_hull(&hull, &(*other)->box);
            crowd->at[needed++] = *other;
        } else {
            instance_retire(*other);
        }
    }
    crowd->count = needed;
    if (needed < CROWD) return;

    const struct box needed_hull = hull;
    /* Leave room to grow. Otherwise a sliding window would copy the whole hull every few steps. */
    EACH_DIM(d) {
        int64_t extent = hull.hi[d] - hull.lo[d];
        if (extent == fresh->box.hi[d] - fresh->box.lo[d]) continue;
        hull.lo[d] -= extent / 4;
        hull.hi[d] += extent / 4;
    }
    /* The store's bounds may include room for periodic margins. The hull extends into that room
     * only if the instances that it replaces did. */
    const struct frame *region = &store->info->frame;
    bool within = store->frame.dims == region->dims && box_contains(&region->box, &needed_hull) &&
                  box_contains(&store->frame.box, &region->box);
    hull = box_intersection(&hull, within ? &region->box : &store->frame.box);
    /* On the GPU the budget limits the instances anyway, and making room could evict the ones
     * that are being merged. */
    struct memory *memory = store->memory;
    int64_t room = memory->gpu_budget - memory->gpu_in_use;
    if (fresh->place == PLACE_GPU && !fits_on_gpu(store_bytes(store, &hull), 1, room)) return;
    struct span merged = {store, NULL, hull, NULL};
    instances_create(&merged, 1, fresh->place, &PLAIN_LAYOUT);
    VEC_EACH(other, crowd)
        take_over(merged.instance, *other);
}

/* Whether the instance only staged data to or from instances of another layout, which now have
 * all of its valid data. */
static bool was_only_staging(struct store *store, struct instance *instance) {
    if (!instance->plain || instance->had_task || !may_go(instance)) return false;
    bool is_laid_out = false;
    store_instances(store, &instance->box, &store->memory->instances);
    VEC_EACH(other, &store->memory->instances)
        is_laid_out |= !(*other)->plain && (*other)->place == instance->place;
    return is_laid_out && instance_valid_count(instance) && !is_needed(instance);
}

static void consolidate(struct store *store) {
    instance_list covered = {0};
    instance_list crowd = {0};
    while (store->fresh.count) {
        struct instance *fresh = store->fresh.at[--store->fresh.count];
        if (!fresh) continue;
        fresh->fresh_at = 0;
        if (fresh->allocation->attached) continue; /* the program's memory replaces no instance */
        if (was_only_staging(store, fresh)) {
            instance_retire(fresh);
            continue;
        }
        covered.count = crowd.count = 0;
        survey(store, fresh, &covered, &crowd);
        VEC_EACH(old, &covered)
            take_over(fresh, *old);
        if (crowd.count >= CROWD) thin_out(store, fresh, &crowd);
    }
    VEC_FREE(&covered);
    VEC_FREE(&crowd);
    store->to_consolidate_at = 0;
}

void memory_consolidate(struct memory *memory) {
    for (size_t i = 0; i < memory->to_consolidate.count; i++)
        if (memory->to_consolidate.at[i]) consolidate(memory->to_consolidate.at[i]);
    memory->to_consolidate.count = 0;
}

void memory_destroy(struct memory *memory) {
    use_pool_destroy(&memory->uses);
    VEC_FREE(&memory->found);
    cover_free(&memory->covers[0]);
    cover_free(&memory->covers[1]);
    pages_destroy(&memory->pages);
    device_close(&host_device);
    VEC_FREE(&memory->freeings);
    VEC_FREE(&memory->instances);
    VEC_FREE(&memory->spare_sources);
    VEC_FREE(&memory->parts);
    VEC_FREE(&memory->to_consolidate);
}
