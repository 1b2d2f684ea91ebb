/* Set-up that many tests share: a temporary directory, an error handler that prints nothing, and a
 * probe for a GPU. */
#pragma once

#include <tsr_runtime.h>

/* A cmocka set-up and tear-down, which leave `state` alone. The first creates an empty directory
 * and puts its path in `test_directory`. The second removes the directory with all that it holds.
 */
extern char test_directory[];
int test_directory_create(void **state);
int test_directory_remove(void **state);
#define TEST_IN_DIRECTORY(test)                                                                    \
    cmocka_unit_test_setup_teardown(test, test_directory_create, test_directory_remove)

/* The absolute path of the running test program, for a test that starts itself as a job. */
const char *test_program_path(void);

/* An `.on_error` handler for tests that provoke errors and then read tsr_error_message. */
static inline void ignore_error(void *user, tsr_status status, const char *message) {
    (void)user, (void)status, (void)message;
}

/* Starts and ends a runtime, and returns an exit status: 0 if the runtime has a GPU, 77 (skipped)
 * if it has none, and 1 if it fails, as it does without a GPU under TSR_GPU=on. */
static inline int probe_gpu(void) {
    tsr_runtime *rt = tsr_init();
    bool has_gpu = tsr_has_gpu(rt);
    return tsr_finalize(rt) != TSR_OK ? 1 : has_gpu ? 0 : 77;
}
