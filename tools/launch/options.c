/* Reading the command line. Options end at the program's name: the rest is the program's own. */
#include "tools/launch/options.h"

#include "tools/launch/allocation.h"
#include "tools/launch/setup.h"

#include <getopt.h>
#include <stdio.h>
#include <unistd.h>

enum { MAX_DRY_RANKS = 1 << 20, MAX_RESTARTS = 1000000 };
enum { HEARTBEAT_S = 30, GRACE_S = 30, MAX_SECONDS = 86400 };
enum {
    OPTION_BIND = 256,
    OPTION_DRY_RUN,
    OPTION_EXPLAIN,
    OPTION_PROFILE,
    OPTION_GRACE,
    OPTION_HEARTBEAT,
    OPTION_HOSTFILE,
    OPTION_HOSTS,
    OPTION_LAUNCHER_PATH,
    OPTION_MACHINE,
    OPTION_MIXED_BUILDS,
    OPTION_OUTPUT_DIR,
    OPTION_PLAY,
    OPTION_RESTARTS,
    OPTION_RSH,
    OPTION_TAG_OUTPUT,
    OPTION_VERSION
};

static const struct option long_options[] = {
    {"ranks", required_argument, NULL, 'n'},
    {"hosts", required_argument, NULL, OPTION_HOSTS},
    {"hostfile", required_argument, NULL, OPTION_HOSTFILE},
    {"rsh", required_argument, NULL, OPTION_RSH},
    {"launcher-path", required_argument, NULL, OPTION_LAUNCHER_PATH},
    {"export", required_argument, NULL, 'x'},
    {"mixed-builds", no_argument, NULL, OPTION_MIXED_BUILDS},
    {"tag-output", no_argument, NULL, OPTION_TAG_OUTPUT},
    {"output-dir", required_argument, NULL, OPTION_OUTPUT_DIR},
    {"heartbeat", required_argument, NULL, OPTION_HEARTBEAT},
    {"grace", required_argument, NULL, OPTION_GRACE},
    {"restarts", required_argument, NULL, OPTION_RESTARTS},
    {"bind", required_argument, NULL, OPTION_BIND},
    {"dry-run", no_argument, NULL, OPTION_DRY_RUN},
    {"explain", no_argument, NULL, OPTION_EXPLAIN},
    {"profile", required_argument, NULL, OPTION_PROFILE},
    {"machine", required_argument, NULL, OPTION_MACHINE},
    {"play", required_argument, NULL, OPTION_PLAY},
    {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, OPTION_VERSION},
    {0},
};

static _Noreturn void show_help(void) {
    printf(
        "Usage: tsr-launch -n N [OPTION]... PROGRAM [ARGUMENT]...\n"
        "Runs N ranks of PROGRAM as one job: on the hosts that are named, or else on those of\n"
        "the job of Slurm, LSF, Grid Engine or PBS, or else on this one.\n"
        "\n"
        "  -n, --ranks N          how many ranks, from 1 to %d; by default the hosts' slots\n"
        "      --hosts LIST       as a,b or a:4,b:2 or gpu[01-18]\n"
        "      --hostfile FILE    with a line for each: host, host:4, host 4 or host slots=4\n"
        "      --rsh COMMAND      reaches each host in place of ssh, as 'ssh -p 2222' or srun\n"
        "      --launcher-path P  where tsr-launch is on other hosts, if not where it is here\n"
        "  -x, --export NAME[=V]  pass on a variable, besides TSR_*, NCCL_* and UCX_*\n"
        "      --mixed-builds     let ranks run different builds of the program or of Tessera\n"
        "      --bind MODE        cores: each rank gets its own, near its GPU (the default);\n"
        "                         none: every rank may run on any of them\n"
        "      --tag-output       start each line with its rank\n"
        "      --output-dir DIR   write each rank's output to DIR/rank-N.log\n"
        "      --heartbeat S      end the job if a rank or host gives no sign of life for\n"
        "                         S seconds: TSR_HEARTBEAT or %d by default, 0 for never\n"
        "      --grace S          how long ranks have to save and exit after SIGTERM:\n"
        "                         TSR_GRACE or %d seconds by default\n"
        "      --restarts N       start a failed job again, up to N times\n"
        "      --profile FILE     write a trace of the job, for tsr-report or Perfetto\n"
        "      --explain          show each launch's placement, variants and transfers at the end\n"
        "      --dry-run          play some of up to %d ranks, with no data and no network,\n"
        "                         and show their tasks, messages, bytes and peak memory\n"
        "      --play RANKS       which ranks a dry run plays, as 0,7,100-103 or all\n"
        "      --machine M        what a dry run plans for: nvl72, nvl72x4 for four racks,\n"
        "                         mi300x, mi300xx4 for four hosts, or a file from\n"
        "                         tsr-info --machine\n"
        "  -h, --help             show this help\n"
        "      --version          show the version\n"
        "\n"
        "Other hosts need ssh with no password, and tsr-launch, PROGRAM and the current\n"
        "directory at the same paths. Arguments arrive as typed.\n"
        "Output comes in whole lines, and input goes to rank 0. If a rank fails the job ends,\n"
        "with that rank's status, or 128 plus its signal. Ctrl-C ends it on every host.\n"
        "SIGUSR1 to the launcher shows what each rank runs and waits for. SIGTERM and\n"
        "SIGUSR2 ask the job to stop. The ranks get all three.\n"
        "tsr-info lists the TSR_* settings.\n"
        "\n"
        "A hostfile may have 16 MiB and name 65,536 hosts. Blank lines, CRLF, a byte order mark "
        "and\n"
        "UTF-16 are accepted, and any other line is refused. Other programs' hostfiles work too:\n"
        "  LSF, PBS     a host once for each slot, or \"a 4\", or \"a 4 b 4\"\n"
        "  Grid Engine  \"a 4 all.q@a UNDEFINED\"; the queue and the binding are ignored\n"
        "  Open MPI     slots=, cpu=, count=, or else max_slots=; username=; ^a to leave a out;\n"
        "               and comments as in C. With slots=0 a host gets no rank. sockets= and\n"
        "               cores= are ignored. Give a port= in ~/.ssh/config instead.\n",
        MAX_RANKS, HEARTBEAT_S, GRACE_S, MAX_DRY_RANKS);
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

static int parse_number(const char *name, const char *text, int most) {
    char *end;
    long number = strtol(text, &end, 10);
    if (!*text || *end || number < 0 || number > most)
        refuse("%s is \"%s\", not a whole number from 0 to %d", name, text, most);
    return (int)number;
}

static int parse_seconds_as_ms(const char *option, const char *text) {
    char *end;
    double seconds = strtod(text, &end);
    bool in_range = seconds == 0 || (seconds >= 0.1 && seconds <= MAX_SECONDS);
    if (end == text || (*end && strcmp(end, "s") != 0) || !in_range)
        refuse("%s is \"%s\", not 0 or seconds from 0.1 to %d", option, text, MAX_SECONDS);
    return (int)(seconds * 1000);
}

/* Reads a setting as the ranks will: -x NAME=value overrides the environment. */
static int read_setting_as_ms(const struct options *options, const char *name, int default_s) {
    size_t length = strlen(name);
    const char *text = getenv(name);
    VEC_EACH(export, &options->exports)
        if (!strncmp(*export, name, length) && (*export)[length] == '=')
            text = *export + length + 1;
    return 1000 * (text && *text ? parse_number(name, text, MAX_SECONDS) : default_s);
}

static const char *parse_export(const char *text) {
    size_t length = strcspn(text, "=");
    if (!length) refuse("-x is \"%s\", not NAME or NAME=value", text);
    if (!text[length] && !getenv(text)) refuse("-x names %s, which is not set", text);
    return text;
}

static const char *parse_text(const char *option, const char *text) {
    if (!text[strspn(text, " \t")]) refuse("%s is empty", option);
    return text;
}

static void place_ranks(struct options *options) {
    struct hosts *hosts = &options->hosts;
    struct error error;
    if (!hosts->list.count) {
        if (allocation_read(hosts, options->rank_count, &error)) refuse("%s", error.text);
        options->in_allocation = hosts->list.count;
    }
    int64_t room = hosts_capacity(hosts);
    if (!options->rank_count && room > MAX_RANKS)
        refuse("the hosts have %lld slots, and a job may have %d ranks: give -n", (long long)room,
               MAX_RANKS);
    if (!options->rank_count) options->rank_count = (int)room;
    if (!hosts->list.count) {
        char name[LONGEST_HOST_NAME + 1] = "";
        gethostname(name, sizeof name - 1);
        hosts_add(hosts, name, 0, 1);
        options->rsh = NULL;
    }
    if (hosts_assign_ranks(hosts, options->rank_count, &error)) refuse("%s", error.text);
}

/* Handles the options that do not depend on other options. */
static void take_option(struct options *options, int option, const char *value) {
    struct error error;
    if (option == 'x') VEC_PUSH(&options->exports, parse_export(value));
    if (option == OPTION_BIND) options->bind = parse_bind(value);
    if (option == OPTION_DRY_RUN) options->dry_run = true;
    if (option == OPTION_EXPLAIN) options->explain = true;
    if (option == OPTION_PROFILE) options->profile = parse_text("--profile", value);
    if (option == OPTION_HEARTBEAT)
        options->heartbeat_ms = parse_seconds_as_ms("--heartbeat", value);
    if (option == OPTION_GRACE) options->grace_ms = parse_seconds_as_ms("--grace", value);
    if (option == OPTION_HOSTFILE && hosts_read_file(&options->hosts, value, &error))
        refuse("%s", error.text);
    if (option == OPTION_HOSTS && hosts_parse_list(&options->hosts, value, &error))
        refuse("--hosts: %s", error.text);
    if (option == OPTION_LAUNCHER_PATH)
        options->launcher_path = parse_text("--launcher-path", value);
    if (option == OPTION_MACHINE) options->machine = value;
    if (option == OPTION_MIXED_BUILDS) options->mixed_builds = true;
    if (option == OPTION_OUTPUT_DIR) options->output_dir = parse_text("--output-dir", value);
    if (option == OPTION_RESTARTS)
        options->restarts = parse_number("--restarts", value, MAX_RESTARTS);
    if (option == OPTION_RSH) options->rsh = parse_text("--rsh", value);
    if (option == OPTION_TAG_OUTPUT) options->tag_output = true;
    if (option == 'h') show_help();
    if (option == OPTION_VERSION) {
        puts("tsr-launch " TESSERA_VERSION);
        exit(0);
    }
}

void options_parse(struct options *options, int argc, char **argv) {
    *options = (struct options){.bind = true, .heartbeat_ms = -1, .grace_ms = -1};
    const char *rank_count = NULL;
    const char *play = NULL;
    for (;;) {
        const char *word = argv[optind];
        int option = getopt_long(argc, argv, "+:n:x:h", long_options, NULL);
        if (option == -1) break;
        if (option == 'n' && !strcmp(optarg, "p")) refuse("unknown option \"-np\": use -n");
        if (option == 'h' && word[1] == 'h' && word[2]) refuse("unknown option \"%s\"", word);
        if (option == 'n') rank_count = optarg;
        if (option == OPTION_PLAY) play = optarg;
        if (option == ':') refuse("%s needs a value", word);
        if (option == '?' && !strncmp(word, "--host", 6) && strchr("=", word[6]))
            refuse("unknown option \"--host\": use --hosts");
        if (option == '?') refuse("unknown option \"%s\"", word);
        take_option(options, option, optarg);
    }
    if (rank_count)
        options->rank_count =
            parse_rank_count(rank_count, options->dry_run ? MAX_DRY_RANKS : MAX_RANKS);
    if (options->heartbeat_ms < 0)
        options->heartbeat_ms = read_setting_as_ms(options, "TSR_HEARTBEAT", HEARTBEAT_S);
    if (options->grace_ms < 0)
        options->grace_ms = read_setting_as_ms(options, "TSR_GRACE", GRACE_S);
    if (optind == argc) refuse("no program to run");
    if (options->dry_run && options->hosts.list.count)
        refuse("a dry run uses no hosts: describe them with --machine");
    if (options->dry_run && (options->tag_output || options->output_dir))
        refuse("a dry run does not take %s", options->tag_output ? "--tag-output" : "--output-dir");
    if (options->dry_run && options->profile) refuse("a dry run takes no time, and has no profile");
    if (!options->dry_run) place_ranks(options);
    if (!options->rank_count) refuse("say how many ranks, with -n N before the program");
    if (!options->dry_run && (play || options->machine))
        refuse("%s goes with --dry-run", play ? "--play" : "--machine");
    if (play) options->play = parse_play(play, options->rank_count);
    options->command = argv + optind;
}

void options_free(struct options *options) {
    hosts_free(&options->hosts);
    VEC_FREE(&options->exports);
    VEC_FREE(&options->play);
}
