/* A noted call as text: tsr_launch of task "step" at heat.c:21 (READ region "old", ...). */
#include "runtime/divergence/private.h"

#include <inttypes.h>
#include <stdio.h>

__attribute__((format(printf, 2, 3))) static void add(struct call_text *call_text,
                                                      const char *format, ...) {
    size_t used = strlen(call_text->details);
    va_list args;
    va_start(args, format);
    vsnprintf(call_text->details + used, sizeof call_text->details - used, format, args);
    va_end(args);
}

static const char *comma(const struct call_text *call_text) {
    return *call_text->details ? ", " : "";
}

static void add_target(struct call_text *call_text, const struct shown_target *target,
                       const union shown_extents *extents) {
    const struct logged_name *region =
        target->form == SHOWN_PART ? target->part->region : target->region;
    const char *privilege = privilege_name((tsr_privilege)target->privilege);
    add(call_text, "%s%s%s", comma(call_text), privilege, *privilege ? " " : "");
    if (target->privilege == TSR_PRIVILEGE_REDUCE && op_name(target->op))
        add(call_text, "by %s into ", op_name(target->op));
    if (target->form == SHOWN_PART)
        add(call_text, "%s of ", box_text(&target->part->box, region->dims).text);
    add(call_text, "region \"%s\"", region->text);

    if (target->form == SHOWN_SHAPE) {
        tsr_coords shape = {.count = region->dims};
        memcpy(shape.at, extents->shape, sizeof extents->shape);
        add(call_text, " of shape %s", coords_text(&shape).text);
    } else if (target->form >= SHOWN_PIECES) {
        for (int a = 0; a < extents->grid.count; a++)
            add(call_text, "%s%d", a ? " x " : " in ", extents->grid.at[a]);
        if (extents->grid.count) add(call_text, " pieces");
        if (target->form == SHOWN_HALOS) add(call_text, " with halos");
    }
}

static void add_details(struct call_text *call_text, const struct details *details) {
    for (int t = 0; t < details->target_count && t < MOST_SHOWN; t++)
        add_target(call_text, &details->targets[t], &details->extents[t]);
    if (details->target_count > MOST_SHOWN)
        add(call_text, ", and %d more", details->target_count - MOST_SHOWN);
    if (details->name) add(call_text, "%s%s", comma(call_text), details->name);

    if (details->value_kind == VALUE_INTEGER)
        add(call_text, ", with the value %" PRId64, details->value.integer);
    if (details->value_kind == VALUE_REAL)
        add(call_text, ", with the value %.17g", details->value.real);
    if (details->value_kind == VALUE_DIGEST)
        add(call_text, ", with values whose digest is %016" PRIx64, details->value.digest);
    if (details->points) add(call_text, "%sa .grid of %" PRId64, comma(call_text), details->points);
    if (details->tag) add(call_text, "%s.tag %" PRIu64, comma(call_text), details->tag);
    if (details->rank >= 0) add(call_text, "%s.ranks {%d}", comma(call_text), details->rank);
}

static void word(const struct entry *entry, const struct details *details,
                 struct call_text *call_text) {
    /* A call such as tsr_copy is the launch of a task of its own name. */
    if (details->task && !strncmp(details->task, "tsr_", 4))
        snprintf(call_text->call, sizeof call_text->call, "%s", details->task);
    else if (details->task)
        snprintf(call_text->call, sizeof call_text->call, "%s of task \"%s\"", details->call,
                 details->task);
    else
        snprintf(call_text->call, sizeof call_text->call, "%s",
                 details->call ? details->call : "a refused call");

    call_text->site = site_text((tsr_site){entry->file, entry->line});
    call_text->args = entry->args;
    add_details(call_text, details);
}

bool call_log_describe(struct call_log *call_log, uint64_t call, struct call_text *call_text) {
    memset(call_text, 0, sizeof *call_text);
    pthread_mutex_lock(&call_log->lock);
    bool is_there = call > call_log->agreed && call <= atomic_load(&call_log->count);
    const struct entry *entry = &call_log->entries[call % ENTRIES];
    if (is_there) word(entry, &call_log->details[entry->details % DETAILS], call_text);
    pthread_mutex_unlock(&call_log->lock);
    return is_there;
}

struct joined_call_text call_text_join(const struct call_text *call_text) {
    struct joined_call_text out;
    bool has_details = *call_text->details;
    snprintf(out.text, sizeof out.text, "%s%s%s%s%s", call_text->call, call_text->site.text,
             has_details ? " (" : "", call_text->details, has_details ? ")" : "");
    return out;
}

void call_log_describe_last_call(struct call_log *call_log, char *text, size_t size) {
    struct call_text call_text;
    call_log_describe(call_log, atomic_load(&call_log->count), &call_text);
    snprintf(text, size, "%s", call_text_join(&call_text).text);
}
