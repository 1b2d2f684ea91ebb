/* Launching a variant's device code, on the GPU's thread. */
#include "runtime/tuning/tuning.h"

enum { DEFAULT_BLOCK = 256, MOST_DEFAULT_VIEWS = 64 };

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

static void list_if_missing(const struct choice *choice, const tsr_kernel_desc *desc) {
    struct module *module = module_start(choice, desc);
    VEC_EACH(listed, &choice->trial->missing)
        if (*listed == module) return;
    if (module) VEC_PUSH(&choice->trial->missing, module);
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

static const char *lists_problem(const struct variant *variant, const tsr_kernel_desc *desc) {
    const tsr_code *code = variant->code;
    if (!is_list_of(&desc->args, sizeof(tsr_value), TSR_MAX_KERNEL_ARGS))
        return "its .args need TSR_KERNEL_ARGS, with up to 80 values";
    if (!is_list_of(&desc->defines, sizeof(tsr_define), TSR_MAX_DEFINES))
        return "its .defines need TSR_DEFINES, with up to 64 macros";
    if (desc->source && (!code->source || desc->defines.count))
        return "its .source goes without .defines, and needs a variant whose .code has a .source";
    if (desc->source && desc->source->processor != variant->info.processor)
        return "its .source is for another back end than this rank's GPU has";
    return desc->defines.count && !code->source ? "it has .defines, which are for a .source" : NULL;
}

static tsr_status launch_kernel(tsr_call *call, const struct choice *choice,
                                const tsr_kernel_desc *desc, struct error *error) {
    struct kernel_launch launch = {.args = desc->args.items, .arg_count = desc->args.count};
    const char *problem = lists_problem(choice->variant, desc);
    if (!problem && !desc->args.count && call_operand_count(call) > MOST_DEFAULT_VIEWS)
        problem =
            "a launch of more than 64 fields has too many views for one kernel: give it .args";
    if (!problem) problem = read_shape(call, choice->variant->code, desc, &launch);
    if (problem) return error_set(error, TSR_ERROR_ARGUMENT, "%s", problem);
    if (!launch.grid[0] || !launch.grid[1] || !launch.grid[2]) return TSR_OK;
    struct trial *trial = choice->trial;
    if (trial && trial->only_listing) list_if_missing(choice, desc);
    if (trial && (trial->only_listing || trial->does_not_fit)) return TSR_OK;
    const char *entry = desc->entry ? desc->entry : choice->variant->code->entry;
    if (!(launch.kernel = module_kernel(choice, desc, entry, error))) return error->status;

    tsr_view views[MOST_DEFAULT_VIEWS];
    tsr_value args[MOST_DEFAULT_VIEWS + 1];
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
