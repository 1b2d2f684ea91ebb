/* See mixers.h. */
#include "tests/gpu/mixers.h"

#include <unistd.h>

#include "device/cuda/private.h"
#include "tests/gpu/mix.h"

tsr_runtime *rt;
atomic_int function_calls;

static tsr_task *tasks[MIXERS];
static tsr_region *regions[REGIONS];
static tsr_partition *partitions[REGIONS][9];
static uint32_t model[REGIONS][LENGTH];
static struct CUfunc_st *kernel;
static atomic_bool flag;

static unsigned length_of(tsr_call *call) {
    tsr_view out = tsr_call_view(call, 0);
    return (unsigned)(out.hi[0] - out.lo[0]);
}

static struct mix mix_of(tsr_call *call) {
    tsr_view out = tsr_call_view(call, 0);
    tsr_view in = tsr_call_view(call, 1);
    uint32_t salt = *(const uint32_t *)tsr_call_args(call);
    function_calls++;
    if (salt == BAD_SALT) tsr_call_fail(call, "the salt is bad");
    return (struct mix){out.data, &TSR_AT(uint32_t, in, LENGTH - 1 - out.lo[0]), salt};
}

static tsr_status run_code(tsr_call *call, struct mix args, unsigned first, unsigned end) {
    args.out += first;
    args.mirrored -= first;
    return tsr_call_kernel(call, .grid = TSR_SHAPE(1), .block = TSR_SHAPE(end - first),
                           .args = TSR_KERNEL_ARGS(TSR_VALUE(args)));
}

static tsr_status by_code(tsr_call *call) {
    return run_code(call, mix_of(call), 0, length_of(call));
}

static tsr_status by_code_in_parts(tsr_call *call) {
    struct mix args = mix_of(call);
    unsigned cut = args.salt % 16;
    if (cut) run_code(call, args, 0, cut);
    return run_code(call, args, cut, length_of(call));
}

static tsr_status status_of(int result) {
    return result ? TSR_ERROR_GPU : TSR_OK;
}

static tsr_status enqueue(tsr_call *call, struct mix args) {
    return status_of(cuda_of(gpu)->driver.cuLaunchKernel(kernel, 1, 1, 1, length_of(call), 1, 1, 0,
                                                         tsr_call_cuda_stream(call),
                                                         (void *[]){&args}, NULL));
}

static tsr_status by_stream(tsr_call *call) {
    return enqueue(call, mix_of(call));
}

static tsr_status move(tsr_call *call, void *to, const void *from, size_t count) {
    return status_of(cuda_of(gpu)->driver.cuMemcpyAsync(
        (uintptr_t)to, (uintptr_t)from, count * sizeof(uint32_t), tsr_call_cuda_stream(call)));
}

static tsr_status through_scratch(tsr_call *call) {
    struct mix args = mix_of(call);
    uint32_t *out = args.out;
    if (!(args.out = tsr_call_scratch(call, length_of(call) * sizeof *out)))
        return TSR_ERROR_MEMORY;
    return move(call, args.out, out, length_of(call))
               ?: enqueue(call, args) ?: move(call, out, args.out, length_of(call));
}

static tsr_status wait_for_stream(tsr_call *call) {
    return status_of(cuda_of(gpu)->driver.cuStreamSynchronize(tsr_call_cuda_stream(call)));
}

static tsr_status waits_at_end(tsr_call *call) {
    if (by_stream(call) || wait_for_stream(call)) abort(); /* as a library might */
    return TSR_OK;
}

static tsr_status waits_first(tsr_call *call) {
    if (wait_for_stream(call)) abort();
    return by_stream(call);
}

static tsr_status waits_if_odd(tsr_call *call) {
    if (*(const uint32_t *)tsr_call_args(call) % 2 && wait_for_stream(call)) return TSR_ERROR_GPU;
    return by_stream(call);
}

/* Clears its first element from a word that does not last, and then mixes. */
static tsr_status copies_from_host(tsr_call *call) {
    static volatile uint32_t word;
    word = 0;
    tsr_status status = move(call, tsr_call_view(call, 0).data, (void *)&word, 1);
    word = 1;
    return status ?: by_stream(call);
}

static tsr_status on_cpu(tsr_call *call) {
    struct mix args = mix_of(call);
    for (unsigned i = 0; i < length_of(call); i++)
        args.out[i] = mixed(args.out[i], *(args.mirrored - i), args.salt);
    return TSR_OK;
}

static void say_nothing(void *user, tsr_status status, const char *message) {
}

void mixers_start(void) {
    struct CUmod_st *module;
    if (!kernel) {
        assert_int_equal(cuda_of(gpu)->driver.cuModuleLoadDataEx(&module, MIX_PTX, 0, NULL, NULL),
                         0);
        assert_int_equal(cuda_of(gpu)->driver.cuModuleGetFunction(&kernel, module, "mix"), 0);
    }
    rt = tsr_init(.on_error = say_nothing);
    const tsr_variant variants[MIXERS] = {
        [BY_CODE] = {.cuda = by_code, .code = TSR_CODE(.ptx = MIX_PTX)},
        [BY_STREAM] = {.cuda = by_stream},
        [BY_CODE_IN_PARTS] = {.cuda = by_code_in_parts, .code = TSR_CODE(.ptx = MIX_PTX)},
        [SCRATCH] = {.cuda = through_scratch},
        [WAITS_AT_END] = {.cuda = waits_at_end},
        [WAITS_FIRST] = {.cuda = waits_first},
        [WAITS_IF_ODD] = {.cuda = waits_if_odd},
        [COPIES_FROM_HOST] = {.cuda = copies_from_host},
        [NEVER_REPLAYED] = {.cuda = by_stream, .never_replay = true},
        [WITH_EFFECTS] = {.cuda = by_stream},
        [ON_CPU] = {.cpu = on_cpu},
    };
    for (int m = 0; m < MIXERS; m++)
        tasks[m] = tsr_task_create(rt, .name = "mix", .variants = TSR_ARRAY(&variants[m], 1),
                                   .effects = m == WITH_EFFECTS);
    memset((void *)regions, 0, sizeof regions);
    for (int r = 0; r < REGIONS; r++)
        remake(r);
    function_calls = 0;
}

void mixers_stop(void) {
    tsr_finalize(rt);
}

void remake(int r) {
    if (regions[r]) tsr_region_destroy(regions[r]);
    regions[r] = tsr_region_create(rt, .dtype = TSR_I32, .shape = TSR_SHAPE(LENGTH));
    memset((void *)partitions[r], 0, sizeof partitions[r]);
    memset(model[r], 0, sizeof model[r]);
}

void mix(enum mixer mixer, int to, int from, uint32_t salt, int pieces) {
    tsr_partition **blocks = &partitions[to][pieces];
    if (pieces && !*blocks)
        *blocks = tsr_partition_create(regions[to], .blocks = TSR_SHAPE(pieces));
    if (pieces)
        tsr_index_launch(rt, .task = tasks[mixer], .args = TSR_VALUE(salt),
                         .access = TSR_ACCESS(TSR_READ_WRITE(*blocks), TSR_READ(regions[from])));
    else
        tsr_launch(rt, .task = tasks[mixer], .args = TSR_VALUE(salt),
                   .access = TSR_ACCESS(TSR_READ_WRITE(regions[to]), TSR_READ(regions[from])));
    for (int i = 0; i < LENGTH; i++) {
        bool cleared = mixer == COPIES_FROM_HOST && i % (pieces ? LENGTH / pieces : LENGTH) == 0;
        model[to][i] = mixed(cleared ? 0 : model[to][i], model[from][LENGTH - 1 - i], salt);
    }
}

void fill(int r, uint32_t value) {
    tsr_region_fill(regions[r], TSR_VALUE(value));
    for (int i = 0; i < LENGTH; i++)
        model[r][i] = value;
}

void copy(int to, int from) {
    tsr_copy(regions[to], regions[from]);
    memcpy(model[to], model[from], sizeof model[to]);
}

void check(int r) {
    uint32_t values[LENGTH];
    if (tsr_region_read(regions[r], values, sizeof values)) fail_msg("%s", tsr_error_message(rt));
    assert_memory_equal(values, model[r], sizeof values);
}

static tsr_status await_flag(tsr_call *call) {
    while (!flag)
        usleep(100);
    return TSR_OK;
}

static tsr_status raise_flag(tsr_call *call) {
    flag = true;
    return TSR_OK;
}

void gate_close(void) {
    tsr_access all[REGIONS];
    for (int r = 0; r < REGIONS; r++)
        all[r] = TSR_READ_WRITE(regions[r]);
    flag = false;
    tsr_launch(rt, .task = tsr_task_create(rt, .cpu = await_flag, .effects = true),
               .access = TSR_ARRAY(all, REGIONS));
}

void gate_open(void) {
    flag = true;
    tsr_wait(rt);
}

void await_by_polling(int r) {
    flag = false;
    tsr_launch(rt, .task = tsr_task_create(rt, .cpu = raise_flag, .effects = true),
               .access = TSR_ACCESS(TSR_READ(regions[r])));
    await_flag(NULL);
}

struct reader {
    void (*note)(int);
    int64_t priority;
};

static tsr_status note_priority(tsr_call *call) {
    const struct reader *reader = tsr_call_args(call);
    reader->note((int)reader->priority);
    return TSR_OK;
}

void read_with_priority(int r, int priority, void (*note)(int)) {
    struct reader reader = {note, priority};
    tsr_launch(rt, .task = tsr_task_create(rt, .cuda = note_priority), .args = TSR_VALUE(reader),
               .access = TSR_ACCESS(TSR_READ(regions[r])), .priority = priority);
}
