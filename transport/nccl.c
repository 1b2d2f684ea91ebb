/* NCCL's communicators and calls.
 *
 * Communicators are blocking, since NCCL starts a thread for each call on the other kind. Such a
 * call cannot be aborted, but need not be: any failure in a job of several ranks ends
 * the process. */
#include "transport/nccl.h"

#include <stdio.h>
#include <unistd.h>

#include "transport/nccl_abi.h"
#include "transport/nccl_tuner.h"

/* A broken link most often means that a peer has died, which the launcher can say better. */
enum { LAUNCHER_FIRST_S = 2 };

struct nccl {
    struct nccl_calls calls;
    int version;
    const char *network; /* NULL leaves it to NCCL; NCCL_NET overrides it */
    bool said_unasked, said_fell_back;
    pthread_mutex_t lock; /* over the list */
    struct nccl_group *groups;
    int64_t broken_at; /* when a poll first found an error, or 0 */
};

struct nccl_group {
    const struct nccl_calls *calls;
    struct nccl *nccl;
    struct nccl_group *next;
    struct ncclComm *comm;
    struct steering steering;
    int member, size;
    bool failed; /* so it can only be aborted */
};

static tsr_status word(const struct nccl_calls *calls, int result, const char *what,
                       struct error *error) {
    const char *detail = calls->ncclGetLastError(NULL);
    return error_set(error, TSR_ERROR_GPU, "NCCL's %s failed: %s%s%s", what,
                     calls->ncclGetErrorString(result), detail && *detail ? ": " : "",
                     detail ? detail : "");
}

static tsr_status check(const struct nccl_calls *calls, int result, const char *what,
                        struct error *error) {
    if (result == NCCL_ABI_REMOTE_ERROR) sleep(LAUNCHER_FIRST_S);
    return result ? word(calls, result, what, error) : TSR_OK;
}

/* NCCL reads most variables once for the whole process, and the environment overrides nccl.conf.
 * The program may use NCCL too, so only a test with a shared GPU is kept from the site's network.
 */
static void set_defaults(const struct nccl_setup *setup) {
    setenv("NCCL_RAS_ENABLE", "0", false); /* or it listens on a port for diagnostics */
    if (!setup->shared_gpu) return;
    /* NCCL refuses two ranks of one host, or of one NVLink clique, on the same GPU. */
    char host[32];
    snprintf(host, sizeof host, "tessera-rank-%d", setup->rank);
    setenv("NCCL_HOSTID", host, false);
    setenv("NCCL_MNNVL_ENABLE", "0", false);
    if (setup->one_host) setenv("NCCL_SOCKET_IFNAME", "lo", false);
}

static tsr_status load(struct nccl *nccl, struct error *error) {
    static const char *const names[] = {NCCL_CALLS(LIBRARY_NAME) NULL};
    if (library_load("libnccl.so.2", names, &nccl->calls, error)) {
        error->status = TSR_ERROR_GPU;
        return error_prefix(error, "NCCL cannot be loaded: ");
    }
    if (nccl->calls.ncclGetVersion(&nccl->version) || nccl->version < NCCL_ABI_OLDEST)
        return error_set(error, TSR_ERROR_GPU, "NCCL's version is %d, and %d or later is needed",
                         nccl->version, NCCL_ABI_OLDEST);
    return TSR_OK;
}

struct nccl *nccl_open(const struct nccl_setup *setup, struct error *error) {
    struct nccl *nccl = NEW(struct nccl);
    if (load(nccl, error)) {
        free(nccl);
        return NULL;
    }
    pthread_mutex_init(&nccl->lock, NULL);
    set_defaults(setup);
    if (setup->shared_gpu && setup->one_host) nccl->network = "Socket";
    return nccl;
}

void nccl_allow_steering(const char *plugin_directory) {
    tuner_offer(plugin_directory);
}

void nccl_close(struct nccl *nccl) {
    if (nccl) pthread_mutex_destroy(&nccl->lock);
    free(nccl);
}

int nccl_version(const struct nccl *nccl) {
    return nccl->version;
}

tsr_status nccl_id_create(struct nccl *nccl, struct nccl_id *id, struct error *error) {
    hold_standard_descriptors();
    return check(&nccl->calls, nccl->calls.ncclGetUniqueId(id), "start", error);
}

struct nccl_group *nccl_group_create(struct nccl *nccl, const struct nccl_id *id, int member,
                                     int size, struct error *error) {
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
    struct nccl_group *group = NEW(struct nccl_group);
    *group =
        (struct nccl_group){.calls = &nccl->calls, .nccl = nccl, .member = member, .size = size};

    tuner_expect(&group->steering);
    int result = nccl->calls.ncclCommInitRankConfig(&group->comm, size, *id, member, &config);
    group->failed = result != 0;
    tuner_expect(NULL);
    if (check(group->calls, result, "joining of a group", error)) {
        nccl_group_destroy(group);
        return NULL;
    }
    pthread_mutex_lock(&nccl->lock);
    group->next = nccl->groups;
    nccl->groups = group;
    pthread_mutex_unlock(&nccl->lock);
    return group;
}

void nccl_group_destroy(struct nccl_group *group) {
    if (!group) return;
    pthread_mutex_lock(&group->nccl->lock);
    struct nccl_group **link = &group->nccl->groups;
    while (*link && *link != group)
        link = &(*link)->next;
    if (*link) *link = group->next;
    pthread_mutex_unlock(&group->nccl->lock);

    if (!group->failed && !group->calls->ncclCommFinalize(group->comm))
        group->calls->ncclCommDestroy(group->comm);
    else if (group->comm)
        group->calls->ncclCommAbort(group->comm);
    free(group);
}

tsr_status nccl_poll(struct nccl *nccl, struct error *error) {
    int result = 0;
    pthread_mutex_lock(&nccl->lock);
    for (const struct nccl_group *group = nccl->groups; group && !result; group = group->next)
        if (nccl->calls.ncclCommGetAsyncError(group->comm, &result) ||
            result == NCCL_ABI_IN_PROGRESS)
            result = 0;
    pthread_mutex_unlock(&nccl->lock);

    if (!result) return TSR_OK;
    if (!nccl->broken_at) nccl->broken_at = clock_ns();
    if (clock_ns() - nccl->broken_at < LAUNCHER_FIRST_S * INT64_C(1000000000)) return TSR_OK;
    return word(&nccl->calls, result, "communication", error);
}

/* Closes a batch that ncclGroupStart opened, even if a call in it failed with `result`. */
static tsr_status end_batch(struct nccl_group *group, int result, const char *what,
                            struct error *error) {
    int ending = group->calls->ncclGroupEnd();
    group->failed |= result || ending;
    return check(group->calls, result ? result : ending, what, error);
}

static char *part_of(const struct nccl_collective *call, int member) {
    return (char *)call->data + (size_t)call->offsets[member] * tsr_dtype_size(call->dtype);
}

static size_t count_of(const struct nccl_collective *call, int first, int end) {
    return (size_t)(call->offsets[end] - call->offsets[first]);
}

/* A reduce to `root`, or a broadcast from it. */
static int enqueue_rooted(const struct nccl_group *group, gpu_stream stream,
                          const struct nccl_collective *call, void *data, size_t count, int root) {
    int type = nccl_abi_types[call->dtype];
    if (!count) return 0;
    const void *source = call->source && root == group->member ? call->source : data;
    if (call->kind == TSR_BROADCAST || call->kind == TSR_ALL_GATHER)
        return group->calls->ncclBroadcast(source, data, count, type, root, group->comm, stream);
    void *result = call->result && root == group->member ? call->result : data;
    return group->calls->ncclReduce(data, result, count, type, nccl_abi_ops[call->op], root,
                                    group->comm, stream);
}

static bool parts_are_equal(const struct nccl_group *group, const struct nccl_collective *call) {
    for (int m = 1; m < group->size; m++)
        if (count_of(call, m, m + 1) != count_of(call, 0, 1)) return false;
    return true;
}

/* A reduce_scatter or an all_gather. NCCL's own take only equal parts. */
static int enqueue_parted(const struct nccl_group *group, gpu_stream stream,
                          const struct nccl_collective *call) {
    if (!parts_are_equal(group, call)) {
        int result = 0;
        for (int m = 0; !result && m < group->size; m++)
            result =
                enqueue_rooted(group, stream, call, part_of(call, m), count_of(call, m, m + 1), m);
        return result;
    }
    int type = nccl_abi_types[call->dtype];
    size_t count = count_of(call, 0, 1);
    char *all = part_of(call, 0);
    char *own = part_of(call, group->member);
    if (call->kind == TSR_ALL_GATHER)
        return group->calls->ncclAllGather(call->source ? call->source : own, all, count, type,
                                           group->comm, stream);
    return group->calls->ncclReduceScatter(all, call->result ? call->result : own, count, type,
                                           nccl_abi_ops[call->op], group->comm, stream);
}

static int enqueue(const struct nccl_group *group, gpu_stream stream,
                   const struct nccl_collective *call) {
    size_t count = (size_t)call->offsets[group->size];
    if (!count) return 0;
    if (call->kind == TSR_ALL_REDUCE)
        return group->calls->ncclAllReduce(call->data, call->result ? call->result : call->data,
                                           count, nccl_abi_types[call->dtype],
                                           nccl_abi_ops[call->op], group->comm, stream);
    if (call->kind == TSR_BROADCAST || call->kind == TSR_REDUCE_TO_ONE)
        return enqueue_rooted(group, stream, call, call->data, count, call->root);
    return enqueue_parted(group, stream, call);
}

/* A group's first member says each of these once. */
static void say_if_unheeded(const struct nccl_group *group, tsr_collective kind,
                            tsr_algorithm algorithm) {
    struct nccl *nccl = group->nccl;
    const char *wanted = algorithm_name(algorithm);
    if (group->member || !wanted || algorithm == TSR_ALGORITHM_NCCL) return;
    if (group->steering.outcome == STEERING_FELL_BACK && !nccl->said_fell_back) {
        nccl->said_fell_back = true;
        fprintf(stderr,
                "tessera: NCCL has no %s for this %s of %d ranks, so it falls back to ring\n",
                wanted, collective_name(kind), group->size);
    } else if (group->steering.outcome == STEERING_UNASKED && !nccl->said_unasked) {
        nccl->said_unasked = true;
        fprintf(stderr,
                "tessera: the mapper chose %s, but NCCL chooses for itself: it is older than 2.24, "
                "NCCL_TUNER_PLUGIN names another tuner, or the plugin nccl/tuner.so is missing\n",
                wanted);
    }
}

tsr_status nccl_collectives(struct nccl_group *group, gpu_stream stream,
                            const struct nccl_collective *calls, size_t count,
                            tsr_algorithm algorithm, struct error *error) {
    tsr_collective kind = calls->kind;
    const char *name = collective_name(kind);
    if (kind == TSR_ALL_TO_ALL || kind == TSR_SCATTER || kind == TSR_GATHER)
        return error_set(error, TSR_ERROR_ARGUMENT, "%s goes through NCCL only as messages", name);

    group->steering = (struct steering){algorithm, STEERING_UNASKED};
    int result = group->calls->ncclGroupStart();
    for (size_t c = 0; !result && c < count; c++)
        result = enqueue(group, stream, &calls[c]);
    tsr_status status = end_batch(group, result, name, error);
    if (!status && calls->offsets[group->size]) say_if_unheeded(group, kind, algorithm);
    return status;
}

tsr_status nccl_exchange(struct nccl_group *group, gpu_stream stream,
                         const struct nccl_message *messages, size_t count, struct error *error) {
    const struct nccl_calls *calls = group->calls;
    int bytes = nccl_abi_types[TSR_U8];
    int result = calls->ncclGroupStart();
    for (size_t i = 0; !result && i < count; i++) {
        const struct nccl_message *m = &messages[i];
        if (!m->size) continue;
        result = m->send ? calls->ncclSend(m->data, m->size, bytes, m->peer, group->comm, stream)
                         : calls->ncclRecv(m->data, m->size, bytes, m->peer, group->comm, stream);
    }
    return end_batch(group, result, "exchange", error);
}
