/* What the parts of the GEMM's benchmark share. */
#pragma once

#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <tsr_kernels.h>

#define MUST(call) must((int)(call), #call)

static inline void must(int result, const char *call) {
    if (!result) return;
    fprintf(stderr, "gemm: %s gave error %d\n", call, result);
    exit(1);
}

/* The number of untimed products before a turn, which put the host ahead of the GPU when the
 * clock starts. */
static inline int warm_up_count(int iterations) {
    return 1 + iterations / 8;
}

/* A and B are bf16. */
struct gemm_case {
    const char *group;
    int64_t m, n, k;
    tsr_dtype output;
    bool transpose_b;
    bool fused; /* with a bias and GELU */
};

/* The array ends with a case that has no group. */
extern const struct gemm_case gemm_cases[];

/* ---- The peer: cuBLASLt, called directly, with padded rows and a workspace ---- */

struct direct;

/* A and B are dense. The bias has C's type. */
struct direct *direct_create(const struct gemm_case *what, const uint16_t *a, const uint16_t *b,
                             const void *bias);
void direct_destroy(struct direct *direct);

int direct_choice_count(const struct direct *direct);

/* Runs one of the heuristic's choices to warm up, and then `iterations` times between the
 * events. */
void direct_run(const struct direct *direct, int choice, bool as_graph, int iterations,
                const cudaEvent_t events[2]);

void direct_read_row(const struct direct *direct, int64_t row, void *to);
