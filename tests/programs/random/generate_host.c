/* Random calls that run none of the program's tasks: host calls, files and copies. */
#include "generator.h"

enum { MAX_BYTES_ON_GPU = 1 << 20 };

struct call *add_host_call(struct generator *g, enum call_kind kind, struct use use) {
    bool reads = kind == CALL_READ || kind == CALL_SAVE || kind == CALL_DETACH;
    if (!use.privilege) use.privilege = reads ? TSR_PRIVILEGE_READ : TSR_PRIVILEGE_WRITE;
    struct call *call = add_call(g, kind, NONE);
    call->use = use;
    if (feature_chance(g, 30)) call->ranks_salt = draw(g);
    if (kind == CALL_READ && feature_chance(g, 30)) call->delay = between(g, 1, 12);

    bool whole = use.partition == NONE && g->program->regions[use.region].kind == ROOT;
    if (whole && (kind == CALL_FILL || kind == CALL_WRITE))
        *magnitude_of(g, &use, 0) = fresh_limit(use_type(g->program, &use, 0).dtype);
    return call;
}

void add_for_each_field(struct generator *g, enum call_kind kind, int region) {
    for (int f = 0; f < g->program->regions[region].type_count; f++)
        add_host_call(g, kind, (struct use){region, NONE, .fields = {1, {f}}});
}

void add_any_host_call(struct generator *g) {
    static const enum call_kind kinds[] = {CALL_FILL, CALL_WRITE, CALL_WRITE, CALL_READ, CALL_READ};
    int partition = feature_chance(g, 30) ? pick_partition(g, NULL) : NONE;
    struct use use = region_use(g, partition == NONE ? pick_region(g, 0) : add_piece(g, partition));
    keep_one_field(g, &use);
    bool periodic = use_piece(g->program, &use, 0)->periodic;
    struct call *call = add_host_call(g, periodic ? CALL_READ : kinds[between(g, 0, 4)], use);
    /* Some fills become discards, and some reads drop copies instead. */
    if (!g->all_features || call->kind == CALL_WRITE || call->salt % 5 > 1) return;
    call->kind = call->kind == CALL_FILL ? CALL_DISCARD : CALL_DROP_COPIES;
    call->ranks_salt = 0;
    call->delay = 0;
}

/* ---- Memory in place ---- */

/* One field of dense pieces. */
static struct use draw_dense_use(struct generator *g) {
    int region = pick_region(g, 0);
    int partition = chance(g, 60) ? pick_partition(g, NULL) : NONE;
    if (partition == NONE && chance(g, 60))
        partition = add_blocks(g, region, draw_blocks(g, g->program->regions[region].dims));
    struct use use = partition == NONE ? region_use(g, region) : partition_use(g, partition);
    if (use_is_sparse(g->program, &use)) use = region_use(g, g->program->regions[region].root);
    keep_one_field(g, &use);
    return use;
}

void add_lease(struct generator *g) {
    struct use use = draw_dense_use(g);
    bool shared = use_overlaps_itself(g->program, &use);
    use.privilege = shared
                        ? TSR_PRIVILEGE_READ
                        : (tsr_privilege)between(g, TSR_PRIVILEGE_READ, TSR_PRIVILEGE_READ_WRITE);
    add_host_call(g, CALL_LEASE, use);
}

static bool has_anothers_halo(const struct program *program, const struct partition *partition) {
    return partition->kind == BY_LIKE &&
           (partition->halo.count || program->partitions[partition->base].halo.count ||
            has_anothers_halo(program, &program->partitions[partition->base]));
}

/* The model does not follow `.like` to find which part of a piece is its halo. */
static bool may_attach(const struct generator *g, const struct use *use) {
    if (use->partition == NONE) return true;
    const struct partition *partition = &g->program->partitions[use->partition];
    if (!has_stated_blocks(g->program, use))
        return !use_overlaps_itself(g->program, use) && !has_anothers_halo(g->program, partition);
    for (int64_t a = 0; partition->kind == BY_BOXES && a < partition->grid.at[0]; a++)
        for (int64_t b = 0; b < a; b++)
            if (boxes_overlap(&partition->boxes[a], &partition->boxes[b])) return false;
    return partition->kind != BY_SHARD || !use_overlaps_itself(g->program, use);
}

/* The runner knows a piece's home only if the program chose it. Otherwise the attachment must name
 * its ranks. */
static int add_attach(struct generator *g, const struct use *use) {
    struct call *call = add_host_call(g, CALL_ATTACH, *use);
    bool has_homes = use->partition != NONE && g->program->partitions[use->partition].homes_salt;
    call->ranks_salt = has_homes ? 0 : draw(g); /* other ranks would move the homes */
    call->buffers.column_major = chance(g, 40);
    call->buffers.padding = chance(g, 50) ? between(g, 1, 3) : 0;
    int64_t bytes =
        root_of(g->program, use->region)->piece.count * use_type(g->program, use, 0).size;
    call->buffers.on_gpu = chance(g, 50) && bytes <= MAX_BYTES_ON_GPU;
    return g->program->call_count - 1;
}

static void add_detach(struct generator *g, int *attached_at) {
    struct use use = g->program->calls[*attached_at].use;
    use.privilege = TSR_PRIVILEGE_READ;
    add_host_call(g, CALL_DETACH, use)->handle = *attached_at;
    *attached_at = 0;
}

/* A field has one attachment at a time. Some last until their region is destroyed. */
void add_attach_or_detach(struct generator *g) {
    for (int r = 0; r < g->program->region_count; r++)
        for (int f = 0; f < MAX_FIELDS; f++)
            if (g->attached_at[r][f] && region_is_live(g, r) && chance(g, 50))
                add_detach(g, &g->attached_at[r][f]);

    struct use use = draw_dense_use(g);
    int *attached_at = &g->attached_at[g->program->regions[use.region].root][use.fields.at[0]];
    if (*attached_at) add_detach(g, attached_at);
    if (may_attach(g, &use)) *attached_at = add_attach(g, &use);
}

/* ---- Files ---- */

static struct use in_blocks_or_whole(struct generator *g, struct use use) {
    tsr_coords blocks = draw_blocks(g, g->program->regions[use.region].dims);
    if (chance(g, 70)) use.partition = add_plain_blocks(g, use.region, blocks);
    return use;
}

static tsr_coords reversed_shape(const struct region *region) {
    tsr_coords shape = {.count = region->dims};
    for (int d = 0; d < region->dims; d++)
        shape.at[region->dims - 1 - d] = region->piece.box.hi[d] - region->piece.box.lo[d];
    return shape;
}

void add_round_trip(struct generator *g) {
    struct use use = region_use(g, g->program->regions[pick_region(g, 0)].root);
    keep_one_field(g, &use);
    tsr_dtype dtype = use_type(g->program, &use, 0).dtype;
    if (dtype == TSR_RANGE || dtype == TSR_OPAQUE) return;

    struct call *save = add_host_call(g, CALL_SAVE, in_blocks_or_whole(g, use));
    save->safetensors = is_f8(dtype) || (dtype != TSR_COMPLEX128 && chance(g, 50));
    int64_t magnitude = *magnitude_of(g, &use, 0);
    for (int steps = between(g, 0, 3); steps > 0; steps--)
        add_work(g);

    const struct region *saved = &g->program->regions[use.region];
    if (chance(g, 30))
        use.region = add_root_of(g, reversed_shape(saved), saved->types, saved->type_count);
    else if (chance(g, 50))
        use.region = add_root_like(g, use.region);
    add_host_call(g, CALL_LOAD, in_blocks_or_whole(g, use))->handle =
        (int)(save - g->program->calls);
    if (magnitude > *magnitude_of(g, &use, 0)) *magnitude_of(g, &use, 0) = magnitude;
}

/* ---- Copies ---- */

void add_copy(struct generator *g, struct launch copy) {
    struct use *to = &copy.uses[0];
    struct use *from = &copy.uses[1];
    to->privilege = TSR_PRIVILEGE_WRITE;
    from->privilege = TSR_PRIVILEGE_READ;
    to->packed = from->packed = use_is_sparse(g->program, to) || use_is_sparse(g->program, from);
    struct overlaps overlaps = launch_overlaps(g->program, &copy);
    if (overlaps_refusal(&overlaps) || overlaps.unspecified) return;

    for (int f = 0; f < to->fields.count; f++)
        if (*magnitude_of(g, from, f) > *magnitude_of(g, to, f))
            *magnitude_of(g, to, f) = *magnitude_of(g, from, f);
    add_call(g, CALL_COPY, NONE)->launch = copy;
}

/* Makes the other side of a copy. For a sparse region it has as many elements. For a dense region
 * it may have the extents in reverse. Otherwise it has the same shape, and often lies in the same
 * root, where the two may overlap. */
static int add_counterpart(struct generator *g, int handle) {
    const struct region *region = &g->program->regions[handle];
    if (piece_is_sparse(&region->piece))
        return add_root_of(g, TSR_SHAPE(region->piece.count), region->types, region->type_count);

    if (region->piece.count && feature_chance(g, 30))
        return add_root_of(g, reversed_shape(region), region->types, region->type_count);

    int root = region->kind == ROOT || chance(g, 40) ? add_root_like(g, handle) : region->root;
    if (region->kind == ROOT) return root;
    struct box box = region->piece.count ? region->piece.box : (struct box){{0}, {0, 1, 1, 1}};
    for (int d = 0; region->piece.count && d < region->dims; d++) {
        int64_t length = box.hi[d] - box.lo[d];
        box.lo[d] = between(g, 0, g->program->regions[root].piece.box.hi[d] - length);
        box.hi[d] = box.lo[d] + length;
    }
    for (int d = 0; !region->piece.count && d < region->dims; d++)
        box.hi[d] = 0;
    return add_box(g, root, &box);
}

void add_any_copy(struct generator *g) {
    int partition = pick_partition(g, NULL);
    struct launch copy = {
        .index = partition != NONE && chance(g, 40), .mesh = NONE, .use_count = 2};
    struct use *first = &copy.uses[chance(g, 50)];
    struct use *second = first == copy.uses ? first + 1 : first - 1;
    if (copy.index) {
        *first = partition_use(g, partition);
        *second = partition_use(g, add_like(g, add_root_like(g, first->region), partition));
        copy.mesh = g->program->partitions[partition].mesh;
    } else {
        bool of_piece = partition != NONE && chance(g, 50);
        *first = region_use(g, of_piece ? add_piece(g, partition) : pick_region(g, 0));
        *second = region_use(g, add_counterpart(g, first->region));
    }
    second->fields = first->fields;
    add_copy(g, copy);
}
