/* Asks the mapper where the pieces of a new region or partition live. To a mapper, that looks like
 * a launch with no task, which writes each piece. */
#include "runtime/launch/launch.h"

static int unit_of(const tsr_rank_info *rank, tsr_scope scope) {
    return scope == TSR_SCOPE_HOST ? rank->host : rank->clique;
}

/* Divides the pieces that name a host, or a clique, evenly among its ranks, in consecutive runs.
 * Placements are used to sort both the pieces and the ranks by host or clique. */
static void divide_among_ranks(const tsr_machine *machine, tsr_scope scope, const tsr_home *homes,
                               int count, int *rank_of) {
    int units = scope == TSR_SCOPE_HOST ? machine->host_count : machine->clique_count;
    int *of_piece = NEW_ARRAY(int, (size_t)count);
    int *of_rank = NEW_ARRAY(int, (size_t)machine->rank_count);
    for (int piece = 0; piece < count; piece++)
        of_piece[piece] = homes[piece].scope == scope ? homes[piece].number : units;
    for (int rank = 0; rank < machine->rank_count; rank++)
        of_rank[rank] = unit_of(machine->ranks[rank], scope);
    struct placement *pieces = placement_table(&(tsr_coords){1, {count}}, of_piece, units + 1);
    struct placement *ranks =
        placement_table(&(tsr_coords){1, {machine->rank_count}}, of_rank, units);

    for (int unit = 0; unit < units; unit++) {
        struct point_range unit_pieces = placement_points(pieces, unit);
        struct point_range unit_ranks = placement_points(ranks, unit);
        for (int i = unit_pieces.first; i < unit_pieces.end; i++) {
            int slot = default_slot(i - unit_pieces.first, unit_pieces.end - unit_pieces.first,
                                    unit_ranks.end - unit_ranks.first);
            rank_of[placement_point(pieces, i)] = placement_point(ranks, unit_ranks.first + slot);
        }
    }
    placement_release(pieces);
    placement_release(ranks);
}

/* Returns each piece's rank; or NULL if all have their default, or after a failure. */
static int *ask_homes(const struct request *request, const struct shape *shape) {
    tsr_runtime *rt = request->rt;
    const struct operand_request *operand = request->operands;
    struct place_context context;
    place_context_init(&context, request, shape);
    int count = (int)context.query.point_count;
    tsr_home *homes = NEW_ARRAY(tsr_home, (size_t)count);
    int *rank_of = NEW_ARRAY(int, (size_t)count);
    struct error error = {0};
    unsigned scopes = 0;
    bool is_default = true;
    for (int piece = 0; piece < count && !error.status; piece++) {
        place_context_set_point(&context, piece);
        context.query.default_rank = operand->partition ? partition_home(operand->partition, piece)
                                                        : operand->region->distribution.rank;
        if (mapper_place_piece(rt->mapper, &context.query, &homes[piece], &error)) break;
        rank_of[piece] = homes[piece].number;
        scopes |= 1U << homes[piece].scope;
        is_default &=
            homes[piece].scope == TSR_SCOPE_RANK && rank_of[piece] == context.query.default_rank;
    }
    for (tsr_scope scope = TSR_SCOPE_HOST; !error.status && scope <= TSR_SCOPE_LOCAL_SWITCH;
         scope++)
        if (scopes & 1U << scope) divide_among_ranks(rt->machine, scope, homes, count, rank_of);
    free(homes);

    struct answer answer = {question_key(&context),
                            digest_bytes(DIGEST_EMPTY, rank_of, (size_t)count * sizeof *rank_of),
                            "the homes of region", operand->region->root->name};
    if (error.status)
        fail_at(rt, rt->site, &error);
    else
        agreement_check(&rt->data->exchange, NULL, &answer);
    if (!error.status && !is_default) return rank_of;
    free(rank_of);
    return NULL;
}

static void pose_as_launch(struct request *request, const tsr_region *region,
                           const tsr_partition *partition) {
    *request = (struct request){.rt = region->handle.rt,
                                .desc.access.count = 1,
                                .operands = region->handle.rt->launches->workspace->operands};
    struct operand_request operand = {
        .region = region, .partition = partition, .privilege = TSR_PRIVILEGE_WRITE};
    do {
        operand.field = region->fields->at[request->operand_count];
        request->operands[request->operand_count++] = operand;
    } while (request->operand_count < region->fields->count);
}

void region_ask_home(tsr_region *region) {
    if (!mapper_places_pieces(region->handle.rt->mapper)) return;
    struct request request;
    pose_as_launch(&request, region, NULL);
    int *rank = ask_homes(&request, NULL);
    if (rank) region->distribution = distribution_moved(&region->distribution, *rank);
    free(rank);
}

void partition_ask_homes(tsr_partition *partition) {
    tsr_runtime *rt = partition->handle.rt;
    if (partition->homes || !mapper_places_pieces(rt->mapper) || grid_is_empty(&partition->grid))
        return;
    struct request request;
    pose_as_launch(&request, partition->region, partition);

    const tsr_mesh *mesh = partition->mesh;
    struct shape shape;
    shape_init(&shape, request.operand_count);
    shape.grid = partition->grid;
    shape.mesh = mesh;
    shape.embedding.mesh_size = grid_size(&shape.grid);
    grid_strides(&shape.grid, shape.embedding.stride);
    if (mesh) shape.embedding = mesh->embedding;
    for (int a = 0; a < shape.grid.count; a++)
        shape.names[a] = mesh ? mesh->names[a] : "";
    memcpy(shape.stride[0], partition->stride, sizeof partition->stride);
    shape.split_axes[0] = partition->split_axes;

    int *rank_of = ask_homes(&request, &shape);
    shape_free(&shape);
    if (!rank_of) return;
    struct placement *homes = placement_table(&partition->grid, rank_of, rt->rank_count);
    partition_move_homes(partition, homes);
    placement_release(homes);
}
