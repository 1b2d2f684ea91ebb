/* Launchers other than tsr-launch, as the environment shows them.
 *
 * Their rank is the first process that loads this library, even behind a wrapper. Programs which
 * that one starts inherit the variables, but are jobs of their own. */
#include "transport/job/backend.h"
#include "transport/job/wire.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

/* "digest:pid": which rank of which job it is, and who has claimed that. */
#define OWNER_VARIABLE "TESSERA_RANK_OWNER"

/* One may run within another, as mpirun does within Slurm. The innermost comes first. */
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

/* As things were before main: MPI_Init sets some of these variables in a program that is alone. */
static struct {
    pid_t owner; /* 0 unless this process is another launcher's rank */
    bool has_pmix;
    const struct launcher *launcher; /* NULL if it is none of those */
    int rank, rank_count, local_rank, local_count;
} found = {.local_rank = -1};

static int number_in(const char *variable) {
    const char *text = variable ? getenv(variable) : NULL;
    return text && *text ? (int)strtol(text, NULL, 10) : -1;
}

static const struct launcher *find_launcher(void) {
    /* srun --mpi=pmi2 sets the variables of mpiexec, but for the local ones. */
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
    /* tsr-launch hides the others from its ranks, but leaves them Slurm's variables. */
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

/* Every rank has the same to say, as a rule, so rank 0 says it. The others wait, since the launcher
 * may kill it as soon as one of them exits. One that offers PMIx would then kill them, so a rank
 * that lives on there has some trouble of its own, and says so. */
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
