/* tsr-lint's bank conflicts and roofline for users' own kernels. */
#include "compiler/tile/ir.h"
#include "device/cuda/nvrtc.h"
#include "tests/tile/arrays.h"
#include "tests/tile/samples.h"

#include <unistd.h>

static void need_nvrtc(void) {
    if (nvrtc_compiler.load(0, &(struct error){0})) skip();
}

/* Each case is a line of one kernel, and the number is its ways of conflict. */
static void conflicts_follow_from_the_addresses(void **state) {
    (void)state;
    need_nvrtc();
    static const struct {
        const char *text;
        int ways;
    } cases[] = {
        {"x[t] += s[t];", 1},
        {"x[t] += s[2 * t];", 2},
        {"x[t] += s[32 * t + n];", 32},
        {"x[t] += s[33 * t];", 1},
        {"x[t] += s[t / 8 * 32];", 4},
        {"x[t] += s[t % 3 * 64];", 3},
        {"x[t] += s[n];", 1},
        {"x[t] += s[32 * t + (t ^ 5)];", 1},
        {"if (t < 5) x[t] += s[64 * t];", 5},
        {"x[t] += ((char *)s)[t];", 1},
        {"x[t] += ((double *)s)[t];", 1},
        {"x[t] += ((double *)s)[4 * t];", 4},
        {"x[t] += s[4 * t] + s[4 * t + 1] + s[4 * t + 2] + s[4 * t + 3];", 1},
        {"for (int i = 0; i < n; i++) x[t] += s[16 * t + i];", 16},
        {"x[t] += column(s, t);", 8},
        {"x[t] += s[(int)x[t]];", 1},
        {"x[t] += s[t * n];", 1},
    };
    enum { FIRST_LINE = 4 };
    struct tile_text text;
    FILE *out = tile_text_open(&text);
    fputs("__device__ float column(float *s, int t) { return s[8 * t]; }\n"
          "extern __shared__ __align__(16) float s[];\n"
          "__global__ void k(float *x, int n) { const int t = threadIdx.x;\n",
          out);
    for (size_t c = 0; c < COUNT_OF(cases); c++)
        fprintf(out, "%s __syncthreads();\n", cases[c].text);
    fputs("}\n", out);
    char *source = tile_text_close(&text);
    struct outcome run = RUN(ARGS(LINT, "/dev/stdin"), .input = source);
    assert_status(&run, 1);
    for (size_t c = 0; c < COUNT_OF(cases); c++) {
        char *warning = memory_format(":%zu: reading shared memory has a ", FIRST_LINE + c);
        const char *found = strstr(run.out, warning);
        long ways = found ? strtol(found + strlen(warning), NULL, 10) : 1;
        if (ways != cases[c].ways) fail_msg("%s is %ld-way:\n%s", cases[c].text, ways, run.out);
        free(warning);
    }
    assert_contains(run.out, "not known for 2 instructions");
    outcome_free(&run);
    free(source);
}

static void a_call_has_a_roofline_and_its_mistakes_are_named(void **state) {
    (void)state;
    need_nvrtc();
    static const struct {
        const char *words[3], *said;
        int status;
    } cases[] = {
        {{"--arg=A=512x1024", "--arg=B=1024x256", "--arg=C=512x256"},
         "2.684e+08 FLOP on tensor",
         0},
        {{"--stage=c"}, "#define", 0},
        {{"--stage=d"}, "no stage named \"d\"", 2},
        {{"--arg=A=512x1024"}, "give --arg B=SHAPE", 2},
        {{"--arg=A=512x"}, "--arg A takes up to four extents", 2},
        {{"--arg=D=1"}, "does not name an argument", 2},
        {{"--arg=A=5x6", "--arg=B=7x8", "--arg=C=5x8"}, "extent 0 of B is 7", 2},
    };
    tsr_tile_kernel *k = sample_gemm(TSR_F16, 128, 128, 64);
    assert_int_equal(tsr_tile_finish(k), TSR_OK);
    char path[] = "lint-XXXXXX.mlir", *text = tsr_tile_print(k);
    FILE *file = fdopen(mkstemps(path, 5), "w");
    assert_true(file && fputs(text, file) >= 0 && !fclose(file));
    for (size_t c = 0; c < COUNT_OF(cases); c++) {
        const char *const *words = cases[c].words;
        struct outcome run = RUN(ARGS(LINT, path, words[0], words[1], words[2]));
        assert_int_equal(run.status == 2, cases[c].status == 2);
        assert_contains(cases[c].status ? run.err : run.out, cases[c].said);
        outcome_free(&run);
    }
    unlink(path);
    free(text);
    tsr_tile_destroy(k);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(conflicts_follow_from_the_addresses),
        cmocka_unit_test(a_call_has_a_roofline_and_its_mistakes_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
