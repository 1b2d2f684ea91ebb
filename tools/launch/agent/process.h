/* What /proc says about the processes below this one. */
#pragma once

#include "tools/launch/agent/children.h"

struct process {
    char state; /* as ps shows it; 0 if there is no such process */
    pid_t parent;
};

/* With a thread of 0, of the process as a whole. */
struct process process_read(pid_t pid, pid_t thread);
bool process_is_dumping(pid_t pid);
/* How many processes of this host the kernel has killed for lack of memory. */
uint64_t process_memory_kills(void);

/* The child of ours that this process is, or descends from; or 0. */
pid_t process_branch(pid_t pid);
/* The branches in which some process is stopped. The caller frees the list. */
pid_list process_stopped_branches(void);
