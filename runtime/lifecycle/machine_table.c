/* The table of every rank's hardware, agreed at start-up. Routes follow from it, so all ranks
 * choose the same ones. */
#include "runtime/lifecycle/lifecycle.h"

#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

/* ---- The build and the settings that all ranks must share ---- */

struct shared_settings {
    /* These two stay first in every version, so that ranks of different versions can name each
     * other. */
    char host[64], version[32];
    char mapper[128];       /* as much as fits */
    struct short_text site; /* of tsr_init */
    struct digest mapper_key;
    int reproducible, check;
};

static void describe_mapper(const struct settings *settings, const tsr_mapper *given, char *text,
                            size_t size) {
    bool is_named = given && given->size >= offsetof(tsr_mapper, place) && given->name;
    const char *args = settings->mapper_args;
    if (settings->mapper)
        snprintf(text, size, "TSR_MAPPER=%s", settings->mapper);
    else if (given)
        snprintf(text, size, "tsr_init's mapper \"%s\"", is_named ? given->name : "");
    else
        snprintf(text, size, "the default");
    size_t used = strlen(text);
    if (args) snprintf(text + used, size - used, " with TSR_MAPPER_ARGS=%s", args);
}

/* Fills in a zeroed struct with this rank's settings. */
static void shared_settings_fill(struct shared_settings *shared_settings,
                                 const struct settings *settings, const tsr_init_desc *desc) {
    gethostname(shared_settings->host, sizeof shared_settings->host - 1);
    snprintf(shared_settings->version, sizeof shared_settings->version, "%s", TESSERA_VERSION);
    shared_settings->site = site_text(desc->header.site);
    describe_mapper(settings, desc->mapper, shared_settings->mapper,
                    sizeof shared_settings->mapper);
    struct digest key = digest_string(DIGEST_EMPTY, shared_settings->mapper);
    shared_settings->mapper_key =
        digest_string(digest_string(key, settings->mapper), settings->mapper_args);
    shared_settings->reproducible = settings->reproducible;
    shared_settings->check = settings->check;
}

struct pair {
    const struct shared_settings *first, *other;
    int rank;
};

static tsr_status differ(const struct pair *pair, tsr_status status, const char *what,
                         const char *first, const char *other, struct error *error) {
    return error_set(error, status,
                     "%s differs between ranks: rank 0 on %s has %s, but rank %d on %s has %s",
                     what, pair->first->host, first, pair->rank, pair->other->host, other);
}

static tsr_status compare_flag(const struct pair *pair, const char *name, int first, int other,
                               struct error *error) {
    if (first == other) return TSR_OK;
    return differ(pair, TSR_ERROR_ARGUMENT, name, first ? "1" : "0", other ? "1" : "0", error);
}

/* Each part starts with a rank's shared settings. Every rank gets the same error. */
static tsr_status shared_settings_compare(const struct job_part *parts, int count,
                                          struct error *error) {
    const struct shared_settings *first = parts[0].data;
    for (int rank = 1; rank < count; rank++) {
        const struct shared_settings *other = parts[rank].data;
        struct pair pair = {first, other, rank};
        if (parts[rank].size != parts[0].size || strcmp(first->version, other->version) != 0)
            return differ(&pair, TSR_ERROR_SYSTEM, "the build of Tessera", first->version,
                          strcmp(first->version, other->version) ? other->version : "another",
                          error);
        if (!digest_equal(first->mapper_key, other->mapper_key))
            return error_set(
                error, TSR_ERROR_MAPPER,
                "the mapper differs between ranks: rank 0 on %s calls tsr_init%s and has %s, "
                "but rank %d on %s calls tsr_init%s and has %s",
                first->host, first->site.text, first->mapper, rank, other->host, other->site.text,
                other->mapper);
        if (compare_flag(&pair, "TSR_REPRODUCIBLE", first->reproducible, other->reproducible,
                         error) ||
            compare_flag(&pair, "TSR_CHECK", first->check, other->check, error))
            return error->status;
    }
    return TSR_OK;
}

/* ---- The table ---- */

struct machine_table {
    tsr_machine machine;
    tsr_rank_info *ranks;
    tsr_gpu_info *gpus;
    const tsr_rank_info **pointers;
};

struct entry {
    struct shared_settings shared_settings;
    int host, workers, numa_node;
    tsr_gpu_info gpu; /* zeros if it has none */
    double link_speed;
    int64_t gpu_memory, gpu_free, gpu_cap, copy_budget;
    unsigned char uuid[16], fabric[20];
    bool has_ccl, captures_ccl, shares_gpus, may_map, reports, explains, profiles;
};

/* `why` gets the reason if this rank has no GPU, or has one but no NCCL. */
static void open_gpu(tsr_runtime *rt, bool adopts, struct entry *mine, struct error *why,
                     struct error *error) {
    const struct job_info *job = job_describe(rt->job);
    if (rt->settings.gpu == GPU_OFF) {
        error_format(why, TSR_OK, "TSR_GPU is off");
        return;
    }
    rt->gpu =
        device_open_gpu(&rt->settings, adopts ? DEVICE_CURRENT : job_gpu_number(rt->job), why);
    if (!rt->gpu) {
        if (adopts)
            error_format(error, TSR_ERROR_GPU, "rank %d has no GPU to adopt: %s", rt->rank,
                         why->text);
        else if (rt->settings.gpu >= GPU_ON)
            error_format(error, TSR_ERROR_GPU, "TSR_GPU is %s, but rank %d has no GPU: %s",
                         gpu_mode_name(rt->settings.gpu), rt->rank, why->text);
        return;
    }
    const struct device_info *gpu = &rt->gpu->info;
    mine->gpu = gpu->limits;
    mine->link_speed = gpu->link_speed;
    mine->gpu_memory = (int64_t)gpu->memory;
    memcpy(mine->uuid, gpu->uuid, sizeof mine->uuid);
    memcpy(mine->fabric, gpu->fabric, sizeof mine->fabric);

    size_t free_bytes = 0;
    if (device_free_memory(rt->gpu, &free_bytes, error)) return;
    mine->gpu_free = (int64_t)free_bytes;
    mine->gpu_cap = rt->settings.gpu_memory;

    if (!rt->gpu->backend->ccl) {
        error_format(why, TSR_OK, "its GPU is driven by %s", rt->gpu->backend->name);
        return;
    }
    mine->shares_gpus = rt->settings.nccl == NCCL_SHARED;
    mine->may_map = rt->settings.nccl != NCCL_OFF;
    if (!mine->may_map) error_format(why, TSR_OK, "TSR_NCCL is off");
    if (rt->rank_count == 1 || !mine->may_map) return;
    rt->ccl = ccl_open(rt->gpu->backend,
                       &(struct ccl_setup){rt->rank, job->host_count == 1, mine->shares_gpus}, why);
    mine->has_ccl = rt->ccl != NULL;
    mine->captures_ccl = rt->ccl && rt->ccl->may_be_captured && rt->settings.reuse &&
                         rt->gpu->backend->command_graphs;
    if (!rt->ccl && mine->shares_gpus)
        error_format(error, TSR_ERROR_GPU, "TSR_NCCL is shared, but rank %d has no NCCL: %s",
                     rt->rank, why->text);
}

/* Numbers keys in the order in which they first come. */
static int number_of(struct table *numbers, struct digest key) {
    int *number = table_find(numbers, key);
    if (number) return *number;
    number = NEW(int);
    *number = (int)numbers->count;
    table_insert(numbers, key, number);
    return *number;
}

static struct digest gpu_key(const struct entry *entry) {
    return digest_bytes(DIGEST_EMPTY, entry->uuid, sizeof entry->uuid);
}

/* Without a fabric, the GPUs of one host count as a clique. */
static struct digest clique_key(const struct entry *entry) {
    static const unsigned char none[sizeof entry->fabric];
    if (memcmp(entry->fabric, none, sizeof none) != 0)
        return digest_bytes(DIGEST_EMPTY, entry->fabric, sizeof entry->fabric);
    return digest_add(DIGEST_EMPTY, (uint64_t)entry->host);
}

/* Sets each rank's GPU budget. Ranks that share a GPU divide the memory that was free when the
 * last of them had started. A tenth is left for scratch memory and libraries. A budget that the
 * user sets is limited only by the GPU's size. */
static void share_out_memory(tsr_runtime *rt, const struct job_part *parts, const int *gpu_of) {
    struct {
        int64_t free, ranks;
    } *gpus = memory_zeroed((size_t)rt->rank_count, sizeof *gpus);
    for (int rank = 0; rank < rt->rank_count; rank++) {
        __auto_type gpu = &gpus[gpu_of[rank]];
        int64_t seen = ((const struct entry *)parts[rank].data)->gpu_free;
        gpu->free = gpu->ranks++ ? min64(gpu->free, seen) : seen;
    }
    rt->data->least_gpu_budget = rt->data->copies.budget = INT64_MAX;
    for (int rank = 0; rank < rt->rank_count; rank++) {
        const struct entry *entry = parts[rank].data;
        int64_t budget = gpus[gpu_of[rank]].free / gpus[gpu_of[rank]].ranks / 10 * 9;
        if (entry->gpu_cap) budget = min64(entry->gpu_cap, entry->gpu_memory);
        if (rank == rt->rank) rt->data->memory.gpu_budget = budget;
        rt->data->least_gpu_budget = min64(rt->data->least_gpu_budget, budget);
        rt->data->copies.budget = min64(rt->data->copies.budget, entry->copy_budget);
    }
    free(gpus);
}

static void tabulate(tsr_runtime *rt, const struct job_part *parts) {
    struct machine_table *machine_table = parts_of(rt)->machine_table = NEW(struct machine_table);
    machine_table->ranks = NEW_ARRAY(tsr_rank_info, (size_t)rt->rank_count);
    machine_table->gpus = NEW_ARRAY(tsr_gpu_info, (size_t)rt->rank_count);
    machine_table->pointers = NEW_ARRAY(const tsr_rank_info *, (size_t)rt->rank_count);
    struct table cliques = {0};
    struct table gpus = {0};
    int *gpu_of = NEW_ARRAY(int, (size_t)rt->rank_count);
    double link_speed = 0; /* the least that any rank knows of */
    bool all_have_ccl = true;
    bool all_may_share = true;
    bool all_may_map = true;
    rt->gpu_processor = ((const struct entry *)parts[0].data)->gpu.processor;
    rt->least_arch = INT32_MAX;
    rt->data->exchange.captures_ccl = true;

    for (int rank = 0; rank < rt->rank_count; rank++) {
        const struct entry *entry = parts[rank].data;
        int clique = number_of(&cliques, clique_key(entry));
        machine_table->gpus[rank] = entry->gpu;
        machine_table->ranks[rank] = (tsr_rank_info){
            .host = entry->host,
            .clique = clique,
            .gpu_arch = entry->gpu.processor == TSR_PROCESSOR_CUDA ? entry->gpu.arch : 0,
            .workers = entry->workers,
            .numa_node = entry->numa_node,
            .gpu_memory = entry->gpu_memory,
            .gpu = entry->gpu.arch ? &machine_table->gpus[rank] : NULL};
        machine_table->pointers[rank] = &machine_table->ranks[rank];
        gpu_of[rank] = number_of(&gpus, gpu_key(entry));
        all_have_ccl &= entry->has_ccl;
        rt->data->exchange.captures_ccl &= entry->captures_ccl;
        all_may_share &= entry->shares_gpus;
        all_may_map &= entry->may_map;
        rt->least_arch = (int)min64(rt->least_arch, entry->gpu.arch);
        if (entry->link_speed > 0 && (link_speed == 0 || entry->link_speed < link_speed))
            link_speed = entry->link_speed;
        if (entry->gpu.processor != rt->gpu_processor) rt->gpu_processor = 0;
    }
    if (!rt->gpu_processor) rt->least_arch = 0;
    const struct job_info *job = job_describe(rt->job);
    struct links links =
        job->described ? job->described->links : links_nominal(rt->gpu_processor, rt->least_arch);
    if (link_speed > 0) links.nvlink.bytes_per_second = link_speed;
    machine_table->machine =
        (tsr_machine){rt->rank_count, job->host_count, (int)cliques.count, machine_table->pointers,
                      links.memory,   links.nvlink,    links.network};
    rt->machine = &machine_table->machine;
    rt->reports = ((const struct entry *)parts[0].data)->reports;
    rt->explains = ((const struct entry *)parts[0].data)->explains;
    rt->profiles = ((const struct entry *)parts[0].data)->profiles;
    rt->data->exchange.between_gpus = rt->gpu_processor && all_have_ccl &&
                                      (all_may_share || gpus.count == (size_t)rt->rank_count);
    if (rt->data->exchange.between_gpus) rt->data->exchange.ccl = rt->ccl;
    rt->data->exchange.shares_gpus =
        !rt->data->exchange.between_gpus && all_may_map && gpus.count < (size_t)rt->rank_count;
    share_out_memory(rt, parts, gpu_of);
    free(gpu_of);
    table_clear(&cliques, table_free_value, NULL);
    table_clear(&gpus, table_free_value, NULL);
}

/* If the job runs without NCCL, the first rank that causes this prints why. Nothing is printed
 * if no rank would have used NCCL, or if CUDA IPC connects all ranks. */
static void say_why_not_ccl(const tsr_runtime *rt, const struct job_part *parts, const char *why) {
    struct table gpus = {0};
    bool is_wanted = false;
    int lacking = -1;
    int sharing = -1;
    for (int rank = rt->rank_count - 1; rank >= 0; rank--) {
        const struct entry *entry = parts[rank].data;
        size_t known = gpus.count;
        if ((size_t)number_of(&gpus, gpu_key(entry)) < known) sharing = rank;
        if (!entry->has_ccl) lacking = rank;
        is_wanted |= entry->may_map;
    }
    bool all_use_ipc = gpus.count == 1 && rt->data->exchange.shares_gpus;
    table_clear(&gpus, table_free_value, NULL);
    if (!is_wanted || all_use_ipc || rt->rank != (lacking >= 0 ? lacking : max64(sharing, 0)))
        return;

    const char *cause = !rt->gpu       ? "has no GPU: "
                        : !rt->ccl     ? "cannot use it: "
                        : sharing >= 0 ? "shares its GPU with another rank"
                                       : "has another kind of GPU than some rank";
    fprintf(stderr, "tessera: the whole job runs without %s, since rank %d on %s %s%s\n",
            rt->gpu && rt->gpu->backend->processor == TSR_PROCESSOR_HIP ? "RCCL" : "NCCL", rt->rank,
            ((const struct entry *)parts[rt->rank].data)->shared_settings.host, cause,
            rt->ccl ? "" : why);
}

/* Fills in what `rank` would have found in a dry run, assuming that it has this rank's settings. */
static void simulate_entry(const tsr_runtime *rt, int rank, struct entry *entry) {
    const struct settings *settings = &rt->settings;
    struct rank_position position =
        described_position(job_describe(rt->job)->described, rank, rt->rank_count);
    entry->host = position.host;
    entry->workers = settings->workers ? settings->workers : position.cores;
    entry->numa_node = position.numa_node;
    if (!position.kind->gpus || settings->gpu == GPU_OFF) return;

    gpu_info_complete(&entry->gpu, position.kind->gpu_processor, position.kind->gpu_arch);
    entry->gpu_memory = entry->gpu_free = position.kind->gpu_memory;
    entry->gpu_cap = settings->gpu_memory;
    memcpy(entry->uuid, (int[]){position.host + 1, position.local_rank % position.kind->gpus},
           2 * sizeof(int));
    memcpy(entry->fabric, &(int){position.clique + 1}, sizeof(int));
    entry->has_ccl = settings->nccl != NCCL_OFF && entry->gpu.processor != TSR_PROCESSOR_OPENCL;
    entry->shares_gpus = settings->nccl == NCCL_SHARED;
}

static void take_simulated(tsr_runtime *rt, const struct entry *common) {
    struct entry *entries = NEW_ARRAY(struct entry, (size_t)rt->rank_count);
    struct job_part *parts = NEW_ARRAY(struct job_part, (size_t)rt->rank_count);
    for (int rank = 0; rank < rt->rank_count; rank++) {
        entries[rank] = *common;
        simulate_entry(rt, rank, &entries[rank]);
        parts[rank] = (struct job_part){&entries[rank], sizeof *entries};
    }
    tabulate(rt, parts);
    free(parts);
    free(entries);
}

/* A dry run, or a host that does not say how much memory it has, sets no limit. */
static int64_t copy_budget(const tsr_runtime *rt) {
    if (rt->settings.copy_memory) return rt->settings.copy_memory;
    if (rt->dry || rt->rank_count == 1) return INT64_MAX / 2;
    int64_t share = (topology_spare_memory("") ?: INT64_MAX) / job_describe(rt->job)->local_count;
    struct rlimit limit;
    if (!getrlimit(RLIMIT_AS, &limit) && limit.rlim_cur < (rlim_t)share)
        share = (int64_t)limit.rlim_cur;
    return share / 2;
}

tsr_status machine_table_take(tsr_runtime *rt, const tsr_init_desc *desc, struct error *error) {
    struct entry mine;
    memset(&mine, 0, sizeof mine);
    mine.host = job_describe(rt->job)->host;
    mine.workers = rt->workers;
    mine.copy_budget = copy_budget(rt);
    mine.reports = rt->settings.stats != NULL;
    mine.profiles = rt->settings.profile != NULL;
    mine.explains = rt->settings.explain;
    shared_settings_fill(&mine.shared_settings, &rt->settings, desc);
    if (rt->dry) {
        take_simulated(rt, &mine);
        return TSR_OK;
    }
    mine.numa_node = topology_own_node();
    error->status = TSR_OK;
    struct error why = {0};
    open_gpu(rt, desc->adopt_gpu, &mine, &why, error);
    if (error->status) return error->status;

    struct job_part *parts = job_all_gather(rt->job, &mine, sizeof mine, error);
    if (parts && !shared_settings_compare(parts, rt->rank_count, error)) {
        tabulate(rt, parts);
        if (rt->rank_count > 1 && !rt->data->exchange.between_gpus)
            say_why_not_ccl(rt, parts, why.text);
    }
    free(parts);
    return error->status;
}

void machine_table_free(struct machine_table *machine_table) {
    if (!machine_table) return;
    free(machine_table->ranks);
    free(machine_table->gpus);
    free((void *)machine_table->pointers);
    free(machine_table);
}
