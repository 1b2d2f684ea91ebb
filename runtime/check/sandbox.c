/* The memory of a checked call's copies, and what goes into and comes out of it. Those of a CUDA
 * variant are on the GPU, and are marked and searched on the host. */
#include "runtime/check/private.h"

#include <sys/mman.h>

static bool lacks_memory(const struct sandbox *sandbox, size_t size) {
    tsr_call_fail(sandbox->call, "TSR_CHECK has no %smemory for a copy of %zu bytes of its pieces",
                  sandbox->gpu ? "host or GPU " : "", size);
    return false;
}

static bool succeeded(const struct sandbox *sandbox, tsr_status status, const struct error *error) {
    if (status) tsr_call_fail(sandbox->call, "%s", error->text);
    return !status;
}

/* It waits until the copy is done. */
static bool cross(const struct sandbox *sandbox, void *to, void *from, size_t size, bool upwards) {
    struct move move = {.extent = {1, 1, 1, (int64_t)size}, .dtype = TSR_U8};
    move.to = block_dense(to, move.extent, 1);
    move.from = block_dense(from, move.extent, 1);
    struct error error;
    tsr_status status = (upwards ? queue_upload : queue_download)(sandbox->queue, &move, &error);
    return succeeded(sandbox, status ?: queue_finish(sandbox->queue, &error), &error);
}

static bool publish(const struct sandbox *sandbox, const struct guarded_buffer *buffer) {
    return !sandbox->gpu || cross(sandbox, buffer->data, buffer->image, buffer->size, true);
}

static bool refresh(const struct sandbox *sandbox, const struct guarded_buffer *buffer) {
    return !sandbox->gpu || cross(sandbox, buffer->image, buffer->data, buffer->size, false);
}

static bool allocate_on_host(struct sandbox *sandbox) {
    size_t total = 0;
    for (int p = 0; p < sandbox->buffer_count; p++)
        total += sandbox->buffers[p].size + 2 * sandbox->buffers[p].guard_size;
    if (total && !(sandbox->guard = guard_open(total))) return lacks_memory(sandbox, total);

    size_t next = 0;
    for (struct guarded_buffer *buffer = sandbox->buffers;
         buffer < sandbox->buffers + sandbox->buffer_count; buffer++) {
        buffer->image = buffer->data = guard_start(sandbox->guard) + next + buffer->guard_size;
        next += buffer->size + 2 * buffer->guard_size;
        if (mprotect(buffer->data, buffer->size, PROT_READ | PROT_WRITE) ||
            (buffer->is_written && !(buffer->before = malloc(buffer->size))))
            return lacks_memory(sandbox, buffer->size);
    }
    return true;
}

static bool allocate_on_gpu(struct sandbox *sandbox) {
    for (struct guarded_buffer *buffer = sandbox->buffers;
         buffer < sandbox->buffers + sandbox->buffer_count; buffer++) {
        if (!(buffer->image = malloc(buffer->size)) || !(buffer->before = malloc(buffer->size)) ||
            !copy_buffer_allocate(&buffer->on_gpu, sandbox->call, buffer->size))
            return lacks_memory(sandbox, buffer->size);
        buffer->data = buffer->on_gpu.data;
    }
    return true;
}

static size_t misuse_bytes(const struct sandbox *sandbox) {
    return (size_t)sandbox->count * sizeof *sandbox->misuses;
}

static bool give_misuses(struct sandbox *sandbox) {
    struct error error;
    size_t size = misuse_bytes(sandbox);
    if (sandbox->gpu &&
        queue_allocate(sandbox->queue, size + TSR_MAX_ELEMENT, &sandbox->misuses_on_gpu, &error))
        return lacks_memory(sandbox, size);
    tsr_misuse_ *theirs = sandbox->gpu ? sandbox->misuses_on_gpu : sandbox->misuses;
    for (int o = 0; o < sandbox->count; o++) {
        sandbox->views[o].misuse_ = &theirs[o];
        sandbox->misuses[o].nowhere = &theirs[sandbox->count];
    }
    return !sandbox->gpu || cross(sandbox, theirs, sandbox->misuses, size, true);
}

static void mark(char *image, size_t offset, size_t size, uint32_t word) {
    size_t at = offset;
    for (size_t end = offset + size; at < end;) {
        bool is_whole = at % sizeof word == 0 && end - at >= sizeof word;
        if (is_whole)
            memcpy(image + at, &word, sizeof word);
        else
            image[at] = marker_byte(word, at);
        at += is_whole ? sizeof word : 1;
    }
}

/* Marks the elements that the task must set, unless it may read them through another operand. */
static void mark_unwritten(const struct sandbox *sandbox, const struct guarded_buffer *buffer) {
    bool any = false;
    for (int o = buffer->leader; o < sandbox->count; o++) {
        struct walk walk = {.copy = &sandbox->copies[o]};
        if (walk.copy->buffer != buffer || !walk.copy->operand->overwrites) continue;
        any = true;
        while (walk_next(&walk))
            mark(buffer->image, walk.offset, walk.size,
                 marker(sandbox->round, MARKER_UNWRITTEN, o));
    }
    for (int o = buffer->leader; any && o < sandbox->count; o++) {
        struct walk walk = {.copy = &sandbox->copies[o]};
        if (walk.copy->buffer != buffer || walk.copy->operand->overwrites) continue;
        while (walk_next(&walk))
            memcpy(buffer->image + walk.offset, buffer->before + walk.offset, walk.size);
    }
}

static bool fill(struct sandbox *sandbox, const struct guarded_buffer *buffer) {
    mark(buffer->image, 0, buffer->size, marker(sandbox->round, MARKER_OUTSIDE, buffer->leader));
    if (!publish(sandbox, buffer)) return false;
    for (int o = buffer->leader; o < sandbox->count; o++) {
        const struct operand_copy *copy = &sandbox->copies[o];
        if (copy->buffer != buffer) continue;
        sandbox->views[o].data = buffer->data + copy->offset;
        if (copy_elements(sandbox->call, copy->view, &copy->real)) return false;
    }
    if (!buffer->before)
        return !mprotect(buffer->data, buffer->size, PROT_READ) ||
               lacks_memory(sandbox, buffer->size);

    if (!refresh(sandbox, buffer)) return false;
    memcpy(buffer->before, buffer->image, buffer->size);
    mark_unwritten(sandbox, buffer);
    return !buffer->is_written || publish(sandbox, buffer);
}

bool sandbox_create(struct sandbox *sandbox, tsr_call *call, int round) {
    const struct mover *mover = call_mover(call);
    size_t count = (size_t)call_operand_count(call);
    *sandbox = (struct sandbox){.call = call,
                                .gpu = queue_is_host(mover->queue) ? NULL : mover->memory->gpu,
                                .queue = mover->queue,
                                .round = round,
                                .count = (int)count,
                                .copies = NEW_ARRAY(struct operand_copy, count),
                                .views = NEW_ARRAY(tsr_view, count),
                                .buffers = NEW_ARRAY(struct guarded_buffer, count),
                                .misuses = NEW_ARRAY(tsr_misuse_, count)};
    buffers_lay_out(sandbox);
    bool is_set =
        (sandbox->gpu ? allocate_on_gpu : allocate_on_host)(sandbox) && give_misuses(sandbox);
    for (int p = 0; is_set && p < sandbox->buffer_count; p++)
        is_set = fill(sandbox, &sandbox->buffers[p]);
    return is_set;
}

bool sandbox_collect(struct sandbox *sandbox) {
    if (sandbox->gpu &&
        !cross(sandbox, sandbox->misuses, sandbox->misuses_on_gpu, misuse_bytes(sandbox), false))
        return false;
    for (int p = 0; p < sandbox->buffer_count; p++)
        if (!refresh(sandbox, &sandbox->buffers[p])) return false;
    return true;
}

bool sandbox_commit(const struct sandbox *sandbox) {
    for (const struct operand_copy *copy = sandbox->copies; copy < sandbox->copies + sandbox->count;
         copy++)
        if (copy->buffer && operand_is_written(copy->operand) &&
            copy_elements(sandbox->call, &copy->real, copy->view))
            return false;
    return true;
}

void sandbox_free(struct sandbox *sandbox) {
    struct error unread;
    for (struct guarded_buffer *buffer = sandbox->buffers;
         buffer < sandbox->buffers + sandbox->buffer_count; buffer++) {
        free(buffer->before);
        if (!sandbox->gpu) continue;
        free(buffer->image);
        copy_buffer_free(&buffer->on_gpu, sandbox->call);
    }
    if (sandbox->gpu) queue_release(sandbox->queue, sandbox->misuses_on_gpu, 0, &unread);
    if (sandbox->guard) guard_close(sandbox->guard);
    free(sandbox->copies);
    free(sandbox->views);
    free(sandbox->buffers);
    free(sandbox->misuses);
}

/* ---- A checked call ---- */

/* A mistake in a task would recur, so the job is not to be restarted. */
static tsr_status status_of_check(bool found_mistake) {
    if (found_mistake) job_note_permanent_error(true);
    return found_mistake ? TSR_ERROR_TASK : TSR_OK;
}

static tsr_status perform(struct sandbox *sandbox, tsr_call *call, tsr_task_fn body, int round) {
    if (!sandbox_create(sandbox, call, round)) return TSR_ERROR_TASK;
    tsr_status status = call_on_copies(call, body, sandbox->views);
    if (!sandbox_collect(sandbox)) return TSR_ERROR_TASK;
    return status_of_check(report_noted_mistakes(sandbox) ||
                           (!status && report_stray_writes(sandbox)))
               ?: status;
}

/* A task with no effects may be run again, with different markers, to rule out chance. */
static tsr_status account_for_markers(const struct sandbox *first, tsr_task_fn body) {
    if (call_node(first->call)->variant->task->effects)
        return status_of_check(report_markers(first, NULL));
    struct sandbox second;
    tsr_status status = perform(&second, first->call, body, 1);
    if (!status) status = status_of_check(report_markers(first, &second));
    sandbox_free(&second);
    return status;
}

tsr_status check_run(tsr_call *call, tsr_task_fn body) {
    bool is_ragged = false;
    for (int o = 0; o < call_operand_count(call); o++)
        is_ragged |= call_node(call)->operands[o].column != 0;
    if (!call_operand_count(call) || is_ragged) return body(call);
    struct sandbox sandbox;
    tsr_status status = perform(&sandbox, call, body, 0);
    if (!status && markers_are_left(&sandbox)) status = account_for_markers(&sandbox, body);
    if (!status && !sandbox_commit(&sandbox)) status = TSR_ERROR_TASK;
    sandbox_free(&sandbox);
    return status;
}
