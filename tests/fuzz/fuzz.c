/* Writes a target's seeds into the folder that FUZZ_CORPUS names, before libFuzzer reads it. */
#include "tests/fuzz/fuzz.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

static const char *corpus;

void fuzz_fail(const char *what, const char *file, int line) {
    fprintf(stderr, "%s:%d: it is not true that %s\n", file, line, what);
    abort();
}

void fuzz_add_seed(const void *data, size_t size) {
    static int count;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/seed-%d", corpus, count++);
    FILE *file = fopen(path, "w");
    FUZZ_CHECK(file && fwrite(data, 1, size, file) == size && fclose(file) == 0);
}

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    (void)argc, (void)argv;
    corpus = getenv("FUZZ_CORPUS");
    if (corpus) fuzz_make_seeds();
    return 0;
}
