/* The objects that a program holds handles to: regions, partitions, meshes and tasks. This folder
 * makes, finds and frees them. It checks no arguments and notes no calls; api/ does both.
 *
 * All handles to one region share a `root`, which has the fields and so the data. A subregion, a
 * piece of a partition and a choice of fields are each a tsr_region with the same root and another
 * box or set of fields. An object owns those that were made from it, and they end with it.
 *
 * Each object has a key, which is a digest of its structure. A region that is made again in a loop
 * has the key of the last one, and so finds the plans that were made for that. It may also take
 * over the last one's root, with its memory and recordings; see pool.c. */
#pragma once

#include "data/coherence/field.h"
#include "data/ragged/ragged.h"
#include <tsr_mapper.h>

/* The first member of every object. A destroyed object is kept for a while, so that a later use
 * can be told where it was destroyed. Its memory is then reused for a handle of the next
 * generation. The program's pointer has the generation in its top bits, so a stale pointer is
 * always recognised. */
struct handle {
    tsr_runtime *rt;
    bool destroyed;
    bool is_ragged; /* it is of a root that has `ragged`, so most calls refuse it */
    uint16_t generation;
    uint32_t size;
    tsr_site destroyed_at;
    struct handle *next;
};

/* See pool.c. */
struct root_pool {
    bool is_enabled;
    struct cache classes;               /* by the roots' key */
    struct root_class *oldest, *newest; /* those that have roots, by when they last got one */
    int64_t count, bytes;               /* of the roots, and of their instances */
    int64_t peak_live, margin;          /* in bytes */
    int idle_waits;                     /* calls of tsr_wait since it last got a root */
    int patience;                       /* how many of those it outlasts */
    bool was_emptied;                   /* by one of those, and no root has been missed since */
};

struct objects {
    uint64_t roots_reused; /* how often a region has taken over a root */
    struct root_pool pool;
    struct table regions; /* those made by tsr_region_create, by serial number */
    struct table meshes, tasks_by_key;
    struct table task_families; /* by the tasks' key without user pointers */
    uint64_t families_made, tasks_made;
    struct table totals_by_name;
    VEC(struct task_total *) totals; /* in the order of their making */
    uint64_t serial;
    struct handle *oldest_destroyed, *newest_destroyed;
    size_t destroyed_count;
    struct table reusable;  /* lists of destroyed handles, by their size */
    struct handle *retired; /* those that have run out of generations */
    /* The `logged` of regions that have been dropped, until the call log takes them. */
    VEC(struct logged_part *) dropped_parts;
    struct handle *stale; /* stands for any handle whose memory has been reused */
};

/* Some of a region's fields, in an order. */
struct field_set {
    struct digest key;
    int count;
    struct field *at[];
};

struct root {
    const char *name;
    uint64_t serial;                 /* the same on every rank, as a task's is */
    struct logged_name *logged_name; /* the call log's */
    uint64_t storage;       /* the serial of the region that it was made for; private to the rank */
    uint64_t recording_key; /* stands for it in the keys of recordings */
    struct digest key;      /* of its fields and shape */
    struct digest class_key; /* under which the pool keeps it; see root_for_cut */
    node_id first_node;      /* of the time since its region was made */
    int64_t most_pieces;     /* of its region's partitions */
    struct pooled {          /* as of its last time in the pool */
        int64_t bytes;
        node_id last_task; /* the last long one that may use it */
        size_t busy_limit;
    } pooled;
    struct lookup **lookups; /* those of its last region, for the next to take over; or NULL */
    struct frame frame;
    const struct field_set *all;
    struct ragged *ragged; /* if not NULL, it has the data, and each element stands for a piece */
    struct table field_sets;
    VEC(struct halo_hint {
        struct digest core; /* the key of the partition's tiling without its halo */
        const tsr_partition *partition;
    }) with_halos;
    /* The last `.boxes` of any region that has had this root. It has no tree at first. */
    struct tiling last_list;
};

/* What runtime/launch/margins.c keeps of a periodic piece that single tasks have used. */
struct margin_copy {
    struct box to;
    struct box from;
    bool is_internal; /* it reads the instance that it writes, after the copies before it */
};
typedef VEC(struct margin_copy) margin_copy_list;

struct piece_margins {
    struct box view;
    VEC(struct distribution) sources; /* boxes of the region that the view shows, on rank 0 */
    margin_copy_list copies;
    /* For each field: the state of its store after the copies were last made with no node. */
    struct margins_filled {
        uint64_t version;
        validity_key key;
        struct span *spans; /* those written, and then those read; or NULL */
    } filled[];
};

enum region_kind { REGION_WHOLE, REGION_PART, REGION_PIECE, REGION_CHOICE /* of fields */ };

struct tsr_region {
    struct handle handle;
    enum region_kind kind : 8;
    bool in_piece;
    struct root *root;
    const struct field_set *fields;
    struct digest key;
    struct cell_hint cell_hint; /* for directory_cell_has */
    struct logged_part *logged; /* the call log's; NULL until it shows this part */
    int64_t volume;             /* of the box */
    struct sets *sets; /* if it is sparse, it is piece `piece` of these; its partition owns them */
    const tsr_region *upcoming; /* what single tasks wrote soon after it; only to be prefetched */
    /* On its home: the rank of a single task that writes it, by default. A launch that is not this
     * rank's reads nothing past that rank, which is in the third cache line. */
    struct distribution distribution;
    struct box box;
    int piece;
    struct lookup **lookups;       /* for each field: where single tasks last found it; or NULL */
    struct piece_margins *margins; /* or NULL */
    struct sets *packing;          /* made if it is dense and is used packed */
    struct digest entry;           /* in its parent's table, or the runtime's */
    uint64_t identity;   /* unlike the key, no other region has it; the same on every rank */
    tsr_region *parent;  /* of a subregion */
    uint64_t references; /* times it was asked for, minus times it was destroyed */
    uint64_t parts_made;
    struct table parts; /* subregions and choices */
    struct table partitions;
};

/* Whether it is a piece, or lacks some of its root's elements. */
static inline bool region_is_part(const tsr_region *region) {
    return region->in_piece || !box_contains(&region->box, &region->root->frame.box);
}

struct tsr_partition {
    struct handle handle;
    tsr_region *region;
    const struct field_set *fields;
    struct digest key, entry;
    struct tiling tiling; /* of sparse pieces, their bounds */
    struct sets *sets;    /* NULL if the pieces are dense */
    struct sets *packing; /* made when dense pieces are used packed */
    tsr_coords grid;
    int64_t stride[TSR_MAX_AXES]; /* from the grid's points to tiles */
    const tsr_mesh *mesh;         /* of a shard */
    unsigned split_axes;          /* the axes of the grid that it is cut along */
    struct placement *homes;      /* if the program named them */
    const tsr_partition *chosen_from;
    bool is_shard;                /* tsr_shard returns it again, and does not count how often */
    struct table pieces, choices; /* made when asked for; pieces are kept in groups */
};

struct tsr_mesh {
    struct handle handle;
    struct digest key;
    struct digest axes_key; /* of the names and sizes alone */
    tsr_coords shape;
    const char *names[TSR_MAX_AXES];
    struct embedding embedding; /* in `whole` */
    const tsr_mesh *whole;      /* itself, unless it is a slice; it owns the names and the ranks */
    int *ranks;                 /* NULL for all */
    int rank_count;
};

struct variant {
    tsr_variant_info info;
    tsr_task_fn function; /* `body`, or choice_run, which leads to it */
    tsr_task_fn body;
    bool (*serves)(tsr_call *call);
    void *user;
    bool has_rivals; /* its calls may be declined or tuned */
    bool never_replay;
    tsr_code *code;  /* or NULL */
    char *directory; /* the current one when its code was given */
    tsr_parameter *parameters;
    int parameter_count, combinations;
    struct digest image_key,
        code_key; /* of what is compiled; and of that with shape and parameters */
    bool overwrites;
    const tsr_task *task;
    uint64_t id;                     /* unlike its address, no later variant has it */
    struct variant_modules *modules; /* NULL unless it has code that this rank can load */
    int layout_count;
    struct access_layout {
        int access;
        bool interleaved;
        struct layout layout;
    } * layouts;
    /* Which launches have had their read-only data sampled; see task_node_plan_sample. */
    struct table sample_counts;
    uint64_t sampled_keys[8]; /* a cache of those that need no more samples */
    /* A point's latest running time, for each power of two of its size in bytes, since a task may
     * serve every level of a mesh. Workers update them occasionally. */
    _Alignas(CACHE_LINE) struct cost {
        atomic_int ns;          /* 0 until it has been measured */
        atomic_int steady_runs; /* since it last took far longer than expected */
    } costs[64];
};

static inline enum place variant_place(const struct variant *variant) {
    return variant->info.processor == TSR_PROCESSOR_CPU ? PLACE_HOST : PLACE_GPU;
}

/* Tasks that differ only in user pointers. Two pointers may be equal on one rank and not on
 * another, so ranks agree on families, and a task itself is private to a rank. */
struct task_family {
    struct digest key;
    uint64_t serial;
    uint64_t references; /* times its tasks were returned, minus times they were destroyed */
    struct logged_name *logged_name;          /* the call log's */
    bool ranks_are_compared, ranks_are_alike; /* see launch/replicas.c */
};

/* What TSR_STATS keeps of the tasks of one name that have been freed. */
struct task_total {
    size_t index; /* the same on every rank */
    int64_t points;
    char name[];
};

struct tsr_task {
    struct handle handle;
    struct digest key; /* no later task has it, so none finds its plans or recordings */
    char *name;
    struct label *label; /* NULL unless it is recorded */
    uint64_t serial;     /* its family's */
    bool effects;
    bool never_inline; /* as asked for, or because it may block */
    bool launches_on_gpu;
    bool has_layouts;
    bool is_checked;   /* under TSR_CHECK, unless it is the runtime's own */
    bool on_gpu;       /* it has a variant for every rank's GPU */
    bool runnable;     /* on some rank */
    int_list able;     /* the ranks that can run it, if only some can */
    bool follows_data; /* the mapper has asked who holds its inputs, so plans depend on that */
    bool tunes_variants;
    struct tuning_cache *tuning_cache; /* NULL unless something is tuned */
    uint64_t (*tuning_key)(tsr_call *call);
    int default_variant, variant_count;
    struct variant *variants;
    const tsr_variant_info **infos;
    struct task_family *family; /* it may be gone once the task has been destroyed */
    struct task_total *total;   /* or NULL */
    struct digest entry;        /* in the runtime's table */
    VEC(struct cached_item {
        struct cache *cache;
        struct digest key;
    }) cached;
    void (*on_destroy)(void *user);
    void *user;
    _Atomic node_id destroyed_from;      /* the first node after it was destroyed; or 0 */
    _Alignas(CACHE_LINE) int64_t points; /* that this rank has been given */
    int64_t child_points;                /* that tasks have launched; counted only for TSR_STATS */
    uint64_t references;                 /* times it was returned, minus times it was destroyed */
    unsigned brief_nodes;                /* see cost_is_due */
};

enum { GENERATION_SHIFT = 48 };

/* What a public call returns for a handle that can be destroyed. */
static inline void *handle_to_program(const void *object) {
    const struct handle *handle = object;
    uintptr_t generation = handle ? handle->generation : 0;
    return (void *)((uintptr_t)handle | generation << GENERATION_SHIFT);
}

/* The object behind a handle that is known to be usable. */
static inline void *handle_address(const void *given) {
    return (void *)((uintptr_t)given << (64 - GENERATION_SHIFT) >> (64 - GENERATION_SHIFT));
}

struct handle *handle_stale(const struct handle *successor);

/* The object behind what a public call is given. The runtime's own pointers stay as they are.
 * Public calls leave this to HANDLE_BEGIN and HANDLE_ACCEPT, which also check the object. */
static inline void *handle_from_program(const void *given) {
    uintptr_t generation = (uintptr_t)given >> GENERATION_SHIFT;
    struct handle *handle = (struct handle *)((uintptr_t)given ^ generation << GENERATION_SHIFT);
    return !generation || generation == handle->generation ? handle : handle_stale(handle);
}

static inline tsr_target target_from_program(tsr_target given) {
    if (given.region) return (tsr_target){handle_from_program(given.region), NULL};
    return (tsr_target){NULL, handle_from_program(given.partition)};
}

static inline const struct handle *target_handle(tsr_target target) {
    return target.region ? (struct handle *)target.region : (struct handle *)target.partition;
}

/* These three are for a target whose handle is usable. */
static inline tsr_region *target_region(tsr_target target) {
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a usable target has one of the two
    return target.region ? target.region : target.partition->region;
}

static inline const struct field_set *target_fields(tsr_target target) {
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a usable target has one of the two
    return target.region ? target.region->fields : target.partition->fields;
}

static inline bool target_is_sparse(tsr_target target) {
    return (target.region ? target.region->sets : target.partition->sets) != NULL;
}

/* For a call that only asks about a handle: its object, or NULL if that has been destroyed. */
static inline void *handle_if_live(const void *given) {
    struct handle *handle = handle_from_program(given);
    return handle && !handle->destroyed ? handle : NULL;
}

/* These two take the program's handles as well as objects, and NULL. */
static inline tsr_runtime *runtime_of(const void *given) {
    return given ? ((const struct handle *)handle_from_program(given))->rt : NULL;
}

static inline tsr_runtime *runtime_of_target(tsr_target given) {
    return runtime_of(target_handle(given));
}

static inline bool handle_usable(const tsr_runtime *rt, const struct handle *handle) {
    return handle && handle->rt == rt && !handle->destroyed;
}

/* ---- handle.c ---- */

/* A handle that can be destroyed, as a copy of `initial` but for its first member. */
void *handle_create(tsr_runtime *rt, const void *initial, size_t size);
#define HANDLE_CREATE(rt, type, ...) ((type *)handle_create(rt, &(type){__VA_ARGS__}, sizeof(type)))
void handle_destroy(struct handle *handle, tsr_site site);
void objects_destroy(tsr_runtime *rt);

/* These suit table_clear, and take a site as their context. */
void region_drop(void *site, void *object);
void partition_drop(void *site, void *object);
void mesh_drop(void *site, void *object);
void task_drop(void *site, void *object);

/* ---- root.c ---- */

size_t identifier_length(const char *text); /* its leading letters, digits and underscores */

/* Takes a root from the pool, or else makes one. Either way it holds zeros. */
struct root *root_create(tsr_runtime *rt, const char *name, const struct frame *frame,
                         const tsr_field *fields, int count);
/* Returns a root for the same region whose instances, if any, were made for this cut. If that is
 * another one, this one goes back to the pool. A root that has been used already stays. */
struct root *root_for_cut(tsr_runtime *rt, struct root *root, struct digest cut);
void lookups_free(struct lookup **lookups, int count); /* or NULL */
void root_destroy(struct root *root);
void root_drop_ghost_copies(const struct root *root,
                            const struct sets *sets); /* as ghost_copies_drop */

/* The fields that a list such as "x, y" names; or NULL, and then the error says why. */
const struct field_set *root_choose(struct root *root, const char *names, struct error *error);

/* For messages: 'region "x"', with the field if it has several. */
struct field_label {
    char text[2 * TSR_MAX_NAME + 32];
};
struct field_label field_label(const tsr_region *region, const struct field *field);

/* ---- pool.c ---- */

void root_pool_open(tsr_runtime *rt);
void root_pool_close(tsr_runtime *rt);
struct root *root_pool_take(tsr_runtime *rt, struct digest key); /* or NULL */
void root_pool_give(tsr_runtime *rt, struct root *root);         /* which may destroy it */

/* Drops roots if live memory has grown, or is expected to grow by so many bytes. */
void root_pool_make_room(tsr_runtime *rt, int64_t expected);

/* Empties the pool, unless the program has been seen to need it after such a wait. */
void root_pool_note_wait(tsr_runtime *rt);

/* ---- region.c and partition.c ---- */

tsr_region *region_create(tsr_runtime *rt, const char *name, const tsr_coords *shape,
                          const tsr_field *fields, int count);
/* Comes before the program makes a dense partition. It may change the region's root. */
void region_expect_cut(tsr_region *region, const struct tiling *tiling);
tsr_region *region_within(const tsr_region *parent, enum region_kind kind, const struct box *box,
                          int home);

/* Each of these makes its object when it is first asked for. A choice fails as root_choose does. */
tsr_region *region_part(tsr_region *region, const struct box *box); /* and takes a reference */
tsr_region *region_choice(tsr_region *region, const char *names, struct error *error);
tsr_partition *partition_choice(tsr_partition *partition, const char *names, struct error *error);
tsr_region *partition_piece(tsr_partition *partition, int64_t index);

static inline int64_t region_count(const tsr_region *region) {
    return region->sets ? region->sets->counts[region->piece] : region->volume;
}

static inline tsr_dtype region_dtype(const tsr_region *region) { /* of its first field */
    return region->fields->at[0]->info->dtype;
}

/* The pieces as sets, even if they are dense. */
struct sets *region_sets(const tsr_region *region, int *piece);
struct sets *partition_sets(const tsr_partition *partition);

/* Takes the geometry, grid and homes from a draft, and its entry if that is not zero. The mapper is
 * not asked where the pieces live; partition_create does that. */
tsr_partition *partition_new(tsr_region *region, const tsr_partition *draft);
tsr_partition partition_draft_like(const tsr_partition *model);

/* These destroy an object, and all that was made from it. */
void region_discard(tsr_region *region, tsr_site site);
void partition_discard(tsr_partition *partition, tsr_site site);

void partition_move_homes(const tsr_partition *partition, struct placement *homes);
int partition_home(const tsr_partition *partition, int64_t index); /* of a point of its grid */

/* Its whole grid, on the given ranks or else on its homes. */
struct distribution partition_distribution(const tsr_partition *partition, const int *ranks);

/* ---- task.c ---- */

/* A task's name and variants, as read from its descriptor and checked. */
struct task_spec {
    const char *name;
    tsr_variant variants[TSR_MAX_VARIANTS];
    int count;
};

/* Takes a reference to the task and to its family. A new task cannot be launched until
 * tuning_prepare_task has seen it. */
tsr_task *task_find_or_create(tsr_runtime *rt, const struct task_spec *spec,
                              const tsr_task_desc *desc, bool *is_new);

/* Notes a plan or a recording of the task's, to be dropped with it. Only its first few are noted;
 * any others stay until their cache needs the room. */
void task_note_cached(tsr_task *task, struct cache *cache, struct digest key);

/* Makes the handle unusable. task_drop frees the task once the nodes so far have ended. */
void task_retire(tsr_task *task, tsr_site site);
void task_family_free(tsr_runtime *rt, struct task_family *family);

/* Returns the points that this rank has run for each of the `totals`. The caller frees them. */
int64_t *task_totals_count(const tsr_runtime *rt);

/* Reads item i of a variant's .layouts, and sets `problem` to what is wrong with it, or NULL. */
struct access_layout access_layout_read(const tsr_list *layouts, size_t i, const char **problem);
const struct access_layout *variant_layout(const struct variant *variant, int access); /* or NULL */

const char *operator_name(const tsr_runtime *rt, tsr_op op); /* NULL if there is none */
bool operator_serves(const tsr_runtime *rt, tsr_op op, const struct field_info *info);

/* ---- code.c: a variant's code and parameters ---- */

bool is_macro_name(const char *name);
/* Sets of processors, as 1 << processor: those for which a variant has a function, and code. */
unsigned function_processors(const tsr_variant *variant);
unsigned code_processors(const tsr_variant *variant);

static inline unsigned variant_processors(const tsr_variant *variant) {
    return function_processors(variant) ?: code_processors(variant);
}

/* Where a task of the runtime's own puts a function that runs on any GPU. */
tsr_task_fn *gpu_function_in(tsr_task_desc *desc, const tsr_runtime *rt);

struct digest code_key(const tsr_variant *variant);
/* Keeps only the code for the variant's processor. A source in any language becomes `source`. */
void code_keep(struct variant *variant, const tsr_variant *given);
void code_free(struct variant *variant);

/* Whether this rank, which has a GPU, can compile and load the variant's code. If not, prints
 * the reason, once for the process. */
bool code_is_usable(const tsr_runtime *rt, const struct variant *variant);

/* ---- mesh.c ---- */

/* The draft has its names, shape and keys. `ranks` is a TSR_RANKS list, which may be empty. */
tsr_mesh *mesh_create(tsr_runtime *rt, const tsr_mesh *draft, const tsr_list *ranks);
tsr_mesh *mesh_slice(tsr_mesh *mesh, int axis, int64_t index); /* found, or else made */
struct digest mesh_axes_key(const tsr_mesh *mesh);

/* The default rank of a point, by its number in the whole mesh. */
int mesh_rank(const tsr_mesh *mesh, int64_t index);

/* Reads the name of an axis at *text, with any spaces round it, and steps past. Returns -1, and
 * says why, if there is no such axis. */
int mesh_read_axis(const tsr_mesh *mesh, const char **text, struct error *error);
