/* The serial model. It runs one call after another, and one point after another, on dense arrays.
 *
 * A task hashes all that it may read, and then goes through its accesses in order. All that it
 * writes or reduces depends on that hash, so one stale element changes the task's whole output. */
#include "model.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

/* A call that changes a field makes a new version of it, so that earlier values can be looked
 * up. */
struct history {
    int call_count, version_count;
    struct version {
        int root, field, call;
        int64_t *elements;
    } versions[MAX_CALLS * MAX_USES * MAX_FIELDS];
};

static const struct version *find_version(const struct program *program, int call,
                                          const struct use *use, int f) {
    const struct history *history = program->history;
    int root = program->regions[use->region].root;
    for (int v = history->version_count - 1; v >= 0; v--) {
        const struct version *version = &history->versions[v];
        if (version->root == root && version->field == use->fields.at[f] && version->call < call)
            return version;
    }
    return NULL;
}

const int64_t *history_before(const struct program *program, int call, const struct use *use,
                              int f) {
    return find_version(program, call, use, f)->elements;
}

static int64_t *writable_version(struct program *program, int call, const struct use *use, int f) {
    const struct version *old = find_version(program, call + 1, use, f);
    if (old && old->call == call) return old->elements;

    const struct region *root = root_of(program, use->region);
    size_t size = (size_t)root->piece.count * sizeof(int64_t);
    int64_t *elements = program_alloc(program, size);
    if (old) memcpy(elements, old->elements, size);
    program->history->versions[program->history->version_count++] =
        (struct version){root->root, use->fields.at[f], call, elements};
    return elements;
}

/* ---- Host calls ---- */

int64_t host_value(const struct program *program, const struct call *call, int64_t index) {
    if (call->kind == CALL_DISCARD) return 0;
    uint64_t noise = call->kind == CALL_FILL ? call->salt : noise_at(call->salt, index, 0);
    return fresh_value(use_type(program, &call->use, 0), call->use.index_limit, noise);
}

static void model_host_write(struct program *program, int c) {
    const struct call *call = &program->calls[c];
    const int64_t *saved = NULL;
    if (call->kind == CALL_LOAD)
        saved = history_before(program, call->handle, &program->calls[call->handle].use, 0);
    int64_t *elements = writable_version(program, c, &call->use, 0);
    for (int64_t p = 0; p < use_piece_count(program, &call->use); p++) {
        struct piece piece = *use_piece(program, &call->use, p);
        if (call->kind == CALL_ATTACH && has_stated_blocks(program, &call->use)) {
            struct box block =
                cut_box(program, &program->partitions[call->use.partition], p, false);
            piece = box_piece(program, program->regions[call->use.region].root, &block);
        }
        EACH_INDEX(i, &piece)
            elements[i] = saved ? saved[i] : host_value(program, call, i);
    }
}

/* ---- Launches ---- */

static uint64_t hash_operand(const struct operand *operand, uint64_t salt) {
    uint64_t sum = 0;
    int64_t n = 0;
    EACH_INDEX(i, operand->piece)
        sum += noise_at(salt, place_of(operand->by_runs, n++, i), operand->in[i]);
    return sum;
}

/* The operators as docs/collectives.md defines them. */
static double fold_real(int op, double old, double given) {
    if (op == TSR_SUM) return old + given;
    if (op == TSR_PROD) return old * given;
    if (op == TSR_MAX) return -fold_real(TSR_MIN, -old, -given);
    if (isnan(given) || given == INFINITY) return old;
    return isnan(old) || given < old || (given == old && signbit(given)) ? given : old;
}

static int64_t fold(struct type type, int op, int64_t old, int64_t given) {
    if (!is_real(type.dtype)) return fold_whole(type, op, old, given);
    return real_to_value(fold_real(op, value_to_real(old), value_to_real(given)));
}

static void change(const struct operand *operand, uint64_t salt) {
    int op = operand->op;
    struct type type = operand->type;
    int64_t n = 0;
    EACH_INDEX(i, operand->piece) {
        int64_t *element = &operand->out[i];
        int64_t old = operand->privilege == TSR_PRIVILEGE_READ_WRITE ? *element : 0;
        uint64_t noise = noise_at(salt, place_of(operand->by_runs, n++, i), old);
        *element = op ? fold(type, op, *element, contribution(type, op, operand->amplitude, noise))
                      : fresh_value(type, operand->index_limit, noise);
    }
}

void model_point(const struct operand *operands, int count, uint64_t salt) {
    uint64_t sum = salt;
    for (int o = 0; o < count; o++)
        if (operands[o].privilege == TSR_PRIVILEGE_READ ||
            operands[o].privilege == TSR_PRIVILEGE_READ_WRITE)
            sum += hash_operand(&operands[o], (uint64_t)o);

    /* Reading again after a change shows whether accesses that overlap share their memory. */
    bool changed = false;
    for (int o = 0; o < count; o++) {
        if (operands[o].out) change(&operands[o], mix(sum, (uint64_t)o));
        if (!operands[o].out && changed) sum += hash_operand(&operands[o], (uint64_t)o);
        changed |= operands[o].out != NULL;
    }
}

static void find_accesses(struct program *program, int c, struct held_access *accesses) {
    const struct launch *launch = &program->calls[c].launch;
    for (int u = 0; u < launch->use_count; u++) {
        const struct use *use = &launch->uses[u];
        accesses[u].dims = use->packed ? 1 : program->regions[use->region].dims;
        accesses[u].field_count = use->fields.count;
        for (int f = 0; f < use->fields.count; f++)
            accesses[u].operands[f] = (struct operand){
                &accesses[u].piece,
                use_type(program, use, f),
                use->privilege,
                use->op,
                use->amplitude[f],
                use->index_limit,
                use_walks_runs(program, use),
                .out = use->privilege == TSR_PRIVILEGE_READ ? NULL
                                                            : writable_version(program, c, use, f)};
    }

    /* Inputs are looked up after all new versions exist, because a later access may change what an
     * earlier one reads. */
    for (int u = 0; u < launch->use_count; u++)
        for (int f = 0; f < accesses[u].field_count; f++)
            accesses[u].operands[f].in = history_before(program, c + 1, &launch->uses[u], f);
}

static void model_launch(struct program *program, int c) {
    const struct launch *launch = &program->calls[c].launch;
    struct held_access accesses[MAX_USES + 1];
    struct ragged_point ragged[MAX_POINTS];
    find_accesses(program, c, accesses);
    tsr_coords grid = launch_grid(program, launch);
    for (int64_t p = 0; p < grid_volume(&grid); p++) {
        if (is_later_replica(program, launch, p)) continue;
        tsr_coords point = grid_point(&grid, p);
        struct operand operands[MAX_OPERANDS];
        int count = 0;
        for (int u = 0; u < launch->use_count; u++) {
            struct piece *piece = &accesses[u].piece;
            *piece = *launch_piece(program, launch, u, &point);
            if (launch->uses[u].packed) piece->view = (struct box){.hi = {piece->count, 1, 1, 1}};
            for (int f = 0; f < accesses[u].field_count; f++)
                operands[count++] = accesses[u].operands[f];
        }
        if (launch_is_ragged(launch))
            count += model_ragged_begin(program, c, p, &ragged[p], operands + count,
                                        &accesses[launch->use_count]);
        uint64_t salt = mix(program->calls[c].salt, (uint64_t)p);
        model_point(operands, count, salt);
        model_children(program, launch, launch->children, accesses, salt);
    }
    if (launch_is_ragged(launch)) model_ragged_end(program, c, ragged, grid_volume(&grid));
}

/* ---- The runtime's own launches ---- */

static void copy_piece(int64_t *out, const struct piece *to, const int64_t *in,
                       const struct piece *from) {
    const tsr_range *run = from->runs;
    int64_t done = 0;
    EACH_INDEX(i, to) {
        if (done == run->hi - run->lo) {
            run++;
            done = 0;
        }
        out[i] = in[run->lo + done++];
    }
}

static void model_copy(struct program *program, int c) {
    const struct use *to = &program->calls[c].launch.uses[0];
    const struct use *from = to + 1;
    for (int f = 0; f < to->fields.count; f++)
        for (int64_t p = 0; p < use_piece_count(program, to); p++)
            copy_piece(writable_version(program, c, to, f), use_piece(program, to, p),
                       history_before(program, c, from, f), use_piece(program, from, p));
}

static void model_pack(struct program *program, int c) {
    const struct use *uses = program->calls[c].launch.uses;
    int64_t *positions = writable_version(program, c, &uses[0], 0);
    const int64_t *indices = history_before(program, c, &uses[1], 0);
    int64_t limit = root_of(program, uses[2].region)->piece.count;
    for (int64_t p = 0; p < use_piece_count(program, &uses[0]); p++) {
        int64_t *ordinals = calloc((size_t)limit + 1, sizeof *ordinals);
        assert(ordinals);
        int64_t n = 0;
        EACH_INDEX(i, use_piece(program, &uses[2], p))
            ordinals[i] = ++n;
        EACH_INDEX(i, use_piece(program, &uses[0], p))
            positions[i] = indices[i] >= 0 && indices[i] < limit ? ordinals[indices[i]] - 1 : -1;
        free(ordinals);
    }
}

static void model_call(struct program *program, int c) {
    const struct call *call = &program->calls[c];
    enum call_kind kind = call->kind;
    if (kind == CALL_REGION && program->regions[call->handle].kind == ROOT) {
        struct use all = {call->handle, NONE, .fields = program->regions[call->handle].fields};
        for (int f = 0; f < all.fields.count; f++)
            writable_version(program, c, &all, f);
    }
    if (call->use.privilege > TSR_PRIVILEGE_READ) model_host_write(program, c);
    if (kind == CALL_RAGGED) model_ragged_create(program, c);
    if (kind == CALL_COPY) model_copy(program, c);
    if (kind == CALL_PACK) model_pack(program, c);
    if (kind == CALL_LAUNCH && !call->launch.refusal) model_launch(program, c);
}

void history_update(struct program *program) {
    if (!program->history) program->history = program_alloc(program, sizeof(struct history));
    while (program->history->call_count < program->call_count)
        model_call(program, program->history->call_count++);
}
