/* Where our choices differ from UCX's defaults, under any launcher. A user's UCX_* outrank them. */
#include "transport/ucx/private.h"

#include <stdio.h>
#include <sys/shm.h>

/* A POSIX segment has a name for some milliseconds, and is left if the rank is killed then. Only
 * tsr-launch clears those away, so other jobs keep to System V's, if the system has them. */
static void avoid_named_segments(ucp_config_t *config, bool one_host) {
    int probe = shmget(IPC_PRIVATE, 1, IPC_CREAT | 0600);
    if (probe < 0) return;
    shmctl(probe, IPC_RMID, NULL);
    ucp_config_modify(config, "TLS", one_host ? "self,sysv,cma,knem,xpmem" : "^posix");
    if (one_host) ucp_config_modify(config, "WARN_INVALID_CONFIG", "n");
}

/* Some versions of UCX want the name with its transport, and some without. They warn of the one
 * that they do not use, which trouble.c keeps to itself. */
static void set_for_tcp(ucp_config_t *config, const char *name, const char *value) {
    char variable[64];
    snprintf(variable, sizeof variable, "UCX_TCP_%s", name);
    if (getenv(variable)) return;
    ucp_config_modify(config, name, value);
    ucp_config_modify(config, variable + strlen("UCX_"), value);
}

/* With puts, large messages that are on their way together all end with the last, so that no work
 * can overlap them. Larger segments win back their bandwidth, but may not be smaller than those
 * that are sent. */
static void tune_tcp(ucp_config_t *config) {
    set_for_tcp(config, "PUT_ENABLE", "n");
    if (!getenv("UCX_TCP_TX_SEG_SIZE")) set_for_tcp(config, "RX_SEG_SIZE", "512k");
}

void ucx_configure(ucp_config_t *config, const struct job_info *job) {
    bool one_host = job->host_count == 1;
    bool is_chosen = getenv("UCX_TLS") != NULL;
    if (one_host && !is_chosen) {
        /* Ranks of one host need no network, and should not listen on any. */
        ucp_config_modify(config, "TLS", "self,sm");
        /* Up to here, two copies through shared memory beat a handshake and a system call. */
        if (!getenv("UCX_RNDV_THRESH")) ucp_config_modify(config, "RNDV_THRESH", "64k");
    } else {
        if (one_host && !getenv("UCX_NET_DEVICES")) ucp_config_modify(config, "NET_DEVICES", "lo");
        tune_tcp(config);
    }
    if (!job->launched && !is_chosen) avoid_named_segments(config, one_host);
}
