/* Fetches into the processor's cache what the next replays of a long loop will read.
 *
 * A replay follows pointers through some forty cache lines. Those of a loop of thousands of
 * launches do not stay in the cache, and waiting for each in turn would take most of the time. So a
 * recording's first replay appends the addresses of its lines to one list, which thus comes to be
 * in the loop's order. Later replays prefetch the lines that lie a little further on in the list.
 * The addresses are never read through, so one that is out of date does no harm. */
#include "runtime/replay/recording.h"

enum {
    DISTANCE = 64,       /* lines between those in use and those being fetched */
    MOST_A_REPLAY = 128, /* a launch of more lines has enough work to pay for them */
    LINES_A_LAUNCH = 192 /* the list starts again when it has this many for each known launch */
};

struct listing {
    struct prefetch_list *list;
    size_t end;
};

/* A line that was listed a moment ago will still be in the cache. */
static void list_bytes(const struct listing *listing, const void *start, size_t size) {
    struct prefetch_list *list = listing->list;
    uintptr_t line = (uintptr_t)start / CACHE_LINE;
    for (; size && line * CACHE_LINE < (uintptr_t)start + size && list->lines.count < listing->end;
         line++) {
        uintptr_t *recent = &list->recent[line % COUNT_OF(list->recent)];
        if (*recent != line) VEC_PUSH(&list->lines, (const void *)(line * CACHE_LINE));
        *recent = line;
    }
}

#define LIST_OBJECT(listing, object)                                                               \
    list_bytes(listing, (const void *)&(object), sizeof(__typeof__(object)))
#define LIST_VEC(listing, vec)                                                                     \
    list_bytes(listing, (const void *)(vec).at, (vec).count * sizeof(__typeof__(*(vec).at)))

static void list_handles(const struct listing *listing, const tsr_launch_desc *desc) {
    const tsr_access *accesses = desc->access.items;
    for (size_t a = 0; a < desc->access.count; a++) {
        tsr_target target = target_from_program(accesses[a].target);
        if (!target.region) list_bytes(listing, target.partition, offsetof(tsr_partition, entry));
        LIST_OBJECT(listing, target_region(target)->root);
        LIST_OBJECT(listing, target_region(target)->root->recording_key);
        if (!target_handle(target)->rt->call_log) continue;
        /* In a loop this long, the call log makes each call's details again. */
        LIST_OBJECT(listing, target_region(target)->root->logged_name);
        if (target.region) continue;
        LIST_OBJECT(listing, target.partition->tiling.box_tree);
        LIST_OBJECT(listing, target.partition->tiling.disjoint);
        LIST_OBJECT(listing, target.partition->grid.count);
    }
}

static void list_fields(const struct listing *listing, const struct repeated_call *repeated,
                        const struct recording *recording) {
    for (size_t f = 0; f < repeated->fields.count; f++) {
        const struct field *field = repeated->fields.at[f];
        LIST_OBJECT(listing, repeated->fields.at[f]);
        list_bytes(listing, &recording->fields[f], offsetof(struct field_change, after));
        LIST_VEC(listing, recording->fields[f].before.layers);
        LIST_OBJECT(listing, field->spare);
        LIST_OBJECT(listing, field->directory.layers);
        LIST_OBJECT(listing, field->directory.map_key);
        LIST_OBJECT(listing, field->pending);
        LIST_OBJECT(listing, field->state);
        LIST_VEC(listing, field->directory.layers);
    }
}

static void list_stores(const struct listing *listing, const struct store_recording *stores,
                        bool makes_nodes) {
    VEC_EACH(seen, &stores->stores) {
        list_bytes(listing, seen, offsetof(struct seen_store, hull));
        LIST_OBJECT(listing, seen->store->version);
        LIST_OBJECT(listing, seen->store->validity.key);
    }
    LIST_VEC(listing, stores->nodes);
    LIST_VEC(listing, stores->models);
    if (!makes_nodes) return;
    LIST_VEC(listing, stores->uses);
    VEC_EACH(use, &stores->uses) {
        list_bytes(listing, &(*use)->owner,
                   offsetof(struct box_use, writes) - offsetof(struct box_use, owner));
        LIST_VEC(listing, (*use)->conflicts);
        LIST_OBJECT(listing, (*use)->owner->versions);
    }
}

__attribute__((noinline)) static void list_replay(struct replay_state *replay,
                                                  const tsr_launch_desc *desc,
                                                  const struct iteration *iteration,
                                                  struct recording *recording) {
    struct prefetch_list *list = &replay->prefetch_list;
    const struct cache *launches = &replay->repeated_calls;
    const struct repeated_call *repeated = iteration->repeated;
    if (list->lines.count >= (launches->young.count + launches->old.count) * LINES_A_LAUNCH) {
        list->dropped += list->lines.count;
        list->lines.count = 0;
    }
    size_t first = list->lines.count;
    const struct listing listing = {list, first + MOST_A_REPLAY};
    list_handles(&listing, desc);
    LIST_OBJECT(&listing, *table_probe(&launches->young, iteration->key));
    list_bytes(&listing, repeated, offsetof(struct repeated_call, recordings));
    LIST_VEC(&listing, recording->parts);
    for (const struct recording *other = repeated->recordings; other < recording; other++)
        LIST_OBJECT(&listing, other->serial);
    list_bytes(&listing, recording, offsetof(struct recording, stores.serial));
    list_fields(&listing, repeated, recording);
    LIST_VEC(&listing, recording->counts);
    list_stores(&listing, &recording->stores, recording->parts.at->pacing.length != LENGTH_TINY);
    recording->listed_count = (int)(list->lines.count - first);
    recording->listed_end = list->dropped + list->lines.count;
}

void prefetch_next_replays(struct replay_state *replay, const tsr_launch_desc *desc,
                           const struct iteration *iteration, struct recording *recording) {
    const struct prefetch_list *list = &replay->prefetch_list;
    if (recording->listed_end <= list->dropped) {
        list_replay(replay, desc, iteration, recording);
        return;
    }
    size_t end = recording->listed_end - list->dropped + DISTANCE;
    size_t at = end - (size_t)recording->listed_count;
    for (end = end < list->lines.count ? end : list->lines.count; at < end; at++)
        __builtin_prefetch(list->lines.at[at]);
}
