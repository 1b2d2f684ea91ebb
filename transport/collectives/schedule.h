/* Turns a collective and an algorithm into one member's steps.
 *
 * The data is in as many parts as there are members; in an all_gather or a reduce_scatter, part m
 * is member m's. A round's steps may run together: none sends a part that another changes. Two
 * members list the steps between them in the same order. */
#pragma once

#include "base/base.h"

enum step_action {
    STEP_SEND,
    STEP_RECEIVE,
    STEP_FOLD, /* receives, and folds into what is there */
    STEP_SWAP  /* both ends send, and both fold the later member's data into the earlier one's */
};

struct step {
    int round; /* never decreases along the list */
    enum step_action action;
    int peer;       /* a member */
    int first, end; /* the parts; perhaps none */
};

typedef VEC(struct step) step_list;

struct membership {
    int size, me, root;
    const int *hosts; /* each member's, in any numbering; only for two levels */
};

struct method {
    tsr_collective kind;
    tsr_algorithm algorithm; /* not one of NCCL's */
    bool small; /* latency costs more than bytes, so an all_reduce may move its data whole */
};

/* Replaces the list's contents. */
void schedule_make(struct method method, struct membership group, step_list *steps);

/* Whether the steps ever tell one part from another. If not, the data need not be divided. */
bool schedule_divides(struct method method);
