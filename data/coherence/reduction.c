/* A field's pending reductions: the buffers that points fold into, adding those up when an access
 * needs the result, and keeping their memory for a loop's next iteration. */
#include "data/coherence/field.h"
#include "data/instances/move_list.h"

enum { MOST_PENDING = 32 };

/* In bytes: a buffer up to ALWAYS_KEPT is exempt from the budget; a reduction keeps all its
 * buffers, and not just one, if they total at most ALL_BUFFERS_KEPT; and a rank keeps at most
 * SPARE_BUDGET. */
enum { ALWAYS_KEPT = 256, ALL_BUFFERS_KEPT = 1 << 20, SPARE_BUDGET = 64 << 20 };

static void keep_buffers(struct reduction *reduction, size_t count) {
    while (reduction->buffers.count > count)
        store_destroy(reduction->buffers.at[--reduction->buffers.count]);
}

static void reduction_destroy(struct field *field, struct reduction *reduction) {
    if (!reduction) return;
    keep_buffers(reduction, 0);
    field->data->spare_bytes -= reduction->state.kept_bytes;
    VEC_FREE(&reduction->buffers);
    distribution_release(&reduction->distribution);
    free(reduction);
}

void reductions_destroy(struct field *field) {
    reduction_destroy(field, field->spare);
    VEC_EACH(reduction, &field->pending)
        reduction_destroy(field, *reduction);
    VEC_FREE(&field->pending);
}

/* Memory is kept only for a reduction that has come twice, and then within the context's budget. */
static size_t buffers_to_keep(struct field *field, struct reduction *reduction) {
    struct data *data = field->data;
    double buffer = bytes_for_a_rank(field, &reduction->distribution);
    size_t count = buffer * (double)reduction->buffers.count <= ALL_BUFFERS_KEPT
                       ? reduction->buffers.count
                       : 1;
    data->spare_bytes -= reduction->state.kept_bytes;
    if (!reduction->state.repeats || !data->reuse ||
        (buffer > ALWAYS_KEPT && (double)data->spare_bytes + buffer * (double)count > SPARE_BUDGET))
        count = 0;
    reduction->state.kept_bytes = buffer > ALWAYS_KEPT ? (int32_t)(buffer * (double)count) : 0;
    data->spare_bytes += reduction->state.kept_bytes;
    return count;
}

void reduction_recycle(struct field *field, struct reduction *reduction) {
    reduction_destroy(field, field->spare);
    field->spare = reduction;
    keep_buffers(reduction, buffers_to_keep(field, reduction));
    struct element identity =
        operator_identity(&field->data->memory, reduction->op, field->info->dtype);
    /* A fill would lose the identity that stores_fold_together leaves in a buffer's instance. */
    const struct box *bounds = &reduction->distribution.bounds;
    VEC_EACH(buffer, &reduction->buffers)
        if (!reduction->state.on_gpu ||
            store_fold_base(*buffer, bounds, reduction->op) != BASE_IDENTITY)
            store_fill(*buffer, bounds, identity);
}

void reduction_discard_spare(struct field *field, const struct box *box) {
    struct reduction *spare = field->spare;
    if (!spare || spare->state.kept_bytes < ALWAYS_FREED ||
        !box_contains(box, &spare->distribution.bounds))
        return;
    reduction_destroy(field, spare);
    field->spare = NULL;
}

struct store *reduction_buffer(struct field *field, struct reduction *reduction, size_t buffer) {
    struct memory *memory = &field->data->memory;
    while (reduction->buffers.count <= buffer) {
        struct element identity = operator_identity(memory, reduction->op, field->info->dtype);
        /* The frame has room for periodic halos. */
        VEC_PUSH(&reduction->buffers,
                 store_create(memory, field->info, &field->store->frame, identity));
    }
    return reduction->buffers.at[buffer];
}

const struct plan *plan_for_reduction(struct data *data, const struct distribution *pending,
                                      const struct distribution *wanted) {
    struct digest key = digest_add(pending->key, wanted != NULL);
    if (wanted) key = digest_join(key, wanted->key);
    struct plan *plan = plan_find(data, &data->transfer_plans, &key);
    if (plan) return plan;
    plan_reduce(plan = NEW(struct plan), pending, wanted, data->memory.rank);
    cache_insert(&data->transfer_plans, key, plan, plan_weight(plan));
    return plan;
}

/* On the host, many buffers are folded as a tree, whose branches run side by side. */
static void fold_buffers(struct store *to, const struct reduction *reduction, size_t first) {
    const struct box *bounds = &reduction->distribution.bounds;
    size_t count = reduction->buffers.count;
    if (reduction->state.on_gpu && first < count &&
        stores_fold_together(to, reduction->buffers.at + first, count - first, bounds,
                             reduction->op))
        return;
    enum { FAN_IN = 8 };
    struct store *const *buffers = reduction->buffers.at;
    size_t stride = 1;
    for (; !reduction->state.on_gpu && first + stride * FAN_IN < count; stride *= FAN_IN)
        for (size_t buffer = first; buffer < count; buffer += stride) {
            size_t parent = buffer - (buffer - first) % (stride * FAN_IN);
            if (parent != buffer)
                store_fold(buffers[parent], buffers[buffer], bounds, reduction->op);
        }
    for (size_t buffer = first; buffer < count; buffer += stride)
        store_fold(to, buffers[buffer], bounds, reduction->op);
}

/* The totals are made in buffer 0 of the target's ranks, and each then folds them into the old
 * values. Ranks that share a tile fold the same bits into the same bits. */
static void add_up_across_ranks(struct field *field, struct reduction *reduction,
                                const struct distribution *wanted, const struct purpose *purpose) {
    struct store *sum = reduction_buffer(field, reduction, 0);
    fold_buffers(sum, reduction, 1);

    struct transfer transfer =
        transfer_for(field, &reduction->distribution, purpose, reduction->state.on_gpu);
    /* The plan outlives the one insertion that the fetch may make. */
    const struct plan *plan = plan_for_reduction(field->data, &reduction->distribution, wanted);
    struct purpose base = {purpose->task_name, purpose->tag, reduction->state.on_gpu, false};
    field_fetch(field, &plan->target, &base, false);

    transfer.store = sum;
    transfer.op = reduction->op;
    transfer.result = field->store;
    transfer.result_is_zero = field->state.is_zero;
    exchange_run(&field->data->exchange, &transfer, plan);
    field_note_write(field, &plan->target, reduction->state.on_gpu);
}

static void add_up(struct field *field, struct reduction *reduction,
                   const struct distribution *wanted, const struct purpose *purpose) {
    if (field->data->rank_count > 1) {
        add_up_across_ranks(field, reduction, wanted, purpose);
        return;
    }
    fold_buffers(field->store, reduction, 0);
    field_note_local_write(field, field->state.on_gpu);
}

struct reduction *field_begin_sum(struct field *field, const struct distribution *distribution,
                                  const struct purpose *purpose) {
    struct reduction *reduction = field->pending.at[--field->pending.count];
    add_up_across_ranks(field, reduction, distribution, purpose);
    return reduction;
}

/* Whether pending reduction `i` and the later ones over the same elements take too much memory. In
 * a ring, each rank would otherwise end up with a buffer for every block. */
static bool piles_up(const struct field *field, size_t i, const struct distribution *next) {
    enum { ALWAYS_PENDING = 2, PENDING_BYTES = 8 << 20 };
    const struct distribution *own = &field->pending.at[i]->distribution;
    if (field->data->rank_count == 1 || digest_equal(own->key, next->key) ||
        !box_contains(&next->bounds, &own->bounds))
        return false;
    double bytes = 0;
    int count = 0;
    for (; i < field->pending.count; i++) {
        const struct distribution *other = &field->pending.at[i]->distribution;
        if (!box_contains(&other->bounds, &own->bounds)) continue;
        bytes += bytes_for_a_rank(field, other);
        count++;
    }
    return count > ALWAYS_PENDING && bytes > PENDING_BYTES;
}

void field_add_up(struct field *field, const struct distribution *distribution,
                  tsr_privilege privilege, tsr_op op, const struct purpose *purpose) {
    bool reads = privilege == TSR_PRIVILEGE_READ || privilege == TSR_PRIVILEGE_READ_WRITE;
    size_t count = field->pending.count;
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        struct reduction *reduction = field->pending.at[i];
        const struct box *bounds = &reduction->distribution.bounds;
        bool in_the_way = box_overlaps(bounds, &distribution->bounds) && reduction->op != op;
        if (!in_the_way && count - i <= MOST_PENDING && !(op && piles_up(field, i, distribution))) {
            field->pending.at[kept++] = reduction;
            continue;
        }
        bool covered =
            distribution_complete(distribution) && box_contains(&distribution->bounds, bounds);
        if (privilege != TSR_PRIVILEGE_WRITE || !covered)
            add_up(field, reduction, in_the_way && reads ? distribution : NULL, purpose);
        reduction_recycle(field, reduction);
    }
    field->pending.count = kept;
}

static bool is_like(const struct reduction *reduction, const struct distribution *distribution,
                    tsr_op op) {
    return reduction && reduction->op == op &&
           digest_equal(reduction->distribution.key, distribution->key);
}

struct reduction *field_reduction(struct field *field, const struct distribution *distribution,
                                  tsr_op op, bool on_gpu) {
    on_gpu &= op_is_on_gpu(&field->data->memory, op);
    VEC_EACH(known, &field->pending) {
        if (!is_like(*known, distribution, op)) continue;
        (*known)->state.on_gpu &= on_gpu;
        return *known;
    }
    struct reduction *reduction = field->spare;
    if (is_like(reduction, distribution, op) &&
        !strcmp(distribution_repeat_axes(&reduction->distribution),
                distribution_repeat_axes(distribution))) {
        field->spare = NULL;
        reduction->state.repeats = true;
    } else {
        *(reduction = NEW(struct reduction)) =
            (struct reduction){.distribution = distribution_retain(distribution),
                               .op = op,
                               .serial = memory_new_serial(&field->data->memory)};
    }
    reduction->state.on_gpu = on_gpu;
    reduction->turn = 0;
    VEC_PUSH(&field->pending, reduction);
    return reduction;
}
