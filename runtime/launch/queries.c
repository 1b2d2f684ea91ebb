/* A launch as mappers see it. */
#include "runtime/launch/launch.h"

/* The first tile has the largest core, and the halo may widen another on both sides. */
int64_t largest_piece(const struct operand_request *operand) {
    if (!operand->partition) return region_count(operand->region);
    const struct tiling *tiling = &operand->partition->tiling;
    const struct sets *sets = operand->partition->sets;
    int64_t largest = 0;
    bool irregular = sets || tiling->box_tree;
    for (int t = 0; irregular && t < tiling->tile_count; t++) {
        struct box box = tiling_tile(tiling, t);
        largest = max64(largest, sets ? sets->counts[t] : box_volume(&box));
    }
    if (irregular) return largest;

    struct box box = tiling_tile(tiling, 0);
    EACH_DIM(d) {
        if (tiling->count[d] > 2)
            box.hi[d] = min64(box.hi[d] + tiling->halo[d], tiling->bounds.hi[d]);
    }
    return box_volume(&box);
}

int64_t largest_piece_bytes(tsr_target target) {
    const struct field_set *fields = target_fields(target);
    int64_t size = 0;
    for (int f = 0; f < fields->count; f++)
        size += fields->at[f]->info->size;
    return size * largest_piece(&(struct operand_request){.region = target.region,
                                                          .partition = target.partition});
}

void launch_describe(const struct request *request, const struct shape *shape,
                     tsr_launch_info *launch) {
    static const char *const no_names[1];
    const tsr_mesh *mesh = shape ? shape->mesh : NULL;
    struct launch_workspace *workspace = request->rt->launches->workspace;
    *launch = (tsr_launch_info){
        .grid = shape ? shape->grid : (tsr_coords){0},
        .axis_names = shape ? shape->names : no_names,
        .access_count = (int)min64((int64_t)request->desc.access.count, TSR_MAX_ACCESSES),
        .total_access_count = (int64_t)request->desc.access.count,
        .accesses = workspace->access_pointers,
        .mesh_rank_count = request->rt->rank_count,
    };
    if (mesh && mesh->ranks) {
        launch->mesh_ranks = mesh->ranks;
        launch->mesh_rank_count = mesh->rank_count;
    } else if (request->task && request->task->able.count) {
        launch->mesh_ranks = request->task->able.at;
        launch->mesh_rank_count = (int)request->task->able.count;
    }
    launch->mesh_shape = mesh ? mesh->whole->shape : launch->grid;
    launch->mesh_axis_names = mesh ? mesh->whole->names : launch->axis_names;

    for (int o = 0; o < request->operand_count; o++) {
        const struct operand_request *operand = &request->operands[o];
        tsr_access_info *access = &workspace->accesses[operand->access];
        if (operand->first == o)
            *access = (tsr_access_info){.region_name = operand->region->root->name,
                                        .privilege = operand_writes(operand) ? operand->privilege
                                                                             : TSR_PRIVILEGE_READ,
                                        .dtype = operand->field->info->dtype,
                                        .split_axes = shape ? shape->split_axes[o] : 0};
        if (access->privilege == TSR_PRIVILEGE_APPEND) access->privilege = TSR_PRIVILEGE_REDUCE;
        access->bytes += largest_piece(operand) * operand->field->info->size;
        workspace->access_pointers[operand->access] = access;
    }
}

struct digest inputs_key(const struct request *request) {
    struct digest key = DIGEST_EMPTY;
    for (const struct operand_request *operand = request->operands;
         operand < request->operands + request->operand_count; operand++)
        key = digest_join(key, directory_key(&operand->field->directory));
    return key;
}

struct digest question_key(const struct place_context *context) {
    const struct request *request = context->request;
    const struct shape *shape = context->shape;
    const tsr_task *task = request->task;
    struct digest key =
        digest_add(digest_string(DIGEST_EMPTY, task ? task->name : ""), request->desc.tag);
    if (task) key = digest_bytes(key, task->able.at, task->able.count * sizeof(int));
    if (context->asked_holder) key = digest_join(key, inputs_key(request));
    if (shape)
        key = digest_bytes(grid_digest(key, &shape->grid), &shape->embedding,
                           sizeof shape->embedding);
    for (int o = 0; o < request->operand_count; o++) {
        const struct operand_request *operand = &request->operands[o];
        key = digest_join(key, operand->partition ? operand->partition->key : operand->region->key);
        key = digest_add(key, (uint64_t)operand->access << 8 | operand->privilege);
        if (shape) key = digest_add(key, shape->split_axes[o]);
        if (shape && shape->picks[o])
            key = digest_bytes(key, shape->picks[o], (size_t)grid_size(&shape->grid) * sizeof(int));
    }
    return key;
}

/* Of a sparse piece, its bounds. */
static struct box piece_in_question(const struct place_context *context, int o) {
    const struct operand_request *operand = &context->request->operands[o];
    const tsr_partition *partition = operand->partition;
    const struct shape *shape = context->shape;
    int64_t point = context->query.point_index;
    if (!partition) return operand->region->box;
    if (shape->picks[o] && shape->picks[o][point] < 0) return box_emptied(&operand->region->box);
    int64_t tile = shape->picks[o]
                       ? grid_project(&partition->grid, partition->stride, shape->picks[o][point])
                       : grid_project(&shape->grid, shape->stride[o], point);
    return tiling_tile(&partition->tiling, (int)tile);
}

struct share {
    int64_t rank, elements;
};

static int compare_shares(const void *first, const void *second) {
    const struct share *a = first;
    const struct share *b = second;
    if (a->elements != b->elements) return a->elements > b->elements ? -1 : 1;
    return (a->rank > b->rank) - (a->rank < b->rank);
}

static int nth_owner(const rank_box_list *parts, int n) {
    int_list ranks = {0};
    ranks_of_boxes(parts, &ranks);
    struct share *shares = NEW_ARRAY(struct share, ranks.count);
    VEC_EACH(part, parts) {
        struct share *share = &shares[index_list_find(&ranks, part->rank)];
        *share = (struct share){part->rank, share->elements + box_volume(&part->box)};
    }
    qsort(shares, ranks.count, sizeof *shares, compare_shares);
    int rank = n >= 0 && (size_t)n < ranks.count ? (int)shares[n].rank : -1;
    free(shares);
    VEC_FREE(&ranks);
    return rank;
}

/* An access goes by its first field. */
static int find_holder(const tsr_place_query *query, int access, int n) {
    struct place_context *context = (struct place_context *)query;
    const struct request *request = context->request;
    int o = 0;
    while (o < request->operand_count && request->operands[o].access != access)
        o++;
    if (o == request->operand_count) return -1;
    context->asked_holder = true;
    if (request->task) request->task->follows_data = true;

    struct directory *directory = &request->operands[o].field->directory;
    struct box piece = piece_in_question(context, o);
    piece = box_intersection(&piece, &directory->bounds);
    rank_box_list parts = {0};
    if (!box_empty(&piece)) directory_sources(directory, &piece, NO_RANK, &parts);
    int rank = nth_owner(&parts, n);
    VEC_FREE(&parts);
    return rank;
}

void place_context_init(struct place_context *context, const struct request *request,
                        const struct shape *shape) {
    context->request = request;
    context->shape = shape;
    context->asked_holder = false;
    launch_describe(request, shape, &context->description);
    context->query = (tsr_place_query){
        .machine = request->rt->machine,
        .task_name = request->task ? request->task->name : "",
        .tag = request->desc.tag,
        .launch = &context->description,
        .point_count = grid_size(&context->description.grid),
        .rank_count = request->rt->rank_count,
        .holder = find_holder,
    };
}

void place_context_set_point(struct place_context *context, int64_t point) {
    const struct shape *shape = context->shape;
    if (!shape) return;
    int64_t in_mesh =
        shape->embedding.base + grid_project(&shape->grid, shape->embedding.stride, point);
    context->query.point_index = point;
    context->query.point = grid_point(&shape->grid, point);
    context->query.mesh_point = grid_point(&context->description.mesh_shape, in_mesh);
}
