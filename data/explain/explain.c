/* The record is kept as the JSON that is reported, keyed by the text that will be printed, so a
 * loop's iterations fall together and ranks' records can be merged:
 *
 *     {LINE AND TASK: {"times", "placements": {SUMMARY: DETAIL}, "variants": {NAME: POINTS},
 *                      "transfers": {WHAT: {"how", "estimated_seconds",
 *                                           "links": {CLASS: {"messages", "bytes"}}}}}}
 *
 * What every rank counts alike is a real, since those are merged by their maximum. */
#include "data/explain/explain.h"

#include "data/explain/merge.h"

/* A rank's record must fit in a control message. Entries beyond these limits are added up under
 * one key, such as "others". */
enum { MOST_LINES = 256, MOST_ITEMS = 8, TEXT = 256 };

struct explainer {
    const tsr_machine *machine;
    int rank;
    const struct mapper *mapper;
    const tsr_site *site;
    json_t *launches;
    struct table placed; /* the keys of launches whose placement is known */

    /* The line and the transfer that the next sends belong to. They enter the record only if
     * something is sent. */
    char line[TEXT], what[TEXT];
    json_t *transfer;
};

__attribute__((format(printf, 2, 3))) static void say(char text[TEXT], const char *format, ...) {
    va_list args;
    va_start(args, format);
    vsnprintf(text, TEXT, format, args);
    va_end(args);
    report_clean(text);
}

struct explainer *explainer_open(const tsr_machine *machine, int rank, const struct mapper *mapper,
                                 const tsr_site *site) {
    struct explainer *explainer = NEW(struct explainer);
    *explainer = (struct explainer){machine, rank, mapper, site, .launches = json_object()};
    return explainer;
}

void explainer_close(struct explainer *explainer) {
    if (!explainer) return;
    json_decref(explainer->launches);
    table_clear(&explainer->placed, NULL, NULL);
    free(explainer);
}

json_t *explainer_launches(const struct explainer *explainer) {
    return explainer->launches;
}

static bool has_room(const json_t *object, const char *key, size_t most) {
    return json_object_size(object) < most || json_object_get(object, key);
}

static void set_line(struct explainer *explainer, const char *task_name) {
    const tsr_site *site = explainer->site;
    const char *file = site->file ? site->file : "?";
    if (strlen(file) > TEXT / 2) file += strlen(file) - TEXT / 2;
    if (*task_name)
        say(explainer->line, "%s:%d: task \"%.100s\"", file, site->line, task_name);
    else
        say(explainer->line, "%s:%d: the program's own access", file, site->line);
}

static json_t *line_record(struct explainer *explainer) {
    bool fits = has_room(explainer->launches, explainer->line, MOST_LINES);
    return report_member(explainer->launches, fits ? explainer->line : "all other lines");
}

static void add_real(json_t *object, const char *key, double amount) {
    json_object_set_new(object, key,
                        json_real(json_real_value(json_object_get(object, key)) + amount));
}

bool explain_launch(struct explainer *explainer, const char *task_name, struct digest key) {
    set_line(explainer, task_name);
    json_t *record = line_record(explainer);
    add_real(record, "times", 1);
    key = digest_string(key, explainer->line);
    if (table_find(&explainer->placed, key) ||
        explainer->placed.count == (size_t)MOST_LINES * MOST_LINES)
        return false;
    table_insert(&explainer->placed, key, explainer);
    return true;
}

void explain_placement(struct explainer *explainer, const char *summary, const char *detail) {
    char key[TEXT];
    char value[TEXT];
    say(key, "%s", summary);
    say(value, "%s", detail);
    json_t *placements = report_member(line_record(explainer), "placements");
    bool fits = has_room(placements, key, MOST_ITEMS);
    json_object_set_new(placements, fits ? key : "and others", json_string(fits ? value : ""));
}

void explain_variant(struct explainer *explainer, const tsr_variant_info *variant, int points) {
    const struct mapper *mapper = explainer->mapper;
    char key[TEXT];
    say(key, "\"%.100s\" on the %s, by %.100s", variant->name,
        variant->processor == TSR_PROCESSOR_CPU ? "CPU" : "GPU",
        mapper_chooses_variants(mapper) ? mapper_title(mapper) : "default");
    json_t *variants = report_member(line_record(explainer), "variants");
    report_add(variants, has_room(variants, key, MOST_ITEMS) ? key : "others", points);
}

static json_t *transfer_record(struct explainer *explainer) {
    if (explainer->transfer) return explainer->transfer;
    json_t *transfers = report_member(line_record(explainer), "transfers");
    bool fits = has_room(transfers, explainer->what, MOST_ITEMS);
    return explainer->transfer = report_member(transfers, fits ? explainer->what : "others");
}

void explain_transfer(struct explainer *explainer, const char *task_name, const char *region_name,
                      tsr_collective pattern) {
    if (task_name) set_line(explainer, task_name);
    say(explainer->what, "%s of \"%.100s\"", pattern ? collective_name(pattern) : "pieces",
        region_name);
    explainer->transfer = NULL;
}

void explain_collective(struct explainer *explainer, const tsr_collective_query *query,
                        const tsr_collective_choice *choice) {
    const struct mapper *mapper = explainer->mapper;
    set_line(explainer, query->task_name);
    say(explainer->what, "%s of \"%.100s\"%s%.60s, in groups of %d, by %s",
        collective_name(query->kind), query->region_name, *query->axes ? " along " : "",
        query->axes, query->group_size, algorithm_name(choice->algorithm));
    explainer->transfer = NULL;

    char how[TEXT];
    say(how, "between %s; algorithm chosen by %.60s%s%s",
        query->on_gpu ? "GPUs" : "hosts' memories",
        mapper_chooses_collectives(mapper) ? mapper_title(mapper) : "default",
        choice->note ? ": " : "", choice->note ? choice->note : "");
    json_object_set_new(transfer_record(explainer), "how", json_string(how));
}

void explain_send(struct explainer *explainer, int peer, int64_t bytes, bool between_gpus) {
    const tsr_machine *machine = explainer->machine;
    const tsr_rank_info *from = machine->ranks[explainer->rank];
    const tsr_rank_info *to = machine->ranks[peer];
    const tsr_link *link = &machine->network;
    const char *name =
        from->clique == to->clique ? "network within a clique" : "network between cliques";
    if (between_gpus && from->clique == to->clique) {
        link = &machine->nvlink;
        name = from->gpu && from->gpu->processor == TSR_PROCESSOR_HIP ? "XGMI" : "NVLink";
    } else if (from->host == to->host) {
        link = &machine->memory;
        name = "memory of a host";
    }

    json_t *transfer = transfer_record(explainer);
    json_t *counts = report_member(report_member(transfer, "links"), name);
    report_add(counts, "messages", 1);
    report_add(counts, "bytes", bytes);
    add_real(transfer, "estimated_seconds",
             link->latency_seconds + (double)bytes / link->bytes_per_second);
}
