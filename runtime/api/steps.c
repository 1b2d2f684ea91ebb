/* The public calls on steps.
 *
 * A run is one call to the other ranks: it has one entry in the call log, and data/ tidies up once,
 * at its end. Its launches were compared between ranks when they were added. */
#include "runtime/api/api.h"
#include "runtime/replay/recording.h"

enum { MOST_PARAMETERS = 1 << 16, MOST_STEP_ARGS = 1 << 20 };

static tsr_status check_regions(tsr_runtime *rt, const char *step, const tsr_list *regions,
                                const char *what) {
    tsr_status status = list_check(rt, rt->site, (struct owner){"step", step}, regions, what,
                                   sizeof(tsr_region *), MOST_PARAMETERS);
    if (!status && regions->count && regions->item_size != sizeof(tsr_region *))
        return REFUSE(rt, rt->site, "step \"%s\" needs TSR_REGIONS as its %s", step, what);
    for (size_t p = 0; !status && p < regions->count; p++) {
        const tsr_region *region = ((tsr_region *const *)regions->items)[p];
        status = HANDLE_ACCEPT(rt, rt->site, region, "region of a step");
        if (!status && region->kind != REGION_WHOLE)
            return REFUSE(rt, rt->site,
                          "step \"%s\" takes whole regions, but item %zu of its %s is a part of "
                          "region \"%s\"",
                          step, p, what, region->root->name);
    }
    return status;
}

tsr_step *(tsr_step_create)(tsr_runtime *rt, const tsr_step_desc *given) {
    tsr_step_desc desc;
    if (API_BEGIN(rt, given, &desc) || name_check(rt, rt->site, desc.name, "step")) return NULL;
    const char *name = desc.name ? desc.name : "unnamed";
    if (check_regions(rt, name, &desc.parameters, ".parameters")) return NULL;
    if (desc.args_size > MOST_STEP_ARGS) {
        refuse(rt, rt->site, TSR_ERROR_ARGUMENT, "step \"%s\" has an .args_size of more than 1 MiB",
               name);
        return NULL;
    }
    tsr_step *step = step_new(rt, name, desc.parameters.count, desc.args_size);
    struct digest key = digest_add(DIGEST_EMPTY, desc.args_size);
    for (size_t p = 0; p < desc.parameters.count; p++) {
        tsr_region *region = handle_address(((tsr_region *const *)desc.parameters.items)[p]);
        key = digest_add(key, call_log_key_of(TSR_TARGET(region)));
        if (step_add_parameter(step, region)) continue;
        step_drop(&rt->site, step);
        refuse(rt, rt->site, TSR_ERROR_ARGUMENT,
               "step \"%s\" has region \"%s\" twice in its .parameters", name, region->root->name);
        return NULL;
    }
    call_log_call(rt, "tsr_step_create", name, digest_add(key, key.b).a);
    step->entry = digest_add(DIGEST_EMPTY, ++rt->objects->serial);
    table_insert(&rt->api->steps, step->entry, step);
    return handle_to_program(step);
}

tsr_status(tsr_step_destroy)(tsr_step *step, tsr_site site) {
    tsr_runtime *rt = runtime_of(step);
    tsr_status status = api_begin_deferring(rt, site) ?: HANDLE_ACCEPT(rt, site, step, "step");
    if (status) return status;
    table_remove(&rt->api->steps, step->entry);
    step_drop(&site, step);
    return TSR_OK;
}

/* ---- Recording ---- */

tsr_value tsr_step_args(const tsr_step *step, size_t offset, size_t size) {
    return handle_if_live(step) ? value_in_step_args(offset, size) : (tsr_value){NULL, size, 0};
}

static tsr_status check_movable(const tsr_step *step, tsr_target target) {
    tsr_runtime *rt = step->handle.rt;
    target = target_from_program(target);
    if (!target.region || !target.region->sets || step_parameter_of(step, target) == FIXED_HANDLE)
        return TSR_OK;
    return REFUSE(rt, rt->site,
                  "step \"%s\" cannot use a sparse piece of its parameter \"%s\": launch over the "
                  "partition",
                  step->name, target.region->root->name);
}

/* Zeros take the place of the arguments that only a run will give. */
static tsr_status check_launch(tsr_runtime *rt, tsr_launch_desc desc, bool is_index,
                               bool *is_recordable) {
    void *zeros = NULL;
    if (value_step_offset(&desc.args) != CONSTANT_ARGS)
        desc.args.data = zeros = memory_zeroed(desc.args.size + 1, 1);
    struct request request;
    tsr_status status = request_read(&request, rt, &desc, is_index);
    call_log_alias(rt, NULL);
    *is_recordable = !status && launch_is_recordable(&request);
    if (!status && is_index && !grid_is_empty(&request.desc.grid) && !launch_plan_get(&request))
        status = tsr_error(rt);
    free(zeros);
    return status;
}

static tsr_status add_launch(tsr_step *step, const tsr_launch_desc *given, bool is_index) {
    tsr_runtime *rt = runtime_of(step);
    tsr_launch_desc desc;
    tsr_status status = API_BEGIN(rt, given, &desc) ?: HANDLE_ACCEPT(rt, rt->site, step, "step");
    if (status) return status;
    int64_t offset = value_step_offset(&desc.args);
    if (offset != CONSTANT_ARGS &&
        ((size_t)offset > step->args_size || desc.args.size > step->args_size - (size_t)offset))
        return REFUSE(rt, rt->site, "tsr_step_args reaches past the %zu bytes that step \"%s\" has",
                      step->args_size, step->name);
    desc.header.size = sizeof desc;

    const char *name = is_index ? "tsr_step_add_index_launch" : "tsr_step_add_launch";
    bool is_recordable;
    call_log_alias(rt, name);
    status = check_launch(rt, desc, is_index, &is_recordable);
    for (size_t a = 0; !status && a < desc.access.count; a++) {
        tsr_access access;
        list_item(&desc.access, a, &access, sizeof access);
        status = check_movable(step, access.target);
    }
    if (status) return status;
    call_log_call(rt, name, NULL, step->entry.a + (uint64_t)offset);
    step_append(step, is_index ? STEP_INDEX_LAUNCH : STEP_LAUNCH, &desc, is_recordable);
    return TSR_OK;
}

tsr_status(tsr_step_add_launch)(tsr_step *step, const tsr_launch_desc *desc) {
    return add_launch(step, desc, false);
}

tsr_status(tsr_step_add_index_launch)(tsr_step *step, const tsr_launch_desc *desc) {
    return add_launch(step, desc, true);
}

tsr_status(tsr_step_add_fill)(tsr_step *step, tsr_region *region, const tsr_write_desc *given) {
    tsr_runtime *rt = runtime_of(step);
    tsr_write_desc desc;
    tsr_status status = API_BEGIN(rt, given, &desc) ?: HANDLE_ACCEPT(rt, rt->site, step, "step");
    if (!status) status = handle_check(rt, rt->site, handle_from_program(region), "region");
    if (!status) status = check_movable(step, TSR_TARGET(region));
    if (status) return status;
    if (desc.ranks.count || value_step_offset(&desc.value) != CONSTANT_ARGS)
        return REFUSE(rt, rt->site, "a fill in step \"%s\" takes a constant value, and no .ranks",
                      step->name);
    unsigned char value[TSR_MAX_ELEMENT];
    call_log_alias(rt, "tsr_step_add_fill");
    status = fill_prepare(region, &desc, value);
    call_log_alias(rt, NULL);
    if (status) return status;
    call_log_call(rt, "tsr_step_add_fill", NULL, step->entry.a);
    step_append(step, STEP_FILL,
                &(tsr_launch_desc){.header = desc.header,
                                   .args = {value, desc.value.size, 0},
                                   .access = TSR_ACCESS(TSR_WRITE(region))},
                true);
    return TSR_OK;
}

/* ---- Running ---- */

static tsr_status take_operands(tsr_step *step, const tsr_step_run_desc *desc) {
    tsr_runtime *rt = step->handle.rt;
    tsr_status status = check_regions(rt, step->name, &desc->regions, ".regions");
    if (status) return status;
    if (desc->regions.count != step->parameters.count)
        return REFUSE(rt, rt->site, "step \"%s\" takes %zu regions, not %zu", step->name,
                      step->parameters.count, desc->regions.count);
    if (value_step_offset(&desc->args) != CONSTANT_ARGS)
        return REFUSE(rt, rt->site, "a run of step \"%s\" needs real .args, not tsr_step_args",
                      step->name);
    if (desc->args.size != step->args_size || (desc->args.size && !desc->args.data))
        return REFUSE(rt, rt->site, "step \"%s\" takes %zu bytes of .args, not %zu", step->name,
                      step->args_size, desc->args.data ? desc->args.size : 0);
    for (size_t p = 0; p < step->parameters.count; p++) {
        const struct step_parameter *parameter = &step->parameters.at[p];
        tsr_region *region = handle_address(((tsr_region *const *)desc->regions.items)[p]);
        if (!digest_equal(region->root->key, parameter->root_key))
            return REFUSE(rt, rt->site,
                          "region \"%s\" does not have the shape and fields of parameter %zu of "
                          "step \"%s\"",
                          region->root->name, p, step->name);
        step->regions[p] = region;
    }
    step_set_args(step, desc->args.data);
    return TSR_OK;
}

/* Binding may look at the fields, so a steady loop ends first. */
static tsr_status bind_handles(tsr_step *step) {
    tsr_runtime *rt = step->handle.rt;
    if (rt->replay->loops.is_steady) api_note_call(rt);
    const struct step_handle *gone = step_bind(step);
    if (!gone) return TSR_OK;
    handle_refuse(rt, rt->site, handle_from_program(gone->handle),
                  gone->kind == HANDLE_TASK     ? "step's task"
                  : gone->kind == HANDLE_REGION ? "step's region"
                                                : "step's partition");
    return TSR_ERROR_ARGUMENT;
}

static tsr_status make_call(tsr_step *step, size_t call, struct iteration *iteration) {
    tsr_runtime *rt = step->handle.rt;
    enum step_call_kind kind = step->calls.at[call].kind;
    tsr_launch_desc desc = step_bound_call(step, call);
    rt->site = desc.header.site;
    if (kind == STEP_FILL) {
        tsr_region *region = handle_address(step->accesses.at->target.region);
        tsr_status status = fill_within_call(region, desc.args.data);
        if (iteration->recording) record_fill(region, iteration->recording);
        return status;
    }
    return iteration->recording
               ? step_record_launch(rt, &desc, kind == STEP_INDEX_LAUNCH, iteration)
               : launch_within_call(rt, &desc, kind == STEP_INDEX_LAUNCH);
}

/* What is replayed by itself is not all of the call, so it must start no steady loop. */
static tsr_status make_calls(tsr_step *step, struct step_calls calls, struct iteration *iteration) {
    tsr_runtime *rt = step->handle.rt;
    tsr_site site = rt->site;
    tsr_status status = TSR_OK;
    for (size_t call = calls.first; !status && call < calls.end; call++) {
        status = make_call(step, call, iteration);
        api_note_call(rt);
    }
    iteration_end(rt, iteration, status != TSR_OK);
    rt->site = site;
    return status;
}

static bool replay_or_begin(tsr_step *step, struct step_calls calls, struct iteration *iteration) {
    bool is_replayed = step_replay(step, calls, iteration);
    if (calls.end - calls.first < step->calls.count) api_note_call(step->handle.rt);
    if (!is_replayed) step_recording_begin(step, calls, iteration);
    return is_replayed;
}

/* A call that needs new memory, or can never be recorded, is made by itself. The calls between such
 * calls are still replayed together, except on a GPU, whose thread batches their kernels. */
static tsr_status run(tsr_step *step) {
    struct step_calls all = {0, step->calls.count};
    struct iteration iteration;
    if (replay_or_begin(step, all, &iteration)) return TSR_OK;
    step_note_storage(step);
    if (iteration.recording || step->handle.rt->gpu) return make_calls(step, all, &iteration);

    tsr_status status = TSR_OK;
    for (struct step_calls part = {0}; !status && part.end < all.end;) {
        part = step_calls_from(step, part.end);
        size_t count = part.end - part.first;
        part.end += !count;
        iteration.recording = NULL;
        if (count < 2 || count == all.end || !replay_or_begin(step, part, &iteration))
            status = make_calls(step, part, &iteration);
    }
    return status;
}

tsr_status(tsr_step_run)(tsr_step *step, const tsr_step_run_desc *given) {
    tsr_runtime *rt = runtime_of(step);
    tsr_step_run_desc desc;
    const tsr_header *header = (const tsr_header *)given;
    tsr_status status = api_begin_replayable(rt, descriptor_site(header))
                            ?: descriptor_read(rt, header, &desc, sizeof desc)
                                   ?: HANDLE_ACCEPT(rt, rt->site, step, "step");
    if (status || (status = take_operands(step, &desc))) return status;
    bool is_expected = step_is_expected(step);
    if (!is_expected && (status = bind_handles(step))) return status;
    call_log_begin_step(rt, step->entry.a, step->regions, step->parameters.count, &desc.args);
    if (is_expected)
        loops_take_next_call(rt, &rt->replay->loops, step->descs.at);
    else
        status = run(step);
    call_log_end_step(rt);
    tsr_status standing = api_end(rt);
    return status ?: standing;
}
