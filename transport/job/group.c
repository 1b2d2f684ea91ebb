/* How a group's ranks meet. In three all-gathers they say where they are, rank 0 invites them to
 * the hub, and they say whether they got there. So all join, or all fail with the same error. */
#include "transport/job/group.h"

#include "device/topology.h"
#include "transport/job/build.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/stat.h>
#include <unistd.h>

/* Its size never changes, so that builds can tell that they differ. */
struct introduction {
    int32_t version, rank, rank_count, heartbeat_s;
    struct wire_build library;
    struct host_name host;
    struct digest host_key;
    cpu_set_t cores[MOST_CORES / CPU_SETSIZE];
};

struct news {
    struct invitation invitation; /* from rank 0 */
    tsr_status status;
    char problem[512];
};

struct meeting {
    const struct job_group *group;
    struct introduction *all;
    struct member_setup setup;
    bool gather_failed; /* perhaps on this rank alone */
};

static tsr_status gather(struct meeting *meeting, const void *mine, void *all, size_t size,
                         struct error *error) {
    const struct job_group *group = meeting->group;
    int code = group->all_gather(group->context, mine, all, size);
    if (!code) return TSR_OK;
    meeting->gather_failed = true;
    return error_set(error, TSR_ERROR_SYSTEM, "the all-gather of rank %d failed, and returned %d",
                     group->rank, code);
}

/* Hosts may share a name, and containers a kernel. Ranks of one host share a loopback. */
static struct digest host_key(const struct host_name *host) {
    char boot[64] = "";
    int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    if (fd >= 0 && read(fd, boot, sizeof boot - 1) < 0) *boot = '\0';
    if (fd >= 0) close(fd);
    struct stat network = {0};
    stat("/proc/self/ns/net", &network);
    return digest_add(digest_string(digest_string(DIGEST_EMPTY, host->text), boot), network.st_ino);
}

static void introduce(const struct job_group *group, struct introduction *mine) {
    memset(mine, 0, sizeof *mine);
    mine->version = WIRE_VERSION;
    mine->rank = group->rank;
    mine->rank_count = group->rank_count;
    mine->library = build_of_library();
    gethostname(mine->host.text, sizeof mine->host.text - 1);
    mine->host_key = host_key(&mine->host);
    sched_getaffinity(0, sizeof mine->cores, mine->cores);

    /* A wrong setting is reported later, when that takes only one message. */
    struct settings settings;
    if (!settings_read(&settings, &(struct error){0})) mine->heartbeat_s = settings.heartbeat;
}

static tsr_status compare(const struct meeting *meeting, struct error *error) {
    const struct introduction *all = meeting->all;
    for (int rank = 0; rank < meeting->group->rank_count; rank++) {
        if (all[rank].rank != rank || all[rank].rank_count != meeting->group->rank_count)
            return error_set(error, TSR_ERROR_ARGUMENT,
                             "part %d of %d from .all_gather says that it is of rank %d of %d",
                             rank, meeting->group->rank_count, all[rank].rank,
                             all[rank].rank_count);
        if (all[rank].version != all->version ||
            memcmp(&all[rank].library, &all->library, sizeof all->library) != 0)
            return error_set(error, TSR_ERROR_SYSTEM,
                             "rank %d on %.64s and rank 0 on %.64s run different builds of Tessera",
                             rank, all[rank].host.text, all->host.text);
    }
    return TSR_OK;
}

/* A core counts for less the more ranks may run on it. Launchers bind to cores, to sockets or not
 * at all, and the host may have ranks of other groups, whose cores are not known. */
static void share_cores(const struct meeting *meeting, struct job_info *info) {
    const struct introduction *mine = &meeting->all[info->rank];
    double share = 0;
    for (size_t core = 0; core < MOST_CORES; core++) {
        if (!CPU_ISSET_S(core, sizeof mine->cores, mine->cores)) continue;
        int sharers = 0;
        for (const struct introduction *other = meeting->all;
             other < meeting->all + info->rank_count; other++)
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

static void find_places(struct meeting *meeting) {
    const struct job_group *group = meeting->group;
    struct job_info *info = &meeting->setup.info;
    *info = (struct job_info){.rank = group->rank, .rank_count = group->rank_count};
    struct digest here = meeting->all[group->rank].host_key;
    struct table hosts = {0};
    for (int rank = 0; rank < group->rank_count; rank++) {
        struct digest key = meeting->all[rank].host_key;
        if (digest_equal(key, here)) {
            if (!info->local_count++) info->host = (int)hosts.count;
            info->local_rank += rank < group->rank;
        }
        if (!table_find(&hosts, key)) table_insert(&hosts, key, &meeting->all[rank]);
    }
    info->host_count = (int)hosts.count;
    table_clear(&hosts, NULL, NULL);
    share_cores(meeting, info);
    meeting->setup.hub_host = meeting->all->host;
    meeting->setup.heartbeat_s = meeting->all->heartbeat_s;
}

static void start_hub(struct meeting *meeting, struct invitation *invitation, struct error *error) {
    struct member_setup *setup = &meeting->setup;
    invitation->heartbeat_s = setup->heartbeat_s;
    int door = door_open(invitation, setup->info.host_count == 1, error);
    if (door < 0) return;
    int count = setup->info.rank_count;
    struct host_name *hosts = NEW_ARRAY(struct host_name, (size_t)count);
    for (int rank = 0; rank < count; rank++)
        hosts[rank] = meeting->all[rank].host;
    setup->hub = hub_start(door, invitation, hosts, count, &setup->fd, error);
    free(hosts);
}

/* Gives every rank the invitation of rank 0, and the error of the first rank that has one. */
static tsr_status trade_news(struct meeting *meeting, struct invitation *invitation,
                             struct error *error) {
    const struct job_group *group = meeting->group;
    struct news mine = {*invitation, error->status, ""};
    if (error->status)
        memcpy(mine.problem, error->text, strnlen(error->text, sizeof mine.problem - 1));
    struct news *all = NEW_ARRAY(struct news, (size_t)group->rank_count);
    tsr_status status = gather(meeting, &mine, all, sizeof mine, error);
    for (int rank = 0; !status && rank < group->rank_count; rank++)
        if (all[rank].status)
            status = error_set(error, all[rank].status, "rank %d on %.64s %.511s", rank,
                               meeting->all[rank].host.text, all[rank].problem);
    *invitation = all->invitation;
    free(all);
    return status;
}

static struct job *connect_all(struct meeting *meeting, struct error *error) {
    struct member_setup *setup = &meeting->setup;
    const struct job_info *info = &setup->info;
    struct invitation invitation = {0};
    error->status = TSR_OK;
    setup->fd = -1;
    if (info->rank == 0) start_hub(meeting, &invitation, error);
    if (!trade_news(meeting, &invitation, error)) {
        if (info->rank) setup->fd = door_enter(&invitation, info->rank, !info->host, error);
        if (!trade_news(meeting, &invitation, error)) return member_start(setup);
    }
    if (setup->hub) hub_stop(setup->hub, true);
    if (setup->fd >= 0) close(setup->fd);
    return NULL;
}

struct job *group_join(const struct job_group *group, bool *is_common, struct error *error) {
    *is_common = true;
    if (group->rank_count > GROUP_MOST_RANKS) {
        error_format(error, TSR_ERROR_ARGUMENT, "the job has %d ranks, and the limit is %d",
                     group->rank_count, GROUP_MOST_RANKS);
        return NULL;
    }
    struct meeting meeting = {.group = group,
                              .all = NEW_ARRAY(struct introduction, (size_t)group->rank_count)};
    struct introduction mine;
    introduce(group, &mine);
    bool is_alone = group->rank_count == 1;
    if (is_alone) *meeting.all = mine;

    struct job *job = NULL;
    if (is_alone ||
        !(gather(&meeting, &mine, meeting.all, sizeof mine, error) || compare(&meeting, error))) {
        find_places(&meeting);
        job = is_alone ? job_alone(&meeting.setup.info) : connect_all(&meeting, error);
    }
    /* Ranks that were given wrong numbers may have no rank 0 among them. */
    *is_common = !meeting.gather_failed && meeting.all->rank == 0;
    free(meeting.all);
    if (job && launcher_local_rank() >= 0)
        job->gpu_shift = launcher_local_rank() - job->info.local_rank;
    return job;
}
