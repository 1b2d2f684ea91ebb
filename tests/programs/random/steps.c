/* Random programs whose steps repeat, drift and break off, against a serial model.
 *
 * Usage: random-steps FIRST_SEED LAST_SEED [DIVISOR], alone or under tsr-launch
 *
 * The programs of program.h are too short for the runtime to compile their loops. These have fewer
 * kinds of call, and thousands of calls. A program is a series of phases. Each draws a step of a
 * few calls and repeats it with new scalars, or records it as a tsr_step and runs that on several
 * regions. Meanwhile it is disturbed: a call is skipped, changed or added, a value is read, an
 * array is replaced by a new region, one rank pauses, or a task becomes slow. Two kinds of step are
 * too unlikely to be drawn call by call: independent sums, and a sweep over hundreds of tiles.
 *
 * Every task hashes all that it reads into all that it writes, so one stale element changes every
 * later value. The model makes each call on plain arrays as the program makes it.
 *
 * Tasks run on the GPU if there is one, but in one program of four the updates do not. The divisor
 * shortens the phases, for ranks that take turns on a GPU. */
#include "step_work.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <tsr_runtime.h>
#include <unistd.h>

enum { ARRAYS = 4, MOST_WIDTH = 12000, MOST_DRAWN = 7, PHASES = 6, TILES = 600 };

/* Calls that are drawn use the first few totals. A step of independent sums may use all. */
enum { TOTALS = 3, MOST_SUMS = 5, ALL_TOTALS = 2 * MOST_SUMS, MOST_CALLS = 2 * ALL_TOTALS };

enum { NO_TOTAL = -1 };

/* How a launch's points see an array. */
enum cut { BLOCKS, HALOS, RING, SHIFTED, WHOLE, CUTS };

struct call {
    enum { CALL_MIX, CALL_UPDATE, CALL_SUM, CALL_FILL, CALL_SINGLE, CALL_KINDS } kind;
    int from, to, total, read_total;
    enum cut cut;
    int tile;       /* 1 more than its number, if the call has only the two halves of a tile */
    uint64_t value; /* of a fill */
};

struct array {
    tsr_region *region;
    tsr_partition *blocks, *halos, *ring;
    tsr_partition *halves[TILES][2]; /* without and with halos; made when first used */
    uint64_t model[MOST_WIDTH];
};

struct scalars {
    uint64_t salt;
    int64_t slow_us;
};

static tsr_runtime *rt;
static tsr_task *task, *cpu_task;
static int seed, width, pieces, divisor = 1;
static uint64_t draws;
static struct array arrays[ARRAYS];
static tsr_region *totals[ALL_TOTALS];
static uint64_t model_totals[ALL_TOTALS];

static int draw(int below) {
    return (int)(mix(mix((uint64_t)seed, 1), ++draws) % (uint64_t)below);
}

static void require(bool condition, const char *what) {
    if (condition) return;
    fprintf(stderr, "seed %d, rank %d: %s %s\n", seed, tsr_rank(rt), what, tsr_error_message(rt));
    _Exit(1);
}

/* ---- The task, and its model ---- */

static void spin_for(int64_t us) {
    struct timespec start, now;
    clock_gettime(CLOCK_MONOTONIC, &start);
    do
        clock_gettime(CLOCK_MONOTONIC, &now);
    while ((now.tv_sec - start.tv_sec) * 1000000 + (now.tv_nsec - start.tv_nsec) / 1000 < us);
}

/* The first access is written or reduced into, and the others are read. */
static struct step_work work_of(tsr_call *call) {
    const struct scalars *scalars = tsr_call_args(call);
    if (scalars->slow_us && tsr_call_point_index(call) == 0) spin_for(scalars->slow_us);
    tsr_view out = tsr_call_view(call, 0);
    bool keeps = tsr_call_privilege(call, 0) != TSR_PRIVILEGE_WRITE;
    struct step_work work = {scalars->salt, .out = out.data, out.lo[0], out.hi[0],
                             keeps ? UINT64_MAX : 0};
    for (int a = 1; a < tsr_call_access_count(call); a++) {
        tsr_view in = tsr_call_view(call, a);
        work.inputs[a - 1].first = in.data;
        work.inputs[a - 1].end = (uint64_t *)in.data + (in.hi[0] - in.lo[0]);
    }
    return work;
}

static tsr_status body(tsr_call *call) {
    struct step_work work = work_of(call);
    step_work_run(&work);
    return TSR_OK;
}

static tsr_status body_on_gpu(tsr_call *call) {
    struct step_work work = work_of(call);
    return tsr_call_kernel(call, .entry = "step_work", .grid = TSR_SHAPE(1), .block = TSR_SHAPE(1),
                           .args = TSR_KERNEL_ARGS(TSR_VALUE(work)));
}

/* The elements that a call's points share equally. */
struct extent {
    int lo, hi, points;
};

static struct extent extent_of(int tile) {
    return tile ? (struct extent){(tile - 1) * (width / TILES), tile * (width / TILES), 2}
                : (struct extent){0, width, pieces};
}

static uint64_t model_hash(const struct call *call, const uint64_t *from, int point,
                           uint64_t salt) {
    struct extent all = extent_of(call->tile);
    int size = (all.hi - all.lo) / all.points;
    int lo = all.lo + (call->cut == SHIFTED ? (point + 1) % pieces : point) * size, hi = lo + size;
    if (call->cut == WHOLE) lo = 0, hi = width;
    if (call->cut == RING || (call->cut == HALOS && lo > all.lo)) lo--;
    if (call->cut == RING || (call->cut == HALOS && hi < all.hi)) hi++;
    for (int i = lo; i < hi; i++)
        salt = mix(salt, from[(i + width) % width]);
    return call->read_total == NO_TOTAL ? salt : mix(salt, model_totals[call->read_total]);
}

static void model_call(const struct call *call, const int *order, uint64_t salt) {
    uint64_t *to = arrays[order[call->to]].model;
    struct extent all = extent_of(call->tile);
    int size = (all.hi - all.lo) / all.points;
    if (call->kind == CALL_FILL) model_totals[call->total] = call->value;
    for (int point = 0; call->kind != CALL_FILL && point < all.points; point++) {
        uint64_t hash = model_hash(call, arrays[order[call->from]].model, point, salt);
        if (call->kind >= CALL_SUM) model_totals[call->total] += mix(hash, 0);
        if (call->kind == CALL_SINGLE) break;
        int lo = all.lo + point * size;
        for (int i = lo; call->kind != CALL_SUM && i < lo + size; i++)
            to[i] = mix(hash, (uint64_t)i) + (call->kind == CALL_UPDATE ? to[i] : 0);
    }
}

/* ---- Calls ---- */

static void array_make(struct array *array, const char *name) {
    array->region =
        tsr_region_create(rt, .name = name, .dtype = TSR_U64, .shape = TSR_SHAPE(width));
    array->blocks = tsr_partition_create(array->region, .blocks = TSR_SHAPE(pieces));
    array->halos =
        tsr_partition_create(array->region, .blocks = TSR_SHAPE(pieces), .halo = TSR_SHAPE(1));
    array->ring = tsr_partition_create(array->region, .blocks = TSR_SHAPE(pieces),
                                       .halo = TSR_SHAPE(1), .periodic = true);
    memset((void *)array->halves, 0, sizeof array->halves);
    memset(array->model, 0, (size_t)width * sizeof *array->model);
}

static tsr_partition *blocks_of(struct array *array, int tile, bool has_halos) {
    if (!tile) return has_halos ? array->halos : array->blocks;
    tsr_partition **halves = &array->halves[tile - 1][has_halos];
    struct extent all = extent_of(tile);
    if (!*halves)
        *halves =
            tsr_partition_create(tsr_subregion(array->region, TSR_POINT(all.lo), TSR_POINT(all.hi)),
                                 .blocks = TSR_SHAPE(2), .halo = TSR_SHAPE(has_halos));
    return *halves;
}

static struct call draw_call(bool may_be_single) {
    struct call call = {.kind = draw(may_be_single ? CALL_KINDS : CALL_SINGLE)};
    call.from = draw(ARRAYS);
    call.to = (call.from + 1 + draw(ARRAYS - 1)) % ARRAYS;
    call.total = draw(TOTALS);
    call.cut = call.kind == CALL_SINGLE ? WHOLE : (enum cut)draw(width > 1000 ? WHOLE : CUTS);
    call.read_total = draw(2) ? (call.total + 1) % TOTALS : NO_TOTAL;
    call.value = (uint64_t)draw(3);
    return call;
}

/* Makes the call on some arrays, or adds it to a step. */
static void make_call(const struct call *call, struct array *on, tsr_value args, tsr_step *step) {
    tsr_region *total = totals[call->total];
    if (call->kind == CALL_FILL) {
        if (step) tsr_step_add_fill(step, total, TSR_VALUE(call->value));
        if (!step) tsr_region_fill(total, TSR_VALUE(call->value));
        return;
    }
    struct array *from = &on[call->from];
    tsr_partition *to = blocks_of(&on[call->to], call->tile, false);
    const tsr_access outputs[] = {[CALL_MIX] = TSR_WRITE(to),
                                  [CALL_UPDATE] = TSR_READ_WRITE(to),
                                  [CALL_SUM] = TSR_REDUCE(total, TSR_SUM),
                                  [CALL_SINGLE] = TSR_READ_WRITE(total)};
    const tsr_access inputs[] = {
        [BLOCKS] = TSR_READ(blocks_of(from, call->tile, false)),
        [HALOS] = TSR_READ(blocks_of(from, call->tile, true)),
        [RING] = TSR_READ(from->ring),
        [SHIFTED] = TSR_READ(from->blocks, TSR_PROJECT(.shift = TSR_POINT(1), .wrap = true)),
        [WHOLE] = TSR_READ(from->region)};
    bool reads_total = call->read_total != NO_TOTAL;
    tsr_access accesses[] = {outputs[call->kind], inputs[call->cut],
                             TSR_READ(totals[reads_total ? call->read_total : 0])};
    tsr_launch_desc desc = {.header = {sizeof desc, TSR_SITE},
                            .task = seed % 4 == 3 && call->kind == CALL_UPDATE ? cpu_task : task,
                            .args = args,
                            .access = TSR_ARRAY(accesses, 2 + reads_total)};
    if (call->kind != CALL_SINGLE) desc.grid = TSR_SHAPE(extent_of(call->tile).points);
    if (step)
        (call->kind == CALL_SINGLE ? tsr_step_add_launch : tsr_step_add_index_launch)(step, &desc);
    else
        (call->kind == CALL_SINGLE ? tsr_launch : tsr_index_launch)(rt, &desc);
}

static const int IN_ORDER[ARRAYS] = {0, 1, 2, 3};

static void perform(const struct call *call, int64_t slow_us) {
    struct scalars scalars = {mix(1, ++draws), slow_us};
    make_call(call, arrays, TSR_VALUE(scalars), NULL);
    model_call(call, IN_ORDER, scalars.salt);
}

static void check_total(int t) {
    uint64_t got = 0;
    tsr_region_read(totals[t], &got, sizeof got);
    require(got == model_totals[t], "a total is wrong");
}

static void check_array(const struct array *array) {
    static uint64_t got[MOST_WIDTH];
    size_t size = (size_t)width * sizeof *got;
    tsr_region_read(array->region, got, size);
    require(!memcmp(got, array->model, size), "an array is wrong");
}

static void replace_array(int a, const char *name) {
    tsr_region_destroy(arrays[a].region);
    array_make(&arrays[a], name);
}

/* The old region lives on, so the new one cannot take over its storage. */
static void renew_array(int a) {
    static tsr_region *older[32];
    static size_t count;
    tsr_region **slot = &older[count++ % (sizeof older / sizeof *older)];
    if (*slot) tsr_region_destroy(*slot);
    *slot = arrays[a].region;
    array_make(&arrays[a], "array");
}

static void disturb(void) {
    int what = draw(9), which = draw(ARRAYS * TOTALS * tsr_rank_count(rt));
    struct call other = draw_call(true);
    if (what == 0) check_total(which % TOTALS);
    if (what == 1) check_array(&arrays[which % ARRAYS]);
    if (what == 2) perform(&other, 0);
    if (what == 3) tsr_wait(rt);
    if (what == 4) replace_array(which % ARRAYS, which % 2 ? "array" : "renamed");
    if (what == 5 && which % tsr_rank_count(rt) == tsr_rank(rt)) usleep(which % 2 ? 300 : 3000);
    if (what == 6) perform(&other, 100);
    if (what == 7 && tsr_rank(rt) == 0) tsr_region_is_replicated(totals[which % TOTALS]);
    if (what != 8) return;
    uint64_t got = 0, wanted = model_totals[which % TOTALS];
    tsr_future *future = tsr_region_read_async(totals[which % TOTALS], &got, sizeof got);
    perform(&other, 0);
    tsr_future_wait(future);
    require(got == wanted, "a total that was read in the background is wrong");
}

/* ---- Phases ---- */

struct phase {
    int count, iterations;
    struct call calls[MOST_CALLS];
    int calm; /* a call is disturbed once in so many */
    /* What every iteration ends with. */
    enum { PLAIN, WITH_READ, WITH_TEMPORARY, WITH_NEW_STORAGE, WITH_INNER_LOOP } habit;
};

static void keep_habit(const struct phase *phase) {
    if (phase->habit == WITH_READ) check_total(0);
    if (phase->habit == WITH_TEMPORARY) replace_array(0, "array");
    if (phase->habit == WITH_NEW_STORAGE) renew_array(0);
    for (int i = 0; phase->habit == WITH_INNER_LOOP && i < 30; i++)
        perform(&phase->calls[0], 0);
}

static void repeat_calls(struct phase *phase) {
    for (int i = 0; i < phase->iterations; i++) {
        for (struct call *call = phase->calls; call < phase->calls + phase->count; call++) {
            int event = draw(phase->calm) ? -1 : draw(8);
            if (event == 0 && i > phase->iterations / 2) return;
            if (event == 1) continue;
            if (event == 2 && !draw(3)) *call = draw_call(false);
            if (event > 3) disturb();
            perform(call, event == 3 ? 300 : 0);
        }
        keep_habit(phase);
    }
}

/* In one step of four, a launch has more arguments than a recording can hold. */
static void run_recorded_step(const struct phase *phase) {
    enum { LONG_ARGS = 17 /* scalars */ };
    static struct array models[ARRAYS];
    for (int a = 0; a < ARRAYS; a++)
        array_make(&models[a], "model");
    struct scalars scalars[MOST_CALLS + LONG_ARGS] = {{0}};
    tsr_step *step = tsr_step_create(rt, .args_size = sizeof scalars,
                                     .parameters = TSR_REGIONS(models[0].region, models[1].region,
                                                               models[2].region, models[3].region));
    for (int c = 0, long_one = draw(4 * phase->count); c < phase->count; c++) {
        size_t size = (c == long_one ? LONG_ARGS : 1) * sizeof *scalars;
        make_call(&phase->calls[c], models, tsr_step_args(step, (size_t)c * sizeof *scalars, size),
                  step);
    }

    for (int i = 0, turns = 1 + draw(3); i < phase->iterations; i++) {
        if (!draw(phase->calm / 4)) disturb();
        int order[ARRAYS];
        tsr_region *regions[ARRAYS];
        for (int a = 0; a < ARRAYS; a++)
            regions[a] = arrays[order[a] = (a + i % turns) % ARRAYS].region;
        for (int c = 0; c < phase->count; c++) {
            scalars[c].salt = mix(1, ++draws);
            model_call(&phase->calls[c], order, scalars[c].salt);
        }
        tsr_step_run(step, .regions = TSR_ARRAY(regions, ARRAYS),
                     .args = tsr_unpadded(TSR_BYTES(scalars, sizeof scalars)));
        keep_habit(phase);
    }
    tsr_step_destroy(step);
    for (int a = 0; a < ARRAYS; a++)
        tsr_region_destroy(models[a].region);
}

/* Each sum reads its own total of the half step before, and nothing that the others write. */
static void draw_independent_sums(struct phase *phase) {
    int sums = 2 + draw(MOST_SUMS - 1);
    phase->count = 0;
    for (int total = 0; total < 2 * sums; total++) {
        struct call call = draw_call(false);
        call.total = total;
        call.read_total = (total + sums) % (2 * sums);
        call.kind = CALL_FILL;
        phase->calls[phase->count++] = call;
        call.kind = CALL_SUM;
        phase->calls[phase->count++] = call;
    }
}

/* Sweeps from one array to another and back, with a launch on each of the first tiles. */
static void sweep_tiles(void) {
    struct call call = draw_call(false);
    call.kind = draw(2) ? CALL_MIX : CALL_UPDATE;
    int tiles = TILES / 4 + draw(TILES * 3 / 4), calm = 300 << draw(6);
    for (int sweep = 0; sweep < 16 / divisor; sweep++) {
        for (call.tile = 1; call.tile <= tiles; call.tile++) {
            call.cut = call.tile % 5 ? HALOS : BLOCKS;
            if (!draw(calm)) disturb();
            if (draw(calm)) perform(&call, 0);
        }
        int from = call.from;
        call.from = call.to;
        call.to = from;
    }
}

static void run_phase(bool is_sweep) {
    struct phase phase = {.count = 1 + draw(MOST_DRAWN)};
    bool is_recorded = !draw(3);
    for (int c = 0; c < phase.count; c++)
        phase.calls[c] = draw_call(is_recorded && !draw(4));
    if (!draw(6)) draw_independent_sums(&phase);
    phase.calm = 40 << draw(6);
    phase.habit = draw(2) ? PLAIN : draw(WITH_INNER_LOOP + 1);
    phase.iterations = (60 + draw(400)) / (phase.habit == WITH_INNER_LOOP || width > 1000 ? 4 : 1);
    phase.iterations /= divisor * (1 + phase.count / (MOST_DRAWN + 1));
    if (is_sweep)
        sweep_tiles();
    else if (is_recorded)
        run_recorded_step(&phase);
    else
        repeat_calls(&phase);
    for (int a = 0; a < ARRAYS; a++)
        check_array(&arrays[a]);
    for (int t = 0; t < ALL_TOTALS; t++)
        check_total(t);
}

/* One program in eight has arrays so large that ranks keep account of their copies. Those, and
 * as many with smaller arrays, have a sweep. */
static void run_program(void) {
    static const int counts[] = {2, 3, 4, 6, 16, 30};
    draws = 0;
    pieces = counts[draw(6)];
    width = seed % 4 ? pieces * (2 + draw(30)) : seed % 8 ? 4 * TILES : MOST_WIDTH;
    for (int a = 0; a < ARRAYS; a++)
        array_make(&arrays[a], "array");
    for (int t = 0; t < ALL_TOTALS; t++) {
        totals[t] = tsr_region_create(rt, .name = "total", .dtype = TSR_U64, .shape = TSR_SHAPE(1));
        model_totals[t] = 0;
    }
    for (int phase = 0; phase < PHASES; phase++)
        run_phase(seed % 4 == 0 && phase == PHASES / 2);
    for (int a = 0; a < ARRAYS; a++)
        tsr_region_destroy(arrays[a].region);
    for (int t = 0; t < ALL_TOTALS; t++)
        tsr_region_destroy(totals[t]);
}

int main(int argc, char **argv) {
    if (argc == 4) divisor = (int)strtol(argv[3], NULL, 10);
    if (argc < 3 || argc > 4 || divisor < 1) {
        fputs("usage: random-steps FIRST_SEED LAST_SEED [DIVISOR]\n", stderr);
        return 2;
    }
    rt = tsr_init();
    task = tsr_task_create(
        rt, .name = "body", .cpu = body,
        .variants = TSR_VARIANTS({.cuda = body_on_gpu, .code = TSR_CODE(.ptx = STEP_WORK_PTX)}));
    cpu_task = tsr_task_create(rt, .name = "body", .cpu = body);
    for (seed = (int)strtol(argv[1], NULL, 10); seed <= strtol(argv[2], NULL, 10); seed++)
        run_program();
    return tsr_finalize(rt) != TSR_OK;
}
