/* Fields are checked only when they are asked for, so that a kind of event that a later version
 * adds may use the same keys for other things. */
#include "tools/report/profile/event.h"

enum { LONGEST_LIST = 1 << 22 };

static const char *const keys[FIELDS] = {
    [F_PH] = "ph",
    [F_CAT] = "cat",
    [F_NAME] = "name",
    [F_PID] = "pid",
    [F_TID] = "tid",
    [F_TS] = "ts",
    [F_DUR] = "dur",
    [F_LAUNCH] = "launch",
    [F_NODE] = "node",
    [F_AFTER] = "after",
    [F_BYTES] = "bytes",
    [F_POINT] = "point",
    [F_POINTS] = "points",
    [F_AT] = "at",
    [F_FLOPS] = "flops",
    [F_PEER] = "peer",
    [F_MESSAGE] = "message",
    [F_POSTED] = "posted",
    [F_WHAT] = "what",
    [F_COLLECTIVE] = "collective",
    [F_TO] = "to",
    [F_ESTIMATED] = "estimated",
    [F_UNFINISHED] = "unfinished",
    [F_TITLE] = "name",
    [F_KIND] = "kind",
    [F_HOST] = "host",
    [F_GPU] = "gpu",
    [F_WORKERS] = "workers",
    [F_UNTIL] = "until",
    [F_END] = "end",
    [F_CLOCK_ERROR] = "clock_error",
    [F_CROWDED] = "crowded",
};

static enum value_type read_list(struct event *event, enum field field, bool nests) {
    struct json *json = event->json;
    bool good = json_enter(json, '[');
    while (json_element(json)) {
        double number;
        if (nests && json_peek(json) == '[')
            good &= read_list(event, field, false) == V_LIST;
        else if (!json_number(json, &number))
            good = false;
        else if (event->after.count + event->to.count == LONGEST_LIST)
            json_fail(json, "\"%s\" has over %d numbers", keys[field], LONGEST_LIST);
        else if (field == F_AFTER)
            VEC_PUSH(&event->after, number);
        else
            VEC_PUSH(&event->to, number);
    }
    return good ? V_LIST : V_OTHER;
}

static enum value_type read_value(struct event *event, enum field field) {
    struct json *json = event->json;
    int c = json_peek(json);
    if (c == '[' && (field == F_AFTER || field == F_TO))
        return read_list(event, field, field == F_TO);
    if (c == '"') {
        json_string(json);
        memcpy(event->texts[field], json->text, strlen(json->text) + 1);
        return V_TEXT;
    }
    if (c == 't' || c == 'f') {
        bool truth;
        json_boolean(json, &truth);
        event->numbers[field] = truth;
        return V_BOOLEAN;
    }
    return json_number(json, &event->numbers[field]) ? V_NUMBER : c == 'n' ? V_ABSENT : V_OTHER;
}

static void read_members(struct event *event, enum field first, enum field end) {
    struct json *json = event->json;
    while (json_member(json)) {
        enum field field = first;
        while (field < end && (*keys[field] != *json->text || strcmp(keys[field], json->text) != 0))
            field++;
        if (field < end)
            event->types[field] = (uint8_t)read_value(event, field);
        else if (first != F_PH || strcmp(json->text, "args") != 0)
            json_skip(json);
        else if (json_enter(json, '{'))
            read_members(event, F_LAUNCH, FIELDS);
    }
}

bool event_read(struct event *event) {
    memset(event->types, V_ABSENT, sizeof event->types);
    event->after.count = event->to.count = 0;
    if (json_enter(event->json, '{'))
        read_members(event, F_PH, F_LAUNCH);
    else
        json_fail(event->json, "an event must be an object");
    return !event->json->state;
}

void event_free(struct event *event) {
    VEC_FREE(&event->after);
    VEC_FREE(&event->to);
}

bool event_has(struct event *event, enum field field, enum value_type type) {
    static const char *const names[] = {[V_TEXT] = "a string",
                                        [V_NUMBER] = "a number",
                                        [V_BOOLEAN] = "true or false",
                                        [V_LIST] = "a list of numbers"};
    if (event->types[field] && event->types[field] != type)
        json_fail(event->json, "\"%s\" must be %s", keys[field], names[type]);
    return event->types[field] == type;
}

void event_require(struct event *event, enum field field) {
    if (!event->types[field]) json_fail(event->json, "the event has no \"%s\"", keys[field]);
}

const char *event_text(struct event *event, enum field field) {
    return event_has(event, field, V_TEXT) ? event->texts[field] : "";
}

double event_number(struct event *event, enum field field, double least, double most) {
    double absent = least < 0 ? 0 : least;
    if (!event_has(event, field, V_NUMBER)) return absent;
    double number = event->numbers[field];
    if (number >= least && number <= most) return number;
    json_fail(event->json, "\"%s\" is %g, and must be from %g to %g", keys[field], number, least,
              most);
    return absent;
}

bool event_flag(struct event *event, enum field field) {
    return event_has(event, field, V_BOOLEAN) && event->numbers[field] != 0;
}
