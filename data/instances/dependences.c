/* Finds the conflicts of uses, retires the uses that are no longer wanted, and makes joins. */
#include "data/instances/dependences.h"

enum {
    FIRST_PATIENCE = 2,
    LEAST_SWEPT = 1024, /* uses that are made between two sweeps */
    JOIN_REREADS = 3,
};

static void note_change(const struct box_use *use) {
    use->owner->versions[true]++;
    use->owner->versions[false] += use->writes;
}

static void enter_index(struct box_use *use) {
    box_index_insert(&use->owner->indexes[use->writes], &use->entry);
    use->is_indexed = true;
    note_change(use);
}

static void reset_use(void *entry) {
    struct box_use *use = entry;
    use->is_indexed = false;
    use->settled_at = use->found_at = use->newest = 0;
    use->earlier.count = use->conflicts.count = 0;
    use->covered = 0;
    note_change(use);
}

/* Its nodes have ended, or are stood for by other uses. */
static void leave_index(struct box_use *use) {
    box_index_remove(&use->owner->indexes[use->writes], &use->entry);
    reset_use(use);
}

void dependences_forget(struct dependences *dependences) {
    box_index_clear(&dependences->indexes[false], reset_use);
    box_index_clear(&dependences->indexes[true], reset_use);
}

static struct box_use *use_new(struct dependences *owner, const struct box *box, bool writes) {
    struct box_use *use = NEW(struct box_use);
    use->entry.box = *box;
    use->owner = owner;
    use->writes = writes;
    use->references = 1;
    use->patience = FIRST_PATIENCE;
    VEC_PUSH(&owner->pool->uses, use);
    return use;
}

static struct box_use *add_anonymous(struct dependences *owner, const struct box *box, bool writes,
                                     node_id node) {
    struct box_use *use = use_new(owner, box, writes);
    use->is_anonymous = true;
    use->newest = node;
    enter_index(use);
    return use;
}

void use_release(struct box_use *use) {
    if (!use || --use->references) return;
    free((void *)use->conflicts.at);
    free(use->earlier.at);
    free(use);
}

void use_pool_destroy(struct use_pool *pool) {
    table_clear(&pool->by_key, NULL, NULL);
    VEC_EACH(use, &pool->uses)
        use_release(*use);
    VEC_FREE(&pool->uses);
}

void dependences_start(struct dependences *dependences, const struct box *box, node_id allocator) {
    dependences->versions[false] = dependences->versions[true] = 1;
    if (allocator) add_anonymous(dependences, box, true, allocator);
}

static void follow_all(const struct box_use *use, struct graph *graph) {
    VEC_EACH(reader, &use->earlier)
        node_depend(graph, *reader);
    node_depend(graph, use->newest);
}

static void finish_use(void *entry) {
    struct box_use *use = entry;
    follow_all(use, use->owner->graph);
    use->is_indexed = use->is_recent = false;
}

void dependences_finish(struct dependences *dependences) {
    box_index_clear(&dependences->indexes[false], finish_use);
    box_index_clear(&dependences->indexes[true], finish_use);
}

/* Whether the use's nodes that came after `since` have all ended. */
static bool has_ended(const struct box_use *use, node_id since) {
    const struct graph *graph = use->owner->graph;
    if (use->newest <= since || use->newest < graph_oldest(graph)) return true;
    if (!node_ended(graph, use->newest)) return false;
    for (size_t r = use->earlier.count; r-- > 0;) {
        node_id reader = use->earlier.at[r];
        if (reader <= since || reader < graph_oldest(graph)) break;
        if (!node_ended(graph, reader)) return false;
    }
    return true;
}

/* ---- Looking up ---- */

static struct digest key_of(const struct dependences *owner, const struct box *box, bool writes) {
    struct digest key = digest_add(DIGEST_EMPTY, owner->serial);
    for (int d = 0; d < owner->indexes->dims; d++)
        key = digest_add(digest_add(key, (uint64_t)box->lo[d]), (uint64_t)box->hi[d]);
    return digest_add(key, writes);
}

/* The owner of a use that is in no index may be gone. */
static void sweep(struct use_pool *pool) {
    pool->kept = 0;
    VEC_EACH(each, &pool->uses) {
        struct box_use *use = *each;
        if (use->is_recent || use->references > 1 || (use->is_indexed && !has_ended(use, 0))) {
            use->is_recent = false;
            pool->uses.at[pool->kept++] = use;
            continue;
        }
        if (use->is_indexed) leave_index(use);
        if (!use->is_anonymous) table_remove(&pool->by_key, use->key);
        use_release(use);
    }
    pool->uses.count = pool->kept;
}

static void sweep_if_due(struct use_pool *pool) {
    if (pool->uses.count >= pool->kept + pool->kept / 2 + LEAST_SWEPT) sweep(pool);
}

struct box_use *use_for_box(struct dependences *dependences, const struct box *box, bool writes) {
    struct use_pool *pool = dependences->pool;
    struct digest key = key_of(dependences, box, writes);
    struct box_use *use = table_find(&pool->by_key, key);
    if (!use) {
        sweep_if_due(pool);
        use = use_new(dependences, box, writes);
        table_insert(&pool->by_key, use->key = key, use);
    }
    use->is_recent = true;
    return use;
}

static void find_conflicts(struct box_use *use) {
    struct dependences *owner = use->owner;
    if (use->found_at == owner->versions[use->writes]) return;
    use->conflicts.count = 0;
    box_index_find(&owner->indexes[true], &use->entry.box, &use->conflicts);
    if (use->writes) box_index_find(&owner->indexes[false], &use->entry.box, &use->conflicts);
    use->found_at = owner->versions[use->writes];
}

bool use_is_free(struct box_use *use) {
    if (graph_is_fenced(use->owner->graph)) return false;
    find_conflicts(use);
    node_id since = use->writes && use->newest ? use->newest - 1 : 0;
    VEC_EACH(other, &use->conflicts)
        if (!has_ended(*other, since)) return false;
    return true;
}

/* ---- Adding a node ---- */

void use_make_room(struct box_use *use) {
    node_list *readers = &use->earlier;
    /* Dropping either half of the readers or none keeps the amortised cost of a read constant. */
    size_t half = (readers->count + 1) / 2;
    if (half && readers->at[half - 1] < graph_oldest(use->owner->graph)) {
        readers->count -= half;
        memmove(readers->at, readers->at + half, readers->count * sizeof(node_id));
    } else {
        readers->capacity = readers->capacity ? 2 * readers->capacity : 4;
        readers->at = memory_resize(readers->at, readers->capacity, sizeof(node_id));
    }
}

/* Whether a write would follow many readers that the writers of other boxes must follow too. */
static bool shares_many_readers(const struct box_use *write, const struct box_use *read) {
    if (read->earlier.count < JOIN_FROM) return false;
    node_id reader = read->earlier.at[read->earlier.count - JOIN_FROM];
    return reader > write->newest && reader >= graph_oldest(write->owner->graph) &&
           !box_contains(&write->entry.box, &read->entry.box);
}

void use_follow_earlier_readers(struct box_use *use, const struct box_use *read) {
    struct graph *graph = use->owner->graph;
    for (size_t r = read->earlier.count; r-- > 0;) {
        if (read->earlier.at[r] <= use->newest || read->earlier.at[r] < graph_oldest(graph)) break;
        node_depend(graph, read->earlier.at[r]);
        use->owner->indexes->counts->visits++;
    }
    /* This unsettles the other writers, so that the next one looks for a join. */
    if (shares_many_readers(use, read)) use->owner->versions[true]++;
}

/* The hole's writer has followed the use's nodes, and stands for them there. */
static void cut(struct box_use *use, const struct box *hole) {
    struct box rest[MOST_DIFFERENCE_BOXES];
    int count = box_difference(&use->entry.box, hole, rest);
    for (int r = 0; r < count; r++) {
        struct box_use *part = add_anonymous(use->owner, &rest[r], use->writes, use->newest);
        part->patience = 0;
        part->earlier = use->earlier;
        VEC_UNSHARE(&part->earlier);
    }
    leave_index(use);
}

/* A use that returns after it has been retired is part of a loop, and is kept for longer. */
static void cover(struct box_use *old, const struct box_use *fresh) {
    struct box both = box_intersection(&old->entry.box, &fresh->entry.box);
    old->covered += (float)box_volume(&both) / (float)box_volume(&old->entry.box);
    if (old->covered <= old->patience && !(old->is_anonymous && has_ended(old, 0))) return;
    if (has_ended(old, 0))
        leave_index(old);
    else if (fresh->writes && old->newest < fresh->newest)
        cut(old, &fresh->entry.box);
    else
        return;
    old->patience *= 2;
}

void use_add_node_slowly(struct box_use *use) {
    struct dependences *owner = use->owner;
    find_conflicts(use);
    use->settled_at = use->found_at;
    use_follow_conflicts(use, owner->graph);
    if (use->is_indexed) return;
    VEC_EACH(old, &use->conflicts)
        cover(*old, use);
    enter_index(use);
}

/* ---- Joins ---- */

static bool run_join(struct node *node, struct queue *queue) {
    (void)node;
    (void)queue;
    return true;
}

static bool sign_join(const struct node *node, struct signature *signature) {
    (void)node;
    *signature = (struct signature){.work = digest_add(DIGEST_EMPTY, (uintptr_t)run_join)};
    return true;
}

/* Replaces some uses by one over their hull. On the GPU the join is a kernel node, so that its
 * successors need not wait for the host. */
static void join(struct dependences *owner, void *const *uses, size_t count) {
    struct graph *graph = owner->graph;
    node_create(graph, owner->on_gpu ? NODE_KERNEL : NODE_INLINE, run_join, sizeof(struct node));
    if (owner->on_gpu)
        node_allow_capture(graph, sign_join, 0);
    else
        node_set_tiny(graph, true);
    struct box hull = ((const struct box_use *)uses[0])->entry.box;
    bool writes = false;
    for (size_t u = 0; u < count; u++) {
        struct box_use *use = uses[u];
        hull = box_hull(&hull, &use->entry.box);
        writes |= use->writes;
        follow_all(use, graph);
        leave_index(use);
    }
    add_anonymous(owner, &hull, writes, node_submit(graph));
}

/* Conflicts that reach far beyond the use along one dimension also conflict with the boxes that lie
 * beside it there. */
static bool join_crossing(struct box_use *use, int dim) {
    void **conflicts = use->conflicts.at;
    size_t count = 0;
    for (size_t c = 0; c < use->conflicts.count; c++) {
        struct box_use *other = conflicts[c];
        if (!box_is_much_longer(&other->entry.box, &use->entry.box, dim)) continue;
        conflicts[c] = conflicts[count];
        conflicts[count++] = other;
    }
    if (count >= JOIN_FROM) join(use->owner, conflicts, count);
    return count >= JOIN_FROM;
}

/* Whether several nodes in a row have read the same writes through this use. */
static bool is_reread(struct box_use *use) {
    VEC_EACH(other, &use->conflicts) {
        if (((const struct box_use *)*other)->newest < use->newest) continue;
        use->rereads = 0;
        return false;
    }
    return ++use->rereads >= JOIN_REREADS;
}

int use_submit_joins(struct box_use *use) {
    int joins = 0;
    bool is_settled = use_is_settled(use);
    find_conflicts(use);
    for (int d = 0; !is_settled && d < use->owner->indexes->dims; d++) {
        if (use->conflicts.count < JOIN_FROM || !join_crossing(use, d)) continue;
        joins++;
        find_conflicts(use);
    }
    if (!use->writes && use->conflicts.count >= JOIN_FROM && is_reread(use)) {
        join(use->owner, use->conflicts.at, use->conflicts.count);
        joins++;
    }
    for (size_t c = 0; !is_settled && use->writes && c < use->conflicts.count; c++) {
        if (!shares_many_readers(use, use->conflicts.at[c])) continue;
        join(use->owner, &use->conflicts.at[c], 1);
        joins++;
    }
    if (joins) sweep_if_due(use->owner->pool); /* a loop that is replayed makes no other uses */
    return joins;
}
