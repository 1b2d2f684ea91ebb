/* What differs between CUDA C++, HIP and OpenCL C, and what is assumed of their GPUs. */
#include "compiler/backends/gpu/gpu.h"

/* ---- GPUs ---- */

static int cuda_shared_kibibytes(int arch) {
    if (arch <= 75) return arch == 75 ? 64 : 96;
    return arch == 80 || arch == 87 ? 163 : arch < 90 || arch >= 120 ? 99 : 227;
}

tsr_gpu_info gpu_described(tsr_processor processor, int arch) {
    tsr_gpu_info gpu = {arch, .processor = processor, .threads = 1024, .has_f64 = true,
                        .has_atomics64 = true};
    if (processor == TSR_PROCESSOR_CUDA)
        gpu.warp = WARP, gpu.shared = cuda_shared_kibibytes(arch) << 10;
    else if (processor == TSR_PROCESSOR_HIP)
        gpu.warp = arch < 0x1000 ? 64 : 32, gpu.shared = 64 << 10;
    else
        gpu.warp = 1, gpu.shared = 32 << 10, gpu.threads = 256, gpu.argument_bytes = 1024;
    return gpu;
}

struct short_text gpu_name(const tsr_gpu_info *gpu) {
    struct short_text name = {"this GPU"};
    if (gpu->processor != TSR_PROCESSOR_OPENCL)
        snprintf(name.text, sizeof name.text,
                 gpu->processor == TSR_PROCESSOR_HIP ? "gfx%x" : "sm_%d", gpu->arch);
    return name;
}

/* ---- The start of a source ---- */

static int frame_words(const struct gpu_printer *g) {
    return (int)max64(g->printer.kernel->word_count + g->grid->steps.count, 1);
}

static void print_preludes(struct gpu_printer *g, const char *first, const char *for_tensor_cores) {
    struct printer *p = &g->printer;
    LINE("%s", layout_macros(g));
    p->warp = g->warp;
    printer_prelude(p, first);
    printer_prelude(p, "scalar.h");
    if (g->has_tensor_cores) printer_prelude(p, for_tensor_cores);
}

static void print_cpp_preludes(struct gpu_printer *g, const char *first,
                               const char *for_tensor_cores) {
    print_preludes(g, first, for_tensor_cores);
    LINE("struct frame_words { word words[%d]; };", frame_words(g));
    LINE("constexpr i64 SCRATCH_BYTES = %" PRId64 ";", g->launch.scratch);
}

static void print_cuda_head(struct gpu_printer *g) {
    if (g->has_wgmma) LINE("#define USES_WGMMA\n#define TAKES_TURNS %d", g->has_turns);
    if (g->has_tensor_cores)
        LINE("#define TEAMS %d\n#define SPLIT %d\n#define SWIZZLE %d\n#define PADDING %d",
             g->sum.teams, g->sum.split, g->options.sets_layout ? g->options.swizzle : 128,
             g->options.padding);
    print_cpp_preludes(g, "cuda.h", "cuda_mma.h");
    const char *maps = "";
    for (int m = 0; m < g->launch.map_count; m++)
        maps = FORMAT("%s, const __grid_constant__ tsr_tensor_map map%d", maps, m);
    /* The thread blocks of a cluster wait for each other, so others must use the memory meanwhile.
     */
    int least_blocks =
        g->cluster > 1 ? (int)min64(768 / g->threads, 3) : g->has_loader || g->sum.loop;
    LINE("extern \"C\" __global__ void __launch_bounds__(%d%s)", g->launch.threads,
         least_blocks ? FORMAT(", %d", least_blocks) : "");
    LINE("tile_kernel(const __grid_constant__ frame_words arguments, char *scratch%s) {", maps);
    LINE("    const word *const frame = arguments.words;");
}

static void print_hip_head(struct gpu_printer *g) {
    LINE("#define WARP %d\n#define SHARED_BYTES %" PRId64, g->warp, max64(g->launch.shared, 1));
    print_cpp_preludes(g, "hip.h", "hip_mfma.h");
    LINE("extern \"C\" __global__ void __launch_bounds__(THREADS)");
    LINE("tile_kernel(const frame_words arguments, char *scratch) {");
    LINE("    const word *const frame = arguments.words;");
}

static void find_assert(struct tile_node *node, void *is_found) {
    *(bool *)is_found |= node->op == TILE_ASSERT;
}

/* Each address is a buffer and an offset. A frame that does not fit beside those is in a buffer. */
static void print_opencl_head(struct gpu_printer *g) {
    struct printer *p = &g->printer;
    const tsr_gpu_info *gpu = &g->options.gpu;
    LINE("#define IS_CPU %d\n#define HAS_F64 %d\n#define HAS_ATOMICS64 %d", gpu->is_cpu,
         gpu->has_f64, gpu->has_atomics64);
    LINE("#define HAS_BARRIERS %d", g->has_barriers);
    LINE("#define SCRATCH_BYTES %" PRId64 "L", g->launch.scratch);
    print_preludes(g, "opencl.h", NULL);
    bool has_assert = false;
    tile_walk(&p->kernel->body, find_assert, &has_assert);
    bool fits = 8 * (frame_words(g) + 2 * (int)p->kernel->tensors.count + 3) <= gpu->argument_bytes;
    LINE("typedef struct { struct { i64 integer; } words[%d]; } frame_words;", frame_words(g));
    LINE("#define frame arguments%swords", fits ? "." : "->");
    LINE("__kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) void");
    LINE("tile_kernel(%sarguments, __global char *scratch, long scratch_offset",
         fits ? "const frame_words " : "__constant frame_words *");
    VEC_EACH(tensor, &p->kernel->tensors)
        LINE("    , __global char *v%d_buffer, long v%d_offset", (*tensor)->id, (*tensor)->id);
    LINE("%s) {", has_assert ? "    , __global uint *tsr_failure" : "");
    if (g->launch.shared)
        LINE("    __local char shared[%" PRId64 "] __attribute__((aligned(16)));",
             g->launch.shared);
    LINE("    scratch += scratch_offset;");
}

static const char *opencl_argument(struct printer *p, const struct tile_node *node) {
    if (node->op == TILE_TENSOR)
        return printer_format(p, "(v%d_buffer + v%d_offset)", node->id, node->id);
    return printer_format(p, "BITCAST(f64, u64, frame[%d].integer)", node->word);
}

/* ---- The tables ---- */

// clang-format off
#define CPP_LANGUAGE \
    .is_cpp = true, .local = "", .global = "", .most_threads = 1024, \
    .unroll =       "#pragma unroll", \
    .unroll_by =    "#pragma unroll $0", \
    .define_fold =  "auto $0 = []($1 a, $1 b) { return $2; };", \
    .declare_rows = "const auto $0 = ($1 (*)[$2])$3;", \
    .fill =         "for (auto &part : $0) part = $1;", \
    .fold_threads = "fold_threads<$1, $2>($3, all, shared + $4, $5);", \
    .scan =         "scan<$2, $3, $4>($5, $6);", \
    .add =          "if ($0) atomicAdd(($1 *)&$2, ($1)$3);", \
    .update =       "if ($0) update_atomically(&$2, [&]($1 old) { return $3; });"

static const struct language cuda = {
    CPP_LANGUAGE,
    .fail =         "if ($0) __assertfail($1, $2, $3, \"\", 1);",
    .print_head = print_cuda_head};

static const struct language hip = {
    CPP_LANGUAGE,
    .fail =         "if ($0) __assert_fail($1, $2, $3, \"\");",
    .print_head = print_hip_head};

/* Many GPUs allow more than 256 threads only to kernels with few registers. */
static const struct language opencl = {
    .local = "__local ", .global = "__global ", .most_threads = 256,
    .unroll =       "UNROLL",
    .unroll_by =    "#pragma unroll 1",
    .define_fold =  "#define $0(a, b) ($2)",
    .declare_rows = "$1 (*const $0)[$2] = ($1 (*)[$2])$3;",
    .fill =         "UNROLL for (int s = 0; s < $2; s++) $0[s] = $1;",
    .fold_threads = "FOLD_THREADS($0, $1, $2, $3, shared + $4, $5)",
    .scan =         "SCAN($0, $1, $2, $3, $4, $5, $6)",
    .add =          "if ($0) atomic_add(&$2, $3);",
    .update =       "if ($0) UPDATE_$5($4, $1, &$2, $3)",
    .fail =         "if ($0) report_failure(tsr_failure, $4);",
    .argument = opencl_argument, .print_head = print_opencl_head};
// clang-format on

const struct language *language_of(tsr_processor processor) {
    return processor == TSR_PROCESSOR_CUDA  ? &cuda
           : processor == TSR_PROCESSOR_HIP ? &hip
                                            : &opencl;
}

void language_line(struct gpu_printer *g, const char *pattern, const char *const *strings) {
    const char *line = "";
    for (const char *mark; (mark = strchr(pattern, '$')); pattern = mark + 2)
        line = FORMAT("%s%.*s%s", line, (int)(mark - pattern), pattern, strings[mark[1] - '0']);
    LINE("%s%s", line, pattern);
}
