/* The analysis of an index launch. See launch.h for its steps. */
#include "runtime/divergence/call_log.h"
#include "runtime/launch/launch.h"

/* A batch's pieces share plain instances, so points that need instances of their own are not
 * batched. */
static bool may_batch(const struct request *request, const struct launch_plan *plan) {
    return !plan->any_on_gpu && !request->is_sparse && !request->is_ragged &&
           !request->is_attached && !request->task->has_layouts &&
           !request_reduces_in_order(request);
}

enum { MANY_GAPS = 16, BYTES_A_GAP = 8 << 10 /* take about as long to fill as a node takes */ };

/* Fills the instance that has a piece, if all of it is constant and it is small for its gaps. */
static void fill_instance_of(struct store *store, const struct box *piece, int gaps) {
    struct element value;
    if (box_empty(piece) || !store_is_constant(store, piece, &value)) return;
    const struct instance *instance = store_find(store, piece, PLACE_HOST);
    if (!instance) return;
    struct box box = box_intersection(&instance->box, &store->info->frame.box);
    if (store_bytes(store, &box) > (double)gaps * BYTES_A_GAP ||
        !store_is_constant(store, &box, &value))
        return;
    struct span span = store_bind(store, &box, PLACE_HOST);
    span_fetch(&span);
}

/* A new region that is written through a list with gaps has instances that reach into those gaps,
 * if it has halos, or has taken over an instance that spans them. Halos would later have each gap
 * filled by a node of its own. If the pieces are small, it is cheaper to fill the instances first.
 */
static void fill_gaps_at_once(const struct request *request, const struct launch_plan *plan,
                              int o) {
    const struct operand_request *operand = &request->operands[o];
    const struct tiling *tiling = &plan->domain.distributions[o].point_map->tiling;
    if (!tiling->box_tree || tiling->complete || !operand_writes(operand) || operand->op ||
        operand->sets || operand->privilege == PRIVILEGE_OUTLINE ||
        operand->field->state.attachments)
        return;
    struct store *store = operand->field->store;
    fill_instance_of(store, &plan->boxes[plan_at(plan, plan->point_count / 2, o)],
                     plan->point_count);
    if (!operand_with_halo(operand)) return;
    VEC_EACH(cluster, &plan->clusters) {
        struct box inside = box_intersection(&cluster->box, &store->info->frame.box);
        if (cluster->index == o) fill_instance_of(store, &inside, 2 * store->frame.dims);
    }
}

static void emit_points(struct launch *launch, struct launch_plan *plan, struct pacing pacing) {
    const struct request *request = &launch->request;
    struct work *work = &launch->work;
    struct span *spans = request->rt->launches->workspace->spans;
    batches_make(plan, may_batch(request, plan) ? pacing.batch : 1, request->rt->workers);
    if (plan->margins) margins_fill(request, plan);
    if (plan->margins) margins_clear(launch);
    size_t count = (size_t)plan->operand_count;
    work_begin(launch, plan, plan->point_bytes);
    if (plan->point_count >= MANY_GAPS && !plan->any_on_gpu && !request->task->has_layouts &&
        !request->is_ragged)
        for (int o = 0; o < plan->operand_count; o++)
            fill_gaps_at_once(request, plan, o);
    gather_crossing_pieces(request, plan);

    for (size_t b = 0; b < plan->batches.count; b++) {
        size_t first = (size_t)plan->batches.at[b].first;
        work->batch = plan->batches.at[b];
        work->variant = &request->task->variants[plan->variants[first]];
        work->worker = (int)(first * (size_t)request->rt->workers / (size_t)plan->point_count);
        work->length = plan->variants[first] == plan->variants[0] ? pacing.length : LENGTH_LONG;
        work->orders = plan->orders + plan->variants[first] * count;
        work->boxes = count ? plan->batch_boxes.at + b * count : NULL;
        for (size_t o = 0; o < count; o++) {
            int buffers = plan->buffer_counts[o];
            int buffer =
                buffers == 1 ? 0 : plan->turns[first * count + o] / plan->batch_limit % buffers;
            work_find_store(launch, (int)o, plan->domain.points[first], (size_t)buffer);
        }
        if (plan->margins) margins_find_stores(launch);
        emit_work(request, work, spans);
    }
    work_end(launch);
    if (plan->margins) margins_fold(launch);
}

/* Gives each cluster of overlapping pieces one instance. This comes before any fetch, so that halos
 * arrive in the instances that will use them. On the GPU, a cluster gets one instance only if it is
 * small enough to stay there. */
static void bind_cluster(const struct request *request, const struct launch_plan *plan,
                         const struct cluster *cluster) {
    struct memory *memory = &request->rt->data->memory;
    const struct field *field = request->operands[cluster->index].field;
    bool too_large =
        cluster->place == PLACE_GPU && !fits_on_gpu(store_bytes(field->store, &cluster->box),
                                                    plan->operand_count, memory->gpu_budget);
    memory_unprotect(memory);
    if (!too_large && !field->state.attachments)
        store_bind(field->store, &cluster->box, cluster->place);
}

/* A field whose pieces have moved is held twice for a while. So what is read moves first, one field
 * at a time, and what is overwritten gets its memory afterwards. */
static void bind_clusters(const struct request *request, const struct launch_plan *plan) {
    for (int overwritten = 0; overwritten < 2; overwritten++)
        for (size_t c = 0; c < plan->clusters.count; c++) {
            const struct cluster *cluster = &plan->clusters.at[c];
            const struct operand_request *operand = &request->operands[cluster->index];
            if ((operand->privilege == TSR_PRIVILEGE_WRITE) != overwritten) continue;
            bind_cluster(request, plan, cluster);
            bool is_last = c + 1 == plan->clusters.count || cluster[1].index != cluster->index;
            if (is_last && !overwritten && operand->field->store->fresh.count)
                store_finish_moving(operand->field->store);
        }
}

/* A projection's function cannot be compared between ranks, so the pieces that it picks are. */
static void log_picks(struct request *request, const struct launch_plan *plan) {
    struct logged_launch *logged = &request->logged;
    for (int o = 0; o < request->operand_count; o++) {
        if (!request->operands[o].projection || !request->operands[o].projection->function)
            continue;
        struct digest picks =
            digest_add(plan->domain.distributions[o].key, logged->picks + (uint64_t)o);
        logged->picks = digest_add(picks, picks.b).a;
    }
    if (logged->picks)
        call_log_launch(request->rt->call_log, &request->desc, true, logged->key + logged->picks);
}

tsr_status index_launch_prepare(struct index_launch *index, tsr_runtime *rt,
                                const tsr_launch_desc *desc) {
    struct launch *launch = &index->launch;
    struct request *request = &launch->request;
    index->plan = NULL;
    tsr_status status = request_read(request, rt, desc, true);
    if (status || grid_is_empty(&request->desc.grid)) return status;
    struct launch_plan *plan = index->plan = launch_plan_get(request);
    if (!plan) return tsr_error(rt);
    if (rt->call_log) log_picks(request, plan);
    if ((status = launch_prepare(launch, plan->domain.distributions, plan->buffer_counts)))
        return status;
    if (rt->explainer) explain_index_launch(request, plan);
    if (plan->margins) margins_require(launch, plan);
    index->pacing = plan->point_count ? cost_pace(&request->task->variants[plan->variants[0]],
                                                  plan->point_bytes, plan->point_count)
                                      : (struct pacing){1, LENGTH_LONG};
    return TSR_OK;
}

void index_launch_emit(struct index_launch *index) {
    struct launch *launch = &index->launch;
    const struct request *request = &launch->request;
    struct launch_plan *plan = index->plan;
    bind_clusters(request, plan);
    launch_acquire(launch, grid_size(&plan->domain.grid));
    if (plan->point_count) emit_points(launch, plan, index->pacing);
    launch_finish(launch);
}
