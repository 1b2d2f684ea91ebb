/* Finding and ending all that this process has started, however deep and whatever its session. */
#pragma once

#include "base/base.h"

#include <sys/types.h>

typedef VEC(pid_t) pid_list;
bool pid_list_holds(const pid_list *list, pid_t pid);

/* From now on, orphans among this process's descendants become its children. */
void children_adopt_orphans(void);

/* Dead ones too, until they are waited for. The caller frees the list. */
pid_list processes_list(void);
pid_list children_list(void);

/* Sends SIGKILL to each child that is not spared, and adds it to `killed`. Does not wait. Returns
 * whether any child was spared. */
bool children_signal(const pid_list *spared, pid_list *killed);

/* Kills and waits for every descendant, except the spared children and theirs. Adds them to
 * `killed`. */
void children_kill(const pid_list *spared, pid_list *killed);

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
