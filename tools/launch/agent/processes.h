/* Finding, inspecting and killing this process's descendants, at any depth and in any session. */
#pragma once

#include "base/base.h"

#include <sys/types.h>

typedef VEC(pid_t) pid_list;
bool pid_list_holds(const pid_list *list, pid_t pid);

/* From now on, orphans among this process's descendants become its children. */
void children_adopt_orphans(void);

/* These lists include zombies. The caller frees them. */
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

/* Reads the state of one thread, or of the whole process if `thread` is 0. */
struct process process_read(pid_t pid, pid_t thread);
bool process_is_dumping(pid_t pid);
/* How many processes of this host the kernel has killed for lack of memory. */
uint64_t process_memory_kills(void);

/* Returns the caller's child that is `pid` or an ancestor of `pid`, or 0 if there is none. */
pid_t process_branch(pid_t pid);
/* Returns process_branch of every stopped descendant. The caller frees the list. */
pid_list process_stopped_branches(void);
