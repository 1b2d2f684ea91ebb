/* move_window on seeded random windows, against its definition. */
#include "compiler/backends/cpu/cpu.h"
#include "tests/support/command.h"

enum { DIMS = 2, AXES = 2, LONGEST = 40, ROOM = 8 * LONGEST * (LONGEST + 1), ROUNDS = 4000 };

struct description {
    int64_t size, dims, axes;
    struct {
        int64_t start, extent, stride;
    } at[DIMS];
    struct {
        int64_t length, stride, steps[DIMS];
    } along[AXES];
};

/* Short lengths are as likely as long ones, since they have loops of their own. */
static int64_t random_length(unsigned *seed) {
    int most = rand_r(seed) % 2 ? 5 : LONGEST;
    return 1 + rand_r(seed) % most;
}

static struct description random_window(unsigned *seed) {
    static const int64_t steps[] = {1, 1, 1, 1, 2, 3, -1, -2};
    struct description w = {1 << rand_r(seed) % 4, .dims = DIMS, .axes = AXES};
    int turn = rand_r(seed) % 2, inner = rand_r(seed) % 2;
    for (int d = 0; d < DIMS; d++) {
        w.at[d].extent = random_length(seed);
        w.at[d].start = rand_r(seed) % 2 ? 0 : rand_r(seed) % (w.at[d].extent + 4) - 2;
        w.along[d ^ turn].length = rand_r(seed) % 2 ? w.at[d].extent : random_length(seed);
        w.along[d ^ turn].steps[d] = steps[rand_r(seed) % 8];
    }
    w.at[0].stride = w.at[1].extent + rand_r(seed) % 2, w.at[1].stride = 1;
    w.along[inner].stride = 1, w.along[!inner].stride = w.along[inner].length;
    return w;
}

static void move_each(char *tile, char *memory, const struct description *w, int move) {
    for (int64_t i = 0; i < w->along[0].length; i++)
        for (int64_t j = 0; j < w->along[1].length; j++) {
            char *ours = tile + (i * w->along[0].stride + j * w->along[1].stride) * w->size;
            int64_t offset = 0;
            bool exists = true;
            for (int d = 0; d < DIMS; d++) {
                int64_t index =
                    w->at[d].start + i * w->along[0].steps[d] + j * w->along[1].steps[d];
                exists &= index >= 0 && index < w->at[d].extent;
                offset += index * w->at[d].stride * w->size;
            }
            if (move == WINDOW_READ_WITH_ZEROS) memset(ours, 0, (size_t)w->size);
            if (exists && move == WINDOW_WRITE) memcpy(memory + offset, ours, (size_t)w->size);
            if (exists && move != WINDOW_WRITE) memcpy(ours, memory + offset, (size_t)w->size);
        }
}

static void windows_move_the_elements_that_exist(void **state) {
    static _Alignas(8) char start[2][ROOM], got[2][ROOM], expected[2][ROOM];
    unsigned seed = 1;
    for (int i = 0; i < 2 * ROOM; i++)
        start[i % 2][i / 2] = (char)rand_r(&seed);
    for (int round = 0; round < ROUNDS; round++) {
        struct description w = random_window(&seed);
        memcpy(got, start, sizeof start);
        memcpy(expected, start, sizeof start);
        move_window(got[0], got[1], (const int64_t *)&w, round % 3, round % 2 ? CACHE_LINE : 0);
        move_each(expected[0], expected[1], &w, round % 3);
        assert_int_equal(memcmp(got, expected, sizeof got), 0);
    }
    (void)state;
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(windows_move_the_elements_that_exist)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
