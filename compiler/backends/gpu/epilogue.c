/* Stores in a grid that has NVIDIA's tensor cores, and the work that only they need.
 *
 * A store goes a *box* at a time, which is 128 bytes of each of a warp's 16 rows. With a loading
 * warp, TMA stores each box from shared memory. The loads and elementwise operations that lead to
 * nothing but one store are *late*: they too are done a box at a time, so their tiles never take
 * registers as a whole.
 *
 * All blocks end their sums at about the same time, and memory cannot take so many stores at once.
 * So the last boxes of a block are *held* in spare registers, and are stored during the next
 * block's sum. If they end with a slow function of one value, such as GELU, that is put off too. */
#include "compiler/backends/gpu/gpu.h"

enum { BOX_ROWS = 16, BOX_BYTES = BOX_ROWS * BOX_ROW_BYTES, BOX_REGISTERS = BOX_BYTES / WARP / 4 };
enum { USUAL_BOXES = 2, MOST_BOXES = 8 }; /* of a warp, in shared memory */
enum { MOST_SUMS_TO_HOLD = 128, BARRIER_BYTES = 1024 };

/* ---- Planning ---- */

/* The slots of a box along a row. */
static int box_slots(const struct tile_node *store) {
    return BOX_ROW_BYTES / 4 / (int)dtype_table[tile_memory(store)->type.dtype].size;
}

static int box_count(struct gpu_printer *g, const struct tile_node *store) {
    return (int)layout_slots(g, store, tile_moved_shape(store)) / (2 * box_slots(store));
}

static bool is_usual_float(tsr_dtype dtype) {
    return dtype == TSR_F32 || dtype == TSR_F16 || dtype == TSR_BF16;
}

static bool has_boxes(struct gpu_printer *g, const struct tile_node *node) {
    if (node->op != TILE_STORE || tile_memory(node)->op != TILE_TENSOR) return false;
    const tsr_coords *shape = tile_moved_shape(node);
    return is_usual_float(tile_memory(node)->type.dtype) && shape->count == 2 &&
           shape->at[0] % layout_row_step(g) == 0 &&
           shape->at[1] % (box_slots(node) * g->across) == 0;
}

static bool is_late(struct gpu_printer *g, const struct tile_node *node) {
    return g->storage[node->id].store && !g->printer.placements[node->id].is_inlined;
}

const struct tile_node *epilogue_only_store(struct gpu_printer *g, const struct tile_node *value) {
    const struct tile_node *store = NULL;
    VEC_EACH(user, &value->users) {
        const struct tile_node *theirs = g->storage[(*user)->id].store;
        if (!theirs || (store && theirs != store)) return NULL;
        store = theirs;
    }
    return g->storage[value->id].is_in_memory ? NULL : store;
}

/* Whether each thread loads just the elements that it stores. */
static bool has_same_place(const struct tile_node *load, const struct tile_node *store) {
    bool same = tile_memory(load) == tile_memory(store) && shape_equal(&load->axes, &store->axes) &&
                shape_equal(&load->type.shape, tile_moved_shape(store));
    for (int d = 0; same && d < tile_dims(tile_memory(load)); d++)
        same = tile_index(load, d) == tile_index(store, d);
    return same;
}

static bool is_elementwise(const struct tile_node *node) {
    return node->op == TILE_MAP || node->op == TILE_CONVERT || node->op == TILE_BITCAST ||
           (node->op == TILE_PTX && node->has_fallback);
}

static bool can_be_late(struct gpu_printer *g, const struct tile_node *node,
                        const struct tile_node *store) {
    if (node->type.kind != TYPE_VALUE || !tile_dims(node) || tile_dims(node) > 2 ||
        g->storage[node->id].is_reloaded || epilogue_only_store(g, node) != store)
        return false;
    if (node->op != TILE_LOAD)
        return is_elementwise(node) || g->printer.placements[node->id].is_inlined;
    return tile_memory(node)->op == TILE_TENSOR &&
           (!node->is_overwritten || has_same_place(node, store));
}

static void plan_late(struct gpu_printer *g, const struct tile_node *store) {
    const tile_nodes *nodes = &store->body->nodes;
    g->storage[store->id].store = store;
    for (size_t n = nodes->count; n--;)
        if (can_be_late(g, nodes->at[n], store)) g->storage[nodes->at[n]->id].store = store;
    if (!access_needs_order(g, store)) return;
    VEC_EACH(node, nodes)
        if (g->storage[(*node)->id].store == store) g->storage[(*node)->id].store = NULL;
}

static void plan_store(struct tile_node *node, void *context) {
    struct gpu_printer *g = context;
    if (!has_boxes(g, node)) return;
    if (node->body == g->grid->bodies) plan_late(g, node);
    bool adds = node->function == FN_ADD && tile_memory(node)->type.dtype == TSR_F32;
    if (!g->has_loader || g->avoids_tma_stores || tile_extra(node) || (node->function && !adds) ||
        !access_is_aligned(g, node) || !pipeline_suits_tma(g, node) || access_needs_order(g, node))
        return;
    g->launch.maps[pipeline_add_map(g, node, BOX_ROWS)].is_stored = true;
    g->storage[node->id].map = g->launch.map_count;
    g->boxes = (int)max64(g->boxes, g->sum.uses_wgmma ? box_count(g, node) : USUAL_BOXES);
    for (int rest = box_count(g, node); rest;) {
        int next = g->boxes_of_tiles % rest;
        g->boxes_of_tiles = rest, rest = next;
    }
}

/* TMA does not store at negative coordinates. Nor does it add in a fixed order. Returns the
 * condition for using it, or NULL if that always holds. */
static const char *tma_condition(struct gpu_printer *g, const struct tile_node *store) {
    const char *condition =
        store->is_unordered ? FORMAT("!frame[%d].integer", g->printer.kernel->order_word) : NULL;
    for (int d = 0; d < tile_dims(tile_memory(store)); d++) {
        const struct tile_node *x = tile_index(store, d);
        if ((x->op == TILE_ARGUMENT && x->body == g->grid->bodies) ||
            (x->op == TILE_CONSTANT && x->integer >= 0))
            continue;
        condition = FORMAT("%s && v%d >= 0", condition ? condition : "true", x->id);
    }
    return condition;
}

static bool is_invariant(struct gpu_printer *g, struct tile_node *scalar) {
    return pipeline_are_known_ahead(g, &scalar, 1) && !depends_on(scalar, NULL);
}

/* Returns the last tile from which the stored value follows by slow functions of each element, and
 * of scalars that are the same in every block; or NULL. It works back from the store. */
static const struct tile_node *find_slow_input(struct gpu_printer *g,
                                               const struct tile_node *store) {
    bool *is_needed = NEW_ARRAY(bool, (size_t)g->printer.kernel->id_count), is_slow = false;
    const struct tile_node *input = NULL;
    int needed = is_needed[tile_payload(store)->id] = true;
    for (size_t n = store->body->nodes.count; n--;) {
        const struct tile_node *node = store->body->nodes.at[n];
        if (!is_needed[node->id]) continue;
        bool is_good = is_elementwise(node) && g->storage[node->id].store == store;
        if (is_good && is_slow && needed == 1 && widened(node->type.dtype) == TSR_F32) input = node;
        VEC_EACH(operand, &node->operands) {
            is_good &= tile_dims(*operand) || is_invariant(g, *operand);
            if (tile_dims(*operand) && !is_needed[(*operand)->id])
                needed += is_needed[(*operand)->id] = true;
        }
        if (input || !is_good) break;
        needed--;
        is_slow |= node->op == TILE_PTX || node->function == FN_DIVIDE || node->function >= FN_SQRT;
        if (is_slow && needed == 1 && is_needed[g->sum.loop->results.at[0]->id]) {
            input = g->sum.loop->results.at[0];
            break;
        }
    }
    free(is_needed);
    return input;
}

/* Whether a late load can be fetched during the sum. */
static bool is_fetched_ahead(struct gpu_printer *g, const struct tile_node *node) {
    return node->op == TILE_LOAD && is_late(g, node) && g->sum.uses_wgmma &&
           g->storage[node->id].store->id > g->sum.loop->id &&
           pipeline_are_known_ahead(g, node->operands.at + 1, 1 + tile_dims(tile_memory(node)));
}

/* Each warp keeps a copy of such a row, as a bias, spread over its lanes. */
static bool is_kept_row(struct gpu_printer *g, const struct tile_node *node) {
    if (!is_fetched_ahead(g, node)) return false;
    int64_t columns = node->type.shape.at[tile_dims(node) - 1];
    return columns == shape_elements(&node->type.shape) && columns % (2 * WARP) == 0 &&
           !g->storage[node->id].is_by_rows && is_usual_float(node->type.dtype) &&
           pipeline_are_known_ahead(g, node->operands.at, 1);
}

static bool is_ragged(struct gpu_printer *g, const struct tile_node *store) {
    return has_bit(g, g->printer.specialization->ragged, tile_memory(store));
}

/* Two teams already hide each other's stores, and a block that is not persistent has no next one.
 * Only the sums and one store's late tiles may compete for the registers. */
static void plan_holding(struct gpu_printer *g) {
    const struct tile_node *store = NULL;
    if (!g->sum.uses_wgmma || g->sum.teams > 1 || !g->launch.is_persistent ||
        g->threads > 2 * WARPGROUP ||
        !(store = epilogue_only_store(g, g->sum.loop->results.at[0])) ||
        !g->storage[store->id].map || tma_condition(g, store))
        return;
    int64_t sums = layout_slots(g, store, tile_moved_shape(store));
    bool is_simple = !is_ragged(g, store);
    VEC_EACH(each, &g->grid->bodies->nodes) {
        const struct tile_node *node = *each;
        if (node->type.kind != TYPE_VALUE || !tile_dims(node)) continue;
        if (!g->storage[node->id].store && !g->printer.placements[node->id].is_inlined) return;
        is_simple &= node->op != TILE_LOAD || (is_kept_row(g, node) && node->type.dtype != TSR_F32);
    }
    if (sums > MOST_SUMS_TO_HOLD) return;
    const struct tile_node *input = find_slow_input(g, store);
    if (input) g->printer.placements[input->id].is_inlined = false;
    is_simple &= !input || tile_memory(store)->type.dtype != TSR_F32;
    int64_t spare = SUM_REGISTERS - sums - (is_simple ? 16 : 48);
    int64_t count = spare / (input ? 2 * box_slots(store) : BOX_REGISTERS);
    g->held = (struct held){store, input, (int)min64(count, box_count(g, store))};
}

void epilogue_plan(struct gpu_printer *g) {
    for (int id = 0; id < g->printer.kernel->id_count; id++)
        g->storage[id].store = NULL, g->storage[id].map = 0;
    g->held = (struct held){0};
    g->boxes = g->boxes_of_tiles = 0;
    if (g->has_tensor_cores && is_cuda(g)) tile_walk(g->grid->bodies, plan_store, g);
    if (!g->boxes) return;
    int64_t bytes = (int64_t)g->sum.teams * g->threads / WARP * BOX_BYTES;
    int64_t room = (g->options.gpu.shared - g->shared_used - BARRIER_BYTES) / bytes;
    if (g->sum.uses_wgmma) g->boxes = (int)max64(min64(min64(g->boxes, MOST_BOXES), room), 1);
    while (g->sum.uses_wgmma && g->boxes_of_tiles % g->boxes)
        g->boxes--;
    g->boxes_offset = layout_allocate(g, g->boxes * bytes, 1024);
    plan_holding(g);
}

bool epilogue_postpones(struct gpu_printer *g, const struct tile_node *node) {
    return node->op != TILE_STORE && is_late(g, node) && !g->box_slots;
}

/* ---- Loads that are fetched during the sum ---- */

static void print_later_scalars(struct gpu_printer *g) {
    VEC_EACH(node, &g->grid->bodies->nodes)
        if ((*node)->id > g->sum.loop->id) pipeline_print_if_known_ahead(g, *node);
}

void epilogue_declare_rows(struct gpu_printer *g) {
    VEC_EACH(node, &g->grid->bodies->nodes)
        if (is_kept_row(g, *node))
            LINE("kept_row<%s, %s, %" PRId64 "> v%d_row;",
                 product_element_type((*node)->type.dtype),
                 printer_memory_type(&g->printer, tile_memory(*node)),
                 shape_elements(&(*node)->type.shape), (*node)->id);
}

/* Rows are fetched only once most of the held boxes have left their registers. */
void epilogue_print_between(struct gpu_printer *g) {
    if (g->held.count) LINE("if (number >= 0 && held_corner[0] >= 0) store_held(number);");
    if (g->held.count) LINE("if (number == %d) held_corner[0] = -1;", g->held.count - 1);
    if (g->held.count)
        LINE("if (number == %d) next = locate(place + clusters), compute_now(next);",
             g->held.count - 1);
    LINE("if (number != %d) return;", (int)max64(g->held.count - 2, -1));
    print_later_scalars(g);
    VEC_EACH(each, &g->grid->bodies->nodes) {
        const struct tile_node *node = *each;
        if (!is_kept_row(g, node)) continue;
        struct position at = {{"0", "0"}};
        OPEN("UNROLL for (int e = 0; e < %" PRId64 "; e++)",
             shape_elements(&node->type.shape) / WARP);
        at.at[tile_dims(node) - 1] = "tsr_lane() * 2 + (i64)(e / 2 * 64 + e % 2)";
        const char *exists, *element = printer_locate(&g->printer, node, &at, &exists);
        LINE("v%d_row.pairs[e / 2][e %% 2] = %s ? %s : %s;", node->id, exists, element,
             printer_encode(&g->printer, tile_memory(node), FORMAT("v%d", tile_payload(node)->id)));
        CLOSE(1);
    }
}

void epilogue_print_prefetches(struct gpu_printer *g, const char *part) {
    struct printer *p = &g->printer;
    VEC_EACH(each, &g->grid->bodies->nodes) {
        const struct tile_node *node = *each;
        if (!is_fetched_ahead(g, node) || tile_dims(node) != 2 || !access_is_aligned(g, node))
            continue;
        OPEN("if (const u32 part = %s; part < %" PRId64 ")", part, node->type.shape.at[0] / 4);
        print_later_scalars(g);
        const struct tile_node *tensor = tile_memory(node);
        int row_dim = (int)node->axes.at[0], last = tile_dims(tensor) - 1;
        const char *exists, *matrix = pipeline_locate(g, node, &exists);
        LINE("prefetch_rows<%" PRId64 ">(%s, %s, v%d + 4 * part, v%d, %s ? %s : 0, %s);",
             node->type.shape.at[1], matrix, printer_stride(p, tensor, row_dim),
             tile_index(node, row_dim)->id, tile_index(node, last)->id, exists,
             printer_extent(p, tensor, row_dim), printer_extent(p, tensor, last));
        CLOSE(1);
    }
}

/* ---- Printing stores ---- */

/* Until leave_box, loops visit only the slots of the box `box`. */
static void enter_box(struct gpu_printer *g, const struct tile_node *store) {
    g->box_slots = box_slots(store);
    g->boxes_across = (int)tile_moved_shape(store)->at[1] / (g->box_slots * g->across);
}

static void leave_box(struct gpu_printer *g) {
    g->box_slots = 0;
    CLOSE(1);
}

static void open_boxes(struct gpu_printer *g, const struct tile_node *store) {
    OPEN("UNROLL for (int box = 0; box < %d; box++)", box_count(g, store));
    enter_box(g, store);
}

/* Prints the store's late nodes whose ids are above `after`, up to `last`. */
static void print_late(struct gpu_printer *g, const struct tile_node *store, int after, int last) {
    VEC_EACH(each, &store->body->nodes) {
        const struct tile_node *node = *each;
        if (node == store || g->storage[node->id].store != store || node->id <= after ||
            node->id > last)
            continue;
        if (!is_kept_row(g, node)) {
            printer_node(&g->printer, node);
            continue;
        }
        struct position at;
        layout_declare(&g->printer, node);
        int scopes = layout_open_loops(&g->printer, node, &at);
        const char *slot = layout_slot(g, &node->type.shape);
        LINE("if (%s %% 2 == 0) v%d_row.get(v%d, %s);", slot, node->id, node->id, slot);
        CLOSE(scopes);
    }
}

static const char *box_form(struct gpu_printer *g, const struct tile_node *store) {
    return FORMAT("%s, %" PRId64, product_element_type(tile_memory(store)->type.dtype),
                  tile_moved_shape(store)->at[1]);
}

/* Declares `words`, with this thread's part of the box in the tensor's type. */
static void print_words(struct gpu_printer *g, const struct tile_node *store, int after) {
    print_late(g, store, after, store->id);
    const char *array = product_registers(g, tile_payload(store));
    LINE("const box_words words = pack_box<%s>(%s, box);", box_form(g, store), array);
}

static void print_send(struct gpu_printer *g, const struct tile_node *store, const char *words,
                       const char *corner) {
    LINE("store_box<%s, %d, %d, %d>(%s, box, %s, &map%d, frame + %d, boxes, warp);",
         box_form(g, store), access_row_coordinate(store), store->function != 0,
         is_ragged(g, store), words, corner, g->storage[store->id].map - 1,
         tile_memory(store)->word);
}

static int first_held(struct gpu_printer *g) {
    return box_count(g, g->held.store) - g->held.count;
}

static void print_invariants(struct gpu_printer *g, const struct tile_body *body) {
    VEC_EACH(node, &body->nodes)
        if ((*node)->id < g->held.store->id && is_invariant(g, *node))
            pipeline_print_if_known_ahead(g, *node);
}

void epilogue_print_state(struct gpu_printer *g) {
    const struct tile_node *store = g->held.store, *input = g->held.input;
    if (g->boxes)
        LINE("box_ring<%d, %d> boxes(shared + %" PRId64 ", warp);", g->boxes,
             g->boxes_of_tiles % g->boxes == 0, g->boxes_offset);
    if (!g->held.count) return;
    LINE("%s held[%d] = {};", input ? FORMAT("box_values<%d>", box_slots(store)) : "box_words",
         g->held.count);
    LINE("int held_corner[%d] = {-1}; /* it starts with -1 if nothing is held */",
         tile_dims(tile_memory(store)));
    OPEN("auto store_held = [&](int number) INLINED");
    LINE("const int box = %d + number;", first_held(g));
    enter_box(g, store);
    if (input) {
        LINE("const unsigned thread = thread_number();");
        print_invariants(g, &g->printer.kernel->body);
        print_invariants(g, g->grid->bodies);
        layout_declare(&g->printer, input);
        LINE("restore_box<%s>(v%d, held[number], box);", box_form(g, store), input->id);
        print_words(g, store, input->id);
    }
    print_send(g, store, input ? "words" : "held[number]", "held_corner");
    leave_box(g);
    LINE(";");
}

void epilogue_print_end(struct gpu_printer *g) {
    if (g->held.count)
        LINE("if (held_corner[0] >= 0) UNROLL for (int number = 0; number < %d; number++) "
             "store_held(number);",
             g->held.count);
    if (g->boxes) LINE("tsr_tma_store_wait();");
}

static void print_by_tma(struct gpu_printer *g, const struct tile_node *store) {
    bool holds = g->held.count && g->held.store == store;
    const struct tile_node *input = holds ? g->held.input : NULL;
    LINE("const int corner[] = {%s};", pipeline_coordinates(g, store, "store_coordinate"));
    if (holds) LINE("memcpy(held_corner, corner, sizeof corner);");
    open_boxes(g, store);
    const char *place = holds ? FORMAT("held[box - %d]", first_held(g)) : NULL;
    if (input) {
        print_late(g, store, -1, input->id);
        LINE("if (box >= %d) { %s = take_box<%s>(v%d, box); continue; }", first_held(g), place,
             box_form(g, store), input->id);
    }
    print_words(g, store, input ? input->id : -1);
    if (holds && !input) LINE("if (box >= %d) { %s = words; continue; }", first_held(g), place);
    print_send(g, store, "words", "corner");
    leave_box(g);
}

void epilogue_print_store(struct gpu_printer *g, const struct tile_node *store) {
    bool has_map = g->storage[store->id].map, has_late = false;
    if (has_map) {
        const char *condition = tma_condition(g, store);
        OPEN("if (%s)", condition ? condition : "true");
        print_by_tma(g, store);
        CLOSE(1);
        if (!condition) return;
        access_open_other_way(g);
    }
    VEC_EACH(node, &store->body->nodes)
        has_late |= *node != store && g->storage[(*node)->id].store == store && is_late(g, *node);
    if (has_late) open_boxes(g, store), print_late(g, store, -1, store->id);
    access_write(g, store, !has_map);
    if (has_late) leave_box(g);
    CLOSE(has_map);
}
