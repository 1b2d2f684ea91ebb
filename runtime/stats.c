/* TSR_STATS: every rank's counters, gathered into one JSON file. */
#include "runtime/runtime.h"

#include <errno.h>
#include <jansson.h>
#include <libgen.h>
#include <sys/stat.h>
#include <unistd.h>

/* A rank's report must fit in one control message. Later tasks count only in the totals. */
enum { MOST_TASKS = 100000 };

struct report {
    struct counters counters;
    int64_t points[]; /* of each task, in the order of their making */
};

static tsr_status cannot_write(const char *path, struct error *error) {
    return error_set(error, TSR_ERROR_FILE, "cannot write TSR_STATS to \"%s\": %s", path,
                     strerror(errno));
}

tsr_status stats_check(const char *path, struct error *error) {
    struct stat file;
    char *copy = memory_string(path);
    bool exists = stat(path, &file) == 0;
    bool writable = exists ? access(path, W_OK) == 0 : access(dirname(copy), W_OK | X_OK) == 0;
    if (exists && S_ISDIR(file.st_mode)) {
        writable = false;
        errno = EISDIR;
    }
    tsr_status status = writable ? TSR_OK : cannot_write(path, error);
    free(copy);
    return status;
}

static void add(json_t *object, const char *key, int64_t count) {
    json_int_t before = json_integer_value(json_object_get(object, key));
    json_object_set_new(object, key, json_integer(before + count));
}

static json_t *member(json_t *object, const char *key) {
    if (!json_object_get(object, key)) json_object_set_new(object, key, json_object());
    return json_object_get(object, key);
}

/* JSON takes only UTF-8, and a name may be any bytes. */
static void add_task(json_t *by_task, const char *name, int64_t points) {
    json_t *as_text = json_string(name);
    char *key = memory_string(name);
    for (char *c = key; !as_text && *c; c++)
        if (*c & 0x80) *c = '?';
    add(by_task, key, points);
    free(key);
    json_decref(as_text);
}

static void add_report(json_t *object, const tsr_runtime *rt, const struct job_part *part) {
    const struct report *report = part->data;
    const struct counters *counters = &report->counters;
    add(object, "tasks", counters->tasks);
    add(object, "gpu_tasks", counters->gpu_tasks);
    add(object, "messages", counters->messages);
    add(object, "bytes_sent", counters->bytes_sent);
    add(object, "nccl_calls", counters->nccl_calls);
    add(object, "conversions", counters->conversions);
    add(object, "evictions", counters->evictions);
    add(object, "plan_hits", counters->plan_hits);
    add(object, "plan_misses", counters->plan_misses);
    add(object, "compilations", counters->compilations);
    add(object, "peak_memory", counters->peak_memory);
    add(object, "peak_gpu_memory", counters->peak_gpu_memory);
    for (int kind = 1; kind < COLLECTIVE_KINDS; kind++)
        add(member(object, "collectives"), collective_name((tsr_collective)kind),
            counters->collectives[kind]);
    for (int kind = 1; kind < ALGORITHM_KINDS; kind++)
        add(member(object, "algorithms"), algorithm_name((tsr_algorithm)kind),
            counters->algorithms[kind]);

    json_t *by_task = member(object, "by_task");
    size_t count = (part->size - sizeof *report) / sizeof *report->points;
    for (size_t t = 0; t < count && t < rt->objects.tasks.count; t++)
        add_task(by_task, rt->objects.tasks.at[t]->name, report->points[t]);
}

static tsr_status write_file(const tsr_runtime *rt, const struct job_part *parts,
                             struct error *error) {
    json_t *job = json_object();
    json_t *ranks = json_array();
    for (int rank = 0; rank < rt->rank_count; rank++) {
        json_t *own = json_object();
        add_report(job, rt, &parts[rank]);
        add_report(own, rt, &parts[rank]);
        json_array_append_new(ranks, own);
    }
    json_object_set_new(job, "ranks", ranks);

    FILE *file = fopen(rt->settings.stats, "we");
    bool written = file && json_dumpf(job, file, JSON_INDENT(2)) == 0 && fputc('\n', file) != EOF;
    if (file && fclose(file)) written = false;
    tsr_status status = written ? TSR_OK : cannot_write(rt->settings.stats, error);
    json_decref(job);
    return status;
}

tsr_status stats_write(tsr_runtime *rt, struct error *error) {
    size_t count = (size_t)min64((int64_t)rt->objects.tasks.count, MOST_TASKS);
    size_t size = sizeof(struct report) + count * sizeof(int64_t);
    struct report *mine = memory_zeroed(1, size);
    mine->counters = rt->counters;
    mine->counters.peak_memory = atomic_load(&rt->memory.host_peak);
    for (size_t t = 0; t < count; t++)
        mine->points[t] = rt->objects.tasks.at[t]->points;
    struct job_part *parts = job_all_gather(rt->job, mine, size, error);
    free(mine);
    if (!parts) return error->status;

    tsr_status status = rt->rank == 0 ? write_file(rt, parts, error) : TSR_OK;
    free(parts);
    return status;
}
