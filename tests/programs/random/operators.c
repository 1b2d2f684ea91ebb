/* The programs' own operators. Both work on bytes, so that they serve every type but the reals, and
 * neither loses a bit of what it folds. One has an identity that is not zeros. */
#include "runner.h"

#include <string.h>

enum { MAX_BYTES = 45 };

static void fold_bytes(uint8_t *to, const uint8_t *from, int64_t count, uint8_t identity) {
    for (int64_t b = 0; b < count; b++)
        to[b] ^= from[b] ^ identity;
}

#define EACH_SIZE(X) X(1) X(3) X(4) X(8) X(12) X(16) X(45)

#define DEFINE_FOLDS(size)                                                                         \
    static void xor_##size(void *to, const void *from, int64_t count) {                            \
        fold_bytes(to, from, (size)*count, 0);                                                     \
    }                                                                                              \
    static void xnor_##size(void *to, const void *from, int64_t count) {                           \
        fold_bytes(to, from, (size)*count, UINT8_MAX);                                             \
    }
EACH_SIZE(DEFINE_FOLDS)

#define LIST_FOLDS(size) [size] = {xor_##size, xnor_##size},
static void (*const folds[][2])(void *, const void *, int64_t) = {EACH_SIZE(LIST_FOLDS)};

tsr_op operator_for(tsr_runtime *rt, int op, int size) {
    if (op <= TSR_MAX) return (tsr_op)op;
    uint8_t identity[MAX_BYTES];
    memset(identity, op == OP_XOR ? 0 : UINT8_MAX, sizeof identity);
    return tsr_op_create(rt, .name = op == OP_XOR ? "xor" : "xnor",
                         .identity = TSR_BYTES(identity, size), .fold = folds[size][op - OP_XOR]);
}
