/* No rank knows all the runs of a sparse partition. To compare them, each goes to the rank that
 * answers for its indices. */
#include "data/sparse/sparse.h"

struct index_table index_table_open(struct exchange *exchange, const struct frame *frame,
                                    const struct box *box) {
    struct index_table index_table = {exchange, {0, 0}, peer_buffers_new(exchange)};
    if (box_empty(box)) return index_table;
    int64_t last[TSR_MAX_DIMS];
    EACH_DIM(d)
        last[d] = box->hi[d] - 1;
    index_table.range = (tsr_range){frame_index(frame, box->lo), frame_index(frame, last) + 1};
    return index_table;
}

void index_table_post(struct index_table *index_table, struct mark mark) {
    tsr_range range = index_table->range;
    int64_t share = (range.hi - range.lo) / index_table->exchange->rank_count + 1;
    int64_t end = min64(mark.hi, range.hi);
    for (mark.lo = max64(mark.lo, range.lo); mark.lo < end; mark.lo = mark.hi) {
        int64_t rank = (mark.lo - range.lo) / share;
        mark.hi = min64(end, range.lo + (rank + 1) * share);
        peer_buffer_append(&index_table->peer_buffers[rank], &mark, sizeof mark);
    }
}

mark_list index_table_close(struct index_table *index_table) {
    struct exchange *exchange = index_table->exchange;
    peer_buffer *peer_buffers = exchange_all_to_all(exchange, index_table->peer_buffers);
    peer_buffer all = peer_buffers[0];
    peer_buffers[0] = (peer_buffer){0};
    for (peer_buffer *in = peer_buffers + 1; in < peer_buffers + exchange->rank_count; in++) {
        peer_buffer_append(&all, in->at, in->count * sizeof *in->at);
        VEC_FREE(in);
    }
    peer_buffers_free(exchange, peer_buffers);
    size_t count = all.count * sizeof *all.at / sizeof(struct mark);
    sort_by_first_word(all.at, count, sizeof(struct mark));
    return (mark_list){(struct mark *)all.at, count, count};
}
