/* A variant's device code and its parameters: checking them, and keeping copies. */
#include "runtime/runtime.h"

#include "base/files.h"

#include <ctype.h>
#include <elf.h>
#include <stdio.h>

static tsr_code code_read(const tsr_code *given) {
    tsr_code code = {0};
    memcpy(&code, given, given->header.size < sizeof code ? given->header.size : sizeof code);
    return code;
}

bool is_macro_name(const char *name) {
    size_t length = name ? identifier_length(name) : 0;
    return length && length <= TSR_MAX_NAME && !name[length] && !isdigit((unsigned char)*name);
}

static bool lies_within(uint64_t offset, uint64_t length, size_t size) {
    return offset <= size && length <= size - offset;
}

/* The driver is not told an image's size, and would read past the end of one that is cut short. */
static bool is_whole_cubin(const tsr_value *cubin) {
    Elf64_Ehdr file;
    if (cubin->size < sizeof file) return false;
    memcpy(&file, cubin->data, sizeof file);
    return !memcmp(file.e_ident, ELFMAG, SELFMAG) && file.e_machine == EM_CUDA &&
           lies_within(file.e_phoff, file.e_phnum * sizeof(Elf64_Phdr), cubin->size) &&
           lies_within(file.e_shoff, file.e_shnum * sizeof(Elf64_Shdr), cubin->size);
}

static const char *code_problem(const tsr_code *code) {
    if ((code->source != NULL) + (code->ptx != NULL) + (code->cubin.data != NULL) != 1)
        return "needs one of .source, .ptx and .cubin";
    if (!code->source && (code->includes.count || code->options))
        return "has .includes or .options, which are for a .source";
    if (code->cubin.data && !is_whole_cubin(&code->cubin))
        return "has a .cubin that is cut short, or is something else";
    for (size_t i = 0; i < code->includes.count; i++) {
        tsr_include include;
        list_item(&code->includes, i, &include, sizeof include);
        if (!include.name || !*include.name || !include.text)
            return "has an include with no name or no text";
    }
    return NULL;
}

static tsr_status check_parameters(tsr_runtime *rt, tsr_site site, const char *task,
                                   const tsr_variant *variant) {
    struct owner owner = {"task", task};
    tsr_status status = list_check(rt, site, owner, &variant->parameters, ".parameters",
                                   sizeof(tsr_parameter), TSR_MAX_PARAMETERS);
    tsr_parameter read[TSR_MAX_PARAMETERS];
    size_t combinations = 1;
    for (size_t p = 0; !status && p < variant->parameters.count; p++) {
        list_item(&variant->parameters, p, &read[p], sizeof *read);
        const tsr_list *values = &read[p].values;
        status = list_check(rt, site, owner, values, ".values", sizeof(int), TSR_MAX_CANDIDATES);
        if (status) break;
        const char *problem = NULL;
        combinations *= values->count;
        if (!is_macro_name(read[p].name))
            problem = "needs a name that a macro could have";
        else if (!values->count || values->item_size != sizeof(int))
            problem = "needs values, as in TSR_CHOICES(64, 128)";
        else if (combinations > TSR_MAX_CANDIDATES)
            problem = "makes more than 4096 combinations";
        for (size_t earlier = 0; !problem && earlier < p; earlier++)
            if (!strcmp(read[earlier].name, read[p].name)) problem = "has an earlier one's name";
        if (problem)
            return REFUSE(rt, site, "parameter %zu of variant \"%s\" of task \"%s\" %s", p,
                          variant->name, task, problem);
    }
    return status;
}

tsr_status code_check(tsr_runtime *rt, tsr_site site, const char *task,
                      const tsr_variant *variant) {
    tsr_status status = check_parameters(rt, site, task, variant);
    if (status || !variant->code) return status;
    tsr_code code;
    if ((status = CALL_BEGIN(rt, variant->code, &code)) ||
        (status = list_check(rt, site, (struct owner){"task", task}, &code.includes, ".includes",
                             sizeof(tsr_include), INT16_MAX)))
        return status;
    const char *problem = code_problem(&code);
    if (!problem) return TSR_OK;
    return REFUSE(rt, site, "the .code of variant \"%s\" of task \"%s\" %s", variant->name, task,
                  problem);
}

static struct digest image_key(const tsr_code *code) {
    struct digest key =
        disk_digest_string(disk_digest_string(DIGEST_EMPTY, code->source), code->ptx);
    key = disk_digest_bytes(key, code->cubin.data, code->cubin.data ? code->cubin.size : 0);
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
    if (!backend->kernels)
        error_format(&why, TSR_ERROR_GPU, "%s", rt->gpu->why_no_kernels);
    else if (!variant->code->source)
        return true;
    else if (!backend->compiler)
        error_format(&why, TSR_ERROR_GPU, "%s has no compiler", backend->name);
    else if (!backend->compiler->load(rt->gpu->info.driver_version, &why))
        return true;
    if (!atomic_flag_test_and_set(&reported))
        fprintf(stderr, "tessera: rank %d cannot use variant \"%s\" of task \"%s\": %s\n", rt->rank,
                variant->info.name, variant->task->name, why.text);
    return false;
}
