/* The CUDA back end's collective part, run as each rank of a job under tsr-launch. The ranks may
 * share one GPU. All ranks draw the same random numbers, so each knows what the others hold. */
#include <math.h>

#include "device/cuda/private.h"
#include "tests/gpu/support.h"
#include "transport/job/job.h"

enum { MOST_RANKS = 8 };

static struct job *job;
static struct ccl *nccl;
static struct ccl_comm *everyone;
static int rank, rank_count;

/* The ranks from `first` on. Every rank calls it, and the others get NULL. */
static struct ccl_comm *comm_from(int first) {
    struct ccl_id id = {0};
    if (rank == first) assert_ok(ccl_create_id(nccl, &id, &error));
    struct job_part *parts = job_all_gather(job, &id, sizeof id, &error);
    assert_ok(!parts);
    memcpy(&id, parts[first].data, sizeof id);
    free(parts);
    if (rank < first) return NULL;

    struct ccl_comm *comm = ccl_create_comm(nccl, &id, rank - first, rank_count - first, &error);
    assert_ok(!comm);
    return comm;
}

static bool reduces(tsr_collective kind) {
    return kind != TSR_BROADCAST && kind != TSR_ALL_GATHER;
}

/* Small whole numbers, which fold exactly in any order. MIN and MAX also meet NaNs. */
static char *make_input(const struct ccl_collective *call, int64_t count) {
    bool nans = call->dtype <= TSR_F64 && call->op >= TSR_MIN;
    char *data = memory_zeroed(count, tsr_dtype_size(call->dtype));
    for (int64_t i = 0; i < count; i++) {
        double value = (double)(random_below(11) - 5);
        element_set(data, call->dtype, i, nans && random_below(8) == 0 ? NAN : value);
    }
    return data;
}

/* The result that the call should give. It is computed in one of the inputs. */
static const char *expected(const struct ccl_collective *call, char **inputs, int members) {
    size_t size = tsr_dtype_size(call->dtype);
    if (call->kind == TSR_BROADCAST) return inputs[call->root];
    for (int m = 1; m < members; m++) {
        size_t start = call->offsets[m] * size;
        if (reduces(call->kind))
            op_fold(call->op, call->dtype)(inputs[0], inputs[m], call->offsets[members]);
        else
            memcpy(inputs[0] + start, inputs[m] + start, call->offsets[m + 1] * size - start);
    }
    return inputs[0];
}

static void check_result(const struct ccl_collective *call, const char *got, const char *want,
                         int member, int members) {
    bool own_part = call->kind == TSR_REDUCE_SCATTER;
    if (call->kind == TSR_REDUCE_TO_ONE && member != call->root) return;
    int64_t end = call->offsets[own_part ? member + 1 : members];
    for (int64_t i = own_part ? call->offsets[member] : 0; i < end; i++) {
        double x = element_get(got, call->dtype, i);
        double y = element_get(want, call->dtype, i);
        if (x != y && !(isnan(x) && isnan(y)))
            fail_msg("%s of %s with operator %d: element %ld is %g, not %g",
                     collective_name(call->kind), tsr_dtype_name(call->dtype), call->op, i, x, y);
    }
}

static void check(struct ccl_comm *comm, int first, struct ccl_collective call) {
    int members = rank_count - first;
    size_t size = call.offsets[members] * tsr_dtype_size(call.dtype);
    char *inputs[MOST_RANKS] = {0};
    for (int m = 0; m < members; m++)
        inputs[m] = make_input(&call, call.offsets[members]);
    call.root = (int)random_below(members);

    if (comm) {
        char *got = memory_zeroed(size, 1);
        call.data = device_clone(inputs[rank - first], size);
        assert_ok(ccl_collectives(comm, queue, &call, 1, 0, &error));
        device_take(got, call.data, size);
        check_result(&call, got, expected(&call, inputs, members), rank - first, members);
        free(got);
    }
    for (int m = 0; m < members; m++)
        free(inputs[m]);
}

/* Member m's part has `each + m * growth` elements. */
static void check_kinds(struct ccl_comm *comm, int first, tsr_dtype dtype, tsr_op op, int64_t each,
                        int64_t growth) {
    static const tsr_collective kinds[] = {TSR_ALL_REDUCE, TSR_REDUCE_SCATTER, TSR_REDUCE_TO_ONE,
                                           TSR_ALL_GATHER, TSR_BROADCAST};
    int64_t offsets[MOST_RANKS + 1] = {0};
    for (int m = 0; m < MOST_RANKS; m++)
        offsets[m + 1] = offsets[m] + each + m * growth;

    for (size_t k = 0; k < COUNT_OF(kinds); k++) {
        struct ccl_collective call = {.kind = kinds[k], .offsets = offsets, .dtype = dtype};
        if (reduces(call.kind)) call.op = op;
        if (reduces(call.kind) || op == TSR_SUM) check(comm, first, call);
    }
}

static void every_type_and_operator(void **state) {
    EACH_NUMBER_DTYPE(dtype)
        for (tsr_op op = TSR_SUM; op <= TSR_MAX; op++)
            if (ccl_dtype(dtype, op) == dtype)
                check_kinds(everyone, 0, dtype, op, 101, (dtype + op) % 2 * 7);
}

static void parts_may_be_empty_or_long(void **state) {
    check_kinds(everyone, 0, TSR_F32, TSR_SUM, 0, 0);
    check_kinds(everyone, 0, TSR_I8, TSR_SUM, 0, 1);
    check_kinds(everyone, 0, TSR_F32, TSR_SUM, 300000, 0);
    check_kinds(everyone, 0, TSR_BF16, TSR_SUM, 300001, 1);
}

static void a_communicator_may_have_some_ranks(void **state) {
    struct ccl_comm *comm = comm_from(1);
    check_kinds(comm, 1, TSR_I32, TSR_SUM, 50, 1);
    check_kinds(everyone, 0, TSR_I32, TSR_SUM, 50, 0);
    ccl_destroy_comm(comm);
}

/* Every rank sends first, and more than NCCL buffers, so the messages must advance together. */
static void messages_go_round_a_ring(void **state) {
    enum { SIZE = 20000003 };
    int next = (rank + 1) % rank_count;
    int previous = (rank + rank_count - 1) % rank_count;
    char *host = memory_zeroed(SIZE, 1);
    char *in = device_clone(host, SIZE);
    for (int i = 0; i < SIZE; i++)
        host[i] = (char)(i % 101 + rank);
    char *out = device_clone(host, SIZE);

    struct ccl_message messages[] = {
        {out, 5, next, true},     {NULL, 0, next, true},      {out + 5, SIZE - 5, next, true},
        {in, 5, previous, false}, {NULL, 0, previous, false}, {in + 5, SIZE - 5, previous, false},
    };
    assert_ok(ccl_exchange(everyone, queue, messages, COUNT_OF(messages), &error));
    assert_ok(ccl_exchange(everyone, queue, NULL, 0, &error));
    assert_ok(queue_release(queue, out, 0, &error));
    device_take(host, in, SIZE);
    for (int i = 0; i < SIZE; i++)
        if (host[i] != i % 101 + previous) fail_msg("byte %d is %d", i, host[i]);
    free(host);
}

/* Sums the words on all ranks, and then passes them to the next rank and adds what comes. */
struct round {
    char *words, *passed;
    int64_t count;
};

static bool enqueue_round(void *context, int command, struct queue *on) {
    const struct round *round = context;
    int64_t offsets[MOST_RANKS + 1] = {0};
    offsets[rank_count] = round->count;
    struct ccl_collective sum = {TSR_ALL_REDUCE, round->words, .offsets = offsets, .dtype = TSR_U32,
                                 .op = TSR_SUM};
    size_t size = (size_t)round->count * sizeof(uint32_t);
    struct ccl_message messages[] = {{round->words, size, (rank + 1) % rank_count, true},
                                     {round->passed, size, (rank + rank_count - 1) % rank_count}};
    struct move add = {.extent = {1, 1, 1, round->count}, .dtype = TSR_U32};
    add.to = block_dense(round->words, add.extent, sizeof(uint32_t));
    add.from = block_dense(round->passed, add.extent, sizeof(uint32_t));
    return !(command == 0   ? ccl_collectives(everyone, on, &sum, 1, 0, &error)
             : command == 1 ? ccl_exchange(everyone, on, messages, 2, &error)
                            : queue_fold(on, &add, TSR_SUM, &error));
}

/* Each rank captures at a time of its own, and then uses its graph or not as it likes. */
static void captured_calls_match_plain_ones(void **state) {
    enum { ROUNDS = 14, COMMANDS = 3 };
    const struct command_graph_ops *graphs = gpu->backend->command_graphs;
    struct graph_command commands[COMMANDS] = {{COMMAND_CCL}, {COMMAND_CCL}, {COMMAND_OWN}};
    for (int c = 0; c < COMMANDS; c++)
        memset(commands[c].after, -1, sizeof commands[c].after);
    for (int64_t count = 1; count < 1000000; count *= 700) {
        size_t size = (size_t)count * sizeof(uint32_t);
        uint32_t *host = memset(memory_zeroed(size, 1), 1, size), want = *host;
        struct round round = {device_clone(host, size), device_clone(host, size), count};
        struct command_graph *graph = NULL;
        for (int r = 0; r < ROUNDS; r++) {
            want *= 2 * (uint32_t)rank_count;
            if (r == 1 + 2 * rank) {
                graph = graphs->capture(gpu, commands, COMMANDS, enqueue_round, &round, &(int){0});
                assert_non_null(graph);
            }
            bool by_graph = (random_bits() >> 8 >> rank & 1) && graph;
            if (by_graph) assert_ok(graphs->launch(queue, graph, &error));
            for (int c = 0; !by_graph && c < COMMANDS; c++)
                assert_ok(!enqueue_round(&round, c, queue));
        }
        assert_ok(queue_release(queue, round.passed, size, &error));
        device_take(host, round.words, size);
        graphs->destroy(gpu, graph);
        for (int64_t i = 0; i < count; i++)
            assert_int_equal(host[i], want);
        free(host);
    }
}

static void a_failed_call_is_named_and_its_communicator_can_go(void **state) {
    struct ccl_comm *comm = comm_from(0);
    struct ccl_message message = {device_clone("x", 1), 1, rank_count, true};
    assert_int_equal(ccl_exchange(comm, queue, &message, 1, &error), TSR_ERROR_GPU);
    assert_contains(error.text, "invalid");
    ccl_destroy_comm(comm);
}

static int test_this_rank(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_type_and_operator),
        cmocka_unit_test(parts_may_be_empty_or_long),
        cmocka_unit_test(a_communicator_may_have_some_ranks),
        cmocka_unit_test(messages_go_round_a_ring),
        cmocka_unit_test(captured_calls_match_plain_ones),
        cmocka_unit_test(a_failed_call_is_named_and_its_communicator_can_go),
    };
    /* A rank that went on after a failure would leave the others waiting. */
    setenv("CMOCKA_TEST_ABORT", "1", true);
    struct ccl_setup setup = {.rank = rank, .one_host = true, .shared_gpu = true};
    if (!device_start(rank) || !(nccl = ccl_open(&cuda_backend, &setup, &error)))
        return status_without(error.text);

    everyone = comm_from(0);
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    ccl_destroy_comm(everyone);
    ccl_close(nccl);
    device_stop();
    return failed != 0;
}

int main(void) {
    job = job_join(&error);
    assert_ok(!job);
    rank = job_describe(job)->rank;
    rank_count = job_describe(job)->rank_count;
    assert_in_range(rank_count, 2, MOST_RANKS);

    int status = test_this_rank();
    job_leave(job);
    return status;
}
