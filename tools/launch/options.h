/* tsr-launch's command line. */
#pragma once

#include "tools/launch/hosts.h"

enum { STATUS_USAGE = 2 };

typedef VEC(int) rank_list;

struct options {
    int rank_count;
    bool bind;
    struct hosts hosts;        /* with their ranks; none in a dry run */
    bool in_allocation;        /* the hosts are a scheduler's */
    const char *rsh;           /* NULL: ssh for other hosts, and a fork for this one */
    const char *launcher_path; /* on other hosts; NULL for the same as here */
    VEC(const char *) exports; /* "NAME" or "NAME=value" */
    bool tag_output;
    const char *output_dir; /* or NULL */
    int heartbeat_ms;       /* 0 for none */
    int grace_ms;           /* after SIGTERM */
    int restarts;
    bool mixed_builds;
    bool explain;
    const char *profile;
    bool dry_run;
    const char *machine; /* NULL for this host */
    rank_list play;      /* ascending; empty if none are named */
    char **command;      /* the program and its arguments, ending with NULL */
};

/* Exits after --help, --version or a mistake. */
void options_parse(struct options *options, int argc, char **argv);
void options_free(struct options *options);
