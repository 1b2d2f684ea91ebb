/* The elementwise functions of complex numbers, in terms of their parts. The inverse functions and
 * tanh follow Kahan's "Branch cuts for complex elementary functions", and division is Smith's.
 * Infinities and NaNs give what Annex G of the C standard says. */
#include "compiler/graph/arithmetic.h"
#include "compiler/graph/make.h"

#include <math.h>

typedef struct {
    expr re, im;
} pair;

typedef struct expr_builder builder;

#define ABS(x) EXPR1(ABS, x)
#define IS_ZERO(x) EXPR2(EQUAL, x, REAL(0))
#define TEST(name, x) expr_apply(b, name, x, NULL, NULL)

static pair choose(builder *b, expr condition, pair z, pair w) {
    return (pair){EXPR_WHERE(condition, z.re, w.re), EXPR_WHERE(condition, z.im, w.im)};
}

static pair scale(builder *b, pair z, double factor) {
    return (pair){MUL(z.re, REAL(factor)), MUL(z.im, REAL(factor))};
}

static pair plus_real(builder *b, pair z, double x) {
    return (pair){ADD(z.re, REAL(x)), z.im};
}

static expr is_zero(builder *b, pair z) {
    return EXPR2(AND, IS_ZERO(z.re), IS_ZERO(z.im));
}

static expr is_infinite(builder *b, pair z) {
    return EXPR2(OR, TEST("isinf", z.re), TEST("isinf", z.im));
}

/* Whether z is 0 + NaN i, of which many functions still have a real part. */
static expr is_imaginary_nan(builder *b, pair z) {
    return EXPR2(AND, IS_ZERO(z.re), TEST("isnan", z.im));
}

/* ---- Functions of two numbers ---- */

static pair z_add(builder *b, pair z, pair w) {
    return (pair){ADD(z.re, w.re), ADD(z.im, w.im)};
}

static pair z_subtract(builder *b, pair z, pair w) {
    return (pair){SUB(z.re, w.re), SUB(z.im, w.im)};
}

static pair z_multiply(builder *b, pair z, pair w) {
    return (pair){SUB(MUL(z.re, w.re), MUL(z.im, w.im)), ADD(MUL(z.re, w.im), MUL(z.im, w.re))};
}

static pair z_divide(builder *b, pair z, pair w) {
    expr is_wide = EXPR2(LESS_EQUAL, ABS(w.im), ABS(w.re));
    z = choose(b, is_wide, z, (pair){z.im, NEG(z.re)});
    w = choose(b, is_wide, w, (pair){w.im, NEG(w.re)});
    expr ratio = DIV(w.im, EXPR_WHERE(IS_ZERO(w.re), REAL(1), w.re));
    expr divisor = ADD(w.re, MUL(w.im, ratio));
    return (pair){DIV(ADD(z.re, MUL(z.im, ratio)), divisor),
                  DIV(SUB(z.im, MUL(z.re, ratio)), divisor)};
}

/* ---- Functions of one ---- */

static pair z_positive(builder *b, pair z) {
    (void)b;
    return z;
}

static pair z_negative(builder *b, pair z) {
    return (pair){NEG(z.re), NEG(z.im)};
}

static pair z_conj(builder *b, pair z) {
    return (pair){z.re, NEG(z.im)};
}

static pair z_round(builder *b, pair z) {
    return (pair){EXPR1(ROUND, z.re), EXPR1(ROUND, z.im)};
}

static pair z_square(builder *b, pair z) {
    return z_multiply(b, z, z);
}

static pair z_reciprocal(builder *b, pair z) {
    tsr_dtype dtype = z.re->dtype;
    return z_divide(b, (pair){expr_convert(b, REAL(1), dtype), expr_convert(b, REAL(0), dtype)}, z);
}

static pair z_sign(builder *b, pair z) {
    expr size = EXPR_WHERE(is_zero(b, z), REAL(1), EXPR2(HYPOT, z.re, z.im));
    return (pair){ADD(DIV(z.re, size), REAL(0)), ADD(DIV(z.im, size), REAL(0))};
}

/* Large numbers are quartered first, so that the sum cannot overflow. */
static pair z_sqrt(builder *b, pair z) {
    expr is_large = EXPR2(LESS, REAL(1), EXPR2(MAXIMUM, ABS(z.re), ABS(z.im)));
    pair small = choose(b, is_large, scale(b, z, 0.25), z);
    expr twice = ADD(ABS(small.re), EXPR2(HYPOT, small.re, small.im));
    expr root = MUL(EXPR1(SQRT, twice), REAL(M_SQRT1_2));
    expr greater = EXPR_WHERE(is_large, ADD(root, root), root);
    expr lesser = DIV(z.im, EXPR_WHERE(IS_ZERO(greater), REAL(1), ADD(greater, greater)));
    pair result =
        choose(b, EXPR2(LESS, z.re, REAL(0)),
               (pair){MUL(lesser, EXPR2(COPYSIGN, REAL(1), z.im)), EXPR2(COPYSIGN, greater, z.im)},
               (pair){greater, lesser});
    return choose(b, TEST("isinf", z.im), (pair){ABS(z.im), z.im}, result);
}

/* These multiply a function of z's real part by the sine or cosine of its imaginary part. A factor
 * that is exactly zero prevails over an infinity or a NaN. */
static expr is_exact(builder *b, pair z) {
    return EXPR2(OR, IS_ZERO(z.re), TEST("isinf", z.re));
}

static expr times_sine(builder *b, expr size, pair z) {
    expr sine = EXPR1(SIN, z.im), is_zero = EXPR2(AND, is_exact(b, z), IS_ZERO(size));
    expr unit = EXPR_WHERE(EXPR2(LESS, size, REAL(0)), REAL(-1), REAL(1));
    expr bounded = EXPR_WHERE(TEST("isfinite", size), size, expr_convert(b, unit, size->dtype));
    return MUL(EXPR_WHERE(IS_ZERO(z.im), bounded, size),
               EXPR_WHERE(EXPR2(AND, is_zero, TEST("isnan", sine)), REAL(1), sine));
}

static expr times_cosine(builder *b, expr size, pair z) {
    expr cosine = EXPR1(COS, z.im);
    expr prevails = EXPR2(AND, is_exact(b, z), EXPR2(OR, IS_ZERO(size), TEST("isinf", size)));
    return MUL(size, EXPR_WHERE(EXPR2(AND, prevails, TEST("isnan", cosine)), REAL(1), cosine));
}

static pair z_exp(builder *b, pair z) {
    expr size = EXPR1(EXP, z.re);
    return (pair){times_cosine(b, size, z), times_sine(b, size, z)};
}

static pair z_expm1(builder *b, pair z) {
    pair power = z_exp(b, z);
    expr half = EXPR1(SIN, MUL(z.im, REAL(0.5))), rise = ADD(EXPR1(EXPM1, z.re), REAL(0));
    expr real = SUB(MUL(rise, EXPR1(COS, z.im)), MUL(ADD(half, half), half));
    return (pair){EXPR_WHERE(TEST("isinf", z.re), SUB(power.re, REAL(1)), real), power.im};
}

static pair z_log(builder *b, pair z) {
    return (pair){EXPR1(LOG, EXPR2(HYPOT, z.re, z.im)), EXPR2(ATAN2, z.im, z.re)};
}

static pair z_log2(builder *b, pair z) {
    return scale(b, z_log(b, z), M_LOG2E);
}

static pair z_log10(builder *b, pair z) {
    return scale(b, z_log(b, z), M_LOG10E);
}

static pair z_log1p(builder *b, pair z) {
    pair far = z_log(b, plus_real(b, z, 1));
    expr excess = ADD(MUL(z.re, ADD(z.re, REAL(2))), MUL(z.im, z.im));
    expr is_near = EXPR2(LESS, EXPR2(HYPOT, z.re, z.im), REAL(0.5));
    return (pair){EXPR_WHERE(is_near, MUL(EXPR1(LOG1P, excess), REAL(0.5)), far.re), far.im};
}

static pair z_pow(builder *b, pair z, pair w) {
    double real, imaginary;
    if (!w.re->shape.count) expr_would_inspect(b, w.re);
    if (!w.re->shape.count && expr_is_number(w.re, &real) && expr_is_number(w.im, &imaginary) &&
        real == 2 && imaginary == 0)
        return z_square(b, z);
    pair power = z_exp(b, z_multiply(b, w, z_log(b, z)));
    expr vanishes = EXPR2(AND, is_zero(b, z), EXPR2(LESS, REAL(0), w.re));
    power = choose(b, vanishes, (pair){REAL(0), REAL(0)}, power);
    return choose(b, is_zero(b, w), (pair){REAL(1), REAL(0)}, power);
}

static pair z_sinh(builder *b, pair z) {
    return (pair){times_cosine(b, EXPR1(SINH, z.re), z), times_sine(b, EXPR1(COSH, z.re), z)};
}

static pair z_cosh(builder *b, pair z) {
    return (pair){times_cosine(b, EXPR1(COSH, z.re), z), times_sine(b, EXPR1(SINH, z.re), z)};
}

/* Past 20, the real part no longer changes the result's size. */
static pair z_tanh(builder *b, pair z) {
    expr x = expr_apply(b, "clip", z.re, REAL(-20), REAL(20));
    expr tangent = EXPR1(TAN, z.im), sine = EXPR1(SINH, x);
    expr weighted = MUL(ADD(MUL(tangent, tangent), REAL(1)), sine);
    expr divisor = ADD(MUL(weighted, sine), REAL(1));
    expr fading = EXPR1(EXP, MUL(SUB(ABS(x), ABS(z.re)), REAL(2)));
    pair w = {DIV(MUL(weighted, EXPR1(COSH, x)), divisor), MUL(DIV(tangent, divisor), fading)};
    pair limit = {TEST("sign", z.re), EXPR2(COPYSIGN, REAL(0), z.im)};
    return (pair){
        EXPR_WHERE(EXPR2(AND, is_exact(b, z), TEST("isnan", w.re)), limit.re, w.re),
        EXPR_WHERE(EXPR2(AND, EXPR2(OR, TEST("isinf", z.re), IS_ZERO(z.im)), TEST("isnan", w.im)),
                   limit.im, w.im)};
}

static pair z_asin(builder *b, pair z) {
    pair s = z_sqrt(b, plus_real(b, z_negative(b, z), 1)), t = z_sqrt(b, plus_real(b, z, 1));
    pair w = {EXPR_WHERE(is_imaginary_nan(b, z), z.re, EXPR2(ATAN2, z.re, z_multiply(b, s, t).re)),
              EXPR1(ASINH, z_multiply(b, z_conj(b, s), t).im)};
    pair far = {EXPR2(ATAN2, z.re, ABS(z.im)), EXPR2(COPYSIGN, REAL(INFINITY), z.im)};
    return choose(b, is_infinite(b, z), far, w);
}

static pair z_acos(builder *b, pair z) {
    pair s = z_sqrt(b, plus_real(b, z_negative(b, z), 1)), t = z_sqrt(b, plus_real(b, z, 1));
    expr angle = MUL(EXPR2(ATAN2, s.re, t.re), REAL(2));
    angle = EXPR_WHERE(is_infinite(b, z), EXPR2(ATAN2, ABS(z.im), z.re), angle);
    return (pair){EXPR_WHERE(is_imaginary_nan(b, z), REAL(M_PI_2), angle), NEG(z_asin(b, z).im)};
}

static pair z_acosh(builder *b, pair z) {
    pair angle = z_acos(b, z);
    return (pair){ABS(angle.im), EXPR2(COPYSIGN, angle.re, z.im)};
}

static pair z_atanh(builder *b, pair z) {
    pair w = scale(b, z_subtract(b, z_log1p(b, z), z_log1p(b, z_negative(b, z))), 0.5);
    pair far = {EXPR2(COPYSIGN, REAL(0), z.re),
                EXPR_WHERE(TEST("isnan", z.im), z.im, EXPR2(COPYSIGN, REAL(M_PI_2), z.im))};
    return choose(b, EXPR2(OR, is_infinite(b, z), is_imaginary_nan(b, z)), far, w);
}

static pair times_i(builder *b, pair z) {
    return (pair){NEG(z.im), z.re};
}

static pair z_cos(builder *b, pair z) {
    return z_cosh(b, times_i(b, z));
}

/* f(z) = -i g(i z) */
#define ROTATED(f, g)                                                                              \
    static pair z_##f(builder *b, pair z) {                                                        \
        pair w = z_##g(b, times_i(b, z));                                                          \
        return (pair){w.im, NEG(w.re)};                                                            \
    }
ROTATED(sin, sinh)
ROTATED(tan, tanh)
ROTATED(asinh, asin)
ROTATED(atan, atanh)

/* ---- By name ---- */

// clang-format off
#define ONE(name) {#name, z_##name, NULL}
#define TWO(name) {#name, NULL, z_##name}
static const struct {
    const char *name;
    pair (*of_one)(builder *b, pair z);
    pair (*of_two)(builder *b, pair z, pair w);
} functions[] = {
    TWO(add), TWO(subtract), TWO(multiply), TWO(divide), TWO(pow),
    ONE(positive), ONE(negative), ONE(conj), ONE(round), ONE(square), ONE(reciprocal), ONE(sign),
    ONE(sqrt), ONE(exp), ONE(expm1), ONE(log), ONE(log2), ONE(log10), ONE(log1p),
    ONE(sin), ONE(cos), ONE(tan), ONE(asin), ONE(acos), ONE(atan),
    ONE(sinh), ONE(cosh), ONE(tanh), ONE(asinh), ONE(acosh), ONE(atanh)};
// clang-format on

static pair split(builder *b, expr z) {
    return (pair){expr_real_part(b, z), expr_imag_part(b, z)};
}

static expr join(builder *b, pair z) {
    return expr_complex(b, z.re, z.im);
}

expr complex_apply(struct expr_builder *b, const char *name, const expr *xs) {
    if (!strcmp(name, "where")) return join(b, choose(b, xs[0], split(b, xs[1]), split(b, xs[2])));
    pair z = split(b, xs[0]);
    for (size_t f = 0; f < COUNT_OF(functions); f++)
        if (!strcmp(name, functions[f].name))
            return join(b, functions[f].of_one ? functions[f].of_one(b, z)
                                               : functions[f].of_two(b, z, split(b, xs[1])));
    if (!strcmp(name, "abs")) return EXPR2(HYPOT, z.re, z.im);
    bool needs_both = !strcmp(name, "equal") || !strcmp(name, "isfinite");
    bool compares = !strcmp(name, "equal") || !strcmp(name, "not_equal");
    if (!needs_both && !compares && strcmp(name, "isinf") != 0 && strcmp(name, "isnan") != 0)
        EXPR_FAIL(TYPE, "%s cannot take complex numbers", name);
    pair w = compares ? split(b, xs[1]) : (pair){0};
    return expr_map(b, needs_both ? FN_AND : FN_OR, expr_apply(b, name, z.re, w.re, NULL),
                    expr_apply(b, name, z.im, w.im, NULL), NULL);
}
