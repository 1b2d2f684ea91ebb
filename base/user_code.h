/* Calls the program's task and fold functions in the same conditions on every thread.
 *
 * Which thread runs such a function depends on timing, and it may be one of the program's own
 * threads. So the function always gets the same floating-point environment, the global locale, an
 * errno of 0, and a stack of thread_stack_size bytes. Its changes to that state are undone, and any
 * exception that it throws is caught. */
#pragma once

#include "base/error.h"
#include "base/fp.h"

#include <locale.h>
#include <stdbool.h>

struct user_code {
    const struct fp_env *fp;
    int *errno_at; /* user_code_run sets this and the next */
    bool resets_locale;
};

/* Calls `body`, and returns NULL. If the body threw an exception or could not be called, returns an
 * error for the caller to free, whose text starts with "it". Calls may nest. */
struct error *user_code_run(struct user_code *code, void (*body)(void *), void *argument);

/* Frees the calling thread's second stack, if it has one. This also happens when a thread exits. */
void user_code_free_stack(void);

/* A body that calls several user functions calls this between them, to undo each one's changes.
 * Even reading the locale would slow an empty point by a tenth, so the locale is reset only once
 * some body has been seen to leave it changed. */
static inline void user_code_reset(const struct user_code *code) {
    fp_env_set(code->fp);
    if (__builtin_expect(code->resets_locale, 0)) uselocale(LC_GLOBAL_LOCALE);
    *code->errno_at = 0;
}
