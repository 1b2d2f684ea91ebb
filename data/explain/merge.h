/* Builds up reports as JSON, and adds those of several ranks together. tsr-launch has this code
 * too, since the ranks of a dry run never meet. */
#pragma once

#include <jansson.h>

/* Adds one rank's report to that of others. Integers are summed, of reals the greater stays, lists
 * are joined, objects are merged by key, and anything else stays as it first was. */
void report_merge(json_t *total, json_t *part);

/* The object under a key, which is made if need be. */
json_t *report_member(json_t *object, const char *key);
void report_add(json_t *object, const char *key, json_int_t count);

/* Makes text fit for JSON, which takes only UTF-8, while a name may be any bytes. */
void report_clean(char *text);
