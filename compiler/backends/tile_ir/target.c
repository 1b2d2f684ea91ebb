/* The variant tile_ir: finding tileiras, keeping its cubins, and launching them.
 *
 * A cubin depends on the kernel, the GPU, and the set of tensors that have views. It does not
 * depend on extents, so this target keeps its own table in place of task.c's specializations. */
#include "compiler/backends/target.h"
#include "compiler/backends/tile_ir/lower.h"

#include <dlfcn.h>
#include <glob.h>
#include <inttypes.h>
#include <unistd.h>

enum { FIRST_ARCH = 90 };

/* ---- Running tileiras ---- */

/* Looks in each absolute folder of a list with colons. `pattern` may have wildcards. */
static char *find_in(const char *folders, const char *pattern, const char *name) {
    char *found = NULL;
    for (const char *at = folders; !found && at && *at; at += strspn(at, ":")) {
        size_t length = strcspn(at, ":");
        struct tile_text text;
        FILE *out = tile_text_open(&text);
        for (size_t c = 0; c < length; c++)
            fprintf(out, at[c] == '/' ? "%c" : "\\%c", at[c]);
        fprintf(out, "/%s%s", pattern, name);
        char *path = tile_text_close(&text);
        glob_t matches = {0};
        if (*at == '/' && !glob(path, 0, NULL, &matches) && !access(matches.gl_pathv[0], X_OK))
            found = memory_string(matches.gl_pathv[0]);
        globfree(&matches);
        free(path);
        at += length;
    }
    return found;
}

#define IN_WHEEL "nvidia/cu13/bin/"

char *tile_ir_find_tool(const char *name) {
    char *found =
        find_in(getenv("PATH"), "", name) ?: find_in(getenv("PYTHONPATH"), IN_WHEEL, name);
    /* In a wheel, this library is a few folders below site-packages. */
    Dl_info self;
    char *folder = dladdr(&tile_ir_target, &self) ? realpath(self.dli_fname, NULL) : NULL;
    for (char *end; !found && folder && (end = strrchr(folder, '/'));) {
        *end = 0;
        if (strstr(folder, "-packages")) found = find_in(folder, IN_WHEEL, name);
    }
    free(folder);
    return found ?: find_in(getenv("PATH"), "../lib/python3*/*-packages/" IN_WHEEL, name);
}

struct job {
    const char *name, *option;
    bool prints; /* its result is its standard output */
    bc_bytes module;
    tsr_site site;
    tsr_tile_error *error;
};

/* With CUDA_HOME set, tileiras would take its libraries from there, whatever their release. */
static void *run_job(void *context, size_t *size) {
    const struct job *job = context;
    char *path = tile_ir_find_tool(job->name);
    if (!path) {
        tile_fail(job->error, TSR_TILE_ERROR_TARGET, job->site,
                  "tile_ir needs `%s` on the PATH; install nvidia-cuda-tileiras, 13.3 or later",
                  job->name);
        return NULL;
    }
    struct tool tool = {.command = (const char *[]){path, "/dev/stdin", job->option, NULL},
                        .input = TSR_BYTES(job->module.at, job->module.count),
                        .prints = job->prints,
                        .hidden_variable = "CUDA_HOME=",
                        .purpose = "tile_ir needs NVIDIA's tools",
                        .advice = "install nvidia-cuda-tileiras again",
                        .site = job->site,
                        .error = job->error};
    void *result = tool_run(&tool, size);
    free(path);
    return result;
}

/* The key does not name the release of tileiras, so that a host with none can use the cubin. */
void *tile_ir_cubin(const tsr_tile_kernel *kernel, uint64_t viewable, int arch, size_t *size,
                    tsr_tile_error *error) {
    char *option = memory_format("--gpu-name=sm_%d", arch);
    struct job job = {"tileiras",   option, false, tile_ir_lower(kernel, viewable, error),
                      kernel->site, error};
    struct digest digest = disk_digest_bytes(DIGEST_EMPTY, job.module.at, job.module.count);
    char *key = memory_format("tileiras %s %016" PRIx64 "%016" PRIx64, option, digest.a, digest.b);
    void *cubin = job.module.count ? tsr_cache_get(key, run_job, &job, size) : NULL;
    VEC_FREE(&job.module);
    free(key);
    free(option);
    return cubin;
}

static char *print(const tsr_tile_kernel *kernel, const struct specialization *specialization,
                   int stage, int arch, tsr_tile_error *error) {
    (void)specialization, (void)stage, (void)arch;
    struct job job = {"tileirdisasm", .prints = true, .site = kernel->site, .error = error,
                      .module = tile_ir_lower(kernel, tile_ir_viewable(kernel, NULL), error)};
    char *text = job.module.count ? run_job(&job, &(size_t){0}) : NULL;
    VEC_FREE(&job.module);
    return text;
}

/* The cubin with no views serves every call, and so stands in for any that is missing later. It is
 * no error if this variant declines the kernel, or tileiras is not installed. */
static bool precompile(const tsr_tile_kernel *kernel, const frame_word *frame,
                       const struct specialization *specialization, int arch,
                       tsr_tile_error *error) {
    (void)specialization;
    char *tool = tile_ir_find_tool("tileiras");
    bc_bytes module = tile_ir_lower(kernel, 0, &(tsr_tile_error){0});
    const uint64_t choices[] = {tile_ir_viewable(kernel, frame), 0};
    for (size_t c = 0; tool && module.count && arch >= FIRST_ARCH && c < COUNT_OF(choices); c++)
        free(tile_ir_cubin(kernel, choices[c], arch, &(size_t){0}, error));
    VEC_FREE(&module);
    free(tool);
    return !error->kind;
}

/* ---- Launching ---- */

/* It never changes, and lasts as long as the process. */
struct code {
    tsr_source *source; /* NULL if the kernel is declined */
    int64_t private_bytes;
    uint8_t sizes[TSR_MAX_KERNEL_ARGS];
};

static const struct code *find_code(const tsr_tile_kernel *kernel, uint64_t viewable, int arch) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct table codes;
    struct digest key = digest_add(digest_add(kernel->digest, viewable), (uint64_t)arch);
    pthread_mutex_lock(&lock);
    struct code *code = table_find(&codes, key);
    pthread_mutex_unlock(&lock);
    if (!code) {
        size_t size;
        void *cubin = tile_ir_cubin(kernel, viewable, arch, &size, &(tsr_tile_error){0});
        pthread_mutex_lock(&lock);
        if (!(code = table_find(&codes, key))) {
            table_insert(&codes, key, code = NEW(struct code));
            if (cubin) code->source = tsr_source_from_cubin(cubin, size);
            code->private_bytes = tile_ir_private_bytes(kernel);
            for (int w = 0; w < TSR_MAX_KERNEL_ARGS; w++)
                code->sizes[w] = (uint8_t)tile_ir_word_size(kernel, viewable, w);
        }
        pthread_mutex_unlock(&lock);
        free(cubin);
    }
    return code->source || !viewable ? code : find_code(kernel, 0, arch);
}

static const struct code *code_for(tsr_call *call, const tsr_tile_kernel *kernel,
                                   const frame_word *frame) {
    return find_code(kernel, tile_ir_viewable(kernel, frame), tsr_call_gpu(call)->arch);
}

/* The format's atomics have no order. Only compiling shows whether tileiras takes a kernel. A block
 * that finds the device's heap full traps, and the heap has 8 MiB by default. */
static bool accepts(tsr_call *call, const tsr_tile_kernel *kernel, frame_word *frame) {
    enum { USABLE_HEAP = 4 << 20, MOST_RESIDENT = 16 /* blocks, on each multiprocessor */ };
    int64_t blocks = 0;
    VEC_EACH(grid, &kernel->grids)
        blocks = max64(blocks, frame_count_blocks(kernel, *grid, frame));
    if (blocks > INT32_MAX || frame_is_ordered(kernel, frame)) return false;
    const struct code *code = code_for(call, kernel, frame);
    blocks = min64(blocks, (int64_t)MOST_RESIDENT * tsr_call_gpu(call)->multiprocessors);
    return code->source && blocks * code->private_bytes <= USABLE_HEAP;
}

/* The driver gives each block the threads and shared memory that tileiras chose. If the launch
 * fails, the runtime has failed the task already, with its own message. */
static bool run(tsr_call *call, const tsr_tile_kernel *kernel, void *unused, size_t grid,
                const frame_word *frame, int64_t block_count, tsr_tile_error *error) {
    (void)unused;
    const struct code *code = code_for(call, kernel, frame);
    size_t count = (size_t)kernel->word_count + (size_t)kernel->grids.at[grid]->steps.count;
    tsr_value args[TSR_MAX_KERNEL_ARGS];
    for (size_t w = 0; code->source && w < count; w++)
        args[w] = TSR_BYTES(&frame[w], code->sizes[w]);
    struct short_text entry = tile_ir_entry(grid);
    return (code->source && !tsr_call_kernel(call, .source = code->source, .entry = entry.text,
                                             .grid = TSR_SHAPE(block_count), .block = TSR_SHAPE(1),
                                             .args = TSR_ARRAY(args, count))) ||
           tile_fail(error, TSR_TILE_ERROR_TARGET, kernel->grids.at[grid]->site,
                     "the grid cannot be launched");
}

static void describe(tsr_variant *variant, tsr_task_fn function) {
    static const tsr_code code = {.header = {.size = sizeof code}, .source = ""};
    variant->name = "tile_ir";
    variant->cuda = function;
    variant->code = &code;
    variant->min_arch = FIRST_ARCH;
}

const struct target tile_ir_target = {.stages = {"tile_ir"},
                                      .describe = describe,
                                      .print = print,
                                      .run = run,
                                      .precompile = precompile,
                                      .precompiles_for = TSR_PROCESSOR_CUDA,
                                      .accepts = accepts};
