/* Plays every member's steps of every collective. A send waits for its receive, and a round for the
 * one before, which is the least that any transport allows. */
#include "tests/support/command.h"
#include "transport/collectives/schedule.h"

enum { MOST = 72 };

struct member {
    step_list steps;
    bool done[4 * MOST];
    uint64_t parts[MOST];
};

static struct member members[MOST];

static uint64_t contribution(int member, int part) {
    return digest_add(digest_add(DIGEST_EMPTY, (uint64_t)member), (uint64_t)part).a;
}

/* The first step with that peer and direction that is not done, if its round has come; else -1. */
static int next_step(const struct member *member, int peer, bool sends) {
    const struct step *oldest = NULL;
    for (size_t s = 0; s < member->steps.count; s++) {
        const struct step *step = &member->steps.at[s];
        if (member->done[s]) continue;
        if (!oldest) oldest = step;
        if (step->round != oldest->round) break;
        if (step->peer == peer && (step->action == STEP_SEND) == sends) return (int)s;
    }
    return -1;
}

static bool deliver(int sender, int receiver) {
    struct member *from = &members[sender], *to = &members[receiver];
    int s = next_step(from, receiver, true), r = s < 0 ? -1 : next_step(to, sender, false);
    if (r < 0) return false;
    const struct step *send = &from->steps.at[s], *receive = &to->steps.at[r];
    assert_true(send->first == receive->first && send->end == receive->end);
    for (int p = send->first; p < send->end; p++)
        to->parts[p] = from->parts[p] + (receive->action == STEP_FOLD ? to->parts[p] : 0);
    return from->done[s] = to->done[r] = true;
}

static void assert_well_formed(const step_list *steps, struct membership group, bool divides) {
    assert_in_range(steps->count, group.size > 1, COUNT_OF(members->done));
    VEC_EACH(step, steps) {
        assert_true(step->peer >= 0 && step->peer < group.size && step->peer != group.me);
        assert_true(0 <= step->first && step->first <= step->end && step->end <= group.size);
        assert_true(divides || (step->first == 0 && step->end == group.size));
        for (const struct step *earlier = steps->at; earlier < step; earlier++) {
            assert_true(earlier->round <= step->round);
            bool share = max64(earlier->first, step->first) < min64(earlier->end, step->end);
            if (share && earlier->round == step->round)
                assert_true(earlier->action == step->action && step->action != STEP_RECEIVE);
        }
    }
}

static void assert_results(tsr_collective kind, int size, int root) {
    for (int p = 0; p < size; p++) {
        uint64_t expected = 0;
        for (int m = 0; m < size; m++)
            expected += contribution(m, p);
        if (kind == TSR_BROADCAST) expected = contribution(root, p);
        if (kind == TSR_ALL_GATHER) expected = contribution(p, p);
        for (int m = 0; m < size; m++) {
            if (kind == TSR_REDUCE_TO_ONE && m != root) continue;
            if (kind == TSR_REDUCE_SCATTER && m != p) continue;
            assert_int_equal(members[m].parts[p], expected);
        }
    }
}

static void play(tsr_collective kind, tsr_algorithm algorithm, int size, int root) {
    size_t left = 0;
    for (int m = 0; m < size; m++) {
        struct membership group = {size, m, root};
        members[m] = (struct member){.steps = {0}};
        schedule_make(kind, algorithm, group, &members[m].steps);
        assert_well_formed(&members[m].steps, group, schedule_divides(kind, algorithm));
        left += members[m].steps.count;
        for (int p = 0; p < size; p++)
            members[m].parts[p] = contribution(m, p);
    }
    for (size_t before = 0; left && left != before;) {
        before = left;
        for (int m = 0; m < size; m++) {
            VEC_EACH(step, &members[m].steps) {
                if (members[m].done[step - members[m].steps.at]) continue;
                if (step->action == STEP_SEND && deliver(m, step->peer)) left -= 2;
            }
        }
    }
    if (left) fail_msg("kind %d by algorithm %d on %d members is stuck", kind, algorithm, size);
    assert_results(kind, size, root);
    for (int m = 0; m < size; m++)
        VEC_FREE(&members[m].steps);
}

static void test_every_schedule_ends_with_the_right_data(void **state) {
    static const int sizes[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, MOST};
    for (tsr_algorithm how = TSR_ALGORITHM_DIRECT; how <= TSR_ALGORITHM_TREE; how++) {
        for (const int *size = sizes; size < sizes + COUNT_OF(sizes); size++) {
            play(TSR_ALL_GATHER, how, *size, 0);
            play(TSR_REDUCE_SCATTER, how, *size, 0);
            play(TSR_ALL_REDUCE, how, *size, 0);
            for (int root = 0; root < *size; root++) {
                play(TSR_BROADCAST, how, *size, root);
                play(TSR_REDUCE_TO_ONE, how, *size, root);
            }
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_schedule_ends_with_the_right_data),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
