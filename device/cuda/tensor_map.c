/* Tensor maps, which describe views to TMA. */
#include "device/cuda/device.h"

enum { FIRST_ARCH_WITH_TMA = 90, TMA_ALIGNMENT = 16, LARGEST_BOX = 256 };

static const char *map_problem(const tsr_view *view, const tsr_coords *box, int swizzle) {
    if (!view || !view->data || view->dims < 1 || view->dims > TSR_MAX_DIMS)
        return "its .view is NULL or empty";
    if (view->order != TSR_ROW_MAJOR && view->order != TSR_COLUMN_MAJOR)
        return "its view is neither row-major nor column-major";
    if (!dtype_is_number(view->dtype)) return "its view's elements are not numbers";
    if (box->count != view->dims) return "its .box needs an extent for each dimension of its view";
    if (swizzle && swizzle != 32 && swizzle != 64 && swizzle != 128)
        return "its .swizzle is not 0, 32, 64 or 128";
    int inner = view->order == TSR_ROW_MAJOR ? view->dims - 1 : 0;
    if (view->stride[inner] != 1) return "its view's fields are interleaved";
    if ((uintptr_t)view->data % TMA_ALIGNMENT) return "its view's data is not aligned to 16 bytes";
    for (int d = 0; d < view->dims; d++) {
        if (box->at[d] < 1 || box->at[d] > LARGEST_BOX) return "a box's extents are 1 to 256";
        if (d != inner && view->hi[d] - view->lo[d] > 1 &&
            view->stride[d] * view->element_size % TMA_ALIGNMENT)
            return "its view's pitch is no multiple of 16 bytes";
    }
    int64_t row = box->at[inner] * view->element_size;
    if (row % TMA_ALIGNMENT) return "its box's rows are no multiple of 16 bytes";
    return swizzle && row > swizzle ? "its box's rows are longer than its .swizzle" : NULL;
}

tsr_status gpu_tensor_map(struct gpu *gpu, tsr_tensor_map *map, const tsr_view *view,
                          const tsr_coords *box, int swizzle, struct error *error) {
    const char *problem = gpu->info.arch < FIRST_ARCH_WITH_TMA ? "the GPU is older than sm_90"
                                                               : map_problem(view, box, swizzle);
    if (problem)
        return error_set(error, TSR_ERROR_ARGUMENT, "a tensor map cannot be made: %s", problem);

    uint64_t extents[TSR_MAX_DIMS];
    uint64_t strides[TSR_MAX_DIMS];
    uint32_t sides[TSR_MAX_DIMS];
    for (int i = 0; i < view->dims; i++) {
        int d = view->order == TSR_ROW_MAJOR ? view->dims - 1 - i : i;
        extents[i] = (uint64_t)(view->hi[d] - view->lo[d]);
        /* Only a stride that is never taken can be changed by this. */
        strides[i] = round_up((size_t)(view->stride[d] * view->element_size), TMA_ALIGNMENT);
        sides[i] = (uint32_t)box->at[d];
    }
    _Alignas(128) tsr_tensor_map made;
    int result = gpu->recent.cuTensorMapEncodeTiled(
        &made, driver_map_types[view->dtype], (uint32_t)view->dims, view->data, extents,
        strides + 1, sides, (const uint32_t[TSR_MAX_DIMS]){1, 1, 1, 1}, DRIVER_MAP_PLAIN,
        swizzle == 128 ? DRIVER_MAP_SWIZZLE_128 : swizzle / 32, DRIVER_MAP_FETCH_256,
        DRIVER_MAP_PLAIN);
    *map = made;
    return gpu_check(gpu, result, "make a tensor map", error);
}
