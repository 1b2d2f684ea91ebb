/* Samples of read-only data. A box is cut into ranges of contiguous elements. If it has too many,
 * those are split into equal groups, and one is taken from each. */
#include "runtime/check/sample.h"

#include "runtime/check/private.h"

/* Each range on the GPU costs a copy that is waited for, so there they are fewer and longer. */
enum { HOST_RANGE_BYTES = 64, GPU_RANGE_BYTES = 1024, GPU_RANGES = 16 };

/* A failure of the GPU goes to the graph. */
static bool read_range(const struct sample *sample, const struct sampled_range *range, char *to) {
    const struct mover *mover = &sample->mover;
    int64_t size = range->size;
    if (queue_is_host(mover->queue)) return memcpy(to, range->data, (size_t)size);

    struct move move = {.extent = {1, 1, 1, size}, .dtype = TSR_U8};
    move.to = block_dense(to, move.extent, 1);
    move.from = block_dense((char *)range->data, move.extent, 1);
    struct error error;
    if (!queue_download(mover->queue, &move, &error) && !queue_finish(mover->queue, &error))
        return true;
    graph_fail(mover->memory->graph, &error);
    return false;
}

/* One of `total` things, from group `index` of `count`. Mistakes are likeliest at the two ends. */
static int64_t pick(int64_t total, int64_t count, int64_t index, uint64_t seed) {
    if (index == 0) return 0;
    if (index == count - 1) return total - 1;
    int64_t first = (int64_t)((__int128)total * index / count);
    int64_t end = (int64_t)((__int128)total * (index + 1) / count);
    uint64_t random = digest_add(digest_add(DIGEST_EMPTY, seed), (uint64_t)index).a;
    return first + (int64_t)(random % (uint64_t)(end - first));
}

static int64_t ranges_along(const struct sampled_box *part, int d) {
    int64_t extent = part->box.hi[d] - part->box.lo[d];
    return d == part->along ? (extent + part->length - 1) / part->length : extent;
}

static void find_start(const struct sampled_box *part, int64_t number, int64_t at[TSR_MAX_DIMS]) {
    memcpy(at, part->box.lo, sizeof part->box.lo);
    for (int d = TSR_MAX_DIMS - 1; d >= 0; d--) {
        if (part->box.hi[d] - part->box.lo[d] == 1) continue;
        int64_t extent = ranges_along(part, d);
        at[d] += number % extent * (d == part->along ? part->length : 1);
        number /= extent;
    }
}

static char *copy_of(const struct sampled_box *part, int r) {
    return (char *)(part->ranges + part->count) + (int64_t)r * part->length * part->element_size;
}

/* The ranges are seldom in the cache, so all are prefetched before the first is read. */
void sample_add(struct sample *sample, const tsr_view *view, const struct box *box, int most,
                uint64_t seed, int owner) {
    if (!view->data || box_empty(box)) return;
    int along = view->order == TSR_COLUMN_MAJOR ? 0 : view->dims - 1;
    int bytes = queue_is_host(sample->mover.queue) ? HOST_RANGE_BYTES : GPU_RANGE_BYTES;
    bool is_contiguous = view_is_strided(view) && view->stride[along] == 1;
    int size = view->element_size;
    int length = is_contiguous && size < bytes ? bytes / size : 1;
    struct sampled_box part = {*box, view->dims, size, along, length, .owner = owner};
    int64_t total = 1;
    EACH_DIM(d)
        total *= ranges_along(&part, d);
    part.count = (int)min64(total, most);
    part.ranges =
        memory_resize(NULL, (size_t)part.count, sizeof *part.ranges + (size_t)(length * size));

    for (int r = 0; r < part.count; r++) {
        struct sampled_range *range = &part.ranges[r];
        int64_t at[TSR_MAX_DIMS];
        find_start(&part, range->number = pick(total, part.count, r, seed), at);
        range->size = (int)min64(length, box->hi[along] - at[along]) * size;
        range->data =
            (const char *)view->data + tsr_view_offset(view, at[0], at[1], at[2], at[3]) * size;
        __builtin_prefetch(range->data);
    }
    for (int r = 0; r < part.count; r++)
        if (!read_range(sample, &part.ranges[r], copy_of(&part, r))) {
            free(part.ranges);
            return;
        }
    VEC_PUSH(&sample->boxes, part);
}

int sample_compare(const struct sample *sample, struct short_text *element) {
    _Static_assert((int)GPU_RANGE_BYTES <= TSR_MAX_ELEMENT, "a range must fit");
    char now[TSR_MAX_ELEMENT];
    VEC_EACH(part, &sample->boxes) {
        for (int r = 0; r < part->count; r++)
            __builtin_prefetch(part->ranges[r].data);
        for (int r = 0; r < part->count; r++) {
            const char *copy = copy_of(part, r);
            if (!read_range(sample, &part->ranges[r], now)) return -1;
            if (!memcmp(now, copy, (size_t)part->ranges[r].size)) continue;
            int byte = 0;
            while (now[byte] == copy[byte])
                byte++;
            int64_t at[TSR_MAX_DIMS];
            find_start(part, part->ranges[r].number, at);
            at[part->along] += byte / part->element_size;
            *element = element_text(at, part->dims);
            return part->owner;
        }
    }
    return -1;
}

void sample_free(struct sample *sample) {
    VEC_EACH(part, &sample->boxes)
        free(part->ranges);
    VEC_FREE(&sample->boxes);
}

/* ---- Tasks ---- */

/* Whether the task may write some of the same memory through another operand. */
static bool is_also_written(const tsr_call *call, int index) {
    const struct operand *operands = call->node->operands;
    for (int other = 0; other < call_operand_count(call); other++)
        if (operand_is_written(&operands[other]) && operands_alias(call, other, index)) return true;
    return false;
}

static void add_operand(struct sample *sample, const tsr_call *call, int index) {
    const struct operand *operand = &call->node->operands[index];
    tsr_view view = call_operand_view(call, index);
    int most = queue_is_host(sample->mover.queue) ? SAMPLE_RANGES : GPU_RANGES;
    uint64_t seed = call->node->node.age;
    const run_list *runs = operand_sparse_runs(operand);
    if (!runs) {
        struct box box = box_of_view(&view);
        sample_add(sample, &view, &box, most, seed, index);
        return;
    }
    int64_t count = min64((int64_t)runs->count, most);
    for (int64_t r = 0; r < count; r++) {
        tsr_range run = runs->at[pick((int64_t)runs->count, count, r, seed)];
        struct box box = frame_run_box(&operand->info->frame, run);
        sample_add(sample, &view, &box, (int)(most / count), seed, index);
    }
}

struct sample sample_before_task(const struct task_node *node, struct queue *queue) {
    const tsr_call call = {.node = node};
    struct sample sample = {.mover = {&runtime_of_call(&call)->data->memory, queue}};
    for (int index = 0; index < node->operand_count; index++)
        if (node->operands[index].privilege == TSR_PRIVILEGE_READ && !is_also_written(&call, index))
            add_operand(&sample, &call, index);
    return sample;
}

/* Another reader that runs at the same time may be the culprit, so the message says only what is
 * certain. */
void sample_after_task(struct sample *sample, const struct task_node *node) {
    struct short_text element;
    int index = graph_failed(sample->mover.memory->graph) ? -1 : sample_compare(sample, &element);
    sample_free(sample);
    if (index < 0) return;
    const struct operand *operand = &node->operands[index];
    tsr_call call = {.node = node};
    tsr_call_fail(&call, "%s %s of %s changed while it ran, but access %d may only read it",
                  operand->packed ? "packed element" : "element", element.text,
                  operand_label(operand).text, operand->access);
    job_note_permanent_error(true);
    call_report_failure(&call);
}
