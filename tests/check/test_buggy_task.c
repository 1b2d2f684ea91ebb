/* TSR_CHECK reports each kind of bug in a task, on the host or the GPU, and reports nothing for
 * correct programs.
 *
 * Usage: test-buggy-task cpu|gpu BUGGY_TASK BUGGY_TASK_AT RANDOM_PROGRAMS
 *
 * BUGGY_TASK_AT is buggy_task.c built with -DTSR_CHECK. */
#include "tests/programs/job.h"

#include <stdlib.h>
#include <string.h>
#include <tsr_runtime.h>

static const char *processor, *plain, *with_at, *random_programs;
static bool on_gpu;

static struct job_result run(int ranks, const char *const *argv, const char *setting) {
    return JOB(.ranks = ranks, .argv = argv,
               .env = ARGS(setting, on_gpu ? "TSR_GPU=on" : "TSR_GPU=off"));
}

static void expect_message(struct job_result job, const char *message) {
    print_message("%s", job.run.err);
    assert_status(&job.run, 1);
    assert_string_equal(job.run.out, "");
    assert_int_equal(count_occurrences(job.run.err, "\n"), 1);
    for (const char *const *part = ARGS("buggy_task.c:", "task \"twice\"", "point (1, 0)", message);
         *part; part++)
        assert_contains(job.run.err, *part);
    job_result_free(&job);
}

static void expect(const char *program, const char *mistake, const char *message) {
    expect_message(run(0, ARGS(program, processor, mistake), "TSR_CHECK=1"), message);
}

static void expect_silence(struct job_result job, const char *out) {
    assert_status(&job.run, 0);
    assert_string_equal(job.run.err, "");
    assert_contains(job.run.out, out);
    job_result_free(&job);
}

static void a_write_to_what_is_only_read(void **state) {
    const char *message = "writes to element (5, 2) of region \"in\", which access 1 may only read";
    expect(plain, "writes-input", message);
    if (!on_gpu) expect(plain, "rewrites-input", message);
    expect_message(run(2, ARGS(plain, processor, "writes-input"), "TSR_CHECK=1"), message);
}

static void a_pointer_that_leaves_its_piece(void **state) {
    expect(plain, "writes-above",
           "writes outside its piece [4:8, 0:6] of region \"out\", in access 0, where it would "
           "have element (3, 2)");
    expect(plain, "writes-below", "where it would have element (8, 1)");
    expect(plain, "reads-above",
           "reads outside its piece [4:8, 0:6] of region \"in\", in access 1, to compute element "
           "(4, 1) of region \"out\"");
    if (!on_gpu) expect(plain, "reads-afar", "goes outside its piece [4:8, 0:6] of region \"in\"");
}

static void a_piece_that_is_left_unwritten(void **state) {
    expect(plain, "skips", "leaves 3 elements of region \"out\" unwritten, from (6, 3) on");
    if (!on_gpu) expect(plain, "adds", "make it TSR_READ_WRITE");
}

/* Source that the runtime compiles gets the flag from the setting. */
static void tsr_at_checks_bounds_and_type(void **state) {
    const char *program = on_gpu ? plain : with_at;
    expect(program, "at-above", "element (3, 1) of region \"in\", outside the piece [4:8, 0:6]");
    expect(program, "at-beside", "element (5, 6) of region \"out\", outside the piece");
    expect(program, "at-float",
           "takes region \"in\" for a floating type of 4 bytes, but its elements are f64");
    expect(program, "at-integer", "for an integer type of 8 bytes");
    if (!on_gpu)
        expect_message(run(0, ARGS(with_at, processor, "at-above"), "TSR_CHECK"),
                       "element (3, 1) of region \"in\"");
}

static void nothing_is_checked_without_the_setting(void **state) {
    expect_silence(run(0, ARGS(plain, processor, "skips"), "TSR_CHECK"), "");
    expect_silence(run(0, ARGS(plain, processor, "at-integer"), "TSR_CHECK=0"), "wrong");
}

static void right_programs_pass(void **state) {
    expect_silence(run(0, ARGS(plain, processor, "none"), "TSR_CHECK=1"), "right");
    expect_silence(run(3, ARGS(with_at, processor, "none"), "TSR_CHECK=1"), "right");
    expect_silence(run(0, ARGS(random_programs, "1-30"), "TSR_CHECK=1"), "");
    /* This seed reduces into a periodic piece of a subregion. */
    expect_silence(run(0, ARGS(random_programs, "25"), "TSR_CHECK=1"), "");
    expect_silence(run(2, ARGS(random_programs, "--scatter", "31-40"), "TSR_CHECK=1"), "");
}

static bool has_gpu(void) {
    tsr_runtime *rt = tsr_init();
    bool has = tsr_has_gpu(rt);
    REQUIRE(tsr_finalize(rt) == TSR_OK);
    return has;
}

int main(int argc, char **argv) {
    REQUIRE(argc == 5);
    processor = argv[1];
    plain = argv[2];
    with_at = argv[3];
    random_programs = argv[4];
    on_gpu = !strcmp(processor, "gpu");
    if (on_gpu && !has_gpu()) return 77;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_write_to_what_is_only_read),
        cmocka_unit_test(a_pointer_that_leaves_its_piece),
        cmocka_unit_test(a_piece_that_is_left_unwritten),
        cmocka_unit_test(tsr_at_checks_bounds_and_type),
        cmocka_unit_test(nothing_is_checked_without_the_setting),
        cmocka_unit_test(right_programs_pass),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
