/* Views: tensors whose elements are some of another's. */
#include "compiler/tensor/array.h"

/* ---- Views of memory ---- */

/* The address may be NULL, when only the strides matter. */
static void advance(tsr_strided *memory, int64_t elements) {
    if (memory->data)
        memory->data = (char *)memory->data + elements * (int64_t)dtype_table[memory->dtype].size;
}

void strided_index(tsr_strided *memory, const tsr_coords *shape, const struct index_map *map) {
    tsr_coords strides = {shape->count, {0}};
    bool is_empty = !shape_elements(shape);
    for (int d = 0; d < map->count && !is_empty; d++) {
        advance(memory, map->at[d].offset * memory->strides.at[d]);
        if (map->at[d].loop >= 0)
            strides.at[map->at[d].loop] += map->at[d].step * memory->strides.at[d];
    }
    memory->shape = *shape;
    memory->strides = strides;
}

/* Works outwards. `left` elements that are `stride` apart remain of the old dimensions so far. */
static bool strided_reshape(tsr_strided *memory, const tsr_coords *shape) {
    tsr_coords strides = {shape->count, {0}};
    int64_t left = 1, stride = 1;
    for (int d = shape_elements(shape) ? shape->count : 0, old = memory->shape.count; d--;) {
        while (left % shape->at[d]) {
            if (memory->shape.at[--old] == 1) continue;
            if (left == 1) stride = memory->strides.at[old];
            if (memory->strides.at[old] != stride * left) return false;
            left *= memory->shape.at[old];
        }
        strides.at[d] = stride;
        stride *= shape->at[d];
        left /= shape->at[d];
    }
    memory->shape = *shape;
    memory->strides = strides;
    return true;
}

static bool take_steps(const tsr_array *array, tsr_strided *memory) {
    if (array->has_index && memory->data) return false;
    for (const struct view_step *step = array->steps; step < array->steps + array->step_count;
         step++)
        if (!step->is_reshape)
            strided_index(memory, &step->shape, &step->map);
        else if (!strided_reshape(memory, &step->shape))
            return false;
    return true;
}

bool view_narrow(const tsr_array *array, tsr_strided *memory) {
    if (!take_steps(array, memory)) return false;
    memory->read_only |= array->is_read_only;
    if (!array->part) return true;
    memory->dtype = array->info.dtype;
    advance(memory, array->part == PART_IMAGINARY);
    for (int d = 0; d < memory->strides.count; d++)
        memory->strides.at[d] *= 2;
    return true;
}

/* ---- Making views ---- */

/* The strides that NumPy would have, given a base that is row-major unless it is imported. */
static bool find_strides(const tsr_array *array, tsr_strided *memory) {
    const tsr_array *base = array->base ?: array;
    *memory = (tsr_strided){.dtype = base->info.dtype, .shape = base->info.shape};
    *memory = !base->value ? base->shared->memory : strided_with_strides(memory);
    memory->data = NULL;
    return view_narrow(array, memory);
}

static bool can_reshape(const tsr_array *array, const tsr_coords *shape) {
    tsr_strided memory;
    return find_strides(array, &memory) && strided_reshape(&memory, shape);
}

bool view_is_dense(const tsr_array *array) {
    tsr_strided memory;
    return find_strides(array, &memory) && strided_is_dense(&memory);
}

static bool repeats_elements(const struct view_step *step) {
    unsigned used = 0;
    for (int d = 0; d < step->map.count; d++)
        if (step->map.at[d].loop >= 0) used |= 1U << step->map.at[d].loop;
    for (int d = 0; d < step->shape.count; d++)
        if (step->shape.at[d] > 1 && !(used >> d & 1)) return true;
    return false;
}

static void add_step(tsr_array *view, const struct view_step *step) {
    struct view_step *last = view->step_count ? &view->steps[view->step_count - 1] : NULL;
    view->is_read_only |= !step->is_reshape && repeats_elements(step);
    if (!last || last->is_reshape != step->is_reshape || last->index || step->index) {
        view->steps[view->step_count++] = *step;
        return;
    }
    last->shape = step->shape;
    if (!step->is_reshape) last->map = index_map_compose(&last->map, &step->map);
}

tsr_array *view_alone(tsr_array *array, const struct view_step *steps, int count) {
    tsr_array *view = array_alone(array->context, &array->info, array->step_count + count);
    tsr_array_info *info = &view->info;
    if (count) info->shape = steps[count - 1].shape;
    if (count) info->size = shape_elements(&info->shape);
    info->is_view = true;
    info->is_scalar = info->was_assigned = info->is_number = false;
    view->base = tsr_array_retain(array->base ?: array);
    view->part = array->part;
    view->is_read_only = array->base && array->is_read_only;
    for (; view->step_count < array->step_count; view->step_count++)
        view->steps[view->step_count] = array->steps[view->step_count];
    for (int s = 0; s < count; s++)
        add_step(view, &steps[s]);
    for (int s = 0; s < view->step_count; s++)
        if (view->steps[s].index) view->has_index = tsr_array_retain(view->steps[s].index);
    return view;
}

tsr_array *view_create(struct expr_builder *b, tsr_array *array, const struct view_step *step,
                       enum complex_part part) {
    if (step && step->is_reshape && !can_reshape(array, &step->shape))
        return array_new(b, expr_reshape(b, array_value(b, array), step->shape));
    tsr_array *view = array_adopt(b, view_alone(array, step, step != NULL));
    if (part) view->info.dtype = dtype_table[array->info.dtype].part;
    if (part) view->part = part;
    return view;
}

/* Folding copies a part, and a reshape of strided elements. It keeps a repeated scalar a scalar. */
bool view_place(const tsr_array *array, struct place *place) {
    const tsr_array_info *base = &(array->base ?: array)->info;
    if (array->has_index || array->part || (!base->shape.count && array->info.size > 1))
        return false;
    const tsr_coords *shape = &base->shape;
    *place = place_dense(0, 0, shape, base->dtype);
    for (int s = 0; s < array->step_count; shape = &array->steps[s++].shape) {
        const struct view_step *step = &array->steps[s];
        if (step->is_reshape && !place_is_dense(place, shape, base->dtype)) return false;
        *place = step->is_reshape ? place_dense(0, place->offset, &step->shape, base->dtype)
                                  : place_index(place, &step->map);
    }
    return true;
}

bool views_equal(const tsr_array *x, const tsr_array *y) {
    if (!x->base || x->base != y->base || x->part != y->part || x->step_count != y->step_count)
        return false;
    for (int s = 0; s < x->step_count; s++) {
        const struct view_step *one = &x->steps[s], *other = &y->steps[s];
        if (one->is_reshape != other->is_reshape || one->index != other->index ||
            !shape_equal(&one->shape, &other->shape))
            return false;
        for (int d = 0; !one->is_reshape && d < one->map.count; d++) {
            struct index i = one->map.at[d], j = other->map.at[d];
            if (i.loop != j.loop || i.offset != j.offset || i.step != j.step) return false;
        }
    }
    return true;
}

/* The sum of some multiples, each of a stride and from 0 up to a limit. Strides do not increase. */
struct multiples {
    int count;
    struct multiple {
        int64_t stride, most;
    } at[2 * TSR_MAX_AXES];
};

/* Adds a view's dimensions, times `sign`, and returns the least offset of its elements so signed.
 */
static int64_t add_multiples(struct multiples *all, const tsr_strided *view, int sign) {
    int64_t least = 0;
    for (int d = 0; d < view->shape.count; d++) {
        int64_t stride = sign * view->strides.at[d], most = view->shape.at[d] - 1;
        if (!stride || !most) continue;
        if (stride < 0) least += stride * most;
        int place = all->count++;
        for (; place && all->at[place - 1].stride < llabs(stride); place--)
            all->at[place] = all->at[place - 1];
        all->at[place] = (struct multiple){llabs(stride), most};
    }
    return least;
}

static bool can_sum_to(const struct multiples *all, int first, int64_t sum) {
    if (first == all->count) return !sum;
    int64_t stride = all->at[first].stride, most = 0, rest = 0, divisor = stride;
    for (; first < all->count && all->at[first].stride == stride; first++)
        most += all->at[first].most;
    for (int m = first; m < all->count; m++) {
        rest += all->at[m].stride * all->at[m].most;
        for (int64_t other = all->at[m].stride, next; other; divisor = other, other = next)
            next = divisor % other;
    }
    if (sum < 0 || sum % divisor) return false;
    for (int64_t n = min64(sum / stride, most); n >= 0 && sum - n * stride <= rest; n--)
        if (can_sum_to(all, first, sum - n * stride)) return true;
    return false;
}

/* Both views are taken of the same row-major bytes, which are never read. */
bool views_overlap(const tsr_array *x, const tsr_array *y) {
    const tsr_array *base = x->base ?: x;
    if (base != (y->base ?: y) || !shape_elements(&x->info.shape) ||
        !shape_elements(&y->info.shape) || (x->part && y->part && x->part != y->part))
        return false;
    tsr_strided whole = {(void *)base, TSR_U8, .shape = base->info.shape};
    tsr_strided views[2];
    views[0] = views[1] = strided_with_strides(&whole);
    if (!take_steps(x, &views[0]) || !take_steps(y, &views[1])) return true;
    struct multiples all = {0};
    int64_t least = add_multiples(&all, &views[0], 1);
    least += add_multiples(&all, &views[1], -1);
    return can_sum_to(&all, 0, (char *)views[1].data - (char *)views[0].data - least);
}

/* ---- Views of expressions ---- */

/* Reads the step's elements of `base`, or replaces them by x unless that is NULL. */
static expr use_index(struct expr_builder *b, const struct view_step *step, expr base, expr x) {
    expr index = array_value(b, step->index);
    tsr_site site = b->site;
    b->site = step->site;
    x = x ? expr_scatter(b, base, x, &step->map, &index, 1, FN_NONE)
          : expr_gather(b, base, step->shape, &step->map, &index, 1);
    b->site = site;
    return x;
}

static expr take_step(struct expr_builder *b, const struct view_step *step, expr x) {
    if (step->index) return use_index(b, step, x, NULL);
    return step->is_reshape ? expr_reshape(b, x, step->shape)
                            : expr_view(b, x, step->shape, &step->map);
}

expr view_read(struct expr_builder *b, const tsr_array *array, expr base) {
    if (array->part) base = (array->part == PART_REAL ? expr_real_part : expr_imag_part)(b, base);
    for (int s = 0; s < array->step_count; s++)
        base = take_step(b, &array->steps[s], base);
    return base;
}

static expr write_steps(struct expr_builder *b, const struct view_step *steps, int count, expr base,
                        expr x) {
    if (count > 1) x = write_steps(b, steps + 1, count - 1, take_step(b, steps, base), x);
    if (!count) return x;
    if (steps->index) return use_index(b, steps, base, x);
    return steps->is_reshape ? expr_reshape(b, x, base->shape)
                             : expr_update(b, base, x, &steps->map);
}

expr view_write(struct expr_builder *b, const tsr_array *array, expr base, expr x) {
    if (!array->part) return write_steps(b, array->steps, array->step_count, base, x);
    expr parts[] = {expr_real_part(b, base), expr_imag_part(b, base)};
    expr *part = &parts[array->part == PART_IMAGINARY];
    *part = write_steps(b, array->steps, array->step_count, *part, x);
    return expr_complex(b, parts[0], parts[1]);
}
