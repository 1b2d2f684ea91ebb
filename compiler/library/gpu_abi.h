/* The parts of the binary interfaces of the CUDA driver, cuFFT, cuSOLVER, cuBLAS and cuDNN that
 * this folder uses. They are the same for CUDA 12 and 13. tests/library/abi.c checks them against
 * the toolkit's headers. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct CUstream_st;

// clang-format off

/* ---- The driver ---- */

enum { COPY_ON_DEVICE = 2 };

struct copy_2d {
    struct copy_side {
        size_t x, y;
        int memory;
        const void *host, *device, *array;
        size_t pitch;
    } from, to;
    size_t width, height;
};

#define COPY_CALLS(X) \
    X(int, cuDriverGetVersion, (int *version)) \
    X(int, cuMemcpyAsync, (uint64_t to, uint64_t from, size_t size, struct CUstream_st *stream)) \
    X(int, cuMemcpy2DAsync_v2, (const struct copy_2d *copy, struct CUstream_st *stream)) \
    X(int, cuMemcpyDtoHAsync_v2, \
      (void *to, uint64_t from, size_t size, struct CUstream_st *stream)) \
    X(int, cuMemsetD2D8Async, \
      (uint64_t address, size_t pitch, unsigned char byte, size_t width, size_t height, \
       struct CUstream_st *stream)) \
    X(int, cuStreamSynchronize, (struct CUstream_st *stream))

/* ---- cuFFT ---- */

enum { FFT_C2C = 0x29, FFT_R2C = 0x2a, FFT_C2R = 0x2c, FFT_DOUBLE = 0x40 /* is added to those */ };

#define FFT_CALLS(X) \
    X(int, cufftCreate, (int *plan)) \
    X(int, cufftDestroy, (int plan)) \
    X(int, cufftSetAutoAllocation, (int plan, int allocates)) \
    X(int, cufftMakePlanMany64, \
      (int plan, int rank, long long *lengths, long long *from_extents, long long from_stride, \
       long long from_distance, long long *to_extents, long long to_stride, long long to_distance, \
       int type, long long batch, size_t *workspace_size)) \
    X(int, cufftSetWorkArea, (int plan, void *workspace)) \
    X(int, cufftSetStream, (int plan, struct CUstream_st *stream)) \
    X(int, cufftXtExec, (int plan, void *from, void *to, int sign))

/* ---- cuSOLVER and cuBLAS ---- */

enum { SOLVER_LOWER = 0, SOLVER_UPPER = 1, SOLVER_LEFT = 0, SOLVER_AS_IS = 0, SOLVER_TRANSPOSED = 1,
       SOLVER_ADJOINT = 2 };

#define SOLVER_CALLS(X) \
    X(int, cusolverDnCreate, (void **handle)) \
    X(int, cusolverDnSetStream, (void *handle, struct CUstream_st *stream))

/* Each has a function for each of four types, with one name for real types and one for complex. */
#define SOLVER_TYPED_CALLS(X) \
    X(potrf_bufferSize, potrf_bufferSize, \
      (void *handle, int triangle, int n, void *a, int pitch, int *count)) \
    X(potrf, potrf, \
      (void *handle, int triangle, int n, void *a, int pitch, void *work, int count, int *info)) \
    X(getrf_bufferSize, getrf_bufferSize, \
      (void *handle, int m, int n, void *a, int pitch, int *count)) \
    X(getrf, getrf, \
      (void *handle, int m, int n, void *a, int pitch, void *work, int *pivots, int *info)) \
    X(getrs, getrs, \
      (void *handle, int form, int n, int columns, const void *a, int a_pitch, const int *pivots, \
       void *b, int b_pitch, int *info)) \
    X(syevd_bufferSize, heevd_bufferSize, \
      (void *handle, int has_vectors, int triangle, int n, const void *a, int pitch, \
       const void *values, int *count)) \
    X(syevd, heevd, \
      (void *handle, int has_vectors, int triangle, int n, void *a, int pitch, void *values, \
       void *work, int count, int *info)) \
    X(geqrf_bufferSize, geqrf_bufferSize, \
      (void *handle, int m, int n, void *a, int pitch, int *count)) \
    X(geqrf, geqrf, \
      (void *handle, int m, int n, void *a, int pitch, void *scales, void *work, int count, \
       int *info)) \
    X(orgqr_bufferSize, ungqr_bufferSize, \
      (void *handle, int m, int n, int k, const void *a, int pitch, const void *scales, \
       int *count)) \
    X(orgqr, ungqr, \
      (void *handle, int m, int n, int k, void *a, int pitch, const void *scales, void *work, \
       int count, int *info)) \
    X(gesvd_bufferSize, gesvd_bufferSize, (void *handle, int m, int n, int *count)) \
    X(gesvd, gesvd, \
      (void *handle, signed char u_job, signed char v_job, int m, int n, void *a, int a_pitch, \
       void *values, void *u, int u_pitch, void *v, int v_pitch, void *work, int count, \
       void *real_work, int *info))

#define CUBLAS_CALLS(X) \
    X(int, cublasCreate_v2, (void **handle)) \
    X(int, cublasSetMathMode, (void *handle, int mode)) \
    X(int, cublasSetStream_v2, (void *handle, struct CUstream_st *stream))

enum { SOLVER_PEDANTIC_MATH = 2 };

#define CUBLAS_TRSM \
    (void *handle, int side, int triangle, int form, int has_unit_diagonal, int m, int n, \
     const void *alpha, const void *a, int a_pitch, void *b, int b_pitch)

/* ---- cuDNN ---- */

enum { DNN_F32 = 0, DNN_F64 = 1, DNN_F16 = 2, DNN_BF16 = 9, DNN_CHANNELS_FIRST = 0,
       DNN_CROSS_CORRELATION = 1, DNN_TENSOR_CORES = 1, DNN_NO_TENSOR_CORES = 3 };

struct dnn_choice {
    int algorithm, status;
    float time;
    size_t workspace;
    int is_deterministic, math, reserved[3];
};

/* The three directions of a convolution take their two inputs, and then their result. */
#define DNN_CHOOSE \
    (void *handle, void *first, void *second, void *convolution, void *result, int wanted, \
     int *found, struct dnn_choice *choices)
#define DNN_MEASURE \
    (void *handle, void *first, void *second, void *convolution, void *result, int algorithm, \
     size_t *workspace_size)
#define DNN_RUN \
    (void *handle, const void *alpha, void *first, const void *first_data, void *second, \
     const void *second_data, void *convolution, int algorithm, void *workspace, \
     size_t workspace_size, const void *beta, void *result, void *result_data)

#define DNN_CALLS(X) \
    X(int, cudnnCreate, (void **handle)) \
    X(int, cudnnSetStream, (void *handle, struct CUstream_st *stream)) \
    X(int, cudnnCreateTensorDescriptor, (void **tensor)) \
    X(int, cudnnDestroyTensorDescriptor, (void *tensor)) \
    X(int, cudnnSetTensorNdDescriptorEx, \
      (void *tensor, int format, int type, int dims, const int *extents)) \
    X(int, cudnnCreateFilterDescriptor, (void **filter)) \
    X(int, cudnnDestroyFilterDescriptor, (void *filter)) \
    X(int, cudnnSetFilterNdDescriptor, \
      (void *filter, int type, int format, int dims, const int *extents)) \
    X(int, cudnnCreateConvolutionDescriptor, (void **convolution)) \
    X(int, cudnnDestroyConvolutionDescriptor, (void *convolution)) \
    X(int, cudnnSetConvolutionNdDescriptor, \
      (void *convolution, int dims, const int *padding, const int *stride, const int *dilation, \
       int mode, int compute_type)) \
    X(int, cudnnSetConvolutionGroupCount, (void *convolution, int groups)) \
    X(int, cudnnSetConvolutionMathType, (void *convolution, int math)) \
    X(int, cudnnGetConvolutionForwardAlgorithm_v7, DNN_CHOOSE) \
    X(int, cudnnGetConvolutionBackwardDataAlgorithm_v7, DNN_CHOOSE) \
    X(int, cudnnGetConvolutionBackwardFilterAlgorithm_v7, DNN_CHOOSE) \
    X(int, cudnnGetConvolutionForwardWorkspaceSize, DNN_MEASURE) \
    X(int, cudnnGetConvolutionBackwardDataWorkspaceSize, DNN_MEASURE) \
    X(int, cudnnGetConvolutionBackwardFilterWorkspaceSize, DNN_MEASURE) \
    X(int, cudnnConvolutionForward, DNN_RUN) \
    X(int, cudnnConvolutionBackwardData, DNN_RUN) \
    X(int, cudnnConvolutionBackwardFilter, DNN_RUN)
// clang-format on
