/* The patterns: which outputs of the step before each point needs. */
#include "taskbench.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* In RANDOM, each point within this distance is an input with a probability of one half. */
enum { RANDOM_REACH = 2, RANDOM_PERIOD = 7 };

const char *const pattern_names[PATTERNS] = {"trivial", "stencil", "periodic", "sweep",
                                             "tree",    "fft",     "all",      "random"};

void give_up(const char *format, ...) {
    char message[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    fprintf(stderr, "%s: %s\n", program_invocation_short_name, message);
    _exit(1); /* other threads may be running tasks */
}

void *allocate(int64_t count, uint64_t size) {
    size_t bytes = ((size_t)count * size / CACHE_LINE + 1) * CACHE_LINE;
    void *memory = aligned_alloc(CACHE_LINE, bytes);
    if (!memory) give_up("there is not enough memory");
    return memset(memory, 0, bytes);
}

static bool random_bit(uint64_t *state) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return *state >> 63;
}

/* Writes the candidate inputs in order, and returns their number. Some may be outside the graph. */
static int list_candidates(const struct graph *graph, int phase, int p, uint64_t *state, int *out) {
    int width = graph->width;
    int count = 0;
    switch (graph->pattern) {
    case STENCIL:
    case SWEEP:
        for (int q = p - 1; q <= p + (graph->pattern == STENCIL); q++)
            out[count++] = q;
        break;
    case PERIODIC:
        for (; count < 3 && count < width; count++)
            out[count] = (p - 1 + count + width) % width;
        break;
    case TREE:
        out[count++] = p / 2;
        break;
    case FFT:
        for (int side = -1; side <= 1; side++)
            out[count++] = p + side * (1 << phase);
        break;
    case ALL:
        for (; count < width; count++)
            out[count] = count;
        break;
    case RANDOM:
        for (int q = p - RANDOM_REACH; q <= p + RANDOM_REACH; q++)
            if (random_bit(state)) out[count++] = q;
        break;
    default:
        break;
    }
    return count;
}

void graph_connect(struct graph *graph) {
    graph->period = graph->pattern == RANDOM ? RANDOM_PERIOD : 1;
    while (graph->pattern == FFT && 1 << graph->period < graph->width)
        graph->period++;

    uint64_t state = 1;
    graph->inputs = allocate(graph->period * graph->width, sizeof *graph->inputs);
    for (int i = 0; i < graph->period * graph->width; i++) {
        int candidates[MAX_WIDTH];
        int count = list_candidates(graph, i / graph->width, i % graph->width, &state, candidates);
        struct inputs *inputs = &graph->inputs[i];
        inputs->points = allocate(count, sizeof *inputs->points);
        for (int c = 0; c < count; c++)
            if (0 <= candidates[c] && candidates[c] < graph->width)
                inputs->points[inputs->count++] = candidates[c];
    }
}

void graph_free(struct graph *graph) {
    for (int i = 0; i < graph->period * graph->width; i++)
        free(graph->inputs[i].points);
    free(graph->inputs);
}
