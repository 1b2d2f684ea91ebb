/* The matrix of examples/cholesky and its four kernels, for a peer to schedule. */
#pragma once

#include "cholesky.h"

struct tiles {
    int64_t n, tile;
    int side;
    struct tile *at; /* those below the diagonal and on it have data */
};

static inline struct tile *tile_at(const struct tiles *a, int i, int j) {
    return &a->at[i * a->side + j];
}

/* Each changes its first tile. A failed potrf is left for the check to find. */
void tile_potrf(const struct tile *a);
void tile_trsm(const struct tile *b, const struct tile *l);
void tile_syrk(const struct tile *c, const struct tile *a);
void tile_gemm(const struct tile *c, const struct tile *a, const struct tile *b);

/* The peer's own. It returns the seconds that it took, without its start-up. */
double peer_factorise(const struct tiles *a);
