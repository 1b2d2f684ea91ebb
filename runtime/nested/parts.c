/* Reads the parts of a nested launch, and refuses those that ask for more than the parent has, or
 * on which two points would race. */
#include "runtime/call/copies.h"
#include "runtime/context/values.h"
#include "runtime/nested/nested.h"

#include "data/coherence/field.h"

static bool check_privilege(const struct child_launch *launch, tsr_call *call,
                            const tsr_part *given, const struct operand *own) {
    const tsr_runtime *rt = runtime_of_call(call);
    const char *region = own->info->region_name;
    bool reduces = given->privilege == TSR_PRIVILEGE_REDUCE;
    if (given->privilege < TSR_PRIVILEGE_READ || given->privilege > TSR_PRIVILEGE_REDUCE)
        return launch_refuse(launch, call, "with no privilege for region \"%s\"", region);
    if (reduces ? !operator_name(rt, given->op) || !operator_serves(rt, given->op, own->info)
                : given->op != 0)
        return launch_refuse(launch, call, "with an operator that does not suit region \"%s\"",
                             region);
    if ((own->privilege != TSR_PRIVILEGE_READ && !own->op) || own->overwrites ||
        (own->privilege == given->privilege && own->op == given->op))
        return true;
    return launch_refuse(launch, call,
                         "with %s%s%s on region \"%s\", but its own access %d has only %s%s%s",
                         privilege_name(given->privilege), reduces ? " by " : "",
                         reduces ? operator_name(rt, given->op) : "", region, own->access,
                         privilege_name(own->privilege), own->op ? " by " : "",
                         own->op ? operator_name(rt, own->op) : "");
}

static bool read_box(const struct child_launch *launch, tsr_call *call, const tsr_part *given,
                     struct part *part) {
    const tsr_view *view = &part->view;
    const char *region = part->operand.info->region_name;
    if ((given->lo.count && given->lo.count != view->dims) ||
        (given->hi.count && given->hi.count != view->dims))
        return launch_refuse(launch, call,
                             "with a .lo or .hi that lacks a coordinate for each of the %d "
                             "dimension%s of its view of region \"%s\"",
                             view->dims, plural(view->dims), region);
    struct box own = part->box;
    bool fits = true;
    for (int d = 0; d < view->dims; d++) {
        if (given->lo.count) part->box.lo[d] = given->lo.at[d];
        if (given->hi.count) part->box.hi[d] = given->hi.at[d];
        fits &= own.lo[d] <= part->box.lo[d] && part->box.lo[d] <= part->box.hi[d] &&
                part->box.hi[d] <= own.hi[d];
    }
    return fits ||
           launch_refuse(launch, call, "on %s of region \"%s\", but its own access %d has only %s",
                         box_text(&part->box, view->dims).text, region, given->access,
                         box_text(&own, view->dims).text);
}

static const char *read_cut(const tsr_part *given, const tsr_coords *grid, struct part *part) {
    unsigned dims = (unsigned)part->view.dims;
    if ((unsigned)given->split.count > dims || (unsigned)given->tile.count > dims ||
        (unsigned)given->halo.count > dims)
        return "more items in .split, .tile or .halo than the view has dimensions";
    part->is_cut = true;
    unsigned cut_axes = 0;
    bool has_halo = false;
    EACH_DIM(d) {
        int64_t axis = d < given->split.count ? given->split.at[d] : TSR_FIXED;
        int64_t tile = d < given->tile.count ? given->tile.at[d] : 0;
        int64_t halo = d < given->halo.count ? given->halo.at[d] : 0;
        int64_t length = part->box.hi[d] - part->box.lo[d];
        if (axis < TSR_FIXED || axis >= grid->count)
            return "a .split along an axis that the grid lacks";
        if (tile < 0 || halo < 0) return "a negative .tile or .halo";
        if (axis >= 0 && tile && length && (length - 1) / tile >= grid->at[axis])
            return "a .tile that leaves elements to no point";
        part->axis[d] = (int8_t)axis;
        part->tile[d] = min64(tile, length);
        part->halo[d] = min64(halo, part->view.hi[d] - part->view.lo[d]);
        part->hull.lo[d] = max64(part->box.lo[d] - part->halo[d], part->view.lo[d]);
        part->hull.hi[d] = min64(part->box.hi[d] + part->halo[d], part->view.hi[d]);
        if (axis >= 0) cut_axes |= 1U << axis;
        has_halo |= axis >= 0 && halo;
    }
    bool is_disjoint = !has_halo;
    for (int axis = 0; axis < grid->count; axis++)
        is_disjoint &= grid->at[axis] == 1 || cut_axes >> axis & 1;
    part->is_disjoint |= is_disjoint;
    return NULL;
}

struct box part_block(const struct part *part, const tsr_coords *grid, int point) {
    tsr_coords coords = grid_point(grid, point);
    struct box block = part->box;
    EACH_DIM(d) {
        if (part->axis[d] < 0) continue;
        int64_t length = block.hi[d] - block.lo[d];
        int64_t at = coords.at[part->axis[d]];
        int64_t count = grid->at[part->axis[d]];
        int64_t tile = part->tile[d];
        block.hi[d] = block.lo[d] +
                      (tile ? min64((at + 1) * tile, length) : block_start(length, count, at + 1));
        block.lo[d] += tile ? min64(at * tile, length) : block_start(length, count, at);
    }
    if (box_empty(&block)) return block;
    EACH_DIM(d) {
        block.lo[d] = max64(block.lo[d] - part->halo[d], part->view.lo[d]);
        block.hi[d] = min64(block.hi[d] + part->halo[d], part->view.hi[d]);
    }
    return block;
}

tsr_view view_within(const tsr_view *view, const struct box *box) {
    tsr_view inner = *view;
    int64_t offset = 0;
    EACH_DIM(d) {
        offset += (box->lo[d] - view->lo[d]) * view->stride[d];
        inner.lo[d] = box->lo[d];
        inner.hi[d] = box->hi[d];
    }
    inner.data =
        view->data && !box_empty(box) ? (char *)view->data + offset * view->element_size : NULL;
    return inner;
}

/* Starts a part as all of the parent's operand. */
static struct part *add_part(struct child_launch *launch, const tsr_call *call, int index) {
    struct part *part = &launch->parts[launch->part_count++];
    part->operand = call->node->operands[index];
    part->storage =
        part->operand.column ? (const void *)part->operand.info : part->operand.instance;
    part->view = call_operand_view(call, index);
    part->shift = part->operand.packed ? call_box(call, index)->lo[0] - part->view.lo[0] : 0;
    memcpy(part->box.lo, part->view.lo, sizeof part->box.lo);
    memcpy(part->box.hi, part->view.hi, sizeof part->box.hi);
    part->hull = part->box;
    part->is_cut = part->is_buffered = false;
    part->has_layout = call->launch
                           ? call->launch->parts[index].has_layout
                           : launch->choice.variant->layout_count &&
                                 variant_layout(launch->choice.variant, part->operand.access);
    part->is_disjoint = launch->count <= 1;
    return part;
}

static bool read_part(struct child_launch *launch, tsr_call *call, const tsr_part *given, int index,
                      int access) {
    if (!check_privilege(launch, call, given, &call->node->operands[index])) return false;
    if (launch->part_count == TSR_MAX_ACCESSES)
        return launch_refuse(launch, call, "with more than %d fields", TSR_MAX_ACCESSES);
    struct part *part = add_part(launch, call, index);
    struct operand *operand = &part->operand;
    const char *region = operand->info->region_name;
    struct box whole = part->box;
    if (!read_box(launch, call, given, part)) return false;
    part->hull = part->box;
    const char *problem = given->split.count || given->tile.count || given->halo.count
                              ? read_cut(given, &launch->domain.grid, part)
                              : NULL;
    if (problem) return launch_refuse(launch, call, "with %s, for region \"%s\"", problem, region);

    if (part->is_cut || !box_contains(&part->box, &whole)) {
        if (operand_sparse_runs(operand) ||
            (!view_is_strided(&part->view) && part->view.order != TSR_STRIDED))
            return launch_refuse(launch, call,
                                 "on a part of a %s piece of region \"%s\", which can only be "
                                 "passed on whole",
                                 operand_sparse_runs(operand) ? "sparse" : "tiled", region);
        if (operand_runs(operand)) {
            operand->flags |= OPERAND_LACKS_RUNS;
            operand->runs = NULL;
        }
    }
    /* A reduction's buffer starts as the identity, but the parent's own data may hold anything. */
    part->is_buffered = given->op && (!operand->op || operand->overwrites) &&
                        !op_folds_anywhere(given->op, operand->info->dtype);
    operand->access = (uint16_t)access;
    operand->privilege = (uint8_t)given->privilege;
    operand->op = (uint8_t)given->op;
    operand->overwrites = given->privilege == TSR_PRIVILEGE_WRITE;
    return true;
}

bool part_is_plain(const struct part *part) {
    const tsr_view *view = &part->view;
    return view->order == TSR_ROW_MAJOR && view->stride[view->dims - 1] == 1;
}

static bool have_same_blocks(const struct part *a, const struct part *b) {
    return a->is_cut && b->is_cut && a->is_disjoint && b->is_disjoint && a->shift == b->shift &&
           !memcmp(&a->box, &b->box, sizeof a->box) && !memcmp(a->axis, b->axis, sizeof a->axis) &&
           !memcmp(a->tile, b->tile, sizeof a->tile);
}

/* One point's parts may overlap, and are then the same memory. A buffer would not be. */
static bool check_overlaps(struct child_launch *launch, tsr_call *call) {
    bool is_checked = launch->count > 1 && !launch->inherits;
    for (const struct part *a = launch->parts; a < launch->parts + launch->part_count; a++) {
        const struct operand *operand = &a->operand;
        if (!operand_is_written(operand) || !a->storage || box_empty(&a->hull)) continue;
        bool races = is_checked && !a->is_disjoint && !operand->op;
        for (const struct part *b = launch->parts; b < launch->parts + launch->part_count; b++) {
            if (b == a || b->storage != a->storage || !box_overlaps(&a->hull, &b->hull)) continue;
            if (operand->op && (operand->op != b->operand.op || a->is_buffered))
                return launch_refuse(launch, call,
                                     "with a reduction into region \"%s\" that overlaps another of "
                                     "its parts",
                                     operand->info->region_name);
            launch->is_serial |= operand->op != 0;
            races |= is_checked && !operand->op && !have_same_blocks(a, b);
        }
        if (races)
            return launch_refuse(launch, call,
                                 "on a grid whose points would race for region \"%s\": a part that "
                                 "is written must be .split along every axis, with no .halo, and "
                                 "so must any part that overlaps it",
                                 operand->info->region_name);
    }
    return true;
}

static bool read_listed_parts(struct child_launch *launch, tsr_call *call, const tsr_list *list) {
    const struct task_node *node = call->node;
    for (size_t a = 0; a < list->count; a++) {
        tsr_part copy;
        const tsr_part *given =
            list->item_size == sizeof copy ? (const tsr_part *)list->items + a : &copy;
        if (given == &copy) list_item(list, a, &copy, sizeof copy);
        if (given->access < 0 || given->access >= node->access_count)
            return launch_refuse(launch, call, "on its access %d, but it has only %d",
                                 given->access, node->access_count);
        for (int o = given->access; o < node->operand_count; o++)
            if (node->operands[o].access == given->access &&
                !read_part(launch, call, given, o, (int)a))
                return false;
    }
    return true;
}

bool parts_read(struct child_launch *launch, tsr_call *call, const tsr_child_desc *desc) {
    launch->part_count = 0;
    launch->has_cuts = false;
    launch->access_count = desc->inherit ? call->node->access_count : (int)desc->access.count;
    for (int o = 0; desc->inherit && o < call->node->operand_count; o++)
        add_part(launch, call, o);
    if (!read_listed_parts(launch, call, &desc->access)) return false;
    for (struct part *part = launch->parts; part < launch->parts + launch->part_count; part++) {
        launch->has_cuts |= part->is_cut;
        part->hull.lo[0] += part->shift;
        part->hull.hi[0] += part->shift;
    }
    return check_overlaps(launch, call);
}
