/* Reading the command line. Options end at the program's name: the rest is the program's own. */
#include "tools/launch/options.h"

#include <getopt.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_RANKS = 4096, MOST_DRY_RANKS = 1 << 20, STATUS_USAGE = 2 };
enum {
    OPTION_BIND = 256,
    OPTION_DRY_RUN,
    OPTION_EXPLAIN,
    OPTION_MACHINE,
    OPTION_PLAY,
    OPTION_VERSION
};

static const struct option long_options[] = {
    {"ranks", required_argument, NULL, 'n'},
    {"bind", required_argument, NULL, OPTION_BIND},
    {"dry-run", no_argument, NULL, OPTION_DRY_RUN},
    {"explain", no_argument, NULL, OPTION_EXPLAIN},
    {"machine", required_argument, NULL, OPTION_MACHINE},
    {"play", required_argument, NULL, OPTION_PLAY},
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
           "      --explain     show each launch's placement, variants and transfers at the end\n"
           "      --dry-run     play some of up to %d ranks, with no data and no network,\n"
           "                    and show their tasks, messages, bytes and peak memory\n"
           "      --play RANKS  which ranks a dry run plays, as 0,7,100-103 or all\n"
           "      --machine M   what a dry run plans for: nvl72, nvl72x4 for four racks,\n"
           "                    or a file from tsr-info --machine\n"
           "  -h, --help        show this help\n"
           "      --version     show the version\n"
           "\n"
           "Output comes in whole lines, and input goes to rank 0. If a rank fails the job ends,\n"
           "with that rank's status, or 128 plus its signal. tsr-info lists the TSR_* settings.\n",
           MOST_RANKS, MOST_DRY_RANKS);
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

static int parse_rank_count(const char *text, int most) {
    char *end;
    long count = strtol(text, &end, 10);
    if (*end || count < 1 || count > most)
        refuse("-n is \"%s\", not a number of ranks from 1 to %d", text, most);
    return (int)count;
}

static bool parse_bind(const char *text) {
    if (!strcmp(text, "cores")) return true;
    if (!strcmp(text, "none")) return false;
    refuse("--bind is \"%s\", not cores or none", text);
}

/* Reads a rank at *at, and steps past it. */
static int parse_rank(const char *list, const char **at, int rank_count) {
    char *end;
    long rank = strtol(*at, &end, 10);
    if (**at < '0' || **at > '9' || rank >= rank_count || !strchr(",-", *end))
        refuse("--play is \"%s\", not all or a list of ranks from 0 to %d, such as 0,2-%d", list,
               rank_count - 1, rank_count > 3 ? rank_count - 1 : 3);
    *at = end;
    return (int)rank;
}

static rank_list parse_play(const char *list, int rank_count) {
    bool all = !strcmp(list, "all");
    bool *named = NEW_ARRAY(bool, (size_t)rank_count);
    for (const char *at = list; !all; at++) {
        int first = parse_rank(list, &at, rank_count);
        int last = first;
        if (*at == '-') {
            at++;
            last = parse_rank(list, &at, rank_count);
        }
        if (last < first || *at == '-') refuse("--play is \"%s\", which has a wrong range", list);
        memset(named + first, true, (size_t)last - (size_t)first + 1);
        if (!*at) break;
    }
    rank_list ranks = {0};
    for (int rank = 0; rank < rank_count; rank++)
        if (all || named[rank]) VEC_PUSH(&ranks, rank);
    free(named);
    return ranks;
}

struct options options_parse(int argc, char **argv) {
    struct options options = {.bind = true};
    const char *rank_count = NULL;
    const char *play = NULL;
    for (;;) {
        const char *word = argv[optind];
        int option = getopt_long(argc, argv, "+:n:h", long_options, NULL);
        if (option == -1) break;
        if (option == 'n' && !strcmp(optarg, "p")) refuse("unknown option \"-np\": use -n");
        if (option == 'n') rank_count = optarg;
        if (option == OPTION_DRY_RUN) options.dry_run = true;
        if (option == OPTION_EXPLAIN) options.explain = true;
        if (option == OPTION_MACHINE) options.machine = optarg;
        if (option == OPTION_PLAY) play = optarg;
        if (option == OPTION_BIND) options.bind = parse_bind(optarg);
        if (option == 'h') show_help();
        if (option == ':') refuse("%s needs a value", word);
        if (option == '?') refuse("unknown option \"%s\"", word);
        if (option == OPTION_VERSION) {
            puts("tsr-launch " TESSERA_VERSION);
            exit(0);
        }
    }
    if (rank_count)
        options.rank_count =
            parse_rank_count(rank_count, options.dry_run ? MOST_DRY_RANKS : MOST_RANKS);
    if (optind == argc) refuse("no program to run");
    if (!rank_count) refuse("say how many ranks, with -n N before the program");
    if (!options.dry_run && (play || options.machine))
        refuse("%s goes with --dry-run", play ? "--play" : "--machine");
    if (play) options.play = parse_play(play, options.rank_count);
    options.command = argv + optind;
    return options;
}
