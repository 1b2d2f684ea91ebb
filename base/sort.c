/* Radix sort, lowest digit first, over only the digits in which keys differ. */
#include "base/sort.h"

#include "base/memory.h"

enum { DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS };

static void sort_digit(int64_t *to, const int64_t *from, size_t count, size_t words, int shift) {
    size_t next[DIGITS + 1] = {0};
    for (size_t i = 0; i < count; i++)
        next[(from[i * words] >> shift & (DIGITS - 1)) + 1]++;
    for (int digit = 0; digit < DIGITS; digit++)
        next[digit + 1] += next[digit];
    for (size_t i = 0; i < count; i++) {
        int64_t *item = to + next[from[i * words] >> shift & (DIGITS - 1)]++ * words;
        for (size_t w = 0; w < words; w++)
            item[w] = from[i * words + w];
    }
}

void sort_by_first_word(void *items, size_t count, size_t item_size) {
    size_t words = item_size / sizeof(int64_t);
    int64_t *from = items;
    int64_t differing = 0;
    size_t descents = 0;
    for (size_t i = 1; i < count; i++) {
        differing |= from[i * words] ^ from[0];
        descents += from[i * words] < from[(i - 1) * words];
    }
    if (!descents) return;

    int64_t *spare = memory_resize(NULL, count, item_size);
    int64_t *to = spare;
    for (int shift = 0; shift < 63; shift += DIGIT_BITS) {
        if (!(differing >> shift & (DIGITS - 1))) continue;
        sort_digit(to, from, count, words, shift);
        int64_t *sorted = to;
        to = from;
        from = sorted;
    }
    if (from != items) memcpy(items, from, count * item_size);
    free(spare);
}
