/* Fuzzes the .npy parser, from files of each type and number of dimensions. */
#include "io/tensors/npy.h"

#include "tests/fuzz/tensor_file.h"

void fuzz_make_seeds(void) {
    for (tsr_dtype type = 0; (unsigned)type < DTYPE_COUNT; type++) {
        if (!dtype_table[type].npy_name) continue;
        struct file_layout layout = {.type = type,
                                     .shape = {(int)type % 9, {3, type % 3, 2, 1, 1, 2, 1, 2}}};
        struct npy_header header = npy_format(type, &layout.shape);
        layout.offset = (int64_t)header.size;
        FUZZ_CHECK(file_layout_measure(&layout));
        add_tensor_file(header.bytes, header.size, layout.end);
    }
    static const char foreign[] =
        "\x93NUMPY\2\0\x3a\0\0\0{u'shape':(2L,3L),\"fortran_order\":True,'descr':'>i2'}    \n";
    add_tensor_file(foreign, sizeof foreign - 1, sizeof foreign - 1 + 12);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    read_tensor_file(data, size);
    return 0;
}
