/* Command graphs as CUDA graphs: capturing, updating and launching them. */
#include "device/cuda/private.h"

struct command_graph {
    struct CUgraph_st *captured; /* kept, because updates name kernels by its nodes */
    struct CUgraphExec_st *executable;
    VEC(struct graph_launch {
        struct CUgraphNode_st *node;
        struct CUfunc_st *function;
        unsigned cluster[3];
    }) launches;           /* of the program's kernels */
    size_t first_launch[]; /* for each step, and then the count of launches */
};

struct capture {
    struct command_graph *graph;
    size_t next, end; /* the launches that are left to update */
};

enum { BRANCHES = 8 };

/* The streams and events that captures use. Event s follows step s. The last event forks the
 * branches from the first stream, and joins them to it again. */
struct capture_context {
    struct queue queues[BRANCHES];
    struct CUevent_st *events[MOST_STEPS + 1];
};

void cuda_close_capture_context(struct cuda *cuda) {
    struct capture_context *context = cuda->capture_context;
    if (!context) return;
    for (size_t i = 0; i < BRANCHES; i++)
        queue_destroy(&context->queues[i]);
    for (size_t i = 0; i <= MOST_STEPS; i++)
        if (context->events[i]) cuda->driver.cuEventDestroy_v2(context->events[i]);
    free(context);
    cuda->capture_context = NULL;
}

static bool open_capture_context(struct cuda *cuda) {
    if (cuda->capture_context) return true;
    struct capture_context *context = cuda->capture_context = NEW(struct capture_context);
    struct error ignored;
    bool ok = true;
    for (size_t i = 0; ok && i < BRANCHES; i++)
        ok = !queue_create(&cuda->base, &context->queues[i], &ignored);
    for (size_t i = 0; ok && i <= MOST_STEPS; i++)
        ok = !cuda->driver.cuEventCreate(&context->events[i], DRIVER_EVENT_NO_TIMING);
    if (!ok) cuda_close_capture_context(cuda);
    return ok;
}

/* Returns NULL unless the stream is still capturing. `last` gets the node at its end, if one is. */
static struct CUgraph_st *graph_so_far(const struct cuda *cuda, struct CUstream_st *stream,
                                       struct CUgraphNode_st **last) {
    int state = 0;
    struct CUgraph_st *graph = NULL;
    struct CUgraphNode_st *const *ends = NULL;
    size_t count = 0;
    if (cuda->recent.cuStreamGetCaptureInfo_v3(stream, &state, NULL, &graph, &ends, NULL, &count) ||
        state != DRIVER_CAPTURING)
        return NULL;
    if (last && count == 1) *last = ends[0];
    return graph;
}

static int update_launch(struct cuda *cuda, const struct graph_launch *given,
                         const struct driver_launch *config, void **args) {
    struct capture *capture = cuda->capture;
    if (capture->next == capture->end) return DRIVER_NOT_FOUND;
    const struct graph_launch *old = &capture->graph->launches.at[capture->next++];
    if (old->function != given->function ||
        memcmp(old->cluster, given->cluster, sizeof old->cluster) != 0)
        return DRIVER_NOT_FOUND;
    struct driver_kernel_node node = {old->function, .shared = config->shared, .args = args};
    memcpy(node.grid, config->grid, sizeof node.grid);
    memcpy(node.block, config->block, sizeof node.block);
    return cuda->recent.cuGraphExecKernelNodeSetParams_v2(capture->graph->executable, old->node,
                                                          &node);
}

int cuda_capture_launch(struct cuda *cuda, const struct driver_launch *config,
                        struct CUfunc_st *function, void **args) {
    struct command_graph *graph = cuda->capture->graph;
    struct graph_launch launch = {.function = function};
    memcpy(launch.cluster, config->attributes->extents, sizeof launch.cluster);
    if (graph->executable) return update_launch(cuda, &launch, config, args);

    int result = cuda->recent.cuLaunchKernelEx(config, function, args, NULL);
    graph_so_far(cuda, config->stream, &launch.node);
    VEC_PUSH(&graph->launches, launch);
    return result || launch.node ? result : DRIVER_NOT_FOUND;
}

static bool is_on_device(struct cuda *cuda, const struct driver_copy_3d_side *side) {
    return (side->memory == DRIVER_MEMORY_DEVICE || side->memory == DRIVER_MEMORY_UNIFIED) &&
           cuda_owns(&cuda->base, side->device, 1);
}

/* By the time of a later launch, host memory may be gone. Events and allocations do not belong to
 * the graph either. */
static bool may_be_relaunched(struct cuda *cuda, struct CUgraphNode_st *node) {
    int type = -1;
    cuda->recent.cuGraphNodeGetType(node, &type);
    if (type != DRIVER_NODE_COPY)
        return type == DRIVER_NODE_KERNEL || type == DRIVER_NODE_SET || type == DRIVER_NODE_EMPTY;
    struct driver_copy_3d copy;
    return !cuda->recent.cuGraphMemcpyNodeGetParams(node, &copy) &&
           is_on_device(cuda, &copy.from) && is_on_device(cuda, &copy.to);
}

static bool all_may_be_relaunched(struct cuda *cuda, struct CUstream_st *stream) {
    struct CUgraph_st *graph = graph_so_far(cuda, stream, NULL);
    size_t count = 0;
    if (!graph || cuda->recent.cuGraphGetNodes(graph, NULL, &count)) return false;
    struct CUgraphNode_st **nodes = NEW_ARRAY(struct CUgraphNode_st *, count + 1);
    bool fit = !count || !cuda->recent.cuGraphGetNodes(graph, nodes, &count);
    for (size_t i = 0; fit && i < count; i++)
        fit = may_be_relaunched(cuda, nodes[i]);
    free((void *)nodes);
    return fit;
}

struct branch {
    int last;           /* its last step, or -1 */
    step_set ancestors; /* the steps that its next step follows anyway */
};

/* Prefers a branch that ends with a predecessor, and then the branch whose last step is oldest. */
static int choose_branch(const struct branch *branches, step_set after) {
    int best = 0;
    bool best_follows = false;
    for (int b = 0; b < BRANCHES; b++) {
        bool follows = branches[b].last >= 0 && after >> branches[b].last & 1;
        if (follows == best_follows ? branches[b].last >= branches[best].last : !follows) continue;
        best = b;
        best_follows = follows;
    }
    return best;
}

/* Returns the step that failed, or -1. */
static int capture_steps(struct cuda *cuda, struct branch *branches, const step_set *after,
                         int count, step_fn *run, void *context) {
    const struct driver *cu = &cuda->driver;
    struct capture_context *shared = cuda->capture_context;
    struct command_graph *graph = cuda->capture->graph;
    step_set ancestors[MOST_STEPS];
    for (int step = 0; step < count; step++) {
        int b = choose_branch(branches, after[step]);
        struct branch *branch = &branches[b];
        struct CUstream_st *stream = shared->queues[b].native;
        int result = 0;
        if (b && branch->last < 0)
            result = cu->cuStreamWaitEvent(stream, shared->events[MOST_STEPS], 0);
        for (int earlier = step - 1; !result && earlier >= 0; earlier--) {
            if (!((after[step] & ~branch->ancestors) >> earlier & 1)) continue;
            result = cu->cuStreamWaitEvent(stream, shared->events[earlier], 0);
            branch->ancestors |= ancestors[earlier];
        }
        branch->last = step;
        ancestors[step] = branch->ancestors |= (step_set)1 << step;
        if (result || !run(context, step, &shared->queues[b])) return step;

        graph->first_launch[step + 1] = graph->launches.count;
        bool is_known = graph->first_launch[step] < graph->launches.count;
        if ((!is_known && !all_may_be_relaunched(cuda, stream)) ||
            cu->cuEventRecord(shared->events[step], stream))
            return step;
    }
    return -1;
}

static void destroy_graph(struct device *device, struct command_graph *graph) {
    struct cuda *cuda = cuda_of(device);
    if (graph->executable) cuda->recent.cuGraphExecDestroy(graph->executable);
    if (graph->captured) cuda->recent.cuGraphDestroy(graph->captured);
    VEC_FREE(&graph->launches);
    free(graph);
}

static struct command_graph *capture_graph(struct device *device, const step_set *after, int count,
                                           step_fn *run, void *context, int *failed_step) {
    struct cuda *cuda = cuda_of(device);
    const struct driver *cu = &cuda->driver;
    *failed_step = -1;
    if (!open_capture_context(cuda)) return NULL;
    struct CUstream_st *origin = cuda->capture_context->queues[0].native;
    struct CUevent_st *join = cuda->capture_context->events[MOST_STEPS];
    if (cuda->recent.cuStreamBeginCapture_v2(origin, DRIVER_CAPTURE_THIS_THREAD)) return NULL;

    struct command_graph *graph =
        memory_zeroed(1, sizeof *graph + (size_t)(count + 1) * sizeof *graph->first_launch);
    struct branch branches[BRANCHES];
    for (int b = 0; b < BRANCHES; b++)
        branches[b] = (struct branch){.last = -1};
    int result = cu->cuEventRecord(join, origin);
    cuda->capture = &(struct capture){.graph = graph};
    if (!result) *failed_step = capture_steps(cuda, branches, after, count, run, context);
    cuda->capture = NULL;
    for (int b = 1; b < BRANCHES; b++)
        if (branches[b].last >= 0)
            result |= cu->cuEventRecord(join, cuda->capture_context->queues[b].native) ||
                      cu->cuStreamWaitEvent(origin, join, 0);

    bool ended = !cuda->recent.cuStreamEndCapture(origin, &graph->captured);
    if (ended && !result && *failed_step < 0 &&
        !cuda->recent.cuGraphInstantiateWithFlags(&graph->executable, graph->captured, 0))
        return graph;
    destroy_graph(&cuda->base, graph);
    if (!ended)
        cuda_close_capture_context(cuda); /* its streams may be left in the broken capture */
    return NULL;
}

static bool update_step(struct device *device, struct command_graph *graph, int step, step_fn *run,
                        void *context) {
    struct cuda *cuda = cuda_of(device);
    if (!open_capture_context(cuda)) return false;
    struct capture capture = {graph, graph->first_launch[step], graph->first_launch[step + 1]};
    cuda->capture = &capture;
    bool done = run(context, step, &cuda->capture_context->queues[0]);
    cuda->capture = NULL;
    return done && capture.next == capture.end;
}

static tsr_status launch_graph(struct queue *queue, const struct command_graph *graph,
                               struct error *error) {
    const struct cuda *cuda = cuda_of(queue->device);
    int result = cuda->recent.cuGraphLaunch(graph->executable, queue->native);
    return cuda_check(cuda, result, "replay a graph", error);
}

static bool is_capturing(const struct device *device) {
    return ((const struct cuda *)device)->capture != NULL;
}

static uint64_t allocation_count(const struct device *device) {
    return ((const struct cuda *)device)->allocation_count;
}

const struct command_graph_ops cuda_graphs = {
    .capture = capture_graph,
    .update = update_step,
    .launch = launch_graph,
    .destroy = destroy_graph,
    .is_capturing = is_capturing,
    .allocation_count = allocation_count,
};
