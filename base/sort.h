/* A stable sort in linear time, for the long lists that sparse pieces make. */
#pragma once

#include <stddef.h>

/* Items are whole int64_t's, and are sorted by their first, which is not negative. */
void sort_by_first_word(void *items, size_t count, size_t item_size);
