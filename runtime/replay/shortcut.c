/* The fast path of a plain single task. It applies when coherence has nothing to do for any of the
 * task's fields: the task's rank holds what it reads, and alone holds what it writes. The other
 * ranks then only log the call. The task's own rank also needs each region's handle to have kept a
 * lookup that still serves. Anything else is analysed by launch/single.c.
 *
 * The shortcut changes shared state exactly as the analysis would, so each rank may take either. */
#include "data/instances/lookup.h"
#include "runtime/divergence/call_log.h"
#include "runtime/launch/key.h"
#include "runtime/launch/piece_margins.h"
#include "runtime/replay/replay.h"

enum { MOST_OPERANDS = 64 /* the bits of a mask */ };

struct shortcut {
    struct lookup *lookups[MOST_OPERANDS];
    struct field *fields[MOST_OPERANDS];
    struct box boxes[MOST_OPERANDS];
    uint64_t writes; /* a mask of operands */
    uint64_t bytes, written_key;
    int count;
    bool periodic; /* some operand is */
    TASK_DRAFT(MOST_OPERANDS) draft;
};

/* The access's region, or NULL if the access is not a plain one. */
static inline tsr_region *plain_region(const tsr_runtime *rt, const tsr_access *access) {
    tsr_region *region = handle_from_program(access->target.region);
    bool is_plain = handle_usable(rt, (const struct handle *)region) &&
                    access->privilege >= TSR_PRIVILEGE_READ &&
                    access->privilege <= TSR_PRIVILEGE_READ_WRITE && !access->projection &&
                    !access->packed;
    return is_plain ? region : NULL;
}

static inline bool field_is_free(const struct field *field, bool writes) {
    return field_is_resolved(field) &&
           !(field->state.holds && field->state.holds & holds_that_forbid(writes));
}

/* Whether an access to a piece that has sets is sure to read it as a dense box of its field's own
 * store, with margins; see launch/margins.c. */
__attribute__((noinline)) static bool
reads_margins(const tsr_runtime *rt, const tsr_launch_desc *desc, const tsr_region *piece) {
    if (!piece->margins || !piece->margins->sources.count ||
        !box_contains(&piece->sets->tiling.bounds, &piece->root->frame.box))
        return false;
    const tsr_access *access = desc->access.items;
    for (const tsr_access *end = access + desc->access.count; access < end; access++) {
        if (access->privilege == TSR_PRIVILEGE_READ) continue;
        const tsr_region *written = plain_region(rt, access);
        if (!written) return false;
        for (int w = 0; written->root == piece->root && w < written->fields->count; w++)
            for (int f = 0; f < piece->fields->count; f++)
                if (written->fields->at[w] == piece->fields->at[f]) return false;
    }
    return true;
}

/* ---- With several ranks ---- */

/* The rank that the launch names, or else the home of the first part that it writes, or else the
 * home that all its parts and written regions have. Returns -1 if it takes more to tell. */
static inline int obvious_rank(const tsr_runtime *rt, const tsr_launch_desc *desc) {
    if (desc->ranks.count) {
        if (desc->ranks.count > 1 || !ranks_are_readable(&desc->ranks)) return -1;
        int rank = *(const int *)desc->ranks.items;
        return rank < rt->rank_count ? rank : -1;
    }
    int home = -1;
    bool has_one_home = true;
    const tsr_access *access = desc->access.items;
    for (size_t left = desc->access.count; left; left--, access++) {
        const tsr_region *region = handle_from_program(access->target.region);
        if (!handle_usable(rt, (const struct handle *)region)) return -1;
        bool writes = access->privilege != TSR_PRIVILEGE_READ, is_part = region_is_part(region);
        if (writes && is_part) return region->distribution.rank;
        if (!writes && !is_part) continue;
        has_one_home &= home < 0 || home == region->distribution.rank;
        home = region->distribution.rank;
    }
    return has_one_home ? home : -1;
}

static bool rank_holds_box(const struct field_set *fields, const struct distribution *box, int rank,
                           bool writes, struct cell_hint *hint) {
    for (int f = 0; f < fields->count; f++) {
        struct directory *directory = &fields->at[f]->directory;
        if (!field_is_free(fields->at[f], writes)) return false;
        if (directory_is_flat(directory)) {
            if (!directory_cell_has(directory, &box->bounds, rank, writes, hint)) return false;
        } else {
            struct distribution distribution = distribution_moved(box, rank);
            if (!(writes ? directory_owns : directory_have)(directory, &distribution)) return false;
        }
    }
    return true;
}

__attribute__((noinline)) static bool rank_holds_slowly(const tsr_launch_desc *desc,
                                                        tsr_region *region, int rank, bool writes) {
    if (region->handle.is_ragged || !region->volume) return false;
    if (!region->sets)
        return rank_holds_box(region->fields, &region->distribution, rank, writes,
                              &region->cell_hint);
    if (!reads_margins(region->handle.rt, desc, region)) return false;
    VEC_EACH(source, &region->margins->sources)
        if (!rank_holds_box(region->fields, source, rank, false, &(struct cell_hint){0}))
            return false;
    return true;
}

/* Only a dense region that has passed the first test above has a hint. */
static inline bool rank_holds(const tsr_launch_desc *desc, tsr_region *region, int rank,
                              bool writes) {
    const struct field *field = region->fields->at[0];
    const struct directory_cell *cell =
        directory_hinted_cell(&field->directory, &region->cell_hint);
    if (!cell || region->fields->count > 1 ||
        field->directory.layers.count | field->pending.count | field->ghost_copies.count |
            field->state.holds)
        return rank_holds_slowly(desc, region, rank, writes);
    return cell_is_held(cell, rank, writes);
}

/* Whether the launch, on that rank, changes no directory. If so, gives its key in the call log. */
static inline bool rank_holds_all(const tsr_runtime *rt, const tsr_task *task,
                                  const tsr_launch_desc *desc, int rank, uint64_t *log_key) {
    struct digest key = keywords_key(task, desc, KEY_OF_CALL_LOG);
    int operands = 0;
    const tsr_access *access = desc->access.items;
    for (const tsr_access *end = access + desc->access.count; access < end; access++) {
        tsr_region *region = plain_region(rt, access);
        if (!region) return false;
        key = access_key(key, access, (tsr_target){.region = region}, KEY_OF_CALL_LOG);
        operands += region->fields->count;
        if (!rank_holds(desc, region, rank, access->privilege != TSR_PRIVILEGE_READ)) return false;
    }
    *log_key = log_key_of(key, false);
    return operands <= MOST_OPERANDS;
}

/* A sweep over many tiles finds none of their handles in the cache, and the next sweep is likely to
 * take the same order. */
static inline void prefetch_upcoming(tsr_runtime *rt, const tsr_region *written) {
    for (size_t at = 0; at < offsetof(tsr_region, distribution.point_map); at += CACHE_LINE)
        __builtin_prefetch((const void *)((uintptr_t)written->upcoming + at));
    enum { AHEAD = COUNT_OF(rt->replay->last_written) };
    void **last = rt->replay->last_written;
    tsr_region *earlier = handle_from_program(last[AHEAD - 1]);
    if (handle_usable(rt, (const struct handle *)earlier) && earlier->upcoming != written)
        earlier->upcoming = written;
    for (int w = AHEAD - 1; w > 0; w--)
        last[w] = last[w - 1];
    last[0] = handle_to_program(written);
}

/* What every rank does for such a launch. */
static inline void note_on_every_rank(tsr_runtime *rt, const tsr_task *task,
                                      const tsr_launch_desc *desc, uint64_t log_key) {
    if (rt->call_log) call_log_launch(rt->call_log, desc, false, log_key);
    const tsr_access *access = desc->access.items;
    for (size_t left = desc->access.count; left; left--, access++) {
        if (access->privilege == TSR_PRIVILEGE_READ) continue;
        const tsr_region *region = handle_address(access->target.region);
        prefetch_upcoming(rt, region);
        for (int f = 0; f < region->fields->count; f++) {
            copies_count_write(region->fields->at[f], &region->distribution, region->volume);
            field_note_local_write(region->fields->at[f], task->on_gpu);
        }
    }
}

/* ---- On the task's rank ---- */

static inline bool add_access(struct shortcut *shortcut, const tsr_runtime *rt,
                              const tsr_launch_desc *desc, int index, enum place place) {
    const tsr_access *access = (const tsr_access *)desc->access.items + index;
    const tsr_region *region = plain_region(rt, access);
    tsr_privilege privilege = access->privilege;
    if (!region || !region->lookups || shortcut->count + region->fields->count > MOST_OPERANDS)
        return false;
    bool is_periodic = region->sets != NULL;
    if (is_periodic && !reads_margins(rt, desc, region)) return false;
    shortcut->periodic |= is_periodic;

    for (int f = 0; f < region->fields->count; f++) {
        struct field *field = region->fields->at[f];
        struct lookup *lookup = region->lookups[f];
        bool sets_all = privilege == TSR_PRIVILEGE_WRITE;
        if (!lookup_serves(lookup, field->store, place, !sets_all && !is_periodic) ||
            !field_is_free(field, privilege != TSR_PRIVILEGE_READ))
            return false;
        int o = shortcut->count++;
        shortcut->lookups[o] = lookup;
        shortcut->fields[o] = field;
        shortcut->boxes[o] = lookup->span.box;
        shortcut->draft.node.operands[o] = (struct operand){.instance = lookup->span.instance,
                                                            .info = field->info,
                                                            .access = (uint16_t)index,
                                                            .privilege = (uint8_t)privilege,
                                                            .overwrites = sets_all};
        int64_t volume = is_periodic ? region_count(region) : region->volume;
        shortcut->bytes += (uint64_t)volume * (uint64_t)field->info->size;
        if (privilege == TSR_PRIVILEGE_READ) continue;
        shortcut->writes |= UINT64_C(1) << o;
        shortcut->written_key = region->distribution.key.b;
    }
    return true;
}

/* Whether two operands overlap, and one is written, but they lie in different instances. */
static bool has_two_copies(const struct shortcut *shortcut) {
    for (uint64_t left = shortcut->writes; left; left &= left - 1) {
        int w = __builtin_ctzll(left);
        for (int o = 0; o < shortcut->count; o++)
            if (shortcut->fields[o] == shortcut->fields[w] &&
                box_overlaps(&shortcut->boxes[o], &shortcut->boxes[w]) &&
                shortcut->lookups[o]->span.instance != shortcut->lookups[w]->span.instance)
                return true;
    }
    return false;
}

/* Fills the margins of the periodic operands. Returns whether all lookups then serve. */
__attribute__((noinline)) static bool fill_margins(struct shortcut *shortcut, tsr_runtime *rt,
                                                   const tsr_launch_desc *desc, enum place place,
                                                   bool is_tiny) {
    const struct memory *memory = &rt->data->memory;
    uint64_t serial = memory->last_serial;
    bool at_once = is_tiny && place == PLACE_HOST && !memory->recorder &&
                   graph_catch_up(rt->graph) && !graph_failed(rt->graph);
    for (int o = 0, f = 0; o < shortcut->count; o++) {
        struct operand *operand = &shortcut->draft.node.operands[o];
        const tsr_access *access = (const tsr_access *)desc->access.items + operand->access;
        const tsr_region *piece = handle_address(access->target.region);
        f = o && operand[-1].access == operand->access ? f + 1 : 0;
        if (!piece->sets) continue;
        operand->flags = OPERAND_PERIODIC | OPERAND_HAS_PERIOD;
        operand->period = &piece->sets->tiling.bounds;
        struct field *field = shortcut->fields[o];
        if (piece->margins->copies.count &&
            !(at_once = at_once && piece_margins_fill_now(piece, f, operand->instance)))
            piece_margins_fill(piece, field, place);
        if (memory->last_serial != serial ||
            !lookup_serves(shortcut->lookups[o], field->store, place, true))
            return false;
    }
    return true;
}

static bool is_free(const struct shortcut *shortcut, struct graph *graph) {
    if (graph_catch_up(graph)) return true;
    for (int o = 0; o < shortcut->count; o++)
        if (!use_is_free(lookup_use(shortcut->lookups[o], shortcut->writes >> o & 1))) return false;
    return true;
}

static void submit(tsr_runtime *rt, const struct shortcut *shortcut, const tsr_launch_desc *desc,
                   enum length length) {
    for (int o = 0; o < shortcut->count; o++) {
        struct lookup *lookup = shortcut->lookups[o];
        if (lookup->place == PLACE_GPU)
            budget_protect(&rt->data->memory, lookup->span.instance->allocation);
        use_prepare(lookup_use(lookup, shortcut->writes >> o & 1));
    }
    task_node_create(&shortcut->draft.node, desc, length,
                     worker_for_key(rt, shortcut->written_key));
    for (int o = 0; o < shortcut->count; o++)
        use_add_node(shortcut->lookups[o]->uses[shortcut->writes >> o & 1], rt->graph);
    node_submit(rt->graph);
}

static inline bool task_has_shortcut(const tsr_task *task) {
    return !task->effects && !task->has_layouts && task->default_variant >= 0;
}

/* Returns true if it has made the launch. Otherwise it has at most filled margins.
 * `log_key` is NULL in a job of one rank. */
__attribute__((noinline)) static bool
launch_here(tsr_runtime *rt, tsr_task *task, const tsr_launch_desc *desc, const uint64_t *log_key) {
    if (!task_has_shortcut(task)) return false;
    struct variant *variant = &task->variants[task->default_variant];
    enum place place = variant_place(variant);

    struct shortcut shortcut;
    shortcut.writes = shortcut.bytes = shortcut.written_key = 0;
    shortcut.count = 0;
    shortcut.periodic = false;
    for (size_t a = 0; a < desc->access.count; a++)
        if (!add_access(&shortcut, rt, desc, (int)a, place)) return false;
    if (has_two_copies(&shortcut)) return false;
    int64_t bytes = (int64_t)(shortcut.bytes % INT64_MAX);
    enum length length = cost_pace(variant, bytes, 1).length;
    if (shortcut.periodic && !fill_margins(&shortcut, rt, desc, place, length == LENGTH_TINY))
        return false;
    if (log_key) note_on_every_rank(rt, task, desc, *log_key);

    struct task_node *node = &shortcut.draft.node;
    task_node_describe(node, variant, shortcut.count, desc, bytes, shortcut.boxes);
    bool here = length == LENGTH_TINY && desc->priority >= 0 && is_free(&shortcut, rt->graph);
    for (uint64_t left = shortcut.writes; left; left &= left - 1) {
        field_note_local_write(shortcut.fields[__builtin_ctzll(left)], task->on_gpu);
        lookup_note_write(shortcut.lookups[__builtin_ctzll(left)]);
    }
    if (here) {
        node->node.brief = true;
        node->node.age = 0;
        task_node_renew(node, desc);
        task_node_run_here(node, rt->graph);
    } else {
        submit(rt, &shortcut, desc, length);
    }
    count_points(rt, task, place, 1);
    return true;
}

/* A launch with layouts may be refused for what only the analysis sees. */
__attribute__((noinline)) static bool launch_among_ranks(tsr_runtime *rt, tsr_task *task,
                                                         const tsr_launch_desc *desc) {
    if (desc->replicated || task->has_layouts || !task->runnable || task->able.count) return false;
    int rank = obvious_rank(rt, desc);
    uint64_t log_key;
    if (rank < 0 || !rank_holds_all(rt, task, desc, rank, &log_key)) return false;
    if (rank == rt->rank) return launch_here(rt, task, desc, &log_key);
    note_on_every_rank(rt, task, desc, log_key);
    return true;
}

static inline bool take_shortcut(tsr_runtime *rt, const tsr_launch_desc *desc) {
    tsr_task *task = handle_from_program(desc->task);
    if (!launch_is_usual(rt, task, desc) || desc->grid.count || desc->axes) return false;
    if (rt->rank_count > 1) return launch_among_ranks(rt, task, desc);
    return !desc->ranks.count && launch_here(rt, task, desc, NULL);
}

/* Keeps no lookups if this launch has changed a store, since they would soon be out of date. */
static void keep_lookups(const struct single_launch *single) {
    const struct request *request = &single->launch.request;
    const struct span *spans = single->spans;
    if (!single->has_stable_spans || request->is_sparse || request->reduces ||
        !task_has_shortcut(request->task))
        return;
    for (int o = 0; o < request->operand_count; o++) {
        const struct operand_request *operand = &request->operands[o];
        tsr_region *region = (tsr_region *)operand->region;
        if (!spans[o].instance || spans[o].store != operand->field->store) continue;
        if (!region->lookups)
            region->lookups = NEW_ARRAY(struct lookup *, (size_t)region->fields->count);
        lookup_keep(&region->lookups[o - operand->first], &spans[o]);
    }
}

__attribute__((noinline)) static tsr_status analyse(tsr_runtime *rt, const tsr_launch_desc *desc) {
    struct single_launch *single = &rt->launches->workspace->single;
    tsr_status status = single_launch_prepare(single, rt, desc);
    if (status) return status;
    single_launch_emit(single);
    if (rt->replay->has_shortcut) keep_lookups(single);
    return TSR_OK;
}

tsr_status launch_single(tsr_runtime *rt, const tsr_launch_desc *desc) {
    if (rt->replay->has_shortcut && take_shortcut(rt, desc)) return TSR_OK;
    return analyse(rt, desc);
}
