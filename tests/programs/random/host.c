/* A program's host calls: values, attached and acquired memory, and files. */
#include "body.h"
#include "runner.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

enum { DEVICE_BYTES = 128 << 20, JUNK = 0x5a };

/* This rank's arrays for a pending read or an attachment. */
struct host_buffers {
    tsr_future *future;
    tsr_attachment *attachment;
    int count;
    struct array {
        tsr_view view; /* in host memory */
        size_t size;
        char *start; /* of those bytes; the view's data is later if a stride is negative */
        int64_t piece;
        void *on_device; /* if not NULL, the GPU copy that was attached */
    } arrays[MAX_POINTS];
};

static char *device_memory;

bool host_start(tsr_runtime *rt) {
    if (!tsr_gpu(rt) || tsr_gpu(rt)->processor == TSR_PROCESSOR_OPENCL) return true;
#ifdef WITH_CUDA
    device_memory = device_allocate(DEVICE_BYTES);
#endif
    return device_memory != NULL;
}

static void copy_with_device(const struct runner *runner, void *to, const void *from, size_t size) {
#ifdef WITH_CUDA
    if (device_copy(to, from, size)) return;
#endif
    (void)to, (void)from, (void)size;
    fail_call(runner, runner->call, "a copy to or from the GPU failed");
}

/* ---- Arrays ---- */

/* Such a buffer skips elements, runs backwards along some dimensions, and has a gap after each. */
static bool has_any_strides(const struct call *call) {
    return call->kind == CALL_ATTACH && call->salt % 3 == 0;
}

/* Returns an array that is filled with JUNK. The caller frees its start. */
static struct array array_create(const struct runner *runner, const struct call *call,
                                 const struct box *box, int dims) {
    struct type type = use_type(runner->program, &call->use, 0);
    tsr_view view = {.element_size = type.size, .dims = dims, .dtype = type.dtype};
    memcpy(view.lo, box->lo, sizeof view.lo);
    memcpy(view.hi, box->hi, sizeof view.hi);
    uint64_t bits = has_any_strides(call) ? mix(call->salt, 1) : 0;
    int64_t stride = 1 + (int64_t)(bits >> TSR_MAX_DIMS & 1);
    int64_t first = 0;
    for (int n = 0; n < dims; n++) {
        int d = call->buffers.column_major ? n : dims - 1 - n;
        view.stride[d] = bits >> d & 1 ? -stride : stride;
        first += bits >> d & 1 ? (box->hi[d] - box->lo[d] - 1) * stride : 0;
        stride *= box->hi[d] - box->lo[d] + (n == 0 ? call->buffers.padding : 0);
        stride += has_any_strides(call);
    }
    size_t size = (size_t)(stride * type.size);
    char *start = malloc(size ? size : 1);
    assert(start);
    view.data = (char *)memset(start, JUNK, size) + first * type.size;
    return (struct array){view, size, start, .piece = 0};
}

static const struct piece *piece_of(const struct runner *runner, const struct call *call,
                                    int64_t p) {
    return use_piece(runner->program, &call->use, p);
}

static struct array packed_array(const struct runner *runner, const struct call *call) {
    struct box line = {.hi = {piece_of(runner, call, 0)->count, 1, 1, 1}};
    return array_create(runner, call, &line, 1);
}

static void set_values(const struct runner *runner, const struct call *call, const tsr_view *view,
                       const struct piece *piece) {
    struct operand operand = {.view = *view};
    struct walk walk = walk_start(&operand);
    EACH_INDEX(i, piece)
        if (walk_next(&operand, &walk))
            element_store(use_type(runner->program, &call->use, 0), walk.element,
                          host_value(runner->program, call, i));
}

/* Checks that the view holds the values that the field of call `c` had before call `when`. */
static void expect_values(const struct runner *runner, int c, int when, const tsr_view *view,
                          const struct piece *piece) {
    const int64_t *want = history_before(runner->program, when, &runner->program->calls[c].use, 0);
    struct text why;
    struct operand operand = {.view = *view, .subnormal = runner->program->subnormal};
    const char *problem = check_values(&operand, piece, want, &why);
    if (problem && !tsr_error(runner->rt)) fail_call(runner, c, problem);
}

static bool is_here(const struct runner *runner, uint64_t salt, int64_t piece) {
    return !salt || pick_rank(salt, piece, tsr_rank_count(runner->rt)) == tsr_rank(runner->rt);
}

static struct host_buffers *host_buffers_create(struct runner *runner) {
    struct host_buffers *host_buffers = runner->host_buffers[runner->call] =
        calloc(1, sizeof *host_buffers);
    assert(host_buffers);
    return host_buffers;
}

static void host_buffers_free(struct runner *runner, int c) {
    for (int a = 0; a < runner->host_buffers[c]->count; a++)
        free(runner->host_buffers[c]->arrays[a].start);
    free(runner->host_buffers[c]);
    runner->host_buffers[c] = NULL;
}

/* ---- Values ---- */

static void write_region(const struct runner *runner, const struct call *call, tsr_list ranks) {
    tsr_region *region = use_target(runner, &call->use).region;
    bool here = is_here(runner, call->ranks_salt, 0);
    struct box one = {.hi = {1, 1, 1, 1}};
    bool fills = call->kind == CALL_FILL;
    struct array array = fills ? array_create(runner, call, &one, 1) : packed_array(runner, call);
    void *data = array.view.data;
    if (here && fills)
        element_store(use_type(runner->program, &call->use, 0), data,
                      host_value(runner->program, call, 0));
    if (here && !fills) set_values(runner, call, &array.view, piece_of(runner, call, 0));

    if (fills)
        tsr_region_fill(region, TSR_BYTES(data, array.size), .ranks = ranks);
    else
        tsr_region_write(region, here ? data : NULL, here ? array.size : 0, .ranks = ranks);
    explicit_bzero(data, array.size); /* the runtime must have copied it by now */
    free(data);
}

static void start_read(struct runner *runner, const struct call *call, tsr_list ranks) {
    tsr_region *region = use_target(runner, &call->use).region;
    struct host_buffers *host_buffers = host_buffers_create(runner);
    struct array *array = host_buffers->arrays;
    if (is_here(runner, call->ranks_salt, 0))
        host_buffers->arrays[host_buffers->count++] = packed_array(runner, call);
    if (call->delay)
        host_buffers->future =
            tsr_region_read_async(region, array->view.data, array->size, .ranks = ranks);
    else if (call->salt % 2 || use_is_sparse(runner->program, &call->use))
        tsr_region_read(region, array->view.data, array->size, .ranks = ranks);
    else if ((tsr_region_is_replicated(region) || !tsr_region_replicate(region)) &&
             host_buffers->count)
        tsr_region_read_local(region, array->view.data, array->size);
}

static void finish_read(struct runner *runner, int c) {
    const struct host_buffers *host_buffers = runner->host_buffers[c];
    if (host_buffers->future) tsr_future_wait(host_buffers->future);
    if (host_buffers->count)
        expect_values(runner, c, c, &host_buffers->arrays->view,
                      piece_of(runner, &runner->program->calls[c], 0));
    host_buffers_free(runner, c);
}

/* ---- Attached memory ---- */

/* Sets the elements of an attached array, except for its halo. If `want` is given, checks them
 * instead. */
static void visit_interior(const struct runner *runner, int c, const struct array *array,
                           const int64_t *want) {
    const struct program *program = runner->program;
    const struct call *call = &program->calls[c];
    const struct piece *piece = piece_of(runner, call, array->piece);
    struct box interior = piece->box;
    if (has_stated_blocks(program, &call->use))
        interior = cut_box(program, &program->partitions[call->use.partition], array->piece, false);

    struct operand operand = {.view = array->view};
    struct type type = use_type(program, &call->use, 0);
    struct walk walk = walk_start(&operand);
    EACH_INDEX(i, piece) {
        bool inside = walk_next(&operand, &walk);
        for (int d = 0; d < array->view.dims; d++) {
            int64_t at = walk.at[d] + (d == array->view.dims - 1 ? walk.n - walk.first : 0);
            inside &= at >= interior.lo[d] && at < interior.hi[d];
        }
        if (inside && !want) element_store(type, walk.element, host_value(program, call, i));
        if (inside && want && element_load(type, walk.element) != want[i])
            fail_call(runner, c, "a buffer came back without the final values");
    }
}

static tsr_buffer make_buffer(struct runner *runner, const struct call *call, struct array *array) {
    const tsr_view *view = &array->view;
    int fastest = call->buffers.column_major ? 0 : view->dims - 1;
    int64_t width = view->hi[fastest] - view->lo[fastest];
    tsr_buffer buffer = {.piece = array->piece, .data = view->data};
    if (call->buffers.padding && !has_any_strides(call))
        buffer.pitch = width + call->buffers.padding;
    if (!call->buffers.on_gpu || !device_memory) return buffer;

    array->on_device = device_memory + runner->device_used;
    buffer.data = (char *)array->on_device + ((char *)view->data - array->start);
    runner->device_used += (array->size + 15) / 16 * 16;
    assert(runner->device_used <= DEVICE_BYTES);
    copy_with_device(runner, array->on_device, array->start, array->size);
    return buffer;
}

static void attach(struct runner *runner, const struct call *call, tsr_list ranks) {
    const struct program *program = runner->program;
    uint64_t salt =
        call->ranks_salt ? call->ranks_salt : program->partitions[call->use.partition].homes_salt;
    struct host_buffers *host_buffers = host_buffers_create(runner);
    tsr_buffer buffers[MAX_POINTS];
    tsr_coords strides[MAX_POINTS];
    for (int64_t p = 0; p < use_piece_count(program, &call->use); p++) {
        const struct piece *piece = piece_of(runner, call, p);
        if (!piece->count || !is_here(runner, salt, p)) continue;
        struct array *array = &host_buffers->arrays[host_buffers->count];
        *array = array_create(runner, call, &piece->box, program->regions[call->use.region].dims);
        array->piece = p;
        visit_interior(runner, runner->call, array, NULL);
        strides[host_buffers->count] = box_corner(array->view.stride, array->view.dims);
        buffers[host_buffers->count++] = make_buffer(runner, call, array);
    }
    host_buffers->attachment =
        (tsr_attach)(use_target(runner, &call->use),
                     TSR_DESC_(tsr_attach_desc, .ranks = ranks,
                               .buffers = TSR_ARRAY(buffers, host_buffers->count),
                               .order = has_any_strides(call)        ? 0
                                        : call->buffers.column_major ? TSR_COLUMN_MAJOR
                                                                     : TSR_ROW_MAJOR,
                               .on_gpu = call->buffers.on_gpu && device_memory,
                               .strides = TSR_ARRAY(
                                   strides, has_any_strides(call) ? host_buffers->count : 0)));
}

static void finish_attachment(struct runner *runner, int c) {
    const struct host_buffers *host_buffers = runner->host_buffers[c];
    const int64_t *want =
        history_before(runner->program, runner->call, &runner->program->calls[c].use, 0);
    for (const struct array *array = host_buffers->arrays;
         array < host_buffers->arrays + host_buffers->count; array++) {
        if (array->on_device) copy_with_device(runner, array->start, array->on_device, array->size);
        visit_interior(runner, c, array, want);
        explicit_bzero(array->start, array->size); /* the runtime must be done with it */
    }
    host_buffers_free(runner, c);
}

/* ---- Acquired memory ---- */

static bool is_lent_on_gpu(const struct runner *runner, const struct call *call) {
    return device_memory && !runner->program->crowded && call->salt % 2;
}

static void visit_lent_piece(const struct runner *runner, int c, tsr_view view,
                             const struct piece *piece) {
    const struct call *call = &runner->program->calls[c];
    void *lent = view.data;
    int64_t last =
        tsr_view_offset(&view, view.hi[0] - 1, view.hi[1] - 1, view.hi[2] - 1, view.hi[3] - 1);
    size_t size = (size_t)((last + 1) * view.element_size);
    if (is_lent_on_gpu(runner, call))
        copy_with_device(runner, view.data = malloc(size), lent, size);
    if (call->use.privilege != TSR_PRIVILEGE_WRITE) expect_values(runner, c, c, &view, piece);
    if (call->use.privilege != TSR_PRIVILEGE_READ) set_values(runner, call, &view, piece);
    if (view.data == lent) return;
    /* Row by row, since what lies between the rows may belong to other work. */
    size_t row = (size_t)((view.hi[view.dims - 1] - view.lo[view.dims - 1]) * view.element_size);
    struct operand operand = {.view = view};
    struct walk walk = walk_start(&operand);
    while (call->use.privilege != TSR_PRIVILEGE_READ && walk_next(&operand, &walk))
        if (walk.n == walk.first)
            copy_with_device(runner, (char *)lent + ((char *)walk.element - (char *)view.data),
                             walk.element, row);
    free(view.data);
}

static void finish_lease(struct runner *runner, int c) {
    const struct call *call = &runner->program->calls[c];
    tsr_lease *lease = runner->leases[c];
    int64_t taken = 0;
    for (int64_t p = 0; lease && p < use_piece_count(runner->program, &call->use); p++) {
        const struct piece *piece = piece_of(runner, call, p);
        bool is_leased = tsr_lease_piece(lease, taken) == p;
        if (call->ranks_salt && is_leased != (piece->count && is_here(runner, call->ranks_salt, p)))
            fail_call(runner, runner->call, "the lease has other pieces");
        if (!is_leased) continue;

        tsr_view view = tsr_lease_view(lease, taken++);
        const char *problem = check_bounds(&view, &piece->box);
        if (problem) fail_call(runner, runner->call, problem);
        visit_lent_piece(runner, c, view, piece);
    }
    if (taken != tsr_lease_count(lease))
        fail_call(runner, runner->call, "its pieces are out of order");
    tsr_release(lease);
    runner->leases[c] = NULL;
}

static void use_lease(struct runner *runner, const struct call *call, tsr_list ranks) {
    tsr_access access = {use_target(runner, &call->use), .privilege = call->use.privilege};
    runner->leases[runner->call] =
        tsr_acquire(runner->rt, access, .ranks = ranks, .on_gpu = is_lent_on_gpu(runner, call));
    if (call->use.privilege != TSR_PRIVILEGE_READ) finish_lease(runner, runner->call);
}

static bool use_changes(const struct program *program, const struct use *use, int root) {
    return program->regions[use->region].root == root && use->privilege != TSR_PRIVILEGE_READ;
}

static bool may_overlap_lease(const struct program *program, const struct call *call, int root) {
    if (call->kind == CALL_LEASE) return !use_changes(program, &call->use, root);
    if (call->kind != CALL_LAUNCH && call->kind != CALL_COPY)
        return call->kind <= CALL_MESH || call->kind == CALL_READ || call->kind == CALL_SAVE;
    for (int u = 0; u < call->launch.use_count; u++)
        if (use_changes(program, &call->launch.uses[u], root)) return false;
    return true;
}

void host_release_leases(struct runner *runner) {
    const struct program *program = runner->program;
    for (int c = 0; c < runner->call; c++)
        if (runner->leases[c] &&
            !may_overlap_lease(program, &program->calls[runner->call],
                               program->regions[program->calls[c].use.region].root))
            finish_lease(runner, c);
}

bool host_has_buffers(const struct runner *runner, int root) {
    const struct program *program = runner->program;
    for (int c = 0; c < runner->call; c++)
        if (runner->host_buffers[c] && program->regions[program->calls[c].use.region].root == root)
            return true;
    return false;
}

/* ---- Files, in the working directory ---- */

static struct text path_of(const struct runner *runner, int save) {
    struct text path;
    snprintf(path.chars, sizeof path.chars, "random-%d-%d.%s", runner->program->seed, save,
             runner->program->calls[save].safetensors ? "safetensors" : "npy");
    return path;
}

static void use_file(const struct runner *runner, const struct call *call) {
    int save = call->kind == CALL_SAVE ? runner->call : call->handle;
    struct text path = path_of(runner, save);
    tsr_file_desc desc = {{sizeof desc, TSR_SITE}, .path = path.chars};
    if (runner->program->calls[save].safetensors) desc.tensor = "t";
    (call->kind == CALL_SAVE ? tsr_save : tsr_load)(use_target(runner, &call->use), &desc);
}

void host_call(struct runner *runner, const struct call *call) {
    int items[MAX_POINTS];
    tsr_list ranks =
        rank_list(runner, call->ranks_salt, use_piece_count(runner->program, &call->use), items);
    if (call->kind == CALL_FILL || call->kind == CALL_WRITE) write_region(runner, call, ranks);
    if (call->kind == CALL_DISCARD) tsr_region_discard(use_target(runner, &call->use).region);
    if (call->kind == CALL_DROP_COPIES)
        tsr_region_drop_copies(use_target(runner, &call->use).region);
    if (call->kind == CALL_READ) start_read(runner, call, ranks);
    if (call->kind == CALL_ATTACH) attach(runner, call, ranks);
    if (call->kind == CALL_DETACH) tsr_detach(runner->host_buffers[call->handle]->attachment);
    if (call->kind == CALL_LEASE) use_lease(runner, call, ranks);
    if (call->kind == CALL_SAVE || call->kind == CALL_LOAD) use_file(runner, call);
}

void host_check_completed(struct runner *runner) {
    const struct program *program = runner->program;
    const struct call *now = &program->calls[runner->call];
    bool ended = runner->call + 1 == program->call_count;
    for (int c = 0; c <= runner->call; c++) {
        const struct call *call = &program->calls[c];
        if (ended && call->kind == CALL_SAVE && tsr_rank(runner->rt) == 0)
            remove(path_of(runner, c).chars);
        if (!runner->host_buffers[c]) continue;
        bool destroyed = now->kind == CALL_DESTROY_REGION &&
                         now->handle == program->regions[call->use.region].root;
        if (call->kind == CALL_READ && (ended || c + call->delay == runner->call))
            finish_read(runner, c);
        if (call->kind == CALL_ATTACH &&
            (destroyed || (now->kind == CALL_DETACH && now->handle == c)))
            finish_attachment(runner, c);
    }
}
