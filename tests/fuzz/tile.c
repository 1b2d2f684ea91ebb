/* Fuzzes the parser and the verifier of Tile IR. A refusal must give a reason, and whatever is
 * accepted must print as a text that reads back as the same kernel. */
#include "tests/fuzz/fuzz.h"
#include "tests/tile/samples.h"

#include <stdlib.h>
#include <string.h>

void fuzz_make_seeds(void) {
    tsr_tile_kernel *kernels[] = {sample_gemm(TSR_F16, 64, 128, 32), sample_softmax(4, 512),
                                  sample_attention(TSR_BF16, 64), sample_of_everything()};
    for (size_t s = 0; s < sizeof kernels / sizeof *kernels; s++) {
        FUZZ_CHECK(!tsr_tile_finish(kernels[s]));
        char *text = tsr_tile_print(kernels[s]);
        fuzz_add_seed(text, strlen(text));
        free(text);
        tsr_tile_destroy(kernels[s]);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    tsr_tile_kernel *kernel = tsr_tile_parse((const char *)data, size, "input");
    char *text = tsr_tile_print(kernel);
    const tsr_tile_error *error = tsr_tile_error_of(kernel);
    FUZZ_CHECK(text ? !error : error && *error->message);
    if (text) {
        tsr_tile_kernel *again = tsr_tile_parse(text, strlen(text), "printed");
        char *second = tsr_tile_print(again);
        FUZZ_CHECK(second && !strcmp(text, second));
        free(second);
        tsr_tile_destroy(again);
    }
    free(text);
    tsr_tile_destroy(kernel);
    return 0;
}
