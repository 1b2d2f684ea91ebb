/* Starting the runtime, waiting for it, and ending it. */
#include "base/openmp.h"
#include "io/checkpoints/checkpoint.h"
#include "runtime/host/host.h"
#include "runtime/launch/launch.h"
#include "runtime/profile/profile.h"
#include "runtime/values.h"

#include <stdio.h>

/* Each cache holds up to twice this many boxes and points. */
enum { PLAN_CACHE_WEIGHT = 1 << 16 };
enum { OVERLAPS_KEPT = 4096 };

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
    if (rt->workers > 1 && !rt->dry && !rt->topology && !(rt->topology = topology_open(error)))
        return error->status;
    struct graph_setup setup = {
        .workers = rt->dry ? 1 : rt->workers,
        .dry = rt->dry,
        .window = rt->settings.window,
        .spin = !job->oversubscribed && rt->workers <= job->cores,
        .topology = rt->topology,
        .peers_are_near =
            rt->network && rt->workers == 1 && job->host_count == 1 && !job->oversubscribed,
        .network = rt->network,
        .gpu = rt->gpu,
        .capture = rt->settings.reuse,
        .counters = &rt->counters,
        .recorder = rt->recorder,
        .describe = profile_describe,
        .on_failure = runtime_fail,
        .run_task = task_node_run,
        .describe_fault = word_kernel_fault,
        .context = rt,
    };
    rt->graph = graph_open(&setup, error);
    return rt->graph ? TSR_OK : error->status;
}

static void connect_parts(tsr_runtime *rt) {
    rt->memory.graph = rt->graph;
    rt->memory.gpu = rt->gpu;
    rt->memory.counters = &rt->counters;
    rt->memory.job = rt->job;
    rt->memory.recorder = rt->recorder;
    rt->memory.rank = rt->rank;
    rt->memory.site = &rt->site;
    rt->is_quick = rt->settings.reuse && !rt->explainer && !rt->drawing && !rt->settings.check;
    rt->singles_are_quick = rt->is_quick && rt->rank_count == 1 && !rt->asks_priority &&
                            !mapper_places(rt->mapper) && !mapper_chooses_variants(rt->mapper);
    rt->routines =
        (struct cache){.limit = PLAN_CACHE_WEIGHT, .drop = routine_drop, .context = rt->graph};
    rt->memory.dry = rt->dry;
    rt->exchange.overlaps = (struct cache){.limit = OVERLAPS_KEPT, .drop = table_free_value};

    rt->exchange.memory = &rt->memory;
    rt->exchange.network = rt->network;
    rt->exchange.mapper = rt->mapper;
    rt->exchange.machine = rt->machine;
    rt->exchange.site = &rt->site;
    rt->exchange.explainer = rt->explainer;
    rt->exchange.counters = &rt->counters;
    rt->exchange.rank = rt->rank;
    rt->exchange.rank_count = rt->rank_count;
    rt->transfer_plans = (struct cache){.limit = PLAN_CACHE_WEIGHT, .drop = transfer_plan_drop};
    rt->homes = (struct cache){.limit = PLAN_CACHE_WEIGHT, .drop = home_drop};
    rt->launch_plans =
        (struct cache){.limit = PLAN_CACHE_WEIGHT, .drop = launch_plan_drop, .context = rt->graph};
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
        if (*texts[t]) *texts[t] = rt->paths[t] = setting_path(*texts[t]);
}

static tsr_status start(tsr_runtime *rt, const tsr_init_desc *desc, struct error *error) {
    hold_standard_descriptors();
    bool is_told = false;
    rt->job = join(desc, &is_told, error);
    if (is_told && !rt->on_error) rt->on_error = keep_quiet;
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
        !(rt->drawing = drawing_open(rt->settings.graph, error)))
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
    rt->asks_priority = mapper_chooses_priorities(rt->mapper);
    if (rt->explains) rt->explainer = explainer_open(rt->machine, rt->rank, rt->mapper, &rt->site);
    if (rt->rank_count > 1 && !rt->dry && start_network(rt, error)) return error->status;
    if (rt->exchange.shares_gpus && ipc_ring_open(&rt->exchange, rt->job, rt->gpu, error))
        return error->status;
    profile_open(rt);
    if (start_graph(rt, error)) return error->status;
    connect_parts(rt);
    call_log_init(rt);
    activity_open(rt);
    return profile_start(rt, error) ?: call_log_start(rt->call_log, error);
}

/* Unwinds as much as has been started. */
static void stop(tsr_runtime *rt) {
    forks_unwatch(rt);
    exhaustion_forget(rt);
    if (rt->graph) {
        job_set_inspector(rt->job, NULL);
        objects_destroy(rt);
        cache_clear(&rt->routines);
        cache_clear(&rt->launch_plans);
        cache_clear(&rt->transfer_plans);
        plan_destroy(&rt->passing_plan);
        cache_clear(&rt->homes);
        graph_stop(rt->graph);
        user_ops_free(&rt->memory);
        agreement_close(&rt->exchange);
        exchange_destroy(&rt->exchange);
        memory_destroy(&rt->memory);
        VEC_FREE(&rt->common_readers);
    }
    ipc_ring_let_go(rt->exchange.ipc_ring);
    if (rt->network) network_close(rt->network);
    ipc_ring_close(rt->exchange.ipc_ring);
    call_log_free(rt->call_log);
    if (rt->graph) graph_free(rt->graph);
    profile_close(rt);
    drawing_close(rt->drawing, &(struct error){0});
    if (rt->topology) topology_close(rt->topology);
    explainer_close(rt->explainer);
    if (rt->mapper) mapper_close(rt->mapper);
    if (rt->ccl) ccl_close(rt->ccl);
    if (rt->gpu) device_close(rt->gpu);
    machine_table_free(rt->machine_table);
    if (rt->job) job_leave(rt->job);
    pthread_mutex_destroy(&rt->failure_lock);
    for (size_t p = 0; p < COUNT_OF(rt->paths); p++)
        free(rt->paths[p]);
    free(rt);
}

/* The one allocation that comes before there is a reserve. */
static tsr_runtime *runtime_new(const tsr_init_desc *given) {
    tsr_runtime *rt = aligned_alloc(CACHE_LINE, round_up(sizeof *rt, CACHE_LINE));
    if (rt) return memset(rt, 0, sizeof *rt);
    struct error error;
    error_format(&error, TSR_ERROR_MEMORY, "cannot allocate %zu bytes for a runtime: out of memory",
                 sizeof *rt);
    if (given && given->header.size > offsetof(tsr_init_desc, user) && given->on_error)
        given->on_error(given->user, error.status, error.text);
    else
        fprintf(stderr, "tessera: %s\n", error.text);
    return NULL;
}

tsr_runtime *(tsr_init)(const tsr_init_desc *given) {
    tsr_runtime *rt = runtime_new(given);
    if (!rt) return NULL;
    pthread_mutex_init(&rt->failure_lock, NULL);
    forks_watch(rt);
    ignored_calls_reset();
    tsr_init_desc desc = {0};
    if (!given || CALL_BEGIN(rt, given, &desc) == TSR_OK) {
        struct error error;
        rt->on_error = desc.on_error;
        rt->user = desc.user;
        exhaustion_heed(rt);
        thread_enlarge_default_stack();
        struct binding *binding = openmp_unbind();
        if (start(rt, &desc, &error)) runtime_fail(rt, &error);
        openmp_rebind(binding);
        if (!tsr_error(rt)) return rt;
    }
    stop(rt);
    return NULL;
}

static void wait_for_job(tsr_runtime *rt) {
    graph_wait_all(rt->graph);
    checkpoint_await(rt, NULL);
    exchange_barrier(&rt->exchange);
}

tsr_status(tsr_wait)(tsr_runtime *rt, tsr_site site) {
    tsr_status status = call_begin(rt, site);
    if (status) return status;
    call_log_call(rt, "tsr_wait", NULL, 0);
    wait_for_job(rt);
    return tsr_error(rt);
}

tsr_status(tsr_finalize)(tsr_runtime *rt, tsr_site site) {
    if (rt && rt->is_inherited) return TSR_OK;
    if (!rt || current_call) return call_refused(rt, site);
    named_end(rt, site);
    rt->site = site;
    hold_standard_descriptors();
    call_log_call(rt, "tsr_finalize", NULL, 0);
    table_clear(&rt->objects.leases, lease_drop, &(tsr_site){0});
    attachments_end(rt, NULL, (tsr_site){0});
    wait_for_job(rt);
    call_log_stop(rt->call_log);

    struct error error;
    if (drawing_close(rt->drawing, &error)) refuse_with(rt, (tsr_site){0}, &error);
    rt->drawing = NULL;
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
    return rt && rt->gpu;
}

bool tsr_is_dry_run(const tsr_runtime *rt) {
    return rt && rt->dry;
}
