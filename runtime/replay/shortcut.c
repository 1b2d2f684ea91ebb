/* The fast path of a plain single task in a job of one rank. It applies when coherence has nothing
 * to do for any of the task's fields, and each region's handle has kept a lookup that still serves.
 * Both of those tests belong to data/. Anything else is analysed by launch/single.c. */
#include "data/instances/lookup.h"
#include "runtime/launch/key.h"
#include "runtime/launch/launch.h"
#include "runtime/replay/replay.h"

enum { MOST_OPERANDS = 64 /* the bits of a mask */ };

struct shortcut {
    struct lookup *lookups[MOST_OPERANDS];
    struct field *fields[MOST_OPERANDS];
    struct box boxes[MOST_OPERANDS];
    uint64_t writes; /* a mask of operands */
    uint64_t bytes, written_key;
    int count;
    TASK_DRAFT(MOST_OPERANDS) draft;
};

static inline bool add_access(struct shortcut *shortcut, const tsr_runtime *rt,
                              const tsr_access *access, int index, enum place place) {
    const tsr_region *region = handle_from_program(access->target.region);
    tsr_privilege privilege = access->privilege;
    if (!handle_usable(rt, (const struct handle *)region) || !region->lookups ||
        privilege < TSR_PRIVILEGE_READ || privilege > TSR_PRIVILEGE_READ_WRITE ||
        access->projection || access->packed ||
        shortcut->count + region->fields->count > MOST_OPERANDS)
        return false;

    for (int f = 0; f < region->fields->count; f++) {
        struct field *field = region->fields->at[f];
        struct lookup *lookup = region->lookups[f];
        bool sets_all = privilege == TSR_PRIVILEGE_WRITE;
        if (!lookup_serves(lookup, field->store, place, !sets_all) || !field_is_resolved(field) ||
            (field->state.holds &&
             field->state.holds & holds_that_forbid(privilege != TSR_PRIVILEGE_READ)))
            return false;
        int o = shortcut->count++;
        shortcut->lookups[o] = lookup;
        shortcut->fields[o] = field;
        shortcut->boxes[o] = region->box;
        shortcut->draft.node.operands[o] = (struct operand){.instance = lookup->span.instance,
                                                            .info = field->info,
                                                            .access = (uint16_t)index,
                                                            .privilege = (uint8_t)privilege,
                                                            .overwrites = sets_all};
        shortcut->bytes += (uint64_t)region->volume * (uint64_t)field->info->size;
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

/* Returns true if it has made the launch. Otherwise it has changed nothing. */
static inline bool take_shortcut(tsr_runtime *rt, const tsr_launch_desc *desc) {
    tsr_task *task = handle_from_program(desc->task);
    if (!launch_is_usual(rt, task, desc) || desc->grid.count || desc->axes || desc->ranks.count ||
        !task_has_shortcut(task))
        return false;
    struct variant *variant = &task->variants[task->default_variant];
    enum place place = variant_place(variant);

    struct shortcut shortcut;
    shortcut.writes = shortcut.bytes = shortcut.written_key = 0;
    shortcut.count = 0;
    for (size_t a = 0; a < desc->access.count; a++)
        if (!add_access(&shortcut, rt, (const tsr_access *)desc->access.items + a, (int)a, place))
            return false;
    if (has_two_copies(&shortcut)) return false;

    struct task_node *node = &shortcut.draft.node;
    task_node_describe(node, variant, shortcut.count, desc, (int64_t)(shortcut.bytes % INT64_MAX),
                       shortcut.boxes);
    enum length length = cost_pace(variant, node->point_bytes, 1).length;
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
        if (!spans[o].instance) continue;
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
