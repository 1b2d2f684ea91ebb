/* Our own declarations of HIP, hiprtc and RCCL, against AMD's headers, which are looked for in
 * /opt/rocm/include and on CPATH. It needs no GPU. The code that HIP shares with CUDA passes CUDA's
 * constants and structs, so those are compared too. */
#include <stdio.h>
#if __has_include(<hip/hip_version.h>)
#include <hip/hip_version.h>
#endif

#if defined(HIP_VERSION_MAJOR) && HIP_VERSION_MAJOR >= 6
#define __HIP_PLATFORM_AMD__ // NOLINT(bugprone-reserved-identifier): HIP's headers ask for it
#include <hip/hip_runtime_api.h>
#include <hip/hiprtc.h>
#if __has_include(<rccl/rccl.h>)
#include <rccl/rccl.h>
#endif

#include "device/cuda/nvrtc_abi.h"
#include "device/hip/abi.h"
#include "tests/gpu/abi.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations" /* hipHostMalloc, in 6.3 */

static struct driver driver;
static struct recent_driver recent;
static struct nvrtc_calls nvrtc;

#define SAME_AS_CUDA(table, ours, theirs) (void)sizeof((__typeof__(table.ours))theirs);
#define SAME_AS_NVRTC(ours, theirs) SAME_AS_CUDA(nvrtc, ours, theirs)

static void own_declarations_match(void **state) {
    HIP_CALLS(SAME_SIGNATURE)
    same(HIP_VERSION / HIP_MAJOR_UNIT, HIP_VERSION_MAJOR);
    same(HIP_VERSION % HIP_MAJOR_UNIT / HIP_MINOR_UNIT, HIP_VERSION_MINOR);
    same(HIP_INVALID_VALUE, hipErrorInvalidValue);
    same(HIP_NO_DEVICE, hipErrorNoDevice);
    same(HIP_NOT_SUPPORTED, hipErrorNotSupported);
    same(HIP_DEVICE_INTEGRATED, hipDeviceAttributeIntegrated);
    same(HIP_DEVICE_MAX_PITCH, hipDeviceAttributeMaxPitch);
    same(HIP_DEVICE_MULTIPROCESSORS, hipDeviceAttributeMultiprocessorCount);
    same(HIP_DEVICE_MOST_SHARED, hipDeviceAttributeMaxSharedMemoryPerBlock);
    same(HIP_DEVICE_WARP, hipDeviceAttributeWarpSize);
    same(HIP_DEVICE_CLOCK_KHZ, hipDeviceAttributeWallClockRate);
    same(HIP_COPY_BY_ADDRESS, hipMemcpyDefault);
    same(HIP_HOST_COHERENT, hipHostMallocCoherent);
    same(sizeof(struct hip_properties), sizeof(hipDeviceProp_t));
    same_field(hip_properties, arch, hipDeviceProp_t, gcnArchName);
    same(sizeof(struct hip_pointer), sizeof(hipPointerAttribute_t));
    same_field(hip_pointer, memory, hipPointerAttribute_t, type);
    same_field(hip_pointer, device, hipPointerAttribute_t, device);
    same(sizeof(struct hip_kernel_node), sizeof(hipKernelNodeParams));
    same_field(hip_kernel_node, block, hipKernelNodeParams, blockDim);
    same_field(hip_kernel_node, function, hipKernelNodeParams, func);
    same_field(hip_kernel_node, grid, hipKernelNodeParams, gridDim);
    same_field(hip_kernel_node, args, hipKernelNodeParams, kernelParams);
    same_field(hip_kernel_node, shared, hipKernelNodeParams, sharedMemBytes);
}

static void what_is_shared_with_cuda_matches(void **state) {
    HIP_SAME_CALLS(SAME_AS_CUDA)
    same(DRIVER_OUT_OF_MEMORY, hipErrorOutOfMemory);
    same(DRIVER_NOT_FOUND, hipErrorNotFound);
    same(DRIVER_NOT_READY, hipErrorNotReady);
    same(DRIVER_STREAM_NON_BLOCKING, hipStreamNonBlocking);
    same(DRIVER_EVENT_NO_TIMING, hipEventDisableTiming);
    same(DRIVER_IPC_ENABLE_PEERS, hipIpcMemLazyEnablePeerAccess);
    same(DRIVER_MEMORY_DEVICE, hipMemoryTypeDevice);
    same(DRIVER_POOL_PINNED, hipMemAllocationTypePinned);
    same(DRIVER_POOL_ON_DEVICE, hipMemLocationTypeDevice);
    same(DRIVER_POOL_MAY_ADD_WAITS, hipMemPoolReuseAllowInternalDependencies);
    same(DRIVER_POOL_RELEASE_THRESHOLD, hipMemPoolAttrReleaseThreshold);
    same(DRIVER_POOL_RESERVED, hipMemPoolAttrReservedMemCurrent);
    same(DRIVER_POOL_USED, hipMemPoolAttrUsedMemCurrent);
    same(DRIVER_POOL_PEAK_USED, hipMemPoolAttrUsedMemHigh);
    same(DRIVER_KERNEL_THREADS, HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
    same(DRIVER_KERNEL_STATIC_SHARED, HIP_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES);
    same(DRIVER_CAPTURE_THIS_THREAD, hipStreamCaptureModeThreadLocal);
    same(DRIVER_CAPTURING, hipStreamCaptureStatusActive);
    same(DRIVER_CAPTURE_SET_ENDS, hipStreamSetCaptureDependencies);
    same(DRIVER_NODE_KERNEL, hipGraphNodeTypeKernel);
    same(DRIVER_NODE_COPY, hipGraphNodeTypeMemcpy);
    same(DRIVER_NODE_SET, hipGraphNodeTypeMemset);
    same(DRIVER_NODE_EMPTY, hipGraphNodeTypeEmpty);
    same(sizeof(struct ipc_handle), sizeof(hipIpcMemHandle_t));
    same(sizeof((struct device_info *)0)->uuid, sizeof(hipUUID));
    same(sizeof(struct driver_pool_properties), sizeof(hipMemPoolProps));
    same_field(driver_pool_properties, allocation_type, hipMemPoolProps, allocType);
    same_field(driver_pool_properties, location_type, hipMemPoolProps, location.type);
    same_field(driver_pool_properties, location, hipMemPoolProps, location.id);

    HIPRTC_SAME_CALLS(SAME_AS_NVRTC)
    same(NVRTC_ABI_BAD_OPTION, HIPRTC_ERROR_INVALID_OPTION);
    same(NVRTC_ABI_BAD_SOURCE, HIPRTC_ERROR_COMPILATION);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(own_declarations_match),
        cmocka_unit_test(what_is_shared_with_cuda_matches),
#ifdef NCCL_VERSION_CODE
        cmocka_unit_test(nccl_matches),
#endif
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
#else
#include "tests/gpu/support.h"

int main(void) {
    puts("skipped: there are no headers of HIP 6 or later");
    return EXIT_SKIP;
}
#endif
