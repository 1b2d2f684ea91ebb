/* TSR_PROFILE, and NVTX ranges: when a rank's recorder starts and stops, and what becomes of its
 * records. Each call does nothing if there is no recorder. */
#pragma once

#include "runtime/runtime.h"

/* In this order, on every rank: before the graph opens; once messages can travel; when all nodes
 * have ended; and after the graph has stopped. The second and third block. */
void profile_open(tsr_runtime *rt);
tsr_status profile_start(tsr_runtime *rt, struct error *error);
tsr_status profile_finish(tsr_runtime *rt, struct error *error);
void profile_close(tsr_runtime *rt);

/* Makes a launch, and records it. Only with a recorder. */
tsr_status profile_launch(tsr_runtime *rt, const tsr_launch_desc *desc,
                          tsr_status (*launch)(tsr_runtime *, const tsr_launch_desc *));

/* For graph_setup. */
struct label *profile_describe(const struct node *node, struct record *record);

/* ---- clocks.c ---- */

/* Compares this host's clock with rank 0's. It blocks until every rank has called it. */
tsr_status clocks_compare(tsr_runtime *rt, struct clock_offset *fix, struct error *error);
