/* Connections, as /proc/net/tcp and tcp6 list them. */
#include "tools/launch/agent/stalls.h"

#include <dirent.h>
#include <ifaddrs.h>
#include <netinet/in.h>
#include <stdio.h>
#include <unistd.h>

enum { PEER = 2, RESENDS = 6, PROBES = 8, INODE = 9, COLUMNS };

static struct wire_address address_of(const void *bytes, size_t size) {
    struct wire_address address = {.bytes = {[10] = 0xff, [11] = 0xff}};
    memcpy(address.bytes + sizeof address.bytes - size, bytes, size);
    return address;
}

/* One or four words in hexadecimal, each as it lies in memory, and then a port. */
static struct wire_address parse_address(const char *text) {
    uint32_t words[4];
    size_t count = strcspn(text, ":") == 8 * COUNT_OF(words) ? COUNT_OF(words) : 1;
    for (size_t w = 0; w < count; w++) {
        char digits[9];
        snprintf(digits, sizeof digits, "%.8s", text + 8 * w);
        words[w] = (uint32_t)strtoul(digits, NULL, 16);
    }
    return address_of(words, count * sizeof *words);
}

/* Parses one connection. An acknowledgement resets the kernel's count of tries. */
static void take_line(char *line, const stall_list *before, stall_list *now) {
    char *columns[COLUMNS];
    char *rest = NULL;
    for (int c = 0; c < COLUMNS; c++)
        if (!(columns[c] = strtok_r(c ? NULL : line, " ", &rest))) return;
    uint64_t tries = strtoull(columns[RESENDS], NULL, 16) + strtoull(columns[PROBES], NULL, 10);
    uint64_t inode = strtoull(columns[INODE], NULL, 10);
    if (!tries || !inode) return;

    struct stall stall = {inode, parse_address(columns[PEER]), tries, tries, 1};
    VEC_EACH(old, before) {
        if (old->inode != inode || old->tries > tries) continue;
        stall.first_tries = old->first_tries;
        stall.scans += old->scans;
    }
    VEC_PUSH(now, stall);
}

void stalls_scan(stall_list *stalls) {
    static const char *const tables[] = {"/proc/net/tcp", "/proc/net/tcp6"};
    stall_list now = {0};
    for (size_t t = 0; t < COUNT_OF(tables); t++) {
        FILE *table = fopen(tables[t], "re");
        for (char line[512]; table && fgets(line, sizeof line, table);)
            take_line(line, stalls, &now);
        if (table) fclose(table);
    }
    VEC_FREE(stalls);
    *stalls = now;
}

bool stall_belongs_to(const struct stall *stall, pid_t pid) {
    char path[32], wanted[32];
    snprintf(path, sizeof path, "/proc/%d/fd", pid);
    int size = snprintf(wanted, sizeof wanted, "socket:[%ju]", (uintmax_t)stall->inode);
    DIR *descriptors = opendir(path);
    bool found = false;
    for (const struct dirent *entry; descriptors && !found && (entry = readdir(descriptors));) {
        char target[sizeof wanted];
        found = readlinkat(dirfd(descriptors), entry->d_name, target, sizeof target) == size &&
                !memcmp(target, wanted, (size_t)size);
    }
    if (descriptors) closedir(descriptors);
    return found;
}

address_list addresses_list(void) {
    address_list addresses = {0};
    struct ifaddrs *all;
    if (getifaddrs(&all)) return addresses;
    for (const struct ifaddrs *each = all; each; each = each->ifa_next) {
        const void *any = each->ifa_addr;
        int family = any ? each->ifa_addr->sa_family : AF_UNSPEC;
        if (family == AF_INET)
            VEC_PUSH(&addresses, address_of(&((const struct sockaddr_in *)any)->sin_addr, 4));
        if (family == AF_INET6)
            VEC_PUSH(&addresses, address_of(&((const struct sockaddr_in6 *)any)->sin6_addr, 16));
    }
    freeifaddrs(all);
    return addresses;
}
