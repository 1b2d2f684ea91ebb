/* Encoding and decoding the handshake and the set-up. */
#include "tools/launch/setup.h"

#include <limits.h>
#include <stdio.h>

#define REQUEST "tessera-call "
#define REPLY "tessera-agent "

enum { MIN_TICKS = 8, LONGEST_TICK_MS = 500 };

struct short_text handshake_version(void) {
    struct short_text out;
    snprintf(out.text, sizeof out.text, "%s (protocol %d)", TESSERA_VERSION, WIRE_VERSION);
    return out;
}

struct short_text handshake_request(const struct token *token) {
    struct short_text out;
    snprintf(out.text, sizeof out.text, REQUEST "%s %.64s\n", token->text,
             handshake_version().text);
    return out;
}

/* Returns the version that follows the prefix `start` and a token, or NULL. */
static const char *version_in(const char *line, const char *start) {
    size_t length = strlen(start);
    if (strncmp(line, start, length) != 0) return NULL;
    line += length;
    bool has_token = strspn(line, "0123456789abcdef") == TOKEN_DIGITS && line[TOKEN_DIGITS] == ' ';
    return has_token ? line + TOKEN_DIGITS + 1 : NULL;
}

struct short_text handshake_reply(const char *request, bool *same_version) {
    struct short_text out = {""};
    const char *version = version_in(request, REQUEST);
    *same_version = version && !strcmp(version, handshake_version().text);
    if (version) /* login output may have left a line unfinished */
        snprintf(out.text, sizeof out.text, "\n" REPLY "%.*s %.64s\n", TOKEN_DIGITS,
                 request + strlen(REQUEST), handshake_version().text);
    return out;
}

static const char *our_version_in(const struct handshake_search *search, const char *start) {
    const char *version = version_in(search->line, start);
    bool ours = version && !memcmp(search->line + strlen(start), search->token.text, TOKEN_DIGITS);
    return ours ? version : NULL;
}

size_t handshake_search(struct handshake_search *search, const char *data, size_t size) {
    size_t taken = 0;
    while (taken < size && !search->version) {
        char byte = data[taken++];
        if (byte != '\n') {
            if (search->size < sizeof search->line - 1) search->line[search->size++] = byte;
            continue;
        }
        search->line[search->size] = '\0';
        search->size = 0;
        search->echoed |= our_version_in(search, REQUEST) != NULL;
        search->version = our_version_in(search, REPLY);
    }
    return taken;
}

/* Writes the strings at `to`, unless that is NULL, and returns their total size. */
static size_t put_strings(char *to, char *const *strings, int32_t *count) {
    size_t size = 0;
    for (*count = 0; strings[*count]; ++*count) {
        if (to) memcpy(to + size, strings[*count], strlen(strings[*count]) + 1);
        size += strlen(strings[*count]) + 1;
    }
    return size;
}

char *setup_encode(const struct setup *setup, size_t *size) {
    struct setup_numbers numbers = setup->numbers;
    size_t directory = strlen(setup->directory) + 1;
    *size = sizeof numbers + directory +
            put_strings(NULL, setup->command, &numbers.argument_count) +
            put_strings(NULL, setup->variables, &numbers.variable_count);

    char *payload = NEW_ARRAY(char, *size);
    char *at = mempcpy(mempcpy(payload, &numbers, sizeof numbers), setup->directory, directory);
    at += put_strings(at, setup->command, &numbers.argument_count);
    put_strings(at, setup->variables, &numbers.variable_count);
    return payload;
}

static bool numbers_agree(const struct setup_numbers *n) {
    return n->rank_count >= 1 && n->rank_count <= MAX_RANKS && n->first_rank >= 0 &&
           n->local_count >= 1 && n->local_count <= n->rank_count - n->first_rank && n->host >= 0 &&
           n->host < n->host_count && n->heartbeat_ms >= 0 && n->group >= 0 &&
           n->argument_count >= 1 && n->variable_count >= 0;
}

struct setup *setup_decode(const char *payload, size_t size) {
    struct setup_numbers numbers;
    if (size <= sizeof numbers || payload[size - 1]) return NULL;
    memcpy(&numbers, payload, sizeof numbers);
    payload += sizeof numbers;
    size -= sizeof numbers;

    size_t strings = 0;
    for (size_t at = 0; at < size; at++)
        strings += !payload[at];
    if (!numbers_agree(&numbers) ||
        strings != 1 + (size_t)numbers.argument_count + (size_t)numbers.variable_count)
        return NULL;

    struct setup *setup = memory_zeroed(1, sizeof *setup + (strings + 1) * sizeof(char *) + size);
    char **pointers = (char **)(setup + 1);
    char *text = memcpy(pointers + strings + 1, payload, size);
    *setup = (struct setup){numbers, text, pointers, pointers + numbers.argument_count + 1};
    for (int a = 0; a < numbers.argument_count; a++)
        setup->command[a] = text += strlen(text) + 1;
    for (int v = 0; v < numbers.variable_count; v++)
        setup->variables[v] = text += strlen(text) + 1;
    return setup;
}

int heartbeat_tick_ms(int heartbeat_ms) {
    if (!heartbeat_ms) return LONGEST_TICK_MS;
    return (int)max64(1, min64(heartbeat_ms / MIN_TICKS, LONGEST_TICK_MS));
}

int heartbeat_ticks(int heartbeat_ms) {
    return heartbeat_ms ? (heartbeat_ms - 1) / heartbeat_tick_ms(heartbeat_ms) + 2 : INT_MAX;
}
