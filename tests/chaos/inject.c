/* See inject.h. A rank is signalled through a pidfd, which is safe even if its id is reused, and
 * only after its environment has shown that it belongs to this test. */
#include "tests/chaos/inject.h"

#include "base/clock.h"

#include <fcntl.h>
#include <glob.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/pidfd.h>
#include <unistd.h>

enum { POLL_US = 100 };

static bool file_holds(const char *path, const char *text) {
    static char bytes[1 << 20];
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return false;
    ssize_t size = read(fd, bytes, sizeof bytes);
    close(fd);
    return size > 0 && memmem(bytes, (size_t)size, text, strlen(text));
}

static bool has_ended(int process) {
    return poll(&(struct pollfd){process, POLLIN, 0}, 1, 0) > 0;
}

/* Returns a pidfd, or -1 if the process is gone. During an exec the environment reads as empty for
 * a moment. */
static int hold_process(pid_t pid, const char *state_path, int64_t deadline_ns) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/environ", pid);
    int process = pidfd_open(pid, 0);
    if (process < 0) return -1;
    for (; !has_ended(process) && clock_ns() < deadline_ns; usleep(POLL_US))
        if (file_holds(path, state_path)) return process;
    close(process);
    return -1;
}

static bool is_writing(pid_t pid) {
    char pattern[64];
    snprintf(pattern, sizeof pattern, "/proc/%d/task/*/comm", pid);
    glob_t threads;
    if (glob(pattern, 0, NULL, &threads) != 0) return false;
    bool found = false;
    for (size_t t = 0; t < threads.gl_pathc; t++)
        found |= file_holds(threads.gl_pathv[t], "tsr-checkpoint");
    globfree(&threads);
    return found;
}

static bool has_started(const struct shared_state *shared, int restart) {
    for (int rank = 0; restart <= MAX_RESTARTS && rank < MAX_RANKS; rank++)
        if (shared->slots[restart][rank].pid) return true;
    return false;
}

static bool is_due(const struct rank_slot *slot, const struct fault *fault) {
    return slot->entries[fault->phase] >= fault->entry || slot->phase >= PHASE_ENDED;
}

#define AWAIT(condition)                                                                           \
    while (!(condition) && clock_ns() < deadline_ns)                                               \
    usleep(POLL_US)

struct injection inject_fault(struct shared_state *shared, const char *state_path,
                              const struct fault *fault, int restart, int64_t deadline_ns) {
    struct injection injection = {0};
    for (; !injection.delivered && restart < MAX_RESTARTS && clock_ns() < deadline_ns; restart++) {
        const struct rank_slot *slot = &shared->slots[restart][fault->rank];
        AWAIT(slot->pid || has_started(shared, restart + 1));
        int process = slot->pid ? hold_process(slot->pid, state_path, deadline_ns) : -1;
        if (process < 0) continue;
        AWAIT(is_due(slot, fault) || has_ended(process));
        usleep(fault->delay_us);

        bool writing = slot->phase >= PHASE_COMPUTING && is_writing(slot->pid);
        int64_t begun = clock_ns();
        if (!has_ended(process) && pidfd_send_signal(process, fault->signal, NULL, 0) == 0) {
            AWAIT(has_ended(process) && has_started(shared, restart + 1));
            injection = (struct injection){has_ended(process), restart, slot->phase,
                                           (double)(clock_ns() - begun) * 1e-9};
            if (writing && (injection.phase == PHASE_COMPUTING || injection.phase == PHASE_ENDING))
                injection.phase = PHASE_WRITING;
        }
        close(process);
    }
    return injection;
}
