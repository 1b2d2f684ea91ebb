/* Sends a rank of "rank await-stranger" messages that lack its job's key, as any UCX program could.
 * It reads the rank's address from the file "target". */
#include "transport/messages/private.h"

#include <stdio.h>

#define REQUIRE(condition) ((condition) ? (void)0 : give_up(#condition))

static ucp_worker_h worker;
static ucp_ep_h endpoint;
static char data[1 << 20];

_Noreturn static void give_up(const char *why) {
    fprintf(stderr, "stranger: %s\n", why);
    exit(1);
}

static void finish(ucs_status_ptr_t request) {
    REQUIRE(!UCS_PTR_IS_ERR(request));
    if (!request) return;
    while (ucp_request_check_status(request) == UCS_INPROGRESS)
        if (!ucp_worker_progress(worker)) sched_yield();
    REQUIRE(ucp_request_check_status(request) == UCS_OK);
    ucp_request_free(request);
}

static void send_active(struct header header, size_t header_size, size_t size, uint32_t flags) {
    ucp_request_param_t params = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS, .flags = flags};
    finish(ucp_am_send_nbx(endpoint, HANDLER_ID, &header, header_size, data, size, &params));
}

int main(void) {
    static struct {
        struct header header;
        char address[4096];
    } target;
    FILE *file = fopen("target", "r");
    REQUIRE(file && fread(&target, 1, sizeof target, file) > sizeof target.header);
    fclose(file);

    ucp_context_h context;
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                           .features = UCP_FEATURE_AM | UCP_FEATURE_TAG};
    ucp_ep_params_t peer = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                            .address = (const ucp_address_t *)target.address};
    REQUIRE(ucp_init(&params, NULL, &context) == UCS_OK);
    REQUIRE(ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker) == UCS_OK);
    REQUIRE(ucp_ep_create(worker, &peer, &endpoint) == UCS_OK);

    uint64_t number = target.header.number, key = target.header.key;
    const size_t whole = sizeof(struct header);
    finish(ucp_tag_send_nbx(endpoint, data, 8, number, &(ucp_request_param_t){0}));
    for (unsigned id = 1; id <= UINT16_MAX; id = 2 * id + 1)
        finish(ucp_am_send_nbx(endpoint, id, NULL, 0, data, 8, &(ucp_request_param_t){0}));
    for (size_t size = 0; size < whole; size++)
        send_active(target.header, size, 8, 0);
    for (int bit = 0; bit < 64; bit++)
        send_active((struct header){number, key ^ 1ULL << bit}, whole, 8, 0);
    send_active((struct header){NETWORK_NOTICE, ~key}, whole, 8, 0);
    send_active((struct header){number, ~key}, whole, 8, UCP_AM_SEND_FLAG_RNDV);
    for (uint64_t m = 1; m <= 64; m++) {
        send_active((struct header){number + m, ~key}, whole, sizeof data, UCP_AM_SEND_FLAG_EAGER);
        send_active((struct header){number + m, ~key}, whole, sizeof data, UCP_AM_SEND_FLAG_RNDV);
    }
    send_active((struct header){NETWORK_NOTICE, key}, whole, 8, 0);

    finish(ucp_worker_flush_nbx(worker, &(ucp_request_param_t){0}));
    ucp_worker_destroy(worker);
    ucp_cleanup(context);
    return 0;
}
