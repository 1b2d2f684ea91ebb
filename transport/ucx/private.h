/* What the files behind transport/network.h share: one UCX worker, and a thread that serves it. */
#pragma once

#include "transport/network.h"
#include "transport/ucx/trouble.h"

#include <pthread.h>
#include <stdatomic.h>
#include <ucp/api/ucp.h>
#include <uv.h>

/* From its lowest bits up, a tag has a count, whether it is a reply, the sender, and as much of the
 * stamp as fits. */
enum { NUMBER_BITS = 26 };

struct peer {
    struct network *network;
    ucp_ep_h endpoint; /* made at the first send */
    uint64_t sent, received;
};

struct network {
    struct job *job;
    int rank;
    struct job_part *addresses; /* each a struct rank_name, and then UCX's own */
    struct peer *peers;
    struct network_listener listener;
    uint64_t stamp_mask;

    /* Nobody waits for this lock, which is over the fields of this group and the endpoints. A
     * message that finds it taken is left in `unposted`, and its poster tries once more; whoever
     * unlocks then looks there. All four steps are sequentially consistent. */
    atomic_bool locked;
    _Atomic(struct message *) unposted;
    ucp_context_h context;
    ucp_worker_h worker;
    struct message *ended; /* UCX's callbacks only list them, since they may not call UCX */
    struct complaint complaint;

    atomic_bool polled; /* by another thread, since the last look */
    atomic_bool armed;  /* the thread sleeps until the fd, or a nudge, wakes it */
    atomic_bool stopping;
    uint64_t look_ms;
    pthread_t thread;
    uv_loop_t loop;
    uv_poll_t events;
    uv_timer_t timer;
    uv_async_t nudge;
};

/* ---- messages.c ---- */

/* Advances all that can advance. Returns whether the fd is then armed. */
bool network_drain_and_arm(struct network *network);

/* ---- thread.c ---- */

tsr_status network_start_thread(struct network *network, struct error *error);
void network_stop_thread(struct network *network);

/* ---- config.c ---- */

void ucx_configure(ucp_config_t *config, const struct job_info *job);
