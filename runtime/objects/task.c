/* Tasks and their variants. */
#include "runtime/runtime.h"

struct draft {
    const char *name;
    tsr_variant variants[TSR_MAX_VARIANTS];
    int count;
};

static tsr_status read_variants(tsr_runtime *rt, const tsr_task_desc *desc, struct draft *draft) {
    tsr_site site = desc->header.site;
    if (desc->cpu) draft->variants[draft->count++] = (tsr_variant){.cpu = desc->cpu};
    if (desc->cuda) draft->variants[draft->count++] = (tsr_variant){.cuda = desc->cuda};
    tsr_status status = list_check(rt, site, &desc->variants, ".variants", sizeof(tsr_variant),
                                   (size_t)(TSR_MAX_VARIANTS - draft->count));
    if (status) return status;
    for (size_t v = 0; v < desc->variants.count; v++)
        list_item(&desc->variants, v, &draft->variants[draft->count++], sizeof(tsr_variant));
    if (!draft->count)
        return REFUSE(rt, site, "task \"%s\" needs a function: give .cpu, .cuda or .variants",
                      draft->name);

    for (int v = 0; v < draft->count; v++) {
        tsr_variant *variant = &draft->variants[v];
        if (!variant->cpu == !variant->cuda)
            return REFUSE(rt, site, "variant %d of task \"%s\" needs either .cpu or .cuda", v,
                          draft->name);
        if ((status = name_check(rt, site, variant->name, "variant"))) return status;
        if (!variant->name) variant->name = variant->cpu ? "cpu" : "cuda";
    }
    return TSR_OK;
}

/* It has addresses in it, so it differs between ranks. It keys only what is private to one. */
static struct digest task_key(const struct draft *draft, bool effects) {
    struct digest key = digest_add(digest_string(DIGEST_EMPTY, draft->name), effects);
    for (const tsr_variant *variant = draft->variants; variant < draft->variants + draft->count;
         variant++) {
        key = digest_add(digest_string(key, variant->name), (uintptr_t)variant->cpu);
        key = digest_add(digest_add(key, (uintptr_t)variant->cuda), (uintptr_t)variant->available);
        key = digest_add(key, (uint64_t)variant->min_arch * 2 + variant->overwrites);
    }
    return key;
}

static bool runs_on(const tsr_variant *variant, int arch) {
    return variant->cpu || (arch && arch >= variant->min_arch);
}

static void add_variant(tsr_runtime *rt, tsr_task *task, const tsr_variant *given) {
    struct variant *variant = &task->variants[task->variant_count];
    variant->info = (tsr_variant_info){
        .name = memory_string(given->name),
        .processor = given->cpu ? TSR_PROCESSOR_CPU : TSR_PROCESSOR_CUDA,
        .min_arch = given->min_arch,
        .usable = runs_on(given, rt->machine->ranks[rt->rank]->gpu_arch),
    };
    if (variant->info.usable && given->cuda && given->available)
        variant->info.usable = given->available();
    variant->function = given->cpu ? given->cpu : given->cuda;
    variant->overwrites = given->overwrites;
    variant->task = task;
    task->infos[task->variant_count++] = &variant->info;

    task->on_gpu |= given->cuda && runs_on(given, rt->least_arch);
    for (int rank = 0; rank < rt->rank_count && !task->runnable; rank++)
        task->runnable = runs_on(given, rt->machine->ranks[rank]->gpu_arch);
}

tsr_task *(tsr_task_create)(tsr_runtime *rt, const tsr_task_desc *given) {
    tsr_task_desc desc;
    if (CALL_BEGIN(rt, given, &desc) || name_check(rt, desc.header.site, desc.name, "task"))
        return NULL;
    struct draft draft;
    draft.name = desc.name ? desc.name : "unnamed";
    draft.count = 0;
    if (read_variants(rt, &desc, &draft)) return NULL;
    struct digest key = task_key(&draft, desc.effects);
    tsr_task *task = table_find(&rt->objects.tasks_by_key, key);
    if (task) return task;

    task = memory_lines(sizeof *task);
    task->handle.rt = rt;
    task->key = key;
    task->name = memory_string(draft.name);
    task->effects = desc.effects;
    task->variants = memory_lines((size_t)draft.count * sizeof *task->variants);
    task->infos = NEW_ARRAY(const tsr_variant_info *, (size_t)draft.count);
    for (int v = 0; v < draft.count; v++)
        add_variant(rt, task, &draft.variants[v]);
    task->default_variant = default_variant(task->infos, task->variant_count);
    table_insert(&rt->objects.tasks_by_key, key, task);
    VEC_PUSH(&rt->objects.tasks, task);
    return task;
}

void task_drop(void *site, void *object) {
    (void)site;
    tsr_task *task = object;
    for (int v = 0; v < task->variant_count; v++)
        free((void *)task->variants[v].info.name);
    free(task->variants);
    free((void *)task->infos);
    free(task->name);
    free(task);
}
