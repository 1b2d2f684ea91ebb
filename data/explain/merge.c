/* Builds JSON reports, and merges those of several ranks. */
#include "data/explain/merge.h"

#include "base/text.h"

#include <stdbool.h>
#include <stdint.h>

json_t *report_member(json_t *object, const char *key) {
    if (!json_object_get(object, key)) json_object_set_new(object, key, json_object());
    return json_object_get(object, key);
}

void report_add(json_t *object, const char *key, json_int_t count) {
    json_int_t sum;
    if (__builtin_add_overflow(json_integer_value(json_object_get(object, key)), count, &sum))
        sum = INT64_MAX;
    json_object_set_new(object, key, json_integer(sum));
}

void report_clean(char *text) {
    for (int size; *text; text += size ? size : 1)
        if (!(size = text_character_size(text))) *text = '?';
}

void report_merge(json_t *total, json_t *part) {
    const char *key;
    json_t *value;
    json_object_foreach(part, key, value) {
        json_t *before = json_object_get(total, key);
        if (json_is_integer(value))
            report_add(total, key, json_integer_value(value));
        else if (json_is_object(value))
            report_merge(report_member(total, key), value);
        else if (!before || json_real_value(value) > json_real_value(before))
            json_object_set_new(total, key, json_deep_copy(value));
        else if (json_is_array(value))
            json_array_extend(before, value);
    }
}
