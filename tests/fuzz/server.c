/* Fuzzes what the server of a job under mpirun reads, and the gathers that it sends. The input is
 * used as all that an unknown client sends, as the streams of both ranks, and as a gather's
 * parts. */
#include "tests/fuzz/fuzz.h"
#include "transport/job/group.h"
#include "transport/job/parts.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/un.h>
#include <unistd.h>

enum { RANKS = 2, LONGEST_STREAM = 1 << 14 };

static const struct server_info server_info = {.secret = {"0123456789abcde"}};
static const struct host_name hosts[RANKS] = {{"a"}, {"b"}};
static int messages;

void job_print(const char *format, ...) {
    va_list args;
    va_start(args, format);
    char line[1024];
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    messages++;
}

static void put_frame(FILE *stream, enum frame_kind kind, const void *data, size_t size) {
    fwrite(&(struct frame){WIRE_VERSION, (uint16_t)kind, 0, size}, sizeof(struct frame), 1, stream);
    fwrite(data, 1, size, stream);
}

void fuzz_make_seeds(void) {
    static const char zeros[sizeof(struct wire_crash)];
    const size_t endings[][2] = {
        {FRAME_EXITED, sizeof(struct wire_exit)}, {FRAME_CRASH, sizeof(struct wire_crash)},
        {FRAME_SILENT, sizeof(int32_t)},          {FRAME_ABORT, 9},
        {FRAME_CALLS, sizeof(uint64_t)},          {FRAME_LEAVE, 0}};
    for (size_t e = 0; e < COUNT_OF(endings); e++) {
        char *bytes;
        size_t size;
        FILE *stream = open_memstream(&bytes, &size);
        put_frame(stream, FRAME_SETUP, &(struct credentials){server_info.secret, 1},
                  sizeof(struct credentials));
        put_frame(stream, FRAME_GUARD, "/file", strlen("/file"));
        put_frame(stream, FRAME_GATHER, zeros, e);
        put_frame(stream, (enum frame_kind)endings[e][0], zeros, endings[e][1]);
        fclose(stream);
        fuzz_add_seed(bytes, size);
        free(bytes);
    }
    fuzz_add_seed((uint64_t[]){3, 8, 1, 2}, 4 * sizeof(uint64_t));
}

static void send_last(int fd, const uint8_t *data, size_t size) {
    FUZZ_CHECK(send(fd, data, size, MSG_NOSIGNAL) == (ssize_t)size);
    shutdown(fd, SHUT_WR);
}

/* Reads until the server disconnects. */
static size_t count_bytes(int fd) {
    size_t total = 0;
    char bytes[4096];
    for (ssize_t got; (got = read(fd, bytes, sizeof bytes)) > 0;)
        total += (size_t)got;
    close(fd);
    return total;
}

static bool has_secret(const uint8_t *data, size_t size) {
    return size >= sizeof(struct frame) + sizeof(struct credentials) &&
           !memcmp(data + sizeof(struct frame), &server_info.secret, sizeof server_info.secret);
}

/* The server listens on a Unix socket, whose name the kernel chooses. */
static void connect_to_server(const uint8_t *data, size_t size) {
    struct sockaddr_un at = {.sun_family = AF_UNIX};
    socklen_t length = sizeof at;
    int listen_fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
    int client = socket(AF_UNIX, SOCK_STREAM, 0);
    FUZZ_CHECK(!bind(listen_fd, (struct sockaddr *)&at, sizeof at.sun_family) &&
               !listen(listen_fd, 1));
    FUZZ_CHECK(!getsockname(listen_fd, (struct sockaddr *)&at, &length));
    FUZZ_CHECK(!connect(client, (struct sockaddr *)&at, length));
    send_last(client, data, size);

    int own_end;
    messages = 0;
    struct server *server =
        server_start(listen_fd, &server_info, hosts, RANKS, &own_end, &(struct error){0});
    FUZZ_CHECK(server);
    bool is_unauthorized = !has_secret(data, size);
    size_t credentials = sizeof(struct frame) + sizeof(struct credentials);
    if (!is_unauthorized) send(own_end, data + credentials, size - credentials, MSG_NOSIGNAL);
    size_t received = count_bytes(client);
    server_stop(server, true);
    size_t passed_on = count_bytes(own_end);

    FUZZ_CHECK(messages <= !is_unauthorized);
    FUZZ_CHECK(!is_unauthorized ||
               (received <= sizeof(struct frame) + sizeof(struct token) && !passed_on));
}

static void read_parts(const uint8_t *data, size_t size) {
    int ends[2];
    FUZZ_CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    send_last(ends[0], data, size);
    struct job_part *parts = parts_receive(ends[1], RANKS, size);
    for (int r = 0; parts && r < RANKS; r++)
        FUZZ_CHECK(!((uintptr_t)parts[r].data % WIRE_ALIGN) &&
                   memmem(data, size, parts[r].data, parts[r].size));
    free(parts);
    close(ends[0]);
    close(ends[1]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size > LONGEST_STREAM) return 0;
    connect_to_server(data, size);
    read_parts(data, size);
    return 0;
}
