/* Usage: test_report TSR_REPORT */
#include <string.h>

#include "tests/support/command.h"

#define HEAD "kernel,dtype,path,M,N,K,ms,tflops\n"

static const char *program;

static struct outcome report(const char *csv) {
    return RUN(ARGS(program, "-"), .input = csv);
}

static void bars_are_to_scale_and_compared_with_the_peer(void **state) {
    struct outcome run = report(HEAD "gemm,bf16,wgmma,8,9,10,1,600\n"
                                     "gemm,f16,wgmma,8,9,10,1,0\n"
                                     "gemm,bf16,cublaslt,8,9,10,4,150\n"
                                     "gemm,bf16,wgmma,8,9,11,2,300\n");
    assert_status(&run, 0);
    assert_int_equal(count_occurrences(run.out, "<svg"), 2);
    assert_contains(run.out, "8 × 9 × 10");
    assert_contains(run.out, "width=\"560.0\"");
    assert_contains(run.out, "width=\"140.0\"");
    assert_contains(run.out, ">wgmma 600, 4.00×<");
    assert_contains(run.out, ">wgmma 300<");
    assert_null(strstr(run.out, "nan"));
    assert_null(strstr(run.out, "http"));
    outcome_free(&run);
}

static void spreadsheets_give_the_same_page(void **state) {
    static const char *const forms[] = {
        "\xef\xbb\xbf"
        "kernel,dtype,path,M,N,K,ms,tflops\r\ngemm,bf16,mma,1,2,3,0.5,7.25\r\n,,,,,,,\r\n",
        "sep=;\rKernel;DType;Path;m;n;k;ms;TFLOPS\r\rgemm;bf16;mma;1;2;3;0,5;7,25",
        "tflops\tnote\tkernel\tdtype\tpath\tM\tN\tK\tms\n7.25\t\tgemm\tbf16\tmma\t1\t2\t3\t5e-1\n",
        "H100; TFLOPS of a 2\" kernel\n\n" HEAD "gemm,bf16,mma,1,2,3,0.5,7.25\n" HEAD,
        HEAD "\"gemm\" , bf16 , \"mma\",1.0,2,3,\"0.5\",7.25\n\n",
    };
    struct outcome plain = report(HEAD "gemm,bf16,mma,1,2,3,0.5,7.25\n");
    assert_status(&plain, 0);
    for (size_t i = 0; i < sizeof forms / sizeof *forms; i++) {
        struct outcome run = report(forms[i]);
        assert_string_equal(run.out, plain.out);
        outcome_free(&run);
    }
    outcome_free(&plain);
}

static void names_stay_text(void **state) {
    struct outcome run = report(HEAD "<script>,\"a,\"\"b\"\"\",</text>&é\xe9,1,1,1,1,1\n");
    assert_status(&run, 0);
    assert_contains(run.out, "<h3>&#60;script&#62;, a,&#34;b&#34;</h3>");
    assert_int_equal(count_occurrences(run.out, "&#60;/text&#62;&#38;é&#233;"), 2);
    outcome_free(&run);
}

static void mistakes_are_named_and_leave_no_page(void **state) {
    static const char *const cases[][2] = {
        {"", "it has no column \"kernel\""},
        {"kernel,dtype,path,M,N,K,ms\n", "it has no column \"tflops\""},
        {"m," HEAD, "more than one column \"M\""},
        {HEAD, "it has no timings"},
        {HEAD "\na,b,c,1,2,3,4\n", "line 3 has 7 fields, and the header has 8"},
        {HEAD "\"a\nb\",b,c,1,2,3,4,5\na,b,c,1,2,3,4,nan\n", "line 4: tflops is \"nan\""},
        {HEAD "a,b,c,1.5,2,3,4,5\n", "M is \"1.5\", and must be a whole number"},
        {"Title\r\n" HEAD "a,b,c,1,32.000,3,4,5\n", "line 3: N is \"32.000\""},
        {HEAD "Total,,,1,2,3,4,5\n", "line 2 has no dtype"},
        {HEAD "a,b,c,1,2,3,-4,5\n", "ms is \"-4\""},
        {HEAD "a,b,c,1,2,3,4,\"1,200\"\n", "tflops is \"1,200\""},
        {HEAD "\"a,b,c,1,2,3,4,5\n", "line 2: a field's quotes do not enclose it"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        struct outcome run = report(cases[i][0]);
        assert_status(&run, 1);
        assert_contains(run.err, cases[i][1]);
        assert_string_equal(run.out, "");
        outcome_free(&run);
    }
    struct outcome run = RUN(ARGS(program, "-o", "/dev/null", "/dev/null"));
    assert_contains(run.err, "would replace one of its inputs");
    outcome_free(&run);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bars_are_to_scale_and_compared_with_the_peer),
        cmocka_unit_test(spreadsheets_give_the_same_page),
        cmocka_unit_test(names_stay_text),
        cmocka_unit_test(mistakes_are_named_and_leave_no_page),
    };
    program = argv[1];
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
