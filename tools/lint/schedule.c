/* The report on a schedule of the built-in GEMM. */
#include <inttypes.h>

#include "tools/lint/lint.h"

static tsr_status compile_schedule(const struct request *request, usage_list *usages,
                                   struct error *error) {
    tsr_define defines[SCHEDULE_DEFINES];
    schedule_defines(&request->schedule, &request->product, defines);
    char options[(SCHEDULE_DEFINES + 1) * 48];
    char *end = options + sprintf(options, "-DPATH=%d", request->schedule.path);
    for (int i = 0; i < SCHEDULE_DEFINES; i++)
        end += sprintf(end, " -D%s=%" PRId64, defines[i].name, defines[i].value);
    tsr_code code = schedule_code();
    return compile_source(
        (struct jit_source){"gemm", code.source, code.includes.items, code.includes.count, options,
                            request->target->arch, NULL},
        schedule_resources(&request->schedule, &request->product).threads, usages, error);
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
        REPORT(operand ? "banks, B" : "banks, A", "%d-way to fill, %d-way to read", c.fill, c.read);
    }
    if (schedule_worst_conflict(&request->schedule, &request->product) > 1) suggest_layout(request);
}

void lint_schedule(const struct request *request) {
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
        report_usage(target, usages.at, resources.shared);
    } else {
        REPORT("registers", "at least %d for each thread", resources.registers);
        REPORT("spills", "not known, as %s", fits ? error.text : "it was not compiled");
        report_occupancy(target, resources);
    }
    usages_free(&usages);
    report_conflicts(request);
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
