/* tsr-launch's command line. */
#pragma once

#include <stdbool.h>

struct options {
    int rank_count;
    bool bind;
    char **command; /* the program and its arguments, ending with NULL */
};

/* Exits after --help, --version or a mistake. */
struct options options_parse(int argc, char **argv);
