/* Compiling and launching the variants "ptx", "hip" and "opencl". The runtime compiles each grid's
 * source when it is first launched. */
#include "compiler/backends/target.h"
#include "compiler/backends/gpu/gpu.h"

#include <math.h>

void gpu_free_grids(const tsr_tile_kernel *kernel, struct gpu_grid *grids) {
    for (size_t g = 0; grids && g < kernel->grids.count; g++)
        tsr_source_destroy(grids[g].source);
    free(grids);
}

struct gpu_grid *gpu_make_grids(const tsr_tile_kernel *kernel,
                                const struct specialization *specialization,
                                const struct gpu_options *options, tsr_tile_error *error) {
    struct gpu_grid *grids = NEW_ARRAY(struct gpu_grid, kernel->grids.count);
    for (size_t g = 0; !error->kind && g < kernel->grids.count; g++) {
        char *text = gpu_source(kernel, specialization, g, options, &grids[g].launch, error);
        grids[g].source = tsr_source_create_for(options->gpu.processor, text);
        free(text);
    }
    if (!error->kind) return grids;
    gpu_free_grids(kernel, grids);
    return NULL;
}

/* The stages are in the order of the processors. */
static char *print(const tsr_tile_kernel *kernel, const struct specialization *specialization,
                   int stage, int arch, tsr_tile_error *error) {
    struct gpu_options options = {
        .gpu = gpu_described((tsr_processor)(TSR_PROCESSOR_CUDA + stage), arch)};
    if (options.gpu.processor == TSR_PROCESSOR_HIP && gpu_processor_of(arch) != TSR_PROCESSOR_HIP)
        tile_fail(error, TSR_TILE_ERROR_TARGET, kernel->site,
                  "the stage hip needs an AMD GPU, such as gfx942");
    if (options.gpu.processor == TSR_PROCESSOR_CUDA && gpu_processor_of(arch) != TSR_PROCESSOR_CUDA)
        tile_fail(error, TSR_TILE_ERROR_TARGET, kernel->site,
                  "the stage cuda needs an NVIDIA GPU, such as sm_90");
    struct tile_text all;
    FILE *out = tile_text_open(&all);
    for (size_t g = 0; !error->kind && g < kernel->grids.count; g++) {
        char *text =
            gpu_source(kernel, specialization, g, &options, &(struct gpu_launch){0}, error);
        if (text) fprintf(out, "/* ---- The source of grid %zu ---- */\n%s", g, text);
        free(text);
    }
    char *text = tile_text_close(&all);
    if (!error->kind) return text;
    free(text);
    return NULL;
}

/* NVIDIA's GPUs get the code that tsr_tile_compile can make without them. */
struct gpu_options gpu_options_for(const tsr_gpu_info *gpu) {
    bool is_described = gpu->processor == TSR_PROCESSOR_CUDA;
    return (struct gpu_options){.gpu =
                                    is_described ? gpu_described(gpu->processor, gpu->arch) : *gpu};
}

static void *compile(tsr_call *call, const tsr_tile_kernel *kernel,
                     const struct specialization *specialization, tsr_tile_error *error) {
    struct gpu_options options = gpu_options_for(tsr_call_gpu(call));
    return gpu_make_grids(kernel, specialization, &options, error);
}

bool gpu_precompile(const tsr_tile_kernel *kernel, const struct specialization *specialization,
                    const tsr_gpu_info *gpu, tsr_tile_error *error) {
    struct gpu_options options = gpu_options_for(gpu);
    struct gpu_grid *grids = gpu_make_grids(kernel, specialization, &options, error);
    char message[sizeof error->message];
    for (size_t g = 0; !error->kind && g < kernel->grids.count; g++)
        if (tsr_source_compile(grids[g].source, gpu->arch, message, sizeof message))
            tile_fail(error, TSR_TILE_ERROR_TARGET, kernel->grids.at[g]->site, "%s", message);
    gpu_free_grids(kernel, grids);
    return !error->kind;
}

static bool precompile(const tsr_tile_kernel *kernel, const frame_word *frame,
                       const struct specialization *specialization, int arch,
                       tsr_tile_error *error) {
    (void)frame;
    tsr_gpu_info gpu = gpu_described(gpu_processor_of(arch), arch);
    return gpu_precompile(kernel, specialization, &gpu, error);
}

double gpu_estimate(const tsr_tile_kernel *kernel, const tsr_gpu_info *gpu) {
    static const struct specialization aligned = {.aligned = UINT64_MAX};
    struct gpu_options options = gpu_options_for(gpu);
    struct gpu_grid *grids = gpu_make_grids(kernel, &aligned, &options, &(tsr_tile_error){0});
    double cost = grids ? 0 : INFINITY;
    for (size_t g = 0; grids && g < kernel->grids.count; g++)
        cost += grids[g].launch.cost;
    gpu_free_grids(kernel, grids);
    return cost;
}

/* A map cannot be empty. So an empty tensor gets one element at an address that is never used,
 * since the kernel then gives coordinates that are outside any map. */
static tsr_status make_map(tsr_call *call, const struct gpu_map *wanted, const frame_word *frame,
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

static size_t words_of(const tsr_tile_kernel *kernel, size_t grid) {
    return (size_t)kernel->word_count + (size_t)kernel->grids.at[grid]->steps.count;
}

/* Under OpenCL an address means nothing inside the frame, so each is an argument too. That of an
 * empty tensor may lie in no buffer. */
size_t gpu_arguments(tsr_processor processor, const tsr_tile_kernel *kernel, size_t grid,
                     const frame_word *frame, void *const *scratch, tsr_value *args) {
    static const frame_word none;
    size_t count = 0;
    args[count++] = TSR_BYTES(frame, (words_of(kernel, grid) ?: 1) * sizeof *frame);
    args[count++] = TSR_BYTES(scratch, sizeof *scratch);
    for (size_t t = 0; processor == TSR_PROCESSOR_OPENCL && t < kernel->tensors.count; t++) {
        const struct tile_node *tensor = kernel->tensors.at[t];
        bool is_empty = false;
        for (int d = 0; d < tile_dims(tensor); d++)
            is_empty |= frame[frame_extent(tensor, d)].integer <= 0;
        args[count++] = TSR_BYTES(is_empty ? &none : &frame[tensor->word], sizeof none);
    }
    return count;
}

/* If this fails, the runtime has failed the task already, with its own message. */
bool gpu_run(tsr_call *call, const tsr_tile_kernel *kernel, void *grids, size_t grid,
             const frame_word *frame, int64_t block_count, tsr_tile_error *error) {
    const struct gpu_grid *compiled = (const struct gpu_grid *)grids + grid;
    const struct gpu_launch *launch = &compiled->launch;
    const tsr_gpu_info *gpu = tsr_call_gpu(call);
    if (block_count > launch->most_blocks)
        return tile_fail(error, TSR_TILE_ERROR_LIMIT, kernel->grids.at[grid]->site,
                         "a grid with products on tensor cores has at most 2^30 blocks");
    if (launch->sharers > 1) {
        int64_t rows = frame[words_of(kernel, grid) - 2].integer;
        block_count = block_count / rows * ((rows - 1) / launch->sharers + 1);
    }
    /* Only CUDA can count the threads of 2^31 blocks. */
    int unit = gpu->processor == TSR_PROCESSOR_CUDA ? launch->cluster : launch->threads;
    int64_t blocks = min64(block_count, INT32_MAX / unit) * launch->cluster;
    if (kernel->grids.at[grid]->is_unordered && frame_is_ordered(kernel, frame))
        blocks = launch->cluster;
    void *scratch = NULL;
    if (launch->scratch) {
        blocks = min64(blocks, gpu->multiprocessors / launch->cluster * launch->cluster);
        scratch = tsr_call_scratch(call, (size_t)(blocks * launch->scratch));
        if (!scratch)
            return tile_fail(error, TSR_TILE_ERROR_LIMIT, kernel->site,
                             "there is no room for the %" PRId64 " bytes of a block's tiles",
                             launch->scratch);
    }
    tsr_value args[MOST_GRID_ARGUMENTS + MOST_MAPS];
    size_t count = gpu_arguments(gpu->processor, kernel, grid, frame, &scratch, args);
    tsr_tensor_map maps[MOST_MAPS];
    tsr_status status = TSR_OK;
    for (int m = 0; !status && m < launch->map_count; m++) {
        status = make_map(call, &launch->maps[m], frame, &maps[m]);
        args[count++] = TSR_VALUE(maps[m]);
    }
    if (!status)
        status = tsr_call_kernel(
            call, .source = compiled->source, .entry = "tile_kernel", .grid = TSR_SHAPE(blocks),
            .block = TSR_SHAPE(launch->threads), .cluster = TSR_SHAPE(launch->cluster),
            .shared = launch->declares_shared ? 0 : (size_t)launch->shared,
            .persistent = launch->is_persistent, .starts_early = launch->starts_early,
            .args = TSR_ARRAY(args, count));
    return !status || tile_fail(error, TSR_TILE_ERROR_TARGET, kernel->grids.at[grid]->site,
                                "the grid cannot be launched");
}

/* ---- The targets ---- */

const tsr_code ptx_variant_code = {.header = {.size = sizeof(tsr_code)}, .source = ""};
const tsr_code hip_variant_code = {.header = {.size = sizeof(tsr_code)}, .hip = ""};
const tsr_code opencl_variant_code = {.header = {.size = sizeof(tsr_code)}, .opencl = ""};

static void describe_ptx(tsr_variant *variant, tsr_task_fn function) {
    variant->name = "ptx";
    variant->cuda = function;
    variant->code = &ptx_variant_code;
    variant->min_arch = FIRST_ARCH;
}

static void describe_hip(tsr_variant *variant, tsr_task_fn function) {
    variant->name = "hip";
    variant->hip = function;
    variant->code = &hip_variant_code;
}

static void describe_opencl(tsr_variant *variant, tsr_task_fn function) {
    variant->name = "opencl";
    variant->opencl = function;
    variant->code = &opencl_variant_code;
}

#define SHARED_PARTS .print = print, .compile = compile, .run = gpu_run, .estimate = gpu_estimate

const struct target ptx_target = {.stages = {"cuda"},
                                  .uses_alignment = true,
                                  .describe = describe_ptx,
                                  SHARED_PARTS,
                                  .precompile = precompile,
                                  .precompiles_for = TSR_PROCESSOR_CUDA};
const struct target hip_target = {.stages = {[1] = "hip"},
                                  .uses_alignment = true,
                                  .describe = describe_hip,
                                  SHARED_PARTS,
                                  .precompile = precompile,
                                  .precompiles_for = TSR_PROCESSOR_HIP};
const struct target opencl_target = {
    .stages = {[2] = "opencl"}, .describe = describe_opencl, SHARED_PARTS};

__attribute__((constructor)) static void add_check(void) {
    tsr_gpu_check_add(gpu_check_probe);
}
