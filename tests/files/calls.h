/* For tests that every rank of a job runs, on a runtime named `rt`. */
#pragma once

#include "base/base.h"
#include "tests/files/fixtures.h"
#include "tests/support/setup.h"

/* On rank 0 only, while the others wait. */
#define ONCE(...)                                                                                  \
    do {                                                                                           \
        assert_int_equal(tsr_wait(rt), TSR_OK);                                                    \
        if (tsr_rank(rt) == 0) {                                                                   \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
        assert_int_equal(tsr_wait(rt), TSR_OK);                                                    \
    } while (0)

#define assert_refused(call, status, reason)                                                       \
    do {                                                                                           \
        assert_int_equal(call, status);                                                            \
        assert_contains(tsr_error_message(rt), reason);                                            \
        assert_contains(tsr_error_message(rt), __FILE__ ":");                                      \
        assert_int_equal(tsr_error_clear(rt), TSR_OK);                                             \
    } while (0)
