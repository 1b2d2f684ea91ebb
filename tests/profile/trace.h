/* Reading a profile in a test. */
#pragma once

#include "tests/programs/job.h"

#include <stdbool.h>

/* Where the tests' jobs write it, in a folder that is made for each test. */
extern char trace_folder[], trace_path[];
int trace_folder_make(void **state);
int trace_folder_remove(void **state);
const char *trace_setting(void); /* TSR_PROFILE=... */
#define TRACE_TEST(name)                                                                           \
    cmocka_unit_test_setup_teardown(name, trace_folder_make, trace_folder_remove)

/* Its events, which the caller frees. Slices must nest on named tracks, and arrows be whole. */
json_t *trace_load(void);

#define EACH_EVENT(event, events)                                                                  \
    for (size_t event##_at = 0; event##_at < json_array_size(events); event##_at++)                \
        for (json_t *event = json_array_get(events, event##_at); event; (event) = NULL)

/* These look among its arguments too, and give "" or 0 for what is not there. */
const char *event_text(const json_t *event, const char *key);
double event_number(const json_t *event, const char *key);
double event_end(const json_t *event);
bool event_is(const json_t *event, const char *category, const char *name); /* NULL is any name */

size_t events_count(const json_t *events, const char *category, const char *name);
double events_sum(const json_t *events, const char *category, const char *name, const char *key);
const json_t *events_rank(const json_t *events, int rank);             /* its metadata, or NULL */
const json_t *events_track(const json_t *events, const json_t *event); /* likewise */
const json_t *events_slice_at(const json_t *events, const json_t *arrow); /* the innermost */
