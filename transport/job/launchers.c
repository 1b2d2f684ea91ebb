/* Detecting launchers other than tsr-launch from the environment.
 *
 * Such a launcher's rank is the first process that loads this library, even behind a wrapper.
 * Programs that this process starts inherit the variables, but are separate jobs. */
#include "transport/job/backend.h"
#include "transport/job/wire.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

/* "digest:pid": the digest identifies the job and rank, and the pid the process that owns it. */
#define OWNER_VARIABLE "TESSERA_RANK_OWNER"

/* One launcher may run inside another, as mpirun does inside Slurm. The innermost comes first. */
static const struct launcher {
    const char *name;
    const char *rank, *rank_count, *local_rank, *local_count; /* variables */
    const char *advice;                                       /* if it offers no PMIx */
} launchers[] = {
    {"mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
     "OMPI_COMM_WORLD_LOCAL_SIZE", "use tsr-launch"},
    {"mpiexec", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS", "use tsr-launch"},
    {"srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", NULL,
     "use srun --mpi=pmix or tsr-launch"},
};

/* The environment before main. MPI_Init sets some of these variables even with no launcher. */
static struct {
    pid_t owner; /* 0 unless this process is another launcher's rank */
    bool has_pmix;
    const struct launcher *launcher; /* NULL if it is not in the table */
    int rank, rank_count, local_rank, local_count;
} found = {.local_rank = -1};

static int number_in(const char *variable) {
    const char *text = variable ? getenv(variable) : NULL;
    return text && *text ? (int)strtol(text, NULL, 10) : -1;
}

static const struct launcher *find_launcher(void) {
    /* srun --mpi=pmi2 sets mpiexec's variables, except those for local ranks. */
    for (const struct launcher *one = launchers; one < launchers + COUNT_OF(launchers); one++)
        if (number_in(one->rank_count) > 0 &&
            (number_in(one->local_rank) >= 0 || !getenv("SLURM_STEP_NUM_TASKS")))
            return one;
    return NULL;
}

static bool take_ownership(void) {
    static const char *const marks[] = {"PMIX_NAMESPACE", "PMIX_RANK",    "PMI_RANK",
                                        "PMI_SIZE",       "SLURM_JOB_ID", "SLURM_STEP_ID",
                                        "SLURM_PROCID"};
    struct digest place = DIGEST_EMPTY;
    for (size_t m = 0; m < COUNT_OF(marks); m++)
        place = digest_string(place, getenv(marks[m]));
    char ours[48];
    snprintf(ours, sizeof ours, "%016" PRIx64 ":%d", place.a, getpid());
    const char *owner = getenv(OWNER_VARIABLE);
    if (owner && !strncmp(owner, ours, strcspn(ours, ":"))) return !strcmp(owner, ours);
    return !setenv(OWNER_VARIABLE, ours, 1);
}

/* Runs before main, when the environment is still safe to change and no child has been started. */
__attribute__((constructor)) static void look_for_launcher(void) {
    const struct launcher *launcher = find_launcher();
    /* tsr-launch removes other launchers' variables from its ranks, but not Slurm's. */
    if (launcher && !strcmp(launcher->name, "srun") && getenv(WIRE_RANK_VARIABLE)) launcher = NULL;
    bool has_pmix = getenv("PMIX_NAMESPACE") && getenv("PMIX_RANK");
    if ((!launcher && !has_pmix) || !take_ownership()) return;

    found.owner = getpid();
    found.has_pmix = has_pmix;
    found.launcher = launcher;
    found.rank = number_in(has_pmix ? "PMIX_RANK" : launcher->rank);
    if (!launcher) return;
    found.rank_count = number_in(launcher->rank_count);
    found.local_rank = number_in(launcher->local_rank);
    found.local_count = number_in(launcher->local_count);
}

bool launcher_is_offered(void) {
    return found.owner == getpid() && found.rank_count != 1;
}

int launcher_local_rank(void) {
    return found.local_rank;
}

int launcher_local_count(void) {
    return found.local_count;
}

/* All ranks usually have the same error, so only rank 0 prints it. The others wait, because the
 * launcher may kill rank 0 as soon as one of them exits. A launcher with PMIx kills the waiting
 * ranks when rank 0 fails, so a rank that survives the wait has an error of its own, and returns to
 * print it. */
static void yield_to_rank_0(void) {
    if (found.rank <= 0) return;
    sleep(found.has_pmix ? 4 : 1);
    if (!found.has_pmix) _exit(1);
}

struct job *launcher_join(struct error *error) {
    struct job *job = found.has_pmix ? pmix_join(error) : NULL;
    if (job) return job;
    if (!found.has_pmix)
        error_format(error, TSR_ERROR_SYSTEM,
                     "%s started %d copies of this program, but offers no PMIx, by which they "
                     "would find each other: %s, or give tsr_init an .all_gather",
                     found.launcher->name, found.rank_count, found.launcher->advice);
    yield_to_rank_0();
    return NULL;
}
