/* Finds out which ranks can share memory. Their host's name does not tell: ranks in containers have
 * the same name and kernel, but namespaces of their own. */
#include "transport/ucx/private.h"

#include <stdio.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

/* A namespace is known by its inode, or as 0 if the kernel has none of that kind. */
static uint64_t namespace_at(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 ? status.st_ino : 0;
}

/* Peers open a rank's segments as /proc/PID/fd/N. For that the rank must be dumpable, and /proc
 * must be that of its PID namespace. The mount namespace does not matter otherwise. */
static bool can_use_proc(void) {
    char self[16] = "";
    return prctl(PR_GET_DUMPABLE) == 1 && readlink("/proc/self", self, sizeof self - 1) > 0 &&
           strtol(self, NULL, 10) == getpid();
}

static bool has_segment_directory(void) {
    return !access("/dev/shm", W_OK) || ucx_is_set("UCX_POSIX_DIR");
}

void locality_describe(struct locality *self) {
    *self = (struct locality){.ipc = namespace_at("/proc/self/ns/ipc"),
                              .pid = namespace_at("/proc/self/ns/pid"),
                              .net = namespace_at("/proc/self/ns/net"),
                              .user = namespace_at("/proc/self/ns/user"),
                              .uid = geteuid(),
                              .gid = getegid(),
                              .can_share = can_use_proc() && has_segment_directory()};
    FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
    if (!file) return;
    if (!fgets(self->boot_id, sizeof self->boot_id, file)) *self->boot_id = '\0';
    fclose(file);
}

/* UCX takes two ranks to share memory if they have one kernel, IPC namespace and PID namespace. It
 * does not check that they may open each other's segments, nor that they can wake each other, which
 * takes a socket in their network namespace. */
void locality_compare(const struct locality *self, const struct locality *peer,
                      struct reach *reach) {
    bool same_kernel = !strcmp(self->boot_id, peer->boot_id);
    bool same_net = same_kernel && self->net == peer->net;
    bool ucx_would_share = same_kernel && self->ipc == peer->ipc && self->pid == peer->pid;
    bool sharing_works = same_net && self->user == peer->user && self->uid == peer->uid &&
                         self->gid == peer->gid && self->can_share && peer->can_share;
    reach->all_by_loopback &= same_net;
    reach->all_by_memory &= ucx_would_share && sharing_works;
    reach->memory_is_usable &= !ucx_would_share || sharing_works;
}
