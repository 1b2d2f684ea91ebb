/* Folding with an operator of the program's. Its source defines a function, and the text below adds
 * two kernels that call it, which do what those of ptx.h do for a built-in operator. */
#include "device/cuda/private.h"

/* It is given the size of an element, the program's source, the most moves in a list, and the sizes
 * of the two parameters. */
#define MODULE                                                                                     \
    "#include <tsr_types.h>\n"                                                                     \
    "#define TSR_SIZE_ %d\n"                                                                       \
    "#line 1\n"                                                                                    \
    "%s\n"                                                                                         \
    "struct tsr_side_ { char *data; int64_t stride[3]; };\n"                                       \
    "struct tsr_rows_ {\n"                                                                         \
    "    int64_t rows, row_bytes, extent[3]; tsr_side_ to, from; char pattern[16];\n"              \
    "};\n"                                                                                         \
    "struct tsr_pair_ { int64_t to, from; };\n"                                                    \
    "struct tsr_move_ {\n"                                                                         \
    "    char *to, *from; tsr_pair_ *pairs; int64_t run_count, run_bytes; char value[8];\n"        \
    "};\n"                                                                                         \
    "struct tsr_list_ { int unused[4]; int64_t count; tsr_move_ moves[%d]; };\n"                   \
    "static_assert(sizeof(tsr_rows_) == %zu && sizeof(tsr_list_) == %zu, \"\");\n"                 \
    "static __device__ int64_t tsr_byte_() {\n"                                                    \
    "    return ((int64_t)blockIdx.x * blockDim.x + threadIdx.x) * TSR_SIZE_;\n"                   \
    "}\n"                                                                                          \
    "static __device__ char *tsr_row_(const tsr_side_ &side, int64_t i, int64_t j, int64_t k) {\n" \
    "    return side.data + i * side.stride[0] + j * side.stride[1] + k * side.stride[2];\n"       \
    "}\n"                                                                                          \
    "extern \"C\" __global__ void " OPERATOR_ROWS_KERNEL "(tsr_rows_ a) {\n"                       \
    "    int64_t at = tsr_byte_(), row = (int64_t)blockIdx.y * blockDim.y + threadIdx.y;\n"        \
    "    for (; at < a.row_bytes && row < a.rows; row += gridDim.y * blockDim.y) {\n"              \
    "        int64_t k = row %% a.extent[2], plane = row / a.extent[2];\n"                         \
    "        int64_t j = plane %% a.extent[1], i = plane / a.extent[1];\n"                         \
    "        fold(tsr_row_(a.to, i, j, k) + at, tsr_row_(a.from, i, j, k) + at, 1);\n"             \
    "    }\n"                                                                                      \
    "}\n"                                                                                          \
    "static __device__ void tsr_fold_runs_(const tsr_move_ &m, int64_t at) {\n"                    \
    "    int64_t r = at / m.run_bytes, within = at %% m.run_bytes, to = m.pairs[r].to;\n"          \
    "    if (r && m.pairs[r - 1].to == to) return;\n"                                              \
    "    for (; r < m.run_count && m.pairs[r].to == to; r++)\n"                                    \
    "        fold(m.to + to + within, m.from + m.pairs[r].from + within, 1);\n"                    \
    "}\n"                                                                                          \
    "extern \"C\" __global__ void " OPERATOR_LIST_KERNEL "(tsr_list_ a) {\n"                       \
    "    int64_t at = tsr_byte_();\n"                                                              \
    "    for (int i = blockIdx.y; i < a.count; i += gridDim.y) {\n"                                \
    "        tsr_move_ m = a.moves[i];\n"                                                          \
    "        if (at >= m.run_count * m.run_bytes) continue;\n"                                     \
    "        if (m.pairs) tsr_fold_runs_(m, at);\n"                                                \
    "        else if (m.from) fold(m.to + at, m.from + at, 1);\n"                                  \
    "        else for (int b = 0; b < TSR_SIZE_ && b < 8; b++) m.to[at + b] = m.value[b];\n"       \
    "    }\n"                                                                                      \
    "}\n"

char *cuda_operator_source(const char *source, int size) {
    return memory_format(MODULE, size, jit_unmarked(source), MOST_LISTED_MOVES,
                         sizeof(struct kernel_args), sizeof(struct move_list));
}

tsr_status cuda_load_operator(struct device *device, tsr_op op, int size, const void *image,
                              struct error *error) {
    struct cuda *cuda = cuda_of(device);
    struct cuda_operator *loaded = &cuda->operators[op];
    loaded->size = size;
    loaded->module = (struct CUmod_st *)cuda_kernels.load_module(device, image, error);
    if (!loaded->module) return error->status;
    int result =
        cuda->driver.cuModuleGetFunction(&loaded->rows, loaded->module, OPERATOR_ROWS_KERNEL)
            ?: cuda->driver.cuModuleGetFunction(&loaded->list, loaded->module,
                                                OPERATOR_LIST_KERNEL);
    return cuda_check(cuda, result, "load it", error);
}

void cuda_unload_operators(struct cuda *cuda) {
    for (size_t op = 0; op < COUNT_OF(cuda->operators); op++)
        if (cuda->operators[op].module) cuda->driver.cuModuleUnload(cuda->operators[op].module);
}
