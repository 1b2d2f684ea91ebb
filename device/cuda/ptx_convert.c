/* Writes the kernels that convert between layouts, as device/convert.c does on the host.
 *
 * A thread moves one word of an element. Its x counts words along axis 0; it steps along axis 1
 * with y, and through axes 2 and 3 with z. The registers $to<n> and $from<n> hold where the tile
 * is, and $toin<n> and $fromin<n> where the element is in it, summed over the first n terms. */
#include <stdio.h>

#include "device/cuda/ptx.h"
#include "device/cuda/writer.h"

#define ARG(field) offsetof(struct addressing, field)
#define SIDE(field) (side->offset + offsetof(struct addressing_side, field))
#define AXIS(field)                                                                                \
    (SIDE(axis) + d * sizeof(struct addressing_axis) + offsetof(struct addressing_axis, field))

static const struct side {
    const char *name;
    size_t offset;
} sides[] = {{"to", ARG(to)}, {"from", ARG(from)}};

/* Spreads the bits of $within, which is not negative. */
static void put_spread(struct writer *out, const struct side *side, size_t d) {
    const char *name = side->name;
    put(out, "ld.param.u64 $t, [args + %zu]; setp.eq.u64 $p, $t, 1; @$p bra %s_placed%zu;",
        SIDE(spread), name, d);
    put(out, "cvt.u32.u64 $spread, $t; mov.u64 $rest, $within; mov.u64 $within, 0;"
             "mov.u64 $bit, 1;");
    put(out, "%s_bit%zu: .pragma \"nounroll\";", name, d);
    put(out, "and.b64 $t, $rest, 1; mad.lo.u64 $within, $t, $bit, $within;"
             "shl.b64 $bit, $bit, $spread; shr.u64 $rest, $rest, 1;");
    put(out, "setp.ne.u64 $p, $rest, 0; @$p bra %s_bit%zu;", name, d);
}

/* Makes sum n + 1 of one side, from sum n and the term for $i<d> along axis d. */
static void put_term(struct writer *out, const struct side *side, size_t d, int n) {
    const char *name = side->name;
    put(out, "ld.param.u64 $t, [args + %zu]; add.u64 $at, $i%zu, $t; mov.u64 $within, 0;",
        AXIS(start), d);
    put(out, "ld.param.u64 $t, [args + %zu]; setp.eq.u64 $p, $t, 1; @$p bra %s_placed%zu;",
        AXIS(tile), name, d);
    put(out, "div.u64 $rest, $at, $t; mul.lo.u64 $t, $t, $rest; sub.u64 $within, $at, $t;"
             "mov.u64 $at, $rest;");
    put_spread(out, side, d);
    put(out, "%s_placed%zu:", name, d);
    put(out, "ld.param.u64 $t, [args + %zu]; mad.lo.s64 $%s%d, $at, $t, $%s%d;", AXIS(stride), name,
        n + 1, name, n);
    put(out, "ld.param.u64 $t, [args + %zu]; mad.lo.s64 $%sin%d, $within, $t, $%sin%d;", AXIS(step),
        name, n + 1, name, n);
}

static void put_terms(struct writer *out, size_t d, int n) {
    put_term(out, &sides[0], d, n);
    put_term(out, &sides[1], d, n);
}

/* Sets $i0 and the empty sums, which start at the thread's word of the view's first element. */
static void put_column(struct writer *out, int word) {
    put(out, "mov.u32 $r0, $ctaid.x; mov.u32 $r1, $ntid.x; cvt.u64.u32 $t, $tid.x;"
             "mad.wide.u32 $at, $r0, $r1, $t;");
    put(out, "mul.lo.u64 $at, $at, %d; ld.param.u64 $t, [args + %zu];", word, ARG(size));
    put(out, "div.u64 $i0, $at, $t; mul.lo.u64 $t, $t, $i0; sub.u64 $at, $at, $t;");
    put(out, "ld.param.u64 $t, [args + %zu]; setp.ge.u64 $p, $i0, $t; @$p ret;", ARG(extent[0]));
    for (const struct side *side = sides; side < sides + COUNT_OF(sides); side++)
        put(out, "ld.param.u64 $t, [args + %zu]; add.u64 $%s0, $t, $at; mov.u64 $%sin0, 0;",
            SIDE(data), side->name, side->name);
}

static void put_word(struct writer *out, int word) {
    for (const struct side *side = sides; side < sides + COUNT_OF(sides); side++) {
        const char *name = side->name;
        put(out, "ld.param.u64 $t, [args + %zu]; shr.u64 $rest, $%sin4, 3;", SIDE(swizzle), name);
        put(out, "and.b64 $t, $t, $rest; xor.b64 $t, $t, $%sin4; add.u64 $%s5, $%s4, $t;", name,
            name, name);
    }
    if (word == KERNEL_CHUNK)
        put(out, "ld.global.v2.u64 {$at, $t}, [$from5]; st.global.v2.u64 [$to5], {$at, $t};");
    else
        put(out, "ld.global.u%d $t, [$from5]; st.global.u%d [$to5], $t;", 8 * word, 8 * word);
}

static void put_conversion(struct writer *out, int word) {
    put(out, ".visible .entry %s(.param .align 8 .b8 args[%zu]) {", ptx_conversion_name(word).text,
        sizeof(struct addressing));
    put(out, ".reg .pred $p; .reg .b32 $r<2>, $spread;"
             ".reg .b64 $to<6>, $from<6>, $toin<5>, $fromin<5>, $i<4>, $plane, $at, $within, $rest,"
             " $bit, $t;");
    put_column(out, word);
    put_terms(out, 0, 0);

    put(out, "cvt.u64.u32 $plane, $ctaid.z;");
    put(out, "plane: .pragma \"nounroll\"; ld.param.u64 $t, [args + %zu];", ARG(extent[2]));
    put(out, "div.u64 $i3, $plane, $t; mul.lo.u64 $t, $t, $i3; sub.u64 $i2, $plane, $t;");
    put(out, "ld.param.u64 $t, [args + %zu]; setp.ge.u64 $p, $i3, $t; @$p ret;", ARG(extent[3]));
    put_terms(out, 3, 1);
    put_terms(out, 2, 2);

    put(out, "mov.u32 $r0, $ctaid.y; mov.u32 $r1, $ntid.y; cvt.u64.u32 $t, $tid.y;"
             "mad.wide.u32 $i1, $r0, $r1, $t;");
    put(out, "row: .pragma \"nounroll\"; ld.param.u64 $t, [args + %zu];", ARG(extent[1]));
    put(out, "setp.ge.u64 $p, $i1, $t; @$p bra next;");
    put_terms(out, 1, 3);
    put_word(out, word);
    put(out, "mov.u32 $r0, $nctaid.y; mov.u32 $r1, $ntid.y; mad.wide.u32 $i1, $r0, $r1, $i1;"
             "bra row;");

    put(out, "next: cvt.u64.u32 $t, $nctaid.z; add.u64 $plane, $plane, $t; bra plane;");
    put(out, "}");
}

struct short_text ptx_conversion_name(int word) {
    struct short_text name;
    snprintf(name.text, sizeof name.text, "tsr_convert_%d", word);
    return name;
}

void put_conversions(struct writer *out) {
    for (int word = 1; word <= KERNEL_CHUNK; word *= 2)
        put_conversion(out, word);
}
