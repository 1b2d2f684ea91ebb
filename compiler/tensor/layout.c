/* Folded dimensions, and the partitions that a tensor's layout gives. */
#include "compiler/tensor/array.h"

#include <inttypes.h>
#include <stdio.h>

/* Room for every axis's name, and for each dimension's granule. */
enum { SPEC_SIZE = TSR_MAX_AXES * (TSR_MAX_NAME + 32) };

/* ---- Folding ---- */

static bool is_folded(const tsr_array_form *form, int dim) {
    return form->folded >> dim & 1;
}

/* The product of the extents that are folded into a dimension. */
static int64_t folded_size(const tsr_array_form *form, int dim) {
    int64_t size = 1;
    for (int d = dim + 1; is_folded(form, d); d++)
        size *= form->shape[d];
    return size;
}

tsr_coords form_shape(const tsr_array_form *form) {
    tsr_coords shape = {form->dims, {0}};
    memcpy(shape.at, form->shape, sizeof shape.at);
    return shape;
}

tsr_coords form_fold(const tsr_array_form *form, const tsr_coords *at) {
    tsr_coords folded = {0};
    for (int d = 0; d < form->dims; d++)
        if (!is_folded(form, d)) folded.at[folded.count++] = at->at[d] * folded_size(form, d);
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
        int64_t inner = folded_size(form, d);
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

static int read_axis(const tsr_mesh *mesh, const char **text, struct error *error) {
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

static tsr_status parse_dimension(tsr_array *array, const char **text, int dim,
                                  struct error *error) {
    struct layout *layout = &array->layout;
    if (**text == '*') {
        *text = skip_spaces(*text + 1);
        return TSR_OK;
    }
    if (!array->info.mesh) return error_set(error, TSR_ERROR_ARGUMENT, "there is no mesh");
    for (;; ++*text) {
        int axis = read_axis(array->info.mesh, text, error);
        if (axis < 0) return error->status;
        if (layout->axes >> axis & 1)
            return error_set(error, TSR_ERROR_ARGUMENT, "it names axis \"%s\" twice",
                             tsr_mesh_axis(array->info.mesh, axis).name);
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

/* Prints the cuts along some axes, for a region of the given form. */
static void print_spec(const tsr_array *array, const tsr_array_form *form, unsigned axes,
                       char *text) {
    const struct layout *layout = &array->layout;
    char *end = text;
    *end = '\0';
    for (int d = 0; d < form->dims; d++) {
        if (is_folded(form, d)) continue;
        if (d) end = stpcpy(end, ",");
        const char *start = end;
        for (int c = 0; c < layout->cut_count; c++)
            if (layout->cuts[c].dim == d && axes >> layout->cuts[c].axis & 1)
                end += sprintf(end, "%s%s", end == start ? "" : "+",
                               tsr_mesh_axis(array->info.mesh, layout->cuts[c].axis).name);
        int64_t granule = min64(layout->granules[d] ?: 1, form->shape[d]) * folded_size(form, d);
        if (end == start)
            end = stpcpy(end, "*");
        else if (granule > 1)
            end += sprintf(end, ":%" PRId64, granule);
    }
}

tsr_status layout_parse(tsr_array *array, const char *spec, unsigned foldable,
                        struct error *error) {
    tsr_array_form *form = &array->info.form;
    const char *text = skip_spaces(spec ?: "");
    for (int d = 0; *text; d++) {
        if (d == form->dims)
            return error_set(error, TSR_ERROR_ARGUMENT, "the tensor has only %d dimension%s", d,
                             plural(d));
        if (parse_dimension(array, &text, d, error)) return error->status;
        if (*text && *text != ',')
            return error_set(error, TSR_ERROR_ARGUMENT, "expected a comma at \"%.64s\"", text);
        if (*text) text = skip_spaces(text + 1);
    }
    char printed[SPEC_SIZE];
    print_spec(array, form, ~0U, printed);
    array->info.spec = memory_string(printed);

    int excess = form->dims - TSR_MAX_DIMS;
    for (int d = form->dims - 1; d > 0 && excess > 0; d--)
        if ((foldable & ~array->layout.dims) >> d & 1) {
            form->folded |= 1U << d;
            excess--;
        }
    if (excess <= 0) return TSR_OK;
    if (array->layout.dims)
        return error_set(error, TSR_ERROR_ARGUMENT,
                         "at most three dimensions after the first can be split");
    return error_set(error, TSR_ERROR_ARGUMENT,
                     "its strides cannot be expressed in four dimensions, so make it contiguous");
}

/* ---- Partitions ---- */

tsr_partition *layout_shard(const tsr_array *array, tsr_region *region, tsr_mesh *mesh,
                            unsigned axes, tsr_site site) {
    char spec[SPEC_SIZE];
    print_spec(array, &array->info.form, axes, spec);
    return (tsr_shard)(region, mesh, *spec ? spec : "*", site);
}

tsr_partition *layout_distinct(const tsr_array *array, tsr_region *region, tsr_site site) {
    tsr_mesh *mesh = array->info.mesh;
    const char *name;
    for (int a = 0; (name = tsr_mesh_axis(array->info.mesh, a).name); a++)
        if (!(array->layout.axes >> a & 1)) mesh = (tsr_mesh_slice)(mesh, name, 0, site);
    return layout_shard(array, region, mesh, ~0U, site);
}

static tsr_status check_halo(const tsr_array_access *access, struct error *error) {
    const tsr_array_form *form = &access->array->info.form;
    const tsr_coords *halo = &access->halo;
    if (halo->count && halo->count != form->dims)
        return error_set(error, TSR_ERROR_ARGUMENT, "the halo has %d width%s for %d dimension%s",
                         halo->count, plural(halo->count), form->dims, plural(form->dims));
    for (int d = 0; d < halo->count; d++) {
        int64_t width;
        if (halo->at[d] < 0 || __builtin_mul_overflow(halo->at[d], folded_size(form, d), &width))
            return error_set(error, TSR_ERROR_ARGUMENT, "the halo %s is out of range",
                             coords_text(halo).text);
        if (halo->at[d] && access->periodic && is_folded(form, d))
            return error_set(error, TSR_ERROR_ARGUMENT,
                             "of more than four dimensions, dimension %d can have a periodic halo "
                             "only if it is split",
                             d);
    }
    return TSR_OK;
}

static tsr_status read_parts(const tsr_array_access *access, unsigned *axes, struct error *error) {
    const tsr_array *array = access->array;
    if (!array->info.mesh)
        return error_set(error, TSR_ERROR_ARGUMENT, "it has no mesh, so shard it first");
    *axes = *access->parts ? 0 : ~0U;
    for (const char *text = access->parts; *text; text += *text == ',') {
        int axis = read_axis(array->info.mesh, &text, error);
        if (axis < 0) return error->status;
        *axes |= 1U << axis;
    }
    const struct layout *layout = &array->layout;
    for (int c = 1; c < layout->cut_count; c++) {
        int outer = layout->cuts[c - 1].axis, inner = layout->cuts[c].axis;
        if (layout->cuts[c].dim == layout->cuts[c - 1].dim && *axes >> inner & ~*axes >> outer & 1)
            return error_set(error, TSR_ERROR_ARGUMENT,
                             "\"%s\" splits the blocks of \"%s\", so name both",
                             tsr_mesh_axis(array->info.mesh, inner).name,
                             tsr_mesh_axis(array->info.mesh, outer).name);
    }
    return check_halo(access, error);
}

static tsr_status accept_parts(const tsr_array_access *access, unsigned *axes, tsr_site site) {
    struct error error;
    if (!read_parts(access, axes, &error)) return TSR_OK;
    const tsr_array *array = access->array;
    tsr_coords shape = form_shape(&array->info.form);
    return array_refuse(array->rt, site, "cannot take parts of a tensor of shape %s: %s",
                        coords_text(&shape).text, error.text);
}

tsr_partition *layout_parts(const tsr_array_access *access, struct storage *storage,
                            tsr_site site) {
    const tsr_array *array = access->array;
    unsigned axes = 0;
    if (accept_parts(access, &axes, site)) return NULL;
    struct digest key = digest_add(digest_add(DIGEST_EMPTY, axes), access->periodic);
    for (int d = 0; d < access->halo.count; d++)
        key = digest_add(key, (uint64_t)access->halo.at[d]);
    tsr_partition *parts = table_find(&storage->partitions, key);
    if (parts) return parts;

    parts = layout_shard(array, storage->region, array->info.mesh, axes, site);
    if (access->halo.count) {
        tsr_partition_desc wider = {HEADER(wider, site), .like = parts,
                                    .halo = form_fold(&array->info.form, &access->halo),
                                    .periodic = access->periodic};
        parts = (tsr_partition_create)(storage->region, &wider);
    }
    if (parts) table_insert(&storage->partitions, key, parts);
    return parts;
}

tsr_status(tsr_array_part_shape)(const tsr_array_access *access, tsr_coords *shape, tsr_site site) {
    if (!access || !access->array || !shape) return TSR_ERROR_ARGUMENT;
    const tsr_array *array = access->array;
    unsigned axes = 0;
    if (access->parts && accept_parts(access, &axes, site)) return tsr_error(array->rt);
    *shape = form_shape(&array->info.form);
    for (int c = 0; c < array->layout.cut_count; c++) {
        int dim = array->layout.cuts[c].dim, axis = array->layout.cuts[c].axis;
        if (!(axes >> axis & 1)) continue;
        int64_t granule = array->layout.granules[dim] ?: 1;
        int64_t round = granule * tsr_mesh_axis(array->info.mesh, axis).size;
        shape->at[dim] = min64(shape->at[dim], (shape->at[dim] + round - 1) / round * granule);
    }
    return TSR_OK;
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
