/* Only direct children are ever killed, because a child's id cannot be reused until it is reaped.
 * This process is a subreaper, so when a child dies, its children become direct children in
 * turn. */
#include "tools/launch/agent/processes.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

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

/* A child that has changed its user cannot be killed, and is not listed. */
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

/* ---- Reading /proc. A process may exit at any moment, and then reads as absent. ---- */

enum { MAX_DEPTH = 64 };

static void read_file(pid_t pid, pid_t thread, const char *name, char *text, size_t room) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/task/%d/%s", pid, thread ? thread : pid, name);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t size = fd < 0 ? 0 : read(fd, text, room - 1);
    text[max64(size, 0)] = '\0';
    if (fd >= 0) close(fd);
}

static const char *read_field(const char *status, const char *name) {
    const char *field = strstr(status, name);
    return field ? field + strlen(name) : "";
}

struct process process_read(pid_t pid, pid_t thread) {
    char status[512];
    read_file(pid, thread, "status", status, sizeof status);
    return (struct process){*read_field(status, "\nState:\t"),
                            (pid_t)strtol(read_field(status, "\nPPid:\t"), NULL, 10)};
}

bool process_is_dumping(pid_t pid) {
    char status[8192];
    read_file(pid, 0, "status", status, sizeof status);
    return *read_field(status, "\nCoreDumping:\t") == '1';
}

uint64_t process_memory_kills(void) {
    static const char name[] = "oom_kill ";
    uint64_t kills = 0;
    FILE *counts = fopen("/proc/vmstat", "re");
    for (char line[128]; counts && fgets(line, sizeof line, counts);)
        if (!strncmp(line, name, strlen(name))) kills = strtoull(line + strlen(name), NULL, 10);
    if (counts) fclose(counts);
    return kills;
}

pid_t process_branch(pid_t pid) {
    for (int depth = 0; pid > 1 && depth < MAX_DEPTH; depth++) {
        pid_t parent = process_read(pid, 0).parent;
        if (parent == getpid()) return pid;
        pid = parent;
    }
    return 0;
}

pid_list process_stopped_branches(void) {
    pid_list all = processes_list();
    pid_list branches = {0};
    VEC_EACH(pid, &all) {
        pid_t branch = process_read(*pid, 0).state == 'T' ? process_branch(*pid) : 0;
        if (branch) VEC_PUSH(&branches, branch);
    }
    VEC_FREE(&all);
    return branches;
}
