/* Runs a range of random programs in one runtime, alone or under tsr-launch. */
#include "runner.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static const char usage[] =
    "usage: random-programs [--scatter] [--crowded] [--print] SEED[-LAST_SEED]\n"
    "  --scatter  use the mapper that scatters points\n"
    "  --crowded  make programs for TSR_GPU_MEMORY=512K\n"
    "  --print    print each call before it is made\n"
    "   or: random-programs --has-gpu, which exits with 77 if not\n";

struct options {
    bool scatter, crowded, print;
    long first, last;
};

static bool parse_seeds(const char *text, struct options *options) {
    char *end;
    options->first = options->last = strtol(text, &end, 10);
    if (end != text && *end == '-') options->last = strtol(end + 1, &end, 10);
    return end != text && !*end && options->first >= 0 && options->first <= options->last &&
           options->last < INT32_MAX;
}

static bool parse_options(int argc, char **argv, struct options *options) {
    for (int a = 1; a < argc - 1; a++) {
        if (!strcmp(argv[a], "--scatter"))
            options->scatter = true;
        else if (!strcmp(argv[a], "--crowded"))
            options->crowded = true;
        else if (!strcmp(argv[a], "--print"))
            options->print = true;
        else
            return false;
    }
    return argc > 1 && parse_seeds(argv[argc - 1], options);
}

/* Refusals are not printed here, because the runner reports those that it did not expect. */
static void on_error(void *user, tsr_status status, const char *message) {
    (void)user;
    if (status != TSR_ERROR_CONFLICT && status != TSR_ERROR_ARGUMENT)
        fprintf(stderr, "%s\n", message);
}

static int64_t count_points(const struct program *program) {
    int64_t points = 0;
    for (const struct call *call = program->calls; call < program->calls + program->call_count;
         call++) {
        if (call->kind != CALL_LAUNCH || call->launch.refusal || call->launch.replicated) continue;
        tsr_coords grid = launch_grid(program, &call->launch);
        points += grid_volume(&grid);
    }
    return points;
}

static int probe_gpu(void) {
    tsr_runtime *rt = tsr_init();
    if (!rt) return 77;
    bool has_gpu = tsr_gpu(rt) != NULL;
    if (tsr_finalize(rt)) return 1;
    return has_gpu ? 0 : 77;
}

int main(int argc, char **argv) {
#ifndef WITH_CUDA
    /* This build has a kernel only for OpenCL. */
    const char *gpu = getenv("TSR_GPU");
    if (!gpu || strcmp(gpu, "opencl") != 0) setenv("TSR_GPU", "off", 1);
#endif
    if (argc == 2 && !strcmp(argv[1], "--has-gpu")) return probe_gpu();

    struct options options = {0};
    if (!parse_options(argc, argv, &options)) {
        fputs(usage, stderr);
        return 2;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    tsr_runtime *rt =
        tsr_init(.mapper = options.scatter ? &scatter_mapper : NULL, .on_error = on_error);
    if (!rt) return 1;
    if (tsr_rank_count(rt) > MAX_RANKS) {
        fprintf(stderr, "random-programs runs on at most %d ranks\n", MAX_RANKS);
        tsr_finalize(rt);
        return 2;
    }

    if (!host_start(rt)) {
        fputs("there is no GPU memory for the programs' own buffers\n", stderr);
        return 1;
    }

    tasks_start(rt);
    bool prints = tsr_rank(rt) == 0;
    int64_t points = 0;
    for (long seed = options.first; seed <= options.last; seed++) {
        struct program *program = program_generate((int)seed, options.crowded);
        history_update(program);
        program_run(rt, program, options.print && prints);
        points += count_points(program);
        program_free(program);
    }
    if (tsr_finalize(rt)) return 1;
    if (prints)
        printf("%ld programs agree with the model: %" PRId64 " points, %" PRId64
               " overwrites on rank 0\n",
               options.last - options.first + 1, points, tasks_overwrite_count());
    return 0;
}
