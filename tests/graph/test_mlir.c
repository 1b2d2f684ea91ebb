/* Has MLIR verify what the compiler prints, and run what it exports. */
#include "compiler/tile/mlir.h"
#include "tests/graph/samples.h"
#include "tests/support/command.h"

#include "tests/tile/samples.h"

#define VERIFY(text) RUN(ARGS("mlir-opt-19", "--irdl-file=" IRDL), .input = (text))

static void build_or_fail(void (*build)(struct expr_builder *b, void *out), FILE *out) {
    struct error error;
    struct expr_builder b = {.site = {"a \"file\".py", 3}, .error = &error};
    if (!expr_build(&b, build, out)) fail_msg("%s", error.text);
}

static void put_and_free(FILE *out, char *text) {
    assert_non_null(text);
    fputs(text, out);
    free(text);
}

/* ---- Dumps ---- */

static expr marked(struct expr_builder *b, expr x, expr y) {
    expr laid_out = expr_shard(b, expr_mark(b, x, MARK_STOP_GRADIENT), &(struct sharding){0});
    expr z = expr_mark(b, expr_complex(b, x, y), MARK_RECOMPUTE);
    return EXPR2(MULTIPLY, z, EXPR2(ADD, expr_bitcast(b, laid_out, TSR_U16), expr_iota(b, 2)));
}

static void print_samples(struct expr_builder *b, void *out) {
    for (const struct sample *each = samples;; each++) {
        const struct sample *sample = each->name ? each : &(struct sample){"", .build = marked};
        struct function function = sample_function(b, sample, TSR_BF16);
        char *name = memory_format("%s \"%td\"", sample->name, each - samples);
        put_and_free(out, function_print(&function, name));
        free(name);
        function_free(&function);
        if (!each->name) break;
    }
}

static void test_graphs_verify(void **state) {
    struct tile_text text;
    build_or_fail(print_samples, tile_text_open(&text));
    char *dump = tile_text_close(&text);
    for (int op = 0; op < EXPR_OP_COUNT; op++) {
        char *name = memory_format("\"tessera.graph.%s\"", expr_op_names[op]);
        if (op != EXPR_PARAMETER) assert_contains(dump, name);
        free(name);
    }
    struct outcome run = VERIFY(dump);
    assert_status(&run, 0);
    outcome_free(&run);

    strstr(dump, "function = ")[0] = 'j';
    run = VERIFY(dump);
    assert_contains(run.err, "\"function\" is expected");
    outcome_free(&run);
    free(dump);
}

static void test_kernels_verify(void **state) {
    tsr_tile_kernel *kernels[] = {sample_gemm(TSR_BF16, 64, 64, 32), sample_softmax(4, 256),
                                  sample_attention(TSR_F16, 64), sample_of_everything()};
    for (size_t k = 0; k < COUNT_OF(kernels); k++) {
        assert_int_equal(tsr_tile_finish(kernels[k]), TSR_OK);
        char *dump = tsr_tile_print(kernels[k]);
        struct outcome run = VERIFY(dump);
        assert_status(&run, 0);
        outcome_free(&run);
        free(dump);
        tsr_tile_destroy(kernels[k]);
    }
}

/* ---- Exports ---- */

/* Whether the sample of x and y is further from `expected` than rounding explains. */
static expr differs(struct expr_builder *b, expr result, expr expected) {
    expr bound = EXPR2(MULTIPLY, EXPR2(ADD, EXPR1(ABS, expected), expr_real(b, 1)),
                       expr_real(b, result->dtype == TSR_F16 ? 4e-3 : 1e-12));
    expr is_near = EXPR2(LESS_EQUAL, EXPR1(ABS, EXPR2(SUBTRACT, result, expected)), bound);
    expr is_wrong = expr_convert(b, EXPR2(EQUAL, is_near, expr_bool(b, false)), TSR_I64);
    return expr_reduce(b, is_wrong, FN_ADD, ~0U);
}

/* Exports a function that counts the elements in which the sample differs from our own result, and
 * a block that adds that count to the total. */
static void export_sample(struct expr_builder *b, FILE *out, FILE *main, int number,
                          const struct sample *sample, tsr_dtype dtype, double shift) {
    double values[2][SAMPLE_SIZE];
    sample_inputs(sample, values[0], values[1]);
    expr inputs[2];
    for (int i = 0; i < 2; i++) {
        tsr_strided given = {values[i], TSR_F64, .shape = SAMPLE_SHAPE};
        inputs[i] = expr_convert(b, expr_from_host(b, &given, 0), dtype);
    }
    expr expected = EXPR2(ADD, sample_build(b, sample, inputs[0], inputs[1]), expr_real(b, shift));
    struct function function = sample_function(b, sample, dtype);
    expr result = function.results[0];
    function.results[0] = expr_retain(differs(b, result, expected));
    expr_release(result);
    function_simplify(b, &function);
    char *name = memory_format("f%d", number);
    put_and_free(out, function_export(&function, name, b->error));
    free(name);
    function_free(&function);

    struct short_text type = mlir_tensor_type(dtype_table[dtype].name, &inputs[0]->shape);
    for (int i = 0; i < 2; i++) {
        fprintf(main, "%%in%d_%d = arith.constant dense<\"0x", number, i);
        for (size_t at = 0; at < SAMPLE_SIZE * dtype_table[dtype].size; at++)
            fprintf(main, "%02X", ((const unsigned char *)inputs[i]->data)[at]);
        fprintf(main, "\"> : %s\n", type.text);
    }
    fprintf(main,
            "%%out%1$d = call @f%1$d(%%in%1$d_0, %%in%1$d_1) : (%2$s, %2$s) -> tensor<i64>\n"
            "%%count%1$d = tensor.extract %%out%1$d[] : tensor<i64>\n"
            "%%total%3$d = arith.addi %%total%1$d, %%count%1$d : i64\n",
            number, type.text, number + 1);
}

/* The first sample is given a wrong result, to show that the count can be other than 0. */
static void export_samples(struct expr_builder *b, void *out) {
    struct tile_text text;
    FILE *main = tile_text_open(&text);
    int count = 0;
    export_sample(b, out, main, count++, samples, TSR_F64, 1e-9);
    for (const struct sample *sample = samples; sample->name; sample++) {
        if (!sample->is_complex || sample - samples < 8)
            export_sample(b, out, main, count++, sample, TSR_F64, 0);
        if (strstr(sample->name, "product") || !strcmp(sample->name, "tanh"))
            export_sample(b, out, main, count++, sample, TSR_F16, 0);
    }
    fputs("func.func @main() -> i64 {\n%total0 = arith.constant 0 : i64\n", out);
    put_and_free(out, tile_text_close(&text));
    fprintf(out, "return %%total%d : i64\n}\n", count);
}

static void test_exports_give_the_same_results(void **state) {
    struct tile_text text;
    build_or_fail(export_samples, tile_text_open(&text));
    char *exported = tile_text_close(&text);
    const char *bufferize = "--one-shot-bufferize=bufferize-function-boundaries "
                            "function-boundary-type-conversion=identity-layout-map";
    struct outcome lowered =
        RUN(ARGS("mlir-opt-19", bufferize, "--convert-linalg-to-loops", "--expand-strided-metadata",
                 "--lower-affine", "--convert-complex-to-standard", "--convert-math-to-funcs",
                 "--convert-scf-to-cf", "--convert-math-to-llvm", "--convert-math-to-libm",
                 "--convert-to-llvm", "--reconcile-unrealized-casts"),
            .input = exported);
    assert_status(&lowered, 0);
    struct outcome run =
        RUN(ARGS("mlir-cpu-runner-19", "-entry-point-result=i64"), .input = lowered.out);
    assert_status(&run, 0);
    assert_string_equal(run.out, "12\n");
    outcome_free(&run);
    outcome_free(&lowered);
    free(exported);
}

int main(void) {
    struct outcome found = RUN(ARGS("sh", "-c", "command -v mlir-opt-19"));
    int status = found.status;
    outcome_free(&found);
    if (status) return 77;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_graphs_verify),
        cmocka_unit_test(test_kernels_verify),
        cmocka_unit_test(test_exports_give_the_same_results),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
