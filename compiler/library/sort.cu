// Sorts rows on a GPU. Each block first sorts a tile by a bitonic network. Each later pass merges
// pairs of sorted runs, and a block writes one tile of the merged run. No two items are equal, as
// each has its index. SIZE is the bytes of an element.
#include "sort_keys.h"

#if SIZE == 4
typedef uint32_t element;
struct item {
    uint64_t both;
    __device__ static item of(element bits, sort_order order, int64_t index) {
        return {(uint64_t)key_of_4(bits, order) << 32 | (uint64_t)index};
    }
    __device__ static item greatest() {
        return {~0ull};
    }
    __device__ int64_t index() const {
        return (uint32_t)both;
    }
    __device__ bool operator<(item other) const {
        return both < other.both;
    }
};
#else
typedef uint64_t element;
struct alignas(16) item {
    uint64_t key, place;
    __device__ static item of(element bits, sort_order order, int64_t index) {
        return {key_of_8(bits, order), (uint64_t)index};
    }
    __device__ static item greatest() {
        return {~0ull, ~0ull};
    }
    __device__ int64_t index() const {
        return (int64_t)place;
    }
    __device__ bool operator<(item other) const {
        return key < other.key || (key == other.key && place < other.place);
    }
};
#endif

template <typename T>
__device__ T *row_of(const sort_job &job, const sort_job::sort_array &array, int64_t row) {
    if (job.extents[1] == job.rows) return (T *)array.data + row * array.strides[2];
    int64_t outer = row / job.extents[1];
    return (T *)array.data + outer / job.extents[0] * array.strides[0] +
           outer % job.extents[0] * array.strides[1] + row % job.extents[1] * array.strides[2];
}

// The last pass has no buffer, and writes the result.
__device__ void put(const sort_job &job, item *to, int64_t row, int64_t column, item it) {
    if (to)
        to[row * job.length + column] = it;
    else if (job.gives_indices)
        row_of<int64_t>(job, job.result, row)[column] = it.index();
    else
        row_of<element>(job, job.result, row)[column] =
            row_of<element>(job, job.x, row)[it.index()];
}

// A tile holds runs of `width` items, a power of two. Short rows are one run each.
extern "C" __global__ void sort_tiles(sort_job job, item *to, int width) {
    __shared__ item tile[SORT_TILE];
    int64_t runs = (job.length + width - 1) / width;
    auto locate = [&](int i, int64_t &row, int64_t &column) {
        int64_t run = (int64_t)blockIdx.x * (SORT_TILE / width) + i / width;
        row = run / runs;
        column = (run - row * runs) * width + i % width;
        return row < job.rows && column < job.length;
    };
    int64_t row, column;
    for (int i = threadIdx.x; i < SORT_TILE; i += SORT_THREADS)
        tile[i] = locate(i, row, column)
                      ? item::of(row_of<element>(job, job.x, row)[column], job.order, column)
                      : item::greatest();
    for (int size = 2; size <= width; size *= 2)
        for (int distance = size / 2; distance; distance /= 2) {
            __syncthreads();
            for (int pair = threadIdx.x; pair < SORT_TILE / 2; pair += SORT_THREADS) {
                int low = 2 * pair - (pair & (distance - 1));
                int high = low ^ (distance == size / 2 ? size - 1 : distance);
                item first = tile[low], second = tile[high];
                if (second < first) tile[low] = second, tile[high] = first;
            }
        }
    __syncthreads();
    for (int i = threadIdx.x; i < SORT_TILE; i += SORT_THREADS)
        if (locate(i, row, column)) put(job, to, row, column, tile[i]);
}

// The first index from `low` for which `is_before` is false, or else `high`. The lanes of a warp
// search together, since each probe waits for global memory.
template <typename F> __device__ int64_t search_as_warp(int64_t low, int64_t high, F is_before) {
    while (low < high) {
        int64_t step = (high - low + 31) / 32, probe = low + (threadIdx.x % 32 + 1) * step - 1;
        low += step * __popc(__ballot_sync(~0u, probe < high && is_before(probe)));
        high = min(high, low + step - 1);
    }
    return low;
}

extern "C" __global__ void merge_runs(sort_job job, const item *from, item *to, int64_t run) {
    __shared__ item tile[SORT_TILE];
    __shared__ int64_t taken[2]; // from the left run, before the tile's start and before its end
    int64_t tiles = (job.length + SORT_TILE - 1) / SORT_TILE, row = blockIdx.x / tiles;
    int64_t start = blockIdx.x % tiles * SORT_TILE, base = start / (2 * run) * (2 * run);
    int64_t left_count = min(run, job.length - base);
    int64_t right_count = min(run, job.length - base - left_count);
    const item *left = from + row * job.length + base, *right = left + left_count;
    int count = (int)min((int64_t)SORT_TILE, job.length - start);
    if (int warp = threadIdx.x / 32; warp < 2) {
        int64_t before = start - base + warp * count;
        int64_t found =
            search_as_warp(max(before - right_count, (int64_t)0), min(before, left_count),
                           [&](int64_t i) { return left[i] < right[before - 1 - i]; });
        if (threadIdx.x % 32 == 0) taken[warp] = found;
    }
    __syncthreads();
    int split = (int)(taken[1] - taken[0]);
    for (int i = threadIdx.x; i < count; i += SORT_THREADS)
        tile[i] = i < split ? left[taken[0] + i] : right[start - base - taken[0] + i - split];
    __syncthreads();
    for (int i = threadIdx.x; i < count; i += SORT_THREADS) {
        item it = tile[i];
        int low = i < split ? split : 0, high = i < split ? count : split; // in the other run
        while (low < high) {
            int middle = (low + high) / 2;
            if (tile[middle] < it)
                low = middle + 1;
            else
                high = middle;
        }
        put(job, to, row, start + i + low - split, it);
    }
}
