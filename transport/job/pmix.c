/* Joining under mpirun or srun, with an all-gather built on PMIx.
 *
 * PMIx counts its initializations, and MPI may be using it too. A process that has finalized PMIx
 * may be unable to initialize it again, so it stays initialized until the process exits. */
#include "transport/job/backend.h"
#include "transport/job/pmix_abi.h"

#include <semaphore.h>
#include <stdio.h>
#include <unistd.h>

static struct {
    struct pmi_calls calls;
    pid_t user; /* 0 until it has started */
    struct pmi_process self;
    int rank_count;
    bool has_failed;
    unsigned round; /* a key may be given a value only once */
} pmix;

static tsr_status check(int code, const char *what, struct error *error) {
    if (!code) return TSR_OK;
    return error_set(error, TSR_ERROR_SYSTEM, "the launcher offers PMIx, but that cannot %s: %s",
                     what, pmix.calls.PMIx_Error_string(code));
}

/* After a failure PMIx is not finalized, which tells the launcher to end the other ranks. */
static void finish(void) {
    if (!pmix.has_failed && pmix.user == getpid()) pmix.calls.PMIx_Finalize(NULL, 0);
}

static tsr_status start(struct error *error) {
    static const char *const names[] = {PMI_CALLS(LIBRARY_NAME) NULL};
    if (library_load("libpmix.so.2", names, &pmix.calls, error))
        return error_prefix(error, "the launcher offers PMIx, but its library is needed, on "
                                   "LD_LIBRARY_PATH if it is not the system's: ");
    if (check(pmix.calls.PMIx_Init(&pmix.self, NULL, 0), "start", error)) return error->status;

    struct pmi_process all = pmix.self;
    struct pmi_value *size = NULL;
    all.rank = PMI_EVERY_RANK;
    if (check(pmix.calls.PMIx_Get(&all, PMI_JOB_SIZE, NULL, 0, &size), "count the ranks", error))
        return error->status;
    pmix.rank_count = (int)size->number;
    free(size);
    /* Without this handler, the ranks would keep running after their launcher is killed. */
    int losses[] = {PMI_LOST_CONNECTION, PMI_LOST_SERVER};
    pmix.calls.PMIx_Register_event_handler(losses, COUNT_OF(losses), NULL, 0, clients_abandon, NULL,
                                           NULL);
    pmix.user = getpid();
    atexit(finish);
    return TSR_OK;
}

/* Returns 0, or a status of PMIx. */
static int fetch(int rank, const char *key, char *part, size_t size) {
    struct pmi_process owner = pmix.self;
    struct pmi_value *value = NULL;
    owner.rank = (uint32_t)rank;
    int code = pmix.calls.PMIx_Get(&owner, key, NULL, 0, &value);
    if (code) return code;
    bool has_bytes = value->type == PMI_BYTES;
    if (has_bytes)
        memcpy(part, value->bytes.data, size < value->bytes.size ? size : value->bytes.size);
    if (has_bytes) free(value->bytes.data);
    free(value);
    return 0;
}

static int all_gather(void *last_code, const void *mine, void *all, size_t size) {
    char key[32];
    snprintf(key, sizeof key, "tessera.%u", pmix.round++);
    struct pmi_value value = {.type = PMI_BYTES, .bytes = {(char *)mine, size}};
    struct pmi_info collect = {.key = PMI_COLLECT, .value = {.type = PMI_BOOL, .flag = true}};
    int code = pmix.calls.PMIx_Put(PMI_GLOBAL, key, &value);
    if (!code) code = pmix.calls.PMIx_Commit();
    if (!code) code = pmix.calls.PMIx_Fence(NULL, 0, &collect, 1);
    for (int rank = 0; !code && rank < pmix.rank_count; rank++)
        code = fetch(rank, key, (char *)all + (size_t)rank * size, size);
    return *(int *)last_code = code;
}

/* PMIx does not say which rank is late. It may be rank 0, so rank 1 also warns, after twice as
 * long. */
static void *warn_if_late(void *joined) {
    struct settings settings;
    if (settings_read(&settings, &(struct error){0}) || !settings.wait_warning) return NULL;
    int rank = (int)pmix.self.rank;
    int seconds = settings.wait_warning * (rank + 1);
    struct timespec deadline = clock_deadline(seconds * INT64_C(1000000000));
    if (sem_clockwait(joined, CLOCK_MONOTONIC, &deadline))
        job_print("warning: rank %d has waited %d s for the other ranks to call tsr_init", rank,
                  seconds);
    return NULL;
}

struct job *pmix_join(struct error *error) {
    if (!pmix.user && start(error)) return NULL;
    sem_t joined;
    pthread_t warner;
    sem_init(&joined, 0, 0);
    bool warns =
        pmix.self.rank <= 1 && !thread_start(&warner, "tsr-waiting", warn_if_late, &joined);

    int code = 0;
    struct job_group world = {(int)pmix.self.rank, pmix.rank_count, all_gather, &code};
    struct job *job = group_join(&world, &(bool){0}, error);
    check(code, "bring the ranks together, as when one has died", error);
    pmix.has_failed |= !job;

    sem_post(&joined);
    if (warns) pthread_join(warner, NULL);
    sem_destroy(&joined);
    return job;
}
