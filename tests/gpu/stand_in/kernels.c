/* See kernels.h. */
#include "tests/gpu/stand_in/kernels.h"

#include "device/cuda/ptx.h"
#include "device/host/host.h"
#include "tests/gpu/mix.h"
#include "tests/programs/random/step_work.h"

static void run_step_work(const void *work) {
    step_work_run(work);
}

bool kernel_find(const char *name, struct CUfunc_st *kernel) {
    *kernel = (struct CUfunc_st){KIND_PAUSE, sizeof(int64_t)};
    if (!strcmp(name, PAUSE_KERNEL)) return true;
    *kernel = (struct CUfunc_st){KIND_MIX, sizeof(struct mix)};
    if (!strcmp(name, "mix")) return true;
    *kernel = (struct CUfunc_st){KIND_HOST, sizeof(struct step_work), .function = run_step_work};
    if (!strcmp(name, "step_work")) return true;
    *kernel = (struct CUfunc_st){KIND_ACTION, sizeof(struct kernel_args)};
    if (!strcmp(name, OPERATOR_ROWS_KERNEL)) return true;
    *kernel = (struct CUfunc_st){KIND_LIST, sizeof(struct move_list)};
    if (!strcmp(name, OPERATOR_LIST_KERNEL)) return true;
    *kernel = (struct CUfunc_st){KIND_CONVERSION, sizeof(struct addressing)};
    for (int word = 1; word <= KERNEL_CHUNK; word *= 2)
        if (!strcmp(name, ptx_conversion_name(word).text)) return true;
    for (int action = 0; action < KERNEL_ACTIONS; action++)
        EACH_NUMBER_DTYPE(dtype) {
            if (!ptx_has_kernel(action, dtype)) continue;
            *kernel = (struct CUfunc_st){KIND_ACTION, sizeof(struct kernel_args), action, dtype};
            if (!strcmp(name, ptx_kernel_name(action, dtype).text)) return true;
            *kernel = (struct CUfunc_st){KIND_LIST, sizeof(struct move_list), action, dtype};
            if (!strcmp(name, ptx_list_name(action, dtype).text)) return true;
        }
    return portable_find(name, kernel);
}

static bool run_mix(const struct mix *args, unsigned threads) {
    for (unsigned i = 0; i < threads; i++)
        args->out[i] = mixed(args->out[i], *(args->mirrored - i), args->salt);
    return args->salt != FAULTING_SALT;
}

static struct block block_of(const struct kernel_side *side, int64_t element_size) {
    return (struct block){(char *)side->data,
                          {side->stride[0], side->stride[1], side->stride[2], element_size}};
}

static int64_t xor_size; /* of an element; the driver runs one kernel at a time */

static void xor_elements(void *to, const void *from, int64_t count) {
    for (int64_t b = 0; b < count * xor_size; b++)
        ((char *)to)[b] ^= ((const char *)from)[b];
}

static void run_list(const struct CUfunc_st *kernel, const struct move_list *list) {
    xor_size = list->size;
    if (!kernel->dtype)
        host_move_list(list, xor_elements);
    else
        host_move_list(list, list->op ? op_fold(list->op, list->dtype) : NULL);
}

static void run_action(int action, tsr_dtype dtype, const struct kernel_args *args) {
    bool is_xor = !dtype;
    if (is_xor) dtype = TSR_U8;
    int64_t size = (int64_t)tsr_dtype_size(dtype);
    struct move move = {block_of(&args->to, size),
                        block_of(&args->from, size),
                        {args->extent[0], args->extent[1], args->extent[2], args->row_bytes / size},
                        dtype};
    if (is_xor) {
        xor_size = 1;
        host_fold(&move, xor_elements, 1);
    } else if (action == KERNEL_FILL) {
        move.from.data = (char *)args->pattern;
        host_fill(&move);
    } else if (action == KERNEL_COPY) {
        host_copy(&move);
    } else {
        host_fold(&move, op_fold((tsr_op)action, dtype), 1);
    }
}

/* Of the element that comes at `index` when the box is walked with axis 0 fastest. */
static char *address_of(const struct addressing_side *side, const int64_t *extent, int64_t index) {
    int64_t tile = 0;
    int64_t within = 0;
    for (int d = 0; d < TSR_MAX_DIMS; index /= extent[d++]) {
        const struct addressing_axis *axis = &side->axis[d];
        int64_t at = axis->start + index % extent[d];
        tile += at / axis->tile * axis->stride;
        for (int64_t rest = at % axis->tile, bit = 0; rest; rest >>= 1, bit++)
            within += ((rest & 1) << bit * side->spread) * axis->step;
    }
    return side->data + (tile + (within ^ (within >> 3 & side->swizzle)));
}

static void run_conversion(const struct addressing *args) {
    const int64_t *extent = args->extent;
    for (int64_t i = 0; i < extent[0] * extent[1] * extent[2] * extent[3]; i++)
        memcpy(address_of(&args->to, extent, i), address_of(&args->from, extent, i), args->size);
}

bool kernel_run(const struct CUfunc_st *kernel, unsigned threads, const void *argument) {
    if (kernel->kind == KIND_MIX) return run_mix(argument, threads);
    if (kernel->kind == KIND_ACTION) run_action(kernel->action, kernel->dtype, argument);
    if (kernel->kind == KIND_LIST) run_list(kernel, argument);
    if (kernel->kind == KIND_CONVERSION) run_conversion(argument);
    if (kernel->kind == KIND_HOST) kernel->function(argument);
    return true;
}
