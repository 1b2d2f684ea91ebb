/* Checks that the random programs contain every feature that they are meant to test. No runtime
 * runs here. */
#include "program.h"

#include "tests/support/command.h"
#include <stdlib.h>
#include <string.h>

enum { SEEDS = 1000, RENDEZVOUS_BYTES = 16 * 1024 };

/* How often each feature occurs. A feature is registered by the first note() that names it. */
static struct feature {
    const char *name;
    int count;
} features[200];

static void note(const char *name, bool present) {
    struct feature *feature = features;
    while (feature->name && feature->name != name)
        feature++;
    assert_true(feature + 1 < features + sizeof features / sizeof *features);
    feature->name = name;
    feature->count += present;
}

/* Counts of the accesses of launches that are not refused. A mode is a privilege, with REDUCE
 * counted separately for each operator. */
enum { MODES = TSR_PRIVILEGE_REDUCE + OP_XNOR, PRIVILEGES = TSR_PRIVILEGE_REDUCE + 1 };
enum target { WHOLE, BLOCKS, HALO, SHARD, TARGETS };
static int by_type[MODES][TSR_F8_E5M2 + 1][TSR_MAX_DIMS + 1];
static int by_target[MODES][TARGETS][PIECE + 1];
static int by_kind[PRIVILEGES][PARTITION_KINDS];
static int by_packing[PRIVILEGES][2][2][2];             /* index launch, sparse, packed */
static int by_order[PRIVILEGES][TSR_SWIZZLED + 1][2];   /* sparse */
static int by_projection[PRIVILEGES][SCRAMBLED + 1][2]; /* sparse */

/* Images and preimages, by whether their indices are ranges, and what they start from is sparse. */
static int by_source[2][2][2];

static void note_shard(const struct program *program, const struct partition *shard) {
    const struct region *region = &program->regions[shard->region];
    unsigned named = 0;
    for (int d = 0; d < region->dims; d++) {
        const struct split *split = &shard->splits[d];
        int64_t count = 1;
        for (int s = 0; s < split->count; s++) {
            count *= shard->grid.at[split->axes[s]];
            named |= 1U << split->axes[s];
        }
        int64_t length = region->piece.box.hi[d] - region->piece.box.lo[d];
        note("an even shard", split->count && count > 1 && length > 0 && length % count == 0);
        note("an uneven shard", split->count && length % count != 0);
        note("a shard by a+b", split->count > 1);
    }
    const struct mesh *mesh = &program->meshes[shard->mesh];
    note("a shard that repeats", named != (1U << mesh->shape.count) - 1);
    note("a shard on a slice", mesh->parent != NONE);
    note("a shard on a list of ranks", mesh->ranks_salt);
    note("a shard on a slice of one",
         mesh->parent != NONE && program->meshes[mesh->parent].ranks_salt);
}

static void note_boxes(const struct program *program, const struct use *use) {
    int64_t elements = 0;
    for (int64_t p = 0; p < use_piece_count(program, use); p++) {
        elements += use_piece(program, use, p)->count;
        note("an empty box", !use_piece(program, use, p)->count);
    }
    note("boxes that overlap", use_overlaps_itself(program, use));
    note("boxes with gaps", elements && elements < program->regions[use->region].piece.count);
}

static void note_source(const struct program *program, const struct partition *partition) {
    const struct use *source = &partition->source;
    bool ranges = use_type(program, source, 0).dtype == TSR_RANGE;
    bool preimage = partition->kind == BY_PREIMAGE;
    note("colours from a region", partition->kind == BY_COLOUR && source->partition == NONE);
    note("colours from a partition", partition->kind == BY_COLOUR && source->partition != NONE);
    note("a preimage through sparse indices", preimage && use_is_sparse(program, source));
    note("an image in a sparse region",
         partition->kind == BY_IMAGE &&
             piece_is_sparse(&program->regions[partition->region].piece));
    if (partition->kind != BY_COLOUR && partition->sparse)
        by_source[preimage][ranges][program->partitions[partition->base].sparse]++;
}

static void note_partition(const struct program *program, const struct use *use) {
    const struct partition *partition = &program->partitions[use->partition];
    const struct region *region = &program->regions[use->region];
    int64_t count = region->piece.count;
    by_kind[use->privilege][partition->kind]++;
    note("more pieces than elements", count && grid_volume(&partition->grid) > count);
    note("tiles with halos", partition->kind == BY_TILE && partition->halo.count);
    note("cyclic tiles", partition->kind == BY_TILE && partition->cyclic && partition->sparse);
    note("cyclic blocks", partition->kind == BY_BLOCKS && partition->cyclic && partition->sparse);
    note("boxes with halos", partition->kind == BY_BOXES && partition->halo.count);
    note("boxes with periodic halos", partition->kind == BY_BOXES && partition->periodic);
    note("halos on another's pieces", partition->kind == BY_LIKE && partition->halo.count);
    note("refined pieces", partition->scale.count && !partition->coarsens);
    note("coarsened pieces", partition->scale.count && partition->coarsens);
    note("blocks balanced by weights", partition->kind == BY_BLOCKS && partition->weights.count);
    note("boxes with weights", partition->kind == BY_BOXES && partition->weights.count);
    note("an empty list of boxes", !grid_volume(&partition->grid));
    note("blocks in granules", partition->kind == BY_BLOCKS && partition->granule.count);
    note("a shard in granules", partition->kind == BY_SHARD && partition->granule.count);
    int last = region->dims - 1;
    note("a halo that wraps twice",
         partition->periodic &&
             partition->halo.at[last] > region->piece.box.hi[last] - region->piece.box.lo[last]);
    note("periodic pieces read", partition->periodic && !use->op);
    note("periodic pieces reduced", partition->periodic && use->op);
    note("a write at its homes", partition->homes_salt && use->privilege == TSR_PRIVILEGE_WRITE);
    note("pieces of a sparse piece", piece_is_sparse(&region->piece) && partition->sparse);
    note("a partition .like sparse pieces", partition->kind == BY_LIKE && partition->sparse);
    note("sparse pieces made from a shard", partition->mesh != NONE && partition->sparse);
    note("fields chosen before a partition", partition->fields.count < region->type_count);
    if (partition->kind == BY_SHARD) note_shard(program, partition);
    if (partition->kind == BY_BOXES) note_boxes(program, use);
    if (partition->source.fields.count) note_source(program, partition);
}

static void note_layout(const struct program *program, const struct use *use) {
    const tsr_layout *layout = &use->layout;
    bool several = layout->orders & (layout->orders - 1);
    if (!several) by_order[use->privilege][layout->orders][use_is_sparse(program, use)]++;
    note("a choice of orders", several);
    note("a given tile", layout->tile.count);
    note("a default tile", layout->orders >= TSR_BLOCKED && !layout->tile.count);
    note("a narrow swizzle", layout->swizzle == 32);
    note("an alignment of a page", layout->alignment == 4096);
    note("padding", layout->padding && layout->orders < TSR_BLOCKED);
    note("three fields interleaved", layout->interleaved && use->fields.count == 3);
    note("a packed piece with a layout", layout->orders && use->packed);
}

static void note_projection(const struct program *program, const struct launch *launch, int u) {
    const struct use *use = &launch->uses[u];
    const struct projection *projection = &use->projection;
    by_projection[use->privilege][projection->kind][use_is_sparse(program, use)]++;
    note("a shift", projection->shift.at[0] && !projection->axes.count);
    note("other axes", projection->axes.at[0] > 0);
    note("a fixed axis", projection->axes.at[0] == TSR_FIXED);
    note("a projection that wraps", projection->wrap);
    note("a projection beside shards", launch->mesh != NONE);
    note("a point outside the grid",
         launch_piece_number(program, launch, u, &(tsr_coords){0}) == NONE);
}

static void note_fields(const struct program *program, const struct launch *launch, int u) {
    const struct use *use = &launch->uses[u];
    const struct region *region = &program->regions[use->region];
    int mode = use->op ? TSR_PRIVILEGE_REDUCE + use->op - 1 : (int)use->privilege;
    for (int f = 0; f < use->fields.count; f++) {
        by_type[mode][use_type(program, use, f).dtype][region->dims]++;
        note("a product that grows", use->op == TSR_PROD && use->amplitude[f] > 1);
        note("a reduction of subnormals",
             use->op && program->subnormal && is_real(use_type(program, use, f).dtype));
        note("a large identity", use->op == OP_XNOR && use_type(program, use, f).size > 32);
    }
    note("some of a region's fields", use->fields.count < region->type_count);
    note("fields in another order", use->fields.count > 1 && use->fields.at[0] > use->fields.at[1]);
    note("a reduction of several fields", use->op && use->fields.count > 1);
    for (int v = 0; v < u; v++)
        note("two accesses to one root",
             program->regions[launch->uses[v].region].root == region->root);
}

static void note_use(const struct program *program, const struct launch *launch, int u) {
    const struct use *use = &launch->uses[u];
    const struct region *region = &program->regions[use->region];
    enum target target = WHOLE;
    if (use->partition != NONE) {
        const struct partition *partition = &program->partitions[use->partition];
        target = partition->mesh != NONE ? SHARD : partition->halo.count ? HALO : BLOCKS;
        note_partition(program, use);
    }
    int mode = use->op ? TSR_PRIVILEGE_REDUCE + use->op - 1 : (int)use->privilege;
    by_target[mode][target][region->kind]++;
    by_packing[use->privilege][launch->index][use_is_sparse(program, use)][use->packed]++;
    note_fields(program, launch, u);
    note_layout(program, use);
    if (use->projection.kind) note_projection(program, launch, u);

    note("blocks beside shards", launch->mesh != NONE && (target == BLOCKS || target == HALO));
    note("shards of two meshes", target == SHARD && !use->projection.kind &&
                                     program->partitions[use->partition].mesh != launch->mesh);

    int64_t bytes = use_piece(program, use, 0)->count * use_type(program, use, 0).size;
    note("a large piece", target != WHOLE && bytes > RENDEZVOUS_BYTES);
    note("a large sparse piece", use_is_sparse(program, use) && bytes > RENDEZVOUS_BYTES);
    note("a piece of over a megabyte", bytes > 1 << 20);
    note("an empty root", !root_of(program, use->region)->piece.count);
    note("an empty subregion", region->kind == SUBREGION && !region->piece.count);
    note("an empty piece", region->kind == PIECE && !region->piece.count);
    note("an overwriting variant that folds", use->op && launch->task == TASK_OVERWRITES);
}

static void note_part(const struct program *program, const struct launch *launch,
                      const struct child *child, const struct part *part) {
    const struct use *use = launch_use(launch, part->use);
    bool is_ragged = part->use == launch->use_count;
    note("a part in tiles", part->by_tiles);
    note("a part with a halo", part->halo.count);
    note("a part that a grid writes",
         part->privilege == TSR_PRIVILEGE_WRITE && grid_volume(&child->grid) > 1);
    note("a part of a packed piece", !is_ragged && use->packed && !part->is_whole);
    note("a part of a periodic piece", !part->is_whole && use_piece(program, use, 0)->periodic);
    note("a part of a piece with a layout", use->layout.orders && !part->is_whole);
    note("a part of a ragged piece", is_ragged && !part->is_whole);
    note("a sparse piece passed on", part_walks_runs(program, use));
    note("a child that reduces into what is written", part->op && !use->op);
    note("a child that shares a reduction", part->op && use->op);
    note("two parts of one access", part > child->parts && part[-1].access == part->access);
}

static void note_children(const struct program *program, const struct launch *launch,
                          struct children children, int generation) {
    note("a third generation", children.count && generation == 3);
    note("many siblings", children.count > 16);
    for (const struct child *child = children.at; children.count--; child++) {
        note("a child that waits for its own", child->works_last);
        note("a child with a task of its own", launch->children_run == AS_TASKS);
        note("a CPU task's child on the GPU",
             launch->children_run == ON_GPU && launch->task == TASK_CPU);
        note("a child of a CUDA task", launch->task == TASK_CUDA);
        note("a child of a replicated task", launch->replicated);
        for (int a = 0; a < child->part_count; a++)
            note_part(program, launch, child, &child->parts[a]);
        note_children(program, launch, child->children, generation + 1);
    }
}

static void note_ragged(const struct call *call) {
    const struct launch *launch = &call->launch;
    const struct ragged_use *own = &launch->own, *append = &launch->append;
    note("a ragged piece read", own->use.privilege == TSR_PRIVILEGE_READ);
    note("a ragged piece written", own->use.privilege == TSR_PRIVILEGE_WRITE);
    note("a ragged piece changed by a single task",
         own->use.privilege == TSR_PRIVILEGE_READ_WRITE && !launch->index);
    note("ragged pieces projected", own->shift);
    note("an append to neighbours", append->use.privilege && append->reach > 0);
    note("an append to one piece", append->use.privilege && append->piece != NONE);
    note("an append to what is written", append->use.privilege &&
                                             own->use.privilege > TSR_PRIVILEGE_READ &&
                                             own->use.region == append->use.region);
    note("elements scattered", append->scatters);
    note("ragged pieces beside shards", launch->mesh != NONE);
    note("ragged pieces beside a reduction", launch->uses[0].op);
    note("ragged pieces in a CUDA task", launch->task == TASK_CUDA);
    note("ragged pieces in a loop", call->iteration == 3);
}

static void note_launch(const struct program *program, const struct call *call) {
    const struct launch *launch = &call->launch;
    struct overlaps overlaps = launch_overlaps(program, launch);
    note("a conflict between points only", overlaps.conflict_between && !overlaps.conflict_within);
    note("a conflict within a point only", overlaps.conflict_within && !overlaps.conflict_between);
    note("a refused write of periodic pieces", overlaps.writes_periodic);
    if (launch->refusal) return;

    note("accesses that alias", overlaps.aliased);
    note("a single task with .ranks", !launch->index && launch->ranks_salt);
    note("an index launch with .ranks", launch->index && launch->ranks_salt);
    note("a launch with .grid", launch->grid.count);
    note("a launch with .axes", launch->axes);
    note("a launch with no access", !launch->use_count);
    tsr_coords grid = launch_grid(program, launch);
    note("a replicated single task", launch->replicated && !launch->index);
    note("replicas of a point",
         launch->index && is_later_replica(program, launch, grid_volume(&grid) - 1));
    note("long arguments", launch->extra_args > MAX_EXTRA_ARGS / 2);
    note("a task with effects", launch->task == TASK_EFFECTS);
    note("a task that never runs inline", launch->never_inline);
    note_children(program, launch, launch->children, 1);
    if (launch_is_ragged(launch)) note_ragged(call);
    note("a loop's fourth iteration", call->iteration == 3);
    for (int u = 0; u < launch->use_count; u++) {
        const struct use *use = &launch->uses[u];
        bool wraps = !launch->index && !use->packed && use_piece(program, use, 0)->periodic;
        note("a periodic piece read by a single task", wraps && !use->op);
        note("a periodic piece reduced by a single task", wraps && use->op);
        note_use(program, launch, u);
    }
}

static void note_values(const struct program *program, const struct call *call) {
    enum call_kind kind = call->kind;
    bool part = program->regions[call->use.region].kind != ROOT;
    bool sparse = use_is_sparse(program, &call->use);
    note("a fill of a root", kind == CALL_FILL && !part);
    note("a fill of a part", kind == CALL_FILL && part);
    note("a fill of a sparse piece", kind == CALL_FILL && sparse);
    note("a discard of a root", kind == CALL_DISCARD && !part);
    note("a discard of a part", kind == CALL_DISCARD && part);
    note("copies of a root dropped", kind == CALL_DROP_COPIES && !part);
    note("copies of a part dropped", kind == CALL_DROP_COPIES && part);
    note("a write of a root", kind == CALL_WRITE && !part);
    note("a write of a part", kind == CALL_WRITE && part);
    note("a write of a sparse piece", kind == CALL_WRITE && sparse);
    note("a write from one rank", kind == CALL_WRITE && call->ranks_salt);
    note("a read of a part", kind == CALL_READ && part);
    note("a read of a sparse piece", kind == CALL_READ && sparse);
    note("a read to one rank", kind == CALL_READ && call->ranks_salt);
    note("an asynchronous read", call->delay);
}

static void note_host_call(const struct program *program, const struct call *call) {
    const struct use *use = &call->use;
    enum call_kind kind = call->kind;
    bool pieces = use->partition != NONE;
    note_values(program, call);
    note("a region attached", kind == CALL_ATTACH && !pieces);
    note("pieces attached at their homes", kind == CALL_ATTACH && !call->ranks_salt);
    note("pieces attached with halos", kind == CALL_ATTACH && use_overlaps_itself(program, use));
    note("listed boxes attached with halos", kind == CALL_ATTACH &&
                                                 use_overlaps_itself(program, use) &&
                                                 program->partitions[use->partition].boxes);
    note("column-major buffers with a pitch", call->buffers.column_major && call->buffers.padding);
    note("buffers on the GPU", call->buffers.on_gpu);
    note("a detach", kind == CALL_DETACH);
    note("pieces acquired to read",
         kind == CALL_LEASE && pieces && use->privilege == TSR_PRIVILEGE_READ);
    note("pieces acquired to write",
         kind == CALL_LEASE && pieces && use->privilege == TSR_PRIVILEGE_WRITE);
    note("pieces acquired by given ranks", kind == CALL_LEASE && pieces && call->ranks_salt);
    note("pieces saved as .npy", kind == CALL_SAVE && pieces && !call->safetensors);
    note("pieces saved as safetensors", pieces && call->safetensors);
    note("pieces loaded", kind == CALL_LOAD && pieces);
    note("a load that changes shape",
         kind == CALL_LOAD &&
             root_of(program, use->region)->piece.box.hi[0] !=
                 root_of(program, program->calls[call->handle].use.region)->piece.box.hi[0]);
}

static void note_own_launch(const struct program *program, const struct call *call) {
    const struct use *uses = call->launch.uses;
    bool copies = call->kind == CALL_COPY;
    bool sparse = use_is_sparse(program, &uses[0]);
    note("a copy of several fields", copies && uses->fields.count > 1);
    note("a copy of dense pieces", copies && call->launch.index && !sparse);
    note("a copy of sparse pieces", copies && call->launch.index && sparse);
    note("a copy from sparse to dense", copies && !sparse && use_is_sparse(program, &uses[1]));
    const struct region *to = &program->regions[uses[0].region],
                        *from = &program->regions[uses[1].region];
    note("a copy that changes shape", copies && !call->launch.index && !sparse &&
                                          !use_is_sparse(program, &uses[1]) &&
                                          to->piece.box.hi[0] - to->piece.box.lo[0] !=
                                              from->piece.box.hi[0] - from->piece.box.lo[0]);
    note("a copy onto itself", copies && launch_overlaps(program, &call->launch).aliased);
    note("indices packed in place", !copies && uses[0].partition == uses[1].partition);
    note("indices packed elsewhere", !copies && uses[0].region != uses[1].region);
    note("sparse indices packed", !copies && sparse);
}

static bool follows_sparse_write(const struct program *program, const struct call *call) {
    const struct use *use = call[-1].launch.uses;
    return !call[-1].launch.refusal && use->privilege == TSR_PRIVILEGE_WRITE &&
           use->partition == call->handle && use_is_sparse(program, use);
}

static void note_call(const struct program *program, int c) {
    const struct call *call = &program->calls[c];
    bool on_region = call->kind == CALL_REGION || call->kind == CALL_DESTROY_REGION;
    bool part = on_region && program->regions[call->handle].kind != ROOT;
    note("a wait midway", call->kind == CALL_WAIT && c + 1 < program->call_count);
    note("a subregion destroyed", call->kind == CALL_DESTROY_REGION && part);
    note("a partition destroyed with the only copy of its data",
         call->kind == CALL_DESTROY_PARTITION && follows_sparse_write(program, call));
    note("a root replaced",
         call->kind == CALL_REGION && !part && c > 0 && call[-1].kind == CALL_DESTROY_REGION);
    if (call->use.privilege) note_host_call(program, call);
    if (call->kind == CALL_COPY || call->kind == CALL_PACK) note_own_launch(program, call);
    if (call->kind == CALL_LAUNCH) note_launch(program, call);
}

static void assert_types_and_targets(int mode) {
    bool own = mode >= TSR_PRIVILEGE_REDUCE + TSR_MAX;
    int last = mode < TSR_PRIVILEGE_REDUCE || own ? TSR_OPAQUE : TSR_I64;
    for (int dtype = own ? TSR_I8 : TSR_F16; dtype <= last; dtype++)
        for (int dims = 1; dims <= TSR_MAX_DIMS; dims++)
            assert_true(by_type[mode][dtype][dims] > 0);
    int op = mode - TSR_PRIVILEGE_REDUCE + 1;
    for (tsr_dtype dtype = TSR_BOOL; dtype <= TSR_F8_E5M2; dtype++) {
        const int *counts = by_type[mode][dtype];
        if (op < TSR_SUM || has_op(dtype, op))
            assert_true(counts[1] + counts[2] + counts[3] + counts[4] > 0);
    }
    for (int target = WHOLE; target < TARGETS; target++)
        for (int kind = ROOT; kind <= PIECE; kind++)
            assert_true(by_target[mode][target][kind] > 0);
}

static void assert_pieces_and_layouts(int privilege) {
    for (int kind = 0; kind < PARTITION_KINDS; kind++)
        assert_true(by_kind[privilege][kind] > 0);
    for (int sparse = 0; sparse < 2; sparse++) {
        for (int bits = 0; bits < 4; bits++)
            assert_true(by_packing[privilege][bits & 1][sparse][bits >> 1] > 0);
        for (int order = TSR_ROW_MAJOR; order <= TSR_SWIZZLED; order *= 2)
            assert_true(by_order[privilege][order][sparse] > 0);
        for (int kind = LINEAR; kind <= SCRAMBLED; kind++)
            assert_true(by_projection[privilege][kind][sparse] > 0);
    }
}

static void test_every_feature_occurs(void **state) {
    (void)state;
    for (int seed = 1; seed <= SEEDS; seed++) {
        struct program *program = program_generate(seed, false);
        assert_true(program->call_count >= 50);
        for (int c = 0; c < program->call_count; c++)
            note_call(program, c);
        program_free(program);
    }

    for (const struct feature *feature = features; feature->name; feature++) {
        print_message("%6d  %s\n", feature->count, feature->name);
        assert_true(feature->count > 0);
    }
    for (int mode = TSR_PRIVILEGE_READ; mode < MODES; mode++)
        assert_types_and_targets(mode);
    for (int privilege = TSR_PRIVILEGE_READ; privilege < PRIVILEGES; privilege++)
        assert_pieces_and_layouts(privilege);
    for (int bits = 0; bits < 8; bits++)
        assert_true(by_source[bits & 1][bits >> 1 & 1][bits >> 2] > 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_feature_occurs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
