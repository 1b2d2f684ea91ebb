/* Nested, sorted slabs. Recursion is by dimension, so at most four deep. */
#include "regions/cellmap.h"

/* Below this, a map is too small for tidying to repay the splits that would follow it. */
enum { TIDY_LEAST = 1 << 14 };
enum { WIDE_FROM = 128 /* cells */ };

static bool is_last(const struct cellmap *map, int dim) {
    return dim == map->dims - 1;
}

static struct slabs *slabs_new(size_t count) {
    struct slabs *slabs = NEW(struct slabs);
    *slabs = (struct slabs){count, count, NEW_ARRAY(struct slab, count)};
    return slabs;
}

struct cell *cellmap_init(struct cellmap *map, const struct cell_type *type, int dims,
                          const struct box *bounds) {
    *map = (struct cellmap){type, dims, *bounds, slabs_new(1), 1, TIDY_LEAST, 0};
    struct slab *slab = map->root->at;
    for (int d = 0; d < dims - 1; d++) {
        slab->hi = bounds->hi[d];
        slab->inner = slabs_new(1);
        slab = slab->inner->at;
    }
    slab->hi = bounds->hi[dims - 1];
    slab->cell = memory_zeroed(1, type->size);
    slab->cell->box = *bounds;
    return slab->cell;
}

static void slab_destroy(struct cellmap *map, struct slab *slab, int dim) {
    if (is_last(map, dim)) {
        map->type->destroy(slab->cell);
        free(slab->cell);
        map->cell_count--;
        return;
    }
    VEC_EACH(inner, slab->inner)
        slab_destroy(map, inner, dim + 1);
    free(slab->inner->at);
    free(slab->inner);
}

void cellmap_destroy(struct cellmap *map) {
    slab_destroy(map, &(struct slab){.inner = map->root}, -1);
    map->root = NULL;
}

/* Cuts everything in a slab of dimension `dim` at `x` along `cut_dim`, and returns the upper part.
 */
static struct slab slab_cut(struct cellmap *map, const struct slab *slab, int dim, int cut_dim,
                            int64_t x) {
    struct slab upper = {.hi = slab->hi};
    if (is_last(map, dim)) {
        upper.cell = memory_clone(slab->cell, map->type->size);
        map->type->unshare(upper.cell);
        upper.cell->box.lo[cut_dim] = slab->cell->box.hi[cut_dim] = x;
        map->cell_count++;
        return upper;
    }
    upper.inner = slabs_new(slab->inner->count);
    for (size_t i = 0; i < slab->inner->count; i++)
        upper.inner->at[i] = slab_cut(map, &slab->inner->at[i], dim + 1, cut_dim, x);
    return upper;
}

static void split(struct cellmap *map, struct slabs *slabs, int dim, size_t i, int64_t x) {
    struct slab upper = slab_cut(map, &slabs->at[i], dim, dim, x);
    VEC_PUSH(slabs, upper);
    memmove(&slabs->at[i + 2], &slabs->at[i + 1], (slabs->count - i - 2) * sizeof upper);
    slabs->at[i].hi = x;
    slabs->at[i + 1] = upper;
}

/* The slab that has coordinate `x`. It has no branch to mispredict on random lookups. */
static size_t slab_at(const struct slabs *slabs, int64_t x) {
    size_t first = 0;
    for (size_t count = slabs->count; count > 1; count -= count / 2)
        first += slabs->at[first + count / 2 - 1].hi <= x ? count / 2 : 0;
    return first;
}

struct cell *cellmap_at(const struct cellmap *map, const int64_t element[TSR_MAX_DIMS]) {
    const struct slabs *slabs = map->root;
    for (int d = 0; !is_last(map, d); d++)
        slabs = slabs->at[slab_at(slabs, element[d])].inner;
    return slabs->at[slab_at(slabs, element[map->dims - 1])].cell;
}

static void collect(struct cellmap *map, struct slabs *slabs, int dim, const struct box *box,
                    bool carve, cell_list *cells) {
    int64_t lo = box->lo[dim];
    int64_t hi = box->hi[dim];
    size_t i = slab_at(slabs, lo);
    if (carve && lo > (i ? slabs->at[i - 1].hi : map->bounds.lo[dim]))
        split(map, slabs, dim, i++, lo);
    for (;; i++) {
        if (carve && slabs->at[i].hi > hi) split(map, slabs, dim, i, hi);
        if (is_last(map, dim))
            VEC_PUSH(cells, slabs->at[i].cell);
        else
            collect(map, slabs->at[i].inner, dim + 1, box, carve, cells);
        if (slabs->at[i].hi >= hi) return;
    }
}

void cellmap_find(struct cellmap *map, const struct box *box, cell_list *cells) {
    cells->count = 0;
    collect(map, map->root, 0, box, false, cells);
}

void cellmap_carve(struct cellmap *map, const struct box *box, cell_list *cells) {
    cells->count = 0;
    collect(map, map->root, 0, box, true, cells);
    if (cells->count >= WIDE_FROM) map->wide_visits += cells->count;
}

static bool slabs_same(struct cellmap *map, struct slab *a, struct slab *b, int dim,
                       void *context) {
    if (is_last(map, dim)) return map->type->same(context, a->cell, b->cell);
    if (a->inner->count != b->inner->count) return false;
    for (size_t i = 0; i < a->inner->count; i++) {
        struct slab *x = &a->inner->at[i];
        struct slab *y = &b->inner->at[i];
        if (x->hi != y->hi || !slabs_same(map, x, y, dim + 1, context)) return false;
    }
    return true;
}

static void stretch(struct cellmap *map, struct slab *slab, int dim, int along, int64_t hi) {
    if (is_last(map, dim)) {
        slab->cell->box.hi[along] = hi;
        return;
    }
    VEC_EACH(inner, slab->inner)
        stretch(map, inner, dim + 1, along, hi);
}

static void join(struct cellmap *map, struct slabs *slabs, int dim, void *context) {
    size_t kept = 0;
    VEC_EACH(slab, slabs) {
        if (!is_last(map, dim)) join(map, slab->inner, dim + 1, context);
        if (kept && slabs_same(map, &slabs->at[kept - 1], slab, dim, context)) {
            slabs->at[kept - 1].hi = slab->hi;
            stretch(map, &slabs->at[kept - 1], dim, dim, slab->hi);
            slab_destroy(map, slab, dim);
        } else {
            slabs->at[kept++] = *slab;
        }
    }
    slabs->count = kept;
}

void cellmap_tidy(struct cellmap *map, void *context) {
    if (!cellmap_is_untidy(map)) return;
    map->wide_visits = 0;
    /* One launch that needs many cells overshoots the limit by far: then leave it room to repeat.
     * Cells that merely pile up reach the limit a few at a time, and do not raise it. */
    size_t before = map->cell_count;
    size_t overshoot = before > map->tidy_at ? before - map->tidy_at : 0;
    join(map, map->root, 0, context);
    map->tidy_at =
        (size_t)max64((int64_t)(map->tidy_at + 4 * overshoot * (overshoot > before / 16)),
                      (int64_t)(2 * map->cell_count));
}
