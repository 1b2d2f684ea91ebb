/* Trains a network of two layers, Y = relu(X W1) W2, by gradient descent on synthetic data.
 *
 *     TSR_REPRODUCIBLE=1 tsr-launch -n 72 mlp_train --dp 8 --tp 9
 *
 * The batch is split over "dp", and the hidden units over "tp". The program names no collective:
 * the sums of Y along tp, and of the gradients along dp, follow from the accesses. */
#include "options.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <tsr_kernels.h>

static const char usage[] = "Usage: mlp_train [--dp N] [--tp N] [--steps N]\n"
                            "  --dp     parts of the batch; 8 by default\n"
                            "  --tp     parts of the hidden layer; 9 by default\n"
                            "  --steps  100 by default\n";

enum { BATCH = 512, INPUTS = 16, HIDDEN = 256, OUTPUTS = 8, REPORT_EVERY = 10 };
static const float RATE = 0.2F / BATCH;

#define AT(view, i, j) TSR_AT(float, view, i, j)
#define ALONG(i, view, dim) for (int64_t i = (view).lo[dim]; (i) < (view).hi[dim]; (i)++)

struct noise {
    uint32_t seed;
    float scale;
};

static tsr_status randomise(tsr_call *call) {
    const struct noise *noise = tsr_call_args(call);
    tsr_view out = tsr_call_view(call, 0);
    ALONG(i, out, 0) {
        ALONG(j, out, 1) {
            uint64_t bits = (uint64_t)noise->seed << 48 | (uint64_t)i << 24 | (uint64_t)j;
            for (int round = 0; round < 3; round++)
                bits = (bits ^ bits >> 29) * 0x9e3779b97f4a7c15U;
            AT(out, i, j) = noise->scale * ((float)(bits >> 40) / (1 << 23) - 1);
        }
    }
    return TSR_OK;
}

static tsr_status rectify(tsr_call *call) {
    tsr_view h = tsr_call_view(call, 0);
    ALONG(i, h, 0)
        ALONG(j, h, 1)
            AT(h, i, j) = fmaxf(AT(h, i, j), 0);
    return TSR_OK;
}

/* The target for output j is the distance between inputs 2j and 2j + 1. Replaces Y by its error,
 * and adds to the loss. */
static tsr_status compare(tsr_call *call) {
    tsr_view x = tsr_call_view(call, 0);
    tsr_view y = tsr_call_view(call, 1);
    double *loss = tsr_call_view(call, 2).data;
    ALONG(i, y, 0) {
        ALONG(j, y, 1) {
            AT(y, i, j) -= fabsf(AT(x, i, 2 * j) - AT(x, i, 2 * j + 1));
            *loss += (double)AT(y, i, j) * AT(y, i, j) / (BATCH * OUTPUTS);
        }
    }
    return TSR_OK;
}

/* The hidden layer's error, from Y's. */
static tsr_status propagate(tsr_call *call) {
    tsr_view dy = tsr_call_view(call, 0);
    tsr_view w2 = tsr_call_view(call, 1);
    tsr_view h = tsr_call_view(call, 2);
    tsr_view dh = tsr_call_view(call, 3);
    ALONG(i, dh, 0) {
        ALONG(j, dh, 1) {
            float sum = 0;
            ALONG(k, dy, 1)
                sum += AT(dy, i, k) * AT(w2, j, k);
            AT(dh, i, j) = AT(h, i, j) > 0 ? sum : 0;
        }
    }
    return TSR_OK;
}

/* Adds this part of the batch's step to a layer's weights. */
static tsr_status descend(tsr_call *call) {
    tsr_view in = tsr_call_view(call, 0);
    tsr_view error = tsr_call_view(call, 1);
    tsr_view w = tsr_call_view(call, 2);
    ALONG(i, in, 0)
        ALONG(j, w, 0)
            ALONG(k, w, 1)
                AT(w, j, k) -= RATE * AT(in, i, j) * AT(error, i, k);
    return TSR_OK;
}

#define TASK(rt, function) tsr_task_create(rt, .name = #function, .cpu = (function))

struct network {
    tsr_region *loss, *outputs;
    tsr_partition *x, *w1, *h, *dh, *w2, *y;
};

static tsr_region *matrix(tsr_runtime *rt, const char *name, int64_t rows, int64_t columns) {
    return tsr_region_create(rt, .name = name, .dtype = TSR_F32, .shape = TSR_SHAPE(rows, columns));
}

static struct network network_create(tsr_runtime *rt, int64_t dp, int64_t tp) {
    tsr_mesh *mesh = tsr_mesh_create(rt, .axes = TSR_AXES({"dp", dp}, {"tp", tp}));
    struct network net;
    net.loss = tsr_region_create(rt, .name = "loss", .dtype = TSR_F64, .shape = TSR_SHAPE(1));
    net.outputs = matrix(rt, "Y", BATCH, OUTPUTS);
    net.x = tsr_shard(matrix(rt, "X", BATCH, INPUTS), mesh, "dp,*");
    net.w1 = tsr_shard(matrix(rt, "W1", INPUTS, HIDDEN), mesh, "*,tp");
    net.h = tsr_shard(matrix(rt, "H", BATCH, HIDDEN), mesh, "dp,tp");
    net.dh = tsr_shard(matrix(rt, "dH", BATCH, HIDDEN), mesh, "dp,tp");
    net.w2 = tsr_shard(matrix(rt, "W2", HIDDEN, OUTPUTS), mesh, "tp,*");
    net.y = tsr_shard(net.outputs, mesh, "dp,*");

    tsr_partition *random[] = {net.x, net.w1, net.w2};
    for (uint32_t r = 0; r < 3; r++) {
        struct noise noise = {r + 1, r ? 0.15F : 1};
        tsr_index_launch(rt, .task = TASK(rt, randomise), .args = TSR_VALUE(noise),
                         .access = TSR_ACCESS(TSR_WRITE(random[r])));
    }
    return net;
}

static void step(tsr_runtime *rt, const struct network *net) {
    tsr_region_fill(net->outputs, TSR_VALUE((float){0}));
    tsr_region_fill(net->loss, TSR_VALUE((double){0}));
    tsr_index_launch(rt, .task = tsr_gemm_task(rt),
                     .access = TSR_ACCESS(TSR_READ(net->x), TSR_READ(net->w1), TSR_WRITE(net->h)));
    tsr_index_launch(rt, .task = TASK(rt, rectify), .access = TSR_ACCESS(TSR_READ_WRITE(net->h)));
    tsr_index_launch(
        rt, .task = tsr_gemm_task(rt),
        .access = TSR_ACCESS(TSR_READ(net->h), TSR_READ(net->w2), TSR_REDUCE(net->y, TSR_SUM)));
    tsr_index_launch(rt, .task = TASK(rt, compare),
                     .access = TSR_ACCESS(TSR_READ(net->x), TSR_READ_WRITE(net->y),
                                          TSR_REDUCE(net->loss, TSR_SUM)));

    tsr_index_launch(rt, .task = TASK(rt, propagate),
                     .access = TSR_ACCESS(TSR_READ(net->y), TSR_READ(net->w2), TSR_READ(net->h),
                                          TSR_WRITE(net->dh)));
    tsr_index_launch(
        rt, .task = TASK(rt, descend),
        .access = TSR_ACCESS(TSR_READ(net->h), TSR_READ(net->y), TSR_REDUCE(net->w2, TSR_SUM)));
    tsr_index_launch(
        rt, .task = TASK(rt, descend),
        .access = TSR_ACCESS(TSR_READ(net->x), TSR_READ(net->dh), TSR_REDUCE(net->w1, TSR_SUM)));
}

/* Returns whether the loss fell. */
static bool train(tsr_runtime *rt, const struct network *net, int64_t steps) {
    double first = 0;
    double loss = 0;
    for (int64_t s = 1; s <= steps; s++) {
        step(rt, net);
        if (s > 1 && s < steps && s % REPORT_EVERY) continue;
        if (tsr_region_read(net->loss, &loss, sizeof loss) != TSR_OK) return false;
        if (s == 1) first = loss;
        if (tsr_rank(rt) == 0) printf("step %" PRId64 " loss %.17g\n", s, loss);
    }
    return loss < first || tsr_is_dry_run(rt);
}

int main(int argc, char **argv) {
    tsr_runtime *rt = tsr_init();
    if (!rt) return 1;
    int64_t dp = 8;
    int64_t tp = 9;
    int64_t steps = 100;
    const struct number_option options[] = {
        {"--dp", &dp, 1, BATCH}, {"--tp", &tp, 1, HIDDEN}, {"--steps", &steps, 2, INT32_MAX}, {0}};
    int status = options_parse(argc, argv, options, usage, tsr_rank(rt) == 0);
    if (status < 0) {
        struct network net = network_create(rt, dp, tp);
        status = !train(rt, &net, steps);
    }
    return tsr_finalize(rt) == TSR_OK ? status : 1;
}
