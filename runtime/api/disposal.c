/* Destroys the handles that every rank has disposed of.
 *
 * Any thread lists a disposal, and the program's next call takes it. With one rank, that call
 * destroys the handle. With several, destroying changes what the ranks share, so all must do it at
 * the same place. Each rank then reports the handle in the next round of a tally. A round starts
 * whenever the program has made enough handles or bytes since the last, and that is also where the
 * last round's result is applied. So a rank waits only for a rank that is a whole period behind,
 * and a handle outlives its last disposal by at most two periods. */
#include "runtime/api/host.h"
#include "runtime/api/tally.h"

enum {
    PERIOD_HANDLES = 64,
    PERIOD_BYTES = 4 << 20, /* for each rank, up to MOST_SHARES; a region may be on all of them */
    MOST_SHARES = 8,
    FIRST_SWEEP = 1024
};

enum disposal_kind { DISPOSED_REGION, DISPOSED_PARTITION, DISPOSED_TASK, DISPOSED_LEASE };

struct disposal {
    struct disposal *next;
    enum disposal_kind kind;
    void *handle;  /* the program's; or once a task's disposal has been taken, its family */
    int64_t count; /* of this rank's reports of it that are not yet agreed */
};

struct collector {
    struct tally *tally; /* NULL with one rank */
    bool has_round, has_stopped;
    int64_t handles, bytes; /* made since the round started */
    key_list unreported;
    struct table pending; /* of disposals, by the key under which they are reported */
    size_t sweep_at;
    VEC(struct disposal) postponed; /* agreed, but their regions are acquired */
};

/* ---- On any thread ---- */

/* It takes no lock, since a collector may interrupt anything, and a forked child may call it. */
static void dispose(tsr_runtime *rt, enum disposal_kind kind, void *handle) {
    if (!rt || !handle || rt->errors.is_inherited) return;
    struct disposal *disposal = NEW(struct disposal);
    *disposal = (struct disposal){atomic_load(&rt->api->disposals), kind, handle, 1};
    while (!atomic_compare_exchange_weak(&rt->api->disposals, &disposal->next, disposal)) {
    }
    atomic_store(&rt->api->has_due_work, true);
}

void tsr_region_dispose(tsr_runtime *rt, tsr_region *region) {
    dispose(rt, DISPOSED_REGION, region);
}

void tsr_partition_dispose(tsr_runtime *rt, tsr_partition *partition) {
    dispose(rt, DISPOSED_PARTITION, partition);
}

void tsr_task_dispose(tsr_runtime *rt, tsr_task *task) {
    dispose(rt, DISPOSED_TASK, task);
}

void tsr_lease_dispose(tsr_runtime *rt, tsr_lease *lease) {
    dispose(rt, DISPOSED_LEASE, lease);
}

/* ---- Destroying ---- */

static bool must_wait_for_leases(enum disposal_kind kind, const void *object) {
    const tsr_region *region =
        kind == DISPOSED_REGION ? object : ((const tsr_partition *)object)->region;
    bool is_whole = kind == DISPOSED_REGION && region->kind == REGION_WHOLE;
    return fields_holds(region->root->all) & holds_that_forbid_destroying(is_whole);
}

/* The handle may have been destroyed meanwhile, along with its parent. */
static void destroy(tsr_runtime *rt, const struct disposal *disposal) {
    const tsr_site nowhere = {0};
    enum disposal_kind kind = disposal->kind;
    void *object = kind == DISPOSED_TASK ? disposal->handle : handle_if_live(disposal->handle);
    if (!object) return;
    if (kind == DISPOSED_TASK)
        task_family_unreference(rt, object);
    else if (kind == DISPOSED_LEASE)
        lease_end(object, nowhere);
    else if (must_wait_for_leases(kind, object))
        VEC_PUSH(&rt->api->collector->postponed, *disposal);
    else if (kind == DISPOSED_REGION)
        region_unreference(object, nowhere);
    else
        partition_destroy(object, nowhere);
}

void disposal_retry(tsr_runtime *rt) {
    struct collector *collector = rt->api->collector;
    if (!collector || tsr_error(rt)) return;
    __auto_type postponed = collector->postponed;
    collector->postponed = (__typeof__(postponed)){0};
    VEC_EACH(disposal, &postponed)
        destroy(rt, disposal);
    VEC_FREE(&postponed);
}

/* ---- Taking ---- */

/* The second word of a key is the serial number of the region that owns the handle, or 0. */
static struct digest key_of(enum disposal_kind kind, uint64_t identity, const tsr_region *region) {
    struct digest key = digest_add(digest_add(DIGEST_EMPTY, kind), identity);
    return (struct digest){digest_add(key, key.b).a, region ? region->root->serial : 0};
}

/* Does what concerns only this rank, and finds the key by which ranks know the handle. Returns
 * false if the disposal is to be ignored. */
static bool take_locally(struct disposal *disposal, void *object, struct digest *key) {
    enum disposal_kind kind = disposal->kind;
    if (kind == DISPOSED_REGION) {
        const tsr_region *region = object;
        *key = key_of(kind, region->identity, region);
        return region->kind == REGION_WHOLE || region->kind == REGION_PART;
    }
    if (kind == DISPOSED_PARTITION) {
        const tsr_partition *partition = object;
        *key = key_of(kind, partition->entry.a, partition->region);
        return !partition->chosen_from && !partition->is_shard;
    }
    if (kind == DISPOSED_LEASE) {
        *key = key_of(kind, lease_identity(object), NULL);
        return true;
    }
    tsr_task *task = object;
    *key = key_of(kind, task->serial, NULL);
    disposal->handle = task->family;
    task_unreference(task, (tsr_site){0});
    return true;
}

static void report_later(struct collector *collector, const struct disposal *disposal,
                         struct digest key) {
    struct disposal *pending = table_find(&collector->pending, key);
    if (pending)
        pending->count++;
    else
        table_insert(&collector->pending, key, memory_clone(disposal, sizeof *disposal));
    VEC_PUSH(&collector->unreported, key);
}

/* The other ranks cannot know of these mistakes, so they are failures. */
static bool check_disposal(tsr_runtime *rt, const struct handle *handle) {
    if (rt->api->collector && handle->rt == rt) return true;
    struct error error;
    error_format(&error, TSR_ERROR_ARGUMENT, "before this call, rank %d disposed of a handle %s",
                 rt->rank, handle->rt == rt ? "without tsr_allow_disposal" : "of another runtime");
    fail_at(rt, rt->site, &error);
    return false;
}

/* Handles are destroyed in the order of their disposal, so that a loop repeats itself. */
static struct disposal *take_oldest_first(tsr_runtime *rt) {
    struct disposal *oldest = NULL;
    for (struct disposal *each = atomic_exchange(&rt->api->disposals, NULL), *next; each;
         each = next) {
        next = each->next;
        each->next = oldest;
        oldest = each;
    }
    return oldest;
}

void disposal_take(tsr_runtime *rt) {
    struct collector *collector = rt->api->collector;
    if (collector && collector->has_stopped) return;
    bool has_ended_lease = false;
    for (struct disposal *each = take_oldest_first(rt), *next; each; each = next) {
        next = each->next;
        void *object = handle_if_live(each->handle);
        struct digest key;
        if (object && check_disposal(rt, object) && collector && take_locally(each, object, &key)) {
            has_ended_lease |= !collector->tally && each->kind == DISPOSED_LEASE;
            if (collector->tally)
                report_later(collector, each, key);
            else
                destroy(rt, each);
        }
        free(each);
    }
    if (has_ended_lease) disposal_retry(rt);
}

/* ---- Rounds ---- */

static bool region_is_gone(tsr_runtime *rt, struct digest key) {
    return key.b && !table_find(&rt->objects->regions, digest_add(DIGEST_EMPTY, key.b));
}

/* If a region is destroyed between two ranks' disposals of its partition, only one reports it. */
static void sweep(tsr_runtime *rt, struct collector *collector) {
    if (collector->pending.count + tally_size(collector->tally) < collector->sweep_at) return;
    tally_forget(collector->tally, region_is_gone);
    struct table old = collector->pending;
    collector->pending = (struct table){0};
    for (const struct table_slot *slot = old.slots; slot < old.slots + old.capacity; slot++) {
        if (slot->value && !region_is_gone(rt, slot->key))
            table_insert(&collector->pending, slot->key, slot->value);
        else
            free(slot->value);
    }
    table_clear(&old, NULL, NULL);
    collector->sweep_at =
        2 * (collector->pending.count + tally_size(collector->tally)) + FIRST_SWEEP;
}

static void finish_round(tsr_runtime *rt, struct collector *collector) {
    if (!collector->has_round) return;
    collector->has_round = false;
    key_list agreed = tally_finish(collector->tally);
    VEC_EACH(key, &agreed) {
        struct disposal *pending = table_find(&collector->pending, *key);
        if (!pending || collector->has_stopped) continue;
        destroy(rt, pending);
        if (!--pending->count) free(table_remove(&collector->pending, *key));
    }
    VEC_FREE(&agreed);
    if (!collector->has_stopped) disposal_retry(rt);
    sweep(rt, collector);
}

static void next_round(tsr_runtime *rt, struct collector *collector) {
    finish_round(rt, collector);
    disposal_take(rt);
    tally_start(collector->tally, &collector->unreported);
    collector->has_round = true;
    collector->handles = collector->bytes = 0;
}

void disposal_note_handle(tsr_runtime *rt, int64_t bytes) {
    struct collector *collector = rt->api->collector;
    if (!collector || !collector->tally || collector->has_stopped) return;
    collector->bytes += bytes;
    if (++collector->handles >= PERIOD_HANDLES ||
        collector->bytes >= PERIOD_BYTES * min64(rt->rank_count, MOST_SHARES))
        next_round(rt, collector);
}

void disposal_settle(tsr_runtime *rt) {
    struct collector *collector = rt->api->collector;
    if (!collector || !collector->tally) return;
    next_round(rt, collector);
    finish_round(rt, collector);
}

/* ---- For libraries ---- */

static bool is_any_key(tsr_runtime *rt, struct digest key) {
    (void)rt;
    (void)key;
    return true;
}

tsr_status(tsr_all_true)(tsr_runtime *rt, bool *flags, size_t count, tsr_site site) {
    tsr_status status = api_begin(rt, site);
    if (status || rt->rank_count == 1) return status;
    if (count && !flags) return REFUSE(rt, site, "the flags are NULL");
    call_log_call(rt, "tsr_all_true", NULL, count);
    key_list keys = {0};
    for (size_t f = 0; f < count; f++) {
        if (flags[f]) VEC_PUSH(&keys, (struct digest){digest_add(DIGEST_EMPTY, f).a, f});
        flags[f] = false;
    }
    struct tally *tally = tally_create(rt);
    tally_start(tally, &keys);
    keys = tally_finish(tally);
    VEC_EACH(key, &keys)
        if (key->b < count) flags[key->b] = true;
    VEC_FREE(&keys);
    tally_forget(tally, is_any_key);
    tally_free(tally);
    return tsr_error(rt);
}

struct library_state {
    struct library_state *next;
    void (*on_finalize)(void *state);
    void *state;
};

void **tsr_library_state(tsr_runtime *rt, void (*on_finalize)(void *state)) {
    if (!rt || !on_finalize) return NULL;
    struct library_state **place = &rt->api->libraries, *library = *place;
    while (library && library->on_finalize != on_finalize)
        library = library->next;
    if (!library) {
        library = NEW(struct library_state);
        *library = (struct library_state){*place, on_finalize, NULL};
        *place = library;
    }
    return &library->state;
}

void libraries_end(tsr_runtime *rt) {
    for (struct library_state *library; (library = rt->api->libraries); free(library)) {
        if (library->state) library->on_finalize(library->state);
        rt->api->libraries = library->next;
    }
}

/* ---- Starting and ending ---- */

tsr_status(tsr_allow_disposal)(tsr_runtime *rt, tsr_site site) {
    tsr_status status = api_begin(rt, site);
    if (status || rt->api->collector) return status;
    call_log_call(rt, "tsr_allow_disposal", NULL, 0);
    rt->api->collector = NEW(struct collector);
    rt->api->collector->tally = rt->rank_count > 1 ? tally_create(rt) : NULL;
    rt->api->collector->sweep_at = FIRST_SWEEP;
    return TSR_OK;
}

void disposal_stop(tsr_runtime *rt) {
    struct collector *collector = rt->api->collector;
    if (!collector) return;
    collector->has_stopped = true;
    finish_round(rt, collector);
}

void disposal_close(tsr_runtime *rt) {
    for (struct disposal *each = take_oldest_first(rt), *next; each; each = next) {
        next = each->next;
        free(each);
    }
    struct collector *collector = rt->api->collector;
    if (!collector) return;
    if (collector->tally) tally_free(collector->tally);
    table_clear(&collector->pending, table_free_value, NULL);
    VEC_FREE(&collector->unreported);
    VEC_FREE(&collector->postponed);
    free(collector);
}
