/* Which instances of a store have the present value of which elements.
 *
 * A replica is a box that is valid in one instance. A write cuts its box out of all replicas, and
 * adds one; a copy only adds one. Fills are kept apart, as boxes with constant values. An element
 * is constant unless some replica holds data that was written to it, and then its constant is
 * ignored.
 *
 * The whole state has a key, which is a sum over the elements of a hash of their position and
 * state. So the key does not depend on how the state is cut into boxes, a change updates it at
 * once, and a loop returns to the same key on each iteration. A replay compares the key, and adds
 * to it. The replay's changes are made to the boxes only if someone looks before the loop has come
 * round. */
#pragma once

#include "base/element.h"
#include "regions/cellmap.h"

struct instance;
struct store;

typedef unsigned __int128 validity_key;

struct validity_change {
    enum change_kind { CHANGE_WRITE, CHANGE_COPY, CHANGE_FILL, CHANGE_FORGET } kind;
    struct box box;
    struct instance *instance; /* of a write or a copy */
    struct element value;      /* of a fill */
};

/* What one recorded call did to a store. */
struct change_list {
    int references;
    VEC(struct validity_change) changes;
};

struct validity {
    validity_key key;
    validity_key applied_key;           /* of the boxes, which lack the deferred changes */
    VEC(struct change_list *) deferred; /* oldest first */
    struct cellmap replicas, constants;
    struct element initial; /* the constant where there is no other */
};

/* Where a box's values are to be had. */
struct source {
    struct box box;
    struct instance *instance; /* NULL if it is constant */
    struct element value;
};
typedef VEC(struct source) source_list;

void validity_init(struct validity *validity, struct box_index empty, struct element initial);
void validity_destroy(struct validity *validity);

/* ---- Changes ---- */

void instance_note_write(struct instance *instance, const struct box *box);
void instance_note_copy(struct instance *instance, const struct box *box);
void instance_forget(struct instance *instance); /* all that is valid in it */

/* Afterwards the box is valid in no instance, and reads as some constant. */
void store_forget(struct store *store, const struct box *box);

/* Like a fill of the whole store with its first value, outside any recording. */
void store_clear_validity(struct store *store);

/* ---- Queries. Each replaces its list's contents with disjoint boxes. ---- */

bool instance_is_valid(struct instance *instance, const struct box *box);
int64_t instance_valid_count(struct instance *instance); /* elements */

/* The parts of a box that an instance lacks, each with the best source from which to get it. */
void instance_missing(struct instance *instance, const struct box *box, source_list *parts);

/* The parts of an instance that are valid and not constant; and those of them that are valid
 * nowhere else. */
void instance_written_parts(struct instance *instance, source_list *parts);
void instance_sole_parts(struct instance *instance, source_list *parts);

/* The parts of a box that are not constant, each in an instance in the given place if possible. */
void store_written_parts(struct store *store, const struct box *box, bool prefers_gpu,
                         source_list *parts);

/* Visits the value of each fill that is still in force, and returns how many there are. */
size_t store_each_constant(struct store *store, void (*visit)(void *context, struct element value),
                           void *context);

/* ---- For recordings ---- */

/* The part of the key that the elements of a box make up. */
validity_key store_key_within(struct store *store, const struct box *box);

/* Makes recorded changes, which add `difference` to the key. */
void store_repeat_changes(struct store *store, struct change_list *list, validity_key difference);
void change_list_release(struct change_list *list); /* or NULL */
