/* Counts the copies that ranks receive, and drops those that are not read again. See copies.h. */
#include "data/coherence/field.h"
#include "data/instances/recording.h"

enum {
    ALLOWANCE = 2 << 20,   /* bytes of copies on probation, unless the budget is small */
    HISTORY = 64,          /* arrivals that a field remembers */
    MOST_KEPT_KEYS = 4,    /* with more mistakes than this, all of a field's copies are kept */
    WHOLE_FIELD = 1 << 24, /* the unit in which writes are measured */
};

struct arrival {
    uint64_t key;
    uint64_t written; /* the field's, at the time */
    uint64_t round;   /* likewise; 0 in an empty slot */
};

/* What is known of one field's copies. It is the same on every rank. */
struct received_copies {
    struct field *field;
    double volume;    /* of the field */
    uint64_t written; /* the sum of the shares of the field that writes have covered */
    uint64_t round;   /* one more than the number of times that its copies have been dropped */
    int64_t kept_bytes, probation_bytes;
    int64_t arriving_bytes; /* in the present call, on probation */
    struct box bounds;      /* of the copies on probation */
    bool keeps_all;
    bool is_replicated; /* every rank has computed some of it, and may rely on holding that */
    size_t kept_count;
    struct digest kept_keys[MOST_KEPT_KEYS];
    struct arrival history[HISTORY];
    struct received_copies *older, *newer;
};

static int64_t allowance(const struct copies_context *context) {
    return min64(ALLOWANCE, context->budget / 4);
}

/* ---- Events ---- */

/* The copies of a small field are never dropped unasked, so fine-grained loops pay nothing. */
static bool is_tracked(const struct field *field) {
    return store_bytes(field->store, &field->info->frame.box) * 32 >
           (double)allowance(&field->data->copies);
}

static void add_event(struct copy_event event) {
    struct data *data = event.field->data;
    VEC_PUSH(&data->copies.events, event);
    data->memory.needs_consolidation = true;
}

void copies_note_arrival(struct field *field, const struct distribution *distribution,
                         double count) {
    const double most = 1e15;
    double bytes = count * field->info->size;
    /* Single tasks take turns on the ranks, so each counts for its share. */
    if (!distribution->point_map) bytes /= distribution->rank_count;
    bool is_requested = !distribution->point_map && distribution->rank == EVERY_RANK;
    if (count > 0 && !is_requested && is_tracked(field))
        add_event((struct copy_event){field, distribution->key, distribution->bounds,
                                      (int64_t)(bytes < most ? bytes : most) + 1, 0});
}

void copies_note_write(struct field *field, const struct distribution *distribution) {
    if (is_tracked(field))
        add_event(
            (struct copy_event){field, distribution->key, distribution->bounds, 0,
                                distribution->point_map ? distribution->point_map->repeats : 1});
}

void copies_save_events(const struct data *data, size_t first, copy_event_list *saved) {
    saved->count = 0;
    for (size_t e = first; e < data->copies.events.count; e++)
        VEC_PUSH(saved, data->copies.events.at[e]);
}

/* A large arrival may have older copies dropped, and their instances freed. Without its bindings, a
 * replay would lose an instance that it has just written. Small arrivals are spared the cost. */
void copies_repeat_events(const copy_event_list *saved, const struct store_recording *stores) {
    int64_t bytes = 0;
    VEC_EACH(event, saved) {
        add_event(*event);
        bytes += event->bytes;
    }
    if (bytes >= ALLOWANCE / 32) store_recording_note_bindings(stores);
}

/* ---- Accounts ---- */

static void unlist(struct copies_context *context, struct received_copies *copies) {
    *(copies->older ? &copies->older->newer : &context->oldest) = copies->newer;
    *(copies->newer ? &copies->newer->older : &context->newest) = copies->older;
}

/* A field is in the list while it has bytes on probation. Setting them makes it the newest. */
static void set_probation_bytes(struct received_copies *copies, int64_t bytes) {
    struct copies_context *context = &copies->field->data->copies;
    if (copies->probation_bytes) unlist(context, copies);
    context->probation_bytes += bytes - copies->probation_bytes;
    if (!(copies->probation_bytes = bytes)) return;
    copies->older = context->newest;
    copies->newer = NULL;
    *(context->newest ? &context->newest->newer : &context->oldest) = copies;
    context->newest = copies;
}

static void set_kept_bytes(struct received_copies *copies, int64_t bytes) {
    copies->field->data->copies.kept_bytes += bytes - copies->kept_bytes;
    copies->kept_bytes = bytes;
}

void copies_forget(struct field *field) {
    copy_event_list *events = &field->data->copies.events;
    size_t count = 0;
    VEC_EACH(event, events)
        if (event->field != field) events->at[count++] = *event;
    events->count = count;
    if (!field->received) return;
    set_probation_bytes(field->received, 0);
    set_kept_bytes(field->received, 0);
    free(field->received);
    field->received = NULL;
}

/* ---- Arrivals ---- */

static struct arrival *slot_of(struct received_copies *copies, struct digest key) {
    return &copies->history[(key.b >> 32) % HISTORY];
}

static bool is_rewritten_since(const struct received_copies *copies,
                               const struct arrival *arrival) {
    return copies->written - arrival->written >= WHOLE_FIELD / 4 * 3;
}

/* The least key keeps a slot, so that however long a loop is, some of its arrivals are remembered
 * until it comes round. */
static void remember(struct received_copies *copies, struct digest key) {
    struct arrival *slot = slot_of(copies, key);
    bool is_outdated = slot->round != copies->round && is_rewritten_since(copies, slot);
    if (!slot->round || key.a <= slot->key || is_outdated)
        *slot = (struct arrival){key.a, copies->written, copies->round};
}

static bool has_kept_key(const struct received_copies *copies, struct digest key) {
    for (size_t k = 0; k < copies->kept_count; k++)
        if (digest_equal(copies->kept_keys[k], key)) return true;
    return false;
}

/* Returns whether the copy is to be kept. `before` is its last arrival, or NULL. */
static bool try_to_keep(struct received_copies *copies, const struct copy_event *event,
                        const struct arrival *before) {
    const struct copies_context *context = &event->field->data->copies;
    if (copies->is_replicated || has_kept_key(copies, event->key)) return true;
    if (copies->keeps_all && before && before->round == copies->round) return true;
    bool was_mistake =
        before && before->round != copies->round && !is_rewritten_since(copies, before);
    if ((!was_mistake && !copies->keeps_all) ||
        context->kept_bytes + event->bytes > context->budget)
        return false;
    set_kept_bytes(copies, copies->kept_bytes + event->bytes);
    /* The directory's map does not know copies by their keys. */
    if (copies->kept_count == MOST_KEPT_KEYS || event->field->directory.has_map)
        copies->keeps_all = true;
    else
        copies->kept_keys[copies->kept_count++] = event->key;
    return true;
}

static struct received_copies *received_copies_of(struct field *field) {
    if (!field->received)
        *(field->received = NEW(struct received_copies)) = (struct received_copies){
            .field = field, .volume = (double)box_volume(&field->info->frame.box), .round = 1};
    return field->received;
}

static void count_arrival(const struct copy_event *event) {
    struct received_copies *copies = received_copies_of(event->field);
    const struct arrival *slot = slot_of(copies, event->key);
    const struct arrival *before = slot->round && slot->key == event->key.a ? slot : NULL;
    /* A copy that is received again without having been dropped takes no more memory. */
    bool is_counted = before && before->round == copies->round;
    bool is_kept = try_to_keep(copies, event, before);
    remember(copies, event->key);
    if (is_kept) return;
    copies->bounds =
        copies->probation_bytes ? box_hull(&copies->bounds, &event->bounds) : event->bounds;
    copies->arriving_bytes += event->bytes;
    set_probation_bytes(copies, max64(copies->probation_bytes + (is_counted ? 0 : event->bytes),
                                      copies->arriving_bytes));
}

static void add_written(struct received_copies *copies, int64_t volume) {
    copies->written += (uint64_t)((double)volume / copies->volume * WHOLE_FIELD);
    if (copies->is_replicated) set_probation_bytes(copies, 0);
}

/* The copies that a replicated write leaves have taken the place of any that were received. */
static void count_write(const struct copy_event *event) {
    struct received_copies *copies = event->field->received;
    if (!copies && event->repeats < event->field->data->rank_count) return;
    copies = received_copies_of(event->field);
    copies->is_replicated |= event->repeats >= event->field->data->rank_count;
    add_written(copies, box_volume(&event->bounds));
    if (event->repeats > 1 && box_contains(&event->bounds, &copies->bounds))
        set_probation_bytes(copies, 0);
}

void copies_count_write(struct field *field, const struct distribution *distribution,
                        int64_t volume) {
    if (field->data->copies.events.count)
        copies_note_write(field, distribution);
    else if (field->received)
        add_written(field->received, volume);
}

/* ---- Dropping ---- */

/* The box may also have copies that were out of date already, which the directory has forgotten. */
static void drop(struct field *field, const struct box *box, const digest_list *spared,
                 enum loss loss) {
    struct box dropped = directory_drop_copies(&field->directory, box, spared);
    store_note_loss(field->store, &dropped, loss);
}

/* Drops a field's copies on probation, except those of the present call. A field that keeps all its
 * copies has any on probation only if the budget is full, and then it starts afresh. */
static void expire(struct received_copies *copies) {
    struct field *field = copies->field;
    const copy_event_list *events = &field->data->copies.events;
    struct box box = copies->bounds;
    if (copies->keeps_all) {
        box = field->info->frame.box;
        copies->kept_count = 0;
        set_kept_bytes(copies, 0);
    }
    digest_list spared = {0};
    for (size_t k = 0; k < copies->kept_count; k++)
        VEC_PUSH(&spared, copies->kept_keys[k]);
    copies->round++;
    bool is_first = true;
    VEC_EACH(event, events) {
        if (event->field != field || !event->bytes) continue;
        VEC_PUSH(&spared, event->key);
        remember(copies, event->key);
        copies->bounds = is_first ? event->bounds : box_hull(&copies->bounds, &event->bounds);
        is_first = false;
    }
    set_probation_bytes(copies, copies->arriving_bytes);
    drop(field, &box, &spared, LOSS_EXPIRED);
    VEC_FREE(&spared);
}

/* A large copy is not dropped for the sake of small ones, since those do not pile up. */
static bool should_expire(const struct copies_context *context,
                          const struct received_copies *oldest) {
    int64_t newer = context->probation_bytes - oldest->probation_bytes;
    return !oldest->arriving_bytes && context->probation_bytes > allowance(context) &&
           newer >= oldest->probation_bytes / 2;
}

void copies_end_call(struct data *data) {
    struct copies_context *context = &data->copies;
    bool any_arrived = false;
    VEC_EACH(event, &context->events) {
        (event->bytes ? count_arrival : count_write)(event);
        any_arrived |= event->bytes > 0;
    }
    while (any_arrived && context->oldest && should_expire(context, context->oldest))
        expire(context->oldest);
    VEC_EACH(event, &context->events) {
        struct received_copies *copies = event->field->received;
        if (!event->bytes) continue;
        if (copies->probation_bytes - copies->arriving_bytes > allowance(context)) expire(copies);
    }
    VEC_EACH(event, &context->events)
        if (event->bytes) event->field->received->arriving_bytes = 0;
    context->events.count = 0;
}

/* A later read of the same elements is no mistake of the runtime's, so it counts for nothing. */
void copies_drop(struct field *field, const struct box *box) {
    struct received_copies *copies = field->received;
    if (copies && box_contains(box, &field->info->frame.box)) {
        copies_forget(field);
    } else if (copies) {
        memset(copies->history, 0, sizeof copies->history);
        if (box_contains(box, &copies->bounds)) set_probation_bytes(copies, 0);
    }
    drop(field, box, NULL, LOSS_DROPPED);
}
