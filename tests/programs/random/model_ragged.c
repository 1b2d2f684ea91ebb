/* The model of ragged partitions, whose pieces are lists.
 *
 * A point's ragged operands are, for each field: the elements of its own piece that it keeps, those
 * that it adds to that piece, and those that it appends. Their destinations come last. */
#include "model.h"

#include <string.h>

/* A list is never changed once its launch has ended, so versions share the unchanged ones. */
struct lists_version {
    struct lists_version *older;
    int ragged, call;
    struct list pieces[MAX_POINTS];
};

const struct list *lists_before(const struct program *program, int call, int ragged) {
    const struct lists_version *version = program->lists;
    while (version->ragged != ragged || version->call >= call)
        version = version->older;
    return version->pieces;
}

static struct list *add_version(struct program *program, int call, int ragged) {
    struct lists_version *version = program_alloc(program, sizeof *version);
    *version = (struct lists_version){program->lists, ragged, .call = call};
    program->lists = version;
    return version->pieces;
}

static struct list *copy_version(struct program *program, int call, int ragged) {
    const struct list *old = lists_before(program, call + 1, ragged);
    return memcpy(add_version(program, call, ragged), old, MAX_POINTS * sizeof *old);
}

void model_ragged_create(struct program *program, int call) {
    add_version(program, call, program->calls[call].handle);
}

/* ---- What a point does ---- */

/* Most lists are short. A few are long enough to be sent by rendezvous. */
static int64_t draw_length(int64_t least, uint64_t bits) {
    if (bits % 400 == 1) return 2500;
    return bits % 5 == 0 ? 0 : least + (int64_t)(bits >> 16 & 7);
}

static int64_t destination_of(const tsr_coords *grid, const struct ragged_use *append,
                              int64_t point, uint64_t bits) {
    if (append->piece != NONE) return append->piece;
    if (append->reach == NONE) return (int64_t)(bits % (uint64_t)grid_volume(grid));
    tsr_coords own = grid_point(grid, point);
    int64_t piece = 0;
    for (int a = 0; a < grid->count; a++) {
        int64_t offset =
            (int64_t)(mix(bits, (uint64_t)a) % (uint64_t)(2 * append->reach + 1)) - append->reach;
        piece = piece * grid->at[a] + (own.at[a] + offset + 8 * grid->at[a]) % grid->at[a];
    }
    return piece;
}

struct ragged_step ragged_step(const struct program *program, int call, int64_t point) {
    const struct ragged_use *own = &program->calls[call].launch.own;
    const struct ragged_use *append = &program->calls[call].launch.append;
    uint64_t salt = mix(program->calls[call].salt + 1, (uint64_t)point);
    struct ragged_step step = {.piece = NONE};
    if (own->use.privilege) {
        const tsr_coords *grid = &program->regions[own->use.region].grid;
        int64_t count = grid_volume(grid);
        step.piece =
            own->piece != NONE ? own->piece : (point + own->shift * (count / grid->at[0])) % count;
        if (own->use.privilege != TSR_PRIVILEGE_WRITE)
            step.old = lists_before(program, call, own->use.region)[step.piece].length;
        salt = mix(salt, (uint64_t)step.old);
        step.length =
            own->use.privilege == TSR_PRIVILEGE_READ ? step.old : draw_length(step.old / 2, salt);
        step.kept = step.old < step.length ? step.old : step.length;
    }
    if (append->use.privilege) {
        step.appended = draw_length(0, mix(salt, 1));
        step.destination =
            destination_of(&program->regions[append->use.region].grid, append, point, mix(salt, 2));
    }
    return step;
}

int64_t scatter_limit(const struct program *program, const struct launch *launch) {
    return grid_volume(&program->regions[launch->append.use.region].grid) - 1;
}

/* ---- Running a point ---- */

/* A list of the given length, whose first `kept` elements are those of `old`. */
static struct list new_list(struct program *program, const struct use *use, int64_t length,
                            const struct list *old, int64_t kept) {
    struct list list = {.length = length};
    for (int f = 0; f < use->fields.count; f++) {
        list.values[f] = program_alloc(program, (size_t)length * sizeof(int64_t));
        if (kept) memcpy(list.values[f], old->values[f], (size_t)kept * sizeof(int64_t));
    }
    return list;
}

static const struct piece *range_piece(struct ragged_point *point, int slot, int64_t lo,
                                       int64_t hi) {
    point->runs[slot] = (tsr_range){lo, hi};
    point->pieces[slot] = (struct piece){.view = {{lo}, {hi, 1, 1, 1}},
                                         .count = hi - lo,
                                         .run_count = 1,
                                         .runs = &point->runs[slot]};
    return &point->pieces[slot];
}

static int list_operands(const struct program *program, const struct use *use,
                         const struct list *list, const struct piece *piece,
                         tsr_privilege privilege, struct operand *operands) {
    for (int f = 0; f < use->fields.count; f++)
        operands[f] =
            (struct operand){piece, use_type(program, use, f), privilege, .in = list->values[f],
                             .out = privilege == TSR_PRIVILEGE_READ ? NULL : list->values[f]};
    return use->fields.count;
}

int model_ragged_begin(struct program *program, int call, int64_t number,
                       struct ragged_point *point, struct operand *operands,
                       struct held_access *own) {
    const struct launch *launch = &program->calls[call].launch;
    struct ragged_step step = ragged_step(program, call, number);
    *point = (struct ragged_point){.step = step};
    int count = 0;
    const struct use *use = &launch->own.use;
    if (use->privilege) {
        const struct list *old = &lists_before(program, call, use->region)[step.piece];
        point->own = new_list(program, use, step.length, old, step.kept);
        *own = (struct held_access){*range_piece(point, 0, 0, step.length), 1,
                                    .field_count = use->fields.count};
        list_operands(program, use, &point->own, &own->piece, use->privilege, own->operands);
        count += list_operands(program, use, &point->own, range_piece(point, 1, 0, step.kept),
                               use->privilege, operands);
        count +=
            list_operands(program, use, &point->own, range_piece(point, 2, step.kept, step.length),
                          TSR_PRIVILEGE_WRITE, operands + count);
    }
    use = &launch->append.use;
    if (!use->privilege) return count;
    const struct piece *all = range_piece(point, 3, 0, step.appended);
    point->appended = new_list(program, use, step.appended, NULL, 0);
    count +=
        list_operands(program, use, &point->appended, all, TSR_PRIVILEGE_WRITE, operands + count);
    if (!launch->append.scatters) return count;
    point->destinations = program_alloc(program, (size_t)step.appended * sizeof(int64_t));
    operands[count] = (struct operand){all,
                                       {TSR_I32, sizeof(int32_t), false},
                                       TSR_PRIVILEGE_WRITE,
                                       .index_limit = scatter_limit(program, launch),
                                       .in = point->destinations,
                                       .out = point->destinations};
    return count + 1;
}

/* ---- Ending a launch ---- */

static int64_t destination_at(const struct ragged_point *point, int64_t i) {
    return point->destinations ? point->destinations[i] : point->step.destination;
}

static void deliver(struct program *program, const struct use *use, struct list *pieces,
                    const struct ragged_point *points, int64_t count) {
    int64_t arriving[MAX_POINTS] = {0};
    for (const struct ragged_point *point = points; point < points + count; point++)
        for (int64_t i = 0; i < point->appended.length; i++)
            if (destination_at(point, i) != NONE) arriving[destination_at(point, i)]++;
    for (int p = 0; p < MAX_POINTS; p++) {
        int64_t length = pieces[p].length;
        if (arriving[p])
            pieces[p] = new_list(program, use, length + arriving[p], &pieces[p], length);
        pieces[p].length = length;
    }
    for (const struct ragged_point *point = points; point < points + count; point++)
        for (int64_t i = 0; i < point->appended.length; i++) {
            if (destination_at(point, i) == NONE) continue;
            struct list *to = &pieces[destination_at(point, i)];
            for (int f = 0; f < use->fields.count; f++)
                to->values[f][to->length] = point->appended.values[f][i];
            to->length++;
        }
}

void model_ragged_end(struct program *program, int call, const struct ragged_point *points,
                      int64_t count) {
    const struct use *own = &program->calls[call].launch.own.use;
    const struct use *append = &program->calls[call].launch.append.use;
    if (own->privilege > TSR_PRIVILEGE_READ) {
        struct list *pieces = copy_version(program, call, own->region);
        for (int64_t p = 0; p < count; p++)
            pieces[points[p].step.piece] = points[p].own;
    }
    if (append->privilege)
        deliver(program, append, copy_version(program, call, append->region), points, count);
}
