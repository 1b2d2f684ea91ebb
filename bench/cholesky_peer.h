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

/* Each kernel updates its first tile. If potrf fails, the final check finds the wrong result. */
void tile_potrf(const struct tile *a);
void tile_trsm(const struct tile *b, const struct tile *l);
void tile_syrk(const struct tile *c, const struct tile *a);
void tile_gemm(const struct tile *c, const struct tile *a, const struct tile *b);

/* Each peer defines this function. It returns the seconds taken, without the peer's start-up. */
double peer_factorise(const struct tiles *a);
