/* What mlp_infer is to do, from its command line and the headers of its files. */
#pragma once

#include <tsr_runtime.h>

struct tensor {
    const char *role;
    const char *path, *name; /* without a path, the values are generated */
    tsr_dtype dtype;
    tsr_coords shape;
};

struct job {
    tsr_file_contents *model; /* which holds the names; the caller frees it */
    struct tensor x, w1, b1, w2, b2;
    const char *out;
    int64_t layer, tp;
    tsr_dtype dtype;
};

/* Returns -1 if the program should go on, and else its exit status. */
int job_read(struct job *job, tsr_runtime *rt, int argc, char **argv);
