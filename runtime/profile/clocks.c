/* The ranks of a host have one clock. The first of them asks rank 0 the time, and believes the
 * answer that came back soonest. */
#include "runtime/profile/profile.h"

enum { QUESTIONS = 24 };

static struct clock_offset ask(struct exchange *exchange) {
    struct clock_offset best = {.error = INT64_MAX};
    for (int question = 0; question < QUESTIONS; question++) {
        int64_t theirs = 0, asked = clock_ns();
        exchange_bytes(exchange, STEP_SEND, 0, NULL, 0);
        exchange_bytes(exchange, STEP_RECEIVE, 0, &theirs, sizeof theirs);
        int64_t half = (clock_ns() - asked) / 2;
        if (half < best.error)
            best = (struct clock_offset){asked + half, theirs - asked - half, half};
    }
    return best;
}

static void answer(struct exchange *exchange, int peer) {
    for (int question = 0; question < QUESTIONS; question++) {
        exchange_bytes(exchange, STEP_RECEIVE, peer, NULL, 0);
        int64_t now = clock_ns();
        exchange_bytes(exchange, STEP_SEND, peer, &now, sizeof now);
    }
}

tsr_status clocks_compare(tsr_runtime *rt, struct clock_offset *fix, struct error *error) {
    const tsr_rank_info *const *ranks = rt->machine->ranks;
    *fix = (struct clock_offset){.at = clock_ns()};
    if (rt->machine->host_count == 1) return TSR_OK;

    int first_here = 0;
    for (int rank = 1, next_host = 1; rank < rt->rank_count; rank++) {
        if (ranks[rank]->host != next_host) continue;
        if (next_host++ == ranks[rt->rank]->host) first_here = rank;
        if (rt->rank == 0) answer(&rt->exchange, rank);
        if (rt->rank == rank) *fix = ask(&rt->exchange);
    }
    struct job_part *parts = job_all_gather(rt->job, fix, sizeof *fix, error);
    if (!parts) return error->status;
    memcpy(fix, parts[first_here].data, sizeof *fix);
    free(parts);
    return TSR_OK;
}
