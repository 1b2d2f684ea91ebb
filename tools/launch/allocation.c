/* Reading schedulers' variables, and hiding from srun those that describe the program's tasks. */
#include "tools/launch/allocation.h"

#include "transport/job/wire.h"

#include <stdio.h>

/* srun reads each of these as an option. */
static const char *const HIDDEN[] = {
    /* With these, srun ignores or refuses --whole. */
    "SLURM_CPUS_PER_TASK", "SRUN_CPUS_PER_TASK", "SLURM_CPUS_PER_GPU", "SLURM_TRES_PER_TASK",
    "SLURM_EXACT", "SLURM_EXCLUSIVE",
    /* These ask for the whole job's GPUs or tasks, or for one task's part. */
    "SLURM_GPUS", "SLURM_GPUS_PER_TASK", "SLURM_GPUS_PER_SOCKET", "SLURM_MEM_PER_GPU",
    "SLURM_NTASKS_PER_GPU", "SLURM_NTASKS_PER_TRES", "SLURM_NTASKS_PER_CORE", "SLURM_DISTRIBUTION",
    "SLURM_GPU_BIND", "SLURM_TRES_BIND", "SLURM_MEM_BIND",
    /* These change or divert the streams that carry the agent's frames. */
    "SLURM_LABELIO", "SLURM_STDINMODE", "SLURM_STDOUTMODE", "SLURM_STDERRMODE", "SRUN_INPUT",
    "SRUN_OUTPUT", "SRUN_ERROR"};

static const char *value_of(const char *name) {
    const char *text = getenv(name);
    return text && *text ? text : NULL;
}

/* ---- Slurm ---- */

/* Adds up the items of a list such as "4", "a100:2,h100:2" or "cpu=8,gres/gpu:a100=1" that start
 * with the prefix. Returns 0 if there are none. */
static int count_in(const char *name, const char *prefix) {
    int64_t count = 0;
    for (const char *item = value_of(name); item && *item;) {
        const char *end = item + strcspn(item, ",");
        const char *digits = end;
        while (digits > item && !strchr(":=", digits[-1]))
            digits--;
        if (!strncmp(item, prefix, strlen(prefix)))
            count += max64(0, min64(strtol(digits, NULL, 10), MAX_SLOTS));
        item = *end ? end + 1 : end;
    }
    return (int)min64(count, MAX_SLOTS);
}

static tsr_status read_slurm_tasks(struct hosts *hosts, struct error *error) {
    const char *nodes = value_of("SLURM_JOB_NODELIST");
    return hosts_parse_slurm(hosts, nodes, getenv("SLURM_TASKS_PER_NODE"), error);
}

/* A total is assumed to be divided evenly, since the variables do not say how it is divided. */
static int gpus_of(const struct hosts *nodes, const struct host *node) {
    int per_node = count_in("SLURM_GPUS_PER_NODE", "");
    int per_task =
        count_in("SLURM_GPUS_PER_TASK", "") ?: count_in("SLURM_TRES_PER_TASK", "gres/gpu");
    int tasks_per_gpu = count_in("SLURM_NTASKS_PER_GPU", "");
    int total = count_in("SLURM_GPUS", "");
    if (per_node) return per_node;
    if (per_task && value_of("SLURM_NTASKS"))
        return (int)min64((int64_t)per_task * node->shares, MAX_SLOTS);
    if (tasks_per_gpu && value_of("SLURM_NTASKS"))
        return (int)max64(1, node->shares / tasks_per_gpu);
    if (total) return (int)max64(1, total / (int64_t)nodes->list.count);
    return count_in("SLURM_GPUS_ON_NODE", "");
}

/* Unless the job has asked for tasks, SLURM_TASKS_PER_NODE only says how many would fit the CPUs.
 * There is then a rank for each GPU. With no GPUs, --cpus-per-task still says how large a rank is,
 * and otherwise one rank has the whole node. */
static tsr_status read_slurm(struct hosts *hosts, bool has_rank_count, struct error *error) {
    if (read_slurm_tasks(hosts, error)) return error->status;
    if (value_of("SLURM_NTASKS") || value_of("SLURM_NTASKS_PER_NODE")) return TSR_OK;

    const char *tasks = value_of("SLURM_TASKS_PER_NODE");
    const char *cpus = value_of("SLURM_JOB_CPUS_PER_NODE");
    bool counts_cpus = tasks && cpus && !strcmp(tasks, cpus);
    int64_t ranks_per_gpu = count_in("SLURM_NTASKS_PER_GPU", "") ?: 1;
    int gpus_per_rank = count_in("SLURM_GPUS_PER_TASK", "") ?: 1;
    VEC_EACH(node, &hosts->list) {
        int gpus = gpus_of(hosts, node);
        if (gpus)
            node->shares = (int)max64(1, min64(gpus * ranks_per_gpu / gpus_per_rank, MAX_SLOTS));
        else if (counts_cpus && !has_rank_count)
            node->shares = 1;
    }
    return TSR_OK;
}

/* A step that names no GPUs inherits the job's request. That is right only if the request was per
 * node: a total is too many for one node, and one task's GPUs are too few. */
static void ask_for_gpus_by_node(const char *name) {
    bool needs_it = value_of("SLURM_GPUS") || value_of("SLURM_GPUS_PER_TASK") ||
                    value_of("SLURM_NTASKS_PER_GPU") || count_in("SLURM_TRES_PER_TASK", "gres/gpu");
    struct hosts nodes = {0};
    if (needs_it && allocation_is_slurms() && !read_slurm_tasks(&nodes, &(struct error){0})) {
        VEC_EACH(node, &nodes.list) {
            int gpus = strcmp(node->name, name) ? 0 : gpus_of(&nodes, node);
            char text[16];
            snprintf(text, sizeof text, "%d", gpus);
            if (gpus) setenv("SLURM_GPUS_PER_NODE", text, 0);
        }
    }
    hosts_free(&nodes);
}

void allocation_prepare_step(const char *node) {
    ask_for_gpus_by_node(node);
    for (size_t h = 0; h < COUNT_OF(HIDDEN); h++)
        unsetenv(HIDDEN[h]);
}

bool allocation_hides(const char *variable) {
    size_t length = strcspn(variable, "=");
    for (size_t h = 0; h < COUNT_OF(HIDDEN); h++)
        if (strlen(HIDDEN[h]) == length && !memcmp(variable, HIDDEN[h], length)) return true;
    return false;
}

bool allocation_is_slurms(void) {
    return value_of("SLURM_JOB_NODELIST");
}

/* ---- Any scheduler ---- */

static tsr_status read_others(struct hosts *hosts, struct error *error) {
    const char *pairs = value_of("LSB_MCPU_HOSTS");
    if (pairs && hosts_parse_file(hosts, pairs, strlen(pairs), error))
        return error_prefix(error, "LSB_MCPU_HOSTS:");
    const char *name = value_of("PE_HOSTFILE") ? "PE_HOSTFILE" : "PBS_NODEFILE";
    if (!pairs && value_of(name) && hosts_read_file(hosts, value_of(name), error))
        return error_prefix(error, "%s: ", name);
    return TSR_OK;
}

tsr_status allocation_read(struct hosts *hosts, bool has_rank_count, struct error *error) {
    if (getenv(WIRE_RANK_VARIABLE)) return TSR_OK; /* a launcher inside a rank has only its host */
    if (allocation_is_slurms()) return read_slurm(hosts, has_rank_count, error);
    if (read_others(hosts, error)) return error->status;
    VEC_EACH(host, &hosts->list) {
        host->shares += host->slots;
        host->slots = 0;
    }
    return TSR_OK;
}
