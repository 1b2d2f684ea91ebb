/* The nodes before and after a task that uses a ragged partition.
 *
 * A CUDA variant works on a copy of its piece. The copy is made before the task, brought back after
 * it if the task may have changed it, and then freed. What the task appends is brought back too. */
#include "data/ragged/private.h"

/* A piece keeps room for at most four times its length, and this many bytes. */
enum { SPARE_BYTES = 64 << 10 };

static bool changes_piece(const struct ragged_use *use) {
    return use->piece && use->privilege != TSR_PRIVILEGE_READ;
}

static void clear(void *object, struct queue *queue) {
    (void)queue;
    const struct ragged_use *use = object;
    use->piece->rows.length = 0;
    piece_set_poison(use->ragged, &use->piece->poison, NULL);
}

static void trim(void *object, struct queue *queue) {
    const struct ragged_use *use = object;
    const struct row_format *format = &use->ragged->format;
    struct rows *rows = &use->piece->rows;
    struct mover mover = mover_of(use->ragged, queue);
    if ((rows->capacity - 4 * rows->length) * row_size(format) > SPARE_BYTES)
        rows_set_capacity(&mover, format, rows, 2 * rows->length);
}

static void upload(void *object, struct queue *queue) {
    struct ragged_use *use = object;
    const struct row_format *format = &use->ragged->format;
    struct mover mover = mover_of(use->ragged, queue);
    piece_set_poison(use->ragged, &use->own_poison, use->piece->poison);
    if (!graph_failed(graph_of(use->ragged)) &&
        rows_set_capacity(&mover, format, &use->own, use->piece->rows.length))
        rows_append_by(&mover, queue_upload, format, &use->own, &use->piece->rows);
}

static void download(void *object, struct queue *queue) {
    struct ragged_use *use = object;
    const struct row_format *format = &use->ragged->format;
    struct mover gpu = mover_of(use->ragged, queue);
    struct mover host = mover_of(use->ragged, &host_queue);
    if (use->outbox) outbox_download(use->outbox, queue);
    if (changes_piece(use) && !graph_failed(graph_of(use->ragged))) {
        use->piece->rows.length = 0;
        if (rows_reserve(&host, format, &use->piece->rows, use->own.length))
            rows_append_by(&gpu, queue_download, format, &use->piece->rows, &use->own);
    }
    if (changes_piece(use)) piece_set_poison(use->ragged, &use->piece->poison, use->own_poison);
    piece_set_poison(use->ragged, &use->own_poison, NULL);
    rows_free(&gpu, format, &use->own);
}

static void sort(void *outbox, struct queue *queue) {
    (void)queue;
    outbox_sort(outbox);
}

static int compare_copies(const void *number, const void *copy) {
    return *(const int *)number - ((const struct piece_copy *)copy)->number;
}

static struct ragged_piece *find_piece(const struct ragged_access *access, int tile) {
    struct ragged *ragged = access->ragged;
    struct box box = distribution_tile(access->distribution, tile);
    int number = piece_of_box(ragged, &box);
    if (number < 0) return NULL;
    if (ragged->rank_of[number] == ragged->exchange->memory->rank) return &ragged->pieces[number];
    const struct piece_copy *copy =
        bsearch(&number, access->copies.at, access->copies.count, sizeof *copy, compare_copies);
    return copy->piece;
}

void ragged_use_begin(struct ragged_use *use, const struct ragged_access *access, int point,
                      bool on_gpu) {
    struct graph *graph = graph_of(access->ragged);
    int tile = distribution_tile_of_point(access->distribution, point);
    *use =
        (struct ragged_use){access->ragged, access->privilege, .rows = &use->own, .on_gpu = on_gpu};
    if (access->delivery)
        use->outbox = delivery_add_outbox(access->delivery, point, tile);
    else
        use->piece = find_piece(access, tile);
    if (!use->piece) return;

    if (!on_gpu) use->rows = &use->piece->rows;
    if (use->privilege == TSR_PRIVILEGE_WRITE && !on_gpu) {
        step_create(graph, NODE_INLINE, clear, use);
        piece_add_writer(use->piece, graph);
        node_submit(graph);
    } else if (use->privilege != TSR_PRIVILEGE_WRITE && on_gpu) {
        step_create(graph, NODE_UPLOAD, upload, use);
        piece_add_reader(use->piece, graph);
        use->upload = node_submit(graph);
    }
}

void ragged_use_depend(const struct ragged_use *use) {
    if (use->privilege != TSR_PRIVILEGE_READ)
        node_depend(graph_of(use->ragged), use->ragged->exchange->memory->reclaim.ragged.awaited);
    if (use->on_gpu)
        node_depend(graph_of(use->ragged), use->upload);
    else if (use->piece)
        (changes_piece(use) ? piece_add_writer : piece_add_reader)(use->piece,
                                                                   graph_of(use->ragged));
}

/* What follows a download goes to a worker, so as not to hold up the GPU's thread. */
void ragged_use_end(struct ragged_use *use, const struct ragged_access *access, node_id task) {
    struct graph *graph = graph_of(use->ragged);
    enum node_kind kind = use->on_gpu ? NODE_TASK : NODE_INLINE;
    if (use->on_gpu) {
        step_create(graph, NODE_DOWNLOAD, download, use);
        node_depend(graph, task);
        if (changes_piece(use)) piece_add_writer(use->piece, graph);
        task = node_submit(graph);
    }
    if (changes_piece(use)) {
        step_create(graph, kind, trim, use);
        piece_add_writer(use->piece, graph);
        node_submit(graph);
    }
    if (use->outbox) {
        step_create(graph, kind, sort, use->outbox);
        node_depend(graph, task);
        delivery_await(access->delivery, node_submit(graph));
    }
}

const char *ragged_use_find_poison(const struct ragged_use *use) {
    return use->piece && !use->on_gpu ? use->piece->poison : use->own_poison;
}

void ragged_use_poison(struct ragged_use *use, const char *cause) {
    if (use->outbox)
        use->outbox->poison = cause;
    else if (changes_piece(use))
        piece_set_poison(use->ragged, use->on_gpu ? &use->own_poison : &use->piece->poison, cause);
}
