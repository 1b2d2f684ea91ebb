/* A lookup remembers where a single task found one of its pieces, so that the next task on that
 * piece searches for nothing. Once the store's instances have changed, one search must confirm it.
 */
#pragma once

#include "data/instances/store.h"

struct lookup {
    uint64_t version; /* of its store */
    uint64_t serial;  /* of the span's instance, which may be gone if the version is not current */
    enum place place;
    struct span span;
    /* The last keys of the store's validity under which the span was known to be valid, and to be
     * the only valid copy. */
    validity_key valid_at, written_at;
    struct box_use *uses[2]; /* to read and to write; or NULL until a node needs them */
};

/* Stores the span's lookup in `slot`, which holds NULL or an earlier lookup. */
void lookup_keep(struct lookup **slot, const struct span *span);
void lookup_free(struct lookup *lookup); /* or NULL */

/* Whether binding the span would still find the same instance. If so, the lookup is made current.
 */
bool lookup_confirm(struct lookup *lookup, struct store *store);

/* Whether the lookup, which may be NULL, can stand in for binding its span in this place, and with
 * `reads` for fetching it too. */
static inline bool lookup_serves(struct lookup *lookup, struct store *store, enum place place,
                                 bool reads) {
    if (!lookup || lookup->place != place ||
        (lookup->version != store->version && !lookup_confirm(lookup, store)))
        return false;
    if (!reads || lookup->valid_at == store->validity.key) return true;
    if (!instance_is_valid(lookup->span.instance, &lookup->span.box)) return false;
    lookup->valid_at = store->validity.key;
    return true;
}

static inline struct box_use *lookup_use(struct lookup *lookup, bool writes) {
    struct span *span = &lookup->span;
    if (!lookup->uses[writes])
        lookup->uses[writes] =
            use_retain(use_for_box(&span->instance->dependences, &span->box, writes));
    return lookup->uses[writes];
}

static inline void lookup_note_write(struct lookup *lookup) {
    const struct validity *validity = &lookup->span.store->validity;
    if (lookup->written_at == validity->key) return;
    instance_note_write(lookup->span.instance, &lookup->span.box);
    lookup->valid_at = lookup->written_at = validity->key;
}
