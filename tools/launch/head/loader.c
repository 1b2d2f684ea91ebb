/* The dynamic loader's errors for a library that is missing or too old. Every rank of a host would
 * print the same lines, so they are held back, and one becomes the job's message. The held lines
 * are printed after all if the rank continues, or if the job ends for another reason. */
#include "tools/launch/head/head.h"

#include <unistd.h>

enum { MAX_HELD = 1 << 14, MAX_QUOTED = 1024 };

static bool is_loaders(const char *line, size_t size) {
    static const char *const phrases[] = {": error while loading shared libraries: ",
                                          ": symbol lookup error: ", "' not found (required by "};
    for (size_t p = 0; p < COUNT_OF(phrases); p++)
        if (memmem(line, size, phrases[p], strlen(phrases[p]))) return true;
    return false;
}

void loader_release(struct head *head, int rank) {
    struct rank_entry *entry = &head->attempt.entries[rank];
    if (!entry->held) return;
    output_add(head->output, rank, STDERR_FILENO, entry->held, strlen(entry->held));
    free(entry->held);
    entry->held = NULL;
}

static void hold(struct rank_entry *entry, const char *line, size_t size) {
    char *before = entry->held;
    entry->held = memory_format("%s%.*s", before ? before : "", (int)size, line);
    free(before);
}

void loader_filter(struct head *head, int rank, const char *data, size_t size) {
    struct rank_entry *entry = &head->attempt.entries[rank];
    const char *passed = data;
    for (const char *line = data, *end; !head->attempt.coordinator.ranks[rank].joins &&
                                        (end = memchr(line, '\n', (size_t)(data + size - line)));
         line = end + 1) {
        size_t length = (size_t)(end + 1 - line);
        if (!is_loaders(line, length) || memchr(line, '\0', length) ||
            (entry->held && strlen(entry->held) > MAX_HELD))
            continue;
        if (line > passed) loader_release(head, rank);
        output_add(head->output, rank, STDERR_FILENO, passed, (size_t)(line - passed));
        hold(entry, line, length);
        passed = end + 1;
    }
    if (passed < data + size) loader_release(head, rank);
    output_add(head->output, rank, STDERR_FILENO, passed, (size_t)(data + size - passed));
}

void loader_conclude(struct head *head) {
    struct attempt *job = &head->attempt;
    struct failure *failure = &job->coordinator.failure;
    int failed = failure->rank;
    const struct rank_entry *entry = &job->entries[failed];
    bool is_cause = failure->is_before_init && entry->held;
    failure->is_before_init = false;
    if (is_cause) {
        int status = failure->status;
        *failure = (struct failure){0};
        FAIL_RANK(head, status, RESTART_NEVER, failed, "cannot start: %.*s%s",
                  (int)min64((int64_t)strcspn(entry->held, "\n"), MAX_QUOTED), entry->held,
                  head_connection_of(head, entry)->local ? ""
                                                         : "; -x LD_LIBRARY_PATH passes yours on");
    }
    for (int rank = 0; !is_cause && rank < head->options->rank_count; rank++)
        loader_release(head, rank);
    for (int rank = 0; rank < head->options->rank_count; rank++) {
        free(job->entries[rank].held);
        job->entries[rank].held = NULL;
    }
}
