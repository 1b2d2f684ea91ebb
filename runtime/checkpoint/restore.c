/* tsr_restore. The ranks first read an even share of the file each, and add up its checksums. Only
 * a file that passes is loaded, by the tasks of tsr_load, which fail if it has changed since. */
#include "runtime/checkpoint/checkpoint.h"
#include "runtime/checkpoint/checksum.h"
#include "runtime/checkpoint/manifest.h"
#include "runtime/checkpoint/targets.h"
#include "runtime/storage/source.h"

#include <inttypes.h>

struct restore {
    tsr_restore_desc desc;
    struct targets targets;
    struct opened file;
    struct manifest manifest;
    void *state; /* until it is known to be good */
};

/* ---- The header ---- */

/* A file that only some ranks see is neither there nor missing. */
static tsr_status agree_on_presence(const struct file_call *request, bool missing) {
    struct error error;
    struct job_part *parts = job_all_gather(client_job(request->rt), "", missing, &error);
    if (!parts) return file_call_refuse(request, &error);
    int other = 1;
    while (other < tsr_rank_count(request->rt) && parts[other].size == parts[0].size)
        other++;
    int blind = parts[0].size ? 0 : other;
    free(parts);
    if (other == tsr_rank_count(request->rt)) return TSR_OK;
    (void)file_error(&error,
                     "rank %d sees it and rank %d does not; all ranks must share the directory",
                     other - blind, blind);
    return file_call_refuse(request, &error);
}

static tsr_status read_manifest(struct restore *restore) {
    const struct file_call *request = &restore->targets.call;
    struct opened *file = &restore->file;
    struct error error = {.status = TSR_OK};
    if (source_open(file, restore->desc.path, &error) == TSR_OK)
        manifest_parse(&restore->manifest, file->header, file->header_size, file->source.stamp.size,
                       &error);
    tsr_status status =
        file_call_agree(request, file->missing ? &(struct error){0} : &error, DIGEST_EMPTY);
    if (status == TSR_OK) status = agree_on_presence(request, file->missing);
    if (status != TSR_OK || (file->missing && restore->desc.found)) return status;
    return file_call_agree(request, &error,
                           digest_bytes(DIGEST_EMPTY, file->header, file->header_size));
}

static tsr_status place_tensor(const struct catalog *catalog, const struct file_target *target,
                               struct file_tensor *tensor, struct error *error) {
    const struct entry *entry = catalog_entry(catalog, tensor->name);
    if (!entry) return catalog_find(catalog, tensor->name, &(struct file_layout){0}, error);
    const struct file_layout *saved = &entry->layout;
    struct file_layout wanted = layout_in_header(&tensor->layout);
    size_t dims = (size_t)wanted.shape.count;
    if (saved->type != wanted.type || entry->dims != dims ||
        memcmp(saved->shape.at, wanted.shape.at, dims * sizeof *wanted.shape.at) != 0)
        return file_error(error, "its tensor %s is %s of %s, but region \"%s\" needs %s of %s",
                          quoted(tensor->name).text, coords_text(&saved->shape).text,
                          stored_types[saved->type].name, target->region_name,
                          coords_text(&wanted.shape).text, stored_types[wanted.type].name);
    tensor->layout.offset = saved->offset;
    tensor->layout.end = saved->end;
    return TSR_OK;
}

static tsr_status check_fit(struct restore *restore, struct error *error) {
    VEC_EACH(target, &restore->targets.call.targets) {
        VEC_EACH(tensor, &target->tensors) {
            if (place_tensor(&restore->manifest.catalog, target, tensor, error) != TSR_OK)
                return error->status;
        }
    }
    const struct file_layout *state = &restore->manifest.state->layout;
    int64_t size = state->end - state->offset;
    if (!restore->desc.state || restore->desc.state_size == (size_t)size) return TSR_OK;
    return file_error(error, "its state has %" PRId64 " byte%s, but .state_size is %zu", size,
                      plural(size), restore->desc.state_size);
}

/* ---- The data ---- */

static tsr_status check_sum(const struct manifest *manifest, const struct entry *entry,
                            uint32_t sum, struct error *error) {
    if (sum == manifest->sums[entry - manifest->catalog.entries.at]) return TSR_OK;
    return file_error(error, "it is damaged: tensor %s does not match its checksum",
                      quoted(entry->name).text);
}

static tsr_status read_state(struct restore *restore, struct error *error) {
    const struct entry *entry = restore->manifest.state;
    size_t size = restore->desc.state_size;
    if (!restore->desc.state || !size) return TSR_OK;
    restore->state = memory_resize(NULL, size, 1);
    if (bytes_read(restore->file.fd, restore->state, size, entry->layout.offset, error) != TSR_OK)
        return error->status;
    return check_sum(&restore->manifest, entry, checksum_bytes(restore->state, size), error);
}

static tsr_status read_share(const struct restore *restore, uint32_t *terms, struct error *error) {
    const struct catalog *catalog = &restore->manifest.catalog;
    tsr_runtime *rt = restore->targets.call.rt;
    size_t count = catalog->entries.count;
    tsr_range *extents = NEW_ARRAY(tsr_range, count);
    for (size_t t = 0; t < count; t++)
        extents[t] =
            (tsr_range){catalog->entries.at[t].layout.offset, catalog->entries.at[t].layout.end};
    tsr_status status = checksum_share(restore->file.fd, extents, count, tsr_rank(rt),
                                       tsr_rank_count(rt), terms, error);
    free(extents);
    return status;
}

static tsr_status add_up(const struct restore *restore, const uint32_t *terms,
                         struct error *error) {
    const struct catalog *catalog = &restore->manifest.catalog;
    tsr_runtime *rt = restore->targets.call.rt;
    struct job_part *parts =
        job_all_gather(client_job(rt), terms, catalog->entries.count * sizeof *terms, error);
    if (!parts) return error->status;
    tsr_status status = TSR_OK;
    for (size_t t = 0; t < catalog->entries.count && status == TSR_OK; t++) {
        uint32_t sum = 0;
        for (int rank = 0; rank < tsr_rank_count(rt); rank++)
            sum ^= ((const uint32_t *)parts[rank].data)[t];
        status = check_sum(&restore->manifest, &catalog->entries.at[t], sum, error);
    }
    free(parts);
    return status;
}

/* A dry run reads only the state, on which the program's course depends. */
static tsr_status verify(struct restore *restore) {
    const struct file_call *request = &restore->targets.call;
    bool dry = tsr_is_dry_run(request->rt);
    struct error error = {.status = TSR_OK};
    uint32_t *terms = NEW_ARRAY(uint32_t, restore->manifest.catalog.entries.count);
    if (check_fit(restore, &error) == TSR_OK && read_state(restore, &error) == TSR_OK && !dry)
        read_share(restore, terms, &error);
    tsr_status status = file_call_agree(request, &error, DIGEST_EMPTY);
    if (status == TSR_OK && !dry && add_up(restore, terms, &error) != TSR_OK)
        status = file_call_refuse(request, &error);
    free(terms);
    return status;
}

static tsr_status load(struct restore *restore) {
    const struct file_call *request = &restore->targets.call;
    const tsr_restore_desc *desc = &restore->desc;
    tsr_status status = read_manifest(restore);
    if (status != TSR_OK || restore->file.missing) return status;

    status = verify(restore);
    if (status == TSR_OK) status = source_load(&restore->file.source, request, "tsr_restore");
    if (status == TSR_OK) status = (tsr_wait)(request->rt, desc->header.site);
    if (status != TSR_OK) return status;
    if (restore->state) memcpy(desc->state, restore->state, desc->state_size);
    if (desc->found) *desc->found = true;
    return TSR_OK;
}

tsr_status(tsr_restore)(tsr_runtime *rt, const tsr_restore_desc *given) {
    /* First, so that a program which goes on after an error finds it set. */
    size_t reach = offsetof(tsr_restore_desc, found) + sizeof given->found;
    if (given && given->header.size >= reach && given->found) *given->found = false;

    struct restore restore = {.file.fd = -1};
    const tsr_restore_desc *desc = &restore.desc;
    tsr_status status = CALL_BEGIN(rt, given, &restore.desc);
    if (status != TSR_OK) return status;

    status = targets_begin(&restore.targets, "restore", rt,
                           (tsr_file_desc){desc->header, desc->path, .tensors = desc->tensors});
    if (status == TSR_OK && desc->state_size && !desc->state) {
        struct error error;
        error_format(&error, TSR_ERROR_ARGUMENT, ".state is NULL, but .state_size is not 0");
        status = file_call_refuse(&restore.targets.call, &error);
    }
    if (status == TSR_OK) {
        checkpoint_await(rt, desc->path);
        status = load(&restore);
    }
    free(restore.state);
    manifest_free(&restore.manifest);
    source_close(&restore.file);
    targets_end(&restore.targets);
    return status;
}
