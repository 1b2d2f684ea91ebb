/* Capturing, revising and launching CUDA graphs. */
#include "device/cuda/device.h"

struct gpu_graph {
    struct CUgraph_st *captured; /* kept, since its nodes name those of the next */
    struct CUgraphExec_st *executable;
    VEC(struct graph_launch {
        struct CUgraphNode_st *node;
        struct CUfunc_st *function;
        unsigned cluster[3];
    }) launches;           /* by gpu_launch */
    size_t first_launch[]; /* of each step, and then their count */
};

struct recording {
    struct gpu_graph *graph;
    size_t next, end; /* the launches that are left to revise */
};

enum { BRANCHES = 8 };

/* What a capture needs. Events 0 to MOST_STEPS - 1 follow the steps. */
struct studio {
    gpu_stream streams[BRANCHES];
    gpu_event events[MOST_STEPS + 1];
};

bool gpu_is_recording(const struct gpu *gpu) {
    return gpu->recording != NULL;
}

void studio_close(struct gpu *gpu) {
    if (!gpu->studio) return;
    for (size_t i = 0; i < BRANCHES; i++)
        gpu_stream_destroy(gpu, gpu->studio->streams[i]);
    for (size_t i = 0; i <= MOST_STEPS; i++)
        gpu_event_destroy(gpu, gpu->studio->events[i]);
    free(gpu->studio);
    gpu->studio = NULL;
}

static bool studio_open(struct gpu *gpu) {
    if (gpu->studio) return true;
    struct studio *studio = gpu->studio = NEW(struct studio);
    struct error unread;
    tsr_status status = TSR_OK;
    for (size_t i = 0; !status && i < BRANCHES; i++)
        status = gpu_stream_create(gpu, &studio->streams[i], &unread);
    for (size_t i = 0; !status && i <= MOST_STEPS; i++)
        status = gpu_event_create(gpu, &studio->events[i], &unread);
    if (status) studio_close(gpu);
    return !status;
}

/* Returns NULL unless the stream is still capturing. `last` gets the node at its end, if one is. */
static struct CUgraph_st *graph_so_far(const struct gpu *gpu, gpu_stream stream,
                                       struct CUgraphNode_st **last) {
    int state = 0;
    struct CUgraph_st *graph = NULL;
    struct CUgraphNode_st *const *ends = NULL;
    size_t count = 0;
    if (gpu->recent.cuStreamGetCaptureInfo_v3(stream, &state, NULL, &graph, &ends, NULL, &count) ||
        state != DRIVER_CAPTURING)
        return NULL;
    if (last && count == 1) *last = ends[0];
    return graph;
}

static int revise_launch(struct gpu *gpu, const struct graph_launch *given,
                         const struct driver_launch *config, void **args) {
    struct recording *recording = gpu->recording;
    if (recording->next == recording->end) return DRIVER_NOT_FOUND;
    const struct graph_launch *old = &recording->graph->launches.at[recording->next++];
    if (old->function != given->function ||
        memcmp(old->cluster, given->cluster, sizeof old->cluster) != 0)
        return DRIVER_NOT_FOUND;
    struct driver_kernel_node node = {old->function, .shared = config->shared, .args = args};
    memcpy(node.grid, config->grid, sizeof node.grid);
    memcpy(node.block, config->block, sizeof node.block);
    return gpu->recent.cuGraphExecKernelNodeSetParams_v2(recording->graph->executable, old->node,
                                                         &node);
}

int recording_launch(struct gpu *gpu, const struct driver_launch *config,
                     struct CUfunc_st *function, void **args) {
    struct gpu_graph *graph = gpu->recording->graph;
    struct graph_launch launch = {.function = function};
    memcpy(launch.cluster, config->attributes->extents, sizeof launch.cluster);
    if (graph->executable) return revise_launch(gpu, &launch, config, args);

    int result = gpu->recent.cuLaunchKernelEx(config, function, args, NULL);
    graph_so_far(gpu, config->stream, &launch.node);
    VEC_PUSH(&graph->launches, launch);
    return result || launch.node ? result : DRIVER_NOT_FOUND;
}

static bool is_on_device(struct gpu *gpu, const struct driver_copy_3d_side *side) {
    return (side->memory == DRIVER_MEMORY_DEVICE || side->memory == DRIVER_MEMORY_UNIFIED) &&
           gpu_owns(gpu, side->device, 1);
}

/* Host memory may be gone by the time of a replay, and events and allocations are not its own. */
static bool may_be_replayed(struct gpu *gpu, struct CUgraphNode_st *node) {
    int type = -1;
    gpu->recent.cuGraphNodeGetType(node, &type);
    if (type != DRIVER_NODE_COPY)
        return type == DRIVER_NODE_KERNEL || type == DRIVER_NODE_SET || type == DRIVER_NODE_EMPTY;
    struct driver_copy_3d copy;
    return !gpu->recent.cuGraphMemcpyNodeGetParams(node, &copy) && is_on_device(gpu, &copy.from) &&
           is_on_device(gpu, &copy.to);
}

static bool all_may_be_replayed(struct gpu *gpu, gpu_stream stream) {
    struct CUgraph_st *graph = graph_so_far(gpu, stream, NULL);
    size_t count = 0;
    if (!graph || gpu->recent.cuGraphGetNodes(graph, NULL, &count)) return false;
    struct CUgraphNode_st **nodes = NEW_ARRAY(struct CUgraphNode_st *, count + 1);
    bool fit = !count || !gpu->recent.cuGraphGetNodes(graph, nodes, &count);
    for (size_t i = 0; fit && i < count; i++)
        fit = may_be_replayed(gpu, nodes[i]);
    free((void *)nodes);
    return fit;
}

struct branch {
    int last;        /* its last step, or -1 */
    step_set behind; /* all that it already follows */
};

/* Straight behind a predecessor if it can, and else behind whatever is oldest. */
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
static int capture_steps(struct gpu *gpu, struct branch *branches, const step_set *after, int count,
                         step_fn *run, void *context) {
    const struct driver *cu = &gpu->driver;
    const struct studio *studio = gpu->studio;
    struct gpu_graph *graph = gpu->recording->graph;
    step_set behind[MOST_STEPS];
    for (int step = 0; step < count; step++) {
        int b = choose_branch(branches, after[step]);
        struct branch *branch = &branches[b];
        gpu_stream stream = studio->streams[b];
        int result = 0;
        if (b && branch->last < 0)
            result = cu->cuStreamWaitEvent(stream, studio->events[MOST_STEPS], 0);
        for (int earlier = step - 1; !result && earlier >= 0; earlier--) {
            if (!((after[step] & ~branch->behind) >> earlier & 1)) continue;
            result = cu->cuStreamWaitEvent(stream, studio->events[earlier], 0);
            branch->behind |= behind[earlier];
        }
        branch->last = step;
        behind[step] = branch->behind |= (step_set)1 << step;
        if (result || !run(context, step, stream)) return step;

        graph->first_launch[step + 1] = graph->launches.count;
        bool is_known = graph->first_launch[step] < graph->launches.count;
        if ((!is_known && !all_may_be_replayed(gpu, stream)) ||
            cu->cuEventRecord(studio->events[step], stream))
            return step;
    }
    return -1;
}

struct gpu_graph *gpu_graph_capture(struct gpu *gpu, const step_set *after, int count, step_fn *run,
                                    void *context, int *culprit) {
    const struct driver *cu = &gpu->driver;
    *culprit = -1;
    if (!studio_open(gpu)) return NULL;
    gpu_stream trunk = gpu->studio->streams[0];
    gpu_event joint = gpu->studio->events[MOST_STEPS];
    if (gpu->recent.cuStreamBeginCapture_v2(trunk, DRIVER_CAPTURE_THIS_THREAD)) return NULL;

    struct gpu_graph *graph =
        memory_zeroed(1, sizeof *graph + (size_t)(count + 1) * sizeof *graph->first_launch);
    struct branch branches[BRANCHES];
    for (int b = 0; b < BRANCHES; b++)
        branches[b] = (struct branch){.last = -1};
    int result = cu->cuEventRecord(joint, trunk);
    gpu->recording = &(struct recording){.graph = graph};
    if (!result) *culprit = capture_steps(gpu, branches, after, count, run, context);
    gpu->recording = NULL;
    for (int b = 1; b < BRANCHES; b++)
        if (branches[b].last >= 0)
            result |= cu->cuEventRecord(joint, gpu->studio->streams[b]) ||
                      cu->cuStreamWaitEvent(trunk, joint, 0);

    bool ended = !gpu->recent.cuStreamEndCapture(trunk, &graph->captured);
    if (ended && !result && *culprit < 0 &&
        !gpu->recent.cuGraphInstantiateWithFlags(&graph->executable, graph->captured, 0))
        return graph;
    gpu_graph_destroy(gpu, graph);
    if (!ended) studio_close(gpu); /* its streams may be left in the broken capture */
    return NULL;
}

bool gpu_graph_revise(struct gpu *gpu, struct gpu_graph *graph, int step, step_fn *run,
                      void *context) {
    if (!studio_open(gpu)) return false;
    struct recording recording = {graph, graph->first_launch[step], graph->first_launch[step + 1]};
    gpu->recording = &recording;
    bool done = run(context, step, gpu->studio->streams[0]);
    gpu->recording = NULL;
    return done && recording.next == recording.end;
}

tsr_status gpu_graph_launch(struct gpu *gpu, const struct gpu_graph *graph, gpu_stream stream,
                            struct error *error) {
    return gpu_check(gpu, gpu->recent.cuGraphLaunch(graph->executable, stream), "replay a graph",
                     error);
}

void gpu_graph_destroy(struct gpu *gpu, struct gpu_graph *graph) {
    if (graph->executable) gpu->recent.cuGraphExecDestroy(graph->executable);
    if (graph->captured) gpu->recent.cuGraphDestroy(graph->captured);
    VEC_FREE(&graph->launches);
    free(graph);
}
