/* tsr_pack_indices: a launch that looks indices up in its point's piece. */
#include "runtime/partitions/partitions.h"

enum { POSITIONS, INDICES, PIECES };

static int64_t position_of(const tsr_elements *piece, const int64_t *before, int64_t index) {
    int64_t lo = 0;
    for (int64_t hi = piece->run_count; lo < hi;) {
        int64_t middle = lo + (hi - lo) / 2;
        if (piece->runs[middle].hi <= index)
            lo = middle + 1;
        else
            hi = middle;
    }
    return lo < piece->run_count && piece->runs[lo].lo <= index
               ? before[lo] + index - piece->runs[lo].lo
               : -1;
}

static tsr_status pack_task(tsr_call *call) {
    bool packed = *(const bool *)tsr_call_args(call);
    tsr_elements piece = tsr_call_elements(call, PIECES);
    int64_t *before = tsr_call_scratch(call, (size_t)piece.run_count * sizeof *before);
    if (!before) return TSR_ERROR_MEMORY;
    for (int64_t r = 0, count = 0; r < piece.run_count;
         count += piece.runs[r].hi - piece.runs[r].lo, r++)
        before[r] = count;

    struct cursor to = cursor_start(call, POSITIONS, packed);
    struct cursor from = cursor_start(call, INDICES, packed);
    if (to.view.dtype == TSR_I32 && piece.count > INT32_MAX)
        return tsr_call_fail(call, "the piece has too many elements for TSR_I32 positions");
    if (to.elements.count != from.elements.count)
        return tsr_call_fail(call, "the positions and the indices have different pieces");
    while (cursor_next(&to) && cursor_next(&from)) {
        int64_t position = position_of(&piece, before, cursor_range(&from).lo);
        if (to.view.dtype == TSR_I32)
            *(int32_t *)to.data = (int32_t)position;
        else
            *(int64_t *)to.data = position;
    }
    return TSR_OK;
}

static tsr_status check_integers(const tsr_partition *partition, tsr_site site) {
    tsr_status status = fields_check_one(partition->region, partition->fields, false, site);
    const struct field *field = partition->fields->at[0];
    if (status || field->info->dtype == TSR_I32 || field->info->dtype == TSR_I64) return status;
    return REFUSE(partition->handle.rt, site,
                  "indices and positions are i32 or i64, but %s holds %s",
                  field_label(partition->region, field).text, tsr_dtype_name(field->info->dtype));
}

tsr_status(tsr_pack_indices)(tsr_partition *positions, tsr_partition *indices,
                             tsr_partition *pieces, tsr_site site) {
    tsr_runtime *rt = runtime_of(positions ? positions : indices ? indices : pieces);
    tsr_status status = api_begin(rt, site);
    if (!status) status = HANDLE_ACCEPT(rt, site, positions, "partition of positions");
    if (!status) status = HANDLE_ACCEPT(rt, site, indices, "partition of indices");
    if (!status) status = HANDLE_ACCEPT(rt, site, pieces, "partition to pack");
    if (!status) status = check_integers(positions, site);
    if (!status) status = check_integers(indices, site);
    if (status) return status;
    if (!digest_equal(positions->tiling.key, indices->tiling.key) ||
        !positions->sets != !indices->sets)
        return REFUSE(
            rt, site,
            "the positions in region \"%s\" and the indices in \"%s\" must have the same pieces",
            positions->region->root->name, indices->region->root->name);
    if (pieces->sets && pieces->sets->wrapped)
        return REFUSE(
            rt, site,
            "a periodic piece of region \"%s\" may have an index twice, so it has no one position",
            pieces->region->root->name);

    bool packed = indices->sets != NULL;
    tsr_access accesses[] = {
        [POSITIONS] = {TSR_TARGET(positions), TSR_PRIVILEGE_WRITE, .packed = packed},
        [INDICES] = {TSR_TARGET(indices), TSR_PRIVILEGE_READ, .packed = packed},
        [PIECES] = {TSR_TARGET(pieces), PRIVILEGE_OUTLINE, .packed = false},
    };
    return launch_own(rt, site, (tsr_task_desc){.name = "tsr_pack_indices", .cpu = pack_task},
                      TSR_VALUE(packed), accesses, COUNT_OF(accesses));
}
