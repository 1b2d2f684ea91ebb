/* Asks each loaded OpenMP library for its places. A process may have several whose symbols are not
 * global, as with Python packages. */
#include "base/openmp.h"

#include "base/memory.h"
#include "base/thread.h"

#include <dlfcn.h>
#include <link.h>
#include <sched.h>

enum { MASK_BITS = 8192 }; /* the most cores that Linux can be built for */

struct binding {
    cpu_set_t cores[MASK_BITS / CPU_SETSIZE];
};

typedef VEC(char *) path_list;
typedef VEC(struct binding) place_list;

/* Any query would start LLVM's OpenMP library, so queries are made only if binding is requested. */
static bool binding_is_requested(void) {
    return getenv("OMP_PROC_BIND") || getenv("OMP_PLACES") || getenv("GOMP_CPU_AFFINITY") ||
           getenv("KMP_AFFINITY");
}

static int note_if_openmp(struct dl_phdr_info *object, size_t size, void *paths) {
    (void)size;
    static const char *const names[] = {"libgomp", "libomp", "libiomp", "libnvomp"};
    for (size_t n = 0; n < COUNT_OF(names); n++)
        if (!strncmp(basename(object->dlpi_name), names[n], strlen(names[n])))
            VEC_PUSH((path_list *)paths, memory_string(object->dlpi_name));
    return 0;
}

static void add_places(void *context, void *library) {
    place_list *places = context;
    int (*count_places)(void) = dlsym(library, "omp_get_num_places");
    int (*count_cores)(int) = dlsym(library, "omp_get_place_num_procs");
    void (*list_cores)(int, int *) = dlsym(library, "omp_get_place_proc_ids");
    if (!count_places || !count_cores || !list_cores) return;
    for (int p = 0; p < count_places(); p++) {
        struct binding place = {0};
        int count = count_cores(p);
        int *cores = NEW_ARRAY(int, (size_t)count);
        list_cores(p, cores);
        for (int c = 0; c < count; c++)
            CPU_SET_S((size_t)cores[c], sizeof place, place.cores);
        free(cores);
        VEC_PUSH(places, place);
    }
}

static void each_library(void (*visit)(void *context, void *library), void *context) {
    path_list paths = {0};
    dl_iterate_phdr(note_if_openmp, &paths);
    VEC_EACH(path, &paths) {
        void *library = dlopen(*path, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
        free(*path);
        if (!library) continue;
        visit(context, library);
        dlclose(library);
    }
    free((void *)paths.at);
}

struct binding *openmp_unbind(void) {
    if (!binding_is_requested()) return NULL;
    place_list places = {0};
    each_library(add_places, &places); /* first, since LLVM's library binds a thread that asks */
    struct binding now = {0};
    struct binding all = {0};
    bool is_on_a_place = false;
    sched_getaffinity(0, sizeof now, now.cores);
    VEC_EACH(place, &places) {
        is_on_a_place |= CPU_EQUAL_S(sizeof now, now.cores, place->cores);
        CPU_OR_S(sizeof all, all.cores, all.cores, place->cores);
    }
    VEC_FREE(&places);
    if (!is_on_a_place || sched_setaffinity(0, sizeof all, all.cores)) return NULL;
    return memory_clone(&now, sizeof now);
}

void openmp_rebind(struct binding *binding) {
    if (binding) sched_setaffinity(0, sizeof *binding, binding->cores);
    free(binding);
}

/* ---- The number of threads ---- */

static struct library {
    int (*get_threads)(void);
    void (*set_threads)(int);
    int default_threads;
} libraries[MOST_OPENMP_LIBRARIES];

int openmp_library_count;

static void add_library(void *unused, void *library) {
    (void)unused;
    struct library found = {dlsym(library, "omp_get_max_threads"),
                            dlsym(library, "omp_set_num_threads"), 0};
    if (found.get_threads && found.set_threads && openmp_library_count < MOST_OPENMP_LIBRARIES)
        libraries[openmp_library_count++] = found;
}

static void *read_defaults(void *unused) {
    for (int l = 0; l < openmp_library_count; l++)
        libraries[l].default_threads = libraries[l].get_threads();
    return unused;
}

static void find_defaults(void) {
    each_library(add_library, NULL);
    for (int l = 0; l < openmp_library_count; l++)
        libraries[l]
            .get_threads(); /* LLVM's library takes the first thread that asks as its main */
    pthread_t thread;
    if (openmp_library_count && !thread_start(&thread, "tsr-openmp", read_defaults, NULL))
        pthread_join(thread, NULL);
    else
        openmp_library_count = 0;
}

void openmp_find_defaults(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_defaults);
}

void openmp_use_defaults(struct openmp_threads *saved) {
    for (int l = 0; l < openmp_library_count; l++) {
        saved->counts[l] = libraries[l].get_threads();
        libraries[l].set_threads(libraries[l].default_threads);
    }
}

void openmp_restore(const struct openmp_threads *saved) {
    for (int l = 0; l < openmp_library_count; l++)
        libraries[l].set_threads(saved->counts[l]);
}
