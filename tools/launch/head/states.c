/* On SIGUSR1, shows what every rank runs and waits for. The job keeps running. */
#include "tools/launch/head/head.h"

#include <stdio.h>

enum { TIMEOUT_MS = 2000 };

static bool can_answer(const struct head *head, int rank) {
    const struct rank_state *state = &head->attempt.coordinator.ranks[rank];
    return rank_is_joined(state) && !state->exited;
}

static const char *state_of(const struct head *head, int rank) {
    const struct rank_entry *entry = &head->attempt.entries[rank];
    const struct rank_state *state = &head->attempt.coordinator.ranks[rank];
    if (state->exited) return "has exited";
    if (head_connection_of(head, entry)->phase == CONNECTING)
        return "has not started: its host has not answered";
    if (!state->joins) return "has not called tsr_init";
    if (!can_answer(head, rank)) return "has called tsr_finalize";
    if (!entry->activity) return "does not answer";
    if (state->part)
        return "waits for the other ranks, in tsr_init, tsr_finalize or a call on a file";
    return *entry->activity ? entry->activity : "is starting or ending its runtime";
}

static void show_ranks(struct head *head, int first, int last) {
    char ranks[32];
    if (first == last)
        snprintf(ranks, sizeof ranks, "rank %d", first);
    else
        snprintf(ranks, sizeof ranks, "ranks %d-%d", first, last);
    const char *line = state_of(head, first);
    int size = (int)strcspn(line, "\n");
    output_print(head->output, "tsr-launch: %s on %s: %.*s\n", ranks,
                 head->attempt.entries[first].host->name, size, line);
    while (line[size] && line[size + 1]) {
        line += size + 1;
        size = (int)strcspn(line, "\n");
        output_print(head->output, "    %.*s\n", size, line);
    }
}

/* Consecutive ranks of one host that have the same state share a line. */
static void show(uv_timer_t *timer) {
    struct head *head = timer->data;
    struct rank_entry *entries = head->attempt.entries;
    int count = head->options->rank_count;
    uv_timer_stop(timer);
    for (int first = 0, next = 1; first < count; next++) {
        if (next < count && entries[next].host == entries[first].host &&
            !strcmp(state_of(head, next), state_of(head, first)))
            continue;
        show_ranks(head, first, next - 1);
        first = next;
    }
}

static void show_if_complete(struct head *head) {
    for (int r = head->options->rank_count; r--;)
        if (can_answer(head, r) && !head->attempt.entries[r].activity) return;
    show(&head->query);
}

void states_ask(struct head *head) {
    struct rank_entry *entries = head->attempt.entries;
    if (!entries || head->attempt.stopped || uv_is_active((uv_handle_t *)&head->query)) return;
    for (int r = 0; r < head->options->rank_count; r++) {
        free(entries[r].activity);
        entries[r].activity = NULL;
    }
    head_broadcast(head, packet_create(FRAME_GET_STATE, 0, NULL, 0));
    uv_timer_start(&head->query, show, TIMEOUT_MS, 0);
    show_if_complete(head);
}

void states_take(struct head *head, int rank, const char *text, size_t size) {
    struct rank_entry *entry = &head->attempt.entries[rank];
    if (entry->activity || !uv_is_active((uv_handle_t *)&head->query)) return;
    entry->activity = memcpy(NEW_ARRAY(char, size + 1), text, size);
    show_if_complete(head);
}
