/* The random programs' ragged partitions: their calls, and what tasks do with them. The operands
 * are those that model_ragged.c lists. */
#include "body.h"
#include "runner.h"

#include <assert.h>
#include <stdlib.h>

static tsr_view line_view(struct type type, void *data, int64_t length) {
    return (tsr_view){data,
                      .hi = {length, 1, 1, 1},
                      .stride = {1, 1, 1, 1},
                      .tile = {1, 1, 1, 1},
                      .element_size = type.size,
                      .dims = 1,
                      .dtype = type.dtype,
                      .order = TSR_ROW_MAJOR};
}

static const char *check_list(const struct program *program, tsr_view view, const int64_t *want,
                              struct text *why) {
    tsr_range all = {0, view.hi[0]};
    struct operand operand = {.view = view, .subnormal = program->subnormal};
    return check_values(&operand, &(struct piece){.run_count = 1, .runs = &all}, want, why);
}

/* ---- Calls ---- */

static void read_field(const struct runner *runner, int handle, int f) {
    const struct region *ragged = &runner->program->regions[handle];
    const struct list *want = lists_before(runner->program, runner->call, handle);
    tsr_region *flat = tsr_ragged_flatten(tsr_fields(runner->ragged[handle], field_name(f)));
    if (!flat) return;
    size_t size = (size_t)(tsr_region_count(flat) * ragged->types[f].size);
    char *data = malloc(size + 1);
    assert(data);
    bool is_read = !tsr_region_read(flat, data, size) && !tsr_region_destroy(flat);
    for (int64_t p = 0, done = 0; is_read && p < grid_volume(&ragged->grid); p++) {
        struct text why;
        tsr_view view =
            line_view(ragged->types[f], data + done * ragged->types[f].size, want[p].length);
        const char *problem = check_list(runner->program, view, want[p].values[f], &why);
        if (problem) fail_call(runner, runner->call, problem);
        done += want[p].length;
    }
    free(data);
}

static void read_ragged(const struct runner *runner, int handle) {
    const struct region *ragged = &runner->program->regions[handle];
    int64_t count = grid_volume(&ragged->grid);
    int64_t lengths[MAX_POINTS];
    if (tsr_ragged_lengths(runner->ragged[handle], lengths, (size_t)count)) return;
    for (int64_t p = 0; p < count; p++)
        if (lengths[p] != lists_before(runner->program, runner->call, handle)[p].length)
            fail_call(runner, runner->call, "a piece has another length");
    for (int f = 0; f < ragged->type_count; f++)
        read_field(runner, handle, f);
}

void ragged_call(struct runner *runner, const struct call *call) {
    const struct region *ragged = &runner->program->regions[call->handle];
    if (call->kind == CALL_READ_RAGGED) read_ragged(runner, call->handle);
    if (call->kind == CALL_DESTROY_RAGGED) tsr_partition_destroy(runner->ragged[call->handle]);
    if (call->kind != CALL_RAGGED) return;
    tsr_field fields[MAX_FIELDS];
    int homes[MAX_POINTS];
    runner->ragged[call->handle] = tsr_ragged_create(
        runner->rt, .name = "lists", .grid = ragged->grid, .fields = field_list(ragged, fields),
        .ranks = rank_list(runner, ragged->homes_salt, grid_volume(&ragged->grid), homes));
}

static tsr_access access_of(const struct runner *runner, const struct ragged_use *ragged) {
    tsr_partition *partition = runner->ragged[ragged->use.region];
    if (ragged->reach != NONE) return TSR_APPEND_NEAR(partition, ragged->reach);
    tsr_access access = {TSR_TARGET(partition), .privilege = ragged->use.privilege};
    const tsr_coords *grid = &runner->program->regions[ragged->use.region].grid;
    if (ragged->piece != NONE)
        access.target = TSR_TARGET(tsr_piece(partition, grid_point(grid, ragged->piece)));
    return access;
}

int ragged_accesses(const struct runner *runner, const struct launch *launch, tsr_access *accesses,
                    tsr_projection *projection) {
    int count = 0;
    if (launch->own.use.privilege) accesses[count++] = access_of(runner, &launch->own);
    if (launch->own.shift) {
        int axes = runner->program->regions[launch->own.use.region].grid.count;
        *projection =
            (tsr_projection){sizeof *projection, {axes, {launch->own.shift}}, .wrap = true};
        accesses->projection = projection;
    }
    if (launch->append.use.privilege) accesses[count++] = access_of(runner, &launch->append);
    return count;
}

/* ---- Tasks ---- */

/* Adds the elements from `lo` to `hi` of each field's view. */
static void add_operands(tsr_call *call, const struct program *program, const struct use *use,
                         int access, tsr_range range, tsr_privilege privilege, struct work *work) {
    for (int f = 0; f < use->fields.count; f++) {
        struct type type = use_type(program, use, f);
        char *data = tsr_call_field(call, access, field_name(f)).data;
        work->operands[work->count++] = (struct operand){
            line_view(type, data ? data + range.lo * type.size : NULL, range.hi - range.lo),
            .subnormal = program->subnormal, .privilege = privilege};
    }
}

static const char *open_own(tsr_call *call, const struct program *program, int c,
                            const struct ragged_step *step, struct work *work, struct text *why) {
    const struct launch *launch = &program->calls[c].launch;
    const struct use *use = &launch->own.use;
    const struct list *want = &lists_before(program, c, use->region)[step->piece];
    int access = launch->use_count;
    for (int f = 0; f < use->fields.count; f++) {
        tsr_view view = tsr_call_field(call, access, field_name(f));
        const char *problem = check_bounds(&view, &(struct box){.hi = {step->old, 1, 1, 1}});
        if (!problem && !runs_on_gpu(call))
            problem = check_list(program, view, want->values[f], why);
        if (problem) return problem;
    }
    if (use->privilege != TSR_PRIVILEGE_READ && tsr_call_resize(call, access, step->length))
        return "its piece was not resized";
    add_operands(call, program, use, access, (tsr_range){0, step->kept}, use->privilege, work);
    add_operands(call, program, use, access, (tsr_range){step->kept, step->length},
                 TSR_PRIVILEGE_WRITE, work);
    return NULL;
}

const char *ragged_open(tsr_call *call, const struct program *program, int c, struct work *work,
                        struct text *why) {
    const struct launch *launch = &program->calls[c].launch;
    struct ragged_step step = ragged_step(program, c, tsr_call_point_index(call));
    const char *problem = step.piece == NONE ? NULL : open_own(call, program, c, &step, work, why);
    if (problem || !launch->append.use.privilege) return problem;

    int access = launch_use_count(launch);
    void *array = launch->append.scatters
                      ? tsr_call_scatter(call, access, step.appended)
                      : tsr_call_append(call, access, step.destination, step.appended);
    if (step.appended && !array) return "nothing was appended";
    add_operands(call, program, &launch->append.use, access, (tsr_range){0, step.appended},
                 TSR_PRIVILEGE_WRITE, work);
    if (launch->append.scatters)
        work->operands[work->count++] = (struct operand){
            line_view((struct type){TSR_I32, sizeof(int32_t), false}, array, step.appended),
            .privilege = TSR_PRIVILEGE_WRITE, .index_limit = scatter_limit(program, launch)};
    return NULL;
}
