/* Version 4 of NCCL's tuner interface, which releases from 2.24 load. NCCL fills in a table of
 * costs by algorithm and protocol, and takes the cheapest that the tuner leaves. */
#include "device/cuda/nccl_tuner.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>

enum { TREE = 1 << 0, RING = 1 << 1, NVLS = 1 << 4 | 1 << 5 }; /* sets of the table's rows */
static const float UNAVAILABLE = -1;

static struct steering *_Atomic expected;

void tuner_expect(struct steering *steering) {
    expected = steering;
}

static int begin(size_t ranks, size_t hosts, void *logger, void **context) {
    (void)ranks, (void)hosts, (void)logger;
    *context = expected;
    return 0;
}

/* Marks all other rows as unavailable, unless no choice would be left. */
static bool keep_only(unsigned rows, float *costs, int algorithms, int protocols) {
    bool available = false;
    for (int at = 0; at < algorithms * protocols; at++)
        available |= rows >> at / protocols & 1 && costs[at] >= 0;
    for (int at = 0; available && at < algorithms * protocols; at++)
        if (!(rows >> at / protocols & 1)) costs[at] = UNAVAILABLE;
    return available;
}

static int steer(void *context, int function, size_t bytes, int operations, float *costs,
                 int algorithms, int protocols, int registered, const int *channels) {
    (void)function, (void)bytes, (void)operations, (void)registered, (void)channels;
    static const unsigned rows[ALGORITHM_KINDS] = {
        [TSR_ALGORITHM_RING] = RING, [TSR_ALGORITHM_TREE] = TREE, [TSR_ALGORITHM_NVLS] = NVLS};
    struct steering *steering = context;
    if (!steering || !rows[steering->wanted]) return 0;
    steering->outcome = STEERING_FOLLOWED;
    if (keep_only(rows[steering->wanted], costs, algorithms, protocols)) return 0;
    keep_only(RING, costs, algorithms, protocols);
    steering->outcome = STEERING_FELL_BACK;
    return 0;
}

static int end(void *context) {
    (void)context;
    return 0;
}

struct tuner {
    const char *name;
    __typeof__(begin) *begin;
    __typeof__(steer) *steer;
    __typeof__(end) *end;
};

void tuner_offer(const char *plugin_directory) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/nccl/tuner.so", plugin_directory);
    void *plugin = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    struct tuner *tuner = plugin ? dlsym(plugin, "ncclTunerPlugin_v4") : NULL;
    if (!tuner) return;
    if (tuner->steer != steer) *tuner = (struct tuner){tuner->name, begin, steer, end};
    setenv("NCCL_TUNER_PLUGIN", path, false);
}
