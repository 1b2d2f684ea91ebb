/* Opening and closing the network: starting UCX, and learning every rank's address. */
#include "transport/ucx/private.h"

#include <errno.h>
#include <sys/random.h>
#include <unistd.h>

/* What the ranks tell each other before they start UCX. */
struct rank_info {
    uint64_t key; /* rank 0's becomes the job's */
    struct locality locality;
};

static tsr_status share_rank_info(struct network *network, struct reach *reach,
                                  struct error *error) {
    const struct job_info *job = job_describe(network->job);
    struct rank_info mine = {0};
    if (job->rank == 0 && getrandom(&mine.key, sizeof mine.key, 0) != sizeof mine.key)
        return error_set(error, TSR_ERROR_SYSTEM, "cannot make a random key for the job: %s",
                         strerror(errno));
    locality_describe(&mine.locality);
    struct job_part *parts = job_all_gather(network->job, &mine, sizeof mine, error);
    if (!parts) return error->status;

    bool one_host = job->host_count == 1;
    *reach = (struct reach){
        .all_by_memory = one_host, .all_by_loopback = one_host, .memory_is_usable = true};
    for (int rank = 0; rank < job->rank_count; rank++) {
        const struct rank_info *theirs = parts[rank].data;
        if (rank == 0) network->key = theirs->key;
        if (rank != job->rank) locality_compare(&mine.locality, &theirs->locality, reach);
    }
    free(parts);
    return TSR_OK;
}

static ucs_status_t start_ucx(struct network *network, const struct reach *reach) {
    ucp_config_t *config;
    ucs_status_t status = ucp_config_read(NULL, NULL, &config);
    if (status != UCS_OK) return status;
    struct ucx_choices choices = ucx_configure(config, reach);
    network->fragments_below = choices.fragments_below;

    /* By the job's size, UCX chooses between InfiniBand's RC and DC. */
    ucp_params_t params = {.field_mask =
                               UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_ESTIMATED_NUM_EPS,
                           .features = UCP_FEATURE_AM | UCP_FEATURE_WAKEUP,
                           .estimated_num_eps = (size_t)job_describe(network->job)->rank_count};
    status = ucp_init(&params, config, &network->context);
    ucp_config_release(config);
    if (status != UCS_OK) return status;

    ucp_worker_params_t worker = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                  .thread_mode = UCS_THREAD_MODE_SERIALIZED};
    status = ucp_worker_create(network->context, &worker, &network->worker);
    return status == UCS_OK ? receive_start(network, choices.has_port) : status;
}

static tsr_status start_and_share_addresses(struct network *network, struct error *error) {
    struct reach reach;
    if (share_rank_info(network, &reach, error)) return error->status;

    ucp_address_t *address = NULL;
    size_t size = 0;
    struct rank_name self = {.rank = network->rank};
    gethostname(self.host, sizeof self.host - 1);

    struct captured_log captured = {.is_starting = true};
    log_capture = &captured;
    ucs_status_t status = start_ucx(network, &reach);
    if (status == UCS_OK) status = ucp_worker_get_address(network->worker, &address, &size);
    log_capture = NULL;
    if (status != UCS_OK) return error_from_startup(&self, status, &captured, error);
    log_print_startup(&self, &captured);

    struct rank_name *mine = memory_zeroed(1, sizeof *mine + size);
    *mine = self;
    memcpy(mine + 1, address, size);
    ucp_worker_release_address(network->worker, address);
    network->addresses = job_all_gather(network->job, mine, sizeof *mine + size, error);
    free(mine);
    return network->addresses ? TSR_OK : error->status;
}

static void network_free(struct network *network) {
    receive_stop(network);
    if (network->worker) ucp_worker_destroy(network->worker); /* with its endpoints */
    if (network->context) ucp_cleanup(network->context);
    log_handler_remove();

    free(network->addresses);
    free(network->peers);
    free(network);
}

struct network *network_open(struct job *job, const struct network_listener *listener,
                             struct error *error) {
    struct network *network = NEW(struct network);
    network->job = job;
    network->listener = *listener;
    network->stamp_mask =
        UINT64_MAX << (NUMBER_BITS + 32 - __builtin_clz((unsigned)job_describe(job)->rank_count));
    network->check_ms = 1;
    network->rank = job_describe(job)->rank;
    network->peers = NEW_ARRAY(struct peer, (size_t)job_describe(job)->rank_count);

    log_handler_install();
    if (start_and_share_addresses(network, error) || network_start_thread(network, error)) {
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
