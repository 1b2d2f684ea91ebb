/* Compiles as the runtime would, and reads the assembler's report on each kernel. */
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <unistd.h>

#include "compiler/backends/ptx/ptx.h"
#include "tools/lint/lint.h"

enum { LONGEST_SOURCE = 16 << 20 };

/* The report's figures stand before their units, as in "Used 40 registers, used 1 barriers". */
static void read_figure(const char *line, const char *unit, int *figure) {
    const char *at = strstr(line, unit);
    while (at && at > line && isdigit((unsigned char)at[-1]))
        at--;
    if (at && isdigit((unsigned char)*at)) *figure = (int)strtol(at, NULL, 10);
}

/* The functions that a kernel calls, and that were not inlined, are reported after it. */
static void add_callee(const char *line, struct usage *kernel) {
    struct usage callee = {0};
    read_figure(line, " bytes spill stores", &callee.spill_stores);
    read_figure(line, " bytes spill loads", &callee.spill_loads);
    kernel->spill_stores += callee.spill_stores;
    kernel->spill_loads += callee.spill_loads;
}

static void read_report(char *log, usage_list *usages) {
    struct usage kernel = {0};
    bool serialised = strstr(log, "wgmma.mma_async instructions are serialized");
    for (char *line; (line = strsep(&log, "\n"));) {
        const char *entry = strstr(line, "Compiling entry function '");
        if (entry) {
            kernel = (struct usage){.serialised = serialised};
            entry = strchr(entry, '\'') + 1;
            snprintf(kernel.name, sizeof kernel.name, "%.*s", (int)strcspn(entry, "'"), entry);
        }
        read_figure(line, " bytes stack frame", &kernel.stack);
        read_figure(line, " bytes spill stores", &kernel.spill_stores);
        read_figure(line, " bytes spill loads", &kernel.spill_loads);
        if (!*kernel.name && usages->count) add_callee(line, &usages->at[usages->count - 1]);
        if (!*kernel.name || !strstr(line, ": Used ")) continue;
        read_figure(line, " registers", &kernel.registers);
        read_figure(line, " barriers", &kernel.barriers);
        read_figure(line, " bytes smem", &kernel.shared);
        VEC_PUSH(usages, kernel);
        *kernel.name = '\0';
    }
}

static tsr_status compile_with(struct jit_source source, const char *extra, usage_list *usages,
                               struct error *error) {
    char options[8192];
    snprintf(options, sizeof options, "--ptxas-options=-v %s %s", extra, source.options);
    source.options = options;
    struct blob cubin;
    char *log;
    tsr_status status = nvrtc_compiler.compile(&source, &cubin, &log, error);
    if (!status) read_report(log, usages);
    free(cubin.data);
    free(log);
    return status;
}

/* If a driver is installed, later releases of NVRTC keep a cache, and a cached result has no
 * report. */
static tsr_status compile(struct jit_source source, usage_list *usages, struct error *error) {
    tsr_status status = compile_with(source, "", usages, error);
    if (!status && !usages->count) compile_with(source, "--no-cache", usages, error);
    if (status || usages->count) return status;
    return error_set(error, TSR_ERROR_ARGUMENT, "it has no __global__ function");
}

tsr_status compile_schedule(const struct request *request, usage_list *usages,
                            struct error *error) {
    tsr_define defines[SCHEDULE_DEFINES];
    schedule_defines(&request->schedule, &request->product, defines);
    char options[(SCHEDULE_DEFINES + 1) * 48];
    char *end = options + sprintf(options, "-DPATH=%d", request->schedule.path);
    for (int i = 0; i < SCHEDULE_DEFINES; i++)
        end += sprintf(end, " -D%s=%" PRId64, defines[i].name, defines[i].value);
    tsr_code code = schedule_code();
    return compile((struct jit_source){"gemm", code.source, code.includes.items,
                                       code.includes.count, options, request->target->arch, NULL},
                   usages, error);
}

static tsr_status read_source(const char *path, char *text, struct error *error) {
    FILE *file = fopen(path, "rb");
    size_t size = file ? fread(text, 1, LONGEST_SOURCE + 1, file) : 0;
    int code = !file || ferror(file) ? errno : 0;
    if (file) fclose(file);
    if (code) return error_set(error, TSR_ERROR_FILE, "it cannot be read: %s", strerror(code));
    if (size > LONGEST_SOURCE) return error_set(error, TSR_ERROR_FILE, "it has over 16 MiB");
    if (strlen(text) < size) return error_set(error, TSR_ERROR_FILE, "it is not UTF-8 text");
    return TSR_OK;
}

/* NVRTC's options cannot have spaces, so the file's own includes are found from its folder. */
tsr_status compile_file(const struct request *request, usage_list *usages, struct error *error) {
    char *text = memory_zeroed(LONGEST_SOURCE + 2, 1);
    char *folder = memory_string(request->file);
    const char *slash = strrchr(request->file, '/');
    char options[sizeof request->options + 8];
    snprintf(options, sizeof options, "-I.%s", request->options);

    tsr_status status = read_source(request->file, text, error);
    if (!status && chdir(dirname(folder)))
        status = error_set(error, TSR_ERROR_FILE, "its folder is closed: %s", strerror(errno));
    if (!status)
        status = compile((struct jit_source){.name = slash ? slash + 1 : request->file,
                                             .text = text,
                                             .options = options,
                                             .arch = request->target->arch},
                         usages, error);
    if (status == TSR_ERROR_ARGUMENT && strstr(text, "\n.target sm_"))
        error_format(error, status, "it is PTX: give the CUDA source, or use ptxas -v");
    free(folder);
    free(text);
    return status;
}

/* The tensors are taken to be aligned, and to have any extents that their declarations allow. */
tsr_status compile_tile_file(const struct request *request, usage_list *usages,
                             struct error *error) {
    static const struct specialization aligned = {.aligned = UINT64_MAX};
    char *text = memory_zeroed(LONGEST_SOURCE + 2, 1);
    tsr_status status = read_source(request->file, text, error);
    tsr_tile_kernel *kernel = tsr_tile_parse(text, strlen(text), request->file);
    free(text);
    tsr_tile_error mistake;
    tile_require_finished(kernel, &mistake);
    for (size_t g = 0; !status && !mistake.kind && g < kernel->grids.count; g++) {
        struct ptx_launch launch;
        struct jit_source source = {
            .name = "generated", .options = "", .arch = request->target->arch};
        source.text = text = ptx_source(kernel, &aligned, g, source.arch, &launch, &mistake);
        if (text && !(status = compile(source, usages, error))) {
            struct usage *usage = &usages->at[usages->count - 1];
            snprintf(usage->name, sizeof usage->name, "%.200s, grid %zu,", kernel->name, g);
            usage->threads = launch.threads;
            usage->dynamic = (int)launch.shared;
        }
        free(text);
    }
    if (!status && mistake.kind)
        status = error_set(error, TSR_ERROR_ARGUMENT, "%s", mistake.message);
    tsr_tile_destroy(kernel);
    return status;
}
