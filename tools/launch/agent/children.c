/* Only our own children are ever signalled: until we wait for one, its id cannot pass to another
 * process. Each generation that dies hands us the next. */
#include "tools/launch/agent/children.h"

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

pid_list processes_list(void) {
    pid_list all = {0};
    DIR *processes = opendir("/proc");
    if (!processes) return all;
    for (const struct dirent *entry; (entry = readdir(processes));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        if (pid > 0) VEC_PUSH(&all, pid);
    }
    closedir(processes);
    return all;
}

/* Not every kernel has /proc/self/task/N/children, so this asks about each process. */
pid_list children_list(void) {
    pid_list all = is_child(P_ALL, 0) ? processes_list() : (pid_list){0};
    pid_list children = {0};
    VEC_EACH(pid, &all)
        if (is_child(P_PID, *pid)) VEC_PUSH(&children, *pid);
    VEC_FREE(&all);
    return children;
}

bool pid_list_holds(const pid_list *list, pid_t pid) {
    for (size_t i = 0; i < list->count; i++)
        if (list->at[i] == pid) return true;
    return false;
}

/* One that has become another user cannot be killed. */
bool children_signal(const pid_list *spared, pid_list *killed) {
    pid_list children = children_list();
    bool spares_some = false;
    VEC_EACH(child, &children) {
        if (pid_list_holds(spared, *child))
            spares_some = true;
        else if (!kill(*child, SIGKILL))
            VEC_PUSH(killed, *child);
    }
    VEC_FREE(&children);
    return spares_some;
}

void children_kill(const pid_list *spared, pid_list *killed) {
    for (size_t first = SIZE_MAX; first != killed->count;) {
        first = killed->count;
        children_signal(spared, killed);
        for (size_t k = first; k < killed->count; k++)
            waitpid(killed->at[k], NULL, 0);
    }
}
