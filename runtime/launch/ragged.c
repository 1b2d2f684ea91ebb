/* A launch's accesses to ragged partitions.
 *
 * To the rest of a launch, such a partition is a region with one element for each piece. That gives
 * it a grid, projections, a placement and conflicts like any other. But its operands have no store
 * and no region requirement: data/ragged/ supplies their data and their dependences. */
#include "runtime/launch/launch.h"

static struct ragged *ragged_of(const struct operand_request *operand) {
    return operand->region->root->ragged;
}

static bool appends(const struct operand_request *operand) {
    return operand->privilege == TSR_PRIVILEGE_APPEND;
}

/* ---- Checks ---- */

const char *ragged_read_operand(const struct request *request, struct operand_request *operand,
                                const tsr_access *access, int field_count) {
    const struct root *root = operand->region->root;
    if (!root->ragged) return "is a TSR_APPEND, which needs a partition from tsr_ragged_create";
    if (operand->privilege == TSR_PRIVILEGE_REDUCE || operand->packed)
        return "is ragged, and can be neither reduced into nor packed";
    bool sets_all = appends(operand) || operand->privilege == TSR_PRIVILEGE_WRITE;
    if (sets_all && field_count < root->all->count)
        return "makes new elements of a ragged partition, and so needs all its fields";
    for (int v = 0; v < request->task->variant_count; v++)
        if (variant_layout(&request->task->variants[v], operand->access))
            return "is ragged, so no variant may state a layout for it";
    if (!appends(operand)) return NULL;
    if ((unsigned)access->op > TSR_LAST_OP_) return "needs a reach of 0 to 254";
    operand->reach = access->op ? (int)access->op - 1 : 0;
    /* A point that may name any piece has the whole region. */
    if (!access->op && !operand->projection) operand->partition = NULL;
    return NULL;
}

static bool may_share_a_piece(const struct operand_request *a, const struct operand_request *b) {
    return a->partition || b->partition || box_overlaps(&a->region->box, &b->region->box);
}

tsr_status ragged_check(struct request *request, bool is_index) {
    const struct operand_request *end = request->operands + request->operand_count;
    bool has_grid = request->desc.grid.count;
    for (const struct operand_request *a = request->operands; a < end; a++) {
        has_grid |= a->partition != NULL;
        if (!ragged_of(a) || appends(a) || !operand_writes(a)) continue;
        for (const struct operand_request *b = request->operands; b < end; b++)
            if (b->access != a->access && ragged_of(b) == ragged_of(a) && !appends(b) &&
                may_share_a_piece(a, b))
                return request_refuse(request, TSR_ERROR_CONFLICT,
                                      "access %d writes ragged partition \"%s\", so access %d may "
                                      "only append to it",
                                      a->access, ragged_of(a)->name, b->access);
    }
    for (const struct operand_request *a = request->operands; is_index && !has_grid && a < end; a++)
        if ((has_grid = appends(a) && !a->region->in_piece))
            request->desc.grid = ragged_of(a)->grid;
    return TSR_OK;
}

/* ---- Nodes ---- */

void ragged_launch_prepare(struct launch *launch, const struct distribution *distributions) {
    static const struct distribution nothing;
    const struct request *request = &launch->request;
    for (int o = 0; o < request->operand_count; o++)
        if (ragged_of(&request->operands[o]))
            launch->requirements[o] = (struct requirement){request->operands[o].field, &nothing,
                                                           .privilege = TSR_PRIVILEGE_READ};
    launch->ragged_distributions = distributions;
}

/* A piece stays with a point that writes it, or has it as its own. Later appends then go there. */
static struct ragged_access access_of(const struct launch *launch, int o) {
    const struct operand_request *operand = &launch->request.operands[o];
    bool is_own = operand->partition && !operand->projection;
    return (struct ragged_access){.ragged = ragged_of(operand),
                                  .distribution = &launch->ragged_distributions[o],
                                  .privilege = operand->privilege,
                                  .reach = appends(operand) ? operand->reach : 0,
                                  .moves = !appends(operand) && (operand_writes(operand) || is_own),
                                  .task_name = launch->request.task->name};
}

void ragged_launch_acquire(struct launch *launch) {
    const struct request *request = &launch->request;
    size_t count = request->desc.access.count;
    struct ragged_access *accesses = launch->work.ragged = NEW_ARRAY(struct ragged_access, count);
    for (int o = 0; o < request->operand_count; o++)
        if (ragged_of(&request->operands[o]) && request->operands[o].first == o)
            accesses[request->operands[o].access] = access_of(launch, o);
    for (int moves = 1; moves >= 0; moves--)
        for (size_t a = 0; a < count; a++)
            if (accesses[a].ragged && accesses[a].moves == moves) ragged_acquire(&accesses[a]);
}

void ragged_launch_finish(struct launch *launch) {
    struct ragged_access *accesses = launch->work.ragged;
    const struct ragged_access *end = accesses + launch->request.desc.access.count;
    for (struct ragged_access *access = accesses; access < end; access++)
        if (access->ragged) ragged_finish(access);
    for (struct ragged_access *access = accesses; access < end; access++)
        if (access->ragged) ragged_trim_routes(access->ragged);
    free(accesses);
}

void ragged_node_begin(const struct request *request, const struct work *work,
                       struct task_node *draft) {
    draft->untuned = true; /* a trial would append its elements again */
    draft->ragged = NEW_ARRAY(struct ragged_use, request->desc.access.count);
    for (int o = 0; o < request->operand_count; o++) {
        const struct operand_request *operand = &request->operands[o];
        if (!ragged_of(operand)) continue;
        int field = 0;
        while (operand->region->root->all->at[field] != operand->field)
            field++;
        draft->operands[o].column = (uint8_t)(field + 1);
        if (operand->first < o) continue;
        struct ragged_use *use = &draft->ragged[operand->access];
        ragged_use_begin(use, &work->ragged[operand->access], draft->points ? *draft->points : 0,
                         variant_place(work->variant) == PLACE_GPU);
        use->first_field = field;
    }
}

void ragged_node_depend(const struct task_node *draft) {
    for (int a = 0; a < draft->access_count; a++)
        if (draft->ragged[a].ragged) ragged_use_depend(&draft->ragged[a]);
}

void ragged_node_end(const struct request *request, const struct work *work,
                     const struct task_node *draft, node_id task) {
    for (int a = 0; a < draft->access_count; a++)
        if (draft->ragged[a].ragged) ragged_use_end(&draft->ragged[a], &work->ragged[a], task);
    graph_defer(request->rt->graph, free, draft->ragged);
}
