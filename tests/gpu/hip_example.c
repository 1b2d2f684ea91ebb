/* An example's kernels are CUDA and HIP at once. This compiles them with ROCm's hiprtc. EXAMPLE is
 * the example's file, and CELLS the header that its kernels include. */
#define main run_example
#include EXAMPLE // NOLINT(bugprone-suspicious-include): its kernels are static
#undef main

#include "device/hip/hip.h"

int main(void) {
    struct error error;
    if (hiprtc_compiler.load(0, &error)) {
        printf("skipped: %s\n", error.text);
        return 77;
    }
    for (const int *arch = (const int[]){0x90a, 0x942, 0}; *arch; arch++) {
        struct jit_source source = {EXAMPLE, kernels, &(tsr_include){"cells.h", CELLS}, 1,
                                    .arch = *arch};
        struct blob image;
        if (hiprtc_compiler.compile(&source, &image, NULL, &error)) {
            puts(error.text);
            return EXIT_FAILURE;
        }
        free(image.data);
    }
    return EXIT_SUCCESS;
}
