/* The program's kernels: loading them, checking and making their launches, and tensor maps. A
 * module's image is a cubin or PTX. */
#include "device/cuda/private.h"

enum { FIRST_ARCH_WITH_CLUSTERS = 90 };

struct device_kernel {
    struct CUfunc_st *function;
    char *name;
    int most_threads, most_shared; /* for a block; the shared memory is the dynamic part */
    VEC(size_t) arg_sizes;
    struct digest shape; /* the last shape of launch for which resident_blocks was computed */
    int resident_blocks;
};

static struct device_module *load_module(struct device *device, const void *image,
                                         struct error *error) {
    const struct cuda *cuda = cuda_of(device);
    char log[ERROR_TEXT / 2] = "";
    int options[] = {DRIVER_JIT_LOG, DRIVER_JIT_LOG_SIZE};
    void *values[] = {log, (void *)sizeof log};
    struct CUmod_st *module;
    int result =
        cuda->driver.cuModuleLoadDataEx(&module, image, COUNT_OF(options), options, values);
    if (!result) return (struct device_module *)module;
    if (*log)
        error_format(error, TSR_ERROR_GPU, "it does not compile for sm_%d:\n%s", device->info.arch,
                     log);
    else
        cuda_check(cuda, result, "load it", error);
    return NULL;
}

static void unload_module(struct device *device, struct device_module *module) {
    const struct cuda *cuda = cuda_of(device);
    if (cuda_push_context(cuda)) return;
    cuda->driver.cuModuleUnload((struct CUmod_st *)module);
    cuda_pop_context(cuda);
}

static void unload_kernel(struct device_kernel *kernel) {
    VEC_FREE(&kernel->arg_sizes);
    free(kernel->name);
    free(kernel);
}

/* Reads the kernel's properties, and lifts the limits that the driver puts on it by default. */
static int inspect(const struct cuda *cuda, struct device_kernel *kernel) {
    const struct recent_driver *cu = &cuda->recent;
    struct CUfunc_st *function = kernel->function;
    int fixed = 0;
    int result = cu->cuFuncGetAttribute(&kernel->most_threads, DRIVER_KERNEL_THREADS, function);
    if (!result) result = cu->cuFuncGetAttribute(&fixed, DRIVER_KERNEL_STATIC_SHARED, function);
    kernel->most_shared = cuda->base.info.limits.shared - fixed;
    if (!result)
        result = cu->cuFuncSetAttribute(function, DRIVER_KERNEL_MOST_SHARED, kernel->most_shared);
    if (!result && cuda->capability >= FIRST_ARCH_WITH_CLUSTERS)
        result = cu->cuFuncSetAttribute(function, DRIVER_KERNEL_LARGE_CLUSTERS, 1);
    for (size_t offset, size;
         !result && !cu->cuFuncGetParamInfo(function, kernel->arg_sizes.count, &offset, &size);)
        VEC_PUSH(&kernel->arg_sizes, size);
    return result;
}

static struct device_kernel *load_kernel(struct device *device, struct device_module *module,
                                         const char *name, struct error *error) {
    struct cuda *cuda = cuda_of(device);
    struct device_kernel *kernel = NEW(struct device_kernel);
    kernel->name = memory_string(name);
    int result =
        cuda->driver.cuModuleGetFunction(&kernel->function, (struct CUmod_st *)module, name);
    if (!result) result = inspect(cuda, kernel);
    if (!result) return kernel;
    if (result == DRIVER_NOT_FOUND)
        error_format(error, TSR_ERROR_ARGUMENT,
                     "it has no kernel \"%.255s\": name one that is extern \"C\" in .entry", name);
    else
        cuda_check(cuda, result, "load it", error);
    unload_kernel(kernel);
    return NULL;
}

static tsr_status check_args(const struct kernel_launch *launch, struct error *error) {
    const struct device_kernel *kernel = launch->kernel;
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

static tsr_status check_shape(const struct cuda *cuda, const struct kernel_launch *launch,
                              struct error *error) {
    const struct device_kernel *kernel = launch->kernel;
    if (launch_check_block(launch, kernel->most_threads, kernel->most_shared, error))
        return error->status;
    if (launch_volume(launch->cluster) > 1 && cuda->capability < FIRST_ARCH_WITH_CLUSTERS)
        return error_set(error, TSR_ERROR_MEMORY, "%s has no clusters",
                         arch_name(cuda->table.processor, cuda->base.info.arch).text);
    for (int d = 0; d < 3; d++)
        if (launch->grid[d] % launch->cluster[d])
            return error_set(error, TSR_ERROR_ARGUMENT,
                             "its grid has %u blocks along %c, which is no multiple of its "
                             "cluster's %u",
                             launch->grid[d], 'x' + d, launch->cluster[d]);
    return TSR_OK;
}

static tsr_status limit_to_resident(const struct cuda *cuda, const struct kernel_launch *launch,
                                    struct driver_launch *config, struct error *error) {
    struct device_kernel *kernel = launch->kernel;
    int64_t cluster = launch_volume(launch->cluster);
    struct digest shape = digest_add(DIGEST_EMPTY, (uint64_t)launch_volume(launch->block));
    shape = digest_add(digest_add(shape, (uint64_t)cluster), launch->shared);
    if (!digest_equal(shape, kernel->shape)) {
        int count = 0;
        int result =
            cluster > 1
                ? cuda->recent.cuOccupancyMaxActiveClusters(&count, kernel->function, config)
                : cuda->recent.cuOccupancyMaxActiveBlocksPerMultiprocessor(
                      &count, kernel->function, (int)launch_volume(launch->block), launch->shared);
        if (result) return cuda_check(cuda, result, "find how many of its blocks fit", error);
        kernel->shape = shape;
        kernel->resident_blocks =
            count * (cluster > 1 ? (int)cluster : cuda->base.info.limits.multiprocessors);
    }
    if (!kernel->resident_blocks)
        return error_set(error, TSR_ERROR_MEMORY, "the GPU has no room for one of its clusters");
    int64_t slice = (int64_t)launch->cluster[0] * launch->grid[1] * launch->grid[2];
    int64_t most = max64(kernel->resident_blocks / slice, 1) * launch->cluster[0];
    config->grid[0] = (unsigned)min64(config->grid[0], most);
    return TSR_OK;
}

static tsr_status launch_checked(struct cuda *cuda, struct CUstream_st *stream,
                                 const struct kernel_launch *launch, struct error *error) {
    struct driver_launch_attribute attributes[2] = {{.id = DRIVER_LAUNCH_CLUSTER}};
    struct driver_launch config = {.shared = (unsigned)launch->shared,
                                   .stream = stream,
                                   .attributes = attributes,
                                   .attribute_count = launch_volume(launch->cluster) > 1};
    memcpy(attributes->extents, launch->cluster, sizeof attributes->extents);
    memcpy(config.grid, launch->grid, sizeof config.grid);
    memcpy(config.block, launch->block, sizeof config.block);
    if (launch->persistent && limit_to_resident(cuda, launch, &config, error)) return error->status;
    if (launch->starts_early && cuda->capability >= FIRST_ARCH_WITH_CLUSTERS)
        attributes[config.attribute_count++] =
            (struct driver_launch_attribute){.id = DRIVER_LAUNCH_EARLY, .extents = {true}};

    void *args[TSR_MAX_KERNEL_ARGS];
    for (size_t i = 0; i < launch->kernel->arg_sizes.count; i++)
        args[i] = (void *)launch->args[i].data;
    struct CUfunc_st *function = launch->kernel->function;
    int result = cuda->capture ? cuda_capture_launch(cuda, &config, function, args)
                               : cuda->recent.cuLaunchKernelEx(&config, function, args, NULL);
    return cuda_check(cuda, result, "launch it", error);
}

static tsr_status launch_kernel(struct queue *queue, const struct kernel_launch *launch,
                                struct error *error) {
    struct cuda *cuda = cuda_of(queue->device);
    if (check_args(launch, error) || check_shape(cuda, launch, error) ||
        launch_checked(cuda, queue->native, launch, error))
        return error_prefix(error, "kernel \"%s\" cannot run: ", launch->kernel->name);
    return TSR_OK;
}

/* ---- Tensor maps, which describe views to TMA ---- */

enum { FIRST_ARCH_WITH_TMA = 90, TMA_ALIGNMENT = 16, LARGEST_BOX = 256 };

static const char *map_problem(const tsr_view *view, const tsr_coords *box, int swizzle) {
    if (!view || !view->data || view->dims < 1 || view->dims > TSR_MAX_DIMS)
        return "its .view is NULL or empty";
    if (view->order != TSR_ROW_MAJOR && view->order != TSR_COLUMN_MAJOR)
        return "its view is neither row-major nor column-major";
    if (!dtype_is_number(view->dtype)) return "its view's elements are not numbers";
    if (view->dtype == TSR_COMPLEX128)
        return "its view is complex128, and a map's elements have at most 8 bytes";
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

static tsr_status tensor_map(struct device *device, tsr_tensor_map *map, const tsr_view *view,
                             const tsr_coords *box, int swizzle, struct error *error) {
    struct cuda *cuda = cuda_of(device);
    const char *problem = cuda->capability < FIRST_ARCH_WITH_TMA ? "the GPU is older than sm_90"
                                                                 : map_problem(view, box, swizzle);
    if (problem)
        return error_set(error, TSR_ERROR_ARGUMENT, "a tensor map cannot be made: %s", problem);

    uint64_t extents[TSR_MAX_DIMS];
    uint64_t strides[TSR_MAX_DIMS];
    uint32_t sides[TSR_MAX_DIMS];
    for (int i = 0; i < view->dims; i++) {
        int d = view->order == TSR_ROW_MAJOR ? view->dims - 1 - i : i;
        extents[i] = (uint64_t)(view->hi[d] - view->lo[d]);
        /* Rounding changes only the stride of a dimension with one element. */
        strides[i] = round_up((size_t)(view->stride[d] * view->element_size), TMA_ALIGNMENT);
        sides[i] = (uint32_t)box->at[d];
    }
    _Alignas(128) tsr_tensor_map made;
    int result = cuda->recent.cuTensorMapEncodeTiled(
        &made, driver_map_types[view->dtype], (uint32_t)view->dims, view->data, extents,
        strides + 1, sides, (const uint32_t[TSR_MAX_DIMS]){1, 1, 1, 1}, DRIVER_MAP_PLAIN,
        swizzle == 128 ? DRIVER_MAP_SWIZZLE_128 : swizzle / 32, DRIVER_MAP_FETCH_256,
        DRIVER_MAP_PLAIN);
    *map = made;
    return cuda_check(cuda, result, "make a tensor map", error);
}

const struct kernel_ops cuda_kernels = {
    .load_module = load_module,
    .load_kernel = load_kernel,
    .unload_module = unload_module,
    .unload_kernel = unload_kernel,
    .launch = launch_kernel,
    .tensor_map = tensor_map,
    .operator_source = cuda_operator_source,
    .load_operator = cuda_load_operator,
};
