/* What one point appends. On the host, elements whose piece is known go straight to its bucket. All
 * others wait with their destinations, and are sorted into the buckets later, in their order. */
#include "data/ragged/private.h"

/* The slot that has the piece's bucket, or else the free slot where it would go. */
static inline int *slot_of(const struct outbox *outbox, int64_t piece) {
    size_t at = (size_t)((uint64_t)piece * 0x9e3779b97f4a7c15U >> 32);
    for (;; at++) {
        int *slot = &outbox->slots[at & (outbox->slot_count - 1)];
        if (!*slot || outbox->buckets.at[*slot - 1].piece == piece) return slot;
    }
}

static void grow_slots(struct outbox *outbox) {
    enum { LEAST_SLOTS = 16 };
    free(outbox->slots);
    outbox->slot_count = outbox->slot_count ? 2 * outbox->slot_count : LEAST_SLOTS;
    outbox->slots = NEW_ARRAY(int, outbox->slot_count);
    for (size_t b = 0; b < outbox->buckets.count; b++)
        *slot_of(outbox, outbox->buckets.at[b].piece) = (int)b + 1;
}

static struct bucket *add_bucket(struct outbox *outbox, int64_t piece) {
    if (piece < 0 || piece >= outbox->ragged->piece_count ||
        (outbox->targets && index_list_find(outbox->targets, (int)piece) < 0)) {
        if (!outbox->has_mistake) outbox->mistake = piece;
        outbox->has_mistake = true;
        return NULL;
    }
    if (!outbox->slots || 4 * outbox->buckets.count >= outbox->slot_count) grow_slots(outbox);
    VEC_PUSH(&outbox->buckets, (struct bucket){.piece = (int)piece});
    memset((void *)outbox->recent, 0, sizeof outbox->recent);
    *slot_of(outbox, piece) = (int)outbox->buckets.count;
    return &outbox->buckets.at[outbox->buckets.count - 1];
}

/* Returns NULL, and notes the mistake, if the piece is not a target. */
static inline struct bucket *bucket_for(struct outbox *outbox, int64_t piece) {
    int number = outbox->slots ? *slot_of(outbox, piece) : 0;
    return number ? &outbox->buckets.at[number - 1] : add_bucket(outbox, piece);
}

static int32_t *destinations_of(const struct ragged *ragged, const struct rows *unsorted) {
    return (int32_t *)rows_at(unsorted, &ragged->addressed, ragged->format.field_count, 0);
}

/* The cases let the compiler copy the usual sizes without a call. */
static inline void copy_value(char *to, const char *from, size_t size) {
    if (size == sizeof(int32_t))
        memcpy(to, from, sizeof(int32_t));
    else if (size == sizeof(int64_t))
        memcpy(to, from, sizeof(int64_t));
    else
        memcpy(to, from, size);
}

/* Replaces each destination by the index of its bucket, and makes room in the buckets. */
static bool prepare_buckets(struct outbox *outbox, int32_t *to, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        const struct bucket *bucket = to[i] == -1 ? NULL : bucket_for(outbox, to[i]);
        to[i] = bucket ? (int32_t)(bucket - outbox->buckets.at) : -1;
    }
    int64_t *added = NEW_ARRAY(int64_t, outbox->buckets.count + 1);
    for (int64_t i = 0; i < count; i++)
        added[to[i] + 1]++;
    struct mover mover = mover_of(outbox->ragged, &host_queue);
    bool has_room = true;
    for (size_t b = 0; has_room && b < outbox->buckets.count; b++) {
        struct rows *rows = &outbox->buckets.at[b].rows;
        has_room = rows_reserve(&mover, &outbox->ragged->format, rows, rows->length + added[b + 1]);
    }
    free(added);
    return has_room;
}

static void sort_rows(struct outbox *outbox, const struct rows *unsorted) {
    const struct row_format *format = &outbox->ragged->format;
    int32_t *to = destinations_of(outbox->ragged, unsorted);
    if (!prepare_buckets(outbox, to, unsorted->length)) return;
    for (int64_t i = 0; i < unsorted->length; i++) {
        if (to[i] < 0) continue;
        struct rows *rows = &outbox->buckets.at[to[i]].rows;
        for (int f = 0; f < format->field_count; f++)
            copy_value(rows_at(rows, format, f, rows->length), rows_at(unsorted, format, f, i),
                       (size_t)field_size(format, f));
        rows->length++;
    }
}

void outbox_sort(struct outbox *outbox) {
    struct mover mover = mover_of(outbox->ragged, &host_queue);
    VEC_EACH(unsorted, &outbox->unsorted) {
        if (unsorted->length && !graph_failed(graph_of(outbox->ragged)))
            sort_rows(outbox, unsorted);
        rows_free(&mover, &outbox->ragged->addressed, unsorted);
    }
    outbox->unsorted.count = 0;
}

int32_t *outbox_scatter(struct outbox *outbox, const struct mover *mover, int32_t piece,
                        int64_t count) {
    if (queue_is_host(mover->queue)) outbox_sort(outbox);
    outbox->last = NULL;
    struct rows rows = {0};
    if (!rows_set_capacity(mover, &outbox->ragged->addressed, &rows, max64(count, 1))) return NULL;
    rows.length = outbox->last_count = count;
    VEC_PUSH(&outbox->unsorted, rows);
    memset((void *)outbox->recent, 0, sizeof outbox->recent);
    outbox->last = &outbox->unsorted.at[outbox->unsorted.count - 1];

    int32_t *to = destinations_of(outbox->ragged, &rows);
    struct move fill = {.from.data = (char *)&piece, .extent = {1, 1, 1, count}, .dtype = TSR_I32};
    fill.to = block_dense(to, fill.extent, sizeof piece);
    struct error error;
    if (count && queue_fill(mover->queue, &fill, &error)) graph_fail(mover->memory->graph, &error);
    return to;
}

/* A point that has few destinations is likely to send each about as much as the last point did. Its
 * buckets then need not grow by steps. */
static int64_t first_length(const struct outbox *outbox, int64_t count) {
    enum { FEW_BUCKETS = 2, MOST_GUESSED = 64 << 10 /* bytes */ };
    const struct ragged *ragged = outbox->ragged;
    if (!count || outbox->buckets.count > FEW_BUCKETS) return count;
    int64_t recent = atomic_load_explicit(&ragged->recent_length, memory_order_relaxed);
    return max64(count, min64(recent, MOST_GUESSED / row_size(&ragged->format)));
}

/* After a mistake the task still gets memory, since it need not check. */
bool outbox_append(struct outbox *outbox, const struct mover *mover, int64_t piece, int64_t count) {
    bool on_host = queue_is_host(mover->queue);
    if (on_host && outbox->unsorted.count) outbox_sort(outbox);
    struct bucket *bucket = bucket_for(outbox, piece);
    if (!bucket || !on_host)
        return outbox_scatter(outbox, mover, bucket ? (int32_t)piece : -1, count);

    struct rows *rows = &bucket->rows;
    outbox->last = NULL;
    int64_t length = rows->capacity ? rows->length + count : first_length(outbox, count);
    if (length > rows->capacity && !rows_reserve(mover, &outbox->ragged->format, rows, length))
        return false;
    rows->length += count;
    outbox->recent[piece % RECENT_BUCKETS] = bucket;
    outbox->last = rows;
    outbox->last_count = count;
    return true;
}

void outbox_download(struct outbox *outbox, struct queue *queue) {
    const struct row_format *format = &outbox->ragged->addressed;
    struct mover gpu = mover_of(outbox->ragged, queue);
    struct mover host = mover_of(outbox->ragged, &host_queue);
    VEC_EACH(unsorted, &outbox->unsorted) {
        struct rows copy = {0};
        if (!graph_failed(graph_of(outbox->ragged)) &&
            rows_set_capacity(&host, format, &copy, unsorted->length))
            rows_append_by(&gpu, queue_download, format, &copy, unsorted);
        rows_free(&gpu, format, unsorted);
        *unsorted = copy;
    }
}

void outbox_free(struct outbox *outbox) {
    struct mover mover = mover_of(outbox->ragged, &host_queue);
    VEC_EACH(bucket, &outbox->buckets)
        rows_free(&mover, &outbox->ragged->format, &bucket->rows);
    VEC_FREE(&outbox->buckets);
    VEC_FREE(&outbox->unsorted);
    free(outbox->slots);
    free(outbox);
}
