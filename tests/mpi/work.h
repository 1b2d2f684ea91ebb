/* Work that needs every rank, for the programs that the tests launch. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tsr_runtime.h>

#define REQUIRE(condition)                                                                         \
    ((condition)                                                                                   \
         ? (void)0                                                                                 \
         : (fprintf(stderr, "%s:%d: not so: %s\n", __FILE__, __LINE__, #condition), _Exit(99)))

static tsr_status add_rank(tsr_call *call) {
    *(int64_t *)tsr_call_view(call, 0).data += tsr_call_rank(call) + 1;
    return TSR_OK;
}

static inline void require_all_ranks(tsr_runtime *rt) {
    int64_t count = tsr_rank_count(rt);
    int64_t got = 0;
    tsr_region *sum = tsr_region_create(rt, .name = "sum", .dtype = TSR_I64, .shape = TSR_SHAPE(1));
    tsr_index_launch(rt, .task = tsr_task_create(rt, .name = "add_rank", .cpu = add_rank),
                     .grid = TSR_SHAPE(count), .access = TSR_ACCESS(TSR_REDUCE(sum, TSR_SUM)));
    REQUIRE(tsr_region_read(sum, &got, sizeof got) == TSR_OK);
    REQUIRE(got == count * (count + 1) / 2);
}
