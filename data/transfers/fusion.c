/* Defers small transfers in batches, whose members share their messages or their NCCL call.
 *
 * Collectives of one kind on one group have the same steps, so they take those steps together. All
 * members see the same collectives in the same order, and so make the same batches. Reads that go
 * straight to a peer need no group: both ends put them in the first batch, sorted by peer. */
#include "data/transfers/private.h"

enum { DEFERRED_BELOW = 8 << 10 }; /* from this size on, packing costs more than another message */

static struct transfer_batch *batch_add(struct exchange *exchange, struct digest key) {
    if (exchange->batch_count == exchange->batches.count)
        VEC_PUSH(&exchange->batches, (struct transfer_batch){.algorithm = 0});
    struct transfer_batch *batch = &exchange->batches.at[exchange->batch_count++];
    batch->key = key;
    batch->schedule.kind = 0;
    return batch;
}

static struct transfer_batch *direct_batch(struct exchange *exchange) {
    return exchange->batch_count ? exchange->batches.at : batch_add(exchange, DIGEST_EMPTY);
}

static struct transfer_batch *batch_for(struct exchange *exchange, const struct transfer *transfer,
                                        const struct collective *collective,
                                        tsr_algorithm algorithm) {
    const struct field_info *info = transfer->store->info;
    int how[] = {(int)collective->kind, collective->root,  (int)algorithm,   (int)transfer->place,
                 transfer->by_ipc_ring, (int)transfer->op, (int)info->dtype, info->size};
    struct digest key = digest_bytes(DIGEST_EMPTY, how, sizeof how);
    key = digest_bytes(key, collective->group.at, collective->group.count * sizeof(int));

    direct_batch(exchange);
    for (size_t b = 1; b < exchange->batch_count; b++)
        if (digest_equal(exchange->batches.at[b].key, key)) return &exchange->batches.at[b];
    struct transfer_batch *batch = batch_add(exchange, key);
    batch->transfer = *transfer;
    batch->schedule.kind = collective->kind;
    batch->algorithm = algorithm;
    return batch;
}

/* Copies a step with its spans. With `may_join`, it extends the last step if their keys match. */
static void append_step(struct transfer_schedule *to, const struct transfer_schedule *from,
                        struct transfer_step step, bool may_join) {
    size_t first_span = to->spans.count;
    for (size_t s = step.first_span; s < step.first_span + step.span_count; s++) {
        VEC_PUSH(&to->spans, from->spans.at[s]);
        VEC_PUSH(&to->bindings, from->bindings.at[s]);
    }
    struct transfer_step *last = to->steps.count ? &to->steps.at[to->steps.count - 1] : NULL;
    if (may_join && last && last->fusion_key == step.fusion_key) {
        last->span_count += step.span_count;
        last->size += step.size;
        return;
    }
    step.first_span = first_span;
    VEC_PUSH(&to->steps, step);
}

void fusion_defer_direct(struct exchange *exchange, const struct transfer *transfer) {
    struct transfer_schedule *schedule = &exchange->schedule;
    struct transfer_batch *batch = direct_batch(exchange);
    batch->transfer = *transfer;
    if (!batch->schedule.kind) batch->schedule.kind = schedule->kind;
    size_t kept = 0;
    VEC_EACH(step, &schedule->steps) {
        if (step->size >= DEFERRED_BELOW) {
            schedule->steps.at[kept++] = *step;
            continue;
        }
        step->round = 0;
        step->fusion_key = (int)step->action * exchange->rank_count + step->peer;
        append_step(&batch->schedule, schedule, *step, false);
    }
    schedule->steps.count = kept;
}

void fusion_defer_collective(struct exchange *exchange, const struct transfer *transfer,
                             const struct collective *collective, tsr_algorithm algorithm) {
    struct transfer_batch *batch = batch_for(exchange, transfer, collective, algorithm);
    VEC_EACH(step, &exchange->schedule.steps)
        append_step(&batch->schedule, &exchange->schedule, *step, false);
    transfer_schedule_clear(&exchange->schedule);
}

void fusion_defer_native(struct exchange *exchange, const struct transfer *transfer,
                         const struct native_collective *native, tsr_algorithm algorithm) {
    struct transfer_batch *batch = batch_for(exchange, transfer, &native->collective, algorithm);
    struct native_collective own = *native; /* its plan may not last */
    VEC_UNSHARE(&own.collective.group);
    VEC_UNSHARE(&own.collective.parts);
    VEC_PUSH(&batch->natives, own);
}

/* An insertion sort, which is stable. The steps come as a few short runs that are sorted. */
static void sort_by_fusion_key(struct transfer_step *steps, size_t count) {
    for (size_t next = 1; next < count; next++) {
        struct transfer_step step = steps[next];
        size_t at = next;
        for (; at && steps[at - 1].fusion_key > step.fusion_key; at--)
            steps[at] = steps[at - 1];
        steps[at] = step;
    }
}

static void batch_run(struct exchange *exchange, struct transfer_batch *batch) {
    transfer_schedule_clear(&exchange->schedule);
    sort_by_fusion_key(batch->schedule.steps.at, batch->schedule.steps.count);
    VEC_EACH(step, &batch->schedule.steps)
        append_step(&exchange->schedule, &batch->schedule, *step, true);
    transfer_schedule_clear(&batch->schedule);
    exchange->schedule.kind = batch->schedule.kind;
    transfer_schedule_run(exchange, &batch->transfer);

    if (!batch->natives.count) return;
    channel_of(&batch->transfer)
        ->post_collectives(exchange, batch->natives.at, batch->natives.count, batch->transfer.op,
                           batch->algorithm);
    VEC_EACH(native, &batch->natives) {
        VEC_FREE(&native->collective.group);
        VEC_FREE(&native->collective.parts);
    }
    batch->natives.count = 0;
}

void exchange_flush(struct exchange *exchange) {
    for (size_t b = 0; b < exchange->batch_count; b++)
        batch_run(exchange, &exchange->batches.at[b]);
    VEC_EACH(fold, &exchange->deferred_folds)
        store_fold(fold->result, fold->sum, &fold->box, fold->op);
    exchange->batch_count = exchange->deferred_folds.count = 0;
}

void fusion_close(struct exchange *exchange) {
    VEC_EACH(batch, &exchange->batches) {
        transfer_schedule_free(&batch->schedule);
        VEC_FREE(&batch->natives);
    }
    VEC_FREE(&exchange->batches);
    VEC_FREE(&exchange->deferred_folds);
}
