/* The last steps of making any sparse partition. */
#include "runtime/partitions/partitions.h"

struct sets *assembly_begin(const tsr_region *region, int count) {
    tsr_runtime *rt = region->handle.rt;
    return sets_new(&rt->data->exchange, &region->root->frame, count,
                    digest_add(digest_add(DIGEST_EMPTY, 2), ++rt->objects->serial));
}

void assembly_add(struct sets *sets, peer_buffer *lists, size_t list_count) {
    struct exchange *exchange = sets->exchange;
    peer_buffer *peer_buffers = peer_buffers_new(exchange);
    for (peer_buffer *list = lists; list < lists + list_count; list++) {
        for (size_t at = 0; at < list->count; at += 3) {
            int storing_rank =
                sets_storing_rank((int)list->at[at], sets->tiling.tile_count, exchange->rank_count);
            peer_buffer_append(&peer_buffers[storing_rank], list->at + at, sizeof(struct member));
        }
        VEC_FREE(list);
    }
    free(lists);

    peer_buffers = exchange_all_to_all(exchange, peer_buffers);
    for (peer_buffer *in = peer_buffers; in < peer_buffers + exchange->rank_count; in++) {
        for (size_t at = 0; at < in->count; at += 3)
            VEC_PUSH(&sets->kept[in->at[at] - sets->first_kept],
                     (tsr_range){in->at[at + 1], in->at[at + 2]});
        VEC_FREE(in);
    }
    peer_buffers_free(exchange, peer_buffers);
}

static void clip_to_sparse(struct sets *sets, const tsr_region *region) {
    struct distribution everywhere = distribution_moved(&region->distribution, EVERY_RANK);
    const struct footprint *footprint = footprint_get(region->sets, &everywhere, region->piece);
    run_list all = {0};
    if (footprint->tiles.count) {
        VEC_EACH(run, footprint->runs[0])
            VEC_PUSH(&all, *run);
    }
    runs_normalise(&all, &sets->frame);
    for (int k = 0; k < sets->kept_count; k++)
        runs_combine(&sets->kept[k], &all, &sets->frame, TSR_INTERSECTION);
    VEC_FREE(&all);
}

tsr_partition *assembly_end(struct sets *sets, tsr_region *region, tsr_partition draft) {
    for (int k = 0; k < sets->kept_count; k++) {
        runs_normalise(&sets->kept[k], &sets->frame);
        runs_clip(&sets->kept[k], &sets->frame, &region->box);
    }
    if (region->sets) clip_to_sparse(sets, region);
    draft.sets = sets_announce(sets, &region->box) ? NULL : sets;
    draft.tiling = sets->tiling;
    tsr_partition *partition = partition_create(region, &draft);
    sets_release(sets);
    return api_end(region->handle.rt) ? NULL : partition;
}

void piece_runs(const tsr_partition *partition, int piece, run_list *runs) {
    struct sets *sets = partition->sets;
    if (sets) {
        sets_list_runs(sets);
        VEC_EACH(run, &sets->kept[piece - sets->first_kept])
            VEC_PUSH(runs, *run);
        return;
    }
    struct box box = tiling_tile(&partition->tiling, piece);
    runs_add_box(runs, &partition->region->root->frame, &box);
}

tsr_status check_same_shape(const tsr_region *a, const tsr_region *b, tsr_site site) {
    const struct frame *x = &a->root->frame;
    const struct frame *y = &b->root->frame;
    if (x->dims == y->dims && !memcmp(&x->box, &y->box, sizeof x->box)) return TSR_OK;
    return REFUSE(a->handle.rt, site, "regions \"%s\" %s and \"%s\" %s must have the same shape",
                  a->root->name, box_text(&x->box, x->dims).text, b->root->name,
                  box_text(&y->box, y->dims).text);
}
