/* Plugins for the tests, one for each macro: a good one, and some that cannot be used. */
#include <tsr_mapper.h>

#if defined(PLUGIN_last)
static int place(void *state, const tsr_place_query *query) {
    (void)state;
    return query->rank_count - 1;
}

static int choose_variant(void *state, const tsr_variant_query *query) {
    (void)state;
    int last = query->variant_count - 1;
    while (!query->variants[last]->usable)
        last--;
    return last;
}

TSR_MAPPER(.name = "last", .place = place, .choose_variant = choose_variant);

#elif defined(PLUGIN_future)
const tsr_mapper tsr_mapper_plugin = {.abi = 99, .size = sizeof(tsr_mapper)};

#elif defined(PLUGIN_unwilling)
static tsr_status start(void **state, const tsr_start_query *query) {
    (void)state;
    (void)query;
    return TSR_ERROR_ARGUMENT;
}

TSR_MAPPER(.name = "unwilling", .start = start);

#else
const int something_else = 1;
#endif
