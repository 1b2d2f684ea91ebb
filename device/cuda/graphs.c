/* Command graphs as CUDA graphs: capturing, updating and launching them.
 *
 * A command is updated in one of two ways. The back end sees the launches of its own commands, and
 * gives each new one to the node that the old one made. A replaceable command is a child graph,
 * which is captured again by itself. */
#include "device/cuda/private.h"
#include "device/cuda/simplify.h"

struct command_graph {
    struct CUgraph_st *captured; /* kept, because updates name kernels by its nodes */
    struct CUgraphExec_st *executable;
    struct surroundings surroundings;
    VEC(struct graph_launch {
        struct CUgraphNode_st *node;
        struct CUfunc_st *function;
        unsigned cluster[3];
    }) launches;
    struct made_command {
        enum command_kind kind;
        int branch;
        size_t first_launch, end_launch;
        struct CUgraphNode_st *child; /* if it is replaceable */
    } commands[];
};

struct capture {
    struct command_graph *graph; /* NULL while a child graph is captured */
    size_t next, end;            /* the launches that are left to update */
};

/* The streams that captures use. The event forks the branches from the first stream, and joins them
 * to it again. */
struct capture_context {
    struct queue queues[BRANCHES];
    struct CUevent_st *event;
};

static void close_capture_context(struct cuda *cuda) {
    struct capture_context *context = cuda->capture_context;
    if (!context) return;
    for (size_t i = 0; i < BRANCHES; i++)
        queue_destroy(&context->queues[i]);
    if (context->event) cuda->driver.cuEventDestroy_v2(context->event);
    free(context);
    cuda->capture_context = NULL;
}

void cuda_close_graphs(struct cuda *cuda) {
    close_capture_context(cuda);
    queue_destroy(&cuda->call_queue);
    if (cuda->calls_made) cuda->driver.cuEventDestroy_v2(cuda->calls_made);
}

static bool open_capture_context(struct cuda *cuda) {
    if (cuda->capture_context) return true;
    struct capture_context *context = cuda->capture_context = NEW(struct capture_context);
    struct error ignored;
    bool ok = !cuda->driver.cuEventCreate(&context->event, DRIVER_EVENT_NO_TIMING);
    for (size_t i = 0; ok && i < BRANCHES; i++)
        ok = !queue_create(&cuda->base, &context->queues[i], &ignored);
    if (!ok) close_capture_context(cuda);
    return ok;
}

static struct queue *begin_capture(struct cuda *cuda, int branch) {
    if (!open_capture_context(cuda)) return NULL;
    struct queue *queue = &cuda->capture_context->queues[branch];
    return cuda->recent.cuStreamBeginCapture_v2(queue->native, DRIVER_CAPTURE_THIS_THREAD) ? NULL
                                                                                           : queue;
}

/* Returns NULL if the capture has broken. Its streams may then be left in it, so they are dropped.
 */
static struct CUgraph_st *end_capture(struct cuda *cuda, const struct queue *origin) {
    struct CUgraph_st *graph = NULL;
    if (!cuda->recent.cuStreamEndCapture(origin->native, &graph)) return graph;
    close_capture_context(cuda);
    return NULL;
}

/* Where a stream's capture has got to. */
struct position {
    struct CUgraph_st *graph; /* NULL unless the stream is still capturing */
    struct CUgraphNode_st *const *ends;
    size_t end_count;
};

static struct position position_of(const struct cuda *cuda, struct CUstream_st *stream) {
    int state = 0;
    struct position at = {0};
    int result = cuda->recent.cuStreamGetCaptureInfo_v3(stream, &state, NULL, &at.graph, &at.ends,
                                                        NULL, &at.end_count);
    return result || state != DRIVER_CAPTURING ? (struct position){0} : at;
}

/* ---- The back end's own launches ---- */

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
    if (!graph) return cuda->recent.cuLaunchKernelEx(config, function, args, NULL);
    struct graph_launch launch = {.function = function};
    if (config->attribute_count && config->attributes->id == DRIVER_LAUNCH_CLUSTER)
        memcpy(launch.cluster, config->attributes->extents, sizeof launch.cluster);
    if (graph->executable) return update_launch(cuda, &launch, config, args);

    int result = cuda->recent.cuLaunchKernelEx(config, function, args, NULL);
    struct position at = position_of(cuda, config->stream);
    if (at.end_count == 1) launch.node = *at.ends;
    VEC_PUSH(&graph->launches, launch);
    return result || launch.node ? result : DRIVER_NOT_FOUND;
}

/* ---- What other code has enqueued ---- */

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

/* Adds a capture's new nodes to those that have been seen. Returns whether all of them may be
 * relaunched, or are trusted to be. */
static bool accept_new_nodes(struct cuda *cuda, const struct queue *queue, struct table *seen,
                             bool are_trusted) {
    struct CUgraph_st *graph = position_of(cuda, queue->native).graph;
    size_t count = 0;
    if (!graph || cuda->recent.cuGraphGetNodes(graph, NULL, &count)) return false;
    struct CUgraphNode_st **nodes = NEW_ARRAY(struct CUgraphNode_st *, count + 1);
    bool fit = !count || !cuda->recent.cuGraphGetNodes(graph, nodes, &count);
    for (size_t i = 0; fit && i < count; i++) {
        struct digest key = digest_add(DIGEST_EMPTY, (uintptr_t)nodes[i]);
        if (table_find(seen, key)) continue;
        table_insert(seen, key, nodes[i]);
        fit = are_trusted || may_be_relaunched(cuda, nodes[i]);
    }
    free((void *)nodes);
    return fit;
}

/* Captures one command by itself, on its branch's queue. Returns NULL if that fails. */
static struct CUgraph_st *capture_child(struct cuda *cuda, int command, int branch, command_fn *run,
                                        void *context) {
    struct queue *queue = begin_capture(cuda, branch);
    if (!queue) return NULL;
    struct table seen = {0};
    cuda->capture = &(struct capture){0};
    bool ok = run(context, command, queue) && accept_new_nodes(cuda, queue, &seen, false);
    cuda->capture = NULL;
    table_clear(&seen, NULL, NULL);
    struct CUgraph_st *child = end_capture(cuda, queue);
    if (ok || !child) return child;
    cuda->recent.cuGraphDestroy(child);
    return NULL;
}

static bool add_child(struct cuda *cuda, const struct queue *queue, struct CUgraph_st *child,
                      struct CUgraphNode_st **node) {
    struct position at = position_of(cuda, queue->native);
    return at.graph &&
           !cuda->recent.cuGraphAddChildGraphNode(node, at.graph, at.ends, at.end_count, child) &&
           !cuda->recent.cuStreamUpdateCaptureDependencies_v2(queue->native, node, NULL, 1,
                                                              DRIVER_CAPTURE_SET_ENDS);
}

/* ---- Whole graphs ---- */

/* What is needed only while a graph is captured. */
struct builder {
    struct cuda *cuda;
    struct command_graph *graph;
    const struct graph_command *commands;
    int count;
    command_fn *run;
    void *context;
    struct resources {
        struct CUgraph_st *child;
        struct CUevent_st *end; /* if another branch follows the command */
    } * resources;
    bool is_forked[BRANCHES];
    struct table seen;
};

/* Returns false if it cannot, and then sets `failed` if a command is the cause. */
static bool make_resources(struct builder *builder, int *failed) {
    for (int c = 0; c < builder->count; c++) {
        const struct graph_command *command = &builder->commands[c];
        for (const int *earlier = command->after; earlier < command->after + BRANCHES; earlier++)
            if (*earlier >= 0 && !builder->resources[*earlier].end &&
                builder->cuda->driver.cuEventCreate(&builder->resources[*earlier].end,
                                                    DRIVER_EVENT_NO_TIMING))
                return false;
        if (command->kind != COMMAND_REPLACEABLE) continue;
        builder->resources[c].child =
            capture_child(builder->cuda, c, command->branch, builder->run, builder->context);
        if (builder->resources[c].child) continue;
        *failed = c;
        return false;
    }
    return true;
}

static void free_resources(struct builder *builder) {
    const struct cuda *cuda = builder->cuda;
    for (int c = 0; c < builder->count; c++) {
        if (builder->resources[c].child) cuda->recent.cuGraphDestroy(builder->resources[c].child);
        if (builder->resources[c].end) cuda->driver.cuEventDestroy_v2(builder->resources[c].end);
    }
    free(builder->resources);
    table_clear(&builder->seen, NULL, NULL);
}

static bool follow_other_branches(struct builder *builder, const struct graph_command *command) {
    const struct driver *cu = &builder->cuda->driver;
    const struct capture_context *shared = builder->cuda->capture_context;
    struct CUstream_st *stream = shared->queues[command->branch].native;
    int result = 0;
    if (command->branch && !builder->is_forked[command->branch])
        result = cu->cuStreamWaitEvent(stream, shared->event, 0);
    builder->is_forked[command->branch] = true;
    for (int b = 0; !result && b < BRANCHES; b++)
        if (command->after[b] >= 0)
            result = cu->cuStreamWaitEvent(stream, builder->resources[command->after[b]].end, 0);
    return !result;
}

static bool capture_command(struct builder *builder, int c) {
    struct cuda *cuda = builder->cuda;
    const struct graph_command *command = &builder->commands[c];
    const struct resources *resources = &builder->resources[c];
    struct queue *queue = &cuda->capture_context->queues[command->branch];
    struct made_command *made = &builder->graph->commands[c];
    *made = (struct made_command){command->kind, command->branch,
                                  .first_launch = builder->graph->launches.count};
    if (!follow_other_branches(builder, command) ||
        !(resources->child ? add_child(cuda, queue, resources->child, &made->child)
                           : builder->run(builder->context, c, queue)))
        return false;

    made->end_launch = builder->graph->launches.count;
    bool is_known = command->kind == COMMAND_OWN && made->first_launch < made->end_launch;
    bool is_trusted = resources->child || command->kind == COMMAND_CCL;
    return (is_known || accept_new_nodes(cuda, queue, &builder->seen, is_trusted)) &&
           !(resources->end && cuda->driver.cuEventRecord(resources->end, queue->native));
}

static bool capture_commands(struct builder *builder, int *failed) {
    struct cuda *cuda = builder->cuda;
    const struct driver *cu = &cuda->driver;
    const struct queue *origin = begin_capture(cuda, 0);
    if (!origin) return false;
    const struct capture_context *shared = cuda->capture_context;
    int result = cu->cuEventRecord(shared->event, origin->native);
    cuda->capture = &(struct capture){.graph = builder->graph};
    for (int c = 0; !result && *failed < 0 && c < builder->count; c++)
        if (!capture_command(builder, c)) *failed = c;
    cuda->capture = NULL;
    for (int b = 1; b < BRANCHES; b++)
        if (builder->is_forked[b])
            result |= cu->cuEventRecord(shared->event, shared->queues[b].native) ||
                      cu->cuStreamWaitEvent(origin->native, shared->event, 0);
    builder->graph->captured = end_capture(cuda, origin);
    return builder->graph->captured && !result && *failed < 0;
}

static void destroy_graph(struct device *device, struct command_graph *graph) {
    struct cuda *cuda = cuda_of(device);
    if (graph->executable) cuda->recent.cuGraphExecDestroy(graph->executable);
    if (graph->captured) cuda->recent.cuGraphDestroy(graph->captured);
    surroundings_free(&graph->surroundings);
    VEC_FREE(&graph->launches);
    free(graph);
}

static bool open_call_queue(struct cuda *cuda) {
    return (cuda->calls_made ||
            !cuda->driver.cuEventCreate(&cuda->calls_made, DRIVER_EVENT_NO_TIMING)) &&
           (cuda->call_queue.device ||
            !queue_create(&cuda->base, &cuda->call_queue, &(struct error){0}));
}

/* The same commands on one branch. The caller frees them. */
static struct graph_command *in_line(const struct graph_command *commands, int count) {
    struct graph_command *line = NEW_ARRAY(struct graph_command, (size_t)count);
    for (int c = 0; c < count; c++) {
        line[c].kind = commands[c].kind;
        memset(line[c].after, -1, sizeof line[c].after);
    }
    return line;
}

static struct command_graph *capture_graph(struct device *device,
                                           const struct graph_command *commands, int count,
                                           command_fn *run, void *context, int *failed) {
    struct cuda *cuda = cuda_of(device);
    struct command_graph *graph =
        memory_zeroed(1, sizeof *graph + (size_t)count * sizeof *graph->commands);
    struct graph_command *line = cuda->captures_in_line ? in_line(commands, count) : NULL;
    struct builder builder = {cuda,
                              graph,
                              line ?: commands,
                              count,
                              run,
                              context,
                              .resources = NEW_ARRAY(struct resources, (size_t)count)};
    *failed = -1;
    bool ok = make_resources(&builder, failed) && capture_commands(&builder, failed) &&
              (line || cuda_simplify_graph(&cuda->recent, graph->captured, &graph->surroundings)) &&
              (!graph->surroundings.calls || open_call_queue(cuda)) &&
              !cuda->recent.cuGraphInstantiateWithFlags(&graph->executable, graph->captured, 0);
    free_resources(&builder);
    free(line);
    if (ok) return graph;
    destroy_graph(device, graph);
    return NULL;
}

static bool replace_child(struct cuda *cuda, struct command_graph *graph, int c, command_fn *run,
                          void *context) {
    struct CUgraph_st *child = capture_child(cuda, c, graph->commands[c].branch, run, context);
    if (!child) return false;
    int result = cuda->recent.cuGraphExecChildGraphNodeSetParams(graph->executable,
                                                                 graph->commands[c].child, child);
    cuda->recent.cuGraphDestroy(child);
    return !result;
}

static bool update_command(struct device *device, struct command_graph *graph, int c,
                           command_fn *run, void *context) {
    struct cuda *cuda = cuda_of(device);
    const struct made_command *command = &graph->commands[c];
    if (command->child) return replace_child(cuda, graph, c, run, context);
    if (command->kind != COMMAND_OWN || !open_capture_context(cuda)) return false;
    struct capture capture = {graph, command->first_launch, command->end_launch};
    cuda->capture = &capture;
    bool done = run(context, c, &cuda->capture_context->queues[command->branch]);
    cuda->capture = NULL;
    return done && capture.next == capture.end;
}

static int await_events(const struct driver *cu, const struct event_lists *lists,
                        struct CUstream_st *stream) {
    int result = 0;
    VEC_EACH(event, &lists->awaited)
        result = result ?: cu->cuStreamWaitEvent(stream, *event, 0);
    return result;
}

static int record_events(const struct driver *cu, const struct event_lists *lists,
                         struct CUstream_st *stream) {
    int result = 0;
    VEC_EACH(event, &lists->recorded)
        result = result ?: cu->cuEventRecord(*event, stream);
    return result;
}

/* Enqueues the host's calls, and makes the stream wait for them. Any event that is recorded after
 * them serves for that. */
static int await_calls(const struct cuda *cuda, const struct surroundings *surroundings,
                       struct CUstream_st *stream) {
    const struct driver *cu = &cuda->driver;
    const struct event_lists *lists = &surroundings->of_calls;
    struct CUstream_st *own = cuda->call_queue.native;
    struct CUevent_st *made = lists->recorded.count ? *lists->recorded.at : cuda->calls_made;
    int result = await_events(cu, lists, own);
    if (!result) result = cu->cuLaunchHostFunc(own, cuda_make_calls, surroundings->calls);
    if (!result)
        result =
            lists->recorded.count ? record_events(cu, lists, own) : cu->cuEventRecord(made, own);
    return result ?: cu->cuStreamWaitEvent(stream, made, 0);
}

static tsr_status launch_graph(struct queue *queue, const struct command_graph *graph,
                               struct error *error) {
    const struct cuda *cuda = cuda_of(queue->device);
    const struct surroundings *surroundings = &graph->surroundings;
    int result = await_events(&cuda->driver, &surroundings->of_launch, queue->native);
    if (!result && surroundings->calls) result = await_calls(cuda, surroundings, queue->native);
    if (!result) result = cuda->recent.cuGraphLaunch(graph->executable, queue->native);
    if (!result) result = record_events(&cuda->driver, &surroundings->of_launch, queue->native);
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
    .update = update_command,
    .launch = launch_graph,
    .destroy = destroy_graph,
    .is_capturing = is_capturing,
    .allocation_count = allocation_count,
};
