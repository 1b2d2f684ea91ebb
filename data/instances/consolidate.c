/* Keeps a store's instances few. A new instance replaces the instances that it covers. Where
 * instances still pile up, as under a sliding window, those with no unique data are freed, and
 * the rest are merged. This runs only after a public call has ended, so that no span that the
 * call has bound becomes stale. */
#include "data/instances/private.h"

/* This many instances over one cell, in one place, are thinned out. Halos alone can make four. */
enum { CROWD = 6 };

typedef VEC(struct instance *) instance_list;

static bool may_go(const struct instance *instance) {
    return !instance->allocation->attached && !instance->allocation->leased;
}

static void take_over(struct store *store, struct instance *successor, struct instance *old) {
    cell_list *cells = store_carve(store, &old->box);
    store->memory->sources.count = 0;
    VEC_EACH(found, cells) {
        const struct store_cell *cell = (struct store_cell *)*found;
        if (cell->is_constant || cell_replica(*found, successor)->valid) continue;
        if (cell_replica(*found, old)->valid) sources_add(store->memory, cell, old);
    }
    sources_bring_to(successor);
    instance_retire(old);
}

/* Lists the instances that `fresh` covers, and the others in its most crowded cell. */
static void survey(struct store *store, const struct instance *fresh, instance_list *covered,
                   instance_list *crowd) {
    instance_list here = {0};
    cell_list *cells = store_carve(store, &fresh->box);
    VEC_EACH(found, cells) {
        const struct store_cell *cell = (struct store_cell *)*found;
        here.count = 0;
        VEC_EACH(replica, &cell->replicas) {
            struct instance *other = replica->instance;
            if (other == fresh || other->place != fresh->place || !may_go(other)) continue;
            if (!fresh->plain || !other->plain || !box_contains(&fresh->box, &other->box))
                VEC_PUSH(&here, other);
            else if (!memcmp(other->box.lo, cell->cell.box.lo, sizeof other->box.lo))
                VEC_PUSH(covered, other); /* once, at its first cell */
        }
        if (here.count <= crowd->count) continue;
        instance_list larger = here;
        here = *crowd;
        *crowd = larger;
    }
    VEC_FREE(&here);
}

static bool is_needed(struct store *store, const struct instance *instance) {
    cell_list *cells = store_carve(store, &instance->box);
    VEC_EACH(cell, cells)
        if (valid_only_in((struct store_cell *)*cell, instance)) return true;
    return false;
}

static void thin_out(struct store *store, const struct instance *fresh, instance_list *crowd) {
    struct box hull = fresh->box;
    size_t needed = 0;
    VEC_EACH(other, crowd) {
        if (is_needed(store, *other)) {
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
    bool within = store->map.dims == region->dims && box_contains(&region->box, &needed_hull) &&
                  box_contains(&store->map.bounds, &region->box);
    hull = box_intersection(&hull, within ? &region->box : &store->map.bounds);
    /* On the GPU the budget limits the instances anyway, and making room could evict the ones
     * that are being merged. */
    struct memory *memory = store->memory;
    int64_t room = memory->gpu_budget - memory->gpu_in_use;
    if (fresh->place == PLACE_GPU && !fits_on_gpu(store_bytes(store, &hull), 1, room)) return;
    struct span merged = {store, NULL, hull, NULL};
    instances_create(&merged, 1, fresh->place, &PLAIN_LAYOUT);
    VEC_EACH(other, crowd)
        take_over(store, merged.instance, *other);
}

/* Whether the instance only staged data to or from instances of another layout, which now have
 * all of its valid data. */
static bool was_only_staging(struct store *store, const struct instance *instance) {
    if (!instance->plain || instance->had_task || !may_go(instance)) return false;
    bool has_any = false;
    cell_list *cells = store_carve(store, &instance->box);
    VEC_EACH(found, cells) {
        if (!cell_replica(*found, instance)->valid) continue;
        bool laid_out = false;
        VEC_EACH(other, &((struct store_cell *)*found)->replicas) {
            laid_out |= other->valid && !other->instance->plain &&
                        other->instance->place == instance->place;
        }
        if (!laid_out) return false;
        has_any = true;
    }
    return has_any;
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
            take_over(store, fresh, *old);
        if (crowd.count >= CROWD) thin_out(store, fresh, &crowd);
    }
    VEC_FREE(&covered);
    VEC_FREE(&crowd);
    if (cellmap_is_fragmented(&store->map)) store_changed(store);
    cellmap_coalesce(&store->map, store->memory->graph);
    store->to_consolidate_at = 0;
}

void memory_consolidate(struct memory *memory) {
    for (size_t i = 0; i < memory->to_consolidate.count; i++)
        if (memory->to_consolidate.at[i]) consolidate(memory->to_consolidate.at[i]);
    memory->to_consolidate.count = 0;
}

void memory_destroy(struct memory *memory) {
    VEC_FREE(&memory->cells);
    free(memory->lookup);
    pages_destroy(&memory->pages);
    device_close(&host_device);
    VEC_FREE(&memory->freeings);
    VEC_FREE(&memory->sources);
    VEC_FREE(&memory->spare_sources);
    VEC_FREE(&memory->parts);
    VEC_FREE(&memory->to_consolidate);
}
