/* Conversions against tsr_view_offset, on the host or, given "gpu", on a GPU. Whole arrays are
 * compared, so a write outside the box shows too. */
#include "tests/gpu/support.h"

/* A view inside a larger array of the host. */
struct array {
    char *data;
    size_t size;
    tsr_view view;
};

/* Any order of dimensions, with gaps, some of them backwards. Returns the elements spanned, and
 * adds to `first` how many of them come before the one at `lo`. */
static int64_t lay_strided(tsr_view *view, int64_t *first) {
    int64_t span = random_below(3) ? 1 : 1 + random_below(3);
    int turn = random_below(4) ? 0 : (int)random_below(view->dims);
    for (int n = 0; n < view->dims; n++) {
        int d = ((view->order == TSR_ROW_MAJOR ? view->dims - 1 - n : n) + turn) % view->dims;
        int64_t extent = view->hi[d] - view->lo[d];
        view->stride[d] = random_below(10) ? span : -span;
        if (view->stride[d] < 0) *first += (extent - 1) * span;
        span *= extent + random_below(2) * random_below(3);
    }
    return span;
}

static int64_t lay_tiled(tsr_view *view) {
    int last = view->dims - 1;
    int cube = 1 << random_below(view->dims > 2 ? 3 : 7);
    for (int d = 0; d <= last; d++)
        view->tile[d] = view->order == TSR_MORTON ? cube : 1 + (int)random_below(last > 1 ? 4 : 40);
    if (view->order == TSR_SWIZZLED) {
        do
            view->swizzle = 32 << random_below(3);
        while (view->swizzle < view->element_size);
        view->tile[last] = view->swizzle / view->element_size;
        if (last) view->tile[last - 1] = 8 << random_below(2);
    }
    int64_t span = 1;
    for (int d = 0; d <= last; d++)
        span *= view->tile[d];
    for (int d = last; d >= 0; d--) {
        view->stride[d] = span;
        span *= (view->hi[d] - view->lo[d] + view->tile[d] - 1) / view->tile[d];
    }
    return span;
}

static struct array array_around(const struct conversion *box, int dims, int size,
                                 tsr_order order) {
    tsr_view view = {.hi = {1, 1, 1, 1}, .element_size = size, .dims = dims, .order = order};
    for (int d = 0; d < dims; d++) {
        int64_t margin = box->hi[d] - box->lo[d] > 1000 ? 1 : dims > 2 ? 3 : 12;
        view.lo[d] = box->lo[d] - random_below(2) * random_below(margin);
        view.hi[d] = box->hi[d] + random_below(2) * random_below(margin);
    }
    int64_t first = 0;
    int64_t span = order <= TSR_COLUMN_MAJOR ? lay_strided(&view, &first) : lay_tiled(&view);
    bool is_struct = size > 8 || size & (size - 1);
    int64_t lead = random_below(17) * (is_struct && random_below(2) ? 1 : size);

    struct array array = {.size = round_up(lead + span * size, 8), .view = view};
    array.data = memory_zeroed(array.size, 1);
    uint64_t bits = random_bits();
    for (size_t at = 0; at < array.size; at += 8) {
        bits = bits * 6364136223846793005 + 1;
        memcpy(array.data + at, &(uint64_t){bits ^ bits >> 32}, 8);
    }
    array.view.data = array.data + lead + first * size;
    return array;
}

static char *element_of(const tsr_view *view, int64_t i, int64_t j, int64_t k, int64_t l) {
    return (char *)view->data + tsr_view_offset(view, i, j, k, l) * view->element_size;
}

static void convert_by_definition(const struct conversion *c) {
    for (int64_t i = c->lo[0]; i < c->hi[0]; i++)
        for (int64_t j = c->lo[1]; j < c->hi[1]; j++)
            for (int64_t k = c->lo[2]; k < c->hi[2]; k++)
                for (int64_t l = c->lo[3]; l < c->hi[3]; l++)
                    memcpy(element_of(&c->to, i, j, k, l), element_of(&c->from, i, j, k, l),
                           c->to.element_size);
}

/* Returns what becomes of `to`, which itself stays as it is. */
static char *convert_a_copy(struct conversion conversion, struct array to, struct array from) {
    char *result = memory_clone(to.data, to.size);
    char *target = device_clone(to.data, to.size);
    char *source = device_clone(from.data, from.size);
    conversion.to.data = target + ((char *)to.view.data - to.data);
    conversion.from.data = source + ((char *)from.view.data - from.data);

    assert_ok(queue_convert(queue, &conversion, &error));
    assert_ok(queue_release(queue, source, from.size, &error));
    device_take(result, target, to.size);
    return result;
}

static void compare(int dims, const int64_t *extent, int size, tsr_order into, tsr_order out_of) {
    struct conversion conversion = {.hi = {1, 1, 1, 1}};
    for (int d = 0; d < dims; d++) {
        conversion.lo[d] = 12 + (random_below(2) << 33) + random_below(100);
        conversion.hi[d] = conversion.lo[d] + extent[d];
    }
    struct array to = array_around(&conversion, dims, size, into);
    struct array from = array_around(&conversion, dims, size, out_of);
    conversion.to = to.view;
    conversion.from = from.view;

    char *got = convert_a_copy(conversion, to, from);
    convert_by_definition(&conversion);
    if (memcmp(got, to.data, to.size) != 0)
        fail_msg("order %d to %d, %d-byte elements, %d dimensions, the first of %ld", out_of, into,
                 size, dims, extent[0]);
    free(got);
    free(to.data);
    free(from.data);
}

static void compare_sizes(tsr_order into, tsr_order out_of, int dims) {
    static const int sizes[] = {1, 2, 3, 4, 8, 12, 16, 24, 32, 128, 1001, TSR_MAX_ELEMENT};
    static const int64_t longest[] = {[1] = 700, [2] = 80, [3] = 12, [4] = 5};
    for (size_t n = 0; n < COUNT_OF(sizes); n++) {
        int size = sizes[n];
        if ((into == TSR_SWIZZLED || out_of == TSR_SWIZZLED) && 128 % size) continue;
        if (size > 32 && dims > (size > 128 ? 1 : 2)) continue;
        for (int round = 0; round < 3; round++) {
            int64_t extent[TSR_MAX_DIMS];
            for (int d = 0; d < dims; d++)
                extent[d] = 1 + (random_below(6) ? random_below(longest[dims]) : 0);
            if (size > 128) extent[0] = 1 + extent[0] / 20;
            compare(dims, extent, size, into, out_of);
        }
    }
}

static void every_pair_of_orders_converts(void **state) {
    for (tsr_order into = TSR_ROW_MAJOR; into <= TSR_SWIZZLED; into *= 2)
        for (tsr_order out_of = TSR_ROW_MAJOR; out_of <= TSR_SWIZZLED; out_of *= 2)
            for (int dims = 1; dims <= TSR_MAX_DIMS; dims++)
                compare_sizes(into, out_of, dims);
}

static void rows_and_planes_may_outnumber_the_grid(void **state) {
    compare(2, (int64_t[]){2200000, 17}, 1, TSR_ROW_MAJOR, TSR_COLUMN_MAJOR);
    compare(4, (int64_t[]){2, 300, 300, 2}, 2, TSR_ROW_MAJOR, TSR_COLUMN_MAJOR);
}

int main(int argc, char **argv) {
    const struct CMUnitTest anywhere[] = {cmocka_unit_test(every_pair_of_orders_converts)};
    const struct CMUnitTest large[] = {cmocka_unit_test(rows_and_planes_may_outnumber_the_grid)};
    bool on_gpu = argc > 1 && !strcmp(argv[1], "gpu");
    if (!(on_gpu ? device_start(0) : device_start_with(&host_backend)))
        return status_without(error.text);
    int failed = cmocka_run_group_tests(anywhere, NULL, NULL);
    if (on_gpu) failed += cmocka_run_group_tests(large, NULL, NULL);
    device_stop();
    return failed != 0;
}
