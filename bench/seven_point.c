/* Writes the 7-point matrix of a grid as a Matrix Market file, for cg's benchmarks and tests. */
#include "options.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static const char usage[] =
    "Usage: seven_point [--side N] [--depth N] [--permute SEED] >FILE.mtx\n"
    "The grid is side x side x depth. With a seed, its rows and columns are permuted at random.\n";

static void shuffle(int32_t *numbers, int64_t count, uint64_t state) {
    for (int64_t i = count - 1; i > 0; i--) {
        state = state * 6364136223846793005U + 1442695040888963407U;
        int64_t j = (int64_t)(state >> 24) % (i + 1);
        int32_t swapped = numbers[i];
        numbers[i] = numbers[j];
        numbers[j] = swapped;
    }
}

/* Prints the lower triangle in the order of the grid. In a permuted matrix, the entries are
 * therefore unsorted. */
static void print_matrix(int64_t side, int64_t depth, const int32_t *number) {
    int64_t rows = side * side * depth;
    int64_t strides[3] = {1, side, side * side};
    int64_t extents[3] = {side, side, depth};
    puts("%%MatrixMarket matrix coordinate real symmetric");
    printf("%" PRId64 " %" PRId64 " %" PRId64 "\n", rows, rows,
           4 * rows - 2 * side * depth - side * side);
    for (int64_t cell = 0; cell < rows; cell++) {
        int32_t i = number[cell];
        for (int d = 2; d >= 0; d--) {
            if (cell / strides[d] % extents[d] == 0) continue;
            int32_t j = number[cell - strides[d]];
            printf("%d %d -1\n", i > j ? i : j, i > j ? j : i);
        }
        printf("%d %d 6\n", i, i);
    }
}

int main(int argc, char **argv) {
    int64_t side = 32, depth = 0, seed = 0;
    const struct number_option options[] = {{"--side", &side, 1, 1000},
                                            {"--depth", &depth, 1, 2000},
                                            {"--permute", &seed, 1, INT64_MAX},
                                            {0}};
    int status = options_parse(argc, argv, options, usage, true);
    if (status >= 0) return status;
    if (!depth) depth = side;

    int64_t rows = side * side * depth;
    int32_t *number = calloc((size_t)rows, sizeof *number);
    if (number) {
        for (int64_t cell = 0; cell < rows; cell++)
            number[cell] = (int32_t)cell + 1;
        if (seed) shuffle(number, rows, (uint64_t)seed);
        print_matrix(side, depth, number);
    }
    status = !number || fflush(stdout) || ferror(stdout);
    if (status) perror("seven_point");
    free(number);
    return status;
}
