/* A rank that uses the network directly, and so knows each message's number.
 * Usage: rank SCENE, where main lists the scenes */
#include "transport/messages/private.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <semaphore.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#define REQUIRE(condition) ((condition) ? (void)0 : give_up(#condition))
#define EXPORTED __attribute__((visibility("default")))

static struct job *job;
static struct network *network;
static int rank, rank_count;
static sem_t ended, noticed;
static atomic_int wrong_sizes, open_segments, listeners, send_calls, kernel_copies;
static int copies_allowed = INT32_MAX, copy_error;

_Noreturn static void give_up(const char *why) {
    fprintf(stderr, "rank %d: %s\n", rank, why);
    _exit(1);
}

/* ---- The transports' calls pass through these ---- */

#define NEXT(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
EXPORTED int shmget(key_t key, size_t size, int flags) {
    open_segments += (flags & 077) != 0;
    return NEXT(shmget)(key, size, flags);
}

EXPORTED int listen(int fd, int backlog) {
    listeners++;
    return NEXT(listen)(fd, backlog);
}

EXPORTED ssize_t send(int fd, const void *data, size_t size, int flags) {
    send_calls++;
    return NEXT(send)(fd, data, size, flags);
}

EXPORTED ssize_t sendmsg(int fd, const struct msghdr *message, int flags) {
    send_calls++;
    return NEXT(sendmsg)(fd, message, flags);
}

#define KERNEL_COPY(function)                                                                      \
    EXPORTED ssize_t function(pid_t pid, const struct iovec *local, unsigned long local_count,     \
                              const struct iovec *remote, unsigned long remote_count,              \
                              unsigned long flags) {                                               \
        if (kernel_copies++ < copies_allowed)                                                      \
            return NEXT(function)(pid, local, local_count, remote, remote_count, flags);           \
        errno = copy_error;                                                                        \
        return -1;                                                                                 \
    }
KERNEL_COPY(process_vm_readv)
KERNEL_COPY(process_vm_writev)
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

/* ---- Messages ---- */

static void on_done(struct message *message, const struct error *error) {
    (void)message;
    if (error && !strstr(error->text, "wrong size")) give_up(error->text);
    wrong_sizes += error != NULL;
    sem_post(&ended);
}

static void on_notice(void *context, const void *data, size_t size) {
    (void)context, (void)data, (void)size;
    sem_post(&noticed);
}

static void on_notice_sent(struct message *message, const struct error *error) {
    (void)message;
    if (error) give_up(error->text);
    sem_post(&noticed);
}

static void on_failure(void *owner, const struct error *error) {
    (void)owner;
    give_up(error->text);
}

static void barrier(void) {
    struct error error;
    free(job_all_gather(job, NULL, 0, &error));
}

static bool polls; /* while it waits, and so also helps to copy its large sends */

static void await(sem_t *semaphore, int count) {
    while (count && !polls)
        count -= sem_wait(semaphore) == 0;
    while (count) {
        network_poll(network);
        if (sem_trywait(semaphore) == 0)
            count--;
        else
            sched_yield();
    }
}

static char byte_of(const struct message *message, size_t at) {
    return (char)((message->number + at) % 251 + 1);
}

static struct message *make_message(bool send, int peer, size_t size) {
    struct message *message = memory_zeroed(1, sizeof *message + size);
    *message = (struct message){network, message + 1, size, peer, send, .done = on_done};
    network_number(message);
    for (size_t at = 0; send && at < size; at++)
        ((char *)message->data)[at] = byte_of(message, at);
    return message;
}

static void post(struct message *message) {
    if (network_post(message)) sem_post(&ended);
}

static void check_and_free(struct message *message) {
    for (size_t at = 0; at < message->size; at++)
        REQUIRE(((char *)message->data)[at] == byte_of(message, at));
    free(message);
}

/* Returns once all that the previous rank has posted so far has come, or is at least announced. */
static void flush_ring(void) {
    struct message notice = {.network = network,
                             .peer = (rank + 1) % rank_count,
                             .send = true,
                             .number = NETWORK_NOTICE,
                             .done = on_notice_sent};
    await(&noticed, network_post(&notice) ? 1 : 2);
}

/* Each rank sends to the next. There are enough messages that some wait for their receives, and the
 * receives are posted in reverse. */
static void exchange(const size_t *sizes, int size_count, bool receives_first) {
    enum { COUNT = 1100 };
    struct message *sends[COUNT], *receives[COUNT];
    for (int m = 0; m < COUNT; m++) {
        size_t size = sizes[m < size_count ? m : 0];
        sends[m] = make_message(true, (rank + 1) % rank_count, size);
        receives[m] = make_message(false, (rank + rank_count - 1) % rank_count, size);
    }
    for (int m = COUNT; receives_first && m--;)
        post(receives[m]);
    barrier();
    for (int m = 0; m < COUNT; m++)
        post(sends[m]);
    if (!receives_first) flush_ring();
    for (int m = COUNT; !receives_first && m--;)
        post(receives[m]);
    await(&ended, 2 * COUNT);
    for (int m = 0; m < COUNT; m++) {
        free(sends[m]);
        check_and_free(receives[m]);
    }
}

static void exchange_all_sizes(void) {
    size_t sizes[] = {0, 1, 64, 65, 1000, 8192, 8193, 16384, 20000, 65000, 65536, 600000, 3 << 20};
    const size_t usual[] = {0, 24, 9000}; /* the last fills the queue, so that fragments wait */
    for (int round = 0; round < 6; round++) {
        sizes[0] = usual[round / 2];
        exchange(sizes, COUNT_OF(sizes), round % 2);
    }
    REQUIRE(!wrong_sizes);
}

/* From rank 1 to rank 0. */
static void pass_one(size_t sent, size_t expected, bool receive_first) {
    struct message *message = make_message(rank == 1, 1 - rank, rank == 1 ? sent : expected);
    if (rank == 0 && receive_first) post(message);
    barrier();
    if (rank == 1) post(message);
    flush_ring();
    if (rank == 0 && !receive_first) post(message);
    await(&ended, 1);
    if (sent == expected) check_and_free(message);
    if (sent != expected) free(message);
}

static void send_wrong_sizes(void) {
    const size_t sizes[] = {8, 30000, 1 << 20};
    for (size_t s = 0; s < COUNT_OF(sizes); s++)
        for (int way = 0; way < 4; way++)
            pass_one(sizes[s], way & 1 ? sizes[s] + 1 : sizes[s] - 1, way & 2);
    REQUIRE(wrong_sizes == (rank == 0 ? 12 : 0));
}

/* Ends a message as a compiled step does. Returns whether a try has ended it. */
static bool try_then_post(struct message *message, int tries) {
    for (int t = 0; t < (message->send ? 1 : tries); t++) {
        if (network_try(message)) return true;
        sched_yield();
    }
    post(message);
    network_unattended(network);
    await(&ended, 1);
    return false;
}

/* Two ranks swap three messages in each turn. Each takes them in its own order, and tries or posts
 * them by its own rule. */
static void try_messages(void) {
    const size_t sizes[] = {0, 8, 48, 49, 1000, NETWORK_DIRECT_SIZE, NETWORK_DIRECT_SIZE + 1};
    int tried[2] = {0};
    for (int turn = 0; turn < 700; turn++) {
        struct message *messages[2][3];
        for (int m = 0; m < 6; m++)
            messages[m % 2][m / 2] = make_message(m % 2, 1 - rank, sizes[(turn + m / 2) % 7]);
        for (int m = 0; m < 6; m++) {
            struct message *message = messages[m < 3][(m * (1 + turn % 2) + rank) % 3];
            bool was_tried = try_then_post(message, turn % (3 + rank) * 20);
            REQUIRE(!was_tried || network_is_direct(message));
            tried[message->send] += was_tried;
            check_and_free(message);
        }
    }
    if (rank == 0) puts(tried[0] && tried[1] ? "tried" : "posted");
}

/* A try takes neither a message under another stamp nor one of another size. */
static void try_wrong_messages(void) {
    struct message *stale = make_message(rank, 1 - rank, 8);
    stale->number ^= (uint64_t)rank << 63;
    struct message *longer = make_message(rank, 1 - rank, 8 + (size_t)rank);
    if (rank == 1) post(stale), post(longer);
    flush_ring();
    for (int t = 0; rank == 0 && t < 100; t++)
        REQUIRE(!network_try(stale) && !network_try(longer));
    if (rank == 0) post(longer);
    await(&ended, 1 + rank);
    REQUIRE(wrong_sizes == (rank == 0));
    free(stale);
    free(longer);
}

/* Rank 1 sends while rank 0 posts no receive. Some of the sends must wait. */
static void run_ahead(void) {
    enum { COUNT = 5000 };
    static struct message *messages[COUNT];
    for (int m = 0; m < COUNT; m++) {
        messages[m] = make_message(rank, 1 - rank, 8);
        if (rank == 1) post(messages[m]);
    }
    flush_ring();
    int count = 0;
    sem_getvalue(&ended, &count);
    REQUIRE(rank == 0 || (count >= 1000 && count < COUNT));
    barrier();
    for (int m = 0; rank == 0 && m < COUNT; m++)
        post(messages[m]);
    await(&ended, COUNT);
    for (int m = 0; m < COUNT; m++)
        check_and_free(messages[m]);
}

/* Each rank uses two of its many peers, and sleeps between messages. */
static void pass_round_ring(void) {
    for (int lap = 0; lap < 20; lap++)
        for (int turn = 0; turn < 2; turn++) {
            bool send = turn == (rank != 0);
            struct message *message =
                make_message(send, (rank + (send ? 1 : rank_count - 1)) % rank_count, 8);
            post(message);
            await(&ended, 1);
            check_and_free(message);
        }
    struct stat segment;
    REQUIRE(!fstat(network->shm.file, &segment));
    REQUIRE(network->shm.connected_count == 2 && !network->worker);
    REQUIRE(segment.st_blocks * 512 <= 8 * sysconf(_SC_PAGESIZE));
}

static size_t heap_in_use(void) {
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

/* Rank 0 posts a receive, and leaves its header and UCX's address in a file. The stranger sends
 * what it likes, and last a notice with the true key, which shows that the rest has arrived. */
static void await_stranger(void) {
    struct message *message = make_message(rank == 1, 1 - rank, 8);
    if (rank == 0) {
        post(message);
        FILE *file = fopen("target", "w");
        REQUIRE(file);
        const struct job_part *address = &network->addresses[0];
        fwrite(&(struct header){message->number, network->key}, sizeof(struct header), 1, file);
        fwrite((const struct rank_name *)address->data + 1, 1,
               address->size - sizeof(struct rank_name), file);
        fclose(file);
        size_t before = heap_in_use();
        dprintf(STDOUT_FILENO, "ready\n");
        await(&noticed, 1);
        REQUIRE(heap_in_use() < before + (32 << 20));
        REQUIRE(network->unmatched.count == 1);
        REQUIRE(sem_trywait(&ended) != 0 && sem_trywait(&noticed) != 0);
        dprintf(STDOUT_FILENO, "untouched\n");
        REQUIRE(!close(open("gate", O_RDONLY)));
    }
    barrier();
    if (rank == 1) post(message);
    await(&ended, 1);
    check_and_free(message);
}

int main(int argc, char **argv) {
    REQUIRE(argc == 2);
    const char *scene = argv[1];
    if (!strcmp(scene, "undumpable")) prctl(PR_SET_DUMPABLE, 0);
    if (!strcmp(scene, "forbidden")) copies_allowed = 0, copy_error = EPERM;
    if (!strcmp(scene, "unmappable")) copies_allowed = 9, copy_error = EFAULT;
    polls = !strcmp(scene, "polling") || !strcmp(scene, "unmappable");
    sem_init(&ended, 0, 0);
    sem_init(&noticed, 0, 0);

    struct error error;
    const uint64_t stamp = 0;
    if (!(job = job_join(&error))) give_up(error.text);
    rank = job_describe(job)->rank;
    rank_count = job_describe(job)->rank_count;
    struct network_listener listener = {&stamp, on_notice, .on_failure = on_failure};
    if (!(network = network_open(job, &listener, &error))) give_up(error.text);

    if (!strcmp(scene, "wrong-size")) {
        send_wrong_sizes();
    } else if (!strcmp(scene, "await-stranger")) {
        await_stranger();
    } else if (!strcmp(scene, "try")) {
        try_messages();
        try_wrong_messages();
    } else if (!strcmp(scene, "run-ahead")) {
        run_ahead();
    } else if (!strcmp(scene, "ring")) {
        pass_round_ring();
    } else if (!strcmp(scene, "no-descriptors")) {
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, 0});
        pass_one(8, 8, true);
    } else if (!strcmp(scene, "count-copies")) {
        pass_one(1 << 20, 1 << 20, true);
        if (rank == 0) puts(kernel_copies ? "by the kernel" : "in fragments");
    } else if (!strcmp(scene, "large")) {
        pass_one(16 << 20, 16 << 20, true);
        if (rank == 1) printf("%d send calls\n", send_calls);
    } else {
        exchange_all_sizes();
        if (rank == 0) puts(listeners ? "by network" : "by memory");
    }
    REQUIRE(!open_segments);
    network_close(network);
    job_leave(job);
    return 0;
}
