/* TSR_GRAPH: the program's calls and the dependences between them, for Graphviz. Rank 0 draws it
 * alone, from the calls themselves, so it does not depend on placement or timing. */
#pragma once

#include "base/error.h"

struct requirement;
struct drawing;

struct drawing *drawing_open(const char *path, struct error *error);
tsr_status drawing_close(struct drawing *drawing, struct error *error);

/* A launch of so many points, or with 0 a call of the program's own. `drawing` may be NULL. */
void drawing_add(struct drawing *drawing, const char *name, int64_t points, tsr_site site,
                 const struct requirement *requirements, int requirement_count);
