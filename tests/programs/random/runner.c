/* Makes a program's calls through the public API. Every rank does so, with its own copy of the
 * model. */
#include "runner.h"

#include <stdlib.h>

_Noreturn void fail_call(const struct runner *runner, int call, const char *why) {
    int rank_count = tsr_rank_count(runner->rt);
    fprintf(stderr, "rank %d of %d, %s: %s\n", tsr_rank(runner->rt), rank_count,
            call_text(runner->program, call, rank_count).chars, why);
    fflush(stdout);
    _Exit(1);
}

tsr_list rank_list(const struct runner *runner, uint64_t salt, int64_t count, int *ranks) {
    if (!salt) return (tsr_list){0};
    for (int64_t p = 0; p < count; p++)
        ranks[p] = pick_rank(salt, p, tsr_rank_count(runner->rt));
    return TSR_ARRAY(ranks, count);
}

/* ---- Handles ---- */

static tsr_region *region_with(const struct runner *runner, int handle,
                               const struct fields *fields) {
    tsr_region *region = runner->regions[handle];
    if (same_fields(fields, &runner->program->regions[handle].fields)) return region;
    return tsr_fields(region, fields_text(fields).chars);
}

static tsr_partition *partition_with(const struct runner *runner, int handle,
                                     const struct fields *fields) {
    tsr_partition *partition = runner->partitions[handle];
    if (same_fields(fields, &runner->program->partitions[handle].fields)) return partition;
    return tsr_fields(partition, fields_text(fields).chars);
}

tsr_target use_target(const struct runner *runner, const struct use *use) {
    if (use->partition == NONE) return TSR_TARGET(region_with(runner, use->region, &use->fields));
    return TSR_TARGET(partition_with(runner, use->partition, &use->fields));
}

tsr_list field_list(const struct region *root, tsr_field fields[MAX_FIELDS]) {
    for (int f = 0; f < root->type_count; f++) {
        struct type type = root->types[f];
        fields[f] = (tsr_field){field_name(f), type.dtype,
                                type.dtype == TSR_OPAQUE ? (size_t)type.size : 0};
    }
    return TSR_ARRAY(fields, root->type_count);
}

static tsr_region *make_root(const struct runner *runner, const struct region *root) {
    char name[16];
    snprintf(name, sizeof name, "r%d", root->root);
    tsr_coords shape = box_corner(root->piece.box.hi, root->dims);
    if (root->type_count == 1 && root->types[0].dtype != TSR_OPAQUE)
        return tsr_region_create(runner->rt, .name = name, .dtype = root->types[0].dtype,
                                 .shape = shape);

    tsr_field fields[MAX_FIELDS];
    return tsr_region_create(runner->rt, .name = name, .shape = shape,
                             .fields = field_list(root, fields));
}

static tsr_region *make_region(const struct runner *runner, int handle) {
    const struct region *region = &runner->program->regions[handle];
    if (region->kind == ROOT) return make_root(runner, region);
    if (region->kind == SUBREGION)
        return tsr_subregion(region_with(runner, region->parent, &region->fields),
                             box_corner(region->piece.box.lo, region->dims),
                             box_corner(region->piece.box.hi, region->dims));

    tsr_region *piece =
        tsr_piece(partition_with(runner, region->parent, &region->fields), region->point);
    if (piece && tsr_region_count(piece) != region->piece.count)
        fail_call(runner, runner->call, "the piece has another number of elements");
    return piece;
}

static tsr_partition *create_partition(const struct runner *runner, tsr_region *region,
                                       const struct partition *partition) {
    int64_t count = grid_volume(&partition->grid);
    int homes[MAX_POINTS];
    tsr_partition_desc desc = {
        .header = {sizeof desc, TSR_SITE},
        .halo = partition->halo,
        .periodic = partition->periodic,
        .like = partition->kind == BY_LIKE ? runner->partitions[partition->base] : NULL,
        .ranks = rank_list(runner, partition->homes_salt, count, homes),
    };
    *(partition->kind == BY_TILE ? &desc.tile : &desc.blocks) = partition->cut;
    *(partition->coarsens ? &desc.coarsen : &desc.refine) = partition->scale;
    desc.granule = partition->granule;
    desc.weights = partition->weights;
    if (partition->cyclic) desc.cyclic = partition->grid;

    tsr_box boxes[MAX_POINTS];
    int dims = runner->program->regions[partition->region].dims;
    for (int64_t b = 0; partition->boxes && b < count; b++)
        boxes[b] = (tsr_box){box_corner(partition->boxes[b].lo, dims),
                             box_corner(partition->boxes[b].hi, dims)};
    if (partition->kind == BY_BOXES) desc.boxes = TSR_ARRAY(boxes, count);
    return (tsr_partition_create)(region, &desc);
}

static tsr_partition *make_partition(const struct runner *runner, int handle) {
    const struct partition *partition = &runner->program->partitions[handle];
    enum partition_kind kind = partition->kind;
    if (kind >= BY_UNION)
        return tsr_partition_combine(partition_with(runner, partition->base, &partition->fields),
                                     runner->partitions[partition->other],
                                     (tsr_set_op)(TSR_UNION + kind - BY_UNION), TSR_SITE);

    tsr_region *region = region_with(runner, partition->region, &partition->fields);
    if (kind == BY_SHARD)
        return tsr_shard(region, runner->meshes[partition->mesh],
                         shard_spec(runner->program, partition).chars);
    if (kind < BY_COLOUR) return create_partition(runner, region, partition);

    tsr_target source = use_target(runner, &partition->source);
    if (kind == BY_COLOUR)
        return (tsr_partition_by_colour)(region, source, partition->grid.at[0], TSR_SITE);
    if (kind == BY_IMAGE) return tsr_partition_image(region, source.partition);
    return (tsr_partition_preimage)(region, source, runner->partitions[partition->base], TSR_SITE);
}

static tsr_mesh *make_mesh(const struct runner *runner, int handle) {
    const struct mesh *mesh = &runner->program->meshes[handle];
    if (mesh->parent != NONE)
        return tsr_mesh_slice(runner->meshes[mesh->parent],
                              runner->program->meshes[mesh->parent].names[mesh->sliced_axis],
                              mesh->sliced_index);

    tsr_axis axes[MAX_MESH_AXES];
    for (int a = 0; a < mesh->shape.count; a++)
        axes[a] = (tsr_axis){mesh->names[a], mesh->shape.at[a]};
    int ranks[MAX_RANKS];
    int count = mesh_ranks(mesh, tsr_rank_count(runner->rt), ranks);
    return tsr_mesh_create(runner->rt, .axes = TSR_ARRAY(axes, mesh->shape.count),
                           .ranks = count ? TSR_ARRAY(ranks, count) : (tsr_list){0});
}

/* ---- Launches ---- */

/* Such a program makes new tasks, and disposes of its handles as a garbage collector would. */
static bool disposes(const struct program *program) {
    return program->seed % 5 >= 3;
}

struct projection_storage {
    tsr_projection projection;
    struct function_args args;
};

static tsr_access make_access(const struct runner *runner, const struct use *use,
                              struct projection_storage *room) {
    tsr_op op = operator_for(use->op, use_type(runner->program, use, 0).size);
    tsr_access access = {use_target(runner, use), use->privilege, op, .packed = use->packed};
    if (!use->projection.kind) return access;

    room->projection = (tsr_projection){sizeof room->projection, use->projection.shift,
                                        use->projection.axes, .wrap = use->projection.wrap};
    access.projection = &room->projection;
    if (use->projection.kind == LINEAR) return access;
    room->args = function_args(runner->program, use);
    room->projection.function = projection_function;
    room->projection.args = TSR_VALUE(room->args);
    return access;
}

static void make_launch(const struct runner *runner, const struct launch *launch) {
    const struct program *program = runner->program;
    tsr_access accesses[MAX_USES + 3];
    struct projection_storage projections[MAX_USES];
    for (int u = 0; u < launch->use_count; u++)
        accesses[u] = make_access(runner, &launch->uses[u], &projections[u]);
    tsr_projection shift;
    int count =
        launch->use_count + ragged_accesses(runner, launch, accesses + launch->use_count, &shift);
    if (runner->wide) accesses[count++] = TSR_READ(runner->wide);
    int args[1 + MAX_EXTRA_ARGS];
    for (int a = 0; a <= launch->extra_args; a++)
        args[a] = runner->call + a;
    bool has_own_task = disposes(program) && program->calls[runner->call].salt % 4 == 0;
    tsr_launch_desc desc = {
        .header = {sizeof desc, TSR_SITE},
        .task = task_for(runner->rt, program, launch, has_own_task),
        .args = TSR_BYTES(args, (1 + launch->extra_args) * sizeof *args),
        .access = TSR_ARRAY(accesses, count),
        .grid = launch->grid,
        .tag = launch->tag,
        .replicated = launch->replicated,
    };

    struct text axes;
    if (launch->axes) {
        axes = axes_text(&program->meshes[launch->mesh], launch->axes);
        desc.axes = axes.chars;
    }
    int ranks[MAX_POINTS];
    tsr_coords grid = launch_grid(program, launch);
    desc.ranks = rank_list(runner, launch->ranks_salt, grid_volume(&grid), ranks);

    tsr_status status = (launch->index ? tsr_index_launch : tsr_launch)(runner->rt, &desc);
    if (launch->refusal && status == TSR_OK) fail_call(runner, runner->call, "it was not refused");
    if (launch->refusal && status == launch->refusal) tsr_error_clear(runner->rt);
    if (has_own_task && runner->call % 2) tsr_task_destroy(desc.task);
    if (has_own_task && runner->call % 2 == 0) tsr_task_dispose(runner->rt, desc.task);
}

/* Each rank disposes of the handle after its own number of calls, in place of destroying it. */
static bool dispose_later(struct runner *runner, const struct call *call) {
    const struct program *program = runner->program;
    if (!disposes(program) ||
        (call->kind == CALL_DESTROY_REGION && host_has_buffers(runner, call->handle)))
        return false;
    int at = runner->call + 1 + (int)(mix(call->salt, (uint64_t)tsr_rank(runner->rt)) % 12);
    runner->dispose_at[runner->call] = at < program->call_count ? at : program->call_count - 1;
    return true;
}

static void dispose_of_due(const struct runner *runner) {
    for (int c = 0; c < runner->call; c++) {
        const struct call *call = &runner->program->calls[c];
        if (runner->dispose_at[c] != runner->call) continue;
        if (call->kind == CALL_DESTROY_REGION)
            tsr_region_dispose(runner->rt, runner->regions[call->handle]);
        else
            tsr_partition_dispose(runner->rt, runner->partitions[call->handle]);
    }
}

static void make_call(struct runner *runner, const struct call *call) {
    int handle = call->handle;
    const struct use *uses = call->launch.uses;
    switch (call->kind) {
    case CALL_REGION:
        runner->regions[handle] = make_region(runner, handle);
        break;
    case CALL_PARTITION:
        runner->partitions[handle] = make_partition(runner, handle);
        break;
    case CALL_MESH:
        runner->meshes[handle] = make_mesh(runner, handle);
        break;
    case CALL_RAGGED:
    case CALL_DESTROY_RAGGED:
    case CALL_READ_RAGGED:
        ragged_call(runner, call);
        break;
    case CALL_DESTROY_REGION:
        if (!dispose_later(runner, call)) tsr_region_destroy(runner->regions[handle]);
        break;
    case CALL_DESTROY_PARTITION:
        if (!dispose_later(runner, call)) tsr_partition_destroy(runner->partitions[handle]);
        break;
    case CALL_COPY:
        (tsr_copy)(use_target(runner, &uses[0]), use_target(runner, &uses[1]), TSR_SITE);
        break;
    case CALL_PACK:
        tsr_pack_indices(use_target(runner, &uses[0]).partition,
                         use_target(runner, &uses[1]).partition,
                         use_target(runner, &uses[2]).partition);
        break;
    case CALL_WAIT:
        tsr_wait(runner->rt);
        break;
    case CALL_LAUNCH:
        make_launch(runner, &call->launch);
        break;
    default:
        host_call(runner, call);
    }
}

/* A program ends with a wait, so no task outlives it. */
struct wide_field wide_field(const struct program *program, int f) {
    struct wide_field field = {.value = program->seed % 1000 * TSR_MAX_FIELDS + f};
    snprintf(field.name, sizeof field.name, "w%d", f % TSR_MAX_FIELDS);
    return field;
}

static tsr_region *make_wide_region(tsr_runtime *rt, const struct program *program) {
    struct wide_field wide[TSR_MAX_FIELDS];
    tsr_field fields[TSR_MAX_FIELDS];
    for (int f = 0; f < TSR_MAX_FIELDS; f++) {
        wide[f] = wide_field(program, f);
        fields[f] = (tsr_field){.name = wide[f].name, .dtype = TSR_I32};
    }
    tsr_region *region = tsr_region_create(rt, .name = "wide", .shape = TSR_SHAPE(1),
                                           .fields = TSR_ARRAY(fields, TSR_MAX_FIELDS));
    for (int f = 0; f < TSR_MAX_FIELDS; f++)
        tsr_region_write(tsr_fields(region, wide[f].name), &wide[f].value, sizeof(int32_t),
                         .ranks = TSR_RANKS(f % tsr_rank_count(rt)));
    return region;
}

void program_run(tsr_runtime *rt, const struct program *program, bool verbose) {
    tasks_expect(program, tsr_rank_count(rt));
    struct runner runner = {.rt = rt, .program = program};
    if (disposes(program)) tsr_allow_disposal(rt);
    if (is_wide(program)) runner.wide = make_wide_region(rt, program);
    for (; runner.call < program->call_count; runner.call++) {
        if (verbose) puts(call_text(program, runner.call, tsr_rank_count(rt)).chars);
        dispose_of_due(&runner);
        host_release_leases(&runner);
        make_call(&runner, &program->calls[runner.call]);
        if (!tsr_error(rt)) host_check_completed(&runner);
        if (tsr_error(rt)) fail_call(&runner, runner.call, tsr_error_message(rt));
    }
    if (runner.wide) tsr_region_destroy(runner.wide);
}
