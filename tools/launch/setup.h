/* The handshake between the head and a host, and the set-up that the host's agent is then sent.
 *
 * The head first sends a request: one line with a random token and its version. The host replies
 * with a line that has the same token and its own version. Anything before the reply is output of
 * the login scripts, and frames follow it. These two lines keep their format in every version. */
#pragma once

#include "base/base.h"
#include "transport/job/wire.h"

#define AGENT_OPTION "--agent"

enum { TOKEN_DIGITS = 32, MAX_HANDSHAKE_BYTES = 128 };

struct token {
    char text[TOKEN_DIGITS + 1];
};

/* The version, as the request and the reply state it. */
struct short_text handshake_version(void);
struct short_text handshake_request(const struct token *token);
/* The reply to a request, which is given without its newline. Empty if the line is no request. */
struct short_text handshake_reply(const char *request, bool *same_version);

/* The state of a search for the reply in a stream. */
struct handshake_search {
    struct token token;
    char line[MAX_HANDSHAKE_BYTES]; /* so far */
    size_t size;
    const char *version; /* once it is found */
    bool echoed;         /* the request came back, as from a terminal */
};

/* Returns how many bytes it consumed, which is all of them unless it found the reply. */
size_t handshake_search(struct handshake_search *search, const char *data, size_t size);

/* The payload of FRAME_SETUP is this struct, followed by the directory, the arguments and the
 * variables as zero-terminated strings. */
struct setup_numbers {
    int32_t rank_count, first_rank, local_count, host, host_count;
    int32_t bind, heartbeat_ms, restart_count, umask;
    int32_t relays_input; /* rank 0 gets standard input from the head, not by inheritance */
    /* On the head's own host, ranks join its process group, and so take part in the terminal's job
     * control like any program. Elsewhere the group is 0. */
    int32_t is_local, group;
    int32_t argument_count, variable_count;
    uint64_t blocked; /* the launcher's initial signal mask, with bit n - 1 for signal n */
};

struct setup {
    struct setup_numbers numbers;
    const char *directory; /* empty to keep the current one */
    char **command;        /* ends with NULL */
    char **variables;      /* "NAME=value", and then NULL */
};

enum { MAX_RANKS = 4096 };
enum { STATUS_CANNOT_RUN = 126, STATUS_NOT_FOUND = 127 }; /* as a shell has them */

/* Computes argument_count and variable_count itself. The caller frees the result. */
char *setup_encode(const struct setup *setup, size_t *size);
/* Returns one allocation that the caller frees, or NULL if the payload is malformed. */
struct setup *setup_decode(const char *payload, size_t size);

/* Silence is measured by counting timer ticks, never by reading a clock. So no time passes for a
 * process while it is suspended or starved of CPU. */
int heartbeat_tick_ms(int heartbeat_ms);
/* How many silent ticks make a failure. INT_MAX if the heartbeat is 0. */
int heartbeat_ticks(int heartbeat_ms);
