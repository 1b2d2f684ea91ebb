/* Finds the operands of a kernel, and each point's piece of them.
 *
 * A piece is the least box around the coordinates of the operand's loads and stores, which follows
 * from the ranges of the point's loops. If the pieces are those of a shard, the launch uses that
 * shard. Otherwise, as for a stencil, it lists them. */
#include "compiler/schedule/schedule.h"

/* Loads of one buffer share an operand if their offsets are no further apart than this. */
enum { NEAR = 16 };

/* ---- Ranges ---- */

static bool is_empty(tsr_range range) {
    return range.hi <= range.lo;
}

tsr_range kernel_range(const struct kernel *k, int loop, const struct point *point) {
    tsr_range range = split_range(&k->split, loop, k->loops.extents[loop], point);
    if (!k->chunks || loop != k->chunk_loop) return range;
    int64_t length = range.hi - range.lo;
    return (tsr_range){range.lo + length * k->chunk / k->chunks,
                       range.lo + length * (k->chunk + 1) / k->chunks};
}

static tsr_range coordinate_range(const struct kernel *k, struct coordinate at,
                                  const struct point *point);

static tsr_range base_range(const struct kernel *k, const struct term *base,
                            const struct point *point) {
    int64_t n = base->extent;
    if (base->op == TERM_LOOP) {
        tsr_range range = kernel_range(k, base->number, point);
        return is_empty(range) ? range : (tsr_range){range.lo, range.hi + n};
    }
    if (base->op == TERM_INDEX && base->number) return kernel_range(k, base->number, point);
    if (base->op == TERM_WHOLE) return (tsr_range){0, INT64_MAX};
    if (base->op == TERM_INDEX || base->op == TERM_REMAINDER) return (tsr_range){0, n};
    tsr_range outer = coordinate_range(k, base->at[0], point);
    if (is_empty(outer)) return outer;
    if (base->op == TERM_QUOTIENT) return (tsr_range){outer.lo / n, (outer.hi - 1) / n + 1};
    /* Where the inner coordinate leaves its dimension, as in a concat, the element is unused. */
    tsr_range inner = coordinate_range(k, base->at[1], point);
    inner = (tsr_range){max64(inner.lo, 0), min64(inner.hi, n)};
    return is_empty(inner) ? inner
                           : (tsr_range){outer.lo * n + inner.lo, (outer.hi - 1) * n + inner.hi};
}

static tsr_range coordinate_range(const struct kernel *k, struct coordinate at,
                                  const struct point *point) {
    if (!at.base) return (tsr_range){at.offset, at.offset + 1};
    tsr_range range = base_range(k, at.base, point);
    if (is_empty(range)) return range;
    int64_t first = at.offset + at.step * range.lo, last = at.offset + at.step * (range.hi - 1);
    return (tsr_range){min64(first, last), max64(first, last) + 1};
}

static bool is_needed(const struct kernel *k, const struct term *term, const struct point *point) {
    for (const struct term *guard = term->guard; guard; guard = guard->guard) {
        tsr_range range = coordinate_range(k, guard->at[0], point);
        if (range.hi <= 0 || range.lo >= guard->extent) return false;
    }
    return true;
}

void operand_piece(const struct kernel *k, const struct operand *operand, const struct point *point,
                   tsr_range *piece) {
    const struct value *v = operand->value;
    for (int d = 0; d < v->shape.count; d++) {
        int64_t extent = v->shape.at[d];
        piece[d] = operand->first->is_own_shard
                       ? split_range(&v->split, d, extent, point)
                       : (tsr_range){0, operand->whole >> d & 1 ? extent : 0};
    }
    for (const struct term *term = operand->first; term; term = term->next_access) {
        if (!is_needed(k, term, point)) continue;
        for (int d = 0; d < term->dims; d++) {
            tsr_range range = coordinate_range(k, term->at[d], point);
            if (k->kind == KERNEL_TASK && k->root->expr->call->kind->width && !is_empty(range))
                range.hi += k->root->expr->call->kind->width(k->root->expr, term->operand, d) - 1;
            range = (tsr_range){max64(range.lo, 0), min64(range.hi, v->shape.at[d])};
            if (is_empty(range)) continue;
            piece[d].lo = is_empty(piece[d]) ? range.lo : min64(piece[d].lo, range.lo);
            piece[d].hi = max64(piece[d].hi, range.hi);
        }
    }
}

int64_t piece_missing(const struct kernel *k, const struct value *v, const tsr_range *piece,
                      const struct point *point) {
    int64_t needed = 1, held = !v->split.mesh || v->split.mesh == k->split.mesh;
    for (int d = 0; d < v->shape.count; d++) {
        tsr_range own = held ? split_range(&v->split, d, v->shape.at[d], point) : piece[d];
        needed *= piece[d].hi - piece[d].lo;
        held *= max64(min64(own.hi, piece[d].hi) - max64(own.lo, piece[d].lo), 0);
    }
    return needed - held;
}

/* ---- Operands ---- */

static uint32_t moving_loops(const struct kernel *k) {
    uint32_t loops = k->chunks ? 1U << k->chunk_loop : 0;
    for (int c = 0; c < k->split.count; c++)
        loops |= (uint32_t)kernel_cuts(k, 1U << k->split.cuts[c].along) << k->split.cuts[c].along;
    return loops;
}

static bool are_near(const struct kernel *k, const struct term *x, const struct term *y) {
    for (int d = 0; d < x->dims; d++) {
        struct coordinate ours = x->at[d], theirs = y->at[d];
        bool are_parallel = shifted_loop(ours) >= 0
                                ? shifted_loop(ours) == shifted_loop(theirs)
                                : ours.base == theirs.base && ours.step == theirs.step;
        bool differ = !are_parallel || llabs(ours.offset - theirs.offset) > NEAR;
        if (differ && (k->split.mesh || x->value->split.mesh)) return false;
    }
    return true;
}

/* A generated kernel has one operand for a buffer, or more while there is room if its loads are far
 * apart. Returns the operand's number. */
static int find_operand(struct kernel *k, const struct term *term, int count, int *spare_words) {
    int found = count;
    for (int o = 0; k->kind == KERNEL_GENERATED && o < count; o++) {
        if (k->operands[o].value->slot != term->value->slot) continue;
        const struct term *other = k->operands[o].first;
        if ((term->op == TERM_STORE && other->op == TERM_STORE) || are_near(k, other, term))
            return o;
        found = o;
    }
    int words = operand_words(term->value);
    if (found == count || *spare_words < words || k->operand_count >= MOST_OPERANDS) return found;
    *spare_words -= words;
    k->operand_count++;
    return count;
}

static void list_operands(struct schedule *s, struct kernel *k) {
    int most = MAX_LOOPS + 1, count = 0, spare_words = MOST_OPERAND_WORDS - k->word_count;
    EACH_TERM(term, k)
        most += term_is_access(term);
    k->operands = SCHEDULE_NEW(s, struct operand,
                               min64(most, k->kind == KERNEL_GENERATED ? TSR_MAX_ACCESSES : most));
    EACH_TERM(term, k) {
        if (!term_is_access(term)) continue;
        term->operand = find_operand(k, term, count, &spare_words);
        struct operand *operand = &k->operands[term->operand];
        tsr_privilege privilege = term->op == TERM_LOAD ? TSR_PRIVILEGE_READ
                                  : term->reduces       ? TSR_PRIVILEGE_REDUCE
                                  : term->base          ? TSR_PRIVILEGE_READ_WRITE
                                                        : TSR_PRIVILEGE_WRITE;
        if (term->operand == count)
            *operand = (struct operand){term->value, -1, .privilege = privilege}, count++;
        if (privilege != operand->privilege) operand->privilege = TSR_PRIVILEGE_READ_WRITE;
        operand->axes |= split_axes(&k->split, term->loops);
        for (const struct term *guard = term->guard; guard; guard = guard->guard)
            operand->axes |= split_axes(&k->split, guard->loops);
        term->next_access = operand->first;
        operand->first = term;
    }
    k->operand_count = count;
}

/* The dimensions along which every point has the same range. */
static unsigned steady_dims(const struct kernel *k, const struct operand *operand) {
    unsigned dims = (1U << operand->value->shape.count) - 1;
    uint32_t moving = moving_loops(k);
    for (const struct term *term = operand->first; term; term = term->next_access)
        for (int d = 0; d < term->dims; d++)
            if (term->at[d].base && term->at[d].base->loops & moving) dims &= ~(1U << d);
    return dims;
}

/* Where that moves no data, a piece is widened to a shard. Then a slice that moves from one run to
 * the next, as in a cache of keys, needs no new partition or plan. */
static void widen(const struct kernel *k, struct operand *operand) {
    const struct value *v = operand->value;
    unsigned axes = split_axes(&k->split, ~0U), steady = steady_dims(k, operand);
    operand->whole = v->slot->form.folded;
    if (k->kind != KERNEL_GENERATED ||
        mesh_count(v->split.mesh, split_axes(&v->split, ~0U) & ~axes) > 1)
        return;
    for (int64_t p = 0, count = mesh_count(k->split.mesh, axes); p < count; p++) {
        struct point point = mesh_point(k->split.mesh, axes, p);
        tsr_range piece[TSR_MAX_AXES];
        operand_piece(k, operand, &point, piece);
        if (piece_missing(k, v, piece, &point)) return;
    }
    EACH_BIT(d, steady)
        if (split_blocks(&v->split, 1U << d) == 1) operand->whole |= 1U << d;
}

static bool ranges_equal(tsr_range x, tsr_range y) {
    return is_empty(x) ? is_empty(y) : x.lo == y.lo && x.hi == y.hi;
}

static bool can_shard(const struct kernel *k, const struct operand *operand,
                      const struct split *shard) {
    unsigned folded = operand->value->slot->form.folded;
    return (shard->mesh == k->split.mesh || !shard->count) && !split_axes(shard, folded) &&
           !(split_axes(shard, ~0U) & ~split_axes(&k->split, ~0U));
}

/* Compares the pieces with two shards, which are the loops' and the value's own, and with the
 * ranges of the loops. */
static void classify(const struct kernel *k, struct operand *operand) {
    const struct value *v = operand->value;
    struct split shards[2] = {{.mesh = k->split.mesh}, v->split};
    for (int d = 0; d < v->shape.count; d++) {
        int loop = operand->first->dims ? coordinate_loop(operand->first->at[d]) : -1;
        for (const struct term *term = operand->first; loop >= 0 && term; term = term->next_access)
            if (coordinate_loop(term->at[d]) != loop) loop = -1;
        if (loop >= 0) split_take(&shards[0], d, v->shape.at[d], &k->split, loop);
        operand->exact[d] = loop;
    }
    bool matches[] = {can_shard(k, operand, &shards[0]), can_shard(k, operand, &shards[1])};
    unsigned axes = split_axes(&k->split, ~0U);
    for (int64_t p = 0, count = mesh_count(k->split.mesh, axes); p < count; p++) {
        struct point point = mesh_point(k->split.mesh, axes, p);
        tsr_range piece[TSR_MAX_AXES];
        operand_piece(k, operand, &point, piece);
        for (int d = 0; d < v->shape.count; d++) {
            int loop = operand->exact[d];
            if (loop >= 0 && !ranges_equal(piece[d], kernel_range(k, loop, &point)))
                operand->exact[d] = -1;
            operand->has_empty_piece |= is_empty(piece[d]);
            for (int c = 0; c < 2; c++)
                matches[c] =
                    matches[c] &&
                    ranges_equal(piece[d], split_range(&shards[c], d, v->shape.at[d], &point));
        }
    }
    operand->is_shard = matches[0] || matches[1] || operand->first->is_own_shard;
    operand->shard = shards[!matches[0] || operand->first->is_own_shard];
    operand->shard.mesh = k->split.mesh;
}

static int add_empty_operand(struct kernel *k, int loop) {
    struct operand *operand = &k->operands[k->operand_count];
    *operand = (struct operand){NULL, loop, TSR_PRIVILEGE_READ, .is_shard = true,
                                .shard.mesh = k->split.mesh};
    for (int c = 0; c < k->split.count; c++) {
        struct split_cut cut = k->split.cuts[c];
        if (cut.along == loop) split_insert(&operand->shard, cut_along(0, cut.axis, cut.granule));
    }
    return k->operand_count++;
}

/* The runtime does not keep the bounds of a listed piece that is empty. */
static void find_range(struct kernel *k, int loop) {
    for (int o = 0; o < k->operand_count; o++) {
        const struct operand *operand = &k->operands[o];
        bool keeps_bounds = operand->value && (operand->is_shard || !operand->has_empty_piece);
        for (int d = 0; keeps_bounds && d < operand->value->shape.count; d++) {
            if (operand->exact[d] != loop || operand->value->slot->form.folded) continue;
            k->ranges[loop].operand = o, k->ranges[loop].dim = d;
            return;
        }
    }
    k->ranges[loop].operand = add_empty_operand(k, loop), k->ranges[loop].dim = 0;
}

void pieces_find(struct schedule *s, struct kernel *k) {
    list_operands(s, k);
    bool has_shard = false;
    for (int o = 0; o < k->operand_count; o++) {
        widen(k, &k->operands[o]);
        classify(k, &k->operands[o]);
        has_shard |= k->operands[o].is_shard;
    }
    if (k->kind != KERNEL_GENERATED && k->kind != KERNEL_COLLECTIVE) return;
    int count = k->operand_count;
    k->moving = moving_loops(k);
    EACH_BIT(loop, k->kind == KERNEL_GENERATED ? k->moving : 0)
        find_range(k, loop);
    if (k->split.mesh && !has_shard && k->operand_count == count) add_empty_operand(k, -1);
}
