/* The command line of an example whose options are mostly whole numbers. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct number_option {
    const char *name; /* with its dashes; NULL ends a list */
    int64_t *value;   /* left alone unless the option is given */
    int64_t least, most;
};

/* Reads "--name N" and "--name=N". Returns -1 if the program should continue, or its exit status
 * after --help or an invalid option. Prints only if `print` is true, so that just one rank does. */
int options_parse(int argc, char **argv, const struct number_option *options, const char *usage,
                  bool print);

/* Takes "--name TEXT" or "--name=TEXT" out of the arguments, before options_parse sees them.
 * Returns the text, or NULL if the option is not given. */
const char *options_take_text(int *argc, char **argv, const char *name);
