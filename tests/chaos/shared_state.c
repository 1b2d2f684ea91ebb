/* See shared_state.h. */
#include "tests/chaos/shared_state.h"

#include <err.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

struct shared_state *shared_state_map(const char *path) {
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0 || ftruncate(fd, sizeof(struct shared_state)) != 0) err(2, "%s", path);
    void *shared =
        mmap(NULL, sizeof(struct shared_state), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (shared == MAP_FAILED) err(2, "%s", path);
    close(fd);
    return shared;
}

static const char *variable(const char *name) {
    const char *text = getenv(name);
    if (!text) errx(2, "%s is not set: this program is for test_chaos", name);
    return text;
}

struct shared_state *shared_state_of_job(void) {
    return shared_state_map(variable(STATE_VARIABLE));
}

struct rank_slot *shared_state_slot(struct shared_state *shared) {
    long restart = strtol(variable("TESSERA_RESTART_COUNT"), NULL, 10);
    return &shared->slots[restart][strtol(variable("TESSERA_RANK"), NULL, 10)];
}
