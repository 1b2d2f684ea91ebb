/* Each elementwise function and conversion on the CPU, against plain C. One kernel computes many
 * functions, each into a row of its output, since compiling takes most of the time. */
#include "tests/tile/arrays.h"

#include <math.h>

static double real_remainder(double a, double b) {
    double rest = fmod(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

static double real_floor_divide(double a, double b) {
    return b == 0 ? a / b
                  : rint((a - fmod(a, b)) / b) -
                        (real_remainder(a, b) != fmod(a, b) && !isnan(fmod(a, b)));
}

// clang-format off
#define LIBM(X, name) X(name, 1, name(a))
#define COMMON(X) \
    X(add, 2, a + b) X(subtract, 2, a - b) X(multiply, 2, a * b) X(negative, 1, -a) X(positive, 1, a) \
    X(square, 1, a * a) X(equal, 2, a == b) X(not_equal, 2, a != b) X(less, 2, a < b) \
    X(less_equal, 2, a <= b) X(greater, 2, a > b) X(greater_equal, 2, a >= b) X(where, 3, a ? b : a) \
    X(logical_and, 2, a && b) X(logical_or, 2, a || b) X(logical_xor, 2, !a != !b) X(logical_not, 1, !a) \
    X(maximum, 2, a > b || a != a ? a : b) X(minimum, 2, a < b || a != a ? a : b) \
    X(sign, 1, a > 0 ? 1 : a < 0 ? -1 : a) X(abs, 1, a < 0 ? -a : a) X(clip, 3, b != b ? b : a)
#define REALS(X) COMMON(X) \
    X(divide, 2, a / b) X(reciprocal, 1, 1 / a) X(pow, 2, pow(a, b)) X(rsqrt, 1, 1 / sqrt(a)) \
    X(floor_divide, 2, real_floor_divide(a, b)) X(remainder, 2, real_remainder(a, b)) \
    X(fmax, 2, fmax(a, b)) X(fmin, 2, fmin(a, b)) X(copysign, 2, copysign(a, b)) X(round, 1, rint(a)) \
    X(atan2, 2, atan2(a, b)) X(hypot, 2, hypot(a, b)) X(isnan, 1, !!isnan(a)) X(isinf, 1, !!isinf(a)) \
    X(isfinite, 1, !!isfinite(a)) X(signbit, 1, !!signbit(a)) \
    X(logaddexp, 2, a == b ? a + M_LN2 : fmax(a, b) + log1p(exp(-fabs(a - b)))) \
    LIBM(X, floor) LIBM(X, ceil) LIBM(X, trunc) LIBM(X, sqrt) LIBM(X, erf) LIBM(X, exp) LIBM(X, exp2) \
    LIBM(X, expm1) LIBM(X, log) LIBM(X, log2) LIBM(X, log10) LIBM(X, log1p) LIBM(X, sin) LIBM(X, cos) \
    LIBM(X, tan) LIBM(X, asin) LIBM(X, acos) LIBM(X, atan) LIBM(X, sinh) LIBM(X, cosh) LIBM(X, tanh) \
    LIBM(X, asinh) LIBM(X, acosh) LIBM(X, atanh)
#define INTEGERS(X) COMMON(X) \
    X(floor_divide, 2, b ? (int64_t)floor((double)a / (double)b) : 0) \
    X(remainder, 2, b ? (int64_t)real_remainder((double)a, (double)b) : 0) \
    X(bitwise_and, 2, a & b) X(bitwise_or, 2, a | b) X(bitwise_xor, 2, a ^ b) X(bitwise_invert, 1, ~a) \
    X(bitwise_left_shift, 2, b < 0 || b > 31 ? 0 : a * (INT64_C(1) << b)) \
    X(bitwise_right_shift, 2, a >> (b < 0 || b > 63 ? 63 : b)) X(pow, 2, power(a, b))
// clang-format on

static int64_t power(int64_t base, int64_t exponent) {
    if (exponent < 0) return base == 1 || base == -1 ? (exponent & 1 ? base : 1) : 0;
    uint32_t half = exponent ? (uint32_t)power(base, exponent / 2) : 1;
    return (uint32_t)(half * half * (exponent & 1 ? (uint32_t)base : 1));
}

struct function {
    const char *name;
    int arity; /* its operands are a, b and a again */
};

#define ROW(name, arity, value) {#name, arity},
#define RESULT_OF(name, arity, value) value,
static const struct function reals[] = {REALS(ROW)}, integers[] = {INTEGERS(ROW)};

static struct array *apply_all(const struct function *functions, int count, struct array *a,
                               struct array *b) {
    tsr_tile_kernel *k = tsr_tile_create("functions");
    val first = INPUT("a", a->dtype, "N"), second = INPUT("b", a->dtype, "N");
    val out = OUTPUT("out", a->dtype, "?, N");
    val i = ARGUMENT(OP("grid", OF(EXTENT(first, 0)), .steps = TSR_SHAPE(64)), 0);
    val x = OP("load", OF(first, i), .shape = TSR_SHAPE(64)),
        y = OP("load", OF(second, i), .shape = TSR_SHAPE(64));
    for (int f = 0; f < count; f++)
        DO("store", out, INT(f), i,
           OP(functions[f].name, .operands = TSR_ARRAY(((val[]){x, y, x}), functions[f].arity)));
    OP("yield");
    struct array *results = ZEROS(a->dtype, count, a->count);
    LAUNCH(task_of(k), NO_ARGS, a, b, results);
    return results;
}

/* The first elements are every pair of the special values. */
static void add_specials(struct array *a, struct array *b, const double *specials, int count) {
    for (int i = 0; i < count * count; i++) {
        a->at[i] = specials[i / count];
        b->at[i] = specials[i % count];
    }
    array_write(a);
    array_write(b);
}

static double rounded(tsr_dtype dtype, double value) {
    _Alignas(8) char element[8];
    dtype_table[dtype].from_doubles(element, &value, 1);
    dtype_table[dtype].to_doubles(&value, element, 1);
    return value;
}

static void check_reals(tsr_dtype dtype, double least, double range) {
    const double specials[] = {0,         -0.0, 1,     -1,     2,        2.5,       -0.5, least,
                               9 * least, 1e-5, range, -range, INFINITY, -INFINITY, NAN};
    struct array *as = RANDOM(dtype, -3, 3, 3001), *bs = RANDOM(dtype, -3, 3, 3001);
    for (int i = 2000; i < as->count; i++)
        as->at[i] *= range / 3;
    add_specials(as, bs, specials, COUNT_OF(specials));
    struct array *got = apply_all(reals, COUNT_OF(reals), as, bs);
    double unit = ldexp(1, 1 - dtype_table[dtype].precision);
    for (int i = 0; i < as->count; i++) {
        double a = as->at[i], b = bs->at[i], wanted[] = {REALS(RESULT_OF)};
        for (size_t f = 0; f < COUNT_OF(reals); f++) {
            double value = rounded(dtype, wanted[f]);
            double size = strcmp(reals[f].name, "logaddexp") ? fabs(value) : fabs(value) + 1;
            if (!is_near(got->at[f * as->count + i], value, 4 * (unit * size + least)))
                fail_msg("%s(%.17g, %.17g) is %.17g, not %.17g", reals[f].name, a, b,
                         got->at[f * as->count + i], value);
        }
    }
}

static void functions_of_floats(void **state) {
    (void)state;
    check_reals(TSR_F32, 0x1p-149, 110);
    check_reals(TSR_F64, 0x1p-1074, 760);
    check_reals(TSR_F16, 0x1p-24, 20);
}

static void check_integers(tsr_dtype dtype, double least, double most) {
    const double specials[] = {0, 1, 2, 7, 8, 31, 32, least, most, fmax(least, -1)};
    struct array *as = RANDOM(dtype, least, most, 333),
                 *bs = RANDOM(dtype, fmax(least, -9), 40, 333);
    add_specials(as, bs, specials, COUNT_OF(specials));
    struct array *got = apply_all(integers, COUNT_OF(integers), as, bs);
    for (int i = 0; i < as->count; i++) {
        /* The square of a u32 does not fit an int64_t. */
        __int128 a = (int64_t)as->at[i], b = (int64_t)bs->at[i];
        int64_t wanted[] = {INTEGERS(RESULT_OF)};
        for (size_t f = 0; f < COUNT_OF(integers); f++)
            if (got->at[f * as->count + i] != (double)dtype_read_integer(dtype, &wanted[f]))
                fail_msg("%s(%g, %g) is %g", integers[f].name, as->at[i], bs->at[i],
                         got->at[f * as->count + i]);
    }
}

static void functions_of_integers(void **state) {
    (void)state;
    check_integers(TSR_I32, INT32_MIN, INT32_MAX);
    check_integers(TSR_I8, INT8_MIN, INT8_MAX);
    check_integers(TSR_U8, 0, UINT8_MAX);
    check_integers(TSR_U32, 0, UINT32_MAX);
}

static double decode(tsr_dtype dtype, int bits) {
    double value;
    dtype_table[dtype].to_doubles(&value, &bits, 1);
    return value;
}

/* The inputs are every value of the type, and the points halfway to the next with their neighbours.
 * Those neighbours would be rounded wrongly by way of f32. */
static void check_narrow(tsr_dtype dtype) {
    int count = 1 << 8 * dtype_table[dtype].size;
    struct array *in = ZEROS(TSR_F64, 4 * count), *out = ZEROS(dtype, 4 * count);
    struct array *back = ZEROS(TSR_F32, 2, 4 * count);
    for (int bits = 0; bits < count; bits++) {
        double value = decode(dtype, bits), next = decode(dtype, bits + 1);
        double middle =
            isfinite(next) ? (value + next) / 2 : value + (value - decode(dtype, bits - 1)) / 2;
        double four[] = {value, middle, nextafter(middle, 0), nextafter(middle, 2 * middle)};
        memcpy(&in->at[4 * bits], four, sizeof four);
    }
    array_write(in);
    tsr_tile_kernel *k = tsr_tile_create("narrow");
    val x = INPUT("in", TSR_F64, "N"), y = OUTPUT("out", dtype, "N"),
        z = OUTPUT("back", TSR_F32, "2, N");
    val i = ARGUMENT(OP("grid", OF(EXTENT(x, 0)), .steps = TSR_SHAPE(100)), 0);
    DO("store", y, i, OP("load", OF(x, i), .shape = TSR_SHAPE(100)));
    DO("store", z, INT(1), i,
       OP("convert", OF(OP("load", OF(x, i), .shape = TSR_SHAPE(100))), .dtype = dtype));
    DO("store", z, INT(0), i,
       DO("nextafter", OP("load", OF(y, i), .shape = TSR_SHAPE(100)), REAL(0)));
    OP("yield");
    LAUNCH(task_of(k), NO_ARGS, in, out, back);
    for (int64_t n = 0; n < in->count; n++) {
        SAME(out->at[n], rounded(dtype, in->at[n]));
        SAME(back->at[in->count + n], out->at[n]);
    }
    for (int bits = 0; bits < count; bits++) {
        double value = decode(dtype, bits);
        SAME(back->at[4 * bits], isnan(value) || value == 0 ? value : decode(dtype, bits - 1));
    }
}

static void narrow_floats_round_once(void **state) {
    (void)state;
    check_narrow(TSR_F16);
    check_narrow(TSR_BF16);
    check_narrow(TSR_F8_E4M3);
    check_narrow(TSR_F8_E5M2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(functions_of_floats),
        cmocka_unit_test(functions_of_integers),
        cmocka_unit_test(narrow_floats_round_once),
    };
    return cmocka_run_group_tests(tests, runtime_start, runtime_end);
}
