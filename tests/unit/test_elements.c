/* Every 16-bit float, and every point at which rounding to one changes, against the definition. */
#include "base/base.h"
#include "tests/support/command.h"

#include <float.h>
#include <math.h>

enum { SIGN = 0x8000 };

struct format {
    int fraction_bits, bias, infinity;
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
    assert_int_equal(format->from_float(-value), bits | SIGN);
}

static void check_format(const struct format *format) {
    for (int bits = 0; bits < format->infinity; bits++) {
        float value = (float)value_of(format, bits);
        float negative = format->to_float((uint16_t)(bits | SIGN));
        assert_true(format->to_float((uint16_t)bits) == value);
        assert_true(negative == -value && signbit(negative));

        float tie = (float)((value_of(format, bits) + value_of(format, bits + 1)) / 2);
        assert_rounds(format, value, bits);
        assert_rounds(format, nextafterf(tie, 0), bits);
        assert_rounds(format, tie, bits + bits % 2);
        assert_rounds(format, nextafterf(tie, INFINITY), bits + 1);
    }
    assert_true(format->to_float((uint16_t)format->infinity) == INFINITY);
    assert_rounds(format, INFINITY, format->infinity);
    assert_rounds(format, FLT_MAX, format->infinity);
    assert_rounds(format, FLT_TRUE_MIN, 0);

    for (int bits = format->infinity + 1; bits < SIGN; bits++)
        assert_true(isnan(format->to_float((uint16_t)bits)));
    for (int bit = 0; bit < FLT_MANT_DIG - 1; bit++) {
        float nan;
        memcpy(&nan, &(uint32_t){0x7f800000U | 1U << bit}, sizeof nan);
        assert_true(isnan(format->to_float(format->from_float(nan))));
    }
}

static void test_f16(void **state) {
    check_format(&(struct format){10, 15, 0x7c00, tsr_f16_to_float, tsr_f16_from_float});
}

static void test_bf16(void **state) {
    check_format(&(struct format){7, 127, 0x7f80, tsr_bf16_to_float, tsr_bf16_from_float});
}

/* Bytes that are all alike, other than these, are a number of any type, and of either sign. */
static void test_identities_change_nothing(void **state) {
    for (tsr_dtype dtype = TSR_F16; dtype_is_number(dtype); dtype++) {
        for (tsr_op op = TSR_SUM; op <= TSR_MAX; op++) {
            for (int byte = 0; byte < 0x100; byte++) {
                if (dtype <= TSR_F64 && (byte & 0x7f) >= 0x7c) continue;
                struct element value, folded = op_identity(op, dtype);
                memset(value.bytes, byte, sizeof value.bytes);
                op_fold(op, dtype)(folded.bytes, value.bytes, 1);
                assert_memory_equal(folded.bytes, value.bytes, tsr_dtype_size(dtype));
            }
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_f16),
        cmocka_unit_test(test_bf16),
        cmocka_unit_test(test_identities_change_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
