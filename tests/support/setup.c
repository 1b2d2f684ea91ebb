/* See setup.h. */
#include "tests/support/setup.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/command.h"

static const char DIRECTORY_TEMPLATE[] = "/tmp/tessera-test-XXXXXX";
char test_directory[sizeof DIRECTORY_TEMPLATE];

int test_directory_create(void **state) {
    (void)state;
    memcpy(test_directory, DIRECTORY_TEMPLATE, sizeof DIRECTORY_TEMPLATE);
    return mkdtemp(test_directory) == NULL;
}

int test_directory_remove(void **state) {
    (void)state;
    struct outcome run = RUN(ARGS("rm", "-r", test_directory));
    outcome_free(&run);
    return run.status;
}

const char *test_program_path(void) {
    static char path[PATH_MAX];
    assert_non_null(realpath("/proc/self/exe", path));
    return path;
}
