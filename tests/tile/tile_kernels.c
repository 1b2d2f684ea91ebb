/* Tessera's side of tile_kernels.py, which loads this as a library. It holds one case at a time. */
#include "tests/tile/gpu_samples.h"

#define EXPORT __attribute__((visibility("default")))

static tsr_runtime *rt;
static tsr_task *task;
static tsr_region *regions[4];
static tsr_access accesses[4];
static size_t count;

static void begin(tsr_tile_kernel *kernel) {
    if (!rt) rt = tsr_init();
    task = tsr_tile_task(rt, .kernels = TSR_KERNELS(kernel));
    tsr_tile_destroy(kernel);
}

EXPORT void begin_product(int rows, int columns, int stages, int adds) {
    begin(sample_product((struct product_options){TSR_BF16, adds ? TSR_F32 : TSR_BF16, rows,
                                                  columns, .depth = 64, .stages = stages}));
}

EXPORT void begin_softmax(int columns) {
    begin(sample_row_softmax(TSR_BF16, columns));
}

EXPORT void begin_attention(int head, int rows, int keys, int warps, int window, int cap) {
    begin(sample_fast_attention(
        (struct attention_options){TSR_BF16, head, rows, keys, warps, window, cap}));
}

/* Adds a tensor of f32 or bf16, of two dimensions if `outer` is 0. The last one is the result. */
EXPORT int add_tensor(const void *data, int size, int outer, int rows, int columns) {
    if (!rt) rt = tsr_init();
    tsr_region *region = regions[count] = tsr_region_create(
        rt, .dtype = size == 4 ? TSR_F32 : TSR_BF16,
        .shape = outer ? TSR_SHAPE(outer, rows, columns) : TSR_SHAPE(rows, columns));
    accesses[count++] = TSR_READ(region);
    return tsr_region_write(region, data, (size_t)size * (outer ? outer : 1) * rows * columns);
}

EXPORT int run(int calls) {
    accesses[count - 1] = TSR_READ_WRITE(regions[count - 1]);
    while (calls--)
        tsr_launch(rt, .task = task, .access = TSR_ARRAY(accesses, count));
    return tsr_wait(rt);
}

EXPORT int read_result(void *data, size_t size) {
    return tsr_region_read(regions[count - 1], data, size);
}

/* Destroys the last `dropped` tensors. */
EXPORT void drop_tensors(int dropped) {
    while (dropped--)
        tsr_region_destroy(regions[--count]);
}

EXPORT int finish(void) {
    return tsr_finalize(rt);
}
