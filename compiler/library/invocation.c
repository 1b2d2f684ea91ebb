/* Runs a library function as a task, or on the host for folding. */
#include "compiler/library/invocation.h"

#include <pthread.h>

enum { GPU_ALIGNMENT = 16, LEAST_RANGE_NANOSECONDS = 50000, MOST_RANGES = 128 };

static atomic_int worker_count; /* of the runtime that last made a task; it affects only speed */

/* ---- Memory ---- */

void *invocation_scratch(struct invocation *v, size_t size) {
    void *memory = v->call ? tsr_call_scratch(v->call, size) : malloc(size ?: 1);
    if (!memory) error_format(v->error, TSR_ERROR_MEMORY, "there is no room for %zu bytes", size);
    if (!v->call) VEC_PUSH(&v->folding_memory, memory);
    return memory;
}

void *invocation_workspace(struct invocation *v, size_t size) {
    if (!v->workspace || size > v->workspace_size)
        v->workspace = invocation_scratch(v, v->workspace_size = size);
    return v->workspace;
}

/* ---- Workers ---- */

struct ranges {
    const struct invocation *parent;
    int64_t item_count, count;
    range_fn *work;
    const void *context;
};

/* A task whose child or kernel has failed has its message already. */
static tsr_status report(tsr_call *call, tsr_status status, const struct error *error) {
    return status && error->status ? tsr_call_fail(call, "%s", error->text) : status;
}

static tsr_status run_range(tsr_call *call) {
    const struct ranges *ranges = *(const struct ranges *const *)tsr_call_args(call);
    struct error error;
    struct invocation v = *ranges->parent;
    v.call = call, v.error = &error, v.workspace = NULL, error.status = TSR_OK;
    int64_t number = tsr_call_point_index(call), items = ranges->item_count;
    return report(call,
                  ranges->work(&v, ranges->context, items * number / ranges->count,
                               items * (number + 1) / ranges->count),
                  &error);
}

tsr_status invocation_parallel(struct invocation *v, int64_t count, double nanoseconds,
                               range_fn *work, const void *context) {
    double worthwhile = (double)count * nanoseconds / LEAST_RANGE_NANOSECONDS;
    int64_t range_count = min64(count, worthwhile < MOST_RANGES ? (int)worthwhile : MOST_RANGES);
    if (!v->call || range_count < 2) return work(v, context, 0, count);
    const struct ranges *ranges = &(struct ranges){v, count, range_count, work, context};
    tsr_call_launch(v->call, .function = run_range, .args = TSR_BYTES(&ranges, sizeof ranges),
                    .grid = TSR_SHAPE(range_count));
    return tsr_call_wait(v->call);
}

int invocation_worker_count(const struct invocation *v) {
    return v->call ? worker_count : 1;
}

/* ---- Operands ---- */

static tsr_status copy(struct invocation *v, const tsr_strided *to, const tsr_strided *from) {
    if (v->on_gpu) return gpu_copy(v, to, from);
    tsr_strided_copy(to, from);
    return TSR_OK;
}

static bool has_rows(const tsr_strided *x) {
    bool suits = x->strides.at[x->strides.count - 1] == 1;
    for (int d = 0; d < x->strides.count; d++)
        suits &= x->strides.at[d] > 0;
    return suits;
}

/* An operand that the libraries cannot use in place is replaced by a dense copy. */
static tsr_status invoke(const struct library_function *function, struct invocation *v,
                         const tsr_strided *given) {
    for (int o = 0; o < v->count; o++) {
        tsr_strided *dense = &v->operands[o];
        tsr_dtype dtype = v->on_gpu ? given[o].dtype : widened(given[o].dtype);
        *dense = given[o];
        bool is_aligned = !v->on_gpu || (uintptr_t)dense->data % GPU_ALIGNMENT == 0;
        if (v->on_gpu && function->sources) continue;
        bool suits =
            strided_is_dense(dense) || (!v->on_gpu && function->takes_rows && has_rows(dense));
        if (dtype == dense->dtype && is_aligned && suits) continue;
        size_t size = (size_t)shape_elements(&dense->shape) * dtype_table[dtype].size;
        *dense = (tsr_strided){invocation_scratch(v, size), dtype, .shape = given[o].shape};
        bool is_read = o < function->input_count || v->adds;
        if (!dense->data || (is_read && copy(v, dense, &given[o]))) return v->error->status;
    }
    for (int o = 0; !v->on_gpu && function->takes_rows && o < v->count; o++)
        v->operands[o] = strided_with_strides(&v->operands[o]);
    tsr_status status = (v->on_gpu ? function->on_gpu : function->on_cpu)(v);
    for (int o = function->input_count; !status && o < v->count; o++)
        if (v->operands[o].data != given[o].data) status = copy(v, &given[o], &v->operands[o]);
    return status;
}

tsr_status library_evaluate(const struct call *call, const tsr_strided *inputs,
                            const tsr_strided *results, struct error *error) {
    const struct library_function *function = (const void *)call->kind;
    int first_result = function->input_count;
    struct invocation v = {
        .options = call->options, .count = first_result + call->result_count, .error = error};
    tsr_strided given[MAX_LIBRARY_OPERANDS];
    for (int o = 0; o < v.count; o++)
        given[o] = o < first_result ? inputs[o] : results[o - first_result];
    tsr_status status = invoke(function, &v, given);
    VEC_EACH(memory, &v.folding_memory)
        free(*memory);
    VEC_FREE(&v.folding_memory);
    return status;
}

/* A point with an empty piece has either no results or nothing to add to them. */
static tsr_status run_task(tsr_call *call, bool on_gpu) {
    struct error error;
    int count = tsr_call_access_count(call);
    struct invocation v = {call,
                           on_gpu,
                           .adds = tsr_call_privilege(call, count - 1) == TSR_PRIVILEGE_REDUCE,
                           .options = tsr_call_args(call),
                           .count = count,
                           .error = &error};
    tsr_strided given[MAX_LIBRARY_OPERANDS];
    for (int o = 0; o < count; o++) {
        tsr_view view = tsr_call_view(call, o);
        if (!view.data) return TSR_OK;
        given[o] = tsr_array_unfold(&(tsr_array_form){.dims = view.dims}, &view, &v.origins[o]);
    }
    error.status = TSR_OK;
    return report(call, invoke(tsr_call_user(call), &v, given), &error);
}

static tsr_status run_on_cpu(tsr_call *call) {
    return run_task(call, false);
}

/* The lock protects the libraries' handles and plans, which all runtimes of a process share. */
static tsr_status run_on_gpu(tsr_call *call) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    tsr_status status = run_task(call, true);
    pthread_mutex_unlock(&lock);
    return status;
}

tsr_task *library_task(tsr_runtime *rt, const struct expr *call, tsr_value *args) {
    const struct library_function *function = (const void *)call->call->kind;
    size_t size = sizeof call->call->options, file_count = 0;
    *args = (tsr_value){.data = memory_clone(call->call->options, size), .size = size};
    worker_count = tsr_worker_count(rt);
    while (function->sources && function->sources[file_count].name)
        file_count++;
    tsr_code code = {HEADER(code, TSR_SITE), .source = file_count ? function->sources->text : NULL,
                     .includes = TSR_ARRAY(function->sources, file_count)};
    return tsr_task_create(
        rt, .name = function->kind.name, .cpu = run_on_cpu, .user = (void *)function,
        .variants = TSR_VARIANTS({"cuda", .cuda = run_on_gpu, .available = function->has_gpu,
                                  .code = file_count ? &code : NULL,
                                  .never_replay = !function->may_replay}));
}

/* ---- Batches ---- */

/* Joins the last dimensions of a batch, so that it has `kept` of them. */
static tsr_coords joined(const tsr_coords *shape, int batch_dims, int kept) {
    if (kept == batch_dims) return *shape;
    tsr_coords fewer = *shape;
    fewer.count = kept;
    fewer.at[kept - 1] = extent_product(shape, kept - 1, batch_dims);
    for (int d = batch_dims; d < TSR_MAX_AXES; d++) {
        fewer.at[d] = 0;
        if (d < shape->count) fewer.at[fewer.count++] = shape->at[d];
    }
    return fewer;
}

/* The last loop stands for the work on one member of the batch. A region has four dimensions. */
void expr_batched_call(struct expr_builder *b, struct call call, const expr *inputs, int batch_dims,
                       expr *results) {
    int input_count = ((const struct library_function *)(const void *)call.kind)->input_count;
    const tsr_coords *first = &inputs[0]->shape;
    int kept = batch_dims - (int)max64(first->count - TSR_MAX_DIMS, 0);
    const struct call_result *wanted = call.results;
    struct call_result types[MAX_LIBRARY_OPERANDS];
    struct index_map maps[MAX_LIBRARY_OPERANDS];
    expr given[MAX_LIBRARY_OPERANDS];
    call.loops = (struct loops){kept + 1, .serial = 1U << kept};
    for (int o = 0, r = -input_count; r < call.result_count; o++, r++) {
        tsr_coords shape = joined(r < 0 ? &inputs[o]->shape : &wanted[r].shape, batch_dims, kept);
        if (r < 0) given[o] = expr_reshape(b, inputs[o], shape);
        if (r >= 0) types[r] = (struct call_result){wanted[r].dtype, shape};
        maps[o] = index_map_identity(shape.count);
        for (int d = kept; d < shape.count; d++)
            maps[o].at[d] = (struct index){LOOP_ALL, 0, 0};
        memcpy(call.loops.extents, shape.at, (size_t)kept * sizeof *shape.at);
    }
    call.loops.extents[kept] = extent_product(first, batch_dims, first->count);
    call.results = types;
    expr_call(b, &call, given, input_count, maps, results);
    for (int r = 0; r < call.result_count; r++)
        results[r] = expr_reshape(b, results[r], wanted[r].shape);
}
