/* From a trace file's events to ranks, tracks and slices. Nothing depends on the order of keys or
 * events, which a tool that saved the file again may have changed. */
#include <math.h>

#include "base/text.h"
#include "tools/report/profile/event.h"
#include "tools/report/profile/run.h"

static const double latest_us = 1e13; /* 115 days */
static const double most_bytes = 1e19;
static const double most_number = 2e19;

struct reader {
    struct run *run;
    struct json json;
    struct event event;
    struct table tracks;
    size_t samples;
    double version;
    bool has_events, read_all_events;
    int last_rank;
};

static int find_name(const char *const *names, int count, const char *name) {
    int place = 0;
    while (place < count && strcmp(names[place], name) != 0)
        place++;
    return place;
}

static void replace(char **text, const char *with) {
    free(*text);
    *text = *with ? memory_string(with) : NULL;
}

static int64_t read_time(struct event *event, enum field field, double least) {
    return llround(event_number(event, field, least, latest_us) * 1000);
}

static uint32_t low_bits(double number) {
    return (uint32_t)((uint64_t)(number < 0x1p63 ? fmax(number, 0) : number / 2) % NONE);
}

static uint32_t read_serial(struct event *event, enum field field) {
    if (!event_has(event, field, V_NUMBER)) return NONE;
    return low_bits(event_number(event, field, 0, most_number));
}

static struct rank *read_rank(struct reader *reader) {
    struct run *run = reader->run;
    event_require(&reader->event, F_PID);
    int r = reader->last_rank = (int)event_number(&reader->event, F_PID, 1, MOST_RANKS) - 1;
    if (r >= run->rank_count) run->rank_count = r + 1;
    if (run->ranks[r].ending == MISSING) run->ranks[r].ending = WHOLE;
    return &run->ranks[r];
}

static struct track *read_track(struct reader *reader) {
    struct run *run = reader->run;
    int rank = (int)(read_rank(reader) - run->ranks);
    event_require(&reader->event, F_TID);
    int64_t tid = (int64_t)event_number(&reader->event, F_TID, 0, 0x1p53);
    struct digest key = digest_add(digest_add(DIGEST_EMPTY, (uint64_t)tid), (uint64_t)rank);
    struct track *track = table_find(&reader->tracks, key);
    if (track) return track;

    if (run->tracks.count == MOST_TRACKS)
        json_fail(&reader->json, "there are over %d tracks", MOST_TRACKS);
    track = NEW(struct track);
    *track = (struct track){
        .kind = HELPER, .rank = rank, .tid = tid, .index = (uint32_t)run->tracks.count};
    VEC_PUSH(&run->tracks, track);
    table_insert(&reader->tracks, key, track);
    return track;
}

static void add_metadata(struct reader *reader) {
    struct event *event = &reader->event;
    const char *name = event_text(event, F_NAME);
    if (!strcmp(name, "thread_name")) {
        struct track *track = read_track(reader);
        int kind = find_name(track_kind_names, TRACK_KINDS, event_text(event, F_KIND));
        track->kind = kind < TRACK_KINDS ? (enum track_kind)kind : HELPER;
        replace(&track->name, event_text(event, F_TITLE));
    } else if (!strcmp(name, "process_name")) {
        struct rank *rank = read_rank(reader);
        const char *end = event_text(event, F_END);
        replace(&rank->host, event_text(event, F_HOST));
        replace(&rank->gpu, event_text(event, F_GPU));
        rank->workers = (int)event_number(event, F_WORKERS, 0, 1 << 16);
        rank->until = read_time(event, F_UNTIL, -latest_us);
        rank->clock_error = read_time(event, F_CLOCK_ERROR, 0);
        rank->crowded = event_flag(event, F_CROWDED);
        rank->ending = !strcmp(end, "full") ? FULL : !strcmp(end, "cut") ? CUT : WHOLE;
    }
}

static void add_sample(struct reader *reader) {
    static const enum field fields[MEMORIES] = {F_HOST, F_GPU};
    struct event *event = &reader->event;
    if (strcmp(event_text(event, F_NAME), "memory") != 0) return;
    struct rank *rank = read_rank(reader);
    event_require(event, F_TS);
    if (reader->samples++ == MOST_RECORDS)
        json_fail(&reader->json, "there are over %d samples of memory", MOST_RECORDS);
    for (int m = 0; m < MEMORIES; m++)
        if (event_has(event, fields[m], V_NUMBER))
            VEC_PUSH(&rank->samples[m],
                     (struct sample){read_time(event, F_TS, -latest_us),
                                     event_number(event, fields[m], 0, most_bytes)});
}

static void add_deliveries(struct reader *reader) {
    struct run *run = reader->run;
    const double *to = reader->event.to.at;
    size_t count = event_has(&reader->event, F_TO, V_LIST) ? reader->event.to.count : 0;
    for (size_t i = 0; i < count && !reader->json.state; i += 2) {
        if (i + 1 == count || to[i] < 0 || to[i] >= MOST_RANKS || to[i + 1] < 0 ||
            to[i + 1] > most_bytes)
            json_fail(&reader->json, "\"to\" must be pairs of a rank and its bytes");
        else if (run->deliveries.count == MOST_RECORDS)
            json_fail(&reader->json, "NCCL's calls have over %d receivers in all", MOST_RECORDS);
        else
            VEC_PUSH(&run->deliveries,
                     (struct delivery){(uint32_t)run->slices.count, (int)to[i], to[i + 1]});
    }
}

static void read_details(struct event *event, struct slice *slice) {
    if (slice->category == TASK) {
        slice->number = read_serial(event, F_POINT);
        slice->points = (uint32_t)event_number(event, F_POINTS, 0, INT32_MAX);
        if (!event->types[F_POINTS]) slice->points = 1;
        slice->flops = (float)event_number(event, F_FLOPS, 0, 1e30);
    } else if (is_transfer(slice->category)) {
        if (slice->category != NCCL) event_require(event, F_PEER);
        slice->number = read_serial(event, F_MESSAGE);
        slice->peer = (uint16_t)event_number(event, F_PEER, 0, MOST_RANKS - 1);
        slice->posted = slice->start;
        if (event->types[F_POSTED])
            slice->posted = min64(slice->start, read_time(event, F_POSTED, -latest_us));
    }
}

static const char *without_folder(const char *site) {
    const char *slash = strrchr(site, '/');
    return slash ? slash + 1 : site;
}

static void add_slice(struct reader *reader) {
    struct run *run = reader->run;
    struct event *event = &reader->event;
    enum category category =
        (enum category)find_name(category_names, CATEGORIES, event_text(event, F_CAT));
    if (category == CATEGORIES) return;
    event_require(event, F_TS);
    event_require(event, F_DUR);
    struct slice slice = {
        .start = read_time(event, F_TS, -latest_us),
        .bytes = event_number(event, F_BYTES, 0, most_bytes),
        .label = run_label(run, category, event_text(event, F_NAME),
                           without_folder(event_text(event, F_AT)),
                           event_text(event, category == COPY ? F_WHAT : F_COLLECTIVE), NONE),
        .track = read_track(reader)->index,
        .launch = read_serial(event, F_LAUNCH),
        .node = read_serial(event, F_NODE),
        .number = NONE,
        .category = (uint8_t)category,
        .unfinished = event_flag(event, F_UNFINISHED),
        .estimated = event_flag(event, F_ESTIMATED)};
    slice.end = slice.start + max64(read_time(event, F_DUR, 0), 1);
    if (!slice.launch) slice.launch = NONE;
    read_details(event, &slice);
    if (category == NCCL) add_deliveries(reader);
    if (event_has(event, F_AFTER, V_LIST)) {
        VEC_EACH(node, &event->after)
            VEC_PUSH(&run->after, low_bits(fmin(*node, most_number)));
    }
    slice.after = (uint32_t)run->after.count;
    if (run->slices.count == MOST_RECORDS || run->after.count > 8 * (size_t)MOST_RECORDS)
        json_fail(&reader->json,
                  "there are over %d slices, or 8 times as many dependences: profile a shorter run",
                  MOST_RECORDS);
    VEC_PUSH(&run->slices, slice);
}

static void read_events(struct reader *reader) {
    reader->has_events = json_enter(&reader->json, '[');
    while (reader->has_events && json_element(&reader->json) && event_read(&reader->event)) {
        const char *phase = event_text(&reader->event, F_PH);
        if (!strcmp(phase, "X"))
            add_slice(reader);
        else if (!strcmp(phase, "C"))
            add_sample(reader);
        else if (!strcmp(phase, "M"))
            add_metadata(reader);
    }
    reader->read_all_events = !reader->json.state;
}

static void read_other_data(struct reader *reader) {
    struct json *json = &reader->json;
    struct run *run = reader->run;
    if (!json_enter(json, '{')) return;
    while (json_member(json)) {
        double ranks = 0;
        if (!strcmp(json->text, "tessera")) {
            if (json_number(json, &reader->version) && reader->version != TRACE_VERSION)
                json_fail(json, "it is a profile of version %g, and this tsr-report reads %d",
                          reader->version, TRACE_VERSION);
        } else if (!strcmp(json->text, "ranks")) {
            if (!json_number(json, &ranks) || ranks < 1 || ranks > MOST_RANKS)
                json_fail(json, "\"ranks\" must be a number from 1 to %d", MOST_RANKS);
            else if (ranks > run->rank_count)
                run->rank_count = (int)ranks;
        } else if (!strcmp(json->text, "program")) {
            if (json_string(json)) replace(&run->program, json->text);
        } else if (!strcmp(json->text, "failure")) {
            if (json_string(json)) replace(&run->failure, json->text);
        } else {
            json_skip(json);
        }
    }
}

static tsr_status read_file(struct reader *reader, struct error *error) {
    struct json *json = &reader->json;
    if (json_peek(json) == EOF && !json->state)
        return error_set(error, TSR_ERROR_FILE, "it is empty");
    if (json_peek(json) != '[' && json_enter(json, '{')) {
        while (json_member(json))
            if (!strcmp(json->text, "traceEvents"))
                read_events(reader);
            else if (!strcmp(json->text, "otherData"))
                read_other_data(reader);
            else
                json_skip(json);
        if (json_peek(json) != EOF) json_fail(json, "there is more after the end of the profile");
    }
    if (json->state == JSON_BAD) return TSR_ERROR_FILE;
    if (json->state == JSON_CUT_SHORT && !reader->run->slices.count)
        return error_set(error, TSR_ERROR_FILE, "it stops at line %ld, before any slice",
                         json->line);
    if (reader->version != TRACE_VERSION || !reader->has_events)
        return error_set(error, TSR_ERROR_FILE,
                         "it is not a profile from tsr-launch --profile: it has no %s",
                         reader->version > 0 ? "\"traceEvents\"" : "\"tessera\" in \"otherData\"");
    if (!reader->read_all_events) {
        reader->run->cut_at_line = json->line;
        reader->run->ranks[reader->last_rank].ending = PARTIAL;
    }
    return TSR_OK;
}

tsr_status run_read(struct run *run, FILE *file, const char *head, size_t size,
                    struct error *error) {
    *run = (struct run){.ranks = NEW_ARRAY(struct rank, MOST_RANKS)};
    struct reader *reader = NEW(struct reader);
    reader->run = run;
    reader->event.json = &reader->json;
    size_t mark = size >= 3 ? text_mark_size(head) : 0;
    json_open(&reader->json, file, head + mark, size - mark, error);
    tsr_status status = read_file(reader, error);
    table_clear(&reader->tracks, NULL, NULL);
    event_free(&reader->event);
    free(reader);
    return status;
}
