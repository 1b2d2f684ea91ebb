/* RCCL, which has NCCL's very functions. See forward.h. */
#include "device/cuda/nccl_abi.h"
#include "tests/gpu/hip_on_cuda/forward.h"

static struct nccl_calls nccl;

__attribute__((constructor)) static void load_nccl(void) {
    static const char *const names[] = {NCCL_CALLS(LIBRARY_NAME) NULL};
    library_load("libnccl.so.2", names, &nccl, &(struct error){0});
}

#define FORWARD_CALL(result, name, parameters) FORWARD(name, nccl.name)
NCCL_CALLS(FORWARD_CALL)
