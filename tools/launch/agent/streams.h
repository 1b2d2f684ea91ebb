/* Forwarding the ranks' output to the head in whole lines, and rank 0's input from the head. The
 * unacknowledged output is limited, so a slow reader blocks the ranks that print, and never the
 * other frames on the link. */
#pragma once

#include "transport/job/link.h"

struct streams;

/* Without whole lines, bytes are passed on as they come, which suits a single rank. */
struct streams *streams_create(uv_loop_t *loop, struct link *head, bool whole_lines);

/* Takes over the two pipes. */
void streams_add(struct streams *streams, int rank, int out, int err);
void streams_make_room(struct streams *streams, uint64_t size);
/* Sends all that the pipes still hold. Call it once the writers are dead. */
void streams_finish(struct streams *streams);

/* Gives the end of a pipe that rank 0 is to read. */
tsr_status streams_open_input(struct streams *streams, int *fd, struct error *error);
/* A size of 0 ends the input. */
void streams_feed(struct streams *streams, const char *data, size_t size);
