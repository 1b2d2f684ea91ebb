/* Which nodes have read and written which boxes of an instance, and so what a new node must follow.
 *
 * Each distinct box that is read, or written, has one record, called a use, with the latest nodes
 * that did so. Uses may overlap, and nothing is cut to fit. A use conflicts with those that overlap
 * it, unless both read. It finds them in a spatial index, and keeps the list until the instance's
 * uses change, so the later iterations of a loop search for nothing. For example, a stencil has a
 * use for each block, which it writes, and one for each block with its halo, which it reads. The
 * writer of a block follows the readers of the few halos that reach it.
 *
 * Two things keep the lists short. A use that new boxes have covered a few times over leaves the
 * index, or if its nodes are still in flight, is cut down to what they did not write. And where
 * many tasks would each follow the same many nodes, as columns follow rows, an empty node follows
 * those once, and one use with that node takes the place of theirs. That is a join. */
#pragma once

#include "base/table.h"
#include "regions/box_index.h"
#include "scheduler/scheduler.h"

/* With this many predecessors in common, tasks follow a join. */
enum { JOIN_FROM = 12 };

/* The uses of all of a rank's instances, even those that have left their index. */
struct use_pool {
    struct table by_key;
    VEC(struct box_use *) uses; /* each holds a reference */
    size_t kept;                /* by the last sweep, which freed those that were idle */
};

/* Of one instance. */
struct dependences {
    uint64_t versions[2];        /* of the conflicts of uses that read, and of those that write */
    struct box_index indexes[2]; /* of the uses that read, and of those that write */
    struct graph *graph;
    struct use_pool *pool;
    uint64_t serial;
    bool on_gpu;
};

struct box_use {
    struct box_entry entry;
    struct dependences *owner;
    uint64_t settled_at; /* the version at which there was nothing to do but follow its conflicts */
    entry_list conflicts;
    node_id newest;
    node_list earlier; /* readers before the newest, ascending */
    bool writes;
    bool is_anonymous; /* a join, an allocation, or the rest of a use that was cut */
    bool is_indexed;
    bool is_recent; /* it has been looked up since the last sweep */
    int references;
    int rereads;       /* with no write between them */
    float covered;     /* how many times over, by new uses, since its newest node */
    float patience;    /* how much of that it stays in the index for */
    uint64_t found_at; /* the version at which its conflicts were found */
    struct digest key;
};

/* The caller has set all members but the versions. All users of the box are to follow the
 * allocator, if it is not 0. */
void dependences_start(struct dependences *dependences, const struct box *box, node_id allocator);

/* Makes the node that is being built follow every user. Uses that are still retained may only be
 * released afterwards. */
void dependences_finish(struct dependences *dependences);

/* Empties the indexes, so that new uses have nothing to search. Every node must have ended. */
void dependences_forget(struct dependences *dependences);

/* Finds or makes a use. It lasts at least until the next node has been submitted. */
struct box_use *use_for_box(struct dependences *dependences, const struct box *box, bool writes);

static inline struct box_use *use_retain(struct box_use *use) {
    use->references++;
    return use;
}

void use_release(struct box_use *use); /* or NULL */
void use_pool_destroy(struct use_pool *pool);

/* The slow parts of the inline functions below. */
int use_submit_joins(struct box_use *use);
void use_add_node_slowly(struct box_use *use);
void use_make_room(struct box_use *use);
void use_follow_earlier_readers(struct box_use *use, const struct box_use *read);

static inline bool use_is_settled(const struct box_use *use) {
    return use->settled_at == use->owner->versions[use->writes];
}

/* Submits any joins that the use's next node should follow, and returns how many. It is called
 * before the node of a task, or of a copy for one, is created. Transfers do without, since a join
 * may add dependences, and a send must not come to wait for a receive of the same exchange. */
static inline int use_prepare(struct box_use *use) {
    return use_is_settled(use) && use->conflicts.count < JOIN_FROM ? 0 : use_submit_joins(use);
}

static inline void use_add_reader(struct box_use *use, struct graph *graph) {
    if (use->newest == node_current(graph)) return;
    for (size_t c = 0; c < use->conflicts.count; c++)
        node_depend(graph, ((const struct box_use *)use->conflicts.at[c])->newest);
    if (use->newest < graph_oldest(graph)) return;
    if (use->earlier.count == use->earlier.capacity) use_make_room(use);
    use->earlier.at[use->earlier.count++] = use->newest;
}

/* The use's last writer followed all that came before it. Any later user of the same elements has
 * followed that writer in turn, so the writer itself is needed only if there is none. */
static inline void use_add_writer(struct box_use *use, struct graph *graph) {
    node_id last = use->newest;
    bool follows_last = false;
    for (size_t c = 0; c < use->conflicts.count; c++) {
        const struct box_use *other = use->conflicts.at[c];
        if (other->newest <= last) continue;
        follows_last |= !other->is_anonymous;
        node_depend(graph, other->newest);
        if (other->earlier.count && other->earlier.at[other->earlier.count - 1] > last)
            use_follow_earlier_readers(use, other);
    }
    if (!follows_last) node_depend(graph, last);
}

/* The use's conflicts must be up to date. */
static inline void use_follow_conflicts(struct box_use *use, struct graph *graph) {
    if (use->writes)
        use_add_writer(use, graph);
    else
        use_add_reader(use, graph);
    use->newest = node_current(graph);
    use->covered = 0;
}

/* Orders the node that is being built after those that conflict with it, and records it. */
static inline void use_add_node(struct box_use *use, struct graph *graph) {
    if (use_is_settled(use))
        use_follow_conflicts(use, graph);
    else
        use_add_node_slowly(use);
}

/* Whether all that such a node would follow has ended. Work may then be done at once, with no node,
 * and need not be recorded. */
bool use_is_free(struct box_use *use);
