/* What matrices.c asks of LAPACK and of cuSOLVER, for one matrix at a time. */
#pragma once

#include "compiler/library/invocation.h"

/* Each works in place on `a`. The list has the other operands, in order. */
enum matrix_operation {
    MATRIX_CHOLESKY, /* on the lower triangle */
    MATRIX_LU,       /* pivots */
    MATRIX_SOLVE,    /* the matrix, which is unused, its LU and its pivots; `a` is the right side */
    MATRIX_TRIANGULAR, /* the matrix and its diagonal; `a` is the right side */
    MATRIX_EIGEN,      /* the values; `a` becomes the vectors, if they are wanted */
    MATRIX_QR,         /* Q; the upper triangle of `a` becomes R */
    MATRIX_SVD,        /* the values, and U and the adjoint of V if they are wanted */
    MATRIX_OPERATION_COUNT
};

enum {
    MATRIX_ADJOINT = 1, /* solves with the adjoint */
    MATRIX_LOWER = 2,
    MATRIX_UNIT = 4, /* the diagonal is taken to be ones */
    MATRIX_VECTORS = 8,
    MATRIX_CHECKED = 16 /* a positive `info` is an error */
};

/* Matrices are dense and column-major. For QR and the SVD, m is at least n. */
struct matrix_problem {
    int type; /* 0 to 3, for LAPACK's s, d, c and z */
    int flags;
    int m, n;    /* the rows and columns of `a` */
    int columns; /* of Q or U */
    size_t element_size;
    void *a, *others[MAX_LIBRARY_OPERANDS - 2];
    int *info;
};

typedef tsr_status matrix_fn(struct invocation *v, const struct matrix_problem *p);

/* The number 1 in each type. */
static inline const void *matrix_one(int type) {
    static const float floats[2] = {1};
    static const double doubles[2] = {1};
    return type % 2 ? (const void *)doubles : floats;
}

/* lapack.c. The functions are called between blas_enter and blas_leave. */
tsr_status lapack_load(struct error *error);
extern matrix_fn *const lapack_functions[MATRIX_OPERATION_COUNT];

/* cusolver.c. The second function precedes each task's use of the table. */
bool cusolver_available(void);
tsr_status cusolver_start(struct invocation *v);
extern matrix_fn *const cusolver_functions[MATRIX_OPERATION_COUNT];
