/* Finds the first rank whose terms are not rank 0's, and words the difference. */
#include "runtime/terms.h"

#include <stdio.h>
#include <unistd.h>

static void word_mapper(const struct settings *settings, const tsr_mapper *given, char *text,
                        size_t size) {
    bool is_named = given && given->size >= offsetof(tsr_mapper, place) && given->name;
    const char *args = settings->mapper_args;
    if (settings->mapper)
        snprintf(text, size, "TSR_MAPPER=%s", settings->mapper);
    else if (given)
        snprintf(text, size, "tsr_init's mapper \"%s\"", is_named ? given->name : "");
    else
        snprintf(text, size, "the default");
    size_t used = strlen(text);
    if (args) snprintf(text + used, size - used, " with TSR_MAPPER_ARGS=%s", args);
}

void terms_state(struct terms *terms, const struct settings *settings, const tsr_init_desc *desc) {
    gethostname(terms->host, sizeof terms->host - 1);
    snprintf(terms->version, sizeof terms->version, "%s", TESSERA_VERSION);
    terms->site = site_text(desc->header.site);
    word_mapper(settings, desc->mapper, terms->mapper, sizeof terms->mapper);
    struct digest key = digest_string(DIGEST_EMPTY, terms->mapper);
    terms->mapper_key = digest_string(digest_string(key, settings->mapper), settings->mapper_args);
    terms->reproducible = settings->reproducible;
    terms->check = settings->check;
}

struct pair {
    const struct terms *first, *other;
    int rank;
};

static tsr_status differ(const struct pair *pair, tsr_status status, const char *what,
                         const char *first, const char *other, struct error *error) {
    return error_set(error, status,
                     "%s differs between ranks: rank 0 on %s has %s, but rank %d on %s has %s",
                     what, pair->first->host, first, pair->rank, pair->other->host, other);
}

static tsr_status compare_flag(const struct pair *pair, const char *name, int first, int other,
                               struct error *error) {
    if (first == other) return TSR_OK;
    return differ(pair, TSR_ERROR_ARGUMENT, name, first ? "1" : "0", other ? "1" : "0", error);
}

tsr_status terms_compare(const struct job_part *parts, int count, struct error *error) {
    const struct terms *first = parts[0].data;
    for (int rank = 1; rank < count; rank++) {
        const struct terms *other = parts[rank].data;
        struct pair pair = {first, other, rank};
        if (parts[rank].size != parts[0].size || strcmp(first->version, other->version) != 0)
            return differ(&pair, TSR_ERROR_SYSTEM, "the build of Tessera", first->version,
                          strcmp(first->version, other->version) ? other->version : "another",
                          error);
        if (!digest_equal(first->mapper_key, other->mapper_key))
            return error_set(
                error, TSR_ERROR_MAPPER,
                "the mapper differs between ranks: rank 0 on %s calls tsr_init%s and has %s, "
                "but rank %d on %s calls tsr_init%s and has %s",
                first->host, first->site.text, first->mapper, rank, other->host, other->site.text,
                other->mapper);
        if (compare_flag(&pair, "TSR_REPRODUCIBLE", first->reproducible, other->reproducible,
                         error) ||
            compare_flag(&pair, "TSR_CHECK", first->check, other->check, error))
            return error->status;
    }
    return TSR_OK;
}
