/* Conjugate gradients in three steps: read the entries, assemble them by rows, and solve. Every
 * rank calls each step and gets the same result. A step that fails prints the reason once. */
#pragma once

#include "support.h"

/* A matrix in the order of its file. Each piece holds the entries from one range of the file's
 * bytes. */
struct entries {
    const char *path;
    int64_t rows, count;
    int64_t piece_count;
    tsr_region *region; /* row, column, value */
    tsr_partition *pieces;
};

/* A x = b, in blocks of rows. A block's inner entries have their columns in the same block, so they
 * need only the block's own part of p. Its outer entries need ghosts: elements of p that belong to
 * other blocks. */
struct system {
    tsr_partition *vectors; /* x, r, p, q, b, and the end of each row among the inner entries */
    tsr_partition *inner;   /* column, value */
    tsr_partition *outer;   /* row, column, value; the column is a position among the ghosts */
    tsr_partition *ghosts;  /* of p */
};

enum solver_state { RUNNING, CONVERGED, SINGULAR, INDEFINITE, OVERFLOWED, FAILED };

struct solution {
    enum solver_state state;
    int64_t iterations;
    double seconds;  /* for all iterations */
    double norm;     /* of the first residual, which from zeros is b */
    double residual; /* |b - A x| / norm, worked out afresh from x */
};

bool cg_read(tsr_runtime *rt, const char *path, int64_t piece_count, struct entries *entries);

/* Sets b to A times a vector of ones, and destroys the entries. */
bool cg_assemble(tsr_runtime *rt, const struct entries *entries, struct system *system);

/* Iterates from the current x, which starts as zeros, until the estimated residual is at most
 * `aim`, or for `most` iterations. */
struct solution cg_solve(tsr_runtime *rt, const struct system *system, double aim, int64_t most);

/* ---- Shared by the steps ---- */

/* Like calloc, but ends the program if there is no memory. */
void *cg_allocate(size_t count, size_t size);

/* Makes a region of entries, and cuts it into pieces of these sizes. */
tsr_partition *cg_entry_pieces(tsr_runtime *rt, const char *name, const int64_t *sizes,
                               int64_t count, tsr_region **region);
