/* Writes the kernels of ptx.h. Folds mirror base/element.c bit for bit, NaNs included.
 *
 * A whole chunk moves as one vector of words: 32 bits each, or 64 for 64-bit elements. A chunk that
 * sticks out of its row goes an element at a time. So do all chunks in the kernels that are rarely
 * used and long, which keeps the module quick to compile. The registers are:
 *   $to, $from   the chunk's addresses        $x0.., $y0..   its words there
 *   $a, $b       an element of each           $fa, $fb, $fr  their values, and the result's */
#include "device/cuda/ptx.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "device/cuda/writer.h"

void put(struct writer *out, const char *format, ...) {
    char lines[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(lines, sizeof lines, format, args);
    va_end(args);

    for (const char *at = lines; *at; at++) {
        if (*at == '#') {
            VEC_PUSH(&out->text, (char)('0' + out->word_bits / 10));
            VEC_PUSH(&out->text, (char)('0' + out->word_bits % 10));
        } else {
            VEC_PUSH(&out->text, (char)(*at == '$' ? '%' : *at));
        }
    }
    VEC_PUSH(&out->text, '\n');
}

/* ---- One element: $a = op($a, $b) ---- */

static uint64_t bits_of(struct element element) {
    uint64_t bits;
    memcpy(&bits, &element, sizeof bits);
    return bits;
}

/* An 8-bit float goes by way of f16. An e5m2 is the upper half of one, and the bits of an e4m3,
 * moved into place, give 1/256 of its value. */
static void put_widen(struct writer *out, char name) {
    if (out->dtype == TSR_F16)
        put(out, "cvt.f32.f16 $f%c, $%c;", name, name);
    else if (out->dtype == TSR_F8_E5M2)
        put(out, "shl.b32 $r0, $%c, 8; cvt.f32.f16 $f%c, $r0;", name, name);
    else if (out->dtype == TSR_F8_E4M3)
        put(out,
            "and.b32 $r0, $%c, 0x80; add.u32 $r0, $r0, $%c; shl.b32 $r0, $r0, 7;"
            "cvt.f32.f16 $r1, $r0; mul.rn.f32 $r1, $r1, 256.0;"
            "and.b32 $r0, $%c, 0x7f; setp.eq.u32 $p, $r0, 0x7f;"
            "selp.b32 $f%c, 0x7fffffff, $r1, $p;",
            name, name, name, name);
    else
        put(out, "shl.b# $f%c, $%c, %d;", name, name, out->word_bits - out->bits);
}

/* A normal result is rounded in integers. A subnormal one is rounded by adding a float whose last
 * bit is worth the smallest subnormal. */
static void put_narrow_to_8_bits(struct writer *out) {
    int fraction_bits = dtype_table[out->dtype].precision - 1, shift = 23 - fraction_bits;
    int bias = (1 << (6 - fraction_bits)) - 1;
    int rounder = (128 - bias + shift) << 23;
    put(out,
        "and.b32 $r0, $fr, 0x7fffffff; bfe.u32 $a, $r0, %d, 1; add.u32 $a, $a, $r0;"
        "sub.u32 $a, $a, %d; shr.u32 $a, $a, %d; min.u32 $a, $a, %d;",
        shift, ((127 - bias) << 23) - (1 << (shift - 1)) + 1, shift,
        out->dtype == TSR_F8_E4M3 ? tsr_f8_e4m3_from_float(INFINITY)
                                  : tsr_f8_e5m2_from_float(INFINITY));
    put(out,
        "mov.b32 $r1, %d; add.rn.f32 $r1, $r1, $r0; sub.u32 $r1, $r1, %d;"
        "setp.lt.u32 $p, $r0, %d; selp.b32 $a, $r1, $a, $p;",
        rounder, rounder, (128 - bias) << 23);
    put(out, "shr.u32 $r0, $fr, 31; bfi.b32 $a, $r0, $a, 7, 1;");
}

/* $a = $fr, rounded to nearest and ties to even. */
static void put_narrow(struct writer *out) {
    if (out->bits == 8)
        put_narrow_to_8_bits(out);
    else if (out->dtype == TSR_F16)
        put(out, "cvt.rn.f16.f32 $a, $fr;");
    else if (out->dtype == TSR_BF16) /* by hand, because GPUs before 8.0 cannot */
        put(out, "bfe.u32 $a, $fr, 16, 1; add.u32 $a, $a, $fr; add.u32 $a, $a, 0x7fff;"
                 "shr.u32 $a, $a, 16;");
    else
        put(out, "mov.b# $a, $fr;");
}

/* The result's bits if it is a NaN are those of the first operand that is one. */
static void put_real_arithmetic(struct writer *out) {
    put(out, "setp.nan.f# $p, $fb, $fb; selp.b# $nan, $b, 0x%" PRIx64 ", $p;",
        bits_of(op_fresh_nan(out->dtype)));
    put(out, "setp.nan.f# $p, $fa, $fa; selp.b# $nan, $a, $nan, $p;");
    put(out, "%s.rn.f# $fr, $fa, $fb;", out->action == TSR_SUM ? "add" : "mul");
    put_narrow(out);
    put(out, "setp.nan.f# $p, $fr, $fr; selp.b# $a, $nan, $a, $p;");
}

/* Unlike PTX's own min and max, this keeps a NaN that meets the identity. Operands that are equal
 * differ at most in the sign of a zero. */
static void put_real_choice(struct writer *out) {
    bool least = out->action == TSR_MIN;
    struct element identity = op_identity((tsr_op)out->action, out->dtype);
    if (out->bits < 32) {
        struct element narrow = identity;
        dtype_convert(identity.bytes, TSR_F32, narrow.bytes, out->dtype, 1);
    }
    put(out, "mov.b# $fr, 0x%" PRIx64 "; setp.%s.f# $p, $fb, $fr;", bits_of(identity),
        least ? "lt" : "gt");
    put(out, "setp.%s.and.f# $p, $fb, $fa, $p; selp.b# $a, $b, $a, $p;", least ? "ltu" : "gtu");
    put(out, "setp.eq.f# $p, $fa, $fb; @$p %s.b# $a, $a, $b;", least ? "or" : "and");
}

static void put_fold(struct writer *out) {
    static const char *const whole[] = {
        [TSR_SUM] = "add", [TSR_PROD] = "mul.lo", [TSR_MIN] = "min", [TSR_MAX] = "max"};
    if (out->action == OP_ADD_TO_ZERO) {
        put(out, "setp.eq.b# $p, $b, 0x%" PRIx64 "; selp.b# $a, 0, $b, $p;",
            bits_of(op_identity(TSR_SUM, out->dtype)));
        return;
    }
    if (!dtype_is_real(out->dtype)) {
        put(out, "%s.%c# $a, $a, $b;", whole[out->action], out->sign);
        return;
    }
    put_widen(out, 'a');
    put_widen(out, 'b');
    if (out->action == TSR_SUM || out->action == TSR_PROD)
        put_real_arithmetic(out);
    else
        put_real_choice(out);
}

/* ---- One complex element, from $y0 and $y1 to $x0 and $x1 ---- */

/* $p = whether the number is exactly 1 + 0i. */
static void put_is_one(struct writer *out, char name) {
    put(out, "setp.eq.b# $p, $%c0, 0x%" PRIx64 "; setp.eq.and.b# $p, $%c1, 0, $p;", name,
        bits_of(op_identity(TSR_PROD, dtype_table[out->dtype].part)), name);
}

static void put_complex_product(struct writer *out) {
    struct element nan = {.large = NULL};
    dtype_table[dtype_table[out->dtype].part].from_doubles(nan.bytes, &(double){NAN}, 1);
    put(out, "mul.rn.f# $z0, $x0, $y0; mul.rn.f# $z1, $x1, $y1; sub.rn.f# $z0, $z0, $z1;"
             "mul.rn.f# $z1, $x0, $y1; mul.rn.f# $z2, $x1, $y0; add.rn.f# $z1, $z1, $z2;");
    for (int part = 0; part < 2; part++)
        put(out, "setp.nan.f# $p, $z%d, $z%d; selp.b# $z%d, 0x%" PRIx64 ", $z%d, $p;", part, part,
            part, bits_of(nan), part);
    put_is_one(out, 'x');
    put(out, "selp.b# $z0, $y0, $z0, $p; selp.b# $z1, $y1, $z1, $p;");
    put_is_one(out, 'y');
    put(out, "selp.b# $x0, $x0, $z0, $p; selp.b# $x1, $x1, $z1, $p;");
}

/* Fills or multiplies. The kernels of the parts' type do everything else. */
static void put_complex_element(struct writer *out) {
    int second = out->word_bits / 8;
    if (out->action == KERNEL_FILL) {
        put(out, "mov.b# $x0, $b; ld.param.b# $x1, [args + %zu];",
            offsetof(struct kernel_args, pattern) + (size_t)second);
    } else {
        put(out,
            "ld.global.b# $x0, [$to]; ld.global.b# $x1, [$to + %d];"
            "ld.global.b# $y0, [$from]; ld.global.b# $y1, [$from + %d];",
            second, second);
        put_complex_product(out);
    }
    put(out, "st.global.b# [$to], $x0; st.global.b# [$to + %d], $x1;", second);
}

/* ---- One chunk ---- */

static bool folds(const struct writer *out) {
    return out->action != KERNEL_COPY && out->action != KERNEL_FILL;
}

static bool reads_target(const struct writer *out) {
    return folds(out) && out->action != OP_ADD_TO_ZERO;
}

static struct short_text vector_of(const struct writer *out, char name) {
    struct short_text vector;
    if (out->word_bits == 64)
        snprintf(vector.text, sizeof vector.text, "{$%c0, $%c1}", name, name);
    else
        snprintf(vector.text, sizeof vector.text, "{$%c0, $%c1, $%c2, $%c3}", name, name, name,
                 name);
    return vector;
}

static int word_count(const struct writer *out) {
    return 8 * KERNEL_CHUNK / out->word_bits;
}

/* Moves between a register and the element that starts `bit` bits into a vector. */
static void put_extract(struct writer *out, char element, char vector, int bit) {
    put(out, "bfe.%c# $%c, $%c%d, %d, %d;", out->sign, element, vector, bit / out->word_bits,
        bit % out->word_bits, out->bits);
}

static void put_insert(struct writer *out, char vector, char element, int bit) {
    int word = bit / out->word_bits;
    if (bit % out->word_bits == 0)
        put(out, "mov.b# $%c%d, $%c;", vector, word, element);
    else
        put(out, "bfi.b# $%c%d, $%c, $%c%d, %d, %d;", vector, word, element, vector, word,
            bit % out->word_bits, out->bits);
}

/* Sets $y. The source need not be aligned as the destination is. */
static void put_chunk_source(struct writer *out) {
    if (out->action == KERNEL_FILL) {
        for (int word = 0; word < word_count(out); word++)
            put(out, "mov.b# $y%d, $b;", word);
        return;
    }
    put(out, "and.b64 $t, $from, %d; setp.ne.u64 $p, $t, 0; @$p bra unaligned;", KERNEL_CHUNK - 1);
    put(out, "ld.global.v%d.b# %s, [$from]; bra loaded;", word_count(out),
        vector_of(out, 'y').text);
    put(out, "unaligned:");
    for (int bit = 0; bit < 8 * KERNEL_CHUNK; bit += out->bits) {
        put(out, "ld.global.u%d $b, [$from + %d];", out->bits, bit / 8);
        put_insert(out, 'y', 'b', bit);
    }
    put(out, "loaded:");
}

/* When the fold is in place, few chunks change. Storing only those halves the traffic. */
static void put_skip_if_unchanged(struct writer *out) {
    put(out, "setp.eq.u64 $p, $to, $from;");
    for (int word = 0; word < word_count(out); word++)
        put(out, "setp.eq.and.b# $p, $y%d, $z%d, $p;", word, word);
    put(out, "@$p bra next;");
}

static void put_whole_chunk(struct writer *out) {
    if (reads_target(out))
        put(out, "ld.global.v%d.b# %s, [$to];", word_count(out), vector_of(out, 'x').text);
    put_chunk_source(out);
    for (int bit = 0; folds(out) && bit < 8 * KERNEL_CHUNK; bit += out->bits) {
        if (reads_target(out)) put_extract(out, 'a', 'x', bit);
        put_extract(out, 'b', 'y', bit);
        put_fold(out);
        put_insert(out, 'z', 'a', bit);
    }
    if (out->action == OP_ADD_TO_ZERO) put_skip_if_unchanged(out);
    put(out, "st.global.v%d.b# [$to], %s;", word_count(out),
        vector_of(out, folds(out) ? 'z' : 'y').text);
}

static void put_element(struct writer *out) {
    if (out->action != KERNEL_FILL) put(out, "ld.global.%c%d $b, [$from];", out->sign, out->bits);
    if (reads_target(out)) put(out, "ld.global.%c%d $a, [$to];", out->sign, out->bits);
    if (folds(out)) put_fold(out);
    put(out, "st.global.u%d [$to], $%c;", out->bits, folds(out) ? 'a' : 'b');
}

/* The chunk is from byte $at up to $end of its row, and only part of that is in the row. */
static void put_partial_chunk(struct writer *out) {
    int size = out->bits / 8;
    put(out, "min.s64 $end, $end, $bytes; min.s64 $t, $at, 0;"
             "sub.s64 $at, $at, $t; sub.s64 $to, $to, $t; sub.s64 $from, $from, $t;");
    put(out, "element: .pragma \"nounroll\"; setp.ge.s64 $p, $at, $end; @$p bra next;");
    (dtype_is_complex(out->dtype) ? put_complex_element : put_element)(out);
    put(out, "add.s64 $at, $at, %d; add.s64 $to, $to, %d; add.s64 $from, $from, %d; bra element;",
        size, size, size);
}

/* ---- One kernel ---- */

#define ARG(field) offsetof(struct kernel_args, field)

/* Splits $row into $i0, $i1 and $i2. Division is slow, and a matrix needs none. */
static void put_row_indices(struct writer *out) {
    put(out, "mov.u64 $i0, 0; mov.u64 $i1, 0; mov.u64 $i2, $row;");
    put(out, "ld.param.u64 $t, [args + %zu]; setp.lt.u64 $p, $row, $t; @$p bra indexed;",
        ARG(extent[2]));
    put(out, "div.u64 $i1, $row, $t; mul.lo.u64 $t, $t, $i1; sub.u64 $i2, $row, $t;");
    put(out, "ld.param.u64 $t, [args + %zu];", ARG(extent[1]));
    put(out, "div.u64 $i0, $i1, $t; mul.lo.u64 $t, $t, $i0; sub.u64 $i1, $i1, $t;");
    put(out, "indexed:");
}

static void put_row_address(struct writer *out, const char *name, size_t side) {
    put(out, "ld.param.u64 $%s, [args + %zu];", name, side + offsetof(struct kernel_side, data));
    for (size_t d = 0; d < TSR_MAX_DIMS - 1; d++)
        put(out, "ld.param.u64 $t, [args + %zu]; mad.lo.s64 $%s, $i%zu, $t, $%s;",
            side + offsetof(struct kernel_side, stride) + d * sizeof(int64_t), name, d, name);
}

static void put_prologue(struct writer *out) {
    put(out, ".visible .entry %s(.param .align 8 .b8 args[%zu]) {",
        ptx_kernel_name(out->action, out->dtype).text, sizeof(struct kernel_args));
    put(out, ".reg .pred $p; .reg .b32 $r<3>;"
             ".reg .b64 $to, $from, $first, $at, $end, $bytes, $row, $rows, $step, $i<3>, $t;"
             ".reg .b# $a, $b, $fa, $fb, $fr, $nan, $x<4>, $y<4>, $z<4>;");
    put(out, "ld.param.u64 $rows, [args + %zu]; ld.param.u64 $bytes, [args + %zu];", ARG(rows),
        ARG(row_bytes));
    if (out->action == KERNEL_FILL) put(out, "ld.param.b# $b, [args + %zu];", ARG(pattern));
    put(out, "mov.u32 $r0, $ctaid.x; mov.u32 $r1, $ntid.x; cvt.u64.u32 $t, $tid.x;"
             "mad.wide.u32 $first, $r0, $r1, $t;");
    put(out, "mul.lo.u64 $first, $first, %d;", KERNEL_CHUNK);
    put(out, "mov.u32 $r0, $ctaid.y; mov.u32 $r1, $ntid.y; cvt.u64.u32 $t, $tid.y;"
             "mad.wide.u32 $row, $r0, $r1, $t; mov.u32 $r2, $nctaid.y;"
             "mul.wide.u32 $step, $r1, $r2;");
}

static void put_kernel(struct writer *out) {
    put_prologue(out);
    put(out, "row: .pragma \"nounroll\"; setp.ge.u64 $p, $row, $rows; @$p ret;");
    put_row_indices(out);
    put_row_address(out, "to", ARG(to));
    put_row_address(out, "from", ARG(from));
    /* A complex128 may straddle a multiple of the chunk's size, so such chunks start with the row.
     */
    bool is_complex = dtype_is_complex(out->dtype);
    put(out, "and.b64 $t, $to, %d; sub.s64 $at, $first, $t; add.s64 $end, $at, %d;",
        is_complex ? 0 : KERNEL_CHUNK - 1, KERNEL_CHUNK);
    put(out, "add.s64 $to, $to, $at; add.s64 $from, $from, $at;");
    if (is_complex || (dtype_is_real(out->dtype) && out->bits == 8)) {
        put(out, "bra partial;");
    } else {
        put(out, "setp.lt.s64 $p, $at, 0; setp.gt.or.s64 $p, $end, $bytes, $p; @$p bra partial;");
        put_whole_chunk(out);
    }
    put(out, "next: add.u64 $row, $row, $step; bra row;");
    put(out, "partial:");
    put_partial_chunk(out);
    put(out, "}");
}

/* ---- One kernel for lists ---- */

#define MOVE(field) (offsetof(struct move_list, moves) + offsetof(struct listed_move, field))

/* Points $to and $from at the thread's element of its run, and $pair at the run's offsets. Of the
 * runs with one target, only the first has a thread that goes on. */
static void put_run(struct writer *out) {
    put(out, "div.u64 $t, $first, $bytes; mul.lo.u64 $bytes, $bytes, $t;"
             "sub.u64 $bytes, $first, $bytes;");
    put(out, "mad.lo.u64 $end, $end, %zu, $pair; mad.lo.u64 $pair, $t, %zu, $pair;",
        sizeof(struct offset_pair), sizeof(struct offset_pair));
    put(out, "setp.eq.u64 $p, $t, 0; ld.global.v2.u64 {$target, $t}, [$pair];"
             "add.u64 $to, $to, $target; add.u64 $to, $to, $bytes;"
             "add.u64 $base, $from, $bytes; add.u64 $from, $base, $t;");
    if (folds(out))
        put(out,
            "@$p bra element; ld.global.u64 $t, [$pair + -%zu]; setp.eq.u64 $p, $t, $target;"
            "@$p bra next;",
            sizeof(struct offset_pair));
}

static void put_next_run(struct writer *out) {
    put(out, "add.u64 $pair, $pair, %zu; setp.ge.u64 $p, $pair, $end; @$p bra next;",
        sizeof(struct offset_pair));
    put(out, "ld.global.v2.u64 {$t, $from}, [$pair]; add.u64 $from, $from, $base;"
             "setp.eq.u64 $p, $t, $target; @$p bra element;");
}

static void put_list_kernel(struct writer *out) {
    bool is_complex = dtype_is_complex(out->dtype);
    put(out, ".visible .entry %s(.param .align 8 .b8 args[%zu]) {",
        ptx_list_name(out->action, out->dtype).text, sizeof(struct move_list));
    put(out, ".reg .pred $p; .reg .b32 $r<3>;"
             ".reg .b64 $to, $from, $first, $at, $end, $bytes, $move, $pair, $target, $base, $t;"
             ".reg .b# $a, $b, $fa, $fb, $fr, $nan, $x<2>, $y<2>, $z<3>;");
    put(out, "mov.u32 $r0, $ctaid.x; mov.u32 $r1, $ntid.x; cvt.u64.u32 $t, $tid.x;"
             "mad.wide.u32 $first, $r0, $r1, $t; cvt.u64.u32 $move, $ctaid.y;");
    put(out, "mul.lo.u64 $first, $first, %d;", out->bits / 8);

    put(out, "move: .pragma \"nounroll\"; mov.u64 $at, args; mad.lo.u64 $at, $move, %zu, $at;",
        sizeof(struct listed_move));
    put(out,
        "ld.param.u64 $to, [$at + %zu]; ld.param.u64 $from, [$at + %zu];"
        "ld.param.u64 $pair, [$at + %zu]; ld.param.u64 $end, [$at + %zu];"
        "ld.param.u64 $bytes, [$at + %zu];",
        MOVE(to), MOVE(from), MOVE(pairs), MOVE(run_count), MOVE(run_bytes));
    put(out, "mul.lo.u64 $t, $end, $bytes; setp.ge.u64 $p, $first, $t; @$p bra next;");
    put(out, "setp.ne.u64 $p, $pair, 0; @$p bra indexed;");
    put(out, "setp.ne.u64 $p, $from, 0; add.u64 $to, $to, $first; add.u64 $from, $from, $first;"
             "@$p bra element;");
    if (!is_complex)
        put(out, "ld.param.b# $b, [$at + %zu]; st.global.u%d [$to], $b;", MOVE(value), out->bits);
    put(out, "bra next; indexed:");
    put_run(out);

    put(out, "element: .pragma \"nounroll\";");
    (is_complex ? put_complex_element : put_element)(out);
    if (folds(out)) put_next_run(out);
    put(out,
        "next: cvt.u64.u32 $t, $nctaid.y; add.u64 $move, $move, $t;"
        "ld.param.u64 $t, [args + %zu]; setp.lt.u64 $p, $move, $t; @$p bra move; ret; }",
        offsetof(struct move_list, count));
}

/* ---- The module ---- */

tsr_dtype ptx_kernel_dtype(int action, tsr_dtype dtype) {
    size_t size = tsr_dtype_size(dtype);
    if (action == KERNEL_FILL) return size > 8 ? dtype : dtype_for_copying(size);
    if (action == KERNEL_COPY) return dtype_for_copying(size > 8 ? 8 : size);
    if (dtype_is_complex(dtype)) return action == TSR_PROD ? dtype : dtype_table[dtype].part;
    bool ignores_sign = action == TSR_SUM || action == TSR_PROD;
    if (dtype == TSR_BOOL) return TSR_U8;
    return dtype_is_integer(dtype) && ignores_sign ? dtype_for_copying(size) : dtype;
}

bool ptx_has_kernel(int action, tsr_dtype dtype) {
    return action == KERNEL_COPY || action == KERNEL_FILL || op_fold((tsr_op)action, dtype);
}

struct short_text ptx_kernel_name(int action, tsr_dtype dtype) {
    const char *verb = action == OP_ADD_TO_ZERO ? "addtozero" : op_name((tsr_op)action);
    if (!verb) verb = action == KERNEL_COPY ? "copy" : "fill";
    struct short_text name;
    snprintf(name.text, sizeof name.text, "tsr_%s_%s", verb,
             tsr_dtype_name(ptx_kernel_dtype(action, dtype)));
    return name;
}

struct short_text ptx_list_name(int action, tsr_dtype dtype) {
    struct short_text name = ptx_kernel_name(action, dtype);
    size_t length = strlen(name.text);
    snprintf(name.text + length, sizeof name.text - length, "_list");
    return name;
}

static void put_pause(struct writer *out) {
    put(out, ".visible .entry " PAUSE_KERNEL "(.param .u64 ns) {");
    put(out, ".reg .u64 $now, $end; .reg .pred $early;");
    put(out, "ld.param.u64 $end, [ns]; mov.u64 $now, $globaltimer; add.u64 $end, $end, $now;");
    put(out, "again: mov.u64 $now, $globaltimer; setp.lt.u64 $early, $now, $end;");
    put(out, "@$early bra again; ret; }");
}

char *ptx_generate(void) {
    struct writer out = {0};
    put(&out, ".version 6.0\n.target sm_60\n.address_size 64");
    for (out.action = 0; out.action < KERNEL_ACTIONS; out.action++)
        EACH_NUMBER_DTYPE(dtype) {
            out.dtype = dtype;
            out.bits = 8 * (int)tsr_dtype_size(out.dtype);
            out.word_bits = tsr_dtype_size(dtype_table[dtype].part) == 8 ? 64 : 32;
            out.sign = dtype_table[dtype].kind == KIND_SIGNED ? 's' : 'u';
            if (!ptx_has_kernel(out.action, dtype) || ptx_kernel_dtype(out.action, dtype) != dtype)
                continue;
            put_kernel(&out);
            if (out.action < LIST_ACTIONS) put_list_kernel(&out);
        }
    put_conversions(&out);
    put_pause(&out);
    VEC_PUSH(&out.text, '\0');
    return out.text.at;
}
