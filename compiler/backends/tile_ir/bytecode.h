/* The writer of CUDA Tile IR bytecode, version 13.3. CUDA Tile IR is NVIDIA's language of tiles,
 * and is not our Tile IR; lower.h says how one becomes the other.
 *
 * A module is a list of functions, and tables of the types, constants and strings to which they
 * refer by number. An operation is a list of varints: its opcode, the types of its results, its
 * attributes, and its operands. Values are numbered in the order in which they are defined, and the
 * numbers of a region's values are used again after it. So with x and y as values 0 and 1, and
 * their type as number 3, this adds them and defines value 2:
 *
 *     BC_ADDI 3 0 0 1      the first 0 says that the sum may wrap
 *
 * The format's integers have no sign; its operations do. A bc_value remembers its sign. */
#pragma once

#include "compiler/tile/ir.h"

// clang-format off
enum bc_opcode {
    BC_ABSF = 0, BC_ABSI = 1, BC_ADDF = 2, BC_ADDI = 3, BC_ANDI = 4, BC_ASSUME = 6,
    BC_ATOMIC_CAS = 7, BC_ATOMIC_RMW = 8, BC_BITCAST = 9, BC_BREAK = 10, BC_BROADCAST = 11,
    BC_CEIL = 13, BC_CMPF = 14, BC_CMPI = 15, BC_CONSTANT = 16, BC_CONTINUE = 17, BC_COS = 18,
    BC_COSH = 19, BC_DIVF = 20, BC_DIVI = 21, BC_EXP = 23, BC_EXP2 = 24, BC_EXTI = 37,
    BC_EXTRACT = 38, BC_FLOOR = 39, BC_FOR = 41, BC_FTOF = 42, BC_FTOI = 43, BC_BLOCK_ID = 48,
    BC_IF = 50, BC_IOTA = 58, BC_ITOF = 59, BC_LOAD_POINTER = 61, BC_LOAD_VIEW = 62, BC_LOG = 63,
    BC_LOG2 = 64, BC_LOOP = 65, BC_PARTITION_VIEW = 66, BC_TENSOR_VIEW = 67, BC_TOKEN = 68,
    BC_MAXF = 69, BC_MAXI = 70, BC_MINF = 71, BC_MINI = 72, BC_MMAF = 73, BC_MMAI = 74,
    BC_MULF = 76, BC_MULI = 78, BC_NEGF = 79, BC_NEGI = 80, BC_OFFSET = 81, BC_ORI = 82,
    BC_PERMUTE = 83, BC_POW = 84, BC_POINTER_CAST = 87, BC_REDUCE = 88, BC_REMF = 89, BC_REMI = 90,
    BC_RESHAPE = 91, BC_RETURN = 92, BC_RSQRT = 93, BC_SCAN = 94, BC_SELECT = 95, BC_SHLI = 96,
    BC_SHRI = 97, BC_SIN = 98, BC_SINH = 99, BC_SQRT = 100, BC_STORE_POINTER = 101,
    BC_STORE_VIEW = 102, BC_SUBF = 103, BC_SUBI = 104, BC_TAN = 105, BC_TANH = 106, BC_TRUNCI = 107,
    BC_XORI = 108, BC_YIELD = 109, BC_ATAN2 = 110, BC_ALLOCA = 113, BC_STRIDED_VIEW = 116
};
// clang-format on

enum { BC_NO_FLAGS = 0, BC_MAY_WRAP = 0 };
enum bc_rounding { BC_NEAREST = 0, BC_TO_ZERO = 1, BC_FULL_PRECISION = 5, BC_TRUNCATE = 6 };
enum bc_padding { BC_PAD_NONE = -1, BC_PAD_ZERO, BC_PAD_NAN = 2, BC_PAD_INF, BC_PAD_MINUS_INF };

/* A tile, whose extents are powers of two; a scalar; or a token, which orders memory accesses. */
typedef struct bc_value {
    uint64_t id;
    enum { BC_NUMBERS, BC_POINTERS, BC_ORDER } kind;
    tsr_dtype dtype;
    tsr_coords shape;
} bc_value;

typedef VEC(uint8_t) bc_bytes;

struct bc_table {
    bc_bytes data;
    VEC(size_t) offsets;
    struct table numbers; /* by digest; each is one more than the entry's number */
};

struct bc_region {
    bc_bytes code;
    uint64_t operation_count, first_value;
};

/* A zeroed one is an empty module. */
struct bytecode {
    struct bc_table types, constants, strings;
    bc_bytes functions;
    uint64_t function_count, next_value;
    VEC(struct bc_region) regions; /* the open ones; the first is the function's body */
};

/* ---- Types ---- */

uint64_t bc_type(struct bytecode *b, bc_value like);
uint64_t bc_element_type(struct bytecode *b, tsr_dtype dtype);

/* Its extents and outer strides are run-time values, and its last stride is 1. */
uint64_t bc_tensor_view_type(struct bytecode *b, tsr_dtype dtype, int dims);

/* Tiles of a tensor view, each `steps` from the next. With no steps it is a partition. */
uint64_t bc_tile_view_type(struct bytecode *b, uint64_t tensor_view, const tsr_coords *shape,
                           const tsr_coords *steps, enum bc_padding padding);

static inline bc_value bc_like(tsr_dtype dtype, tsr_coords shape) {
    return (bc_value){.dtype = dtype, .shape = shape};
}

#define BC_SCALAR(type) ((bc_value){.dtype = (type)})
#define BC_A_TOKEN ((bc_value){.kind = BC_ORDER})

/* ---- Operations ---- */

#define BC_WORDS_(...)                                                                             \
    (const uint64_t[]){__VA_ARGS__}, sizeof((uint64_t[]){__VA_ARGS__}) / sizeof(uint64_t)

/* BC_START begins an operation, BC_PUT continues it, and bc_define numbers each of its results. */
void bc_put(struct bytecode *b, bool starts, const uint64_t *words, size_t count);
#define BC_START(b, ...) bc_put(b, true, BC_WORDS_(__VA_ARGS__))
#define BC_PUT(b, ...) bc_put(b, false, BC_WORDS_(__VA_ARGS__))
bc_value bc_define(struct bytecode *b, bc_value like);

/* A whole operation with one result. The words are its attributes and operands. */
bc_value bc_op(struct bytecode *b, enum bc_opcode opcode, bc_value like, const uint64_t *words,
               size_t count);
#define BC_OP(b, opcode, like, ...) bc_op(b, opcode, like, BC_WORDS_(__VA_ARGS__))

/* These put a count, and then the values' types or numbers. */
void bc_put_types(struct bytecode *b, const bc_value *values, size_t count);
void bc_put_values(struct bytecode *b, const bc_value *values, size_t count);

/* Puts a number as an attribute. As in bc_constant, the type chooses `integer` or `real`. */
void bc_put_number(struct bytecode *b, tsr_dtype dtype, int64_t integer, double real);

/* A region follows its operation, whose results are defined after it. Opening numbers the
 * arguments. */
void bc_open_region(struct bytecode *b, bc_value *arguments, size_t count);
void bc_close_region(struct bytecode *b, enum bc_opcode terminator, const bc_value *values,
                     size_t count);

bc_value bc_constant(struct bytecode *b, bc_value like, int64_t integer, double real);
bc_value bc_reshape(struct bytecode *b, bc_value x, tsr_coords shape);
bc_value bc_broadcast(struct bytecode *b, bc_value x, tsr_coords shape); /* also of a scalar */
bc_value bc_permute(struct bytecode *b, bc_value x, const tsr_coords *axes);
bc_value bc_assume_multiple(struct bytecode *b, bc_value x, uint64_t divisor);

/* ---- Modules ---- */

/* `warps` is a hint: how many warps compute, or 0. */
void bc_open_entry(struct bytecode *b, const char *name, int warps, bc_value *parameters,
                   size_t count);
void bc_close_entry(struct bytecode *b);

/* Returns the module, which the caller frees, and frees everything else. */
bc_bytes bc_finish(struct bytecode *b);
