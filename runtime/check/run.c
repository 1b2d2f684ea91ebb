/* A checked call. */
#include "runtime/check/private.h"

static tsr_status perform(struct stage *stage, tsr_call *call, tsr_task_fn body, int round) {
    if (!stage_set(stage, call, round)) return TSR_ERROR_TASK;
    tsr_status status = call_on_copies(call, body, stage->views);
    if (!stage_collect(stage) || verdict_on_reports(stage)) return TSR_ERROR_TASK;
    if (status) return status;
    return verdict_on_changes(stage) ? TSR_ERROR_TASK : TSR_OK;
}

/* A task with no effects may be run again, here among other markers. */
static tsr_status account_for_markers(const struct stage *first, tsr_task_fn body) {
    if (call_node(first->call)->variant->task->effects)
        return verdict_on_markers(first, NULL) ? TSR_ERROR_TASK : TSR_OK;
    struct stage second;
    tsr_status status = perform(&second, first->call, body, 1);
    if (!status && verdict_on_markers(first, &second)) status = TSR_ERROR_TASK;
    stage_strike(&second);
    return status;
}

tsr_status check_run(tsr_call *call, tsr_task_fn body) {
    if (!call_use_count(call)) return body(call);
    struct stage stage;
    tsr_status status = perform(&stage, call, body, 0);
    if (!status && markers_are_left(&stage)) status = account_for_markers(&stage, body);
    if (!status && !stage_commit(&stage)) status = TSR_ERROR_TASK;
    stage_strike(&stage);
    return status;
}
