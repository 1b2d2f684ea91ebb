/* Runs passes. passes.h describes them. */
#include "compiler/graph/passes.h"

#include "base/vectors.h"

#include <inttypes.h>

#define ALWAYS_INLINE static inline __attribute__((always_inline))

enum { STACK_SCRATCH = 16 << 10 };

/* ---- Walking the outer loops ---- */

struct cursor {
    char *at[PASS_OPERANDS];
    int64_t done[TSR_MAX_AXES];
};

static char *address(const uintptr_t *bases, int base, int64_t offset) {
    return (char *)(bases[base] + (uintptr_t)offset); // NOLINT(performance-no-int-to-ptr)
}

ALWAYS_INLINE void start(struct cursor *cursor, const struct pass *pass, const uintptr_t *bases,
                         int operands) {
    for (int o = 0; o < operands; o++)
        cursor->at[o] = address(bases, pass->bases[o], pass->offsets[o]);
    memset(cursor->done, 0, sizeof cursor->done);
}

/* Moves to the next iteration of the loops from `first` on, and returns whether there is one. */
ALWAYS_INLINE bool advance(struct cursor *cursor, const struct pass *pass, int first,
                           int operands) {
    for (int l = first; l < pass->loop_count; l++) {
        const struct pass_loop *loop = &pass->loops[l];
        bool wraps = ++cursor->done[l] >= loop->extent;
        for (int o = 0; o < operands; o++)
            cursor->at[o] += wraps ? (1 - loop->extent) * loop->strides[o] : loop->strides[o];
        if (!wraps) return true;
        cursor->done[l] = 0;
    }
    return false;
}

/* ---- Copies ---- */

ALWAYS_INLINE void copy_block(char *restrict to, const char *restrict from,
                              const struct pass_loop *loops, int64_t size) {
    struct pass_loop inner = loops[0], outer = loops[1];
    if (inner.extent < 8 && outer.extent > inner.extent) inner = loops[1], outer = loops[0];
    for (int64_t r = 0; r < outer.extent; r++, to += outer.strides[0], from += outer.strides[1]) {
        if (inner.strides[0] == size && inner.strides[1] == size && inner.extent >= 8)
            memcpy(to, from, (size_t)(inner.extent * size));
        else if (inner.strides[0] == size && !inner.strides[1] && inner.extent >= 8)
            for (int64_t i = 0; i < inner.extent; i++)
                memcpy(to + i * size, from, (size_t)size);
        else
            for (int64_t i = 0; i < inner.extent; i++)
                memcpy(to + i * inner.strides[0], from + i * inner.strides[1], (size_t)size);
    }
}

#define DEFINE_COPY(size)                                                                          \
    FOR_EACH_WIDTH static void copy_##size(char *restrict to, const char *restrict from,           \
                                           const struct pass_loop *loops) {                        \
        copy_block(to, from, loops, size);                                                         \
    }
DEFINE_COPY(1)
DEFINE_COPY(2)
DEFINE_COPY(4)
DEFINE_COPY(8)
DEFINE_COPY(16)

ALWAYS_INLINE void copy(const struct pass *pass, const uintptr_t *bases) {
    static void (*const copies[])(char *restrict, const char *restrict,
                                  const struct pass_loop *) = {copy_1, copy_2, copy_4, copy_8,
                                                               copy_16};
    struct cursor cursor;
    start(&cursor, pass, bases, 2);
    do
        copies[__builtin_ctz((unsigned)pass->element)](cursor.at[0], cursor.at[1], pass->loops);
    while (advance(&cursor, pass, 2, 2));
}

/* ---- Arithmetic ---- */

ALWAYS_INLINE void map(const struct pass *pass, const uintptr_t *bases) {
    struct cursor cursor;
    start(&cursor, pass, bases, PASS_OPERANDS);
    do
        pass->map(cursor.at[0], (const void *const *)cursor.at + 1, pass->loops->extent);
    while (advance(&cursor, pass, 1, PASS_OPERANDS));
}

static void convert(const struct pass *pass, const uintptr_t *bases) {
    const struct pass_loop *row = pass->loops;
    struct cursor cursor;
    start(&cursor, pass, bases, 2);
    do
        for (int64_t i = 0; i < row->extent; i += CONVERT_BATCH)
            dtype_convert(cursor.at[0] + i * row->strides[0], pass->types.to,
                          cursor.at[1] + i * row->strides[1], pass->types.from,
                          min64(CONVERT_BATCH, row->extent - i));
    while (advance(&cursor, pass, 1, 2));
}

static void fold(const struct pass *pass, const uintptr_t *bases) {
    struct cursor cursor;
    start(&cursor, pass, bases, 2);
    do
        pass->fold(cursor.at[0], cursor.at[1], &pass->folded.identity, pass->folded.length,
                   pass->loops->extent, pass->loops->strides[1]);
    while (advance(&cursor, pass, 1, 2));
}

static void product(const struct pass *pass, const uintptr_t *bases) {
    struct cursor cursor;
    start(&cursor, pass, bases, 3);
    do
        pass->product(cursor.at[0], cursor.at[1], cursor.at[2], pass->extents[0], pass->extents[1],
                      pass->extents[2]);
    while (advance(&cursor, pass, 0, 3));
}

/* ---- Indices ---- */

static bool find_offsets(const struct pass *pass, const uintptr_t *bases, struct error *error) {
    const struct pass_loop row = pass->loops[0];
    int64_t extent = pass->indexed.extent, stride = pass->indexed.stride;
    bool adds = pass->indexed.adds;
    struct cursor cursor;
    start(&cursor, pass, bases, 2);
    do
        for (int64_t i = 0; i < row.extent; i++) {
            int64_t *offset = (int64_t *)cursor.at[0] + i;
            int64_t index = *(const int64_t *)(cursor.at[1] + i * row.strides[1]);
            if (index < -extent || index >= extent) {
                error_format(error, TSR_ERROR_ARGUMENT,
                             "index %" PRId64 " is out of range for axis %d, of length %" PRId64,
                             index, pass->indexed.dim, extent);
                return false;
            }
            *offset = (adds ? *offset : 0) + (index < 0 ? index + extent : index) * stride;
        }
    while (advance(&cursor, pass, 1, 2));
    return true;
}

/* A dense row with one offset moves at once. */
ALWAYS_INLINE void move_indexed(const struct pass *pass, const uintptr_t *bases, int64_t size) {
    const struct pass_loop row = pass->loops[0];
    bool is_whole = row.strides[0] == size && row.strides[1] == size && !row.strides[2];
    bool gathers = pass->kind == PASS_GATHER;
    map_loop *combine = pass->map;
    struct cursor cursor;
    start(&cursor, pass, bases, 3);
    do
        for (int64_t i = 0; i < (is_whole ? 1 : row.extent); i++) {
            char *near = cursor.at[0] + i * row.strides[0];
            char *far = cursor.at[1] + i * row.strides[1] +
                        *(const int64_t *)(cursor.at[2] + i * row.strides[2]);
            if (combine)
                combine(far, (const void *[]){far, near}, is_whole ? row.extent : 1);
            else if (is_whole)
                memcpy(gathers ? near : far, gathers ? far : near, (size_t)(row.extent * size));
            else
                memcpy(gathers ? near : far, gathers ? far : near, (size_t)size);
        }
    while (advance(&cursor, pass, 1, 3));
}

static void gather_or_scatter(const struct pass *pass, const uintptr_t *bases) {
    if (pass->element == 8)
        move_indexed(pass, bases, 8);
    else if (pass->element == 4)
        move_indexed(pass, bases, 4);
    else
        move_indexed(pass, bases, pass->element);
}

/* ---- Calls ---- */

/* The pass's one operand is room for the descriptions of the call's. */
static bool call(const struct pass *pass, const uintptr_t *bases, struct error *error) {
    const struct expr *x = pass->x;
    const struct place *places = (const void *)pass->loops;
    tsr_strided *operands = (void *)address(bases, pass->bases[0], pass->offsets[0]);
    for (int o = 0; o < x->input_count + x->call->result_count; o++) {
        struct call_result type =
            o < x->input_count ? (struct call_result){x->inputs[o]->dtype, x->inputs[o]->shape}
                               : x->call->results[o - x->input_count];
        operands[o] = (tsr_strided){address(bases, places[o].base, places[o].offset), type.dtype,
                                    type.shape, .strides.count = type.shape.count};
        for (int d = 0; d < type.shape.count; d++)
            operands[o].strides.at[d] =
                places[o].strides[d] / (int64_t)dtype_table[type.dtype].size;
    }
    return !x->call->kind->evaluate(x->call, operands, operands + x->input_count, error);
}

/* ---- Lists ---- */

ALWAYS_INLINE bool run_pass(const struct pass *pass, const uintptr_t *bases, struct error *error) {
    switch (pass->kind) {
    case PASS_COPY:
        copy(pass, bases);
        break;
    case PASS_MAP:
        map(pass, bases);
        break;
    case PASS_CONVERT:
        convert(pass, bases);
        break;
    case PASS_FOLD:
        fold(pass, bases);
        break;
    case PASS_SCAN:
        pass->scan(address(bases, pass->bases[0], pass->offsets[0]), pass->extents[0],
                   pass->extents[1], pass->extents[2]);
        break;
    case PASS_PRODUCT:
        product(pass, bases);
        break;
    case PASS_OFFSETS:
        return find_offsets(pass, bases, error);
    case PASS_GATHER:
    case PASS_SCATTER:
        gather_or_scatter(pass, bases);
        break;
    case PASS_CALL:
        return call(pass, bases, error);
    }
    return true;
}

const struct expr *passes_run(const struct passes *passes, uintptr_t *bases, struct error *error) {
    _Alignas(32) char room[STACK_SCRATCH];
    size_t size = passes->scratch_kept + passes->scratch_size;
    char *scratch = size <= sizeof room ? room : memory_resize(NULL, size, 1);
    bases[BASE_ABSOLUTE] = 0;
    bases[BASE_PASSES] = (uintptr_t)passes->at;
    bases[BASE_SCRATCH] = (uintptr_t)scratch;
    FP_DEFAULT_SCOPE;
    const struct expr *failed = NULL;
    for (size_t done = 0; done < passes->size && !failed;) {
        const struct pass *pass = (const void *)(passes->at + done);
        if (!run_pass(pass, bases, error)) failed = pass->x;
        done += (size_t)pass->size;
    }
    bases[BASE_SCRATCH] = 0;
    if (scratch != room) free(scratch);
    return failed;
}

void passes_free(struct passes *passes) {
    if (!passes->is_borrowed) free(passes->at);
}
