/* A launch as mappers see it. */
#include "runtime/launch/launch.h"

/* The first tile has the largest core, and the halo may widen another on both sides. */
int64_t largest_piece(const struct use *use) {
    if (!use->partition) return region_count(use->region);
    const struct tiling *tiling = &use->partition->tiling;
    const struct sets *sets = use->partition->sets;
    int64_t largest = 0;
    bool irregular = sets || tiling->listing;
    for (int t = 0; irregular && t < tiling->tile_count; t++)
        largest = max64(largest, sets ? sets->counts[t] : box_volume(&tiling->listing->boxes[t]));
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
    return size *
           largest_piece(&(struct use){.region = target.region, .partition = target.partition});
}

void launch_describe(const struct request *request, const struct shape *shape,
                     struct description *out) {
    static const char *const no_names[1];
    const tsr_mesh *mesh = shape ? shape->mesh : NULL;
    tsr_launch_info *launch = &out->launch;
    *launch = (tsr_launch_info){
        .grid = shape ? shape->grid : (tsr_coords){0},
        .axis_names = shape ? shape->names : no_names,
        .access_count = (int)request->desc.access.count,
        .accesses = out->pointers,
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

    for (int u = 0; u < request->use_count; u++) {
        const struct use *use = &request->uses[u];
        tsr_access_info *access = &out->accesses[use->access];
        if (use->first == u)
            *access = (tsr_access_info){.region_name = use->region->root->name,
                                        .privilege =
                                            use_writes(use) ? use->privilege : TSR_PRIVILEGE_READ,
                                        .dtype = use->field->info->dtype,
                                        .split_axes = shape ? shape->split_axes[u] : 0};
        access->bytes += largest_piece(use) * use->field->info->size;
        out->pointers[use->access] = access;
    }
}

struct digest inputs_key(const struct request *request) {
    struct digest key = DIGEST_EMPTY;
    for (const struct use *use = request->uses; use < request->uses + request->use_count; use++)
        key = digest_join(key, directory_key(&use->field->directory));
    return key;
}

struct digest question_key(const struct asking *asking) {
    const struct request *request = asking->request;
    const struct shape *shape = asking->shape;
    const tsr_task *task = request->task;
    struct digest key =
        digest_add(digest_string(DIGEST_EMPTY, task ? task->name : ""), request->desc.tag);
    if (task) key = digest_bytes(key, task->able.at, task->able.count * sizeof(int));
    if (asking->asked_holder) key = digest_join(key, inputs_key(request));
    if (shape)
        key = digest_bytes(grid_digest(key, &shape->grid), &shape->embedding,
                           sizeof shape->embedding);
    for (int u = 0; u < request->use_count; u++) {
        const struct use *use = &request->uses[u];
        key = digest_join(key, use->partition ? use->partition->key : use->region->key);
        key = digest_add(key, (uint64_t)use->access << 8 | use->privilege);
        if (shape) key = digest_add(key, shape->split_axes[u]);
        if (shape && shape->picks[u])
            key = digest_bytes(key, shape->picks[u], (size_t)grid_size(&shape->grid) * sizeof(int));
    }
    return key;
}

/* Of a sparse piece, its bounds. */
static struct box piece_in_question(const struct asking *asking, int u) {
    const struct use *use = &asking->request->uses[u];
    const tsr_partition *partition = use->partition;
    const struct shape *shape = asking->shape;
    int64_t point = asking->query.point_index;
    if (!partition) return use->region->box;
    if (shape->picks[u] && shape->picks[u][point] < 0) return box_emptied(&use->region->box);
    int64_t tile = shape->picks[u]
                       ? grid_project(&partition->grid, partition->stride, shape->picks[u][point])
                       : grid_project(&shape->grid, shape->stride[u], point);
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

static int nth_owner(const leg_list *parts, int n) {
    int_list ranks = {0};
    legs_ranks(parts, &ranks);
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
    struct asking *asking = (struct asking *)query;
    const struct request *request = asking->request;
    int u = 0;
    while (u < request->use_count && request->uses[u].access != access)
        u++;
    if (u == request->use_count) return -1;
    asking->asked_holder = true;
    if (request->task) request->task->follows_data = true;

    struct directory *directory = &request->uses[u].field->directory;
    struct box piece = piece_in_question(asking, u);
    piece = box_intersection(&piece, &directory->bounds);
    leg_list parts = {0};
    if (!box_empty(&piece)) directory_sources(directory, &piece, NO_RANK, &parts);
    int rank = nth_owner(&parts, n);
    VEC_FREE(&parts);
    return rank;
}

void asking_begin(struct asking *asking, const struct request *request, const struct shape *shape) {
    asking->request = request;
    asking->shape = shape;
    asking->asked_holder = false;
    launch_describe(request, shape, &asking->description);
    asking->query = (tsr_place_query){
        .machine = request->rt->machine,
        .task_name = request->task ? request->task->name : "",
        .tag = request->desc.tag,
        .launch = &asking->description.launch,
        .point_count = grid_size(&asking->description.launch.grid),
        .rank_count = request->rt->rank_count,
        .holder = find_holder,
    };
}

void asking_turn_to(struct asking *asking, int64_t point) {
    const struct shape *shape = asking->shape;
    if (!shape) return;
    int64_t in_mesh =
        shape->embedding.base + grid_project(&shape->grid, shape->embedding.stride, point);
    asking->query.point_index = point;
    asking->query.point = grid_point(&shape->grid, point);
    asking->query.mesh_point = grid_point(&asking->description.launch.mesh_shape, in_mesh);
}
