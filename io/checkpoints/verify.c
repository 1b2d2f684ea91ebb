/* Reads each rank's share of some tensors, and combines the partial checksums. */
#include "io/checkpoints/verify.h"

#include "io/checkpoints/checksum.h"

/* Byte ranges of one file, and the checksums that they should have. */
struct checks {
    VEC(tsr_range) ranges;
    VEC(uint32_t) sums;
    VEC(const char *) names;
};

static void add_check(struct checks *checks, const struct tensor_entry *entry, int64_t start,
                      uint32_t sum) {
    VEC_PUSH(&checks->ranges, (tsr_range){start, entry->layout.end});
    VEC_PUSH(&checks->sums, sum);
    VEC_PUSH(&checks->names, entry->name);
}

static tsr_status mismatch(const char *name, struct error *error) {
    return file_error(error, "it is damaged: tensor %s does not match its checksum",
                      quoted(name).text);
}

static uint32_t stated_sum(const struct manifest *manifest, const struct tensor_entry *entry) {
    return manifest->sums[entry - manifest->table.entries.at];
}

tsr_status verify_sum(const struct manifest *manifest, const struct tensor_entry *entry,
                      uint32_t sum, struct error *error) {
    return sum == stated_sum(manifest, entry) ? TSR_OK : mismatch(entry->name, error);
}

static tsr_status compare_totals(tsr_runtime *rt, const struct checks *checks,
                                 const uint32_t *partials, struct error *error) {
    size_t count = checks->sums.count;
    struct job_part *parts =
        job_all_gather(client_job(rt), partials, count * sizeof *partials, error);
    if (!parts) return error->status;
    tsr_status status = TSR_OK;
    for (size_t t = 0; t < count && status == TSR_OK; t++) {
        uint32_t sum = 0;
        for (int rank = 0; rank < tsr_rank_count(rt); rank++)
            sum ^= ((const uint32_t *)parts[rank].data)[t];
        if (sum != checks->sums.at[t]) status = mismatch(checks->names.at[t], error);
    }
    free(parts);
    return status;
}

/* Frees the checks. A dry run reads no tensor. */
static tsr_status verify(const struct file_call *request, struct input_file *file,
                         struct checks *checks) {
    tsr_runtime *rt = request->rt;
    tsr_status status = TSR_OK;
    if (checks->sums.count && !tsr_is_dry_run(rt)) {
        struct error error = {.status = TSR_OK};
        uint32_t *partials = NEW_ARRAY(uint32_t, checks->sums.count);
        if (input_file_reopen(file, &error) == TSR_OK)
            checksum_share(file->fd, checks->ranges.at, checks->ranges.count, tsr_rank(rt),
                           tsr_rank_count(rt), partials, &error);
        status = file_call_agree(request, &error, DIGEST_EMPTY);
        if (status == TSR_OK && compare_totals(rt, checks, partials, &error) != TSR_OK)
            status = file_call_refuse(request, &error);
        free(partials);
    }
    VEC_FREE(&checks->ranges);
    VEC_FREE(&checks->sums);
    VEC_FREE(&checks->names);
    return status;
}

tsr_status verify_all(const struct file_call *request, struct input_file *file,
                      const struct manifest *manifest) {
    struct checks checks = {0};
    VEC_EACH(entry, &manifest->table.entries)
        add_check(&checks, entry, entry->layout.offset, stated_sum(manifest, entry));
    return verify(request, file, &checks);
}

tsr_status verify_loaded(const struct file_call *request, struct input_file *file) {
    struct manifest manifest = {0};
    struct checks checks = {0};
    bool is_checkpoint = file->header &&
                         manifest_checksum_matches(file->header, file->header_size) &&
                         manifest_parse(&manifest, file->header, file->header_size,
                                        file->identity.version.size, &(struct error){0}) == TSR_OK;
    VEC_EACH(target, &request->targets) {
        VEC_EACH(tensor, &target->tensors) {
            const struct tensor_entry *entry = tensor->entry;
            if (entry->file != file) continue;
            if (is_checkpoint)
                add_check(&checks, entry, entry->layout.offset,
                          stated_sum(&manifest, tensor_table_lookup(&manifest.table, entry->name)));
            else if (file->kind == INPUT_NPZ && !entry->member.is_compressed)
                add_check(&checks, entry, entry->member.start, entry->member.checksum);
        }
    }
    manifest_free(&manifest);
    return verify(request, file, &checks);
}
