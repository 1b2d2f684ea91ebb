/* Compiles as the runtime would, and reads the assembler's report on each kernel. */
#include <ctype.h>
#include <errno.h>
#include <stdio.h>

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

static tsr_status compile_with(struct jit_source source, const char *extra, int threads,
                               usage_list *usages, struct error *error) {
    char options[8192];
    snprintf(options, sizeof options, "--ptxas-options=-v -lineinfo %s %s", extra, source.options);
    source.options = options;
    char *log, *ptx;
    tsr_status status = nvrtc_inspect(&source, &log, &ptx, error);
    if (!status) read_report(log, usages);
    VEC_EACH(usage, usages) {
        usage->threads = threads;
        find_conflicts(ptx, usage);
    }
    free(ptx);
    free(log);
    return status;
}

/* If a driver is installed, later releases of NVRTC keep a cache, and a cached result has no
 * report. */
tsr_status compile_source(struct jit_source source, int threads, usage_list *usages,
                          struct error *error) {
    tsr_status status = compile_with(source, "", threads, usages, error);
    if (!status && !usages->count) compile_with(source, "--no-cache", threads, usages, error);
    if (status || usages->count) return status;
    return error_set(error, TSR_ERROR_ARGUMENT, "it has no __global__ function");
}

void usages_free(usage_list *usages) {
    VEC_EACH(usage, usages)
        VEC_FREE(&usage->conflicts);
    VEC_FREE(usages);
}

char *read_source(const char *path, struct error *error) {
    char *text = memory_zeroed(LONGEST_SOURCE + 2, 1);
    FILE *file = fopen(path, "rb");
    size_t size = file ? fread(text, 1, LONGEST_SOURCE + 1, file) : 0;
    int code = !file || ferror(file) ? errno : 0;
    if (file) fclose(file);
    if (code)
        error_format(error, TSR_ERROR_FILE, "it cannot be read: %s", strerror(code));
    else if (size > LONGEST_SOURCE)
        error_format(error, TSR_ERROR_FILE, "it has over 16 MiB");
    else if (strlen(text) < size)
        error_format(error, TSR_ERROR_FILE, "it is not UTF-8 text");
    else
        return text;
    free(text);
    return NULL;
}
