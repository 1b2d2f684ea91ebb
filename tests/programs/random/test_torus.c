/* Single tasks on periodic pieces, against a serial model. A seed makes a few short lists of calls,
 * and repeats them, so that the calls meet the shortcut, recordings, and margins that other tasks
 * have filled. The general random programs seldom use one piece twice. */
#include "tests/programs/job.h"

#include <stdio.h>
#include <string.h>
#include <tsr_runtime.h>
#include <tsr_step.h>

enum { ROWS = 14, COLUMNS = 12, TORI = 3, SEEDS = 60, LISTS = 3, LONGEST_LIST = 12, ROUNDS = 40 };

/* The first torus is the whole region, and the others are subregions. */
struct torus {
    int64_t lo[2], length[2], blocks[2], halo[2];
    tsr_partition *own, *wide;
};

enum kind { READ, READ_ALL, ADD, ADD_ALL, REDUCE, REDUCE_OWN, FILL, WAIT, KINDS };

struct call {
    enum kind kind;
    const struct torus *torus;
    int64_t piece[2];
    int rank;     /* or -1 for its default */
    bool is_slow; /* so that it is not run at once */
};

/* What a task is to find, or to add. */
struct job_args {
    uint64_t model_hash;
    int64_t term;
};

static int64_t model[ROWS][COLUMNS];
static uint64_t random_state;
static tsr_runtime *rt;
static tsr_task *checks[2], *adds[2];

static int64_t below(int64_t end) {
    random_state = random_state * 6364136223846793005U + 1442695040888963407U;
    return (int64_t)(random_state >> 33) % end;
}

static uint64_t hash_step(uint64_t hash, int64_t value) {
    return (hash + (uint64_t)value) * 0x9e3779b97f4a7c15U + 1;
}

static tsr_status check(tsr_call *call) {
    tsr_view in = tsr_call_view(call, 0);
    uint64_t hash = 0;
    for (int64_t i = in.lo[0]; i < in.hi[0]; i++)
        for (int64_t j = in.lo[1]; j < in.hi[1]; j++)
            hash = hash_step(hash, TSR_AT(int64_t, in, i, j));
    const struct job_args *args = tsr_call_args(call);
    return hash == args[tsr_call_point_index(call)].model_hash
               ? TSR_OK
               : tsr_call_fail(call, "a piece is wrong");
}

static tsr_status add(tsr_call *call) {
    tsr_view out = tsr_call_view(call, 0);
    int64_t term = ((const struct job_args *)tsr_call_args(call))->term;
    for (int64_t i = out.lo[0]; i < out.hi[0]; i++)
        for (int64_t j = out.lo[1]; j < out.hi[1]; j++)
            TSR_AT(int64_t, out, i, j) += term + 3 * i + j;
    return TSR_OK;
}

static void dawdle(void) {
    for (volatile int i = 0; i < 5000; i++)
        continue;
}

static tsr_status check_slowly(tsr_call *call) {
    dawdle();
    return check(call);
}

static tsr_status add_slowly(tsr_call *call) {
    dawdle();
    return add(call);
}

static int64_t *model_at(const struct torus *torus, int64_t i, int64_t j) {
    int64_t at[2] = {i, j};
    for (int d = 0; d < 2; d++) {
        int64_t offset = (at[d] - torus->lo[d]) % torus->length[d];
        at[d] = torus->lo[d] + (offset < 0 ? offset + torus->length[d] : offset);
    }
    return &model[at[0]][at[1]];
}

/* Adds a term to a piece of the model, unless the term is 0. Returns the hash of the piece. */
static uint64_t model_visit(const struct torus *torus, const int64_t piece[2], bool is_wide,
                            int64_t term) {
    int64_t lo[2], hi[2];
    for (int d = 0; d < 2; d++) {
        int64_t size = torus->length[d] / torus->blocks[d], halo = is_wide ? torus->halo[d] : 0;
        lo[d] = torus->lo[d] + piece[d] * size - halo;
        hi[d] = lo[d] + size + 2 * halo;
    }
    uint64_t hash = 0;
    for (int64_t i = lo[0]; i < hi[0]; i++)
        for (int64_t j = lo[1]; j < hi[1]; j++)
            hash = hash_step(hash, *model_at(torus, i, j) += term ? term + 3 * i + j : 0);
    return hash;
}

static struct torus torus_new(tsr_region *region, bool is_whole) {
    struct torus torus = {{0, 0}, {ROWS, COLUMNS}, {below(2) ? 2 : 7, 2 + below(2)}, .own = NULL};
    for (int d = 0; d < 2; d++) {
        if (!is_whole) {
            torus.lo[d] = below(4);
            torus.length[d] = 6;
            torus.blocks[d] = 1 + below(3);
        }
        torus.halo[d] = below(8) ? 1 + below(2) : 1 + below(2 * torus.length[d]);
    }
    if (!is_whole)
        region = tsr_subregion(region, TSR_POINT(torus.lo[0], torus.lo[1]),
                               TSR_POINT(torus.lo[0] + 6, torus.lo[1] + 6));
    torus.own = tsr_partition_create(region, .blocks = TSR_SHAPE(torus.blocks[0], torus.blocks[1]));
    torus.wide = tsr_partition_create(region, .like = torus.own, .periodic = true,
                                      .halo = TSR_SHAPE(torus.halo[0], torus.halo[1]));
    return torus;
}

static struct call call_new(const struct torus *tori) {
    const struct torus *torus = &tori[below(2) ? 0 : below(TORI)];
    struct call call = {below(2) ? READ : (enum kind)below(KINDS), torus, .rank = -1};
    for (int d = 0; d < 2; d++)
        call.piece[d] = below(torus->blocks[d]);
    if (!below(3)) call.rank = (int)(below(8) % tsr_rank_count(rt));
    call.is_slow = !below(3);
    return call;
}

static bool is_single(const struct call *call) {
    return call->kind == READ || call->kind == ADD || call->kind == REDUCE ||
           call->kind == REDUCE_OWN;
}

static struct job_args model_single(const struct call *call) {
    int64_t term = call->kind == READ ? 0 : 1 + below(100);
    bool is_wide = call->kind == READ || call->kind == REDUCE;
    return (struct job_args){model_visit(call->torus, call->piece, is_wide, term), term};
}

/* Adds the launch to a step, or with none, makes it. */
static void launch_single(const struct call *call, tsr_value args, tsr_step *step) {
    bool is_wide = call->kind == READ || call->kind == REDUCE;
    tsr_region *piece = tsr_piece(is_wide ? call->torus->wide : call->torus->own,
                                  TSR_POINT(call->piece[0], call->piece[1]));
    tsr_access access = call->kind == READ  ? TSR_READ(piece)
                        : call->kind == ADD ? TSR_READ_WRITE(piece)
                                            : TSR_REDUCE(piece, TSR_SUM);
    tsr_task *task = (call->kind == READ ? checks : adds)[call->is_slow];
    tsr_list ranks = TSR_ARRAY(&call->rank, call->rank >= 0);
    if (step)
        tsr_step_add_launch(step, .task = task, .args = args, .ranks = ranks,
                            .access = TSR_ACCESS(access));
    else
        tsr_launch(rt, .task = task, .args = args, .ranks = ranks, .access = TSR_ACCESS(access));
}

static void launch_on_all_pieces(const struct call *call) {
    const struct torus *torus = call->torus;
    struct job_args args[7 * 3];
    int64_t term = call->kind == ADD_ALL ? 1 + below(100) : 0;
    int64_t count = torus->blocks[0] * torus->blocks[1];
    for (int64_t p = 0; p < count; p++) {
        int64_t piece[2] = {p / torus->blocks[1], p % torus->blocks[1]};
        args[p] = (struct job_args){model_visit(torus, piece, !term, term), term};
    }
    tsr_index_launch(rt, .task = (term ? adds : checks)[call->is_slow],
                     .args = {.data = args, .size = (size_t)(term ? 1 : count) * sizeof *args},
                     .access =
                         TSR_ACCESS(term ? TSR_READ_WRITE(torus->own) : TSR_READ(torus->wide)));
}

static void make_call(const struct call *call, tsr_region *region) {
    if (is_single(call)) {
        struct job_args args = model_single(call);
        launch_single(call, TSR_VALUE(args), NULL);
    } else if (call->kind == FILL) {
        int64_t value = below(3);
        tsr_region_fill(region, TSR_VALUE(value));
        for (int i = 0; i < ROWS * COLUMNS; i++)
            model[i / COLUMNS][i % COLUMNS] = value;
    } else if (call->kind == WAIT) {
        tsr_wait(rt);
    } else {
        launch_on_all_pieces(call);
    }
}

struct list {
    struct call calls[LONGEST_LIST];
    int count;
    tsr_step *step; /* of its single tasks alone; or NULL */
};

static struct list list_new(const struct torus *tori) {
    struct list list = {.count = 1 + (int)below(LONGEST_LIST)};
    if (!below(3))
        list.step = tsr_step_create(rt, .args_size = sizeof(struct job_args[LONGEST_LIST]));
    for (int c = 0; c < list.count; c++) {
        list.calls[c] = call_new(tori);
        if (list.step && is_single(&list.calls[c]))
            launch_single(&list.calls[c],
                          tsr_step_args(list.step, (size_t)c * sizeof(struct job_args),
                                        sizeof(struct job_args)),
                          list.step);
    }
    return list;
}

static void list_run(const struct list *list, tsr_region *region) {
    struct job_args args[LONGEST_LIST] = {0};
    for (int c = 0; c < list->count; c++)
        if (!list->step)
            make_call(&list->calls[c], region);
        else if (is_single(&list->calls[c]))
            args[c] = model_single(&list->calls[c]);
    if (list->step) tsr_step_run(list->step, .args = {.data = args, .size = sizeof args});
}

static bool run_seed(int seed) {
    random_state = (uint64_t)seed;
    memset(model, 0, sizeof model);
    tsr_region *region = tsr_region_create(rt, .dtype = TSR_I64, .shape = TSR_SHAPE(ROWS, COLUMNS));
    struct torus tori[TORI];
    for (int t = 0; t < TORI; t++)
        tori[t] = torus_new(region, t == 0);
    struct list lists[LISTS];
    for (int l = 0; l < LISTS; l++)
        lists[l] = list_new(tori);
    for (int round = 0, l = 0; round < ROUNDS; round++) {
        if (!below(3)) l = (int)below(LISTS);
        list_run(&lists[l], region);
    }
    int64_t found[ROWS][COLUMNS];
    bool is_right =
        !tsr_region_read(region, found, sizeof found) && !memcmp(found, model, sizeof found);
    for (int l = 0; l < LISTS; l++)
        if (lists[l].step) tsr_step_destroy(lists[l].step);
    tsr_region_destroy(region);
    if (!is_right) fprintf(stderr, "seed %d is wrong\n", seed);
    return is_right;
}

static int run_seeds(void) {
    rt = tsr_init();
    checks[0] = tsr_task_create(rt, .name = "check", .cpu = check);
    checks[1] = tsr_task_create(rt, .name = "check slowly", .cpu = check_slowly);
    adds[0] = tsr_task_create(rt, .name = "add", .cpu = add);
    adds[1] = tsr_task_create(rt, .name = "add slowly", .cpu = add_slowly);
    int seed = 0;
    while (seed < SEEDS && run_seed(seed))
        seed++;
    return tsr_finalize(rt) != TSR_OK || seed < SEEDS;
}

static const struct scenario scenarios[] = {SCENARIO(run_seeds), {0}};

static void test_single_tasks_on_a_torus_match_the_model(void **state) {
    (void)state;
    for (int ranks = 1; ranks <= 3; ranks++) {
        struct job_result job = JOB(ranks, .scenario = "run_seeds");
        assert_status(&job.run, 0);
        job_result_free(&job);
    }
}

int main(int argc, char **argv) {
    if (argc > 1) return scenario_run(scenarios, argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_single_tasks_on_a_torus_match_the_model)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
