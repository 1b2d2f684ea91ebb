/* Tasks and their variants. */
#include "runtime/tuning/tuning.h"

struct draft {
    const char *name;
    tsr_variant variants[TSR_MAX_VARIANTS];
    int count;
};

static const char *layout_problem(const tsr_layout *layout) {
    unsigned strided = TSR_ROW_MAJOR | TSR_COLUMN_MAJOR;
    if (layout->access < 0 || layout->access >= TSR_MAX_ACCESSES)
        return "its .access is out of range";
    if (layout->orders >= 2 * TSR_SWIZZLED) return "its .orders are not orders";
    if (layout->interleaved && layout->orders & ~strided)
        return "only strided orders can be interleaved";
    if (layout->swizzle && layout->swizzle != 32 && layout->swizzle != 64 && layout->swizzle != 128)
        return "its .swizzle is not 32, 64 or 128";
    if (layout->alignment < 0 || layout->alignment > LAYOUT_MOST_ALIGNMENT ||
        layout->alignment & (layout->alignment - 1))
        return "its .alignment is not a power of two up to 4096";
    if (layout->padding < 0) return "its .padding is negative";
    if (layout->tile.count < 0 || layout->tile.count > TSR_MAX_DIMS)
        return "its .tile has over 4 extents";
    for (int d = 0; d < layout->tile.count; d++)
        if (layout->tile.at[d] < 1 || layout->tile.at[d] > 1 << 15)
            return "a tile's extents are 1 to 32768";
    return NULL;
}

static struct access_layout read_layout(const tsr_list *layouts, size_t i, const char **problem) {
    tsr_layout given;
    list_item(layouts, i, &given, sizeof given);
    *problem = layout_problem(&given);
    struct access_layout read = {given.access,
                                 given.interleaved,
                                 {.orders = given.orders ? given.orders : TSR_ROW_MAJOR,
                                  .swizzle = given.swizzle,
                                  .alignment = given.alignment,
                                  .padding = given.padding}};
    for (int d = 0; !*problem && d < given.tile.count; d++)
        read.layout.tile[d] = (int32_t)given.tile.at[d];
    return read;
}

static tsr_status check_layouts(tsr_runtime *rt, tsr_site site, const char *task,
                                const tsr_variant *variant) {
    tsr_status status = list_check(rt, site, (struct owner){"task", task}, &variant->layouts,
                                   ".layouts", sizeof(tsr_layout), TSR_MAX_ACCESSES);
    uint64_t seen = 0;
    for (size_t i = 0; !status && i < variant->layouts.count; i++) {
        const char *problem;
        int access = read_layout(&variant->layouts, i, &problem).access;
        if (!problem && seen >> access & 1) problem = "its access has a layout already";
        if (problem)
            return REFUSE(rt, site, "layout %zu of variant \"%s\" of task \"%s\" is wrong: %s", i,
                          variant->name, task, problem);
        seen |= UINT64_C(1) << access;
    }
    return status;
}

static tsr_status read_variants(tsr_runtime *rt, const tsr_task_desc *desc, struct draft *draft) {
    tsr_site site = desc->header.site;
    if (desc->cpu) draft->variants[draft->count++] = (tsr_variant){.cpu = desc->cpu};
    if (desc->cuda) draft->variants[draft->count++] = (tsr_variant){.cuda = desc->cuda};
    size_t item_size =
        item_size_within(&desc->variants, offsetof(tsr_variant, user), sizeof(tsr_variant));
    tsr_status status =
        list_check(rt, site, (struct owner){"task", draft->name}, &desc->variants, ".variants",
                   item_size, (size_t)(TSR_MAX_VARIANTS - draft->count));
    if (status) return status;
    for (size_t v = 0; v < desc->variants.count; v++)
        list_item(&desc->variants, v, &draft->variants[draft->count++], sizeof(tsr_variant));
    if (!draft->count)
        return REFUSE(rt, site, "task \"%s\" needs a function: give .cpu, .cuda or .variants",
                      draft->name);

    for (int v = 0; v < draft->count; v++) {
        tsr_variant *variant = &draft->variants[v];
        if (!variant->cpu == !(variant->cuda || variant->code))
            return REFUSE(rt, site, "variant %d of task \"%s\" needs either .cpu or .cuda or .code",
                          v, draft->name);
        if ((status = name_check(rt, site, variant->name, "variant"))) return status;
        if (!variant->name) variant->name = variant->cpu ? "cpu" : "cuda";
        if (!variant->user) variant->user = desc->user;
        if ((status = check_layouts(rt, site, draft->name, variant))) return status;
        if ((status = code_check(rt, site, draft->name, variant))) return status;
    }
    return TSR_OK;
}

/* It has addresses in it, so it differs between ranks. It keys only what is private to one. */
static struct digest family_key(const struct draft *draft, const tsr_task_desc *desc) {
    struct digest key = digest_add(digest_string(DIGEST_EMPTY, draft->name), desc->effects);
    key = digest_add(digest_add(key, desc->tune), (uintptr_t)desc->tuning_key);
    for (const tsr_variant *variant = draft->variants; variant < draft->variants + draft->count;
         variant++) {
        key = digest_add(digest_string(key, variant->name), (uintptr_t)variant->cpu);
        key = digest_add(digest_add(key, (uintptr_t)variant->cuda), (uintptr_t)variant->available);
        key = digest_add(key, (uint64_t)variant->min_arch * 2 + variant->overwrites);
        key = digest_add(key, (uint64_t)variant->max_arch * 2 + variant->never_replay);
        key = digest_add(digest_join(key, code_key(variant)), (uintptr_t)variant->serves);
        for (size_t i = 0; i < variant->layouts.count; i++) {
            const char *none;
            struct access_layout read = read_layout(&variant->layouts, i, &none);
            key = digest_add(key, (uint64_t)read.access * 2 + read.interleaved);
            key = digest_bytes(key, &read.layout, sizeof read.layout);
        }
    }
    return key;
}

static bool runs_on(const tsr_variant *variant, int arch) {
    return variant->cpu ||
           (arch && arch >= variant->min_arch && (!variant->max_arch || arch <= variant->max_arch));
}

static void add_variant(tsr_runtime *rt, tsr_task *task, const tsr_variant *given) {
    struct variant *variant = &task->variants[task->variant_count];
    variant->info = (tsr_variant_info){
        .name = memory_string(given->name),
        .processor = given->cpu ? TSR_PROCESSOR_CPU : TSR_PROCESSOR_CUDA,
        .min_arch = given->min_arch,
        .usable = runs_on(given, rt->machine->ranks[rt->rank]->gpu_arch),
    };
    variant->task = task;
    code_keep(variant, given);
    if (!given->cpu && rt->gpu && rt->gpu->backend->processor != variant->info.processor)
        variant->info.usable = false;
    if (variant->info.usable && given->code && !rt->dry)
        variant->info.usable = code_is_usable(rt, variant);
    if (variant->info.usable && !given->cpu && given->available && !rt->dry)
        variant->info.usable = given->available();
    variant->body = given->cpu ? given->cpu : given->cuda ? given->cuda : kernel_run_as_declared;
    variant->serves = given->serves;
    variant->user = given->user;
    variant->never_replay = given->never_replay || task->is_checked;
    variant->overwrites = given->overwrites;
    variant->layouts = NEW_ARRAY(struct access_layout, given->layouts.count);
    for (const char *none; (size_t)variant->layout_count < given->layouts.count;
         variant->layout_count++)
        variant->layouts[variant->layout_count] =
            read_layout(&given->layouts, (size_t)variant->layout_count, &none);
    task->has_layouts |= variant->layout_count > 0;
    task->infos[task->variant_count++] = &variant->info;

    task->on_gpu |= !given->cpu && runs_on(given, rt->least_arch);
}

static void find_able_ranks(const tsr_runtime *rt, tsr_task *task, const struct draft *draft) {
    for (int v = 0; v < draft->count; v++)
        task->runnable |= draft->variants[v].cpu != NULL;
    for (int rank = 0; rank < rt->rank_count && !task->runnable; rank++) {
        bool able = false;
        for (int v = 0; v < draft->count; v++)
            able |= runs_on(&draft->variants[v], rt->machine->ranks[rank]->gpu_arch);
        if (able) VEC_PUSH(&task->able, rank);
    }
    task->runnable |= task->able.count > 0;
    if (task->able.count == (size_t)rt->rank_count) VEC_FREE(&task->able);
}

/* A variant with nothing to settle is called directly. */
static void plan_choices(tsr_task *task, const tsr_task_desc *desc) {
    const struct settings *settings = &task->handle.rt->settings;
    bool may_tune = !task->effects && !settings->reproducible && settings->tune != TUNE_OFF;
    task->tunes_variants = may_tune && (desc->tune || settings->tune == TUNE_ON);
    task->tuning_key = desc->tuning_key;
    struct variant *end = task->variants + task->variant_count;
    for (struct variant *variant = task->variants; variant < end; variant++) {
        bool is_tuned = may_tune && variant->combinations > 1;
        for (const struct variant *other = task->variants; other < end; other++)
            is_tuned |= task->tunes_variants && other != variant && other->info.usable &&
                        other->info.processor == variant->info.processor;
        if (is_tuned && !task->tuning_cache) task->tuning_cache = tuning_cache_create();
        variant->has_rivals = is_tuned || variant->serves;
        bool is_plain = !variant->has_rivals && !variant->code && !variant->parameter_count;
        variant->function = is_plain && !task->is_checked ? variant->body : choice_run;
    }
}

/* What ranks must agree on. Their functions lie at different addresses. */
static uint64_t shared_key(const struct draft *draft, const tsr_task_desc *desc) {
    struct digest key = digest_add(digest_string(DIGEST_EMPTY, draft->name), desc->effects);
    for (const tsr_variant *each = draft->variants; each < draft->variants + draft->count; each++)
        key = digest_add(digest_add(key, each->layouts.count << 1 | !each->cpu),
                         (uint64_t)each->min_arch << 32 | (unsigned)each->max_arch);
    return key.a;
}

static void join_family(tsr_runtime *rt, tsr_task *task, struct digest family, uint64_t shared) {
    tsr_task *first = table_find(&rt->objects.task_families, family);
    if (first) {
        task->serial = first->serial;
        task->next_in_family = first->next_in_family;
        first->next_in_family = task;
        return;
    }
    task->serial = rt->objects.tasks.count;
    call_log_new_task(rt, task, shared);
    table_insert(&rt->objects.task_families, family, task);
    VEC_PUSH(&rt->objects.tasks, task);
}

tsr_task *(tsr_task_create)(tsr_runtime *rt, const tsr_task_desc *given) {
    tsr_task_desc desc;
    if (CALL_BEGIN(rt, given, &desc) || name_check(rt, desc.header.site, desc.name, "task"))
        return NULL;
    struct draft draft;
    draft.name = desc.name ? desc.name : "unnamed";
    draft.count = 0;
    if (read_variants(rt, &desc, &draft)) return NULL;
    if (desc.effects && desc.tune) {
        refuse(rt, desc.header.site, TSR_ERROR_ARGUMENT,
               "task \"%s\" cannot be tuned, since it has .effects", draft.name);
        return NULL;
    }
    struct digest family = family_key(&draft, &desc);
    struct digest key = family;
    for (int v = 0; v < draft.count; v++)
        key = digest_add(key, (uintptr_t)draft.variants[v].user);
    tsr_task *task = table_find(&rt->objects.tasks_by_key, key);
    if (task) return task;

    task = memory_lines(sizeof *task);
    task->handle.rt = rt;
    task->key = key;
    task->name = memory_string(draft.name);
    join_family(rt, task, family, shared_key(&draft, &desc));
    task->effects = desc.effects;
    task->is_checked = rt->settings.check && strncmp(task->name, "tsr_", strlen("tsr_")) != 0;
    task->variants = memory_lines((size_t)draft.count * sizeof *task->variants);
    task->infos = NEW_ARRAY(const tsr_variant_info *, (size_t)draft.count);
    for (int v = 0; v < draft.count; v++)
        add_variant(rt, task, &draft.variants[v]);
    find_able_ranks(rt, task, &draft);
    task->default_variant = default_variant(task->infos, task->variant_count);
    plan_choices(task, &desc);
    task->label = recorder_label(rt->recorder, task->name);
    table_insert(&rt->objects.tasks_by_key, key, task);
    return task;
}

void task_drop(void *site, void *object) {
    (void)site;
    tsr_task *task = object;
    for (int v = 0; v < task->variant_count; v++) {
        free((void *)task->variants[v].info.name);
        free(task->variants[v].layouts);
        code_free(&task->variants[v]);
    }
    tuning_cache_free(task->tuning_cache);
    VEC_FREE(&task->able);
    free(task->variants);
    free((void *)task->infos);
    free(task->name);
    free(task);
}
