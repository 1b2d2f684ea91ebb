/* A mapper for racks of GPUs on one NVLink fabric, such as the NVL72. It needs only tsr_mapper.h.
 *
 * Every launch on a mesh must agree on where a mesh point lives, or data would move between them.
 * A query shows the accesses of just one launch, so placement ignores them: it depends on the
 * machine and the mesh alone, and judges an axis's traffic by its name.
 *
 * The thresholds come from counting hops. They were not tuned on a rack. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <tsr_mapper.h>

/* ---- Which axis has the most traffic ---- */

/* From least to most. A name that is not listed counts as UNKNOWN. */
enum traffic { PIPELINE, DATA, SHARDED_DATA, UNKNOWN, EXPERT, SEQUENCE, TENSOR };

static const struct {
    const char *name;
    enum traffic traffic;
} known_axes[] = {
    {"pp", PIPELINE}, {"pipeline", PIPELINE}, {"stage", PIPELINE},    {"dp", DATA},
    {"data", DATA},   {"batch", DATA},        {"replica", DATA},      {"fsdp", SHARDED_DATA},
    {"ep", EXPERT},   {"expert", EXPERT},     {"sequence", SEQUENCE}, {"context", SEQUENCE},
    {"sp", SEQUENCE}, {"cp", SEQUENCE},       {"tp", TENSOR},         {"tensor", TENSOR},
    {"mp", TENSOR},   {"model", TENSOR},
};

/* Only the first word counts, so "TP", "tp2" and "tensor_parallel" are all known. */
static enum traffic traffic_of(const char *axis) {
    size_t length = strcspn(axis, "_0123456789");
    for (size_t k = 0; k < sizeof known_axes / sizeof *known_axes; k++)
        if (strlen(known_axes[k].name) == length && !strncasecmp(axis, known_axes[k].name, length))
            return known_axes[k].traffic;
    return UNKNOWN;
}

/* A point's place when the mesh is laid in a line, with busier axes varying faster. */
struct line {
    int64_t position, length;
    int64_t group; /* the size of the busiest axis; its groups are runs of the line */
};

static struct line linearise(const tsr_launch_info *launch, const tsr_coords *point) {
    struct line line = {.length = 1, .group = 1};
    enum traffic traffic[TSR_MAX_AXES];
    for (int a = 0; a < launch->mesh_shape.count; a++)
        traffic[a] = traffic_of(launch->mesh_axis_names[a]);

    for (enum traffic level = PIPELINE; level <= TENSOR; level++)
        for (int a = 0; a < launch->mesh_shape.count; a++) {
            int64_t size = launch->mesh_shape.at[a];
            if (traffic[a] != level || size == 1) continue;
            line.position = line.position * size + point->at[a];
            line.length *= size;
            line.group = size;
        }
    return line;
}

/* ---- Which ranks are near each other ---- */

/* A slot is a rank and its position in the machine's two levels of units.
 * On an NVL72 the outer unit is the clique and the inner one the host. Where a host has several
 * cliques, it is the other way round. */
struct slot {
    int outer, inner;
    int order; /* in the mesh's list of ranks */
    int rank;
    /* For the first of an outer unit: its slots, and how many units just like it come next. */
    int size, identical_after;
};

static int compare_slots(const void *left, const void *right) {
    const struct slot *a = left;
    const struct slot *b = right;
    if (a->outer != b->outer) return a->outer - b->outer;
    if (a->inner != b->inner) return a->inner - b->inner;
    return a->order - b->order;
}

static bool have_same_shape(const struct slot *a, const struct slot *b) {
    bool same = a->size == b->size;
    for (int s = 1; same && s < a->size; s++)
        same = (a[s].inner == a[s - 1].inner) == (b[s].inner == b[s - 1].inner);
    return same;
}

static void measure_units(struct slot *slots, int count) {
    for (int end = count, from = count - 1; from >= 0; from--) {
        if (from && slots[from - 1].outer == slots[from].outer) continue;
        slots[from].size = end - from;
        if (end < count && have_same_shape(&slots[from], &slots[end]))
            slots[from].identical_after = slots[end].identical_after + 1;
        end = from;
    }
}

/* The given ranks, or all if that is NULL, with near ones adjacent. NULL if there is no memory. */
static struct slot *slots_create(const tsr_machine *machine, const int *ranks, int count) {
    struct slot *slots = calloc((size_t)count, sizeof *slots);
    if (!slots) return NULL;

    bool cliques_span_hosts = machine->clique_count <= machine->host_count;
    for (int s = 0; s < count; s++) {
        int rank = ranks ? ranks[s] : s;
        const tsr_rank_info *info = machine->ranks[rank];
        slots[s] = cliques_span_hosts ? (struct slot){info->clique, info->host, s, .rank = rank}
                                      : (struct slot){info->host, info->clique, s, .rank = rank};
    }
    qsort(slots, (size_t)count, sizeof *slots, compare_slots);
    measure_units(slots, count);
    return slots;
}

/* Where the run of slots that share an inner unit with slots[from] ends. */
static int inner_end(const struct slot *slots, int count, int from) {
    int end = from;
    while (end < count && slots[end].outer == slots[from].outer &&
           slots[end].inner == slots[from].inner)
        end++;
    return end;
}

/* Slots are visited in an order in which as many groups as possible stay within a unit. For each
 * outer unit come the whole groups of each of its inner units, and then whole groups made of what
 * those left. Last comes what every outer unit left. */
struct slot_search {
    int group;  /* slots for each group */
    int wanted; /* how many slots remain to be skipped */
    int rank;   /* the answer, or -1 so far */
};

static void visit_slot(struct slot_search *slot_search, const struct slot *slot) {
    if (slot_search->wanted-- == 0) slot_search->rank = slot->rank;
}

/* Visits one outer unit's slots: those in whole groups, or else the remaining ones. */
static void visit_outer_unit(struct slot_search *slot_search, const struct slot *slots, int count,
                             bool whole) {
    int spare = count;
    for (int from = 0, end; from < count; from = end) {
        end = inner_end(slots, count, from);
        int fitting = (end - from) / slot_search->group * slot_search->group;
        for (int s = from; whole && s < from + fitting; s++)
            visit_slot(slot_search, &slots[s]);
        spare -= fitting;
    }

    int grouped = spare / slot_search->group * slot_search->group;
    for (int from = 0, end; from < count; from = end) {
        end = inner_end(slots, count, from);
        for (int s = end - (end - from) % slot_search->group; s < end; s++)
            if ((grouped-- > 0) == whole) visit_slot(slot_search, &slots[s]);
    }
}

static int rank_at(const struct slot *slots, int count, struct line line) {
    /* A mesh with fewer points than ranks is kept together; a larger one is shared evenly. */
    int64_t used = line.length < count ? line.length : count;
    int64_t share = line.group * used;
    struct slot_search slot_search = {
        .group = share % line.length ? 1 : (int)(share / line.length),
        .wanted = (int)(line.position * used / line.length),
        .rank = -1,
    };
    if (slot_search.group == 1) return slots[slot_search.wanted].rank;

    for (int pass = 0; pass < 2; pass++)
        for (int from = 0; from < count && slot_search.rank < 0;) {
            const struct slot *unit = &slots[from];
            int before = slot_search.wanted;
            visit_outer_unit(&slot_search, unit, unit->size, pass == 0);
            if (slot_search.rank >= 0) break;
            /* Identical units yield the same number of slots, so they are skipped together. */
            int each = before - slot_search.wanted;
            int passed = each && slot_search.wanted / each < unit->identical_after
                             ? slot_search.wanted / each
                             : unit->identical_after;
            slot_search.wanted -= passed * each;
            from += (1 + passed) * unit->size;
        }
    return slot_search.rank;
}

/* What a set of ranks has in common. NULL stands for all of them. */
struct extent {
    bool one_host, one_clique;
};

static struct extent extent_of(const tsr_machine *machine, const int *ranks, int count) {
    if (!ranks) return (struct extent){machine->host_count == 1, machine->clique_count == 1};

    struct extent extent = {true, true};
    for (int r = count - 1; r > 0 && (extent.one_host || extent.one_clique); r--) {
        extent.one_host &= machine->ranks[ranks[r]]->host == machine->ranks[ranks[0]]->host;
        extent.one_clique &= machine->ranks[ranks[r]]->clique == machine->ranks[ranks[0]]->clique;
    }
    return extent;
}

/* ---- The callbacks ---- */

struct state {
    struct slot *slots;   /* of all ranks */
    tsr_algorithm wanted; /* by the options; 0 to choose by size */
};

static const struct {
    const char *name;
    tsr_algorithm algorithm;
} algorithms[] = {{"auto", 0},
                  {"sharp_ring", TSR_ALGORITHM_NVLS},
                  {"ring", TSR_ALGORITHM_RING},
                  {"tree", TSR_ALGORITHM_TREE},
                  {"nccl", TSR_ALGORITHM_NCCL}};

static tsr_status read_options(const tsr_start_query *query, tsr_algorithm *wanted) {
    const char *name = query->option(query, "algorithm");
    const char *bare = query->option(query, "sharp_ring");
    if (bare && (name || *bare)) {
        snprintf(query->message, query->message_size,
                 "sharp_ring is short for algorithm=sharp_ring: give it alone, with no value");
        return TSR_ERROR_ARGUMENT;
    }
    if (!name) name = bare ? "sharp_ring" : "auto";
    for (size_t a = 0; a < sizeof algorithms / sizeof *algorithms; a++) {
        *wanted = algorithms[a].algorithm;
        if (!strcasecmp(name, algorithms[a].name)) return TSR_OK;
    }
    snprintf(query->message, query->message_size,
             "its algorithm is \"%.100s\", not one of auto, sharp_ring, ring, tree and nccl", name);
    return TSR_ERROR_ARGUMENT;
}

static tsr_status start(void **state, const tsr_start_query *query) {
    tsr_algorithm wanted;
    tsr_status status = read_options(query, &wanted);
    if (status) return status;
    struct slot *slots = slots_create(query->machine, NULL, query->machine->rank_count);
    struct state *made = slots ? malloc(sizeof *made) : NULL;
    if (!made) {
        free(slots);
        return TSR_ERROR_MEMORY;
    }
    *made = (struct state){slots, wanted};
    *state = made;
    return TSR_OK;
}

static void stop(void *state) {
    free(((struct state *)state)->slots);
    free(state);
}

static int place(void *state, const tsr_place_query *query) {
    const tsr_launch_info *launch = query->launch;
    bool on_mesh = launch->mesh_shape.count > 0 && launch->mesh_axis_names[0][0];
    if (!on_mesh || extent_of(query->machine, launch->mesh_ranks, launch->mesh_rank_count).one_host)
        return query->default_rank;

    struct line line = linearise(launch, &query->mesh_point);
    if (!launch->mesh_ranks)
        return rank_at(((const struct state *)state)->slots, query->rank_count, line);

    /* With no memory, an error is better than an answer that other ranks do not share. */
    struct slot *slots = slots_create(query->machine, launch->mesh_ranks, launch->mesh_rank_count);
    int rank = slots ? rank_at(slots, launch->mesh_rank_count, line) : -1;
    free(slots);
    return rank;
}

/* Shards live where their points run, so single tasks and the program's own accesses find them. */
static tsr_home place_piece(void *state, const tsr_place_query *query) {
    return (tsr_home){TSR_SCOPE_RANK, place(state, query)};
}

enum { BLACKWELL = 100 };

/* A variant scores by the architecture that it was written for. But tile_ir, which runs from Hopper
 * on, comes first on Blackwell, whose tensor cores only it reaches, and last on Hopper. */
static int score_of(const tsr_variant_info *variant, int arch) {
    if (strcmp(variant->name, "tile_ir") != 0) return 2 * variant->min_arch + 1;
    return arch >= BLACKWELL ? 2 * BLACKWELL : 0;
}

/* The usable CUDA variant that scores highest. */
static int choose_variant(void *state, const tsr_variant_query *query) {
    (void)state;
    int best = query->default_variant;
    int best_score = -1;
    for (int v = 0; v < query->variant_count; v++) {
        const tsr_variant_info *variant = query->variants[v];
        if (!variant->usable || variant->processor == TSR_PROCESSOR_CPU) continue;
        int score = score_of(variant, query->machine->ranks[query->rank]->gpu_arch);
        if (score <= best_score) continue;
        best = v;
        best_score = score;
    }
    return best;
}

enum {
    LATENCY_BOUND = 256 * 1024, /* bytes below which a ring's many steps cost more than the data */
    FEW_PEERS = 16,             /* up to here a rank may as well talk to each of the others */
    SHARP_FROM = 90             /* the first architecture whose switches can reduce */
};

static bool has_sharp_gpus(const tsr_collective_query *query) {
    bool all = true;
    for (int m = 0; all && m < query->group_size; m++)
        all = query->machine->ranks[query->group[m]]->gpu_arch >= SHARP_FROM;
    return all;
}

static bool is_rooted(const tsr_collective_query *query) {
    return query->kind == TSR_BROADCAST || query->kind == TSR_REDUCE_TO_ONE;
}

/* The switch can do an all_reduce and its two halves. Where it cannot, NCCL knows best which of its
 * algorithms the network has: NVLS_TREE, trees, PAT or InfiniBand SHARP. For broadcast and reduce
 * it has only the ring, so small ones go by a tree of messages. */
static tsr_algorithm choose_by_size(const tsr_collective_query *query) {
    bool one_clique = extent_of(query->machine, query->group, query->group_size).one_clique;
    bool small = query->bytes < LATENCY_BOUND;
    /* In a clique every pair of GPUs is one hop apart. */
    if (small && one_clique && query->group_size <= FEW_PEERS && query->kind != TSR_ALL_REDUCE)
        return TSR_ALGORITHM_DIRECT;
    if (is_rooted(query)) return small ? TSR_ALGORITHM_TREE : TSR_ALGORITHM_NCCL;
    return one_clique && has_sharp_gpus(query) ? TSR_ALGORITHM_NVLS : TSR_ALGORITHM_NCCL;
}

static void choose_sharp_or_ring(const tsr_collective_query *query, tsr_collective_choice *choice) {
    choice->algorithm = TSR_ALGORITHM_RING;
    if (is_rooted(query)) return;
    if (!has_sharp_gpus(query))
        choice->note = "falling back from NVLS, which needs compute capability 9.0";
    else if (!extent_of(query->machine, query->group, query->group_size).one_clique)
        choice->note = "falling back from NVLS, since the group spans several NVLink cliques";
    else
        choice->algorithm = TSR_ALGORITHM_NVLS;
}

static void choose_collective(void *state, const tsr_collective_query *query,
                              tsr_collective_choice *choice) {
    tsr_algorithm wanted = ((const struct state *)state)->wanted;
    bool by_shares = query->kind == TSR_ALL_GATHER || query->kind == TSR_REDUCE_SCATTER;
    if (wanted == TSR_ALGORITHM_RING || wanted == TSR_ALGORITHM_TREE ||
        (wanted == TSR_ALGORITHM_NCCL && query->on_gpu))
        choice->algorithm = wanted;
    else if (query->on_gpu && wanted == TSR_ALGORITHM_NVLS)
        choose_sharp_or_ring(query, choice);
    else if (query->on_gpu)
        choice->algorithm = choose_by_size(query);
    else if (by_shares && query->group_size <= FEW_PEERS &&
             extent_of(query->machine, query->group, query->group_size).one_host)
        choice->algorithm = TSR_ALGORITHM_DIRECT; /* there is no link for a ring to spare */
}

TSR_MAPPER(.name = "nvl72", .place = place, .place_piece = place_piece,
           .choose_variant = choose_variant, .choose_collective = choose_collective, .start = start,
           .stop = stop);
