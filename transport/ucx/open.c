/* Opening and closing the network: starting UCX, and learning every rank's address. */
#include "transport/ucx/private.h"

#include <unistd.h>

static ucs_status_t on_notice(void *argument, const void *header, size_t header_size, void *data,
                              size_t size, const ucp_am_recv_param_t *params) {
    (void)header, (void)header_size, (void)params;
    const struct network_listener *listener = argument;
    listener->on_notice(listener->context, data, size);
    return UCS_OK;
}

static ucs_status_t start_ucx(struct network *network, const struct job_info *job) {
    ucp_config_t *config;
    ucs_status_t status = ucp_config_read(NULL, NULL, &config);
    if (status != UCS_OK) return status;
    ucx_configure(config, job);

    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                           .features = UCP_FEATURE_TAG | UCP_FEATURE_AM | UCP_FEATURE_WAKEUP};
    status = ucp_init(&params, config, &network->context);
    ucp_config_release(config);
    if (status != UCS_OK) return status;

    ucp_worker_params_t worker = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                  .thread_mode = UCS_THREAD_MODE_SERIALIZED};
    status = ucp_worker_create(network->context, &worker, &network->worker);
    if (status != UCS_OK) return status;

    ucp_am_handler_param_t handler = {.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID |
                                                    UCP_AM_HANDLER_PARAM_FIELD_CB |
                                                    UCP_AM_HANDLER_PARAM_FIELD_ARG,
                                      .cb = on_notice,
                                      .arg = &network->listener};
    return ucp_worker_set_am_recv_handler(network->worker, &handler);
}

static tsr_status meet_peers(struct network *network, struct error *error) {
    ucp_address_t *address = NULL;
    size_t size = 0;
    struct rank_name self = {.rank = network->rank};
    gethostname(self.host, sizeof self.host - 1);

    struct complaint complaint = {.is_starting = true};
    trouble_heard = &complaint;
    ucs_status_t status = start_ucx(network, job_describe(network->job));
    if (status == UCS_OK) status = ucp_worker_get_address(network->worker, &address, &size);
    trouble_heard = NULL;
    if (status != UCS_OK) return trouble_starting(&self, status, &complaint, error);
    trouble_started(&self, &complaint);

    struct rank_name *mine = memory_zeroed(1, sizeof *mine + size);
    *mine = self;
    memcpy(mine + 1, address, size);
    ucp_worker_release_address(network->worker, address);
    network->addresses = job_all_gather(network->job, mine, sizeof *mine + size, error);
    free(mine);
    return network->addresses ? TSR_OK : error->status;
}

static void network_free(struct network *network) {
    if (network->worker) ucp_worker_destroy(network->worker); /* with its endpoints */
    if (network->context) ucp_cleanup(network->context);
    trouble_stop_listening();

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
    network->look_ms = 1;
    network->rank = job_describe(job)->rank;
    network->peers = NEW_ARRAY(struct peer, (size_t)job_describe(job)->rank_count);

    trouble_listen();
    if (meet_peers(network, error) || network_start_thread(network, error)) {
        network_free(network);
        return NULL;
    }
    return network;
}

void network_close(struct network *network) {
    /* First all ranks have all their messages; then none touches another's memory any more. */
    struct error ignored;
    network_unattended(network);
    free(job_all_gather(network->job, NULL, 0, &ignored));
    network_stop_thread(network);
    free(job_all_gather(network->job, NULL, 0, &ignored));
    network_free(network);
}
