/* How much of a stream of copies to the GPU is hidden behind kernels of the same length. CPU tasks
 * make pieces, and a GPU task works on each in a plain loop. That is timed with no work, with no
 * transfer, and with both. */
#include "support.h"

#include <string.h>

enum { PIECES = 32, PIECE_BYTES = 32 << 20, TRIALS = 5, EXIT_SKIP = 77 };

struct order {
    int64_t ns;
    uint64_t mark;
};

/* The kernel reads the whole piece, counts the stale elements, and occupies the whole GPU until
 * its time is up. */
static const char WORK[] =
    "#include <tsr_view.h>\n"
    "typedef unsigned long long word;\n"
    "struct order { long long ns; word mark; };\n"
    "__device__ long long now() {\n"
    "    long long ns; asm volatile(\"mov.u64 %0, %globaltimer;\" : \"=l\"(ns)); return ns;\n"
    "}\n"
    "extern \"C\" __global__ void work(tsr_view piece, tsr_view stale, order order) {\n"
    "    long long end = now() + order.ns, count = piece.hi[0] - piece.lo[0];\n"
    "    for (long long i = blockIdx.x * blockDim.x + threadIdx.x; i < count;\n"
    "         i += gridDim.x * blockDim.x)\n"
    "        if (((word *)piece.data)[i] != order.mark) atomicAdd((word *)stale.data, 1);\n"
    "    while (now() < end) {}\n"
    "}\n";

static tsr_status make(tsr_call *call) {
    const struct order *order = tsr_call_args(call);
    memset(tsr_call_view(call, 0).data, (unsigned char)order->mark, PIECE_BYTES);
    return TSR_OK;
}

static tsr_status work(tsr_call *call) {
    return tsr_call_kernel(call, .grid = TSR_SHAPE(tsr_call_gpu(call)->multiprocessors),
                           .block = TSR_SHAPE(1024));
}

static tsr_runtime *rt;
static tsr_partition *pieces;
static tsr_region *stale;

/* Unless the pieces are made anew, they are still on the GPU. Only the loop is timed. */
static double run(bool anew, double work_seconds) {
    static struct order order;
    order.ns = (int64_t)(work_seconds / PIECES * 1e9);
    order.mark += anew * UINT64_C(0x0101010101010101);
    if (anew)
        tsr_index_launch(rt, .task = tsr_task_create(rt, .name = "make", .cpu = make),
                         .args = TSR_VALUE(order), .access = TSR_ACCESS(TSR_WRITE(pieces)));
    tsr_task *task =
        tsr_task_create(rt, .name = "work",
                        .variants = TSR_VARIANTS({.cuda = work, .code = TSR_CODE(.source = WORK)}));
    tsr_wait(rt);

    double start = seconds_now();
    for (int p = 0; p < PIECES; p++)
        tsr_launch(
            rt, .task = task, .args = TSR_VALUE(order),
            .access = TSR_ACCESS(TSR_READ(tsr_piece(pieces, TSR_POINT(p))), TSR_READ_WRITE(stale)));
    tsr_wait(rt);
    return seconds_now() - start;
}

int main(void) {
    rt = tsr_init();
    if (!tsr_has_gpu(rt)) return tsr_finalize(rt) ? 1 : EXIT_SKIP;
    tsr_region *data = tsr_region_create(rt, .name = "data", .dtype = TSR_I64,
                                         .shape = TSR_SHAPE(PIECES * (PIECE_BYTES / 8)));
    pieces = tsr_partition_create(data, .blocks = TSR_SHAPE(PIECES));
    stale = tsr_region_create(rt, .name = "stale", .dtype = TSR_I64, .shape = TSR_SHAPE(1));
    printf("the first pass %.4f s, ", run(true, 0));
    printf("the second, which pins the memory, %.4f s\n", run(true, 0));
    for (int trial = 0; trial < TRIALS && !tsr_error(rt); trial++) {
        double transfer = run(true, 0);
        double compute = run(false, transfer);
        double both = run(true, transfer);
        printf("transfer %.4f s (%.1f GB/s), work %.4f s, both %.4f s: %.1f%% of the transfer is "
               "hidden\n",
               transfer, 1e-9 * PIECES * PIECE_BYTES / transfer, compute, both,
               100 * (transfer + compute - both) / transfer);
    }
    int64_t count = 0;
    tsr_region_read(stale, &count, sizeof count);
    if (count) complain(rt, "the kernels saw %lld stale elements", (long long)count);
    return tsr_finalize(rt) || count;
}
