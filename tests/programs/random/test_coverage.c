/* The random programs hold everything that they are meant to test, and the model's geometry is
 * right on cases worked by hand. No runtime runs here. */
#include "program.h"

#include "tests/support/command.h"
#include <stdlib.h>
#include <string.h>

enum { SEEDS = 500, RENDEZVOUS_BYTES = 16 * 1024 };

/* Counts by name. A feature is known from the first time that it is asked about. */
static struct feature {
    const char *name;
    int count;
} features[64];

static void note(const char *name, bool present) {
    struct feature *feature = features;
    while (feature->name && feature->name != name)
        feature++;
    assert_true(feature + 1 < features + sizeof features / sizeof *features);
    feature->name = name;
    feature->count += present;
}

/* Accesses of launches that run. An operator is folded into the privilege. */
enum { HOWS = TSR_PRIVILEGE_REDUCE + TSR_MAX };
enum target { WHOLE, BLOCKS, HALO, SHARD, TARGETS };
static int by_type[HOWS][TSR_I64 + 1][TSR_MAX_DIMS + 1];
static int by_target[HOWS][TARGETS][PIECE + 1];

static void note_partition(const struct program *program, const struct partition *partition) {
    const struct region *region = &program->regions[partition->region];
    unsigned named = 0;
    for (int d = 0; d < region->dims; d++) {
        const struct split *split = &partition->splits[d];
        int64_t count = partition->mesh == NONE ? partition->grid.at[d] : 1;
        for (int s = 0; s < split->count; s++) {
            count *= partition->grid.at[split->axes[s]];
            named |= 1U << split->axes[s];
        }
        int64_t length = region->box.hi[d] - region->box.lo[d];
        note("more pieces than elements", count > length && length > 0);
        note("an even shard", split->count && count > 1 && length > 0 && length % count == 0);
        note("an uneven shard", split->count && length % count != 0);
        note("a shard by a+b", split->count > 1);
    }
    if (partition->mesh == NONE) return;
    const struct mesh *mesh = &program->meshes[partition->mesh];
    note("a shard that repeats", named != (1U << mesh->shape.count) - 1);
    note("a shard on a slice", mesh->parent != NONE);
    note("a shard on a list of ranks", mesh->ranks_salt);
    note("a shard on a slice of one",
         mesh->parent != NONE && program->meshes[mesh->parent].ranks_salt);
}

static void note_use(const struct program *program, const struct launch *launch, int u) {
    const struct use *use = &launch->uses[u];
    const struct region *region = &program->regions[use->region];
    enum target target = WHOLE;
    if (use->partition != NONE) {
        const struct partition *partition = &program->partitions[use->partition];
        target = partition->mesh != NONE ? SHARD : partition->halo.count ? HALO : BLOCKS;
        note_partition(program, partition);
    }
    int how = use->op ? TSR_PRIVILEGE_REDUCE + use->op - 1 : use->privilege;
    by_type[how][region->dtype][region->dims]++;
    by_target[how][target][region->kind]++;

    note("blocks beside shards", launch->mesh != NONE && (target == BLOCKS || target == HALO));
    note("shards of two meshes",
         target == SHARD && program->partitions[use->partition].mesh != launch->mesh);

    struct box first = launch_piece(program, launch, u, &(tsr_coords){0});
    int64_t bytes = box_volume(&first) * (int64_t)tsr_dtype_size(region->dtype);
    note("a large piece", target != WHOLE && bytes > RENDEZVOUS_BYTES);
    note("a piece of over a megabyte", bytes > 1 << 20);
    note("an empty root", !box_volume(&program->regions[region->root].box));
    note("an empty subregion", region->kind == SUBREGION && !box_volume(&region->box));
    note("an empty piece", region->kind == PIECE && !box_volume(&region->box));
    note("a product that grows", use->op == TSR_PROD && use->amplitude > 1);
    note("an overwriting variant that folds", use->op && launch->task == TASK_OVERWRITES);
    for (int v = 0; v < u; v++)
        note("two accesses to one root",
             program->regions[launch->uses[v].region].root == region->root);
}

static void note_launch(const struct program *program, const struct call *call) {
    const struct launch *launch = &call->launch;
    struct overlaps overlaps = launch_overlaps(program, launch);
    note("a conflict between points only", overlaps.conflict_between && !overlaps.conflict_within);
    note("a conflict within a point only", overlaps.conflict_within && !overlaps.conflict_between);
    if (launch->refused) return;

    note("accesses that alias", overlaps.aliased);
    note("a pinned single task", !launch->index && launch->pins_salt);
    note("a pinned index launch", launch->index && launch->pins_salt);
    note("a launch with .grid", launch->grid.count);
    note("a launch with .axes", launch->axes);
    note("a launch with no access", !launch->use_count);
    note("long arguments", launch->extra_args > MAX_EXTRA_ARGS / 2);
    note("a task with effects", launch->task == TASK_EFFECTS);
    note("a loop's fourth trip", call->trip == 3);
    for (int u = 0; u < launch->use_count; u++)
        note_use(program, launch, u);
}

static void note_call(const struct program *program, int c) {
    const struct call *call = &program->calls[c];
    bool on_region = call->kind == CALL_REGION || call->kind == CALL_DESTROY_REGION ||
                     (call->kind >= CALL_FILL && call->kind <= CALL_READ);
    bool part = on_region && program->regions[call->handle].kind != ROOT;
    note("a fill of a root", call->kind == CALL_FILL && !part);
    note("a fill of a part", call->kind == CALL_FILL && part);
    note("a write of a root", call->kind == CALL_WRITE && !part);
    note("a write of a part", call->kind == CALL_WRITE && part);
    note("a read of a part", call->kind == CALL_READ && part);
    note("a wait midway", call->kind == CALL_WAIT && c + 1 < program->call_count);
    note("a subregion destroyed", call->kind == CALL_DESTROY_REGION && part);
    note("a partition destroyed", call->kind == CALL_DESTROY_PARTITION);
    note("a root replaced",
         call->kind == CALL_REGION && !part && c > 0 && call[-1].kind == CALL_DESTROY_REGION);
    if (call->kind == CALL_LAUNCH) note_launch(program, call);
}

static void test_every_feature_occurs(void **state) {
    (void)state;
    for (int seed = 1; seed <= SEEDS; seed++) {
        struct program *program = program_generate(seed);
        assert_true(program->call_count >= 50);
        for (int c = 0; c < program->call_count; c++)
            note_call(program, c);
        free(program);
    }

    for (const struct feature *feature = features; feature->name; feature++) {
        print_message("%6d  %s\n", feature->count, feature->name);
        assert_true(feature->count > 0);
    }
    for (int how = TSR_PRIVILEGE_READ; how < HOWS; how++) {
        for (int dtype = TSR_F16; dtype <= TSR_I64; dtype++)
            for (int dims = 1; dims <= TSR_MAX_DIMS; dims++)
                assert_true(by_type[how][dtype][dims] > 0);
        for (int target = WHOLE; target < TARGETS; target++)
            for (int kind = ROOT; kind <= PIECE; kind++)
                assert_true(by_target[how][target][kind] > 0);
    }
}

static void assert_piece(const struct program *program, int partition, tsr_coords point, int64_t lo,
                         int64_t hi) {
    struct box box = partition_piece(program, partition, &point);
    assert_int_equal(box.lo[0], lo);
    assert_int_equal(box.hi[0], hi);
}

static void test_pieces_by_hand(void **state) {
    (void)state;
    static struct program program = {
        .regions = {{.dims = 1, .box = {{10}, {21, 1, 1, 1}}}},
        .partitions =
            {
                {.mesh = NONE, .grid = {1, {3}}},
                {.mesh = NONE, .grid = {1, {3}}, .halo = {1, {2}}},
                {.mesh = 0, .grid = {2, {2, 3}}, .splits = {{2, {1, 0}}}},
            },
    };
    assert_piece(&program, 0, TSR_POINT(1), 14, 18);
    assert_piece(&program, 0, TSR_POINT(2), 18, 21);
    assert_piece(&program, 1, TSR_POINT(0), 10, 16);
    assert_piece(&program, 1, TSR_POINT(2), 16, 21);
    assert_piece(&program, 2, TSR_POINT(1, 0), 12, 14);
    assert_piece(&program, 2, TSR_POINT(1, 2), 20, 21);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_feature_occurs),
        cmocka_unit_test(test_pieces_by_hand),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
