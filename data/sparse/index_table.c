/* No rank knows all the runs of a sparse partition. To compare them, each goes to the rank that
 * answers for its indices. */
#include "data/sparse/sparse.h"

struct directory directory_open(struct exchange *exchange, const struct frame *frame,
                                const struct box *box) {
    struct directory directory = {exchange, {0, 0}, letters_new(exchange)};
    if (box_empty(box)) return directory;
    int64_t last[TSR_MAX_DIMS];
    EACH_DIM(d)
        last[d] = box->hi[d] - 1;
    directory.range = (tsr_range){frame_index(frame, box->lo), frame_index(frame, last) + 1};
    return directory;
}

void directory_post(struct directory *directory, struct mark mark) {
    tsr_range range = directory->range;
    int64_t share = (range.hi - range.lo) / directory->exchange->rank_count + 1;
    int64_t end = min64(mark.hi, range.hi);
    for (mark.lo = max64(mark.lo, range.lo); mark.lo < end; mark.lo = mark.hi) {
        int64_t rank = (mark.lo - range.lo) / share;
        mark.hi = min64(end, range.lo + (rank + 1) * share);
        letter_append(&directory->letters[rank], &mark, sizeof mark);
    }
}

mark_list directory_close(struct directory *directory) {
    struct exchange *exchange = directory->exchange;
    letter *letters = exchange_letters(exchange, directory->letters);
    letter all = letters[0];
    letters[0] = (letter){0};
    for (letter *in = letters + 1; in < letters + exchange->rank_count; in++) {
        letter_append(&all, in->at, in->count * sizeof *in->at);
        VEC_FREE(in);
    }
    letters_free(exchange, letters);
    size_t count = all.count * sizeof *all.at / sizeof(struct mark);
    sort_by_first_word(all.at, count, sizeof(struct mark));
    return (mark_list){(struct mark *)all.at, count, count};
}
