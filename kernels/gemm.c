/* The built-in GEMM task: its variants, and which calls each of them serves.
 *
 * Every variant serves a call that is invalid or has nothing to do, and reports the error if there
 * is one. */
#include "kernels/gemm.h"
#include "kernels/schedule.h"

static tsr_status finish(tsr_call *call, tsr_status status, const struct error *error) {
    return status ? tsr_call_fail(call, "%s", error->text) : TSR_OK;
}

static bool has_work(tsr_call *call, struct product *product, struct error *error) {
    error->status = TSR_OK;
    return !product_read(call, product, error) && product->m;
}

typedef tsr_status multiply_fn(const struct product *product, int choice, tsr_call *call);

static tsr_status run_terms(tsr_call *call, multiply_fn *multiply, int choice) {
    struct product product, term;
    struct error error;
    if (!has_work(call, &product, &error)) return finish(call, error.status, &error);
    tsr_status status = TSR_OK;
    for (int64_t t = 0; !status && product_term(&product, t, &term); t++)
        status = multiply(&term, choice, call);
    return status;
}

/* ---- On CPUs, and by cuBLASLt ---- */

static tsr_status run_on_cpu(tsr_call *call) {
    return run_terms(call, cpu_multiply, (int)(intptr_t)tsr_call_user(call));
}

static tsr_status multiply_by_lt(const struct product *product, int choice, tsr_call *call) {
    struct error error;
    return finish(call, lt_multiply(product, choice, call, &error), &error);
}

static tsr_status run_cublaslt(tsr_call *call) {
    return run_terms(call, multiply_by_lt, tsr_call_parameter(call, "HEURISTIC"));
}

static bool cublaslt_serves(tsr_call *call) {
    struct product product;
    struct error error;
    int choice = tsr_call_parameter(call, "HEURISTIC");
    return !choice || (has_work(call, &product, &error) && choice < lt_choice_count(&product));
}

/* The default variant on Hopper. A call that it declines goes to the next variant, "wgmma". */
static tsr_status run_auto(tsr_call *call) {
    return run_terms(call, multiply_by_lt, 0);
}

static bool auto_serves(tsr_call *call) {
    struct product product;
    struct error error;
    return !has_work(call, &product, &error) ||
           (!schedule_beats_library(&product, tsr_call_gpu(call)) && lt_choice_count(&product));
}

/* ---- By our own kernels ---- */

static const struct schedule *schedule_of(tsr_call *call, const struct product *product) {
    return schedule_choose((enum path)tsr_call_parameter(call, "PATH"),
                           tsr_call_parameter(call, "SCHEDULE"), product, tsr_call_gpu(call));
}

static tsr_status multiply_by_own(const struct product *product, int unused, tsr_call *call) {
    (void)unused;
    return schedule_launch(schedule_of(call, product), product, call);
}

static tsr_status run_own(tsr_call *call) {
    return run_terms(call, multiply_by_own, 0);
}

static bool own_serves(tsr_call *call) {
    struct product product;
    struct error error;
    if (!has_work(call, &product, &error)) return !tsr_call_parameter(call, "SCHEDULE");
    return schedule_of(call, &product) != NULL;
}

static tsr_status multiply_portably(const struct product *product, int unused, tsr_call *call) {
    (void)unused;
    struct schedule schedule = schedule_portable(product, tsr_call_gpu(call)->processor);
    return schedule_launch(&schedule, product, call);
}

static tsr_status run_portably(tsr_call *call) {
    return run_terms(call, multiply_portably, 0);
}

/* ---- The task ---- */

static uint64_t tuning_key(tsr_call *call) {
    struct product p;
    struct error error;
    if (!has_work(call, &p, &error)) return 0;
    uint64_t beta = p.beta == 0 ? 0 : p.beta == 1 ? 1 : 2;
    return ((p.activation * 4 + beta) * 2 + p.a.transposed) * 2 + p.b.transposed;
}

static const tsr_layout aligned[] = {
    {.access = 0, .alignment = 16}, {.access = 1, .alignment = 16}, {.access = 2, .alignment = 16}};

/* Our kernels leave f32, f64 and products with k = 0 to cuBLASLt, so they are available only when
 * cuBLASLt is. */
#define OWN_VARIANT(path, ...)                                                                     \
    {                                                                                              \
        .name = path_names[path], .cuda = run_own, .serves = own_serves,                           \
        .code = &ptx_variant_code, .overwrites = true,                                             \
        .layouts = TSR_ARRAY(aligned, COUNT_OF(aligned)),                                          \
        .parameters = TSR_PARAMETERS({"PATH", TSR_CHOICES(path)},                                  \
                                     {"SCHEDULE", TSR_ARRAY(numbers, schedule_count(path) + 1)}),  \
        .available = lt_available, __VA_ARGS__                                                     \
    }

static _Thread_local const tsr_gpu_info *gpu_of_task; /* that this thread is making */

static bool has_f64(void) {
    return gpu_of_task->has_f64;
}

tsr_task *gemm_task_for(tsr_runtime *rt, tsr_dtype input, tsr_site site) {
    static const int numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
    _Static_assert(COUNT_OF(numbers) > MOST_SCHEDULES && COUNT_OF(numbers) >= LT_CHOICES, "");
    tsr_variant variants[] = {
        {.name = "openblas",
         .cpu = run_on_cpu,
         .overwrites = true,
         .user = (void *)(intptr_t)tsr_worker_count(rt)},
        {.name = "auto",
         .cuda = run_auto,
         .serves = auto_serves,
         .min_arch = 90,
         .max_arch = 90,
         .overwrites = true,
         .layouts = TSR_ARRAY(aligned, COUNT_OF(aligned)),
         .available = lt_available},
        OWN_VARIANT(PATH_WGMMA, .min_arch = 90, .max_arch = 90),
        {.name = "cublaslt",
         .cuda = run_cublaslt,
         .serves = cublaslt_serves,
         .parameters = TSR_PARAMETERS({"HEURISTIC", TSR_ARRAY(numbers, LT_CHOICES)}),
         .overwrites = true,
         .available = lt_available},
        /* These two decline calls on GPUs that are too old. If they had a min_arch, a mapper that
         * looks for the newest variant would prefer them to cuBLASLt, which is far faster. */
        OWN_VARIANT(PATH_MMA),
        OWN_VARIANT(PATH_WMMA),
        {.name = "hip",
         .hip = run_portably,
         .code = &hip_variant_code,
         .overwrites = true,
         .layouts = TSR_ARRAY(aligned, COUNT_OF(aligned))},
        {.name = "opencl",
         .opencl = run_portably,
         .available = input == TSR_F64 ? has_f64 : NULL,
         .code = &opencl_variant_code,
         .overwrites = true},
    };
    tsr_task_desc desc = {
        .header = {sizeof desc, site},
        .name = "gemm",
        .variants = TSR_ARRAY(variants, COUNT_OF(variants)),
        .tune = true,
        .tuning_key = tuning_key,
    };
    gpu_of_task = tsr_gpu(rt);
    return (tsr_task_create)(rt, &desc);
}

tsr_task *(tsr_gemm_task)(tsr_runtime *rt, tsr_site site) {
    return gemm_task_for(rt, TSR_F32, site);
}
