/* Loading a program's kernels, checking their launches, and describing views to the copy engine. */
#include "machine/cuda/device.h"

#include <inttypes.h>

enum { FIRST_ARCH_WITH_CLUSTERS = 90, TMA_ALIGNMENT = 16, LARGEST_BOX = 256 };

struct gpu_kernel {
    struct CUfunc_st *function;
    char *name;
    int most_threads, most_shared; /* of a block; the memory is beside its static part */
    VEC(size_t) arg_sizes;
    struct digest shape; /* the last for which these were found: */
    int resident_blocks;
};

bool gpu_has_module(const struct gpu *gpu, struct digest module) {
    return table_find(&gpu->modules, module) != NULL;
}

tsr_status gpu_load_module(struct gpu *gpu, struct digest module, const void *image,
                           struct error *error) {
    char log[ERROR_TEXT / 2] = "";
    int options[] = {DRIVER_JIT_LOG, DRIVER_JIT_LOG_SIZE};
    void *values[] = {log, (void *)sizeof log};
    struct CUmod_st *loaded;
    int result = gpu->driver.cuModuleLoadDataEx(&loaded, image, COUNT_OF(options), options, values);
    if (!result) table_insert(&gpu->modules, module, loaded);
    if (result && *log)
        return error_set(error, TSR_ERROR_GPU, "it does not compile for sm_%d:\n%s", gpu->info.arch,
                         log);
    return gpu_check(gpu, result, "load it", error);
}

struct gpu_kernel *gpu_known_kernel(const struct gpu *gpu, struct digest module, const char *name) {
    return table_find(&gpu->loaded_kernels, digest_string(module, name));
}

static void drop_kernel(void *unused, void *value) {
    (void)unused;
    struct gpu_kernel *kernel = value;
    VEC_FREE(&kernel->arg_sizes);
    free(kernel->name);
    free(kernel);
}

static void drop_module(void *gpu, void *module) {
    ((struct gpu *)gpu)->driver.cuModuleUnload(module);
}

void kernels_unload(struct gpu *gpu) {
    table_clear(&gpu->loaded_kernels, drop_kernel, NULL);
    table_clear(&gpu->modules, drop_module, gpu);
}

/* Also lifts the limits that the driver puts on a kernel by default. */
static int inspect(const struct gpu *gpu, struct gpu_kernel *kernel) {
    const struct recent_driver *cu = &gpu->recent;
    struct CUfunc_st *function = kernel->function;
    int fixed = 0;
    int result = cu->cuFuncGetAttribute(&kernel->most_threads, DRIVER_KERNEL_THREADS, function);
    if (!result) result = cu->cuFuncGetAttribute(&fixed, DRIVER_KERNEL_STATIC_SHARED, function);
    kernel->most_shared = gpu->info.limits.shared - fixed;
    if (!result)
        result = cu->cuFuncSetAttribute(function, DRIVER_KERNEL_MOST_SHARED, kernel->most_shared);
    if (!result && gpu->info.arch >= FIRST_ARCH_WITH_CLUSTERS)
        result = cu->cuFuncSetAttribute(function, DRIVER_KERNEL_LARGE_CLUSTERS, 1);
    for (size_t offset, size;
         !result && !cu->cuFuncGetParamInfo(function, kernel->arg_sizes.count, &offset, &size);)
        VEC_PUSH(&kernel->arg_sizes, size);
    return result;
}

struct gpu_kernel *gpu_load_kernel(struct gpu *gpu, struct digest module, const char *name,
                                   struct error *error) {
    struct gpu_kernel *kernel = NEW(struct gpu_kernel);
    kernel->name = memory_string(name);
    int result =
        gpu->driver.cuModuleGetFunction(&kernel->function, table_find(&gpu->modules, module), name);
    if (!result) result = inspect(gpu, kernel);
    if (!result) {
        table_insert(&gpu->loaded_kernels, digest_string(module, name), kernel);
        return kernel;
    }
    if (result == DRIVER_NOT_FOUND)
        error_format(error, TSR_ERROR_ARGUMENT,
                     "it has no kernel \"%.255s\": name one that is extern \"C\" in .entry", name);
    else
        gpu_check(gpu, result, "load it", error);
    drop_kernel(NULL, kernel);
    return NULL;
}

static int64_t volume(const unsigned extents[3]) {
    return min64((int64_t)extents[0] * extents[1], INT32_MAX) * extents[2];
}

static tsr_status check_args(const struct kernel_launch *launch, struct error *error) {
    const struct gpu_kernel *kernel = launch->kernel;
    if (kernel->arg_sizes.count > launch->arg_count)
        return error_set(error, TSR_ERROR_ARGUMENT, "it takes %zu argument%s, and is given %zu",
                         kernel->arg_sizes.count, plural(kernel->arg_sizes.count),
                         launch->arg_count);
    for (size_t i = 0; i < kernel->arg_sizes.count; i++)
        if (kernel->arg_sizes.at[i] != launch->args[i].size || !launch->args[i].data)
            return error_set(
                error, TSR_ERROR_ARGUMENT, "its argument %zu has %zu bytes, and is given %zu", i,
                kernel->arg_sizes.at[i], launch->args[i].data ? launch->args[i].size : 0);
    return TSR_OK;
}

static tsr_status check_shape(const struct gpu *gpu, const struct kernel_launch *launch,
                              struct error *error) {
    const struct gpu_kernel *kernel = launch->kernel;
    if (volume(launch->block) > kernel->most_threads)
        return error_set(error, TSR_ERROR_MEMORY,
                         "its block has %" PRId64 " threads, and can have at most %d",
                         volume(launch->block), kernel->most_threads);
    if (launch->shared > (size_t)kernel->most_shared)
        return error_set(error, TSR_ERROR_MEMORY,
                         "it asks for %zu bytes of shared memory, and can have at most %d",
                         launch->shared, kernel->most_shared);
    if (volume(launch->cluster) > 1 && gpu->info.arch < FIRST_ARCH_WITH_CLUSTERS)
        return error_set(error, TSR_ERROR_MEMORY, "sm_%d has no clusters", gpu->info.arch);
    for (int d = 0; d < 3; d++)
        if (launch->grid[d] % launch->cluster[d])
            return error_set(error, TSR_ERROR_ARGUMENT,
                             "its grid has %u blocks along %c, which is no multiple of its "
                             "cluster's %u",
                             launch->grid[d], 'x' + d, launch->cluster[d]);
    return TSR_OK;
}

static tsr_status cut_to_resident(const struct gpu *gpu, const struct kernel_launch *launch,
                                  struct driver_launch *config, struct error *error) {
    struct gpu_kernel *kernel = launch->kernel;
    int64_t cluster = volume(launch->cluster);
    struct digest shape = digest_add(DIGEST_EMPTY, (uint64_t)volume(launch->block));
    shape = digest_add(digest_add(shape, (uint64_t)cluster), launch->shared);
    if (!digest_equal(shape, kernel->shape)) {
        int count = 0;
        int result =
            cluster > 1 ? gpu->recent.cuOccupancyMaxActiveClusters(&count, kernel->function, config)
                        : gpu->recent.cuOccupancyMaxActiveBlocksPerMultiprocessor(
                              &count, kernel->function, (int)volume(launch->block), launch->shared);
        if (result) return gpu_check(gpu, result, "find how many of its blocks fit", error);
        kernel->shape = shape;
        kernel->resident_blocks =
            count * (cluster > 1 ? (int)cluster : gpu->info.limits.multiprocessors);
    }
    if (!kernel->resident_blocks)
        return error_set(error, TSR_ERROR_MEMORY, "the GPU has no room for one of its clusters");
    int64_t slice = (int64_t)launch->cluster[0] * launch->grid[1] * launch->grid[2];
    int64_t most = max64(kernel->resident_blocks / slice, 1) * launch->cluster[0];
    config->grid[0] = (unsigned)min64(config->grid[0], most);
    return TSR_OK;
}

static tsr_status launch_checked(struct gpu *gpu, gpu_stream stream,
                                 const struct kernel_launch *launch, struct error *error) {
    struct driver_launch_attribute attributes[2] = {{.id = DRIVER_LAUNCH_CLUSTER}};
    struct driver_launch config = {.shared = (unsigned)launch->shared,
                                   .stream = stream,
                                   .attributes = attributes,
                                   .attribute_count = volume(launch->cluster) > 1};
    memcpy(attributes->extents, launch->cluster, sizeof attributes->extents);
    memcpy(config.grid, launch->grid, sizeof config.grid);
    memcpy(config.block, launch->block, sizeof config.block);
    if (launch->persistent && cut_to_resident(gpu, launch, &config, error)) return error->status;
    if (launch->starts_early && gpu->info.arch >= FIRST_ARCH_WITH_CLUSTERS)
        attributes[config.attribute_count++] =
            (struct driver_launch_attribute){.id = DRIVER_LAUNCH_EARLY, .extents = {true}};

    void *args[TSR_MAX_KERNEL_ARGS];
    for (size_t i = 0; i < launch->kernel->arg_sizes.count; i++)
        args[i] = (void *)launch->args[i].data;
    struct CUfunc_st *function = launch->kernel->function;
    int result = gpu->recording ? recording_launch(gpu, &config, function, args)
                                : gpu->recent.cuLaunchKernelEx(&config, function, args, NULL);
    return gpu_check(gpu, result, "launch it", error);
}

tsr_status gpu_launch(struct gpu *gpu, gpu_stream stream, const struct kernel_launch *launch,
                      struct error *error) {
    if (check_args(launch, error) || check_shape(gpu, launch, error) ||
        launch_checked(gpu, stream, launch, error))
        return error_prefix(error, "kernel \"%s\" cannot run: ", launch->kernel->name);
    return TSR_OK;
}

static const char *map_problem(const tsr_view *view, const tsr_coords *box, int swizzle) {
    if (!view || !view->data || view->dims < 1 || view->dims > TSR_MAX_DIMS)
        return "its .view is NULL or empty";
    if (view->order != TSR_ROW_MAJOR && view->order != TSR_COLUMN_MAJOR)
        return "its view is neither row-major nor column-major";
    if (!dtype_is_number(view->dtype)) return "its view's elements are not numbers";
    if (box->count != view->dims) return "its .box needs an extent for each dimension of its view";
    if (swizzle && swizzle != 32 && swizzle != 64 && swizzle != 128)
        return "its .swizzle is not 0, 32, 64 or 128";
    int inner = view->order == TSR_ROW_MAJOR ? view->dims - 1 : 0;
    if (view->stride[inner] != 1) return "its view's fields are interleaved";
    if ((uintptr_t)view->data % TMA_ALIGNMENT) return "its view's data is not aligned to 16 bytes";
    for (int d = 0; d < view->dims; d++) {
        if (box->at[d] < 1 || box->at[d] > LARGEST_BOX) return "a box's extents are 1 to 256";
        if (d != inner && view->hi[d] - view->lo[d] > 1 &&
            view->stride[d] * view->element_size % TMA_ALIGNMENT)
            return "its view's pitch is no multiple of 16 bytes";
    }
    int64_t row = box->at[inner] * view->element_size;
    if (row % TMA_ALIGNMENT) return "its box's rows are no multiple of 16 bytes";
    return swizzle && row > swizzle ? "its box's rows are longer than its .swizzle" : NULL;
}

tsr_status gpu_tensor_map(struct gpu *gpu, tsr_tensor_map *map, const tsr_view *view,
                          const tsr_coords *box, int swizzle, struct error *error) {
    const char *problem = gpu->info.arch < FIRST_ARCH_WITH_CLUSTERS
                              ? "the GPU is older than sm_90"
                              : map_problem(view, box, swizzle);
    if (problem)
        return error_set(error, TSR_ERROR_ARGUMENT, "a tensor map cannot be made: %s", problem);

    uint64_t extents[TSR_MAX_DIMS];
    uint64_t strides[TSR_MAX_DIMS];
    uint32_t sides[TSR_MAX_DIMS];
    for (int i = 0; i < view->dims; i++) {
        int d = view->order == TSR_ROW_MAJOR ? view->dims - 1 - i : i;
        extents[i] = (uint64_t)(view->hi[d] - view->lo[d]);
        /* Only a stride that is never taken can be changed by this. */
        strides[i] = round_up((size_t)(view->stride[d] * view->element_size), TMA_ALIGNMENT);
        sides[i] = (uint32_t)box->at[d];
    }
    _Alignas(128) tsr_tensor_map made;
    int result = gpu->recent.cuTensorMapEncodeTiled(
        &made, driver_map_types[view->dtype], (uint32_t)view->dims, view->data, extents,
        strides + 1, sides, (const uint32_t[TSR_MAX_DIMS]){1, 1, 1, 1}, DRIVER_MAP_PLAIN,
        swizzle == 128 ? DRIVER_MAP_SWIZZLE_128 : swizzle / 32, DRIVER_MAP_FETCH_256,
        DRIVER_MAP_PLAIN);
    *map = made;
    return gpu_check(gpu, result, "make a tensor map", error);
}
