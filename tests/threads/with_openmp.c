/* A program that is linked with OpenMP. It prints its workers, the cores that a task and one with
 * effects may use, and whether the runtime has left the binding of its own thread alone. It fails
 * if a task sees the number of threads that the program has set. */
#include <omp.h>
#include <sched.h>
#include <stdio.h>
#include <tsr_runtime.h>

static int own_cores(void) {
    cpu_set_t mask;
    return sched_getaffinity(0, sizeof mask, &mask) ? -1 : CPU_COUNT(&mask);
}

static int seen[2];

static tsr_status look(tsr_call *call) {
    seen[*(const int *)tsr_call_args(call)] = own_cores();
    return TSR_OK;
}

static tsr_status expect_threads(tsr_call *call) {
    return omp_get_max_threads() == *(const int *)tsr_call_user(call) ? TSR_OK : TSR_ERROR_TASK;
}

/* So many short calls that some run on this thread. */
static bool thread_count_stays_here(tsr_runtime *rt) {
    int usual = omp_get_max_threads();
    omp_set_num_threads(usual + 3);
    tsr_task *task = tsr_task_create(rt, .cpu = expect_threads, .user = &usual);
    for (int call = 0; call < 2000; call++)
        tsr_launch(rt, .task = task);
    return tsr_wait(rt) == TSR_OK && omp_get_max_threads() == usual + 3;
}

int main(void) {
    if (omp_get_max_threads() < 1) return 2;
    int before = own_cores();
    tsr_runtime *rt = tsr_init();
    for (int effects = 0; effects < 2; effects++)
        tsr_launch(rt, .task = tsr_task_create(rt, .cpu = look, .effects = effects),
                   .args = TSR_VALUE(effects));
    tsr_wait(rt);
    printf("%d %d %d %s\n", tsr_worker_count(rt), seen[0], seen[1],
           own_cores() == before ? "kept" : "changed");
    bool stays = thread_count_stays_here(rt);
    return tsr_finalize(rt) != TSR_OK || !stays;
}
