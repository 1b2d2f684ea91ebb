/* Takes one sample of what an empty task costs. */
#include "empty_tasks.h"

#include "options.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

static const char usage[] = "usage: empty_tasks_SYSTEM stencil|random [OPTION...]\n"
                            "  --window N   tasks between OpenMP's taskwaits; a power of two\n"
                            "  --samples N  to take, for a profiler\n";

/* A sample has a multiple of WARM_UP tasks that takes about SAMPLE_S, up to MOST_TASKS. */
enum { WARM_UP = 8 * 1024, MOST_TIMES = 32, MOST_TASKS = MOST_TIMES * WARM_UP };
static const double SAMPLE_S = 0.03;

static uint8_t draw_piece(uint64_t *state) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (uint8_t)((*state >> 33) % WIDTH);
}

/* Every batch has new pieces. */
static double time_a_task(struct batch batch) {
    static struct pieces pieces[MOST_TASKS];
    static uint64_t state = 1;
    for (struct pieces *use = pieces; use < pieces + batch.count; use++)
        do {
            use->in[0] = draw_piece(&state);
            use->in[1] = draw_piece(&state);
            use->out = draw_piece(&state);
        } while (use->in[0] == use->in[1] || use->in[0] == use->out || use->in[1] == use->out);
    batch.pieces = pieces;
    return system_run(&batch) / batch.count;
}

int main(int argc, char **argv) {
    const char *word = argc > 1 ? argv[1] : "";
    bool stencil = !strcmp(word, "stencil");
    int64_t window = WIDTH, samples = 1;
    const struct number_option options[] = {
        {"--window", &window, 1, MOST_TASKS}, {"--samples", &samples, 1, INT32_MAX}, {0}};
    bool named = stencil || !strcmp(word, "random");
    if (named) argv[1] = argv[0];
    int status = options_parse(argc - named, argv + named, options, usage, true);
    if (status >= 0) return status;
    if (!named || (window & (window - 1))) {
        fputs(usage, stderr);
        return 2;
    }

    if (!system_start()) return 1;
    struct batch batch = {stencil ? STENCIL : RANDOM, WARM_UP, .window = (int)window};
    double seconds = fmin(time_a_task(batch), time_a_task(batch));
    batch.count = WARM_UP * (int)fmin(ceil(SAMPLE_S / seconds / WARM_UP), MOST_TIMES);
    for (int64_t s = 0; s < samples; s++)
        printf("%d tasks, each in %.11f seconds\n", batch.count, time_a_task(batch));
    return !system_finish();
}
