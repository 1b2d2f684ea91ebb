/* Reads each rank's share of a checkpoint, and combines the partial checksums. */
#include "io/checkpoints/verify.h"

#include "io/checkpoints/checksum.h"

tsr_status verify_sum(const struct manifest *manifest, const struct tensor_entry *entry,
                      uint32_t sum, struct error *error) {
    if (sum == manifest->sums[entry - manifest->table.entries.at]) return TSR_OK;
    return file_error(error, "it is damaged: tensor %s does not match its checksum",
                      quoted(entry->name).text);
}

/* Here and below, `wanted` has a flag for each entry, or is NULL for all of them. */
static tsr_status read_share(tsr_runtime *rt, int fd, const struct tensor_table *table,
                             const bool *wanted, uint32_t *partials, struct error *error) {
    size_t count = table->entries.count;
    int rank = tsr_rank(rt), ranks = tsr_rank_count(rt);
    tsr_range *extents = NEW_ARRAY(tsr_range, count);
    for (size_t t = 0; t < count; t++)
        extents[t] =
            (tsr_range){table->entries.at[t].layout.offset, table->entries.at[t].layout.end};
    tsr_status status =
        wanted ? TSR_OK : checksum_share(fd, extents, count, rank, ranks, partials, error);
    for (size_t t = 0; wanted && t < count && status == TSR_OK; t++)
        if (wanted[t])
            status = checksum_share(fd, &extents[t], 1, rank, ranks, &partials[t], error);
    free(extents);
    return status;
}

static tsr_status add_up(tsr_runtime *rt, const struct manifest *manifest, const bool *wanted,
                         const uint32_t *partials, struct error *error) {
    const struct tensor_table *table = &manifest->table;
    struct job_part *parts =
        job_all_gather(client_job(rt), partials, table->entries.count * sizeof *partials, error);
    if (!parts) return error->status;
    tsr_status status = TSR_OK;
    for (size_t t = 0; t < table->entries.count && status == TSR_OK; t++) {
        if (wanted && !wanted[t]) continue;
        uint32_t sum = 0;
        for (int rank = 0; rank < tsr_rank_count(rt); rank++)
            sum ^= ((const uint32_t *)parts[rank].data)[t];
        status = verify_sum(manifest, &table->entries.at[t], sum, error);
    }
    free(parts);
    return status;
}

/* A dry run reads no tensor. */
static tsr_status verify(const struct file_call *request, const struct input_file *file,
                         const struct manifest *manifest, const bool *wanted) {
    if (tsr_is_dry_run(request->rt)) return TSR_OK;
    struct error error = {.status = TSR_OK};
    uint32_t *partials = NEW_ARRAY(uint32_t, manifest->table.entries.count);
    read_share(request->rt, file->fd, &manifest->table, wanted, partials, &error);
    tsr_status status = file_call_agree(request, &error, DIGEST_EMPTY);
    if (status == TSR_OK && add_up(request->rt, manifest, wanted, partials, &error) != TSR_OK)
        status = file_call_refuse(request, &error);
    free(partials);
    return status;
}

tsr_status verify_all(const struct file_call *request, const struct input_file *file,
                      const struct manifest *manifest) {
    return verify(request, file, manifest, NULL);
}

static tsr_status verify_targets(const struct file_call *request, const struct input_file *file,
                                 const struct manifest *manifest) {
    const struct tensor_table *table = &manifest->table;
    bool *wanted = NEW_ARRAY(bool, table->entries.count);
    VEC_EACH(target, &request->targets) {
        VEC_EACH(tensor, &target->tensors) {
            /* A field whose name is not there loads the file's only tensor. */
            const struct tensor_entry *entry = tensor_table_lookup(table, tensor->name);
            wanted[entry ? entry - table->entries.at : 0] = true;
        }
    }
    tsr_status status = verify(request, file, manifest, wanted);
    free(wanted);
    return status;
}

tsr_status verify_if_checkpoint(const struct file_call *request, const struct input_file *file) {
    if (!manifest_checksum_matches(file->header, file->header_size)) return TSR_OK;
    struct manifest manifest;
    tsr_status status = TSR_OK;
    if (manifest_parse(&manifest, file->header, file->header_size, file->identity.version.size,
                       &(struct error){0}) == TSR_OK)
        status = verify_targets(request, file, &manifest);
    manifest_free(&manifest);
    return status;
}
