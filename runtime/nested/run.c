/* Runs the points of a nested launch. Each thread that takes part describes one point at a time in
 * a task_node on its own stack, and has its own buffers for reductions. */
#include "runtime/check/check.h"
#include "runtime/nested/nested.h"

enum { TINY_NS = 500, BUFFER_BYTES_A_NS = 16 /* to fill and to fold */ };

/* One thread's share of a launch. */
struct share {
    const struct child_launch *launch;
    struct mover mover;
    struct children *siblings; /* NULL if the parent has submitted none */
    bool claims;               /* other threads may have shares too */
    int first, end;            /* the points that it has claimed and not yet run */
    tsr_view *buffers;         /* for each part; set only for buffered ones */
    bool is_timed;
};

/* An inherited access is not one point's alone, so only the parent's check can cover it. */
static tsr_status run_function(tsr_call *call) {
    const struct child_launch *launch = call->launch;
    return launch->choice.variant->task->is_checked && !launch->inherits
               ? check_run(call, launch->function)
               : launch->function(call);
}

static size_t buffer_size(const struct part *part) {
    return (size_t)(box_volume(&part->hull) * part->view.element_size);
}

/* A lack of memory fails the graph, and so stops the points. */
static void buffers_open(const struct share *share) {
    for (int p = 0; p < share->launch->part_count; p++) {
        const struct part *part = &share->launch->parts[p];
        if (!part->is_buffered) continue;
        struct box hull = part_hull_in_view(part);
        tsr_view *buffer = &share->buffers[p];
        *buffer = view_within(&part->view, &hull);
        if (!buffer->data) continue;
        *buffer =
            dense_view(buffer, mover_allocate(&share->mover, buffer_size(part), "a reduction"));
        if (buffer->data) mover_set_identity(&share->mover, buffer, part->operand.op);
    }
}

static void buffers_close(const struct share *share) {
    for (int p = 0; p < share->launch->part_count; p++) {
        const struct part *part = &share->launch->parts[p];
        // NOLINTNEXTLINE(*uninitialized.Branch): is_buffered has not changed since buffers_open
        if (!part->is_buffered || !share->buffers[p].data) continue;
        struct box hull = part_hull_in_view(part);
        tsr_view target = view_within(&part->view, &hull);
        if (share->siblings) pthread_mutex_lock(&share->siblings->fold_lock);
        mover_fold(&share->mover, &target, &share->buffers[p], part->operand.op);
        if (share->siblings) pthread_mutex_unlock(&share->siblings->fold_lock);
        mover_release(&share->mover, share->buffers[p].data, buffer_size(part));
    }
}

/* Returns the bytes in the point's blocks. */
static int64_t find_blocks(const struct share *share, int index, struct box *boxes,
                           tsr_view *views) {
    const struct child_launch *launch = share->launch;
    int64_t bytes = 0;
    for (int p = 0; p < launch->part_count; p++) {
        const struct part *part = &launch->parts[p];
        boxes[p] = part->is_cut ? part_block(part, &launch->domain.grid, index) : part->box;
        views[p] = view_within(part->is_buffered ? &share->buffers[p] : &part->view, &boxes[p]);
        boxes[p].lo[0] += part->shift;
        boxes[p].hi[0] += part->shift;
        if (launch->choice.variant->task->label)
            bytes += box_volume(&boxes[p]) * part->view.element_size;
    }
    return bytes;
}

/* A descendant's failure is passed up as it is, so that deep recursion cannot bury the cause. */
__attribute__((cold)) static struct error *describe_failure(tsr_call *call, tsr_status status) {
    const struct child_launch *launch = call->launch;
    tsr_call_fail(call, "it returned status %d", (int)status);
    if (call->has_childs_failure) return call->failure;
    tsr_coords point = tsr_call_point(call);
    error_prefix(call->failure, "task \"%s\", which task \"%s\" launched%s, failed at point %s: ",
                 launch->choice.variant->task->name, launch->parent_name,
                 site_text(launch->site).text, point.count ? coords_text(&point).text : "(0)");
    return call->failure;
}

/* Steps to the next point. Only a claim looks for a failure elsewhere. */
static bool has_point(struct share *share) {
    const struct child_launch *launch = share->launch;
    if (share->first < share->end) return true;
    return share->claims && !atomic_load(&share->siblings->failure) &&
           child_claim((struct child *)&launch->entry.child, &share->first, &share->end);
}

static struct error *run_points(struct share *share, struct task_node *node, int *index) {
    const struct child_launch *launch = share->launch;
    struct box *boxes = STACK_ARRAY(struct box, launch->part_count);
    tsr_view *views = STACK_ARRAY(tsr_view, launch->part_count);
    node->boxes = boxes;
    tsr_task_fn function = launch->function ? run_function : node->variant->function;
    struct error *failure = NULL;
    for (bool is_first = true; !failure && has_point(share); is_first = false) {
        if (graph_failed(share->mover.memory->graph)) break;
        *index = share->first++;
        if (is_first || launch->has_cuts)
            node->point_bytes = find_blocks(share, *index, boxes, views);
        struct interval interval = {0};
        bool is_recorded = node->label && queue_is_host(share->mover.queue);
        if (is_recorded)
            interval = interval_begin(node->label, (struct record){.kind = RECORD_TASK,
                                                                   .detail = DETAIL_CHILD,
                                                                   .node = launch->root_node,
                                                                   .point = (uint32_t)*index,
                                                                   .points = 1,
                                                                   .bytes = node->point_bytes});
        tsr_call call;
        call_prepare(&call, node, share->mover, 0, 1);
        call.launch = launch;
        current_call = &call;
        current_choice = launch->function ? &launch->choice : NULL;
        tsr_status status = call_on_copies(&call, function, views);
        if (status) failure = describe_failure(&call, status);
        current_call = NULL;
        if (call.scratch.at) free(call.scratch.at);
        if (is_recorded) interval_end(node->label, interval);
    }
    node->boxes = NULL;
    return failure;
}

/* All workers would contend for these counters, so they are kept only if somebody will read them.
 */
static void count_children(const struct child_launch *launch) {
    tsr_task *task = (tsr_task *)launch->choice.variant->task;
    tsr_runtime *rt = task->handle.rt;
    if (!rt->reports) return;
    counter_add(&rt->counters.child_tasks, launch->count);
    counter_add(&task->child_points, launch->count);
}

static int64_t buffers_ns(const struct child_launch *launch) {
    size_t bytes = 0;
    for (const struct part *part = launch->parts; part < launch->parts + launch->part_count; part++)
        if (part->operand.op && !part->operand.overwrites) bytes += buffer_size(part);
    return (int64_t)(bytes / BUFFER_BYTES_A_NS);
}

static struct error *run_share(struct share *share) {
    const struct child_launch *launch = share->launch;
    size_t size = sizeof(struct task_node) + (size_t)launch->part_count * sizeof(struct operand);
    struct task_node *node = __builtin_alloca(size);
    int index = 0;
    node->node.age = launch->root_node;
    node->untuned = launch->is_replicated;
    node->variant = (struct variant *)launch->choice.variant;
    node->label = node->variant->task->label;
    node->count = 1;
    node->operand_count = (uint16_t)launch->part_count;
    node->access_count = (uint16_t)launch->access_count;
    node->domain = launch->domain.grid.count ? &launch->domain : NULL;
    node->points = &index;
    node->args = launch->args;
    node->args_size = launch->args_size;
    node->site = launch->site;
    node->ragged = NULL;
    node->views = NULL;
    for (int p = 0; p < launch->part_count; p++)
        node->operands[p] = launch->parts[p].operand;

    share->buffers = STACK_ARRAY(tsr_view, launch->part_count);
    tsr_call *outer_call = current_call;
    const struct choice *outer_choice = current_choice;
    if (!share->first) count_children(launch);
    buffers_open(share);
    int64_t overhead = share->is_timed ? buffers_ns(launch) : 0;
    int64_t start = overhead ? clock_ns() : 0;
    struct error *failure = run_points(share, node, &index);
    if (overhead)
        atomic_fetch_add_explicit(&share->siblings->ns_beyond_buffers,
                                  clock_ns() - start - overhead, memory_order_relaxed);
    current_call = outer_call;
    current_choice = outer_choice;
    buffers_close(share);
    share->buffers = NULL;
    return failure;
}

struct error *child_run_all(const struct child_launch *launch, struct mover mover,
                            struct children *siblings) {
    if (launch->visits_gpu && queue_is_host(mover.queue)) return child_run_on_gpu(launch);
    int64_t start = launch->is_timed && siblings ? clock_ns() : 0;
    struct error *failure = run_share(
        &(struct share){launch, mover, siblings, .end = launch->count, .is_timed = start != 0});
    bool is_tiny = start && clock_ns() - start < TINY_NS;
    if (start && is_tiny != atomic_load_explicit(&siblings->are_tiny, memory_order_relaxed))
        atomic_store_explicit(&siblings->are_tiny, is_tiny, memory_order_relaxed);
    return failure;
}

void child_run_shared(struct child *child) {
    const struct child_launch *launch = (struct child_launch *)child;
    struct memory *memory = &launch->choice.variant->task->handle.rt->data->memory;
    struct children *siblings = (struct children *)child->group;
    struct share share = {launch, {memory, &host_queue}, siblings, .claims = true};
    if (atomic_load(&siblings->failure) || (child->count > 1 && !has_point(&share))) return;
    struct error *failure =
        child->count > 1 ? run_share(&share) : child_run_all(launch, share.mover, siblings);
    if (failure &&
        !atomic_compare_exchange_strong(&siblings->failure, &(struct error *){NULL}, failure))
        free(failure);
}
