/* The values and lists that a program passes. A tsr_value has padding and a kind of number beside
 * its bytes. The items of a tsr_list may come from the headers of an earlier or a later version. */
#pragma once

#include "base/base.h"

/* From now on, TSR_VALUE finds the padding of what it is given. */
void value_want_padding(void);

/* Whether ranks can compare it: its padding is known, and it is not one of tsr_per_rank. */
bool value_is_comparable(const tsr_value *value);

/* Hashes the value's bytes, without its padding. Returns 0 if the value cannot be compared. */
uint64_t value_hash(const tsr_value *value);

/* Copies its bytes, with zeros for whatever is known to be padding. */
void value_copy(void *to, const tsr_value *value);

/* A value of tsr_step_args has an offset in place of data, so any call that needs its bytes refuses
 * it. The second function returns that offset, or CONSTANT_ARGS for any other value. */
enum { CONSTANT_ARGS = -1 };
tsr_value value_in_step_args(size_t offset, size_t size);
int64_t value_step_offset(const tsr_value *value);

/* If the program's C type cannot be meant as elements of this type, returns what it is, as in "a
 * 64-bit integer"; otherwise NULL. Anything may be read into unsigned integers, as bits. */
const char *value_type_mismatch(size_t padding, tsr_dtype dtype, bool is_read);

/* Whether a struct from a later header sets a field past those that this version knows. */
bool has_later_keyword(const void *given, size_t given_size, size_t known_size);

/* What is wrong with a list of items that have `item_size` bytes in this version; or NULL. */
const char *list_problem(const tsr_list *list, size_t item_size);

/* The size by which to check items that have grown from `first` to `present` bytes. */
static inline size_t item_size_within(const tsr_list *list, size_t first, size_t present) {
    return list->item_size >= first && list->item_size < present ? list->item_size : present;
}

/* Copies item i, of whatever version, over `item`. */
void list_item(const tsr_list *list, size_t i, void *item, size_t size);
