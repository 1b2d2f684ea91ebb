/* How the head and an agent meet, and what the agent is told.
 *
 * The head first sends one line, the call, with a random token and its version. The agent answers
 * with a line that has the same token and its own version. Whatever came before that is a login's
 * chatter, and frames follow it. These two lines keep their form in every version. */
#pragma once

#include "base/base.h"
#include "transport/job/wire.h"

#define AGENT_OPTION "--agent"

enum { TOKEN_DIGITS = 32, MAX_HANDSHAKE_BYTES = 128 };

struct token {
    char text[TOKEN_DIGITS + 1];
};

/* As the two lines give it. */
struct short_text handshake_version(void);
struct short_text handshake_request(const struct token *token);
/* The answer to a call that has no newline. It is empty if that is no call. */
struct short_text handshake_reply(const char *request, bool *same_version);

/* Looks for the answer in a stream. */
struct handshake_search {
    struct token token;
    char line[MAX_HANDSHAKE_BYTES]; /* so far */
    size_t size;
    const char *version; /* once it is found */
    bool echoed;         /* the call came back, as from a terminal */
};

/* Returns how many bytes it took, which is all unless it found the answer. */
size_t handshake_search(struct handshake_search *search, const char *data, size_t size);

/* FRAME_SETUP is this, and then the directory, the arguments and the variables, each with
 * a zero. */
struct setup_numbers {
    int32_t rank_count, first_rank, local_count, host, host_count;
    int32_t bind, heartbeat_ms, restart_count, umask;
    int32_t relays_input; /* rank 0 gets it through the head, and does not inherit it */
    /* On the head's own host, ranks join its process group, and so take part in the terminal's job
     * control like any program. Elsewhere the group is 0. */
    int32_t is_local, group;
    int32_t argument_count, variable_count;
    uint64_t blocked; /* signals, bit n - 1 for number n, as the launcher was started with */
};

struct setup {
    struct setup_numbers numbers;
    const char *directory; /* empty to stay */
    char **command;        /* ends with NULL */
    char **variables;      /* "NAME=value", and then NULL */
};

enum { MAX_RANKS = 4096 };
enum { STATUS_CANNOT_RUN = 126, STATUS_NOT_FOUND = 127 }; /* as a shell has them */

/* Fills in the two counts itself. The caller frees the result. */
char *setup_encode(const struct setup *setup, size_t *size);
/* In one allocation that the caller frees. NULL if it is garbled. */
struct setup *setup_decode(const char *payload, size_t size);

/* Time in heartbeats is counted in ticks that were lived through, never read from a clock. So it
 * stands still for whoever is suspended or starved. */
int heartbeat_tick_ms(int heartbeat_ms);
/* The ticks of silence that are too many. INT_MAX for a heartbeat of 0. */
int heartbeat_ticks(int heartbeat_ms);
