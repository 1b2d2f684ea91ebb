/* Reading the command line. Options end at the program's name: the rest is the program's own. */
#include "tools/launch/options.h"

#include <getopt.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_RANKS = 4096, STATUS_USAGE = 2 };
enum { OPTION_BIND = 256, OPTION_VERSION };

static const struct option long_options[] = {
    {"ranks", required_argument, NULL, 'n'},
    {"bind", required_argument, NULL, OPTION_BIND},
    {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, OPTION_VERSION},
    {0},
};

static _Noreturn void show_help(void) {
    printf("Usage: tsr-launch -n N [OPTION]... PROGRAM [ARGUMENT]...\n"
           "Runs N ranks of PROGRAM on this host, as one job.\n"
           "\n"
           "  -n, --ranks N     how many ranks, from 1 to %d\n"
           "      --bind MODE   cores: each rank gets an even share of the cores (the default)\n"
           "                    none: every rank may run on any of them\n"
           "  -h, --help        show this help\n"
           "      --version     show the version\n"
           "\n"
           "Output comes in whole lines, and input goes to rank 0. If a rank fails the job ends,\n"
           "with that rank's status, or 128 plus its signal. tsr-info lists the TSR_* settings.\n",
           MOST_RANKS);
    exit(0);
}

__attribute__((format(printf, 1, 2))) static _Noreturn void refuse(const char *format, ...) {
    va_list args;
    va_start(args, format);
    fputs("tsr-launch: ", stderr);
    vfprintf(stderr, format, args);
    fputs(" (see tsr-launch --help)\n", stderr);
    va_end(args);
    exit(STATUS_USAGE);
}

static int parse_rank_count(const char *text) {
    if (!strcmp(text, "p")) refuse("unknown option \"-np\": use -n");
    char *end;
    long count = strtol(text, &end, 10);
    if (*end || count < 1 || count > MOST_RANKS)
        refuse("-n is \"%s\", not a number of ranks from 1 to %d", text, MOST_RANKS);
    return (int)count;
}

static bool parse_bind(const char *text) {
    if (!strcmp(text, "cores")) return true;
    if (!strcmp(text, "none")) return false;
    refuse("--bind is \"%s\", not cores or none", text);
}

struct options options_parse(int argc, char **argv) {
    struct options options = {.bind = true};
    for (;;) {
        const char *word = argv[optind];
        int option = getopt_long(argc, argv, "+:n:h", long_options, NULL);
        if (option == -1) break;
        if (option == 'n') options.rank_count = parse_rank_count(optarg);
        if (option == OPTION_BIND) options.bind = parse_bind(optarg);
        if (option == 'h') show_help();
        if (option == ':') refuse("%s needs a value", word);
        if (option == '?') refuse("unknown option \"%s\"", word);
        if (option == OPTION_VERSION) {
            puts("tsr-launch " TESSERA_VERSION);
            exit(0);
        }
    }
    if (optind == argc) refuse("no program to run");
    if (!options.rank_count) refuse("say how many ranks, with -n N before the program");
    options.command = argv + optind;
    return options;
}
