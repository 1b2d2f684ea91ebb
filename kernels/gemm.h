/* The built-in GEMM's task, for callers that know the type of their matrices. */
#pragma once

#include <tsr_kernels.h>

/* It is tsr_gemm_task, except that it runs on the CPU if the GPU lacks the type. */
tsr_task *gemm_task_for(tsr_runtime *rt, tsr_dtype input, tsr_site site);
