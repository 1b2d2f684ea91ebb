/* Keeps a store's instances few. A new instance takes over from those that it covers. Where
 * instances still pile up, as under a sliding window, those with nothing of their own go, and the
 * rest are merged. This waits until a call has ended, so that no span that the call has bound goes
 * stale. */
#include "runtime/memory/private.h"

/* Instances in one place over one cell. A block's halo alone meets four. */
enum { CROWD = 6 };

typedef VEC(struct instance *) instance_list;

static bool valid_only_in(const struct store_cell *cell, const struct instance *instance) {
    if (cell->blank) return false;
    VEC_EACH(holding, &cell->holdings) {
        if (holding->valid != (holding->instance == instance)) return false;
    }
    return true;
}

static void retire(struct store *store, struct instance *instance) {
    VEC_EACH(fresh, &store->fresh)
        if (*fresh == instance) *fresh = NULL;
    instance_retire(store, instance);
}

static void take_over(struct store *store, struct instance *heir, struct instance *old) {
    cell_list *cells = store_carve(store, &old->box);
    store->memory->sources.count = 0;
    VEC_EACH(found, cells) {
        const struct store_cell *cell = (struct store_cell *)*found;
        if (cell->blank || cell_holding(*found, heir)->valid) continue;
        if (cell_holding(*found, old)->valid) sources_add(store->memory, cell, old);
    }
    sources_copy_to(store, heir);
    retire(store, old);
}

/* Lists the instances that `fresh` covers, and the others in its most crowded cell. */
static void survey(struct store *store, const struct instance *fresh, instance_list *covered,
                   instance_list *crowd) {
    instance_list here = {0};
    cell_list *cells = store_carve(store, &fresh->box);
    VEC_EACH(found, cells) {
        const struct store_cell *cell = (struct store_cell *)*found;
        here.count = 0;
        VEC_EACH(holding, &cell->holdings) {
            struct instance *other = holding->instance;
            if (other == fresh || other->place != fresh->place) continue;
            if (!box_contains(&fresh->box, &other->box))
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
    int needed = 0;
    VEC_EACH(other, crowd) {
        if (is_needed(store, *other)) {
            hull = box_hull(&hull, &(*other)->box);
            needed++;
        } else {
            retire(store, *other);
        }
    }
    if (needed < CROWD) return;

    /* Room to grow, or a window that slides on would copy all of it every few steps. */
    EACH_DIM(d) {
        int64_t extent = hull.hi[d] - hull.lo[d];
        if (extent == fresh->box.hi[d] - fresh->box.lo[d]) continue;
        hull.lo[d] -= extent / 4;
        hull.hi[d] += extent / 4;
    }
    hull = box_intersection(&hull, &store->map.bounds);
    instance_create(store, &hull, fresh->place);
}

static void settle(struct store *store) {
    instance_list covered = {0};
    instance_list crowd = {0};
    while (store->fresh.count) {
        struct instance *fresh = store->fresh.at[--store->fresh.count];
        if (!fresh) continue;
        covered.count = crowd.count = 0;
        survey(store, fresh, &covered, &crowd);
        VEC_EACH(old, &covered)
            take_over(store, fresh, *old);
        if (crowd.count >= CROWD) thin_out(store, fresh, &crowd);
    }
    VEC_FREE(&covered);
    VEC_FREE(&crowd);
    cellmap_tidy(&store->map, store->memory->graph);
    store->unsettled = false;
}

void memory_settle(struct memory *memory) {
    VEC_EACH(store, &memory->unsettled)
        if (*store) settle(*store);
    memory->unsettled.count = 0;
}

void memory_destroy(struct memory *memory) {
    VEC_FREE(&memory->cells);
    VEC_FREE(&memory->sources);
    VEC_FREE(&memory->unsettled);
}
