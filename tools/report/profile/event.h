/* One event of a trace file, as the fields that the report uses, in whatever order they came. */
#pragma once

#include "base/memory.h"
#include "tools/report/profile/json.h"

// clang-format off
enum field {
    /* Of the event itself. */
    F_PH, F_CAT, F_NAME, F_PID, F_TID, F_TS, F_DUR,
    /* Of its `args`. */
    F_LAUNCH, F_NODE, F_AFTER, F_BYTES, F_POINT, F_POINTS, F_AT, F_FLOPS, F_PEER, F_MESSAGE,
    F_POSTED, F_WHAT, F_COLLECTIVE, F_TO, F_ESTIMATED, F_UNFINISHED, F_TITLE, F_KIND, F_HOST, F_GPU,
    F_WORKERS, F_UNTIL, F_END, F_CLOCK_ERROR, F_CROWDED,
    FIELDS
};
// clang-format on

enum value_type { V_ABSENT, V_TEXT, V_NUMBER, V_BOOLEAN, V_LIST, V_OTHER };

struct event {
    struct json *json;
    uint8_t types[FIELDS];
    double numbers[FIELDS];
    char texts[FIELDS][JSON_TEXT];
    VEC(double) after, to; /* their numbers, with no regard to inner brackets */
};

/* Reads the array's next element. Returns false if it is truncated or invalid. */
bool event_read(struct event *event);
void event_free(struct event *event);

/* A field of the wrong type or out of range makes the file bad, and is then taken as absent. */
bool event_has(struct event *event, enum field field, enum value_type type);
void event_require(struct event *event, enum field field);
const char *event_text(struct event *event, enum field field); /* "" if absent */
/* For an absent field, returns 0, or `least` if that is greater. */
double event_number(struct event *event, enum field field, double least, double most);
bool event_flag(struct event *event, enum field field);
