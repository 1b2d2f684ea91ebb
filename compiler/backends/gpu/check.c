/* The check of generated code that a GPU must pass before it is used; see tsr_gpu_check_add.
 *
 * One kernel has two products, of which the first feeds the second, reductions along both axes, a
 * scan, and sums that two blocks add to one tile. It runs for each type that has its own
 * instruction, and for one that has none. Its inputs are -1, 0 and 1, so every value is exact. */
#include "compiler/backends/gpu/grid.h"

enum { SIDE = 64, STEP = 32, BLOCKS = 2 };

#define OP(...) tsr_tile_op(k, __VA_ARGS__)
#define APPLY(...) tsr_tile_apply(k, __VA_ARGS__)
#define INTEGER(x) tsr_tile_integer(k, x)
#define LOAD(rows, columns, ...)                                                                   \
    OP("load", TSR_OPERANDS(__VA_ARGS__), .shape = TSR_SHAPE(rows, columns))
#define ALONG(name, axis, x) OP(name, TSR_OPERANDS(x), .axes = TSR_POINT(axis), .keepdims = true)
#define EACH(i) for (int i = 0; i < SIDE; i++)

typedef tsr_tile_value value;
typedef double matrix[SIDE][SIDE];

static tsr_tile_kernel *build(tsr_dtype dtype) {
    tsr_tile_kernel *k = tsr_tile_create("check");
    value a = tsr_tile_tensor(k, "a", dtype, "N, N", TSR_PRIVILEGE_READ);
    value b = tsr_tile_tensor(k, "b", dtype, "N, N", TSR_PRIVILEGE_READ);
    value c = tsr_tile_tensor(k, "c", widened(dtype), "N, N", TSR_PRIVILEGE_READ_WRITE);
    value zero = INTEGER(0);
    APPLY("grid", INTEGER(BLOCKS));
    value zeros = OP("broadcast", TSR_OPERANDS(zero), .dtype = widened(dtype),
                     .shape = TSR_SHAPE(SIDE, SIDE));
    value loop = APPLY("for", zero, INTEGER(SIDE), INTEGER(STEP), zeros);
    value at = tsr_tile_argument(k, loop, 0);
    APPLY("yield", APPLY("mma", LOAD(SIDE, STEP, a, zero, at), LOAD(STEP, SIDE, b, at, zero),
                         tsr_tile_argument(k, loop, 1)));
    value first = tsr_tile_result(k, loop, 0);
    value second = APPLY("mma", OP("convert", TSR_OPERANDS(first), .dtype = dtype),
                         APPLY("transpose", LOAD(SIDE, SIDE, a, zero, zero)), zeros);
    value x = APPLY("add", APPLY("add", second, ALONG("min", 1, first)), ALONG("max", 0, second));
    x = OP("cumulative_sum", TSR_OPERANDS(x), .axes = TSR_POINT(1));
    OP("store", TSR_OPERANDS(c, zero, zero, x), .combine = TSR_SUM);
    OP("yield");
    tsr_tile_finish(k);
    return k;
}

struct check {
    matrix a, b, first, second, wanted, got;
    matrix elements[3]; /* of a, b and c, in their own types */
};

static void compute_on_cpu(struct check *c) {
    EACH(i) EACH(j) {
        uint64_t bits = digest_add(DIGEST_EMPTY, (uint64_t)i * SIDE + (uint64_t)j).a;
        c->a[i][j] = (double)(bits % 3) - 1, c->b[i][j] = (double)(bits / 3 % 3) - 1;
    }
    EACH(i) EACH(j) EACH(e) c->first[i][j] += c->a[i][e] * c->b[e][j];
    EACH(i) EACH(j) EACH(e) c->second[i][j] += c->first[i][e] * c->a[j][e];
    EACH(i) EACH(j) {
        double least = c->first[i][0], most = c->second[0][j];
        EACH(e) {
            if (c->first[i][e] < least) least = c->first[i][e];
            if (c->second[e][j] > most) most = c->second[e][j];
        }
        c->wanted[i][j] = (j ? c->wanted[i][j - 1] : 0) + BLOCKS * (c->second[i][j] + least + most);
    }
}

static bool agrees(const struct check *c, tsr_dtype dtype, tsr_tile_error *error) {
    EACH(i)
    EACH(j)
    if (c->got[i][j] != c->wanted[i][j])
        return tile_fail(error, TSR_TILE_ERROR_TARGET, (tsr_site){0},
                         "a generated kernel on %s gives %g at [%d, %d], where the CPU gives %g",
                         dtype_table[dtype].name, c->got[i][j], i, j, c->wanted[i][j]);
    return true;
}

static bool check_type(struct check *c, tsr_dtype dtype, gpu_check_runner *run, void *context,
                       tsr_tile_error *error) {
    dtype_table[dtype].from_doubles(c->elements[0], *c->a, SIDE * SIDE);
    dtype_table[dtype].from_doubles(c->elements[1], *c->b, SIDE * SIDE);
    memset(c->elements[2], 0, sizeof(matrix));
    tsr_view views[3];
    for (int t = 0; t < 3; t++)
        views[t] = (tsr_view){.data = c->elements[t],
                              .dtype = t < 2 ? dtype : widened(dtype),
                              .dims = 2,
                              .hi = {SIDE, SIDE},
                              .stride = {SIDE, 1}};
    tsr_tile_kernel *kernel = build(dtype);
    bool has_run = run(context, kernel, views, error);
    tsr_tile_destroy(kernel);
    dtype_table[widened(dtype)].to_doubles(*c->got, c->elements[2], SIDE * SIDE);
    return has_run && agrees(c, dtype, error);
}

bool gpu_check_kernels(const tsr_gpu_info *gpu, gpu_check_runner *run, void *context,
                       tsr_tile_error *error) {
    static const tsr_dtype dtypes[] = {TSR_I32, TSR_F16, TSR_BF16, TSR_F32, TSR_F64};
    struct check *c = NEW(struct check);
    compute_on_cpu(c);
    bool good = true;
    for (size_t t = 0; good && t < COUNT_OF(dtypes) - !(gpu->has_f64 && gpu->has_atomics64); t++)
        good = check_type(c, dtypes[t], run, context, error);
    free(c);
    return good;
}

/* ---- On a probe ---- */

/* The probe copies each of its buffers back after every kernel. So their memory lasts until the
 * check ends. */
struct probing {
    tsr_probe *probe;
    VEC(void *) memory;
};

static void *new_buffer(struct probing *p, const void *contents, size_t size) {
    void *host = contents ? memory_clone(contents, size) : memory_zeroed(size, 1);
    VEC_PUSH(&p->memory, host);
    return tsr_probe_buffer(p->probe, host, size);
}

/* If the probe fails, it has refused the GPU with its own message. */
static bool run_on_probe(void *context, tsr_tile_kernel *kernel, const tsr_view given[3],
                         tsr_tile_error *error) {
    struct probing *p = context;
    struct gpu_options options = gpu_options_for(tsr_probe_gpu(p->probe));
    tsr_view views[3] = {given[0], given[1], given[2]};
    for (int t = 0; t < 3; t++)
        views[t].data = new_buffer(p, given[t].data, sizeof(matrix));
    const void *result = p->memory.at[p->memory.count - 1];
    frame_word frame[FRAME_MAX_WORDS];
    if (!frame_bind(kernel, views, 3, (tsr_value){0}, frame, error)) return false;
    struct specialization specialization = specialization_for(kernel, frame, NULL, true);
    struct gpu_grid *grid = gpu_make_grids(kernel, &specialization, &options, error);
    if (!grid) return false;
    int64_t blocks = frame_count_blocks(kernel, kernel->grids.at[0], frame);
    void *scratch =
        grid->launch.scratch ? new_buffer(p, NULL, (size_t)(blocks * grid->launch.scratch)) : NULL;
    tsr_value args[MOST_GRID_ARGUMENTS];
    size_t count = gpu_arguments(options.gpu.processor, kernel, 0, frame, &scratch, args);
    tsr_status status = tsr_probe_kernel(
        p->probe, .source = grid->source, .entry = "tile_kernel", .grid = TSR_SHAPE(blocks),
        .block = TSR_SHAPE(grid->launch.threads), .args = TSR_ARRAY(args, count));
    memcpy(given[2].data, result, sizeof(matrix));
    gpu_free_grids(kernel, grid);
    return !status;
}

bool gpu_check_probe(tsr_probe *probe, char *message, size_t size) {
    struct probing probing = {.probe = probe};
    tsr_tile_error error = {0};
    bool good = gpu_check_kernels(tsr_probe_gpu(probe), run_on_probe, &probing, &error);
    snprintf(message, size, "%s", error.message);
    VEC_EACH(memory, &probing.memory)
        free(*memory);
    VEC_FREE(&probing.memory);
    return good;
}
