/* Reading /proc. Any process may go at any moment, and then reads as none. */
#include "tools/launch/agent/process.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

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
