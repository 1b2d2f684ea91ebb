/* Each case leaves a region as one collective finds it, calls that, and checks every element that
 * each point then has against a formula. Nothing waits between cases, so many are in flight. */
#include "cases.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tsr_mapper.h>
#include <tsr_runtime.h>

/* What the point at `place` along the collective's axis writes or contributes. */
#define VALUE(i, j, place) ((int)(((i)*31 + (j)*17 + (place) * ((place) + (j)) * 7) % 1009 + 1))
#define TEXT(...) #__VA_ARGS__
#define TEXT_OF(...) TEXT(__VA_ARGS__)

static const char SOURCE[] =
    "#include <tsr_view.h>\n"
    "extern \"C\" __global__ void give(tsr_view x, tsr_view places, int givers) {\n"
    "    long long width = x.hi[1] - x.lo[1];\n"
    "    long long at = blockIdx.x * (long long)blockDim.x + threadIdx.x;\n"
    "    if (at >= width * (x.hi[0] - x.lo[0])) return;\n"
    "    long long i = x.lo[0] + at / width, j = x.lo[1] + at % width;\n"
    "    long long place = givers ? places.lo[0] : 0;\n"
    "    if (!givers) TSR_AT(int, x, i, j) = 0;\n"
    "    TSR_AT(int, x, i, j) += " TEXT_OF(VALUE(i, j, place)) ";\n}\n";

static tsr_runtime *rt;
static tsr_task *giver, *checker;

/* The argument of both tasks is how many points contribute, or 0 if the data is written. */
static tsr_status contribute(tsr_call *call) {
    int contributors = *(const int *)tsr_call_args(call);
    tsr_view x = tsr_call_view(call, 0);
    int64_t place = contributors ? tsr_call_view(call, 1).lo[0] : 0;
    for (int64_t i = x.lo[0]; i < x.hi[0]; i++)
        for (int64_t j = x.lo[1]; j < x.hi[1]; j++)
            TSR_AT(int32_t, x, i, j) =
                (contributors ? TSR_AT(int32_t, x, i, j) : 0) + VALUE(i, j, place);
    return TSR_OK;
}

static tsr_status check(tsr_call *call) {
    int contributors = *(const int *)tsr_call_args(call);
    tsr_view x = tsr_call_view(call, 0);
    for (int64_t i = x.lo[0]; i < x.hi[0]; i++) {
        for (int64_t j = x.lo[1]; j < x.hi[1]; j++) {
            int32_t expected = VALUE(i, j, 0);
            for (int64_t place = 1; place < contributors; place++)
                expected += VALUE(i, j, place);
            if (TSR_AT(int32_t, x, i, j) != expected)
                return tsr_call_fail(call, "(%lld, %lld) is %d, not %d", (long long)i, (long long)j,
                                     TSR_AT(int32_t, x, i, j), expected);
        }
    }
    return TSR_OK;
}

/* A region's name is its algorithm's number, and then its number of chunks. */
static void choose_by_name(void *state, const tsr_collective_query *query,
                           tsr_collective_choice *choice) {
    (void)state;
    choice->algorithm = (tsr_algorithm)(query->region_name[0] - '0');
    choice->chunk_bytes = query->bytes / query->group_size / (query->region_name[1] - '0');
}

/* A mesh that has more points than there are ranks is scattered, unevenly. */
static int place(void *state, const tsr_place_query *query) {
    (void)state;
    const int64_t *shape = query->launch->mesh_shape.at;
    const int64_t *at = query->mesh_point.at;
    if (shape[0] * shape[1] <= query->rank_count) return query->default_rank;
    return (int)((at[0] * 5 + at[1] * at[1] * 3 + at[1] / 2 + 1) % query->rank_count);
}

static void start(bool on_gpu) {
    tsr_mapper mapper =
        TSR_MAPPER_INIT(.name = "by name", .place = place, .choose_collective = choose_by_name);
    rt = tsr_init(.mapper = &mapper);
    giver = on_gpu ? tsr_task_create(rt, .name = "give",
                                     .variants = TSR_VARIANTS({.code = TSR_CODE(.source = SOURCE)}))
                   : tsr_task_create(rt, .name = "give", .cpu = contribute);
    checker = tsr_task_create(rt, .name = "check", .cpu = check);
}

/* Collectives run along one axis of a mesh, and the other axis splits the rows into groups. */
static const struct direction {
    const char *along, *across;
    const char *whole, *columns, *rows;
} directions[] = {{"b", "a", "a,*", "a,b", "a+b,*"}, {"a", "b", "b,*", "b,a", "b+a,*"}};

struct setting {
    int64_t a, b; /* the mesh */
    int direction;
    int64_t rows, columns;
    tsr_algorithm algorithm;
    int chunks;
    int neighbours; /* regions that go through the collective with the first, each a row longer */
};

enum { MOST_NEIGHBOURS = 2 };

static int contributors_in(const struct setting *s, tsr_collective kind) {
    bool reduces =
        kind == TSR_ALL_REDUCE || kind == TSR_REDUCE_SCATTER || kind == TSR_REDUCE_TO_ONE;
    return reduces ? (int)(s->direction ? s->a : s->b) : 0;
}

static void contribute_to(tsr_region *x, tsr_mesh *mesh, const struct setting *s,
                          tsr_collective kind) {
    const struct direction *d = &directions[s->direction];
    tsr_region *places =
        tsr_region_create(rt, .dtype = TSR_I32, .shape = TSR_SHAPE(s->direction ? s->a : s->b));
    tsr_partition *whole = tsr_shard(x, mesh, d->whole);
    bool from_one = kind == TSR_BROADCAST || kind == TSR_SCATTER;
    int contributors = contributors_in(s, kind);
    tsr_access given = contributors ? TSR_REDUCE(whole, TSR_SUM)
                                    : TSR_WRITE(from_one ? whole : tsr_shard(x, mesh, d->columns));
    tsr_index_launch(
        rt, .task = giver, .args = TSR_VALUE(contributors),
        .access = TSR_ACCESS(given, TSR_READ(tsr_shard(places, mesh, from_one ? "*" : d->along))));
    tsr_region_destroy(places);
}

static tsr_partition *call_by_name(tsr_region *x, tsr_mesh *mesh, const struct direction *d,
                                   tsr_collective kind) {
    bool splits = kind == TSR_REDUCE_SCATTER || kind == TSR_SCATTER;
    tsr_partition *to = tsr_shard(x, mesh,
                                  kind == TSR_ALL_TO_ALL ? d->rows
                                  : splits               ? d->columns
                                                         : d->whole);
    if (kind == TSR_ALL_REDUCE) tsr_all_reduce(to, d->along);
    if (kind == TSR_REDUCE_SCATTER) tsr_reduce_scatter(to);
    if (kind == TSR_ALL_GATHER) tsr_all_gather(to, d->along);
    if (kind == TSR_ALL_TO_ALL) tsr_all_to_all(to);
    if (kind == TSR_BROADCAST) tsr_broadcast(to, d->along);
    if (kind == TSR_REDUCE_TO_ONE) tsr_reduce(to);
    if (kind == TSR_SCATTER) tsr_scatter(to);
    if (kind == TSR_GATHER) tsr_gather(to);
    return to;
}

static void run_case(const struct setting *s, tsr_collective kind) {
    const struct direction *d = &directions[s->direction];
    char name[32];
    snprintf(name, sizeof name, "%d%d_kind_%d", (int)s->algorithm, s->chunks, (int)kind);
    tsr_mesh *mesh = tsr_mesh_create(rt, .axes = TSR_AXES({"a", s->a}, {"b", s->b}));
    tsr_region *x[1 + MOST_NEIGHBOURS];
    tsr_partition *to[1 + MOST_NEIGHBOURS];
    for (int n = 0; n <= s->neighbours; n++) {
        x[n] = tsr_region_create(rt, .name = name, .dtype = TSR_I32,
                                 .shape = TSR_SHAPE(s->rows + n, s->columns));
        contribute_to(x[n], mesh, s, kind);
    }
    for (int n = 0; n <= s->neighbours; n++)
        to[n] = call_by_name(x[n], mesh, d, kind);

    bool to_one = kind == TSR_REDUCE_TO_ONE || kind == TSR_GATHER;
    int contributors = contributors_in(s, kind);
    for (int n = 0; n <= s->neighbours; n++) {
        if (!getenv("UNCHECKED"))
            tsr_index_launch(rt, .task = checker, .args = TSR_VALUE(contributors),
                             .access = TSR_ACCESS(TSR_READ(to[n])),
                             .axes = to_one ? d->across : "a,b");
        tsr_region_destroy(x[n]);
    }
}

/* Those that are always direct need only come once. */
static void run_kinds(struct setting setting) {
    for (tsr_collective kind = TSR_ALL_REDUCE; kind <= TSR_GATHER; kind++) {
        bool is_direct = kind == TSR_ALL_TO_ALL || kind == TSR_SCATTER || kind == TSR_GATHER;
        if (!is_direct || setting.algorithm == TSR_ALGORITHM_DIRECT) run_case(&setting, kind);
    }
}

static int on_hosts(void) {
    start(false);
    int64_t n = tsr_rank_count(rt);
    for (tsr_algorithm how = TSR_ALGORITHM_DIRECT; how <= TSR_ALGORITHM_TWO_LEVEL; how++) {
        run_kinds((struct setting){1, n, 0, 1, 0, how, 1, 0});
        run_kinds((struct setting){1, n, 0, 1, 2, how, 3, 0});
        run_kinds((struct setting){1, n, 0, n + 2, 101, how, 1, 0});
        run_kinds((struct setting){1, n, 0, 1, 3, how, 1, MOST_NEIGHBOURS});
        run_kinds((struct setting){3, n + 2, 1, 4, 13, how, 1, 1});
        run_kinds((struct setting){1, n, 0, 1, 32771, how, 3, 0});
        for (int direction = 0; direction < 2; direction++)
            run_kinds((struct setting){3, n + 2, direction, 29, 31, how, 2, 0});
    }
    return tsr_finalize(rt) != TSR_OK;
}

static int on_a_rack(void) {
    start(false);
    for (tsr_algorithm how = TSR_ALGORITHM_DIRECT; how <= TSR_ALGORITHM_TWO_LEVEL; how++)
        run_kinds((struct setting){DP, TP, 0, 75, 8192 / 64, how, 1, 0});
    for (tsr_algorithm how = TSR_ALGORITHM_RING; how <= TSR_ALGORITHM_HALVING; how++)
        run_kinds((struct setting){1, (int64_t)DP * TP, 0, 1, 100, how, 1, 0});
    return tsr_finalize(rt) != TSR_OK;
}

static int on_gpus(void) {
    start(true);
    int64_t n = tsr_rank_count(rt);
    int64_t a = n == 9 ? 3 : n == 4 ? 2 : 1;
    bool has_nccl = getenv("TSR_NCCL");
    tsr_algorithm last = has_nccl ? TSR_ALGORITHM_NVLS : TSR_ALGORITHM_TWO_LEVEL;
    for (tsr_algorithm how = TSR_ALGORITHM_DIRECT; how <= last; how++) {
        run_case(&(struct setting){1, n, 0, 1, MARKED_WORDS + how, how, 1, 0}, TSR_ALL_REDUCE);
        run_kinds((struct setting){a, n / a, 0, a, 36, how, 1, how % 2});
        run_kinds((struct setting){a, n / a, 1, 11, 101, how, 2, 0});
    }
    run_kinds((struct setting){1, n, 0, 1, 0, TSR_ALGORITHM_RING, 1, 0});
    run_kinds((struct setting){1, n, 0, 3, 65537, TSR_ALGORITHM_RING, 1, 0});
    run_kinds((struct setting){1, n, 0, 1, 4 * n, TSR_ALGORITHM_RING, 1, MOST_NEIGHBOURS});
    /* More than all of an IPC ring's slots. */
    if (!has_nccl) run_kinds((struct setting){1, n, 0, 3, 3000001, TSR_ALGORITHM_TREE, 1, 0});
    return tsr_finalize(rt) != TSR_OK;
}

static tsr_status nothing(tsr_call *call) {
    (void)call;
    return TSR_OK;
}

/* The accesses to the product in a tensor-parallel layer, under the default mapper. */
static int gemm(void) {
    rt = tsr_init();
    tsr_mesh *mesh = tsr_mesh_create(rt, .axes = TSR_AXES({"dp", DP}, {"tp", TP}));
    tsr_region *c =
        tsr_region_create(rt, .name = "C", .dtype = TSR_F32, .shape = TSR_SHAPE(ROWS, COLUMNS));
    tsr_access accesses[] = {TSR_REDUCE(tsr_shard(c, mesh, "dp,*"), TSR_SUM),
                             TSR_READ_WRITE(tsr_shard(c, mesh, "dp,tp")),
                             TSR_READ(tsr_shard(c, mesh, "dp,*"))};
    for (int a = 0; a < 3; a++)
        tsr_index_launch(rt, .task = tsr_task_create(rt, .cpu = nothing),
                         .access = TSR_ACCESS(accesses[a]), .axes = "dp,tp");
    return tsr_finalize(rt) != TSR_OK;
}

static int two_fields(void) {
    rt = tsr_init();
    tsr_region *x =
        tsr_region_create(rt, .shape = TSR_SHAPE(30),
                          .fields = TSR_FIELDS(TSR_FIELD("a", TSR_F32), TSR_FIELD("b", TSR_I64)));
    tsr_mesh *mesh = tsr_mesh_create(rt, .axes = TSR_AXES({"tp", tsr_rank_count(rt)}));
    tsr_index_launch(rt, .task = tsr_task_create(rt, .cpu = nothing),
                     .access = TSR_ACCESS(TSR_READ_WRITE(tsr_shard(x, mesh, "tp"))));
    tsr_all_gather(tsr_shard(x, mesh, "*"), "tp");
    return tsr_finalize(rt) != TSR_OK;
}

/* One collective of each of three kinds, for as many regions as REGIONS says. They go by
 * name, or if the environment has READER, by one launch that reads them all. */
static int neighbours(void) {
    rt = tsr_init();
    const char *text = getenv("REGIONS");
    int count = text ? (int)strtol(text, NULL, 10) : 1;
    tsr_mesh *mesh = tsr_mesh_create(rt, .axes = TSR_AXES({"tp", tsr_rank_count(rt)}));
    tsr_task *task =
        tsr_task_create(rt, .variants = TSR_VARIANTS({.cpu = nothing, .overwrites = true},
                                                     {.cuda = nothing, .overwrites = true}));
    tsr_region *x[TSR_MAX_ACCESSES];
    tsr_access reads[TSR_MAX_ACCESSES];
    for (tsr_collective kind = TSR_ALL_REDUCE; kind <= TSR_ALL_GATHER; kind++) {
        for (int r = 0; r < count; r++) {
            x[r] = tsr_region_create(rt, .dtype = TSR_U8, .shape = TSR_SHAPE(720));
            tsr_access given = kind == TSR_ALL_GATHER
                                   ? TSR_WRITE(tsr_shard(x[r], mesh, "tp"))
                                   : TSR_REDUCE(tsr_shard(x[r], mesh, "*"), TSR_SUM);
            tsr_index_launch(rt, .task = task, .access = TSR_ACCESS(given), .axes = "tp");
        }
        for (int r = 0; r < count; r++) {
            tsr_partition *to = tsr_shard(x[r], mesh, kind == TSR_REDUCE_SCATTER ? "tp" : "*");
            reads[r] = TSR_READ(to);
            if (!getenv("READER")) tsr_collect(to, kind, "tp", TSR_SITE);
        }
        if (getenv("READER"))
            tsr_index_launch(rt, .task = task, .access = TSR_ARRAY(reads, count), .axes = "tp");
    }
    return tsr_finalize(rt) != TSR_OK;
}

/* Region "0" lives on rank 0 and on, and region "1" on rank 1 and on. */
static tsr_home home_by_name(void *state, const tsr_place_query *query) {
    (void)state;
    int first = query->launch->accesses[0]->region_name[0] - '0';
    return (tsr_home){TSR_SCOPE_RANK, (first + (int)query->point_index) % query->rank_count};
}

/* Two regions whose shards are at home already. */
static int at_home(void) {
    tsr_mapper mapper = TSR_MAPPER_INIT(.name = "by name", .place_piece = home_by_name);
    rt = tsr_init(.mapper = &mapper);
    tsr_mesh *mesh = tsr_mesh_create(rt, .axes = TSR_AXES({"tp", tsr_rank_count(rt)}));
    tsr_partition *shards[2];
    for (int r = 0; r < 2; r++) {
        tsr_region *x =
            tsr_region_create(rt, .name = r ? "1" : "0", .dtype = TSR_U8, .shape = TSR_SHAPE(30));
        shards[r] = tsr_shard(x, mesh, "tp");
        tsr_index_launch(rt, .task = tsr_task_create(rt, .cpu = nothing),
                         .access = TSR_ACCESS(TSR_WRITE(shards[r])));
    }
    tsr_scatter(shards[0]);
    tsr_scatter(shards[1]);
    return tsr_finalize(rt) != TSR_OK;
}

/* A single row of 8000 bytes is written by columns, and then copied and wanted by rows. */
static int lopsided(void) {
    rt = tsr_init();
    tsr_mesh *mesh = tsr_mesh_create(rt, .axes = TSR_AXES({"tp", tsr_rank_count(rt)}));
    tsr_region *x = tsr_region_create(rt, .dtype = TSR_U8, .shape = TSR_SHAPE(1, 8000));
    tsr_region *y = tsr_region_create(rt, .dtype = TSR_U8, .shape = TSR_SHAPE(1, 8000));
    tsr_index_launch(rt, .task = tsr_task_create(rt, .cuda = nothing),
                     .access = TSR_ACCESS(TSR_WRITE(tsr_shard(x, mesh, "*,tp"))));
    tsr_copy(tsr_shard(y, mesh, "tp,*"), tsr_shard(x, mesh, "tp,*"));
    tsr_all_to_all(tsr_shard(x, mesh, "tp,*"));
    return tsr_finalize(rt) != TSR_OK;
}

/* Sums that round differently in each order, and zeros whose least depends on it. */
static tsr_status contribute_floats(tsr_call *call) {
    int64_t point = tsr_call_point_index(call);
    for (int64_t i = 0; i < 8; i++) {
        TSR_AT(float, tsr_call_view(call, 0), i) += 1.0F / (float)(3 + point * 7 + i);
        TSR_AT(float, tsr_call_view(call, 1), i) = (point + i) % 3 ? 0.0F : -0.0F;
    }
    return TSR_OK;
}

static tsr_status show_floats(tsr_call *call) {
    char line[512] = "bits";
    for (int64_t i = 0; i < 16; i++)
        snprintf(line + strlen(line), sizeof line - strlen(line), " %a",
                 (double)TSR_AT(float, tsr_call_view(call, (int)i / 8), i % 8));
    puts(line);
    return TSR_OK;
}

static int same_bits(void) {
    rt = tsr_init();
    tsr_region *sum = tsr_region_create(rt, .dtype = TSR_F32, .shape = TSR_SHAPE(8));
    tsr_region *least = tsr_region_create(rt, .dtype = TSR_F32, .shape = TSR_SHAPE(8));
    tsr_region_fill(least, TSR_VALUE((float){1}));
    tsr_index_launch(rt, .task = tsr_task_create(rt, .cpu = contribute_floats),
                     .grid = TSR_SHAPE(tsr_rank_count(rt)),
                     .access = TSR_ACCESS(TSR_REDUCE(sum, TSR_SUM), TSR_REDUCE(least, TSR_MIN)));
    tsr_index_launch(rt, .task = tsr_task_create(rt, .cpu = show_floats, .effects = true),
                     .grid = TSR_SHAPE(tsr_rank_count(rt)),
                     .access = TSR_ACCESS(TSR_READ(sum), TSR_READ(least)));
    return tsr_finalize(rt) != TSR_OK;
}

static void require_refusal(tsr_status status, const char *text) {
    REQUIRE(status == TSR_ERROR_ARGUMENT && strstr(tsr_error_message(rt), text));
    REQUIRE(strstr(tsr_error_message(rt), "cases.c:") && !tsr_error_clear(rt));
}

static int mistakes(void) {
    rt = tsr_init();
    tsr_mesh *mesh = tsr_mesh_create(rt, .axes = TSR_AXES({"dp", 2}, {"tp", 2}));
    tsr_region *x = tsr_region_create(rt, .name = "x", .dtype = TSR_F32, .shape = TSR_SHAPE(8));
    tsr_partition *shard = tsr_shard(x, mesh, "dp");
    require_refusal(tsr_all_gather(shard, "dp"),
                    "tsr_all_gather of region \"x\": the shard is split");
    require_refusal(tsr_all_reduce(shard, "pp"), "no axis \"pp\"");
    require_refusal(tsr_all_reduce(shard, "tp;"), "expected a comma");
    require_refusal(tsr_all_reduce(shard, ""), "no axis");
    require_refusal(tsr_broadcast(shard, NULL), "axes of its mesh");
    require_refusal(tsr_broadcast(tsr_partition_create(x, .blocks = TSR_SHAPE(2)), "tp"),
                    "tsr_shard");
    require_refusal(tsr_collect(shard, (tsr_collective)9, NULL, TSR_SITE), "no collective 9");
    REQUIRE(tsr_gather(NULL) != TSR_OK);
    tsr_error_clear(rt);
    REQUIRE(!tsr_all_gather(tsr_shard(x, mesh, "*"), "tp, dp") &&
            !tsr_gather(tsr_shard(x, mesh, "*")));
    return tsr_finalize(rt) != TSR_OK;
}

static int look_for_a_gpu(void) {
    rt = tsr_init();
    bool found = tsr_has_gpu(rt);
    return tsr_finalize(rt) ? 1 : found ? 0 : 77;
}

const struct scenario scenarios[] = {
    {"hosts", on_hosts},    {"rack", on_a_rack},      {"gpus", on_gpus},
    {"gemm", gemm},         {"fields", two_fields},   {"bits", same_bits},
    {"mistakes", mistakes}, {"look", look_for_a_gpu}, {"neighbours", neighbours},
    {"home", at_home},      {"lopsided", lopsided},   {0}};
