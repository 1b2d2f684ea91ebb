/* The memory of a checked call's stand-ins, and what goes into and comes out of it. Those of a CUDA
 * variant are on the GPU, and are marked and searched on the host. */
#include "runtime/check/private.h"

#include <sys/mman.h>

static bool lacks_memory(const struct stage *stage, size_t size) {
    tsr_call_fail(stage->call, "TSR_CHECK has no %smemory for a copy of %zu bytes of its pieces",
                  stage->gpu ? "host or GPU " : "", size);
    return false;
}

static bool succeeded(const struct stage *stage, tsr_status status, const struct error *error) {
    if (status) tsr_call_fail(stage->call, "%s", error->text);
    return !status;
}

/* It waits until the copy is done. */
static bool cross(const struct stage *stage, void *to, void *from, size_t size, bool upwards) {
    struct move move = {.extent = {1, 1, 1, (int64_t)size}, .dtype = TSR_U8};
    move.to = block_dense(to, move.extent, 1);
    move.from = block_dense(from, move.extent, 1);
    struct error error;
    tsr_status status = (upwards ? queue_upload : queue_download)(stage->queue, &move, &error);
    return succeeded(stage, status ?: queue_finish(stage->queue, &error), &error);
}

static bool publish(const struct stage *stage, const struct plot *plot) {
    return !stage->gpu || cross(stage, plot->data, plot->image, plot->size, true);
}

static bool refresh(const struct stage *stage, const struct plot *plot) {
    return !stage->gpu || cross(stage, plot->image, plot->data, plot->size, false);
}

static bool copy_view(const struct stage *stage, const tsr_view *to, const tsr_view *from) {
    struct conversion conversion = {.to = *to, .from = *from};
    memcpy(conversion.lo, from->lo, sizeof conversion.lo);
    memcpy(conversion.hi, from->hi, sizeof conversion.hi);
    struct error error;
    return succeeded(stage, queue_convert(stage->queue, &conversion, &error), &error);
}

static bool allocate_on_host(struct stage *stage) {
    size_t total = 0;
    for (int p = 0; p < stage->plot_count; p++)
        total += stage->plots[p].size + 2 * stage->plots[p].guard;
    if (total && !(stage->fence = fence_open(total))) return lacks_memory(stage, total);

    size_t next = 0;
    for (struct plot *plot = stage->plots; plot < stage->plots + stage->plot_count; plot++) {
        plot->image = plot->data = fence_start(stage->fence) + next + plot->guard;
        next += plot->size + 2 * plot->guard;
        if (mprotect(plot->data, plot->size, PROT_READ | PROT_WRITE) ||
            (plot->is_written && !(plot->before = malloc(plot->size))))
            return lacks_memory(stage, plot->size);
    }
    return true;
}

static bool allocate_on_gpu(struct stage *stage) {
    struct error error;
    for (struct plot *plot = stage->plots; plot < stage->plots + stage->plot_count; plot++) {
        if (!(plot->image = malloc(plot->size)) || !(plot->before = malloc(plot->size)) ||
            queue_allocate(stage->queue, plot->size + LAYOUT_MOST_ALIGNMENT, &plot->on_gpu, &error))
            return lacks_memory(stage, plot->size);
        plot->data = (char *)round_up((uintptr_t)plot->on_gpu, LAYOUT_MOST_ALIGNMENT);
    }
    return true;
}

static size_t misuse_bytes(const struct stage *stage) {
    return (size_t)stage->count * sizeof *stage->misuses;
}

static bool give_misuses(struct stage *stage) {
    struct error error;
    size_t size = misuse_bytes(stage);
    if (stage->gpu &&
        queue_allocate(stage->queue, size + TSR_MAX_ELEMENT, &stage->misuses_on_gpu, &error))
        return lacks_memory(stage, size);
    tsr_misuse_ *theirs = stage->gpu ? stage->misuses_on_gpu : stage->misuses;
    for (int u = 0; u < stage->count; u++) {
        stage->views[u].misuse_ = &theirs[u];
        stage->misuses[u].nowhere = &theirs[stage->count];
    }
    return !stage->gpu || cross(stage, theirs, stage->misuses, size, true);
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

/* What the task must set is marked, unless another of its uses may read it. */
static void mark_unwritten(const struct stage *stage, const struct plot *plot) {
    bool any = false;
    for (int u = plot->leader; u < stage->count; u++) {
        struct walk walk = {.use = &stage->uses[u]};
        if (walk.use->plot != plot || !walk.use->operand->overwrites) continue;
        any = true;
        while (walk_next(&walk))
            mark(plot->image, walk.offset, walk.size, marker(stage->round, MARKER_UNWRITTEN, u));
    }
    for (int u = plot->leader; any && u < stage->count; u++) {
        struct walk walk = {.use = &stage->uses[u]};
        if (walk.use->plot != plot || walk.use->operand->overwrites) continue;
        while (walk_next(&walk))
            memcpy(plot->image + walk.offset, plot->before + walk.offset, walk.size);
    }
}

static bool fill(struct stage *stage, const struct plot *plot) {
    mark(plot->image, 0, plot->size, marker(stage->round, MARKER_OUTSIDE, plot->leader));
    if (!publish(stage, plot)) return false;
    for (int u = plot->leader; u < stage->count; u++) {
        const struct stand_in *use = &stage->uses[u];
        if (use->plot != plot) continue;
        stage->views[u].data = plot->data + use->offset;
        if (!copy_view(stage, use->view, &use->real)) return false;
    }
    if (!plot->before)
        return !mprotect(plot->data, plot->size, PROT_READ) || lacks_memory(stage, plot->size);

    if (!refresh(stage, plot)) return false;
    memcpy(plot->before, plot->image, plot->size);
    mark_unwritten(stage, plot);
    return !plot->is_written || publish(stage, plot);
}

bool stage_set(struct stage *stage, tsr_call *call, int round) {
    const struct mover *mover = call_mover(call);
    size_t count = (size_t)call_use_count(call);
    *stage = (struct stage){.call = call,
                            .gpu = queue_is_host(mover->queue) ? NULL : mover->memory->gpu,
                            .queue = mover->queue,
                            .round = round,
                            .count = (int)count,
                            .uses = NEW_ARRAY(struct stand_in, count),
                            .views = NEW_ARRAY(tsr_view, count),
                            .plots = NEW_ARRAY(struct plot, count),
                            .misuses = NEW_ARRAY(tsr_misuse_, count)};
    plots_lay_out(stage);
    bool is_set = (stage->gpu ? allocate_on_gpu : allocate_on_host)(stage) && give_misuses(stage);
    for (int p = 0; is_set && p < stage->plot_count; p++)
        is_set = fill(stage, &stage->plots[p]);
    return is_set;
}

bool stage_collect(struct stage *stage) {
    if (stage->gpu &&
        !cross(stage, stage->misuses, stage->misuses_on_gpu, misuse_bytes(stage), false))
        return false;
    for (int p = 0; p < stage->plot_count; p++)
        if (!refresh(stage, &stage->plots[p])) return false;
    return true;
}

bool stage_commit(const struct stage *stage) {
    for (const struct stand_in *use = stage->uses; use < stage->uses + stage->count; use++)
        if (use->plot && stand_in_is_written(use) && !copy_view(stage, &use->real, use->view))
            return false;
    return true;
}

void stage_strike(struct stage *stage) {
    struct error unread;
    for (struct plot *plot = stage->plots; plot < stage->plots + stage->plot_count; plot++) {
        free(plot->before);
        if (!stage->gpu) continue;
        free(plot->image);
        queue_release(stage->queue, plot->on_gpu, 0, &unread);
    }
    if (stage->gpu) queue_release(stage->queue, stage->misuses_on_gpu, 0, &unread);
    if (stage->fence) fence_close(stage->fence);
    free(stage->uses);
    free(stage->views);
    free(stage->plots);
    free(stage->misuses);
}

/* ---- A checked call ---- */

static tsr_status perform(struct stage *stage, tsr_call *call, tsr_task_fn body, int round) {
    if (!stage_set(stage, call, round)) return TSR_ERROR_TASK;
    tsr_status status = call_on_copies(call, body, stage->views);
    if (!stage_collect(stage) || verdict_on_reports(stage)) return TSR_ERROR_TASK;
    if (status) return status;
    return verdict_on_changes(stage) ? TSR_ERROR_TASK : TSR_OK;
}

/* A task with no effects may be run again, here among other markers. */
static tsr_status account_for_markers(const struct stage *first, tsr_task_fn body) {
    if (call_node(first->call)->variant->task->effects)
        return verdict_on_markers(first, NULL) ? TSR_ERROR_TASK : TSR_OK;
    struct stage second;
    tsr_status status = perform(&second, first->call, body, 1);
    if (!status && verdict_on_markers(first, &second)) status = TSR_ERROR_TASK;
    stage_strike(&second);
    return status;
}

tsr_status check_run(tsr_call *call, tsr_task_fn body) {
    if (!call_use_count(call)) return body(call);
    struct stage stage;
    tsr_status status = perform(&stage, call, body, 0);
    if (!status && markers_are_left(&stage)) status = account_for_markers(&stage, body);
    if (!status && !stage_commit(&stage)) status = TSR_ERROR_TASK;
    stage_strike(&stage);
    return status;
}
