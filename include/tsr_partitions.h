/* Partitions, meshes and shards. Include tsr_runtime.h, whose rules apply, rather than this file.
 *
 * A piece is dense, a box, or sparse, any set of elements. Either serves as a region. */
#ifndef TSR_PARTITIONS_H
#define TSR_PARTITIONS_H

#include "tsr_macros.h"

typedef struct tsr_box {
    tsr_coords lo, hi;
} tsr_box;

#define TSR_BOXES(...) TSR_LIST_(tsr_box, __VA_ARGS__)

#define TSR_WEIGHTS(...) TSR_LIST_(double, __VA_ARGS__)

/* Give one of `blocks`, `tile`, `boxes` and `like`. */
typedef struct tsr_partition_desc {
    tsr_header header;
    tsr_coords blocks TSR_ZERO_; /* along each dimension; of n in p, the first n % p are longer */
    tsr_coords tile TSR_ZERO_;   /* the size of a piece; the last ones may be shorter */
    tsr_coords cyclic TSR_ZERO_; /* assigns them cyclically to a grid of this many pieces */
    tsr_coords halo TSR_ZERO_;   /* widens each block, tile or box that is not empty */
    /* Halos wrap round the region's edges, and are not clipped. A view's bounds then reach past
     * them. Such pieces cannot be written. A halo may be as wide as the region or as 1024,
     * whichever is more, and wraps as often as it needs to. */
    bool periodic TSR_ZERO_;
    /* TSR_BOXES({TSR_POINT(0), TSR_POINT(5)}, ...); a grid of one axis. With TSR_ARRAY(boxes, 0)
     * there are no pieces, and a launch over them has no points. */
    tsr_list boxes TSR_ZERO_;
    /* The pieces and homes of a partition of a region of the same shape. With `halo`, `refine` or
     * `coarsen`, its pieces must be dense or periodic, and are taken without their own halos. */
    tsr_partition *like TSR_ZERO_;
    /* TSR_RANKS(...): each piece's home. Points that write it run there, unless a mapper moves
     * them. */
    tsr_list ranks TSR_ZERO_;
    /* Either goes with `like`, whose region may then have another shape. They multiply or divide
     * the bounds of its pieces, which are then clipped to this region, and given any `halo`.
     * Coarse pieces are rounded outwards, so they overlap where a bound is not a multiple. */
    tsr_coords refine TSR_ZERO_;
    tsr_coords coarsen TSR_ZERO_;
    /* `blocks` are cut only at multiples of this from the region's corner. The last granule along
     * a dimension may be short. */
    tsr_coords granule TSR_ZERO_;
    /* Doubles that are not negative, and are the same on every rank. With `blocks`, give one for
     * each granule, which by default is an element, in row-major order. The first dimension is cut
     * into slabs of nearly equal weight, then each slab along the second, and so on. With `boxes`,
     * give one for each box. Consecutive boxes of nearly equal weight then share a home. */
    tsr_list weights TSR_ZERO_;
} tsr_partition_desc;

/* Creates a grid of at most 2^31 - 1 pieces of a region. For a sparse region, each piece has the
 * region's elements within one block of its bounds. For a sparse region, or with `cyclic`, the call
 * blocks until every rank has made it. Each call makes a new handle, so create a partition outside
 * a loop, or destroy it in each iteration. */
TSR_API_ tsr_partition *tsr_partition_create(tsr_region *region, const tsr_partition_desc *desc);
#define tsr_partition_create(region, ...)                                                          \
    tsr_partition_create(region, TSR_DESC_(tsr_partition_desc, __VA_ARGS__))

/* Frees the handle and its pieces. The data stays. */
TSR_API_ tsr_status tsr_partition_destroy(tsr_partition *partition, tsr_site site);
#define tsr_partition_destroy(partition) tsr_partition_destroy(partition, TSR_SITE)

/* The piece at a point of the partition's grid. It lives as long as the partition. */
TSR_API_ tsr_region *tsr_piece(tsr_partition *partition, tsr_coords point, tsr_site site);
#define tsr_piece(partition, ...) tsr_piece(partition, __VA_ARGS__, TSR_SITE)

/* Local. Returns the partition's grid, which for a shard is the whole mesh, or zeros for NULL. */
TSR_API_ tsr_coords tsr_partition_grid(const tsr_partition *partition);

/* ---- Partitions made from data ----
 *
 * These block until the data is ready and every rank has called them. They see the data as it is at
 * the call. Each takes one field (see tsr_fields): of integers, which are colours or indices (see
 * tsr_elements), or of TSR_RANGE. A colour or an index that is out of range belongs to no piece. */

/* `count` pieces of a region: piece c has the elements whose colour is c. `colours` is a region of
 * the same shape, or a partition of one, whose pieces' ranks then do the work. */
TSR_API_ tsr_partition *tsr_partition_by_colour(tsr_region *region, tsr_target colours,
                                                int64_t count, tsr_site site);
#define tsr_partition_by_colour(region, colours, count)                                            \
    tsr_partition_by_colour(region, TSR_TARGET(colours), count, TSR_SITE)

/* Piece p has the elements of `region` that piece p of `indices` points to. */
TSR_API_ tsr_partition *tsr_partition_image(tsr_region *region, tsr_partition *indices,
                                            tsr_site site);
#define tsr_partition_image(region, indices) tsr_partition_image(region, indices, TSR_SITE)

/* Piece p has the elements of `region` whose index points into piece p of `pieces`, or whose range
 * meets it. `indices` is a region of the same shape, or a partition of one. */
TSR_API_ tsr_partition *tsr_partition_preimage(tsr_region *region, tsr_target indices,
                                               tsr_partition *pieces, tsr_site site);
#define tsr_partition_preimage(region, indices, pieces)                                            \
    tsr_partition_preimage(region, TSR_TARGET(indices), pieces, TSR_SITE)

typedef enum tsr_set_op { TSR_UNION = 1, TSR_INTERSECTION = 2, TSR_DIFFERENCE = 3 } tsr_set_op;

/* Piece by piece, for partitions with one grid, of regions of one shape. The result is a partition
 * of the first one's region. */
TSR_API_ tsr_partition *tsr_partition_combine(tsr_partition *a, tsr_partition *b, tsr_set_op op,
                                              tsr_site site);
#define tsr_partition_union(a, b) tsr_partition_combine(a, b, TSR_UNION, TSR_SITE)
#define tsr_partition_intersection(a, b) tsr_partition_combine(a, b, TSR_INTERSECTION, TSR_SITE)
#define tsr_partition_difference(a, b) tsr_partition_combine(a, b, TSR_DIFFERENCE, TSR_SITE)

/* This call is a launch, and blocks only as a launch does. For each index in piece p of `indices`,
 * it sets the same element of `positions` to that index's position in packed piece p of `pieces`,
 * or to -1 if the index is not there. `positions` and `indices` are TSR_I32 or TSR_I64, have the
 * same pieces, and may be the same partition. */
TSR_API_ tsr_status tsr_pack_indices(tsr_partition *positions, tsr_partition *indices,
                                     tsr_partition *pieces, tsr_site site);
#define tsr_pack_indices(positions, indices, pieces)                                               \
    tsr_pack_indices(positions, indices, pieces, TSR_SITE)

/* ---- Meshes ---- */

typedef struct tsr_axis {
    const char *name; /* letters, digits and underscores */
    int64_t size;
} tsr_axis;

#define TSR_AXES(...) TSR_LIST_(tsr_axis, __VA_ARGS__)

typedef struct tsr_mesh_desc {
    tsr_header header;
    tsr_list axes TSR_ZERO_;  /* TSR_AXES({"dp", 8}, {"tp", 9}) */
    tsr_list ranks TSR_ZERO_; /* TSR_RANKS(...) to distribute it over; by default all */
} tsr_mesh_desc;

/* Creates a grid with named axes. Any mesh runs on any number of ranks. It lives as long as the
 * runtime, and the same arguments give the same handle. */
TSR_API_ tsr_mesh *tsr_mesh_create(tsr_runtime *rt, const tsr_mesh_desc *desc);
#define tsr_mesh_create(rt, ...) tsr_mesh_create(rt, TSR_DESC_(tsr_mesh_desc, __VA_ARGS__))

/* The mesh of the other axes, where `axis` is `index`; with no others, it is one point. Its points
 * keep their ranks. It lives as long as the runtime, and the same arguments give the same handle.
 */
TSR_API_ tsr_mesh *tsr_mesh_slice(tsr_mesh *mesh, const char *axis, int64_t index, tsr_site site);
#define tsr_mesh_slice(mesh, axis, index) tsr_mesh_slice(mesh, axis, index, TSR_SITE)

/* Local, on any thread. The mesh's axis number `axis`, counted from 0. Past the last axis, and for
 * NULL, its name is NULL and its size is 0. The name lasts as long as the mesh. */
TSR_API_ tsr_axis tsr_mesh_axis(const tsr_mesh *mesh, int axis);

/* Local, on any thread. A number that identifies the mesh, and is the same on every rank. */
TSR_API_ uint64_t tsr_mesh_id(const tsr_mesh *mesh);

/* A partition whose grid is the mesh. `spec` names an axis, or `*`, for each dimension, as in
 * "dp,*"; "dp+tp,*" splits by dp and then each block by tp. Pieces repeat along axes that it does
 * not name. "dp,tp:64" cuts the second dimension only at multiples of 64, as `granule` does. The
 * same arguments give the same handle. */
TSR_API_ tsr_partition *tsr_shard(tsr_region *region, tsr_mesh *mesh, const char *spec,
                                  tsr_site site);
#define tsr_shard(region, mesh, spec) tsr_shard(region, mesh, spec, TSR_SITE)

#endif
