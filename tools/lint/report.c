/* The lines of tsr-lint's report. */
#include <math.h>

#include "tools/lint/lint.h"

int findings;

void report_blocks(const struct target *target, struct occupancy occupancy, int threads,
                   int warps) {
    REPORT("occupancy", "%d block%s of %d threads, %d of %d warps, limited by %s", occupancy.blocks,
           plural(occupancy.blocks), threads, occupancy.blocks * warps, target->warps,
           occupancy.limit);
    if (!occupancy.blocks) WARN("it cannot run: one block needs more %s", occupancy.limit);
}

void report_occupancy(const struct target *target, struct resources resources) {
    REPORT("shared memory", "%d bytes, of at most %d", resources.shared,
           target_block_shared(target));
    report_blocks(target, target_occupancy(target, resources), resources.threads,
                  (resources.threads + 31) / 32);
}

void report_usage(const struct target *target, const struct usage *usage, int dynamic) {
    REPORT("registers", "%d for each thread", usage->registers);
    REPORT("spills", "%d bytes stored and %d loaded, with a stack of %d", usage->spill_stores,
           usage->spill_loads, usage->stack);
    report_occupancy(target, (struct resources){usage->threads, usage->registers,
                                                usage->shared + dynamic, usage->barriers});
    if (usage->spill_stores) WARN("registers spill to memory: give each thread less to keep");
    if (usage->serialised) WARN("the compiler has made WGMMAs of this source wait for one another");
}

static bool is_repeat(const struct usage *usage, const struct conflict *conflict) {
    for (const struct conflict *other = usage->conflicts.at; other < conflict; other++)
        if (other->site.file == conflict->site.file && other->site.line == conflict->site.line &&
            other->writes == conflict->writes && other->ways >= conflict->ways)
            return true;
    return false;
}

void report_banks(const struct usage *usage) {
    int ways = 1, known = usage->accesses - usage->unknown_accesses;
    VEC_EACH(conflict, &usage->conflicts)
        ways = (int)max64(ways, conflict->ways);
    if (!usage->accesses) REPORT("banks", "no thread reads or writes shared memory itself");
    if (known && ways == 1)
        REPORT("banks", "no conflicts in %d instruction%s", known, plural(known));
    if (ways > 1)
        REPORT("banks", "the worst of %d instruction%s has a %d-way conflict", known, plural(known),
               ways);
    if (usage->unknown_accesses)
        REPORT("banks", "not known for %d instruction%s whose addresses depend on run-time values",
               usage->unknown_accesses, plural(usage->unknown_accesses));
    VEC_EACH(conflict, &usage->conflicts)
        if (!is_repeat(usage, conflict))
            WARN("%s:%d: %s shared memory has a %d-way bank conflict",
                 conflict->site.file ? conflict->site.file : "?", conflict->site.line,
                 conflict->writes ? "writing" : "reading", conflict->ways);
}

/* The tensor cores, the other units and the memory may all work at once. */
void report_roofline(const struct target *target, struct work work) {
    double flops = work.tensor_flops + work.other_flops;
    double computing =
        fmax(work.tensor_flops / target->tflops, work.other_flops / target->other_tflops) * 1e-9;
    double moving = work.bytes / target->terabytes * 1e-9, milliseconds = fmax(computing, moving);
    REPORT("work", "%.4g FLOP on tensor cores, %.4g other FLOP and %.4g bytes", work.tensor_flops,
           work.other_flops, work.bytes);
    if (work.depends_on_data)
        REPORT("", "with one iteration of each loop, and half of each branch, that data decides");
    if (milliseconds == 0) return;
    if (flops > 0 && work.bytes > 0)
        REPORT("intensity", "%.1f FLOP a byte; the ridge is at %.1f", flops / work.bytes,
               flops / computing * 1e-9 / target->terabytes);
    char rate[64] = "";
    if (flops > 0)
        snprintf(rate, sizeof rate, "at most %.1f TFLOP/s, and ", flops / milliseconds * 1e-9);
    REPORT("roofline", "bound by %s: %sat least %.4g ms on the %s",
           moving > computing ? "memory" : "arithmetic", rate, milliseconds, target->card);
}
