/* Only our own children are ever signalled: until we wait for one, its id cannot pass to another
 * process. Each generation that dies hands us the next. */
#include "tools/launch/children.h"

#include <dirent.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

void children_adopt_orphans(void) {
    prctl(PR_SET_CHILD_SUBREAPER, 1);
}

static bool is_child(idtype_t type, pid_t pid) {
    siginfo_t info;
    return !waitid(type, (id_t)pid, &info, WEXITED | WNOHANG | WNOWAIT);
}

/* Not every kernel has /proc/self/task/N/children, so this asks about each process. */
pid_list children_list(void) {
    pid_list children = {0};
    DIR *processes = is_child(P_ALL, 0) ? opendir("/proc") : NULL;
    if (!processes) return children;
    for (const struct dirent *entry; (entry = readdir(processes));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        if (pid > 0 && is_child(P_PID, pid)) VEC_PUSH(&children, pid);
    }
    closedir(processes);
    return children;
}

bool pid_list_holds(const pid_list *list, pid_t pid) {
    for (size_t i = 0; i < list->count; i++)
        if (list->at[i] == pid) return true;
    return false;
}

/* Returns whether there was any. One that has become another user cannot be killed. */
static bool kill_generation(const pid_list *spared, pid_list *killed) {
    pid_list children = children_list();
    size_t first = killed->count;
    VEC_EACH(child, &children)
        if (!pid_list_holds(spared, *child) && !kill(*child, SIGKILL)) VEC_PUSH(killed, *child);
    VEC_FREE(&children);
    for (size_t k = first; k < killed->count; k++)
        waitpid(killed->at[k], NULL, 0);
    return killed->count > first;
}

void children_kill(const pid_list *spared, pid_list *killed) {
    while (kill_generation(spared, killed)) {
    }
}
