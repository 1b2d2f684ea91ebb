/* The program's own fills, writes and reads. Each is an access by every rank, or by one that it
 * names. */
#include "data/instances/poison.h"
#include "runtime/api/host.h"
#include "runtime/api/waits.h"
#include "runtime/context/values.h"
#include "runtime/launch/dot_graph.h"
#include "runtime/replay/recording.h"

#include <inttypes.h>
#include <stdio.h>

enum { SMALL_REGION = 512 /* bytes */ };

/* What a read waits for. */
struct read_end {
    node_id node;
    uint64_t comparison;
    struct staged_read *staged; /* or NULL */
};

/* A read that may be refused while its nodes are in flight goes here first. */
struct staged_read {
    void *array; /* the program's */
    size_t size;
    node_id probe;
    const char *cause; /* of any poison */
    char region[TSR_MAX_NAME + 1];
    _Alignas(max_align_t) char data[];
};

struct tsr_future {
    struct handle handle;
    struct digest entry;
    struct read_end end;
};

struct host_call {
    tsr_runtime *rt;
    tsr_region *region;
    tsr_site site;
    struct distribution distribution;
    bool here; /* this rank's array is used */
    struct requirement requirement;
    struct store *store; /* `store` and `box` are set by acquire, and only if `here` */
    struct box box;
    bool is_local;   /* no other rank makes the call */
    uint64_t logged; /* a fill's key in the call log */
};

static tsr_status check_array(const struct host_call *call, const char *verb, tsr_value array,
                              bool is_fill) {
    if (!call->here) return TSR_OK;
    const struct field *field = call->requirement.field;
    const struct field_info *info = field->info;
    int64_t elements = is_fill ? 1 : region_count(call->region);
    size_t wanted = (size_t)elements * (size_t)info->size;
    const char *other_type = value_type_mismatch(array.padding_, info->dtype,
                                                 call->requirement.privilege == TSR_PRIVILEGE_READ);
    /* Zero has the same bits in every type. */
    if (other_type && is_fill && array.size == wanted && array.data &&
        !element_from_bytes(array.data, wanted).large)
        other_type = NULL;
    if (array.size == wanted && (array.data || !wanted) && !other_type) return TSR_OK;

    struct error error;
    struct field_label label = field_label(call->region, field);
    if (array.size != wanted)
        error_format(&error, TSR_ERROR_ARGUMENT,
                     "to %s %s %s takes %zu bytes (%" PRId64 " of %s), not %zu", verb, label.text,
                     box_text(&call->region->box, info->frame.dims).text, wanted, elements,
                     tsr_dtype_name(info->dtype), array.size);
    else if (other_type)
        error_format(&error, TSR_ERROR_ARGUMENT,
                     "cannot %s %s: its elements are %s, but the C type that was given is %s, and "
                     "nothing is converted",
                     verb, label.text, tsr_dtype_name(info->dtype), other_type);
    else
        error_format(&error, TSR_ERROR_ARGUMENT, "the buffer to %s %s is NULL", verb, label.text);
    if (call->distribution.rank == EVERY_RANK || call->rt->rank_count == 1)
        return refuse_with(call->rt, call->site, &error);
    fail_at(call->rt, call->site, &error); /* the other ranks cannot know */
    return error.status;
}

/* Sets up an access to one field of the region, by one rank or by EVERY_RANK. */
static void describe(struct host_call *call, tsr_region *region, int f, tsr_site site, int rank,
                     tsr_privilege privilege) {
    tsr_runtime *rt = region->handle.rt;
    *call = (struct host_call){rt,
                               region,
                               site,
                               distribution_moved(&region->distribution, rank),
                               rank == EVERY_RANK || rank == rt->rank,
                               .store = NULL};
    call->requirement = (struct requirement){region->fields->at[f], &call->distribution,
                                             .privilege = privilege, .packed = true};
}

static tsr_status check_writable(const tsr_region *region, tsr_site site) {
    if (!region->sets || !region->sets->wrapped) return TSR_OK;
    return REFUSE(region->handle.rt, site, "a periodic piece of region \"%s\" cannot be written",
                  region->root->name);
}

static tsr_status begin(struct host_call *call, tsr_region *region, tsr_site site,
                        const tsr_list *ranks, tsr_privilege privilege) {
    tsr_status status = HANDLE_BEGIN(region, site, "region");
    if (!status)
        status = fields_check_one(region, region->fields, privilege != TSR_PRIVILEGE_READ, site);
    if (!status)
        status = ranks_check(region->handle.rt, site, (struct owner){"region", region->root->name},
                             ranks);
    if (status) return status;
    tsr_runtime *rt = region->handle.rt;
    if (ranks->count > 1)
        return REFUSE(rt, site,
                      "to read or write region \"%s\", .ranks names one rank, or none for all",
                      region->root->name);
    if (privilege == TSR_PRIVILEGE_WRITE && (status = check_writable(region, site))) return status;
    describe(call, region, 0, site, ranks->count ? *(const int *)ranks->items : EVERY_RANK,
             privilege);
    return TSR_OK;
}

/* Returns whether this rank has anything to do. A dense read fetches later, into the program's
 * array. */
static bool acquire(struct host_call *call, const char *name) {
    const tsr_region *region = call->region;
    struct requirement *requirement = &call->requirement;
    struct field *field = requirement->field;
    bool reads = requirement->privilege == TSR_PRIVILEGE_READ;
    if (box_empty(&region->box)) return false;
    if (region->sets) {
        /* A written sparse piece has one copy. Any rank's values will do, as they are the same. */
        if (!reads && call->distribution.rank == EVERY_RANK)
            call->distribution = region->distribution;
        call->here = distribution_holds(&call->distribution, 0, call->rt->rank);
        sets_trim(region->sets);
        requirement->footprint = footprint_get(region->sets, &call->distribution, region->piece);
    }
    if (call->rt->launches->dot_graph)
        dot_graph_add(call->rt->launches->dot_graph, name, 0, call->rt->site, requirement, 1);
    if (reads && !region->sets)
        requirement_resolve_pending(requirement, HOST_CALL);
    else if (!region->sets && field_is_resolved(field))
        field_note_write(field, &call->distribution, field->state.on_gpu);
    else
        requirements_acquire(requirement, 1,
                             &(struct purpose){.task_name = "", .on_gpu = field->state.on_gpu});
    if (!call->here) return false;
    call->store = requirement->ghost_copy ? requirement->ghost_copy->slots[0] : field->store;
    call->box = requirement->ghost_copy ? call->store->frame.box : region->box;
    return true;
}

/* Whether all ranks pass structs that could differ without the call log detecting it. */
static bool might_differ(const struct host_call *call, const tsr_value *value) {
    return call->rt->rank_count > 1 && call->distribution.rank == EVERY_RANK &&
           call->requirement.field->info->dtype == TSR_OPAQUE && !value_is_comparable(value);
}

/* Passes rank 0's bytes down a binary tree. */
static void broadcast(tsr_runtime *rt, void *data, size_t size) {
    if (rt->rank) exchange_bytes(&rt->data->exchange, STEP_RECEIVE, (rt->rank - 1) / 2, data, size);
    for (int child = 2 * rt->rank + 1; child <= 2 * rt->rank + 2 && child < rt->rank_count; child++)
        exchange_bytes(&rt->data->exchange, STEP_SEND, child, data, size);
}

static void fill(struct host_call *call, const char *name, const void *value, enum loss loss) {
    const tsr_region *region = call->region;
    struct field *field = call->requirement.field;
    bool by_all = call->distribution.rank == EVERY_RANK;
    if (!region->sets) ghost_copies_cover(field, &region->box, loss);
    if (!acquire(call, name)) return;
    bool whole = !region->sets && box_contains(&region->box, &region->root->frame.box);
    struct element element = field_element(field, value);
    if (region->sets)
        store_fill(call->store, &call->box, element);
    else
        field_fill(field, &call->box, element, loss);
    if (whole && by_all) field_note_fill(field, element);
}

static tsr_status begin_fill(struct host_call *call, tsr_region *region, const tsr_write_desc *desc,
                             void *value) {
    tsr_status status = begin(call, region, desc->header.site, &desc->ranks, TSR_PRIVILEGE_WRITE);
    if (status || (status = check_array(call, "fill", desc->value, true))) return status;
    call->logged = call_log_write(call->rt, FILL_NAME, call->region, desc);
    if (call->here) value_copy(value, &desc->value);
    if (might_differ(call, &desc->value) && !call->rt->dry)
        broadcast(call->rt, value, desc->value.size);
    return TSR_OK;
}

tsr_status fill_prepare(tsr_region *region, const tsr_write_desc *desc, void *value) {
    struct host_call call;
    return begin_fill(&call, region, desc, value);
}

tsr_status fill_within_call(tsr_region *region, const void *value) {
    tsr_site site = region->handle.rt->site;
    tsr_status status = fields_check_free(region, region->fields, site);
    if (status) return status;
    struct host_call call;
    describe(&call, region, 0, site, EVERY_RANK, TSR_PRIVILEGE_WRITE);
    fill(&call, FILL_NAME, value, LOSS_OVERWRITTEN);
    return TSR_OK;
}

__attribute__((noinline)) static tsr_status
check_and_fill(tsr_region *region, const tsr_write_desc *desc, struct iteration *iteration) {
    struct host_call call;
    unsigned char value[TSR_MAX_ELEMENT];
    tsr_status status = begin_fill(&call, region, desc, value);
    if (status) return status;
    fill_recording_begin(call.region, call.logged, iteration);
    fill(&call, FILL_NAME, value, LOSS_OVERWRITTEN);
    if (iteration->recording) record_fill(call.region, iteration->recording);
    iteration_end(call.rt, iteration, false);
    return api_end(call.rt);
}

tsr_status(tsr_region_fill)(tsr_region *region, const tsr_write_desc *desc) {
    tsr_runtime *rt = runtime_of(region);
    tsr_status status = api_begin_replayable(rt, descriptor_site((const tsr_header *)desc));
    tsr_write_desc current;
    if (!status && (!desc || desc->header.size != sizeof *desc)) {
        status = descriptor_read(rt, (const tsr_header *)desc, &current, sizeof current);
        desc = &current;
    }
    if (status) return status;
    struct iteration iteration;
    return fill_replay(rt, region, desc, &iteration) ? api_end(rt)
                                                     : check_and_fill(region, desc, &iteration);
}

tsr_status(tsr_region_discard)(tsr_region *region, tsr_site site) {
    static const unsigned char zeros[TSR_MAX_ELEMENT];
    tsr_status status = HANDLE_BEGIN(region, site, "region");
    if (!status) status = fields_check_free(region, region->fields, site);
    if (!status) status = check_writable(region, site);
    if (status) return status;
    call_log_use(region->handle.rt, "tsr_region_discard", TSR_TARGET(region), NULL, 0);
    for (int f = 0; f < region->fields->count; f++) {
        struct host_call call;
        describe(&call, region, f, site, EVERY_RANK, TSR_PRIVILEGE_WRITE);
        fill(&call, "tsr_region_discard", zeros, LOSS_DROPPED);
    }
    return api_end(region->handle.rt);
}

tsr_status(tsr_region_drop_copies)(tsr_region *region, tsr_site site) {
    tsr_status status = HANDLE_BEGIN(region, site, "region");
    if (!status) status = fields_check_free(region, region->fields, site);
    if (status) return status;
    call_log_use(region->handle.rt, "tsr_region_drop_copies", TSR_TARGET(region), NULL, 0);
    struct box box = box_intersection(&region->box, &region->root->frame.box);
    for (int f = 0; f < region->fields->count && !box_empty(&box); f++) {
        ghost_copies_drop_unwritten(region->fields->at[f], &box);
        copies_drop(region->fields->at[f], &box);
    }
    return api_end(region->handle.rt);
}

struct array_node {
    struct node node;
    struct memory *memory;
    struct span span;
    void *data;
    bool is_copy;
};

static bool run_write(struct node *node, struct queue *queue) {
    (void)queue;
    struct array_node *self = (struct array_node *)node;
    struct mover mover = {self->memory, &host_queue};
    if (!graph_failed(node->graph)) span_unpack(&mover, &self->span, self->data, 0);
    poison_set(self->memory, self->span.instance, &self->span.box, NULL);
    if (self->is_copy) mover_release(&mover, self->data, span_size(&self->span));
    return true;
}

static void emit_write(const struct host_call *call, tsr_value value) {
    struct graph *graph = call->rt->graph;
    struct span span = store_bind(call->store, &call->box, PLACE_HOST);
    struct array_node *node = NODE_NEW(graph, struct array_node, NODE_INLINE, run_write);
    node->memory = &call->rt->data->memory;
    node->span = span;
    node->data = (void *)value.data;
    span_write(&span);
    /* If the instance is still in use, the values wait in a copy. */
    node->is_copy = node_blocked(graph);
    if (node->is_copy) {
        node->data =
            mover_allocate(&(struct mover){node->memory, &host_queue}, value.size, "a write");
        if (node->data) memcpy(node->data, value.data, value.size);
        node_weigh(graph, value.size);
    }
    node_submit(graph);
}

tsr_status(tsr_region_write)(tsr_region *region, const tsr_write_desc *given) {
    tsr_write_desc desc;
    struct host_call call;
    tsr_status status = API_BEGIN(runtime_of(region), given, &desc);
    if (!status) status = begin(&call, region, desc.header.site, &desc.ranks, TSR_PRIVILEGE_WRITE);
    if (!status) status = check_array(&call, "write", desc.value, false);
    if (status) return status;
    region = call.region;
    call_log_write(call.rt, "tsr_region_write", region, &desc);
    if (might_differ(&call, &desc.value)) {
        call.distribution = region->distribution;
        call.here = call.distribution.rank == call.rt->rank;
    }
    if (acquire(&call, "tsr_region_write")) emit_write(&call, desc.value);
    return api_end(call.rt);
}

static bool run_read(struct node *node, struct queue *queue) {
    (void)queue;
    struct array_node *self = (struct array_node *)node;
    if (!graph_failed(node->graph))
        span_pack(&(struct mover){self->memory, &host_queue}, &self->span, self->data);
    return true;
}

/* Reads through an ordinary instance, so that a loop's scalars stay where its recordings expect. */
static node_id emit_small_read(const struct host_call *call, void *data) {
    struct graph *graph = call->rt->graph;
    struct span span = store_bind(call->store, &call->box, PLACE_HOST);
    span_fetch(&span);
    struct array_node *node = NODE_NEW(graph, struct array_node, NODE_INLINE, run_read);
    node->memory = &call->rt->data->memory;
    node->span = span;
    node->data = data;
    span_read(&span);
    return node_submit(graph);
}

/* A read of a few elements of a large region counts as small only if it needs no new instance. */
static bool is_small_read(const struct host_call *call) {
    const struct field_info *info = call->requirement.field->info;
    if (box_volume(&info->frame.box) * info->size <= SMALL_REGION) return true;
    return box_volume(&call->box) * info->size <= SMALL_REGION &&
           store_find(call->store, &call->box, PLACE_HOST);
}

/* Unless the read is small, what arrives goes straight into the program's array, and leaves no copy
 * behind. Returns the node to wait for. */
static node_id emit_read(const struct host_call *call, const tsr_read_desc *desc, bool here) {
    if (here && call->rt->dry) memset(desc->data, 0, desc->size);
    memory_unprotect(&call->rt->data->memory);
    bool is_small = here && is_small_read(call);
    if (here && !is_small)
        call->store->read_target = store_attach(
            call->store, &call->box, &(struct buffer){.data = desc->data, .place = PLACE_HOST});
    if (!call->region->sets && !call->is_local)
        field_fetch(call->requirement.field, &call->distribution, HOST_CALL, false);
    if (!here) return 0;
    if (is_small) return emit_small_read(call, desc->data);
    span_fetch(&(struct span){call->store, call->store->read_target, call->box, NULL});
    return store_detach(call->store, call->store->read_target, false);
}

static tsr_status emit_staged_read(const struct host_call *call, tsr_read_desc desc,
                                   struct read_end *end) {
    struct staged_read *staged = malloc(sizeof *staged + desc.size);
    if (!staged)
        return refuse(call->rt, call->site, TSR_ERROR_MEMORY,
                      "there is no memory for a copy of %zu bytes of region \"%s\"", desc.size,
                      call->region->root->name);
    *staged = (struct staged_read){desc.data, desc.size, .cause = NULL};
    snprintf(staged->region, sizeof staged->region, "%s", call->region->root->name);
    staged->probe = poison_probe(call->store, &call->box, &staged->cause);
    desc.data = staged->data;
    end->node = emit_read(call, &desc, true);
    end->staged = staged;
    return TSR_OK;
}

/* A blocking read that may be refused waits for its values first. It then needs no copy, unless
 * other work may keep the workers from moving them. */
static tsr_status emit_any_read(const struct host_call *call, const tsr_read_desc *desc, bool here,
                                bool blocks, struct read_end *end) {
    tsr_runtime *rt = call->rt;
    end->staged = NULL;
    if (here && (is_interruptible(rt) || isolates_failures(rt))) {
        tsr_status status = blocks ? await_values(rt, call->store, &call->box) : TSR_OK;
        if (status) return status;
        if (!blocks || (is_interruptible(rt) && !graph_catch_up(rt->graph)))
            return emit_staged_read(call, *desc, end);
    }
    end->node = emit_read(call, desc, here);
    return TSR_OK;
}

static tsr_status start_read(tsr_region *region, const tsr_read_desc *given, const char *name,
                             bool blocks, struct read_end *end) {
    tsr_read_desc desc;
    struct host_call call;
    tsr_status status = API_BEGIN(runtime_of(region), given, &desc);
    if (!status) status = begin(&call, region, desc.header.site, &desc.ranks, TSR_PRIVILEGE_READ);
    if (!status)
        status =
            check_array(&call, "read", (tsr_value){desc.data, desc.size, desc.padding_}, false);
    if (status) return status;
    region = call.region;

    call_log_use(call.rt, name, TSR_TARGET(region), &desc.ranks, 0);
    uint64_t comparison = call_log_start_comparison(call.rt);
    end->comparison = call.here ? comparison : 0;
    return emit_any_read(&call, &desc, acquire(&call, name), blocks, end);
}

/* Returns false if it is interrupted. */
static bool await_read(tsr_runtime *rt, struct read_end end) {
    const struct staged_read *staged = end.staged;
    if (!staged) {
        graph_wait(rt->graph, end.node);
        call_log_await(rt, end.comparison);
        return true;
    }
    if (await_node(rt, staged->probe) || await_node(rt, end.node)) return false;
    if (!refuse_if_poisoned(rt, staged->region, staged->cause) && !graph_failed(rt->graph))
        memcpy(staged->array, staged->data, staged->size);
    return true;
}

static tsr_status finish_read(tsr_runtime *rt, struct read_end end) {
    if (await_read(rt, end))
        free(end.staged);
    else
        graph_defer(rt->graph, free, end.staged);
    return api_end(rt);
}

void future_drop(void *unused, void *object) {
    (void)unused;
    free(((tsr_future *)object)->end.staged);
    free(object);
}

tsr_status(tsr_region_read)(tsr_region *region, const tsr_read_desc *desc) {
    struct read_end end;
    tsr_status status = start_read(region, desc, "tsr_region_read", true, &end);
    return status ?: finish_read(runtime_of(region), end);
}

tsr_future *(tsr_region_read_async)(tsr_region *region, const tsr_read_desc *desc) {
    struct read_end end;
    if (start_read(region, desc, "tsr_region_read_async", false, &end)) return NULL;
    tsr_runtime *rt = runtime_of(region);
    tsr_future *future = HANDLE_CREATE(
        rt, tsr_future, .entry = digest_add(DIGEST_EMPTY, ++rt->objects->serial), .end = end);
    table_insert(&rt->api->futures, future->entry, future);
    api_end(rt);
    return handle_to_program(future);
}

tsr_status(tsr_future_wait)(tsr_future *future, tsr_site site) {
    if (!handle_if_live(future) || current_call || runtime_of(future)->errors.is_inherited)
        return HANDLE_BEGIN(future, site, "future");
    future = handle_if_live(future);
    tsr_runtime *rt = future->handle.rt;
    rt->site = site;
    if (!await_read(rt, future->end)) return tsr_error(rt);
    free(future->end.staged);
    table_remove(&rt->api->futures, future->entry);
    handle_destroy(&future->handle, site);
    return tsr_error(rt);
}

/* ---- Replicated regions ---- */

tsr_status(tsr_region_replicate)(tsr_region *region, tsr_site site) {
    tsr_status status = HANDLE_BEGIN(region, site, "region");
    if (status ||
        (status = fields_check_holds(region, region->fields, holds_that_forbid(false), site)))
        return status;
    tsr_runtime *rt = region->handle.rt;
    if (region->sets)
        return REFUSE(rt, site, "a sparse piece of region \"%s\" cannot be replicated",
                      region->root->name);
    call_log_use(rt, "tsr_region_replicate", TSR_TARGET(region), NULL, 0);
    if (box_empty(&region->box)) return TSR_OK;
    struct distribution everywhere = distribution_moved(&region->distribution, EVERY_RANK);
    struct requirement requirements[TSR_MAX_FIELDS];
    for (int f = 0; f < region->fields->count; f++)
        requirements[f] = (struct requirement){region->fields->at[f], &everywhere,
                                               .privilege = TSR_PRIVILEGE_READ};
    requirements_acquire(requirements, region->fields->count, HOST_CALL);
    return api_end(rt);
}

bool tsr_region_is_replicated(const tsr_region *given) {
    const tsr_region *region = handle_if_live(given);
    if (!region || region->sets) return false;
    if (!current_call) api_note_call(region->handle.rt);
    for (int f = 0; f < region->fields->count; f++)
        if (!field_is_replicated(region->fields->at[f], &region->box)) return false;
    return true;
}

static tsr_status fail_local_read(const struct host_call *call) {
    struct error error;
    error_format(&error, TSR_ERROR_ARGUMENT,
                 "rank %d cannot read %s alone, because not every rank holds it: call "
                 "tsr_region_replicate on every rank first, or call tsr_region_read on every rank",
                 call->rt->rank, field_label(call->region, call->requirement.field).text);
    fail_at(call->rt, call->site, &error);
    return error.status;
}

/* It must change nothing that ranks share, so it leaves even the deferred collectives alone. */
tsr_status(tsr_region_read_local)(tsr_region *region, const tsr_read_desc *given) {
    tsr_runtime *rt = runtime_of(region);
    tsr_site site = descriptor_site((const tsr_header *)given);
    tsr_read_desc desc;
    tsr_status status = api_begin_deferring(rt, site);
    if (!status) status = descriptor_read(rt, (const tsr_header *)given, &desc, sizeof desc);
    if (!status) status = HANDLE_ACCEPT(rt, site, region, "region");
    if (!status) status = fields_check_one(region, region->fields, false, site);
    if (status) return status;
    if (region->sets || desc.ranks.count)
        return REFUSE(rt, site,
                      "tsr_region_read_local of region \"%s\" takes no sparse piece and no .ranks",
                      region->root->name);

    struct field *field = region->fields->at[0];
    struct host_call call = {rt,
                             region,
                             site,
                             distribution_moved(&region->distribution, rt->rank),
                             .here = true,
                             .store = field->store,
                             .box = region->box,
                             .is_local = true};
    call.requirement =
        (struct requirement){field, &call.distribution, .privilege = TSR_PRIVILEGE_READ};
    status = check_array(&call, "read", (tsr_value){desc.data, desc.size, desc.padding_}, false);
    if (status || box_empty(&region->box)) return status;
    if (!field_is_replicated(field, &region->box)) return fail_local_read(&call);
    if (rt->rank_count == 1) requirement_resolve_pending(&call.requirement, HOST_CALL);
    struct read_end end = {0};
    return emit_any_read(&call, &desc, true, true, &end) ?: finish_read(rt, end);
}
