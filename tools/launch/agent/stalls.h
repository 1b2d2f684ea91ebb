/* Detecting a cut between two hosts that the head can still reach.
 *
 * The kernel acknowledges TCP segments whatever its processes are doing. So a connection that keeps
 * retransmitting with no acknowledgement is cut off, and is not just waiting for a slow or stopped
 * rank. */
#pragma once

#include "base/base.h"
#include "transport/job/wire.h"

#include <sys/types.h>

struct stall {
    uint64_t inode; /* of the socket */
    struct wire_address peer;
    uint64_t first_tries, tries;
    int scans; /* consecutive scans with no acknowledgement between them */
};

typedef VEC(struct stall) stall_list;
typedef VEC(struct wire_address) address_list;

/* Updates the list to all of this host's connections that are retransmitting or probing. */
void stalls_scan(stall_list *stalls);
bool stall_belongs_to(const struct stall *stall, pid_t pid);

/* Returns this host's addresses. The caller frees the list. */
address_list addresses_list(void);
