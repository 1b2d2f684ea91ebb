/* Compiling and launching the variant "ptx". The runtime compiles each grid's source when it is
 * first launched. */
#include "compiler/backends/target.h"
#include "compiler/backends/ptx/ptx.h"

#include <math.h>

static void free_grids(const tsr_tile_kernel *kernel, struct ptx_grid *grids) {
    for (size_t g = 0; grids && g < kernel->grids.count; g++)
        tsr_source_destroy(grids[g].source);
    free(grids);
}

struct ptx_grid *ptx_make_grids(const tsr_tile_kernel *kernel,
                                const struct specialization *specialization,
                                const struct ptx_options *options, tsr_tile_error *error) {
    struct ptx_grid *grids = NEW_ARRAY(struct ptx_grid, kernel->grids.count);
    for (size_t g = 0; !error->kind && g < kernel->grids.count; g++) {
        char *text = ptx_source_with(kernel, specialization, g, options, &grids[g].launch, error);
        grids[g].source = tsr_source_create(text);
        free(text);
    }
    if (!error->kind) return grids;
    free_grids(kernel, grids);
    return NULL;
}

static char *print(const tsr_tile_kernel *kernel, const struct specialization *specialization,
                   int stage, int arch, tsr_tile_error *error) {
    (void)stage;
    struct tile_text all;
    FILE *out = tile_text_open(&all);
    for (size_t g = 0; !error->kind && g < kernel->grids.count; g++) {
        char *text = ptx_source(kernel, specialization, g, arch, &(struct ptx_launch){0}, error);
        if (text) fprintf(out, "/* ---- The source of grid %zu ---- */\n%s", g, text);
        free(text);
    }
    char *text = tile_text_close(&all);
    if (!error->kind) return text;
    free(text);
    return NULL;
}

static void *compile(tsr_call *call, const tsr_tile_kernel *kernel,
                     const struct specialization *specialization, tsr_tile_error *error) {
    return ptx_make_grids(kernel, specialization,
                          &(struct ptx_options){.arch = tsr_call_gpu(call)->arch}, error);
}

static bool precompile(const tsr_tile_kernel *kernel, const frame_word *frame,
                       const struct specialization *specialization, int arch,
                       tsr_tile_error *error) {
    (void)frame;
    struct ptx_grid *grids =
        ptx_make_grids(kernel, specialization, &(struct ptx_options){.arch = arch}, error);
    char message[sizeof error->message];
    for (size_t g = 0; !error->kind && g < kernel->grids.count; g++)
        if (tsr_source_compile(grids[g].source, arch, message, sizeof message))
            tile_fail(error, TSR_TILE_ERROR_TARGET, kernel->grids.at[g]->site, "%s", message);
    free_grids(kernel, grids);
    return !error->kind;
}

static double estimate(const tsr_tile_kernel *kernel, int arch) {
    static const struct specialization aligned = {.aligned = UINT64_MAX};
    struct ptx_grid *grids =
        ptx_make_grids(kernel, &aligned, &(struct ptx_options){.arch = arch}, &(tsr_tile_error){0});
    double cost = grids ? 0 : INFINITY;
    for (size_t g = 0; grids && g < kernel->grids.count; g++)
        cost += grids[g].launch.cost;
    free_grids(kernel, grids);
    return cost;
}

/* A map cannot be empty. So an empty tensor gets one element at an address that is never used,
 * since the kernel then gives coordinates that are outside any map. */
static tsr_status make_map(tsr_call *call, const struct ptx_map *wanted, const frame_word *frame,
                           tsr_tensor_map *map) {
    const struct tile_node *tensor = wanted->tensor;
    int dims = tile_dims(tensor), size = (int)dtype_table[tensor->type.dtype].size;
    tsr_view view = {.data = frame[tensor->word].data,
                     .dtype = tensor->type.dtype,
                     .dims = dims,
                     .element_size = size,
                     .order = TSR_ROW_MAJOR};
    tsr_coords box = {.count = dims};
    bool is_empty = false;
    for (int d = 0; d < dims; d++) {
        view.hi[d] = frame[frame_extent(tensor, d)].integer;
        if (wanted->is_stored && d == dims - 1) view.hi[d] -= view.hi[d] % (FRAME_ALIGNMENT / size);
        is_empty |= !view.hi[d];
        view.stride[d] = frame[frame_stride(tensor, d)].integer;
        box.at[d] = d == dims - 1 ? 128 / size : d == wanted->row_dim ? wanted->rows : 1;
    }
    if (wanted->is_trimmed)
        box.at[wanted->row_dim] = min64(wanted->rows, max64(view.hi[wanted->row_dim], 1));
    for (int d = 0; is_empty && d < dims; d++)
        view.hi[d] = view.stride[d] = 1;
    static _Alignas(FRAME_ALIGNMENT) char unused[FRAME_ALIGNMENT];
    if (is_empty) view.data = unused;
    return tsr_call_tensor_map(call, map, .view = &view, .box = box, .swizzle = 128);
}

/* If this fails, the runtime has failed the task already, with its own message. */
bool ptx_run(tsr_call *call, const tsr_tile_kernel *kernel, void *grids, size_t grid,
             const frame_word *frame, int64_t block_count, tsr_tile_error *error) {
    const struct ptx_grid *compiled = (const struct ptx_grid *)grids + grid;
    const struct ptx_launch *launch = &compiled->launch;
    size_t words = (size_t)kernel->word_count + (size_t)kernel->grids.at[grid]->steps.count;
    if (block_count > launch->most_blocks)
        return tile_fail(error, TSR_TILE_ERROR_LIMIT, kernel->grids.at[grid]->site,
                         "a grid with products on tensor cores has at most 2^30 blocks");
    if (launch->sharers > 1) {
        int64_t rows = frame[words - 2].integer;
        block_count = block_count / rows * ((rows - 1) / launch->sharers + 1);
    }
    int64_t blocks = min64(block_count, INT32_MAX / launch->cluster) * launch->cluster;
    if (kernel->grids.at[grid]->is_unordered && frame_is_ordered(kernel, frame))
        blocks = launch->cluster;
    void *scratch = NULL;
    if (launch->scratch) {
        blocks =
            min64(blocks, tsr_call_gpu(call)->multiprocessors / launch->cluster * launch->cluster);
        scratch = tsr_call_scratch(call, (size_t)(blocks * launch->scratch));
        if (!scratch)
            return tile_fail(error, TSR_TILE_ERROR_LIMIT, kernel->site,
                             "there is no room for the %" PRId64 " bytes of a block's tiles",
                             launch->scratch);
    }
    tsr_value args[2 + MOST_MAPS] = {TSR_BYTES(frame, (words ? words : 1) * sizeof *frame),
                                     TSR_VALUE(scratch)};
    tsr_tensor_map maps[MOST_MAPS];
    tsr_status status = TSR_OK;
    for (int m = 0; !status && m < launch->map_count; m++) {
        status = make_map(call, &launch->maps[m], frame, &maps[m]);
        args[2 + m] = TSR_VALUE(maps[m]);
    }
    if (!status)
        status = tsr_call_kernel(
            call, .source = compiled->source, .entry = "tile_kernel", .grid = TSR_SHAPE(blocks),
            .block = TSR_SHAPE(launch->threads), .cluster = TSR_SHAPE(launch->cluster),
            .shared = (size_t)launch->shared, .persistent = launch->is_persistent,
            .starts_early = launch->starts_early,
            .args = TSR_ARRAY(args, (size_t)launch->map_count + 2));
    return !status || tile_fail(error, TSR_TILE_ERROR_TARGET, kernel->grids.at[grid]->site,
                                "the grid cannot be launched");
}

const tsr_code ptx_variant_code = {.header = {.size = sizeof(tsr_code)}, .source = ""};

static void describe(tsr_variant *variant, tsr_task_fn function) {
    variant->name = "ptx";
    variant->cuda = function;
    variant->code = &ptx_variant_code;
    variant->min_arch = FIRST_ARCH;
}

const struct target ptx_target = {{"cuda"}, true,     describe,   print, compile,
                                  ptx_run,  estimate, precompile, NULL};
