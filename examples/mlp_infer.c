/* The MLP block of a GPT-2 layer, y = gelu(x W1 + b1) W2 + b2, on the model's own weights.
 *
 *     tsr-launch -n 4 mlp_infer model.safetensors --in x.npy --out y.npy
 *
 * It is tensor-parallel. Each point has some columns of W1 and the same rows of W2, and reads only
 * those from the file. So its part of the hidden layer never leaves it, and only y is summed. */
#include "mlp_infer.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <tsr_kernels.h>

static void set_value(const tsr_view *view, int64_t offset, float value) {
    if (view->dtype == TSR_F32)
        ((float *)view->data)[offset] = value;
    else
        ((uint16_t *)view->data)[offset] =
            view->dtype == TSR_F16 ? tsr_f16_from_float(value) : tsr_bf16_from_float(value);
}

static tsr_status generate(tsr_call *call) {
    tsr_view x = tsr_call_view(call, 0);
    for (int64_t i = x.lo[0]; i < x.hi[0]; i++)
        for (int64_t j = x.lo[1]; j < x.hi[1]; j++)
            set_value(&x, tsr_view_offset(&x, i, j, 0, 0), sinf((float)((i + 1) * (j + 1) % 1009)));
    return TSR_OK;
}

/* Copies a vector to every row of a matrix. */
static tsr_status set_rows(tsr_call *call) {
    tsr_view to = tsr_call_view(call, 0), from = tsr_call_view(call, 1);
    for (int64_t i = to.lo[0]; i < to.hi[0]; i++)
        for (int64_t j = to.lo[1]; j < to.hi[1]; j++)
            TSR_AT(float, to, i, j) = TSR_AT(float, from, j);
    return TSR_OK;
}

/* Makes a region of `dtype` from a tensor of any type, shard by shard. */
static tsr_region *load(tsr_runtime *rt, tsr_mesh *mesh, const struct tensor *tensor,
                        const char *spec, tsr_dtype dtype) {
    tsr_region *region =
        tsr_region_create(rt, .name = tensor->role, .dtype = dtype, .shape = tensor->shape);
    tsr_partition *shards = tsr_shard(region, mesh, spec);
    if (tensor->path)
        tsr_load(shards, .path = tensor->path, .tensor = tensor->name);
    else
        tsr_index_launch(rt, .task = tsr_task_create(rt, .name = "make_up", .cpu = generate),
                         .access = TSR_ACCESS(TSR_WRITE(shards)));
    return region;
}

static tsr_partition *infer(tsr_runtime *rt, const struct job *job, tsr_region *y) {
    tsr_mesh *mesh = tsr_mesh_create(rt, .axes = TSR_AXES({"tp", job->tp}));
    tsr_region *x = load(rt, mesh, &job->x, "*,tp", job->dtype);
    tsr_region *w1 = load(rt, mesh, &job->w1, "*,tp", job->dtype);
    tsr_region *b1 = load(rt, mesh, &job->b1, "tp", job->dtype);
    tsr_region *w2 = load(rt, mesh, &job->w2, "tp,*", job->dtype);
    tsr_region *b2 = load(rt, mesh, &job->b2, "tp", TSR_F32);
    tsr_region *h = tsr_region_create(rt, .name = "h", .dtype = job->dtype,
                                      .shape = TSR_SHAPE(job->x.shape.at[0], job->b1.shape.at[0]));
    tsr_partition *hidden = tsr_shard(h, mesh, "*,tp");
    tsr_partition *y_columns = tsr_shard(y, mesh, "*,tp");

    /* Every point reads all of x, which implies an all_gather. */
    tsr_index_launch(rt, .task = tsr_gemm_task(rt), .args = TSR_GEMM(1, 0, .activation = TSR_GELU),
                     .access = TSR_ACCESS(TSR_READ(x), TSR_READ(tsr_shard(w1, mesh, "*,tp")),
                                          TSR_WRITE(hidden), TSR_READ(tsr_shard(b1, mesh, "tp"))));

    /* y starts as b2, and each point adds its share. Using y by columns implies a reduce_scatter.
     */
    tsr_index_launch(rt, .task = tsr_task_create(rt, .name = "set_rows", .cpu = set_rows),
                     .access =
                         TSR_ACCESS(TSR_WRITE(y_columns), TSR_READ(tsr_shard(b2, mesh, "tp"))));
    tsr_index_launch(rt, .task = tsr_gemm_task(rt),
                     .access = TSR_ACCESS(TSR_READ(hidden), TSR_READ(tsr_shard(w2, mesh, "tp,*")),
                                          TSR_REDUCE(y, TSR_SUM)));
    return y_columns;
}

static void run(tsr_runtime *rt, const struct job *job) {
    const int64_t *shape = job->x.shape.at;
    if (tsr_rank(rt) == 0)
        printf("layer %" PRId64 ": %" PRId64 " x %" PRId64 " through %" PRId64
               " hidden units in %s, tp=%" PRId64 "\n",
               job->layer, shape[0], shape[1], job->b1.shape.at[0], tsr_dtype_name(job->dtype),
               job->tp);
    tsr_region *y = tsr_region_create(rt, .name = "y", .dtype = TSR_F32, .shape = job->x.shape);
    tsr_partition *y_columns = infer(rt, job, y);
    if (job->out && tsr_save(y_columns, .path = job->out) == TSR_OK && tsr_rank(rt) == 0)
        printf("wrote %s\n", job->out);

    float first[4];
    int64_t count = shape[1] < 4 ? shape[1] : 4;
    if (tsr_region_read(tsr_subregion(y, TSR_POINT(0, 0), TSR_POINT(1, count)), first,
                        (size_t)count * sizeof *first) ||
        tsr_rank(rt) != 0)
        return;
    printf("y starts with");
    for (int64_t j = 0; j < count; j++)
        printf(" %.4f", (double)first[j]);
    printf("\n");
}

int main(int argc, char **argv) {
    tsr_runtime *rt = tsr_init();
    if (!rt) return 1;

    struct job job;
    int status = job_read(&job, rt, argc, argv);
    if (status < 0) run(rt, &job);
    free(job.model);
    return tsr_finalize(rt) != TSR_OK ? 1 : status < 0 ? 0 : status;
}
