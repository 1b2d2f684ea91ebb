/* A noted call as text: tsr_launch of task "step" at heat.c:21 (READ region "old", ...). */
#include "runtime/divergence/private.h"

#include <inttypes.h>
#include <stdio.h>

__attribute__((format(printf, 2, 3))) static void add(struct wording *wording, const char *format,
                                                      ...) {
    size_t used = strlen(wording->details);
    va_list args;
    va_start(args, format);
    vsnprintf(wording->details + used, sizeof wording->details - used, format, args);
    va_end(args);
}

static const char *comma(const struct wording *wording) {
    return *wording->details ? ", " : "";
}

static void add_target(struct wording *wording, const struct shown_target *target) {
    const struct caption *region = target->region;
    const char *privilege = privilege_name((tsr_privilege)target->privilege);
    add(wording, "%s%s%s", comma(wording), privilege, *privilege ? " " : "");
    if (target->privilege == TSR_PRIVILEGE_REDUCE && op_name(target->op))
        add(wording, "by %s into ", op_name(target->op));
    if (target->form == SHOWN_PART)
        add(wording, "%s of ", box_text(&target->box, region->dims).text);
    add(wording, "region \"%s\"", region->text);

    if (target->form == SHOWN_SHAPE) {
        tsr_coords shape = {.count = region->dims};
        memcpy(shape.at, target->box.hi, sizeof target->box.hi);
        add(wording, " of shape %s", coords_text(&shape).text);
    } else if (target->form >= SHOWN_PIECES) {
        for (int a = 0; a < target->grid.count; a++)
            add(wording, "%s%d", a ? " x " : " in ", target->grid.at[a]);
        if (target->grid.count) add(wording, " pieces");
        if (target->form == SHOWN_HALOS) add(wording, " with halos");
    }
}

static void add_details(struct wording *wording, const struct details *details) {
    for (int t = 0; t < details->target_count && t < MOST_SHOWN; t++)
        add_target(wording, &details->targets[t]);
    if (details->target_count > MOST_SHOWN)
        add(wording, ", and %d more", details->target_count - MOST_SHOWN);
    if (details->name) add(wording, "%s%s", comma(wording), details->name);

    if (details->value_kind == VALUE_INTEGER)
        add(wording, ", with the value %" PRId64, details->value.integer);
    if (details->value_kind == VALUE_REAL)
        add(wording, ", with the value %.17g", details->value.real);
    if (details->value_kind == VALUE_DIGEST)
        add(wording, ", with values whose digest is %016" PRIx64, details->value.digest);
    if (details->points) add(wording, "%sa .grid of %" PRId64, comma(wording), details->points);
    if (details->tag) add(wording, "%s.tag %" PRIu64, comma(wording), details->tag);
    if (details->rank >= 0) add(wording, "%s.ranks {%d}", comma(wording), details->rank);
}

static void word(const struct entry *entry, const struct details *details,
                 struct wording *wording) {
    /* A call such as tsr_copy is the launch of a task of its own name. */
    if (details->task && !strncmp(details->task, "tsr_", 4))
        snprintf(wording->call, sizeof wording->call, "%s", details->task);
    else if (details->task)
        snprintf(wording->call, sizeof wording->call, "%s of task \"%s\"", details->call,
                 details->task);
    else
        snprintf(wording->call, sizeof wording->call, "%s",
                 details->call ? details->call : "a refused call");

    wording->site = site_text((tsr_site){entry->file, entry->line});
    wording->args = entry->args;
    add_details(wording, details);
}

bool call_log_describe(struct call_log *call_log, uint64_t call, struct wording *wording) {
    memset(wording, 0, sizeof *wording);
    pthread_mutex_lock(&call_log->lock);
    bool is_there = call > call_log->agreed && call <= atomic_load(&call_log->count);
    const struct entry *entry = &call_log->entries[call % ENTRIES];
    if (is_there) word(entry, &call_log->details[entry->details % DETAILS], wording);
    pthread_mutex_unlock(&call_log->lock);
    return is_there;
}

struct sentence wording_text(const struct wording *wording) {
    struct sentence out;
    bool has_details = *wording->details;
    snprintf(out.text, sizeof out.text, "%s%s%s%s%s", wording->call, wording->site.text,
             has_details ? " (" : "", wording->details, has_details ? ")" : "");
    return out;
}

void call_log_describe_last_call(struct call_log *call_log, char *text, size_t size) {
    struct wording wording;
    call_log_describe(call_log, atomic_load(&call_log->count), &wording);
    snprintf(text, size, "%s", wording_text(&wording).text);
}
