/* Where our choices differ from UCX's defaults, under any launcher. What a user or a site has set,
 * in the environment or in a ucx.conf, takes precedence. The list of transports is the exception:
 * it loses those that are not private or cannot work, and a job on one host always keeps one. */
#include "transport/ucx/private.h"

#include <dlfcn.h>
#include <libgen.h>
#include <stdio.h>
#include <uct/api/uct.h>
#include <unistd.h>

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
bool ucx_is_set(const char *variable) {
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

/* Sets of UCX's shared-memory transports. System V's is never used: UCX makes its segments with
 * mode 660, and has no setting for that. */
enum {
    POSIX = 1,
    XPMEM = 2,
    CMA = 4,
    KNEM = 8,
    SYSV = 16,
    PRIVATE_MEMORY = POSIX | XPMEM | CMA | KNEM,
    CARRIES_MESSAGES = POSIX | XPMEM, /* the others only copy the data of large ones */
};

static const struct {
    const char *name;
    unsigned set;
} memory_names[] = {{"posix", POSIX},
                    {"xpmem", XPMEM},
                    {"cma", CMA},
                    {"knem", KNEM},
                    {"sysv", SYSV},
                    {"mm", POSIX | XPMEM | SYSV},
                    {"sm", PRIVATE_MEMORY | SYSV},
                    {"shm", PRIVATE_MEMORY | SYSV}};

static unsigned memory_named(const char *name) {
    for (size_t n = 0; n < COUNT_OF(memory_names); n++)
        if (!strcmp(name, memory_names[n].name)) return memory_names[n].set;
    return 0;
}

/* UCX warns of a transport that is listed by name and is absent. */
static unsigned memory_present(void) {
    uct_component_h *components;
    unsigned count, present = 0;
    if (uct_query_components(&components, &count) != UCS_OK) return POSIX;
    for (unsigned c = 0; c < count; c++) {
        uct_component_attr_t about = {.field_mask = UCT_COMPONENT_ATTR_FIELD_NAME};
        if (uct_component_query(components[c], &about) != UCS_OK) continue;
        unsigned set = memory_named(about.name);
        about.field_mask = UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT;
        if (set && uct_component_query(components[c], &about) == UCS_OK && about.md_resource_count)
            present |= set;
    }
    uct_release_component_list(components);
    return present;
}

/* A value of UCX_TLS, taken apart. */
struct transports {
    bool denies; /* it lists what not to use */
    bool allows_tcp;
    unsigned memory; /* the private shared-memory transports that it allows */
    char names[512]; /* the others that it lists, each after a comma */
};

static void add_name(struct transports *transports, const char *name) {
    size_t used = strlen(transports->names);
    snprintf(transports->names + used, sizeof transports->names - used, ",%s", name);
}

static struct transports parse_transports(char *list) {
    if (!strcmp(list, "all"))
        return (struct transports){.denies = true, .allows_tcp = true, .memory = PRIVATE_MEMORY};
    struct transports transports = {.denies = *list == '^'};
    bool lists_tcp = false;
    unsigned listed = 0;
    list += transports.denies;
    for (const char *name; (name = strsep(&list, ","));) {
        const char *plain = name + (*name == '\\'); /* which says that it is no alias */
        listed |= memory_named(plain);
        lists_tcp |= !strcmp(plain, "tcp");
        if (!memory_named(plain)) add_name(&transports, name);
    }
    if (!transports.denies && listed & SYSV) listed |= POSIX;
    transports.allows_tcp = lists_tcp != transports.denies;
    transports.memory = (transports.denies ? ~listed : listed) & PRIVATE_MEMORY;
    return transports;
}

static void set_transports(ucp_config_t *config, struct transports transports, unsigned present) {
    unsigned listed = transports.denies ? present & ~transports.memory : transports.memory;
    for (size_t n = 0; memory_names[n].set != SYSV; n++)
        if (listed & memory_names[n].set) add_name(&transports, memory_names[n].name);
    if (transports.denies) add_name(&transports, "sysv");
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

/* tsr-launch removes its directory, with whatever killed ranks have left there. A rank in a
 * container with a /dev/shm of its own does not see that directory. */
static void place_segments(ucp_config_t *config) {
    const char *directory = getenv(NETWORK_SEGMENTS_VARIABLE);
    if (directory && !access(directory, W_OK) && !ucx_is_set("UCX_POSIX_DIR"))
        set_for_transport(config, "POSIX_DIR", directory);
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

/* A job whose ranks all share memory needs no network, and should not listen on any. */
static struct ucx_choices use_only_shared_memory(ucp_config_t *config, unsigned memory) {
    set_transports(config, (struct transports){.memory = memory}, memory);
    ucp_config_modify(config, "NET_DEVICES", "all"); /* or UCX warns that those named are unused */
    if (ucx_is_set("UCX_RNDV_THRESH")) return (struct ucx_choices){0};
    /* Up to here, two copies through shared memory beat a handshake and a system call. */
    ucp_config_modify(config, "RNDV_THRESH", "64k");
    return (struct ucx_choices){.fragments_below = 64 << 10};
}

struct ucx_choices ucx_configure(ucp_config_t *config, const struct reach *reach) {
    place_segments(config);
    char *list = read_transports(config);
    struct transports transports = parse_transports(list);
    free(list);
    unsigned present = memory_present() & PRIVATE_MEMORY;
    unsigned usable = reach->memory_is_usable ? present : 0;
    transports.memory &= usable;

    /* A list such as "rc" is meant for jobs of several hosts. */
    bool has_memory = transports.memory & CARRIES_MESSAGES;
    if (reach->all_by_memory && (has_memory || (!transports.denies && !transports.allows_tcp)))
        return use_only_shared_memory(config, has_memory ? transports.memory : usable);

    set_transports(config, transports, present);
    if (transports.allows_tcp && reach->all_by_loopback && !ucx_is_set("UCX_NET_DEVICES"))
        ucp_config_modify(config, "NET_DEVICES", "lo");
    if (transports.allows_tcp) tune_tcp(config);
    return (struct ucx_choices){.has_port = true};
}
