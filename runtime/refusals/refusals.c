/* Refusals, and the checks of handles. */
#include "runtime/context/context.h"
#include "runtime/divergence/call_log.h"
#include "runtime/refusals/handle_checks.h"

tsr_status refuse_with(tsr_runtime *rt, tsr_site site, struct error *error) {
    if (atomic_load(&rt->errors.failed))
        return rt->errors.failure.status; /* which is most likely the cause */
    call_log_refusal(rt, site, error);
    error_locate(error, site);
    rt->errors.refusal = *error;
    job_note_permanent_error(true);
    thread_has_error = true;
    if (rt->errors.on_error)
        rt->errors.on_error(rt->errors.user, error->status, error->text);
    else if (rt->rank == 0) /* every rank has the same to say */
        error_print(rt, error);
    return error->status;
}

tsr_status refuse(tsr_runtime *rt, tsr_site site, tsr_status status, const char *format, ...) {
    struct error error;
    va_list args;
    va_start(args, format);
    error_vformat(&error, status, format, args);
    va_end(args);
    return refuse_with(rt, site, &error);
}

/* ---- Handles ---- */

void handle_refuse(tsr_runtime *rt, tsr_site site, const struct handle *handle, const char *what) {
    tsr_status status = TSR_ERROR_ARGUMENT;
    if (!handle)
        refuse(rt, site, status, "the %s is NULL", what);
    else if (handle->rt != rt)
        refuse(rt, site, status, "the %s belongs to another runtime", what);
    else if (!handle->destroyed)
        refuse(rt, site, status,
               "the %s is ragged, which this call cannot take: use a task, or copy it to a region "
               "with tsr_ragged_flatten",
               what);
    else if (!handle->destroyed_at.file)
        refuse(rt, site, status, "the %s has been destroyed", what);
    else
        refuse(rt, site, status, "the %s was destroyed at %s:%d", what, handle->destroyed_at.file,
               handle->destroyed_at.line);
}

const char *hold_text(unsigned holds) {
    return holds & HOLDS_OF_LEASES ? "is acquired: call tsr_release first"
                                   : "is attached read-only: call tsr_detach first";
}

unsigned fields_holds(const struct field_set *fields) {
    unsigned holds = 0;
    for (int f = 0; f < fields->count; f++)
        holds |= fields->at[f]->state.holds;
    return holds;
}

tsr_status fields_check_holds(const tsr_region *region, const struct field_set *fields,
                              unsigned holds, tsr_site site) {
    for (int f = 0; f < fields->count; f++)
        if (fields->at[f]->state.holds & holds)
            return REFUSE(region->handle.rt, site, "%s %s", field_label(region, fields->at[f]).text,
                          hold_text(fields->at[f]->state.holds & holds));
    return TSR_OK;
}

tsr_status fields_check_one(const tsr_region *region, const struct field_set *fields, bool writes,
                            tsr_site site) {
    if (fields->count == 1)
        return fields_check_holds(region, fields, holds_that_forbid(writes), site);
    return REFUSE(region->handle.rt, site,
                  "this call takes one field, and region \"%s\" comes with %d: choose one, as in "
                  "tsr_fields(..., \"%s\")",
                  region->root->name, fields->count, fields->at[0]->info->name);
}

tsr_status check_same_grid(const tsr_partition *a, const tsr_partition *b, tsr_site site) {
    bool same = a->grid.count == b->grid.count;
    for (int axis = 0; same && axis < a->grid.count; axis++)
        same = a->grid.at[axis] == b->grid.at[axis] &&
               (a->grid.at[axis] == 1 || a->stride[axis] == b->stride[axis]);
    if (same) return TSR_OK;
    return REFUSE(
        a->handle.rt, site,
        "the partitions of regions \"%s\" and \"%s\" must have one grid, and be cut along the "
        "same axes of it; their grids are %s and %s",
        a->region->root->name, b->region->root->name, coords_text(&a->grid).text,
        coords_text(&b->grid).text);
}

tsr_status region_read_box(const tsr_region *region, const tsr_coords *lo, const tsr_coords *hi,
                           tsr_site site, const char *what, struct box *box) {
    int dims = region->root->frame.dims;
    *box = region->box;
    if (lo->count != dims || hi->count != dims)
        return REFUSE(
            region->handle.rt, site,
            "a %s from %s to %s needs a coordinate for each dimension of region \"%s\" %s", what,
            coords_text(lo).text, coords_text(hi).text, region->root->name,
            box_text(&region->box, dims).text);

    bool fits = true;
    for (int d = 0; fits && d < dims; d++) {
        fits = box->lo[d] <= lo->at[d] && lo->at[d] <= hi->at[d] && hi->at[d] <= box->hi[d];
        box->lo[d] = lo->at[d];
        box->hi[d] = hi->at[d];
    }
    if (fits) return TSR_OK;
    return REFUSE(region->handle.rt, site, "a %s from %s to %s is not within region \"%s\" %s",
                  what, coords_text(lo).text, coords_text(hi).text, region->root->name,
                  box_text(&region->box, dims).text);
}
