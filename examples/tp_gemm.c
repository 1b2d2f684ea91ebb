/* C = A B on a mesh: the rows of A are split over "dp", and the inner dimension over "tp".
 *
 *     tsr-launch -n 72 tp_gemm --a A.npy --b B.npy --out C.npy --mesh dp=8,tp=9
 *
 * Every rank runs all of this. Errors stick, so it is enough to check tsr_finalize. */
#include "tp_gemm_data.h"
#include "tp_gemm_options.h"

#include <inttypes.h>
#include <stdio.h>
#include <tsr_kernels.h>

static tsr_region *matrix(tsr_runtime *rt, const char *name, tsr_dtype dtype, int64_t rows,
                          int64_t columns) {
    return tsr_region_create(rt, .name = name, .dtype = dtype, .shape = TSR_SHAPE(rows, columns));
}

/* Returns whether the result is right, as far as that is known. */
static bool multiply(tsr_runtime *rt, const struct options *job) {
    tsr_mesh *mesh = tsr_mesh_create(rt, .axes = TSR_ARRAY(job->axes, 2));
    tsr_region *a = matrix(rt, "A", job->dtype, job->m, job->k);
    tsr_region *b = matrix(rt, "B", job->dtype, job->k, job->n);
    tsr_region *c = matrix(rt, "C", job->dtype == TSR_F64 ? TSR_F64 : TSR_F32, job->m, job->n);
    tsr_partition *a_blocks = tsr_shard(a, mesh, "dp,tp");
    tsr_partition *b_rows = tsr_shard(b, mesh, "tp,*");
    tsr_partition *c_rows = tsr_shard(c, mesh, "dp,*");
    tsr_partition *c_blocks = tsr_shard(c, mesh, "dp,tp");

    if (job->a) {
        tsr_load(a_blocks, .path = job->a);
        tsr_load(b_rows, .path = job->b);
    } else {
        generate_inputs(rt, a_blocks, b_rows);
    }

    /* Each point holds a slice of K, so its product is a partial sum of its rows of C. No
     * collective is named: B's rows are read along dp, which implies a broadcast, and the sums are
     * used in blocks below, which implies a reduce_scatter along tp. */
    tsr_index_launch(
        rt, .task = tsr_gemm_task(rt),
        .access = TSR_ACCESS(TSR_READ(a_blocks), TSR_READ(b_rows), TSR_REDUCE(c_rows, TSR_SUM)));

    if (!job->a) {
        double error = product_error(rt, c_blocks, job->dtype, job->k);
        double tolerance = product_tolerance(job->dtype);
        if (tsr_rank(rt) == 0 && tsr_error(rt) == TSR_OK && !tsr_is_dry_run(rt))
            printf("the result is %s: error %.1e, tolerance %.0e\n",
                   error <= tolerance ? "right" : "WRONG", error, tolerance);
        if (error > tolerance) return false;
    }
    if (job->out && tsr_save(c_blocks, .path = job->out) == TSR_OK && tsr_rank(rt) == 0 &&
        !tsr_is_dry_run(rt))
        printf("wrote %s\n", job->out);
    return true;
}

static void announce(tsr_runtime *rt, const struct options *job) {
    int ranks = tsr_rank_count(rt);
    printf("A (%" PRId64 " x %" PRId64 ") times B (%" PRId64 " x %" PRId64 ") in %s", job->m,
           job->k, job->k, job->n, tsr_dtype_name(job->dtype));
    printf(", mesh %s=%" PRId64 ",%s=%" PRId64 ", %d rank%s\n", job->axes[0].name,
           job->axes[0].size, job->axes[1].name, job->axes[1].size, ranks, ranks == 1 ? "" : "s");
    fflush(stdout);
}

int main(int argc, char **argv) {
    tsr_runtime *rt = tsr_init();
    if (!rt) return 1;

    struct options job;
    enum options_result parsed = options_read(&job, rt, argc, argv);
    bool good = parsed == OPTIONS_HELP_SHOWN;
    if (parsed == OPTIONS_READY) {
        if (tsr_rank(rt) == 0) announce(rt, &job);
        good = multiply(rt, &job);
    }
    return tsr_finalize(rt) != TSR_OK || !good;
}
