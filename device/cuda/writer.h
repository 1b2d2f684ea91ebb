/* The text buffer that the generators of PTX write to. */
#pragma once

#include "base/base.h"

struct writer {
    VEC(char) text;
    int action;
    tsr_dtype dtype;
    int bits, word_bits; /* of an element, and of a word */
    char sign;           /* how an element widens to a word: u or s */
};

/* Adds a line, in which `$` stands for a register's `%`, and `#` for the bits in a word. */
__attribute__((format(printf, 2, 3))) void put(struct writer *out, const char *format, ...);

void put_conversions(struct writer *out);
