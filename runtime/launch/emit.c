/* Turns a batch of points into a node of the graph. It finds the stores of the batch's data,
 * binds them to instances, and submits the node after the last users of the same elements. */
#include "runtime/launch/launch.h"

#include "data/instances/recording.h"
#include "runtime/launch/dot_graph.h"

void work_begin(struct launch *launch, const struct launch_plan *plan, int64_t point_bytes) {
    const tsr_value *args = &launch->request.desc.args;
    launch->request.rt->data->memory.may_join = true;
    launch->work.plan = plan;
    launch->work.point_bytes = point_bytes;
    launch->work.shared_args = NULL;
    if (args->size > ARGS_IN_NODE) launch->work.shared_args = memory_clone(args->data, args->size);
}

void work_end(const struct launch *launch) {
    launch->request.rt->data->memory.may_join = false;
    if (launch->work.shared_args)
        graph_defer(launch->request.rt->graph, free, (void *)launch->work.shared_args);
}

void work_find_store(struct launch *launch, int o, int point, size_t buffer) {
    const struct requirement *requirement = &launch->requirements[o];
    struct work *work = &launch->work;
    work->runs[o] = NULL;
    bool has_store =
        o < launch->requirement_count && !launch->request.operands[o].region->root->ragged;
    work->stores[o] = has_store ? requirement->field->store : NULL;
    if (requirement->reduction)
        work->stores[o] = reduction_buffer(requirement->field, requirement->reduction, buffer);
    if (requirement->in_order) work->stores[o] = contribution_store(requirement, point);

    const struct footprint *footprint = launch->footprints[o];
    if (!footprint) return;
    int slot = index_list_find(&footprint->tiles,
                               distribution_tile_of_point(&footprint->distribution, point));
    if (slot >= 0) work->runs[o] = footprint->runs[slot];
    if (requirement->footprint && !requirement->in_order)
        work->stores[o] =
            slot >= 0 && requirement->ghost_copy ? requirement->ghost_copy->slots[slot] : NULL;
}

/* ---- Pieces that overlap many instances ----
 *
 * If each row has an instance, then each column would need a copy from every one of them. So
 * neighbouring columns are given one instance, which takes only one copy from each row. Halos
 * over blocks that each have an instance are treated likewise. */

enum { WORTH_GAPS = 32 /* instances that a piece overlaps; more than a halo does in 3-D */ };

static void share_instance(const struct request *request, const struct operand_request *operand,
                           const struct box *box, enum place place, bool has_gaps) {
    struct store *store = operand->field->store;
    if (box_empty(box) ||
        (place == PLACE_GPU &&
         !fits_on_gpu(store_bytes(store, box), request->operand_count, store->memory->gpu_budget)))
        return;
    memory_unprotect(store->memory);
    struct span span = store_bind(store, box, place);
    if (operand->privilege != TSR_PRIVILEGE_WRITE || request->shares_fields || has_gaps)
        span_fetch(&span);
    /* The other copies go at once, and are not cut away one column at a time. */
    if (operand_writes(operand)) instance_note_write(span.instance, box);
}

void gather_crossing_pieces(const struct request *request, const struct launch_plan *plan) {
    if (plan->point_count < CROSSING_FROM || request->task->has_layouts || request->is_ragged)
        return;
    int sample = plan->point_count / 2;
    enum place place = variant_place(&request->task->variants[plan->variants[sample]]);
    for (int o = 0; o < plan->operand_count; o++) {
        const struct operand_request *operand = &request->operands[o];
        if (operand->sets || operand->op || operand->privilege == PRIVILEGE_OUTLINE ||
            operand->field->state.attachments || operand_reads_wrapped_store(operand))
            continue;
        size_t crossed =
            store_instance_count(operand->field->store, &plan->boxes[plan_at(plan, sample, o)]);
        if (crossed < CROSSING_FROM) continue;
        box_list runs = {0};
        for (int p = 0; p < plan->point_count; p++) {
            if (plan->variants[p] != plan->variants[sample]) continue;
            VEC_PUSH(&runs, plan->boxes[plan_at(plan, p, o)]);
            while (runs.count > 1 && box_absorb(&runs.at[runs.count - 2], &runs.at[runs.count - 1]))
                runs.count--;
        }
        bool has_gaps =
            crossed >= WORTH_GAPS && runs.count >= CROSSING_FROM && boxes_join_loosely(&runs);
        VEC_EACH(run, &runs)
            share_instance(request, operand, run, place, has_gaps);
        VEC_FREE(&runs);
    }
}

/* ---- Nodes ---- */

static void describe_node(struct task_node *draft, const struct request *request,
                          const struct work *work) {
    const struct launch_plan *plan = work->plan;
    task_node_describe(draft, work->variant, request->operand_count, &request->desc,
                       work->point_bytes, work->boxes);
    draft->args = work->shared_args;
    draft->untuned = request->desc.replicated && request->rt->rank_count > 1;
    if (!plan) return;
    draft->domain = &plan->domain;
    draft->count = work->batch.count;
    draft->points = plan->domain.points + work->batch.first;
    draft->boxes = plan->boxes + plan_at(plan, work->batch.first, 0);
    draft->divisible = draft->count > 2 && !request->reduces && request->rt->workers > 1;
}

static void add_to_zero(const struct span *spans, int_list *zeros) {
    VEC_EACH(o, zeros)
        span_add_to_zero(&spans[*o]);
    VEC_FREE(zeros);
}

void emit_work(const struct request *request, const struct work *work, struct span *spans) {
    tsr_runtime *rt = request->rt;
    enum place place = variant_place(work->variant);
    struct launch_workspace *workspace = rt->launches->workspace;
    struct task_node *draft = &workspace->draft.node;
    memory_unprotect(&rt->data->memory);
    int_list zeros = {0};
    if (!operands_bind(request, work, place, spans, draft->operands, &zeros)) return;

    /* Running the earlier nodes now is cheaper than finding which of them each batch follows. */
    if (work->plan && work->length == LENGTH_TINY && graph_is_serial(rt->graph) &&
        graph_catch_up(rt->graph))
        for (int o = 0; o < request->operand_count; o++)
            if (spans[o].instance) dependences_forget(&spans[o].instance->dependences);

    struct box_use **uses = workspace->uses;
    for (int o = 0; o < request->operand_count; o++)
        uses[o] = spans[o].instance ? span_prepare(&spans[o], operand_writes(&request->operands[o]))
                                    : NULL;

    describe_node(draft, request, work);
    if (request->is_ragged) ragged_node_begin(request, work, draft);
    task_node_create(draft, &request->desc, work->length, work->worker);
    if (work->shared_args && !work->batch.first) node_weigh(rt->graph, request->desc.args.size);
    for (int o = 0; o < request->operand_count; o++)
        if (uses[o]) span_use(&spans[o], uses[o]);
    if (request->task->effects) {
        node_depend(rt->graph, rt->launches->last_effect);
        rt->launches->last_effect = node_current(rt->graph);
        if (place == PLACE_GPU && rt->rank_count > 1) node_may_await_peers(rt->graph);
    }
    if (request->task->launches_on_gpu && rt->gpu && rt->rank_count > 1)
        node_may_await_peers(rt->graph);
    if (request->is_ragged) ragged_node_depend(draft);
    node_id node = memory_submit(&rt->data->memory, NULL);
    if (request->is_ragged) ragged_node_end(request, work, draft, node);
    if (zeros.count) add_to_zero(spans, &zeros);
    count_points(rt, request->task, place, work->batch.count);
}

/* ---- Region requirements ----
 *
 * Acquires a launch's data from coherence/, for single tasks and index launches alike. Nothing
 * changes until a launch is known not to be refused. */

tsr_status launch_prepare(struct launch *launch, const struct distribution *distributions,
                          const int *buffer_counts) {
    const struct request *request = &launch->request;
    launch->requirement_count = 0;
    for (int o = 0; o < request->operand_count; o++) {
        const struct operand_request *operand = &request->operands[o];
        /* With one rank and one buffer there is nothing to add up later. */
        bool in_place = request->rt->rank_count == 1 && buffer_counts[o] == 1 && !operand->sets &&
                        !operand_wraps_in_subregion(operand) &&
                        op_folds_anywhere(operand->op, operand->field->info->dtype);
        bool in_order = operand->op && request->rt->settings.reproducible;
        launch->requirements[o] = (struct requirement){.field = operand->field,
                                                       .distribution = &distributions[o],
                                                       .privilege = operand->privilege,
                                                       .op = operand->op,
                                                       .packed = operand->packed,
                                                       .in_place = in_place && !in_order,
                                                       .in_order = in_order};
        launch->requirement_count += operand->privilege != PRIVILEGE_OUTLINE;
        launch->footprints[o] = NULL;
        if (operand->sets) sets_trim(operand->sets);
    }
    if (request->is_ragged) ragged_launch_prepare(launch, distributions);
    if (!request->is_sparse) return TSR_OK;
    for (int o = 0; o < request->operand_count; o++) {
        const struct operand_request *operand = &request->operands[o];
        if (operand->sets)
            launch->footprints[o] = launch->requirements[o].footprint =
                footprint_get(operand->sets, &distributions[o], operand->piece);
    }
    return conflicts_check_sparse(request, launch->requirements);
}

void launch_acquire(struct launch *launch, int64_t points) {
    const struct request *request = &launch->request;
    const tsr_task *task = request->task;
    struct purpose purpose = {task->name, request->desc.tag, task->on_gpu, false};
    if (request->rt->launches->dot_graph)
        dot_graph_add(request->rt->launches->dot_graph, task->name, points, request->site,
                      launch->requirements, launch->requirement_count);
    requirements_acquire(launch->requirements, launch->requirement_count, &purpose);
    if (request->is_ragged) ragged_launch_acquire(launch);
}

void launch_finish(struct launch *launch) {
    requirements_finish(launch->requirements, launch->requirement_count);
    if (launch->request.is_ragged) ragged_launch_finish(launch);
    if (launch->request.desc.replicated && launch->request.rt->settings.check)
        replicas_compare(launch);
}
