/* Finding and loading a mapper's shared library. */
#pragma once

#include "mapper/mapper.h"

struct plugin {
    void *library;
    const tsr_mapper *exported; /* not yet checked */
};

/* `name` is a path if it has a slash. An error's text does not repeat the name. */
tsr_status plugin_load(struct plugin *plugin, const char *name, struct error *error);
void plugin_unload(struct plugin *plugin); /* also of one that is all zeros */
