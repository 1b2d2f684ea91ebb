/* Our own declarations of cuFFT, cuSOLVER, cuBLAS and cuDNN, against NVIDIA's headers. It needs no
 * GPU, and is checked as it compiles: casting a function to one that takes other kinds or numbers
 * of parameters is an error here. */
#include <cuda.h>
#include <cudnn.h>
#include <cufftXt.h>
#include <cusolverDn.h>

#include "compiler/library/gpu_abi.h"

#pragma GCC diagnostic error "-Wcast-function-type"
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

#define SAME(ours, theirs) _Static_assert((long)(ours) == (long)(theirs), #ours)
#define SAME_FIELD(ours, field, theirs, their_field)                                               \
    SAME(offsetof(struct ours, field), offsetof(theirs, their_field))
#define SAME_SIGNATURE(result, name, parameters) (void)sizeof((result(*) parameters)name);
#define SAME_SIGNATURES(real, complex, parameters)                                                 \
    SAME_SIGNATURE(int, cusolverDnS##real, parameters)                                             \
    SAME_SIGNATURE(int, cusolverDnD##real, parameters)                                             \
    SAME_SIGNATURE(int, cusolverDnC##complex, parameters)                                          \
    SAME_SIGNATURE(int, cusolverDnZ##complex, parameters)

SAME(COPY_ON_DEVICE, CU_MEMORYTYPE_DEVICE);
SAME(sizeof(struct copy_2d), sizeof(CUDA_MEMCPY2D));
SAME_FIELD(copy_2d, from.device, CUDA_MEMCPY2D, srcDevice);
SAME_FIELD(copy_2d, to.memory, CUDA_MEMCPY2D, dstMemoryType);
SAME_FIELD(copy_2d, to.pitch, CUDA_MEMCPY2D, dstPitch);
SAME_FIELD(copy_2d, width, CUDA_MEMCPY2D, WidthInBytes);

SAME(FFT_C2C, CUFFT_C2C);
SAME(FFT_R2C, CUFFT_R2C);
SAME(FFT_C2R, CUFFT_C2R);
SAME(FFT_C2C + FFT_DOUBLE, CUFFT_Z2Z);
SAME(FFT_R2C + FFT_DOUBLE, CUFFT_D2Z);
SAME(FFT_C2R + FFT_DOUBLE, CUFFT_Z2D);

SAME(SOLVER_LOWER, CUBLAS_FILL_MODE_LOWER);
SAME(SOLVER_UPPER, CUBLAS_FILL_MODE_UPPER);
SAME(SOLVER_LEFT, CUBLAS_SIDE_LEFT);
SAME(SOLVER_AS_IS, CUBLAS_OP_N);
SAME(SOLVER_TRANSPOSED, CUBLAS_OP_T);
SAME(SOLVER_ADJOINT, CUBLAS_OP_C);
SAME(SOLVER_PEDANTIC_MATH, CUBLAS_PEDANTIC_MATH);

SAME(DNN_F32, CUDNN_DATA_FLOAT);
SAME(DNN_F64, CUDNN_DATA_DOUBLE);
SAME(DNN_F16, CUDNN_DATA_HALF);
SAME(DNN_BF16, CUDNN_DATA_BFLOAT16);
SAME(DNN_CHANNELS_FIRST, CUDNN_TENSOR_NCHW);
SAME(DNN_CROSS_CORRELATION, CUDNN_CROSS_CORRELATION);
SAME(DNN_TENSOR_CORES, CUDNN_TENSOR_OP_MATH);
SAME(DNN_NO_TENSOR_CORES, CUDNN_FMA_MATH);
SAME(sizeof(struct dnn_choice), sizeof(cudnnConvolutionFwdAlgoPerf_t));
SAME(sizeof(struct dnn_choice), sizeof(cudnnConvolutionBwdDataAlgoPerf_t));
SAME(sizeof(struct dnn_choice), sizeof(cudnnConvolutionBwdFilterAlgoPerf_t));
SAME_FIELD(dnn_choice, is_deterministic, cudnnConvolutionFwdAlgoPerf_t, determinism);

void check_signatures(void) {
    COPY_CALLS(SAME_SIGNATURE)
    FFT_CALLS(SAME_SIGNATURE)
    SOLVER_CALLS(SAME_SIGNATURE)
    SOLVER_TYPED_CALLS(SAME_SIGNATURES)
    CUBLAS_CALLS(SAME_SIGNATURE)
    SAME_SIGNATURE(int, cublasZtrsm_v2, CUBLAS_TRSM)
    DNN_CALLS(SAME_SIGNATURE)
}
