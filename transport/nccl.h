/* NCCL, loaded at run time. One thread makes all calls, with the GPU's context current, and in the
 * same order on all ranks. Buffers are device memory, and counts are of elements. */
#pragma once

#include "device/device.h"

struct nccl;
struct nccl_group;

struct nccl_id {
    char bytes[128];
};

struct nccl_setup {
    int rank;
    bool one_host;   /* so ranks that pose as hosts can talk over loopback */
    bool shared_gpu; /* ranks share a GPU, so each must pose as a host of its own */
};

/* Loads the library, and sets defaults for NCCL_* variables that the user has not set, so call it
 * before threads start. It opens no socket. The error says why NCCL cannot be used. */
struct nccl *nccl_open(const struct nccl_setup *setup, struct error *error);
void nccl_close(struct nccl *nccl);

/* Lets collectives name their algorithm. It too sets a variable, so call it before
 * threads start. */
void nccl_allow_steering(const char *plugin_directory);

int nccl_version(const struct nccl *nccl);

/* One member makes the id, on any thread, and passes it to the others. */
tsr_status nccl_id_create(struct nccl *nccl, struct nccl_id *id, struct error *error);

/* Blocks until all `size` members have called it. */
struct nccl_group *nccl_group_create(struct nccl *nccl, const struct nccl_id *id, int member,
                                     int size, struct error *error);
/* All its work must have ended. */
void nccl_group_destroy(struct nccl_group *group);

/* When a link breaks under a call that is already on its stream, the kernel waits for ever, and
 * only this tells. Call it now and then, on any one thread. It does not block. */
tsr_status nccl_poll(struct nccl *nccl, struct error *error);

/* A collective on `data`, which is the members' parts one after another: member m's is
 * from offsets[m] up to offsets[m + 1]. Parts may be uneven or empty.
 *   all_reduce, reduce, broadcast: all of it; only the last offset matters
 *   reduce_scatter: each member's own part gets the result; the rest is left undefined
 *   all_gather: each member gives its own part
 * It works in place, unless a reduction has a `result`, which gets just this member's totals; or
 * one of the others has a `source`, which holds just what this member gives. */
struct nccl_collective {
    tsr_collective kind;
    void *data, *result, *source;
    const int64_t *offsets;
    int root; /* a member */
    tsr_dtype dtype;
    tsr_op op;
};

/* Each returns once its work is on the stream. At the first use of a peer or of an algorithm, that
 * is only after the other members have made their calls. Collectives of one kind that are given
 * together share a kernel. The algorithm is ring, tree or NVLS; with anything else NCCL chooses. */
tsr_status nccl_collectives(struct nccl_group *group, gpu_stream stream,
                            const struct nccl_collective *calls, size_t count,
                            tsr_algorithm algorithm, struct error *error);

struct nccl_message {
    void *data;
    size_t size; /* in bytes */
    int peer;    /* a member */
    bool send;
};

/* Sends and receives that advance together. */
tsr_status nccl_exchange(struct nccl_group *group, gpu_stream stream,
                         const struct nccl_message *messages, size_t count, struct error *error);
