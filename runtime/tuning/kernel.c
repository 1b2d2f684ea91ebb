/* Running a variant's device code, on the GPU's thread. A module is made at its first use, for
 * each combination of the variant's parameters and each set of a kernel's own macros. */
#include "runtime/tuning/tuning.h"

#include <inttypes.h>
#include <stdio.h>

enum { DEFAULT_BLOCK = 256, MOST_BUILDERS = 32 };

const tsr_gpu_info *tsr_call_gpu(const tsr_call *call) {
    const struct device *gpu = runtime_of_call(call)->gpu;
    return gpu ? &gpu->info.limits : NULL;
}

static tsr_status read_desc(tsr_call *call, const tsr_header *given, void *desc, size_t size) {
    memset(desc, 0, size);
    if (!given || given->size < sizeof *given)
        return tsr_call_fail(call, "a call's descriptor is NULL, or its header has no size");
    for (size_t at = size; at < given->size; at++)
        if (((const char *)given)[at])
            return tsr_call_fail(call, "it uses a keyword that Tessera %s does not have",
                                 TESSERA_VERSION);
    memcpy(desc, given, given->size < size ? given->size : size);
    return TSR_OK;
}

tsr_status(tsr_call_tensor_map)(tsr_call *call, tsr_tensor_map *map,
                                const tsr_tensor_map_desc *given) {
    tsr_tensor_map_desc desc;
    struct error error;
    struct device *gpu = call_mover(call)->queue->device;
    const struct kernel_ops *kernels = gpu->backend->kernels;
    tsr_status status = read_desc(call, (const tsr_header *)given, &desc, sizeof desc);
    if (status) return status;
    if (!map || !kernels || !kernels->tensor_map)
        return tsr_call_fail(call, "a tensor map needs a place to go, a CUDA variant, and a driver "
                                   "for CUDA 12.4 or later");
    if (!kernels->tensor_map(gpu, map, desc.view, &desc.box, desc.swizzle, &error)) return TSR_OK;
    return tsr_call_fail(call, "%s", error.text);
}

static struct digest module_key(const struct choice *choice, const tsr_list *defines) {
    const struct variant *variant = choice->variant;
    struct digest key = variant->image_key;
    if (variant->code->source && variant->parameter_count)
        key = digest_add(variant->code_key, (uint64_t)choice->combination);
    const tsr_define *items = defines->items;
    for (size_t i = 0; i < defines->count; i++)
        key = digest_add(digest_string(key, items[i].name), (uint64_t)items[i].value);
    return key;
}

/* Returns the compiler's options, which the caller frees; or NULL if a macro's name is invalid. */
static char *options_for(const struct choice *choice, const tsr_list *defines) {
    const struct variant *variant = choice->variant;
    const char *own = variant->code->options ? variant->code->options : "";
    size_t macros = (size_t)variant->parameter_count + defines->count + 1;
    char *options = memory_zeroed(strlen(own) + macros * (TSR_MAX_NAME + 32) + 1, 1);
    char *end = stpcpy(options, own);
    if (variant->task->is_checked && !strstr(own, "-DTSR_CHECK")) end = stpcpy(end, " -DTSR_CHECK");
    for (int p = 0; p < variant->parameter_count; p++)
        end += sprintf(end, " -D%s=%d", variant->parameters[p].name, choice_value(choice, p));
    const tsr_define *items = defines->items;
    for (size_t i = 0; i < defines->count; i++) {
        if (!is_macro_name(items[i].name)) {
            free(options);
            return NULL;
        }
        end += sprintf(end, " -D%s=%" PRId64, items[i].name, items[i].value);
    }
    return options;
}

static tsr_status compile(const struct variant *variant, const char *options, struct blob *image,
                          struct error *error) {
    tsr_runtime *rt = variant->task->handle.rt;
    const tsr_code *code = variant->code;
    struct jit_source source = {.name = variant->task->name,
                                .text = code->source,
                                .includes = code->includes.items,
                                .include_count = code->includes.count,
                                .options = options,
                                .directory = variant->directory,
                                .arch = rt->gpu->info.arch};
    bool compiled;
    tsr_status status = jit_build(rt->gpu->backend->compiler, &source, image, &compiled, error);
    if (compiled) counter_add(&rt->counters.compilations, 1);
    return status;
}

static tsr_status load_module(const struct choice *choice, const tsr_list *defines,
                              struct digest module, struct error *error) {
    const tsr_code *code = choice->variant->code;
    struct device *gpu = choice->variant->task->handle.rt->gpu;
    if (code->ptx) return device_load_module(gpu, module, jit_unmarked(code->ptx), error);
    if (!code->source) return device_load_module(gpu, module, code->cubin.data, error);

    char *options = options_for(choice, defines);
    if (!options) return error_set(error, TSR_ERROR_ARGUMENT, "one of its .defines has a bad name");
    struct blob image;
    tsr_status status = compile(choice->variant, options, &image, error);
    if (status && *options) error_prefix(error, "with%s%s, ", *options == ' ' ? "" : " ", options);
    if (!status) status = device_load_module(gpu, module, image.data, error);
    free(image.data);
    free(options);
    return status;
}

static void list_if_missing(const struct choice *choice, const tsr_list *defines) {
    struct missing missing = {.variant = choice->variant, .module = module_key(choice, defines)};
    if (device_has_module(choice->variant->task->handle.rt->gpu, missing.module)) return;
    VEC_EACH(listed, &choice->trial->missing)
        if (digest_equal(listed->module, missing.module)) return;
    if ((missing.options = options_for(choice, defines)))
        VEC_PUSH(&choice->trial->missing, missing);
}

struct builders {
    struct trial *trial;
    atomic_size_t next;
};

/* A mistake is found again, and reported, when its kernel is to run. */
static void *build_some(void *argument) {
    struct builders *builders = argument;
    struct error unread;
    for (size_t at; (at = atomic_fetch_add(&builders->next, 1)) < builders->trial->missing.count;) {
        struct missing *missing = &builders->trial->missing.at[at];
        compile(missing->variant, missing->options, &missing->image, &unread);
    }
    return NULL;
}

void kernel_build_missing(tsr_runtime *rt, struct trial *trial) {
    struct builders builders = {.trial = trial};
    pthread_t threads[MOST_BUILDERS];
    int64_t wanted = min64(min64(rt->workers, MOST_BUILDERS), (int64_t)trial->missing.count);
    int started = 0;
    while (started + 1 < wanted &&
           !thread_start(&threads[started], "tsr-nvrtc", build_some, &builders))
        started++;
    build_some(&builders);
    while (started--)
        pthread_join(threads[started], NULL);
    VEC_EACH(missing, &trial->missing) {
        if (missing->image.data)
            device_load_module(rt->gpu, missing->module, missing->image.data, &(struct error){0});
        free(missing->image.data);
        free(missing->options);
    }
    VEC_FREE(&trial->missing);
}

static struct device_kernel *find_kernel(const struct choice *choice, const tsr_kernel_desc *desc,
                                         struct error *error) {
    tsr_runtime *rt = choice->variant->task->handle.rt;
    const char *entry = desc->entry ? desc->entry : choice->variant->code->entry;
    struct digest module = module_key(choice, &desc->defines);
    struct device_kernel *kernel = device_find_kernel(rt->gpu, module, entry);
    if (kernel) return kernel;

    if (device_is_capturing(rt->gpu)) {
        error_format(error, TSR_ERROR_GPU, "a graph cannot load code");
        return NULL;
    }
    graph_drain_gpu(rt->graph);
    if (!device_has_module(rt->gpu, module) && load_module(choice, &desc->defines, module, error))
        return NULL;
    return device_load_kernel(rt->gpu, module, entry, error);
}

/* Returns false if the extents are invalid. */
static bool read_extents(const tsr_coords *given, const tsr_coords *declared, int64_t fallback,
                         int64_t least, unsigned out[3]) {
    if (!given->count) given = declared;
    if (given->count < 0 || given->count > 3) return false;
    for (int d = 0; d < 3; d++) {
        int64_t extent = d < given->count ? given->at[d] : d ? 1 : fallback;
        if (extent < least || extent > INT32_MAX) return false;
        out[d] = (unsigned)extent;
    }
    return true;
}

static const char *read_shape(const tsr_call *call, const tsr_code *code,
                              const tsr_kernel_desc *desc, struct kernel_launch *launch) {
    if (!read_extents(&desc->block, &code->block, DEFAULT_BLOCK, 1, launch->block))
        return "its .block needs up to 3 extents, from 1 on";
    if (!read_extents(&desc->cluster, &code->cluster, 1, 1, launch->cluster))
        return "its .cluster needs up to 3 extents, from 1 on";
    int64_t blocks = 1;
    if (!desc->grid.count && !code->grid.count && call_operand_count(call)) {
        const unsigned *block = launch->block;
        int64_t threads = min64((int64_t)block[0] * block[1], INT32_MAX) * block[2];
        blocks = (box_volume(call_box(call, 0)) + threads - 1) / threads;
        blocks = (int64_t)round_up((size_t)blocks, launch->cluster[0]);
    }
    if (!read_extents(&desc->grid, &code->grid, blocks, 0, launch->grid))
        return "its .grid needs up to 3 extents, from 0 to 2^31 - 1";
    launch->shared = desc->shared ? desc->shared : code->shared;
    launch->persistent = desc->persistent;
    launch->starts_early = desc->starts_early;
    return NULL;
}

static bool is_list_of(const tsr_list *list, size_t item_size, size_t most) {
    return !list->count || (list->items && list->item_size == item_size && list->count <= most);
}

static const char *lists_problem(const tsr_code *code, const tsr_kernel_desc *desc) {
    if (!is_list_of(&desc->args, sizeof(tsr_value), TSR_MAX_KERNEL_ARGS))
        return "its .args need TSR_KERNEL_ARGS, with up to 80 values";
    if (!is_list_of(&desc->defines, sizeof(tsr_define), TSR_MAX_DEFINES))
        return "its .defines need TSR_DEFINES, with up to 64 macros";
    return desc->defines.count && !code->source ? "it has .defines, which are for a .source" : NULL;
}

static tsr_status launch_kernel(tsr_call *call, const struct choice *choice,
                                const tsr_kernel_desc *desc, struct error *error) {
    struct kernel_launch launch = {.args = desc->args.items, .arg_count = desc->args.count};
    const char *problem = lists_problem(choice->variant->code, desc);
    if (!problem) problem = read_shape(call, choice->variant->code, desc, &launch);
    if (problem) return error_set(error, TSR_ERROR_ARGUMENT, "%s", problem);
    if (!launch.grid[0] || !launch.grid[1] || !launch.grid[2]) return TSR_OK;
    struct trial *trial = choice->trial;
    if (trial && trial->only_listing) list_if_missing(choice, &desc->defines);
    if (trial && (trial->only_listing || trial->does_not_fit)) return TSR_OK;
    if (!(launch.kernel = find_kernel(choice, desc, error))) return error->status;

    tsr_view views[TSR_MAX_ACCESSES];
    tsr_value args[TSR_MAX_ACCESSES + 1];
    if (!desc->args.count) {
        int count = call_operand_count(call);
        for (int index = 0; index < count; index++) {
            views[index] = call_operand_view(call, index);
            args[index] = TSR_VALUE(views[index]);
        }
        args[count] = TSR_BYTES(tsr_call_args(call), tsr_call_args_size(call));
        launch.args = args;
        launch.arg_count = (size_t)count + (args[count].size > 0);
    }
    const struct mover *mover = call_mover(call);
    tsr_status status = queue_launch(mover->queue, &launch, error);
    if (!trial || status != TSR_ERROR_MEMORY) return status;
    trial->does_not_fit = true;
    return TSR_OK;
}

static tsr_status run_kernel(tsr_call *call, const tsr_kernel_desc *desc) {
    const struct choice *choice = current_choice;
    struct error error;
    if (!choice || !choice->variant->code)
        return tsr_call_fail(call, "it calls tsr_call_kernel, but its variant has no .code");
    if (!launch_kernel(call, choice, desc, &error)) return TSR_OK;
    return tsr_call_fail(call, "variant \"%s\": %s", choice->variant->info.name, error.text);
}

tsr_status(tsr_call_kernel)(tsr_call *call, const tsr_kernel_desc *given) {
    tsr_kernel_desc desc;
    tsr_status status = read_desc(call, (const tsr_header *)given, &desc, sizeof desc);
    return status ? status : run_kernel(call, &desc);
}

tsr_status kernel_run_as_declared(tsr_call *call) {
    static const tsr_kernel_desc defaults;
    return run_kernel(call, &defaults);
}
