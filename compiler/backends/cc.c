/* Compiling C with the host's `cc`, and loading the result. */
#include "compiler/backends/target.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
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

struct compilation {
    const char *source;
    tsr_site site;
    tsr_tile_error *error;
};

#define FAIL(job, ...) tile_fail((job)->error, TSR_TILE_ERROR_TARGET, (job)->site, __VA_ARGS__)

/* ---- Files ---- */

/* A file in memory, positioned at its start; or -1. */
static int file_holding(const void *data, size_t size) {
    hold_standard_descriptors();
    int file = memfd_create("tessera-kernel", MFD_CLOEXEC);
    if (file < 0 || pwrite(file, data, size, 0) == (ssize_t)size) return file;
    close(file);
    return -1;
}

/* Returns NULL if the file is missing or empty. A zero follows the contents. */
static char *contents_of(int file, size_t *size) {
    struct stat about;
    if (fstat(file, &about) || !about.st_size) return NULL;
    *size = (size_t)about.st_size;
    char *data = NEW_ARRAY(char, *size + 1);
    if (pread(file, data, *size, 0) == about.st_size) return data;
    free(data);
    return NULL;
}

/* ---- Compiling ---- */

/* Returns an errno. Threads of the runtime block signals, which the compiler must not inherit. */
static int start_compiler(pid_t *child, int source, int log, const char *output) {
    const char *arguments[] = {"cc", OPTIONS, "-o", output, "-x", "c", "-", "-lm", NULL};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, source, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, log, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, log, STDERR_FILENO);
    posix_spawnattr_t attributes;
    sigset_t signals;
    posix_spawnattr_init(&attributes);
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(&attributes, &signals);
    sigaddset(&signals, SIGCHLD);
    posix_spawnattr_setsigdefault(&attributes, &signals);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    int problem = posix_spawnp(child, "cc", &actions, &attributes, (char **)arguments, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return problem;
}

/* If the program ignores SIGCHLD or reaps every child, the status is lost, and the output decides.
 */
static void *run_compiler(const struct compilation *job, const char *output, size_t *size) {
    int source = file_holding(job->source, strlen(job->source)), log = file_holding("", 0);
    pid_t child;
    int problem = source < 0 || log < 0 ? errno : start_compiler(&child, source, log, output);
    int status = 0;
    while (!problem && waitpid(child, &status, 0) < 0 && errno == EINTR)
        continue;
    int result = problem || status ? -1 : open(output, O_RDONLY | O_CLOEXEC);
    char *library = contents_of(result, size);
    if (problem) {
        FAIL(job,
             "a kernel needs a C compiler to run on the CPU, but `cc` cannot be started (%s); "
             "install gcc or clang, and put it on the PATH",
             strerror(problem));
    } else if (!library) {
        char *text = contents_of(log, size);
        FAIL(job, "`cc` could not compile the kernel: %s", text ? text : "it gave no reason");
        free(text);
    }
    const int files[] = {source, log, result};
    for (size_t f = 0; f < COUNT_OF(files); f++)
        if (files[f] >= 0) close(files[f]);
    return library;
}

static void *make_library(void *context, size_t *size) {
    const struct compilation *job = context;
    const char *root = getenv("TMPDIR");
    if (!root || *root != '/') root = "/tmp";
    char *folder = memory_format("%s/tessera-XXXXXX", root);
    void *library = NULL;
    if (mkdtemp(folder)) {
        char *output = memory_format("%s/kernel.so", folder);
        library = run_compiler(job, output, size);
        unlink(output);
        rmdir(folder);
        free(output);
    } else {
        FAIL(job, "cannot make a folder in %s to compile the kernel in: %s", root, strerror(errno));
    }
    free(folder);
    return library;
}

/* Hosts may share a cache, so the key names the processor and its features. It does not name the
 * compiler, so that a host with none can use the code. */
static char *cache_key(const char *source) {
    static const char *const options[] = {OPTIONS};
    static const char *const fields[] = {"model", "flags", "Features", "CPU "};
    struct tile_text key;
    FILE *out = tile_text_open(&key);
    for (size_t o = 0; o < COUNT_OF(options); o++)
        fprintf(out, "%s ", options[o]);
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
static void *load(const struct compilation *job, const void *data, size_t size, size_t serial) {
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

    struct compilation job = {source, site, error};
    char *key = cache_key(source);
    size_t size;
    void *data = tsr_cache_get(key, make_library, &job, &size);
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
