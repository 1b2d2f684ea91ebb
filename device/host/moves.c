/* Copies, fills and folds on the host, a dense run at a time. */
#include "device/host/host.h"

enum { LAST = TSR_MAX_DIMS - 1 };

/* Inlined into each caller, so that `run` is too. */
static inline __attribute__((always_inline)) void
each_run(const struct move *move, void (*run)(char *, const char *, int64_t, const void *),
         const void *context) {
    const int64_t *to = move->to.stride;
    const int64_t *from = move->from.stride;
    for (int64_t i = 0; i < move->extent[0]; i++)
        for (int64_t j = 0; j < move->extent[1]; j++)
            for (int64_t k = 0; k < move->extent[2]; k++)
                run(move->to.data + i * to[0] + j * to[1] + k * to[2],
                    move->from.data + i * from[0] + j * from[1] + k * from[2], move->extent[LAST],
                    context);
}

static void copy_run(char *to, const char *from, int64_t count, const void *element_size) {
    size_t bytes = (size_t)count * *(const size_t *)element_size;
    /* A column of a matrix is many runs of one element, each too short to be worth a call. */
    if (bytes == 8)
        memcpy(to, from, 8);
    else if (bytes == 4)
        memcpy(to, from, 4);
    else
        memcpy(to, from, bytes);
}

void host_copy(const struct move *move) {
    struct move simple = move_simplify(move);
    size_t size = tsr_dtype_size(move->dtype);
    each_run(&simple, copy_run, &size);
}

struct pattern {
    unsigned char bytes[256];
    size_t element_size;
};

static void fill_run(char *to, const char *from, int64_t count, const void *context) {
    (void)from;
    const struct pattern *pattern = context;
    size_t left = (size_t)count * pattern->element_size;
    for (; left >= sizeof pattern->bytes; left -= sizeof pattern->bytes) {
        memcpy(to, pattern->bytes, sizeof pattern->bytes);
        to += sizeof pattern->bytes;
    }
    memcpy(to, pattern->bytes, left);
}

void host_fill(const struct move *move) {
    struct pattern pattern = {.element_size = tsr_dtype_size(move->dtype)};
    for (size_t at = 0; at < sizeof pattern.bytes; at++)
        pattern.bytes[at] = (unsigned char)move->from.data[at & (pattern.element_size - 1)];

    struct move onto_itself = *move;
    onto_itself.from = move->to;
    struct move simple = move_simplify(&onto_itself);
    each_run(&simple, fill_run, &pattern);
}

struct folding {
    fold_fn *fold;
    int width;
};

static void fold_run(char *to, const char *from, int64_t count, const void *context) {
    const struct folding *folding = context;
    folding->fold(to, from, folding->width == 1 ? count : count / folding->width);
}

void host_fold(const struct move *move, fold_fn *fold, int width) {
    struct move simple = move_simplify(move);
    each_run(&simple, fold_run, &(struct folding){fold, width});
}

static void run_listed(const struct listed_move *move, fold_fn *fold, int size) {
    for (int64_t r = 0; r < move->run_count; r++) {
        struct offset_pair pair = move->pairs ? move->pairs[r] : (struct offset_pair){0};
        if (fold)
            fold(move->to + pair.to, move->from + pair.from, move->run_bytes / size);
        else
            memcpy(move->to + pair.to, move->from + pair.from, (size_t)move->run_bytes);
    }
}

void host_move_list(const struct move_list *list, fold_fn *fold) {
    for (const struct listed_move *move = list->moves; move < list->moves + list->count; move++) {
        if (move->from) run_listed(move, fold, list->size);
        for (int64_t at = 0; !move->from && at < move->run_bytes; at += list->size)
            memcpy(move->to + at, move->value, (size_t)list->size);
    }
}
