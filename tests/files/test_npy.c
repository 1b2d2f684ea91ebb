/* The .npy header: what NumPy has written over the years, what it cannot have, and noise. */
#include "io/tensors/npy.h"
#include "tests/files/fixtures.h"

#include <stdio.h>

#define DICTIONARY(descr, order, shape)                                                            \
    "{'descr': " descr ", 'fortran_order': " order ", 'shape': " shape ", }"
#define USUAL DICTIONARY("'<f4'", "False", "(3, 4)")

/* From a block of exactly that size, so that a sanitizer sees a read past the end. */
static tsr_status parse(const void *bytes, size_t size, struct file_layout *layout,
                        struct error *error) {
    void *exact = memory_clone(bytes, size);
    tsr_status status = npy_parse(exact, size, layout, error);
    free(exact);
    return status;
}

static struct file_layout accepted(int version, int alignment, const char *dictionary) {
    struct bytes file = npy_bytes(version, alignment, dictionary, NULL, 0);
    struct file_layout layout;
    struct error error;
    if (parse(file.at, file.size, &layout, &error) != TSR_OK)
        fail_msg("%s: %s", dictionary, error.text);
    assert_int_equal(layout.offset, file.size);
    free(file.at);
    return layout;
}

static void refused(const void *bytes, size_t size, const char *reason) {
    struct file_layout layout;
    struct error error;
    assert_int_equal(parse(bytes, size, &layout, &error), TSR_ERROR_FILE);
    assert_contains(error.text, reason);
}

static void test_spellings(void **state) {
    (void)state;
    static const char *const spellings[] = {
        USUAL,
        DICTIONARY("'<f4'", "False", "(3L, 4L)"),
        "{u'descr': u'<f4', u'fortran_order': False, u'shape': (3, 4,)}",
        "{\"shape\":(3,4),\"fortran_order\":False,\"descr\":\"<f4\"}",
        " { 'fortran_order' : False ,\n\t'descr' : '<f4' , 'shape' : ( 3 , 4 ) }",
    };
    for (size_t s = 0; s < COUNT_OF(spellings); s++)
        for (int version = 1; version <= 3; version++)
            for (int alignment = 1; alignment <= 4096; alignment *= 4) {
                struct file_layout layout = accepted(version, alignment, spellings[s]);
                assert_int_equal(layout.type, TSR_F32);
                assert_false(layout.column_major);
                assert_string_equal(coords_text(&layout.shape).text, "(3, 4)");
                assert_int_equal(layout.end - layout.offset, 48);
            }
    accepted(2, 1 << 17, USUAL); /* a length of more than two bytes */
}

static void test_types(void **state) {
    (void)state;
    static const struct {
        const char *code;
        tsr_dtype dtype;
    } types[] = {{"b1", TSR_BOOL}, {"i1", TSR_I8},        {"u1", TSR_U8},         {"i2", TSR_I16},
                 {"u2", TSR_U16},  {"i4", TSR_I32},       {"u4", TSR_U32},        {"i8", TSR_I64},
                 {"u8", TSR_U64},  {"f2", TSR_F16},       {"V2", TSR_BF16},       {"f4", TSR_F32},
                 {"f8", TSR_F64},  {"c8", TSR_COMPLEX64}, {"c16", TSR_COMPLEX128}};
    char foreign = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? '<' : '>', dictionary[128];
    for (size_t t = 0; t < COUNT_OF(types); t++)
        for (const char *order = "<>|="; *order; order++) {
            sprintf(dictionary, DICTIONARY("'%c%s'", "True", "(5,)"), *order, types[t].code);
            struct file_layout layout = accepted(1, 64, dictionary);
            assert_int_equal(layout.type, types[t].dtype);
            assert_int_equal(layout.swapped, *order == foreign);
            assert_true(layout.column_major);
            assert_int_equal(layout.end - layout.offset, 5 * strtol(types[t].code + 1, NULL, 10));
        }
}

static void test_scalar_and_empty(void **state) {
    (void)state;
    struct file_layout scalar = accepted(1, 64, DICTIONARY("'<f8'", "False", "()"));
    assert_string_equal(coords_text(&scalar.shape).text, "()");
    assert_int_equal(scalar.end - scalar.offset, 8);

    struct file_layout empty =
        accepted(1, 64, DICTIONARY("'<f8'", "False", "(7, 0, 5000000000, 2)"));
    assert_string_equal(coords_text(&empty.shape).text, "(7, 0, 5000000000, 2)");
    assert_int_equal(empty.end, empty.offset);
}

static void test_bad_dictionaries(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {DICTIONARY("'|O'", "False", "(3,)"), "pickled"},
        {DICTIONARY("[('x', '<f4')]", "False", "(3,)"), "structured"},
        {DICTIONARY("'<c32'", "False", "(3,)"), "'<c32'"},
        {DICTIONARY("'<U5'", "False", "(3,)"), "strings"},
        {DICTIONARY("'<M8[ns]'", "False", "(3,)"), "dates"},
        {DICTIONARY("'|V1'", "False", "(3,)"), "raw bytes"},
        {DICTIONARY("'<f16'", "False", "(3,)"), "'<f16'"},
        {DICTIONARY("'<'", "False", "(3,)"), "a type"},
        {DICTIONARY("'\033[2J'", "False", "(3,)"), "a type"},
        {DICTIONARY("'<f4'", "0", "(3,)"), "True or False"},
        {DICTIONARY("'<f4'", "False", "3"), "a tuple"},
        {DICTIONARY("'<f4'", "False", "(-1,)"), "sizes"},
        {DICTIONARY("'<f4'", "False", "(3 4)"), "sizes"},
        {DICTIONARY("'<f4'", "False", "(3.5,)"), "sizes"},
        {DICTIONARY("'<f4'", "False", "(1, 2, 3, 4, 5, 6, 7, 8, 9)"), "9 dimensions"},
        {DICTIONARY("'<f4'", "False", "(4294967296, 4294967296)"), "too large"},
        {DICTIONARY("'<f4'", "False", "(0, 4294967296, 4294967296)"), "too large"},
        {DICTIONARY("'|u1'", "False", "(18446744073709551617,)"), "too large"},
        {DICTIONARY("'|u1'", "False", "(0, 18446744073709551617)"), "too large"},
        {"{'descr': '<f4', 'shape': (3,)}", "each of"},
        {"{'descr': '<f4', 'descr': '<f8', 'shape': (3,)}", "each of"},
        {DICTIONARY("'<f4'", "False", "(3,), 'more': 1"), "the end"},
        {USUAL " x", "newline"},
    };
    for (size_t c = 0; c < COUNT_OF(cases); c++) {
        struct bytes file = npy_bytes(1, 64, cases[c][0], NULL, 0);
        refused(file.at, file.size, cases[c][1]);
        free(file.at);
    }
}

static void test_other_files(void **state) {
    (void)state;
    refused("1,2,3\n4,5,6\n", 12, "not a .npy file");
    refused("\x93NUMPY\4\0\x40\0\0\0", 12, "version is 4.0");
    refused("\x93NUMPY\2\0\xff\xff\xff\xff", 12, "limit");
    refused("\x93NUMPY\1\0\0\0\0\0", 12, "damaged");

    struct bytes file = npy_bytes(1, 64, USUAL, NULL, 0);
    for (size_t size = 1; size < file.size; size++)
        refused(file.at, size, "truncated");
    file.at[file.size - 1] = '\r'; /* as after a copy in text mode */
    refused(file.at, file.size, "newline");
    free(file.at);
}

static void test_noise(void **state) {
    (void)state;
    static const char likely[] = "{}()[]'\",: 0123456789Lu<f\n";
    uint64_t seed = 1;
    int survivors = 0;
    for (int trial = 0; trial < 50000; trial++) {
        struct bytes file = npy_bytes(1 + trial % 3, 1, USUAL, NULL, 0);
        for (int64_t n = draw(&seed, 3); n >= 0; n--)
            file.at[draw(&seed, (int64_t)file.size)] =
                (char)(trial % 2 ? likely[draw(&seed, sizeof likely)] : draw(&seed, 256));
        struct file_layout layout;
        struct error error;
        if (parse(file.at, file.size, &layout, &error) == TSR_OK) {
            assert_in_range(layout.shape.count, 0, TSR_MAX_AXES);
            assert_in_range(layout.offset, NPY_PREFIX, file.size);
            assert_true(layout.end >= layout.offset);
            survivors++;
        } else {
            for (const char *c = error.text; *c; c++)
                assert_in_range(*c, ' ', '~');
        }
        free(file.at);
    }
    assert_in_range(survivors, 100, 10000);
}

static void test_format(void **state) {
    (void)state;
    struct bytes want = npy_bytes(1, 64, DICTIONARY("'|i1'", "False", "(12,)"), NULL, 0);
    struct npy_header got = npy_format(TSR_I8, &TSR_SHAPE(12));
    assert_int_equal(got.size, want.size);
    assert_memory_equal(got.bytes, want.at, want.size);
    free(want.at);

    got = npy_format(TSR_F64, &TSR_SHAPE(INT64_MAX, INT64_MAX, INT64_MAX, INT64_MAX));
    refused(got.bytes, got.size, "too large"); /* and so the longest header is whole */
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_spellings),        cmocka_unit_test(test_types),
        cmocka_unit_test(test_scalar_and_empty), cmocka_unit_test(test_bad_dictionaries),
        cmocka_unit_test(test_other_files),      cmocka_unit_test(test_noise),
        cmocka_unit_test(test_format),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
