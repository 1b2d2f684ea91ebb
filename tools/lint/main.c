/* What tsr-lint prints. */
#include <inttypes.h>
#include <stdio.h>

#include "tools/lint/lint.h"

static int findings;

#define LINE(label, ...) (printf("  %-16s", label), printf(__VA_ARGS__), putchar('\n'))
#define WARN(...) (findings++, LINE("warning", __VA_ARGS__))

static void report_occupancy(const struct target *target, struct resources resources) {
    struct occupancy occupancy = target_occupancy(target, resources);
    int warps = occupancy.blocks * ((resources.threads + 31) / 32);
    LINE("shared memory", "%d bytes, of at most %d", resources.shared, target_block_shared(target));
    LINE("occupancy", "%d block%s of %d threads, %d of %d warps, limited by %s", occupancy.blocks,
         plural(occupancy.blocks), resources.threads, warps, target->warps, occupancy.limit);
    if (!occupancy.blocks) WARN("it cannot run: one block needs more %s", occupancy.limit);
}

static void report_usage(const struct target *target, const struct usage *usage, int threads,
                         int dynamic) {
    LINE("registers", "%d for each thread", usage->registers);
    LINE("spills", "%d bytes stored and %d loaded, with a stack of %d", usage->spill_stores,
         usage->spill_loads, usage->stack);
    report_occupancy(target, (struct resources){threads, usage->registers, usage->shared + dynamic,
                                                usage->barriers});
    if (usage->spill_stores) WARN("registers spill to memory: give each thread less to keep");
    if (usage->serialised) WARN("the compiler has made WGMMAs of this source wait for one another");
}

/* A swizzle costs no memory, so the narrowest swizzle without conflicts is preferred to padding. */
static void suggest_layout(const struct request *request) {
    static const int layouts[][2] = {{32, 0}, {64, 0}, {128, 0}, {0, 16}, {0, 32}, {0, 48}};
    for (size_t i = 0; i < COUNT_OF(layouts); i++) {
        struct schedule s = request->schedule;
        s.swizzle = layouts[i][0];
        s.padding = layouts[i][1];
        if (schedule_why_invalid(&s, &request->product, request->target->arch) ||
            schedule_worst_conflict(&s, &request->product) > 1)
            continue;
        WARN("banks conflict, and with --%s %d they do not", s.swizzle ? "swizzle" : "padding",
             s.swizzle + s.padding);
        return;
    }
    WARN("banks conflict, whatever the swizzle or padding: give the tiles rows of 128 bytes or "
         "more");
}

static void report_conflicts(const struct request *request) {
    for (int operand = 0; operand < 2; operand++) {
        struct conflicts c = schedule_conflicts(&request->schedule, &request->product, operand);
        LINE(operand ? "banks, B" : "banks, A", "%d-way to fill, %d-way to read", c.fill, c.read);
    }
    if (schedule_worst_conflict(&request->schedule, &request->product) > 1) suggest_layout(request);
}

static void lint_schedule(const struct request *request) {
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
        if (compile_schedule(request, &usages, &error)) fail("%s", error.text);
        report_usage(target, usages.at, resources.threads, resources.shared);
    } else {
        LINE("registers", "at least %d for each thread", resources.registers);
        LINE("spills", "not known, as %s", fits ? error.text : "it was not compiled");
        report_occupancy(target, resources);
    }
    VEC_FREE(&usages);
    report_conflicts(request);
}

static void lint_file(const struct request *request) {
    struct error error;
    usage_list usages = {0};
    const char *suffix = strrchr(request->file, '.');
    bool is_tile = suffix && !strcmp(suffix, ".mlir");
    if ((is_tile ? compile_tile_file : compile_file)(request, &usages, &error))
        fail("%s: %s", request->file, error.text);
    VEC_EACH(usage, &usages) {
        printf("%s for sm_%d\n", usage->name, request->target->arch);
        report_usage(request->target, usage, is_tile ? usage->threads : request->threads,
                     is_tile ? usage->dynamic : request->shared);
    }
    VEC_FREE(&usages);
}

/* Each element of A and B is read once, and each of C written once. */
static void report_roofline(const struct request *request) {
    const struct product *p = &request->product;
    const struct target *target = request->target;
    double flops = 2 * (double)p->m * (double)p->n * (double)p->k;
    double bytes = 2 * (double)(p->m + p->n) * (double)p->k +
                   (double)(p->m * p->n) * (double)tsr_dtype_size(p->output);
    double ridge = target->tflops / target->terabytes;
    bool by_memory = flops / bytes < ridge;
    double tflops = by_memory ? flops / bytes * target->terabytes : target->tflops;
    printf("%" PRId64 "x%" PRId64 "x%" PRId64 " on the %s, by its data sheet\n", p->m, p->n, p->k,
           target->card);
    LINE("intensity", "%.1f FLOP a byte; the ridge is at %.1f", flops / bytes, ridge);
    LINE("roofline", "bound by %s: at most %.1f TFLOP/s, and at least %.4g ms",
         by_memory ? "memory" : "arithmetic", tflops, flops / tflops * 1e-9);
    if (request->file) return;

    const struct schedule *s = &request->schedule;
    int64_t tiles = schedule_blocks(s, p) / s->split;
    int64_t rounds = (schedule_blocks(s, p) - 1) / target->multiprocessors + 1;
    double room = (double)rounds * target->multiprocessors * s->tile_m * s->tile_n / s->split;
    LINE("tiles", "%" PRId64 " on %d multiprocessors, whose time is %.0f%% used", tiles,
         target->multiprocessors, 100 * (double)(p->m * p->n) / room);
}

int main(int argc, char **argv) {
    struct request request;
    options_read(&request, argc, argv);
    if (request.file)
        lint_file(&request);
    else
        lint_schedule(&request);
    if (request.product.m) report_roofline(&request);
    return findings ? EXIT_FINDINGS : 0;
}
