/* The nvl72 mapper's answers on synthetic machines. */
#include "tests/support/command.h"

#include <dlfcn.h>
#include <string.h>
#include <tsr_mapper.h>
#include <tsr_runtime.h>

enum { RACK = 72, MOST = 4 * RACK, DEFAULT_ANSWER = -7 };

static const tsr_mapper *nvl72;
static void *mapper_state;
static tsr_rank_info infos[MOST];
static const tsr_rank_info *info_list[MOST];
static tsr_machine machine;

static const char *no_option(const tsr_start_query *query, const char *name) {
    (void)query, (void)name;
    return NULL;
}

/* With `round_robin`, ranks go to the hosts in turn, as some launchers have it. */
static void use_machine(int rank_count, int per_host, int per_clique, bool round_robin) {
    int host_count = rank_count / per_host;
    for (int r = 0; r < rank_count; r++) {
        int slot = round_robin ? r % host_count * per_host + r / host_count : r;
        infos[r] = (tsr_rank_info){slot / per_host, slot / per_clique, 100, .workers = 1};
        info_list[r] = &infos[r];
    }
    machine = (tsr_machine){rank_count, host_count, rank_count / per_clique, .ranks = info_list};
    if (mapper_state) nvl72->stop(mapper_state);
    tsr_start_query query = {&machine, .option = no_option};
    assert_int_equal(nvl72->start(&mapper_state, &query), TSR_OK);
}

static tsr_launch_info on_mesh(const char *const *names, tsr_coords shape) {
    return (tsr_launch_info){
        .grid = shape, .axis_names = names, .mesh_shape = shape, .mesh_axis_names = names};
}

static int count_points(const tsr_launch_info *launch) {
    int count = 1;
    for (int a = 0; a < launch->mesh_shape.count; a++)
        count *= (int)launch->mesh_shape.at[a];
    return count;
}

static tsr_coords point_at(const tsr_launch_info *launch, int index) {
    tsr_coords point = {.count = launch->mesh_shape.count};
    for (int a = point.count - 1; a >= 0; index /= (int)launch->mesh_shape.at[a--])
        point.at[a] = index % launch->mesh_shape.at[a];
    return point;
}

static int place(const tsr_launch_info *launch, tsr_coords point) {
    tsr_place_query query = {.machine = &machine, .task_name = "task", .launch = launch};
    query.point = query.mesh_point = point;
    query.point_count = count_points(launch);
    query.rank_count = machine.rank_count;
    query.default_rank = DEFAULT_ANSWER;
    return nvl72->place(mapper_state, &query);
}

/* How many of the groups along an axis lie in more than one host, or clique. */
struct split {
    int hosts, cliques;
};

static struct split count_split(const tsr_launch_info *launch, int axis) {
    struct split split = {0};
    for (int p = 0; p < count_points(launch); p++) {
        tsr_coords point = point_at(launch, p);
        if (point.at[axis]) continue;
        const tsr_rank_info *first = &infos[place(launch, point)];
        struct split differs = {0};
        while (++point.at[axis] < launch->mesh_shape.at[axis]) {
            differs.hosts |= infos[place(launch, point)].host != first->host;
            differs.cliques |= infos[place(launch, point)].clique != first->clique;
        }
        split.hosts += differs.hosts;
        split.cliques += differs.cliques;
    }
    return split;
}

/* Loads differ by at most one, so with as many points as ranks the placement is a bijection. */
static void assert_balanced(const tsr_launch_info *launch) {
    int load[MOST] = {0};
    int points = count_points(launch);
    for (int p = 0; p < points; p++) {
        int rank = place(launch, point_at(launch, p));
        assert_in_range(rank, 0, machine.rank_count - 1);
        load[rank]++;
    }
    int count = launch->mesh_ranks ? launch->mesh_rank_count : machine.rank_count;
    for (int s = 0; s < count; s++) {
        int rank = launch->mesh_ranks ? launch->mesh_ranks[s] : s;
        assert_in_range(load[rank], count_points(launch) / count,
                        (count_points(launch) + count - 1) / count);
        points -= load[rank];
    }
    assert_int_equal(points, 0);
}

static void test_busiest_axis_stays_in_a_host_in_any_order(void **state) {
    (void)state;
    for (int round_robin = 0; round_robin < 2; round_robin++) {
        use_machine(MOST, 4, RACK, round_robin);
        tsr_launch_info first = on_mesh(ARGS("tp", "dp", "pp"), TSR_SHAPE(4, 18, 4));
        tsr_launch_info last = on_mesh(ARGS("pp", "dp", "tp"), TSR_SHAPE(4, 18, 4));
        assert_balanced(&first);
        assert_int_equal(count_split(&first, 0).hosts, 0);
        assert_int_equal(count_split(&first, 1).cliques, 0);
        assert_int_equal(count_split(&first, 2).cliques, RACK);
        for (int p = 0; p < MOST; p++) {
            tsr_coords at = point_at(&first, p);
            assert_int_equal(place(&first, at),
                             place(&last, TSR_POINT(at.at[2], at.at[1], at.at[0])));
        }
    }
}

static void test_groups_are_packed_whole(void **state) {
    (void)state;
    use_machine(MOST, 4, RACK, false);
    tsr_launch_info nines = on_mesh(ARGS("Tensor_parallel", "data"), TSR_SHAPE(9, 32));
    assert_int_equal(count_split(&nines, 0).cliques, 0);

    /* A rack holds two groups of 32 and a host one of 3, so no placement splits fewer. */
    tsr_launch_info wide = on_mesh(ARGS("tp", "dp"), TSR_SHAPE(32, 9));
    assert_int_equal(count_split(&wide, 0).cliques, 9 - 4 * 2);
    tsr_launch_info threes = on_mesh(ARGS("tp", "dp"), TSR_SHAPE(3, 96));
    assert_int_equal(count_split(&threes, 0).hosts, 96 - 72);
    assert_int_equal(count_split(&threes, 0).cliques, 0);
}

static void test_small_and_large_meshes(void **state) {
    (void)state;
    use_machine(MOST, 4, RACK, true);
    tsr_launch_info small = on_mesh(ARGS("tp", "dp"), TSR_SHAPE(4, 4));
    assert_int_equal(count_split(&small, 0).hosts, 0);
    assert_int_equal(count_split(&small, 1).cliques, 0);
    tsr_launch_info large = on_mesh(ARGS("tp", "dp"), TSR_SHAPE(8, 72));
    assert_int_equal(count_split(&large, 0).hosts, 0);
}

static void test_unknown_and_trivial_axes(void **state) {
    (void)state;
    use_machine(RACK, 4, RACK, false);
    tsr_launch_info unknown = on_mesh(ARGS("rows", "columns"), TSR_SHAPE(18, 4));
    assert_int_equal(count_split(&unknown, 1).hosts, 0);
    tsr_launch_info trivial = on_mesh(ARGS("ep", "tp", "dp"), TSR_SHAPE(3, 1, 24));
    assert_int_equal(count_split(&trivial, 0).hosts, 24 - 18);
}

static void test_cliques_within_hosts(void **state) {
    (void)state;
    use_machine(32, 8, 2, false);
    tsr_launch_info pairs = on_mesh(ARGS("tp", "dp"), TSR_SHAPE(2, 16));
    assert_int_equal(count_split(&pairs, 0).cliques, 0);
    tsr_launch_info sixes = on_mesh(ARGS("tp", "dp"), TSR_SHAPE(6, 4));
    assert_int_equal(count_split(&sixes, 0).hosts, 0);
}

static void test_any_mesh_is_balanced_on_any_machine(void **state) {
    (void)state;
    static const int machines[][3] = {{MOST, 4, RACK}, {RACK, 4, RACK}, {6, 3, 1}, {10, 1, 5}};
    static const int sizes[] = {1, 2, 3, 5, 8, 9, 32};
    for (int m = 0; m < 4; m++) {
        use_machine(machines[m][0], machines[m][1], machines[m][2], m % 2);
        for (int s = 0; s < 7 * 7; s++) {
            tsr_launch_info mesh = on_mesh(ARGS("tp", "dp"), TSR_SHAPE(sizes[s / 7], sizes[s % 7]));
            assert_balanced(&mesh);
        }
    }
}

static void test_launches_on_one_mesh_agree(void **state) {
    (void)state;
    use_machine(MOST, 4, RACK, false);
    tsr_launch_info gemm = on_mesh(ARGS("tp", "dp"), TSR_SHAPE(9, 32));
    tsr_access_info rows = {"B", TSR_PRIVILEGE_REDUCE, TSR_F32, 1 << 30, 1};
    for (int axis = 0; axis < 2; axis++) {
        tsr_launch_info load = gemm;
        load.grid = TSR_SHAPE(gemm.grid.at[axis]);
        load.axis_names += axis;
        load.accesses = (const tsr_access_info *[]){&rows};
        load.access_count = 1;
        for (int p = 0; p < load.grid.at[0]; p++) {
            tsr_place_query query = {&machine, "load", 5, &load, TSR_POINT(p), .point_index = p};
            query.mesh_point = axis ? TSR_POINT(0, p) : TSR_POINT(p, 0);
            query.point_count = load.grid.at[0];
            query.rank_count = MOST;
            assert_int_equal(nvl72->place(mapper_state, &query), place(&gemm, query.mesh_point));
        }
    }
}

static void test_a_list_of_ranks_is_kept_to(void **state) {
    (void)state;
    use_machine(MOST, 4, RACK, false);
    tsr_launch_info mesh = on_mesh(ARGS("tp", "dp"), TSR_SHAPE(2, 4));
    mesh.mesh_ranks = (const int[]){200, 5, 80, 6, 201, 81, 13, 12};
    mesh.mesh_rank_count = 8;
    assert_balanced(&mesh);
    assert_int_equal(count_split(&mesh, 0).hosts, 0);

    mesh.mesh_ranks = (const int[]){7, 5};
    mesh.mesh_rank_count = 2;
    assert_int_equal(place(&mesh, TSR_POINT(1, 1)), DEFAULT_ANSWER);
}

static void test_default_stands_on_one_host_or_with_no_mesh(void **state) {
    (void)state;
    use_machine(MOST, 4, RACK, false);
    tsr_launch_info grid = on_mesh(ARGS("", ""), TSR_SHAPE(9, 8));
    assert_int_equal(place(&grid, TSR_POINT(3, 3)), DEFAULT_ANSWER);
    assert_int_equal(place(&(tsr_launch_info){0}, (tsr_coords){0}), DEFAULT_ANSWER);

    use_machine(RACK, RACK, 1, false);
    tsr_launch_info mesh = on_mesh(ARGS("tp", "dp"), TSR_SHAPE(9, 8));
    assert_int_equal(place(&mesh, TSR_POINT(3, 3)), DEFAULT_ANSWER);
}

static void test_newest_usable_variant(void **state) {
    (void)state;
    tsr_variant_info cpu = {"cpu", TSR_PROCESSOR_CPU, 0, true};
    tsr_variant_info any = {"any", TSR_PROCESSOR_CUDA, 0, true};
    tsr_variant_info hopper = {"hopper", TSR_PROCESSOR_CUDA, 90, true};
    tsr_variant_info blackwell = {"blackwell", TSR_PROCESSOR_CUDA, 100, true};
    const tsr_variant_info *variants[] = {&cpu, &any, &blackwell, &hopper};
    use_machine(MOST, 4, RACK, false);
    tsr_variant_query query = {&machine, .variant_count = 4, .variants = variants,
                               .default_variant = 1};
    assert_int_equal(nvl72->choose_variant(mapper_state, &query), 2);
    blackwell.usable = false;
    assert_int_equal(nvl72->choose_variant(mapper_state, &query), 3);
    hopper.usable = any.usable = false;
    query.default_variant = 0;
    assert_int_equal(nvl72->choose_variant(mapper_state, &query), 0);
}

static void test_tile_ir_is_preferred_only_on_blackwell(void **state) {
    (void)state;
    tsr_variant_info ptx = {"ptx", TSR_PROCESSOR_CUDA, 80, true};
    tsr_variant_info tile_ir = {"tile_ir", TSR_PROCESSOR_CUDA, 90, true};
    const tsr_variant_info *variants[] = {&ptx, &tile_ir};
    use_machine(MOST, 4, RACK, false);
    infos[1].gpu_arch = 90;
    tsr_variant_query query = {&machine, .variant_count = 2, .variants = variants};
    assert_int_equal(nvl72->choose_variant(mapper_state, &query), 1);
    query.rank = 1;
    assert_int_equal(nvl72->choose_variant(mapper_state, &query), 0);
    ptx.usable = false;
    assert_int_equal(nvl72->choose_variant(mapper_state, &query), 1);
}

static tsr_algorithm choose(tsr_collective kind, int64_t bytes, int spacing, bool on_gpu) {
    const int group[] = {0, spacing, 2 * spacing, 3 * spacing};
    tsr_collective_query query = {&machine, "task", 0, "C", "tp", kind, bytes, 4, group, on_gpu};
    tsr_collective_choice choice = {.algorithm = on_gpu ? TSR_ALGORITHM_NCCL : TSR_ALGORITHM_RING};
    nvl72->choose_collective(mapper_state, &query, &choice);
    return choice.algorithm;
}

static void test_algorithm_by_size_group_and_device(void **state) {
    (void)state;
    enum { HOST = 1, CLIQUE = 4, RACKS = RACK, SMALL = 1024, LARGE = 1 << 26 };
    use_machine(MOST, 4, RACK, false);
    assert_int_equal(choose(TSR_ALL_REDUCE, SMALL, CLIQUE, true), TSR_ALGORITHM_NVLS);
    assert_int_equal(choose(TSR_ALL_REDUCE, SMALL, RACKS, true), TSR_ALGORITHM_NCCL);
    assert_int_equal(choose(TSR_ALL_REDUCE, LARGE, RACKS, true), TSR_ALGORITHM_NCCL);
    assert_int_equal(choose(TSR_BROADCAST, LARGE, CLIQUE, true), TSR_ALGORITHM_NCCL);
    assert_int_equal(choose(TSR_ALL_GATHER, LARGE, CLIQUE, true), TSR_ALGORITHM_NVLS);
    assert_int_equal(choose(TSR_ALL_GATHER, SMALL, CLIQUE, true), TSR_ALGORITHM_DIRECT);
    assert_int_equal(choose(TSR_ALL_GATHER, SMALL, RACKS, true), TSR_ALGORITHM_NCCL);
    assert_int_equal(choose(TSR_BROADCAST, SMALL, RACKS, true), TSR_ALGORITHM_TREE);
    assert_int_equal(choose(TSR_ALL_GATHER, LARGE, HOST, false), TSR_ALGORITHM_DIRECT);
    assert_int_equal(choose(TSR_ALL_GATHER, LARGE, CLIQUE, false), TSR_ALGORITHM_RING);
    assert_int_equal(choose(TSR_ALL_REDUCE, LARGE, HOST, false), TSR_ALGORITHM_RING);
}

/* Each host of an HGX cluster is a clique of its own. */
static void test_groups_across_hgx_hosts_are_left_to_nccl(void **state) {
    (void)state;
    enum { GPUS = 8 };
    const tsr_collective kinds[] = {TSR_ALL_REDUCE, TSR_ALL_GATHER, TSR_REDUCE_SCATTER};
    use_machine(4 * GPUS, GPUS, GPUS, false);
    for (size_t k = 0; k < sizeof kinds / sizeof *kinds; k++) {
        for (int64_t bytes = 4; bytes <= 1 << 30; bytes *= 16)
            assert_int_equal(choose(kinds[k], bytes, GPUS / 2, true), TSR_ALGORITHM_NCCL);
        assert_int_equal(choose(kinds[k], 1 << 30, 1, true), TSR_ALGORITHM_NVLS);
    }
}

int main(void) {
    /* This program has no Tessera in it, so loading shows that the plugin needs none. */
    void *library = dlopen(BUILD_DIR "/plugins/nvl72.so", RTLD_NOW);
    nvl72 = library ? dlsym(library, "tsr_mapper_plugin") : NULL;
    if (!nvl72) {
        print_error("%s\n", dlerror());
        return 1;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_busiest_axis_stays_in_a_host_in_any_order),
        cmocka_unit_test(test_groups_are_packed_whole),
        cmocka_unit_test(test_small_and_large_meshes),
        cmocka_unit_test(test_unknown_and_trivial_axes),
        cmocka_unit_test(test_cliques_within_hosts),
        cmocka_unit_test(test_any_mesh_is_balanced_on_any_machine),
        cmocka_unit_test(test_launches_on_one_mesh_agree),
        cmocka_unit_test(test_a_list_of_ranks_is_kept_to),
        cmocka_unit_test(test_default_stands_on_one_host_or_with_no_mesh),
        cmocka_unit_test(test_newest_usable_variant),
        cmocka_unit_test(test_tile_ir_is_preferred_only_on_blackwell),
        cmocka_unit_test(test_algorithm_by_size_group_and_device),
        cmocka_unit_test(test_groups_across_hgx_hosts_are_left_to_nccl),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    nvl72->stop(mapper_state);
    return failed;
}
