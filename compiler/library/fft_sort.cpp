// Fourier transforms by pocketfft, and sorting by Highway's VQSort. See fft_sort.h.
#include "compiler/library/fft_sort.h"

#define POCKETFFT_CACHE_SIZE 16
#include <algorithm>
#include <hwy/contrib/sort/vqsort.h>
#include <pocketfft_hdronly.h>

#define DECLARE(result, name, parameters)                                                          \
    extern "C" __attribute__((visibility("default"))) result name parameters;
FFT_SORT_CALLS(DECLARE)

namespace {

template <typename T> pocketfft::stride_t strides(const fft_batch &batch, size_t length) {
    auto size = static_cast<ptrdiff_t>(sizeof(T)), row = size * static_cast<ptrdiff_t>(batch.pitch);
    return {row * static_cast<ptrdiff_t>(length), row, size};
}

template <typename Real> void transform(const fft_batch &batch) {
    using Complex = std::complex<Real>;
    pocketfft::shape_t shape = {batch.outer, batch.length, batch.inner};
    auto reals = strides<Real>(batch, batch.length);
    auto spectrum = strides<Complex>(batch, batch.is_real ? batch.length / 2 + 1 : batch.length);
    const size_t axis = 1;
    if (!batch.is_real)
        pocketfft::c2c(shape, spectrum, spectrum, {axis}, !batch.is_inverse,
                       static_cast<const Complex *>(batch.from), static_cast<Complex *>(batch.to),
                       Real(1));
    else if (batch.is_inverse)
        pocketfft::c2r(shape, spectrum, reals, axis, false,
                       static_cast<const Complex *>(batch.from), static_cast<Real *>(batch.to),
                       Real(1));
    else
        pocketfft::r2c(shape, reals, spectrum, axis, true, static_cast<const Real *>(batch.from),
                       static_cast<Complex *>(batch.to), Real(1));
}

// VQSort asks the kernel for random numbers in each call, which takes longer than a short row.
constexpr size_t short_row = 32;

// Each item's place is the number of those that precede it.
template <typename T> void sort_short(T *row, size_t length) {
    T items[short_row];
    std::copy_n(row, length, items);
    for (size_t i = 0; i < length; i++) {
        unsigned place = 0;
        for (size_t j = 0; j < i; j++)
            place += !(items[i] < items[j]);
        for (size_t j = i + 1; j < length; j++)
            place += items[j] < items[i];
        row[place] = items[i];
    }
}

template <typename T> void sort(void *items, size_t length, size_t rows) {
    hwy::Sorter sorter;
    for (T *row = static_cast<T *>(items); rows--; row += length)
        if (length <= short_row)
            sort_short(row, length);
        else
            sorter(row, length, hwy::SortAscending());
}

} // namespace

bool tessera_fft(const fft_batch *batch) {
    try {
        (batch->is_double ? transform<double> : transform<float>)(*batch);
        return true;
    } catch (const std::bad_alloc &) {
        return false;
    }
}

void tessera_sort(void *items, size_t size, size_t length, size_t rows) {
    auto *of_size = size == 4 ? sort<uint32_t> : size == 8 ? sort<uint64_t> : sort<hwy::uint128_t>;
    of_size(items, length, rows);
}
