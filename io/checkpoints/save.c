/* tsr_checkpoint. During the call rank 0 makes a draft of the full size and every rank opens it, so
 * that whatever can be known by then is a refusal. The rest is left to a flight. */
#include "io/checkpoints/checkpoint.h"
#include "io/checkpoints/flight.h"
#include "io/checkpoints/manifest.h"
#include "io/checkpoints/targets.h"
#include "runtime/context/values.h"

enum { MOST_STATE = 1 << 30 };

/* A checkpoint is the only kind of background work. */
static struct flight *flight_of(tsr_runtime *rt) {
    return (struct flight *)background_get(rt);
}

/* It has no `.effects`, so that pieces are copied in parallel. */
static tsr_status checkpoint_task(tsr_call *call) {
    const struct part *part = tsr_call_args(call);
    struct flight *flight = flight_of(client_runtime(call));
    if (part_is_empty(call)) return TSR_OK;
    for (int f = 0; f < part->field_count; f++) {
        const struct part_field *field = &part->fields[f];
        struct piece piece = {.layout = &field->layout,
                              .origin = part->origin.at,
                              .view = tsr_call_field(call, 0, field->name)};
        struct error error;
        if (flight_take(flight, &piece, field->number, &error) != TSR_OK)
            return tsr_call_fail(call, "%s", error.text);
    }
    return TSR_OK;
}

static tsr_status make_catalog(const struct file_call *request, tsr_value state,
                               struct catalog *catalog, struct error *error) {
    if (state.size > MOST_STATE)
        return error_set(error, TSR_ERROR_ARGUMENT, ".state has %zu bytes, and the limit is %d",
                         state.size, MOST_STATE);
    if (state.size && !state.data) return error_set(error, TSR_ERROR_ARGUMENT, ".state is NULL");
    VEC_EACH(target, &request->targets) {
        VEC_EACH(tensor, &target->tensors)
            VEC_PUSH(&catalog->entries,
                     (struct entry){tensor->name, .layout = layout_in_header(&tensor->layout)});
    }
    struct file_layout layout = {TSR_U8, .shape = TSR_SHAPE((int64_t)state.size)};
    VEC_PUSH(&catalog->entries, (struct entry){MANIFEST_STATE, .layout = layout});
    return file_call_list_metadata(request, catalog, error);
}

static void place_tensors(struct flight *flight, struct file_call *request,
                          const struct catalog *catalog) {
    flight->extents = NEW_ARRAY(tsr_range, catalog->entries.count);
    VEC_EACH(entry, &catalog->entries) {
        flight->extents[flight->tensor_count++] =
            (tsr_range){entry->layout.offset, entry->layout.end};
        flight->file_size = max64(flight->file_size, entry->layout.end);
    }
    const tsr_range *extent = flight->extents;
    VEC_EACH(target, &request->targets) {
        VEC_EACH(tensor, &target->tensors) {
            tensor->layout.offset = extent->lo;
            tensor->layout.end = extent++->hi;
        }
    }
}

static tsr_status plan(struct flight *flight, struct file_call *request, tsr_value state) {
    struct catalog catalog = {0};
    struct error error;
    flight->rt = request->rt;
    flight->site = request->desc.header.site;
    flight->path = memory_string(request->desc.path);
    tsr_status status = make_catalog(request, state, &catalog, &error);
    if (status == TSR_OK)
        status = manifest_format(&catalog, &flight->header, &flight->header_size, &error);
    if (status == TSR_OK) place_tensors(flight, request, &catalog);
    if (status == TSR_OK && state.size && tsr_rank(request->rt) == 0)
        flight->state = memory_clone(state.data, state.size);
    catalog_free(&catalog);
    return status == TSR_OK ? TSR_OK : file_call_refuse(request, &error);
}

static tsr_status make_draft(struct flight *flight, const struct file_call *request) {
    struct error error = {.status = TSR_OK};
    if (tsr_rank(request->rt) == 0) {
        flight->owns_draft = draft_create(&flight->draft, client_job(request->rt), flight->path,
                                          flight->file_size, &error) == TSR_OK;
        if (flight->owns_draft) flight->address = flight->draft.address;
    }
    tsr_status status = file_call_agree(
        request, &error, digest_bytes(DIGEST_EMPTY, flight->header, flight->header_size));
    return status != TSR_OK ? status : file_call_share(request, &flight->address);
}

static tsr_status launch_tasks(const struct file_call *request) {
    return file_call_launch(request,
                            (tsr_task_desc){.name = "tsr_checkpoint", .cpu = checkpoint_task},
                            TSR_PRIVILEGE_READ, (tsr_value){0});
}

static tsr_status compare_states(const struct file_call *request, tsr_value state) {
    struct error mismatch;
    if (!state.size || !value_is_comparable(&state)) return TSR_OK;
    struct digest digest = {value_hash(&state), state.size};
    error_format(&mismatch, TSR_ERROR_FILE,
                 "cannot save %.1024s: the ranks' .state differs, and only one is saved; keep what "
                 "is a rank's own in a region",
                 request->desc.path);
    return client_agree(request->rt, request->desc.header.site, &(struct error){0}, digest,
                        mismatch.text);
}

/* Once there is a draft, the flight is the runtime's. */
static tsr_status take_off(struct flight *flight, const struct file_call *request) {
    tsr_runtime *rt = request->rt;
    background_await(rt);
    tsr_status status = tsr_error(rt);
    if (status == TSR_OK) status = make_draft(flight, request);
    if (status != TSR_OK) return status;

    struct error error = {.status = TSR_OK};
    background_set(rt, &flight->background);
    if (flight_start(flight, &error) == TSR_OK)
        draft_resolve(flight->destination, flight->path, &error);
    status = file_call_agree(request, &error, DIGEST_EMPTY);
    if (status == TSR_OK) status = launch_tasks(request);
    flight_let_go(flight, status != TSR_OK);
    return status;
}

tsr_status(tsr_checkpoint)(tsr_runtime *rt, const tsr_checkpoint_desc *given) {
    tsr_checkpoint_desc desc;
    tsr_status status = API_BEGIN(rt, given, &desc);
    if (status != TSR_OK) return status;

    struct targets targets;
    struct flight *flight = flight_new();
    status = targets_begin(&targets, "save", rt,
                           (tsr_file_desc){desc.header, desc.path, .tensors = desc.tensors,
                                           .metadata = desc.metadata});
    if (status == TSR_OK) status = plan(flight, &targets.call, desc.state);
    if (status == TSR_OK) status = compare_states(&targets.call, desc.state);
    if (status == TSR_OK)
        status = tsr_is_dry_run(rt) ? launch_tasks(&targets.call) : take_off(flight, &targets.call);
    targets_end(&targets);
    if (flight_of(rt) != flight)
        flight_free(flight);
    else if (status != TSR_OK)
        background_await(rt);
    return status;
}

/* A commit between the two looks makes them differ, and by then there is nothing to wait for. */
static bool is_other_file(const char *destination, const char *path) {
    struct stat ours, theirs;
    bool replaces = stat(destination, &ours) == 0;
    return stat(path, &theirs) == 0 &&
           (!replaces || ours.st_dev != theirs.st_dev || ours.st_ino != theirs.st_ino);
}

void checkpoint_await(tsr_runtime *rt, const char *path) {
    struct flight *flight = flight_of(rt);
    if (flight && !is_other_file(flight->destination, path)) background_await(rt);
}
