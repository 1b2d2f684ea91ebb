/* The serial model: dense arrays, one call after another, one point after another.
 *
 * A task sums up all that it may read, and then goes through its accesses in order. What it writes
 * or folds depends on that sum, so one stale element spoils all that the task makes. */
#include "program.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

/* A call that changes a root region does so in a new copy, so that the old ones can be looked up.
 */
struct history {
    int version_count;
    struct version {
        int root, call;
        int64_t *elements;
    } versions[MAX_CALLS * MAX_USES];
};

const int64_t *history_before(const struct history *history, int call, int root) {
    for (int v = history->version_count - 1; v >= 0; v--)
        if (history->versions[v].root == root && history->versions[v].call < call)
            return history->versions[v].elements;
    return NULL;
}

static int64_t *changing(struct history *history, const struct program *program, int call,
                         int root) {
    for (int v = history->version_count - 1; v >= 0 && history->versions[v].call == call; v--)
        if (history->versions[v].root == root) return history->versions[v].elements;

    size_t count = (size_t)box_volume(&program->regions[root].box);
    const int64_t *old = history_before(history, call, root);
    int64_t *elements = calloc(count + 1, sizeof *elements);
    assert(elements);
    if (old) memcpy(elements, old, count * sizeof *elements);
    history->versions[history->version_count++] = (struct version){root, call, elements};
    return elements;
}

int64_t host_value(const struct call *call, tsr_dtype dtype, const int64_t at[TSR_MAX_DIMS]) {
    return fresh_value(dtype, call->kind == CALL_FILL ? call->salt : noise_at(call->salt, at, 0));
}

static void model_host_write(struct history *history, const struct program *program, int c) {
    const struct call *call = &program->calls[c];
    const struct region *region = &program->regions[call->handle];
    const struct region *root = &program->regions[region->root];
    int64_t *elements = changing(history, program, c, region->root);
    EACH_ELEMENT(at, &region->box)
        elements[element_index(root, at)] = host_value(call, root->dtype, at);
}

/* One access of one point. */
struct piece {
    const struct use *use;
    const struct region *root;
    const int64_t *in;
    int64_t *out; /* NULL for READ; else the same as `in` */
    struct box box;
};

static uint64_t sum_up(const struct piece *piece, uint64_t salt) {
    uint64_t sum = 0;
    EACH_ELEMENT(at, &piece->box)
        sum += noise_at(salt, at, piece->in[element_index(piece->root, at)]);
    return sum;
}

static void change(const struct piece *piece, uint64_t salt) {
    const struct use *use = piece->use;
    tsr_dtype dtype = piece->root->dtype;
    EACH_ELEMENT(at, &piece->box) {
        int64_t *element = &piece->out[element_index(piece->root, at)];
        int64_t old = use->privilege == TSR_PRIVILEGE_READ_WRITE ? *element : 0;
        uint64_t noise = noise_at(salt, at, old);
        *element = use->privilege != TSR_PRIVILEGE_REDUCE
                       ? fresh_value(dtype, noise)
                       : fold_whole(dtype, use->op, *element,
                                    contribution(dtype, use->op, use->amplitude, noise));
    }
}

static void model_point(const struct piece *pieces, int count, uint64_t salt) {
    uint64_t sum = salt;
    for (int u = 0; u < count; u++)
        if (pieces[u].use->privilege == TSR_PRIVILEGE_READ ||
            pieces[u].use->privilege == TSR_PRIVILEGE_READ_WRITE)
            sum += sum_up(&pieces[u], (uint64_t)u);

    /* Reading again after a change shows whether accesses that overlap share their memory. */
    bool changed = false;
    for (int u = 0; u < count; u++) {
        if (pieces[u].out) change(&pieces[u], mix(sum, (uint64_t)u));
        if (!pieces[u].out && changed) sum += sum_up(&pieces[u], (uint64_t)u);
        changed |= pieces[u].out != NULL;
    }
}

static void model_launch(struct history *history, const struct program *program, int c) {
    const struct launch *launch = &program->calls[c].launch;
    struct piece pieces[MAX_USES];
    for (int u = 0; u < launch->use_count; u++) {
        const struct use *use = &launch->uses[u];
        int root = program->regions[use->region].root;
        pieces[u] = (struct piece){.use = use, .root = &program->regions[root]};
        if (use->privilege != TSR_PRIVILEGE_READ)
            pieces[u].out = changing(history, program, c, root);
    }
    for (int u = 0; u < launch->use_count; u++)
        pieces[u].in = history_before(history, c + 1, pieces[u].root->root);

    tsr_coords grid = launch_grid(program, launch);
    for (int64_t p = 0; p < grid_volume(&grid); p++) {
        tsr_coords point = grid_point(&grid, p);
        for (int u = 0; u < launch->use_count; u++)
            pieces[u].box = launch_piece(program, launch, u, &point);
        model_point(pieces, launch->use_count, mix(program->calls[c].salt, (uint64_t)p));
    }
}

struct history *history_create(const struct program *program) {
    struct history *history = calloc(1, sizeof *history);
    assert(history);
    for (int c = 0; c < program->call_count; c++) {
        const struct call *call = &program->calls[c];
        if (call->kind == CALL_REGION && program->regions[call->handle].kind == ROOT)
            changing(history, program, c, call->handle);
        if (call->kind == CALL_FILL || call->kind == CALL_WRITE)
            model_host_write(history, program, c);
        if (call->kind == CALL_LAUNCH && !call->launch.refused) model_launch(history, program, c);
    }
    return history;
}

void history_free(struct history *history) {
    for (int v = 0; v < history->version_count; v++)
        free(history->versions[v].elements);
    free(history);
}
