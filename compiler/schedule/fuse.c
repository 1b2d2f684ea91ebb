/* Decides which values are stored, and makes the kernels.
 *
 * It goes from the last value to the first, so it knows all uses of a value when it reaches it.
 * Each use is a pending term of some kernel. A value with one use is *expanded* there, which turns
 * the term into the value's operation and makes pending terms of its inputs. A view only changes
 * the coordinates, so it is expanded at all of its uses. Any other value is stored, if possible by
 * the first kernel that uses it, and its other uses become loads.
 *
 * A reduction is expanded where each block can run all of its iterations. In `x / sum(x, axis=1)`
 * it uses only loop 0 of the kernel, so loop 1 becomes an inner loop.
 *
 * On CPUs, a value that a kernel uses at a few neighbouring places is expanded once, on a tile with
 * a halo, and its uses become slices of that tile. Its own inputs then need a wider halo. So a
 * block runs several steps of a stencil while its tile is in the cache. */
#include "compiler/schedule/schedule.h"

enum {
    MOST_TERMS = 512, /* of a kernel; with more, C compilers become slow */
    MOST_UNROLLED = 4,
    MOST_UNROLLED_PAIRS = 16, /* for all pairs of points, whose coordinates are in the cache */
    MOST_RECOMPUTATIONS = 4,
    MOST_PROLOGUE_REUSE = 256,
    MOST_THIN_ROWS = 8,
    MOST_CPU_PRODUCTS = 3,
    LONGEST_ROW = 1 << 16
};

struct fuser {
    struct schedule *s;
    struct table terms;  /* by kernel, operation and coordinates */
    struct table counts; /* by kernel and value: how many of its uses may become loads */
};

/* ---- Kernels and terms ---- */

static struct kernel *kernel_new(struct schedule *s, enum kernel_kind kind,
                                 const struct value *root, const struct loops *loops,
                                 const int64_t *nominal, const struct split *split) {
    struct kernel *k = SCHEDULE_NEW(s, struct kernel, 1);
    *k = (struct kernel){kind,
                         .root = root,
                         .loops = *loops,
                         .split = *split,
                         .spread = -1,
                         .part_loop = -1,
                         .row = -1,
                         .column = -1,
                         .last_term = &k->terms};
    memcpy(k->nominal, nominal, (size_t)loops->count * sizeof *nominal);
    return k;
}

static struct term *term_new(struct schedule *s, struct kernel *k, struct term draft) {
    struct term *term = SCHEDULE_NEW(s, struct term, 1);
    *term = draft;
    term->kernel = k, term->id = k->term_count++;
    if (!term->site.file) term->site = k->root->site;
    for (int d = 0; d < term->dims; d++)
        if (term->at[d].base) term->loops |= term->at[d].base->loops;
    for (int i = 0; i < 3 && term->inputs[i]; i++)
        term->loops |= term->inputs[i]->loops;
    *k->last_term = term;
    k->last_term = &term->next;
    return term;
}

static struct digest key_of(const struct kernel *k, const struct value *v) {
    return digest_add(digest_add(DIGEST_EMPTY, (uint64_t)k->number), v ? (uintptr_t)v : 0);
}

static struct digest term_key(const struct kernel *k, const struct term *draft) {
    struct digest key = digest_add(key_of(k, draft->value), (uintptr_t)draft->inputs[0]);
    key = digest_add(digest_add(key, (uint64_t)draft->number << 8 | draft->op),
                     (uint64_t)draft->extent);
    return digest_bytes(key, draft->at, (size_t)draft->dims * sizeof *draft->at);
}

static struct term *intern(struct fuser *f, struct kernel *k, struct term draft) {
    struct digest key = term_key(k, &draft);
    struct term *term = table_find(&f->terms, key);
    if (!term) table_insert(&f->terms, key, term = term_new(f->s, k, draft));
    return term;
}

/* ---- Coordinates ---- */

static struct coordinate coordinate_of(struct fuser *f, struct kernel *k, struct term draft) {
    draft.dtype = TSR_I64;
    return (struct coordinate){intern(f, k, draft), 0, 1};
}

static struct coordinate loop_index(struct fuser *f, struct kernel *k, int loop) {
    if (k->loops.extents[loop] == 1) return (struct coordinate){0};
    return coordinate_of(f, k, (struct term){TERM_LOOP, .number = loop, .loops = 1U << loop});
}

static void loop_indices(struct fuser *f, struct kernel *k, struct coordinate *at) {
    for (int l = 0; l < k->loops.count; l++)
        at[l] = loop_index(f, k, l);
}

static struct coordinate scaled(struct coordinate at, int64_t offset, int64_t step) {
    return (struct coordinate){at.base, offset + step * at.offset, step * at.step};
}

static bool is_join(struct coordinate at, int64_t extent) {
    return at.base->op == TERM_JOIN && at.base->extent == extent && !at.offset && at.step == 1;
}

static struct coordinate join(struct fuser *f, struct kernel *k, struct coordinate outer,
                              struct coordinate inner, int64_t extent) {
    if (!outer.base) return scaled(inner, outer.offset * extent, 1);
    if (!inner.base) return scaled(outer, inner.offset, extent);
    return coordinate_of(
        f, k, (struct term){TERM_JOIN, .extent = extent, .dims = 2, .at = {outer, inner}});
}

/* A coordinate that is constant may be negative only where it is not used. */
static struct coordinate divide(struct fuser *f, struct kernel *k, enum term_op op,
                                struct coordinate at, const struct value *v, int dim) {
    bool is_rest = op == TERM_REMAINDER;
    int64_t extent = v->shape.at[dim];
    if (!at.base)
        return (struct coordinate){.offset = is_rest ? at.offset % extent : at.offset / extent};
    if (is_join(at, extent)) return at.base->at[is_rest];
    return coordinate_of(f, k,
                         (struct term){op, .extent = extent,
                                       .extent_varies = extent != v->nominal_shape.at[dim],
                                       .dims = 1, .at = {at}});
}

/* The same element's coordinates in the shape of `v`. */
static void reshape(struct fuser *f, struct kernel *k, const tsr_coords *from,
                    const struct coordinate *at, const struct value *v, struct coordinate *result) {
    const tsr_coords *to = &v->shape;
    struct reshape_group groups[TSR_MAX_AXES];
    memset(result, 0, TSR_MAX_AXES * sizeof *result);
    for (int g = 0, count = reshape_groups(from, to, groups); g < count; g++) {
        struct coordinate place = {0};
        EACH_BIT(d, groups[g].from)
            place = join(f, k, place, at[d], from->at[d]);
        int first = __builtin_ctz(groups[g].to);
        for (int d = to->count - 1; d > first; d--) {
            if (!(groups[g].to >> d & 1)) continue;
            result[d] = divide(f, k, TERM_REMAINDER, place, v, d);
            place = divide(f, k, TERM_QUOTIENT, place, v, d);
        }
        result[first] = place;
    }
}

/* ---- Uses ---- */

static void count_operand(struct fuser *f, struct kernel *k, const struct value *v, int change) {
    if (v->is_scalar && v->op != EXPR_PARAMETER) return;
    int *count = table_find(&f->counts, key_of(k, v));
    if (!count) table_insert(&f->counts, key_of(k, v), count = SCHEDULE_NEW(f->s, int, 1));
    int added = (*count + change > 0) - (*count > 0);
    *count += change;
    k->operand_count += v->is_scalar ? 0 : added;
    k->word_count += added * (v->is_scalar ? 1 : operand_words(v));
}

static struct term draft_of_use(struct value *v, const struct coordinate *at, int part) {
    struct term draft = {TERM_PENDING, dtype_table[v->dtype].part, .number = part, .value = v,
                         .dims = v->shape.count};
    for (int d = 0; d < draft.dims; d++)
        if (v->shape.at[d] != 1) draft.at[d] = at[d];
    return draft;
}

/* `user` is the term that needs it. */
static struct term *use(struct fuser *f, const struct term *user, struct value *v,
                        const struct coordinate *at, int part) {
    struct kernel *k = user->kernel;
    struct term draft = draft_of_use(v, at, part);
    draft.site = user->site, draft.is_guarded = true, draft.guard = user->guard;
    int next_id = k->term_count;
    struct term *term = intern(f, k, draft);
    term->is_guarded &= user->is_guarded;
    if (term->guard != user->guard) term->guard = NULL;
    if (term->id != next_id) return term;
    term->next_use = v->uses;
    v->uses = term;
    count_operand(f, k, v, 1);
    return term;
}

static void require(struct value *v, const struct kernel *k) {
    v->is_stored = true;
    v->needed_by = (int)max64(v->needed_by, k->number);
}

/* Applies one of a value's maps, which indexes `shape`, to the coordinates of its loops. */
static void apply_map(struct fuser *f, const struct term *user, const struct value *v,
                      const struct index_map *map, const tsr_coords *shape,
                      const struct coordinate *loops, struct coordinate *at) {
    for (int d = 0; d < map->count; d++) {
        struct index index = map->at[d];
        struct term draft = {TERM_WHOLE, .site = v->site};
        if (index.loop == LOOP_DATA) {
            draft.op = TERM_INDEX, draft.extent = shape->at[d];
            draft.inputs[0] = use(f, user, v->inputs[index.offset], loops, 0);
            if (split_blocks(&v->loop_split, 1U << (OWNER_LOOPS + d)) > 1)
                draft.number = OWNER_LOOPS + d, draft.loops = 1U << draft.number;
        }
        at[d] = index.loop >= 0           ? scaled(loops[index.loop], index.offset, index.step)
                : index.loop == LOOP_NONE ? (struct coordinate){.offset = index.offset}
                                          : coordinate_of(f, user->kernel, draft);
    }
}

static struct term *use_input(struct fuser *f, const struct term *user, const struct value *v,
                              int input, const struct coordinate *loops, int part) {
    struct coordinate at[TSR_MAX_AXES];
    apply_map(f, user, v, &v->maps[input], &v->inputs[input]->shape, loops, at);
    return use(f, user, v->inputs[input], at, part);
}

/* ---- Which uses can be expanded ---- */

static uint32_t outer_loops(const struct kernel *k) {
    return loops_nonunit(&k->loops) & ~k->loops.reduced;
}

static double iterations(const struct kernel *k, uint32_t loops) {
    return extents_product(k->nominal, loops);
}

/* A use that lacks some loops is computed again in each of their iterations, unless they lie
 * within a tile, as the last loop does. One that is guarded is computed even where it is unused. */
static bool repeats_work(const struct term *use) {
    const struct kernel *k = use->kernel;
    uint32_t outer = outer_loops(k), all = loops_nonunit(&k->loops);
    if (use->is_guarded && iterations(k, use->loops) > 2 * use->value->nominal_size) return true;
    if (!use->loops || !(outer & ~use->loops)) return false;
    return kernel_has_product(k) || use->loops >> (31 - __builtin_clz(all)) & 1;
}

/* Whether the kernel cuts the use wherever the value is cut, so that expanding it moves no more. */
static bool keeps_cuts(const struct term *use) {
    const struct split *ours = &use->value->split, *theirs = &use->kernel->split;
    if (ours->mesh && ours->mesh != theirs->mesh) return false;
    for (int d = 0; d < use->dims; d++)
        if (use->at[d].base &&
            mesh_count(ours->mesh,
                       split_axes(ours, 1U << d) & ~split_axes(theirs, use->at[d].base->loops)) > 1)
            return false;
    return true;
}

static bool has_room(const struct kernel *k, const struct value *v) {
    int words = k->word_count;
    for (int i = 0; i < v->input_count; i++)
        words += operand_words(v->inputs[i]);
    return words <= MOST_OPERAND_WORDS && k->operand_count + v->input_count <= MOST_OPERANDS &&
           k->term_count < MOST_TERMS;
}

/* Extents that are equal only at this length do not count. */
static bool extents_match(const struct kernel *k, uint32_t ours, const int64_t *extents,
                          const int64_t *nominal, uint32_t theirs) {
    for (; ours && theirs; ours &= ours - 1, theirs &= theirs - 1) {
        int loop = __builtin_ctz(ours), other = __builtin_ctz(theirs);
        if (k->loops.extents[loop] != extents[other] || k->nominal[loop] != nominal[other])
            return false;
    }
    return !ours && !theirs;
}

/* Whether a use is of the few rows that a thin product multiplies by its matrix. Those cost little
 * beside the matrix, even if each block computes them. */
static bool is_of_thin_rows(const struct term *use) {
    return use->kernel->is_thin && !(use->loops & use->kernel->sides[1]);
}

/* The kernel's loops that only each operand of a product has, with the last loop in the second. */
static void find_sides(const struct term *use, uint32_t *sides) {
    const struct value *v = use->value;
    sides[0] = sides[1] = 0;
    for (int i = 0; i < 2; i++)
        for (int d = 0; d < use->dims; d++)
            if (use->at[d].base && own_loops(v, i) >> v->result_map.at[d].loop & 1)
                sides[i] |= use->at[d].base->loops;
    if (sides[0] < sides[1]) return;
    uint32_t first = sides[0];
    sides[0] = sides[1], sides[1] = first;
}

/* A product's kernel takes others of the same form, and if it is thin, reductions of its rows. */
static bool fits_beside_product(const struct term *use, uint32_t others) {
    const struct kernel *k = use->kernel;
    uint32_t inner = k->loops.reduced, sides[2];
    if (!use->value->is_product)
        return is_of_thin_rows(use) && !(inner & (inner - 1)) && others & inner;
    find_sides(use, sides);
    return k->products_left && others == inner && !memcmp(sides, k->sides, sizeof sides);
}

/* Whether each dimension of a use is all of one of these loops. It removes those from the set. */
static bool covers_loops(const struct term *use, uint32_t *loops) {
    for (int d = 0; d < use->dims; d++) {
        int loop = coordinate_loop(use->at[d]);
        int64_t extent = use->value->shape.at[d];
        if (extent == 1) continue;
        if (loop < 0 || !(*loops >> loop & 1) || use->kernel->loops.extents[loop] != extent)
            return false;
        *loops &= ~(1U << loop);
    }
    return true;
}

/* A reduction fits if each of its elements is used by one iteration of the outer loops. The other
 * loops, if there are any, must be like those that it reduces. */
static bool reduction_fits(const struct term *use) {
    const struct kernel *k = use->kernel;
    const struct value *v = use->value;
    uint32_t others = loops_nonunit(&k->loops),
             reduced = v->loops.reduced & loops_nonunit(&v->loops);
    if (k->is_closed || k->halo_loops || k->fold_count == MOST_FOLDS) return false;
    if (!covers_loops(use, &others)) return false;
    if (kernel_has_product(k)) {
        if (!fits_beside_product(use, others)) return false;
        others = k->loops.reduced;
    } else if ((k->loops.reduced && k->loops.reduced != others) || (others && v->is_product)) {
        return false;
    }
    return !others || (!kernel_cuts(k, others) &&
                       extents_match(k, others, v->loops.extents, v->nominal_loops, reduced));
}

/* A reduction over a few elements, such as a point's coordinates, is written out in full. */
static bool is_unrolled(const struct value *v) {
    uint32_t reduced = v->loops.reduced & loops_nonunit(&v->loops);
    if (!reduced || reduced & (reduced - 1) || v->is_partial || v->has_parts || v->is_product)
        return !reduced;
    int64_t extent = v->nominal_loops[__builtin_ctz(reduced)];
    return extent && extent <= (v->reads_little ? MOST_UNROLLED_PAIRS : MOST_UNROLLED);
}

/* A scan fits if the kernel runs over just its elements, and reduces no other loop than its own. */
static bool scan_fits(const struct term *use) {
    const struct kernel *k = use->kernel;
    const struct value *v = use->value;
    uint32_t others = loops_nonunit(&k->loops);
    int along = coordinate_loop(use->at[v->spread]);
    if (k->is_closed || k->halo_loops || kernel_has_product(k) || k->fold_count == MOST_FOLDS ||
        use->is_guarded || along < 0 || k->loops.reduced & ~(1U << along) ||
        kernel_cuts(k, 1U << along))
        return false;
    return covers_loops(use, &others) && !others;
}

static bool needs_own_kernel(const struct value *v) {
    return v->is_partial || v->has_parts || v->op == EXPR_SCAN || v->is_in_place;
}

/* A product's operand is computed again for each tile of the loops that it lacks. One that is
 * rounded to a narrower type is best stored in that type, and an epilogue belongs with its own
 * product. */
static bool is_costly_prologue(const struct term *use) {
    const struct kernel *k = use->kernel;
    const struct value *v = use->value;
    bool narrows = v->op == EXPR_CONVERT && value_bytes(v) < value_bytes(v->inputs[0]);
    if (!kernel_has_product(k) || !(use->loops & k->loops.reduced)) return false;
    if (v->is_epilogue && !v->is_in_norm && !v->is_repeated) return true;
    return !is_of_thin_rows(use) &&
           (narrows || iterations(k, outer_loops(k) & ~use->loops) > MOST_PROLOGUE_REUSE);
}

static bool can_expand(const struct term *use) {
    const struct value *v = use->value;
    if (!has_room(use->kernel, v)) return false;
    if (!value_is_view(v) && !v->is_free && is_costly_prologue(use)) return false;
    if (v->is_repeated) return true;
    if (!keeps_cuts(use) || (v->op == EXPR_GATHER && use->is_guarded)) return false;
    if (v->op == EXPR_SCAN) return scan_fits(use);
    if (value_is_fold(v)) return is_unrolled(v) ? !repeats_work(use) : reduction_fits(use);
    return function_is_cheap(v->function) || !repeats_work(use) ||
           (v->is_in_norm && is_of_thin_rows(use));
}

/* ---- Expanding ---- */

static struct term *derive(struct fuser *f, const struct term *like, struct term draft) {
    draft.site = like->site;
    return term_new(f->s, like->kernel, draft);
}

static struct term *converted(struct fuser *f, struct term *x, tsr_dtype dtype) {
    return x->dtype == dtype ? x : derive(f, x, (struct term){TERM_CONVERT, dtype, .inputs = {x}});
}

static void expand_update(struct fuser *f, struct term *term, const struct value *v) {
    const struct index_map *map = &v->expr->maps[0];
    struct term *inside = NULL, guarded = *term;
    for (int d = 0; d < map->count; d++) {
        struct index index = map->at[d];
        int64_t extent = index.loop < 0 ? 1 : v->inputs[1]->shape.at[index.loop];
        int64_t first = index.offset + (index.loop >= 0 && index.step < 0 ? 1 - extent : 0);
        if (extent == v->shape.at[d]) continue;
        struct term *next =
            derive(f, term,
                   (struct term){TERM_INSIDE, TSR_BOOL, .extent = extent, .dims = 1,
                                 .at = {scaled(term->at[d], -first, 1)},
                                 .loops = f->s->compiler->is_on_cpus ? term->loops : 0,
                                 .guard = guarded.guard});
        guarded.guard = next;
        inside = inside
                     ? derive(f, term,
                              (struct term){TERM_MAP, TSR_BOOL, FN_AND, .inputs = {inside, next}})
                     : next;
    }
    guarded.is_guarded |= inside != NULL;
    term->inputs[0] = use_input(f, &guarded, v, 1, term->at, term->number);
    if (!inside || v->has_unused_base) return;
    term->op = TERM_MAP, term->function = FN_WHERE;
    term->inputs[1] = term->inputs[0];
    term->inputs[0] = inside;
    term->inputs[2] = use(f, term, v->inputs[0], term->at, term->number);
}

/* A sum over a loop that is cut cuts the kernel's loop alike. */
static void take_cuts(struct kernel *k, int loop, const struct value *v, int source) {
    k->loops.extents[loop] = v->loops.extents[source], k->nominal[loop] = v->nominal_loops[source];
    for (int c = 0; (v->is_partial || v->has_parts) && c < v->loop_split.count; c++) {
        struct split_cut cut = v->loop_split.cuts[c];
        if (cut.along == source) split_insert(&k->split, cut_along(loop, cut.axis, cut.granule));
    }
}

static void expand_gather(struct fuser *f, struct term *term, const struct value *v) {
    struct coordinate at[TSR_MAX_AXES];
    struct term user = *term;
    user.is_guarded = v->is_partial;
    EACH_BIT(l, v->is_partial ? v->loops.reduced : 0)
        take_cuts(term->kernel, l, v, l);
    apply_map(f, term, v, v->expr->maps, &v->inputs[0]->shape, term->at, at);
    term->inputs[0] = use(f, &user, v->inputs[0], at, term->number);
    term->op = TERM_GATHER, term->dims = v->maps->count;
    memcpy(term->at, at, (size_t)term->dims * sizeof *at);
}

/* Gives each reduced loop of the value an inner loop of the kernel, and adds those if need be. */
static void bind_reduced(struct fuser *f, const struct term *term, const struct value *v,
                         struct coordinate *loops) {
    struct kernel *k = term->kernel;
    uint32_t others =
        kernel_has_product(k) ? k->loops.reduced : loops_nonunit(&k->loops) & ~term->loops;
    EACH_BIT(l, v->loops.reduced & loops_nonunit(&v->loops)) {
        int loop = others ? __builtin_ctz(others) : k->loops.count++;
        others &= others - 1;
        take_cuts(k, loop, v, l);
        k->loops.reduced |= 1U << loop;
        loops[l] = loop_index(f, k, loop);
        if (v->has_parts && l == v->spread) k->spread = loop, k->part_loop = 0;
    }
}

static int longest_loop(const struct kernel *k, uint32_t loops) {
    int best = -1;
    EACH_BIT(l, loops)
        if (best < 0 || k->nominal[l] >= k->nominal[best]) best = l;
    return best;
}

/* The operand that has the kernel's last loop gives the columns. */
static void orient_product(const struct fuser *f, struct term *product) {
    struct kernel *k = product->kernel;
    struct term *x = product->inputs[0], *y = product->inputs[1];
    if ((x->loops & ~y->loops) > (y->loops & ~x->loops))
        product->inputs[0] = y, product->inputs[1] = x, x = y, y = product->inputs[1];
    if (kernel_has_product(k)) {
        k->products_left--;
        return;
    }
    k->sides[0] = x->loops & ~y->loops, k->sides[1] = y->loops & ~x->loops;
    k->row = longest_loop(k, k->sides[0]);
    k->column = 31 - __builtin_clz(k->sides[1]);
    if (f->s->compiler->is_on_gpus) return;
    k->products_left = MOST_CPU_PRODUCTS - 1;
    k->is_thin = iterations(k, k->sides[0]) <= MOST_THIN_ROWS;
}

/* What one iteration of a reduction contributes. */
static struct term *use_iteration(struct fuser *f, const struct term *term, const struct value *v,
                                  const struct coordinate *loops) {
    tsr_dtype dtype = widened(v->inputs[0]->dtype);
    struct term *x = converted(f, use_input(f, term, v, 0, loops, 0), dtype);
    if (v->op == EXPR_REDUCE) return x;
    struct term *y = converted(f, use_input(f, term, v, 1, loops, 0), dtype);
    return derive(
        f, term,
        (struct term){TERM_MAP, dtype, tile_function_on(FN_MULTIPLY, dtype), .inputs = {x, y}});
}

static struct term *unroll(struct fuser *f, const struct term *term, const struct value *v,
                           struct coordinate *loops) {
    struct term *total = use_iteration(f, term, v, loops);
    EACH_BIT(l, v->loops.reduced & loops_nonunit(&v->loops))
        while (++loops[l].offset < v->loops.extents[l])
            total = derive(f, term,
                           (struct term){TERM_MAP, total->dtype, v->function,
                                         .inputs = {total, use_iteration(f, term, v, loops)}});
    return total;
}

static void expand_reduction(struct fuser *f, struct term *term, const struct value *v) {
    struct coordinate loops[MAX_LOOPS] = {0};
    for (int d = 0; d < term->dims; d++)
        if (v->result_map.at[d].loop >= 0) loops[v->result_map.at[d].loop] = term->at[d];
    term->op = v->converts_keys ? TERM_KEY : TERM_CONVERT,
    term->function = v->converts_keys ? v->function : FN_NONE;
    if (is_unrolled(v)) {
        term->inputs[0] = unroll(f, term, v, loops);
        return;
    }
    bind_reduced(f, term, v, loops);
    term->kernel->fold_count++;
    bool is_product = v->is_product;
    struct term fold = {is_product ? TERM_PRODUCT : TERM_REDUCE, widened(v->inputs[0]->dtype),
                        .function = v->function};
    fold.inputs[0] =
        is_product ? use_input(f, term, v, 0, loops, 0) : use_iteration(f, term, v, loops);
    if (is_product) fold.inputs[1] = use_input(f, term, v, 1, loops, 0);
    term->inputs[0] = derive(f, term, fold);
    term->inputs[0]->loops = term->loops;
    if (is_product) orient_product(f, term->inputs[0]);
}

/* With a second input, each part starts from that input's total of the parts before it. */
static void expand_scan(struct fuser *f, struct term *term, const struct value *v) {
    struct kernel *k = term->kernel;
    term->inputs[0] = use(f, term, v->inputs[0], term->at, 0);
    int along = coordinate_loop(term->at[v->spread]);
    if (along >= 0)
        term->op = TERM_SCAN, term->function = v->function, k->loops.reduced = 1U << along;
    k->is_closed = true;
    if (v->input_count == 1) return;
    struct value *totals = v->inputs[1];
    const struct value *parts = totals->inputs[0];
    k->spread = v->spread, k->part_loop = k->loops.count++;
    k->loops.extents[k->part_loop] = parts->shape.at[0];
    k->nominal[k->part_loop] = parts->nominal_shape.at[0];
    for (int c = 0; c < parts->split.count && !parts->split.cuts[c].along; c++)
        split_insert(&k->split, cut_along(k->part_loop, parts->split.cuts[c].axis, 1));
    struct coordinate at[TSR_MAX_AXES] = {scaled(loop_index(f, k, k->part_loop), -1, 1)};
    for (int d = 1; d < totals->shape.count; d++)
        at[d] = term->at[d - (d <= v->spread)];
    term->inputs[1] = use(f, term, totals, at, 0);
    term->inputs[2] = derive(f, term,
                             (struct term){TERM_INSIDE, TSR_BOOL, .extent = parts->shape.at[0],
                                           .dims = 1, .at = {at[0]}});
}

static void expand(struct fuser *f, struct term *term) {
    const struct value *v = term->value;
    struct coordinate at[TSR_MAX_AXES];
    count_operand(f, term->kernel, v, -1);
    if (!value_is_view(v)) term->site = v->site;
    term->op = TERM_SAME;
    switch (v->op) {
    case EXPR_IOTA:
        term->op = TERM_COORDINATE;
        break;
    case EXPR_COMPLEX:
        term->inputs[0] = use_input(f, term, v, term->number, term->at, 0);
        break;
    case EXPR_RESHAPE:
        reshape(f, term->kernel, &v->shape, term->at, v->inputs[0], at);
        term->inputs[0] = use(f, term, v->inputs[0], at, term->number);
        break;
    case EXPR_GATHER:
        expand_gather(f, term, v);
        break;
    case EXPR_SCAN:
        expand_scan(f, term, v);
        break;
    case EXPR_UPDATE:
        expand_update(f, term, v);
        break;
    case EXPR_REDUCE:
    case EXPR_CONTRACT:
        expand_reduction(f, term, v);
        break;
    default:
        for (int i = 0; i < v->input_count; i++)
            term->inputs[i] =
                use_input(f, term, v, i, term->at, term->number || v->op == EXPR_IMAG);
        term->function = v->function;
        if (v->op == EXPR_MAP) term->op = TERM_MAP;
        if (v->op == EXPR_CONVERT) term->op = TERM_CONVERT;
        if (v->op == EXPR_BITCAST) term->op = v->converts_keys ? TERM_KEY : TERM_BITCAST;
    }
}

/* ---- Storing ---- */

static struct kernel *add_kernel(struct fuser *f, enum kernel_kind kind, const struct value *root,
                                 const struct loops *loops, const int64_t *nominal,
                                 const struct split *split) {
    struct kernel *k = kernel_new(f->s, kind, root, loops, nominal, split);
    k->is_closed = kind != KERNEL_GENERATED;
    VEC_PUSH(&f->s->kernels, k);
    k->number = (int)f->s->kernels.count;
    return k;
}

/* A store that has no coordinates or inputs yet. */
static struct term *add_store(struct fuser *f, struct kernel *k, struct value *v) {
    k->reduces |= v->is_partial;
    k->operand_count++;
    k->word_count += operand_words(v);
    return term_new(
        f->s, k,
        (struct term){TERM_STORE, dtype_table[v->dtype].part,
                      v->is_partial ? tile_function_of_op(value_operator(v), v->dtype) : FN_NONE,
                      .site = v->site, .value = v->sum ?: v, .dims = v->shape.count,
                      .reduces = v->is_partial});
}

static void place_store(struct term *store, const struct coordinate *at) {
    for (int d = 0; d < store->dims; d++) {
        store->at[d] = at[d];
        if (at[d].base) store->loops |= at[d].base->loops;
    }
}

static int part_count(const struct value *v) {
    return 1 + dtype_is_complex(v->dtype);
}

static void store_in(struct fuser *f, struct kernel *k, struct value *v,
                     const struct coordinate *at) {
    struct term *store = add_store(f, k, v);
    place_store(store, at);
    for (int part = 0; part < part_count(v); part++) {
        store->inputs[part] = use(f, store, v, at, part);
        if (store->inputs[part]->op == TERM_PENDING) expand(f, store->inputs[part]);
    }
}

static void store_in_new_kernel(struct fuser *f, struct value *v) {
    struct loops loops = loops_over(&v->shape);
    struct split split = v->split;
    if (v->is_partial) split = split_through(&v->loop_split, &v->result_map, &v->shape);
    struct kernel *k = add_kernel(f, KERNEL_GENERATED, v, &loops, v->nominal_shape.at, &split);
    struct coordinate at[MAX_LOOPS] = {0};
    loop_indices(f, k, at);
    store_in(f, k, v, at);
    k->is_closed = needs_own_kernel(v);
}

/* Whether a kernel may start to run whole rows in each block, so as to store a value for each. */
static bool can_be_rows(const struct kernel *k, uint32_t outer, uint32_t inner) {
    return !k->loops.reduced && !k->halo_loops && outer && outer < (inner & -inner) &&
           iterations(k, inner) <= LONGEST_ROW;
}

/* Finds the coordinates at which a kernel would store all of a value, each element once. They are
 * those of its use there, or else the kernel's loops in order. Sets the inner loops that it needs.
 */
static bool find_place(struct fuser *f, struct kernel *k, const struct value *v,
                       const struct term *use, bool shares_input, struct coordinate *at,
                       uint32_t *inner) {
    struct loops dims = loops_over(&v->shape);
    uint32_t nonunit = loops_nonunit(&dims), all = loops_nonunit(&k->loops), taken = 0;
    uint32_t rest =
        extents_match(k, all, dims.extents, v->nominal_shape.at, nonunit) ? all : outer_loops(k);
    struct split split = {.mesh = k->split.mesh};
    memset(at, 0, TSR_MAX_AXES * sizeof *at);
    EACH_BIT(d, nonunit) {
        int loop = use ? coordinate_loop(use->at[d]) : rest ? __builtin_ctz(rest) : -1;
        rest &= rest - 1;
        if (loop < 0 || taken >> loop & 1 ||
            !extents_match(k, 1U << loop, dims.extents, v->nominal_shape.at, 1U << d))
            return false;
        taken |= 1U << loop;
        at[d] = loop_index(f, k, loop);
        split_take(&split, d, dims.extents[d], &k->split, loop);
    }
    *inner = taken == all ? k->loops.reduced : all & ~taken;
    bool fits = *inner == k->loops.reduced
                    ? taken != all || !kernel_has_product(k)
                    : (use || (shares_input && value_is_fold(v))) && can_be_rows(k, taken, *inner);
    return fits && split.count == k->split.count && split_equal(&split, &v->split);
}

static struct kernel *first_user(const struct value *v) {
    struct kernel *first = NULL;
    for (const struct term *use = v->uses; use; use = use->next_use)
        if (use->op == TERM_PENDING && (!first || use->kernel->number > first->number))
            first = use->kernel;
    return first;
}

static bool try_to_store_in(struct fuser *f, struct kernel *k, struct value *v, bool shares_input) {
    const struct term *only = NULL;
    if (k->is_closed || k->number <= v->needed_by || dtype_is_complex(v->dtype)) return false;
    /* The product could not follow it there. */
    if (v->is_epilogue && !v->is_in_norm && k->loops.reduced && !k->products_left) return false;
    for (const struct term *use = v->uses; use; use = use->next_use) {
        if (use->kernel != k || (use->op != TERM_PENDING && !use->is_guarded)) continue;
        if (only || use->op != TERM_PENDING) return false;
        only = use;
    }
    struct coordinate at[TSR_MAX_AXES];
    uint32_t inner;
    if (!find_place(f, k, v, only, shares_input, at, &inner)) return false;
    struct term draft = draft_of_use(v, at, 0);
    draft.kernel = k, draft.loops = k->products_left ? outer_loops(k) : loops_nonunit(&k->loops);
    if (!can_expand(&draft) || k->word_count + 2 * operand_words(v) > MOST_OPERAND_WORDS)
        return false;
    k->loops.reduced = inner;
    store_in(f, k, v, at);
    return true;
}

/* The kernel's loops are those of the new values. If they come from the base, they are stored
 * first, which saves copying all of the base. */
static void store_in_place(struct fuser *f, struct value *v) {
    struct value *base = v->inputs[0], *x = v->inputs[1];
    bool is_scatter = v->op == EXPR_SCATTER;
    struct loops loops = is_scatter ? v->loops : loops_over(&x->shape);
    struct split split =
        is_scatter ? v->loop_split : split_through(&v->split, &v->maps[1], &x->shape);
    loops.reduced &= loops_nonunit(&loops);
    struct kernel *k = add_kernel(f, KERNEL_GENERATED, v, &loops,
                                  is_scatter ? v->nominal_loops : x->nominal_shape.at, &split);
    k->is_closed = true;
    struct coordinate indices[MAX_LOOPS], at[TSR_MAX_AXES] = {0};
    loop_indices(f, k, indices);
    struct term *store = add_store(f, k, v);
    apply_map(f, store, v, &v->expr->maps[0], &v->shape, indices, at);
    place_store(store, at);
    store->loops |= loops.reduced;
    store->function = v->function, store->base = base;
    for (int part = 0; part < part_count(v); part++)
        store->inputs[part] = use(f, store, x, indices, part);
    if (base) require(base, k);
    if (base && value_reads(x, base)) require(x, k);
}

/* Whether an update ends a chain that stacks a few values of one shape along a dimension that is
 * not cut, and leaves nothing of the first base. */
static bool is_stack(const struct value *v) {
    enum { MOST_STACKED = 16 };
    const struct value *x = v->inputs[1];
    int axis = -1;
    if (v->op != EXPR_UPDATE || x->shape.count != v->shape.count) return false;
    for (int d = 0; d < v->shape.count; d++)
        if (x->shape.at[d] != v->shape.at[d]) axis = d;
    int64_t count = axis < 0 ? 0 : v->shape.at[axis] / x->shape.at[axis];
    if (count * x->size != v->size || count > MOST_STACKED || split_axes(&v->split, 1U << axis) ||
        (count + 1) * operand_words(v) > MOST_OPERAND_WORDS)
        return false;
    for (const struct value *each = v; count--; each = each->inputs[0]) {
        if (each->op != EXPR_UPDATE || (each != v && each->user_count > 1) ||
            !shape_equal(&each->inputs[1]->shape, &x->shape) ||
            !shape_equal(&each->inputs[1]->nominal_shape, &x->nominal_shape))
            return false;
        for (int d = 0; d < v->shape.count; d++) {
            struct index at = each->expr->maps->at[d];
            if (at.offset != (d == axis ? count * x->shape.at[d] : 0) ||
                (x->shape.at[d] != 1 && (at.loop != d || at.step != 1)))
                return false;
        }
    }
    return true;
}

/* One kernel stores all of them, so they can share their work. */
static void store_stack(struct fuser *f, struct value *v) {
    const struct value *x = v->inputs[1], *each = v;
    struct loops loops = loops_over(&x->shape);
    struct split split = split_through(&v->split, &v->maps[1], &x->shape);
    struct kernel *k = add_kernel(f, KERNEL_GENERATED, v, &loops, x->nominal_shape.at, &split);
    struct coordinate indices[MAX_LOOPS], at[TSR_MAX_AXES] = {0};
    loop_indices(f, k, indices);
    for (int64_t left = v->size; left; left -= x->size, each = each->inputs[0]) {
        struct term *store = add_store(f, k, v);
        if (each != v) k->operand_count--, k->word_count -= operand_words(v);
        apply_map(f, store, v, each->expr->maps, &v->shape, indices, at);
        place_store(store, at);
        for (int part = 0; part < part_count(v); part++)
            store->inputs[part] = use(f, store, each->inputs[1], indices, part);
    }
}

/* Whether a reshape only joins dimensions, and its input is cut only along the first of each. */
static bool is_merge(const struct value *v) {
    if (v->op != EXPR_RESHAPE || v->is_free || v->stated) return false;
    const struct value *x = v->inputs[0];
    struct reshape_group groups[TSR_MAX_AXES];
    bool joins = false;
    for (int g = 0, count = reshape_groups(&x->shape, &v->shape, groups); g < count; g++) {
        unsigned later = groups[g].from & (groups[g].from - 1);
        if (groups[g].to & (groups[g].to - 1) || split_axes(&x->split, later)) return false;
        joins |= later != 0;
    }
    struct split split = split_reshaped(&x->split, &x->shape, &v->shape);
    return joins && split_equal(&split, &v->split);
}

/* The kernel runs over the input's dimensions, so that it need not divide. */
static void store_merged(struct fuser *f, struct value *v) {
    struct value *x = v->inputs[0];
    struct loops loops = loops_over(&x->shape);
    struct index_map identity = index_map_identity(x->shape.count);
    struct split split = split_through(&x->split, &identity, &x->shape);
    struct kernel *k = add_kernel(f, KERNEL_GENERATED, v, &loops, x->nominal_shape.at, &split);
    struct coordinate indices[MAX_LOOPS], at[TSR_MAX_AXES] = {0};
    loop_indices(f, k, indices);
    reshape(f, k, &x->shape, indices, v, at);
    struct term *store = add_store(f, k, v);
    place_store(store, at);
    for (int part = 0; part < part_count(v); part++)
        store->inputs[part] = use(f, store, x, indices, part);
}

/* ---- Stencils ---- */

/* By dimension of a value: its loop or -1, and the offsets that a kernel's uses of it reach. */
struct footprint {
    int count; /* of uses */
    int loops[TSR_MAX_AXES];
    tsr_range offsets[TSR_MAX_AXES];
};

static bool add_to_footprint(struct footprint *print, const struct coordinate *at, int dims) {
    for (int d = 0; d < dims; d++) {
        int loop = shifted_loop(at[d]);
        tsr_range reach = {at[d].offset, at[d].offset + (loop < 0 ? 0 : at[d].base->extent)};
        tsr_range *all = &print->offsets[d];
        if (!print->count) print->loops[d] = loop, *all = reach;
        if (loop != print->loops[d] || (loop < 0 && (at[d].base || reach.lo != all->lo)))
            return false;
        *all = (tsr_range){min64(all->lo, reach.lo), max64(all->hi, reach.hi)};
    }
    print->count++;
    return true;
}

/* The loops that would have halos, or 0 if those would repeat too much work. A tile has two loops,
 * and one is the kernel's last. */
static uint32_t halo_loops(const struct kernel *k, const struct footprint *print, int dims) {
    enum { WIDEST_HALO = 16, LEAST_RANGE_PER_HALO = 4, LEAST_COLUMNS = 32 };
    uint32_t used = 0, loops = 0;
    for (int d = 0; d < dims; d++) {
        int loop = print->loops[d];
        int64_t halo = print->offsets[d].hi - print->offsets[d].lo;
        if (loop < 0) continue;
        if (used >> loop & 1 || halo > WIDEST_HALO ||
            halo * LEAST_RANGE_PER_HALO > k->nominal[loop] / split_blocks(&k->split, 1U << loop))
            return 0;
        used |= 1U << loop, loops |= (uint32_t)(halo > 0) << loop;
    }
    if (!loops) return 0;
    int last = 31 - __builtin_clz(loops_nonunit(&k->loops));
    loops |= k->halo_loops | 1U << last;
    return __builtin_popcount(loops) <= 2 && k->nominal[last] >= LEAST_COLUMNS ? loops : 0;
}

/* A value that stays in the cache anyway gains only if that saves messages. */
static bool may_have_halo(const struct fuser *f, const struct kernel *k, const struct value *v) {
    enum { LEAST_SIZE = 1 << 16 };
    return f->s->compiler->is_on_cpus && k && !k->is_closed && !k->loops.reduced &&
           k->term_count < MOST_TERMS * 3 / 4 && !v->is_in_norm && !value_is_fold(v) &&
           !dtype_is_complex(v->dtype) && (v->nominal_size >= LEAST_SIZE || kernel_cuts(k, ~0U));
}

static void expand_with_halo(struct fuser *f, struct kernel *k, struct value *v,
                             const struct footprint *print) {
    struct coordinate at[TSR_MAX_AXES];
    for (int d = 0; d < v->shape.count; d++) {
        int loop = print->loops[d];
        tsr_range offsets = print->offsets[d];
        struct term base = {TERM_LOOP, .number = loop, .extent = offsets.hi - offsets.lo,
                            .loops = loop < 0 ? 0 : 1U << loop};
        at[d] =
            scaled(loop < 0 ? (struct coordinate){0} : coordinate_of(f, k, base), offsets.lo, 1);
    }
    struct term *tile =
        use(f, &(struct term){.kernel = k, .site = v->site, .is_guarded = true}, v, at, 0);
    for (struct term *each = v->uses; each; each = each->next_use) {
        if (each->kernel != k || each == tile) continue;
        each->op = TERM_SLICE, each->inputs[0] = tile;
        count_operand(f, k, v, -1);
    }
    expand(f, tile);
}

/* If anything else needs the value, the kernel also stores its tile, without the halo. */
static bool try_halo(struct fuser *f, struct value *v) {
    struct kernel *k = first_user(v);
    if (!may_have_halo(f, k, v)) return false;
    struct footprint print = {0};
    struct term draft = {0};
    bool is_stored = v->is_stored;
    for (const struct term *use = v->uses; use; use = use->next_use) {
        is_stored |= use->kernel != k;
        if (use->kernel != k) continue;
        if (!add_to_footprint(&print, use->at, use->dims)) return false;
        draft = *use, draft.is_guarded = true;
    }
    struct coordinate at[TSR_MAX_AXES];
    if (is_stored &&
        (k->number <= v->needed_by || !find_place(f, k, v, NULL, false, at, &(uint32_t){0}) ||
         k->word_count + 2 * operand_words(v) > MOST_OPERAND_WORDS ||
         !add_to_footprint(&print, at, v->shape.count)))
        return false;
    uint32_t loops = halo_loops(k, &print, v->shape.count);
    if (print.count < 2 || !loops || !can_expand(&draft)) return false;
    k->halo_loops = loops, v->is_stored = is_stored;
    if (is_stored) {
        struct term *store = add_store(f, k, v);
        place_store(store, at);
        store->inputs[0] = use(f, store, v, at, 0);
    }
    expand_with_halo(f, k, v, &print);
    return true;
}

/* ---- Libraries' tasks ---- */

static void add_access(struct fuser *f, struct kernel *k, enum term_op op, struct value *v,
                       const struct index_map *map) {
    struct coordinate indices[MAX_LOOPS], at[TSR_MAX_AXES] = {0};
    loop_indices(f, k, indices);
    struct term *term =
        op == TERM_STORE
            ? add_store(f, k, v)
            : term_new(f->s, k, (struct term){op, v->dtype, .value = v, .dims = v->shape.count});
    apply_map(f, term, k->root, map, &v->shape, indices, at);
    place_store(term, at);
    if (op == TERM_LOAD) require(v, k);
}

static void store_call(struct fuser *f, struct value *v) {
    const struct call *call = v->expr->call;
    struct kernel *k = add_kernel(f, call->kind->task ? KERNEL_TASK : KERNEL_RUN, v, &v->loops,
                                  v->nominal_loops, &v->loop_split);
    for (int i = 0; i < v->input_count; i++)
        add_access(f, k, TERM_LOAD, v->inputs[i], &v->maps[i]);
    for (int r = 0; r < call->result_count; r++)
        add_access(f, k, TERM_STORE, v->results[r], &v->results[r]->result_map);
}

/* An operand of the GEMM, with the loop of each dimension from the last, or -1. */
struct matrix {
    struct value *value;
    struct index_map map;
    int loops[TSR_MAX_DIMS];
};

/* It looks through views that only slice, transpose or broadcast. */
static bool read_matrix(const struct loops *loops, struct value *v, struct index_map map,
                        bool is_input, struct matrix *matrix) {
    while (is_input && (v->op == EXPR_VIEW || v->op == EXPR_SHARD)) {
        struct index_map composed = index_map_compose(v->maps, &map);
        bool is_plain = composed.count >= 2 && composed.count <= TSR_MAX_DIMS;
        for (int d = 0; d < composed.count; d++)
            is_plain &= composed.at[d].loop < 0 || composed.at[d].step == 1;
        if (!is_plain) break;
        map = composed, v = v->inputs[0];
    }
    *matrix = (struct matrix){v, map, {-1, -1, -1, -1}};
    if (map.count < 2 || map.count > TSR_MAX_DIMS) return false;
    for (int d = 0; d < map.count; d++) {
        int loop = map.at[d].loop;
        if (loop >= 0 && loops->extents[loop] != 1) matrix->loops[map.count - 1 - d] = loop;
    }
    return true;
}

static bool sums_batch(const struct matrix *a, const struct matrix *b, const struct matrix *c) {
    return a->map.count > c->map.count || b->map.count > c->map.count;
}

/* Whether C = AB, with batches as the GEMM broadcasts or sums them, uses each loop once. */
static bool is_gemm(const struct value *v, const struct matrix *a, const struct matrix *b,
                    const struct matrix *c, bool *transposed) {
    int m = c->loops[1], n = c->loops[0];
    transposed[0] = a->loops[1] != m, transposed[1] = b->loops[0] != n;
    int depth = a->loops[transposed[0]];
    if (n < 0 || depth < 0 || !(v->loops.reduced >> depth & 1) || a->loops[!transposed[0]] != m ||
        b->loops[transposed[1]] != n || b->loops[!transposed[1]] != depth)
        return false;
    uint32_t used = 1U << n | 1U << depth | (m < 0 ? 0 : 1U << m);
    bool sums = sums_batch(a, b, c);
    for (int d = 2; d < TSR_MAX_DIMS; d++) {
        int of_a = a->loops[d], of_b = b->loops[d], loop = sums ? of_a : c->loops[d];
        if (sums ? of_a != of_b : (of_a >= 0 && of_a != loop) || (of_b >= 0 && of_b != loop))
            return false;
        if (loop >= 0) used |= 1U << loop;
    }
    return used == loops_nonunit(&v->loops) && !(sums && (c->map.count > 2 || is_narrow(v->dtype)));
}

/* On tensor cores, generated code is nearly as fast as the GEMM if it has many whole tiles. An
 * epilogue then saves a pass over the result, which pays if that is larger than the operands. */
static bool gpu_fuses(const struct value *v, const struct matrix *c) {
    enum { LEAST_SIDE = 512, LEAST_SIZE = 1 << 22 };
    if (!is_narrow(v->inputs[0]->dtype) || v->size / split_blocks(&v->split, ~0U) < LEAST_SIZE ||
        v->inputs[0]->size + v->inputs[1]->size > v->size)
        return false;
    for (int d = 0; d < 2; d++)
        if (c->loops[d] < 0 ||
            v->loops.extents[c->loops[d]] / split_blocks(&v->loop_split, 1U << c->loops[d]) <
                LEAST_SIDE)
            return false;
    return true;
}

/* On CPUs, generated code calls the GEMM's loops. But it cannot join the matrices of a batch, which
 * matters if they are short. */
static bool cpu_fuses(const struct value *v) {
    enum { LEAST_SIDE = 128 };
    uint32_t sides[] = {own_loops(v, 0), own_loops(v, 1),
                        v->loops.reduced & loops_nonunit(&v->loops)};
    for (size_t s = 0; s < COUNT_OF(sides); s++) {
        bool is_long = !(sides[s] & (sides[s] - 1));
        EACH_BIT(l, sides[s])
            is_long |= v->nominal_loops[l] / split_blocks(&v->loop_split, 1U << l) >= LEAST_SIDE;
        if (!is_long) return false;
    }
    return true;
}

static void store(struct fuser *f, struct value *v);

static bool try_to_generate(struct fuser *f, struct value *v, const struct matrix *c) {
    bool is_on_gpus = f->s->compiler->is_on_gpus;
    if (v->is_partial || !(is_on_gpus ? gpu_fuses(v, c) : cpu_fuses(v))) return false;
    struct kernel *first = first_user(v);
    if (first && (v->is_stored || v->uses->next_use)) {
        if (try_to_store_in(f, first, v, false)) return true;
    } else if (first && can_expand(v->uses)) {
        expand(f, v->uses);
        return true;
    }
    /* A thin product may have a prologue. */
    if (is_on_gpus || c->loops[0] < 0 ||
        extents_product(v->nominal_loops, own_loops(v, own_loops(v, 0) >> c->loops[0] & 1)) >
            MOST_THIN_ROWS)
        return false;
    v->is_stored = true;
    store(f, v);
    return true;
}

static bool try_gemm(struct fuser *f, struct value *v) {
    if (!v->is_product || v->has_parts || dtype_table[v->inputs[0]->dtype].size < 2) return false;
    /* On GPUs the GEMM chooses a variant for each call, so replicas would not all compute it. */
    if (f->s->compiler->is_on_gpus && !v->is_partial &&
        split_has_replicas(f->s->compiler, &v->loop_split))
        return false;
    struct matrix x[2], c;
    bool transposed[2];
    if (!read_matrix(&v->loops, v, v->result_map, false, &c) ||
        !read_matrix(&v->loops, v->inputs[0], v->maps[0], true, &x[0]) ||
        !read_matrix(&v->loops, v->inputs[1], v->maps[1], true, &x[1]))
        return false;
    int a = !is_gemm(v, &x[0], &x[1], &c, transposed);
    if (a && !is_gemm(v, &x[1], &x[0], &c, transposed)) return false;
    if (try_to_generate(f, v, &c)) return true;
    struct kernel *k = add_kernel(f, KERNEL_GEMM, v, &v->loops, v->nominal_loops, &v->loop_split);
    memcpy(k->transposed, transposed, sizeof transposed);
    k->sums_batch = sums_batch(&x[0], &x[1], &c);
    add_access(f, k, TERM_LOAD, x[a].value, &x[a].map);
    add_access(f, k, TERM_LOAD, x[!a].value, &x[!a].map);
    add_access(f, k, TERM_STORE, v, &c.map);
    return true;
}

/* ---- The pass ---- */

/* Tries the kernels that read `x`, which is large, or something from which x is computed. Each must
 * come before the kernel `first`. */
static bool try_readers_of(struct fuser *f, struct value *v, const struct value *x, int first,
                           int *budget) {
    enum { LEAST_BYTES = 1 << 18 };
    if (!x || x->is_free || nominal_bytes(x) < LEAST_BYTES || x->nominal_size < v->nominal_size)
        return false;
    for (const struct term *use = x->uses; use && --*budget > 0; use = use->next_use)
        if (use->kernel->number > first && try_to_store_in(f, use->kernel, v, true)) return true;
    bool is_fused = !x->uses && (x->op == EXPR_MAP || x->op == EXPR_CONVERT || value_is_view(x));
    for (int i = 0; is_fused && i < x->input_count && --*budget > 0; i++)
        if (try_readers_of(f, v, x->inputs[i], first, budget)) return true;
    return false;
}

/* It tries the first kernel that uses the value, then those that have the same inputs, and then the
 * first of all. */
static bool try_to_join(struct fuser *f, struct value *v) {
    struct kernel *first = first_user(v);
    size_t count = f->s->kernels.count;
    int budget = f->s->compiler->is_on_cpus && !v->is_product ? 32 : 0;
    if (first && try_to_store_in(f, first, v, false)) return true;
    for (int i = 0; i < v->input_count; i++)
        if (try_readers_of(f, v, v->inputs[i], first ? first->number : 0, &budget)) return true;
    return count && try_to_store_in(f, f->s->kernels.at[count - 1], v, false);
}

static void store(struct fuser *f, struct value *v) {
    if (needs_own_kernel(v) || !try_to_join(f, v)) store_in_new_kernel(f, v);
}

/* Whether it has one use, or several in one kernel that take parts of it, such as its halves. */
static bool is_used_once(const struct value *v) {
    double count = 0;
    if (v->is_stored || !v->uses->next_use) return !v->is_stored;
    for (const struct term *use = v->uses; use; use = use->next_use) {
        if (use->kernel != v->uses->kernel || !can_expand(use)) return false;
        count += iterations(use->kernel, use->loops);
    }
    return count <= v->nominal_size && (!value_is_fold(v) || is_unrolled(v));
}

/* Whether a few kernels use it once each, and can compute it from its source. */
static bool is_recomputed(const struct fuser *f, const struct value *v) {
    int count = 0;
    if (!v->source || v->is_stored) return false;
    for (const struct term *use = v->uses; use; use = use->next_use)
        if (++count > MOST_RECOMPUTATIONS || !can_expand(use) ||
            *(int *)table_find(&f->counts, key_of(use->kernel, v)) > 1)
            return false;
    return true;
}

/* Whether it is part of a norm that a few thin products can each compute. */
static bool is_shared_prologue(const struct value *v) {
    int count = 0;
    if (!v->is_in_norm || v->is_stored) return false;
    for (const struct term *use = v->uses; use; use = use->next_use)
        if (++count > MOST_RECOMPUTATIONS || !is_of_thin_rows(use) || !can_expand(use))
            return false;
    return true;
}

static void expand_or_store(struct fuser *f, struct value *v) {
    bool is_whole_scan = v->op == EXPR_SCAN && v->input_count == 1 && f->s->compiler->is_on_cpus;
    bool may_expand = needs_own_kernel(v) ? is_whole_scan && !v->is_stored && !v->uses->next_use
                                          : (v->is_repeated || is_used_once(v) ||
                                             is_recomputed(f, v) || is_shared_prologue(v));
    if (!may_expand && !needs_own_kernel(v) && try_halo(f, v)) return;
    for (struct term *use = v->uses; use; use = use->next_use) {
        if (may_expand && can_expand(use))
            expand(f, use);
        else
            v->is_stored = true;
    }
    if (v->is_stored) store(f, v);
}

static void place(struct fuser *f, struct value *v) {
    if (v->op == EXPR_CALL) {
        store_call(f, v);
    } else if (value_is_leaf(v) || v->op == EXPR_RESULT || !v->size) {
        v->is_stored |= !v->is_scalar;
    } else if (v->is_accumulated) {
        for (int i = 0; i < v->input_count; i++)
            v->inputs[i]->sum = v->sum ?: v, v->inputs[i]->is_stored = true;
    } else if (v->is_in_place && f->s->compiler->is_on_cpus && is_stack(v)) {
        store_stack(f, v);
    } else if (v->is_in_place) {
        store_in_place(f, v);
    } else if (is_merge(v)) {
        store_merged(f, v);
    } else if (!try_gemm(f, v)) {
        expand_or_store(f, v);
    }
    for (struct term *use = v->uses; use; use = use->next_use)
        if (use->op == TERM_PENDING) use->op = v->is_scalar ? TERM_SCALAR : TERM_LOAD;
}

void fuse_values(struct schedule *s) {
    struct fuser f = {.s = s};
    for (size_t n = s->values.count; n--;) {
        struct value *v = s->values.at[n];
        v->is_stored |= v->is_result;
        if (v->op == EXPR_RESULT && (v->is_stored || v->uses)) v->inputs[0]->is_stored = true;
        if (v->is_stored || v->uses) place(&f, v);
    }
    for (size_t low = 0, high = s->kernels.count; low + 1 < high; low++, high--) {
        struct kernel *k = s->kernels.at[low];
        s->kernels.at[low] = s->kernels.at[high - 1];
        s->kernels.at[high - 1] = k;
    }
    table_clear(&f.terms, NULL, NULL);
    table_clear(&f.counts, NULL, NULL);
}

/* ---- Kernels for later passes ---- */

static struct term *add_whole(struct schedule *s, struct kernel *k, struct term draft) {
    draft.dims = k->loops.count;
    struct term *index = k->terms;
    for (int l = 0; l < draft.dims; l++, index = index->next)
        if (k->loops.extents[l] != 1) draft.at[l] = (struct coordinate){index, 0, 1};
    return term_new(s, k, draft);
}

/* Its first terms are its loops. */
static struct kernel *kernel_over(struct schedule *s, enum kernel_kind kind,
                                  const struct value *v) {
    struct loops loops = loops_over(&v->shape);
    struct kernel *k = kernel_new(s, kind, v, &loops, v->nominal_shape.at, &v->split);
    for (int l = 0; l < loops.count; l++)
        term_new(s, k, (struct term){TERM_LOOP, TSR_I64, .number = l, .loops = 1U << l});
    return k;
}

struct kernel *kernel_of_copy(struct schedule *s, struct value *to, struct value *from) {
    struct kernel *k = kernel_over(s, KERNEL_GENERATED, to);
    struct term store = {TERM_STORE, dtype_table[to->dtype].part, .value = to};
    for (int part = 0; part < part_count(to); part++)
        store.inputs[part] =
            add_whole(s, k, (struct term){TERM_LOAD, store.dtype, .number = part, .value = from});
    add_whole(s, k, store);
    return k;
}

struct kernel *kernel_of_collective(struct schedule *s, struct value *v) {
    struct kernel *k = kernel_over(s, KERNEL_COLLECTIVE, v);
    add_whole(s, k, (struct term){TERM_LOAD, v->dtype, .value = v});
    return k;
}

void kernel_add_shard(struct schedule *s, struct kernel *k, struct value *v) {
    term_new(s, k,
             (struct term){TERM_LOAD, v->dtype, .site = v->site, .value = v, .is_own_shard = true});
}
