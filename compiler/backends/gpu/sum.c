/* The sum loop of a grid: finding it, choosing how blocks overlap in it, and printing it. Its body
 * is nothing but two transfers and their product, so it becomes one call of prelude/cuda_mma.h. */
#include "compiler/backends/gpu/gpu.h"

/* Smaller tiles gain too little from a second team, or from sharing loads. */
enum { LEAST_FOR_TEAMS = 128 * 128, LEAST_FOR_SHARING = 128 * 192 };

/* ---- Planning ---- */

static bool is_small_constant(const struct tile_node *x) {
    return x->op == TILE_CONSTANT && x->integer >= 0 && x->integer <= INT32_MAX;
}

/* Whether every block makes the same trips, and an int counts them. */
static bool has_plain_bounds(struct gpu_printer *g, const struct tile_node *loop) {
    const struct tile_node *stop = loop->operands.at[FOR_STOP];
    const struct tile_node *step = loop->operands.at[FOR_STEP];
    bool is_small_extent = stop->op == TILE_EXTENT && tile_dims(tile_memory(stop)) > 1 &&
                           has_bit(g, g->printer.specialization->aligned, tile_memory(stop));
    return is_small_constant(loop->operands.at[FOR_START]) && is_small_constant(step) &&
           step->integer && (is_small_constant(stop) || is_small_extent);
}

struct effects {
    struct gpu_printer *g;
    int first, end; /* the ids to look at */
    bool are_found;
};

static void find_effect(struct tile_node *node, void *context) {
    struct effects *effects = context;
    effects->are_found |=
        node->id >= effects->first && node->id < effects->end &&
        ((tile_written(node) && !pipeline_find(effects->g, node)) || node->op == TILE_ASSERT ||
         (node->op == TILE_PTX && !node->has_fallback));
}

static bool has_effects(struct gpu_printer *g, int first, int end) {
    struct effects effects = {g, first, end, false};
    tile_walk(g->grid->bodies, find_effect, &effects);
    return effects.are_found;
}

static bool find_sum(struct gpu_printer *g, struct sum *sum) {
    if (!is_cuda(g) || g->transfers.count != 2) return false;
    const struct tile_node *loop = sum->loop = g->transfers.at->node->body->owner;
    if (loop->op != TILE_FOR || loop->body != g->grid->bodies || loop->results.count != 1 ||
        !has_plain_bounds(g, loop) || has_effects(g, loop->id, tile_yield_of(loop->bodies)->id))
        return false;
    const struct tile_node *start = loop->operands.at[FOR_CARRIED];
    const struct tile_node *product = sum->product = tile_yield_of(loop->bodies)->operands.at[0];
    if (start->op != TILE_BROADCAST || !is_constant_zero(start->operands.at[0]) ||
        product->op != TILE_MMA || product->operands.at[2] != loop->bodies->arguments.at[1])
        return false;
    sum->uses_wgmma = product_uses_wgmma(g, product);
    for (int which = 0; which < 2; which++) {
        bool is_transposed;
        struct transfer *transfer =
            pipeline_find(g, product_buffer(g, product, which, &is_transposed));
        if (!transfer || transfer->node->body != loop->bodies || transfer->first != product ||
            transfer->stages < 2 || (transfer->map >= 0) != sum->uses_wgmma)
            return false;
        sum->operands[which] = transfer;
    }
    return sum->operands[0] != sum->operands[1];
}

static int64_t stages_bytes(struct gpu_printer *g) {
    int64_t bytes = 0;
    VEC_EACH(transfer, &g->transfers)
        bytes += transfer->stages * product_operand_bytes(g, transfer->buffer);
    return bytes;
}

static bool wants_sharing(struct gpu_printer *g, int axis) {
    const struct tile_node *extent = g->grid->operands.at[axis];
    int64_t rows = extent->op == TILE_CONSTANT ? extent->integer : TILE_DYNAMIC;
    if (extent->op == TILE_EXTENT)
        rows = specialization_extent(g->printer.specialization, tile_memory(extent),
                                     extent->axes.at[0]);
    if (g->grid->cluster) return g->grid->cluster > 1;
    return shape_elements(&g->sum.product->type.shape) >= LEAST_FOR_SHARING &&
           (rows == TILE_DYNAMIC || rows % (2 * g->grid->steps.at[axis]) == 0);
}

/* Two blocks that are neighbours along the grid's last axis but one share each transfer that does
 * not depend on that axis. Each block loads every other box, or half of the only one. */
static void plan_sharing(struct gpu_printer *g) {
    int axis = g->grid->steps.count - 2;
    if (axis < 0 || !wants_sharing(g, axis)) return;
    VEC_EACH(transfer, &g->transfers) {
        transfer->is_shared = true;
        for (int d = 0; d < tile_dims(tile_memory(transfer->node)); d++)
            transfer->is_shared &=
                !depends_on(tile_index(transfer->node, d), g->grid->bodies->arguments.at[axis]);
        if (!transfer->is_shared) continue;
        g->launch.sharers = g->launch.cluster = 2;
        if (transfer->buffer->type.shape.at[1] == 64) g->launch.maps[transfer->map].rows /= 2;
    }
}

void sum_plan(struct gpu_printer *g) {
    struct sum *sum = &g->sum;
    if (!find_sum(g, sum)) *sum = (struct sum){0};
    sum->teams = sum->split = 1;
    if (!sum->uses_wgmma) return;
    /* A second thread block repeats the code before the loop, and warps go their own ways after. */
    bool may_repeat = !has_effects(g, 0, sum->loop->id) && !g->grid->is_unordered;
    int64_t elements = shape_elements(&sum->product->type.shape);
    if (sum->loop->cluster > 1 && may_repeat && !g->has_barriers && 2 * elements <= stages_bytes(g))
        sum->split = g->launch.cluster = 2;
    else if (may_repeat)
        plan_sharing(g);
    bool wants_teams = g->options.teams ? g->options.teams > 1 : elements >= LEAST_FOR_TEAMS;
    if (wants_teams && g->threads == WARPGROUP && sum->split == 1 && !g->has_barriers)
        sum->teams = 2, g->has_turns = true;
}

static struct tile_link named_extent(const struct tile_node *node) {
    const struct tile_node *tensor = tile_memory(node);
    int dim = (int)node->axes.at[0];
    return tensor->links[dim].node ? tensor->links[dim] : (struct tile_link){tensor, dim};
}

/* TMA is slow to fill rows with zeros. If the sums of rows past the left operand's end are never
 * stored, those rows may hold anything, and a short operand gets a short box. */
void sum_trim(struct gpu_printer *g) {
    const struct sum *sum = &g->sum;
    if (!sum->uses_wgmma || sum->operands[0]->is_shared) return;
    const struct tile_node *load = sum->operands[0]->node;
    const struct tile_node *store = epilogue_only_store(g, sum->loop->results.at[0]);
    const struct tile_node *top = tile_index(load, (int)load->axes.at[0]);
    bool is_transposed;
    product_buffer(g, sum->product, 0, &is_transposed);
    if (!store || is_transposed || top->op != TILE_ARGUMENT || top->body != g->grid->bodies ||
        top != tile_index(store, (int)store->axes.at[0]))
        return;
    struct tile_link ours = named_extent(load), theirs = named_extent(store);
    g->launch.maps[sum->operands[0]->map].is_trimmed =
        ours.node == theirs.node && ours.dim == theirs.dim;
}

/* ---- Printing ---- */

static bool is_trimmed(struct gpu_printer *g) {
    return g->launch.maps[g->sum.operands[0]->map].is_trimmed;
}

static const char *left_rows(struct gpu_printer *g) {
    const struct tile_node *load = g->sum.operands[0]->node;
    return printer_extent(&g->printer, tile_memory(load), (int)load->axes.at[0]);
}

void sum_print_start(struct gpu_printer *g) {
    const struct sum *sum = &g->sum;
    struct tile_node *const *bounds = sum->loop->operands.at, *stop = bounds[FOR_STOP];
    LINE("const trip_range sum_trips = share_trips(%" PRId64 ", %s, %" PRId64 ");",
         bounds[FOR_START]->integer,
         stop->op == TILE_EXTENT
             ? printer_extent(&g->printer, tile_memory(stop), (int)stop->axes.at[0])
             : FORMAT("%" PRId64, stop->integer),
         bounds[FOR_STEP]->integer);
    if (!sum->uses_wgmma) return;
    int stages = sum->operands[0]->stages;
    LINE("auto &sum_barriers = *(barriers_of_sum<%d, %d> *)(shared + %" PRId64 ");", stages,
         g->launch.sharers, layout_allocate(g, 16 * stages + g->threads / 8, 16));
    LINE("tsr_stage<%d> sum_at;", stages);
    LINE("sum_barriers.begin();");
}

/* Prints the index and the scalars of the trip `trip`. */
static void print_scalars(struct gpu_printer *g) {
    pipeline_print_index(g, g->sum.loop, "(u32)trip");
    VEC_EACH(node, &g->sum.loop->bodies->nodes)
        pipeline_print_if_known_ahead(g, *node);
}

void sum_print_loader(struct gpu_printer *g) {
    const struct sum *sum = &g->sum;
    int left = sum->operands[0]->buffer->id;
    const char *bytes = FORMAT("sizeof *v%d_stages", left);
    if (is_trimmed(g)) bytes = FORMAT("trimmed_bytes(v%d_stages, %s)", left, left_rows(g));
    LINE("#pragma unroll 1");
    OPEN("for (int trip = sum_trips.first; trip < sum_trips.first + sum_trips.count; trip++)");
    print_scalars(g);
    LINE("auto &full = sum_barriers.ring.acquire(sum_at, %s + sizeof *v%d_stages);", bytes,
         sum->operands[1]->buffer->id);
    VEC_EACH(transfer, &g->transfers) {
        const struct tile_node *node = transfer->node;
        OPEN("if (int at[] = {%s}; true)", pipeline_coordinates(g, node, "coordinate"));
        LINE("%s(v%d_stages + sum_at.index, &map%d, full, at);",
             transfer->is_shared ? FORMAT("share_boxes<%d>", access_row_coordinate(node))
                                 : "load_boxes",
             transfer->buffer->id, transfer->map);
        CLOSE(1);
    }
    LINE("sum_at.advance();");
    epilogue_print_prefetches(g, "sum_trips.first + sum_trips.count - 1 - trip");
    CLOSE(1);
}

static int64_t sum_slots(struct gpu_printer *g) {
    return layout_slots(g, g->sum.product, &g->sum.product->type.shape);
}

/* The first product of each block replaces the sums, so they are cleared only once. */
void sum_print_state(struct gpu_printer *g) {
    if (!g->sum.uses_wgmma) return;
    LINE("f32 sums[%" PRId64 "] = {};", sum_slots(g));
    if (g->sum.teams > 1) LINE("sum_at.skip(warp / 4 * sum_trips.count);");
}

static void print_by_warpgroups(struct gpu_printer *g, const char *form, const char *stages) {
    const struct sum *sum = &g->sum;
    epilogue_declare_rows(g);
    OPEN("auto between = [&](int number) INLINED");
    epilogue_print_between(g);
    CLOSE(1);
    LINE(";");
    LINE("sum_by_warpgroups<%s, %d>(sums, %s, sum_barriers.ring, sum_at, sum_trips.count, warp, "
         "has_next, between);",
         form, g->held.count, stages);
    if (g->launch.sharers > 1)
        LINE("if (!block_exists) { %scontinue; }", g->held.count ? "forget(held); " : "");
    if (sum->split == 1) return;
    const struct tile_node *load = sum->operands[0]->node;
    LINE("tsr_cluster_meet();");
    if (is_trimmed(g))
        LINE("if (v%d + 16 * warp >= %s) break;", tile_index(load, (int)load->axes.at[0])->id,
             left_rows(g));
    LINE("if (!join_sums<%" PRId64 ">(sums, shared + %" PRId64
         ", sum_barriers.halves, warp)) break;",
         sum->product->type.shape.at[1], g->transfers.at->offset);
}

static void print_by_warps(struct gpu_printer *g, const char *form, const char *stages) {
    LINE("f32 sums[%" PRId64 "] = {};", sum_slots(g));
    OPEN("auto fetch = [&](int trip, int stage) INLINED");
    print_scalars(g);
    VEC_EACH(transfer, &g->transfers)
        pipeline_print_copy(g, transfer, "stage");
    CLOSE(1);
    LINE(";");
    bool uses_wmma = g->options.instruction == PTX_WMMA;
    LINE("sum_by_%s<%s, %d>(sums, %s, sum_trips.count, warp, fetch%s);",
         uses_wmma ? "wmma" : "warps", form, g->transfers.at->stages, stages,
         uses_wmma ? FORMAT(", shared + %" PRId64, layout_allocate(g, 48 * g->threads, 32)) : "");
}

void sum_print(struct gpu_printer *g) {
    const struct sum *sum = &g->sum;
    (sum->uses_wgmma ? print_by_warpgroups : print_by_warps)(g, product_form(g, sum->product),
                                                             FORMAT("v%d_stages, v%d_stages",
                                                                    sum->operands[0]->buffer->id,
                                                                    sum->operands[1]->buffer->id));
    layout_define(g, sum->loop->results.at[0], "sums");
}
