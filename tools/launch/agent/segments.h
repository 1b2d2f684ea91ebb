/* Shared memory that killed ranks leave behind. UCX marks a segment for removal just after it makes
 * it, and when many ranks are killed as they start, some are always between the two steps. */
#pragma once

#include "tools/launch/agent/processes.h"

#include <time.h>

/* Makes a directory for the job's POSIX segments, and names it in the environment. Removes
 * those that this user's dead jobs have left. Does nothing if there is no /dev/shm to write to. */
void segments_make_directory(void);
/* Removes the directory and its contents. This process or its forks may call it, more than once. */
void segments_remove_directory(void);

/* Removes the System V segments that these dead processes created after `since`, and that are
 * private and unattached. */
void segments_remove_orphans(const pid_list *creators, time_t since);
