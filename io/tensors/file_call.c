/* The steps that the calls on tensor files share. */
#include "io/tensors/file_call.h"

#include "runtime/context/values.h"

#include <limits.h>
#include <stdio.h>

static void name_file(const struct file_call *request, struct error *error) {
    error_prefix(error, "cannot %s %.1024s: ", request->verb, request->desc.path);
}

tsr_status file_call_refuse(const struct file_call *request, struct error *error) {
    name_file(request, error);
    return refuse_with(request->rt, request->desc.header.site, error);
}

tsr_status file_call_agree(const struct file_call *request, struct error *error,
                           struct digest digest) {
    struct error mismatch;
    error_format(&mismatch, TSR_ERROR_FILE, "the ranks do not all name or see the same file");
    name_file(request, &mismatch);
    if (error->status != TSR_OK) name_file(request, error);
    return client_agree(request->rt, request->desc.header.site, error,
                        digest_string(digest, request->desc.path), mismatch.text);
}

tsr_status file_call_share(const struct file_call *request, struct temp_file_address *address) {
    tsr_runtime *rt = request->rt;
    size_t used = offsetof(struct temp_file_address, path) + strlen(address->path) + 1;
    struct error error;
    struct job_part *parts =
        job_all_gather(client_job(rt), address, tsr_rank(rt) == 0 ? used : 0, &error);
    if (!parts) return file_call_refuse(request, &error);
    memcpy(address, parts[0].data, parts[0].size);
    free(parts);
    return TSR_OK;
}

#define refuse_argument(request, ...)                                                              \
    file_call_refuse(request, argument_error(&(struct error){0}, __VA_ARGS__))

static __attribute__((format(printf, 2, 3))) struct error *argument_error(struct error *error,
                                                                          const char *format, ...) {
    va_list args;
    va_start(args, format);
    error_vformat(error, TSR_ERROR_ARGUMENT, format, args);
    va_end(args);
    return error;
}

/* ---- Keywords ---- */

static tsr_status check_path(const struct file_call *request) {
    const char *path = request->desc.path;
    struct error error;
    if (!path || !*path)
        error_format(&error, TSR_ERROR_ARGUMENT, "cannot %s a file: .path is %s", request->verb,
                     path ? "empty" : "missing");
    else if (strlen(path) >= PATH_MAX)
        error_format(&error, TSR_ERROR_ARGUMENT, "cannot %s %.40s...: a path has at most %d bytes",
                     request->verb, path, PATH_MAX - 1);
    else
        return TSR_OK;
    return refuse_with(request->rt, request->desc.header.site, &error);
}

static tsr_status check_keywords(const struct file_call *request, bool takes_list) {
    const tsr_file_desc *desc = &request->desc;
    tsr_status status = check_path(request);
    if (status != TSR_OK) return status;
    client_note(request->rt, request->verb, desc->path);
    if (desc->tensors.count && !takes_list)
        return refuse_argument(request, ".tensors is for tsr_load_tensors and tsr_save_tensors");
    if (desc->tensor && takes_list)
        return refuse_argument(request, ".tensor is not for this call; name each of .tensors");
    if (desc->metadata.count && strcmp(request->verb, "save") != 0)
        return refuse_argument(request, ".metadata is only for a save; tsr_file_list reads it");
    if ((desc->shape.count || desc->scalar) && takes_list)
        return refuse_argument(
            request, ".shape and .scalar are not for this call; give them in each of .tensors");
    if ((desc->shape.count || desc->scalar) && strcmp(request->verb, "save") != 0)
        return refuse_argument(request, ".shape and .scalar are only for a save");
    if (desc->as_stored && strcmp(request->verb, "read") != 0)
        return refuse_argument(request, ".as_stored is for tsr_file_describe and tsr_file_list");
    bool has_shapes = desc->tensors.item_size != offsetof(tsr_tensor, shape);
    if (list_problem(&desc->tensors, has_shapes ? sizeof(tsr_tensor) : offsetof(tsr_tensor, shape)))
        return refuse_argument(request, ".tensors is not a list of tsr_tensor");
    if (list_problem(&desc->metadata, sizeof(tsr_metadata)))
        return refuse_argument(request, ".metadata is not a list of tsr_metadata");
    return TSR_OK;
}

/* ---- Targets ---- */

static char *tensor_name(const char *given, const char *field, int field_count) {
    if (!given || field_count == 1) return memory_string(given ? given : field);
    size_t length = strlen(given);
    return memory_format("%s%s%s", given, length && given[length - 1] != '.' ? "." : "", field);
}

void file_target_measure(struct file_target *target, const struct target_info *info) {
    target->origin = tsr_region_lo(info->region);
    target->shape = tsr_region_hi(info->region);
    int64_t volume = 1;
    for (int d = 0; d < target->shape.count; d++) {
        target->shape.at[d] -= target->origin.at[d];
        volume *= target->shape.at[d];
    }
    int64_t count = tsr_region_count(info->region);
    target->by_runs = info->sparse && target->target.partition && count == volume;
    target->packed = target->by_runs || count != volume;
    if (count == volume) return;
    target->origin = TSR_POINT(0);
    target->shape = TSR_SHAPE(count);
}

static tsr_status set_saved_shape(const struct file_call *request, struct file_target *target,
                                  const tsr_tensor *item) {
    const tsr_coords *shape = &item->shape;
    bool is_given = shape->count || item->scalar;
    target->saved_shape = is_given ? *shape : target->shape;
    if (!is_given) return TSR_OK;
    if (strcmp(request->verb, "save") != 0)
        return refuse_argument(request, ".shape and .scalar are only for a save");
    if (shape->count && item->scalar)
        return refuse_argument(request, "give .shape or .scalar, not both");
    bool is_valid = shape->count >= 0 && shape->count <= TSR_MAX_AXES;
    for (int d = 0; is_valid && d < shape->count; d++)
        is_valid = shape->at[d] >= 0;
    if (!is_valid || !file_layout_measure(&(struct file_layout){TSR_U8, .shape = *shape}))
        return refuse_argument(request, ".shape must be up to %d sizes that a file could hold",
                               TSR_MAX_AXES);
    if (shape_volume(shape) == shape_volume(&target->shape)) return TSR_OK;
    return refuse_argument(
        request, "region \"%s\" is %s, and the shape %s has another number of elements",
        target->region_name, coords_text(&target->shape).text, coords_text(shape).text);
}

static tsr_status add_target(struct file_call *request, const tsr_tensor *item,
                             const struct target_info *info) {
    tsr_target handle = item->target;
    const char *name = item->name;
    VEC_PUSH(&request->targets, (struct file_target){.target = handle,
                                                     .region_name = info->name,
                                                     .disjoint = info->disjoint,
                                                     .complete = info->complete,
                                                     .named = name != NULL});
    struct file_target *target = &request->targets.at[request->targets.count - 1];
    file_target_measure(target, info);
    if (handle.partition && target->packed && !target->by_runs)
        return refuse_argument(
            request, "region \"%s\" is sparse, so give it, not a partition of it", info->name);

    for (int f = 0; f < info->field_count; f++) {
        const char *field = info->fields[f].name;
        tsr_dtype dtype = info->fields[f].dtype;
        if (!dtype_is_number(dtype))
            return refuse_argument(request,
                                   "field \"%s\" of region \"%s\" is %s, and a tensor holds only "
                                   "numbers; choose fields with tsr_fields",
                                   field, info->name, dtype == TSR_RANGE ? "a range" : "a struct");
        bool anonymous = !name && info->field_count == 1 && info->fields[f].has_default_name;
        VEC_PUSH(&target->tensors,
                 (struct file_tensor){.name = tensor_name(name, field, info->field_count),
                                      .anonymous = anonymous,
                                      .field = field,
                                      .dtype = dtype});
    }
    return set_saved_shape(request, target, item);
}

static tsr_status begin(struct file_call *request, const char *verb, tsr_runtime *rt,
                        const tsr_file_desc *desc, bool takes_list) {
    *request = (struct file_call){.verb = verb, .rt = rt};
    tsr_status status = API_BEGIN(rt, desc, &request->desc);
    return status != TSR_OK ? status : check_keywords(request, takes_list);
}

tsr_status file_call_begin(struct file_call *request, const char *verb, tsr_runtime *rt,
                           const tsr_file_desc *desc) {
    return begin(request, verb, rt, desc, false);
}

static bool writes_regions(const struct file_call *request) {
    return !strcmp(request->verb, "load") || !strcmp(request->verb, "restore");
}

tsr_status file_call_begin_target(struct file_call *request, const char *verb, tsr_target target,
                                  const tsr_file_desc *desc) {
    struct target_info info;
    *request = (struct file_call){.verb = verb};
    tsr_status status = client_begin_target(target, (const tsr_header *)desc, &request->desc,
                                            sizeof request->desc, writes_regions(request), &info);
    if (status != TSR_OK) return status;
    request->rt = info.rt;
    status = check_keywords(request, false);
    tsr_tensor item = {request->desc.tensor, target, request->desc.shape, request->desc.scalar};
    return status != TSR_OK ? status : add_target(request, &item, &info);
}

tsr_status file_call_begin_empty(struct file_call *request, const char *verb, tsr_runtime *rt,
                                 const tsr_file_desc *desc) {
    return begin(request, verb, rt, desc, true);
}

tsr_tensor file_call_item(const struct file_call *request, size_t index) {
    tsr_tensor item;
    list_item(&request->desc.tensors, index, &item, sizeof item);
    return item;
}

tsr_status file_call_describe_item(const struct file_call *request, size_t index,
                                   struct target_info *info) {
    tsr_target target = file_call_item(request, index).target;
    if (!target.region && !target.partition)
        return refuse_argument(request, "item %zu of .tensors has no region or partition", index);
    tsr_header header = {sizeof header, request->desc.header.site};
    tsr_status status = client_begin_target(target, &header, &(tsr_header){0}, sizeof header,
                                            writes_regions(request), info);
    if (status != TSR_OK || info->rt == request->rt) return status;
    return refuse_argument(request, "item %zu of .tensors is of another runtime", index);
}

tsr_status file_call_begin_list(struct file_call *request, const char *verb, tsr_runtime *rt,
                                const tsr_file_desc *desc) {
    tsr_status status = begin(request, verb, rt, desc, true);
    for (size_t i = 0; status == TSR_OK && i < request->desc.tensors.count; i++) {
        tsr_tensor item = file_call_item(request, i);
        struct target_info info = {0};
        status = file_call_describe_item(request, i, &info);
        if (status == TSR_OK) status = add_target(request, &item, &info);
    }
    return status;
}

tsr_status file_call_list_metadata(const struct file_call *request, struct tensor_table *table,
                                   struct error *error) {
    for (size_t i = 0; i < request->desc.metadata.count; i++) {
        tsr_metadata item;
        list_item(&request->desc.metadata, i, &item, sizeof item);
        if (!item.key || !item.value)
            return error_set(error, TSR_ERROR_ARGUMENT, "item %zu of .metadata has no %s", i,
                             item.key ? "value" : "key");
        VEC_PUSH(&table->metadata, item);
    }
    return TSR_OK;
}

void file_call_end(struct file_call *request) {
    VEC_EACH(target, &request->targets) {
        VEC_EACH(tensor, &target->tensors)
            free(tensor->name);
        VEC_FREE(&target->tensors);
    }
    VEC_FREE(&request->targets);
}

/* ---- Launches ---- */

/* Builds the task's arguments, which the caller frees. `first` is the number of the target's first
 * tensor. */
static tsr_value arguments_for(const struct file_target *target, tsr_value file, int first) {
    size_t count = target->tensors.count;
    size_t size = file.size + sizeof(struct piece_args) + count * sizeof(struct field_args);
    if (target->tensors.at->identity) size += count * sizeof(struct file_identity);
    char *bytes = NEW_ARRAY(char, size);
    if (file.size) memcpy(bytes, file.data, file.size);
    struct piece_args *args = (struct piece_args *)(bytes + file.size);
    args->origin = target->origin;
    args->by_runs = target->by_runs;
    struct file_identity *identity = (struct file_identity *)(args->fields + count);
    VEC_EACH(tensor, &target->tensors) {
        if (tensor->identity) *identity++ = *tensor->identity;
        struct field_args *field = &args->fields[args->field_count];
        field->number = first + args->field_count++;
        field->layout = tensor->layout;
        snprintf(field->name, sizeof field->name, "%s", tensor->field);
    }
    /* The padding is left unknown, so TSR_CHECK does not compare these bytes across ranks. */
    return (tsr_value){.data = bytes, .size = size};
}

tsr_status file_call_launch(const struct file_call *request, tsr_task_desc task,
                            tsr_privilege privilege, tsr_value file) {
    tsr_runtime *rt = request->rt;
    tsr_site site = request->desc.header.site;
    task.header = (tsr_header){sizeof task, site};
    VEC_EACH(target, &request->targets)
        if (privilege == TSR_PRIVILEGE_READ && client_await_values(target->target))
            return tsr_error(rt);
    int first = 0;
    VEC_EACH(target, &request->targets) {
        tsr_access access = {
            .target = target->target, .privilege = privilege, .packed = target->packed};
        tsr_launch_desc launch = {.header = {sizeof launch, site},
                                  .task = (tsr_task_create)(rt, &task),
                                  .args = arguments_for(target, file, first),
                                  .access = TSR_ARRAY(&access, 1)};
        tsr_status status =
            access.target.partition ? (tsr_index_launch)(rt, &launch) : (tsr_launch)(rt, &launch);
        free((void *)launch.args.data);
        first += (int)target->tensors.count;
        if (status != TSR_OK) return status;
    }
    return TSR_OK;
}
