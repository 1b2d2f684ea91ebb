/* Checks the table of element types and the folds. Every 8-bit and 16-bit float, and every value at
 * which rounding to one changes, is checked against the format's definition. */
#include "base/base.h"
#include "tests/support/command.h"

#include <float.h>
#include <math.h>

struct format {
    int fraction_bits, bias;
    int infinity; /* the first pattern that is not finite */
    int sign;
    float (*to_float)(uint16_t bits);
    uint16_t (*from_float)(float value);
};

/* Infinity comes out as the next power of two, which is what rounding takes it for. */
static double value_of(const struct format *format, int bits) {
    int one = 1 << format->fraction_bits, exponent = bits / one;
    return ldexp(bits % one + (exponent ? one : 0),
                 (exponent ? exponent : 1) - format->bias - format->fraction_bits);
}

static void assert_rounds(const struct format *format, float value, int bits) {
    assert_int_equal(format->from_float(value), bits);
    assert_int_equal(format->from_float(-value), bits | format->sign);
}

static void check_format(const struct format *format) {
    for (int bits = 0; bits < format->infinity; bits++) {
        float value = (float)value_of(format, bits);
        float negative = format->to_float((uint16_t)(bits | format->sign));
        assert_true(format->to_float((uint16_t)bits) == value);
        assert_true(negative == -value && signbit(negative));

        float tie = (float)((value_of(format, bits) + value_of(format, bits + 1)) / 2);
        assert_rounds(format, value, bits);
        assert_rounds(format, nextafterf(tie, 0), bits);
        assert_rounds(format, tie, bits + bits % 2);
        assert_rounds(format, nextafterf(tie, INFINITY), bits + 1);
    }
    float beyond = format->to_float((uint16_t)format->infinity);
    assert_true(format->infinity == format->sign - 1 ? isnan(beyond) : beyond == INFINITY);
    assert_rounds(format, INFINITY, format->infinity);
    assert_rounds(format, FLT_MAX, format->infinity);
    assert_rounds(format, FLT_TRUE_MIN, 0);

    for (int bits = format->infinity + 1; bits < format->sign; bits++)
        assert_true(isnan(format->to_float((uint16_t)bits)));
    for (int bit = 0; bit < FLT_MANT_DIG - 1; bit++) {
        float nan;
        memcpy(&nan, &(uint32_t){0x7f800000U | 1U << bit}, sizeof nan);
        assert_true(isnan(format->to_float(format->from_float(nan))));
    }
}

static void test_f16(void **state) {
    check_format(&(struct format){10, 15, 0x7c00, 0x8000, tsr_f16_to_float, tsr_f16_from_float});
}

static void test_bf16(void **state) {
    check_format(&(struct format){7, 127, 0x7f80, 0x8000, tsr_bf16_to_float, tsr_bf16_from_float});
}

static float e4m3_to_float(uint16_t bits) {
    return tsr_f8_e4m3_to_float((uint8_t)bits);
}

static uint16_t e4m3_from_float(float value) {
    return tsr_f8_e4m3_from_float(value);
}

static float e5m2_to_float(uint16_t bits) {
    return tsr_f8_e5m2_to_float((uint8_t)bits);
}

static uint16_t e5m2_from_float(float value) {
    return tsr_f8_e5m2_from_float(value);
}

static void test_f8(void **state) {
    check_format(&(struct format){3, 7, 0x7f, 0x80, e4m3_to_float, e4m3_from_float});
    check_format(&(struct format){2, 15, 0x7c, 0x80, e5m2_to_float, e5m2_from_float});
}

enum { LENGTH = 67 /* elements, which take a fold's vector loop and its tail */ };

/* Folds a run of `b` into a run of `a`, and returns the bits that all of it then has. */
static uint64_t folded(tsr_op op, tsr_dtype dtype, uint64_t a, uint64_t b) {
    size_t size = tsr_dtype_size(dtype);
    _Alignas(8) char to[LENGTH * 8], from[LENGTH * 8];
    for (size_t i = 0; i < LENGTH; i++) {
        memcpy(to + i * size, &a, size);
        memcpy(from + i * size, &b, size);
    }
    op_fold(op, dtype)(to, from, LENGTH);
    assert_memory_equal(to, to + size, (LENGTH - 1) * size);
    uint64_t result = 0;
    memcpy(&result, to, size);
    return result;
}

static uint64_t identity_bits(tsr_op op, tsr_dtype dtype) {
    uint64_t bits;
    memcpy(&bits, op_identity(op, dtype).bytes, sizeof bits);
    return bits;
}

/* Every value of the top 16 bits, with and without the lowest bit, covers signalling NaNs too. */
static void test_identities_change_nothing(void **state) {
    EACH_NUMBER_DTYPE(dtype) {
        int width = 8 * (int)tsr_dtype_size(dtype), top = width < 16 ? width : 16;
        if (dtype_is_complex(dtype) || dtype == TSR_BOOL) continue;
        for (tsr_op op = TSR_SUM; op <= TSR_MAX; op++)
            for (uint64_t n = 0; n < 2U << top; n++) {
                uint64_t bits = n / 2 << (width - top) | n % 2;
                assert_int_equal(folded(op, dtype, bits, identity_bits(op, dtype)), bits);
            }
    }
}

static void test_special_values(void **state) {
    EACH_NUMBER_DTYPE(dtype) {
        if (!dtype_is_real(dtype)) continue;
        uint64_t minus = identity_bits(TSR_SUM, dtype), one = identity_bits(TSR_PROD, dtype);
        uint64_t infinity = identity_bits(TSR_MIN, dtype), nan = infinity + 1, tiny = 1;
        const uint64_t rising[] = {minus | infinity, minus | one, minus | tiny, minus, 0, tiny, one,
                                   infinity};
        for (size_t i = 0; i < COUNT_OF(rising); i++) {
            uint64_t x = rising[i];
            for (size_t j = 0; j < COUNT_OF(rising); j++) {
                assert_int_equal(folded(TSR_MIN, dtype, x, rising[j]), rising[i < j ? i : j]);
                assert_int_equal(folded(TSR_MAX, dtype, x, rising[j]), rising[i > j ? i : j]);
                assert_int_equal(folded(OP_SUM_TO_ZERO, dtype, x, rising[j]),
                                 folded(TSR_SUM, dtype, 0, folded(TSR_SUM, dtype, x, rising[j])));
            }
            assert_int_equal(folded(TSR_MIN, dtype, x, nan), x);
            assert_int_equal(folded(TSR_MAX, dtype, x, nan), x);
            assert_int_equal(folded(TSR_MIN, dtype, nan, x), x == infinity ? nan : x);
            assert_int_equal(folded(TSR_MAX, dtype, nan, x), x == (minus | infinity) ? nan : x);
            assert_int_equal(folded(TSR_SUM, dtype, x, nan), nan);
            assert_int_equal(folded(OP_ADD_TO_ZERO, dtype, nan, x), x == minus ? 0 : x);
        }
        assert_int_equal(folded(TSR_SUM, dtype, minus, 0), 0);
        assert_int_equal(folded(TSR_SUM, dtype, tiny, tiny), 2 * tiny);
        assert_int_equal(folded(TSR_SUM, dtype, nan, minus | nan), nan);
        assert_int_equal(folded(TSR_PROD, dtype, minus | nan, nan), minus | nan);
    }
}

/* Blocks that have no NaN take another loop, so one NaN is tried at every position. */
static void test_a_lone_nan_keeps_its_bits(void **state) {
    enum { COUNT = 200 };
    EACH_NUMBER_DTYPE(dtype) {
        if (!dtype_is_real(dtype)) continue;
        size_t size = tsr_dtype_size(dtype);
        uint64_t one = identity_bits(TSR_PROD, dtype), two = folded(TSR_SUM, dtype, one, one);
        uint64_t signalling = identity_bits(TSR_MIN, dtype) + 1;
        for (size_t at = 0; at < 2 * COUNT; at++) {
            _Alignas(8) char operands[2 * COUNT * 8];
            for (size_t i = 0; i < 2 * COUNT; i++)
                memcpy(operands + i * size, i == at ? &signalling : &one, size);
            op_fold(TSR_SUM, dtype)(operands, operands + COUNT * size, COUNT);
            for (size_t i = 0; i < COUNT; i++)
                assert_memory_equal(operands + i * size, i == at % COUNT ? &signalling : &two,
                                    size);
        }
    }
}

/* 2^precision - 1 survives a round trip. In a floating-point type, 2^precision + 1 does not. */
static void test_precisions_and_identities_match_the_conversions(void **state) {
    EACH_NUMBER_DTYPE(dtype) {
        if (dtype_is_complex(dtype) || dtype == TSR_BOOL) continue;
        const struct dtype_info *type = &dtype_table[dtype];
        double limit = ldexp(1, (int)min64(type->precision, DBL_MANT_DIG));
        double values[] = {limit - 1, limit + 1}, back[2];
        uint64_t stored[2];
        type->from_doubles(stored, values, 1 + dtype_is_real(dtype));
        type->to_doubles(back, stored, 1 + dtype_is_real(dtype));
        assert_true(back[0] == limit - 1);
        if (dtype_is_real(dtype)) assert_true(back[1] == limit);

        type->to_doubles(back, op_identity(TSR_PROD, dtype).bytes, 1);
        assert_true(back[0] == 1);
        if (!dtype_is_integer(dtype)) continue;
        int64_t most = dtype_read_integer(dtype, op_identity(TSR_MIN, dtype).bytes);
        assert_int_equal(most, UINT64_MAX >> (64 - type->precision));
        assert_int_equal(dtype_read_integer(dtype, op_identity(TSR_MAX, dtype).bytes),
                         type->kind == KIND_SIGNED ? -most - 1 : 0);
    }
}

static void test_bool_has_and_and_or(void **state) {
    assert_null(op_fold(TSR_SUM, TSR_BOOL));
    assert_null(op_fold(TSR_PROD, TSR_BOOL));
    assert_int_equal(identity_bits(TSR_MIN, TSR_BOOL), 1);
    assert_int_equal(identity_bits(TSR_MAX, TSR_BOOL), 0);
    for (uint64_t n = 0; n < 4; n++) {
        assert_int_equal(folded(TSR_MIN, TSR_BOOL, n / 2, n % 2), n == 3);
        assert_int_equal(folded(TSR_MAX, TSR_BOOL, n / 2, n % 2), n != 0);
    }
}

/* Folds b into a as `dtype`, and compares the result's bits with those of `expected`. */
static void assert_complex_fold(tsr_op op, tsr_dtype dtype, const double *a, const double *b,
                                const double *expected) {
    double to[2], from[2], wanted[2];
    const struct dtype_info *part = &dtype_table[dtype_table[dtype].part];
    part->from_doubles(to, a, 2);
    part->from_doubles(from, b, 2);
    part->from_doubles(wanted, expected, 2);
    op_fold(op, dtype)(to, from, 1);
    assert_memory_equal(to, wanted, tsr_dtype_size(dtype));
}

static void test_complex_folds(void **state) {
    static const double parts[] = {0, -0.0, 1, -2.5, INFINITY, -INFINITY, NAN, -NAN};
    for (tsr_dtype dtype = TSR_COMPLEX64; dtype <= TSR_COMPLEX128; dtype++) {
        assert_null(op_fold(TSR_MIN, dtype));
        assert_null(op_fold(TSR_MAX, dtype));
        const double a[] = {1, 2}, b[] = {3, -5};
        assert_complex_fold(TSR_SUM, dtype, a, b, (double[]){4, -3});
        assert_complex_fold(TSR_PROD, dtype, a, b, (double[]){13, 1});
        assert_complex_fold(OP_ADD_TO_ZERO, dtype, a, (double[]){7, -0.0}, (double[]){7, 0});
        for (tsr_op op = TSR_SUM; op <= TSR_PROD; op++) {
            struct element element = op_identity(op, dtype);
            double identity[2];
            dtype_table[dtype_table[dtype].part].to_doubles(
                identity, dtype == TSR_COMPLEX64 ? element.bytes : element.large, 2);
            for (size_t n = 0; n < COUNT_OF(parts) * COUNT_OF(parts); n++) {
                double x[] = {parts[n / COUNT_OF(parts)], parts[n % COUNT_OF(parts)]};
                assert_complex_fold(op, dtype, x, identity, x);
                assert_complex_fold(op, dtype, identity, x, x);
            }
        }
    }
}

static void test_conversions_of_wide_types(void **state) {
    union {
        uint64_t whole;
        float floats[4];
        double doubles[4];
    } x;
    /* Just above a tie between two floats. A plain conversion to double would make it a tie. */
    x.whole = (UINT64_C(1) << 63) + (UINT64_C(1) << 39) + 1;
    dtype_convert(&x, TSR_F32, &x, TSR_U64, 1);
    assert_true(x.floats[0] == 0x1.000002p63F);

    dtype_convert(&x, TSR_COMPLEX64, (int16_t[]){-3, 4}, TSR_I16, 2);
    dtype_convert(&x, TSR_COMPLEX128, &x, TSR_COMPLEX64, 2);
    assert_memory_equal(x.doubles, ((double[]){-3, 0, 4, 0}), sizeof x.doubles);
    assert_false(dtype_converts(TSR_F64, TSR_COMPLEX64));
    assert_false(dtype_converts(TSR_I64, TSR_U64));
    assert_false(dtype_converts(TSR_U64, TSR_I8));
    assert_false(dtype_converts(TSR_BOOL, TSR_U8));
}

static void test_every_row_is_filled(void **state) {
    for (tsr_dtype dtype = 1; (unsigned)dtype < DTYPE_COUNT; dtype++) {
        const struct dtype_info *type = &dtype_table[dtype];
        assert_non_null(tsr_dtype_name(dtype));
        assert_int_equal(dtype_converts(dtype, dtype), dtype != TSR_RANGE && dtype != TSR_OPAQUE);
        if (type->npy_name) assert_int_equal(strtol(type->npy_name + 1, NULL, 10), type->size);
    }
    assert_null(tsr_dtype_name(DTYPE_NONE));
    assert_null(tsr_dtype_name((tsr_dtype)DTYPE_COUNT));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_f16),
        cmocka_unit_test(test_bf16),
        cmocka_unit_test(test_identities_change_nothing),
        cmocka_unit_test(test_special_values),
        cmocka_unit_test(test_a_lone_nan_keeps_its_bits),
        cmocka_unit_test(test_precisions_and_identities_match_the_conversions),
        cmocka_unit_test(test_f8),
        cmocka_unit_test(test_bool_has_and_and_or),
        cmocka_unit_test(test_complex_folds),
        cmocka_unit_test(test_conversions_of_wide_types),
        cmocka_unit_test(test_every_row_is_filled),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
