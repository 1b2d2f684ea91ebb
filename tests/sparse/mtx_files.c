/* Matrix Market files for the tests. */
#include "tests/sparse/mtx_files.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BANNER(kind) "%%MatrixMarket matrix coordinate " kind
#define ARRAY(kind) "%%MatrixMarket matrix array " kind
#define GENERAL BANNER("real general\n")
#define SYMMETRIC BANNER("real symmetric\n")
#define EIGHT_GOOD "1 1 1\n2 2 1\n3 3 1\n4 4 1\n5 5 1\n6 6 1\n7 7 1\n8 8 1\n"

const struct flavour flavours[] = {
    {"plain", BANNER("real symmetric"), .value = "%.13e"},
    {"general", BANNER("real general"), .value = "%g", .general = true, .shuffled = true,
     .duplicates = true},
    {"integer", BANNER("integer symmetric"), .value = "%+.0f", .upper = true, .unended = true},
    {"pattern", BANNER("pattern symmetric"), .untidy = true, .shuffled = true},
    {"pattern general", BANNER("pattern general"), "\r", .general = true, .unended = true},
    {"windows", "\xef\xbb\xbf%%matrixmarket MATRIX Coordinate REAL Symmetric ", "\r\n", "%.2f",
     .untidy = true},
    {"fortran", BANNER("double symmetric"), .value = "%20.8E", .exponent = 'D', .duplicates = true},
    {"no letter", "%MatrixMarket matrix coordinate real symmetric", .value = "%.3E",
     .exponent = ' '},
    {"unsigned", BANNER("unsigned-integer symmetric"), .value = "%.0f"},
    {"real hermitian", BANNER("real hermitian"), .value = "%g"},
    {"pattern of three columns", BANNER("pattern symmetric"), .extra = " 7.5"},
    {"dense", ARRAY("integer general"), .value = "%.0f", .general = true, .dense = true,
     .unended = true},
    {"dense symmetric", ARRAY("real symmetric"), "\r\n", "%.16e", .upper = true, .dense = true,
     .untidy = true},
    {0},
};

const struct bad_file bad_files[] = {
    {"", 1, "the file is empty"},
    {"\x1f\x8b\x08\x08 and so on", 1, "compressed with gzip"},
    {"\xff\xfe%", 1, "UTF-16"},
    {"2 2 2\n1 1 1\n2 2 1\n", 1, "begins with %%MatrixMarket"},
    {BANNER("real\n"), 1, "takes four words"},
    {"%%MatrixMarket vector coordinate real general\n", 1, "\"vector\", not a matrix"},
    {"%%MatrixMarket matrix packed real general\n", 1, "\"packed\", not coordinate or array"},
    {ARRAY("pattern general\n1 1\n"), 1, "cannot be a pattern"},
    {ARRAY("real general\n1 1 1\n1\n"), 2, "needs 2 numbers (rows, columns), not 3"},
    {ARRAY("real general\n2 2\n1\n0 0\n1\n"), 4, "one value on each line, not 2"},
    {BANNER("complex hermitian\n1 1 1\n1 1 1 0\n"), 1, "\"complex\", not real"},
    {BANNER("real skew-symmetric\n2 2 1\n2 1 1\n"), 1, "\"skew-symmetric\", not symmetric"},
    {GENERAL "% only a comment\n", 2, "ends before its line of sizes"},
    {GENERAL "%\n\n2 2\n", 4, "needs 3 numbers (rows, columns, entries), not 2"},
    {GENERAL "2 3 1\n1 1 1\n", 2, "2 by 3, not square"},
    {GENERAL "2147483648 2147483648 1\n", 2, "row count 2147483648 is out of range"},
    {GENERAL "8 8 10\n" EIGHT_GOOD "9 1 1\n1 9 1\n", 11,
     "row 9 is out of range: it must be from 1 to 8"},
    {GENERAL "8 8 10\r\n\r\n1 0 1\r\n" EIGHT_GOOD "x\n", 4, "column 0 is out of range"},
    {GENERAL "1 1 1\n-1 1 1\n", 3, "row -1 is out of range"},
    {GENERAL "1 1 1\n18446744073709551617 1 1\n", 3, "is out of range"},
    {GENERAL "1 1 1\n1.0 1 1\n", 3, "row \"1.0\" is not a whole number"},
    {GENERAL "1 1 1\n1 1 1,5\n", 3, "value \"1,5\" is not a finite number"},
    {GENERAL "1 1 1\n1 1\xc2\xa0.5\n", 3, "the byte 0xc2"},
    {GENERAL "1 1 1\n1 1 1-2\n", 3, "value \"1-2\" is not"},
    {GENERAL "1 1 1\n1 1 NaN\n", 3, "value \"NaN\" is not"},
    {GENERAL "1 1 1\n1 1 1e999\n", 3, "value \"1e999\" is not"},
    {GENERAL "9 9 9\n" EIGHT_GOOD "9 9", 11, "needs 3 numbers (row, column, value), not 2"},
    {BANNER("pattern general\n1 1 1\n1 1 5 5\n"), 3, "needs 2 numbers (row, column), not 4"},
    {BANNER("pattern general\n1 1 1\n1 1 x\n"), 3, "value \"x\" is not"},

    {GENERAL "%\n8 8 9\n" EIGHT_GOOD, 3, "entry count is 9, but the file has 8", true},
    {GENERAL "8 8 7\n" EIGHT_GOOD, 2, "entry count is 7, but the file has 8", true},
    {ARRAY("real symmetric\n2 2\n2\n1\n1\n2\n"), 2, "entry count is 3, but the file has 4", true},
    {ARRAY("real general\n2 2\n2\n1\n2\n"), 2, "entry count is 4, but the file has 3", true},
    {GENERAL "1 1 1", 2, "entry count is 1, but the file has 0", true},
    {GENERAL "2000000000 2000000000 8\n" EIGHT_GOOD, 0, "it has empty rows", true},
    {GENERAL "8 8 9\n" EIGHT_GOOD "7 2 0.5\n", 0, "not symmetric", true},
    {SYMMETRIC "2 2 3\n1 1 1\n2 1 -1\n2 2 1\n", 0, "every row sums to zero", true},
    {SYMMETRIC "8 8 9\n" EIGHT_GOOD "3 3 -2\n", 0,
     "not positive definite: p'Ap <= 0 in iteration 2", true},
    {SYMMETRIC "1 1 1\n1 1 1e300\n", 0, "overflow", true},
    {0},
};

static int coupling(int i, int j) {
    unsigned bits = (unsigned)((i + 1) * (j + 1) + 7 * (i + j)) * 2654435761U >> 20;
    return i != j && bits % 9 == 0 ? 1 + (int)(bits / 9 % 3) : 0;
}

double test_matrix_entry(int row, int column) {
    int diagonal = 1 + row % 5;
    for (int j = 0; j < ORDER; j++)
        diagonal += coupling(row, j);
    return row == column ? diagonal : coupling(row, column);
}

struct entry {
    int row, column;
    double value;
};

static int list_entries(const struct flavour *flavour, struct entry *entries) {
    int count = 0;
    for (int i = 0; i < ORDER; i++)
        for (int j = 0; j < ORDER; j++) {
            if (!flavour->general && (flavour->upper ? j < i : j > i)) continue;
            double value = test_matrix_entry(i, j);
            int parts = !flavour->value || value == 0 ? (int)value : 1 + flavour->duplicates;
            if (flavour->dense) parts = 1;
            for (int part = 0; part < parts; part++)
                entries[count++] = (struct entry){i + 1, j + 1, value / parts};
        }
    unsigned seed = 1;
    for (int e = count - 1; flavour->shuffled && e > 0; e--) {
        int other = rand_r(&seed) % (e + 1);
        struct entry swapped = entries[e];
        entries[e] = entries[other];
        entries[other] = swapped;
    }
    return count;
}

static void print_entry(FILE *out, const struct flavour *flavour, const struct entry *entry) {
    if (!flavour->dense)
        fprintf(out, flavour->untidy ? "  %d\t%03d " : "%d %d", entry->row, entry->column);
    if (flavour->extra) fputs(flavour->extra, out);
    if (!flavour->value) return;
    char value[64];
    snprintf(value, sizeof value, flavour->value, entry->value);
    char *letter = strchr(value, 'E');
    if (flavour->exponent) *letter = flavour->exponent;
    if (flavour->exponent == ' ') memmove(letter, letter + 1, strlen(letter));
    fprintf(out, " %s", value);
}

char *test_matrix_text(const struct flavour *flavour) {
    static struct entry entries[8 * ORDER * ORDER];
    int count = list_entries(flavour, entries);
    const char *newline = flavour->newline ? flavour->newline : "\n";

    char *text;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    fputs(flavour->banner, out);
    if (flavour->untidy)
        fprintf(out, "%s%%%9000s%s%s %% caf\xc3\xa9", newline, "1 2 3", newline, newline);
    fprintf(out, "%s%d %d", newline, ORDER, ORDER);
    if (!flavour->dense) fprintf(out, " %d", count);
    for (int e = 0; e < count; e++) {
        if (flavour->untidy && e % 100 == 50)
            fprintf(out, "%s\t%s%%%3000s", newline, newline, "1 1 1");
        fputs(newline, out);
        print_entry(out, flavour, &entries[e]);
    }
    if (!flavour->unended) fputs(newline, out);
    if (flavour->untidy) fputs(newline, out);
    fclose(out);
    return text;
}
