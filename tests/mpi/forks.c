/* Forked processes as a communicator. */
#include "tests/mpi/forks.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

struct forks {
    pthread_barrier_t barrier;
    size_t count;
    char parts[1 << 20];
};

static size_t own_rank;

void forks_meet(struct forks *forks) {
    pthread_barrier_wait(&forks->barrier);
}

int forks_all_gather(void *communicator, const void *mine, void *all, size_t size) {
    struct forks *forks = communicator;
    if (forks->count * size > sizeof forks->parts) return 1;
    memcpy(forks->parts + own_rank * size, mine, size);
    forks_meet(forks);
    memcpy(all, forks->parts, forks->count * size);
    forks_meet(forks);
    return 0;
}

int forks_run(int count, int (*rank_main)(struct forks *forks, int rank)) {
    struct forks *forks =
        mmap(NULL, sizeof *forks, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pthread_barrierattr_t shared;
    if (forks == MAP_FAILED || pthread_barrierattr_init(&shared) ||
        pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED) ||
        pthread_barrier_init(&forks->barrier, &shared, (unsigned)count))
        abort();
    forks->count = (size_t)count;

    for (int rank = 0; rank < count; rank++) {
        pid_t child = fork();
        if (child < 0) abort();
        if (child) continue;
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        own_rank = (size_t)rank;
        exit(rank_main(forks, rank));
    }
    int failures = 0;
    for (int status; wait(&status) > 0;)
        failures += status != 0;
    return !failures ? 0 : failures == count ? 1 : 2;
}
