/* The rendezvous of a group's ranks, which takes three all-gathers. In the first, each rank
 * describes its host and build. In the second, rank 0 publishes the server's address. In the third,
 * each rank reports whether it has connected. So either all ranks join, or all fail with the same
 * error. */
#include "transport/job/group.h"

#include "device/topology.h"
#include "transport/job/build.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/stat.h>
#include <unistd.h>

/* The size of this struct must never change, so that different builds can detect each other. */
struct rank_info {
    int32_t version, rank, rank_count, heartbeat_s;
    struct wire_build library;
    struct host_name host;
    struct digest host_key;
    cpu_set_t cores[MOST_CORES / CPU_SETSIZE];
};

struct step_result {
    struct server_info server_info; /* from rank 0 */
    tsr_status status;
    char problem[512];
};

struct rendezvous {
    const struct job_group *group;
    struct rank_info *all;
    struct client_setup setup;
    bool gather_failed; /* perhaps on this rank alone */
};

static tsr_status gather(struct rendezvous *rendezvous, const void *mine, void *all, size_t size,
                         struct error *error) {
    const struct job_group *group = rendezvous->group;
    int code = group->all_gather(group->context, mine, all, size);
    if (!code) return TSR_OK;
    rendezvous->gather_failed = true;
    return error_set(error, TSR_ERROR_SYSTEM, "the all-gather of rank %d failed, and returned %d",
                     group->rank, code);
}

/* Identifies the host. Different hosts may share a name, and containers share a kernel, so the key
 * also has the network namespace: ranks with equal keys share a loopback interface. */
static struct digest host_key(const struct host_name *host) {
    char boot[64] = "";
    int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    if (fd >= 0 && read(fd, boot, sizeof boot - 1) < 0) *boot = '\0';
    if (fd >= 0) close(fd);
    struct stat network = {0};
    stat("/proc/self/ns/net", &network);
    return digest_add(digest_string(digest_string(DIGEST_EMPTY, host->text), boot), network.st_ino);
}

static void describe_rank(const struct job_group *group, struct rank_info *mine) {
    memset(mine, 0, sizeof *mine);
    mine->version = WIRE_VERSION;
    mine->rank = group->rank;
    mine->rank_count = group->rank_count;
    mine->library = build_of_library();
    gethostname(mine->host.text, sizeof mine->host.text - 1);
    mine->host_key = host_key(&mine->host);
    sched_getaffinity(0, sizeof mine->cores, mine->cores);

    /* A wrong setting is reported after the rendezvous, when one message can serve all ranks. */
    struct settings settings;
    if (!settings_read(&settings, &(struct error){0})) mine->heartbeat_s = settings.heartbeat;
}

static tsr_status compare(const struct rendezvous *rendezvous, struct error *error) {
    const struct rank_info *all = rendezvous->all;
    for (int rank = 0; rank < rendezvous->group->rank_count; rank++) {
        if (all[rank].rank != rank || all[rank].rank_count != rendezvous->group->rank_count)
            return error_set(error, TSR_ERROR_ARGUMENT,
                             "part %d of %d from .all_gather says that it is of rank %d of %d",
                             rank, rendezvous->group->rank_count, all[rank].rank,
                             all[rank].rank_count);
        if (all[rank].version != all->version ||
            memcmp(&all[rank].library, &all->library, sizeof all->library) != 0)
            return error_set(error, TSR_ERROR_SYSTEM,
                             "rank %d on %.64s and rank 0 on %.64s run different builds of Tessera",
                             rank, all[rank].host.text, all->host.text);
    }
    return TSR_OK;
}

/* Each core is divided among the ranks that may run on it. Launchers bind ranks to cores, to
 * sockets or not at all, and the host may have ranks of other groups, whose cores are not known. */
static void share_cores(const struct rendezvous *rendezvous, struct job_info *info) {
    const struct rank_info *mine = &rendezvous->all[info->rank];
    double share = 0;
    for (size_t core = 0; core < MOST_CORES; core++) {
        if (!CPU_ISSET_S(core, sizeof mine->cores, mine->cores)) continue;
        int sharers = 0;
        for (const struct rank_info *other = rendezvous->all;
             other < rendezvous->all + info->rank_count; other++)
            sharers += digest_equal(other->host_key, mine->host_key) &&
                       CPU_ISSET_S(core, sizeof other->cores, other->cores);
        share += 1.0 / sharers;
    }
    int64_t neighbours = max64(info->local_count, launcher_local_count());
    int64_t cores = min64((int64_t)(share + 1e-6), MOST_CORES);
    if (neighbours > info->local_count)
        cores = min64(cores, sysconf(_SC_NPROCESSORS_ONLN) / neighbours);
    int quota = topology_quota("");
    if (quota) cores = min64(cores, quota / neighbours);
    info->oversubscribed = cores < 1;
    info->cores = (int)max64(cores, 1);
}

static void find_places(struct rendezvous *rendezvous) {
    const struct job_group *group = rendezvous->group;
    struct job_info *info = &rendezvous->setup.info;
    *info = (struct job_info){.rank = group->rank, .rank_count = group->rank_count};
    struct digest here = rendezvous->all[group->rank].host_key;
    struct table hosts = {0};
    for (int rank = 0; rank < group->rank_count; rank++) {
        struct digest key = rendezvous->all[rank].host_key;
        if (digest_equal(key, here)) {
            if (!info->local_count++) info->host = (int)hosts.count;
            info->local_rank += rank < group->rank;
        }
        if (!table_find(&hosts, key)) table_insert(&hosts, key, &rendezvous->all[rank]);
    }
    info->host_count = (int)hosts.count;
    table_clear(&hosts, NULL, NULL);
    share_cores(rendezvous, info);
    rendezvous->setup.server_host = rendezvous->all->host;
    rendezvous->setup.heartbeat_s = rendezvous->all->heartbeat_s;
}

static void start_server(struct rendezvous *rendezvous, struct server_info *server_info,
                         struct error *error) {
    struct client_setup *setup = &rendezvous->setup;
    server_info->heartbeat_s = setup->heartbeat_s;
    int listen_fd = tcp_listen(server_info, setup->info.host_count == 1, error);
    if (listen_fd < 0) return;
    int count = setup->info.rank_count;
    struct host_name *hosts = NEW_ARRAY(struct host_name, (size_t)count);
    for (int rank = 0; rank < count; rank++)
        hosts[rank] = rendezvous->all[rank].host;
    setup->server = server_start(listen_fd, server_info, hosts, count, &setup->fd, error);
    free(hosts);
}

/* Gives every rank the server_info of rank 0, and the error of the first rank that has one. */
static tsr_status exchange_results(struct rendezvous *rendezvous, struct server_info *server_info,
                                   struct error *error) {
    const struct job_group *group = rendezvous->group;
    struct step_result mine = {*server_info, error->status, ""};
    if (error->status)
        memcpy(mine.problem, error->text, strnlen(error->text, sizeof mine.problem - 1));
    struct step_result *all = NEW_ARRAY(struct step_result, (size_t)group->rank_count);
    tsr_status status = gather(rendezvous, &mine, all, sizeof mine, error);
    for (int rank = 0; !status && rank < group->rank_count; rank++)
        if (all[rank].status)
            status = error_set(error, all[rank].status, "rank %d on %.64s %.511s", rank,
                               rendezvous->all[rank].host.text, all[rank].problem);
    *server_info = all->server_info;
    free(all);
    return status;
}

static struct job *connect_all(struct rendezvous *rendezvous, struct error *error) {
    struct client_setup *setup = &rendezvous->setup;
    const struct job_info *info = &setup->info;
    struct server_info server_info = {0};
    error->status = TSR_OK;
    setup->fd = -1;
    if (info->rank == 0) start_server(rendezvous, &server_info, error);
    if (!exchange_results(rendezvous, &server_info, error)) {
        if (info->rank) setup->fd = tcp_connect(&server_info, info->rank, !info->host, error);
        if (!exchange_results(rendezvous, &server_info, error)) return client_start(setup);
    }
    if (setup->server) server_stop(setup->server, true);
    if (setup->fd >= 0) close(setup->fd);
    return NULL;
}

struct job *group_join(const struct job_group *group, bool *is_common, struct error *error) {
    *is_common = true;
    if (group->rank_count > GROUP_MAX_RANKS) {
        error_format(error, TSR_ERROR_ARGUMENT, "the job has %d ranks, and the limit is %d",
                     group->rank_count, GROUP_MAX_RANKS);
        return NULL;
    }
    struct rendezvous rendezvous = {.group = group,
                                    .all = NEW_ARRAY(struct rank_info, (size_t)group->rank_count)};
    struct rank_info mine;
    describe_rank(group, &mine);
    bool is_alone = group->rank_count == 1;
    if (is_alone) *rendezvous.all = mine;

    struct job *job = NULL;
    if (is_alone || !(gather(&rendezvous, &mine, rendezvous.all, sizeof mine, error) ||
                      compare(&rendezvous, error))) {
        find_places(&rendezvous);
        job = is_alone ? job_alone(&rendezvous.setup.info) : connect_all(&rendezvous, error);
    }
    /* Ranks that were given wrong numbers may have no rank 0 among them. */
    *is_common = !rendezvous.gather_failed && rendezvous.all->rank == 0;
    free(rendezvous.all);
    if (job && launcher_local_rank() >= 0)
        job->gpu_shift = launcher_local_rank() - job->info.local_rank;
    return job;
}
