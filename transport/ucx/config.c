/* Where our choices differ from UCX's defaults, under any launcher. What a user or a site has set,
 * in the environment or in a ucx.conf, takes precedence. The list of transports is the exception:
 * it loses those for shared memory, which only say whether shm/ may be used. */
#include "transport/messages/private.h"

#include <dlfcn.h>
#include <libgen.h>
#include <stdio.h>

/* ---- What the user or the site has set ---- */

static bool file_sets(const char *directory, const char *subdirectory, const char *variable) {
    if (!directory) return false;
    char *path = memory_format("%s/%s/ucx.conf", directory, subdirectory);
    FILE *file = fopen(path, "re");
    free(path);
    if (!file) return false;
    bool found = false;
    for (char line[1024], name[64]; !found && fgets(line, sizeof line, file);)
        found = sscanf(line, " %63[A-Z0-9_]", name) == 1 && !strcmp(name, variable);
    fclose(file);
    return found;
}

/* UCX's interface gives a setting's value, but not whether anybody has set it. So this looks in the
 * places where UCX does. */
static bool ucx_is_set(const char *variable) {
    Dl_info library;
    char *path = dladdr((void *)ucs_status_string, &library) ? strdupa(library.dli_fname) : NULL;
    const char *libraries = path ? dirname(path) : NULL;
    return getenv(variable) || file_sets("/etc", "ucx", variable) ||
           file_sets(libraries, "../etc", variable) ||
           file_sets(libraries, "../etc/ucx", variable) ||
           file_sets(getenv("HOME"), ".", variable) ||
           file_sets(getenv("UCX_CONFIG_DIR"), ".", variable) || file_sets(".", ".", variable);
}

/* UCX_TLS as UCX has read it, from wherever. The caller frees it. */
static char *read_transports(const ucp_config_t *config) {
    static const char label[] = "\nUCX_TLS=";
    enum { ROOM = 64 << 10 };
    char *text = memory_zeroed(1, ROOM);
    FILE *stream = fmemopen(text, ROOM - 1, "w");
    if (stream) {
        ucp_config_print(config, stream, "", UCS_CONFIG_PRINT_CONFIG);
        fclose(stream);
    }
    const char *line = strstr(text, label), *value = line ? line + strlen(label) : "all";
    char *list = memory_format("%.*s", (int)strcspn(value, "\n"), value);
    free(text);
    return list;
}

/* ---- Transports ---- */

/* What one of UCX's shared-memory transports does. */
enum { CARRIES_MESSAGES = 1, COPIES_BY_KERNEL = 2, ALL_MEMORY = 3 };

static const struct {
    const char *name;
    unsigned set;
    bool is_optional; /* to deny it denies nothing, since most hosts lack it or do not need it */
} memory_names[] = {{"posix", CARRIES_MESSAGES, false}, {"sysv", CARRIES_MESSAGES, true},
                    {"xpmem", CARRIES_MESSAGES, true},  {"mm", CARRIES_MESSAGES, false},
                    {"cma", COPIES_BY_KERNEL, false},   {"knem", COPIES_BY_KERNEL, true},
                    {"sm", ALL_MEMORY, false},          {"shm", ALL_MEMORY, false}};

/* A value of UCX_TLS, taken apart. */
struct transports {
    bool denies; /* it lists what not to use */
    bool allows_tcp;
    unsigned memory; /* what it allows of shared memory */
    char names[512]; /* the other transports that it lists, each after a comma */
};

static void add_name(struct transports *transports, const char *name) {
    size_t used = strlen(transports->names);
    snprintf(transports->names + used, sizeof transports->names - used, ",%s", name);
}

static struct transports parse_transports(char *list) {
    if (!strcmp(list, "all"))
        return (struct transports){.denies = true, .allows_tcp = true, .memory = ALL_MEMORY};
    struct transports transports = {.denies = *list == '^'};
    bool lists_tcp = false;
    unsigned listed = 0;
    list += transports.denies;
    for (const char *name; (name = strsep(&list, ","));) {
        const char *plain = name + (*name == '\\'); /* which says that it is no alias */
        size_t n = 0;
        while (n < COUNT_OF(memory_names) && strcmp(plain, memory_names[n].name) != 0)
            n++;
        if (n == COUNT_OF(memory_names))
            add_name(&transports, name);
        else if (!transports.denies || !memory_names[n].is_optional)
            listed |= memory_names[n].set;
        lists_tcp |= !strcmp(plain, "tcp");
    }
    transports.allows_tcp = lists_tcp != transports.denies;
    transports.memory = (transports.denies ? ~listed : listed) & ALL_MEMORY;
    return transports;
}

static struct transports transports_of(const ucp_config_t *config) {
    char *list = read_transports(config);
    struct transports transports = parse_transports(list);
    free(list);
    return transports;
}

struct shm_rights ucx_memory_rights(const ucp_config_t *config, bool one_host) {
    struct transports transports = transports_of(config);
    /* A list such as "rc" is meant for jobs of several hosts. */
    if (one_host && !(transports.memory & CARRIES_MESSAGES) && !transports.denies &&
        !transports.allows_tcp)
        transports.memory = ALL_MEMORY;
    return (struct shm_rights){.may_share = transports.memory & CARRIES_MESSAGES,
                               .may_copy = transports.memory & COPIES_BY_KERNEL};
}

static void set_transports(ucp_config_t *config, struct transports transports) {
    if (transports.denies) add_name(&transports, "sm");
    if (!*transports.names) add_name(&transports, "self"); /* UCX then says what it cannot reach */
    char *list = memory_format("%s%s", transports.denies ? "^" : "", transports.names + 1);
    ucp_config_modify(config, "TLS", list);
    free(list);
}

/* ---- Tuning ---- */

/* Some versions of UCX want the name with its transport, as in TCP_PUT_ENABLE, and some without.
 * They warn of the one that they do not use, and errors.c drops that warning. */
static void set_for_transport(ucp_config_t *config, const char *name, const char *value) {
    ucp_config_modify(config, strchr(name, '_') + 1, value);
    ucp_config_modify(config, name, value);
}

/* With puts, large messages that are on their way together all end with the last, so that no work
 * can overlap them. Larger segments win back their bandwidth. UCX 1.13 cuts a message by the size
 * for receiving, and 1.22 by the size for sending, which may not be the larger of the two. */
static void tune_tcp(ucp_config_t *config) {
    if (!ucx_is_set("UCX_TCP_PUT_ENABLE")) set_for_transport(config, "TCP_PUT_ENABLE", "n");
    if (ucx_is_set("UCX_TCP_TX_SEG_SIZE") || ucx_is_set("UCX_TCP_RX_SEG_SIZE")) return;
    set_for_transport(config, "TCP_TX_SEG_SIZE", "512k");
    set_for_transport(config, "TCP_RX_SEG_SIZE", "512k");
}

void ucx_configure(ucp_config_t *config, bool all_by_loopback) {
    struct transports transports = transports_of(config);
    set_transports(config, transports);
    if (!transports.allows_tcp) return;
    if (all_by_loopback && !ucx_is_set("UCX_NET_DEVICES"))
        ucp_config_modify(config, "NET_DEVICES", "lo");
    tune_tcp(config);
}
