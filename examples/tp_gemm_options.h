/* What tp_gemm is asked to do, from its command line and its input files' headers. */
#pragma once

#include <tsr_runtime.h>

struct options {
    const char *a, *b; /* both NULL for synthetic data */
    const char *out;   /* may be NULL for synthetic data */
    tsr_axis axes[2];  /* dp and tp, in either order */
    int64_t m, k, n;   /* A is m x k, and B is k x n */
    tsr_dtype dtype;   /* of both */
};

enum options_result { OPTIONS_READY, OPTIONS_HELP_SHOWN, OPTIONS_REFUSED };

/* Every rank calls it and gets the same result. Rank 0 prints the help or the error. */
enum options_result options_read(struct options *options, tsr_runtime *rt, int argc, char **argv);
