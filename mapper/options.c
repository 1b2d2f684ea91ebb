/* Reading a mapper's options, and noting which of them it knows. */
#include "mapper/options.h"

#include <stdio.h>

tsr_status mapper_options_read(struct mapper_options *options, const char *text,
                               struct error *error) {
    static const char separators[] = ", \t\r\n";
    *options = (struct mapper_options){.text = memory_string(text ? text : "")};
    char *rest = NULL;
    for (char *word = strtok_r(options->text, separators, &rest); word;
         word = strtok_r(NULL, separators, &rest)) {
        char *value = word + strcspn(word, "=");
        if (value == word)
            return error_set(error, TSR_ERROR_MAPPER,
                             "TSR_MAPPER_ARGS has \"%.100s\", with no name: write name=value",
                             word);
        if (*value) *value++ = '\0';
        VEC_EACH(earlier, &options->given) {
            if (!strcmp(earlier->name, word))
                return error_set(error, TSR_ERROR_MAPPER, "TSR_MAPPER_ARGS has \"%.100s\" twice",
                                 word);
        }
        VEC_PUSH(&options->given, (struct mapper_option){word, value, false});
    }
    return TSR_OK;
}

void mapper_options_free(struct mapper_options *options) {
    free(options->text);
    VEC_FREE(&options->given);
}

const char *mapper_options_find(struct mapper_options *options, const char *name) {
    size_t used = strlen(options->known);
    snprintf(options->known + used, sizeof options->known - used, "%s%s", used ? ", " : "", name);
    VEC_EACH(option, &options->given) {
        if (strcmp(option->name, name) != 0) continue;
        option->asked = true;
        return option->value;
    }
    return NULL;
}

tsr_status mapper_options_check_asked(const struct mapper_options *options, struct error *error) {
    VEC_EACH(option, &options->given) {
        if (!option->asked)
            return error_set(error, TSR_ERROR_MAPPER,
                             "TSR_MAPPER_ARGS has \"%.100s\", but its options are: %s",
                             option->name, *options->known ? options->known : "none");
    }
    return TSR_OK;
}
