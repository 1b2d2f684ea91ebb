/* Parses options, and reports the first invalid one. */
#include "options.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CONTINUE = -1, HELP_SHOWN = 0, USAGE_ERROR = 2 };

static const struct number_option *find(const struct number_option *options, const char *word) {
    size_t length = strcspn(word, "=");
    for (; options->name; options++)
        if (strlen(options->name) == length && !strncmp(options->name, word, length))
            return options;
    return NULL;
}

static bool set(const struct number_option *option, const char *text) {
    char *end;
    errno = 0;
    *option->value = strtoll(text, &end, 10);
    if (errno || end == text || *end) return false;
    return option->least <= *option->value && *option->value <= option->most;
}

int options_parse(int argc, char **argv, const struct number_option *options, const char *usage,
                  bool print) {
    const char *slash = strrchr(argv[0], '/');
    const char *program = slash ? slash + 1 : argv[0];
    for (int a = 1; a < argc; a++) {
        if (!strcmp(argv[a], "--help")) {
            if (print) fputs(usage, stdout);
            return HELP_SHOWN;
        }
        const struct number_option *option = find(options, argv[a]);
        if (!option) {
            if (print)
                fprintf(stderr, "%s: there is no option \"%s\"\n%s", program, argv[a], usage);
            return USAGE_ERROR;
        }
        const char *equals = strchr(argv[a], '=');
        const char *text = equals ? equals + 1 : a + 1 < argc ? argv[++a] : "";
        if (set(option, text)) continue;
        if (print)
            fprintf(stderr, "%s: %s takes a number from %" PRId64 " to %" PRId64 ", not \"%s\"\n",
                    program, option->name, option->least, option->most, text);
        return USAGE_ERROR;
    }
    return CONTINUE;
}

const char *options_take_text(int *argc, char **argv, const char *name) {
    const char *text = NULL;
    int kept = 1;
    for (int a = 1; a < *argc; a++) {
        size_t length = strcspn(argv[a], "=");
        if (length != strlen(name) || strncmp(argv[a], name, length) != 0)
            argv[kept++] = argv[a];
        else
            text = argv[a][length] ? argv[a] + length + 1 : a + 1 < *argc ? argv[++a] : "";
    }
    *argc = kept;
    return text;
}
