/* Tasks that are made of kernels.
 *
 * A *program* is the list of kernels that a task was made of, which differ in their parameters. It
 * has a variant for each target, and that has the latest compiled version of each kernel. Like
 * loaded code, programs last as long as the process, and equal ones are shared between runtimes. */
#include "compiler/backends/gpu/grid.h"
#include "compiler/backends/target.h"

#include <math.h>
#include <stdatomic.h>

static const struct target *const targets[] = {&cpu_target, &ptx_target, &tile_ir_target,
                                               &hip_target, &opencl_target};

/* The tuner times only the kernels of least estimated cost, and those that tie with them. */
enum { MOST_TIMED = 12, MOST_COST_RATIO = 4 };

/* It never changes once it is published. An older one may still be running, so it is kept. */
struct version {
    struct specialization specialization;
    void *code;
    const struct version *older;
};

struct versions {
    _Atomic(const struct version *) latest;
    pthread_mutex_t lock; /* held while compiling */
};

struct program {
    struct digest digest;
    size_t kernel_count;
    tsr_tile_kernel **kernels;

    /* Each value that any kernel has. Combinations are numbered with the last parameter fastest.
     * With one kernel there is nothing to tune, and the runtime is given no parameters. */
    size_t parameter_count;
    tsr_parameter parameters[TSR_MAX_PARAMETERS];
    int *kernel_of_combination; /* one more than its place in `kernels`, or 0 */

    struct program_variant {
        const struct program *program;
        const struct target *target;
        struct versions *versions; /* for each kernel */
        _Atomic(bool *) shortlist; /* for each kernel, once a call has needed it */
    } variants[COUNT_OF(targets)];
};

/* ---- Calls ---- */

/* The place of a value among a parameter's, or else their number. */
static size_t place_of(const tsr_parameter *parameter, int64_t value) {
    size_t place = 0;
    while (place < parameter->values.count &&
           ((const int *)parameter->values.items)[place] != value)
        place++;
    return place;
}

/* Returns -1 if no kernel has the call's parameters. */
static int kernel_of_call(const struct program *program, tsr_call *call) {
    size_t combination = 0;
    for (size_t p = 0; p < program->parameter_count; p++) {
        const tsr_parameter *parameter = &program->parameters[p];
        combination = combination * parameter->values.count +
                      place_of(parameter, tsr_call_parameter(call, parameter->name));
    }
    return program->kernel_of_combination[combination] - 1;
}

/* If no kernel fits, all are listed, so that the call fails with the reason. */
static bool *make_shortlist(const struct program_variant *variant, const tsr_gpu_info *gpu) {
    size_t count = variant->program->kernel_count;
    double *costs = NEW_ARRAY(double, count), least = INFINITY;
    bool *listed = NEW_ARRAY(bool, count);
    for (size_t k = 0; k < count; k++) {
        costs[k] = variant->target->estimate(variant->program->kernels[k], gpu);
        if (costs[k] < least) least = costs[k];
    }
    for (size_t k = 0; k < count; k++) {
        size_t better = 0;
        for (size_t other = 0; other < count; other++)
            better += costs[other] < costs[k];
        listed[k] = !better || (better < MOST_TIMED && costs[k] < MOST_COST_RATIO * least);
    }
    free(costs);
    return listed;
}

static bool bind_call(tsr_call *call, const tsr_tile_kernel *kernel, frame_word *frame,
                      tsr_tile_error *error);

/* A call that contradicts the declarations is accepted, so that it fails with the reason. */
static bool accepts(tsr_call *call, const struct target *target, const tsr_tile_kernel *kernel) {
    frame_word frame[FRAME_MAX_WORDS];
    tsr_tile_error error;
    error.kind = 0;
    return !bind_call(call, kernel, frame, &error) || target->accepts(call, kernel, frame);
}

static bool serves(tsr_call *call) {
    struct program_variant *variant = tsr_call_user(call);
    int kernel = kernel_of_call(variant->program, call);
    if (kernel >= 0 && variant->target->accepts)
        return accepts(call, variant->target, variant->program->kernels[kernel]);
    if (kernel < 0 || !variant->target->estimate) return kernel >= 0;
    if (!atomic_load(&variant->shortlist)) {
        bool *made = make_shortlist(variant, tsr_call_gpu(call)), *none = NULL;
        if (!atomic_compare_exchange_strong(&variant->shortlist, &none, made)) free(made);
    }
    return atomic_load(&variant->shortlist)[kernel];
}

/* The runtime's key for a tuning result covers the variants' functions, which all kernels share. */
static uint64_t tuning_key(tsr_call *call) {
    const struct program_variant *variant = tsr_call_user(call);
    return variant->program->digest.a;
}

static bool check_privilege(tsr_call *call, int access, const struct tile_node *tensor,
                            tsr_tile_error *error) {
    tsr_privilege given = tsr_call_privilege(call, access);
    if (given == TSR_PRIVILEGE_READ_WRITE) return true;
    if (given != tensor->privilege)
        return tile_fail(error, TSR_TILE_ERROR_PRIVILEGE, tensor->site,
                         "%s is declared as %s, but is launched as %s", tensor->name,
                         privilege_name((tsr_privilege)tensor->privilege), privilege_name(given));
    return given != TSR_PRIVILEGE_REDUCE ||
           tile_function_of_op(tsr_call_op(call, access), tensor->type.dtype) == tensor->function ||
           tile_fail(error, TSR_TILE_ERROR_PRIVILEGE, tensor->site,
                     "%s is launched with another operator than it is declared with", tensor->name);
}

static bool bind_call(tsr_call *call, const tsr_tile_kernel *kernel, frame_word *frame,
                      tsr_tile_error *error) {
    int count = tsr_call_access_count(call);
    tsr_value args = {.data = tsr_call_args(call), .size = tsr_call_args_size(call)};
    bool good = frame_bind_scalars(kernel, count, args, frame, error);
    if (kernel->order_word) frame[kernel->order_word].integer = tsr_call_is_reproducible(call);
    for (int t = 0; good && t < count; t++) {
        tsr_view view = tsr_call_view(call, t);
        good = check_privilege(call, t, kernel->tensors.at[t], error) &&
               frame_bind_tensor(kernel->tensors.at[t], &view, frame, error);
    }
    return good;
}

static void *find_code(tsr_call *call, const struct target *target, struct versions *versions,
                       const tsr_tile_kernel *kernel, const frame_word *frame,
                       tsr_tile_error *error) {
    const struct version *latest = atomic_load(&versions->latest);
    if (latest && specialization_covers(&latest->specialization, kernel, frame))
        return latest->code;
    pthread_mutex_lock(&versions->lock);
    latest = atomic_load(&versions->latest);
    struct version made = {.older = latest};
    if (latest && specialization_covers(&latest->specialization, kernel, frame)) {
        made.code = latest->code;
    } else {
        made.specialization = specialization_for(
            kernel, frame, latest ? &latest->specialization : NULL, target->uses_alignment);
        made.code = target->compile(call, kernel, &made.specialization, error);
        if (made.code) atomic_store(&versions->latest, memory_clone(&made, sizeof made));
    }
    pthread_mutex_unlock(&versions->lock);
    return made.code;
}

static tsr_status run(tsr_call *call) {
    const struct program_variant *variant = tsr_call_user(call);
    int chosen = kernel_of_call(variant->program, call);
    const tsr_tile_kernel *kernel = variant->program->kernels[chosen];
    frame_word frame[FRAME_MAX_WORDS];
    tsr_tile_error error;
    error.kind = 0;
    bool good = bind_call(call, kernel, frame, &error);
    void *code = NULL;
    for (size_t g = 0; good && g < kernel->grids.count; g++) {
        int64_t blocks = frame_count_blocks(kernel, kernel->grids.at[g], frame);
        if (blocks < 0)
            good = tile_fail(&error, TSR_TILE_ERROR_LIMIT, kernel->grids.at[g]->site,
                             "the grid has more than 2^63 blocks");
        if (blocks <= 0) continue;
        if (!code && variant->target->compile)
            code =
                find_code(call, variant->target, &variant->versions[chosen], kernel, frame, &error);
        good = !error.kind && variant->target->run(call, kernel, code, g, frame, blocks, &error);
    }
    return good ? TSR_OK : tsr_call_fail(call, "%s", error.message);
}

/* ---- Programs ---- */

static bool same_declarations(const tile_nodes *ours, const tile_nodes *theirs) {
    bool same = ours->count == theirs->count;
    for (size_t n = 0; same && n < ours->count; n++) {
        const struct tile_node *a = ours->at[n], *b = theirs->at[n];
        same = !strcmp(a->name, b->name) && tile_type_equal(&a->type, &b->type) &&
               a->privilege == b->privilege && a->function == b->function && a->folded == b->folded;
    }
    return same;
}

static bool list_values(struct program *program, size_t *combinations, struct error *error) {
    const tsr_tile_kernel *first = program->kernels[0];
    for (size_t p = 0; p < program->parameter_count; p++) {
        tsr_parameter *parameter = &program->parameters[p];
        int *values = NEW_ARRAY(int, program->kernel_count);
        *parameter = (tsr_parameter){first->parameters.at[p]->name, TSR_ARRAY(values, 0)};
        for (size_t k = 0; k < program->kernel_count; k++) {
            int64_t value = program->kernels[k]->parameters.at[p]->integer;
            if (place_of(parameter, value) == parameter->values.count)
                values[parameter->values.count++] = (int)value;
        }
        if ((*combinations *= parameter->values.count) > TSR_MAX_CANDIDATES)
            return !error_set(error, TSR_ERROR_ARGUMENT,
                              "the parameters of %s have more than %d combinations", first->name,
                              TSR_MAX_CANDIDATES);
    }
    return true;
}

static bool index_kernels(struct program *program, struct error *error) {
    const tsr_tile_kernel *first = program->kernels[0];
    for (size_t k = 1; k < program->kernel_count; k++) {
        const tsr_tile_kernel *kernel = program->kernels[k];
        if (!same_declarations(&first->tensors, &kernel->tensors) ||
            !same_declarations(&first->scalars, &kernel->scalars) ||
            !same_declarations(&first->parameters, &kernel->parameters))
            return !error_set(error, TSR_ERROR_ARGUMENT,
                              "kernel %zu of %s has other arguments or parameters than the first",
                              k, first->name);
    }
    size_t combinations = 1;
    program->parameter_count = program->kernel_count > 1 ? first->parameters.count : 0;
    if (!list_values(program, &combinations, error)) return false;
    program->kernel_of_combination = NEW_ARRAY(int, combinations);
    for (size_t k = 0; k < program->kernel_count; k++) {
        size_t combination = 0;
        for (size_t p = 0; p < program->parameter_count; p++)
            combination =
                combination * program->parameters[p].values.count +
                place_of(&program->parameters[p], program->kernels[k]->parameters.at[p]->integer);
        if (program->kernel_of_combination[combination])
            return !error_set(error, TSR_ERROR_ARGUMENT,
                              "kernel %zu of %s has the same parameters as an earlier one", k,
                              first->name);
        program->kernel_of_combination[combination] = (int)k + 1;
    }
    return true;
}

/* The text form without its locations, since ranks may have the source at different paths. */
static struct digest add_code(struct digest digest, const tsr_tile_kernel *kernel) {
    char *text = tsr_tile_print(kernel), *rest = text;
    for (const char *line; (line = strsep(&rest, "\n"));) {
        const char *location = strstr(line, " loc(");
        digest = digest_bytes(digest, line, location ? (size_t)(location - line) : strlen(line));
    }
    free(text);
    return digest;
}

static uint64_t identity_of(tsr_tile_kernel *const *kernels, size_t count) {
    struct digest digest = DIGEST_EMPTY;
    for (size_t k = 0; k < count; k++)
        digest = add_code(digest, kernels[k]);
    return digest.a;
}

static struct program *program_create(tsr_tile_kernel *const *kernels, size_t count,
                                      struct digest digest, struct error *error) {
    struct program *program = NEW(struct program);
    *program =
        (struct program){digest, count, .kernels = memory_clone(kernels, count * sizeof *kernels)};
    if (!index_kernels(program, error)) {
        for (size_t p = 0; p < program->parameter_count; p++)
            free((void *)program->parameters[p].values.items);
        free(program->kernel_of_combination);
        free(program->kernels);
        free(program);
        return NULL;
    }
    for (size_t k = 0; k < count; k++)
        atomic_fetch_add(&kernels[k]->references, 1);
    for (size_t t = 0; t < COUNT_OF(targets); t++) {
        program->variants[t] =
            (struct program_variant){program, targets[t], NEW_ARRAY(struct versions, count), NULL};
        for (size_t k = 0; k < count; k++)
            pthread_mutex_init(&program->variants[t].versions[k].lock, NULL);
    }
    return program;
}

static struct program *program_for(const tsr_list *list, struct error *error) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct table programs;
    tsr_tile_kernel *const *kernels = list->items;
    if (!kernels || !list->count || list->count > TSR_MAX_CANDIDATES ||
        list->item_size != sizeof *kernels) {
        error_format(error, TSR_ERROR_ARGUMENT, ".kernels must list from 1 to %d kernels",
                     TSR_MAX_CANDIDATES);
        return NULL;
    }
    struct digest digest = DIGEST_EMPTY;
    for (size_t k = 0; k < list->count; k++) {
        if (tsr_tile_finish(kernels[k])) {
            error_format(error, TSR_ERROR_ARGUMENT, "%s", tsr_tile_error_of(kernels[k])->message);
            return NULL;
        }
        digest = digest_join(digest, kernels[k]->digest);
    }
    pthread_mutex_lock(&lock);
    struct program *program = table_find(&programs, digest);
    if (!program && (program = program_create(kernels, list->count, digest, error)))
        table_insert(&programs, digest, program);
    pthread_mutex_unlock(&lock);
    return program;
}

static void find_tensor_cores(struct tile_node *node, void *are_used) {
    tsr_dtype dtype = node->op == TILE_MMA ? node->operands.at[0]->type.dtype : TSR_F32;
    *(bool *)are_used |= dtype == TSR_F16 || dtype == TSR_BF16;
}

/* Tensor cores are several times slower with rows that are not aligned, which costs more than a
 * copy. So a kernel that uses them asks for aligned matrices. This returns a bit for each. */
static uint64_t tensors_to_align(const tsr_tile_kernel *kernel) {
    bool uses_tensor_cores = false;
    uint64_t bits = 0;
    tile_walk(&kernel->body, find_tensor_cores, &uses_tensor_cores);
    for (size_t t = 0; uses_tensor_cores && t < kernel->tensors.count; t++)
        bits |= (uint64_t)(tile_dims(kernel->tensors.at[t]) > 1 && !kernel->tensors.at[t]->folded)
                << t;
    return bits;
}

/* The task that this thread is making, for `some_kernel_fits`. */
static _Thread_local struct {
    const struct program *program;
    const tsr_gpu_info *gpu;
} being_made;

/* Under HIP and OpenCL, the CPU runs what the GPU cannot, such as f64 on a GPU without that type.
 */
static bool some_kernel_fits(void) {
    bool fits = false;
    for (size_t k = 0; !fits && k < being_made.program->kernel_count; k++)
        fits = isfinite(gpu_estimate(being_made.program->kernels[k], being_made.gpu));
    return fits;
}

tsr_task *(tsr_tile_task)(tsr_runtime *rt, const tsr_tile_task_desc *given) {
    tsr_tile_task_desc desc;
    struct error error = {TSR_ERROR_ARGUMENT, "the descriptor is NULL, or is of a later release"};
    struct program *program = tile_read_desc(&desc, sizeof desc, (const tsr_header *)given)
                                  ? program_for(&desc.kernels, &error)
                                  : NULL;
    if (!program) {
        (tsr_refuse)(rt, error.status, error.text, desc.header.site);
        return NULL;
    }
    tsr_layout layouts[TSR_MAX_ACCESSES];
    size_t layout_count = 0;
    for (uint64_t bits = tensors_to_align(program->kernels[0]); bits; bits &= bits - 1)
        layouts[layout_count++] = (tsr_layout){__builtin_ctzll(bits), .alignment = FRAME_ALIGNMENT};
    tsr_variant variants[COUNT_OF(targets)];
    for (size_t t = 0; t < COUNT_OF(targets); t++) {
        variants[t] = (tsr_variant){
            .user = &program->variants[t],
            .parameters = TSR_ARRAY(program->parameters, program->parameter_count),
            .serves = program->parameter_count || targets[t]->accepts ? serves : NULL};
        targets[t]->describe(&variants[t], run);
        if (variants[t].hip || variants[t].opencl) variants[t].available = some_kernel_fits;
        if (variants[t].cuda || variants[t].hip)
            variants[t].layouts = (tsr_list)TSR_ARRAY(layouts, layout_count);
    }
    tsr_task_desc task = {{sizeof task, desc.header.site},
                          .name = program->kernels[0]->name,
                          .variants = TSR_ARRAY(variants, COUNT_OF(variants)),
                          .tuning_key = tuning_key};
    if (!desc.per_rank) task.identity = identity_of(program->kernels, program->kernel_count);
    being_made.program = program, being_made.gpu = tsr_gpu(rt);
    return (tsr_task_create)(rt, &task);
}

tsr_status tsr_tile_compile(const tsr_tile_kernel *kernel, const tsr_view *views, int view_count,
                            tsr_value args, int arch, tsr_tile_error *error) {
    frame_word frame[FRAME_MAX_WORDS];
    bool good = frame_bind(kernel, views, view_count, args, frame, error);
    for (uint64_t bits = good ? tensors_to_align(kernel) : 0; bits; bits &= bits - 1) {
        /* The job will have such a copy. */
        const struct tile_node *tensor = kernel->tensors.at[__builtin_ctzll(bits)];
        frame[tensor->word].data = NULL;
        for (int d = 0; d < tile_dims(tensor) - 1; d++)
            frame[frame_stride(tensor, d)].integer *= FRAME_ALIGNMENT;
    }
    for (size_t t = 0; good && t < COUNT_OF(targets); t++) {
        struct specialization first =
            specialization_for(kernel, frame, NULL, targets[t]->uses_alignment);
        good = targets[t]->precompiles_for != gpu_processor_of(arch) ||
               targets[t]->precompile(kernel, frame, &first, arch, error);
    }
    return good ? TSR_OK : TSR_ERROR_ARGUMENT;
}

char *tsr_tile_code(const tsr_tile_kernel *kernel, const char *stage, int arch,
                    tsr_tile_error *error) {
    static const struct specialization general = {.aligned = UINT64_MAX};
    if (!tile_require_finished(kernel, error)) return NULL;
    if (!stage) stage = "";
    if (!strcmp(stage, "tile")) return tsr_tile_print(kernel);
    for (size_t t = 0; t < COUNT_OF(targets); t++)
        for (int s = 0; s < (int)COUNT_OF(targets[t]->stages); s++)
            if (targets[t]->stages[s] && !strcmp(stage, targets[t]->stages[s]))
                return targets[t]->print(kernel, &general, s, arch, error);
    tile_fail(error, TSR_TILE_ERROR_VALUE, (tsr_site){0}, "there is no stage named \"%.64s\"",
              stage);
    return NULL;
}
