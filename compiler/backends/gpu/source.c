/* The source of one grid: its function's body, the statements that no other file prints, and the
 * repeated printing that settles where tiles are kept and how many stages fit. */
#include "compiler/backends/gpu/gpu.h"

/* Blocks that run at one time should cover about a square of a product. */
enum { BAND_ROWS = 2048 };

enum { MOST_STAGES = 16, REGISTERS = 65536, MOST_THREAD_REGISTERS = 255 };

/* OpenCL's drivers for CPUs keep all of a block's tiles, some of them twice, on one thread's stack.
 */
enum { MOST_STACK_BYTES = 3 << 20 };

/* ---- Statements ---- */

static const char *string_literal(struct gpu_printer *g, const char *string) {
    struct tile_text text;
    FILE *out = tile_text_open(&text);
    for (const unsigned char *at = (const unsigned char *)string; *at; at++)
        fprintf(out, *at < ' ' || *at > '~' || strchr("\"\\?", *at) ? "\\%03o" : "%c", *at);
    char *escaped = tile_text_close(&text);
    const char *literal = FORMAT("\"%s\"", escaped);
    free(escaped);
    return literal;
}

/* The type and the constraint of an operand of inline PTX. 16-bit floats are passed as their bits,
 * and anything of 8 bits takes a 32-bit register. */
static const char *register_of(tsr_dtype dtype, char *constraint) {
    size_t size = dtype_table[dtype].size;
    bool is_float = dtype_is_c_floating(dtype);
    *constraint = (char)(size == 8 ? "ld"[is_float] : size == 2 ? 'h' : "rf"[is_float]);
    return size == 1 ? "i32" : size == 2 ? "u16" : printer_value_type(dtype);
}

static void print_inline_ptx(struct gpu_printer *g, const struct tile_node *node) {
    struct printer *p = &g->printer;
    const tsr_coords *shape = &node->type.shape;
    const char *inputs = "", *output = "", *type = printer_value_type(node->type.dtype);
    struct position at = {0};
    char constraint;
    VEC_EACH(operand, &node->operands)
        if (tile_dims(*operand)) shape = &(*operand)->type.shape;
    if (node->type.kind && tile_dims(node)) layout_declare(p, node);
    if (node->type.kind && !tile_dims(node)) LINE("%s v%d;", type, node->id);
    int scopes = node->type.kind ? layout_open_loops(p, node, &at)
                                 : layout_open(g, node, shape, LOOPS_ONCE, &at);
    for (size_t o = 0; o < node->operands.count - (size_t)node->has_fallback; o++) {
        const struct tile_node *x = node->operands.at[o];
        const char *held = register_of(x->type.dtype, &constraint);
        inputs = FORMAT("%s%s\"%c\"((%s)%s)", inputs, o ? ", " : "", constraint, held,
                        printer_encode(p, x, printer_element(p, x, &at)));
    }
    const char *result = FORMAT("v%d_result", node->id);
    if (node->type.kind) {
        LINE("%s %s;", register_of(node->type.dtype, &constraint), result);
        output = FORMAT("\"=%c\"(%s)", constraint, result);
    }
    LINE("asm%s(%s : %s : %s%s);", node->has_fallback ? "" : " volatile",
         string_literal(g, node->text), output, inputs, node->has_fallback ? "" : " : \"memory\"");
    if (node->type.kind)
        LINE("%s = (%s)%s;",
             tile_dims(node) ? layout_element(p, node, &at) : FORMAT("v%d", node->id), type,
             printer_decode(p, node, result));
    CLOSE(scopes);
}

static void print_assert(struct gpu_printer *g, const struct tile_node *node) {
    const char *text = node->text ? node->text : "an assertion failed";
    const char *file = node->site.file ? node->site.file : "";
    SPELL(fail, FORMAT("!v%d && threadIdx.x %% THREADS == 0", node->operands.at[0]->id),
          string_literal(g, text), string_literal(g, file), NUMBER(node->site.line),
          string_literal(g, FORMAT("%.128s:%d: %s", basename(file), node->site.line, text)));
}

static void print_statement(struct gpu_printer *g, const struct tile_node *node) {
    const struct transfer *transfer = pipeline_find(g, node);
    if (transfer) {
        if (transfer->node == node) pipeline_print_transfer(g, transfer);
    } else if (node == g->sum.loop) {
        sum_print(g);
    } else if (node->op == TILE_SHARED) {
        access_declare_buffer(g, node);
    } else if (node->op == TILE_LOAD && product_is_operand(g, node)) {
        access_declare_buffer(g, node);
        access_copy(g, node, node);
    } else if (node->op == TILE_LOAD && tile_dims(node)) {
        access_load(g, node);
    } else if (node->op == TILE_COPY) {
        access_copy(g, node, tile_extra(node));
    } else if (tile_written(node)) {
        epilogue_print_store(g, node);
    } else if (node->op == TILE_REDUCE) {
        layout_reduce(g, node);
    } else if (node->op == TILE_SCAN) {
        layout_scan(g, node);
    } else if (node->op == TILE_MMA) {
        product_print(g, node);
    } else if (node->op == TILE_PTX && is_cuda(g)) {
        print_inline_ptx(g, node);
    } else if (node->op == TILE_ASSERT) {
        print_assert(g, node);
    } else if (node->op != TILE_BARRIER) {
        pipeline_await(g, node);
        if (node->op == TILE_FOR) pipeline_print_before(g, node);
        g->delegated = node;
        printer_node(&g->printer, node);
        product_finish_loop(g, node);
    }
}

static bool statement(struct printer *p, const struct tile_node *node) {
    struct gpu_printer *g = (struct gpu_printer *)p;
    g->axis_count = 0;
    if (g->delegated == node) {
        g->delegated = NULL;
        return false;
    }
    if (epilogue_postpones(g, node)) return true;
    print_statement(g, node);
    pipeline_release(g, node);
    return true;
}

/* ---- The function ---- */

static bool depends_on_block(const struct tile_node *x, int depth) {
    if (x->op == TILE_ARGUMENT) return x->body->owner->op == TILE_GRID;
    VEC_EACH(operand, &x->operands)
        if (depth && depends_on_block(*operand, depth - 1)) return true;
    return false;
}

static bool has_uneven_blocks(const struct tile_node *grid) {
    VEC_EACH(node, &grid->bodies->nodes)
        for (int o = 0; (*node)->op == TILE_FOR && o < FOR_CARRIED; o++)
            if (depends_on_block((*node)->operands.at[o], 6)) return true;
    return false;
}

static const char *blocks_along(struct gpu_printer *g, int axis) {
    return FORMAT("frame[%d].integer", g->printer.kernel->word_count + axis);
}

/* With tensor cores, blocks are counted in 32 bits, which are far faster to divide. Those that run
 * together lie in a band of the last two axes, and so share their operands in the L2 cache. */
static void open_blocks_in_bands(struct gpu_printer *g, bool is_loader) {
    struct tile_node *const *indices = g->grid->bodies->arguments.at;
    int axes = g->grid->steps.count, sharers = g->launch.sharers,
        teams = is_loader ? 1 : g->sum.teams;
    const char *outer = "1";
    for (int a = 0; a < axes - 2; a++)
        outer = FORMAT("%s * (u32)%s", outer, blocks_along(g, a));
    g->launch.most_blocks = 1 << 30;
    LINE("const u32 rows = ((u32)%s + %d) / %d, columns = %s;",
         axes > 1 ? blocks_along(g, axes - 2) : "1", sharers - 1, sharers,
         axes ? blocks_along(g, axes - 1) : "1");
    LINE("const u32 places = %s * rows * columns, clusters = gridDim.x / %d;", outer,
         g->launch.cluster);
    int64_t rows = g->sum.loop ? g->sum.product->type.shape.at[0] * sharers : 128;
    LINE("auto locate = [&](u32 place) INLINED { return in_bands<%" PRId64
         ", %d>(min(place, places - 1), rows, columns); };",
         max64(BAND_ROWS / rows, 1), axes > 2);
    LINE("u32 place = blockIdx.x / %d%s;", g->launch.cluster,
         teams > 1 ? " + warp / 4 * clusters" : "");
    /* The first block is located while the preceding kernel still runs. If boxes are held, each
     * later one is located during the sum before it. A split block is the only one of its cluster.
     */
    LINE("uint3 next = locate(place);");
    if (g->sum.uses_wgmma && !g->options.is_independent)
        LINE("compute_now(next), tsr_await_earlier_kernels();");
    OPEN("for (; place < places; %s%s)",
         g->sum.split > 1 ? "place = places" : FORMAT("place += %d * clusters", teams),
         g->held.count && !is_loader ? "" : ", next = locate(place)");
    LINE("const bool has_next = place + clusters < places;");
    LINE("uint3 cell = next;");
    if (sharers > 1) {
        LINE("cell.x = 2 * cell.x + blockIdx.x %% 2;");
        LINE("const bool block_exists = cell.x < (u32)%s;", blocks_along(g, axes - 2));
    }
    for (int a = axes - 1; a >= 0; a--) {
        const char *number = a ? FORMAT("cell.z %% (u32)%s", blocks_along(g, a)) : "cell.z";
        if (a >= axes - 2) number = a == axes - 1 ? "cell.y" : "cell.x";
        LINE("const i64 v%d = (i64)(%s) * %" PRId64 "L;", indices[a]->id, number,
             g->grid->steps.at[a]);
        if (a && a < axes - 2) LINE("cell.z /= (u32)%s;", blocks_along(g, a));
    }
}

/* Thread blocks take the grid's blocks in rounds. If a block's work varies along the grid, as in
 * causal attention, persistent ones take them in pairs, one from each end. */
static void open_blocks(struct gpu_printer *g, bool is_loader) {
    bool is_uneven = g->has_loader && !g->sum.loop && has_uneven_blocks(g->grid);
    if (g->has_tensor_cores && !is_uneven) {
        open_blocks_in_bands(g, is_loader);
        return;
    }
    if (is_uneven) {
        OPEN("for (i64 place = blockIdx.x << (count > gridDim.x); place < count; "
             "place += count <= gridDim.x ? count : place & 1 ? 2 * gridDim.x - 1 : 1)");
        LINE("const i64 block = place & 1 ? count - 1 - place / 2 : place / 2;");
    } else {
        OPEN("for (i64 block = blockIdx.x / CLUSTER; block < count; block += gridDim.x / CLUSTER)");
    }
    printer_indices(&g->printer, g->grid, "block");
}

static int computing_threads(const struct gpu_printer *g) {
    return g->threads * g->sum.teams;
}

static bool moves_registers(const struct gpu_printer *g) {
    return g->has_loader && computing_threads(g) > WARPGROUP;
}

/* The registers that each computing thread has once the loading warpgroup has given up its own. */
static int thread_registers(const struct gpu_printer *g) {
    if (uses_mfma(g)) return 2 * REGISTERS / (int)max64(g->threads, 256);
    if (!moves_registers(g))
        return (int)min64(REGISTERS / g->launch.threads, MOST_THREAD_REGISTERS);
    return computing_threads(g) > 2 * WARPGROUP ? 112 : g->sum.loop ? SUM_REGISTERS : 232;
}

static void print_loading_warpgroup(struct gpu_printer *g) {
    int first = computing_threads(g) / WARP;
    OPEN("if (warp >= %d)", first);
    if (moves_registers(g))
        LINE("asm volatile(\"setmaxnreg.dec.sync.aligned.u32 %d;\");",
             computing_threads(g) > 2 * WARPGROUP ? 32
             : g->sum.loop                        ? 24
                                                  : 40);
    OPEN("if (warp == %d && tsr_warp_elect())", first);
    open_blocks(g, true);
    pipeline_print_loader(g);
    CLOSE(1);
    /* The end of this kernel must imply the end of the preceding one. */
    if (g->options.is_independent)
        LINE("if (blockIdx.x == gridDim.x - 1) tsr_await_earlier_kernels();");
    if (g->launch.sharers > 1) LINE("sum_barriers.ring.end(sum_at);");
    CLOSE(1);
    if (g->sum.split > 1) LINE("__syncwarp(), tsr_cluster_meet();");
    CLOSE(1);
}

static void print_function_body(struct gpu_printer *g) {
    struct printer *p = &g->printer;
    const char *count = "1";
    printer_arguments(p);
    for (int a = 0; a < g->grid->steps.count; a++)
        count = FORMAT("%s * %s", count, blocks_along(g, a));
    LINE("const i64 count = %s;", count);
    LINE("scratch += blockIdx.x * SCRATCH_BYTES;");
    if (g->language->is_cpp) LINE("group all;");
    if (g->has_tensor_cores) LINE("const int warp = tsr_warp();");
    pipeline_print_rings(g);
    if (g->sum.loop) sum_print_start(g);
    if (g->has_loader) {
        if (!g->sum.loop) LINE("tsr_await_earlier_kernels();");
        print_loading_warpgroup(g);
        OPEN("else");
        if (moves_registers(g))
            LINE("asm volatile(\"setmaxnreg.inc.sync.aligned.u32 %d;\");", thread_registers(g));
        LINE("start_turns(warp);");
    }
    sum_print_state(g);
    epilogue_print_state(g);
    open_blocks(g, false);
    LINE("const unsigned thread = thread_number();");
    for (struct tile_node *const *node = p->kernel->body.nodes.at; *node != g->grid; node++)
        if ((*node)->op != TILE_GRID) printer_node(p, *node);
    VEC_EACH(node, &g->grid->bodies->nodes)
        printer_node(p, *node);
    CLOSE(1);
    epilogue_print_end(g);
    if (is_cuda(g)) LINE("all.await_start();");
    CLOSE(g->has_loader);
}

static void plan(struct gpu_printer *g) {
    g->launch = (struct gpu_launch){.sharers = 1, .most_blocks = INT64_MAX};
    g->shared_used = g->most_slots = g->thread_bytes = 0;
    g->has_turns = false;
    g->block_scratch = -1;
    layout_choose(g);
    g->launch.cluster = g->cluster;
    g->launch.declares_shared = !is_cuda(g);
    pipeline_plan(g);
    sum_plan(g);
    g->launch.threads = computing_threads(g) + (g->has_loader ? WARPGROUP : 0);
    g->launch.starts_early = g->has_loader;
    g->launch.is_persistent = g->has_loader && g->sum.split == 1 && !g->options.is_independent;
    epilogue_plan(g);
    sum_trim(g);
}

/* The body is printed first, since it finds the memory and the tensor maps that it needs. */
static char *print_source(struct gpu_printer *g) {
    struct printer *p = &g->printer;
    plan(g);
    p->indent = 1;
    print_function_body(g);
    char *body = tile_text_close(&p->text);

    tile_text_open(&p->text);
    p->indent = 0;
    LINE("#define THREADS %d\n#define CLUSTER %d", g->threads, g->cluster);
    g->language->print_head(g);
    LINE("%s}", body);
    free(body);
    return printer_finish(p);
}

/* ---- Fitting, and the cost model ---- */

struct estimate {
    struct gpu_printer *g;
    double cost;
};

/* A product costs the operands that it reads for each multiplication, and more if it has a slower
 * instruction or no other stage to overlap with. */
static void estimate_product(struct tile_node *node, void *context) {
    struct estimate *estimate = context;
    struct gpu_printer *g = estimate->g;
    if (node->op != TILE_MMA) return;
    double cost = 1 + 64.0 / (double)node->type.shape.at[0] + 64.0 / (double)node->type.shape.at[1];
    bool is_transposed, suits = product_suits_tensor_cores(&g->options.gpu, node);
    const struct transfer *transfer =
        suits ? pipeline_find(g, product_buffer(g, node, 1, &is_transposed)) : NULL;
    if (!transfer || transfer->stages < 2) cost *= 2;
    if (!product_uses_wgmma(g, node)) cost *= suits ? 1.5 : 15;
    estimate->cost = cost > estimate->cost ? cost : estimate->cost;
}

/* The time for a unit of work on large tensors. A tile that spills from registers dominates it. */
static double estimate_cost(struct gpu_printer *g) {
    struct estimate estimate = {g, 1};
    tile_walk(g->grid->bodies, estimate_product, &estimate);
    return estimate.cost * (g->most_slots + 32 > thread_registers(g) || g->launch.scratch ? 10 : 1);
}

/* Gives up stages and the boxes of stores, and then moves tiles to global memory. Returns false if
 * there is nothing left to give up. */
static bool use_less_memory(struct gpu_printer *g) {
    int stages = 1;
    VEC_EACH(transfer, &g->transfers)
        if (is_cuda(g)) stages = (int)max64(stages, transfer->stages);
    if (stages <= 2 && g->outer_stages > 1)
        g->outer_stages = 1;
    else if (stages <= 2 && g->boxes)
        g->avoids_tma_stores = true;
    else if (stages > 1)
        g->most_stages = stages - 1;
    else if (!g->uses_scratch)
        g->uses_scratch = true;
    else
        return false;
    return true;
}

/* Without f64, the prelude computes scalars of that type in f32. That changes only their rounding,
 * unless they become integers. */
static void refuse_f64(struct tile_node *node, void *error) {
    const struct tile_node *x = node->operands.count ? node->operands.at[0] : node;
    bool gives_f64 = node->type.kind && node->type.dtype == TSR_F64;
    bool takes_f64 = x->type.kind && x->type.dtype == TSR_F64;
    bool is_exact = node->op == TILE_BITCAST ||
                    (node->op == TILE_CONVERT && dtype_is_integer(node->type.dtype));
    if ((gives_f64 && (node->op == TILE_TENSOR || tile_dims(node))) ||
        (is_exact && (gives_f64 || takes_f64)))
        tile_fail(error, TSR_TILE_ERROR_TARGET, node->site, "%s needs f64, which this GPU lacks",
                  node->op == TILE_TENSOR ? node->name : "this operation");
}

char *gpu_source(const tsr_tile_kernel *kernel, const struct specialization *specialization,
                 size_t grid, const struct gpu_options *options, struct gpu_launch *launch,
                 tsr_tile_error *error) {
    const tsr_gpu_info *gpu = &options->gpu;
    const struct language *language = language_of(gpu->processor);
    const struct dialect dialect = {language->global, .declare = layout_declare, layout_element,
                                    layout_open_loops, .statement = statement};
    int first_arch = options->instruction == PTX_WMMA ? FIRST_WMMA_ARCH : FIRST_ARCH;
    struct gpu_printer g = {.grid = kernel->grids.at[grid],
                            .language = language,
                            .options = *options,
                            .storage = NEW_ARRAY(struct storage, (size_t)kernel->id_count),
                            .most_stages = MOST_STAGES,
                            .outer_stages = 2};
    char *source = NULL;
    if (is_cuda(&g) && gpu->arch < first_arch)
        tile_fail(error, TSR_TILE_ERROR_TARGET, kernel->site,
                  "the variant ptx needs sm_%d or later, not sm_%d", first_arch, gpu->arch);
    if (!gpu->has_f64) tile_walk(&kernel->body, refuse_f64, error);
    while (!source && !error->kind) {
        g.must_repeat = false;
        printer_start(&g.printer, &dialect, kernel, specialization, error);
        g.printer.argument = language->argument;
        source = print_source(&g);
        if (!g.must_repeat && g.launch.shared <= gpu->shared) break;
        free(source);
        source = NULL;
        if (!g.must_repeat && !use_less_memory(&g))
            tile_fail(error, TSR_TILE_ERROR_LIMIT, g.grid->site,
                      "a block needs %" PRId64
                      " bytes of shared memory, but %s has %d; use smaller tiles",
                      g.launch.shared, gpu_name(gpu).text, gpu->shared);
    }
    if (source && gpu->is_cpu && g.thread_bytes * g.threads > MOST_STACK_BYTES) {
        tile_fail(error, TSR_TILE_ERROR_LIMIT, g.grid->site,
                  "a block's tiles have %" PRId64
                  " bytes, but this device allows %d; use smaller tiles",
                  g.thread_bytes * g.threads, MOST_STACK_BYTES);
        free(source);
        source = NULL;
    }
    if (source) g.launch.cost = estimate_cost(&g);
    *launch = g.launch;
    VEC_FREE(&g.transfers);
    free(g.storage);
    return source;
}
