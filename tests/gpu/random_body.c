/* What tests/programs/random/body.cu does, for the stand-in for the driver. */
#include <string.h>

#include "tests/gpu/stand_in/stand_in.h"
#include "tests/programs/random/body.h"

int cuMemAlloc_v2(uint64_t *address, size_t size);

static void work_kernel(const void *work) {
    work_run(work);
}

tsr_status work_enqueue(tsr_call *call, const struct work *work) {
    stand_in_launch(stream_of(call), work_kernel, work, sizeof *work);
    return TSR_OK;
}

void *device_allocate(size_t size) {
    uint64_t address = 0;
    return cuMemAlloc_v2(&address, size) ? NULL : (void *)address;
}

bool device_copy(void *to, const void *from, size_t size) {
    memcpy(to, from, size);
    return true;
}

/* This replaces the library's function. The tensor layer would add a check of HIP devices, whose
 * generated kernels the stand-in cannot run. */
void tsr_gpu_check_add(tsr_gpu_check *check) {
    (void)check;
}
