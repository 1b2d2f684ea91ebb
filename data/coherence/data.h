/* The context of data/: all that this rank keeps about regions' elements, across fields.
 *
 * data/ has six folders, and each uses only those before it:
 *   explain/    the record of transfers that TSR_EXPLAIN prints
 *   instances/  this rank's copies of a field, in host and GPU memory
 *   transfers/  the messages and collectives that carry elements between ranks
 *   ragged/     pieces whose lengths tasks decide
 *   sparse/     pieces that are lists of indices, and how their elements are gathered
 *   coherence/  what an access must fetch, add up or write back
 * None of them knows of tasks, handles or the runtime. */
#pragma once

#include "data/coherence/copies.h"
#include "data/transfers/exchange.h"

struct data {
    int rank_count;
    bool reuse;               /* TSR_REUSE: plans and reduction buffers are kept */
    int64_t least_gpu_budget; /* of all ranks, for choices on which they must agree */
    int64_t spare_bytes;      /* kept in reduction buffers between a loop's iterations */
    struct cache transfer_plans;
    struct cache owner_distributions; /* distributions of the ranks that own fields' elements */
    struct plan passing_plan;         /* a transfer plan that is not worth keeping */
    struct copies_context copies;
    struct memory memory;
    struct exchange exchange;
};

/* A cache of plans holds up to twice this many boxes and points, until it grows to fit a loop. */
enum { PLAN_CACHE_WEIGHT = 1 << 16 };

/* What data/ uses, but does not own. */
struct data_setup {
    int rank, rank_count, workers;
    bool dry, reuse;
    const tsr_site *site; /* where the runtime keeps the line of the current public call */
    const tsr_machine *machine;
    struct counters *counters;
    struct job *job;
    struct graph *graph;
    const struct mapper *mapper;
    /* These may be NULL. */
    struct network *network;
    struct device *gpu;
    struct recorder *recorder;
    struct explainer *explainer;
};

/* The context must start zeroed, except for what the ranks have agreed about their memory. It is
 * closed after the graph has stopped. */
void data_open(struct data *data, const struct data_setup *setup);
void data_close(struct data *data);

/* Drops old copies and frees instances, as a call ends with `memory.needs_consolidation` set. */
void data_end_call(struct data *data);

/* Whether a transfer of which a rank has this many bytes goes between GPUs. It needs room for the
 * data, and for a buffer to send or receive it in. */
static inline bool transfer_fits_on_gpus(const struct data *data, double bytes) {
    return fits_on_gpu(bytes, 2, data->least_gpu_budget);
}

/* Looks in a cache of plans, and counts the hit or miss. With TSR_REUSE off, it first changes
 * the key to a new one, so that the lookup misses. */
static inline void *plan_find(const struct data *data, struct cache *cache, struct digest *key) {
    struct counters *counters = data->memory.counters;
    if (!data->reuse) *key = digest_add(*key, (uint64_t)counters->plan_misses);
    void *plan = cache_find(cache, *key);
    ++*(plan ? &counters->plan_hits : &counters->plan_misses);
    return plan;
}
