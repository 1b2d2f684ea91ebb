/* What a job reports at its end: TSR_STATS, TSR_EXPLAIN, and a dry run's counts. */
#include "runtime/report/stats.h"
#include "runtime/context/context.h"
#include "runtime/handles/handles.h"
#include "runtime/report/report.h"

#include <errno.h>
#include <libgen.h>
#include <sys/stat.h>
#include <unistd.h>

struct report {
    struct counters counters;
    int64_t points[]; /* for each of the objects' `totals` */
};

static tsr_status cannot_write(const char *setting, const char *path, struct error *error) {
    return error_set(error, TSR_ERROR_FILE, "cannot write %s to \"%s\": %s", setting, path,
                     strerror(errno));
}

static tsr_status check_file(const char *setting, const char *path, struct error *error) {
    if (!path) return TSR_OK;
    struct stat file;
    char *copy = memory_string(path);
    bool exists = stat(path, &file) == 0;
    bool writable = exists ? access(path, W_OK) == 0 : access(dirname(copy), W_OK | X_OK) == 0;
    if (exists && S_ISDIR(file.st_mode)) {
        writable = false;
        errno = EISDIR;
    }
    tsr_status status = writable ? TSR_OK : cannot_write(setting, path, error);
    free(copy);
    return status;
}

tsr_status stats_check(const struct settings *settings, struct error *error) {
    return check_file("TSR_STATS", settings->stats, error)
               ?: check_file("TSR_PROFILE", settings->profile, error);
}

static void add_task(json_t *by_task, const char *name, int64_t points) {
    char *key = memory_string(name);
    report_clean(key);
    report_add(by_task, key, points);
    free(key);
}

static void add_report(json_t *object, const tsr_runtime *rt, const struct job_part *part) {
    const struct report *report = part->data;
    const struct counters *counters = &report->counters;
    report_add(object, "tasks", counters->tasks);
    report_add(object, "gpu_tasks", counters->gpu_tasks);
    report_add(object, "child_tasks", counters->child_tasks);
    report_add(object, "messages", counters->messages);
    report_add(object, "bytes_sent", counters->bytes_sent + counters->sized_bytes_sent);
    report_add(object, "nccl_calls", counters->nccl_calls);
    report_add(object, "ipc_messages", counters->ipc_messages);
    report_add(object, "conversions", counters->conversions);
    report_add(object, "gpu_copies", counters->gpu_copies);
    report_add(object, "evictions", counters->evictions);
    report_add(object, "plan_hits", counters->plan_hits);
    report_add(object, "plan_misses", counters->plan_misses);
    report_add(object, "replays", counters->replays);
    report_add(object, "compiled_steps", counters->compiled_steps);
    report_add(object, "compiled_calls", counters->compiled_calls);
    report_add(object, "compilations", counters->compilations);
    report_add(object, "tunings", counters->tunings);
    report_add(object, "graphs", counters->graphs);
    report_add(object, "graph_hits", counters->graph_hits);
    report_add(object, "graph_misses", counters->graph_misses);
    report_add(object, "peak_memory", counters->peak_memory);
    report_add(object, "peak_gpu_memory", counters->peak_gpu_memory);
    for (int kind = 1; kind < COLLECTIVE_KINDS; kind++)
        report_add(report_member(object, "collectives"), collective_name((tsr_collective)kind),
                   counters->collectives[kind]);
    for (int kind = 1; kind < COLLECTIVE_KINDS; kind++)
        report_add(report_member(object, "collective_bytes"), collective_name((tsr_collective)kind),
                   counters->collective_bytes[kind]);
    for (int kind = 1; kind < ALGORITHM_KINDS; kind++)
        report_add(report_member(object, "algorithms"), algorithm_name((tsr_algorithm)kind),
                   counters->algorithms[kind]);

    json_t *by_task = report_member(object, "by_task");
    size_t count = (part->size - sizeof *report) / sizeof *report->points;
    for (size_t t = 0; t < count && t < rt->objects->totals.count; t++)
        add_task(by_task, rt->objects->totals.at[t]->name, report->points[t]);
}

static struct job_part own_report(tsr_runtime *rt) {
    size_t count = rt->objects->totals.count;
    size_t size = sizeof(struct report) + count * sizeof(int64_t);
    struct report *mine = memory_zeroed(1, size);
    mine->counters = rt->counters;
    mine->counters.peak_memory = atomic_load(&rt->data->memory.host_peak);
    int64_t *points = task_totals_count(rt);
    memcpy(mine->points, points, count * sizeof *points);
    free(points);
    return (struct job_part){mine, size};
}

static tsr_status write_stats(tsr_runtime *rt, json_t *launches, struct error *error) {
    struct job_part mine = own_report(rt);
    struct job_part *parts = job_all_gather(rt->job, mine.data, mine.size, error);
    free((void *)mine.data);
    if (!parts) return error->status;

    json_t *job = json_object();
    json_t *ranks = json_array();
    for (int rank = 0; rt->rank == 0 && rank < rt->rank_count; rank++) {
        json_t *own = json_object();
        add_report(job, rt, &parts[rank]);
        add_report(own, rt, &parts[rank]);
        json_array_append_new(ranks, own);
    }
    if (launches) json_object_set(job, "launches", launches);
    json_object_set_new(job, "ranks", ranks);
    tsr_status status = rt->rank == 0 ? report_save(job, rt->settings.stats, error) : TSR_OK;
    json_decref(job);
    free(parts);
    return status;
}

/* Rank 0 adds the others' explanations to its own, and prints the whole. */
static tsr_status print_explanation(tsr_runtime *rt, json_t *launches, struct error *error) {
    char *mine = rt->rank ? json_dumps(launches, JSON_COMPACT) : NULL;
    struct job_part *parts = job_all_gather(rt->job, mine, mine ? strlen(mine) : 0, error);
    free(mine);
    if (!parts) return error->status;
    for (int rank = 1; rt->rank == 0 && rank < rt->rank_count; rank++) {
        json_t *theirs = json_loadb(parts[rank].data, parts[rank].size, 0, NULL);
        report_merge(launches, theirs);
        json_decref(theirs);
    }
    free(parts);
    if (rt->rank == 0) report_print_launches(stderr, launches);
    return TSR_OK;
}

static tsr_status report_dry_run(tsr_runtime *rt, json_t *launches, struct error *error) {
    struct job_part mine = own_report(rt);
    json_t *report = json_object();
    add_report(report, rt, &mine);
    free((void *)mine.data);
    if (launches) json_object_set(report, "launches", launches);
    if (tsr_error(rt)) {
        char *text = memory_string(tsr_error_message(rt));
        report_clean(text);
        json_object_set_new(report, "error", json_string(text));
        free(text);
    }
    char *line = json_dumps(report, JSON_COMPACT);
    tsr_status status = job_report(rt->job, line, error);
    free(line);
    json_decref(report);
    return status;
}

tsr_status stats_finish(tsr_runtime *rt, struct error *error) {
    json_t *launches = rt->explainer ? explainer_launches(rt->explainer) : NULL;
    if (rt->dry) return report_dry_run(rt, launches, error);
    if (launches && print_explanation(rt, launches, error)) return error->status;
    return rt->reports ? write_stats(rt, launches, error) : TSR_OK;
}
