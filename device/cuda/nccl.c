/* The CUDA back end's collective library: NCCL, which is loaded at run time.
 *
 * Communicators are blocking, because NCCL starts a thread for each call on a non-blocking one. A
 * blocking call cannot be aborted. That does no harm, since any failure in a job of several ranks
 * ends the process. */
#include "device/cuda/private.h"

#include <stdio.h>
#include <unistd.h>

#include "device/cuda/nccl_abi.h"
#include "device/cuda/nccl_tuner.h"

/* A broken link usually means that a peer has died. The launcher reports that better, so it is
 * given this long to do so. */
enum { LAUNCHER_FIRST_S = 2 };

struct nccl {
    struct ccl base;
    struct nccl_calls calls;
    const char *name;    /* for messages */
    const char *network; /* NULL leaves it to NCCL; NCCL_NET overrides it */
    bool warned_unasked, warned_fell_back;
    pthread_mutex_t lock; /* over the list */
    struct nccl_comm *comms;
    int64_t broken_at; /* when a poll first found an error, or 0 */
};

struct nccl_comm {
    struct ccl_comm base;
    const struct nccl_calls *calls;
    struct nccl_comm *next;
    struct ncclComm *handle;
    struct steering steering;
    int member, size;
    bool failed; /* so it can only be aborted */
};

static tsr_status report(const struct nccl *nccl, int result, const char *what,
                         struct error *error) {
    const struct nccl_calls *calls = &nccl->calls;
    const char *detail = calls->ncclGetLastError(NULL);
    return error_set(error, TSR_ERROR_GPU, "%s's %s failed: %s%s%s", nccl->name, what,
                     calls->ncclGetErrorString(result), detail && *detail ? ": " : "",
                     detail ? detail : "");
}

static tsr_status check(const struct ccl *ccl, int result, const char *what, struct error *error) {
    if (result == NCCL_ABI_REMOTE_ERROR) sleep(LAUNCHER_FIRST_S);
    return result ? report((const struct nccl *)ccl, result, what, error) : TSR_OK;
}

/* NCCL reads most variables once for the whole process, and the environment overrides nccl.conf.
 * The program may use NCCL too. So the network's settings are changed only where ranks share a GPU,
 * which is a setup for tests.
 *
 * Registering a graph's buffers is all that makes a captured call differ from a plain one in what
 * peers see, and it would have them capture together. */
static void set_defaults(const struct ccl_setup *setup) {
    setenv("NCCL_RAS_ENABLE", "0", false); /* or it listens on a port for diagnostics */
    setenv("NCCL_GRAPH_REGISTER", "0", false);
    setenv("NCCL_GRAPH_MIXING_SUPPORT", "1", false); /* the default, but for nccl.conf */
    if (!setup->shared_gpu) return;
    /* NCCL refuses two ranks of one host, or of one NVLink clique, on the same GPU. */
    char host[32];
    snprintf(host, sizeof host, "tessera-rank-%d", setup->rank);
    setenv("NCCL_HOSTID", host, false);
    setenv("NCCL_MNNVL_ENABLE", "0", false);
    if (setup->one_host) setenv("NCCL_SOCKET_IFNAME", "lo", false);
}

static tsr_status load_calls(struct nccl *nccl,
                             tsr_status (*load)(const char *const *, void *, struct error *),
                             struct error *error) {
    static const char *const names[] = {NCCL_CALLS(LIBRARY_NAME) NULL};
    if (load(names, &nccl->calls, error)) {
        error->status = TSR_ERROR_GPU;
        return error_prefix(error, "%s cannot be loaded: ", nccl->name);
    }
    if (nccl->calls.ncclGetVersion(&nccl->base.version) || nccl->base.version < NCCL_ABI_OLDEST)
        return error_set(error, TSR_ERROR_GPU, "%s's version is %d, and %d or later is needed",
                         nccl->name, nccl->base.version, NCCL_ABI_OLDEST);
    return TSR_OK;
}

static bool is_set_to(const char *name, const char *value) {
    const char *given = getenv(name);
    return given && !strcmp(given, value);
}

struct ccl *nccl_open(const char *name,
                      tsr_status (*load)(const char *const *names, void *calls, struct error *),
                      const struct ccl_setup *setup, struct error *error) {
    struct nccl *nccl = NEW(struct nccl);
    nccl->name = name;
    if (load_calls(nccl, load, error)) {
        free(nccl);
        return NULL;
    }
    pthread_mutex_init(&nccl->lock, NULL);
    set_defaults(setup);
    if (setup->shared_gpu && setup->one_host) nccl->network = "Socket";
    nccl->base.ops = &nccl_ops;
    nccl->base.may_be_captured =
        is_set_to("NCCL_GRAPH_REGISTER", "0") && is_set_to("NCCL_GRAPH_MIXING_SUPPORT", "1");
    return &nccl->base;
}

static tsr_status load_nccl(const char *const *names, void *calls, struct error *error) {
    return library_load("libnccl.so.2", names, calls, error);
}

static struct ccl *open_library(const struct ccl_setup *setup, struct error *error) {
    return nccl_open("NCCL", load_nccl, setup, error);
}

static void close_library(struct ccl *ccl) {
    struct nccl *nccl = (struct nccl *)ccl;
    pthread_mutex_destroy(&nccl->lock);
    free(nccl);
}

static tsr_status create_id(struct ccl *ccl, struct ccl_id *id, struct error *error) {
    struct nccl *nccl = (struct nccl *)ccl;
    hold_standard_descriptors();
    return check(ccl, nccl->calls.ncclGetUniqueId(id), "start", error);
}

static void destroy_comm(struct ccl_comm *base) {
    struct nccl_comm *comm = (struct nccl_comm *)base;
    struct nccl *nccl = (struct nccl *)base->ccl;
    pthread_mutex_lock(&nccl->lock);
    struct nccl_comm **link = &nccl->comms;
    while (*link && *link != comm)
        link = &(*link)->next;
    if (*link) *link = comm->next;
    pthread_mutex_unlock(&nccl->lock);

    if (!comm->failed && !comm->calls->ncclCommFinalize(comm->handle))
        comm->calls->ncclCommDestroy(comm->handle);
    else if (comm->handle)
        comm->calls->ncclCommAbort(comm->handle);
    free(comm);
}

static struct ccl_comm *create_comm(struct ccl *ccl, const struct ccl_id *id, int member, int size,
                                    struct error *error) {
    struct nccl *nccl = (struct nccl *)ccl;
    hold_standard_descriptors();
    struct nccl_config config = {
        .size = sizeof config,
        .magic = NCCL_ABI_MAGIC,
        .version = NCCL_ABI_OLDEST,
        .blocking = 1,
        .cluster_size = NCCL_ABI_UNSET,
        .min_blocks = NCCL_ABI_UNSET,
        .max_blocks = NCCL_ABI_UNSET,
        .network = nccl->network,
    };
    struct nccl_comm *comm = NEW(struct nccl_comm);
    *comm =
        (struct nccl_comm){.base.ccl = ccl, .calls = &nccl->calls, .member = member, .size = size};

    tuner_expect(&comm->steering);
    int result = nccl->calls.ncclCommInitRankConfig(&comm->handle, size, *id, member, &config);
    comm->failed = result != 0;
    tuner_expect(NULL);
    if (check(ccl, result, "joining of a group", error)) {
        destroy_comm(&comm->base);
        return NULL;
    }
    pthread_mutex_lock(&nccl->lock);
    comm->next = nccl->comms;
    nccl->comms = comm;
    pthread_mutex_unlock(&nccl->lock);
    return &comm->base;
}

static tsr_status poll_errors(struct ccl *ccl, struct error *error) {
    struct nccl *nccl = (struct nccl *)ccl;
    int result = 0;
    pthread_mutex_lock(&nccl->lock);
    for (const struct nccl_comm *comm = nccl->comms; comm && !result; comm = comm->next)
        if (nccl->calls.ncclCommGetAsyncError(comm->handle, &result) ||
            result == NCCL_ABI_IN_PROGRESS)
            result = 0;
    pthread_mutex_unlock(&nccl->lock);

    if (!result) return TSR_OK;
    if (!nccl->broken_at) nccl->broken_at = clock_ns();
    if (clock_ns() - nccl->broken_at < LAUNCHER_FIRST_S * INT64_C(1000000000)) return TSR_OK;
    return report(nccl, result, "communication", error);
}

/* Ends the group that ncclGroupStart began, even if a call in it failed with `result`. */
static tsr_status end_group(struct nccl_comm *comm, int result, const char *what,
                            struct error *error) {
    int ending = comm->calls->ncclGroupEnd();
    comm->failed |= result || ending;
    return check(comm->base.ccl, result ? result : ending, what, error);
}

static char *part_of(const struct ccl_collective *call, int member) {
    return (char *)call->data + (size_t)call->offsets[member] * tsr_dtype_size(call->dtype);
}

static size_t count_of(const struct ccl_collective *call, int first, int end) {
    return (size_t)(call->offsets[end] - call->offsets[first]);
}

/* A reduce to `root`, or a broadcast from it. */
static int enqueue_rooted(const struct nccl_comm *comm, struct CUstream_st *stream,
                          const struct ccl_collective *call, void *data, size_t count, int root) {
    int type = nccl_abi_types[call->dtype];
    if (!count) return 0;
    const void *source = call->source && root == comm->member ? call->source : data;
    if (call->kind == TSR_BROADCAST || call->kind == TSR_ALL_GATHER)
        return comm->calls->ncclBroadcast(source, data, count, type, root, comm->handle, stream);
    void *result = call->result && root == comm->member ? call->result : data;
    return comm->calls->ncclReduce(data, result, count, type, nccl_abi_ops[call->op], root,
                                   comm->handle, stream);
}

static bool parts_are_equal(const struct nccl_comm *comm, const struct ccl_collective *call) {
    for (int m = 1; m < comm->size; m++)
        if (count_of(call, m, m + 1) != count_of(call, 0, 1)) return false;
    return true;
}

/* A reduce_scatter or an all_gather. NCCL's own take only equal parts. */
static int enqueue_by_parts(const struct nccl_comm *comm, struct CUstream_st *stream,
                            const struct ccl_collective *call) {
    if (!parts_are_equal(comm, call)) {
        int result = 0;
        for (int m = 0; !result && m < comm->size; m++)
            result =
                enqueue_rooted(comm, stream, call, part_of(call, m), count_of(call, m, m + 1), m);
        return result;
    }
    int type = nccl_abi_types[call->dtype];
    size_t count = count_of(call, 0, 1);
    char *all = part_of(call, 0);
    char *own = part_of(call, comm->member);
    if (call->kind == TSR_ALL_GATHER)
        return comm->calls->ncclAllGather(call->source ? call->source : own, all, count, type,
                                          comm->handle, stream);
    return comm->calls->ncclReduceScatter(all, call->result ? call->result : own, count, type,
                                          nccl_abi_ops[call->op], comm->handle, stream);
}

static int enqueue(const struct nccl_comm *comm, struct CUstream_st *stream,
                   const struct ccl_collective *call) {
    size_t count = (size_t)call->offsets[comm->size];
    if (!count) return 0;
    if (call->kind == TSR_ALL_REDUCE)
        return comm->calls->ncclAllReduce(call->data, call->result ? call->result : call->data,
                                          count, nccl_abi_types[call->dtype],
                                          nccl_abi_ops[call->op], comm->handle, stream);
    if (call->kind == TSR_BROADCAST || call->kind == TSR_REDUCE_TO_ONE)
        return enqueue_rooted(comm, stream, call, call->data, count, call->root);
    return enqueue_by_parts(comm, stream, call);
}

/* A communicator's first member prints each of these warnings once. */
static void warn_if_ignored(const struct nccl_comm *comm, tsr_collective kind,
                            tsr_algorithm algorithm) {
    struct nccl *nccl = (struct nccl *)comm->base.ccl;
    const char *wanted = algorithm_name(algorithm);
    if (comm->member || !wanted || algorithm == TSR_ALGORITHM_NCCL) return;
    if (comm->steering.outcome == STEERING_FELL_BACK && !nccl->warned_fell_back) {
        nccl->warned_fell_back = true;
        fprintf(stderr,
                "tessera: NCCL has no %s for this %s of %d ranks, so it falls back to ring\n",
                wanted, collective_name(kind), comm->size);
    } else if (comm->steering.outcome == STEERING_UNASKED && !nccl->warned_unasked) {
        nccl->warned_unasked = true;
        fprintf(stderr,
                "tessera: the mapper chose %s, but NCCL chooses for itself: it is older than 2.24, "
                "NCCL_TUNER_PLUGIN names another tuner, or the plugin nccl/tuner.so is missing\n",
                wanted);
    }
}

static tsr_status collectives(struct ccl_comm *base, struct queue *queue,
                              const struct ccl_collective *calls, size_t count,
                              tsr_algorithm algorithm, struct error *error) {
    struct nccl_comm *comm = (struct nccl_comm *)base;
    struct CUstream_st *stream = queue->native;
    tsr_collective kind = calls->kind;
    const char *name = collective_name(kind);
    if (kind == TSR_ALL_TO_ALL || kind == TSR_SCATTER || kind == TSR_GATHER)
        return error_set(error, TSR_ERROR_ARGUMENT, "%s goes through NCCL only as messages", name);

    comm->steering = (struct steering){algorithm, STEERING_UNASKED};
    int result = comm->calls->ncclGroupStart();
    for (size_t c = 0; !result && c < count; c++)
        result = enqueue(comm, stream, &calls[c]);
    tsr_status status = end_group(comm, result, name, error);
    if (!status && calls->offsets[comm->size]) warn_if_ignored(comm, kind, algorithm);
    return status;
}

static tsr_status exchange(struct ccl_comm *base, struct queue *queue,
                           const struct ccl_message *messages, size_t count, struct error *error) {
    struct nccl_comm *comm = (struct nccl_comm *)base;
    struct CUstream_st *stream = queue->native;
    const struct nccl_calls *calls = comm->calls;
    int bytes = nccl_abi_types[TSR_U8];
    int result = calls->ncclGroupStart();
    for (size_t i = 0; !result && i < count; i++) {
        const struct ccl_message *m = &messages[i];
        if (!m->size) continue;
        result = m->send ? calls->ncclSend(m->data, m->size, bytes, m->peer, comm->handle, stream)
                         : calls->ncclRecv(m->data, m->size, bytes, m->peer, comm->handle, stream);
    }
    return end_group(comm, result, "exchange", error);
}

const struct ccl_ops nccl_ops = {
    .open = open_library,
    .enable_algorithms = tuner_offer,
    .close = close_library,
    .create_id = create_id,
    .create_comm = create_comm,
    .destroy_comm = destroy_comm,
    .poll = poll_errors,
    .collectives = collectives,
    .exchange = exchange,
};
