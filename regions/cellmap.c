/* Nested, sorted slabs. Recursion is by dimension and page, so at most eight deep. */
#include "regions/cellmap.h"

/* Below this, a map is too small for coalescing to repay the splits that would follow it. */
enum { COALESCE_FROM = 1 << 14 };
enum { WIDE_FROM = 128 /* cells */ };

enum { PAGE = 256 /* slabs, when it is made; it may grow to twice that */ };

/* A slab's level is how many more dimensions it is cut along. At level 0 it is a cell. */
static int level_in(const struct slabs *slabs, int level) {
    return slabs->paged ? level : level - 1;
}

static struct slabs *slabs_new(size_t count) {
    struct slabs *slabs = NEW(struct slabs);
    *slabs = (struct slabs){count, count, false, NEW_ARRAY(struct slab, count)};
    return slabs;
}

static void slabs_free(struct slabs *slabs) {
    free(slabs->at);
    free(slabs);
}

static void slabs_insert(struct slabs *slabs, size_t i, struct slab slab) {
    VEC_PUSH(slabs, slab);
    memmove(&slabs->at[i + 1], &slabs->at[i], (slabs->count - i - 1) * sizeof slab);
    slabs->at[i] = slab;
}

static struct slab page_of(const struct slab *first, size_t count) {
    struct slab page = {first[count - 1].hi, .inner = slabs_new(count)};
    memcpy(page.inner->at, first, count * sizeof *first);
    return page;
}

static void make_pages(struct slabs *slabs) {
    struct slabs pages = {.paged = true};
    for (size_t i = 0; i < slabs->count; i += PAGE)
        VEC_PUSH(&pages, page_of(slabs->at + i, (size_t)min64((int64_t)(slabs->count - i), PAGE)));
    free(slabs->at);
    *slabs = pages;
}

static void undo_pages(struct slabs *slabs) {
    struct slab *pages = slabs->at;
    size_t count = slabs->count;
    slabs->at = NULL;
    slabs->count = slabs->capacity = 0;
    slabs->paged = false;
    for (size_t p = 0; p < count; p++) {
        VEC_EACH(slab, pages[p].inner)
            VEC_PUSH(slabs, *slab);
        slabs_free(pages[p].inner);
    }
    free(pages);
}

struct cell *cellmap_init(struct cellmap *map, const struct cell_type *type, int dims,
                          const struct box *bounds) {
    *map = (struct cellmap){type, dims, *bounds, slabs_new(1), 1, COALESCE_FROM, 0};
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

static void slab_destroy(struct cellmap *map, struct slab *slab, int level) {
    if (!level) {
        map->type->destroy(slab->cell);
        free(slab->cell);
        map->cell_count--;
        return;
    }
    VEC_EACH(inner, slab->inner)
        slab_destroy(map, inner, level_in(slab->inner, level));
    slabs_free(slab->inner);
}

void cellmap_destroy(struct cellmap *map) {
    slab_destroy(map, &(struct slab){.inner = map->root}, map->dims);
    map->root = NULL;
}

/* Cuts everything in a slab at `x` along `dim`, and returns the upper part. */
static struct slab slab_cut(struct cellmap *map, const struct slab *slab, int level, int dim,
                            int64_t x) {
    struct slab upper = {.hi = slab->hi};
    if (!level) {
        upper.cell = memory_clone(slab->cell, map->type->size);
        map->type->unshare(upper.cell);
        upper.cell->box.lo[dim] = slab->cell->box.hi[dim] = x;
        map->cell_count++;
        return upper;
    }
    const struct slabs *inner = slab->inner;
    upper.inner = slabs_new(inner->count);
    upper.inner->paged = inner->paged;
    for (size_t i = 0; i < inner->count; i++)
        upper.inner->at[i] = slab_cut(map, &inner->at[i], level_in(inner, level), dim, x);
    return upper;
}

static void split(struct cellmap *map, struct slabs *slabs, int dim, size_t i, int64_t x) {
    slabs_insert(slabs, i + 1, slab_cut(map, &slabs->at[i], map->dims - 1 - dim, dim, x));
    slabs->at[i].hi = x;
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
    for (int d = 0;;) {
        const struct slab *slab = &slabs->at[slab_at(slabs, element[d])];
        if (!slabs->paged && ++d == map->dims) return slab->cell;
        slabs = slab->inner;
    }
}

static void halve_page(struct slabs *pages, size_t i) {
    struct slabs *page = pages->at[i].inner;
    slabs_insert(pages, i + 1, page_of(page->at + PAGE, page->count - PAGE));
    page->count = PAGE;
    pages->at[i].hi = page->at[PAGE - 1].hi;
}

static void collect(struct cellmap *map, struct slabs *slabs, int dim, const struct box *box,
                    bool splits, cell_list *cells);

/* The slabs are not paged, and begin at `start`. */
static inline void collect_flat(struct cellmap *map, struct slabs *slabs, int dim, int64_t start,
                                const struct box *box, bool splits, cell_list *cells) {
    int64_t lo = box->lo[dim];
    int64_t hi = box->hi[dim];
    size_t i = slab_at(slabs, lo);
    if (splits && lo > (i ? slabs->at[i - 1].hi : start)) split(map, slabs, dim, i++, lo);
    for (; i < slabs->count; i++) {
        if (splits && slabs->at[i].hi > hi) split(map, slabs, dim, i, hi);
        if (dim == map->dims - 1)
            VEC_PUSH(cells, slabs->at[i].cell);
        else
            collect(map, slabs->at[i].inner, dim + 1, box, splits, cells);
        if (slabs->at[i].hi >= hi) return;
    }
}

static void collect(struct cellmap *map, struct slabs *slabs, int dim, const struct box *box,
                    bool splits, cell_list *cells) {
    if (!slabs->paged) {
        collect_flat(map, slabs, dim, map->bounds.lo[dim], box, splits, cells);
        if (slabs->count > 2 * (size_t)PAGE) make_pages(slabs);
        return;
    }
    for (size_t i = slab_at(slabs, box->lo[dim]);; i++) {
        struct slabs *page = slabs->at[i].inner;
        collect_flat(map, page, dim, i ? slabs->at[i - 1].hi : map->bounds.lo[dim], box, splits,
                     cells);
        if (page->count > 2 * (size_t)PAGE) halve_page(slabs, i++);
        if (slabs->at[i].hi >= box->hi[dim]) return;
    }
}

void cellmap_find(struct cellmap *map, const struct box *box, cell_list *cells) {
    cells->count = 0;
    collect(map, map->root, 0, box, false, cells);
}

void cellmap_split(struct cellmap *map, const struct box *box, cell_list *cells) {
    cells->count = 0;
    collect(map, map->root, 0, box, true, cells);
    if (cells->count >= WIDE_FROM) map->wide_visits += cells->count;
}

static bool slabs_same(struct cellmap *map, struct slab *a, struct slab *b, int level,
                       void *context) {
    if (!level) return map->type->same(context, a->cell, b->cell);
    if (a->inner->count != b->inner->count || a->inner->paged != b->inner->paged) return false;
    for (size_t i = 0; i < a->inner->count; i++) {
        struct slab *x = &a->inner->at[i];
        struct slab *y = &b->inner->at[i];
        if (x->hi != y->hi || !slabs_same(map, x, y, level_in(a->inner, level), context))
            return false;
    }
    return true;
}

static void extend_slab(struct slab *slab, int level, int dim, int64_t hi) {
    if (!level) {
        slab->cell->box.hi[dim] = hi;
        return;
    }
    VEC_EACH(inner, slab->inner)
        extend_slab(inner, level_in(slab->inner, level), dim, hi);
}

/* Joins equal neighbours. The pages are rebuilt, so that equal slabs have equal pages. */
static void join(struct cellmap *map, struct slabs *slabs, int dim, void *context) {
    int level = map->dims - 1 - dim;
    size_t kept = 0;
    if (slabs->paged) undo_pages(slabs);
    for (size_t i = 0; level && i < slabs->count; i++)
        join(map, slabs->at[i].inner, dim + 1, context);
    VEC_EACH(slab, slabs) {
        if (kept && slabs_same(map, &slabs->at[kept - 1], slab, level, context)) {
            slabs->at[kept - 1].hi = slab->hi;
            extend_slab(&slabs->at[kept - 1], level, dim, slab->hi);
            slab_destroy(map, slab, level);
        } else {
            slabs->at[kept++] = *slab;
        }
    }
    slabs->count = kept;
    if (kept > 2 * (size_t)PAGE) make_pages(slabs);
}

void cellmap_coalesce(struct cellmap *map, void *context) {
    if (!cellmap_is_fragmented(map)) return;
    map->wide_visits = 0;
    /* One launch that needs many cells overshoots the limit by far, so the limit rises to let it
     * repeat. Cells that merely pile up reach the limit a few at a time, and do not raise it. */
    size_t before = map->cell_count;
    size_t overshoot = before > map->coalesce_at ? before - map->coalesce_at : 0;
    join(map, map->root, 0, context);
    map->coalesce_at =
        (size_t)max64((int64_t)(map->coalesce_at + 4 * overshoot * (overshoot > before / 16)),
                      (int64_t)(2 * map->cell_count));
}
