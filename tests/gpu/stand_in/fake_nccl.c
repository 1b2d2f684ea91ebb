/* A stand-in for NCCL, between the processes of one host that use the stand-in for the driver.
 *
 * It waits wherever the real one may. Making a communicator blocks until all members have arrived.
 * So does the first collective of each kind and order of size, and the first send to or receive
 * from a peer blocks until that peer has made its call. A call's kernel starts in stream order, and
 * holds up its stream until all its peers have received their data. One thread runs the kernels of
 * all communicators, in the order of their calls. A captured call is made anew by each
 * launch of its graph. The settings are in stand_in.h. */
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

#include "device/cuda/driver.h"
#include "device/cuda/nccl_abi.h"
#include "tests/gpu/stand_in/connections.h"
#include "tests/gpu/stand_in/stand_in.h"

#define DECLARE(result, name, parameters) result name parameters;
NCCL_CALLS(DECLARE)
DRIVER_CALLS(DECLARE)

enum { VERSION = 22809, INVALID_ARGUMENT = 4, INVALID_USAGE = 5 };
enum kind { ALL_REDUCE, REDUCE_SCATTER, REDUCE, ALL_GATHER, BROADCAST, SEND, RECEIVE, KINDS };

struct ncclComm {
    struct connections *connections;
    int member, size;
    uint64_t used[KINDS]; /* a bit for each order of size, or for each peer */
};

struct call {
    enum kind kind;
    const char *from;
    char *to;
    size_t count;
    tsr_dtype dtype;
    tsr_op op;
    int peer;    /* or the root */
    char *parts; /* of a collective: what has come from each member */
};

/* The calls of one group. */
struct kernel {
    struct ncclComm *comm;
    struct CUstream_st *stream;
    VEC(struct call) calls;
    VEC(struct packet) packets;
    struct CUevent_st *start;
    struct kernel *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static struct kernel *oldest, *newest; /* that have not started */
static uint32_t enqueued;
static _Atomic uint32_t ended;

static _Thread_local struct kernel group;
static _Thread_local int depth;
static const char *_Atomic last_error = "";

static int refuse(int result, const char *why) {
    last_error = why;
    return result;
}

/* ---- Arithmetic ---- */

static double load(tsr_dtype dtype, const void *data, size_t i) {
    if (dtype == TSR_F64) return ((const double *)data)[i];
    if (dtype == TSR_F32) return ((const float *)data)[i];
    return (dtype == TSR_F16 ? tsr_f16_to_float : tsr_bf16_to_float)(((const uint16_t *)data)[i]);
}

/* A GPU keeps a NaN's sign and payload only in 64 bits. */
static void store(tsr_dtype dtype, void *data, size_t i, double value) {
    if (dtype == TSR_F64)
        ((double *)data)[i] = value;
    else if (dtype == TSR_F32 && isnan(value))
        ((uint32_t *)data)[i] = INT32_MAX;
    else if (dtype == TSR_F32)
        ((float *)data)[i] = (float)value;
    else if (isnan(value))
        ((uint16_t *)data)[i] = INT16_MAX;
    else
        ((uint16_t *)data)[i] =
            (dtype == TSR_F16 ? tsr_f16_from_float : tsr_bf16_from_float)((float)value);
}

/* NCCL uses CUDA's fmin and fmax. They prefer a number to a NaN, and put -0 below +0. */
static double combine(tsr_op op, double x, double y) {
    if (op == TSR_SUM) return x + y;
    if (op == TSR_PROD) return x * y;
    if (isnan(x) || isnan(y)) return isnan(x) ? y : x;
    bool x_is_less = x < y || (x == y && signbit(x));
    return x_is_less == (op == TSR_MIN) ? x : y;
}

static void fold(const struct call *call, const void *part) {
    tsr_dtype dtype = call->dtype;
    if (dtype > TSR_F64) op_fold(call->op, dtype)(call->to, part, (int64_t)call->count);
    for (size_t i = 0; dtype <= TSR_F64 && i < call->count; i++)
        store(dtype, call->to, i,
              combine(call->op, load(dtype, call->to, i), load(dtype, part, i)));
}

/* ---- Kernels ---- */

static size_t bytes_of(const struct call *call) {
    return call->count * tsr_dtype_size(call->dtype);
}

/* Whether a collective takes data from one member to the other. */
static bool flows(const struct call *call, int from, int to) {
    return call->kind == BROADCAST ? from == call->peer : call->kind != REDUCE || to == call->peer;
}

/* In a collective every member hears from every member, itself included, if only a signature. */
static void add_packets(struct kernel *kernel, struct call *call) {
    const struct ncclComm *comm = kernel->comm;
    size_t size = bytes_of(call);
    if (call->kind >= SEND) {
        bool send = call->kind == SEND;
        VEC_PUSH(
            &kernel->packets,
            (struct packet){call->peer, send, send ? (char *)call->from : call->to, size, size});
        return;
    }
    int64_t terms[] = {call->kind, (int64_t)call->count, call->dtype, call->op, call->peer};
    uint64_t signature = digest_bytes(DIGEST_EMPTY, terms, sizeof terms).a;
    call->parts = memory_zeroed(comm->size, size);
    for (int m = 0; m < comm->size; m++) {
        char *given = (char *)call->from + (call->kind == REDUCE_SCATTER ? m * size : 0);
        VEC_PUSH(&kernel->packets,
                 (struct packet){m, true, given, flows(call, comm->member, m) * size, signature});
        VEC_PUSH(&kernel->packets, (struct packet){m, false, call->parts + m * size,
                                                   flows(call, m, comm->member) * size, signature});
    }
}

/* Like NCCL, this leaves alone a member's own part that is in place, which kernels may be reading.
 */
static void write_part(const struct ncclComm *comm, const struct call *call, int member, char *to) {
    size_t size = bytes_of(call);
    if (member != comm->member || to != call->from) memcpy(to, call->parts + member * size, size);
}

static void write_result(const struct ncclComm *comm, const struct call *call) {
    size_t size = bytes_of(call);
    if (call->kind == ALL_GATHER) {
        for (int m = 0; m < comm->size; m++)
            write_part(comm, call, m, call->to + m * size);
    } else if (call->kind == BROADCAST) {
        write_part(comm, call, call->peer, call->to);
    } else if (call->kind < SEND && flows(call, 0, comm->member)) {
        memcpy(call->to, call->parts, size);
        for (int m = 1; m < comm->size; m++)
            fold(call, call->parts + m * size);
    }
}

static void run(struct kernel *kernel) {
    cuEventSynchronize(kernel->start);
    connections_transfer(kernel->comm->connections, kernel->packets.at, kernel->packets.count);
    VEC_EACH(call, &kernel->calls) {
        write_result(kernel->comm, call);
        free(call->parts);
    }
    VEC_FREE(&kernel->calls);
    VEC_FREE(&kernel->packets);
    free(kernel);
}

static void *run_kernels(void *unused) {
    for (;; ended++) {
        pthread_mutex_lock(&lock);
        while (!oldest)
            pthread_cond_wait(&changed, &lock);
        struct kernel *kernel = oldest;
        oldest = kernel->next;
        pthread_mutex_unlock(&lock);
        run(kernel);
    }
    return NULL;
}

static void enqueue(struct kernel *kernel) {
    cuEventCreate(&kernel->start, 0);
    cuEventRecord(kernel->start, kernel->stream);
    pthread_mutex_lock(&lock);
    pthread_t thread;
    if (!enqueued && (pthread_create(&thread, NULL, run_kernels, NULL) || pthread_detach(thread)))
        abort();
    cuStreamWaitValue32_v2(kernel->stream, (uintptr_t)&ended, ++enqueued, 0);
    *(oldest ? &newest->next : &oldest) = kernel;
    newest = kernel;
    pthread_cond_signal(&changed);
    pthread_mutex_unlock(&lock);
}

/* ---- Calls ---- */

static void connect_at_first_use(struct ncclComm *comm, const struct call *call) {
    int which = call->kind >= SEND ? call->peer : __builtin_clzll(bytes_of(call) | 1) / 4;
    if (comm->used[call->kind] >> which & 1 && !getenv("STAND_IN_NCCL_BLOCKS")) return;
    comm->used[call->kind] |= UINT64_C(1) << which;
    if (call->kind >= SEND)
        connections_await_peer(comm->connections, call->peer, call->kind == SEND);
    for (int m = 0; call->kind < SEND && m < comm->size; m++)
        connections_await_peer(comm->connections, m, true);
}

int ncclGroupStart(void) {
    depth++;
    return 0;
}

/* The calls of one group, as a graph keeps them. */
struct group_calls {
    struct ncclComm *comm;
    size_t count;
    struct call calls[];
};

static void start_group(struct CUstream_st *stream, const void *argument) {
    const struct group_calls *given = argument;
    struct kernel *kernel = NEW(struct kernel);
    *kernel = (struct kernel){given->comm, stream};
    for (size_t c = 0; c < given->count; c++)
        VEC_PUSH(&kernel->calls, given->calls[c]);
    VEC_EACH(call, &kernel->calls)
        add_packets(kernel, call);
    connections_announce(kernel->comm->connections, kernel->packets.at, kernel->packets.count);
    VEC_EACH(call, &kernel->calls)
        connect_at_first_use(kernel->comm, call);
    enqueue(kernel);
}

int ncclGroupEnd(void) {
    if (--depth || !group.calls.count) return 0;
    size_t size = sizeof(struct group_calls) + group.calls.count * sizeof(struct call);
    struct group_calls *calls = memory_zeroed(1, size);
    calls->comm = group.comm;
    calls->count = group.calls.count;
    memcpy(calls->calls, group.calls.at, calls->count * sizeof(struct call));
    VEC_FREE(&group.calls);
    bool is_captured = stand_in_capture_call(group.stream, start_group, calls, size);
    if (!is_captured) start_group(group.stream, calls);
    free(calls);
    if (!is_captured || !strcmp(getenv("NCCL_GRAPH_REGISTER") ?: "1", "0")) return 0;
    fputs("the stand-in for NCCL: registering a graph's buffers would need all members\n", stderr);
    abort();
}

static int add(struct call call, int type, int op, struct ncclComm *comm,
               struct CUstream_st *stream) {
    if (call.peer < 0 || call.peer >= comm->size)
        return refuse(INVALID_ARGUMENT, "there is no such member");
    if (group.calls.count && (group.comm != comm || group.stream != stream))
        return refuse(INVALID_USAGE, "the stand-in takes one communicator and stream in a group");
    for (call.dtype = TSR_F16; nccl_abi_types[call.dtype] != type; call.dtype++)
        if (call.dtype == TSR_U64) return refuse(INVALID_ARGUMENT, "there is no such type");
    for (call.op = TSR_SUM; nccl_abi_ops[call.op] != op; call.op++)
        if (call.op == TSR_MAX) return refuse(INVALID_ARGUMENT, "there is no such operator");
    ncclGroupStart();
    group.comm = comm;
    group.stream = stream;
    VEC_PUSH(&group.calls, call);
    return ncclGroupEnd();
}

struct stand_in_network stand_in_network;
static pthread_once_t settled = PTHREAD_ONCE_INIT;

static void settle_network(void) {
    const char *path = getenv("NCCL_CONF_FILE");
    FILE *file = path ? fopen(path, "re") : NULL;
    for (char name[64], value[64]; file && fscanf(file, " %63[^=]=%63s", name, value) == 2;)
        setenv(name, value, false);
    if (file) fclose(file);
    stand_in_network.interface = getenv("NCCL_SOCKET_IFNAME") ?: "any";
    stand_in_network.has_infiniband = !strcmp(getenv("NCCL_IB_DISABLE") ?: "0", "0");
}

int ncclGetVersion(int *version) {
    const char *text = getenv("STAND_IN_NCCL_VERSION");
    *version = text ? (int)strtol(text, NULL, 10) : VERSION;
    return 0;
}

int ncclGetUniqueId(struct ccl_id *id) {
    pthread_once(&settled, settle_network);
    connections_make_id(id);
    return 0;
}

int ncclCommInitRankConfig(struct ncclComm **comm, int size, struct ccl_id id, int member,
                           struct nccl_config *config) {
    pthread_once(&settled, settle_network);
    const char *network = getenv("NCCL_NET") ?: config->network;
    if (network && !strcmp(network, "IB") && !stand_in_network.has_infiniband)
        return refuse(INVALID_USAGE, "no network could be started");
    *comm = NEW(struct ncclComm);
    **comm = (struct ncclComm){connections_open(&id, member, size), member, size};
    return 0;
}

int ncclCommDestroy(struct ncclComm *comm) {
    connections_close(comm->connections);
    free(comm);
    return 0;
}

const char *ncclGetErrorString(int result) {
    if (result == NCCL_ABI_REMOTE_ERROR)
        return "remote process exited or there was a network error";
    return result == INVALID_ARGUMENT ? "invalid argument" : "invalid usage";
}

// clang-format off
#define ANSWER(name, parameters, ...) int name parameters { return __VA_ARGS__; }

const char *ncclGetLastError(struct ncclComm *comm) { return last_error; }
ANSWER(ncclCommGetAsyncError, (struct ncclComm *comm, int *result), *result = getenv("STAND_IN_NCCL_BROKEN") ? NCCL_ABI_REMOTE_ERROR : 0, 0)
ANSWER(ncclCommFinalize, (struct ncclComm *comm), 0)
ANSWER(ncclCommAbort, (struct ncclComm *comm), ncclCommDestroy(comm))
ANSWER(ncclAllReduce, (const void *from, void *to, size_t count, int type, int op, struct ncclComm *comm, struct CUstream_st *stream),
       add((struct call){ALL_REDUCE, from, to, count}, type, op, comm, stream))
ANSWER(ncclReduceScatter, (const void *from, void *to, size_t count, int type, int op, struct ncclComm *comm, struct CUstream_st *stream),
       add((struct call){REDUCE_SCATTER, from, to, count}, type, op, comm, stream))
ANSWER(ncclReduce, (const void *from, void *to, size_t count, int type, int op, int root, struct ncclComm *comm, struct CUstream_st *stream),
       add((struct call){REDUCE, from, to, count, .peer = root}, type, op, comm, stream))
ANSWER(ncclAllGather, (const void *from, void *to, size_t count, int type, struct ncclComm *comm, struct CUstream_st *stream),
       add((struct call){ALL_GATHER, from, to, count}, type, 0, comm, stream))
ANSWER(ncclBroadcast, (const void *from, void *to, size_t count, int type, int root, struct ncclComm *comm, struct CUstream_st *stream),
       add((struct call){BROADCAST, from, to, count, .peer = root}, type, 0, comm, stream))
ANSWER(ncclSend, (const void *from, size_t count, int type, int peer, struct ncclComm *comm, struct CUstream_st *stream),
       add((struct call){SEND, from, NULL, count, .peer = peer}, type, 0, comm, stream))
ANSWER(ncclRecv, (void *to, size_t count, int type, int peer, struct ncclComm *comm, struct CUstream_st *stream),
       add((struct call){RECEIVE, NULL, to, count, .peer = peer}, type, 0, comm, stream))
// clang-format on
