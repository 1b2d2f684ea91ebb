/* Local rank r takes the driver's device r, so only the driver can say which GPU that is. A child
 * asks it: starting the driver may take seconds, and a process that has done so must not fork. */
#include "tools/launch/agent/gpus.h"

#include "base/base.h"
#include "device/locate.h"

#include <fcntl.h>
#include <strings.h>
#include <unistd.h>

enum { MAX_GPUS = 128, TIMEOUT_S = 20 };

static struct {
    uv_poll_t answer;
    int fd;
    size_t size;
    int nodes[MAX_GPUS];
    void (*done)(void *owner, const int *nodes);
} query;

static _Noreturn void answer(int fd, int count) {
    sigset_t none;
    sigemptyset(&none);
    signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_SETMASK, &none, NULL);
    alarm(TIMEOUT_S);
    _exit(!locate_gpus(count, query.nodes) || write(fd, query.nodes, query.size) < 0);
}

static void on_answer(uv_poll_t *poll, int status, int events) {
    (void)status, (void)events;
    bool whole = read(query.fd, query.nodes, query.size) == (ssize_t)query.size;
    uv_close((uv_handle_t *)poll, NULL);
    close(query.fd);
    query.done(poll->data, whole ? query.nodes : NULL);
}

void gpus_locate(uv_loop_t *loop, int rank_count, void (*done)(void *owner, const int *nodes),
                 void *owner) {
    const char *setting = getenv("TSR_GPU");
    int ends[2];
    if (rank_count > MAX_GPUS || (setting && !strcasecmp(setting, "off")) ||
        pipe2(ends, O_CLOEXEC)) {
        done(owner, NULL);
        return;
    }
    query.fd = ends[0];
    query.size = (size_t)rank_count * sizeof *query.nodes;
    query.done = done;
    if (fork() == 0) answer(ends[1], rank_count);
    close(ends[1]);
    uv_poll_init(loop, &query.answer, query.fd);
    query.answer.data = owner;
    uv_poll_start(&query.answer, UV_READABLE, on_answer);
}
