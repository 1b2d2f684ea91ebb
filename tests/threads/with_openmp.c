/* A program that is linked with OpenMP. It prints its workers, the cores that a task and one with
 * effects may use, and whether the runtime has left the binding of its own thread alone. */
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
    return tsr_finalize(rt) != TSR_OK;
}
