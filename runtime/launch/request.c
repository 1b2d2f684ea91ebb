/* Checks what a launch was given, as far as that needs no geometry. */
#include "runtime/divergence/call_log.h"
#include "runtime/launch/key.h"
#include "runtime/launch/launch.h"
#include "runtime/refusals/descriptors.h"

#include <stdio.h>

enum { MOST_ARGS = 1 << 30 };

tsr_status request_refuse(const struct request *request, tsr_status status, const char *format,
                          ...) {
    struct error error;
    va_list args;
    va_start(args, format);
    error_vformat(&error, status, format, args);
    va_end(args);
    error_prefix(&error, "cannot launch task \"%s\": ", request->task->name);
    refuse_with(request->rt, request->site, &error);
    return status;
}

static tsr_status refuse_target(const struct request *request, int index, tsr_target target) {
    char what[TSR_MAX_NAME + 64];
    const char *kind = target.region ? "region" : "partition";
    snprintf(what, sizeof what, "%s in access %d of task \"%s\"",
             target_handle(target) ? kind : "region or partition", index, request->task->name);
    return handle_check(request->rt, request->site, target_handle(target), what);
}

static const char *projection_problem(const tsr_projection *projection,
                                      const tsr_partition *partition) {
    if (!partition) return "has a projection, but is not a partition";
    if (projection->size != sizeof *projection)
        return "has a projection that TSR_PROJECT did not make";
    int axes = partition->grid.count;
    if (projection->function && (projection->shift.count || projection->axes.count))
        return "has a projection with both a .function and a .shift or .axes";
    if ((projection->shift.count && projection->shift.count != axes) ||
        (projection->axes.count && projection->axes.count != axes))
        return "needs a projection whose .shift and .axes have an item for each axis of its "
               "partition";
    return projection->args.size && !projection->args.data ? "has a projection whose .args are NULL"
                                                           : NULL;
}

static const char *operator_mismatch(tsr_op op, tsr_dtype dtype) {
    if (op_name(op) && dtype == TSR_BOOL)
        return "is bool, which has no sum or product: use TSR_MAX for \"or\" and TSR_MIN for "
               "\"and\"";
    if (op_name(op) && dtype_is_complex(dtype))
        return "is complex, which has no minimum or maximum";
    return "has an operator that is not for its type: built-in ones take numbers, and others "
           "elements of their identity's size";
}

static const char *operand_problem(const struct request *request,
                                   const struct operand_request *operand, bool is_index) {
    const struct sets *sets = operand->partition ? operand->partition->sets : operand->region->sets;
    if ((operand->privilege < TSR_PRIVILEGE_READ || operand->privilege > TSR_PRIVILEGE_APPEND) &&
        operand->privilege != PRIVILEGE_OUTLINE)
        return "has no privilege: use TSR_READ, TSR_WRITE, TSR_READ_WRITE or TSR_REDUCE";
    if (operand->privilege == TSR_PRIVILEGE_REDUCE && !operator_name(request->rt, operand->op))
        return "has no operator: use TSR_SUM, TSR_PROD, TSR_MIN, TSR_MAX or tsr_op_create";
    if (operand->op && !operator_serves(request->rt, operand->op, operand->field->info))
        return operator_mismatch(operand->op, operand->field->info->dtype);
    if (operand->partition && !is_index)
        return "is a partition: use tsr_index_launch, or pick one tsr_piece";
    unsigned holds = operand->field->state.holds;
    if (holds && (holds &= holds_that_forbid(operand_writes(operand)))) return hold_text(holds);
    if (sets && sets->wrapped && operand_writes(operand) && !operand->op)
        return "writes periodic pieces, which overlap";
    if (operand->packed && operand->partition && operand->partition->tiling.tile_count > MAX_LISTED)
        return "has too many pieces to pack";
    return operand->projection ? projection_problem(operand->projection, operand->partition) : NULL;
}

/* A dense piece of one dimension is packed already; its view is only renumbered. */
static void find_sets(struct operand_request *operand) {
    bool repacks = operand->packed && operand->field->info->frame.dims > 1;
    operand->piece = -1;
    operand->sets = NULL;
    operand->has_margins = false;
    if (operand->partition && (operand->partition->sets || repacks))
        operand->sets = partition_sets(operand->partition);
    else if (!operand->partition && (operand->region->sets || repacks))
        operand->sets = region_sets(operand->region, &operand->piece);
}

static tsr_status read_access(struct request *request, int index, bool is_index) {
    const tsr_list *list = &request->desc.access;
    const tsr_access *access =
        (const tsr_access *)((const char *)list->items + (size_t)index * list->item_size);
    tsr_target target = target_from_program(access->target);
    if (!handle_usable(request->rt, target_handle(target)))
        return refuse_target(request, index, target);
    const struct field_set *fields = target_fields(target);
    int first = request->operand_count;
    if (first + fields->count > TSR_MAX_LAUNCH_FIELDS)
        return request_refuse(request, TSR_ERROR_ARGUMENT,
                              "its accesses have more than %d fields in all",
                              TSR_MAX_LAUNCH_FIELDS);

    for (int f = 0; f < fields->count; f++) {
        struct operand_request *operand = &request->operands[request->operand_count++];
        operand->field = fields->at[f];
        operand->region = target_region(target);
        operand->partition = target.region ? NULL : target.partition;
        operand->projection = access->projection;
        operand->access = index;
        operand->first = first;
        operand->privilege = access->privilege;
        operand->op = access->privilege == TSR_PRIVILEGE_REDUCE ? access->op : 0;
        operand->packed = access->packed;
        const char *problem = NULL;
        if (target_handle(target)->is_ragged || access->privilege == TSR_PRIVILEGE_APPEND) {
            problem = ragged_read_operand(request, operand, access, fields->count);
            request->is_ragged = true;
        }
        if (!problem) problem = operand_problem(request, operand, is_index);
        if (problem)
            return request_refuse(request, TSR_ERROR_ARGUMENT, "access %d, to %s, %s", index,
                                  field_label(operand->region, operand->field).text, problem);
        find_sets(operand);
        request->reduces |= operand->op != 0;
        request->is_sparse |= operand->sets != NULL;
        request->is_attached |= operand->field->state.attachments > 0;
        request->shares_fields |= operand->field->last_request == request->rt->launches->requests;
        operand->field->last_request = request->rt->launches->requests;
    }
    return TSR_OK;
}

static tsr_status check_options(const struct request *request, bool is_index) {
    const tsr_launch_desc *desc = &request->desc;
    const char *problem = NULL;
    if (desc->args.size && !desc->args.data)
        problem = value_step_offset(&desc->args) == CONSTANT_ARGS
                      ? "its .args are NULL"
                      : "tsr_step_args is only for a launch that is added to a step";
    else if (desc->args.size > MOST_ARGS)
        problem = "its .args are larger than 1 GiB: put the data in a region";
    else if (!is_index && (desc->grid.count || desc->axes))
        problem = ".grid and .axes are for tsr_index_launch";
    else if (!is_index && desc->ranks.count > 1)
        problem = "a single task takes one rank in .ranks";
    if (problem) return request_refuse(request, TSR_ERROR_ARGUMENT, "%s", problem);
    if (desc->grid.count < 0 || desc->grid.count > TSR_MAX_AXES ||
        (grid_size(&desc->grid) < 0 && !grid_is_empty(&desc->grid)))
        return request_refuse(request, TSR_ERROR_ARGUMENT,
                              "its .grid is %s, but a grid has up to 8 axes, none negative, "
                              "and up to 2^31 - 1 points",
                              coords_text(&desc->grid).text);
    if (!request->task->runnable)
        return request_refuse(request, TSR_ERROR_GPU,
                              "it has no CPU variant, and no rank has a GPU that can run it "
                              "(tsr-info shows the GPUs)");
    return desc->ranks.count
               ? ranks_check(request->rt, request->site,
                             (struct owner){"task", request->task->name}, &desc->ranks)
               : TSR_OK;
}

static void log_launch(struct request *request, bool is_index) {
    request->logged.key = launch_log_key(request->rt, &request->desc, is_index);
    call_log_launch(request->rt->call_log, &request->desc, is_index, request->logged.key);
}

tsr_status request_read(struct request *request, tsr_runtime *rt, const tsr_launch_desc *given,
                        bool is_index) {
    tsr_launch_desc *desc = &request->desc;
    tsr_status status = descriptor_read(rt, (const tsr_header *)given, desc, sizeof *desc);
    if (status) return status;
    request->rt = rt;
    request->site = desc->header.site;
    request->task = desc->task = handle_from_program(desc->task);
    request->operand_count = 0;
    request->operands = rt->launches->workspace->operands;
    rt->launches->requests++;
    request->shares_fields = request->is_sparse = request->is_attached = request->reduces = false;
    request->is_ragged = false;

    status = handle_check(rt, request->site, (struct handle *)desc->task, "launch's .task");
    if (!status)
        status = list_check(rt, request->site, (struct owner){"task", desc->task->name},
                            &desc->access, ".access", sizeof(tsr_access), TSR_MAX_LAUNCH_FIELDS);
    for (int index = 0; !status && index < (int)desc->access.count; index++)
        status = read_access(request, index, is_index);
    if (!status && request->is_sparse) margins_choose(request);
    if (!status && request->is_ragged) status = ragged_check(request, is_index);
    if (!status) status = check_options(request, is_index);
    request->logged = (struct logged_launch){0};
    if (!status && rt->call_log) log_launch(request, is_index);
    return status || !rt->launches->asks_priority ? status : choose_priority(request, is_index);
}

/* ---- Layouts ----
 *
 * Checks that the layouts which a task's variants state can serve a launch's accesses. */

static const char *objection(const struct request *request, const struct access_layout *stated) {
    int sizes[TSR_MAX_FIELDS];
    int offsets[TSR_MAX_FIELDS];
    int count = 0;
    for (const struct operand_request *operand = request->operands;
         operand < request->operands + request->operand_count; operand++) {
        if (operand->access != stated->access) continue;
        const struct field_info *info = operand->field->info;
        const char *why =
            layout_mismatch(&stated->layout, operand->packed ? 1 : info->frame.dims, info->size);
        if (why) return why;
        sizes[count++] = info->size;
    }
    if (stated->interleaved && !layout_interleave(sizes, count, offsets))
        return "its fields' sizes have no common multiple under 1 MiB";
    return NULL;
}

static tsr_status check_access_count(const struct request *request, const struct variant *variant) {
    int last = -1;
    for (int i = 0; i < variant->layout_count; i++)
        last = (int)max64(last, variant->layouts[i].access);
    int given = (int)request->desc.access.count;
    if (last < given) return TSR_OK;
    return request_refuse(request, TSR_ERROR_ARGUMENT,
                          "it takes at least %d access%s, and was given %d: variant \"%s\" has a "
                          "layout for access %d",
                          last + 1, last ? "es" : "", given, variant->info.name, last);
}

/* Checks every variant, so that all ranks reach the same result. */
tsr_status layouts_check(const struct request *request) {
    const tsr_task *task = request->task;
    for (const struct variant *variant = task->variants;
         variant < task->variants + task->variant_count; variant++) {
        if (check_access_count(request, variant)) return TSR_ERROR_ARGUMENT;
        for (int i = 0; i < variant->layout_count; i++) {
            const char *why = objection(request, &variant->layouts[i]);
            if (why)
                return request_refuse(request, TSR_ERROR_ARGUMENT,
                                      "variant \"%s\" cannot have its layout for access %d: %s",
                                      variant->info.name, variant->layouts[i].access, why);
        }
    }
    return TSR_OK;
}
