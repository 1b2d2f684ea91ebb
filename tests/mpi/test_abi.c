/* Our own declarations of PMIx, against its header. */
#include "tests/support/command.h"
#include "transport/job/pmix_abi.h"

#include <pmix.h>

/* Casting a function to one that takes other kinds or numbers of parameters is an error here. */
#pragma GCC diagnostic error "-Wcast-function-type"
#define SAME_SIGNATURE(result, name, parameters) (void)sizeof((result(*) parameters)name);

#define same assert_int_equal

static void pmix_matches(void **state) {
    PMI_CALLS(SAME_SIGNATURE)
    same(PMI_BOOL, PMIX_BOOL);
    same(PMI_UINT32, PMIX_UINT32);
    same(PMI_BYTES, PMIX_BYTE_OBJECT);
    same(PMI_GLOBAL, PMIX_GLOBAL);
    same(PMI_LOST_CONNECTION, PMIX_ERR_LOST_CONNECTION);
    same(PMI_LOST_SERVER, PMIX_ERR_LOST_CONNECTION_TO_SERVER);
    same(PMI_EVERY_RANK, (PMIX_RANK_WILDCARD));
    assert_string_equal(PMI_JOB_SIZE, PMIX_JOB_SIZE);
    assert_string_equal(PMI_COLLECT, PMIX_COLLECT_DATA);
    same(sizeof(struct pmi_process), sizeof(pmix_proc_t));
    same(offsetof(struct pmi_process, rank), offsetof(pmix_proc_t, rank));
    same(sizeof(struct pmi_value), sizeof(pmix_value_t));
    same(offsetof(struct pmi_value, number), offsetof(pmix_value_t, data.uint32));
    same(offsetof(struct pmi_value, bytes.size), offsetof(pmix_value_t, data.bo.size));
    same(sizeof(struct pmi_info), sizeof(pmix_info_t));
    same(offsetof(struct pmi_info, flags), offsetof(pmix_info_t, flags));
    same(offsetof(struct pmi_info, value), offsetof(pmix_info_t, value));
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(pmix_matches)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
