/* Tidies the stores that a call has changed. A new instance replaces the instances that it covers,
 * wasteful instances are freed, and those of a store that keeps copying its data are merged. This
 * runs only after a public call has ended, or before it has bound any span, so that none becomes
 * stale.
 */
#include "data/instances/private.h"

enum { MANY_INSTANCES = 256, LEAST_MOVED_EARLY = 64 << 10 /* bytes */ };

/* A task on a larger instance takes much longer than the analysis of the copies to it. */
enum { SMALL_INSTANCE = 64 << 10 };

static void take_over(struct instance *successor, struct instance *old) {
    source_list parts = {0};
    instance_written_parts(old, &parts);
    VEC_EACH(part, &parts)
        span_fetch(&(struct span){old->store, successor, part->box, NULL});
    VEC_FREE(&parts);
    instance_release(old);
}

/* The instances that `fresh` only overlaps may now have little that it lacks. */
static void replace_older(struct store *store, struct instance *fresh) {
    instance_list others = {0};
    store_instances(store, &fresh->box, &others);
    VEC_EACH(each, &others) {
        struct instance *other = *each;
        if (other == fresh || other->place != fresh->place || !instance_may_go(other)) continue;
        if (fresh->plain && other->plain && box_contains(&fresh->box, &other->box))
            take_over(fresh, other);
        else if (store->directory)
            instance_note_loss(other, &fresh->box, LOSS_MOVED);
    }
    VEC_FREE(&others);
}

static bool is_needed(struct instance *instance) {
    source_list *parts = &instance->store->memory->spare_sources;
    instance_sole_parts(instance, parts);
    return parts->count;
}

/* Periodic margins may hold nothing at present, but their pieces will need them again. */
static void include_margins(const struct store *store, const source_list *parts, struct box *hull) {
    const struct box *region = &store->info->frame.box;
    struct box wide = *hull;
    VEC_EACH(part, parts) {
        const struct box *box = &part->instance->box;
        EACH_DIM(d) {
            if (hull->lo[d] <= region->lo[d]) wide.lo[d] = min64(wide.lo[d], box->lo[d]);
            if (hull->hi[d] >= region->hi[d]) wide.hi[d] = max64(wide.hi[d], box->hi[d]);
        }
    }
    *hull = wide;
}

/* Gives a store one instance for all its data in a place, if that data nearly fills its bounds, and
 * it has been copied twice over or its instances' records outweigh it. Pieces then move
 * within that instance for nothing. Instances that cross cost the square of their number in copies,
 * so for those it is enough to fill as much as a triangle does. */
static void merge_if_dense(struct store *store, enum place place, bool is_crossed) {
    source_list *parts = &store->memory->spare_sources;
    store_written_parts(store, &store->frame.box, place == PLACE_GPU, parts);
    struct box hull = box_emptied(&store->frame.box);
    double bytes = 0;
    VEC_EACH(part, parts) {
        if (part->instance->place != place) continue;
        if (!part->instance->plain || !instance_may_go(part->instance)) return;
        hull = box_empty(&hull) ? part->box : box_hull(&hull, &part->box);
        bytes += store_bytes(store, &part->box);
    }
    if (place == PLACE_HOST && !box_empty(&hull)) include_margins(store, parts, &hull);
    double merged = store_bytes(store, &hull);
    double records = (double)store->reclaim.count * INSTANCE_OVERHEAD;
    bool has_many = store->reclaim.count >= MANY_INSTANCES && records >= merged;
    if (box_empty(&hull) || bytes + records < merged * (is_crossed ? 7. / 16 : 3. / 4) ||
        (store->reclaim.copied < 2 * merged && !has_many && !is_crossed) ||
        store_find(store, &hull, place) || !place_has_room(store->memory, place, merged))
        return;

    struct span span = {store, NULL, hull, NULL};
    instances_create(&span, 1, place, &PLAIN_LAYOUT, &hull);
    span.instance->had_task = true; /* it stands for instances that tasks have used */
    span_fetch(&span);
    replace_older(store, span.instance);
    store->reclaim.copied = 0;
}

/* Whether the instance only staged data to or from instances of another layout, which now have
 * all of its valid data. */
static bool was_only_staging(struct store *store, struct instance *instance) {
    if (!instance->plain || instance->had_task || !instance_may_go(instance)) return false;
    bool is_laid_out = false;
    store_instances(store, &instance->box, &store->memory->instances);
    VEC_EACH(other, &store->memory->instances)
        is_laid_out |= !(*other)->plain && (*other)->place == instance->place;
    return is_laid_out && instance_valid_count(instance) && !is_needed(instance);
}

/* An instance that is mostly received copies may soon be dropped. So it neither replaces the
 * instances that hold the rank's own data, nor brings on a sweep, which would free those. */
static void settle_fresh(struct store *store) {
    while (store->fresh.count) {
        struct instance *fresh = store->fresh.at[--store->fresh.count];
        if (!fresh) continue;
        fresh->fresh_at = 0;
        if (fresh->allocation->attached) continue; /* the program's memory replaces no instance */
        fresh->reclaim.is_received = instance_is_mostly_received(fresh);
        if (was_only_staging(store, fresh))
            instance_retire(fresh);
        else if (fresh->reclaim.is_received)
            store->reclaim.grown[fresh->place] -= fresh->reclaim.bytes;
        else
            replace_older(store, fresh);
    }
}

static bool has_crossed_too_often(const struct store *store, enum place place) {
    return store->reclaim.crossed[place] > store_weight(store);
}

/* Single tasks on pieces with halos each bind their own piece. Until those have one instance, every
 * task needs copies from its neighbours. */
static bool has_shared_too_often(const struct store *store) {
    return store->directory && store->reclaim.shared > 2 * store_weight(store);
}

void store_note_copy_between(const struct instance *to, const struct instance *from) {
    struct store *store = to->store;
    if (box_lies_across(&to->box, &from->box) && box_lies_across(&from->box, &to->box))
        store->reclaim.crossed[to->place] += INSTANCE_OVERHEAD;
    else if (to->place == PLACE_HOST && to->had_task && from->had_task &&
             to->reclaim.bytes < SMALL_INSTANCE && !box_contains(&to->box, &from->box))
        store->reclaim.shared += INSTANCE_OVERHEAD;
    if (has_crossed_too_often(store, to->place) || has_shared_too_often(store))
        store_consolidate_later(store);
}

/* Data that is being filled or discarded would soon leave holes in a merged instance. */
static void sweep(struct store *store, enum place place) {
    struct store_reclaim *reclaim = &store->reclaim;
    if (!store->directory) return;
    if (has_crossed_too_often(store, place)) {
        reclaim->crossed[place] = 0;
        merge_if_dense(store, place, true);
    }
    if (place == PLACE_HOST && has_shared_too_often(store)) {
        uint64_t version = store->version;
        double copied = reclaim->copied;
        reclaim->copied += (double)reclaim->shared;
        merge_if_dense(store, place, false);
        /* An attempt looks at every instance, so one that fails is not soon repeated. */
        bool has_merged = store->version != version;
        reclaim->shared = has_merged ? 0 : -16 * store_weight(store);
        if (!has_merged) reclaim->copied = copied;
    }
    if (!store_sweep(store, place)) return;
    if (reclaim->filled_in <= reclaim->swept_in) merge_if_dense(store, place, false);
    reclaim->swept_in = store->memory->reclaim.call;
}

/* Each step may make instances, which are settled in turn. Those are not freed in the same call. */
static void consolidate(struct store *store) {
    settle_fresh(store);
    store_examine_suspects(store);
    sweep(store, PLACE_HOST);
    sweep(store, PLACE_GPU);
    while (store->fresh.count || store->reclaim.suspects.count) {
        settle_fresh(store);
        store_examine_suspects(store);
    }
    store->to_consolidate_at = 0;
}

/* Fills a new instance from those that it replaces, if they have most of what it is for. */
static bool move_into(struct instance *fresh) {
    struct store *store = fresh->store;
    if (fresh->place != PLACE_HOST || !fresh->reclaim.has_moved ||
        fresh->reclaim.bytes < LEAST_MOVED_EARLY)
        return false;
    source_list parts = {0};
    store_written_parts(store, &fresh->reclaim.asked, false, &parts);
    size_t kept = 0;
    VEC_EACH(part, &parts)
        if (part->instance->place == PLACE_HOST && part->instance->plain &&
            !part->instance->reclaim.is_received)
            parts.at[kept++] = *part;
    parts.count = kept;
    bool moves = sources_volume(&parts) > box_volume(&fresh->reclaim.asked) / 8 * 5;
    for (size_t p = 0; moves && p < parts.count; p++)
        span_fetch(&(struct span){store, fresh, parts.at[p].box, NULL});
    VEC_FREE(&parts);
    return moves;
}

void store_finish_moving(struct store *store) {
    struct memory *memory = store->memory;
    bool any = false;
    memory->reclaim.busy++;
    for (size_t i = 0; i < store->fresh.count; i++) {
        struct instance *fresh = store->fresh.at[i];
        if (!fresh || !move_into(fresh)) continue;
        replace_older(store, fresh);
        any = true;
    }
    if (any) store_examine_suspects(store);
    memory->reclaim.busy--;
    if (any) reclaim_await_releases(memory);
}

void memory_consolidate(struct memory *memory) {
    memory->reclaim.busy++;
    for (size_t i = 0; i < memory->to_consolidate.count; i++)
        if (memory->to_consolidate.at[i]) consolidate(memory->to_consolidate.at[i]);
    memory->to_consolidate.count = 0;
    memory->reclaim.busy--;
    memory->needs_consolidation = false;
    reclaim_end_call(memory);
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
    VEC_FREE(&memory->reclaim.awaited);
    VEC_FREE(&memory->reclaim.releases);
    free(memory->reclaim.freed);
}
