/* Jobs whose tasks' names, as TSR_STATS counts them on each rank, show what a mapper did. */
#include "tests/mapper/steering.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tsr_mapper.h>
#include <tsr_runtime.h>
#include <unistd.h>

static tsr_runtime *rt;

static tsr_status touch(tsr_call *call) {
    for (int a = 0; a < tsr_call_access_count(call); a++) {
        tsr_view view = tsr_call_view(call, a);
        for (int64_t i = view.lo[0];
             tsr_call_privilege(call, a) != TSR_PRIVILEGE_READ && i < view.hi[0]; i++)
            TSR_AT(int32_t, view, i) = 1;
    }
    return TSR_OK;
}

static tsr_task *task(const char *name) {
    return tsr_task_create(rt, .name = name, .cpu = touch);
}

static tsr_region *array(const char *name, int64_t length) {
    return tsr_region_create(rt, .name = name, .dtype = TSR_I32, .shape = TSR_SHAPE(length));
}

static tsr_partition *blocks(tsr_region *region, int64_t count) {
    return tsr_partition_create(region, .blocks = TSR_SHAPE(count));
}

static int finish(void) {
    return tsr_finalize(rt) != TSR_OK;
}

/* ---- Following the data, on four ranks ---- */

static int place_with_input(void *state, const tsr_place_query *query) {
    (void)state;
    if (!strcmp(query->task_name, "whole")) {
        REQUIRE(query->holder(query, 0, 0) == 3 && query->holder(query, 0, 1) == 1);
        REQUIRE(query->holder(query, 0, 2) == -1 && query->holder(query, 1, 0) == -1);
        REQUIRE(query->holder(query, 7, 0) == -1 && query->holder(query, 0, -1) == -1);
    }
    return query->launch->access_count > 1 ? query->holder(query, 0, 0) : query->default_rank;
}

/* The same launch comes twice, and its input has moved in between. */
static int run_follow_input(void) {
    tsr_mapper mapper = TSR_MAPPER_INIT(.place = place_with_input);
    rt = tsr_init(.mapper = &mapper);
    tsr_region *input = array("input", 300);
    tsr_partition *in = blocks(input, 3);
    tsr_partition *out = blocks(array("output", 3), 3);
    const int moves[2][3] = {{2, 2, 2}, {1, 3, 3}};
    for (int trip = 0; trip < 6; trip++) {
        tsr_index_launch(rt, .task = task("move"), .access = TSR_ACCESS(TSR_WRITE(in)),
                         .ranks = TSR_ARRAY(moves[trip % 2], 3));
        tsr_index_launch(rt, .task = task("follow"),
                         .access = TSR_ACCESS(TSR_READ(in), TSR_WRITE(out)));
    }
    tsr_launch(rt, .task = task("whole"),
               .access = TSR_ACCESS(TSR_READ(input), TSR_WRITE(array("fresh", 1))));
    return finish();
}

/* ---- Homes, which the options give ---- */

static tsr_status start_homes(void **state, const tsr_start_query *query) {
    const char *scope = query->option(query, "scope");
    const char *number = query->option(query, "number");
    if (scope && number) {
        *(tsr_home *)*state =
            (tsr_home){(tsr_scope)strtol(scope, NULL, 10), (int)strtol(number, NULL, 10)};
        return TSR_OK;
    }
    snprintf(query->message, query->message_size, "it needs a scope and a number");
    return TSR_ERROR_ARGUMENT;
}

static tsr_home place_piece(void *state, const tsr_place_query *query) {
    const tsr_access_info *access = query->launch->accesses[0];
    REQUIRE(!*query->task_name && query->launch->access_count == 1);
    if (strcmp(access->region_name, "moved"))
        return (tsr_home){TSR_SCOPE_RANK, query->default_rank};
    REQUIRE(access->bytes == (query->point.count ? 4 : 4 * 144));
    return *(const tsr_home *)state;
}

static int run_homes(void) {
    tsr_home home;
    tsr_mapper mapper = TSR_MAPPER_INIT(.name = "homes", .place_piece = place_piece,
                                        .start = start_homes, .state = &home);
    if (!(rt = tsr_init(.mapper = &mapper))) return 1;
    tsr_mesh *mesh = tsr_mesh_create(rt, .axes = TSR_AXES({"dp", 144}, {"tp", 1}));
    tsr_region *moved = array("moved", 144);
    tsr_index_launch(rt, .task = task("blocks"),
                     .access = TSR_ACCESS(TSR_WRITE(blocks(moved, 144))));
    tsr_index_launch(rt, .task = task("shards"),
                     .access = TSR_ACCESS(TSR_READ_WRITE(tsr_shard(moved, mesh, "dp"))));
    tsr_index_launch(rt, .task = task("others"),
                     .access = TSR_ACCESS(TSR_WRITE(blocks(array("other", 288), 288))));
    return finish();
}

static int run_whole_home(void) {
    tsr_home home;
    tsr_mapper mapper =
        TSR_MAPPER_INIT(.place_piece = place_piece, .start = start_homes, .state = &home);
    rt = tsr_init(.mapper = &mapper);
    tsr_launch(rt, .task = task("whole"), .access = TSR_ACCESS(TSR_WRITE(array("moved", 144))));
    return finish();
}

/* ---- Priorities, with one worker, which the first task holds up ---- */

static atomic_bool all_launched;

static tsr_status hold(tsr_call *call) {
    while (!all_launched)
        usleep(100);
    return touch(call);
}

static tsr_status say_tag(tsr_call *call) {
    usleep(1000);
    printf("%d", *(const int *)tsr_call_args(call));
    return TSR_OK;
}

static int priority_by_tag(void *state, const tsr_priority_query *query) {
    (void)state;
    REQUIRE(query->default_priority == -(int)query->tag && query->launch->access_count == 1);
    REQUIRE(query->launch->grid.count == (int)query->tag % 2);
    return (int)query->tag;
}

static int run_priorities(void) {
    tsr_mapper mapper = TSR_MAPPER_INIT(.choose_priority = priority_by_tag);
    rt = tsr_init(.mapper = getenv("PLAIN") ? NULL : &mapper);
    tsr_region *gate = array("gate", 1);
    tsr_launch(rt, .task = tsr_task_create(rt, .cpu = hold), .access = TSR_ACCESS(TSR_WRITE(gate)));
    tsr_task *say = tsr_task_create(rt, .cpu = say_tag);
    for (const int *tag = (const int[]){2, 1, 4, 3, 0}; *tag; tag++) {
        tsr_launch_desc desc = {.header = {sizeof desc, TSR_SITE},
                                .task = say,
                                .args = TSR_VALUE(*tag),
                                .access = TSR_ACCESS(TSR_READ(gate)),
                                .grid = {*tag % 2, {1}},
                                .tag = (uint64_t)*tag,
                                .priority = -*tag};
        (*tag % 2 ? tsr_index_launch : tsr_launch)(rt, &desc);
    }
    all_launched = true;
    return finish();
}

/* ---- A mapper that looks at what it must not. ABOUT says where. ---- */

static bool misleads(const char *about) {
    const char *rank = getenv("TESSERA_RANK");
    const char *wanted = getenv("ABOUT");
    return rank && wanted && !strcmp(wanted, about) && !strcmp(rank, "2");
}

static int place_unevenly(void *state, const tsr_place_query *query) {
    int *calls = state;
    if (misleads(query->task_name)) return (query->default_rank + 1) % query->rank_count;
    if (misleads("range")) return -1;
    if (misleads("time") && !query->point.count && ++*calls > 1) return 1;
    return query->default_rank;
}

static tsr_home place_piece_unevenly(void *state, const tsr_place_query *query) {
    (void)state;
    return (tsr_home){TSR_SCOPE_RANK, misleads("homes") ? 1 : query->default_rank};
}

static void choose_unevenly(void *state, const tsr_collective_query *query,
                            tsr_collective_choice *choice) {
    (void)state, (void)query;
    choice->algorithm = misleads("collectives") ? TSR_ALGORITHM_TREE : TSR_ALGORITHM_DIRECT;
}

static int run_uneven(void) {
    int calls = 0;
    tsr_mapper mapper = TSR_MAPPER_INIT(.name = "uneven", .place = place_unevenly,
                                        .place_piece = place_piece_unevenly,
                                        .choose_collective = choose_unevenly, .state = &calls);
    rt = tsr_init(.mapper = &mapper);
    int32_t values[1001];
    tsr_region *data = array("data", 1001);
    tsr_partition *pieces = blocks(data, 4);
    for (int trip = 0; trip < 2; trip++) {
        tsr_index_launch(rt, .task = task("spread"), .access = TSR_ACCESS(TSR_READ_WRITE(pieces)));
        tsr_launch(rt, .task = task("collect"), .access = TSR_ACCESS(TSR_READ_WRITE(data)));
        tsr_region_read(data, values, sizeof values);
    }
    return finish();
}

/* ---- The default ---- */

static int run_default(void) {
    rt = tsr_init();
    tsr_partition *large = blocks(array("large", 4000), 4);
    tsr_partition *small = blocks(array("small", 8), 4);
    tsr_region *result = array("result", 1);
    tsr_index_launch(rt, .task = task("fill"), .access = TSR_ACCESS(TSR_WRITE(large)));
    tsr_index_launch(rt, .task = task("ten"), .grid = TSR_SHAPE(10));
    tsr_launch(rt, .task = task("norm"),
               .access = TSR_ACCESS(TSR_WRITE(result), TSR_READ(tsr_piece(small, TSR_POINT(1))),
                                    TSR_READ(tsr_piece(large, TSR_POINT(3)))));
    tsr_launch(rt, .task = task("update"),
               .access = TSR_ACCESS(TSR_READ(result), TSR_WRITE(tsr_piece(small, TSR_POINT(2)))));
    return finish();
}

/* Only for a dry run. */
static int run_gpu_only(void) {
    rt = tsr_init();
    tsr_task *anywhere = tsr_task_create(rt, .name = "any", .cuda = touch);
    tsr_task *newest = tsr_task_create(rt, .name = "newest",
                                       .variants = TSR_VARIANTS({.cuda = touch, .min_arch = 100}));
    tsr_mesh *mesh = tsr_mesh_create(rt, .axes = TSR_AXES({"tp", 2}, {"dp", 6}));
    tsr_partition *shards = tsr_shard(array("data", 1200), mesh, "dp+tp");
    tsr_index_launch(rt, .task = task("both"), .access = TSR_ACCESS(TSR_WRITE(shards)));
    tsr_index_launch(rt, .task = anywhere, .access = TSR_ACCESS(TSR_READ_WRITE(shards)));
    tsr_index_launch(rt, .task = newest, .access = TSR_ACCESS(TSR_READ_WRITE(shards)));
    tsr_launch(rt, .task = newest);
    return finish();
}

/* ---- The machine ---- */

static tsr_status show_machine(void **state, const tsr_start_query *query) {
    (void)state;
    const tsr_machine *machine = query->machine;
    const tsr_rank_info *last = machine->ranks[machine->rank_count - 1];
    printf("%d hosts, %d cliques; last: host %d, node %d, %d workers, arch %d, %lld GB; "
           "%.0f %.0f %.0f GB/s\n",
           machine->host_count, machine->clique_count, last->host, last->numa_node, last->workers,
           last->gpu_arch, (long long)last->gpu_memory / 1000000000,
           machine->memory.bytes_per_second / 1e9, machine->nvlink.bytes_per_second / 1e9,
           machine->network.bytes_per_second / 1e9);
    return TSR_OK;
}

static int run_machine(void) {
    tsr_mapper mapper = TSR_MAPPER_INIT(.start = show_machine);
    rt = tsr_init(.mapper = &mapper);
    return finish();
}

const struct scenario steering_scenarios[] = {{"follow_input", run_follow_input},
                                              {"homes", run_homes},
                                              {"whole_home", run_whole_home},
                                              {"uneven", run_uneven},
                                              {"default", run_default},
                                              {"priorities", run_priorities},
                                              {"gpu_only", run_gpu_only},
                                              {"machine", run_machine},
                                              {0}};
