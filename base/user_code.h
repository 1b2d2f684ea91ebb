/* Calls the program's task and fold functions in the same conditions on every thread.
 *
 * Which thread runs such a function depends on timing, and it may be one of the program's own. So
 * the function always gets the same floating-point environment, the global locale, an errno of 0,
 * and a stack of thread_stack_size. What it changes of those is undone, and an exception that it
 * throws goes no further. */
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

/* Calls `body`. Returns NULL, or an error for the caller to free if the body threw an exception or
 * could not be called. The text starts with "it". The body may call this again. */
struct error *user_code_run(struct user_code *code, void (*body)(void *), void *argument);

/* Frees the calling thread's second stack, if it has one. The end of a thread does so too. */
void user_code_free_stack(void);

/* For a body that calls several functions: undoes what one has changed, before the next. Even to
 * ask for the locale would slow an empty point by a tenth, so that waits until some body has been
 * seen to leave it changed. */
static inline void user_code_reset(const struct user_code *code) {
    fp_env_set(code->fp);
    if (__builtin_expect(code->resets_locale, 0)) uselocale(LC_GLOBAL_LOCALE);
    *code->errno_at = 0;
}
