/* Matrix Market files for the tests: one matrix in every flavour of the format, and malformed
 * files. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum { ORDER = 53 };

/* Symmetric and positive definite, with small whole numbers that are not negative. */
double test_matrix_entry(int row, int column);

struct flavour {
    const char *name;
    const char *banner;
    const char *newline; /* "\n" by default */
    const char *value;   /* the format of a double; NULL repeats a pattern's entry so many times */
    char exponent;       /* in place of E; a blank leaves it out */
    bool general, upper, dense;
    const char *extra; /* after each of a pattern's entries */
    bool shuffled, duplicates;
    bool untidy; /* comments, some very long, blank lines, and blanks round the words */
    bool unended;
};

struct bad_file {
    const char *text;
    int line;            /* that the message names, or 0 */
    const char *message; /* a part of it */
    bool parses;         /* the error is not in any one line */
};

/* Both end with an item of zeros. */
extern const struct flavour flavours[];
extern const struct bad_file bad_files[];

/* The caller frees it. */
char *test_matrix_text(const struct flavour *flavour);
