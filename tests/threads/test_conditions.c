/* Tasks and reduction operators get the same floating-point modes, locale, errno and stack size on
 * every thread, and do not change those of the program's thread. */
#include "tests/programs/job.h"

#include <errno.h>
#include <fenv.h>
#include <float.h>
#include <locale.h>
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>
#include <tsr_runtime.h>

enum { POINTS = 16, MIN_ITERATIONS = 200, DEADLINE_S = 40, LOCALS = 6 << 20 };

static const char *self;
static pthread_t program;
static atomic_int calls_on_program, calls_elsewhere;

static void count_call(void) {
    atomic_fetch_add(pthread_equal(pthread_self(), program) ? &calls_on_program : &calls_elsewhere,
                     1);
}

static tsr_region *numbers(tsr_runtime *rt, tsr_dtype dtype) {
    return tsr_region_create(rt, .name = "x", .dtype = dtype, .shape = TSR_SHAPE(POINTS));
}

/* Launches in both ways, until the program's thread has run many of the calls. */
static void launch_until_shared(tsr_runtime *rt, tsr_task *task, void (*check_program)(void)) {
    tsr_region *x = numbers(rt, TSR_F64);
    tsr_partition *pieces = tsr_partition_create(x, .blocks = TSR_SHAPE(POINTS));
    time_t deadline = time(NULL) + DEADLINE_S;
    program = pthread_self();
    calls_on_program = 0;
    for (int iteration = 0; iteration < MIN_ITERATIONS || calls_on_program < 4 * POINTS;
         iteration++) {
        REQUIRE(!tsr_index_launch(rt, .task = task, .access = TSR_ACCESS(TSR_READ_WRITE(pieces))));
        REQUIRE(!tsr_launch(rt, .task = task, .access = TSR_ACCESS(TSR_READ_WRITE(x))));
        if (iteration % 8 == 0) REQUIRE(!tsr_wait(rt));
        if (check_program) check_program();
        REQUIRE(time(NULL) < deadline);
    }
    REQUIRE(!tsr_wait(rt) && calls_elsewhere > 0);
}

/* ---- Floating-point modes, the locale and errno ---- */

static bool rounds_upward(void) {
    volatile double one = 1, little = 1e-30;
    return one + little > 1;
}

static bool flushes(void) {
    volatile double least = DBL_MIN;
    volatile double half = least / 2;
    return half == 0;
}

static void set_unusual_modes(void) {
    fesetround(FE_UPWARD);
#ifdef __x86_64__
    __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);
#else
    uint64_t modes;
    __asm__ volatile("mrs %0, fpcr; orr %0, %0, 1 << 24; msr fpcr, %0" : "=r"(modes));
#endif
}

static bool has_modes(bool unusual) {
    return fegetround() == (unusual ? FE_UPWARD : FE_TONEAREST) && rounds_upward() == unusual &&
           flushes() == unusual;
}

static bool tasks_are_unusual;
static locale_t program_locale, task_locale;

/* Checks the thread's state, and then changes all of it. */
static tsr_status check_and_change_state(tsr_call *call) {
    static volatile double zero = 0;
    if (errno) return tsr_call_fail(call, "errno is set");
    if (fetestexcept(FE_DIVBYZERO | FE_INVALID)) return tsr_call_fail(call, "a flag is set");
    if (fegetexcept()) return tsr_call_fail(call, "a trap is enabled");
    if (!has_modes(tasks_are_unusual)) return tsr_call_fail(call, "the modes are wrong");
    if (uselocale(task_locale) != LC_GLOBAL_LOCALE) return tsr_call_fail(call, "it has a locale");
    if (!isinf(1 / zero)) return tsr_call_fail(call, "it cannot divide");
    fesetround(FE_DOWNWARD);
    feenableexcept(FE_OVERFLOW);
    errno = EDOM;
    count_call();
    return TSR_OK;
}

static int program_traps;

static void check_program_is_unchanged(void) {
    REQUIRE(has_modes(!tasks_are_unusual) && fegetexcept() == program_traps);
    REQUIRE(!fetestexcept(FE_DIVBYZERO) && fetestexcept(FE_INVALID));
    REQUIRE(uselocale(NULL) == program_locale);
    errno = ERANGE;
}

/* Tasks must get the modes that were set at tsr_init, although the program then switches to the
 * opposite ones. */
static int run_with_modes(bool unusual) {
    tasks_are_unusual = unusual;
    if (unusual) set_unusual_modes();
    tsr_runtime *rt = tsr_init();
    fesetenv(FE_DFL_ENV);
    if (!unusual) set_unusual_modes();
    feraiseexcept(FE_INVALID);
    feenableexcept(FE_DIVBYZERO); /* not every aarch64 processor has traps */
    program_traps = fegetexcept();
    program_locale = newlocale(LC_ALL_MASK, "C", NULL);
    task_locale = duplocale(program_locale);
    uselocale(program_locale);

    launch_until_shared(rt,
                        tsr_task_create(rt, .name = "change_state", .cpu = check_and_change_state),
                        check_program_is_unchanged);
    tsr_task *effect =
        tsr_task_create(rt, .name = "effect", .cpu = check_and_change_state, .effects = true);
    tsr_index_launch(rt, .task = effect, .grid = TSR_SHAPE(POINTS));
    return tsr_finalize(rt) != TSR_OK;
}

static int modes_after_init(void) {
    return run_with_modes(false);
}

static int modes_before_init(void) {
    return run_with_modes(true);
}

/* ---- Folds ---- */

/* Element 0 gets 1 and tiny numbers, and element 1 a subnormal. The bits are copied, not added. */
static tsr_status contribute(tsr_call *call) {
    tsr_view sum = tsr_call_view(call, 0);
    int64_t point = tsr_call_point_index(call);
    TSR_AT(double, sum, 0) = point ? 1e-30 : 1;
    TSR_AT(double, sum, 1) = point ? 0 : DBL_TRUE_MIN;
    return TSR_OK;
}

static void add(void *to, const void *from, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        ((double *)to)[i] += ((const double *)from)[i];
    REQUIRE(has_modes(false));
}

static int folds(void) {
    tsr_runtime *rt = tsr_init();
    set_unusual_modes();
    tsr_task *task = tsr_task_create(rt, .name = "contribute", .cpu = contribute);
    tsr_op ops[] = {
        TSR_SUM, tsr_op_create(rt, .name = "add", .identity = TSR_VALUE((double){0}), .fold = add)};
    for (int iteration = 0; iteration < MIN_ITERATIONS; iteration++) {
        tsr_region *sum = numbers(rt, TSR_F64);
        tsr_index_launch(rt, .task = task, .grid = TSR_SHAPE(4),
                         .access = TSR_ACCESS(TSR_REDUCE(sum, ops[iteration % 2])));
        uint64_t bits[POINTS];
        REQUIRE(!tsr_region_read(sum, bits, sizeof bits));
        REQUIRE(bits[0] == UINT64_C(0x3ff0000000000000) && bits[1] == 1 && has_modes(true));
        tsr_region_destroy(sum);
    }
    return tsr_finalize(rt) != TSR_OK;
}

/* ---- Stacks ---- */

/* The task touches few pages, so it is short enough to run on the program's thread.
 * AddressSanitizer would touch them all. */
__attribute__((no_sanitize_address)) static tsr_status deep(tsr_call *call) {
    volatile char locals[LOCALS];
    for (size_t at = 0; at < sizeof locals; at += 512 << 10)
        locals[at] = 1;
    count_call();
    return locals[0] == 1 ? TSR_OK : TSR_ERROR_TASK;
}

static void *launch_deep(void *rt) {
    launch_until_shared(rt, tsr_task_create(rt, .name = "deep", .cpu = deep), NULL);
    return NULL;
}

static int small_threads(void) {
    tsr_runtime *rt = tsr_init();
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 2 << 20);
    for (int turn = 0; turn < 2; turn++) {
        pthread_t thread;
        REQUIRE(!pthread_create(&thread, &small, launch_deep, rt) && !pthread_join(thread, NULL));
    }
    return tsr_finalize(rt) != TSR_OK;
}

static int deep_in_main(void) {
    volatile char locals[LOCALS];
    locals[0] = 0;
    tsr_runtime *rt = tsr_init();
    launch_deep(rt);
    return tsr_finalize(rt) != TSR_OK || locals[0];
}

static tsr_status very_deep(tsr_call *call) {
    volatile char locals[3 * LOCALS];
    for (size_t at = sizeof locals; at > 0; at -= 4096)
        locals[at - 1] = 1;
    return TSR_OK;
}

static int beyond_the_usual_stack(void) {
    tsr_runtime *rt = tsr_init();
    for (int effects = 0; effects < 2; effects++)
        tsr_index_launch(rt, .task = tsr_task_create(rt, .cpu = very_deep, .effects = effects),
                         .grid = TSR_SHAPE(4));
    return tsr_finalize(rt) != TSR_OK;
}

/* ---- The tests ---- */

static void expect_success(struct job_result job) {
    assert_status(&job.run, 0);
    assert_string_equal(job.run.err, "");
    job_result_free(&job);
}

static void on_one_and_two_workers(const char *scenario) {
    expect_success(JOB(.scenario = scenario, .env = ARGS("TSR_WORKERS=1")));
    expect_success(JOB(.scenario = scenario, .env = ARGS("TSR_WORKERS=2")));
}

static void modes_set_after_init_reach_no_task(void **state) {
    on_one_and_two_workers("modes-after-init");
}

static void modes_set_before_init_reach_every_task(void **state) {
    on_one_and_two_workers("modes-before-init");
}

static void folds_ignore_the_programs_modes(void **state) {
    for (int ranks = 0; ranks <= 2; ranks += 2)
        expect_success(JOB(.ranks = ranks, .scenario = "folds", .env = ARGS("TSR_REPRODUCIBLE=1")));
}

static void conversions_ignore_the_rounding_mode(void **state) {
    fesetround(FE_UPWARD);
    uint16_t halves[] = {tsr_f16_from_float(0x1.4p-24F), tsr_f16_from_float(0x1p-25F),
                         tsr_f16_from_float(0x1.8p-24F), tsr_f16_from_float(0x1.01p-25F),
                         tsr_f16_from_float(0x1.fffp-15F)};
    fesetround(FE_TONEAREST);
    assert_memory_equal(halves, ((uint16_t[]){1, 0, 2, 1, 0x400}), sizeof halves);
}

static void with_stack_limit(const char *limit, int ranks, const char *scenario) {
    expect_success(JOB(.ranks = ranks, .argv = ARGS("sh", "-c", "ulimit -Ss $0 && exec \"$@\"",
                                                    limit, self, scenario)));
}

static void a_task_has_its_stack_whatever_the_caller_has(void **state) {
    with_stack_limit("8192", 0, "small-threads");
    with_stack_limit("8192", 0, "deep-in-main");
}

static void a_larger_limit_gives_a_larger_stack(void **state) {
    struct rlimit limit;
    getrlimit(RLIMIT_STACK, &limit);
    if (limit.rlim_max != RLIM_INFINITY) skip();
    with_stack_limit("20000", 0, "beyond-the-usual-stack");
    with_stack_limit("unlimited", 2, "beyond-the-usual-stack");
#ifndef __SANITIZE_THREAD__ /* This limit moves the libraries to where TSan cannot start. */
    with_stack_limit("100000000000", 0, "beyond-the-usual-stack");
#endif
}

int main(int argc, char **argv) {
    static const struct scenario scenarios[] = {{"modes-after-init", modes_after_init},
                                                {"modes-before-init", modes_before_init},
                                                {"folds", folds},
                                                {"small-threads", small_threads},
                                                {"deep-in-main", deep_in_main},
                                                {"beyond-the-usual-stack", beyond_the_usual_stack},
                                                {NULL, NULL}};
    if (argc > 1) return scenario_run(scenarios, argv[1]);
    self = argv[0];
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(modes_set_after_init_reach_no_task),
        cmocka_unit_test(modes_set_before_init_reach_every_task),
        cmocka_unit_test(folds_ignore_the_programs_modes),
        cmocka_unit_test(conversions_ignore_the_rounding_mode),
        cmocka_unit_test(a_task_has_its_stack_whatever_the_caller_has),
        cmocka_unit_test(a_larger_limit_gives_a_larger_stack),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
