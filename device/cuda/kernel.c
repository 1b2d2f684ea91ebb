/* Loading a program's kernels, and checking and making their launches. */
#include "device/cuda/device.h"

#include <inttypes.h>

enum { FIRST_ARCH_WITH_CLUSTERS = 90 };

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
