/* A program that comes by MPI only as it runs, as through a library. Its argument says when. */
#include "work.h"

#include <dlfcn.h>

static void start_mpi(void) {
    void *library = dlopen(WITH_MPI_LIBRARY, RTLD_NOW | RTLD_LOCAL);
    REQUIRE(library);
    ((void (*)(void))dlsym(library, "use_mpi"))();
}

int main(int argc, char **argv) {
    REQUIRE(argc == 2);
    if (!strcmp(argv[1], "before")) start_mpi();
    tsr_runtime *rt = tsr_init();
    require_all_ranks(rt);
    if (!strcmp(argv[1], "during")) start_mpi();
    tsr_finalize(rt);
    if (!strcmp(argv[1], "after")) start_mpi();
    return 0;
}
