/* The model that wavefronts.h describes, and the target that uses it. */
#undef _FORTIFY_SOURCE /* whose longjmp refuses to go to another stack */
#include "tests/tile/wavefronts.h"

#include "compiler/backends/gpu/grid.h"
#include "compiler/backends/target.h"

#include <dlfcn.h>
#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>

enum { MOST_THREADS = 1024, MOST_LANES = 64, STACK_BYTES = 1 << 20, RESIDENT_BLOCKS = 3 };

/* Shared memory serves 128 bytes of neighbouring lanes' accesses at a time, from 32 banks of words.
 */
enum { BANKS = 32, BANK_BYTES = 4, MOST_TOUCHES = 64 };

long wavefronts_mfma_count;
int wavefronts_worst_conflict;

struct host_grid {
    void (*start_block)(struct wavefronts *model);
    void (*run_thread)(const frame_word *frame, char *scratch);
    struct gpu_launch launch;
};

enum stop { AT_SHUFFLE, AT_MFMA, AT_BARRIER, AT_END };

/* One block runs at a time. */
static struct machine {
    tsr_gpu_info gpu;
    struct wavefronts model;
    const struct host_grid *grid;
    const frame_word *frame;
    char *scratch, *stacks;
    tsr_tile_error *error;
    jmp_buf scheduler, threads[MOST_THREADS];

    /* What each lane of the running wavefront has stopped at. */
    struct lane {
        enum stop stop;
        enum mfma_type type;
        const void *a, *b;
        void *value;
        unsigned size, from;
    } lanes[MOST_LANES];

    /* Each lane's first accesses to shared memory since it last stopped. */
    struct touches {
        int count;
        unsigned offsets[MOST_TOUCHES], sizes[MOST_TOUCHES];
    } touches[MOST_LANES];
} m;

/* ---- The instructions ---- */

static void shuffle_lanes(void) {
    uint64_t values[MOST_LANES];
    for (int l = 0; l < m.gpu.warp; l++)
        memcpy(&values[l], m.lanes[l].value, m.lanes[l].size);
    for (int l = 0; l < m.gpu.warp; l++)
        memcpy(m.lanes[l].value, &values[m.lanes[l].from], m.lanes[l].size);
}

/* Where an element of a matrix is: a lane, and a number among that lane's elements, which are
 * packed into its registers from the lowest bits on. These follow the CDNA 2 and 3 instruction set
 * manuals, as AMD's matrix instruction calculator states them. */
struct place {
    int lane, number;
};

/* Of A[line][k], or of B[k][line]. */
static struct place place_of_input(enum mfma_type type, int line, int k) {
    return type <= MFMA_BF16 ? (struct place){16 * (k / 4) + line, k % 4}
                             : (struct place){16 * k + line, 0};
}

/* Of C[i][j] and D[i][j]. */
static struct place place_of_sum(enum mfma_type type, int i, int j) {
    return type == MFMA_F64 ? (struct place){16 * (i % 4) + j, i / 4}
                            : (struct place){16 * (i / 4) + j, i % 4};
}

static void multiply_lanes(void) {
    static const tsr_dtype dtypes[] = {TSR_F16, TSR_BF16, TSR_F32, TSR_F64};
    enum mfma_type type = m.lanes->type;
    const struct dtype_info *input = &dtype_table[dtypes[type]],
                            *output = &dtype_table[widened(dtypes[type])];
    int depth = type <= MFMA_BF16 ? 16 : 4;
    double a[MOST_LANES][4], b[MOST_LANES][4], d[MOST_LANES][4];
    for (int l = 0; l < MOST_LANES; l++) {
        input->to_doubles(a[l], m.lanes[l].a, depth / 4);
        input->to_doubles(b[l], m.lanes[l].b, depth / 4);
        output->to_doubles(d[l], m.lanes[l].value, 4);
    }
    for (int k = 0; k < depth; k++)
        for (int i = 0; i < 16; i++)
            for (int j = 0; j < 16; j++) {
                struct place x = place_of_input(type, i, k), y = place_of_input(type, j, k),
                             sum = place_of_sum(type, i, j);
                d[sum.lane][sum.number] += a[x.lane][x.number] * b[y.lane][y.number];
            }
    for (int l = 0; l < MOST_LANES; l++)
        output->from_doubles(m.lanes[l].value, d[l], 4);
    wavefronts_mfma_count++;
}

/* ---- Banks ---- */

static void touch(unsigned offset, unsigned size) {
    struct touches *own = &m.touches[m.model.thread.x % (unsigned)m.gpu.warp];
    if (own->count < MOST_TOUCHES)
        own->offsets[own->count] = offset, own->sizes[own->count++] = size;
}

/* For the lanes that are served together, from `first` on. No two of them touch the same word. */
static void count_ways(const struct touches *first, int number) {
    int ways[BANKS] = {0};
    unsigned size = first->sizes[number];
    for (unsigned byte = 0; byte < BANKS * BANK_BYTES; byte += BANK_BYTES) {
        unsigned offset = first[byte / size].offsets[number] + byte % size;
        wavefronts_worst_conflict =
            (int)max64(wavefronts_worst_conflict, ++ways[offset / BANK_BYTES % BANKS]);
    }
}

static void count_conflicts(void) {
    int count = MOST_TOUCHES;
    for (int l = 0; l < m.gpu.warp; l++)
        count = (int)min64(count, m.touches[l].count), m.touches[l].count = 0;
    for (int number = 0; number < count; number++)
        for (int l = 0; l < m.gpu.warp; l += BANKS * BANK_BYTES / (int)m.touches->sizes[number])
            count_ways(&m.touches[l], number);
}

/* ---- Threads ---- */

static void stop_at(struct lane lane) {
    m.lanes[m.model.thread.x % (unsigned)m.gpu.warp] = lane;
    if (!_setjmp(m.threads[m.model.thread.x])) _longjmp(m.scheduler, 1);
}

static void sync_threads(void) {
    stop_at((struct lane){.stop = AT_BARRIER});
}

static void shuffle(void *value, unsigned size, unsigned from) {
    stop_at((struct lane){AT_SHUFFLE, .value = value, size, from % (unsigned)m.gpu.warp});
}

static void mfma(enum mfma_type type, const void *a, const void *b, void *c) {
    stop_at((struct lane){AT_MFMA, type, a, b, .value = c});
}

static void fail(const char *text, const char *file, int line) {
    tile_fail(m.error, TSR_TILE_ERROR_VALUE, (tsr_site){.file = file, .line = line}, "%s", text);
}

/* A fiber runs the same thread of every block. */
static void run_fiber(void) {
    for (;;) {
        stop_at((struct lane){.stop = AT_END});
        m.grid->run_thread(m.frame, m.scratch);
    }
}

static void start_fiber(int thread) {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack =
        (stack_t){.ss_sp = m.stacks + (size_t)thread * STACK_BYTES, .ss_size = STACK_BYTES};
    makecontext(&context, run_fiber, 0);
    m.model.thread.x = (unsigned)thread;
    if (!_setjmp(m.scheduler)) setcontext(&context);
}

static void resume(int thread) {
    m.model.thread.x = (unsigned)thread;
    if (!_setjmp(m.scheduler)) _longjmp(m.threads[thread], 1);
}

static void require_same(enum stop stop, enum stop other) {
    if (stop == other) return;
    fprintf(stderr, "threads that must stay together have stopped at %d and at %d\n", stop, other);
    abort();
}

/* Runs a wavefront up to a barrier or its end. */
static enum stop run_wavefront(int first) {
    for (;;) {
        for (int l = 0; l < m.gpu.warp; l++) {
            resume(first + l);
            require_same(m.lanes[l].stop, m.lanes->stop);
        }
        count_conflicts();
        if (m.lanes->stop >= AT_BARRIER) return m.lanes->stop;
        (m.lanes->stop == AT_MFMA ? multiply_lanes : shuffle_lanes)();
    }
}

/* Wavefronts go first to last, and then last to first. */
static void run_block(void) {
    int count = m.grid->launch.threads / m.gpu.warp;
    enum stop stop = AT_BARRIER;
    m.grid->start_block(&m.model);
    for (unsigned turn = m.model.block.x; stop != AT_END; turn++)
        for (int w = 0; w < count; w++) {
            enum stop own = run_wavefront((turn % 2 ? count - 1 - w : w) * m.gpu.warp);
            if (w) require_same(own, stop);
            stop = own;
        }
}

/* ---- The target ---- */

static bool run(tsr_call *call, const tsr_tile_kernel *kernel, void *grids, size_t grid,
                const frame_word *frame, int64_t block_count, tsr_tile_error *error) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    if (!m.stacks) {
        m.stacks = mmap(NULL, (size_t)MOST_THREADS * STACK_BYTES, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        for (int thread = 0; thread < MOST_THREADS; thread++)
            start_fiber(thread);
    }
    m.grid = (struct host_grid *)grids + grid, m.frame = frame, m.error = error;
    m.model = (struct wavefronts){.sync = sync_threads, shuffle, mfma, touch, fail};
    m.model.blocks.x =
        frame_is_ordered(kernel, frame) ? 1 : (unsigned)min64(block_count, RESIDENT_BLOCKS);
    m.scratch = tsr_call_scratch(call, RESIDENT_BLOCKS * (size_t)m.grid->launch.scratch + 1);
    for (; m.model.block.x < m.model.blocks.x; m.model.block.x++)
        run_block();
    pthread_mutex_unlock(&lock);
    return !error->kind;
}

/* The library's file stays open, so that no later one gets its name. */
static void load(const char *source, struct host_grid *grid, tsr_tile_error *error) {
    static const char *const command[] = {"g++",
                                          "-xc++",
                                          "-std=c++17",
                                          "-w",
                                          "-Wno-psabi",
                                          "-Og",
                                          "-fPIC",
                                          "-shared",
                                          "-fsanitize=alignment,bounds",
                                          "-fsanitize-undefined-trap-on-error",
                                          "-include",
                                          HIP_ON_HOST,
                                          "-",
                                          NULL};
    char *text = memory_format("%s\nENTRY_POINTS\n", source);
    struct tool tool = {command, TSR_BYTES(text, strlen(text)), .purpose = "HIP is run on the host",
                        .advice = "install g++", .error = error};
    size_t size;
    void *image = tsr_cache_get(text, tool_run, &tool, &size);
    if (image) {
        char *path = memory_format("/proc/self/fd/%d", file_holding(image, size));
        void *library = dlopen(path, RTLD_NOW);
        if (!library) tile_fail(error, TSR_TILE_ERROR_TARGET, (tsr_site){0}, "%s", dlerror());
        *(void **)&grid->start_block = dlsym(library, "start_block");
        *(void **)&grid->run_thread = dlsym(library, "run_thread");
        free(path);
    }
    free(image);
    free(text);
}

static void *compile(tsr_call *call, const tsr_tile_kernel *kernel,
                     const struct specialization *specialization, tsr_tile_error *error) {
    (void)call;
    struct host_grid *grids = NEW_ARRAY(struct host_grid, kernel->grids.count);
    struct gpu_options options = gpu_options_for(&m.gpu);
    for (size_t g = 0; !error->kind && g < kernel->grids.count; g++) {
        char *source = gpu_source(kernel, specialization, g, &options, &grids[g].launch, error);
        if (source) load(source, &grids[g], error);
        free(source);
    }
    if (!error->kind && getenv("TILE_TEST_HIPRTC"))
        gpu_precompile(kernel, specialization, &m.gpu, error);
    if (!error->kind) return grids;
    free(grids);
    return NULL;
}

static double estimate(const tsr_tile_kernel *kernel, const tsr_gpu_info *none) {
    (void)none;
    return gpu_estimate(kernel, &m.gpu);
}

/* The linker gives these names. */
// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
extern const struct target __real_cpu_target;
struct target __wrap_cpu_target;

__attribute__((constructor)) static void choose_target(void) {
    const char *arch = getenv("TILE_TEST_HIP");
    struct target *target = &__wrap_cpu_target;
    *target = __real_cpu_target;
    if (!arch) return;
    m.gpu = gpu_described(TSR_PROCESSOR_HIP, (int)strtol(arch, NULL, 16));
    target->uses_alignment = true;
    target->compile = compile, target->run = run, target->estimate = estimate;
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
