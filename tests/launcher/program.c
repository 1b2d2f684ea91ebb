/* A Tessera program that runs the scenario which its argument names. */
#include <arpa/inet.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>
#include <tsr_runtime.h>
#include <unistd.h>

enum { PIECES = 12, SLOW_MS = 600, STATUS_SKIP = 77 };

struct plan {
    int64_t slow_point, failing_point;
};

static tsr_status mark(tsr_call *call) {
    const struct plan *plan = tsr_call_args(call);
    tsr_view x = tsr_call_view(call, 0);
    if (x.lo[0] == plan->slow_point) usleep(SLOW_MS * 1000);
    TSR_AT(int64_t, x, x.lo[0]) = x.lo[0] + 1;
    return x.lo[0] == plan->failing_point ? TSR_ERROR_TASK : TSR_OK;
}

static tsr_region *launch(tsr_runtime *rt, struct plan plan) {
    tsr_region *x =
        tsr_region_create(rt, .name = "x", .dtype = TSR_I64, .shape = TSR_SHAPE(PIECES));
    tsr_partition *pieces = tsr_partition_create(x, .blocks = TSR_SHAPE(PIECES));
    tsr_index_launch(rt, .task = tsr_task_create(rt, .name = "mark", .cpu = mark),
                     .args = TSR_VALUE(plan), .access = TSR_ACCESS(TSR_WRITE(pieces)));
    return x;
}

/* Every rank hears from every rank that has a piece. */
static void exchange(tsr_runtime *rt, struct plan plan) {
    int64_t values[PIECES];
    if (tsr_region_read(launch(rt, plan), values, sizeof values)) exit(2);
    for (int p = 0; p < PIECES; p++)
        if (values[p] != p + 1) exit(3);
}

static atomic_bool is_aborted;

/* Takes the place of the C library's, so that a send is the first to find its connection gone. */
ssize_t send(int fd, const void *buf, size_t n, int flags) {
    int domain = AF_UNIX;
    if (is_aborted) getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &domain, &(socklen_t){sizeof domain});
    if (domain == AF_UNIX) return sendto(fd, buf, n, flags, NULL, 0);
    errno = ECONNABORTED;
    return -1;
}

/* From here on the kernel kills this process if it makes a socket. */
static void forbid_sockets(void) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_socket, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_socketpair, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };
    struct sock_fprog filter = {sizeof steps / sizeof *steps, steps};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter))
        exit(STATUS_SKIP);
}

/* Says where each of this process's sockets can be reached from. */
static void list_sockets(void) {
    for (int fd = 0; fd < 1024; fd++) {
        union {
            struct sockaddr any;
            struct sockaddr_in v4;
            struct sockaddr_in6 v6;
        } address = {0};
        socklen_t size = sizeof address;
        if (getsockname(fd, &address.any, &size)) continue;

        bool local = true;
        if (address.any.sa_family == AF_INET)
            local = ntohl(address.v4.sin_addr.s_addr) >> 24 == 127;
        if (address.any.sa_family == AF_INET6) local = IN6_IS_ADDR_LOOPBACK(&address.v6.sin6_addr);
        puts(local ? "local socket" : "network socket");
    }
}

static void report_waiting(tsr_runtime *rt, bool in_read) {
    exchange(rt, (struct plan){-1, -1}); /* makes the connections */
    clock_t before = clock();
    if (in_read)
        exchange(rt, (struct plan){0, -1});
    else if (!launch(rt, (struct plan){0, -1}) || tsr_wait(rt))
        exit(2);
    long used_ms = (clock() - before) / (CLOCKS_PER_SEC / 1000);
    if (used_ms < SLOW_MS / 8)
        puts("slept");
    else
        printf("used %ld ms of CPU\n", used_ms);
}

static void exit_at_once(void *user, tsr_status status, const char *message) {
    (void)user, (void)status, (void)message;
    _exit(5);
}

int main(int argc, char **argv) {
    const char *scenario = argc > 1 ? argv[1] : "";
    if (!strcmp(scenario, "no-sockets")) forbid_sockets();
    tsr_runtime *rt = tsr_init(.on_error = !strcmp(scenario, "refused") ? exit_at_once : NULL);
    if (!rt) return 1;

    if (!strcmp(scenario, "diverge") && tsr_rank(rt) == 1) tsr_wait(rt);
    if (!strcmp(scenario, "refused") || !strcmp(scenario, "cleared")) {
        tsr_region_create(rt, .dtype = TSR_I64, .shape = TSR_SHAPE(-1));
        tsr_error_clear(rt);
        return tsr_finalize(rt) ? 1 : 4;
    }

    if (!strcmp(scenario, "gate")) {
        puts("ready");
        while (access("open", F_OK))
            usleep(10000);
    }
    if (!strcmp(scenario, "wait") || !strcmp(scenario, "read"))
        report_waiting(rt, !strcmp(scenario, "read"));
    else
        exchange(rt, (struct plan){-1, strcmp(scenario, "fail") != 0 ? -1 : PIECES - 1});

    if (!strcmp(scenario, "sockets")) list_sockets();
    for (int trip = 0; !strcmp(scenario, "aborted"); trip++) {
        is_aborted = trip >= 8;
        exchange(rt, (struct plan){-1, -1});
    }
    if (!strcmp(scenario, "busy")) {
        printf("pid %d is rank %d\n", getpid(), tsr_rank(rt));
        for (;;)
            exchange(rt, (struct plan){0, -1});
    }
    return tsr_finalize(rt) != TSR_OK;
}
