/* Fuzzes cg's Matrix Market parser. However a file is split into ranges, the result must be the
 * same. */
#include "tests/fuzz/fuzz.h"
#include "tests/sparse/mtx_files.h"
#include "tests/sparse/split.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

void fuzz_make_seeds(void) {
    for (const struct flavour *flavour = flavours; flavour->name; flavour++) {
        char *text = test_matrix_text(flavour);
        fuzz_add_seed(text, strlen(text));
        free(text);
    }
    for (const struct bad_file *bad = bad_files; bad->text; bad++)
        fuzz_add_seed(bad->text, strlen(bad->text));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct parsed whole = parse_split((const char *)data, size, size + 1);
    struct parsed split = parse_split((const char *)data, size, 1 + size / (2 + size % 23));
    FUZZ_CHECK(parsed_alike(&whole, &split));

    for (int64_t e = 0; e < whole.scan.entries; e++) {
        FUZZ_CHECK(whole.entries.row[e] >= 0 && whole.entries.row[e] < whole.header.rows);
        FUZZ_CHECK(whole.entries.column[e] >= 0 && whole.entries.column[e] < whole.header.rows);
        FUZZ_CHECK(isfinite(whole.entries.value[e]));
    }
    parsed_free(&whole);
    parsed_free(&split);
    return 0;
}
