/* The checks of descriptors and lists that all public calls share. */
#include "runtime/refusals/descriptors.h"
#include "regions/regions.h"
#include "runtime/context/context.h"
#include "runtime/refusals/refusals.h"

tsr_status descriptor_read(tsr_runtime *rt, const tsr_header *given, void *desc, size_t size) {
    tsr_site site = descriptor_site(given);
    if (!given || given->size < sizeof *given)
        return REFUSE(rt, site, "a call's descriptor is NULL, or its header has no size");

    if (has_later_keyword(given, given->size, size))
        return REFUSE(rt, site, "this call uses a keyword that Tessera %s does not have",
                      TESSERA_VERSION);
    if (given->size < size) memset(desc, 0, size);
    memcpy(desc, given, given->size < size ? given->size : size);
    return TSR_OK;
}

static tsr_status refuse_list(tsr_runtime *rt, tsr_site site, struct owner owner, const char *what,
                              struct error *problem) {
    if (owner.name)
        error_prefix(problem, "the %s list for %s \"%s\" ", what, owner.kind, owner.name);
    else
        error_prefix(problem, "the %s list for the %s ", what, owner.kind);
    return refuse_with(rt, site, problem);
}

tsr_status list_check(tsr_runtime *rt, tsr_site site, struct owner owner, const tsr_list *list,
                      const char *what, size_t item_size, size_t most) {
    struct error error;
    const char *problem;
    if (list->count > most)
        error_format(&error, TSR_ERROR_ARGUMENT, "has %zu items, and the limit is %zu", list->count,
                     most);
    else if ((problem = list_problem(list, item_size)))
        error_format(&error, TSR_ERROR_ARGUMENT, "%s", problem);
    else
        return TSR_OK;
    return refuse_list(rt, site, owner, what, &error);
}

tsr_status ranks_check(tsr_runtime *rt, tsr_site site, struct owner owner, const tsr_list *ranks) {
    tsr_status status = list_check(rt, site, owner, ranks, ".ranks", sizeof(int), MAX_POINTS);
    struct error error;
    for (size_t i = 0; !status && i < ranks->count; i++) {
        int rank = ((const int *)ranks->items)[i];
        if (ranks->item_size != sizeof(int))
            error_format(&error, TSR_ERROR_ARGUMENT, "must be a list of int");
        else if (rank < 0 || rank >= rt->rank_count)
            error_format(&error, TSR_ERROR_ARGUMENT,
                         "names rank %d, but the job's ranks are 0 to %d", rank,
                         rt->rank_count - 1);
        else
            continue;
        status = refuse_list(rt, site, owner, ".ranks", &error);
    }
    return status;
}

tsr_status name_check(tsr_runtime *rt, tsr_site site, const char *name, const char *what) {
    if (!name || strnlen(name, TSR_MAX_NAME + 1) <= TSR_MAX_NAME) return TSR_OK;
    return REFUSE(rt, site, "the name of %s \"%.40s...\" is longer than %d bytes", what, name,
                  TSR_MAX_NAME);
}
