/* Treats periodic pieces as dense boxes.
 *
 * A field's instances may reach past the region's edges. What lies outside is called the margins.
 * A launch fetches the elements that its halos wrap round to, as it would any others, and copies
 * them into the margins. Its points then read their wide blocks in place. So the launch is batched
 * and replayed like one with clipped halos.
 *
 * For example, a rank reads [-1:5, -1:9] of a region of 8 x 8. It fetches row 7 and copies that to
 * row -1. The box has whole rows, so two more copies within the instance finish it: column 7 to -1,
 * and column 0 to 8. Those take the corners along.
 *
 * One node makes all the copies for a group of neighbouring points.
 *
 * Past the edges of a subregion lie other elements of the field, so there is no room for margins.
 * A group that crosses such an edge has its whole box copied to the field's `wrapped` store, and
 * reads it there.
 *
 * A reduction goes the other way. Its points fold into their wide blocks in the reduction's
 * buffers. The launch then folds each buffer's margins into the elements that they wrap round to,
 * which leaves an ordinary pending reduction. One that needs no buffer uses the field's own
 * margins, which it first sets to the identity.
 *
 * A single task's piece is a group by itself. Neighbouring pieces share some of their margins, and
 * their tasks would form a chain if each wrote those again. So the margins' old values are
 * forgotten when a single task first needs any after a write, and a task fills only what is
 * missing. */
#include "runtime/launch/piece_margins.h"

/* A GPU's points are not batched, but each copy there is a kernel, so they are grouped anyway. */
enum { GPU_GROUP = 16 };

/* One operand's part of a plan. */
struct margins {
    struct box period;           /* the region or subregion round which the pieces wrap */
    struct distribution sources; /* the elements that each rank needs; unused on one rank */
    int batch_limit;             /* for which the rest was made, or 0 */
    VEC(struct margin_group {
        struct box box; /* the hull of its points' wide blocks */
        bool on_gpu;
        size_t end; /* of its copies */
    }) groups;
    margin_copy_list copies;
};

static bool sets_have_margins(const struct sets *sets) {
    return sets && sets->wrapped && !box_empty(&sets->tiling.bounds);
}

bool partition_has_margins(const tsr_partition *partition) {
    return sets_have_margins(partition->sets);
}

static const struct tiling *tiling_of(const struct operand_request *operand) {
    return &(operand->partition ? operand->partition->sets : operand->region->sets)->tiling;
}

static const struct box *period_of(const struct operand_request *operand) {
    return &tiling_of(operand)->bounds;
}

static bool is_subregion(const struct box *period, const struct field *field) {
    return !box_contains(period, &field->info->frame.box);
}

bool operand_wraps_in_subregion(const struct operand_request *operand) {
    return operand->has_margins && is_subregion(period_of(operand), operand->field);
}

bool operand_reads_wrapped_store(const struct operand_request *operand) {
    return !operand->op && operand_wraps_in_subregion(operand);
}

/* Each wrap of a reduction's halo takes a fold of its own. */
static bool wraps_at_most_once(const struct tiling *tiling) {
    EACH_DIM(d)
        if (tiling->halo[d] > tiling->bounds.hi[d] - tiling->bounds.lo[d]) return false;
    return true;
}

static bool may_have_margins(const struct request *request, const struct operand_request *operand) {
    if (!sets_have_margins(operand->sets) || operand->packed) return false;
    /* If one of two accesses to a field writes, only the pieces' runs can show a conflict. */
    for (int o = 0; o < request->operand_count; o++) {
        const struct operand_request *other = &request->operands[o];
        if (other != operand && other->field == operand->field &&
            (operand_writes(other) || operand_writes(operand)))
            return false;
    }
    if (!operand->op) return operand->privilege == TSR_PRIVILEGE_READ;
    return !request_reduces_in_order(request) && !request->desc.replicated &&
           wraps_at_most_once(tiling_of(operand));
}

/* A field has one wrapped store, which can serve only one subregion at a time. */
static bool finds_wrapped_store_taken(const struct request *request,
                                      const struct operand_request *operand) {
    if (!operand_reads_wrapped_store(operand)) return false;
    for (const struct operand_request *other = request->operands; other < operand; other++)
        if (other->field == operand->field && operand_reads_wrapped_store(other)) return true;
    return false;
}

static void choose_operands(struct request *request, bool is_index) {
    request->is_sparse = false;
    for (int o = 0; o < request->operand_count; o++) {
        struct operand_request *operand = &request->operands[o];
        operand->has_margins =
            !operand->partition != is_index && may_have_margins(request, operand);
        if (finds_wrapped_store_taken(request, operand)) operand->has_margins = false;
        if (operand->has_margins) operand->sets = NULL;
        request->is_sparse |= operand->sets != NULL;
    }
}

void margins_choose(struct request *request) {
    choose_operands(request, true);
}

/* ---- Wrapping a box ---- */

/* Clips a box to the region along each dimension in which it spans all of the region. Along those,
 * the rest of the box only repeats what is left. */
static struct box without_repeats(const struct box *box, const struct box *region) {
    struct box seed = *box;
    EACH_DIM(d) {
        if (box->lo[d] > region->lo[d] || box->hi[d] < region->hi[d]) continue;
        seed.lo[d] = region->lo[d];
        seed.hi[d] = region->hi[d];
    }
    return seed;
}

/* How far a coordinate lies into its copy of the region. */
static int64_t offset_in(const struct box *region, int d, int64_t coordinate) {
    int64_t length = region->hi[d] - region->lo[d];
    return ((coordinate - region->lo[d]) % length + length) % length;
}

/* Cuts a box where it crosses from one copy of the region into the next. */
static void cut_at_edges(struct box box, const struct box *region, box_list *parts) {
    EACH_DIM(d) {
        int64_t length = region->hi[d] - region->lo[d];
        for (;;) {
            struct box first = box;
            first.hi[d] = box.lo[d] - offset_in(region, d, box.lo[d]) + length;
            if (first.hi[d] >= box.hi[d]) break;
            box.lo[d] = first.hi[d];
            cut_at_edges(first, region, parts);
        }
    }
    VEC_PUSH(parts, box);
}

/* Moves a part that crosses no edge into the region. */
static struct box wrapped(const struct box *part, const struct box *region) {
    struct box source;
    EACH_DIM(d) {
        source.lo[d] = region->lo[d] + offset_in(region, d, part->lo[d]);
        source.hi[d] = source.lo[d] + part->hi[d] - part->lo[d];
    }
    return source;
}

/* ---- The elements that each rank uses ---- */

/* Each point stands for as many as its piece has possible parts, along one more axis. */
static struct distribution sources_by_arithmetic(const struct tiling *tiling,
                                                 const struct point_map *point_map) {
    int parts = tiling_part_count(tiling);
    tsr_coords grid = point_map->placement->grid;
    int64_t stride[TSR_MAX_AXES] = {0};
    for (int a = 0; a < grid.count; a++)
        stride[a] = point_map->stride[a] * parts;
    stride[grid.count] = 1;
    grid.at[grid.count++] = parts;

    struct placement *placement = placement_default(&grid, &point_map->placement->embedding,
                                                    point_map->placement->rank_count);
    struct distribution sources = distribution_of_point_map(tiling, placement, stride, "");
    placement_release(placement);
    return sources;
}

/* Appends the boxes of the region that a wide block shows. */
static void list_sources(const struct box *wide, const struct box *region, box_list *boxes) {
    size_t first = boxes->count;
    if (!box_empty(wide)) cut_at_edges(without_repeats(wide, region), region, boxes);
    for (; first < boxes->count; first++)
        boxes->at[first] = wrapped(&boxes->at[first], region);
}

static struct distribution sources_by_listing(const struct operand_request *operand,
                                              const struct distribution *distribution) {
    const struct placement *placement = distribution->point_map->placement;
    const struct box *region = period_of(operand);
    box_list boxes = {0};
    int_list ranks = {0};
    for (int point = 0; point < placement->point_count; point++) {
        struct box wide =
            operand_box(operand, distribution, distribution_tile_of_point(distribution, point));
        list_sources(&wide, region, &boxes);
        while (ranks.count < boxes.count)
            VEC_PUSH(&ranks, placement_rank(placement, point));
    }
    if (boxes.count)
        return distribution_of_boxes(boxes.at, ranks.at, boxes.count, placement->rank_count);
    struct box nothing = box_emptied(region);
    return distribution_of_box(&nothing, 0, placement->rank_count);
}

static struct distribution find_sources(const struct operand_request *operand,
                                        const struct distribution *distribution) {
    const struct point_map *point_map = distribution->point_map;
    const struct placement *placement = point_map->placement;
    const struct tiling *hulls = &point_map->tiling;
    enum { MOST_PARTS = 81 };
    if (hulls->box_tree || placement->rank_of || placement->grid.count == TSR_MAX_AXES ||
        placement->point_count > MAX_POINTS / MOST_PARTS)
        return sources_by_listing(operand, distribution);
    struct tiling parts = tiling_with_halo(hulls, &hulls->bounds, hulls->halo, WRAP_PARTS);
    return sources_by_arithmetic(&parts, point_map);
}

void margins_plan(const struct request *request, struct launch_plan *plan) {
    for (int o = 0; o < plan->operand_count; o++) {
        const struct operand_request *operand = &request->operands[o];
        if (!operand->has_margins) continue;
        if (!plan->margins) plan->margins = NEW_ARRAY(struct margins, (size_t)plan->operand_count);
        plan->margins[o].period = *period_of(operand);
        if (request->rt->rank_count == 1) continue;
        bool is_shared = operand->first < o && request->operands[o - 1].has_margins;
        plan->margins[o].sources = is_shared
                                       ? distribution_retain(&plan->margins[o - 1].sources)
                                       : find_sources(operand, &plan->domain.distributions[o]);
    }
}

const struct box *margins_period(const struct launch_plan *plan, int o) {
    return &plan->margins[o].period;
}

void margins_free(struct launch_plan *plan) {
    for (int o = 0; plan->margins && o < plan->operand_count; o++) {
        distribution_release(&plan->margins[o].sources);
        VEC_FREE(&plan->margins[o].groups);
        VEC_FREE(&plan->margins[o].copies);
    }
    free(plan->margins);
}

void margins_require(struct launch *launch, const struct launch_plan *plan) {
    for (int o = 0; launch->request.rt->rank_count > 1 && o < plan->operand_count; o++)
        if (launch->request.operands[o].has_margins)
            launch->requirements[o].distribution = &plan->margins[o].sources;
}

/* ---- The copies into the margins ---- */

/* Extends what has been filled, which spans the region along `d`, to one end of `box`. Each copy
 * repeats as many whole periods as there are, so a halo that wraps n times takes log n copies. */
static void list_repeats(margin_copy_list *copies, struct box *filled, const struct box *box, int d,
                         int64_t period) {
    while (filled->lo[d] > box->lo[d] || filled->hi[d] < box->hi[d]) {
        int64_t shift = (filled->hi[d] - filled->lo[d]) / period * period;
        struct margin_copy copy = {*filled, .is_internal = true};
        if (filled->lo[d] > box->lo[d]) {
            copy.to.hi[d] = filled->lo[d];
            copy.to.lo[d] = filled->lo[d] = max64(box->lo[d], filled->lo[d] - shift);
        } else {
            copy.to.lo[d] = filled->hi[d];
            copy.to.hi[d] = filled->hi[d] = min64(box->hi[d], filled->hi[d] + shift);
            shift = -shift;
        }
        copy.from = copy.to;
        copy.from.lo[d] += shift;
        copy.from.hi[d] += shift;
        VEC_PUSH(copies, copy);
    }
}

static void list_copies(margin_copy_list *copies, const struct box *box, const struct box *region,
                        bool copies_inside) {
    struct box filled = without_repeats(box, region);
    box_list parts = {0};
    cut_at_edges(filled, region, &parts);
    VEC_EACH(part, &parts) {
        if (copies_inside || !box_contains(region, part))
            VEC_PUSH(copies, (struct margin_copy){*part, wrapped(part, region), false});
    }
    VEC_FREE(&parts);
    /* The last dimension has the shortest runs, so it goes first, while they are fewest. */
    for (int d = TSR_MAX_DIMS - 1; d >= 0; d--)
        list_repeats(copies, &filled, box, d, region->hi[d] - region->lo[d]);
}

static void add_group(struct margins *margins, const struct box *box, bool on_gpu) {
    if (!box_empty(box) && !box_contains(&margins->period, box))
        VEC_PUSH(&margins->groups, (struct margin_group){*box, on_gpu, 0});
}

/* On the host a group is a batch, so that its points wait only for the data that they need. */
static void find_groups(const struct request *request, const struct launch_plan *plan, int o) {
    const struct field_info *info = request->operands[o].field->info;
    batch_list batches = {0};
    box_list boxes = {0};
    if (plan->any_on_gpu) {
        int64_t room = request->rt->data->memory.gpu_budget / 8 / info->size;
        batches_find(plan, (struct batching){o, 1, GPU_GROUP, room, false}, &batches, &boxes);
    }
    const batch_list *groups = plan->any_on_gpu ? &batches : &plan->batches;
    for (size_t b = 0; b < groups->count; b++) {
        const struct variant *variant =
            &request->task->variants[plan->variants[groups->at[b].first]];
        add_group(&plan->margins[o],
                  plan->any_on_gpu ? &boxes.at[b] : &plan->batch_boxes.at[plan_at(plan, (int)b, o)],
                  variant_place(variant) == PLACE_GPU);
    }
    VEC_FREE(&batches);
    VEC_FREE(&boxes);
}

/* Neighbouring groups share some of their margins, which only the first one fills. Otherwise the
 * groups' nodes would form a chain. */
static void list_groups(const struct request *request, const struct launch_plan *plan, int o) {
    struct margins *margins = &plan->margins[o];
    margins->batch_limit = plan->batch_limit;
    margins->groups.count = margins->copies.count = 0;
    find_groups(request, plan, o);
    size_t count = margins->groups.count;
    if (!count) return;

    struct box *boxes = NEW_ARRAY(struct box, count);
    for (size_t g = 0; g < count; g++)
        boxes[g] = margins->groups.at[g].box;
    struct distribution all = distribution_of_boxes(boxes, NEW_ARRAY(int, count), count, 1);
    box_list own = {0};
    for (size_t g = 0; g < count; g++) {
        distribution_unique_part(&all, (int)g, EVERY_RANK, &own);
        VEC_EACH(box, &own)
            list_copies(&margins->copies, box, &margins->period,
                        operand_reads_wrapped_store(&request->operands[o]));
        margins->groups.at[g].end = margins->copies.count;
    }
    VEC_FREE(&own);
    distribution_release(&all);
}

static struct span bind_group(struct field *field, const struct box *period, const struct box *box,
                              bool prefers_gpu) {
    struct store *store = is_subregion(period, field) ? field_wrapped_store(field) : field->store;
    memory_unprotect(store->memory);
    bool on_gpu = prefers_gpu && fits_on_gpu(store_bytes(store, box), 2, store->memory->gpu_budget);
    return store_bind(store, box, on_gpu ? PLACE_GPU : PLACE_HOST);
}

static void fill_group(struct store *own, const struct box *period, const struct span *group,
                       const struct margin_copy *copies, size_t count) {
    struct store *store = group->store;
    struct instance *instance = group->instance;
    struct span *to = NEW_ARRAY(struct span, 2 * count);
    struct span *from = to + count;
    for (size_t c = 0; c < count; c++) {
        to[c] = (struct span){store, instance, copies[c].to, NULL};
        from[c] = copies[c].is_internal ? (struct span){store, instance, copies[c].from, NULL}
                                        : store_bind(own, &copies[c].from, instance->place);
        struct span inside = from[c];
        inside.box = box_intersection(&inside.box, period);
        if (inside.store == own && !box_empty(&inside.box)) span_fetch(&inside);
    }
    spans_move(to, from, count, 0);
    free(to);
}

void margins_fill(const struct request *request, struct launch_plan *plan) {
    for (int o = 0; o < plan->operand_count; o++) {
        if (!request->operands[o].has_margins || request->operands[o].op) continue;
        const struct margins *margins = &plan->margins[o];
        if (margins->batch_limit != plan->batch_limit) list_groups(request, plan, o);
        struct field *field = request->operands[o].field;
        field->state.fresh &= FRESH_MARGINS;
        size_t first = 0;
        VEC_EACH(group, &margins->groups) {
            if (group->end == first) continue;
            struct span span = bind_group(field, &margins->period, &group->box, group->on_gpu);
            fill_group(field->store, &margins->period, &span, margins->copies.at + first,
                       group->end - first);
            first = group->end;
        }
    }
}

void margins_find_stores(struct launch *launch) {
    struct work *work = &launch->work;
    for (int o = 0; o < launch->request.operand_count; o++) {
        const struct operand_request *operand = &launch->request.operands[o];
        if (operand_reads_wrapped_store(operand) && !box_empty(&work->boxes[o]) &&
            !box_contains(period_of(operand), &work->boxes[o]))
            work->stores[o] = field_wrapped_store(operand->field);
    }
}

/* ---- The folds out of the margins ---- */

/* Lists the boxes outside the region that an operand's halos can reach. */
static void list_outside(const struct operand_request *operand, box_list *parts) {
    const struct tiling *tiling = tiling_of(operand);
    struct box reach = tiling->bounds;
    EACH_DIM(d) {
        reach.lo[d] -= tiling->halo[d];
        reach.hi[d] += tiling->halo[d];
    }
    if (!operand->partition) reach = piece_margins_of(operand->region)->view;
    if (!box_empty(&reach)) cut_at_edges(reach, &tiling->bounds, parts);
    size_t kept = 0;
    VEC_EACH(part, parts)
        if (!box_contains(&tiling->bounds, part)) parts->at[kept++] = *part;
    parts->count = kept;
}

void margins_clear(const struct launch *launch) {
    for (int o = 0; o < launch->requirement_count; o++) {
        const struct operand_request *operand = &launch->request.operands[o];
        if (!operand->has_margins || !operand->op || !launch->requirements[o].in_place) continue;
        struct store *store = operand->field->store;
        box_list parts = {0};
        list_outside(operand, &parts);
        VEC_EACH(part, &parts)
            store_fill(store, part,
                       operator_identity(store->memory, operand->op, store->info->dtype));
        VEC_FREE(&parts);
    }
}

void margins_fold(const struct launch *launch) {
    for (int o = 0; o < launch->requirement_count; o++) {
        const struct operand_request *operand = &launch->request.operands[o];
        const struct reduction *reduction = launch->requirements[o].reduction;
        if (!operand->has_margins || !operand->op) continue;
        box_list parts = {0};
        list_outside(operand, &parts);
        VEC_EACH(part, &parts) {
            struct box target = wrapped(part, period_of(operand));
            if (launch->requirements[o].in_place)
                store_fold_away(operand->field->store, part, &target, operand->op);
            for (size_t b = 0; reduction && b < reduction->buffers.count; b++)
                store_fold_away(reduction->buffers.at[b], part, &target, operand->op);
        }
        VEC_FREE(&parts);
    }
}

/* ---- Single tasks ---- */

enum { MOST_SOURCES = 1 << TSR_MAX_DIMS };

struct piece_margins *piece_margins_of(const tsr_region *piece) {
    if (piece->margins) return piece->margins;
    const struct box *period = &piece->sets->tiling.bounds;
    struct piece_margins *margins =
        memory_zeroed(1, sizeof *margins + (size_t)piece->fields->count * sizeof *margins->filled);
    margins->view = sets_view(piece->sets, piece->piece, false).box;
    box_list sources = {0};
    list_sources(&margins->view, period, &sources);
    VEC_EACH(box, &sources)
        VEC_PUSH(&margins->sources, distribution_of_box(box, 0, piece->handle.rt->rank_count));
    if (sources.count && !box_contains(period, &margins->view))
        list_copies(&margins->copies, &margins->view, period,
                    is_subregion(period, piece->fields->at[0]));
    VEC_FREE(&sources);
    return ((tsr_region *)piece)->margins = margins;
}

/* Each source of a read takes a requirement, after those of the operands. */
void piece_margins_choose(struct request *request) {
    int count = request->operand_count;
    if (count <= TSR_MAX_LAUNCH_FIELDS / MOST_SOURCES &&
        request->operands[count - 1].privilege != PRIVILEGE_OUTLINE)
        choose_operands(request, false);
}

static void require_to_read(struct single_launch *single, int o,
                            const struct piece_margins *margins) {
    struct launch *launch = &single->launch;
    for (size_t s = 0; s < margins->sources.count; s++) {
        int r = s ? launch->requirement_count++ : o;
        single->distributions[r] =
            distribution_moved(&margins->sources.at[s], single->distributions[o].rank);
        launch->requirements[r] = launch->requirements[o];
        launch->requirements[r].distribution = &single->distributions[r];
    }
}

static void require_to_reduce(struct distribution *distribution,
                              const struct piece_margins *margins) {
    size_t count = margins->sources.count;
    if (distribution->rank_count == 1 || count < 2) return;
    struct box *boxes = NEW_ARRAY(struct box, count);
    int *ranks = NEW_ARRAY(int, count);
    for (size_t s = 0; s < count; s++) {
        boxes[s] = margins->sources.at[s].bounds;
        ranks[s] = distribution->rank;
    }
    *distribution = distribution_of_boxes(boxes, ranks, count, distribution->rank_count);
}

void piece_margins_acquire(struct single_launch *single) {
    struct launch *launch = &single->launch;
    int count = launch->requirement_count;
    for (int o = 0; o < count; o++) {
        const struct operand_request *operand = &launch->request.operands[o];
        if (operand->has_margins && operand->op)
            require_to_reduce(&single->distributions[o], piece_margins_of(operand->region));
        else if (operand->has_margins)
            require_to_read(single, o, piece_margins_of(operand->region));
    }
    launch_acquire(launch, 1);
    launch->requirement_count = count;
}

void piece_margins_release(struct single_launch *single) {
    for (int o = 0; o < single->launch.requirement_count; o++)
        if (single->launch.request.operands[o].has_margins)
            distribution_release(&single->distributions[o]);
}

/* Afterwards, whatever has been written to the copies' places holds the field's present values. */
static void forget_old_copies(struct field *field, const struct box *period) {
    if (is_subregion(period, field)) {
        bool is_recorded = field->data->memory.recording != NULL;
        if (is_recorded || !(field->state.fresh & FRESH_WRAPPED) ||
            memcmp(period, &field->wrapped_period, sizeof *period) != 0)
            store_forget(field->wrapped, &field->wrapped->frame.box);
        field->wrapped_period = *period;
        field->state.fresh =
            (field->state.fresh & FRESH_MARGINS) | (is_recorded ? 0 : FRESH_WRAPPED);
    } else if (!(field->state.fresh & FRESH_MARGINS)) {
        struct box outside[MOST_DIFFERENCE_BOXES];
        for (int b = box_difference(&field->store->frame.box, period, outside); b--;)
            store_forget(field->store, &outside[b]);
        field->state.fresh |= FRESH_MARGINS;
    }
}

/* Appends the parts of a copy that the group's instance has not had. */
static void list_missing(const struct span *group, const struct margin_copy *copy,
                         source_list *written, box_list *rest, margin_copy_list *missing) {
    rest->count = 0;
    VEC_PUSH(rest, copy->to);
    store_written_parts(group->store, &copy->to, group->instance->place == PLACE_GPU, written);
    VEC_EACH(part, written)
        if (part->instance == group->instance) box_list_subtract(rest, 0, &part->box);
    VEC_EACH(to, rest) {
        struct margin_copy part = {*to, *to, copy->is_internal};
        EACH_DIM(d) {
            part.from.lo[d] += copy->from.lo[d] - copy->to.lo[d];
            part.from.hi[d] += copy->from.lo[d] - copy->to.lo[d];
        }
        VEC_PUSH(missing, part);
    }
}

void piece_margins_fill(const tsr_region *piece, struct field *field, enum place place) {
    const struct piece_margins *margins = piece_margins_of(piece);
    const struct box *period = &piece->sets->tiling.bounds;
    if (!margins->copies.count) return;
    struct span group = bind_group(field, period, &margins->view, place == PLACE_GPU);
    forget_old_copies(field, period);
    margin_copy_list missing = {0};
    source_list written = {0};
    box_list rest = {0};
    VEC_EACH(copy, &margins->copies)
        list_missing(&group, copy, &written, &rest, &missing);
    if (missing.count) fill_group(field->store, period, &group, missing.at, missing.count);
    VEC_FREE(&missing);
    VEC_FREE(&written);
    VEC_FREE(&rest);
}

bool piece_margins_fill_now(const tsr_region *piece, int f, struct instance *instance) {
    const margin_copy_list *copies = &piece->margins->copies;
    struct margins_filled *filled = &piece->margins->filled[f];
    struct store *store = instance->store;
    if (!filled->spans) filled->spans = NEW_ARRAY(struct span, 2 * copies->count);
    struct span *to = filled->spans, *from = to + copies->count;
    if (filled->version == store->version && filled->key == store->validity.key &&
        to->instance == instance) {
        spans_copy_now(to, from, copies->count);
        return true;
    }
    to->instance = NULL;
    for (size_t c = 0; c < copies->count; c++) {
        const struct margin_copy *copy = &copies->at[c];
        struct span target = {store, instance, copy->to, NULL};
        from[c] = (struct span){store, instance, copy->from, NULL};
        if (!box_contains(&instance->box, &copy->from) || !instance_is_valid(instance, &copy->from))
            from[c].instance =
                copy->is_internal ? NULL : store_bind_valid(store, &copy->from, PLACE_HOST);
        if (!from[c].instance) return false;
        spans_copy_now(&target, &from[c], 1);
        instance_note_write(instance, &target.box);
    }
    for (size_t c = 0; c < copies->count; c++)
        to[c] = (struct span){store, instance, copies->at[c].to, NULL};
    filled->version = store->version;
    filled->key = store->validity.key;
    return true;
}
