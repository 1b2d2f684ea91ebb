/* A stable sort in linear time, for the long lists that sparse pieces make. */
#pragma once

#include <stddef.h>

/* Each item is an array of int64_t. The first is its key, which must not be negative. */
void sort_by_first_word(void *items, size_t count, size_t item_size);
