/* Compiling C with the host's `cc`, and loading the result. */
#include "compiler/backends/target.h"

#include <dlfcn.h>
#include <errno.h>
#include <gnu/libc-version.h>
#include <limits.h>
#include <unistd.h>

#ifdef __x86_64__
#define MACHINE_OPTIONS "-march=native", "-mprefer-vector-width=512"
#else
#define MACHINE_OPTIONS "-mcpu=native"
#endif

/* None of these lets the compiler change the result of floating-point arithmetic. */
#define OPTIONS                                                                                    \
    "-std=gnu11", "-O2", MACHINE_OPTIONS, "-fopenmp-simd", "-ffp-contract=off", "-fno-math-errno", \
        "-fno-trapping-math", "-fno-strict-aliasing", "-fwrapv", "-w", "-pipe", "-fPIC",           \
        "-shared", "-nostartfiles", "-s"

#define FAIL(job, ...) tile_fail((job)->error, TSR_TILE_ERROR_TARGET, (job)->site, __VA_ARGS__)

/* ---- Compiling ---- */

/* Hosts may share a cache, so the key names the processor, its features and the C library. It does
 * not name the compiler, so that a host with none can use the code. */
static char *cache_key(const char *source) {
    static const char *const options[] = {OPTIONS};
    static const char *const fields[] = {"model", "flags", "Features", "CPU "};
    struct tile_text key;
    FILE *out = tile_text_open(&key);
    for (size_t o = 0; o < COUNT_OF(options); o++)
        fprintf(out, "%s ", options[o]);
    fputs(gnu_get_libc_version(), out);
    hold_standard_descriptors();
    FILE *file = fopen("/proc/cpuinfo", "re");
    char *line = NULL;
    for (size_t room = 0; file && getline(&line, &room, file) > 1;)
        for (size_t f = 0; f < COUNT_OF(fields); f++)
            if (!strncmp(line, fields[f], strlen(fields[f]))) fputs(line, out);
    free(line);
    if (file) fclose(file);
    fputs(source, out);
    return tile_text_close(&key);
}

/* ---- Loading ---- */

/* The library is loaded from memory, since /tmp and the cache may be mounted noexec. The loader
 * takes equal paths for one library, and descriptors are used again, so the path spells out the
 * library's serial number in steps that lead nowhere. It has the process's number in place of
 * "self", which a debugger would take for itself. */
static void *load(const struct tool *job, const void *data, size_t size, size_t serial) {
    char path[PATH_MAX];
    int file = file_holding(data, size);
    void *library = NULL;
    if (file < 0 || !realpath("/proc/self/fd", path)) {
        FAIL(job, "cannot load the compiled kernel: %s", strerror(errno));
    } else {
        char *end = path + strlen(path);
        for (; serial; serial /= 2)
            end = stpcpy(end, serial % 2 ? "/." : "//.");
        sprintf(end, "/%d", file);
        library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
        if (!library) FAIL(job, "cannot load the compiled kernel: %s", dlerror());
    }
    if (file >= 0) close(file);
    return library;
}

void *cc_load(const char *source, tsr_site site, tsr_tile_error *error) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct table libraries;
    struct digest digest = digest_string(DIGEST_EMPTY, source);
    pthread_mutex_lock(&lock);
    void *library = table_find(&libraries, digest);
    pthread_mutex_unlock(&lock);
    if (library) return library;

    struct tool job = {.command = (const char *[]){"cc", OPTIONS, "-x", "c", "-", "-lm", NULL},
                       .input = TSR_BYTES(source, strlen(source)),
                       .purpose = "a kernel needs a C compiler to run on the CPU",
                       .advice = "install gcc or clang, and put it on the PATH",
                       .site = site,
                       .error = error};
    char *key = cache_key(source);
    size_t size;
    void *data = tsr_cache_get(key, tool_run, &job, &size);
    free(key);
    if (!data) return NULL;
    pthread_mutex_lock(&lock);
    library = table_find(&libraries, digest);
    if (!library && (library = load(&job, data, size, libraries.count + 1)))
        table_insert(&libraries, digest, library);
    pthread_mutex_unlock(&lock);
    free(data);
    return library;
}
