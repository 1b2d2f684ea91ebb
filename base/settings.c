/* The table of settings, its parser, and the warning about misspelt variables. */
#include "base/settings.h"

#include "base/files.h"
#include "base/memory.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <locale.h>
#include <stdio.h>
#include <strings.h>
#include <unistd.h>

#define FIELD(name) .offset = offsetof(struct settings, name)

const struct setting setting_table[] = {
    {"TSR_MAPPER", "", "a mapper plugin: a path, or the name of an installed one", SETTING_TEXT,
     FIELD(mapper)},
    {"TSR_MAPPER_ARGS", "", "the mapper's options, as name=value,name", SETTING_TEXT,
     FIELD(mapper_args)},
    {"TSR_STATS", "", "a JSON file to which the job's counts are written at its end", SETTING_TEXT,
     FIELD(stats)},
    {"TSR_PROFILE", "", "a JSON file to which a trace of the whole job is written", SETTING_TEXT,
     FIELD(profile)},
    {"TSR_PROFILE_SIZE", "512M", "the most that all ranks together record for it", SETTING_BYTES,
     FIELD(profile_size)},
    {"TSR_GRAPH", "", "a Graphviz file in which the launches and their dependences are drawn",
     SETTING_TEXT, FIELD(graph)},
    {"TSR_DUMP", "", "the compiler's stages to print to stderr: graph, schedule, tile or all",
     SETTING_TEXT, FIELD(dump)},
    {"TSR_EXPLAIN", "off", "whether to show, at the job's end, what each launch led to and why",
     SETTING_CHOICE, FIELD(explain), .choices = "off|on"},
    {"TSR_WORKERS", "0", "CPU workers of each rank; 0 is one for each of its cores", SETTING_NUMBER,
     FIELD(workers), .least = 0, .most = 4096},
    {"TSR_WINDOW", "4096", "operations that a rank may have in flight before a launch waits",
     SETTING_NUMBER, FIELD(window), .least = 1, .most = 1 << 24},
    {"TSR_REUSE", "on", "whether repeated launches reuse their plans, and become CUDA graphs",
     SETTING_CHOICE, FIELD(reuse), .choices = "off|on"},
    {"TSR_GPU", "auto",
     "whether to use a GPU; with on or a back end's name, having none is an error", SETTING_CHOICE,
     FIELD(gpu), .choices = "auto|off|on|cuda|hip|opencl"},
    {"TSR_GPU_MEMORY", "0",
     "the most GPU memory for a rank's regions, as 512M or 8G; 0 is what is free", SETTING_BYTES,
     FIELD(gpu_memory)},
    {"TSR_COPY_MEMORY", "0",
     "the most that a rank keeps of received copies; 0 is half of its share of free memory",
     SETTING_BYTES, FIELD(copy_memory)},
    {"TSR_NCCL", "auto", "auto uses NCCL if every rank has its own GPU; shared also if they share",
     SETTING_CHOICE, FIELD(nccl), .choices = "auto|off|shared"},
    {"TSR_TUNE", "auto", "auto times the variants of tasks that ask for it; on, of all tasks",
     SETTING_CHOICE, FIELD(tune), .choices = "auto|off|on"},
    {"TSR_REPRODUCIBLE", "0",
     "with 1, reductions give the same bits on any ranks, and nothing is tuned", SETTING_NUMBER,
     FIELD(reproducible), .least = 0, .most = 1},
    {"TSR_CHECKPOINT_MEMORY", "0",
     "the most memory for a rank's copies of a checkpoint; 0 is half of what is free",
     SETTING_BYTES, FIELD(checkpoint_memory)},
    {"TSR_CHECK", "0", "with 1, tasks' use of their pieces and arguments is checked, slowly",
     SETTING_NUMBER, FIELD(check), .least = 0, .most = 1},
    {"TSR_WAIT_WARNING", "10",
     "seconds of waiting for a rank that is outside Tessera before a warning; 0 is never",
     SETTING_NUMBER, FIELD(wait_warning), .least = 0, .most = 1000000},
    {"TSR_HEARTBEAT", "30", "seconds with no sign of life from a rank that end the job; 0 is never",
     SETTING_NUMBER, FIELD(heartbeat), .least = 0, .most = 86400},
    {"TSR_GRACE", "30", "seconds that ranks have to end after SIGTERM, before they are killed",
     SETTING_NUMBER, FIELD(grace), .least = 0, .most = 86400},
    {"TSR_CACHE_SIZE", "1G", "the most that the cache of kernels and tunings keeps on disk",
     SETTING_BYTES, FIELD(cache_size)},
    {0},
};

static tsr_status parse_number(const struct setting *row, const char *text, int *value,
                               struct error *error) {
    char *end;
    errno = 0;
    long number = strtol(text, &end, 10);
    if (errno || end == text || *end || number < row->least || number > row->most)
        return error_set(error, TSR_ERROR_ARGUMENT, "%s is \"%s\", not a number from %d to %d",
                         row->name, text, row->least, row->most);
    *value = (int)number;
    return TSR_OK;
}

/* K, M, G and T are powers of 1024, and may be followed by B or iB. */
static tsr_status parse_bytes(const struct setting *row, const char *text, int64_t *value,
                              struct error *error) {
    static const char units[] = "KMGT";
    locale_t plain = newlocale(LC_NUMERIC_MASK, "C", NULL);
    char *end;
    double number = strtod_l(text, &end, plain);
    freelocale(plain);
    bool is_decimal = isdigit((unsigned char)*text) && end <= text + strspn(text, "0123456789.");
    end += strspn(end, " ");
    const char *unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL;
    if (unit) number *= (double)(INT64_C(1) << 10 * (unit - units + 1));
    end += unit != NULL;

    bool ends = !*end || !strcasecmp(end, "B") || (unit && !strcasecmp(end, "iB"));
    if (!is_decimal || !ends || number > 0x1p60 || (number > 0 && number < 1))
        return error_set(error, TSR_ERROR_ARGUMENT, "%s is \"%s\", not a size such as 512M or 8G",
                         row->name, text);
    *value = (int64_t)number;
    return TSR_OK;
}

static tsr_status parse_choice(const struct setting *row, const char *text, int *value,
                               struct error *error) {
    *value = 0;
    for (const char *choice = row->choices; *choice; ++*value) {
        size_t length = strcspn(choice, "|");
        if (strlen(text) == length && !strncasecmp(text, choice, length)) return TSR_OK;
        choice += length + (choice[length] == '|');
    }
    return error_set(error, TSR_ERROR_ARGUMENT, "%s is \"%s\", not one of %s", row->name, text,
                     row->choices);
}

tsr_status settings_read(struct settings *settings, struct error *error) {
    for (const struct setting *row = setting_table; row->name; row++) {
        const char *text = getenv(row->name);
        if (!text || !*text) text = row->fallback;
        void *field = (char *)settings + row->offset;

        tsr_status status = TSR_OK;
        if (row->kind == SETTING_TEXT) *(const char **)field = *text ? text : NULL;
        if (row->kind == SETTING_NUMBER) status = parse_number(row, text, field, error);
        if (row->kind == SETTING_BYTES) status = parse_bytes(row, text, field, error);
        if (row->kind == SETTING_CHOICE) status = parse_choice(row, text, field, error);
        if (status) return status;
    }
    return TSR_OK;
}

/* The working directory and the variables' values when the library was loaded. */
static char first_directory[PATH_MAX];
static const char *first_values[COUNT_OF(setting_table)];

__attribute__((constructor)) static void note_start(void) {
    if (!getcwd(first_directory, sizeof first_directory)) return;
    for (size_t row = 0; setting_table[row].name; row++)
        first_values[row] = getenv(setting_table[row].name);
}

char *setting_path(const char *text) {
    for (size_t row = 0; text[0] != '/' && row < COUNT_OF(first_values); row++)
        if (text == first_values[row]) return memory_format("%s/%s", first_directory, text);
    return path_absolute(text);
}

enum { LONGEST_NAME = 63 };

/* The edit distance: how many letters must be added, dropped, changed or swapped with the next. It
 * ignores case. */
static int64_t distance(const char *a, const char *b) {
    int64_t cost[LONGEST_NAME + 1][LONGEST_NAME + 1];
    int rows = (int)strnlen(a, LONGEST_NAME);
    int columns = (int)strnlen(b, LONGEST_NAME);
    for (int i = 0; i <= rows; i++)
        for (int j = 0; j <= columns; j++) {
            cost[i][j] = i + j;
            if (!i || !j) continue;
            cost[i][j] = min64(min64(cost[i - 1][j], cost[i][j - 1]) + 1,
                               cost[i - 1][j - 1] + (toupper((unsigned char)a[i - 1]) != b[j - 1]));
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                cost[i][j] = min64(cost[i][j], cost[i - 2][j - 2] + 1);
        }
    return cost[rows][columns];
}

/* A setting is near `name` if at most a third of its letters differ, or if either name contains the
 * other. */
static const char *nearest_setting(const char *name) {
    const char *word = name + strlen("TSR_");
    const char *nearest = NULL;
    int64_t least = INT64_MAX;
    for (const struct setting *row = setting_table; row->name; row++) {
        const char *known = row->name + strlen("TSR_");
        int64_t apart = distance(word, known);
        bool is_near = 3 * apart <= (int64_t)strlen(known) + 1 || strcasestr(word, known) ||
                       (strlen(word) > 2 && strcasestr(known, word));
        if (!is_near || apart >= least) continue;
        least = apart;
        nearest = row->name;
    }
    return nearest;
}

void settings_warn_of_unknown(const char *program) {
    for (char **entry = environ; entry && *entry; entry++) {
        if (strncasecmp(*entry, "TSR_", strlen("TSR_")) != 0) continue;
        char name[LONGEST_NAME + 1];
        snprintf(name, sizeof name, "%.*s", (int)strcspn(*entry, "="), *entry);
        const char *meant = nearest_setting(name);
        if (!meant)
            fprintf(stderr, "%s: %s is no setting, and is ignored; tsr-info lists them\n", program,
                    name);
        else if (strcmp(name, meant) != 0)
            fprintf(stderr, "%s: %s is no setting, and is ignored; did you mean %s?\n", program,
                    name, meant);
    }
}
