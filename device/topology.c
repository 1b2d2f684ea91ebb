/* The host as hwloc sees it, cut down to the affinity mask, and how ranks share it. */
#include "device/topology.h"

#include <errno.h>
#include <hwloc.h>
#include <sched.h>

struct topology {
    hwloc_topology_t hwloc;
    struct topology_info info;
};

static int within_quota(int cores, int quota) {
    return quota && quota < cores ? quota : cores;
}

int topology_usable_cores(void) {
    cpu_set_t mask[MOST_CORES / CPU_SETSIZE];
    if (sched_getaffinity(0, sizeof mask, mask)) return 1;
    return within_quota(CPU_COUNT_S(sizeof mask, mask), topology_quota(""));
}

/* hwloc honours cpusets by itself, but not the affinity mask. */
static int restrict_to_mask(hwloc_topology_t hwloc) {
    if (!hwloc_topology_is_thissystem(hwloc)) return 0;
    hwloc_bitmap_t mask = hwloc_bitmap_alloc();
    int failed = !mask || hwloc_get_cpubind(hwloc, mask, HWLOC_CPUBIND_THREAD) ||
                 hwloc_topology_restrict(hwloc, mask, 0);
    hwloc_bitmap_free(mask);
    return failed;
}

static int load(hwloc_topology_t hwloc) {
    /* The x86 component visits every core, which is slow on a busy host. The GL one can hang. */
    hwloc_topology_set_components(hwloc, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
    hwloc_topology_set_components(hwloc, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "gl");
    hwloc_topology_set_cache_types_filter(hwloc, HWLOC_TYPE_FILTER_KEEP_NONE);
    return hwloc_topology_load(hwloc) || restrict_to_mask(hwloc);
}

static struct topology_node describe_node(hwloc_obj_t node) {
    size_t size = (size_t)hwloc_bitmap_list_snprintf(NULL, 0, node->cpuset) + 1;
    char *cores = NEW_ARRAY(char, size);
    hwloc_bitmap_list_snprintf(cores, size, node->cpuset);
    return (struct topology_node){(int)node->os_index, node->attr->numanode.local_memory, cores};
}

static struct topology_info describe(hwloc_topology_t hwloc, int quota) {
    hwloc_obj_t package = hwloc_get_obj_by_type(hwloc, HWLOC_OBJ_PACKAGE, 0);
    const char *model = package ? hwloc_obj_get_info_by_name(package, "CPUModel") : NULL;
    struct topology_info info = {
        .model = model ? model : "",
        .cores = hwloc_get_nbobjs_by_type(hwloc, HWLOC_OBJ_PU),
        .physical_cores = hwloc_get_nbobjs_by_type(hwloc, HWLOC_OBJ_CORE),
        .quota = quota,
        .node_count = hwloc_get_nbobjs_by_type(hwloc, HWLOC_OBJ_NUMANODE),
    };
    info.usable = within_quota(info.cores, quota);
    info.nodes = NEW_ARRAY(struct topology_node, (size_t)info.node_count);
    for (int n = 0; n < info.node_count; n++)
        info.nodes[n] =
            describe_node(hwloc_get_obj_by_type(hwloc, HWLOC_OBJ_NUMANODE, (unsigned)n));
    return info;
}

struct topology *topology_open(struct error *error) {
    struct topology *topology = NEW(struct topology);
    if (hwloc_topology_init(&topology->hwloc) || load(topology->hwloc)) {
        error_format(error, TSR_ERROR_SYSTEM, "hwloc cannot read this host's topology: %s",
                     strerror(errno));
        topology_close(topology);
        return NULL;
    }
    int quota = hwloc_topology_is_thissystem(topology->hwloc) ? topology_quota("") : 0;
    topology->info = describe(topology->hwloc, quota);
    return topology;
}

void topology_close(struct topology *topology) {
    for (int n = 0; n < topology->info.node_count; n++)
        free(topology->info.nodes[n].cores);
    free(topology->info.nodes);
    if (topology->hwloc) hwloc_topology_destroy(topology->hwloc);
    free(topology);
}

const struct topology_info *topology_describe(const struct topology *topology) {
    return &topology->info;
}

/* Where part `index` starts, when `total` things are split evenly into `parts`. */
static int run_start(int total, int parts, int index) {
    return (int)((int64_t)total * index / parts);
}

static hwloc_obj_t object_at(const struct topology *topology, hwloc_obj_type_t type, int index) {
    return hwloc_get_obj_by_type(topology->hwloc, type, (unsigned)index);
}

/* The cores below the objects from `first` to `last`. */
static struct core_share cores_below(hwloc_obj_t first, hwloc_obj_t last) {
    while (first->first_child)
        first = first->first_child;
    while (last->last_child)
        last = last->last_child;
    return (struct core_share){.first = (int)first->logical_index,
                               .count = (int)(last->logical_index - first->logical_index) + 1};
}

static struct core_share own_cores(const struct topology *topology, hwloc_obj_type_t unit, int rank,
                                   int count) {
    int total = hwloc_get_nbobjs_by_type(topology->hwloc, unit);
    return cores_below(object_at(topology, unit, run_start(total, count, rank)),
                       object_at(topology, unit, run_start(total, count, rank + 1) - 1));
}

struct core_share topology_node_share(const struct topology *topology, int index, int count) {
    hwloc_obj_t at =
        object_at(topology, HWLOC_OBJ_PU, run_start(topology->info.cores, count, index));
    while (!at->memory_arity && at->parent)
        at = at->parent;
    return cores_below(at, at);
}

static struct core_share with_workers(const struct topology_info *info, struct core_share share,
                                      int local_rank, int local_count) {
    share.oversubscribed = local_count > info->usable;
    share.workers = share.oversubscribed ? 1 : share.count;
    if (!share.oversubscribed && info->usable < info->cores)
        share.workers =
            (int)min64(share.count, run_start(info->usable, local_count, local_rank + 1) -
                                        run_start(info->usable, local_count, local_rank));
    return share;
}

struct core_share topology_share(const struct topology *topology, int local_rank, int local_count) {
    const struct topology_info *info = &topology->info;
    hwloc_obj_type_t unit = local_count <= info->physical_cores ? HWLOC_OBJ_CORE : HWLOC_OBJ_PU;
    struct core_share share = local_count <= info->cores
                                  ? own_cores(topology, unit, local_rank, local_count)
                                  : topology_node_share(topology, local_rank, local_count);
    return with_workers(info, share, local_rank, local_count);
}

/* Whole physical cores of the rank's node. The count is 0 if there are too few. */
static struct core_share near_cores(const struct topology *topology, const int *nodes, int rank,
                                    int count) {
    int place = 0;
    int neighbours = 0;
    for (int other = 0; other < count; other++) {
        place += nodes[other] == nodes[rank] && other < rank;
        neighbours += nodes[other] == nodes[rank];
    }
    hwloc_topology_t hwloc = topology->hwloc;
    hwloc_obj_t node = hwloc_get_numanode_obj_by_os_index(hwloc, (unsigned)nodes[rank]);
    int total =
        node ? hwloc_get_nbobjs_inside_cpuset_by_type(hwloc, node->cpuset, HWLOC_OBJ_CORE) : 0;
    if (!total || total < neighbours) return (struct core_share){0};

    unsigned first = (unsigned)run_start(total, neighbours, place);
    unsigned last = (unsigned)run_start(total, neighbours, place + 1) - 1;
    return cores_below(
        hwloc_get_obj_inside_cpuset_by_type(hwloc, node->cpuset, HWLOC_OBJ_CORE, first),
        hwloc_get_obj_inside_cpuset_by_type(hwloc, node->cpuset, HWLOC_OBJ_CORE, last));
}

struct core_share topology_share_near(const struct topology *topology, const int *nodes,
                                      int local_rank, int local_count) {
    bool possible = nodes != NULL;
    for (int rank = 0; possible && rank < local_count; rank++)
        possible = near_cores(topology, nodes, rank, local_count).count > 0;
    if (!possible) return topology_share(topology, local_rank, local_count);
    return with_workers(&topology->info, near_cores(topology, nodes, local_rank, local_count),
                        local_rank, local_count);
}

tsr_status topology_bind(const struct topology *topology, const struct core_share *share,
                         struct error *error) {
    if (!hwloc_topology_is_thissystem(topology->hwloc)) return TSR_OK;
    hwloc_bitmap_t set = hwloc_bitmap_alloc();
    int failed = !set;
    for (int c = share->first; !failed && c < share->first + share->count; c++)
        failed = hwloc_bitmap_set(set, object_at(topology, HWLOC_OBJ_PU, c)->os_index);
    failed = failed || hwloc_set_cpubind(topology->hwloc, set, HWLOC_CPUBIND_THREAD);

    tsr_status status = TSR_OK;
    if (failed)
        status = error_set(error, TSR_ERROR_SYSTEM, "cannot bind to cores: %s", strerror(errno));
    hwloc_bitmap_free(set);
    return status;
}
