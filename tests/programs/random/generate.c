/* The outline of a random program: its steps, its loops, and the reads that end it. */
#include "generator.h"

#include <assert.h>
#include <stdlib.h>

enum { LEAST_CALLS = 80, PILE_EVERY = 10 };

struct call *add_call(struct generator *g, enum call_kind kind, int handle) {
    struct program *program = g->program;
    assert(program->call_count < MAX_CALLS);
    struct call *call = &program->calls[program->call_count++];
    *call = (struct call){.kind = kind, .handle = handle, .salt = draw(g)};

    bool replaces = kind == CALL_FILL || kind == CALL_WRITE || kind == CALL_REGION;
    if (replaces && program->regions[handle].kind == ROOT)
        g->reach[handle] = fresh_limit(program->regions[handle].dtype);
    return call;
}

static void add_host_call(struct generator *g) {
    static const enum call_kind kinds[] = {CALL_FILL, CALL_WRITE, CALL_WRITE, CALL_READ, CALL_READ};
    int region = pick_region(g, 0);
    add_call(g, kinds[between(g, 0, 4)], region);
}

static void add_part(struct generator *g) {
    int partition = pick_partition(g);
    if (partition != NONE && chance(g, 55))
        add_piece(g, partition);
    else
        add_subregion(g, pick_region(g, 0));
}

static void add_work(struct generator *g) {
    int roll = between(g, 0, 99);
    if (roll < 68)
        add_any_launch(g);
    else if (roll < 82)
        add_collective(g);
    else if (roll < 98)
        add_host_call(g);
    else
        add_call(g, CALL_WAIT, NONE);
}

/* Later trips make no handles, and differ only in their values, so stale data still shows. */
static void add_loop(struct generator *g) {
    struct program *program = g->program;
    int first = program->call_count;
    for (int steps = between(g, 1, 3); steps > 0; steps--)
        add_work(g);

    int end = program->call_count;
    int trips = between(g, 3, 6);
    for (int trip = 1; trip < trips && program->call_count < MAX_CALLS / 2; trip++)
        for (int c = first; c < end; c++) {
            const struct call *call = &program->calls[c];
            if (call->kind == CALL_LAUNCH)
                add_launch(g, call->launch)->trip = trip;
            else if (call->kind >= CALL_FILL)
                add_call(g, call->kind, call->handle)->trip = trip;
        }
}

static void add_step(struct generator *g) {
    int roll = between(g, 0, 99);
    if (roll < 68)
        add_work(g);
    else if (roll < 76)
        add_loop(g);
    else if (roll < 94)
        add_part(g);
    else
        add_destroy(g);
}

static void add_steps(struct generator *g, int calls) {
    for (int end = g->program->call_count + calls; g->program->call_count < end;)
        add_step(g);
}

/* Few programs have a big region, since they take long, but the first 50 have most kinds. */
static enum size first_size(int seed) {
    if (seed % 500 == 350) return VAST;
    if (seed % 500 == 40) return SQUARE;
    if (seed % 100 == 30) return WIDE;
    return seed % 25 == 0 ? LARGE : SMALL;
}

struct program *program_generate(int seed) {
    struct program *program = calloc(1, sizeof *program);
    assert(program);
    program->seed = seed;
    struct generator g = {.program = program, .next_size = first_size(seed)};
    g.usual_dims = between(&g, 1, TSR_MAX_DIMS);

    for (int roots = between(&g, 1, 3); roots > 0; roots--) {
        int root = add_root(&g, draw_shape(&g));
        if (chance(&g, 50)) add_call(&g, CALL_WRITE, root);
    }
    if (first_size(seed) == SQUARE) add_shredding(&g, 0);
    add_steps(&g, LEAST_CALLS / 2);
    if (seed % PILE_EVERY == 3) add_pile(&g);
    add_steps(&g, LEAST_CALLS / 2);

    for (int r = 0; r < program->region_count; r++)
        if (program->regions[r].kind == ROOT && region_lives(&g, r)) {
            add_call(&g, CALL_READ, r);
            add_call(&g, CALL_DESTROY_REGION, r);
        }
    add_call(&g, CALL_WAIT, NONE);
    return program;
}
