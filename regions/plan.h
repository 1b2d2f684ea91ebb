/* The plan for an access: what one rank sends and receives, and in which collectives it takes part.
 *
 * Each rank makes its own plan alone, looking only at its tiles and their neighbours. The plans fit
 * together: two ranks list the boxes that pass between them in the same order, and all members list
 * the collectives that they share in the same order. */
#pragma once

#include "regions/directory.h"

struct collective {
    tsr_collective kind;
    int_list group; /* ranks; a member is a position in this list */
    int me, root;   /* members */
    struct box whole;
    /* For an all_gather or a reduce_scatter: each part with its member, in order of member. */
    rank_box_list parts;
};

struct plan {
    rank_box_list sends, receives; /* by peer, ascending */
    tsr_collective pattern;        /* what they amount to: all_to_all, scatter, gather, or 0 */
    VEC(struct collective) collectives;
    box_list destinations; /* this rank's tiles that get received data, or a reduction's totals */
    /* A reduction's plan folds what it receives. Afterwards, this distribution has the totals. */
    struct distribution target;
};

/* Plans the transfers after which the distribution's ranks hold their tiles. `plan` is all zeros,
 * or an earlier plan whose memory is reused. */
void plan_read(struct plan *plan, struct directory *directory,
               const struct distribution *distribution, int me);

/* Plans the sum of the contributions that the ranks of `pending` hold. The target is `wanted` if
 * that is possible, and otherwise follows from it or from `pending`. `wanted` may be NULL. */
void plan_reduce(struct plan *plan, const struct distribution *pending,
                 const struct distribution *wanted, int me);

void plan_destroy(struct plan *plan);
size_t plan_weight(const struct plan *plan); /* roughly, its boxes and ranks */

/* For the two planners. */
void plan_add_direct(struct plan *plan, const struct box *box, int from, int to, int me);
void plan_add_collective(struct plan *plan, tsr_collective kind, const struct box *whole,
                         const int_list *group, const rank_box_list *parts, int me);
void plan_empty(struct plan *plan);
void plan_finish(struct plan *plan);
void ranks_of_boxes(const rank_box_list *parts, int_list *ranks);
bool ranks_within(const int_list *some, const int_list *all);
void tiles_over(const struct distribution *distribution, const struct box *box, int_list *tiles);
