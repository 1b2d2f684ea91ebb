/* Adds its host to a rank's last message, unless that names it already. */
#include "transport/job/last_words.h"

#include "base/memory.h"

static bool names_host(const char *text, const char *host) {
    for (const char *at = text; (at = strstr(at, " on ")); at++)
        if (!strncmp(at + 4, host, strlen(host)) && strchr(" ,:;", at[4 + strlen(host)]))
            return true;
    return false;
}

/* What a rank lacks, such as a file or memory, it may lack on its own host only. */
char *last_words_of(const char *payload, size_t size, const char *host) {
    char *text = memory_format("%.*s", (int)size, payload);
    if (!host || names_host(text, host)) return text;
    char *longer = memory_format("%s (reported from host %s)", text, host);
    free(text);
    return longer;
}
