/* The analysis of a single task. It has no plan: it costs every rank a constant. */
#include "runtime/launch/piece_margins.h"

static bool has_margins(const struct request *request) {
    for (int o = 0; o < request->operand_count; o++)
        if (request->operands[o].has_margins) return true;
    return false;
}

static void fill_margins(struct single_launch *single) {
    const struct request *request = &single->launch.request;
    for (int o = 0; o < request->operand_count; o++) {
        const struct operand_request *operand = &request->operands[o];
        if (!operand->has_margins) continue;
        single->boxes[o] = piece_margins_of(operand->region)->view;
        if (!operand->op)
            piece_margins_fill(operand->region, operand->field, variant_place(single->variant));
    }
    margins_clear(&single->launch);
}

static void emit_single(struct single_launch *single, bool wraps) {
    struct launch *launch = &single->launch;
    const struct request *request = &launch->request;
    struct work *work = &launch->work;
    uint64_t bytes = 0;
    uint64_t written = 0;
    if (wraps) fill_margins(single);
    for (int o = 0; o < request->operand_count; o++) {
        const struct operand_request *operand = &request->operands[o];
        if (!operand->has_margins)
            single->boxes[o] = operand->sets ? operand_box(operand, &single->distributions[o], 0)
                                             : operand->region->box;
        int64_t volume = operand->sets || operand->has_margins ? box_volume(&single->boxes[o])
                                                               : operand->region->volume;
        bytes += (uint64_t)volume * (uint64_t)operand->field->info->size;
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
    if (wraps) margins_find_stores(launch);
    uint64_t serial = request->rt->data->memory.last_serial;
    emit_work(request, work, single->spans);
    single->has_stable_spans =
        !graph_failed(request->rt->graph) && request->rt->data->memory.last_serial == serial;
    work_end(launch);
    if (wraps) margins_fold(launch);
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
    if (request->is_sparse) piece_margins_choose(request);
    if ((status = prepare(single, rank))) return status;
    if (rt->explainer) explain_single(request, rank, single->variant);
    return TSR_OK;
}

void single_launch_emit(struct single_launch *single) {
    single->has_stable_spans = false;
    bool wraps = has_margins(&single->launch.request);
    if (wraps)
        piece_margins_acquire(single);
    else
        launch_acquire(&single->launch, 1);
    if (single->is_here) emit_single(single, wraps);
    launch_finish(&single->launch);
    if (wraps) piece_margins_release(single);
}
