/* Packs the timeline's spans for the page's script. web/spans.js unpacks them.
 *
 * A small run keeps every span with its details. A larger run loses the details, and its times are
 * rounded. In a still larger run, neighbouring spans that together are shorter than `grain` merge
 * into one block. So the page's size is bounded. */
#include "tools/report/profile/analysis.h"

enum {
    MOST_DETAILED = 150000,
    MOST_SPANS = 2000000,
    TICKS_IN_SPAN = 16, /* of a short one */
};

/* A span, or a block of merged spans, as the script receives it. */
struct packed_span {
    int64_t start, end, busy;
    uint32_t label; /* plus 1, or 0 for none */
    uint32_t slice, count;
    uint32_t extra; /* of a step: its rank and cause */
};

struct packer {
    const struct analysis *analysis;
    FILE *page; /* NULL while spans are only counted */
    bool detailed;
    int64_t tick, grain;
    size_t packed_count;
    int64_t reached; /* in ticks */
    struct packed_span block;
    int64_t votes; /* for the block's label */
};

/* Writes a number in base 32, lowest digit first. Each digit is a base64 character, with 32 added
 * to its value if more digits follow. */
static void put_number(struct packer *packer, uint64_t number) {
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    for (; number >= 32; number >>= 5)
        putc_unlocked(digits[32 | (number & 31)], packer->page);
    putc_unlocked(digits[number], packer->page);
}

static void put_details(struct packer *packer, const struct slice *slice) {
    put_number(packer, slice->launch + 1U);
    put_number(packer, (uint64_t)slice->bytes);
    put_number(packer, slice->category == TASK ? slice->number + 1U : 0);
    put_number(packer, slice->category == TASK ? slice->points : 0);
    put_number(packer, (uint64_t)slice->unfinished | (uint64_t)slice->estimated << 1);
}

static void flush(struct packer *packer, bool of_path) {
    const struct run *run = packer->analysis->run;
    struct packed_span packed = packer->block;
    packer->block.count = 0;
    packer->packed_count += packed.count > 0;
    if (!packed.count || !packer->page) return;
    int64_t start = (packed.start - run->start + packer->tick / 2) / packer->tick;
    int64_t end = (packed.end - run->start + packer->tick / 2) / packer->tick;
    put_number(packer, (uint64_t)(start - packer->reached));
    put_number(packer, (uint64_t)(end - start));
    put_number(packer, (uint64_t)packed.label << 1 | (packed.count > 1));
    packer->reached = end;
    if (packed.count > 1) {
        put_number(packer, packed.count);
        put_number(
            packer,
            (uint64_t)(31.0 * (double)packed.busy / (double)(packed.end - packed.start) + 0.5));
    }
    if (of_path)
        put_number(packer, packed.extra);
    else if (packer->detailed)
        put_details(packer, &run->slices.at[packed.slice]);
}

/* A block gets the label that has the majority of its time, if one has (Boyer-Moore voting). */
static void add(struct packer *packer, struct packed_span packed, bool of_path) {
    struct packed_span *block = &packer->block;
    int64_t length = packed.end - packed.start;
    if (!block->count || packed.end - block->start > packer->grain) {
        flush(packer, of_path);
        *block = packed;
        block->count = 1;
        block->busy = packer->votes = length;
        return;
    }
    block->end = packed.end;
    block->busy += length;
    block->count++;
    packer->votes +=
        packed.label == block->label && packed.extra == block->extra ? length : -length;
    if (packer->votes >= 0) return;
    packer->votes = -packer->votes;
    block->label = packed.label;
    block->extra = packed.extra;
}

static void pack_track(struct packer *packer, const struct track *track) {
    const struct run *run = packer->analysis->run;
    packer->reached = 0;
    VEC_EACH(span, &track->spans) {
        struct packed_span packed = {span->start, span->end, .slice = span->slice,
                                     .label = run->slices.at[span->slice].label + 1};
        /* Only the time in which the data was on its way. */
        uint32_t last;
        if (run->slices.at[span->slice].category == RECEIVE)
            packed.start =
                max64(packed.start, min64(transfer_start(run, span->slice, &last), packed.end - 1));
        add(packer, packed, false);
    }
    flush(packer, false);
}

static void pack_path(struct packer *packer) {
    const struct run *run = packer->analysis->run;
    packer->reached = 0;
    VEC_EACH(step, &packer->analysis->path)
        add(packer,
            (struct packed_span){
                step->start, step->end,
                .label = step->slice == NONE ? 0 : run->slices.at[step->slice].label + 1,
                .extra = (uint32_t)step->rank * CAUSES + step->cause},
            true);
    flush(packer, true);
}

static size_t count_packed_spans(struct packer packer) {
    VEC_EACH(track, &packer.analysis->run->tracks)
        pack_track(&packer, *track);
    pack_path(&packer);
    return packer.packed_count;
}

/* Returns a power of two near the length below which a quarter of the spans fall. */
static int64_t short_length(const struct run *run, size_t spans) {
    size_t counts[64] = {0};
    VEC_EACH(track, &run->tracks)
        VEC_EACH(span, &(*track)->spans)
            counts[63 - __builtin_clzll((uint64_t)(span->end - span->start))]++;
    int bits = 0;
    for (size_t below = counts[0]; below < spans / 4 && bits < 60;)
        below += counts[++bits];
    return INT64_C(1) << bits;
}

static void choose_detail(struct packer *packer) {
    const struct run *run = packer->analysis->run;
    size_t spans = count_packed_spans(*packer);
    packer->detailed = spans <= MOST_DETAILED;
    if (packer->detailed) return;
    int64_t length = short_length(run, spans);
    for (; spans > (packer->grain ? MOST_SPANS / 2 : MOST_SPANS);
         spans = count_packed_spans(*packer))
        packer->grain = length *= 2;
    packer->tick = max64(1, length / TICKS_IN_SPAN);
}

void timeline_write(FILE *page, const struct analysis *analysis) {
    const struct run *run = analysis->run;
    struct packer packer = {analysis, .tick = 1};
    choose_detail(&packer);
    packer.page = page;
    fprintf(page, "{\"tick\":%lld,\"grain\":%lld,\"detailed\":%s,\"path\":\"",
            (long long)packer.tick, (long long)packer.grain, packer.detailed ? "true" : "false");
    pack_path(&packer);
    fputs("\",\"tracks\":[", page);
    const char *comma = "";
    for (int r = 0; r < run->rank_count; r++)
        VEC_EACH(track, &run->ranks[r].tracks) {
            if (!(*track)->spans.count && (*track)->kind != WORKER) continue;
            fprintf(page, "%s\n{\"rank\":%d,\"kind\":\"%s\",\"name\":", comma, r,
                    track_kind_names[(*track)->kind]);
            data_text(page, (*track)->name ? (*track)->name : track_kind_names[(*track)->kind]);
            fputs(",\"spans\":\"", page);
            pack_track(&packer, *track);
            fputs("\"}", page);
            comma = ",";
        }
    fputs("]}", page);
}
