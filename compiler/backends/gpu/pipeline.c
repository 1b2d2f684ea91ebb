/* Transfers, which bring the operands of tensor cores into rings of stages ahead of their use.
 * The transfer of buffer 7 has the stages v7_stages, of which v7 is the one in use.
 * With TMA it also has the barriers v7_ring, and each thread keeps its place in them in v7_at.
 * With MFMA it has one stage, and v7_next holds the next iteration's tile in registers. */
#include "compiler/backends/gpu/gpu.h"

enum { USUAL_STAGES = 3, MOST_BOX_ROWS = 256, MOST_STAGED_BYTES = 128 /* of a thread */ };

/* ---- Planning ---- */

static bool is_written(struct gpu_printer *g, const struct tile_node *tensor) {
    VEC_EACH(user, &tensor->users)
        if (tile_written(*user) == tensor && is_within(*user, g->grid)) return true;
    return false;
}

/* `budget` bounds the search. */
static bool is_known_ahead(struct gpu_printer *g, const struct tile_node *x, int *budget) {
    if (x->op == TILE_TENSOR) return !is_written(g, x);
    if (x->type.kind != TYPE_VALUE || tile_dims(x) || --*budget < 0) return false;
    if (x->op == TILE_ARGUMENT) return x->body->owner->op == TILE_GRID || !x->integer;
    if (x->op == TILE_SCALAR || x->op == TILE_EXTENT || x->op == TILE_ORIGIN) return true;
    if (!(tile_ops[x->op].flags & OP_PURE)) return false;
    VEC_EACH(operand, &x->operands)
        if (!is_known_ahead(g, *operand, budget)) return false;
    return true;
}

bool pipeline_are_known_ahead(struct gpu_printer *g, struct tile_node *const *values, int count) {
    bool known = true;
    for (int v = 0; v < count; v++)
        known &= is_known_ahead(g, values[v], &(int){256});
    return known;
}

/* Whether the loading warp can tell how often a node runs. */
static bool has_known_control(struct gpu_printer *g, const struct tile_node *node) {
    for (node = node->body->owner; node != g->grid; node = node->body->owner)
        if (!pipeline_are_known_ahead(g, node->operands.at, node->op == TILE_FOR ? FOR_CARRIED : 1))
            return false;
    return true;
}

/* Notes a use of the transfer's buffer. Returns false unless all uses are products that read the
 * buffer in place, and follow the transfer in its body. */
static bool note_use(struct gpu_printer *g, struct transfer *transfer, const struct tile_node *use,
                     const struct tile_node *used) {
    if (use == transfer->node) return true;
    if (use->op == TILE_LOAD || use->op == TILE_TRANSPOSE) {
        bool good = use->id > transfer->node->id && product_is_only_user(g, use);
        VEC_EACH(user, &use->users)
            good = good && note_use(g, transfer, *user, use);
        return good;
    }
    bool is_transposed;
    if (use->op != TILE_MMA ||
        product_buffer(g, use, use->operands.at[1] == used, &is_transposed) != transfer->buffer)
        return false;
    while (use && use->body != transfer->node->body)
        use = use->body->owner;
    if (!use) return false;
    if (!transfer->first || use->id < transfer->first->id) transfer->first = use;
    if (!transfer->last || use->id > transfer->last->id) transfer->last = use;
    return true;
}

bool pipeline_suits_tma(struct gpu_printer *g, const struct tile_node *node) {
    const struct tile_node *tensor = tile_memory(node);
    return g->has_wgmma && tile_dims(tensor) <= TSR_MAX_DIMS && g->launch.map_count < MOST_MAPS &&
           tile_moved_shape(node)->at[1] * (int64_t)dtype_table[tensor->type.dtype].size %
                   BOX_ROW_BYTES ==
               0;
}

int pipeline_add_map(struct gpu_printer *g, const struct tile_node *node, int64_t rows) {
    g->launch.maps[g->launch.map_count] =
        (struct gpu_map){tile_memory(node), (int)node->axes.at[0], .rows = (int)rows};
    return g->launch.map_count++;
}

static void plan_transfer(struct tile_node *node, void *context) {
    struct gpu_printer *g = context;
    if (node->op != TILE_COPY && node->op != TILE_LOAD) return;
    struct transfer transfer = {node, node->op == TILE_COPY ? tile_extra(node) : node, .map = -1};
    const struct tile_node *owner = node->body->owner;
    bool good = product_is_operand(g, transfer.buffer) &&
                (uses_mfma(g) ? node->axes.at[1] == tile_dims(tile_memory(node)) - 1
                              : access_is_aligned(g, node)) &&
                is_constant_zero(tile_payload(node)) &&
                pipeline_are_known_ahead(g, node->operands.at, 1 + tile_dims(tile_memory(node)));
    /* A copy always has its buffer as an operand. */
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference)
    VEC_EACH(user, &transfer.buffer->users)
        good = good && note_use(g, &transfer, *user, transfer.buffer);
    if (!good || !transfer.first) return;

    const tsr_coords *shape = &transfer.buffer->type.shape;
    if (pipeline_suits_tma(g, node) && shape->at[0] <= MOST_BOX_ROWS && has_known_control(g, node))
        transfer.map = pipeline_add_map(g, node, shape->at[0]);
    g->has_loader |= transfer.map >= 0;
    if (transfer.map < 0) note_barrier(g);
    transfer.stages = transfer.map < 0 ? 1 : g->outer_stages;
    if (owner->op == TILE_FOR) transfer.stages = owner->stages ? (int)owner->stages : USUAL_STAGES;
    transfer.stages = (int)min64(transfer.stages, g->most_stages);
    int64_t bytes = product_operand_bytes(g, transfer.buffer);
    if (uses_mfma(g))
        transfer.stages = transfer.stages > 1 && bytes <= MOST_STAGED_BYTES * g->threads ? 2 : 1;
    if (!uses_mfma(g)) bytes *= transfer.stages;
    transfer.memory = product_memory(g, bytes);
    transfer.offset = g->shared_used - bytes;
    VEC_PUSH(&g->transfers, transfer);
}

void pipeline_plan(struct gpu_printer *g) {
    g->transfers.count = 0;
    g->has_loader = false;
    tile_walk(g->grid->bodies, plan_transfer, g);
}

struct transfer *pipeline_find(struct gpu_printer *g, const struct tile_node *node) {
    VEC_EACH(transfer, &g->transfers)
        if (transfer->node == node || transfer->buffer == node) return transfer;
    return NULL;
}

void pipeline_print_rings(struct gpu_printer *g) {
    for (int m = 0; m < g->launch.map_count; m++)
        LINE("if (threadIdx.x == 32) tsr_tma_prefetch(&map%d);", m);
    VEC_EACH(transfer, &g->transfers) {
        int id = transfer->buffer->id, stages = transfer->stages;
        LINE("auto *const v%d_stages = (%s *)%s;", id, product_operand_type(g, transfer->buffer),
             transfer->memory);
        if (transfer->map < 0 || g->sum.loop) continue;
        LINE("auto &v%d_ring = *(tsr_tma_pipeline<%d> *)(shared + %" PRId64 ");", id, stages,
             layout_allocate(g, 16 * stages, 16));
        LINE("tsr_stage<%d> v%d_at, v%d_before;", stages, id, id);
        LINE("v%d_ring.begin(THREADS / 32);", id);
    }
}

const char *pipeline_locate(struct gpu_printer *g, const struct tile_node *node,
                            const char **exists) {
    struct printer *p = &g->printer;
    const struct tile_node *tensor = tile_memory(node);
    const char *address = FORMAT("v%d", tensor->id);
    *exists = "1";
    for (int d = 0; d < tile_dims(tensor) - 1; d++) {
        int index = tile_index(node, d)->id;
        if (d == node->axes.at[0]) continue;
        address = FORMAT("%s + v%d * %s", address, index, printer_stride(p, tensor, d));
        *exists = FORMAT("%s && (u64)v%d < (u64)%s", *exists, index, printer_extent(p, tensor, d));
    }
    return address;
}

/* ---- TMA ---- */

const char *pipeline_coordinates(struct gpu_printer *g, const struct tile_node *node,
                                 const char *function) {
    const struct tile_node *tensor = tile_memory(node);
    const char *list = "";
    for (int d = tile_dims(tensor) - 1; d >= 0; d--) {
        const struct tile_node *x = tile_index(node, d);
        bool is_small = g->sum.loop && x == g->sum.loop->bodies->arguments.at[0];
        list = FORMAT("%s%s(v%d, %s), ", list, is_small ? "small_coordinate" : function, x->id,
                      printer_extent(&g->printer, tensor, d));
    }
    return list;
}

static bool has_tma_within(struct gpu_printer *g, const struct tile_node *node) {
    VEC_EACH(transfer, &g->transfers)
        if (transfer->map >= 0 && is_within(transfer->node, node)) return true;
    return false;
}

void pipeline_print_if_known_ahead(struct gpu_printer *g, struct tile_node *node) {
    if (node->op == TILE_TENSOR || !pipeline_are_known_ahead(g, &node, 1)) return;
    g->delegated = node;
    printer_node(&g->printer, node);
}

void pipeline_print_index(struct gpu_printer *g, const struct tile_node *loop, const char *trip) {
    LINE("const i64 v%d = (i64)((u64)v%d + %s * (u64)v%d);", loop->bodies->arguments.at[0]->id,
         loop->operands.at[FOR_START]->id, trip, loop->operands.at[FOR_STEP]->id);
}

static void print_loader_body(struct gpu_printer *g, const struct tile_body *body) {
    VEC_EACH(each, &body->nodes) {
        struct tile_node *node = *each, *const *operands = node->operands.at;
        pipeline_print_if_known_ahead(g, node);
        if (!has_tma_within(g, node)) continue;
        if (node->op == TILE_GRID) {
            print_loader_body(g, node->bodies);
            return;
        }
        if (node == g->sum.loop) {
            sum_print_loader(g);
            return;
        }
        if (node->op == TILE_FOR) {
            OPEN("for (u64 trip = 0, trips = trip_count(v%d, v%d, v%d); trip < trips; trip++)",
                 operands[FOR_START]->id, operands[FOR_STOP]->id, operands[FOR_STEP]->id);
            pipeline_print_index(g, node, "trip");
            print_loader_body(g, node->bodies);
        } else if (node->op == TILE_IF) {
            OPEN("if (v%d)", operands[0]->id);
            print_loader_body(g, &node->bodies[0]);
            CLOSE(1);
            OPEN("else");
            print_loader_body(g, &node->bodies[1]);
        } else {
            const struct transfer *transfer = pipeline_find(g, node);
            int id = transfer->buffer->id;
            OPEN("if (int at[] = {%s}; true)", pipeline_coordinates(g, node, "coordinate"));
            LINE("auto &full = v%d_ring.acquire(v%d_at, sizeof *v%d_stages);", id, id, id);
            LINE("load_boxes(v%d_stages + v%d_at.index, &map%d, full, at);", id, id, transfer->map);
            LINE("v%d_at.advance();", id);
        }
        CLOSE(1);
    }
}

void pipeline_print_loader(struct gpu_printer *g) {
    print_loader_body(g, &g->printer.kernel->body);
}

void pipeline_await(struct gpu_printer *g, const struct tile_node *statement) {
    VEC_EACH(transfer, &g->transfers)
        if (transfer->map >= 0 && transfer->first == statement)
            LINE("v%d_ring.wait(v%d_at);", transfer->buffer->id, transfer->buffer->id);
}

void pipeline_release(struct gpu_printer *g, const struct tile_node *statement) {
    VEC_EACH(transfer, &g->transfers) {
        int id = transfer->buffer->id;
        if (transfer->map < 0 || transfer->last != statement) continue;
        if (statement == product_deferred_in(g, statement->body->owner))
            LINE("v%d_before = v%d_at;", id, id);
        else
            LINE("v%d_ring.release(v%d_at);", id, id);
        LINE("v%d_at.advance();", id);
    }
}

void pipeline_release_deferred(struct gpu_printer *g, const struct tile_node *product,
                               const char *condition) {
    VEC_EACH(transfer, &g->transfers)
        if (transfer->map >= 0 && transfer->last == product)
            LINE("if (%s) v%d_ring.release(v%d_before);", condition, transfer->buffer->id,
                 transfer->buffer->id);
}

/* ---- Copies by the block's threads: cp.async, or through registers ---- */

/* Whether an earlier iteration of the loop starts a transfer. */
static bool is_fetched_ahead(const struct transfer *transfer, const struct tile_node *loop) {
    return transfer->map < 0 && transfer->stages > 1 && transfer->node->body == loop->bodies;
}

/* The matrix and its pitch, the tile's corner, and the matrix's extents. */
static const char *window(struct gpu_printer *g, const struct tile_node *node) {
    struct printer *p = &g->printer;
    const struct tile_node *tensor = tile_memory(node);
    int row_dim = (int)node->axes.at[0], last = tile_dims(tensor) - 1;
    const char *exists, *matrix = pipeline_locate(g, node, &exists);
    return FORMAT("%s, %s, v%d, v%d, %s ? %s : 0, %s", matrix, printer_stride(p, tensor, row_dim),
                  tile_index(node, row_dim)->id, tile_index(node, last)->id, exists,
                  printer_extent(p, tensor, row_dim), printer_extent(p, tensor, last));
}

void pipeline_print_copy(struct gpu_printer *g, const struct transfer *transfer,
                         const char *stage) {
    int id = transfer->buffer->id;
    if (!uses_mfma(g))
        LINE("copy_async(v%d_stages + %s, %s);", id, stage, window(g, transfer->node));
    else if (transfer->stages > 1)
        LINE("v%d_next.read({%s});", id, window(g, transfer->node));
    else
        LINE("copy_now(v%d_stages, {%s});", id, window(g, transfer->node));
}

void pipeline_print_before(struct gpu_printer *g, const struct tile_node *loop) {
    VEC_EACH(transfer, &g->transfers)
        if (uses_mfma(g) && is_fetched_ahead(transfer, loop))
            LINE("staged<%s> v%d_next;", product_operand_type(g, transfer->buffer),
                 transfer->buffer->id);
}

/* Starts the copies of a later iteration, and waits for those of this one. */
static void print_prefetch(struct gpu_printer *g, const struct tile_node *loop, int stages) {
    int id = loop->id;
    OPEN("auto v%d_fetch = [&](u64 trip)%s", id, uses_mfma(g) ? " INLINED" : "");
    OPEN("if (trip < v%d_trips)", id);
    pipeline_print_index(g, loop, "trip");
    VEC_EACH(node, &loop->bodies->nodes)
        pipeline_print_if_known_ahead(g, *node);
    VEC_EACH(transfer, &g->transfers)
        if (is_fetched_ahead(transfer, loop))
            pipeline_print_copy(g, transfer, FORMAT("trip %% %d", stages));
    CLOSE(1);
    if (!uses_mfma(g)) LINE("commit_copies();");
    CLOSE(1);
    LINE(";");
    if (uses_mfma(g)) {
        LINE("if (!v%d) v%d_fetch(0);", id, id);
        LINE("sync_block();");
        VEC_EACH(transfer, &g->transfers)
            if (is_fetched_ahead(transfer, loop))
                LINE("v%d_next.write(v%d_stages);", transfer->buffer->id, transfer->buffer->id);
    } else {
        OPEN("if (!v%d)", id);
        LINE("sync_block();");
        LINE("for (int trip = 0; trip < %d; trip++) v%d_fetch(trip);", stages - 1, id);
        CLOSE(1);
        LINE("await_copies<%d>();", stages - 2);
    }
    LINE("sync_block();");
    LINE("v%d_fetch(v%d + %d);", id, id, stages - 1);
}

void pipeline_print_transfer(struct gpu_printer *g, const struct transfer *transfer) {
    const struct tile_node *loop = transfer->node->body->owner;
    int id = transfer->buffer->id;
    const char *stage = "0";
    if (transfer->map >= 0) {
        stage = FORMAT("v%d_at.index", id);
    } else if (transfer->stages == 1) {
        LINE("sync_block();");
        pipeline_print_copy(g, transfer, stage);
        LINE("%ssync_block();", uses_mfma(g) ? "" : "commit_copies(), await_copies<0>(), ");
    } else {
        const struct transfer *first = g->transfers.at;
        while (!is_fetched_ahead(first, loop))
            first++;
        if (first == transfer) print_prefetch(g, loop, transfer->stages);
        if (!uses_mfma(g)) stage = FORMAT("v%d %% %d", loop->id, transfer->stages);
    }
    LINE("auto *const v%d = v%d_stages + %s;", id, id, stage);
}
