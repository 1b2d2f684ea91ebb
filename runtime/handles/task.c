/* Tasks and their variants, and what is known of reduction operators. */
#include "runtime/context/context.h"
#include "runtime/context/values.h"
#include "runtime/handles/handles.h"

/* A rank's statistics must fit in one control message. Later names count only in the sum. */
enum { MOST_TOTALS = 100000 };

enum { MOST_CACHED_NOTED = 64 };

static const char *layout_problem(const tsr_layout *layout) {
    unsigned strided = TSR_ROW_MAJOR | TSR_COLUMN_MAJOR;
    if (layout->access < 0 || layout->access >= TSR_MAX_LAUNCH_FIELDS)
        return "its .access is out of range";
    if (layout->orders >= 2 * TSR_STRIDED) return "its .orders are not orders";
    if (layout->orders & TSR_STRIDED &&
        (layout->interleaved || layout->alignment || layout->padding))
        return "TSR_STRIDED promises no .interleaved, .alignment or .padding";
    if (layout->interleaved && layout->orders & ~strided)
        return "only row-major and column-major orders can be interleaved";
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

struct access_layout access_layout_read(const tsr_list *layouts, size_t i, const char **problem) {
    tsr_layout given;
    list_item(layouts, i, &given, sizeof given);
    *problem = layout_problem(&given);
    struct access_layout read = {
        given.access,
        given.interleaved,
        {.orders = (given.orders & ~(unsigned)TSR_STRIDED) ?: TSR_ROW_MAJOR,
         .any_strides = (given.orders & TSR_STRIDED) != 0,
         .swizzle = given.swizzle,
         .alignment = given.alignment,
         .padding = given.padding}};
    for (int d = 0; !*problem && d < given.tile.count; d++)
        read.layout.tile[d] = (int32_t)given.tile.at[d];
    return read;
}

/* This key includes addresses, so it differs between ranks and is used only for a rank's own
 * tables. */
static struct digest family_key(const struct task_spec *spec, const tsr_task_desc *desc) {
    struct digest key = digest_add(digest_string(DIGEST_EMPTY, spec->name), desc->effects);
    key = digest_add(digest_add(key, !desc->on_destroy * 8U + desc->launches_on_gpu * 4U +
                                         desc->tune * 2U + desc->never_inline),
                     (uintptr_t)desc->tuning_key);
    key = digest_add(key, desc->identity);
    for (const tsr_variant *variant = spec->variants; variant < spec->variants + spec->count;
         variant++) {
        key = digest_add(digest_string(key, variant->name), (uintptr_t)variant->cpu);
        key = digest_add(digest_add(key, (uintptr_t)variant->cuda), (uintptr_t)variant->available);
        key = digest_add(digest_add(key, (uintptr_t)variant->hip), (uintptr_t)variant->opencl);
        key = digest_add(key, (uint64_t)variant->min_arch * 2 + variant->overwrites);
        key = digest_add(key, (uint64_t)variant->max_arch * 2 + variant->never_replay);
        key = digest_add(digest_join(key, code_key(variant)), (uintptr_t)variant->serves);
        for (size_t i = 0; i < variant->layouts.count; i++) {
            const char *none;
            struct access_layout read = access_layout_read(&variant->layouts, i, &none);
            key = digest_add(key, (uint64_t)read.access * 2 + read.interleaved);
            key = digest_bytes(key, &read.layout, sizeof read.layout);
        }
    }
    return key;
}

/* `gpu` may be NULL. */
static bool runs_on(const tsr_variant *variant, const tsr_gpu_info *gpu) {
    if (variant->cpu) return true;
    unsigned processors = variant_processors(variant);
    if (!gpu || !(processors >> gpu->processor & 1)) return false;
    return (int)gpu->processor != __builtin_ctz(processors) ||
           (gpu->arch >= variant->min_arch &&
            (!variant->max_arch || gpu->arch <= variant->max_arch));
}

static tsr_processor processor_on(const tsr_variant *variant, const tsr_gpu_info *gpu) {
    unsigned processors = variant_processors(variant);
    if (gpu && processors >> gpu->processor & 1) return gpu->processor;
    return (tsr_processor)__builtin_ctz(processors);
}

static void add_variant(tsr_runtime *rt, tsr_task *task, const tsr_variant *given) {
    struct variant *variant = &task->variants[task->variant_count];
    const tsr_gpu_info *gpu = rt->machine->ranks[rt->rank]->gpu;
    variant->info = (tsr_variant_info){
        .name = memory_string(given->name),
        .processor = processor_on(given, gpu),
        .min_arch = given->min_arch,
        .usable = runs_on(given, gpu),
    };
    variant->task = task;
    variant->id = rt->objects->tasks_made * TSR_MAX_VARIANTS + (uint64_t)task->variant_count;
    code_keep(variant, given);
    if (variant->info.usable && given->code && !rt->dry)
        variant->info.usable = code_is_usable(rt, variant);
    if (variant->info.usable && !given->cpu && given->available && !rt->dry)
        variant->info.usable = given->available();
    const tsr_task_fn bodies[] = {NULL, given->cpu, given->cuda, given->hip, given->opencl};
    variant->body = bodies[variant->info.processor];
    variant->serves = given->serves;
    variant->user = given->user;
    variant->never_replay = given->never_replay || task->is_checked;
    variant->overwrites = given->overwrites;
    variant->layouts = NEW_ARRAY(struct access_layout, given->layouts.count);
    for (const char *none; (size_t)variant->layout_count < given->layouts.count;
         variant->layout_count++)
        variant->layouts[variant->layout_count] =
            access_layout_read(&given->layouts, (size_t)variant->layout_count, &none);
    task->has_layouts |= variant->layout_count > 0;
    task->infos[task->variant_count++] = &variant->info;

    tsr_gpu_info least = {rt->least_arch, .processor = rt->gpu_processor};
    task->on_gpu |= !given->cpu && runs_on(given, &least);
}

static void find_able_ranks(const tsr_runtime *rt, tsr_task *task, const struct task_spec *spec) {
    for (int v = 0; v < spec->count; v++)
        task->runnable |= spec->variants[v].cpu != NULL;
    for (int rank = 0; rank < rt->rank_count && !task->runnable; rank++) {
        bool able = false;
        for (int v = 0; v < spec->count; v++)
            able |= runs_on(&spec->variants[v], rt->machine->ranks[rank]->gpu);
        if (able) VEC_PUSH(&task->able, rank);
    }
    task->runnable |= task->able.count > 0;
    if (task->able.count == (size_t)rt->rank_count) VEC_FREE(&task->able);
}

static struct task_family *family_for(struct objects *objects, struct digest key) {
    struct task_family *family = table_find(&objects->task_families, key);
    if (family) return family;
    family = NEW(struct task_family);
    *family = (struct task_family){.key = key, .serial = objects->families_made++};
    table_insert(&objects->task_families, key, family);
    return family;
}

void task_family_free(tsr_runtime *rt, struct task_family *family) {
    free(table_remove(&rt->objects->task_families, family->key));
}

static struct task_total *total_for(tsr_runtime *rt, const char *name) {
    struct objects *objects = rt->objects;
    struct digest key = digest_string(DIGEST_EMPTY, name);
    struct task_total *total = table_find(&objects->totals_by_name, key);
    if (total || !(rt->reports || rt->dry) || objects->totals.count == MOST_TOTALS) return total;
    size_t size = strlen(name) + 1;
    total = memory_zeroed(1, sizeof *total + size);
    total->index = objects->totals.count;
    memcpy(total->name, name, size);
    table_insert(&objects->totals_by_name, key, total);
    VEC_PUSH(&objects->totals, total);
    return total;
}

int64_t *task_totals_count(const tsr_runtime *rt) {
    const struct objects *objects = rt->objects;
    int64_t *points = NEW_ARRAY(int64_t, objects->totals.count);
    for (size_t t = 0; t < objects->totals.count; t++)
        points[t] = objects->totals.at[t]->points;
    for (size_t i = 0; i < objects->tasks_by_key.capacity; i++) {
        const tsr_task *task = objects->tasks_by_key.slots[i].value;
        if (task && task->total) points[task->total->index] += task->points + task->child_points;
    }
    return points;
}

tsr_task *task_find_or_create(tsr_runtime *rt, const struct task_spec *spec,
                              const tsr_task_desc *desc, bool *is_new) {
    struct objects *objects = rt->objects;
    struct digest key = family_key(spec, desc);
    struct digest entry = key;
    for (int v = 0; v < spec->count; v++)
        entry = digest_add(entry, (uintptr_t)spec->variants[v].user);
    if (desc->on_destroy) entry = digest_add(entry, objects->tasks_made);
    tsr_task *task = table_find(&objects->tasks_by_key, entry);
    *is_new = !task;
    if (task) {
        task->references++;
        task->family->references++;
        return task;
    }

    task = HANDLE_CREATE(rt, tsr_task, .key = digest_add(entry, ++objects->tasks_made),
                         .name = memory_string(spec->name), .family = family_for(objects, key),
                         .total = total_for(rt, spec->name), .entry = entry,
                         .on_destroy = desc->on_destroy, .user = desc->user, .references = 1);
    task->family->references++;
    task->serial = task->family->serial;
    task->effects = desc->effects;
    task->never_inline = desc->never_inline || desc->effects || desc->launches_on_gpu;
    task->launches_on_gpu = desc->launches_on_gpu;
    task->is_checked = rt->settings.check && strncmp(task->name, "tsr_", strlen("tsr_")) != 0;
    task->variants = memory_lines((size_t)spec->count * sizeof *task->variants);
    task->infos = NEW_ARRAY(const tsr_variant_info *, (size_t)spec->count);
    for (int v = 0; v < spec->count; v++)
        add_variant(rt, task, &spec->variants[v]);
    find_able_ranks(rt, task, spec);
    task->default_variant = default_variant(task->infos, task->variant_count);
    task->label = recorder_label(rt->recorder, task->name);
    table_insert(&objects->tasks_by_key, entry, task);
    return task;
}

void task_note_cached(tsr_task *task, struct cache *cache, struct digest key) {
    if (task->cached.count < MOST_CACHED_NOTED)
        VEC_PUSH(&task->cached, (struct cached_item){cache, key});
}

void task_retire(tsr_task *task, tsr_site site) {
    tsr_runtime *rt = task->handle.rt;
    table_remove(&rt->objects->tasks_by_key, task->entry);
    VEC_EACH(item, &task->cached)
        cache_erase(item->cache, item->key);
    task->handle.destroyed = true;
    task->handle.destroyed_at = site;
    atomic_store(&task->destroyed_from, node_current(rt->graph));
}

const struct access_layout *variant_layout(const struct variant *variant, int access) {
    for (int i = 0; i < variant->layout_count; i++)
        if (variant->layouts[i].access == access) return &variant->layouts[i];
    return NULL;
}

void task_drop(void *site, void *object) {
    tsr_task *task = object;
    if (task->total) task->total->points += task->points + task->child_points;
    for (int v = 0; v < task->variant_count; v++) {
        free((void *)task->variants[v].info.name);
        free(task->variants[v].layouts);
        table_clear(&task->variants[v].sample_counts, table_free_value, NULL);
        code_free(&task->variants[v]);
    }
    VEC_FREE(&task->able);
    VEC_FREE(&task->cached);
    free(task->variants);
    task->variants = NULL;
    free((void *)task->infos);
    free(task->name);
    if (task->on_destroy) task->on_destroy(task->user);
    handle_destroy(&task->handle, *(tsr_site *)site);
}

/* ---- Reduction operators ---- */

const char *operator_name(const tsr_runtime *rt, tsr_op op) {
    if ((unsigned)op > TSR_LAST_OP_) return NULL;
    return rt->data->memory.user_ops[op] ? rt->data->memory.user_ops[op]->name : op_name(op);
}

bool operator_serves(const tsr_runtime *rt, tsr_op op, const struct field_info *info) {
    const struct user_op *own = rt->data->memory.user_ops[op];
    return own ? own->size == info->size : op_fold(op, info->dtype) != NULL;
}
