/* TSR_MAPPER_ARGS: words such as "name" and "name=value", between commas or spaces. */
#pragma once

#include "base/base.h"

struct mapper_options {
    char *text; /* the words, cut apart */
    VEC(struct mapper_option {
        const char *name;
        const char *value;
        bool asked;
    }) given;
    char known[256]; /* the names that the mapper has asked for */
};

tsr_status mapper_options_read(struct mapper_options *options, const char *text,
                               struct error *error);
void mapper_options_free(struct mapper_options *options);

/* The value, which is "" for a bare name; NULL if it is not given. */
const char *mapper_options_find(struct mapper_options *options, const char *name);

/* An option that the mapper never asked for would be ignored, so it is an error. */
tsr_status mapper_options_check_asked(const struct mapper_options *options, struct error *error);
