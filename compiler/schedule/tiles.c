/* Chooses which loops of a kernel its tiles lie along, and their sizes.
 *
 * Extents are run-time values in generated code, so only the tiles depend on them. A *history*
 * remembers the extents with which a kernel has come, and which of them have changed. */
#include "compiler/schedule/schedule.h"

/* How many kernels of one program, source line and structure get tiles of their own. */
enum { MOST_HISTORIES = 8 };

/* Sizes in elements, for a CPU and for a GPU. */
static const struct limits {
    int64_t tile, row;               /* a usual tile, and a row that is reduced in one piece */
    int64_t columns_of_sums, square; /* where rows are summed, and where tiles are transposed */
    int64_t most_varying;            /* columns, if their extent changes */
} limits_by_processor[2] = {{2048, 4096, 256, 32, 512}, {2048, 16384, 128, 64, 1024}};

/* Over all points: each loop's longest range, and a number that divides all of its ranges. */
struct extents {
    struct {
        int64_t longest, unit;
    } loops[MAX_LOOPS];
    int64_t divisors[MOST_DIVISORS];
    uint64_t varying_divisors; /* whose nominal values differ */
};

struct history {
    struct extents extents;
    uint32_t varying_loops, varying_divisors;
    uint64_t program; /* the last to use it */
    struct tiles tiles;
};

struct chooser {
    const struct kernel *k;
    const struct extents *extents;
    uint32_t varying;
    bool is_for_gpu;
    int64_t workers;
    struct tiles tiles;
};

static int64_t gcd(int64_t x, int64_t y) {
    return y ? gcd(y, x % y) : x;
}

static struct extents measure(const struct kernel *k) {
    struct extents extents = {0};
    for (int l = 0; l < k->loops.count; l++) {
        unsigned axes = split_axes(&k->split, 1U << l);
        for (int64_t p = 0, count = mesh_count(k->split.mesh, axes); p < count; p++) {
            struct point point = mesh_point(k->split.mesh, axes, p);
            tsr_range range = kernel_range(k, l, &point);
            extents.loops[l].longest = max64(extents.loops[l].longest, range.hi - range.lo);
            extents.loops[l].unit = gcd(extents.loops[l].unit, range.hi - range.lo ?: 1);
        }
    }
    int count = 0;
    EACH_TERM(term, k) {
        if (!term_divides(term) || count == MOST_DIVISORS) continue;
        extents.varying_divisors |= (uint64_t)term->extent_varies << count;
        extents.divisors[count++] = term->extent;
    }
    return extents;
}

static int64_t length_of(const struct chooser *c, int loop) {
    return c->extents->loops[loop].longest;
}

/* ---- The loops of a tile ---- */

/* The loop along which a coordinate moves least, or -1. */
static int fastest_loop(struct coordinate at) {
    if (!at.base || at.base->op == TERM_INDEX) return -1;
    if (at.base->op == TERM_LOOP) return at.base->number;
    return fastest_loop(at.base->at[at.base->op == TERM_JOIN]);
}

/* An index that is broadcast depends on fewer loops than its use does. */
static const struct term *source_of(const struct term *term) {
    while (term->op == TERM_SAME || term->op == TERM_CONVERT)
        term = term->inputs[0];
    return term;
}

/* Each access votes, with its size, for the loop along its rows. Returns the loops that would turn
 * loads into gathers. */
static uint32_t count_votes(const struct chooser *c, double *votes) {
    uint32_t awkward = 0;
    EACH_TERM(term, c->k) {
        if (term->op == TERM_JOIN) awkward |= term->at[0].base->loops;
        if (term->op == TERM_INDEX) awkward |= source_of(term->inputs[0])->loops;
        if (!term_is_access(term)) continue;
        int d = term->dims - 1;
        while (d > 0 && term->value->shape.at[d] == 1)
            d--;
        double size = term->op == TERM_STORE ? 1.5 : 1;
        EACH_BIT(l, term->loops & loops_nonunit(&c->k->loops))
            size *= (double)length_of(c, l);
        if (d >= 0 && fastest_loop(term->at[d]) >= 0) votes[fastest_loop(term->at[d])] += size;
    }
    return awkward;
}

static int most_voted(const double *votes, uint32_t loops) {
    int best = -1;
    EACH_BIT(l, loops)
        if (votes[l] > 0 && (best < 0 || votes[l] >= votes[best])) best = l;
    return best;
}

/* The last of the loops, unless it is short and another is longer. */
static int last_long_loop(const struct chooser *c, uint32_t loops) {
    enum { SHORT_LOOP = 16 };
    int best = -1;
    EACH_BIT(l, loops)
        if (best < 0 || length_of(c, l) >= min64(SHORT_LOOP, length_of(c, best))) best = l;
    return best;
}

/* Returns whether some accesses are transposed. */
static bool choose_loops(struct chooser *c, uint32_t loops) {
    enum { SHORTEST_VECTOR = 5, WIDE_ROW = 32, VERY_WIDE_ROW = 4096 };
    struct tiles *t = &c->tiles;
    double votes[MAX_LOOPS] = {0};
    uint32_t awkward = count_votes(c, votes);
    int longer = last_long_loop(c, loops);
    t->column = most_voted(votes, loops);
    if (t->column < 0 ||
        (!c->is_for_gpu && length_of(c, t->column) < SHORTEST_VECTOR &&
         length_of(c, longer) >= (c->varying >> t->column & 1 ? VERY_WIDE_ROW : WIDE_ROW)))
        t->column = longer;
    if (t->column < 0) return false;
    loops &= ~(1U << t->column);
    bool avoids = !(awkward >> t->column & 1) &&
                  (loops & ~awkward || (!c->is_for_gpu && length_of(c, t->column) >= WIDE_ROW));
    if (avoids) loops &= ~awkward;
    t->row = most_voted(votes, loops);
    if (t->row >= 0 && votes[t->row] * 16 >= votes[t->column]) return true;
    /* Inner loops come first, since few blocks would be left if both were outer ones. */
    t->row = last_long_loop(c, loops & t->inner ?: loops);
    return false;
}

/* ---- Sizes ---- */

static int64_t power_above(int64_t x) {
    return x <= 1 ? 1 : INT64_C(2) << (63 - __builtin_clzll((uint64_t)x - 1));
}

/* A size of up to `most`. On a CPU, a tile that passes the end is copied, so the tiles are even. */
static int64_t size_along(const struct chooser *c, int loop, int64_t least_varying, int64_t most) {
    int64_t length = length_of(c, loop), limit = power_above(most + 1) / 2;
    if (loop == c->k->spread && c->k->root->part_unit) return min64(limit, c->k->root->part_unit);
    if (c->varying >> loop & 1) return min64(max64(power_above(length), least_varying), limit);
    if (length <= most) return max64(length, 1);
    if (c->is_for_gpu) return limit;
    bool any_suits = most < 64 || (loop == c->tiles.row && !kernel_has_product(c->k));
    for (int64_t size = most; size > most / 2; size--)
        if (c->extents->loops[loop].unit % size == 0 && (size % 8 == 0 || any_suits)) return size;
    return limit;
}

static void choose_sizes(struct chooser *c, bool is_transposed) {
    enum { LEAST_VARYING_COLUMNS = 32, GPU_COLUMNS = 256, STRIP_ROWS = 16, LEAST_STRIP = 256 };
    const struct limits *limits = &limits_by_processor[c->is_for_gpu];
    struct tiles *t = &c->tiles;
    int64_t most = limits->tile;
    bool varies = c->varying >> t->column & 1;
    if (t->inner >> t->column & 1 && length_of(c, t->column) <= limits->row) most = limits->row;
    if (t->inner && !(t->inner >> t->column & 1)) most = limits->columns_of_sums;
    if (varies) most = min64(most, limits->most_varying);
    /* A block of several rows loads a stencil's neighbours once. */
    if (c->is_for_gpu && !t->inner && t->row >= 0 && length_of(c, t->row) >= 8 &&
        length_of(c, t->column) > 2 * GPU_COLUMNS)
        most = GPU_COLUMNS;
    /* A CPU streams long rows best, and then takes a cache line from each row of a transpose. */
    bool is_strip = is_transposed && !c->is_for_gpu && !t->inner &&
                    length_of(c, t->row) >= STRIP_ROWS && length_of(c, t->column) >= LEAST_STRIP;
    if (is_transposed && !is_strip)
        most = max64(limits->square, limits->tile / 2 / max64(length_of(c, t->row), 1));
    int64_t least = t->row < 0 && !t->inner ? most : LEAST_VARYING_COLUMNS;
    t->sizes[t->column] = size_along(c, t->column, least, most);
    if (t->row < 0) return;
    most = max64(limits->tile / max64(t->sizes[t->column], 1), 1);
    t->sizes[t->row] = size_along(c, t->row, min64(most, 8), most);
    if (is_strip) t->sizes[t->row] = STRIP_ROWS;
    if (t->sizes[t->row] == 1) t->row = -1;
}

/* Neighbouring blocks both compute their halos, so these tiles are as large as a second-level
 * cache allows. */
static void choose_for_halos(struct chooser *c, uint32_t loops) {
    enum { ROW_BYTES = 2048, LEAST_ROWS = 16, ROWS_PER_HALO = 4, LINE_BYTES = 8192 };
    const struct kernel *k = c->k;
    struct tiles *t = &c->tiles;
    t->column = 31 - __builtin_clz(k->halo_loops);
    uint32_t others = k->halo_loops & ~(1U << t->column);
    int64_t size = 1, rows = LEAST_ROWS;
    EACH_TERM(term, k) {
        if (term->op == TERM_SLICE)
            size = max64(size, (int64_t)dtype_table[widened(term->dtype)].size);
        if (term->op == TERM_LOOP && others >> term->number & 1)
            rows = max64(rows, power_above(ROWS_PER_HALO * term->extent));
    }
    int64_t columns = (others ? ROW_BYTES : LINE_BYTES) / size;
    t->sizes[t->column] = max64(size_along(c, t->column, columns, columns), 2);
    if (!others) rows = columns / t->sizes[t->column];
    t->row = last_long_loop(c, others ?: rows > 1 ? loops & ~k->halo_loops : 0);
    if (t->row >= 0) t->sizes[t->row] = max64(size_along(c, t->row, rows, rows), 2);
}

static int64_t divide_up(int64_t x, int64_t y) {
    return (x + y - 1) / y;
}

/* The size of each of `count` tiles along a loop. */
static int64_t even_size(const struct chooser *c, int loop, int64_t count) {
    int64_t size = divide_up(length_of(c, loop), count);
    return count == 1 ? max64(size, 2) : (int64_t)round_up((size_t)size, 16);
}

/* The GEMM's loops copy the operands of each tile, so those are as large as the workers allow. They
 * skip what lies past an edge, but an epilogue does not. */
static void choose_for_gemm(struct chooser *c, const int64_t *most, int64_t least) {
    enum { BLOCKS_PER_WORKER = 4 };
    static const int64_t for_varying[] = {128, 256, 256};
    struct tiles *t = &c->tiles;
    int loops[] = {t->row, t->column, t->depth};
    int64_t counts[] = {1, 1, 1}, batch = 1;
    uint32_t divisible = 0;
    for (int i = t->row < 0; i < 3; i++) {
        bool varies = c->varying >> loops[i] & 1;
        int64_t size = varies ? min64(most[i], for_varying[i]) : most[i];
        counts[i] = max64(divide_up(length_of(c, loops[i]), size), 1);
        if (loops[i] == c->k->spread)
            counts[i] = (int64_t)round_up((size_t)counts[i], (size_t)length_of(c, c->k->part_loop));
        t->sizes[loops[i]] = varies ? size : even_size(c, loops[i], counts[i]);
        divisible |= (uint32_t)(!varies && i < 2) << i;
    }
    EACH_BIT(l, loops_nonunit(&c->k->loops) & ~t->inner)
        batch *= l == t->row || l == t->column ? 1 : length_of(c, l);
    while (divisible) {
        int64_t blocks = batch * counts[0] * counts[1];
        int i = divisible == 3 ? t->sizes[t->column] >= t->sizes[t->row] : divisible == 2;
        if (blocks % c->workers == 0 || blocks >= BLOCKS_PER_WORKER * c->workers ||
            t->sizes[loops[i]] <= least)
            return;
        t->sizes[loops[i]] = even_size(c, loops[i], ++counts[i]);
    }
}

/* Returns whether the product is thin or large enough for the GEMM's loops. A matrix is read in
 * long runs if its tiles are long in the direction of its rows. */
static bool choose_for_cpu_product(struct chooser *c) {
    enum { SMALL_WORK = 1 << 21 };
    static const int64_t large[] = {256, 512, 2048}, deep[] = {8, 64, 8192},
                         wide[] = {8, 1024, 1024};
    const struct tiles *t = &c->tiles;
    uint32_t loops = 1U << t->column | 1U << t->depth | (t->row < 0 ? 0 : 1U << t->row);
    double votes[MAX_LOOPS] = {0};
    count_votes(c, votes);
    if (c->k->is_thin)
        choose_for_gemm(c, votes[t->depth] > votes[t->column] ? deep : wide, 64);
    else if (extents_product(c->k->nominal, loops) > SMALL_WORK)
        choose_for_gemm(c, large, 128);
    else
        return false;
    return true;
}

/* Vectors and tensor cores need round sizes, so these tiles may be longer than their loops. */
static void choose_for_product(struct chooser *c) {
    enum { LEAST = 16, LEAST_VARYING = 64, MOST_WIDE_OPERANDS = 5 };
    static const int64_t for_cpu[] = {64, 128, 128}, for_gpu[] = {64, 64, 16},
                         for_tensor_cores[] = {128, 128, 64};
    const struct kernel *k = c->k;
    struct tiles *t = &c->tiles;
    bool uses_tensor_cores = false;
    EACH_TERM(term, k)
        uses_tensor_cores |=
            c->is_for_gpu && term->op == TERM_PRODUCT && is_narrow(term->inputs[0]->dtype);
    const int64_t *most = uses_tensor_cores ? for_tensor_cores : c->is_for_gpu ? for_gpu : for_cpu;
    t->row = k->row, t->column = k->column, t->depth = (int)max64(last_long_loop(c, t->inner), 0);
    if (!c->is_for_gpu && choose_for_cpu_product(c)) return;

    t->stages = uses_tensor_cores ? 4 : 0;
    /* Wider tiles load less, but leave few registers for an epilogue. */
    bool is_wide = uses_tensor_cores && k->operand_count <= MOST_WIDE_OPERANDS &&
                   length_of(c, t->column) >= 2048 && length_of(c, t->depth) >= 256;
    int loops[] = {t->row, t->column, t->depth};
    for (int i = t->row < 0; i < 3; i++) {
        int64_t size = size_along(c, loops[i], LEAST_VARYING, most[i] << (i == 1 && is_wide));
        if (c->is_for_gpu) size = power_above(size);
        t->sizes[loops[i]] =
            c->is_for_gpu || i == 1 ? (int64_t)round_up((size_t)size, LEAST) : max64(size, 2);
    }
}

/* A scatter runs its updates in order, unless a GPU may combine them atomically. That changes the
 * rounding from run to run, which replicas and TSR_REPRODUCIBLE do not allow. */
static bool may_reorder(const struct compiler *compiler, const struct kernel *k) {
    const struct value *v = k->root;

    bool rounds = dtype_is_real(v->dtype) && !(tile_functions[v->function].flags & EXACT);
    return compiler->has_gpu && v->function &&
           !(rounds && (kernel_has_replicas(compiler, k) || compiler->is_reproducible));
}

static uint32_t inner_loops(const struct compiler *compiler, const struct kernel *k) {
    return k->root->op == EXPR_SCATTER && may_reorder(compiler, k) ? 0 : k->loops.reduced;
}

/* Tiles may change the rounding, so they follow this rank's workers only where that cannot show. */
static int64_t count_workers(const struct compiler *compiler, const struct kernel *k) {
    enum { USUAL_WORKERS = 4 };
    return compiler->is_reproducible || kernel_has_replicas(compiler, k)
               ? USUAL_WORKERS
               : max64(tsr_worker_count(compiler->rt), 1);
}

/* The loops whose extents have changed since their function first ran. */
static uint32_t varying_loops(const struct kernel *k) {
    uint32_t loops = 0;
    for (int l = 0; l < k->loops.count; l++)
        loops |= (uint32_t)(k->loops.extents[l] != k->nominal[l]) << l;
    return loops;
}

static struct tiles choose(const struct compiler *compiler, const struct kernel *k,
                           const struct extents *extents, uint32_t varying) {
    struct chooser c = {k,
                        extents,
                        varying,
                        compiler->has_gpu,
                        count_workers(compiler, k),
                        {-1, -1, -1, .is_for_cpu = !compiler->has_gpu,
                         .inner = inner_loops(compiler, k),
                         .fixed_divisors = (1U << MOST_DIVISORS) - 1}};
    struct tiles *t = &c.tiles;
    uint32_t loops = 0;
    for (int l = 0; l < k->loops.count; l++) {
        t->sizes[l] = 1;
        loops |= (uint32_t)(k->loops.extents[l] != 1 && (length_of(&c, l) > 1 || varying >> l & 1))
                 << l;
    }
    if (k->spread >= 0) loops &= ~(1U << k->part_loop);
    if (k->root->op == EXPR_SCATTER) loops &= ~t->inner;
    if (kernel_has_product(k)) {
        choose_for_product(&c);
    } else if (k->halo_loops) {
        choose_for_halos(&c, loops);
    } else {
        bool is_transposed = choose_loops(&c, loops);
        if (t->column >= 0) choose_sizes(&c, is_transposed);
    }
    EACH_BIT(l, loops_nonunit(&k->loops) & ~varying) {
        t->fits |= (uint32_t)(t->sizes[l] > 1 && length_of(&c, l) <= t->sizes[l] && l != k->spread)
                   << l;
        t->divides |= (uint32_t)(extents->loops[l].unit % t->sizes[l] == 0) << l;
    }
    return *t;
}

struct tiles tiles_exact(const struct compiler *compiler, const struct kernel *k) {
    struct extents extents = measure(k);
    return choose(compiler, k, &extents, 0);
}

/* ---- Histories ---- */

static struct digest structure_of(const struct compiler *compiler, const struct kernel *k) {
    struct digest key = digest_string(DIGEST_EMPTY, k->root->site.file);
    int64_t facts[] = {k->root->site.line,
                       k->root->op,
                       loops_nonunit(&k->loops),
                       inner_loops(compiler, k),
                       k->spread,
                       k->row,
                       k->column,
                       k->root->part_unit,
                       k->halo_loops};
    key = digest_bytes(key, facts, sizeof facts);
    for (int l = varying_loops(k) ? k->loops.count : 0; l--;)
        key = digest_add(key, (uint64_t)k->nominal[l] / 2); /* see shapes_nominal */
    if (!compiler->has_gpu)
        key = digest_add(key, (uint64_t)count_workers(compiler, k) << 1 | k->is_thin);
    EACH_TERM(term, k)
        key = digest_add(key, (uint64_t)term->loops << 32 | term->op << 16 | term->dtype << 8 |
                                  term->function);
    return key;
}

static struct history *find_history(struct compiler *compiler, const struct kernel *k,
                                    const struct extents *extents) {
    struct digest structure = structure_of(compiler, k);
    for (uint64_t n = 1;; n++) {
        struct history *history = table_find(&compiler->histories, digest_add(structure, n));
        if (!history) {
            history = NEW(struct history);
            *history = (struct history){*extents, .tiles = choose(compiler, k, extents, 0)};
            table_insert(&compiler->histories, digest_add(structure, n), history);
        }
        if (history->program != compiler->program_count || n == MOST_HISTORIES ||
            !memcmp(&history->extents, extents, sizeof *extents))
            return history;
    }
}

struct tiles tiles_choose(struct compiler *compiler, const struct kernel *k) {
    struct extents extents = measure(k);
    struct history *history = find_history(compiler, k, &extents);
    uint32_t varying = history->varying_loops | varying_loops(k);
    for (int l = 0; l < k->loops.count; l++)
        varying |= (uint32_t) !!memcmp(&extents.loops[l], &history->extents.loops[l],
                                       sizeof *extents.loops)
                   << l;
    history->varying_divisors |= (uint32_t)extents.varying_divisors;
    for (int d = 0; d < MOST_DIVISORS; d++)
        history->varying_divisors |= (uint32_t)(extents.divisors[d] != history->extents.divisors[d])
                                     << d;
    if (varying != history->varying_loops) history->tiles = choose(compiler, k, &extents, varying);
    history->tiles.fixed_divisors &= ~history->varying_divisors;
    history->extents = extents;
    history->varying_loops = varying;
    history->program = compiler->program_count;
    return history->tiles;
}
