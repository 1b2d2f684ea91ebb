/* Asks each loaded OpenMP library for its places. A process may have several whose symbols are not
 * global, as with Python packages. */
#include "base/openmp.h"

#include "base/memory.h"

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

static void add_places(place_list *places, void *library) {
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

static place_list find_places(void) {
    path_list paths = {0};
    place_list places = {0};
    dl_iterate_phdr(note_if_openmp, &paths);
    VEC_EACH(path, &paths) {
        void *library = dlopen(*path, RTLD_LAZY | RTLD_NOLOAD);
        free(*path);
        if (!library) continue;
        add_places(&places, library);
        dlclose(library);
    }
    free((void *)paths.at);
    return places;
}

struct binding *openmp_unbind(void) {
    if (!binding_is_requested()) return NULL;
    place_list places = find_places(); /* first, since LLVM's library binds a thread that asks */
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
