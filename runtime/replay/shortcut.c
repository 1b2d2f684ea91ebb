/* The way for a plain single task in a job of one rank, when each of its regions' handles has kept
 * a patch that still stands. Whatever is unusual or wrong is left to single.c. */
#include "data/instances/patch.h"
#include "runtime/launch/key.h"
#include "runtime/launch/launch.h"
#include "runtime/replay/replay.h"

struct shortcut {
    const struct patch *patches[TSR_MAX_ACCESSES];
    struct field *fields[TSR_MAX_ACCESSES];
    struct box boxes[TSR_MAX_ACCESSES];
    uint64_t writes; /* a mask of uses */
    uint64_t bytes, written_key;
    int count;
    union task_draft draft;
};

static inline bool recall(struct shortcut *way, const tsr_runtime *rt, const tsr_access *access,
                          int index, enum place place) {
    const tsr_region *region = handle_from_program(access->target.region);
    tsr_privilege privilege = access->privilege;
    if (!handle_usable(rt, (const struct handle *)region) || !region->patches ||
        privilege < TSR_PRIVILEGE_READ || privilege > TSR_PRIVILEGE_READ_WRITE ||
        access->projection || access->packed ||
        way->count + region->fields->count > TSR_MAX_ACCESSES)
        return false;

    for (int f = 0; f < region->fields->count; f++) {
        struct field *field = region->fields->at[f];
        const struct patch *patch = region->patches[f];
        bool sets_all = privilege == TSR_PRIVILEGE_WRITE;
        if (!patch_stands(patch, field->store, place) || field->pending.count ||
            field->ghost_copies.count || field->leased || (!sets_all && !patch_is_valid(patch)))
            return false;
        int u = way->count++;
        way->patches[u] = patch;
        way->fields[u] = field;
        way->boxes[u] = region->box;
        way->draft.node.operands[u] = (struct operand){.instance = patch->instance,
                                                       .info = field->info,
                                                       .access = (uint8_t)index,
                                                       .privilege = (uint8_t)privilege,
                                                       .overwrites = sets_all};
        way->bytes += (uint64_t)region->volume * (uint64_t)field->info->size;
        if (privilege == TSR_PRIVILEGE_READ) continue;
        way->writes |= UINT64_C(1) << u;
        way->written_key = region->distribution.key.b;
    }
    return true;
}

/* Whether two uses must be one memory, and are not. */
static bool has_two_copies(const struct shortcut *way) {
    for (uint64_t left = way->writes; left; left &= left - 1) {
        int w = __builtin_ctzll(left);
        for (int u = 0; u < way->count; u++)
            if (way->fields[u] == way->fields[w] && box_overlaps(&way->boxes[u], &way->boxes[w]) &&
                way->patches[u]->instance != way->patches[w]->instance)
                return true;
    }
    return false;
}

static bool is_free(const struct shortcut *way, struct graph *graph) {
    if (graph_catch_up(graph)) return true;
    for (int u = 0; u < way->count; u++)
        PATCH_EACH(part, way->patches[u])
            if (!replica_is_free(part->replica, graph, way->writes >> u & 1)) return false;
    return true;
}

static void submit(tsr_runtime *rt, const struct shortcut *way, const tsr_launch_desc *desc,
                   enum length length) {
    task_node_create(&way->draft.node, desc, length, worker_for_key(rt, way->written_key));
    for (int u = 0; u < way->count; u++) {
        const struct patch *patch = way->patches[u];
        if (patch->place == PLACE_GPU)
            budget_protect(&rt->data->memory, patch->instance->allocation);
        (way->writes >> u & 1 ? patch_write : patch_read)(patch, rt->graph);
    }
    node_submit(rt->graph);
}

static inline bool task_has_shortcut(const tsr_task *task) {
    return !task->effects && !task->has_layouts && task->default_variant >= 0;
}

/* It returns false, having changed nothing, unless it has made the launch. */
static inline bool take_shortcut(tsr_runtime *rt, const tsr_launch_desc *desc) {
    if (!launch_is_usual(rt, desc) || desc->grid.count || desc->axes || desc->ranks.count ||
        !task_has_shortcut(desc->task))
        return false;
    tsr_task *task = desc->task;
    struct variant *variant = &task->variants[task->default_variant];
    enum place place = variant_place(variant);

    struct shortcut way;
    way.writes = way.bytes = way.written_key = 0;
    way.count = 0;
    for (size_t a = 0; a < desc->access.count; a++)
        if (!recall(&way, rt, (const tsr_access *)desc->access.items + a, (int)a, place))
            return false;
    if (has_two_copies(&way)) return false;

    struct task_node *node = &way.draft.node;
    task_node_describe(node, variant, way.count, desc, (int64_t)(way.bytes % INT64_MAX), way.boxes);
    enum length length = cost_pace(variant, node->point_bytes, 1).length;
    bool here = length == LENGTH_TINY && desc->priority >= 0 && is_free(&way, rt->graph);
    for (uint64_t left = way.writes; left; left &= left - 1) {
        way.fields[__builtin_ctzll(left)]->on_gpu = task->on_gpu;
        if (here) patch_written(way.patches[__builtin_ctzll(left)]);
    }
    if (here) {
        node->node.brief = true;
        node->node.age = 0;
        task_node_renew(node, desc);
        task_node_run_here(node, rt->graph);
    } else {
        submit(rt, &way, desc, length);
    }
    count_points(rt, task, place, 1);
    return true;
}

/* A patch of a store that this launch has changed would not stand for long. */
static void keep_patches(const struct single_launch *single) {
    const struct request *request = &single->launch.request;
    const struct span *spans = single->spans;
    if (!single->has_stable_spans || request->is_sparse || request->reduces ||
        !task_has_shortcut(request->task))
        return;
    for (int u = 0; u < request->use_count; u++) {
        const struct use *use = &request->uses[u];
        tsr_region *region = (tsr_region *)use->region;
        if (!spans[u].instance) continue;
        if (!region->patches)
            region->patches = NEW_ARRAY(struct patch *, (size_t)region->fields->count);
        patch_keep(&region->patches[u - use->first], &spans[u]);
    }
}

__attribute__((noinline)) static tsr_status analyse(tsr_runtime *rt, const tsr_launch_desc *desc) {
    struct single_launch single;
    tsr_status status = single_launch_prepare(&single, rt, desc);
    if (status) return status;
    single_launch_emit(&single);
    if (rt->replay->has_shortcut) keep_patches(&single);
    return TSR_OK;
}

tsr_status launch_single(tsr_runtime *rt, const tsr_launch_desc *desc) {
    if (rt->replay->has_shortcut && descriptor_is_current(desc) && take_shortcut(rt, desc))
        return TSR_OK;
    return analyse(rt, desc);
}
