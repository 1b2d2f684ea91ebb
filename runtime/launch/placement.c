/* The rank on which each point runs: the default, and the query to the mapper. */
#include "runtime/launch/launch.h"

static int ask_rank(const struct place_context *context) {
    const struct request *request = context->request;
    struct error error;
    int rank;
    if (!mapper_place(request->rt->mapper, &context->query, &rank, &error)) return rank;
    refuse_with(request->rt, request->site, &error);
    return -1;
}

static void check_agreement(const struct place_context *context, struct digest answer) {
    const struct request *request = context->request;
    int home = context->shape ? EVERY_RANK : context->query.default_rank;
    struct digest question = digest_add(question_key(context), (uint64_t)home);
    agreement_check(
        &request->rt->data->exchange, NULL,
        &(struct answer){question, answer, "the placement of task", request->task->name});
}

/* If `rank` cannot run the task, picks one that can, so that such ranks get even shares. */
static int able_rank(const struct request *request, int rank) {
    const int_list *able = &request->task->able;
    if (!able->count || index_list_find(able, rank) >= 0) return rank;
    return able->at[(size_t)rank % able->count];
}

/* A single task goes to the part of a region that it writes. If it writes none, it goes to the
 * largest region or part that it uses, since that would cost most to move. A whole region that is
 * only read may be anywhere, so it has no say. */
static int default_for_single(const struct request *request) {
    int home = request->operand_count ? request->operands[0].region->distribution.rank : 0;
    int64_t largest = -1;
    for (const struct operand_request *operand = request->operands;
         operand < request->operands + request->operand_count; operand++) {
        const tsr_region *region = operand->region;
        bool writes = operand_writes(operand) && !operand->op;
        bool is_part = region_is_part(region);
        if (writes && is_part) return region->distribution.rank;
        int64_t bytes = box_volume(&region->box) * operand->field->info->size;
        if ((!writes && !is_part) || bytes + writes <= largest) continue;
        home = region->distribution.rank;
        largest = bytes + writes;
    }
    return home;
}

int place_single(const struct request *request) {
    if (request->desc.ranks.count) return *(const int *)request->desc.ranks.items;
    int home = request->rt->rank_count > 1 ? able_rank(request, default_for_single(request)) : 0;
    if (!mapper_places(request->rt->mapper)) return home;

    struct place_context context;
    place_context_init(&context, request, NULL);
    context.query.default_rank = home;
    int rank = ask_rank(&context);
    if (rank >= 0) check_agreement(&context, digest_add(DIGEST_EMPTY, (uint64_t)rank));
    return rank;
}

static struct placement *place_by_ranks(const struct request *request, const struct shape *shape) {
    const tsr_list *ranks = &request->desc.ranks;
    if (ranks->count == (size_t)grid_size(&shape->grid))
        return placement_table(&shape->grid, memory_clone(ranks->items, ranks->count * sizeof(int)),
                               request->rt->rank_count);
    request_refuse(request, TSR_ERROR_ARGUMENT,
                   "its .ranks has %zu item%s, but needs one for each point of its grid %s",
                   ranks->count, plural(ranks->count), coords_text(&shape->grid).text);
    return NULL;
}

/* The operand whose pieces' homes the points follow, if those are not simply the default for the
 * grid: the first partition that is written, or else the one with the largest pieces. Returns -1 if
 * there is none. */
static int find_leader(const struct request *request, const struct shape *shape) {
    int leader = -1;
    int64_t best = -1;
    for (int o = 0; o < request->operand_count; o++) {
        const struct operand_request *operand = &request->operands[o];
        if (!operand->partition || operand->first < o) continue;
        int64_t weight = operand_writes(operand) && !operand->op
                             ? INT64_MAX
                             : largest_piece(operand) * operand->field->info->size;
        if (weight <= best) continue;
        leader = o;
        best = weight;
    }
    if (leader < 0) return -1;
    const tsr_partition *partition = request->operands[leader].partition;
    if (shape->mesh && !partition->homes) return -1;
    return request->operands[leader].projection || partition->homes ? leader : -1;
}

/* A point's piece, by its number in the leader's grid; or -1. A shard's grid is all of its mesh, of
 * which the launch may leave axes out. */
static int64_t leading_piece(const struct request *request, const struct shape *shape, int leader,
                             int64_t point) {
    const tsr_mesh *mesh = request->operands[leader].partition->mesh;
    if (shape->picks[leader]) return shape->picks[leader][point];
    if (!mesh) return point;
    tsr_coords at = grid_point(&shape->grid, point);
    int64_t piece = 0;
    for (int m = 0, a = 0; m < mesh->shape.count; m++) {
        bool included = a < at.count && !strcmp(mesh->names[m], shape->names[a]);
        piece = piece * mesh->shape.at[m] + (included ? at.at[a++] : 0);
    }
    return piece;
}

static int default_rank(const struct request *request, const struct shape *shape, int leader,
                        int64_t point) {
    const struct embedding *in = &shape->embedding;
    const int_list *able = &request->task->able;
    int64_t piece = leader < 0 ? -1 : leading_piece(request, shape, leader, point);
    int64_t index = in->base + grid_project(&shape->grid, in->stride, point);
    if (piece >= 0)
        return able_rank(request, partition_home(request->operands[leader].partition, piece));
    if (shape->mesh && shape->mesh->ranks) return mesh_rank(shape->mesh, index);
    if (able->count) return able->at[default_slot(index, in->mesh_size, (int)able->count)];
    return default_slot(index, in->mesh_size, request->rt->rank_count);
}

/* Returns NULL after a refusal. */
static int *list_ranks(struct place_context *context, int leader) {
    const struct request *request = context->request;
    bool asks = mapper_places(request->rt->mapper);
    int *rank_of = NEW_ARRAY(int, (size_t)context->query.point_count);
    for (int64_t p = 0; p < context->query.point_count; p++) {
        rank_of[p] = context->query.default_rank = default_rank(request, context->shape, leader, p);
        if (!asks) continue;
        place_context_set_point(context, p);
        if ((rank_of[p] = ask_rank(context)) >= 0) continue;
        free(rank_of);
        return NULL;
    }
    return rank_of;
}

struct placement *place_points(const struct request *request, const struct shape *shape) {
    tsr_runtime *rt = request->rt;
    if (request->desc.ranks.count) return place_by_ranks(request, shape);
    int leader = rt->rank_count > 1 ? find_leader(request, shape) : -1;
    bool is_listed =
        leader >= 0 || (shape->mesh && shape->mesh->ranks) || request->task->able.count;
    struct placement *placement =
        placement_default(&shape->grid, &shape->embedding, rt->rank_count);
    if (!is_listed && !mapper_places(rt->mapper)) return placement;

    struct place_context context;
    place_context_init(&context, request, shape);
    int *rank_of = list_ranks(&context, leader);
    /* Where arithmetic gives the same ranks, it is kept in place of the table. */
    int same = 0;
    while (rank_of && !is_listed && same < placement->point_count &&
           rank_of[same] == placement_rank(placement, same))
        same++;
    if (same < placement->point_count) {
        placement_release(placement);
        placement = rank_of ? placement_table(&shape->grid, rank_of, rt->rank_count) : NULL;
    } else {
        free(rank_of);
    }
    if (placement && mapper_places(rt->mapper)) check_agreement(&context, placement->key);
    return placement;
}
