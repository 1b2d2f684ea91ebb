/* Plays every member's steps of every collective. A send waits for its receive, and a round for the
 * one before, which is the least that any transport allows. */
#include "tests/support/command.h"
#include "transport/collectives/schedule.h"

enum { MOST = 72 };

struct member {
    step_list steps;
    bool done[6 * MOST];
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

static bool swap(int one, int other) {
    struct member *a = &members[one], *b = &members[other];
    int s = next_step(a, other, false), r = next_step(b, one, false);
    if (s < 0 || r < 0 || a->steps.at[s].action != STEP_SWAP) return false;
    assert_int_equal(b->steps.at[r].action, STEP_SWAP);
    for (int p = a->steps.at[s].first; p < a->steps.at[s].end; p++)
        a->parts[p] = b->parts[p] += a->parts[p];
    return a->done[s] = b->done[r] = true;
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

static void play(struct method method, int size, int root, const int *hosts) {
    size_t left = 0;
    for (int m = 0; m < size; m++) {
        struct membership group = {size, m, root, hosts};
        members[m] = (struct member){.steps = {0}};
        schedule_make(method, group, &members[m].steps);
        assert_well_formed(&members[m].steps, group, schedule_divides(method));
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
                if (step->action == STEP_SWAP && swap(m, step->peer)) left -= 2;
            }
        }
    }
    if (left)
        fail_msg("kind %d by algorithm %d on %d members is stuck", method.kind, method.algorithm,
                 size);
    assert_results(method.kind, size, root);
    for (int m = 0; m < size; m++)
        VEC_FREE(&members[m].steps);
}

static void play_all_kinds(tsr_algorithm how, int size, const int *hosts) {
    play((struct method){TSR_ALL_GATHER, how, false}, size, 0, hosts);
    play((struct method){TSR_REDUCE_SCATTER, how, false}, size, 0, hosts);
    play((struct method){TSR_ALL_REDUCE, how, false}, size, 0, hosts);
    play((struct method){TSR_ALL_REDUCE, how, true}, size, 0, hosts);
    for (int root = size - 1; root >= 0; root -= size > 9 ? 29 : 1) {
        play((struct method){TSR_BROADCAST, how, false}, size, root, hosts);
        play((struct method){TSR_REDUCE_TO_ONE, how, false}, size, root, hosts);
    }
}

static const int sizes[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 13, 16, 17, 31, MOST};

static void test_every_schedule_ends_with_the_right_data(void **state) {
    for (tsr_algorithm how = TSR_ALGORITHM_DIRECT; how <= TSR_ALGORITHM_HALVING; how++)
        for (const int *size = sizes; size < sizes + COUNT_OF(sizes); size++)
            play_all_kinds(how, *size, NULL);
}

static void test_two_levels_on_any_hosts(void **state) {
    int hosts[5][MOST];
    for (int m = 0; m < MOST; m++) {
        hosts[0][m] = 0;
        hosts[1][m] = m;
        hosts[2][m] = m / 4;
        hosts[3][m] = m % 3;
        hosts[4][m] = (int)(contribution(m, 0) % 5);
    }
    for (size_t h = 0; h < COUNT_OF(hosts); h++)
        for (const int *size = sizes; size < sizes + COUNT_OF(sizes); size++)
            play_all_kinds(TSR_ALGORITHM_TWO_LEVEL, *size, hosts[h]);
}

static void test_two_levels_send_a_part_to_a_host_once(void **state) {
    int hosts[MOST];
    for (int m = 0; m < MOST; m++)
        hosts[m] = m / 4;
    step_list steps = {0};
    schedule_make((struct method){TSR_ALL_GATHER, TSR_ALGORITHM_TWO_LEVEL, false},
                  (struct membership){MOST, 5, 0, hosts}, &steps);
    int crossings = 0;
    VEC_EACH(step, &steps)
        if (step->action == STEP_SEND && hosts[step->peer] != hosts[5])
            crossings += step->end - step->first;
    assert_int_equal(crossings, MOST / 4 - 1);
    VEC_FREE(&steps);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_schedule_ends_with_the_right_data),
        cmocka_unit_test(test_two_levels_on_any_hosts),
        cmocka_unit_test(test_two_levels_send_a_part_to_a_host_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
