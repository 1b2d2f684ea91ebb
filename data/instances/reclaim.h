/* Reclaiming the memory of instances that hold little that is still needed. All of it is private to
 * the rank.
 *
 * An instance loses data when its elements are filled, written by another rank, dropped as a
 * received copy, or moved to a newer instance. At the end of such a call it is examined. If most of
 * it is waste, what it still has is copied to instances that fit, and it is freed.
 *
 * A loop would then allocate on every iteration. So the rank remembers which instances it has
 * freed, and one that is made again is said to recur. A wasteful instance that recurs is not freed,
 * but becomes idle. Idle instances are freed only when an allocation would otherwise take much more
 * memory than was ever needed at once. For example, a loop that refills an accumulator frees it
 * once, makes it again, and then keeps it. A ring that keeps coming round to the same blocks frees
 * the last block as it allocates the next. */
#pragma once

#include "regions/box.h"

struct instance;
struct memory;
struct store;

enum {
    ALWAYS_FREED = 64 << 10 /* bytes; when the program asks, even if a loop needs them again */
};

/* How an instance has lost data. A later reason takes precedence over an earlier one. */
enum loss {
    LOSS_NONE,
    LOSS_MOVED,       /* other instances may have taken its place */
    LOSS_OVERWRITTEN, /* by a fill, or by another rank */
    LOSS_EXPIRED,     /* the runtime has dropped received copies */
    LOSS_DROPPED      /* the program has asked for the memory back */
};

/* The instances of one place, in a store or on the whole rank. A store's list has the idle
 * instances that were overwritten or replaced, and the rank's has those that held dropped copies.
 */
struct idle_list {
    int64_t bytes, idle_bytes;
    int64_t most_needed; /* the most bytes that were not idle at any allocation */
    struct instance *oldest, *newest;
};

struct instance_reclaim {
    int64_t bytes;    /* 0 if it is the program's memory */
    struct box asked; /* the box for which it was made, without slack */
    bool has_moved;   /* it replaced an instance that had most of that box */
    bool is_received; /* it was made mostly for copies from other ranks */
    bool recurs;
    uint8_t loss; /* the reason for which it is to be examined, or for which it is idle */
    int64_t lost; /* elements, at most, since it was last examined */
    uint64_t made_in, bound_in, used_in; /* calls; `used_in` also counts being copied from */
    size_t suspect_at; /* 1 more than its position among its store's suspects, or 0 */
    struct idle_list *idle_in;
    struct instance *older, *newer;
};

struct store_reclaim {
    struct idle_list idle[2];        /* by place */
    VEC(struct instance *) suspects; /* to be examined at the end of the call; some may be NULL */
    int64_t count;                   /* of instances */
    int64_t grown[2]; /* by place: the weight of new instances since the last sweep */
    double
        copied; /* the weight of copies to new instances in the same place, since the last merge */
    /* By place: the weight of copies between instances that lie across each other, as rows and
     * columns do, since they last led to an attempt to merge. */
    int64_t crossed[2];
    int64_t shared;       /* likewise, of other copies between tasks' small instances on the host */
    uint64_t made;        /* instances, ever */
    uint64_t filled_in;   /* the last call to fill or discard any of it */
    uint64_t swept_in;    /* the last call to end with a sweep */
    uint64_t received_in; /* the last call in which other ranks sent it data */
    double received;      /* elements in that call, roughly */
    bool was_last_on_gpu; /* the place of the last binding */
};

struct memory_reclaim {
    struct idle_list idle[2]; /* by place */
    uint64_t call;            /* counts the calls that have ended with memory_consolidate */
    bool has_allocated;       /* in this call */
    int busy;                 /* while data is being moved out of an instance, no other is freed */
    uint32_t *freed;          /* marks of instances that have been freed; or NULL */
    VEC(uint64_t) awaited;    /* nodes after which dropped copies are no longer used */
    VEC(struct release {
        uint64_t node;
        int64_t bytes;
    }) releases;       /* host instances that have been replaced, and may not have been freed yet */
    bool has_released; /* in this call */

    /* Destroyed ragged partitions, in batches; see ragged_destroy. Each node follows the freeing of
     * a batch and of all earlier ones. */
    struct ragged_backlog {
        uint64_t awaited, closed, open; /* the last three batches, oldest first */
        int64_t open_pieces;
    } ragged;
};

/* Says that about this many elements are arriving from other ranks in this call. */
void store_note_arrival(struct store *store, double count);

/* Has the instances that overlap a box examined at the end of the call. */
void store_note_loss(struct store *store, const struct box *box, enum loss loss);
