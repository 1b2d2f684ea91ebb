/* The nested launches of the random programs' tasks. A child runs the same body on its parts. What
 * it finds there is checked through the hash, by the next call or task that reads the results. */
#include "body.h"
#include "runner.h"

#include <string.h>

struct child_args {
    struct parent parent; /* with this child's salt */
    const struct child *child;
};

static tsr_part make_part(tsr_call *call, const struct child *child, const struct part *part) {
    tsr_view view = tsr_call_view(call, part->access);
    tsr_part made = {part->access, part->privilege,
                     .op = operator_for(part->op, view.element_size)};
    if (part->is_whole) return made;
    made.split = part->split;
    made.halo = part->halo;
    if (!view.data) return made;

    struct box box;
    memcpy(box.lo, view.lo, sizeof box.lo);
    memcpy(box.hi, view.hi, sizeof box.hi);
    box = part_box(part, &box, view.dims);
    made.lo = box_corner(box.lo, view.dims);
    made.hi = box_corner(box.hi, view.dims);
    made.tile = part_tile(child, part, &box);
    return made;
}

tsr_status launch_children(tsr_call *call, struct parent parent, struct children children) {
    tsr_status status = TSR_OK;
    for (int n = 0; n < children.count && !status; n++) {
        const struct child *child = &children.at[n];
        struct child_args args = {parent, child};
        args.parent.salt = mix(parent.salt, (uint64_t)n);
        tsr_part parts[MAX_PARTS];
        for (int a = 0; a < child->part_count; a++)
            parts[a] = make_part(call, child, &child->parts[a]);
        status = tsr_call_launch(call, .task = parent.child_task,
                                 .function = parent.child_task ? NULL : run_child,
                                 .args = TSR_VALUE(args), .grid = child->grid,
                                 .access = TSR_ARRAY(parts, child->part_count));
    }
    return status;
}

static void add_operands(tsr_call *call, const struct parent *parent, const struct part *part,
                         int access, struct work *work) {
    const struct use *use = launch_use(parent->launch, part->use);
    struct operand operand = {.by_runs = part_walks_runs(parent->program, use),
                              .any_layout = true,
                              .overwrites = tsr_call_overwrites(call, access),
                              .subnormal = parent->program->subnormal,
                              .privilege = tsr_call_privilege(call, access),
                              .op = part->op};
    if (operand.by_runs) operand.elements = tsr_call_elements(call, access);
    for (int f = 0; f < use->fields.count; f++) {
        operand.view = tsr_call_field(call, access, field_name(use->fields.at[f]));
        operand.amplitude = use->amplitude[f];
        work->operands[work->count++] = operand;
    }
}

tsr_status run_child(tsr_call *call) {
    struct child_args args = *(const struct child_args *)tsr_call_args(call);
    const struct child *child = args.child;
    struct work work;
    work.salt = args.parent.salt = mix(args.parent.salt, (uint64_t)tsr_call_point_index(call));
    work.count = 0;
    for (int a = 0; a < child->part_count; a++)
        add_operands(call, &args.parent, &child->parts[a], a, &work);

    tsr_status status = child->works_last ? TSR_OK : perform(call, &work);
    if (!status) status = launch_children(call, args.parent, child->children);
    if (status || !child->works_last) return status;
    return tsr_call_wait(call) ? TSR_ERROR_TASK : perform(call, &work);
}
