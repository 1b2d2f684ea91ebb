/* The GEMM's kernel, for the schedule and the kind of product that launch.c defines. */
#if PATH == 2
#include "wgmma.cuh"
#else
#include "warps.cuh"
#endif

static_assert(PATH_WMMA == 0 && PATH_WGMMA == 2 && GELU == 2, "the preprocessor goes by numbers");
static_assert(sizeof(shared) == SHARED_BYTES, "analysis.c must agree");
