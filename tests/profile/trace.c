#include "tests/profile/trace.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ROUNDING 1e-4

char trace_folder[64], trace_path[96];

int trace_folder_make(void **state) {
    (void)state;
    snprintf(trace_folder, sizeof trace_folder, "/tmp/tessera-profile-XXXXXX");
    if (!mkdtemp(trace_folder)) return -1;
    snprintf(trace_path, sizeof trace_path, "%s/a trace.json", trace_folder);
    return 0;
}

/* It fails if anything else was left there. */
int trace_folder_remove(void **state) {
    (void)state;
    unlink(trace_path);
    return rmdir(trace_folder);
}

const char *trace_setting(void) {
    static char setting[128];
    snprintf(setting, sizeof setting, "TSR_PROFILE=%s", trace_path);
    return setting;
}

static const json_t *member(const json_t *event, const char *key) {
    return json_object_get(event, key) ?: json_object_get(json_object_get(event, "args"), key);
}

const char *event_text(const json_t *event, const char *key) {
    return json_string_value(member(event, key)) ?: "";
}

double event_number(const json_t *event, const char *key) {
    return json_is_true(member(event, key)) ? 1 : json_number_value(member(event, key));
}

double event_end(const json_t *event) {
    return event_number(event, "ts") + event_number(event, "dur");
}

bool event_is(const json_t *event, const char *category, const char *name) {
    return !strcmp(event_text(event, "cat"), category) &&
           (!name || !strcmp(event_text(event, "name"), name));
}

size_t events_count(const json_t *events, const char *category, const char *name) {
    size_t count = 0;
    EACH_EVENT(event, events)
        count += event_is(event, category, name);
    return count;
}

double events_sum(const json_t *events, const char *category, const char *name, const char *key) {
    double sum = 0;
    EACH_EVENT(event, events)
        if (event_is(event, category, name)) sum += event_number(event, key);
    return sum;
}

static const json_t *metadata(const json_t *events, const char *name, const char *key, double id) {
    EACH_EVENT(event, events)
        if (*event_text(event, "ph") == 'M' && event_number(event, key) == id &&
            !strcmp(event_text(event, "name"), name))
            return json_object_get(event, "args");
    return NULL;
}

const json_t *events_rank(const json_t *events, int rank) {
    return metadata(events, "process_name", "pid", rank + 1);
}

const json_t *events_track(const json_t *events, const json_t *event) {
    return metadata(events, "thread_name", "tid", event_number(event, "tid"));
}

const json_t *events_slice_at(const json_t *events, const json_t *arrow) {
    const json_t *found = NULL;
    double tid = event_number(arrow, "tid"), time = event_number(arrow, "ts");
    EACH_EVENT(event, events) {
        if (event_number(event, "tid") != tid || *event_text(event, "ph") != 'X') continue;
        double start = event_number(event, "ts");
        if (start <= time && time <= event_end(event) + ROUNDING &&
            (!found || start >= event_number(found, "ts")))
            found = event;
    }
    return found;
}

struct time_range {
    double tid, start, end;
};

static int outer_first(const void *first, const void *second) {
    const struct time_range *a = first, *b = second;
    double order = a->tid != b->tid       ? a->tid - b->tid
                   : a->start != b->start ? a->start - b->start
                                          : b->end - a->end;
    return (order > 0) - (order < 0);
}

static void assert_nested(const json_t *events) {
    struct time_range *all = calloc(json_array_size(events) + 1, sizeof *all);
    assert_non_null(all);
    size_t count = 0;
    EACH_EVENT(event, events) {
        if (*event_text(event, "ph") != 'X') continue;
        struct time_range it = {event_number(event, "tid"), event_number(event, "ts"),
                                event_end(event)};
        if (!count || all[count - 1].tid != it.tid) assert_non_null(events_track(events, event));
        assert_true(it.start >= 0 && it.end >= it.start);
        all[count++] = it;
    }
    qsort(all, count, sizeof *all, outer_first);
    for (size_t at = 0, depth = 0; at < count; at++) {
        struct time_range it = all[at];
        while (depth && (all[depth - 1].tid != it.tid || all[depth - 1].end <= it.start + ROUNDING))
            depth--;
        if (depth && it.end > all[depth - 1].end + ROUNDING)
            fail_msg("two slices cross on track %g, at %f", it.tid, it.start);
        all[depth++] = it;
    }
    free(all);
}

static void assert_arrows_whole(const json_t *events) {
    json_t *starts = json_object();
    EACH_EVENT(event, events)
        if (*event_text(event, "ph") == 's') {
            assert_null(json_object_get(starts, event_text(event, "id")));
            json_object_set(starts, event_text(event, "id"), event);
        }
    EACH_EVENT(event, events)
        if (*event_text(event, "ph") == 'f')
            assert_int_equal(json_object_del(starts, event_text(event, "id")), 0);
    assert_int_equal(json_object_size(starts), 0);
    json_decref(starts);
}

json_t *trace_load(void) {
    json_error_t error;
    json_t *trace = json_load_file(trace_path, JSON_REJECT_DUPLICATES, &error);
    if (!trace) fail_msg("the trace, at line %d: %s", error.line, error.text);
    const json_t *other = json_object_get(trace, "otherData");
    assert_true(event_number(other, "tessera") == 1);
    json_t *events = json_incref(json_object_get(trace, "traceEvents"));
    bool is_whole = true;
    for (int rank = 0; rank < (int)event_number(other, "ranks"); rank++)
        is_whole &= !strcmp(event_text(events_rank(events, rank), "end"), "whole");
    json_decref(trace);
    assert_nested(events);
    if (is_whole) assert_arrows_whole(events);
    return events;
}
