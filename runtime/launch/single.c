/* The analysis of a single task. It has no plan: it costs every rank a constant. */
#include "runtime/launch/launch.h"

static void emit_single(struct single_launch *single) {
    struct launch *launch = &single->launch;
    const struct request *request = &launch->request;
    struct work *work = &launch->work;
    uint64_t bytes = 0;
    uint64_t written = 0;
    for (int o = 0; o < request->operand_count; o++) {
        const struct operand_request *operand = &request->operands[o];
        single->boxes[o] = operand->sets ? operand_box(operand, &single->distributions[o], 0)
                                         : operand->region->box;
        bytes +=
            (uint64_t)(operand->sets ? box_volume(&single->boxes[o]) : operand->region->volume) *
            (uint64_t)operand->field->info->size;
        if (operand_writes(operand)) written = operand->region->distribution.key.b;
        struct reduction *reduction = launch->requirements[o].reduction;
        work_find_store(launch, o, 0,
                        reduction ? reduction->turn++ % (unsigned)single->buffer_counts[o] : 0);
    }

    work_begin(launch, NULL, (int64_t)(bytes % INT64_MAX));
    work->batch = (struct batch){0, 1};
    work->variant = single->variant;
    work->orders = single->orders;
    work->boxes = single->boxes;
    work->length = cost_pace(work->variant, work->point_bytes, 1).length;
    work->worker = worker_for_key(request->rt, written);
    uint64_t serial = request->rt->data->memory.last_serial;
    emit_work(request, work, single->spans);
    single->has_stable_spans =
        !graph_failed(request->rt->graph) && request->rt->data->memory.last_serial == serial;
    work_end(launch);
}

/* Returns false after a failure. On other ranks the answer means nothing. */
static bool choose_variant(struct single_launch *single, int rank, bool is_everywhere) {
    const struct request *request = &single->launch.request;
    bool here = single->is_here;
    uint8_t chosen = 0;
    if (here && !choose_variants(request, NULL, &(int){0}, 1, rank, &chosen)) return false;
    if (is_everywhere)
        replicas_check_variants(request, NULL, digest_add(DIGEST_EMPTY, (uint64_t)rank), &chosen,
                                1);
    single->variant = &request->task->variants[chosen];
    return !here || !single->variant->layout_count ||
           choose_orders(request, NULL, single->variant, single->orders);
}

static tsr_status prepare(struct single_launch *single, int rank) {
    const struct request *request = &single->launch.request;
    bool on_cpu = single->variant->info.processor == TSR_PROCESSOR_CPU;
    for (int o = 0; o < request->operand_count; o++) {
        single->distributions[o] =
            distribution_moved(&request->operands[o].region->distribution, rank);
        single->buffer_counts[o] = on_cpu ? request->rt->workers : 1;
    }
    tsr_status status = TSR_OK;
    if ((request->reduces || request->task->has_layouts) && request->shares_fields)
        status = conflicts_check(request, single->distributions);
    if (!status)
        status = launch_prepare(&single->launch, single->distributions, single->buffer_counts);
    return status;
}

tsr_status single_launch_prepare(struct single_launch *single, tsr_runtime *rt,
                                 const tsr_launch_desc *desc) {
    struct request *request = &single->launch.request;
    tsr_status status = request_read(request, rt, desc, false);
    if (!status && request->task->has_layouts) status = layouts_check(request);
    if (status) return status;
    int rank = place_single(request);
    if (rank < 0) return tsr_error(rt);
    bool is_everywhere = request->desc.replicated && replicas_all_compute(request);
    single->is_here = is_everywhere || rank == rt->rank;
    if (!choose_variant(single, rank, is_everywhere)) return tsr_error(rt);
    if (is_everywhere) rank = EVERY_RANK;
    if ((status = prepare(single, rank))) return status;
    if (rt->explainer) explain_single(request, rank, single->variant);
    return TSR_OK;
}

void single_launch_emit(struct single_launch *single) {
    single->has_stable_spans = false;
    launch_acquire(&single->launch, 1);
    if (single->is_here) emit_single(single);
    launch_finish(&single->launch);
}
