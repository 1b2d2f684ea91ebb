/* Fuzzes the making of a trace from a rank's part, which a crash may have left in any state. The
 * trace must always be JSON. */
#include "runtime/profile/trace.h"
#include "tests/fuzz/fuzz.h"

#include <jansson.h>
#include <string.h>
#include <sys/mman.h>

/* An input is the head's numbers, and then the records. */
enum { NUMBERS = offsetof(struct part_head, host) };

void fuzz_make_seeds(void) {
    struct part_head head = {PART_MAGIC, .rank_count = 2, .workers = 2, .first = {5, 3, 1},
                             .last = {900, 4, 1}};
    struct record records[] = {
        {.kind = RECORD_TEXT, .label = 1, .text = "a \"name\""},
        {.kind = RECORD_LAUNCH,
         .label = 1,
         .start = 10,
         .end = 20,
         .node = 1,
         .file = 1,
         .end_node = 5},
        {.kind = RECORD_RECEIVE,
         .label = 1,
         .start = 12,
         .end = 30,
         .node = 1,
         .peer = 1,
         .bytes = 8},
        {.kind = RECORD_EDGES, .node = 2, .earlier = {1}},
        {.kind = RECORD_COPY, .label = 1, .start = 31, .end = 32, .node = 2},
        {.kind = RECORD_EDGES, .node = 3, .earlier = {2}},
        {.kind = RECORD_TASK,
         .label = 1,
         .start = 33,
         .node = 3,
         .points = 1,
         .track = TRACK_WORKERS},
        {.kind = RECORD_SHARE, .node = 4, .peer = 1, .bytes = 8},
        {.kind = RECORD_CCL, .label = 1, .start = 33, .node = 4, .track = TRACK_CCL},
        {.kind = RECORD_MEMORY, .start = 11, .bytes = 64},
    };
    char seed[NUMBERS + sizeof records];
    memcpy(seed, &head, NUMBERS);
    memcpy(seed + NUMBERS, records, sizeof records);
    fuzz_add_seed(seed, sizeof seed);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static char path[32];
    if (!*path) snprintf(path, sizeof path, "/proc/self/fd/%d", memfd_create("trace", 0));
    if (size < NUMBERS) return 0;
    size_t whole = PART_HEAD_SIZE + size - NUMBERS;
    void *part = memcpy(memory_zeroed(1, whole), data, NUMBERS);
    memcpy((char *)part + PART_HEAD_SIZE, data + NUMBERS, size - NUMBERS);
    if (part_is_sound(part, whole)) {
        struct trace trace;
        trace_open(&trace, path, part, "");
        trace_add(&trace, part, whole);
        trace.full_parts = 0; /* or each would be a warning */
        FUZZ_CHECK(trace_close(&trace) == 0);
        json_t *json = json_load_file(path, JSON_DECODE_INT_AS_REAL, NULL);
        FUZZ_CHECK(json);
        json_decref(json);
    }
    free(part);
    return 0;
}
