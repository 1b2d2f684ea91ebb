/* Fuzzes tsr-report's reader of profiles, and all that is then worked out. Whatever it accepts, the
 * path must cover the run, no time may be lost or counted twice, and no name may become markup. */
#include <math.h>
#include <tsr_code.h>

#include "base/text.h"
#include "tests/fuzz/fuzz.h"
#include "tools/report/profile/analysis.h"

/* The build makes these, and no page is written here. */
const tsr_include web_files[] = {{NULL, NULL}};

#define TRACK(pid, tid, kind)                                                                      \
    "{'ph':'M','name':'thread_name','pid':" #pid ",'tid':" #tid ",'args':{'kind':'" #kind "'}},"
#define SLICE(pid, tid, cat, ts, dur, args)                                                        \
    "{'ph':'X','cat':'" #cat "','name':'a','pid':" #pid ",'tid':" #tid ",'ts':" #ts ",'dur':" #dur \
    ",'args':{" args "}},"

// clang-format off
static const char *const seeds[] = {
    TRACK(1, 1, program) TRACK(1, 2, worker) TRACK(2, 3, worker) TRACK(2, 4, program)
    SLICE(1, 1, launch, 0, 2, "'launch':1,'at':'a.c:1'")
    SLICE(2, 4, launch, 1, 2, "'launch':1,'at':'<\\u00e9\\ud83d\\ude00'")
    SLICE(1, 1, wait, 9, 900, "'at':'a.c:2'")
    SLICE(1, 1, task, 10, 5.5, "'launch':1,'points':4,'flops':1e3,'bytes':8")
    SLICE(1, 2, task, 3, 300, "'launch':1,'node':1,'point':2")
    SLICE(1, 5, send, 304, 9, "'peer':1,'message':1,'node':2,'after':[1],'bytes':99999")
    SLICE(2, 6, receive, 5, 400, "'peer':0,'message':1,'node':1,'posted':4,'launch':1")
    SLICE(2, 3, task, 410, 400, "'launch':1,'node':2,'after':[1,3],'unfinished':true"),

    "{'ph':'M','name':'process_name','pid':1,'args':{'gpu':'T4','workers':2,'end':'full','until':90}},"
    TRACK(1, 1, stream) TRACK(2, 2, stream) TRACK(1, 3, effects)
    SLICE(1, 3, task, 0, 9, "'node':3")
    SLICE(1, 1, copy, 10, 9, "'what':'upload','node':1,'after':[3]")
    SLICE(1, 1, task, 20, 30, "'node':2,'after':[1],'estimated':true")
    SLICE(1, 1, nccl, 50, 30, "'collective':'reduce','to':[[1,8]],'after':[2]")
    SLICE(2, 2, nccl, 70, 30, "'collective':'reduce','to':[[0,8]]"),
};
// clang-format on

void fuzz_make_seeds(void) {
    for (size_t s = 0; s < COUNT_OF(seeds); s++) {
        char text[4096];
        snprintf(text, sizeof text,
                 "{'otherData':{'tessera':1,'ranks':2,'program':'p'},'traceEvents':[\n%s\n"
                 "{'ph':'C','name':'memory','pid':1,'ts':1,'args':{'host':8,'gpu':9}}]}",
                 seeds[s]);
        for (char *quote = text; (quote = strchr(quote, '\''));)
            *quote = '"';
        fuzz_add_seed(text, strlen(text));
        fuzz_add_seed(text + 1, strlen(text) / 4);
    }
}

static void check_time(const struct analysis *analysis) {
    int64_t reached = analysis->run->start;
    VEC_EACH(step, &analysis->path) {
        FUZZ_CHECK(step->start == reached && step->end > reached);
        reached = step->end;
    }
    FUZZ_CHECK(reached == analysis->run->end);
    double all = analysis->busy;
    VEC_EACH(account, &analysis->accounts) {
        FUZZ_CHECK((*account)->lost >= 0);
        all += (*account)->lost;
    }
    FUZZ_CHECK(fabs(all - analysis->capacity) <= 1e-9 * analysis->capacity);
}

static void check_data(const struct analysis *analysis) {
    char *text = NULL;
    size_t size = 0;
    FILE *page = open_memstream(&text, &size);
    FUZZ_CHECK(page);
    data_write(page, analysis, (struct roof){0});
    FUZZ_CHECK(!fclose(page) && strlen(text) == size && !strchr(text, '<'));
    for (const char *at = text; *at; at += text_character_size(at))
        FUZZ_CHECK(text_character_size(at) && ((unsigned char)*at >= ' ' || *at == '\n'));
    free(text);
}

static void check_file(const uint8_t *data, size_t size) {
    /* Some of it has been read already, so the reader's buffer ends in all sorts of places. */
    size_t head = size * 7 % 1009 % size;
    FILE *file = fmemopen((void *)(data + head), size - head, "rb");
    FUZZ_CHECK(file);
    struct error error;
    struct run run;
    if (!run_read(&run, file, (const char *)data, head, &error)) {
        struct analysis analysis;
        run_join(&run);
        analysis_make(&analysis, &run);
        check_time(&analysis);
        check_data(&analysis);
        analysis_free(&analysis);
    }
    run_free(&run);
    fclose(file);
}

/* Few changes to JSON leave it JSON. So the bytes are also taken as the numbers of well-formed
 * slices, which follow each other in every impossible way. */
static void check_as_slices(const uint8_t *data, size_t size) {
    enum { RANKS = 3, FIELDS = 8, MOST = 128 };
    static const char *const ends[] = {"whole", "whole", "full", "cut"};
    char *text = NULL;
    size_t length = 0;
    FILE *file = open_memstream(&text, &length);
    FUZZ_CHECK(file);
    fputs("{\"otherData\":{\"tessera\":1},\"traceEvents\":[{}", file);
    for (int rank = 1; rank <= RANKS; rank++) {
        fprintf(file,
                ",{\"ph\":\"M\",\"name\":\"process_name\",\"pid\":%d,\"args\":{\"until\":%d,"
                "\"end\":\"%s\"}}",
                rank, 40 * data[0], ends[data[0] >> 2 * rank & 3]);
        for (int kind = 0; kind < TRACK_KINDS; kind++)
            fprintf(file,
                    ",{\"ph\":\"M\",\"name\":\"thread_name\",\"pid\":%d,\"tid\":%d,\"args\":{"
                    "\"kind\":\"%s\"}}",
                    rank, kind, track_kind_names[kind]);
    }
    for (size_t i = 0; i < MOST && (i + 1) * FIELDS < size; i++) {
        const uint8_t *n = data + 1 + i * FIELDS;
        fprintf(file,
                ",{\"ph\":\"X\",\"pid\":%d,\"tid\":%d,\"cat\":\"%s\",\"name\":\"%d\",\"ts\":%d,"
                "\"dur\":%d,"
                "\"args\":{\"launch\":%d,\"node\":%d,\"after\":[%d],\"peer\":%d,\"message\":%d,"
                "\"posted\":%d,\"points\":%d,\"bytes\":%d}}",
                1 + n[0] % RANKS, n[0] / RANKS % TRACK_KINDS, category_names[n[1] % CATEGORIES],
                n[1] >> 7, 30 * n[2] - 90, 30 * (n[3] % 32), n[4] % 4, n[5] % 16, n[5] / 16,
                n[6] % 4, n[6] >> 6, 30 * n[7], n[4] >> 6, n[3] << 12);
    }
    fputs("]}", file);
    FUZZ_CHECK(!fclose(file));
    check_file((const uint8_t *)text, length);
    free(text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size && data[0] == '{')
        check_file(data, size);
    else if (size)
        check_as_slices(data, size);
    return 0;
}
