/* The program's buffers as instances. Attaching is a write by their ranks, and detaching a read. */
#include "runtime/api/host.h"
#include "runtime/api/waits.h"
#include "runtime/launch/drawing.h"
#include "runtime/launch/launch.h"

#include <inttypes.h>

/* ---- This rank's pieces, for a call that hands memory over in place ---- */

tsr_status local_pieces_find(struct local_pieces *pieces, tsr_runtime *rt, tsr_target *given,
                             const tsr_list *ranks, tsr_site site, const char *verb) {
    tsr_status status = target_accept(rt, site, given, "region or partition");
    tsr_target target = *given;
    if (!status) status = fields_check_one(target_region(target), target_fields(target), site);
    if (!status)
        status = ranks_check(rt, site, (struct owner){"region", target_region(target)->root->name},
                             ranks);
    if (status) return status;
    *pieces =
        (struct local_pieces){target_region(target), target_fields(target)->at[0], .points = {0}};
    const char *name = pieces->region->root->name;
    size_t count = target.partition ? (size_t)max64(grid_size(&target.partition->grid), 0) : 1;
    if (target_is_sparse(target))
        return REFUSE(rt, site, "cannot %s pieces of region \"%s\" that are sparse", verb, name);
    if (ranks->count && ranks->count != count)
        return REFUSE(rt, site, "cannot %s region \"%s\": .ranks has %zu item%s, for %zu piece%s",
                      verb, name, ranks->count, plural(ranks->count), count, plural(count));

    const int *named = ranks->count ? ranks->items : NULL;
    struct point_range range = {0, 0};
    if (target.partition) {
        pieces->distribution = partition_distribution(target.partition, named);
        range = placement_points(pieces->distribution.point_map->placement, rt->rank);
    } else {
        pieces->distribution = distribution_moved(
            &target.region->distribution, named ? *named : target.region->distribution.rank);
        range.end = pieces->distribution.rank == rt->rank;
    }
    for (int i = range.first; i < range.end; i++) {
        int point =
            target.partition ? placement_point(pieces->distribution.point_map->placement, i) : 0;
        struct box box = point_box(&pieces->distribution, point);
        if (!box_empty(&box)) VEC_PUSH(&pieces->points, point);
    }
    return TSR_OK;
}

void local_pieces_free(struct local_pieces *pieces) {
    distribution_release(&pieces->distribution);
    VEC_FREE(&pieces->points);
}

/* ---- Attachments ---- */

/* The bytes of a buffer: from `start` to `end`, rows of `width` that begin every `pitch`. */
struct extent {
    int64_t start, end, width, pitch;
    int64_t piece;
    const tsr_attachment *owner; /* NULL while it is only proposed */
};
typedef VEC(struct extent) extent_list;

struct tsr_attachment {
    struct handle handle;
    const struct root *root;
    struct field *field;
    struct distribution core; /* the pieces without their halos */
    VEC(struct span) spans;   /* of those, on this rank */
    extent_list extents;
    tsr_site site;
};

static tsr_status check_buffer(const struct local_pieces *pieces, const tsr_attach_desc *desc,
                               const tsr_buffer *buffer, extent_list *extents,
                               struct error *error) {
    const struct field_info *info = pieces->field->info;
    struct box box = point_box(&pieces->distribution, (int)buffer->piece);
    int fastest = desc->order == TSR_COLUMN_MAJOR ? 0 : info->frame.dims - 1;
    int64_t width = box.hi[fastest] - box.lo[fastest];
    int64_t pitch = buffer->pitch ? buffer->pitch : width;
    size_t natural = info->dtype == TSR_OPAQUE ? 1 : (size_t)min64(info->size, 8);
    if (!buffer->data || (uintptr_t)buffer->data % natural)
        return error_set(error, TSR_ERROR_ARGUMENT, "its address is NULL, or not aligned for %s",
                         tsr_dtype_name(info->dtype));
    if (pitch < width || pitch > INT64_MAX / 2 / info->size / (box_volume(&box) / width))
        return error_set(error, TSR_ERROR_ARGUMENT,
                         "its pitch is %" PRId64 ", and its width %" PRId64, pitch, width);

    struct device *gpu = pieces->region->handle.rt->gpu;
    size_t size = (size_t)(((box_volume(&box) / width - 1) * pitch + width) * info->size);
    if (desc->on_gpu && !pieces->region->handle.rt->dry &&
        (!gpu || !device_owns(gpu, buffer->data, size)))
        return error_set(error, TSR_ERROR_ARGUMENT,
                         "it is not %zu bytes of the memory of this rank's GPU", size);
    if (!desc->on_gpu && gpu && device_owns(gpu, buffer->data, 1))
        return error_set(error, TSR_ERROR_ARGUMENT, "it is GPU memory: say .on_gpu = true");

    /* In a dry run, an address on the GPU may be made up. */
    int64_t start = (int64_t)(uintptr_t)buffer->data;
    if (!desc->on_gpu || !pieces->region->handle.rt->dry)
        VEC_PUSH(extents, (struct extent){start, start + (int64_t)size, width * info->size,
                                          pitch * info->size, buffer->piece, NULL});
    return TSR_OK;
}

/* Buffers may be interleaved, as the columns of one array are, so this tests each row of the
 * later buffer. The rows' offsets within the first buffer's pitch are periodic, so the loop
 * stops when the first offset repeats. With equal pitches that is at the second row. */
static bool extents_overlap(const struct extent *first, const struct extent *later) {
    int64_t first_offset = (later->start - first->start) % first->pitch;
    for (int64_t row = later->start; row < min64(later->end, first->end); row += later->pitch) {
        int64_t offset = (row - first->start) % first->pitch;
        if (offset < first->width || offset + later->width > first->pitch) return true;
        if (row > later->start && offset == first_offset) break;
    }
    return false;
}

static int by_start(const void *a, const void *b) {
    const struct extent *x = a;
    const struct extent *y = b;
    if (x->start != y->start) return x->start < y->start ? -1 : 1;
    return (x->piece > y->piece) - (x->piece < y->piece);
}

static tsr_status word_overlap(const struct extent *a, const struct extent *b,
                               struct error *error) {
    const struct extent *ours = a->owner ? b : a;
    const struct extent *other = a->owner ? a : b;
    error_format(error, TSR_ERROR_ARGUMENT,
                 "the buffer for piece %" PRId64 " overlaps that for piece %" PRId64, ours->piece,
                 other->piece);
    if (other->owner)
        error_append(error, " of region \"%s\", which was attached%s", other->owner->root->name,
                     site_text(other->owner->site).text);
    return error->status;
}

/* The host's memory and the GPU's have one address space. */
static tsr_status check_overlaps(const tsr_runtime *rt, const extent_list *proposed,
                                 struct error *error) {
    extent_list all = {0};
    int64_t start = INT64_MAX;
    int64_t end = INT64_MIN;
    VEC_EACH(extent, proposed) {
        VEC_PUSH(&all, *extent);
        start = min64(start, extent->start);
        end = max64(end, extent->end);
    }
    VEC_EACH(attachment, &rt->api->attachments)
        VEC_EACH(extent, &(*attachment)->extents)
            if (extent->start < end && extent->end > start) VEC_PUSH(&all, *extent);
    if (all.count) qsort(all.at, all.count, sizeof *all.at, by_start);

    tsr_status status = TSR_OK;
    VEC_EACH(first, &all)
        for (const struct extent *later = first + 1;
             !status && later < all.at + all.count && later->start < first->end; later++)
            if (!(first->owner && later->owner) && extents_overlap(first, later))
                status = word_overlap(first, later, error);
    VEC_FREE(&all);
    return status;
}

/* Puts the buffers in the order of this rank's points. One for an empty piece is ignored. */
static tsr_status sort_buffers(const struct local_pieces *pieces, const tsr_attach_desc *desc,
                               tsr_buffer *buffers, extent_list *extents, struct error *error) {
    const tsr_list *list = &desc->buffers;
    int64_t count =
        pieces->distribution.point_map ? pieces->distribution.point_map->placement->point_count : 1;
    const char *problem = list_problem(list, sizeof *buffers);
    if (problem) return error_set(error, TSR_ERROR_ARGUMENT, ".buffers %s", problem);
    for (size_t b = 0; b < list->count; b++) {
        tsr_buffer buffer;
        list_item(list, b, &buffer, sizeof buffer);
        bool exists = buffer.piece >= 0 && buffer.piece < count;
        struct box box = point_box(&pieces->distribution, exists ? (int)buffer.piece : 0);
        if (exists && box_empty(&box)) continue;
        int at = exists ? index_list_find(&pieces->points, (int)buffer.piece) : -1;
        if (at < 0 || buffers[at].data)
            error_format(error, TSR_ERROR_ARGUMENT,
                         at < 0 ? "the rank has no such piece" : "it is given twice");
        else if (!check_buffer(pieces, desc, &buffer, extents, error))
            buffers[at] = buffer;
        if (error->status)
            return error_prefix(error, "the buffer for piece %" PRId64 ": ", buffer.piece);
    }
    for (size_t at = 0; at < pieces->points.count; at++)
        if (!buffers[at].data)
            return error_set(error, TSR_ERROR_ARGUMENT, "there is no buffer for piece %d",
                             pieces->points.at[at]);
    return TSR_OK;
}

/* Only each rank knows whether its own buffers are right, so the ranks agree before going on. */
static tsr_status agree_on_buffers(const struct local_pieces *pieces, const tsr_attach_desc *desc,
                                   tsr_buffer *buffers, extent_list *extents) {
    tsr_runtime *rt = pieces->region->handle.rt;
    const char *name = pieces->region->root->name;
    tsr_site site = desc->header.site;
    if (desc->order && desc->order != TSR_ROW_MAJOR && desc->order != TSR_COLUMN_MAJOR)
        return REFUSE(rt, site,
                      "cannot attach region \"%s\": buffers are row-major or column-major", name);
    if (!distribution_disjoint(&pieces->distribution) &&
        pieces->distribution.point_map->tiling.box_tree)
        return REFUSE(rt, site, "cannot attach region \"%s\": the pieces overlap", name);

    struct error error = {0};
    if (sort_buffers(pieces, desc, buffers, extents, &error) || check_overlaps(rt, extents, &error))
        error_prefix(&error, "cannot attach region \"%s\" on rank %d: ", name, rt->rank);
    return client_agree(rt, site, &error, pieces->distribution.key,
                        "the ranks do not attach the same pieces to the same ranks");
}

static tsr_attachment *attach(const struct local_pieces *pieces, const tsr_attach_desc *desc,
                              const tsr_buffer *buffers, const extent_list *extents) {
    tsr_runtime *rt = pieces->region->handle.rt;
    struct field *field = pieces->field;
    tsr_attachment *attachment =
        HANDLE_CREATE(rt, tsr_attachment, .root = pieces->region->root, .field = field,
                      .core = distribution_core(&pieces->distribution), .site = desc->header.site);
    VEC_EACH(extent, extents) {
        extent->owner = attachment;
        VEC_PUSH(&attachment->extents, *extent);
    }
    struct requirement requirement = {field, &attachment->core, .privilege = TSR_PRIVILEGE_WRITE};
    drawing_add(rt->launches->drawing, "tsr_attach", 0, rt->site, &requirement, 1);
    requirements_acquire(&requirement, 1, HOST_CALL);

    for (size_t at = 0; at < pieces->points.count; at++) {
        struct box box = point_box(&pieces->distribution, pieces->points.at[at]);
        struct buffer buffer = {buffers[at].data, desc->on_gpu ? PLACE_GPU : PLACE_HOST,
                                desc->order, buffers[at].pitch};
        VEC_PUSH(&attachment->spans,
                 (struct span){field->store, store_attach(field->store, &box, &buffer),
                               point_box(&attachment->core, pieces->points.at[at]), NULL});
    }
    spans_mark(rt->graph, attachment->spans.at, attachment->spans.count, true);
    field->state.attachments++;
    VEC_PUSH(&rt->api->attachments, attachment);
    return attachment;
}

tsr_attachment *(tsr_attach)(tsr_target target, const tsr_attach_desc *given) {
    tsr_runtime *rt = runtime_of_target(target);
    tsr_attach_desc desc;
    struct local_pieces pieces;
    if (API_BEGIN(rt, given, &desc) ||
        local_pieces_find(&pieces, rt, &target, &desc.ranks, desc.header.site, "attach"))
        return NULL;
    call_log_use(rt, "tsr_attach", target, NULL, 0);
    tsr_buffer *buffers = NEW_ARRAY(tsr_buffer, pieces.points.count);
    extent_list extents = {0};
    tsr_attachment *attachment = agree_on_buffers(&pieces, &desc, buffers, &extents)
                                     ? NULL
                                     : attach(&pieces, &desc, buffers, &extents);
    if (attachment && desc.ranks.count && target.region)
        target.region->distribution = pieces.distribution;
    if (attachment && desc.ranks.count && !target.region)
        partition_move_homes(target.partition, pieces.distribution.point_map->placement);
    free(buffers);
    VEC_FREE(&extents);
    local_pieces_free(&pieces);
    return api_end(rt) ? NULL : handle_to_program(attachment);
}

/* `keep` is false if the field is about to be destroyed. The values are kept even then if the
 * field has other attachments, which may need them. */
static void detach(tsr_attachment *attachment, bool keep, tsr_site site) {
    tsr_runtime *rt = attachment->handle.rt;
    struct field *field = attachment->field;
    struct graph *graph = rt->graph;
    struct requirement requirement = {field, &attachment->core, .privilege = TSR_PRIVILEGE_READ};
    uint64_t comparison = call_log_start_comparison(rt);
    drawing_add(rt->launches->drawing, "tsr_detach", 0, site, &requirement, 1);
    requirements_acquire(&requirement, 1, HOST_CALL);
    keep |= --field->state.attachments > 0;

    VEC(node_id) ends = {0};
    VEC_EACH(span, &attachment->spans) {
        memory_unprotect(&rt->data->memory);
        span_fetch(span);
    }
    VEC_EACH(span, &attachment->spans)
        VEC_PUSH(&ends, store_detach(field->store, span->instance, keep));
    VEC_EACH(end, &ends)
        graph_wait(graph, *end);
    if (ends.count) call_log_await(rt, comparison);
    VEC_FREE(&ends);
    VEC_FREE(&attachment->spans);
    VEC_FREE(&attachment->extents);
    distribution_release(&attachment->core);
    handle_destroy(&attachment->handle, site);
}

static void end_some(tsr_runtime *rt, const struct root *root, const tsr_attachment *only,
                     tsr_site site) {
    size_t kept = 0;
    VEC_EACH(attachment, &rt->api->attachments) {
        if (only ? *attachment == only : !root || (*attachment)->root == root)
            detach(*attachment, only != NULL, site);
        else
            rt->api->attachments.at[kept++] = *attachment;
    }
    rt->api->attachments.count = kept;
}

void attachments_end(tsr_runtime *rt, const struct root *root, tsr_site site) {
    end_some(rt, root, NULL, site);
}

void attachments_return(tsr_runtime *rt, const struct root *root, tsr_site site) {
    for (size_t at = rt->api->attachments.count; at-- > 0;) {
        const tsr_attachment *attachment = rt->api->attachments.at[at];
        if (attachment->root == root && !attachment->field->state.leased)
            end_some(rt, NULL, attachment, site);
    }
}

tsr_status(tsr_detach)(tsr_attachment *attachment, tsr_site site) {
    tsr_status status = HANDLE_BEGIN_RETURN(attachment, site, "attachment");
    if (status) return status;
    tsr_runtime *rt = attachment->handle.rt;
    if (attachment->field->state.leased && tsr_error(rt)) return tsr_error(rt);
    if (attachment->field->state.leased)
        return REFUSE(rt, site, "region \"%s\" is acquired: call tsr_release first",
                      attachment->root->name);
    rt->site = site;
    status = client_await_all(rt);
    if (!tsr_error(rt)) status = await_field(rt, attachment->field, &attachment->core);
    if (status == TSR_ERROR_INTERRUPTED) return status;
    call_log_call(rt, "tsr_detach", attachment->root->name,
                  attachment->core.key.a + attachment->root->serial);
    end_some(rt, NULL, attachment, site);
    return api_end(rt);
}
