/* TSR_EXPLAIN: a record of what each of the program's lines led to on this rank.
 *
 * The explainer keeps one JSON object for each line and task, with its placements, its variants and
 * its transfers, so all iterations of a loop are counted together. A launch first names its line.
 * Each transfer then says what it is for, and each send adds its bytes to that transfer. At the
 * end, rank 0 merges the ranks' records (see merge.h) and prints them.
 *
 * Callers test that there is an explainer; without one, none of this costs anything. */
#pragma once

#include "mapper/mapper.h"

struct explainer;
struct json_t;

/* `site` points to where the runtime keeps the source line of the current call. */
struct explainer *explainer_open(const tsr_machine *machine, int rank, const struct mapper *mapper,
                                 const tsr_site *site);
void explainer_close(struct explainer *explainer);
struct json_t *explainer_launches(const struct explainer *explainer); /* owned by the explainer */

/* Counts a launch. Returns true if the key is new for this source line, and the caller should
 * then call explain_placement. */
bool explain_launch(struct explainer *explainer, const char *task_name, struct digest key);
void explain_placement(struct explainer *explainer, const char *summary, const char *detail);
void explain_variant(struct explainer *explainer, const tsr_variant_info *variant, int points);

/* Each says what the sends that follow are for. `pattern` may be 0. `task_name` is "" for the
 * program's own access, and NULL to stay with the last line. */
void explain_transfer(struct explainer *explainer, const char *task_name, const char *region_name,
                      tsr_collective pattern);
void explain_collective(struct explainer *explainer, const tsr_collective_query *query,
                        const tsr_collective_choice *choice);
void explain_send(struct explainer *explainer, int peer, int64_t bytes, bool between_gpus);
