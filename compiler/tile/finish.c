/* Finishing a kernel: the rules that concern more than one node, the removal of unused values, and
 * the facts that back ends read from nodes. */
#include "compiler/tile/frame.h"

#define FAIL(node, kind, ...)                                                                      \
    tile_fail(&kernel->error, TSR_TILE_ERROR_##kind, (node)->site, __VA_ARGS__)

/* ---- The signature ---- */

static void declare(tsr_tile_kernel *kernel, struct tile_node *node) {
    tile_nodes *lists[] = {&kernel->tensors, &kernel->scalars, &kernel->parameters};
    for (size_t l = 0; l < COUNT_OF(lists); l++)
        VEC_EACH(other, lists[l])
            if ((*other)->name == node->name)
                FAIL(node, VALUE, "%s is declared already%s", node->name,
                     site_text((*other)->site).text);
    VEC_PUSH(lists[node->op - TILE_TENSOR], node);
    node->word = kernel->word_count;
    kernel->word_count += frame_words_of(node);
    if (kernel->word_count > TSR_TILE_MAX_WORDS || kernel->tensors.count > TSR_MAX_ACCESSES)
        FAIL(node, LIMIT, "a kernel has at most %d tensors, and %d words of arguments",
             TSR_MAX_ACCESSES, TSR_TILE_MAX_WORDS);
    if (kernel->parameters.count > TSR_MAX_PARAMETERS)
        FAIL(node, LIMIT, "a kernel has at most %d parameters", TSR_MAX_PARAMETERS);
}

/* Names are interned, so equal names are equal pointers. */
static void link_extents(tsr_tile_kernel *kernel, struct tile_node *tensor) {
    for (int d = 0; d < tile_dims(tensor); d++) {
        const char *name = tensor->extents.at[d];
        struct tile_link link = {0};
        VEC_EACH(scalar, &kernel->scalars)
            if ((*scalar)->name == name) link.node = *scalar;
        if (link.node && !dtype_is_integer(link.node->type.dtype))
            FAIL(tensor, TYPE, "%s is an extent of %s, so it must be an integer", name,
                 tensor->name);
        if (tensor->folded >> d & 1 && !link.node && tensor->type.shape.at[d] == TILE_DYNAMIC)
            FAIL(tensor, VALUE,
                 "extent %d of %s is folded, so it must be a number or a scalar's name", d,
                 tensor->name);
        VEC_EACH(other, &kernel->tensors)
            for (int e = 0; *name && !link.node && e < tile_dims(*other); e++)
                if ((*other)->extents.at[e] == name) link = (struct tile_link){*other, e};
        tensor->links[d] = link;
    }
}

/* ---- Grids ---- */

/* Makes all but the declarations the body of a grid of one block. */
static void add_grid(tsr_tile_kernel *kernel) {
    struct tile_body *top = &kernel->body;
    struct tile_node *grid =
        tile_node_create(kernel, top, &(struct tile_node){.op = TILE_GRID, .site = kernel->site});
    size_t kept = 0;
    VEC_EACH(each, &top->nodes) {
        struct tile_node *node = *each;
        if (tile_ops[node->op].flags & OP_DECLARES) {
            top->nodes.at[kept++] = node;
            continue;
        }
        node->body = grid->bodies;
        VEC_EACH(result, &node->results)
            (*result)->body = grid->bodies;
        VEC_PUSH(&grid->bodies->nodes, node);
    }
    top->nodes.count = kept;
    VEC_PUSH(&grid->bodies->nodes,
             tile_node_create(kernel, grid->bodies,
                              &(struct tile_node){.op = TILE_YIELD, .site = kernel->site}));
    VEC_PUSH(&top->nodes, grid);
    VEC_PUSH(&kernel->grids, grid);
}

/* Every block repeats the code outside grids, so that code must not depend on any block. */
static void check_outside_grids(struct tile_node *node, void *context) {
    tsr_tile_kernel *kernel = context;
    const struct tile_node *top = node;
    while (top->body->owner)
        top = top->body->owner;
    if (top->op == TILE_GRID) return;
    if (tile_nesting(node->body) >= TSR_TILE_MAX_NESTING - 1 && tile_ops[node->op].body_count)
        FAIL(node, LIMIT, "grids, loops and branches are nested at most %d deep",
             TSR_TILE_MAX_NESTING);
    if (!kernel->grids.count) return;
    bool is_last = top->handle > kernel->grids.at[kernel->grids.count - 1]->handle;
    if (is_last && (node->op == TILE_ASSERT || node->op == TILE_PTX))
        FAIL(node, STRUCTURE, "no block would run this %s, which follows the last grid",
             tile_ops[node->op].name);
    if (!(tile_ops[node->op].flags & OP_INDEXES)) return;
    const struct tile_node *memory = tile_memory(node);
    if (memory->op == TILE_TENSOR && memory->privilege != TSR_PRIVILEGE_READ)
        FAIL(node, STRUCTURE, "%s may be written, so it can be used only inside a grid",
             memory->name);
}

static bool host_can_compute(const struct tile_node *node) {
    if (tile_dims(node) || dtype_is_real(node->type.dtype)) return false;
    if (node->op == TILE_MAP)
        return tile_functions[node->function].flags & ON_HOST &&
               node->operands.at[node->operands.count - 1]->type.dtype == TSR_I64;
    if (node->op == TILE_CONVERT) return node->type.dtype == TSR_I64;
    return node->op == TILE_CONSTANT || node->op == TILE_SCALAR || node->op == TILE_EXTENT ||
           node->op == TILE_ORIGIN;
}

static void add_host_node(tsr_tile_kernel *kernel, const struct tile_node *grid,
                          struct tile_node *node, int depth) {
    if (kernel->error.kind || node->host_place || node->op == TILE_TENSOR) return;
    if (!host_can_compute(node)) {
        FAIL(grid, STRUCTURE,
             "a grid's extent must come from integer arithmetic on extents and scalar arguments, "
             "but this one uses the %s%s",
             node->function ? tile_functions[node->function].name : tile_ops[node->op].name,
             site_text(node->site).text);
        return;
    }
    if (depth < TILE_MAX_HOST_NODES)
        VEC_EACH(operand, &node->operands)
            add_host_node(kernel, grid, *operand, depth + 1);
    VEC_PUSH(&kernel->host_nodes, node);
    node->host_place = (int)kernel->host_nodes.count;
    if (node->host_place > TILE_MAX_HOST_NODES)
        FAIL(grid, LIMIT, "the extents of grids take more than %d operations", TILE_MAX_HOST_NODES);
}

/* ---- Shared buffers ---- */

/* Each has a bit for every buffer, whose number is kept in its `word`. */
struct buffers {
    uint64_t pending;   /* a copy into it may be in flight */
    uint64_t unwritten; /* it may never have been written as a whole */
};

static void number_buffer(struct tile_node *node, void *context) {
    tsr_tile_kernel *kernel = context;
    if (node->op != TILE_SHARED) return;
    node->word = kernel->buffer_count++;
    if (kernel->buffer_count > TSR_TILE_MAX_BUFFERS)
        FAIL(node, LIMIT, "a kernel has at most %d shared buffers", TSR_TILE_MAX_BUFFERS);
}

static struct buffers either(struct buffers a, struct buffers b) {
    return (struct buffers){a.pending | b.pending, a.unwritten | b.unwritten};
}

static bool replaces_buffer(const struct tile_node *node) {
    if (node->op != TILE_STORE) return node->op == TILE_COPY;
    const struct tile_node *buffer = tile_memory(node);
    bool whole = !node->function && !tile_extra(node) &&
                 shape_equal(tile_moved_shape(node), &buffer->type.shape);
    for (int d = 0; whole && d < tile_dims(buffer); d++)
        whole = tile_index(node, d)->op == TILE_CONSTANT && !tile_index(node, d)->integer;
    return whole;
}

static struct buffers follow_access(tsr_tile_kernel *kernel, const struct tile_node *node,
                                    struct buffers state) {
    struct tile_node *buffer = node->op == TILE_COPY ? tile_extra(node) : tile_memory(node);
    if (buffer->op != TILE_SHARED) return state;
    uint64_t bit = UINT64_C(1) << buffer->word;
    if (kernel && state.pending & bit)
        FAIL(node, STRUCTURE,
             "a barrier (tbarrier) is missing between the copy into the shared buffer%s and this "
             "use",
             site_text(buffer->site).text);
    if (replaces_buffer(node)) state.unwritten &= ~bit;
    if (kernel && state.unwritten & bit) buffer->needs_zeros = true;
    if (node->op == TILE_COPY) state.pending |= bit;
    return state;
}

/* Returns the state after the body. With no kernel it checks nothing. A body only sets and clears
 * bits, so one pass finds all that any iteration of a loop can leave to the next. */
static struct buffers follow_buffers(tsr_tile_kernel *kernel, const struct tile_body *body,
                                     struct buffers state) {
    VEC_EACH(each, &body->nodes) {
        const struct tile_node *node = *each;
        if (node->op == TILE_BARRIER) state.pending = 0;
        if (node->op == TILE_SHARED) {
            state.unwritten |= UINT64_C(1) << node->word;
            state.pending &= ~(UINT64_C(1) << node->word);
        }
        if (tile_ops[node->op].flags & OP_INDEXES) state = follow_access(kernel, node, state);
        if (node->op == TILE_IF)
            state = either(follow_buffers(kernel, &node->bodies[0], state),
                           follow_buffers(kernel, &node->bodies[1], state));
        if (node->op == TILE_FOR) state = either(state, follow_buffers(NULL, node->bodies, state));
        /* What a block does to its buffers does not outlast it. */
        if (kernel && (node->op == TILE_FOR || node->op == TILE_GRID))
            follow_buffers(kernel, node->bodies, state);
    }
    return state;
}

/* ---- Facts for back ends ---- */

/* It goes backwards, so that a node's users are known when it is reached. */
static void remove_unused(struct tile_body *body) {
    size_t first = body->nodes.count;
    for (size_t n = body->nodes.count; n--;) {
        struct tile_node *node = body->nodes.at[n];
        if (tile_ops[node->op].flags & OP_PURE && !node->users.count) continue;
        for (int b = 0; b < tile_ops[node->op].body_count; b++)
            remove_unused(&node->bodies[b]);
        VEC_EACH(operand, &node->operands)
            VEC_PUSH(&(*operand)->users, node);
        body->nodes.at[--first] = node;
    }
    body->nodes.count -= first;
    memmove(body->nodes.at, body->nodes.at + first, body->nodes.count * sizeof *body->nodes.at);
}

static void number_body(tsr_tile_kernel *kernel, const struct tile_body *body) {
    VEC_EACH(argument, &body->arguments)
        (*argument)->id = kernel->id_count++;
    VEC_EACH(node, &body->nodes) {
        (*node)->id = kernel->id_count++;
        VEC_EACH(result, &(*node)->results)
            (*result)->id = kernel->id_count++;
        for (int b = 0; b < tile_ops[(*node)->op].body_count; b++)
            number_body(kernel, &(*node)->bodies[b]);
    }
}

/* It goes backwards. `next_write` has, by id, the id of the nearest later write to each memory. */
static void find_overwritten(const struct tile_body *body, int end, int *next_write) {
    for (size_t n = body->nodes.count; n--;) {
        struct tile_node *node = body->nodes.at[n];
        for (int b = tile_ops[node->op].body_count; b--;)
            find_overwritten(&node->bodies[b], tile_yield_of(&node->bodies[b])->id, next_write);
        if (tile_written(node)) next_write[tile_written(node)->id] = node->id;
        if (node->op == TILE_LOAD) {
            int write = next_write[tile_memory(node)->id];
            node->is_overwritten = write && write < end;
        }
    }
}

/* Returns 4 bits for each axis of the grid: one more than the dimension along which the store stays
 * within its block's step. Returns -1 if there is an axis along which blocks may overlap. */
static int64_t block_mapping(const struct tile_node *grid, const struct tile_node *store) {
    if (store->op != TILE_STORE) return -1;
    int64_t reach[TSR_TILE_MAX_DIMS] = {0}, mapping = 0;
    for (int d = 0; d < store->axes.count; d++)
        reach[store->axes.at[d]] = tile_moved_shape(store)->at[d];
    for (int a = 0; a < grid->steps.count; a++) {
        int found = 0;
        for (int d = 0; d < tile_dims(tile_memory(store)); d++)
            if (tile_index(store, d) == grid->bodies->arguments.at[a] &&
                reach[d] <= grid->steps.at[a])
                found = d + 1;
        if (!found) return -1;
        mapping = mapping << 4 | found;
    }
    return mapping;
}

static void find_contention(struct tile_node *grid, const struct tile_node *tensor) {
    int end = tile_yield_of(grid->bodies)->id;
    const struct tile_node *first = NULL;
    bool contended = false;
    for (int pass = 0; pass < 2; pass++)
        VEC_EACH(each, &tensor->users) {
            struct tile_node *store = *each;
            if (!store->function || store->id < grid->id || store->id > end) continue;
            if (!first) first = store;
            int64_t mapping = block_mapping(grid, store);
            contended |= mapping < 0 || mapping != block_mapping(grid, first);
            store->is_contended = contended;
        }
    grid->is_contended |= contended;
}

static void find_unordered(struct tile_node *node, void *context) {
    tsr_tile_kernel *kernel = context;
    if (node->op == TILE_GRID || !node->is_contended) return;
    if (!dtype_is_real(tile_memory(node)->type.dtype)) return;
    node->is_unordered = true;
    if (!kernel->order_word) kernel->order_word = kernel->word_count++;
    struct tile_node *grid = node->body->owner;
    while (grid && grid->op != TILE_GRID)
        grid = grid->body->owner;
    if (grid) grid->is_unordered |= tile_memory(node)->op == TILE_TENSOR;
}

static void record_facts(tsr_tile_kernel *kernel) {
    remove_unused(&kernel->body);
    number_body(kernel, &kernel->body);
    int *next_write = NEW_ARRAY(int, (size_t)kernel->id_count);
    find_overwritten(&kernel->body, kernel->id_count, next_write);
    free(next_write);
    VEC_EACH(node, &kernel->nodes)
        (*node)->is_contended = (*node)->op == TILE_SCATTER && (*node)->function;
    VEC_EACH(grid, &kernel->grids) {
        VEC_EACH(tensor, &kernel->tensors)
            find_contention(*grid, *tensor);
        VEC_EACH(extent, &(*grid)->operands)
            add_host_node(kernel, *grid, *extent, 0);
    }
    tile_walk(&kernel->body, find_unordered, kernel);
}

static void check_kernel(tsr_tile_kernel *kernel) {
    if (kernel->open->owner)
        FAIL(kernel->open->owner, STRUCTURE, "this %s has a body that no yield closes",
             tile_ops[kernel->open->owner->op].name);
    if (strlen(kernel->name) > TSR_MAX_NAME)
        FAIL(kernel, LIMIT, "a kernel's name has at most %d bytes", TSR_MAX_NAME);
    VEC_EACH(node, &kernel->body.nodes) {
        if (kernel->error.kind) return;
        if (tile_ops[(*node)->op].flags & OP_DECLARES) declare(kernel, *node);
        if ((*node)->op == TILE_GRID) VEC_PUSH(&kernel->grids, *node);
        if (kernel->grids.count > TSR_TILE_MAX_GRIDS)
            FAIL(*node, LIMIT, "a kernel has at most %d grids", TSR_TILE_MAX_GRIDS);
    }
    VEC_EACH(tensor, &kernel->tensors)
        link_extents(kernel, *tensor);
    tile_walk(&kernel->body, check_outside_grids, kernel);
    tile_walk(&kernel->body, number_buffer, kernel);
    if (!kernel->error.kind) follow_buffers(kernel, &kernel->body, (struct buffers){0});
}

tsr_status tsr_tile_finish(tsr_tile_kernel *kernel) {
    if (tsr_tile_error_of(kernel)) return TSR_ERROR_ARGUMENT;
    if (!kernel->open) return TSR_OK;
    check_kernel(kernel);
    if (!kernel->error.kind && !kernel->grids.count) add_grid(kernel);
    if (!kernel->error.kind) record_facts(kernel);
    if (kernel->error.kind) return TSR_ERROR_ARGUMENT;
    kernel->open = NULL;
    char *text = tsr_tile_print(kernel);
    kernel->digest = digest_add(digest_string(DIGEST_EMPTY, text), kernel->is_general);
    free(text);
    return TSR_OK;
}
