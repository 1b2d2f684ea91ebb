/* A program whose task has the chosen bug at its second point. It prints whether the result is
 * right.
 *
 * Usage: buggy-task cpu|gpu BUG */
#include <stdio.h>
#include <string.h>
#include <tsr_runtime.h>

/* The same code for the host, and as source for the GPU. */
#define FOR_BOTH(...)                                                                              \
    __VA_ARGS__                                                                                    \
    static const char SOURCE[] = "#include <tsr_view.h>\n" #__VA_ARGS__                            \
                                 "extern \"C\" __global__ void twice(tsr_view out, tsr_view in, "  \
                                 "int how) { work(out, in, how); }";

// clang-format off
FOR_BOTH(
enum { NONE, WRITES_INPUT, REWRITES_INPUT, WRITES_ABOVE, WRITES_BELOW, READS_ABOVE, READS_AFAR,
       SKIPS, ADDS, AT_ABOVE, AT_BESIDE, AT_FLOAT, AT_INTEGER };

TSR_INLINE_ volatile double *raw(tsr_view view, int64_t i, int64_t j) {
    return (double *)view.data + (i - view.lo[0]) * view.stride[0] + j - view.lo[1];
}

TSR_INLINE_ void work(tsr_view out, tsr_view in, int how) {
    if (out.lo[0] == 0) how = NONE;
    for (int64_t i = out.lo[0]; i < out.hi[0]; i++)
        for (int64_t j = out.lo[1]; j < out.hi[1]; j++) {
            if (how == SKIPS && i == 6 && j > 2) continue;
            double old = how == ADDS ? TSR_AT(double, out, i, j) : 0;
            TSR_AT(double, out, i, j) = old + 2 * TSR_AT(double, in, i, j);
        }
    if (how == WRITES_INPUT) *raw(in, 5, 2) = -1;
    if (how == REWRITES_INPUT) *raw(in, 5, 2) = *raw(in, 5, 2);
    if (how == WRITES_ABOVE) *raw(out, 3, 2) = -1;
    if (how == WRITES_BELOW) *raw(out, 8, 1) = -1;
    if (how == READS_ABOVE) *raw(out, 4, 1) = *raw(in, 3, 5);
    if (how == READS_AFAR) *raw(out, 4, 1) = *raw(in, 400, 0) > 0;
    if (how == AT_ABOVE) *raw(out, 4, 1) = TSR_AT(double, in, 3, 1);
    if (how == AT_BESIDE) TSR_AT(double, out, 5, 6) = -1;
    if (how == AT_FLOAT) *raw(out, 4, 1) = TSR_AT(float, in, 4, 1);
    if (how == AT_INTEGER) *raw(out, 4, 1) = (double)TSR_AT(int64_t, in, 4, 1);
})
// clang-format on

static const char *const NAMES[] = {"none",           "writes-input",
                                    "rewrites-input", "writes-above",
                                    "writes-below",   "reads-above",
                                    "reads-afar",     "skips",
                                    "adds",           "at-above",
                                    "at-beside",      "at-float",
                                    "at-integer",     NULL};

enum { ROWS = 8, COLUMNS = 6 };

static tsr_status on_host(tsr_call *call) {
    work(tsr_call_view(call, 0), tsr_call_view(call, 1), *(const int *)tsr_call_args(call));
    return TSR_OK;
}

static tsr_partition *halves(tsr_runtime *rt, const char *name, tsr_region **region) {
    *region =
        tsr_region_create(rt, .name = name, .dtype = TSR_F64, .shape = TSR_SHAPE(ROWS, COLUMNS));
    return tsr_partition_create(*region, .blocks = TSR_SHAPE(2, 1));
}

int main(int argc, char **argv) {
    int how = 0;
    while (argc == 3 && NAMES[how] && strcmp(NAMES[how], argv[2]) != 0)
        how++;
    if (argc != 3 || !NAMES[how]) return 2;

    tsr_runtime *rt = tsr_init();
    const tsr_code *code = TSR_CODE(.source = SOURCE, .grid = TSR_SHAPE(1), .block = TSR_SHAPE(1));
    tsr_variant variant =
        strcmp(argv[1], "gpu") ? (tsr_variant){.cpu = on_host} : (tsr_variant){.code = code};
    tsr_task *task = tsr_task_create(rt, .name = "twice", .variants = TSR_VARIANTS(variant));
    tsr_region *in, *out;
    tsr_list access =
        TSR_ACCESS(TSR_WRITE(halves(rt, "out", &out)), TSR_READ(halves(rt, "in", &in)));

    double values[ROWS * COLUMNS];
    for (int at = 0; at < ROWS * COLUMNS; at++)
        values[at] = at;
    tsr_region_write(in, values, sizeof values);
    /* The bug occurs in the last iteration, which would be replayed without TSR_CHECK. */
    for (int iteration = 0; iteration < 20; iteration++) {
        int now = iteration == 19 ? how : NONE;
        tsr_index_launch(rt, .task = task, .args = TSR_VALUE(now), .access = access);
    }
    if (tsr_region_read(out, values, sizeof values) == TSR_OK) {
        bool is_right = true;
        for (int at = 0; at < ROWS * COLUMNS; at++)
            is_right &= values[at] == 2 * at;
        puts(is_right ? "right" : "wrong");
    }
    return tsr_finalize(rt) != TSR_OK;
}
