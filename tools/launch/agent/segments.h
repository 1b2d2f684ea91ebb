/* Shared memory that killed ranks leave behind. UCX marks a segment for removal just after it makes
 * it, and when many ranks are killed as they start, some are always between the two steps. */
#pragma once

#include "tools/launch/agent/processes.h"

#include <time.h>

/* Removes the System V segments that these dead processes created after `since`, and that are
 * private and unattached. */
void segments_remove_orphans(const pid_list *creators, time_t since);
