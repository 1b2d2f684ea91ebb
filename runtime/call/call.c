/* Calls a task's function, and answers its tsr_call_* questions. Views are made only when asked
 * for, from what the node and its plan hold. */
#include "runtime/call/call.h"

#include "data/instances/poison.h"

_Thread_local const struct choice *current_choice;

enum { SCRATCH_ALIGNMENT = 256 };

static tsr_runtime *runtime_of_node(const struct task_node *node) {
    return node->variant->task->handle.rt;
}

tsr_status tsr_call_fail(tsr_call *call, const char *format, ...) {
    if (call->failure) return TSR_ERROR_TASK;
    call->has_childs_failure = false;
    va_list args;
    va_start(args, format);
    error_vformat(call->failure = NEW(struct error), TSR_ERROR_TASK, format, args);
    va_end(args);
    return TSR_ERROR_TASK;
}

/* The first operand of an access. */
static inline const struct operand *operand_of(tsr_call *call, int access) {
    const struct task_node *node = call->node;
    for (int o = access; o >= 0 && o < node->operand_count; o++)
        if (node->operands[o].access == access) return &node->operands[o];
    tsr_call_fail(call, "it asks about access %d, but its launch has %d", access,
                  node->access_count);
    return NULL;
}

static const struct box *box_of(const tsr_call *call, const struct operand *operand) {
    const struct task_node *node = call->node;
    return &node->boxes[(size_t)call->at * node->operand_count +
                        (size_t)(operand - node->operands)];
}

static tsr_view view_of(const tsr_call *call, const struct operand *operand) {
    const struct box *box = box_of(call, operand);
    tsr_view view;
    if (call->copies) return call->copies[operand - call->node->operands];
    if (operand->column) return call_ragged_view(call, operand);
    if (operand->instance && !box_empty(box)) {
        view = instance_view(operand->instance, box);
    } else {
        view = (tsr_view){.stride = {1, 1, 1, 1},
                          .tile = {1, 1, 1, 1},
                          .element_size = operand->info->size,
                          .dims = operand->packed ? 1 : operand->info->frame.dims,
                          .dtype = operand->info->dtype,
                          .order = TSR_ROW_MAJOR};
        memcpy(view.lo, box->lo, sizeof view.lo);
        memcpy(view.hi, box->hi, sizeof view.hi);
    }
    if (operand->packed) {
        view.hi[0] -= view.lo[0];
        view.lo[0] = 0;
    }
    return view;
}

__attribute__((noinline)) static tsr_view first_view(tsr_call *call, int access) {
    const struct operand *operand = operand_of(call, access);
    return operand ? view_of(call, operand) : (tsr_view){0};
}

/* The usual case is a function of its own, and names every member. GCC then builds the view
 * directly in the return slot, and not on the stack, from where copying it would stall. */
__attribute__((noinline)) static tsr_view usual_view(const struct instance *instance,
                                                     const struct box *box) {
    const tsr_view *shape = &instance->shape;
#define EACH_OF(array)                                                                             \
    { (array)[0], (array)[1], (array)[2], (array)[3] }
    return (tsr_view){instance_data(instance, box),
                      EACH_OF(box->lo),
                      EACH_OF(box->hi),
                      EACH_OF(shape->stride),
                      EACH_OF(shape->tile),
                      shape->element_size,
                      shape->swizzle,
                      shape->dims,
                      shape->dtype,
                      shape->order,
                      shape->reserved_,
                      shape->misuse_};
#undef EACH_OF
}

__attribute__((noinline)) static tsr_view make_view(tsr_call *call, int access) {
    const struct task_node *node = call->node;
    if ((unsigned)access < node->operand_count && node->operand_count == node->access_count) {
        const struct operand *operand = &node->operands[access];
        const struct box *box =
            &node->boxes[(size_t)call->at * node->operand_count + (size_t)access];
        __builtin_prefetch(box + node->operand_count); /* a task may have swept the cache */
        if (operand->instance && !operand->packed && !call->copies && !box_empty(box))
            return usual_view(operand->instance, box);
    }
    return first_view(call, access);
}

tsr_view tsr_call_view(tsr_call *call, int access) {
    const struct task_node *node = call->node;
    if (!node->views || (unsigned)access >= node->access_count || call->copies)
        return make_view(call, access);
    return node->views[(size_t)call->at * node->access_count + (size_t)access];
}

void task_node_list_views(struct task_node *node, tsr_view *views) {
    tsr_view *view = views;
    for (tsr_call call = {.node = node}; call.at < node->count; call.at++)
        for (int access = 0; access < node->access_count; access++)
            *view++ = make_view(&call, access);
    node->views = views;
}

tsr_view tsr_call_field(tsr_call *call, int access, const char *name) {
    const struct operand *first = operand_of(call, access);
    const struct operand *end = call->node->operands + call->node->operand_count;
    if (!first) return (tsr_view){0};
    for (const struct operand *operand = first; name && operand < end && operand->access == access;
         operand++)
        if (!strcmp(operand->info->name, name)) return view_of(call, operand);
    tsr_call_fail(call,
                  "it asks for field \"%.255s\" of region \"%s\", which access %d does not have",
                  name ? name : "", first->info->region_name, access);
    return (tsr_view){0};
}

/* The memory is not scratch memory, which would let a command graph capture the upload. */
static const tsr_range *upload_runs(tsr_call *call, const run_list *runs) {
    int64_t words = 2 * (int64_t)runs->count;
    struct error error;
    void *data;
    if (queue_allocate(call->mover.queue, runs->count * sizeof *runs->at, &data, &error)) {
        tsr_call_fail(call, "%s", error.text);
        return NULL;
    }
    VEC_PUSH(&call->scratch, (struct scratch){data, false});
    struct move move = {.extent = {1, 1, 1, words}, .dtype = TSR_I64};
    move.to = block_dense(data, move.extent, sizeof(int64_t));
    move.from = block_dense(runs->at, move.extent, sizeof(int64_t));
    if (queue_upload(call->mover.queue, &move, &error)) tsr_call_fail(call, "%s", error.text);
    return data;
}

tsr_elements tsr_call_elements(tsr_call *call, int access) {
    const struct operand *operand = operand_of(call, access);
    tsr_elements elements = {.shape = {1, 1, 1, 1}};
    if (operand && operand->flags & OPERAND_LACKS_RUNS)
        tsr_call_fail(call, "it asks for the elements of a part of a packed or periodic piece");
    if (operand && operand->column)
        tsr_call_fail(call, "it asks for the elements of ragged access %d: use its view", access);
    if (!operand || operand->flags & OPERAND_LACKS_RUNS || operand->column) return elements;
    memcpy(elements.shape, operand->info->frame.box.hi, sizeof elements.shape);

    run_list runs = {0};
    if (operand_runs(operand)) {
        runs = *operand->runs;
    } else {
        const struct frame *frame = &operand->info->frame;
        if (operand->flags & OPERAND_HAS_PERIOD)
            runs_add_wrapped(&runs, frame, box_of(call, operand), operand->period);
        else
            runs_add_box(&runs, frame, box_of(call, operand));
        VEC_PUSH(&call->scratch, (struct scratch){runs.at, true});
    }
    elements.runs =
        !queue_is_host(call->mover.queue) && runs.count ? upload_runs(call, &runs) : runs.at;
    elements.run_count = elements.runs ? (int64_t)runs.count : 0;
    elements.count = elements.runs ? runs_count(&runs) : 0;
    return elements;
}

int call_operand_count(const tsr_call *call) {
    return call->node->operand_count;
}

tsr_view call_operand_view(const tsr_call *call, int index) {
    return view_of(call, &call->node->operands[index]);
}

int call_tile(const tsr_call *call, int index) {
    const struct task_node *node = call->node;
    return node->domain ? distribution_tile_of_point(&node->domain->distributions[index],
                                                     node->points[call->at])
                        : 0;
}

const struct mover *call_mover(const tsr_call *call) {
    return &call->mover;
}

const struct task_node *call_node(const tsr_call *call) {
    return call->node;
}

const struct box *call_box(const tsr_call *call, int index) {
    return box_of(call, &call->node->operands[index]);
}

int tsr_call_access_count(const tsr_call *call) {
    return call->node->access_count;
}

tsr_privilege tsr_call_privilege(tsr_call *call, int access) {
    const struct operand *operand = operand_of(call, access);
    return operand ? operand->privilege : 0;
}

tsr_op tsr_call_op(tsr_call *call, int access) {
    const struct operand *operand = operand_of(call, access);
    return operand ? operand->op : 0;
}

bool tsr_call_overwrites(tsr_call *call, int access) {
    const struct operand *operand = operand_of(call, access);
    return operand && operand->overwrites;
}

const void *tsr_call_args(const tsr_call *call) {
    return call->node->args;
}

size_t tsr_call_args_size(const tsr_call *call) {
    return call->node->args_size;
}

int64_t tsr_call_point_index(const tsr_call *call) {
    return call->node->points ? call->node->points[call->at] : 0;
}

tsr_coords tsr_call_point(const tsr_call *call) {
    const struct launch_domain *domain = call->node->domain;
    return domain ? grid_point(&domain->grid, tsr_call_point_index(call)) : (tsr_coords){0};
}

int tsr_call_rank(const tsr_call *call) {
    return runtime_of_node(call->node)->rank;
}

bool tsr_call_is_reproducible(const tsr_call *call) {
    return runtime_of_node(call->node)->settings.reproducible || call->node->untuned;
}

tsr_processor tsr_call_processor(const tsr_call *call) {
    if (!queue_is_host(call->mover.queue)) return call->mover.queue->device->backend->processor;
    /* A GPU variant's `serves` may be asked with the host's queue. */
    return current_choice ? current_choice->variant->info.processor : TSR_PROCESSOR_CPU;
}

static void *stream_of(const tsr_call *call, tsr_processor processor) {
    const struct queue *queue = call->mover.queue;
    const struct backend *backend = queue->device->backend;
    if (current_choice && current_choice->variant->code) {
        tsr_call_fail(current_call, "a variant with .code has no stream: use tsr_call_kernel");
        return NULL;
    }
    if (backend->processor != processor) return NULL;
    return backend->library_queue ? backend->library_queue(queue) : queue->native;
}

struct CUstream_st *tsr_call_cuda_stream(const tsr_call *call) {
    return stream_of(call, TSR_PROCESSOR_CUDA);
}

struct ihipStream_t *tsr_call_hip_stream(const tsr_call *call) {
    return stream_of(call, TSR_PROCESSOR_HIP);
}

struct _cl_command_queue *tsr_call_opencl_queue(const tsr_call *call) {
    return stream_of(call, TSR_PROCESSOR_OPENCL);
}

struct _cl_mem *tsr_call_opencl_buffer(tsr_call *call, const void *address, size_t *offset) {
    struct device *device = call->mover.queue->device;
    size_t found = 0;
    void *buffer = NULL;
    if (device->backend->library_buffer)
        buffer = device->backend->library_buffer(device, address, &found);
    if (address && !buffer) tsr_call_fail(call, "address %p is in no buffer of OpenCL's", address);
    if (offset) *offset = found;
    return buffer;
}

void *tsr_call_scratch(tsr_call *call, size_t size) {
    struct error error;
    void *data = NULL;
    bool on_host = queue_is_host(call->mover.queue);
    if (!on_host)
        graph_take_scratch(call->mover.queue, size ? size : 1, &data, &error);
    else if (posix_memalign(&data, SCRATCH_ALIGNMENT, size ? size : 1))
        data = NULL;
    if (!data)
        tsr_call_fail(call, "there is no memory for %zu bytes of scratch", size);
    else if (on_host || !graph_is_capturing())
        VEC_PUSH(&call->scratch, (struct scratch){data, on_host});
    return data;
}

struct children *call_open_children(tsr_call *call, const struct child_group *outer) {
    struct children *children = call->children = memory_resize(NULL, 1, sizeof *children);
    *children = (struct children){.fold_lock = PTHREAD_MUTEX_INITIALIZER};
    child_group_open(&children->group, runtime_of_call(call)->graph, outer);
    VEC_PUSH(&call->scratch, (struct scratch){children, true});
    return children;
}

void call_await_children(tsr_call *call) {
    struct children *children = call->children;
    child_group_wait(&children->group, 0);
    for (struct child_entry *entry; (entry = children->newest); free(entry))
        children->newest = entry->older;
    if (children->failure) call_adopt_failure(call, atomic_exchange(&children->failure, NULL));
}

/* Children may use the scratch memory, so they end first. */
static void release_scratch(tsr_call *call) {
    if (call->children) call_await_children(call);
    call->children = NULL;
    VEC_EACH(scratch, &call->scratch) {
        if (scratch->on_host)
            free(scratch->data);
        else
            mover_release(&call->mover, scratch->data, 0);
    }
    call->scratch.count = 0;
}

bool call_consult(const struct task_node *node, bool (*ask)(tsr_call *call, void *context),
                  void *context) {
    tsr_call call = {.node = node, .mover = {&runtime_of_node(node)->data->memory, &host_queue}};
    current_call = &call;
    bool answer = ask(&call, context) && !call.failure;
    current_call = NULL;
    release_scratch(&call);
    free(call.scratch.at);
    free(call.failure);
    return answer;
}

/* Runs a body that calls the program's functions. An exception fails the call. */
static inline void run_user_code(tsr_call *call, void (*body)(void *), void *argument) {
    call->code.fp = graph_fp_env(runtime_of_call(call)->graph);
    struct error *thrown = user_code_run(&call->code, body, argument);
    if (!thrown) return;
    tsr_call_fail(call, "%s", thrown->text);
    free(thrown);
    current_choice = NULL;
}

/* One function within a call, whose caller has to clean up even after an exception. */
struct inner_call {
    tsr_call *call;
    tsr_task_fn function; /* or else: */
    bool (*question)(tsr_call *call);
    int result;
};

static void run_inner_call(void *argument) {
    struct inner_call *inner = argument;
    inner->result =
        inner->function ? (int)inner->function(inner->call) : inner->question(inner->call);
}

bool call_ask(tsr_call *call, bool (*question)(tsr_call *call)) {
    struct inner_call inner = {call, .question = question};
    run_user_code(call, run_inner_call, &inner);
    return inner.result;
}

tsr_status call_on_copies(tsr_call *call, tsr_task_fn function, const tsr_view *copies) {
    struct inner_call inner = {call, .function = function};
    const tsr_view *outer = call->copies;
    call->copies = copies;
    run_user_code(call, run_inner_call, &inner);
    call->copies = outer;
    release_scratch(call);
    return call->failure ? TSR_ERROR_TASK : (tsr_status)inner.result;
}

static void describe_failure(tsr_call *call) {
    const struct task_node *node = call->node;
    tsr_coords point = tsr_call_point(call);
    error_prefix(call->failure,
                 "task \"%s\" failed at point %s on rank %d: ", node->variant->task->name,
                 point.count ? coords_text(&point).text : "(0)", tsr_call_rank(call));
    error_locate(call->failure, node->site);
}

void call_report_failure(tsr_call *call) {
    describe_failure(call);
    graph_fail(runtime_of_call(call)->graph, call->failure);
    free(call->failure);
}

/* ---- Failures that are isolated ---- */

/* The runtime's own tasks that work on files or on its records cannot be left undone. */
static bool may_isolate(const struct task_node *node) {
    const tsr_task *task = node->variant->task;
    bool writes = false;
    for (int o = 0; o < node->operand_count; o++)
        writes |= node->operands[o].privilege != TSR_PRIVILEGE_READ;
    return strncmp(task->name, "tsr_", strlen("tsr_")) != 0 || (writes && !task->effects);
}

/* The gaps in a sparse piece's view get no poison, since no later copy would remove it. */
static void poison_outputs(const struct task_node *node, int at, const char *cause) {
    struct memory *memory = &runtime_of_node(node)->data->memory;
    const struct box *boxes = &node->boxes[(size_t)at * node->operand_count];
    for (int o = 0; o < node->operand_count; o++) {
        const struct operand *operand = &node->operands[o];
        if (cause ? operand->privilege == TSR_PRIVILEGE_READ : !operand->overwrites) continue;
        const run_list *runs = cause ? operand_sparse_runs(operand) : NULL;
        for (size_t r = 0; r < (runs ? runs->count : 1); r++) {
            struct box box = runs ? frame_run_box(&operand->info->frame, runs->at[r]) : boxes[o];
            poison_set(memory, operand->instance, &box, cause);
        }
    }
    for (int a = 0; cause && node->ragged && a < node->access_count; a++)
        ragged_use_poison(&node->ragged[a], cause);
}

bool call_passes_poison(const struct task_node *node, int at) {
    tsr_runtime *rt = runtime_of_node(node);
    const struct box *boxes = &node->boxes[(size_t)at * node->operand_count];
    const char *cause = NULL;
    for (int o = 0; !cause && o < node->operand_count; o++)
        if (!node->operands[o].overwrites && !node->operands[o].op)
            cause = poison_find(&rt->data->memory, node->operands[o].instance, &boxes[o]);
    for (int a = 0; !cause && node->ragged && a < node->access_count; a++)
        cause = ragged_use_find_poison(&node->ragged[a]);
    poison_outputs(node, at, cause);
    if (!cause) return true;
    if (!may_isolate(node)) {
        struct error error;
        error_format(&error, TSR_ERROR_TASK, "%s", cause);
        graph_fail(rt->graph, &error);
    }
    if (node->variant->task->effects) poison_note_unreported(&rt->data->memory, cause);
    return false;
}

__attribute__((cold)) static void end_failed_call(tsr_call *call) {
    struct memory *memory = call->mover.memory;
    if (!memory->poisons || !may_isolate(call->node) || graph_is_capturing() ||
        graph_failed(memory->graph)) {
        call_report_failure(call);
        return;
    }
    describe_failure(call);
    const char *cause = poison_intern(memory, call->failure->text);
    free(call->failure);
    poison_note_unreported(memory, cause);
    poison_outputs(call->node, call->at, cause);
}

/* ---- Running points ---- */

__attribute__((noinline)) static bool end_unusual_point(tsr_call *call, tsr_status status) {
    release_scratch(call);
    if (status) tsr_call_fail(call, "it returned status %d", (int)status);
    return !call->failure;
}

static inline bool run_points(tsr_call *call, int end) {
    tsr_task_fn function = call->node->variant->function;
    for (int at = call->at; at < end;) {
        tsr_status status = function(call);
        if ((status | (uintptr_t)call->failure | call->scratch.count) &&
            !end_unusual_point(call, status))
            return false;
        call->at = ++at;
        if (at < call->end) user_code_reset(&call->code);
    }
    return true;
}

bool call_until(tsr_call *call, int end) {
    return run_points(call, end);
}

void call_until_end(void *call) {
    run_points(call, ((tsr_call *)call)->end);
}

int call_points(const struct task_node *node, struct queue *queue, int first, int end,
                void (*walk)(void *call)) {
    tsr_call call;
    call_prepare(&call, node, (struct mover){&runtime_of_node(node)->data->memory, queue}, first,
                 end);
    current_call = &call;
    run_user_code(&call, walk, &call);
    current_call = NULL;
    if (call.scratch.at) {
        release_scratch(&call);
        free(call.scratch.at);
    }
    if (!call.failure) return call.at;
    end_failed_call(&call);
    return ~(call.at + 1);
}
