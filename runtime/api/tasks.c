/* The public calls on tasks and reduction operators, with the checks of their descriptors. */
#include "data/instances/operator.h"
#include "runtime/api/api.h"
#include "runtime/context/values.h"
#include "runtime/tuning/tuning.h"

#include <elf.h>
#include <stdio.h>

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
    int for_cuda = (code->source != NULL) + (code->ptx != NULL) + (code->cubin.data != NULL);
    bool has_others = code->hip || code->opencl;
    if (for_cuda > 1 || !(for_cuda || has_others))
        return "needs one of .source, .ptx and .cubin, or else .hip or .opencl";
    if (!code->source && !has_others && (code->includes.count || code->options))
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

static tsr_status code_check(tsr_runtime *rt, tsr_site site, const char *task,
                             const tsr_variant *variant) {
    tsr_status status = check_parameters(rt, site, task, variant);
    if (status || !variant->code) return status;
    tsr_code code;
    if ((status = descriptor_read(rt, (const tsr_header *)variant->code, &code, sizeof code)) ||
        (status = list_check(rt, site, (struct owner){"task", task}, &code.includes, ".includes",
                             sizeof(tsr_include), INT16_MAX)))
        return status;
    const char *problem = code_problem(&code);
    unsigned functions = function_processors(variant);
    if (!problem && functions && functions != code_processors(variant))
        problem = "is for other back ends than the variant's functions";
    if (!problem) return TSR_OK;
    return REFUSE(rt, site, "the .code of variant \"%s\" of task \"%s\" %s", variant->name, task,
                  problem);
}

static tsr_status check_layouts(tsr_runtime *rt, tsr_site site, const char *task,
                                const tsr_variant *variant) {
    tsr_status status = list_check(rt, site, (struct owner){"task", task}, &variant->layouts,
                                   ".layouts", sizeof(tsr_layout), TSR_MAX_LAUNCH_FIELDS);
    if (status || !variant->layouts.count) return status;
    bool seen[TSR_MAX_LAUNCH_FIELDS] = {false};
    for (size_t i = 0; i < variant->layouts.count; i++) {
        const char *problem;
        int access = access_layout_read(&variant->layouts, i, &problem).access;
        if (!problem && seen[access]) problem = "its access has a layout already";
        if (problem)
            return REFUSE(rt, site, "layout %zu of variant \"%s\" of task \"%s\" is wrong: %s", i,
                          variant->name, task, problem);
        seen[access] = true;
    }
    return status;
}

static const char *default_name(const tsr_variant *variant) {
    unsigned processors = variant_processors(variant);
    return processors == 1U << TSR_PROCESSOR_CPU      ? "cpu"
           : processors == 1U << TSR_PROCESSOR_HIP    ? "hip"
           : processors == 1U << TSR_PROCESSOR_OPENCL ? "opencl"
           : processors & (processors - 1)            ? "gpu"
                                                      : "cuda";
}

static tsr_status read_variants(tsr_runtime *rt, const tsr_task_desc *desc,
                                struct task_spec *spec) {
    tsr_site site = desc->header.site;
    if (desc->cpu) spec->variants[spec->count++] = (tsr_variant){.cpu = desc->cpu};
    if (desc->cuda) spec->variants[spec->count++] = (tsr_variant){.cuda = desc->cuda};
    size_t item_size =
        item_size_within(&desc->variants, offsetof(tsr_variant, user), sizeof(tsr_variant));
    int room = TSR_MAX_VARIANTS - spec->count - (desc->hip != NULL) - (desc->opencl != NULL);
    tsr_status status = list_check(rt, site, (struct owner){"task", spec->name}, &desc->variants,
                                   ".variants", item_size, (size_t)room);
    if (status) return status;
    for (size_t v = 0; v < desc->variants.count; v++)
        list_item(&desc->variants, v, &spec->variants[spec->count++], sizeof(tsr_variant));
    if (desc->hip) spec->variants[spec->count++] = (tsr_variant){.hip = desc->hip};
    if (desc->opencl) spec->variants[spec->count++] = (tsr_variant){.opencl = desc->opencl};
    if (!spec->count)
        return REFUSE(rt, site, "task \"%s\" needs a function: give .cpu, .cuda or .variants",
                      spec->name);

    for (int v = 0; v < spec->count; v++) {
        tsr_variant *variant = &spec->variants[v];
        if (!variant->cpu == !(variant->cuda || variant->hip || variant->opencl || variant->code))
            return REFUSE(rt, site,
                          "variant %d of task \"%s\" needs either .cpu or .cuda or .code, or else "
                          ".hip or .opencl",
                          v, spec->name);
        if ((status = name_check(rt, site, variant->name, "variant"))) return status;
        if (!variant->name) variant->name = default_name(variant);
        if (!variant->user) variant->user = desc->user;
        if ((status = check_layouts(rt, site, spec->name, variant))) return status;
        if ((status = code_check(rt, site, spec->name, variant))) return status;
    }
    return TSR_OK;
}

/* The key that ranks compare. It omits the functions, whose addresses differ between ranks. */
static uint64_t shared_key(const struct task_spec *spec, const tsr_task_desc *desc) {
    struct digest key =
        digest_add(digest_string(DIGEST_EMPTY, spec->name),
                   !desc->on_destroy * 4U + desc->launches_on_gpu * 2U + desc->effects);
    key = digest_add(key, desc->identity);
    for (const tsr_variant *each = spec->variants; each < spec->variants + spec->count; each++)
        key = digest_add(digest_add(key, each->layouts.count << 8 | variant_processors(each)),
                         (uint64_t)each->min_arch << 32 | (unsigned)each->max_arch);
    return key.a;
}

tsr_task *(tsr_task_create)(tsr_runtime *rt, const tsr_task_desc *given) {
    tsr_task_desc desc;
    if (API_BEGIN(rt, given, &desc) || name_check(rt, desc.header.site, desc.name, "task"))
        return NULL;
    struct task_spec spec;
    spec.name = desc.name ? desc.name : "unnamed";
    spec.count = 0;
    if (read_variants(rt, &desc, &spec)) return NULL;
    if (desc.effects && desc.tune) {
        refuse(rt, desc.header.site, TSR_ERROR_ARGUMENT,
               "task \"%s\" cannot be tuned, since it has .effects", spec.name);
        return NULL;
    }
    bool is_new;
    tsr_task *task = task_find_or_create(rt, &spec, &desc, &is_new);
    if (is_new) tuning_prepare_task(task, &desc);
    if (task->family->references == 1) call_log_new_task(rt, task, shared_key(&spec, &desc));
    /* Whether the task is new may differ between ranks, so that cannot decide this. */
    if (task->family->references == 1 || desc.on_destroy) disposal_note_handle(rt, 0);
    return handle_to_program(task);
}

static void task_free(void *object) {
    tsr_task *task = object;
    tuning_drop_task(task);
    task_drop(&task->handle.destroyed_at, task);
}

void task_unreference(tsr_task *task, tsr_site site) {
    if (--task->references) return;
    task_retire(task, site);
    graph_defer(task->handle.rt->graph, task_free, task);
}

void task_family_unreference(tsr_runtime *rt, struct task_family *family) {
    if (--family->references) return;
    call_log_end_family(rt, family);
    task_family_free(rt, family);
}

tsr_status(tsr_task_destroy)(tsr_task *task, tsr_site site) {
    tsr_status status = HANDLE_BEGIN(task, site, "task");
    if (status) return status;
    tsr_runtime *rt = task->handle.rt;
    task_family_unreference(rt, task->family);
    task_unreference(task, site);
    return api_end(rt);
}

/* ---- Compiling ahead ---- */

static tsr_status check_macros(const tsr_task *task, tsr_site site, const tsr_list *list,
                               const char *what) {
    tsr_runtime *rt = task->handle.rt;
    const tsr_define *items = list->items;
    if (list->count &&
        (!items || list->item_size != sizeof *items || list->count > TSR_MAX_DEFINES))
        return REFUSE(rt, site, "to compile task \"%s\", %s needs TSR_DEFINES, with up to %d items",
                      task->name, what, TSR_MAX_DEFINES);
    for (size_t i = 0; i < list->count; i++)
        if (!is_macro_name(items[i].name))
            return REFUSE(rt, site, "to compile task \"%s\", item %zu of %s needs a macro's name",
                          task->name, i, what);
    return TSR_OK;
}

/* Whether the choice has every value that is given. Unless `is_tuned`, its other parameters must
 * have their first values. */
static bool choice_matches(const struct choice *choice, const tsr_list *given, bool is_tuned) {
    const tsr_define *items = given->items;
    size_t matched = 0;
    for (int p = 0; p < choice->variant->parameter_count; p++) {
        const tsr_parameter *parameter = &choice->variant->parameters[p];
        int value = choice_value(choice, p);
        size_t i = 0;
        while (i < given->count && strcmp(items[i].name, parameter->name) != 0)
            i++;
        if (i < given->count)
            matched += items[i].value == value;
        else if (!is_tuned && value != *(const int *)parameter->values.items)
            return false;
    }
    return matched == given->count;
}

tsr_status(tsr_task_compile)(tsr_task *task, const tsr_compile_desc *given) {
    tsr_runtime *rt = runtime_of(task);
    tsr_compile_desc desc;
    tsr_status status = API_BEGIN(rt, given, &desc);
    if (!status) status = HANDLE_ACCEPT(rt, desc.header.site, task, "task");
    if (!status) status = check_macros(task, desc.header.site, &desc.parameters, ".parameters");
    if (!status) status = check_macros(task, desc.header.site, &desc.defines, ".defines");
    if (status) return status;

    bool has_variant = false;
    bool has_choice = false;
    module_list started = {0};
    for (const struct variant *variant = task->variants;
         variant < task->variants + task->variant_count; variant++) {
        if (desc.variant && strcmp(desc.variant, variant->info.name) != 0) continue;
        has_variant = true;
        for (struct choice choice = {variant, 0, NULL}; choice.combination < variant->combinations;
             choice.combination++) {
            if (!choice_matches(&choice, &desc.parameters, task->tuning_cache != NULL)) continue;
            has_choice = true;
            struct module *module =
                module_start(&choice, &(tsr_kernel_desc){.defines = desc.defines});
            if (module && desc.wait) VEC_PUSH(&started, module);
        }
    }
    VEC_EACH(module, &started)
        module_await(rt, *module);
    VEC_FREE(&started);
    if (!has_variant)
        return REFUSE(rt, desc.header.site, "task \"%s\" has no variant \"%.255s\"", task->name,
                      desc.variant);
    if (has_choice) return TSR_OK;
    return REFUSE(
        rt, desc.header.site,
        "no variant of task \"%s\" that is to be compiled has these .parameters and values",
        task->name);
}

/* ---- Reduction operators ---- */

static tsr_status check_operator(tsr_runtime *rt, const tsr_op_desc *desc) {
    tsr_site site = desc->header.site;
    if (!desc->fold) return REFUSE(rt, site, "operator \"%s\" needs a .fold function", desc->name);
    if (desc->identity.data && desc->identity.size && desc->identity.size <= TSR_MAX_ELEMENT)
        return TSR_OK;
    return REFUSE(rt, site, "operator \"%s\" needs an .identity, of 1 to %d bytes", desc->name,
                  TSR_MAX_ELEMENT);
}

static struct user_op *user_op_new(const tsr_op_desc *desc, struct digest key) {
    size_t size = desc->identity.size;
    struct user_op *op = memory_zeroed(1, sizeof *op + size);
    const void *identity = memcpy(op + 1, desc->identity.data, size);
    *op = (struct user_op){key,        memory_string(desc->name),
                           desc->fold, element_from_bytes(identity, size),
                           (int)size,  false};
    return op;
}

/* The source for the back end that all ranks have, or NULL. */
static const char *source_on_gpus(const tsr_runtime *rt, const tsr_op_desc *desc) {
    const char *const sources[] = {NULL, NULL, desc->source, desc->hip, desc->opencl};
    return sources[rt->gpu_processor];
}

/* Transfers take another route if the GPUs can fold, so the ranks must agree on that. */
static bool all_can_load(tsr_runtime *rt, const tsr_op_desc *desc) {
    if (!source_on_gpus(rt, desc)) return false;
    if (rt->dry) return true;
    struct error why;
    bool can = operator_is_loadable(&rt->data->memory, &why);
    if (!can)
        fprintf(stderr, "tessera: rank %d cannot use the source of operator \"%s\": %s\n", rt->rank,
                desc->name, why.text);
    return exchange_all_equal(&rt->data->exchange, can) && can;
}

static tsr_status add_operator(tsr_runtime *rt, const tsr_op_desc *desc, tsr_op op,
                               struct digest key) {
    struct user_op *made = user_op_new(desc, key);
    struct error error;
    made->on_gpu = all_can_load(rt, desc);
    if (!made->on_gpu || rt->dry ||
        !operator_load(&rt->data->memory, op, made, source_on_gpus(rt, desc), &error)) {
        rt->data->memory.user_ops[op] = made;
        return TSR_OK;
    }
    free(made->name);
    free(made);
    error_prefix(&error, "the .source of operator \"%s\" cannot be used: ", desc->name);
    return refuse_with(rt, desc->header.site, &error);
}

/* Operators are told apart by name, function, source and size. An operator has but one identity,
 * and the padding in that may differ from rank to rank. */
tsr_op(tsr_op_create)(tsr_runtime *rt, const tsr_op_desc *given) {
    tsr_op_desc desc;
    if (API_BEGIN(rt, given, &desc) || name_check(rt, desc.header.site, desc.name, "operator"))
        return 0;
    if (!desc.name) desc.name = "unnamed";
    if (check_operator(rt, &desc)) return 0;

    struct digest key = digest_add(digest_string(DIGEST_EMPTY, desc.name), (uintptr_t)desc.fold);
    uint64_t identity = value_hash(&desc.identity) + desc.identity.size;
    identity += digest_string(digest_string(digest_string(DIGEST_EMPTY, desc.source), desc.hip),
                              desc.opencl)
                    .a;
    key = digest_add(key, identity);
    for (int op = FIRST_USER_OP; op <= TSR_LAST_OP_; op++) {
        struct user_op **slot = &rt->data->memory.user_ops[op];
        if (!*slot) {
            call_log_call(rt, "tsr_op_create", desc.name,
                          digest_string(DIGEST_EMPTY, desc.name).a + identity);
            return add_operator(rt, &desc, (tsr_op)op, key) ? 0 : (tsr_op)op;
        }
        if (digest_equal((*slot)->key, key)) return (tsr_op)op;
    }
    refuse(rt, desc.header.site, TSR_ERROR_ARGUMENT, "cannot make operator \"%s\": the limit is %d",
           desc.name, TSR_LAST_OP_ + 1 - (int)FIRST_USER_OP);
    return 0;
}
