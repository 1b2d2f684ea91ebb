/* Finds out which ranks can share memory. Their host's name does not tell: ranks in containers have
 * the same name and kernel, but namespaces of their own. */
#include "transport/shm/shm.h"

#include <stdio.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

/* A namespace is known by its inode, or as 0 if the kernel has none of that kind. */
static uint64_t namespace_at(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 ? status.st_ino : 0;
}

/* Peers open a rank's segment as /proc/PID/fd/N. For that the rank must be dumpable, and /proc
 * must be that of its PID namespace. The mount namespace does not matter otherwise. */
static bool can_use_proc(void) {
    char self[16] = "";
    return prctl(PR_GET_DUMPABLE) == 1 && readlink("/proc/self", self, sizeof self - 1) > 0 &&
           strtol(self, NULL, 10) == getpid();
}

void locality_describe(struct locality *self) {
    *self = (struct locality){.ipc = namespace_at("/proc/self/ns/ipc"),
                              .pid = namespace_at("/proc/self/ns/pid"),
                              .net = namespace_at("/proc/self/ns/net"),
                              .user = namespace_at("/proc/self/ns/user"),
                              .uid = geteuid(),
                              .gid = getegid(),
                              .process = getpid(),
                              .can_share = can_use_proc()};
    FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
    if (!file) return;
    if (!fgets(self->boot_id, sizeof self->boot_id, file)) *self->boot_id = '\0';
    fclose(file);
}

bool locality_shares_loopback(const struct locality *self, const struct locality *peer) {
    return !strcmp(self->boot_id, peer->boot_id) && self->net == peer->net;
}

/* Ranks that were given separate network or IPC namespaces are taken to be on separate hosts. */
bool locality_shares_memory(const struct locality *self, const struct locality *peer) {
    return self->can_share && peer->can_share && locality_shares_loopback(self, peer) &&
           self->ipc == peer->ipc && self->pid == peer->pid && self->user == peer->user &&
           self->uid == peer->uid && self->gid == peer->gid;
}
