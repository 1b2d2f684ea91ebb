/* Finds the keys that every rank has reported, although each may report them at any time.
 *
 * Ranks report in rounds, which they all start at the same places in the program. They form a tree.
 * Each rank counts its own reports and those of its children, and passes a key to its parent once
 * all of those have it. The keys that reach the root in this way are sent down to every rank. So a
 * key travels once along each edge, however long some rank holds back. A key that every rank
 * reports twice is found twice.
 *
 * Starting a round does not block. Rounds stay out of the graph, where one that waits for a slow
 * rank would hold up the window. Only the program's thread calls these functions. */
#pragma once

#include "runtime/context/context.h"

typedef VEC(struct digest) key_list;

/* With no network, as in a dry run, this rank stands for all. */
struct tally *tally_create(tsr_runtime *rt);
void tally_free(struct tally *tally);

/* These alternate. The first takes over the list's keys. The second blocks until every rank has
 * started the round, and returns the same keys in the same order on each. The caller frees them. */
void tally_start(struct tally *tally, key_list *reports);
key_list tally_finish(struct tally *tally);

/* Between rounds: how many keys lack some report, and forgetting those that will never get it. */
size_t tally_size(const struct tally *tally);
void tally_forget(struct tally *tally, bool (*is_dead)(tsr_runtime *rt, struct digest key));
