/* A job of one rank. Nothing else would notice if it exited with its work unfinished. */
#include "transport/job/backend.h"
#include "transport/job/exiting.h"

#include <stdatomic.h>
#include <unistd.h>

static atomic_int unfinalized;
static _Atomic pid_t owner; /* so that forks keep out */

/* A program that exits with a status has its own reasons, and claims no success. */
__attribute__((destructor)) static void warn_at_exit(void) {
    if (owner == getpid() && unfinalized > 0 && exiting_status() == 0)
        job_print("warning: the program exits without calling tsr_finalize, so launched work and "
                  "checkpoints may be unfinished");
}

static void leave(struct job *job) {
    (void)job;
    unfinalized--;
}

struct job *job_alone(const struct job_info *info) {
    static const struct job_backend ALONE = {.leave = leave};
    struct job *job = memory_clone(
        &(struct job){.backend = &ALONE, .info = *info, .stopping = STOPPING_INITIALIZER},
        sizeof *job);
    exiting_watch();
    if (atomic_exchange(&owner, getpid()) != getpid()) unfinalized = 0;
    unfinalized++;
    return job;
}
