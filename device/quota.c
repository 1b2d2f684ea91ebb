/* The CPU and memory quotas of this process, from cgroups of version 1 or 2. hwloc does not see
 * them. */
#include "device/topology.h"

#include <limits.h>
#include <stdio.h>

/* What one cgroup allows; 0 if it sets no limit. */
typedef int64_t quota_fn(const char *directory, bool unified);

/* One hierarchy that may hold a quota. */
struct hierarchy {
    const char *controller;
    quota_fn *quota_of;
    const char *root;
    bool unified;      /* version 2 */
    const char *group; /* this process's place in it */
};

static FILE *open_under(const char *directory, const char *name) {
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/%s", directory, name) >= PATH_MAX) return NULL;
    return fopen(path, "re");
}

/* A file's first two numbers. "max", and whatever else is no number, reads as 0. */
static void read_numbers(const char *directory, const char *name, int64_t numbers[2]) {
    char text[64] = "";
    FILE *file = open_under(directory, name);
    if (file) {
        if (!fgets(text, sizeof text, file)) text[0] = '\0';
        fclose(file);
    }
    char *rest;
    numbers[0] = strtoll(text, &rest, 10);
    numbers[1] = strtoll(rest, NULL, 10);
}

static int64_t cores_allowed(const char *directory, bool unified) {
    int64_t quota[2];
    read_numbers(directory, unified ? "cpu.max" : "cpu.cfs_quota_us", quota);
    int64_t period[2] = {quota[1]};
    if (!unified) read_numbers(directory, "cpu.cfs_period_us", period);
    if (quota[0] <= 0 || period[0] <= 0) return 0;
    return min64((quota[0] - 1) / period[0] + 1, INT_MAX);
}

/* The number after `key` at the start of a line; 0 if there is none. */
static int64_t read_keyed(const char *directory, const char *name, const char *key) {
    FILE *file = open_under(directory, name);
    if (!file) return 0;
    int64_t number = 0;
    for (char line[256]; !number && fgets(line, sizeof line, file);)
        if (!strncmp(line, key, strlen(key))) number = strtoll(line + strlen(key), NULL, 10);
    fclose(file);
    return number;
}

/* The page cache can be reclaimed, so only the processes' own memory counts as used. */
static int64_t bytes_allowed(const char *directory, bool unified) {
    int64_t limit[2];
    read_numbers(directory, unified ? "memory.max" : "memory.limit_in_bytes", limit);
    if (limit[0] <= 0) return 0;
    return max64(limit[0] - read_keyed(directory, "memory.stat", unified ? "anon " : "total_rss "),
                 1);
}

static int64_t tighter(int64_t a, int64_t b) {
    return a && (!b || a < b) ? a : b;
}

static bool lists(char *list, const char *controller) {
    for (const char *item; (item = strsep(&list, ",\n"));)
        if (!strcmp(item, controller)) return true;
    return false;
}

/* A mount shows the hierarchy from `top` down, which in a container is not its root. */
static int64_t quota_in_mount(const struct hierarchy *hierarchy, const char *top,
                              const char *mount) {
    size_t hidden = strcmp(top, "/") != 0 ? strlen(top) : 0;
    if (strncmp(hierarchy->group, top, hidden) != 0) return 0;

    char directory[PATH_MAX];
    if (snprintf(directory, sizeof directory, "%s%s%s", hierarchy->root, mount,
                 hierarchy->group + hidden) >= PATH_MAX)
        return 0;
    char *below_mount = directory + strlen(hierarchy->root) + strlen(mount);

    int64_t quota = hierarchy->quota_of(directory, hierarchy->unified);
    for (char *slash; (slash = strrchr(below_mount, '/'));) {
        *slash = '\0';
        quota = tighter(quota, hierarchy->quota_of(directory, hierarchy->unified));
    }
    return quota;
}

/* A line of mountinfo: "id parent device top mount options... - type source options". */
static int64_t quota_in_line(const struct hierarchy *hierarchy, char *line) {
    char *tail = strstr(line, " - ");
    if (!tail) return 0;
    *tail = '\0';
    tail += 3;

    const char *type = strsep(&tail, " ");
    strsep(&tail, " ");
    if (strcmp(type, hierarchy->unified ? "cgroup2" : "cgroup") != 0) return 0;
    if (!hierarchy->unified && !lists(tail, hierarchy->controller)) return 0;

    for (int skipped = 0; skipped < 3; skipped++)
        strsep(&line, " ");
    const char *top = strsep(&line, " ");
    const char *mount = strsep(&line, " ");
    return top && mount ? quota_in_mount(hierarchy, top, mount) : 0;
}

static int64_t quota_in_hierarchy(const struct hierarchy *hierarchy) {
    FILE *mounts = open_under(hierarchy->root, "proc/self/mountinfo");
    if (!mounts) return 0;
    int64_t quota = 0;
    char *line = NULL;
    for (size_t size = 0; getline(&line, &size, mounts) > 0;)
        quota = tighter(quota, quota_in_line(hierarchy, line));
    free(line);
    fclose(mounts);
    return quota;
}

static int64_t tightest(const char *root, const char *controller, quota_fn *quota_of) {
    FILE *groups = open_under(root, "proc/self/cgroup");
    if (!groups) return 0;
    int64_t quota = 0;
    char *line = NULL;
    for (size_t size = 0; getline(&line, &size, groups) > 0;) {
        char *rest = line; /* "id:controllers:group" */
        strsep(&rest, ":");
        char *controllers = strsep(&rest, ":");
        const char *group = strsep(&rest, "\n");
        if (!controllers || !group) continue;

        struct hierarchy hierarchy = {controller, quota_of, root, !*controllers, group};
        if (hierarchy.unified || lists(controllers, controller))
            quota = tighter(quota, quota_in_hierarchy(&hierarchy));
    }
    free(line);
    fclose(groups);
    return quota;
}

int topology_quota(const char *root) {
    return (int)tightest(root, "cpu", cores_allowed);
}

int64_t topology_spare_memory(const char *root) {
    int64_t available = 1024 * read_keyed(root, "proc/meminfo", "MemAvailable:");
    return tighter(available, tightest(root, "memory", bytes_allowed));
}
