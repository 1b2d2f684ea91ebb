/* Finds wasteful instances, and frees them or lets them idle. See reclaim.h. */
#include "data/instances/private.h"

enum {
    SMALL_STORE = 16 << 10, /* a store that weighs less is left alone, unless copies are dropped */
    LEAST_AWAITED = 256 << 10,
    IDLE_ALLOWANCE = 2 << 20,
    FREED_MARKS = 1 << 14,
};

/* ---- Idle lists ---- */

void instance_end_idling(struct instance *instance) {
    struct instance_reclaim *own = &instance->reclaim;
    struct idle_list *list = own->idle_in;
    if (!list) return;
    *(own->older ? &own->older->reclaim.newer : &list->oldest) = own->newer;
    *(own->newer ? &own->newer->reclaim.older : &list->newest) = own->older;
    list->idle_bytes -= own->bytes;
    own->idle_in = NULL;
}

static void idle_add(struct instance *instance) {
    struct instance_reclaim *own = &instance->reclaim;
    struct store *store = instance->store;
    struct idle_list *lists =
        own->loss >= LOSS_EXPIRED ? store->memory->reclaim.idle : store->reclaim.idle;
    struct idle_list *list = &lists[instance->place];
    instance_end_idling(instance);
    own->idle_in = list;
    own->older = list->newest;
    own->newer = NULL;
    *(list->newest ? &list->newest->reclaim.newer : &list->oldest) = instance;
    list->newest = instance;
    list->idle_bytes += own->bytes;
}

void instance_protect(struct instance *instance) {
    struct memory *memory = instance->store->memory;
    instance->reclaim.used_in = memory->reclaim.call;
    memory->needs_consolidation = true;
    if (instance->place == PLACE_GPU) budget_protect(memory, instance->allocation);
}

void instance_note_binding(struct instance *instance) {
    instance_protect(instance);
    instance->reclaim.bound_in = instance->reclaim.used_in;
    instance->store->reclaim.was_last_on_gpu = instance->place == PLACE_GPU;
    instance_end_idling(instance);
}

/* ---- Instances that come and go ---- */

/* The slot that remembers an instance like this one, and the mark that it would have. */
static uint32_t *freed_slot(const struct instance *instance, uint32_t *mark) {
    struct digest key = digest_add(DIGEST_EMPTY, instance->store->serial);
    key = digest_add(key, 2U * instance->place + instance->plain);
    key = digest_bytes(key, &instance->reclaim.asked, sizeof instance->reclaim.asked);
    *mark = (uint32_t)(key.b >> 32) | 1;
    return &instance->store->memory->reclaim.freed[(key.a >> 32) % FREED_MARKS];
}

static void count_bytes(const struct instance *instance, int sign) {
    struct store *store = instance->store;
    store->reclaim.count += sign;
    store->reclaim.idle[instance->place].bytes += sign * instance->reclaim.bytes;
    store->memory->reclaim.idle[instance->place].bytes += sign * instance->reclaim.bytes;
}

void reclaim_enter(struct instance *instance, const struct box *asked, int64_t bytes) {
    struct store *store = instance->store;
    struct instance_reclaim *own = &instance->reclaim;
    own->bytes = bytes;
    own->asked = *asked;
    own->made_in = own->bound_in = own->used_in = store->memory->reclaim.call;
    uint32_t mark;
    if (store->memory->reclaim.freed) {
        const uint32_t *slot = freed_slot(instance, &mark);
        own->recurs = *slot == mark;
    }
    count_bytes(instance, 1);
    store->reclaim.made++;
    store->reclaim.grown[instance->place] += bytes + INSTANCE_OVERHEAD;
    store->reclaim.was_last_on_gpu = instance->place == PLACE_GPU;
}

void reclaim_leave(struct instance *instance) {
    struct instance_reclaim *own = &instance->reclaim;
    instance_end_idling(instance);
    count_bytes(instance, -1);
    if (own->suspect_at) instance->store->reclaim.suspects.at[own->suspect_at - 1] = NULL;
}

void store_note_arrival(struct store *store, double count) {
    store->reclaim.received_in = store->memory->reclaim.call;
    store->reclaim.received = count;
}

bool instance_is_mostly_received(const struct instance *instance) {
    const struct store_reclaim *reclaim = &instance->store->reclaim;
    return reclaim->received_in == instance->reclaim.made_in &&
           reclaim->received >= 3. / 8 * (double)box_volume(&instance->box);
}

/* ---- What an instance is still needed for ---- */

/* Whether an instance's copy counts for nothing where another instance has the same data. A copy in
 * another place or layout is worth keeping, unless such copies lie several deep. */
static bool may_rely_on_others(const struct instance *instance) {
    instance_list others = {0};
    store_instances(instance->store, &instance->box, &others);
    bool all_are_alike = true;
    double depth = 0;
    VEC_EACH(each, &others) {
        const struct instance *other = *each;
        struct box both = box_intersection(&other->box, &instance->box);
        all_are_alike &= other->place == instance->place && other->plain;
        if (other->place == instance->place)
            depth += (double)box_volume(&both) / (double)box_volume(&instance->box);
    }
    VEC_FREE(&others);
    return all_are_alike || depth > 4;
}

/* Whether an instance that is mostly received copies has the data of this one. When those copies
 * are dropped, this is where the data will stay. */
static bool lies_within_copies(struct instance *instance) {
    if (instance->reclaim.is_received) return false;
    instance_list *others = &instance->store->memory->instances;
    store_instances(instance->store, &instance->box, others);
    VEC_EACH(other, others)
        if ((*other)->reclaim.is_received && (*other)->place == instance->place &&
            box_contains(&(*other)->box, &instance->box) &&
            instance_is_valid(*other, &instance->box))
            return true;
    return false;
}

/* Periodic margins are not needed, since a launch fills those that it lacks. */
static void list_needed(struct instance *instance, source_list *parts) {
    (may_rely_on_others(instance) ? instance_sole_parts : instance_written_parts)(instance, parts);
    if (!instance->store->directory) return;
    size_t kept = 0;
    VEC_EACH(part, parts) {
        part->box = box_intersection(&part->box, &instance->store->directory->bounds);
        if (!box_empty(&part->box)) parts->at[kept++] = *part;
    }
    parts->count = kept;
}

/* Lists what the directory no longer counts this rank as holding, of some parts. Returns how many
 * elements that is. */
static int64_t list_stale(struct store *store, const source_list *parts, box_list *stale) {
    rank_box_list lacking = {0};
    int64_t count = 0;
    VEC_EACH(part, parts) {
        directory_sources(store->directory, &part->box, store->memory->rank, &lacking);
        VEC_EACH(each, &lacking) {
            VEC_PUSH(stale, each->box);
            count += box_volume(&each->box);
        }
    }
    VEC_FREE(&lacking);
    return count;
}

/* An instance that a window has passed through is about half full, and is better left as it is. */
static bool is_mostly_waste(const struct instance *instance, int64_t needed, size_t parts) {
    double size = instance->store->info->size;
    double kept = (double)needed * size + (needed ? (double)parts * INSTANCE_OVERHEAD : 0);
    double share = instance->reclaim.loss == LOSS_MOVED ? 3. / 8 : 5. / 8;
    return kept <= share * (double)box_volume(&instance->box) * size;
}

/* The directory may be asked only between calls, since a call uses data that it does not record. */
static bool is_wasteful(struct instance *instance, bool asks_directory) {
    struct store *store = instance->store;
    if (lies_within_copies(instance)) return false;
    source_list parts = {0};
    box_list stale = {0};
    list_needed(instance, &parts);
    int64_t needed = sources_volume(&parts);
    if (asks_directory && store->directory) needed -= list_stale(store, &parts, &stale);
    bool is_in_use = instance->reclaim.bound_in == store->memory->reclaim.call && !stale.count;
    bool wasteful = !is_in_use && is_mostly_waste(instance, needed, parts.count);
    for (size_t i = 0; wasteful && i < stale.count; i++)
        store_forget(store, &stale.at[i]);
    VEC_FREE(&parts);
    VEC_FREE(&stale);
    return wasteful;
}

/* Interleaved fields share their memory, so they stay or go together. */
static bool all_members_are_wasteful(struct instance *instance, bool asks_directory) {
    if (!instance_may_go(instance)) return false;
    for (struct instance *member = instance->allocation->members; member;
         member = member->next_member)
        if (!is_wasteful(member, asks_directory)) return false;
    return true;
}

/* ---- Freeing ---- */

node_id instance_release(struct instance *instance) {
    struct memory_reclaim *reclaim = &instance->store->memory->reclaim;
    /* Received copies are awaited only at the next allocation, so that it overlaps their use. */
    bool counts = instance->place == PLACE_HOST && !instance->reclaim.is_received;
    int64_t bytes = instance->reclaim.bytes;
    node_id node = instance_retire(instance);
    if (!counts) return node;
    VEC_PUSH(&reclaim->releases, (struct release){node, bytes});
    reclaim->has_released = true;
    return node;
}

/* Copies parts of an instance to another of just their size, which is usually new. */
static void move_out(struct instance *from, const struct box *box, const struct source *parts,
                     size_t count) {
    from->store->leaving = from;
    struct span to = {from->store, store_find(from->store, box, from->place), *box, NULL};
    from->store->leaving = NULL;
    if (to.instance && box_contains(box, &to.instance->box))
        instance_note_binding(to.instance);
    else
        instances_create(&to, 1, from->place, &PLAIN_LAYOUT, box);
    for (const struct source *part = parts; part < parts + count; part++) {
        to.box = part->box;
        if (!instance_is_valid(to.instance, &to.box)) emit_refresh(&to, from);
    }
}

/* The parts share one instance if they nearly fill their bounds. Returns false if the GPU would
 * have to evict for them. */
static bool compact(struct instance *instance) {
    struct store *store = instance->store;
    source_list parts = {0};
    list_needed(instance, &parts);
    struct box hull = parts.count ? parts.at->box : instance->box;
    VEC_EACH(part, &parts)
        hull = box_hull(&hull, &part->box);
    double bytes = (double)sources_volume(&parts) * store->info->size;
    double apart = bytes + (double)parts.count * INSTANCE_OVERHEAD;
    bool has_room = !parts.count || place_has_room(store->memory, instance->place, apart);
    if (has_room && parts.count && store_bytes(store, &hull) <= apart * 9 / 8)
        move_out(instance, &hull, parts.at, parts.count);
    else
        for (size_t i = 0; has_room && i < parts.count; i++)
            move_out(instance, &parts.at[i].box, &parts.at[i], 1);
    VEC_FREE(&parts);
    return has_room;
}

static void await_later(struct memory *memory, node_id node) {
    __auto_type awaited = &memory->reclaim.awaited;
    if (awaited->count == awaited->capacity) {
        size_t kept = 0;
        VEC_EACH(each, awaited)
            if (*each >= graph_oldest(memory->graph)) awaited->at[kept++] = *each;
        awaited->count = kept;
    }
    VEC_PUSH(awaited, node);
}

/* The next allocation is likely to free an idle copy, and should then find it unused. */
static void note_users(const struct instance *instance) {
    struct memory *memory = instance->store->memory;
    memory->found.count = 0;
    for (int writes = 0; writes < 2; writes++)
        box_index_find(&instance->dependences.indexes[writes], &instance->box, &memory->found);
    VEC_EACH(each, &memory->found) {
        const struct box_use *use = *each;
        await_later(memory, use->newest);
        VEC_EACH(reader, &use->earlier)
            await_later(memory, *reader);
    }
}

static void free_members(struct instance *instance) {
    struct memory *memory = instance->store->memory;
    bool is_awaited = instance->reclaim.is_received;
    if (!memory->reclaim.freed) memory->reclaim.freed = NEW_ARRAY(uint32_t, FREED_MARKS);
    memory->reclaim.busy++;
    for (struct instance *member = instance->allocation->members, *next; member; member = next) {
        next = member->next_member;
        if (!compact(member)) break;
        uint32_t mark;
        uint32_t *slot = freed_slot(member, &mark);
        *slot = mark;
        node_id node = instance_release(member);
        if (is_awaited) await_later(memory, node);
    }
    memory->reclaim.busy--;
}

static bool is_protected(const struct instance *instance) {
    for (const struct instance *member = instance->allocation->members; member;
         member = member->next_member)
        if (member->reclaim.used_in == member->store->memory->reclaim.call) return true;
    return false;
}

/* A replay uses an idle instance without a binding, so each is examined again. */
static void free_idle(struct idle_list *list, int64_t bytes, int eighths) {
    list->most_needed = max64(list->most_needed, list->bytes - list->idle_bytes + bytes);
    int64_t limit = list->most_needed / 8 * eighths + IDLE_ALLOWANCE;
    while (list->oldest && list->bytes + bytes > limit) {
        struct instance *instance = list->oldest;
        instance_end_idling(instance);
        if (!is_protected(instance) && all_members_are_wasteful(instance, false))
            free_members(instance);
    }
}

/* A store may keep enough for a loop that passes through three partitions, of which two are needed
 * at once. */
void reclaim_make_room(struct store *store, enum place place, int64_t bytes) {
    struct memory_reclaim *reclaim = &store->memory->reclaim;
    if (reclaim->busy) return;
    reclaim->has_allocated = true;
    free_idle(&store->reclaim.idle[place], bytes, 13);
    free_idle(&reclaim->idle[place], bytes, 8);
}

/* ---- Examining suspects ---- */

/* An instance is examined only when it may have lost a quarter, which pays for the examination. */
void instance_note_loss(struct instance *instance, const struct box *box, enum loss loss) {
    struct store *store = instance->store;
    struct instance_reclaim *own = &instance->reclaim;
    if (loss < LOSS_EXPIRED && store_weight(store) < SMALL_STORE) return;
    if (!instance_may_go(instance) || (own->idle_in && loss <= own->loss)) return;
    struct box both = box_intersection(box, &instance->box);
    own->lost = min64(own->lost + box_volume(&both), box_volume(&instance->box));
    if (own->lost < box_volume(&instance->box) / 4) return;
    if (!own->suspect_at || loss > own->loss) own->loss = (uint8_t)loss;
    if (own->suspect_at) return;
    VEC_PUSH(&store->reclaim.suspects, instance);
    own->suspect_at = store->reclaim.suspects.count;
    store_consolidate_later(store);
}

void store_note_loss(struct store *store, const struct box *box, enum loss loss) {
    if (loss < LOSS_EXPIRED && store_weight(store) < SMALL_STORE) return;
    instance_list *instances = &store->memory->instances;
    store_instances(store, box, instances);
    VEC_EACH(instance, instances)
        instance_note_loss(*instance, box, loss);
}

static void examine(struct instance *instance) {
    struct instance_reclaim *own = &instance->reclaim;
    bool is_bound = own->bound_in == instance->store->memory->reclaim.call;
    own->suspect_at = 0;
    own->lost = 0;
    bool stays = own->recurs && (own->loss != LOSS_DROPPED || own->bytes < ALWAYS_FREED);
    if (is_bound && (stays || own->loss != LOSS_OVERWRITTEN)) return;
    if (!all_members_are_wasteful(instance, true)) return;
    if (!stays) {
        free_members(instance);
        return;
    }
    idle_add(instance);
    if (!own->is_received) return;
    if (own->loss >= LOSS_EXPIRED) compact(instance); /* so that freeing it later copies nothing */
    note_users(instance);
}

void store_examine_suspects(struct store *store) {
    __auto_type suspects = &store->reclaim.suspects;
    for (size_t i = 0; i < suspects->count; i++)
        if (suspects->at[i]) examine(suspects->at[i]);
    suspects->count = 0;
}

/* Writes within a rank are not reported as losses, so every instance of a place is examined each
 * time that the store has grown by a quarter. */
bool store_sweep(struct store *store, enum place place) {
    struct store_reclaim *reclaim = &store->reclaim;
    if (reclaim->grown[place] < max64(store_weight(store) / 4, SMALL_STORE)) return false;
    instance_list *instances = &store->memory->instances;
    store_instances(store, &store->frame.box, instances);
    VEC_EACH(instance, instances)
        if ((*instance)->place == place)
            instance_note_loss(*instance, &(*instance)->box, LOSS_MOVED);
    store_examine_suspects(store);
    reclaim->grown[place] = 0;
    return true;
}

/* Waits if the instances that are yet to be freed are large beside the rest, and are enough to keep
 * the workers busy. */
void reclaim_await_releases(struct memory *memory) {
    __auto_type releases = &memory->reclaim.releases;
    size_t count = 0;
    int64_t bytes = 0;
    VEC_EACH(release, releases) {
        if (node_ended(memory->graph, release->node)) continue;
        bytes += release->bytes;
        releases->at[count++] = *release;
    }
    releases->count = count;
    int64_t allowed = max64(memory->reclaim.idle[PLACE_HOST].bytes / 8, LEAST_AWAITED);
    if (bytes <= allowed || count < (size_t)memory->workers) return;
    VEC_EACH(release, releases)
        graph_wait(memory->graph, release->node);
    releases->count = 0;
}

/* Host memory is allocated as calls are made, and messages arrive in it at once. Without these
 * waits, a program that runs ahead would still hold all that it has replaced or dropped. */
void reclaim_end_call(struct memory *memory) {
    struct memory_reclaim *reclaim = &memory->reclaim;
    reclaim->call++;
    if (reclaim->has_released) reclaim_await_releases(memory);
    reclaim->has_released = false;
    if (!reclaim->has_allocated) return;
    reclaim->has_allocated = false;
    VEC_EACH(node, &reclaim->awaited)
        graph_wait(memory->graph, *node);
    reclaim->awaited.count = 0;
}
