/* The program's own fills, writes and reads. Each is an access by every rank. */
#include "runtime/runtime.h"

#include <inttypes.h>

static const struct purpose HOST_CALL = {.task_name = ""};

static struct spread everywhere(const tsr_region *region) {
    return spread_moved(&region->spread, EVERY_RANK);
}

static tsr_status check_buffer(const tsr_region *region, tsr_site site, const char *verb,
                               const void *data, size_t size, int64_t elements) {
    const struct field *field = region->field;
    size_t wanted = (size_t)elements * tsr_dtype_size(field->dtype);
    if (size != wanted)
        return REFUSE(field->rt, site,
                      "to %s region \"%s\" %s takes %zu bytes (%" PRId64 " of %s), not %zu", verb,
                      field->name, box_text(&region->box, field->dims).text, wanted, elements,
                      tsr_dtype_name(field->dtype), size);
    if (size && !data)
        return REFUSE(field->rt, site, "the buffer to %s region \"%s\" is NULL", verb, field->name);
    return TSR_OK;
}

static void overwrite_everywhere(const tsr_region *region) {
    struct spread spread = everywhere(region);
    field_clear_way(region->field, &spread, TSR_PRIVILEGE_WRITE, 0, &HOST_CALL);
    field_note_write(region->field, &spread, region->field->on_gpu);
}

tsr_status(tsr_region_fill)(tsr_region *region, const tsr_write_desc *given) {
    tsr_write_desc desc;
    tsr_status status = CALL_BEGIN(runtime_of(region), given, &desc);
    if (!status) status = handle_begin(region, desc.header.site, "region");
    if (!status)
        status =
            check_buffer(region, desc.header.site, "fill", desc.value.data, desc.value.size, 1);
    if (status || box_empty(&region->box)) return status;

    struct element value = {{0}};
    memcpy(value.bytes, desc.value.data, desc.value.size);
    overwrite_everywhere(region);
    store_fill(region->field->store, &region->box, value);
    return call_end(region->handle.rt);
}

struct write_node {
    struct node node;
    struct span span;
    void *data;
    bool is_copy;
};

static bool run_write(struct node *node, gpu_stream stream) {
    (void)stream;
    struct write_node *self = (struct write_node *)node;
    struct mover mover = {.graph = node->graph};
    if (!graph_failed(node->graph)) span_unpack(&mover, &self->span, self->data, 0);
    if (self->is_copy) mover_release(&mover, self->data);
    return true;
}

tsr_status(tsr_region_write)(tsr_region *region, const tsr_write_desc *given) {
    tsr_write_desc desc;
    tsr_status status = CALL_BEGIN(runtime_of(region), given, &desc);
    if (!status) status = handle_begin(region, desc.header.site, "region");
    if (!status)
        status = check_buffer(region, desc.header.site, "write", desc.value.data, desc.value.size,
                              box_volume(&region->box));
    if (status || box_empty(&region->box)) return status;

    struct graph *graph = region->handle.rt->graph;
    overwrite_everywhere(region);
    struct span span = store_bind(region->field->store, &region->box, PLACE_HOST);
    struct write_node *node = NODE_NEW(graph, struct write_node, NODE_INLINE, run_write);
    node->span = span;
    node->data = (void *)desc.value.data;
    span_write(&span);
    /* If the instance is still in use, the values wait in a copy. */
    node->is_copy = node_blocked(graph);
    if (node->is_copy) {
        node->data = mover_allocate(&(struct mover){.graph = graph}, desc.value.size, "a write");
        if (node->data) memcpy(node->data, desc.value.data, desc.value.size);
        node_weigh(graph, desc.value.size);
    }
    node_submit(graph);
    return call_end(region->handle.rt);
}

tsr_status(tsr_region_read)(tsr_region *region, const tsr_read_desc *given) {
    tsr_read_desc desc;
    tsr_status status = CALL_BEGIN(runtime_of(region), given, &desc);
    if (!status) status = handle_begin(region, desc.header.site, "region");
    if (!status)
        status = check_buffer(region, desc.header.site, "read", desc.data, desc.size,
                              box_volume(&region->box));
    if (status || box_empty(&region->box)) return status;

    /* What arrives goes straight into the program's array, and leaves no copy behind. */
    struct field *field = region->field;
    struct spread spread = everywhere(region);
    field_clear_way(field, &spread, TSR_PRIVILEGE_READ, 0, &HOST_CALL);
    struct span span = store_attach(field->store, &region->box, desc.data);
    field_fetch(field, &spread, &HOST_CALL, false);
    span_fetch(&span);
    store_detach(field->store);
    return call_end(field->rt);
}
