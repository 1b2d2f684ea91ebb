/* Asking the mapper about a collective. */
#include "data/transfers/private.h"

#include <stdio.h>

static void print_note(struct exchange *exchange, const tsr_collective_query *query,
                       const char *note) {
    struct digest key = digest_string(DIGEST_EMPTY, note);
    if (table_find(&exchange->notes, key)) return;
    table_insert(&exchange->notes, key, exchange);
    fprintf(stderr, "tessera: %s, on the %s of region \"%s\" among rank %d and %d more: %s\n",
            mapper_title(exchange->mapper), collective_name(query->kind), query->region_name,
            exchange->rank, query->group_size - 1, note);
}

tsr_collective_choice collective_choose(struct exchange *exchange, const struct transfer *transfer,
                                        const struct collective *collective) {
    tsr_collective_query query = {
        .machine = exchange->machine,
        .task_name = transfer->task_name,
        .tag = transfer->tag,
        .region_name = transfer->store->info->region_name,
        .axes = transfer->axes,
        .kind = collective->kind,
        .bytes = collective_bytes(collective, transfer->store),
        .group_size = (int)collective->group.count,
        .group = collective->group.at,
        .on_gpu = transfer->place == PLACE_GPU,
    };
    struct error error;
    tsr_collective_choice choice;
    if (mapper_choose_collective(exchange->mapper, &query, &choice, &error))
        graph_fail(exchange->memory->graph, &error); /* only the group knows, so it is no refusal */
    if (mapper_chooses_collectives(exchange->mapper))
        agreement_check_collective(
            exchange, &collective->group, &query,
            digest_add(digest_add(DIGEST_EMPTY, choice.algorithm), (uint64_t)choice.chunk_bytes));
    if (exchange->explainer) explain_collective(exchange->explainer, &query, &choice);
    if (choice.note && collective->me == 0) print_note(exchange, &query, choice.note);
    exchange->counters->collectives[collective->kind]++;
    exchange->counters->algorithms[choice.algorithm]++;
    return choice;
}
