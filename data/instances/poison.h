/* Which elements have no value, because a task that should have produced them has failed.
 *
 * Poison belongs to boxes of instances, and changes as nodes run, so it follows the data exactly as
 * the values would. A failed task poisons what it writes. So does a task that would read poison,
 * which is skipped. A copy takes the poison along, a fold adds it, and a write or a fill removes
 * it. The dependences that order the values order the poison too. Each poisoned box has a cause,
 * which is the message of the original failure.
 *
 * Every kind of node that moves elements on one rank must tell this file. Any thread may call these
 * functions. They have nothing to do unless graph_is_troubled. */
#pragma once

#include "data/instances/instance.h"

/* Without the first, a task's failure is the job's. The second takes a memory without it too. */
void poison_enable(struct memory *memory);
void poison_close(struct memory *memory);

/* Returns a cause that lasts as long as the memory. */
const char *poison_intern(struct memory *memory, const char *message);

/* The cause for some element of the box, or NULL. The instance may be NULL. */
const char *poison_find(struct memory *memory, struct instance *instance, const struct box *box);

/* A NULL cause removes the poison. */
void poison_set(struct memory *memory, struct instance *instance, const struct box *box,
                const char *cause);

/* For a node that moves elements as spans_move does, or fills them from no instance. */
void poison_move(struct memory *memory, const struct span *to, const struct span *from, tsr_op op);

/* The same for one run of elements, within a row of each span. */
void poison_move_run(struct memory *memory, const struct span *to, const struct span *from,
                     bool overwrites);

/* The causes that no call has reported are kept for tsr_wait, which takes the oldest and forgets
 * the rest. */
void poison_note_unreported(struct memory *memory, const char *cause);
void poison_note_reported(struct memory *memory, const char *cause);
const char *poison_take_unreported(struct memory *memory); /* or NULL */

/* For the thread that launches. Submits a node that follows the writers of a box, and sets `cause`
 * as poison_find would. It fetches nothing. */
node_id poison_probe(struct store *store, const struct box *box, const char **cause);
