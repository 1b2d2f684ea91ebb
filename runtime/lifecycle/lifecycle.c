/* Starting the runtime, waiting for it, and ending it. */
#include "runtime/lifecycle/lifecycle.h"
#include "base/openmp.h"
#include "data/instances/poison.h"
#include "runtime/api/host.h"
#include "runtime/api/waits.h"
#include "runtime/launch/dot_graph.h"
#include "runtime/profile/profile.h"
#include "runtime/replay/step.h"
#include "runtime/report/stats.h"
#include "runtime/tuning/tuning.h"

#include <stdio.h>

static tsr_status start_network(tsr_runtime *rt, struct error *error) {
    struct network_listener listener;
    rt->call_log = call_log_create(rt, &listener);
    listener.on_failure = runtime_fail;
    listener.owner = rt;
    rt->network = network_open(rt->job, &listener, error);
    return rt->network ? TSR_OK : error->status;
}

static tsr_status start_graph(tsr_runtime *rt, struct error *error) {
    const struct job_info *job = job_describe(rt->job);
    if (rt->workers > 1 && !rt->dry && !parts_of(rt)->topology &&
        !(parts_of(rt)->topology = topology_open(error)))
        return error->status;
    struct graph_setup setup = {
        .workers = rt->dry ? 1 : rt->workers,
        .dry = rt->dry,
        .window = rt->settings.window,
        .spin = !job->oversubscribed && rt->workers <= job->cores,
        .topology = parts_of(rt)->topology,
        .peers_are_near =
            rt->network && rt->workers == 1 && job->host_count == 1 && !job->oversubscribed,
        .network = rt->network,
        .gpu = rt->gpu,
        .capture = rt->settings.reuse,
        .capture_ccl = rt->data->exchange.captures_ccl,
        .counters = &rt->counters,
        .recorder = rt->recorder,
        .describe = profile_describe,
        .on_failure = runtime_fail,
        .is_interrupted = rt->errors.interrupted ? runtime_is_interrupted : NULL,
        .run_task = task_node_run,
        .describe_fault = describe_kernel_fault,
        .context = rt,
    };
    rt->graph = graph_open(&setup, error);
    return rt->graph ? TSR_OK : error->status;
}

static void open_layers(tsr_runtime *rt) {
    data_open(rt->data, &(struct data_setup){
                            .rank = rt->rank,
                            .workers = rt->workers,
                            .rank_count = rt->rank_count,
                            .dry = rt->dry,
                            .reuse = rt->settings.reuse,
                            .site = &rt->site,
                            .machine = rt->machine,
                            .counters = &rt->counters,
                            .job = rt->job,
                            .graph = rt->graph,
                            .mapper = rt->mapper,
                            .network = rt->network,
                            .gpu = rt->gpu,
                            .recorder = rt->recorder,
                            .explainer = rt->explainer,
                        });
    root_pool_open(rt);
    launches_open(rt);
    fast_paths_open(rt);
}

static void close_layers(tsr_runtime *rt) {
    table_clear(&rt->api->futures, future_drop, NULL);
    table_clear(&rt->api->steps, step_drop, NULL);
    VEC_FREE(&rt->api->attachments);
    tuning_close(rt);
    call_log_forget_all(rt);
    objects_destroy(rt);
    disposal_close(rt);
    fast_paths_close(rt);
    launches_close(rt);
    graph_stop(rt->graph);
    data_close(rt->data);
}

static struct job *join(const tsr_init_desc *desc, bool *is_told, struct error *error) {
    struct job_group group = {desc->rank, desc->rank_count, desc->all_gather, desc->communicator};
    if (!group.rank && !group.rank_count && !group.all_gather && !group.context)
        return job_join(error);
    if (group.rank < 0 || group.rank >= group.rank_count)
        error_format(error, TSR_ERROR_ARGUMENT,
                     "tsr_init has a .rank of %d, which is none of a .rank_count of %d", group.rank,
                     group.rank_count);
    else if (group.rank_count > 1 && !group.all_gather)
        error_format(error, TSR_ERROR_ARGUMENT,
                     "tsr_init has a .rank_count of %d, and so needs an .all_gather",
                     group.rank_count);
    else
        return job_join_group(&group, is_told, error);
    return NULL;
}

static void keep_quiet(void *user, tsr_status status, const char *message) {
    (void)user, (void)status, (void)message;
}

static void resolve_paths(tsr_runtime *rt) {
    const char **texts[] = {&rt->settings.stats, &rt->settings.profile, &rt->settings.graph};
    for (size_t t = 0; t < COUNT_OF(texts); t++)
        if (*texts[t]) *texts[t] = parts_of(rt)->paths[t] = setting_path(*texts[t]);
}

static tsr_status start(tsr_runtime *rt, const tsr_init_desc *desc, struct error *error) {
    hold_standard_descriptors();
    bool is_told = false;
    rt->job = join(desc, &is_told, error);
    if (is_told && !rt->errors.on_error) rt->errors.on_error = keep_quiet;
    if (!rt->job) return error->status;
    const struct job_info *job = job_describe(rt->job);
    rt->rank = job->rank;
    rt->rank_count = job->rank_count;
    rt->dry = job->described != NULL;
    if (rt->rank == 0) settings_warn_of_unknown("tessera");
    if (settings_read(&rt->settings, error)) return error->status;
    resolve_paths(rt);
    if (rt->rank_count > 1) value_want_padding();
    rt->workers = rt->settings.workers ? rt->settings.workers : job->cores;
    if (rt->rank == 0 && stats_check(&rt->settings, error)) return error->status;

    if (rt->rank == 0 && rt->settings.graph &&
        !(rt->launches->dot_graph = dot_graph_open(rt->settings.graph, error)))
        return error->status;

    if (machine_table_take(rt, desc, error)) return error->status;
    if (!(rt->mapper = mapper_open(rt->settings.mapper, rt->settings.mapper_args, desc->mapper,
                                   rt->machine, error)))
        return error->status;
    if (rt->ccl && mapper_chooses_collectives(rt->mapper)) {
        char *plugins = plugin_directory();
        ccl_enable_algorithms(rt->ccl, plugins);
        free(plugins);
    }
    if (rt->explains) rt->explainer = explainer_open(rt->machine, rt->rank, rt->mapper, &rt->site);
    if (rt->rank_count > 1 && !rt->dry && start_network(rt, error)) return error->status;
    if (rt->data->exchange.shares_gpus &&
        ipc_ring_open(&rt->data->exchange, rt->job, rt->gpu, error))
        return error->status;
    profile_open(rt);
    if (start_graph(rt, error)) return error->status;
    open_layers(rt);
    call_log_init(rt);
    activity_open(rt);
    return profile_start(rt, error) ?: call_log_start(rt->call_log, error);
}

/* Unwinds as much as has been started. */
static void stop(tsr_runtime *rt) {
    forks_unwatch(rt);
    exhaustion_unwatch(rt);
    if (rt->graph) {
        job_set_inspector(rt->job, NULL);
        close_layers(rt);
    }
    ipc_ring_unmap_peers(rt->data->exchange.ipc_ring);
    if (rt->network) network_close(rt->network);
    ipc_ring_close(rt->data->exchange.ipc_ring);
    call_log_free(rt->call_log);
    if (rt->graph) graph_free(rt->graph);
    profile_close(rt);
    dot_graph_close(rt->launches->dot_graph, &(struct error){0});
    if (parts_of(rt)->topology) topology_close(parts_of(rt)->topology);
    explainer_close(rt->explainer);
    if (rt->mapper) mapper_close(rt->mapper);
    if (rt->ccl) ccl_close(rt->ccl);
    if (rt->gpu) device_close(rt->gpu);
    machine_table_free(parts_of(rt)->machine_table);
    if (rt->job) job_leave(rt->job);
    pthread_mutex_destroy(&rt->errors.failure_lock);
    for (size_t p = 0; p < COUNT_OF(parts_of(rt)->paths); p++)
        free(parts_of(rt)->paths[p]);
    free(rt);
}

/* This is the only allocation made before the memory reserve exists, so it handles its own
 * failure. */
static tsr_runtime *runtime_new(const tsr_init_desc *given) {
    struct runtime_parts *parts = aligned_alloc(CACHE_LINE, sizeof *parts);
    if (parts) {
        tsr_runtime *rt = memset(parts, 0, sizeof *parts);
        rt->data = &parts->data;
        rt->objects = &parts->objects;
        rt->launches = &parts->launches;
        rt->replay = &parts->replay;
        rt->api = &parts->api;
        return rt;
    }
    struct error error;
    error_format(&error, TSR_ERROR_MEMORY, "cannot allocate %zu bytes for a runtime: out of memory",
                 sizeof *parts);
    if (given && given->header.size > offsetof(tsr_init_desc, user) && given->on_error)
        given->on_error(given->user, error.status, error.text);
    else
        fprintf(stderr, "tessera: %s\n", error.text);
    return NULL;
}

tsr_runtime *(tsr_init)(const tsr_init_desc *given) {
    tsr_runtime *rt = runtime_new(given);
    if (!rt) return NULL;
    pthread_mutex_init(&rt->errors.failure_lock, NULL);
    forks_watch(rt);
    ignored_calls_reset();
    tsr_init_desc desc = {0};
    if (!given || API_BEGIN(rt, given, &desc) == TSR_OK) {
        struct error error;
        rt->errors.on_error = desc.on_error;
        rt->errors.interrupted = desc.interrupted;
        rt->errors.user = desc.user;
        exhaustion_watch(rt);
        thread_enlarge_default_stack();
        struct binding *binding = openmp_unbind();
        openmp_find_defaults();
        if (start(rt, &desc, &error)) runtime_fail(rt, &error);
        openmp_rebind(binding);
        if (!tsr_error(rt) && desc.isolate_failures && rt->rank_count == 1 && !rt->dry)
            poison_enable(&rt->data->memory);
        if (!tsr_error(rt)) return rt;
    }
    stop(rt);
    return NULL;
}

tsr_status(tsr_wait)(tsr_runtime *rt, tsr_site site) {
    return api_begin(rt, site) ?: client_await_all(rt) ?: client_wait(rt, site) ?: refuse_if_unreported(rt);
}

tsr_status(tsr_finalize)(tsr_runtime *rt, tsr_site site) {
    if (rt && rt->errors.is_inherited) return TSR_OK;
    if (!rt || current_call) return api_refused(rt, site);
    collectives_flush_or_drop(rt, site);
    rt->site = site;
    if (client_await_all(rt) == TSR_ERROR_INTERRUPTED) return TSR_ERROR_INTERRUPTED;
    libraries_end(rt);
    rt->site = site;
    hold_standard_descriptors();
    call_log_call(rt, "tsr_finalize", NULL, 0);
    disposal_stop(rt);
    table_clear(&rt->api->leases, lease_drop, &(tsr_site){0});
    attachments_end(rt, NULL, (tsr_site){0});
    wait_for_job(rt);
    call_log_stop(rt->call_log);
    refuse_if_unreported(rt);
    modules_stop(rt);

    struct error error;
    if (dot_graph_close(rt->launches->dot_graph, &error)) refuse_with(rt, (tsr_site){0}, &error);
    rt->launches->dot_graph = NULL;
    if (profile_finish(rt, &error)) refuse_with(rt, (tsr_site){0}, &error);
    if (stats_finish(rt, &error)) refuse_with(rt, (tsr_site){0}, &error);
    tsr_status status = tsr_error(rt);
    stop(rt);
    ignored_calls_reset();
    return status;
}

int tsr_rank(const tsr_runtime *rt) {
    return rt ? rt->rank : 0;
}

int tsr_rank_count(const tsr_runtime *rt) {
    return rt ? rt->rank_count : 1;
}

int tsr_worker_count(const tsr_runtime *rt) {
    return rt ? rt->workers : 1;
}

bool tsr_has_gpu(const tsr_runtime *rt) {
    return tsr_gpu_arch(rt) && !rt->dry;
}

int tsr_gpu_arch(const tsr_runtime *rt) {
    return rt ? rt->machine->ranks[rt->rank]->gpu_arch : 0;
}

const tsr_gpu_info *tsr_gpu(const tsr_runtime *rt) {
    return rt ? rt->machine->ranks[rt->rank]->gpu : NULL;
}

bool tsr_is_dry_run(const tsr_runtime *rt) {
    return rt && rt->dry;
}
