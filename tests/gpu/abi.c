/* Our own declarations of the CUDA driver, NVML, NCCL and cuBLASLt, against their makers' headers.
 * It needs no GPU. Each header that the machine has is checked. */
#include <stdio.h>
#ifdef HAVE_CUDA
#include <cuda.h>
#endif
#ifdef HAVE_NCCL
#include <nccl.h>
#endif

#include "device/cuda/driver.h"
#include "device/cuda/nvrtc_abi.h"
#include "kernels/lt_abi.h"
#include "tests/gpu/abi.h"

#ifdef HAVE_CUDA
static void driver_constants(void) {
    same(DRIVER_OUT_OF_MEMORY, CUDA_ERROR_OUT_OF_MEMORY);
    same(DRIVER_NOT_READY, CUDA_ERROR_NOT_READY);
    same(DRIVER_DEVICE_MAX_PITCH, CU_DEVICE_ATTRIBUTE_MAX_PITCH);
    same(DRIVER_DEVICE_MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
    same(DRIVER_DEVICE_MINOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    same(DRIVER_STREAM_NON_BLOCKING, CU_STREAM_NON_BLOCKING);
    same(DRIVER_EVENT_NO_TIMING, CU_EVENT_DISABLE_TIMING);
    same(DRIVER_IPC_ENABLE_PEERS, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    same(sizeof(struct ipc_handle), sizeof(CUipcMemHandle));
    same(DRIVER_JIT_LOG, CU_JIT_ERROR_LOG_BUFFER);
    same(DRIVER_JIT_LOG_SIZE, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES);
    same(DRIVER_MEMORY_HOST, CU_MEMORYTYPE_HOST);
    same(DRIVER_MEMORY_DEVICE, CU_MEMORYTYPE_DEVICE);
    same(DRIVER_POOL_PINNED, CU_MEM_ALLOCATION_TYPE_PINNED);
    same(DRIVER_POOL_ON_DEVICE, CU_MEM_LOCATION_TYPE_DEVICE);
    same(DRIVER_POOL_MAY_ADD_WAITS, CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES);
    same(DRIVER_POOL_RELEASE_THRESHOLD, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD);
    same(DRIVER_POOL_RESERVED, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT);
    same(DRIVER_POOL_USED, CU_MEMPOOL_ATTR_USED_MEM_CURRENT);
    same(DRIVER_POOL_PEAK_USED, CU_MEMPOOL_ATTR_USED_MEM_HIGH);
    same(DRIVER_POINTER_MEMORY, CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
    same(DRIVER_POINTER_DEVICE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
    same(DRIVER_POINTER_RANGE_START, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR);
    same(DRIVER_POINTER_RANGE_SIZE, CU_POINTER_ATTRIBUTE_RANGE_SIZE);
}

static void kernels_match(void **state) {
    RECENT_DRIVER_CALLS(SAME_SIGNATURE)
    same(DRIVER_FIRST_FAULT, CUDA_ERROR_ILLEGAL_ADDRESS);
    same(DRIVER_LAST_FAULT, CUDA_ERROR_LAUNCH_FAILED);
    same(DRIVER_NOT_FOUND, CUDA_ERROR_NOT_FOUND);
    same(DRIVER_DEVICE_MULTIPROCESSORS, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    same(DRIVER_DEVICE_INTEGRATED, CU_DEVICE_ATTRIBUTE_INTEGRATED);
    same(DRIVER_DEVICE_NUMA_CONFIG, CU_DEVICE_ATTRIBUTE_NUMA_CONFIG);
    same(DRIVER_DEVICE_NUMA_ID, CU_DEVICE_ATTRIBUTE_NUMA_ID);
    same(DRIVER_IS_NUMA_NODE, CU_DEVICE_NUMA_CONFIG_NUMA_NODE);
    same(DRIVER_DEVICE_HOST_NUMA_ID, CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID);
    same(DRIVER_DEVICE_MOST_SHARED, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
    same(DRIVER_KERNEL_THREADS, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
    same(DRIVER_KERNEL_STATIC_SHARED, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES);
    same(DRIVER_KERNEL_MOST_SHARED, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
    same(DRIVER_KERNEL_LARGE_CLUSTERS, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED);
    same(DRIVER_LAUNCH_CLUSTER, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION);
    same(DRIVER_LAUNCH_EARLY, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);
    same(sizeof(struct driver_launch_attribute), sizeof(CUlaunchAttribute));
    same_field(driver_launch_attribute, extents, CUlaunchAttribute, value.clusterDim);
    same(sizeof(struct driver_launch), sizeof(CUlaunchConfig));
    same_field(driver_launch, shared, CUlaunchConfig, sharedMemBytes);
    same_field(driver_launch, attribute_count, CUlaunchConfig, numAttrs);

    same(DRIVER_CAPTURE_THIS_THREAD, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
    same(DRIVER_CAPTURING, CU_STREAM_CAPTURE_STATUS_ACTIVE);
    same(DRIVER_CAPTURE_SET_ENDS, CU_STREAM_SET_CAPTURE_DEPENDENCIES);
    same(DRIVER_NODE_KERNEL, CU_GRAPH_NODE_TYPE_KERNEL);
    same(DRIVER_NODE_COPY, CU_GRAPH_NODE_TYPE_MEMCPY);
    same(DRIVER_NODE_SET, CU_GRAPH_NODE_TYPE_MEMSET);
    same(DRIVER_NODE_HOST, CU_GRAPH_NODE_TYPE_HOST);
    same(DRIVER_NODE_EMPTY, CU_GRAPH_NODE_TYPE_EMPTY);
    same(DRIVER_NODE_WAIT, CU_GRAPH_NODE_TYPE_WAIT_EVENT);
    same(DRIVER_NODE_RECORD, CU_GRAPH_NODE_TYPE_EVENT_RECORD);
    same(DRIVER_OBJECT_NO_SYNC, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
    same(DRIVER_OBJECT_MOVE, CU_GRAPH_USER_OBJECT_MOVE);
    same(sizeof(uint64_t), sizeof(CUgraphEdgeData));
    same(sizeof(struct driver_host_node), sizeof(CUDA_HOST_NODE_PARAMS));
    same(offsetof(struct driver_host_node, argument), offsetof(CUDA_HOST_NODE_PARAMS, userData));
    same(DRIVER_MEMORY_UNIFIED, CU_MEMORYTYPE_UNIFIED);
    same(sizeof(struct driver_kernel_node), sizeof(CUDA_KERNEL_NODE_PARAMS));
    same_field(driver_kernel_node, args, CUDA_KERNEL_NODE_PARAMS, kernelParams);
    same(sizeof(struct driver_copy_3d), sizeof(CUDA_MEMCPY3D));
    same_field(driver_copy_3d, from.memory, CUDA_MEMCPY3D, srcMemoryType);
    same_field(driver_copy_3d, to.device, CUDA_MEMCPY3D, dstDevice);

    same(sizeof(tsr_tensor_map), sizeof(CUtensorMap));
    same(DRIVER_MAP_PLAIN, CU_TENSOR_MAP_INTERLEAVE_NONE | CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    same(32 / 32, CU_TENSOR_MAP_SWIZZLE_32B);
    same(64 / 32, CU_TENSOR_MAP_SWIZZLE_64B);
    same(DRIVER_MAP_SWIZZLE_128, CU_TENSOR_MAP_SWIZZLE_128B);
    same(DRIVER_MAP_FETCH_256, CU_TENSOR_MAP_L2_PROMOTION_L2_256B);
    const int types[] = {
        [TSR_F16] = CU_TENSOR_MAP_DATA_TYPE_FLOAT16,
        [TSR_BF16] = CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
        [TSR_F32] = CU_TENSOR_MAP_DATA_TYPE_FLOAT32,
        [TSR_F64] = CU_TENSOR_MAP_DATA_TYPE_FLOAT64,
        [TSR_I8] = CU_TENSOR_MAP_DATA_TYPE_UINT8,
        [TSR_U8] = CU_TENSOR_MAP_DATA_TYPE_UINT8,
        [TSR_I32] = CU_TENSOR_MAP_DATA_TYPE_INT32,
        [TSR_I64] = CU_TENSOR_MAP_DATA_TYPE_INT64,
        [TSR_BOOL] = CU_TENSOR_MAP_DATA_TYPE_UINT8,
        [TSR_I16] = CU_TENSOR_MAP_DATA_TYPE_UINT16,
        [TSR_U16] = CU_TENSOR_MAP_DATA_TYPE_UINT16,
        [TSR_U32] = CU_TENSOR_MAP_DATA_TYPE_UINT32,
        [TSR_U64] = CU_TENSOR_MAP_DATA_TYPE_UINT64,
        [TSR_COMPLEX64] = CU_TENSOR_MAP_DATA_TYPE_UINT64,
        [TSR_F8_E4M3] = CU_TENSOR_MAP_DATA_TYPE_UINT8,
        [TSR_F8_E5M2] = CU_TENSOR_MAP_DATA_TYPE_UINT8,
    };
    assert_memory_equal(driver_map_types, types, sizeof types);
}

static void driver_matches(void **state) {
    DRIVER_CALLS(SAME_SIGNATURE)
    LT_DRIVER_CALLS(SAME_SIGNATURE)
    driver_constants();
    same(sizeof((struct device_info *)0)->uuid, sizeof(CUuuid));

    same(sizeof(struct driver_pool_properties), sizeof(CUmemPoolProps));
    same_field(driver_pool_properties, allocation_type, CUmemPoolProps, allocType);
    same_field(driver_pool_properties, location_type, CUmemPoolProps, location.type);
    same_field(driver_pool_properties, location, CUmemPoolProps, location.id);

    same(sizeof(struct driver_copy), sizeof(CUDA_MEMCPY2D));
    same_field(driver_copy, from.memory, CUDA_MEMCPY2D, srcMemoryType);
    same_field(driver_copy, from.host, CUDA_MEMCPY2D, srcHost);
    same_field(driver_copy, from.device, CUDA_MEMCPY2D, srcDevice);
    same_field(driver_copy, from.pitch, CUDA_MEMCPY2D, srcPitch);
    same_field(driver_copy, to.pitch, CUDA_MEMCPY2D, dstPitch);
    same_field(driver_copy, width, CUDA_MEMCPY2D, WidthInBytes);
    same_field(driver_copy, height, CUDA_MEMCPY2D, Height);
}
#endif

#ifdef HAVE_NVML
#include <nvml.h>

static void nvml_matches(void **state) {
    NVML_CALLS(SAME_SIGNATURE)
    same(FABRIC_VERSION, nvmlGpuFabricInfo_v2);
    same(FABRIC_JOINED, NVML_GPU_FABRIC_STATE_COMPLETED);
    same_field(nvml_fabric, cluster, nvmlGpuFabricInfo_v2_t, clusterUuid);
    same_field(nvml_fabric, status, nvmlGpuFabricInfo_v2_t, status);
    same_field(nvml_fabric, clique, nvmlGpuFabricInfo_v2_t, cliqueId);
    same_field(nvml_fabric, state, nvmlGpuFabricInfo_v2_t, state);
}
#endif

#ifdef HAVE_NVRTC
#include <nvrtc.h>

static void nvrtc_matches(void **state) {
    NVRTC_CALLS(SAME_SIGNATURE)
    same(NVRTC_ABI_BAD_OPTION, NVRTC_ERROR_INVALID_OPTION);
    same(NVRTC_ABI_BAD_SOURCE, NVRTC_ERROR_COMPILATION);
}
#endif

#ifdef HAVE_CUBLASLT
#include <cublasLt.h>

static void cublaslt_matches(void **state) {
    LT_CALLS(SAME_SIGNATURE)
    same(LT_COMPUTE_F32, CUBLAS_COMPUTE_32F);
    same(LT_COMPUTE_F32_PEDANTIC, CUBLAS_COMPUTE_32F_PEDANTIC);
    same(LT_COMPUTE_F64, CUBLAS_COMPUTE_64F);
    same(LT_SET_TRANSPOSE, CUBLASLT_MATMUL_DESC_TRANSA);
    same(LT_SET_TRANSPOSE + 1, CUBLASLT_MATMUL_DESC_TRANSB);
    same(true, CUBLAS_OP_T);
    same(LT_SET_EPILOGUE, CUBLASLT_MATMUL_DESC_EPILOGUE);
    same(LT_SET_BIAS, CUBLASLT_MATMUL_DESC_BIAS_POINTER);
    same(LT_EPILOGUE_NONE, CUBLASLT_EPILOGUE_DEFAULT);
    same(LT_EPILOGUE_RELU, CUBLASLT_EPILOGUE_RELU);
    same(LT_EPILOGUE_GELU, CUBLASLT_EPILOGUE_GELU);
    same(LT_EPILOGUE_BIAS, CUBLASLT_EPILOGUE_BIAS);
    same(LT_EPILOGUE_BIAS | LT_EPILOGUE_RELU, CUBLASLT_EPILOGUE_RELU_BIAS);
    same(LT_EPILOGUE_BIAS | LT_EPILOGUE_GELU, CUBLASLT_EPILOGUE_GELU_BIAS);
    same(LT_LAYOUT_BATCH_COUNT, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT);
    same(LT_LAYOUT_BATCH_STRIDE, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET);
    same(LT_PREFER_WORKSPACE, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES);
    same(LT_PREFER_REDUCTIONS, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK);
    same(LT_REDUCE_IN_COMPUTE_TYPE, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    same(LT_PREFER_ALIGNMENT, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES);
    same(LT_PREFER_ALIGNMENT + 1, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES);
    same(LT_PREFER_ALIGNMENT + 2, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES);
    same(LT_PREFER_ALIGNMENT + 3, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES);
    same(lt_types[TSR_F16], CUDA_R_16F);
    same(lt_types[TSR_BF16], CUDA_R_16BF);
    same(lt_types[TSR_F32], CUDA_R_32F);
    same(lt_types[TSR_F64], CUDA_R_64F);
    same(sizeof(struct lt_choice), sizeof(cublasLtMatmulHeuristicResult_t));
    same_field(lt_choice, algorithm, cublasLtMatmulHeuristicResult_t, algo);
    same_field(lt_choice, workspace, cublasLtMatmulHeuristicResult_t, workspaceSize);
}
#endif

int main(void) {
#ifdef HAVE_CUDA
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(driver_matches),   cmocka_unit_test(kernels_match),
#ifdef HAVE_NVRTC
        cmocka_unit_test(nvrtc_matches),
#endif
#ifdef HAVE_NVML
        cmocka_unit_test(nvml_matches),
#endif
#ifdef HAVE_NCCL
        cmocka_unit_test(nccl_matches),
#endif
#ifdef HAVE_CUBLASLT
        cmocka_unit_test(cublaslt_matches),
#endif
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
#else
    puts("skipped: there are no CUDA headers");
    return EXIT_SKIP;
#endif
}
