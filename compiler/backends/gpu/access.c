/* Loads, stores, copies and scatters that the block's own threads make.
 *
 * If a tile starts at a whole vector and the tensor's rows are whole vectors, each vector lies
 * wholly inside the tensor or outside it. One test of that, which is the same in every thread,
 * chooses between a loop that moves vectors and one that moves elements. */
#include "compiler/backends/gpu/gpu.h"

enum { L2_LINE_BYTES = 128 };

/* ---- What is known of an access ---- */

/* A number of low bits that are zero in an integer scalar. */
static int zero_bits(const struct tile_node *x, int depth) {
    const struct tile_node *owner = x->body->owner;
    if (!depth--) return 0;
    if (x->op == TILE_CONSTANT) return x->integer ? __builtin_ctzll((uint64_t)x->integer) : 64;
    if (x->op == TILE_ARGUMENT && owner->op == TILE_GRID)
        return __builtin_ctzll((uint64_t)owner->steps.at[x->integer]);
    if (x->op == TILE_ARGUMENT && !x->integer)
        return (int)min64(zero_bits(owner->operands.at[FOR_START], depth),
                          zero_bits(owner->operands.at[FOR_STEP], depth));
    if (x->op != TILE_MAP || x->operands.count != 2) return 0;
    int a = zero_bits(x->operands.at[0], depth), b = zero_bits(x->operands.at[1], depth);
    if (x->function == FN_MULTIPLY) return a + b;
    bool keeps = x->function == FN_ADD || x->function == FN_SUBTRACT || x->function == FN_MAXIMUM ||
                 x->function == FN_MINIMUM;
    return keeps ? (int)min64(a, b) : 0;
}

bool access_has_aligned_rows(struct gpu_printer *g, const struct tile_node *node) {
    const struct tile_node *memory = tile_memory(node);
    return node->axes.count && node->axes.at[node->axes.count - 1] == tile_dims(memory) - 1 &&
           has_bit(g, g->printer.specialization->aligned, memory);
}

bool access_is_aligned(struct gpu_printer *g, const struct tile_node *node) {
    const struct tile_node *memory = tile_memory(node);
    return access_has_aligned_rows(g, node) &&
           zero_bits(tile_index(node, tile_dims(memory) - 1), 8) >=
               __builtin_ctzll(FRAME_ALIGNMENT / dtype_table[memory->type.dtype].size);
}

/* Whether each iteration of a loop stores to elements of its own. */
static bool moves_with(const struct tile_node *node, const struct tile_node *loop) {
    const struct tile_node *step = loop->operands.at[FOR_STEP];
    for (int d = 0; node->op == TILE_STORE && d < tile_dims(tile_memory(node)); d++) {
        int64_t reach = 1;
        for (int a = 0; a < node->axes.count; a++)
            if (node->axes.at[a] == d) reach = tile_moved_shape(node)->at[a];
        if (tile_index(node, d) == loop->bodies->arguments.at[0] && step->op == TILE_CONSTANT &&
            step->integer >= reach)
            return true;
    }
    return false;
}

bool access_needs_order(struct gpu_printer *g, const struct tile_node *node) {
    if (tile_memory(node)->op == TILE_SHARED) return true;
    VEC_EACH(user, &tile_memory(node)->users)
        if (*user != node && tile_ops[(*user)->op].flags & OP_INDEXES &&
            is_within(*user, g->grid) && g->storage[(*user)->id].store != node)
            return true;
    for (const struct tile_node *owner = node->body->owner; owner; owner = owner->body->owner)
        if (owner->op == TILE_FOR && !node->is_contended && !moves_with(node, owner)) return true;
    return false;
}

/* If the node may move vectors, opens the branch in which it does, and declares `vector`. */
static bool open_vectors(struct gpu_printer *g, const struct tile_node *node) {
    const struct tile_node *memory = tile_memory(node);
    const tsr_coords *shape = tile_moved_shape(node);
    int last = tile_dims(memory) - 1;
    if (!access_has_aligned_rows(g, node) || g->storage[node->id].is_by_rows || g->vector == 1 ||
        shape->at[shape->count - 1] % g->vector ||
        (size_t)g->vector * dtype_table[memory->type.dtype].size < 4)
        return false;
    if (g->has_tensor_cores && access_is_aligned(g, node) &&
        !has_bit(g, g->printer.specialization->ragged, memory))
        OPEN("if (true)");
    else
        OPEN("if (!((v%d | %s) & %d))", tile_index(node, last)->id,
             printer_extent(&g->printer, memory, last), g->vector - 1);
    LINE("%s vector[%d];", printer_memory_type(&g->printer, memory), g->vector);
    return true;
}

/* The compiler must not hold the addresses of this rarer way in registers. */
void access_open_other_way(struct gpu_printer *g) {
    OPEN("else");
    LINE("const unsigned thread = thread_number();");
}

/* The place of the open loops' element in its vector. */
static const char *vector_place(struct gpu_printer *g) {
    return FORMAT("%s %% %d", g->axes[g->axis_count - 1].slot, g->vector);
}

/* ---- Reading ---- */

void access_declare_buffer(struct gpu_printer *g, const struct tile_node *buffer) {
    bool is_operand = product_is_operand(g, buffer);
    const char *type =
        is_operand ? product_operand_type(g, buffer) : printer_memory_type(&g->printer, buffer);
    tsr_coords shape = is_operand ? buffer->type.shape : layout_padded_shape(buffer);
    int64_t bytes = shape_elements(&shape) * (int64_t)dtype_table[buffer->type.dtype].size;
    if (!g->language->is_cpp) type = FORMAT("%s%s", layout_space(g), type);
    LINE("%s *const v%d = (%s *)%s;", g->language->is_cpp ? "auto" : type, buffer->id, type,
         is_operand ? product_memory(g, product_operand_bytes(g, buffer))
                    : layout_memory(g, bytes));
    if (!buffer->needs_zeros) return;
    struct position at;
    int scopes = layout_open(g, buffer, &buffer->type.shape, LOOPS_ONCE | LOOPS_ORDERED, &at);
    LINE("%s = 0;", layout_element(&g->printer, buffer, &at));
    CLOSE(scopes);
}

/* Reads the tile of a load or a copy, into the load's own storage or into a buffer. */
static void read_tile(struct gpu_printer *g, const struct tile_node *node,
                      const struct tile_node *to, bool is_buffer) {
    struct printer *p = &g->printer;
    const struct tile_node *memory = tile_memory(node);
    unsigned flags = is_buffer || g->storage[to->id].is_in_memory ? LOOPS_ONCE | LOOPS_ORDERED : 0;
    struct position at;
    bool has_vectors = open_vectors(g, node);
    if (has_vectors) {
        int scopes = layout_open(g, node, &to->type.shape, flags, &at);
        const char *exists, *element = printer_locate(p, node, &at, &exists);
        const char *x = FORMAT("vector[%s]", vector_place(g));
        LINE("if (%s == 0) read_vector(vector, &%s, %s, %s);", vector_place(g), element, exists,
             printer_encode(p, memory, FORMAT("v%d", tile_payload(node)->id)));
        LINE("%s = %s;", layout_element(p, to, &at), is_buffer ? x : printer_decode(p, memory, x));
        CLOSE(scopes + 1);
        access_open_other_way(g);
    }
    int scopes = layout_open(g, node, &to->type.shape, flags, &at);
    const char *x = printer_read(p, node, &at);
    LINE("%s = %s;", layout_element(p, to, &at), is_buffer ? printer_encode(p, memory, x) : x);
    CLOSE(scopes + has_vectors);
}

void access_load(struct gpu_printer *g, const struct tile_node *node) {
    struct storage *storage = &g->storage[node->id];
    storage->is_reloaded |= tile_memory(node)->op == TILE_SHARED && !node->is_overwritten;
    if (storage->is_reloaded) return;
    if (is_cuda(g))
        printer_prefetch(&g->printer, node, L2_LINE_BYTES,
                         "blockIdx.x % CLUSTER * THREADS + threadIdx.x % THREADS",
                         "CLUSTER * THREADS");
    layout_declare(&g->printer, node);
    read_tile(g, node, node, false);
}

void access_copy(struct gpu_printer *g, const struct tile_node *node,
                 const struct tile_node *buffer) {
    read_tile(g, node, buffer, true);
}

/* ---- Writing ---- */

static void update_atomically(struct gpu_printer *g, const struct tile_node *node,
                              const struct position *at) {
    struct printer *p = &g->printer;
    const struct tile_node *memory = tile_memory(node), *mask = tile_extra(node);
    tsr_dtype dtype = memory->type.dtype;
    const char *exists, *element = printer_locate(p, node, at, &exists);
    const char *x = printer_element(p, tile_payload(node), at);
    if (mask) exists = FORMAT("%s & %s", exists, printer_element(p, mask, at));
    size_t size = dtype_table[dtype].size;
    if (size == 8 && !g->options.gpu.has_atomics64)
        tile_fail(
            p->error, TSR_TILE_ERROR_TARGET, node->site,
            "several threads update one element of %s, but this GPU has no atomics of 64 bits",
            dtype_table[dtype].name);
    bool is_integer = dtype_is_integer(dtype);
    if (node->function == FN_ADD && (g->language->is_cpp ? size >= 4 : is_integer && size == 4)) {
        SPELL(add, exists,
              is_integer && size == 8 ? "unsigned long long" : printer_value_type(dtype), element,
              x);
        return;
    }
    const char *next = printer_apply(p, (enum tile_function)node->function, dtype,
                                     (const char *[]){printer_decode(p, memory, "old"), x});
    SPELL(update, exists, printer_memory_type(p, memory), element, printer_encode(p, memory, next),
          memory->op == TILE_SHARED ? layout_space(g) : g->language->global, NUMBER(size));
}

/* In a call that must be reproducible, one thread block runs the whole grid, and has a barrier
 * before each update. In a scatter its threads also take turns. Returns how many scopes to close.
 */
static int open_turns(struct gpu_printer *g, const struct tile_node *node, unsigned flags) {
    const char *is_ordered = FORMAT("frame[%d].integer", g->printer.kernel->order_word);
    note_barrier(g);
    if (flags & LOOPS_ORDERED)
        layout_open_ordered(g);
    else
        OPEN("if (true)");
    LINE("const int turns = %s ? %s : 1;", is_ordered,
         node->op == TILE_SCATTER ? "THREADS * CLUSTER" : "1");
    OPEN("for (int turn = 0; turn < turns; turn++)");
    if (g->language->is_cpp)
        LINE("if (%s) all.sync();", is_ordered);
    else
        LINE(
            "sync_block();"); /* compilers for CPUs repeat all that follows a barrier in a branch */
    OPEN("if (turns == 1 || turn == blockIdx.x %% CLUSTER * THREADS + threadIdx.x)");
    return 3;
}

void access_write(struct gpu_printer *g, const struct tile_node *node, bool may_use_vectors) {
    struct printer *p = &g->printer;
    const tsr_coords *shape = tile_moved_shape(node);
    unsigned flags = LOOPS_ONCE | (access_needs_order(g, node) ? LOOPS_ORDERED : 0);
    struct position at = {0};
    bool has_vectors =
        may_use_vectors && !node->is_contended && !tile_extra(node) && open_vectors(g, node);
    if (has_vectors) {
        LINE("decltype(&*vector) address; bool exists;");
        int scopes = layout_open(g, node, shape, flags, &at);
        const char *exists, *element = printer_locate(p, node, &at, &exists);
        const char *place = vector_place(g);
        LINE("if (%s == 0) address = &%s, exists = %s;", place, element, exists);
        if (node->function) LINE("if (%s == 0) read_vector(vector, address, exists, {});", place);
        printer_update(p, node, &at, FORMAT("vector[%s]", place));
        LINE("if (%s == %d) write_vector(address, vector, exists);", place, g->vector - 1);
        CLOSE(scopes + 1);
        access_open_other_way(g);
    }
    int scopes = node->is_unordered ? open_turns(g, node, flags) : 0;
    scopes += layout_open(g, node, shape, node->is_unordered ? LOOPS_ONCE : flags, &at);
    if (node->is_contended)
        update_atomically(g, node, &at);
    else
        printer_write(p, node, &at);
    CLOSE(scopes + has_vectors);
}
