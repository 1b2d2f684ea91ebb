/* Tile IR with no runtime: NumPy's rules, the verifier's errors, the text form, and the facts that
 * back ends are given. */
#include "compiler/tile/frame.h"
#include "tests/support/command.h"
#include "tests/tile/samples.h"

/* ---- NumPy's rules ---- */

static tsr_dtype result_of(const char *function, tsr_dtype a, tsr_dtype b) {
    tsr_tile_kernel *k = tsr_tile_create("types");
    val x = FULL(1, a, 2);
    val result = b ? DO(function, x, FULL(1, b, 2)) : DO(function, x);
    tsr_dtype dtype = tsr_tile_type_of(k, result).dtype;
    tsr_tile_destroy(k);
    return dtype;
}

static void types_are_promoted_as_in_numpy(void **state) {
    (void)state;
    static const struct {
        const char *function;
        tsr_dtype a, b, result;
    } rows[] = {
        {"add", TSR_I8, TSR_U8, TSR_I16},     {"add", TSR_I32, TSR_U32, TSR_I64},
        {"add", TSR_I8, TSR_F16, TSR_F16},    {"add", TSR_I16, TSR_F16, TSR_F32},
        {"add", TSR_I32, TSR_F32, TSR_F64},   {"add", TSR_F16, TSR_BF16, TSR_F32},
        {"add", TSR_BOOL, TSR_U8, TSR_U8},    {"add", TSR_BOOL, TSR_BOOL, TSR_BOOL},
        {"divide", TSR_I8, TSR_I8, TSR_F64},  {"less", TSR_F32, TSR_I64, TSR_BOOL},
        {"pow", TSR_BOOL, TSR_BOOL, TSR_I8},  {"subtract", TSR_BOOL, TSR_BOOL, 0},
        {"bitwise_and", TSR_F32, TSR_F32, 0}, {"exp", TSR_U8, 0, TSR_F16},
        {"exp", TSR_I32, 0, TSR_F64},         {"floor", TSR_I32, 0, TSR_I32},
        {"sum", TSR_I8, 0, TSR_I64},          {"sum", TSR_U8, 0, TSR_U64},
        {"add", TSR_U64, TSR_I8, TSR_F64},    {"sum", TSR_F16, 0, TSR_F16},
        {"mean", TSR_I32, 0, TSR_F64},        {"max", TSR_U8, 0, TSR_U8},
    };
    for (size_t r = 0; r < COUNT_OF(rows); r++)
        if (result_of(rows[r].function, rows[r].a, rows[r].b) != rows[r].result)
            fail_msg("row %zu", r);

    tsr_tile_kernel *k = tsr_tile_create("weak");
    val halves = FULL(1, TSR_F16, 3, 1), bytes = FULL(1, TSR_U8, 5);
    assert_int_equal(tsr_tile_type_of(k, DO("add", halves, DO("sqrt", REAL(2)))).dtype, TSR_F16);
    assert_int_equal(tsr_tile_type_of(k, DO("add", bytes, INT(2))).dtype, TSR_U8);
    assert_int_equal(tsr_tile_type_of(k, DO("add", bytes, REAL(2))).dtype, TSR_F64);
    tsr_tile_type both = tsr_tile_type_of(k, DO("add", halves, bytes));
    assert_true(shape_equal(&both.shape, &TSR_SHAPE(3, 5)));
    tsr_tile_destroy(k);
}

/* ---- Mistakes ---- */

static tsr_tile_kernel *k;
static val x, y, sum, buffer, zero;

static void start(void) {
    k = tsr_tile_create("wrong");
    x = INPUT("x", TSR_F32, "M, 64");
    y = OUTPUT("y", TSR_F32, "M, 64");
    sum = tsr_tile_tensor(k, "sum", TSR_F32, "N", TSR_PRIVILEGE_REDUCE, .op = TSR_SUM);
    buffer = OP("shared", .dtype = TSR_F32, .shape = TSR_SHAPE(4, 4));
    zero = INT(0);
}

static void check_mistake(tsr_tile_error_kind kind, const char *words, int first, int last) {
    assert_int_equal(tsr_tile_finish(k), TSR_ERROR_ARGUMENT);
    const tsr_tile_error *error = tsr_tile_error_of(k);
    if (error->kind != kind || !strstr(error->message, words) ||
        !strstr(error->message, "test_ir.c:") || error->site.line < first ||
        error->site.line > last)
        fail_msg("line %d gives kind %d: %s", first, error->kind, error->message);
    assert_int_equal(INT(1), 0);
    assert_null(tsr_tile_print(k));
    tsr_tile_destroy(k);
    start();
}

/* The statement has the mistake, and the kernel is finished right after it. */
#define WRONG(kind, words, ...)                                                                    \
    do {                                                                                           \
        __VA_ARGS__;                                                                               \
        check_mistake(TSR_TILE_ERROR_##kind, words, __LINE__, __LINE__);                           \
    } while (0)
#define LOAD(tensor, ...) OP("load", OF(tensor, zero, zero), .shape = TSR_SHAPE(__VA_ARGS__))
#define COPY() DO("copy", buffer, x, zero, zero)
#define USE() DO("store", y, zero, zero, buffer)
#define FOR(...) DO("for", zero, INT(4), __VA_ARGS__)

// clang-format off
static void mistakes_name_their_lines(void **state) {
    (void)state;
    start();
    WRONG(PRIVILEGE, "x may only be read", DO("store", x, zero, zero, REAL(1)));
    WRONG(PRIVILEGE, "x may only be read", DO("scatter", x, zero, zero, REAL(1)));
    WRONG(PRIVILEGE, "reduced into with add", DO("store", sum, zero, REAL(1)));
    WRONG(PRIVILEGE, "reduced into with add", DO("load", sum, zero));
    WRONG(PRIVILEGE, "only be written", DO("load", tsr_tile_tensor(k, "w", TSR_I8, "", TSR_PRIVILEGE_WRITE)));
    WRONG(VALUE, "1 index, but x is declared as tensor f32[?, 64]", DO("load", x, zero));
    WRONG(VALUE, "more dimensions than x", LOAD(x, 2, 2, 2));
    WRONG(VALUE, "shapes (4, 3) and (4, 2)", DO("add", LOAD(x, 4, 3), LOAD(x, 4, 2)));
    WRONG(VALUE, "cannot multiply f32[4, 3] by f32[4, 2]", DO("mma", LOAD(x, 4, 3), LOAD(x, 4, 2)));
    WRONG(VALUE, "axis -3", OP("sum", OF(buffer), .axes = TSR_POINT(-3)));
    WRONG(VALUE, "reshape cannot make", OP("reshape", OF(buffer), .shape = TSR_SHAPE(5, -1)));
    WRONG(VALUE, "slice cannot make", OP("slice", OF(buffer), .shape = TSR_SHAPE(4, 3), .steps = TSR_POINT(1, 2)));
    WRONG(VALUE, "must be positive", LOAD(x, 0, 4));
    WRONG(VALUE, "300 is out of the range of u8", DO("add", FULL(1, TSR_U8, 2), INT(300)));
    WRONG(VALUE, "step cannot be 0", FOR(zero));
    WRONG(VALUE, "stages is 17", OP("for", OF(zero, zero, INT(1)), .stages = 17));
    WRONG(VALUE, "declared already", INPUT("y", TSR_F32, "N"));
    WRONG(VALUE, "must fold some", INPUT("z", TSR_F32, "1, 2, 3, 4, 5"));
    WRONG(TYPE, "or a real number", INPUT("z", TSR_COMPLEX64, "N"));
    WRONG(TYPE, "whole tensor", DO("exp", x));
    WRONG(TYPE, "needs an integer", DO("load", x, zero, REAL(1)));
    WRONG(TYPE, "exp takes no axes", OP("exp", OF(zero), .axes = TSR_POINT(0)));
    WRONG(TYPE, "cannot take 1 operand", DO("add", zero));
    WRONG(TYPE, "no value of this kernel", DO("exp", 9999));
    WRONG(TYPE, "needs a scalar bool", DO("if", buffer));
    WRONG(TYPE, "is i64, and cannot become f32[4, 4]", FOR(INT(1), zero); DO("yield", buffer));
    WRONG(TYPE, "needs 0 values", DO("if", zero); DO("yield", zero); OP("yield"));
    WRONG(STRUCTURE, "no operation named \"gelu\"", DO("gelu", zero));
    WRONG(STRUCTURE, "outside the body", val i = ARGUMENT(FOR(INT(1)), 0); OP("yield"); DO("exp", i));
    WRONG(STRUCTURE, "outside the body", val i = ARGUMENT(FOR(INT(1)), 0); tsr_tile_cancel(k); DO("exp", i));
    WRONG(STRUCTURE, "no yield closes", FOR(INT(1)));
    WRONG(STRUCTURE, "no grid, loop or branch", OP("yield"));
    WRONG(STRUCTURE, "cannot be inside", OP("grid"); OP("grid"));
    WRONG(STRUCTURE, "only inside a grid", USE(); OP("grid"); OP("yield"));
    WRONG(STRUCTURE, "follows the last grid", OP("grid"); OP("yield"); DO("assert", zero));
    WRONG(STRUCTURE, "uses the load", DO("grid", DO("load", INPUT("n", TSR_I64, ""))); OP("yield"));
    WRONG(LIMIT, "at most 1048576 elements", LOAD(x, 1 << 11, 1 << 10));
    WRONG(LIMIT, "at most 1048576 elements", LOAD(x, INT64_MAX, INT64_MAX));
    WRONG(LIMIT, "at most 8 dimensions", INPUT("z", TSR_F32, "1,1,1,1,1,1,1,1,1"));
    WRONG(LIMIT, "nested at most 16", for (int d = 0; d < 99; d++) FOR(INT(1)));
    WRONG(LIMIT, "at most 65536 operations", while (INT(1)) continue);
    WRONG(LIMIT, "at most 64 shared", for (int n = 0; n < 64; n++) OP("shared", .dtype = TSR_I8));
    tsr_tile_destroy(k);
}

static void a_barrier_is_needed_on_every_path(void **state) {
    (void)state;
    start();
    WRONG(STRUCTURE, "tbarrier", COPY(); USE());
    WRONG(STRUCTURE, "tbarrier", COPY(); DO("if", zero); OP("barrier"); OP("yield"); OP("yield"); USE());
    WRONG(STRUCTURE, "tbarrier", COPY(); FOR(INT(1)); OP("barrier"); OP("yield"); USE());
    WRONG(STRUCTURE, "tbarrier", FOR(INT(1)); USE(); COPY(); OP("yield"));
    COPY(); FOR(INT(1)); OP("barrier"); USE(); COPY(); OP("yield");
    assert_int_equal(tsr_tile_finish(k), TSR_OK);
    tsr_tile_destroy(k);
}
// clang-format on

/* ---- The text form ---- */

static char *text_of(tsr_tile_kernel *kernel) {
    if (tsr_tile_finish(kernel)) fail_msg("%s", tsr_tile_error_of(kernel)->message);
    char *text = tsr_tile_print(kernel);
    tsr_tile_destroy(kernel);
    return text;
}

static void texts_read_back(void **state) {
    (void)state;
    char *texts[] = {text_of(sample_gemm(TSR_F16, 64, 128, 32)), text_of(sample_softmax(1, 131072)),
                     text_of(sample_attention(TSR_BF16, 64)), text_of(sample_of_everything())};
    for (int op = 0; op < TILE_ARGUMENT; op++) {
        char *name = memory_format("\"tessera.tile.%s\"", tile_ops[op].name);
        bool is_covered = false;
        for (size_t t = 0; t < COUNT_OF(texts); t++)
            is_covered |= strstr(texts[t], name) != NULL;
        if (!is_covered) fail_msg("no sample has %s", name);
        free(name);
    }
    for (size_t t = 0; t < COUNT_OF(texts); t++) {
        size_t size = strlen(texts[t]);
        char *again = text_of(tsr_tile_parse(texts[t], size, NULL));
        assert_string_equal(again, texts[t]);
        for (size_t cut = 0; cut + 100 < size; cut += 97) {
            tsr_tile_kernel *part = tsr_tile_parse(texts[t], cut, NULL);
            assert_non_null(tsr_tile_error_of(part));
            tsr_tile_destroy(part);
        }
        free(again);
        free(texts[t]);
    }
}

static void expect_refusal(const char *line, const char *message) {
    char *text = memory_format(
        "\"tessera.tile.kernel\"() ({ // written by hand\n"
        "%%x = \"tessera.tile.tensor\"() {name = \"x\", privilege = \"read\"} : () -> memref<f32>\n"
        "%%one = \"tessera.tile.constant\"() {real = 1.0 : f64} : () -> f32\n"
        "%s\n}) {name = \"hand\"} : () -> ()",
        line);
    tsr_tile_kernel *kernel = tsr_tile_parse(text, strlen(text), "hand.mlir");
    const tsr_tile_error *error = tsr_tile_error_of(kernel);
    assert_string_equal(error ? error->message : "", message);
    tsr_tile_destroy(kernel);
    free(text);
}

static void parsed_text_is_verified(void **state) {
    (void)state;
    expect_refusal("", "");
    expect_refusal("\"tessera.tile.store\"(%x, %one) : (memref<f32>, f32) -> () loc(\"k.py\":9:1)",
                   "k.py:9: x may only be read, as declared at hand.mlir:2");
    expect_refusal("%y = \"tessera.tile.map\"(%one) {function = \"exp\"} : (f32) -> f64",
                   "hand.mlir:4: exp gives f32, and not f64");
    expect_refusal("%y = \"tessera.tile.convert\"(%y) : (f32) -> f64",
                   "hand.mlir:4: %y is not defined");
    expect_refusal("\"tessera.tile.barrier\"() {stages = 2} : () -> ()",
                   "hand.mlir:4: barrier takes no stages");
    expect_refusal("\"tessera.tile.grid\"() ({}) : () -> ()",
                   "hand.mlir:4: a body must end with a yield");
    expect_refusal("%y = \"tessera.tile.iota\"() : () -> tensor<4xf31>",
                   "hand.mlir:4: expected a type, but found 'f31>'");
}

static void the_users_text_is_not_in_the_code(void **state) {
    (void)state;
    tsr_tile_error error;
    k = sample_of_everything();
    assert_null(tsr_tile_code(k, "c", 0, &error));
    assert_int_equal(tsr_tile_finish(k), TSR_OK);
    char *code = tsr_tile_code(k, "c", 0, &error);
    assert_non_null(strstr(code, "grid0"));
    assert_true(!strstr(code, "\"name\"") && !strstr(code, ".py") && !strstr(code, "finite\""));
    assert_null(tsr_tile_code(k, "fortran", 0, &error));
    free(code);
    tsr_tile_destroy(k);
}

/* ---- Facts for back ends ---- */

static bool sums_are_contended(int64_t step, int64_t length, bool uses_index) {
    start();
    val i = ARGUMENT(OP("grid", OF(INT(64)), .steps = TSR_SHAPE(step)), 0);
    OP("store", OF(sum, uses_index ? i : zero, FULL(1, TSR_F32, length)), .combine = TSR_SUM);
    OP("yield");
    assert_int_equal(tsr_tile_finish(k), TSR_OK);
    bool is_contended = k->grids.at[0]->is_contended;
    tsr_tile_destroy(k);
    return is_contended;
}

static void blocks_that_share_sums_are_found(void **state) {
    (void)state;
    assert_false(sums_are_contended(8, 8, true));
    assert_true(sums_are_contended(8, 9, true));
    assert_true(sums_are_contended(8, 1, false));
}

static void only_what_changes_stops_being_assumed(void **state) {
    (void)state;
    k = sample_softmax(4, 16);
    assert_int_equal(tsr_tile_finish(k), TSR_OK);
    _Alignas(16) float data[8];
    frame_word frame[FRAME_MAX_WORDS];
    tsr_tile_error error = {0};
    tsr_view view = {data, .hi = {5, 8}, .stride = {8, 1}, .dims = 2, .dtype = TSR_F32};
    const struct tile_node *input = k->tensors.at[0], *output = k->tensors.at[1];
    assert_true(frame_bind_tensor(input, &view, frame, &error) &&
                frame_bind_tensor(output, &view, frame, &error));
    struct specialization first = specialization_for(k, frame, NULL, true);
    assert_true(first.aligned == 3 && specialization_extent(&first, input, 0) == 5);

    frame[output->word].data = data + 1;
    assert_false(specialization_covers(&first, k, frame));
    frame[frame_extent(input, 0)].integer = 6;
    struct specialization second = specialization_for(k, frame, &first, true);
    assert_true(second.aligned == 1 && specialization_covers(&second, k, frame));
    assert_int_equal(specialization_extent(&second, input, 0), TILE_DYNAMIC);
    assert_int_equal(specialization_extent(&second, input, 1), 8);

    tsr_view views[] = {view, view};
    views[1].hi[1] = 9;
    assert_int_equal(tsr_tile_check(k, views, 2, TSR_TILE_ARGS({.real = 1}), &error),
                     TSR_ERROR_ARGUMENT);
    assert_non_null(
        strstr(error.message, "extent 1 of Y is 9, but is declared as N, which X makes 8"));
    tsr_tile_destroy(k);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(types_are_promoted_as_in_numpy),
        cmocka_unit_test(mistakes_name_their_lines),
        cmocka_unit_test(a_barrier_is_needed_on_every_path),
        cmocka_unit_test(texts_read_back),
        cmocka_unit_test(parsed_text_is_verified),
        cmocka_unit_test(the_users_text_is_not_in_the_code),
        cmocka_unit_test(blocks_that_share_sums_are_found),
        cmocka_unit_test(only_what_changes_stops_being_assumed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
