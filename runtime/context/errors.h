/* The two ways in which a call goes wrong. A refusal is reached by every rank at the same call, and
 * changes nothing; see refusals/. A failure may happen on one rank alone, and ends the job. Either
 * error then stands, and later calls return it at once. */
#pragma once

#include "base/error.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <tsr_runtime.h>

/* Only the program's thread makes refusals. Any thread may report a failure, which takes
 * precedence. */
struct errors {
    struct error refusal;
    pthread_mutex_t failure_lock;
    struct error failure; /* never changes once `failed` is set */
    atomic_bool failed;
    bool is_inherited;   /* the failure is that this process is a fork of the runtime's own */
    bool has_told_child; /* that failure has been reported */
    void (*on_error)(void *user, tsr_status status, const char *message);
    bool (*interrupted)(void *user);
    void *user;
};

/* This thread has met an error that it has not cleared. It is kept by thread because a call on a
 * NULL handle has no runtime in which to look. */
extern _Thread_local bool thread_has_error;

void error_print(tsr_runtime *rt, const struct error *error);

/* Records and reports the first failure. With other ranks, it ends the job and does not return. */
void runtime_fail(void *runtime, const struct error *error);

/* Ends the job, for a reason that other ranks may not know. Any thread may call it. */
void fail_at(tsr_runtime *rt, tsr_site site, struct error *error);
