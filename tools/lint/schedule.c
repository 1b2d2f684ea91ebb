/* The report on a schedule of the built-in GEMM. */
#include <inttypes.h>

#include "kernels/tiled.h"
#include "tools/lint/lint.h"

/* Prints the GEMM's Tile IR as the runtime would. The caller frees the text. */
static struct jit_source source_of(const struct request *request, const struct schedule *s,
                                   struct gpu_launch *launch) {
    tsr_tile_kernel *kernel = tiled_gemm(s, &request->product);
    struct specialization specialization = schedule_specialization(&request->product);
    struct gpu_options options = schedule_options(s, &request->gpu);
    tsr_tile_error mistake;
    char *text = tile_require_finished(kernel, &mistake)
                     ? gpu_source(kernel, &specialization, 0, &options, launch, &mistake)
                     : NULL;
    if (!text) fail("%s", mistake.message);
    tsr_tile_destroy(kernel);
    return (struct jit_source){
        .name = "gemm", .text = text, .options = "", .arch = request->target->arch};
}

/* Returns its bytes of shared memory. */
static int compile_schedule(const struct request *request, const struct schedule *s,
                            usage_list *usages) {
    struct gpu_launch launch;
    struct jit_source source = source_of(request, s, &launch);
    struct error error;
    if (compile_source(source, launch.threads, usages, &error)) fail("%s", error.text);
    free((void *)source.text);
    return (int)launch.shared;
}

static int worst_conflict(const struct usage *usage, bool writes) {
    int ways = 1;
    VEC_EACH(conflict, &usage->conflicts)
        if (conflict->writes == writes) ways = (int)max64(ways, conflict->ways);
    return ways;
}

/* The remedy that it tries is the layout of the path's built-in schedules. */
static void report_conflicts(const struct request *request, const struct usage *usage) {
    REPORT("banks", "%d-way to write, %d-way to read", worst_conflict(usage, true),
           worst_conflict(usage, false));
    if (!usage->conflicts.count) return;
    struct schedule s = request->schedule;
    s.swizzle = schedule_at(s.path, 0)->swizzle;
    s.padding = schedule_at(s.path, 0)->padding;
    usage_list usages = {0};
    compile_schedule(request, &s, &usages);
    if (usages.at->conflicts.count)
        WARN("banks conflict: give the tiles rows of 128 bytes or more");
    else
        WARN("banks conflict, and with --%s %d they do not", s.swizzle ? "swizzle" : "padding",
             s.swizzle + s.padding);
    usages_free(&usages);
}

static void lint_schedule_for_amd(const struct request *request) {
    const struct schedule *s = &request->schedule;
    if ((s->tile_m | s->tile_n | s->tile_k) % 16)
        fail("there is no such schedule: the tile's sides must be multiples of 16");
    struct gpu_launch launch;
    struct jit_source source = source_of(request, s, &launch);
    char *title = memory_format("mfma for %s: tile %dx%dx%d", gpu_name(&request->gpu).text,
                                s->tile_m, s->tile_n, s->tile_k);
    lint_for_amd(request, &source, title, launch.threads, 0);
    free(title);
    free((void *)source.text);
}

void lint_schedule(const struct request *request) {
    if (is_for_amd(request)) {
        lint_schedule_for_amd(request);
        return;
    }
    const struct schedule *s = &request->schedule;
    const struct target *target = request->target;
    const char *reason = schedule_why_invalid(s, &request->product, target->arch);
    if (reason) fail("there is no such schedule: %s", reason);
    printf("%s for sm_%d: tile %dx%dx%d, %d stages, warps %dx%d, swizzle %d, padding %d, teams %d, "
           "cluster %d, split %d\n",
           path_names[s->path], target->arch, s->tile_m, s->tile_n, s->tile_k, s->stages,
           s->warps_m, s->warps_n, s->swizzle, s->padding, s->teams, s->cluster, s->split);

    struct resources resources = schedule_resources(s, &request->product);
    struct error error;
    usage_list usages = {0};
    bool fits = target_occupancy(target, resources).blocks;
    if (fits && !nvrtc_compiler.load(0, &error)) {
        int shared = compile_schedule(request, s, &usages);
        report_usage(target, usages.at, shared);
        report_conflicts(request, usages.at);
    } else {
        REPORT("registers", "at least %d for each thread", resources.registers);
        REPORT("spills, banks", "not known, as %s", fits ? error.text : "it was not compiled");
        report_occupancy(target, resources);
    }
    usages_free(&usages);
}

void report_tiles(const struct request *request) {
    const struct product *p = &request->product;
    const struct target *target = request->target;
    const struct schedule *s = &request->schedule;
    int64_t tiles = schedule_blocks(s, p) / s->split;
    int64_t rounds = (schedule_blocks(s, p) - 1) / target->multiprocessors + 1;
    double room = (double)rounds * target->multiprocessors * s->tile_m * s->tile_n / s->split;
    REPORT("tiles", "%" PRId64 " on %d multiprocessors, whose time is %.0f%% used", tiles,
           target->multiprocessors, 100 * (double)(p->m * p->n) / room);
}
