/* The figures that the page's script draws, as one JSON object. Times are in nanoseconds since the
 * run's start. Each list is cut or thinned, so that the page's size is bounded. */
#include <ctype.h>
#include <math.h>

#include "kernels/target.h"
#include "tools/report/profile/analysis.h"

enum { TRAFFIC_SIDE = 128, MEMORY_BINS = 600, MEMORY_POINTS = 100000, MOST_SHARES = 50000 };

/* Writes a JSON string. "<" is escaped, so the text cannot close the script element around it. */
void data_text(FILE *page, const char *text) {
    fputc('"', page);
    for (; text && *text; text++)
        if (strchr("\"\\<>&", *text))
            fprintf(page, "\\u%04x", *text);
        else
            fputc(*text, page);
    fputc('"', page);
}

static void member_text(FILE *page, const char *before, const char *text) {
    fputs(before, page);
    data_text(page, text);
}

static void write_labels(FILE *page, const struct analysis *analysis) {
    VEC_EACH(each, &analysis->run->labels) {
        const struct label *label = *each;
        const struct label_total *total = &analysis->totals[label->index];
        if (label->index) fputs(",\n", page);
        if (total->slices == 0) {
            fputs("null", page);
            continue;
        }
        member_text(page, "{\"category\":", category_names[label->category]);
        member_text(page, ",\"name\":", label->name);
        member_text(page, ",\"site\":", label->site);
        member_text(page, ",\"detail\":", label->detail);
        fprintf(page, ",\"time\":%.0f,\"slices\":%.0f,\"bytes\":%.0f", total->time, total->slices,
                total->bytes);
        if (label->category == TASK)
            fprintf(page, ",\"points\":%.0f,\"median\":%.0f,\"longest\":%.0f,\"estimated\":%d",
                    total->points, total->median, total->longest, total->estimated);
        if (total->timed > 0)
            fprintf(page, ",\"flops\":%g,\"timed\":%.0f,\"timedBytes\":%.0f", total->flops,
                    total->timed, total->timed_bytes);
        fputc('}', page);
    }
}

static void write_ranks(FILE *page, const struct analysis *analysis) {
    for (int r = 0; r < analysis->run->rank_count; r++) {
        const struct rank *rank = &analysis->run->ranks[r];
        const struct load *load = &analysis->loads[r];
        member_text(page, r ? ",\n{\"host\":" : "{\"host\":", rank->host);
        member_text(page, ",\"gpu\":", rank->gpu);
        fprintf(page,
                ",\"workers\":%d,\"processors\":%d,\"onGpu\":%d,\"busy\":%.0f,\"moving\":%.0f,"
                "\"hidden\":%.0f,\"lost\":[",
                rank->workers, load->processors, load->on_gpu, load->busy, load->moving,
                load->hidden);
        for (int cause = 0; cause < CAUSES; cause++)
            fprintf(page, "%.0f,", load->lost[cause]);
        fprintf(page, "%.0f]}", load->lost_to_others);
    }
}

/* If there are very many accounts, writes only those that are large enough to see in a chart. */
static void write_accounts(FILE *page, const struct analysis *analysis) {
    const struct run *run = analysis->run;
    double length = (double)(run->end - run->start);
    double least = analysis->accounts.count > MOST_SHARES ? 1.0 / MOST_SHARES : 0;
    const char *comma = "";
    VEC_EACH(each, &analysis->accounts) {
        const struct account *account = *each;
        if (account->on_path <= least * length && account->time <= least * analysis->busy) continue;
        fprintf(page,
                "%s\n{\"label\":%d,\"rank\":%d,\"cause\":%d,\"time\":%.0f,\"onPath\":%.0f,"
                "\"steps\":%.0f,\"longest\":[%lld,%lld]}",
                comma, (int)account->label, account->rank, (int)account->cause, account->time,
                account->on_path, account->steps, (long long)(account->longest_start - run->start),
                (long long)(account->longest_end - run->start));
        comma = ",";
    }
}

struct flow {
    double bytes, messages;
};

/* With many ranks, `group` of them share a row and a column. */
static void write_traffic(FILE *page, const struct run *run) {
    int group = (int)max64(1, (run->rank_count + TRAFFIC_SIDE - 1) / TRAFFIC_SIDE);
    int side = (run->rank_count + group - 1) / group;
    struct flow *flows = NEW_ARRAY(struct flow, (size_t)(side * side));
    for (size_t i = 0; i < run->slices.count + run->deliveries.count; i++) {
        const struct delivery *by_nccl =
            i < run->slices.count ? NULL : &run->deliveries.at[i - run->slices.count];
        const struct slice *slice = &run->slices.at[by_nccl ? by_nccl->slice : i];
        if (!by_nccl && (slice->category != SEND || is_control(run, slice))) continue;
        int to = by_nccl ? by_nccl->to : slice->peer;
        if (to >= run->rank_count || slice->start >= run->end) continue;
        struct flow *flow = &flows[slice_rank(run, slice) / group * side + to / group];
        flow->bytes += by_nccl ? by_nccl->bytes : slice->bytes;
        flow->messages++;
    }
    fprintf(page, "{\"group\":%d,\"flows\":[", group);
    const char *comma = "";
    for (int from = 0; from < side; from++)
        for (int to = 0; to < side; to++) {
            struct flow flow = flows[from * side + to];
            if (flow.messages == 0) continue;
            fprintf(page, "%s[%d,%d,%.0f,%.0f]", comma, from, to, flow.bytes, flow.messages);
            comma = ",";
        }
    fputs("]}", page);
    free(flows);
}

/* Writes pairs of a bin and the peak memory during it, for each bin in which the peak changes. */
static void write_samples(FILE *page, const struct run *run, const struct sample *samples,
                          size_t count, int bins) {
    if (!count) return;
    struct bin {
        double most;
        const struct sample *last;
    } all[MEMORY_BINS] = {0};
    for (const struct sample *sample = samples; count--; sample++) {
        if (sample->time > run->end) continue;
        double place = (double)(sample->time - run->start) / (double)(run->end - run->start);
        struct bin *bin = &all[(int)fmin(fmax(place * bins, 0), bins - 1)];
        bin->most = fmax(bin->most, sample->bytes);
        if (!bin->last || sample->time >= bin->last->time) bin->last = sample;
    }
    double level = 0;
    double written = 0;
    const char *comma = "";
    for (int b = 0; b < bins; b++) {
        double most = fmax(level, all[b].most);
        if (all[b].last) level = all[b].last->bytes;
        if (most == written) continue;
        fprintf(page, "%s[%d,%.0f]", comma, b, written = most);
        comma = ",";
    }
}

static void write_memory(FILE *page, const struct run *run) {
    int bins = (int)min64(MEMORY_BINS, MEMORY_POINTS / max64(run->rank_count, 1));
    fprintf(page, "{\"bins\":%d", bins);
    for (int m = 0; m < MEMORIES; m++) {
        fputs(m == IN_HOST ? ",\"host\":[" : "],\"gpu\":[", page);
        for (int r = 0; r < run->rank_count; r++) {
            const struct rank *rank = &run->ranks[r];
            fputs(r ? ",\n[" : "[", page);
            write_samples(page, run, rank->samples[m].at, rank->samples[m].count, bins);
            fputc(']', page);
        }
    }
    fputs("]}", page);
}

/* A card's name is like "H100 SXM", and its driver's like "NVIDIA H100 80GB HBM3". The same chip
 * on another board has other peaks. */
static bool is_card(const char *name, const char *card) {
    const char *board = strstr(card, " SXM");
    size_t length = board ? (size_t)(board - card) : strlen(card);
    const char *at = memmem(name, strlen(name), card, length);
    if (!at || (at > name && isalnum((unsigned char)at[-1])) || isalnum((unsigned char)at[length]))
        return false;
    return !strcasestr(name, "PCIe") && !strstr(name, "NVL") && !strstr(name, "MIG") &&
           !strstr(name, "Laptop");
}

static struct roof roof_of_gpus(const struct run *run) {
    const char *name = NULL;
    for (int r = 0; r < run->rank_count; r++) {
        const char *gpu = run->ranks[r].gpu;
        if (gpu && name && strcmp(gpu, name) != 0) return (struct roof){0};
        if (gpu) name = gpu;
    }
    for (const struct target *target = targets; name && target->arch; target++)
        if (is_card(name, target->card))
            return (struct roof){target->tflops * 1e12, target->terabytes * 1e12, target->card};
    return (struct roof){0};
}

static void write_roof(FILE *page, const char *before, struct roof roof) {
    fprintf(page, "%s{\"flops\":%g,\"bytes\":%g", before, roof.flops, roof.bytes);
    member_text(page, ",\"card\":", roof.card);
    fputc('}', page);
}

void data_write(FILE *page, const struct analysis *analysis, struct roof given) {
    const struct run *run = analysis->run;
    fprintf(page, "{\"start\":%lld,\"length\":%lld,\"onGpu\":%d,\n\"labels\":[",
            (long long)run->start, (long long)(run->end - run->start), analysis->on_gpu);
    write_labels(page, analysis);
    fputs("],\n\"ranks\":[", page);
    write_ranks(page, analysis);
    fputs("],\n\"accounts\":[", page);
    write_accounts(page, analysis);
    fputs("],\n\"traffic\":", page);
    write_traffic(page, run);
    fputs(",\n\"memory\":", page);
    write_memory(page, run);
    write_roof(page, ",\n\"workerRoof\":", analysis->on_gpu ? (struct roof){0} : given);
    write_roof(page,
               ",\"gpuRoof\":", analysis->on_gpu && given.flops > 0 ? given : roof_of_gpus(run));
    fputs(",\n\"timeline\":", page);
    timeline_write(page, analysis);
    fputc('}', page);
}
