/* Where points run and as which variant: the defaults, and the queries to the mapper. */
#include "runtime/launch/launch.h"

/* The first tile has the largest core, and the halo may widen another on both sides. */
static int64_t largest_piece(const struct use *use) {
    if (!use->partition) return tsr_region_count(use->region);
    const struct tiling *tiling = &use->partition->tiling;
    const struct sets *sets = use->partition->sets;
    int64_t largest = 0;
    for (int t = 0; tiling->listing && t < tiling->tile_count; t++)
        largest = max64(largest, sets ? sets->counts[t] : box_volume(&tiling->listing->boxes[t]));
    if (tiling->listing) return largest;

    struct box box = tiling_tile(tiling, 0);
    EACH_DIM(d) {
        if (tiling->count[d] > 2)
            box.hi[d] = min64(box.hi[d] + tiling->halo[d], tiling->bounds.hi[d]);
    }
    return box_volume(&box);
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
        .mesh_ranks = mesh ? mesh->ranks : NULL,
        .mesh_rank_count = mesh ? mesh->rank_count : request->rt->rank_count,
    };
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

static tsr_place_query place_query(const struct request *request, const tsr_launch_info *launch) {
    return (tsr_place_query){
        .machine = request->rt->machine,
        .task_name = request->task->name,
        .tag = request->desc.tag,
        .launch = launch,
        .point_count = grid_size(&launch->grid),
        .rank_count = request->rt->rank_count,
    };
}

static int ask_rank(const struct request *request, const tsr_place_query *query) {
    struct error error;
    int rank;
    if (!mapper_place(request->rt->mapper, query, &rank, &error)) return rank;
    client_refuse(request->rt, request->site, &error);
    return -1;
}

int place_single(const struct request *request) {
    if (request->desc.ranks.count) return *(const int *)request->desc.ranks.items;

    /* With the piece that it writes, or else the first that it reads. */
    int home = request->use_count ? request->uses[0].region->spread.rank : 0;
    for (int u = request->use_count - 1; u >= 0; u--) {
        tsr_privilege privilege = request->uses[u].privilege;
        if (privilege == TSR_PRIVILEGE_WRITE || privilege == TSR_PRIVILEGE_READ_WRITE)
            home = request->uses[u].region->spread.rank;
    }
    if (!mapper_places(request->rt->mapper)) return home;

    struct description description;
    launch_describe(request, NULL, &description);
    tsr_place_query query = place_query(request, &description.launch);
    query.default_rank = home;
    return ask_rank(request, &query);
}

static struct placement *place_by_pins(const struct request *request, const struct shape *shape) {
    const tsr_list *ranks = &request->desc.ranks;
    if (ranks->count == (size_t)grid_size(&shape->grid))
        return placement_table(&shape->grid, memory_clone(ranks->items, ranks->count * sizeof(int)),
                               request->rt->rank_count);
    request_refuse(request, TSR_ERROR_ARGUMENT,
                   "its .ranks has %zu item%s, but needs one for each point of its grid %s",
                   ranks->count, plural(ranks->count), coords_text(&shape->grid).text);
    return NULL;
}

/* The use whose pieces' homes the points follow, if those are not simply the default for the grid:
 * the first partition that is written, or else the one with the largest pieces. Returns -1 if there
 * is none. */
static int find_leader(const struct request *request, const struct shape *shape) {
    int leader = -1;
    int64_t best = -1;
    for (int u = 0; u < request->use_count; u++) {
        const struct use *use = &request->uses[u];
        if (!use->partition || use->first < u) continue;
        int64_t weight =
            use_writes(use) && !use->op ? INT64_MAX : largest_piece(use) * use->field->info->size;
        if (weight <= best) continue;
        leader = u;
        best = weight;
    }
    if (leader < 0) return -1;
    const tsr_partition *partition = request->uses[leader].partition;
    if (shape->mesh &&
        !(partition->homes && partition->homes->point_count == grid_size(&shape->grid)))
        return -1;
    return request->uses[leader].projection || partition->homes ? leader : -1;
}

static int default_rank(const struct request *request, const struct shape *shape, int leader,
                        int64_t point, int64_t mesh_index) {
    int64_t piece = leader < 0 ? -1 : shape->picks[leader] ? shape->picks[leader][point] : point;
    if (piece >= 0) return partition_home(request->uses[leader].partition, piece);
    if (shape->mesh) return mesh_rank(shape->mesh, mesh_index);
    return default_slot(mesh_index, shape->embedding.mesh_size, request->rt->rank_count);
}

struct placement *place_points(const struct request *request, const struct shape *shape) {
    tsr_runtime *rt = request->rt;
    const struct embedding *in = &shape->embedding;
    int leader = rt->rank_count > 1 ? find_leader(request, shape) : -1;
    bool on_listed_ranks = leader >= 0 || (shape->mesh && shape->mesh->ranks);
    if (request->desc.ranks.count) return place_by_pins(request, shape);
    if (!mapper_places(rt->mapper) && !on_listed_ranks)
        return placement_default(&shape->grid, in, rt->rank_count);

    struct description description;
    launch_describe(request, shape, &description);
    tsr_place_query query = place_query(request, &description.launch);
    int *rank_of = NEW_ARRAY(int, (size_t)query.point_count);
    bool is_default = !on_listed_ranks;
    for (int64_t p = 0; p < query.point_count; p++) {
        int64_t index = in->base + grid_project(&shape->grid, in->stride, p);
        query.point_index = p;
        query.point = grid_point(&shape->grid, p);
        query.mesh_point = grid_point(&description.launch.mesh_shape, index);
        query.default_rank = default_rank(request, shape, leader, p, index);
        rank_of[p] = mapper_places(rt->mapper) ? ask_rank(request, &query) : query.default_rank;
        is_default &= rank_of[p] == query.default_rank;
        if (rank_of[p] >= 0) continue;
        free(rank_of);
        return NULL;
    }
    if (!is_default) return placement_table(&shape->grid, rank_of, rt->rank_count);
    free(rank_of);
    return placement_default(&shape->grid, in, rt->rank_count);
}

static tsr_status ask_variants(const struct request *request, const struct shape *shape,
                               const int *points, int count, uint8_t *variants,
                               struct error *error) {
    const tsr_task *task = request->task;
    struct description description;
    launch_describe(request, shape, &description);
    tsr_variant_query query = {
        .machine = request->rt->machine,
        .task_name = task->name,
        .tag = request->desc.tag,
        .launch = &description.launch,
        .point_count = grid_size(&description.launch.grid),
        .rank = request->rt->rank,
        .variant_count = task->variant_count,
        .variants = task->infos,
        .default_variant = task->default_variant,
    };
    for (int p = 0; p < count; p++) {
        int variant;
        query.point_index = points[p];
        query.point = grid_point(&description.launch.grid, points[p]);
        if (mapper_choose_variant(request->rt->mapper, &query, &variant, error))
            return error->status;
        variants[p] = (uint8_t)variant;
    }
    return TSR_OK;
}

bool choose_variants(const struct request *request, const struct shape *shape, const int *points,
                     int count, uint8_t *variants) {
    tsr_runtime *rt = request->rt;
    const tsr_task *task = request->task;
    struct error error;
    if (!count) return true;
    if (task->default_variant < 0) {
        error_format(
            &error, TSR_ERROR_GPU,
            "task \"%s\" is placed on rank %d, which has no GPU that can run it, and it has "
            "no CPU variant",
            task->name, rt->rank);
    } else if (!mapper_chooses_variants(rt->mapper)) {
        for (int p = 0; p < count; p++)
            variants[p] = (uint8_t)task->default_variant;
        return true;
    } else if (!ask_variants(request, shape, points, count, variants, &error)) {
        return true;
    }
    fail_at(rt, request->site, &error);
    return false;
}
