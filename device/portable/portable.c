/* See portable.h. */
#include "device/portable/portable.h"

#include "device/addressing.h"
#include "device/portable/arguments.h"

enum { LAST = TSR_MAX_DIMS - 1, WIDEST_UNIT = 16, MOST_BLOCKS = 65535 };

/* A conversion's blocks span two axes, so that they use whole sectors of both sides. */
enum { TRANSPOSING_BITS = 5 };

_Static_assert(TSR_ADD_TO_ZERO_ == (int)OP_ADD_TO_ZERO, "the kernels take operators as they are");
_Static_assert(sizeof(struct tsr_axis_) == sizeof(struct addressing_axis), "axes are copied");

extern const tsr_include portable_files[]; /* kernels.cl and arguments.h */

struct portable {
    struct device_kernel *convert, *pause;
    struct device_kernel *rows[TSR_LAST_OP_ + 1]; /* the built-in one, and then by operator */
    int sizes[TSR_LAST_OP_ + 1];                  /* of those operators' elements */
};

/* ---- Compiling and loading ---- */

struct jit_source portable_source(int arch, struct device *device) {
    return (struct jit_source){portable_files[0].name, portable_files[0].text,
                               portable_files + 1,     1,
                               .arch = arch,           .device = device};
}

static struct digest module_key(tsr_op op) {
    return digest_add(digest_string(DIGEST_EMPTY, "portable kernels"), op);
}

static tsr_status load_rows(struct device *device, tsr_op op, const void *image,
                            struct error *error) {
    if (!device->portable) device->portable = NEW(struct portable);
    if (device_load_module(device, module_key(op), image, error)) return error->status;
    device->portable->rows[op] =
        device_load_kernel(device, module_key(op), "tsr_portable_rows", error);
    if (device->portable->rows[op]) return TSR_OK;
    device_unload_module(device, module_key(op));
    return error->status;
}

static tsr_status load_others(struct device *device, struct error *error) {
    struct portable *loaded = device->portable;
    if (device->backend->delay &&
        !(loaded->pause = device_load_kernel(device, module_key(0), "tsr_pause", error)))
        return error->status;
    loaded->convert = device_load_kernel(device, module_key(0), "tsr_portable_convert", error);
    return loaded->convert ? TSR_OK : error->status;
}

tsr_status portable_load(struct device *device, struct error *error) {
    if (device->portable && device->portable->convert) return TSR_OK;
    if (device->portable && *device->portable->rows)
        return error_set(error, TSR_ERROR_GPU, "the runtime's own kernels could not be loaded");
    const struct compiler_ops *compiler = device->backend->compiler;
    struct jit_source source = portable_source(device->info.arch, device);
    source.options = compiler->no_contraction;
    struct blob image;
    tsr_status status = jit_build(compiler, &source, &image, &(bool){false}, error)
                            ?: load_rows(device, 0, image.data, error)
                                   ?: load_others(device, error);
    free(image.data);
    if (!status) return TSR_OK;
    error->status = TSR_ERROR_GPU;
    return error_prefix(error, "the runtime's own kernels cannot be used: ");
}

/* The text of arguments.h stands in for its #include, since an operator's job has no includes. */
char *portable_operator_source(const char *source, int size) {
    (void)size;
    const char *kernels = strchr(strstr(portable_files[0].text, "\n#include") + 1, '\n');
    return memory_format("#ifdef __OPENCL_VERSION__\n#pragma OPENCL FP_CONTRACT OFF\n#endif\n"
                         "%s\n#line 1\n%s\n#define TSR_OPERATOR_(action) true\n%s",
                         portable_files[1].text, jit_unmarked(source), kernels);
}

tsr_status portable_load_operator(struct device *device, tsr_op op, int size, const void *image,
                                  struct error *error) {
    if (load_rows(device, op, image, error)) return error->status;
    device->portable->sizes[op] = size;
    return TSR_OK;
}

/* ---- Launching ---- */

static struct tsr_cover_ cover_of(int64_t rows, int64_t row_bytes, int size, int most_bits) {
    struct tsr_cover_ cover = {rows, row_bytes / size, 0, size};
    while (cover.column_bits < most_bits && INT64_C(1) << cover.column_bits < cover.columns)
        cover.column_bits++;
    return cover;
}

static unsigned blocks_for(int64_t count, int bits) {
    return (unsigned)min64(((count - 1) >> bits) + 1, MOST_BLOCKS);
}

static tsr_status launch(struct queue *queue, struct device_kernel *kernel, struct tsr_cover_ cover,
                         const tsr_value *args, size_t count, struct error *error) {
    if (!cover.rows || !cover.columns) return TSR_OK;
    struct kernel_launch shape = {
        .kernel = kernel,
        .grid = {blocks_for(cover.columns, cover.column_bits),
                 blocks_for(cover.rows, TSR_BLOCK_BITS_ - cover.column_bits), 1},
        .block = {1 << TSR_BLOCK_BITS_, 1, 1},
        .cluster = {1, 1, 1},
        .args = args,
        .arg_count = count};
    return queue_launch(queue, &shape, error);
}

#define ARGUMENT(variable) ((tsr_value){&(variable), sizeof(variable), 0})

static struct tsr_format_ format_of(tsr_dtype dtype, int op) {
    const struct dtype_info *part = &dtype_table[dtype_table[dtype].part];
    struct tsr_format_ format = {.kind = part->kind == KIND_SIGNED ? TSR_SIGNED_ : TSR_UNSIGNED_,
                                 .size = (int)part->size,
                                 .fraction_bits = part->precision - 1,
                                 .sign = UINT64_C(1) << (8 * part->size - 1),
                                 .most = part->identities[TSR_MIN][0]};
    if (part->kind != KIND_REAL) return format;
    format.kind = dtype_is_complex(dtype) && op == TSR_PROD ? TSR_COMPLEX_KIND_ : TSR_REAL_KIND_;
    format.overflow = format.most + (dtype == TSR_F8_E4M3);
    struct element nan = op_fresh_nan(dtype_table[dtype].part);
    memcpy(&format.nan, &nan, sizeof format.nan);
    return format;
}

/* The move is simplified. In a fill, `pattern` has 16 bytes. With `pairs`, those say where the rows
 * are, and the move's strides only how they are aligned. */
static tsr_status launch_rows(struct queue *queue, int action, const struct move *move,
                              const struct offset_pair *pairs, const void *pattern,
                              struct error *error) {
    if (portable_load(queue->device, error)) return error->status;
    const struct portable *loaded = queue->device->portable;
    struct tsr_rows_ args = {.action = action};
    int64_t row_bytes = move->extent[LAST] * (int64_t)tsr_dtype_size(move->dtype);
    uint64_t bits =
        (uintptr_t)move->to.data | (uintptr_t)move->from.data | (uint64_t)row_bytes | WIDEST_UNIT;
    for (int d = 0; d < LAST; d++) {
        args.extent[d] = move->extent[d];
        args.to_stride[d] = move->to.stride[d];
        args.from_stride[d] = move->from.stride[d];
        if (move->extent[d] > 1 || pairs)
            bits |= (uint64_t)(move->to.stride[d] | move->from.stride[d]);
    }
    if (pattern) memcpy(args.pattern, pattern, sizeof args.pattern);

    int size = (int)(bits & -bits), own = action >= TSR_FIRST_OWN_OP_ ? action : 0;
    if (own) {
        size = loaded->sizes[own];
    } else if (action != TSR_COPY_ && action != TSR_FILL_) {
        args.format = format_of(move->dtype, action);
        size = args.format.size * (args.format.kind == TSR_COMPLEX_KIND_ ? 2 : 1);
    }
    args.cover = cover_of(move_row_count(move), row_bytes, size, TSR_BLOCK_BITS_);
    tsr_value values[] = {ARGUMENT(move->to.data), ARGUMENT(move->from.data), ARGUMENT(pairs),
                          ARGUMENT(args)};
    return launch(queue, loaded->rows[own], args.cover, values, COUNT_OF(values), error);
}

tsr_status portable_fold(struct queue *queue, const struct move *move, tsr_op op,
                         struct error *error) {
    if (move_is_empty(move)) return TSR_OK;
    struct move simple = move_simplify(move);
    return launch_rows(queue, (int)op, &simple, NULL, NULL, error);
}

tsr_status portable_copy(struct queue *queue, const struct move *move, struct error *error) {
    return portable_fold(queue, move, (tsr_op)TSR_COPY_, error);
}

/* The move's rows are whole elements. If their size is no power of two, each row is one. */
static tsr_status fill_rows(struct queue *queue, struct move move, const void *element, size_t size,
                            struct error *error) {
    unsigned char pattern[WIDEST_UNIT];
    for (size_t at = 0; at < sizeof pattern; at++)
        pattern[at] = ((const unsigned char *)element)[at % size];
    move.from = move.to;
    return launch_rows(queue, TSR_FILL_, &move, NULL, pattern, error);
}

tsr_status portable_fill(struct queue *queue, const struct move *move, struct error *error) {
    if (move_is_empty(move)) return TSR_OK;
    struct move onto_itself = *move;
    onto_itself.from = move->to;
    return fill_rows(queue, move_simplify(&onto_itself), move->from.data,
                     tsr_dtype_size(move->dtype), error);
}

static tsr_status run_listed(struct queue *queue, const struct move_list *list,
                             const struct listed_move *listed, struct error *error) {
    int64_t size = list->size;
    bool is_bytes = !listed->from || !list->op || (int)list->op >= TSR_FIRST_OWN_OP_;
    struct move move = {
        {listed->to, {size, size, size}},
        {(char *)listed->from, {size, size, size}},
        {1, 1, listed->run_count, is_bytes ? listed->run_bytes : listed->run_bytes / size},
        is_bytes ? TSR_U8 : list->dtype};
    if (listed->from) return launch_rows(queue, (int)list->op, &move, listed->pairs, NULL, error);
    if (size & (size - 1)) {
        move.extent[2] = listed->run_bytes / size;
        move.extent[LAST] = size;
    }
    return fill_rows(queue, move, listed->value, (size_t)min64(size, sizeof listed->value), error);
}

tsr_status portable_move_list(struct queue *queue, const struct move_list *list,
                              struct error *error) {
    for (const struct listed_move *move = list->moves; move < list->moves + list->count; move++)
        if (run_listed(queue, list, move, error)) return error->status;
    return TSR_OK;
}

static struct tsr_side_ side_of(const struct addressing_side *given) {
    struct tsr_side_ side = {.spread = given->spread, .swizzle = given->swizzle};
    memcpy(side.axis, given->axis, sizeof side.axis);
    return side;
}

tsr_status portable_convert(struct queue *queue, const struct conversion *conversion,
                            struct error *error) {
    struct addressing addressing = addressing_of(conversion);
    struct move move;
    if (addressing_as_move(&addressing, &move)) return queue_copy(queue, &move, error);
    if (portable_load(queue->device, error)) return error->status;

    const int64_t *extent = addressing.extent;
    int64_t rows = extent[1] * extent[2] * extent[3];
    struct tsr_conversion_ args = {.cover = cover_of(rows, extent[0] * addressing.size,
                                                     (int)addressing.word,
                                                     rows > 1 ? TRANSPOSING_BITS : TSR_BLOCK_BITS_),
                                   .words = addressing.size / addressing.word,
                                   .to = side_of(&addressing.to),
                                   .from = side_of(&addressing.from)};
    memcpy(args.extent, extent, sizeof args.extent);
    tsr_value values[] = {ARGUMENT(addressing.to.data), ARGUMENT(addressing.from.data),
                          ARGUMENT(args)};
    return launch(queue, queue->device->portable->convert, args.cover, values, COUNT_OF(values),
                  error);
}

tsr_status portable_pause(struct queue *queue, int64_t ticks, struct error *error) {
    return launch(queue, queue->device->portable->pause, cover_of(1, 1, 1, 0), &ARGUMENT(ticks), 1,
                  error);
}
