/* The copies that ranks have received, and when they are dropped. Senders push data, so all ranks
 * must agree on which copies exist. Everything here follows from the calls alone.
 *
 * A new copy is on probation. When copies on probation outweigh a small allowance, the oldest are
 * dropped, except those that the present call has received. If a dropped copy has to be sent again
 * although its field has not been rewritten, dropping it was a mistake. That copy is then kept for
 * as long as all kept copies fit in the budget. After a few such mistakes in one field, all of that
 * field's copies are kept from the start.
 *
 * For example, in a ring each round's block replaces the last round's. If the array is rewritten
 * between sweeps, that goes on for ever. If it is not, the second sweep receives each block again
 * and keeps it, and later sweeps send nothing.
 *
 * A launch only lists what it has received and written, as events. They are acted on when the call
 * ends, so a replay has only to list the same events again. */
#pragma once

#include "regions/distribution.h"

struct data;
struct field;
struct store_recording;

struct copy_event {
    struct field *field;
    struct digest key; /* of the distribution */
    struct box bounds;
    int64_t bytes; /* that a rank has received, roughly; 0 for a write */
    int repeats;   /* of a write: the most points that have computed any one element */
};
typedef VEC(struct copy_event) copy_event_list;

struct copies_context {
    int64_t budget; /* of kept copies on a rank: the least that any rank has room for */
    int64_t kept_bytes, probation_bytes;
    copy_event_list events; /* of the present call */
    /* The fields that have copies on probation, by when they last received any. */
    struct received_copies *oldest, *newest;
};

/* For field.c. `count` is how many elements a rank receives, roughly. Copies that the program has
 * asked to have on every rank are left for it to drop. */
void copies_note_arrival(struct field *field, const struct distribution *distribution,
                         double count);
void copies_note_write(struct field *field, const struct distribution *distribution);
/* The same for a single task that is not being recorded. It acts at once if it can. */
void copies_count_write(struct field *field, const struct distribution *distribution,
                        int64_t volume);
void copies_forget(struct field *field); /* it is being destroyed */

/* For replays: the first copies the call's events from `first` on, and the second lists them again.
 */
void copies_save_events(const struct data *data, size_t first, copy_event_list *saved);
void copies_repeat_events(const copy_event_list *saved, const struct store_recording *stores);

/* Acts on the events of the call that is ending. */
void copies_end_call(struct data *data);

/* Drops the received copies that overlap a box, and frees their memory at the end of the call. */
void copies_drop(struct field *field, const struct box *box);
