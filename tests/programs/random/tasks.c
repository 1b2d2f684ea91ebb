/* The random programs' tasks and reduction operators. A task first checks its point and its views
 * against the model and, on the CPU, every element that it may read. A bug is therefore reported at
 * the first task that it affects. */
#include "body.h"
#include "runner.h"

#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

static struct {
    const struct program *program;
    int rank_count;
} expected;

static _Atomic int64_t overwrite_count;
static tsr_task *child_task;

void tasks_expect(const struct program *program, int rank_count) {
    expected.program = program;
    expected.rank_count = rank_count;
}

int64_t tasks_overwrite_count(void) {
    return overwrite_count;
}

/* The rank that a point must run on, or NONE. */
static int expected_rank(const struct launch *launch, int64_t index) {
    uint64_t salt = launch->ranks_salt;
    const struct use *use = launch->uses;
    if (!salt && !scatter_in_use() && launch->use_count == 1 && !launch_is_ragged(launch) &&
        use->partition != NONE && use->privilege != TSR_PRIVILEGE_READ && !use->op &&
        !use->projection.kind)
        salt = expected.program->partitions[use->partition].homes_salt;
    return salt ? pick_rank(salt, index, expected.rank_count) : NONE;
}

/* These return what is wrong, or NULL. */

static const char *check_point(tsr_call *call, const struct launch *launch) {
    int64_t index = tsr_call_point_index(call);
    tsr_coords grid = launch_grid(expected.program, launch);
    tsr_coords want = grid_point(&grid, index);
    tsr_coords got = tsr_call_point(call);
    if (index >= grid_volume(&grid) || memcmp(got.at, want.at, sizeof *got.at * (size_t)want.count))
        return "its point does not match its number";
    if (is_later_replica(expected.program, launch, index)) return "it is not the first replica";
    int rank = launch->replicated ? NONE : expected_rank(launch, index);
    if (rank != NONE && tsr_call_rank(call) != rank)
        return "it is not on the rank that .ranks or its piece's home names";
    if (tsr_call_access_count(call) !=
        launch_use_count(launch) + (launch->append.use.privilege != 0) + is_wide(expected.program))
        return "it has other accesses";

    const int *args = tsr_call_args(call);
    if (tsr_call_args_size(call) != (1 + launch->extra_args) * sizeof *args ||
        args[launch->extra_args] != args[0] + launch->extra_args)
        return "its arguments are damaged";
    return NULL;
}

static const char *check_wide_fields(tsr_call *call) {
    for (int f = 0; f < TSR_MAX_FIELDS; f++) {
        struct wide_field want = wide_field(expected.program, f);
        const int32_t *got = tsr_call_field(call, tsr_call_access_count(call) - 1, want.name).data;
        if (!got || (!runs_on_gpu(call) && *got != want.value))
            return "a field of the wide region is wrong";
    }
    return NULL;
}

struct variant {
    bool gpu, overwrites;
};

/* One variant of TASK_MIXED asks for no layouts, so that the variants of a task differ in them. */
static bool states_layouts(const struct launch *launch, bool gpu, bool overwrites) {
    return launch->task != TASK_MIXED || gpu || !overwrites;
}

/* One access of a running point. */
struct access {
    tsr_call *call;
    struct variant variant;
    int c, u;
    const struct use *use;
    const struct piece *piece;
    tsr_layout layout; /* the layouts that its views may have */
    struct text why;
};

static const char *check_operand(struct access *access, int f, const struct operand *operand) {
    const struct use *use = access->use;
    const tsr_view *view = &operand->view;
    struct type type = use_type(expected.program, use, f);
    struct box packed = {.hi = {access->piece->count, 1, 1, 1}};
    const char *problem = check_bounds(view, use->packed ? &packed : &access->piece->view);
    if (problem) return problem;
    if (view->dtype != type.dtype || view->element_size != type.size ||
        view->dims != (use->packed ? 1 : expected.program->regions[use->region].dims))
        return "a view has the wrong type";
    if ((problem = check_layout(view, &access->layout, f == 0))) return problem;
    if (use->op && access->variant.overwrites) return NULL;
    if (operand->overwrites != (use->privilege == TSR_PRIVILEGE_WRITE))
        return "tsr_call_overwrites is wrong";
    if (access->variant.gpu || use->op || operand->overwrites) return NULL;
    return check_values(operand, access->piece, history_before(expected.program, access->c, use, f),
                        &access->why);
}

/* Fills in an operand for each field. */
static const char *open_access(struct access *access, struct operand *operands) {
    tsr_call *call = access->call;
    const struct use *use = access->use;
    int u = access->u;
    struct operand common = {.by_runs = use_walks_runs(expected.program, use),
                             .packed = use->packed,
                             .any_layout = access->layout.orders != 0,
                             .overwrites = tsr_call_overwrites(call, u),
                             .privilege = use->privilege,
                             .op = use->op,
                             .index_limit = use->index_limit,
                             .subnormal = expected.program->subnormal};
    if (tsr_call_privilege(call, u) != use->privilege) return "a privilege is wrong";
    if (use->op && common.overwrites)
        atomic_fetch_add_explicit(&overwrite_count, 1, memory_order_relaxed);

    const char *problem = NULL;
    if (common.by_runs || access->c % 4 == 0) {
        common.elements = tsr_call_elements(call, u);
        if (common.elements.count != access->piece->count)
            return "it has another number of elements";
        if (!access->variant.gpu) problem = check_runs(&common.elements, access->piece);
    }
    for (int f = 0; f < use->fields.count && !problem; f++) {
        operands[f] = common;
        operands[f].amplitude = use->amplitude[f];
        operands[f].view =
            f ? tsr_call_field(call, u, field_name(use->fields.at[f])) : tsr_call_view(call, u);
        problem = check_operand(access, f, &operands[f]);
    }
    return problem ? problem
                   : check_interleaving(operands, use->fields.count, access->layout.interleaved);
}

/* A third of the points ask for scratch memory. On a CPU they then work from a copy there, so that
 * two points which were given the same memory would do each other's work. */
tsr_status perform(tsr_call *call, const struct work *work) {
    if (work->salt % 3 == 0) {
        struct work *scratch = tsr_call_scratch(call, sizeof *work + work->salt / 3 % 4096);
        if (!scratch || (uintptr_t)scratch % 256)
            return tsr_call_fail(call, "its scratch memory is at %p", (void *)scratch);
        if (!runs_on_gpu(call)) work = memcpy(scratch, work, sizeof *work);
    }
    if (tsr_call_processor(call) == TSR_PROCESSOR_OPENCL) return opencl_enqueue(call, work);
#ifdef WITH_CUDA
    if (runs_on_gpu(call)) return work_enqueue(call, work);
#endif
    work_run(work);
    return TSR_OK;
}

/* Every fifth launch leaves its work to a child, which uses its own views. */
struct handover {
    const struct launch *launch;
    struct work work;
};

static tsr_status perform_as_child(tsr_call *call) {
    struct handover given = *(const struct handover *)tsr_call_args(call);
    struct operand *operand = given.work.operands;
    for (int u = 0; u < given.launch->use_count; u++) {
        const struct fields *fields = &given.launch->uses[u].fields;
        for (int f = 0; f < fields->count; f++)
            operand++->view = tsr_call_field(call, u, field_name(fields->at[f]));
    }
    return perform(call, &given.work);
}

static tsr_status run_variant(tsr_call *call, struct variant variant) {
    int c = *(const int *)tsr_call_args(call);
    const struct launch *launch = &expected.program->calls[c].launch;
    tsr_coords point = tsr_call_point(call);
    struct work work;
    work.salt = mix(expected.program->calls[c].salt, (uint64_t)tsr_call_point_index(call));
    work.count = 0;

    struct access access = {call, variant, c, .u = 0};
    const char *problem = check_point(call, launch);
    if (!problem && is_wide(expected.program)) problem = check_wide_fields(call);
    for (; access.u < launch->use_count && !problem; access.u++) {
        access.use = &launch->uses[access.u];
        access.piece = launch_piece(expected.program, launch, access.u, &point);
        if (states_layouts(launch, variant.gpu, variant.overwrites))
            access.layout = access.use->layout;
        if (launch->replicated)
            access.layout.orders &= -access.layout.orders;
        else if (scatter_in_use())
            access.layout.orders = scatter_orders(launch->tag, access.u, access.layout.orders);
        problem = open_access(&access, work.operands + work.count);
        work.count += access.use->fields.count;
    }
    if (!problem && launch_is_ragged(launch)) {
        access.u++;
        problem = ragged_open(call, expected.program, c, &work, &access.why);
    }
    if (problem)
        return tsr_call_fail(call, "access %d: %s: %s", access.u - 1, problem,
                             call_text(expected.program, c, expected.rank_count).chars);
    tsr_status status = c % 5 || launch->replicated || launch_is_ragged(launch)
                            ? perform(call, &work)
                            : tsr_call_launch(call, .function = perform_as_child, .inherit = true,
                                              .args = TSR_BYTES(&((struct handover){launch, work}),
                                                                sizeof(struct handover)));
    struct parent parent = {expected.program, launch,
                            launch->children_run == AS_FUNCTIONS ? NULL : child_task, work.salt};
    return status ? status : launch_children(call, parent, launch->children);
}

static tsr_status cpu_folds(tsr_call *call) {
    return run_variant(call, (struct variant){0});
}

static tsr_status cpu_overwrites(tsr_call *call) {
    return run_variant(call, (struct variant){.overwrites = true});
}

static tsr_status gpu_folds(tsr_call *call) {
    return run_variant(call, (struct variant){.gpu = true});
}

static tsr_status gpu_overwrites(tsr_call *call) {
    return run_variant(call, (struct variant){.gpu = true, .overwrites = true});
}

/* The runtime batches the points of a task that it has measured to be short. Launches with few
 * elements get separate tasks, because otherwise no task would count as short. */
static bool is_short(const struct program *program, const struct launch *launch) {
    tsr_coords first = {0};
    int64_t elements = 0;
    for (int u = 0; u < launch->use_count; u++)
        elements += launch_piece(program, launch, u, &first)->count;
    return elements <= 24;
}

static void ignore_user(void *user) {
    (void)user;
}

static tsr_variant gpu_variant(tsr_runtime *rt, const char *name, tsr_task_fn function,
                               bool overwrites) {
    static const tsr_code generated = {.header.size = sizeof generated, .opencl = ""};
    if (!tsr_gpu(rt) || tsr_gpu(rt)->processor != TSR_PROCESSOR_OPENCL)
        return (tsr_variant){name, .cuda = function, .hip = function, .overwrites = overwrites};
    return (tsr_variant){name, .opencl = function, .code = &generated, .overwrites = overwrites};
}

tsr_task *task_for(tsr_runtime *rt, const struct program *program, const struct launch *launch,
                   bool is_new) {
    static const char *const names[TASK_KINDS][2] = {
        {"cpu", "short_cpu"},     {"overwrites", "short_overwrites"}, {"cuda", "short_cuda"},
        {"mixed", "short_mixed"}, {"effects", "short_effects"},
    };
    tsr_variant variants[] = {
        {.name = "cpu_folds", .cpu = cpu_folds},
        {.name = "cpu_overwrites", .cpu = cpu_overwrites, .overwrites = true},
        gpu_variant(rt, "gpu_overwrites", gpu_overwrites, true),
        gpu_variant(rt, "gpu_folds", gpu_folds, false),
    };
    tsr_layout layouts[MAX_USES];
    size_t count = 0;
    for (int u = 0; u < launch->use_count; u++) {
        layouts[count] = launch->uses[u].layout;
        layouts[count].access = u;
        count += layouts[count].orders != 0;
    }
    for (tsr_variant *variant = variants; variant < variants + 4; variant++)
        if (states_layouts(launch, !variant->cpu, variant->overwrites))
            variant->layouts = TSR_ARRAY(layouts, count);

    tsr_list chosen = TSR_ARRAY(variants, 1);
    if (launch->task == TASK_OVERWRITES) chosen = TSR_ARRAY(variants + 1, 1);
    if (launch->task == TASK_MIXED) chosen = TSR_ARRAY(variants, 4);
    if (launch->task == TASK_CUDA && tsr_gpu(rt)) chosen = TSR_ARRAY(variants + 3, 1);
    char name[64];
    snprintf(name, sizeof name, "%s%s%s%s", launch->replicated ? "replicated_" : "",
             names[launch->task][is_short(program, launch)],
             launch->never_inline ? "_never_inline" : "",
             launch->children_run == ON_GPU ? "_launching_on_gpu" : "");
    return tsr_task_create(
        rt, .name = name, .variants = chosen, .effects = launch->task == TASK_EFFECTS,
        .never_inline = launch->never_inline, .launches_on_gpu = launch->children_run == ON_GPU,
        .on_destroy = is_new ? ignore_user : NULL);
}

/* ---- User-defined reduction operators ---- */

/* XOR and XNOR work on bytes, so they serve every type but the floating-point ones, and every bit
 * of a contribution affects the result. XNOR has an identity that is not all zeros. */

enum { MAX_BYTES = 45 };

static void fold_bytes(uint8_t *to, const uint8_t *from, int64_t count, uint8_t identity) {
    for (int64_t b = 0; b < count; b++)
        to[b] ^= from[b] ^ identity;
}

#define EACH_SIZE(X) X(1) X(2) X(3) X(4) X(8) X(12) X(16) X(45)

#define DEFINE_FOLDS(size)                                                                         \
    static void xor_##size(void *to, const void *from, int64_t count) {                            \
        fold_bytes(to, from, (size)*count, 0);                                                     \
    }                                                                                              \
    static void xnor_##size(void *to, const void *from, int64_t count) {                           \
        fold_bytes(to, from, (size)*count, UINT8_MAX);                                             \
    }
EACH_SIZE(DEFINE_FOLDS)

#define LIST_FOLDS(size) [size] = {xor_##size, xnor_##size},
static void (*const folds[][2])(void *, const void *, int64_t) = {EACH_SIZE(LIST_FOLDS)};

#define XOR_SOURCE                                                                                 \
    "__device__ void fold(void *to, const void *from, int64_t count) {\n"                          \
    "    for (int64_t b = 0; b < %d * count; b++) ((char *)to)[b] ^= ((const char *)from)[b];\n"   \
    "}\n"

#define XOR_OPENCL                                                                                 \
    "void fold(__global void *to, __global const void *from, long count) {\n"                      \
    "    for (long b = 0; b < %d * count; b++)\n"                                                  \
    "        ((__global char *)to)[b] ^= ((__global const char *)from)[b];\n"                      \
    "}\n"

static tsr_op operators[MAX_BYTES + 1][2];

tsr_op operator_for(int op, int size) {
    return op <= TSR_MAX ? (tsr_op)op : operators[size][op - OP_XOR];
}

void tasks_start(tsr_runtime *rt) {
    for (int size = 1; size <= MAX_BYTES; size++)
        for (int xnor = 0; xnor < 2 && folds[size][xnor]; xnor++) {
            uint8_t identity[MAX_BYTES];
            memset(identity, xnor ? UINT8_MAX : 0, sizeof identity);
            char source[sizeof XOR_SOURCE], opencl[sizeof XOR_OPENCL];
            snprintf(source, sizeof source, XOR_SOURCE, size);
            snprintf(opencl, sizeof opencl, XOR_OPENCL, size);
            bool has_source = !xnor && (size == 3 || size == 8 || size == 16);
            operators[size][xnor] = tsr_op_create(
                rt, .name = xnor ? "xnor" : "xor", .identity = TSR_BYTES(identity, size),
                .fold = folds[size][xnor], .source = has_source ? source : NULL,
                .hip = has_source && size == 3 ? source : NULL,
                .opencl = has_source && size == 3 ? opencl : NULL);
        }
    tsr_variant on_gpu = gpu_variant(rt, "gpu", run_child, false);
    child_task =
        tsr_task_create(rt, .name = "child", .cpu = run_child, .variants = TSR_ARRAY(&on_gpu, 1));
}
