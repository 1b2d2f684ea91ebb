/* Making a tensor, and giving it its first values. */
#include "compiler/tensor/array.h"

struct sharding array_sharding(struct expr_builder *b, const tsr_array_desc *desc) {
    const tsr_coords *shape = &desc->shape;
    if ((unsigned)shape->count > TSR_MAX_AXES)
        EXPR_FAIL(VALUE, "a tensor has 0 to %d dimensions, not %d", TSR_MAX_AXES, shape->count);
    if (desc->order && desc->order != TSR_ROW_MAJOR && desc->order != TSR_COLUMN_MAJOR &&
        desc->order != TSR_BLOCKED)
        EXPR_FAIL(VALUE, "a tensor's order must be row-major, column-major or blocked");
    struct sharding sharding;
    struct error error;
    if (buffer_check(desc->dtype, shape, &(int64_t){0}, &error))
        EXPR_FAIL(VALUE, "cannot make a tensor of shape %s: %s", coords_text(shape).text,
                  error.text);
    if (sharding_parse(&sharding, desc->mesh, desc->spec, shape->count, &error) ||
        form_init(&(tsr_array_form){0}, shape, &sharding, ~0U, &error))
        EXPR_FAIL(VALUE, "cannot lay out a tensor of shape %s as \"%.200s\": %s",
                  coords_text(shape).text, desc->spec ?: "", error.text);
    sharding.order = desc->order;
    return sharding;
}

static tsr_file_desc file_of(const tsr_array_desc *desc) {
    return (tsr_file_desc){HEADER(tsr_file_desc, desc->header.site), .path = desc->path,
                           .tensor = desc->name};
}

/* Sets the shape in `desc`, and the type if it has none, from the values. */
static void describe_values(struct expr_builder *b, tsr_array_desc *desc) {
    tsr_dtype dtype = desc->dtype;
    if (desc->values) {
        if (!strided_is_valid(desc->values) || desc->values->on_gpu)
            EXPR_FAIL(VALUE, ".values must be an array of numbers in host memory");
        dtype = desc->values->dtype;
        desc->shape = desc->values->shape;
        if (dtype_is_number(desc->dtype) && desc->dtype != dtype &&
            !dtype_converts(desc->dtype, dtype))
            EXPR_FAIL(VALUE, "cannot convert %s to %s", dtype_table[dtype].name,
                      dtype_table[desc->dtype].name);
    } else if (desc->source) {
        array_note(b, desc->source);
        dtype = desc->source->info.dtype;
        desc->shape = desc->source->info.shape;
    } else if (desc->path) {
        tsr_file_desc file = file_of(desc);
        file.as_stored = true;
        (tsr_file_describe)(CALL->context->rt, &dtype, &desc->shape, &file);
        array_check_runtime(b);
    }
    if (!desc->dtype) desc->dtype = dtype;
}

static expr small_leaf(struct expr_builder *b, const tsr_array_desc *desc) {
    if (desc->values && desc->values->dtype == desc->dtype)
        return expr_from_host(b, desc->values, 0);
    size_t size = (size_t)shape_elements(&desc->shape) * dtype_table[desc->dtype].size;
    tsr_strided dense = {memset(array_allocate(b, size), 0, size), desc->dtype,
                         .shape = desc->shape};
    if (desc->values) tsr_strided_copy(&dense, desc->values);
    return expr_from_host(b, &dense, 0);
}

/* The shard is made at once, so that a mapper places it, or refuses to, at this line. */
static expr empty_leaf(struct expr_builder *b, const tsr_array_desc *desc,
                       const struct sharding *stated) {
    expr leaf = leaf_create(b, desc->dtype, &desc->shape, stated, desc->name);
    if (stated && stated->layout.axes) buffer_shard(leaf->buffer, stated->mesh, ~0U, b->site);
    array_check_runtime(b);
    return leaf;
}

static expr finished(struct expr_builder *b, expr leaf) {
    if (!tsr_error(CALL->context->rt) && !buffer_arrange(leaf->buffer, b->site))
        buffer_deliver(leaf->buffer, b->site);
    array_check_runtime(b);
    return leaf;
}

/* Values that are known are copied at once, which needs no kernel. */
static expr copy_of_source(struct expr_builder *b, const tsr_array_desc *desc,
                           const struct sharding *stated) {
    CALL->is_local &= !stated && !desc->name;
    array_begin(b);
    expr x = expr_convert(b, array_value(b, desc->source), desc->dtype);
    bool keeps_layout =
        !desc->mesh && desc->order <= TSR_ROW_MAJOR && desc->dtype == desc->source->info.dtype;
    if ((!stated || keeps_layout) && !desc->name) return x;
    if (CALL->trace || is_tracked(x) ||
        (!desc->name && !has_value(x) && !expr_on_host(x, &(tsr_strided){0})))
        return stated ? expr_shard(b, x, stated) : x;
    pending_compute(b, &x, 1);
    expr leaf = empty_leaf(b, desc, stated);
    leaf_write(b, leaf, x);
    return finished(b, leaf);
}

static expr new_values(struct expr_builder *b, const tsr_array_desc *desc,
                       const struct sharding *stated) {
    if (!stated && !desc->name && !desc->path && shape_elements(&desc->shape) <= EXPR_FOLDED_SIZE)
        return small_leaf(b, desc);
    if (CALL->trace && !desc->values && !desc->path) {
        expr zeros = expr_full(b, 0, desc->dtype, desc->shape);
        return stated ? expr_shard(b, zeros, stated) : zeros;
    }
    expr leaf = empty_leaf(b, desc, stated);
    tsr_file_desc file = file_of(desc);
    if (desc->path) (tsr_load)(buffer_distinct(leaf->buffer, b->site), &file);
    if (desc->values) buffer_write(leaf->buffer, desc->values, b->site);
    return finished(b, leaf);
}

struct creation {
    tsr_array_desc desc;
    tsr_array *result;
};

static void create(struct expr_builder *b, void *argument) {
    tsr_array_desc *desc = &((struct creation *)argument)->desc;
    if (!!desc->values + !!desc->source + !!desc->path + !!desc->local > 1)
        EXPR_FAIL(VALUE, "give at most one of .values, .source, .path and .local");
    struct sharding sharding;
    const struct sharding *stated = desc->mesh || desc->order > TSR_ROW_MAJOR ? &sharding : NULL;
    expr x;
    int copied_input = 0;
    if (desc->local) {
        x = finished(b, leaf_of_local_parts(b, desc, &sharding));
    } else {
        describe_values(b, desc);
        sharding = array_sharding(b, desc);
        if (!stated && desc->source && !desc->source->base) {
            const tsr_array *root = array_root(b, desc->source);
            copied_input = CALL->trace ? root->input ?: root->copied_input : 0;
            stated = copied_input ? NULL : root->stated;
        }
        x = desc->source ? copy_of_source(b, desc, stated) : new_values(b, desc, stated);
    }
    tsr_array *array = array_new(b, x);
    array->is_exclusive = x->buffer && !desc->source;
    array->copied_input = copied_input;
    array->stated = stated ? memory_clone(stated, sizeof *stated) : NULL;
    array->destination = &((struct creation *)argument)->result;
}

/* Finds a tensor's values, if they are on the host, and it has no layout to pass on. */
static bool find_on_host(const struct context *context, const tsr_array *array,
                         tsr_strided *values) {
    const tsr_array *root = array->base ?: array;
    return array->context == context && !root->shared && !root->stated &&
           is_plain_data(root->value) && expr_on_host(root->value, values) &&
           view_narrow(array, values);
}

/* Zeros, or a plain copy of a few values on the host, need no call around them. */
static tsr_array *create_at_once(tsr_runtime *rt, const tsr_array_desc *desc) {
    struct context *context = context_for_shortcuts(rt);
    if (!context || desc->name || desc->mesh || desc->spec || desc->order || desc->path ||
        desc->local || (desc->values && desc->source))
        return NULL;
    tsr_strided source;
    const tsr_strided *from = desc->source ? &source : desc->values;
    if (desc->source ? !find_on_host(context, desc->source, &source)
                     : from && (!strided_is_valid(from) || from->on_gpu))
        return NULL;
    tsr_array_info info = {from ? from->dtype : desc->dtype,
                           .shape = from ? from->shape : desc->shape};
    struct error ignored;
    if ((desc->dtype && desc->dtype != info.dtype) || (unsigned)info.shape.count > TSR_MAX_AXES ||
        buffer_check(info.dtype, &info.shape, &info.size, &ignored) || info.size > EXPR_FOLDED_SIZE)
        return NULL;
    tsr_array *array = array_alone(context, &info, 0);
    array->value = expr_allocate(info.dtype, &info.shape, info.size);
    void *data = (void *)array->value->data;
    if (from)
        tsr_strided_copy(&(tsr_strided){data, info.dtype, .shape = info.shape}, from);
    else
        memset(data, 0, (size_t)info.size * dtype_table[info.dtype].size);
    return array;
}

tsr_array *(tsr_array_create)(tsr_runtime *rt, const tsr_array_desc *desc) {
    struct creation creation;
    if (!(desc = array_current_desc(rt, &creation.desc, sizeof *desc, desc))) return NULL;
    if ((creation.result = create_at_once(rt, desc)) || desc->never_blocks) return creation.result;
    memmove(&creation.desc, desc, sizeof *desc);
    return array_run(rt, desc->header.site, create, &creation) ? NULL : creation.result;
}
