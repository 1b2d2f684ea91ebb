/* Checks a checkpoint's `.tensors`, and finds pieces that hold each element once. */
#include "io/checkpoints/checkpoint_call.h"

#include "io/checkpoints/manifest.h"

#include <stdio.h>

/* A smaller region is not worth a piece on every rank. */
enum { SPLIT_FROM = 16 << 10 /* elements */ };

struct file_layout layout_in_header(const struct file_layout *layout) {
    struct file_layout flat = {.type = layout->type, .shape = layout->shape};
    if (layout->record)
        flat.shape.at[flat.shape.count++] = layout->record / (int64_t)dtype_table[flat.type].size;
    return flat;
}

static struct file_layout layout_of(tsr_dtype dtype, int size, tsr_coords shape) {
    if (dtype == TSR_RANGE) return (struct file_layout){TSR_I64, .record = size, .shape = shape};
    if (dtype == TSR_COMPLEX128)
        return (struct file_layout){TSR_F64, .record = size, .shape = shape};
    if (dtype == TSR_OPAQUE) return (struct file_layout){TSR_U8, .record = size, .shape = shape};
    return (struct file_layout){dtype, .shape = shape};
}

/* The name does not depend on which fields the handle selects, so a restore may select others. */
static char *tensor_name(const char *name, const struct target_info *info, int f) {
    if (!info->has_several_fields) return memory_string(name);
    return memory_format("%s.%s", name, info->fields[f].name);
}

/* Returns the partition's region, restricted to the partition's fields. */
static tsr_region *whole_of(const struct target_info *info, tsr_site site) {
    char names[TSR_MAX_FIELDS * (TSR_MAX_NAME + 1)];
    char *end = names;
    for (int f = 0; f < info->field_count; f++)
        end = stpcpy(stpcpy(end, f ? "," : ""), info->fields[f].name);
    return tsr_region_fields(info->region, names, site);
}

/* Prefers the program's own partition, because the data is probably distributed that way. */
static tsr_target choose_pieces(struct checkpoint_call *checkpoint, tsr_target given,
                                const struct target_info *info, bool packed) {
    if (given.partition && !info->sparse && info->disjoint && info->complete) return given;
    tsr_region *whole =
        given.region ? given.region : whole_of(info, checkpoint->call.desc.header.site);
    if (!whole || packed || tsr_region_count(whole) < SPLIT_FROM) return TSR_TARGET(whole);
    tsr_partition *blocks = client_blocks(whole, given.partition);
    VEC_PUSH(&checkpoint->made, blocks);
    return TSR_TARGET(blocks);
}

static void add_target(struct checkpoint_call *checkpoint, const tsr_tensor *item,
                       const struct target_info *info) {
    struct file_target target = {.region_name = info->name};
    file_target_measure(&target, info);
    target.target = choose_pieces(checkpoint, item->target, info, target.packed);
    for (int f = 0; f < info->field_count; f++)
        VEC_PUSH(
            &target.tensors,
            (struct file_tensor){
                .name = tensor_name(item->name ? item->name : info->name, info, f),
                .field = info->fields[f].name,
                .dtype = info->fields[f].dtype,
                .layout = layout_of(info->fields[f].dtype, info->fields[f].size, target.shape)});
    VEC_PUSH(&checkpoint->call.targets, target);
    checkpoint->tensor_count += target.tensors.count;
}

static tsr_status add_item(struct checkpoint_call *checkpoint, size_t index) {
    struct target_info info;
    struct error error;
    tsr_status status = file_call_describe_item(&checkpoint->call, index, &info);
    if (status != TSR_OK) return status;
    tsr_tensor item = file_call_item(&checkpoint->call, index);
    if (item.shape.count || item.scalar) {
        error_format(&error, TSR_ERROR_ARGUMENT,
                     "a checkpoint keeps the shape of region \"%s\"; to give it another, use "
                     "tsr_save_tensors",
                     info.name);
    } else if (info.periodic) {
        error_format(&error, TSR_ERROR_ARGUMENT,
                     "a periodic piece of region \"%s\" cannot be restored; give the region",
                     info.name);
    } else if (checkpoint->tensor_count + (size_t)info.field_count >= MANIFEST_MAX_TENSORS) {
        error_format(&error, TSR_ERROR_ARGUMENT, "a checkpoint has at most %d fields",
                     MANIFEST_MAX_TENSORS - 1);
    } else {
        add_target(checkpoint, &item, &info);
        return tsr_error(checkpoint->call.rt);
    }
    return file_call_refuse(&checkpoint->call, &error);
}

tsr_status checkpoint_call_begin(struct checkpoint_call *checkpoint, const char *verb,
                                 tsr_runtime *rt, tsr_file_desc desc) {
    *checkpoint = (struct checkpoint_call){0};
    desc.header.size = sizeof desc;
    tsr_status status = file_call_begin_empty(&checkpoint->call, verb, rt, &desc);
    for (size_t i = 0; status == TSR_OK && i < desc.tensors.count; i++)
        status = add_item(checkpoint, i);
    return status;
}

void checkpoint_call_end(struct checkpoint_call *checkpoint) {
    VEC_EACH(blocks, &checkpoint->made)
        client_blocks_discard(*blocks, checkpoint->call.desc.header.site);
    VEC_FREE(&checkpoint->made);
    file_call_end(&checkpoint->call);
}
