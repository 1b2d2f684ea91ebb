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
    STEP_FOLD /* receives, and folds into what is there */
};

struct step {
    int round; /* never falls along the list */
    enum step_action action;
    int peer;       /* a member */
    int first, end; /* the parts; perhaps none */
};

typedef VEC(struct step) step_list;

struct membership {
    int size, me, root;
};

/* Replaces the list's contents. The algorithm is direct, ring or tree. */
void schedule_make(tsr_collective kind, tsr_algorithm algorithm, struct membership group,
                   step_list *steps);

/* Whether the steps ever tell one part from another. If not, the data need not be divided. */
bool schedule_divides(tsr_collective kind, tsr_algorithm algorithm);
