/* Keeps the calls of a tsr_step, and moves their handles to the regions of a run. */
#include "runtime/replay/step.h"

#include "runtime/context/context.h"

tsr_step *step_new(tsr_runtime *rt, const char *name, size_t parameter_count, size_t args_size) {
    tsr_step *step =
        HANDLE_CREATE(rt, tsr_step, .name = memory_string(name), .args_size = args_size,
                      .regions = NEW_ARRAY(tsr_region *, parameter_count));
    step->parameters.at = NEW_ARRAY(struct step_parameter, parameter_count);
    step->parameters.capacity = parameter_count;
    return step;
}

/* A region may get another root, but that keeps the serial number. */
static struct digest key_of_region(const tsr_region *region) {
    return digest_add(DIGEST_EMPTY, region->root->serial);
}

bool step_add_parameter(tsr_step *step, const tsr_region *model) {
    if (table_find(&step->parameters_by_region, key_of_region(model))) return false;
    struct step_parameter *parameter = &step->parameters.at[step->parameters.count++];
    parameter->root_key = model->root->key;
    table_insert(&step->parameters_by_region, key_of_region(model), parameter);
    return true;
}

static void call_free(const struct step_call *call, const tsr_launch_desc *desc) {
    const tsr_access *accesses = desc->access.items;
    for (size_t a = 0; a < desc->access.count; a++) {
        if (accesses[a].projection) free((void *)accesses[a].projection->args.data);
        free((void *)accesses[a].projection);
    }
    free((void *)accesses);
    if (call->args_at == CONSTANT_ARGS) free((void *)desc->args.data);
    free((void *)desc->axes);
    free((void *)desc->ranks.items);
    free(call->parameters);
}

void step_drop(void *site, void *object) {
    tsr_step *step = object;
    for (size_t c = 0; c < step->calls.count; c++)
        call_free(&step->calls.at[c], &step->descs.at[c]);
    VEC_EACH(parameter, &step->parameters)
        if (parameter->is_cut) tiling_release(&parameter->cut);
    VEC_FREE(&step->calls);
    VEC_FREE(&step->descs);
    VEC_FREE(&step->parameters);
    VEC_FREE(&step->handles);
    VEC_FREE(&step->accesses);
    table_clear(&step->is_listed, NULL, NULL);
    table_clear(&step->parameters_by_region, NULL, NULL);
    free((void *)step->regions);
    free(step->name);
    handle_destroy(&step->handle, site ? *(tsr_site *)site : (tsr_site){0});
}

/* ---- Recording ---- */

int step_parameter_of(const tsr_step *step, tsr_target target) {
    const struct step_parameter *parameter =
        table_find(&step->parameters_by_region, key_of_region(target_region(target)));
    return parameter ? (int)(parameter - step->parameters.at) : FIXED_HANDLE;
}

static void list_handle(tsr_step *step, struct step_handle handle) {
    struct digest key = digest_add(DIGEST_EMPTY, (uintptr_t)handle.handle);
    if (!handle.handle || table_find(&step->is_listed, key)) return;
    table_insert(&step->is_listed, key, step);
    VEC_PUSH(&step->handles, handle);
}

static void *clone_or_null(const void *data, size_t size) {
    return size ? memory_clone(data, size) : NULL;
}

static int keep_access(tsr_step *step, tsr_access *access) {
    if (access->projection) {
        tsr_projection *projection = memory_clone(access->projection, sizeof *projection);
        projection->args.data = clone_or_null(projection->args.data, projection->args.size);
        access->projection = projection;
    }
    tsr_target target = target_from_program(access->target);
    int p = step_parameter_of(step, target);
    list_handle(step, (struct step_handle){target_handle(access->target),
                                           target.region ? HANDLE_REGION : HANDLE_PARTITION,
                                           p == FIXED_HANDLE});
    if (p != FIXED_HANDLE && !step->parameters.at[p].is_cut && target.partition &&
        !target.partition->sets) {
        step->parameters.at[p].is_cut = true;
        step->parameters.at[p].cut = tiling_retain(&target.partition->tiling);
    }
    return p;
}

void step_append(tsr_step *step, enum step_call_kind kind, const tsr_launch_desc *desc,
                 bool is_recordable) {
    size_t count = desc->access.count;
    struct step_call call = {kind, value_step_offset(&desc->args), is_recordable,
                             NEW_ARRAY(int, count)};
    tsr_access *accesses = NEW_ARRAY(tsr_access, count);
    for (size_t a = 0; a < count; a++) {
        list_item(&desc->access, a, &accesses[a], sizeof *accesses);
        call.parameters[a] = keep_access(step, &accesses[a]);
    }
    list_handle(step, (struct step_handle){desc->task, HANDLE_TASK, false});
    tsr_launch_desc kept = *desc;
    kept.header.size = sizeof kept;
    kept.access = TSR_ARRAY(accesses, count);
    kept.args.data =
        call.args_at == CONSTANT_ARGS ? clone_or_null(desc->args.data, desc->args.size) : NULL;
    kept.axes = desc->axes ? memory_string(desc->axes) : NULL;
    kept.ranks.items = clone_or_null(desc->ranks.items, desc->ranks.count * desc->ranks.item_size);
    step->recordable_count += is_recordable;
    VEC_PUSH(&step->calls, call);
    VEC_PUSH(&step->descs, kept);
}

/* ---- Running ---- */

static const struct field_set *fields_like(struct root *root, const struct root *model_root,
                                           const struct field_set *model) {
    if (model == model_root->all) return root->all;
    char *names = NEW_ARRAY(char, (size_t)model->count *(TSR_MAX_NAME + 1) + 1);
    char *end = names;
    for (int f = 0; f < model->count; f++)
        end = stpcpy(stpcpy(end, f ? "," : ""), model->at[f]->info->name);
    struct error unused; /* the two roots have the same fields */
    const struct field_set *fields = root_choose(root, names, &unused);
    free(names);
    return fields;
}

/* The two regions' keys differ only if plans depend on names. Otherwise a moved handle has its
 * model's key, and so finds the same plans. */
static struct digest moved_key(struct digest key, const tsr_region *whole) {
    return digest_equal(whole->key, whole->root->key) ? key : digest_join(key, whole->key);
}

static tsr_region *region_moved(const tsr_region *model, tsr_region *whole) {
    if (model->kind == REGION_WHOLE) return whole;
    struct digest entry = digest_add(digest_join(digest_add(DIGEST_EMPTY, 2), model->key),
                                     (uint64_t)model->distribution.rank);
    tsr_region *region = table_find(&whole->parts, entry);
    if (region) return region;
    region = region_within(whole, REGION_CHOICE, &model->box, model->distribution.rank);
    region->fields = fields_like(whole->root, model->root, model->fields);
    region->in_piece = model->in_piece;
    region->key = moved_key(model->key, whole);
    region->identity = digest_add(entry, whole->identity).a;
    table_insert(&whole->parts, entry, region);
    return region;
}

static tsr_partition *partition_moved(const tsr_partition *model, tsr_region *whole) {
    tsr_region *region = region_moved(model->region, whole);
    struct digest entry = digest_join(digest_add(DIGEST_EMPTY, 2), model->key);
    tsr_partition *partition = table_find(&region->partitions, entry);
    if (partition) return partition;
    tsr_partition draft = *model;
    draft.entry = entry;
    partition = partition_new(region, &draft);
    partition->fields = fields_like(whole->root, model->region->root, model->fields);
    partition->key = moved_key(model->key, whole);
    return partition;
}

/* A partition's key changes if its pieces get other homes. */
const struct step_handle *step_bind(tsr_step *step) {
    struct digest key = digest_add(step->entry, step->calls.count);
    for (size_t p = 0; p < step->parameters.count; p++)
        if (step->parameters.at[p].is_cut)
            region_expect_cut(step->regions[p], &step->parameters.at[p].cut);
    VEC_EACH(used, &step->handles) {
        const struct handle *handle = handle_from_program(used->handle);
        if (handle->destroyed) return used;
        uint64_t word = used->is_fixed ? step_handle_region(used)->root->recording_key : 0;
        if (used->kind == HANDLE_PARTITION) word += ((const tsr_partition *)handle)->key.a;
        key = digest_add(key, word);
    }
    step->key = key;
    return NULL;
}

void step_set_args(tsr_step *step, const void *args) {
    for (size_t c = 0; step->args_size && c < step->calls.count; c++)
        if (step->calls.at[c].args_at != CONSTANT_ARGS)
            step->descs.at[c].args.data = (const char *)args + step->calls.at[c].args_at;
}

static struct digest add_region_key(struct digest key, const tsr_region *region) {
    return digest_add(key, region->key.a + region->root->recording_key);
}

/* A part of a run has a key that leaves out the regions which only other calls use. */
struct digest step_key(const tsr_step *step, struct step_calls calls) {
    struct digest key = digest_add(step->key, calls.first << 32 | calls.end);
    if (calls.end - calls.first == step->calls.count) {
        for (size_t p = 0; p < step->parameters.count; p++)
            key = add_region_key(key, step->regions[p]);
        return calls.end && step->recordable_count == calls.end ? key : DIGEST_EMPTY;
    }
    for (size_t c = calls.first; c < calls.end; c++)
        for (size_t a = 0; a < step->descs.at[c].access.count; a++) {
            int p = step->calls.at[c].parameters[a];
            if (p != FIXED_HANDLE) key = add_region_key(key, step->regions[p]);
        }
    return key;
}

static bool uses_new_storage(const tsr_step *step, size_t call) {
    for (size_t a = 0; a < step->descs.at[call].access.count; a++) {
        int p = step->calls.at[call].parameters[a];
        if (p != FIXED_HANDLE && step->parameters.at[p].has_new_storage) return true;
    }
    return false;
}

struct step_calls step_calls_from(const tsr_step *step, size_t first) {
    size_t end = first;
    while (end < step->calls.count && step->calls.at[end].is_recordable &&
           !uses_new_storage(step, end))
        end++;
    return (struct step_calls){first, end};
}

const struct root *step_bound_root(const tsr_step *step, size_t call, size_t access) {
    int p = step->calls.at[call].parameters[access];
    const tsr_access *accesses = step->descs.at[call].access.items;
    return p == FIXED_HANDLE ? target_region(target_from_program(accesses[access].target))->root
                             : step->regions[p]->root;
}

tsr_launch_desc step_bound_call(tsr_step *step, size_t index) {
    const struct step_call *call = &step->calls.at[index];
    tsr_launch_desc desc = step->descs.at[index];
    step->accesses.count = 0;
    for (size_t a = 0; a < desc.access.count; a++) {
        tsr_access access = ((const tsr_access *)desc.access.items)[a];
        tsr_target model = target_from_program(access.target);
        tsr_region *whole =
            call->parameters[a] == FIXED_HANDLE ? NULL : step->regions[call->parameters[a]];
        if (whole && whole->root != target_region(model)->root)
            access.target = model.region ? TSR_TARGET(region_moved(model.region, whole))
                                         : TSR_TARGET(partition_moved(model.partition, whole));
        VEC_PUSH(&step->accesses, access);
    }
    desc.access.items = step->accesses.at;
    return desc;
}
