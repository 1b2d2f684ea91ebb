/* Runs the CUDA child of a CPU task. The parent's views are in host memory, which has no other
 * valid copy to keep in step. So the child's parts are uploaded, its points are enqueued, and what
 * they write is downloaded again. The GPU's thread does all that, while the child's worker waits.
 */
#include "runtime/call/copies.h"
#include "runtime/nested/nested.h"

struct gpu_visit {
    struct child_launch launch; /* a copy, whose parts have views of the GPU's memory */
    const struct part *on_host;
    struct mover mover;
    struct error *failure;
};

/* Parts that overlap must stay the same memory. Returns the first part of each one's group. */
static void group_parts(const struct gpu_visit *visit, int *leaders, struct box *bounds) {
    const struct part *parts = visit->on_host;
    for (int p = 0; p < visit->launch.part_count; p++) {
        leaders[p] = p;
        bounds[p] = parts[p].hull;
        for (int q = 0; q < p; q++) {
            if (parts[q].storage != parts[p].storage || leaders[q] == leaders[p] ||
                !box_overlaps(&parts[q].hull, &parts[p].hull))
                continue;
            int kept = (int)min64(leaders[p], leaders[q]),
                merged = (int)max64(leaders[p], leaders[q]);
            bounds[kept] = box_hull(&bounds[kept], &bounds[merged]);
            for (int r = 0; r <= p; r++)
                if (leaders[r] == merged) leaders[r] = kept;
        }
    }
}

static tsr_status cross(const struct gpu_visit *visit, int p, bool upwards, struct error *error) {
    const tsr_view *on_gpu = &visit->launch.parts[p].view;
    struct box hull = part_hull_in_view(&visit->on_host[p]);
    tsr_view on_host = view_within(&visit->on_host[p].view, &hull);
    if (!on_gpu->data) return TSR_OK;
    struct move move = upwards ? move_between(on_gpu, &on_host) : move_between(&on_host, on_gpu);
    return (upwards ? queue_upload : queue_download)(visit->mover.queue, &move, error);
}

/* Gives a part a view of its hull, within its group's buffer. */
static void place_part(struct part *part, struct box bounds, void *buffer) {
    struct box hull = part_hull_in_view(part);
    bounds.lo[0] -= part->shift;
    bounds.hi[0] -= part->shift;
    memcpy(part->view.lo, bounds.lo, sizeof bounds.lo);
    memcpy(part->view.hi, bounds.hi, sizeof bounds.hi);
    tsr_view whole = dense_view(&part->view, buffer);
    part->view = view_within(&whole, &hull);
}

static void run_on_gpu(void *argument, struct queue *queue) {
    struct gpu_visit *visit = argument;
    struct child_launch *launch = &visit->launch;
    visit->mover.queue = queue;
    int *leaders = NEW_ARRAY(int, (size_t)launch->part_count);
    struct box *bounds = NEW_ARRAY(struct box, (size_t)launch->part_count);
    void **buffers = NEW_ARRAY(void *, (size_t)launch->part_count);
    group_parts(visit, leaders, bounds);

    struct error error;
    tsr_status status = TSR_OK;
    for (int p = 0; !status && p < launch->part_count; p++) {
        struct part *part = &launch->parts[p];
        size_t size = (size_t)(box_volume(&bounds[p]) * part->view.element_size);
        if (leaders[p] == p && size && part->view.data)
            status = queue_allocate(queue, size, &buffers[p], &error);
        place_part(part, bounds[leaders[p]], buffers[leaders[p]]);
        if (!status && !part->operand.overwrites) status = cross(visit, p, true, &error);
    }
    if (!status) visit->failure = child_run_all(launch, visit->mover, NULL);
    for (int p = 0; !status && !visit->failure && p < launch->part_count; p++)
        if (operand_is_written(&launch->parts[p].operand)) status = cross(visit, p, false, &error);

    struct error later;
    for (int p = 0; p < launch->part_count; p++)
        queue_release(queue, buffers[p], 0, &later);
    if (queue_finish(queue, &later) && !status) status = (error = later).status;
    if (status && !visit->failure) {
        error_prefix(&error, "task \"%s\", which task \"%s\" launched%s, failed on the GPU: ",
                     launch->choice.variant->task->name, launch->parent_name,
                     site_text(launch->site).text);
        visit->failure = memory_clone(&error, sizeof error);
    }
    free(leaders);
    free(bounds);
    free((void *)buffers);
}

struct error *child_run_on_gpu(const struct child_launch *launch) {
    tsr_runtime *rt = launch->choice.variant->task->handle.rt;
    /* Other threads may be changing the launch's entry, so that is not copied. */
    struct gpu_visit visit = {.on_host = launch->parts, .mover.memory = &rt->data->memory};
    size_t skipped = sizeof launch->entry;
    memcpy((char *)&visit.launch + skipped, (const char *)launch + skipped,
           sizeof *launch - skipped);
    visit.launch.parts =
        memory_clone(launch->parts, (size_t)launch->part_count * sizeof(struct part));
    graph_run_on_gpu(rt->graph, launch->root_node, run_on_gpu, &visit);
    free(visit.launch.parts);
    return visit.failure;
}
