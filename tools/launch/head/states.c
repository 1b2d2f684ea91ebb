/* Showing what every rank runs and waits for. The job goes on meanwhile. */
#include "tools/launch/head/head.h"

#include <stdio.h>

enum { PATIENCE_MS = 2000 };

static bool can_answer(const struct member *member) {
    return member->joins > member->leaves && !member->exited;
}

static const char *state_of(const struct head *head, int rank) {
    const struct member *member = &head->attempt.members[rank];
    if (member->exited) return "has exited";
    if (head_contact_of(head, member)->phase == CALLING)
        return "has not started: its host has not answered";
    if (!member->joins) return "has not called tsr_init";
    if (!can_answer(member)) return "has called tsr_finalize";
    if (!member->state) return "does not answer";
    if (member->part)
        return "waits for the other ranks, in tsr_init, tsr_finalize or a call on a file";
    return *member->state ? member->state : "is starting or ending its runtime";
}

static void show_ranks(struct head *head, int first, int last) {
    char ranks[32];
    if (first == last)
        snprintf(ranks, sizeof ranks, "rank %d", first);
    else
        snprintf(ranks, sizeof ranks, "ranks %d-%d", first, last);
    const char *line = state_of(head, first);
    int size = (int)strcspn(line, "\n");
    output_say(head->output, "tsr-launch: %s on %s: %.*s\n", ranks,
               head->attempt.members[first].host->name, size, line);
    while (line[size] && line[size + 1]) {
        line += size + 1;
        size = (int)strcspn(line, "\n");
        output_say(head->output, "    %.*s\n", size, line);
    }
}

/* Neighbours that have the same to say share a line. */
static void show(uv_timer_t *timer) {
    struct head *head = timer->data;
    struct member *members = head->attempt.members;
    int count = head->options->rank_count;
    uv_timer_stop(timer);
    for (int first = 0, next = 1; first < count; next++) {
        if (next < count && members[next].host == members[first].host &&
            !strcmp(state_of(head, next), state_of(head, first)))
            continue;
        show_ranks(head, first, next - 1);
        first = next;
    }
}

static void show_if_complete(struct head *head) {
    for (int r = head->options->rank_count; r--;)
        if (can_answer(&head->attempt.members[r]) && !head->attempt.members[r].state) return;
    show(&head->question);
}

void states_ask(struct head *head) {
    struct member *members = head->attempt.members;
    if (!members || head->attempt.stopped || uv_is_active((uv_handle_t *)&head->question)) return;
    for (int r = 0; r < head->options->rank_count; r++) {
        free(members[r].state);
        members[r].state = NULL;
    }
    head_broadcast(head, packet_create(FRAME_ASK, 0, NULL, 0));
    uv_timer_start(&head->question, show, PATIENCE_MS, 0);
    show_if_complete(head);
}

void states_take(struct head *head, int rank, const char *text, size_t size) {
    struct member *member = &head->attempt.members[rank];
    if (member->state || !uv_is_active((uv_handle_t *)&head->question)) return;
    member->state = memcpy(NEW_ARRAY(char, size + 1), text, size);
    show_if_complete(head);
}
