/* Keeps a field's shadows true to its dense data, and the reverse. Every rank has the same list, in
 * the same states. Two shadows are compared exactly; a shadow and a dense access, by
 * their bounds. */
#include "runtime/runtime.h"

enum { MOST_SHADOWS = 32 };

static bool is_claims_own(const struct shadow *shadow, const struct claim *claim) {
    return claim->footprint && !claim->op && shadow->packed == claim->packed &&
           digest_equal(shadow->footprint->key, claim->footprint->key);
}

static bool is_in_the_way(const struct shadow *shadow, const struct claim *claim) {
    const struct spread *spread = &shadow->footprint->spread;
    if (!claim->footprint) return box_overlaps(&spread->bounds, &claim->spread->bounds);
    if (is_claims_own(shadow, claim)) return false;
    return overlap_find(&claim->field->rt->exchange, &claim->field->info->frame,
                        (const struct spread *[]){spread, claim->spread},
                        (const struct footprint *[]){shadow->footprint, claim->footprint})
        .any;
}

static const struct spread *keep_home(tsr_runtime *rt, struct digest key, struct spread home) {
    struct spread *kept = memory_clone(&home, sizeof home);
    cache_insert(&rt->homes, key, kept, 16 + 4 * (size_t)spread_tile_count(kept));
    return kept;
}

void home_drop(void *context, void *home) {
    (void)context;
    spread_release(home);
    free(home);
}

/* Where the dense data under a shadow is to be had, with nothing moved. */
static struct spread find_home(struct field *field, const struct shadow *shadow, bool to_write) {
    tsr_runtime *rt = field->rt;
    const struct box *bounds = &shadow->footprint->spread.bounds;
    struct spread everywhere = spread_of_box(bounds, EVERY_RANK, rt->rank_count);
    if (rt->rank_count == 1 || (!to_write && holders_have(&field->holders, &everywhere)))
        return everywhere;
    const struct spread *last = holders_last_home(&field->holders, bounds);
    if (last) return spread_retain(last);

    struct digest key =
        digest_bytes(holders_key(&field->holders), &field->holders.bounds, sizeof *bounds);
    const struct spread *home = cache_find(&rt->homes, key);
    if (!home) home = keep_home(rt, key, holders_make_home(&field->holders, rt->rank_count));
    return spread_retain(home);
}

/* A route has a segment for each tile, so it goes to small tiles by way of their unions. */
static struct shuffle shuffle_of(struct field *field, struct shadow *shadow,
                                 const struct spread *home) {
    int tiles = spread_tile_count(home);
    if (tiles > home->rank_count && tiles <= MAX_LISTED &&
        box_volume(&home->bounds) / tiles < SMALL_PIECE) {
        const struct spread *joined = cache_find(&field->rt->homes, home->key);
        home = joined ? joined : keep_home(field->rt, home->key, home_joined(home));
    }
    return (struct shuffle){shadow->footprint, shadow->packed,  &shadow->shelves, home,
                            field->store,      shadow->in_order};
}

static void gather(struct field *field, struct shadow *shadow) {
    struct spread home = find_home(field, shadow, false);
    struct shuffle shuffle = shuffle_of(field, shadow, &home);
    shuffle_gather(&shuffle);
    spread_release(&home);
    shadow->state = SHADOW_CLEAN;
}

static void scatter(struct field *field, struct shadow *shadow, tsr_op op) {
    shadow->state = SHADOW_CLEAN;
    if (box_empty(&shadow->footprint->spread.bounds)) return;
    struct spread home = find_home(field, shadow, true);
    struct shuffle shuffle = shuffle_of(field, shadow, &home);
    shuffle_scatter(&shuffle, op);
    field_note_write(field, &home, false);
    spread_release(&home);
}

/* One store for this slot, and for those after it whose packed views follow on. */
static struct shelf shelf_create(const struct claim *claim, size_t first, struct element value) {
    const struct footprint *footprint = claim->footprint;
    struct frame frame = footprint_view(footprint, first, claim->packed);
    size_t end = first + 1;
    for (; claim->packed && end < footprint->tiles.count; end++) {
        struct frame next = footprint_view(footprint, end, true);
        if (next.box.lo[0] != frame.box.hi[0]) break;
        frame.box.hi[0] = next.box.hi[0];
    }
    struct store *store =
        store_create(&claim->field->rt->memory, claim->field->info, &frame, value);
    if (end > first + 1) store_bind(store, &frame.box, PLACE_HOST); /* and one instance */
    return (struct shelf){first, end, store};
}

static struct shadow *shadow_create(const struct claim *claim) {
    struct footprint *footprint = claim->footprint;
    struct field *field = claim->field;
    struct memory *memory = &field->rt->memory;
    struct element value = {.large = NULL};
    if (claim->op) value = operator_identity(memory, claim->op, field->info->dtype);

    struct shadow *shadow = NEW(struct shadow);
    *shadow = (struct shadow){footprint, claim->packed, .state = SHADOW_STALE,
                              .slots = NEW_ARRAY(struct store *, footprint->tiles.count)};
    footprint->references++;
    for (size_t slot = 0; slot < footprint->tiles.count;) {
        struct shelf shelf = shelf_create(claim, slot, value);
        VEC_PUSH(&shadow->shelves, shelf);
        while (slot < shelf.end)
            shadow->slots[slot++] = shelf.store;
    }
    return shadow;
}

static void shadow_destroy(struct shadow *shadow) {
    VEC_EACH(shelf, &shadow->shelves)
        store_destroy(shelf->store);
    VEC_FREE(&shadow->shelves);
    footprint_release(shadow->footprint);
    free((void *)shadow->slots);
    free(shadow);
}

void shadows_write_back(const struct claim *claim) {
    struct field *field = claim->field;
    size_t count = field->shadows.count;
    field->shadows.count = 0;
    for (size_t i = 0; i < count; i++) {
        struct shadow *shadow = field->shadows.at[i];
        bool too_old = count - i > MOST_SHADOWS;
        if (shadow->state == SHADOW_WRITTEN && (too_old || is_in_the_way(shadow, claim)))
            scatter(field, shadow, 0);
        if (too_old)
            shadow_destroy(shadow);
        else
            field->shadows.at[field->shadows.count++] = shadow;
    }
}

void shadows_outdate(const struct claim *claim) {
    VEC_EACH(shadow, &claim->field->shadows) {
        if ((*shadow)->state == SHADOW_CLEAN && is_in_the_way(*shadow, claim))
            (*shadow)->state = SHADOW_STALE;
    }
}

struct shadow *shadow_open(const struct claim *claim) {
    struct field *field = claim->field;
    if (claim->op) return shadow_create(claim);

    struct shadow *shadow = NULL;
    size_t kept = 0;
    VEC_EACH(known, &field->shadows) {
        if (is_claims_own(*known, claim))
            shadow = *known;
        else
            field->shadows.at[kept++] = *known;
    }
    field->shadows.count = kept;
    if (!shadow) shadow = shadow_create(claim);
    VEC_PUSH(&field->shadows, shadow);

    bool reads = claim->privilege != TSR_PRIVILEGE_WRITE && !box_empty(&claim->spread->bounds);
    if (reads && shadow->state == SHADOW_STALE) gather(field, shadow);
    return shadow;
}

void shadow_fold_back(struct field *field, struct shadow *shadow, tsr_op op) {
    scatter(field, shadow, op);
    shadow_destroy(shadow);
}

void shadows_drop(struct field *field, const struct sets *sets) {
    size_t kept = 0;
    VEC_EACH(shadow, &field->shadows) {
        if (sets && (*shadow)->footprint->sets != sets) {
            field->shadows.at[kept++] = *shadow;
            continue;
        }
        if (sets && (*shadow)->state == SHADOW_WRITTEN) scatter(field, *shadow, 0);
        shadow_destroy(*shadow);
    }
    field->shadows.count = kept;
}
