/* Compiles kernels for the CPU, and spreads their blocks over the rank's workers. */
#include "compiler/backends/target.h"
#include "compiler/backends/cpu/cpu.h"
#include "kernels/product.h"

#include <dlfcn.h>
#include <math.h>
#include <stdatomic.h>

static void *compile(tsr_call *call, const tsr_tile_kernel *kernel,
                     const struct specialization *specialization, tsr_tile_error *error) {
    (void)call;
    char *source = cpu_print(kernel, specialization, 0, 0, error);
    void *library = source ? cc_load(source, kernel->site, error) : NULL;
    free(source);
    return library ? dlsym(library, "grids") : NULL;
}

enum { MOST_CACHED_BYTES = 12 << 20 };

static double elements_of(const struct tile_node *tensor, const frame_word *frame) {
    double count = 1;
    for (int d = 0; d < tile_dims(tensor); d++)
        count *= (double)frame[frame_extent(tensor, d)].integer;
    return count;
}

static double bytes_of(const tsr_tile_kernel *kernel, const frame_word *frame) {
    double bytes = 0;
    VEC_EACH(tensor, &kernel->tensors)
        bytes += elements_of(*tensor, frame) * (double)dtype_table[(*tensor)->type.dtype].size;
    return bytes;
}

/* A task has at least 8 MiB of stack. */
enum { MOST_STACK_SCRATCH = 2 << 20 };

/* Runs a range of a grid's blocks on this thread. Ranges of one grid may run at the same time,
 * unless the grid is_contended. */
static bool run_blocks(tsr_call *call, const tsr_tile_kernel *kernel, const struct cpu_grid *grid,
                       const frame_word *frame, tsr_range blocks, tsr_tile_error *error) {
    bool is_small = grid->scratch_size <= MOST_STACK_SCRATCH;
    char *scratch =
        __builtin_alloca_with_align(is_small ? grid->scratch_size + 1 : 1, 8 * CACHE_LINE);
    if (!is_small && !(scratch = tsr_call_scratch(call, grid->scratch_size)))
        return tile_fail(error, TSR_TILE_ERROR_LIMIT, kernel->site,
                         "there is no room for the %zu bytes of a block's tiles",
                         grid->scratch_size);
    struct host host = {move_window, multiply_factors, bytes_of(kernel, frame) > MOST_CACHED_BYTES};
    FP_DEFAULT_SCOPE;
    int failed = grid->run(frame, scratch, blocks.lo, blocks.hi, &host);
    for (size_t n = 0; failed && n < kernel->nodes.count; n++) {
        const struct tile_node *node = kernel->nodes.at[n];
        struct error missing;
        if (node->id == failed && node->op == TILE_MMA && blas_load(&missing))
            tile_fail(error, TSR_TILE_ERROR_TARGET, node->site, "%s", missing.text);
        else if (node->id == failed)
            tile_fail(error, TSR_TILE_ERROR_VALUE, node->site, "%s",
                      node->text ? node->text : "an assertion failed");
    }
    return !failed;
}

/* A grid that is spread over the rank's workers. Each child of the task runs one range of blocks.
 * The children have no accesses of their own, since the frame points into the task's pieces. */
struct split_grid {
    const tsr_tile_kernel *kernel;
    const struct cpu_grid *grid;
    const frame_word *frame;
    int64_t block_count, range_count;
    atomic_bool has_failed; /* the child that sets it fills in `error` */
    tsr_tile_error *error;
};

static tsr_status run_range(tsr_call *call) {
    struct split_grid *split = *(struct split_grid *const *)tsr_call_args(call);
    int64_t range = tsr_call_point_index(call), least = split->block_count / split->range_count,
            longer = split->block_count % split->range_count;
    int64_t first = range * least + min64(range, longer);
    tsr_tile_error error;
    error.kind = 0;
    if (!atomic_load(&split->has_failed) &&
        !run_blocks(call, split->kernel, split->grid, split->frame,
                    (tsr_range){first, first + least + (range < longer)}, &error) &&
        !atomic_exchange(&split->has_failed, true))
        *split->error = error;
    return TSR_OK;
}

/* Each range has enough work, some tens of microseconds, to repay waking a worker. */
static int64_t count_ranges(const tsr_tile_kernel *kernel, const struct cpu_grid *grid,
                            const frame_word *frame, int64_t block_count) {
    enum { RANGE_WORK = 1 << 18, MOST_RANGES = 64, WORK_PER_ELEMENT = 2 };
    double work = (double)block_count * (double)grid->block_work;
    VEC_EACH(tensor, &kernel->tensors)
        work = fmax(work, WORK_PER_ELEMENT * elements_of(*tensor, frame));
    return min64(block_count, (int64_t)fmin(work / RANGE_WORK, MOST_RANGES));
}

static bool run(tsr_call *call, const tsr_tile_kernel *kernel, void *code, size_t number,
                const frame_word *frame, int64_t block_count, tsr_tile_error *error) {
    const struct cpu_grid *grid = (const struct cpu_grid *)code + number;
    int64_t ranges = block_count == 1 || kernel->grids.at[number]->is_contended
                         ? 1
                         : count_ranges(kernel, grid, frame, block_count);
    if (ranges < 2)
        return run_blocks(call, kernel, grid, frame, (tsr_range){0, block_count}, error);
    struct split_grid split = {kernel, grid, frame, block_count, ranges, .error = error};
    struct split_grid *address = &split;
    tsr_call_launch(call, .function = run_range, .args = TSR_BYTES(&address, sizeof address),
                    .grid = TSR_SHAPE(ranges));
    if (tsr_call_wait(call))
        return tile_fail(error, TSR_TILE_ERROR_TARGET, kernel->site, "the grid could not finish");
    return !split.has_failed;
}

static void describe(tsr_variant *variant, tsr_task_fn function) {
    variant->name = "cpu";
    variant->cpu = function;
}

const struct target cpu_target = {
    .stages = {"c"}, .describe = describe, .print = cpu_print, .compile = compile, .run = run};
