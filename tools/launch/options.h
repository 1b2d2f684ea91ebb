/* tsr-launch's command line. */
#pragma once

#include "base/base.h"

typedef VEC(int) rank_list;

struct options {
    int rank_count;
    bool bind;
    bool explain;
    bool dry_run;
    const char *machine; /* NULL for this host */
    rank_list play;      /* ascending; empty if none are named */
    char **command;      /* the program and its arguments, ending with NULL */
};

/* Exits after --help, --version or a mistake. */
struct options options_parse(int argc, char **argv);
