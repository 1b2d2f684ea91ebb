/* The build and the settings that all ranks of a job must share. */
#pragma once

#include "transport/job/job.h"

struct terms {
    /* These two stay first in every version, so that any two can name each other. */
    char host[64], version[32];
    char mapper[128];       /* as much as fits */
    struct short_text site; /* of tsr_init */
    struct digest mapper_key;
    int reproducible, check;
};

/* Fills in terms that are all zeros. */
void terms_state(struct terms *terms, const struct settings *settings, const tsr_init_desc *desc);

/* Each part starts with a rank's terms. Every rank gets the same error. */
tsr_status terms_compare(const struct job_part *parts, int count, struct error *error);
