/* A variant's device code and its parameters: their keys, and the runtime's own copies of them. */
#include "runtime/context/context.h"
#include "runtime/context/values.h"
#include "runtime/handles/handles.h"

#include <ctype.h>
#include <stdio.h>

static tsr_code code_read(const tsr_code *given) {
    tsr_code code = {0};
    memcpy(&code, given, given->header.size < sizeof code ? given->header.size : sizeof code);
    return code;
}

unsigned function_processors(const tsr_variant *variant) {
    return (variant->cpu ? 1U << TSR_PROCESSOR_CPU : 0) |
           (variant->cuda ? 1U << TSR_PROCESSOR_CUDA : 0) |
           (variant->hip ? 1U << TSR_PROCESSOR_HIP : 0) |
           (variant->opencl ? 1U << TSR_PROCESSOR_OPENCL : 0);
}

unsigned code_processors(const tsr_variant *variant) {
    if (!variant->code) return 0;
    tsr_code code = code_read(variant->code);
    return (code.source || code.ptx || code.cubin.data ? 1U << TSR_PROCESSOR_CUDA : 0) |
           (code.hip ? 1U << TSR_PROCESSOR_HIP : 0) |
           (code.opencl ? 1U << TSR_PROCESSOR_OPENCL : 0);
}

tsr_task_fn *gpu_function_in(tsr_task_desc *desc, const tsr_runtime *rt) {
    return rt->gpu_processor == TSR_PROCESSOR_HIP      ? &desc->hip
           : rt->gpu_processor == TSR_PROCESSOR_OPENCL ? &desc->opencl
                                                       : &desc->cuda;
}

bool is_macro_name(const char *name) {
    size_t length = name ? identifier_length(name) : 0;
    return length && length <= TSR_MAX_NAME && !name[length] && !isdigit((unsigned char)*name);
}

static struct digest image_key(const tsr_code *code) {
    struct digest key =
        disk_digest_string(disk_digest_string(DIGEST_EMPTY, code->source), code->ptx);
    key = disk_digest_bytes(key, code->cubin.data, code->cubin.data ? code->cubin.size : 0);
    if (code->hip || code->opencl)
        key = disk_digest_string(disk_digest_string(key, code->hip), code->opencl);
    for (size_t i = 0; i < code->includes.count; i++) {
        tsr_include include;
        list_item(&code->includes, i, &include, sizeof include);
        key = disk_digest_string(disk_digest_string(key, include.name), include.text);
    }
    return disk_digest_string(key, code->options);
}

static struct digest add_extents(struct digest key, const tsr_coords *extents) {
    return disk_digest_bytes(digest_add(key, (uint64_t)extents->count), extents->at,
                             sizeof extents->at);
}

struct digest code_key(const tsr_variant *variant) {
    struct digest key = DIGEST_EMPTY;
    for (size_t p = 0; p < variant->parameters.count; p++) {
        tsr_parameter parameter;
        list_item(&variant->parameters, p, &parameter, sizeof parameter);
        key = disk_digest_bytes(disk_digest_string(key, parameter.name), parameter.values.items,
                                parameter.values.count * sizeof(int));
    }
    if (!variant->code) return key;
    tsr_code code = code_read(variant->code);
    key =
        digest_add(disk_digest_string(digest_join(key, image_key(&code)), code.entry), code.shared);
    return add_extents(add_extents(add_extents(key, &code.grid), &code.block), &code.cluster);
}

static char *copy_of(const char *text) {
    return text ? memory_string(text) : NULL;
}

void code_keep(struct variant *variant, const tsr_variant *given) {
    variant->code_key = code_key(given);
    variant->combinations = 1;
    variant->parameter_count = (int)given->parameters.count;
    variant->parameters = NEW_ARRAY(tsr_parameter, given->parameters.count);
    for (size_t p = 0; p < given->parameters.count; p++) {
        tsr_parameter *kept = &variant->parameters[p];
        list_item(&given->parameters, p, kept, sizeof *kept);
        kept->name = memory_string(kept->name);
        kept->values.items = memory_clone(kept->values.items, kept->values.count * sizeof(int));
        variant->combinations *= (int)kept->values.count;
    }
    if (!given->code) return;

    tsr_code *code = variant->code = NEW(tsr_code);
    *code = code_read(given->code);
    if (variant->info.processor != TSR_PROCESSOR_CUDA) {
        code->source = variant->info.processor == TSR_PROCESSOR_HIP ? code->hip : code->opencl;
        code->ptx = code->cubin.data = NULL;
    }
    code->hip = code->opencl = NULL;
    variant->image_key = image_key(code);
    tsr_include *includes = NEW_ARRAY(tsr_include, code->includes.count);
    for (size_t i = 0; i < code->includes.count; i++) {
        list_item(&code->includes, i, &includes[i], sizeof *includes);
        includes[i] = (tsr_include){copy_of(includes[i].name), copy_of(includes[i].text)};
    }
    code->includes = TSR_ARRAY(includes, code->includes.count);
    code->source = copy_of(code->source);
    code->ptx = copy_of(code->ptx);
    code->options = copy_of(code->options);
    variant->directory = path_absolute(".");
    code->entry = copy_of(code->entry ? code->entry : variant->task->name);
    if (code->cubin.data) code->cubin.data = memory_clone(code->cubin.data, code->cubin.size);
}

void code_free(struct variant *variant) {
    for (int p = 0; p < variant->parameter_count; p++) {
        free((void *)variant->parameters[p].name);
        free((void *)variant->parameters[p].values.items);
    }
    free(variant->parameters);
    tsr_code *code = variant->code;
    if (!code) return;
    free(variant->directory);
    const tsr_include *includes = code->includes.items;
    for (size_t i = 0; i < code->includes.count; i++) {
        free((void *)includes[i].name);
        free((void *)includes[i].text);
    }
    const void *owned[] = {includes,    code->source,     code->ptx, code->options,
                           code->entry, code->cubin.data, code};
    for (size_t i = 0; i < COUNT_OF(owned); i++)
        free((void *)owned[i]);
}

bool code_is_usable(const tsr_runtime *rt, const struct variant *variant) {
    static atomic_flag reported = ATOMIC_FLAG_INIT;
    const struct backend *backend = rt->gpu->backend;
    struct error why;
    if (backend->kernels && !variant->code->source) return true;
    if (!backend->kernels)
        error_format(&why, TSR_ERROR_GPU, "%s", rt->gpu->why_no_kernels);
    else if (!backend->compiler)
        error_format(&why, TSR_ERROR_GPU, "%s has no compiler", backend->name);
    else if (!backend->compiler->load(rt->gpu->info.driver_version, &why))
        return true;
    if (!atomic_flag_test_and_set(&reported))
        fprintf(stderr, "tessera: rank %d cannot use variant \"%s\" of task \"%s\": %s\n", rt->rank,
                variant->info.name, variant->task->name, why.text);
    return false;
}
