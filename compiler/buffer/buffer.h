/* Buffers: where the values of tensors are stored.
 *
 * A buffer is a region, and a *sharding* that says how a mesh splits it. A region has at most four
 * dimensions, so a buffer with more *folds* some that are not split into the one before. For
 * example, the shape (2, 6, 3, 5, 7) with the spec "*,*,*,tp,*" has a region of (2, 6, 3, 35),
 * whose spec is "*,*,*,tp:7". The granule 7 keeps the cuts between whole groups of folded elements.
 *
 * A function that takes a site is a call on the runtime, so every rank makes it, and it may be
 * refused as the runtime's own calls are. */
#pragma once

#include "base/base.h"

#include <stdatomic.h>
#include <tsr_array.h>

#define HEADER(type, site) .header = {sizeof(type), site}

/* Refuses the current call with TSR_ERROR_ARGUMENT. */
tsr_status array_refuse(tsr_runtime *rt, tsr_site site, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* ---- Shardings (sharding.c) ---- */

/* Which mesh axes split which dimension. Cuts are in order of dimension, outermost first. */
struct layout {
    struct {
        int dim, axis;
    } cuts[TSR_MAX_AXES];
    int cut_count;
    int64_t granules[TSR_MAX_AXES]; /* by dimension; 0 if none was given */
    unsigned axes, dims;            /* bit sets of the axes that split, and what they split */
};

/* A zeroed one has no mesh, splits nothing, and is row-major. */
struct sharding {
    tsr_mesh *mesh;
    tsr_order order; /* of the elements in each shard; 0 is the same as TSR_ROW_MAJOR */
    struct layout layout;
};

/* Sets a row-major sharding from a spec such as "dp,*", for a tensor of `dims` dimensions. */
tsr_status sharding_parse(struct sharding *sharding, tsr_mesh *mesh, const char *spec, int dims,
                          struct error *error);

bool sharding_equal(const struct sharding *x, const struct sharding *y);

/* The result is the same on every rank. */
struct digest sharding_digest(struct digest digest, const struct sharding *sharding);

/* The spec, with a part for each dimension. */
struct spec_text {
    char text[TSR_MAX_AXES * (TSR_MAX_NAME + 32)];
};
struct spec_text sharding_text(const struct sharding *sharding, int dims);

/* The spec of the cuts along a bit set of mesh axes, for the region of a form. */
struct spec_text sharding_region_text(const struct sharding *sharding, const tsr_array_form *form,
                                      unsigned axes);

/* Reads the name of an axis and moves past it. Returns the axis's number, or -1 with an error. */
int spec_read_axis(const tsr_mesh *mesh, const char **text, struct error *error);

/* ---- Folded dimensions (sharding.c) ---- */

/* Sets the form of a buffer. It folds only dimensions in the bit set `foldable`. */
tsr_status form_init(tsr_array_form *form, const tsr_coords *shape, const struct sharding *sharding,
                     unsigned foldable, struct error *error);

tsr_coords form_shape(const tsr_array_form *form);
tsr_coords form_region_shape(const tsr_array_form *form);

/* The product of the extents that are folded into a dimension. */
int64_t form_folded_size(const tsr_array_form *form, int dim);

/* Converts global indices or widths to the region's dimensions. Folded dimensions are ignored. */
tsr_coords form_fold(const tsr_array_form *form, const tsr_coords *at);

/* ---- Buffers (buffer.c) ---- */

struct buffer {
    atomic_long references;
    tsr_runtime *rt;
    tsr_dtype dtype;
    tsr_array_form form;
    int64_t size; /* the number of elements */
    struct sharding sharding;
    bool is_small; /* and not split, so that each rank is sent every new value */
    /* Buffers whose values follow from the same work that may fail have the same number here. It is
     * 0 if there is no such work. */
    uint64_t origin;

    tsr_region *region;
    struct table partitions; /* by digests of what they are; the region owns them */
};

/* Checks that a tensor can have this type and shape, and gives its number of elements. */
tsr_status buffer_check(tsr_dtype dtype, const tsr_coords *shape, int64_t *size,
                        struct error *error);

/* A buffer of zeros with one reference, or NULL if it is refused. `sharding` and `name` may be
 * NULL. The second function folds only dimensions in the bit set `foldable`. */
struct buffer *buffer_create(tsr_runtime *rt, tsr_dtype dtype, tsr_coords shape,
                             const struct sharding *sharding, const char *name, tsr_site site);
struct buffer *buffer_create_folded(tsr_runtime *rt, tsr_dtype dtype, tsr_coords shape,
                                    const struct sharding *sharding, unsigned foldable,
                                    const char *name, tsr_site site);

/* Local, on any thread. Both ignore NULL. */
struct buffer *buffer_retain(struct buffer *buffer);
void buffer_release(struct buffer *buffer);

/* The shard along the mesh axes in a bit set. `mesh` has the axes that split the buffer. */
tsr_partition *buffer_shard(const struct buffer *buffer, tsr_mesh *mesh, unsigned axes,
                            tsr_site site);

/* The same on the buffer's own mesh, widened by a halo unless that is NULL. It is cached. */
tsr_partition *buffer_parts(struct buffer *buffer, unsigned axes, const tsr_coords *halo,
                            bool periodic, tsr_site site);

/* The buffer's shards, each once, or its region if it is not split. */
tsr_target buffer_distinct(const struct buffer *buffer, tsr_site site);

/* Puts the elements in the sharding's order. */
tsr_status buffer_arrange(struct buffer *buffer, tsr_site site);

/* Starts to send a small buffer's values to every rank. It follows each change of them. */
tsr_status buffer_deliver(struct buffer *buffer, tsr_site site);

/* Whether a rank can read it alone. The answer is the same on every rank. */
bool buffer_is_replicated(const struct buffer *buffer);

/* Copies host memory of the buffer's shape, which is the same on every rank, and converts it. */
tsr_status buffer_write(struct buffer *buffer, const tsr_strided *values, tsr_site site);

/* Blocks until dense host memory has the values. It is local if buffer_is_replicated. */
tsr_status buffer_read(struct buffer *buffer, void *data, tsr_site site);

/* Copies between two buffers of one type and size. If they are folded differently, or `to` is not
 * split, one rank moves all the elements. */
tsr_status buffer_copy(struct buffer *to, const struct buffer *from, tsr_site site);

/* ---- The program's own memory (strided.c) ---- */

bool strided_is_valid(const tsr_strided *memory);
tsr_strided strided_with_strides(const tsr_strided *memory);
bool strided_is_dense(const tsr_strided *memory);

/* The bit set of the dimensions whose strides let them be folded into the one before. */
unsigned strided_foldable(const tsr_strided *memory);
