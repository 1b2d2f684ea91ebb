/* Indexing, by NumPy's rules.
 *
 * All the subscripts together make one index map. With no tensor among them, that is a view's.
 * Otherwise it is a gather's or a scatter's. The tensors, and any integers with them, are
 * *advanced* subscripts, and are broadcast together. Their dimensions take their place in the
 * result if they are adjacent, and come first if they are not. As in NumPy, reading with scalars of
 * integers gives a view, as with numbers. */
#include "compiler/tensor/array.h"

#include "compiler/operations/operations.h"

#include <inttypes.h>
#include <math.h>

enum { MOST_SUBSCRIPTS = 3 * TSR_MAX_AXES };

struct indexing {
    const tsr_array_index_desc *desc;
    tsr_array *array, *result;
    const tsr_subscript *subscripts;
    int count;
    int skipped; /* the dimensions that an ellipsis, or the end, stands for */
    bool has_ellipsis, has_tensor;

    struct view_step step;
    expr indices[2 * TSR_MAX_AXES]; /* those that the map uses come first */
    int index_count;
    int advanced_at; /* where their dimensions go; -1 until there is one */
};

static bool is_mask(const tsr_subscript *subscript) {
    return subscript->kind == TSR_SUBSCRIPT_ARRAY && subscript->array->info.dtype == TSR_BOOL;
}

static void count_subscripts(struct expr_builder *b, struct indexing *all) {
    all->subscripts = ITEMS(tsr_subscript, all->desc->subscripts);
    all->count = (int)all->desc->subscripts.count;
    all->has_ellipsis = all->has_tensor = false;
    if (all->count > MOST_SUBSCRIPTS) EXPR_FAIL(INDEX, "there are too many subscripts");
    int used = 0, dims = all->array->info.shape.count;
    for (const tsr_subscript *each = all->subscripts; each < all->subscripts + all->count; each++) {
        if (each->kind == TSR_SUBSCRIPT_ARRAY) {
            array_note(b, each->array);
            all->has_tensor = true;
            used += is_mask(each) ? each->array->info.shape.count : 1;
        } else if (each->kind == TSR_SUBSCRIPT_ELLIPSIS) {
            if (all->has_ellipsis) EXPR_FAIL(INDEX, "an index can have only one ellipsis");
            all->has_ellipsis = true;
        } else if (each->kind == TSR_SUBSCRIPT_INTEGER || each->kind == TSR_SUBSCRIPT_SLICE) {
            used++;
        } else if (each->kind != TSR_SUBSCRIPT_NEW_AXIS) {
            EXPR_FAIL(INDEX, "a subscript is of no known kind");
        }
    }
    if (used > dims)
        EXPR_FAIL(INDEX, "too many indices: %d for a tensor of shape %s", used,
                  coords_text(&all->array->info.shape).text);
    all->skipped = dims - used;
}

/* ---- The index map ---- */

static int add_dimension(struct expr_builder *b, tsr_coords *shape, int64_t extent) {
    if (shape->count == TSR_MAX_AXES)
        EXPR_FAIL(INDEX, "the result would have more than %d dimensions", TSR_MAX_AXES);
    shape->at[shape->count] = extent;
    return shape->count++;
}

static int64_t checked_index(struct expr_builder *b, int64_t index, int dim, int64_t extent) {
    if (index < -extent || index >= extent)
        EXPR_FAIL(INDEX, "index %" PRId64 " is out of range for axis %d, of length %" PRId64, index,
                  dim, extent);
    return index < 0 ? index + extent : index;
}

static int64_t clipped(int64_t bound, int64_t extent, int64_t step) {
    if (bound < 0) return max64(bound + extent, step < 0 ? -1 : 0);
    return min64(bound, step < 0 ? extent - 1 : extent);
}

static void add_slice(struct expr_builder *b, struct indexing *all, const tsr_subscript *slice) {
    struct index_map *map = &all->step.map;
    int64_t extent = all->array->info.shape.at[map->count], step = max64(slice->step, -INT64_MAX);
    if (!step) EXPR_FAIL(VALUE, "the step of a slice cannot be zero");
    int64_t start = clipped(slice->start, extent, step), stop = clipped(slice->stop, extent, step);
    int64_t span = step < 0 ? start - stop : stop - start;
    int64_t count = span <= 0 ? 0 : step == 1 ? span : (span - 1) / max64(step, -step) + 1;
    int loop = add_dimension(b, &all->step.shape, count);
    map->at[map->count++] = (struct index){loop, count ? start : 0, count > 1 ? step : 1};
}

static void add_whole(struct expr_builder *b, struct indexing *all, int count) {
    for (struct index_map *map = &all->step.map; count--; map->count++) {
        int loop = add_dimension(b, &all->step.shape, all->array->info.shape.at[map->count]);
        map->at[map->count] = (struct index){loop, 0, 1};
    }
}

static void add_indices(struct expr_builder *b, struct indexing *all, expr x) {
    if (!x->size) x = expr_full(b, 0, TSR_I64, x->shape);
    if (!dtype_is_integer(x->dtype))
        EXPR_FAIL(INDEX, "indices must be integers or bools, not %s", dtype_table[x->dtype].name);
    struct index_map *map = &all->step.map;
    map->at[map->count++] = (struct index){LOOP_DATA, all->index_count, 0};
    all->indices[all->index_count++] = x;
}

static void check_mask(struct expr_builder *b, const tsr_coords *mask, const tsr_coords *shape,
                       int first) {
    if (memcmp(mask->at, shape->at + first, (size_t)mask->count * sizeof *mask->at) != 0)
        EXPR_FAIL(INDEX, "a mask of shape %s does not match the shape %s from axis %d",
                  coords_text(mask).text, coords_text(shape).text, first);
}

/* A mask with no dimensions indexes nothing, but has one element or none when it is broadcast. */
static void add_mask(struct expr_builder *b, struct indexing *all, expr mask, int64_t *scalars) {
    if (mask->size) check_mask(b, &mask->shape, &all->array->info.shape, all->step.map.count);
    if (mask->flags & EXPR_IS_TRACED) array_fail_traced(b, "a mask cannot select elements");
    if (!mask->shape.count) {
        *scalars = expr_read_integer(b, mask) && *scalars;
        return;
    }
    expr coordinates[TSR_MAX_AXES];
    expr_nonzero(b, mask, coordinates);
    for (int d = 0; d < mask->shape.count; d++)
        add_indices(b, all, coordinates[d]);
}

/* Inserts the dimensions of the advanced subscripts among the others. */
static void insert_advanced(struct expr_builder *b, struct indexing *all, int64_t scalars) {
    tsr_coords common = scalars < 0 ? (tsr_coords){0} : TSR_SHAPE(scalars), shape = {0};
    for (int i = 0; i < all->index_count; i++)
        if (!shape_join(&common, all->indices[i]->shape))
            EXPR_FAIL(INDEX, "cannot broadcast indices of shapes %s and %s together",
                      coords_text(&common).text, coords_text(&all->indices[i]->shape).text);
    const tsr_coords *basic = &all->step.shape;
    int at = all->advanced_at, after = basic->count - at;
    for (int d = 0; d < basic->count + common.count; d++)
        add_dimension(b, &shape,
                      d < at                  ? basic->at[d]
                      : d < at + common.count ? common.at[d - at]
                                              : basic->at[d - common.count]);
    for (int d = 0; d < all->step.map.count; d++)
        if (all->step.map.at[d].loop >= at) all->step.map.at[d].loop += common.count;
    for (int i = 0; common.count && i < all->index_count; i++) {
        expr x = all->indices[i];
        all->indices[i] = expr_expand(b, x, ((1U << after) - 1) << x->shape.count);
    }
    all->step.shape = shape;
}

static void build_map(struct expr_builder *b, struct indexing *all) {
    struct index_map *map = &all->step.map;
    all->step.is_reshape = false;
    all->step.index = NULL;
    all->step.shape = (tsr_coords){0};
    all->index_count = map->count = 0;
    all->advanced_at = -1;
    int64_t scalars = -1;
    for (int s = 0, last_advanced = -1; s < all->count; s++) {
        const tsr_subscript *each = &all->subscripts[s];
        if (each->kind == TSR_SUBSCRIPT_INTEGER || each->kind == TSR_SUBSCRIPT_ARRAY) {
            if (last_advanced < 0)
                all->advanced_at = all->step.shape.count;
            else if (last_advanced != s - 1)
                all->advanced_at = 0;
            last_advanced = s;
        }
        if (each->kind == TSR_SUBSCRIPT_INTEGER) {
            int64_t at =
                checked_index(b, each->start, map->count, all->array->info.shape.at[map->count]);
            map->at[map->count++] = (struct index){LOOP_NONE, at, 0};
        } else if (each->kind == TSR_SUBSCRIPT_SLICE) {
            add_slice(b, all, each);
        } else if (each->kind == TSR_SUBSCRIPT_NEW_AXIS) {
            add_dimension(b, &all->step.shape, 1);
        } else if (each->kind == TSR_SUBSCRIPT_ELLIPSIS) {
            add_whole(b, all, all->skipped);
        } else if (is_mask(each)) {
            add_mask(b, all, array_value(b, each->array), &scalars);
        } else {
            add_indices(b, all, array_value(b, each->array));
        }
    }
    if (!all->has_ellipsis) add_whole(b, all, all->skipped);
    if (all->has_tensor) insert_advanced(b, all, scalars);
}

/* ---- Reading ---- */

static bool has_only_scalars(const struct indexing *all) {
    for (const tsr_subscript *each = all->subscripts; each < all->subscripts + all->count; each++)
        if (each->kind == TSR_SUBSCRIPT_ARRAY &&
            (!each->array->info.is_scalar || !dtype_is_integer(each->array->info.dtype)))
            return false;
    return true;
}

/* The first step leaves whole the dimensions that the scalars index, and each other step picks
 * from one. A scalar is read if the base is small or shared. Otherwise the view keeps it, so that
 * nothing waits and other values of it compile nothing. */
static tsr_array *view_at_scalars(struct expr_builder *b, const struct indexing *all) {
    struct view_step whole = all->step;
    const tsr_coords *shape = &all->array->info.shape;
    for (int d = 0; d < whole.map.count; d++)
        if (whole.map.at[d].loop == LOOP_DATA)
            whole.map.at[d] = (struct index){add_dimension(b, &whole.shape, shape->at[d]), 0, 1};
    tsr_array *view = view_create(b, all->array, &whole, PART_BOTH), *root = array_root(b, view);
    bool reads = !CALL->trace && (root->info.size <= EXPR_FOLDED_SIZE || array_is_shared(b, root));
    for (int d = whole.map.count; d--;) {
        if (all->step.map.at[d].loop != LOOP_DATA) continue;
        expr index = all->indices[all->step.map.at[d].offset];
        struct view_step pick = {.shape = view->info.shape, .site = b->site};
        pick.map = index_map_identity(pick.shape.count--);
        struct index *last = &pick.map.at[pick.shape.count];
        pick.shape.at[pick.shape.count] = 0;
        *last = (struct index){reads ? LOOP_NONE : LOOP_DATA, 0, 0};
        int64_t known = reads || index->data
                            ? checked_index(b, expr_read_integer(b, index), d, shape->at[d])
                            : 0;
        if (reads)
            last->offset = known;
        else
            pick.index = array_new(b, index);
        view = view_create(b, view, &pick, PART_BOTH);
    }
    return view;
}

static void get(struct expr_builder *b, void *argument) {
    struct indexing *all = argument;
    array_note(b, all->array);
    count_subscripts(b, all);
    if (all->has_tensor) array_begin(b);
    build_map(b, all);
    const struct view_step *step = &all->step;
    bool is_scalar = !step->shape.count && !all->has_ellipsis;
    tsr_array *result;
    if (all->index_count && !is_scalar && has_only_scalars(all)) {
        result = view_at_scalars(b, all);
    } else if (all->index_count) {
        result = array_new(b, expr_gather(b, array_value(b, all->array), step->shape, &step->map,
                                          all->indices, all->index_count));
    } else {
        result = view_create(b, all->array, step, PART_BOTH);
        if (is_scalar || all->has_tensor || all->array->info.is_scalar)
            result = array_new(b, array_copy_of_view(b, result));
    }
    result->info.is_scalar = is_scalar;
    result->destination = &all->result;
}

/* ---- Writing ---- */

/* The value may have more dimensions than its place, if their extents are 1. */
static expr value_for(struct expr_builder *b, const struct indexing *all, const tsr_coords *shape) {
    const tsr_operand *value = &all->desc->value;
    tsr_dtype dtype = all->array->info.dtype;
    expr x = array_operand(b, value);
    if (x->flags & EXPR_IS_WEAK && x->dtype == TSR_F64 && dtype_is_integer(dtype)) {
        expr_would_inspect(b, x);
        if (!value->array && !isfinite(value->real))
            EXPR_FAIL(VALUE, "cannot assign %g to a tensor of integers", value->real);
    }
    x = expr_convert(b, x, dtype);
    int extra = 0;
    while (extra < x->shape.count - shape->count && x->shape.at[extra] == 1)
        extra++;
    return expr_broadcast(b, expr_squeeze(b, x, (1U << extra) - 1), *shape);
}

static bool is_whole(const tsr_subscript *each) {
    return each->kind == TSR_SUBSCRIPT_ELLIPSIS ||
           (each->kind == TSR_SUBSCRIPT_SLICE && !each->start && each->stop == TSR_END &&
            each->step == 1);
}

/* `x[mask] = value` is a `where` if the value does not vary along the mask. No shape then depends
 * on data, so nothing blocks, and a trace can record it. */
static bool set_where(struct expr_builder *b, struct indexing *all) {
    const tsr_subscript *mask = NULL;
    int first = 0;
    for (const tsr_subscript *each = all->subscripts; each < all->subscripts + all->count; each++) {
        if (!is_whole(each) && (mask || !is_mask(each))) return false;
        if (is_mask(each)) mask = each;
        if (!mask) first += each->kind == TSR_SUBSCRIPT_ELLIPSIS ? all->skipped : 1;
    }
    if (!mask || !mask->array->info.size) return false;
    const tsr_coords *shape = &all->array->info.shape, *masked = &mask->array->info.shape;
    const tsr_array *value = all->desc->value.array;
    tsr_coords rest = {shape->count - first - masked->count, {0}};
    if (value && value->info.size != 1 && value->info.shape.count > rest.count) return false;
    check_mask(b, masked, shape, first);
    memcpy(rest.at, shape->at + shape->count - rest.count, (size_t)rest.count * sizeof *rest.at);
    expr condition =
        expr_expand(b, array_value(b, mask->array), ((1U << rest.count) - 1) << masked->count);
    array_assign(b, all->array,
                 EXPR_WHERE(condition, value_for(b, all, &rest), array_value(b, all->array)));
    return true;
}

static void set(struct expr_builder *b, void *argument) {
    struct indexing *all = argument;
    array_note(b, all->array);
    count_subscripts(b, all);
    array_note_operand(b, &all->desc->value);
    array_check_writable(b, all->array);
    array_begin(b);
    if (all->has_tensor && set_where(b, all)) return;
    build_map(b, all);
    const struct view_step *step = &all->step;
    if (all->index_count) {
        expr x = value_for(b, all, &step->shape);
        array_assign(b, all->array,
                     expr_scatter(b, array_value(b, all->array), x, &step->map, all->indices,
                                  all->index_count, FN_NONE));
        return;
    }
    /* Python ends `x[i] += y` by assigning the view, which is already updated, to itself. */
    tsr_array *view = view_create(b, all->array, step, PART_BOTH);
    if (!all->desc->value.array || !views_equal(view, all->desc->value.array))
        array_assign(b, view, value_for(b, all, &step->shape));
}

/* ---- Shortcuts ---- */

static bool has_tensor(const tsr_list *list) {
    const tsr_subscript *subscripts = list->items;
    for (size_t s = 0; s < list->count; s++)
        if (subscripts[s].kind == TSR_SUBSCRIPT_ARRAY) return true;
    return false;
}

static void build_basic_map(struct expr_builder *b, void *argument) {
    count_subscripts(b, argument);
    build_map(b, argument);
}

/* With no tensor among the subscripts, the step needs no call around it. */
static bool find_basic_step(struct indexing *all) {
    struct error ignored;
    struct expr_builder builder;
    builder.error = &ignored;
    return expr_build(&builder, build_basic_map, all);
}

static bool is_on_host(const tsr_array *array) {
    const tsr_array *root = array->base ?: array;
    return !root->shared && is_plain_data(root->value);
}

/* A view, or one element that is on the host; or else NULL. */
static tsr_array *get_basic(struct indexing *all) {
    tsr_array *array = all->array;
    if (array->info.is_scalar || !find_basic_step(all)) return NULL;
    if (all->step.shape.count || all->has_ellipsis) return view_alone(array, &all->step, 1);
    struct place place;
    if (!is_on_host(array) || !view_place(array, &place)) return NULL;
    tsr_array_info info = {array->info.dtype, .size = 1, .is_scalar = true};
    tsr_array *element = array_alone(array->context, &info, 0);
    element->value = expr_allocate(info.dtype, &info.shape, 1);
    const char *data = (array->base ?: array)->value->data;
    memcpy((void *)element->value->data, data + place_index(&place, &all->step.map).offset,
           dtype_table[info.dtype].size);
    return element;
}

/* The operands are the tensor, the value if it is assigned one, and the tensors among subscripts.
 */
struct indexing_call {
    struct shortcut_call call;
    tsr_list subscripts;
    bool assigns;
    tsr_operand operands[2 + MOST_SUBSCRIPTS];
};

static bool repeat(tsr_runtime *rt, const void *given, const tsr_operand *operands,
                   tsr_array **results) {
    const struct indexing_call *call = given;
    const tsr_operand *next = operands + 1 + call->assigns;
    tsr_subscript subscripts[MOST_SUBSCRIPTS];
    for (size_t s = 0; s < call->subscripts.count; s++) {
        subscripts[s] = ((const tsr_subscript *)call->subscripts.items)[s];
        if (subscripts[s].kind == TSR_SUBSCRIPT_ARRAY) subscripts[s].array = (next++)->array;
    }
    tsr_array_index_desc desc = {.subscripts = TSR_ARRAY(subscripts, call->subscripts.count),
                                 .value = operands[call->assigns]};
    struct indexing all = {&desc, .array = operands->array};
    bool is_done = !array_run(rt, desc.header.site, call->assigns ? set : get, &all);
    *results = all.result;
    return is_done;
}

static void describe_call(struct indexing_call *call, struct indexing *all, tsr_array *array,
                          tsr_list subscripts, bool assigns) {
    struct digest key = digest_add(DIGEST_EMPTY, UINT64_MAX - assigns);
    int count = 0;
    call->operands[count++] = TSR_INPUT(array);
    if (assigns) call->operands[count++] = all->desc->value;
    for (size_t s = 0; s < subscripts.count; s++) {
        const tsr_subscript *each = (const tsr_subscript *)subscripts.items + s;
        key = digest_add(digest_add(key, each->kind), (uint64_t)each->start);
        key = digest_add(digest_add(key, (uint64_t)each->stop), (uint64_t)each->step);
        if (each->kind == TSR_SUBSCRIPT_ARRAY) call->operands[count++] = TSR_INPUT(each->array);
    }
    call->call =
        (struct shortcut_call){key, call->operands, count, &all->result, .repeat = repeat, call};
    call->subscripts = subscripts;
    call->assigns = assigns;
}

/* An assignment with basic subscripts has the shortcut of an assignment to all of a view, so one
 * serves every place of that form. */
static tsr_status get_or_set(struct indexing *all, bool assigns) {
    const tsr_array_index_desc *desc = all->desc;
    tsr_array *array = all->array, *view = NULL;
    tsr_runtime *rt = array->context->rt;
    struct context *context = context_for_shortcuts(rt);
    bool is_valid =
        context && list_holds(&desc->subscripts, sizeof(tsr_subscript), MOST_SUBSCRIPTS);
    bool is_basic = is_valid && !has_tensor(&desc->subscripts);
    if (is_basic && !assigns && (all->result = get_basic(all))) return TSR_OK;

    bool may_have_shortcut =
        is_valid && is_on_host(array) && (!is_basic || (assigns && find_basic_step(all)));
    struct indexing_call call;
    if (may_have_shortcut) {
        view = is_basic ? view_alone(array, &all->step, 1) : NULL;
        describe_call(&call, all, view ?: array, view ? (tsr_list){0} : desc->subscripts, assigns);
    }
    tsr_status status = TSR_OK;
    if (!may_have_shortcut || !shortcut_take(context, &call.call)) {
        status = desc->never_blocks ? TSR_ERROR_ARGUMENT
                                    : array_run(rt, desc->header.site, assigns ? set : get, all);
        if (!status && may_have_shortcut) shortcut_note(context, &call.call, !assigns);
    }
    tsr_array_release(view);
    return status;
}

/* ---- The calls ---- */

tsr_array *(tsr_array_get)(tsr_array *array, const tsr_array_index_desc *given) {
    if (!array) return NULL;
    tsr_array_index_desc copy;
    struct indexing all;
    all.array = array;
    all.desc = array_current_desc(array->context->rt, &copy, sizeof copy, given);
    return all.desc && !get_or_set(&all, false) ? all.result : NULL;
}

tsr_status(tsr_array_set)(tsr_array *array, const tsr_array_index_desc *given) {
    if (!array) return TSR_ERROR_ARGUMENT;
    tsr_array_index_desc copy;
    struct indexing all;
    all.array = array;
    all.desc = array_current_desc(array->context->rt, &copy, sizeof copy, given);
    return all.desc ? get_or_set(&all, true) : tsr_error(array->context->rt);
}
