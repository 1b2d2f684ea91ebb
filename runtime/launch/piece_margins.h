/* The margins of a periodic piece that is given to a single task; see margins.c. */
#pragma once

#include "runtime/launch/launch.h"

/* For a piece that has margins. They are listed at its first use, and kept by its handle. */
struct piece_margins *piece_margins_of(const tsr_region *piece);

/* Makes a single task's uses of periodic pieces dense, where they can be. */
void piece_margins_choose(struct request *request);

/* Takes the place of launch_acquire. It asks for the elements that the halos wrap round to. Call
 * piece_margins_release after launch_finish. */
void piece_margins_acquire(struct single_launch *single);
void piece_margins_release(struct single_launch *single);

/* Submits a node that copies into the margins of one field of a piece, as far as no earlier task
 * has had them filled since the field was written. */
void piece_margins_fill(const tsr_region *piece, struct field *field, enum place place);

/* Makes all those copies at once, into a host instance of the field's own store. `f` is the field's
 * number in the piece. Every node must have ended. Returns false if it would take a node after all.
 */
bool piece_margins_fill_now(const tsr_region *piece, int f, struct instance *instance);
