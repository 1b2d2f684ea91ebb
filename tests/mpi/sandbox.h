/* Other launchers listen on every interface, so their tests have namespaces of their own: for the
 * network, processes, shared memory and temporary files. What a job leaves is then plain to see,
 * and all that a test starts ends with it. */
#pragma once

#include "tests/support/command.h"

#include <stdbool.h>

enum { EXIT_SKIP = 77 };

/* Returns in the sandbox, whose host is "near", in an empty folder, with a working loopback. Exits
 * as skipped unless that can be made and each of the tools is there. */
void sandbox_enter(const char *const *tools);
_Noreturn void sandbox_skip(const char *why);

void write_file(const char *path, const char *text);
void run_script(const char *script);

/* The processes that run now may stay. */
void sandbox_keep_processes(void);

/* Each also checks that nothing is left, and frees the outcome. */
void assert_ranks(struct outcome job, int count);
void assert_one_message(struct outcome job, const char *const *parts);

/* Sends a signal to a launcher of PLAIN's scenario "linger", and checks that nothing is left. */
void assert_signal_ends(struct running *launcher, int number);

/* Runs the words of a launcher, followed by those of a program. */
struct outcome launch(const char *const *launcher, const char *const *program,
                      const char *const *env);
