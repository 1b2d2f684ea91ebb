/* Builds up reports as JSON, and adds those of several ranks together. tsr-launch has this code
 * too, since the ranks of a dry run never meet. */
#pragma once

#include <jansson.h>

/* Adds one rank's report to the total. Integers are summed, reals take the maximum, lists are
 * concatenated and objects are merged by key. Any other value keeps its first setting. */
void report_merge(json_t *total, json_t *part);

/* The object under a key, which is made if need be. */
json_t *report_member(json_t *object, const char *key);
void report_add(json_t *object, const char *key, json_int_t count);

/* Replaces bytes that are not UTF-8 by '?'. JSON takes only UTF-8, but a name may be any bytes. */
void report_clean(char *text);
