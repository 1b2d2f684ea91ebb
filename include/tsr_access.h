/* Accesses: what a launch does with which data. Include tsr_runtime.h rather than this file. */
#ifndef TSR_ACCESS_H
#define TSR_ACCESS_H

#include "tsr_macros.h"

enum { TSR_FIXED = -1 };

/* Which piece of a partition each point of an index launch gets. By default its coordinate along
 * axis d of the partition's grid is  shift[d] + point[axes[d]].  A point whose piece is outside the
 * grid gets an empty one. */
typedef struct tsr_projection {
    size_t size;                /* of this struct, which grows at its end */
    tsr_coords shift TSR_ZERO_; /* by default zeros */
    tsr_coords axes TSR_ZERO_;  /* by default 0, 1, ...; with TSR_FIXED the shift alone counts */
    /* An alternative to `shift` and `axes`: a pure function. It is called, if at all, only during
     * the launch call. */
    tsr_coords (*function)(tsr_coords point, const void *args) TSR_ZERO_;
    tsr_value args TSR_ZERO_;
    bool wrap TSR_ZERO_; /* coordinates wrap round the grid */
} tsr_projection;

/* TSR_READ(tiles, TSR_PROJECT(.shift = TSR_POINT(k + 1, k), .axes = TSR_POINT(0, TSR_FIXED))) */
#define TSR_PROJECT(...)                                                                           \
    .projection =                                                                                  \
        TSR_ADDRESS_(TSR_MAKE_(tsr_projection, .size = sizeof(tsr_projection), __VA_ARGS__))

typedef struct tsr_access {
    tsr_target target;
    tsr_privilege privilege;
    tsr_op op TSR_ZERO_; /* of a REDUCE; for an APPEND it is 0, or 1 more than the reach */
    const tsr_projection *projection TSR_ZERO_;
    /* The view holds only the piece's elements, one after another, however far apart they lie. */
    bool packed TSR_ZERO_;
} tsr_access;

#define TSR_USE_(how, handle, fold, ...)                                                           \
    TSR_MAKE_(tsr_access, .target = TSR_TARGET(handle), .privilege = (how), .op = (tsr_op)(fold),  \
              __VA_ARGS__)
#define TSR_PLAIN_USE_(how, handle, ...) TSR_USE_(how, handle, 0, __VA_ARGS__)

/* Each takes a region, which goes whole to every point, or a partition, which gives each point its
 * piece; REDUCE then takes an operator; and keywords may follow: TSR_READ(ghosts, .packed = true).
 * WRITE must set every element. REDUCE folds values in, and relies on nothing that it reads. */
#define TSR_READ(...) TSR_PLAIN_USE_(TSR_PRIVILEGE_READ, __VA_ARGS__, )
#define TSR_WRITE(...) TSR_PLAIN_USE_(TSR_PRIVILEGE_WRITE, __VA_ARGS__, )
#define TSR_READ_WRITE(...) TSR_PLAIN_USE_(TSR_PRIVILEGE_READ_WRITE, __VA_ARGS__, )
#define TSR_REDUCE(...) TSR_USE_(TSR_PRIVILEGE_REDUCE, __VA_ARGS__, )
#define TSR_ACCESS(...) TSR_LIST_(tsr_access, __VA_ARGS__)

#endif
