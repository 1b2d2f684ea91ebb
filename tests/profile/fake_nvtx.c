/* Stands in for NVTX's library, and prints each range as it ends. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { DEEPEST = 8, MOST_OPEN = 4096 };

static _Thread_local char *nested[DEEPEST];
static _Thread_local int depth;
static char *open_ranges[MOST_OPEN];
static uint64_t started;

static void print_range(char **text) {
    if (!*text) abort();
    printf("[%s]\n", *text);
    fflush(stdout);
    free(*text);
    *text = NULL;
}

#pragma GCC visibility push(default)

int nvtxRangePushA(const char *text) {
    if (depth == DEEPEST) abort();
    nested[depth] = strdup(text);
    return depth++;
}

int nvtxRangePop(void) {
    if (!depth) abort();
    print_range(&nested[--depth]);
    return depth;
}

uint64_t nvtxRangeStartA(const char *text) {
    uint64_t range = __atomic_fetch_add(&started, 1, __ATOMIC_RELAXED) % MOST_OPEN;
    open_ranges[range] = strdup(text);
    return range;
}

void nvtxRangeEnd(uint64_t range) {
    print_range(&open_ranges[range]);
}
