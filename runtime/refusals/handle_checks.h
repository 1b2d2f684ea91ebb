/* Checks of the handles that a public call is given. Each refuses the call if it fails. */
#pragma once

#include "runtime/handles/handles.h"
#include "runtime/refusals/refusals.h"

void handle_refuse(tsr_runtime *rt, tsr_site site, const struct handle *handle, const char *what);

/* Checks that the object exists and is this runtime's. `what` names it: "the mesh is NULL". */
static inline tsr_status handle_check(tsr_runtime *rt, tsr_site site, const void *object,
                                      const char *what) {
    if (object && handle_usable(rt, object) && !((const struct handle *)object)->is_ragged)
        return TSR_OK;
    handle_refuse(rt, site, object, what);
    return TSR_ERROR_ARGUMENT;
}

/* These replace the program's handle in a variable by its object, and check that. A public call
 * uses one of them, or HANDLE_BEGIN, before it looks at a handle. */
#define HANDLE_ACCEPT(rt, site, variable, what)                                                    \
    handle_check(rt, site, (variable) = handle_from_program(variable), what)

static inline tsr_status target_accept(tsr_runtime *rt, tsr_site site, tsr_target *target,
                                       const char *what) {
    *target = target_from_program(*target);
    return handle_check(rt, site, target_handle(*target), what);
}

/* Why a mask of holds is in the way, as in: is acquired: call tsr_release first. */
const char *hold_text(unsigned holds);
unsigned fields_holds(const struct field_set *fields); /* of all of them */

/* A shared lease needs the region's memory, but none of the handles that were made from it. */
static inline unsigned holds_that_forbid_destroying(bool is_whole_region) {
    return is_whole_region ? HOLDS_OF_LEASES : HOLD_EXCLUSIVE_LEASE;
}

/* Checks that no field has any of these holds. */
tsr_status fields_check_holds(const tsr_region *region, const struct field_set *fields,
                              unsigned holds, tsr_site site);

static inline tsr_status fields_check_free(const tsr_region *region, const struct field_set *fields,
                                           tsr_site site) {
    return fields_check_holds(region, fields, HOLDS_OF_ANY_KIND, site);
}

/* Checks that there is just one field, and that it may be read, or written. */
tsr_status fields_check_one(const tsr_region *region, const struct field_set *fields, bool writes,
                            tsr_site site);

tsr_status check_same_grid(const tsr_partition *a, const tsr_partition *b, tsr_site site);

/* Checks that the corners make a box within the region. */
tsr_status region_read_box(const tsr_region *region, const tsr_coords *lo, const tsr_coords *hi,
                           tsr_site site, const char *what, struct box *box);
