/* The tiles of examples/cholesky as OpenMP tasks. Those on the critical path have a priority, which
 * counts if OMP_MAX_TASK_PRIORITY is set. */
#include "cholesky_peer.h"

static void submit_step(const struct tiles *a, int k) {
    const struct tile *kk = tile_at(a, k, k);
#pragma omp task depend(inout : *kk) priority(2)
    tile_potrf(kk);

    for (int i = k + 1; i < a->side; i++) {
        const struct tile *ik = tile_at(a, i, k);
#pragma omp task depend(inout : *ik) depend(in : *kk) priority(2)
        tile_trsm(ik, kk);
    }
    for (int j = k + 1; j < a->side; j++) {
        const struct tile *jj = tile_at(a, j, j), *jk = tile_at(a, j, k);
#pragma omp task depend(inout : *jj) depend(in : *jk) priority(j == k + 1)
        tile_syrk(jj, jk);

        for (int i = j + 1; i < a->side; i++) {
            const struct tile *ij = tile_at(a, i, j), *ik = tile_at(a, i, k);
#pragma omp task depend(inout : *ij) depend(in : *ik, *jk) priority(j == k + 1)
            tile_gemm(ij, ik, jk);
        }
    }
}

double peer_factorise(const struct tiles *a) {
    double seconds = 0;
#pragma omp parallel
#pragma omp single
    {
        double begun = seconds_now();
#pragma omp taskgroup
        for (int k = 0; k < a->side; k++)
            submit_step(a, k);
        seconds = seconds_now() - begun;
    }
    return seconds;
}
