/* What the library calls share. A file describes its call by a struct library_function, and writes
 * one function for CPUs and one for GPUs. Each is given an *invocation*: dense operands, the call's
 * options, and ways to get memory and workers. The function for CPUs also serves for folding. */
#pragma once

#include "base/library.h"
#include "compiler/library/library.h"

enum { MAX_LIBRARY_OPERANDS = 5 };

struct invocation {
    tsr_call *call; /* NULL while folding */
    bool on_gpu;
    bool adds; /* the result is one term of a sum, and is added to what is there */
    const int64_t *options;
    int count;
    /* The inputs and then the results. They are dense and row-major, and none is empty. On a CPU,
     * narrow floats have been widened to f32. On a GPU, the data is aligned to 16 bytes. */
    tsr_strided operands[MAX_LIBRARY_OPERANDS];
    tsr_coords origins[MAX_LIBRARY_OPERANDS]; /* the global indices of their first elements */
    struct error *error;

    void *workspace;
    size_t workspace_size;
    VEC(void *) folding_memory;
};

typedef tsr_status invocation_fn(struct invocation *v);

struct library_function {
    struct call_kind kind; /* see LIBRARY_KIND */
    int input_count;
    invocation_fn *on_cpu;
    /* One process runs one of these at a time. It enqueues its work on the call's stream. */
    invocation_fn *on_gpu;
    bool (*has_gpu)(void);
    /* If this is given, `on_gpu` runs the kernels of the first of these files, and has no stream.
     * Its operands are then not made dense, and have strides. */
    const tsr_include *sources;
    bool takes_rows; /* only the rows of the operands of `on_cpu` have to be dense */
    bool may_replay; /* `on_gpu` may be captured in a CUDA graph */
};

#define LIBRARY_KIND(name, rule, ...)                                                              \
    { name, .task = library_task, .evaluate = library_evaluate, .gradient = rule, __VA_ARGS__ }

/* ---- invocation.c ---- */

tsr_task *library_task(tsr_runtime *rt, const struct expr *call, tsr_value *args);
tsr_status library_evaluate(const struct call *call, const tsr_strided *inputs,
                            const tsr_strided *results, struct error *error);

/* Makes a call whose operands all start with the same `batch_dims` dimensions, along which it may
 * be split. It sets the call's loops. */
void expr_batched_call(struct expr_builder *b, struct call call, const expr *inputs, int batch_dims,
                       expr *results);

/* Memory of the invocation's processor, which lasts until its work has ended; or NULL with an
 * error. The second function may give the same memory each time. */
void *invocation_scratch(struct invocation *v, size_t size);
void *invocation_workspace(struct invocation *v, size_t size);

/* Calls `work` for ranges that cover `count` items, on the rank's workers, and waits. Each call
 * has an invocation of its own. The ranges depend only on `count` and on the nanoseconds that one
 * item is expected to take. */
typedef tsr_status range_fn(struct invocation *v, const void *context, int64_t first, int64_t end);
tsr_status invocation_parallel(struct invocation *v, int64_t count, double nanoseconds,
                               range_fn *work, const void *context);

int invocation_worker_count(const struct invocation *v);

/* The product of the extents from `first` up to but not including `end`. */
static inline int64_t extent_product(const tsr_coords *shape, int first, int end) {
    int64_t product = 1;
    for (int d = first; d < end; d++)
        product *= shape->at[d];
    return product;
}

/* ---- radix_sort.c ---- */

/* Sorts each of `rows` rows of unsigned integers of 4, 8 or 16 bytes. */
tsr_status radix_sort(void *items, size_t size, size_t length, size_t rows, struct error *error);

/* ---- vector_sort.c, which is faster where it suits the processor and the size of the items ----
 */

#ifdef __x86_64__
bool vector_sort_suits(size_t size);
#else
#define vector_sort_suits(size) false
#endif

void vector_sort(void *items, size_t size, size_t length);

/* Stores each item at the place of its bucket in `to`, and advances that. A bucket has the items
 * that are above the splitter before it, and not above its own. */
void vector_distribute(const void *items, size_t size, int count, const void *splitters,
                       int buckets, int64_t *places, void *to);

/* ---- gpu.c ---- */

struct gpu_library {
    const char *name, *files[2]; /* for CUDA 12 and 13 */
    const char *const *names;
    void *calls; /* as for library_load */
    bool is_tried, is_loaded;
};

/* Loads it once. If that fails, it says on stderr that `purpose` runs on CPUs. */
bool gpu_library_load(struct gpu_library *library, const char *purpose);

/* Turns a library's result into an error, such as "cuFFT cannot plan a transform (status 2)". */
tsr_status gpu_check(struct invocation *v, int result, const struct gpu_library *library,
                     const char *what);

/* These follow the stream's earlier work. The arrays of a copy have one type and shape, and their
 * last strides are 1. gpu_clear zeroes `count` runs of `size` bytes, which are `pitch` apart. Only
 * gpu_read waits. */
tsr_status gpu_copy(struct invocation *v, const tsr_strided *to, const tsr_strided *from);
tsr_status gpu_clear(struct invocation *v, void *data, size_t size, size_t pitch, size_t count);
tsr_status gpu_read(struct invocation *v, void *to, const void *from, size_t size);
