/* Mappers: plugins that choose where points run and pieces live, which variant runs on which layout
 * and how soon, and how collectives run. A mapper changes only speed and rounding, never a
 * program's meaning.
 *
 * Every callback is optional, and each query holds the default answer. An answer must be a pure
 * function of the query and of the state that `start` made: the runtime may remember it, and may
 * ask on any rank. Callbacks run on the thread that launches, and must not call the runtime. A
 * query lasts until its callback returns. Queries grow at their end; arrays hold pointers so that
 * their items can grow too.
 *
 * An impossible answer is a TSR_ERROR_MAPPER. A callback may block, but holds up the program. */
#ifndef TSR_MAPPER_H
#define TSR_MAPPER_H

#include "tsr_collectives.h"

enum { TSR_MAPPER_ABI = 1 };

typedef struct tsr_rank_info {
    int host;     /* hosts are numbered from 0, in the order of their first ranks */
    int clique;   /* ranks whose GPUs share NVLink or XGMI have one number; likewise from 0 */
    int gpu_arch; /* the compute capability of its CUDA GPU, 90 for 9.0; 0 if it has none */
    int workers;
    int numa_node;           /* of its cores, on its host; -1 if they are on several */
    int64_t gpu_memory;      /* in bytes, of the whole GPU, which ranks may share */
    const tsr_gpu_info *gpu; /* of any back end; NULL if it has none */
} tsr_rank_info;

/* A link's speed, for one rank in one direction. The figures are nominal, or come from a machine
 * description. None is measured. */
typedef struct tsr_link {
    double bytes_per_second;
    double latency_seconds;
} tsr_link;

/* The same on every rank. It lasts until `stop` has returned. */
typedef struct tsr_machine {
    int rank_count;
    int host_count;
    int clique_count;
    const tsr_rank_info *const *ranks;
    tsr_link memory;  /* within a host */
    tsr_link nvlink;  /* between the GPUs of a clique, also over XGMI */
    tsr_link network; /* for all else */
} tsr_machine;

typedef struct tsr_start_query {
    const tsr_machine *machine;
    /* The value of name=value in TSR_MAPPER_ARGS, "" for a bare name, or NULL. It lasts as the
     * machine does. An option that `start` does not ask for is an error. */
    const char *(*option)(const struct tsr_start_query *query, const char *name);
    /* Room for `start` to say why it fails. */
    char *message;
    size_t message_size;
} tsr_start_query;

typedef struct tsr_access_info {
    const char *region_name;
    tsr_privilege privilege;
    tsr_dtype dtype;     /* of its first field */
    int64_t bytes;       /* of its largest piece */
    unsigned split_axes; /* bit a is set if the piece changes along axis a of the grid */
} tsr_access_info;

/* What queries say about their launch. */
typedef struct tsr_launch_info {
    tsr_coords grid;               /* no axes for a single task */
    const char *const *axis_names; /* one for each axis of the grid; "" where there is no mesh */
    int access_count;              /* at most TSR_MAX_ACCESSES; see `total_access_count` */
    const tsr_access_info *const *accesses;
    /* The mesh that the grid is part of; without one, the grid itself. A slice's is the whole. */
    tsr_coords mesh_shape;
    const char *const *mesh_axis_names;
    /* The ranks that the mesh is distributed over, or else the ranks that can run the task. NULL
     * means all ranks, in order. */
    const int *mesh_ranks;
    int mesh_rank_count;
    /* All of the launch's accesses, which `accesses` and `holder` also serve. A mapper is not asked
     * for the layouts of those past `access_count`. */
    int64_t total_access_count;
} tsr_launch_info;

/* To `place_piece`, a new region or partition looks like a launch of the task "" that writes it. */
typedef struct tsr_place_query {
    const tsr_machine *machine;
    const char *task_name;
    uint64_t tag;
    const tsr_launch_info *launch;
    tsr_coords point; /* in the grid */
    /* In the whole mesh: a slice's index along its axis, and 0 along others that the grid lacks. */
    tsr_coords mesh_point;
    int64_t point_index;
    int64_t point_count;
    int rank_count;
    int default_rank;
    /* Returns a rank that last wrote part of this point's piece of an access: for n = 0 the rank
     * that has most of the piece, for n = 1 the next, and -1 past the last. Data that the program
     * itself wrote, or that was never written, is on every rank and is not counted. */
    int (*holder)(const struct tsr_place_query *query, int access, int n);
} tsr_place_query;

typedef enum tsr_scope {
    TSR_SCOPE_RANK = 1,
    TSR_SCOPE_HOST = 2,
    TSR_SCOPE_LOCAL_SWITCH = 3 /* an NVLink clique */
} tsr_scope;

/* The pieces of a partition that name one host or clique are distributed evenly over its ranks. */
typedef struct tsr_home {
    tsr_scope scope;
    int number; /* of the rank, host or clique */
} tsr_home;

typedef struct tsr_priority_query {
    const tsr_machine *machine;
    const char *task_name;
    uint64_t tag;
    const tsr_launch_info *launch;
    int default_priority; /* the launch's .priority */
} tsr_priority_query;

typedef struct tsr_variant_info {
    const char *name;
    tsr_processor processor; /* of a variant for several: this rank's, or else its first */
    int min_arch;
    bool usable; /* on this rank; choosing one that is not is an error */
} tsr_variant_info;

typedef struct tsr_variant_query {
    const tsr_machine *machine;
    const char *task_name;
    uint64_t tag;
    const tsr_launch_info *launch;
    tsr_coords point;
    int64_t point_index;
    int64_t point_count;
    int rank; /* where the point runs */
    int variant_count;
    const tsr_variant_info *const *variants;
    int default_variant;
} tsr_variant_query;

/* Asked if the chosen variant allows several orders for an access. */
typedef struct tsr_layout_query {
    const tsr_machine *machine;
    const char *task_name;
    uint64_t tag;
    const tsr_launch_info *launch;
    const tsr_variant_info *variant;
    int access;
    unsigned orders;         /* those allowed, joined by | */
    unsigned default_orders; /* all of them */
} tsr_layout_query;

/* docs/collectives.md says what each does for each collective. */
typedef enum tsr_algorithm {
    TSR_ALGORITHM_DIRECT = 1,    /* each rank sends straight to those that need its data */
    TSR_ALGORITHM_RING = 2,      /* between GPUs, NCCL's own */
    TSR_ALGORITHM_TREE = 3,      /* likewise, for an all_reduce */
    TSR_ALGORITHM_HALVING = 4,   /* recursive halving and doubling, in a group of any size */
    TSR_ALGORITHM_TWO_LEVEL = 5, /* within hosts, and across them */
    /* These two are only for data that is `on_gpu`. */
    TSR_ALGORITHM_NCCL = 6, /* whatever NCCL chooses */
    TSR_ALGORITHM_NVLS = 7  /* NCCL's NVLink SHARP where the group has it, or else its ring */
} tsr_algorithm;

/* On entry this holds the default answer, which the mapper may change. It grows at its end. */
typedef struct tsr_collective_choice {
    tsr_algorithm algorithm;
    /* Each rank's share, or the whole data if it travels whole, is cut into up to 256 chunks of
     * about this size, which follow each other through the algorithm. 0 leaves it uncut. NCCL's
     * own algorithms ignore it. */
    int64_t chunk_bytes;
    /* Something that the user should know, such as why this is a second choice; or NULL. It must
     * last until `stop`. The group's first rank prints it once, and --explain shows it. */
    const char *note;
} tsr_collective_choice;

/* This query is made on every rank of the group. It is not made for all_to_all, scatter and gather,
 * which are always direct. It names no point, since a collective belongs to the whole group. */
typedef struct tsr_collective_query {
    const tsr_machine *machine;
    const char *task_name; /* of the launch that needs the data; "" for a host call */
    uint64_t tag;
    const char *region_name;
    const char *axes; /* the mesh axes that it runs along, as in "dp,tp"; "" if not known */
    tsr_collective kind;
    int64_t bytes; /* of the group's whole data */
    int group_size;
    const int *group; /* its ranks, ascending */
    bool on_gpu;      /* the data travels between GPUs, through NCCL */
} tsr_collective_query;

/* `place` is not asked about the points of a launch that has `.ranks`, nor `place_piece` about a
 * partition that has them. The first time that it meets an index launch, every rank asks `place`
 * about every point. `choose_priority` may be asked at each launch. A query's `holder` ignores
 * pending reductions and sparse writes. Once a mapper has called it, that task's launches are
 * planned anew for each arrangement of their data.
 *
 * tsr_init fails if a plugin is missing, is no mapper or has another ABI version. An answer is
 * impossible if it names a rank, host, clique, variant or algorithm that does not exist, a
 * variant that the rank cannot run, an order that the variant does not allow, a negative chunk
 * size, or NCCL or NVLS for host data. A wrong rank from `place` refuses the launch, and the
 * others end the job.
 *
 * All ranks must get the same answers from `place`, `place_piece` and `choose_collective`, or
 * the job ends. The first time that a question comes up, each rank sends a digest of its answer
 * to the next rank, without waiting. Later, each checks that its own answer has not changed.
 * This covers the first 65,536 distinct questions of each group of ranks. A dry run cannot make
 * this check. */

typedef struct tsr_mapper {
    int abi;
    size_t size;
    const char *name TSR_ZERO_;
    /* Returns the rank on which a point runs. */
    int (*place)(void *state, const tsr_place_query *query) TSR_ZERO_;
    /* Returns where a piece lives: by default, points that write it then run there. */
    tsr_home (*place_piece)(void *state, const tsr_place_query *query) TSR_ZERO_;
    /* Returns a launch's priority. Of the tasks that are ready, higher ones run first. */
    int (*choose_priority)(void *state, const tsr_priority_query *query) TSR_ZERO_;
    /* Returns an index into query->variants. */
    int (*choose_variant)(void *state, const tsr_variant_query *query) TSR_ZERO_;
    /* Changes *choice, or leaves it. */
    void (*choose_collective)(void *state, const tsr_collective_query *query,
                              tsr_collective_choice *choice) TSR_ZERO_;
    /* Returns one or more of query->orders. Of several, the runtime takes one that needs no copy.
     */
    unsigned (*choose_layout)(void *state, const tsr_layout_query *query) TSR_ZERO_;
    /* Called once, before the others. It may replace *state, which starts as the field below.
     * Anything but TSR_OK fails tsr_init. */
    tsr_status (*start)(void **state, const tsr_start_query *query) TSR_ZERO_;
    void (*stop)(void *state) TSR_ZERO_;
    void *state TSR_ZERO_;
} tsr_mapper;

/* A mapper in the program itself:
 *     tsr_mapper mine = TSR_MAPPER_INIT(.name = "mine", .place = place);
 *     tsr_init(.mapper = &mine); */
#define TSR_MAPPER_INIT(...)                                                                       \
    { .abi = TSR_MAPPER_ABI, .size = sizeof(tsr_mapper), __VA_ARGS__ }

/* A plugin's one export: TSR_MAPPER(.name = "mine", .place = place); */
#define TSR_MAPPER(...)                                                                            \
    TSR_API_ const tsr_mapper tsr_mapper_plugin;                                                   \
    const tsr_mapper tsr_mapper_plugin = TSR_MAPPER_INIT(__VA_ARGS__)

#endif
