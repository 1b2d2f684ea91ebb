/* The loops and index maps of each operation, and the digest of a node. */
#include "compiler/graph/make.h"

struct index_map index_map_identity(int dims) {
    struct index_map map = {.count = dims};
    for (int d = 0; d < dims; d++)
        map.at[d] = (struct index){d, 0, 1};
    return map;
}

struct index_map index_map_compose(const struct index_map *outer, const struct index_map *inner) {
    struct index_map map = *outer;
    for (int d = 0; d < map.count; d++) {
        struct index first = outer->at[d];
        if (first.loop < 0) continue;
        struct index second = inner->at[first.loop];
        map.at[d] = (struct index){second.loop, first.offset + first.step * second.offset,
                                   second.loop < 0 ? 0 : first.step * second.step};
    }
    return map;
}

uint32_t index_map_loops(const struct index_map *map) {
    uint32_t loops = 0;
    for (int d = 0; d < map->count; d++)
        if (map->at[d].loop >= 0) loops |= 1U << map->at[d].loop;
    return loops;
}

int expr_map_count(const struct expr *x) {
    if (x->op == EXPR_CALL) return x->input_count + x->call->result_count;
    return x->op == EXPR_CONTRACT ? 2 : x->maps != NULL;
}

static bool is_write(const struct expr *x) {
    return x->op == EXPR_UPDATE || x->op == EXPR_SCATTER;
}

struct loops expr_loops(const struct expr *x) {
    if (x->op == EXPR_CALL) return x->call->loops;
    const struct expr *space = x->op == EXPR_REDUCE || is_write(x) ? x->inputs[is_write(x)] : x;
    struct loops loops = {.count = space->shape.count,
                          .reduced = x->op == EXPR_REDUCE ? x->axes : 0,
                          .serial = x->op == EXPR_SCAN ? x->axes : 0};
    memcpy(loops.extents, space->shape.at, sizeof space->shape.at);
    if (x->op == EXPR_SCATTER) {
        uint32_t by_data = ((1U << loops.count) - 1) & ~index_map_loops(x->maps);
        *(x->function ? &loops.reduced : &loops.serial) = by_data;
    }
    for (int d = 0; x->op == EXPR_CONTRACT && d < x->maps->count; d++) {
        int loop = x->maps->at[d].loop;
        if (loop < x->shape.count) continue;
        loops.extents[loop] = x->inputs[0]->shape.at[d];
        loops.reduced |= 1U << loop;
        loops.count++;
    }
    return loops;
}

struct index_map expr_input_map(const struct expr *x, int input) {
    bool has_own = x->op == EXPR_CALL || x->op == EXPR_CONTRACT ||
                   (!input && (x->op == EXPR_VIEW || x->op == EXPR_GATHER));
    return has_own ? x->maps[input] : index_map_identity(x->inputs[input]->shape.count);
}

struct index_map expr_result_map(const struct expr *x, int result) {
    if (x->op == EXPR_CALL) return x->maps[x->input_count + result];
    if (is_write(x)) return x->maps[0];
    if (x->op != EXPR_REDUCE) return index_map_identity(x->shape.count);
    struct index_map map = {0};
    for (int d = 0; d < x->inputs[0]->shape.count; d++)
        if (!(x->axes >> d & 1)) map.at[map.count++] = (struct index){d, 0, 1};
    return map;
}

/* ---- Digests ---- */

static struct digest add_type(struct digest digest, tsr_dtype dtype, const tsr_coords *shape) {
    digest = digest_add(digest, (uint64_t)dtype << 8 | (uint64_t)shape->count);
    for (int d = 0; d < shape->count; d++)
        digest = digest_add(digest, (uint64_t)shape->at[d]);
    return digest;
}

static struct digest add_call(struct digest digest, const struct call *call) {
    digest = digest_string(digest, call->kind->name);
    digest = digest_bytes(digest, call->options, sizeof call->options);
    for (int r = 0; r < call->result_count; r++)
        digest = add_type(digest, call->results[r].dtype, &call->results[r].shape);
    return digest;
}

struct digest expr_digest(struct digest digest, const struct expr *x) {
    bool is_literal =
        x->flags & EXPR_IS_LITERAL && x->data && x->op != EXPR_IOTA && x->op != EXPR_CALL;
    digest = digest_add(digest, (uint64_t)x->input_count << 32 | (uint64_t)x->op << 24 |
                                    (uint64_t)x->function << 16 | x->axes << 8 |
                                    (x->flags & EXPR_IS_WEAK) | is_literal);
    digest = digest_add(digest, (uint64_t)x->number << 32 | (uint32_t)x->chunks);
    digest = add_type(digest, x->dtype, &x->shape);
    for (int m = 0, count = expr_map_count(x); m < count; m++)
        for (int d = 0; d < x->maps[m].count; d++) {
            const struct index *index = &x->maps[m].at[d];
            digest = digest_add(digest_add(digest, (uint64_t)index->loop), (uint64_t)index->offset);
            digest = digest_add(digest, (uint64_t)index->step);
        }
    if (x->sharding) digest = sharding_digest(digest, x->sharding);
    if (x->call) digest = add_call(digest, x->call);
    return is_literal ? digest_bytes(digest, x->data, expr_bytes(x)) : digest;
}
