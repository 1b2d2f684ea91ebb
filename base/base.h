/* base/ holds the utilities that every other folder may use. It depends only on the public headers.
 *
 *   error.h      A status with its message, which is the last argument of whatever can fail.
 *   memory.h     Allocation that never returns NULL, and growable arrays.
 *   digest.h     128-bit hashes, which identify plans, kernels and other cached objects.
 *   table.h      Hash tables and bounded caches, keyed by digest.
 *   arena.h      A first-in, first-out allocator for short-lived objects.
 *   element.h    The table of element types, with their conversions and reduction operators.
 *   settings.h   The table of TSR_* environment variables.
 *   recorder.h   The writer of profile records. counters.h has the counts for TSR_STATS.
 *   thread.h     Starting the runtime's threads.
 *
 * Most modules cache an object in the same way: they hash all that it depends on, and look it up.
 *
 *     struct digest key = digest_add(digest_string(DIGEST_EMPTY, name), size);
 *     struct plan *plan = table_find(&plans, key);
 *     if (!plan) table_insert(&plans, key, plan = make_plan(name, size));
 *
 * The headers that are not included below have few users, who include them directly. */
#pragma once

#include "base/arena.h"
#include "base/clock.h"
#include "base/counters.h"
#include "base/digest.h"
#include "base/element.h"
#include "base/error.h"
#include "base/files.h"
#include "base/memory.h"
#include "base/names.h"
#include "base/recorder.h"
#include "base/settings.h"
#include "base/sort.h"
#include "base/table.h"
#include "base/thread.h"
