/* Compiles the GEMM's Tile IR for each schedule and kind of product, and launches it. */
#include <pthread.h>

#include "kernels/tiled.h"

/* Like loaded code, it lasts as long as the process. */
struct compiled {
    tsr_tile_kernel *kernel;
    struct gpu_grid *grids;
};

/* Under HIP a large tile has eight warps, so that each SIMD has two. Every size of tile adds the
 * terms in the same order. */
struct schedule schedule_portable(const struct product *p, tsr_processor processor) {
    enum { LEAST_FOR_LARGE_TILES = 1024, STEP_BYTES = 128 };
    struct schedule s = {PATH_MMA,     64,         64,           16,        .warps_m = 4,
                         .warps_n = 2, .teams = 1, .cluster = 1, .split = 1};
    if (processor == TSR_PROCESSOR_OPENCL) return s;
    s.tile_k = STEP_BYTES / (int)tsr_dtype_size(p->input), s.stages = 2;
    if (p->input != TSR_F64 && min64(p->m, p->n) >= LEAST_FOR_LARGE_TILES)
        s.tile_m = s.tile_n = 128;
    else
        s.warps_m = 2;
    return s;
}

struct gpu_options schedule_options(const struct schedule *s, const tsr_gpu_info *gpu) {
    static const enum ptx_instruction instructions[PATHS] = {PTX_WMMA, PTX_MMA, PTX_FASTEST};
    struct gpu_options options = gpu_options_for(gpu);
    if (gpu->processor != TSR_PROCESSOR_CUDA) return options;
    return (struct gpu_options){options.gpu, instructions[s->path], s->warps_n,
                                s->teams,    .sets_layout = true,   s->swizzle,
                                s->padding};
}

/* The variants ask for an aligned A, B and C. Only C's rows matter for `ragged`. */
struct specialization schedule_specialization(const struct product *p) {
    bool is_ragged = p->n * (int64_t)tsr_dtype_size(p->output) % FRAME_ALIGNMENT;
    return (struct specialization){.aligned = 1 << TILED_A | 1 << TILED_B | 1 << TILED_C,
                                   .ragged = 1U << TILED_A | 1U << TILED_B |
                                             (unsigned)is_ragged << TILED_C};
}

static const struct compiled *find_compiled(const struct schedule *s, const struct product *p,
                                            bool is_strip, const tsr_gpu_info *gpu,
                                            tsr_tile_error *error) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct table all;
    struct specialization specialization = schedule_specialization(p);
    const int kind[] = {(int)gpu->processor,     gpu->arch,         is_strip,
                        (int)p->input,           (int)p->output,    p->a.transposed,
                        p->b.transposed,         p->bias != NULL,   (int)p->activation,
                        (int)tiled_update_of(p), p->batch_dims > 0, (int)specialization.ragged};
    struct digest key = digest_bytes(digest_bytes(DIGEST_EMPTY, s, sizeof *s), kind, sizeof kind);
    pthread_mutex_lock(&lock);
    struct compiled *found = table_find(&all, key);
    if (!found) {
        struct gpu_options options = schedule_options(s, gpu);
        options.is_independent = is_strip;
        struct compiled made = {.kernel = tiled_gemm(s, p)};
        if (tile_require_finished(made.kernel, error))
            made.grids = gpu_make_grids(made.kernel, &specialization, &options, error);
        if (made.grids)
            table_insert(&all, key, found = memory_clone(&made, sizeof made));
        else
            tsr_tile_destroy(made.kernel);
    }
    pthread_mutex_unlock(&lock);
    return found;
}

/* A matrix that is broadcast along a dimension of the batch has an extent of 1 there. */
static tsr_view view_of(const struct product *p, int which) {
    const struct matrix *x = which == TILED_A ? &p->a : which == TILED_B ? &p->b : &p->c;
    int last = p->batch_dims ? BATCH_DIMS + 1 : 1;
    tsr_view view = {
        .data = x->data, .dtype = which == TILED_C ? p->output : p->input, .dims = last + 1};
    view.hi[last - !x->transposed] = which == TILED_B ? p->k : p->m;
    view.hi[last - x->transposed] = which == TILED_A ? p->k : p->n;
    view.stride[last] = 1;
    view.stride[last - 1] = x->pitch;
    for (int d = last - 2, b = p->batch_dims - 1; d >= 0; d--, b--) {
        struct batch batch = b < 0 ? (struct batch){0} : p->batches[b];
        int64_t stride = which == TILED_A ? batch.a : which == TILED_B ? batch.b : batch.c;
        view.hi[d] = stride ? batch.count : 1;
        view.stride[d] = stride ? stride : view.stride[d + 1] * view.hi[d + 1];
    }
    return view;
}

static int64_t bits_of(double number, tsr_dtype output) {
    if (output == TSR_F64) return (tsr_tile_number){.real = number}.integer;
    return (union {
               float real;
               uint32_t bits;
           }){(float)number}
        .bits;
}

/* Launches the kernel for `columns` columns of C, starting at `left`. They are a strip unless
 * `left` is 0. */
static bool launch_columns(const struct schedule *s, struct product p, int64_t left,
                           int64_t columns, tsr_call *call, tsr_tile_error *error) {
    int64_t output_size = (int64_t)tsr_dtype_size(p.output);
    p.n = columns;
    p.b.data += left * (p.b.transposed ? p.b.pitch : 1) * (int64_t)tsr_dtype_size(p.input);
    p.c.data += left * output_size;
    if (p.bias) p.bias += left * output_size;
    tsr_view views[] = {
        view_of(&p, TILED_A),
        view_of(&p, TILED_B),
        view_of(&p, TILED_C),
        {.data = (void *)p.bias, .dtype = p.output, .dims = 1, .hi = {columns}, .stride = {1}}};
    const struct compiled *compiled = find_compiled(s, &p, left > 0, tsr_call_gpu(call), error);
    frame_word frame[FRAME_MAX_WORDS];
    if (!compiled ||
        !frame_bind(compiled->kernel, views, 3 + (p.bias != NULL),
                    TSR_TILE_ARGS({bits_of(p.alpha, p.output)}, {bits_of(p.beta, p.output)}), frame,
                    error))
        return false;
    int64_t blocks = frame_count_blocks(compiled->kernel, compiled->kernel->grids.at[0], frame);
    return gpu_run(call, compiled->kernel, compiled->grids, 0, frame, blocks, error);
}

tsr_status schedule_launch(const struct schedule *s, const struct product *p, tsr_call *call) {
    const tsr_gpu_info *gpu = tsr_call_gpu(call);
    struct strip strip =
        gpu->processor == TSR_PROCESSOR_CUDA ? schedule_strip(s, p, gpu) : (struct strip){0};
    int64_t left = p->n - strip.columns;
    tsr_tile_error error;
    bool good =
        launch_columns(s, *p, 0, left, call, &error) &&
        (!strip.schedule || launch_columns(strip.schedule, *p, left, strip.columns, call, &error));
    return good ? TSR_OK : tsr_call_fail(call, "%s", error.message);
}
