/* The program's buffers as instances. Attaching is a write by their ranks, and detaching a read. */
#include "runtime/api/extent.h"
#include "runtime/api/host.h"
#include "runtime/api/waits.h"
#include "runtime/launch/dot_graph.h"
#include "runtime/launch/launch.h"

#include <inttypes.h>

/* ---- This rank's pieces, for a call that hands memory over in place ---- */

tsr_status local_pieces_find(struct local_pieces *pieces, tsr_runtime *rt, tsr_target *given,
                             const tsr_list *ranks, bool writes, tsr_site site, const char *verb) {
    tsr_status status = target_accept(rt, site, given, "region or partition");
    tsr_target target = *given;
    if (!status)
        status = fields_check_one(target_region(target), target_fields(target), writes, site);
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
        /* A partition's distribution has a point map. */
        // NOLINTNEXTLINE(clang-analyzer-core.NullDereference)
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

bool local_pieces_are_distinct(const struct local_pieces *pieces) {
    const struct distribution *distribution = &pieces->distribution;
    return box_empty(&distribution->bounds) ||
           (distribution_disjoint(distribution) && !distribution_repeats(distribution));
}

void local_pieces_free(struct local_pieces *pieces) {
    distribution_release(&pieces->distribution);
    VEC_FREE(&pieces->points);
}

/* ---- The program's streams ---- */

struct stream_node {
    struct node node;
    struct node *gate; /* it ends once this has been issued */
    void *stream;
    bool stream_waits;
};

static bool run_gate(struct node *node, struct queue *queue) {
    (void)node;
    (void)queue;
    return false;
}

static bool run_stream_order(struct node *node, struct queue *queue) {
    const struct stream_node *self = (const struct stream_node *)node;
    struct error error;
    if (!graph_failed(node->graph) &&
        queue_order_with(queue, self->stream, self->stream_waits, &error))
        graph_fail(node->graph, &error);
    node_finish(self->gate);
    return true;
}

node_id spans_order_with_stream(tsr_runtime *rt, const struct span *spans, size_t count,
                                bool writes, void *stream, bool stream_waits) {
    if (!count) return 0;
    struct node *gate = NODE_NEW(rt->graph, struct node, NODE_INLINE, run_gate);
    node_id issued = node_submit(rt->graph);
    struct stream_node *node =
        NODE_NEW(rt->graph, struct stream_node, NODE_KERNEL, run_stream_order);
    node->gate = gate;
    node->stream = stream;
    node->stream_waits = stream_waits;
    spans_use(spans, count, writes);
    node_submit(rt->graph);
    return issued;
}

/* ---- Attachments ---- */

/* An item of `.buffers`, with its item of `.strides` if there is one. */
struct strided_buffer {
    int64_t piece;
    void *data;
    int64_t pitch;
    tsr_coords strides;
};

struct buffer_extent {
    struct extent bytes;
    int64_t piece;
    bool read_only;
    const tsr_attachment *owner; /* NULL while it is only proposed */
};
typedef VEC(struct buffer_extent) extent_list;

struct tsr_attachment {
    struct handle handle;
    const struct root *root;
    struct field *field;
    struct distribution core; /* the pieces without their halos */
    VEC(struct span) spans;   /* of those, on this rank */
    extent_list extents;
    tsr_site site;
    bool read_only;
    void (*on_detach)(void *user);
    void *user;
};

/* Gives the buffer the strides that its pitch and order stand for, unless it has its own. */
static tsr_status find_strides(struct strided_buffer *buffer, tsr_order order, int dims,
                               const int64_t *sizes, int64_t element_size, struct error *error) {
    if (buffer->strides.count) {
        if (buffer->pitch || order)
            return error_set(error, TSR_ERROR_ARGUMENT,
                             "it has .strides, and also a .pitch or an .order");
        if (buffer->strides.count == dims) return TSR_OK;
        return error_set(error, TSR_ERROR_ARGUMENT,
                         "its .strides need %d item%s, one for each dimension", dims, plural(dims));
    }
    int64_t width = sizes[order == TSR_COLUMN_MAJOR ? 0 : dims - 1];
    int64_t stride = 1;
    for (int rank = 0; rank < dims; rank++) {
        int d = order == TSR_COLUMN_MAJOR ? rank : dims - 1 - rank;
        int64_t size = rank == 0 && buffer->pitch ? buffer->pitch : sizes[d];
        if (size < sizes[d] || size > INT64_MAX / 2 / element_size / stride)
            return error_set(error, TSR_ERROR_ARGUMENT,
                             "its pitch is %" PRId64 ", and its width %" PRId64, buffer->pitch,
                             width);
        buffer->strides.at[d] = stride;
        stride *= size;
    }
    buffer->strides.count = dims;
    return TSR_OK;
}

static tsr_status check_buffer(const struct local_pieces *pieces, const tsr_attach_desc *desc,
                               struct strided_buffer *buffer, extent_list *extents,
                               struct error *error) {
    const tsr_runtime *rt = pieces->region->handle.rt;
    const struct field_info *info = pieces->field->info;
    struct box box = point_box(&pieces->distribution, (int)buffer->piece);
    int dims = info->frame.dims;
    int64_t sizes[TSR_MAX_DIMS];
    EACH_DIM(d)
        sizes[d] = box.hi[d] - box.lo[d];
    size_t natural = info->dtype == TSR_OPAQUE ? 1 : (size_t)min64(info->size, 8);
    if (!buffer->data || (uintptr_t)buffer->data % natural)
        return error_set(error, TSR_ERROR_ARGUMENT, "its address is NULL, or not aligned for %s",
                         tsr_dtype_name(info->dtype));
    if (find_strides(buffer, desc->order, dims, sizes, info->size, error)) return error->status;

    struct extent bytes;
    if (!extent_make(&bytes, buffer->data, dims, sizes, buffer->strides.at, info->size))
        return error_set(error, TSR_ERROR_ARGUMENT, "its strides %s lead out of the address space",
                         coords_text(&buffer->strides).text);
    if (!desc->read_only && extent_overlaps_itself(&bytes))
        return error_set(error, TSR_ERROR_ARGUMENT,
                         "its strides %s make elements share their bytes, which needs .read_only",
                         coords_text(&buffer->strides).text);

    const char *lowest = (char *)buffer->data + (bytes.start - (int64_t)(uintptr_t)buffer->data);
    size_t size = (size_t)(bytes.end - bytes.start);
    if (desc->on_gpu && !rt->dry && (!rt->gpu || !device_owns(rt->gpu, lowest, size)))
        return error_set(error, TSR_ERROR_ARGUMENT,
                         "it is not %zu bytes of the memory of this rank's GPU", size);
    if (!desc->on_gpu && rt->gpu && device_owns(rt->gpu, buffer->data, 1))
        return error_set(error, TSR_ERROR_ARGUMENT, "it is GPU memory: say .on_gpu = true");

    /* In a dry run, an address on the GPU may be made up. */
    if (!desc->on_gpu || !rt->dry)
        VEC_PUSH(extents, (struct buffer_extent){bytes, buffer->piece, desc->read_only, NULL});
    return TSR_OK;
}

static int by_start(const void *a, const void *b) {
    const struct buffer_extent *x = a;
    const struct buffer_extent *y = b;
    if (x->bytes.start != y->bytes.start) return x->bytes.start < y->bytes.start ? -1 : 1;
    return (x->piece > y->piece) - (x->piece < y->piece);
}

static tsr_status word_overlap(const struct buffer_extent *a, const struct buffer_extent *b,
                               struct error *error) {
    const struct buffer_extent *ours = a->owner ? b : a;
    const struct buffer_extent *other = a->owner ? a : b;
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
        start = min64(start, extent->bytes.start);
        end = max64(end, extent->bytes.end);
    }
    VEC_EACH(attachment, &rt->api->attachments)
        VEC_EACH(extent, &(*attachment)->extents)
            if (extent->bytes.start < end && extent->bytes.end > start) VEC_PUSH(&all, *extent);
    if (all.count) qsort(all.at, all.count, sizeof *all.at, by_start);

    tsr_status status = TSR_OK;
    VEC_EACH(first, &all)
        for (const struct buffer_extent *later = first + 1;
             !status && later < all.at + all.count && later->bytes.start < first->bytes.end;
             later++)
            if (!(first->owner && later->owner) && !(first->read_only && later->read_only) &&
                extents_overlap(&first->bytes, &later->bytes))
                status = word_overlap(first, later, error);
    VEC_FREE(&all);
    return status;
}

/* Puts the buffers in the order of this rank's points. One for an empty piece is ignored. */
static tsr_status sort_buffers(const struct local_pieces *pieces, const tsr_attach_desc *desc,
                               struct strided_buffer *buffers, extent_list *extents,
                               struct error *error) {
    const tsr_list *list = &desc->buffers;
    int64_t count =
        pieces->distribution.point_map ? pieces->distribution.point_map->placement->point_count : 1;
    const char *problem = list_problem(list, sizeof(tsr_buffer));
    if (problem) return error_set(error, TSR_ERROR_ARGUMENT, ".buffers %s", problem);
    if ((problem = list_problem(&desc->strides, sizeof(tsr_coords))) ||
        (desc->strides.count && desc->strides.count != list->count))
        return error_set(error, TSR_ERROR_ARGUMENT, ".strides %s",
                         problem ?: "needs an item for each buffer");
    for (size_t b = 0; b < list->count; b++) {
        tsr_buffer given;
        list_item(list, b, &given, sizeof given);
        struct strided_buffer buffer = {given.piece, given.data, given.pitch, {0}};
        if (desc->strides.count)
            list_item(&desc->strides, b, &buffer.strides, sizeof buffer.strides);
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
                                   struct strided_buffer *buffers, extent_list *extents) {
    tsr_runtime *rt = pieces->region->handle.rt;
    const char *name = pieces->region->root->name;
    tsr_site site = desc->header.site;
    if (desc->order && desc->order != TSR_ROW_MAJOR && desc->order != TSR_COLUMN_MAJOR)
        return REFUSE(rt, site,
                      "cannot attach region \"%s\": buffers are row-major or column-major", name);
    if (!distribution_disjoint(&pieces->distribution) &&
        pieces->distribution.point_map->tiling.box_tree &&
        !pieces->distribution.point_map->tiling.box_tree->disjoint)
        return REFUSE(rt, site, "cannot attach region \"%s\": the pieces overlap", name);
    if (desc->read_only && !local_pieces_are_distinct(pieces))
        return REFUSE(rt, site,
                      "cannot attach region \"%s\" read-only: the pieces overlap or repeat", name);

    struct error error = {0};
    if (desc->cuda_stream && !desc->on_gpu)
        error_format(&error, TSR_ERROR_ARGUMENT, "a .cuda_stream needs .on_gpu = true");
    if (error.status || sort_buffers(pieces, desc, buffers, extents, &error) ||
        check_overlaps(rt, extents, &error))
        error_prefix(&error, "cannot attach region \"%s\" on rank %d: ", name, rt->rank);
    return client_agree(rt, site, &error, pieces->distribution.key,
                        "the ranks do not attach the same pieces to the same ranks");
}

static tsr_attachment *attach(const struct local_pieces *pieces, const tsr_attach_desc *desc,
                              const struct strided_buffer *buffers, const extent_list *extents) {
    tsr_runtime *rt = pieces->region->handle.rt;
    struct field *field = pieces->field;
    tsr_attachment *attachment = HANDLE_CREATE(
        rt, tsr_attachment, .root = pieces->region->root, .field = field,
        .core = distribution_without_halo(&pieces->distribution), .site = desc->header.site,
        .read_only = desc->read_only, .on_detach = desc->on_detach, .user = desc->user);
    VEC_EACH(extent, extents) {
        extent->owner = attachment;
        VEC_PUSH(&attachment->extents, *extent);
    }
    struct requirement requirement = {field, &attachment->core, .privilege = TSR_PRIVILEGE_WRITE};
    dot_graph_add(rt->launches->dot_graph, "tsr_attach", 0, rt->site, &requirement, 1);
    requirements_acquire(&requirement, 1, HOST_CALL);

    for (size_t at = 0; at < pieces->points.count; at++) {
        struct box box = point_box(&pieces->distribution, pieces->points.at[at]);
        struct buffer buffer = {buffers[at].data, desc->on_gpu ? PLACE_GPU : PLACE_HOST,
                                buffers[at].strides.at, desc->read_only};
        VEC_PUSH(&attachment->spans,
                 (struct span){field->store, store_attach(field->store, &box, &buffer),
                               point_box(&attachment->core, pieces->points.at[at]), NULL});
    }
    if (desc->cuda_stream)
        graph_wait(rt->graph,
                   spans_order_with_stream(rt, attachment->spans.at, attachment->spans.count, true,
                                           desc->cuda_stream, false));
    else
        spans_mark(rt->graph, attachment->spans.at, attachment->spans.count, true);
    if (desc->read_only) field->state.holds |= HOLD_READ_ONLY_BUFFERS;
    field->state.attachments++;
    VEC_PUSH(&rt->api->attachments, attachment);
    return attachment;
}

tsr_attachment *(tsr_attach)(tsr_target target, const tsr_attach_desc *given) {
    tsr_runtime *rt = runtime_of_target(target);
    tsr_attach_desc desc;
    struct local_pieces pieces;
    if (API_BEGIN(rt, given, &desc) ||
        local_pieces_find(&pieces, rt, &target, &desc.ranks, true, desc.header.site, "attach"))
        return NULL;
    call_log_use(rt, "tsr_attach", target, NULL, desc.read_only);
    struct strided_buffer *buffers = NEW_ARRAY(struct strided_buffer, pieces.points.count);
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
    dot_graph_add(rt->launches->dot_graph, "tsr_detach", 0, site, &requirement, 1);
    requirements_acquire(&requirement, 1, HOST_CALL);
    keep |= --field->state.attachments > 0;
    if (attachment->read_only) field->state.holds &= (uint8_t)~HOLD_READ_ONLY_BUFFERS;

    VEC(node_id) ends = {0};
    VEC_EACH(span, &attachment->spans) {
        memory_unprotect(&rt->data->memory);
        if (!attachment->read_only) span_fetch(span);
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
    if (attachment->on_detach) attachment->on_detach(attachment->user);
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
        if (attachment->root == root && !attachment->field->lease_count)
            end_some(rt, NULL, attachment, site);
    }
}

tsr_status(tsr_detach)(tsr_attachment *attachment, tsr_site site) {
    tsr_status status = HANDLE_BEGIN_RETURN(attachment, site, "attachment");
    if (status) return status;
    tsr_runtime *rt = attachment->handle.rt;
    if (attachment->field->lease_count && tsr_error(rt)) return tsr_error(rt);
    if (attachment->field->lease_count)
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
