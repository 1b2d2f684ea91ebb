/* Makes a program's calls through the public API. Every rank does, with a model of its own. */
#include "runner.h"

#include "body.h"
#include <assert.h>
#include <stdlib.h>
#include <string.h>

struct runner {
    tsr_runtime *rt;
    const struct program *program;
    int call;
    tsr_region *regions[MAX_HANDLES];
    tsr_partition *partitions[MAX_HANDLES];
    tsr_mesh *meshes[MAX_HANDLES];
};

static _Noreturn void give_up(const struct runner *runner, const char *why) {
    int rank_count = tsr_rank_count(runner->rt);
    fprintf(stderr, "rank %d of %d, %s: %s\n", tsr_rank(runner->rt), rank_count,
            call_text(runner->program, runner->call, rank_count).chars, why);
    fflush(stdout);
    _Exit(1);
}

static tsr_coords corner(const int64_t at[TSR_MAX_DIMS], int dims) {
    tsr_coords coords = {.count = dims};
    memcpy(coords.at, at, (size_t)dims * sizeof *at);
    return coords;
}

static tsr_region *make_region(const struct runner *runner, int handle) {
    const struct region *region = &runner->program->regions[handle];
    tsr_coords lo = corner(region->box.lo, region->dims);
    tsr_coords hi = corner(region->box.hi, region->dims);
    if (region->kind == PIECE) return tsr_piece(runner->partitions[region->parent], region->point);
    if (region->kind == SUBREGION) return tsr_subregion(runner->regions[region->parent], lo, hi);

    char name[16];
    snprintf(name, sizeof name, "r%d", handle);
    return tsr_region_create(runner->rt, .name = name, .dtype = region->dtype, .shape = hi);
}

static tsr_partition *make_partition(const struct runner *runner, int handle) {
    const struct partition *partition = &runner->program->partitions[handle];
    tsr_region *region = runner->regions[partition->region];
    if (partition->mesh == NONE)
        return tsr_partition_create(region, .blocks = partition->grid, .halo = partition->halo);
    return tsr_shard(region, runner->meshes[partition->mesh],
                     shard_spec(runner->program, partition).chars);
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

/* A dense array for a region, full of junk. The caller frees its data. */
static tsr_view dense_view(const struct region *region, size_t *size) {
    tsr_view view = {.dims = region->dims, .dtype = region->dtype};
    int64_t stride = 1;
    for (int d = TSR_MAX_DIMS - 1; d >= 0; d--) {
        view.lo[d] = region->box.lo[d];
        view.hi[d] = region->box.hi[d];
        view.stride[d] = stride;
        stride *= view.hi[d] - view.lo[d];
    }
    *size = (size_t)stride * tsr_dtype_size(region->dtype);
    view.data = malloc(*size ? *size : 1);
    assert(view.data);
    memset(view.data, 0x5a, *size);
    return view;
}

static void fill_region(const struct runner *runner, const struct call *call) {
    tsr_dtype dtype = runner->program->regions[call->handle].dtype;
    void *element = malloc(tsr_dtype_size(dtype));
    assert(element);
    element_store(dtype, element, 0, host_value(call, dtype, NULL));
    tsr_region_fill(runner->regions[call->handle], TSR_BYTES(element, tsr_dtype_size(dtype)));
    free(element);
}

static void write_region(const struct runner *runner, const struct call *call) {
    size_t size;
    tsr_view view = dense_view(&runner->program->regions[call->handle], &size);
    EACH_ELEMENT(at, &view)
        element_store(view.dtype, view.data, view_offset(&view, at),
                      host_value(call, view.dtype, at));
    tsr_region_write(runner->regions[call->handle], view.data, size);
    explicit_bzero(view.data, size); /* the runtime must have copied it by now */
    free(view.data);
}

static void read_region(const struct runner *runner, const struct call *call) {
    const struct region *region = &runner->program->regions[call->handle];
    size_t size;
    tsr_view view = dense_view(region, &size);
    struct text why;
    if (!tsr_region_read(runner->regions[call->handle], view.data, size) &&
        !view_matches(&view, runner->call, region->root, &why))
        give_up(runner, why.chars);
    free(view.data);
}

static tsr_access make_access(const struct runner *runner, const struct use *use) {
    tsr_access access = {.privilege = use->privilege, .op = use->op};
    if (use->partition == NONE)
        access.target = TSR_TARGET(runner->regions[use->region]);
    else
        access.target = TSR_TARGET(runner->partitions[use->partition]);
    return access;
}

static void make_launch(const struct runner *runner, const struct launch *launch) {
    const struct program *program = runner->program;
    tsr_access accesses[MAX_USES];
    for (int u = 0; u < launch->use_count; u++)
        accesses[u] = make_access(runner, &launch->uses[u]);
    int args[1 + MAX_EXTRA_ARGS];
    for (int a = 0; a <= launch->extra_args; a++)
        args[a] = runner->call + a;
    tsr_launch_desc desc = {
        .header = {sizeof desc, TSR_SITE},
        .task = task_for(runner->rt, program, launch),
        .args = TSR_BYTES(args, (1 + launch->extra_args) * sizeof *args),
        .access = TSR_ARRAY(accesses, launch->use_count),
        .grid = launch->grid,
        .tag = launch->tag,
    };

    struct text axes;
    if (launch->axes) {
        axes = axes_text(&program->meshes[launch->mesh], launch->axes);
        desc.axes = axes.chars;
    }
    int pins[MAX_POINTS];
    tsr_coords grid = launch_grid(program, launch);
    for (int64_t p = 0; launch->pins_salt && p < grid_volume(&grid); p++)
        pins[p] = launch_pin(launch, p, tsr_rank_count(runner->rt));
    if (launch->pins_salt) desc.ranks = TSR_ARRAY(pins, grid_volume(&grid));

    tsr_status status = (launch->index ? tsr_index_launch : tsr_launch)(runner->rt, &desc);
    if (launch->refused && status == TSR_OK) give_up(runner, "it was not refused");
    if (launch->refused && status == TSR_ERROR_CONFLICT) tsr_error_clear(runner->rt);
}

static void make_call(struct runner *runner, const struct call *call) {
    int handle = call->handle;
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
    case CALL_DESTROY_REGION:
        tsr_region_destroy(runner->regions[handle]);
        break;
    case CALL_DESTROY_PARTITION:
        tsr_partition_destroy(runner->partitions[handle]);
        break;
    case CALL_FILL:
        fill_region(runner, call);
        break;
    case CALL_WRITE:
        write_region(runner, call);
        break;
    case CALL_READ:
        read_region(runner, call);
        break;
    case CALL_WAIT:
        tsr_wait(runner->rt);
        break;
    case CALL_LAUNCH:
        make_launch(runner, &call->launch);
        break;
    }
}

void program_run(tsr_runtime *rt, const struct program *program, bool verbose) {
    struct history *history = history_create(program);
    tasks_expect(program, history, tsr_rank_count(rt));

    struct runner runner = {.rt = rt, .program = program};
    for (; runner.call < program->call_count; runner.call++) {
        if (verbose) puts(call_text(program, runner.call, tsr_rank_count(rt)).chars);
        make_call(&runner, &program->calls[runner.call]);
        if (tsr_error(rt)) give_up(&runner, tsr_error_message(rt));
    }
    history_free(history); /* a program ends with a wait */
}
