/* The Matrix Market parser, on every way of splitting a file. */
#include "tests/sparse/mtx_files.h"
#include "tests/sparse/split.h"
#include "tests/support/command.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Parses it whole, and checks that ranges of other sizes give the same. */
static struct parsed parse(const char *text) {
    size_t size = strlen(text);
    struct parsed whole = parse_split(text, size, size + 1);
    for (size_t step = 1; step < size; step = 3 * step + 1) {
        struct parsed split = parse_split(text, size, step);
        if (!parsed_alike(&whole, &split)) fail_msg("ranges of %zu bytes differ", step);
        parsed_free(&split);
    }
    return whole;
}

static void every_flavour_gives_the_matrix(void **state) {
    for (const struct flavour *flavour = flavours; flavour->name; flavour++) {
        char *text = test_matrix_text(flavour);
        struct parsed parsed = parse(text);
        assert_string_equal(parsed.scan.error, "");
        assert_int_equal(parsed.header.rows, ORDER);
        assert_int_equal(parsed.scan.listed, parsed.header.listed);

        double sums[ORDER][ORDER] = {{0}};
        for (int64_t e = 0; e < parsed.scan.entries; e++)
            sums[parsed.entries.row[e]][parsed.entries.column[e]] += parsed.entries.value[e];
        for (int i = 0; i < ORDER; i++)
            for (int j = 0; j < ORDER; j++)
                if (sums[i][j] != test_matrix_entry(i, j))
                    fail_msg("%s: (%d, %d) is %g", flavour->name, i, j, sums[i][j]);
        parsed_free(&parsed);
        free(text);
    }
}

static void errors_name_their_line(void **state) {
    for (const struct bad_file *bad = bad_files; bad->text; bad++) {
        struct parsed parsed = parse(bad->text);
        if (bad->parses) {
            assert_string_equal(parsed.scan.error, "");
        } else {
            assert_contains(parsed.scan.error, bad->message);
            assert_int_equal(parsed.scan.lines, bad->line);
        }
        parsed_free(&parsed);
    }
}

static struct parsed parse_value(const char *value, int width) {
    char text[2 * MTX_MAX_LINE];
    snprintf(text, sizeof text, "%%%%MatrixMarket matrix coordinate real general\n1 1 1\n1 1 %*s\n",
             width, value);
    return parse(text);
}

static void values_are_exact(void **state) {
    static const struct {
        const char *text;
        double value;
    } cases[] = {{"-.5", -0.5},
                 {"+3.", 3},
                 {"1d2", 100},
                 {"2.5Q-1", 0.25},
                 {"-1.5-103", -1.5e-103},
                 {".1+101", .1e101},
                 {"1e-999", 0},
                 {"0.1 % why", 0.1},
                 {"0.30000000000000004", 0.30000000000000004}};
    for (size_t c = 0; c < sizeof cases / sizeof *cases; c++) {
        struct parsed parsed = parse_value(cases[c].text, 0);
        assert_int_equal(parsed.scan.entries, 1);
        assert_memory_equal(parsed.entries.value, &cases[c].value, sizeof(double));
        parsed_free(&parsed);
    }
}

static void lines_have_a_limit(void **state) {
    struct parsed longest = parse_value("25", MTX_MAX_LINE - 4);
    assert_true(longest.entries.value[0] == 25);
    parsed_free(&longest);

    struct parsed too_long = parse_value("25", MTX_MAX_LINE - 3);
    assert_contains(too_long.scan.error, "longer than 1024 bytes");
    parsed_free(&too_long);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_flavour_gives_the_matrix),
        cmocka_unit_test(errors_name_their_line),
        cmocka_unit_test(values_are_exact),
        cmocka_unit_test(lines_have_a_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
