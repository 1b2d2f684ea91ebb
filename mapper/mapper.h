/* The one header of mapper/. A mapper is a table of callbacks (tsr_mapper.h) that decides where
 * points run, and which variant, layout and collective algorithm they use. It comes from a plugin
 * or from the program, and any callback may be missing.
 *
 * The runtime fills in a query, with the default policy's answer, and calls a function here. That
 * function calls the callback if there is one, and checks the answer. For example, mapper_place
 * returns an error that names the mapper if it answers rank 9 in a job of 4 ranks. */
#pragma once

#include "base/base.h"
#include <tsr_mapper.h>

struct mapper;

/* Loads the plugin that `setting` names, or else takes `given`, or else the default policy alone,
 * and starts it with the options in `args`. Any of the three may be NULL. The machine must outlive
 * the mapper. */
struct mapper *mapper_open(const char *setting, const char *args, const tsr_mapper *given,
                           const tsr_machine *machine, struct error *error);
void mapper_close(struct mapper *mapper);

/* Where the plugins of this copy of Tessera are, wherever it has been moved. The caller
 * frees it. */
char *plugin_directory(void);

/* The mappers in that directory. */
struct plugin_list {
    char *directory;   /* it need not exist */
    VEC(char *) names; /* such as "nvl72.so", sorted */
};

struct plugin_list plugin_list_read(void);
void plugin_list_free(struct plugin_list *list);

/* Whether the mapper has a callback. If not, the default applies, and no query need be built. */
bool mapper_sees_regions(const struct mapper *mapper); /* it has a query that names them */
bool mapper_places(const struct mapper *mapper);
bool mapper_places_pieces(const struct mapper *mapper);
bool mapper_chooses_priorities(const struct mapper *mapper);
bool mapper_chooses_variants(const struct mapper *mapper);
bool mapper_chooses_collectives(const struct mapper *mapper);

const char *mapper_title(const struct mapper *mapper); /* as: mapper "nvl72" */

/* The default policy: these make the default answers of queries. */

/* The first usable CUDA variant, or else the first usable one, or else -1. */
int default_variant(const tsr_variant_info *const *variants, int count);
tsr_collective_choice default_collective(const tsr_collective_query *query);

/* These two are only for a mapper that has the callback. */
tsr_status mapper_place_piece(const struct mapper *mapper, const tsr_place_query *query,
                              tsr_home *home, struct error *error);
int mapper_choose_priority(const struct mapper *mapper, const tsr_priority_query *query);

/* Each puts a complete query to the mapper, and checks the answer. An error names the mapper. */
tsr_status mapper_place(const struct mapper *mapper, const tsr_place_query *query, int *rank,
                        struct error *error);
tsr_status mapper_choose_variant(const struct mapper *mapper, const tsr_variant_query *query,
                                 int *variant, struct error *error);
tsr_status mapper_choose_layout(const struct mapper *mapper, const tsr_layout_query *query,
                                unsigned *orders, struct error *error);
/* After an error, the choice is the default. */
tsr_status mapper_choose_collective(const struct mapper *mapper, const tsr_collective_query *query,
                                    tsr_collective_choice *choice, struct error *error);
