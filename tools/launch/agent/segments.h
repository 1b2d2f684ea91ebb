/* Shared memory that killed ranks leave behind. UCX marks a segment for removal just after it makes
 * it, and when many ranks are killed as they start, some are always between the two steps. */
#pragma once

#include "tools/launch/agent/processes.h"

#include <time.h>

/* Makes a directory for the job's POSIX segments, and names it in the environment. Removes
 * those that this user's dead jobs have left. Does nothing if there is no /dev/shm to write to. */
void segments_make_directory(void);
/* With what is in it. This process or one forked from it may call it, and more than once. */
void segments_remove_directory(void);

/* Removes the System V segments that these dead processes made since then, and that have no key
 * and no user. */
void segments_remove_orphans(const pid_list *creators, time_t since);
