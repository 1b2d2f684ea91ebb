/* Pieces between a file and memory, against a model that moves one element at a time. */
#include "io/tensors/piece_io.h"
#include "tests/files/fixtures.h"

#include <math.h>
#include <sys/mman.h>
#include <unistd.h>

enum { OFFSET = 83 }; /* of the data: no alignment is needed */

static char buffer[PIECE_BUFFER];
static const int64_t origin[TSR_MAX_DIMS] = {5, 0, 7, 1};

/* A file of i32 in which each element is its own place, and a piece of it with padded rows. */
struct trial {
    struct file_layout layout;
    struct piece_io piece;
    int64_t count;  /* of the piece's elements */
    int32_t *whole; /* the file's data */
    size_t bytes;
};

static void trial_start(struct trial *t, tsr_coords shape, tsr_coords lo, tsr_coords hi) {
    t->layout.type = TSR_I32;
    t->layout.shape = shape;
    t->layout.offset = OFFSET;
    assert_true(file_layout_measure(&t->layout));
    t->bytes = (size_t)(t->layout.end - OFFSET);
    t->whole = NEW_ARRAY(int32_t, t->bytes / 4);
    for (uint32_t i = 0; i < t->bytes / 4; i++)
        t->whole[i] = (int32_t)(t->layout.swapped ? __builtin_bswap32(i) : i);

    tsr_view view = {.dims = shape.count, .dtype = TSR_I32, .element_size = 4, .hi = {1, 1, 1, 1}};
    int64_t stride = 1;
    t->count = 1;
    for (int d = shape.count - 1; d >= 0; d--) {
        view.lo[d] = origin[d] + lo.at[d];
        view.hi[d] = origin[d] + hi.at[d];
        view.stride[d] = stride;
        stride *= hi.at[d] - lo.at[d] + (d == shape.count - 1 ? 3 : 0);
        t->count *= hi.at[d] - lo.at[d];
    }
    view.data = NEW_ARRAY(int32_t, stride);
    t->piece = (struct piece_io){memfd_create("piece", 0), &t->layout, origin, view, buffer};
    assert_int_equal(pwrite(t->piece.fd, t->whole, t->bytes, OFFSET), t->bytes);
}

static void trial_end(struct trial *t) {
    close(t->piece.fd);
    free(t->piece.view.data);
    free(t->whole);
}

/* The piece's nth element, and its place in the file. */
static int32_t *locate(const struct trial *t, int64_t n, int64_t *place) {
    const tsr_view *view = &t->piece.view;
    int64_t at[TSR_MAX_DIMS] = {0}, offset = 0;
    for (int d = view->dims - 1; d >= 0; d--) {
        at[d] = n % (view->hi[d] - view->lo[d]);
        n /= view->hi[d] - view->lo[d];
        offset += at[d] * view->stride[d];
    }
    *place = 0;
    for (int i = 0; i < view->dims; i++) {
        int d = t->layout.column_major ? view->dims - 1 - i : i;
        *place = *place * t->layout.shape.at[d] + view->lo[d] - origin[d] + at[d];
    }
    return (int32_t *)view->data + offset;
}

static void check_read(struct trial *t) {
    struct error error;
    assert_int_equal(piece_read(&t->piece, &error), TSR_OK);
    for (int64_t n = 0, place; n < t->count; n++) {
        int32_t got = *locate(t, n, &place);
        if (got != place) fail_msg("element %ld is %d, not %ld", n, got, place);
    }
}

static void check_write(struct trial *t, bool may_map) {
    struct error error;
    for (int64_t n = 0, place; n < t->count; n++) {
        *locate(t, n, &place) = (int32_t)~n;
        t->whole[place] = (int32_t)~n;
    }
    assert_int_equal(piece_write(&t->piece, may_map, &error), TSR_OK);
    char *file = NEW_ARRAY(char, t->bytes + 1);
    assert_int_equal(pread(t->piece.fd, file, t->bytes + 1, OFFSET), t->bytes);
    assert_true(memcmp(file, t->whole, t->bytes) == 0);
    free(file);
}

static void test_random_pieces(void **state) {
    (void)state;
    uint64_t seed = 2;
    for (int n = 0; n < 400; n++) {
        int dims = 1 + n % 4;
        tsr_coords shape = {.count = dims}, lo = shape, hi = shape;
        /* Some are several times the buffer. */
        int64_t left = n % 25 ? 3000 : 3 * PIECE_BUFFER / 4, first = draw(&seed, dims);
        for (int i = 0; i < dims; i++) {
            int64_t d = (first + i) % dims;
            shape.at[d] = i == dims - 1 ? left : 1 + draw(&seed, min64(left, 1 << draw(&seed, 10)));
            left /= shape.at[d];
            bool all = draw(&seed, 2);
            lo.at[d] = all ? 0 : draw(&seed, shape.at[d]) / 2;
            hi.at[d] = shape.at[d] - (all ? 0 : draw(&seed, shape.at[d] - lo.at[d]));
        }
        struct trial t = {.layout = {.column_major = draw(&seed, 2), .swapped = draw(&seed, 2)}};
        trial_start(&t, shape, lo, hi);
        check_read(&t);
        check_write(&t, draw(&seed, 2));
        trial_end(&t);
    }
}

static void test_wide_gaps_are_not_read(void **state) {
    (void)state;
    struct trial t = {0};
    trial_start(&t, TSR_SHAPE(400, 900), TSR_POINT(0, 300), TSR_POINT(400, 400));
    int64_t before = io_count("rchar");
    check_read(&t);
    assert_in_range(io_count("rchar") - before, 4 * t.count, 4 * t.count + 8192);
    trial_end(&t);
}

static void test_narrow_columns_take_few_calls(void **state) {
    (void)state;
    struct trial t = {0};
    trial_start(&t, TSR_SHAPE(300000, 9), TSR_POINT(0, 4), TSR_POINT(300000, 5));
    int64_t before = io_count("syscr") + io_count("syscw");
    check_read(&t);
    check_write(&t, true);
    assert_in_range(io_count("syscr") + io_count("syscw") - before, 1, 60);
    trial_end(&t);
}

static void test_short_file(void **state) {
    (void)state;
    struct trial t = {0};
    struct error error;
    trial_start(&t, TSR_SHAPE(10), TSR_POINT(0), TSR_POINT(10));
    assert_int_equal(ftruncate(t.piece.fd, t.layout.end - 1), 0);
    assert_int_equal(piece_read(&t.piece, &error), TSR_ERROR_FILE);
    assert_contains(error.text, "truncated");
    trial_end(&t);
}

static struct element convert(tsr_dtype dtype, tsr_dtype type, const void *value) {
    struct element out = {.large = NULL};
    assert_true(dtype_converts(dtype, type));
    strided_convert((struct strided){(char *)out.bytes, 0}, dtype,
                    (struct strided){(char *)value, 0}, &(struct file_layout){.type = type}, 1);
    return out;
}

#define assert_converts(stored, from_type, from, dtype, to_type, to)                               \
    do {                                                                                           \
        struct element got = convert(dtype, stored, &(from_type){from});                           \
        assert_memory_equal(got.bytes, &(to_type){to}, sizeof(to_type));                           \
    } while (0)

static void test_whole_numbers_keep_their_values(void **state) {
    (void)state;
    assert_converts(TSR_BOOL, uint8_t, 7, TSR_U8, uint8_t, 1);
    assert_converts(TSR_BOOL, uint8_t, 1, TSR_I8, int8_t, 1);
    assert_converts(TSR_I8, int8_t, -128, TSR_BF16, uint16_t, 0xc300);
    assert_converts(TSR_U8, uint8_t, 255, TSR_F16, uint16_t, 0x5bf8);
    assert_converts(TSR_I16, int16_t, INT16_MIN, TSR_I32, int32_t, INT16_MIN);
    assert_converts(TSR_U16, uint16_t, UINT16_MAX, TSR_F32, float, UINT16_MAX);
    assert_converts(TSR_I32, int32_t, -INT32_MAX, TSR_F64, double, -INT32_MAX);
    assert_converts(TSR_U32, uint32_t, UINT32_MAX, TSR_I64, int64_t, UINT32_MAX);
    assert_converts(TSR_I64, int64_t, INT64_MAX, TSR_I64, int64_t, INT64_MAX);

    assert_false(dtype_converts(TSR_I8, TSR_U8));
    assert_false(dtype_converts(TSR_U8, TSR_I8));
    assert_false(dtype_converts(TSR_I32, TSR_U32));
    assert_false(dtype_converts(TSR_I32, TSR_I64));
    assert_false(dtype_converts(TSR_I64, TSR_F16));
}

static void test_floats_round_once(void **state) {
    (void)state;
    assert_converts(TSR_F16, uint16_t, 0x8001, TSR_F64, double, -0x1p-24);
    assert_converts(TSR_F64, double, 0.1, TSR_F32, float, 0.1F);
    assert_converts(TSR_F32, float, 1 + 0x1p-11F, TSR_F16, uint16_t, 0x3c00);
    /* Each of these is a tie once it is a float. */
    assert_converts(TSR_F64, double, 1 + 0x1p-11 + 0x1p-40, TSR_F16, uint16_t, 0x3c01);
    assert_converts(TSR_F64, double, -1 - 0x3p-8 + 0x1p-40, TSR_BF16, uint16_t, 0xbf81);
    assert_converts(TSR_F64, double, 1e300, TSR_BF16, uint16_t, 0x7f80);
    assert_converts(TSR_F64, double, -1e-300, TSR_F16, uint16_t, 0x8000);
    assert_converts(TSR_F64, double, NAN, TSR_F16, uint16_t, 0x7e00);
}

static void test_whole_numbers_round_once(void **state) {
    (void)state;
    assert_converts(TSR_I16, int16_t, 2051, TSR_F16, uint16_t, 0x6802);
    assert_converts(TSR_I32, int32_t, (1 << 24) + 1, TSR_F32, float, 0x1p24F);
    assert_converts(TSR_I64, int64_t, -3, TSR_BF16, uint16_t, 0xc040);
    assert_converts(TSR_I64, int64_t, (1L << 53) + 2, TSR_F64, double, 0x1p53 + 2);
    assert_converts(TSR_I64, int64_t, INT64_MIN, TSR_F32, float, -0x1p63F);
    assert_converts(TSR_I64, int64_t, INT64_MAX, TSR_F32, float, 0x1p63F);
    /* Each of these is a tie once it is a double. */
    const int64_t tie = (1L << 60) + (1L << 36);
    assert_converts(TSR_I64, int64_t, tie + 1, TSR_F32, float, 0x1p60F + 0x1p37F);
    assert_converts(TSR_I64, int64_t, -tie - 1, TSR_F32, float, -0x1p60F - 0x1p37F);
    assert_converts(TSR_I64, int64_t, tie + (1L << 37) - 1, TSR_F32, float, 0x1p60F + 0x1p37F);
    assert_converts(TSR_I64, int64_t, (1L << 60) + (1L << 52) + 1, TSR_BF16, uint16_t, 0x5d81);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_random_pieces),
        cmocka_unit_test(test_wide_gaps_are_not_read),
        cmocka_unit_test(test_narrow_columns_take_few_calls),
        cmocka_unit_test(test_short_file),
        cmocka_unit_test(test_whole_numbers_keep_their_values),
        cmocka_unit_test(test_floats_round_once),
        cmocka_unit_test(test_whole_numbers_round_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
