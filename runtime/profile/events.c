/* Writes parts as trace events, one to a line. */
#include "runtime/profile/trace.h"

#include "base/error.h"
#include "base/names.h"
#include "base/table.h"
#include "base/text.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { FORMAT_VERSION = 1 };

struct writer {
    struct trace *trace;
    FILE *out;
    struct part part;
    int pid;
    struct table tids; /* by track */
};

/* Not by printf's %f, whose decimal mark is the locale's. */
static void put_time(FILE *out, const char *key, int64_t ns) {
    fprintf(out, ",\"%s\":%" PRId64 ".%03d", key, ns / 1000, (int)(ns % 1000));
}

static void put_text(FILE *out, const char *key, const char *text) {
    fprintf(out, ",\"%s\":\"", key);
    text_put_json(out, text);
    fputc('"', out);
}

static void begin_event(struct writer *writer, char phase) {
    fprintf(writer->out, "%s\n{\"ph\":\"%c\",\"pid\":%d", writer->trace->has_events ? "," : "",
            phase, writer->pid);
    writer->trace->has_events = true;
}

static void name_process(struct writer *writer) {
    static const char *const ends[] = {"cut", "full", "whole"};
    const struct part_head *head = writer->part.head;
    FILE *out = writer->out;
    begin_event(writer, 'M');
    fprintf(out, ",\"name\":\"process_name\",\"args\":{\"name\":\"rank %d on ", head->rank);
    text_put_json(out, head->host);
    fprintf(out, "\",\"workers\":%d,\"end\":\"%s\"", head->workers, ends[head->end]);
    put_text(out, "host", head->host);
    if (head->is_crowded) fputs(",\"crowded\":true", out);
    if (*head->gpu) put_text(out, "gpu", head->gpu);
    put_time(out, "until", writer->part.until);
    put_time(out, "clock_error", max64(max64(head->first.error, head->last.error), 0));
    fputs("}}", out);
}

static void name_track(struct writer *writer, int track, int tid) {
    static const char *const fixed[TRACK_WORKERS][2] = {
        {"program", "program"},     {"effects", "effects"},  {"helper", "network's thread"},
        {"helper", "GPU's thread"}, {"stream", "stream 0"},  {"stream", "stream 1"},
        {"stream", "stream 2"},     {"stream", "stream 3"},  {"stream", "graphs"},
        {"stream", "uploads"},      {"stream", "downloads"}, {"stream", "NCCL"}};
    FILE *out = writer->out;
    begin_event(writer, 'M');
    fprintf(out, ",\"tid\":%d,\"name\":\"thread_name\",\"args\":{\"kind\":", tid);
    int peer = (-1 - track) / 2;
    const char *way = (-1 - track) % 2 ? "to" : "from";
    if (track < 0)
        fprintf(out, "\"%s\",\"name\":\"%s rank %d\",\"peer\":%d}}", way, way, peer, peer);
    else if (track < TRACK_WORKERS)
        fprintf(out, "\"%s\",\"name\":\"%s\"}}", fixed[track][0], fixed[track][1]);
    else
        fprintf(out, "\"worker\",\"name\":\"worker %d\"}}", track - TRACK_WORKERS);
}

static int tid_of(struct writer *writer, int track) {
    struct digest key = digest_add(DIGEST_EMPTY, (uint64_t)track);
    int *tid = table_find(&writer->tids, key);
    if (tid) return *tid;
    tid = NEW(int);
    table_insert(&writer->tids, key, tid);
    name_track(writer, track, *tid = writer->trace->next_tid++);
    return *tid;
}

/* Assigns the tracks' ids up front, because viewers list tracks in that order. */
static void name_tracks(struct writer *writer) {
    tid_of(writer, TRACK_PROGRAM);
    for (int worker = 0; worker < writer->part.head->workers; worker++)
        tid_of(writer, TRACK_WORKERS + worker);
    for (int links = 0; links < 2; links++)
        VEC_EACH(slice, &writer->part.slices)
            if ((slice->track < 0) == links) tid_of(writer, slice->track);
}

static void put_site(struct writer *writer, const struct record *record) {
    if (!record->file) return;
    fputs(",\"at\":\"", writer->out);
    text_put_json(writer->out, part_label(&writer->part, record->file));
    fprintf(writer->out, ":%u\"", record->line);
}

static void put_shares(struct writer *writer, uint32_t node) {
    const struct part *part = &writer->part;
    fputs(",\"to\":[", writer->out);
    size_t first = part_find_share(part, node);
    for (size_t s = first; s < part->shares.count && part->shares.at[s]->node == node; s++)
        fprintf(writer->out, "%s[%u,%" PRId64 "]", s > first ? "," : "", part->shares.at[s]->peer,
                part->shares.at[s]->bytes);
    fputc(']', writer->out);
}

static void put_work(struct writer *writer, const struct slice *slice) {
    const struct record *record = slice->record;
    FILE *out = writer->out;
    int detail = record->detail & ~DETAIL_ESTIMATED;
    if (record->kind == RECORD_TASK) {
        fprintf(out, ",\"point\":%u,\"points\":%u", record->point, record->points);
        double flops =
            slice->launch ? writer->part.launches.at[slice->launch - 1].record->flops : 0;
        flops *= record->points;
        if (flops > 0 && isfinite(flops) && detail != DETAIL_CHILD)
            fprintf(out, ",\"flops\":%.0f", flops);
    } else if (record->kind == RECORD_COPY) {
        put_text(out, "what", copy_name(detail) ?: "copy");
    } else if (collective_name((tsr_collective)detail)) {
        put_text(out, "collective", collective_name((tsr_collective)detail));
    }
    if (record->kind == RECORD_CCL) put_shares(writer, record->node);
    if (slice->track < 0) {
        fprintf(out, ",\"peer\":%u,\"message\":%u", record->peer, record->message);
        put_time(out, "posted", part_time(&writer->part, record->start));
    }
    fprintf(out, ",\"bytes\":%" PRId64, record->bytes);
    if (record->detail & DETAIL_ESTIMATED) fputs(",\"estimated\":true", out);
    if (record->node) fprintf(out, ",\"node\":%u", record->node);

    uint32_t earlier[MOST_EARLIER];
    size_t count = part_earlier(&writer->part, record->node, false, earlier);
    for (size_t e = 0; e < count; e++)
        fprintf(out, "%s%u%s", e ? "," : ",\"after\":[", earlier[e], e + 1 < count ? "" : "]");
}

static void put_slice(struct writer *writer, const struct slice *slice) {
    static const char *const categories[] = {"",     "launch", "wait",    "task",
                                             "copy", "send",   "receive", "nccl"};
    const struct record *record = slice->record;
    FILE *out = writer->out;
    int tid = tid_of(writer, slice->track);
    begin_event(writer, 'X');
    fprintf(out, ",\"tid\":%d,\"cat\":\"%s\"", tid, categories[record->kind]);
    put_text(out, "name", part_label(&writer->part, record->label));
    put_time(out, "ts", slice->start);
    put_time(out, "dur", slice->end - slice->start);
    fprintf(out, ",\"args\":{\"launch\":%d", slice->launch);
    if (record->kind == RECORD_LAUNCH || record->kind == RECORD_WAIT)
        put_site(writer, record);
    else
        put_work(writer, slice);
    fputs(record->end ? "}}" : ",\"unfinished\":true}}", out);
}

/* The id of a message's arrow. Both ends compute it from the two ranks and the message's number. */
static uint64_t arrow_of(const struct writer *writer, const struct record *record) {
    uint64_t own = (uint64_t)writer->part.head->rank;
    uint64_t from = record->kind == RECORD_SEND ? own : record->peer;
    uint64_t to = record->kind == RECORD_SEND ? record->peer : own;
    return digest_add(digest_add(DIGEST_EMPTY, from << 32 | to), record->message).a | 1ULL << 63;
}

/* Where arrows meet a slice: a send as it is posted, and a receive just before its end. */
static int64_t arrow_time(const struct writer *writer, const struct slice *slice) {
    if (slice->record->kind == RECORD_SEND) return part_time(&writer->part, slice->record->start);
    if (slice->record->kind == RECORD_RECEIVE) return max64(slice->end - 1, slice->start);
    return slice->start;
}

/* Perfetto points an arrow at whichever of its slices starts later, and a receive usually starts
 * before its send. So if a message's slice does not start where arrows meet it, this adds a
 * short slice at that time for the arrows to attach to. */
static void put_anchor(struct writer *writer, const struct slice *slice) {
    const struct record *record = slice->record;
    if (arrow_time(writer, slice) == slice->start) return;
    int tid = tid_of(writer, slice->track);
    begin_event(writer, 'X');
    fprintf(writer->out, ",\"tid\":%d,\"cat\":\"anchor\",\"name\":\"%s\"", tid,
            record->kind == RECORD_SEND ? "posted" : "arrived");
    put_time(writer->out, "ts", arrow_time(writer, slice));
    put_time(writer->out, "dur", 1);
    fprintf(writer->out, ",\"args\":{\"message\":%u}}", record->message);
}

/* A viewer binds an arrow to the innermost slice that is open at the arrow's time. That slice
 * must be written first. */
static void put_arrow(struct writer *writer, char phase, uint64_t id, const struct slice *slice) {
    int tid = tid_of(writer, slice->track);
    begin_event(writer, phase);
    fprintf(writer->out,
            ",\"tid\":%d,\"cat\":\"data\",\"name\":\"data\",\"bp\":\"e\",\"id\":\"0x%" PRIx64 "\"",
            tid, id);
    put_time(writer->out, "ts", arrow_time(writer, slice));
    fputc('}', writer->out);
}

static void feed(struct writer *writer, struct slice *receive, const struct slice *task) {
    uint64_t id =
        receive->has_arrow ? ++writer->trace->next_arrow : arrow_of(writer, receive->record);
    put_arrow(writer, receive->has_arrow ? 's' : 't', id, receive);
    put_arrow(writer, 'f', id, task);
    receive->has_arrow = true;
}

static bool carries_data(const struct slice *slice, enum record_kind kind) {
    return slice->record->kind == kind && slice->record->bytes && slice->record->end;
}

static void feed_by_edges(struct writer *writer, const struct slice *task) {
    const struct part *part = &writer->part;
    uint32_t earlier[MOST_EARLIER];
    size_t count = part_earlier(part, task->record->node, true, earlier);
    for (size_t e = 0; e < count; e++) {
        size_t first = part_find_slice(part, earlier[e]);
        for (size_t s = first; s < first + 2 && s < part->slices.count; s++) /* a swap has two */
            if (part->slices.at[s].record->node == earlier[e] &&
                carries_data(&part->slices.at[s], RECORD_RECEIVE))
                feed(writer, &part->slices.at[s], task);
    }
}

/* A task has no edge to a message that arrived before the task was made. So a receive that is
 * left without an arrow points to the first task of its launch, if that task began after the
 * receive ended. */
static void put_arrows(struct writer *writer) {
    struct part *part = &writer->part;
    const struct slice **firsts = NEW_ARRAY(const struct slice *, part->launches.count + 1);
    VEC_EACH(slice, &part->slices)
        if (carries_data(slice, RECORD_SEND) || carries_data(slice, RECORD_RECEIVE))
            put_anchor(writer, slice);
    VEC_EACH(slice, &part->slices) {
        if (carries_data(slice, RECORD_SEND))
            put_arrow(writer, 's', arrow_of(writer, slice->record), slice);
        if (slice->record->kind != RECORD_TASK) continue;
        feed_by_edges(writer, slice);
        if (slice->launch && !firsts[slice->launch]) firsts[slice->launch] = slice;
    }
    VEC_EACH(slice, &part->slices) {
        if (!carries_data(slice, RECORD_RECEIVE) || slice->has_arrow) continue;
        const struct slice *task = firsts[slice->launch];
        if (task && task->start >= slice->end)
            feed(writer, slice, task);
        else
            put_arrow(writer, 'f', arrow_of(writer, slice->record), slice);
    }
    free((void *)firsts);
}

void trace_open(struct trace *trace, const char *path, const struct part_head *any,
                const char *failure) {
    *trace =
        (struct trace){.out = fopen(path, "we"), .path = path, .next_tid = any->rank_count + 1};
    trace->code = trace->out ? 0 : errno;
    if (!trace->out) return;
    fprintf(trace->out, "{\"displayTimeUnit\":\"ns\",\"otherData\":{\"tessera\":%d,\"ranks\":%d",
            FORMAT_VERSION, any->rank_count);
    put_text(trace->out, "program", any->program);
    if (*failure) put_text(trace->out, "failure", failure);
    fputs("},\"traceEvents\":[", trace->out);
}

void trace_add(struct trace *trace, const void *data, size_t size) {
    if (trace->code || !part_is_sound(data, size)) return;
    struct writer writer = {.trace = trace, .out = trace->out};
    part_sort(&writer.part, data, size);
    writer.pid = writer.part.head->rank + 1;
    trace->full_parts += writer.part.head->end == PART_FULL;

    name_process(&writer);
    name_tracks(&writer);
    VEC_EACH(launch, &writer.part.launches)
        put_slice(&writer, launch);
    VEC_EACH(slice, &writer.part.slices)
        put_slice(&writer, slice);
    put_arrows(&writer);
    VEC_EACH(amount, &writer.part.amounts) {
        begin_event(&writer, 'C');
        put_time(trace->out, "ts", part_time(&writer.part, (*amount)->start));
        fprintf(trace->out, ",\"name\":\"memory\",\"args\":{\"%s\":%" PRId64 "}}",
                (*amount)->detail ? "gpu" : "host", (*amount)->bytes);
    }
    if (fflush(trace->out)) trace->code = errno;
    table_clear(&writer.tids, table_free_value, NULL);
    part_free(&writer.part);
}

int trace_close(struct trace *trace) {
    if (!trace->out) return trace->code;
    fputs("\n]}\n", trace->out);
    if (ferror(trace->out) && !trace->code) trace->code = EIO;
    if (fclose(trace->out) && !trace->code) trace->code = errno;
    struct stat file;
    if (trace->code && !lstat(trace->path, &file) && S_ISREG(file.st_mode)) unlink(trace->path);
    if (trace->full_parts && !trace->code)
        fprintf(stderr,
                "tessera: the profile ends early on %d rank%s, which ran out of "
                "TSR_PROFILE_SIZE or of disk\n",
                trace->full_parts, plural(trace->full_parts));
    return trace->code;
}
