/* Times each pattern of nested.h. Set the number of threads with TSR_WORKERS or OMP_NUM_THREADS. */
#include "nested.h"
#include "options.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static double now_ns(void) {
    struct timespec now;
    timespec_get(&now, TIME_UTC);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

int main(int argc, char **argv) {
    static const char *const names[PATTERNS] = {"tree", "loop", "chains", "grid"};
    int64_t count = 1 << 18, runs = 9, only = -1;
    const struct number_option options[] = {{"--cells", &count, CHAIN_COUNT, 1 << 30},
                                            {"--runs", &runs, 1, 1000},
                                            {"--pattern", &only, 0, PATTERNS - 1},
                                            {0}};
    int status = options_parse(
        argc, argv, options, "usage: nested_SYSTEM [--cells N] [--runs N] [--pattern 0-3]\n", true);
    int64_t *cells = status < 0 ? calloc((size_t)count, sizeof *cells) : NULL;
    if (!cells) return status < 0 ? 1 : status;

    int64_t missing = 0;
    system_start(cells, count);
    for (int pattern = 0; pattern < PATTERNS; pattern++) {
        if (only >= 0 && pattern != only) continue;
        double least = 0;
        for (int run = 0; run < runs; run++, missing += count) {
            double start = now_ns();
            system_run((enum pattern)pattern);
            double elapsed = now_ns() - start;
            if (!run || elapsed < least) least = elapsed;
        }
        printf("%-6s %7.1f ns a child\n", names[pattern],
               least / (double)(pattern == TREE ? 2 * count - 2 : count));
    }
    system_stop();
    for (int64_t i = 0; i < count; i++)
        missing -= cells[i];
    free(cells);
    if (missing) fputs("the result is wrong\n", stderr);
    return missing != 0;
}
