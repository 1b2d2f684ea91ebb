/* Reads a field for a partition that is made from it. That is a launch like any other, so the data
 * is read where it lies, in parallel. Its task's argument points at this rank's own results. */
#include "runtime/partitions/partitions.h"

struct cursor cursor_start(tsr_call *call, int access, bool packed) {
    return (struct cursor){tsr_call_view(call, access), tsr_call_elements(call, access), packed,
                           .run = 0};
}

bool cursor_next(struct cursor *cursor) {
    const tsr_view *view = &cursor->view;
    if (++cursor->index < cursor->end) {
        cursor->data += view->element_size;
        return true;
    }
    if (cursor->run == cursor->elements.run_count) return false;
    tsr_range run = cursor->elements.runs[cursor->run++];
    int64_t offset = cursor->packed ? cursor->position : 0;
    for (int d = 0; !cursor->packed && d < view->dims; d++)
        offset += TSR_STEP_(*view, d, tsr_coordinate(&cursor->elements, run.lo, d));
    cursor->data = (char *)view->data + offset * view->element_size;
    cursor->index = run.lo;
    cursor->end = run.hi;
    cursor->position += run.hi - run.lo;
    return true;
}

tsr_range cursor_range(const struct cursor *cursor) {
    const void *data = cursor->data;
    tsr_dtype dtype = cursor->view.dtype;
    if (dtype == TSR_RANGE) return *(const tsr_range *)data;
    int64_t value = min64(dtype_read_integer(dtype, data), INT64_MAX - 1);
    return (tsr_range){value, value + 1};
}

static tsr_status scan_task(tsr_call *call) {
    const struct scan *scan = *(const struct scan *const *)tsr_call_args(call);
    int piece = call_tile(call, 0);
    for (struct cursor cursor = cursor_start(call, 0, scan->packed); cursor_next(&cursor);)
        scan->visit(scan, &cursor, piece, &scan->found[piece]);
    if (scan->finish) scan->finish(scan, piece, &scan->found[piece]);
    return TSR_OK;
}

static tsr_status check_source(const struct scan *scan, tsr_target source, tsr_site site) {
    const tsr_region *region = target_region(source);
    const struct field_set *fields = target_fields(source);
    tsr_status status = fields_check_one(region, fields, false, site);
    if (status) return status;
    tsr_dtype dtype = fields->at[0]->info->dtype;
    if (dtype_is_integer(dtype) || dtype == TSR_BOOL || (dtype == TSR_RANGE && scan->takes_ranges))
        return TSR_OK;
    return REFUSE(region->handle.rt, site, "a partition is made from integers%s, but %s holds %s",
                  scan->takes_ranges ? " or ranges" : "", field_label(region, fields->at[0]).text,
                  tsr_dtype_name(dtype));
}

tsr_status scan_run(struct scan *scan, tsr_target source, tsr_site site) {
    tsr_status status = check_source(scan, source, site);
    if (status) return status;
    tsr_runtime *rt = target_region(source)->handle.rt;
    if (rt->dry)
        return REFUSE(rt, site,
                      "cannot make a partition from region \"%s\" in a dry run, which has no data",
                      target_region(source)->root->name);
    if ((status = client_await_all(rt) ?: client_await_values(source))) return status;
    tsr_partition *blocks = NULL;
    if (source.region && !source.region->sets) {
        blocks = partition_evenly(source.region);
        source = TSR_TARGET(blocks);
    }

    scan->packed = target_is_sparse(source);
    scan->piece_count = source.partition ? (size_t)source.partition->tiling.tile_count : 1;
    scan->found = NEW_ARRAY(peer_buffer, scan->piece_count);
    tsr_access access = {source, TSR_PRIVILEGE_READ, .packed = scan->packed};
    launch_own(rt, site, (tsr_task_desc){.name = "tsr_partition", .cpu = scan_task},
               TSR_VALUE(scan), &access, 1);
    graph_wait_all(rt->graph);
    if (blocks) partition_discard(blocks, site);
    if (!(status = tsr_error(rt))) return TSR_OK;

    for (size_t piece = 0; piece < scan->piece_count; piece++)
        free(scan->found[piece].at);
    free(scan->found);
    return status;
}
