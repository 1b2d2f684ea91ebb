/* Sorting unsigned integers. They are distributed by the highest bits in which they differ, into
 * about as many groups as there are items, and each large group is then treated alike. That leaves
 * each item near its place, so one pass of insertion ends the work. */
#include "base/vectors.h"
#include "compiler/library/invocation.h"

enum { FEW = 32, MOST_BITS = 11 };

static int width_of(unsigned __int128 range) {
    uint64_t high = (uint64_t)(range >> 64);
    return high ? 128 - __builtin_clzll(high) : 64 - __builtin_clzll((uint64_t)range | 1);
}

#define RADIX_SORT(name, item_t)                                                                   \
    FOR_EACH_WIDTH static void distribute_##name(item_t *items, item_t *spare, size_t count) {     \
        item_t least = items[0], most = items[0], descents = 0;                                    \
        for (size_t i = 1; i < count; i++) {                                                       \
            least = items[i] < least ? items[i] : least;                                           \
            most = items[i] > most ? items[i] : most;                                              \
            descents |= items[i] < items[i - 1];                                                   \
        }                                                                                          \
        if (!descents) return;                                                                     \
        int shift = (int)max64(width_of(most - least) - min64(width_of(count), MOST_BITS), 0);     \
        size_t ends[(1 << MOST_BITS) + 1], groups = (size_t)((most - least) >> shift) + 1;         \
        memset(ends, 0, (groups + 1) * sizeof *ends);                                              \
        for (size_t i = 0; i < count; i++)                                                         \
            ends[(size_t)((items[i] - least) >> shift) + 1]++;                                     \
        for (size_t g = 0; g < groups; g++)                                                        \
            ends[g + 1] += ends[g];                                                                \
        for (size_t i = 0; i < count; i++)                                                         \
            spare[ends[(size_t)((items[i] - least) >> shift)]++] = items[i];                       \
        memcpy(items, spare, count * sizeof *items);                                               \
        for (size_t g = 0, start = 0; shift && g < groups; start = ends[g++])                      \
            if (ends[g] - start > FEW) distribute_##name(items + start, spare, ends[g] - start);   \
    }                                                                                              \
    static void name(void *row, void *spare, size_t count) {                                       \
        item_t *items = row;                                                                       \
        if (count > FEW / 2) distribute_##name(items, spare, count);                               \
        for (size_t i = 1, j; i < count; i++) {                                                    \
            item_t item = items[i];                                                                \
            for (j = i; j && items[j - 1] > item; j--)                                             \
                items[j] = items[j - 1];                                                           \
            items[j] = item;                                                                       \
        }                                                                                          \
    }

RADIX_SORT(sort_4, uint32_t)
RADIX_SORT(sort_8, uint64_t)
RADIX_SORT(sort_16, unsigned __int128)

tsr_status radix_sort(void *items, size_t size, size_t length, size_t rows, struct error *error) {
    void *spare = malloc(size * length + 1);
    if (!spare)
        return error_set(error, TSR_ERROR_MEMORY, "there is no room to sort %zu elements", length);
    for (char *row = items; rows--; row += size * length)
        (size == 4 ? sort_4 : size == 8 ? sort_8 : sort_16)(row, spare, length);
    free(spare);
    return TSR_OK;
}
