/* Runs a task node's points, and answers their tsr_call_* questions. Views are made only when asked
 * for, from what the node and its plan hold. */
#include "runtime/launch/launch.h"

enum { SCRATCH_ALIGNMENT = 256 };

struct tsr_call {
    const struct task_node *node;
    int at; /* among the node's points */
    struct mover mover;
    VEC(void *) scratch;
    struct error *failure; /* made when the point fails */
};

static tsr_runtime *runtime_of_node(const struct task_node *node) {
    return node->variant->task->handle.rt;
}

tsr_status tsr_call_fail(tsr_call *call, const char *format, ...) {
    if (call->failure) return TSR_ERROR_TASK;
    va_list args;
    va_start(args, format);
    error_vformat(call->failure = NEW(struct error), TSR_ERROR_TASK, format, args);
    va_end(args);
    return TSR_ERROR_TASK;
}

static const struct operand *operand_of(tsr_call *call, int access) {
    if (access >= 0 && access < call->node->access_count) return &call->node->operands[access];
    tsr_call_fail(call, "it asks about access %d, but its launch has %d", access,
                  call->node->access_count);
    return NULL;
}

tsr_view tsr_call_view(tsr_call *call, int access) {
    tsr_view view = {0};
    const struct operand *operand = operand_of(call, access);
    if (!operand) return view;
    const struct task_node *node = call->node;
    const struct box *box = &node->boxes[(size_t)call->at * node->access_count + (size_t)access];
    memcpy(view.lo, box->lo, sizeof view.lo);
    memcpy(view.hi, box->hi, sizeof view.hi);
    view.dims = operand->dims;
    view.dtype = operand->dtype;

    bool empty = box_empty(box);
    struct block block = {0};
    if (!empty) block = instance_block(operand->instance, box);
    int shift = __builtin_ctzl(tsr_dtype_size(view.dtype));
    view.data = block.data;
    EACH_DIM(d)
        view.stride[d] = empty ? 1 : block.stride[d] >> shift;
    return view;
}

int tsr_call_access_count(const tsr_call *call) {
    return call->node->access_count;
}

tsr_privilege tsr_call_privilege(tsr_call *call, int access) {
    const struct operand *operand = operand_of(call, access);
    return operand ? operand->privilege : 0;
}

tsr_op tsr_call_op(tsr_call *call, int access) {
    const struct operand *operand = operand_of(call, access);
    return operand ? operand->op : 0;
}

bool tsr_call_overwrites(tsr_call *call, int access) {
    const struct operand *operand = operand_of(call, access);
    return operand && operand->overwrites;
}

const void *tsr_call_args(const tsr_call *call) {
    return call->node->args;
}

size_t tsr_call_args_size(const tsr_call *call) {
    return call->node->args_size;
}

int64_t tsr_call_point_index(const tsr_call *call) {
    return call->node->points ? call->node->points[call->at] : 0;
}

tsr_coords tsr_call_point(const tsr_call *call) {
    const struct launch_plan *plan = call->node->plan;
    return plan ? grid_point(&plan->grid, tsr_call_point_index(call)) : (tsr_coords){0};
}

int tsr_call_rank(const tsr_call *call) {
    return runtime_of_node(call->node)->rank;
}

struct CUstream_st *tsr_call_cuda_stream(const tsr_call *call) {
    return call->mover.stream;
}

void *tsr_call_scratch(tsr_call *call, size_t size) {
    struct error error;
    void *data = NULL;
    if (call->mover.stream)
        gpu_allocate(call->mover.gpu, call->mover.stream, size ? size : 1, &data, &error);
    else if (posix_memalign(&data, SCRATCH_ALIGNMENT, size ? size : 1))
        data = NULL;
    if (data)
        VEC_PUSH(&call->scratch, data);
    else
        tsr_call_fail(call, "there is no memory for %zu bytes of scratch", size);
    return data;
}

static void report_failure(tsr_call *call, tsr_status status) {
    const struct task_node *node = call->node;
    tsr_coords point = tsr_call_point(call);
    tsr_call_fail(call, "it returned status %d", (int)status);
    error_prefix(call->failure,
                 "task \"%s\" failed at point %s on rank %d: ", node->variant->task->name,
                 point.count ? coords_text(&point).text : "(0)", tsr_call_rank(call));
    if (node->site.file) error_prefix(call->failure, "%s:%d: ", node->site.file, node->site.line);
    graph_fail(node->node.graph, call->failure);
    free(call->failure);
}

/* One slow run, as when the thread was descheduled, raises the estimate only fourfold, unless it
 * was very slow. Writing only real changes keeps the line
 * shared. */
static void note_cost(const struct task_node *node, int64_t elapsed) {
    struct variant *variant = node->variant;
    int64_t before = atomic_load_explicit(&variant->cost_ns, memory_order_relaxed);
    int64_t bytes = atomic_load_explicit(&variant->cost_bytes, memory_order_relaxed);
    int64_t cost = elapsed / node->count + 1;
    if (before && cost > 4 * before && elapsed < 20 * (int64_t)BRIEF_NS) cost = 4 * before;
    if (cost > 2 * before || cost < before / 2 || !before)
        atomic_store_explicit(&variant->cost_ns, cost, memory_order_relaxed);
    if (bytes != node->point_bytes)
        atomic_store_explicit(&variant->cost_bytes, node->point_bytes, memory_order_relaxed);
}

bool task_node_run(struct node *header, gpu_stream stream) {
    const struct task_node *node = (struct task_node *)header;
    if (graph_failed(header->graph)) return true;
    tsr_task_fn function = node->variant->function;
    tsr_call call = {.node = node, .mover = {.graph = header->graph, .stream = stream}};
    if (stream) call.mover.gpu = runtime_of_node(node)->gpu;
    int64_t start = node->timed ? clock_ns() : 0;

    current_call = &call;
    for (; call.at < node->count; call.at++) {
        tsr_status status = function(&call);
        for (; call.scratch.count; call.scratch.count--)
            mover_release(&call.mover, call.scratch.at[call.scratch.count - 1]);
        if (!status && !call.failure) continue;
        current_call = NULL;
        report_failure(&call, status);
        break;
    }
    current_call = NULL;
    if (call.scratch.at) free((void *)call.scratch.at);
    if (node->timed) note_cost(node, clock_ns() - start);
    return true;
}
