/* Fuzzes what the launcher's processes read from each other. The input is used as a handshake
 * request, as a set-up, and as a host's whole stream: login output, the reply, and frames for
 * ranks.c. */
#include "tests/fuzz/fuzz.h"
#include "tools/launch/head/head.h"

#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

enum { RANKS = 3, LONGEST_STREAM = 1 << 15 };
static const struct token token = {"0123456789abcdef0123456789abcdef"};

/* ---- Stubs for the rest of the head, which ranks.c calls ---- */

void head_stop(struct head *head) {
    head->attempt.stopped = true;
}

void signals_fail(struct head *head) {
    FAIL_JOB(head, 128 + SIGTERM, RESTART_NEVER, "signalled");
}

void head_broadcast(struct head *head, struct packet *packet) {
    (void)head;
    size_t total = RANKS * sizeof(uint64_t);
    for (size_t r = 0; r < RANKS && packet->frame.kind == FRAME_GATHERED; r++) {
        uint64_t size;
        memcpy(&size, packet->payload + r * sizeof size, sizeof size);
        total += round_up(size, WIRE_ALIGN);
    }
    FUZZ_CHECK(packet->frame.kind != FRAME_GATHERED || packet->frame.size == total);
    packet_release(packet);
}

void loader_release(struct head *head, int rank) {
    (void)head;
    FUZZ_CHECK(rank >= 0 && rank < RANKS);
}

void output_print(struct output *output, const char *format, ...) {
    (void)output;
    va_list args;
    va_start(args, format);
    char line[256];
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
}

/* ---- Seeds ---- */

static void put_frame(FILE *stream, enum frame_kind kind, int rank, size_t size) {
    fwrite(&(struct frame){WIRE_VERSION, (uint16_t)kind, rank, size}, sizeof(struct frame), 1,
           stream);
    for (size_t at = 0; at < size; at++)
        fputc(0, stream);
}

void fuzz_make_seeds(void) {
    size_t size;
    struct setup setup = {{.rank_count = 4, .local_count = 2, .host_count = 2},
                          "/home",
                          (char *[]){"program", "", NULL},
                          (char *[]){"A=b", NULL}};
    char *bytes = setup_encode(&setup, &size);
    fuzz_add_seed(bytes, size);
    free(bytes);

    struct short_text request = handshake_request(&token);
    request.text[strlen(request.text) - 1] = '\0';
    fuzz_add_seed(request.text, strlen(request.text));

    const size_t endings[][2] = {{FRAME_EXITED, sizeof(struct wire_exit)},
                                 {FRAME_CRASH, sizeof(struct wire_crash)},
                                 {FRAME_SILENT, sizeof(int32_t)},
                                 {FRAME_ADDRESSES, 32},
                                 {FRAME_STALLED, sizeof(struct wire_address)},
                                 {FRAME_ABORT, 9},
                                 {FRAME_STATE, 9},
                                 {FRAME_ERROR_PRINTED, sizeof(int32_t)},
                                 {FRAME_MEMORY_REQUEST, 9},
                                 {FRAME_PERMANENT_ERROR, sizeof(int32_t)},
                                 {FRAME_CALLS, sizeof(uint64_t)},
                                 {FRAME_LEAVE, 0}};
    for (size_t e = 0; e < COUNT_OF(endings); e++) {
        FILE *stream = open_memstream(&bytes, &size);
        fprintf(stream, "Welcome%s", handshake_reply(request.text, &(bool){0}).text);
        for (int r = 0; r < RANKS; r++) {
            put_frame(stream, FRAME_JOIN, r, sizeof(struct wire_join));
            put_frame(stream, FRAME_GATHER, r, 5 * (size_t)r);
        }
        put_frame(stream, FRAME_GET_STATE, 0, 0);
        for (int r = 0; r < RANKS; r++)
            put_frame(stream, (enum frame_kind)endings[e][0], r, endings[e][1]);
        fclose(stream);
        fuzz_add_seed(bytes, size);
        free(bytes);
    }
}

/* ---- The three readers ---- */

static void read_call(const uint8_t *data, size_t size) {
    char *request = memcpy(NEW_ARRAY(char, size + 1), data, size);
    struct short_text answer = handshake_reply(request, &(bool){0});
    struct handshake_search search = {.token = token};
    handshake_search(&search, answer.text, strlen(answer.text));
    FUZZ_CHECK(!search.version || strstr(request, token.text));
    free(request);
}

static void read_setup(const uint8_t *data, size_t size) {
    struct setup *setup = setup_decode((const char *)data, size);
    if (!setup) return;
    size_t again_size;
    char *again = setup_encode(setup, &again_size);
    FUZZ_CHECK(again_size == size && !memcmp(again, data, size));
    FUZZ_CHECK(heartbeat_ticks(setup->numbers.heartbeat_ms) > 1);
    free(again);
    free(setup);
}

static size_t on_preamble(struct link *link, const char *data, size_t size) {
    struct connection *connection = link->owner;
    size_t taken = handshake_search(&connection->handshake, data, size);
    if (connection->handshake.version) link->on_preamble = NULL;
    return taken;
}

static void on_frame(struct link *link, const struct frame *frame, const char *payload) {
    struct connection *connection = link->owner;
    connection->unacknowledged += 1 + frame->size;
    if (frame->kind == FRAME_GET_STATE) states_ask(connection->head);
    if (frame->rank >= 0 && frame->rank < RANKS)
        ranks_handle_frame(connection->head, frame, payload);
}

static void on_end(struct link *link, bool malformed) {
    (void)link, (void)malformed;
}

/* Returns a sum over the frames, which must not depend on how the stream is cut. */
static uint64_t read_stream(const uint8_t *data, size_t size, size_t cut) {
    struct options options = {.rank_count = RANKS};
    hosts_add(&options.hosts, "a", RANKS, 0);
    hosts_assign_ranks(&options.hosts, RANKS, &(struct error){0});
    struct head head = {.options = &options, .loop = uv_default_loop()};
    struct connection connection = {
        .link = {on_frame, on_end, &connection, LONGEST_STREAM, .on_preamble = on_preamble},
        .head = &head,
        .phase = CONNECTED,
        .handshake.token = token};
    head.attempt.connections = &connection;
    ranks_open(&head);
    uv_timer_init(head.loop, &head.linger);
    uv_timer_init(head.loop, &head.query);
    head.linger.data = head.query.data = &head;

    int ends[2];
    FUZZ_CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    link_open(&connection.link, head.loop, ends[0], ends[0]);
    for (size_t at = 0; at < size && connection.link.open; at += cut) {
        FUZZ_CHECK(write(ends[1], data + at, cut < size - at ? cut : size - at) > 0);
        link_drain(&connection.link);
    }
    close(ends[1]);
    link_close(&connection.link);
    uv_close((uv_handle_t *)&head.linger, NULL);
    uv_close((uv_handle_t *)&head.query, NULL);
    uv_run(head.loop, UV_RUN_NOWAIT);
    FUZZ_CHECK(head.attempt.coordinator.failure.status >= 0 &&
               head.attempt.coordinator.failure.status < 256);
    ranks_close(&head);
    hosts_free(&options.hosts);
    return connection.unacknowledged;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size > LONGEST_STREAM) return 0;
    read_call(data, size);
    read_setup(data, size);
    FUZZ_CHECK(read_stream(data, size, size) == read_stream(data, size, 1 + size / (2 + size % 7)));
    return 0;
}
