/* Seeded random kernels against plain C. They mix the operations that move elements between a GPU's
 * threads, on small integers, so every result is exact. */
#include "tests/tile/arrays.h"

#define EACH_INDEX(i, count) for (int64_t i = 0; i < (count); i++)
#define AS(type, x) OP("convert", OF(x), .dtype = type)
#define EACH_ELEMENT(t)                                                                            \
    EACH_INDEX(r, (t)->rows)                                                                       \
        EACH_INDEX(c, (t)->columns)

enum { SIDE = 80, STEPS = 9, MODULUS = 7, TRIPS = 3 };

/* A tile of i32 in the kernel, and the values that it must have. */
struct tile {
    val value;
    int64_t rows, columns, at[SIDE][SIDE];
};

struct program {
    tsr_tile_kernel *kernel;
    unsigned short seed[3];
    const int *sides;
    val input;
    struct array *data;
    struct tile tiles[STEPS];
    int count;
};

static int64_t pick(struct program *p, int64_t count) {
    return nrand48(p->seed) % count;
}

static int64_t input_at(const struct program *p, int64_t r, int64_t c) {
    int64_t width = p->data->count / SIDE;
    return r >= 0 && r < SIDE && c >= 0 && c < width ? (int64_t)p->data->at[r * width + c] : 0;
}

static void load(struct program *p, struct tile *t) {
    tsr_tile_kernel *k = p->kernel;
    int64_t top = pick(p, 30) - 3, left = pick(p, 2) ? 8 * pick(p, 5) - 8 : pick(p, 30) - 3;
    t->rows = p->sides[pick(p, 2)], t->columns = p->sides[pick(p, 2)];
    t->value = AS(TSR_I32, OP("load", OF(p->input, INT(top), INT(left)),
                              .shape = TSR_SHAPE(t->rows, t->columns)));
    EACH_ELEMENT(t)
        t->at[r][c] = input_at(p, top + r, left + c);
}

static void transpose(struct program *p, struct tile *t, const struct tile *x) {
    tsr_tile_kernel *k = p->kernel;
    t->rows = x->columns, t->columns = x->rows;
    t->value = DO("transpose", x->value);
    EACH_ELEMENT(t)
        t->at[r][c] = x->at[c][r];
}

static void reverse(struct program *p, struct tile *t, const struct tile *x) {
    tsr_tile_kernel *k = p->kernel;
    t->value = OP("slice", OF(x->value), .shape = TSR_SHAPE(t->rows, t->columns),
                  .offsets = TSR_POINT(0, t->columns - 1), .steps = TSR_POINT(1, -1));
    EACH_ELEMENT(t)
        t->at[r][c] = x->at[r][t->columns - 1 - c];
}

/* The sums pass through a tile of one dimension. */
static void add_sums(struct program *p, struct tile *t, const struct tile *x) {
    tsr_tile_kernel *k = p->kernel;
    int axis = (int)pick(p, 2);
    val sums = DO("add", AS(TSR_I32, OP("sum", OF(x->value), .axes = TSR_POINT(axis))), INT(1));
    t->value = DO("add", x->value,
                  OP("reshape", OF(sums), .shape = axis ? TSR_SHAPE(-1, 1) : TSR_SHAPE(1, -1)));
    EACH_ELEMENT(t) {
        t->at[r][c] = x->at[r][c] + 1;
        EACH_INDEX(e, axis ? t->columns : t->rows)
            t->at[r][c] += axis ? x->at[r][e] : x->at[e][c];
    }
}

static void scan(struct program *p, struct tile *t, const struct tile *x) {
    tsr_tile_kernel *k = p->kernel;
    int axis = (int)pick(p, 2);
    t->value = AS(TSR_I32, OP("cumulative_sum", OF(x->value), .axes = TSR_POINT(axis)));
    EACH_ELEMENT(t)
        t->at[r][c] = x->at[r][c] + ((axis ? c : r) ? t->at[r - !axis][c - axis] : 0);
}

static void multiply(struct program *p, struct tile *t, const struct tile *x) {
    tsr_tile_kernel *k = p->kernel;
    const struct tile *y = &p->tiles[pick(p, p->count)];
    if (y->rows != x->columns && y->columns != x->columns) y = x;
    bool turns = y->rows != x->columns;
    val right = AS(TSR_F16, y->value);
    t->columns = turns ? y->rows : y->columns;
    t->value =
        AS(TSR_I32, DO("mma", AS(TSR_F16, x->value), turns ? DO("transpose", right) : right));
    EACH_ELEMENT(t)
        EACH_INDEX(e, x->columns)
            t->at[r][c] += x->at[r][e] * (turns ? y->at[c][e] : y->at[e][c]);
}

/* Adds products of loaded tiles, in a loop with stages. */
static void accumulate(struct program *p, struct tile *t, const struct tile *x) {
    tsr_tile_kernel *k = p->kernel;
    int64_t depth = p->sides[0], start = 8 * pick(p, 3) - 8, top = pick(p, 9) - 4;
    val loop = OP("for", OF(INT(start), INT(start + 24 * TRIPS), INT(24), AS(TSR_F32, x->value)),
                  .stages = (int)pick(p, 3));
    val a =
        OP("load", OF(p->input, INT(top), ARGUMENT(loop, 0)), .shape = TSR_SHAPE(t->rows, depth));
    val b =
        OP("load", OF(p->input, ARGUMENT(loop, 0), INT(8)), .shape = TSR_SHAPE(depth, t->columns));
    DO("yield", DO("mma", a, b, ARGUMENT(loop, 1)));
    t->value = AS(TSR_I32, RESULT(loop, 0));
    EACH_ELEMENT(t) {
        t->at[r][c] = x->at[r][c];
        for (int64_t at = start; at < start + 24 * TRIPS; at += 24)
            EACH_INDEX(e, depth)
                t->at[r][c] += input_at(p, top + r, at + e) * input_at(p, at + e, 8 + c);
    }
}

static void check_seed(int seed) {
    static void (*const operations[])(struct program *, struct tile *, const struct tile *) = {
        transpose, reverse, add_sums, add_sums, scan, multiply, accumulate};
    static const int sides[][2] = {{64, 64}, {7, 33}, {32, 48}, {1, 75}, {64, 16}};
    struct program *p = NEW(struct program);
    tsr_tile_kernel *k = p->kernel = tsr_tile_create("random");
    p->seed[1] = (unsigned short)seed;
    p->sides = sides[seed % COUNT_OF(sides)];
    p->data = ZEROS(TSR_F16, SIDE, seed % 3 ? 72 : 67);
    EACH_INDEX(e, p->data->count)
        p->data->at[e] = (double)pick(p, MODULUS);
    array_write(p->data);
    p->input = INPUT("x", TSR_F16, "?, ?");
    val output = OUTPUT("y", TSR_I32, "?, ?, ?");
    for (; p->count < STEPS; p->count++) {
        struct tile *t = &p->tiles[p->count];
        if (p->count < 2) {
            load(p, t);
        } else {
            const struct tile *x = &p->tiles[p->count - 1 - pick(p, 2)];
            t->rows = x->rows, t->columns = x->columns;
            operations[pick(p, COUNT_OF(operations))](p, t, x);
            t->value = DO("remainder", t->value, INT(MODULUS));
            EACH_ELEMENT(t)
                t->at[r][c] %= MODULUS;
        }
        DO("store", output, INT(p->count), INT(0), INT(0), t->value);
    }
    struct array *got = RANDOM(TSR_I32, -1, -1, STEPS, SIDE, SIDE);
    LAUNCH(task_of(k), NO_ARGS, p->data, got);
    EACH_INDEX(e, got->count) {
        int64_t step = e / SIDE / SIDE, r = e / SIDE % SIDE, c = e % SIDE;
        const struct tile *t = &p->tiles[step];
        if (got->at[e] != (r < t->rows && c < t->columns ? t->at[r][c] : -1))
            fail_msg("seed %d is wrong at step %d, element (%d, %d)", seed, (int)step, (int)r,
                     (int)c);
    }
    free(p);
}

static int first_seed = 1, seed_count = 10;

static void random_kernels_agree_with_plain_c(void **state) {
    (void)state;
    for (int seed = first_seed; seed < first_seed + seed_count; seed++)
        check_seed(seed);
}

/* Many blocks update the same few elements, which are smaller than a word. */
static void contended_updates_are_all_kept(void **state) {
    (void)state;
    tsr_tile_kernel *k = tsr_tile_create("contended");
    val bytes = OUTPUT("bytes", TSR_U8, "5"), halves = OUTPUT("halves", TSR_F16, "3");
    val i = ARGUMENT(DO("grid", INT(50)), 0), places = OP("arange", .shape = TSR_SHAPE(15));
    OP("scatter", OF(bytes, DO("remainder", places, INT(5)), INT(1)), .combine = TSR_SUM);
    OP("scatter", OF(halves, DO("remainder", places, INT(3)), DO("add", places, i)),
       .combine = TSR_MAX);
    OP("yield");
    struct array *sums = ZEROS(TSR_U8, 5), *most = ZEROS(TSR_F16, 3);
    LAUNCH(task_of(k), NO_ARGS, sums, most);
    EACH_INDEX(e, 5)
        SAME(sums->at[e], 150);
    EACH_INDEX(e, 3)
        SAME(most->at[e], 61 + e);
}

/* The arguments give the first seed, and the number of seeds. */
int main(int argc, char **argv) {
    if (argc > 1) first_seed = (int)strtol(argv[1], NULL, 10);
    if (argc > 2) seed_count = (int)strtol(argv[2], NULL, 10);
    const struct CMUnitTest tests[] = {cmocka_unit_test(random_kernels_agree_with_plain_c),
                                       cmocka_unit_test(contended_updates_are_all_kept)};
    return cmocka_run_group_tests(tests, runtime_start, runtime_end);
}
