/* Which thread holds each element of a tile, the loops over those elements, and the operations that
 * combine the elements of several threads. gpu.h describes the layout. */
#include "compiler/backends/gpu/gpu.h"

enum {
    USUAL_THREADS = 256,
    USUAL_SLOTS = 64,
    CLUSTER_ELEMENTS = USUAL_THREADS * USUAL_SLOTS, /* of each thread block of a cluster */
    PORTABLE_CLUSTER = 8,
    MOST_STAGED_BYTES = 64 << 10 /* a larger load is read again, and not kept in shared memory */
};

/* ---- Choosing the layout ---- */

static int power_below(int64_t x) {
    return 1 << (63 - __builtin_clzll((uint64_t)max64(x, 1)));
}

static int power_above(int64_t x) {
    return power_below(2 * x - 1);
}

struct survey {
    struct gpu_printer *g;
    const struct tile_node *product;
    int64_t rows, columns, least_size, vector;
};

static void survey_node(struct tile_node *node, void *context) {
    struct survey *survey = context;
    bool moves = tile_ops[node->op].flags & OP_INDEXES;
    if (!survey->product && product_suits_tensor_cores(&survey->g->options.gpu, node))
        survey->product = node;
    if (!moves && (node->type.kind != TYPE_VALUE || tile_ops[node->op].flags & OP_VIEW)) return;
    const tsr_coords *shape = moves ? tile_moved_shape(node) : &node->type.shape;
    if (!shape->count) return;
    int64_t columns = shape->at[shape->count - 1];
    int64_t rows = shape->count > 1 ? shape->at[shape->count - 2] : 1;
    if (rows * columns > survey->rows * survey->columns)
        survey->rows = rows, survey->columns = columns;
    if (!moves || columns == 1) return;
    survey->vector = max64(survey->vector, node->vector);
    survey->least_size =
        min64(survey->least_size, (int64_t)dtype_table[tile_memory(node)->type.dtype].size);
}

/* Returns how many of the warps should share each row, or 0 if they cannot divide the tile. Warps
 * read the least from shared memory if their parts are nearly square. */
static int warps_across(struct gpu_printer *g, const tsr_coords *shape, int warps) {
    int best = 0;
    int64_t least = INT64_MAX;
    for (int across = 1; across <= (g->has_wgmma || g->needs_whole_rows ? 1 : warps); across *= 2) {
        int64_t sides = shape->at[0] / (warps / across) + shape->at[1] / across;
        if (shape->at[0] % (16 * warps / across) || shape->at[1] % (16 * across)) continue;
        if (across == g->options.warps_across) return across;
        if (sides < least) least = sides, best = across;
    }
    return best;
}

/* Each warp has 16 rows at a time. WGMMA needs whole warpgroups. */
static void choose_for_product(struct gpu_printer *g, const struct tile_node *product) {
    const tsr_coords *shape = &product->type.shape;
    g->has_tensor_cores = true;
    g->has_wgmma = is_cuda(g) && g->options.gpu.arch == HOPPER && !g->options.instruction &&
                   shape->at[0] % 64 == 0;
    int warps = g->grid->warps ? power_below(min64(g->grid->warps, 16)) : 8;
    if (g->has_wgmma) warps = (int)max64(warps, 4);
    if (!g->has_wgmma && !g->grid->warps && shape_elements(shape) <= 128 * 128) warps = 4;
    while (!warps_across(g, shape, warps))
        warps /= 2;
    g->threads = g->warp * warps, g->across = 4 * warps_across(g, shape, warps);
    g->vector = uses_mfma(g) ? 4 : 2;
}

void layout_choose(struct gpu_printer *g) {
    struct survey survey = {g, .rows = 1, .columns = 1, .least_size = 8};
    tile_walk(g->grid->bodies, survey_node, &survey);
    int most_threads = power_below(min64(g->language->most_threads, g->options.gpu.threads));
    g->warp = (int)min64(max64(g->options.gpu.warp, WARP), most_threads);
    g->cluster = 1;
    g->has_tensor_cores = g->has_wgmma = false;
    if (survey.product) {
        choose_for_product(g, survey.product);
        return;
    }
    g->vector = power_below(min64(survey.vector ? survey.vector : 16 / survey.least_size, 8));
    if (!g->language->is_cpp) g->vector = 1; /* which halves the text of loads and stores */
    int64_t elements = survey.rows * survey.columns;
    while (g->vector > 1 && (survey.columns % g->vector || elements < g->warp * g->vector))
        g->vector /= 2;

    int64_t vectors = survey.columns / g->vector;
    if (is_cuda(g) && g->options.gpu.arch >= HOPPER && !g->avoids_cluster && !g->uses_scratch) {
        int64_t wanted = g->grid->cluster ? g->grid->cluster
                                          : min64(elements / CLUSTER_ELEMENTS, PORTABLE_CLUSTER);
        g->cluster = power_below(min64(wanted, vectors / USUAL_THREADS));
    }
    elements /= g->cluster;
    int64_t threads = g->grid->warps ? g->warp * power_below(g->grid->warps)
                                     : min64(elements / g->vector / 2, USUAL_THREADS);
    /* Even a hint gives way here. More slots spill, and take the compiler far longer. */
    threads = min64(max64(max64(threads, elements / USUAL_SLOTS), g->warp), most_threads);
    g->threads = power_above(threads);
    int64_t down =
        min64(power_below(survey.rows), g->threads / min64(power_above(vectors), g->warp));
    g->across = g->threads / (int)down;
    /* Shared memory starts with the struct exchange of prelude/cuda.h. */
    if (g->cluster > 1) g->launch.shared = g->shared_used = 16 + g->threads / 2 * g->cluster;
}

const char *layout_macros(struct gpu_printer *g) {
    const char *places = FORMAT("#define DOWN (thread %% THREADS / %d)\n"
                                "#define ACROSS (blockIdx.x %% CLUSTER * %d + thread %% %d)\n",
                                g->across, g->across, g->across);
    if (uses_mfma(g))
        places =
            FORMAT("#define WARPS_ACROSS %d\n"
                   "#define ROW_STEP (THREADS / 4 / WARPS_ACROSS)\n"
                   "#define DOWN (thread %% THREADS / (64 * WARPS_ACROSS) * 16 + thread %% 16)\n"
                   "#define ACROSS (thread / 16 %% (4 * WARPS_ACROSS))\n",
                   g->across / 4);
    else if (g->has_tensor_cores)
        return FORMAT(
            "#define WARPS_ACROSS %d\n"
            "#define ROW_STEP (THREADS / 2 / WARPS_ACROSS)\n"
            "#define DOWN (thread %% THREADS / (32 * WARPS_ACROSS) * 8 + thread %% 32 / 4)\n"
            "#define ACROSS (thread / 32 %% WARPS_ACROSS * 4 + thread %% 4)\n"
            "#define ROW(s) ((s) / 2 * ROW_STEP + (s) %% 2 * 8 + DOWN / 8 * 16 + DOWN %% 8)\n"
            "#define COLUMN(s) (((s) / 4 * WARPS_ACROSS + ACROSS / 4) * 16 + "
            "(s) / 2 %% 2 * 8 + ACROSS %% 4 * 2 + (s) %% 2)",
            g->across / 4);
    return FORMAT("%s#define ROW(s) ((s) * %d + DOWN)\n"
                  "#define COLUMN(s) (((s) / %d * %d + ACROSS) * %d + (s) %% %d)",
                  places, g->threads / g->across, g->vector, g->across * g->cluster, g->vector,
                  g->vector);
}

/* ---- Slots and loops ---- */

static enum role role_of(struct gpu_printer *g, const struct tile_node *node, int dims, int dim) {
    if (dims == 1 && g->storage[node->id].is_by_rows) return ROLE_ROW;
    return dim == dims - 1 ? ROLE_COLUMN : dim == dims - 2 ? ROLE_ROW : ROLE_SERIAL;
}

static int64_t threads_along(struct gpu_printer *g, enum role role) {
    if (role == ROLE_SERIAL) return 1;
    return role == ROLE_ROW ? g->threads / g->across : g->across * g->cluster;
}

static int64_t slots_along(struct gpu_printer *g, enum role role, int64_t extent) {
    if (extent == 1) return 1;
    bool has_pairs = role == ROLE_ROW && g->has_tensor_cores && is_cuda(g);
    int64_t run = role == ROLE_COLUMN ? g->vector : has_pairs ? 2 : 1;
    if (role == ROLE_COLUMN && g->has_tensor_cores && g->across > 4) run = 4;
    return ((extent - 1) / (run * threads_along(g, role)) + 1) * run;
}

int64_t layout_slots(struct gpu_printer *g, const struct tile_node *owner,
                     const tsr_coords *shape) {
    int64_t slots = 1;
    for (int d = 0; d < shape->count; d++)
        slots *= slots_along(g, role_of(g, owner, shape->count, d), shape->at[d]);
    return slots;
}

static const char *add_slot(struct gpu_printer *g, const char *outer, enum role role,
                            int64_t extent, const char *slot) {
    if (extent == 1) return outer;
    if (!strcmp(outer, "0")) return slot;
    return FORMAT("(%s) * %" PRId64 " + %s", outer, slots_along(g, role, extent), slot);
}

const char *layout_slot(struct gpu_printer *g, const tsr_coords *shape) {
    const char *slot = "0";
    for (int d = 0; d < shape->count; d++)
        slot = add_slot(g, slot, g->axes[d].role, shape->at[d], g->axes[d].slot);
    return slot;
}

/* It is unrolled in full, unless `unroll` gives a count. */
static void open_axis(struct gpu_printer *g, struct loop_axis *axis, int64_t extent,
                      const char *unroll) {
    int64_t slots = slots_along(g, axis->role, extent);
    const char *s = axis->index = axis->slot = FORMAT("s%d", g->printer.variable_count++);
    if (unroll)
        SPELL(unroll_by, unroll);
    else
        LINE("%s", g->language->unroll);
    if (g->box_slots && axis->role != ROLE_SERIAL) {
        int count = axis->role == ROLE_ROW ? 2 : g->box_slots;
        OPEN("for (int %s_ = 0; %s_ < %d; %s_++)", s, s, count, s);
        LINE("const int %s = box %c %d * %d + %s_;", s, axis->role == ROLE_ROW ? '/' : '%',
             g->boxes_across, count, s);
    } else {
        OPEN("for (int %s = 0; %s < %" PRId64 "; %s++)", s, s, slots, s);
    }
    if (axis->role == ROLE_SERIAL) return;
    axis->index = printer_variable(&g->printer, "int",
                                   FORMAT("%s(%s)", axis->role == ROLE_ROW ? "ROW" : "COLUMN", s));
    if (slots * threads_along(g, axis->role) != extent)
        LINE("if (%s >= %" PRId64 ") continue;", axis->index, extent);
}

void layout_open_ordered(struct gpu_printer *g) {
    note_barrier(g);
    OPEN("if (%strue)", g->language->is_cpp ? "ordered_scope scope(all); " : "");
    if (g->language->is_cpp) return;
    LINE("sync_block();");
    printer_defer(&g->printer, "sync_block();");
}

int layout_open(struct gpu_printer *g, const struct tile_node *owner, const tsr_coords *shape,
                unsigned flags, struct position *at) {
    bool is_spread[3] = {false};
    *at = (struct position){0};
    g->owner = owner;
    g->axis_count = shape->count;
    for (int d = 0; d < shape->count; d++) {
        g->axes[d] = (struct loop_axis){"0", "0", role_of(g, owner, shape->count, d)};
        is_spread[g->axes[d].role] |= shape->at[d] > 1;
    }
    int scopes = 0;
    if (flags & LOOPS_ORDERED) layout_open_ordered(g), scopes++;
    if (flags & LOOPS_ONCE && !(is_spread[ROLE_ROW] && is_spread[ROLE_COLUMN])) {
        OPEN("if (%s)", is_spread[ROLE_ROW]      ? "!ACROSS"
                        : is_spread[ROLE_COLUMN] ? "!DOWN"
                                                 : "!ACROSS && !DOWN");
        scopes++;
    }
    bool is_small = g->box_slots || layout_slots(g, owner, shape) <= MOST_UNROLLED;
    for (int d = 0; d < shape->count; d++) {
        const char *unroll = is_small ? NULL : g->axes[d].role == ROLE_COLUMN ? "8" : "1";
        if (shape->at[d] > 1) open_axis(g, &g->axes[d], shape->at[d], unroll), scopes++;
        at->at[d] = g->axes[d].index;
    }
    printer_next_element(&g->printer);
    return scopes;
}

int layout_open_loops(struct printer *p, const struct tile_node *node, struct position *at) {
    struct gpu_printer *g = (struct gpu_printer *)p;
    unsigned flags = g->storage[node->id].is_in_memory ? LOOPS_ONCE | LOOPS_ORDERED : 0;
    return layout_open(g, node, &node->type.shape, flags, at);
}

/* ---- Storage ---- */

static int64_t reserve(struct gpu_printer *g, int64_t bytes, int64_t alignment) {
    int64_t offset = (int64_t)round_up((size_t)g->shared_used, (size_t)alignment);
    g->shared_used = offset + bytes;
    g->launch.shared = max64(g->launch.shared, g->shared_used);
    return offset;
}

/* The thread blocks of a cluster do not share their tiles. */
int64_t layout_allocate(struct gpu_printer *g, int64_t bytes, int64_t alignment) {
    if (g->cluster > 1) g->avoids_cluster = g->must_repeat = true;
    return reserve(g, bytes, alignment);
}

const char *layout_scratch(struct gpu_printer *g, int64_t bytes) {
    g->launch.scratch += bytes;
    return FORMAT("(scratch + %" PRId64 ")", g->launch.scratch - bytes);
}

const char *layout_memory(struct gpu_printer *g, int64_t bytes) {
    bytes = (int64_t)round_up((size_t)bytes, 16);
    if (g->uses_scratch) return layout_scratch(g, bytes);
    return FORMAT("(shared + %" PRId64 ")", layout_allocate(g, bytes, 16));
}

/* A tile in memory has rows of an odd length, which spreads each column over the banks. A
 * shared buffer follows its hints. */
tsr_coords layout_padded_shape(const struct tile_node *node) {
    tsr_coords shape = node->type.shape;
    int last = shape.count - 1;
    if (last < 1) return shape;
    if (node->layout == TSR_TILE_COLUMN_MAJOR) {
        shape.at[last] = node->type.shape.at[last - 1];
        shape.at[last - 1] = node->type.shape.at[last];
    }
    shape.at[last] += node->padding;
    if (node->op != TILE_SHARED && node->op != TILE_SCAN) shape.at[last] |= 1;
    return shape;
}

/* A swizzle permutes each row's words within 128 bytes, by the row's number. */
static const char *offset_in_memory(struct gpu_printer *g, const struct tile_node *node,
                                    const struct position *given) {
    tsr_coords shape = layout_padded_shape(node);
    struct position at = *given;
    int last = shape.count - 1;
    if (last > 0 && node->layout == TSR_TILE_COLUMN_MAJOR) {
        at.at[last] = given->at[last - 1];
        at.at[last - 1] = given->at[last];
    } else if (last > 0 && node->layout == TSR_TILE_SWIZZLED) {
        int64_t size = (int64_t)dtype_table[node->type.dtype].size;
        int64_t span = min64(shape.at[last] & -shape.at[last], 128 / size);
        at.at[last] = FORMAT("((%s) ^ (%s) * %" PRId64 " & %" PRId64 ")", at.at[last],
                             at.at[last - 1], max64(4 / size, 1), span - 1);
    }
    return printer_offset(&g->printer, &shape, &at);
}

static int64_t bytes_of(const struct tile_node *node) {
    tsr_coords shape = layout_padded_shape(node);
    return shape_elements(&shape) * (int64_t)dtype_table[widened(node->type.dtype)].size;
}

void layout_declare(struct printer *p, const struct tile_node *node) {
    struct gpu_printer *g = (struct gpu_printer *)p;
    const char *type = printer_value_type(node->type.dtype);
    if (g->storage[node->id].is_in_memory) {
        type = FORMAT("%s%s", layout_space(g), type);
        LINE("%s *const v%d = (%s *)%s;", type, node->id, type, layout_memory(g, bytes_of(node)));
        return;
    }
    int64_t slots = layout_slots(g, node, &node->type.shape);
    g->most_slots = max64(g->most_slots, slots);
    g->thread_bytes += slots * (int64_t)dtype_table[widened(node->type.dtype)].size;
    LINE("%s v%d[%" PRId64 "];", type, node->id, slots);
}

/* The open loops read a tile at an element that another thread holds. If one of the two has a
 * single dimension, laying that out as rows may be enough. */
static void relocate(struct gpu_printer *g, const struct tile_node *node,
                     const struct loop_axis *axis) {
    struct storage *storage = &g->storage[node->id];
    if (axis && axis->role == ROLE_COLUMN && g->axis_count == 1)
        g->storage[g->owner->id].is_by_rows = true;
    else if (axis && axis->role == ROLE_ROW && tile_dims(node) == 1)
        storage->is_by_rows = true;
    else if (node->op == TILE_LOAD && !node->is_overwritten && bytes_of(node) > MOST_STAGED_BYTES)
        storage->is_reloaded = true;
    else
        storage->is_in_memory = true;
    g->must_repeat = true;
}

const char *layout_element(struct printer *p, const struct tile_node *node,
                           const struct position *at) {
    struct gpu_printer *g = (struct gpu_printer *)p;
    const tsr_coords *shape = &node->type.shape;
    if (product_is_operand(g, node))
        return FORMAT("v%d->at(%s, %s).bits", node->id, at->at[0], at->at[1]);
    if (g->storage[node->id].is_reloaded) return printer_read(p, node, at);
    if (node->op == TILE_SHARED || g->storage[node->id].is_in_memory)
        return FORMAT("v%d[%s]", node->id, offset_in_memory(g, node, at));

    const char *slot = "0";
    for (int d = 0; d < shape->count; d++) {
        enum role role = role_of(g, node, shape->count, d);
        const struct loop_axis *axis = NULL;
        if (shape->at[d] == 1) continue;
        for (int a = 0; a < g->axis_count; a++)
            if (g->axes[a].index == at->at[d]) axis = &g->axes[a];
        if (role != ROLE_SERIAL && (!axis || axis->role != role)) {
            relocate(g, node, axis);
            return "0";
        }
        slot = add_slot(g, slot, role, shape->at[d], role == ROLE_SERIAL ? at->at[d] : axis->slot);
    }
    return FORMAT("v%d[%s]", node->id, slot);
}

void layout_define(struct gpu_printer *g, const struct tile_node *node, const char *array) {
    struct position at;
    layout_declare(&g->printer, node);
    int scopes = layout_open_loops(&g->printer, node, &at);
    LINE("%s = %s[%s];", layout_element(&g->printer, node, &at), array,
         layout_slot(g, &node->type.shape));
    CLOSE(scopes);
}

/* ---- Reductions and scans ---- */

static const char *define_fold(struct gpu_printer *g, const struct tile_node *node) {
    const char *name = FORMAT("v%d_fold", node->id);
    const char *folded = is_cuda(g) && node->function == FN_MAXIMUM && node->type.dtype == TSR_F32
                             ? "maximum_f32(a, b)"
                             : printer_apply(&g->printer, (enum tile_function)node->function,
                                             node->type.dtype, (const char *[]){"a", "b"});
    SPELL(define_fold, name, printer_value_type(node->type.dtype), folded);
    return name;
}

/* Over the threads whose numbers differ only in the bits from `least` up to `end`. */
static void fold_bits(struct gpu_printer *g, int least, int end, const char *type,
                      const char *parts, const char *fold) {
    if (end > g->options.gpu.warp) {
        note_barrier(g);
        if (g->block_scratch < 0) g->block_scratch = reserve(g, layout_fold_bytes(g), 16);
    }
    SPELL(fold_threads, type, NUMBER(least), NUMBER(end), parts, NUMBER(max64(g->block_scratch, 0)),
          fold);
}

/* With MFMA, the lowest four bits of a thread's number choose its row, and so do the highest. */
static void fold_threads(struct gpu_printer *g, enum role role, const char *type, const char *parts,
                         const char *fold) {
    if (role == ROLE_COLUMN && g->cluster > 1) {
        LINE("fold_cluster<%d>(%s, all, %s);", g->across, parts, fold);
        return;
    }
    int first = uses_mfma(g) ? 16 : 1, last = first * g->across;
    if (!uses_mfma(g)) layout_need_whole_rows(g);
    if (role == ROLE_ROW && first > 1) fold_bits(g, 1, first, type, parts, fold);
    fold_bits(g, role == ROLE_ROW ? last : first, role == ROLE_ROW ? g->threads : last, type, parts,
              fold);
}

void layout_reduce(struct gpu_printer *g, const struct tile_node *node) {
    struct printer *p = &g->printer;
    const struct tile_node *x = node->operands.at[0];
    const tsr_coords *shape = &node->type.shape;
    int axis = (int)node->axes.at[0];
    int64_t slots = layout_slots(g, node, shape);
    const char *fold = define_fold(g, node), *parts = FORMAT("v%d_parts", node->id);
    const char *type = printer_value_type(node->type.dtype);
    LINE("%s %s[%" PRId64 "];", type, parts, slots);
    SPELL(fill, parts, printer_identity(p, (enum tile_function)node->function, node->type.dtype),
          NUMBER(slots));

    struct position at;
    int scopes = layout_open(g, node, &x->type.shape, 0, &at);
    const char *value = printer_element(p, x, &at), *slot = layout_slot(g, shape);
    LINE("%s[%s] = %s(%s[%s], %s);", parts, slot, fold, parts, slot, value);
    CLOSE(scopes);
    if (x->type.shape.at[axis] > 1 && g->axes[axis].role != ROLE_SERIAL)
        fold_threads(g, g->axes[axis].role, type, parts, fold);
    layout_define(g, node, parts);
}

void layout_scan(struct gpu_printer *g, const struct tile_node *node) {
    const tsr_coords *shape = &node->type.shape;
    int64_t length = shape->at[node->axes.at[0]], outer = 1;
    for (int d = 0; d < node->axes.at[0]; d++)
        outer *= shape->at[d];
    g->storage[node->id].is_in_memory = true;
    layout_declare(&g->printer, node);
    printer_assign(&g->printer, node, node->operands.at[0]);
    SPELL(scan, layout_space(g), printer_value_type(node->type.dtype), NUMBER(outer),
          NUMBER(length), NUMBER(shape_elements(shape) / outer / length), FORMAT("v%d", node->id),
          define_fold(g, node));
}
