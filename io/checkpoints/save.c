/* tsr_checkpoint. During the call, rank 0 creates a temporary file of the full size and every rank
 * opens it. Most failures are therefore reported as refusals. A checkpoint_writer does the rest in
 * the background. */
#include "io/checkpoints/checkpoint.h"
#include "io/checkpoints/checkpoint_call.h"
#include "io/checkpoints/manifest.h"
#include "io/checkpoints/ragged_items.h"
#include "io/checkpoints/writer.h"
#include "runtime/context/values.h"

enum { MAX_STATE = 1 << 30 };

/* A checkpoint is the only kind of background work. */
static struct checkpoint_writer *writer_of(tsr_runtime *rt) {
    return (struct checkpoint_writer *)background_get(rt);
}

/* The task has no `.effects`, so that pieces are copied in parallel. */
static tsr_status checkpoint_task(tsr_call *call) {
    const struct piece_args *args = tsr_call_args(call);
    struct checkpoint_writer *writer = writer_of(client_runtime(call));
    if (piece_task_is_empty(call)) return TSR_OK;
    for (int f = 0; f < args->field_count; f++) {
        const struct field_args *field = &args->fields[f];
        struct piece_io piece = {.layout = &field->layout,
                                 .origin = args->origin.at,
                                 .view = tsr_call_field(call, 0, field->name)};
        struct error error;
        if (writer_add_piece(writer, &piece, field->number, &error) != TSR_OK)
            return tsr_call_fail(call, "%s", error.text);
    }
    return TSR_OK;
}

static tsr_status list_tensors(const struct file_call *request, tsr_value state,
                               struct tensor_table *table, struct error *error) {
    if (state.size > MAX_STATE)
        return error_set(error, TSR_ERROR_ARGUMENT, ".state has %zu bytes, and the limit is %d",
                         state.size, MAX_STATE);
    if (state.size && !state.data) return error_set(error, TSR_ERROR_ARGUMENT, ".state is NULL");
    VEC_EACH(target, &request->targets) {
        VEC_EACH(tensor, &target->tensors)
            VEC_PUSH(
                &table->entries,
                (struct tensor_entry){tensor->name, .layout = layout_in_header(&tensor->layout)});
    }
    struct file_layout layout = {TSR_U8, .shape = TSR_SHAPE((int64_t)state.size)};
    VEC_PUSH(&table->entries, (struct tensor_entry){MANIFEST_STATE, .layout = layout});
    return file_call_list_metadata(request, table, error);
}

static void place_tensors(struct checkpoint_writer *writer, struct file_call *request,
                          const struct tensor_table *table) {
    writer->extents = NEW_ARRAY(tsr_range, table->entries.count);
    VEC_EACH(entry, &table->entries) {
        writer->extents[writer->tensor_count++] =
            (tsr_range){entry->layout.offset, entry->layout.end};
        writer->file_size = max64(writer->file_size, entry->layout.end);
    }
    const tsr_range *extent = writer->extents;
    VEC_EACH(target, &request->targets) {
        VEC_EACH(tensor, &target->tensors) {
            tensor->layout.offset = extent->lo;
            tensor->layout.end = extent++->hi;
        }
    }
}

static tsr_status plan(struct checkpoint_writer *writer, struct file_call *request,
                       tsr_value state) {
    struct tensor_table table = {0};
    struct error error;
    writer->rt = request->rt;
    writer->site = request->desc.header.site;
    writer->path = memory_string(request->desc.path);
    tsr_status status = list_tensors(request, state, &table, &error);
    if (status == TSR_OK)
        status = manifest_format(&table, &writer->header, &writer->header_size, &error);
    if (status == TSR_OK) place_tensors(writer, request, &table);
    if (status == TSR_OK && state.size && tsr_rank(request->rt) == 0)
        writer->state = memory_clone(state.data, state.size);
    tensor_table_free(&table);
    return status == TSR_OK ? TSR_OK : file_call_refuse(request, &error);
}

static tsr_status make_temp_file(struct checkpoint_writer *writer,
                                 const struct file_call *request) {
    struct error error = {.status = TSR_OK};
    if (tsr_rank(request->rt) == 0) {
        writer->owns_temp = temp_file_create(&writer->temp, client_job(request->rt), writer->path,
                                             writer->file_size, &error) == TSR_OK;
        if (writer->owns_temp) writer->address = writer->temp.address;
    }
    tsr_status status = file_call_agree(
        request, &error, digest_bytes(DIGEST_EMPTY, writer->header, writer->header_size));
    return status != TSR_OK ? status : file_call_share(request, &writer->address);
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

/* The runtime owns the writer once the temporary file exists. */
static tsr_status start_writer(struct checkpoint_writer *writer, const struct file_call *request) {
    tsr_runtime *rt = request->rt;
    background_await(rt);
    tsr_status status = tsr_error(rt);
    if (status == TSR_OK) status = make_temp_file(writer, request);
    if (status != TSR_OK) return status;

    struct error error = {.status = TSR_OK};
    background_set(rt, &writer->background);
    if (writer_start(writer, &error) == TSR_OK)
        resolve_destination(writer->destination, writer->path, &error);
    status = file_call_agree(request, &error, DIGEST_EMPTY);
    if (status == TSR_OK) status = launch_tasks(request);
    writer_end_input(writer, status != TSR_OK);
    return status;
}

static tsr_status save_regions(tsr_runtime *rt, tsr_checkpoint_desc desc) {
    struct checkpoint_call checkpoint;
    struct checkpoint_writer *writer = writer_new();
    tsr_status status =
        checkpoint_call_begin(&checkpoint, "save", rt,
                              (tsr_file_desc){desc.header, desc.path, .tensors = desc.tensors,
                                              .metadata = desc.metadata});
    if (status == TSR_OK) status = plan(writer, &checkpoint.call, desc.state);
    if (status == TSR_OK) status = compare_states(&checkpoint.call, desc.state);
    if (status == TSR_OK)
        status = tsr_is_dry_run(rt) ? launch_tasks(&checkpoint.call)
                                    : start_writer(writer, &checkpoint.call);
    checkpoint_call_end(&checkpoint);
    if (writer_of(rt) != writer)
        writer_free(writer);
    else if (status != TSR_OK)
        background_await(rt);
    return status;
}

tsr_status(tsr_checkpoint)(tsr_runtime *rt, const tsr_checkpoint_desc *given) {
    tsr_checkpoint_desc desc;
    struct ragged_items ragged = {0};
    tsr_status status = API_BEGIN(rt, given, &desc);
    if (status == TSR_OK) status = ragged_items_for_save(&ragged, &desc);
    if (status == TSR_OK) status = save_regions(rt, desc);
    ragged_items_free(&ragged);
    return status;
}

/* A commit between the two calls of stat makes the files differ. That is harmless, because there is
 * then nothing to wait for. */
static bool is_other_file(const char *destination, const char *path) {
    struct stat ours, theirs;
    bool replaces = stat(destination, &ours) == 0;
    return stat(path, &theirs) == 0 && !S_ISDIR(theirs.st_mode) &&
           (!replaces || ours.st_dev != theirs.st_dev || ours.st_ino != theirs.st_ino);
}

void checkpoint_await(tsr_runtime *rt, const char *path) {
    struct checkpoint_writer *writer = writer_of(rt);
    if (writer && !is_other_file(writer->destination, path)) background_await(rt);
}
