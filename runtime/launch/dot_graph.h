/* TSR_GRAPH: the program's calls and the dependences between them, for Graphviz. Rank 0 draws it
 * alone, from the calls themselves, so it does not depend on placement or timing. */
#pragma once

#include "base/error.h"

struct requirement;
struct dot_graph;

struct dot_graph *dot_graph_open(const char *path, struct error *error);
tsr_status dot_graph_close(struct dot_graph *dot_graph, struct error *error);

/* A launch of so many points, or with 0 a call of the program's own. `dot_graph` may be NULL. */
void dot_graph_add(struct dot_graph *dot_graph, const char *name, int64_t points, tsr_site site,
                   const struct requirement *requirements, int requirement_count);
