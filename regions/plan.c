/* Building up a plan: what plan_read.c and plan_reduce.c share. */
#include "regions/plan.h"

/* Within one rank the order is by position, which both ends agree on since the boxes
 * are disjoint. */
static int compare_rank_boxes(const void *first, const void *second) {
    const struct rank_box *a = first;
    const struct rank_box *b = second;
    if (a->rank != b->rank) return a->rank < b->rank ? -1 : 1;
    EACH_DIM(d)
        if (a->box.lo[d] != b->box.lo[d]) return a->box.lo[d] < b->box.lo[d] ? -1 : 1;
    return 0;
}

static void sort_rank_boxes(rank_box_list *parts) {
    if (parts->count > 1) qsort(parts->at, parts->count, sizeof *parts->at, compare_rank_boxes);
}

void ranks_of_boxes(const rank_box_list *parts, int_list *ranks) {
    ranks->count = 0;
    VEC_EACH(part, parts)
        VEC_PUSH(ranks, part->rank);
    index_list_normalise(ranks);
}

bool ranks_within(const int_list *some, const int_list *all) {
    VEC_EACH(rank, some)
        if (index_list_find(all, *rank) < 0) return false;
    return true;
}

void tiles_over(const struct distribution *distribution, const struct box *box, int_list *tiles) {
    for (struct tile_walk walk = distribution_walk(distribution, box); tile_walk_next(&walk);)
        VEC_PUSH(tiles, walk.tile);
}

void plan_add_direct(struct plan *plan, const struct box *box, int from, int to, int me) {
    if (from == to || box_empty(box)) return;
    if (from == me) VEC_PUSH(&plan->sends, (struct rank_box){*box, to});
    if (to == me) VEC_PUSH(&plan->receives, (struct rank_box){*box, from});
}

void plan_add_collective(struct plan *plan, tsr_collective kind, const struct box *whole,
                         const int_list *group, const rank_box_list *parts, int me) {
    struct collective collective = {.kind = kind, .whole = *whole};
    bool rooted = kind == TSR_BROADCAST || kind == TSR_REDUCE_TO_ONE;
    VEC_EACH(rank, group)
        VEC_PUSH(&collective.group, *rank);
    if (rooted) {
        VEC_PUSH(&collective.group, parts->at[0].rank);
        index_list_normalise(&collective.group);
        collective.root = index_list_find(&collective.group, parts->at[0].rank);
    }
    collective.me = index_list_find(&collective.group, me);
    if (collective.me < 0) {
        VEC_FREE(&collective.group);
        return;
    }
    if (kind == TSR_ALL_GATHER || kind == TSR_REDUCE_SCATTER) {
        VEC_EACH(part, parts) {
            int member = index_list_find(&collective.group, part->rank);
            VEC_PUSH(&collective.parts, (struct rank_box){part->box, member});
        }
        sort_rank_boxes(&collective.parts);
    }
    VEC_PUSH(&plan->collectives, collective);
}

void plan_finish(struct plan *plan) {
    sort_rank_boxes(&plan->sends);
    sort_rank_boxes(&plan->receives);
}

size_t plan_weight(const struct plan *plan) {
    size_t weight = 16 + plan->sends.count + plan->receives.count + plan->destinations.count;
    VEC_EACH(each, &plan->collectives)
        weight += 2 + each->parts.count + each->group.count / 16;
    return weight;
}

void plan_empty(struct plan *plan) {
    VEC_EACH(collective, &plan->collectives) {
        VEC_FREE(&collective->group);
        VEC_FREE(&collective->parts);
    }
    plan->collectives.count = plan->sends.count = plan->receives.count = plan->destinations.count =
        0;
    plan->pattern = 0;
}

void plan_destroy(struct plan *plan) {
    plan_empty(plan);
    VEC_FREE(&plan->collectives);
    VEC_FREE(&plan->sends);
    VEC_FREE(&plan->receives);
    VEC_FREE(&plan->destinations);
    distribution_release(&plan->target);
}
