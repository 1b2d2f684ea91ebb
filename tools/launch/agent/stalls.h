/* Finding a cut between two hosts that the head can both still reach.
 *
 * The kernel acknowledges TCP whatever its processes do. So a connection that sends again and again
 * with no answer is cut off, and is never just waiting for a slow or stopped rank. */
#pragma once

#include "base/base.h"
#include "transport/job/wire.h"

#include <sys/types.h>

struct stall {
    uint64_t inode; /* of the socket */
    struct wire_address peer;
    uint64_t first_tries, tries;
    int scans; /* in a row, with no answer between */
};

typedef VEC(struct stall) stall_list;
typedef VEC(struct wire_address) address_list;

/* Brings the list up to date with all of this host's connections that await an answer. */
void stalls_scan(stall_list *stalls);
bool stall_belongs_to(const struct stall *stall, pid_t pid);

/* Of this host. The caller frees the list. */
address_list addresses_list(void);
