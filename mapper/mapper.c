/* Opens and closes a mapper, and checks its answers. Nothing here changes after mapper_open. */
#include "mapper/mapper.h"

#include "mapper/options.h"
#include "mapper/plugin.h"
#include <stdio.h>

/* No tsr_mapper will be this long, so a greater size is a sign of garbage. */
enum { LONGEST_MAPPER = 4096 };

struct mapper {
    tsr_mapper callbacks;
    struct plugin plugin;
    struct mapper_options options;
    char title[ERROR_TEXT / 2];
    char label[ERROR_TEXT / 2]; /* how errors name it: the title, and its file */
};

static void set_label(struct mapper *mapper, const char *setting) {
    const char *name = mapper->callbacks.name ? mapper->callbacks.name : setting;
    if (name)
        snprintf(mapper->title, sizeof mapper->title, "mapper \"%.1000s\"", name);
    else
        snprintf(mapper->title, sizeof mapper->title, "the mapper given to tsr_init");
    if (setting && name != setting)
        snprintf(mapper->label, sizeof mapper->label, "%.300s (%.700s)", mapper->title, setting);
    else
        memcpy(mapper->label, mapper->title, sizeof mapper->label);
}

/* Copies a struct from any version of the header. Fields that it lacks stay zero. */
static tsr_status copy_callbacks(tsr_mapper *callbacks, const tsr_mapper *given,
                                 struct error *error) {
    bool sized = given->size >= offsetof(tsr_mapper, name) && given->size <= LONGEST_MAPPER &&
                 given->size % sizeof(void *) == 0;
    if (given->abi != TSR_MAPPER_ABI)
        return error_set(error, TSR_ERROR_MAPPER,
                         "it has ABI version %d, but this runtime has version %d; build it with "
                         "TSR_MAPPER or TSR_MAPPER_INIT from this runtime's tsr_mapper.h",
                         given->abi, TSR_MAPPER_ABI);
    if (!sized)
        return error_set(error, TSR_ERROR_MAPPER,
                         "its size is %zu, which no tsr_mapper has; use TSR_MAPPER_INIT",
                         given->size);

    memcpy(callbacks, given, given->size < sizeof *callbacks ? given->size : sizeof *callbacks);
    for (size_t at = sizeof *callbacks; at < given->size; at++)
        if (((const char *)given)[at])
            return error_set(error, TSR_ERROR_MAPPER,
                             "it sets fields that are newer than this runtime, Tessera %s",
                             TESSERA_VERSION);
    return TSR_OK;
}

struct start_context {
    tsr_start_query query;
    struct mapper_options *options;
};

static const char *find_option(const tsr_start_query *query, const char *name) {
    return name ? mapper_options_find(((const struct start_context *)query)->options, name) : NULL;
}

static tsr_status start(struct mapper *mapper, const tsr_machine *machine, struct error *error) {
    tsr_mapper *callbacks = &mapper->callbacks;
    char why[ERROR_TEXT / 4] = "";
    struct start_context start_context = {{machine, find_option, why, sizeof why - 1},
                                          &mapper->options};
    tsr_status status =
        callbacks->start ? callbacks->start(&callbacks->state, &start_context.query) : TSR_OK;
    if (status && *why) return error_set(error, TSR_ERROR_MAPPER, "%s", why);
    if (status)
        return error_set(error, TSR_ERROR_MAPPER, "its start failed with status %d", (int)status);
    if (!mapper_options_check_asked(&mapper->options, error)) return TSR_OK;
    if (callbacks->stop) callbacks->stop(callbacks->state);
    return error->status;
}

static void mapper_free(struct mapper *mapper) {
    plugin_unload(&mapper->plugin);
    mapper_options_free(&mapper->options);
    free(mapper);
}

struct mapper *mapper_open(const char *setting, const char *args, const tsr_mapper *given,
                           const tsr_machine *machine, struct error *error) {
    if (args && !setting && !given) {
        error_format(error, TSR_ERROR_MAPPER,
                     "TSR_MAPPER_ARGS is set, but there is no mapper to take them: set TSR_MAPPER");
        return NULL;
    }
    struct mapper *mapper = NEW(struct mapper);
    tsr_status status = TSR_OK;
    if (setting) {
        status = plugin_load(&mapper->plugin, setting, error);
        given = mapper->plugin.exported;
    }
    if (given) status = copy_callbacks(&mapper->callbacks, given, error);
    set_label(mapper, setting);
    if (!status) status = mapper_options_read(&mapper->options, args, error);
    if (!status) status = start(mapper, machine, error);
    if (!status) return mapper;

    error_prefix(error, "%s: ", mapper->label);
    mapper_free(mapper);
    return NULL;
}

void mapper_close(struct mapper *mapper) {
    if (!mapper) return;
    if (mapper->callbacks.stop) mapper->callbacks.stop(mapper->callbacks.state);
    mapper_free(mapper);
}

bool mapper_sees_regions(const struct mapper *mapper) {
    const tsr_mapper *has = &mapper->callbacks;
    return has->place || has->place_piece || has->choose_priority || has->choose_variant ||
           has->choose_collective || has->choose_layout;
}

bool mapper_places_pieces(const struct mapper *mapper) {
    return mapper->callbacks.place_piece != NULL;
}

bool mapper_chooses_priorities(const struct mapper *mapper) {
    return mapper->callbacks.choose_priority != NULL;
}

bool mapper_places(const struct mapper *mapper) {
    return mapper->callbacks.place != NULL;
}

bool mapper_chooses_variants(const struct mapper *mapper) {
    return mapper->callbacks.choose_variant != NULL;
}

bool mapper_chooses_collectives(const struct mapper *mapper) {
    return mapper->callbacks.choose_collective != NULL;
}

const char *mapper_title(const struct mapper *mapper) {
    return mapper->title;
}

/* What goes before a task's name: "point (2, 1) of ", or nothing for a single task. */
static struct short_text point_of(const tsr_coords *point) {
    struct short_text out = {""};
    if (point->count)
        snprintf(out.text, sizeof out.text, "point %.176s of ", coords_text(point).text);
    return out;
}

tsr_status mapper_place(const struct mapper *mapper, const tsr_place_query *query, int *rank,
                        struct error *error) {
    const tsr_mapper *callbacks = &mapper->callbacks;
    int answer = callbacks->place ? callbacks->place(callbacks->state, query) : query->default_rank;
    if (answer < 0 || answer >= query->rank_count)
        return error_set(error, TSR_ERROR_MAPPER,
                         "%s placed %stask \"%s\" on rank %d, but the ranks are 0 to %d",
                         mapper->label, point_of(&query->point).text, query->task_name, answer,
                         query->rank_count - 1);
    *rank = answer;
    return TSR_OK;
}

tsr_status mapper_place_piece(const struct mapper *mapper, const tsr_place_query *query,
                              tsr_home *home, struct error *error) {
    static const char *const units[] = {"", "rank", "host", "clique"};
    const tsr_machine *machine = query->machine;
    const int counts[] = {0, machine->rank_count, machine->host_count, machine->clique_count};
    const char *region = query->launch->accesses[0]->region_name;
    *home = mapper->callbacks.place_piece(mapper->callbacks.state, query);
    if (home->scope < TSR_SCOPE_RANK || home->scope > TSR_SCOPE_LOCAL_SWITCH)
        return error_set(error, TSR_ERROR_MAPPER,
                         "%s gave %sregion \"%s\" scope %d, but there is no such tsr_scope",
                         mapper->label, point_of(&query->point).text, region, (int)home->scope);
    if (home->number >= 0 && home->number < counts[home->scope]) return TSR_OK;
    return error_set(error, TSR_ERROR_MAPPER,
                     "%s put %sregion \"%s\" on %s %d, but the %ss are 0 to %d", mapper->label,
                     point_of(&query->point).text, region, units[home->scope], home->number,
                     units[home->scope], counts[home->scope] - 1);
}

int mapper_choose_priority(const struct mapper *mapper, const tsr_priority_query *query) {
    return mapper->callbacks.choose_priority(mapper->callbacks.state, query);
}

tsr_status mapper_choose_variant(const struct mapper *mapper, const tsr_variant_query *query,
                                 int *variant, struct error *error) {
    const tsr_mapper *callbacks = &mapper->callbacks;
    int answer = callbacks->choose_variant ? callbacks->choose_variant(callbacks->state, query)
                                           : query->default_variant;
    if (answer < 0 || answer >= query->variant_count)
        return error_set(error, TSR_ERROR_MAPPER,
                         "%s chose variant %d for %stask \"%s\", but its variants are 0 to %d",
                         mapper->label, answer, point_of(&query->point).text, query->task_name,
                         query->variant_count - 1);
    if (!query->variants[answer]->usable)
        return error_set(error, TSR_ERROR_MAPPER,
                         "%s chose variant \"%s\" for %stask \"%s\", but rank %d cannot run it",
                         mapper->label, query->variants[answer]->name, point_of(&query->point).text,
                         query->task_name, query->rank);
    *variant = answer;
    return TSR_OK;
}

tsr_status mapper_choose_layout(const struct mapper *mapper, const tsr_layout_query *query,
                                unsigned *orders, struct error *error) {
    const tsr_mapper *callbacks = &mapper->callbacks;
    *orders = callbacks->choose_layout ? callbacks->choose_layout(callbacks->state, query)
                                       : query->default_orders;
    if (*orders && !(*orders & ~query->orders)) return TSR_OK;
    return error_set(
        error, TSR_ERROR_MAPPER,
        "%s chose orders %#x for access %d of task \"%s\", but variant \"%s\" allows %#x",
        mapper->label, *orders, query->access, query->task_name, query->variant->name,
        query->orders);
}

tsr_status mapper_choose_collective(const struct mapper *mapper, const tsr_collective_query *query,
                                    tsr_collective_choice *choice, struct error *error) {
    const tsr_mapper *callbacks = &mapper->callbacks;
    const char *kind = collective_name(query->kind);
    *choice = default_collective(query);
    if (!callbacks->choose_collective) return TSR_OK;

    tsr_collective_choice answer = *choice;
    callbacks->choose_collective(callbacks->state, query, &answer);
    if (!algorithm_name(answer.algorithm))
        return error_set(error, TSR_ERROR_MAPPER,
                         "%s chose algorithm %d for the %s of region \"%s\", but there is no such "
                         "tsr_algorithm",
                         mapper->label, (int)answer.algorithm, kind, query->region_name);
    if (answer.algorithm >= TSR_ALGORITHM_NCCL && !query->on_gpu)
        return error_set(error, TSR_ERROR_MAPPER,
                         "%s chose %s for the %s of region \"%s\", but the data does not travel "
                         "between GPUs",
                         mapper->label, answer.algorithm == TSR_ALGORITHM_NCCL ? "NCCL" : "NVLS",
                         kind, query->region_name);
    if (answer.chunk_bytes < 0)
        return error_set(error, TSR_ERROR_MAPPER,
                         "%s chose chunks of %lld bytes for the %s of region \"%s\"", mapper->label,
                         (long long)answer.chunk_bytes, kind, query->region_name);
    *choice = answer;
    return TSR_OK;
}
