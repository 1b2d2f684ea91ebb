/* A stand-in for the CUDA driver, to test the order of the runtime's work where there is no GPU.
 *
 * It is as lazy as the rules allow: an operation runs only when something that follows it is found
 * to have ended. So a missing dependence gives a wrong result. Device memory is the host's. It
 * runs the kernels of kernels.c and those given to stand_in_launch, and frees nothing. The settings
 * are in stand_in.h. */
#include <fcntl.h>
#include <pthread.h>
#include <search.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "device/cuda/driver.h"
#include "tests/gpu/stand_in/kernels.h"
#include "tests/gpu/stand_in/stand_in.h"

enum { INVALID = 1, NO_DEVICE = 100, ILLEGAL_ADDRESS = 700, BROKEN_CAPTURE = 901 };
enum { NODE_CHILD = 4, NODE_WAIT = 12, NODE_CALL = 99, POLL_US = 50 };

#define DECLARE(result, name, parameters) result name parameters;
DRIVER_CALLS(DECLARE)
RECENT_DRIVER_CALLS(DECLARE)
int cuGetExportTable(const void **table, const void *id); /* NVRTC calls it */

typedef struct CUgraphNode_st {
    int type;
    const struct CUfunc_st *kernel;
    unsigned threads;
    union {
        void *argument; /* of a kernel */
        struct driver_copy copy;
        struct {
            const _Atomic uint32_t *word;
            uint32_t value;
        } wait;
        struct {
            void (*function)(struct CUstream_st *, const void *argument);
            const void *argument;
        } call;
        struct CUgraph_st *child;
    };
    bool done;
    struct CUgraphNode_st *after[2];
    struct CUgraphNode_st *instance; /* of a graph's node, in its last launch */
    struct CUgraph_st *graph;
} operation;

struct CUgraph_st {
    VEC(operation *) nodes;
    bool is_open, is_broken;
};

struct CUstream_st {
    operation *last;
};

/* The handle 1 stands for the default stream. */
static struct CUstream_st *or_default(struct CUstream_st *stream) {
    static struct CUstream_st default_stream;
    return (uintptr_t)stream == 1 ? &default_stream : stream;
}

struct CUevent_st {
    operation *last;
    struct CUstream_st *stream;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static VEC(void *) kept;
struct range {
    uint64_t start, size;
};
static void *ranges; /* a tree for tsearch */
static int opened_device;
static uint64_t queries;
static bool has_faulted; /* nothing runs any more */

static void unlock(int *unused) {
    pthread_mutex_unlock(&lock);
}
#define LOCKED __attribute__((cleanup(unlock), unused)) int locked = pthread_mutex_lock(&lock)

static void *keep(void *data) {
    VEC_PUSH(&kept, data);
    return data;
}

static bool is_pause(const operation *op) {
    return op->kernel && op->kernel->kind == KIND_PAUSE;
}

static void run_copy(const struct driver_copy *copy) {
    for (size_t row = 0; row < (copy->height ?: 1); row++)
        memcpy((char *)copy->to.device + row * copy->to.pitch,
               (const char *)copy->from.device + row * copy->from.pitch, copy->width);
}

/* Runs an operation and all that it follows. Returns false if one of them has to wait. */
static bool advance(operation *last) {
    VEC(operation *) stack = {0};
    if (last && !last->done) VEC_PUSH(&stack, last);
    while (stack.count && !has_faulted) {
        operation *op = stack.at[stack.count - 1];
        operation *earlier = op->after[op->after[1] && !op->after[1]->done];
        if (earlier && !earlier->done) {
            VEC_PUSH(&stack, earlier);
            continue;
        }
        if (op->type == NODE_WAIT && *op->wait.word < op->wait.value) break;
        if (op->type == DRIVER_NODE_KERNEL)
            has_faulted = !kernel_run(op->kernel, op->threads, op->argument);
        if (op->type == DRIVER_NODE_SET) memset((void *)op->copy.to.device, 0xab, op->copy.width);
        if (op->type == DRIVER_NODE_COPY) run_copy(&op->copy);
        op->done = true;
        stack.count--;
    }
    bool is_over = !stack.count || has_faulted;
    VEC_FREE(&stack);
    return is_over;
}

static void finish(operation *last) {
    while (!advance(last)) {
        pthread_mutex_unlock(&lock);
        usleep(POLL_US);
        pthread_mutex_lock(&lock);
    }
}

static struct CUgraph_st *capture_of(const operation *op) {
    return op && op->graph && op->graph->is_open ? op->graph : NULL;
}

static operation *make(operation op, operation *first, operation *second) {
    op.graph = capture_of(first) ?: capture_of(second);
    op.after[0] = first && first->graph == op.graph ? first : NULL;
    op.after[1] = second && second->graph == op.graph ? second : NULL;
    operation *made = keep(memory_clone(&op, sizeof op));
    if (op.graph) VEC_PUSH(&op.graph->nodes, made);
    return made;
}

static int enqueue(struct CUstream_st *stream, operation op) {
    stream->last = make(op, stream->last, NULL);
    return 0;
}

static const operation nothing = {.type = DRIVER_NODE_EMPTY};

static int compare_ranges(const void *first, const void *second) {
    const struct range *a = first, *b = second;
    return (a->start >= b->start + b->size) - (b->start >= a->start + a->size);
}

static uint64_t add_range(void *data, size_t size) {
    struct range range = {(uintptr_t)data, size};
    if (!tsearch(memory_clone(&range, sizeof range), &ranges, compare_ranges)) abort();
    return range.start;
}

static const struct range *range_of(uint64_t address) {
    const struct range **found = tfind(&(struct range){address, 1}, &ranges, compare_ranges);
    return found ? *found : NULL;
}

/* A copy to or from the host's memory blocks. */
static void enqueue_copy(struct CUstream_st *stream, struct driver_copy copy) {
    enqueue(stream, (operation){DRIVER_NODE_COPY, .copy = copy});
    bool is_within = range_of((uintptr_t)copy.to.device) && range_of((uintptr_t)copy.from.device);
    if (!capture_of(stream->last) && !is_within) finish(stream->last);
}

static int64_t setting(const char *name, int64_t usual) {
    const char *text = getenv(name);
    return text ? strtoll(text, NULL, 10) : usual;
}

static int attribute(int which) {
    if (which == DRIVER_DEVICE_MAX_PITCH) return INT32_MAX;
    if (which == DRIVER_DEVICE_INTEGRATED) return (int)setting("STAND_IN_INTEGRATED", 0);
    if (which == DRIVER_DEVICE_NUMA_CONFIG) return getenv("STAND_IN_NUMA_NODE") != NULL;
    if (which == DRIVER_DEVICE_NUMA_ID) return (int)setting("STAND_IN_NUMA_NODE", -1);
    return 8;
}

/* The one allocation that other processes can map. */
static struct shared {
    int pid, fd;
    size_t size;
} shared;

static uint64_t map_shared(struct shared whose) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", whose.pid, whose.fd);
    int fd = open(path, O_RDWR);
    void *data = mmap(NULL, whose.size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (data == MAP_FAILED) abort();
    close(fd);
    return add_range(data, whose.size);
}

static operation kernel_of(const struct CUfunc_st *function, unsigned threads, void **args) {
    size_t start = function->addresses * sizeof(void *);
    char *argument = keep(memory_zeroed(start + function->argument_size, 1));
    for (size_t a = 0; a < function->addresses; a++)
        memcpy(argument + a * sizeof(void *), args[a], sizeof(void *));
    memcpy(argument + start, args[function->addresses], function->argument_size);
    return (operation){DRIVER_NODE_KERNEL, function, threads, .argument = argument};
}

void stand_in_launch(struct CUstream_st *stream, void (*function)(const void *argument),
                     const void *argument, size_t size) {
    LOCKED;
    struct CUfunc_st kernel = {KIND_HOST, size, .function = function};
    enqueue(stream,
            kernel_of(keep(memory_clone(&kernel, sizeof kernel)), 1, (void *[]){(void *)argument}));
}

bool stand_in_capture_call(struct CUstream_st *stream,
                           void (*function)(struct CUstream_st *, const void *argument),
                           const void *argument, size_t size) {
    LOCKED;
    if (!capture_of(stream->last)) return false;
    enqueue(stream, (operation){NODE_CALL, .call = {function, keep(memory_clone(argument, size))}});
    return true;
}

// clang-format off
#define ANSWER(name, parameters, ...) int name parameters { LOCKED; __VA_ARGS__; return 0; }
#define REFUSE(name, parameters) int name parameters { return INVALID; }

ANSWER(cuInit, (unsigned flags), if (!setting("STAND_IN_GPUS", 1)) return NO_DEVICE)
ANSWER(cuDriverGetVersion, (int *version), *version = 13000)
ANSWER(cuGetErrorString, (int result, const char **text), *text = "the stand-in refuses")
ANSWER(cuDeviceGetCount, (int *count), *count = (int)setting("STAND_IN_GPUS", 1))
ANSWER(cuDeviceGet, (int *device, int index), *device = opened_device = index)
ANSWER(cuDeviceGetName, (char *name, int size, int device), snprintf(name, size, "stand-in"))
ANSWER(cuDeviceGetUuid_v2, (void *uuid, int device), memset(uuid, 1 + device, 16))
REFUSE(cuDeviceGetPCIBusId, (char *id, int size, int device))
ANSWER(cuDeviceGetAttribute, (int *value, int which, int device), *value = attribute(which))
ANSWER(cuDeviceTotalMem_v2, (size_t *bytes, int device), *bytes = STAND_IN_MEMORY)
ANSWER(cuMemGetInfo_v2, (size_t *left, size_t *all), *all = STAND_IN_MEMORY, *left = setting("STAND_IN_FREE_MEMORY", STAND_IN_MEMORY))
ANSWER(cuDevicePrimaryCtxRetain, (struct CUctx_st **context, int device), *context = (void *)&kept)
REFUSE(cuGetExportTable, (const void **table, const void *id))
REFUSE(cuCtxGetDevice, (int *device))
ANSWER(cuCtxSetCurrent, (struct CUctx_st *context))
ANSWER(cuCtxPushCurrent_v2, (struct CUctx_st *context))
ANSWER(cuCtxPopCurrent_v2, (struct CUctx_st **context))
ANSWER(cuStreamCreate, (struct CUstream_st **stream, unsigned flags), *stream = keep(NEW(struct CUstream_st)))
ANSWER(cuStreamDestroy_v2, (struct CUstream_st *stream))
ANSWER(cuStreamWaitEvent, (struct CUstream_st *stream, struct CUevent_st *event, unsigned flags),
       stream = or_default(stream), stream->last = make(nothing, stream->last, event->last))
ANSWER(cuStreamQuery, (struct CUstream_st *stream),
       if (has_faulted) return ILLEGAL_ADDRESS;
       if (stream->last && !stream->last->done) return DRIVER_NOT_READY)
ANSWER(cuStreamSynchronize, (struct CUstream_st *stream),
       if (capture_of(stream->last)) return stream->last->graph->is_broken = true, BROKEN_CAPTURE;
       finish(stream->last))
ANSWER(cuLaunchHostFunc, (struct CUstream_st *stream, void (*function)(void *), void *argument),
       finish(stream->last), function(argument))
ANSWER(cuEventCreate, (struct CUevent_st **event, unsigned flags), *event = keep(NEW(struct CUevent_st)))
ANSWER(cuEventDestroy_v2, (struct CUevent_st *event))
ANSWER(cuEventRecord, (struct CUevent_st *event, struct CUstream_st *stream),
       stream = or_default(stream), *event = (struct CUevent_st){stream->last, stream})
ANSWER(cuEventSynchronize, (struct CUevent_st *event), finish(event->last))
ANSWER(cuEventQuery, (struct CUevent_st *event),
       if (has_faulted) return ILLEGAL_ADDRESS;
       if (!event->last || event->last->done) return 0;
       uint64_t luck = digest_add(DIGEST_EMPTY, queries++).a % 16;
       if (luck > 5 || is_pause(event->last)) return DRIVER_NOT_READY;
       advance(luck ? event->last : event->stream->last);
       if (has_faulted) return ILLEGAL_ADDRESS;
       if (!event->last->done) return DRIVER_NOT_READY)
ANSWER(cuEventElapsedTime, (float *ms, struct CUevent_st *start, struct CUevent_st *end),
       if ((start->last && !start->last->done) || (end->last && !end->last->done)) abort();
       *ms = 0.001F)
ANSWER(cuMemPoolCreate, (struct CUmemPoolHandle_st **pool, const struct driver_pool_properties *how))
ANSWER(cuMemPoolDestroy, (struct CUmemPoolHandle_st *pool))
ANSWER(cuMemPoolSetAttribute, (struct CUmemPoolHandle_st *pool, int which, void *value))
ANSWER(cuMemPoolGetAttribute, (struct CUmemPoolHandle_st *pool, int which, void *value))
ANSWER(cuMemPoolTrimTo, (struct CUmemPoolHandle_st *pool, size_t size))
ANSWER(cuMemAllocFromPoolAsync, (uint64_t *at, size_t size, struct CUmemPoolHandle_st *pool, struct CUstream_st *stream),
       *at = add_range(memset(keep(aligned_alloc(256, round_up(size, 256))), 0xcd, size), size))
ANSWER(cuMemFreeAsync, (uint64_t at, struct CUstream_st *stream),
       enqueue(stream, (operation){DRIVER_NODE_SET, .copy = {.to.device = (void *)at, .width = range_of(at)->size}}))
ANSWER(cuMemHostRegister_v2, (void *data, size_t size, unsigned flags))
ANSWER(cuMemHostAlloc, (void **data, size_t size, unsigned flags), *data = keep(aligned_alloc(4096, round_up(size, 4096))))
ANSWER(cuMemFreeHost, (void *data))
ANSWER(cuStreamWriteValue32_v2, (struct CUstream_st *stream, uint64_t at, uint32_t value, unsigned flags),
       enqueue(stream, (operation){DRIVER_NODE_COPY, .copy = {.to.device = (void *)at, .from.device = keep(memory_clone(&value, 4)), .width = 4}}))
ANSWER(cuStreamWaitValue32_v2, (struct CUstream_st *stream, uint64_t at, uint32_t value, unsigned flags),
       enqueue(stream, (operation){NODE_WAIT, .wait = {(void *)at, value}}))
ANSWER(cuMemHostUnregister, (void *data))
ANSWER(cuMemAlloc_v2, (uint64_t *at, size_t size),
       shared = (struct shared){getpid(), memfd_create("stand-in", 0), size};
       if (ftruncate(shared.fd, (off_t)size)) return INVALID;
       *at = map_shared(shared))
ANSWER(cuMemFree_v2, (uint64_t at), close(shared.fd))
ANSWER(cuIpcGetMemHandle, (struct CUipcMemHandle_st *handle, uint64_t at), memcpy(handle, &shared, sizeof shared))
ANSWER(cuIpcOpenMemHandle_v2, (uint64_t *at, struct CUipcMemHandle_st handle, unsigned flags),
       struct shared theirs;
       memcpy(&theirs, &handle, sizeof theirs);
       *at = map_shared(theirs))
ANSWER(cuIpcCloseMemHandle, (uint64_t at))
ANSWER(cuPointerGetAttributes, (unsigned count, int *which, void **values, uint64_t at),
       const struct range *range = range_of(at);
       if (!range) return INVALID;
       *(unsigned *)values[0] = DRIVER_MEMORY_DEVICE, *(int *)values[1] = opened_device;
       *(uint64_t *)values[2] = range->start, *(size_t *)values[3] = range->size)
ANSWER(cuMemcpyAsync, (uint64_t to, uint64_t from, size_t size, struct CUstream_st *stream),
       enqueue_copy(stream, (struct driver_copy){.to.device = (void *)to, .from.device = (void *)from, .width = size}))
ANSWER(cuMemcpy2DAsync_v2, (const struct driver_copy *copy, struct CUstream_st *stream), enqueue_copy(stream, *copy))
ANSWER(cuModuleLoadDataEx, (struct CUmod_st **module, const void *image, unsigned count, int *options, void **values),
       *module = (void *)&kept)
ANSWER(cuModuleUnload, (struct CUmod_st *module))
ANSWER(cuModuleGetFunction, (struct CUfunc_st **function, struct CUmod_st *module, const char *name),
       struct CUfunc_st found;
       if (!kernel_find(name, &found)) return DRIVER_NOT_FOUND;
       *function = keep(memory_clone(&found, sizeof found)))
ANSWER(cuFuncGetAttribute, (int *value, int which, struct CUfunc_st *function), *value = which == DRIVER_KERNEL_THREADS ? 1024 : 0)
ANSWER(cuFuncSetAttribute, (struct CUfunc_st *function, int which, int value))
ANSWER(cuFuncGetParamInfo, (struct CUfunc_st *function, size_t index, size_t *offset, size_t *size),
       if (index) return INVALID;
       *size = function->argument_size)
REFUSE(cuOccupancyMaxActiveBlocksPerMultiprocessor, (int *count, struct CUfunc_st *function, int threads, size_t shared))
REFUSE(cuOccupancyMaxActiveClusters, (int *count, struct CUfunc_st *function, const struct driver_launch *launch))
REFUSE(cuTensorMapEncodeTiled, (void *map, int type, uint32_t dims, void *data, const uint64_t *extents, const uint64_t *strides,
       const uint32_t *box, const uint32_t *steps, int interleave, int swizzle, int fetch, int fill))
ANSWER(cuLaunchKernel, (struct CUfunc_st *function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
       unsigned shared, struct CUstream_st *stream, void **args, void **extra), enqueue(stream, kernel_of(function, bx, args)))
ANSWER(cuLaunchKernelEx, (const struct driver_launch *launch, struct CUfunc_st *function, void **args, void **extra),
       enqueue(launch->stream, kernel_of(function, launch->block[0], args)))

ANSWER(cuStreamBeginCapture_v2, (struct CUstream_st *stream, int mode),
       operation root = {DRIVER_NODE_EMPTY, .graph = keep(NEW(struct CUgraph_st))};
       root.graph->is_open = true;
       stream->last = make(nothing, &root, NULL);
       stream->last->after[0] = NULL)
ANSWER(cuStreamGetCaptureInfo_v3, (struct CUstream_st *stream, int *state, uint64_t *id, struct CUgraph_st **graph,
       struct CUgraphNode_st *const **ends, const void **edges, size_t *count),
       *graph = capture_of(stream->last), *ends = &stream->last, *count = 1;
       *state = *graph && !(*graph)->is_broken ? DRIVER_CAPTURING : 0)
ANSWER(cuStreamEndCapture, (struct CUstream_st *stream, struct CUgraph_st **graph),
       struct CUgraph_st *made = make(nothing, stream->last, NULL)->graph;
       made->is_open = false;
       keep((void *)made->nodes.at);
       if (made->is_broken) return BROKEN_CAPTURE;
       *graph = made)
ANSWER(cuStreamUpdateCaptureDependencies_v2, (struct CUstream_st *stream, struct CUgraphNode_st **ends, const void *edges, size_t count, unsigned flags),
       stream->last = *ends)
ANSWER(cuGraphAddChildGraphNode, (struct CUgraphNode_st **node, struct CUgraph_st *graph, struct CUgraphNode_st *const *after, size_t count, struct CUgraph_st *child),
       *node = make((operation){NODE_CHILD, .child = child}, *after, NULL))
ANSWER(cuGraphExecChildGraphNodeSetParams, (struct CUgraphExec_st *graph, struct CUgraphNode_st *node, struct CUgraph_st *child),
       if (child->nodes.count != node->child->nodes.count) return INVALID;
       node->child = child)
ANSWER(cuGraphGetNodes, (struct CUgraph_st *graph, struct CUgraphNode_st **nodes, size_t *count),
       *count = graph->nodes.count;
       if (nodes) memcpy((void *)nodes, (void *)graph->nodes.at, *count * sizeof *nodes))
ANSWER(cuGraphNodeGetType, (struct CUgraphNode_st *node, int *type), *type = node->type)
ANSWER(cuGraphMemcpyNodeGetParams, (struct CUgraphNode_st *node, struct driver_copy_3d *copy),
       copy->from.memory = copy->to.memory = DRIVER_MEMORY_UNIFIED;
       copy->from.device = node->copy.from.device, copy->to.device = node->copy.to.device)
REFUSE(cuGraphHostNodeGetParams, (struct CUgraphNode_st *node, struct driver_host_node *call))
REFUSE(cuGraphEventWaitNodeGetEvent, (struct CUgraphNode_st *node, struct CUevent_st **event))
REFUSE(cuGraphEventRecordNodeGetEvent, (struct CUgraphNode_st *node, struct CUevent_st **event))
REFUSE(cuGraphDestroyNode, (struct CUgraphNode_st *node))
REFUSE(cuGraphGetEdges_v2, (struct CUgraph_st *graph, struct CUgraphNode_st **from, struct CUgraphNode_st **to, void *edges, size_t *count))
REFUSE(cuGraphAddDependencies_v2, (struct CUgraph_st *graph, struct CUgraphNode_st *const *from, struct CUgraphNode_st *const *to, const void *edges, size_t count))
REFUSE(cuGraphRemoveDependencies_v2, (struct CUgraph_st *graph, struct CUgraphNode_st *const *from, struct CUgraphNode_st *const *to, const void *edges, size_t count))
REFUSE(cuUserObjectCreate, (struct CUuserObject_st **object, void *data, void (*destroy)(void *), unsigned references, unsigned flags))
REFUSE(cuGraphRetainUserObject, (struct CUgraph_st *graph, struct CUuserObject_st *object, unsigned references, unsigned flags))
ANSWER(cuGraphInstantiateWithFlags, (struct CUgraphExec_st **made, struct CUgraph_st *graph, unsigned long long flags),
       *made = (void *)graph)
ANSWER(cuGraphExecKernelNodeSetParams_v2, (struct CUgraphExec_st *graph, struct CUgraphNode_st *node, const struct driver_kernel_node *how),
       node->argument = kernel_of(how->function, 0, how->args).argument, node->threads = how->block[0])
ANSWER(cuGraphExecDestroy, (struct CUgraphExec_st *graph))
ANSWER(cuGraphDestroy, (struct CUgraph_st *graph))
// clang-format on

/* The first node is the root, and the last follows all that the capture joined. */
static void launch_graph(const struct CUgraph_st *graph, struct CUstream_st *stream) {
    VEC_EACH(each, &graph->nodes) {
        operation *node = *each;
        operation *first = node->after[0] ? node->after[0]->instance : NULL;
        operation *second = node->after[1] ? node->after[1]->instance : NULL;
        bool is_plain = node->type != NODE_CHILD && node->type != NODE_CALL;
        stream->last =
            make(is_plain ? *node : nothing, first || second ? first : stream->last, second);
        if (node->type == NODE_CHILD) launch_graph(node->child, stream);
        if (node->type == NODE_CALL) {
            struct CUstream_st *own = keep(memory_clone(stream, sizeof *stream));
            pthread_mutex_unlock(&lock);
            node->call.function(own, node->call.argument);
            pthread_mutex_lock(&lock);
            stream->last = own->last;
        }
        node->instance = stream->last;
    }
}

/* The stream gets the graph only as a whole, since other threads may query it meanwhile. */
int cuGraphLaunch(struct CUgraphExec_st *executable, struct CUstream_st *stream) {
    LOCKED;
    struct CUstream_st whole = *stream;
    launch_graph((struct CUgraph_st *)executable, &whole);
    *stream = whole;
    return 0;
}
