/* The trace of a job that failed, or is still running, from the parts that are on this host. */
#include "runtime/profile/trace.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The file with a job's failure. It is beside the parts, so that it lasts as long as they do.
 * The job's id follows this prefix. */
#define FAILURE_PREFIX "failure-"

static int is_part(const struct dirent *entry) {
    return entry->d_name[strspn(entry->d_name, "0123456789")] == '\0';
}

/* Returns a copy of a part, since its rank may still be writing; or NULL if the file is not a
 * part. */
static struct part_head *load(const char *folder, const char *name, size_t most, size_t *size) {
    char *path = memory_format("%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    free(path);
    struct stat status;
    void *data = NULL;
    if (file && !fstat(fileno(file), &status) && status.st_size >= PART_HEAD_SIZE) {
        *size = (size_t)status.st_size < most ? (size_t)status.st_size : most;
        data = memory_zeroed(1, *size);
        *size = fread(data, 1, *size, file);
    }
    if (file) fclose(file);
    if (data && part_is_sound(data, *size)) return data;
    free(data);
    return NULL;
}

/* The parts beside a trace, in order of rank. Some may be of earlier jobs. */
struct listed_parts {
    char *folder;
    struct dirent **entries;
    int count;
    struct part_head *newest; /* of the last job, or NULL */
};

static struct listed_parts list_parts(const char *path) {
    struct listed_parts parts = {.folder = memory_format("%s" PARTS_SUFFIX, path)};
    parts.count = scandir(parts.folder, &parts.entries, is_part, versionsort);
    for (int e = 0; e < parts.count; e++) {
        size_t size;
        struct part_head *head =
            load(parts.folder, parts.entries[e]->d_name, PART_HEAD_SIZE, &size);
        bool is_newer = head && (!parts.newest || head->job > parts.newest->job);
        free(is_newer ? parts.newest : head);
        if (is_newer) parts.newest = head;
    }
    return parts;
}

static void free_listed(struct listed_parts *parts) {
    for (int e = 0; e < parts->count; e++)
        free(parts->entries[e]);
    free((void *)parts->entries);
    free(parts->newest);
    free(parts->folder);
}

static int add_parts(struct trace *trace, const struct listed_parts *parts) {
    const struct part_head *job = parts->newest;
    int added = 0, next_rank = 0;
    for (int e = 0; e < parts->count; e++) {
        size_t size;
        struct part_head *part = load(parts->folder, parts->entries[e]->d_name, SIZE_MAX, &size);
        if (part && part->job == job->job && part->rank_count == job->rank_count &&
            part->rank >= next_rank) {
            trace_add(trace, part, size);
            next_rank = part->rank + 1;
            added++;
        }
        free(part);
    }
    return added;
}

static FILE *open_failure(const char *path, int64_t job, const char *mode) {
    char *name = memory_format("%s" PARTS_SUFFIX "/" FAILURE_PREFIX "%" PRId64, path, job);
    FILE *file = fopen(name, mode);
    free(name);
    return file;
}

int64_t parts_newest_job(const char *path) {
    struct listed_parts parts = list_parts(path);
    int64_t job = parts.newest ? parts.newest->job : 0;
    free_listed(&parts);
    return job;
}

void parts_note_failure(const char *path, int64_t job, const char *message) {
    FILE *file = open_failure(path, job, "we");
    if (!file) return;
    fputs(message, file);
    fclose(file);
}

/* Its first line, or "". */
static void read_failure(const char *path, int64_t job, char *text, int size) {
    FILE *file = open_failure(path, job, "re");
    if (!file || !fgets(text, size, file)) *text = '\0';
    if (file) fclose(file);
    text[strcspn(text, "\n")] = '\0';
}

void trace_salvage(const char *speaker, const char *path, bool is_over) {
    struct listed_parts parts = list_parts(path);
    const struct part_head *job = parts.newest;
    if (job && !(is_over && job->has_failed)) {
        char failure[2048];
        read_failure(path, job->job, failure, sizeof failure);
        struct trace trace;
        trace_open(&trace, path, job, failure);
        int added = add_parts(&trace, &parts);
        int code = trace_close(&trace);
        if (code)
            fprintf(stderr, "%s: cannot write the profile to \"%s\": %s\n", speaker, path,
                    strerror(code));
        else if (added < job->rank_count)
            fprintf(stderr,
                    "%s: \"%s\" has %d of %d ranks; to add the others, copy the files in \"%s\" "
                    "here from their hosts, and run tsr-report\n",
                    speaker, path, added, job->rank_count, parts.folder);
        else if (is_over)
            parts_remove(parts.folder);
    }
    free_listed(&parts);
}

/* Every rank of a host may be doing this at once. */
void parts_remove(const char *folder) {
    DIR *listing = opendir(folder);
    if (!listing) return;
    for (const struct dirent *entry; (entry = readdir(listing));)
        if (is_part(entry) || !strncmp(entry->d_name, FAILURE_PREFIX, strlen(FAILURE_PREFIX)))
            unlinkat(dirfd(listing), entry->d_name, 0);
    closedir(listing);
    rmdir(folder);
}
