/* Checks what a launch was given, as far as that needs no geometry. */
#include "runtime/launch/launch.h"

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
    client_refuse(request->rt, request->site, &error);
    return status;
}

static tsr_status refuse_target(const struct request *request, int index, tsr_target target) {
    char what[TSR_MAX_NAME + 64];
    const char *kind = target.region ? "region" : "partition";
    snprintf(what, sizeof what, "%s in access %d of task \"%s\"",
             target_handle(target) ? kind : "region or partition", index, request->task->name);
    return handle_check(request->rt, request->site, target_handle(target), what);
}

static tsr_status read_use(struct request *request, int index, bool is_index) {
    const tsr_list *list = &request->desc.access;
    const tsr_access *access =
        (const tsr_access *)((const char *)list->items + (size_t)index * list->item_size);
    tsr_target target = access->target;
    if (!handle_usable(request->rt, target_handle(target)))
        return refuse_target(request, index, target);

    struct use *use = &request->uses[index];
    use->partition = target.region ? NULL : target.partition;
    use->region = target.region ? target.region : target.partition->region;
    use->field = use->region->field;
    use->privilege = access->privilege;
    use->op = access->privilege == TSR_PRIVILEGE_REDUCE ? access->op : 0;
    for (int earlier = 0; earlier < index; earlier++)
        request->shares_fields |= request->uses[earlier].field == use->field;

    const char *problem = NULL;
    if (use->privilege < TSR_PRIVILEGE_READ || use->privilege > TSR_PRIVILEGE_REDUCE)
        problem = "has no privilege: use TSR_READ, TSR_WRITE, TSR_READ_WRITE or TSR_REDUCE";
    else if (use->privilege == TSR_PRIVILEGE_REDUCE && !op_name(use->op))
        problem = "has no operator: use TSR_SUM, TSR_PROD, TSR_MIN or TSR_MAX";
    else if (use->partition && !is_index)
        problem = "is a partition: use tsr_index_launch, or pick one tsr_piece";
    if (!problem) return TSR_OK;
    return request_refuse(request, TSR_ERROR_ARGUMENT, "access %d, to region \"%s\", %s", index,
                          use->field->name, problem);
}

static tsr_status check_options(const struct request *request, bool is_index) {
    const tsr_launch_desc *desc = &request->desc;
    const char *problem = NULL;
    if (desc->args.size && !desc->args.data)
        problem = "its .args are NULL";
    else if (desc->args.size > MOST_ARGS)
        problem = "its .args are larger than 1 GiB: put the data in a region";
    else if (!is_index && (desc->grid.count || desc->axes))
        problem = ".grid and .axes are for tsr_index_launch";
    else if (!is_index && desc->ranks.count > 1)
        problem = "a single task takes one rank in .ranks";
    else if (desc->grid.count < 0 || desc->grid.count > TSR_MAX_AXES || grid_size(&desc->grid) < 0)
        problem = "a .grid has up to 8 axes, each of at least 1, and up to 2^31 - 1 points";
    if (problem) return request_refuse(request, TSR_ERROR_ARGUMENT, "%s", problem);
    if (!request->task->runnable)
        return request_refuse(request, TSR_ERROR_GPU,
                              "it has no CPU variant, and no rank has a GPU that can run it "
                              "(tsr-info shows the GPUs)");
    return desc->ranks.count ? ranks_check(request->rt, request->site, &desc->ranks) : TSR_OK;
}

tsr_status request_read(struct request *request, tsr_runtime *rt, const tsr_launch_desc *given,
                        bool is_index) {
    tsr_launch_desc *desc = &request->desc;
    tsr_status status = CALL_BEGIN(rt, given, desc);
    if (status) return status;
    request->rt = rt;
    request->site = desc->header.site;
    request->task = desc->task;
    request->use_count = (int)desc->access.count;
    request->shares_fields = false;

    status = handle_check(rt, request->site, (struct handle *)desc->task, "launch's .task");
    if (!status)
        status = list_check(rt, request->site, &desc->access, ".access", sizeof(tsr_access),
                            TSR_MAX_ACCESSES);
    for (int u = 0; !status && u < request->use_count; u++)
        status = read_use(request, u, is_index);
    return status ? status : check_options(request, is_index);
}
