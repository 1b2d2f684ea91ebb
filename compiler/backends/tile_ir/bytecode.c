/* Encoding CUDA Tile IR. bytecode.h describes it. */
#include "compiler/backends/tile_ir/bytecode.h"

/* ---- Bytes and tables ---- */

static void put_bytes(bc_bytes *out, const void *data, size_t size) {
    for (size_t i = 0; i < size; i++)
        VEC_PUSH(out, ((const uint8_t *)data)[i]);
}

static void put_varint(bc_bytes *out, uint64_t word) {
    for (; word >= 0x80; word >>= 7)
        VEC_PUSH(out, (uint8_t)(word | 0x80));
    VEC_PUSH(out, (uint8_t)word);
}

/* Both the format and our hosts are little-endian. */
static void put_list(bc_bytes *out, const tsr_coords *list, size_t width) {
    put_varint(out, (uint64_t)list->count);
    for (int d = 0; d < list->count; d++)
        put_bytes(out, &list->at[d], width);
}

static void pad(bc_bytes *out, size_t alignment) {
    while (out->count % alignment)
        VEC_PUSH(out, 0xcb);
}

/* Appends `part` and frees it. */
static void absorb(bc_bytes *out, bc_bytes *part) {
    put_bytes(out, part->at, part->count);
    VEC_FREE(part);
}

static bc_bytes bytes_of(const uint64_t *words, size_t count) {
    bc_bytes bytes = {0};
    for (size_t w = 0; w < count; w++)
        put_varint(&bytes, words[w]);
    return bytes;
}
#define BYTES(...) bytes_of(BC_WORDS_(__VA_ARGS__))

/* Returns the entry's number, and frees the entry. */
static uint64_t intern(struct bc_table *table, bc_bytes entry) {
    struct digest key = digest_bytes(DIGEST_EMPTY, entry.at, entry.count);
    uintptr_t number = (uintptr_t)table_find(&table->numbers, key);
    if (!number) {
        VEC_PUSH(&table->offsets, table->data.count);
        put_bytes(&table->data, entry.at, entry.count);
        number = table->offsets.count;
        table_insert(&table->numbers, key, (void *)number);
    }
    VEC_FREE(&entry);
    return number - 1;
}

/* ---- Types ---- */

// clang-format off
enum {
    TAG_POINTER = 12, TAG_TILE = 13, TAG_TENSOR_VIEW = 14, TAG_PARTITION_VIEW = 15,
    TAG_FUNCTION = 16, TAG_TOKEN = 17, TAG_STRIDED_VIEW = 21
};

static const uint8_t element_tags[DTYPE_COUNT] = {
    [TSR_BOOL] = 0, [TSR_I8] = 1, [TSR_U8] = 1, [TSR_I16] = 2, [TSR_U16] = 2, [TSR_I32] = 3,
    [TSR_U32] = 3, [TSR_I64] = 4, [TSR_U64] = 4, [TSR_F16] = 5, [TSR_BF16] = 6, [TSR_F32] = 7,
    [TSR_F64] = 9, [TSR_F8_E4M3] = 10, [TSR_F8_E5M2] = 11
};
// clang-format on

uint64_t bc_element_type(struct bytecode *b, tsr_dtype dtype) {
    return intern(&b->types, BYTES(element_tags[dtype]));
}

uint64_t bc_type(struct bytecode *b, bc_value like) {
    if (like.kind == BC_ORDER) return intern(&b->types, BYTES(TAG_TOKEN));
    uint64_t element = bc_element_type(b, like.dtype);
    if (like.kind == BC_POINTERS) element = intern(&b->types, BYTES(TAG_POINTER, element));
    bc_bytes type = BYTES(TAG_TILE, element);
    put_list(&type, &like.shape, 8);
    return intern(&b->types, type);
}

uint64_t bc_tensor_view_type(struct bytecode *b, tsr_dtype dtype, int dims) {
    bc_bytes type = BYTES(TAG_TENSOR_VIEW, bc_element_type(b, dtype));
    tsr_coords list = {.count = dims};
    for (int d = 0; d < dims; d++)
        list.at[d] = INT64_MIN; /* not a constant */
    put_list(&type, &list, 8);
    list.at[dims - 1] = 1;
    put_list(&type, &list, 8);
    return intern(&b->types, type);
}

uint64_t bc_tile_view_type(struct bytecode *b, uint64_t tensor_view, const tsr_coords *shape,
                           const tsr_coords *steps, enum bc_padding padding) {
    bc_bytes type = BYTES(steps ? TAG_STRIDED_VIEW : TAG_PARTITION_VIEW, padding != BC_PAD_NONE);
    put_list(&type, shape, 4);
    if (steps) put_list(&type, steps, 4);
    put_varint(&type, tensor_view);
    tsr_coords axes = {.count = shape->count};
    for (int d = 0; d < axes.count; d++)
        axes.at[d] = d;
    put_list(&type, &axes, 4);
    if (padding != BC_PAD_NONE) put_varint(&type, (uint64_t)padding);
    return intern(&b->types, type);
}

/* ---- Operations ---- */

enum { ATTRIBUTE_INTEGER = 1, ATTRIBUTE_FLOAT = 2, ATTRIBUTE_MULTIPLE = 8 };

static struct bc_region *innermost(struct bytecode *b) {
    return &b->regions.at[b->regions.count - 1];
}

void bc_put(struct bytecode *b, bool starts, const uint64_t *words, size_t count) {
    innermost(b)->operation_count += starts;
    for (size_t w = 0; w < count; w++)
        put_varint(&innermost(b)->code, words[w]);
}

bc_value bc_define(struct bytecode *b, bc_value like) {
    like.id = b->next_value++;
    return like;
}

bc_value bc_op(struct bytecode *b, enum bc_opcode opcode, bc_value like, const uint64_t *words,
               size_t count) {
    BC_START(b, opcode, bc_type(b, like));
    bc_put(b, false, words, count);
    return bc_define(b, like);
}

void bc_put_types(struct bytecode *b, const bc_value *values, size_t count) {
    BC_PUT(b, count);
    for (size_t v = 0; v < count; v++)
        BC_PUT(b, bc_type(b, values[v]));
}

void bc_put_values(struct bytecode *b, const bc_value *values, size_t count) {
    BC_PUT(b, count);
    for (size_t v = 0; v < count; v++)
        BC_PUT(b, values[v].id);
}

static uint64_t bits_of(tsr_dtype dtype, int64_t integer, double real) {
    if (dtype == TSR_BOOL) return integer != 0;
    if (!dtype_is_real(dtype))
        return (uint64_t)integer & UINT64_MAX >> (64 - 8 * dtype_table[dtype].size);
    FP_DEFAULT_SCOPE;
    _Alignas(8) char element[8] = {0};
    dtype_table[dtype].from_doubles(element, &real, 1);
    uint64_t bits;
    memcpy(&bits, element, sizeof bits);
    return bits;
}

/* The bits of an f32 or f64 are a signed varint, which has the sign in its lowest bit. */
void bc_put_number(struct bytecode *b, tsr_dtype dtype, int64_t integer, double real) {
    uint64_t bits = bits_of(dtype, integer, real), type = bc_element_type(b, dtype);
    if (dtype_is_real(dtype))
        BC_PUT(b, ATTRIBUTE_FLOAT, type, bits >> 63 ? ~(bits << 1) : bits << 1);
    else
        BC_PUT(b, ATTRIBUTE_INTEGER, type, bits);
}

static void push_region(struct bytecode *b, bc_value *arguments, size_t count) {
    VEC_PUSH(&b->regions, (struct bc_region){.first_value = b->next_value});
    for (size_t a = 0; a < count; a++)
        arguments[a] = bc_define(b, arguments[a]);
}

static struct bc_region pop_region(struct bytecode *b, enum bc_opcode terminator,
                                   const bc_value *values, size_t count) {
    BC_START(b, terminator, 0 /* results */);
    bc_put_values(b, values, count);
    b->next_value = innermost(b)->first_value;
    return b->regions.at[--b->regions.count];
}

void bc_open_region(struct bytecode *b, bc_value *arguments, size_t count) {
    BC_PUT(b, 1 /* block */);
    bc_put_types(b, arguments, count);
    push_region(b, arguments, count);
}

void bc_close_region(struct bytecode *b, enum bc_opcode terminator, const bc_value *values,
                     size_t count) {
    struct bc_region region = pop_region(b, terminator, values, count);
    BC_PUT(b, region.operation_count);
    absorb(&innermost(b)->code, &region.code);
}

/* One element stands for the whole tile. A bool that is true has all its bits set. */
bc_value bc_constant(struct bytecode *b, bc_value like, int64_t integer, double real) {
    uint64_t bits = bits_of(like.dtype, integer, real) * (like.dtype == TSR_BOOL ? 0xff : 1);
    bc_bytes data = BYTES(dtype_table[like.dtype].size);
    put_bytes(&data, &bits, dtype_table[like.dtype].size);
    return BC_OP(b, BC_CONSTANT, like, intern(&b->constants, data));
}

static bc_value with_shape(struct bytecode *b, enum bc_opcode opcode, bc_value x,
                           tsr_coords shape) {
    if (shape_equal(&x.shape, &shape)) return x;
    x.shape = shape;
    return BC_OP(b, opcode, x, x.id);
}

bc_value bc_reshape(struct bytecode *b, bc_value x, tsr_coords shape) {
    return with_shape(b, BC_RESHAPE, x, shape);
}

bc_value bc_broadcast(struct bytecode *b, bc_value x, tsr_coords shape) {
    if (!x.shape.count) x = bc_reshape(b, x, (tsr_coords){shape.count, {1, 1, 1, 1, 1, 1, 1, 1}});
    return with_shape(b, BC_BROADCAST, x, shape);
}

bc_value bc_permute(struct bytecode *b, bc_value x, const tsr_coords *axes) {
    bc_value result = x;
    for (int d = 0; d < axes->count; d++)
        result.shape.at[d] = x.shape.at[axes->at[d]];
    BC_START(b, BC_PERMUTE, bc_type(b, result));
    put_list(&innermost(b)->code, axes, 4);
    BC_PUT(b, x.id);
    return bc_define(b, result);
}

bc_value bc_assume_multiple(struct bytecode *b, bc_value x, uint64_t divisor) {
    return BC_OP(b, BC_ASSUME, x, ATTRIBUTE_MULTIPLE, divisor, BC_NO_FLAGS, x.id);
}

/* ---- Modules ---- */

static uint64_t string(struct bytecode *b, const char *text) {
    bc_bytes entry = {0};
    put_bytes(&entry, text, strlen(text));
    return intern(&b->strings, entry);
}

void bc_open_entry(struct bytecode *b, const char *name, int warps, bc_value *parameters,
                   size_t count) {
    enum { IS_ENTRY = 2, HAS_HINTS = 4, NO_LOCATION = 0, DICTIONARY = 10, HINTS_BY_GPU = 11 };
    bc_bytes signature = BYTES(TAG_FUNCTION, count);
    for (size_t p = 0; p < count; p++)
        put_varint(&signature, bc_type(b, parameters[p]));
    put_varint(&signature, 0 /* results */);
    bc_bytes header = BYTES(string(b, name), intern(&b->types, signature),
                            IS_ENTRY | (warps ? HAS_HINTS : 0), NO_LOCATION);
    absorb(&b->functions, &header);
    if (warps) {
        uint64_t any_gpu = string(b, "default"), key = string(b, "num_worker_warps_per_cta");
        bc_bytes hints = BYTES(HINTS_BY_GPU, 1, any_gpu, DICTIONARY, 1, key, ATTRIBUTE_INTEGER,
                               bc_element_type(b, TSR_I32), (uint64_t)warps);
        absorb(&b->functions, &hints);
    }
    b->function_count++;
    push_region(b, parameters, count);
}

void bc_close_entry(struct bytecode *b) {
    struct bc_region body = pop_region(b, BC_RETURN, NULL, 0);
    put_varint(&b->functions, body.code.count);
    absorb(&b->functions, &body.code);
}

enum { SECTION_END, SECTION_STRINGS, SECTION_FUNCTIONS, SECTION_CONSTANTS = 4, SECTION_TYPES };

static void put_section(bc_bytes *out, uint8_t section, size_t alignment, bc_bytes *contents) {
    VEC_PUSH(out, (uint8_t)(section | 0x80 /* it has an alignment */));
    put_varint(out, contents->count);
    put_varint(out, alignment);
    pad(out, alignment);
    absorb(out, contents);
}

/* `width` is the size of each entry's offset. */
static void put_table(bc_bytes *out, uint8_t section, size_t width, struct bc_table *table) {
    bc_bytes contents = BYTES(table->offsets.count);
    pad(&contents, width);
    VEC_EACH(offset, &table->offsets)
        put_bytes(&contents, offset, width);
    absorb(&contents, &table->data);
    put_section(out, section, width, &contents);
    VEC_FREE(&table->offsets);
    table_clear(&table->numbers, NULL, NULL);
}

bc_bytes bc_finish(struct bytecode *b) {
    static const uint8_t header[] = {0x7f, 'T', 'i', 'l', 'e', 'I', 'R', 0, 13, 3, 0, 0};
    bc_bytes out = {0}, functions = BYTES(b->function_count);
    put_bytes(&out, header, sizeof header);
    absorb(&functions, &b->functions);
    put_section(&out, SECTION_FUNCTIONS, 8, &functions);
    put_table(&out, SECTION_CONSTANTS, 8, &b->constants);
    put_table(&out, SECTION_TYPES, 4, &b->types);
    put_table(&out, SECTION_STRINGS, 4, &b->strings);
    VEC_PUSH(&out, SECTION_END);
    VEC_FREE(&b->regions);
    return out;
}
