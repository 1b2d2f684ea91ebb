/* tsr_acquire and tsr_release, which lend this rank's pieces to the program in place. No call that
 * conflicts with a lease is allowed while it lasts, so no node has to wait for the release. A
 * shared lease's memory may still receive a copy of what it holds, which changes no bit. */
#include "runtime/api/host.h"

#include "data/instances/poison.h"
#include "runtime/api/waits.h"
#include "runtime/check/sample.h"
#include "runtime/launch/dot_graph.h"
#include "runtime/launch/launch.h"

#include <sys/mman.h>

struct tsr_lease {
    struct handle handle;
    struct digest entry;
    struct field *field;
    int_list points;
    struct span *spans;
    tsr_site site;
    bool writes;
    void *stream;         /* or NULL */
    struct sample sample; /* empty unless it may only be read, and is on the host */
};

static tsr_status check_access(const struct local_pieces *pieces, const tsr_access *access,
                               const tsr_lease_desc *desc) {
    tsr_runtime *rt = pieces->region->handle.rt;
    const char *problem = NULL;
    if (access->privilege < TSR_PRIVILEGE_READ || access->privilege > TSR_PRIVILEGE_READ_WRITE)
        problem = "use TSR_READ, TSR_WRITE or TSR_READ_WRITE";
    else if (access->projection || access->packed)
        problem = "projections and .packed are for launches";
    else if (access->privilege != TSR_PRIVILEGE_READ && !local_pieces_are_distinct(pieces))
        problem = "pieces that overlap or repeat can only be read";
    else if (desc->cuda_stream && !desc->on_gpu)
        problem = "a .cuda_stream needs .on_gpu = true";
    else if (desc->on_gpu && !rt->least_arch)
        problem = ".on_gpu needs a GPU on every rank";
    else if (desc->on_gpu && rt->gpu_processor == TSR_PROCESSOR_OPENCL)
        problem = ".on_gpu needs CUDA or HIP, since OpenCL's memory has no addresses";
    if (!problem) return TSR_OK;
    return REFUSE(rt, desc->header.site, "cannot acquire region \"%s\": %s",
                  pieces->region->root->name, problem);
}

/* A dry run's instances have no memory, so they get zeros for as long as they are lent. Only the
 * pages that the program touches cost anything. */
static void lend_zeros(tsr_runtime *rt, struct allocation *allocation) {
    if (allocation->data) return;
    void *zeros = mmap(NULL, allocation->size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (zeros == MAP_FAILED)
        fail_at(rt, rt->site,
                &(struct error){TSR_ERROR_MEMORY, "there is no room for what a dry run acquires"});
    else
        allocation->data = zeros;
}

static void take_back(const tsr_runtime *rt, struct allocation *allocation) {
    if (--allocation->leased || !rt->dry || allocation->attached || !allocation->data) return;
    munmap(allocation->data, allocation->size);
    allocation->data = NULL;
}

/* Samples a read-only lease, to detect writes. If there are very many pieces, each lease samples
 * a different subset. */
static void take_sample(tsr_lease *lease) {
    lease->sample.mover.queue = &host_queue;
    size_t count = lease->points.count;
    size_t step = (count + SAMPLE_RANGES - 1) / SAMPLE_RANGES;
    uint64_t seed = lease->entry.a;
    for (size_t at = count ? seed % step : 0; at < count; at += step) {
        tsr_view view = tsr_lease_view(lease, (int64_t)at);
        sample_add(&lease->sample, &view, &lease->spans[at].box,
                   (int)max64(SAMPLE_RANGES / (int64_t)count, 1), seed, 0);
    }
}

/* A write is a failure rather than a refusal: only this rank knows of it, and its copy is
 * corrupt. */
static void check_sample(const tsr_lease *lease, tsr_site end) {
    struct short_text element;
    if (sample_compare(&lease->sample, &element) < 0) return;
    struct error error;
    error_format(&error, TSR_ERROR_ARGUMENT,
                 "rank %d acquired region \"%s\" with TSR_READ, but changed its element %s before "
                 "the lease ended%s; to write, acquire it with TSR_READ_WRITE",
                 lease->handle.rt->rank, lease->field->info->region_name, element.text,
                 site_text(end).text);
    fail_at(lease->handle.rt, lease->site, &error);
}

/* Even pieces that are to be overwritten have been fetched if the wait may be interrupted. */
static tsr_status await_pieces(const tsr_lease *lease, tsr_privilege privilege) {
    tsr_runtime *rt = lease->handle.rt;
    size_t count = lease->points.count;
    tsr_status status =
        await_node(rt, lease->stream ? spans_order_with_stream(rt, lease->spans, count,
                                                               lease->writes, lease->stream, true)
                                     : spans_mark(rt->graph, lease->spans, count, lease->writes));
    for (const struct span *span = lease->spans; !status && span < lease->spans + count; span++) {
        if (privilege == TSR_PRIVILEGE_WRITE)
            poison_set(&rt->data->memory, span->instance, &span->box, NULL);
        status = refuse_if_poisoned(rt, lease->field->info->region_name,
                                    poison_find(&rt->data->memory, span->instance, &span->box));
    }
    return status;
}

static tsr_lease *lend(struct local_pieces *pieces, tsr_privilege privilege,
                       const tsr_lease_desc *desc) {
    struct field *field = pieces->field;
    tsr_runtime *rt = pieces->region->handle.rt;
    struct requirement requirement = {field, &pieces->distribution, .privilege = privilege};
    dot_graph_add(rt->launches->dot_graph, "tsr_acquire", 0, rt->site, &requirement, 1);
    requirements_acquire(&requirement, 1,
                         &(struct purpose){.task_name = "", .on_gpu = desc->on_gpu});

    tsr_lease *lease = HANDLE_CREATE(
        rt, tsr_lease, .entry = digest_add(DIGEST_EMPTY, ++rt->objects->serial), .field = field,
        .points = pieces->points, .spans = NEW_ARRAY(struct span, pieces->points.count),
        .site = rt->site, .writes = privilege != TSR_PRIVILEGE_READ, .stream = desc->cuda_stream);
    pieces->points = (int_list){0};
    for (size_t at = 0; at < lease->points.count; at++) {
        struct box box = point_box(&pieces->distribution, lease->points.at[at]);
        memory_unprotect(&rt->data->memory);
        lease->spans[at] = store_bind(field->store, &box, desc->on_gpu ? PLACE_GPU : PLACE_HOST);
        lease->spans[at].instance->allocation->leased++;
        if (rt->dry) lend_zeros(rt, lease->spans[at].instance->allocation);
        if (privilege != TSR_PRIVILEGE_WRITE || is_interruptible(rt)) span_fetch(&lease->spans[at]);
    }
    field->state.holds |= lease->writes ? HOLD_EXCLUSIVE_LEASE : HOLD_SHARED_LEASES;
    field->lease_count++;
    if (await_pieces(lease, privilege)) {
        lease_drop(&rt->site, lease);
        return NULL;
    }
    if (!lease->writes && !desc->on_gpu && !graph_failed(rt->graph)) take_sample(lease);
    table_insert(&rt->api->leases, lease->entry, lease);
    return lease;
}

static tsr_status read_access(tsr_runtime *rt, const tsr_lease_desc *desc, tsr_access *access) {
    tsr_status status = list_check(rt, desc->header.site, (struct owner){"lease", NULL},
                                   &desc->access, ".access", sizeof *access, 1);
    *access = (tsr_access){0};
    if (!status && desc->access.count) list_item(&desc->access, 0, access, sizeof *access);
    return status;
}

tsr_lease *(tsr_acquire)(tsr_runtime *rt, const tsr_lease_desc *given) {
    tsr_lease_desc desc;
    struct local_pieces pieces;
    tsr_access access;
    if (API_BEGIN(rt, given, &desc) || read_access(rt, &desc, &access) ||
        local_pieces_find(&pieces, rt, &access.target, &desc.ranks,
                          access.privilege != TSR_PRIVILEGE_READ, desc.header.site, "acquire"))
        return NULL;
    tsr_lease *lease = NULL;
    if (!check_access(&pieces, &access, &desc)) {
        disposal_note_handle(rt, 0);
        call_log_use(rt, "tsr_acquire", access.target, &desc.ranks,
                     access.privilege * 2U + desc.on_gpu);
        uint64_t comparison = call_log_start_comparison(rt);
        lease = lend(&pieces, access.privilege, &desc);
        if (lease && lease->points.count) call_log_await(rt, comparison);
    }
    local_pieces_free(&pieces);
    return api_end(rt) ? NULL : handle_to_program(lease);
}

int64_t tsr_lease_count(const tsr_lease *lease) {
    lease = handle_if_live(lease);
    return lease ? (int64_t)lease->points.count : 0;
}

tsr_view tsr_lease_view(const tsr_lease *lease, int64_t i) {
    lease = handle_if_live(lease);
    if (i < 0 || i >= tsr_lease_count(lease)) return (tsr_view){0};
    return instance_view(lease->spans[i].instance, &lease->spans[i].box);
}

int64_t tsr_lease_piece(const tsr_lease *lease, int64_t i) {
    lease = handle_if_live(lease);
    return i < 0 || i >= tsr_lease_count(lease) ? -1 : lease->points.at[i];
}

bool tsr_region_is_acquired(const tsr_region *region) {
    region = handle_if_live(region);
    return region && fields_holds(region->fields) & HOLDS_OF_LEASES;
}

void lease_drop(void *site, void *object) {
    tsr_lease *lease = object;
    check_sample(lease, *(tsr_site *)site);
    sample_free(&lease->sample);
    for (size_t at = 0; at < lease->points.count; at++)
        take_back(lease->handle.rt, lease->spans[at].instance->allocation);
    if (!--lease->field->lease_count) lease->field->state.holds &= (uint8_t)~HOLDS_OF_LEASES;
    VEC_FREE(&lease->points);
    free(lease->spans);
    handle_destroy(&lease->handle, *(tsr_site *)site);
}

uint64_t lease_identity(const tsr_lease *lease) {
    return lease->entry.a;
}

void lease_end(tsr_lease *lease, tsr_site site) {
    tsr_runtime *rt = lease->handle.rt;
    call_log_call(rt, "tsr_release", NULL, lease->entry.a);
    if (lease->stream)
        graph_wait(rt->graph, spans_order_with_stream(rt, lease->spans, lease->points.count,
                                                      lease->writes, lease->stream, false));
    table_remove(&rt->api->leases, lease->entry);
    lease_drop(&site, lease);
}

tsr_status(tsr_release)(tsr_lease *lease, tsr_site site) {
    tsr_status status = HANDLE_BEGIN_RETURN(lease, site, "lease");
    if (status) return status;
    tsr_runtime *rt = lease->handle.rt;
    rt->site = site;
    lease_end(lease, site);
    disposal_retry(rt);
    return api_end(rt);
}
