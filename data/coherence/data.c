/* Opens and closes the context of data/. */
#include "data/coherence/data.h"
#include "data/instances/mapped.h"
#include "data/instances/poison.h"

enum { OVERLAPS_KEPT = 4096 };

static void transfer_plan_drop(void *context, void *plan) {
    (void)context;
    plan_destroy(plan);
    free(plan);
}

static void owners_drop(void *context, void *owners) {
    (void)context;
    distribution_release(owners);
    free(owners);
}

void data_open(struct data *data, const struct data_setup *setup) {
    data->rank_count = setup->rank_count;
    data->reuse = setup->reuse;
    data->transfer_plans = (struct cache){.limit = PLAN_CACHE_WEIGHT, .drop = transfer_plan_drop};
    data->owner_distributions = (struct cache){.limit = PLAN_CACHE_WEIGHT, .drop = owners_drop};

    struct memory *memory = &data->memory;
    memory->graph = setup->graph;
    memory->gpu = setup->gpu;
    memory->counters = setup->counters;
    memory->job = setup->job;
    memory->recorder = setup->recorder;
    memory->rank = setup->rank;
    memory->workers = setup->workers;
    memory->site = setup->site;
    memory->dry = setup->dry;
    memory->reclaim.call = 1;
    mapped_open(memory);

    struct exchange *exchange = &data->exchange;
    exchange->overlaps = (struct cache){.limit = OVERLAPS_KEPT, .drop = table_free_value};
    exchange->memory = memory;
    exchange->network = setup->network;
    exchange->mapper = setup->mapper;
    exchange->machine = setup->machine;
    exchange->explainer = setup->explainer;
    exchange->rank_count = setup->rank_count;
}

static void user_ops_free(struct memory *memory) {
    for (int op = FIRST_USER_OP; op <= TSR_LAST_OP_ && memory->user_ops[op]; op++) {
        free(memory->user_ops[op]->name);
        free(memory->user_ops[op]);
    }
}

void data_end_call(struct data *data) {
    if (data->copies.events.count) copies_end_call(data);
    memory_consolidate(&data->memory);
}

void data_close(struct data *data) {
    VEC_FREE(&data->copies.events);
    cache_clear(&data->transfer_plans);
    plan_destroy(&data->passing_plan);
    cache_clear(&data->owner_distributions);
    user_ops_free(&data->memory);
    agreement_close(&data->exchange);
    exchange_destroy(&data->exchange);
    memory_destroy(&data->memory);
    mapped_close(&data->memory);
    poison_close(&data->memory);
}
