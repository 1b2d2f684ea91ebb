/* Opening and closing the network. The ranks learn which of them share memory, and start UCX only
 * if some do not. */
#include "transport/messages/private.h"

#include <errno.h>
#include <sys/random.h>
#include <unistd.h>

/* What the ranks tell each other first. */
struct rank_info {
    uint64_t key; /* rank 0's becomes the job's */
    struct locality locality;
};

/* Makes a link to each rank that shares memory with this one. */
static tsr_status find_links(struct network *network, struct shm_rights rights,
                             bool *all_by_loopback, struct error *error) {
    const struct job_info *job = job_describe(network->job);
    struct rank_info mine = {0};
    if (job->rank == 0 && getrandom(&mine.key, sizeof mine.key, 0) != sizeof mine.key)
        return error_set(error, TSR_ERROR_SYSTEM, "cannot make a random key for the job: %s",
                         strerror(errno));
    locality_describe(&mine.locality);
    shm_create(&network->shm, rights, &mine.locality);
    struct job_part *parts = job_all_gather(network->job, &mine, sizeof mine, error);
    if (!parts) return error->status;

    *all_by_loopback = job->host_count == 1;
    for (int rank = 0; rank < job->rank_count; rank++) {
        const struct rank_info *theirs = parts[rank].data;
        if (rank == 0) network->key = theirs->key;
        *all_by_loopback &= locality_shares_loopback(&mine.locality, &theirs->locality);
        if (rank == job->rank) network->shm.index = (int)network->shm.links.count;
        if (locality_shares_memory(&mine.locality, &theirs->locality))
            shm_add_link(&network->shm, rank, &theirs->locality);
    }
    free(parts);
    VEC_EACH(link, &network->shm.links)
        network->peers[link->rank].link = link;
    return network->shm.links.count ? shm_open_mailbox(&network->shm, error) : TSR_OK;
}

/* No rank uses another's mailbox before this has returned. */
static tsr_status share_addresses(struct network *network, const struct rank_name *self,
                                  ucp_address_t *address, size_t size, struct error *error) {
    struct rank_name *mine = memory_zeroed(1, sizeof *mine + size);
    *mine = *self;
    if (address) {
        memcpy(mine + 1, address, size);
        ucp_worker_release_address(network->worker, address);
    }
    network->addresses = job_all_gather(network->job, mine, sizeof *mine + size, error);
    free(mine);
    return network->addresses ? TSR_OK : error->status;
}

static tsr_status start_transports(struct network *network, struct error *error) {
    const struct job_info *job = job_describe(network->job);
    struct rank_name self = {.rank = network->rank};
    gethostname(self.host, sizeof self.host - 1);

    struct captured_log captured = {.is_starting = true};
    ucp_config_t *config;
    log_capture = &captured;
    ucs_status_t status = ucp_config_read(NULL, NULL, &config);
    log_capture = NULL;
    if (status != UCS_OK) return error_from_startup(&self, status, &captured, error);

    bool one_host = job->host_count == 1, all_by_loopback = false;
    if (find_links(network, ucx_memory_rights(config, one_host), &all_by_loopback, error)) {
        ucp_config_release(config);
        return error->status;
    }
    ucp_address_t *address = NULL;
    size_t size = 0;
    if ((int)network->shm.links.count < job->rank_count) {
        log_capture = &captured;
        ucx_configure(config, all_by_loopback);
        status = ucx_start(network, config);
        if (status == UCS_OK) status = ucp_worker_get_address(network->worker, &address, &size);
        log_capture = NULL;
    }
    ucp_config_release(config);
    if (status != UCS_OK) return error_from_startup(&self, status, &captured, error);
    log_print_startup(&self, &captured);
    return share_addresses(network, &self, address, size, error);
}

static void network_free(struct network *network) {
    unmatched_close(network);
    shm_close(&network->shm);
    if (network->worker) ucp_worker_destroy(network->worker); /* with its endpoints */
    if (network->context) ucp_cleanup(network->context);
    log_handler_remove();

    free(network->addresses);
    free(network->peers);
    free(network);
}

struct network *network_open(struct job *job, const struct network_listener *listener,
                             struct error *error) {
    struct network *network = memory_lines(sizeof *network);
    network->job = job;
    network->listener = *listener;
    network->stamp_mask =
        UINT64_MAX << (NUMBER_BITS + 32 - __builtin_clz((unsigned)job_describe(job)->rank_count));
    network->check_ms = 1;
    network->shares_cores = job_describe(job)->oversubscribed;
    network->rank = job_describe(job)->rank;
    network->peers = NEW_ARRAY(struct peer, (size_t)job_describe(job)->rank_count);
    network->shm = (struct shm){.network = network, .file = -1, .pipe = {-1, -1}};
    unmatched_open(&network->unmatched);

    log_handler_install();
    if (start_transports(network, error) || network_start_thread(network, error)) {
        network_free(network);
        return NULL;
    }
    return network;
}

void network_close(struct network *network) {
    /* After the first barrier, all ranks have all their messages. After the second, no rank touches
     * another's memory. */
    struct error ignored;
    network_unattended(network);
    free(job_all_gather(network->job, NULL, 0, &ignored));
    network_stop_thread(network);
    free(job_all_gather(network->job, NULL, 0, &ignored));
    network_free(network);
}
