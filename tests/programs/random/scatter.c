/* A mapper that makes arbitrary choices. They look random, but are pure functions of the query, so
 * all ranks agree. */
#include "runner.h"

static uint64_t hash_text(uint64_t hash, const char *text) {
    for (; *text; text++)
        hash = mix(hash, (uint64_t)*text);
    return hash;
}

static uint64_t hash_launch(const char *task_name, uint64_t tag, const tsr_launch_info *launch) {
    uint64_t hash = hash_text(tag, task_name);
    for (int a = 0; a < launch->access_count; a++)
        hash = mix(hash, (uint64_t)launch->accesses[a]->bytes + launch->accesses[a]->privilege);
    return hash;
}

/* Launches on a mesh often agree on their placement, or few transfers would be collectives. */
static int place(void *state, const tsr_place_query *query) {
    (void)state;
    const tsr_launch_info *launch = query->launch;
    uint64_t hash = hash_launch(query->task_name, query->tag, launch);
    if (launch->mesh_shape.count && launch->mesh_axis_names[0][0] && !query->tag) hash = 1;
    if (query->tag % 2)
        hash = mix(hash, (uint64_t)query->holder(query, launch->access_count - 1, 0) + 1);
    for (int a = 0; a < query->mesh_point.count; a++)
        hash = mix(hash, (uint64_t)query->mesh_point.at[a] + 1);
    return (int)(hash % (uint64_t)query->rank_count);
}

static int choose_variant(void *state, const tsr_variant_query *query) {
    (void)state;
    int usable[TSR_MAX_VARIANTS];
    uint64_t count = 0;
    for (int v = 0; v < query->variant_count; v++)
        if (query->variants[v]->usable) usable[count++] = v;
    uint64_t hash = hash_launch(query->task_name, query->tag, query->launch);
    return count ? usable[mix(hash, (uint64_t)query->point_index) % count] : -1;
}

/* Each group that uses NCCL needs a communicator, which is slow to create, so only a few groups are
 * allowed to. */
static bool may_use_nccl(const tsr_collective_query *query) {
    int rank_count = query->machine->rank_count;
    bool leading = query->group[query->group_size - 1] == query->group_size - 1;
    return query->on_gpu && (rank_count <= 3 || (leading && query->group_size % 2 == 1));
}

static void choose_collective(void *state, const tsr_collective_query *query,
                              tsr_collective_choice *choice) {
    (void)state;
    uint64_t hash = hash_text(mix(query->kind, (uint64_t)query->bytes), query->task_name);
    choice->algorithm = (tsr_algorithm)(TSR_ALGORITHM_DIRECT + hash % TSR_ALGORITHM_TWO_LEVEL);
    choice->chunk_bytes = hash >> 62 & 1 ? query->bytes / query->group_size / 3 : 0;
    if (may_use_nccl(query) && hash >> 63) choice->algorithm = TSR_ALGORITHM_NCCL;
    if (query->on_gpu && !may_use_nccl(query) && choice->algorithm <= TSR_ALGORITHM_TREE)
        choice->algorithm = TSR_ALGORITHM_DIRECT;
}

unsigned scatter_orders(uint64_t tag, int access, unsigned orders) {
    unsigned some = orders & (unsigned)mix(mix(tag + 1, (uint64_t)access), orders);
    return some ? some : orders;
}

static unsigned choose_layout(void *state, const tsr_layout_query *query) {
    (void)state;
    return scatter_orders(query->tag, query->access, query->orders);
}

static int choose_priority(void *state, const tsr_priority_query *query) {
    (void)state;
    return (int)(hash_launch(query->task_name, query->tag, query->launch) % 3) - 1;
}

static bool started;

static tsr_status start(void **state, const tsr_start_query *query) {
    (void)state;
    (void)query;
    started = true;
    return TSR_OK;
}

bool scatter_in_use(void) {
    return started;
}

const tsr_mapper scatter_mapper =
    TSR_MAPPER_INIT(.name = "scatter", .place = place, .choose_variant = choose_variant,
                    .choose_collective = choose_collective, .choose_layout = choose_layout,
                    .choose_priority = choose_priority, .start = start);
