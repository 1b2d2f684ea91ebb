/* Samples of read-only data. A box is cut into ranges of contiguous elements. If it has too many,
 * those are split into equal groups, and one is taken from each. */
#include "runtime/check/sample.h"

#include "runtime/check/private.h"

/* Each range on the GPU costs a copy that is waited for, so there they are fewer and longer. */
enum { HOST_RANGE_BYTES = 64, GPU_RANGE_BYTES = 1024, GPU_RANGES = 16 };

/* A failure of the GPU goes to the graph. */
static bool read_range(const struct sample *sample, const struct sampled_range *range, char *to) {
    const struct mover *mover = &sample->mover;
    int64_t size = (int64_t)range->count * range->element_size;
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

void sample_add(struct sample *sample, const tsr_view *view, const struct box *box, int most,
                uint64_t seed, int owner) {
    if (!view->data || box_empty(box)) return;
    int along = view->order == TSR_COLUMN_MAJOR ? 0 : view->dims - 1;
    int bytes = queue_is_host(sample->mover.queue) ? HOST_RANGE_BYTES : GPU_RANGE_BYTES;
    bool is_contiguous = view_is_strided(view) && view->stride[along] == 1;
    int64_t length = is_contiguous ? max64(bytes / view->element_size, 1) : 1;
    int64_t width = box->hi[along] - box->lo[along];
    int64_t per_row = (width + length - 1) / length;
    int64_t total = box_volume(box) / width * per_row;
    int64_t count = min64(total, most);

    for (int64_t r = 0; r < count; r++) {
        struct sampled_range range = {
            .element_size = view->element_size, .dims = view->dims, .along = along, .owner = owner};
        int64_t *at = range.at;
        int64_t rest = pick(total, count, r, seed);
        for (int d = TSR_MAX_DIMS - 1; d >= 0; d--) {
            int64_t extent = d == along ? per_row : box->hi[d] - box->lo[d];
            at[d] = box->lo[d] + rest % extent * (d == along ? length : 1);
            rest /= extent;
        }
        range.count = (int)min64(length, box->hi[along] - at[along]);
        range.data = (const char *)view->data +
                     tsr_view_offset(view, at[0], at[1], at[2], at[3]) * view->element_size;
        range.copy = memory_resize(NULL, (size_t)range.count, (size_t)range.element_size);
        if (!read_range(sample, &range, range.copy)) {
            free(range.copy);
            return;
        }
        VEC_PUSH(&sample->ranges, range);
    }
}

int sample_compare(const struct sample *sample, struct short_text *element) {
    _Static_assert((int)GPU_RANGE_BYTES <= TSR_MAX_ELEMENT, "a range must fit");
    char now[TSR_MAX_ELEMENT];
    VEC_EACH(range, &sample->ranges) {
        if (!read_range(sample, range, now)) break;
        if (!memcmp(now, range->copy, (size_t)range->count * (size_t)range->element_size)) continue;
        int byte = 0;
        while (now[byte] == range->copy[byte])
            byte++;
        int64_t at[TSR_MAX_DIMS];
        memcpy(at, range->at, sizeof at);
        at[range->along] += byte / range->element_size;
        *element = element_text(at, range->dims);
        return range->owner;
    }
    return -1;
}

void sample_free(struct sample *sample) {
    VEC_EACH(range, &sample->ranges)
        free(range->copy);
    VEC_FREE(&sample->ranges);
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
