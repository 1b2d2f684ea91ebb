/* Tensors.
 *
 * A tensor is a region, and a layout that says how a mesh splits it. A region has at most four
 * dimensions, so a tensor with more *folds* some that are not split into the one before. For
 * example, the shape (2, 6, 3, 5, 7) with the spec "*,*,*,tp,*" has a region of (2, 6, 3, 35),
 * whose spec is "*,*,*,tp:7". The granule 7 keeps the cuts between whole groups of folded elements.
 *
 * A tensor that *shares* memory with the program cannot rely on its own region, because the program
 * may write that memory between any two calls. So every call brackets its work with array_open and
 * array_close. For such a tensor they attach the memory to a temporary region, and destroy that
 * region again, which waits for the work. An exported tensor shares the memory of a lease on its
 * own region, and goes back to that region at the first call after the last export has ended. */
#pragma once

#include "base/base.h"
#include "base/element.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/table.h"

#include <stdatomic.h>
#include <tsr_tensor.h>

#define HEADER(type, site) .header = {sizeof(type), site}

/* Which mesh axes split which dimension. Cuts of one dimension are adjacent, outermost first. */
struct layout {
    struct {
        int dim, axis;
    } cuts[TSR_MAX_AXES];
    int cut_count;
    int64_t granules[TSR_MAX_AXES]; /* by dimension; 0 if none was given */
    unsigned axes, dims;            /* bit sets of the axes that split, and what they split */
};

struct storage {
    tsr_region *region;
    struct table partitions; /* by their axes and halos; the region owns them */
};

struct tsr_array {
    tsr_array_info info;
    tsr_runtime *rt;
    atomic_long references;
    struct layout layout;
    struct storage own; /* it has no region if tsr_array_share made the tensor */
    bool is_small;      /* there are several ranks, and each is sent every new value */

    bool is_shared;
    tsr_strided memory;
    struct storage temporary; /* between array_open and array_close */
    bool is_being_written;    /* likewise */
    tsr_lease *lease;
    atomic_long exports;
    void (*on_release)(void *user);
    void *user;
};

/* ---- array.c ---- */

tsr_status array_refuse(tsr_runtime *rt, tsr_site site, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Copies a descriptor, or refuses it. Also returns any error that stands. */
tsr_status array_read_desc(tsr_runtime *rt, void *desc, size_t size, const void *given);

/* Refuses a list whose items are not of this size, and a tensor that is NULL or not `rt`'s. */
tsr_status array_check_list(tsr_runtime *rt, const tsr_list *list, size_t item_size, tsr_site site);
tsr_status array_check(tsr_runtime *rt, const tsr_array *array, tsr_site site);

/* A tensor with no region yet. It folds only dimensions in the bit set `foldable`. */
tsr_array *array_new(tsr_runtime *rt, const tsr_array_desc *desc, unsigned foldable);
tsr_region *array_new_region(const tsr_array *array, const char *name, tsr_site site);

/* Follows each change of a tensor's values. */
tsr_status array_deliver(tsr_array *array, tsr_site site);

/* ---- create.c ---- */

/* Copies between two tensors of one type and shape. If they are folded differently, or `to` is not
 * split, one rank moves all the elements. */
tsr_status array_copy(tsr_array *to, tsr_array *from, tsr_site site);

/* ---- layout.c ---- */

tsr_coords form_shape(const tsr_array_form *form);
tsr_coords form_region_shape(const tsr_array_form *form);

/* Converts global indices or widths to the region's dimensions. Folded dimensions are ignored. */
tsr_coords form_fold(const tsr_array_form *form, const tsr_coords *at);

/* Sets the array's layout, folded dimensions and `spec`, given its mesh and shape. */
tsr_status layout_parse(tsr_array *array, const char *spec, unsigned foldable, struct error *error);

/* The shard of `region`, which has the array's form, along the mesh axes in a bit set. */
tsr_partition *layout_shard(const tsr_array *array, tsr_region *region, tsr_mesh *mesh,
                            unsigned axes, tsr_site site);

/* The array's shards of `region`, each once. The array must be split. */
tsr_partition *layout_distinct(const tsr_array *array, tsr_region *region, tsr_site site);

/* What each point gets from an access that has `parts`. */
tsr_partition *layout_parts(const tsr_array_access *access, struct storage *storage, tsr_site site);

/* ---- strided.c ---- */

bool strided_is_valid(const tsr_strided *memory);
tsr_strided strided_with_strides(const tsr_strided *memory);
bool strided_is_dense(const tsr_strided *memory);

/* The bit set of the dimensions whose strides let them be folded into the one before. */
unsigned strided_foldable(const tsr_strided *memory);

/* ---- share.c ---- */

/* Attaches `memory` as a piece of the target. Only the ranks in `ranks` give any. */
tsr_status share_attach(const tsr_array *array, tsr_target target, tsr_list ranks, int64_t piece,
                        const tsr_strided *memory, bool writes, tsr_site site);

struct storage *share_open(tsr_array *array, bool writes, tsr_site site);
tsr_status share_close(tsr_array *array, tsr_site site);

/* Returns the storage that a call is to use, or NULL if it is refused. Opening a tensor that is
 * open changes nothing, so a call opens first those that it writes. */
static inline struct storage *array_open(tsr_array *array, bool writes, tsr_site site) {
    return array->is_shared ? share_open(array, writes, site) : &array->own;
}

static inline tsr_status array_close(tsr_array *array, tsr_site site) {
    return array->temporary.region ? share_close(array, site) : TSR_OK;
}
