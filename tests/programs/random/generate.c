/* The outline of a random program: its steps, its loops, and the reads that end it. */
#include "generator.h"

#include <assert.h>
#include <stdlib.h>

enum {
    MIN_CALLS = 80,
    MANY_OVERLAPS_EVERY = 10,
    FILE_EVERY = 10,
    EMPTY_LIST_EVERY = 10,
    PLAIN_EVERY = 4,
    LONG_LOOPS_EVERY = 3,
    TEMPORARIES_EVERY = 2,
    CHILDREN_AND_RAGGED_EVERY = 3 /* one seed has both, one has children, and one has neither */
};

struct kept {
    struct kept *next;
    max_align_t data[];
};

void *program_alloc(struct program *program, size_t size) {
    struct kept *kept = calloc(1, sizeof *kept + size);
    assert(kept);
    kept->next = program->kept;
    program->kept = kept;
    return kept->data;
}

void program_free(struct program *program) {
    for (struct kept *kept = program->kept, *next; kept; kept = next) {
        next = kept->next;
        free(kept);
    }
    free(program);
}

struct call *add_call(struct generator *g, enum call_kind kind, int handle) {
    struct program *program = g->program;
    assert(program->call_count < MAX_CALLS);
    struct call *call = &program->calls[program->call_count++];
    *call = (struct call){.kind = kind, .handle = handle, .salt = draw(g)};
    return call;
}

static void add_part(struct generator *g) {
    int partition = pick_partition(g, NULL);
    if (partition != NONE && chance(g, 55))
        add_piece(g, partition);
    else
        add_subregion(g, pick_region(g, 0));
}

void add_work(struct generator *g) {
    int roll = between(g, 0, g->all_features ? 111 : 99);
    if (roll < 68)
        add_any_launch(g);
    else if (roll < 82)
        add_collective(g);
    else if (roll < 98)
        add_any_host_call(g);
    else if (roll < 100)
        add_call(g, CALL_WAIT, NONE);
    else if (roll < 106)
        add_any_copy(g);
    else if (roll < 110)
        add_lease(g);
    else
        add_packing(g);
}

static void repeat_call(struct generator *g, const struct call *call, int iteration) {
    int first = g->program->call_count;
    if (call->kind == CALL_LAUNCH) {
        add_launch(g, call->launch);
    } else if (call->kind == CALL_COPY) {
        add_copy(g, call->launch);
    } else {
        struct call *again = add_call(g, call->kind, call->handle);
        uint64_t salt = again->salt;
        *again = *call;
        again->salt = salt;
    }
    for (int c = first; c < g->program->call_count; c++)
        g->program->calls[c].iteration = iteration;
}

/* Repeats a few calls. Later iterations make no handles, so the runtime can replay them, but they
 * use new values, so stale data is still detected. */
static void add_loop(struct generator *g) {
    struct program *program = g->program;
    int first = program->call_count;
    for (int steps = between(g, 1, 3); steps > 0; steps--)
        add_work(g);

    int end = program->call_count;
    int iterations = between(g, 3, 6);
    if (program->seed % LONG_LOOPS_EVERY == 0)
        iterations += 4; /* replay starts at about the fourth */
    for (int iteration = 1; iteration < iterations && program->call_count < MAX_CALLS / 2;
         iteration++)
        for (int c = first; c < end; c++)
            if (program->calls[c].kind >= CALL_FILL) repeat_call(g, &program->calls[c], iteration);
}

static void add_step(struct generator *g) {
    if (g->has_ragged && chance(g, 4)) add_ragged_call(g);
    int roll = between(g, 0, g->all_features ? 106 : 99);
    if (roll < 68)
        add_work(g);
    else if (roll < 76)
        add_loop(g);
    else if (roll < 94)
        add_part(g);
    else if (roll < 101)
        add_destroy(g);
    else
        add_attach_or_detach(g);
}

static void add_steps(struct generator *g, int calls) {
    for (int end = g->program->call_count + calls; g->program->call_count < end;)
        add_step(g);
}

/* Big regions are slow, so few programs have one. The first 50 seeds still cover most sizes. */
static enum size first_size(int seed) {
    if (seed % 500 == 350) return VAST;
    if (seed % 500 == 40) return SQUARE;
    if (seed % 100 == 30) return WIDE;
    return seed % 25 == 0 ? LARGE : SMALL;
}

static void add_first_roots(struct generator *g) {
    for (int roots = g->program->crowded ? 4 : between(g, 1, 3); roots > 0; roots--) {
        if (g->program->crowded) g->next_size = LARGE;
        int root = add_root(g, draw_shape(g));
        if (chance(g, 50)) add_for_each_field(g, CALL_WRITE, root);
    }
}

static void destroy_roots(struct generator *g, bool reads) {
    for (int r = 0; r < g->program->region_count; r++)
        if (g->program->regions[r].kind == ROOT && region_is_live(g, r)) {
            if (reads) add_for_each_field(g, CALL_READ, r);
            add_call(g, CALL_DESTROY_REGION, r);
            g->region_destroyed[r] = true;
        }
}

/* Each iteration makes two regions of one shape, works on them and destroys them, so the runtime
 * reuses their storage. Most iterations repeat the same draws, and can be replayed. Some leave
 * their results unread, and so leave reductions pending. */
static void add_temporaries(struct generator *g) {
    uint64_t same_regions = g->draws;
    for (int iteration = 0; iteration < 12 && g->program->call_count < MAX_CALLS * 3 / 4;
         iteration++) {
        g->draws = same_regions;
        add_root_like(g, add_root(g, draw_shape(g)));
        if (iteration % 7 == 0) g->draws += 1000 + (uint64_t)iteration;
        for (int steps = 0; steps < 3; steps++)
            add_work(g);
        destroy_roots(g, iteration % 4 != 2);
    }
}

static void add_ending(struct generator *g) {
    add_ragged_ending(g);
    destroy_roots(g, true);
    if (g->program->seed % TEMPORARIES_EVERY == 0) add_temporaries(g);
    add_call(g, CALL_WAIT, NONE);
}

struct program *program_generate(int seed, bool crowded) {
    struct program *program = calloc(1, sizeof *program);
    assert(program);
    program->seed = seed;
    program->crowded = crowded;
    program->subnormal = mix((uint64_t)seed, 1) % 4 == 0;
    enum size size = crowded ? LARGE : first_size(seed);
    struct generator g = {.program = program, .next_size = size};
    g.all_features = crowded || (seed % PLAIN_EVERY != 0 && size != VAST);
    g.has_weights = g.has_children = g.all_features && seed % CHILDREN_AND_RAGGED_EVERY != 1;
    g.has_ragged = g.all_features && !crowded && seed % CHILDREN_AND_RAGGED_EVERY == 2;
    g.usual_dims = between(&g, 1, crowded ? 3 : TSR_MAX_DIMS);

    add_first_roots(&g);
    if (size == SQUARE) add_fragmenting_launches(&g, 0);
    if (crowded) add_evicting_launches(&g, program->region_count);
    add_steps(&g, MIN_CALLS / 2);
    if (seed % MANY_OVERLAPS_EVERY == 3 && !crowded) add_many_overlapping_launches(&g);
    if (seed % EMPTY_LIST_EVERY == 9) add_empty_launch(&g);
    if (seed % FILE_EVERY == 7) add_round_trip(&g);
    add_steps(&g, MIN_CALLS / 2);
    add_ending(&g);
    return program;
}
