/* What the runtime knows of a tsr_value beyond its bytes: its padding, and its kind of number. */
#pragma once

#include "base/base.h"

/* From now on, TSR_VALUE finds the padding of what it is given. */
void value_want_padding(void);

/* Whether ranks can compare it: its padding is known, and it is not one of tsr_per_rank. */
bool value_is_comparable(const tsr_value *value);

/* Of its bytes other than padding; 0 if it cannot be compared. */
uint64_t value_hash(const tsr_value *value);

/* Copies its bytes, with zeros for whatever is known to be padding. */
void value_copy(void *to, const tsr_value *value);

/* If the program's C type cannot be meant as elements of this type, returns what it is, as in "a
 * 64-bit integer"; otherwise NULL. Anything may be read into unsigned integers, as bits. */
const char *value_type_mismatch(size_t padding, tsr_dtype dtype, bool is_read);
