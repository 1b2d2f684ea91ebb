/* Seeded random graphs with random layouts. All values are small whole numbers, so every order of
 * a sum gives the same result. To run some seeds, and see what they compile to:
 *
 *     TSR_DUMP=all test-schedule-random FIRST COUNT */
#include "tests/schedule/trial.h"
#include "tests/support/setup.h"

#include <stdio.h>

enum { MOST_NODES = 16, MOST_ELEMENTS = 150000, MOST_WORK = 3000000 };
enum { FIRST_SPECIAL_SEED = 1000000 }; /* from here on, they give time steps, layers and stacks */

struct generator {
    struct trial *t;
    struct expr_builder *b;
    tsr_mesh *meshes[3]; /* the first is the usual one */
    expr nodes[MOST_NODES];
    int count;
};

#define BELOW(count) trial_below(g->t, count)
#define ONE_IN(count) (!BELOW(count))
#define ANY(array) (array)[BELOW(COUNT_OF(array))]

/* ---- Shapes, layouts and inputs ---- */

static int64_t elements(const tsr_coords *shape) {
    int64_t count = 1;
    for (int d = 0; d < shape->count; d++)
        count *= shape->at[d] ?: 1;
    return count;
}

static int64_t any_extent(struct generator *g, int64_t room) {
    static const int64_t extents[] = {1, 2, 2, 3, 4, 5, 6, 7, 8, 12, 16, 33, 70, 300, 5000, 70001};
    int64_t extent = ONE_IN(60) ? 0 : ANY(extents);
    return extent <= room ? extent : 1 + BELOW(min64(max64(room, 1), 3));
}

static tsr_coords any_shape(struct generator *g) {
    tsr_coords shape = {.count = (int)(ONE_IN(5) ? BELOW(TSR_MAX_AXES + 1) : 1 + BELOW(3))};
    for (int d = 0; d < shape.count; d++)
        shape.at[d] = 1;
    for (int n = 0, first = (int)BELOW(TSR_MAX_AXES); n < shape.count; n++)
        shape.at[(first + n) % shape.count] = any_extent(g, MOST_ELEMENTS / elements(&shape));
    return shape;
}

static struct sharding any_sharding(struct generator *g, const tsr_coords *shape) {
    tsr_mesh *mesh = ONE_IN(6) ? ANY(g->meshes) : g->meshes[0];
    if (!mesh || ONE_IN(6)) return compiler_default_sharding(g->t->compiler, shape);
    char parts[TSR_MAX_AXES][16] = {""}, spec[128] = "", *end = spec;
    int count = 0;
    while (tsr_mesh_axis(mesh, count).name)
        count++;
    for (int n = 0, first = (int)BELOW(2); shape->count && n < count; n++) {
        char *part = parts[BELOW(shape->count)];
        if (ONE_IN(4)) continue;
        part += strlen(part);
        sprintf(part, "+%s", tsr_mesh_axis(mesh, (first + n) % count).name);
    }
    for (int d = 0; d < shape->count; d++)
        end += sprintf(end, "%s%s%s", d ? "," : "", *parts[d] ? parts[d] + 1 : "*",
                       *parts[d] && ONE_IN(8) ? ":4" : "");
    struct sharding sharding;
    REQUIRE(!sharding_parse(&sharding, mesh, spec, shape->count, g->b->error));
    return sharding;
}

static expr input(struct generator *g, tsr_dtype dtype, tsr_coords shape, int64_t least,
                  int64_t most) {
    struct sharding sharding = any_sharding(g, &shape);
    bool is_on_host = elements(&shape) < 8 && ONE_IN(2);
    expr x = trial_numbers(g->t, dtype, shape, is_on_host ? NULL : &sharding, least, most);
    g->t->parameters[x->number] = (struct program_parameter){is_on_host, ONE_IN(2)};
    return x;
}

static tsr_dtype any_type(struct generator *g) {
    static const tsr_dtype types[] = {TSR_F32, TSR_F32, TSR_F32, TSR_F64,
                                      TSR_F64, TSR_I32, TSR_I64, TSR_I16};
    return ANY(types);
}

/* An earlier node of that shape, or else a new input. */
static expr partner(struct generator *g, tsr_dtype dtype, tsr_coords shape) {
    for (int tries = 0; tries < 3; tries++) {
        expr x = g->nodes[BELOW(g->count)];
        if (shape_equal(&x->shape, &shape)) return expr_convert(g->b, x, dtype);
    }
    return input(g, dtype, shape, -3, 3);
}

static expr bounded(struct expr_builder *b, expr x) {
    return EXPR2(REMAINDER, x, expr_integer(b, 7));
}

/* A map into `base` that takes slices, some with steps, and may drop dimensions. */
static struct index_map any_slices(struct generator *g, const tsr_coords *base, tsr_coords *shape) {
    static const int64_t steps[] = {1, 1, 1, 1, 1, -1, 2, -3};
    struct index_map map = {.count = base->count};
    *shape = (tsr_coords){0};
    for (int d = 0; d < base->count; d++) {
        int64_t extent = base->at[d], step = ANY(steps),
                most = (extent + llabs(step) - 1) / llabs(step);
        int64_t count = !extent || ONE_IN(2) ? most
                        : ONE_IN(2)          ? max64(most - 2, 1)
                                             : 1 + BELOW(most);
        int64_t span = max64(count - 1, 0) * llabs(step), first = extent ? BELOW(extent - span) : 0;
        map.at[d] = (struct index){shape->count, step < 0 ? first + span : first, step};
        if (extent && ONE_IN(8))
            map.at[d] = (struct index){LOOP_NONE, BELOW(extent), 0};
        else
            shape->at[shape->count++] = count;
    }
    return map;
}

/* ---- Operations ---- */

static expr elementwise(struct generator *g, struct expr_builder *b, expr x) {
    static const enum tile_function functions[] = {FN_ADD, FN_SUBTRACT, FN_MULTIPLY, FN_MAXIMUM};
    tsr_coords shape = ONE_IN(8) ? (tsr_coords){0} : x->shape;
    for (int d = 0, thins = ONE_IN(3); thins && d < shape.count; d++)
        if (ONE_IN(2)) shape.at[d] = 1;
    expr y = partner(g, x->dtype, shape);
    if (shape.count && ONE_IN(6))
        y = expr_convert(b, bounded(b, expr_coordinate(b, x->shape, (int)BELOW(shape.count))),
                         x->dtype);
    if (ONE_IN(5)) return EXPR_WHERE(EXPR2(LESS, x, y), EXPR1(NEGATIVE, x), y);
    enum tile_function function = ANY(functions);
    expr result = expr_map(b, function, x, y, NULL);
    return function == FN_MAXIMUM ? result : bounded(b, result);
}

static expr slice(struct generator *g, struct expr_builder *b, expr x) {
    tsr_coords shape;
    struct index_map map = any_slices(g, &x->shape, &shape);
    return expr_view(b, x, shape, &map);
}

static tsr_coords any_order(struct generator *g, int count) {
    tsr_coords order = {.count = count};
    for (int d = 0; d < count; d++) {
        int64_t other = BELOW(d + 1);
        order.at[d] = order.at[other];
        order.at[other] = d;
    }
    return order;
}

static expr transpose(struct generator *g, struct expr_builder *b, expr x) {
    tsr_coords order = any_order(g, x->shape.count);
    return expr_transpose(b, x, &order);
}

static expr stencil(struct generator *g, struct expr_builder *b, expr x) {
    int axis = x->shape.count ? (int)BELOW(x->shape.count) : 0;
    int64_t inner = x->shape.at[axis] - 2;
    if (!x->shape.count || inner < 1) return x;
    struct index_map map = index_map_identity(x->shape.count);
    map.at[axis].offset = 1;
    expr change =
        EXPR2(SUBTRACT, expr_slice(b, x, axis, 0, inner, 1), expr_slice(b, x, axis, 2, inner, 1));
    return expr_update(b, x, bounded(b, change), &map);
}

/* It joins neighbours, and splits factors off. */
static expr reshape(struct generator *g, struct expr_builder *b, expr x) {
    tsr_coords shape = {0};
    for (int d = 0; d < x->shape.count; d++) {
        if (shape.count && (ONE_IN(3) || shape.count == TSR_MAX_AXES))
            shape.at[shape.count - 1] *= x->shape.at[d];
        else
            shape.at[shape.count++] = x->shape.at[d];
        int64_t factor = 1 + BELOW(5), *last = &shape.at[shape.count - 1];
        if (*last % factor || shape.count == TSR_MAX_AXES || ONE_IN(2)) continue;
        shape.at[shape.count++] = ONE_IN(2) ? factor : *last / factor;
        *last = *last ? *last / last[1] : 0;
    }
    return expr_reshape(b, x, shape);
}

static expr update(struct generator *g, struct expr_builder *b, expr x) {
    tsr_coords shape;
    struct index_map map = any_slices(g, &x->shape, &shape);
    expr values =
        ONE_IN(3) ? EXPR1(NEGATIVE, expr_view(b, x, shape, &map)) : partner(g, x->dtype, shape);
    return expr_update(b, x, values, &map);
}

/* One dimension of x is indexed by data, which is the same along some of the others. */
static bool index_by_data(struct generator *g, expr x, tsr_coords *shape, struct index_map *map,
                          expr *indices) {
    if (!x->shape.count || !x->size) return false;
    int axis = (int)BELOW(x->shape.count);
    int64_t extent = x->shape.at[axis];
    *shape = x->shape, *map = index_map_identity(shape->count);
    shape->at[axis] = any_extent(g, MOST_ELEMENTS / (x->size / extent));
    map->at[axis] = (struct index){LOOP_DATA, 0, 0};
    tsr_coords thin = *shape;
    for (int d = 0; d < thin.count; d++)
        if (d != axis && !ONE_IN(4)) thin.at[d] = 1;
    *indices = input(g, ONE_IN(2) ? TSR_I32 : TSR_I64, thin, -extent, extent - 1);
    return true;
}

static expr gather(struct generator *g, struct expr_builder *b, expr x) {
    tsr_coords shape;
    struct index_map map;
    expr indices;
    return index_by_data(g, x, &shape, &map, &indices) ? expr_gather(b, x, shape, &map, &indices, 1)
                                                       : x;
}

static expr scatter(struct generator *g, struct expr_builder *b, expr x) {
    static const enum tile_function functions[] = {FN_NONE, FN_ADD, FN_ADD, FN_MAXIMUM};
    tsr_coords shape;
    struct index_map map;
    expr indices;
    if (!index_by_data(g, x, &shape, &map, &indices)) return x;
    expr base = ONE_IN(3) ? expr_full(b, 0, x->dtype, x->shape) : x,
         values = partner(g, x->dtype, shape);
    return bounded(b, expr_scatter(b, base, values, &map, &indices, 1, ANY(functions)));
}

static expr reduce(struct generator *g, struct expr_builder *b, expr x) {
    unsigned axes = (unsigned)BELOW(1 << x->shape.count);
    expr result =
        !x->size || ONE_IN(2) ? bounded(b, expr_reduce(b, x, FN_ADD, axes))
        : ONE_IN(4)
            ? expr_convert(b, expr_reduce(b, EXPR2(LESS, x, expr_integer(b, 3)), FN_AND, axes),
                           x->dtype)
            : expr_reduce(b, x, ONE_IN(4) ? FN_FMIN : FN_MAXIMUM, axes);
    return ONE_IN(2) ? result : bounded(b, EXPR2(SUBTRACT, x, expr_expand(b, result, axes)));
}

static expr scan(struct generator *g, struct expr_builder *b, expr x) {
    if (!x->shape.count) return x;
    enum tile_function function = ONE_IN(3) ? FN_MINIMUM : FN_ADD;
    return bounded(b, expr_scan(b, x, function, (int)BELOW(x->shape.count)));
}

static void shuffle_labels(struct generator *g, char *labels, int count, tsr_coords *shape) {
    tsr_coords order = any_order(g, count), before = *shape;
    char given[TSR_MAX_AXES];
    memcpy(given, labels, sizeof given);
    for (int d = 0; d < count; d++)
        labels[d] = given[order.at[d]], shape->at[d] = before.at[order.at[d]];
}

/* Each dimension of x is its own, shared, or summed. Half are laid out as matrix products. */
static expr contract(struct generator *g, struct expr_builder *b, expr x) {
    char ours[TSR_MAX_AXES + 1] = "", theirs[TSR_MAX_AXES + 1] = "", kept[TSR_MAX_AXES + 1] = "";
    tsr_coords shape = {0}, result = {0};
    bool is_matmul = ONE_IN(2), has_batch = ONE_IN(3);
    for (int d = 0, last = x->shape.count - 1; d <= last; d++) {
        int64_t role = !is_matmul ? BELOW(3) : d == last ? 2 : d < last - 1 && has_batch;
        ours[d] = (char)('a' + d);
        if (role) theirs[shape.count] = ours[d], shape.at[shape.count++] = x->shape.at[d];
        if (role != 2) kept[result.count] = ours[d], result.at[result.count++] = x->shape.at[d];
    }
    if (shape.count < TSR_MAX_AXES && result.count < TSR_MAX_AXES && !ONE_IN(5)) {
        int64_t room = min64(MOST_ELEMENTS / max64(elements(&shape), elements(&result)),
                             MOST_WORK / elements(&x->shape));
        theirs[shape.count] = kept[result.count++] = 'z';
        shape.at[shape.count++] = any_extent(g, room);
    }
    if (!is_matmul || ONE_IN(3)) shuffle_labels(g, theirs, shape.count, &shape);
    if (!is_matmul || ONE_IN(5)) shuffle_labels(g, kept, result.count, &result);
    tsr_dtype dtype = x->dtype == TSR_F32 && ONE_IN(4) ? TSR_BF16 : x->dtype;
    expr y = partner(g, dtype, shape), left = expr_convert(b, x, dtype);
    expr product = expr_contract(b, left, ours, y, theirs, kept);
    if (dtype != TSR_BF16 && ONE_IN(4))
        product = EXPR2(ADD, product,
                        expr_contract(b, left, ours, partner(g, dtype, shape), theirs, kept));
    return bounded(b, expr_convert(b, product, x->dtype));
}

static expr shard(struct generator *g, struct expr_builder *b, expr x) {
    struct sharding sharding = any_sharding(g, &x->shape);
    return expr_shard(b, x, &sharding);
}

static expr convert(struct generator *g, struct expr_builder *b, expr x) {
    static const tsr_dtype types[] = {TSR_F16, TSR_I8, TSR_F8_E4M3, TSR_BOOL, TSR_I64};
    expr between = expr_convert(b, x, ANY(types));
    if (ONE_IN(3)) trial_result(g->t, between);
    return expr_convert(b, between, any_type(g));
}

static expr complex_product(struct generator *g, struct expr_builder *b, expr x) {
    expr z = input(g, ONE_IN(2) ? TSR_COMPLEX64 : TSR_COMPLEX128, x->shape, -3, 3);
    z = EXPR2(MULTIPLY, z,
              expr_complex(b, expr_convert(b, x, TSR_F32), expr_full(b, 1, TSR_F32, x->shape)));
    if (ONE_IN(2)) z = shard(g, b, z);
    if (ONE_IN(2)) trial_result(g->t, z);
    return bounded(b, expr_imag_part(b, z));
}

/* ---- Graphs that random operations seldom make ---- */

/* x at a random place near the middle, in a box that is `margins` smaller. */
static expr neighbor(struct generator *g, expr x, const tsr_coords *margins,
                     struct index_map *map) {
    tsr_coords shape = x->shape;
    *map = index_map_identity(shape.count);
    for (int d = 0; d < shape.count; d++)
        shape.at[d] -= margins->at[d], map->at[d].offset = BELOW(margins->at[d] + 1);
    return expr_view(g->b, x, shape, map);
}

/* Time steps of up to three fields, each assigned from the neighbours of any. */
static void build_time_steps(struct generator *g, struct expr_builder *b) {
    const tsr_coords shapes[] = {TSR_SHAPE(70001),       TSR_SHAPE(257, 300),
                                 TSR_SHAPE(70, 1100),    TSR_SHAPE(1500, 45),
                                 TSR_SHAPE(3, 130, 200), TSR_SHAPE(150, 1, 2, 260)};
    tsr_coords shape = ANY(shapes), margins = {.count = shape.count};
    tsr_dtype dtype = any_type(g);
    g->count = 1 + (int)BELOW(3);
    for (int n = 0; n < g->count; n++)
        g->nodes[n] = n && !ONE_IN(4)
                          ? trial_numbers(g->t, dtype, shape, g->nodes[0]->sharding, -3, 3)
                          : input(g, dtype, shape, -3, 3);
    for (int64_t steps = 4 + BELOW(4); steps--;) {
        for (int d = 0; d < shape.count; d++)
            margins.at[d] = shape.at[d] > 3 ? BELOW(5) : 0;
        struct index_map map, other;
        expr *field = &g->nodes[BELOW(g->count)], x = neighbor(g, *field, &margins, &map);
        for (int64_t terms = 1 + BELOW(3); terms--;)
            x = EXPR2(SUBTRACT, x, neighbor(g, g->nodes[BELOW(g->count)], &margins, &other));
        if (ONE_IN(4)) x = elementwise(g, b, x);
        x = EXPR1(ABS, EXPR2(MINIMUM, x, expr_integer(b, 5)));
        *field = expr_update(b, ONE_IN(6) ? expr_full(b, 1, dtype, shape) : *field, x, &map);
        if (ONE_IN(8)) trial_result(g->t, ONE_IN(2) ? *field : x);
        if (ONE_IN(8)) trial_result(g->t, reduce(g, b, *field));
    }
    for (int n = 0; n < g->count; n++)
        trial_result(g->t, g->nodes[n]);
}

static expr join_along(struct expr_builder *b, const expr *xs, int count, int axis) {
    tsr_coords shape = xs[0]->shape;
    for (int n = 1; n < count; n++)
        shape.at[axis] += xs[n]->shape.at[axis];
    expr whole = expr_full(b, 0, xs[0]->dtype, shape);
    struct index_map map = index_map_identity(shape.count);
    for (int n = 0; n < count; map.at[axis].offset += xs[n++]->shape.at[axis])
        whole = expr_update(b, whole, xs[n], &map);
    return whole;
}

static expr roll(struct generator *g, struct expr_builder *b, expr x) {
    int axis = (int)BELOW(x->shape.count);
    int64_t extent = x->shape.at[axis], shift = ONE_IN(2) ? 1 : BELOW(extent);
    expr parts[] = {expr_slice(b, x, axis, shift, extent - shift, 1),
                    expr_slice(b, x, axis, 0, shift, 1)};
    return join_along(b, parts, 2, axis);
}

/* A stack of rolled values, as in a lattice method. */
static void build_stack(struct generator *g, struct expr_builder *b) {
    const tsr_coords shapes[] = {TSR_SHAPE(1, 70, 90), TSR_SHAPE(5000, 1), TSR_SHAPE(33, 300),
                                 TSR_SHAPE(9000)};
    expr planes[6], x = g->nodes[g->count++] = input(g, any_type(g), ANY(shapes), -3, 3);
    int count = 0;
    for (int64_t others = 2 + BELOW(4); !count || others--;) {
        int n = count++;
        planes[n] = ONE_IN(4) ? x : elementwise(g, b, x);
        for (int64_t rolls = BELOW(3); rolls--;)
            planes[n] = roll(g, b, planes[n]);
        if (ONE_IN(8)) trial_result(g->t, planes[n]);
    }
    x = join_along(b, planes, count, (int)BELOW(x->shape.count));
    trial_result(g->t, ONE_IN(2) ? x : reduce(g, b, x));
}

/* Products of a few rows, or of many, with reductions of those rows before them. */
static void build_layers(struct generator *g, struct expr_builder *b) {
    static const int64_t rows[] = {1, 1, 2, 7, 9, 140}, widths[] = {17, 64, 150, 300};
    static const tsr_dtype types[] = {TSR_F32, TSR_F32, TSR_BF16, TSR_F64};
    tsr_dtype dtype = ANY(types);
    int64_t count = ANY(rows);
    expr x = g->nodes[g->count++] = input(g, dtype, TSR_SHAPE(count, ANY(widths)), -3, 3);
    for (int64_t layers = 1 + BELOW(3); layers--; g->nodes[g->count++] = x) {
        int64_t depth = x->shape.at[1], width = ANY(widths);
        if (!ONE_IN(3)) x = EXPR2(SUBTRACT, x, expr_expand(b, expr_reduce(b, x, FN_MAXIMUM, 2), 2));
        expr y = NULL;
        for (int64_t others = BELOW(4); !y || others--;) {
            bool is_turned = ONE_IN(2);
            expr w = input(g, dtype, is_turned ? TSR_SHAPE(width, depth) : TSR_SHAPE(depth, width),
                           -1, 1);
            expr z = expr_contract(b, x, "mk", w, is_turned ? "nk" : "kn", "mn");
            if (ONE_IN(8)) trial_result(g->t, z);
            y = y ? EXPR2(MAXIMUM, y, z) : z;
        }
        x = bounded(b, ONE_IN(2) ? elementwise(g, b, y) : y);
    }
    trial_result(g->t, x);
}

/* ---- Seeds ---- */

static void build_graph(struct trial *t, struct expr_builder *b) {
    static expr (*const operations[])(struct generator *, struct expr_builder *, expr) = {
        elementwise, elementwise, elementwise, slice,   transpose, stencil,        reshape,
        reshape,     update,      gather,      scatter, reduce,    reduce,         reduce,
        scan,        contract,    contract,    shard,   convert,   complex_product};
    tsr_mesh *grid = tsr_mesh_create(t->rt, .axes = TSR_AXES({"a", 2}, {"b", 3}));
    tsr_mesh *meshes[] = {grid,
                          grid,
                          grid,
                          NULL,
                          tsr_mesh_create(t->rt, .axes = TSR_AXES({"c", 5}, {"d", 1})),
                          tsr_mesh_slice(grid, "a", 1),
                          tsr_mesh_slice(tsr_mesh_slice(grid, "a", 0), "b", 1)};
    struct generator generator = {t, .b = b}, *g = &generator;
    for (size_t m = 0; m < COUNT_OF(g->meshes); m++)
        g->meshes[m] = m && !g->meshes[0] ? NULL : ANY(meshes);
    if (t->number >= FIRST_SPECIAL_SEED) {
        static void (*const builders[])(struct generator *, struct expr_builder *) = {
            build_time_steps, build_layers, build_stack};
        builders[t->number % 3](g, b);
        return;
    }
    tsr_dtype dtype = any_type(g);
    g->nodes[g->count++] = input(g, dtype, any_shape(g), -3, 3);
    for (int64_t count = 2 + BELOW(7); g->count < count; g->count++) {
        expr x = g->nodes[ONE_IN(5) ? BELOW(g->count) : g->count - 1];
        b->site.line = g->count, b->chunks = ONE_IN(3) ? 2 : 0;
        x = g->nodes[g->count] = ANY(operations)(g, b, x);
        if (ONE_IN(5) || g->count == count - 1) trial_result(t, x);
    }
}

static int run_seeds(int first, int count) {
    struct trial t = trial_start();
    for (t.number = first; t.number < first + count; t.number++) {
        t.random = digest_add(DIGEST_EMPTY, (uint64_t)t.number).a;
        t.runs = 1 + t.number % 3;
        if (!tsr_rank(t.rt)) printf("seed %d\n", t.number), fflush(stdout);
        trial_run(&t, build_graph);
    }
    return trial_finish(&t);
}

/* ---- Tests ---- */

static const char *gpu_setting = "TSR_GPU=off", *seed_count = "24";

static void check_job(struct job job) {
    job.env = ARGS(gpu_setting);
    job.deadline_s = 280;
    struct job_result result = job_run(&job);
    assert_status(&result.run, 0);
    job_result_free(&result);
}

static void graphs_match_the_evaluator(void **state) {
    (void)state;
    static const int ranks[] = {0, 2, 5};
    for (size_t r = 0; r < COUNT_OF(ranks); r++)
        check_job((struct job){ranks[r], .argv = ARGS(test_program_path(), "0", seed_count)});
}

static void special_graphs_match_it(void **state) {
    (void)state;
    check_job((struct job){0, .argv = ARGS(test_program_path(), "1000000", "9")});
    check_job((struct job){3, .argv = ARGS(test_program_path(), "1000009", "9")});
}

/* A dry run compiles no code, so it can check many more kernels and launches. */
static void launches_are_accepted(void **state) {
    (void)state;
    check_job((struct job){3, ARGS("--dry-run"), .argv = ARGS(test_program_path(), "1000", "200")});
    check_job(
        (struct job){3, ARGS("--dry-run"), .argv = ARGS(test_program_path(), "1000100", "100")});
    gpu_setting = "TSR_GPU";
    check_job((struct job){3, ARGS("--dry-run", "--machine", "nvl72"),
                           .argv = ARGS(test_program_path(), "2000", "200")});
}

int main(int argc, char **argv) {
    if (argc == 3) return run_seeds((int)strtol(argv[1], NULL, 10), (int)strtol(argv[2], NULL, 10));
    if (argc == 2) {
        int status = probe_gpu();
        if (status) return status;
        gpu_setting = "TSR_GPU=on", seed_count = "60";
    }
    const struct CMUnitTest tests[] = {cmocka_unit_test(graphs_match_the_evaluator),
                                       cmocka_unit_test(special_graphs_match_it),
                                       cmocka_unit_test(launches_are_accepted)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
