/* Shardings, and the dimensions that they let a buffer fold. */
#include "compiler/buffer/buffer.h"

#include <inttypes.h>
#include <stdio.h>

/* ---- Folding ---- */

static bool is_folded(const tsr_array_form *form, int dim) {
    return form->folded >> dim & 1;
}

int64_t form_folded_size(const tsr_array_form *form, int dim) {
    int64_t size = 1;
    for (int d = dim + 1; is_folded(form, d); d++)
        size *= form->shape[d];
    return size;
}

tsr_status form_init(tsr_array_form *form, const tsr_coords *shape, const struct sharding *sharding,
                     unsigned foldable, struct error *error) {
    *form = (tsr_array_form){.dims = shape->count};
    memcpy(form->shape, shape->at, (size_t)shape->count * sizeof *shape->at);
    int excess = form->dims - TSR_MAX_DIMS;
    for (int d = form->dims - 1; d > 0 && excess > 0; d--)
        if ((foldable & ~sharding->layout.dims) >> d & 1) {
            form->folded |= 1U << d;
            excess--;
        }
    if (excess <= 0) return TSR_OK;
    if (sharding->layout.dims)
        return error_set(error, TSR_ERROR_ARGUMENT,
                         "at most three dimensions after the first can be split");
    return error_set(error, TSR_ERROR_ARGUMENT,
                     "its strides cannot be expressed in four dimensions, so make it contiguous");
}

tsr_coords form_shape(const tsr_array_form *form) {
    tsr_coords shape = {form->dims, {0}};
    memcpy(shape.at, form->shape, sizeof shape.at);
    return shape;
}

tsr_coords form_fold(const tsr_array_form *form, const tsr_coords *at) {
    tsr_coords folded = {0};
    for (int d = 0; d < form->dims; d++)
        if (!is_folded(form, d)) folded.at[folded.count++] = at->at[d] * form_folded_size(form, d);
    if (!folded.count) folded.count = 1;
    return folded;
}

tsr_coords form_region_shape(const tsr_array_form *form) {
    tsr_coords shape = form_shape(form);
    return form->dims ? form_fold(form, &shape) : TSR_SHAPE(1);
}

tsr_strided tsr_array_unfold(const tsr_array_form *form, const tsr_view *view, tsr_coords *origin) {
    tsr_strided piece = {view->data, view->dtype, form_shape(form), .strides.count = form->dims};
    tsr_coords first = {form->dims, {0}};
    for (int d = 0, at = -1; d < form->dims; d++) {
        int64_t inner = form_folded_size(form, d);
        at += !is_folded(form, d);
        piece.strides.at[d] = view->stride[at] * inner;
        if (is_folded(form, d) || !inner) continue;
        piece.shape.at[d] = (view->hi[at] - view->lo[at]) / inner;
        first.at[d] = view->lo[at] / inner;
    }
    if (origin) *origin = first;
    return piece;
}

/* ---- Specs ---- */

static const char *skip_spaces(const char *text) {
    return text + strspn(text, " ");
}

int spec_read_axis(const tsr_mesh *mesh, const char **text, struct error *error) {
    const char *name = skip_spaces(*text);
    size_t length = strcspn(name, " ,+:");
    *text = skip_spaces(name + length);
    const char *known;
    for (int a = 0; (known = tsr_mesh_axis(mesh, a).name); a++)
        if (strlen(known) == length && !memcmp(known, name, length)) return a;
    error_format(error, TSR_ERROR_ARGUMENT, "the mesh has no axis \"%.*s\"",
                 (int)min64((int64_t)length, TSR_MAX_NAME), name);
    for (int a = 0; (known = tsr_mesh_axis(mesh, a).name); a++)
        error_append(error, "%s\"%s\"", a ? ", " : "; it has ", known);
    return -1;
}

static tsr_status parse_dimension(struct sharding *sharding, const char **text, int dim,
                                  struct error *error) {
    struct layout *layout = &sharding->layout;
    if (**text == '*') {
        *text = skip_spaces(*text + 1);
        return TSR_OK;
    }
    if (!sharding->mesh) return error_set(error, TSR_ERROR_ARGUMENT, "there is no mesh");
    for (;; ++*text) {
        int axis = spec_read_axis(sharding->mesh, text, error);
        if (axis < 0) return error->status;
        if (layout->axes >> axis & 1)
            return error_set(error, TSR_ERROR_ARGUMENT, "it names axis \"%s\" twice",
                             tsr_mesh_axis(sharding->mesh, axis).name);
        layout->axes |= 1U << axis;
        layout->dims |= 1U << dim;
        layout->cuts[layout->cut_count].dim = dim;
        layout->cuts[layout->cut_count++].axis = axis;
        if (**text != '+') break;
    }
    if (**text != ':') return TSR_OK;
    char *end;
    layout->granules[dim] = strtoll(*text + 1, &end, 10);
    *text = skip_spaces(end);
    if (layout->granules[dim] > 0 && layout->granules[dim] <= INT32_MAX) return TSR_OK;
    return error_set(error, TSR_ERROR_ARGUMENT, "a granule must be from 1 to 2^31 - 1");
}

struct spec_text sharding_region_text(const struct sharding *sharding, const tsr_array_form *form,
                                      unsigned axes) {
    struct spec_text spec;
    const struct layout *layout = &sharding->layout;
    char *end = spec.text;
    *end = '\0';
    for (int d = 0; d < form->dims; d++) {
        if (is_folded(form, d)) continue;
        if (d) end = stpcpy(end, ",");
        const char *start = end;
        for (int c = 0; c < layout->cut_count; c++)
            if (layout->cuts[c].dim == d && axes >> layout->cuts[c].axis & 1)
                end += sprintf(end, "%s%s", end == start ? "" : "+",
                               tsr_mesh_axis(sharding->mesh, layout->cuts[c].axis).name);
        int64_t granule =
            min64(layout->granules[d] ?: 1, form->shape[d]) * form_folded_size(form, d);
        if (end == start)
            end = stpcpy(end, "*");
        else if (granule > 1)
            end += sprintf(end, ":%" PRId64, granule);
    }
    return spec;
}

struct spec_text sharding_text(const struct sharding *sharding, int dims) {
    tsr_array_form form = {.dims = dims};
    for (int d = 0; d < dims; d++)
        form.shape[d] = INT64_MAX;
    return sharding_region_text(sharding, &form, ~0U);
}

tsr_status sharding_parse(struct sharding *sharding, tsr_mesh *mesh, const char *spec, int dims,
                          struct error *error) {
    *sharding = (struct sharding){.mesh = mesh};
    const char *text = skip_spaces(spec ?: "");
    for (int d = 0; *text; d++) {
        if (d == dims)
            return error_set(error, TSR_ERROR_ARGUMENT, "the tensor has only %d dimension%s", d,
                             plural(d));
        if (parse_dimension(sharding, &text, d, error)) return error->status;
        if (*text && *text != ',')
            return error_set(error, TSR_ERROR_ARGUMENT, "expected a comma at \"%.64s\"", text);
        if (*text) text = skip_spaces(text + 1);
    }
    return TSR_OK;
}

struct digest sharding_digest(struct digest digest, const struct sharding *sharding) {
    const struct layout *layout = &sharding->layout;
    digest = digest_add(digest, sharding->mesh ? tsr_mesh_id(sharding->mesh) : 0);
    digest =
        digest_add(digest, (uint64_t)layout->cut_count << 8 | (sharding->order ?: TSR_ROW_MAJOR));
    for (int c = 0; c < layout->cut_count; c++) {
        int dim = layout->cuts[c].dim;
        int64_t cut = (layout->granules[dim] ?: 1) << 8 | dim << 4 | layout->cuts[c].axis;
        digest = digest_add(digest, (uint64_t)cut);
    }
    return digest;
}

bool sharding_equal(const struct sharding *x, const struct sharding *y) {
    return digest_equal(sharding_digest(DIGEST_EMPTY, x), sharding_digest(DIGEST_EMPTY, y));
}

/* ---- Meshes ---- */

/* Finds the factors, none above `most`, whose first is least. */
static bool balance(int64_t points, int axes, int64_t most, int64_t *factors) {
    if (axes == 1) return (*factors = points) <= most;
    for (*factors = 1; *factors <= min64(most, points); ++*factors)
        if (points % *factors == 0 && balance(points / *factors, axes - 1, *factors, factors + 1))
            return true;
    return false;
}

tsr_coords tsr_mesh_balance(int points, int axes) {
    tsr_coords shape = {0};
    if (points > 0 && axes > 0 && axes <= TSR_MAX_AXES && balance(points, axes, points, shape.at))
        shape.count = axes;
    return shape;
}
